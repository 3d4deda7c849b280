/* SPDX-License-Identifier: Apache-2.0 */
/* One process of a measured job, which takes the job's steps one at a time. */
#ifndef BENCH_SCALE_NODE_H
#define BENCH_SCALE_NODE_H

#include <stdbool.h>

#include <rdmx/rdmx_cluster.h>

#include "census.h"

/* Process 0 is the coordinator; the other memory nodes follow, and then the compute nodes. */
struct layout {
    const char *memcached; /* a socket's path */
    uint32_t memory_nodes;
    uint32_t compute_nodes;
    uint32_t transport; /* enum rdmx_transport */
    uint32_t late_ms;   /* if set, all memory nodes start so much after the rest */
    uint32_t rest_ms;
    uint64_t failure_timeout_us;
};

enum step {
    OPEN,  /* its context and memory */
    FOUND, /* the coordinator alone announces itself, unless it is to be late */
    JOIN,
    JOINED,  /* a census */
    CONNECT, /* a compute node opens one worker */
    WORK,    /* it adds to a counter on every memory node, and checks all after a barrier */
    WORKED,  /* a census */
    REST,    /* only heartbeats */
    LEAVE,
    STEPS,
};

struct node {
    const struct layout *layout;
    const char *job;
    uint32_t index;
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    struct census census; /* the latest */
};

/* Exits on a failure, having said why. */
void take_step(struct node *node, enum step step);

#endif
