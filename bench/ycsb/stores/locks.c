/* SPDX-License-Identifier: Apache-2.0 */
#include "locks.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "../common.h"
#include "../platform.h"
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

int lock_options_read(const struct rdmx_ycsb_job *job, const char *store,
                      struct lock_options *options)
{
    const char *memory;
    char key[64];

    *options = (struct lock_options){.store = store};
    snprintf(key, sizeof(key), "%s.lockbits", store);
    if (job->number(job, key, 16, 64, &options->bits) < 0)
        return -EINVAL;
    if (options->bits && options->bits != 16 && options->bits != 64)
        return job->fail(-EINVAL, "%s=%" PRIu64 ": expected 16 or 64", key, options->bits);
    snprintf(key, sizeof(key), "%s.lockmemory", store);
    memory = job->text(job, key);
    options->in_host = memory && strcasecmp(memory, "host") == 0;
    if (memory && !options->in_host && strcasecmp(memory, "onchip") != 0)
        return job->fail(-EINVAL, "%s=%.100s: expected onchip or host", key, memory);
    return 0;
}

static int create(struct rdmx_worker *worker, uint32_t node, const struct lock_options *options,
                  struct site *site)
{
    struct rdmx_cluster *cluster = rdmx_worker_cluster(worker);
    struct rdmx_member member;
    int rc = rdmx_cluster_node(cluster, RDMX_MEMORY, node, &member);
    bool narrow;

    if (rc < 0)
        return rc;
    /* Narrow words need a masked CAS, which costs more round trips where it is emulated. */
    narrow = own_masked_atomics(cluster) == RDMX_NATIVE && member.masked_atomics == RDMX_NATIVE;
    site->bits = options->bits ? (uint32_t)options->bits : narrow ? 16 : 64;
    rc = -ENOSPC;
    for (uint32_t bytes = TABLE_BYTES; rc == -ENOSPC && bytes >= SMALLEST_ON_CHIP_BYTES;
         bytes /= 2) {
        site->count = bytes * 8 / site->bits;
        if (!options->in_host && bytes <= member.on_chip_bytes)
            rc = rdmx_worker_alloc(worker, node, RDMX_ON_CHIP, bytes, 0, &site->base);
    }
    if (rc != -ENOSPC)
        return rc;
    site->count = TABLE_BYTES * 8 / site->bits;
    return remote_alloc(worker, node, TABLE_BYTES, &site->base);
}

/* Tell the report what a table uses. Host memory that nobody asked for is an emulation too. */
static int declare(const struct rdmx_ycsb_job *job, const struct lock_options *options,
                   const struct site *site)
{
    uint32_t node = rdmx_gaddr_node(site->base);
    bool on_chip = rdmx_gaddr_space(site->base) == RDMX_ON_CHIP;
    struct rdmx_member member;
    int rc = rdmx_cluster_node(job->cluster, RDMX_MEMORY, node, &member);

    if (rc < 0)
        return rc;
    if (native_only() && !options->in_host && !(on_chip && member.on_chip == RDMX_NATIVE))
        return job->fail(-EOPNOTSUPP,
                         "memory node %u does not offer the %d bytes of native on-chip memory that "
                         "its locks need, and RDMX_NATIVE_ONLY=1 refuses a stand-in; ask for host "
                         "memory with -p %s.lockmemory=host",
                         node, SMALLEST_ON_CHIP_BYTES, options->store);
    if (site->bits == 16 && own_masked_atomics(job->cluster) == RDMX_ABSENT)
        return job->fail(-EOPNOTSUPP,
                         "locks of 16 bits need masked atomics, which this device lacks or may not "
                         "emulate; use -p %s.lockbits=64",
                         options->store);
    return job->uses(job, node,
                     (on_chip ? RDMX_YCSB_ON_CHIP : 0U) |
                         (site->bits == 16 ? RDMX_YCSB_MASKED_ATOMICS : 0U));
}

int lock_tables_open(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker,
                     const struct lock_options *options, struct lock_tables **out)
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
    for (uint32_t node = 0; job->rank == 0 && rc == 0 && node < nodes; node++)
        rc = explain_full(job, node, create(worker, node, options, &all->sites[node]));
    if (rc == 0)
        rc = remote_share(job, worker, "rdmx-ycsb/locks", all->sites, nodes * sizeof(struct site));
    for (uint32_t node = 0; rc == 0 && node < nodes; node++) {
        const struct site *site = &all->sites[node];
        struct rdmx_locks_opts opts = {.size = sizeof(opts), .word_bits = site->bits};

        rc = declare(job, options, site);
        if (rc == 0)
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

int lock_release(struct rdmx_ycsb_fiber *fiber, struct lock *lock, int rc)
{
    int released;

    /* The release would replace the library's sentence. The store explains these two itself. */
    if (rc != -ENOENT && rc != -ENOSPC)
        fail_library(rc);
    released =
        fiber->finish(fiber, rdmx_locks_release(fiber->task, lock->table, lock->index, lock->writes,
                                                rc < 0 ? 0 : lock->write_count, 0));
    if (released < 0 && rdmx_task_kept_lock(fiber->task))
        fiber->finish(fiber, rdmx_locks_release(fiber->task, lock->table, lock->index, NULL, 0, 0));
    return released < 0 ? released : rc;
}
