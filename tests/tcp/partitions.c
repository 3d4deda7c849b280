/* Between the hosts of hosts.sh. Requests come from its hub, and contexts listen on host 0. */
#include <stdlib.h>
#include <unistd.h>

#include "suite.h"

#define SHORT_TIMEOUT_US 300000

static void mend(void *cut)
{
    free(cut);
    shell("ip link set dev port0 master switch");
}

/* Until the result is released. */
static void *cut_off(void)
{
    shell("ip link set dev port0 nomaster");
    return own(malloc(1), mend);
}

static void post_one(struct pair *p)
{
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
}

static struct pair *used_pair(struct shape shape)
{
    struct pair *p = pair_open(shape);

    post_one(p);
    expect_done(p->cq, 1, RDMX_OP_FAA);
    return p;
}

static void a_short_partition_only_delays(void **state UNUSED)
{
    struct pair *p = used_pair((struct shape){.ctx.ack_timeout_us = 2000000});
    void *cut = cut_off();

    post_one(p);
    assert_fails(rdmx_cq_wait(p->cq, 1, 50000, &(struct rdmx_completion){0}), -ETIMEDOUT);
    release(cut);
    expect_done(p->cq, 1, RDMX_OP_FAA);
    assert_int_equal(target_word(p, 0), 2);
}

static void a_long_partition_fails_and_nothing_lands_once_it_heals(void **state UNUSED)
{
    for (int is_connected = 0; is_connected < 2; is_connected++) {
        struct pair *p = is_connected ? used_pair((struct shape){0}) : pair_open((struct shape){0});
        void *cut = cut_off();

        p->qp->opts.timeout_us = SHORT_TIMEOUT_US;
        post_one(p);
        assert_int_equal(expect_failed(p->cq, 1, -EHOSTUNREACH).outcome, RDMX_UNKNOWN);
        release(cut);
        usleep(2 * SHORT_TIMEOUT_US); /* TCP would have sent it again */
        assert_int_equal(target_word(p, 0), is_connected);
        p->qp->opts.timeout_us = PATIENCE_US;
        pair_reconnect(p);
        post_one(p);
        expect_done(p->cq, 1, RDMX_OP_FAA);
    }
}

/* Its sender may close as soon as it has ended. */
static void a_datagram_does_not_end_before_its_peer_is_reached(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_UD, .ctx.ack_timeout_us = 2000000});
    void *cut = cut_off();

    target_recv(p, 0, 64, 1);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_quiet(p->cq);
    release(cut);
    expect_done(p->cq, 2, RDMX_OP_SEND);
    release(p->qp);
    expect_received(p, 1, RDMX_OP_RECV);
}

static void a_store_that_the_program_names_decides_where_to_listen(void **state UNUSED)
{
    struct plan plan = {.name = "job", .memory_nodes = 1, .compute_nodes = 1};

    snprintf(plan.memcached, sizeof(plan.memcached), "%s", getenv("RDMX_MEMCACHED"));
    unsetenv("RDMX_MEMCACHED");

    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_COMPUTE, 0);

    assert_non_null(strstr(ctx_info(cluster_info(new_cluster(opts)).ctx).reason, "on 10.0.0.100:"));
    opts.ctx = new_ctx((struct rdmx_ctx_opts){0});
    assert_fails(rdmx_cluster_join(new_cluster(opts), 0), -ENETUNREACH);
    assert_says("tcp:ADDRESS");
}

int test_partitions(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_short_partition_only_delays),
        TEST(a_long_partition_fails_and_nothing_lands_once_it_heals),
        TEST(a_datagram_does_not_end_before_its_peer_is_reached),
        TEST(a_store_that_the_program_names_decides_where_to_listen),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
