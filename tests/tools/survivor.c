/* A compute node whose job gains a second memory node, and then loses the first. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdmx/rdmx_cluster.h>

#define PATIENCE_MS 30000

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", rdmx_last_error());
        exit(1);
    }
}

static struct rdmx_cluster_info query(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info job = {.size = sizeof(job)};

    check(rdmx_cluster_query(cluster, &job));
    return job;
}

static struct rdmx_cluster_info await_next_view(struct rdmx_cluster *cluster, uint64_t view)
{
    for (int ms = 0; query(cluster).view == view; ms += 10)
        if (poll(NULL, 0, 10) < 0 || ms > PATIENCE_MS)
            exit(1);
    return query(cluster);
}

int main(void)
{
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    struct rdmx_gaddr block, root;
    struct rdmx_member added;
    uint64_t word = 42, copy = 0;

    check(rdmx_cluster_open(NULL, &cluster));
    check(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    check(rdmx_worker_open(cluster, NULL, &worker));

    struct rdmx_cluster_info job = query(cluster);

    fputs("joined\n", stderr);
    job = await_next_view(cluster, job.view);
    check(rdmx_worker_alloc(worker, 1, RDMX_HOST, sizeof(word), 0, &block));
    check(rdmx_worker_write(worker, block, &word, sizeof(word), 0, RDMX_WAIT));
    check(rdmx_cluster_publish(cluster, "root", block));
    fputs("grown\n", stderr);

    job = await_next_view(cluster, job.view);
    check(rdmx_cluster_barrier(cluster, RDMX_JOB_TIMEOUT));
    check(rdmx_cluster_lookup(cluster, "root", RDMX_JOB_TIMEOUT, &root));
    check(rdmx_worker_read(worker, &copy, root, sizeof(copy), 0, RDMX_WAIT));
    check(rdmx_cluster_node(cluster, RDMX_MEMORY, 1, &added));
    if (copy == word && job.coordinator == added.id)
        puts("node 1 serves and coordinates");
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return 0;
}
