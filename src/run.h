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
    struct cursor slots; /* begun only when first needed, to spare registers */
    bool is_empty;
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
    return true;
}

/* Whether another write of a batch fits: each may take two blocks, where one was counted. */
HOT_INLINE bool run_has_space(const struct run *run)
{
    return likely(run->ring.block < run->qp->run_end);
}

/* Add @draft, whose local address is not NULL, with @flags: RDMX_SIGNAL on the last, or none. */
HOT_INLINE bool run_add(struct run *run, struct draft *draft, unsigned flags)
{
    if (!draft->req.local.addr)
        __builtin_unreachable();

    enum carry carry = carry_of(WAY_MLX5, run->qp, draft);

    if (carry == CARRY_DECLINED)
        return false;
    draft->req.flags = (uint16_t)flags;
    ring_put(WAY_MLX5, run->qp, &run->ring, draft, carry);
    if (run->is_empty)
        run->slots = slots_start(WAY_MLX5, run->qp);
    run->is_empty = false;
    slots_put(WAY_MLX5, run->qp, &run->slots, draft);
    return true;
}

/* Signal the latest request after all. */
HOT_INLINE void run_signal(struct run *run)
{
    run->slots.last->flags = RDMX_SIGNAL;
    wqe_set_flags(run->ring.last, RDMX_SIGNAL);
}

HOT_INLINE void run_commit(struct run *run, bool signalled)
{
    commit(WAY_MLX5, run->qp, &run->ring, &run->slots, signalled);
}

/* Take the next completion if it is there, and is a plain success. */
HOT_INLINE bool run_poll(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    return cq_is_direct(cq) && likely(mlx5_poll_one(cq, out));
}

#endif
