/* SPDX-License-Identifier: Apache-2.0 */
#include "records.h"

#include <errno.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "../common.h"
#include "../random.h"

/* A ref, from its lowest bit: the offset in units, the length in parts of a slot, the reuses. */
enum {
    UNIT_BYTES = 16,
    OFFSET_BITS = 36,
    PARTS = 16,
    REUSE_SHIFT = OFFSET_BITS + 4,
    HEADER_BYTES = offsetof(struct record, data),
};

#define OFFSET_MASK ((1ULL << OFFSET_BITS) - 1)
#define PARTS_MASK  ((PARTS - 1ULL) << OFFSET_BITS)

uint32_t record_slot_bytes(uint32_t data_bytes)
{
    uint32_t bytes = HEADER_BYTES + data_bytes;

    return (uint32_t)round_up(bytes, bytes > 4 * CACHE_LINE ? CACHE_LINE : UNIT_BYTES);
}

int remote_alloc(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, uint32_t node,
                 uint64_t len, struct rdmx_gaddr *out)
{
    int rc = rdmx_worker_alloc(worker, node, RDMX_HOST, len,
                               len % CACHE_LINE ? UNIT_BYTES : CACHE_LINE, out);

    if (rc == -ENOSPC)
        return job->fail(rc, "memory node %u is full; raise --size, or add memory nodes", node);
    return rc;
}

static struct rdmx_gaddr address(struct record_pool pool, uint64_t ref)
{
    return rdmx_gaddr_make(pool.node, RDMX_HOST, (ref & OFFSET_MASK) * UNIT_BYTES);
}

int record_alloc(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t *ref)
{
    struct rdmx_gaddr addr;
    int rc = remote_alloc(fiber->job, fiber->worker, pool.node, pool.slot_bytes, &addr);

    if (rc < 0)
        return rc;
    if (rdmx_gaddr_offset(addr) / UNIT_BYTES > OFFSET_MASK)
        return fiber->job->fail(-ENOSPC, "records can use only 1 TiB of a memory node; add nodes");
    /* A reader may still hold a ref from before the place was freed, so the count starts anywhere.
     */
    *ref = mix(now_ns()) << REUSE_SHIFT | rdmx_gaddr_offset(addr) / UNIT_BYTES;
    return 0;
}

int record_free(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t ref)
{
    return rdmx_worker_free(fiber->worker, address(pool, ref), pool.slot_bytes);
}

static uint64_t checksum(const struct record *record, uint64_t ref)
{
    size_t start = offsetof(struct record, key);

    return XXH3_64bits((const char *)record + start, HEADER_BYTES - start + record->len) ^ mix(ref);
}

uint64_t record_seal(struct record_pool pool, struct record *record, uint64_t spare)
{
    uint64_t parts = (HEADER_BYTES + record->len - 1) / (pool.slot_bytes / PARTS);
    uint64_t ref = ((spare & ~PARTS_MASK) | parts << OFFSET_BITS) + (1ULL << REUSE_SHIFT);

    record->checksum = checksum(record, ref);
    return ref;
}

struct rdmx_gxfer record_write(struct record_pool pool, struct record *record, uint64_t ref)
{
    return (struct rdmx_gxfer){record, address(pool, ref), (size_t)HEADER_BYTES + record->len, 0};
}

static size_t fetched_bytes(struct record_pool pool, uint64_t ref)
{
    return (((ref & PARTS_MASK) >> OFFSET_BITS) + 1) * (pool.slot_bytes / PARTS);
}

struct rdmx_gxfer record_fetch(struct record_pool pool, struct record *record, uint64_t ref)
{
    return (struct rdmx_gxfer){record, address(pool, ref), fetched_bytes(pool, ref), 0};
}

bool record_valid(struct record_pool pool, const struct record *record, uint64_t ref, uint64_t key)
{
    return record->key == key && (size_t)HEADER_BYTES + record->len <= fetched_bytes(pool, ref) &&
           record->checksum == checksum(record, ref);
}
