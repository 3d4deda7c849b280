/*
 * Batches that span lanes. Each lane's share is a batch of its own QP, signalled under a
 * tag of ours, and the whole ends when all of those have. That holds for an unsignalled batch too,
 * which could otherwise fail once for each lane.
 */
#include "core/build.h"
#include "worker/worker.h"

struct spread {
    struct rdmx_worker *worker;
    enum rdmx_op op;
    uint32_t count; /* of worker->sharers */
    unsigned flags;
};

void rdmxi_spans_discard(struct rdmx_worker *worker)
{
    for (uint32_t i = 0; worker->open_spans && i < worker->opts.depth; i++) {
        if (worker->spans[i].pending && worker->spans[i].submit == worker->submits) {
            worker->spans[i].pending = 0;
            worker->open_spans--;
        }
    }
}

static uint32_t node_of(const struct lane *lane)
{
    return lane->share->remote.peer;
}

static int queue_share(const struct lane *lane, enum rdmx_op op, uint64_t tag, unsigned flags)
{
    return op == RDMX_OP_READ
               ? rdmx_qp_read_many(lane->qp, lane->share, lane_shared(lane), tag, flags)
               : rdmx_qp_write_many(lane->qp, lane->share, lane_shared(lane), tag, flags);
}

bool rdmxi_span_takes_lead(struct rdmx_worker *worker, const struct rdmx_completion *done)
{
    uint64_t index = (done->tag ^ worker->span_tags) - worker->opts.depth;

    if (index < worker->opts.depth)
        span_note_failure(&worker->spans[index], done);
    return index < worker->opts.depth;
}

HOT_INLINE int find_span(struct rdmx_worker *worker)
{
    /* The caller of unsignalled batches may never poll. */
    if (worker->open_spans == worker->opts.depth && worker->held_count < worker->opts.depth)
        rdmxi_gather(worker);
    if (worker->open_spans == worker->opts.depth)
        return fail_literal(EAGAIN, "as many batches as the worker's depth are unfinished; poll");
    while (worker->spans[worker->next_span].pending)
        worker->next_span = (worker->next_span + 1) % worker->opts.depth;
    return 0;
}

int rdmxi_span_find(struct rdmx_worker *worker)
{
    return find_span(worker);
}

/* Queue every share under the tag of a free span, or none. */
HOT_INLINE int queue_shares(const struct spread *batch)
{
    struct rdmx_worker *worker = batch->worker;
    struct lane *const *lanes = worker->sharers;
    uint32_t taken = 0;
    int rc = find_span(worker);

    while (rc == 0 && taken < batch->count) {
        rc = queue_share(lanes[taken], batch->op, worker->span_tags ^ worker->next_span,
                         (batch->flags & ~RDMX_WAIT) | RDMX_SIGNAL);
        taken += rc == 0;
    }
    if (rc == -ENOTCONN) {
        rdmxi_suspect(worker, node_of(lanes[taken]));
        rc = rdmxi_has_stopped(worker);
    }
    while (rc < 0 && taken--)
        rdmxi_queue_rewind(lanes[taken]->qp, lanes[taken]->qp->head - lane_shared(lanes[taken]));
    return rc;
}

int rdmxi_span_await(struct rdmx_worker *worker, const struct span *span)
{
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc = rdmx_worker_submit(worker);

    while (rc == 0 && (rc = rdmxi_gather(worker)) == 0 && span->pending)
        if (!rdmxi_waiter_pause(&waiter))
            rc = fail(ETIMEDOUT, "a memory node did not finish its share of an operation in time");
    return rc == 0 && span->failure.status ? rdmx_completion_check(&span->failure) : rc;
}

/* Stopping the QPs takes the buffers back, and ends the span. */
static NOINLINE int await_span(const struct spread *batch, const struct span *span)
{
    struct rdmx_worker *worker = batch->worker;
    int rc = rdmxi_span_await(worker, span);

    if (!span->pending)
        return rc;
    for (uint32_t i = 0; i < batch->count; i++) {
        rdmx_qp_stop(worker->sharers[i]->qp);
        rdmxi_suspect(worker, node_of(worker->sharers[i]));
    }
    rdmxi_gather(worker);
    if (rc == -ETIMEDOUT)
        return fail(ETIMEDOUT, "memory node %u did not finish its share of a batch in time",
                    span->failure.peer);
    return rc;
}

/* Send what is still queued, and queue the shares once as much has ended as was in the way. */
static NOINLINE int await_room(const struct spread *batch)
{
    struct rdmx_worker *worker = batch->worker;
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc;

    rdmx_qp_submit(worker->last->qp);
    do {
        rc = rdmxi_gather(worker);
        /* A group's shares are for one term, so there the whole call has to start again. */
        for (uint32_t i = 0; rc == 0 && !worker->ways && i < batch->count; i++)
            for (uint32_t j = 0; rc == 0 && j < lane_shared(worker->sharers[i]); j++)
                rc = rdmxi_reach(worker, worker->sharers[i]->share[j].remote.peer);
        if (rc == 0)
            rc = queue_shares(batch);
    } while (rc == -EAGAIN && !rdmxi_unpolled_failure(worker) && rdmxi_waiter_pause(&waiter));
    return rc;
}

int rdmxi_spread(struct rdmx_worker *worker, enum rdmx_op op, uint32_t count, uint64_t tag,
                 unsigned flags)
{
    if (count == 1)
        return queue_share(worker->sharers[0], op, tag, flags);

    const struct spread batch = {worker, op, count, flags};
    enum refusal why = check_flags(flags);
    int rc = why ? rdmxi_explain_flags(flags, why) : queue_shares(&batch);

    if (rc == -EAGAIN && flags & RDMX_WAIT)
        rc = await_room(&batch);
    if (rc < 0)
        return rc;

    struct span *span = span_open(worker, count, tag, flags);

    span->len = (uint32_t)lane_of(worker, worker->last->remote.peer)->share_end[-1].len;
    for (uint32_t i = 0; i < count; i++)
        worker->queued |= worker->sharers[i]->bit;
    return flags & RDMX_WAIT ? await_span(&batch, span) : 0;
}
