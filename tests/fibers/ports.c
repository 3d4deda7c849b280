/* Ports that go down under fibers, in virtual time on a simulator with three devices. */
#include "crew.h"
#include "support/control.h"

#define TIMEOUT_US UINT64_C(100000) /* well before the device gives up */

static struct job new_job_on(const char *second_memory_device, const char *compute_ports)
{
    struct job job = {.plan = new_plan(2, 1)};
    struct rdmx_cluster_opts second = node_opts(&job.plan, RDMX_MEMORY, 1);
    struct rdmx_cluster_opts compute = node_opts(&job.plan, RDMX_COMPUTE, 0);

    second.ctx = new_ctx((struct rdmx_ctx_opts){.device = second_memory_device});
    compute.ports = compute_ports;
    job.memory[0] = new_node(&job.plan, RDMX_MEMORY, 0);
    job.memory[1] = new_cluster(second);
    job.compute[0] = new_cluster(compute);
    join_all((struct rdmx_cluster *[]){job.memory[0], job.memory[1], job.compute[0]}, 3);
    return job;
}

static void block_in_vain(struct actor *self)
{
    uint64_t since = clock_us();

    assert_fails(add_one(self->worker, 1), -ETIMEDOUT);
    assert_in_range(clock_us() - since, TIMEOUT_US, 2 * TIMEOUT_US);
}

static void wait_behind_it(struct actor *self)
{
    assert_ok(rdmx_worker_faa(self->worker, host_at(1, 0), 1, NULL, self->tag, RDMX_SIGNAL));
    assert_fails(rdmx_fiber_wait(self->fiber, 1, NULL), -ECANCELED);
    assert_says("flushed behind");
}

static void work_on_meanwhile(struct actor *self)
{
    while (!self->crew->ended) {
        assert_ok(add_one(self->worker, 0));
        assert_ok(rdmx_worker_sleep(self->worker, TIMEOUT_US * 1000 / 20));
    }
}

static void a_silent_node_times_out_and_holds_up_no_other(void **state UNUSED)
{
    struct job job = new_job_on("mlx5_2", NULL);
    struct rdmx_worker *worker =
        new_worker(job.compute[0], (struct rdmx_worker_opts){.timeout_us = TIMEOUT_US});

    take_down("mlx5_2:1");
    RUN(worker, NULL, 3, block_in_vain, wait_behind_it, work_on_meanwhile);
    assert_true(word_in(job.memory[0], host_at(0, 0)) >= 15);
}

#define MOVERS 6

static const char *port_of(const struct rdmx_worker *worker)
{
    return strcmp(ctx_info(rdmx_worker_ctx(worker)).device, "mlx5_1") == 0 ? "mlx5_1:1"
                                                                           : "mlx5_2:1";
}

/* Through borrowed memory, the fiber's bounce buffer, and the allocator's own. */
static int copy_through_a_block(struct actor *self, uint64_t value)
{
    struct rdmx_gaddr block;
    uint64_t copy = 0;
    int rc = rdmx_worker_alloc(self->worker, self->index % 2, RDMX_HOST, 8192, 0, &block);

    self->words[0] = value;
    if (rc == 0)
        rc = rdmx_worker_write(self->worker, block, self->words, 1024, 0, RDMX_WAIT);
    if (rc == 0)
        rc = rdmx_worker_read(self->worker, &copy, block, 8, 0, RDMX_WAIT);
    assert_true(rc < 0 || copy == value);
    return rc;
}

static void move_with_the_worker(struct actor *self)
{
    unsigned *failures = self->shared, mine = 0;

    for (uint64_t round = 0; round < 6; round++) {
        if (self->index == 0 && round == 2)
            take_down(port_of(self->worker));
        while (copy_through_a_block(self, self->tag << 8 | round) < 0)
            assert_true(++mine <= 2);
    }
    *failures += mine;
}

static void fibers_and_their_buffers_move_to_another_port(void **state UNUSED)
{
    struct job job = new_job_on("mlx5_0", "mlx5_1,mlx5_2");
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    const char *first = port_of(worker);
    unsigned failures = 0;

    RUN(worker, &failures, MOVERS, move_with_the_worker);
    assert_int_not_equal(failures, 0);
    assert_string_not_equal(port_of(worker), first);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_silent_node_times_out_and_holds_up_no_other),
        TEST(fibers_and_their_buffers_move_to_another_port),
    };

    return run_job_tests(tests, argc, argv);
}
