/* Addresses that move, on the simulator: GIDs on RoCE, and LIDs on InfiniBand. */
#include "support/pair.h"
#include "support/scratch.h"

static struct pair *pair_on(unsigned link)
{
    struct pair *p = pair_open((struct shape){0});

    if (p->info.link != link)
        skip();
    return p;
}

static void assert_reconnects(struct pair *p)
{
    uint64_t before = target_word(p, 0);

    pair_reconnect(p);
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(target_word(p, 0), before + 1);
}

static void a_gid_is_followed_through_link_flaps(void **state UNUSED)
{
    struct pair *p = pair_on(RDMX_LINK_LAYER_ROCE);

    for (int flap = 0; flap < 2; flap++) {
        int former = ctx_info(p->ctx).gid_index;

        shell("rdmx sim --control 'port mlx5_0:1 down' && rdmx sim --control 'port mlx5_0:1 up'");
        expect_event(p->ctx, RDMX_EVENT_ADDRESS_CHANGED);
        assert_reconnects(p);
        assert_int_not_equal(ctx_info(p->ctx).gid_index, former);
    }
}

static void a_gid_that_is_gone_is_named_until_it_returns(void **state UNUSED)
{
    struct pair *p = pair_on(RDMX_LINK_LAYER_ROCE);
    struct rdmx_qp_addr peer = qp_addr(p->target.qp);

    shell("rdmx sim --control 'gid mlx5_0:1 remove'");
    assert_ok(rdmx_qp_reset(p->qp));
    assert_fails(rdmx_qp_connect(p->qp, &peer), -EHOSTUNREACH);
    assert_says("no longer has the address 192.0.2.");
    shell("rdmx sim --control 'gid mlx5_0:1 add'");
    assert_reconnects(p);
}

static void a_new_lid_goes_into_the_addresses_of_reset_and_new_qps(void **state UNUSED)
{
    struct pair *p = pair_on(RDMX_LINK_LAYER_INFINIBAND);
    struct rdmx_qp_opts opts = {0};

    shell("rdmx sim --control 'lid mlx5_0:1 77'");
    expect_event(p->ctx, RDMX_EVENT_ADDRESS_CHANGED);
    assert_reconnects(p);

    struct rdmx_qp *fresh = new_qp(p->cq, opts);

    connect_both(fresh, new_qp(p->target.cq, opts));
    assert_ok(rdmx_qp_read(fresh, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_gid_is_followed_through_link_flaps),
        TEST(a_gid_that_is_gone_is_named_until_it_returns),
        TEST(a_new_lid_goes_into_the_addresses_of_reset_and_new_qps),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
