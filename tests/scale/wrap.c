/*
 * A QP across its 2^32nd operation.
 *
 *   test-scale-wrap              starts each count just short of that
 *   test-scale-wrap long [BITS]  really makes 2^BITS operations, by default 2^32, and some more
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scale/age.h"
#include "support/pair.h"

#define BATCH  64
#define MIXED  8 /* the operations that mix() sends */
#define OLD(i) (8 * (size_t)(i))

static unsigned long_bits = 32;

static void add_one(struct pair *p, unsigned slot, uint64_t tag, unsigned flags)
{
    int rc = rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, OLD(slot)), tag, flags);

    if (rc != 0)
        assert_ok(rc);
}

static struct pair *open_for(void **state)
{
    return pair_open((struct shape){.type = *(const unsigned *)*state});
}

/* Every way to move a queue's counts, backwards too. It adds 5 to the target's word, @before. */
static void mix(struct pair *p, uint64_t before)
{
    struct rdmx_cas cas = {
        .word = there(p, 0), .old = here(p, OLD(4)), .expect = before + 4, .desired = before + 5};
    struct rdmx_xfer read = {.local = here(p, OLD(5)), .remote = there(p, 0), .len = 8};

    for (unsigned i = 0; i < 3; i++)
        add_one(p, 0, 99, RDMX_SIGNAL);
    rdmx_qp_discard(p->qp);
    add_one(p, 0, 0, RDMX_WAIT);
    add_one(p, 1, 0, 0);
    add_one(p, 2, 1, RDMX_SIGNAL | RDMX_FENCE);
    add_one(p, 3, 0, RDMX_WAIT | RDMX_FENCE);
    expect_done(p->cq, 1, RDMX_OP_FAA);
    assert_ok(rdmx_qp_cas_read(p->qp, &cas, &read, 0, RDMX_WAIT));
    assert_ok(rdmx_qp_write(p->qp, there(p, 8), here(p, OLD(5)), 8, 0, 0));
    assert_ok(rdmx_qp_read(p->qp, here(p, OLD(6)), there(p, 8), 8, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 2, RDMX_OP_READ);

    for (unsigned i = 0; i <= 6; i++)
        assert_int_equal(word_here(p, OLD(i)), before + (i < 5 ? i : 5));
    assert_returns(rdmx_qp_in_flight(p->qp), 0);
    assert_returns(rdmx_qp_room(p->qp), (int)qp_info(p->qp).depth);
}

static struct rdmx_counters cost_of_mix(struct pair *p, uint64_t before)
{
    struct rdmx_counters start = qp_counters(p->qp);

    mix(p, before);

    struct rdmx_counters end = qp_counters(p->qp);

    return (struct rdmx_counters){.operations = end.operations - start.operations,
                                  .bytes = end.bytes - start.bytes,
                                  .doorbells = end.doorbells - start.doorbells,
                                  .fences = end.fences - start.fences,
                                  .round_trips = end.round_trips - start.round_trips};
}

static void work_and_its_counts_are_the_same_wherever_the_wrap_falls(void **state)
{
    struct pair *p = open_for(state);
    struct rdmx_counters young = cost_of_mix(p, 0);

    assert_int_equal(young.operations, MIXED);
    for (uint32_t margin = 1; margin <= MIXED; margin++) {
        age_sends(p->qp, margin);

        struct rdmx_counters old = cost_of_mix(p, 5 * margin);

        assert_memory_equal(&old, &young, sizeof(old));
    }
    assert_true(qp_counters(p->qp).operations > (uint64_t)MIXED << 32);
}

static void a_failure_flushes_all_behind_it_across_the_wrap(void **state)
{
    struct pair *p = open_for(state);

    mix(p, 0);
    age_sends(p->qp, 2);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, PAIR_BYTES), 8, 0, 0));
    for (unsigned tag = 1; tag <= 4; tag++)
        add_one(p, 0, tag, RDMX_SIGNAL | RDMX_FENCE);
    assert_ok(rdmx_qp_submit(p->qp));
    expect_failed(p->cq, 0, -EACCES);
    for (unsigned tag = 1; tag <= 4; tag++)
        expect_failed(p->cq, tag, -ECANCELED);
    pair_reconnect(p);
    mix(p, 5);
}

/* Add 1 at least @count times to a word of 0. With @flags RDMX_SIGNAL, each has a completion. */
static void count_up(struct pair *p, uint64_t count, unsigned flags)
{
    struct rdmx_counters start = qp_counters(p->qp);
    uint64_t done = 0;

    while (done < count) {
        for (unsigned i = 0; i < BATCH; i++)
            add_one(p, i, done + i, i == BATCH - 1 ? RDMX_SIGNAL : flags);
        assert_ok(rdmx_qp_submit(p->qp));
        for (unsigned i = flags ? 0 : BATCH - 1; i < BATCH; i++)
            expect_done(p->cq, done + i, RDMX_OP_FAA);
        for (unsigned i = 0; i < BATCH; i++, done++)
            if (((const uint64_t *)p->bytes)[i] != done)
                fail_at(HERE, "operation %" PRIu64 " fetched %" PRIu64, done, word_here(p, OLD(i)));
    }

    struct rdmx_counters end = qp_counters(p->qp);

    assert_int_equal(target_word(p, 0), done);
    assert_int_equal(end.operations - start.operations, done);
    assert_int_equal(end.bytes - start.bytes, 8 * done);
    assert_int_equal(end.doorbells - start.doorbells, done / BATCH);
    mix(p, done);
}

/* Only mlx5 and shm number the places of a ring themselves, so elsewhere a lap would be idle. */
static uint64_t lap_of(const struct pair *p)
{
    return BATCH + (strcmp(p->info.backend, "verbs") == 0 ? BATCH : RING_LAP);
}

static void the_send_ring_runs_on_across_the_wrap(void **state)
{
    struct pair *p = open_for(state);

    age_sends(p->qp, BATCH / 2);
    count_up(p, lap_of(p), 0);
}

static void exchange(struct pair *p, uint64_t first)
{
    uint64_t *words = (uint64_t *)p->bytes;

    for (unsigned i = 0; i < BATCH; i++)
        target_recv(p, OLD(i), 8, first + i);
    assert_returns(rdmx_cq_poll(p->target.cq, 1, &(struct rdmx_completion){0}), 0);
    for (unsigned i = 0; i < BATCH; i++) {
        words[i] = first + i;
        assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, OLD(i)), 8, first,
                               i == BATCH - 1 ? RDMX_SIGNAL : 0));
    }
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, first, RDMX_OP_SEND);
    for (unsigned i = 0; i < BATCH; i++)
        expect_received(p, first + i, RDMX_OP_RECV);
    assert_memory_equal(rdmx_mr_local(p->target.mr, 0).addr, words, OLD(BATCH));
}

static void receives_run_on_across_the_wrap(void **state)
{
    struct pair *p =
        pair_open((struct shape){.type = *(const unsigned *)*state, .qp.recv_depth = BATCH + 3});

    exchange(p, 0);
    age_receives(p->target.qp);
    for (uint64_t first = BATCH; first <= lap_of(p); first += BATCH)
        exchange(p, first);
}

static void a_qp_survives_that_many_operations(void **state)
{
    struct pair *p = open_for(state);
    uint64_t start_us = clock_us();

    count_up(p, (UINT64_C(1) << long_bits) + RING_LAP, RDMX_SIGNAL);
    printf("%" PRIu64 " operations on one QP of %s, in %.0f s\n", qp_counters(p->qp).operations,
           p->info.backend, (double)(clock_us() - start_us) / 1e6);
}

#define OVER(test, type)                                                                           \
    {                                                                                              \
#test " " #type, test, NULL, release_all, &(type)                                          \
    }

int main(int argc, char **argv)
{
    static unsigned rc = RDMX_QP_RC, dc = RDMX_QP_DC_INITIATOR;
    const struct CMUnitTest long_form[] = {OVER(a_qp_survives_that_many_operations, rc)};
    const struct CMUnitTest short_form[] = {
        OVER(work_and_its_counts_are_the_same_wherever_the_wrap_falls, rc),
        OVER(work_and_its_counts_are_the_same_wherever_the_wrap_falls, dc),
        OVER(a_failure_flushes_all_behind_it_across_the_wrap, rc),
        OVER(a_failure_flushes_all_behind_it_across_the_wrap, dc),
        OVER(the_send_ring_runs_on_across_the_wrap, rc),
        OVER(the_send_ring_runs_on_across_the_wrap, dc),
        OVER(receives_run_on_across_the_wrap, rc),
        OVER(receives_run_on_across_the_wrap, dc),
    };

    if (argc == 1)
        return cmocka_run_group_tests(short_form, NULL, NULL) != 0;
    if (argc == 3)
        long_bits = (unsigned)strtoul(argv[2], NULL, 10);
    if (argc > 3 || strcmp(argv[1], "long") != 0 || long_bits < 1 || long_bits > 48) {
        fprintf(stderr, "Usage: %s [long [BITS]], with BITS from 1 to 48\n", argv[0]);
        return 2;
    }
    return cmocka_run_group_tests(long_form, NULL, NULL) != 0;
}
