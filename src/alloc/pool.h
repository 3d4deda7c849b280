/*
 * One space of a memory node, as all workers share it by remote operations alone: a cursor below
 * which everything has been handed out, and stacks of what came back.
 *
 * Blocks come in classes of size, each with a stack of bundles. A bundle is a free block that holds
 * the link to the next, then the offsets of further free blocks. Free ranges hold the link and
 * their length. Those that cutting leaves too short to be worth a search are kept apart, for
 * merging.
 */
#ifndef RDMX_CLUSTER_POOL_H
#define RDMX_CLUSTER_POOL_H

#include "worker/worker.h"

#define SIZE_CLASSES    160
#define MAX_CLASS_BYTES (UINT64_C(64) << 10)
#define MAX_BUNDLE      128 /* blocks */
#define MIN_RANGE_BYTES 4096

enum range_stack {
    LONG_RANGES, /* of MIN_RANGE_BYTES or more */
    SHORT_RANGES,
    SINGLE_WORDS, /* which have room for the link alone */
    RANGE_STACKS
};

/* One worker's view of a pool. Every call on it blocks for some round trips. */
struct pool {
    struct rdmx_worker *worker;
    struct rdmx_gaddr origin; /* offset 0 of the space */
    uint64_t size;

    /* The node's header as we last saw it, which is the first guess of each CAS. */
    struct pool_header {
        uint64_t cursor;
        uint64_t merges; /* odd while a worker is merging */
        uint64_t ranges[RANGE_STACKS];
        uint64_t bundles[SIZE_CLASSES];
    } seen;
};

struct range {
    uint64_t start;
    uint64_t end;
};

/* The bits of a stack's head that name its top; those above count its changes, against ABA. */
#define STACK_TOP_MASK ((UINT64_C(1) << 45) - 1)

static inline bool stack_is_empty(uint64_t head)
{
    return !(head & STACK_TOP_MASK);
}

static inline size_t bundle_capacity(uint64_t block_bytes)
{
    return min_u64(block_bytes / 8, MAX_BUNDLE);
}

int rdmxi_pool_refresh(struct pool *pool);

/*
 * Take an aligned range of @least to @most bytes, in multiples of @least: from what came back, else
 * from the cursor. Returns 0 or -ENOSPC.
 */
int rdmxi_pool_take(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                    struct range *out);

/* The same as a last resort: it takes all free ranges, merges neighbours and gives the rest back.
 */
int rdmxi_pool_take_merged(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                           struct range *out);

/* After a failure other than -EAGAIN it is unknown whether the pool has what was given. */
int rdmxi_pool_give(struct pool *pool, struct range range);
int rdmxi_pool_give_bundle(struct pool *pool, unsigned kind, uint64_t block_bytes,
                           const uint64_t *offsets, size_t count);

/* Returns how many blocks it took, at most a bundle's capacity. */
int rdmxi_pool_take_bundle(struct pool *pool, unsigned kind, uint64_t block_bytes,
                           uint64_t *offsets);

#endif
