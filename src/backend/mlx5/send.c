/*
 * The send ring. An RC QP's requests are written as they are queued, beyond the doorbell record,
 * where the device does not look. Those of other QPs, and of any whose submits may go in steps, are
 * written when they are posted.
 */
#include "backend/mlx5/ring.h"

void rdmxi_mlx5_write(struct rdmx_qp *qp, uint64_t seq)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    const struct request *req = qp_slot(qp, seq);
    const struct mlx5_wqe_av *av =
        qp_is_addressed(qp) ? &to_verbs_ah(qp->peers[req->remote.peer])->av : NULL;
    bool inlined = req->len != 0 && goes_inline(qp, req);
    size_t blocks = wqe_blocks(wqe_segments(req, av, inlined));
    bool wraps = (qp->block & sq->mask) + blocks - 1 > sq->mask;
    _Alignas(16) char flat[MLX5_MAX_WQE_BYTES];

    /* Its completion needs the general route. */
    if (op_is_wide(req->op))
        mlx5_expect_nothing(qp->cq);
    sq->last = sq_block(sq, qp->block);
    sq->done_at[qp->block & sq->mask] = seq + 1;
    wqe_encode(wraps ? flat : sq->last, req, sq->qpn, qp->block, av, inlined);
    for (size_t i = 0; wraps && i < blocks; i++)
        memcpy(sq_block(sq, qp->block + i), flat + i * MLX5_BLOCK_BYTES, MLX5_BLOCK_BYTES);
    qp->block += blocks;
}

/* An unsignalled WQE leaves no note, so count those from it to the last that was sent. */
uint64_t rdmxi_mlx5_request_at(const struct rdmx_qp *qp, uint16_t counter)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint16_t end = (uint16_t)be32toh(*sq->record);
    uint64_t seq = qp->sent;

    for (; counter != end && seq != qp->done; seq--)
        counter += (uint16_t)sq_wqe_blocks(sq_block(sq, counter));
    return counter == end ? seq : qp->sent;
}

void rdmxi_mlx5_post(struct rdmx_qp *qp, uint64_t first)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint64_t count = qp->sent - first;

    if (qp->path != PATH_MLX5)
        for (uint64_t seq = first; seq < qp->sent; seq++)
            rdmxi_mlx5_write(qp, seq);

    sq_publish(sq, qp->block);
    if (count == sq->lone)
        bell_ring_lone(sq, sq->last);
    else
        bell_ring(sq->bell, sq->last);
}

void rdmxi_mlx5_rewind(struct rdmx_qp *qp, uint64_t seq)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    /* The doorbell record has 16 bits of the block at which the queued requests start. */
    qp->block -= (uint16_t)(qp->block - be32toh(*sq->record));
    for (uint64_t kept = qp->sent; kept != seq; kept++) {
        sq->last = sq_block(sq, qp->block);
        qp->block += sq_wqe_blocks(sq->last);
    }
}
