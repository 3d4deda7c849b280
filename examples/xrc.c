/*
 * One XRC connection to a host reaches all its servers. Here they are contexts of one process.
 * They could be processes: RDMX_XRC_DOMAIN names the file by which they share a domain.
 *
 *   RDMX_XRC_DOMAIN=domain rdmx sim -- ./xrc
 */
#include <stdio.h>

#include <rdmx/rdma.h>

#include "check.h"
#include "loopback.h"

#define SERVERS 3

struct node {
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_mr *mr;
    struct rdmx_srq *srq;
    struct rdmx_qp *qp;
};

static void open_node(struct node *node)
{
    CHECK(rdmx_ctx_open(NULL, &node->ctx));
    CHECK(rdmx_cq_open(node->ctx, NULL, &node->cq));
    CHECK(rdmx_mr_alloc(node->ctx, 4096, 0, &node->mr));
}

static void open_qp(struct node *node, enum rdmx_qp_type type)
{
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .type = type};

    CHECK(rdmx_qp_open(node->cq, &opts, &node->qp));
}

static void serve(struct node *server, struct rdmx_qp_addr *addr)
{
    struct rdmx_srq_opts opts = {.size = sizeof(opts), .xrc_cq = server->cq};

    CHECK(rdmx_srq_open(server->ctx, &opts, &server->srq));
    CHECK(rdmx_srq_recv(server->srq, rdmx_mr_local(server->mr, 0), 64, 0));
    CHECK(rdmx_srq_pack(server->srq, addr));
}

static void greet(struct node *client, uint32_t peer, const struct rdmx_qp_addr *addr)
{
    struct rdmx_ah *ah;

    CHECK(rdmx_ah_open(client->ctx, addr, &ah));
    CHECK(rdmx_qp_set_peer(client->qp, peer, ah));
    rdmx_ah_close(ah);
    CHECK(rdmx_qp_send(client->qp, peer, rdmx_local_inline(&peer), sizeof(peer), 0,
                       RDMX_INLINE | RDMX_WAIT));
}

static void close_node(struct node *node)
{
    rdmx_qp_close(node->qp);
    rdmx_srq_close(node->srq);
    rdmx_mr_close(node->mr);
    rdmx_cq_close(node->cq);
    rdmx_ctx_close(node->ctx);
}

int main(void)
{
    struct node client = {0}, servers[SERVERS] = {0};
    int reached = 0;

    /* Any one of the servers opens the far end of the connection. */
    open_node(&client);
    for (int i = 0; i < SERVERS; i++)
        open_node(&servers[i]);
    open_qp(&client, RDMX_QP_XRC_INITIATOR);
    open_qp(&servers[0], RDMX_QP_XRC_TARGET);
    connect_pair(client.qp, servers[0].qp);

    for (uint32_t i = 0; i < SERVERS; i++) {
        struct rdmx_completion done;
        struct rdmx_qp_addr addr;

        serve(&servers[i], &addr);
        greet(&client, i, &addr);
        CHECK(rdmx_cq_wait(servers[i].cq, 1, 5000000, &done));
        CHECK(rdmx_completion_check(&done));
        reached += *(uint32_t *)rdmx_mr_local(servers[i].mr, 0).addr == i;
    }
    printf("one connection reached %d servers\n", reached);

    close_node(&client);
    for (int i = 0; i < SERVERS; i++)
        close_node(&servers[i]);
    return 0;
}
