/* Random submits of chains and batches, against a model that runs them one after another. */
#include "suite.h"

#define LANE      256 /* a chain keeps to one lane of the target's region */
#define SLOT      256 /* and each request has a slot of the initiator's to itself */
#define MAX_DEPTH 100

struct mix {
    struct pair *p;
    uint8_t *remote; /* what each region should hold once the round is over */
    uint8_t *local;
    size_t lane;
    size_t queued;
    uint64_t tag;
    uint64_t signalled[MAX_DEPTH];
    size_t signals;
};

static uint64_t below(struct mix *m, uint64_t bound)
{
    return rng_below(&m->p->rng, bound);
}

/* Plan a transfer within the first @span bytes of the lane, and apply it to the model. */
static struct rdmx_xfer plan_xfer(struct mix *m, bool write, size_t span)
{
    size_t len = below(m, 2) ? span - below(m, span) : 8;
    size_t at = m->lane + below(m, span - len + 1), slot = SLOT * m->queued++;

    if (write)
        memcpy(m->remote + at, m->local + slot, len);
    else
        memcpy(m->local + slot, m->remote + at, len);
    return (struct rdmx_xfer){here(m->p, slot), there(m->p, at), len, 0};
}

/* Plan an atomic's places. Returns the model's word, whose former value it has delivered. */
static uint8_t *plan_word(struct mix *m, size_t width, struct rdmx_remote *word,
                          struct rdmx_local *old)
{
    size_t at = m->lane + width * below(m, 4), slot = SLOT * m->queued++;

    *word = there(m->p, at);
    *old = here(m->p, slot);
    memcpy(m->local + slot, m->remote + at, width);
    return m->remote + at;
}

static struct rdmx_cas plan_cas(struct mix *m)
{
    struct rdmx_cas cas;

    draw_cas(&m->p->rng, &cas, plan_word(m, 8, &cas.word, &cas.old));
    return cas;
}

static struct rdmx_faa plan_faa(struct mix *m)
{
    struct rdmx_faa faa;

    draw_faa(&m->p->rng, &faa, plan_word(m, 8, &faa.word, &faa.old));
    return faa;
}

static int add_transfer(struct mix *m, unsigned flags)
{
    bool write = below(m, 2), copied = write && below(m, 2);
    struct rdmx_xfer x = plan_xfer(m, write, copied ? 64 : LANE);
    size_t cut = below(m, x.len);
    struct rdmx_sge pieces[] = {{x.local, cut, 0}, {rdmx_local_add(x.local, cut), x.len - cut, 0}};
    struct rdmx_qp *qp = m->p->qp;

    flags |= copied ? RDMX_INLINE : 0;
    if (below(m, 3) == 0)
        return write ? rdmx_qp_writev(qp, x.remote, pieces, 2, m->tag, flags)
                     : rdmx_qp_readv(qp, pieces, 2, x.remote, m->tag, flags);
    return write ? rdmx_qp_write(qp, x.remote, x.local, x.len, m->tag, flags)
                 : rdmx_qp_read(qp, x.local, x.remote, x.len, m->tag, flags);
}

static int add_atomic(struct mix *m, unsigned flags)
{
    struct rdmx_qp *qp = m->p->qp;

    if (below(m, 2)) {
        struct rdmx_cas cas = plan_cas(m);

        if (!cas.compare_mask && !cas.swap_mask)
            return rdmx_qp_cas(qp, cas.word, cas.expect, cas.desired, cas.old, m->tag, flags);
        return rdmx_qp_masked_cas(qp, &cas, m->tag, flags);
    }

    struct rdmx_faa faa = plan_faa(m);
    if (!faa.boundary)
        return rdmx_qp_faa(qp, faa.word, faa.add, faa.old, m->tag, flags);
    return rdmx_qp_masked_faa(qp, &faa, m->tag, flags);
}

static int add_wide(struct mix *m, unsigned flags)
{
    struct rdmx_wide_cas cas;
    struct rdmx_wide_faa faa;

    if (below(m, 2)) {
        draw_wide_cas(&m->p->rng, &cas, plan_word(m, 16, &cas.word, &cas.old));
        return rdmx_qp_wide_cas(m->p->qp, &cas, m->tag, flags);
    }
    draw_wide_faa(&m->p->rng, &faa, plan_word(m, 16, &faa.word, &faa.old));
    return rdmx_qp_wide_faa(m->p->qp, &faa, m->tag, flags);
}

static int add_named_chain(struct mix *m, unsigned flags)
{
    if (below(m, 3) == 0) {
        struct rdmx_cas cas = plan_cas(m);
        struct rdmx_xfer read = plan_xfer(m, false, LANE);

        return rdmx_qp_cas_read(m->p->qp, &cas, &read, m->tag, flags);
    }

    struct rdmx_xfer write = plan_xfer(m, true, LANE);
    if (below(m, 2)) {
        struct rdmx_cas cas = plan_cas(m);

        return rdmx_qp_write_cas(m->p->qp, &write, &cas, m->tag, flags);
    }

    struct rdmx_faa faa = plan_faa(m);
    return rdmx_qp_write_faa(m->p->qp, &write, &faa, m->tag, flags);
}

static int add_batch(struct mix *m, size_t count, unsigned flags)
{
    struct rdmx_xfer xfers[8];
    bool write = below(m, 2);

    for (size_t i = 0; i < count; i++)
        xfers[i] = plan_xfer(m, write, LANE);
    return (write ? rdmx_qp_write_many : rdmx_qp_read_many)(m->p->qp, xfers, count, m->tag, flags);
}

/* Queue one call of @count requests. */
static int add_call(struct mix *m, size_t count, unsigned flags)
{
    if (count > 1)
        return count == 2 ? add_named_chain(m, flags) : add_batch(m, count, flags);
    if (m->p->info.wide_atomics && below(m, 8) == 0)
        return add_wide(m, flags);
    return below(m, 3) ? add_transfer(m, flags) : add_atomic(m, flags);
}

static void run_round(struct mix *m, size_t total)
{
    struct pair *p = m->p;
    bool linked = false;

    rng_fill(&p->rng, p->bytes, total * SLOT);
    memcpy(m->local, p->bytes, PAIR_BYTES);
    m->queued = m->signals = 0;
    while (m->queued < total) {
        size_t left = total - m->queued;
        size_t count = below(m, 3) ? 1 : below(m, 2) ? 2 : 1 + below(m, 8);
        unsigned flags = below(m, 5) ? 0 : RDMX_SIGNAL;

        /* Unlinked work may be reordered, so a new chain takes a new lane, or else a fence. */
        if (!linked && m->queued > 0 && count == 1 && below(m, 4) == 0)
            flags |= RDMX_FENCE;
        else if (!linked)
            m->lane = LANE * m->queued;
        count = count < left ? count : left;
        linked = count < left && below(m, 3);
        flags |= linked ? RDMX_LINK : count == left ? RDMX_SIGNAL : 0;
        m->tag++;
        if (flags & RDMX_SIGNAL)
            m->signalled[m->signals++] = m->tag;
        assert_ok(add_call(m, count, flags));
        if (!linked && below(m, 16) == 0)
            assert_ok(rdmx_qp_submit(p->qp));
    }
    assert_ok(rdmx_qp_submit(p->qp));

    for (size_t i = 0; i < m->signals; i++) {
        struct rdmx_completion done = take_completion(p->cq, HERE);

        check_done(done, m->signalled[i], done.op, HERE);
    }
    assert_memory_equal(p->bytes, m->local, total * SLOT);
    assert_target(p, m->remote);
}

static void run_mixes(void **state, uint32_t depth, size_t rounds)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = depth});
    struct mix m = {.p = p, .remote = pair_scramble(p), .local = new_memory(PAIR_BYTES)};

    need(p->info.masked_atomics);
    for (size_t round = 0; round < rounds; round++)
        run_round(&m, round % 3 ? 1 + below(&m, depth) : depth);
    expect_quiet(p->cq);
}

static void random_mixes_match_the_model(void **state)
{
    run_mixes(state, MAX_DEPTH, 24);
}

static void random_mixes_match_the_model_on_a_short_ring(void **state)
{
    run_mixes(state, 5, 120);
}

static void random_mixes_match_the_model_at_depth_one(void **state)
{
    run_mixes(state, 1, 100);
}

static const struct CMUnitTest tests[] = {
    ON_EACH_TARGET(random_mixes_match_the_model),
    ON_RELIABLE(random_mixes_match_the_model_on_a_short_ring),
    ON(rc_caller, random_mixes_match_the_model_on_a_short_ring),
    ON_RELIABLE(random_mixes_match_the_model_at_depth_one),
};

TOPIC(mixes, tests);
