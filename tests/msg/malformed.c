/* Packets that no endpoint would send, put on rank 1's own connection, and other sabotage. */
#include "msg/msg.h"
#include "util/hash.h"

#undef fail /* cmocka has one too */
#include "world.h"

#define HEAD(...) head_encode(&(struct record){__VA_ARGS__})

static void expect_refusal(const uint64_t *words, size_t count)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){0});
    uint64_t packet[8];

    world_connect(w, 1, 0);
    for (size_t i = 0; i < count; i++)
        word_store(&packet[i], words[i]);
    assert_ok(rdmx_msg_recv(w->at[0], 1, new_memory(LONG), LONG, NULL, 1, 0));
    assert_ok(rdmx_qp_send(w->at[1]->peers[0]->link.qps[LANE_SMALL], 0, rdmx_local_inline(packet),
                           count * WORD, 0, RDMX_INLINE | RDMX_WAIT));
    expect(w, 0, 1, -EPROTO);
    pass_message(w, 2, 0, 8);
    release_all(NULL);
}

#define REFUSED(...)                                                                               \
    expect_refusal((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / WORD)

static void bad_trailers_lose_their_sender_alone(void **state UNUSED)
{
    const uint64_t empty = HEAD(.kind = RECORD_DATA);

    expect_refusal(NULL, 0);
    REFUSED(empty, trailer_encode(0, 0, 2) + (UINT64_C(1) << 56));
    REFUSED(empty, trailer_encode(WINDOW, 0, 2));
    REFUSED(empty, trailer_encode(0, 5, 2));
}

static void bad_records_lose_their_sender_alone(void **state UNUSED)
{
    const uint64_t trailer = trailer_encode(0, 0, 3);

    REFUSED(0, HEAD(.kind = RECORD_DATA, .len = 9), trailer);
    REFUSED(0, HEAD(.kind = RECORD_DATA, .len = UINT32_MAX), trailer);
    REFUSED(0, HEAD(.kind = RECORD_DATA, .offered = true, .len = 8), trailer);
    REFUSED(HEAD(.kind = RECORD_CALL), trailer);
    REFUSED(0, HEAD(.kind = 0), trailer);
    REFUSED(0, HEAD(.kind = 200), trailer);
    REFUSED(7, HEAD(.kind = RECORD_READ), trailer);
    REFUSED(UINT32_MAX, HEAD(.kind = RECORD_CREDIT), trailer);
}

static void a_sender_that_ignores_its_credit_is_lost(void **state UNUSED)
{
    static const uint8_t block[RDMX_MSG_COPY_BYTES];
    struct world *w = world_open(2, (struct rdmx_msg_opts){0});
    int rc = 0;

    world_connect(w, 1, 0);
    w->at[1]->peers[0]->credit = UINT32_MAX;
    for (uint64_t since = clock_us(); rc == 0 || rc == -EAGAIN; keep_waiting(since)) {
        rc = rdmx_msg_send(w->at[1], 0, block, sizeof(block), NULL, 0, RDMX_MSG_NOW);
        world_turn(w);
    }
    assert_int_equal(rc, -ECONNRESET);
    assert_true(msg_info(w->at[0]).held_bytes <= 128 << 10);
}

static void an_address_of_another_release_is_refused(void **state UNUSED)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){0});
    const size_t summed = sizeof(struct rdmx_msg_addr) - WORD;
    struct rdmx_msg_addr addr;

    assert_ok(rdmx_msg_pack(w->at[1], &addr));
    addr.bytes[1]--;
    word_store(addr.bytes + summed, XXH64(addr.bytes, summed, 0));
    assert_fails(rdmx_msg_add_peers(w->at[0], &addr, 1), -EPROTO);
    assert_says("use one release");
}

static void a_greeter_that_stops_is_started_again(void **state UNUSED)
{
    struct world *w = world_open(3, (struct rdmx_msg_opts){0});

    for (uint32_t rank = 1; rank < 3; rank++) {
        assert_ok(rdmx_qp_stop(w->at[0]->ports[0].greeter));
        pass_message(w, rank, 0, 8);
    }
}

/* Without its context a port can register nothing, as at the limit on locked memory. */
static void a_backlog_goes_in_small_packets_when_no_more_can_be_pinned(void **state UNUSED)
{
    static uint64_t numbers[200];
    struct world *w = world_open(2, (struct rdmx_msg_opts){.flags = RDMX_MSG_NO_RINGS});

    pass_message(w, 1, 0, 8);
    w->at[1]->ports[0].ctx = NULL;
    for (uint64_t i = 0; i < COUNT_OF(numbers); i++) {
        numbers[i] = i;
        assert_ok(rdmx_msg_send(w->at[1], 0, &numbers[i], 8, NULL, i, 0));
    }
    for (uint64_t i = 0, got; i < COUNT_OF(numbers); i++) {
        expect(w, 1, i, 0);
        assert_ok(rdmx_msg_recv(w->at[0], 1, &got, 8, NULL, i, 0));
        expect(w, 0, i, 0);
        assert_int_equal(got, i);
    }
    pass_message(w, 1, 0, 8);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(bad_trailers_lose_their_sender_alone),
        TEST(bad_records_lose_their_sender_alone),
        TEST(a_sender_that_ignores_its_credit_is_lost),
        TEST(an_address_of_another_release_is_refused),
        TEST(a_greeter_that_stops_is_started_again),
        TEST(a_backlog_goes_in_small_packets_when_no_more_can_be_pinned),
    };

    return run_matching_tests(tests, argc, argv);
}
