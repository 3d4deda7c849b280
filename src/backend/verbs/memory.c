/* Regions: the user's memory, ours, the device's own, and dma-bufs. */
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backend/verbs/internal.h"
#include "util/log.h"
#include "util/memory_limit.h"

#define HUGE_PAGE_SHIFT  21
#define GIANT_PAGE_SHIFT 30
#define HUGE_PAGE_BYTES  ((size_t)1 << HUGE_PAGE_SHIFT)

#define MAX_NUMA_NODES 1024
#define LONG_BITS      (8 * sizeof(long))

#define MEMLOCK_CURE                                                                               \
    "raise it with ulimit -l unlimited, or start the container with --ulimit memlock=-1"

/* The locked-memory limit, if it can be behind @error; else RLIM_INFINITY. */
static rlim_t suspect_limit(int error)
{
    struct rlimit limit;

    if ((error != ENOMEM && error != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) < 0)
        return RLIM_INFINITY;
    return limit.rlim_cur;
}

/* Queues are pinned like regions, so this is where their failures are explained too. */
int rdmxi_verbs_create_failed(const struct verbs_ctx *ctx, const char *what, int error)
{
    rlim_t limit = suspect_limit(error);

    if (limit != RLIM_INFINITY)
        return fail(ENOMEM,
                    "%s has no room for %s; if the cause is the locked-memory limit of %s, with %s "
                    "in use, " MEMLOCK_CURE,
                    ctx->core.device, what, SIZE_TEXT(limit), SIZE_TEXT(rdmxi_pinned_bytes()));
    if (error == ENOMEM)
        return fail(ENOMEM,
                    "%s has no room for %s, or the host no memory; close other queues and regions, "
                    "or end programs that use it",
                    ctx->core.device, what);
    return fail(error, "%s refuses %s: %s; %s", ctx->core.device, what, strerror(error),
                error == EINVAL ? "ask for less, within the limits that rdmx info shows"
                                : "see dmesg");
}

/* The device gives the same error for a ring that cannot be pinned, which takes up to this much. */
#define LONGEST_RING_BYTES (4 << 20)

int rdmxi_verbs_no_doorbell(const struct verbs_ctx *ctx)
{
    bool may_be_limit =
        !range_fits(rdmxi_pinned_bytes(), LONGEST_RING_BYTES, suspect_limit(ENOMEM));

    return fail(ENOMEM, "%s has no doorbell page left for a QP; " DOORBELL_CURE "%s",
                ctx->core.device,
                may_be_limit ? ". Or else the locked-memory limit is reached; " MEMLOCK_CURE : "");
}

static int pin_failed(const struct rdmx_mr *mr, int error)
{
    rlim_t limit = suspect_limit(error);
    uint64_t pinned = rdmxi_pinned_bytes();
    uint64_t partial_pages = 2 * (uint64_t)sysconf(_SC_PAGESIZE);

    if (error == EFAULT && mr->kind == MR_USER)
        return fail(EFAULT, "cannot register %s at %p: %s", SIZE_TEXT(mr->len), mr->data,
                    mr->access & RDMX_READ_ONLY
                        ? "some of it is not mapped; check the address and the length"
                        : "some of it is not mapped, or not writable; register const memory with "
                          "RDMX_READ_ONLY");
    if (error == EINVAL && mr->kind == MR_USER && to_verbs_ctx(mr->ctx)->hides_pages)
        return fail(EINVAL,
                    "cannot register %s at %p: on this kernel fork() protection needs whole pages; "
                    "if these are huge ones, set RDMAV_HUGEPAGES_SAFE=1",
                    SIZE_TEXT(mr->len), mr->data);
    if (!range_fits(pinned + partial_pages, mr->len, limit))
        return fail(ENOMEM,
                    "cannot pin %s: the locked-memory limit is %s, with %s in use; " MEMLOCK_CURE,
                    SIZE_TEXT(mr->len), SIZE_TEXT(limit), SIZE_TEXT(pinned));
    /* Not all that counts against the limit shows as pinned, and under the simulator none does. */
    if (limit != RLIM_INFINITY)
        return fail(error,
                    "%s cannot register %s: %s; if the cause is the locked-memory limit of "
                    "%s, " MEMLOCK_CURE,
                    mr->ctx->device, SIZE_TEXT(mr->len), strerror(error), SIZE_TEXT(limit));
    return fail(error == EFAULT ? ENOMEM : error,
                "%s cannot register %s: %s; ask for less, or free some memory", mr->ctx->device,
                SIZE_TEXT(mr->len), strerror(error));
}

static unsigned rights(const struct rdmx_mr *mr)
{
    return remote_rights(to_verbs_ctx(mr->ctx), mr->access) |
           (mr->access & RDMX_READ_ONLY ? 0 : IBV_ACCESS_LOCAL_WRITE);
}

/* Of memory across PCIe. The flag is only a wish, which libibverbs drops for an older kernel. */
static unsigned host_rights(const struct rdmx_mr *mr)
{
    bool relaxed = mr->access & RDMX_RELAXED_ORDER || to_verbs_ctx(mr->ctx)->relaxed_keys_only;

    return rights(mr) | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
}

/* Peers will name the byte at @data as @base. */
static int pin(struct verbs_mr *mr, void *data, uint64_t base)
{
    struct verbs_ctx *ctx = to_verbs_ctx(mr->core.ctx);

    mr->raw = ctx->lib.ibv_reg_mr_iova2(ctx->pd, data, mr->core.len, base, host_rights(&mr->core));
    return mr->raw ? 0 : pin_failed(&mr->core, verbs_errno());
}

/* Only a preference, so a full node or a container that forbids mbind() costs speed alone. */
static void prefer_node(void *mapping, size_t len, int node)
{
    unsigned long nodes[MAX_NUMA_NODES / LONG_BITS] = {0};

    if (node < 0 || node >= MAX_NUMA_NODES)
        return;
    nodes[node / LONG_BITS] = 1UL << (node % LONG_BITS);
    if (syscall(SYS_mbind, mapping, len, MPOL_PREFERRED, nodes, MAX_NUMA_NODES + 1UL, 0) < 0)
        rdmxi_log(RDMX_LOG_INFO, "cannot place memory on NUMA node %d: %s", node, strerror(errno));
}

/* Map and pin in reserved pages of 2^@page_shift bytes, or with zero in ordinary ones. */
static int map_and_pin(struct verbs_mr *mr, unsigned page_shift)
{
    struct rdmx_mr *core = &mr->core;
    bool transparent = !page_shift && core->len >= HUGE_PAGE_BYTES;
    size_t len = align_up(core->len, (size_t)1 << page_shift) + (transparent ? HUGE_PAGE_BYTES : 0);
    int flags = page_shift ? MAP_HUGETLB | (int)page_shift << MAP_HUGE_SHIFT : 0;
    char *mapping = MAP_FAILED;

    if (len >= core->len)
        mapping =
            mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (mapping == MAP_FAILED)
        return fail(ENOMEM, "cannot allocate %s: the host has less to give; ask for less",
                    SIZE_TEXT(core->len));

    char *data = mapping;

    if (transparent) {
        data += -(uintptr_t)mapping & (HUGE_PAGE_BYTES - 1);
        madvise(mapping, len, MADV_HUGEPAGE);
    }
    prefer_node(mapping, len, core->ctx->info.numa_node);
    if (core->kind == MR_ALLOCATED) {
        core->data = data;
        core->base = (uintptr_t)data;
    }

    /*
     * libibverbs hides the ordinary pages that a region covers, which fails if that would split a
     * huge one. Where they are hidden already, the kernel has nothing to split.
     */
    mr->hidden = page_shift && to_verbs_ctx(core->ctx)->hides_pages &&
                 madvise(mapping, len, MADV_DONTFORK) == 0;

    int rc = pin(mr, data, core->base);

    if (rc < 0) {
        munmap(mapping, len);
        return rc;
    }
    mr->mapping = mapping;
    mr->mapping_len = len;
    return 0;
}

/* Pinning reserved pages can fail where mapping them did not, as under a cgroup's limit on them. */
static int allocate(struct verbs_mr *mr)
{
    static const unsigned shifts[] = {GIANT_PAGE_SHIFT, HUGE_PAGE_SHIFT};

    for (size_t i = 0; i < ARRAY_LEN(shifts); i++)
        if (mr->core.len >> shifts[i] && map_and_pin(mr, shifts[i]) == 0)
            return 0;

    /* Reserved pages are not charged to the group; pinning others past its limit gets us killed. */
    int rc = mr->core.len >= HUGE_PAGE_BYTES ? rdmxi_check_memory_limit("", mr->core.len) : 0;

    return rc < 0 ? rc : map_and_pin(mr, 0);
}

static int on_chip_full(const struct rdmx_mr *mr, size_t used)
{
    const struct rdmx_ctx *ctx = mr->ctx;
    bool shared =
        ctx->info.on_chip == RDMX_NATIVE && range_fits(used, mr->len, ctx->info.on_chip_bytes);

    return fail(ENOSPC,
                "cannot allocate %s of on-chip memory: %s %s %s, of which this context holds %s; "
                "ask for less%s",
                SIZE_TEXT(mr->len), ctx->device,
                ctx->info.on_chip == RDMX_NATIVE ? "has" : "emulates",
                SIZE_TEXT(ctx->info.on_chip_bytes), SIZE_TEXT(used),
                shared ? ", or end the other programs that hold the rest" : "");
}

/* Neither the driver nor libmlx5 clears what the last owner left. */
static int zero_device_memory(struct ibv_dm *dm, size_t len)
{
    static const uint64_t zeros[512];
    int error = 0;

    for (size_t at = 0; at < len && !error; at += sizeof(zeros))
        error = ibv_memcpy_to_dm(dm, at, zeros, min_u64(sizeof(zeros), len - at));
    return error;
}

static int allocate_on_device(struct verbs_mr *mr, size_t used)
{
    struct verbs_ctx *ctx = to_verbs_ctx(mr->core.ctx);
    struct ibv_alloc_dm_attr attr = {.length = mr->core.len};

    mr->dm = ibv_alloc_dm(ctx->raw, &attr);
    /* An exhausted pool surfaces as EINVAL. */
    if (!mr->dm && (errno == EINVAL || errno == ENOMEM))
        return on_chip_full(&mr->core, used);
    if (!mr->dm)
        return rdmxi_verbs_create_failed(ctx, "on-chip memory", verbs_errno());

    int error = zero_device_memory(mr->dm, mr->core.len);

    if (!error) {
        mr->raw = ibv_reg_dm_mr(ctx->pd, mr->dm, 0, mr->core.len,
                                rights(&mr->core) | IBV_ACCESS_ZERO_BASED);
        if (mr->raw)
            return 0;
        error = verbs_errno();
    }
    ibv_free_dm(mr->dm);
    return rdmxi_verbs_create_failed(ctx, "an on-chip region", error);
}

static int allocate_on_chip(struct verbs_mr *mr)
{
    struct verbs_ctx *ctx = to_verbs_ctx(mr->core.ctx);
    size_t len = mr->core.len, used = atomic_load(&ctx->on_chip_used);

    do {
        if (!range_fits(used, len, ctx->core.info.on_chip_bytes))
            return on_chip_full(&mr->core, used);
    } while (!atomic_compare_exchange_weak(&ctx->on_chip_used, &used, used + len));

    int rc =
        ctx->core.info.on_chip == RDMX_NATIVE ? allocate_on_device(mr, used) : map_and_pin(mr, 0);

    if (rc < 0)
        atomic_fetch_sub(&ctx->on_chip_used, len);
    return rc;
}

/* No attribute tells. Only a driver that has dma-bufs gets as far as finding the descriptor bad. */
bool rdmxi_verbs_has_dmabuf(const struct verbs_ctx *ctx)
{
    return ctx->lib.later.ibv_reg_dmabuf_mr &&
           !ctx->lib.later.ibv_reg_dmabuf_mr(ctx->pd, 0, 4096, 0, -1, IBV_ACCESS_LOCAL_WRITE) &&
           errno == EBADF;
}

static int register_dmabuf(struct verbs_mr *mr)
{
    struct rdmx_mr *core = &mr->core;
    struct verbs_ctx *ctx = to_verbs_ctx(core->ctx);

    mr->raw = ctx->lib.later.ibv_reg_dmabuf_mr(ctx->pd, core->base, core->len, core->base,
                                               core->dmabuf_fd, (int)host_rights(core));
    if (!mr->raw)
        return fail(verbs_errno(),
                    "%s cannot register %s of descriptor %d: %s; check that it is a dma-buf, and "
                    "that long",
                    ctx->core.device, SIZE_TEXT(core->len), core->dmabuf_fd, strerror(errno));
    return 0;
}

static int create_region(struct verbs_mr *mr)
{
    switch (mr->core.kind) {
    case MR_USER:
        return pin(mr, mr->core.data, mr->core.base);
    case MR_ALLOCATED:
        return allocate(mr);
    case MR_ON_CHIP:
        return allocate_on_chip(mr);
    default:
        return register_dmabuf(mr);
    }
}

int rdmxi_verbs_mr_open(struct rdmx_mr *handle)
{
    struct verbs_ctx *ctx = to_verbs_ctx(handle->ctx);
    struct verbs_mr *mr = to_verbs_mr(handle);

    mr->raw = handle->adopted;

    int rc = mr->raw ? 0 : create_region(mr);

    if (rc < 0)
        return rc;
    handle->lkey = mr->raw->lkey;
    handle->rkey = mr->raw->rkey;
    if (ctx->soft_roce || ctx->iwarp)
        rdmxi_verbs_watch_in(ctx, &ctx->regions, &mr->watch, mr->raw, handle);
    return 0;
}

void rdmxi_verbs_mr_close(struct rdmx_mr *handle)
{
    struct verbs_ctx *ctx = to_verbs_ctx(handle->ctx);
    struct verbs_mr *mr = to_verbs_mr(handle);

    if (ctx->soft_roce || ctx->iwarp)
        rdmxi_verbs_unwatch(ctx, &mr->watch);
    if (handle->adopted)
        return;
    /* Or libibverbs would fail to, and take these addresses for hidden when they are reused. */
    if (mr->hidden)
        madvise(mr->mapping, mr->mapping_len, MADV_DOFORK);
    ctx->lib.ibv_dereg_mr(mr->raw);
    if (mr->dm)
        ibv_free_dm(mr->dm);
    if (mr->mapping)
        munmap(mr->mapping, mr->mapping_len);
    if (handle->kind == MR_ON_CHIP)
        atomic_fetch_sub(&ctx->on_chip_used, handle->len);
}

const struct rdmx_mr *rdmxi_verbs_region_of(struct verbs_ctx *ctx, struct rdmx_local local,
                                            size_t len)
{
    const struct rdmx_mr *found = NULL;

    pthread_mutex_lock(&ctx->lock);
    for (const struct verbs_watch *watch = LIST_FIRST(&ctx->regions); watch && !found;
         watch = LIST_NEXT(watch, link)) {
        const struct rdmx_mr *mr = watch->handle;

        if (mr->lkey == local.key && range_fits((uintptr_t)local.addr - mr->base, len, mr->len))
            found = mr;
    }
    pthread_mutex_unlock(&ctx->lock);
    return found;
}

/* On Soft-RoCE: where @req stores its result, if it is an atomic and we may write there too. */
void *rdmxi_verbs_result_of(struct verbs_ctx *ctx, const struct request *req)
{
    const struct rdmx_mr *mr =
        op_is_atomic(req->op) ? rdmxi_verbs_region_of(ctx, req->local, req->len) : NULL;

    return mr && mr->data && rights(mr) & IBV_ACCESS_LOCAL_WRITE ? req->local.addr : NULL;
}

/* On Soft-RoCE and iWARP: whether all that @req has the device read is in an open region. */
bool rdmxi_verbs_buffers_are_sound(struct verbs_ctx *ctx, const struct request *req)
{
    if (!op_has_payload(req->op) || !req->len || req->flags & RDMX_INLINE)
        return true;
    if (!(req->flags & REQ_GATHER))
        return rdmxi_verbs_region_of(ctx, req->local, req->len);
    for (size_t i = 0; i < req->sge_count; i++)
        if (!rdmxi_verbs_region_of(ctx, req->sges[i].local, req->sges[i].len))
            return false;
    return true;
}

static int copy_result(const struct rdmx_mr *mr, int error)
{
    if (error)
        return fail(error, "cannot copy on-chip memory of %s: %s; see dmesg", mr->ctx->device,
                    strerror(error));
    return 0;
}

int rdmxi_verbs_mr_load(const struct rdmx_mr *handle, void *dst, size_t offset, size_t len)
{
    const struct verbs_mr *mr = to_verbs_mr(handle);

    if (mr->dm)
        return copy_result(handle, ibv_memcpy_from_dm(dst, mr->dm, offset, len));
    memcpy(dst, mr->mapping + offset, len);
    return 0;
}

int rdmxi_verbs_mr_store(struct rdmx_mr *handle, size_t offset, const void *src, size_t len)
{
    const struct verbs_mr *mr = to_verbs_mr(handle);

    if (mr->dm)
        return copy_result(handle, ibv_memcpy_to_dm(mr->dm, offset, src, len));
    memcpy(mr->mapping + offset, src, len);
    return 0;
}
