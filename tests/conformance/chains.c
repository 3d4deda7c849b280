/* Linked chains, the named chains and batches, and what becomes of work that is never sent. */
#include "suite.h"

static void cas_read_reads_after_the_cas_won_or_lost(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);
    struct rdmx_xfer read = xfer_at(p, 0, 1024);

    for (uint64_t i = 0; i < 32; i++) {
        struct rdmx_cas cas = {.word = there(p, 512), .old = here(p, BIG)};
        uint64_t old = target_word(p, 512);

        memset(p->bytes, 0, read.len);
        draw_cas(&p->rng, &cas, model + 512);
        assert_ok(rdmx_qp_cas_read(p->qp, &cas, &read, i, i % 2 ? RDMX_WAIT : RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        if (i % 2 == 0)
            expect_done(p->cq, i, RDMX_OP_READ);
        assert_int_equal(word_here(p, BIG), old);
        assert_memory_equal(p->bytes, model, read.len);
    }
    assert_usable(p);
}

static void write_then_atomic_writes_first_and_always(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);

    for (uint64_t i = 0; i < 32; i++) {
        struct rdmx_cas cas = {.word = there(p, 8), .old = here(p, BIG)};
        struct rdmx_faa faa = {.word = cas.word, .old = cas.old};
        unsigned flags = (i & 2 ? RDMX_WAIT : RDMX_SIGNAL) | (i & 4 ? RDMX_INLINE : 0);
        struct rdmx_xfer write = xfer_at(p, 0, i & 4 ? 64 : 1024);

        rng_fill(&p->rng, p->bytes, write.len);
        memcpy(model, p->bytes, write.len);
        if (flags & RDMX_INLINE)
            write.local = rdmx_local_inline(p->bytes);
        if (i % 2) {
            draw_cas(&p->rng, &cas, model + 8);
            assert_ok(rdmx_qp_write_cas(p->qp, &write, &cas, i, flags));
        } else {
            draw_faa(&p->rng, &faa, model + 8);
            assert_ok(rdmx_qp_write_faa(p->qp, &write, &faa, i, flags));
        }
        assert_ok(rdmx_qp_submit(p->qp));
        if (flags & RDMX_SIGNAL)
            assert_int_equal(take_completion(p->cq, HERE).tag, i);
        assert_int_equal(word_here(p, BIG), word_here(p, 8));
        assert_target(p, model);
    }
    assert_usable(p);
}

static void batches_of_any_length_up_to_the_depth_complete_once(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 200});
    uint8_t *model = pair_scramble(p);
    const size_t counts[] = {1, 2, 3, 4, 16, 199, 200, 200};
    struct rdmx_xfer xfers[201];

    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        unsigned flags = c % 2 ? RDMX_WAIT : RDMX_SIGNAL;

        rng_fill(&p->rng, p->bytes, PAIR_BYTES);
        for (size_t i = 0; i < COUNT_OF(xfers); i++)
            xfers[i] = xfer_at(p, 128 * i, 1 + rng_below(&p->rng, 64));
        for (size_t i = 0; i < counts[c]; i++)
            memcpy(model + 128 * i, p->bytes + 128 * i, xfers[i].len);
        assert_ok(
            rdmx_qp_write_many(p->qp, xfers, counts[c], c, flags | (c & 2 ? RDMX_INLINE : 0)));
        assert_ok(rdmx_qp_submit(p->qp));
        if (flags & RDMX_SIGNAL)
            expect_done(p->cq, c, RDMX_OP_WRITE);
        assert_target(p, model);

        memset(p->bytes, 0, PAIR_BYTES);
        assert_ok(rdmx_qp_read_many(p->qp, xfers, counts[c], c, flags));
        assert_ok(rdmx_qp_submit(p->qp));
        if (flags & RDMX_SIGNAL)
            expect_done(p->cq, c, RDMX_OP_READ);
        for (size_t i = 0; i < counts[c]; i++)
            assert_memory_equal(p->bytes + 128 * i, model + 128 * i, xfers[i].len);
    }
    assert_fails(rdmx_qp_read_many(p->qp, xfers, 201, 0, 0), -E2BIG);
    assert_fails(rdmx_qp_write_many(p->qp, xfers, 201, 0, 0), -E2BIG);
    assert_usable(p);
}

static void a_chain_may_be_as_long_as_the_depth(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 1000});

    for (uint64_t i = 0; i < 1000; i++)
        assert_ok(
            rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 8 * i), i, i < 999 ? RDMX_LINK : RDMX_WAIT));
    for (uint64_t i = 0; i < 1000; i++)
        assert_int_equal(word_here(p, 8 * i), i);

    for (uint64_t i = 0; i < 1000; i++)
        assert_ok(write_word(p, 0, 0, i, RDMX_LINK));
    assert_fails(write_word(p, 0, 0, 0, 0), -E2BIG);
    assert_ok(rdmx_qp_submit(p->qp));
    assert_usable(p);
    assert_int_equal(target_word(p, 0), 1000);
}

static void a_fenced_write_sends_what_the_read_before_it_fetched(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);

    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), BIG, 0, RDMX_LINK));
    assert_ok(rdmx_qp_write(p->qp, there(p, 8192), here(p, 0), BIG, 0, RDMX_WAIT));
    memcpy(model + 8192, model, BIG);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, BIG), BIG, 0, 0));
    assert_ok(rdmx_qp_write(p->qp, there(p, 16384), here(p, 0), BIG, 1, RDMX_FENCE | RDMX_SIGNAL));
    memcpy(model + 16384, model + BIG, BIG);
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 1, RDMX_OP_WRITE);
    assert_target(p, model);
}

/* Writes this short would go inline, and so be copied too early, if they were not linked. */
static void short_writes_send_what_their_chain_fetched(void **state)
{
    struct pair *p = pair_of(state);

    target_set_word(p, 0, 11);
    target_set_word(p, 8, 22);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_LINK));
    assert_ok(rdmx_qp_write(p->qp, there(p, 64), here(p, 0), 8, 0, RDMX_LINK));
    assert_ok(rdmx_qp_write(p->qp, there(p, 72), here(p, 0), 8, 0, RDMX_WAIT));
    assert_ok(rdmx_qp_faa(p->qp, there(p, 8), 1, here(p, 8), 0, 0));
    assert_ok(rdmx_qp_write(p->qp, there(p, 80), here(p, 8), 8, 1, RDMX_FENCE | RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 1, RDMX_OP_WRITE);
    assert_int_equal(target_word(p, 64), 11);
    assert_int_equal(target_word(p, 72), 11);
    assert_int_equal(target_word(p, 80), 22);
}

static void a_refusal_vouches_only_for_requests_to_its_own_peer(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_remote wrong = there(p, 0), other = there(p, 8);

    wrong.key ^= 1;
    other.peer = PAIR_PEER + 1;
    assert_ok(rdmx_qp_set_peer(p->qp, other.peer, p->ah));
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), wrong, 8, 1, 0));
    assert_ok(rdmx_qp_faa(p->qp, other, 1, here(p, 8), 2, 0));
    assert_ok(rdmx_qp_faa(p->qp, there(p, 16), 1, here(p, 16), 3, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 1, -EACCES).outcome, RDMX_NOT_EXECUTED);
    assert_int_equal(expect_failed(p->cq, 2, -ECANCELED).outcome, RDMX_UNKNOWN);
    assert_int_equal(expect_failed(p->cq, 3, -ECANCELED).outcome, RDMX_NOT_EXECUTED);
}

/* Queues a write of word 0, and then an unfinished chain that writes words 1 and 2. */
static void open_chain(struct pair *p)
{
    assert_ok(write_word(p, 0, 1, 1, RDMX_SIGNAL));
    assert_ok(write_word(p, 8, 2, 2, RDMX_LINK | RDMX_SIGNAL));
    assert_ok(write_word(p, 16, 3, 3, RDMX_LINK));
}

static void assert_only_the_chain_was_dropped(struct pair *p)
{
    uint64_t before = qp_counters(p->qp).operations;

    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 1, RDMX_OP_WRITE);
    assert_int_equal(qp_counters(p->qp).operations, before + 1);
    assert_usable(p);
    assert_int_equal(target_word(p, 0), 1);
    assert_int_equal(target_word(p, 8) | target_word(p, 16) | target_word(p, 32), 0);
}

static void any_refused_call_drops_the_open_chain_and_nothing_else(void **state)
{
    struct pair *p = pair_of(state);

    FOR_EACH_OPERATION(o)
    {
        struct operands x = operands_at(p, 32, 8);

        if (!device_has(p, o))
            continue;
        open_chain(p);
        assert_fails(o->queue(p->qp, x, 4, 1U << 30), -EINVAL);
        assert_only_the_chain_was_dropped(p);

        open_chain(p);
        if (o->traits & ATOMIC)
            x.remote.addr++;
        else
            x.len = SIZE_MAX;
        assert_fails(o->queue(p->qp, x, 4, 0), o->traits & ATOMIC ? -EINVAL : -EMSGSIZE);
        assert_only_the_chain_was_dropped(p);
    }
    open_chain(p);
    assert_fails(rdmx_qp_masked_cas(p->qp, NULL, 4, 0), -EINVAL);
    assert_only_the_chain_was_dropped(p);
}

static void submit_drops_an_unfinished_chain_and_sends_nothing(void **state)
{
    struct pair *p = pair_of(state);

    open_chain(p);
    assert_fails(rdmx_qp_submit(p->qp), -EINVAL);
    expect_quiet(p->cq);
    assert_int_equal(target_word(p, 0), 0);
    assert_only_the_chain_was_dropped(p);
}

static void a_batch_with_one_bad_member_queues_none(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *before = pair_scramble(p);
    struct rdmx_xfer xfers[] = {xfer_at(p, 0, 8), xfer_at(p, 8, 8), xfer_at(p, 16, SIZE_MAX)};
    struct rdmx_cas cas = {.word = there(p, 64), .old = here(p, 64), .swap_mask = UINT64_MAX};
    int room = rdmx_qp_room(p->qp);

    assert_fails(rdmx_qp_write_many(p->qp, xfers, 3, 0, 0), -EMSGSIZE);
    assert_fails(rdmx_qp_write_many(p->qp, xfers, 3, 0, RDMX_WAIT), -EMSGSIZE);
    assert_fails(rdmx_qp_read_many(p->qp, xfers, 3, 0, 0), -EMSGSIZE);
    assert_fails(rdmx_qp_cas_read(p->qp, &cas, &xfers[2], 0, 0), -EMSGSIZE);
    assert_fails(rdmx_qp_cas_read(p->qp, &cas, &xfers[2], 0, RDMX_WAIT), -EMSGSIZE);
    assert_returns(rdmx_qp_room(p->qp), room);
    assert_ok(rdmx_qp_submit(p->qp));
    pair_settle(p);
    assert_target(p, before);
}

static void discard_drops_what_is_queued_but_not_what_was_sent(void **state)
{
    struct pair *p = pair_of(state);

    rdmx_qp_discard(p->qp);
    assert_ok(write_word(p, 64, 9, 9, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    for (size_t round = 0; round < 20; round++) {
        FOR_EACH_OPERATION(o)
        {
            if (device_has(p, o))
                assert_ok(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_SIGNAL));
        }
        open_chain(p);
        rdmx_qp_discard(p->qp);
    }
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 9, RDMX_OP_WRITE);
    assert_int_equal(qp_counters(p->qp).operations, 1);
    assert_usable(p);
    assert_int_equal(target_word(p, 64), 9);
    assert_int_equal(target_word(p, 0) | target_word(p, 8), 0);
}

/* With no link and no fence, in one submit or two, and in a batch. */
static void nothing_passes_a_write(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_xfer writes[] = {{here(p, BIG), there(p, 0), BIG, 0},
                                 {here(p, 2 * BIG), there(p, 0), 8, 0}};

    for (uint64_t round = 1; round <= 40; round++) {
        memset(p->bytes + BIG, 0xff, BIG);
        memcpy(p->bytes + 2 * BIG, &round, 8);
        assert_ok(rdmx_qp_write_many(p->qp, writes, 2, 0, 0));
        assert_ok(write_word(p, BIG - 8, ~round, 0, RDMX_NO_FENCE));
        if (round % 2)
            assert_ok(rdmx_qp_submit(p->qp));
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), BIG, 0, RDMX_WAIT));
        assert_int_equal(word_here(p, 0), round);
        assert_int_equal(word_here(p, BIG - 8), ~round);
        assert_int_equal(target_word(p, 0), round);
        assert_int_equal(target_word(p, BIG - 8), ~round);
    }
    if (!waits_for_writes(p))
        assert_int_equal(qp_counters(p->qp).doorbells, 60);
}

static const struct CMUnitTest tests[] = {
    ON_RELIABLE(nothing_passes_a_write),
    ON_EACH_TARGET(cas_read_reads_after_the_cas_won_or_lost),
    ON_EACH_TARGET(write_then_atomic_writes_first_and_always),
    ON_EACH_MEMORY(batches_of_any_length_up_to_the_depth_complete_once),
    ON(dc, batches_of_any_length_up_to_the_depth_complete_once),
    ON_RELIABLE(a_chain_may_be_as_long_as_the_depth),
    ON_EACH_MEMORY(a_fenced_write_sends_what_the_read_before_it_fetched),
    ON_RELIABLE(short_writes_send_what_their_chain_fetched),
    ON(dc, a_refusal_vouches_only_for_requests_to_its_own_peer),
    ON_RELIABLE(any_refused_call_drops_the_open_chain_and_nothing_else),
    ON_RELIABLE(submit_drops_an_unfinished_chain_and_sends_nothing),
    ONCE(a_batch_with_one_bad_member_queues_none),
    ON_RELIABLE(discard_drops_what_is_queued_but_not_what_was_sent),
};

TOPIC(chains, tests);
