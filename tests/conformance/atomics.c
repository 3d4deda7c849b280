/* Atomics from one initiator, against the model. */
#include <endian.h>

#include "suite.h"

#define ROUNDS 8
#define CELLS  64

static void cas_swaps_only_on_a_match(void **state)
{
    struct pair *p = pair_of(state);
    const uint64_t first = 0x0102030405060708, second = 0xf1f2f3f4f5f6f7f8;

    target_set_word(p, 8, first);
    assert_ok(
        rdmx_qp_cas(p->qp, there(p, 8), first ^ 1ULL << 63, second, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), first);
    assert_int_equal(target_word(p, 8), first);
    assert_ok(rdmx_qp_cas(p->qp, there(p, 8), first, second, here(p, 16), 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 16), first);
    assert_int_equal(target_word(p, 8), second);
    assert_int_equal(target_word(p, 0) | target_word(p, 16) | word_here(p, 8), 0);
}

static void faa_carries_through_the_word_and_no_further(void **state)
{
    struct pair *p = pair_of(state);
    const size_t at = PAIR_BYTES - 16;

    target_set_word(p, at, 0x00ffffffffffffff);
    assert_ok(rdmx_qp_faa(p->qp, there(p, at), 1, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 0x00ffffffffffffff);
    assert_ok(rdmx_qp_faa(p->qp, there(p, at), 0xff00000000000005, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 0x0100000000000000);
    assert_int_equal(target_word(p, at), 5);
    assert_ok(rdmx_qp_faa(p->qp, there(p, at + 8), 0, here(p, 0), 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 0);
}

/* Worked on paper, so that the model and the library cannot share a misreading. */
static void masked_atomics_give_known_answers(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_faa faa = {there(p, 0), here(p, 0), 0x0001000100010001, 0x8000800080008000};
    struct rdmx_cas cas = {there(p, 0), here(p, 0),      0x0000aaaaaaaaaaaa,
                           UINT64_MAX,  0xffffULL << 48, 0xff00};

    target_set_word(p, 0, 0xffff7fff00ffffff);
    assert_ok(rdmx_qp_masked_faa(p->qp, &faa, 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 0xffff7fff00ffffff);
    assert_ok(rdmx_qp_masked_cas(p->qp, &cas, 0, RDMX_WAIT));
    assert_int_equal(word_here(p, 0), 0x0000800001000000);
    assert_int_equal(target_word(p, 0), 0x000080000100ff00);
}

static void queue_random(struct pair *p, size_t at, bool wide, uint8_t *model, unsigned flags)
{
    struct rdmx_cas cas = {.word = there(p, at), .old = here(p, at)};
    struct rdmx_faa faa = {.word = cas.word, .old = cas.old};
    struct rdmx_wide_cas wide_cas = {.word = cas.word, .old = cas.old};
    struct rdmx_wide_faa wide_faa = {.word = cas.word, .old = cas.old};

    switch (rng_below(&p->rng, 2) + 2ULL * wide) {
    case 0:
        draw_cas(&p->rng, &cas, model + at);
        assert_ok(rdmx_qp_masked_cas(p->qp, &cas, at, flags));
        break;
    case 1:
        draw_faa(&p->rng, &faa, model + at);
        assert_ok(rdmx_qp_masked_faa(p->qp, &faa, at, flags));
        break;
    case 2:
        draw_wide_cas(&p->rng, &wide_cas, model + at);
        assert_ok(rdmx_qp_wide_cas(p->qp, &wide_cas, at, flags));
        break;
    default:
        draw_wide_faa(&p->rng, &wide_faa, model + at);
        assert_ok(rdmx_qp_wide_faa(p->qp, &wide_faa, at, flags));
    }
}

/* Rounds of one atomic on every other cell, so that a stray store shows between them. */
static void check_against_model(struct pair *p, bool wide, unsigned flags)
{
    uint8_t *model = pair_scramble(p);
    uint8_t *results = memcpy(new_memory(PAIR_BYTES), p->bytes, PAIR_BYTES);
    size_t width = wide ? 16 : 8;

    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t at = width; at < 2 * width * CELLS; at += 2 * width) {
            for (size_t half = at; half < at + width; half += 8) {
                uint64_t old;

                memcpy(&old, model + half, 8);
                old = flags & RDMX_BIG_ENDIAN ? htobe64(old) : old;
                memcpy(results + half, &old, 8);
            }
            queue_random(p, at, wide, model, flags | (round % 4 == 3 ? RDMX_WAIT : 0));
        }
        assert_ok(rdmx_qp_submit(p->qp));
        pair_settle(p);
        assert_memory_equal(p->bytes, results, PAIR_BYTES);
        assert_target(p, model);
    }
}

static void masked_atomics_match_the_model(void **state)
{
    struct pair *p = pair_of(state);

    need(p->info.masked_atomics);
    check_against_model(p, false, 0);
}

static void wide_atomics_match_the_model(void **state)
{
    struct pair *p = pair_of(state);

    need(p->info.wide_atomics);
    check_against_model(p, true, 0);
}

static void wide_results_can_be_big_endian(void **state)
{
    struct pair *p = pair_of(state);

    need(p->info.wide_atomics);
    check_against_model(p, true, RDMX_BIG_ENDIAN);
}

/* Add 1 and 2 to the halves of the target's first cell, and leave its old value in cell @i. */
static void count_wide(struct pair *p, uint64_t i, unsigned flags)
{
    struct rdmx_wide_faa faa = {.word = there(p, 0), .old = here(p, 16 * i), .add = {1, 2}};

    assert_ok(rdmx_qp_wide_faa(p->qp, &faa, i, flags | (i % 2 ? RDMX_BIG_ENDIAN : 0)));
}

static void assert_counted_wide(const struct pair *p, uint64_t i)
{
    assert_int_equal(word_here(p, 16 * i), i % 2 ? htobe64(i) : i);
    assert_int_equal(word_here(p, 16 * i + 8), i % 2 ? htobe64(2 * i) : 2 * i);
}

/* Each is polled alone, in bulk, or behind a blocking call, and follows one that is unsignalled. */
static void a_wide_result_is_in_order_however_it_completes(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 16});

    need(p->info.wide_atomics);
    for (uint64_t i = 0; i < 900; i += 3) {
        uint64_t way = i / 6 % 3;
        struct rdmx_completion done[2];

        count_wide(p, i, i % 5 ? 0 : RDMX_LINK);
        count_wide(p, i + 1, RDMX_SIGNAL);
        count_wide(p, i + 2, RDMX_SIGNAL);
        assert_ok(way ? rdmx_qp_submit(p->qp) : read_word(p, PAIR_BYTES - 8, 0, RDMX_WAIT));
        for (uint64_t tag = i + 1; tag <= i + 2;) {
            int count = rdmx_cq_wait(p->cq, way == 1 ? 1 : 2, PATIENCE_US, done);

            assert_in_range(count, 1, 2);
            for (int j = 0; j < count; j++, tag++) {
                check_done(done[j], tag, RDMX_OP_WIDE_FAA, HERE);
                assert_int_equal(done[j].peer, PAIR_PEER);
                assert_counted_wide(p, tag);
            }
        }
        assert_counted_wide(p, i);
    }
    assert_usable(p);
}

static void wide_atomics_are_native_or_refused(void **state)
{
    struct pair *p = pair_of(state);

    assert_int_not_equal(p->info.wide_atomics, RDMX_EMULATED);
    assert_int_equal(qp_info(p->qp).wide_atomics, p->info.wide_atomics);
    FOR_EACH_OPERATION(o)
    {
        if (o->traits & WIDE)
            assert_returns(o->queue(p->qp, operands_at(p, 0, 0), 0, RDMX_WAIT),
                           device_has(p, o) ? 0 : -EOPNOTSUPP);
    }
    assert_usable(p);
}

static void an_unaligned_word_is_refused(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *before = pair_scramble(p);

    FOR_EACH_OPERATION(o)
    {
        if (!(o->traits & ATOMIC) || !device_has(p, o))
            continue;
        for (size_t skew = 1; skew < (o->traits & WIDE ? 16 : 8); skew++) {
            struct operands x = {here(p, 0), there(p, skew), 8};

            assert_fails(o->queue(p->qp, x, 0, skew % 2 ? RDMX_SIGNAL : RDMX_WAIT), -EINVAL);
        }
    }
    assert_ok(rdmx_qp_submit(p->qp));
    pair_settle(p);
    assert_target(p, before);
    assert_usable(p);
}

static void native_only_refuses_what_would_be_emulated(void **state)
{
    struct rdmx_ctx_info usual = ctx_info(ctx_of(state));
    struct pair *p = pair_open((struct shape){.ctx.flags = RDMX_CTX_NATIVE_ONLY});
    struct rdmx_cas plain = {.word = there(p, 8), .old = here(p, 8), .desired = 9};
    struct rdmx_mr *mr;

    assert_int_equal(p->info.masked_atomics,
                     usual.masked_atomics == RDMX_NATIVE ? RDMX_NATIVE : RDMX_ABSENT);
    assert_int_equal(p->info.on_chip, usual.on_chip == RDMX_NATIVE ? RDMX_NATIVE : RDMX_ABSENT);
    assert_int_equal(qp_info(p->qp).masked_atomics, p->info.masked_atomics);
    FOR_EACH_OPERATION(o)
    {
        if (o->traits & MASKED)
            assert_returns(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_WAIT),
                           device_has(p, o) ? 0 : -EOPNOTSUPP);
    }
    if (p->info.on_chip == RDMX_ABSENT)
        assert_fails(rdmx_mr_alloc_on_chip(p->ctx, 64, RDMX_REMOTE_ALL, &mr), -EOPNOTSUPP);
    assert_ok(rdmx_qp_masked_cas(p->qp, &plain, 0, RDMX_WAIT));
    assert_int_equal(target_word(p, 8), 9);
    assert_int_equal(qp_counters(p->qp).emulated, 0);
}

static void a_masked_cas_that_would_ignore_an_operand_is_refused(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_xfer xfer = xfer_at(p, 64, 8);
    const unsigned ways[] = {0, RDMX_SIGNAL, RDMX_WAIT, RDMX_LINK};

    need(p->info.masked_atomics);
    memset(p->bytes + 64, 0xff, 8);
    for (size_t i = 0; i < 2 * COUNT_OF(ways); i++) {
        uint64_t compare_mask = i % 2 ? 0xff : 0, swap_mask = i % 2 ? 0 : 0xff;
        struct rdmx_cas cas = {there(p, 0), here(p, 0), 5, 7, compare_mask, swap_mask};
        struct rdmx_wide_cas wide = {cas.word, cas.old,           {0, 5},
                                     {0, 7},   {0, compare_mask}, {0, swap_mask}};
        unsigned flags = ways[i / 2];

        assert_usable(p);
        assert_fails(rdmx_qp_masked_cas(p->qp, &cas, 0, flags), -EINVAL);
        assert_says(i % 2 ? "no swap_mask" : "no compare_mask");
        assert_usable(p);
        assert_fails(rdmx_qp_cas_read(p->qp, &cas, &xfer, 0, flags), -EINVAL);
        assert_usable(p);
        assert_fails(rdmx_qp_write_cas(p->qp, &xfer, &cas, 0, flags), -EINVAL);
        if (p->info.wide_atomics)
            assert_fails(rdmx_qp_wide_cas(p->qp, &wide, 0, flags), -EINVAL);
    }
    assert_usable(p);
    assert_int_equal(target_word(p, 0) | target_word(p, 8) | target_word(p, 64), 0);
}

static void without_atomics_each_is_refused_and_the_qp_goes_on(void **state)
{
    struct pair *p = pair_of(state);

    if (p->info.atomics)
        skip();
    memset(p->bytes, 0xff, 16);
    FOR_EACH_OPERATION(o)
    {
        if (!(o->traits & ATOMIC))
            continue;
        assert_usable(p);
        assert_fails(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_SIGNAL), -EOPNOTSUPP);
        assert_says("has none");
        assert_fails(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_WAIT), -EOPNOTSUPP);
    }
    assert_usable(p);
    assert_int_equal(target_word(p, 0), 0);
}

static const struct CMUnitTest tests[] = {
    ON_RELIABLE(a_masked_cas_that_would_ignore_an_operand_is_refused),
    ON_RELIABLE(without_atomics_each_is_refused_and_the_qp_goes_on),
    ON_EACH_TARGET(cas_swaps_only_on_a_match),
    ON_EACH_TARGET(faa_carries_through_the_word_and_no_further),
    ON_RELIABLE(masked_atomics_give_known_answers),
    ON_EACH_TARGET(masked_atomics_match_the_model),
    ON_EACH_TARGET(wide_atomics_match_the_model),
    ON_RELIABLE(wide_results_can_be_big_endian),
    ON_RELIABLE(a_wide_result_is_in_order_however_it_completes),
    ONCE(wide_atomics_are_native_or_refused),
    ON_RELIABLE(an_unaligned_word_is_refused),
    ONCE(native_only_refuses_what_would_be_emulated),
};

TOPIC(atomics, tests);
