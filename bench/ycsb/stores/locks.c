/* SPDX-License-Identifier: Apache-2.0 */
#include "locks.h"

#include <errno.h>

#include "../common.h"
#include "../random.h"

enum {
    TABLE_BYTES = 64 * 1024,
    SMALLEST_ON_CHIP_BYTES = 4096,
    FIRST_PAUSE_NS = 250,
    MAX_DOUBLINGS = 8,
    PATIENCE_S = 60,
};

int lock_table_create(struct rdmx_worker *worker, uint32_t node, uint32_t bits,
                      struct lock_table *table)
{
    struct rdmx_cluster_info cluster = {.size = sizeof(cluster)};
    struct rdmx_ctx_info device = {.size = sizeof(device)};
    struct rdmx_member member;
    uint64_t bytes = TABLE_BYTES;
    int rc = rdmx_cluster_node(rdmx_worker_cluster(worker), RDMX_MEMORY, node, &member);

    if (rc < 0)
        return rc;
    rdmx_cluster_query(rdmx_worker_cluster(worker), &cluster);
    rdmx_ctx_query(cluster.ctx, &device);
    table->bits = bits ? bits : device.masked_atomics == RDMX_NATIVE ? 16 : 64;
    for (rc = -ENOSPC; rc == -ENOSPC && bytes >= SMALLEST_ON_CHIP_BYTES; bytes /= 2) {
        table->words = (uint32_t)(bytes / sizeof(uint64_t));
        if (bytes <= member.on_chip_bytes)
            rc = rdmx_worker_alloc(worker, node, RDMX_ON_CHIP, bytes, 0, &table->base);
    }
    if (rc != -ENOSPC)
        return rc;
    table->words = TABLE_BYTES / sizeof(uint64_t);
    return rdmx_worker_alloc(worker, node, RDMX_HOST, TABLE_BYTES, CACHE_LINE, &table->base);
}

int back_off(struct rdmx_ycsb_fiber *fiber, unsigned attempt, uint64_t *deadline_ns)
{
    uint64_t now = now_ns();
    uint64_t limit = (uint64_t)FIRST_PAUSE_NS << min_u64(attempt, MAX_DOUBLINGS);

    if (!*deadline_ns)
        *deadline_ns = now + PATIENCE_S * NS_PER_S;
    if (now > *deadline_ns)
        return -ETIMEDOUT;
    return fiber->pause(fiber, 1 + scale_below(mix(now), limit));
}

static int take(struct rdmx_ycsb_fiber *fiber, const struct lock *lock,
                const struct rdmx_gxfer *read, uint64_t *old)
{
    uint64_t mask = ~lock->mask ? lock->mask : 0; /* no mask makes it a plain CAS */
    struct rdmx_gcas cas = {lock->word, old, 0, lock->mine, mask, mask};
    uint64_t deadline_ns = 0;

    for (unsigned attempt = 0;; attempt++) {
        int rc = rdmx_worker_cas_read(fiber->worker, &cas, read, fiber->tag, RDMX_SIGNAL);

        if (rc == 0)
            rc = fiber->wait(fiber, 1);
        if (rc < 0 || !(*old & lock->mask))
            return rc;
        /* The read ran all the same, unprotected: the next attempt overwrites it. */
        rc = back_off(fiber, attempt, &deadline_ns);
        if (rc == -ETIMEDOUT)
            return fiber->job->fail(
                rc, "compute node %u has kept a lock on memory node %u for %d s; it may have died",
                (unsigned)((*old & lock->mask) >> __builtin_ctzll(lock->mask)) - 1,
                rdmx_gaddr_node(lock->word), PATIENCE_S);
        if (rc < 0)
            return rc;
    }
}

int lock_acquire(struct rdmx_ycsb_fiber *fiber, struct lock_queues *queues,
                 const struct lock_table *table, uint64_t item, const struct rdmx_gxfer *read,
                 uint64_t *old, struct lock *lock)
{
    /* Neighbours go to different words, as a NIC serialises the atomics on one. */
    uint64_t word = item % table->words;
    unsigned shift = (unsigned)(item / table->words * table->bits % 64);
    size_t queue = (word + rdmx_gaddr_node(table->base)) % LOCK_QUEUES;
    uint16_t ticket = queues->tickets[queue].next++;
    int rc = 0;

    lock->word = rdmx_gaddr_add(table->base, word * sizeof(uint64_t));
    lock->mask = UINT64_MAX >> (64 - table->bits) << shift;
    lock->mine = (uint64_t)(fiber->job->rank + 1) << shift;
    lock->serving = &queues->tickets[queue].serving;
    while (rc == 0 && *lock->serving != ticket)
        rc = fiber->pause(fiber, 0);
    if (rc == 0)
        rc = take(fiber, lock, read, old);
    if (rc < 0)
        ++*lock->serving;
    return rc;
}

int lock_release(struct rdmx_ycsb_fiber *fiber, const struct lock *lock)
{
    /*
     * An atomic, because a WRITE could land inside a neighbour's masked CAS. Taking away just what
     * the lock holds borrows nothing from its neighbours, so a plain FAA will do on any device.
     */
    int rc = rdmx_worker_faa(fiber->worker, lock->word, -lock->mine, NULL, fiber->tag, RDMX_SIGNAL);

    if (rc == 0)
        rc = fiber->wait(fiber, 1);
    ++*lock->serving;
    return rc;
}
