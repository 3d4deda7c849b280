/* Room in queues and CQs. */
#include "suite.h"

/* After -EAGAIN, with nothing signalled: do as rdma.h says, and see that nothing surfaces. */
static void make_room(struct pair *p, uint64_t since)
{
    struct rdmx_completion done;

    assert_ok(rdmx_qp_submit(p->qp));
    assert_returns(rdmx_cq_poll(p->cq, 1, &done), 0);
    keep_waiting(since);
}

static void write_unsignalled(struct pair *p, uint64_t count, uint64_t batch)
{
    for (uint64_t i = 0; i < count; i++) {
        int result = write_word(p, i % 512 * 8, i, i, 0);

        for (uint64_t start = result ? clock_us() : 0; result == -EAGAIN;) {
            make_room(p, start);
            result = write_word(p, i % 512 * 8, i, i, 0);
        }
        assert_ok(result);
        if (i % batch == batch - 1)
            assert_ok(rdmx_qp_submit(p->qp));
    }
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(qp_counters(p->qp).operations, count);
    for (uint64_t start = clock_us(); rdmx_qp_room(p->qp) < 1;)
        make_room(p, start);
    pair_settle(p);
    for (uint64_t i = count - 512; i < count; i++)
        assert_int_equal(target_word(p, i % 512 * 8), i);
    expect_quiet(p->cq);
}

static void a_million_unsignalled_writes_never_stall(void **state)
{
    struct pair *p = pair_of(state);
    /* Where the device or the processor is emulated, it is enough to pass any 16-bit count. */
    uint64_t count = is_simulated || strncmp(p->info.device, "rxe", 3) == 0 ? 70000 : 1000000;

    write_unsignalled(p, waits_for_writes(p) ? 1600 : count, 64);
}

static void unsignalled_writes_never_jam_a_short_queue(void **state)
{
    const uint32_t depths[] = {1, 2, 7};

    for (size_t i = 0; i < COUNT_OF(depths); i++)
        write_unsignalled(pair_with(state, (struct rdmx_qp_opts){.depth = depths[i]}), 600, 1 + i);
}

/* The work before it has no signal of its own, so only the library can free its slots. */
static void a_full_batch_fits_after_any_unsignalled_work(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 16});
    struct rdmx_xfer xfers[16];

    for (size_t i = 0; i < 16; i++)
        xfers[i] = xfer_at(p, 8 * i, 8);
    for (size_t round = 0; round < 64; round++) {
        size_t count = round % 2 ? 16 : 1 + round / 2 % 16;
        int result;

        for (uint64_t start = clock_us();
             (result = rdmx_qp_write_many(p->qp, xfers, count, 0, 0)) == -EAGAIN;)
            make_room(p, start);
        assert_ok(result);
        assert_ok(rdmx_qp_submit(p->qp));
    }
    assert_int_equal(qp_counters(p->qp).operations, 32 * 16 + 2 * 136);
}

static void a_full_queue_refuses_and_loses_nothing(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 8});
    struct rdmx_xfer xfers[] = {xfer_at(p, 64, 8), xfer_at(p, 72, 8)};
    int room = rdmx_qp_room(p->qp);

    assert_true(room >= 8);
    for (int i = 0; i < room; i++) {
        assert_returns(rdmx_qp_room(p->qp), room - i);
        if (i == room - 1)
            assert_fails(rdmx_qp_write_many(p->qp, xfers, 2, 0, 0), -EAGAIN);
        assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), i, RDMX_SIGNAL));
    }
    assert_returns(rdmx_qp_room(p->qp), 0);
    FOR_EACH_OPERATION(o)
    {
        if (device_has(p, o))
            assert_fails(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_SIGNAL), -EAGAIN);
    }
    assert_ok(rdmx_qp_submit(p->qp));
    for (int i = 0; i < room; i++)
        expect_done(p->cq, i, RDMX_OP_FAA);
    assert_int_equal(target_word(p, 0), room);
    assert_true(rdmx_qp_room(p->qp) >= 8);
    assert_usable(p);
}

static void a_full_receive_queue_refuses_until_one_is_taken(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.recv_depth = 5});
    struct rdmx_local dst = rdmx_mr_local(p->target.mr, 0);

    for (uint64_t i = 0; i < 5; i++)
        target_recv(p, 0, 64, i);
    for (uint64_t i = 0; i < 20; i++) {
        assert_fails(p->target.srq ? rdmx_srq_recv(p->target.srq, dst, 64, 99)
                                   : rdmx_qp_recv(p->target.qp, dst, 64, 99),
                     -EAGAIN);
        assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
        expect_received(p, i, RDMX_OP_RECV);
        target_recv(p, 0, 64, i + 5);
    }
}

static void a_cq_that_nobody_polls_refuses_work_and_loses_none(void **state)
{
    struct shape shape = shape_of(state);
    uint64_t accepted = 0;

    shape.cq.depth = 16;
    shape.qp.recv_depth = 8;

    struct pair *p = pair_open(shape);
    for (size_t i = 0; i < 2000; i++) {
        int result = write_word(p, 0, accepted, accepted, RDMX_SIGNAL);

        assert_true(result == 0 || result == -EAGAIN);
        accepted += result == 0;
        assert_ok(rdmx_qp_submit(p->qp));
    }
    assert_in_range(accepted, 1, 1999);
    for (uint64_t i = 0; i < accepted; i++)
        expect_done(p->cq, i, RDMX_OP_WRITE);
    assert_usable(p);
}

#define CROWD 8

struct crowd {
    struct pair *p;
    struct rdmx_cq *cq;
    struct rdmx_qp *qps[CROWD];
    uint64_t queued[CROWD];
    uint64_t completed[CROWD];
};

static struct crowd open_crowd(void **state)
{
    struct crowd c = {.p = pair_of(state)};

    c.cq = new_cq(c.p->ctx, (struct rdmx_cq_opts){.depth = 16});
    for (uint32_t i = 0; i < CROWD; i++) {
        c.qps[i] = new_qp(c.cq, (struct rdmx_qp_opts){.depth = 256, .peer = i});
        connect_both(c.qps[i],
                     new_qp(c.p->target.cq, (struct rdmx_qp_opts){.depth = 1, .recv_depth = 1}));
    }
    return c;
}

/* A signalled request's tag counts those of its QP. Returns how many completed. */
static size_t poll_crowd(struct crowd *c)
{
    struct rdmx_completion done[4];
    int count = rdmx_cq_poll(c->cq, 4, done);

    assert_in_range(count, 0, 4);
    for (int i = 0; i < count; i++)
        check_done(done[i], c->completed[done[i].peer % CROWD]++, RDMX_OP_FAA, HERE);
    return count;
}

static void add_one(struct crowd *c, size_t who, unsigned flags)
{
    struct rdmx_remote word = there(c->p, 0);
    int result;

    for (uint64_t start = clock_us();; keep_waiting(start)) {
        result = rdmx_qp_faa(c->qps[who], word, 1, here(c->p, 8 * who), c->queued[who], flags);
        if (result != -EAGAIN)
            break;
        poll_crowd(c);
    }
    assert_ok(result);
    assert_ok(rdmx_qp_submit(c->qps[who]));
    c->queued[who] += flags == RDMX_SIGNAL;
}

static void a_small_cq_under_deep_qps_neither_overruns_nor_jams(void **state)
{
    struct crowd c = open_crowd(state);
    struct rng *rng = &c.p->rng;

    for (size_t i = 0; i < 3000; i++) {
        /* The first third is all unsignalled, so only hidden signals can give room back. */
        unsigned flags = i < 1000 || rng_one_in(rng, 2) ? 0 : RDMX_SIGNAL;

        add_one(&c, rng_below(rng, CROWD), flags);
    }
    for (size_t i = 0; i < CROWD; i++) {
        add_one(&c, i, RDMX_SIGNAL);
        for (uint64_t start = clock_us(); c.completed[i] < c.queued[i]; keep_waiting(start))
            poll_crowd(&c);
    }
    assert_int_equal(target_word(c.p, 0), 3000 + CROWD);
    expect_quiet(c.cq);
}

static void a_small_cq_has_room_for_every_flush(void **state)
{
    struct crowd c = open_crowd(state);
    struct rdmx_remote bad = there(c.p, PAIR_BYTES);

    for (size_t i = 0; i < 256ULL * CROWD; i++) {
        size_t who = i % CROWD;
        int result = rdmx_qp_read(c.qps[who], here(c.p, 0), bad, 8, c.queued[who], 0);

        assert_true(result == 0 || result == -EAGAIN);
        c.queued[who] += result == 0;
    }

    uint64_t total = 0;
    for (size_t i = 0; i < CROWD; i++) {
        assert_ok(rdmx_qp_submit(c.qps[i]));
        total += c.queued[i];
    }
    assert_true(total > 0);
    while (total--) {
        struct rdmx_completion done = take_completion(c.cq, HERE);
        uint64_t tag = c.completed[done.peer % CROWD]++;

        check_failed(done, tag, tag ? -ECANCELED : -EACCES, HERE);
    }
    expect_quiet(c.cq);
}

/* Only the first QP's next submit can end its unsignalled work, so a wait would be in vain. */
static void room_that_an_idle_qp_holds_is_refused_at_once(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_cq *cq = new_cq(p->ctx, (struct rdmx_cq_opts){.depth = 32});
    struct rdmx_qp *qps[2];
    struct rdmx_xfer xfers[32];

    for (size_t i = 0; i < COUNT_OF(xfers); i++)
        xfers[i] = xfer_at(p, 8 * i, 8);
    for (size_t i = 0; i < 2; i++) {
        qps[i] = new_qp(cq, (struct rdmx_qp_opts){.depth = i ? 32 : 8, .recv_depth = 1});
        connect_both(qps[i], new_qp(p->target.cq, (struct rdmx_qp_opts){.depth = 1}));
        if (i == 0) {
            assert_ok(rdmx_qp_write_many(qps[0], xfers, 1, 0, 0));
            assert_ok(rdmx_qp_submit(qps[0]));
        }
    }

    /* A device that has told us of that write already leaves room for all. */
    int result = rdmx_qp_write_many(qps[1], xfers, COUNT_OF(xfers), 0, RDMX_WAIT);

    assert_true(result == 0 || result == -EAGAIN);
    assert_ok(rdmx_qp_write_many(qps[0], xfers, 1, 0, RDMX_WAIT));
    assert_ok(rdmx_qp_write_many(qps[1], xfers, COUNT_OF(xfers), 0, RDMX_WAIT));
}

static void an_srq_deeper_than_the_cq_is_refused(void **state)
{
    struct rdmx_ctx *ctx = ctx_of(state);
    struct rdmx_qp_opts opts = {.size = sizeof(opts),
                                .srq = new_srq(ctx, (struct rdmx_srq_opts){.depth = 1024})};
    struct rdmx_qp *qp;

    assert_fails(rdmx_qp_open(new_cq(ctx, (struct rdmx_cq_opts){.depth = 16}), &opts, &qp),
                 -ENOSPC);
}

static const struct CMUnitTest tests[] = {
    ON_RELIABLE(a_full_queue_refuses_and_loses_nothing),
    ON(rc, a_full_receive_queue_refuses_until_one_is_taken),
    ON(rc_srq, a_full_receive_queue_refuses_until_one_is_taken),
    ON(ud, a_full_receive_queue_refuses_until_one_is_taken),
    ON_RELIABLE(a_cq_that_nobody_polls_refuses_work_and_loses_none),
    ON_RELIABLE(unsignalled_writes_never_jam_a_short_queue),
    ON(rc_caller, unsignalled_writes_never_jam_a_short_queue),
    ON_RELIABLE(a_full_batch_fits_after_any_unsignalled_work),
    ONCE(a_small_cq_under_deep_qps_neither_overruns_nor_jams),
    ON(rc_caller, a_small_cq_under_deep_qps_neither_overruns_nor_jams),
    ONCE(a_small_cq_has_room_for_every_flush),
    ONCE(room_that_an_idle_qp_holds_is_refused_at_once),
    ONCE(an_srq_deeper_than_the_cq_is_refused),
    ONCE(a_million_unsignalled_writes_never_stall),
};

TOPIC(queues, tests);
