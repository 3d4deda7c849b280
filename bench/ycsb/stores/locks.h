/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A store's lock tables: one in each memory node's on-chip memory, or in its host memory if it has
 * none. Taking a lock carries a read, and releasing it carries the writes, at no extra trip.
 */
#ifndef YCSB_STORES_LOCKS_H
#define YCSB_STORES_LOCKS_H

#include <assert.h>
#include <stdbool.h>

#include <rdmx/rdmx_ycsb.h>

enum {
    LOCK_WRITES = 3,
    LOCK_REQUESTS = LOCK_WRITES + 1
};

/* A lock that is held, and the writes that its release will do. */
struct lock {
    struct rdmx_locks *table;
    uint32_t index;
    uint32_t write_count;
    struct rdmx_gxfer writes[LOCK_WRITES];
};

struct lock_tables;

struct lock_options {
    const char *store;
    uint64_t bits; /* 16, 64, or 0 if it is left to the devices */
    bool in_host;
};

/* From the properties of the store that has this name. Returns 0 or -EINVAL. */
int lock_options_read(const struct rdmx_ycsb_job *job, const char *store,
                      struct lock_options *options);

/* In a store's open() and close(). Close *@out even after a failure. */
int lock_tables_open(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker,
                     const struct lock_options *options, struct lock_tables **out);
void lock_tables_close(struct lock_tables *tables);

/* Take the lock for @item on the node of @read, and do that under it. */
int lock_acquire(struct rdmx_ycsb_fiber *fiber, const struct lock_tables *tables, uint64_t item,
                 struct rdmx_gxfer read, struct lock *lock);

/* Add to the writes, which land in order. Only one aligned word, the last, may change the store. */
static inline void lock_write(struct lock *lock, struct rdmx_gxfer write)
{
    assert(lock->write_count < LOCK_WRITES);
    lock->writes[lock->write_count++] = write;
}

/* Release, with the writes unless @rc is an error. Returns the release's error, or else @rc. */
int lock_release(struct rdmx_ycsb_fiber *fiber, struct lock *lock, int rc);

#endif
