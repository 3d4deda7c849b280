/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One thread's worker and fibers. Each turn runs the fibers that can go on, submits once for all of
 * them, and polls. At depth 1 there is no fiber to switch to, and a wait is a submit and a poll.
 */
#ifndef YCSB_SCHEDULER_H
#define YCSB_SCHEDULER_H

#include <stdatomic.h>

#include "store.h"

struct task {
    struct rdmx_ycsb_fiber handle; /* first, so that a store's pointer leads back here */
    struct scheduler *scheduler;
    struct fiber *fiber;
    void *owner;      /* for the body's use */
    uint64_t waits;   /* how often it has called wait() */
    int64_t awaited;  /* completions still to come; negative if they came early */
    uint64_t wake_ns; /* the end of a pause, or 0 */
    struct rdmx_completion latest;
} __attribute__((aligned(CACHE_LINE)));

struct scheduler {
    const struct store *store;
    struct rdmx_worker *worker;
    uint64_t timeout_us; /* of a wait in which nothing completes */
    uint32_t depth;
    uint32_t started;
    int error;                  /* once set, every wait returns it */
    const atomic_bool *abandon; /* if set and true, a pause fails: a lock may never come free */
    void (*body)(struct task *task);
    char *states;
    struct task tasks[];
};

/* Open a worker, and start the store on each fiber. Close *@out even after a failure. */
int scheduler_open(const struct store *store, uint32_t thread, uint64_t timeout_ns,
                   struct scheduler **out);
void scheduler_close(struct scheduler *scheduler);

/* Run @body on every task until all have returned. Returns 0, or why the worker failed. */
int scheduler_run(struct scheduler *scheduler, void (*body)(struct task *task));

#endif
