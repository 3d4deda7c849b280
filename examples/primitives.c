/*
 * The primitives alone: two queue pairs in one process, connected by exchanging addresses.
 * Between hosts, the two address structs would travel by MPI or a socket instead.
 */
#include <stdio.h>
#include <string.h>

#include <rdmx/rdma.h>

#include "check.h"

int main(void)
{
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_qp *client, *server;
    struct rdmx_qp_addr client_addr, server_addr;
    struct rdmx_mr *pool, *buffer;

    CHECK(rdmx_ctx_open(NULL, &ctx));
    CHECK(rdmx_cq_open(ctx, NULL, &cq));
    CHECK(rdmx_mr_alloc(ctx, 4096, RDMX_REMOTE_ALL, &pool));
    CHECK(rdmx_mr_alloc(ctx, 4096, 0, &buffer));

    CHECK(rdmx_qp_open(cq, NULL, &client));
    CHECK(rdmx_qp_open(cq, NULL, &server));
    CHECK(rdmx_qp_pack(client, &client_addr));
    CHECK(rdmx_qp_pack(server, &server_addr));
    CHECK(rdmx_qp_connect(client, &server_addr));
    CHECK(rdmx_qp_connect(server, &client_addr));

    struct rdmx_remote lock = rdmx_mr_remote(pool, 0), text = rdmx_mr_remote(pool, 64);
    struct rdmx_local old = rdmx_mr_local(buffer, 0), copy = rdmx_mr_local(buffer, 64);

    /* A blocking write, straight from unregistered memory. */
    CHECK(rdmx_qp_write(client, text, rdmx_local_inline("hello"), 6, 0, RDMX_INLINE | RDMX_WAIT));

    /* Take a 16-bit lock and read what it guards: one doorbell, one completion. */
    struct rdmx_cas take = {
        .word = lock, .old = old, .desired = 1, .compare_mask = 0xffff, .swap_mask = 0xffff};
    struct rdmx_xfer fetch = {.local = copy, .remote = text, .len = 6};
    struct rdmx_completion done;

    CHECK(rdmx_qp_cas_read(client, &take, &fetch, 42, RDMX_SIGNAL));
    CHECK(rdmx_qp_submit(client));
    CHECK(rdmx_cq_wait(cq, 1, 5000000, &done));
    CHECK(rdmx_completion_check(&done));

    uint64_t was;

    memcpy(&was, old.addr, sizeof(was));
    printf("tag %d: lock %s, read \"%s\"\n", (int)done.tag, was & 0xffff ? "busy" : "taken",
           (const char *)copy.addr);

    rdmx_qp_close(client);
    rdmx_qp_close(server);
    rdmx_mr_close(buffer);
    rdmx_mr_close(pool);
    rdmx_cq_close(cq);
    rdmx_ctx_close(ctx);
    return 0;
}
