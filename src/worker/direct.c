/*
 * A worker's common operations, from global addresses straight into an mlx5 ring. Like the core's
 * short cuts, these give no reasons: at any doubt they change nothing, and operations.c decides.
 */
#include "run.h"
#include "worker/worker.h"

/* An operation on its way into the ring. */
struct direct {
    struct rdmx_worker *worker;
    const struct space_route *route;
    struct run run;
    uint64_t tag;
};

bool rdmxi_can_go_direct(const struct rdmx_qp *qp)
{
    return qp_has_runs(qp);
}

HOT_INLINE bool choose_route(struct direct *op, struct rdmx_gaddr addr)
{
    uint64_t index = addr.raw >> RDMX_OFFSET_BITS;

    if (unlikely(index >= op->worker->direct_routes))
        return false;
    op->route = &op->worker->routes[index];
    return true;
}

/* Make ready for @count requests to the node of @addr. */
HOT_INLINE bool begin(struct direct *op, struct rdmx_gaddr addr, size_t count)
{
    return choose_route(op, addr) && run_begin(&op->run, op->route->qp, count);
}

/* A later request of a chain or a batch may be in the node's other space. */
HOT_INLINE bool reaches(struct direct *op, struct rdmx_gaddr addr, size_t len)
{
    if (likely(route_holds(op->route, addr, len)))
        return true;
    return !op->run.is_empty && choose_route(op, addr) && op->route->qp == op->run.qp &&
           route_holds(op->route, addr, len);
}

HOT_INLINE bool finish(struct direct *op, unsigned flags)
{
    run_commit(&op->run, flags);
    op->worker->last = op->route;
    op->worker->queued |= op->route->lane_bit;
    return true;
}

HOT_INLINE bool translate(struct direct *op, struct draft *draft, enum rdmx_op kind,
                          const void *data, struct rdmx_gaddr addr, size_t len)
{
    struct rdmx_local local = rdmx_local_inline(data);

    if (!reaches(op, addr, len))
        return false;
    if (!key_at_hand(op->worker, data, len, &local.key)) {
        if (data || !op_is_atomic(kind))
            return false;
        local = sink_of(op->worker, op->route);
    }
    draft_transfer(draft, kind, local, route_remote(op->route, addr), len, op->tag);
    return true;
}

HOT_INLINE bool add_xfer(struct direct *op, enum rdmx_op kind, const void *data,
                         struct rdmx_gaddr addr, size_t len, unsigned flags)
{
    struct draft draft;

    return translate(op, &draft, kind, data, addr, len) && run_add(&op->run, &draft, flags);
}

HOT_INLINE bool add_listed(struct direct *op, enum rdmx_op kind, const struct rdmx_gxfer *xfer,
                           unsigned flags)
{
    return add_xfer(op, kind, xfer->local, xfer->remote, xfer->len, flags);
}

HOT_INLINE bool add_cas(struct direct *op, enum rdmx_op kind, const struct rdmx_gcas *cas,
                        unsigned flags)
{
    struct draft draft;

    if (!translate(op, &draft, kind, cas->old, cas->word, 8))
        return false;
    draft.req.expect = cas->expect;
    draft.req.desired = cas->desired;
    draft.req.compare_mask = cas->compare_mask;
    draft.req.swap_mask = cas->swap_mask;
    return run_add(&op->run, &draft, flags);
}

HOT_INLINE bool add_faa(struct direct *op, enum rdmx_op kind, const struct rdmx_gfaa *faa,
                        unsigned flags)
{
    struct draft draft;

    if (!translate(op, &draft, kind, faa->old, faa->word, 8))
        return false;
    draft.req.add = faa->add;
    draft.req.boundary = faa->boundary;
    return run_add(&op->run, &draft, flags);
}

/* @body with the atomic's kind as a constant. Choosing at the start leaves each a straight line. */
#define BY_KIND(is_masked, kind, body, op, ...)                                                    \
    (unlikely(is_masked) ? body(op, RDMX_OP_MASKED_##kind, __VA_ARGS__)                            \
                         : body(op, RDMX_OP_##kind, __VA_ARGS__))
#define BY_CAS(cas, ...)                                                                           \
    (likely(cas) && BY_KIND((cas)->compare_mask | (cas)->swap_mask, CAS, __VA_ARGS__))
#define BY_FAA(faa, ...) (likely(faa) && BY_KIND((faa)->boundary, FAA, __VA_ARGS__))

/* Unless it is inlined, an attempt saves registers first, which other devices need not pay for. */
#ifdef RDMX_LTO
#define ATTEMPT           HOT_INLINE
#define is_futile(worker) false
#else
#define ATTEMPT           static APART
#define is_futile(worker) unlikely(!(worker)->direct_routes)
#endif

/* Define rdmx_worker_@name. Its body is there twice over, as constant flags take no register. */
#define DIRECT(name, params, ...)                                                                  \
    ATTEMPT int name##_attempt(struct rdmx_worker *worker, UNPACK params, uint64_t tag,            \
                               unsigned flags)                                                     \
    {                                                                                              \
        struct direct op = {.worker = worker, .tag = tag};                                         \
                                                                                                   \
        if (likely(flags ? name##_direct(&op, __VA_ARGS__, RDMX_SIGNAL)                            \
                         : name##_direct(&op, __VA_ARGS__, 0)))                                    \
            return 0;                                                                              \
        return rdmxi_worker_##name(worker, __VA_ARGS__, tag, flags);                               \
    }                                                                                              \
                                                                                                   \
    HOT_API int rdmx_worker_##name(struct rdmx_worker *worker, UNPACK params, uint64_t tag,        \
                                   unsigned flags)                                                 \
    {                                                                                              \
        if (unlikely(flags & ~RDMX_SIGNAL) || unlikely(!worker) || is_futile(worker))              \
            return rdmxi_worker_##name(worker, __VA_ARGS__, tag, flags);                           \
        return name##_attempt(worker, __VA_ARGS__, tag, flags);                                    \
    }

HOT_INLINE bool read_direct(struct direct *op, void *dst, struct rdmx_gaddr src, size_t len,
                            unsigned flags)
{
    return begin(op, src, 1) && add_xfer(op, RDMX_OP_READ, dst, src, len, flags) &&
           finish(op, flags);
}

DIRECT(read, (void *dst, struct rdmx_gaddr src, size_t len), dst, src, len)

HOT_INLINE bool write_direct(struct direct *op, struct rdmx_gaddr dst, const void *src, size_t len,
                             unsigned flags)
{
    return begin(op, dst, 1) && add_xfer(op, RDMX_OP_WRITE, src, dst, len, flags) &&
           finish(op, flags);
}

DIRECT(write, (struct rdmx_gaddr dst, const void *src, size_t len), dst, src, len)

HOT_INLINE bool masked_cas_as(struct direct *op, enum rdmx_op kind, const struct rdmx_gcas *cas,
                              unsigned flags)
{
    return begin(op, cas->word, 1) && add_cas(op, kind, cas, flags) && finish(op, flags);
}

HOT_INLINE bool masked_cas_direct(struct direct *op, const struct rdmx_gcas *cas, unsigned flags)
{
    return BY_CAS(cas, masked_cas_as, op, cas, flags);
}

DIRECT(masked_cas, (const struct rdmx_gcas *cas), cas)

HOT_INLINE bool masked_faa_as(struct direct *op, enum rdmx_op kind, const struct rdmx_gfaa *faa,
                              unsigned flags)
{
    return begin(op, faa->word, 1) && add_faa(op, kind, faa, flags) && finish(op, flags);
}

HOT_INLINE bool masked_faa_direct(struct direct *op, const struct rdmx_gfaa *faa, unsigned flags)
{
    return BY_FAA(faa, masked_faa_as, op, faa, flags);
}

DIRECT(masked_faa, (const struct rdmx_gfaa *faa), faa)

HOT_INLINE bool cas_direct(struct direct *op, struct rdmx_gaddr word, uint64_t expect,
                           uint64_t desired, uint64_t *old, unsigned flags)
{
    const struct rdmx_gcas cas = {.word = word, .old = old, .expect = expect, .desired = desired};

    return masked_cas_direct(op, &cas, flags);
}

DIRECT(cas, (struct rdmx_gaddr word, uint64_t expect, uint64_t desired, uint64_t *old), word,
       expect, desired, old)

HOT_INLINE bool faa_direct(struct direct *op, struct rdmx_gaddr word, uint64_t add, uint64_t *old,
                           unsigned flags)
{
    const struct rdmx_gfaa faa = {.word = word, .old = old, .add = add};

    return masked_faa_direct(op, &faa, flags);
}

DIRECT(faa, (struct rdmx_gaddr word, uint64_t add, uint64_t *old), word, add, old)

HOT_INLINE bool cas_read_as(struct direct *op, enum rdmx_op kind, const struct rdmx_gcas *cas,
                            const struct rdmx_gxfer *read, unsigned flags)
{
    return likely(read) && begin(op, cas->word, 2) && run_orders_read_after_atomic(&op->run) &&
           add_cas(op, kind, cas, REQ_PART) && add_listed(op, RDMX_OP_READ, read, flags) &&
           finish(op, flags);
}

HOT_INLINE bool cas_read_direct(struct direct *op, const struct rdmx_gcas *cas,
                                const struct rdmx_gxfer *read, unsigned flags)
{
    return BY_CAS(cas, cas_read_as, op, cas, read, flags);
}

DIRECT(cas_read, (const struct rdmx_gcas *cas, const struct rdmx_gxfer *read), cas, read)

HOT_INLINE bool begin_with_write(struct direct *op, const struct rdmx_gxfer *write)
{
    return likely(write) && begin(op, write->remote, 2) &&
           add_listed(op, RDMX_OP_WRITE, write, REQ_PART);
}

HOT_INLINE bool write_cas_as(struct direct *op, enum rdmx_op kind, const struct rdmx_gxfer *write,
                             const struct rdmx_gcas *cas, unsigned flags)
{
    return begin_with_write(op, write) && add_cas(op, kind, cas, flags) && finish(op, flags);
}

HOT_INLINE bool write_cas_direct(struct direct *op, const struct rdmx_gxfer *write,
                                 const struct rdmx_gcas *cas, unsigned flags)
{
    return BY_CAS(cas, write_cas_as, op, write, cas, flags);
}

DIRECT(write_cas, (const struct rdmx_gxfer *write, const struct rdmx_gcas *cas), write, cas)

HOT_INLINE bool write_faa_as(struct direct *op, enum rdmx_op kind, const struct rdmx_gxfer *write,
                             const struct rdmx_gfaa *faa, unsigned flags)
{
    return begin_with_write(op, write) && add_faa(op, kind, faa, flags) && finish(op, flags);
}

HOT_INLINE bool write_faa_direct(struct direct *op, const struct rdmx_gxfer *write,
                                 const struct rdmx_gfaa *faa, unsigned flags)
{
    return BY_FAA(faa, write_faa_as, op, write, faa, flags);
}

DIRECT(write_faa, (const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa), write, faa)

HOT_INLINE bool add_to_batch(struct direct *op, enum rdmx_op kind, const struct rdmx_gxfer *xfer)
{
    if ((kind == RDMX_OP_WRITE && !run_has_space(&op->run)) ||
        !add_listed(op, kind, xfer, REQ_PART))
        return false;
    run_settle(&op->run);
    return true;
}

/* Only a batch that stays on one node. */
HOT_INLINE bool many_direct(struct direct *op, enum rdmx_op kind, const struct rdmx_gxfer *list,
                            size_t count, unsigned flags)
{
    if (unlikely(!list) || unlikely(!count) || !begin(op, list->remote, count) ||
        !add_to_batch(op, kind, list))
        return false;
    for (const struct rdmx_gxfer *end = list + count; ++list != end;)
        if (!add_to_batch(op, kind, list))
            return false;
    run_conclude(&op->run, flags);
    return finish(op, flags);
}

HOT_INLINE bool read_many_direct(struct direct *op, const struct rdmx_gxfer *reads, size_t count,
                                 unsigned flags)
{
    return many_direct(op, RDMX_OP_READ, reads, count, flags);
}

DIRECT(read_many, (const struct rdmx_gxfer *reads, size_t count), reads, count)

HOT_INLINE bool write_many_direct(struct direct *op, const struct rdmx_gxfer *writes, size_t count,
                                  unsigned flags)
{
    return many_direct(op, RDMX_OP_WRITE, writes, count, flags);
}

DIRECT(write_many, (const struct rdmx_gxfer *writes, size_t count), writes, count)

HOT_API int rdmx_worker_poll(struct rdmx_worker *worker, int max, struct rdmx_completion *out)
{
    if (likely(worker) && likely(out) && max == 1 && likely(!sifts_completions(worker)) &&
        run_poll(worker->cq, out))
        return 1;
    return rdmxi_worker_poll(worker, max, out);
}
