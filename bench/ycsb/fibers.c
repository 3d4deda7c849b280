/* SPDX-License-Identifier: Apache-2.0 */
#include "fibers.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MIN_QUEUE = 128,
    EAGER_TURNS = 32, /* of a paused task, before its pauses take time */
    PAUSE_NS = 4000,
};

static int stop(struct fibers *all, int rc)
{
    if (rc < 0 && !all->error)
        all->error = fail_library(rc);
    return all->error;
}

static int wait_on_thread(struct fiber *fiber, unsigned count)
{
    struct fibers *all = fiber->all;
    int rc = rdmx_worker_submit(all->worker);

    for (; count > 0 && rc >= 0; count--) {
        rc = rdmx_worker_wait(all->worker, 1, all->timeout_us, &fiber->latest);
        if (rc > 0 && fiber->latest.status < 0)
            rc = rdmx_completion_check(&fiber->latest);
    }
    return rc;
}

static int wait_for(struct rdmx_ycsb_fiber *handle, unsigned count)
{
    struct fiber *fiber = (struct fiber *)handle;
    int rc = fiber->all->error;

    fiber->waits++;
    if (rc == 0)
        rc = fiber->running ? rdmx_fiber_wait(fiber->running, count, &fiber->latest)
                            : wait_on_thread(fiber, count);
    if (rc == -ETIMEDOUT && fiber->latest.status != rc)
        fail(rc,
             "no request completed in %g s: a memory node has stalled, or the store waits for a "
             "request without RDMX_SIGNAL or its fiber's tag; operationtimeout sets the limit",
             (double)fiber->all->timeout_us / US_PER_S);
    return stop(fiber->all, rc);
}

static int pause_for(struct rdmx_ycsb_fiber *handle, uint64_t ns)
{
    struct fibers *all = ((struct fiber *)handle)->all;
    int rc = rdmx_worker_sleep(all->worker, ns);

    if (atomic_load_explicit(all->abandon, memory_order_relaxed))
        rc = fail(-ECANCELED, "the job has lost a node");
    return stop(all, rc);
}

static int finish(struct rdmx_ycsb_fiber *handle, int status)
{
    const struct rdmx_completion *latest = &((struct fiber *)handle)->latest;
    unsigned pauses = 0;

    while (status == RDMX_TASK_POSTED || status == RDMX_TASK_PAUSED) {
        bool posted = status == RDMX_TASK_POSTED;
        int rc =
            posted ? wait_for(handle, 1) : pause_for(handle, ++pauses > EAGER_TURNS ? PAUSE_NS : 0);

        status = rc < 0 ? rc : rdmx_task_advance(handle->task, posted ? latest : NULL);
    }
    return status;
}

static int run_body(struct rdmx_fiber *running, void *arg)
{
    struct fibers *all = arg;
    struct fiber *fiber = &all->each[rdmx_fiber_index(running)];

    fiber->running = running;
    all->body(fiber);
    fiber->running = NULL;
    return 0;
}

int fibers_run(struct fibers *all, void (*body)(struct fiber *fiber))
{
    all->body = body;
    if (all->depth > 1)
        return stop(all, rdmx_fibers_run(all->worker, all->depth, run_body, all));
    body(all->each);
    /* A store may leave its last requests, such as an unlock, unsignalled. */
    return all->error ? all->error : stop(all, rdmx_worker_drain(all->worker));
}

/* A fiber's registered memory: the store's, then its task's. */
static uint64_t scratch_bytes(const struct store *store)
{
    return store->needs.scratch_bytes + RDMX_TASK_SCRATCH_BYTES;
}

static int start(struct fibers *all, uint32_t thread, uint32_t index)
{
    const struct rdmx_ycsb_needs *needs = &all->store->needs;
    struct rdmx_ycsb_fiber *handle = &all->each[index].handle;
    char *scratch = (char *)rdmx_worker_scratch(all->worker) + index * scratch_bytes(all->store);
    int rc;

    all->each[index].all = all;
    *handle = (struct rdmx_ycsb_fiber){
        .size = sizeof(*handle),
        .job = &all->store->job,
        .worker = all->worker,
        .tag = RDMX_FIBER_TAG(index),
        .scratch = scratch,
        .state = all->states + needs->thread_bytes + index * needs->fiber_bytes,
        .thread_state = all->states,
        .thread = thread,
        .index = index,
        .wait = wait_for,
        .pause = pause_for,
        .finish = finish,
    };
    rc = rdmx_task_open(all->worker, scratch + needs->scratch_bytes, handle->tag, &handle->task);
    if (rc == 0 && all->store->ops.start)
        rc = all->store->ops.start(handle);
    all->started += rc >= 0;
    all->each[index].waits = 0;
    return rc < 0 ? rc : 0;
}

int fibers_open(const struct store *store, uint32_t thread, uint64_t timeout_ns,
                const atomic_bool *abandon, struct fibers **out)
{
    const struct rdmx_ycsb_needs *needs = &store->needs;
    uint32_t depth = store->job.depth;
    struct fibers *all = *out = allocate(1, sizeof(*all) + depth * sizeof(all->each[0]));
    struct rdmx_worker_opts opts = {
        .size = sizeof(opts),
        .scratch_bytes = depth * scratch_bytes(store),
        .chunk_bytes = CHUNK_BYTES,
        .timeout_us = timeout_ns / NS_PER_US,
        /* One more, for a blocking call while all the others are queued. */
        .depth = (uint32_t)max_u64(depth * needs->requests + 1, MIN_QUEUE),
        .flags = needs->flags & RDMX_YCSB_GIVES_WAY ? 0 : RDMX_WORKER_HOLD_THREAD,
    };
    int rc;

    if (!all)
        return -ENOMEM;
    all->store = store;
    all->depth = depth;
    all->timeout_us = opts.timeout_us;
    all->abandon = abandon;
    all->states = allocate(1, needs->thread_bytes + depth * needs->fiber_bytes);
    rc = all->states ? rdmx_worker_open(store->job.cluster, &opts, &all->worker) : -ENOMEM;
    for (uint32_t i = 0; i < depth && rc == 0; i++)
        rc = start(all, thread, i);
    return fail_library(rc);
}

void fibers_close(struct fibers *all)
{
    if (!all)
        return;
    while (all->started > 0 && all->store->ops.stop)
        all->store->ops.stop(&all->each[--all->started].handle);
    for (uint32_t i = 0; i < all->depth; i++)
        rdmx_task_close(all->each[i].handle.task);
    rdmx_worker_close(all->worker);
    free(all->states);
    free(all);
}
