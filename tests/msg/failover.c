/* Ports and devices that fail under traffic, on a simulator with three devices of two ports. */
#include <stdio.h>

#include "world.h"

static unsigned stage;

static void control(const char *request)
{
    char command[128];

    snprintf(command, sizeof(command), "rdmx sim --control '%s' >/dev/null", request);
    shell(command);
}

static int mend_ports(void **state)
{
    control("port mlx5_0:1 up");
    control("port mlx5_0:2 up");
    control("port mlx5_1:1 up");
    control("port mlx5_1:2 up");
    stage = 0;
    return release_all(state);
}

static void add_on(struct world *w, uint32_t rank, struct rdmx_ctx *const *ports, uint32_t count,
                   struct rdmx_msg_opts opts)
{
    opts.more_ports = ports + 1;
    opts.more_port_count = count - 1;
    opts.requests = 256;
    world_add(w, rank, ports[0], opts);
}

static struct rdmx_ctx *port_named(const char *name)
{
    return new_ctx((struct rdmx_ctx_opts){.device = name, .ack_timeout_us = 8000});
}

/* Every rank has both. */
static struct world *world_on(uint32_t ranks, const char *first, const char *second, unsigned flags)
{
    struct rdmx_ctx *ports[] = {port_named(first), port_named(second)};
    struct world *w = world_new(ranks);

    for (uint32_t rank = 0; rank < ranks; rank++)
        add_on(w, rank, ports, 2, (struct rdmx_msg_opts){.flags = flags});
    world_introduce(w);
    return w;
}

static void play(const char *const *script, size_t count, unsigned percent)
{
    while (stage < count && percent >= 100 * (stage + 1) / (count + 2))
        control(script[stage++]);
}

/* A pair may have finished before its port failed, and finds that out only by its next message. */
static void assert_reconnected(struct world *w)
{
    uint64_t reconnections = 0;

    for (uint32_t from = 0; from < w->ranks; from++)
        for (uint32_t to = 0; to < from; to++)
            pass_message(w, from, to, LONG);
    for (uint32_t rank = 0; rank < w->ranks; rank++)
        reconnections += msg_info(w->at[rank]).reconnections;
    assert_true(reconnections > 0);
}

static void fail_each_port_in_turn(struct world *w UNUSED, unsigned percent)
{
    static const char *const script[] = {"port mlx5_0:1 down", "port mlx5_0:1 up",
                                         "port mlx5_0:2 down", "port mlx5_0:2 up",
                                         "port mlx5_0:1 down"};

    play(script, COUNT_OF(script), percent);
}

static void run_with_failing_ports(unsigned flags)
{
    struct world *w = world_on(3, "mlx5_0:1", "mlx5_0:2", flags);

    traffic_run(w, (struct traffic){1500, true, fail_each_port_in_turn});
    assert_reconnected(w);
}

static void nothing_is_lost_or_doubled_when_ports_fail(void **state UNUSED)
{
    run_with_failing_ports(0);
}

static void nor_with_buffers_for_each_peer(void **state UNUSED)
{
    run_with_failing_ports(RDMX_MSG_NO_SRQ);
}

static void leave_one_crossed_pair(struct world *w UNUSED, unsigned percent)
{
    static const char *const script[] = {"port mlx5_0:1 down", "port mlx5_1:2 down"};

    play(script, COUNT_OF(script), percent);
}

static void the_one_pair_of_ports_that_works_is_found(void **state UNUSED)
{
    struct rdmx_ctx *ports[] = {port_named("mlx5_0:1"), port_named("mlx5_0:2"),
                                port_named("mlx5_1:1"), port_named("mlx5_1:2")};
    struct world *w = world_new(2);

    add_on(w, 0, ports, 2, (struct rdmx_msg_opts){0});
    add_on(w, 1, ports + 2, 2, (struct rdmx_msg_opts){0});
    world_introduce(w);
    traffic_run(w, (struct traffic){1500, false, leave_one_crossed_pair});
    assert_reconnected(w);
}

static void pairs_of_ranks_spread_over_the_ports(void **state UNUSED)
{
    struct world *w = world_on(3, "mlx5_0:1", "mlx5_0:2", 0);

    for (uint32_t rank = 1; rank < 3; rank++)
        world_connect(w, 0, rank);
    control("port mlx5_0:1 down");
    for (uint32_t rank = 1; rank < 3; rank++)
        pass_message(w, 0, rank, LONG);
    assert_int_equal(msg_info(w->at[1]).reconnections, 0);
}

static void a_lone_port_that_returns_in_time_carries_on(void **state UNUSED)
{
    struct rdmx_ctx *port = port_named("mlx5_0:1");
    struct world *w = world_new(2);
    char in[4];

    for (uint32_t rank = 0; rank < 2; rank++)
        add_on(w, rank, &port, 1, (struct rdmx_msg_opts){0});
    world_introduce(w);
    pass_message(w, 0, 1, 8);
    control("port mlx5_0:1 down");
    assert_ok(rdmx_msg_send(w->at[0], 1, "abc", 4, NULL, 0, RDMX_MSG_NOW));
    for (uint64_t since = clock_us(); msg_info(w->at[0]).connections; keep_waiting(since))
        world_turn(w);
    control("port mlx5_0:1 up");
    assert_ok(rdmx_msg_recv(w->at[1], 0, in, sizeof(in), NULL, 1, 0));
    expect(w, 1, 1, 0);
    assert_string_equal(in, "abc");
}

static void kill_the_first_device(struct world *w UNUSED, unsigned percent)
{
    play((const char *[]){"fatal mlx5_1"}, 1, percent);
}

/* These come last, since the devices do not come back. */
static void nothing_is_lost_when_a_device_dies(void **state UNUSED)
{
    struct world *w = world_on(3, "mlx5_1:1", "mlx5_0:1", 0);

    traffic_run(w, (struct traffic){1500, false, kill_the_first_device});
    assert_reconnected(w);
}

static void fall_asleep(struct world *w)
{
    uint64_t since = clock_us();

    do {
        keep_waiting(since);
        world_turn(w);
    } while (rdmx_msg_arm(w->at[0]) != 0 || turns_readable(rdmx_msg_fd(w->at[0]), QUIET_US));
}

static void a_dead_device_does_not_keep_a_sleeper_awake(void **state UNUSED)
{
    struct world *w = world_on(2, "mlx5_2:1", "mlx5_0:1", RDMX_MSG_WAKEUP);

    pass_message(w, 0, 1, 8);
    fall_asleep(w);
    control("fatal mlx5_2");
    pass_message(w, 0, 1, LONG);
    fall_asleep(w);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(nothing_is_lost_or_doubled_when_ports_fail, mend_ports),
        cmocka_unit_test_teardown(nor_with_buffers_for_each_peer, mend_ports),
        cmocka_unit_test_teardown(the_one_pair_of_ports_that_works_is_found, mend_ports),
        cmocka_unit_test_teardown(pairs_of_ranks_spread_over_the_ports, mend_ports),
        cmocka_unit_test_teardown(a_lone_port_that_returns_in_time_carries_on, mend_ports),
        TEST(nothing_is_lost_when_a_device_dies),
        TEST(a_dead_device_does_not_keep_a_sleeper_awake),
    };

    return run_matching_tests(tests, argc, argv);
}
