/*
 * A compute node of a job in which the launcher replaces a node of the role that argv[1] names.
 * With "leave" it only joins.
 */
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

static void await_event(struct rdmx_cluster *cluster, unsigned state)
{
    struct pollfd news = {.fd = rdmx_cluster_event_fd(cluster), .events = POLLIN};
    struct rdmx_member event;

    do {
        if (poll(&news, 1, PATIENCE_MS) != 1)
            exit(1);
    } while (rdmx_cluster_poll_event(cluster, &event) != 1 || event.state != state);
}

/* The job gains a second memory node, and then loses the first. */
static void change_memory_nodes(struct rdmx_cluster *cluster, struct rdmx_worker *worker)
{
    struct rdmx_gaddr block, root;
    struct rdmx_member added;
    uint64_t word = 42, copy = 0;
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
}

/* Each process counts itself. Rank 1 is killed, and the one that is added meets rank 0 in its
 * place. */
static void change_compute_nodes(struct rdmx_cluster *cluster, struct rdmx_worker *worker)
{
    struct rdmx_gaddr counter = rdmx_gaddr_make(0, RDMX_HOST, RDMX_HOST_START);
    bool is_founder = getenv("RDMX_RANK") != NULL;
    uint64_t count;

    check(rdmx_worker_faa(worker, counter, 1, NULL, 0, RDMX_WAIT));
    if (is_founder && query(cluster).compute_rank == 1) {
        fputs("joined\n", stderr);
        pause();
    }
    if (is_founder) {
        await_event(cluster, RDMX_DEAD);
        await_event(cluster, RDMX_ALIVE);
    }
    check(rdmx_cluster_barrier(cluster, RDMX_JOB_TIMEOUT));
    check(rdmx_worker_read(worker, &count, counter, sizeof(count), 0, RDMX_WAIT));
    printf("rank %d counts %d\n", query(cluster).compute_rank, (int)count);
}

/* Nobody is killed, and each stays until it has met the other. */
static void await_added_nodes(struct rdmx_cluster *cluster)
{
    struct rdmx_member member;

    for (unsigned role = RDMX_COMPUTE; role <= RDMX_MEMORY; role++)
        for (int ms = 0; rdmx_cluster_node(cluster, role, 1, &member) < 0; ms += 10)
            if (poll(NULL, 0, 10) < 0 || ms > PATIENCE_MS)
                exit(1);
    check(rdmx_cluster_meet(cluster, RDMX_JOB_TIMEOUT));
    printf("%s: rank %d\n", getenv("RDMX_RANK") ? "founder" : "added", query(cluster).compute_rank);
}

int main(int argc, char **argv)
{
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;

    check(rdmx_cluster_open(NULL, &cluster));
    check(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    check(rdmx_worker_open(cluster, NULL, &worker));
    if (argc > 1 && strcmp(argv[1], "memory") == 0)
        change_memory_nodes(cluster, worker);
    else if (argc > 1 && strcmp(argv[1], "wait") == 0)
        await_added_nodes(cluster);
    else if (argc < 2 || strcmp(argv[1], "leave") != 0)
        change_compute_nodes(cluster, worker);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return 0;
}
