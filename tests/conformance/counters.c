/* The counters, and through them batching and the placing of fences. */
#include "suite.h"

/* What @p has counted since @last, which is brought up to date. */
static struct rdmx_counters since(struct pair *p, struct rdmx_counters *last)
{
    struct rdmx_counters then = *last, now = *last = qp_counters(p->qp);

    now.operations -= then.operations;
    now.bytes -= then.bytes;
    now.doorbells -= then.doorbells;
    now.fences -= then.fences;
    now.round_trips -= then.round_trips;
    now.emulated -= then.emulated;
    now.emulation_retries -= then.emulation_retries;
    return now;
}

#define assert_counted(p, last, ...)                                                               \
    check_counted(since((p), (last)), (struct rdmx_counters){__VA_ARGS__}, HERE)

static void check_counted(struct rdmx_counters got, struct rdmx_counters want, struct site site)
{
    want.size = sizeof(want);
    if (memcmp(&got, &want, sizeof(got)) != 0)
        fail_at(site,
                "counted %ju operations, %ju bytes, %ju doorbells, %ju fences, %ju round trips, "
                "%ju emulated and %ju retries",
                got.operations, got.bytes, got.doorbells, got.fences, got.round_trips, got.emulated,
                got.emulation_retries);
}

static void one_submit_is_one_doorbell_and_only_submitted_work_counts(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_counters last = {0};

    need_write_order(p);
    assert_ok(rdmx_qp_submit(p->qp));
    assert_ok(read_word(p, 0, 0, RDMX_SIGNAL | RDMX_FENCE));
    assert_counted(p, &last, 0);
    rdmx_qp_discard(p->qp);
    assert_counted(p, &last, 0);

    for (size_t i = 0; i < 100; i++)
        assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 30, 0, 0));
    assert_ok(rdmx_qp_faa(p->qp, there(p, 64), 1, here(p, 64), 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_read(p->qp, here(p, 128), there(p, 128), 500, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_counted(p, &last, .operations = 102, .bytes = 3508, .doorbells = 1, .round_trips = 2);
    expect_done(p->cq, 1, RDMX_OP_FAA);
    expect_done(p->cq, 2, RDMX_OP_READ);
    assert_counted(p, &last, 0);
}

static void named_chains_and_batches_take_one_round_trip(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_counters last = {0};
    struct rdmx_cas cas = {.word = there(p, 0), .old = here(p, 0)};
    struct rdmx_faa faa = {.word = cas.word, .old = cas.old};
    struct rdmx_xfer xfers[16];
    uint64_t waits = waits_for_writes(p) ? 15 : 0;

    for (size_t i = 0; i < 16; i++)
        xfers[i] = xfer_at(p, 128 + 128 * i, 100);
    assert_ok(read_word(p, 0, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 1, .bytes = 8, .doorbells = 1, .round_trips = 1);
    assert_ok(rdmx_qp_cas_read(p->qp, &cas, xfers, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 2, .bytes = 108, .doorbells = 1, .round_trips = 1);
    assert_ok(rdmx_qp_write_cas(p->qp, xfers, &cas, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 2, .bytes = 108, .doorbells = 1, .round_trips = 1);
    assert_ok(rdmx_qp_write_faa(p->qp, xfers, &faa, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 2, .bytes = 108, .doorbells = 1, .round_trips = 1);
    assert_ok(rdmx_qp_read_many(p->qp, xfers, 16, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 16, .bytes = 1600, .doorbells = 1, .round_trips = 1);
    assert_ok(rdmx_qp_write_many(p->qp, xfers, 16, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 16, .bytes = 1600, .doorbells = 1 + waits,
                   .fences = waits, .round_trips = 1 + waits);

    assert_ok(rdmx_qp_cas_read(p->qp, &cas, xfers, 0, RDMX_WAIT | RDMX_FENCE));
    assert_counted(p, &last, .operations = 2, .bytes = 108, .doorbells = 1, .fences = 1,
                   .round_trips = 2);
    assert_ok(read_word(p, 0, 0, RDMX_LINK));
    assert_ok(rdmx_qp_read_many(p->qp, xfers, 16, 0, RDMX_WAIT));
    assert_counted(p, &last, .operations = 17, .bytes = 1608, .doorbells = 1, .fences = 1,
                   .round_trips = 2);
}

static uint64_t fences_between(struct pair *p, const unsigned *ops, size_t count, unsigned link,
                               unsigned last)
{
    uint64_t before = qp_counters(p->qp).fences;

    for (size_t i = 0; i < count; i++) {
        unsigned flags = i < count - 1 ? link : last | RDMX_SIGNAL;

        assert_ok(operation_of(ops[i])->queue(p->qp, operands_at(p, 64 * i, 8), 1, flags));
    }
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 1, ops[count - 1]);
    return qp_counters(p->qp).fences - before;
}

/* For a responder without PCIe atomics; with them, a READ behind an atomic is fenced too. */
static void a_chain_gets_the_fences_that_program_order_takes(void **state)
{
    enum {
        R = RDMX_OP_READ,
        W = RDMX_OP_WRITE,
        A = RDMX_OP_FAA
    };
    static const struct {
        unsigned ops[3];
        size_t count;
        uint64_t fences;
    } cases[] = {
        {{W, W}, 2, 0}, {{W, R}, 2, 0},    {{W, A}, 2, 0},    {{R, W}, 2, 1},
        {{R, R}, 2, 1}, {{R, A}, 2, 1},    {{A, W}, 2, 1},    {{A, R}, 2, 0},
        {{A, A}, 2, 1}, {{R, W, W}, 3, 1}, {{A, R, W}, 3, 1}, {{R, A, W}, 3, 2},
    };
    struct pair *p = pair_of(state);

    need_write_order(p);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const unsigned *ops = cases[i].ops;

        assert_int_equal(fences_between(p, ops, cases[i].count, RDMX_LINK, 0), cases[i].fences);
        assert_int_equal(fences_between(p, ops, cases[i].count, 0, 0), 0);
        assert_int_equal(fences_between(p, ops, 2, RDMX_LINK, RDMX_NO_FENCE), 0);
        assert_int_equal(fences_between(p, ops, 2, RDMX_LINK, RDMX_FENCE), 1);
        assert_int_equal(fences_between(p, ops, 2, 0, RDMX_FENCE), 1);
    }
}

static void emulation_is_counted_exactly_where_it_happens(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_counters last = {0};
    struct rdmx_faa faa = {there(p, 0), here(p, 0), 1, 0x80};

    need(p->info.masked_atomics);
    target_set_word(p, 0, 0x123456789abcde00);
    assert_ok(rdmx_qp_masked_faa(p->qp, &faa, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    if (p->info.masked_atomics == RDMX_NATIVE) {
        assert_counted(p, &last, .operations = 1, .bytes = 8, .doorbells = 1, .round_trips = 1);
    } else {
        struct rdmx_counters got = since(p, &last);

        /* Submit has finished it, and no first guess could have been right. */
        assert_int_equal(target_word(p, 0), 0x123456789abcde01);
        assert_int_equal(got.operations, 1);
        assert_int_equal(got.emulated, 1);
        assert_int_equal(got.emulation_retries, 1);
        assert_int_equal(got.doorbells, 2);
        assert_in_range(got.round_trips, 2, 3);
    }
    expect_done(p->cq, 1, RDMX_OP_MASKED_FAA);
}

static void receives_do_not_count_and_a_reset_clears_nothing(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_counters last = {0};

    target_recv(p, 0, 64, 1);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 20, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
    assert_int_equal(qp_counters(p->target.qp).operations | qp_counters(p->target.qp).bytes, 0);
    assert_ok(read_word(p, 0, 0, RDMX_SIGNAL));
    pair_reconnect(p);
    assert_counted(p, &last, .operations = 1, .bytes = 20, .doorbells = 1, .round_trips = 1);
}

static void work_is_in_flight_from_its_submit_to_its_completion(void **state)
{
    struct shape shape = shape_of(state);

    shape.ctx.rnr_delay_us = 400000;

    struct pair *p = pair_open(shape);

    /* A send cannot end before its receive is posted, on any device. */
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 1, RDMX_SIGNAL));
    assert_returns(rdmx_qp_in_flight(p->qp), 0);
    assert_ok(rdmx_qp_submit(p->qp));
    assert_returns(rdmx_qp_in_flight(p->qp), 1);
    target_recv(p, 0, 8, 2);
    expect_done(p->cq, 1, RDMX_OP_SEND);
    assert_returns(rdmx_qp_in_flight(p->qp), 0);
    assert_fails(rdmx_qp_in_flight(NULL), -EINVAL);
    assert_int_equal(rdmx_mr_access(p->target.mr), RDMX_REMOTE_ALL);
}

static const struct CMUnitTest tests[] = {
    ON(rc, work_is_in_flight_from_its_submit_to_its_completion),
    ON_RELIABLE(one_submit_is_one_doorbell_and_only_submitted_work_counts),
    ON_RELIABLE(named_chains_and_batches_take_one_round_trip),
    ON(rc_caller, named_chains_and_batches_take_one_round_trip),
    ON_RELIABLE(a_chain_gets_the_fences_that_program_order_takes),
    ON_RELIABLE(emulation_is_counted_exactly_where_it_happens),
    ONCE(receives_do_not_count_and_a_reset_clears_nothing),
};

TOPIC(counters, tests);
