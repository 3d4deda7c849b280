/* Several requests in one call of a worker: prepared chains, and batches across nodes. */
#include "cluster/bench.h"

/* Write a word, add to another, and read the first back. */
static struct rdmx_prepared *prepare_update(struct rdmx_worker *worker)
{
    static const struct rdmx_step steps[] = {{.op = RDMX_OP_WRITE, .flags = RDMX_INLINE, .len = 8},
                                             {.op = RDMX_OP_FAA},
                                             {.op = RDMX_OP_READ, .len = 8}};
    struct rdmx_prepared *prepared;

    assert_ok(rdmx_worker_prepare(worker, steps, COUNT_OF(steps), &prepared));
    return own(prepared, close_prepared);
}

static void a_prepared_chain_goes_to_any_node_and_space(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_prepared *update = prepare_update(plain_worker(b.job.compute[0]));

    for (uint64_t i = 0; i < 12 * DEPTH; i++) {
        struct rdmx_gaddr data = host_at(i % 2, 8 * i),
                          count = rdmx_gaddr_make(i % 2, RDMX_ON_CHIP, 0);
        uint64_t value = ~i, on_stack = 0, *copy = i % 6 == 5 ? &on_stack : &b.words[1];
        const struct rdmx_gpatch patches[] = {
            {&value, data, 0, 0}, {i % 5 ? b.words : NULL, count, 0, 3}, {copy, data, 0, 0}};
        unsigned flags = i % 3 == 2 ? RDMX_WAIT : RDMX_SIGNAL | (i % 3 ? RDMX_DEFER : 0);

        assert_ok(rdmx_worker_post(b.worker, update, patches, i, flags));
        if (flags & RDMX_DEFER)
            assert_ok(rdmx_worker_submit(b.worker));
        if (flags & RDMX_SIGNAL)
            check_done(next_completion(b.worker), i, RDMX_OP_READ, HERE);
        assert_int_equal(*copy, ~i);
        assert_int_equal(word_at(&b, data), ~i);
        assert_int_equal(word_at(&b, count), i / 2 * 3 + 3);
        if (i % 5)
            assert_int_equal(b.words[0], i / 2 * 3);
    }
    expect_no_completion(b.worker);
}

static void a_post_sends_what_it_has_fetched(void **state UNUSED)
{
    struct bench b = new_bench();
    const struct rdmx_step steps[] = {{.op = RDMX_OP_READ, .len = 8},
                                      {.op = RDMX_OP_WRITE, .len = 8}};
    struct rdmx_prepared *copy;
    uint64_t on_stack = 0, *buffers[] = {b.words, &on_stack};

    assert_ok(rdmx_worker_prepare(b.worker, steps, 2, &copy));
    for (uint64_t i = 0; i < 2; i++) {
        const struct rdmx_gpatch patches[] = {{buffers[i], host_at(0, 0), 0, 0},
                                              {buffers[i], host_at(0, 8), 0, 0}};

        store(&b, host_at(0, 0), 7 + i);
        assert_ok(rdmx_worker_post(b.worker, copy, patches, 0, RDMX_WAIT));
        assert_int_equal(word_at(&b, host_at(0, 8)), 7 + i);
    }

    char bytes[12] = {0};
    const struct rdmx_gpatch shifted[] = {{bytes, host_at(0, 0), 0, 0},
                                          {bytes + 4, host_at(0, 8), 0, 0}};

    assert_fails(rdmx_worker_post(b.worker, copy, shifted, 0, RDMX_WAIT), -EFAULT);
    rdmx_prepared_close(copy);
}

static void each_post_has_its_ranges_checked(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_prepared *update = prepare_update(b.worker);
    struct rdmx_gaddr word = host_at(0, 0);
    uint64_t on_stack = 0;
    const struct {
        struct rdmx_gpatch last;
        int rc;
    } posts[] = {
        {{b.words, word, 0, 0}, 0},
        {{b.words, rdmx_gaddr_make(0, RDMX_HOST, NODE_BYTES - 4), 0, 0}, -ERANGE},
        {{b.words, host_at(1, 0), 0, 0}, -EXDEV},
        {{&on_stack, word, 0, 0}, -EFAULT},
        {{NULL, word, 0, 0}, -EINVAL},
    };

    for (size_t i = 0; i < COUNT_OF(posts); i++) {
        const struct rdmx_gpatch patches[] = {
            {&on_stack, word, 0, 0}, {NULL, host_at(0, 8), 0, 1}, posts[i].last};

        assert_returns(rdmx_worker_post(b.worker, update, patches, 0, 0), posts[i].rc);
    }
    assert_fails(rdmx_worker_post(b.worker, update, NULL, 0, 0), -EINVAL);
    assert_ok(rdmx_worker_drain(b.worker));
    assert_int_equal(word_at(&b, host_at(0, 8)), 1);
}

static void a_batch_across_nodes_completes_once(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gxfer batch[DEPTH];

    alternate(&b, batch, DEPTH);
    for (uint64_t round = 1; round <= 3 * DEPTH; round++) {
        for (uint32_t i = 0; i < DEPTH; i++)
            b.words[i] = round << 8 | i;
        assert_ok(rdmx_worker_write_many(b.worker, batch, DEPTH, round, RDMX_SIGNAL));
        assert_ok(rdmx_worker_submit(b.worker));
        check_done(next_completion(b.worker), round, RDMX_OP_WRITE, HERE);
        memset(b.words, 0, 8 * DEPTH);
        assert_ok(rdmx_worker_read_many(b.worker, batch, DEPTH, 0, RDMX_WAIT));
        for (uint32_t i = 0; i < DEPTH; i++)
            assert_int_equal(b.words[i], round << 8 | i);
    }
    expect_no_completion(b.worker);
    assert_int_equal(worker_counters(b.worker).doorbells, 4 * 3 * DEPTH);

    /* Its length is its last request's, whichever node is the last to finish. */
    for (size_t count = 2; count <= 3; count++) {
        batch[count - 1].len = count;
        assert_ok(rdmx_worker_read_many(b.worker, batch, count, 0, RDMX_SIGNAL));
        assert_ok(rdmx_worker_submit(b.worker));
        assert_int_equal(next_completion(b.worker).len, count);
    }
}

static void a_batch_across_nodes_is_queued_whole_or_not_at_all(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gxfer batch[DEPTH + 1];

    alternate(&b, batch, DEPTH + 1);
    b.words[0] = 5;
    assert_fails(rdmx_worker_write_many(b.worker, batch, DEPTH + 1, 0, 0), -E2BIG);
    assert_fails(rdmx_worker_write_many(b.worker, batch, 0, 0, 0), -EINVAL);
    assert_says("count is 0");
    assert_fails(rdmx_worker_write_many(b.worker, batch, 2, 0, 1 << 12), -EINVAL);
    batch[3].len = 4000;
    assert_fails(rdmx_worker_write_many(b.worker, batch, 4, 0, RDMX_INLINE), -EMSGSIZE);
    for (int i = 0; i < DEPTH; i++)
        assert_ok(rdmx_worker_faa(b.worker, host_at(1, 0), 1, NULL, 0, 0));
    assert_fails(rdmx_worker_write_many(b.worker, batch, 2, 0, RDMX_SIGNAL), -EAGAIN);
    assert_ok(rdmx_worker_drain(b.worker));

    for (int i = 0; i < 2 * DEPTH; i++) {
        assert_ok(rdmx_worker_write_many(b.worker, batch, 2, 0, RDMX_SIGNAL));
        rdmx_worker_discard(b.worker);
    }
    assert_ok(rdmx_worker_drain(b.worker));
    expect_no_completion(b.worker);
    assert_int_equal(word_at(&b, host_at(0, 0)), 0);
    assert_int_equal(word_at(&b, host_at(1, 0)), DEPTH);
}

static void a_blocking_batch_sends_queued_work_and_leaves_its_completions(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gaddr counter = host_at(1, 512);
    struct rdmx_gxfer batch[4];
    uint64_t values[4] = {1, 2, 3, 4};

    alternate(&b, batch, 4);
    for (int i = 0; i < 4; i++)
        batch[i].local = &values[i];
    assert_ok(rdmx_worker_faa(b.worker, counter, 1, NULL, 77, RDMX_SIGNAL));
    assert_ok(rdmx_worker_write_many(b.worker, batch, 4, 0, RDMX_WAIT));
    assert_int_equal(word_at(&b, counter), 1);

    memset(values, 0, sizeof(values));
    assert_ok(rdmx_worker_read_many(b.worker, batch, 4, 0, RDMX_WAIT));
    assert_memory_equal(values, ((uint64_t[]){1, 2, 3, 4}), sizeof(values));
    check_done(next_completion(b.worker), 77, RDMX_OP_FAA, HERE);
    expect_no_completion(b.worker);
}

static void a_blocking_batch_makes_room_in_a_full_queue(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gxfer batch[2];

    alternate(&b, batch, 2);
    b.words[0] = b.words[1] = 5;
    for (int i = 0; i < DEPTH; i++)
        assert_ok(rdmx_worker_faa(b.worker, host_at(1, 512), 1, NULL, 0, 0));
    assert_ok(rdmx_worker_write_many(b.worker, batch, 2, 0, RDMX_WAIT));
    assert_int_equal(word_at(&b, host_at(1, 512)), DEPTH);
    assert_int_equal(word_at(&b, batch[0].remote), 5);
    assert_int_equal(word_at(&b, batch[1].remote), 5);
}

static void a_blocking_call_sends_what_is_queued_for_every_node(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gxfer batch[2];
    uint64_t got = 0;

    alternate(&b, batch, 2);
    for (uint64_t round = 1; round <= 4; round++) {
        b.words[0] = b.words[1] = round;
        assert_ok(rdmx_worker_write_many(b.worker, batch, 2, round, RDMX_SIGNAL));
        if (round > 2)
            assert_ok(rdmx_worker_faa(b.worker, host_at(round % 2, 64), 1, NULL, 0, RDMX_LINK));
        assert_ok(rdmx_worker_read(b.worker, &got, batch[round % 2].remote, 8, 0, RDMX_WAIT));
        assert_int_equal(got, round);
        rdmx_worker_discard(b.worker);
        check_done(next_completion(b.worker), round, RDMX_OP_WRITE, HERE);
        assert_int_equal(word_at(&b, batch[1 - round % 2].remote), round);
    }

    /* One that its QP refuses sends no half of a batch. */
    assert_ok(rdmx_worker_write_many(b.worker, batch, 2, 9, RDMX_SIGNAL));
    assert_fails(rdmx_worker_faa(b.worker, host_at(0, 4), 1, NULL, 0, RDMX_WAIT), -EINVAL);
    check_done(next_completion(b.worker), 9, RDMX_OP_WRITE, HERE);
}

static void unsignalled_batches_across_nodes_need_no_polling(void **state UNUSED)
{
    struct bench b = new_bench();
    struct rdmx_gxfer batch[2];

    alternate(&b, batch, 2);
    for (int i = 0; i < 8 * DEPTH; i++) {
        int rc;

        wait_while((rc = rdmx_worker_write_many(b.worker, batch, 2, 0, 0)) == -EAGAIN);
        assert_ok(rc);
        assert_ok(rdmx_worker_submit(b.worker));
    }
    assert_ok(rdmx_worker_drain(b.worker));
    expect_no_completion(b.worker);
}

static void a_batch_or_named_chain_fails_once(void **state UNUSED)
{
    struct bench b = new_bench();
    uint64_t *bad = read_only_buffer(b.job.compute[0]);
    struct rdmx_gcas cas = {.word = host_at(0, 0), .old = bad};
    struct rdmx_gxfer reads[] = {
        {bad, host_at(0, 0), 8, 0}, {bad, host_at(0, 0), 8, 0}, {bad, host_at(1, 0), 8, 0}};

    for (uint64_t tag = 0; tag < 6; tag++) {
        unsigned flags = tag % 2 ? RDMX_SIGNAL : 0;

        assert_ok(rdmx_worker_faa(b.worker, host_at(0, 8), 1, NULL, 99, 0));
        assert_ok(tag < 2 ? rdmx_worker_cas_read(b.worker, &cas, reads, tag, flags)
                          : rdmx_worker_read_many(b.worker, reads, tag < 4 ? 2 : 3, tag, flags));
        assert_fails(rdmx_worker_drain(b.worker), -EFAULT);
        assert_says("read-only region");
        assert_int_equal(check_failed(next_completion(b.worker), tag, -EFAULT, HERE).op,
                         RDMX_OP_READ);
        expect_no_completion(b.worker);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_prepared_chain_goes_to_any_node_and_space),
        TEST(a_post_sends_what_it_has_fetched),
        TEST(each_post_has_its_ranges_checked),
        TEST(a_batch_across_nodes_completes_once),
        TEST(a_batch_across_nodes_is_queued_whole_or_not_at_all),
        TEST(a_blocking_batch_sends_queued_work_and_leaves_its_completions),
        TEST(a_blocking_batch_makes_room_in_a_full_queue),
        TEST(a_blocking_call_sends_what_is_queued_for_every_node),
        TEST(unsignalled_batches_across_nodes_need_no_polling),
        TEST(a_batch_or_named_chain_fails_once),
    };

    return run_job_tests(tests, argc, argv);
}
