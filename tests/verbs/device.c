/* Detection and settings, as the device itself has them afterwards. */
#include <infiniband/verbs.h>
#include <rdmx/rdmx_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/pair.h"
#include "support/scratch.h"

static const struct rdmx_ctx_opts defaults = {0};

static struct ibv_qp_attr attributes(const struct rdmx_qp *qp)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;
    struct ibv_qp *raw;

    assert_ok(rdmx_qp_to_verbs(qp, &raw));
    assert_ok(ibv_query_qp(raw, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
    return attr;
}

static struct ibv_gid_entry gid_entry(const struct rdmx_ctx *ctx, int index)
{
    struct ibv_gid_entry entry;
    struct ibv_pd *pd;

    assert_ok(rdmx_ctx_to_verbs(ctx, &pd));
    assert_ok(ibv_query_gid_ex(pd->context, ctx_info(ctx).port, index, &entry, 0));
    return entry;
}

static struct rdmx_port first_port(void)
{
    struct rdmx_port port;

    assert_true(rdmx_port_list(1, &port) >= 1);
    return port;
}

static struct rdmx_ctx *roce_ctx(void)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);

    if (ctx_info(ctx).link != RDMX_LINK_LAYER_ROCE)
        skip();
    return ctx;
}

static void assert_carries_many_packets(struct pair *p)
{
    pair_scramble(p);
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), PAIR_BYTES, 0, RDMX_WAIT));
    assert_target(p, p->bytes);
}

static void detection_agrees_with_the_list_and_says_why(void **state UNUSED)
{
    struct rdmx_port port = first_port();

    set_variable("RDMX_DEVICE", NULL);

    struct rdmx_ctx_info info = ctx_info(new_ctx(defaults));

    assert_string_equal(port.problem, "");
    assert_string_equal(info.device, port.device);
    assert_int_equal(info.port, port.port);
    assert_int_equal(info.link, port.link);
    assert_int_equal(info.mtu_bytes, port.mtu_bytes);
    assert_true(port.speed_mbps >= 2500);
    assert_has(info.reason, "is the only port");
}

static void an_unknown_device_or_port_lists_those_there_are(void **state UNUSED)
{
    struct rdmx_port port = first_port();
    char name[80];

    assert_fails(try_open((struct rdmx_ctx_opts){.device = "mlx9_9"}), -ENODEV);
    assert_says(port.device);
    snprintf(name, sizeof(name), "%s:9", port.device);
    assert_fails(try_open((struct rdmx_ctx_opts){.device = name}), -ENODEV);
    assert_says(name);
}

static void lists_steer_detection_but_not_a_named_device(void **state UNUSED)
{
    struct rdmx_port port = first_port();

    set_variable("RDMX_DEVICE", NULL);
    assert_ok(try_open((struct rdmx_ctx_opts){.include = "other, *0:1", .exclude = "*:2"}));
    assert_fails(try_open((struct rdmx_ctx_opts){.include = "other,*:2"}), -ENODEV);
    set_variable("RDMX_EXCLUDE", "*");
    assert_fails(try_open(defaults), -ENODEV);
    assert_ok(try_open((struct rdmx_ctx_opts){.device = port.device}));
}

static void roce_prefers_v2_over_ipv4(void **state UNUSED)
{
    struct rdmx_ctx *ctx = roce_ctx();
    struct ibv_gid_entry entry = gid_entry(ctx, ctx_info(ctx).gid_index);

    assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
    assert_memory_equal(entry.gid.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

static void a_gid_index_of_zero_can_be_chosen(void **state UNUSED)
{
    struct rdmx_verbs_addr plain = {.size = sizeof(plain)};

    set_variable("RDMX_GID_INDEX", "0");

    struct rdmx_ctx *ctx = new_ctx(defaults);
    struct rdmx_qp_addr packed =
        qp_addr(new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0}));
    struct ibv_gid_entry entry = gid_entry(ctx, 0);

    assert_int_equal(ctx_info(ctx).gid_index, 0);
    assert_ok(rdmx_qp_addr_to_verbs(&packed, &plain));
    assert_memory_equal(plain.gid, entry.gid.raw, sizeof(plain.gid));
}

static void an_empty_gid_index_lists_the_others(void **state UNUSED)
{
    set_variable("RDMX_GID_INDEX", "200");
    assert_fails(try_open(defaults), -EINVAL);
    assert_says("no GID index 200");
    assert_says("(0: ");
}

static struct rdmx_qp *lone_qp(struct rdmx_ctx_opts opts)
{
    return new_qp(new_cq(new_ctx(opts), (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0});
}

static void gids_of_two_ip_versions_name_the_variable(void **state UNUSED)
{
    roce_ctx();

    struct rdmx_qp_addr link_local =
        qp_addr(lone_qp((struct rdmx_ctx_opts){.flags = RDMX_CTX_GID_INDEX}));

    assert_fails(rdmx_qp_connect(lone_qp(defaults), &link_local), -ENETUNREACH);
    assert_says("fe80:");
    assert_says("RDMX_GID_INDEX");
}

/* Only in a guest, which has no network beyond its own link and so no route. */
static void a_peer_with_no_route_names_both_gids_and_the_mtu(void **state UNUSED)
{
    struct rdmx_verbs_addr nowhere = {
        .size = sizeof(nowhere), .gid = {[10] = 0xff, 0xff, 198, 51, 100, 7}, .number = 99};
    struct rdmx_qp_addr packed;

    if (!getenv("RDMX_VM_HOST"))
        skip();
    assert_ok(rdmx_qp_addr_from_verbs(roce_ctx(), &nowhere, &packed));
    assert_fails(rdmx_qp_connect(lone_qp(defaults), &packed), -EHOSTUNREACH);
    assert_says("(GID index 1, 192.0.2.1) to 198.51.100.7 with an MTU of 1024");
}

static void the_default_mtu_is_the_ports(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    assert_int_equal(128 << attributes(p->qp).path_mtu, first_port().mtu_bytes);
    assert_carries_many_packets(p);
}

static void an_mtu_above_the_ports_is_refused(void **state UNUSED)
{
    if (first_port().mtu_bytes != 1024)
        skip();
    assert_fails(try_open((struct rdmx_ctx_opts){.mtu_bytes = 4096}), -EINVAL);
    assert_says("is 1024; unset RDMX_MTU");
}

static void two_ends_use_the_lesser_mtu_and_read_depth(void **state UNUSED)
{
    struct rdmx_qp *small = lone_qp((struct rdmx_ctx_opts){.mtu_bytes = 512, .read_depth = 2});
    struct rdmx_qp *large = lone_qp(defaults);

    connect_both(small, large);
    assert_int_equal(attributes(large).path_mtu, IBV_MTU_512);
    assert_int_equal(attributes(large).max_rd_atomic, 2);
    assert_int_equal(attributes(small).max_dest_rd_atomic, 2);
}

static void default_timers_give_up_in_the_end(void **state UNUSED)
{
    struct ibv_qp_attr attr = attributes(pair_open((struct shape){0})->qp);

    assert_int_equal(attr.timeout, 14);
    assert_int_equal(attr.retry_cnt, 6);
    assert_int_equal(attr.rnr_retry, 6);
    assert_int_equal(attr.min_rnr_timer, 24);
    assert_int_equal(attr.max_rd_atomic, 16);
}

static void the_settings_file_reaches_the_qp(void **state UNUSED)
{
    struct rdmx_port port = first_port();
    int gid_index = ctx_info(new_ctx(defaults)).gid_index;
    char text[512];

    snprintf(text, sizeof(text),
             "[%#x:%u]\ngid_index = %d\nmtu_bytes = 256\npkey = 0x7fff\nservice_level = 3\n"
             "traffic_class = 104\nread_depth = 4\nack_timeout_us = 1000000\nattempts = 3\n"
             "rnr_delay_us = 481\nrnr_attempts = 2\n[%#x:%u]\nattempts = 1\n",
             port.vendor_id, port.part_id, gid_index < 0 ? 0 : gid_index, port.vendor_id,
             port.part_id + 1);
    set_variable("RDMX_SETTINGS", put_text_in(new_folder(), "rdmx.ini", text));

    struct pair *p = pair_open((struct shape){0});
    struct ibv_qp_attr attr = attributes(p->qp);
    struct rdmx_verbs_addr plain = {.size = sizeof(plain)};
    struct rdmx_qp_addr packed = qp_addr(p->qp);
    struct ibv_ah_attr route;

    assert_int_equal(attr.path_mtu, IBV_MTU_256);
    assert_int_equal(attr.max_rd_atomic, 4);
    assert_int_equal(attr.timeout, 18);
    assert_int_equal(attr.retry_cnt, 2);
    assert_int_equal(attr.min_rnr_timer, 12);
    assert_int_equal(attr.rnr_retry, 1);
    assert_int_equal(attr.ah_attr.grh.traffic_class, 104);
    assert_true(attr.ah_attr.grh.hop_limit > 1);
    /* Soft-RoCE forgets the service level. */
    assert_ok(rdmx_qp_addr_to_verbs(&packed, &plain));
    assert_ok(rdmx_route_to_verbs(p->ctx, &plain, &route));
    assert_int_equal(route.sl, 3);
    assert_carries_many_packets(p);
}

static void settings_beyond_the_port_are_refused(void **state UNUSED)
{
    assert_fails(try_open((struct rdmx_ctx_opts){.pkey = 0x8123}), -EINVAL);
    assert_says("one of: 0xffff");
    assert_fails(try_open((struct rdmx_ctx_opts){.path_bits = 1}), -EINVAL);
    assert_says("at most 0");
    assert_int_equal(try_open((struct rdmx_ctx_opts){.service_level = 8}),
                     first_port().link == RDMX_LINK_LAYER_ROCE ? -EINVAL : 0);
}

static void too_much_inline_data_is_refused_with_the_figure(void **state UNUSED)
{
    struct rdmx_cq *cq = new_cq(new_ctx(defaults), (struct rdmx_cq_opts){0});
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .max_inline = 4000};

    assert_fails(rdmx_qp_open(cq, &opts, &(struct rdmx_qp *){NULL}), -EINVAL);
    assert_says("max_inline 4000");
}

static void the_deepest_qp_opens_with_less_inline_data(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);
    uint32_t depth = ctx_info(ctx).max_depth;

    assert_true(depth >= 4096); /* what SMART and CHIME ask for */
    assert_int_equal(qp_info(new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}),
                                    (struct rdmx_qp_opts){.depth = depth}))
                         .depth,
                     depth);
}

static void a_blank_peer_is_called_that(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_verbs_addr peer = {.size = sizeof(peer), .number = 7};
    struct rdmx_qp_addr addr = {0}, real = qp_addr(p->qp);

    assert_fails(rdmx_qp_connect(new_qp(p->cq, (struct rdmx_qp_opts){0}), &addr), -EBADMSG);
    assert_says("all zeros");
    assert_fails(rdmx_qp_addr_from_verbs(p->ctx, &peer, &addr), -EINVAL);
    assert_says(p->info.link == RDMX_LINK_LAYER_ROCE ? "GID is zero" : "LID is zero");
    assert_ok(rdmx_qp_addr_to_verbs(&real, &peer));
    peer.number = 0;
    assert_fails(rdmx_qp_addr_from_verbs(p->ctx, &peer, &addr), -EINVAL);
    assert_says("QP number is zero");
}

static void the_order_of_writes_is_what_libibverbs_says_of_a_connectx(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct ibv_qp *raw;

#ifndef __x86_64__
    skip(); /* libibverbs does not ask the device */
#endif
    assert_ok(rdmx_qp_to_verbs(p->qp, &raw));

    bool ordered =
        p->info.dc == RDMX_ABSENT || ibv_query_qp_data_in_order(raw, IBV_WR_RDMA_WRITE, 0);

    assert_int_equal(p->info.write_order, ordered ? RDMX_NATIVE : RDMX_EMULATED);
    assert_int_equal(qp_info(p->qp).write_order, p->info.write_order);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(detection_agrees_with_the_list_and_says_why),
        TEST(an_unknown_device_or_port_lists_those_there_are),
        TEST(lists_steer_detection_but_not_a_named_device),
        TEST(roce_prefers_v2_over_ipv4),
        TEST(a_gid_index_of_zero_can_be_chosen),
        TEST(an_empty_gid_index_lists_the_others),
        TEST(gids_of_two_ip_versions_name_the_variable),
        TEST(a_peer_with_no_route_names_both_gids_and_the_mtu),
        TEST(the_default_mtu_is_the_ports),
        TEST(an_mtu_above_the_ports_is_refused),
        TEST(two_ends_use_the_lesser_mtu_and_read_depth),
        TEST(default_timers_give_up_in_the_end),
        TEST(the_settings_file_reaches_the_qp),
        TEST(settings_beyond_the_port_are_refused),
        TEST(too_much_inline_data_is_refused_with_the_figure),
        TEST(the_order_of_writes_is_what_libibverbs_says_of_a_connectx),
        TEST(a_blank_peer_is_called_that),
        TEST(the_deepest_qp_opens_with_less_inline_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
