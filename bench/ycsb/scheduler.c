/* SPDX-License-Identifier: Apache-2.0 */
#include "scheduler.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#include "fiber.h"

enum {
    POLL_BATCH = 64,
    MIN_QUEUE = 128,
    TURNS_PER_YIELD = 64,  /* of those in which nothing completes */
    SPIN_NS = 2000,        /* a longer pause offers the CPU, perhaps to a lock's holder */
    OVERSLEEP_NS = 200000, /* how late the kernel may end a sleep */
    EAGER_TURNS = 32,      /* of a paused task, before its pauses are that long */
    LONGEST_NAP_NS = 50000000,
};

/* What a turn leaves the fibers doing. */
struct census {
    uint32_t alive;
    uint32_t waiting;
    uint32_t pausing;
    uint64_t wake_ns; /* the earliest end of a pause, or UINT64_MAX */
};

static void stop(struct scheduler *s, int rc)
{
    if (rc < 0 && !s->error)
        s->error = fail_library(rc);
}

static int timed_out(const struct scheduler *s)
{
    return fail(-ETIMEDOUT,
                "no request completed in %g s: a memory node has stalled, or the store waits for a "
                "request without RDMX_SIGNAL; operationtimeout sets the limit",
                (double)s->timeout_us / US_PER_S);
}

static inline void deliver(struct scheduler *s, const struct rdmx_completion *done)
{
    if (done->status < 0) {
        stop(s, rdmx_completion_check(done));
    } else if (done->tag < s->depth) {
        s->tasks[done->tag].awaited--;
        s->tasks[done->tag].latest = *done;
    } else {
        stop(s, fail(-EINVAL, "the store signalled a request without its fiber's tag"));
    }
}

/* Returns how many completions there are in @done, or why the worker failed. */
static inline int await(struct scheduler *s, int max, struct rdmx_completion *done)
{
    int count = rdmx_worker_wait(s->worker, max, s->timeout_us, done);

    return count == -ETIMEDOUT ? timed_out(s) : count;
}

/* Take completions, after waiting for the first if @block. Returns whether there were any. */
static bool reap(struct scheduler *s, bool block)
{
    struct rdmx_completion done[POLL_BATCH];
    int count = block ? await(s, POLL_BATCH, done) : rdmx_worker_poll(s->worker, POLL_BATCH, done);
    bool any = count > 0;

    while (count > 0) {
        for (int i = 0; i < count; i++)
            deliver(s, &done[i]);
        count = count == POLL_BATCH ? rdmx_worker_poll(s->worker, POLL_BATCH, done) : 0;
    }
    stop(s, count);
    return any;
}

/* Pass some of the time until @wake_ns. Returns whether any was left. */
static bool idle(uint64_t wake_ns, bool may_sleep)
{
    uint64_t now = now_ns();

    if (now >= wake_ns)
        return false;
    if (may_sleep && wake_ns - now > OVERSLEEP_NS)
        sleep_ns(min_u64(wake_ns - now - OVERSLEEP_NS / 2, LONGEST_NAP_NS));
    else if (wake_ns - now > SPIN_NS)
        sched_yield();
    return true;
}

static int after_pause(struct scheduler *s)
{
    if (s->abandon && atomic_load_explicit(s->abandon, memory_order_relaxed))
        stop(s, fail(-ECANCELED, "the job has lost a node"));
    return s->error;
}

static int wait_alone(struct rdmx_ycsb_fiber *handle, unsigned count)
{
    struct task *task = (struct task *)handle;
    struct scheduler *s = task->scheduler;

    task->waits++;
    task->awaited += count;
    stop(s, rdmx_worker_submit(s->worker));
    while (task->awaited > 0 && !s->error) {
        struct rdmx_completion done;
        int rc = await(s, 1, &done);

        if (rc > 0)
            deliver(s, &done);
        stop(s, rc);
    }
    return s->error;
}

static int pause_alone(struct rdmx_ycsb_fiber *handle, uint64_t ns)
{
    struct scheduler *s = ((struct task *)handle)->scheduler;
    uint64_t wake_ns = now_ns() + ns;

    stop(s, rdmx_worker_submit(s->worker));
    while (idle(wake_ns, true))
        continue;
    return after_pause(s);
}

static int wait_in_fiber(struct rdmx_ycsb_fiber *handle, unsigned count)
{
    struct task *task = (struct task *)handle;

    task->waits++;
    task->awaited += count;
    fiber_suspend(task->fiber);
    return task->scheduler->error;
}

static int pause_in_fiber(struct rdmx_ycsb_fiber *handle, uint64_t ns)
{
    struct task *task = (struct task *)handle;

    task->wake_ns = ns ? now_ns() + ns : 0;
    fiber_suspend(task->fiber);
    return after_pause(task->scheduler);
}

static int finish(struct rdmx_ycsb_fiber *handle, int status)
{
    const struct rdmx_completion *latest = &((struct task *)handle)->latest;
    unsigned pauses = 0;

    while (status == RDMX_TASK_POSTED || status == RDMX_TASK_PAUSED) {
        bool posted = status == RDMX_TASK_POSTED;
        int rc = posted ? handle->wait(handle, 1)
                        : handle->pause(handle, ++pauses > EAGER_TURNS ? 2 * SPIN_NS : 0);

        status = rc < 0 ? rc : rdmx_task_advance(handle->task, posted ? latest : NULL);
    }
    return status;
}

/* Run each fiber that can go on. After an error all can, so that they unwind. */
static struct census run_ready(struct scheduler *s)
{
    struct census census = {.wake_ns = UINT64_MAX};
    uint64_t now = 0;

    for (struct task *task = s->tasks; task < s->tasks + s->depth; task++) {
        if (!task->fiber)
            continue;
        if (task->wake_ns && !now)
            now = now_ns();
        if (s->error || (task->awaited <= 0 && task->wake_ns <= now)) {
            task->wake_ns = 0;
            if (!fiber_resume(task->fiber)) {
                fiber_destroy(task->fiber);
                task->fiber = NULL;
                continue;
            }
        }
        census.alive++;
        census.waiting += task->awaited > 0;
        if (task->wake_ns) {
            census.pausing++;
            census.wake_ns = min_u64(census.wake_ns, task->wake_ns);
        }
    }
    return census;
}

static void run_fibers(struct scheduler *s)
{
    uint64_t quiet_since_ns = 0;
    struct census census;
    unsigned quiet = 0;

    while ((census = run_ready(s)).alive) {
        stop(s, rdmx_worker_submit(s->worker));
        if (s->error || reap(s, census.waiting == census.alive)) {
            quiet = 0;
            continue;
        }
        if (census.pausing)
            idle(census.wake_ns, census.pausing == census.alive);
        if (++quiet % TURNS_PER_YIELD)
            continue;
        sched_yield();
        if (quiet == TURNS_PER_YIELD || !census.waiting)
            quiet_since_ns = now_ns();
        else if (now_ns() - quiet_since_ns > s->timeout_us * NS_PER_US)
            stop(s, timed_out(s));
    }
}

static void run_body(void *arg)
{
    struct task *task = arg;

    task->scheduler->body(task);
}

int scheduler_run(struct scheduler *s, void (*body)(struct task *task))
{
    s->body = body;
    if (s->depth == 1) {
        body(&s->tasks[0]);
    } else {
        for (uint32_t i = 0; i < s->depth && !s->error; i++) {
            s->tasks[i].fiber = fiber_create(run_body, &s->tasks[i]);
            stop(s, s->tasks[i].fiber ? 0 : -ENOMEM);
        }
        run_fibers(s);
    }
    /* A store may leave its last requests, such as an unlock, unsignalled. */
    if (!s->error)
        stop(s, rdmx_worker_drain(s->worker));
    return s->error;
}

/* A fiber's registered memory: the store's, then its task's. */
static uint64_t scratch_bytes(const struct store *store)
{
    return store->needs.scratch_bytes + RDMX_TASK_SCRATCH_BYTES;
}

static int start_tasks(struct scheduler *s, uint32_t thread)
{
    const struct rdmx_ycsb_needs *needs = &s->store->needs;

    s->states = allocate(1, needs->thread_bytes + s->depth * needs->fiber_bytes);
    if (!s->states)
        return -ENOMEM;
    for (uint32_t i = 0; i < s->depth; i++) {
        struct task *task = &s->tasks[i];
        char *scratch = (char *)rdmx_worker_scratch(s->worker) + i * scratch_bytes(s->store);
        int rc;

        task->scheduler = s;
        task->handle = (struct rdmx_ycsb_fiber){
            .size = sizeof(task->handle),
            .job = &s->store->job,
            .worker = s->worker,
            .tag = i,
            .scratch = scratch,
            .state = s->states + needs->thread_bytes + i * needs->fiber_bytes,
            .thread_state = s->states,
            .thread = thread,
            .index = i,
            .wait = wait_alone,
            .pause = pause_alone,
            .finish = finish,
        };
        rc = rdmx_task_open(s->worker, scratch + needs->scratch_bytes, i, &task->handle.task);
        if (rc == 0 && s->store->ops.start)
            rc = s->store->ops.start(&task->handle);
        if (rc < 0)
            return fail_library(rc);
        s->started++;
        if (s->depth > 1) {
            task->handle.wait = wait_in_fiber;
            task->handle.pause = pause_in_fiber;
        }
    }
    return 0;
}

int scheduler_open(const struct store *store, uint32_t thread, uint64_t timeout_ns,
                   struct scheduler **out)
{
    uint32_t depth = store->job.depth;
    struct scheduler *s = *out = allocate(1, sizeof(*s) + depth * sizeof(s->tasks[0]));
    struct rdmx_worker_opts opts = {
        .size = sizeof(opts),
        .scratch_bytes = depth * scratch_bytes(store),
        .chunk_bytes = CHUNK_BYTES,
        .timeout_us = timeout_ns / NS_PER_US,
        /* One more, for a blocking call while all the others are queued. */
        .depth = (uint32_t)max_u64(depth * store->needs.requests + 1, MIN_QUEUE),
    };
    int rc;

    if (!s)
        return -ENOMEM;
    s->store = store;
    s->depth = depth;
    s->timeout_us = opts.timeout_us;
    rc = fail_library(rdmx_worker_open(store->job.cluster, &opts, &s->worker));
    return rc < 0 ? rc : start_tasks(s, thread);
}

void scheduler_close(struct scheduler *s)
{
    if (!s)
        return;
    while (s->started > 0 && s->store->ops.stop)
        s->store->ops.stop(&s->tasks[--s->started].handle);
    for (uint32_t i = 0; i < s->depth; i++)
        rdmx_task_close(s->tasks[i].handle.task);
    rdmx_worker_close(s->worker);
    free(s->states);
    free(s);
}
