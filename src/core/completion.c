#include "core/completion.h"

#include <stdlib.h>

#include "core/queue.h"
#include "util/error.h"
#include "util/wait.h"

#define REAP_BATCH 32

/*
 * A QP takes new work only while the backlog holds less than the CQ's depth, and no more than that
 * depth is ever outstanding. So twice the depth suffices, but for work that we do not meter:
 * the caller's raw requests, and receives that are posted again while none is polled.
 */
int rdmxi_backlog_init(struct rdmx_cq *cq)
{
    uint32_t entries = 2 * pow2_at_least(cq->depth);

    cq->backlog = aligned_alloc(CACHE_LINE, entries * sizeof(*cq->backlog));
    cq->mask = entries - 1;
    return cq->backlog ? 0 : fail_memory();
}

static COLD bool backlog_grow(struct rdmx_cq *cq)
{
    size_t entries = 2 * (size_t)cq->count;
    struct rdmx_completion *larger = aligned_alloc(CACHE_LINE, entries * sizeof(*larger));

    if (!larger) {
        cq->lost = true;
        return false;
    }
    cq->count = (uint32_t)backlog_take(cq, cq->count, larger);
    free(cq->backlog);
    cq->backlog = larger;
    cq->mask = (uint32_t)entries - 1;
    return true;
}

HOT_INLINE struct rdmx_completion *backlog_add(struct rdmx_cq *cq)
{
    if (unlikely(cq->count > cq->mask) && !backlog_grow(cq))
        return NULL;
    cq->direct_end = NULL;
    return backlog_next(cq);
}

void rdmxi_cq_push(struct rdmx_cq *cq, const struct rdmx_completion *done)
{
    struct rdmx_completion *entry = backlog_add(cq);

    if (entry)
        *entry = *done;
}

void rdmxi_backlog_forget(struct rdmx_cq *cq, const struct rdmx_qp *qp)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < cq->count; i++) {
        struct rdmx_completion done = cq->backlog[(cq->first + i) & cq->mask];

        if (done.qp == qp) {
            bool received = done.op == RDMX_OP_RECV || done.op == RDMX_OP_RECV_WRITE;

            if (done.op != RDMX_OP_RAW && !(received && qp->opts.srq))
                continue;
            done.qp = NULL;
        }
        cq->backlog[(cq->first + kept++) & cq->mask] = done;
    }
    cq->count = kept;
}

HOT_INLINE void describe(struct rdmx_completion *done, struct rdmx_qp *qp,
                         const struct request *req)
{
    completion_build(done, qp, req);
    if (req->flags & REQ_ADDRESSED)
        done->peer = req->remote.peer;
}

void rdmxi_request_done(struct rdmx_qp *qp, uint64_t seq)
{
    if (unlikely(!is_in_flight(qp, seq)))
        return;

    for (uint64_t next = qp->done; next <= seq; next++) {
        const struct request *req = qp_slot(qp, next);

        swap_reply(req);
        if (is_reported(req->flags)) {
            struct rdmx_completion *done = backlog_add(qp->cq);

            if (likely(done))
                describe(done, qp, req);
        }
    }
    qp->done = seq + 1;
}

/* From here on @qp takes no work. The device is told in rdmxi_cq_settle(). */
static void mark_failed(struct rdmx_qp *qp, const struct rdmx_completion *culprit)
{
    if (qp_has_failed(qp))
        return;
    qp->culprit = *culprit;
    qp_forget_room(qp);
    qp_update_sink(qp);
    qp->cq->faulted = true;
    qp->opts.recv_cq->faulted = true;
}

/* Give @done, a failure, its @detail and what rdmxi_explain() needs to know of @qp. */
static void note_circumstances(const struct rdmx_qp *qp, struct rdmx_completion *done,
                               struct verbs_detail detail)
{
    detail.failed_op = done->op;
    detail.where |= (qp->self.link == RDMX_LINK_LAYER_SHM ? ON_SHM : 0) |
                    (qp->self.link == RDMX_LINK_LAYER_TCP ? ON_TCP : 0) |
                    (qp->self.link == RDMX_LINK_LAYER_IWARP ? ON_IWARP : 0) |
                    (qp->worker ? IN_WORKER : 0);
    if (qp->worker && done->status != -ECANCELED && done->status != -EFAULT)
        detail.node_error = (uint8_t)-qp->check_node(qp->worker, done->peer);
    /* A node that has fenced us is silent, so the device cannot tell the two apart. */
    if (detail.node_error == EKEYREVOKED && done->status == -EHOSTUNREACH)
        done->status = -EKEYREVOKED;
    detail_set(done, &detail);
}

/* Make @done speak for the earlier requests of its call too, the latest of which has @flags. */
static void join_parts(const struct rdmx_qp *qp, struct rdmx_completion *done, unsigned flags)
{
    const struct rdmx_completion *earlier = &qp->partial;

    if (!(flags & REQ_FAILED) || earlier->outcome == RDMX_UNKNOWN)
        done->outcome = RDMX_UNKNOWN;
    if (flags & REQ_FAILED) {
        done->status = earlier->status;
        done->peer = earlier->peer;
        memcpy(done->private_, earlier->private_, sizeof(done->private_));
    }
}

static struct rdmx_completion fail_oldest(struct rdmx_qp *qp, int status, enum rdmx_outcome outcome,
                                          const struct verbs_detail *detail)
{
    unsigned previous = qp->done ? qp_slot(qp, qp->done - 1)->flags : 0;
    struct request *req = qp_slot(qp, qp->done++);
    struct rdmx_completion done;

    req->flags |= REQ_FAILED;
    describe(&done, qp, req);
    done.status = status;
    done.outcome = (uint8_t)outcome;
    if (req->flags & REQ_EMULATED && req->op == RDMX_OP_CAS)
        done.op = qp->emulating;
    note_circumstances(qp, &done, detail ? *detail : (struct verbs_detail){0});
    if (previous & REQ_PART)
        join_parts(qp, &done, previous);

    if (req->flags & REQ_PART) {
        qp->partial = done;
        return done;
    }
    if (req->flags & REQ_BLOCKING && !qp->blocked.status)
        qp->blocked = done;
    if (!(req->flags & REQ_BLOCKING) || is_reported(req->flags))
        rdmxi_cq_push(qp->cq, &done);
    return done;
}

void rdmxi_qp_flush(struct rdmx_qp *qp)
{
    while (qp->done != qp->sent)
        fail_oldest(qp, -ECANCELED, RDMX_NOT_EXECUTED, NULL);
}

/*
 * Whether packets of @req may have landed before one was refused: its region can close
 * midway, and only the last packet of a write with immediate needs a receive.
 */
static bool may_be_torn(const struct rdmx_qp *qp, const struct request *req)
{
    return !op_is_send(req->op) && req->len > qp_mtu_to(qp, req->remote.peer);
}

void rdmxi_request_failed(struct rdmx_qp *qp, uint64_t seq, int status,
                          const struct verbs_detail *detail)
{
    /* A responder works in order, so its refusal vouches for its own behind. Silence does not. */
    bool refused = status == -EACCES || status == -EPROTO || status == -ENOBUFS ||
                   (detail && detail->where & PEER_IS_SHORT);
    enum rdmx_outcome outcome = refused ? RDMX_NOT_EXECUTED : RDMX_UNKNOWN;

    if (!is_in_flight(qp, seq))
        return;
    rdmxi_request_done(qp, seq - 1);

    bool torn = may_be_torn(qp, qp_slot(qp, seq));
    struct rdmx_completion culprit = fail_oldest(qp, status, torn ? RDMX_UNKNOWN : outcome, detail);

    mark_failed(qp, &culprit);
    while (qp->done != qp->sent) {
        const struct request *req = qp_slot(qp, qp->done);
        bool behind = !(req->flags & REQ_UNORDERED) &&
                      (!qp_is_addressed(qp) || req->remote.peer == culprit.peer);

        fail_oldest(qp, -ECANCELED, behind ? outcome : RDMX_UNKNOWN, NULL);
    }
}

/* Free @slot, and return its completion in @cq. NULL if there is to be none. */
HOT_INLINE struct rdmx_completion *complete_receive(struct recv_queue *rq, struct rdmx_cq *cq,
                                                    uint32_t slot,
                                                    const struct rdmx_completion *report)
{
    if (unlikely(slot >= rq->depth || !rq->slots[slot].posted))
        return NULL;
    rq->slots[slot].posted = false;
    rq->posted--;

    struct rdmx_completion *done = backlog_add(cq);

    if (unlikely(!done))
        return NULL;
    *done = *report;
    done->tag = rq->slots[slot].tag;
    done->outcome = RDMX_DONE;
    return done;
}

static void fail_receive(struct rdmx_completion *done)
{
    done->op = RDMX_OP_RECV;
    done->len = 0;
    done->outcome = done->status == -ECANCELED ? RDMX_NOT_EXECUTED : RDMX_UNKNOWN;
}

void rdmxi_recv_done(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_completion *report)
{
    struct recv_queue *rq = qp->opts.srq ? &qp->opts.srq->rq : &qp->rq;
    struct rdmx_completion *done = complete_receive(rq, qp->opts.recv_cq, slot, report);

    if (unlikely(!done))
        return;
    done->peer = qp->opts.peer;
    done->qp = qp;
    if (unlikely(done->status)) {
        fail_receive(done);
        note_circumstances(qp, done, detail_get(done));
        if (qp->type != RDMX_QP_DC_TARGET)
            mark_failed(qp, done);
    }
}

void rdmxi_xrc_recv_done(struct rdmx_cq *cq, uint32_t slot, const struct rdmx_completion *report)
{
    struct rdmx_completion *done =
        cq->xrc_srq ? complete_receive(&cq->xrc_srq->rq, cq, slot, report) : NULL;

    if (!done)
        return;
    done->sender = detail_get(done).qp_num;
    if (done->status)
        fail_receive(done);
}

/* Devices differ in whether and when they flush, so we never count on it. */
static void flush_receives(struct rdmx_qp *qp)
{
    const struct rdmx_completion flushed = {.status = -ECANCELED};

    /* Slots are handed out in a circle, so the oldest follows the one that is next. */
    for (uint32_t i = 0; qp->rq.posted && i < qp->rq.depth; i++)
        rdmxi_recv_done(qp, (qp->rq.next + i) % qp->rq.depth, &flushed);
}

/* Bounded, as an SRQ or the caller's raw requests could otherwise keep us here. */
static int reap_all(struct rdmx_cq *cq)
{
    int taken = REAP_BATCH;

    for (uint32_t total = 0; taken == REAP_BATCH && total <= 2 * cq->depth; total += REAP_BATCH)
        taken = cq->backend->cq_reap(cq, REAP_BATCH);
    return taken < 0 ? taken : 0;
}

int rdmxi_qp_halt(struct rdmx_qp *qp)
{
    if (qp->state == RDMX_QP_ERR)
        return 0;

    int rc = qp->backend->qp_modify(qp, RDMX_QP_ERR);
    /* What is fired from now on is only flushed. */
    uint64_t fired = qp->handed_over && rc == 0 ? qp->backend->qp_fired(qp) : qp->sent;

    /* What ended before the stop is reported as what it was, and may name the real culprit. */
    qp->state = RDMX_QP_ERR;
    qp->staged_end = 0; /* what is still queued will only be flushed */
    reap_all(qp->cq);
    if (qp->opts.recv_cq != qp->cq)
        reap_all(qp->opts.recv_cq);
    mark_failed(qp, &(struct rdmx_completion){.status = -ECANCELED});
    while (qp->done < fired)
        fail_oldest(qp, -ECANCELED, RDMX_UNKNOWN, NULL);
    rdmxi_qp_flush(qp);
    flush_receives(qp);
    return rc;
}

void rdmxi_cq_settle(struct rdmx_cq *cq)
{
    while (cq->faulted) {
        cq->faulted = false;
        for (uint32_t i = 0; i < cq->qp_count; i++)
            if (qp_has_failed(cq->qps[i]))
                rdmxi_qp_halt(cq->qps[i]);
    }
}

int rdmxi_cq_drain(struct rdmx_cq *cq)
{
    int rc = reap_all(cq);

    if (cq->faulted)
        rdmxi_cq_settle(cq);
    return rc;
}

int rdmxi_cq_poll(struct rdmx_cq *cq, int max, struct rdmx_completion *out)
{
    if (unlikely(!cq || !out || max <= 0)) {
        if (cq && max == 0)
            return 0;
        return fail(EINVAL, "polling needs a CQ, room for completions and a count that is not "
                            "negative");
    }

    if (max == 1 && cq->count)
        return backlog_take(cq, 1, out);

    /* Hidden signals take entries too, so go on while the device has more. */
    while (cq->count < (uint32_t)max) {
        int wanted = max - (int)cq->count, taken = cq_collect(cq, wanted);

        if (unlikely(taken < 0) && !cq->count)
            return taken;
        if (taken < wanted)
            break;
    }
    return cq->count ? backlog_take(cq, (uint32_t)max, out) : 0;
}

static COLD bool next_slice(struct rdmx_qp *qp, struct waiter *waiter)
{
    if (!qp->idle || waiter->timeout_us >= qp->opts.timeout_us)
        return false;
    waiter->timeout_us += qp->slice_us;
    qp->idle(qp->worker);
    return true;
}

bool rdmxi_qp_await(struct rdmx_qp *qp, uint64_t end, struct waiter *waiter)
{
    while (qp->done < end) {
        int taken = cq_collect(qp->cq, REAP_BATCH);

        if (taken < 0) {
            rdmxi_request_failed(qp, qp->done, -EIO, NULL);
            rdmxi_cq_settle(qp->cq);
        } else if (taken == 0 && qp->done < end && !rdmxi_waiter_pause(waiter) &&
                   !next_slice(qp, waiter)) {
            return false;
        }
    }
    return true;
}

void rdmxi_qp_time_out(struct rdmx_qp *qp)
{
    rdmxi_request_failed(qp, qp->done, -ETIMEDOUT, NULL);
    rdmxi_qp_halt(qp);
}
