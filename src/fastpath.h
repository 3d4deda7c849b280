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
    if (op_is_atomic(draft->req.op))
        return likely(draft->req.remote.addr % 8 == 0);
    if (unlikely(draft->len - 1 >= qp->max_len))
        return false;
    draft_assume_checked(draft);
    return true;
}

HOT_INLINE bool is_masked(const struct draft *draft)
{
    return draft->req.op >= RDMX_OP_MASKED_CAS;
}

/* The ways that one call can take. */
enum way {
    WAY_MLX5,      /* for a write, only if it goes inline and is at most a cache line */
    WAY_MLX5_REST, /* other writes, apart so that they take no registers from those */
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
    if (way == WAY_MLX5) {
        if (unlikely(draft->len - 1 >= to_mlx5_qp(qp)->sq.line_inline))
            return CARRY_DECLINED;
        if (draft->req.len > CACHE_LINE)
            __builtin_unreachable();
        return CARRY_INLINE;
    }
    if (draft->len > qp->opts.max_inline)
        return is_well_formed(qp, draft) ? CARRY_BY_KEY : CARRY_DECLINED;
    return draft->len - 1 < MLX5_FAST_INLINE ? CARRY_INLINE : CARRY_DECLINED;
}

/* Whether @count more fit the queue. The limit is reached too often to leave it to the general
 * route. */
HOT_INLINE bool has_room(enum way way, struct rdmx_qp *qp, size_t count)
{
    if (likely(count == 1 ? qp->limit != qp->head : qp->limit - qp->head >= count))
        return true;
    return (way == WAY_MLX5_REST || (way == WAY_STORE && count > 2)) &&
           rdmxi_qp_raise_limit(qp, count, false);
}

/* Check all that queueing @last depends on, behind @first unless that is NULL. Returns the lead's.
 */
HOT_INLINE enum carry fast_check(enum way way, struct rdmx_qp *qp, const struct draft *first,
                                 const struct draft *last, unsigned flags)
{
    bool one_block = !first && !op_has_payload(last->req.op) && last->req.op != RDMX_OP_MASKED_CAS;

    if (!has_room(way, qp, first ? 2 : 1) || (first && !is_well_formed(qp, last)))
        return CARRY_DECLINED;
    if (way == WAY_STORE && (is_masked(last) || (first && is_masked(first))) &&
        unlikely(!(qp->caps & CAP_MASKED)))
        return CARRY_DECLINED;
    if (is_mlx5(way) && !one_block && unlikely(!mlx5_ring_fits(qp, to_mlx5_qp(qp)->sq.index)))
        return CARRY_DECLINED;

    enum carry carry = carry_of(way, qp, first ? first : last);

    if (unlikely(flags & ~(RDMX_SIGNAL | (carry == CARRY_INLINE ? RDMX_INLINE : 0))))
        return CARRY_DECLINED;
    return carry;
}

/* Requests written beyond the head of the queue, which are not there until they are committed. */
struct cursor {
    uint64_t head;
    uint64_t bytes;
    struct request *slot; /* the latest */
    struct mlx5_cursor ring;
};

HOT_INLINE void cursor_start(enum way way, const struct rdmx_qp *qp, struct cursor *cursor)
{
    cursor->head = qp->head;
    cursor->bytes = 0;
    if (is_mlx5(way))
        mlx5_cursor_start(qp, &cursor->ring);
}

/* Take the next slot, and note there what a completion needs. */
HOT_INLINE void cursor_note(enum way way, struct rdmx_qp *qp, struct cursor *cursor,
                            const struct draft *draft)
{
    struct request *slot = qp_slot(qp, cursor->head);

    slot->tag = draft->req.tag;
    slot->len = draft->req.len;
    slot->op = draft->req.op;
    slot->sge_count = 0;
    slot->flags = draft->req.flags;
    if (is_mlx5(way))
        mlx5_cursor_note(qp, &cursor->ring, cursor->head);
    cursor->slot = slot;
    cursor->head++;
    cursor->bytes += draft->len;
}

/* Put the rest of the request where its back end wants it. */
HOT_INLINE void cursor_fill(enum way way, struct rdmx_qp *qp, struct cursor *cursor,
                            const struct draft *draft, enum carry carry)
{
    const struct request *req = &draft->req;
    struct request *slot = cursor->slot;

    draft_assume_checked(draft);
    if (is_mlx5(way)) {
        if (carry == CARRY_INLINE)
            mlx5_cursor_fill(qp, &cursor->ring, req, true);
        else
            mlx5_cursor_fill(qp, &cursor->ring, req, false);
        return;
    }
    slot->local.addr = req->local.addr;
    slot->local.key = req->local.key;
    slot->remote.addr = req->remote.addr;
    slot->remote.key = req->remote.key;
    slot->remote.peer = req->remote.peer;
    if (op_is_atomic(req->op)) {
        slot->expect = req->expect;
        slot->desired = req->desired;
    }
    if (req->op == RDMX_OP_MASKED_CAS) {
        slot->compare_mask = req->compare_mask;
        slot->swap_mask = req->swap_mask;
    }
}

HOT_INLINE void cursor_commit(enum way way, struct rdmx_qp *qp, const struct cursor *cursor,
                              bool signalled)
{
    if (is_mlx5(way))
        mlx5_cursor_commit(qp, &cursor->ring);
    qp->head = cursor->head;
    qp->tally.bytes += cursor->bytes;
    if (signalled) {
        qp->signalled = cursor->head;
        qp->tally.signals++;
    }
}

/* Commit, and signal the latest request after all if @flags say so. */
HOT_INLINE void cursor_finish(enum way way, struct rdmx_qp *qp, const struct cursor *cursor,
                              unsigned flags)
{
    cursor_commit(way, qp, cursor, flags & RDMX_SIGNAL);
    if (flags & RDMX_SIGNAL) {
        cursor->slot->flags = RDMX_SIGNAL;
        if (is_mlx5(way))
            wqe_set_flags(cursor->ring.last, RDMX_SIGNAL);
    }
}

HOT_INLINE void put_one(enum way way, struct rdmx_qp *qp, struct draft *draft, enum carry carry,
                        bool signalled)
{
    struct cursor cursor = {0};

    draft->req.flags = signalled ? RDMX_SIGNAL : 0;
    cursor_start(way, qp, &cursor);
    cursor_note(way, qp, &cursor, draft);
    cursor_fill(way, qp, &cursor, draft, carry);
    cursor_commit(way, qp, &cursor, signalled);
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

    enum carry carry = fast_check(way, qp, NULL, draft, flags);

    if (carry == CARRY_DECLINED)
        return WAY_DECLINED;
    /* Twice over, as constant flags take no register. */
    if (likely(flags & RDMX_SIGNAL))
        put_one(way, qp, draft, carry, true);
    else
        put_one(way, qp, draft, carry, false);
    return 0;
}

#define DEFINE_WAY(linkage, way, suffix, next, body, params, ...)                                  \
    linkage int body##suffix(struct rdmx_qp *qp, UNPACK params, uint64_t tag, unsigned flags)      \
    {                                                                                              \
        if (likely(body(way, qp, __VA_ARGS__, tag, flags) == 0))                                   \
            return 0;                                                                              \
        return body##next(qp, __VA_ARGS__, tag, flags);                                            \
    }

/*
 * Define the public call @name, which takes a QP, @params, a tag and flags, by its @body. Each way
 * is a function of its own, reached by a jump, so that none pays for another's registers.
 */
#define DEFINE_OPERATION(name, body, params, ...)                                                  \
    static NOINLINE int body##_general(struct rdmx_qp *qp, UNPACK params, uint64_t tag,            \
                                       unsigned flags)                                             \
    {                                                                                              \
        return body(WAY_GENERAL, qp, __VA_ARGS__, tag, flags);                                     \
    }                                                                                              \
    DEFINE_WAY(static NOINLINE, WAY_MLX5_REST, _mlx5_rest, _general, body, params, __VA_ARGS__)    \
    DEFINE_WAY(HOT_INLINE, WAY_MLX5, _mlx5, _mlx5_rest, body, params, __VA_ARGS__)                 \
    DEFINE_WAY(static NOINLINE, WAY_SHM_RUN, _shm_run, _general, body, params, __VA_ARGS__)        \
    DEFINE_WAY(static NOINLINE, WAY_STORE, _store, _general, body, params, __VA_ARGS__)            \
                                                                                                   \
    HOT_API int name(struct rdmx_qp *qp, UNPACK params, uint64_t tag, unsigned flags)              \
    {                                                                                              \
        if (likely(qp) && likely(qp->lane == PATH_MLX5))                                           \
            return body##_mlx5(qp, __VA_ARGS__, tag, flags);                                       \
        if (unlikely(!qp || qp->lane == PATH_NONE))                                                \
            return body##_general(qp, __VA_ARGS__, tag, flags);                                    \
        if (flags & RDMX_WAIT && qp->lane == PATH_SHM)                                             \
            return body##_shm_run(qp, __VA_ARGS__, tag, flags);                                    \
        return body##_store(qp, __VA_ARGS__, tag, flags);                                          \
    }

/* For a body whose argument struct is NULL. */
HOT_INLINE int refuse_null(enum way way, struct rdmx_qp *qp)
{
    return way == WAY_GENERAL
               ? rdmxi_queue_refuse(qp, fail(EINVAL, "an operation's argument is NULL or empty"))
               : WAY_DECLINED;
}

#endif
