/* SPDX-License-Identifier: Apache-2.0 */
/* The store under test, built in or loaded, on this compute node. */
#ifndef YCSB_STORE_H
#define YCSB_STORE_H

#include <rdmx/rdmx_ycsb.h>

#include "platform.h"
#include "properties.h"

/* The most that a worker allocates ahead on one memory node. */
enum {
    CHUNK_BYTES = 512 * 1024
};

struct store {
    struct rdmx_ycsb_job job; /* first, so that a store's pointer leads back here */
    struct rdmx_ycsb_store ops;
    struct rdmx_ycsb_needs needs; /* with sizes in whole cache lines */
    struct properties *props;
    struct platform platform; /* as far as the store has told */
    void *library;
};

/* Find the store @name and have it plan for store->job, whose numbers the caller has set. */
int store_plan(struct store *store, const char *name, struct properties *props);

/* Have it plan anew, for this many records. Only before it is opened, or runs again. */
int store_expect(struct store *store, uint64_t records);

int store_open(struct store *store, struct rdmx_worker *worker);

/* Undo whatever part of the two has been done. */
void store_close(struct store *store);

#endif
