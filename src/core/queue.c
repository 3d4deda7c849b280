/* The builder for SINK_ANY, and what becomes of queued requests: dropped, sent or waited for. */
#include "core/queue.h"

#include "core/build.h"
#include "core/completion.h"
#include "util/error.h"

NOINLINE void rdmxi_keep_arguments(const struct rdmx_qp *qp, struct request *slot)
{
    char *extra = qp->extras + (size_t)(slot - qp->slots) * qp->extra_bytes;

    if (slot->flags & REQ_GATHER && slot->flags & RDMX_INLINE) {
        for (size_t i = 0, at = 0; i < slot->sge_count; at += slot->sges[i++].len)
            memcpy(extra + at, slot->sges[i].local.addr, slot->sges[i].len);
        slot->flags &= (uint16_t)~REQ_GATHER;
        slot->sge_count = 0;
        slot->local.addr = extra;
    } else if (slot->flags & REQ_GATHER) {
        slot->sges = memcpy(extra, slot->sges, slot->sge_count * sizeof(*slot->sges));
    } else if (slot->flags & RDMX_INLINE) {
        slot->local.addr = memcpy(extra, slot->local.addr, slot->len);
    } else if (slot->op == RDMX_OP_WIDE_CAS) {
        slot->wide_cas = memcpy(extra, slot->wide_cas, sizeof(*slot->wide_cas));
    } else {
        slot->wide_faa = memcpy(extra, slot->wide_faa, sizeof(*slot->wide_faa));
    }
}

int rdmxi_build_begin(struct build *b, struct rdmx_qp *qp, size_t count, unsigned flags)
{
    if (!qp)
        return fail(EINVAL, "the QP is NULL");

    enum refusal why = build_begin(SINK_ANY, b, qp, count, flags);
    int rc = why ? rdmxi_explain_flags(flags, why) : 0;

    if (rc == 0 && qp->limit - qp->head < count)
        rc = rdmxi_qp_make_room(qp, count, flags & RDMX_WAIT);
    return rc < 0 ? rdmxi_queue_refuse(qp, rc) : 0;
}

int rdmxi_build_add(struct build *b, struct draft *draft, unsigned flags)
{
    enum refusal why = build_add(SINK_ANY, b, draft, flags);

    return why ? rdmxi_queue_refuse(b->qp, rdmxi_explain_refusal(b->qp, draft, why)) : 0;
}

int rdmxi_build_commit(struct build *b)
{
    struct rdmx_qp *qp = b->qp;
    uint64_t seq = qp->head, first = build_commit(SINK_ANY, b);

    if (unlikely(qp->ctx->sim))
        qp->ctx->sim->queued(qp->self.number, seq, b->count);
    for (; qp->staged_end == STAGES_ALL && seq != qp->head; seq++)
        qp->backend->qp_stage(qp, seq);
    return b->flags & RDMX_WAIT ? rdmxi_queue_block(qp, first) : 0;
}

FLATTEN int rdmxi_queue(struct rdmx_qp *qp, struct draft *draft, unsigned flags)
{
    struct build b;
    int rc = rdmxi_build_begin(&b, qp, 1, flags);

    if (rc == 0)
        rc = rdmxi_build_add(&b, draft, flags);
    return rc < 0 ? rc : rdmxi_build_commit(&b);
}

NOINLINE int rdmxi_queue_refuse(struct rdmx_qp *qp, int rc)
{
    if (qp)
        rdmxi_queue_rewind(qp, qp->chain ? qp->chain_start : qp->head);
    return rc;
}

int rdmxi_queue_refuse_link(struct rdmx_qp *qp)
{
    return rdmxi_queue_refuse(
        qp, fail(EINVAL, "the last operation has RDMX_LINK but nothing follows it"));
}

/* An emulated or held request is written when its turn comes, and so are all behind it. */
static bool needs_no_steps(unsigned caps)
{
    return (caps & (CAP_MASKED | CAP_UNORDERED)) == CAP_MASKED;
}

static bool suits_ring(const struct rdmx_qp *qp, const struct rdmx_ah *ah)
{
    return !ah || needs_no_steps(caps_shared(qp->self.caps, ah->peer.caps));
}

void rdmxi_qp_choose_staging(struct rdmx_qp *qp, const struct rdmx_ah *new_peer)
{
    if (!new_peer) {
        bool stages = qp->state == RDMX_QP_RTS && qp->backend->qp_stage &&
                      (qp->type == RDMX_QP_RC || qp->type == RDMX_QP_DC_INITIATOR) &&
                      needs_no_steps(qp->caps) && !qp->overseen;

        for (uint32_t i = 0; stages && i < qp->peer_count; i++)
            stages = suits_ring(qp, qp->peers[i]);
        qp->staged_end = stages ? STAGES_ALL : 0;
    } else if (!suits_ring(qp, new_peer)) {
        qp->staged_end = min_u64(qp->staged_end, qp->head);
        qp->cq->direct_end = NULL;
    }
    qp_update_sink(qp);
}

struct tally rdmxi_tally_before(const struct rdmx_qp *qp, uint64_t seq)
{
    struct tally tally = qp->tally;

    for (; seq < qp->head; seq++) {
        const struct request *req = qp_slot(qp, seq);

        tally.bytes -= req->len;
        tally.signals -= is_reported(req->flags);
        tally.fences -= !!(req->flags & RDMX_FENCE);
    }
    return tally;
}

static void find_last_signal(struct rdmx_qp *qp)
{
    qp->signalled = qp->head;
    while (qp->signalled > qp->done && !(qp_slot(qp, qp->signalled - 1)->flags & RDMX_SIGNAL))
        qp->signalled--;
}

void rdmxi_queue_rewind(struct rdmx_qp *qp, uint64_t seq)
{
    if (seq != qp->head) {
        if (seq < qp->staged_end)
            qp->backend->qp_unstage(qp, seq);
        if (qp->staged_end != STAGES_ALL)
            qp->staged_end = min_u64(qp->staged_end, seq);
        qp->tally = rdmxi_tally_before(qp, seq);
        qp->head = seq;
        find_last_signal(qp);
    }
    qp_forget_room(qp);
    qp->chain = 0;
    qp_update_sink(qp);
}

HOT_INLINE void add_hidden_signal(struct rdmx_qp *qp)
{
    if (qp->head - qp->signalled < qp->signal_every)
        return;
    qp_slot(qp, qp->head - 1)->flags |= RDMX_SIGNAL | REQ_HIDDEN;
    qp->signalled = qp->head;
    if (qp->head <= qp->staged_end)
        qp->backend->qp_signal_last(qp);
}

void rdmxi_queue_signal(struct rdmx_qp *qp)
{
    add_hidden_signal(qp);
}

/* One past the latest unfinished request that @req could pass on an unordered fabric, or zero. */
static uint64_t could_pass(const struct rdmx_qp *qp, const struct request *req)
{
    /* The responder itself holds back an atomic, and the completion of a receive. */
    if (op_is_atomic(req->op) || op_is_send(req->op) || (op_has_imm(req->op) && !req->len))
        return 0;
    for (uint64_t end = qp->unordered_end; end > qp->done; end--) {
        const struct request *earlier = qp_slot(qp, end - 1);

        if (earlier->flags & REQ_UNORDERED &&
            (!qp_is_addressed(qp) || earlier->remote.peer == req->remote.peer))
            return end;
    }
    return 0;
}

/*
 * Keep request @seq behind the writes and sends before it. The device's fence waits only for READs
 * and atomics, so we wait ourselves, and at once: the caller may never poll.
 */
static void hold_back(struct rdmx_qp *qp, uint64_t seq)
{
    const struct request *req = qp_slot(qp, seq);
    uint64_t end = could_pass(qp, req);

    if (req->flags & REQ_UNORDERED)
        qp->unordered_end = seq + 1;
    if (!end)
        return;
    if (qp->sent < end) {
        qp->tally.fences++;
        qp_ring(qp, seq);
    }
    if (!rdmxi_qp_await(qp, end, &(struct waiter){.timeout_us = qp->slice_us}))
        rdmxi_qp_time_out(qp);
}

/* Send the queued requests as far as the last that has to wait for another. */
static NOINLINE void post_in_steps(struct rdmx_qp *qp)
{
    for (uint64_t seq = qp->sent; seq < qp->head && !qp_has_failed(qp); seq++) {
        if (qp_slot(qp, seq)->flags & REQ_EMULATED)
            rdmxi_emulate(qp, seq);
        else
            hold_back(qp, seq);
    }
    qp->stepwise = false;
}

bool rdmxi_queue_waive_steps(struct rdmx_qp *qp)
{
    uint64_t unordered_end = qp->unordered_end;

    for (uint64_t seq = qp->sent; seq < qp->head; seq++) {
        const struct request *req = qp_slot(qp, seq);

        if (req->flags & (REQ_EMULATED | REQ_SWAPS) || could_pass(qp, req)) {
            qp->unordered_end = unordered_end;
            return false;
        }
        if (req->flags & REQ_UNORDERED)
            qp->unordered_end = seq + 1;
    }
    qp->stepwise = false;
    return true;
}

void rdmxi_queue_post(struct rdmx_qp *qp)
{
    add_hidden_signal(qp);
    if (unlikely(qp->stepwise))
        post_in_steps(qp);

    if (unlikely(qp_has_failed(qp))) {
        rdmxi_qp_halt(qp);
        qp->sent = qp->head;
        rdmxi_qp_flush(qp);
    } else if (qp->sent != qp->head) {
        qp_ring(qp, qp->head);
        if (unlikely(qp->cq->faulted))
            rdmxi_cq_settle(qp->cq);
    }
}

static COLD int explain_blocked(const struct rdmx_qp *qp)
{
    if (qp->blocked.status == -ECANCELED && qp->culprit.status != -ECANCELED) {
        rdmxi_explain(&qp->culprit);
        return fail(ECANCELED, "flushed behind an earlier failure: %s", rdmx_last_error());
    }
    rdmxi_explain(&qp->blocked);
    return qp->blocked.status;
}

int rdmxi_queue_await(struct rdmx_qp *qp, struct waiter *waiter)
{
    if (qp->done != qp->head && !rdmxi_qp_await(qp, qp->head, waiter)) {
        rdmxi_qp_time_out(qp);
        qp->blocked.status = -ETIMEDOUT;
    }
    return unlikely(qp->blocked.status) ? explain_blocked(qp) : 0;
}

NOINLINE int rdmxi_queue_block(struct rdmx_qp *qp, uint64_t first)
{
    qp_mark_blocking(qp, first);
    if (qp->head <= qp->staged_end)
        qp->backend->qp_signal_last(qp);
    rdmxi_queue_post(qp);
    return rdmxi_queue_await(qp, &(struct waiter){.timeout_us = qp->slice_us});
}
