/* What one send and one receive promise. */
#include <rdmx/rdmx_cache.h>
#include <string.h>
#include <sys/mman.h>

#include "world.h"

static const struct rdmx_msg_opts defaults = {0};

static void every_size_arrives_whole(void **state UNUSED)
{
    static const size_t sizes[] = {0,   1,   7,   8,    9,    16,   17,      239,
                                   240, 241, 256, 8191, 8192, 8193, 1 << 20, (9 << 20) + 3};
    struct world *w = world_open(2, defaults);

    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        pass_message(w, i % 2, 1 - i % 2, sizes[i]);
}

static void *new_mapping(size_t len)
{
    void *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(bytes, MAP_FAILED);
    return bytes;
}

/* Only on shm, where the source's untouched pages cost nothing. */
static void a_gibibyte_arrives(void **state UNUSED)
{
    struct world *w = world_open(2, defaults);
    const size_t len = RDMX_MSG_MAX_BYTES, step = 999983;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    skip();
#endif
    if (ctx_info(w->ctx).link != RDMX_LINK_LAYER_SHM)
        skip();

    uint8_t *out = new_mapping(len), *in = new_mapping(len);

    madvise(in, len, MADV_HUGEPAGE);
    for (size_t at = (len - 1) % step; at < len; at += step)
        out[at] = (uint8_t)(at / step) | 1;
    assert_ok(rdmx_msg_send(w->at[0], 1, out, len, NULL, 1, 0));
    assert_ok(rdmx_msg_recv(w->at[1], 0, in, len, NULL, 2, 0));
    assert_int_equal(expect(w, 1, 2, 0).len, len);
    expect(w, 0, 1, 0);
    assert_int_equal(memcmp(in, out, len), 0);
    munmap(in, len);
    munmap(out, len);
}

static void a_rank_can_send_to_itself(void **state UNUSED)
{
    struct world *w = world_open(1, defaults);
    uint8_t *out = random_bytes_of(LONG, 0), *in = new_memory(LONG);

    assert_returns(rdmx_msg_send(w->at[0], 0, "me", 3, NULL, 0, RDMX_WAIT), 3);
    assert_ok(rdmx_msg_send(w->at[0], 0, out, LONG, NULL, 1, 0));
    assert_returns(rdmx_msg_recv(w->at[0], 0, in, LONG, NULL, 0, RDMX_WAIT), 3);
    assert_string_equal(in, "me");
    assert_returns(rdmx_msg_recv(w->at[0], 0, in, LONG, NULL, 0, RDMX_WAIT), LONG);
    assert_memory_equal(in, out, LONG);
    expect(w, 0, 1, 0);
}

static void a_short_buffer_leaves_the_message_for_the_next(void **state UNUSED)
{
    struct world *w = world_open(2, defaults);
    uint8_t *out = random_bytes_of(LONG, 0), *in = new_memory(LONG);

    for (size_t len = 100; len <= LONG; len += LONG - 100) {
        assert_ok(rdmx_msg_send(w->at[0], 1, out, len, NULL, 1, 0));
        assert_ok(rdmx_msg_recv(w->at[1], RDMX_ANY_RANK, NULL, 0, NULL, 2, 0));
        assert_int_equal(expect(w, 1, 2, -EMSGSIZE).len, len);
        assert_ok(rdmx_msg_recv(w->at[1], 0, in, len - 1, NULL, 3, 0));
        expect(w, 1, 3, -EMSGSIZE);
        assert_ok(rdmx_msg_recv(w->at[1], 0, in, len, NULL, 4, 0));
        expect(w, 1, 4, 0);
        expect(w, 0, 1, 0);
        assert_memory_equal(in, out, len);
    }
}

static void the_oldest_receive_that_accepts_a_message_gets_it(void **state UNUSED)
{
    struct world *w = world_open(3, defaults);
    const uint32_t from[] = {2, RDMX_ANY_RANK, 1, RDMX_ANY_RANK};
    char in[4];

    for (size_t i = 0; i < 4; i++)
        assert_ok(rdmx_msg_recv(w->at[0], from[i], &in[i], 1, NULL, i, 0));
    for (size_t i = 1; i < 4; i++) {
        assert_ok(rdmx_msg_send(w->at[1], 0, &"abcd"[i], 1, NULL, 0, 0));
        assert_int_equal(expect(w, 0, i, 0).rank, 1);
    }
    assert_ok(rdmx_msg_send(w->at[2], 0, "a", 1, NULL, 0, 0));
    expect(w, 0, 0, 0);
    assert_memory_equal(in, "abcd", 4);
}

static void a_region_without_read_rights_fails_that_message_alone(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_mr *good = new_mr(ctx, MEMORY_LIBRARY, 3 * LONG, RDMX_REMOTE_READ);
    struct rdmx_mr *bad = new_mr(ctx, MEMORY_LIBRARY, LONG, 0);
    uint8_t *out = (uint8_t *)rdmx_mr_local(good, 5).addr, *in = out + LONG;
    struct world *w = world_new(2);

    world_add(w, 0, ctx, defaults);
    world_add(w, 1, ctx, defaults);
    world_introduce(w);
    memcpy(out, random_bytes_of(LONG, 0), LONG);
    assert_fails(rdmx_msg_send(w->at[0], 1, out, LONG, bad, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_recv(w->at[1], 0, in, 2 * LONG, good, 0, 0), -EINVAL);
    assert_ok(rdmx_msg_send(w->at[0], 1, rdmx_mr_local(bad, 0).addr, LONG, bad, 1, 0));
    assert_ok(rdmx_msg_send(w->at[0], 1, out, LONG, good, 2, 0));
    assert_ok(rdmx_msg_recv(w->at[1], 0, in, LONG, good, 1, 0));
    assert_ok(rdmx_msg_recv(w->at[1], 0, in, LONG, good, 2, 0));
    for (uint32_t rank = 0; rank < 2; rank++) {
        expect(w, rank, 1, -EACCES);
        expect(w, rank, 2, 0);
    }
    assert_memory_equal(in, out, LONG);
}

static void a_buffer_that_cannot_be_written_fails_both_ends(void **state UNUSED)
{
    struct world *w = world_open(2, defaults);
    void *locked = new_mapping(LONG);

    assert_ok(mprotect(locked, LONG, PROT_READ));
    assert_ok(rdmx_msg_send(w->at[0], 1, locked, LONG, NULL, 1, 0));
    assert_ok(rdmx_msg_recv(w->at[1], 0, locked, LONG, NULL, 2, 0));
    expect(w, 1, 2, -EFAULT);
    expect(w, 0, 1, -EREMOTEIO);

    /* Linux 6.1 lets a device read what the CPU may not. */
    assert_ok(mprotect(locked, LONG, PROT_NONE));
    if (ctx_info(w->ctx).link == RDMX_LINK_LAYER_SHM)
        assert_fails(rdmx_msg_send(w->at[0], 1, locked, LONG, NULL, 1, 0), -EFAULT);
    munmap(locked, LONG);
    pass_message(w, 0, 1, LONG);
}

static void pass_through(struct world *w, uint8_t *out, uint8_t *in, int value)
{
    memset(out, value, LONG);
    assert_ok(rdmx_msg_send(w->at[0], 1, out, LONG, NULL, 1, 0));
    assert_ok(rdmx_msg_recv(w->at[1], 0, in, LONG, NULL, 2, 0));
    expect(w, 1, 2, 0);
    expect(w, 0, 1, 0);
    assert_true(in[0] == value && in[LONG - 1] == value);
}

static struct world *cached_world(unsigned cache_flags, struct rdmx_msg_opts *opts)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_cache_opts cache_opts = {.size = sizeof(cache_opts), .flags = cache_flags};

    assert_ok(rdmx_cache_open(ctx, &cache_opts, &opts->cache));
    own(opts->cache, close_cache);

    struct world *w = world_new(2);

    world_add(w, 0, ctx, *opts);
    world_add(w, 1, ctx, *opts);
    world_introduce(w);
    return w;
}

static void pass_through_new_memory(struct world *w)
{
    uint8_t *bytes = new_mapping(2 * LONG);

    for (int value = 1; value <= 3; value++) {
        assert_ptr_equal(mmap(bytes, 2 * LONG, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                         bytes);
        pass_through(w, bytes, bytes + LONG, value);
    }
    munmap(bytes, 2 * LONG);
}

static void new_memory_at_an_old_address_is_what_moves(void **state UNUSED)
{
    pass_through_new_memory(world_open(2, defaults));
    pass_through_new_memory(
        cached_world(0, &(struct rdmx_msg_opts){.flags = RDMX_MSG_CACHE_SENDS}));
}

static void a_cache_serves_receives_and_on_request_sends(void **state UNUSED)
{
    uint8_t *out = new_memory(LONG), *in = new_memory(LONG);

    for (unsigned cached = 1; cached <= 2; cached++) {
        struct rdmx_msg_opts opts = {.flags = cached == 2 ? RDMX_MSG_CACHE_SENDS : 0};
        struct rdmx_cache_info counters = {.size = sizeof(counters)};
        struct world *w = cached_world(RDMX_CACHE_CALLER_INVALIDATES, &opts);

        for (int value = 1; value <= 3; value++)
            pass_through(w, out, in, value);
        assert_ok(rdmx_cache_query(opts.cache, &counters));
        assert_int_equal(counters.misses, cached);
        assert_int_equal(counters.hits, 2 * cached);
        assert_int_equal(counters.held_regions, 0);
    }
}

static void a_blocking_request_that_times_out_is_withdrawn(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct world *w = world_new(2);
    char byte;

    world_add(w, 0, ctx, (struct rdmx_msg_opts){.timeout_us = 1000000, .requests = 1});
    world_add(w, 1, ctx, defaults);
    world_introduce(w);
    assert_fails(rdmx_msg_recv(w->at[0], RDMX_ANY_RANK, &byte, 1, NULL, 0, RDMX_WAIT), -ETIMEDOUT);
    pass_message(w, 1, 0, 1);

    /* The peer may read this one at any time, so only losing the peer frees the buffer. */
    assert_fails(rdmx_msg_send(w->at[0], 1, new_memory(LONG), LONG, NULL, 0, RDMX_WAIT),
                 -ETIMEDOUT);
    assert_ok(rdmx_msg_recv(w->at[1], 0, new_memory(LONG), LONG, NULL, 2, 0));
    expect(w, 1, 2, -ECONNRESET);
}

static void bad_requests_are_refused(void **state UNUSED)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){.requests = 1});
    struct rdmx_msg *msg = w->at[0];
    struct rdmx_msg_completion done;
    uint8_t *bytes = new_memory(LONG);

    assert_fails(rdmx_msg_send(NULL, 1, bytes, 1, NULL, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_send(msg, 1, NULL, 1, NULL, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_send(msg, 2, bytes, 1, NULL, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_send(msg, RDMX_ANY_RANK, bytes, 1, NULL, 0, 0), -EINVAL);
    assert_fails(rdmx_msg_send(msg, 1, bytes, 1, NULL, 0, RDMX_SIGNAL), -EINVAL);
    assert_fails(rdmx_msg_send(msg, 1, bytes, 1, NULL, 0, RDMX_MSG_NOW | RDMX_WAIT), -EINVAL);
    assert_fails(rdmx_msg_send(msg, 1, bytes, RDMX_MSG_MAX_BYTES + 1, NULL, 0, 0), -EMSGSIZE);
    assert_fails(rdmx_msg_send(msg, 1, bytes, LONG, NULL, 0, RDMX_MSG_NOW), -EMSGSIZE);
    assert_fails(rdmx_msg_recv(msg, 1, bytes, 1, NULL, 0, RDMX_MSG_NOW), -EINVAL);
    assert_fails(rdmx_msg_poll(msg, -1, &done), -EINVAL);
    assert_fails(rdmx_msg_wait(msg, 1, QUIET_US, &done), -ETIMEDOUT);
    assert_fails(rdmx_msg_arm(msg), -EINVAL);

    assert_ok(rdmx_msg_recv(msg, 1, bytes, 1, NULL, 0, 0));
    assert_fails(rdmx_msg_send(msg, 1, bytes, 1, NULL, 0, 0), -EAGAIN);
    assert_fails(rdmx_msg_recv(msg, 1, bytes, 1, NULL, 0, 0), -EAGAIN);
}

static void bad_options_are_refused(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_msg_opts bad[] = {
        {.flags = 1 << 20},     {.flags = RDMX_MSG_CACHE_SENDS},
        {.window_bytes = 100},  {.requests = 1 << 21},
        {.more_port_count = 1}, {.more_port_count = 1, .more_ports = (struct rdmx_ctx *[]){NULL}},
    };
    struct rdmx_msg_opts foreign = {.size = sizeof(foreign)};
    struct rdmx_msg *msg;

    cached_world(0, &foreign);
    assert_fails(rdmx_msg_open(ctx, 0, 2, &foreign, &msg), -EINVAL);
    assert_says("another context");
    assert_fails(rdmx_msg_open(ctx, 2, 2, NULL, &msg), -EINVAL);
    assert_fails(rdmx_msg_open(ctx, 0, RDMX_MAX_PEERS + 1, NULL, &msg), -EINVAL);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        bad[i].size = sizeof(bad[i]);
        assert_fails(rdmx_msg_open(ctx, 0, 2, &bad[i], &msg), -EINVAL);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(every_size_arrives_whole),
        TEST(a_gibibyte_arrives),
        TEST(a_rank_can_send_to_itself),
        TEST(a_short_buffer_leaves_the_message_for_the_next),
        TEST(the_oldest_receive_that_accepts_a_message_gets_it),
        TEST(a_region_without_read_rights_fails_that_message_alone),
        TEST(a_buffer_that_cannot_be_written_fails_both_ends),
        TEST(new_memory_at_an_old_address_is_what_moves),
        TEST(a_cache_serves_receives_and_on_request_sends),
        TEST(a_blocking_request_that_times_out_is_withdrawn),
        TEST(bad_requests_are_refused),
        TEST(bad_options_are_refused),
    };

    return run_matching_tests(tests, argc, argv);
}
