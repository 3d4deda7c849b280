/* A QP's way from RESET to RTS, to ERR, and back. */
#include "suite.h"

static void assert_takes_no_requests(struct pair *p, struct rdmx_qp *qp)
{
    FOR_EACH_OPERATION(o)
    {
        if (o->traits & (MASKED | WIDE))
            continue;
        assert_fails(o->queue(qp, operands_at(p, 0, 8), 0, 0), -ENOTCONN);
        assert_fails(o->queue(qp, operands_at(p, 0, 8), 0, RDMX_WAIT), -ENOTCONN);
    }
    assert_fails(rdmx_qp_masked_faa(qp, &(struct rdmx_faa){there(p, 0), here(p, 0), 1, 1}, 0, 0),
                 -ENOTCONN);
    assert_fails(rdmx_qp_room(qp), -ENOTCONN);
}

static void each_step_allows_what_it_says_and_no_more(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *qp = new_qp(p->cq, rc.qp), *peer = new_qp(p->target.cq, rc.qp);
    struct rdmx_qp_addr ours = qp_addr(qp), theirs = qp_addr(peer);

    assert_int_equal(qp_info(qp).state, RDMX_QP_RESET);
    assert_takes_no_requests(p, qp);
    assert_fails(rdmx_qp_recv(qp, here(p, 0), 8, 0), -ENOTCONN);
    assert_fails(rdmx_qp_to_rtr(qp, &theirs), -EINVAL);
    assert_fails(rdmx_qp_to_rts(qp), -EINVAL);

    assert_ok(rdmx_qp_to_init(qp));
    assert_int_equal(qp_info(qp).state, RDMX_QP_INIT);
    assert_takes_no_requests(p, qp);
    assert_ok(rdmx_qp_recv(qp, here(p, 0), 8, 1));
    assert_fails(rdmx_qp_to_init(qp), -EINVAL);
    assert_fails(rdmx_qp_to_rts(qp), -EINVAL);
    assert_fails(rdmx_qp_to_rtr(qp, NULL), -EINVAL);

    assert_ok(rdmx_qp_to_rtr(qp, &theirs));
    assert_int_equal(qp_info(qp).state, RDMX_QP_RTR);
    assert_takes_no_requests(p, qp);
    assert_fails(rdmx_qp_to_rtr(qp, &theirs), -EINVAL);
    assert_ok(rdmx_qp_connect(peer, &ours));
    assert_ok(
        rdmx_qp_send(peer, 0, rdmx_local_inline(&(uint64_t){7}), 8, 0, RDMX_INLINE | RDMX_WAIT));
    expect_done(p->cq, 1, RDMX_OP_RECV);
    assert_int_equal(word_here(p, 0), 7);

    assert_ok(rdmx_qp_to_rts(qp));
    assert_int_equal(qp_info(qp).state, RDMX_QP_RTS);
    assert_fails(rdmx_qp_to_init(qp), -EINVAL);
    assert_fails(rdmx_qp_to_rts(qp), -EINVAL);
    assert_fails(rdmx_qp_connect(qp, &theirs), -EISCONN);
    assert_ok(rdmx_qp_read(qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT));

    assert_ok(rdmx_qp_stop(qp));
    assert_int_equal(qp_info(qp).state, RDMX_QP_ERR);
    assert_takes_no_requests(p, qp);
    assert_fails(rdmx_qp_recv(qp, here(p, 0), 8, 0), -ENOTCONN);
    assert_fails(rdmx_qp_to_init(qp), -EINVAL);
    assert_fails(rdmx_qp_connect(qp, &theirs), -EISCONN);
}

/* Take the first @steps of the three. */
static void advance(struct rdmx_qp *qp, const struct rdmx_qp_addr *peer, unsigned steps)
{
    if (steps > 0)
        assert_ok(rdmx_qp_to_init(qp));
    if (steps > 1)
        assert_ok(rdmx_qp_to_rtr(qp, peer));
    if (steps > 2)
        assert_ok(rdmx_qp_to_rts(qp));
}

static void connect_stop_and_reset_work_from_any_step(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp_addr addr = qp_addr(p->target.qp);
    const struct rdmx_qp_addr *peer = p->ah && !over_xrc ? NULL : &addr;

    for (unsigned steps = 0; steps <= 3; steps++) {
        assert_ok(rdmx_qp_reset(p->qp));
        assert_int_equal(qp_info(p->qp).state, RDMX_QP_RESET);
        advance(p->qp, peer, steps);
        assert_returns(rdmx_qp_connect(p->qp, peer), steps < 3 ? 0 : -EISCONN);
        assert_int_equal(qp_info(p->qp).state, RDMX_QP_RTS);

        assert_ok(rdmx_qp_reset(p->qp));
        advance(p->qp, peer, steps);
        assert_ok(rdmx_qp_stop(p->qp));
        assert_ok(rdmx_qp_stop(p->qp));
        assert_int_equal(qp_info(p->qp).state, RDMX_QP_ERR);
        assert_ok(rdmx_qp_reset(p->qp));
        advance(p->qp, peer, steps);
    }
    pair_reconnect(p);
    target_recv(p, 0, 64, 1);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

static void stop_flushes_requests_and_receives_in_order(void **state)
{
    struct shape shape = shape_of(state);
    uint64_t next[] = {0, 100};

    shape.ctx.rnr_delay_us = 600000;

    /* The send finds no receive, and holds up all behind it. */
    struct pair *p = pair_open(shape);
    need_write_order(p);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 0, 0));
    for (uint64_t i = 1; i <= 4; i++) {
        assert_ok(write_word(p, 0, i, i, i % 2 ? RDMX_SIGNAL : 0));
        assert_ok(rdmx_qp_recv(p->qp, here(p, 64), 8, 99 + i));
    }
    assert_ok(rdmx_qp_submit(p->qp));
    assert_ok(write_word(p, 0, 5, 5, 0));
    assert_ok(rdmx_qp_stop(p->qp));
    for (size_t i = 0; i < 9; i++) {
        struct rdmx_completion done = take_completion(p->cq, HERE);

        check_failed(done, next[done.op == RDMX_OP_RECV]++, -ECANCELED, HERE);
    }
    assert_int_equal(next[0], 5);
    expect_quiet(p->cq);

    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 5, -ECANCELED).outcome, RDMX_NOT_EXECUTED);
    assert_int_equal(target_word(p, 0), 0);
}

static void stop_tells_the_truth_about_work_that_races_it(void **state)
{
    struct pair *p = pair_of(state);

    for (uint64_t round = 1; round <= 8; round++) {
        for (uint64_t i = 0; i < 64; i++)
            assert_ok(write_word(p, 8 * i, round, i, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_ok(rdmx_qp_stop(p->qp));
        assert_ok(rdmx_qp_stop(p->target.qp));
        for (uint64_t i = 0; i < 64; i++) {
            struct rdmx_completion done = take_completion(p->cq, HERE);

            assert_int_equal(done.tag, i);
            assert_int_equal(done.status, done.outcome == RDMX_DONE ? 0 : -ECANCELED);
            if (done.outcome != RDMX_UNKNOWN)
                assert_int_equal(target_word(p, 8 * i) == round, done.outcome == RDMX_DONE);
        }
        pair_reconnect(p);
    }
    assert_usable(p);
}

static void reset_discards_what_is_queued_and_starts_afresh(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 8});

    for (size_t round = 0; round < 12; round++) {
        assert_ok(write_word(p, 0, 1, 1, RDMX_SIGNAL));
        assert_ok(write_word(p, 0, 1, 2, RDMX_LINK));
        pair_reconnect(p);
        assert_true(rdmx_qp_room(p->qp) >= 8);
        for (size_t i = 0; i <= round % 3; i++)
            assert_usable(p);
    }
    assert_int_equal(target_word(p, 0), 0);
}

static void a_dc_target_ends_at_rtr_and_can_only_be_closed(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *target = new_qp(
        p->target.cq, (struct rdmx_qp_opts){.type = RDMX_QP_DC_TARGET, .srq = p->target.srq});
    struct rdmx_qp_addr addr;

    assert_fails(rdmx_qp_pack(target, &addr), -ENOTCONN);
    assert_ok(rdmx_qp_to_init(target));
    assert_fails(rdmx_qp_pack(target, &addr), -ENOTCONN);
    assert_ok(rdmx_qp_to_rtr(target, NULL));
    assert_ok(rdmx_qp_pack(target, &addr));
    assert_fails(rdmx_qp_to_rts(target), -EINVAL);
    assert_fails(rdmx_qp_stop(target), -EOPNOTSUPP);
    assert_fails(rdmx_qp_reset(target), -EOPNOTSUPP);
    assert_int_equal(qp_info(target).state, RDMX_QP_RTR);
    assert_int_equal(qp_info(p->target.qp).state, RDMX_QP_RTR);
}

static void dc_opens_exactly_where_it_is_reported(void **state)
{
    struct rdmx_ctx *ctx = ctx_of(state);
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .type = RDMX_QP_DC_INITIATOR};
    struct rdmx_qp *qp = NULL;

    assert_returns(rdmx_qp_open(new_cq(ctx, rc.cq), &opts, &qp),
                   ctx_info(ctx).dc ? 0 : -EOPNOTSUPP);
    rdmx_qp_close(qp);
}

static void a_qp_reports_its_defaults_and_its_options(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp_info info = qp_info(p->qp);

    assert_int_equal(info.type, RDMX_QP_RC);
    assert_int_equal(info.depth, 128);
    assert_int_equal(info.recv_depth, 128);
    assert_int_equal(info.max_sge, 4);
    assert_in_range(info.max_inline, 1, 220);
    assert_true(info.cq_entries >= info.depth + info.recv_depth);
    assert_int_equal(info.mtu_bytes, p->info.mtu_bytes);
    assert_int_equal(info.masked_atomics, p->info.masked_atomics);
    assert_in_range(info.shared_doorbell, 0, 1);

    p = pair_with(
        state, (struct rdmx_qp_opts){
                   .depth = 3, .recv_depth = 9, .max_sge = 2, .max_inline = 16, .psn = 0xffffff});
    info = qp_info(p->qp);
    assert_int_equal(info.depth, 3);
    assert_int_equal(info.recv_depth, 9);
    assert_int_equal(info.max_sge, 2);
    assert_int_equal(info.max_inline, 16);
    assert_usable(p);
}

static void ends_with_different_mtus_agree_on_the_lesser(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.mtu_bytes = 256, .read_depth = 1});
    struct rdmx_mr *mr = new_mr(ctx, MEMORY_LIBRARY, 8192, RDMX_REMOTE_ALL);
    struct rdmx_qp *qp = new_qp(p->cq, rc.qp), *peer = new_qp(new_cq(ctx, rc.cq), rc.qp);

    assert_int_equal(ctx_info(ctx).mtu_bytes, 256);
    connect_both(qp, peer);
    assert_int_equal(qp_info(qp).mtu_bytes, 256);
    assert_int_equal(qp_info(peer).mtu_bytes, 256);
    rng_fill(&p->rng, p->bytes, 8192);
    assert_ok(rdmx_qp_write(qp, rdmx_mr_remote(mr, 0), here(p, 0), 8192, 0, RDMX_LINK));
    assert_ok(rdmx_qp_read(qp, here(p, 8192), rdmx_mr_remote(mr, 0), 8192, 0, RDMX_WAIT));
    assert_memory_equal(p->bytes + 8192, p->bytes, 8192);
}

static const struct CMUnitTest tests[] = {
    ONCE(each_step_allows_what_it_says_and_no_more),
    ON_RELIABLE(connect_stop_and_reset_work_from_any_step),
    ON(uc, connect_stop_and_reset_work_from_any_step),
    ON(ud, connect_stop_and_reset_work_from_any_step),
    ONCE(stop_flushes_requests_and_receives_in_order),
    ONCE(stop_tells_the_truth_about_work_that_races_it),
    ON(rc_caller, stop_tells_the_truth_about_work_that_races_it),
    ON_RELIABLE(reset_discards_what_is_queued_and_starts_afresh),
    ON(rc_caller_forked, reset_discards_what_is_queued_and_starts_afresh),
    ON(dc, a_dc_target_ends_at_rtr_and_can_only_be_closed),
    ONCE(dc_opens_exactly_where_it_is_reported),
    ONCE(a_qp_reports_its_defaults_and_its_options),
    ONCE(ends_with_different_mtus_agree_on_the_lesser),
};

TOPIC(states, tests);
