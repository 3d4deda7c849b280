/* Prepared requests: each post does what its steps would do as linked calls. */
#include "suite.h"

#define MOST_STEPS 6
#define AREA       UINT64_C(2048) /* step i works in area i, at both ends */

static struct rdmx_prepared *prepare(struct pair *p, const struct rdmx_step *steps, size_t count)
{
    struct rdmx_prepared *prepared;

    assert_ok(rdmx_qp_prepare(p->qp, steps, count, &prepared));
    return own(prepared, close_prepared);
}

static struct rdmx_step step_at(const struct pair *p, unsigned op, size_t offset, size_t len)
{
    return (struct rdmx_step){
        .op = op, .local = here(p, offset), .remote = there(p, offset), .len = len};
}

static struct rdmx_step draw_step(struct pair *p, size_t area)
{
    static const unsigned ops[] = {RDMX_OP_READ, RDMX_OP_WRITE, RDMX_OP_CAS, RDMX_OP_FAA};
    static const unsigned longest[] = {8, 64, 200, 1024};
    struct rdmx_step step = step_at(p, ops[rng_below(&p->rng, 4)], area * AREA,
                                    1 + rng_below(&p->rng, longest[rng_below(&p->rng, 4)]));

    if (step.op == RDMX_OP_WRITE && step.len <= qp_info(p->qp).max_inline && rng_one_in(&p->rng, 2))
        step.flags = RDMX_INLINE;
    if (rng_one_in(&p->rng, 2) && p->info.masked_atomics != RDMX_ABSENT) {
        step.compare_mask = rng_next(&p->rng) | 1;
        step.swap_mask = rng_next(&p->rng) | 1;
        step.boundary = rng_next(&p->rng);
    }
    return step;
}

/* Draw a patch for @step, and do to the two models what the post should. */
static struct rdmx_patch draw_patch(struct pair *p, const struct rdmx_step *step, uint8_t *local,
                                    uint8_t *remote)
{
    struct rdmx_patch patch = {8 * rng_below(&p->rng, 128), 8 * rng_below(&p->rng, 128), 0,
                               rng_next(&p->rng)};
    const uint64_t all = UINT64_MAX;

    local += patch.local_offset;
    remote += patch.remote_offset;
    if (step->op == RDMX_OP_WRITE) {
        memcpy(remote, local, step->len);
        return patch;
    }
    memcpy(local, remote, step->op == RDMX_OP_READ ? step->len : 8);
    memcpy(&patch.expect, remote, 8);
    patch.expect ^= rng_one_in(&p->rng, 3);
    if (step->op == RDMX_OP_CAS)
        model_cas(remote, 1, &patch.expect, &patch.value,
                  step->compare_mask ? &step->compare_mask : &all,
                  step->swap_mask ? &step->swap_mask : &all);
    if (step->op == RDMX_OP_FAA)
        model_faa(remote, 1, &patch.value, &step->boundary);
    return patch;
}

static void post_one_way(struct pair *p, const struct rdmx_prepared *prepared,
                         const struct rdmx_patch *patches, uint64_t way)
{
    static const unsigned flags[] = {RDMX_SIGNAL, RDMX_SIGNAL | RDMX_DEFER, RDMX_WAIT, 0,
                                     RDMX_LINK,   RDMX_SIGNAL | RDMX_FENCE};
    unsigned chosen = flags[way % COUNT_OF(flags)];
    uint64_t doorbells = qp_counters(p->qp).doorbells;

    assert_ok(rdmx_qp_post(p->qp, prepared, patches, way, chosen));
    assert_int_equal(qp_counters(p->qp).doorbells == doorbells,
                     !!(chosen & (RDMX_DEFER | RDMX_LINK)));
    if (chosen & RDMX_DEFER)
        assert_ok(rdmx_qp_submit(p->qp));
    if (chosen & RDMX_SIGNAL) {
        struct rdmx_completion done = take_completion(p->cq, HERE);

        assert_ok(rdmx_completion_check(&done));
        assert_int_equal(done.tag, way);
        assert_int_equal(done.peer, PAIR_PEER);
    } else if (chosen != RDMX_WAIT) {
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 0, 0, RDMX_WAIT | RDMX_FENCE));
    }
}

static void any_chain_does_what_its_steps_say(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *remote = pair_scramble(p), local[MOST_STEPS * AREA];

    memcpy(local, p->bytes, sizeof(local));
    for (uint64_t round = 0; round < 40; round++) {
        size_t count = round % 4 ? 1 + rng_below(&p->rng, MOST_STEPS) : 1;
        struct rdmx_step steps[MOST_STEPS];
        struct rdmx_patch patches[MOST_STEPS];

        for (size_t i = 0; i < count; i++)
            steps[i] = draw_step(p, i);

        struct rdmx_prepared *prepared = prepare(p, steps, count);

        for (uint64_t way = 0; way < 7; way++) {
            for (size_t i = 0; i < count; i++)
                patches[i] = draw_patch(p, &steps[i], local + i * AREA, remote + i * AREA);
            post_one_way(p, prepared, patches, way);
            assert_memory_equal(p->bytes, local, sizeof(local));
        }
        assert_target(p, remote);
        release(prepared);
    }
    assert_usable(p);
}

/* A lone transfer, a CAS and a read, and a batch each have code of their own. */
static void the_commonest_posts_hold_good_for_laps_of_the_queue(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 32});
    uint8_t *remote = pair_scramble(p), local[MOST_STEPS * AREA];
    struct rdmx_step steps[MOST_STEPS];

    for (size_t i = 0; i < MOST_STEPS; i++)
        steps[i] = step_at(p, i ? RDMX_OP_READ : RDMX_OP_CAS, i * AREA, 64);

    const struct {
        size_t first, count;
        struct rdmx_prepared *prepared;
    } kinds[] = {{1, 1, prepare(p, steps + 1, 1)},
                 {0, 2, prepare(p, steps, 2)},
                 {1, MOST_STEPS - 1, prepare(p, steps + 1, MOST_STEPS - 1)}};

    memcpy(local, p->bytes, sizeof(local));
    for (uint64_t round = 0; round < 600; round++) {
        size_t kind = rng_below(&p->rng, COUNT_OF(kinds));
        struct rdmx_patch patches[MOST_STEPS];

        for (size_t i = 0, at = kinds[kind].first; i < kinds[kind].count; i++, at++)
            patches[i] = draw_patch(p, &steps[at], local + at * AREA, remote + at * AREA);
        post_one_way(p, kinds[kind].prepared, patches, round % 2);
        assert_memory_equal(p->bytes, local, sizeof(local));
    }
    assert_target(p, remote);
}

static void a_post_is_fenced_and_counted_as_linked_calls_are(void **state)
{
    struct pair *p = pair_of(state);
    const struct rdmx_step steps[] = {
        step_at(p, RDMX_OP_READ, 0, 8),
        {.op = RDMX_OP_WRITE, .local = here(p, 0), .remote = there(p, 64), .len = 8},
    };
    struct rdmx_prepared *copy = prepare(p, steps, 2);

    for (uint64_t i = 1; i <= 50; i++) {
        target_set_word(p, 0, i);
        assert_ok(rdmx_qp_post(p->qp, copy, (struct rdmx_patch[2]){{0}}, i, RDMX_SIGNAL));
        expect_done(p->cq, i, RDMX_OP_WRITE);
        assert_int_equal(target_word(p, 64), i);
    }
    assert_ok(rdmx_qp_post(p->qp, copy, (struct rdmx_patch[2]){{0}}, 0, RDMX_SIGNAL | RDMX_DEFER));
    rdmx_qp_discard(p->qp);

    struct rdmx_counters counters = qp_counters(p->qp);

    assert_int_equal(counters.operations, 100);
    assert_int_equal(counters.bytes, 800);
    assert_int_equal(counters.fences, 50);
    assert_int_equal(counters.round_trips, 100);
}

static void a_post_fails_once_and_outlives_a_reconnection(void **state)
{
    struct pair *p = pair_of(state);
    const struct rdmx_step steps[] = {step_at(p, RDMX_OP_FAA, 0, 0), step_at(p, RDMX_OP_READ, 8, 8),
                                      step_at(p, RDMX_OP_READ, 16, 8)};
    struct rdmx_prepared *prepared = prepare(p, steps, 3);
    struct rdmx_patch patches[3] = {{.value = 1}};

    for (uint64_t i = 0; i < 3; i++) {
        patches[1].remote_offset = 0;
        assert_ok(rdmx_qp_post(p->qp, prepared, patches, 0, RDMX_WAIT));
        assert_int_equal(word_here(p, 0), 2 * i);
        patches[1].remote_offset = PAIR_BYTES;
        assert_ok(rdmx_qp_post(p->qp, prepared, patches, 7, i ? RDMX_SIGNAL : 0));
        assert_int_equal(expect_failed(p->cq, 7, -EACCES).outcome, RDMX_UNKNOWN);
        assert_fails(rdmx_qp_post(p->qp, prepared, patches, 8, RDMX_SIGNAL), -ENOTCONN);
        pair_reconnect(p);
    }
    assert_usable(p);
}

static void bad_steps_are_refused(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_step good = step_at(p, RDMX_OP_READ, 0, 8), bad[7];
    struct rdmx_prepared *prepared = NULL;

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        bad[i] = good;
    bad[0].op = RDMX_OP_SEND;
    bad[1].len = 0;
    bad[2].flags = RDMX_SIGNAL;
    bad[3].flags = RDMX_INLINE;
    bad[4].local.addr = NULL;
    bad[5].reserved = 1;
    bad[6] = step_at(p, RDMX_OP_CAS, 4, 0);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(rdmx_qp_prepare(p->qp, (struct rdmx_step[]){good, bad[i]}, 2, &prepared),
                     -EINVAL);
    assert_fails(rdmx_qp_prepare(p->qp, &good, 0, &prepared), -EINVAL);
    assert_fails(rdmx_qp_prepare(p->qp, &good, qp_info(p->qp).depth + 1, &prepared), -E2BIG);
    good.op = RDMX_OP_WRITE;
    good.flags = RDMX_INLINE;
    good.len = BIG;
    assert_fails(rdmx_qp_prepare(p->qp, &good, 1, &prepared), -EMSGSIZE);
    assert_null(prepared);
    rdmx_prepared_close(NULL);
}

static void a_refused_post_queues_nothing(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.depth = 8});
    const struct rdmx_step steps[] = {step_at(p, RDMX_OP_FAA, 0, 0), step_at(p, RDMX_OP_FAA, 8, 0)};
    struct rdmx_prepared *prepared = prepare(p, steps, 2);
    struct rdmx_patch patches[] = {{.value = 1}, {.value = 1}};
    const struct rdmx_patch unaligned[] = {{.value = 1}, {.remote_offset = 4}};

    for (int i = 0; i < 4; i++) {
        assert_ok(rdmx_qp_post(p->qp, prepared, patches, 0, RDMX_DEFER));
        assert_fails(rdmx_qp_post(p->qp, prepared, unaligned, 0, RDMX_DEFER),
                     i < 3 ? -EINVAL : -EAGAIN);
        assert_fails(rdmx_qp_post(p->qp, prepared, NULL, 0, RDMX_SIGNAL), -EINVAL);
        assert_fails(rdmx_qp_post(p->qp, NULL, patches, 0, RDMX_SIGNAL), -EINVAL);
        assert_fails(rdmx_qp_post(p->qp, prepared, patches, 0, RDMX_INLINE), -EINVAL);
    }
    assert_fails(rdmx_qp_post(NULL, prepared, patches, 0, 0), -EINVAL);
    assert_fails(read_word(p, 0, 0, RDMX_DEFER), -EINVAL);
    assert_ok(rdmx_qp_post(p->qp, prepared, patches, 0, RDMX_WAIT));
    assert_int_equal(target_word(p, 0), 5);
    assert_int_equal(target_word(p, 8), 5);
}

static void a_post_keeps_to_the_inline_limit_of_its_own_qp(void **state)
{
    enum {
        DEPTH = 64,
        LEN = 200
    };
    struct pair *p =
        pair_with(state, (struct rdmx_qp_opts){.depth = DEPTH, .max_inline = 8, .max_sge = 1});
    struct rdmx_qp *roomy = new_qp(new_cq(p->ctx, (struct rdmx_cq_opts){0}),
                                   (struct rdmx_qp_opts){.type = p->shape.type});
    struct rdmx_step step = step_at(p, RDMX_OP_WRITE, 0, LEN);
    uint8_t *expected = pair_scramble(p);
    struct rdmx_prepared *prepared;

    assert_ok(rdmx_qp_prepare(roomy, &step, 1, &prepared));
    own(prepared, close_prepared);
    for (size_t i = 0; i < DEPTH; i++) {
        struct rdmx_patch patch = {i * LEN, i * LEN, 0, 0};

        assert_ok(
            rdmx_qp_post(p->qp, prepared, &patch, i, i + 1 < DEPTH ? RDMX_DEFER : RDMX_SIGNAL));
    }
    expect_done(p->cq, DEPTH - 1, RDMX_OP_WRITE);
    memcpy(expected, p->bytes, (size_t)DEPTH * LEN);
    assert_target(p, expected);

    step.flags = RDMX_INLINE;
    assert_ok(rdmx_qp_prepare(roomy, &step, 1, &prepared));
    own(prepared, close_prepared);
    assert_fails(rdmx_qp_post(p->qp, prepared, &(struct rdmx_patch){0}, 0, RDMX_SIGNAL), -EMSGSIZE);
}

static void an_inline_step_is_copied_when_it_is_posted(void **state)
{
    struct pair *p = pair_of(state);
    const struct rdmx_step steps[] = {
        step_at(p, RDMX_OP_READ, 0, 8),
        {.op = RDMX_OP_WRITE,
         .flags = RDMX_INLINE,
         .local = here(p, 0),
         .remote = there(p, 64),
         .len = 8},
    };
    struct rdmx_prepared *copy = prepare(p, steps, 2);

    for (uint64_t i = 1; i <= 4; i++) {
        target_set_word(p, 0, i);
        assert_ok(rdmx_qp_post(p->qp, copy, (struct rdmx_patch[2]){{0}}, i, RDMX_WAIT));
        assert_int_equal(target_word(p, 64), i - 1);
    }
}

static const struct CMUnitTest tests[] = {
    ON_RELIABLE(a_post_keeps_to_the_inline_limit_of_its_own_qp),
    ON_RELIABLE(an_inline_step_is_copied_when_it_is_posted),
    ON_EACH_TARGET(any_chain_does_what_its_steps_say),
    ON_RELIABLE(the_commonest_posts_hold_good_for_laps_of_the_queue),
    ON_RELIABLE(a_post_is_fenced_and_counted_as_linked_calls_are),
    ON_RELIABLE(a_post_fails_once_and_outlives_a_reconnection),
    ON_RELIABLE(bad_steps_are_refused),
    ON_RELIABLE(a_refused_post_queues_nothing),
};

TOPIC(prepared, tests);
