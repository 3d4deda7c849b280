/* A job whose link flaps, on a simulator that then gives the port's address another GID index. */
#include "cluster/job.h"
#include "support/scratch.h"

static void a_worker_goes_on_after_each_flap(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    for (uint64_t value = 1; value <= 3; value++) {
        wait_while(rdmx_worker_write(worker, host_at(0, 0), &value, 8, 0, RDMX_WAIT) < 0);
        assert_int_equal(word_in(job.memory[0], host_at(0, 0)), value);
        shell("for s in down up; do rdmx sim --control \"port mlx5_0:1 $s\"; done");
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {TEST(a_worker_goes_on_after_each_flap)};

    return run_job_tests(tests, argc, argv);
}
