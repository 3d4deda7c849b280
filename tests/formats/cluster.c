/* A job's record in memcached, and its control messages. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/records.h"

#include "formats/recorded.h"

#include "cluster/job.h"

/* Family, address, port. */
#define V4    "04 0a000102 9210 "
#define V6    "06 fe80 00*13 01 9210 "
#define TOKEN "000102030405060708090a0b0c0d0e0f "

/* Id, state, leads, retired, memory rank, compute rank, pid, host, spare. */
#define COMPUTE_NODE "0201 02 00 00 ffffffff 03020000 44332211 6e6f6465 00*60 00*16"

/* A memory node adds its control address, and the size and packed region of each space. */
#define MEMORY_NODE                                                                                \
    "0201 02 01 01 05040000 03020000 44332211 6e6f6465 00*60 00*16 " V4                            \
    "0000001002000000 0000020000000000 00 00 a1*32 a2*32"

/* @value is static, so that its padding is zero and it can be compared as bytes. */
#define assert_round_trip(kind, value, text)                                                       \
    do {                                                                                           \
        struct recorded from = recorded(text);                                                     \
        struct record to;                                                                          \
        struct kind found;                                                                         \
                                                                                                   \
        rdmxi_put_##kind(record_start(&to), &(value));                                             \
        assert_recorded(to.bytes, record_len(&to), text);                                          \
        memset(&found, 0, sizeof(found));                                                          \
        assert_true(rdmxi_get_##kind(&(struct reader){from.bytes, from.len, false}, &found));      \
        assert_memory_equal(&found, &(value), sizeof(found));                                      \
    } while (0)

static void set_v4(union net_addr *addr)
{
    addr->v4.sin_family = AF_INET;
    addr->v4.sin_port = htons(4242);
    addr->v4.sin_addr.s_addr = htonl(0x0a000102);
}

static void a_posting_is_as_recorded(void **state)
{
    static struct posting v4, v6;

    (void)state;
    set_v4(&v4.leader);
    recall(v4.token, TOKEN_BYTES, TOKEN);
    assert_round_trip(posting, v4, "72646d78 01 " V4 TOKEN);

    v6.leader.v6.sin6_family = AF_INET6;
    v6.leader.v6.sin6_port = htons(4242);
    recall(&v6.leader.v6.sin6_addr, 16, "fe80 00*13 01");
    recall(v6.token, TOKEN_BYTES, TOKEN);
    assert_round_trip(posting, v6, "72646d78 01 " V6 TOKEN);
}

static void members_and_roots_are_as_recorded(void **state)
{
    static struct peer node = {.member = {.id = 0x102,
                                          .state = RDMX_SILENT,
                                          .memory_rank = RANK_NONE,
                                          .compute_rank = 0x203,
                                          .host = "node",
                                          .pid = 0x11223344}};
    static struct root root = {.name = "tree"};

    (void)state;
    assert_round_trip(peer, node, COMPUTE_NODE);
    node.leads = node.retired = true;
    node.member.memory_rank = 0x405;
    node.member.memory_bytes = 0x210000000;
    node.member.on_chip_bytes = 0x20000;
    set_v4(&node.control);
    recall(&node.regions[RDMX_HOST], 32, "a1*32");
    recall(&node.regions[RDMX_ON_CHIP], 32, "a2*32");
    assert_round_trip(peer, node, MEMORY_NODE);

    root.addr = rdmx_gaddr_make(0x102, RDMX_ON_CHIP, 0x1040);
    assert_round_trip(root, root, "4010000000800201 74726565");
}

static void message_types_are_numbered_as_recorded(void **state)
{
    (void)state;
    assert_numbered(1, MSG_REPLY, MSG_PING, MSG_PONG, MSG_GOODBYE, MSG_ADMIT, MSG_HELLO);
    assert_numbered(7, MSG_CONNECT, MSG_DISCONNECT, MSG_TARGET, MSG_REVOKE, MSG_REVOKED,
                    MSG_RETIRE);
    assert_numbered(13, MSG_PUBLISH, MSG_BARRIER, MSG_SUM, MSG_ALLGATHER, MSG_MISSING, MSG_GRACE,
                    MSG_FLUSHED);
    assert_numbered(20, MSG_MEMBER, MSG_ROOT, MSG_START, MSG_END, MSG_FLUSH);
}

/* The leader of a new job, found as any release finds it. Returns a connection to it. */
static int dial_new_leader(struct posting *posting)
{
    struct plan plan = new_plan(1, 1);
    char request[64], head[64], answer[256];

    arrive(new_node(&plan, RDMX_MEMORY, 0));
    snprintf(request, sizeof(request), "get rdmx:%s\r\n", plan.name);
    memcached_ask(shared_memcached(), request, answer, sizeof(answer));

    size_t len = (size_t)snprintf(head, sizeof(head), "VALUE rdmx:%s 0 28\r\n", plan.name);

    assert_memory_equal(answer, head, len);
    assert_recorded(answer + len, 28, "72646d78 01 04 7f000001 ..*2 ..*16");
    assert_true(rdmxi_get_posting(&(struct reader){(uint8_t *)answer + len, 28, false}, posting));

    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_ok(connect(fd, &posting->leader.any, net_addr_len(&posting->leader)));
    return fd;
}

static void say(int fd, const char *text)
{
    struct recorded message = recorded(text);

    assert_int_equal(send(fd, message.bytes, message.len, MSG_NOSIGNAL), message.len);
}

static void take(int fd, uint8_t *to, size_t len)
{
    for (ssize_t got; len > 0; to += got, len -= (size_t)got) {
        assert_true(turns_readable(fd, PATIENCE_US));
        got = recv(fd, to, len, 0);
        assert_true(got > 0);
    }
}

/* The next message but a heartbeat. Returns its length. */
static size_t take_message(int fd, uint8_t bytes[static MAX_RECORDED])
{
    do
        take(fd, bytes, 12);
    while (bytes[1] == MSG_PING);

    size_t len = get_uint(&(struct reader){bytes + 8, 4, false}, 4);

    assert_true(len <= MAX_RECORDED - 12);
    take(fd, bytes + 12, len);
    return 12 + len;
}

#define hear(fd, text) check_heard((fd), (text), HERE)
static void check_heard(int fd, const char *text, struct site site)
{
    uint8_t bytes[MAX_RECORDED];

    check_recorded(bytes, take_message(fd, bytes), text, site);
}

/* Each message starts with its version, type, status, call and the length of its body. */
static void ask_admission(int fd, const struct posting *posting, uint8_t version)
{
    struct recorded message = recorded(".. 05 0000 44332211 79000000  ..*16 01000000 01000000 "
                                       "0000 01 00 00 ffffffff feffffff 07000000 6e6f6465 00*60 "
                                       "5a*16");

    message.bytes[0] = version;
    memcpy(message.bytes + 12, posting->token, 16);
    assert_int_equal(send(fd, message.bytes, message.len, MSG_NOSIGNAL), message.len);
}

static void a_leader_serves_a_recorded_compute_node(void **state)
{
    struct posting posting;
    uint8_t refusal[MAX_RECORDED];
    int fd = dial_new_leader(&posting);

    (void)state;
    ask_admission(fd, &posting, 1);
    hear(fd, "01 01 0000 44332211 61000000  0200 01 00 00 ffffffff 00000000 07000000 "
             "6e6f6465 00*60 5a*16");
    hear(fd, "01 14 0000 00000000 ba000000  0100 01 01 00 00000000 ffffffff ..*4 ..*64 00*16 "
             "04 7f000001 ..*2 0000100000000000 0010000000000000 02 02 4d01 ..*30 4d01 ..*30");
    hear(fd, "01 16 0000 00000000 00000000");

    say(fd, "01 0d 0000 02000000 0c000000  4010000000000000 74726565");
    hear(fd, "01 15 0000 00000000 0c000000  4010000000000000 74726565");
    hear(fd, "01 01 0000 02000000 00000000");
    say(fd, "01 0e 0000 03000000 00000000");
    hear(fd, "01 01 0000 03000000 00000000");
    say(fd, "01 0f 0000 04000000 08000000  0807060504030201");
    hear(fd, "01 01 0000 04000000 08000000  0807060504030201");
    say(fd, "01 10 0000 05000000 03000000  616263");
    hear(fd, "01 01 0000 05000000 03000000  616263");

    say(fd, "01 09 0000 06000000 08000000  0100000000000000");
    hear(fd, "01 01 0000 06000000 40000000  5101 ..*62");
    say(fd, "01 08 0000 00000000 08000000  0100000000000000");
    say(fd, "01 0a 0000 07000000 02000000  0200");
    hear(fd, "01 01 0000 07000000 00000000");

    /* Having revoked itself, it gets EKEYREVOKED and a sentence. */
    say(fd, "01 07 0000 08000000 48000000  0100000000000000 00*64");
    assert_true(take_message(fd, refusal) > 12);
    assert_recorded(refusal, 8, "01 01 8000 08000000");
    close(fd);
}

static void a_later_header_ends_the_connection(void **state)
{
    struct posting posting;
    int fd = dial_new_leader(&posting);
    char byte;

    (void)state;
    ask_admission(fd, &posting, 2);
    assert_true(turns_readable(fd, PATIENCE_US));
    assert_true(recv(fd, &byte, 1, 0) <= 0);
    close(fd);
}

/* It may be left from a job that is over, so it is waited out or replaced, and then blamed. */
static void a_later_posting_is_named_when_joining_fails(void **state)
{
    static const unsigned roles[] = {RDMX_COMPUTE, RDMX_MEMORY};
    struct plan plan = new_plan(1, 1);
    char request[96], answer[64];

    (void)state;
    snprintf(request, sizeof(request), "set rdmx:%s 0 0 8\r\nrdmx\2new\r\n", plan.name);
    memcached_ask(shared_memcached(), request, answer, sizeof(answer));
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        struct rdmx_cluster *node = new_node(&plan, roles[i], 0);

        assert_fails(rdmx_cluster_join(node, TURN_US), -ETIMEDOUT);
        assert_says("format 2");
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_posting_is_as_recorded),
        cmocka_unit_test(members_and_roots_are_as_recorded),
        cmocka_unit_test(message_types_are_numbered_as_recorded),
        JOB_TEST(a_leader_serves_a_recorded_compute_node),
        JOB_TEST(a_later_header_ends_the_connection),
        JOB_TEST(a_later_posting_is_named_when_joining_fails),
    };

    return run_job_tests(tests, argc, argv);
}
