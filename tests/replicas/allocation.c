/* In virtual time, a copy is killed at one moment after another while large blocks come and go. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <rdmx/rdmx_fiber.h>

#include "cluster/blocks.h"
#include "rig.h"

#define BLOCK_BYTES (UINT64_C(8) << 20)
#define VISIT_BYTES (42 * (UINT64_C(64) << 10))
#define MOMENTS     16

struct blow {
    pid_t pid;
    unsigned after_us;
};

static void *strike(void *arg)
{
    const struct blow *blow = arg;

    usleep(blow->after_us);
    kill(blow->pid, SIGKILL);
    return NULL;
}

static struct rig new_large_rig(uint32_t replicas)
{
    struct plan plan = new_plan(replicas, 1);

    plan.memory_bytes = 3 * BLOCK_BYTES;
    return new_rig_of(plan, replicas, NULL);
}

static void churn(struct rdmx_worker *worker)
{
    struct rdmx_gaddr block;

    assert_ok(rdmx_worker_alloc(worker, GROUP, RDMX_HOST, BLOCK_BYTES, 0, &block));
    assert_ok(rdmx_worker_free(worker, block, BLOCK_BYTES));
}

/* Returns how many bytes were lost. */
static uint64_t lose_copy(uint32_t rank, unsigned moment)
{
    struct rig rig = new_large_rig(3);
    struct blow blow = {rig.pids[rank], 200 + 13 * moment};
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, strike, &blow), 0);
    while (node_at(&rig, rank).copy != RDMX_NO_COPY)
        churn(rig.caller.worker);
    pthread_join(thread, NULL);
    churn(rig.caller.worker);

    struct rdmx_usage usage = usage_of(rig.caller.worker, GROUP);

    assert_int_equal(usage.bad_frees, 0);
    peer_kill(rig.nodes[rank]);
    if (rank) {
        peer_kill(rig.nodes[0]);
        assert_int_equal(usage_of(rig.caller.worker, GROUP).live_bytes, usage.live_bytes);
    }
    release_all(NULL);
    return usage.live_bytes - RECORD_LEN;
}

static void nothing_is_lost_with_a_backup(void **state)
{
    (void)state;
    for (unsigned moment = 0; moment < MOMENTS; moment++)
        assert_int_equal(lose_copy(2, moment), 0);
}

static void at_most_one_store_is_lost_with_a_primary(void **state)
{
    unsigned losses = 0;

    (void)state;
    for (unsigned moment = 0; moment < MOMENTS; moment++) {
        uint64_t lost = lose_copy(0, moment);

        assert_in_range(lost, 0, VISIT_BYTES);
        losses += lost != 0;
    }
    assert_in_range(losses, 0, MOMENTS / 4);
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

static void a_crowd_of_releases_starves_nobody(void **state)
{
    enum {
        FIBERS = 256
    };
    struct rig rig = new_large_rig(2);
    struct crowd crowd = {.rig = &rig};
    struct rdmx_gaddr table;

    (void)state;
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
        JOB_TEST(nothing_is_lost_with_a_backup),
        JOB_TEST(at_most_one_store_is_lost_with_a_primary),
        JOB_TEST(a_crowd_of_releases_starves_nobody),
    };

    return run_job_tests(tests, argc, argv);
}
