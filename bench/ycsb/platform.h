/* SPDX-License-Identifier: Apache-2.0 */
/* What a job ran on, and which of its devices' features the store used. Zeroed means unknown. */
#ifndef YCSB_PLATFORM_H
#define YCSB_PLATFORM_H

#include <stdbool.h>

#include <rdmx/rdmx_ycsb.h>

enum {
    NAMES_BYTES = 256
};

/* Nothing but bytes, which is how it crosses between nodes. */
struct platform {
    /* The different names that the job's threads have for each, joined by '+'. */
    char devices[NAMES_BYTES];
    char backends[NAMES_BYTES];
    char transports[NAMES_BYTES];
    /* For each, a bit for every way in which it was used between two nodes. */
    uint8_t masked_atomics;
    uint8_t on_chip;
    uint8_t simulated;
    uint8_t unordered; /* some thread's device may place writes out of order */
};

/* What rdmx_ycsb_job's uses() does. */
int platform_use(struct platform *platform, struct rdmx_cluster *cluster, uint32_t node,
                 unsigned features);

void platform_add_worker(struct platform *platform, const struct rdmx_worker *worker);
void platform_merge(struct platform *into, const struct platform *from);

/* The report's word for one of the sets of bits. */
const char *platform_support(uint8_t ways);

/* The enum rdmx_support of masked atomics on this process's device. */
uint32_t own_masked_atomics(struct rdmx_cluster *cluster);

/* Whether the user has refused all emulation. */
bool native_only(void);

#endif
