/* What the allocator's suites share. */
#ifndef RDMX_TESTS_CLUSTER_BLOCKS_H
#define RDMX_TESTS_CLUSTER_BLOCKS_H

#include "cluster/job.h"

#define USABLE_BYTES (NODE_BYTES - RDMX_HOST_START)
#define CACHE_BYTES  (UINT64_C(64) << 10) /* the most that a worker holds on a node */

static inline struct rdmx_gaddr allocate(struct rdmx_worker *worker, uint64_t len)
{
    struct rdmx_gaddr addr;

    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &addr));
    return addr;
}

static inline struct rdmx_usage usage_of(struct rdmx_worker *worker, uint32_t node)
{
    struct rdmx_usage usage = {.size = sizeof(usage)};

    assert_ok(rdmx_worker_usage(worker, node, RDMX_HOST, &usage));
    assert_int_equal(usage.live_bytes + usage.cached_bytes + usage.retired_bytes + usage.free_bytes,
                     usage.total_bytes);
    return usage;
}

/* Allocate all that @node has left, in ever smaller blocks. Returns how much that was. */
static inline uint64_t take_the_rest(struct rdmx_worker *worker, uint32_t node)
{
    struct rdmx_gaddr addr;
    uint64_t taken = 0;

    for (uint64_t len = 1 << 18; len >= 8; len /= 8) {
        int rc;

        while ((rc = rdmx_worker_alloc(worker, node, RDMX_HOST, len, 0, &addr)) == 0)
            taken += len;
        assert_returns(rc, -ENOSPC);
    }
    return taken;
}

#endif
