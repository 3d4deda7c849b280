/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One thread's share of YCSB's core workload: which operation comes next, on which key.
 *
 * YCSB's threads take new key numbers from one counter. Here they share nothing: records are
 * indexed in the order of loading, and thread t of T then inserts every T-th index from the t-th
 * on. A thread chooses only among records that it knows to be there.
 *
 * A thread's stripe is every T-th loaded record, and then its inserts. It deletes them in that
 * order. A draw that hits a deleted record goes to a later one of the stripe, so the skew stays.
 */
#ifndef YCSB_WORKLOAD_H
#define YCSB_WORKLOAD_H

#include "random.h"
#include "settings.h"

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
    uint64_t index;      /* of the record that the latest request is for */
    uint64_t *deleted;   /* for each thread, how many deletes it is known to have begun; or NULL */
    uint64_t inserts;    /* handed out by this thread */
    uint64_t inserted[]; /* for each thread, how many of its first inserts are known to be done */
};

/* For free(); NULL with the failure noted. */
struct workload *workload_create(const struct settings *settings, uint64_t thread);

/* The op is OP_KINDS, with the failure noted, if it is a delete and the stripe is empty. */
struct request workload_next(struct workload *workload);

struct place {
    uint64_t thread;
    uint64_t position; /* in its stripe */
};

struct place workload_place(const struct workload *workload, uint64_t index);

/* The key of the record at @index. */
uint64_t workload_key(const struct settings *settings, uint64_t index);

#endif
