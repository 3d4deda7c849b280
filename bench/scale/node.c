/* SPDX-License-Identifier: Apache-2.0 */
#include "node.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>

#include "check.h"

#define NODE_BYTES 65536

static bool serves(const struct node *node)
{
    return node->index < node->layout->memory_nodes;
}

static void open_cluster(struct node *node)
{
    const struct layout *layout = node->layout;
    struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .memcached = layout->memcached,
        .job = node->job,
        .memory_bytes = serves(node) ? NODE_BYTES : 0,
        .failure_timeout_us = layout->failure_timeout_us,
        .roles = serves(node) ? RDMX_MEMORY : RDMX_COMPUTE,
        .flags = RDMX_CLUSTER_RANK | RDMX_CLUSTER_NO_ON_CHIP,
        .memory_nodes = layout->memory_nodes,
        .compute_nodes = layout->compute_nodes,
        .rank = serves(node) ? node->index : node->index - layout->memory_nodes,
        .transport = layout->transport,
    };

    CHECK(rdmx_cluster_open(&opts, &node->cluster));
}

/* The shortest join is enough for that, and can only time out while all others wait. */
static void found(const struct node *node)
{
    if (node->index == 0 && !node->layout->late_ms) {
        int rc = rdmx_cluster_join(node->cluster, 1);

        CHECK(rc == -ETIMEDOUT ? 0 : rc);
    }
}

static void join(const struct node *node)
{
    if (serves(node))
        poll(NULL, 0, (int)node->layout->late_ms);
    CHECK(rdmx_cluster_join(node->cluster, RDMX_JOB_TIMEOUT));
}

static struct rdmx_gaddr counter_on(uint32_t memory_node)
{
    return rdmx_gaddr_make(memory_node, RDMX_HOST, RDMX_HOST_START);
}

static void work(const struct node *node)
{
    const struct layout *layout = node->layout;
    uint64_t *counts = rdmx_worker_scratch(node->worker);

    for (uint32_t i = 0; i < layout->memory_nodes; i++)
        CHECK(rdmx_worker_faa(node->worker, counter_on(i), 1, NULL, 0, RDMX_WAIT));
    CHECK(rdmx_cluster_barrier(node->cluster, RDMX_JOB_TIMEOUT));
    for (uint32_t i = 0; i < layout->memory_nodes; i++) {
        CHECK(rdmx_worker_read(node->worker, &counts[i], counter_on(i), 8, 0, RDMX_WAIT));
        if (counts[i] != layout->compute_nodes) {
            fprintf(stderr, "memory node %u counted %" PRIu64 " of %u compute nodes\n", i,
                    counts[i], layout->compute_nodes);
            exit(1);
        }
    }
}

static void leave(const struct node *node)
{
    if (serves(node))
        CHECK(rdmx_cluster_serve(node->cluster, RDMX_JOB_TIMEOUT));
    rdmx_worker_close(node->worker);
    rdmx_cluster_close(node->cluster);
}

void take_step(struct node *node, enum step step)
{
    switch (step) {
    case OPEN:
        open_cluster(node);
        break;
    case FOUND:
        found(node);
        break;
    case JOIN:
        join(node);
        break;
    case CONNECT:
        if (!serves(node))
            CHECK(rdmx_worker_open(node->cluster, NULL, &node->worker));
        break;
    case WORK:
        if (!serves(node))
            work(node);
        break;
    case REST:
        poll(NULL, 0, (int)node->layout->rest_ms);
        break;
    case LEAVE:
        leave(node);
        break;
    default:
        node->census = take_census();
    }
}
