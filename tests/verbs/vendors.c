/* Other vendors' providers and odd firmware, through the stand-in of provider.c. */
#include <infiniband/verbs.h>
#include <rdmx/rdmx_verbs.h>
#include <string.h>

#include "provider.h"
#include "support/pair.h"
#include "support/scratch.h"

static const struct rdmx_ctx_opts defaults = {0};

static void assert_writes_of_every_short_length_land(struct pair *p)
{
    uint8_t *expected = pair_scramble(p);

    for (size_t len = 8; len <= 256; len += 8)
        assert_ok(rdmx_qp_write(p->qp, there(p, len * 64), here(p, 0), len, 0, RDMX_WAIT));
    for (size_t len = 8; len <= 256; len += 8)
        memcpy(expected + len * 64, p->bytes, len);
    assert_target(p, expected);
}

static void assert_adds(struct pair *p, struct rdmx_mr *mr)
{
    uint64_t words[2];

    assert_ok(rdmx_qp_faa(p->qp, rdmx_mr_remote(mr, 0), 5, here(p, 0), 0, RDMX_WAIT));
    assert_ok(rdmx_mr_load(mr, words, 0, sizeof(words)));
    assert_int_equal(words[0], 5);
    assert_int_equal(words[1], 0);
}

static int try_qp(struct rdmx_cq *cq, struct rdmx_qp_opts opts)
{
    struct rdmx_qp *qp = NULL;

    opts.size = sizeof(opts);

    int rc = rdmx_qp_open(cq, &opts, &qp);

    rdmx_qp_close(qp);
    return rc;
}

static void broadcom_gets_the_inline_size_that_it_has(void **state UNUSED)
{
    for (uint32_t limit = 96; limit <= 208; limit += 112) {
        provider = (struct provider){.other_vendor = true, .inline_limit = limit};

        struct pair *p = pair_open((struct shape){0});

        assert_int_equal(qp_info(p->qp).max_inline, limit);
        assert_writes_of_every_short_length_land(p);
        assert_fails(try_qp(p->cq, (struct rdmx_qp_opts){.max_inline = 300}), -EINVAL);
        assert_says("max_inline 300");
        assert_fails(try_qp(p->cq, (struct rdmx_qp_opts){.type = RDMX_QP_UC}), -EOPNOTSUPP);
        assert_says("use RC");
    }
}

static void hns_is_sent_no_more_inline_than_it_granted(void **state UNUSED)
{
    provider = (struct provider){.other_vendor = true, .inline_grant = 32};

    struct pair *p = pair_open((struct shape){0});

    assert_int_equal(qp_info(p->qp).max_inline, 32);
    assert_writes_of_every_short_length_land(p);
    assert_fails(try_qp(p->cq, (struct rdmx_qp_opts){.max_inline = 64}), -EINVAL);
    assert_says("it allows 32");
}

static void xrc_needs_nothing_but_plain_verbs(void **state UNUSED)
{
    provider = (struct provider){.other_vendor = true};

    struct pair *p = pair_open((struct shape){.type = RDMX_QP_XRC_INITIATOR});

    assert_adds(p, p->target.mr);
    assert_writes_of_every_short_length_land(p);
    target_recv(p, 0, 8, 1);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

static void irdma_connects_again_on_a_new_qp(void **state UNUSED)
{
    provider = (struct provider){.other_vendor = true, .reset_is_error = true};

    struct pair *p = pair_open((struct shape){0});
    struct rdmx_qp *datagrams = new_qp(p->cq, (struct rdmx_qp_opts){.type = RDMX_QP_UD});

    pair_reconnect(p);
    assert_writes_of_every_short_length_land(p);
    assert_ok(rdmx_qp_connect(datagrams, NULL));
    assert_ok(rdmx_qp_reset(datagrams));
    assert_ok(rdmx_qp_connect(datagrams, NULL));

    assert_ok(rdmx_qp_to_verbs(p->qp, &(struct ibv_qp *){NULL}));
    assert_fails(rdmx_qp_reset(p->qp), -EOPNOTSUPP);
    assert_says("close it and open another");
}

static void a_qp_that_can_be_reset_keeps_its_number(void **state UNUSED)
{
    provider = (struct provider){.other_vendor = true};

    struct pair *p = pair_open((struct shape){0});
    uint32_t number = qp_info(p->qp).number;

    pair_reconnect(p);
    assert_int_equal(qp_info(p->qp).number, number);
    assert_int_equal(qp_info(p->qp).write_order, RDMX_NATIVE);
}

static void a_device_with_no_atomics_says_so_and_still_writes(void **state UNUSED)
{
    provider = (struct provider){.other_vendor = true, .no_atomics = true};

    struct pair *p = pair_open((struct shape){0});

    assert_int_equal(p->info.atomics, RDMX_ABSENT);
    assert_int_equal(p->info.masked_atomics, RDMX_ABSENT);
    assert_int_equal(qp_info(p->qp).atomics, RDMX_ABSENT);
    assert_writes_of_every_short_length_land(p);
}

static void relaxed_order_is_asked_of_the_device_only_on_request(void **state UNUSED)
{
    provider = (struct provider){0};

    struct pair *p = pair_open((struct shape){0});

    assert_false(provider.last_access & IBV_ACCESS_RELAXED_ORDERING);
    assert_int_equal(p->info.write_order, RDMX_NATIVE);

    struct rdmx_mr *mr =
        new_mr(p->target.ctx, MEMORY_LIBRARY, 64, RDMX_REMOTE_ALL | RDMX_RELAXED_ORDER);

    assert_true(provider.last_access & IBV_ACCESS_RELAXED_ORDERING);
    assert_adds(p, mr);
}

static void firmware_with_only_relaxed_keys_registers_and_is_unordered(void **state UNUSED)
{
    provider = (struct provider){.relaxed_only = true};

    struct pair *p = pair_open((struct shape){.ctx.flags = RDMX_CTX_IN_ORDER});

    assert_int_equal(qp_info(p->qp).write_order, RDMX_EMULATED);
    assert_has(p->info.reason, "all keys are relaxed");
    assert_writes_of_every_short_length_land(p);
}

static void a_connectx_that_does_not_vouch_is_unordered_unless_the_user_does(void **state UNUSED)
{
    provider = (struct provider){.mute_on_order = true};

    struct pair *p = pair_open((struct shape){0});

    assert_int_equal(p->info.write_order, RDMX_EMULATED);
    assert_int_equal(qp_info(p->qp).write_order, RDMX_EMULATED);
    p = pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR});
    assert_int_equal(qp_info(p->qp).write_order, RDMX_EMULATED);
    set_variable("RDMX_IN_ORDER", "1");
    assert_int_equal(qp_info(pair_open((struct shape){0})->qp).write_order, RDMX_NATIVE);
}

static void failing_dc_is_dropped_and_nothing_else(void **state UNUSED)
{
    provider = (struct provider){.broken_dc = true};

    struct rdmx_ctx_info info = ctx_info(new_ctx(defaults));

    assert_string_equal(info.backend, "mlx5");
    assert_int_equal(info.dc, RDMX_ABSENT);
    assert_int_equal(info.wide_atomics, RDMX_NATIVE);
    assert_has(info.reason, "DC was dropped");
    assert_int_equal(ctx_info(new_ctx((struct rdmx_ctx_opts){.backend = "verbs"})).dc, RDMX_ABSENT);
}

static void the_verbs_back_end_checks_its_atomics_too(void **state UNUSED)
{
    provider = (struct provider){.broken_wide = true};

    struct rdmx_ctx_info info = ctx_info(new_ctx((struct rdmx_ctx_opts){.backend = "verbs"}));

    assert_int_equal(info.wide_atomics, RDMX_ABSENT);
    assert_int_equal(info.masked_atomics, RDMX_NATIVE);
}

static void assert_adds_in_fields(struct pair *p)
{
    const struct rdmx_faa add = {there(p, 0), here(p, 0), 0x1ff, 0x8080};
    uint8_t *expected = pair_scramble(p);

    expected[0]--;
    expected[1]++;
    assert_ok(rdmx_qp_masked_faa(p->qp, &add, 0, RDMX_WAIT));
    assert_target(p, expected);
}

static void without_raw_wqes_only_verbs_emulates_masked_atomics(void **state UNUSED)
{
    for (int verbs = 0; verbs < 2; verbs++) {
        provider = (struct provider){.old_libmlx5 = true};

        struct pair *p = pair_open((struct shape){.ctx.backend = verbs ? "verbs" : NULL});

        assert_string_equal(p->info.backend, verbs ? "verbs" : "mlx5");
        assert_int_equal(p->info.masked_atomics, verbs ? RDMX_EMULATED : RDMX_NATIVE);
        assert_int_equal(p->info.wide_atomics, verbs ? RDMX_ABSENT : RDMX_NATIVE);
        assert_int_equal(p->info.dc, RDMX_NATIVE);
        assert_adds_in_fields(p);
    }
}

static void on_chip_memory_that_fails_atomics_gives_way_to_the_hosts(void **state UNUSED)
{
    for (int broken = 0; broken < 2; broken++) {
        provider = (struct provider){.broken_on_chip = broken};

        struct pair *p = pair_open((struct shape){0});

        assert_adds(p, new_mr(p->target.ctx, MEMORY_ON_CHIP, 64, RDMX_REMOTE_ALL));
        assert_int_equal(ctx_info(p->target.ctx).on_chip, broken ? RDMX_EMULATED : RDMX_NATIVE);
    }

    struct rdmx_ctx *strict = new_ctx((struct rdmx_ctx_opts){.flags = RDMX_CTX_NATIVE_ONLY});

    assert_fails(rdmx_mr_alloc_on_chip(strict, 64, RDMX_REMOTE_ALL, &(struct rdmx_mr *){NULL}),
                 -EOPNOTSUPP);
}

static void a_partition_is_followed_to_its_new_index(void **state UNUSED)
{
    provider = (struct provider){0};

    struct pair *p = pair_open((struct shape){.ctx.pkey = 0xffff});

    assert_int_equal(provider.last_pkey_index, 0);
    provider.swapped_pkeys = true;
    pair_reconnect(p);
    assert_int_equal(provider.last_pkey_index, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(broadcom_gets_the_inline_size_that_it_has),
        TEST(hns_is_sent_no_more_inline_than_it_granted),
        TEST(xrc_needs_nothing_but_plain_verbs),
        TEST(irdma_connects_again_on_a_new_qp),
        TEST(a_qp_that_can_be_reset_keeps_its_number),
        TEST(a_device_with_no_atomics_says_so_and_still_writes),
        TEST(relaxed_order_is_asked_of_the_device_only_on_request),
        TEST(firmware_with_only_relaxed_keys_registers_and_is_unordered),
        TEST(a_connectx_that_does_not_vouch_is_unordered_unless_the_user_does),
        TEST(failing_dc_is_dropped_and_nothing_else),
        TEST(the_verbs_back_end_checks_its_atomics_too),
        TEST(without_raw_wqes_only_verbs_emulates_masked_atomics),
        TEST(on_chip_memory_that_fails_atomics_gives_way_to_the_hosts),
        TEST(a_partition_is_followed_to_its_new_index),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
