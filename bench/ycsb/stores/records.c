/* SPDX-License-Identifier: Apache-2.0 */
#include "records.h"

#include <errno.h>
#include <string.h>

#include "../random.h"

/* A ref, from its lowest bit: the offset in units, the length in parts of a slot, the reuses. */
enum {
    UNIT_BYTES = REMOTE_ALIGN,
    OFFSET_BITS = 36,
    PARTS = 16,
    REUSE_SHIFT = OFFSET_BITS + 4,
};

#define OFFSET_MASK ((1ULL << OFFSET_BITS) - 1)
#define PARTS_MASK  ((PARTS - 1ULL) << OFFSET_BITS)

uint64_t record_memory_bytes(const struct rdmx_ycsb_job *job)
{
    uint64_t spares = (uint64_t)job->compute_nodes * job->threads * job->depth * job->memory_nodes;

    return (job->records + spares) * record_slot_bytes(job->record_bytes);
}

static struct rdmx_gaddr address(struct record_pool pool, uint64_t ref)
{
    return rdmx_gaddr_make(pool.node, RDMX_HOST, (ref & OFFSET_MASK) * UNIT_BYTES);
}

int record_alloc(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, uint64_t *ref)
{
    struct rdmx_gaddr addr;
    int rc = remote_alloc(fiber->worker, pool.node, pool.slot_bytes, &addr);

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

uint64_t record_spares_bytes(const struct rdmx_ycsb_job *job)
{
    return job->memory_nodes * sizeof(uint64_t);
}

int record_take_spares(struct rdmx_ycsb_fiber *fiber)
{
    int rc = 0;

    for (uint32_t node = 0; rc == 0 && node < fiber->job->memory_nodes; node++) {
        struct record_pool pool = record_pool(fiber->job, node);

        rc = explain_full(fiber->job, node, record_alloc(fiber, pool, record_spare(fiber, pool)));
    }
    return rc;
}

static size_t sealed_bytes(const struct record *record)
{
    return RECORD_OVERHEAD_BYTES + record->len;
}

uint64_t record_seal(struct record_pool pool, struct record *record, uint64_t spare)
{
    uint64_t parts = (sealed_bytes(record) - 1) / (pool.slot_bytes / PARTS);
    uint64_t ref = ((spare & ~PARTS_MASK) | parts << OFFSET_BITS) + (1ULL << REUSE_SHIFT);

    rdmx_checksum_seal(record, sealed_bytes(record), ref);
    return ref;
}

struct rdmx_gxfer record_write(struct record_pool pool, struct record *record, uint64_t ref)
{
    return (struct rdmx_gxfer){record, address(pool, ref), sealed_bytes(record), 0};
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
    return record->key == key && sealed_bytes(record) <= fetched_bytes(pool, ref) &&
           rdmx_checksum_check(record, sealed_bytes(record), ref) == 0;
}

int record_read(struct rdmx_ycsb_fiber *fiber, struct record_pool pool, struct record *record,
                uint64_t ref, uint64_t key)
{
    int rc = remote_read(fiber, record_fetch(pool, record, ref));

    return rc < 0 || record_valid(pool, record, ref, key) ? rc : -ESTALE;
}

int record_check_range(const struct rdmx_ycsb_job *job, size_t offset, size_t len, size_t limit)
{
    if (len <= limit && offset <= limit - len)
        return 0;
    return job->fail(-ERANGE, "%zu bytes at %zu do not fit a record of %zu", len, offset, limit);
}

int record_get(const struct rdmx_ycsb_job *job, const struct record *record, size_t offset,
               void *data, size_t len)
{
    int rc = record_check_range(job, offset, len, record->len);

    if (rc == 0)
        memcpy(data, record->data + offset, len);
    return rc;
}

int record_patch(const struct rdmx_ycsb_job *job, int rc, struct record *record, uint64_t key,
                 size_t offset, const void *data, size_t len)
{
    if (rc < 0)
        return rc == -ESTALE ? report_damage(job, key) : rc;
    if (record_is_replaced(job, len)) {
        record->key = key;
        record->len = (uint32_t)len;
    }
    rc = record_check_range(job, offset, len, record->len);
    if (rc == 0)
        memcpy(record->data + offset, data, len);
    return rc;
}

void record_set(struct record *record, uint64_t key, const void *data, size_t len)
{
    record->key = key;
    record->len = (uint32_t)len;
    memcpy(record->data, data, len);
}
