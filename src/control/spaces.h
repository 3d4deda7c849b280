/* What a memory node sets up for the allocator, which then works on it from afar. */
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

static inline uint64_t pages_in(uint64_t space_bytes)
{
    return align_up(space_bytes, PAGE_BYTES) / PAGE_BYTES;
}

static inline uint64_t table_bytes(uint64_t space_bytes)
{
    return TABLE_HEAD_BYTES + pages_in(space_bytes) * TABLE_PAGE_BYTES;
}

#endif
