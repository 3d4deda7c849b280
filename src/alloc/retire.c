/* Read sections, and retired memory that waits for a grace period: see grace.c. */
#include <stdlib.h>

#include "worker/worker.h"

/* A grace period costs every process two messages, so it is asked for this much at a time. */
#define SEAL_COUNT 4096
#define SEAL_SHARE 64 /* of the space, if that is less than a chunk */

int rdmx_worker_enter(struct rdmx_worker *worker)
{
    if (unlikely(!worker))
        return fail_null();

    /* Pairs with the increment in rdmxi_flush_start(): we see all that was unlinked before it. */
    uint64_t epoch = atomic_load_explicit(&worker->cluster->epoch, memory_order_acquire);
    struct generation *young = &worker->generations[worker->young];
    struct generation *old = &worker->generations[!worker->young];

    if (young->open && young->epoch != epoch && !old->open) {
        worker->young = !worker->young;
        *old = (struct generation){epoch, 1};
    } else if (young->open++ == 0) {
        young->epoch = epoch;
        if (!old->open) {
            /* Pairs with rdmxi_flush_continue(): the mark shows before the section's first read. */
            atomic_store_explicit(&worker->mark.epoch, epoch, memory_order_relaxed);
            __sync_synchronize();
        }
    }
    return (int)worker->young;
}

int rdmx_worker_leave(struct rdmx_worker *worker, int ticket)
{
    if (unlikely(!worker || (unsigned)ticket > 1 || !worker->generations[ticket].open))
        return fail(EINVAL, "no read section of this worker has the ticket %d", ticket);

    const struct generation *other = &worker->generations[!ticket];

    /* Pairs with the load in rdmxi_flush_continue(), which must not pass the section's reads. */
    if (--worker->generations[ticket].open == 0)
        atomic_store_explicit(&worker->mark.epoch, other->open ? other->epoch : 0,
                              memory_order_release);
    return 0;
}

static void seal(struct rdmx_worker *worker)
{
    struct rdmx_cluster *cluster = worker->cluster;
    struct limbo empty = worker->sealed;

    worker->sealed = worker->retired;
    worker->retired = empty;
    cluster_lock(cluster);
    rdmxi_call_end(cluster, &worker->grace);
    rdmxi_call_start(cluster, &worker->grace, cluster->leader, MSG_GRACE, NULL, 0);
    cluster_unlock(cluster, 0);
}

/* Without the leader nobody can vouch for the readers, so the memory is never used again. */
void rdmxi_retired_collect(struct rdmx_worker *worker)
{
    struct limbo *sealed = &worker->sealed;

    if (!sealed->count || !atomic_load(&worker->grace.done) || worker->linked)
        return;
    for (size_t i = 0; worker->grace.status == 0 && i < sealed->count; i++)
        rdmxi_release(worker, sealed->extents[i]);
    sealed->count = 0;
    sealed->bytes = 0;
}

static int limbo_add(struct limbo *limbo, struct extent extent)
{
    if (unlikely(limbo->count == limbo->slots)) {
        size_t slots = limbo->slots ? 2 * limbo->slots : 256;
        struct extent *extents = reallocarray(limbo->extents, slots, sizeof(*extents));

        if (!extents)
            return fail_memory();
        limbo->extents = extents;
        limbo->slots = slots;
    }
    limbo->extents[limbo->count++] = extent;
    limbo->bytes += extent.len;
    return 0;
}

int rdmx_worker_retire(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len)
{
    if (!worker)
        return fail_null();

    struct limbo *retired = &worker->retired;
    int rc = rdmxi_check_allocation(worker, (struct extent){addr, len});

    if (rc == 0)
        rc = limbo_add(retired, (struct extent){addr, len});
    if (rc < 0)
        return rc;

    uint64_t share = worker->routes[addr.raw >> RDMX_OFFSET_BITS].size / SEAL_SHARE;

    rdmxi_retired_collect(worker);
    if (!worker->sealed.count && (retired->count >= SEAL_COUNT ||
                                  retired->bytes >= min_u64(worker->opts.chunk_bytes, share)))
        seal(worker);
    return 0;
}

int rdmxi_retired_flush(struct rdmx_worker *worker, uint64_t timeout_us)
{
    struct rdmx_cluster *cluster = worker->cluster;
    uint64_t deadline_us = rdmxi_deadline_us(timeout_us);
    int freed = 0;

    for (; worker->sealed.count || worker->retired.count; freed = 1) {
        if (!worker->sealed.count)
            seal(worker);
        if (!worker->grace.done && atomic_load(&worker->mark.epoch))
            return freed ? freed
                         : fail(EAGAIN, "the memory is full until retired memory returns; leave "
                                        "the worker's read sections and try again");
        cluster_lock(cluster);
        while (!worker->grace.done && rdmxi_sleep(cluster, deadline_us))
            continue;
        cluster_unlock(cluster, 0);
        rdmxi_retired_collect(worker);
        if (worker->sealed.count)
            return fail(ETIMEDOUT, "the memory is full, and retired memory cannot return while "
                                   "some process stays in a read section or is silent");
    }
    return freed;
}
