/*
 * A counter in remote memory, shared by the compute nodes of a job:
 *
 *   rdmx launch --memory-nodes 1 --compute-nodes 4 -- counter
 */
#include <inttypes.h>
#include <stdio.h>

#include <rdmx/rdmx_cluster.h>

#include "check.h"

#define ROUNDS 1000

int main(void)
{
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_worker *worker;
    struct rdmx_gaddr counter;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(cluster, &job));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));

    /* One node allocates the counter, and all find it by name. */
    if (job.compute_rank == 0) {
        CHECK(rdmx_worker_alloc(worker, 0, RDMX_HOST, sizeof(uint64_t), 0, &counter));
        CHECK(rdmx_cluster_publish(cluster, "counter", counter));
    }
    CHECK(rdmx_cluster_lookup(cluster, "counter", RDMX_JOB_TIMEOUT, &counter));

    for (int i = 0; i < ROUNDS; i++)
        CHECK(rdmx_worker_faa(worker, counter, 1, NULL, 0, RDMX_WAIT));
    CHECK(rdmx_cluster_barrier(cluster, RDMX_JOB_TIMEOUT));

    uint64_t total;

    CHECK(rdmx_worker_read(worker, &total, counter, sizeof(total), 0, RDMX_WAIT));
    if (job.compute_rank == 0)
        printf("%" PRIu32 " nodes counted to %" PRIu64 "\n", job.compute_nodes, total);

    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return total == (uint64_t)job.compute_nodes * ROUNDS ? 0 : 1;
}
