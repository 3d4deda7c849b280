/* Remote calls. Rank 0 calls, and rank 1 serves. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "world.h"

enum handler {
    ECHO,
    KEEP,
    NEST,
    ABSENT,
};

#define BIG (300 << 10)

struct server {
    uint32_t lens[8];
    uint32_t count;
    struct rdmx_msg_caller kept;
};

static struct server server;

static void echo(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *args,
                 size_t len, void *state)
{
    assert_ptr_equal(state, &server);
    assert_int_equal((uintptr_t)args % 8, 0);
    server.lens[server.count++ % 8] = (uint32_t)len;
    assert_ok(rdmx_msg_reply(msg, caller, args, len));
}

static void keep(struct rdmx_msg *msg UNUSED, const struct rdmx_msg_caller *caller,
                 const void *args UNUSED, size_t len UNUSED, void *state UNUSED)
{
    server.kept = *caller;
    server.count++;
}

static void nest(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *args,
                 size_t len, void *state UNUSED)
{
    assert_fails(rdmx_msg_poll(msg, 0, NULL), -EDEADLK);
    assert_fails(rdmx_msg_drain(msg, 0), -EDEADLK);
    assert_fails(rdmx_msg_send(msg, caller->rank, args, len, NULL, 0, RDMX_WAIT), -EDEADLK);
    assert_ok(rdmx_msg_send(msg, caller->rank, args, len, NULL, 0, RDMX_MSG_NOW));
    assert_ok(rdmx_msg_reply(msg, caller, NULL, 0));
}

static struct world *service_open(void)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){0});

    server = (struct server){0};
    assert_ok(rdmx_msg_set_handler(w->at[1], ECHO, echo, &server));
    assert_ok(rdmx_msg_set_handler(w->at[1], KEEP, keep, NULL));
    assert_ok(rdmx_msg_set_handler(w->at[1], NEST, nest, NULL));
    return w;
}

static void start(struct world *w, uint64_t tag, struct rdmx_call call)
{
    call.rank = 1;
    assert_ok(rdmx_msg_call(w->at[0], &call, tag, 0));
}

static void await_handlers(struct world *w, uint32_t count)
{
    for (uint64_t since = clock_us(); server.count < count; keep_waiting(since))
        world_turn(w);
}

static void calls_of_any_size_run_in_order(void **state UNUSED)
{
    static const uint32_t lens[8] = {BIG, 0, 8, LONG, 231, 233, RDMX_MSG_COPY_BYTES, 1};
    struct world *w = service_open();
    uint8_t *args = random_bytes_of(BIG, 0), *replies = new_memory(8 * BIG);

    for (size_t i = 0; i < 8; i++)
        start(w, i, (struct rdmx_call){args, lens[i], replies + i * BIG, BIG, .handler = ECHO});
    for (size_t i = 0; i < 8; i++) {
        struct rdmx_msg_completion done = take(w, 0);

        assert_ok(rdmx_msg_completion_check(w->at[0], &done));
        assert_true(done.op == RDMX_MSG_OP_CALL && done.rank == 1 && done.len == lens[done.tag]);
        assert_memory_equal(replies + done.tag * BIG, args, done.len);
    }
    assert_int_equal(server.count, 8);
    assert_memory_equal(server.lens, lens, sizeof(lens));
}

static void more_calls_than_a_window_all_return(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *args = random_bytes_of(1000, 0), *replies = new_memory(300 * 500);

    world_connect(w, 0, 1);
    for (size_t i = 0; i < 300; i++)
        start(w, i, (struct rdmx_call){args + i, 200 + i, replies + i * 500, 500, .handler = ECHO});
    for (size_t i = 0; i < 300; i++) {
        assert_int_equal(expect(w, 0, i, 0).len, 200 + i);
        assert_memory_equal(replies + i * 500, args + i, 200 + i);
    }
}

static void a_late_reply_does_not_reach_the_next_call(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *body = random_bytes_of(LONG, 0), *reply = new_memory(LONG);
    struct rdmx_call call = {.reply = reply, .reply_len = LONG, .handler = KEEP};

    world_connect(w, 0, 1);
    call.timeout_us = 20000;

    uint64_t since = clock_us();

    start(w, 1, call);
    expect(w, 0, 1, -ETIMEDOUT);
    assert_true(clock_us() - since >= 20000);
    await_handlers(w, 1);

    struct rdmx_msg_caller late = server.kept;

    call.timeout_us = 0;
    start(w, 2, call);
    await_handlers(w, 2);
    assert_ok(rdmx_msg_reply(w->at[1], &late, "late", 5));
    assert_ok(rdmx_msg_reply(w->at[1], &late, body, LONG));
    assert_ok(rdmx_msg_reply(w->at[1], &server.kept, "ok", 3));
    assert_int_equal(expect(w, 0, 2, 0).len, 3);
    for (; rdmx_msg_drain(w->at[1], 0) < 0; keep_waiting(since))
        world_turn(w);
    assert_memory_equal(reply, "ok\0\0\0\0\0\0", 8);
}

static void a_call_that_times_out_before_it_leaves_never_runs(void **state UNUSED)
{
    struct world *w = service_open();

    w->stalled[1] = true;
    start(w, 1, (struct rdmx_call){new_memory(BIG), BIG, .timeout_us = 1000, .handler = ECHO});
    expect(w, 0, 1, -ETIMEDOUT);
    w->stalled[1] = false;
    start(w, 2, (struct rdmx_call){.handler = ECHO});
    expect(w, 0, 2, 0);
    assert_int_equal(server.count, 1);
}

#define VAST  (4 << 20)
#define CALLS 12

static void time_out_calls(struct world *w, struct rdmx_call call)
{
    call.timeout_us = 1000;
    w->stalled[1] = true;
    for (int i = 0; i < CALLS; i++)
        start(w, 1, call);
    for (int i = 0; i < CALLS; i++)
        expect(w, 0, 1, -ETIMEDOUT);
    w->stalled[1] = false;
}

static void a_timeout_frees_the_arguments_and_the_call_never_runs(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *args = random_bytes_of(VAST, 0), *reply = new_memory(VAST);

    pass_message(w, 0, 1, 8);

    /* Address space, since a sanitizer's shadow of freed memory stays resident. */
    size_t before = address_space_bytes();

    time_out_calls(w, (struct rdmx_call){args, VAST, .handler = ECHO});
    assert_true(address_space_bytes() < before + VAST);
    assert_ok(rdmx_msg_drain(w->at[0], PATIENCE_US));

    start(w, 2, (struct rdmx_call){args, VAST, reply, VAST, .handler = ECHO});
    expect(w, 0, 2, 0);
    assert_memory_equal(reply, args, VAST);
    assert_int_equal(server.count, 1);
    assert_int_equal(msg_info(w->at[0]).reconnections, 0);
}

static void reply_at_length(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller,
                            const void *args UNUSED, size_t len UNUSED, void *body)
{
    server.count++;
    assert_ok(rdmx_msg_reply(msg, caller, body, VAST));
}

static void replies_are_kept_only_for_calls_that_still_wait(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *body = random_bytes_of(VAST, 0), *reply = new_memory(VAST);

    assert_ok(rdmx_msg_set_handler(w->at[1], KEEP, reply_at_length, body));
    pass_message(w, 0, 1, 8);

    size_t before = address_space_bytes();

    time_out_calls(w, (struct rdmx_call){.handler = KEEP});
    start(w, 2, (struct rdmx_call){.reply = reply, .reply_len = VAST, .handler = KEEP});
    w->stalled[0] = true;
    await_handlers(w, CALLS + 1);
    for (uint64_t since = clock_us(); address_space_bytes() > before + 3 * VAST;
         keep_waiting(since))
        world_turn(w);
    w->stalled[0] = false;
    expect(w, 0, 2, 0);
    assert_memory_equal(reply, body, VAST);
}

/* The server gets one more turn each time, so the timeout meets every step of its reading. */
static void a_timeout_never_takes_arguments_from_under_their_reader(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *args = random_bytes_of(VAST, 0), *reply = new_memory(BIG);

    pass_message(w, 0, 1, 8);
    for (int turns = 0; turns < 6; turns++) {
        start(w, 1, (struct rdmx_call){args, VAST, .timeout_us = 1000, .handler = KEEP});
        for (int i = 0; i < turns; i++)
            assert_ok(rdmx_msg_poll(w->at[1], 0, NULL));
        w->stalled[1] = true;
        expect(w, 0, 1, -ETIMEDOUT);
        w->stalled[1] = false;
        start(w, 2, (struct rdmx_call){args + 1, BIG, reply, BIG, .handler = ECHO});
        expect(w, 0, 2, 0);
        assert_memory_equal(reply, args + 1, BIG);
    }
    assert_int_equal(msg_info(w->at[0]).reconnections, 0);
}

static long page_faults(void)
{
    struct rusage usage;

    assert_ok(getrusage(RUSAGE_SELF, &usage));
    return usage.ru_minflt;
}

static void echo_whole(struct world *w, const uint8_t *args, size_t len, uint8_t *reply)
{
    start(w, 1, (struct rdmx_call){args, len, reply, len, .handler = ECHO});
    assert_int_equal(expect(w, 0, 1, 0).len, len);
    assert_int_equal(memcmp(reply, args, len), 0);
}

static void long_calls_share_memory_that_goes_once_it_is_idle(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *args = random_bytes_of(VAST, 0), *reply = new_memory(VAST);

    echo_whole(w, args, BIG, reply);

    long faults = page_faults();
    size_t before = address_space_bytes();

    for (size_t i = 1; i <= CALLS; i++)
        echo_whole(w, args + i, BIG - i, reply);
    assert_true(page_faults() - faults < 2L * CALLS * (BIG / getpagesize()));

    echo_whole(w, args, VAST, reply);
    for (uint64_t since = clock_us(); address_space_bytes() >= before + VAST; keep_waiting(since))
        world_turn(w);
}

static void failures_name_their_cause(void **state UNUSED)
{
    struct world *w = service_open();
    uint8_t *bytes = new_memory(LONG);

    start(w, 1, (struct rdmx_call){.handler = ABSENT});
    expect(w, 0, 1, -ENOSYS);
    start(w, 2, (struct rdmx_call){bytes, 9, bytes, 8, .handler = ECHO});
    assert_int_equal(expect(w, 0, 2, -EMSGSIZE).len, 9);
    start(w, 3, (struct rdmx_call){bytes, LONG, bytes, 8, .handler = ECHO});
    assert_int_equal(expect(w, 0, 3, -EMSGSIZE).len, LONG);

    assert_fails(rdmx_msg_call(w->at[0], NULL, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_call(w->at[0], &(struct rdmx_call){.handler = 256}, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_set_handler(w->at[0], RDMX_MSG_MAX_HANDLERS, echo, NULL), -EINVAL);
    assert_fails(rdmx_msg_reply(w->at[0], &(struct rdmx_msg_caller){.rank = 7}, NULL, 0), -EINVAL);
}

static void a_handler_may_send_but_not_wait(void **state UNUSED)
{
    struct world *w = service_open();
    char in[4];

    start(w, 1, (struct rdmx_call){"abc", 4, .handler = NEST});
    expect(w, 0, 1, 0);
    assert_returns(rdmx_msg_recv(w->at[0], 1, in, sizeof(in), NULL, 0, RDMX_WAIT), 4);
    assert_string_equal(in, "abc");
}

static void calls_pass_messages_that_nobody_receives(void **state UNUSED)
{
    static const uint8_t block[RDMX_MSG_COPY_BYTES];
    struct world *w = service_open();
    struct rdmx_msg_completion done;

    for (uint32_t i = 0; i < 100; i++)
        assert_ok(rdmx_msg_send(w->at[i % 2], 1 - i % 2, block, sizeof(block), NULL, 0, 0));
    for (uint64_t since = clock_us(); msg_info(w->at[1]).held_bytes < 120 << 10;
         keep_waiting(since))
        world_turn(w);
    start(w, 1, (struct rdmx_call){.handler = ECHO});
    while ((done = take(w, 0)).op != RDMX_MSG_OP_CALL)
        assert_ok(done.status);
    assert_ok(done.status);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(calls_of_any_size_run_in_order),
        TEST(more_calls_than_a_window_all_return),
        TEST(a_late_reply_does_not_reach_the_next_call),
        TEST(a_call_that_times_out_before_it_leaves_never_runs),
        TEST(a_timeout_frees_the_arguments_and_the_call_never_runs),
        TEST(replies_are_kept_only_for_calls_that_still_wait),
        TEST(a_timeout_never_takes_arguments_from_under_their_reader),
        TEST(long_calls_share_memory_that_goes_once_it_is_idle),
        TEST(failures_name_their_cause),
        TEST(a_handler_may_send_but_not_wait),
        TEST(calls_pass_messages_that_nobody_receives),
    };

    return run_matching_tests(tests, argc, argv);
}
