/*
 * The mlx5 back end: the verbs back end's objects, with their rings written and read by us.
 * What is inline here is what the core's fast paths use; the rest is in send.c, recv.c and cq.c.
 */
#ifndef RDMX_MLX5_RING_H
#define RDMX_MLX5_RING_H

#define MLX5_OWN_RING

#include "backend/mlx5/barrier.h"
#include "backend/mlx5/wqe.h"
#include "backend/verbs/verbs.h"
#include "completion.h"

/* A doorbell register has two halves, which BlueFlame writes use in turn. */
struct mlx5_bell {
    uintptr_t reg;
    uintptr_t half_bytes; /* zero where BlueFlame is not to be used */
};

struct mlx5_sq {
    char *buf;
    uint32_t index; /* of the next block; the device sees the low 16 bits */
    uint32_t mask;
    uint32_t fast_end;    /* from here to the ring's end, a short cut's WQEs might wrap */
    uint64_t line_inline; /* the QP's max_inline, but at most a cache line */
    uint64_t lone;        /* 1 if a submit of one request can use BlueFlame, else never a count */
    char *last_block;
    char *last;       /* the latest WQE written */
    uint64_t *seq_at; /* for each block that starts a WQE, the request's number */
    __be32 *record;
    struct mlx5_bell *bell;
    __be32 qpn; /* from wqe_qpn() */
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
    char *next; /* a struct mlx5_cqe64 */
    char *stop; /* where to tell the device how far we have read */
    uint64_t stride;
    uint64_t expected; /* the CQE_TAIL_MASK bits of a success of expected_qp on this lap */
    struct rdmx_qp *expected_qp; /* one with a lane */
    struct mlx5_bell bell;

    char *start;
    char *end;
    volatile __be32 *record;
    uint32_t step;     /* entries from one stop to the next */
    uint32_t recorded; /* entries read up to the latest stop */
    uint8_t owner;     /* the ownership bit of the entries that are new on this lap */
    char *uar;
    uint32_t cqn;
    uint32_t events;

    /* QPs by the low bits of their number, to save most searches. */
    struct rdmx_qp *recent[MLX5_RECENT_QPS];
};

#define to_mlx5_qp(handle)  container_of(handle, struct mlx5_qp, verbs.core)
#define to_mlx5_srq(handle) container_of(handle, struct mlx5_srq, verbs.core)
#define to_mlx5_cq(handle)  container_of(handle, struct mlx5_cq, verbs.core)

/* The short cuts write at most a write of this many inline bytes, and a masked CAS. */
#define MLX5_FAST_INLINE 220
#define MLX5_FAST_BLOCKS 6

/* Half of a ConnectX's register. */
#define MLX5_BLUEFLAME_SEGMENTS 16

#define MLX5_QPN_MASK 0xffffff

/* In a CQE's last 8 bytes, read little-endian: the QP's number, the opcode and the ownership bit.
 */
#define CQE_TAIL_MASK UINT64_C(0xff000000ffffff00)
#define CQE_NO_TAIL   UINT64_MAX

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

/* If the next CQE failed mlx5_poll_one() only for being another QP's, expect that QP from now on.
 */
bool rdmxi_mlx5_expect_next(struct rdmx_cq *handle);

/* Run and check each operation over loopback. @failed is the atomic that fails, or else a read. */
int rdmxi_mlx5_probe(struct rdmx_ctx *ctx, enum rdmx_op *failed);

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

HOT_INLINE void mlx5_cursor_start(const struct rdmx_qp *qp, struct mlx5_cursor *cursor)
{
    cursor->index = to_mlx5_qp(qp)->sq.index;
}

/* Whether a short cut's WQEs from @index on cannot wrap. One that may is for rdmxi_mlx5_write(). */
HOT_INLINE bool mlx5_ring_fits(const struct rdmx_qp *qp, uint32_t index)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    return (index & sq->mask) < sq->fast_end;
}

HOT_INLINE void mlx5_cursor_note(struct rdmx_qp *qp, struct mlx5_cursor *cursor, uint64_t seq)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    size_t at = cursor->index & sq->mask;

    sq->seq_at[at] = seq;
    cursor->last = sq->buf + at * MLX5_BLOCK_BYTES;
}

/* For RC. */
HOT_INLINE void mlx5_cursor_fill(struct rdmx_qp *qp, struct mlx5_cursor *cursor,
                                 const struct request *req, bool inlined)
{
    wqe_encode(cursor->last, req, to_mlx5_qp(qp)->sq.qpn, (uint16_t)cursor->index, NULL, inlined);
    cursor->index += wqe_blocks(wqe_segments(req, false, inlined));
}

HOT_INLINE void mlx5_cursor_commit(struct rdmx_qp *qp, const struct mlx5_cursor *cursor)
{
    to_mlx5_qp(qp)->sq.index = cursor->index;
    to_mlx5_qp(qp)->sq.last = cursor->last;
}

/* Give the latest WQE the flags that its request now has. */
HOT_INLINE void mlx5_reflag_last(struct rdmx_qp *qp)
{
    wqe_set_flags(to_mlx5_qp(qp)->sq.last, qp_slot(qp, qp->head - 1)->flags);
}

/* Hand the device the ring up to block @end. The doorbell follows. */
HOT_INLINE void sq_publish(const struct mlx5_sq *sq, uint32_t end)
{
    /* The device may read the record at any time, and then the WQEs that it covers. */
    to_device_barrier();
    store_be(16, (char *)sq->record + 2, (uint16_t)end); /* its upper half stays zero */
    /* The register's write sends the device to the record, so it must not pass that store. */
    mmio_barrier();
}

HOT_INLINE void bell_finish(struct mlx5_bell *bell, char *reg)
{
    /* Out of the write-combining buffer now: for latency, and before the QP moves to another CPU.
     */
    mmio_barrier();
    bell->reg = (uintptr_t)reg ^ bell->half_bytes;
}

/* Ring with the first 8 bytes of the last WQE. */
HOT_INLINE void bell_ring(struct mlx5_bell *bell, const char *last)
{
    char *reg = (char *)bell->reg;
    uint64_t control;

    memcpy(&control, last, sizeof(control));
    *(volatile uint64_t *)reg = control;
    bell_finish(bell, reg);
}

HOT_INLINE void copy_block(char *reg, const char *block)
{
    copy_32(reg, block);
    copy_32(reg + 32, block + 32);
}

/*
 * Ring for a lone WQE with all of it (BlueFlame), which saves the device a read over PCIe. A long
 * one, or one that wraps, gets an ordinary doorbell.
 */
HOT_INLINE void bell_ring_lone(const struct mlx5_sq *sq, const char *wqe)
{
    struct mlx5_bell *bell = sq->bell;
    char *reg = (char *)bell->reg;
    uint8_t segments = (uint8_t)wqe[7];

    if (segments <= 4) {
        copy_block(reg, wqe);
    } else if (likely(segments <= 8) && likely(wqe != sq->last_block)) {
        copy_block(reg, wqe);
        copy_block(reg + MLX5_BLOCK_BYTES, wqe + MLX5_BLOCK_BYTES);
    } else if (segments <= MLX5_BLUEFLAME_SEGMENTS &&
               wqe + (segments - 1) * MLX5_SEGMENT_BYTES < sq->last_block + MLX5_BLOCK_BYTES) {
        for (uint32_t i = 0; i < wqe_blocks(segments); i++)
            copy_block(reg + i * MLX5_BLOCK_BYTES, wqe + i * MLX5_BLOCK_BYTES);
    } else {
        bell_ring(bell, wqe);
        return;
    }
    copies_done();
    bell_finish(bell, reg);
}

HOT_INLINE void mlx5_ring_one(struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    sq_publish(sq, sq->index);
    bell_ring_lone(sq, sq->last);
}

HOT_INLINE void mlx5_ring_all(struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    sq_publish(sq, sq->index);
    bell_ring(sq->bell, sq->last);
}

/* The last 8 bytes of the next CQE, which the device writes last. */
HOT_INLINE uint64_t cq_tail(const struct mlx5_cq *cq)
{
    return le64toh(
        *(const volatile uint64_t *)(cq->next + offsetof(struct mlx5_cqe64, sop_drop_qpn)));
}

HOT_INLINE unsigned tail_opcode(uint64_t tail)
{
    return (unsigned)(tail >> 60);
}

HOT_INLINE bool tail_is_new(const struct mlx5_cq *cq, uint64_t tail)
{
    return (tail >> 56 & MLX5_CQE_OWNER_MASK) == cq->owner && tail_opcode(tail) != MLX5_CQE_INVALID;
}

HOT_INLINE uint64_t tail_request(uint64_t tail, const struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    return sq->seq_at[__builtin_bswap64(tail) >> 16 & sq->mask];
}

/* For when @qp leaves its lane or closes. */
HOT_INLINE void mlx5_expect_nothing(struct rdmx_cq *cq)
{
    to_mlx5_cq(cq)->expected = CQE_NO_TAIL;
}

HOT_INLINE bool mlx5_cq_is_empty(struct rdmx_cq *handle)
{
    return !tail_is_new(to_mlx5_cq(handle), cq_tail(to_mlx5_cq(handle)));
}

/*
 * The common CQE: a request that the user signalled has succeeded, on the same QP as the last.
 * The entry before a stop is left to rdmxi_mlx5_reap(), so that this makes no call.
 */
HOT_INLINE bool mlx5_poll_one(struct rdmx_cq *handle, struct rdmx_completion *out)
{
    struct mlx5_cq *cq = to_mlx5_cq(handle);
    uint64_t tail = cq_tail(cq);
    char *next = cq->next + cq->stride;

    if ((tail & CQE_TAIL_MASK) != cq->expected || unlikely(next == cq->stop))
        return false;

    struct rdmx_qp *qp = cq->expected_qp;
    uint64_t seq = tail_request(tail, qp);
    const struct request *req = qp_slot(qp, seq);

    if (unlikely(req->flags & REQ_HIDDEN))
        return false;
    cq->next = next;
    qp->done = seq + 1;
    completion_fill(out, qp, req);
    /* Pairs with the device's write order: a READ's data, then its CQE. */
    from_device_barrier();
    return true;
}

#endif
