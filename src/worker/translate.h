/*
 * A worker's calls only translate global addresses and plain pointers into requests, and hand those
 * to the builder of their QP, sink by sink as the calls of rdma.h do.
 *
 * For most sinks a call knows just the open routes and the two windows that the worker has at hand,
 * and declines at anything else. For SINK_ANY it searches, connects, bounces, or says what is
 * wrong. As that may reset a QP, it then translates all of a call before the builder sees any of
 * it.
 */
#ifndef RDMX_WORKER_TRANSLATE_H
#define RDMX_WORKER_TRANSLATE_H

#include "backend/sinks.h"
#include "worker/fiber.h"

/* One call on its way. */
struct pass {
    struct rdmx_worker *worker;
    const struct space_route *route; /* of the latest request, or NULL */
    size_t count;
    uint64_t tag;
    unsigned flags;
    bool may_span;          /* its requests may be for several nodes */
    struct shm_step *steps; /* of a batch, for call_begin() */
    struct qp_call call;

    /* For SINK_ANY. */
    int refusal;
    uint32_t drafted;
    struct draft drafts[2];
    uint32_t bounced[2]; /* bytes, by direction */
};

enum direction {
    SOURCE,
    TARGET,
};

/* What only SINK_ANY does, in translate.c. Those that fail set pass->refusal. */
bool rdmxi_find_route(struct pass *pass, struct rdmx_gaddr addr, size_t len, bool changes);
bool rdmxi_find_local(struct pass *pass, const void *data, size_t len, enum direction direction,
                      struct rdmx_local *out);
int rdmxi_queue_drafts(struct pass *pass);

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
    pass->steps = NULL;
    /* A blocking call sends what is queued on the other QPs too. A chain stays on its own. */
    if (sink != SINK_ANY)
        return !(flags & RDMX_WAIT) || likely(!worker->queued) ||
               (sink_has_chains(sink) && worker->linked && worker->lane_count <= 64 &&
                worker->queued == worker->last->lane_bit);
    pass->drafted = pass->bounced[SOURCE] = pass->bounced[TARGET] = 0;
    pass->refusal = worker ? mind_port(worker) : fail(EINVAL, "the worker is NULL");
    return pass->refusal == 0;
}

HOT_INLINE bool given(enum sink sink, struct pass *pass, const void *argument)
{
    return likely(argument) || refuse(sink, pass, fail(EINVAL, "the operation's argument is NULL"));
}

HOT_INLINE bool list_fits(enum sink sink, struct pass *pass, const void *list, size_t count,
                          uint32_t max, const char *limit)
{
    return given(sink, pass, list) &&
           (likely(count <= max) ||
            refuse(sink, pass,
                   fail(E2BIG, "a list of %zu exceeds the worker's %s of %u", count, limit, max)));
}

/* ---- Global addresses ---- */

/* Whether a request by @route may follow one by @earlier. */
HOT_INLINE bool may_follow(enum sink sink, struct pass *pass, const struct space_route *earlier,
                           const struct space_route *route)
{
    if (sink == SINK_ANY && pass->may_span)
        return true;
    return likely(route->remote.peer == earlier->remote.peer) ||
           refuse(sink, pass,
                  fail(EXDEV,
                       "a chain cannot span memory nodes %u and %u, as nothing orders operations "
                       "between them",
                       earlier->remote.peer, route->remote.peer));
}

/* Nothing could tell of an unsignalled read that it is stale, so a group refuses it as a change. */
HOT_INLINE bool counts_as_change(const struct pass *pass, unsigned op)
{
    return op != RDMX_OP_READ || !(pass->flags & (RDMX_WAIT | RDMX_SIGNAL | RDMX_LINK));
}

/* Set pass->route to the one that holds @len bytes at @addr. */
HOT_INLINE bool choose_route(enum sink sink, struct pass *pass, struct rdmx_gaddr addr, size_t len,
                             bool changes)
{
    const struct rdmx_worker *worker = pass->worker;
    const struct space_route *earlier = pass->route;

    if (earlier && likely(route_holds(earlier, addr, len, changes)))
        return true;
    pass->route = open_route(worker, addr, len, changes);
    if (!pass->route && !(sink == SINK_ANY && rdmxi_find_route(pass, addr, len, changes)))
        return false;
    if (earlier)
        return may_follow(sink, pass, earlier, pass->route);
    return !sink_has_chains(sink) || !worker->linked ||
           may_follow(sink, pass, worker->last, pass->route);
}

/* ---- Local buffers ---- */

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
                   rdmxi_find_local(pass, data, len, op_has_payload(op) ? SOURCE : TARGET, out);
        *out = bin_of(pass->worker, pass->route);
    }
    assume(sink == SINK_ANY || out->addr);
    return true;
}

/* ---- Requests ---- */

HOT_INLINE bool translate(enum sink sink, struct pass *pass, struct draft *draft, enum rdmx_op op,
                          const void *data, struct rdmx_gaddr addr, size_t len)
{
    bool begins = sink != SINK_ANY && !pass->route;
    struct rdmx_local local;

    if (!choose_route(sink, pass, addr, len, counts_as_change(pass, op)))
        return false;
    if (begins &&
        !(sink_suits(sink, pass->route->qp) && call_begin(sink, &pass->call, pass->route->qp, op,
                                                          pass->count, pass->flags, pass->steps)))
        return false;
    if (!to_local(sink, pass, op, data, len, &local))
        return false;
    draft_transfer(draft, op, local, route_remote(pass->route, addr), len, pass->tag);
    return true;
}

/* Add @op from @args, which is a struct of its kind. */
HOT_INLINE bool add_op(enum sink sink, struct pass *pass, enum rdmx_op op, const void *args,
                       unsigned flags)
{
    const struct rdmx_gxfer *xfer = args;
    const struct rdmx_gcas *cas = args;
    const struct rdmx_gfaa *faa = args;
    struct draft spare, *draft = sink == SINK_ANY ? &pass->drafts[pass->drafted++] : &spare;

    if (!op_is_atomic(op))
        return translate(sink, pass, draft, op, xfer->local, xfer->remote, xfer->len) &&
               (sink == SINK_ANY || call_add(sink, &pass->call, draft, flags));
    if (!translate(sink, pass, draft, op, op_is_cas(op) ? cas->old : faa->old,
                   op_is_cas(op) ? cas->word : faa->word, 8))
        return false;
    draft_operands(draft, op, cas, faa);
    return sink == SINK_ANY || call_add(sink, &pass->call, draft, flags);
}

/* ---- Handing over ---- */

/* The call is translated, and goes to its QP next. */
HOT_INLINE void note_route(enum sink sink, const struct pass *pass)
{
    struct rdmx_worker *worker = pass->worker;

    if (pass->flags & RDMX_LINK)
        open_chain(worker, sink == SINK_ANY ? worker->plain_sink : sink);
    else if (sink_has_chains(sink) && worker->linked)
        close_chain(worker);
    worker->last = pass->route;
    if (!(pass->flags & RDMX_WAIT))
        worker->queued |= pass->route->lane_bit;
    else if (sink == SINK_ANY && worker->queued)
        rdmxi_submit_lanes(worker, pass->route->qp);
    else if (sink_has_chains(sink))
        worker->queued = 0;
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

    if (unlikely(rc < 0))
        rc = never_positive(rdmxi_failed(worker, rc));
    if (sink == SINK_ANY && rc == 0 && pass->bounced[TARGET] && pass->flags & RDMX_WAIT)
        copy_out(&worker->own_bounce);
    return rc;
}

/* A call of @last, behind @lead if there is a @lead_op. Each is a struct of its op's kind. */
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
    if (sink == SINK_ANY)
        return rdmxi_queue_drafts(&pass);
    note_route(sink, &pass);
    return conclude(sink, &pass, call_commit(sink, &pass.call));
}

/* Unless it is inlined, SINK_RC saves registers first, which other devices need not pay for. */
#ifdef RDMX_LTO
#define WORKER_RC_LINKAGE HOT_INLINE
#else
#define WORKER_RC_LINKAGE APART
#endif

/* As DEFINE_CALL(), but a blocking call may be diverted, and then calls itself. */
/* NOLINTBEGIN(misc-no-recursion): that call does not come here again */
#define DEFINE_WORKER_CALL(name, traits, params, ...)                                              \
    HOT_INLINE int name##_here(enum sink, struct rdmx_worker *, UNPACK params, uint64_t,           \
                               unsigned);                                                          \
    APART int name##_diverted(struct rdmx_worker *worker, UNPACK params, uint64_t tag,             \
                              unsigned flags)                                                      \
    {                                                                                              \
        flags |= (traits)&RDMX_DEFER;                                                              \
        RETURN_DIVERTED(worker, tag, flags, name(worker, __VA_ARGS__, tag, flags));                \
    }                                                                                              \
    DEFINE_CALL(name, rdmx_worker, worker, WORKER_RC_LINKAGE, traits, params, __VA_ARGS__)         \
    {                                                                                              \
        if ((sink != SINK_ANY || worker) && is_diverted(worker, flags))                            \
            return never_positive(name##_diverted(worker, __VA_ARGS__, tag, flags));               \
        return name##_here(sink, worker, __VA_ARGS__, tag, flags);                                 \
    }                                                                                              \
    HOT_INLINE int name##_here(enum sink sink, struct rdmx_worker *worker, UNPACK params,          \
                               uint64_t tag, unsigned flags)
/* NOLINTEND(misc-no-recursion) */

#endif
