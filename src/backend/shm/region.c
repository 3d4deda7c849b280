/* Regions: their keys, and their records for peers and for ourselves. */
#include <sys/mman.h>

#include "backend/shm/access.h"
#include "backend/shm/shm.h"
#include "util/mappings.h"

#define shm_mr(mr) container_of(mr, struct shm_mr, base)

static bool is_usable(uintptr_t start, size_t len, bool writable)
{
    uintptr_t page = start - start % (uintptr_t)getpagesize();
    struct mapped mapped;

    if (!range_fits(start, len, INT64_MAX))
        return false;
    if (!rdmxi_mappings_describe(start, start + len, &mapped))
        return msync((void *)page, start + len - page, MS_ASYNC) == 0;
    return mapped.readable && (mapped.writable || !writable);
}

/* A NIC finds this out by pinning the pages. We would by crashing, in a peer's operation. */
static int check_mapped(const struct rdmx_mr *mr)
{
    uintptr_t start = (uintptr_t)mr->data;

    if (is_usable(start, mr->len, !(mr->access & RDMX_READ_ONLY)))
        return 0;
    return fail(EFAULT, "cannot register %s at %p: not all of it is %s", SIZE_TEXT(mr->len),
                mr->data,
                is_usable(start, mr->len, false) ? "writable; constant memory needs RDMX_READ_ONLY"
                                                 : "mapped and readable");
}

static int on_chip_take(struct shm_ctx *ctx, size_t len)
{
    pthread_mutex_lock(&ctx->space->lock);

    uint64_t left = SHM_ON_CHIP_BYTES - ctx->on_chip_used;

    if (len <= left)
        ctx->on_chip_used += len;
    pthread_mutex_unlock(&ctx->space->lock);
    if (len > left)
        return fail(ENOSPC,
                    "cannot allocate %s of on-chip memory: shm has %s free of %s; ask for "
                    "less, or use host memory",
                    SIZE_TEXT(len), SIZE_TEXT(left), SIZE_TEXT(SHM_ON_CHIP_BYTES));
    return 0;
}

static void on_chip_return(struct shm_ctx *ctx, const struct rdmx_mr *mr)
{
    if (mr->kind != MR_ON_CHIP)
        return;
    pthread_mutex_lock(&ctx->space->lock);
    ctx->on_chip_used -= mr->len;
    pthread_mutex_unlock(&ctx->space->lock);
}

static int provide_memory(struct shm_ctx *ctx, struct rdmx_mr *mr, struct region_record *region)
{
    if (mr->kind == MR_DMABUF)
        return fail(EOPNOTSUPP, "shm cannot register a dma-buf; that takes an RDMA device");
    if (mr->kind == MR_USER) {
        region->store = STORE_PRIVATE;
        region->start = (uintptr_t)mr->data;
        return check_mapped(mr);
    }

    int rc = mr->kind == MR_ON_CHIP ? on_chip_take(ctx, mr->len) : 0;

    if (rc < 0)
        return rc;
    rc = rdmxi_shm_region_alloc(ctx, region, &shm_mr(mr)->mapping);
    if (rc < 0) {
        on_chip_return(ctx, mr);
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
    if (mr->data) {
        int64_t end = (int64_t)(region.start + region.len);

        ctx->locals[table_index(key)] = (struct local_region){
            .key = key,
            .start = (int64_t)region.start,
            .end = {end, mr->access & RDMX_READ_ONLY ? 0 : end},
        };
    }
    record_write(&ctx->space->dir->regions[table_index(key)], &region, sizeof(region));
    return 0;
}

void rdmxi_shm_mr_close(struct rdmx_mr *mr)
{
    struct shm_ctx *ctx = shm_ctx(mr->ctx);
    uint32_t index = table_index(mr->rkey);

    rdmxi_shm_withdraw(ctx->space, &ctx->space->dir->regions[index].key, 0);
    ctx->locals[index] = (struct local_region){0};
    if (shm_mr(mr)->mapping)
        rdmxi_shm_region_free(ctx, shm_mr(mr)->mapping);
    on_chip_return(ctx, mr);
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
