/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A table of exclusive locks in each memory node's on-chip memory, or in its host memory if it has
 * none. Taking a lock carries a read, and releasing it ends a chain of writes, at no extra trip.
 */
#ifndef YCSB_STORES_LOCKS_H
#define YCSB_STORES_LOCKS_H

#include <rdmx/rdmx_ycsb.h>

enum {
    LOCK_QUEUES = 1024
};

/* One node's locks. Every compute node uses the same copy. */
struct lock_table {
    struct rdmx_gaddr base;
    uint32_t words;
    uint32_t bits; /* of a lock: 16, or 64 for a whole word */
};

/* A thread's state: its fibers line up here, so that only one of them tries for any lock. */
struct lock_queues {
    struct {
        uint16_t next;
        uint16_t serving;
    } tickets[LOCK_QUEUES];
};

struct lock {
    struct rdmx_gaddr word;
    uint64_t mask;
    uint64_t mine; /* the holder's number, in the lock's place within the word */
    uint16_t *serving;
};

/* @bits of zero is 16 where masked atomics are native, and 64 where they would cost more trips. */
int lock_table_create(struct rdmx_worker *worker, uint32_t node, uint32_t bits,
                      struct lock_table *table);

/*
 * Take the lock for @item, and do @read, on the same node, under it. @old is a word of scratch.
 * Returns 0, -ETIMEDOUT or the worker's error.
 */
int lock_acquire(struct rdmx_ycsb_fiber *fiber, struct lock_queues *queues,
                 const struct lock_table *table, uint64_t item, const struct rdmx_gxfer *read,
                 uint64_t *old, struct lock *lock);

/* Release behind any writes queued with RDMX_LINK, and wait for all of it. */
int lock_release(struct rdmx_ycsb_fiber *fiber, const struct lock *lock);

/* Pause for a random time that doubles with @attempt. Returns 0, the worker's error, or -ETIMEDOUT
 * once a minute has passed since the first call, which sets @deadline_ns from zero. */
int back_off(struct rdmx_ycsb_fiber *fiber, unsigned attempt, uint64_t *deadline_ns);

#endif
