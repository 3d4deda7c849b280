/* SPDX-License-Identifier: Apache-2.0 */
/* A job of many forked processes, which start each step together and report what it cost. */
#ifndef BENCH_SCALE_CROWD_H
#define BENCH_SCALE_CROWD_H

#include <time.h>

#include "node.h"

enum part {
    COORDINATOR,
    MEMORY_NODE, /* any other */
    COMPUTE_NODE,
    PARTS,
};

/* For each part, the most of any process that plays it. */
struct costs {
    uint64_t elapsed_us; /* until the last process has finished the step */
    uint64_t requests;   /* to memcached */
    uint64_t cpu_us[PARTS];
    struct census census[PARTS];
};

uint64_t microseconds(clockid_t clock);

/* Run a whole job. Returns false if it failed, having said why. No process outlives the call. */
bool run_crowd(const struct layout *layout, struct costs costs[STEPS]);

#endif
