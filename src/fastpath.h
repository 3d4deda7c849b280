/*
 * Short cuts for the common operations: well-formed, on an RC QP in RTS, outside any open chain.
 * They make no call and give no reasons. On any doubt they do nothing and return false, and the
 * general route of queue.h decides. Callers pass constant ops, so that each folds to straight code.
 */
#ifndef RDMX_FASTPATH_H
#define RDMX_FASTPATH_H

#include "backend/mlx5/ring.h"
#include "backend/shm/fast.h"
#include "queue.h"
#include "util/error.h"

/* The compiler cannot tell this from the checks of the full length, and would test it again. */
HOT_INLINE void draft_assume_checked(const struct draft *draft)
{
    if (draft->req.len == 0 || draft->len != draft->req.len)
        __builtin_unreachable();
}

HOT_INLINE bool is_well_formed(const struct rdmx_qp *qp, const struct draft *draft)
{
    if (unlikely(!draft->req.local.addr))
        return false;
    if (draft->req.op == RDMX_OP_MASKED_CAS &&
        (lacks_mask(draft->req.expect, draft->req.compare_mask) ||
         lacks_mask(draft->req.desired, draft->req.swap_mask)))
        return false;
    if (op_is_atomic(draft->req.op))
        return likely(draft->req.remote.addr % 8 == 0);
    if (unlikely(draft->len - 1 >= qp->max_len))
        return false;
    draft_assume_checked(draft);
    return true;
}

/* Whether @draft is no atomic, or one that both ends have. */
HOT_INLINE bool is_native(const struct rdmx_qp *qp, const struct draft *draft)
{
    if (draft->req.op >= RDMX_OP_MASKED_CAS)
        return likely(qp->caps & CAP_MASKED);
    return !op_is_atomic(draft->req.op) || likely(!(qp->caps & CAP_NO_ATOMICS));
}

/* The ways that one call can take. */
enum way {
    WAY_MLX5,      /* in a run; for a write, only if it goes inline and is at most a cache line */
    WAY_MLX5_REST, /* the rest, apart so that they take no registers from those; starts a run */
    WAY_SHM_RUN,
    WAY_STORE,
    WAY_GENERAL,
};

/* What a short cut returns when it has done nothing. */
#define WAY_DECLINED 1

HOT_INLINE bool is_mlx5(enum way way)
{
    return way == WAY_MLX5 || way == WAY_MLX5_REST;
}

/* How a short cut can carry an operation's local side. */
enum carry {
    CARRY_DECLINED,
    CARRY_BY_KEY,
    CARRY_INLINE,
};

HOT_INLINE enum carry carry_of(enum way way, const struct rdmx_qp *qp, const struct draft *draft)
{
    if (!is_mlx5(way) || !op_has_payload(draft->req.op))
        return is_well_formed(qp, draft) ? CARRY_BY_KEY : CARRY_DECLINED;
    if (unlikely(!draft->req.local.addr))
        return CARRY_DECLINED;
    if (way == WAY_MLX5)
        return likely(draft->len - 1 < to_mlx5_qp(qp)->sq.line_inline) ? CARRY_INLINE
                                                                       : CARRY_DECLINED;
    if (draft->len > qp->opts.max_inline)
        return is_well_formed(qp, draft) ? CARRY_BY_KEY : CARRY_DECLINED;
    return draft->len - 1 < MLX5_FAST_INLINE ? CARRY_INLINE : CARRY_DECLINED;
}

/* Whether @count more fit. The limit is reached too often to leave it to the general route. */
HOT_INLINE bool has_room(enum way way, struct rdmx_qp *qp, size_t count)
{
    if (way == WAY_MLX5)
        return (__builtin_constant_p(count) && count <= 2) || count - 1 <= qp->run_end - qp->block;
    if (likely(count == 1 ? qp->limit != qp->head : qp->limit - qp->head >= count))
        return true;
    return (way == WAY_MLX5_REST || count > 2) && rdmxi_qp_raise_limit(qp, count, false);
}

/* Check all but the flags of @last, and of @first unless NULL. Returns the lead's carry. */
HOT_INLINE enum carry fast_check(enum way way, struct rdmx_qp *qp, const struct draft *first,
                                 const struct draft *last)
{
    bool one_block = !first && !op_has_payload(last->req.op) && last->req.op != RDMX_OP_MASKED_CAS;

    if (unlikely(!has_room(way, qp, first ? 2 : 1)) || (first && !is_well_formed(qp, last)))
        return CARRY_DECLINED;
    if (way == WAY_STORE && (!is_native(qp, last) || (first && !is_native(qp, first))))
        return CARRY_DECLINED;
    if (way == WAY_MLX5_REST && !one_block && unlikely(!mlx5_ring_fits(qp, qp->block)))
        return CARRY_DECLINED;
    return carry_of(way, qp, first ? first : last);
}

/* What @carry leaves undone of @flags. */
HOT_INLINE unsigned flags_beyond(enum carry carry, unsigned flags)
{
    return carry == CARRY_INLINE ? flags & ~RDMX_INLINE : flags;
}

/* The blocking calls share the code for no flags, but not in a run, where it has no register. */
HOT_INLINE bool may_go_unsignalled(enum way way, unsigned flags)
{
    return !(way == WAY_MLX5 ? flags : flags & ~RDMX_WAIT);
}

/* Finish a call that has queued @count requests with no signal. */
HOT_INLINE int wait_if_asked(enum way way, struct rdmx_qp *qp, size_t count, unsigned flags)
{
    int rc = way != WAY_MLX5 && flags & RDMX_WAIT ? rdmxi_queue_block(qp, qp->head - count) : 0;

    /* Or the compiler would save the arguments for the next way. */
    if (rc == WAY_DECLINED)
        __builtin_unreachable();
    return rc;
}

/* The WQEs of requests that are not yet committed, on the ways that have a ring. */

HOT_INLINE struct mlx5_cursor ring_start(enum way way, const struct rdmx_qp *qp)
{
    return is_mlx5(way) ? mlx5_cursor_start(qp, way == WAY_MLX5) : (struct mlx5_cursor){0};
}

HOT_INLINE void ring_put(enum way way, struct rdmx_qp *qp, struct mlx5_cursor *ring,
                         const struct draft *draft, enum carry carry)
{
    draft_assume_checked(draft);
    if (is_mlx5(way) && carry == CARRY_INLINE)
        mlx5_cursor_put(qp, ring, &draft->req, true);
    else if (is_mlx5(way))
        mlx5_cursor_put(qp, ring, &draft->req, false);
}

/* Their slots. */
struct cursor {
    uint64_t head;
    uint64_t bytes;
    struct request *next; /* only in a run */
    struct request *last;
};

HOT_INLINE struct cursor slots_start(enum way way, const struct rdmx_qp *qp)
{
    return (struct cursor){.head = qp->head,
                           .next = way == WAY_MLX5 ? mlx5_run_slot(qp, qp->head) : NULL};
}

/* Take the next slot. With a ring, it keeps only what a completion needs. */
HOT_INLINE void slots_put(enum way way, struct rdmx_qp *qp, struct cursor *cursor,
                          const struct draft *draft)
{
    const struct request *req = &draft->req;
    struct request *slot = way == WAY_MLX5 ? cursor->next++ : qp_slot(qp, cursor->head);

    cursor->last = slot;
    cursor->head++;
    cursor->bytes += draft->len;
    slot->tag = req->tag;
    slot->len = req->len;
    slot->kind = req->op | (uint32_t)req->flags << 16;
    if (is_mlx5(way))
        return;

    slot->local.addr = req->local.addr;
    slot->local.key = req->local.key;
    slot->remote.addr = req->remote.addr;
    slot->remote.key = req->remote.key;
    slot->remote.peer = 0; /* RC has just the one */
    if (op_is_atomic(req->op)) {
        slot->expect = req->expect;
        slot->desired = req->desired;
    }
    if (req->op == RDMX_OP_MASKED_CAS) {
        slot->compare_mask = req->compare_mask;
        slot->swap_mask = req->swap_mask;
    }
}

/* Put them in the queue. The last request is already marked if it is @signalled. */
HOT_INLINE void slots_commit(struct rdmx_qp *qp, const struct cursor *slots, bool signalled)
{
    qp->head = slots->head;
    qp->tally.bytes += slots->bytes;
    if (signalled) {
        qp->signalled = slots->head;
        qp->tally.signals++;
    }
}

/* After that, their WQEs. */
HOT_INLINE void ring_commit(enum way way, struct rdmx_qp *qp, const struct mlx5_cursor *ring,
                            bool signalled)
{
    if (!is_mlx5(way))
        return;
    if (signalled)
        mlx5_cursor_await(qp, ring);
    mlx5_cursor_commit(qp, ring);
    if (way == WAY_MLX5_REST && !qp_in_run(qp) && qp->limit != qp->head)
        mlx5_start_run(qp);
}

HOT_INLINE void commit(enum way way, struct rdmx_qp *qp, const struct mlx5_cursor *ring,
                       const struct cursor *slots, bool signalled)
{
    slots_commit(qp, slots, signalled);
    ring_commit(way, qp, ring, signalled);
}

HOT_INLINE int put_one(enum way way, struct rdmx_qp *qp, struct draft *draft, enum carry carry,
                       uint16_t flags)
{
    struct mlx5_cursor ring = ring_start(way, qp);

    draft->req.flags = flags;
    ring_put(way, qp, &ring, draft, carry);

    struct cursor slots = slots_start(way, qp);

    slots_put(way, qp, &slots, draft);
    commit(way, qp, &ring, &slots, flags);
    return 0;
}

/* On shm a blocking operation needs no slot: on an idle QP it can run here and now. */
HOT_INLINE bool fast_run(struct rdmx_qp *qp, struct draft *first, struct draft *last,
                         unsigned flags)
{
    struct draft *lead = first ? first : last;
    unsigned inlined = op_has_payload(lead->req.op) ? flags & RDMX_INLINE : 0;
    void *lead_target, *last_target;

    if (unlikely(flags != (RDMX_WAIT | inlined) || qp->head != qp->done))
        return false;
    if (first && unlikely(qp->opts.depth < 2))
        return false;
    if (unlikely(inlined) && unlikely(lead->len > qp->opts.max_inline))
        return false;
    lead->req.flags = (uint16_t)inlined;
    if (!is_well_formed(qp, lead) || !shm_prepare(qp, &lead->req, &lead_target))
        return false;
    if (first && (!is_well_formed(qp, last) || !shm_prepare(qp, &last->req, &last_target)))
        return false;

    qp->immediates++;
    qp->tally.bytes += lead->len + (first ? last->len : 0);
    qp->immediate_links += first != NULL;
    shm_apply(&lead->req, lead_target);
    if (first)
        shm_apply(&last->req, last_target);
    return true;
}

HOT_INLINE int take_way(enum way way, struct rdmx_qp *qp, struct draft *draft, unsigned flags)
{
    if (way == WAY_GENERAL)
        return rdmxi_queue(qp, draft, flags);
    if (way == WAY_SHM_RUN)
        return fast_run(qp, NULL, draft, flags) ? 0 : WAY_DECLINED;

    enum carry carry = fast_check(way, qp, NULL, draft);

    if (carry == CARRY_DECLINED)
        return WAY_DECLINED;
    /* Twice over, as constant flags take no register. */
    if (likely(flags_beyond(carry, flags) == RDMX_SIGNAL))
        return put_one(way, qp, draft, carry, RDMX_SIGNAL);
    if (unlikely(!may_go_unsignalled(way, flags_beyond(carry, flags))))
        return WAY_DECLINED;
    put_one(way, qp, draft, carry, 0);
    return wait_if_asked(way, qp, 1, flags);
}

/* GCC would give each way arguments of its own, and its callers the work of moving them. */
#ifdef __clang__
#define APART NOINLINE
#else
#define APART __attribute__((noipa))
#endif

#define DEFINE_WAY(linkage, way, suffix, next, body, params, ...)                                  \
    linkage int body##suffix(struct rdmx_qp *qp, UNPACK params, uint64_t tag, unsigned flags)      \
    {                                                                                              \
        int rc = body(way, qp, __VA_ARGS__, tag, flags);                                           \
                                                                                                   \
        return likely(rc != WAY_DECLINED) ? rc : body##next(qp, __VA_ARGS__, tag, flags);          \
    }

/*
 * Define the public call @name, which takes a QP, @params, a tag and flags, by its @body. Each way
 * is a function of its own, reached by a jump, so that none pays for another's registers.
 */
#define DEFINE_OPERATION(name, body, params, ...)                                                  \
    static APART int body##_general(struct rdmx_qp *qp, UNPACK params, uint64_t tag,               \
                                    unsigned flags)                                                \
    {                                                                                              \
        return body(WAY_GENERAL, qp, __VA_ARGS__, tag, flags);                                     \
    }                                                                                              \
    DEFINE_WAY(static APART, WAY_MLX5_REST, _mlx5_rest, _general, body, params, __VA_ARGS__)       \
    DEFINE_WAY(HOT_INLINE, WAY_MLX5, _mlx5, _mlx5_rest, body, params, __VA_ARGS__)                 \
    DEFINE_WAY(static APART, WAY_SHM_RUN, _shm_run, _general, body, params, __VA_ARGS__)           \
    DEFINE_WAY(static APART, WAY_STORE, _store, _general, body, params, __VA_ARGS__)               \
                                                                                                   \
    HOT_API int name(struct rdmx_qp *qp, UNPACK params, uint64_t tag, unsigned flags)              \
    {                                                                                              \
        if (unlikely(!qp))                                                                         \
            return body##_general(qp, __VA_ARGS__, tag, flags);                                    \
        if (likely(qp_in_run(qp)))                                                                 \
            return body##_mlx5(qp, __VA_ARGS__, tag, flags);                                       \
        if (qp->lane == PATH_SHM && flags & RDMX_WAIT)                                             \
            return body##_shm_run(qp, __VA_ARGS__, tag, flags);                                    \
        if (qp->lane <= PATH_SHM)                                                                  \
            return body##_store(qp, __VA_ARGS__, tag, flags);                                      \
        if (qp->lane == PATH_MLX5)                                                                 \
            return body##_mlx5_rest(qp, __VA_ARGS__, tag, flags);                                  \
        return body##_general(qp, __VA_ARGS__, tag, flags);                                        \
    }

/* For a body whose argument struct is NULL. */
HOT_INLINE int refuse_null(enum way way, struct rdmx_qp *qp)
{
    return way == WAY_GENERAL
               ? rdmxi_queue_refuse(qp, fail(EINVAL, "an operation's argument is NULL or empty"))
               : WAY_DECLINED;
}

#endif
