/* What only XRC has: domains, and SRQs that requests name. An argument picks tests. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/pair.h"

#define WRONG_KEY 0x550000

static const struct shape xrc = {.type = RDMX_QP_XRC_INITIATOR};

/* A context that has an XRC SRQ and no QP. The struct can be sent to a peer. */
struct service {
    char domain[32]; /* empty for one of its own */
    struct rdmx_qp_addr addr;
    struct rdmx_remote base;
    struct rdmx_completion received;
    uint64_t words[2];
};

static void open_service(void *state, void *arg)
{
    struct service *service = arg;
    struct end *end = state;

    end->ctx = new_ctx((struct rdmx_ctx_opts){.xrc_domain = service->domain});
    end->mr = new_mr(end->ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL);
    end->cq = new_cq(end->ctx, (struct rdmx_cq_opts){0});
    end->srq = new_srq(end->ctx, (struct rdmx_srq_opts){.xrc_cq = end->cq});
    assert_ok(rdmx_srq_recv(end->srq, rdmx_mr_local(end->mr, 8), 8, 77));
    assert_ok(rdmx_srq_pack(end->srq, &service->addr));
    service->base = rdmx_mr_remote(end->mr, 0);
}

static void report(void *state, void *arg)
{
    struct service *service = arg;
    struct end *end = state;

    service->received = expect_done(end->cq, 77, RDMX_OP_RECV);
    assert_ok(rdmx_mr_load(end->mr, service->words, 0, sizeof(service->words)));
}

static void remove_domain(void *path)
{
    unlink(path);
    free(path);
}

static struct service in_new_domain(void)
{
    struct service service = {.domain = "/tmp/rdmx-xrc-XXXXXX"};

    assert_ok(close(mkstemp(service.domain)));
    own(strdup(service.domain), remove_domain);
    return service;
}

static void name_service(const struct pair *p, uint32_t peer, struct service *service)
{
    assert_ok(rdmx_qp_set_peer(p->qp, peer, new_ah(p->ctx, &service->addr)));
    service->base.peer = peer;
}

static void xrc_opens_exactly_where_reported(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_cq *cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_srq_opts srq_opts = {.size = sizeof(srq_opts), .xrc_cq = cq};
    int expected = ctx_info(ctx).xrc ? 0 : -EOPNOTSUPP;
    struct rdmx_srq *srq = NULL;

    assert_returns(rdmx_srq_open(ctx, &srq_opts, &srq), expected);
    rdmx_srq_close(srq);
    for (unsigned type = RDMX_QP_XRC_TARGET; type <= RDMX_QP_XRC_INITIATOR; type++) {
        struct rdmx_qp_opts opts = {.size = sizeof(opts), .type = type};
        struct rdmx_qp *qp = NULL;

        assert_returns(rdmx_qp_open(cq, &opts, &qp), expected);
        rdmx_qp_close(qp);
    }
}

static void one_connection_reaches_every_process_of_a_domain(void **state UNUSED)
{
    struct peer *peers[] = {peer_fork(), peer_fork(), peer_fork()};
    struct service shared = in_new_domain(), services[COUNT_OF(peers)];
    struct pair *p = pair_open((struct shape){xrc.type, .ctx.xrc_domain = shared.domain});

    for (uint32_t i = 0; i < COUNT_OF(peers); i++) {
        uint64_t message = 200 + i;

        services[i] = shared;
        peer_call(peers[i], open_service, &services[i], sizeof(shared));
        name_service(p, 10 + i, &services[i]);
        assert_ok(rdmx_qp_faa(p->qp, services[i].base, 100 + i, here(p, 0), 0, 0));
        assert_ok(rdmx_qp_send(p->qp, 10 + i, rdmx_local_inline(&message), 8, i,
                               RDMX_INLINE | RDMX_SIGNAL));
    }
    assert_ok(rdmx_qp_submit(p->qp));
    for (uint32_t i = 0; i < COUNT_OF(peers); i++) {
        assert_int_equal(expect_done(p->cq, i, RDMX_OP_SEND).peer, 10 + i);
        peer_call(peers[i], report, &services[i], sizeof(shared));
        assert_int_equal(services[i].words[0], 100 + i);
        assert_int_equal(services[i].words[1], 200 + i);
        assert_int_equal(services[i].received.sender, qp_info(p->target.qp).number);
        assert_null(services[i].received.qp);
    }
    expect_quiet(p->target.cq);

    /* A key holds only with the SRQ of its own context. */
    services[0].base.peer = 11;
    assert_fails(rdmx_qp_read(p->qp, here(p, 0), services[0].base, 8, 0, RDMX_WAIT), -EACCES);
}

static void an_srq_of_another_domain_is_out_of_reach(void **state UNUSED)
{
    struct pair *p = pair_open(xrc);
    struct service service = {0};
    struct end end;

    open_service(&end, &service);
    name_service(p, 1, &service);
    assert_fails(rdmx_qp_faa(p->qp, service.base, 1, here(p, 0), 0, RDMX_WAIT), -EPROTO);
    assert_int_equal(*(uint64_t *)rdmx_mr_local(end.mr, 0).addr, 0);
}

static void a_receive_that_fails_completes_and_the_srq_goes_on(void **state UNUSED)
{
    struct pair *p = pair_open(xrc);
    struct rdmx_local wrong = rdmx_mr_local(p->target.mr, 0);

    wrong.key ^= WRONG_KEY;
    target_recv(p, 0, 128, 1);
    assert_ok(rdmx_srq_recv(p->target.srq, wrong, 256, 2));
    target_recv(p, 0, 256, 3);
    assert_fails(rdmx_qp_send(p->qp, 0, here(p, 0), 256, 0, RDMX_WAIT), -EPROTO);
    expect_failed(p->target.cq, 1, -EMSGSIZE);
    pair_reconnect(p);
    assert_fails(rdmx_qp_send(p->qp, 0, here(p, 0), 256, 0, RDMX_WAIT), -EREMOTEIO);
    expect_failed(p->target.cq, 2, -EFAULT);
    pair_reconnect(p);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 256, 0, RDMX_WAIT));
    assert_int_equal(expect_received(p, 3, RDMX_OP_RECV).len, 256);
}

static void a_closed_qps_receives_are_not_taken_for_the_srqs(void **state UNUSED)
{
    struct pair *p = pair_open(xrc);
    struct rdmx_qp *sender = new_qp(p->cq, (struct rdmx_qp_opts){0});
    struct rdmx_qp *doomed = new_qp(p->target.cq, (struct rdmx_qp_opts){0});

    connect_both(sender, doomed);
    target_recv(p, 0, 8, 1);
    assert_ok(rdmx_qp_recv(doomed, rdmx_mr_local(p->target.mr, 8), 8, 99));
    assert_ok(rdmx_qp_send(sender, 0, here(p, 0), 8, 0, RDMX_WAIT));
    release(doomed);
    expect_quiet(p->target.cq);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

static void what_has_arrived_outlives_the_srq_and_the_target(void **state UNUSED)
{
    struct pair *p = pair_open(xrc);

    target_recv(p, 0, 8, 1);
    target_recv(p, 0, 8, 2);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, RDMX_WAIT));
    release(p->target.ctx);
    release(p->target.qp);
    release(p->target.srq);
    expect_done(p->target.cq, 1, RDMX_OP_RECV);
    expect_quiet(p->target.cq);
}

static void misuse_is_refused(void **state UNUSED)
{
    struct pair *p = pair_open(xrc);
    struct rdmx_cq *small = new_cq(p->ctx, (struct rdmx_cq_opts){.depth = 8});
    struct rdmx_srq_opts opts = {.size = sizeof(opts), .xrc_cq = p->target.cq};
    struct rdmx_ctx_opts nowhere = {.size = sizeof(nowhere), .xrc_domain = "/dev/null/xrc"};
    struct rdmx_qp_opts with_srq = {.size = sizeof(with_srq), .srq = p->target.srq};
    struct rdmx_qp_addr addr = qp_addr(p->qp);
    struct end end;

    assert_fails(rdmx_ctx_open(&nowhere, &end.ctx), -ENOTDIR);
    assert_fails(rdmx_srq_open(p->target.ctx, &opts, &end.srq), -EBUSY);
    assert_fails(rdmx_srq_open(p->ctx, &opts, &end.srq), -EINVAL);
    opts.xrc_cq = small;
    assert_fails(rdmx_srq_open(p->ctx, &opts, &end.srq), -ENOSPC);
    assert_fails(rdmx_qp_open(p->target.cq, &with_srq, &end.qp), -EINVAL);
    assert_fails(rdmx_srq_pack(new_srq(p->ctx, (struct rdmx_srq_opts){0}), &addr), -EINVAL);
    assert_fails(rdmx_qp_connect(new_qp(p->cq, p->shape.qp), &addr), -EINVAL);
    assert_fails(
        rdmx_qp_set_peer(new_qp(p->cq, (struct rdmx_qp_opts){.type = RDMX_QP_UD}), 0, p->ah),
        -EINVAL);
    assert_fails(rdmx_qp_read(p->target.qp, here(p, 0), there(p, 0), 8, 0, 0), -EOPNOTSUPP);
    assert_fails(rdmx_qp_recv(p->target.qp, here(p, 0), 8, 0), -EOPNOTSUPP);
    assert_fails(rdmx_qp_recv(p->qp, here(p, 0), 8, 0), -EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(xrc_opens_exactly_where_reported),
        TEST(one_connection_reaches_every_process_of_a_domain),
        TEST(an_srq_of_another_domain_is_out_of_reach),
        TEST(a_receive_that_fails_completes_and_the_srq_goes_on),
        TEST(a_closed_qps_receives_are_not_taken_for_the_srqs),
        TEST(what_has_arrived_outlives_the_srq_and_the_target),
        TEST(misuse_is_refused),
    };

    return run_matching_tests(tests, argc, argv);
}
