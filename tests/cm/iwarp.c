/* What iWARP lacks, and what the library makes up for. */
#include <string.h>

#include <rdmx/rdmx_cluster.h>
#include <rdmx/rdmx_msg.h>

#include "suite.h"

static void what_it_lacks_is_refused(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_qp_opts uc = {.size = sizeof(uc), .type = RDMX_QP_UC};
    struct rdmx_qp *none;

    assert_int_equal(p->info.link, RDMX_LINK_LAYER_IWARP);
    assert_int_equal(p->info.atomics, RDMX_ABSENT);
    assert_fails(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 1, RDMX_WAIT), -EOPNOTSUPP);
    assert_fails(rdmx_qp_write_imm(p->qp, there(p, 0), here(p, 0), 8, 1, 2, 0), -EOPNOTSUPP);
    assert_fails(rdmx_qp_open(p->cq, &uc, &none), -EOPNOTSUPP);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 3, RDMX_WAIT));
}

static void a_write_that_has_completed_has_landed(void **state UNUSED)
{
    enum {
        BYTES = 1 << 20
    };
    struct pair *p = pair_open((struct shape){.len = BYTES});
    const uint8_t *landed = rdmx_mr_local(p->target.mr, 0).addr;

    for (int round = 1; round <= 8; round++) {
        memset(p->bytes, round, BYTES);
        assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), BYTES, 0, RDMX_WAIT));
        assert_int_equal(landed[BYTES - 1], round);
    }
}

static void a_refused_write_is_no_success(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_completion done;

    assert_ok(rdmx_qp_write(p->qp, there(p, PAIR_BYTES), here(p, 0), 8, 1, 0));
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 8, 2, RDMX_SIGNAL));
    assert_true(rdmx_qp_submit(p->qp) >= 0);
    for (uint64_t tag = 1; tag <= 2; tag++) {
        done = take_completion(p->cq, HERE);
        assert_int_equal(done.tag, tag);
        assert_true(rdmx_completion_check(&done) < 0);
    }
    pair_reconnect(p);
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 8, 3, RDMX_WAIT));
}

/* The responder is still busy with each read when the next write's own arrives. */
static void writes_complete_among_long_reads(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    for (uint64_t tag = 0; tag < 32; tag += 2) {
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), PAIR_BYTES / 2, tag, RDMX_SIGNAL));
        assert_ok(rdmx_qp_write(p->qp, there(p, PAIR_BYTES / 2), here(p, PAIR_BYTES / 2), 8,
                                tag + 1, RDMX_SIGNAL));
    }
    assert_true(rdmx_qp_submit(p->qp) >= 0);
    for (uint64_t tag = 0; tag < 32; tag++)
        expect_done(p->cq, tag, tag % 2 ? RDMX_OP_WRITE : RDMX_OP_READ);
}

static void a_chain_of_reads_and_writes_keeps_its_order(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});

    target_set_word(p, 0, 11);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 1, RDMX_LINK));
    assert_ok(rdmx_qp_read(p->qp, here(p, 8), there(p, 0), 0, 2, RDMX_LINK));
    assert_ok(rdmx_qp_write(p->qp, there(p, 64), here(p, 0), 8, 3, RDMX_LINK));
    assert_ok(rdmx_qp_read(p->qp, here(p, 16), there(p, 64), 8, 4, RDMX_WAIT));
    assert_int_equal(word_here(p, 16), 11);
}

static void a_region_that_takes_reads_takes_no_writes(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_mr *mr = new_mr(p->ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_READ);
    struct rdmx_local word = rdmx_mr_local(mr, 0);

    target_set_word(p, 0, 11);
    assert_ok(rdmx_qp_read(p->qp, word, there(p, 0), 8, 1, RDMX_WAIT));
    assert_true(rdmx_qp_write(p->target.qp, rdmx_mr_remote(mr, 0), rdmx_mr_local(p->target.mr, 8),
                              8, 2, RDMX_WAIT) < 0);
    assert_int_equal(*(uint64_t *)word.addr, 11);
}

/* Each has rings of a few pages, so together they start at most of the offsets that siw maps. */
static void many_qps_open(void **state)
{
    for (uint32_t depth = 8; depth <= 128; depth *= 2) {
        struct rdmx_cq *cq = new_cq(new_ctx((struct rdmx_ctx_opts){0}), (struct rdmx_cq_opts){0});

        for (int i = 0; i < 80; i++)
            new_qp(cq, (struct rdmx_qp_opts){.depth = depth, .recv_depth = depth});
        release_all(state);
    }
}

static void a_datagram_arrives_and_wakes(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_UD, .cq.flags = RDMX_CQ_WAKEUP});

    target_recv(p, 0, RDMX_UD_HEADER_BYTES + 6, 7);
    assert_returns(rdmx_cq_arm(p->target.cq), 0);
    assert_ok(
        rdmx_qp_send(p->qp, PAIR_PEER, rdmx_local_inline("hello"), 6, 1, RDMX_INLINE | RDMX_WAIT));
    assert_true(turns_readable(rdmx_cq_fd(p->target.cq), PATIENCE_US));

    struct rdmx_completion done = expect_received(p, 7, RDMX_OP_RECV);

    assert_int_equal(done.len, RDMX_UD_HEADER_BYTES + 6);
    assert_int_equal(done.sender, qp_info(p->qp).number);
    assert_string_equal(target_copy(p) + RDMX_UD_HEADER_BYTES, "hello");

    target_recv(p, 0, RDMX_UD_HEADER_BYTES + 5, 8);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 6, 2, RDMX_WAIT));
    expect_failed(p->target.cq, 8, -EMSGSIZE);
    assert_fails(rdmx_qp_send(p->qp, PAIR_PEER, here(p, PAIR_BYTES - 1), 6, 3, RDMX_WAIT), -EFAULT);
}

static void messages_arrive(void **state UNUSED)
{
    enum {
        BYTES = 100000
    };
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .timeout_us = PATIENCE_US};
    uint8_t *sent = new_memory(BYTES), *received = new_memory(BYTES);
    struct rdmx_msg_addr addrs[2];
    struct rdmx_msg *msgs[2];

    for (uint32_t rank = 0; rank < 2; rank++) {
        assert_ok(rdmx_msg_open(new_ctx((struct rdmx_ctx_opts){0}), rank, 2, &opts, &msgs[rank]));
        assert_ok(rdmx_msg_pack(own(msgs[rank], close_msg), &addrs[rank]));
    }
    assert_ok(rdmx_msg_add_peers(msgs[0], addrs, 2));
    assert_ok(rdmx_msg_add_peers(msgs[1], addrs, 2));
    for (size_t len = 1; len <= BYTES; len *= 10) {
        uint64_t since = clock_us();

        memset(sent, (int)(len % 251), len);
        assert_ok(rdmx_msg_send(msgs[0], 1, sent, len, NULL, 1, 0));
        assert_ok(rdmx_msg_recv(msgs[1], 0, received, len, NULL, 2, 0));
        for (int ended = 0, turn = 0; ended < 2; turn++) {
            struct rdmx_msg_completion done;

            if (rdmx_msg_poll(msgs[turn % 2], 1, &done) == 1) {
                assert_ok(rdmx_msg_completion_check(msgs[turn % 2], &done));
                ended++;
            }
            keep_waiting(since);
        }
        assert_memory_equal(received, sent, len);
    }
    /* Or each would wait, as it closes, for the other to poll. */
    assert_ok(rdmx_msg_drop_peer(msgs[0], 1));
    assert_ok(rdmx_msg_drop_peer(msgs[1], 0));
}

/* There is no store, so a join that gets past the device fails for that. */
static void a_job_that_needs_atomics_is_told_at_the_join(void **state UNUSED)
{
    struct rdmx_cluster_opts opts = {.size = sizeof(opts), .memcached = "/dev/null/store"};
    struct rdmx_cluster *cluster;

    assert_ok(rdmx_cluster_open(&opts, &cluster));
    assert_fails(rdmx_cluster_join(own(cluster, close_cluster), 0), -EOPNOTSUPP);
    assert_says("RDMX_NO_ATOMICS=1");

    opts.flags = RDMX_CLUSTER_NO_ATOMICS;
    assert_ok(rdmx_cluster_open(&opts, &cluster));
    assert_fails(rdmx_cluster_join(own(cluster, close_cluster), 0), -ECONNREFUSED);
}

int run_iwarp_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(what_it_lacks_is_refused),
        TEST(a_write_that_has_completed_has_landed),
        TEST(a_refused_write_is_no_success),
        TEST(writes_complete_among_long_reads),
        TEST(a_chain_of_reads_and_writes_keeps_its_order),
        TEST(a_region_that_takes_reads_takes_no_writes),
        TEST(many_qps_open),
        TEST(a_datagram_arrives_and_wakes),
        TEST(messages_arrive),
        TEST(a_job_that_needs_atomics_is_told_at_the_join),
    };

    return cmocka_run_group_tests_name("iwarp", tests, NULL, NULL);
}
