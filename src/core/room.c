/*
 * Slot counting: how much more a QP may take without jamming its queue or overrunning its CQ.
 *
 * A slot is free once its request or a later one has completed. Submit leaves fewer than
 * signal_every requests unsignalled at the end of the queue, and the capacity exceeds the depth by
 * just that many, so a whole submit always fits again once the signalled work has ended.
 */
#include "core/completion.h"
#include "core/queue.h"
#include "util/error.h"
#include "util/wait.h"

/* How many more operations fit now, and how many would once all in flight had ended. */
struct room {
    uint32_t now;
    uint32_t at_best;
};

static uint32_t left_of(uint64_t total, uint64_t used)
{
    return used < total ? (uint32_t)(total - used) : 0;
}

/* Any request can fail, and then completes, so each one outstanding holds an entry. */
static struct room cq_room(struct rdmx_cq *cq)
{
    uint64_t held = cq->srq_entries, in_flight = 0, promised = 0;

    for (uint32_t i = 0; i < cq->qp_count; i++) {
        const struct rdmx_qp *qp = cq->qps[i];

        if (qp->cq == cq) {
            /* Unsignalled work from before the CQ was tight ends only with its QP's next submit. */
            uint64_t ending = min_u64(qp->signalled, qp->sent);

            ending = ending > qp->done ? ending - qp->done : 0;
            held += qp->head - qp->done - ending;
            in_flight += ending;
            promised += qp->limit - qp->head;
        }
        if (qp->opts.recv_cq == cq)
            held += qp->rq.posted;
    }
    cq->spare = left_of(cq->depth, held + in_flight + promised);
    return (struct room){left_of(cq->depth, held + in_flight), left_of(cq->depth, held)};
}

/* Counting visits every QP, so its answer is used up before the next count. */
bool rdmxi_cq_take(struct rdmx_cq *cq, uint32_t count)
{
    if (cq->spare < count && cq_room(cq).now < count)
        return false;
    cq->spare = left_of(cq->spare, count);
    return true;
}

static struct room own_room(const struct rdmx_qp *qp)
{
    uint32_t at_best = left_of(qp->opts.depth, qp->head - qp->sent);

    return (struct room){min_u32(at_best, left_of(qp->capacity, qp->head - qp->done)), at_best};
}

static struct room room_of(const struct rdmx_qp *qp)
{
    struct room room = own_room(qp);

    if (qp->cq->tight) {
        struct room shared = cq_room(qp->cq);

        room.now = min_u32(room.now, shared.now);
        room.at_best = min_u32(room.at_best, shared.at_best);
    }
    return room;
}

static bool backlog_is_full(const struct rdmx_cq *cq)
{
    return cq->count >= cq->depth;
}

bool rdmxi_qp_raise_limit(struct rdmx_qp *qp, size_t count, bool blocking)
{
    bool full = backlog_is_full(qp->cq);
    uint32_t room = own_room(qp).now;

    if (room < count || (full && !blocking) ||
        (qp->cq->tight && !rdmxi_cq_take(qp->cq, (uint32_t)count)))
        return false;
    qp->limit = qp->head + (full || qp->cq->tight ? count : room);
    return true;
}

static int refuse_full(const struct rdmx_qp *qp, uint32_t count)
{
    if (backlog_is_full(qp->cq))
        return fail_literal(EAGAIN, "too many completions are waiting; poll them and try again");
    if (qp->head - qp->sent + count > qp->opts.depth)
        return fail_literal(EAGAIN, "the send queue is full; submit it, or raise the depth option");
    if (qp->head - qp->done + count > qp->capacity)
        return fail_literal(EAGAIN, "the send queue is full of work in flight; poll and try again");
    return fail_literal(EAGAIN, "the CQ has no room for more outstanding work; submit, poll and "
                                "try again");
}

int rdmxi_qp_make_room(struct rdmx_qp *qp, size_t count, bool blocking)
{
    struct waiter waiter = {.timeout_us = qp->opts.timeout_us};
    uint32_t wanted = (uint32_t)count, most = min_u32(qp->opts.depth, qp->cq->depth);
    uint64_t linked = qp->chain ? qp->head - qp->chain_start : 0;

    if (!qp_is_ready(qp) || qp_is_target(qp))
        return rdmxi_qp_not_ready(qp);
    if (blocking && qp->handed_over)
        return rdmxi_qp_handed_over("a blocking operation");
    if (count > most || count + linked > most)
        return fail(E2BIG,
                    "a chain or batch this long can never fit: the %s depth is %u; split it, or "
                    "raise that option",
                    most < qp->opts.depth ? "CQ's"
                    : qp->worker          ? "worker's"
                                          : "QP's",
                    most);
    if (rdmxi_qp_raise_limit(qp, wanted, blocking))
        return 0;

    /* It was going to send them anyway. */
    if (blocking && !qp->chain && qp->head != qp->sent)
        rdmxi_queue_post(qp);
    do {
        if (room_of(qp).at_best < wanted || (backlog_is_full(qp->cq) && !blocking))
            return refuse_full(qp, wanted);

        /* The caller may never poll, since hidden signals are no business of theirs. */
        int rc = rdmxi_cq_drain(qp->cq);

        if (rc < 0)
            return rc;
        if (!qp_is_ready(qp))
            return rdmxi_qp_not_ready(qp);
        if (rdmxi_qp_raise_limit(qp, wanted, blocking))
            return 0;
        if (!blocking)
            return refuse_full(qp, wanted);
    } while (rdmxi_waiter_pause(&waiter));

    rdmxi_qp_time_out(qp);
    return fail(ETIMEDOUT, "earlier requests did not end in time, so the connection is stopped; "
                           "check the peer, or raise timeout_us");
}

int rdmx_qp_room(struct rdmx_qp *qp)
{
    if (!qp)
        return fail_null();

    uint32_t room = room_of(qp).now;

    /* Reaping can only help when in-flight work, not the depth, is what limits us. */
    if (room < qp->opts.depth - (qp->head - qp->sent) && !backlog_is_full(qp->cq)) {
        rdmxi_cq_drain(qp->cq);
        room = room_of(qp).now;
    }
    if (!qp_is_ready(qp))
        return rdmxi_qp_not_ready(qp);
    if (backlog_is_full(qp->cq))
        return (int)(qp->limit - qp->head);
    if (!qp->cq->tight)
        qp->limit = qp->head + room; /* so that the answer holds whatever completes next */
    return (int)room;
}

int rdmx_qp_in_flight(const struct rdmx_qp *qp)
{
    return qp ? (int)(qp->sent - qp->done) : fail_null();
}
