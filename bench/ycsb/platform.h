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

/* What the clocks show. The nodes of a simulated job share one simulator, and so one answer. */
struct time_label {
    const char *kind;  /* "modelled" or "virtual"; NULL on the host's clock */
    const char *model; /* its name or its profile's path, as the user gave it; else NULL */
    /* The same as a field of a line: '?' for a comma or a control character, and cut if long. */
    char field[NAMES_BYTES];
    /* To follow a figure, as in " (modelled: cx5)"; empty on the host's clock. */
    char suffix[NAMES_BYTES + 16];
};

#define VIRTUAL_NOTE "virtual time says nothing of speed"

struct time_label time_label(void);

/* Why the times of a job on @platform are no prediction though the clock is virtual, or NULL. */
const char *time_note(const struct platform *platform);

/* Whether the user has refused all emulation. */
bool native_only(void);

struct rdmx_cluster_info job_info(struct rdmx_cluster *cluster);

/* The node numbers [first, end). */
struct node_range {
    uint32_t first;
    uint32_t end;
};

/* Those in a job's addresses: its groups', or with one copy its founding memory nodes'. */
struct node_range addressed_nodes(struct rdmx_cluster *cluster);

#endif
