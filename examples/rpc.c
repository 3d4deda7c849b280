/*
 * A server that sleeps until it is called, and the other compute nodes of a job as its clients:
 *
 *   rdmx launch --compute-nodes 4 --size 1M -- rpc
 */
#include <inttypes.h>
#include <stdio.h>

#include <rdmx/rdmx_cluster.h>
#include <rdmx/rdmx_msg.h>

#include "check.h"

#define SERVER     0
#define CALLS      100
#define TIMEOUT_US 60000000

enum handler {
    TAKE_TICKETS,
};

/* Runs inside the server's rdmx_msg_wait(). */
static void take_tickets(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller,
                         const void *args, size_t len, void *state)
{
    uint64_t *next = state, first = *next;

    if (len == sizeof(uint64_t))
        *next += *(const uint64_t *)args;
    CHECK(rdmx_msg_reply(msg, caller, &first, sizeof(first)));
}

static void serve(struct rdmx_msg *msg, uint32_t clients)
{
    uint64_t tickets = 0;

    CHECK(rdmx_msg_set_handler(msg, TAKE_TICKETS, take_tickets, &tickets));

    /* Each client ends with an empty message. */
    for (uint32_t i = 0; i < clients; i++) {
        struct rdmx_msg_completion done;

        CHECK(rdmx_msg_recv(msg, RDMX_ANY_RANK, NULL, 0, NULL, 0, 0));
        CHECK(rdmx_msg_wait(msg, 1, TIMEOUT_US, &done));
        CHECK(rdmx_msg_completion_check(msg, &done));
    }
    printf("%" PRIu32 " clients took %" PRIu64 " tickets\n", clients, tickets);
}

static void ask(struct rdmx_msg *msg)
{
    uint64_t wanted = 2, first;
    struct rdmx_call call = {
        .rank = SERVER,
        .handler = TAKE_TICKETS,
        .args = &wanted,
        .args_len = sizeof(wanted),
        .reply = &first,
        .reply_len = sizeof(first),
        .timeout_us = TIMEOUT_US,
    };

    /* The first call connects. */
    for (int i = 0; i < CALLS; i++)
        CHECK(rdmx_msg_call(msg, &call, 0, RDMX_WAIT));
    CHECK(rdmx_msg_send(msg, SERVER, NULL, 0, NULL, 0, RDMX_WAIT));
}

int main(void)
{
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .flags = RDMX_MSG_WAKEUP};
    struct rdmx_ctx *ctx;
    struct rdmx_msg *msg;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(cluster, &job));
    CHECK(rdmx_ctx_open(NULL, &ctx));
    CHECK(rdmx_msg_open(ctx, job.compute_rank, job.compute_nodes, &opts, &msg));

    struct rdmx_msg_addr mine, *all = calloc(job.compute_nodes, sizeof(*all));

    CHECK(rdmx_msg_pack(msg, &mine));
    CHECK(rdmx_cluster_allgather(cluster, all, &mine, sizeof(mine), RDMX_JOB_TIMEOUT));
    CHECK(rdmx_msg_add_peers(msg, all, job.compute_nodes));
    free(all);

    if (job.compute_rank == SERVER)
        serve(msg, job.compute_nodes - 1);
    else
        ask(msg);

    rdmx_msg_close(msg);
    rdmx_ctx_close(ctx);
    rdmx_cluster_close(cluster);
    return 0;
}
