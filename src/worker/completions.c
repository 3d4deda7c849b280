/* Submitting a worker's queues, and polling and draining them. */
#include <stdlib.h>

#include "backend/sinks.h"
#include "worker/fiber.h"

#define GATHER_BATCH 32

void rdmxi_submit_lanes(struct rdmx_worker *worker, const struct rdmx_qp *except)
{
    for_each_lane_in(lane, worker, worker->queued | worker->left_queued)
        if (!except || lane->qp != except)
            rdmx_qp_submit(lane->qp);
    worker->queued = worker->left_queued = 0;
    worker->submits++;
}

static NOINLINE FLATTEN int submit_any(struct rdmx_worker *worker)
{
    if (!worker)
        return fail(EINVAL, "rdmx_worker_submit: the worker is NULL");
    if (worker->linked)
        return rdmxi_refuse(
            worker, fail(EINVAL, "the last operation has RDMX_LINK but nothing follows it"));
    rdmxi_submit_lanes(worker, NULL);
    return 0;
}

HOT_API int rdmx_worker_submit(struct rdmx_worker *worker)
{
    if (unlikely(!worker || !worker->bit_is_lane || worker->queued != worker->last->lane_bit))
        return submit_any(worker);
    worker->queued = 0;
    assume(worker->last->qp);
    return rdmx_qp_submit(worker->last->qp);
}

void rdmx_worker_discard(struct rdmx_worker *worker)
{
    if (!worker || cluster_is_inherited(worker->cluster))
        return;
    for (uint32_t i = 0; i < worker->lane_count; i++) {
        struct rdmx_qp *qp = worker->lanes[i].qp;
        uint64_t kept = worker->left_queued >> i % 64 & 1 ? worker->lanes[i].kept : 0;

        if (qp->head > qp->sent && qp->head > kept)
            rdmxi_queue_rewind(qp, kept > qp->sent ? kept : qp->sent);
    }
    rdmxi_spans_discard(worker);
    worker->queued = 0;
    close_chain(worker);
}

HOT_INLINE bool is_for_user(struct rdmx_worker *worker, struct rdmx_completion *done)
{
    if (unlikely(done->status))
        rdmxi_suspect(worker, done->peer);
    if (worker->open_spans && !span_filter(worker, done))
        return false;
    if (!worker->runs_fibers || !is_for_fiber(worker->fibers, done->tag))
        return true;
    rdmxi_fiber_deliver(worker->fibers, done);
    return false;
}

/* Returns how many of the @count completions, moved to the front, are for the user. */
static NOINLINE int sift(struct rdmx_worker *worker, struct rdmx_completion *done, int count)
{
    int kept = 0;

    if (unlikely(worker->ways))
        vet(worker, done, count);
    for (int i = 0; i < count; i++)
        if (is_for_user(worker, &done[i]) && kept++ != i)
            done[kept - 1] = done[i];
    return count < 0 ? count : kept;
}

/* While no span is open, only a failure needs our attention. */
HOT_INLINE int glance(struct rdmx_worker *worker, struct rdmx_completion *done, int count)
{
    for (int i = 0; i < count; i++)
        if (unlikely(done[i].status))
            return sift(worker, done, count);
    return count;
}

/* Make room to hold @count more completions. */
static int hold_reserve(struct rdmx_worker *worker, uint32_t count)
{
    if (worker->held_first && worker->held_count)
        memmove(worker->held, worker->held + worker->held_first,
                worker->held_count * sizeof(*worker->held));
    worker->held_first = 0;
    if (worker->held_count + count <= worker->held_slots)
        return 0;

    uint32_t slots = pow2_at_least(worker->held_count + count);
    struct rdmx_completion *held = reallocarray(worker->held, slots, sizeof(*held));

    if (!held)
        return fail_memory();
    worker->held = held;
    worker->held_slots = slots;
    return 0;
}

/* Returns how many it took from the CQ. */
static int gather_batch(struct rdmx_worker *worker)
{
    int rc = hold_reserve(worker, GATHER_BATCH);

    if (rc < 0)
        return rc;

    struct rdmx_completion *end = worker->held + worker->held_count;

    rc = rdmx_cq_poll(worker->cq, GATHER_BATCH, end);
    if (rc > 0 || (worker->ways && rc == 0))
        worker->held_count += (uint32_t)sift(worker, end, rc);
    return rc;
}

int rdmxi_gather(struct rdmx_worker *worker)
{
    int rc;

    while ((rc = gather_batch(worker)) > 0)
        continue;
    return rc;
}

bool rdmxi_gather_some(struct rdmx_worker *worker)
{
    int first = gather_batch(worker);

    for (int rc = first; rc == GATHER_BATCH;)
        rc = gather_batch(worker);
    return first > 0;
}

const struct rdmx_completion *rdmxi_held_failure(const struct rdmx_worker *worker)
{
    for (uint32_t i = 0; i < worker->held_count; i++)
        if (worker->held[worker->held_first + i].status)
            return &worker->held[worker->held_first + i];
    return NULL;
}

const struct rdmx_completion *rdmxi_unpolled_failure(const struct rdmx_worker *worker)
{
    const struct rdmx_completion *failure = rdmxi_held_failure(worker);

    for (uint32_t i = 0; !failure && worker->open_spans && i < worker->opts.depth; i++)
        if (worker->spans[i].pending && worker->spans[i].failure.status)
            failure = &worker->spans[i].failure;
    if (!failure && worker->fibers && worker->fibers->current->failure.status)
        failure = &worker->fibers->current->failure;
    return failure;
}

static NOINLINE int poll_any(struct rdmx_worker *worker, int max, struct rdmx_completion *out)
{
    if (!worker)
        return fail(EINVAL, "cannot poll a worker that is NULL");
    if (unlikely(!out))
        return rdmx_cq_poll(worker->cq, max, NULL);
    if (likely(!worker->sifts))
        return glance(worker, out, rdmx_cq_poll(worker->cq, max, out));
    if (worker->held_count && check_own(worker) < 0)
        return -EBADF;

    int taken = 0, rc;

    for (; taken < max && worker->held_count; worker->held_count--)
        out[taken++] = worker->held[worker->held_first++];
    do {
        rc = rdmx_cq_poll(worker->cq, max - taken, out + taken);
        if (rc >= 0)
            taken += sift(worker, out + taken, rc);
    } while (rc > 0 && taken < max);
    return taken ? taken : rc;
}

static NOINLINE int take_held(struct rdmx_worker *worker, struct rdmx_completion *out)
{
    if (check_own(worker) < 0)
        return -EBADF;
    *out = worker->held[worker->held_first++];
    worker->held_count--;
    return 1;
}

static NOINLINE int poll_sifted(struct rdmx_worker *worker, struct rdmx_completion *out)
{
    int rc;

    if (worker->held_count)
        return take_held(worker, out);
    if (unlikely(worker->ways))
        return poll_any(worker, 1, out);
    do
        rc = poll_in_line(worker->cq, out) ? 1 : poll_one(worker->cq, out);
    while (rc > 0 && !is_for_user(worker, out));
    return rc;
}

static NOINLINE int poll_next(struct rdmx_worker *worker, struct rdmx_completion *out)
{
    int rc = poll_one(worker->cq, out);

    return rc > 0 && unlikely(out->status) ? sift(worker, out, rc) : rc;
}

/* If this file called rdmx_worker_poll(), GCC would split that in two, at the cost of a jump. */
HOT_INLINE int poll_worker(struct rdmx_worker *worker, int max, struct rdmx_completion *out)
{
    if (unlikely(!worker) || unlikely(!out) || max != 1)
        return poll_any(worker, max, out);
    if (unlikely(worker->sifts))
        return poll_sifted(worker, out);
    return poll_in_line(worker->cq, out) ? 1 : poll_next(worker, out);
}

HOT_API int rdmx_worker_poll(struct rdmx_worker *worker, int max, struct rdmx_completion *out)
{
    return poll_worker(worker, max, out);
}

static int wait_on_fiber(struct rdmx_worker *worker, int max, uint64_t timeout_us,
                         struct rdmx_completion *out)
{
    uint64_t wake_ns = wake_after(timeout_us);
    int rc = 0;

    while (rc == 0 && (!wake_ns || rdmxi_now_ns() < wake_ns)) {
        rdmxi_fiber_line_up(worker->fiber, &worker->fibers->listeners, wake_ns);
        rc = poll_worker(worker, max, out);
    }
    return rc ? rc : fail_literal(ETIMEDOUT, "nothing completed in time");
}

static NOINLINE int wait_for_more(struct rdmx_worker *worker, int max, uint64_t timeout_us,
                                  struct rdmx_completion *out)
{
    timeout_us = cluster_timeout(worker->cluster, timeout_us);
    if (worker->fiber && !worker->linked && timeout_us && max > 0)
        return wait_on_fiber(worker, max, timeout_us, out);
    if (likely(!worker->sifts))
        return glance(worker, out, rdmx_cq_wait(worker->cq, max, timeout_us, out));

    uint64_t deadline_us = rdmxi_deadline_us(timeout_us);
    int rc;

    for (;; timeout_us = deadline_us - min_u64(rdmxi_now_us(), deadline_us)) {
        uint64_t slice_us = worker->ways ? min_u64(timeout_us, NEWS_US) : timeout_us;

        rc = sift(worker, out, rdmx_cq_wait(worker->cq, max, slice_us, out));
        if (rc != 0 && (rc != -ETIMEDOUT || slice_us == timeout_us))
            return rc;
    }
}

FLATTEN int rdmx_worker_wait(struct rdmx_worker *worker, int max, uint64_t timeout_us,
                             struct rdmx_completion *out)
{
    int rc = poll_worker(worker, max, out);

    return rc != 0 ? rc : wait_for_more(worker, max, timeout_us, out);
}

/* A QP completes in order, so when a read behind everything has ended, everything has. */
static int drain_lane(struct rdmx_worker *worker, uint32_t index)
{
    const struct rdmx_qp *qp = worker->lanes[index].qp;
    uint32_t node = qp_is_addressed(qp) ? qp_slot(qp, qp->sent - 1)->remote.peer : index;
    const struct space_route *route = route_of(worker, node, RDMX_HOST);
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc;

    /* Failing over meanwhile gives the route another QP, and ends all that was on this one. */
    while ((rc = rdmx_qp_read(route->qp, bin_of(worker, route), route->remote, 1,
                              blocking_tag(worker, true), blocking_flags(worker, true))) ==
               -EAGAIN &&
           worker->fiber && rdmxi_await_room(worker, &waiter))
        continue;
    if (rc == 0)
        rc = finish_blocking(worker, route);
    if (rc < 0)
        rdmxi_suspect(worker, route->remote.peer);
    return rc == -ENOTCONN ? 0 : rc;
}

int rdmx_worker_drain(struct rdmx_worker *worker)
{
    int rc = rdmx_worker_submit(worker), status = 0;

    if (rc == 0)
        rc = rdmxi_gather(worker);
    if (rc < 0)
        return rc;
    for (uint32_t i = 0; i < worker->lane_count; i++) {
        if (worker->lanes[i].qp->done == worker->lanes[i].qp->sent)
            continue;
        rc = drain_lane(worker, i);
        status = rc < 0 ? rc : status;
        rc = rdmxi_gather(worker);
    }

    const struct rdmx_completion *failure = rdmxi_unpolled_failure(worker);

    if (failure)
        return rdmx_completion_check(failure);
    return rc < 0 ? rc : status;
}
