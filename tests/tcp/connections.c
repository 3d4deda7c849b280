/* Where a context listens, whom it admits, and what they can make it do. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "suite.h"

#define STRANGERS 1100
#define KEPT      1024

static const char *listening_at(const char *device)
{
    static char text[64];
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.device = device});
    union net_addr addr = {0};

    assert_ok(getsockname(tcp_ctx(ctx)->listen_fd, &addr.any, &(socklen_t){sizeof(addr)}));
    assert_has(ctx_info(ctx).reason, net_addr_text(text, &addr));
    *strrchr(text, ':') = '\0';
    return text;
}

static void it_listens_where_it_is_told_or_else_on_loopback(void **state UNUSED)
{
    assert_string_equal(listening_at("tcp"), "127.0.0.1");
    assert_string_equal(listening_at("tcp:127.0.0.2"), "127.0.0.2");
    setenv("RDMX_MEMCACHED", "/a/socket", 1);
    assert_string_equal(listening_at("tcp"), "127.0.0.1");
    unsetenv("RDMX_MEMCACHED");
}

static void it_never_listens_on_a_wildcard(void **state UNUSED)
{
    const char *const wildcards[] = {
        "tcp:0.0.0.0", "tcp:0", "tcp:::", "tcp:[::]", "tcp:::ffff:0.0.0.0", "tcp:127.255.255.255"};

    for (size_t i = 0; i < COUNT_OF(wildcards); i++)
        assert_fails(try_open((struct rdmx_ctx_opts){.device = wildcards[i]}), -EINVAL);
    assert_fails(try_open((struct rdmx_ctx_opts){.device = "tcp:"}), -ENODEV);
}

static void it_works_over_ipv6(void **state UNUSED)
{
    if (try_open((struct rdmx_ctx_opts){.device = "tcp:::1"}) == -ENODEV)
        skip();
    assert_string_equal(listening_at("tcp:[::1]"), "[::1]");

    struct pair *p = pair_open((struct shape){.ctx.device = "tcp:::1"});

    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 7, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(target_word(p, 0), 7);
}

/* ---- A requester that is played by hand ---- */

static void close_socket(void *fd)
{
    close(*(int *)fd);
    free(fd);
}

static int dial(const struct pair *p)
{
    union net_addr addr = net_addr_of(p->target.qp->self.gid, p->target.qp->self.lid);
    int fd = socket(addr.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_return_code(fd, errno);
    assert_return_code(connect(fd, &addr.any, net_addr_len(&addr)), errno);
    return fd;
}

static struct hello hello_of(const struct pair *p)
{
    return (struct hello){.from = p->qp->self, .to = p->target.qp->self};
}

/* Send @hello and @count of @req, with the first @payload bytes of the last one's. */
static int *ask(const struct pair *p, struct hello hello, struct request req, size_t count,
                size_t payload)
{
    uint8_t bytes[8192];
    struct writer out = {bytes, sizeof(bytes), false};
    int *fd = own(malloc(sizeof(*fd)), close_socket);

    *fd = dial(p);
    memset(bytes, 0xff, sizeof(bytes));
    rdmxi_tcp_put_hello(&out, &hello);
    while (count--)
        rdmxi_tcp_put_request(&out, &req);

    size_t len = (size_t)(out.at - bytes) + payload;

    assert_int_equal(send(*fd, bytes, len, MSG_NOSIGNAL), len);
    return fd;
}

static struct request request_of(const struct pair *p, unsigned op, uint32_t len)
{
    struct request req = {.len = len, .remote = there(p, 0)};

    req.op = (uint8_t)op;
    return req;
}

/* Whether the context replies, and does not hang up. */
static bool is_answered(const int *fd)
{
    assert_true(turns_readable(*fd, PATIENCE_US));
    return recv(*fd, &(char){0}, 1, 0) == 1;
}

static bool can_write(const struct pair *p, struct hello hello)
{
    return is_answered(ask(p, hello, request_of(p, RDMX_OP_WRITE, 8), 1, 8));
}

static void only_the_holder_of_the_secret_is_admitted(void **state UNUSED)
{
    const unsigned types[] = {RDMX_QP_RC, RDMX_QP_DC_INITIATOR};

    for (size_t t = 0; t < COUNT_OF(types); t++) {
        struct pair *p = pair_open((struct shape){.type = types[t]});

        for (size_t i = 0; i < sizeof(p->qp->self.secret); i++) {
            struct hello hello = hello_of(p);

            hello.to.secret[i] ^= 1 << i % 8;
            assert_false(can_write(p, hello));
        }

        /* Nor does that of another QP of the context open this one. */
        struct hello hello = hello_of(p);

        memcpy(hello.to.secret, new_qp(p->target.cq, (struct rdmx_qp_opts){0})->self.secret,
               sizeof(hello.to.secret));
        assert_false(can_write(p, hello));
        assert_int_equal(target_word(p, 0), 0);
        assert_true(can_write(p, hello_of(p)));
        assert_int_equal(target_word(p, 0), UINT64_MAX);
    }
}

static void an_rc_qp_serves_only_the_peer_that_it_is_connected_to(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct hello hellos[] = {hello_of(p), hello_of(p), hello_of(p), hello_of(p)};

    hellos[0].from.number++;
    hellos[1].from.psn++;
    hellos[2].from.gid[15]++;
    hellos[3].from.type = RDMX_QP_UC;
    for (size_t i = 0; i < COUNT_OF(hellos); i++)
        assert_false(can_write(p, hellos[i]));
    assert_int_equal(target_word(p, 0), 0);
}

static void a_short_write_that_is_cut_off_leaves_no_trace(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    uint8_t *before = pair_scramble(p);
    int *fd = ask(p, hello_of(p), request_of(p, RDMX_OP_WRITE, 4096), 1, 4095);

    assert_ok(shutdown(*fd, SHUT_WR));
    assert_false(is_answered(fd));
    assert_target(p, before);
}

static void a_message_that_is_cut_off_gives_its_receive_back(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR});

    target_recv(p, 0, 16384, 1);

    int *fd = ask(p, hello_of(p), request_of(p, RDMX_OP_SEND, 16384), 1, 6000);

    assert_ok(shutdown(*fd, SHUT_WR));
    assert_false(is_answered(fd));
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    assert_int_equal(expect_received(p, 1, RDMX_OP_RECV).len, 8);
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

static void a_peer_that_never_reads_costs_one_buffer_and_holds_up_nobody(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR, .len = 16 << 20});
    size_t before = heap_bytes();
    int *fd = ask(p, hello_of(p), request_of(p, RDMX_OP_READ, 16 << 20), 256, 0);

    assert_true(is_answered(fd));
    for (int i = 0; i < 200; i++)
        assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
    assert_in_range(heap_bytes(), 0, before + (1 << 20));
}

static void strangers_displace_only_each_other(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    int strangers[STRANGERS];
    struct rlimit limit;

    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    if (limit.rlim_max < 3 * STRANGERS)
        skip();
    limit.rlim_cur = limit.rlim_max;
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));

    size_t before = heap_bytes();

    for (size_t i = 0; i < STRANGERS; i++)
        strangers[i] = dial(p);
    for (size_t i = 0; i < STRANGERS - KEPT; i++) {
        assert_true(turns_readable(strangers[i], 5000000)); /* before their time is up */
        assert_false(is_answered(&strangers[i]));
    }
    assert_false(turns_readable(strangers[STRANGERS - 1], QUIET_US));
    assert_in_range(heap_bytes(), 0, before + (1 << 20));
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
    pair_reconnect(p);
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(target_word(p, 0), 3);
    for (size_t i = 0; i < STRANGERS; i++)
        close(strangers[i]);
}

static void restore_limit(void *former)
{
    setrlimit(RLIMIT_NOFILE, former);
    free(former);
}

/* Lower the limit to the first free number. */
static void use_up_descriptors(void *state UNUSED, void *arg UNUSED)
{
    struct rlimit *former = own(malloc(sizeof(*former)), restore_limit);
    int fd = dup(STDOUT_FILENO);

    assert_return_code(fd, errno);
    close(fd);
    assert_ok(getrlimit(RLIMIT_NOFILE, former));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)fd, former->rlim_max}));
}

static void a_lack_of_descriptors_shows_when_connecting_and_not_after(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_qp *qp = new_qp(p->cq, p->shape.qp);
    struct rdmx_qp_addr addr = qp_addr(qp);

    use_up_descriptors(NULL, NULL);
    assert_fails(rdmx_qp_connect(qp, &addr), -EMFILE);
    assert_says("ulimit -n");
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
}

static void greet_once(struct pair *p)
{
    target_recv(p, 0, 64, 1);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

static struct rdmx_qp *qp_to_a_peer_without_descriptors(unsigned type, struct pair **out)
{
    struct pair *p = *out = pair_open((struct shape){.type = type, .forked = true});
    struct rdmx_qp *late = new_qp(p->cq, (struct rdmx_qp_opts){.type = type});

    greet_once(p); /* takes the descriptor that the target's QP has kept */
    at_target(p, use_up_descriptors, NULL, 0);
    assert_ok(rdmx_qp_connect(late, NULL));
    assert_ok(rdmx_qp_set_peer(late, PAIR_PEER, p->ah));
    return late;
}

static void a_peer_that_has_no_descriptor_left_says_so(void **state UNUSED)
{
    struct pair *p;
    struct rdmx_qp *late = qp_to_a_peer_without_descriptors(RDMX_QP_DC_INITIATOR, &p);

    for (int round = 0; round < 2; round++) {
        assert_ok(rdmx_qp_send(late, PAIR_PEER, here(p, 0), 8, 2, 0));
        assert_ok(rdmx_qp_submit(late));
        assert_int_equal(expect_failed(p->cq, 2, -EREMOTEIO).outcome, RDMX_NOT_EXECUTED);
        assert_says("ulimit -n there");
        assert_ok(rdmx_qp_reset(late));
        assert_ok(rdmx_qp_connect(late, NULL));
        assert_ok(rdmx_qp_set_peer(late, PAIR_PEER, p->ah));
    }
    greet_once(p);
}

static atomic_int warnings;

static void count_warning(uint32_t level UNUSED, const char *line)
{
    warnings += strstr(line, "ulimit -n there") != NULL;
}

static void datagrams_to_such_a_peer_are_lost_and_the_qp_goes_on(void **state UNUSED)
{
    struct pair *p;
    struct rdmx_qp *late = qp_to_a_peer_without_descriptors(RDMX_QP_UD, &p);

    assert_ok(rdmx_log_set(count_warning, RDMX_LOG_WARN));
    for (int round = 0; round < 3; round++) {
        assert_ok(rdmx_qp_send(late, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
        assert_true(turns_readable(tcp_qp(late)->streams[PAIR_PEER]->fd, PATIENCE_US));
    }
    assert_ok(rdmx_log_set(NULL, 0));
    assert_in_range(warnings, 1, 3);
    greet_once(p);
}

int test_connections(void)
{
    const struct CMUnitTest tests[] = {
        TEST(it_listens_where_it_is_told_or_else_on_loopback),
        TEST(it_never_listens_on_a_wildcard),
        TEST(it_works_over_ipv6),
        TEST(only_the_holder_of_the_secret_is_admitted),
        TEST(an_rc_qp_serves_only_the_peer_that_it_is_connected_to),
        TEST(a_short_write_that_is_cut_off_leaves_no_trace),
        TEST(a_message_that_is_cut_off_gives_its_receive_back),
        TEST(a_peer_that_never_reads_costs_one_buffer_and_holds_up_nobody),
        TEST(a_lack_of_descriptors_shows_when_connecting_and_not_after),
        TEST(a_peer_that_has_no_descriptor_left_says_so),
        TEST(datagrams_to_such_a_peer_are_lost_and_the_qp_goes_on),
        TEST(strangers_displace_only_each_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
