/*
 * The mlx5 back end: the verbs back end's objects, with their rings written and read by us.
 * What is inline here is what the core's fast paths use; the rest is in send.c, recv.c and cq.c.
 */
#ifndef RDMX_MLX5_RING_H
#define RDMX_MLX5_RING_H

#include "backend/mlx5/barrier.h"
#include "backend/mlx5/wqe.h"
#include "backend/verbs/verbs.h"
#include "completion.h"

/* A doorbell register has two halves, which BlueFlame writes use in turn. */
struct mlx5_bell {
    uintptr_t reg;
    uint32_t half_bytes; /* zero where BlueFlame is not to be used */
};

struct mlx5_sq {
    char *buf;
    uint32_t index; /* of the next block; the device sees the low 16 bits */
    uint32_t mask;
    char *last;       /* the latest WQE written */
    uint64_t *seq_at; /* for each block that starts a WQE, the request's number */
    volatile __be32 *record;
    struct mlx5_bell *bell;
    uint32_t qpn;
};

/* A receive ring, or the linked entries of an SRQ. */
struct mlx5_rq {
    char *buf;
    uint32_t *slot_at;
    volatile __be32 *record;
    uint32_t stride;
    uint32_t mask;
    uint32_t head;
    uint32_t tail;
    uint32_t posted; /* ever, on an SRQ */
};

struct mlx5_qp {
    struct verbs_qp verbs;
    struct mlx5_sq sq;
    struct mlx5_rq rq;
    struct mlx5_bell shared_bell;
};

struct mlx5_srq {
    struct verbs_srq verbs;
    struct mlx5_rq rq;
};

#define MLX5_RECENT_QPS 64

struct mlx5_cq {
    struct verbs_cq verbs;
    struct mlx5_cqe64 *next;
    char *end;
    volatile __be32 *record;
    uint32_t stride;
    uint32_t consumed;
    uint8_t owner; /* the ownership bit of the entries that are new on this lap */
    struct mlx5_bell bell;

    char *start;
    char *uar;
    uint32_t cqn;
    uint32_t events;

    /* QPs by the low bits of their number, so that the fast path need not search. */
    struct mlx5_recent {
        __be32 qpn;
        struct rdmx_qp *qp;
    } recent[MLX5_RECENT_QPS];
};

#define to_mlx5_qp(handle)  container_of(handle, struct mlx5_qp, verbs.core)
#define to_mlx5_srq(handle) container_of(handle, struct mlx5_srq, verbs.core)
#define to_mlx5_cq(handle)  container_of(handle, struct mlx5_cq, verbs.core)

#define MLX5_QPN_MASK 0xffffff
#define MLX5_NO_QPN   UINT32_MAX

/* Write request @seq, which is whole in its slot, at the head of the ring. */
void rdmxi_mlx5_write(struct rdmx_qp *qp, uint64_t seq);

/* Take the queued requests from @seq on out of the ring. */
void rdmxi_mlx5_rewind(struct rdmx_qp *qp, uint64_t seq);

/* Move the queued requests from @first on in front of the other queued ones. */
void rdmxi_mlx5_rotate(struct rdmx_qp *qp, uint64_t first);

void rdmxi_mlx5_post(struct rdmx_qp *qp, uint64_t first);
int rdmxi_mlx5_qp_recv(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_sge *sges,
                       size_t count);
int rdmxi_mlx5_srq_recv(struct rdmx_srq *srq, uint32_t slot, const struct rdmx_sge *sges,
                        size_t count);

/* The slot of the receive that a CQE of @qp with this counter has used up. */
uint32_t rdmxi_mlx5_recv_taken(struct rdmx_qp *qp, uint16_t counter);

int rdmxi_mlx5_reap(struct rdmx_cq *handle, int max);
int rdmxi_mlx5_arm(struct rdmx_cq *handle);

/* Run each operation over loopback, through the context's back end, and check its result. */
int rdmxi_mlx5_probe(struct rdmx_ctx *ctx);

HOT_INLINE char *sq_block(const struct mlx5_sq *sq, uint32_t index)
{
    return sq->buf + (size_t)(index & sq->mask) * MLX5_BLOCK_BYTES;
}

/* The length of a WQE in the ring, from the low byte of its control segment's second word. */
HOT_INLINE uint32_t sq_wqe_blocks(const char *wqe)
{
    return wqe_blocks((uint8_t)wqe[7]);
}

struct mlx5_cursor {
    uint32_t index;
    char *last;
};

HOT_INLINE struct mlx5_cursor mlx5_cursor_start(const struct rdmx_qp *qp)
{
    return (struct mlx5_cursor){.index = to_mlx5_qp(qp)->sq.index};
}

/* For RC. A WQE that would wrap round the ring's end is left to rdmxi_mlx5_write(). */
HOT_INLINE bool mlx5_cursor_put(struct rdmx_qp *qp, struct mlx5_cursor *cursor,
                                const struct request *req, uint64_t seq, bool inlined)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint32_t at = cursor->index & sq->mask;
    uint32_t blocks = wqe_blocks(wqe_segments(req, false, inlined));

    if ((inlined || blocks > 1) && unlikely(at + blocks - 1 > sq->mask))
        return false;
    sq->seq_at[at] = seq;
    cursor->last = sq->buf + (size_t)at * MLX5_BLOCK_BYTES;
    wqe_encode(cursor->last, req, sq->qpn, (uint16_t)cursor->index, NULL, inlined);
    cursor->index += blocks;
    return true;
}

HOT_INLINE void mlx5_cursor_commit(struct rdmx_qp *qp, const struct mlx5_cursor *cursor)
{
    to_mlx5_qp(qp)->sq.index = cursor->index;
    to_mlx5_qp(qp)->sq.last = cursor->last;
}

HOT_INLINE void mlx5_signal_last(struct rdmx_qp *qp)
{
    ((struct mlx5_wqe_ctrl_seg *)to_mlx5_qp(qp)->sq.last)->fm_ce_se |= MLX5_WQE_CTRL_CQ_UPDATE;
}

/*
 * Hand the device the ring up to block @end, where the WQE at @last ends. If that WQE is @alone,
 * write all of it to the register (BlueFlame), which saves the device a read over PCIe.
 */
HOT_INLINE void sq_ring(const struct mlx5_sq *sq, uint32_t end, const char *last, bool alone)
{
    struct mlx5_bell *bell = sq->bell;
    char *reg = (char *)bell->reg;
    uint32_t bytes = (uint32_t)(uint8_t)last[7] * MLX5_SEGMENT_BYTES;

    /* The device may read the record at any time, and then the WQEs that it covers. */
    to_device_barrier();
    *sq->record = htobe32(end & 0xffff);
    /* The register's write sends the device to the record, so it must not pass that store. */
    mmio_barrier();

    if (alone && bytes <= bell->half_bytes) {
        mmio_write_block(reg, last);
        for (uint32_t at = MLX5_BLOCK_BYTES; at < bytes; at += MLX5_BLOCK_BYTES) {
            last = last == sq_block(sq, sq->mask) ? sq->buf : last + MLX5_BLOCK_BYTES;
            mmio_write_block(reg + at, last);
        }
    } else {
        uint64_t control;

        memcpy(&control, last, sizeof(control));
        *(volatile uint64_t *)reg = control;
    }

    /* Out of the write-combining buffer now: for latency, and before the QP moves to another CPU.
     */
    mmio_barrier();
    bell->reg ^= bell->half_bytes;
}

HOT_INLINE void mlx5_ring_all(struct rdmx_qp *qp, bool alone)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    sq_ring(sq, sq->index, sq->last, alone);
}

/* The last byte of a CQE, which the device writes last: the opcode, and the ownership bit. */
HOT_INLINE uint8_t cqe_op_own(const struct mlx5_cqe64 *cqe)
{
    return *(const volatile uint8_t *)&cqe->op_own;
}

HOT_INLINE bool cqe_is_new(const struct mlx5_cq *cq, uint8_t op_own)
{
    return (op_own & MLX5_CQE_OWNER_MASK) == cq->owner && op_own >> 4 != MLX5_CQE_INVALID;
}

HOT_INLINE __be32 cqe_qpn(const struct mlx5_cqe64 *cqe)
{
    return cqe->sop_drop_qpn & htobe32(MLX5_QPN_MASK);
}

HOT_INLINE struct mlx5_recent *cq_recent(struct mlx5_cq *cq, __be32 qpn)
{
    return &cq->recent[be32toh(qpn) % MLX5_RECENT_QPS];
}

HOT_INLINE uint64_t cqe_request(const struct mlx5_cqe64 *cqe, const struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    return sq->seq_at[be16toh(cqe->wqe_counter) & sq->mask];
}

/* Give the entry at cq->next back to the device. */
HOT_INLINE void cq_advance(struct mlx5_cq *cq)
{
    char *next = (char *)cq->next + cq->stride;

    if (unlikely(next == cq->end)) {
        next = cq->start;
        cq->owner ^= 1;
    }
    cq->next = (struct mlx5_cqe64 *)next;
    /* Our reads of the entry come before the record that lets the device overwrite it. */
    from_device_barrier();
    *cq->record = htobe32(++cq->consumed & 0xffffff);
}

enum mlx5_polled {
    MLX5_POLLED_NOTHING,
    MLX5_POLLED_ONE,
    MLX5_POLLED_OTHER, /* an entry for rdmxi_mlx5_reap() */
};

/* The common CQE: a request that the user signalled has succeeded, on a QP with a lane. */
HOT_INLINE enum mlx5_polled mlx5_poll_one(struct rdmx_cq *handle, struct rdmx_completion *out)
{
    struct mlx5_cq *cq = to_mlx5_cq(handle);
    const struct mlx5_cqe64 *cqe = cq->next;
    uint8_t op_own = cqe_op_own(cqe);

    if (op_own != (MLX5_CQE_REQ << 4 | cq->owner))
        return cqe_is_new(cq, op_own) ? MLX5_POLLED_OTHER : MLX5_POLLED_NOTHING;
    /* Pairs with the device's write order: the data, the CQE's body, then its last byte. */
    from_device_barrier();

    const struct mlx5_recent *recent = cq_recent(cq, cqe_qpn(cqe));
    struct rdmx_qp *qp = recent->qp;

    if (unlikely(recent->qpn != cqe_qpn(cqe) || qp->lane != PATH_MLX5))
        return MLX5_POLLED_OTHER;

    uint64_t seq = cqe_request(cqe, qp);
    const struct request *req = qp_slot(qp, seq);

    if (unlikely(req->flags & REQ_HIDDEN))
        return MLX5_POLLED_OTHER;
    qp->done = seq + 1;
    completion_fill(out, qp, req, qp->opts.peer);
    cq_advance(cq);
    return MLX5_POLLED_ONE;
}

#endif
