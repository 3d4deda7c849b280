/* Hosts with several ports: made of Soft-RoCE devices in a guest, or by the simulator. */
#include <infiniband/verbs.h>
#include <rdmx/rdmx_verbs.h>
#include <stdlib.h>
#include <string.h>

#include "support/pair.h"
#include "support/scratch.h"

static const struct rdmx_ctx_opts defaults = {0};

static void run_later(void *command)
{
    shell(command);
    free(command);
}

static void change_host(const char *command, const char *undo)
{
    shell(command);
    own(strdup(undo), run_later);
}

static void a_slow_first_nic_is_passed_over(void **state UNUSED)
{
    /* Loopback reports no speed, which Soft-RoCE takes for the lowest. */
    change_host("rdma link add control0 type rxe netdev lo", "rdma link delete control0");

    struct rdmx_ctx_info info = ctx_info(new_ctx(defaults));

    assert_string_equal(info.device, "rxe0");
    assert_has(info.reason, "is the fastest active port; passed over control0:1 (2.5 Gb/s)");
}

static void add_dead_nic(void)
{
    change_host("ip link add dead0 type veth peer name dead1", "ip link delete dead0");
    change_host("rdma link add cold0 type rxe netdev dead0", "rdma link delete cold0");
}

static void a_first_nic_that_is_down_is_passed_over(void **state UNUSED)
{
    struct rdmx_port ports[2];

    add_dead_nic();
    assert_has(ctx_info(new_ctx(defaults)).reason, "rxe0:1 (10 Gb/s) is the fastest active port; "
                                                   "passed over cold0:1 (down)");
    assert_returns(rdmx_port_list(2, ports), 2);
    assert_has(ports[0].problem, "cold0:1 is down");
    assert_string_equal(ports[1].problem, "");
}

static void a_host_whose_ports_are_down_does_not_get_shm(void **state UNUSED)
{
    add_dead_nic();
    assert_fails(try_open((struct rdmx_ctx_opts){.exclude = "rxe0"}), -ENETDOWN);
    assert_says("ip link");
    assert_fails(try_open((struct rdmx_ctx_opts){.device = "cold0"}), -ENETDOWN);
}

static void the_gid_is_found_at_another_index(void **state UNUSED)
{
    add_dead_nic();
    shell(
        "ip link set dead1 up && ip link set dead0 up mtu 9000 && "
        "ip address add 169.254.0.1/16 dev dead0 && ip address add 203.0.113.1/24 dev dead0 && "
        "until grep -q :cb00:7101 /sys/class/infiniband/cold0/ports/1/gids/2; do sleep 0.1; done");

    struct pair *p = pair_open((struct shape){.ctx.device = "cold0"});

    assert_int_equal(p->info.gid_index, 2);
    assert_int_equal(p->info.mtu_bytes, 4096);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), PAIR_BYTES, 0, RDMX_WAIT));

    shell("ip link set dead0 down");
    expect_event(p->ctx, RDMX_EVENT_PORT_DOWN);
    shell("ip link set dead0 up");
    expect_event(p->ctx, RDMX_EVENT_PORT_UP);
}

static void a_second_port_serves_when_the_first_is_down(void **state UNUSED)
{
    struct rdmx_ctx *first = new_ctx(defaults);

    assert_int_equal(ctx_info(first).port, 1);
    change_host("rdmx sim --control 'port mlx5_0:1 down'", "rdmx sim --control 'port mlx5_0:1 up'");
    expect_event(first, RDMX_EVENT_PORT_DOWN);

    struct pair *p = pair_open((struct shape){0});

    assert_string_equal(p->info.device, "mlx5_0");
    assert_int_equal(p->info.port, 2);
    assert_has(p->info.reason, "passed over mlx5_0:1 (down), mlx5_1:1 (");
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT));
    assert_fails(try_open((struct rdmx_ctx_opts){.device = "mlx5_0:1"}), -ENETDOWN);
    assert_says("mlx5_0:1 is down");
    assert_says("set RDMX_DEVICE=mlx5_0:2");
}

static void stop_passing_for_iwarp(void *devices)
{
    (*(struct ibv_device **)devices)->transport_type = IBV_TRANSPORT_IB;
    ibv_free_device_list(devices);
}

static void iwarp_is_chosen_only_where_there_is_nothing_else(void **state UNUSED)
{
    /* Every later list has the same devices, for as long as this one is kept. */
    struct ibv_device **devices = own(ibv_get_device_list(NULL), stop_passing_for_iwarp);
    const char *iwarp = (*devices)->name;
    struct rdmx_ctx_opts one_other = {.exclude = "mlx5_*:2"};

    assert_string_equal(iwarp, "mlx5_0");
    (*devices)->transport_type = IBV_TRANSPORT_IWARP;
    assert_string_equal(ctx_info(new_ctx(one_other)).device, "mlx5_1");
    change_host("rdmx sim --control 'port mlx5_1:1 down'", "rdmx sim --control 'port mlx5_1:1 up'");
    assert_fails(try_open(one_other), -ENETDOWN);
    assert_string_equal(ctx_info(new_ctx((struct rdmx_ctx_opts){.exclude = "mlx5_1"})).device,
                        iwarp);
}

static void another_ports_events_are_not_ours(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);

    change_host("rdmx sim --control 'port mlx5_0:2 down'", "rdmx sim --control 'port mlx5_0:2 up'");
    assert_true(turns_readable(rdmx_ctx_event_fd(ctx), PATIENCE_US));
    assert_returns(rdmx_ctx_poll_event(ctx, &(struct rdmx_event){0}), 0);
}

static void lists_choose_among_devices_and_ports(void **state UNUSED)
{
    struct rdmx_ctx_info info =
        ctx_info(new_ctx((struct rdmx_ctx_opts){.include = "*:2", .exclude = "mlx5_0"}));

    assert_string_equal(info.device, "mlx5_1");
    assert_int_equal(info.port, 2);
    assert_has(info.reason, "mlx5_0:1 (not included), mlx5_0:2 (excluded)");
}

static void qps_share_a_doorbell_only_when_none_is_left(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);
    struct rdmx_qp *qp;
    int own_doorbells = 0;

    for (;; own_doorbells++) {
        assert_true(own_doorbells < 100);
        qp = new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0});
        if (qp_info(qp).shared_doorbell)
            break;
    }
    assert_true(own_doorbells > 0);

    struct rdmx_qp_addr itself = qp_addr(qp);
    struct rdmx_mr *mr = new_mr(ctx, MEMORY_LIBRARY, 16, RDMX_REMOTE_ALL);

    assert_ok(rdmx_qp_connect(qp, &itself));
    assert_ok(rdmx_qp_faa(qp, rdmx_mr_remote(mr, 0), 1, rdmx_mr_local(mr, 8), 0, RDMX_WAIT));
}

static void a_context_too_many_is_told_of_doorbell_pages(void **state UNUSED)
{
    struct rdmx_qp_opts opts = {.size = sizeof(opts)};
    struct rdmx_qp *qp;
    int rc = 0;

    for (int contexts = 0; rc == 0; contexts++) {
        assert_true(contexts < 100);
        rc = rdmx_qp_open(new_cq(new_ctx(defaults), (struct rdmx_cq_opts){0}), &opts, &qp);
        if (rc == 0)
            rdmx_qp_close(qp);
    }
    assert_int_equal(rc, -ENOMEM);
    assert_says("no doorbell page left");
}

static void on_chip_memory_that_another_program_holds_is_explained(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);
    struct rdmx_mr *mr;

    assert_fails(rdmx_mr_alloc_on_chip(ctx, 256 << 10, 0, &mr), -ENOSPC);
    assert_says("cannot allocate 256 KiB of on-chip memory: mlx5_0 has 128 KiB");
    new_mr(new_ctx(defaults), MEMORY_ON_CHIP, 96 << 10, 0);
    assert_fails(rdmx_mr_alloc_on_chip(ctx, 64 << 10, 0, &mr), -ENOSPC);
    assert_says("other programs");
}

static void the_mlx5_back_end_exposes_all_but_its_queues(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.ctx.backend = "mlx5"});

    assert_ok(rdmx_ctx_to_verbs(p->ctx, &(struct ibv_pd *){NULL}));
    assert_ok(rdmx_mr_to_verbs(p->mr, &(struct ibv_mr *){NULL}));
    assert_fails(rdmx_cq_to_verbs(p->cq, &(struct ibv_cq *){NULL}), -EOPNOTSUPP);
    assert_fails(rdmx_qp_to_verbs(p->qp, &(struct ibv_qp *){NULL}), -EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest in_guest[] = {
        TEST(a_slow_first_nic_is_passed_over),
        TEST(a_first_nic_that_is_down_is_passed_over),
        TEST(a_host_whose_ports_are_down_does_not_get_shm),
        TEST(the_gid_is_found_at_another_index),
    };
    const struct CMUnitTest simulated[] = {
        TEST(a_second_port_serves_when_the_first_is_down),
        TEST(iwarp_is_chosen_only_where_there_is_nothing_else),
        TEST(another_ports_events_are_not_ours),
        TEST(lists_choose_among_devices_and_ports),
        TEST(qps_share_a_doorbell_only_when_none_is_left),
        TEST(a_context_too_many_is_told_of_doorbell_pages),
        TEST(on_chip_memory_that_another_program_holds_is_explained),
        TEST(the_mlx5_back_end_exposes_all_but_its_queues),
    };

    unsetenv("RDMX_DEVICE");
    setenv("RDMX_BACKEND", "verbs", 1);
    if (argc == 2 && strcmp(argv[1], "--simulated") == 0)
        return cmocka_run_group_tests(simulated, NULL, NULL);
    /* These add and remove devices. */
    return is_guest_root() ? cmocka_run_group_tests(in_guest, NULL, NULL) : 77;
}
