/* SPDX-License-Identifier: Apache-2.0 */
/* What a failover and a repair cost the clients of a hash table. It writes one number. */
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#include <rdmx/rdmx_fiber.h>
#include <rdmx/rdmx_kv.h>

#include "../clock.h"
#include "check.h"

#define KEYS      20000
#define FIBERS    64
#define STEADY_NS 500000
#define LOOK_NS   20000

static const char usage[] =
    "Usage: bench-replicas FILE kill|stop GROUP  milliseconds from that signal to its primary to a "
    "write\n"
    "       bench-replicas FILE repair           the throughput during a repair, over that before\n"
    "scripts/bench runs this, in a job with replicas.\n";

struct node {
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job;
    struct rdmx_worker *worker;
    struct rdmx_kv *kv;
    uint64_t operations;
    uint64_t per_second[2]; /* before the repair, and during it */
    bool has_ended;
};

static struct rdmx_member memory_node(const struct node *node, uint32_t number)
{
    struct rdmx_member member;

    CHECK(rdmx_cluster_node(node->cluster, RDMX_MEMORY, number, &member));
    return member;
}

static void put(const struct node *node, uint64_t key)
{
    int rc;

    while ((rc = rdmx_kv_put(node->kv, node->worker, &key, 8, &key, 8, 0)) == -ECONNRESET)
        continue;
    CHECK(rc);
}

/* Some of the keys are on each group. The primary may take a moment to feel the signal. */
static double time_failover(const struct node *node, uint32_t group, int signal)
{
    struct rdmx_member primary = memory_node(node, group);
    uint64_t start_ns = now_ns();

    kill((pid_t)primary.pid, signal);
    for (uint64_t key = 0; memory_node(node, group).id == primary.id; key++)
        put(node, key % KEYS);
    for (uint64_t key = 0; key < 16; key++)
        put(node, key);

    double ms = (double)(now_ns() - start_ns) / 1e6;

    kill((pid_t)primary.pid, SIGKILL);
    return ms;
}

/* A put may span the start of the repair, so a clock and not a client ends each period. */
static void watch(struct node *node)
{
    uint32_t spare = node->job.replicas;

    CHECK(rdmx_worker_sleep(node->worker, STEADY_NS));
    for (int period = 0; period < 2; period++) {
        uint64_t start_ns = now_ns(), before = node->operations;

        if (period && node->job.compute_rank == 0)
            kill((pid_t)memory_node(node, 1).pid, SIGKILL);
        CHECK(rdmx_worker_sleep(node->worker, STEADY_NS));
        while (period && memory_node(node, spare).copy != RDMX_BACKUP)
            CHECK(rdmx_worker_sleep(node->worker, LOOK_NS));
        node->per_second[period] = (node->operations - before) * 1000000000 / (now_ns() - start_ns);
    }
    node->has_ended = true;
}

/* Half reads and half updates, of uniform keys. */
static int be_a_client(struct rdmx_fiber *fiber, void *arg)
{
    struct node *node = arg;
    unsigned seed = node->job.id << 16 | rdmx_fiber_index(fiber);

    if (rdmx_fiber_index(fiber) == 0)
        watch(node);
    for (; !node->has_ended; node->operations++) {
        uint64_t key = (uint64_t)rand_r(&seed) % KEYS;

        if (rand_r(&seed) & 256)
            put(node, key);
        else
            CHECK(rdmx_kv_get(node->kv, node->worker, &key, 8, NULL, 0));
    }
    return 0;
}

static double time_repair(struct node *node)
{
    CHECK(rdmx_cluster_barrier(node->cluster, RDMX_JOB_TIMEOUT));
    for (uint64_t key = 0; key < KEYS; key += 16)
        CHECK(rdmx_kv_get(node->kv, node->worker, &key, 8, NULL, 0));
    CHECK(rdmx_cluster_barrier(node->cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_fibers_run(node->worker, FIBERS, be_a_client, node));
    CHECK(rdmx_cluster_sum(node->cluster, node->per_second, 2, RDMX_JOB_TIMEOUT));
    if (node->job.compute_rank == 0)
        fprintf(stderr, "%.1f million operations a second before the repair, and %.1f during it\n",
                (double)node->per_second[0] / 1e6, (double)node->per_second[1] / 1e6);
    return (double)node->per_second[1] / (double)node->per_second[0];
}

int main(int argc, char **argv)
{
    struct node node = {.job.size = sizeof(node.job)};
    bool repairs = argc == 3 && strcmp(argv[2], "repair") == 0;

    if (!repairs && (argc != 4 || (strcmp(argv[2], "kill") != 0 && strcmp(argv[2], "stop") != 0))) {
        fputs(usage, stderr);
        return 2;
    }
    CHECK(rdmx_cluster_open(NULL, &node.cluster));
    CHECK(rdmx_cluster_join(node.cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(node.cluster, &node.job));
    CHECK(rdmx_worker_open(node.cluster, NULL, &node.worker));
    CHECK(rdmx_kv_open(node.worker, "bench", NULL, &node.kv));
    for (uint64_t key = 0; node.job.compute_rank == 0 && key < KEYS; key++)
        put(&node, key);

    double result = repairs ? time_repair(&node)
                            : time_failover(&node, RDMX_FIRST_GROUP + (*argv[3] == '1'),
                                            *argv[2] == 'k' ? SIGKILL : SIGSTOP);

    FILE *file = node.job.compute_rank == 0 ? fopen(argv[1], "w") : NULL;

    if (file) {
        fprintf(file, "%.3f\n", result);
        fclose(file);
    }
    rdmx_kv_close(node.kv);
    rdmx_worker_close(node.worker);
    rdmx_cluster_close(node.cluster);
    return 0;
}
