/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How far each thread of the job has come, and whether to stop. A thread writes only lines of its
 * own. Between compute nodes, the main threads pass the news through remote memory now and then.
 */
#ifndef YCSB_BOARD_H
#define YCSB_BOARD_H

#include <stdatomic.h>

#include "plan.h"

struct progress {
    _Alignas(CACHE_LINE) _Atomic uint64_t done[PHASES];
    _Alignas(CACHE_LINE) _Atomic uint64_t inserted; /* see struct workload, as for the next */
    _Atomic uint64_t deleted;
};

struct board {
    _Alignas(CACHE_LINE) atomic_bool stop; /* start no more operations */
    atomic_bool abandon;                   /* nor wait for a lock, whose holder may be gone */
    struct progress *threads;              /* the job's */
    uint64_t count;
    const struct rdmx_ycsb_job *job;
    struct rdmx_worker *worker;
    struct rdmx_gaddr remote;
};

/* The scratch that the worker needs, which is also the remote memory. */
uint64_t board_bytes(const struct rdmx_ycsb_job *job);

/* For the job's run numbered @run; rank 0 first. The caller frees board->threads. */
int board_open(struct board *board, const struct rdmx_ycsb_job *job, struct rdmx_worker *worker,
               unsigned run);

/* Tell the other nodes of this one, and hear of them. */
int board_exchange(struct board *board);

uint64_t board_done(const struct board *board, enum phase phase);

#endif
