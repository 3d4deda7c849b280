/* RDMX_WAIT beside other work. */
#include "suite.h"

static void every_call_can_block_and_leaves_no_completion(void **state)
{
    struct pair *p = pair_of(state);

    FOR_EACH_OPERATION(o)
    {
        if (!device_has(p, o))
            continue;
        if (o->traits & TAKES_RECV)
            target_recv(p, 0, 8, 1);
        memset(p->bytes, 0xff, 16);
        target_store(p, 0, (uint64_t[2]){0}, 16);
        assert_ok(o->queue(p->qp, operands_at(p, 0, 8), 2, RDMX_WAIT));
        if (o->traits & TAKES_RECV)
            expect_received(p, 1, o->traits & SENDS ? RDMX_OP_RECV : RDMX_OP_RECV_WRITE);
        if (o->traits & (WRITES | SENDS | ATOMIC))
            assert_int_not_equal(target_word(p, 0), 0);
        if (!(o->traits & (WRITES | SENDS)))
            assert_int_not_equal(word_here(p, 0), UINT64_MAX);
        assert_usable(p);
    }
}

static void a_blocking_chain_first_sends_what_was_queued(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_sge pieces[] = {{here(p, 1024), 4, 0}, {here(p, 2048), 4, 0}};
    struct rdmx_faa faa = {there(p, 24), here(p, 24), 1, 0x80};

    memset(p->bytes + 1024, 0x11, 4);
    memset(p->bytes + 2048, 0x11, 4);
    /* Enough rounds for the queued work to lie across the ring's end. */
    for (uint64_t round = 1; round <= 50; round++) {
        target_store(p, 0, (uint64_t[4]){0}, 32);
        assert_ok(write_word(p, 0, round, 1, RDMX_SIGNAL));
        assert_ok(rdmx_qp_writev(p->qp, there(p, 16), pieces, 2, 2, RDMX_LINK));
        assert_ok(rdmx_qp_masked_faa(p->qp, &faa, 3, 0));
        assert_ok(read_word(p, 32, 4, RDMX_SIGNAL));

        assert_ok(write_word(p, 8, ~round, 5, RDMX_LINK));
        assert_ok(read_word(p, 0, 6, RDMX_WAIT));
        assert_int_equal(word_here(p, 0), round);
        assert_int_equal(target_word(p, 8), ~round);
        assert_returns(rdmx_qp_in_flight(p->qp), 0);
        expect_done(p->cq, 1, RDMX_OP_WRITE);
        expect_done(p->cq, 4, RDMX_OP_READ);
        assert_int_equal(word_here(p, 32), 0);
        assert_int_equal(target_word(p, 16), 0x1111111111111111);
        assert_int_equal(target_word(p, 24), 1);
    }
    assert_usable(p);
}

static void every_blocking_call_sends_a_full_queue_first(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 4});
    uint64_t value = 0;

    FOR_EACH_OPERATION(o)
    {
        if (!device_has(p, o) || o->traits & TAKES_RECV)
            continue;
        for (int i = 0; i < 4; i++)
            assert_ok(write_word(p, 64, ++value, 0, 0));
        assert_ok(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_WAIT));
        assert_int_equal(target_word(p, 64), value);
    }
    assert_usable(p);
}

static void a_blocking_call_behind_a_queued_failure_is_flushed(void **state)
{
    struct pair *p = pair_of(state);

    assert_ok(write_word(p, PAIR_BYTES, 1, 1, 0));
    assert_fails(write_word(p, 0, 1, 2, RDMX_WAIT), -ECANCELED);
    assert_says("the write with tag 1");
    expect_failed(p->cq, 1, -EACCES);
    expect_quiet(p->cq);
    assert_int_equal(target_word(p, 0), 0);
}

static void a_blocking_call_keeps_other_completions_for_the_next_poll(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *other = new_qp(p->cq, (struct rdmx_qp_opts){0});
    struct rdmx_qp_addr self = qp_addr(other);
    struct rdmx_completion done[32];
    uint64_t next = 0;

    assert_ok(rdmx_qp_connect(other, &self));
    assert_ok(rdmx_qp_write(other, rdmx_mr_remote(p->mr, 64), here(p, 128), 8, 99, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(other));
    assert_ok(rdmx_qp_read(other, here(p, 192), rdmx_mr_remote(p->mr, 64), 8, 0, RDMX_WAIT));
    for (uint64_t i = 0; i < 20; i++)
        assert_ok(write_word(p, 0, i, i, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_ok(read_word(p, 0, 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 19);

    assert_returns(rdmx_cq_poll(p->cq, 3, done), 3);
    assert_returns(rdmx_cq_poll(p->cq, 29, done + 3), 18);
    for (size_t i = 0; i < 21; i++)
        check_done(done[i], done[i].qp == other ? 99 : next++, RDMX_OP_WRITE, HERE);
    assert_int_equal(next, 20);
}

static void a_blocking_failure_is_returned_and_not_completed(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_xfer write = {here(p, 0), there(p, PAIR_BYTES - 4), 8, 0};
    struct rdmx_faa faa = {there(p, 0), here(p, 0), 1, 0};

    assert_ok(write_word(p, 8, 1, 1, RDMX_SIGNAL));
    assert_fails(rdmx_qp_write_faa(p->qp, &write, &faa, 2, RDMX_WAIT), -EACCES);
    assert_int_equal(qp_info(p->qp).state, RDMX_QP_ERR);
    expect_done(p->cq, 1, RDMX_OP_WRITE);
    expect_quiet(p->cq);
    assert_int_equal(target_word(p, 0), 0);
    assert_int_equal(target_word(p, 8), 1);
}

static void a_blocking_call_that_times_out_stops_its_qp(void **state)
{
    struct shape shape = shape_of(state);

    shape.ctx.rnr_delay_us = 400000;
    shape.qp.timeout_us = 20000;

    struct pair *p = pair_open(shape);
    uint64_t start = clock_us();
    assert_fails(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT), -ETIMEDOUT);
    assert_true(clock_us() - start >= shape.qp.timeout_us);
    assert_int_equal(qp_info(p->qp).state, RDMX_QP_ERR);
    assert_fails(read_word(p, 0, 0, RDMX_WAIT), -ENOTCONN);
    expect_quiet(p->cq);
}

static void waiting_on_an_idle_cq_times_out(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_completion done;
    uint64_t start = clock_us();

    assert_fails(rdmx_cq_wait(p->cq, 1, 0, &done), -ETIMEDOUT);
    assert_fails(rdmx_cq_wait(p->cq, 1, 10000, &done), -ETIMEDOUT);
    assert_true(clock_us() - start >= 10000);
    assert_ok(read_word(p, 0, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_returns(rdmx_cq_wait(p->cq, 1, UINT64_MAX, &done), 1);
}

static const struct CMUnitTest tests[] = {
    ON_RELIABLE(every_call_can_block_and_leaves_no_completion),
    ON(rc_caller_forked, every_call_can_block_and_leaves_no_completion),
    ON_RELIABLE(a_blocking_chain_first_sends_what_was_queued),
    ON(rc_caller, a_blocking_chain_first_sends_what_was_queued),
    ON_RELIABLE(every_blocking_call_sends_a_full_queue_first),
    ON_RELIABLE(a_blocking_call_behind_a_queued_failure_is_flushed),
    ON_RELIABLE(a_blocking_call_keeps_other_completions_for_the_next_poll),
    ON(rc_caller, a_blocking_call_keeps_other_completions_for_the_next_poll),
    ON_RELIABLE(a_blocking_failure_is_returned_and_not_completed),
    ON_RELIABLE(a_blocking_call_that_times_out_stops_its_qp),
    ONCE(waiting_on_an_idle_cq_times_out),
};

TOPIC(blocking, tests);
