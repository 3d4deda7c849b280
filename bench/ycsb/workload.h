/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One thread's share of YCSB's core workload: which operation comes next, on which key.
 *
 * YCSB's threads take new key numbers from one counter. Here they share nothing: records are
 * indexed in the order of loading, and thread t of T then inserts every T-th index from the t-th
 * on. A thread chooses only among records that it knows to be there.
 */
#ifndef YCSB_WORKLOAD_H
#define YCSB_WORKLOAD_H

#include "random.h"
#include "settings.h"

enum {
    KEY_NAME_BYTES = MAX_ZERO_PADDING + 8
};

struct request {
    uint64_t key;
    uint32_t op;    /* enum op */
    uint32_t count; /* of a scan */
};

struct workload {
    const struct settings *settings;
    struct random random;
    struct zipf ranks;
    struct zipf scan_lengths;
    double thresholds[OP_VERIFY];
    double exponential_mean;
    uint64_t key_space; /* that scrambled ranks are hashed onto */
    bool endless;       /* only time will end the run */
    uint64_t thread;    /* within the job */
    uint64_t threads;
    uint64_t sequence;
    uint64_t inserts;    /* handed out by this thread */
    uint64_t inserted[]; /* for each thread, how many of its first inserts are known to be done */
};

/* For free(); NULL with the failure noted. */
struct workload *workload_create(const struct settings *settings, uint64_t thread);

struct request workload_next(struct workload *workload);

/* The key of the record at @index. */
uint64_t workload_key(const struct settings *settings, uint64_t index);

/* YCSB's name for @key, written to @name. */
const char *key_name(const struct settings *settings, uint64_t key, char name[KEY_NAME_BYTES]);

#endif
