/* A timeout means the same to a cluster's calls and to a task's. */
#include <stdlib.h>

#include "sync/caller.h"

#define OWN_US UINT64_C(250000)

static void the_jobs_timeout_is_the_clusters_option(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);

    plan.timeout_us = OWN_US;

    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);

    assert_ok(rdmx_cluster_join(node, RDMX_FOREVER));
    assert_int_equal(cluster_info(node).timeout_us, OWN_US);

    struct rdmx_locks *locks = new_locks(node, host_at(0, 0), (struct rdmx_locks_opts){0});
    struct caller me = new_caller(node);
    struct rdmx_gaddr root;
    uint64_t start_us = clock_us();

    assert_fails(rdmx_cluster_lookup(node, "absent", RDMX_JOB_TIMEOUT, &root), -ETIMEDOUT);
    assert_fails(rdmx_worker_wait(me.worker, 1, RDMX_JOB_TIMEOUT, &(struct rdmx_completion){0}),
                 -ETIMEDOUT);
    assert_ok(lock(&me, locks, 0, RDMX_JOB_TIMEOUT));
    assert_fails(lock(&me, locks, 0, RDMX_JOB_TIMEOUT), -ETIMEDOUT);
    assert_true(clock_us() - start_us >= 3 * OWN_US);
}

/* The job's timeout is endless here, so a call that fell back on it would never return. */
static void zero_does_not_wait(void **state UNUSED)
{
    struct plan plan = new_plan(1, 2);

    plan.timeout_us = RDMX_FOREVER;

    struct rdmx_cluster *first = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);
    struct rdmx_cluster *second = new_node(&plan, RDMX_COMPUTE, 1);
    struct rdmx_gaddr root;

    assert_fails(rdmx_cluster_join(first, 0), -ETIMEDOUT);
    wait_while(rdmx_cluster_join(first, 0) | rdmx_cluster_join(second, 0));
    assert_fails(rdmx_cluster_lookup(first, "root", 0, &root), -ETIMEDOUT);
    assert_ok(rdmx_cluster_publish(first, "root", host_at(0, 0)));
    assert_ok(rdmx_cluster_lookup(first, "root", 0, &root));
    assert_fails(rdmx_cluster_barrier(first, 0), -ETIMEDOUT);
    assert_ok(rdmx_cluster_barrier(second, RDMX_JOB_TIMEOUT));
    wait_while(rdmx_cluster_barrier(first, 0) < 0);
}

static void a_variable_may_say_never(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);

    plan.timeout_us = 0;
    setenv("RDMX_TIMEOUT", "never", 1);

    struct rdmx_cluster *node = new_node(&plan, RDMX_COMPUTE, 0);

    unsetenv("RDMX_TIMEOUT");
    assert_int_equal(cluster_info(node).timeout_us, RDMX_FOREVER);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ONE_WAY(the_jobs_timeout_is_the_clusters_option, blocking),
        TEST(zero_does_not_wait),
        TEST(a_variable_may_say_never),
    };

    return run_job_tests(tests, argc, argv);
}
