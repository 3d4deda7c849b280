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
    char *last; /* the latest WQE written */
    __be32 *record;
    struct mlx5_bell *bell;
    uint64_t lone;        /* 1 if a submit of one request can use BlueFlame, else never a count */
    uint64_t line_inline; /* the QP's max_inline, but at most a cache line */

    /* During a run: where element zero of each array would be, if it never wrapped. */
    uintptr_t run_buf;
    uintptr_t run_done_at;
    uintptr_t run_slots;

    char *buf;
    char *last_block;
    uint64_t *done_at; /* for each block that starts a signalled WQE, qp->done after it */
    uint32_t mask;
    uint32_t fast_end; /* from here to the ring's end, a short cut's WQEs might wrap */
    __be32 qpn;        /* from wqe_qpn() */

    /* The short cuts' control segments but for the index, by op and by whether it is signalled. */
    _Alignas(16) __be64 controls[RDMX_OP_MASKED_FAA + 1][2][2];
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
    const char *stop; /* where to tell the device how far we have read */
    uint64_t stride;
    uint64_t expected; /* the CQE_TAIL_MASK bits of a success of expected_qp on this lap */
    struct rdmx_qp *expected_qp; /* one with a lane */
    struct mlx5_bell bell;

    const char *start;
    const char *end;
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

/* The QP's number, the opcode and the owner, in a CQE's last 8 bytes read little-endian. */
#define CQE_TAIL_MASK UINT64_C(0xff000000ffffff00)

/* Write request @seq, which is whole in its slot, at the head of the ring. */
void rdmxi_mlx5_write(struct rdmx_qp *qp, uint64_t seq);

/* Take the queued requests from @seq on out of the ring. */
void rdmxi_mlx5_rewind(struct rdmx_qp *qp, uint64_t seq);

/* The request whose WQE starts at block @counter, or qp->sent if none in flight does. */
COLD uint64_t rdmxi_mlx5_request_at(const struct rdmx_qp *qp, uint16_t counter);

void rdmxi_mlx5_post(struct rdmx_qp *qp, uint64_t first);
int rdmxi_mlx5_qp_recv(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_sge *sges,
                       size_t count);
int rdmxi_mlx5_srq_recv(struct rdmx_srq *srq, uint32_t slot, const struct rdmx_sge *sges,
                        size_t count);

/* The slot of the receive that a CQE of @qp with this counter has used up. */
uint32_t rdmxi_mlx5_recv_taken(struct rdmx_qp *qp, uint16_t counter);

int rdmxi_mlx5_reap(struct rdmx_cq *handle, int max);
int rdmxi_mlx5_arm(struct rdmx_cq *handle);

/* With the backlog empty, set mlx5_poll_one() up for the next CQE. False if that cannot help. */
bool rdmxi_mlx5_expect_next(struct rdmx_cq *handle);

/* Whether RC works in loopback through the back end of @ctx, once false claims are withdrawn. */
bool rdmxi_mlx5_passes_check(struct rdmx_ctx *ctx);

HOT_INLINE char *sq_block(const struct mlx5_sq *sq, uint64_t index)
{
    return sq->buf + (index & sq->mask) * MLX5_BLOCK_BYTES;
}

/* The length of a WQE in the ring, from the low byte of its control segment's second word. */
HOT_INLINE size_t sq_wqe_blocks(const char *wqe)
{
    return wqe_blocks((uint8_t)wqe[7]);
}

/* Whether a short cut's WQEs from @block on cannot wrap. One that may is for rdmxi_mlx5_write(). */
HOT_INLINE bool mlx5_ring_fits(const struct rdmx_qp *qp, uint64_t block)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    return (block & sq->mask) < sq->fast_end;
}

/* Start a run on a QP that has its lane and some room. It ends one short, so that a pair fits. */
HOT_INLINE void mlx5_start_run(struct rdmx_qp *qp)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint64_t ring_lap = qp->block & ~(uint64_t)sq->mask, slot_lap = qp->head & ~(uint64_t)qp->mask;
    uint64_t requests = min_u64(qp->limit, slot_lap + qp->mask + 1) - qp->head;

    qp->run_end = min_u64(qp->block + requests - 1, ring_lap + sq->fast_end);
    sq->run_buf = (uintptr_t)sq->buf - ring_lap * MLX5_BLOCK_BYTES;
    sq->run_done_at = (uintptr_t)sq->done_at - ring_lap * sizeof(*sq->done_at);
    sq->run_slots = (uintptr_t)qp->slots - slot_lap * sizeof(*qp->slots);
}

HOT_INLINE struct request *mlx5_run_slot(const struct rdmx_qp *qp, uint64_t seq)
{
    return (struct request *)(to_mlx5_qp(qp)->sq.run_slots + seq * sizeof(struct request));
}

/* WQEs of an RC QP that are written beyond the head of its ring. */
struct mlx5_cursor {
    bool in_run;
    uint64_t block;
    char *next; /* only in a run */
    uint64_t last_block;
    char *last;
};

HOT_INLINE struct mlx5_cursor mlx5_cursor_start(const struct rdmx_qp *qp, bool in_run)
{
    return (struct mlx5_cursor){
        .in_run = in_run,
        .block = qp->block,
        .next = (char *)(to_mlx5_qp(qp)->sq.run_buf + qp->block * MLX5_BLOCK_BYTES),
    };
}

HOT_INLINE void mlx5_cursor_put(struct rdmx_qp *qp, struct mlx5_cursor *cursor,
                                const struct request *req, bool inlined)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    char *wqe = cursor->in_run ? cursor->next : sq_block(sq, cursor->block);

    memcpy(wqe, sq->controls[req->op][!!(req->flags & RDMX_SIGNAL)], MLX5_SEGMENT_BYTES);
    wqe_set_index(wqe, cursor->block);
    if (inlined)
        wqe_set_segments(wqe, wqe_segments(req, false, true));
    wqe_put_body(wqe, req, NULL, inlined);

    size_t blocks = (wqe_bytes(req, false, inlined) + MLX5_BLOCK_BYTES - 1) / MLX5_BLOCK_BYTES;

    cursor->last = wqe;
    cursor->last_block = cursor->block;
    cursor->next = wqe + blocks * MLX5_BLOCK_BYTES;
    cursor->block += blocks;
}

HOT_INLINE void mlx5_cursor_commit(struct rdmx_qp *qp, const struct mlx5_cursor *cursor)
{
    qp->block = cursor->block;
    to_mlx5_qp(qp)->sq.last = cursor->last;
}

/* The cursor's last WQE is signalled, and its request is the last in the queue. */
HOT_INLINE void mlx5_cursor_await(struct rdmx_qp *qp, const struct mlx5_cursor *cursor)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    if (cursor->in_run)
        *(uint64_t *)(sq->run_done_at + cursor->last_block * sizeof(qp->head)) = qp->head;
    else
        sq->done_at[cursor->last_block & sq->mask] = qp->head;
}

/* Signal the latest WQE, as its request now is. */
HOT_INLINE void mlx5_signal_last(struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    wqe_set_flags(sq->last, qp_slot(qp, qp->head - 1)->flags);
    sq->done_at[(sq->last - sq->buf) / MLX5_BLOCK_BYTES] = qp->head;
}

/* Hand the device the ring up to block @end. The doorbell follows. */
HOT_INLINE void sq_publish(const struct mlx5_sq *sq, uint64_t end)
{
    /* The device may read the record at any time, and then the WQEs that it covers. */
    to_device_barrier();
    store_be(16, (char *)sq->record + 2, (uint16_t)end); /* its upper half stays zero */
    /* The register's write sends the device to the record, so it must not pass that store. */
    mmio_barrier();
}

HOT_INLINE void bell_finish(struct mlx5_bell *bell, char *reg)
{
    /* Empty the write-combining buffer: for latency, and before the QP moves to another CPU. */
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

/*
 * Ring for a lone WQE with all of it (BlueFlame), which saves the device a read over PCIe. A long
 * one, or one that wraps, gets an ordinary doorbell.
 */
HOT_INLINE void bell_ring_lone(const struct mlx5_sq *sq, const char *wqe)
{
    struct mlx5_bell *bell = sq->bell;
    char *reg = (char *)bell->reg;
    uint8_t segments = (uint8_t)wqe[7];

    if (likely(segments <= 4)) {
        copy_block(reg, wqe);
    } else if (likely(segments <= 8) && likely(wqe != sq->last_block)) {
        copy_block(reg, wqe);
        copy_block(reg + MLX5_BLOCK_BYTES, wqe + MLX5_BLOCK_BYTES);
    } else if (segments <= MLX5_BLUEFLAME_SEGMENTS &&
               wqe + (segments - 1) * MLX5_SEGMENT_BYTES < sq->last_block + MLX5_BLOCK_BYTES) {
        for (size_t i = 0; i < wqe_blocks(segments); i++)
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

    sq_publish(sq, qp->block);
    bell_ring_lone(sq, sq->last);
}

HOT_INLINE void mlx5_ring_all(struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    sq_publish(sq, qp->block);
    bell_ring(sq->bell, sq->last);
}

/* The last 8 bytes of the next CQE, which the device writes last. */
HOT_INLINE uint64_t cq_tail(const struct mlx5_cq *cq)
{
    return le64toh(*(const volatile uint64_t *)(cq->verbs.core.cqe +
                                                offsetof(struct mlx5_cqe64, sop_drop_qpn)));
}

HOT_INLINE unsigned tail_opcode(uint64_t tail)
{
    return (unsigned)(tail >> 60);
}

HOT_INLINE bool tail_is_new(const struct mlx5_cq *cq, uint64_t tail)
{
    return (tail >> 56 & MLX5_CQE_OWNER_MASK) == cq->owner && tail_opcode(tail) != MLX5_CQE_INVALID;
}

/* One past the request that @cqe, a success of @qp, is for. */
HOT_INLINE uint64_t cqe_done(const char *cqe, const struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    /* The mask drops the two bytes before the counter. */
    return sq->done_at[load_be32(cqe + offsetof(struct mlx5_cqe64, wqe_counter) - 2) & sq->mask];
}

/* For when @qp leaves its lane or closes. */
HOT_INLINE void mlx5_expect_nothing(struct rdmx_cq *cq)
{
    cq->direct_end = NULL;
}

HOT_INLINE bool mlx5_cq_is_empty(struct rdmx_cq *handle)
{
    return !tail_is_new(to_mlx5_cq(handle), cq_tail(to_mlx5_cq(handle)));
}

HOT_INLINE bool cq_is_direct(const struct rdmx_cq *cq)
{
    return (uintptr_t)cq->cqe < (uintptr_t)cq->direct_end;
}

/* The common CQE of a direct CQ: a success that the user signalled, on the same QP as before. */
HOT_INLINE bool mlx5_poll_one(struct rdmx_cq *handle, struct rdmx_completion *out)
{
    struct mlx5_cq *cq = to_mlx5_cq(handle);
    const char *cqe = handle->cqe;

    if ((cq_tail(cq) & CQE_TAIL_MASK) != cq->expected)
        return false;
    /* Pairs with the device's write order: a READ's data, then its CQE. */
    from_device_barrier();

    struct rdmx_qp *qp = cq->expected_qp;
    uint64_t done = cqe_done(cqe, qp);
    const struct request *req = qp_slot(qp, done - 1);

    if (unlikely(req->flags & (REQ_HIDDEN | REQ_GATHER)))
        return false;
    handle->cqe = cqe + cq->stride;
    qp->done = done;
    completion_fill(out, qp, req);
    return true;
}

#endif
