/* What a device in software offers, and what it refuses. */
#include <stdio.h>

#include "backend/soft/soft.h"
#include "core/backend.h"
#include "util/error.h"
#include "util/mappings.h"
#include "util/memory_limit.h"

#define DEFAULT_MTU   4096
#define MAX_CQ_DEPTH  (UINT32_C(1) << 22)
#define ON_CHIP_BYTES (UINT64_C(256) << 10)

/* As much as any NIC offers, so that a program that works here does not ask for absurdly more. */
#define MAX_INLINE 1024

/* Asking the kernel about limits costs more than committing this much. */
#define UNBUDGETED_BYTES (UINT64_C(1) << 20)

void *rdmxi_soft_ctx_alloc(size_t bytes)
{
    void *ctx = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (ctx == MAP_FAILED)
        return NULL;
    madvise(ctx, bytes, MADV_NOHUGEPAGE);
    return ctx;
}

void rdmxi_soft_describe(struct rdmx_ctx *ctx, const struct backend *backend,
                         const struct rdmx_ctx_opts *opts, enum rdmx_link_layer link)
{
    ctx->backend = backend;
    ctx->opts = *opts;
    rdmxi_settings_defaults(&ctx->opts);
    if (ctx->opts.mtu_bytes == 0)
        ctx->opts.mtu_bytes = DEFAULT_MTU;
    ctx->info = (struct rdmx_ctx_info){
        .size = sizeof(ctx->info),
        .on_chip_bytes = ON_CHIP_BYTES,
        .link = link,
        .port = 1,
        .gid_index = -1,
        .numa_node = -1,
        .mtu_bytes = ctx->opts.mtu_bytes,
        .max_message_bytes = SOFT_MAX_MESSAGE,
        .max_depth = SOFT_MAX_DEPTH,
        .max_cq_depth = MAX_CQ_DEPTH,
        .max_sge = SOFT_MAX_SGE,
        .untorn_bytes = 8,
        .masked_atomics = RDMX_NATIVE,
        .wide_atomics = RDMX_NATIVE,
        .on_chip = RDMX_NATIVE,
        .dc = RDMX_NATIVE,
        .dmabuf = RDMX_ABSENT,
    };
    ctx->self = (struct endpoint){
        .mtu_bytes = (uint16_t)ctx->opts.mtu_bytes,
        .link = (uint8_t)link,
        .caps = CAP_MASKED | CAP_WIDE,
        .read_depth = (uint8_t)min_u32(ctx->opts.read_depth, UINT8_MAX),
    };
    ctx->dc_caps = ctx->self.caps;
    snprintf(ctx->device, sizeof(ctx->device), "%s", backend->name);
}

int rdmxi_soft_check_qp(const struct rdmx_qp *qp)
{
    if (qp->opts.max_inline > MAX_INLINE)
        return fail(EINVAL, "max_inline is %u, but %s allows at most %d bytes", qp->opts.max_inline,
                    qp->ctx->device, MAX_INLINE);
    return 0;
}

/* A NIC finds this out by pinning the pages. We would by crashing, in a peer's operation. */
static int check_mapped(const struct rdmx_mr *mr)
{
    if (rdmxi_is_usable(mr->data, mr->len, !(mr->access & RDMX_READ_ONLY)))
        return 0;
    return fail(
        EFAULT, "cannot register %s at %p: not all of it is %s", SIZE_TEXT(mr->len), mr->data,
        rdmxi_is_usable(mr->data, mr->len, false) ? "writable; constant memory needs RDMX_READ_ONLY"
                                                  : "mapped and readable");
}

static int on_chip_take(const struct rdmx_mr *mr, _Atomic uint64_t *on_chip_used)
{
    uint64_t used = atomic_load(on_chip_used);

    do {
        if (!range_fits(used, mr->len, ON_CHIP_BYTES))
            return fail(ENOSPC,
                        "cannot allocate %s of on-chip memory: %s has %s free of %s; ask for "
                        "less, or use host memory",
                        SIZE_TEXT(mr->len), mr->ctx->device, SIZE_TEXT(ON_CHIP_BYTES - used),
                        SIZE_TEXT(ON_CHIP_BYTES));
    } while (!atomic_compare_exchange_weak(on_chip_used, &used, used + mr->len));
    return 0;
}

int rdmxi_soft_mr_admit(const struct rdmx_mr *mr, _Atomic uint64_t *on_chip_used)
{
    if (mr->kind == MR_USER)
        return check_mapped(mr);
    return mr->kind == MR_ON_CHIP ? on_chip_take(mr, on_chip_used) : 0;
}

void rdmxi_soft_mr_release(const struct rdmx_mr *mr, _Atomic uint64_t *on_chip_used)
{
    if (mr->kind == MR_ON_CHIP)
        atomic_fetch_sub(on_chip_used, mr->len);
}

int rdmxi_soft_check_budget(uint64_t bytes)
{
    return bytes < UNBUDGETED_BYTES ? 0 : rdmxi_check_memory_limit("", bytes);
}

int rdmxi_soft_id_take(const struct rdmx_ctx *ctx, struct id_pool *pool, enum id_kind kind,
                       uint32_t *id)
{
    /* A QP's number has 24 bits. */
    uint32_t generations = kind == ID_KEY ? UINT16_MAX : UINT8_MAX;

    if (pool->free_count == 0 && pool->used == TABLE_SIZE)
        return fail(ENOMEM, "a %s context has at most %d %s; close some", ctx->device, TABLE_SIZE,
                    kind == ID_KEY ? "regions" : "QPs");
    *id = (1 + pool->generation++ % generations) * TABLE_SIZE +
          (pool->free_count > 0 ? pool->free[--pool->free_count] : pool->used++);
    return 0;
}
