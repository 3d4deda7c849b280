/* Roots, barriers, sums and all-gathers. */
#include <pthread.h>

#include "cluster/job.h"
#include "support/rng.h"

#define NODES 3

static void a_root_is_published_once_and_found_everywhere(void **state UNUSED)
{
    struct job job = new_job(2, 2);
    struct rdmx_gaddr found;
    char longest[RDMX_MAX_NAME_BYTES + 2] = "";

    assert_fails(rdmx_cluster_lookup(job.compute[1], "a tree", QUIET_US, &found), -ETIMEDOUT);
    assert_says("\"a tree\"");
    assert_ok(rdmx_cluster_publish(job.compute[0], "a tree", host_at(1, 64)));
    assert_fails(rdmx_cluster_publish(job.memory[1], "a tree", host_at(0, 8)), -EEXIST);
    assert_ok(rdmx_cluster_lookup(job.compute[1], "a tree", RDMX_JOB_TIMEOUT, &found));
    assert_int_equal(found.raw, host_at(1, 64).raw);

    memset(longest, 'n', RDMX_MAX_NAME_BYTES + 1);
    assert_fails(rdmx_cluster_publish(job.memory[0], longest, found), -EINVAL);
    longest[RDMX_MAX_NAME_BYTES] = '\0';
    assert_ok(rdmx_cluster_publish(job.memory[0], longest, host_at(0, 8)));
    assert_ok(rdmx_cluster_lookup(job.memory[1], longest, RDMX_JOB_TIMEOUT, &found));
    assert_int_equal(found.raw, host_at(0, 8).raw);
}

static void a_barrier_names_who_is_missing_and_can_be_resumed(void **state UNUSED)
{
    struct job job = new_job(1, NODES);

    assert_fails(rdmx_cluster_barrier(job.compute[1], TURN_US), -ETIMEDOUT);
    /* A coordinator that is slow to answer leaves the sentence without the names. */
    for (uint64_t since = clock_us(); !strstr(rdmx_last_error(), "missing"); keep_waiting(since))
        assert_fails(rdmx_cluster_barrier(job.compute[1], TURN_US), -ETIMEDOUT);
    assert_says("the barrier timed out: it is missing compute nodes 0, 2");
    assert_fails(rdmx_cluster_sum(job.compute[1], &(uint64_t){1}, 1, RDMX_JOB_TIMEOUT), -EINVAL);
    assert_fails(rdmx_cluster_barrier(job.compute[0], TURN_US), -ETIMEDOUT);
    assert_ok(rdmx_cluster_barrier(job.compute[2], RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_barrier(job.compute[0], RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_barrier(job.compute[1], RDMX_JOB_TIMEOUT));
    assert_fails(rdmx_cluster_barrier(job.compute[2], TURN_US), -ETIMEDOUT);
    assert_fails(rdmx_cluster_barrier(job.memory[0], RDMX_JOB_TIMEOUT), -EPERM);
}

struct summer {
    struct rdmx_cluster *cluster;
    uint64_t rank;
    unsigned wrong;
};

static void *sum_rounds(void *arg)
{
    struct summer *summer = arg;

    for (uint64_t round = 0; round < 100; round++) {
        uint64_t values[] = {round + summer->rank, UINT64_MAX};

        summer->wrong += rdmx_cluster_sum(summer->cluster, values, 2, RDMX_JOB_TIMEOUT) != 0 ||
                         values[0] != NODES * round + 3 || values[1] != (uint64_t)-NODES ||
                         rdmx_cluster_barrier(summer->cluster, RDMX_JOB_TIMEOUT) != 0;
    }
    return NULL;
}

static void rounds_of_sums_never_mix(void **state UNUSED)
{
    struct job job = new_job(1, NODES);
    struct summer summers[NODES];
    pthread_t threads[NODES];

    for (unsigned i = 0; i < NODES; i++) {
        summers[i] = (struct summer){job.compute[i], i, 0};
        assert_int_equal(pthread_create(&threads[i], NULL, sum_rounds, &summers[i]), 0);
    }
    for (unsigned i = 0; i < NODES; i++)
        pthread_join(threads[i], NULL);
    for (unsigned i = 0; i < NODES; i++)
        assert_int_equal(summers[i].wrong, 0);
}

/* The coordinator's result is far larger than its sockets hold, so it may be sending as it leaves.
 */
static void a_large_allgather_arrives_by_rank_though_the_coordinator_leaves(void **state UNUSED)
{
    const size_t len = 2 << 20;
    struct plan plan = new_plan(1, NODES);
    struct rdmx_cluster *nodes[] = {new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0),
                                    new_node(&plan, RDMX_COMPUTE, 1),
                                    new_node(&plan, RDMX_COMPUTE, 2)};
    uint8_t *shares = new_memory(NODES * len), *all = new_memory(NODES * len);
    struct rng rng = rng_open(0);

    rng_fill(&rng, shares, NODES * len);
    join_all(nodes, NODES);
    for (size_t i = NODES - 1; i > 0; i--)
        assert_fails(rdmx_cluster_allgather(nodes[i], all, shares + i * len, len, 1), -ETIMEDOUT);
    for (size_t i = 0; i < NODES; i++) {
        memset(all, 0, NODES * len);
        assert_ok(rdmx_cluster_allgather(nodes[i], all, shares + i * len, len, RDMX_JOB_TIMEOUT));
        release(nodes[i]);
        assert_true(memcmp(all, shares, NODES * len) == 0);
    }
}

static void different_calls_fail_on_every_node(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    uint64_t value = 7;

    assert_fails(rdmx_cluster_barrier(job.compute[0], TURN_US), -ETIMEDOUT);
    assert_fails(rdmx_cluster_sum(job.compute[1], &value, 1, RDMX_JOB_TIMEOUT), -EINVAL);
    assert_says("different calls");
    assert_int_equal(value, 7);
    assert_fails(rdmx_cluster_barrier(job.compute[0], RDMX_JOB_TIMEOUT), -EINVAL);
    assert_fails(rdmx_cluster_allgather(job.compute[0], &value, &value, SIZE_MAX, RDMX_JOB_TIMEOUT),
                 -EINVAL);
}

static void a_barrier_does_not_wait_for_a_node_that_left(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    release(job.compute[1]);
    assert_fails(rdmx_cluster_barrier(job.compute[0], RDMX_JOB_TIMEOUT), -EHOSTDOWN);
    assert_says("compute node 1");
    assert_says("has left");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_root_is_published_once_and_found_everywhere),
        TEST(a_barrier_names_who_is_missing_and_can_be_resumed),
        TEST(rounds_of_sums_never_mix),
        TEST(a_large_allgather_arrives_by_rank_though_the_coordinator_leaves),
        TEST(different_calls_fail_on_every_node),
        TEST(a_barrier_does_not_wait_for_a_node_that_left),
    };

    return run_job_tests(tests, argc, argv);
}
