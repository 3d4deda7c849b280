/* Memory comes back from workers that are idle, closed, stopped or dead, and only once. */
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "alloc/page.h"
#include "cluster/blocks.h"

#undef fail /* cmocka's */
#include "cluster/split.h"
#include "control/cluster.h"

#define COUNT     900
#define LEN       UINT64_C(1000)
#define SILENT_US 1000000

typedef int give_fn(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len);

static void allocate_many(struct rdmx_worker *worker, struct rdmx_gaddr *blocks, uint64_t len)
{
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = allocate(worker, len);
}

/* In a scattered order, so that what stays in the cache cuts the node to pieces. */
static void fill_and_give_back(struct rdmx_worker *worker, give_fn *give)
{
    struct rdmx_gaddr blocks[COUNT];

    allocate_many(worker, blocks, LEN);
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(give(worker, blocks[i * 77 % COUNT], LEN));
}

static void an_idle_or_closed_worker_holds_nothing_back(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *taker = plain_worker(job.compute[0]);

    for (int i = 0; i < 6; i++) {
        struct rdmx_worker *giver = plain_worker(job.compute[i / 2 != 0]);

        fill_and_give_back(giver, i % 2 ? rdmx_worker_retire : rdmx_worker_free);
        if (i / 2 == 2) {
            release(giver);
            assert_int_equal(usage_of(taker, 0).live_bytes, 0);
        }
        assert_ok(rdmx_worker_free(taker, allocate(taker, USABLE_BYTES), USABLE_BYTES));
    }
}

static void a_worker_that_closes_after_a_failure_loses_nothing(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    fill_and_give_back(worker, rdmx_worker_free);
    assert_ok(rdmx_worker_read(worker, read_only_buffer(job.compute[0]), host_at(0, 0), 8, 0, 0));
    assert_fails(rdmx_worker_drain(worker), -EFAULT);
    release(worker);
    allocate(plain_worker(job.compute[0]), USABLE_BYTES);
}

static void usage_counts_each_kind_of_byte(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *worker = plain_worker(job.compute[0]),
                       *other = plain_worker(job.compute[1]);
    struct rdmx_usage usage = usage_of(other, 0);

    assert_int_equal(usage.free_bytes, USABLE_BYTES);
    assert_ok(rdmx_worker_retire(worker, allocate(worker, 4000), 4000));
    allocate(worker, 100000);
    allocate(worker, 61);
    usage = usage_of(other, 0);
    assert_int_equal(usage.total_bytes, USABLE_BYTES);
    assert_int_equal(usage.live_bytes, 100064);
    assert_int_equal(usage.retired_bytes, 4000);
    assert_in_range(usage.cached_bytes, 1, CACHE_BYTES);

    for (int i = 0; i < 100; i++)
        allocate(worker, 64);
    assert_ok(rdmx_worker_settle(worker));
    assert_int_equal(usage_of(other, 0).cached_bytes, 0);
    assert_ok(rdmx_worker_usage(other, 0, RDMX_ON_CHIP, &usage));
    assert_int_equal(usage.free_bytes, CHIP_BYTES);
    assert_fails(rdmx_worker_usage(other, 1, RDMX_HOST, &usage), -ERANGE);
    assert_fails(rdmx_worker_usage(other, 0, 2, &usage), -EINVAL);
}

/* ---- Bad frees ---- */

static void a_second_free_by_any_worker_is_refused(void **state UNUSED)
{
    static const uint64_t sizes[] = {8, 64, 4096, 40000, 1 << 16, 300000};
    struct job job = new_job(1, 2);
    struct rdmx_worker *workers[] = {plain_worker(job.compute[0]), plain_worker(job.compute[1])};
    struct rdmx_gaddr block;

    for (unsigned i = 0; i < 8 * COUNT_OF(sizes); i++) {
        give_fn *first = i & 1 ? rdmx_worker_retire : rdmx_worker_free;
        give_fn *second = i & 2 ? rdmx_worker_retire : rdmx_worker_free;

        block = allocate(workers[0], sizes[i / 8]);
        assert_ok(first(workers[0], block, sizes[i / 8]));
        assert_fails(second(workers[i >> 2 & 1], block, sizes[i / 8]), -ERANGE);
        assert_says("no allocation has");
    }
    assert_ok(rdmx_worker_alloc(workers[0], 0, RDMX_ON_CHIP, 8, 0, &block));
    assert_ok(rdmx_worker_free(workers[1], block, 8));
    assert_fails(rdmx_worker_free(workers[0], block, 8), -ERANGE);
    assert_int_equal(usage_of(workers[0], 0).bad_frees, 8 * COUNT_OF(sizes));
    assert_int_equal(take_the_rest(workers[1], 0), USABLE_BYTES);
}

static void a_free_of_what_is_no_block_is_refused(void **state UNUSED)
{
    static const uint64_t sizes[] = {16, 1000, 40000, 1 << 16, 200000};
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint64_t len = sizes[i];
        struct rdmx_gaddr one = allocate(worker, len), next = allocate(worker, len);

        assert_fails(rdmx_worker_free(worker, rdmx_gaddr_add(next, len), len), -ERANGE);
        assert_fails(rdmx_worker_free(worker, rdmx_gaddr_add(one, 8), len - 8), -ERANGE);
        assert_fails(rdmx_worker_free(worker, rdmx_gaddr_add(one, 8), len), -ERANGE);
        assert_fails(rdmx_worker_free(worker, one, len - 8), -ERANGE);
        assert_fails(rdmx_worker_free(worker, one, len + 8), -ERANGE);
        assert_fails(rdmx_worker_free(worker, one, 2 * len), -ERANGE);
        assert_int_equal(usage_of(worker, 0).live_bytes, 2 * len);
        assert_ok(rdmx_worker_free(worker, one, len));
        assert_ok(rdmx_worker_free(worker, next, len));
    }

    struct rdmx_gaddr all = allocate(worker, USABLE_BYTES);

    assert_fails(rdmx_worker_free(worker, all, 2 * PAGE_BYTES - RDMX_HOST_START), -ERANGE);
    assert_fails(rdmx_worker_free(worker, all, PAGE_BYTES - RDMX_HOST_START), -ERANGE);
}

static void a_bad_free_in_a_stream_is_reported_and_harms_nothing(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *producer = plain_worker(job.compute[0]);
    struct rdmx_worker *consumer = plain_worker(job.compute[1]);
    struct rdmx_gaddr blocks[COUNT];

    allocate_many(producer, blocks, LEN);
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(rdmx_worker_free(consumer, blocks[i * 77 % COUNT], LEN));
        if (i == 300)
            assert_ok(rdmx_worker_free(consumer, blocks[77], LEN));
    }
    assert_fails(rdmx_worker_settle(consumer), -ERANGE);
    assert_says("1000 bytes at offset");
    assert_ok(rdmx_worker_settle(consumer));
    assert_int_equal(usage_of(producer, 0).bad_frees, 1);
    assert_int_equal(take_the_rest(producer, 0), USABLE_BYTES);
}

static void a_block_that_the_worker_keeps_for_itself_is_not_freed_twice(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);

    for (int i = 0; i < 100; i++)
        assert_ok(rdmx_worker_free(worker, allocate(worker, 64), 64));

    struct rdmx_gaddr one = allocate(worker, 64), other = allocate(worker, 64);

    assert_ok(rdmx_worker_free(worker, one, 64));
    assert_ok(rdmx_worker_free(worker, other, 64));
    assert_fails(rdmx_worker_free(worker, one, 64), -ERANGE);
    assert_int_equal(take_the_rest(worker, 0), USABLE_BYTES);
}

/* ---- Lost processes ---- */

struct scene {
    struct split job;
    struct rdmx_worker *worker; /* of the other compute node */
    bool on_shm;
};

struct victim {
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
};

static void open_worker(void *state, void *arg UNUSED)
{
    struct victim *victim = state;

    victim->worker = plain_worker(victim->cluster);
}

static struct scene new_scene(uint64_t failure_timeout_us)
{
    struct plan plan = new_plan(1, 2);

    plan.failure_timeout_us = failure_timeout_us;

    struct scene s = {.job = new_victim(plan)};

    peer_call(s.job.peer, open_worker, NULL, 0);
    s.on_shm = on_shm(s.job.memory);
    s.worker =
        new_worker(s.job.compute[0],
                   (struct rdmx_worker_opts){.timeout_us = s.on_shm ? SILENT_US * 2 : PATIENCE_US});
    return s;
}

static void churn_once(void *state, void *arg)
{
    fill_and_give_back(((struct victim *)state)->worker,
                       *(bool *)arg ? rdmx_worker_retire : rdmx_worker_free);
}

static void a_killed_worker_loses_only_its_cache(void **state)
{
    for (int i = 0; i < 2; i++) {
        struct scene s = new_scene(PATIENCE_US);

        peer_call(s.job.peer, churn_once, &(bool){i}, sizeof(bool));
        peer_kill(s.job.peer);
        assert_in_range(take_the_rest(s.worker, 0), USABLE_BYTES - CACHE_BYTES, USABLE_BYTES);
        release_all(state);
    }
}

static void die_allocating(void *state, void *arg)
{
    char line[32];
    const char *argv[] = {"rdmx", "sim", "--control", line, NULL};
    pid_t pid;

    snprintf(line, sizeof(line), "kill %d %u", getpid(), *(unsigned *)arg);
    assert_non_null(freopen("/dev/null", "w", stdout));
    assert_int_equal(posix_spawnp(&pid, argv[0], NULL, NULL, (char **)argv, environ), 0);
    waitpid(pid, NULL, 0);
    allocate(((struct victim *)state)->worker, USABLE_BYTES);
}

/* Only the simulator can place the kill. The accounting suite has others, on every device. */
static void a_kill_before_an_allocation_has_all_its_pages_loses_none(void **state)
{
    if (!getenv("RDMX_SIM_CONTROL"))
        skip();
    for (unsigned requests = 4; requests < 36; requests += 15) {
        struct scene s = new_scene(PATIENCE_US);
        siginfo_t end = {0};

        peer_start(s.job.peer, die_allocating, &requests, sizeof(requests));
        for (uint64_t since = clock_us(); !end.si_pid; keep_waiting(since))
            waitid(P_PID, (id_t)s.job.pid, &end, WEXITED | WNOWAIT | WNOHANG);
        assert_int_equal(end.si_status, SIGKILL);
        peer_kill(s.job.peer);
        allocate(s.worker, USABLE_BYTES);
        release_all(state);
    }
}

static void a_silent_process_is_fenced_for_retired_memory(void **state UNUSED)
{
    struct scene s = new_scene(SILENT_US);
    struct rdmx_gaddr all = allocate(s.worker, USABLE_BYTES);

    stop_process(s.job.pid);
    assert_ok(rdmx_worker_retire(s.worker, all, USABLE_BYTES));
    if (s.on_shm) {
        assert_fails(rdmx_worker_alloc(s.worker, 0, RDMX_HOST, 8, 0, &all), -ETIMEDOUT);
        assert_says("silent");
        peer_kill(s.job.peer);
    }
    allocate(s.worker, USABLE_BYTES);
    if (!s.on_shm)
        peer_kill(s.job.peer);
}

/* Leave @page locked, as by a visit of @holder's. */
static void plant_lock(struct rdmx_cluster *node, uint64_t page, struct rdmx_cluster *holder)
{
    uint64_t token = (uint64_t)cluster_info(holder).id << 48 | UINT32_MAX;

    assert_ok(rdmx_mr_store(node->tables, TABLE_HEAD_BYTES + page * sizeof(struct entry), &token,
                            sizeof(token)));
}

static void a_lock_that_a_living_process_abandoned_is_taken_over(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct rdmx_gaddr block = allocate(worker, 64);

    plant_lock(job.memory[0], 0, job.compute[1]);
    assert_ok(rdmx_worker_free(worker, block, 64));
    assert_fails(rdmx_worker_free(worker, block, 64), -ERANGE);
    plant_lock(job.memory[0], 7, job.compute[0]);
    allocate(worker, USABLE_BYTES);
}

static void a_cache_comes_back_although_its_page_was_locked(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    allocate(plain_worker(job.compute[1]), 64);
    plant_lock(job.memory[0], 0, job.compute[1]);
    allocate(plain_worker(job.compute[0]), USABLE_BYTES - 64);
}

static void a_locked_page_holds_no_other_back(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    plant_lock(job.memory[0], 0, job.compute[1]);
    for (uint64_t len = 8; len < 4 * PAGE_BYTES; len *= 8)
        assert_true(rdmx_gaddr_offset(allocate(worker, len)) >= PAGE_BYTES);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(an_idle_or_closed_worker_holds_nothing_back),
        TEST(a_worker_that_closes_after_a_failure_loses_nothing),
        TEST(usage_counts_each_kind_of_byte),
        TEST(a_second_free_by_any_worker_is_refused),
        TEST(a_free_of_what_is_no_block_is_refused),
        TEST(a_bad_free_in_a_stream_is_reported_and_harms_nothing),
        TEST(a_block_that_the_worker_keeps_for_itself_is_not_freed_twice),
        TEST(a_killed_worker_loses_only_its_cache),
        TEST(a_kill_before_an_allocation_has_all_its_pages_loses_none),
        TEST(a_silent_process_is_fenced_for_retired_memory),
        TEST(a_lock_that_a_living_process_abandoned_is_taken_over),
        TEST(a_cache_comes_back_although_its_page_was_locked),
        TEST(a_locked_page_holds_no_other_back),
    };

    return run_job_tests(tests, argc, argv);
}
