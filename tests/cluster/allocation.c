/* Allocating, freeing and retiring remote memory. */
#include "cluster/blocks.h"
#include "cluster/split.h"
#include "support/rng.h"

/* Returns how many blocks of 1 KiB node 0 had left. */
static size_t exhaust(struct rdmx_worker *worker, struct rdmx_gaddr blocks[static 1024])
{
    size_t count = 0;
    int rc;

    while ((rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, 1024, 0, &blocks[count])) == 0)
        assert_true(++count < 1024);
    assert_int_equal(rc, -ENOSPC);
    return count;
}

static void small_allocations_rarely_cost_a_round_trip(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);

    for (int i = 0; i < 4000; i++)
        allocate(worker, 64);
    assert_in_range(worker_counters(worker).round_trips - worker_counters(worker).fences, 1, 20);
}

static void a_block_that_is_freed_and_allocated_again_costs_none(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);
    uint64_t warm = 0;

    for (int i = 0; i < 1000; i++) {
        if (i == 20)
            warm = worker_counters(worker).round_trips;
        assert_ok(rdmx_worker_free(worker, allocate(worker, 1024), 1024));
    }
    assert_int_equal(worker_counters(worker).round_trips, warm);
}

static void blocks_that_another_process_frees_take_a_tenth_of_a_round_trip(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *producer = plain_worker(job.compute[0]);
    struct rdmx_worker *consumer = plain_worker(job.compute[1]);
    const uint64_t count = 10000;

    for (uint64_t i = 0; i < count; i++)
        assert_ok(rdmx_worker_free(consumer, allocate(producer, 1024), 1024));

    struct rdmx_counters made = worker_counters(producer), freed = worker_counters(consumer);

    assert_in_range(made.round_trips + freed.round_trips - made.fences - freed.fences, 1,
                    count / 10);
}

static void memory_that_served_one_size_serves_any_other(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);
    struct rdmx_gaddr blocks[USABLE_BYTES / 200];

    for (uint64_t len = 200; len < USABLE_BYTES; len = 3 * len + 8) {
        for (size_t i = 0; i < USABLE_BYTES / len; i++)
            blocks[i] = allocate(worker, len);
        for (size_t i = 0; i < USABLE_BYTES / len; i++)
            assert_ok(rdmx_worker_free(worker, blocks[i], len));
        assert_ok(rdmx_worker_free(worker, allocate(worker, USABLE_BYTES), USABLE_BYTES));
    }
}

static void the_users_work_may_fill_the_queue(void **state UNUSED)
{
    struct job job = new_job(1, 1);

    for (uint32_t depth = 1; depth <= 128; depth *= 8) {
        struct rdmx_worker *worker =
            new_worker(job.compute[0], (struct rdmx_worker_opts){.depth = depth});
        struct rdmx_gaddr word = rdmx_gaddr_make(0, RDMX_ON_CHIP, UINT64_C(8) * depth);
        uint64_t posted = 0;

        while (posted < 1000 && rdmx_worker_faa(worker, word, 1, NULL, posted, RDMX_SIGNAL) == 0)
            if (++posted % 3 == 0)
                assert_ok(rdmx_worker_submit(worker));
        assert_ok(rdmx_worker_free(worker, allocate(worker, USABLE_BYTES), USABLE_BYTES));
        assert_ok(rdmx_worker_submit(worker));
        for (uint64_t tag = 0; tag < posted; tag++)
            check_done(next_completion(worker), tag, RDMX_OP_FAA, HERE);
        expect_no_completion(worker);
        assert_int_equal(word_in(job.memory[0], word), posted);
    }
}

static void a_free_may_come_inside_a_chain(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct rdmx_gaddr word = allocate(worker, 8), large = allocate(worker, USABLE_BYTES - 8);

    assert_ok(rdmx_worker_faa(worker, word, 1, NULL, 0, RDMX_LINK));
    assert_ok(rdmx_worker_free(worker, large, USABLE_BYTES - 8));
    assert_ok(rdmx_worker_faa(worker, word, 1, NULL, 0, RDMX_WAIT));
    assert_int_equal(word_in(job.memory[0], word), 2);
    allocate(plain_worker(job.compute[0]), USABLE_BYTES - 8);
}

#define MODEL_BYTES    3000004 /* more pages than one visit takes, and an odd end */
#define MODEL_RESERVED 70001

struct model {
    struct rdmx_gxfer blocks[48];
};

static bool model_has_room(const struct model *model, uint64_t start, uint64_t len)
{
    for (size_t i = 0; i < COUNT_OF(model->blocks); i++) {
        const struct rdmx_gxfer *block = &model->blocks[i];

        if (start < block->remote.raw + block->len && block->remote.raw < start + len)
            return false;
    }
    return start >= RDMX_HOST_START + MODEL_RESERVED && start + len <= MODEL_BYTES;
}

static bool model_has_a_range(const struct model *model, uint64_t len, uint64_t align)
{
    for (size_t i = 0; i <= COUNT_OF(model->blocks); i++) {
        uint64_t after = i < COUNT_OF(model->blocks)
                             ? model->blocks[i].remote.raw + model->blocks[i].len
                             : RDMX_HOST_START + MODEL_RESERVED;

        if (model_has_room(model, (after + align - 1) / align * align, len))
            return true;
    }
    return false;
}

static void an_allocation_fails_only_if_no_free_range_fits(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);
    struct rng rng = rng_open(2);
    struct model model = {0};
    uint64_t offset, live = 0, refusals = 0;

    opts.memory_bytes = MODEL_BYTES;

    struct rdmx_cluster *node = new_cluster(opts);

    assert_ok(rdmx_cluster_reserve(node, RDMX_HOST, MODEL_RESERVED, 0, &offset));
    join_all(&node, 1);

    struct rdmx_worker *workers[] = {plain_worker(node), plain_worker(node)};
    uint64_t total = usage_of(workers[0], 0).total_bytes;

    assert_int_equal(total, MODEL_BYTES - 4 - (RDMX_HOST_START + MODEL_RESERVED + 7));
    assert_ok(rdmx_worker_free(workers[1], allocate(workers[0], total), total));
    for (int i = 0; i < 800; i++) {
        struct rdmx_worker *worker = workers[rng_below(&rng, 2)];
        struct rdmx_gxfer *block = &model.blocks[rng_below(&rng, COUNT_OF(model.blocks))];
        uint64_t len =
            8 +
            8 * rng_below(&rng, UINT64_C(1) << (rng_one_in(&rng, 2) ? 16 : rng_below(&rng, 19)));
        uint64_t align = rng_one_in(&rng, 3) ? UINT64_C(8) << rng_below(&rng, 16) : 8;
        struct rdmx_gaddr addr;

        if (block->len) {
            assert_ok(
                (i % 4 ? rdmx_worker_free : rdmx_worker_retire)(worker, block->remote, block->len));
            live -= block->len;
            *block = (struct rdmx_gxfer){0};
            continue;
        }

        int rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, len, align, &addr);

        assert_returns(rc, model_has_a_range(&model, len, align) ? 0 : -ENOSPC);
        refusals += rc < 0;
        if (rc == 0) {
            assert_true(addr.raw % align == 0 && model_has_room(&model, addr.raw, len));
            *block = (struct rdmx_gxfer){.remote = addr, .len = len};
            live += len;
        }
    }
    assert_true(refusals > 0);
    assert_int_equal(usage_of(workers[0], 0).live_bytes, live);
}

static void a_full_pool_is_an_error_that_harms_nothing(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);
    struct rdmx_gaddr addr;

    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, USABLE_BYTES + 1, 0, &addr), -ENOSPC);
    assert_says("node 0 is full");
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, UINT64_MAX, 0, &addr), -ENOSPC);
    assert_int_equal(allocate(worker, USABLE_BYTES).raw, host_at(0, 0).raw);
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, 1, 0, &addr), -ENOSPC);
    for (int i = 0; i < 3; i++) {
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 1, 0, &addr));
        assert_int_equal(rdmx_gaddr_node(addr), 1);
    }
    for (int i = 0; i < 2; i++)
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_ON_CHIP, CHIP_BYTES, 0, &addr));
    assert_fails(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_ON_CHIP, 8, 0, &addr), -ENOSPC);
}

static void a_late_node_serves_those_who_ask_for_it(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct rdmx_gaddr addr;

    allocate(worker, USABLE_BYTES);
    assert_ok(rdmx_cluster_join(new_node(&job.plan, RDMX_MEMORY, ANY_RANK), PATIENCE_US));
    await_event(job.compute[0], RDMX_MEMORY, 1, RDMX_ALIVE);
    assert_fails(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &addr), -ENOSPC);
    assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_LIVE_NODE, RDMX_HOST, 8, 0, &addr));
    assert_int_equal(rdmx_gaddr_node(addr), 1);
    assert_int_equal(usage_of(worker, 1).live_bytes, 8);
    assert_ok(rdmx_worker_free(plain_worker(job.compute[0]), addr, 8));
    assert_int_equal(take_the_rest(worker, 1), USABLE_BYTES);
}

static void any_node_passes_over_one_that_has_just_died(void **state UNUSED)
{
    struct split s = new_split(1, PATIENCE_US);
    struct rdmx_worker *worker = plain_worker(s.compute[0]);
    struct rdmx_gaddr addr;

    peer_kill(s.peer);
    for (int i = 0; i < 4; i++)
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 100000, 0, &addr));
}

static void nothing_is_allocated_on_a_node_that_is_known_to_be_dead(void **state UNUSED)
{
    struct split s = new_split(1, PATIENCE_US);
    struct rdmx_worker *worker = plain_worker(s.compute[0]);
    struct rdmx_gaddr addr;

    assert_ok(rdmx_worker_alloc(worker, 1, RDMX_HOST, 8, 0, &addr));

    /* Its failure is not polled, and is no reason to refuse the other node's memory. */
    assert_ok(rdmx_worker_faa(worker, addr, 1, NULL, 0, 0));
    peer_kill(s.peer);
    await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_DEAD);
    assert_fails(rdmx_worker_alloc(worker, 1, RDMX_HOST, 8, 0, &addr), -EHOSTDOWN);
    assert_says("died");
    assert_true(rdmx_worker_drain(worker) < 0);
    for (int i = 0; i < 4; i++) {
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_LIVE_NODE, RDMX_HOST, 8, 0, &addr));
        assert_int_equal(rdmx_gaddr_node(addr), 0);
    }
}

/* Each request would wait out the device's retries, and closing has only so long. */
static void a_cache_is_not_sent_back_to_a_dead_node(void **state UNUSED)
{
    struct split s = new_split(1, PATIENCE_US);
    struct rdmx_worker *worker = plain_worker(s.compute[0]);
    struct rdmx_gaddr addr;

    assert_ok(rdmx_worker_alloc(worker, 1, RDMX_HOST, 8, 0, &addr));
    peer_kill(s.peer);
    await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_DEAD);

    uint64_t before = worker_counters(worker).operations;

    assert_ok(rdmx_worker_settle(worker));
    assert_int_equal(worker_counters(worker).operations, before);
}

static void another_workers_blocks_are_replaced_with_no_round_trip(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *first = plain_worker(job.compute[0]),
                       *second = plain_worker(job.compute[0]);
    struct rdmx_gaddr blocks[200];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = allocate(first, 1000 + i % 2 * 8);
    assert_ok(rdmx_worker_settle(first));

    uint64_t before = worker_counters(second).operations;

    for (size_t i = 0; i < COUNT_OF(blocks); i += 2) {
        assert_ok(rdmx_worker_recycle(second, blocks[i], 1000));
        assert_ok(rdmx_worker_recycle(second, blocks[i + 1], 1008));
        assert_int_equal(allocate(second, 1000).raw, blocks[i].raw);
        assert_int_equal(allocate(second, 1008).raw, blocks[i + 1].raw);
    }
    assert_int_equal(worker_counters(second).operations, before);
    assert_ok(rdmx_worker_recycle(second, blocks[0], 1000));
    assert_int_equal(usage_of(first, 0).live_bytes, 100 * 2008 - 1000);
}

static void bad_requests_are_refused(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);
    struct rdmx_gaddr addr;

    assert_fails(rdmx_worker_alloc(worker, 1, RDMX_HOST, 8, 0, &addr), -ERANGE);
    assert_fails(rdmx_worker_alloc(worker, 0, 2, 8, 0, &addr), -EINVAL);
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, 0, 0, &addr), -EINVAL);
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, 8, 24, &addr), -EINVAL);
    assert_fails(rdmx_worker_free(worker, (struct rdmx_gaddr){0}, 8), -ERANGE);
    assert_fails(rdmx_worker_free(worker, host_at(0, 4), 8), -ERANGE);
    assert_fails(rdmx_worker_retire(worker, host_at(0, 0), NODE_BYTES), -ERANGE);
    assert_fails(rdmx_worker_leave(worker, 0), -EINVAL);

    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, 8, 0, &addr), -EINVAL);
    assert_int_equal(worker_counters(worker).operations, 0);
}

static void what_one_worker_frees_another_can_have(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *producer = plain_worker(job.compute[0]);
    struct rdmx_worker *consumer = plain_worker(job.compute[1]);
    struct rdmx_gaddr blocks[1024];
    size_t count = exhaust(producer, blocks);

    assert_int_equal(count, USABLE_BYTES / 1024);
    for (size_t i = 0; i < count; i++)
        assert_ok(rdmx_worker_free(consumer, blocks[i], 1024));
    assert_int_equal(exhaust(producer, blocks), count);
}

static void a_range_joins_the_workers_chunk_and_what_was_never_used(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);

    allocate(worker, 64);
    assert_ok(rdmx_worker_free(worker, allocate(worker, 100000), 100000));
    assert_int_equal(allocate(worker, USABLE_BYTES - 64).raw, host_at(0, 64).raw);
}

static void a_range_is_found_under_many_smaller_ones(void **state UNUSED)
{
    const uint64_t large = 4 << 20, small = 72 << 10;
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);
    struct rdmx_gaddr blocks[66];

    opts.memory_bytes = RDMX_HOST_START + large + COUNT_OF(blocks) * small;

    struct rdmx_cluster *node = new_cluster(opts);

    join_all(&node, 1);

    struct rdmx_worker *worker = plain_worker(node);
    struct rdmx_gaddr first = allocate(worker, large);

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = allocate(worker, small);
    assert_ok(rdmx_worker_free(worker, first, large));
    for (size_t i = 1; i < COUNT_OF(blocks); i++)
        assert_ok(rdmx_worker_free(worker, blocks[i], small));
    assert_ok(rdmx_worker_free(worker, allocate(worker, large), large));
}

static void workers_that_come_and_go_lose_nothing_and_leave_zeros(void **state UNUSED)
{
    struct job job = new_job(1, 1);

    for (uint64_t i = 0; i < 10; i++) {
        struct rdmx_worker *worker = plain_worker(job.compute[0]);
        struct rdmx_gaddr addr = allocate(worker, 16);

        assert_int_equal(addr.raw, host_at(0, 16 * i).raw);
        assert_int_equal(word_in(job.memory[0], rdmx_gaddr_add(addr, 8)), 0);
        release(worker);
    }
}

static void retired_memory_waits_for_the_sections_that_were_open(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *reader = plain_worker(job.compute[1]);
    struct rdmx_worker *writer =
        new_worker(job.compute[0], (struct rdmx_worker_opts){.timeout_us = 500000});
    struct rdmx_gaddr all = allocate(writer, USABLE_BYTES), addr;
    int older = rdmx_worker_enter(reader), own = rdmx_worker_enter(writer), rc;

    assert_ok(rdmx_worker_retire(writer, all, USABLE_BYTES));
    assert_fails(rdmx_worker_alloc(writer, 0, RDMX_HOST, 8, 0, &addr), -EAGAIN);
    assert_ok(rdmx_worker_leave(writer, own));
    assert_fails(rdmx_worker_alloc(writer, 0, RDMX_HOST, 8, 0, &addr), -ETIMEDOUT);
    assert_says("read section");

    /* The reader is never outside a section, yet none of those that were open remains. */
    for (uint64_t since = clock_us();; keep_waiting(since)) {
        int newer = rdmx_worker_enter(reader);

        assert_ok(rdmx_worker_leave(reader, older));
        older = newer;
        rc = rdmx_worker_alloc(writer, 0, RDMX_HOST, 8, 0, &addr);
        if (rc != -ETIMEDOUT)
            break;
    }
    assert_ok(rc);
    assert_int_equal(addr.raw, all.raw);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(small_allocations_rarely_cost_a_round_trip),
        TEST(a_block_that_is_freed_and_allocated_again_costs_none),
        TEST(blocks_that_another_process_frees_take_a_tenth_of_a_round_trip),
        TEST(another_workers_blocks_are_replaced_with_no_round_trip),
        TEST(memory_that_served_one_size_serves_any_other),
        TEST(the_users_work_may_fill_the_queue),
        TEST(a_free_may_come_inside_a_chain),
        TEST(an_allocation_fails_only_if_no_free_range_fits),
        TEST(a_full_pool_is_an_error_that_harms_nothing),
        TEST(a_late_node_serves_those_who_ask_for_it),
        TEST(any_node_passes_over_one_that_has_just_died),
        TEST(nothing_is_allocated_on_a_node_that_is_known_to_be_dead),
        TEST(a_cache_is_not_sent_back_to_a_dead_node),
        TEST(bad_requests_are_refused),
        TEST(what_one_worker_frees_another_can_have),
        TEST(a_range_joins_the_workers_chunk_and_what_was_never_used),
        TEST(a_range_is_found_under_many_smaller_ones),
        TEST(workers_that_come_and_go_lose_nothing_and_leave_zeros),
        TEST(retired_memory_waits_for_the_sections_that_were_open),
    };

    return run_job_tests(tests, argc, argv);
}
