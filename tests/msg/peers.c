/* Finding peers, sleeping until they speak, and losing them. */
#include <sys/epoll.h>
#include <unistd.h>

#include "support/peer.h"
#include "world.h"

static const struct rdmx_msg_opts defaults = {0};

static void only_the_chosen_and_the_used_connect(void **state UNUSED)
{
    struct world *w = world_open(5, defaults);

    assert_int_equal(msg_info(w->at[0]).connections, 0);
    world_connect(w, 0, 1);
    assert_int_equal(msg_info(w->at[0]).connections, 1);
    pass_message(w, 3, 0, 8);
    assert_int_equal(msg_info(w->at[0]).connections, 2);
    assert_int_equal(msg_info(w->at[2]).connections + msg_info(w->at[4]).connections, 0);
}

static void addresses_are_checked_and_may_come_late(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct world *w = world_new(2), *other = world_open(2, defaults);
    struct rdmx_msg_addr addrs[2];

    world_add(w, 0, ctx, defaults);
    world_add(w, 1, ctx, defaults);
    assert_ok(rdmx_msg_pack(w->at[1], &addrs[0]));
    addrs[1] = addrs[0];
    addrs[1].bytes[30] ^= 1;
    assert_fails(rdmx_msg_add_peers(w->at[0], addrs, 2), -EBADMSG);
    assert_ok(rdmx_msg_pack(other->at[1], &addrs[1]));
    assert_fails(rdmx_msg_add_peers(w->at[0], addrs, 2), -EEXIST);
    assert_fails(rdmx_msg_send(w->at[0], 1, NULL, 0, NULL, 0, 0), -ENOENT);

    assert_ok(rdmx_msg_add_peers(w->at[0], addrs, 1));
    assert_ok(rdmx_msg_send(w->at[0], 1, NULL, 0, NULL, 1, 0));
    for (uint64_t since = clock_us(); clock_us() - since < 30000; usleep(1000))
        world_turn(w);
    assert_int_equal(msg_info(w->at[0]).connections, 0);
    world_introduce(w);
    expect(w, 0, 1, 0);
}

static void a_closed_peers_last_messages_still_arrive(void **state UNUSED)
{
    struct world *w = world_open(2, defaults);
    uint64_t got;

    pass_message(w, 1, 0, 8);
    for (uint64_t i = 0; i < 20; i++)
        assert_ok(rdmx_msg_send(w->at[1], 0, &i, 8, NULL, 0, RDMX_MSG_NOW | RDMX_MSG_MORE));
    rdmx_msg_close(w->at[1]);
    w->at[1] = NULL;

    assert_ok(rdmx_msg_send(w->at[0], 1, new_memory(LONG), LONG, NULL, 99, 0));
    expect(w, 0, 99, -ECONNRESET);
    for (uint64_t i = 0; i < 20; i++) {
        assert_returns(rdmx_msg_recv(w->at[0], 1, &got, 8, NULL, 0, RDMX_WAIT), 8);
        assert_int_equal(got, i);
    }
    assert_fails(rdmx_msg_recv(w->at[0], 1, &got, 8, NULL, 0, 0), -ECONNRESET);
    assert_fails(rdmx_msg_drain(w->at[0], PATIENCE_US), -ECONNRESET);
    assert_ok(rdmx_msg_drain(w->at[0], PATIENCE_US));
}

static void keep_caller(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller,
                        const void *args UNUSED, size_t len UNUSED, void *state)
{
    *(struct rdmx_msg_caller *)state = *caller;
    assert_fails(rdmx_msg_drop_peer(msg, caller->rank), -EDEADLK);
}

/* Rank 1 calls rank 0, whose handler leaves the reply for later. */
static struct rdmx_msg_caller unanswered_call(struct world *w, uint64_t *reply)
{
    struct rdmx_call call = {.reply = reply, .reply_len = sizeof(*reply)};
    struct rdmx_msg_caller caller = {0};

    assert_ok(rdmx_msg_set_handler(w->at[0], 0, keep_caller, &caller));
    assert_ok(rdmx_msg_call(w->at[1], &call, 7, 0));
    for (uint64_t since = clock_us(); caller.rank != 1; keep_waiting(since))
        world_turn(w);
    assert_ok(rdmx_msg_set_handler(w->at[0], 0, NULL, NULL));
    return caller;
}

static void a_dropped_peer_fails_at_once_and_is_told(void **state UNUSED)
{
    struct world *w = world_open(4, defaults);
    struct rdmx_msg_completion done;
    uint64_t word;

    pass_message(w, 1, 0, 8);
    assert_ok(rdmx_msg_recv(w->at[0], 1, &word, 8, NULL, 1, 0));
    assert_ok(rdmx_msg_recv(w->at[1], 0, &word, 8, NULL, 2, 0));
    assert_ok(rdmx_msg_drop_peer(w->at[0], 1));
    assert_returns(rdmx_msg_poll(w->at[0], 1, &done), 1);
    assert_fails(rdmx_msg_completion_check(w->at[0], &done), -EHOSTDOWN);
    expect(w, 1, 2, -ECONNRESET);
    assert_ok(rdmx_msg_drop_peer(w->at[0], 1));

    assert_ok(rdmx_msg_drop_peer(w->at[0], 2));
    assert_fails(rdmx_msg_send(w->at[0], 2, &word, 8, NULL, 0, 0), -EHOSTDOWN);
    assert_fails(rdmx_msg_drop_peer(w->at[0], 4), -EINVAL);
    assert_fails(rdmx_msg_drop_peer(NULL, 0), -EINVAL);
    pass_message(w, 0, 3, LONG);
}

static void all_that_a_dropped_peer_delivered_can_be_received(void **state UNUSED)
{
    struct world *w = world_open(2, defaults);
    uint64_t got;

    /* Enough for a ring, where the device has them. */
    for (uint64_t since = clock_us(); clock_us() - since < 600000;)
        pass_message(w, 1, 0, 8);
    /* And for the acknowledgements, so that the whole window is free. */
    for (uint64_t since = clock_us(); clock_us() - since < 300000; usleep(1000))
        world_turn(w);
    for (uint64_t i = 0, since = clock_us(); i < 50; i++)
        for (; rdmx_msg_send(w->at[1], 0, &i, 8, NULL, 0, RDMX_MSG_NOW) < 0; keep_waiting(since))
            world_turn(w);
    w->stalled[0] = ctx_info(w->ctx).link == RDMX_LINK_LAYER_SHM;
    for (uint64_t since = clock_us(); rdmx_msg_drain(w->at[1], 0) < 0; keep_waiting(since)) {
        w->stalled[0] &= clock_us() - since < 100000; /* an unlucky window needs an answer */
        world_turn(w);
    }
    assert_ok(rdmx_msg_drop_peer(w->at[0], 1));
    for (uint64_t i = 0; i < 50; i++) {
        assert_returns(rdmx_msg_recv(w->at[0], 1, &got, 8, NULL, 0, RDMX_WAIT), 8);
        assert_int_equal(got, i);
    }
}

static void await_any(struct world *w, uint64_t tag)
{
    static uint64_t word;

    assert_ok(rdmx_msg_recv(w->at[0], RDMX_ANY_RANK, &word, sizeof(word), NULL, tag, 0));
}

static void each_loss_fails_one_receive_from_any_rank(void **state UNUSED)
{
    struct world *w = world_open(4, (struct rdmx_msg_opts){0});

    for (uint32_t rank = 1; rank < 4; rank++)
        pass_message(w, rank, 0, 8);
    await_any(w, 1);
    await_any(w, 2);
    assert_ok(rdmx_msg_drop_peer(w->at[1], 0));
    assert_int_equal(expect(w, 0, 1, -ECONNRESET).rank, 1);
    assert_says("gave us up");
    for (int i = 0; i < 2; i++)
        assert_ok(rdmx_msg_send(w->at[2], 0, "last", 5, NULL, 0, RDMX_MSG_NOW));
    assert_int_equal(expect(w, 0, 2, 0).rank, 2);

    /* With no receive waiting, the loss comes after the peer's messages. */
    assert_ok(rdmx_msg_drain(w->at[2], PATIENCE_US));
    assert_ok(rdmx_msg_drop_peer(w->at[0], 2));
    for (uint64_t tag = 3; tag <= 5; tag++)
        await_any(w, tag);
    assert_int_equal(expect(w, 0, 3, 0).rank, 2);
    assert_int_equal(expect(w, 0, 4, -EHOSTDOWN).rank, 2);
    assert_ok(rdmx_msg_send(w->at[3], 0, "more", 5, NULL, 0, RDMX_MSG_NOW));
    assert_int_equal(expect(w, 0, 5, 0).rank, 3);
}

static void peers_that_close_fail_receives_from_any_rank_only_when_none_is_left(void **state UNUSED)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){0});

    pass_message(w, 1, 0, 8);
    pass_message(w, 2, 0, 8);
    for (uint64_t tag = 1; tag <= 3; tag++)
        await_any(w, tag);
    assert_ok(rdmx_msg_recv(w->at[0], 1, NULL, 0, NULL, 4, 0));
    world_close(w, 1);
    expect(w, 0, 4, -ECONNRESET);
    assert_ok(rdmx_msg_send(w->at[2], 0, "last", 5, NULL, 0, RDMX_MSG_NOW));
    expect(w, 0, 1, 0);
    world_close(w, 2);
    expect(w, 0, 2, -ECONNRESET);
    expect(w, 0, 3, -ECONNRESET);
    assert_fails(rdmx_msg_recv(w->at[0], RDMX_ANY_RANK, NULL, 0, NULL, 0, RDMX_WAIT), -ECONNRESET);
}

static void a_successor_takes_a_lost_rank_and_nothing_of_its_past(void **state UNUSED)
{
    struct world *w = world_open(2, defaults), *heirs = world_new(2);
    uint64_t reply = 0, stale = 1, fresh = 2, last = 3;
    struct rdmx_msg_caller first = unanswered_call(w, &reply);
    struct rdmx_msg_addr addrs[2], ours;

    assert_ok(rdmx_msg_send(w->at[1], 0, &last, 8, NULL, 0, RDMX_MSG_NOW));
    for (uint64_t since = clock_us(); !msg_info(w->at[0]).held_bytes; keep_waiting(since))
        world_turn(w);
    world_add(heirs, 1, w->ctx, defaults);
    assert_ok(rdmx_msg_pack(heirs->at[1], &addrs[0]));
    assert_fails(rdmx_msg_add_peers(w->at[0], addrs, 1), -EEXIST);
    assert_ok(rdmx_msg_drop_peer(w->at[0], 1));
    assert_fails(rdmx_msg_add_peers(w->at[0], addrs, 1), -EBUSY);
    assert_returns(rdmx_msg_recv(w->at[0], 1, &reply, 8, NULL, 0, RDMX_WAIT), 8);
    assert_int_equal(reply, last);

    /* A call that fails leaves the rank as it was. */
    assert_ok(rdmx_msg_pack(w->at[1], &addrs[1]));
    assert_fails(rdmx_msg_add_peers(w->at[0], addrs, 2), -EEXIST);
    assert_fails(rdmx_msg_send(w->at[0], 1, &last, 8, NULL, 0, 0), -EHOSTDOWN);

    assert_ok(rdmx_msg_add_peers(w->at[0], addrs, 1));
    assert_ok(rdmx_msg_reply(w->at[0], &first, &stale, 8));
    world_close(w, 1);
    w->at[1] = heirs->at[1];
    heirs->at[1] = NULL;
    assert_ok(rdmx_msg_pack(w->at[0], &ours));
    assert_ok(rdmx_msg_add_peers(w->at[1], &ours, 1));

    struct rdmx_msg_caller second = unanswered_call(w, &reply);

    assert_int_equal(second.id, first.id);
    assert_ok(rdmx_msg_reply(w->at[0], &first, &stale, 8));
    assert_ok(rdmx_msg_reply(w->at[0], &second, &fresh, 8));
    expect(w, 1, 7, 0);
    assert_int_equal(reply, fresh);
    pass_message(w, 0, 1, LONG);
    pass_message(w, 1, 0, 8);
}

/* ---- With rank 2 in another process ---- */

struct far {
    struct rdmx_msg *msg;
};

static void far_open(void *state, void *arg)
{
    struct far *far = state;
    struct rdmx_msg_addr *addr = arg;
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .flags = RDMX_MSG_WAKEUP};

    assert_ok(rdmx_msg_open(new_ctx((struct rdmx_ctx_opts){0}), 2, 3, &opts, &far->msg));
    assert_ok(rdmx_msg_add_peers(far->msg, addr, 1));
    assert_ok(rdmx_msg_pack(far->msg, addr));
}

static void far_echo(void *state, void *arg)
{
    struct far *far = state;
    static uint8_t bytes[LONG];

    for (int i = 0; i < *(int *)arg; i++) {
        int len = rdmx_msg_recv(far->msg, 0, bytes, LONG, NULL, 0, RDMX_WAIT);

        assert_true(len >= 0);
        assert_returns(rdmx_msg_send(far->msg, 0, bytes, len, NULL, 0, RDMX_WAIT), len);
    }
    assert_ok(rdmx_msg_drain(far->msg, PATIENCE_US));
}

static struct world *world_with(struct peer *far, struct rdmx_msg_opts opts)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct world *w = world_new(3);
    struct rdmx_msg_addr addr;

    world_add(w, 0, ctx, opts);
    world_add(w, 1, ctx, defaults);
    w->ranks = 2;
    world_introduce(w);
    assert_ok(rdmx_msg_pack(w->at[0], &addr));
    peer_call(far, far_open, &addr, sizeof(addr));
    assert_ok(rdmx_msg_add_peers(w->at[0], &addr, 1));
    return w;
}

static void close_fd(void *fd)
{
    close(*(int *)fd);
}

static struct rdmx_msg_completion sleep_for_one(struct rdmx_msg *msg, int epoll_fd)
{
    struct rdmx_msg_completion done;

    for (uint64_t since = clock_us(); rdmx_msg_poll(msg, 1, &done) == 0; keep_waiting(since))
        if (rdmx_msg_arm(msg) == 0)
            assert_returns(epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, PATIENCE_US / 1000),
                           1);
    return done;
}

static void both_ends_can_sleep_in_epoll(void **state UNUSED)
{
    struct peer *far = peer_fork();
    struct rdmx_msg *msg = world_with(far, (struct rdmx_msg_opts){.flags = RDMX_MSG_WAKEUP})->at[0];
    uint8_t *out = random_bytes_of(LONG, 0), *in = new_memory(LONG);
    int *epoll_fd = new_memory(sizeof(int)), rounds = 100;

    *epoll_fd = epoll_create1(0);
    own(epoll_fd, close_fd);
    assert_ok(epoll_ctl(*epoll_fd, EPOLL_CTL_ADD, rdmx_msg_fd(msg),
                        &(struct epoll_event){.events = EPOLLIN}));
    peer_start(far, far_echo, &rounds, sizeof(rounds));
    for (int i = 0; i < rounds; i++) {
        size_t len = i % 10 == 5 ? LONG : (size_t)i;

        assert_ok(rdmx_msg_recv(msg, 2, in, LONG, NULL, 0, 0));
        assert_ok(rdmx_msg_send(msg, 2, out, len, NULL, 0, 0));
        assert_ok(sleep_for_one(msg, *epoll_fd).status);
        assert_ok(sleep_for_one(msg, *epoll_fd).status);
        assert_memory_equal(in, out, len);
    }
    peer_finish(far, &rounds, sizeof(rounds));

    /* A deadline wakes it too. */
    assert_ok(rdmx_msg_call(msg, &(struct rdmx_call){.rank = 2, .timeout_us = 5000}, 0, 0));
    assert_int_equal(sleep_for_one(msg, *epoll_fd).status, -ETIMEDOUT);
    assert_ok(rdmx_msg_drain(msg, PATIENCE_US));
}

static void a_message_makes_the_descriptor_readable(void **state UNUSED)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){.flags = RDMX_MSG_WAKEUP});
    int quiet = 0;

    pass_message(w, 1, 0, 8);

    /* The timer would wake it as well, but not every time so soon. */
    for (uint64_t since = clock_us(); quiet < 5; keep_waiting(since)) {
        world_turn(w);
        if (rdmx_msg_arm(w->at[0]) != 0 || turns_readable(rdmx_msg_fd(w->at[0]), QUIET_US))
            continue;
        assert_ok(rdmx_msg_send(w->at[1], 0, NULL, 0, NULL, 0, RDMX_MSG_NOW));
        quiet = turns_readable(rdmx_msg_fd(w->at[0]), 50000) ? quiet + 1 : 0;
        assert_ok(rdmx_msg_recv(w->at[0], 1, NULL, 0, NULL, 0, RDMX_WAIT));
    }
}

static void a_killed_peer_fails_its_requests_and_no_others(void **state UNUSED)
{
    struct peer *far = peer_fork();
    struct world *w = world_with(far, (struct rdmx_msg_opts){.timeout_us = 3000000});
    struct rdmx_msg *msg = w->at[0];
    uint8_t *bytes = new_memory(LONG);
    int rounds = 1;

    peer_start(far, far_echo, &rounds, sizeof(rounds));
    assert_ok(rdmx_msg_send(msg, 2, NULL, 0, NULL, 0, RDMX_WAIT));
    assert_ok(rdmx_msg_recv(msg, 2, NULL, 0, NULL, 0, RDMX_WAIT));
    peer_finish(far, &rounds, sizeof(rounds));

    assert_ok(rdmx_msg_send(msg, 2, bytes, LONG, NULL, 1, 0));
    assert_ok(rdmx_msg_recv(msg, 2, bytes, LONG, NULL, 2, 0));
    assert_ok(rdmx_msg_call(msg, &(struct rdmx_call){.rank = 2, .timeout_us = UINT64_MAX}, 3, 0));
    assert_ok(rdmx_msg_poll(msg, 0, NULL));
    peer_kill(far);
    for (uint64_t tag = 1; tag <= 3; tag++)
        assert_int_equal(expect(w, 0, tag, -EHOSTUNREACH).rank, 2);
    assert_fails(rdmx_msg_send(msg, 2, NULL, 0, NULL, 0, 0), -EHOSTUNREACH);
    assert_says("rank 2 is lost: it did not answer within 3000 ms");
    pass_message(w, 0, 1, LONG);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(only_the_chosen_and_the_used_connect),
        TEST(addresses_are_checked_and_may_come_late),
        TEST(a_closed_peers_last_messages_still_arrive),
        TEST(a_dropped_peer_fails_at_once_and_is_told),
        TEST(all_that_a_dropped_peer_delivered_can_be_received),
        TEST(each_loss_fails_one_receive_from_any_rank),
        TEST(peers_that_close_fail_receives_from_any_rank_only_when_none_is_left),
        TEST(a_successor_takes_a_lost_rank_and_nothing_of_its_past),
        TEST(both_ends_can_sleep_in_epoll),
        TEST(a_message_makes_the_descriptor_readable),
        TEST(a_killed_peer_fails_its_requests_and_no_others),
    };

    return run_matching_tests(tests, argc, argv);
}
