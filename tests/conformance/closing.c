/* Handles close in any order, whatever is under way. */
#include "suite.h"

static void closing_null_does_nothing(void **state)
{
    struct pair *p = pair_of(state);

    rdmx_ctx_close(NULL);
    rdmx_mr_close(NULL);
    rdmx_cq_close(NULL);
    rdmx_srq_close(NULL);
    rdmx_qp_close(NULL);
    rdmx_ah_close(NULL);
    rdmx_qp_discard(NULL);
    assert_usable(p);
}

static void close_in_random_order(void **state, struct rng *rng)
{
    struct shape shape = own_shape_of(state);

    shape.cq.flags = rng_one_in(rng, 2) ? RDMX_CQ_WAKEUP : 0;

    struct pair *p = pair_open(shape);
    struct end *t = &p->target;
    void *handles[] = {p->ctx, p->mr, p->cq, p->qp, p->ah, t->ctx, t->mr, t->cq, t->srq, t->qp};

    for (uint64_t i = 0; i < 16; i++) {
        target_recv(p, 1024 * i, 512, i);
        if (shape.type != RDMX_QP_UD)
            assert_ok(rdmx_qp_read(p->qp, here(p, 16384), there(p, 16384), 8192, i, RDMX_SIGNAL));
        if (i % 2)
            assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 256, i, 0));
    }
    /* In one of the two byte orders, the library itself rewrites the result. */
    for (size_t i = 0; i < 2 && shape.type != RDMX_QP_UD && p->info.wide_atomics; i++)
        assert_ok(operation_of(RDMX_OP_WIDE_FAA)
                      ->queue(p->qp, operands_at(p, 30000 + 16 * i, 0), 0,
                              RDMX_SIGNAL | (i ? RDMX_BIG_ENDIAN : 0)));
    assert_ok(rdmx_qp_submit(p->qp));
    /* One more stays queued, in an open chain. */
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_LINK));
    for (size_t left = COUNT_OF(handles); left > 0; left--) {
        size_t pick = rng_below(rng, left);

        if (handles[pick])
            release(handles[pick]);
        handles[pick] = handles[left - 1];
    }
}

static void handles_close_in_any_order_with_work_in_flight(void **state)
{
    struct rng rng = rng_open(1);

    /* The first round also loads whatever stays for the life of the process. */
    close_in_random_order(state, &rng);

    int before = count_entries("/proc/self/fd");
    for (size_t round = 0; round < 8; round++)
        close_in_random_order(state, &rng);
    assert_int_equal(count_entries("/proc/self/fd"), before);
}

static void a_qp_works_on_after_all_that_it_needs_has_closed(void **state)
{
    struct pair *p = pair_open(own_shape_of(state));

    target_recv(p, 0, 8, 1);
    release(p->ctx);
    release(p->cq);
    release(p->target.ctx);
    release(p->target.srq);
    if (p->ah)
        release(p->ah);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, rdmx_local_inline(&(uint64_t){7}), 8, 0,
                           RDMX_INLINE | RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
    release(p->target.cq);
    assert_ok(read_word(p, 0, 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 7);
}

static void closing_a_qp_drops_its_completions_and_no_others(void **state)
{
    struct pair *p = pair_of(state);

    for (uint64_t round = 0; round < 6; round++) {
        struct rdmx_qp *doomed = new_qp(p->cq, rc.qp);

        connect_both(doomed, new_qp(p->target.cq, rc.qp));
        assert_ok(rdmx_qp_recv(doomed, here(p, 64), 8, 99));
        for (uint64_t i = 0; i < 8; i++) {
            assert_ok(rdmx_qp_read(doomed, here(p, BIG), there(p, BIG), BIG, 99, RDMX_SIGNAL));
            assert_ok(rdmx_qp_submit(doomed));
            assert_ok(write_word(p, 0, i, i, RDMX_SIGNAL));
            assert_ok(rdmx_qp_submit(p->qp));
        }
        /* Half the time, the library has already taken them from the device. */
        if (round % 2)
            assert_ok(rdmx_qp_read(doomed, here(p, BIG), there(p, BIG), 8, 0, RDMX_WAIT));
        release(doomed);

        /* The buffer is ours again. */
        memset(p->bytes + BIG, 0xff, BIG);
        for (uint64_t i = 0; i < 8; i++)
            expect_done(p->cq, i, RDMX_OP_WRITE);
        expect_quiet(p->cq);
        assert_int_equal(word_here(p, BIG) & word_here(p, 2 * BIG - 8), UINT64_MAX);
    }
}

static void an_srqs_completions_outlive_their_qp(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.recv_depth = 4});

    for (uint64_t round = 0; round < 8; round++) {
        struct rdmx_qp *sender = new_qp(p->cq, rc.qp);
        struct rdmx_qp *receiver =
            new_qp(p->target.cq, (struct rdmx_qp_opts){.srq = p->target.srq});

        connect_both(sender, receiver);
        target_recv(p, 0, 8, 99);
        assert_ok(rdmx_qp_send(sender, 0, here(p, 0), 8, 0, RDMX_WAIT));
        release(receiver);
        release(sender);
        assert_null(expect_done(p->target.cq, 99, RDMX_OP_RECV).qp);
    }
    target_recv(p, 0, 8, 1);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

static const struct CMUnitTest tests[] = {
    ONCE(closing_null_does_nothing),
    ON_RELIABLE(handles_close_in_any_order_with_work_in_flight),
    ON(rc_caller, handles_close_in_any_order_with_work_in_flight),
    ON(ud_srq, handles_close_in_any_order_with_work_in_flight),
    ON(rc_srq, a_qp_works_on_after_all_that_it_needs_has_closed),
    ON(dc, a_qp_works_on_after_all_that_it_needs_has_closed),
    ONCE(closing_a_qp_drops_its_completions_and_no_others),
    ON(rc_caller, closing_a_qp_drops_its_completions_and_no_others),
    ON(rc_srq, an_srqs_completions_outlive_their_qp),
};

TOPIC(closing, tests);
