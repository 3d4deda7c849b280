/* Messages of every size class that the other guest sends back, and calls that it counts. */
#include <string.h>
#include <unistd.h>

#include "network/load.h"

#define BURST     4
#define MAX_BYTES (2 * RDMX_MSG_COPY_BYTES)
#define ECHO_RANK 0

static size_t choose_len(struct load *load)
{
    static const size_t limits[] = {240, 240, RDMX_MSG_COPY_BYTES, MAX_BYTES};

    return rng_below(&load->rng, limits[rng_below(&load->rng, COUNT_OF(limits))] + 1);
}

/* No request fails: the endpoint connects again by itself, and only its tally shows it. */
static struct rdmx_msg_completion next_success(struct load *load)
{
    struct rdmx_msg_info info = {.size = sizeof(info)};
    struct rdmx_msg_completion done;

    assert_returns(rdmx_msg_wait(load->msg, 1, LINK_PATIENCE_US, &done), 1);
    assert_ok(rdmx_msg_completion_check(load->msg, &done));
    assert_ok(rdmx_msg_query(load->msg, &info));
    load->failures = info.reconnections;
    load->acknowledged++;
    return done;
}

void messages_round(struct load *load)
{
    static uint8_t sent[BURST][MAX_BYTES], echoed[BURST][MAX_BYTES];
    static uint64_t calls;
    uint64_t counted = 0, echoes = 0;
    size_t lens[BURST];
    struct rdmx_call call = {.reply = &counted, .reply_len = sizeof(counted), .rank = ECHO_RANK};

    for (size_t i = 0; i < BURST; i++) {
        lens[i] = choose_len(load);
        rng_fill(&load->rng, sent[i], lens[i]);
        assert_ok(rdmx_msg_recv(load->msg, ECHO_RANK, echoed[i], MAX_BYTES, NULL, i, 0));
        assert_ok(rdmx_msg_send(load->msg, ECHO_RANK, sent[i], lens[i], NULL, i, 0));
    }
    assert_ok(rdmx_msg_call(load->msg, &call, 0, 0));
    for (size_t i = 0; i < 2 * BURST + 1; i++) {
        struct rdmx_msg_completion done = next_success(load);

        if (done.op != RDMX_MSG_OP_RECV)
            continue;
        assert_int_equal(done.tag, echoes++);
        assert_int_equal(done.len, lens[done.tag]);
        assert_memory_equal(echoed[done.tag], sent[done.tag], done.len);
    }
    assert_int_equal(counted, ++calls);
}

void count_call(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *args UNUSED,
                size_t len UNUSED, void *state)
{
    uint64_t *calls = state;

    ++*calls;
    assert_ok(rdmx_msg_reply(msg, caller, calls, sizeof(*calls)));
}

void echo_round(struct load *load)
{
    static uint8_t bytes[MAX_BYTES];
    struct rdmx_msg_completion done;
    int rc;

    assert_ok(rdmx_msg_recv(load->msg, RDMX_ANY_RANK, bytes, sizeof(bytes), NULL, 0, 0));
    while ((rc = rdmx_msg_wait(load->msg, 1, 100000, &done)) == -ETIMEDOUT)
        if (load->stop)
            return;
    assert_returns(rc, 1);
    if (rdmx_msg_completion_check(load->msg, &done) == -ECONNRESET &&
        strstr(rdmx_last_error(), "closed its endpoint")) {
        usleep(100000); /* the client is done, and we are about to be stopped */
        return;
    }
    assert_ok(rdmx_msg_completion_check(load->msg, &done));
    assert_returns(rdmx_msg_send(load->msg, done.rank, bytes, done.len, NULL, 0, RDMX_WAIT),
                   (int)done.len);
}
