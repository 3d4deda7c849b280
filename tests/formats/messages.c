/* What messaging's endpoints say to each other. */
#include "msg/short.h"
#include "util/hash.h"

#include "formats/recorded.h"
#include "msg/world.h"

/* Kind, version, ports, rank, ranks, token, a QP address for each of 4 ports, padding, XXH64. */
#define ADDRESS                                                                                    \
    "45 01 0200 03020100 07060500 1817161514131211 a1*64 a2*64 00*128 00*36 8dcbed90155d10dc"

/* Kind, version, state, port, rank, two tokens, epoch, received, window, 3 QPs, padding. */
#define GREETING                                                                                   \
    "47 01 03 02 03020100 1817161514131211 2827262524232221 34333231 44434241 00001000 "           \
    "a1*64 a2*64 a3*64 00*28"

/* Id, length, and an address and a key for each of 4 ports. */
#define OFFER "0807060504030201 00001000 1817161514131211 24232221 3837363534333231 44434241 00*24"

/* From the end: the trailer, "hello" with its head and padding, and then "formats!" likewise. */
#define PACKET                                                                                     \
    "666f726d61747321 01 00 0000 08000000  68656c6c6f 000000 01 00 0000 05000000 "                 \
    "00000000 0000 05 01"

static void reseal(struct rdmx_msg_addr *addr)
{
    word_store(addr->bytes + 312, XXH64(addr->bytes, 312, 0));
}

static void an_address_is_as_recorded(void **state)
{
    static struct address address = {
        .token = 0x1112131415161718, .rank = 0x10203, .ranks = 0x50607, .port_count = 2};
    static struct address found;
    struct rdmx_msg_addr addr;

    (void)state;
    recall(address.greeters, sizeof(address.greeters), "a1*64 a2*64 00*128");
    memset(&addr, 0xff, sizeof(addr));
    rdmxi_address_encode(&address, &addr);
    assert_recorded(&addr, sizeof(addr), ADDRESS);

    recall(&addr, sizeof(addr), ADDRESS);
    assert_ok(rdmxi_address_decode(&addr, &found));
    assert_memory_equal(&found, &address, sizeof(found));

    memset(addr.bytes + 276, 0xff, 36);
    reseal(&addr);
    assert_ok(rdmxi_address_decode(&addr, &found));
    assert_memory_equal(&found, &address, sizeof(found));
    addr.bytes[1] = 2;
    reseal(&addr);
    assert_fails(rdmxi_address_decode(&addr, &found), -EPROTO);
    assert_mentions("format 2");
}

static void a_greeting_is_as_recorded(void **state)
{
    static struct greeting greeting = {
        .from_token = 0x1112131415161718,
        .to_token = 0x2122232425262728,
        .rank = 0x10203,
        .epoch = 0x31323334,
        .received = 0x41424344,
        .window_bytes = 1 << 20,
        .state = LINK_UP,
        .port = 2,
    };
    static struct greeting found;
    uint8_t bytes[GREETING_BYTES];

    (void)state;
    recall(&greeting.qps[LANE_SMALL], 64, "a1*64");
    recall(&greeting.qps[LANE_LARGE], 64, "a2*64");
    recall(&greeting.qps[LANE_DIRECT], 64, "a3*64");
    memset(bytes, 0xff, sizeof(bytes));
    rdmxi_greeting_encode(&greeting, bytes);
    assert_recorded(bytes, sizeof(bytes), GREETING);

    recall(bytes, sizeof(bytes), GREETING);
    memset(bytes + 228, 0xff, 28);
    assert_true(rdmxi_greeting_decode(bytes, sizeof(bytes), &found));
    assert_memory_equal(&found, &greeting, sizeof(found));
    bytes[1] = 2;
    assert_false(rdmxi_greeting_decode(bytes, sizeof(bytes), &found));
}

static void an_offer_is_as_recorded(void **state)
{
    const struct offer offer = {
        .id = 0x0102030405060708,
        .len = 1 << 20,
        .places = {{.addr = 0x1112131415161718, .key = 0x21222324},
                   {.addr = 0x3132333435363738, .key = 0x41424344}},
    };
    uint8_t bytes[OFFER_BYTES];
    struct offer found;

    (void)state;
    memset(bytes, 0xff, sizeof(bytes));
    rdmxi_offer_encode(&offer, bytes);
    assert_recorded(bytes, sizeof(bytes), OFFER);

    recall(bytes, sizeof(bytes), OFFER);
    assert_true(rdmxi_offer_decode(bytes, sizeof(bytes), &found));
    assert_int_equal(found.id, offer.id);
    assert_int_equal(found.len, offer.len);
    assert_memory_equal(found.places, offer.places, sizeof(found.places));
}

static void a_head_and_a_trailer_are_as_recorded(void **state)
{
    /* Kind, offered, code, length; then ack, number, words, version. */
    static const char text[] = "02 01 3412 3c000000  44332211 6655 0b 01";
    const struct record call = {.kind = RECORD_CALL, .offered = true, .code = 0x1234, .len = 60};
    uint8_t bytes[16];

    (void)state;
    word_store(bytes, head_encode(&call));
    word_store(bytes + 8, trailer_encode(0x77885566, 0x11223344, 11));
    assert_recorded(bytes, sizeof(bytes), text);
    recall(bytes, sizeof(bytes), text);

    struct record head = head_decode(word_load(bytes));
    struct trailer trailer = trailer_decode(word_load(bytes + 8));

    assert_true(head.kind == RECORD_CALL && head.offered && head.code == 0x1234 && head.len == 60);
    assert_int_equal(record_bytes(&head), 80);
    assert_true(trailer.ack == 0x11223344 && trailer.seq == 0x5566 && trailer.words == 11 &&
                trailer.version == WIRE_VERSION);
}

static void a_packet_is_sent_as_recorded(void **state)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){0});

    (void)state;
    world_connect(w, 1, 0);

    uint8_t *packet = w->at[1]->peers[0]->slots.bytes + slot_end(0) - 40;

    memset(packet, 0xff, 40);
    assert_ok(rdmx_msg_send(w->at[1], 0, "hello", 5, NULL, 1, RDMX_MSG_MORE));
    assert_ok(rdmx_msg_send(w->at[1], 0, "formats!", 8, NULL, 2, 0));
    assert_recorded(packet, 40, PACKET);
}

static void a_recorded_packet_is_received(void **state)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){0});
    struct recorded packet = recorded(PACKET);
    char first[16] = "", second[16] = "";

    (void)state;
    memset(packet.bytes + 21, 0xff, 3);
    world_connect(w, 1, 0);
    assert_ok(rdmx_msg_recv(w->at[0], 1, first, sizeof(first), NULL, 1, 0));
    assert_ok(rdmx_msg_recv(w->at[0], 1, second, sizeof(second), NULL, 2, 0));
    assert_ok(rdmx_qp_send(w->at[1]->peers[0]->link.qps[LANE_SMALL], 0,
                           rdmx_local_inline(packet.bytes), packet.len, 0,
                           RDMX_INLINE | RDMX_WAIT));
    expect(w, 0, 1, 0);
    expect(w, 0, 2, 0);
    assert_string_equal(first, "hello");
    assert_string_equal(second, "formats!");
}

static void the_numbers_that_both_ends_assume_are_as_recorded(void **state)
{
    (void)state;
    assert_numbered(1, RECORD_DATA, RECORD_CALL, RECORD_REPLY, RECORD_READ, RECORD_CREDIT,
                    RECORD_RING, RECORD_RING_ASKED, RECORD_RING_LEFT);
    assert_numbered(0, VERDICT_OK, VERDICT_NO_HANDLER, VERDICT_UNREADABLE, VERDICT_FAILED);
    assert_numbered(1, LINK_OPEN, LINK_CONNECTED, LINK_UP, LINK_JAMMED, LINK_CLOSED);
    assert_int_equal(WINDOW, 64);
    assert_int_equal(LARGE_WINDOW, 16);
    assert_int_equal(SMALL_BYTES, 256);
    assert_int_equal(LARGE_BYTES, 8256);
    assert_int_equal(MIN_WINDOW_BYTES, 32768);
    assert_int_equal(record_cost(5), 133);
    assert_int_equal(slot_end(66), 768);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_is_as_recorded),
        cmocka_unit_test(a_greeting_is_as_recorded),
        cmocka_unit_test(an_offer_is_as_recorded),
        cmocka_unit_test(a_head_and_a_trailer_are_as_recorded),
        cmocka_unit_test_teardown(a_packet_is_sent_as_recorded, release_all),
        cmocka_unit_test_teardown(a_recorded_packet_is_received, release_all),
        cmocka_unit_test(the_numbers_that_both_ends_assume_are_as_recorded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
