/* What a memory node sets up for the allocator and for replicas, which work on it from afar. */
#ifndef RDMX_CONTROL_SPACES_H
#define RDMX_CONTROL_SPACES_H

#include "control/machine/wire.h"
#include "util/compiler.h"

/* One for each space, at the start of the host space. */
struct space_header {
    uint64_t start;             /* the first byte that is not reserved */
    struct rdmx_mr_addr tables; /* a zeroed region: the host space's table, then the other's */
};

#define PAGE_BYTES       (UINT64_C(64) << 10)
#define TABLE_HEAD_BYTES 64
#define TABLE_PAGE_BYTES 2088

/* Each word only grows, and only by atomics. */
struct table_head {
    uint64_t epoch;    /* advanced before each grace period */
    uint64_t safe;     /* no reader has what was retired in an earlier epoch */
    uint64_t refusals; /* of what was not allocated */
    uint64_t withheld; /* caches that a recall could not bring back, as their pages were locked */
};

static inline uint64_t pages_in(uint64_t bytes)
{
    return align_up(bytes, PAGE_BYTES) / PAGE_BYTES;
}

static inline uint64_t table_bytes(uint64_t bytes)
{
    return TABLE_HEAD_BYTES + pages_in(bytes) * TABLE_PAGE_BYTES;
}

/* ---- Journals, which follow the tables in a replicated job ---- */

#define JOURNAL_SLOTS   64
#define SLOT_INTENTS    4
#define TABLES_INTENT   ((size_t)JOURNAL_SLOTS * SLOT_INTENTS) /* the allocator's first */
#define JOURNAL_INTENTS (TABLES_INTENT + 128)

/* A range that a worker is about to write. A place is a region above an offset. */
struct intent {
    uint64_t place;
    uint64_t len;
};

/* One worker's, on each backup. It is erased only when an epoch has opened. */
struct journal {
    struct intent intents[JOURNAL_INTENTS];
};

struct journals {
    uint64_t used; /* none after so many has been given out in this epoch */
    _Alignas(CACHE_LINE) struct journal each[];
};

static inline uint64_t place_in(unsigned region, uint64_t offset)
{
    return (uint64_t)region << (RDMX_OFFSET_BITS + 1) | offset;
}

static inline unsigned region_of(uint64_t place)
{
    return (unsigned)(place >> (RDMX_OFFSET_BITS + 1));
}

static inline uint64_t offset_of(uint64_t place)
{
    return place - place_in(region_of(place), 0);
}

static inline uint64_t journals_offset(const struct rdmx_member *node)
{
    return align_up(table_bytes(node->memory_bytes) + table_bytes(node->on_chip_bytes), CACHE_LINE);
}

/* How many workers a group serves at once. */
static inline uint32_t most_journals(const struct rdmx_cluster_opts *opts)
{
    return 384 + 128 * opts->compute_nodes;
}

#endif
