/* SPDX-License-Identifier: Apache-2.0 */
/* What happens to a job's nodes and to the copies that they hold, by when this node heard of it. */
#ifndef YCSB_EVENTS_H
#define YCSB_EVENTS_H

#include "store.h"

enum {
    EVENT_BYTES = 48,
    EVENTS_EVERY_NS = 10000000,
};

struct events {
    size_t count;
    struct event {
        uint64_t at_ns;
        char text[EVENT_BYTES]; /* unlike any other's */
    } list[64];                 /* the first ones */

    /* The rest is of a replicated job, as last seen. */
    uint32_t groups;
    bool repairing;
    uint8_t copies[RDMX_MAX_NODES / 2]; /* the whole ones of each group */
    uint8_t held[RDMX_MAX_NODES];       /* enum rdmx_copy, by memory node */
    struct rdmx_member members[2 * RDMX_MAX_NODES];
};

/* Note who holds which copy at the start. */
void events_begin(struct events *events, const struct rdmx_ycsb_job *job);

/*
 * Add what has happened since the last call, and fail if the run has lost a compute node or some
 * memory. That replaces any noted cause. It waits only for a failover, with @worker if there is
 * one.
 */
int events_check(struct events *events, const struct rdmx_ycsb_job *job,
                 struct rdmx_worker *worker);

/* Likewise, until no copy is being filled or the job's timeout has passed. */
int events_await_repair(struct events *events, const struct rdmx_ycsb_job *job,
                        struct rdmx_worker *worker);

#endif
