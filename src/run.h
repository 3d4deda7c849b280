/*
 * The short cut of an mlx5 run, for a layer above that works out each request's arguments itself.
 * Adding them one by one spares it the structs and the call that rdma.h would need. Nothing counts
 * before run_commit(), so at any refusal the caller just drops the run and goes through rdma.h.
 */
#ifndef RDMX_RUN_H
#define RDMX_RUN_H

#include "fastpath.h"

struct run {
    struct rdmx_qp *qp;
    struct mlx5_cursor ring;
    bool is_empty;

    /* A request takes its slot as late as may be, so that a pair fits in the registers. */
    struct draft latest;
    bool owes_slot;
    bool has_slots;
    struct cursor slots;
};

/* Whether run_begin() can ever succeed. */
static inline bool qp_has_runs(const struct rdmx_qp *qp)
{
    return qp->cq->reads_cqes && qp->type == RDMX_QP_RC;
}

/* A run has no fences. */
HOT_INLINE bool run_orders_read_after_atomic(const struct run *run)
{
    return likely(!(run->qp->caps & CAP_PCIE_ATOMICS));
}

HOT_INLINE bool run_begin(struct run *run, struct rdmx_qp *qp, size_t count)
{
    if (unlikely(!qp_in_run(qp)) || unlikely(!has_room(WAY_MLX5, qp, count)))
        return false;
    run->qp = qp;
    run->ring = ring_start(WAY_MLX5, qp);
    run->is_empty = true;
    run->owes_slot = run->has_slots = false;
    return true;
}

/* Whether another write of a batch fits: each may take two blocks, where one was counted. */
HOT_INLINE bool run_has_space(const struct run *run)
{
    return likely(run->ring.block < run->qp->run_end);
}

/* Give the latest request its slot. A loop is shorter if it does so after each run_add(). */
HOT_INLINE void run_settle(struct run *run)
{
    if (!run->owes_slot)
        return;
    if (!run->has_slots)
        run->slots = slots_start(WAY_MLX5, run->qp);
    run->has_slots = true;
    run->owes_slot = false;
    slots_put(WAY_MLX5, run->qp, &run->slots, &run->latest);
}

/* Add @draft, whose local address is not NULL, with REQ_PART or, on the last, the call's flags. */
HOT_INLINE bool run_add(struct run *run, struct draft *draft, unsigned flags)
{
    if (!draft->req.local.addr)
        __builtin_unreachable();

    enum carry carry = carry_of(WAY_MLX5, run->qp, draft);

    if (carry == CARRY_DECLINED)
        return false;
    draft->req.flags = (uint16_t)flags;
    ring_put(WAY_MLX5, run->qp, &run->ring, draft, carry);
    run_settle(run);
    run->is_empty = false;
    run->owes_slot = true;
    draft_transfer(&run->latest, draft->req.op, draft->req.local, draft->req.remote, draft->len,
                   draft->req.tag);
    run->latest.req.flags = (uint16_t)flags;
    return true;
}

/* Make the latest request the last after all, with the call's @flags. */
HOT_INLINE void run_conclude(struct run *run, unsigned flags)
{
    run_settle(run);
    run->slots.last->flags = (uint16_t)flags;
    if (flags)
        wqe_set_flags(run->ring.last, flags);
}

HOT_INLINE void run_commit(struct run *run, bool signalled)
{
    run_settle(run);
    commit(WAY_MLX5, run->qp, &run->ring, &run->slots, signalled);
}

/* Take the next completion if it is there, and is a plain success. */
HOT_INLINE bool run_poll(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    return cq_is_direct(cq) && likely(mlx5_poll_one(cq, out));
}

#endif
