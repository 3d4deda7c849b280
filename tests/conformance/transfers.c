/* Reads and writes. */
#include "suite.h"

#define MOST_PIECES 24

static const size_t sizes[] = {0,  1,  7,   8,   9,   28,   29,   44,   45,   63,
                               64, 65, 219, 220, 221, 1024, 1025, 4097, 20000};

static void writes_change_exactly_their_bytes(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t from = rng_below(&p->rng, 4096), to = rng_below(&p->rng, 4096);
        uint64_t tag = rng_next(&p->rng);

        assert_ok(rdmx_qp_write(p->qp, there(p, to), here(p, from), sizes[i], tag, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));

        struct rdmx_completion done = expect_done(p->cq, tag, RDMX_OP_WRITE);
        assert_int_equal(done.len, sizes[i]);
        assert_int_equal(done.flags, 0);
        assert_int_equal(done.peer, PAIR_PEER);
        assert_ptr_equal(done.qp, p->qp);
        pair_settle(p);
        memcpy(model + to, p->bytes + from, sizes[i]);
        assert_target(p, model);
    }
}

static void reads_change_exactly_their_bytes(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *remote = pair_scramble(p);
    uint8_t *model = memcpy(new_memory(PAIR_BYTES), p->bytes, PAIR_BYTES);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t from = rng_below(&p->rng, 4096), to = rng_below(&p->rng, 4096);

        assert_ok(rdmx_qp_read(p->qp, here(p, to), there(p, from), sizes[i], ~i, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_int_equal(expect_done(p->cq, ~i, RDMX_OP_READ).len, sizes[i]);
        memcpy(model + to, remote + from, sizes[i]);
        assert_memory_equal(p->bytes, model, PAIR_BYTES);
    }
    assert_target(p, remote);
}

static void a_whole_large_region_moves_in_one_operation(void **state)
{
    struct shape shape = shape_of(state);

    shape.len = (1 << 20) + 24;

    struct pair *p = pair_open(shape);
    uint8_t *remote = pair_scramble(p);

    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), shape.len, 0, RDMX_WAIT));
    assert_true(memcmp(p->bytes, remote, shape.len) == 0);
    rng_fill(&p->rng, p->bytes, shape.len);
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), shape.len, 0, RDMX_WAIT));
    pair_settle(p);
    assert_target(p, p->bytes);
}

static void inline_data_is_copied_at_once_at_every_length(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);
    size_t limit = qp_info(p->qp).max_inline, at = 0;
    uint8_t *source = new_memory(limit + 1);

    assert_true(limit >= 64);
    for (size_t len = 0; len <= limit && at + len <= PAIR_BYTES; at += len++) {
        rng_fill(&p->rng, source, len);
        memcpy(model + at, source, len);
        assert_ok(
            rdmx_qp_write(p->qp, there(p, at), rdmx_local_inline(source), len, 0, RDMX_INLINE));
        memset(source, 0, len);
        if (len % 16 == 0) {
            assert_ok(rdmx_qp_submit(p->qp));
            pair_settle(p);
        }
    }
    assert_fails(
        rdmx_qp_write(p->qp, there(p, 0), rdmx_local_inline(source), limit + 1, 0, RDMX_INLINE),
        -EMSGSIZE);
    assert_ok(rdmx_qp_submit(p->qp));
    pair_settle(p);
    assert_target(p, model);
}

/* Random pieces of the initiator's region, some empty, and their bytes in a row at @flat. */
static size_t draw_pieces(struct pair *p, struct rdmx_sge *pieces, size_t count, size_t longest,
                          uint8_t *flat)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++) {
        size_t len = rng_one_in(&p->rng, 5) ? 0 : 1 + rng_below(&p->rng, longest);

        pieces[i] = (struct rdmx_sge){here(p, (count - i) * 2048 + rng_below(&p->rng, 64)), len, 0};
        memcpy(flat + total, pieces[i].local.addr, len);
        total += len;
    }
    return total;
}

static void a_write_gathers_its_pieces(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.max_sge = 8});
    uint8_t *model = pair_scramble(p);

    for (size_t round = 0; round < 32; round++) {
        struct rdmx_sge pieces[8];
        size_t count = 1 + round % 8;
        unsigned flags = round < 8 ? RDMX_INLINE : 0;
        size_t total = draw_pieces(p, pieces, count, round < 16 ? 8 : 1500, model + round);

        for (size_t i = 0; flags && i < count; i++)
            pieces[i].local = rdmx_local_inline(pieces[i].local.addr);
        assert_ok(
            rdmx_qp_writev(p->qp, there(p, round), pieces, count, round, flags | RDMX_SIGNAL));
        memset(pieces, 0xff, sizeof(pieces));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_int_equal(expect_done(p->cq, round, RDMX_OP_WRITE).len, total);
        pair_settle(p);
        assert_target(p, model);
    }
}

static void a_read_scatters_into_its_pieces(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.max_sge = 8});
    uint8_t *remote = pair_scramble(p);
    uint8_t *model = new_memory(PAIR_BYTES);

    for (size_t round = 0; round < 32; round++) {
        struct rdmx_sge pieces[8];
        size_t count = 1 + round % 8;
        size_t total = draw_pieces(p, pieces, count, round < 16 ? 8 : 1500, model);

        memcpy(model, p->bytes, PAIR_BYTES);
        for (size_t i = 0, at = round; i < count; at += pieces[i++].len)
            memcpy(model + ((uint8_t *)pieces[i].local.addr - p->bytes), remote + at,
                   pieces[i].len);
        assert_ok(rdmx_qp_readv(p->qp, pieces, count, there(p, round), round, RDMX_SIGNAL));
        memset(pieces, 0xff, sizeof(pieces));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_int_equal(expect_done(p->cq, round, RDMX_OP_READ).len, total);
        assert_memory_equal(p->bytes, model, PAIR_BYTES);
    }
}

static void every_call_completes_once_if_signalled_and_never_if_not(void **state)
{
    struct pair *p = pair_of(state);

    FOR_EACH_OPERATION(o)
    {
        if (!device_has(p, o))
            continue;
        for (size_t i = 0; i < 2 && (o->traits & TAKES_RECV); i++)
            target_recv(p, 1024, 64, 0);
        assert_ok(o->queue(p->qp, operands_at(p, 0, 24), 1, 0));
        assert_ok(o->queue(p->qp, operands_at(p, 64, 24), 2, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));

        struct rdmx_completion done = expect_done(p->cq, 2, o->op);
        assert_int_equal(done.len, o->traits & WIDE                       ? 16
                                   : operation_of(o->op)->traits & ATOMIC ? 8
                                                                          : 24);
        assert_int_equal(done.peer, PAIR_PEER);
        assert_ptr_equal(done.qp, p->qp);
        assert_usable(p);
    }
}

static void order_holds_across_submits(void **state)
{
    struct pair *p = pair_of(state);

    rng_fill(&p->rng, p->bytes, PAIR_BYTES);
    for (uint64_t i = 0; i < 20; i++) {
        assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 8192), 8192, 0, 0));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_ok(write_word(p, 8184, i, 0, 0));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_ok(rdmx_qp_faa(p->qp, there(p, 8184), 100, here(p, 0), 0, 0));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_ok(read_word(p, 8184, 0, RDMX_WAIT));
        assert_int_equal(word_here(p, 0), i);
        assert_int_equal(word_here(p, 8184), i + 100);
    }
}

static void both_ends_initiate(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *remote = pair_scramble(p);

    assert_ok(rdmx_qp_write(p->target.qp, rdmx_mr_remote(p->mr, 0), rdmx_mr_local(p->target.mr, 0),
                            BIG, 0, RDMX_WAIT));
    assert_memory_equal(p->bytes, remote, BIG);
    assert_usable(p);
}

static void a_qp_connects_to_itself(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *qp = new_qp(p->cq, (struct rdmx_qp_opts){0});
    struct rdmx_qp_addr self = qp_addr(qp);

    rng_fill(&p->rng, p->bytes, BIG);
    assert_ok(rdmx_qp_connect(qp, &self));
    assert_ok(rdmx_qp_write(qp, rdmx_mr_remote(p->mr, BIG), here(p, 0), BIG, 0, RDMX_WAIT));
    assert_memory_equal(p->bytes + BIG, p->bytes, BIG);
}

static void one_dc_initiator_reaches_many_targets(void **state)
{
    struct pair *p = pair_of(state);
    struct pair *other = pair_of(state);
    struct rdmx_remote far = there(other, 0);
    struct rdmx_qp_addr addr = qp_addr(other->target.qp);

    far.peer = RDMX_MAX_PEERS - 1;
    assert_ok(rdmx_qp_set_peer(p->qp, far.peer, new_ah(p->ctx, &addr)));
    for (uint64_t i = 0; i < 40; i++)
        assert_ok(rdmx_qp_faa(p->qp, i % 4 ? far : there(p, 0), 1, here(p, 8 * i), i, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    for (uint64_t i = 0; i < 40; i++)
        assert_int_equal(expect_done(p->cq, i, RDMX_OP_FAA).peer, i % 4 ? far.peer : PAIR_PEER);
    assert_int_equal(target_word(p, 0), 10);
    assert_int_equal(target_word(other, 0), 30);
    assert_usable(other);

    /* Nothing orders requests to two peers, so they cannot form a chain. */
    assert_ok(read_word(p, 0, 0, RDMX_LINK | RDMX_SIGNAL));
    assert_fails(rdmx_qp_read(p->qp, here(p, 0), far, 8, 0, 0), -EINVAL);
    assert_usable(p);
}

/* Lists of every length come to lie at every distance from the end of a ring. */
static void long_lists_hold_good_for_laps_of_the_queue(void **state)
{
    uint32_t allowed = ctx_info(ctx_of(state)).max_sge;
    uint32_t most = allowed < MOST_PIECES ? allowed : MOST_PIECES;
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 32, .max_sge = most});
    const size_t half = PAIR_BYTES / 2;

    for (uint64_t round = 0; round < 2000; round++) {
        size_t count = 1 + rng_below(&p->rng, most);
        struct rdmx_sge out[MOST_PIECES], in[MOST_PIECES];

        rng_fill(&p->rng, p->bytes, 8 * count);
        for (size_t i = 0; i < count; i++) {
            out[i] = (struct rdmx_sge){here(p, 8 * (count - 1 - i)), 8, 0};
            in[i] = (struct rdmx_sge){rdmx_local_add(out[i].local, half), 8, 0};
        }
        assert_ok(rdmx_qp_writev(p->qp, there(p, 0), out, count, 0, round % 2 ? RDMX_LINK : 0));
        assert_ok(rdmx_qp_readv(p->qp, in, count, there(p, 0), round, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));

        struct rdmx_completion done = expect_done(p->cq, round, RDMX_OP_READ);

        assert_int_equal(done.outcome, RDMX_DONE);
        assert_int_equal(done.len, 8 * count);
        assert_memory_equal(p->bytes + half, p->bytes, 8 * count);
    }
}

static const struct CMUnitTest tests[] = {
    ON_EACH_TARGET(writes_change_exactly_their_bytes),
    ON(uc, writes_change_exactly_their_bytes),
    ON(uc_caller_forked, writes_change_exactly_their_bytes),
    ON_EACH_TARGET(reads_change_exactly_their_bytes),
    ON_RELIABLE(a_whole_large_region_moves_in_one_operation),
    ON(rc_caller_forked, a_whole_large_region_moves_in_one_operation),
    ON_RELIABLE(inline_data_is_copied_at_once_at_every_length),
    ON(uc, inline_data_is_copied_at_once_at_every_length),
    ON_EACH_MEMORY(a_write_gathers_its_pieces),
    ON(uc, a_write_gathers_its_pieces),
    ON(dc, a_write_gathers_its_pieces),
    ON_EACH_MEMORY(a_read_scatters_into_its_pieces),
    ON(dc, a_read_scatters_into_its_pieces),
    ON_RELIABLE(long_lists_hold_good_for_laps_of_the_queue),
    ON_RELIABLE(every_call_completes_once_if_signalled_and_never_if_not),
    ON(rc_caller_forked, every_call_completes_once_if_signalled_and_never_if_not),
    ON_EACH_MEMORY(order_holds_across_submits),
    ON(dc, order_holds_across_submits),
    ONCE(both_ends_initiate),
    ONCE(a_qp_connects_to_itself),
    ON(dc, one_dc_initiator_reaches_many_targets),
};

TOPIC(transfers, tests);
