/* Single operations, receives, submitting and polling. */
#include "backend/sinks.h"
#include "core/completion.h"
#include "core/explain.h"
#include "util/error.h"
#include "util/wait.h"

DEFINE_QP_CALL(rdmx_qp_read, LONE, (struct rdmx_local dst, struct rdmx_remote src, size_t len), dst,
               src, len)
{
    const struct rdmx_xfer xfer = {.local = dst, .remote = src, .len = len};

    return call_one(sink, qp, RDMX_OP_READ, &xfer, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_write, LONE | RDMX_INLINE,
               (struct rdmx_remote dst, struct rdmx_local src, size_t len), dst, src, len)
{
    const struct rdmx_xfer xfer = {.local = src, .remote = dst, .len = len};

    return call_one(sink, qp, RDMX_OP_WRITE, &xfer, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_write_imm, RDMX_INLINE,
               (struct rdmx_remote dst, struct rdmx_local src, size_t len, uint32_t imm), dst, src,
               len, imm)
{
    struct draft draft;

    draft_transfer(&draft, RDMX_OP_WRITE_IMM, src, dst, len, tag);
    draft.req.imm = imm;
    return call_one(sink, qp, DRAFTED, &draft, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_cas, LONE,
               (struct rdmx_remote word, uint64_t expect, uint64_t desired, struct rdmx_local old),
               word, expect, desired, old)
{
    const struct rdmx_cas cas = {.word = word, .old = old, .expect = expect, .desired = desired};

    return call_one(sink, qp, RDMX_OP_CAS, &cas, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_faa, LONE, (struct rdmx_remote word, uint64_t add, struct rdmx_local old),
               word, add, old)
{
    const struct rdmx_faa faa = {.word = word, .old = old, .add = add};

    return call_one(sink, qp, RDMX_OP_FAA, &faa, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_masked_cas, 0, (const struct rdmx_cas *cas), cas)
{
    if (has_masks(cas))
        return call_one(sink, qp, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return call_one(sink, qp, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_masked_faa, 0, (const struct rdmx_faa *faa), faa)
{
    if (likely(faa) && faa->boundary)
        return call_one(sink, qp, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return call_one(sink, qp, RDMX_OP_FAA, faa, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_wide_cas, 0, (const struct rdmx_wide_cas *cas), cas)
{
    struct rdmx_wide_cas unmasked;
    struct draft draft;

    if (unlikely(!cas))
        return refuse_null(sink, qp);
    draft_transfer(&draft, RDMX_OP_WIDE_CAS, cas->old, cas->word, 16, tag);
    draft.req.wide_cas = cas;
    if (!either(cas->compare_mask) && !either(cas->swap_mask)) {
        unmasked = *cas;
        memset(unmasked.compare_mask, 0xff, sizeof(unmasked.compare_mask));
        memset(unmasked.swap_mask, 0xff, sizeof(unmasked.swap_mask));
        draft.req.wide_cas = &unmasked;
    }
    return call_one(sink, qp, DRAFTED, &draft, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_wide_faa, 0, (const struct rdmx_wide_faa *faa), faa)
{
    struct draft draft;

    if (unlikely(!faa))
        return refuse_null(sink, qp);
    draft_transfer(&draft, RDMX_OP_WIDE_FAA, faa->old, faa->word, 16, tag);
    draft.req.wide_faa = faa;
    return call_one(sink, qp, DRAFTED, &draft, tag, flags);
}

HOT_INLINE struct rdmx_remote to_peer(uint32_t peer)
{
    return (struct rdmx_remote){.peer = peer};
}

DEFINE_QP_CALL(rdmx_qp_send, RDMX_INLINE, (uint32_t peer, struct rdmx_local src, size_t len), peer,
               src, len)
{
    const struct rdmx_xfer xfer = {.local = src, .remote = to_peer(peer), .len = len};

    return call_one(sink, qp, RDMX_OP_SEND, &xfer, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_send_imm, RDMX_INLINE,
               (uint32_t peer, struct rdmx_local src, size_t len, uint32_t imm), peer, src, len,
               imm)
{
    struct draft draft;

    draft_transfer(&draft, RDMX_OP_SEND_IMM, src, to_peer(peer), len, tag);
    draft.req.imm = imm;
    return call_one(sink, qp, DRAFTED, &draft, tag, flags);
}

/* A scatter or gather list without its empty pieces, which devices do not agree on. */
struct pieces {
    const struct rdmx_sge *sges;
    size_t count;
    size_t len; /* saturating */
};

/* Only SINK_ANY takes a list that has empty pieces, and leaves the others at @spare. */
HOT_INLINE int collect_pieces(enum sink sink, const struct rdmx_sge *sges, size_t count,
                              uint32_t max_sge, struct rdmx_sge spare[MAX_SGE], struct pieces *out)
{
    *out = (struct pieces){.sges = sink == SINK_ANY ? spare : sges};
    if (unlikely(count > max_sge))
        return refusal_of(
            sink,
            fail(E2BIG, "a list of %zu pieces exceeds this queue's max_sge of %u", count, max_sge));
    if (unlikely(!sges) && count)
        return refusal_of(sink, fail(EINVAL, "the list of pieces is NULL"));

    for (size_t i = 0; i < count; i++) {
        if (sink == SINK_ANY && !sges[i].len)
            continue;
        if (unlikely(!sges[i].len) || unlikely(!sges[i].local.addr))
            return refusal_of(sink, fail(EINVAL, "the buffer of piece %zu is NULL", i));
        if (unlikely(__builtin_add_overflow(out->len, sges[i].len, &out->len)))
            out->len = SIZE_MAX;
        if (sink == SINK_ANY)
            spare[out->count++] = sges[i];
    }
    out->count = sink == SINK_ANY ? out->count : count;
    return 0;
}

HOT_INLINE int do_list(enum sink sink, struct rdmx_qp *qp, enum rdmx_op op,
                       const struct rdmx_sge *sges, size_t count, struct rdmx_remote remote,
                       uint64_t tag, unsigned flags)
{
    struct rdmx_sge spare[MAX_SGE];
    struct pieces pieces;
    struct draft draft;

    if (sink == SINK_ANY && !qp)
        return fail(EINVAL, "the QP is NULL");

    int rc = collect_pieces(sink, sges, count, qp->opts.max_sge, spare, &pieces);

    if (rc != 0)
        return refusal_of(sink, rdmxi_queue_refuse(qp, rc));
    draft_transfer(&draft, op, rdmx_local_inline(NULL), remote, pieces.len, tag);
    if (likely(pieces.count > 1)) {
        draft.req.flags = REQ_GATHER;
        draft.req.sges = pieces.sges;
        draft.req.sge_count = (uint8_t)pieces.count;
    } else if (pieces.count) {
        draft.req.local = pieces.sges->local;
    }
    return call_one(sink, qp, DRAFTED, &draft, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_readv, 0, (const struct rdmx_sge *dst, size_t count, struct rdmx_remote src),
               dst, count, src)
{
    return do_list(sink, qp, RDMX_OP_READ, dst, count, src, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_writev, 0,
               (struct rdmx_remote dst, const struct rdmx_sge *src, size_t count), dst, src, count)
{
    return do_list(sink, qp, RDMX_OP_WRITE, src, count, dst, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_sendv, 0, (uint32_t peer, const struct rdmx_sge *src, size_t count), peer,
               src, count)
{
    return do_list(sink, qp, RDMX_OP_SEND, src, count, to_peer(peer), tag, flags);
}

/* Post a receive to @rq, which is that of @srq, or else of @qp. */
HOT_INLINE int receive(struct rdmx_qp *qp, struct rdmx_srq *srq, struct recv_queue *rq,
                       const struct rdmx_sge *sges, size_t count, uint64_t tag)
{
    uint64_t longest = (srq ? srq->ctx : qp->ctx)->info.max_message_bytes;
    struct rdmx_sge spare[MAX_SGE];
    struct pieces pieces;
    int rc = collect_pieces(SINK_ANY, sges, count, rq->max_sge, spare, &pieces);

    if (rc < 0)
        return rc;
    if (unlikely(pieces.len > longest))
        return fail(EMSGSIZE, "a receive of %s exceeds the device's limit of %s",
                    SIZE_TEXT(pieces.len), SIZE_TEXT(longest));
    if (unlikely(rq->posted == rq->depth))
        return fail_literal(EAGAIN,
                            "the receive queue is full; poll it, or open it with more depth");
    while (rq->slots[rq->next].posted)
        rq->next = rq->next + 1 == rq->depth ? 0 : rq->next + 1;
    rc = srq ? srq->backend->srq_recv(srq, rq->next, pieces.sges, pieces.count)
             : qp->backend->qp_recv(qp, rq->next, pieces.sges, pieces.count);
    if (unlikely(rc != 0))
        return rc;
    rq->slots[rq->next] = (struct recv_slot){.tag = tag, .posted = true};
    rq->next = rq->next + 1 == rq->depth ? 0 : rq->next + 1;
    rq->posted++;
    return 0;
}

static COLD int no_receive_queue(const struct rdmx_qp *qp)
{
    const char *cure = "";

    if (qp->opts.srq)
        cure = "; post to its SRQ";
    else if (qp->opts.recv_cq->flags & RDMX_CQ_TRIGGERS)
        cure = "; a CQ with RDMX_CQ_TRIGGERS takes no receives, so open it with another as recv_cq";
    return fail(EOPNOTSUPP, "this %s QP has no receive queue of its own%s",
                rdmxi_type_name(qp->type), cure);
}

int rdmx_qp_recvv(struct rdmx_qp *qp, const struct rdmx_sge *dst, size_t count, uint64_t tag)
{
    if (!qp)
        return fail(EINVAL, "the QP is NULL");
    if (!qp->rq.depth)
        return no_receive_queue(qp);
    if (qp->state == RDMX_QP_RESET || qp_has_failed(qp))
        return rdmxi_qp_not_ready(qp);
    if (qp->opts.recv_cq->tight && !rdmxi_cq_take(qp->opts.recv_cq, 1))
        return fail_literal(EAGAIN, "the CQ has no room for another receive; use a deeper CQ");
    return receive(qp, NULL, &qp->rq, dst, count, tag);
}

FLATTEN int rdmx_qp_recv(struct rdmx_qp *qp, struct rdmx_local dst, size_t len, uint64_t tag)
{
    return rdmx_qp_recvv(qp, &(struct rdmx_sge){.local = dst, .len = len}, 1, tag);
}

int rdmx_srq_recvv(struct rdmx_srq *srq, const struct rdmx_sge *dst, size_t count, uint64_t tag)
{
    return srq ? receive(NULL, srq, &srq->rq, dst, count, tag) : fail_null();
}

int rdmx_srq_recv(struct rdmx_srq *srq, struct rdmx_local dst, size_t len, uint64_t tag)
{
    return srq ? receive(NULL, srq, &srq->rq, &(struct rdmx_sge){.local = dst, .len = len}, 1, tag)
               : fail_null();
}

/* Behind a trigger, a submit can only flush. */
static COLD int submit_blocked(struct rdmx_qp *qp)
{
    if (qp->chain)
        return rdmxi_queue_refuse_link(qp);
    if (qp->head == qp->sent)
        return 0;
    if (!qp_has_failed(qp))
        return rdmxi_qp_handed_over("a submit");
    rdmxi_queue_post(qp);
    return 0;
}

static NOINLINE int submit_any(struct rdmx_qp *qp)
{
    if (unlikely(!qp))
        return fail(EINVAL, "the QP is NULL");
    if (unlikely(qp->chain || qp->handed_over))
        return submit_blocked(qp);
    if (qp->head != qp->sent)
        rdmxi_queue_post(qp);
    return 0;
}

static NOINLINE int submit_stored(struct rdmx_qp *qp)
{
    if (unlikely(qp->sink != SINK_SLOT || qp->stepwise || qp->head == qp->sent ||
                 qp->head - qp->signalled >= qp->signal_every))
        return submit_any(qp);
    qp_ring(qp, qp->head);
    if (unlikely(qp->cq->faulted))
        rdmxi_cq_settle(qp->cq);
    return 0;
}

/* Run and complete each request in turn, and leave the rest to the back end at the first doubt. */
static NOINLINE int submit_shm_all(struct rdmx_qp *qp)
{
    struct rdmx_cq *cq = qp->cq;
    uint64_t seq = qp->sent;

    if (unlikely(seq != qp->done || seq == qp->head || cq->flags & RDMX_CQ_WAKEUP))
        return submit_any(qp);
    do {
        const struct request *req = qp_slot(qp, seq);

        if (unlikely(cq->count > cq->mask) || unlikely(!shm_run_cached(qp, req))) {
            qp->sent = qp->done = seq;
            return submit_any(qp);
        }
        if (req->flags & RDMX_SIGNAL)
            completion_build(backlog_next(cq), qp, req);
    } while (++seq != qp->head);
    qp->sent = qp->done = seq;
    qp->doorbells++;
    return 0;
}

/* A prepared request cannot fail, so it is completed first, and nothing is held across its copy. */
HOT_INLINE int submit_shm_as(unsigned op, struct rdmx_qp *qp, const struct request *req)
{
    void *target;

    if (unlikely(!shm_check_as(op, qp, req, &target)))
        return submit_any(qp);
    qp->sent = qp->done = qp->head;
    qp->doorbells++;
    completion_build(backlog_only(qp->cq), qp, req);
    shm_apply_as(op, req, target);
    return 0;
}

/* One signalled request, on a QP and a CQ that are otherwise idle. */
static NOINLINE int submit_shm(struct rdmx_qp *qp)
{
    const struct request *req = qp_slot(qp, qp->done);

    if (qp->head != qp->done + 1 || unlikely(qp->sent != qp->done) ||
        unlikely(req->flags != RDMX_SIGNAL) || unlikely(qp->cq->count) ||
        unlikely(qp->cq->flags & RDMX_CQ_WAKEUP))
        return submit_shm_all(qp);
    if (req->op == RDMX_OP_WRITE)
        return submit_shm_as(RDMX_OP_WRITE, qp, req);
    if (req->op == RDMX_OP_READ)
        return submit_shm_as(RDMX_OP_READ, qp, req);
    if (req->op == RDMX_OP_CAS)
        return submit_shm_as(RDMX_OP_CAS, qp, req);
    if (req->op == RDMX_OP_FAA)
        return submit_shm_as(RDMX_OP_FAA, qp, req);
    return submit_shm_all(qp);
}

HOT_INLINE int submit_ring(struct rdmx_qp *qp)
{
    mlx5_submit(qp);
    return 0;
}

static NOINLINE int submit_unsignalled(struct rdmx_qp *qp)
{
    return qp->head - qp->signalled < qp->signal_every ? submit_ring(qp) : submit_any(qp);
}

HOT_API int rdmx_qp_submit(struct rdmx_qp *qp)
{
    if (unlikely(!qp))
        return submit_any(qp);
    if (unlikely(!sink_is_plain_ring(qp->sink))) {
        forget_loads();
        return qp->sink == SINK_NOW ? submit_shm(qp) : submit_stored(qp);
    }
    return likely(qp->head == qp->signalled) ? submit_ring(qp) : submit_unsignalled(qp);
}

void rdmx_qp_discard(struct rdmx_qp *qp)
{
    if (qp)
        rdmxi_queue_rewind(qp, qp->sent);
}

static NOINLINE int poll_direct(struct rdmx_cq *cq, int max, struct rdmx_completion *out)
{
    int taken = 0;

    while (taken < max) {
        if (poll_in_line(cq, &out[taken]))
            taken++;
        else if (mlx5_cq_is_empty(cq))
            break;
        else if (!rdmxi_mlx5_expect_next(cq))
            return taken ? taken : rdmxi_cq_poll(cq, max, out);
    }
    return taken;
}

HOT_API int rdmx_cq_poll(struct rdmx_cq *cq, int max, struct rdmx_completion *out)
{
    if (unlikely(!cq) || unlikely(!out))
        return rdmxi_cq_poll(cq, max, out);
    if (max == 1)
        return poll_in_line(cq, out) ? 1 : poll_one(cq, out);
    return cq->reads_cqes && !cq->count && max > 0 ? poll_direct(cq, max, out)
                                                   : rdmxi_cq_poll(cq, max, out);
}

int rdmx_cq_wait(struct rdmx_cq *cq, int max, uint64_t timeout_us, struct rdmx_completion *out)
{
    struct waiter waiter = {.timeout_us = timeout_us};

    if (max <= 0)
        return fail(EINVAL, "cannot wait for %d completions", max);
    do {
        int rc = rdmx_cq_poll(cq, max, out);

        if (rc != 0)
            return rc;
    } while (rdmxi_waiter_pause(&waiter));
    return rdmxi_cq_timed_out(cq, timeout_us);
}

int rdmx_cq_fd(const struct rdmx_cq *cq)
{
    if (!cq)
        return fail_null();
    if (!(cq->flags & RDMX_CQ_WAKEUP))
        return fail(EINVAL, "this CQ has no descriptor; open it with RDMX_CQ_WAKEUP");
    return cq->fd;
}

int rdmx_cq_arm(struct rdmx_cq *cq)
{
    int busy = rdmx_cq_fd(cq);

    if (busy >= 0)
        busy = cq->backend->cq_arm(cq);
    if (busy < 0)
        return busy;

    /* What arrived before the arming raises no event. */
    int rc = rdmxi_cq_drain(cq);

    /* Nor does the submit that flushes what is queued on a stopped QP. */
    for (uint32_t i = 0; i < cq->qp_count; i++)
        busy |= qp_has_failed(cq->qps[i]) && cq->qps[i]->head != cq->qps[i]->sent;
    return rc < 0 ? rc : busy || cq->count;
}
