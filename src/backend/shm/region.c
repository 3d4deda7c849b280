/* Regions: their keys, and their records for peers and for ourselves. */
#include "backend/shm/shm.h"
#include "backend/soft/access.h"

#define shm_mr(mr) container_of(mr, struct shm_mr, base)

static int provide_memory(struct shm_ctx *ctx, struct rdmx_mr *mr, struct region_record *region)
{
    int rc = rdmxi_soft_mr_admit(mr, &ctx->on_chip_used);

    if (rc < 0)
        return rc;
    if (mr->kind == MR_USER) {
        region->store = STORE_PRIVATE;
        region->start = (uintptr_t)mr->data;
        return 0;
    }
    rc = rdmxi_shm_region_alloc(ctx, region, &shm_mr(mr)->mapping);
    if (rc < 0) {
        rdmxi_soft_mr_release(mr, &ctx->on_chip_used);
        return rc;
    }
    mr->data = mr->kind == MR_ON_CHIP ? NULL : shm_mr(mr)->mapping->addr;
    region->start = (uintptr_t)mr->data;
    return 0;
}

int rdmxi_shm_mr_open(struct rdmx_mr *mr)
{
    struct shm_ctx *ctx = shm_ctx(mr->ctx);
    uint32_t key;
    int rc = rdmxi_shm_key_alloc(ctx, &key);

    if (rc < 0)
        return rc;

    struct region_record region = {.key = key, .len = mr->len, .access = mr->access};

    rc = provide_memory(ctx, mr, &region);
    if (rc < 0) {
        rdmxi_shm_id_free(ctx, &ctx->keys, key);
        return rc;
    }
    mr->base = region.start;
    mr->lkey = mr->rkey = key;
    ctx->locals[table_index(key)] = local_region_of(mr);
    record_write(&ctx->space->dir->regions[table_index(key)], &region, sizeof(region));
    return 0;
}

void rdmxi_shm_mr_close(struct rdmx_mr *mr)
{
    struct shm_ctx *ctx = shm_ctx(mr->ctx);
    uint32_t index = table_index(mr->rkey);

    rdmxi_shm_withdraw(ctx->space, &ctx->space->dir->regions[index].key);
    ctx->locals[index] = (struct local_region){0};
    if (shm_mr(mr)->mapping)
        rdmxi_shm_region_free(ctx, shm_mr(mr)->mapping);
    rdmxi_soft_mr_release(mr, &ctx->on_chip_used);
    rdmxi_shm_id_free(ctx, &ctx->keys, mr->rkey);
}

int rdmxi_shm_mr_load(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len)
{
    remote_read(dst, shm_mr(mr)->mapping->addr + offset, len);
    return 0;
}

int rdmxi_shm_mr_store(struct rdmx_mr *mr, size_t offset, const void *src, size_t len)
{
    remote_write(shm_mr(mr)->mapping->addr + offset, (void *)src, len);
    return 0;
}
