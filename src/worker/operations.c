/*
 * A worker's operations. Each only translates global addresses and plain pointers into requests,
 * and hands those to the builder of its QP, sink by sink as the calls of rdma.h do.
 *
 * For most sinks it knows just the open routes and the two windows that the worker has at hand, and
 * declines at anything else. For SINK_ANY it searches, connects, bounces, or says what is wrong.
 * As that may reset a QP, it then translates all of a call before the builder sees any of it.
 */
#include "backend/sinks.h"
#include "worker/worker.h"

/* One call on its way. */
struct pass {
    struct rdmx_worker *worker;
    const struct space_route *route; /* of the latest request, or NULL */
    size_t count;
    uint64_t tag;
    unsigned flags;
    bool may_span; /* its requests may be for several nodes */
    struct qp_call call;

    /* For SINK_ANY. */
    int refusal;
    uint32_t drafted;
    struct draft drafts[2];
    uint32_t bounced[2]; /* bytes, by direction */
    uint32_t copy_count;
};

enum direction {
    SOURCE,
    TARGET,
};

/* Give up. Only SINK_ANY works out the reason @rc. */
#define refuse(sink, pass, rc) ((sink) == SINK_ANY ? ((pass)->refusal = (rc)) : 0, false)

HOT_INLINE bool begin(enum sink sink, struct pass *pass, struct rdmx_worker *worker, size_t count,
                      uint64_t tag, unsigned flags)
{
    pass->worker = worker;
    pass->route = NULL;
    pass->count = count;
    pass->tag = tag;
    pass->flags = flags;
    pass->may_span = false;
    /* A blocking call sends what is queued on the other QPs too. */
    if (sink != SINK_ANY)
        return !(flags & RDMX_WAIT) || likely(!worker->queued);
    pass->drafted = pass->copy_count = pass->bounced[SOURCE] = pass->bounced[TARGET] = 0;
    pass->refusal = worker ? mind_port(worker) : fail(EINVAL, "the worker is NULL");
    return pass->refusal == 0;
}

HOT_INLINE bool given(enum sink sink, struct pass *pass, const void *argument)
{
    return likely(argument) || refuse(sink, pass, fail(EINVAL, "the operation's argument is NULL"));
}

/* ---- Global addresses ---- */

static bool find_route(struct pass *pass, struct rdmx_gaddr addr, size_t len)
{
    pass->refusal = rdmxi_check_range(pass->worker, addr, len);
    if (pass->refusal == 0)
        pass->refusal = rdmxi_reach(pass->worker, rdmx_gaddr_node(addr));
    return pass->refusal == 0;
}

/* Whether a request by @route may follow one by @earlier. */
HOT_INLINE bool may_follow(enum sink sink, struct pass *pass, const struct space_route *earlier,
                           const struct space_route *route)
{
    if (pass->may_span)
        return sink == SINK_ANY || sink == SINK_DC || likely(route->qp == earlier->qp);
    return likely(route->remote.peer == earlier->remote.peer) ||
           refuse(sink, pass,
                  fail(EXDEV,
                       "a chain cannot span memory nodes %u and %u, as nothing orders operations "
                       "between them",
                       earlier->remote.peer, route->remote.peer));
}

/* Set pass->route to the one that holds @len bytes at @addr. */
HOT_INLINE bool choose_route(enum sink sink, struct pass *pass, struct rdmx_gaddr addr, size_t len)
{
    const struct rdmx_worker *worker = pass->worker;
    const struct space_route *earlier = pass->route;
    uint64_t index = addr.raw >> RDMX_OFFSET_BITS;

    if (earlier && likely(route_holds(earlier, addr, len)))
        return true;
    if ((unlikely(index >= worker->route_count) ||
         !route_holds(&worker->routes[index], addr, len)) &&
        !(sink == SINK_ANY && find_route(pass, addr, len)))
        return false;
    pass->route = &worker->routes[index];
    if (!pass->route)
        __builtin_unreachable();
    if (earlier)
        return may_follow(sink, pass, earlier, pass->route);
    return !sink_has_chains(sink) || !worker->linked ||
           may_follow(sink, pass, worker->last, pass->route);
}

/* ---- Local buffers ---- */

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

/* Sources fill the space from its start and targets from its end, so an atomic's result is aligned.
 */
static bool bounce(struct pass *pass, const void *data, size_t len, enum direction direction,
                   struct rdmx_local *out)
{
    struct rdmx_worker *worker = pass->worker;
    uint32_t *bounced = pass->bounced;

    if (!(pass->flags & RDMX_WAIT) || len > RDMX_BOUNCE_BYTES - bounced[SOURCE] - bounced[TARGET])
        return refuse(SINK_ANY, pass,
                      fail(EFAULT,
                           "the %zu bytes at %p are not registered; use the worker's scratch or an "
                           "added region, or RDMX_WAIT for up to %d bytes",
                           len, data, RDMX_BOUNCE_BYTES));
    bounced[direction] += (uint32_t)len;

    uint32_t offset =
        direction == SOURCE ? bounced[SOURCE] - (uint32_t)len : RDMX_BOUNCE_BYTES - bounced[TARGET];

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
        return refuse(SINK_ANY, pass, fail(EINVAL, "the operation's local buffer is NULL"));
    if (!find_window(pass->worker, data, len))
        return bounce(pass, data, len, direction, out);
    out->key = pass->worker->recent.key;
    return true;
}

/* The local side of an @op by pass->route. An atomic with none leaves its result in a bin. */
HOT_INLINE bool to_local(enum sink sink, struct pass *pass, unsigned op, const void *data,
                         size_t len, struct rdmx_local *out)
{
    *out = rdmx_local_inline(data);
    if (!key_at_hand(pass->worker, data, len, &out->key)) {
        if (op_has_payload(op) && pass->flags & RDMX_INLINE)
            return true;
        if (data || !op_is_atomic(op))
            return sink == SINK_ANY &&
                   find_local(pass, data, len, op_has_payload(op) ? SOURCE : TARGET, out);
        *out = bin_of(pass->worker, pass->route);
    }
    if (sink != SINK_ANY && !out->addr)
        __builtin_unreachable();
    return true;
}

/* ---- Requests ---- */

HOT_INLINE bool translate(enum sink sink, struct pass *pass, struct draft *draft, enum rdmx_op op,
                          const void *data, struct rdmx_gaddr addr, size_t len)
{
    bool begins = sink != SINK_ANY && !pass->route;
    struct rdmx_local local;

    if (!choose_route(sink, pass, addr, len))
        return false;
    if (begins && !(sink_suits(sink, pass->route->qp) &&
                    call_begin(sink, &pass->call, pass->route->qp, op, pass->count, pass->flags)))
        return false;
    if (!to_local(sink, pass, op, data, len, &local))
        return false;
    draft_transfer(draft, op, local, route_remote(pass->route, addr), len, pass->tag);
    return true;
}

/* Where to draft the next request: in @spare, unless it has to be kept. */
HOT_INLINE struct draft *next_draft(enum sink sink, struct pass *pass, struct draft *spare)
{
    return sink == SINK_ANY ? &pass->drafts[pass->drafted++] : spare;
}

HOT_INLINE bool add_xfer(enum sink sink, struct pass *pass, enum rdmx_op op, const void *data,
                         struct rdmx_gaddr addr, size_t len, unsigned flags)
{
    struct draft spare, *draft = next_draft(sink, pass, &spare);

    return translate(sink, pass, draft, op, data, addr, len) &&
           (sink == SINK_ANY || call_add(sink, &pass->call, draft, flags));
}

/* Add @op from @args, which is a struct of its kind. */
HOT_INLINE bool add_op(enum sink sink, struct pass *pass, enum rdmx_op op, const void *args,
                       unsigned flags)
{
    const struct rdmx_gxfer *xfer = args;
    const struct rdmx_gcas *cas = args;
    const struct rdmx_gfaa *faa = args;

    if (!op_is_atomic(op))
        return add_xfer(sink, pass, op, xfer->local, xfer->remote, xfer->len, flags);

    struct draft spare, *draft = next_draft(sink, pass, &spare);

    if (op == RDMX_OP_CAS || op == RDMX_OP_MASKED_CAS) {
        if (!translate(sink, pass, draft, op, cas->old, cas->word, 8))
            return false;
        draft->req.expect = cas->expect;
        draft->req.desired = cas->desired;
        draft->req.compare_mask = cas->compare_mask;
        draft->req.swap_mask = cas->swap_mask;
    } else {
        if (!translate(sink, pass, draft, op, faa->old, faa->word, 8))
            return false;
        draft->req.add = faa->add;
        draft->req.boundary = faa->boundary;
    }
    return sink == SINK_ANY || call_add(sink, &pass->call, draft, flags);
}

/* ---- Handing over ---- */

/* The call is translated, and goes to its QP next. */
HOT_INLINE void note_route(enum sink sink, const struct pass *pass)
{
    struct rdmx_worker *worker = pass->worker;

    if (sink_has_chains(sink) && (worker->linked || pass->flags & RDMX_LINK))
        set_linked(worker, pass->flags & RDMX_LINK);
    worker->last = pass->route;
    if (!(pass->flags & RDMX_WAIT))
        worker->queued |= pass->route->lane_bit;
    else if (sink == SINK_ANY && worker->queued)
        rdmxi_submit_others(worker);
}

HOT_INLINE int give_up(enum sink sink, const struct pass *pass)
{
    if (sink != SINK_ANY)
        return DECLINED;
    return pass->worker ? rdmxi_refuse(pass->worker, pass->refusal) : pass->refusal;
}

/* Pass on the QP's verdict @rc. */
HOT_INLINE int conclude(enum sink sink, const struct pass *pass, int rc)
{
    struct rdmx_worker *worker = pass->worker;

    if (unlikely(rc < 0) && (rc = rdmxi_failed(worker, rc)) > 0)
        __builtin_unreachable();
    for (uint32_t i = 0; sink == SINK_ANY && rc == 0 && i < pass->copy_count; i++)
        memcpy(worker->copies[i].to, worker->bounce + worker->copies[i].offset,
               worker->copies[i].len);
    return rc;
}

static int queue_drafts(struct pass *pass)
{
    struct draft *last = &pass->drafts[pass->drafted - 1];
    struct draft *lead = pass->drafted == 2 ? pass->drafts : NULL;
    struct rdmx_qp *qp = pass->route->qp;
    int rc = DECLINED;

    note_route(SINK_ANY, pass);
    if (qp->sink == SINK_NOW && pass->flags == RDMX_WAIT)
        rc = call_chain(SINK_NOW, qp, lead, last, RDMX_WAIT);
    if (rc == DECLINED)
        rc = call_chain(SINK_ANY, qp, lead, last, pass->flags);
    return conclude(SINK_ANY, pass, rc);
}

HOT_INLINE int finish(enum sink sink, struct pass *pass)
{
    if (sink == SINK_ANY)
        return queue_drafts(pass);
    note_route(sink, pass);
    return conclude(sink, pass, call_commit(sink, &pass->call));
}

/* ---- The calls ---- */

/* Unless it is inlined, SINK_RC saves registers first, which other devices need not pay for. */
#ifdef RDMX_LTO
#define DEFINE_WORKER_CALL(name, ...) DEFINE_CALL(name, rdmx_worker, HOT_INLINE, __VA_ARGS__)
#else
#define DEFINE_WORKER_CALL(name, ...) DEFINE_CALL(name, rdmx_worker, APART, __VA_ARGS__)
#endif

HOT_INLINE int do_xfer(enum sink sink, struct rdmx_worker *worker, enum rdmx_op op,
                       const void *data, struct rdmx_gaddr addr, size_t len, uint64_t tag,
                       unsigned flags)
{
    struct pass pass;

    if (!begin(sink, &pass, worker, 1, tag, flags) ||
        !add_xfer(sink, &pass, op, data, addr, len, flags))
        return give_up(sink, &pass);
    return finish(sink, &pass);
}

/* A call of one atomic, or of @last behind @lead. Each is a struct of its op's kind. */
HOT_INLINE int do_ops(enum sink sink, struct rdmx_worker *worker, unsigned lead_op,
                      const void *lead, enum rdmx_op last_op, const void *last, uint64_t tag,
                      unsigned flags)
{
    struct pass pass;

    if (!begin(sink, &pass, worker, lead_op ? 2 : 1, tag, flags) || !given(sink, &pass, last) ||
        (lead_op && !(given(sink, &pass, lead) &&
                      add_op(sink, &pass, lead_op, lead, lead_flags(flags, lead_op)))) ||
        !add_op(sink, &pass, last_op, last, tail_flags(flags, lead_op)))
        return give_up(sink, &pass);
    return finish(sink, &pass);
}

HOT_INLINE bool has_masks(const struct rdmx_gcas *cas)
{
    return likely(cas) && unlikely(cas->compare_mask | cas->swap_mask);
}

HOT_INLINE int do_read(enum sink sink, struct rdmx_worker *worker, void *dst, struct rdmx_gaddr src,
                       size_t len, uint64_t tag, unsigned flags)
{
    return do_xfer(sink, worker, RDMX_OP_READ, dst, src, len, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_read, do_read, LONE, (void *dst, struct rdmx_gaddr src, size_t len),
                   dst, src, len)

HOT_INLINE int do_write(enum sink sink, struct rdmx_worker *worker, struct rdmx_gaddr dst,
                        const void *src, size_t len, uint64_t tag, unsigned flags)
{
    return do_xfer(sink, worker, RDMX_OP_WRITE, src, dst, len, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write, do_write, LONE | RDMX_INLINE,
                   (struct rdmx_gaddr dst, const void *src, size_t len), dst, src, len)

HOT_INLINE int do_masked_cas(enum sink sink, struct rdmx_worker *worker,
                             const struct rdmx_gcas *cas, uint64_t tag, unsigned flags)
{
    if (has_masks(cas))
        return do_ops(sink, worker, 0, NULL, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return do_ops(sink, worker, 0, NULL, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_masked_cas, do_masked_cas, 0, (const struct rdmx_gcas *cas), cas)

HOT_INLINE int do_masked_faa(enum sink sink, struct rdmx_worker *worker,
                             const struct rdmx_gfaa *faa, uint64_t tag, unsigned flags)
{
    if (likely(faa) && faa->boundary)
        return do_ops(sink, worker, 0, NULL, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return do_ops(sink, worker, 0, NULL, RDMX_OP_FAA, faa, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_masked_faa, do_masked_faa, 0, (const struct rdmx_gfaa *faa), faa)

HOT_INLINE int do_cas(enum sink sink, struct rdmx_worker *worker, struct rdmx_gaddr word,
                      uint64_t expect, uint64_t desired, uint64_t *old, uint64_t tag,
                      unsigned flags)
{
    const struct rdmx_gcas cas = {.word = word, .old = old, .expect = expect, .desired = desired};

    return do_ops(sink, worker, 0, NULL, RDMX_OP_CAS, &cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_cas, do_cas, LONE,
                   (struct rdmx_gaddr word, uint64_t expect, uint64_t desired, uint64_t *old), word,
                   expect, desired, old)

HOT_INLINE int do_faa(enum sink sink, struct rdmx_worker *worker, struct rdmx_gaddr word,
                      uint64_t add, uint64_t *old, uint64_t tag, unsigned flags)
{
    const struct rdmx_gfaa faa = {.word = word, .old = old, .add = add};

    return do_ops(sink, worker, 0, NULL, RDMX_OP_FAA, &faa, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_faa, do_faa, LONE,
                   (struct rdmx_gaddr word, uint64_t add, uint64_t *old), word, add, old)

HOT_INLINE int do_cas_read(enum sink sink, struct rdmx_worker *worker, const struct rdmx_gcas *cas,
                           const struct rdmx_gxfer *read, uint64_t tag, unsigned flags)
{
    if (has_masks(cas))
        return do_ops(sink, worker, RDMX_OP_MASKED_CAS, cas, RDMX_OP_READ, read, tag, flags);
    return do_ops(sink, worker, RDMX_OP_CAS, cas, RDMX_OP_READ, read, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_cas_read, do_cas_read, 0,
                   (const struct rdmx_gcas *cas, const struct rdmx_gxfer *read), cas, read)

HOT_INLINE int do_write_cas(enum sink sink, struct rdmx_worker *worker,
                            const struct rdmx_gxfer *write, const struct rdmx_gcas *cas,
                            uint64_t tag, unsigned flags)
{
    if (has_masks(cas))
        return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_cas, do_write_cas, RDMX_INLINE,
                   (const struct rdmx_gxfer *write, const struct rdmx_gcas *cas), write, cas)

HOT_INLINE int do_write_faa(enum sink sink, struct rdmx_worker *worker,
                            const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa,
                            uint64_t tag, unsigned flags)
{
    if (likely(faa) && unlikely(faa->boundary))
        return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_FAA, faa, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_faa, do_write_faa, RDMX_INLINE,
                   (const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa), write, faa)

static bool list_fits(struct pass *pass, const void *list, size_t count, uint32_t max,
                      const char *limit)
{
    return given(SINK_ANY, pass, list) &&
           (count <= max ||
            refuse(SINK_ANY, pass,
                   fail(E2BIG, "a list of %zu exceeds the worker's %s of %u", count, limit, max)));
}

/* Translate a batch in one pass into the shares of the lanes, each of which is a batch of its QP.
 */
HOT_INLINE int share_out(struct pass *pass, enum rdmx_op op, const struct rdmx_gxfer *list)
{
    struct rdmx_worker *worker = pass->worker;
    uint32_t lane_mask = worker_uses_dc(worker) ? 0 : UINT32_MAX;
    struct lane **sharers = worker->sharers, **end = sharers;
    const struct rdmx_gxfer *stop = list + pass->count;
    int rc;

    for (; list != stop && choose_route(SINK_ANY, pass, list->remote, list->len); list++) {
        struct lane *lane = &worker->lanes[pass->route->remote.peer & lane_mask];
        struct rdmx_xfer *xfer = &lane->share[lane->shared];

        if (lane->shared++ == 0)
            *end++ = lane;
        xfer->remote = route_remote(pass->route, list->remote);
        xfer->len = list->len;
        if (!to_local(SINK_ANY, pass, op, list->local, list->len, &xfer->local))
            break;
        pass->may_span = !worker->linked && !(pass->flags & RDMX_LINK);
    }
    if (list == stop) {
        note_route(SINK_ANY, pass);
        rc = rdmxi_spread(worker, op, (uint32_t)(end - sharers), pass->tag, pass->flags);
        rc = conclude(SINK_ANY, pass, rc);
    } else {
        rc = give_up(SINK_ANY, pass);
    }
    while (end != sharers)
        (*--end)->shared = 0;
    return rc;
}

HOT_INLINE int do_many(enum sink sink, struct rdmx_worker *worker, enum rdmx_op op,
                       const struct rdmx_gxfer *list, size_t count, uint64_t tag, unsigned flags)
{
    struct shm_step steps[MOST_STEPS];
    struct pass pass;

    if (!begin(sink, &pass, worker, count, tag, flags) || !given(sink, &pass, count ? list : NULL))
        return give_up(sink, &pass);
    if (sink == SINK_ANY)
        return list_fits(&pass, list, count, worker->opts.depth, "depth")
                   ? share_out(&pass, op, list)
                   : give_up(sink, &pass);

    struct draft first;

    if (!translate(sink, &pass, &first, op, list->local, list->remote, list->len))
        return DECLINED;

    const struct rdmx_gxfer *end = list + count;

    /* Most batches that need several QPs show it at their ends, before any work is wasted. */
    if (!pass.call.build.addressed &&
        unlikely(rdmx_gaddr_node(list->remote) != rdmx_gaddr_node(end[-1].remote)))
        return DECLINED;
    call_is_batch(sink, &pass.call, steps);
    if (!call_add(sink, &pass.call, &first, batch_flags(flags, true)))
        return DECLINED;
    pass.may_span = !sink_has_chains(sink) || !(worker->linked || flags & RDMX_LINK);
    while (++list != end)
        if (!add_op(sink, &pass, op, list, batch_flags(flags, false)))
            return DECLINED;
    note_route(sink, &pass);
    return conclude(sink, &pass, call_commit_batch(sink, &pass.call, op));
}

HOT_INLINE int do_read_many(enum sink sink, struct rdmx_worker *worker,
                            const struct rdmx_gxfer *reads, size_t count, uint64_t tag,
                            unsigned flags)
{
    return do_many(sink, worker, RDMX_OP_READ, reads, count, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_read_many, do_read_many, 0,
                   (const struct rdmx_gxfer *reads, size_t count), reads, count)

HOT_INLINE int do_write_many(enum sink sink, struct rdmx_worker *worker,
                             const struct rdmx_gxfer *writes, size_t count, uint64_t tag,
                             unsigned flags)
{
    return do_many(sink, worker, RDMX_OP_WRITE, writes, count, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_many, do_write_many, RDMX_INLINE,
                   (const struct rdmx_gxfer *writes, size_t count), writes, count)

/* ---- The calls that only SINK_ANY takes ---- */

static bool to_wide(struct pass *pass, struct rdmx_gaddr word, const uint64_t *old,
                    struct rdmx_remote *remote, struct rdmx_local *local)
{
    if (!choose_route(SINK_ANY, pass, word, 16) ||
        !to_local(SINK_ANY, pass, RDMX_OP_WIDE_CAS, old, 16, local))
        return false;
    *remote = route_remote(pass->route, word);
    note_route(SINK_ANY, pass);
    return true;
}

int rdmx_worker_wide_cas(struct rdmx_worker *worker, const struct rdmx_wide_gcas *cas, uint64_t tag,
                         unsigned flags)
{
    struct rdmx_wide_cas ours;
    struct pass pass;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags) || !given(SINK_ANY, &pass, cas) ||
        !to_wide(&pass, cas->word, cas->old, &ours.word, &ours.old))
        return give_up(SINK_ANY, &pass);
    memcpy(ours.expect, cas->expect, sizeof(ours.expect));
    memcpy(ours.desired, cas->desired, sizeof(ours.desired));
    memcpy(ours.compare_mask, cas->compare_mask, sizeof(ours.compare_mask));
    memcpy(ours.swap_mask, cas->swap_mask, sizeof(ours.swap_mask));
    return conclude(SINK_ANY, &pass, rdmx_qp_wide_cas(pass.route->qp, &ours, tag, flags));
}

int rdmx_worker_wide_faa(struct rdmx_worker *worker, const struct rdmx_wide_gfaa *faa, uint64_t tag,
                         unsigned flags)
{
    struct rdmx_wide_faa ours;
    struct pass pass;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags) || !given(SINK_ANY, &pass, faa) ||
        !to_wide(&pass, faa->word, faa->old, &ours.word, &ours.old))
        return give_up(SINK_ANY, &pass);
    memcpy(ours.add, faa->add, sizeof(ours.add));
    memcpy(ours.boundary, faa->boundary, sizeof(ours.boundary));
    return conclude(SINK_ANY, &pass, rdmx_qp_wide_faa(pass.route->qp, &ours, tag, flags));
}

static int do_pieces(struct rdmx_worker *worker, enum rdmx_op op, const struct iovec *pieces,
                     size_t count, struct rdmx_gaddr addr, uint64_t tag, unsigned flags)
{
    struct pass pass;
    size_t len = 0;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags) ||
        (count && !list_fits(&pass, pieces, count, worker->opts.max_sge, "max_sge")))
        return give_up(SINK_ANY, &pass);

    struct rdmx_sge *sges = worker->sges;

    for (size_t i = 0; i < count; i++) {
        sges[i].len = pieces[i].iov_len;
        if (!to_local(SINK_ANY, &pass, op, pieces[i].iov_base, sges[i].len, &sges[i].local))
            return give_up(SINK_ANY, &pass);
        if (__builtin_add_overflow(len, sges[i].len, &len))
            len = SIZE_MAX;
    }
    if (!choose_route(SINK_ANY, &pass, addr, len))
        return give_up(SINK_ANY, &pass);
    note_route(SINK_ANY, &pass);

    struct rdmx_remote remote = route_remote(pass.route, addr);
    struct rdmx_qp *qp = pass.route->qp;

    return conclude(SINK_ANY, &pass,
                    op == RDMX_OP_READ ? rdmx_qp_readv(qp, sges, count, remote, tag, flags)
                                       : rdmx_qp_writev(qp, remote, sges, count, tag, flags));
}

int rdmx_worker_readv(struct rdmx_worker *worker, const struct iovec *dst, size_t count,
                      struct rdmx_gaddr src, uint64_t tag, unsigned flags)
{
    return do_pieces(worker, RDMX_OP_READ, dst, count, src, tag, flags);
}

int rdmx_worker_writev(struct rdmx_worker *worker, struct rdmx_gaddr dst, const struct iovec *src,
                       size_t count, uint64_t tag, unsigned flags)
{
    return do_pieces(worker, RDMX_OP_WRITE, src, count, dst, tag, flags);
}
