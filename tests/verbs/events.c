/* Asynchronous events, on the simulator. The conformance suite has the SRQ's limit. */
#include "support/pair.h"
#include "support/scratch.h"

static void a_port_that_goes_down_fails_requests_and_comes_up_again(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.ctx.ack_timeout_us = 1000});

    shell("rdmx sim --control 'port mlx5_0:1 down'");
    expect_event(p->ctx, RDMX_EVENT_PORT_DOWN);
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 7, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 7, -EHOSTUNREACH).outcome, RDMX_UNKNOWN);

    shell("rdmx sim --control 'port mlx5_0:1 up'");
    expect_event(p->ctx, RDMX_EVENT_PORT_UP);
    pair_reconnect(p);
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
}

static void a_qp_that_its_peer_broke_is_named(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    assert_fails(rdmx_qp_read(p->qp, here(p, 0), there(p, PAIR_BYTES), 8, 0, RDMX_WAIT), -EACCES);
    assert_ptr_equal(expect_event(p->target.ctx, RDMX_EVENT_QP_FATAL).qp, p->target.qp);
    assert_int_equal(qp_info(p->target.qp).state, RDMX_QP_ERR);
}

static void a_fatal_device_tells_every_context_and_fails_requests(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    shell("rdmx sim --control 'fatal mlx5_0'");
    expect_event(p->ctx, RDMX_EVENT_DEVICE_FATAL);
    expect_event(p->target.ctx, RDMX_EVENT_DEVICE_FATAL);
    assert_true(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT) < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_port_that_goes_down_fails_requests_and_comes_up_again),
        TEST(a_qp_that_its_peer_broke_is_named),
        TEST(a_fatal_device_tells_every_context_and_fails_requests),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
