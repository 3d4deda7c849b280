/* What is sent when, what goes on without its caller, and what a fence and a silence come to. */
#include <linux/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "suite.h"
#include "util/wait.h"

/* More than two sockets hold. */
#define LONG_BYTES (24 << 20)

#define SHORT_TIMEOUT_US 300000

static void add_one(struct pair *p)
{
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT));
}

/* The segments of data that were sent for the first time, and the bytes that came. */
static void count_traffic(const struct pair *p, uint32_t *out, uint32_t *in)
{
    struct tcp_info info = {0};

    assert_ok(getsockopt(tcp_qp(p->qp)->streams[0]->fd, IPPROTO_TCP, TCP_INFO, &info,
                         &(socklen_t){sizeof(info)}));
    *out = info.tcpi_data_segs_out - info.tcpi_total_retrans;
    *in = (uint32_t)info.tcpi_bytes_received;
}

static void one_submit_is_one_send_and_one_reply(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_local local = rdmx_mr_local(new_mr(p->ctx, MEMORY_LIBRARY, 8192, 0), 0);
    struct rdmx_cas cas = {there(p, 0), local, .expect = 1, .desired = 2};
    struct rdmx_xfer xfers[16];
    uint32_t out[2], in[2];

    for (size_t i = 0; i < COUNT_OF(xfers); i++)
        xfers[i] = (struct rdmx_xfer){rdmx_local_add(local, 64 + 64 * i), there(p, 64), 64, 0};
    add_one(p);
    count_traffic(p, &out[0], &in[0]);
    assert_ok(rdmx_qp_write_many(p->qp, xfers, 16, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_write(p->qp, there(p, 4096), here(p, 0), 9000, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_write_many(p->qp, xfers, 16, 3, RDMX_WAIT));
    count_traffic(p, &out[1], &in[1]);
    assert_int_equal(out[1] - out[0], 1);
    assert_int_equal(in[1] - in[0], REPLY_BYTES);

    /* On a NIC each fence of this chain is a round trip. */
    assert_ok(rdmx_qp_cas_read(p->qp, &cas, xfers, 0, RDMX_LINK));
    assert_ok(rdmx_qp_read_many(p->qp, xfers + 1, 8, 0, RDMX_LINK));
    assert_ok(rdmx_qp_write_cas(p->qp, xfers + 15, &cas, 0, RDMX_WAIT));
    count_traffic(p, &out[0], &in[0]);
    assert_int_equal(out[0] - out[1], 1);
    assert_int_equal(target_word(p, 0), 2);
}

static void long_transfers_go_on_while_nobody_polls(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.len = LONG_BYTES});

    for (uint64_t reads = 0; reads < 2; reads++) {
        uint8_t *theirs = pair_scramble(p);

        target_recv(p, 0, 0, reads);
        assert_ok(reads ? rdmx_qp_read(p->qp, here(p, 3), there(p, 5), LONG_BYTES - 5, 0, 0)
                        : rdmx_qp_write(p->qp, there(p, 5), here(p, 3), LONG_BYTES - 5, 0, 0));
        assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 0, 9, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        expect_received(p, reads, RDMX_OP_RECV);
        expect_done(p->cq, 9, RDMX_OP_SEND);
        assert_ok(memcmp((reads ? theirs : target_copy(p)) + 5, p->bytes + 3, LONG_BYTES - 5));
    }
}

static void a_fenced_message_follows_the_result_that_it_announces(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    for (uint64_t i = 1; i <= 20; i++) {
        target_set_word(p, 0, i);
        target_recv(p, 64, 0, i);
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_LINK));
        assert_ok(rdmx_qp_send(p->qp, 0, here(p, 64), 0, i, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        expect_received(p, i, RDMX_OP_RECV);
        assert_ok(rdmx_qp_read(p->target.qp, rdmx_mr_local(p->target.mr, 8),
                               rdmx_mr_remote(p->mr, 0), 8, 0, RDMX_WAIT));
        assert_int_equal(target_word(p, 8), i);
        expect_done(p->cq, i, RDMX_OP_SEND);
    }
}

static void a_long_read_has_ended_when_its_peer_hears_so(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.len = LONG_BYTES});
    struct rdmx_local local = rdmx_mr_local(new_mr(p->ctx, MEMORY_LIBRARY, LONG_BYTES, 0), 0);

    target_set_word(p, LONG_BYTES - 8, 7);
    target_recv(p, 0, 0, 1);
    assert_ok(rdmx_qp_read(p->qp, local, there(p, 0), LONG_BYTES, 0, RDMX_LINK));
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 0, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_received(p, 1, RDMX_OP_RECV);
    assert_int_equal(((uint64_t *)local.addr)[LONG_BYTES / 8 - 1], 7);
}

static void a_dead_peer_is_to_blame_however_late_its_turn_comes(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR, .len = LONG_BYTES});
    struct rdmx_qp_addr addr = qp_addr(p->target.qp);
    struct rdmx_ah *ah = new_ah(p->ctx, &addr);
    struct rdmx_ctx *gone = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_remote nowhere = there(p, 0);

    ah->peer.lid = gone->self.lid;
    release(gone);
    nowhere.peer = 0;
    assert_ok(rdmx_qp_set_peer(p->qp, nowhere.peer, ah));
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), LONG_BYTES, 1, 0));
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 8, 2, RDMX_FENCE));
    assert_ok(rdmx_qp_read(p->qp, here(p, 8), nowhere, 8, 3, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_failed(p->cq, 3, -EHOSTUNREACH);
}

static void a_peer_may_connect_a_moment_late(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.ctx.ack_timeout_us = 3000000});
    struct rdmx_qp *early = new_qp(p->cq, p->shape.qp), *late = new_qp(p->target.cq, p->shape.qp);
    struct rdmx_qp_addr addrs[] = {qp_addr(early), qp_addr(late)};

    assert_ok(rdmx_qp_connect(early, &addrs[1]));
    assert_ok(rdmx_qp_faa(early, there(p, 0), 1, here(p, 0), 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(early));
    expect_quiet(p->cq);
    assert_ok(rdmx_qp_connect(late, &addrs[0]));
    expect_done(p->cq, 1, RDMX_OP_FAA);
}

static void datagrams_reach_a_peer_again_after_its_reset(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_UD});

    for (uint64_t i = 0; i < 3; i++) {
        target_recv(p, 0, 64, i);
        assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
        expect_received(p, i, RDMX_OP_RECV);
        assert_ok(rdmx_qp_reset(p->target.qp));
        assert_ok(rdmx_qp_connect(p->target.qp, NULL));
        assert_true(turns_readable(tcp_qp(p->qp)->streams[PAIR_PEER]->fd, PATIENCE_US));
    }
}

static void nothing_is_served_once_the_qp_has_closed(void **state UNUSED)
{
    for (int round = 0; round < 40; round++) {
        struct pair *p = pair_open((struct shape){.type = round % 2 ? RDMX_QP_DC_INITIATOR : 0});
        uint64_t succeeded = 1;

        add_one(p);
        for (uint64_t i = 0; i < 100; i++) {
            assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 8 * i), i, RDMX_SIGNAL));
            if (i >= 50)
                assert_ok(rdmx_qp_submit(p->qp));
        }
        release(p->target.qp);

        uint64_t served = target_word(p, 0);

        for (int i = 0; i < 100; i++)
            succeeded += take_completion(p->cq, HERE).status == 0;
        assert_int_not_equal(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT), 0);
        assert_int_equal(target_word(p, 0), served);
        assert_in_range(succeeded, 1, served);
        release_all(NULL);
    }
}

static void a_silent_peer_fails_and_what_it_never_took_is_dropped(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.forked = true, .cq.flags = RDMX_CQ_WAKEUP});

    for (int sleeps = 0; sleeps < 2; sleeps++) {
        p->qp->opts.timeout_us = PATIENCE_US;
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT));
        usleep(QUIET_US); /* until its thread sleeps */
        p->qp->opts.timeout_us = SHORT_TIMEOUT_US;

        void *stopped = peer_stop(p->peer);
        uint64_t start_us = clock_us();

        assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 1, 0));
        assert_ok(rdmx_qp_submit(p->qp));
        if (sleeps && rdmx_cq_arm(p->cq) == 0)
            assert_true(turns_readable(rdmx_cq_fd(p->cq), PATIENCE_US));
        assert_int_equal(expect_failed(p->cq, 1, -EHOSTUNREACH).outcome, RDMX_UNKNOWN);
        assert_true(clock_us() - start_us >= SHORT_TIMEOUT_US);
        release(stopped);
        usleep(10 * QUIET_US);
        assert_int_equal(target_word(p, 0), 0);
        pair_reconnect(p);
    }
}

static void a_silent_peer_does_not_hold_up_datagrams(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_UD, .forked = true});
    struct rdmx_qp_addr self = qp_addr(p->qp);

    peer_stop(p->peer);
    for (size_t sent = 0; sent < LONG_BYTES; sent += 4096)
        assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 4096, 0, RDMX_WAIT));
    assert_ok(rdmx_qp_set_peer(p->qp, 0, new_ah(p->ctx, &self)));
    assert_ok(rdmx_qp_recv(p->qp, here(p, 8192), 64, 1));
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, RDMX_WAIT));
    expect_done(p->cq, 1, RDMX_OP_RECV);
}

static long count_wakeups(void)
{
    struct rusage all, own;

    getrusage(RUSAGE_SELF, &all);
    getrusage(RUSAGE_THREAD, &own);
    return all.ru_nvcsw + all.ru_nivcsw - own.ru_nvcsw - own.ru_nivcsw;
}

/* A sanitizer's own thread wakes now and then, but a tick would be a hundred times. */
static void an_idle_context_sleeps(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.len = LONG_BYTES, .cq.flags = RDMX_CQ_WAKEUP});
    uint64_t start_us = clock_us();

    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), LONG_BYTES, 0, RDMX_WAIT));
    assert_returns(rdmx_cq_arm(p->cq), 0);
    for (;; keep_waiting(start_us)) {
        long wakeups = count_wakeups();
        uint64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);

        usleep(100000);
        if (count_wakeups() - wakeups < 5 && clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns < 1000000)
            return;
    }
}

static void a_child_that_closes_what_it_inherited_disturbs_nobody(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    add_one(p);

    pid_t child = fork();

    if (child == 0) {
        bool is_cut_off = rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 0, RDMX_WAIT) < 0 &&
                          rdmx_mr_alloc(p->ctx, 64, 0, &(struct rdmx_mr *){0}) == -EBADF;

        release_all(NULL);
        _exit(!is_cut_off);
    }
    assert_int_equal(wait_status(child), 0);
    add_one(p);
    assert_int_equal(target_word(p, 0), 2);
}

int test_progress(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_submit_is_one_send_and_one_reply),
        TEST(long_transfers_go_on_while_nobody_polls),
        TEST(a_fenced_message_follows_the_result_that_it_announces),
        TEST(a_long_read_has_ended_when_its_peer_hears_so),
        TEST(a_dead_peer_is_to_blame_however_late_its_turn_comes),
        TEST(a_peer_may_connect_a_moment_late),
        TEST(datagrams_reach_a_peer_again_after_its_reset),
        TEST(nothing_is_served_once_the_qp_has_closed),
        TEST(a_silent_peer_fails_and_what_it_never_took_is_dropped),
        TEST(a_silent_peer_does_not_hold_up_datagrams),
        TEST(an_idle_context_sleeps),
        TEST(a_child_that_closes_what_it_inherited_disturbs_nobody),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
