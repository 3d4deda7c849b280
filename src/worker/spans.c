/*
 * Batches that span nodes over RC. Each node's share goes to its own QP, whose last operation is
 * signalled under a tag of ours, and the batch ends when all of those have. That holds for an
 * unsignalled batch too, which could otherwise fail once for each node.
 */
#include "worker/worker.h"

#define ENDS_SHARE 1 /* the low bit of a span's tag; its index is above that */

struct spread {
    struct rdmx_worker *worker;
    const struct rdmx_xfer *xfers;
    size_t count;
    enum rdmx_op op;
    unsigned flags;
};

static void close_span(struct rdmx_worker *worker, struct span *span)
{
    span->pending = 0;
    worker->open_spans--;
}

bool rdmxi_span_filter(struct rdmx_worker *worker, struct rdmx_completion *done)
{
    uint64_t code = done->tag ^ worker->span_tags;

    if (code / 2 >= worker->opts.depth)
        return true;

    struct span *span = &worker->spans[code / 2];

    /* The culprit says most, and any failure more than a success. */
    if (!span->result.status ||
        (span->result.status == -ECANCELED && done->status && done->status != -ECANCELED))
        span->result = *done;
    if (!(code & ENDS_SHARE) || --span->pending)
        return false;
    close_span(worker, span);
    span->result.tag = span->tag;
    if (span->result.status)
        span->result.outcome = RDMX_UNKNOWN; /* other nodes may have done their share */
    *done = span->result;
    return span->flags & RDMX_SIGNAL || (done->status && !(span->flags & RDMX_WAIT));
}

void rdmxi_spans_discard(struct rdmx_worker *worker)
{
    for (uint32_t i = 0; worker->open_spans && i < worker->opts.depth; i++)
        if (worker->spans[i].pending && worker->spans[i].submit == worker->submits)
            close_span(worker, &worker->spans[i]);
}

static struct lane *lane_at(const struct spread *batch, size_t i)
{
    return &batch->worker->lanes[batch->xfers[i].remote.peer];
}

/* What a QP would refuse halfway, when other QPs have already taken their share. */
static int check_batch(const struct spread *batch)
{
    const struct rdmx_worker *worker = batch->worker;
    unsigned flags = batch->flags;
    unsigned allowed = (flags & RDMX_WAIT ? RDMX_WAIT : RDMX_SIGNAL) |
                       (flags & RDMX_FENCE ? RDMX_FENCE : RDMX_NO_FENCE) |
                       (batch->op == RDMX_OP_WRITE ? RDMX_INLINE : 0);
    size_t max =
        flags & RDMX_INLINE ? worker->opts.max_inline : worker->port->device.max_message_bytes;

    if (flags & ~allowed)
        return fail(EINVAL, "the flags %#x are unknown, clash or do not suit this batch", flags);
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->xfers[i].len > max)
            return fail(EMSGSIZE, "entry %zu has %zu bytes, and the limit%s is %zu", i,
                        batch->xfers[i].len, flags & RDMX_INLINE ? " inline" : "", max);
        if (batch->xfers[i].len && !batch->xfers[i].local.addr)
            return fail(EINVAL, "the local buffer of entry %zu is NULL", i);
    }
    return 0;
}

/* Returns how many nodes have a share. */
static uint32_t count_shares(const struct spread *batch)
{
    uint32_t nodes = 0;

    for (size_t i = 0; i < batch->count; i++) {
        lane_at(batch, i)->share = 0;
        lane_at(batch, i)->begun = false;
    }
    for (size_t i = 0; i < batch->count; i++)
        nodes += lane_at(batch, i)->share++ == 0;
    return nodes;
}

static int check_room(const struct spread *batch)
{
    struct rdmx_worker *worker = batch->worker;
    const struct lane *checked = NULL;

    for (size_t i = 0; i < batch->count; i++) {
        const struct lane *lane = lane_at(batch, i);

        if (lane == checked)
            continue;
        checked = lane;

        int room = rdmxi_room(worker, batch->xfers[i].remote.peer);

        if (room < 0)
            return room;
        if ((size_t)room < (worker->cq_is_tight ? batch->count : lane->share)) {
            rdmxi_set_error_literal("a node's queue has no room for its share of the batch; "
                                    "submit, poll and try again");
            return -EAGAIN;
        }
    }
    /* The caller of unsignalled batches may never poll. */
    if (worker->open_spans == worker->opts.depth && worker->held_count < worker->opts.depth)
        rdmxi_gather(worker);
    if (worker->open_spans == worker->opts.depth) {
        rdmxi_set_error_literal("as many batches as the worker's depth are unfinished; poll");
        return -EAGAIN;
    }
    return rdmxi_hold_reserve(worker, (uint32_t)batch->count);
}

static struct span *open_span(struct rdmx_worker *worker, uint64_t tag, uint32_t nodes,
                              unsigned flags)
{
    while (worker->spans[worker->next_span].pending)
        worker->next_span = (worker->next_span + 1) % worker->opts.depth;
    worker->open_spans++;
    worker->spans[worker->next_span] =
        (struct span){.tag = tag, .submit = worker->submits, .pending = nodes, .flags = flags};
    return &worker->spans[worker->next_span];
}

/* A QP can still refuse if it has stopped since its room was checked. That counts as a flush. */
static void queue_entry(const struct spread *batch, size_t i, uint64_t tag, unsigned flags)
{
    const struct rdmx_xfer *xfer = &batch->xfers[i];
    struct rdmx_qp *qp = lane_at(batch, i)->qp;
    int rc = batch->op == RDMX_OP_READ
                 ? rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, tag, flags)
                 : rdmx_qp_write(qp, xfer->remote, xfer->local, xfer->len, tag, flags);

    if (rc < 0)
        rdmxi_hold(batch->worker, &(struct rdmx_completion){.tag = tag,
                                                            .len = (uint32_t)xfer->len,
                                                            .op = (uint8_t)batch->op,
                                                            .outcome = RDMX_NOT_EXECUTED,
                                                            .status = -ECANCELED,
                                                            .peer = xfer->remote.peer,
                                                            .qp = qp});
}

static void queue_shares(const struct spread *batch, const struct span *span)
{
    struct rdmx_worker *worker = batch->worker;
    uint64_t tag = worker->span_tags ^ (uint64_t)(span - worker->spans) * 2;

    for (size_t i = 0; i < batch->count; i++) {
        struct lane *lane = lane_at(batch, i);
        unsigned flags = batch->flags & (lane->begun ? RDMX_INLINE : RDMX_INLINE | RDMX_FENCE);
        bool ends = --lane->share == 0;

        lane->begun = true;
        worker->queued |= route_of(worker, batch->xfers[i].remote.peer, RDMX_HOST)->lane_bit;
        queue_entry(batch, i, ends ? tag ^ ENDS_SHARE : tag, ends ? flags | RDMX_SIGNAL : flags);
    }
}

/* Stopping the QPs takes the buffers back, and ends the span. */
static int await_span(const struct spread *batch, const struct span *span)
{
    struct rdmx_worker *worker = batch->worker;
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc = rdmx_worker_submit(worker);

    while (rc == 0 && (rc = rdmxi_gather(worker)) == 0 && span->pending)
        if (!rdmxi_waiter_pause(&waiter))
            rc = -ETIMEDOUT;
    if (rc == 0)
        return rdmx_completion_check(&span->result);
    for (size_t i = 0; i < batch->count; i++)
        rdmx_qp_stop(lane_at(batch, i)->qp);
    for (size_t i = 0; i < batch->count; i++)
        rdmxi_suspect(worker, batch->xfers[i].remote.peer);
    rdmxi_gather(worker);
    if (rc == -ETIMEDOUT)
        return fail(ETIMEDOUT, "memory node %u did not finish its share of a batch in time",
                    span->result.peer);
    return rc;
}

/* Send what is still queued, and wait for as much to end as is in the way. */
static int await_room(const struct spread *batch)
{
    struct rdmx_worker *worker = batch->worker;
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc;

    rdmx_qp_submit(worker->last->qp);
    do {
        rc = rdmxi_gather(worker);
        if (rc == 0)
            rc = check_room(batch);
    } while (rc == -EAGAIN && !rdmxi_unpolled_failure(worker) && rdmxi_waiter_pause(&waiter));
    return rc;
}

int rdmxi_spread(struct rdmx_worker *worker, enum rdmx_op op, size_t count, uint64_t tag,
                 unsigned flags)
{
    const struct spread batch = {worker, worker->xfers, count, op, flags};
    uint32_t nodes = count_shares(&batch);
    bool blocking = flags & RDMX_WAIT;
    int rc = check_batch(&batch);

    if (rc < 0)
        return rc;
    rc = check_room(&batch);
    if (rc == -EAGAIN && blocking)
        rc = await_room(&batch);
    if (rc < 0)
        return rc;

    const struct span *span = open_span(worker, tag, nodes, flags);

    queue_shares(&batch, span);
    return blocking ? await_span(&batch, span) : 0;
}
