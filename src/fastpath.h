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

/* A QP with a lane has masked atomics natively. */
HOT_INLINE bool is_well_formed(const struct rdmx_qp *qp, const struct draft *draft)
{
    if (unlikely(!draft->req.local.addr))
        return false;
    if (op_is_atomic(draft->req.op))
        return likely(draft->req.remote.addr % 8 == 0);
    return likely(draft->len - 1 < qp->max_len);
}

HOT_INLINE struct request request_of(const struct draft *draft, unsigned flags)
{
    struct request req = draft->req;

    req.len = (uint32_t)draft->len;
    req.flags = (uint16_t)flags;
    return req;
}

/* Requests written beyond the head of the queue, which are not there until they are committed. */
struct cursor {
    uint64_t head;
    uint64_t bytes;
    struct mlx5_cursor ring;
};

HOT_INLINE struct cursor cursor_start(const struct rdmx_qp *qp, enum qp_path lane)
{
    struct cursor cursor = {.head = qp->head};

    if (lane == PATH_MLX5)
        cursor.ring = mlx5_cursor_start(qp);
    return cursor;
}

/* @flags may hold RDMX_SIGNAL and RDMX_FENCE; on mlx5, RDMX_INLINE too. */
HOT_INLINE bool cursor_put(struct rdmx_qp *qp, enum qp_path lane, struct cursor *cursor,
                           const struct draft *draft, unsigned flags)
{
    struct request req = request_of(draft, flags & ~RDMX_INLINE);
    struct request *slot = qp_slot(qp, cursor->head);

    if (!is_well_formed(qp, draft))
        return false;

    if (lane == PATH_MLX5) {
        bool inlined = op_has_payload(req.op) && req.len <= qp->opts.max_inline;

        if (unlikely(op_has_payload(req.op) && !inlined && flags & RDMX_INLINE) ||
            !mlx5_cursor_put(qp, &cursor->ring, &req, cursor->head, inlined))
            return false;
    } else {
        slot->local = req.local;
        slot->remote = req.remote;
        if (op_is_atomic(req.op)) {
            slot->expect = req.expect;
            slot->desired = req.desired;
        }
        if (req.op == RDMX_OP_MASKED_CAS) {
            slot->compare_mask = req.compare_mask;
            slot->swap_mask = req.swap_mask;
        }
    }
    slot->tag = req.tag;
    slot->len = req.len;
    slot->op = req.op;
    slot->flags = req.flags;
    cursor->head++;
    cursor->bytes += draft->len;
    return true;
}

/* @flags are those of the last request. */
HOT_INLINE void cursor_commit(struct rdmx_qp *qp, enum qp_path lane, const struct cursor *cursor,
                              unsigned flags)
{
    if (lane == PATH_MLX5)
        mlx5_cursor_commit(qp, &cursor->ring);
    qp->head = cursor->head;
    qp->tally.bytes += cursor->bytes;
    if (flags & RDMX_SIGNAL) {
        qp->signalled = cursor->head;
        qp->tally.signals++;
    }
}

/* Queue @last, behind @first unless that is NULL. The two need no fence between them. */
HOT_INLINE bool fast_queue(struct rdmx_qp *qp, enum qp_path lane, const struct draft *first,
                           const struct draft *last, unsigned flags)
{
    bool may_inline = lane == PATH_MLX5 && op_has_payload((first ? first : last)->req.op);
    struct cursor cursor = cursor_start(qp, lane);

    if (unlikely(flags & ~(RDMX_SIGNAL | (may_inline ? RDMX_INLINE : 0))))
        return false;
    if (unlikely(first ? qp->limit - cursor.head < 2 : qp->limit == cursor.head))
        return false;
    if (first && !cursor_put(qp, lane, &cursor, first, flags & RDMX_INLINE))
        return false;
    if (!cursor_put(qp, lane, &cursor, last, flags))
        return false;
    cursor_commit(qp, lane, &cursor, flags);
    return true;
}

/* On shm a blocking operation needs no slot: with nothing in flight, it can run here and now. */
HOT_INLINE bool fast_run(struct rdmx_qp *qp, const struct draft *first, const struct draft *last,
                         unsigned flags)
{
    const struct draft *lead = first ? first : last;
    unsigned inlined = op_has_payload(lead->req.op) ? flags & RDMX_INLINE : 0;
    struct request a = request_of(lead, inlined), b = request_of(last, 0);
    void *target_a, *target_b;

    if (unlikely(flags != (RDMX_WAIT | inlined) || qp->sent != qp->done))
        return false;
    if (unlikely(inlined && lead->len > qp->opts.max_inline))
        return false;
    if (!is_well_formed(qp, lead) || !shm_prepare(qp, &a, &target_a))
        return false;
    if (first && (!is_well_formed(qp, last) || !shm_prepare(qp, &b, &target_b)))
        return false;

    qp->immediates++;
    qp->tally.bytes += lead->len + (first ? last->len : 0);
    qp->immediate_links += first != NULL;
    shm_apply(&a, target_a);
    if (first)
        shm_apply(&b, target_b);
    return true;
}

/* Returns whether the one or two operations are queued, or with RDMX_WAIT done. */
HOT_INLINE bool fast_path(struct rdmx_qp *qp, const struct draft *first, const struct draft *last,
                          unsigned flags)
{
    if (unlikely(!qp))
        return false;
    if (qp->lane == PATH_MLX5)
        return fast_queue(qp, PATH_MLX5, first, last, flags);
    if (qp->lane != PATH_SHM)
        return false;
    if (flags & RDMX_WAIT)
        return fast_run(qp, first, last, flags);
    return fast_queue(qp, PATH_SHM, first, last, flags);
}

#endif
