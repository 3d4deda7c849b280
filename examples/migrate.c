/*
 * A connection that outlives its port: it counts until the cable is pulled, and then counts on.
 *
 *   rdmx sim --ports 2 -- sh -c \
 *       './migrate & sleep 2; rdmx sim --control "port mlx5_0:1 down"; wait'
 */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include <rdmx/rdma.h>

#include "check.h"
#include "loopback.h"

static struct rdmx_qp_info query(struct rdmx_qp *qp)
{
    struct rdmx_qp_info info = {.size = sizeof(info)};

    CHECK(rdmx_qp_query(qp, &info));
    return info;
}

static void add_one(struct rdmx_qp *qp, const struct rdmx_mr *mr)
{
    CHECK(rdmx_qp_faa(qp, rdmx_mr_remote(mr, 0), 1, rdmx_mr_local(mr, 8), 0, RDMX_WAIT));
}

int main(void)
{
    struct rdmx_ctx_opts opts = {.size = sizeof(opts), .flags = RDMX_CTX_MIGRATE};
    struct rdmx_qp *qps[2];
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_mr *mr;

    CHECK(rdmx_ctx_open(&opts, &ctx));
    CHECK(rdmx_mr_alloc(ctx, 4096, RDMX_REMOTE_ALL, &mr));
    CHECK(rdmx_cq_open(ctx, NULL, &cq));
    for (int i = 0; i < 2; i++)
        CHECK(rdmx_qp_open(cq, NULL, &qps[i]));
    connect_pair(qps[0], qps[1]);

    /* The first operation arms the alternate path. */
    add_one(qps[0], mr);

    uint32_t port = query(qps[0]).port;
    uint64_t added = 1, counted;

    printf("pull the cable of port %u within a minute\n", port);
    fflush(stdout);
    for (time_t end = time(NULL) + 60; query(qps[0]).port == port && time(NULL) < end; added++)
        add_one(qps[0], mr);
    CHECK(rdmx_mr_load(mr, &counted, 0, sizeof(counted)));
    printf("on port %u, with %" PRId64 " additions lost\n", query(qps[0]).port,
           (int64_t)(added - counted));

    for (int i = 0; i < 2; i++)
        rdmx_qp_close(qps[i]);
    rdmx_cq_close(cq);
    rdmx_mr_close(mr);
    rdmx_ctx_close(ctx);
    return 0;
}
