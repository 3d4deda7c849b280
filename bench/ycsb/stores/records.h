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

#include <rdmx/rdmx_ycsb.h>

struct record {
    uint64_t checksum; /* of all that follows, and of the ref */
    uint64_t key;
    uint32_t len;
    unsigned char data[];
};

/* The records of one memory node, which all take the same room. */
struct record_pool {
    uint32_t node;
    uint32_t slot_bytes;
};

/* The room that a record of up to @data_bytes takes. */
uint32_t record_slot_bytes(uint32_t data_bytes);

/* Get a record that nothing refers to, or give one back. A @ref is never zero. */
int record_alloc(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t *ref);
int record_free(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t ref);

/* rdmx_worker_alloc() of host memory, with the cure for a full node in its sentence. */
int remote_alloc(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, uint32_t node,
                 uint64_t len, struct rdmx_gaddr *out);

/* Seal @record, whose key, len and data are set, for the place @spare. Returns its new ref. */
uint64_t record_seal(struct record_pool pool, struct record *record, uint64_t spare);
struct rdmx_gxfer record_write(struct record_pool pool, struct record *record, uint64_t ref);

/* The read that fetches @ref into @record, and whether what it fetched is the right value. */
struct rdmx_gxfer record_fetch(struct record_pool pool, struct record *record, uint64_t ref);
bool record_valid(struct record_pool pool, const struct record *record, uint64_t ref, uint64_t key);

#endif
