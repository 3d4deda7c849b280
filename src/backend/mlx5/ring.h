/*
 * The mlx5 back end: the verbs back end's objects, with their rings written and read by us.
 * What is inline here serves backend/sinks.h; the rest is in send.c, recv.c and cq.c.
 */
#ifndef RDMX_MLX5_RING_H
#define RDMX_MLX5_RING_H

#include "backend/mlx5/barrier.h"
#include "backend/mlx5/wqe.h"
#include "backend/verbs/verbs.h"
#include "core/completion.h"
#include "core/prepared.h"

/* A doorbell register has two halves, which BlueFlame writes use in turn. */
struct mlx5_bell {
    uintptr_t reg;
    uintptr_t half_bytes; /* zero where BlueFlame is not to be used */
};

struct mlx5_sq {
    uint64_t block; /* the next; the device sees 16 bits of it */
    char *last;     /* the latest WQE written */
    __be32 *record;
    struct mlx5_bell *bell;
    uint64_t lone;        /* 1 if a submit of one request can use BlueFlame, else never a count */
    uint64_t line_inline; /* the QP's max_inline, but at most a cache line */

    /* During a run: where element zero of each array would be, if it never wrapped. */
    uintptr_t run_buf;
    uintptr_t run_done_at;

    char *buf;
    char *last_block;
    uint64_t *done_at; /* for each block that starts a signalled WQE, qp->done after it */
    uint32_t mask;
    uint32_t fast_end; /* from here to the ring's end, a run's WQEs might wrap */
    __be32 qpn;        /* from wqe_qpn() */

    /* The sinks' control segments but for the index, by op and by whether it is signalled. */
    _Alignas(16) __be64 controls[RDMX_OP_WIDE_FAA + 1][2][2];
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

struct mlx5_cq {
    struct verbs_cq verbs;
    const char *stop; /* where to tell the device how far we have read */
    uint64_t stride;
    uint64_t expected;  /* the CQE_TAIL_MASK bits of a success of expected_qp on this lap */
    uint64_t tail_mask; /* that constant, which takes one instruction less from here */
    struct rdmx_qp *expected_qp; /* one whose sink has a ring */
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
};

#define to_mlx5_qp(handle)  container_of(handle, struct mlx5_qp, verbs.core)
#define to_mlx5_srq(handle) container_of(handle, struct mlx5_srq, verbs.core)
#define to_mlx5_cq(handle)  container_of(handle, struct mlx5_cq, verbs.core)

/* The most that a call of one or two requests writes in a run: a DC write and a masked CAS. */
#define MLX5_RUN_BLOCKS 5

/* Half of a ConnectX's register. */
#define MLX5_BLUEFLAME_SEGMENTS 16

#define MLX5_QPN_MASK 0xffffff

/* The QP's number, the opcode and the owner, in a CQE's last 8 bytes read little-endian. */
#define CQE_TAIL_MASK UINT64_C(0xff000000ffffff00)

void rdmxi_mlx5_stage(struct rdmx_qp *qp, uint64_t seq);
void rdmxi_mlx5_unstage(struct rdmx_qp *qp, uint64_t seq);
void rdmxi_mlx5_signal_last(struct rdmx_qp *qp);
void rdmxi_mlx5_encode(const struct rdmx_qp *qp, struct step *step);

/* Start a run afresh, as long as the QP's sink and its room allow. */
COLD void rdmxi_mlx5_start_run(struct rdmx_qp *qp);

/* rdmxi_queue_block() for a QP whose sink has a ring. */
int rdmxi_mlx5_block(struct rdmx_qp *qp, uint64_t first);

/* The request whose WQE starts at block @counter, or qp->sent if none in flight does. */
COLD uint64_t rdmxi_mlx5_request_at(const struct rdmx_qp *qp, uint16_t counter);

void rdmxi_mlx5_post(struct rdmx_qp *qp, uint64_t first);
void rdmxi_mlx5_hand_over(struct rdmx_qp *qp, uint64_t first, struct rdmx_trigger_info *info);
uint64_t rdmxi_mlx5_fired(const struct rdmx_qp *qp);
int rdmxi_mlx5_qp_recv(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_sge *sges,
                       size_t count);
int rdmxi_mlx5_srq_recv(struct rdmx_srq *srq, uint32_t slot, const struct rdmx_sge *sges,
                        size_t count);

/* The slot of the receive that a CQE of @qp with this counter has used up. */
uint32_t rdmxi_mlx5_recv_taken(struct rdmx_qp *qp, uint16_t counter);
uint32_t rdmxi_mlx5_srq_taken(struct rdmx_srq *srq, uint16_t counter);

/* Set the word of @info to the entry that is @later ones past the next. */
void rdmxi_mlx5_foresee(struct rdmx_cq *handle, uint64_t later, struct rdmx_trigger_info *info);

int rdmxi_mlx5_reap(struct rdmx_cq *handle, int max);
int rdmxi_mlx5_poll_next(struct rdmx_cq *handle, struct rdmx_completion *out);
int rdmxi_mlx5_arm(struct rdmx_cq *handle);

/* With the backlog empty, set mlx5_poll_one() up for the next CQE. False if that cannot help. */
bool rdmxi_mlx5_expect_next(struct rdmx_cq *handle);

/* Whether RC works in loopback through the back end of @ctx, once false claims are withdrawn. */
bool rdmxi_mlx5_passes_check(struct rdmx_ctx *ctx);

HOT_INLINE char *sq_block(const struct mlx5_sq *sq, uint64_t index)
{
    return sq->buf + (index & sq->mask) * MLX5_BLOCK_BYTES;
}

HOT_INLINE bool sq_would_wrap(const struct mlx5_sq *sq, uint64_t block, size_t blocks)
{
    return (block & sq->mask) + blocks - 1 > sq->mask;
}

/* The length of a WQE in the ring, from the low byte of its control segment's second word. */
HOT_INLINE size_t sq_wqe_blocks(const char *wqe)
{
    return wqe_blocks((uint8_t)wqe[7]);
}

/* A run is measured in blocks. As a request takes at least one, it holds whichever sink is used. */
HOT_INLINE bool mlx5_in_run(const struct rdmx_qp *qp)
{
    return to_mlx5_qp(qp)->sq.block < qp->run_end;
}

/* The longest write that a run takes. */
HOT_INLINE uint64_t mlx5_run_inline(const struct rdmx_qp *qp)
{
    return to_mlx5_qp(qp)->sq.line_inline;
}

/* Whether the present run has room for @count requests of up to @blocks each. */
HOT_INLINE bool mlx5_run_holds(const struct rdmx_qp *qp, size_t count, size_t blocks)
{
    return count - 1 <= (qp->run_end - to_mlx5_qp(qp)->sq.block) / blocks;
}

/* The WQEs of a call, which are written beyond the head of the ring. */
struct mlx5_cursor {
    bool in_run; /* or else the ring may wrap between them */
    uint64_t block;
    char *next;
    size_t last_blocks; /* of the latest WQE */
    __be32 qpn;
};

HOT_INLINE void mlx5_cursor_start(const struct rdmx_qp *qp, struct mlx5_cursor *cursor, bool in_run)
{
    cursor->in_run = in_run;
    cursor->qpn = to_mlx5_qp(qp)->sq.qpn;
    cursor->block = to_mlx5_qp(qp)->sq.block;
}

/* Find where the next WQE goes. In a run, that is needed only for the first. */
HOT_INLINE void mlx5_cursor_place(const struct rdmx_qp *qp, struct mlx5_cursor *cursor)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;

    cursor->next = cursor->in_run ? (char *)(sq->run_buf + cursor->block * MLX5_BLOCK_BYTES)
                                  : sq_block(sq, cursor->block);
}

/* Whether the next @blocks are in one piece, and in the run if there is one. */
HOT_INLINE bool mlx5_cursor_holds(const struct rdmx_qp *qp, const struct mlx5_cursor *cursor,
                                  size_t blocks)
{
    return likely(cursor->in_run ? cursor->block + blocks <= qp->run_end
                                 : !sq_would_wrap(&to_mlx5_qp(qp)->sq, cursor->block, blocks));
}

/* Take @blocks for a WQE, of which the caller has written the rest. */
HOT_INLINE void mlx5_cursor_advance(struct mlx5_cursor *cursor, size_t blocks)
{
    wqe_set_index(cursor->next, cursor->block);
    cursor->last_blocks = blocks;
    cursor->next += blocks * MLX5_BLOCK_BYTES;
    cursor->block += blocks;
}

HOT_INLINE size_t mlx5_blocks(const struct request *req, bool dc, bool inlined)
{
    return (wqe_bytes(req, dc * MLX5_AV_SEGMENTS, inlined) + MLX5_BLOCK_BYTES - 1) /
           MLX5_BLOCK_BYTES;
}

/* @ah is for DC, else NULL. */
HOT_INLINE void mlx5_cursor_put(struct rdmx_qp *qp, struct mlx5_cursor *cursor,
                                const struct request *req, const struct rdmx_ah *ah, bool inlined)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    bool known =
        __builtin_constant_p(req->flags & (RDMX_SIGNAL | RDMX_FENCE)) && !(req->flags & RDMX_FENCE);
    char *wqe = cursor->next;

    memcpy(wqe, sq->controls[req->op][known && req->flags & RDMX_SIGNAL], MLX5_SEGMENT_BYTES);
    mlx5_cursor_advance(cursor, mlx5_blocks(req, ah, inlined));
    if (!known)
        wqe_set_flags(wqe, req->flags);
    if (op_has_imm(req->op))
        store_be(32, wqe + offsetof(struct mlx5_wqe_ctrl_seg, imm), req->imm);
    if (inlined || req->flags & REQ_GATHER)
        wqe_set_segments(wqe, wqe_segments(req, !!ah * MLX5_AV_SEGMENTS, inlined));
    wqe_put_body(wqe, req, ah ? &to_verbs_ah(ah)->av : NULL, MLX5_AV_SEGMENTS, inlined);
}

HOT_INLINE void patch_local(char *data, struct rdmx_local local, bool keyed)
{
    if (keyed)
        store_be(32, data + 4, local.key);
    store_be(64, data + 8, (uintptr_t)local.addr);
}

/* Write @step with @patch, whose keys are the image's unless @keyed. False if unaligned. */
HOT_INLINE bool mlx5_cursor_copy(struct mlx5_cursor *cursor, const struct step *step,
                                 const struct patch *patch, const struct rdmx_ah *ah, bool keyed)
{
    char *wqe = cursor->next, *remote = wqe + (ah ? MLX5_BLOCK_BYTES : MLX5_SEGMENT_BYTES);
    char *data = remote + MLX5_SEGMENT_BYTES;

    if (ah) {
        memcpy(wqe, step->image, MLX5_SEGMENT_BYTES);
        memcpy(wqe + MLX5_SEGMENT_BYTES, &to_verbs_ah(ah)->av, sizeof(struct mlx5_wqe_av));
        copy_block(remote, step->image + MLX5_BLOCK_BYTES);
    } else {
        copy_block(wqe, step->image);
    }
    ((struct mlx5_wqe_ctrl_seg *)(void *)wqe)->qpn_ds |= cursor->qpn;
    store_be(64, remote, patch->remote.addr);
    if (keyed)
        store_be(32, remote + 8, patch->remote.key);

    if (likely(patch->kind == IMAGE_PLAIN)) {
        patch_local(data, patch->local, keyed);
        mlx5_cursor_advance(cursor, ah ? 2 : 1);
        return true;
    }
    if (patch->kind == IMAGE_INLINE) {
        wqe_put_inline((__be64 *)(void *)data, patch->local.addr, step->req.len);
    } else {
        if (unlikely(patch->remote.addr % 8))
            return false;
        store_be(64, data, *patch->value);
        if (patch->kind == IMAGE_CAS)
            store_be(64, data + 8, *patch->expect);
        data = wqe + step->image_data_at;
        memcpy(data, step->image + step->image_data_at, 8);
        patch_local(data, patch->local, keyed);
    }
    mlx5_cursor_advance(cursor, step->image_blocks);
    return true;
}

HOT_INLINE char *mlx5_cursor_last(const struct mlx5_cursor *cursor)
{
    return cursor->next - cursor->last_blocks * MLX5_BLOCK_BYTES;
}

HOT_INLINE void mlx5_cursor_signal(const struct mlx5_cursor *cursor, bool signalled)
{
    struct mlx5_wqe_ctrl_seg *control = (void *)mlx5_cursor_last(cursor);

    if (signalled)
        control->fm_ce_se |= MLX5_WQE_CTRL_CQ_UPDATE;
    else
        control->fm_ce_se &= (uint8_t)~MLX5_WQE_CTRL_CQ_UPDATE;
}

/* The cursor's requests are now the last in the queue. */
HOT_INLINE void mlx5_cursor_commit(struct rdmx_qp *qp, const struct mlx5_cursor *cursor,
                                   bool signalled)
{
    struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint64_t last = cursor->block - cursor->last_blocks;

    if (signalled && cursor->in_run)
        *(uint64_t *)(sq->run_done_at + last * sizeof(qp->head)) = qp->head;
    else if (signalled)
        sq->done_at[last & sq->mask] = qp->head;
    sq->block = cursor->block;
    sq->last = mlx5_cursor_last(cursor);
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

/* Copy a WQE of several blocks to @reg, unless it is too long or wraps. */
HOT_INLINE bool copy_blocks(const struct mlx5_sq *sq, char *reg, const char *wqe)
{
    forget_loads();

    uint8_t segments = (uint8_t)wqe[7];

    if (likely(segments <= 8) && likely(wqe != sq->last_block)) {
        copy_block(reg, wqe);
        copy_block(reg + MLX5_BLOCK_BYTES, wqe + MLX5_BLOCK_BYTES);
        return true;
    }
    if (segments > MLX5_BLUEFLAME_SEGMENTS ||
        wqe + (segments - 1) * MLX5_SEGMENT_BYTES >= sq->last_block + MLX5_BLOCK_BYTES)
        return false;
    for (size_t i = 0; i < wqe_blocks(segments); i++)
        copy_block(reg + i * MLX5_BLOCK_BYTES, wqe + i * MLX5_BLOCK_BYTES);
    return true;
}

/* Ring for a lone WQE with all of it (BlueFlame), which saves the device a read over PCIe. */
HOT_INLINE void bell_ring_lone(const struct mlx5_sq *sq, const char *wqe)
{
    struct mlx5_bell *bell = sq->bell;
    char *reg = (char *)bell->reg;

    if (likely((uint8_t)wqe[7] <= 4)) {
        copy_block(reg, wqe);
    } else if (!copy_blocks(sq, reg, wqe)) {
        bell_ring(bell, wqe);
        return;
    }
    copies_done();
    bell_finish(bell, reg);
}

/* Send all that is queued in the ring, of which the last is signalled if it needs to be. */
HOT_INLINE void mlx5_submit(struct rdmx_qp *qp)
{
    const struct mlx5_sq *sq = &to_mlx5_qp(qp)->sq;
    uint64_t head = qp->head, count = head - qp->sent;

    if (likely(count == sq->lone)) {
        sq_publish(sq, sq->block);
        bell_ring_lone(sq, sq->last);
    } else if (count) {
        sq_publish(sq, sq->block);
        bell_ring(sq->bell, sq->last);
    } else {
        return;
    }
    qp->sent = head;
    qp->doorbells++;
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

/* For when @qp loses its sink or closes. */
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

HOT_INLINE uint32_t tail_qp_number(uint64_t tail)
{
    return __builtin_bswap32((uint32_t)tail) & MLX5_QPN_MASK;
}

/* Expect a tail with @change from now on, if that is only another QP, and needs no search. */
HOT_INLINE bool expect_another_qp(struct mlx5_cq *cq, uint64_t change)
{
    if (change >> 56)
        return false;
    forget_loads();

    uint64_t tail = cq->expected ^ change;
    uint32_t number = __builtin_bswap32((uint32_t)tail); /* all else in that word is masked */
    struct rdmx_qp *qp = cq_recent(&cq->verbs.core, number);

    if (!qp || qp->self.number != number || !sink_is_ring(qp->plain_sink))
        return false;
    cq->expected = tail;
    cq->expected_qp = qp;
    return true;
}

/* completion_fill() for a request over DC or a wide atomic. False if it is left to the core. */
HOT_INLINE bool complete_unusual(struct rdmx_completion *out, struct rdmx_qp *qp,
                                 const struct request *req)
{
    forget_loads();
    if (likely(!(req->kind & (REQ_HIDDEN | REQ_GATHER | REQ_SWAPS) << 16))) {
        completion_fill(out, qp, req);
        out->peer = req->remote.peer;
        return true;
    }
    forget_loads();
    if (req->flags & (REQ_HIDDEN | REQ_GATHER))
        return false;
    swap_reply(req);
    completion_fill(out, qp, req);
    if (req->flags & REQ_ADDRESSED)
        out->peer = req->remote.peer;
    return true;
}

/* The common CQE of a direct CQ: a success that the user signalled. */
HOT_INLINE bool mlx5_poll_one(struct rdmx_cq *handle, struct rdmx_completion *out)
{
    struct mlx5_cq *cq = to_mlx5_cq(handle);
    const char *cqe = handle->cqe;
    uint64_t change = (cq_tail(cq) ^ cq->expected) & cq->tail_mask;

    if (unlikely(change) && !expect_another_qp(cq, change))
        return false;
    /* Pairs with the device's write order: a READ's data, then its CQE. */
    from_device_barrier();

    struct rdmx_qp *qp = cq->expected_qp;
    uint64_t done = cqe_done(cqe, qp);
    const struct request *req = qp_slot(qp, done - 1);

    if (likely(!(req->kind & (REQ_HIDDEN | REQ_GATHER | REQ_ADDRESSED | REQ_SWAPS) << 16)))
        completion_fill(out, qp, req);
    else if (!complete_unusual(out, qp, req))
        return false;
    handle->cqe = cqe + cq->stride;
    qp->done = done;
    return true;
}

#endif
