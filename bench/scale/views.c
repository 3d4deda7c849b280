/* SPDX-License-Identifier: Apache-2.0 */
/* How soon a job on this host goes on without a node that is killed, as a line of JSON. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../row.h"
#include "check.h"
#include "crowd.h"

#define MEMORY_NODES 3
#define NODES        8

#define LOOK_US     100
#define SETTLE_US   50000
#define PATIENCE_US 30000000

static const char usage[] = "Usage: bench-views coordinator|memory|compute\n"
                            "scripts/bench runs this.\n";

static void join(struct node *node)
{
    take_step(node, OPEN);
    take_step(node, JOIN);
    take_step(node, CONNECT);
    take_step(node, WORK);
}

static struct rdmx_cluster_info query(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info job = {.size = sizeof(job)};

    CHECK(rdmx_cluster_query(cluster, &job));
    return job;
}

static struct rdmx_member choose_victim(struct rdmx_cluster *cluster, enum part part)
{
    struct rdmx_member victim;

    CHECK(rdmx_cluster_member(cluster, query(cluster).coordinator, &victim));
    if (part == MEMORY_NODE)
        CHECK(rdmx_cluster_node(cluster, RDMX_MEMORY, !victim.memory_rank, &victim));
    if (part == COMPUTE_NODE)
        CHECK(rdmx_cluster_node(cluster, RDMX_COMPUTE, 0, &victim));
    return victim;
}

/* Until this compute node has the death and the view without it, and the job has taken a write. */
static uint64_t time_a_kill(struct rdmx_cluster *cluster, struct rdmx_member victim)
{
    uint64_t view = query(cluster).view, start_us = microseconds(CLOCK_MONOTONIC);

    kill((pid_t)victim.pid, SIGKILL);
    while (victim.state != RDMX_DEAD || (victim.memory_rank >= 0 && query(cluster).view == view)) {
        if (microseconds(CLOCK_MONOTONIC) - start_us > PATIENCE_US) {
            fputs("the killed node stays in the view\n", stderr);
            exit(1);
        }
        usleep(LOOK_US);
        CHECK(rdmx_cluster_member(cluster, victim.id, &victim));
    }
    CHECK(rdmx_cluster_swap(cluster, "after", "", 0, 0, RDMX_JOB_TIMEOUT));
    return microseconds(CLOCK_MONOTONIC) - start_us;
}

/* This process is the last compute node, and the others end with it. */
static int measure_kill(struct layout layout, enum part part)
{
    char job[32];
    struct node node = {.layout = &layout, .job = job};
    pid_t self = getpid();

    layout.memory_nodes = MEMORY_NODES;
    layout.compute_nodes = NODES - MEMORY_NODES;
    snprintf(job, sizeof(job), "kill-%d", self);
    for (; node.index < NODES - 1; node.index++) {
        if (fork() != 0)
            continue;
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == self) {
            join(&node);
            pause();
        }
        _exit(1);
    }
    join(&node);
    usleep(SETTLE_US);

    double ms = (double)time_a_kill(node.cluster, choose_victim(node.cluster, part)) / 1000;
    json_object *row = json_object_new_object();

    row_add_number(row, "ms", "%.3f", ms);
    row_print(row);
    return 0;
}

int main(int argc, char **argv)
{
    static const char *const parts[PARTS] = {"coordinator", "memory", "compute"};
    struct layout layout = {.memcached = getenv("RDMX_MEMCACHED")};

    for (int part = 0; part < PARTS; part++)
        if (argc == 2 && layout.memcached && strcmp(argv[1], parts[part]) == 0)
            return measure_kill(layout, part);
    fputs(usage, stderr);
    return 2;
}
