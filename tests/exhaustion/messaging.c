/* Two messaging endpoints, short of everything in turn. */
#include <string.h>

#include <rdmx/rdmx_msg.h>

#include "exhaustion/sweep.h"

#define LARGE_BYTES (3 * RDMX_MSG_COPY_BYTES)
#define REQUESTS    5

/* After a shortage, how long the endpoints get to do what may have become impossible. */
#define GRACE_US 50000

static void echo(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *args,
                 size_t len, void *state UNUSED)
{
    (void)STEP(rdmx_msg_reply(msg, caller, args, len));
}

/* An endpoint that closes waits for its peer, which this thread could then no longer poll. */
static void settle(void *both)
{
    struct rdmx_msg **ends = both;

    for (uint64_t since = clock_us();; keep_waiting(since)) {
        int first = rdmx_msg_drain(ends[0], 1), second = rdmx_msg_drain(ends[1], 1);

        if (first != -ETIMEDOUT && second != -ETIMEDOUT)
            return;
    }
}

static bool open_ends(struct rdmx_msg *ends[2])
{
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .requests = 8};
    struct rdmx_msg_addr addrs[2];
    struct rdmx_ctx *ctx;

    /* An endpoint outwaits a shortage for this long. */
    opts.timeout_us = is_short() ? GRACE_US : 0;
    if (!OPEN(ctx, ctx, rdmx_ctx_open(NULL, &ctx)))
        return false;
    for (uint32_t i = 0; i < 2; i++) {
        opts.flags = i ? RDMX_MSG_WAKEUP | RDMX_MSG_NO_SRQ : 0;
        if (!OPEN(msg, ends[i], rdmx_msg_open(ctx, i, 2, &opts, &ends[i])))
            return false;
        assert_ok(rdmx_msg_pack(ends[i], &addrs[i]));
    }
    assert_ok(rdmx_msg_set_handler(ends[1], 0, echo, NULL));
    return keep(ends, settle) && CLEAN_STEP(rdmx_msg_add_peers(ends[0], addrs, 2)) &&
           CLEAN_STEP(rdmx_msg_add_peers(ends[1], addrs, 2));
}

static bool complete_all(struct rdmx_msg *ends[2])
{
    uint64_t since = clock_us(), well_at = since;
    struct rdmx_msg_completion done;
    bool passed = true;

    for (int left = REQUESTS, turn = 0; left > 0; turn++) {
        if (turn % 64 == 63)
            keep_waiting(since);
        if (!is_short())
            well_at = clock_us();
        if (clock_us() - well_at > GRACE_US)
            return false;
        if (rdmx_msg_poll(ends[turn % 2], 1, &done) == 1) {
            passed &= STEP(rdmx_msg_completion_check(ends[turn % 2], &done));
            left--;
        }
    }
    return passed;
}

static bool messages_and_a_call(void)
{
    static char sent[LARGE_BYTES], small[1000], large[LARGE_BYTES], reply[LARGE_BYTES];
    static struct rdmx_msg *ends[2];
    struct rdmx_call call = {sent, LARGE_BYTES, reply, LARGE_BYTES, .rank = 1};

    memset(sent, sent[0] + 1, sizeof(sent));
    if (!open_ends(ends) ||
        !CLEAN_STEP(rdmx_msg_recv(ends[1], 0, small, sizeof(small), NULL, 0, 0)) ||
        !CLEAN_STEP(rdmx_msg_recv(ends[1], 0, large, sizeof(large), NULL, 0, 0)) ||
        !CLEAN_STEP(rdmx_msg_send(ends[0], 1, sent, sizeof(small), NULL, 0, 0)) ||
        !CLEAN_STEP(rdmx_msg_send(ends[0], 1, sent, sizeof(large), NULL, 0, 0)) ||
        !CLEAN_STEP(rdmx_msg_call(ends[0], &call, 0, 0)) || !complete_all(ends))
        return false;
    assert_memory_equal(small, sent, sizeof(small));
    assert_memory_equal(large, sent, sizeof(large));
    assert_memory_equal(reply, sent, sizeof(reply));
    return true;
}

static void any_one_call_may_fail(void **state UNUSED)
{
    sweep(messages_and_a_call, ONE_CALL_FAILS);
}

static void descriptors_may_run_out(void **state UNUSED)
{
    sweep(messages_and_a_call, FEW_DESCRIPTORS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_one_call_may_fail),
        TEST(descriptors_may_run_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
