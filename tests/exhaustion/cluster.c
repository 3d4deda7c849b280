/* A job's whole life, with a lock table, short of everything in turn. */
#include <rdmx/rdmx_sync.h>

#include "cluster/job.h"
#include "exhaustion/sweep.h"

/* After a shortage, how many turns the nodes get to do what may have become impossible. */
#define GRACE_TURNS 10

static bool open_node(const struct plan *plan, unsigned roles, int rank, struct rdmx_cluster **out)
{
    struct rdmx_cluster_opts opts = node_opts(plan, roles, rank);

    opts.memory_bytes /= 8;
    return OPEN(cluster, *out, rdmx_cluster_open(&opts, out));
}

/* Have both nodes make a resumable @call. */
static bool in_turns(struct rdmx_cluster *nodes[2], int (*call)(struct rdmx_cluster *, uint64_t))
{
    int status[] = {-ETIMEDOUT, -ETIMEDOUT}, grace = GRACE_TURNS;

    for (uint64_t since = clock_us(); status[0] || status[1]; keep_waiting(since)) {
        for (int i = 0; i < 2; i++) {
            plant_sentence();
            if (status[i])
                status[i] = call(nodes[i], TURN_US);
            if (status[i] && (status[i] != -ETIMEDOUT || (is_short() && grace-- == 0)))
                return step_passed(status[i], "a node's turn", HERE);
        }
    }
    return true;
}

static bool write_under_a_lock(struct rdmx_cluster *node, struct rdmx_worker *worker,
                               struct rdmx_gaddr at)
{
    uint64_t *scratch = rdmx_worker_scratch(worker), seen = 0;
    struct rdmx_gxfer write = {scratch + 8, rdmx_gaddr_add(at, 64), 8, 0};
    struct rdmx_locks *locks;
    struct rdmx_task *task;

    scratch[8] = 42;
    if (!OPEN(locks, locks, rdmx_locks_open(node, at, 4, NULL, &locks)) ||
        !OPEN(task, task, rdmx_task_open(worker, scratch, 1, &task)) ||
        !STEP(rdmx_locks_acquire(task, locks, 1, NULL, PATIENCE_US, RDMX_WAIT)) ||
        !STEP(rdmx_locks_release(task, locks, 1, &write, 1, RDMX_WAIT)) ||
        !STEP(rdmx_worker_read(worker, &seen, write.remote, 8, 0, RDMX_WAIT)))
        return false;
    assert_int_equal(seen, 42);
    return true;
}

static bool whole_job(void)
{
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .scratch_bytes = 4096, .depth = 8};
    struct plan plan = new_plan(1, 2);
    struct rdmx_cluster *nodes[2];
    struct rdmx_worker *worker;
    struct rdmx_gaddr at, found;

    return open_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0, &nodes[0]) &&
           open_node(&plan, RDMX_COMPUTE, 1, &nodes[1]) && in_turns(nodes, rdmx_cluster_join) &&
           STEP(rdmx_worker_open(nodes[1], &opts, &worker)) && KEEP(worker, worker) &&
           STEP(rdmx_worker_alloc(worker, 0, RDMX_HOST, 128, 0, &at)) &&
           STEP(rdmx_cluster_publish(nodes[1], "root", at)) &&
           STEP(rdmx_cluster_lookup(nodes[0], "root", RDMX_JOB_TIMEOUT, &found)) &&
           in_turns(nodes, rdmx_cluster_barrier) && write_under_a_lock(nodes[1], worker, found) &&
           STEP(rdmx_worker_retire(worker, at, 128));
}

static void any_one_call_may_fail(void **state UNUSED)
{
    sweep(whole_job, ONE_CALL_FAILS);
}

static void descriptors_may_run_out(void **state UNUSED)
{
    sweep(whole_job, FEW_DESCRIPTORS);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(any_one_call_may_fail),
        TEST(descriptors_may_run_out),
    };

    return run_job_tests(tests, argc, argv);
}
