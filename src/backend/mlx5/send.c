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
    uint32_t blocks = wqe_blocks(wqe_segments(req, av, inlined));
    bool wraps = (sq->index & sq->mask) + blocks - 1 > sq->mask;
    _Alignas(16) char flat[MLX5_MAX_WQE_BYTES];

    /* Its completion needs the general route. */
    if (op_is_wide(req->op))
        mlx5_expect_nothing(qp->cq);
    sq->last = sq_block(sq, sq->index);
    sq->seq_at[sq->index & sq->mask] = seq;
    wqe_encode(wraps ? flat : sq->last, req, sq->qpn, (uint16_t)sq->index, av, inlined);
    for (uint32_t i = 0; wraps && i < blocks; i++)
        memcpy(sq_block(sq, sq->index + i), flat + i * MLX5_BLOCK_BYTES, MLX5_BLOCK_BYTES);
    sq->index += blocks;
}

/* The block at which the queued requests start, of which the doorbell record has 16 bits. */
static uint32_t first_queued(const struct mlx5_sq *sq)
{
    return sq->index - (uint16_t)(sq->index - be32toh(*sq->record));
}

/* The block after the first @count queued WQEs. If there are any, @last is the last of them. */
static uint32_t skip_queued(const struct mlx5_sq *sq, uint64_t count, char **last)
{
    uint32_t index = first_queued(sq);

    for (; count; count--) {
        *last = sq_block(sq, index);
        index += sq_wqe_blocks(*last);
    }
    return index;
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
    uint32_t end = partial ? skip_queued(sq, count, &last) : sq->index;

    sq_publish(sq, end);
    if (count == sq->lone)
        bell_ring_lone(sq, last);
    else
        bell_ring(sq->bell, last);
}

void rdmxi_mlx5_rewind(struct rdmx_qp *qp, uint64_t seq)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    sq->index = skip_queued(sq, seq - qp->sent, &sq->last);
}

static void reverse_blocks(const struct mlx5_sq *sq, uint32_t from, uint32_t to)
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
    uint32_t index = first_queued(sq), middle = skip_queued(sq, first - qp->sent, &sq->last);

    reverse_blocks(sq, index, middle);
    reverse_blocks(sq, middle, sq->index);
    reverse_blocks(sq, index, sq->index);

    /* Each WQE names its own place, in the two bytes after its first. */
    for (uint64_t seq = qp->sent; seq < qp->head; seq++) {
        __be16 place = htobe16((uint16_t)index);

        sq->last = sq_block(sq, index);
        sq->seq_at[index & sq->mask] = seq;
        memcpy(sq->last + 1, &place, sizeof(place));
        index += sq_wqe_blocks(sq->last);
    }
}
