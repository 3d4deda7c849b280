/* Copies, served memory, and what is left when all has closed. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#include "suite.h"

static void every_length_and_alignment_copies_exactly(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    uint8_t *expected = pair_scramble(p);

    for (size_t len = 1; len <= 300; len++) {
        for (size_t at = 0; at < 32; at++) {
            size_t from = 1024 + 64 * len + (len + 3 * at) % 32;
            uint8_t after = p->bytes[1 + len];

            memcpy(expected + at, p->bytes + from, len);
            assert_ok(rdmx_qp_write(p->qp, there(p, at), here(p, from), len, 0, RDMX_WAIT));
            assert_int_equal(memcmp(rdmx_mr_local(p->target.mr, 0).addr, expected, 512), 0);
            assert_ok(rdmx_qp_read(p->qp, here(p, 1), there(p, at), len, 0, RDMX_WAIT));
            assert_int_equal(memcmp(p->bytes + 1, expected + at, len), 0);
            assert_int_equal(p->bytes[1 + len], after);
        }
    }
}

#define SPAN 4096

struct scribbler {
    struct rdmx_qp *qp;
    struct rdmx_mr *mr;
    struct rdmx_remote base;
    atomic_bool stop;
    atomic_uint rounds;
    int rc;
};

/* Fills words with one byte each, from a misaligned source whose pieces split a word. */
static void *scribble(void *arg)
{
    struct scribbler *s = arg;
    struct rdmx_local src = rdmx_mr_local(s->mr, 3);
    struct rdmx_sge pieces[] = {{.local = src, .len = 13}, {.local = src, .len = SPAN - 13}};

    for (unsigned round = 0; s->rc == 0 && !s->stop; s->rounds = ++round) {
        memset(src.addr, (int)round, SPAN);
        s->rc = round % 2 ? rdmx_qp_writev(s->qp, s->base, pieces, 2, 0, RDMX_WAIT)
                          : rdmx_qp_write(s->qp, s->base, src, SPAN, 0, RDMX_WAIT);
    }
    s->rounds = UINT32_MAX;
    return NULL;
}

static void aligned_words_never_tear(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct scribbler s = {
        .qp = new_qp(new_cq(p->ctx, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0}),
        .mr = new_mr(p->ctx, MEMORY_LIBRARY, 2 * SPAN, 0),
        .base = there(p, 0),
    };
    unsigned torn = 0;
    pthread_t thread;
    int rc = 0;

    connect_both(s.qp, new_qp(p->target.cq, (struct rdmx_qp_opts){0}));
    assert_int_equal(pthread_create(&thread, NULL, scribble, &s), 0);
    for (unsigned i = 0; rc == 0 && (i < 300000 || s.rounds < 1000); i++) {
        size_t len = 24 + 8 * (i % 40);

        rc = rdmx_qp_read(p->qp, here(p, 5), there(p, 0), len, 0, RDMX_WAIT);
        for (size_t at = 5; at < 5 + len; at += 8)
            torn += memcmp(p->bytes + at, p->bytes + at + 1, 7) != 0;
    }
    s.stop = true;
    pthread_join(thread, NULL);
    assert_ok(rc);
    assert_ok(s.rc);
    assert_int_equal(torn, 0);
}

static void served_transfers_may_be_longer_than_one_call(void **state UNUSED)
{
    const size_t len = 200003;
    struct pair *p =
        pair_open((struct shape){.memory = MEMORY_CALLER, .forked = true, .len = 1 << 19});
    uint8_t *expected = pair_scramble(p);

    memcpy(expected + 5, p->bytes + 2, len);
    assert_ok(rdmx_qp_write(p->qp, there(p, 5), here(p, 2), len, 0, RDMX_WAIT));
    memcpy(expected + 300001, p->bytes + 7, len);
    target_recv(p, 300001, len, 1);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 7), len, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
    assert_target(p, expected);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 150001), len, 0, RDMX_WAIT));
    assert_memory_equal(p->bytes, expected + 150001, len);
}

static void closing_leaves_no_descriptor_or_mapping(void **state)
{
    int descriptors = count_entries("/proc/self/fd");

    for (enum memory memory = MEMORY_LIBRARY; memory <= MEMORY_ON_CHIP; memory++) {
        struct pair *p =
            pair_open((struct shape){.memory = memory, .forked = true, .cq.flags = RDMX_CQ_WAKEUP});

        assert_ok(write_word(p, there(p, 0), 1));
        assert_true(count_mappings("memfd:rdmx") > 0);
        release_all(state);
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
        assert_int_equal(count_mappings("memfd:rdmx"), 0);
    }
}

struct renewal {
    struct rdmx_mr *mr;
    struct rdmx_remote base;
};

static void renew_region(void *state, void *arg)
{
    struct renewal *renewal = arg;

    if (renewal->mr)
        release(renewal->mr);
    renewal->mr = new_mr(((struct end *)state)->ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL);
    renewal->base = rdmx_mr_remote(renewal->mr, 0);
}

static void a_peers_closed_regions_are_unmapped(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.forked = true});
    struct renewal renewal = {0};
    int first = 0;

    for (int i = 0; i < 50; i++) {
        at_target(p, renew_region, &renewal, sizeof(renewal));
        assert_ok(read_word(p, renewal.base));
        assert_int_equal(word_here(p, 0), 0);
        assert_ok(write_word(p, renewal.base, 1));
        first = first ? first : count_mappings("memfd:rdmx");
    }
    assert_true(count_mappings("memfd:rdmx") <= first + 1);
}

static void regions_and_qps_take_no_descriptors(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    int descriptors = count_entries("/proc/self/fd");
    struct rdmx_remote words[40];

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        words[i] = rdmx_mr_remote(new_mr(p->target.ctx, MEMORY_LIBRARY, 8, RDMX_REMOTE_ALL), 0);
        connect_both(new_qp(p->cq, (struct rdmx_qp_opts){0}),
                     new_qp(p->target.cq, (struct rdmx_qp_opts){0}));
        assert_ok(write_word(p, words[i], i));
    }
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        assert_ok(read_word(p, words[i]));
        assert_int_equal(word_here(p, 0), i);
    }
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void open_under_a_file_size_limit(void *state UNUSED, void *arg UNUSED)
{
    struct rdmx_ctx *ctx;

    assert_return_code(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 26, 1 << 26}), errno);
    assert_fails(rdmx_ctx_open(NULL, &ctx), -ENOMEM);
    assert_says("ulimit -f");
}

static void memory_that_cannot_be_had_is_an_error_not_a_signal(void **state UNUSED)
{
    struct rdmx_mr *mr;

    peer_call(peer_fork(), open_under_a_file_size_limit, NULL, 0);
    assert_fails(rdmx_mr_alloc(new_ctx((struct rdmx_ctx_opts){0}), (size_t)1 << 47, 0, &mr),
                 -ENOMEM);
}

int run_memory_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_length_and_alignment_copies_exactly),
        TEST(aligned_words_never_tear),
        TEST(served_transfers_may_be_longer_than_one_call),
        TEST(closing_leaves_no_descriptor_or_mapping),
        TEST(a_peers_closed_regions_are_unmapped),
        TEST(regions_and_qps_take_no_descriptors),
        TEST(memory_that_cannot_be_had_is_an_error_not_a_signal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
