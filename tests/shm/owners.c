/* Owners that die, stop or fork. */
#include <unistd.h>

#include "suite.h"

static void a_killed_owner_is_unreachable_at_once(void **state)
{
    static const unsigned types[] = {RDMX_QP_RC, RDMX_QP_DC_INITIATOR};

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        for (enum memory memory = MEMORY_LIBRARY; memory <= MEMORY_ON_CHIP; memory++) {
            struct pair *p =
                pair_open((struct shape){.type = types[i], .memory = memory, .forked = true});

            assert_ok(write_word(p, there(p, 0), 1));
            assert_ok(write_word(p, there(p, 0), 2));
            peer_kill(p->peer);
            assert_fails(write_word(p, there(p, 0), 3), -EHOSTUNREACH);
            release_all(state);
        }
    }
}

static void add_region(void *state, void *arg)
{
    struct end *end = state;

    *(struct rdmx_remote *)arg =
        rdmx_mr_remote(new_mr(end->ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL), 0);
}

static void a_stopped_owner_still_serves_mapped_memory_and_receives(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.forked = true});
    struct rdmx_remote later;

    at_target(p, add_region, &later, sizeof(later));
    target_recv(p, 0, 8, 1);
    target_recv(p, 64, 4096, 2);

    void *stopped = peer_stop(p->peer);

    assert_ok(write_word(p, later, 41));
    assert_ok(read_word(p, later));
    assert_int_equal(word_here(p, 0), 41);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, RDMX_WAIT));
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 4096, 0, RDMX_WAIT));
    release(stopped);
    expect_received(p, 1, RDMX_OP_RECV);
    expect_received(p, 2, RDMX_OP_RECV);
    assert_int_equal(target_word(p, 0), 41);
    assert_int_equal(target_word(p, 64), 41);
}

static void a_write_to_a_stopped_owners_own_memory_times_out_and_never_lands(void **state UNUSED)
{
    struct pair *p = pair_open(
        (struct shape){.memory = MEMORY_CALLER, .forked = true, .qp.timeout_us = 1000000});

    assert_ok(write_word(p, there(p, 0), 1));

    void *stopped = peer_stop(p->peer);

    assert_fails(write_word(p, there(p, 0), 2), -ETIMEDOUT);
    release(stopped);
    pair_reconnect(p);
    assert_ok(read_word(p, there(p, 0)));
    assert_int_equal(word_here(p, 0), 1);
}

static void close_pipe(void *fds)
{
    close(((int *)fds)[0]);
    close(((int *)fds)[1]);
}

static void a_child_does_not_keep_its_parent_looking_alive(void **state UNUSED)
{
    static int fds[2];

    assert_return_code(pipe(fds), errno);
    own(fds, close_pipe);

    struct pair *p = pair_open((struct shape){.memory = MEMORY_CALLER, .forked = true});

    assert_ok(write_word(p, there(p, 0), 1));
    at_target(p, leave_a_child, fds, sizeof(fds));
    assert_ok(write_word(p, there(p, 0), 2));
    peer_kill(p->peer);
    assert_fails(write_word(p, there(p, 0), 3), -EHOSTUNREACH);
}

struct errand {
    struct rdmx_qp_addr target;
    struct rdmx_remote word;
};

static void add_one_over_dc(void *state UNUSED, void *arg)
{
    struct errand *errand = arg;
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_mr *mr = new_mr(ctx, MEMORY_LIBRARY, 8, 0);
    struct rdmx_qp *qp = new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}),
                                (struct rdmx_qp_opts){.type = RDMX_QP_DC_INITIATOR});

    assert_ok(rdmx_qp_connect(qp, NULL));
    assert_ok(rdmx_qp_set_peer(qp, errand->word.peer, new_ah(ctx, &errand->target)));
    assert_ok(rdmx_qp_faa(qp, errand->word, 1, rdmx_mr_local(mr, 0), 0, RDMX_WAIT));
}

static void a_child_reaches_its_parents_memory_and_not_its_own_copy(void **state UNUSED)
{
#if defined(__SANITIZE_THREAD__)
    skip(); /* it allows no new thread after a fork among threads */
#endif
    struct pair *p =
        pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR, .memory = MEMORY_CALLER});
    struct errand errand = {qp_addr(p->target.qp), there(p, 0)};
    struct peer *child = peer_fork();

    peer_call(child, add_one_over_dc, &errand, sizeof(errand));
    release(child);
    assert_ok(read_word(p, there(p, 0)));
    assert_int_equal(word_here(p, 0), 1);
}

int run_owner_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_killed_owner_is_unreachable_at_once),
        TEST(a_stopped_owner_still_serves_mapped_memory_and_receives),
        TEST(a_write_to_a_stopped_owners_own_memory_times_out_and_never_lands),
        TEST(a_child_does_not_keep_its_parent_looking_alive),
        TEST(a_child_reaches_its_parents_memory_and_not_its_own_copy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
