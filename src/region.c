/* Memory regions: the caller's, ours, the device's own and dma-bufs. */
#include <stdlib.h>

#include "resource.h"
#include "util/error.h"
#include "utility.h"

static int check_access(unsigned access, enum mr_kind kind)
{
    if (access & ~(RDMX_REMOTE_ALL | RDMX_READ_ONLY | RDMX_RELAXED_ORDER))
        return fail(EINVAL, "unknown access flags %#x", access);
    if (!(access & RDMX_READ_ONLY))
        return 0;
    if (access & (RDMX_REMOTE_WRITE | RDMX_REMOTE_ATOMIC))
        return fail(EINVAL, "a region with RDMX_READ_ONLY cannot take remote writes or atomics");
    if (kind == MR_ON_CHIP)
        return fail(EINVAL, "an on-chip region cannot be RDMX_READ_ONLY");
    return 0;
}

int rdmxi_mr_open(const struct rdmx_mr *wanted, struct rdmx_mr **out)
{
    if (!wanted->ctx || !out)
        return fail(EINVAL, "a region needs a context and a place for its handle");
    if (wanted->len == 0 || wanted->base + wanted->len < wanted->base)
        return fail(EINVAL, "a region cannot be %zu bytes long", wanted->len);
    if (wanted->len > (size_t)PTRDIFF_MAX)
        return fail(wanted->kind == MR_ALLOCATED ? ENOMEM
                    : wanted->kind == MR_ON_CHIP ? ENOSPC
                                                 : EINVAL,
                    "no memory is %s large; was the length negative?", SIZE_TEXT(wanted->len));

    int rc = check_access(wanted->access, wanted->kind);

    if (rc < 0)
        return rc;

    struct rdmx_mr *mr = rdmxi_object_alloc(wanted->ctx->backend->mr_bytes);

    if (!mr)
        return fail_memory();
    *mr = *wanted;
    rc = mr->ctx->backend->mr_open(mr);
    if (rc < 0) {
        free(mr);
        return rc;
    }
    rdmxi_ctx_hold(mr->ctx);
    *out = mr;
    return 0;
}

int rdmx_mr_register(struct rdmx_ctx *ctx, void *data, size_t len, unsigned access,
                     struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_USER, .access = access, .len = len};

    if (!data)
        return fail_null();
    wanted.data = data;
    wanted.base = (uintptr_t)data;
    return rdmxi_mr_open(&wanted, out);
}

int rdmx_mr_alloc(struct rdmx_ctx *ctx, size_t len, unsigned access, struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_ALLOCATED, .access = access, .len = len};

    return rdmxi_mr_open(&wanted, out);
}

static int no_on_chip(const struct rdmx_ctx *ctx)
{
    return fail(EOPNOTSUPP,
                "%s has no usable on-chip memory, and emulation is turned off; unset "
                "RDMX_NATIVE_ONLY",
                ctx->device);
}

int rdmx_mr_alloc_on_chip(struct rdmx_ctx *ctx, size_t len, unsigned access, struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_ON_CHIP, .access = access, .len = len};

    if (!ctx || !out)
        return fail_null();
    if (rdmxi_support(ctx, ctx->info.on_chip) == RDMX_ABSENT)
        return no_on_chip(ctx);
    if (len % 8 != 0)
        return fail(EINVAL, "an on-chip region is a multiple of 8 bytes long, not %zu", len);

    struct rdmx_mr *mr;
    int rc = rdmxi_mr_open(&wanted, &mr);

    if (rc < 0)
        return rc;
    if (ctx->info.link == RDMX_LINK_LAYER_SHM || rdmxi_mlx5_check_on_chip(mr)) {
        *out = mr;
        return 0;
    }
    rdmx_mr_close(mr);
    return ctx->opts.flags & RDMX_CTX_NATIVE_ONLY ? no_on_chip(ctx) : rdmxi_mr_open(&wanted, out);
}

int rdmx_mr_register_dmabuf(struct rdmx_ctx *ctx, int fd, uint64_t offset, size_t len,
                            unsigned access, struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_DMABUF, .access = access, .len = len};

    if (!ctx || !out)
        return fail_null();
    if (ctx->info.dmabuf == RDMX_ABSENT)
        return fail(EOPNOTSUPP, "%s cannot register dma-buf memory; copy through host memory",
                    ctx->device);
    wanted.dmabuf_fd = fd;
    wanted.base = offset;
    return rdmxi_mr_open(&wanted, out);
}

void rdmx_mr_close(struct rdmx_mr *mr)
{
    if (!mr)
        return;
    mr->ctx->backend->mr_close(mr);
    rdmx_ctx_close(mr->ctx);
    free(mr);
}

size_t rdmx_mr_len(const struct rdmx_mr *mr)
{
    return mr ? mr->len : 0;
}

unsigned rdmx_mr_access(const struct rdmx_mr *mr)
{
    return mr ? mr->access : 0;
}

struct rdmx_local rdmx_mr_local(const struct rdmx_mr *mr, size_t offset)
{
    if (!mr || !mr->data || offset > mr->len)
        return (struct rdmx_local){0};
    return (struct rdmx_local){.addr = (char *)mr->data + offset, .key = mr->lkey};
}

struct rdmx_remote rdmx_mr_remote(const struct rdmx_mr *mr, size_t offset)
{
    if (!mr || offset > mr->len)
        return (struct rdmx_remote){0};
    return (struct rdmx_remote){.addr = mr->base + offset, .key = mr->rkey};
}

static int check_copy(const struct rdmx_mr *mr, const void *buffer, size_t offset, size_t len)
{
    if (!mr || !buffer)
        return fail(EINVAL, "a copy needs a region and a buffer");
    if (mr->kind == MR_DMABUF)
        return fail(EOPNOTSUPP, "the CPU cannot reach a dma-buf through its region");
    if (!range_fits(offset, len, mr->len))
        return fail(ERANGE, "%zu bytes at offset %zu are not inside a region of %zu", len, offset,
                    mr->len);
    if (mr->kind == MR_ON_CHIP && (offset | len) % 4 != 0)
        return fail(EINVAL, "on-chip memory is copied in multiples of 4 bytes, not %zu at %zu", len,
                    offset);
    return 0;
}

int rdmx_mr_load(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len)
{
    int rc = check_copy(mr, dst, offset, len);

    if (rc < 0 || len == 0)
        return rc;
    if (mr->kind == MR_ON_CHIP)
        return mr->ctx->backend->mr_load(mr, dst, offset, len);
    memmove(dst, (char *)mr->data + offset, len);
    return 0;
}

int rdmx_mr_store(struct rdmx_mr *mr, size_t offset, const void *src, size_t len)
{
    int rc = check_copy(mr, src, offset, len);

    if (rc < 0 || len == 0)
        return rc;
    if (mr->access & RDMX_READ_ONLY)
        return fail(EACCES, "the region was registered with RDMX_READ_ONLY");
    if (mr->kind == MR_ON_CHIP)
        return mr->ctx->backend->mr_store(mr, offset, src, len);
    memmove((char *)mr->data + offset, src, len);
    return 0;
}
