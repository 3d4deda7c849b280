/* Many messages, slow receivers, many peers, and the memory that they take. */
#include <unistd.h>

#include "world.h"

static const struct rdmx_msg_opts defaults = {0};

static struct rdmx_msg_info run_mix(unsigned flags)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){.flags = flags, .requests = 256});

    traffic_run(w, (struct traffic){.messages = 1500, .stalls = true});
    return msg_info(w->at[0]);
}

static void mixed_sizes_survive_without_rings_or_coalescing(void **state UNUSED)
{
    struct rdmx_msg_info info = run_mix(RDMX_MSG_NO_RINGS | RDMX_MSG_NO_COALESCING);

    assert_int_equal(info.ring_packets, 0);
    assert_true(info.packets >= 2 * 1500);
}

static void mixed_sizes_survive_with_buffers_for_each_peer(void **state UNUSED)
{
    assert_int_equal(run_mix(RDMX_MSG_NO_SRQ).reconnections, 0);
}

static void receive_numbers(struct world *w, uint32_t from, uint64_t count)
{
    for (uint64_t i = 0, got[128]; i < count; i++) {
        assert_ok(rdmx_msg_recv(w->at[0], from, got, sizeof(got), NULL, i, 0));
        expect(w, 0, i, 0);
        assert_int_equal(got[0], i);
    }
}

static void a_receiver_that_never_asks_holds_one_window(void **state UNUSED)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){.window_bytes = 32 << 10});
    uint64_t sent[128] = {0};

    world_connect(w, 1, 0);
    for (int i = 0; i < 2000; i++) {
        int rc = rdmx_msg_send(w->at[1], 0, sent, sizeof(sent), NULL, 0, RDMX_MSG_NOW);

        assert_true(rc == 0 || rc == -EAGAIN);
        sent[0] += rc == 0;
        world_turn(w);
    }
    assert_in_range(sent[0], 16, 32);
    assert_true(msg_info(w->at[0]).held_bytes <= 32 << 10);
    receive_numbers(w, 1, sent[0]);
    for (int i = 0; i < 40; i++)
        pass_message(w, 1, 0, 4000);
}

static void need_shared_receives(void)
{
    if (ctx_info(new_ctx((struct rdmx_ctx_opts){0})).link == RDMX_LINK_LAYER_IWARP)
        skip();
}

/* More than the SRQ has, for longer than both the device's retries and the endpoint's timeout. */
static void a_stall_that_empties_the_srq_loses_nothing(void **state UNUSED)
{
    need_shared_receives();

    struct world *w = world_open(5, (struct rdmx_msg_opts){.timeout_us = 2000000});
    uint64_t before = msg_info(w->at[0]).buffer_bytes;

    for (uint32_t rank = 1; rank < 5; rank++)
        pass_message(w, rank, 0, 0);
    w->stalled[0] = true;
    for (uint32_t rank = 1; rank < 5; rank++)
        for (uint64_t sent[128] = {0}; sent[0] < 16; sent[0]++)
            assert_ok(rdmx_msg_send(w->at[rank], 0, sent, sizeof(sent), NULL, 0, RDMX_MSG_NOW));
    for (uint64_t since = clock_us(); clock_us() - since < 3000000; usleep(1000))
        world_turn(w);

    w->stalled[0] = false;
    for (uint32_t rank = 1; rank < 5; rank++)
        receive_numbers(w, rank, 16);
    assert_true(msg_info(w->at[0]).reconnections > 0);
    assert_true(msg_info(w->at[0]).buffer_bytes > before);
}

static struct rdmx_msg_info serve_peers(uint32_t peers, struct rdmx_msg_opts opts)
{
    struct world *w = world_open(peers + 1, opts);

    for (uint32_t rank = 1; rank <= peers; rank++)
        w->stalled[rank] = true; /* so that a turn is short */
    for (uint32_t rank = 1; rank <= peers; rank++) {
        w->stalled[rank] = false;
        for (size_t i = 0; i < 40; i++)
            pass_message(w, rank, 0, i % 10 ? i : 4000);
        w->stalled[rank] = true;
    }

    struct rdmx_msg_info info = msg_info(w->at[0]);

    assert_int_equal(info.connections, peers);
    release(w);
    return info;
}

static void receive_memory_is_flat_from_2_to_64_peers(void **state UNUSED)
{
    need_shared_receives();

    const struct rdmx_msg_opts two_rings = {.rings = 2}, no_srq = {.flags = RDMX_MSG_NO_SRQ};
    struct rdmx_msg_info few = serve_peers(2, two_rings), many = serve_peers(64, two_rings);

    assert_int_equal(many.buffer_bytes, few.buffer_bytes);
    assert_true(many.ring_bytes <= 32 << 10);
    assert_true(serve_peers(6, no_srq).buffer_bytes > 2 * serve_peers(2, no_srq).buffer_bytes);
}

static bool keeps_order(const struct world *w)
{
    return ctx_info(w->ctx).write_order == RDMX_NATIVE;
}

static void talk_until_it_has_a_ring(struct world *w, uint32_t rank)
{
    if (!keeps_order(w))
        skip();
    for (uint64_t since = clock_us(); msg_info(w->at[rank]).ring_packets == 0;
         keep_waiting(since)) {
        for (uint64_t i = 0; i < 40; i++)
            while (rdmx_msg_send(w->at[rank], 0, &i, sizeof(i), NULL, 0, RDMX_MSG_NOW) < 0) {
                world_turn(w);
                keep_waiting(since);
            }
        receive_numbers(w, rank, 40);
    }
}

static void mixed_sizes_survive_stalled_receivers(void **state UNUSED)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){.requests = 256, .rings = 2});

    /* On a slow machine the mix alone may not be busy enough to earn one. */
    if (keeps_order(w))
        talk_until_it_has_a_ring(w, 1);

    uint64_t before = msg_info(w->at[1]).ring_packets;

    traffic_run(w, (struct traffic){.messages = 1500, .stalls = true});
    assert_int_equal(msg_info(w->at[1]).ring_packets > before, keeps_order(w));
}

static void a_ring_moves_to_the_busier_peer(void **state UNUSED)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){.rings = 1});

    talk_until_it_has_a_ring(w, 1);
    talk_until_it_has_a_ring(w, 2);
    assert_int_equal(msg_info(w->at[0]).ring_bytes, 16 << 10);

    uint64_t before = msg_info(w->at[1]).ring_packets;

    pass_message(w, 1, 0, 8);
    assert_int_equal(msg_info(w->at[1]).ring_packets, before);
}

/* Empty receives of a held message complete at once, so rank 0 always has a completion to take. */
static void a_busy_ring_does_not_starve_other_peers(void **state UNUSED)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){.rings = 2});
    struct rdmx_msg_completion done;

    pass_message(w, 2, 0, 8);
    talk_until_it_has_a_ring(w, 1);
    for (int i = 0; i < 2; i++) {
        assert_ok(rdmx_msg_send(w->at[1], 0, "ring", 5, NULL, 0, RDMX_MSG_NOW));
        assert_ok(rdmx_msg_drain(w->at[1], PATIENCE_US));
        assert_ok(rdmx_msg_poll(w->at[0], 0, NULL));
    }

    uint64_t before = msg_info(w->at[0]).held_bytes;

    assert_ok(rdmx_msg_send(w->at[2], 0, "send", 5, NULL, 0, RDMX_MSG_NOW));
    assert_ok(rdmx_msg_drain(w->at[2], PATIENCE_US));
    for (int i = 0; i < 1000; i++) {
        assert_ok(rdmx_msg_recv(w->at[0], 1, NULL, 0, NULL, 0, 0));
        assert_returns(rdmx_msg_poll(w->at[0], 1, &done), 1);
    }
    assert_true(msg_info(w->at[0]).held_bytes > before);
}

static void messages_share_packets(void **state UNUSED)
{
    static uint64_t numbers[500];
    struct world *w = world_open(2, defaults);

    for (uint64_t i = 0; i < COUNT_OF(numbers); i++) {
        numbers[i] = i;
        assert_ok(rdmx_msg_send(w->at[1], 0, &numbers[i], 8, NULL, i, 0)); /* they wait in line */
    }
    receive_numbers(w, 1, COUNT_OF(numbers));
    assert_int_equal(msg_info(w->at[1]).packets, 1);

    for (uint64_t i = 0; i < 10; i++)
        assert_ok(rdmx_msg_send(w->at[1], 0, &i, 8, NULL, 0, RDMX_MSG_NOW | RDMX_MSG_MORE));
    receive_numbers(w, 1, 10);
    assert_int_equal(msg_info(w->at[1]).packets, 2);
}

static void packet_numbers_wrap(void **state UNUSED)
{
    struct world *w = world_open(2, defaults);

    if (ctx_info(w->ctx).link != RDMX_LINK_LAYER_SHM)
        skip();
    world_connect(w, 1, 0);
    for (uint64_t i = 0, got; i < 140000; i++) {
        assert_returns(rdmx_msg_send(w->at[1], 0, &i, 8, NULL, 0, RDMX_WAIT), 8);
        assert_returns(rdmx_msg_recv(w->at[0], 1, &got, 8, NULL, 0, RDMX_WAIT), 8);
        assert_int_equal(got, i);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(mixed_sizes_survive_stalled_receivers),
        TEST(mixed_sizes_survive_without_rings_or_coalescing),
        TEST(mixed_sizes_survive_with_buffers_for_each_peer),
        TEST(a_receiver_that_never_asks_holds_one_window),
        TEST(a_stall_that_empties_the_srq_loses_nothing),
        TEST(receive_memory_is_flat_from_2_to_64_peers),
        TEST(a_ring_moves_to_the_busier_peer),
        TEST(a_busy_ring_does_not_starve_other_peers),
        TEST(messages_share_packets),
        TEST(packet_numbers_wrap),
    };

    return run_matching_tests(tests, argc, argv);
}
