/* A worker's operations by global address, on a job of two memory nodes. */
#include <pthread.h>

#include "cluster/bench.h"
#include "cluster/split.h"
#include "support/rng.h"

static void an_address_is_node_space_and_offset(void **state UNUSED)
{
    struct rdmx_gaddr addr = rdmx_gaddr_add(rdmx_gaddr_make(4095, RDMX_ON_CHIP, 1ULL << 46), 5);

    assert_int_equal(addr.raw, 0x0fffc00000000005);
    assert_int_equal(rdmx_gaddr_node(addr), 4095);
    assert_int_equal(rdmx_gaddr_space(addr), RDMX_ON_CHIP);
    assert_int_equal(rdmx_gaddr_offset(addr), (1ULL << 46) + 5);
}

static void blocking_operations_reach_each_space_from_the_stack(void **state UNUSED)
{
    struct bench b = new_bench();

    for (uint32_t i = 0; i < 4; i++) {
        uint64_t end = i % 2 == RDMX_HOST ? NODE_BYTES : CHIP_BYTES, old = 0;
        struct rdmx_gaddr word = rdmx_gaddr_make(i / 2, i % 2, end - 8);

        store(&b, word, 100 + i);
        assert_ok(rdmx_worker_cas(b.worker, word, 100 + i, 0xff00 + i, &old, 0, RDMX_WAIT));
        assert_int_equal(old, 100 + i);
        assert_ok(rdmx_worker_faa(b.worker, word, 0x10, NULL, 0, RDMX_WAIT));
        assert_ok(rdmx_worker_masked_faa(b.worker, &(struct rdmx_gfaa){word, &old, 0x100, 0x8000},
                                         0, RDMX_WAIT));
        assert_int_equal(old, 0xff10 + i);
        assert_ok(rdmx_worker_masked_cas(
            b.worker, &(struct rdmx_gcas){word, NULL, 0x10, 0x70000, 0xfff0, 0xf0000}, 0,
            RDMX_WAIT));
        assert_ok(rdmx_worker_read(b.worker, &old, word, 8, 0, RDMX_WAIT));
        assert_int_equal(old, 0x70010 + i);
        assert_int_equal(word_at(&b, word), old);
    }
    expect_no_completion(b.worker);
}

static void wide_atomics_take_two_words(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gaddr word = host_at(1, 32);
    uint64_t old[2] = {9, 9};
    struct rdmx_wide_gcas cas = {.word = word, .desired = {1, 2}};
    struct rdmx_wide_gfaa faa = {.word = word, .old = old, .add = {10, 20}};

    need(ctx_info(cluster_info(b.job.compute[0]).ctx).wide_atomics);
    assert_ok(rdmx_worker_wide_cas(b.worker, &cas, 0, RDMX_WAIT));
    assert_ok(rdmx_worker_wide_faa(b.worker, &faa, 0, RDMX_WAIT));
    assert_memory_equal(old, cas.desired, sizeof(old));
    assert_int_equal(word_at(&b, rdmx_gaddr_add(word, 8)), 22);
}

static void one_submit_rings_each_qp_once(void **state UNUSED)
{
    struct bench b = new_bench();
    unsigned seen = 0;

    for (uint64_t i = 0; i < 6; i++)
        assert_ok(rdmx_worker_write(b.worker, host_at(i % 2, 8 * i), &i, 8, i,
                                    RDMX_INLINE | RDMX_SIGNAL));
    assert_returns(rdmx_worker_room(b.worker, 1), DEPTH - 3);
    expect_no_completion(b.worker);
    assert_ok(rdmx_worker_submit(b.worker));
    for (int i = 0; i < 6; i++) {
        struct rdmx_completion done = next_completion(b.worker);

        assert_ok(done.status);
        assert_int_equal(done.peer, done.tag % 2);
        assert_int_equal(word_at(&b, host_at(done.peer, 8 * done.tag)), done.tag);
        seen |= 1U << done.tag;
    }
    assert_int_equal(seen, 0x3f);
    assert_int_equal(worker_counters(b.worker).doorbells, 2);
    assert_int_equal(worker_counters(b.worker).operations, 6);
}

static void named_chains_lock_read_write_and_unlock(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gaddr lock = rdmx_gaddr_make(1, RDMX_ON_CHIP, 0), data = host_at(1, 64);
    struct rdmx_gcas take = {lock, &b.words[0], 0, 7, 0xffff, 0xffff};
    struct rdmx_gxfer copy = {&b.words[1], data, 8, 0};
    uint64_t value = 12, old = 0;

    store(&b, data, 11);
    assert_ok(rdmx_worker_cas_read(b.worker, &take, &copy, 5, RDMX_SIGNAL));
    assert_ok(rdmx_worker_submit(b.worker));
    check_done(next_completion(b.worker), 5, RDMX_OP_READ, HERE);
    assert_int_equal(b.words[1], 11);

    copy.local = &value;
    assert_ok(rdmx_worker_write_cas(b.worker, &copy, &(struct rdmx_gcas){lock, &old, 7, 0, 0, 0}, 0,
                                    RDMX_WAIT));
    assert_int_equal(old, 7);
    assert_int_equal(word_at(&b, data), 12);
    value = 13;
    assert_ok(rdmx_worker_write_faa(b.worker, &copy, &(struct rdmx_gfaa){lock, NULL, 3, 0}, 0,
                                    RDMX_INLINE));
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, data), 13);
    assert_int_equal(word_at(&b, lock), 3);
    expect_no_completion(b.worker);
}

static void draining_posts_nothing_when_all_has_ended(void **state UNUSED)
{
    struct bench b = new_bench();

    assert_ok(rdmx_worker_faa(b.worker, host_at(0, 0), 1, NULL, 0, RDMX_WAIT));
    assert_ok(rdmx_worker_faa(b.worker, host_at(1, 0), 1, NULL, 0, RDMX_SIGNAL));
    assert_ok(rdmx_worker_submit(b.worker));
    next_completion(b.worker);
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(worker_counters(b.worker).operations, 2);
}

static void pieces_may_lie_in_scratch_a_region_or_the_stack(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_mr *mr;
    char stack[4] = "";

    assert_ok(rdmx_mr_alloc(cluster_info(b.job.compute[0]).ctx, 4096, 0, &mr));
    assert_ok(rdmx_cluster_add_mr(b.job.compute[0], mr));

    char *region = rdmx_mr_local(mr, 4092).addr;
    struct iovec pieces[] = {{b.words, 4}, {region, 4}, {stack, 4}};

    assert_ok(rdmx_worker_write(b.worker, host_at(0, 0), "one two six", 12, 0, RDMX_WAIT));
    assert_ok(rdmx_worker_readv(b.worker, pieces, 3, host_at(0, 0), 0, RDMX_WAIT));
    assert_memory_equal(b.words, "one ", 4);
    assert_memory_equal(region, "two ", 4);
    assert_string_equal(stack, "six");

    assert_fails(rdmx_worker_writev(b.worker, host_at(1, 0), pieces, 3, 0, 0), -EFAULT);
    assert_fails(rdmx_worker_read(b.worker, region, host_at(1, 0), 5, 0, 0), -EFAULT);
    assert_ok(rdmx_worker_writev(b.worker, host_at(1, 0), pieces, 2, 0, 0));
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, host_at(1, 0)), word_at(&b, host_at(0, 0)));
}

static void the_bounce_buffer_has_its_limit(void **state UNUSED)
{
    struct bench b = new_bench();
    uint8_t sent[RDMX_BOUNCE_BYTES + 1], back[RDMX_BOUNCE_BYTES];
    struct rng rng = rng_open(0);

    rng_fill(&rng, sent, sizeof(sent));
    assert_fails(rdmx_worker_write(b.worker, host_at(0, 1), sent, sizeof(sent), 0, RDMX_WAIT),
                 -EFAULT);
    assert_ok(rdmx_worker_write(b.worker, host_at(0, 1), sent, sizeof(back), 0, RDMX_WAIT));
    assert_ok(rdmx_worker_read(b.worker, back, host_at(0, 1), sizeof(back), 0, RDMX_WAIT));
    assert_memory_equal(back, sent, sizeof(back));
}

static void a_bad_address_is_refused_and_the_worker_goes_on(void **state UNUSED)
{
    struct bench b = new_bench();
    const struct rdmx_gxfer bad[] = {
        {b.words, {0}, 8, 0},
        {b.words, rdmx_gaddr_make(1, RDMX_HOST, RDMX_HOST_START - 1), 8, 0},
        {b.words, rdmx_gaddr_make(1, RDMX_HOST, NODE_BYTES - 7), 8, 0},
        {b.words, rdmx_gaddr_make(1, RDMX_ON_CHIP, CHIP_BYTES), 8, 0},
        {b.words, host_at(2, 0), 8, 0},
        {b.words, {UINT64_MAX}, 8, 0},
        {b.words, host_at(0, 8), SIZE_MAX - 3, 0},
    };

    assert_ok(rdmx_worker_faa(b.worker, host_at(1, 0), 1, NULL, 0, 0));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct rdmx_gxfer batch[] = {{b.words, host_at(0, 0), 8, 0}, bad[i]};

        assert_fails(rdmx_worker_read(b.worker, b.words, bad[i].remote, bad[i].len, 0, 0), -ERANGE);
        assert_fails(rdmx_worker_write_many(b.worker, batch, 2, 0, RDMX_WAIT), -ERANGE);
    }
    assert_fails(rdmx_worker_faa(b.worker, host_at(1, 4), 1, NULL, 0, 0), -EINVAL);
    assert_fails(rdmx_worker_read(b.worker, NULL, host_at(1, 0), 8, 0, RDMX_WAIT), -EINVAL);
    assert_fails(rdmx_worker_cas_read(b.worker, NULL, bad, 0, 0), -EINVAL);
    assert_int_equal(worker_counters(b.worker).operations, 0);
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, host_at(1, 0)), 1);
}

/* The short cuts open only behind an operation that was queued. */
static void queued_operations_are_refused_behind_good_ones_too(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gaddr counter = host_at(0, 0), end = rdmx_gaddr_make(0, RDMX_HOST, NODE_BYTES);
    struct rdmx_gaddr before = rdmx_gaddr_make(0, RDMX_HOST, RDMX_HOST_START - 8);
    uint64_t unregistered = 0;
    const struct {
        struct rdmx_gxfer xfer;
        int rc;
    } bad[] = {
        {{b.words, before, 8, 0}, -ERANGE},        {{b.words, end, 8, 0}, -ERANGE},
        {{b.words, host_at(2, 0), 8, 0}, -ERANGE}, {{&unregistered, counter, 8, 0}, -EFAULT},
        {{b.words, host_at(1, 0), 8, 0}, -EXDEV},
    };
    const struct rdmx_gxfer good = {b.words, counter, 8, 0};
    const struct rdmx_gcas cas = {.word = counter, .expect = 1, .desired = 9};

    b.words[0] = 9;
    assert_ok(rdmx_worker_faa(b.worker, counter, 1, NULL, 0, 0));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const struct rdmx_gxfer *xfer = &bad[i].xfer, batch[] = {good, *xfer};
        const struct rdmx_gcas bad_cas = {.word = xfer->remote, .old = xfer->local};

        assert_fails(rdmx_worker_cas_read(b.worker, &cas, xfer, 0, RDMX_SIGNAL), bad[i].rc);
        assert_fails(rdmx_worker_write_cas(b.worker, &good, &bad_cas, 0, 0), bad[i].rc);
        if (bad[i].rc == -EXDEV)
            continue;
        assert_fails(rdmx_worker_write(b.worker, xfer->remote, xfer->local, 8, 0, 0), bad[i].rc);
        assert_fails(rdmx_worker_masked_cas(b.worker, &bad_cas, 0, RDMX_SIGNAL), bad[i].rc);
        assert_fails(rdmx_worker_write_many(b.worker, batch, 2, 0, 0), bad[i].rc);
    }
    assert_ok(rdmx_worker_faa(b.worker, host_at(1, 0), 1, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_faa(b.worker, counter, 1, NULL, 0, 0), -EXDEV);
    assert_fails(rdmx_worker_read(b.worker, NULL, counter, 8, 0, 0), -EINVAL);
    assert_fails(rdmx_worker_faa(b.worker, host_at(0, 4), 1, NULL, 0, 0), -EINVAL);
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, counter), 1);
    assert_int_equal(word_at(&b, host_at(1, 0)), 0);
    expect_no_completion(b.worker);
}

#define LAP_WORDS 12 /* up to 96 bytes, so that some writes are too long for a short cut */

/* Send the one thing that is queued, and take its completion if it is to have one. */
static void see_through(const struct bench *b, uint64_t tag, unsigned flags, unsigned op)
{
    assert_ok(rdmx_worker_submit(b->worker));
    if (flags)
        check_done(next_completion(b->worker), tag, op, HERE);
    else
        assert_ok(rdmx_worker_drain(b->worker));
}

static void queued_operations_hold_good_for_laps_of_the_queue(void **state UNUSED)
{
    struct bench b = new_bench();
    uint64_t *sent = b.words, *back = sent + LAP_WORDS, *old = back + LAP_WORDS;
    struct rng rng = rng_open(0);

    for (uint64_t tag = 1; tag <= 3 * DEPTH; tag++) {
        uint32_t node = (uint32_t)rng_below(&rng, 2);
        unsigned flags = rng_one_in(&rng, 3) ? 0 : RDMX_SIGNAL;
        size_t len = 8 * (1 + rng_below(&rng, LAP_WORDS));
        struct rdmx_gaddr word =
            rng_one_in(&rng, 2) ? host_at(node, 0) : rdmx_gaddr_make(node, RDMX_ON_CHIP, 0);
        struct rdmx_gxfer writes[] = {{sent, host_at(node, 128), len, 0},
                                      {sent, host_at(node, 256), len, 0}};
        struct rdmx_gxfer reads[] = {{back, writes[0].remote, len, 0}, {old, word, 8, 0}};
        uint64_t was = word_at(&b, word), mask = rng_one_in(&rng, 2) ? 0xffff : 0;

        rng_fill(&rng, sent, len);
        assert_ok(rdmx_worker_write_cas(
            b.worker, writes, &(struct rdmx_gcas){word, old, was, tag, mask, mask}, tag, flags));
        see_through(&b, tag, flags, mask ? RDMX_OP_MASKED_CAS : RDMX_OP_CAS);
        assert_int_equal(*old, was);

        assert_ok(rdmx_worker_cas_read(
            b.worker, &(struct rdmx_gcas){word, old, tag, tag + 1, mask, mask}, reads, tag, flags));
        see_through(&b, tag, flags, RDMX_OP_READ);
        assert_int_equal(*old, tag);
        assert_memory_equal(back, sent, len);

        assert_ok(rdmx_worker_write_faa(
            b.worker, writes, &(struct rdmx_gfaa){word, NULL, 2, mask & 0x8000}, tag, flags));
        see_through(&b, tag, flags, mask ? RDMX_OP_MASKED_FAA : RDMX_OP_FAA);

        rng_fill(&rng, sent, len);
        assert_ok(rdmx_worker_write_many(b.worker, writes, 2, tag, flags));
        see_through(&b, tag, flags, RDMX_OP_WRITE);

        reads[0].remote = writes[1].remote;
        assert_ok(rdmx_worker_read_many(b.worker, reads, 2, tag, flags));
        see_through(&b, tag, flags, RDMX_OP_READ);
        assert_memory_equal(back, sent, len);
        assert_int_equal(word_at(&b, word), tag + 3);
    }
    expect_no_completion(b.worker);
}

static void a_refusal_drops_the_open_chain_and_nothing_else(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gaddr counter = host_at(0, 0);
    struct rdmx_gxfer batch[2];

    alternate(&b, batch, 2);
    assert_ok(rdmx_worker_faa(b.worker, counter, 1, NULL, 0, 0));

    assert_ok(rdmx_worker_faa(b.worker, counter, 100, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_faa(b.worker, host_at(1, 0), 100, NULL, 0, 0), -EXDEV);
    assert_says("nodes 0 and 1");
    assert_ok(rdmx_worker_faa(b.worker, counter, 100, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_faa(b.worker, (struct rdmx_gaddr){0}, 1, NULL, 0, 0), -ERANGE);
    assert_says("null");
    assert_ok(rdmx_worker_faa(b.worker, counter, 100, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_read_many(b.worker, batch, 2, 0, 0), -EXDEV);
    assert_fails(rdmx_worker_read_many(b.worker, batch, 2, 0, RDMX_LINK), -EXDEV);
    assert_fails(rdmx_worker_write_faa(b.worker, &batch[1],
                                       &(struct rdmx_gfaa){counter, NULL, 100, 0}, 0, 0),
                 -EXDEV);
    assert_ok(rdmx_worker_faa(b.worker, counter, 100, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_submit(b.worker), -EINVAL);
    assert_int_equal(worker_counters(b.worker).operations, 0);

    assert_ok(rdmx_worker_faa(b.worker, counter, 2, NULL, 0, RDMX_LINK));
    assert_ok(rdmx_worker_faa(b.worker, rdmx_gaddr_make(0, RDMX_ON_CHIP, 0), 1, NULL, 0, 0));
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, counter), 3);
    assert_int_equal(word_at(&b, host_at(1, 0)), 0);
}

static void a_masked_cas_without_its_compare_mask_is_refused(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gcas cas = {.word = host_at(0, 0), .expect = 5, .desired = 7, .swap_mask = 0xff};
    struct rdmx_gxfer xfer = {b.words, host_at(0, 8), 8, 0};

    for (int call = 0; call < 3; call++) {
        assert_ok(rdmx_worker_faa(b.worker, host_at(0, 16), 1, NULL, 0, 0));
        assert_fails(call == 0   ? rdmx_worker_masked_cas(b.worker, &cas, 0, 0)
                     : call == 1 ? rdmx_worker_cas_read(b.worker, &cas, &xfer, 0, 0)
                                 : rdmx_worker_write_cas(b.worker, &xfer, &cas, 0, 0),
                     -EINVAL);
    }
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, cas.word), 0);
}

static void an_operation_on_a_killed_node_blames_its_death(void **state UNUSED)
{
    struct split s = new_split_of(new_plan(2, 2), 1);
    struct rdmx_worker *blocking = plain_worker(s.compute[0]),
                       *polling = plain_worker(s.compute[0]);
    struct rdmx_completion done;
    int rc;

    peer_kill(s.peer);
    await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_DEAD);
    wait_while((rc = add_one(blocking, 1)) == 0);
    assert_says("memory node 1");
    if (on_shm(s.compute[0])) {
        /* There a worker has unmapped the node by now, and so refuses. */
        assert_returns(rc, -EHOSTDOWN);
        assert_fails(rdmx_worker_faa(polling, host_at(1, 0), 1, NULL, 0, RDMX_SIGNAL), -EHOSTDOWN);
        return;
    }
    assert_returns(rc, -EHOSTUNREACH);
    assert_says("has died or left, and its memory is gone");

    assert_ok(rdmx_worker_faa(polling, host_at(1, 0), 1, NULL, 0, RDMX_SIGNAL));
    assert_ok(rdmx_worker_submit(polling));
    done = next_completion(polling);
    release(polling);
    assert_fails(rdmx_completion_check(&done), -EHOSTUNREACH);
    assert_says("has died or left, and its memory is gone");
}

#define THREADS 4
#define ADDS    500

static void *add_on_both_nodes(void *cluster)
{
    struct rdmx_worker *worker = NULL;
    int rc = rdmx_worker_open(cluster, NULL, &worker);

    for (uint32_t i = 0; rc == 0 && i < 2 * ADDS; i++) {
        while ((rc = rdmx_worker_faa(worker, host_at(i % 2, 0), 1, NULL, 0, 0)) == -EAGAIN)
            rdmx_worker_drain(worker);
    }
    if (rc == 0)
        rc = rdmx_worker_drain(worker);
    rdmx_worker_close(worker);
    return (void *)(intptr_t)rc;
}

static void threads_open_workers_at_once_and_count_exactly(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    pthread_t threads[THREADS];
    void *results[THREADS];

    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_on_both_nodes, job.compute[0]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], &results[i]);
    assert_memory_equal(results, ((void *[THREADS]){0}), sizeof(results));
    for (uint32_t node = 0; node < 2; node++)
        assert_int_equal(word_in(job.memory[node], host_at(node, 0)), THREADS * ADDS);
}

static void a_worker_keeps_its_closed_cluster_in_the_job(void **state UNUSED)
{
    struct bench b = new_bench();

    release(b.job.compute[0]);
    store(&b, host_at(1, 0), 1);
    assert_fails(rdmx_cluster_serve(b.job.memory[0], QUIET_US), -ETIMEDOUT);
    release(b.worker);
    assert_ok(rdmx_cluster_serve(b.job.memory[0], RDMX_JOB_TIMEOUT));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(an_address_is_node_space_and_offset),
        TEST(blocking_operations_reach_each_space_from_the_stack),
        TEST(wide_atomics_take_two_words),
        TEST(one_submit_rings_each_qp_once),
        TEST(named_chains_lock_read_write_and_unlock),
        TEST(draining_posts_nothing_when_all_has_ended),
        TEST(pieces_may_lie_in_scratch_a_region_or_the_stack),
        TEST(the_bounce_buffer_has_its_limit),
        TEST(a_bad_address_is_refused_and_the_worker_goes_on),
        TEST(queued_operations_are_refused_behind_good_ones_too),
        TEST(queued_operations_hold_good_for_laps_of_the_queue),
        TEST(a_refusal_drops_the_open_chain_and_nothing_else),
        TEST(a_masked_cas_without_its_compare_mask_is_refused),
        TEST(an_operation_on_a_killed_node_blames_its_death),
        TEST(threads_open_workers_at_once_and_count_exactly),
        TEST(a_worker_keeps_its_closed_cluster_in_the_job),
    };

    return run_job_tests(tests, argc, argv);
}
