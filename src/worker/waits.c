/* What a fiber can wait for, and what those calls do on a plain thread. */
#include "core/completion.h"
#include "worker/fiber.h"

#define LONGEST_PAUSE_US 200
#define POLITE_US        100 /* for which a fiber waits for room without holding the thread */

bool rdmxi_gives_way(const struct rdmx_worker *worker)
{
    return worker->fiber && !worker->linked;
}

void rdmxi_fiber_line_up(struct rdmx_fiber *fiber, struct fiber_line *line, uint64_t wake_ns)
{
    fiber->line = line;
    TAILQ_INSERT_TAIL(line, fiber, link);
    rdmxi_fiber_suspend(fiber, FIBER_IN_LINE, wake_ns);
}

/* A fiber leaves that to the end of the turn, but must not leave a chain open until then. */
static int submit(struct rdmx_worker *worker)
{
    return worker && worker->fibers && !worker->linked ? 0 : rdmx_worker_submit(worker);
}

static struct rdmx_fiber *running(const struct rdmx_worker *worker)
{
    return worker && worker->fibers ? worker->fibers->current : NULL;
}

/* ---- Requests ---- */

static COLD int explain(const struct fibers *run, struct rdmx_completion *failure)
{
    /* The tag of a blocking operation is ours, and would only puzzle. */
    if (failure->tag - RDMX_FIBER_TAG(0) >= RDMX_MAX_FIBERS)
        failure->tag = 0;

    int rc = rdmx_completion_check(failure);

    failure->status = 0;
    if (rc != -ECANCELED || !run->culprit.status || run->culprit.qp != failure->qp)
        return rc;
    rdmx_completion_check(&run->culprit);
    return fail(ECANCELED, "flushed behind an earlier failure: %s", rdmx_last_error());
}

int rdmxi_blame_dead_node(const struct rdmx_worker *worker, int rc)
{
    return rc == -ECANCELED && worker->fibers && worker->fibers->culprit.status == -EHOSTUNREACH
               ? -EHOSTUNREACH
               : rc;
}

int rdmxi_fiber_take_chain(struct rdmx_worker *worker)
{
    struct rdmx_qp *qp = worker->last->qp;

    if (worker->fiber->failure.status)
        return rdmxi_refuse(worker, fail_literal(EAGAIN, "a request that this fiber queued has "
                                                         "failed; see rdmx_fiber_wait()"));
    for (uint64_t seq = qp->chain_start; seq != qp->head; seq++)
        if (!is_reported(qp_slot(qp, seq)->flags))
            qp_slot(qp, seq)->tag = tag_of(worker->fiber, TAG_LINKED);
    return 0;
}

bool rdmxi_may_retry(const struct rdmx_worker *worker)
{
    return rdmxi_gives_way(worker) && !worker->fiber->failure.status && !rdmxi_held_failure(worker);
}

/* A refusal drops the chain that the operation was to end, and only the caller can queue that. */
bool rdmxi_fiber_retries(struct rdmx_worker *worker, int rc, struct waiter *waiter)
{
    waiter->timeout_us = worker->opts.timeout_us;
    if (worker->fiber->ends_chain)
        return false;
    return rc == -EAGAIN ? rdmxi_may_retry(worker) && rdmxi_await_room(worker, waiter)
                         : rdmxi_goes_again(worker, rc, &waiter->start_us);
}

int rdmxi_fiber_block(struct rdmx_worker *worker)
{
    struct rdmx_fiber *fiber = worker->fiber;

    rdmxi_fiber_suspend(fiber, FIBER_BLOCKED, 0);
    if (unlikely(fiber->blocked.status))
        return explain(fiber->run, &fiber->blocked);
    if (fiber->bounce.copy_count)
        copy_out(&fiber->bounce);
    return 0;
}

static COLD int end_wait(struct rdmx_fiber *fiber)
{
    struct rdmx_worker *worker = fiber->run->worker;

    rdmx_worker_drain(worker);
    fiber->awaited = 0;
    if (fiber->failure.status)
        return explain(fiber->run, &fiber->failure);
    return fail(ETIMEDOUT, "a fiber's requests did not complete in time; do as many as it waits "
                           "for have RDMX_SIGNAL and its RDMX_FIBER_TAG?");
}

int rdmx_fiber_wait(struct rdmx_fiber *fiber, unsigned count, struct rdmx_completion *last)
{
    if (unlikely(!fiber || fiber != fiber->run->current))
        return fail(EINVAL, "rdmx_fiber_wait: a fiber can only wait for its own requests");

    int rc = submit(fiber->run->worker);

    if (unlikely(rc < 0))
        return rc;
    fiber->awaited += count;
    fiber->sweeps = fiber->run->sweeps;
    rdmxi_fiber_suspend(
        fiber, fiber->awaited > 0 && !fiber->failure.status ? FIBER_COUNTING : FIBER_READY, 0);
    if (unlikely(fiber->awaited > 0 || fiber->failure.status))
        rc = end_wait(fiber);
    if (last)
        *last = fiber->latest;
    return rc;
}

/* ---- Time ---- */

static int sleep_as(struct rdmx_worker *worker, struct rdmx_fiber *fiber, uint64_t ns)
{
    int rc = submit(worker);

    if (rc < 0)
        return rc;

    uint64_t wake_ns = ns ? rdmxi_now_ns() + min_u64(ns, INT64_MAX) : 0;

    if (fiber) {
        fiber->run->sleeping++;
        rdmxi_fiber_suspend(fiber, ns ? FIBER_SLEEPING : FIBER_READY, wake_ns);
        fiber->run->sleeping--;
    }
    if (!fiber && !ns)
        rdmxi_yield();
    while (!fiber && ns && rdmxi_approach(wake_ns))
        continue;
    return 0;
}

int rdmx_worker_sleep(struct rdmx_worker *worker, uint64_t ns)
{
    return sleep_as(worker, running(worker), ns);
}

int rdmxi_blocking_sleep(struct rdmx_worker *worker, uint64_t ns)
{
    return sleep_as(worker, worker->fiber, ns);
}

bool rdmxi_worker_pause(struct rdmx_worker *worker, struct waiter *waiter)
{
    if (!rdmxi_gives_way(worker))
        return rdmxi_waiter_pause(waiter);

    uint64_t now_us = rdmxi_now_us();

    if (!waiter->start_us)
        waiter->start_us = now_us;
    if (now_us - waiter->start_us >= waiter->timeout_us)
        return false;
    rdmx_worker_sleep(worker, min_u64((now_us - waiter->start_us) / 4, LONGEST_PAUSE_US) * 1000);
    return true;
}

/* Busy fibers would never leave a whole queue free. */
bool rdmxi_await_room(struct rdmx_worker *worker, struct waiter *waiter)
{
    struct rdmx_fiber *fiber = worker->fiber;

    if (!rdmxi_worker_pause(worker, waiter))
        return false;
    if (rdmxi_gives_way(worker) && rdmxi_now_us() - waiter->start_us >= POLITE_US) {
        rdmxi_submit_lanes(worker, NULL);
        worker->fiber = NULL;
        rdmx_worker_drain(worker);
        worker->fiber = fiber;
    }
    return true;
}

/* ---- Latches ---- */

void rdmx_latch_open(struct rdmx_latch *latch)
{
    /* Pairs with latch_is_open(), and with the release by which a fiber began to wait. */
    uintptr_t state = latch ? __atomic_exchange_n(&latch->state, LATCH_OPEN, __ATOMIC_ACQ_REL) : 0;

    if (state <= LATCH_OPEN)
        return;

    struct rdmx_fiber *fiber = (struct rdmx_fiber *)state;
    struct fibers *run = fiber->run;

    /* Pairs with the exchange in wake_opened(). The run may end as soon as it has that. */
    fiber->next_opened = atomic_load_explicit(&run->opened, memory_order_relaxed);
    while (!atomic_compare_exchange_weak_explicit(&run->opened, &fiber->next_opened, fiber,
                                                  memory_order_release, memory_order_relaxed))
        continue;
}

static int await_as(struct rdmx_worker *worker, struct rdmx_fiber *fiber, struct rdmx_latch *latch,
                    uint64_t timeout_us)
{
    int rc = latch ? submit(worker) : fail_null();
    uintptr_t state = 0;

    if (rc < 0)
        return rc;

    struct waiter waiter = {.timeout_us = cluster_timeout(worker->cluster, timeout_us)};

    if (!fiber || !waiter.timeout_us) {
        while (!latch_is_open(latch) && rdmxi_waiter_pause(&waiter))
            continue;
    } else if (__atomic_compare_exchange_n(&latch->state, &state, (uintptr_t)fiber, false,
                                           __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        fiber->latch = latch;
        rdmxi_fiber_suspend(fiber, FIBER_LATCHED, wake_after(waiter.timeout_us));
    } else if (state != LATCH_OPEN) {
        return fail(EBUSY, "another fiber is waiting for this latch; give each its own");
    }
    return latch_is_open(latch) ? 0 : fail_literal(ETIMEDOUT, "the latch did not open in time");
}

int rdmx_worker_await(struct rdmx_worker *worker, struct rdmx_latch *latch, uint64_t timeout_us)
{
    return await_as(worker, running(worker), latch, timeout_us);
}

int rdmxi_blocking_await(struct rdmx_worker *worker, struct rdmx_latch *latch, uint64_t timeout_us)
{
    return await_as(worker, worker->fiber, latch, timeout_us);
}
