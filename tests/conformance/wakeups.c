/* Sleeping on descriptors, and events. */
#include "suite.h"

static struct pair *open_sleeper(void **state)
{
    struct shape shape = shape_of(state);

    shape.cq.flags = RDMX_CQ_WAKEUP;
    return pair_open(shape);
}

/* Take a completion the way an event loop does. */
static struct rdmx_completion sleep_for_completion(struct rdmx_cq *cq)
{
    struct rdmx_completion done;

    for (uint64_t start = clock_us(); rdmx_cq_poll(cq, 1, &done) != 1; keep_waiting(start)) {
        int waiting = rdmx_cq_arm(cq);

        assert_in_range(waiting, 0, 1);
        assert_true(waiting || turns_readable(rdmx_cq_fd(cq), PATIENCE_US));
    }
    return done;
}

static void a_cq_has_a_descriptor_only_on_request(void **state)
{
    struct rdmx_cq *cq = new_cq(ctx_of(state), rc.cq);

    assert_fails(rdmx_cq_fd(cq), -EINVAL);
    assert_fails(rdmx_cq_arm(cq), -EINVAL);
}

static void a_message_wakes_an_armed_receiver(void **state)
{
    struct pair *p = open_sleeper(state);
    struct rdmx_cq *cq = p->target.cq;

    for (uint64_t i = 0; i < 5; i++) {
        target_recv(p, 0, 64, i);
        assert_returns(rdmx_cq_arm(cq), 0);
        assert_false(turns_readable(rdmx_cq_fd(cq), QUIET_US));
        assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
        assert_true(turns_readable(rdmx_cq_fd(cq), PATIENCE_US));
        expect_received(p, i, RDMX_OP_RECV);
    }
}

static void a_request_wakes_a_cq_that_was_armed_before_it(void **state)
{
    struct pair *p = open_sleeper(state);
    struct rdmx_faa faa = {there(p, 0), here(p, 0), 1, 0x80};

    for (uint64_t i = 0; i < 4; i++) {
        assert_returns(rdmx_cq_arm(p->cq), 0);
        assert_ok(i % 2 ? rdmx_qp_masked_faa(p->qp, &faa, i, RDMX_SIGNAL)
                        : read_word(p, 0, i, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_true(turns_readable(rdmx_cq_fd(p->cq), PATIENCE_US));
        expect_done(p->cq, i, i % 2 ? RDMX_OP_MASKED_FAA : RDMX_OP_READ);
    }
}

static void arming_says_when_completions_already_wait(void **state)
{
    struct pair *p = open_sleeper(state);

    assert_ok(write_word(p, 0, 1, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    pair_settle(p);
    assert_returns(rdmx_cq_arm(p->cq), 1);
    expect_done(p->cq, 1, RDMX_OP_WRITE);
    assert_returns(rdmx_cq_arm(p->cq), 0);
}

static void echo(void *state, void *arg)
{
    struct end *end = state;

    for (uint64_t i = 0; i < *(uint64_t *)arg; i++) {
        check_done(sleep_for_completion(end->cq), i, RDMX_OP_RECV, HERE);
        assert_ok(rdmx_qp_recv(end->qp, rdmx_mr_local(end->mr, 0), 8, i + 1));
        assert_ok(rdmx_qp_send(end->qp, 0, rdmx_local_inline(&i), 8, 0, RDMX_INLINE));
        assert_ok(rdmx_qp_submit(end->qp));
    }
}

static void two_sleeping_processes_lose_no_wakeup(void **state)
{
    struct pair *p = open_sleeper(state);
    uint64_t turns = 200;

    target_recv(p, 0, 8, 0);
    peer_start(p->peer, echo, &turns, sizeof(turns));
    for (uint64_t i = 0; i < turns; i++) {
        assert_ok(rdmx_qp_recv(p->qp, here(p, 0), 8, i));
        assert_ok(rdmx_qp_send(p->qp, 0, rdmx_local_inline(&i), 8, 0, RDMX_INLINE));
        assert_ok(rdmx_qp_submit(p->qp));
        check_done(sleep_for_completion(p->cq), i, RDMX_OP_RECV, HERE);
        assert_int_equal(word_here(p, 0), i);
    }
    peer_finish(p->peer, &turns, sizeof(turns));
}

static void a_sleeper_learns_of_a_failure(void **state)
{
    struct pair *p = open_sleeper(state);

    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 1, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    check_failed(sleep_for_completion(p->cq), 1, -ENOBUFS, HERE);
}

static void arming_says_when_a_submit_would_flush(void **state)
{
    struct pair *p = open_sleeper(state);

    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 1, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_ok(write_word(p, 0, 1, 2, 0));
    expect_failed(p->cq, 1, -ENOBUFS);
    assert_returns(rdmx_cq_arm(p->cq), 1);
    rdmx_qp_submit(p->qp);
    expect_failed(p->cq, 2, -ECANCELED);
    assert_returns(rdmx_cq_arm(p->cq), 0);
}

static void deliver(struct pair *p, uint64_t tag)
{
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, tag, RDMX_OP_RECV);
}

static void assert_no_event(struct rdmx_ctx *ctx)
{
    struct rdmx_event event;

    turns_readable(rdmx_ctx_event_fd(ctx), QUIET_US);
    assert_returns(rdmx_ctx_poll_event(ctx, &event), 0);
}

static void an_srq_raises_its_limit_once_for_each_arming(void **state)
{
    struct pair *p = pair_open(own_shape_of(state));
    struct rdmx_ctx *ctx = p->target.ctx;
    struct rdmx_event event;
    uint64_t taken = 0;

    for (uint64_t i = 0; i < 8; i++)
        target_recv(p, 0, 64, i);
    for (uint32_t limit = 6; limit >= 3; limit -= 3) {
        assert_ok(rdmx_srq_arm(p->target.srq, limit));
        while (8 - taken > limit)
            deliver(p, taken++);
        assert_no_event(ctx);
        deliver(p, taken++);
        assert_true(turns_readable(rdmx_ctx_event_fd(ctx), PATIENCE_US));
        assert_returns(rdmx_ctx_poll_event(ctx, &event), 1);
        assert_int_equal(event.type, RDMX_EVENT_SRQ_LIMIT);
        assert_ptr_equal(event.srq, p->target.srq);
        deliver(p, taken++);
        assert_no_event(ctx);
    }
    assert_false(turns_readable(rdmx_ctx_event_fd(ctx), 0));
}

static const struct CMUnitTest tests[] = {
    ONCE(a_cq_has_a_descriptor_only_on_request),
    ON_RELIABLE(a_message_wakes_an_armed_receiver),
    ON(ud, a_message_wakes_an_armed_receiver),
    ONCE(a_request_wakes_a_cq_that_was_armed_before_it),
    ON(rc_caller, a_request_wakes_a_cq_that_was_armed_before_it),
    ONCE(arming_says_when_completions_already_wait),
    ON(rc_forked, two_sleeping_processes_lose_no_wakeup),
    ON(rc_caller_forked, two_sleeping_processes_lose_no_wakeup),
    ONCE(a_sleeper_learns_of_a_failure),
    ONCE(arming_says_when_a_submit_would_flush),
    ON(rc_srq, an_srq_raises_its_limit_once_for_each_arming),
    ON(dc, an_srq_raises_its_limit_once_for_each_arming),
};

TOPIC(wakeups, tests);
