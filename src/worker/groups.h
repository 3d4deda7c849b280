/* A worker's connections to replica groups, each of which lasts for one epoch and under a lease. */
#ifndef RDMX_WORKER_GROUPS_H
#define RDMX_WORKER_GROUPS_H

#include "control/spaces.h"
#include "worker/replicas.h"
#include "worker/worker.h"

#define NEWS_US 500 /* between two looks at the groups, in a wait */

/* What a backup is told, in registered memory. */
struct notices {
    struct journal journal;
    uint64_t ones;
    uint64_t zero;
};

struct way {
    struct term term;
    struct copy_way {
        uint32_t node;
        struct rdmx_remote regions[REGIONS];
        uint64_t journals; /* their offset in the tables' region */
    } copies[RDMX_MAX_REPLICAS];

    struct notices *notices;
    uint64_t busy;                   /* a bit for each slot of the journal */
    bool writes_tables;              /* the allocator's part of it is in use */
    const struct group_write *first; /* a fiber's that waits for many slots, ahead of all others */
};

static inline struct way *way_of(const struct rdmx_worker *worker, uint32_t group)
{
    return &worker->ways[group - RDMX_FIRST_GROUP];
}

/* groups.c */

int rdmxi_groups_open(struct rdmx_worker *worker);
int rdmxi_reach_group(struct rdmx_worker *worker, uint32_t group);
/* Shut the routes to the groups that have a copy on @lane. */
void rdmxi_suspect_groups(struct rdmx_worker *worker, const struct lane *lane);
/* Stop the connections to @group. Whatever has yet to be polled of them fails. */
void rdmxi_cut(struct rdmx_worker *worker, uint32_t group);
/* Have the job end @epoch of @group, unless it has. */
void rdmxi_spoil(struct rdmx_worker *worker, uint32_t group, uint32_t epoch);
/* Whether the journal on memory node @node must not go to another worker before the next epoch. */
bool rdmxi_journal_is_needed(const struct rdmx_worker *worker, uint32_t node);
/* Cut the groups whose epoch or lease is over, and fail those of @count completions with them. */
COLD void rdmxi_review(struct rdmx_worker *worker, struct rdmx_completion *done, int count);
/* A QP's idle hook, for the worker @arg: a device would wait far longer for a lost primary. */
void rdmxi_heed_news(void *arg);
COLD int rdmxi_stale(void);

/* Call it after @count completions were taken, before they are believed. */
HOT_INLINE void vet(struct rdmx_worker *worker, struct rdmx_completion *done, int count)
{
    acquire_fence(); /* on shm, the bytes that were read */
    if (unlikely(atomic_load_explicit(&worker->cluster->groups_news, memory_order_relaxed) !=
                 worker->news) ||
        (worker->lease_ns != UINT64_MAX && (!done || count > 0) &&
         unlikely(clock_ns(CLOCK_MONOTONIC) >= worker->lease_ns)))
        rdmxi_review(worker, done, count);
}

/* Pass on @rc of a blocking call, which counts only if the worker still has had so many @cuts. */
HOT_INLINE int vetted(struct rdmx_worker *worker, uint32_t cuts, int rc)
{
    vet(worker, NULL, 0);
    return likely(worker->cuts == cuts) || rc < 0 ? rc : rdmxi_stale();
}

/*
 * Around the posting of anything that changes @group in @epoch. Nothing but this keeps a thread on
 * shm from writing behind a patch, so there the end also submits. Returns 0 or -ESTALE.
 */
int rdmxi_change_begin(struct rdmx_worker *worker, uint32_t group, uint32_t epoch);
void rdmxi_change_end(struct rdmx_worker *worker);

/* mirror.c: a write with RDMX_SOLE_WRITER. */
int rdmxi_write_alone(struct rdmx_worker *worker, const struct rdmx_gxfer *writes, size_t count,
                      uint64_t tag, unsigned flags);

#endif
