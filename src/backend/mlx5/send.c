/*
 * The send ring. An RC QP's requests are written as they are queued, so dropping or reordering
 * queued work means editing the ring beyond the doorbell record, where the device does not look.
 * Other QPs, and those that emulate masked atomics, are written when they are posted.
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

/* The block at which the queued requests start, of which the doorbell record has 16 bits. */
static uint64_t first_queued(const struct rdmx_qp *qp)
{
    return qp->block - (uint16_t)(qp->block - be32toh(*to_mlx5_qp(qp)->sq.record));
}

/* The block after the first @count queued WQEs. If there are any, @last is the last of them. */
static uint64_t skip_queued(const struct rdmx_qp *qp, uint64_t count, char **last)
{
    uint64_t index = first_queued(qp);

    for (; count; count--) {
        *last = sq_block(&to_mlx5_qp(qp)->sq, index);
        index += sq_wqe_blocks(*last);
    }
    return index;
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

    char *last = sq->last;
    bool partial = qp->path == PATH_MLX5 && qp->sent != qp->head;
    uint64_t end = partial ? skip_queued(qp, count, &last) : qp->block;

    sq_publish(sq, end);
    if (count == sq->lone)
        bell_ring_lone(sq, last);
    else
        bell_ring(sq->bell, last);
}

void rdmxi_mlx5_rewind(struct rdmx_qp *qp, uint64_t seq)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    qp->block = skip_queued(qp, seq - qp->sent, &sq->last);
}

static void reverse_blocks(const struct mlx5_sq *sq, uint64_t from, uint64_t to)
{
    for (; to - from > 1; from++, to--) {
        char held[MLX5_BLOCK_BYTES];

        memcpy(held, sq_block(sq, from), sizeof(held));
        memcpy(sq_block(sq, from), sq_block(sq, to - 1), sizeof(held));
        memcpy(sq_block(sq, to - 1), held, sizeof(held));
    }
}

void rdmxi_mlx5_rotate(struct rdmx_qp *qp, uint64_t first)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint64_t index = first_queued(qp), middle = skip_queued(qp, first - qp->sent, &sq->last);

    reverse_blocks(sq, index, middle);
    reverse_blocks(sq, middle, qp->block);
    reverse_blocks(sq, index, qp->block);

    for (uint64_t seq = qp->sent; seq < qp->head; seq++) {
        sq->last = sq_block(sq, index);
        sq->done_at[index & sq->mask] = seq + 1;
        wqe_set_index(sq->last, index);
        index += sq_wqe_blocks(sq->last);
    }
}
