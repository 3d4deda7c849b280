/* In virtual time, a copy is killed at one moment after another while blocks come and go. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include <rdmx/rdmx_fiber.h>

#include "cluster/blocks.h"
#include "rig.h"

#define BLOCK_BYTES (UINT64_C(4) << 20)
#define SMALL_BYTES 40000
#define MOMENTS     24

struct blow {
    const struct rig *rig;
    uint32_t rank;
    unsigned after_us;
    pthread_t churner;
    struct rdmx_worker *rival;
    uint64_t len;
    struct rdmx_gaddr block;
    int rc;
};

static atomic_bool is_held_up;

static void hold_up(int number UNUSED)
{
    while (is_held_up)
        usleep(1000); /* NOLINT(bugprone-signal-handler,cert-sig30-c): a bare system call */
}

/* The churner sleeps through the failover wherever it is, and a rival then uses the same pages. */
static void *strike(void *arg)
{
    struct blow *blow = arg;

    usleep(blow->after_us);
    is_held_up = true;
    pthread_kill(blow->churner, SIGUSR1);
    kill(blow->rig->pids[blow->rank], SIGKILL);
    blow->rc = rdmx_worker_alloc(blow->rival, GROUP, RDMX_HOST, blow->len, 0, &blow->block);
    is_held_up = false;
    return NULL;
}

static struct rig new_large_rig(uint32_t replicas)
{
    struct plan plan = new_plan(replicas, 1);

    plan.memory_bytes = 3 * BLOCK_BYTES;
    return new_rig_of(plan, replicas, NULL);
}

/* Small blocks go by way of the cache, and some lie in two pages. */
static void churn(struct rdmx_worker *worker, uint64_t len)
{
    struct rdmx_gaddr blocks[2];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        assert_ok(rdmx_worker_alloc(worker, GROUP, RDMX_HOST, len, 0, &blocks[i]));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        assert_ok(rdmx_worker_free(worker, blocks[i], len));
    assert_ok(rdmx_worker_settle(worker));
}

static void lose_copy(uint32_t rank, uint64_t len, unsigned moment)
{
    struct rig rig = new_large_rig(3);
    struct blow blow = {.rig = &rig, .rank = rank, .len = len / 4, .churner = pthread_self()};
    pthread_t thread;

    blow.rival = new_worker(rig.cluster, (struct rdmx_worker_opts){0});
    churn(rig.caller.worker, len);

    uint64_t since = clock_us();

    churn(rig.caller.worker, len);
    blow.after_us = (unsigned)(clock_us() - since) * moment / MOMENTS;
    signal(SIGUSR1, hold_up);
    assert_int_equal(pthread_create(&thread, NULL, strike, &blow), 0);
    while (node_at(&rig, rank).copy != RDMX_NO_COPY)
        churn(rig.caller.worker, len);
    pthread_join(thread, NULL);
    assert_ok(blow.rc);
    assert_ok(rdmx_worker_free(blow.rival, blow.block, blow.len));
    churn(rig.caller.worker, len);

    struct rdmx_usage usage = usage_of(rig.caller.worker, GROUP);

    assert_int_equal(usage.bad_frees, 0);
    assert_int_equal(usage.live_bytes, RECORD_LEN);
    peer_kill(rig.nodes[rank]);
    peer_kill(rig.nodes[!rank]);
    assert_int_equal(usage_of(rig.caller.worker, GROUP).live_bytes, RECORD_LEN);
    release_all(NULL);
}

static void sweep_moments(uint32_t rank)
{
    for (unsigned moment = 0; moment < MOMENTS; moment++)
        lose_copy(rank, moment % 2 ? SMALL_BYTES : BLOCK_BYTES, moment);
}

static void nothing_is_lost_with_a_backup(void **state UNUSED)
{
    sweep_moments(2);
}

static void nothing_is_lost_with_a_primary(void **state UNUSED)
{
    sweep_moments(0);
}

static void bad_frees_stay_counted(void **state UNUSED)
{
    struct rig rig = new_large_rig(2);
    struct rdmx_gaddr block = rdmx_gaddr_make(GROUP, RDMX_HOST, BLOCK_BYTES);

    assert_int_equal(rdmx_worker_free(rig.caller.worker, block, 64), -ERANGE);
    peer_kill(rig.nodes[0]);
    assert_int_equal(usage_of(rig.caller.worker, GROUP).bad_frees, 1);
}

static int churn_behind_a_lost_read(struct rdmx_fiber *fiber, void *arg)
{
    const struct rig *rig = arg;
    struct rdmx_worker *worker = rig->caller.worker;
    struct rdmx_gaddr block;

    if (rdmx_fiber_index(fiber)) /* a fiber that is alone blocks as a thread does */
        return 0;
    kill(rig->pids[0], SIGKILL);

    int rc =
        rdmx_worker_read(worker, rig->caller.data, rig->record, 8, RDMX_FIBER_TAG(0), RDMX_SIGNAL);

    if (rc == 0)
        rc = rdmx_worker_alloc(worker, GROUP, RDMX_HOST, BLOCK_BYTES, 0, &block);
    if (rc == 0)
        rc = rdmx_worker_free(worker, block, BLOCK_BYTES);
    return rc < 0 || rdmx_fiber_wait(fiber, 1, NULL) < 0 ? rc : -EPROTO;
}

static void a_failure_that_a_fiber_has_yet_to_collect_stops_no_change(void **state UNUSED)
{
    struct rig rig = new_large_rig(3);

    assert_ok(rdmx_fibers_run(rig.caller.worker, 2, churn_behind_a_lost_read, &rig));
    assert_int_equal(usage_of(rig.caller.worker, GROUP).live_bytes, RECORD_LEN);
    peer_kill(rig.nodes[0]);
}

struct crowd {
    const struct rig *rig;
    struct rdmx_locks *locks;
    struct rdmx_gaddr words;
    bool is_over;
};

/* The first allocates and makes a release of many writes, which the others' must not keep out. */
static int release_until_over(struct rdmx_fiber *fiber, void *arg)
{
    struct crowd *crowd = arg;
    struct rdmx_worker *worker = crowd->rig->caller.worker;
    uint32_t index = rdmx_fiber_index(fiber), count = index ? 1 : 100;
    struct rdmx_gxfer writes[100];
    struct rdmx_task *task = NULL;
    struct rdmx_gaddr block;
    void *scratch = NULL;
    int rc = rdmx_worker_borrow(worker, RDMX_TASK_SCRATCH_BYTES, &scratch);

    if (rc == 0)
        rc = rdmx_task_open(worker, scratch, index, &task);
    for (uint32_t i = 0; i < count; i++)
        writes[i] = (struct rdmx_gxfer){crowd->rig->caller.data,
                                        rdmx_gaddr_add(crowd->words, 8UL * index), 8, 0};
    if (rc == 0 && !index)
        rc = rdmx_worker_alloc(worker, GROUP, RDMX_HOST, BLOCK_BYTES, 0, &block);
    while (rc == 0 && !crowd->is_over) {
        rc = rdmx_locks_acquire(task, crowd->locks, index, NULL, PATIENCE_US, RDMX_WAIT);
        if (rc == 0)
            rc = rdmx_locks_release(task, crowd->locks, index, writes, count, RDMX_WAIT);
        crowd->is_over |= !index;
    }
    crowd->is_over = true;
    rdmx_task_close(task);
    return rc;
}

static void a_crowd_of_releases_starves_nobody(void **state UNUSED)
{
    enum {
        FIBERS = 256
    };
    struct rig rig = new_large_rig(2);
    struct crowd crowd = {.rig = &rig};
    struct rdmx_gaddr table;

    assert_ok(rdmx_worker_alloc(rig.caller.worker, GROUP, RDMX_HOST, 16 * FIBERS, 0, &table));
    assert_ok(rdmx_locks_open(rig.cluster, table, FIBERS, NULL, &crowd.locks));
    crowd.words = rdmx_gaddr_add(table, 8 * FIBERS);

    uint64_t since = clock_us();

    assert_ok(rdmx_fibers_run(rig.caller.worker, FIBERS, release_until_over, &crowd));
    assert_in_range(clock_us() - since, 0, 1000000);
    rdmx_locks_close(crowd.locks);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(nothing_is_lost_with_a_backup),
        TEST(nothing_is_lost_with_a_primary),
        TEST(bad_frees_stay_counted),
        TEST(a_failure_that_a_fiber_has_yet_to_collect_stops_no_change),
        TEST(a_crowd_of_releases_starves_nobody),
    };

    return run_job_tests(tests, argc, argv);
}
