/*
 * The builder of core/build.h, joined to the back ends that take requests in line. A public call is
 * written once, as a body that begins, adds and commits, and DEFINE_CALL() compiles it for each
 * sink.
 */
#ifndef RDMX_BACKEND_SINKS_H
#define RDMX_BACKEND_SINKS_H

#define MLX5_IN_SINKS /* see backend/mlx5/store.h */

#include "backend/mlx5/ring.h"
#include "backend/shm/fast.h"
#include "core/build.h"

/* What a body returns when its sink has done nothing, and the next must be tried. */
#define DECLINED 1

/* Only SINK_ANY works out the reason @rc. */
#define refusal_of(sink, rc) ((sink) == SINK_ANY ? (rc) : DECLINED)

/* The longest batch that SINK_NOW takes. */
#define MOST_STEPS 64

struct qp_call {
    struct build build;
    int refusal; /* of SINK_ANY */
    struct mlx5_cursor ring;

    /* SINK_NOW finds every target before it touches any, so that no call is left half done. */
    struct shm_step lead, last;
    struct shm_step *steps, *steps_end; /* in their place, for a batch */
};

/* Whether @sink may be tried on @qp, for a caller that has not chosen it by qp->sink. */
HOT_INLINE bool sink_suits(enum sink sink, const struct rdmx_qp *qp)
{
    unsigned own = sink_has_chains(sink) ? qp->plain_sink : qp->sink;

    if (sink_is_slot(sink))
        return likely(own == SINK_SLOT || own == SINK_NOW);
    if (sink == SINK_NOW)
        return likely(own == SINK_NOW);
    /* A run vouches for itself. */
    return sink == SINK_ANY || sink_is_plain_ring(sink) || likely(sink_is_ring(own));
}

/* Finding more room takes a call, and so registers, too dear where the flags are constant. */
HOT_INLINE bool has_room(enum sink sink, struct rdmx_qp *qp, unsigned op, size_t count,
                         unsigned flags)
{
    bool few = __builtin_constant_p(count) && count <= 2;
    bool may_call = !__builtin_constant_p(flags & RDMX_LINK);

    if (sink_is_plain_ring(sink))
        return likely(mlx5_in_run(qp)) &&
               (few || mlx5_run_holds(qp, count, 1 + sink_is_dc(sink) + op_has_payload(op)));
    if (sink == SINK_NOW)
        return likely(qp->head == qp->done) &&
               (count == 1 || likely(count <= min_u32(MOST_STEPS, qp->opts.depth)));
    /* For the sake of the calls that follow. */
    if (sink_is_ring(sink) && may_call &&
        unlikely(to_mlx5_qp(qp)->sq.block + (few ? 1 : MLX5_RUN_BLOCKS * count) > qp->run_end))
        rdmxi_mlx5_start_run(qp);
    if (likely(count == 1 ? qp->limit != qp->head : qp->limit - qp->head >= count))
        return true;
    return may_call && rdmxi_qp_raise_limit(qp, count, false);
}

/* Whether each WQE of the call finds its own place, once its request has been checked. */
HOT_INLINE bool places_late(enum sink sink, const struct qp_call *call)
{
    return sink_has_chains(sink) || is_alone(&call->build);
}

/* Begin a call of @count requests. A batch names its @op, and has room for MOST_STEPS at @steps. */
HOT_INLINE bool call_begin(enum sink sink, struct qp_call *call, struct rdmx_qp *qp, unsigned op,
                           size_t count, unsigned flags, struct shm_step *steps)
{
    call->steps = call->steps_end = sink == SINK_NOW ? steps : NULL;
    if (sink == SINK_NOW)
        call->lead = call->last = (struct shm_step){0};
    if (sink == SINK_ANY)
        return (call->refusal = rdmxi_build_begin(&call->build, qp, count, flags)) == 0;
    if (!has_room(sink, qp, op, count, flags) || build_begin(sink, &call->build, qp, count, flags))
        return false;
    if (sink_is_ring(sink))
        mlx5_cursor_start(qp, &call->ring, sink_is_plain_ring(sink));
    if (sink_is_ring(sink) && !places_late(sink, call))
        mlx5_cursor_place(qp, &call->ring);
    return true;
}

/* A run has room for any WQE with up to a cache line of data. Any other has to ask. */
HOT_INLINE bool put_as(enum sink sink, struct qp_call *call, const struct request *req,
                       bool inlined)
{
    struct rdmx_qp *qp = call->build.qp;
    const struct rdmx_ah *ah = call->build.ah;

    if ((sink_has_chains(sink) || req->flags & REQ_GATHER) &&
        !mlx5_cursor_holds(qp, &call->ring, mlx5_blocks(req, ah, inlined)))
        return false;
    if (places_late(sink, call))
        mlx5_cursor_place(qp, &call->ring);
    mlx5_cursor_put(qp, &call->ring, req, ah, inlined);
    return true;
}

HOT_INLINE bool put_in_ring(enum sink sink, struct qp_call *call, const struct request *req)
{
    const struct rdmx_qp *qp = call->build.qp;

    if (op_has_payload(req->op) && !(req->flags & (REQ_BY_KEY | REQ_GATHER)) &&
        req->len <= mlx5_run_inline(qp)) {
        assume(req->len <= CACHE_LINE);
        return put_as(sink, call, req, true);
    }
    if (!goes_inline(qp, req))
        return put_as(sink, call, req, false);
    return sink_has_chains(sink) && put_as(sink, call, req, true);
}

/* What a sink leaves to the next, whatever the QP. */
HOT_INLINE bool sink_passes_on(enum sink sink, const struct request *req, unsigned flags)
{
    if (sink == SINK_NOW)
        return req->flags & REQ_GATHER || op_is_send(req->op) || op_has_imm(req->op) ||
               op_is_wide(req->op);
    return sink_is_ring(sink) && req->flags & REQ_GATHER && flags & RDMX_INLINE;
}

/* Add @draft, with the call's flags or those that core/build.h derives from them. */
HOT_INLINE bool call_add(enum sink sink, struct qp_call *call, struct draft *draft, unsigned flags)
{
    struct build *b = &call->build;
    const struct request *req = &draft->req;

    if (sink == SINK_ANY)
        return (call->refusal = rdmxi_build_add(b, draft, flags)) == 0;

    if (sink_passes_on(sink, req, flags) || build_add(sink, b, draft, flags))
        return false;
    if (sink == SINK_NOW && call->steps)
        return shm_prepare(b->qp, req, call->steps_end++);
    if (sink == SINK_NOW)
        return flags & REQ_PART ? shm_prepare(b->qp, req, &call->lead)
                                : shm_prepare(b->qp, req, &call->last);
    return sink_is_slot(sink) || put_in_ring(sink, call, req);
}

/* What a body returns when call_begin() or call_add() has failed. */
HOT_INLINE int call_refusal(enum sink sink, const struct qp_call *call)
{
    return refusal_of(sink, call->refusal);
}

/* Queue the requests; with RDMX_WAIT, also send them and wait. */
HOT_INLINE int call_commit(enum sink sink, struct qp_call *call)
{
    struct build *b = &call->build;

    if (sink == SINK_ANY)
        return rdmxi_build_commit(b);

    uint64_t first = build_commit(sink, b);

    if (sink == SINK_NOW) {
        if (b->count == 2)
            shm_apply(call->lead.req.op, &call->lead);
        shm_apply(call->last.req.op, &call->last);
        return 0;
    }
    if (sink_is_ring(sink) && b->flags & RDMX_WAIT)
        mlx5_cursor_signal(&call->ring, true);
    if (sink_is_ring(sink))
        mlx5_cursor_commit(b->qp, &call->ring, b->flags & (RDMX_SIGNAL | RDMX_WAIT));
    if (!(b->flags & RDMX_WAIT))
        return 0;
    return never_positive(sink_is_ring(sink) ? rdmxi_mlx5_block(b->qp, first)
                                             : rdmxi_queue_block(b->qp, first));
}

/* Behind a loop of requests, which need then carry nothing but where the next one goes. */
HOT_INLINE void call_end_loop(enum sink sink, struct qp_call *call)
{
    if (!sink_is_plain_ring(sink) || __builtin_constant_p(call->build.count))
        return;
    forget_origin(call->build.next);
    forget_origin(call->ring.next);
    forget_origin(call->ring.block);
    call->build.slot = call->build.next - 1;
}

/* call_commit() for a batch of @op, or with none for a prepared request. */
HOT_INLINE int call_commit_batch(enum sink sink, struct qp_call *call, unsigned op)
{
    if (sink == SINK_NOW) {
        build_commit(sink, &call->build);
        for (const struct shm_step *step = call->steps; step != call->steps_end; step++)
            shm_apply(op ? op : step->req.op, step);
        return 0;
    }
    call_end_loop(sink, call);
    build_conclude(&call->build);
    if (sink_is_ring(sink) && call->build.flags & RDMX_SIGNAL)
        mlx5_cursor_signal(&call->ring, true);
    return call_commit(sink, call);
}

/* For a body whose argument struct is NULL. */
HOT_INLINE int refuse_null(enum sink sink, struct rdmx_qp *qp)
{
    return refusal_of(
        sink, rdmxi_queue_refuse(qp, fail(EINVAL, "an operation's argument is NULL or empty")));
}

/*
 * A whole call: @last, behind @lead if there is a @lead_op. Each is a struct of its op's kind, and
 * is drafted only when it is due, so that it fits in the registers.
 */
HOT_INLINE int call_chain(enum sink sink, struct rdmx_qp *qp, unsigned lead_op, const void *lead,
                          unsigned last_op, const void *last, uint64_t tag, unsigned flags)
{
    struct qp_call call;
    struct draft spare;

    if ((lead_op && unlikely(!lead)) || unlikely(!last))
        return refuse_null(sink, qp);
    if (sink == SINK_ANY && !lead_op)
        return rdmxi_queue(qp, draft_op(&spare, last_op, last, tag), flags);
    if (!call_begin(sink, &call, qp, last_op, lead_op ? 2 : 1, flags, NULL))
        return call_refusal(sink, &call);
    if (lead_op) {
        struct draft *first = draft_op(&spare, lead_op, lead, tag);

        if (!call_add(sink, &call, first, lead_flags(flags, first->req.op)))
            return call_refusal(sink, &call);
        flags = tail_flags(flags, first->req.op);
    }
    if (!call_add(sink, &call, draft_op(&spare, last_op, last, tag), flags))
        return call_refusal(sink, &call);
    return call_commit(sink, &call);
}

#define call_one(sink, qp, op, args, tag, flags) call_chain(sink, qp, 0, NULL, op, args, tag, flags)

/* GCC would give each sink's function its own arguments, and callers the work to move them. */
#ifdef __clang__
#define APART static __attribute__((noinline, unused))
#else
#define APART static __attribute__((noipa, unused))
#endif

/* The body of @name for @sink and the flags @own. What it declines goes to @next. */
#define DEFINE_SINK(linkage, sink, suffix, own, next, type, name, params, ...)                     \
    linkage int name##suffix(struct type *self, UNPACK params, uint64_t tag, unsigned flags)       \
    {                                                                                              \
        unsigned known = ((void)flags, (own));                                                     \
        int rc = name##_body(sink, self, __VA_ARGS__, tag, known);                                 \
                                                                                                   \
        return likely(rc != DECLINED) ? rc : name##next(self, __VA_ARGS__, tag, known);            \
    }

/*
 * A call's traits are LONE if it is one request that is often linked, and any flags that are too
 * common in it to choose its function: a write's RDMX_INLINE, or a post's RDMX_DEFER.
 */
#define LONE RDMX_LINK

/* Constant flags take no register and decide most branches, so each common case has a function. */
#define DEFINE_RING(linkage, sink, ring, free, ...)                                                \
    DEFINE_SINK(APART, sink##_CHAIN, ring##_mixed, flags, _any, __VA_ARGS__)                       \
    DEFINE_SINK(APART, sink##_CHAIN, ring##_end, RDMX_SIGNAL | (free), ring##_mixed, __VA_ARGS__)  \
    DEFINE_SINK(APART, sink, ring##_link, RDMX_LINK | (free), ring##_mixed, __VA_ARGS__)           \
    DEFINE_SINK(APART, sink, ring##_wait, RDMX_WAIT | (free), ring##_mixed, __VA_ARGS__)           \
    DEFINE_SINK(linkage, sink, ring##_signal, RDMX_SIGNAL | (free), ring##_mixed, __VA_ARGS__)     \
    DEFINE_SINK(APART, sink, ring##_quiet, free, ring##_mixed, __VA_ARGS__)

/* The one of those for the flags @own, when no chain is open. */
#define PLAIN_FUNCTION(stem, lone, own, ...)                                                       \
    (likely((own) == RDMX_SIGNAL)   ? stem##_signal(__VA_ARGS__)                                   \
     : !(own)                       ? stem##_quiet(__VA_ARGS__)                                    \
     : (lone) && (own) == RDMX_LINK ? stem##_link(__VA_ARGS__)                                     \
     : (own) == RDMX_WAIT           ? stem##_wait(__VA_ARGS__)                                     \
                                    : stem##_mixed(__VA_ARGS__))

#define CHAIN_FUNCTION(stem, lone, own, ...)                                                       \
    ((lone) && (own) == RDMX_SIGNAL ? stem##_end(__VA_ARGS__) : stem##_mixed(__VA_ARGS__))

/*
 * Define the public call @name. It takes @self, a struct @type with a member sink, then @params,
 * then tag and flags. Its body follows the macro, and has all of those and the constant sink.
 * Each sink's function is reached by a jump, so that none pays for another's registers;
 * @rc_linkage says whether that of a signalled call on SINK_RC is too.
 */
#define DEFINE_CALL(name, type, self, rc_linkage, traits, params, ...)                             \
    HOT_INLINE int name##_body(enum sink, struct type *, UNPACK params, uint64_t, unsigned);       \
    APART int name##_any(struct type *self, UNPACK params, uint64_t tag, unsigned flags)           \
    {                                                                                              \
        return name##_body(SINK_ANY, self, __VA_ARGS__, tag, flags);                               \
    }                                                                                              \
    DEFINE_SINK(APART, SINK_SLOT_CHAIN, _slot, flags, _any, type, name, params, __VA_ARGS__)       \
    DEFINE_SINK(APART, SINK_SLOT, _stored, RDMX_SIGNAL, _slot, type, name, params, __VA_ARGS__)    \
    DEFINE_SINK(APART, SINK_SLOT, _quiet, 0, _slot, type, name, params, __VA_ARGS__)               \
    DEFINE_SINK(APART, SINK_NOW, _now, RDMX_WAIT | (flags & (traits) & ~LONE), _slot, type, name,  \
                params, __VA_ARGS__)                                                               \
    DEFINE_RING(APART, SINK_DC, _dc, flags &(traits) & ~LONE, type, name, params, __VA_ARGS__)     \
    DEFINE_RING(rc_linkage, SINK_RC, _rc, flags &(traits) & ~LONE, type, name, params,             \
                __VA_ARGS__)                                                                       \
                                                                                                   \
    HOT_API int name(struct type *self, UNPACK params, uint64_t tag, unsigned flags)               \
    {                                                                                              \
        unsigned own = flags & ~((traits) & ~LONE), lone = (traits)&LONE;                          \
                                                                                                   \
        if (unlikely(!self))                                                                       \
            return name##_any(self, __VA_ARGS__, tag, flags);                                      \
        if (likely(self->sink == SINK_RC))                                                         \
            return PLAIN_FUNCTION(name##_rc, lone, own, self, __VA_ARGS__, tag, flags);            \
        forget_loads();                                                                            \
        if (self->sink == SINK_NOW && own == RDMX_WAIT)                                            \
            return name##_now(self, __VA_ARGS__, tag, flags);                                      \
        if (self->sink == SINK_DC)                                                                 \
            return PLAIN_FUNCTION(name##_dc, lone, own, self, __VA_ARGS__, tag, flags);            \
        forget_loads();                                                                            \
        if (self->sink == SINK_RC_CHAIN)                                                           \
            return CHAIN_FUNCTION(name##_rc, lone, own, self, __VA_ARGS__, tag, flags);            \
        forget_loads();                                                                            \
        if (self->sink == SINK_SLOT || self->sink == SINK_NOW)                                     \
            return flags == RDMX_SIGNAL ? name##_stored(self, __VA_ARGS__, tag, flags)             \
                   : lone && !flags     ? name##_quiet(self, __VA_ARGS__, tag, flags)              \
                                        : name##_slot(self, __VA_ARGS__, tag, flags);                  \
        forget_loads();                                                                            \
        if (self->sink == SINK_DC_CHAIN)                                                           \
            return CHAIN_FUNCTION(name##_dc, lone, own, self, __VA_ARGS__, tag, flags);            \
        return self->sink == SINK_ANY ? name##_any(self, __VA_ARGS__, tag, flags)                  \
                                      : name##_slot(self, __VA_ARGS__, tag, flags);                \
    }                                                                                              \
                                                                                                   \
    HOT_INLINE int name##_body(enum sink sink, struct type *self, UNPACK params, uint64_t tag,     \
                               unsigned flags)

#define DEFINE_QP_CALL(name, ...) DEFINE_CALL(name, rdmx_qp, qp, HOT_INLINE, __VA_ARGS__)

/* Take the next completion in line, if it is there and is a plain success. */
HOT_INLINE bool poll_in_line(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    return cq_is_direct(cq) && likely(mlx5_poll_one(cq, out));
}

/* rdmx_cq_poll() for one completion, where that has not served. */
HOT_INLINE int poll_one(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    if (cq->count == 1)
        return backlog_take_only(cq, out);
    return !cq->count && cq->backend->cq_poll_one ? cq->backend->cq_poll_one(cq, out)
                                                  : rdmxi_cq_poll(cq, 1, out);
}

#endif
