/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Records that are written out of place, read without a lock, and reused at once.
 *
 * An index refers to a record by one 8-byte word, with the record's offset on a node that the index
 * knows, its rough length and a count of its reuses. The record's checksum covers that word too.
 * A reader that finds it right has the very value that the word was published for, in whatever
 * order the cache lines arrived; otherwise it goes back to the index.
 */
#ifndef YCSB_STORES_RECORDS_H
#define YCSB_STORES_RECORDS_H

#include <stdbool.h>

#include "../common.h"
#include "remote.h"

/* The checksum follows the data. */
struct record {
    uint64_t key;
    uint32_t len;
    unsigned char data[];
};

#define RECORD_OVERHEAD_BYTES (offsetof(struct record, data) + RDMX_CHECKSUM_BYTES)

/* The records of one memory node, which all take the same room. */
struct record_pool {
    uint32_t node;
    uint32_t slot_bytes;
};

/* The room that a record of up to @data_bytes takes. */
static inline uint32_t record_slot_bytes(uint32_t data_bytes)
{
    uint64_t bytes = round_up(RECORD_OVERHEAD_BYTES + data_bytes, REMOTE_ALIGN);

    return (uint32_t)(bytes > 4 * CACHE_LINE ? round_up(bytes, CACHE_LINE) : bytes);
}

static inline struct record_pool record_pool(const struct rdmx_ycsb_job *job, uint32_t node)
{
    return (struct record_pool){node, record_slot_bytes(job->record_bytes)};
}

/* Of all the job's records and spares. */
uint64_t record_memory_bytes(const struct rdmx_ycsb_job *job);

/* Get a record that nothing refers to, or give one back. A @ref is never zero. */
int record_alloc(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t *ref);
int record_free(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t ref);

/* A fiber's state is a spare record on each node, which an update swaps for the one it replaces. */
uint64_t record_spares_bytes(const struct rdmx_ycsb_job *job);
int record_take_spares(struct rdmx_ycsb_fiber *fiber);

static inline uint64_t *record_spare(struct rdmx_ycsb_fiber *fiber, struct record_pool pool)
{
    return (uint64_t *)fiber->state + pool.node;
}

/* Seal @record, whose key, len and data are set, for the place @spare. Returns its new ref. */
uint64_t record_seal(struct record_pool pool, struct record *record, uint64_t spare);
struct rdmx_gxfer record_write(struct record_pool pool, struct record *record, uint64_t ref);

/* The read that fetches @ref into @record, and whether what it fetched is the right value. */
struct rdmx_gxfer record_fetch(struct record_pool pool, struct record *record, uint64_t ref);
bool record_valid(struct record_pool pool, const struct record *record, uint64_t ref, uint64_t key);

/* Both at once. Returns 0, -ESTALE (it is not the right value) or the worker's error. */
int record_read(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, struct record *record,
                uint64_t ref, uint64_t key);

/* These return 0 or -ERANGE. */
int record_check_range(const struct rdmx_ycsb_job *job, size_t offset, size_t len, size_t limit);
int record_get(const struct rdmx_ycsb_job *job, const struct record *record, size_t offset,
               void *data, size_t len);

/*
 * Apply an update to a record that was read under its lock with the result @rc, whose error it
 * passes on. If record_is_replaced(), the record need not have been read.
 */
int record_patch(const struct rdmx_ycsb_job *job, int rc, struct record *record, uint64_t key,
                 size_t offset, const void *data, size_t len);

static inline bool record_is_replaced(const struct rdmx_ycsb_job *job, size_t update_bytes)
{
    return update_bytes == job->record_bytes;
}

void record_set(struct record *record, uint64_t key, const void *data, size_t len);

#endif
