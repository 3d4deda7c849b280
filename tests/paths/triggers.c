/* Triggers, fired by a thread that makes no call into the library. An argument picks tests. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "support/pair.h"

#define WRONG_KEY 0x550000

struct shot {
    struct rdmx_trigger *trigger;
    struct rdmx_trigger_info info;
};

enum verdict {
    PENDING,
    SUCCEEDED,
    FAILED,
};

static void fire(const struct shot *shot)
{
    for (uint32_t i = 0; i < shot->info.store_count; i++) {
        const struct rdmx_trigger_store *store = &shot->info.stores[i];

        if (store->bytes == 4)
            *(volatile uint32_t *)store->addr = (uint32_t)store->value;
        else
            *(volatile uint64_t *)store->addr = store->value;
        __sync_synchronize();
    }
}

static enum verdict look(const struct shot *shot)
{
    uint32_t word = __atomic_load_n(shot->info.word, __ATOMIC_ACQUIRE);

    if ((word & shot->info.mask) != shot->info.value)
        return PENDING;
    return word & shot->info.failure ? FAILED : SUCCEEDED;
}

static enum verdict await(const struct shot *shot)
{
    for (uint64_t since = clock_us(); look(shot) == PENDING && clock_us() - since < PATIENCE_US;)
        sched_yield();
    return look(shot);
}

static enum verdict shoot(const struct shot *shot)
{
    fire(shot);
    return await(shot);
}

static int try_hand_over(struct rdmx_qp *qp, struct shot *shot)
{
    shot->info.size = sizeof(shot->info);

    int rc = rdmx_qp_hand_over(qp, &shot->info, &shot->trigger);

    if (rc == 0)
        own(shot->trigger, close_trigger);
    return rc;
}

static struct shot hand_over(const struct pair *p)
{
    struct shot shot;

    assert_ok(try_hand_over(p->qp, &shot));
    assert_int_equal(__builtin_popcount(shot.info.mask), 1);
    return shot;
}

/* The pair's target is left as it is, so that it can receive. */
static struct pair *open_pair(unsigned type, uint32_t cq_depth)
{
    struct pair *p = pair_open((struct shape){.type = type});

    need(p->info.triggers);
    p->cq = new_cq(p->ctx, (struct rdmx_cq_opts){.depth = cq_depth, .flags = RDMX_CQ_TRIGGERS});
    p->qp = new_qp(p->cq, p->shape.qp);
    pair_reconnect(p);
    return p;
}

static int add_one(const struct pair *p, uint64_t tag, unsigned flags)
{
    return rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), tag, flags);
}

static struct shot hand_over_add(const struct pair *p, uint64_t tag)
{
    assert_ok(add_one(p, tag, RDMX_SIGNAL));
    return hand_over(p);
}

static void triggers_open_exactly_where_reported(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_cq_opts opts = {.size = sizeof(opts), .flags = RDMX_CQ_TRIGGERS};
    struct rdmx_cq *cq = NULL;
    struct shot shot;

    assert_int_equal(p->info.triggers == RDMX_NATIVE, strcmp(p->info.backend, "mlx5") == 0);
    assert_returns(rdmx_cq_open(p->ctx, &opts, &cq), p->info.triggers ? 0 : -EOPNOTSUPP);
    rdmx_cq_close(cq);
    assert_ok(add_one(p, 0, 0));
    assert_fails(try_hand_over(p->qp, &shot), -EINVAL);
}

#define ROUNDS 8

struct stream {
    const struct pair *pair;
    struct shot shots[ROUNDS];
    uint64_t seen[ROUNDS][2];
};

static void *run_stream(void *arg)
{
    struct stream *stream = arg;

    for (size_t i = 0; i < ROUNDS && shoot(&stream->shots[i]) == SUCCEEDED; i++)
        memcpy(stream->seen[i], stream->pair->bytes, sizeof(stream->seen[i]));
    return NULL;
}

static void run_cas_reads(unsigned type)
{
    struct pair *p = open_pair(type, 0);
    const struct rdmx_step steps[] = {
        {.op = RDMX_OP_CAS, .local = here(p, 0), .remote = there(p, 0)},
        {.op = RDMX_OP_READ, .local = here(p, 8), .remote = there(p, 64), .len = 8},
    };
    struct stream stream = {.pair = p};
    struct rdmx_prepared *prepared;
    pthread_t thread;

    assert_ok(rdmx_qp_prepare(p->qp, steps, 2, &prepared));
    own(prepared, close_prepared);
    for (uint64_t i = 0; i < ROUNDS; i++) {
        const struct rdmx_patch patches[] = {{.expect = i, .value = i + 1},
                                             {.remote_offset = 8 * i}};

        target_set_word(p, 64 + 8 * i, 100 + i);
        assert_ok(rdmx_qp_post(p->qp, prepared, patches, i, RDMX_SIGNAL | RDMX_DEFER));
        stream.shots[i] = hand_over(p);
    }
    expect_quiet(p->cq);
    assert_says("has not been fired");
    assert_int_equal(target_word(p, 0), 0);
    assert_int_equal(look(&stream.shots[0]), PENDING);
    assert_returns(rdmx_qp_in_flight(p->qp), 2 * ROUNDS);

    assert_ok(pthread_create(&thread, NULL, run_stream, &stream));
    assert_ok(pthread_join(thread, NULL));
    for (uint64_t i = 0; i < ROUNDS; i++) {
        assert_int_equal(stream.seen[i][0], i);
        assert_int_equal(stream.seen[i][1], 100 + i);
        expect_done(p->cq, i, RDMX_OP_READ);
    }
    assert_int_equal(target_word(p, 0), ROUNDS);
    assert_returns(rdmx_qp_in_flight(p->qp), 0);
    assert_int_equal(qp_counters(p->qp).operations, 2 * ROUNDS);
    assert_int_equal(qp_counters(p->qp).doorbells, ROUNDS);
}

static void a_thread_fires_prepared_cas_reads(void **state UNUSED)
{
    run_cas_reads(RDMX_QP_RC);
    run_cas_reads(RDMX_QP_DC_INITIATOR);
    run_cas_reads(RDMX_QP_XRC_INITIATOR);
}

static void a_source_is_read_at_the_firing_unless_it_is_inline(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);

    p->bytes[0] = 1;
    target_recv(p, 16, 8, 7);
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 8, 0, RDMX_INLINE));
    assert_ok(rdmx_qp_write(p->qp, there(p, 8), here(p, 0), 8, 0, 0));
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, 0));

    struct shot shot = hand_over(p);

    p->bytes[0] = 2;
    assert_int_equal(shoot(&shot), SUCCEEDED);
    expect_received(p, 7, RDMX_OP_RECV);
    assert_int_equal(target_word(p, 0), 1);
    assert_int_equal(target_word(p, 8), 2);
    assert_int_equal(target_word(p, 16), 2);
    expect_quiet(p->cq);
    assert_returns(rdmx_qp_in_flight(p->qp), 0);
}

/* The word must be that of its own entry, neither an earlier request's nor an earlier lap's. */
static void triggers_and_submits_alternate_over_many_laps(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 8);
    uint64_t added = 0;

    for (int round = 0; round < 300; round++) {
        uint64_t ahead = rng_below(&p->rng, 4), first = added;

        for (uint64_t i = 0; i < ahead; i++)
            assert_ok(add_one(p, added++, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));

        struct shot shot = hand_over_add(p, added++);

        wait_while(target_word(p, 0) != added - 1);
        for (; round % 2 && first != added - 1; first++)
            expect_done(p->cq, first, RDMX_OP_FAA);
        assert_int_equal(look(&shot), PENDING);
        assert_int_equal(shoot(&shot), SUCCEEDED);
        assert_int_equal(word_here(p, 0), added - 1);
        release(shot.trigger);
        for (; first != added; first++)
            expect_done(p->cq, first, RDMX_OP_FAA);
    }
}

static void nothing_passes_an_open_trigger(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct shot shot = hand_over_add(p, 1);

    assert_ok(rdmx_qp_submit(p->qp));
    assert_ok(add_one(p, 2, RDMX_SIGNAL));
    assert_fails(rdmx_qp_submit(p->qp), -EBUSY);
    assert_fails(add_one(p, 0, RDMX_WAIT), -EBUSY);
    assert_fails(rdmx_qp_reset(p->qp), -EBUSY);
    expect_quiet(p->cq);
    assert_int_equal(target_word(p, 0), 0);

    fire(&shot);
    release(shot.trigger);
    assert_ok(add_one(p, 0, RDMX_WAIT | RDMX_FENCE));
    expect_done(p->cq, 1, RDMX_OP_FAA);
    expect_done(p->cq, 2, RDMX_OP_FAA);
    assert_int_equal(word_here(p, 0), 2);
}

static void an_open_triggers_word_is_never_reused(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 4);
    struct shot oldest = hand_over_add(p, 0), shot;

    assert_int_equal(shoot(&oldest), SUCCEEDED);
    for (uint64_t i = 1; i < 4; i++) {
        expect_done(p->cq, i - 1, RDMX_OP_FAA);
        shot = hand_over_add(p, i);
        assert_int_equal(shoot(&shot), SUCCEEDED);
        release(shot.trigger);
    }
    assert_ok(add_one(p, 4, 0));
    assert_fails(try_hand_over(p->qp, &shot), -EAGAIN);
    assert_int_equal(look(&oldest), SUCCEEDED);
    release(oldest.trigger);
    shot = hand_over(p);
    assert_int_equal(shoot(&shot), SUCCEEDED);
    assert_int_equal(target_word(p, 0), 5);
}

static void one_that_is_never_fired_is_not_executed(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct shot fired = hand_over_add(p, 1), dropped = hand_over_add(p, 2);

    assert_int_equal(shoot(&fired), SUCCEEDED);
    release(fired.trigger);
    release(dropped.trigger);
    expect_done(p->cq, 1, RDMX_OP_FAA);
    assert_int_equal(expect_failed(p->cq, 2, -ECANCELED).outcome, RDMX_NOT_EXECUTED);
    assert_fails(add_one(p, 0, 0), -ENOTCONN);

    pair_reconnect(p);
    fired = hand_over_add(p, 3);
    assert_int_equal(shoot(&fired), SUCCEEDED);
    assert_int_equal(target_word(p, 0), 2);
}

static void a_failure_shows_in_its_word_and_in_those_behind(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct rdmx_remote wrong = there(p, 0);
    struct shot good = hand_over_add(p, 1);

    wrong.key ^= WRONG_KEY;
    assert_ok(add_one(p, 2, 0));
    assert_ok(rdmx_qp_read(p->qp, here(p, 8), wrong, 8, 3, 0));
    assert_ok(add_one(p, 4, 0));

    struct shot bad = hand_over(p), late = hand_over_add(p, 5);

    assert_int_equal(shoot(&good), SUCCEEDED);
    assert_int_equal(shoot(&bad), FAILED);
    expect_done(p->cq, 1, RDMX_OP_FAA);
    expect_failed(p->cq, 3, -EACCES);
    expect_failed(p->cq, 4, -ECANCELED);
    expect_failed(p->cq, 5, -ECANCELED);
    assert_int_equal(shoot(&late), FAILED);
    expect_quiet(p->cq);
    assert_int_equal(target_word(p, 0), 2);
}

static void one_fired_after_a_stop_fails_and_does_nothing(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct shot shot = hand_over_add(p, 1);

    assert_ok(add_one(p, 2, 0));
    assert_ok(rdmx_qp_stop(p->qp));
    assert_fails(try_hand_over(p->qp, &(struct shot){0}), -ENOTCONN);
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 1, -ECANCELED).outcome, RDMX_NOT_EXECUTED);
    assert_int_equal(expect_failed(p->cq, 2, -ECANCELED).outcome, RDMX_NOT_EXECUTED);
    assert_int_equal(shoot(&shot), FAILED);
    release(shot.trigger);

    pair_reconnect(p);
    shot = hand_over_add(p, 3);
    assert_int_equal(look(&shot), PENDING);
    assert_int_equal(shoot(&shot), SUCCEEDED);
    expect_done(p->cq, 3, RDMX_OP_FAA);
    assert_int_equal(target_word(p, 0), 1);
}

static void one_outlives_its_qp_and_its_cq(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct shot shot = hand_over_add(p, 1);

    release(p->qp);
    expect_quiet(p->cq);
    assert_int_equal(shoot(&shot), FAILED);
    release(shot.trigger);
    expect_quiet(p->cq);

    p->qp = new_qp(p->cq, p->shape.qp);
    pair_reconnect(p);
    shot = hand_over_add(p, 2);
    release(p->cq);
    release(p->qp);
    assert_int_equal(shoot(&shot), FAILED);
    assert_int_equal(target_word(p, 0), 0);
}

static void what_needs_the_cpu_stays_queued(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct rdmx_wide_faa wide = {.word = there(p, 0), .old = here(p, 16), .add = {1, 1}};
    bool unordered = qp_info(p->qp).write_order == RDMX_EMULATED;
    struct shot shot;

    assert_ok(rdmx_qp_wide_faa(p->qp, &wide, 1, RDMX_SIGNAL));
    assert_fails(try_hand_over(p->qp, &shot), -EOPNOTSUPP);
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 1, RDMX_OP_WIDE_FAA);

    p->bytes[0] = 9;
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 8, 0, 0));
    assert_ok(rdmx_qp_read(p->qp, here(p, 8), there(p, 0), 8, 2, RDMX_SIGNAL));
    assert_returns(try_hand_over(p->qp, &shot), unordered ? -EOPNOTSUPP : 0);
    if (unordered)
        assert_ok(rdmx_qp_submit(p->qp));
    else
        fire(&shot);
    expect_done(p->cq, 2, RDMX_OP_READ);
    assert_int_equal(word_here(p, 8), 9);
}

static void misuse_is_refused(void **state UNUSED)
{
    struct pair *p = open_pair(RDMX_QP_RC, 0);
    struct rdmx_cq *plain = new_cq(p->ctx, (struct rdmx_cq_opts){0});
    struct rdmx_cq *empty = new_cq(p->ctx, (struct rdmx_cq_opts){.flags = RDMX_CQ_TRIGGERS});
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .recv_cq = empty};
    struct rdmx_srq_opts xrc = {.size = sizeof(xrc), .xrc_cq = empty};
    struct shot shot = {0};
    struct rdmx_srq *srq;
    struct rdmx_qp *qp;

    assert_fails(rdmx_qp_open(p->cq, NULL, &qp), -EBUSY);
    assert_fails(rdmx_qp_open(plain, &opts, &qp), -EINVAL);
    assert_fails(rdmx_srq_open(p->ctx, &xrc, &srq), -EINVAL);
    assert_fails(rdmx_qp_recv(p->qp, here(p, 0), 8, 0), -EOPNOTSUPP);
    assert_says("recv_cq");
    assert_int_not_equal(qp_info(new_qp(empty, (struct rdmx_qp_opts){.recv_cq = plain})).recv_depth,
                         0);

    assert_fails(try_hand_over(p->qp, &shot), -EINVAL);
    assert_ok(add_one(p, 0, RDMX_LINK));
    assert_fails(try_hand_over(p->qp, &shot), -EINVAL);
    assert_ok(add_one(p, 0, 0));
    assert_fails(try_hand_over(NULL, &shot), -EINVAL);
    shot.info.size = 0;
    assert_fails(rdmx_qp_hand_over(p->qp, &shot.info, &shot.trigger), -EINVAL);
    rdmx_trigger_close(NULL);
    shot = hand_over(p);
    assert_int_equal(shoot(&shot), SUCCEEDED);
    assert_int_equal(target_word(p, 0), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(triggers_open_exactly_where_reported),
        TEST(a_thread_fires_prepared_cas_reads),
        TEST(a_source_is_read_at_the_firing_unless_it_is_inline),
        TEST(triggers_and_submits_alternate_over_many_laps),
        TEST(nothing_passes_an_open_trigger),
        TEST(an_open_triggers_word_is_never_reused),
        TEST(one_that_is_never_fired_is_not_executed),
        TEST(a_failure_shows_in_its_word_and_in_those_behind),
        TEST(one_fired_after_a_stop_fails_and_does_nothing),
        TEST(one_outlives_its_qp_and_its_cq),
        TEST(what_needs_the_cpu_stays_queued),
        TEST(misuse_is_refused),
    };

    return run_matching_tests(tests, argc, argv);
}
