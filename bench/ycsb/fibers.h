/* SPDX-License-Identifier: Apache-2.0 */
/* One thread's worker and the library's fibers, as a store sees them. */
#ifndef YCSB_FIBERS_H
#define YCSB_FIBERS_H

#include <stdatomic.h>

#include <rdmx/rdmx_fiber.h>

#include "store.h"

struct fiber {
    struct rdmx_ycsb_fiber handle; /* first, so that a store's pointer leads back here */
    struct fibers *all;
    struct rdmx_fiber
        *running;   /* NULL on the thread's own stack: at depth 1, in start() and stop() */
    void *owner;    /* for the body's use */
    uint64_t waits; /* how often it has called wait() */
    struct rdmx_completion latest;
} __attribute__((aligned(CACHE_LINE)));

struct fibers {
    const struct store *store;
    struct rdmx_worker *worker;
    uint64_t timeout_us;
    uint32_t depth;
    uint32_t started;
    int error;                  /* once set, every wait returns it */
    const atomic_bool *abandon; /* if true, a pause fails: a lock may never come free */
    void (*body)(struct fiber *fiber);
    char *states;
    struct fiber each[];
};

/* Open a worker, and start the store on each fiber. Close *@out even after a failure. */
int fibers_open(const struct store *store, uint32_t thread, uint64_t timeout_ns,
                const atomic_bool *abandon, struct fibers **out);
void fibers_close(struct fibers *all);

/* Run @body on every fiber until all have returned. Returns 0, or why the worker failed. */
int fibers_run(struct fibers *all, void (*body)(struct fiber *fiber));

#endif
