/*
 * A worker's operations: global addresses and plain pointers, turned into a QP's arguments.
 *
 * Each operation is written once, as a pass, and compiled twice. The quick pass knows only open
 * routes and the two windows that the worker has at hand, and gives up at anything else. The
 * careful pass then searches, connects, bounces, or says what is wrong. The calls named rdmxi_
 * are those that direct.c tries first.
 */
#include "worker/worker.h"

struct pass {
    struct rdmx_worker *worker;
    const struct space_route *route;
    unsigned flags;
    bool careful;
    bool gave_up;

    /* The careful pass only. */
    int refusal;
    uint32_t bounced_bytes;
    uint32_t copy_count;
};

enum direction {
    SOURCE,
    SINK,
};

HOT_INLINE bool give_up(struct pass *pass)
{
    pass->gave_up = true;
    return false;
}

/* The careful pass gives up with a reason. */
#define refuse(pass, rc) ((pass)->careful ? ((pass)->refusal = (rc)) : 0, give_up(pass))

static bool find_route(struct pass *pass, struct rdmx_gaddr addr, size_t len)
{
    int rc = rdmxi_check_range(pass->worker, addr, len);

    if (rc == 0)
        rc = rdmxi_reach(pass->worker, rdmx_gaddr_node(addr));
    return rc == 0 || refuse(pass, rc);
}

HOT_INLINE bool to_remote(struct pass *pass, struct rdmx_gaddr addr, size_t len,
                          struct rdmx_remote *out)
{
    uint64_t index = addr.raw >> RDMX_OFFSET_BITS;

    if (unlikely(index >= pass->worker->route_count) &&
        !(pass->careful && find_route(pass, addr, len)))
        return give_up(pass);

    const struct space_route *route = &pass->worker->routes[index];

    if (!route_holds(route, addr, len) && !(pass->careful && find_route(pass, addr, len)))
        return give_up(pass);
    pass->route = route;
    *out = route_remote(route, addr);
    return true;
}

static bool find_window(struct rdmx_worker *worker, const void *data, size_t len)
{
    const struct rdmx_cluster *cluster = worker->cluster;

    /* Pairs with the release in add_window(). */
    for (unsigned i = atomic_load_explicit(&cluster->window_count, memory_order_acquire); i--;) {
        if (window_holds(&cluster->windows[i], data, len)) {
            worker->recent = cluster->windows[i];
            worker->recent.key = worker->port->keys[i];
            return true;
        }
    }
    return false;
}

/* Buffers fill the space from its end, so that a lone atomic's result is aligned. */
static bool bounce(struct pass *pass, const void *data, size_t len, enum direction direction,
                   struct rdmx_local *out)
{
    struct rdmx_worker *worker = pass->worker;

    if (!(pass->flags & RDMX_WAIT) || len > RDMX_BOUNCE_BYTES - pass->bounced_bytes)
        return refuse(pass, fail(EFAULT,
                                 "the %zu bytes at %p are not registered; use the worker's scratch "
                                 "or an added region, or RDMX_WAIT for up to %d bytes",
                                 len, data, RDMX_BOUNCE_BYTES));
    pass->bounced_bytes += (uint32_t)len;

    uint32_t offset = RDMX_BOUNCE_BYTES - pass->bounced_bytes;

    *out = (struct rdmx_local){worker->bounce + offset, worker->scratch.key, 0};
    if (direction == SOURCE)
        memcpy(out->addr, data, len);
    else
        worker->copies[pass->copy_count++] =
            (struct copy_out){(void *)(uintptr_t)data, offset, (uint32_t)len};
    return true;
}

static bool find_local(struct pass *pass, const void *data, size_t len, enum direction direction,
                       struct rdmx_local *out)
{
    if (len == 0)
        return true;
    if (!data)
        return refuse(pass, fail(EINVAL, "the operation's local buffer is NULL"));
    if (!find_window(pass->worker, data, len))
        return bounce(pass, data, len, direction, out);
    out->key = pass->worker->recent.key;
    return true;
}

HOT_INLINE bool to_local(struct pass *pass, const void *data, size_t len, enum direction direction,
                         struct rdmx_local *out)
{
    *out = rdmx_local_inline(data);
    if (key_at_hand(pass->worker, data, len, &out->key) ||
        (direction == SOURCE && pass->flags & RDMX_INLINE))
        return true;
    return pass->careful ? find_local(pass, data, len, direction, out) : give_up(pass);
}

/* An atomic's word, and the place for its former value. */
HOT_INLINE bool to_atomic(struct pass *pass, struct rdmx_gaddr word, const uint64_t *old,
                          size_t len, struct rdmx_remote *remote, struct rdmx_local *local)
{
    if (!to_remote(pass, word, len, remote))
        return false;
    if (old)
        return to_local(pass, old, len, SINK, local);
    *local = sink_of(pass->worker, pass->route);
    return true;
}

HOT_INLINE bool given(struct pass *pass, const void *argument)
{
    return likely(argument) || refuse(pass, fail(EINVAL, "the operation's argument is NULL"));
}

HOT_INLINE bool to_cas(struct pass *pass, const struct rdmx_gcas *cas, struct rdmx_cas *out)
{
    if (!given(pass, cas) || !to_atomic(pass, cas->word, cas->old, 8, &out->word, &out->old))
        return false;
    out->expect = cas->expect;
    out->desired = cas->desired;
    out->compare_mask = cas->compare_mask;
    out->swap_mask = cas->swap_mask;
    return true;
}

HOT_INLINE bool to_faa(struct pass *pass, const struct rdmx_gfaa *faa, struct rdmx_faa *out)
{
    if (!given(pass, faa) || !to_atomic(pass, faa->word, faa->old, 8, &out->word, &out->old))
        return false;
    out->add = faa->add;
    out->boundary = faa->boundary;
    return true;
}

HOT_INLINE bool to_xfer(struct pass *pass, const struct rdmx_gxfer *xfer, enum direction direction,
                        struct rdmx_xfer *out)
{
    size_t len = xfer->len;
    struct rdmx_remote remote;
    struct rdmx_local local;

    if (!to_remote(pass, xfer->remote, len, &remote) ||
        !to_local(pass, xfer->local, len, direction, &local))
        return false;
    out->local = local;
    out->remote = remote;
    out->len = len;
    return true;
}

HOT_INLINE bool same_node(struct pass *pass, uint32_t one, uint32_t other)
{
    return likely(one == other) ||
           refuse(pass, fail(EXDEV,
                             "a chain cannot span memory nodes %u and %u, as nothing orders "
                             "operations between them",
                             one, other));
}

/* The second half of a named chain, whose atomic is on the route just found. */
HOT_INLINE bool to_partner(struct pass *pass, const struct rdmx_gxfer *xfer,
                           enum direction direction, struct rdmx_xfer *out)
{
    uint32_t node = pass->route->remote.peer;

    out->reserved = 0;
    return given(pass, xfer) && to_xfer(pass, xfer, direction, out) &&
           same_node(pass, node, out->remote.peer);
}

/* The last step, after which the operation goes to its QP. */
HOT_INLINE bool commit(struct pass *pass)
{
    struct rdmx_worker *worker = pass->worker;
    bool sends_queued = pass->flags & RDMX_WAIT && unlikely(worker->queued);

    if (sends_queued && !pass->careful)
        return give_up(pass);
    if (unlikely(worker->linked)) {
        if (!same_node(pass, worker->last->remote.peer, pass->route->remote.peer))
            return false;
        set_linked(worker, pass->flags & RDMX_LINK);
    } else if (unlikely(pass->flags & RDMX_LINK)) {
        set_linked(worker, true);
    }
    worker->last = pass->route;
    if (!(pass->flags & RDMX_WAIT))
        worker->queued |= pass->route->lane_bit;
    else if (sends_queued)
        rdmxi_submit_others(worker);
    return true;
}

static int conclude(const struct pass *pass, int rc)
{
    struct rdmx_worker *worker = pass->worker;

    if (pass->gave_up)
        return rdmxi_refuse(worker, pass->refusal);
    if (rc < 0)
        return rdmxi_failed(worker, rc);
    for (uint32_t i = 0; i < pass->copy_count; i++)
        memcpy(worker->copies[i].to, worker->bounce + worker->copies[i].offset,
               worker->copies[i].len);
    return 0;
}

/* Define the call @name, which takes a worker, @params, a tag and flags, by its @body. */
#define OPERATION(name, body, params, ...)                                                         \
    static NOINLINE int body##_careful(struct rdmx_worker *worker, UNPACK params, uint64_t tag,    \
                                       unsigned flags)                                             \
    {                                                                                              \
        struct pass pass = {.worker = worker, .flags = flags, .careful = true};                    \
                                                                                                   \
        if (!worker)                                                                               \
            return fail(EINVAL, "the worker is NULL");                                             \
        int rc = mind_port(worker);                                                                \
                                                                                                   \
        return rc < 0 ? rc : conclude(&pass, body(&pass, __VA_ARGS__, tag));                       \
    }                                                                                              \
                                                                                                   \
    int name(struct rdmx_worker *worker, UNPACK params, uint64_t tag, unsigned flags)              \
    {                                                                                              \
        struct pass pass = {.worker = worker, .flags = flags, .gave_up = !worker};                 \
        int rc = likely(worker) ? body(&pass, __VA_ARGS__, tag) : 0;                               \
                                                                                                   \
        if (unlikely(pass.gave_up))                                                                \
            return body##_careful(worker, __VA_ARGS__, tag, flags);                                \
        return unlikely(rc < 0) ? rdmxi_failed(worker, rc) : 0;                                    \
    }

HOT_INLINE int read_pass(struct pass *pass, void *dst, struct rdmx_gaddr src, size_t len,
                         uint64_t tag)
{
    struct rdmx_remote remote;
    struct rdmx_local local;

    if (!to_remote(pass, src, len, &remote) || !to_local(pass, dst, len, SINK, &local) ||
        !commit(pass))
        return 0;
    return rdmx_qp_read(pass->route->qp, local, remote, len, tag, pass->flags);
}

OPERATION(rdmxi_worker_read, read_pass, (void *dst, struct rdmx_gaddr src, size_t len), dst, src,
          len)

HOT_INLINE int write_pass(struct pass *pass, struct rdmx_gaddr dst, const void *src, size_t len,
                          uint64_t tag)
{
    struct rdmx_remote remote;
    struct rdmx_local local;

    if (!to_remote(pass, dst, len, &remote) || !to_local(pass, src, len, SOURCE, &local) ||
        !commit(pass))
        return 0;
    return rdmx_qp_write(pass->route->qp, remote, local, len, tag, pass->flags);
}

OPERATION(rdmxi_worker_write, write_pass, (struct rdmx_gaddr dst, const void *src, size_t len), dst,
          src, len)

HOT_INLINE int cas_pass(struct pass *pass, struct rdmx_gaddr word, uint64_t expect,
                        uint64_t desired, uint64_t *old, uint64_t tag)
{
    struct rdmx_remote remote;
    struct rdmx_local local;

    if (!to_atomic(pass, word, old, 8, &remote, &local) || !commit(pass))
        return 0;
    return rdmx_qp_cas(pass->route->qp, remote, expect, desired, local, tag, pass->flags);
}

OPERATION(rdmxi_worker_cas, cas_pass,
          (struct rdmx_gaddr word, uint64_t expect, uint64_t desired, uint64_t *old), word, expect,
          desired, old)

HOT_INLINE int faa_pass(struct pass *pass, struct rdmx_gaddr word, uint64_t add, uint64_t *old,
                        uint64_t tag)
{
    struct rdmx_remote remote;
    struct rdmx_local local;

    if (!to_atomic(pass, word, old, 8, &remote, &local) || !commit(pass))
        return 0;
    return rdmx_qp_faa(pass->route->qp, remote, add, local, tag, pass->flags);
}

OPERATION(rdmxi_worker_faa, faa_pass, (struct rdmx_gaddr word, uint64_t add, uint64_t *old), word,
          add, old)

HOT_INLINE int masked_cas_pass(struct pass *pass, const struct rdmx_gcas *cas, uint64_t tag)
{
    struct rdmx_cas ours;

    if (!to_cas(pass, cas, &ours) || !commit(pass))
        return 0;
    return rdmx_qp_masked_cas(pass->route->qp, &ours, tag, pass->flags);
}

OPERATION(rdmxi_worker_masked_cas, masked_cas_pass, (const struct rdmx_gcas *cas), cas)

HOT_INLINE int masked_faa_pass(struct pass *pass, const struct rdmx_gfaa *faa, uint64_t tag)
{
    struct rdmx_faa ours;

    if (!to_faa(pass, faa, &ours) || !commit(pass))
        return 0;
    return rdmx_qp_masked_faa(pass->route->qp, &ours, tag, pass->flags);
}

OPERATION(rdmxi_worker_masked_faa, masked_faa_pass, (const struct rdmx_gfaa *faa), faa)

HOT_INLINE int wide_cas_pass(struct pass *pass, const struct rdmx_wide_gcas *cas, uint64_t tag)
{
    struct rdmx_wide_cas ours;

    if (!given(pass, cas) || !to_atomic(pass, cas->word, cas->old, 16, &ours.word, &ours.old) ||
        !commit(pass))
        return 0;
    memcpy(ours.expect, cas->expect, sizeof(ours.expect));
    memcpy(ours.desired, cas->desired, sizeof(ours.desired));
    memcpy(ours.compare_mask, cas->compare_mask, sizeof(ours.compare_mask));
    memcpy(ours.swap_mask, cas->swap_mask, sizeof(ours.swap_mask));
    return rdmx_qp_wide_cas(pass->route->qp, &ours, tag, pass->flags);
}

OPERATION(rdmx_worker_wide_cas, wide_cas_pass, (const struct rdmx_wide_gcas *cas), cas)

HOT_INLINE int wide_faa_pass(struct pass *pass, const struct rdmx_wide_gfaa *faa, uint64_t tag)
{
    struct rdmx_wide_faa ours;

    if (!given(pass, faa) || !to_atomic(pass, faa->word, faa->old, 16, &ours.word, &ours.old) ||
        !commit(pass))
        return 0;
    memcpy(ours.add, faa->add, sizeof(ours.add));
    memcpy(ours.boundary, faa->boundary, sizeof(ours.boundary));
    return rdmx_qp_wide_faa(pass->route->qp, &ours, tag, pass->flags);
}

OPERATION(rdmx_worker_wide_faa, wide_faa_pass, (const struct rdmx_wide_gfaa *faa), faa)

HOT_INLINE bool list_fits(struct pass *pass, const void *list, size_t count, uint32_t max,
                          const char *limit)
{
    return given(pass, list) &&
           (likely(count <= max) ||
            refuse(pass,
                   fail(E2BIG, "a list of %zu exceeds the worker's %s of %u", count, limit, max)));
}

HOT_INLINE bool to_pieces(struct pass *pass, const struct iovec *pieces, size_t count,
                          enum direction direction, struct rdmx_gaddr addr,
                          struct rdmx_remote *remote)
{
    struct rdmx_sge *sges = pass->worker->sges;
    size_t len = 0;

    if (count && !list_fits(pass, pieces, count, pass->worker->opts.max_sge, "max_sge"))
        return false;
    for (size_t i = 0; i < count; i++) {
        sges[i].len = pieces[i].iov_len;
        if (!to_local(pass, pieces[i].iov_base, sges[i].len, direction, &sges[i].local))
            return false;
        if (__builtin_add_overflow(len, sges[i].len, &len))
            len = SIZE_MAX;
    }
    return to_remote(pass, addr, len, remote) && commit(pass);
}

HOT_INLINE int readv_pass(struct pass *pass, const struct iovec *dst, size_t count,
                          struct rdmx_gaddr src, uint64_t tag)
{
    struct rdmx_remote remote;

    if (!to_pieces(pass, dst, count, SINK, src, &remote))
        return 0;
    return rdmx_qp_readv(pass->route->qp, pass->worker->sges, count, remote, tag, pass->flags);
}

OPERATION(rdmx_worker_readv, readv_pass,
          (const struct iovec *dst, size_t count, struct rdmx_gaddr src), dst, count, src)

HOT_INLINE int writev_pass(struct pass *pass, struct rdmx_gaddr dst, const struct iovec *src,
                           size_t count, uint64_t tag)
{
    struct rdmx_remote remote;

    if (!to_pieces(pass, src, count, SOURCE, dst, &remote))
        return 0;
    return rdmx_qp_writev(pass->route->qp, remote, pass->worker->sges, count, tag, pass->flags);
}

OPERATION(rdmx_worker_writev, writev_pass,
          (struct rdmx_gaddr dst, const struct iovec *src, size_t count), dst, src, count)

HOT_INLINE int cas_read_pass(struct pass *pass, const struct rdmx_gcas *cas,
                             const struct rdmx_gxfer *read, uint64_t tag)
{
    struct rdmx_cas atomic;
    struct rdmx_xfer xfer;

    if (!to_cas(pass, cas, &atomic) || !to_partner(pass, read, SINK, &xfer) || !commit(pass))
        return 0;
    return rdmx_qp_cas_read(pass->route->qp, &atomic, &xfer, tag, pass->flags);
}

OPERATION(rdmxi_worker_cas_read, cas_read_pass,
          (const struct rdmx_gcas *cas, const struct rdmx_gxfer *read), cas, read)

HOT_INLINE int write_cas_pass(struct pass *pass, const struct rdmx_gxfer *write,
                              const struct rdmx_gcas *cas, uint64_t tag)
{
    struct rdmx_cas atomic;
    struct rdmx_xfer xfer;

    if (!to_cas(pass, cas, &atomic) || !to_partner(pass, write, SOURCE, &xfer) || !commit(pass))
        return 0;
    return rdmx_qp_write_cas(pass->route->qp, &xfer, &atomic, tag, pass->flags);
}

OPERATION(rdmxi_worker_write_cas, write_cas_pass,
          (const struct rdmx_gxfer *write, const struct rdmx_gcas *cas), write, cas)

HOT_INLINE int write_faa_pass(struct pass *pass, const struct rdmx_gxfer *write,
                              const struct rdmx_gfaa *faa, uint64_t tag)
{
    struct rdmx_faa atomic;
    struct rdmx_xfer xfer;

    if (!to_faa(pass, faa, &atomic) || !to_partner(pass, write, SOURCE, &xfer) || !commit(pass))
        return 0;
    return rdmx_qp_write_faa(pass->route->qp, &xfer, &atomic, tag, pass->flags);
}

OPERATION(rdmxi_worker_write_faa, write_faa_pass,
          (const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa), write, faa)

/* An entry of @xfers on another node than the first, or else the first. */
static uint32_t other_node(const struct rdmx_xfer *xfers, size_t count)
{
    while (--count && xfers[count].remote.peer == xfers[0].remote.peer)
        continue;
    return xfers[count].remote.peer;
}

/* Translate entries for as long as they stay on @route and in the scratch. Returns how many. */
static NOINLINE size_t follow_route(const struct space_route *route, struct local_window scratch,
                                    const struct rdmx_gxfer *list, size_t count,
                                    struct rdmx_xfer *out)
{
    const struct space_route copy = *route; /* which the stores below cannot change */
    const struct rdmx_gxfer *entry = list;

    for (; entry != list + count; entry++, out++) {
        struct rdmx_gaddr addr = entry->remote;
        size_t len = entry->len;
        void *local = entry->local;

        if (unlikely(!route_holds(&copy, addr, len) || !window_holds(&scratch, local, len)))
            break;
        out->local = (struct rdmx_local){local, scratch.key, 0};
        out->remote = route_remote(&copy, addr);
        out->len = len;
    }
    return (size_t)(entry - list);
}

HOT_INLINE int many_pass(struct pass *pass, enum rdmx_op op, const struct rdmx_gxfer *list,
                         size_t count, uint64_t tag)
{
    struct rdmx_worker *worker = pass->worker;
    struct rdmx_xfer *xfers = worker->xfers;
    uint64_t differences = 0;

    if (!list_fits(pass, count ? list : NULL, count, worker->opts.depth, "depth"))
        return 0;

    uint64_t first = list[0].remote.raw;

    for (size_t i = 0; i < count; i++) {
        differences |= list[i].remote.raw ^ first;
        if (!to_xfer(pass, &list[i], op == RDMX_OP_READ ? SINK : SOURCE, &xfers[i]))
            return 0;
        if (i == 0)
            i += follow_route(pass->route, worker->scratch, list + 1, count - 1, xfers + 1);
    }

    bool spans = rdmx_gaddr_node((struct rdmx_gaddr){differences}) != 0;

    if (spans && (worker->linked || pass->flags & RDMX_LINK) &&
        !same_node(pass, xfers[0].remote.peer, other_node(xfers, count)))
        return 0;
    if (!commit(pass))
        return 0;
    if (spans && worker->lane_count > 1)
        return rdmxi_spread(worker, op, count, tag, pass->flags);
    return op == RDMX_OP_READ ? rdmx_qp_read_many(pass->route->qp, xfers, count, tag, pass->flags)
                              : rdmx_qp_write_many(pass->route->qp, xfers, count, tag, pass->flags);
}

HOT_INLINE int read_many_pass(struct pass *pass, const struct rdmx_gxfer *reads, size_t count,
                              uint64_t tag)
{
    return many_pass(pass, RDMX_OP_READ, reads, count, tag);
}

OPERATION(rdmxi_worker_read_many, read_many_pass, (const struct rdmx_gxfer *reads, size_t count),
          reads, count)

HOT_INLINE int write_many_pass(struct pass *pass, const struct rdmx_gxfer *writes, size_t count,
                               uint64_t tag)
{
    return many_pass(pass, RDMX_OP_WRITE, writes, count, tag);
}

OPERATION(rdmxi_worker_write_many, write_many_pass, (const struct rdmx_gxfer *writes, size_t count),
          writes, count)
