/* SPDX-License-Identifier: Apache-2.0 */
/* Pipelined updates: lock a record and read it, add one, then write it and unlock. */
#ifndef BENCH_LOCKS_UPDATES_H
#define BENCH_LOCKS_UPDATES_H

#include <rdmx/rdmx_sync.h>

#define IN_FLIGHT    64 /* in the whole job */
#define RECORD_BYTES 64

struct updates {
    struct rdmx_worker *worker;
    struct rdmx_locks *locks; /* or NULL, to spin on the words */
    struct rdmx_gaddr words;
    struct rdmx_gaddr records;
    const uint32_t *indexes; /* of each update's lock and record */
    uint32_t count;
    uint32_t in_flight;
};

void run_updates(const struct updates *updates);

#endif
