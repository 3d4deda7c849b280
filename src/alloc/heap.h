/*
 * A worker's dealings with one space. Its cache is its stock, and the frees and retirements that
 * are pending: all that the table does not know, and so all that the worker's death can lose.
 */
#ifndef RDMX_ALLOC_HEAP_H
#define RDMX_ALLOC_HEAP_H

#include "alloc/stock.h"
#include "alloc/table.h"

#define MAX_CACHED_BYTES (UINT64_C(64) << 10)

struct heap {
    struct table table;

    struct deed *pending;
    size_t pending_count;
    size_t pending_slots;
    uint64_t pending_bytes;
    struct stock stock;
    uint64_t most_ahead; /* of stock; zero where nothing is cached */
    uint64_t ahead;      /* the size of the next stock, which grows to that */
    uint32_t frugal;     /* claims that are to take no stock, since others are short */
    bool frees_too;      /* it has freed since its last claim */

    /* Which frees are checked at once: see is_doubtful(). */
    struct deed latest;
    uint32_t caution;
    uint32_t credit;
    uint64_t refusals_seen;
    struct deed refused; /* the latest */
    uint64_t untold;     /* refusals that the user has yet to hear of */

    /* The search for room. */
    uint64_t rover;   /* the page at which it goes on */
    int64_t lap;      /* pages to claim before it starts again from the first */
    bool picky;       /* it passes over pages that would give little stock */
    uint32_t shunned; /* turns for which RDMX_ANY_NODE tries the other nodes first */

    /* The grace period that is under way, and what has been retired since it began. */
    struct survey *grace;
    uint64_t grace_epoch;
    uint64_t retired_bytes;
    uint64_t retired_count;
};

struct want {
    uint64_t len;
    uint64_t align;
    uint64_t offset;
    bool met;
    bool blocked; /* a page that might have served was locked */
};

static inline uint64_t cached_bytes(const struct heap *heap)
{
    return heap->pending_bytes + heap->stock.spare_bytes;
}

static inline bool is_settled(const struct heap *heap)
{
    return !heap->pending_count && !heap->stock.exists;
}

/* Whether a claim in this page would bring enough stock to be worth its round trips. */
static inline bool is_roomy(const struct heap *heap, const struct entry *entry, uint64_t len)
{
    return !heap->picky || entry->taken <= GRAINS / 4 * 3 || free_bytes(entry, entry->trail) >= len;
}

/* Waiting for a locked page keeps larger blocks packed. Small ones can fill any gap later. */
static inline bool is_patient(const struct heap *heap, const struct want *want)
{
    return want->len > 1024 || !heap->picky;
}

/* The visitor has selected the heap's table. All return 0, or as a blocking operation. */

/* heap.c */

/*
 * Bring the cache to the table, but for what lies in locked pages. In the same round trips, try to
 * meet @want, unless that is NULL, in the rover's page or the next. It is not large.
 */
int rdmxi_heap_settle(struct heap *heap, struct visitor *visitor, struct want *want);

/* Settle, and wait a little for locked pages. */
int rdmxi_heap_flush(struct heap *heap, struct visitor *visitor);

enum verdict {
    DEED_DONE,
    DEED_REFUSED,
    DEED_BLOCKED,
};

/* Do a large deed, all or nothing. @verdict holds even after a failure. */
int rdmxi_heap_span(struct visitor *visitor, const struct deed *deed, enum verdict *verdict);

/* search.c */

/* Settle, then meet @want if the table has room. */
int rdmxi_heap_claim(struct heap *heap, struct visitor *visitor, struct want *want);

struct census {
    uint64_t used_bytes; /* live or cached */
    uint64_t retired_bytes;
    uint64_t digest; /* differs if anything has been claimed, freed or retired */
};

/* This one selects @table itself. */
int rdmxi_heap_census(struct visitor *visitor, struct table *table, struct census *out);

#endif
