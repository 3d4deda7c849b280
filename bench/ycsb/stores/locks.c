/* SPDX-License-Identifier: Apache-2.0 */
#include "locks.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "../common.h"
#include "remote.h"

enum {
    TABLE_BYTES = 64 * 1024,
    SMALLEST_ON_CHIP_BYTES = 4096,
};

/* Where one node's table is. Every compute node gets these from rank 0. */
struct site {
    struct rdmx_gaddr base;
    uint32_t count; /* a power of two */
    uint32_t bits;
};

struct lock_tables {
    uint32_t nodes;
    struct site *sites;
    struct rdmx_locks *tables[];
};

int lock_bits(const struct rdmx_ycsb_job *job, const char *key, uint64_t *bits)
{
    *bits = 0;
    if (job->number(job, key, 16, 64, bits) < 0)
        return -EINVAL;
    if (*bits && *bits != 16 && *bits != 64)
        return job->fail(-EINVAL, "%s=%" PRIu64 ": expected 16 or 64", key, *bits);
    return 0;
}

/* Narrow words need a masked CAS, which costs more round trips where it is emulated. */
static uint32_t best_bits(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    struct rdmx_ctx_info device = {.size = sizeof(device)};

    rdmx_cluster_query(cluster, &info);
    rdmx_ctx_query(info.ctx, &device);
    return device.masked_atomics == RDMX_NATIVE ? 16 : 64;
}

static int create(struct rdmx_worker *worker, uint32_t node, struct site *site)
{
    struct rdmx_member member;
    int rc = rdmx_cluster_node(rdmx_worker_cluster(worker), RDMX_MEMORY, node, &member);

    if (rc < 0)
        return rc;
    rc = -ENOSPC;
    for (uint32_t bytes = TABLE_BYTES; rc == -ENOSPC && bytes >= SMALLEST_ON_CHIP_BYTES;
         bytes /= 2) {
        site->count = bytes * 8 / site->bits;
        if (bytes <= member.on_chip_bytes)
            rc = rdmx_worker_alloc(worker, node, RDMX_ON_CHIP, bytes, 0, &site->base);
    }
    if (rc != -ENOSPC)
        return rc;
    site->count = TABLE_BYTES * 8 / site->bits;
    return remote_alloc(worker, node, TABLE_BYTES, &site->base);
}

int lock_tables_open(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, uint64_t bits,
                     struct lock_tables **out)
{
    uint32_t nodes = job->memory_nodes;
    struct lock_tables *all = *out = allocate(1, sizeof(*all) + nodes * sizeof(void *));
    int rc = 0;

    if (!all)
        return -ENOMEM;
    all->nodes = nodes;
    all->sites = allocate(nodes, sizeof(struct site));
    if (!all->sites)
        return -ENOMEM;
    for (uint32_t node = 0; job->rank == 0 && rc == 0 && node < nodes; node++) {
        all->sites[node].bits = bits ? (uint32_t)bits : best_bits(job->cluster);
        rc = explain_full(job, node, create(worker, node, &all->sites[node]));
    }
    if (rc == 0)
        rc = remote_share(job, worker, "rdmx-ycsb/locks", all->sites, nodes * sizeof(struct site));
    for (uint32_t node = 0; rc == 0 && node < nodes; node++) {
        const struct site *site = &all->sites[node];
        struct rdmx_locks_opts opts = {.size = sizeof(opts), .word_bits = site->bits};

        rc = rdmx_locks_open(job->cluster, site->base, site->count, &opts, &all->tables[node]);
    }
    return rc;
}

void lock_tables_close(struct lock_tables *tables)
{
    if (!tables)
        return;
    for (uint32_t node = 0; node < tables->nodes; node++)
        rdmx_locks_close(tables->tables[node]);
    free(tables->sites);
    free(tables);
}

int lock_acquire(struct rdmx_ycsb_fiber *fiber, const struct lock_tables *tables, uint64_t item,
                 struct rdmx_gxfer read, struct lock *lock)
{
    uint32_t node = rdmx_gaddr_node(read.remote);
    int rc;

    lock->table = tables->tables[node];
    lock->index = (uint32_t)item & (tables->sites[node].count - 1);
    lock->write_count = 0;
    rc = fiber->finish(fiber, rdmx_locks_acquire(fiber->task, lock->table, lock->index, &read,
                                                 PATIENCE_S * NS_PER_S / NS_PER_US, 0));
    /* The dead holder either wrote its last word or changed nothing, so there is nothing to mend.
     */
    return rc == RDMX_TASK_RECOVERED ? 0 : rc;
}

void lock_write(struct lock *lock, struct rdmx_gxfer write)
{
    assert(lock->write_count < LOCK_WRITES);
    lock->writes[lock->write_count++] = write;
}

int lock_release(struct rdmx_ycsb_fiber *fiber, struct lock *lock, int rc)
{
    int released;

    /* The release would replace the library's sentence. The store explains these two itself. */
    if (rc != -ENOENT && rc != -ENOSPC)
        fail_library(rc);
    released =
        fiber->finish(fiber, rdmx_locks_release(fiber->task, lock->table, lock->index, lock->writes,
                                                rc < 0 ? 0 : lock->write_count, 0));
    return released < 0 ? released : rc;
}
