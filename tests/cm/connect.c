/* Connecting by rdma_cm, on any fabric. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "suite.h"

#define ROUNDS 20

struct end_call {
    struct rdmx_qp *qp;
    struct rdmx_qp_addr peer;
    useconds_t delay_us;
    int rc;
};

/* Two QPs that are not yet connected, each in a context with a region. */
static void open_ends(struct end ends[2], struct rdmx_ctx_opts opts)
{
    opts.flags = RDMX_CTX_CM;
    for (struct end *end = ends; end < ends + 2; end++) {
        end->ctx = new_ctx(opts);
        end->mr = new_mr(end->ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL);
        end->cq = new_cq(end->ctx, (struct rdmx_cq_opts){0});
        end->qp = new_qp(end->cq, (struct rdmx_qp_opts){0});
    }
}

static int write_word(const struct end *from, const struct end *to, uint64_t word)
{
    return rdmx_qp_write(from->qp, rdmx_mr_remote(to->mr, 0), rdmx_local_inline(&word),
                         sizeof(word), 0, RDMX_INLINE | RDMX_WAIT);
}

static uint64_t word_of(const struct end *end)
{
    return *(const volatile uint64_t *)rdmx_mr_local(end->mr, 0).addr;
}

static void assert_reaches(const struct end *from, const struct end *to)
{
    uint64_t word = word_of(to) + 1;

    assert_ok(write_word(from, to, word));
    assert_int_equal(word_of(to), word);
}

static void reset_both(struct end ends[2])
{
    assert_ok(rdmx_qp_reset(ends[0].qp));
    assert_ok(rdmx_qp_reset(ends[1].qp));
}

static void *connect_later(void *arg)
{
    struct end_call *call = arg;

    usleep(call->delay_us);
    call->rc = rdmx_qp_connect(call->qp, &call->peer);
    return NULL;
}

static void either_end_may_connect_first_in_one_thread(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){0});
    assert_has(ctx_info(ends[0].ctx).reason, "rdma_cm");
    for (int first = 0; first < 2; first++) {
        connect_both(ends[first].qp, ends[!first].qp);
        assert_int_equal(qp_info(ends[first].qp).state, RDMX_QP_RTS);
        assert_reaches(&ends[0], &ends[1]);
        assert_reaches(&ends[1], &ends[0]);
        reset_both(ends);
    }
}

static void both_ends_may_connect_at_once(void **state UNUSED)
{
    struct rng rng = rng_open(0);
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){0});
    for (int round = 0; round < ROUNDS; round++) {
        struct end_call calls[] = {
            {ends[0].qp, qp_addr(ends[1].qp), (useconds_t)rng_below(&rng, 500), 1},
            {ends[1].qp, qp_addr(ends[0].qp), (useconds_t)rng_below(&rng, 500), 1},
        };
        pthread_t thread;

        assert_ok(pthread_create(&thread, NULL, connect_later, &calls[0]));
        connect_later(&calls[1]);
        assert_ok(pthread_join(thread, NULL));
        assert_ok(calls[1].rc);
        assert_ok(calls[0].rc);
        assert_reaches(&ends[0], &ends[1]);
        assert_reaches(&ends[1], &ends[0]);
        reset_both(ends);
    }
}

static void an_end_that_stops_at_rtr_serves_its_peer(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){0});
    for (int server_first = 0; server_first < 2; server_first++) {
        struct rdmx_qp_addr client = qp_addr(ends[0].qp), server = qp_addr(ends[1].qp);

        assert_ok(rdmx_qp_to_init(ends[1].qp));
        if (!server_first)
            assert_ok(rdmx_qp_connect(ends[0].qp, &server));
        assert_ok(rdmx_qp_to_rtr(ends[1].qp, &client));
        if (server_first)
            assert_ok(rdmx_qp_connect(ends[0].qp, &server));
        assert_reaches(&ends[0], &ends[1]);
        assert_int_equal(qp_info(ends[1].qp).state, RDMX_QP_RTR);
        assert_ok(rdmx_qp_to_rts(ends[1].qp));
        assert_reaches(&ends[1], &ends[0]);
        reset_both(ends);
    }
}

static void a_request_fails_if_the_peer_never_connects(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){.ack_timeout_us = 1000});

    struct rdmx_qp_addr peer = qp_addr(ends[1].qp);

    assert_ok(rdmx_qp_connect(ends[0].qp, &peer));
    assert_fails(write_word(&ends[0], &ends[1], 1), -EHOSTUNREACH);
    assert_int_equal(word_of(&ends[1]), 0);
}

static void a_request_waits_for_a_peer_that_is_late(void **state UNUSED)
{
    struct end ends[2];
    pthread_t thread;

    open_ends(ends, (struct rdmx_ctx_opts){.ack_timeout_us = 1000000});

    struct rdmx_qp_addr peer = qp_addr(ends[1].qp);
    struct end_call late = {ends[1].qp, qp_addr(ends[0].qp), 20000, 1};

    assert_ok(rdmx_qp_connect(ends[0].qp, &peer));
    assert_ok(pthread_create(&thread, NULL, connect_later, &late));

    int rc = write_word(&ends[0], &ends[1], 7);

    assert_ok(pthread_join(thread, NULL));
    assert_ok(rc);
    assert_ok(late.rc);
    assert_int_equal(word_of(&ends[1]), 7);
}

static void a_connectx_is_not_trusted_with_order_before_it_has_a_path(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){0});
    need(ctx_info(ends[0].ctx).dc);

    struct rdmx_qp_addr addrs[] = {qp_addr(ends[0].qp), qp_addr(ends[1].qp)};

    assert_ok(rdmx_qp_connect(ends[0].qp, &addrs[1]));
    assert_int_equal(qp_info(ends[0].qp).write_order, RDMX_EMULATED);
    assert_ok(rdmx_qp_connect(ends[1].qp, &addrs[0]));
    assert_reaches(&ends[0], &ends[1]);
    assert_int_equal(qp_info(ends[0].qp).write_order, RDMX_NATIVE);
}

static void only_the_expected_peer_is_accepted(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){0});

    struct rdmx_qp_addr client = qp_addr(ends[0].qp), server = qp_addr(ends[1].qp);
    struct end other = {.qp = new_qp(ends[0].cq, (struct rdmx_qp_opts){0})};

    assert_ok(rdmx_qp_connect(ends[1].qp, &client));
    assert_ok(rdmx_qp_connect(other.qp, &server));
    assert_fails(write_word(&other, &ends[1], 1), -EHOSTUNREACH);
    assert_int_equal(word_of(&ends[1]), 0);
    assert_ok(rdmx_qp_connect(ends[0].qp, &server));
    assert_reaches(&ends[0], &ends[1]);
}

static void an_address_that_is_out_of_date_is_refused(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){0});

    struct rdmx_qp_addr old = qp_addr(ends[1].qp);

    assert_ok(rdmx_qp_reset(ends[1].qp));
    assert_fails(rdmx_qp_connect(ends[0].qp, &old), -EHOSTUNREACH);
    assert_says("no such QP");

    old = qp_addr(ends[1].qp);
    release(ends[1].qp);
    release(ends[1].cq);
    release(ends[1].mr);
    release(ends[1].ctx);
    assert_ok(rdmx_qp_reset(ends[0].qp));
    assert_fails(rdmx_qp_connect(ends[0].qp, &old), -EHOSTUNREACH);
}

static void open_far_end(void *state UNUSED, void *arg)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.flags = RDMX_CTX_CM});
    struct rdmx_qp *qp = new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0});

    *(struct rdmx_qp_addr *)arg = qp_addr(qp);
}

static void a_stopped_process_is_given_up_in_time(void **state UNUSED)
{
    struct peer *peer = peer_fork();
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.flags = RDMX_CTX_CM});
    struct rdmx_qp *qp =
        new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){.timeout_us = 1100000});
    struct rdmx_qp_addr far = {0};

    peer_call(peer, open_far_end, &far, sizeof(far));
    peer_stop(peer);
    assert_fails(rdmx_qp_connect(qp, &far), -EHOSTUNREACH);
    assert_says("within 1100 ms");
}

static void a_dead_host_is_given_up_in_time_on_iwarp(void **state)
{
    struct rdmx_qp_opts hasty = {.timeout_us = 1};
    struct end ends[2];

    if (ctx_info(new_ctx((struct rdmx_ctx_opts){0})).link != RDMX_LINK_LAYER_IWARP)
        skip();

    int fds = count_entries("/proc/self/fd");

    open_ends(ends, (struct rdmx_ctx_opts){0});

    /* The first has been called by its peer already, and the second has not. */
    struct rdmx_qp *qps[] = {new_qp(ends[0].cq, hasty), new_qp(ends[0].cq, hasty)};
    struct rdmx_qp_addr own = qp_addr(qps[0]), peer = qp_addr(ends[1].qp);

    assert_ok(rdmx_qp_connect(ends[1].qp, &own));
    connects = CONNECTS_HANG;
    for (size_t i = 0; i < COUNT_OF(qps); i++) {
        assert_fails(rdmx_qp_connect(qps[i], &peer), -EHOSTUNREACH);
        assert_says("within 1000 ms");
    }
    release_all(state);
    connects = CONNECTS_WORK;
    wait_while(count_entries("/proc/self/fd") >= fds);
}

static void a_stopped_qp_no_longer_serves(void **state UNUSED)
{
    struct end ends[2];

    open_ends(ends, (struct rdmx_ctx_opts){.ack_timeout_us = 20000, .attempts = 2});
    connect_both(ends[0].qp, ends[1].qp);
    assert_ok(rdmx_qp_stop(ends[1].qp));
    assert_fails(write_word(&ends[0], &ends[1], 1), -EHOSTUNREACH);
    assert_int_equal(word_of(&ends[1]), 0);
}

static void an_end_without_it_is_told(void **state UNUSED)
{
    struct rdmx_ctx *plain = new_ctx((struct rdmx_ctx_opts){0});
    struct end ends[2];

    if (strstr(ctx_info(plain).reason, "rdma_cm"))
        skip();
    open_ends(ends, (struct rdmx_ctx_opts){0});

    struct rdmx_qp *qp = new_qp(new_cq(plain, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0});
    struct rdmx_qp_addr with = qp_addr(ends[0].qp), without = qp_addr(qp);

    assert_fails(rdmx_qp_connect(qp, &with), -ENETUNREACH);
    assert_fails(rdmx_qp_connect(ends[0].qp, &without), -ENETUNREACH);
    assert_says("RDMX_CM");
}

static void closing_leaves_no_descriptor_or_thread(void **state)
{
    int fds = 0, threads = 0;

    /* librdmacm keeps the device open from its first use on. */
    for (int round = 0; round < 2; round++) {
        struct end ends[2];

        fds = count_entries("/proc/self/fd");
        threads = count_entries("/proc/self/task");
        open_ends(ends, (struct rdmx_ctx_opts){0});
        connect_both(ends[0].qp, ends[1].qp);
        release_all(state);
    }
    assert_int_equal(count_entries("/proc/self/fd"), fds);
    wait_while(count_entries("/proc/self/task") > threads);
}

int run_connect_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(either_end_may_connect_first_in_one_thread),
        TEST(both_ends_may_connect_at_once),
        TEST(an_end_that_stops_at_rtr_serves_its_peer),
        TEST(a_request_fails_if_the_peer_never_connects),
        TEST(a_request_waits_for_a_peer_that_is_late),
        TEST(a_connectx_is_not_trusted_with_order_before_it_has_a_path),
        TEST(only_the_expected_peer_is_accepted),
        TEST(an_address_that_is_out_of_date_is_refused),
        TEST(a_stopped_process_is_given_up_in_time),
        TEST(a_dead_host_is_given_up_in_time_on_iwarp),
        TEST(a_stopped_qp_no_longer_serves),
        TEST(an_end_without_it_is_told),
        TEST(closing_leaves_no_descriptor_or_thread),
    };

    return cmocka_run_group_tests_name("connecting", tests, NULL, NULL);
}

static void a_worker_dials_again_after_a_connect_has_failed(void **state UNUSED)
{
    uint64_t word = 7;

    setenv("RDMX_CM", "1", 1);

    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    assert_fails(
        rdmx_worker_read(worker, read_only_buffer(job.compute[0]), host_at(0, 0), 8, 0, RDMX_WAIT),
        -EFAULT);
    connects = ONE_CONNECT_FAILS;
    assert_fails(rdmx_worker_write(worker, host_at(0, 0), &word, 8, 0, RDMX_INLINE | RDMX_WAIT),
                 -EHOSTUNREACH);
    assert_ok(rdmx_worker_write(worker, host_at(0, 0), &word, 8, 0, RDMX_INLINE | RDMX_WAIT));
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), word);
}

int run_worker_tests(char **argv)
{
    const struct CMUnitTest tests[] = {TEST(a_worker_dials_again_after_a_connect_has_failed)};

    return run_job_tests(tests, 1, argv);
}
