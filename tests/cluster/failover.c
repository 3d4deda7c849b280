/* Workers on several ports, under a simulator with three devices. Memory nodes use mlx5_0. */
#include <stdio.h>
#include <stdlib.h>

#include "cluster/split.h"
#include "support/control.h"
#include "support/rng.h"

#define NODES   2
#define WORKERS 4
#define WINDOW  8
#define PORTS   "mlx5_1,mlx5_2:1" /* two ports of one device, and one of another */

static const char *const ports[] = {"mlx5_1:1", "mlx5_1:2", "mlx5_2:1"};

/* The index in ports[]. */
static size_t port_of(const struct rdmx_worker *worker)
{
    struct rdmx_ctx_info info = ctx_info(rdmx_worker_ctx(worker));
    char name[80];

    snprintf(name, sizeof(name), "%s:%u", info.device, info.port);
    for (size_t i = 0; i < COUNT_OF(ports); i++)
        if (strcmp(name, ports[i]) == 0)
            return i;
    fail_at(HERE, "the worker is on %s", name);
}

static struct job new_spread_job(void)
{
    struct job job = {.plan = new_plan(NODES, 1)};
    struct rdmx_cluster_opts opts = node_opts(&job.plan, RDMX_COMPUTE, 0);

    opts.ports = PORTS;
    for (int i = 0; i < NODES; i++)
        job.memory[i] = new_node(&job.plan, RDMX_MEMORY, i);
    job.compute[0] = new_cluster(opts);
    join_all((struct rdmx_cluster *[]){job.memory[0], job.memory[1], job.compute[0]}, 3);
    return job;
}

/* Take the worker's port down, and have it find out. */
static void cut_off(struct rdmx_worker *worker)
{
    take_down(ports[port_of(worker)]);
    assert_fails(add_one(worker, 0), -EHOSTUNREACH);
}

static void workers_spread_over_the_ports_and_again_when_one_fails(void **state UNUSED)
{
    struct job job = new_spread_job();
    struct rdmx_worker *workers[6];
    int before[COUNT_OF(ports)] = {0}, after[COUNT_OF(ports)] = {0};

    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        workers[i] = plain_worker(job.compute[0]);
        before[port_of(workers[i])]++;
    }
    assert_memory_equal(before, ((int[]){2, 2, 2}), sizeof(before));
    take_down(ports[0]);
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        if (port_of(workers[i]) == 0)
            assert_fails(add_one(workers[i], 1), -EHOSTUNREACH);
        assert_ok(add_one(workers[i], 1));
        after[port_of(workers[i])]++;
    }
    assert_memory_equal(after, ((int[]){0, 3, 3}), sizeof(after));
    assert_int_equal(word_in(job.memory[1], host_at(1, 0)), COUNT_OF(workers));
}

static void buffers_allocation_and_counters_outlast_each_move(void **state UNUSED)
{
    struct job job = new_spread_job();
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    uint64_t *scratch = rdmx_worker_scratch(worker), *early = added_buffer(job.compute[0], 0);
    struct rdmx_gaddr addr;

    assert_ok(rdmx_worker_read(worker, early, host_at(0, 0), 8, 0, RDMX_WAIT));
    for (uint64_t round = 1; round < COUNT_OF(ports); round++) {
        uint64_t *late = added_buffer(job.compute[0], 0), copy = 0;
        struct rdmx_gxfer reads[] = {{early, host_at(0, 8), 8, 0}, {late, host_at(1, 8), 8, 0}};
        struct iovec piece = {scratch, 1024};

        cut_off(worker);

        uint64_t operations = worker_counters(worker).operations;

        scratch[0] = round;
        assert_ok(rdmx_worker_writev(worker, host_at(0, 8), &piece, 1, 0, RDMX_WAIT));
        assert_ok(rdmx_worker_write(worker, host_at(1, 8), scratch, 1024, 0, RDMX_WAIT));
        assert_ok(rdmx_worker_read_many(worker, reads, 2, 0, RDMX_WAIT));
        assert_ok(rdmx_worker_read(worker, &copy, host_at(1, 8), 8, 0, RDMX_WAIT));
        assert_true(*early == round && *late == round && copy == round);
        assert_int_equal(worker_counters(worker).operations, operations + 5);
        assert_ok(rdmx_worker_alloc(worker, (uint32_t)round - 1, RDMX_HOST, 64, 0, &addr));
    }
    assert_ptr_equal(rdmx_worker_scratch(worker), scratch);
}

static void what_was_in_flight_is_unknown_and_is_polled_before_the_move(void **state UNUSED)
{
    struct job job = new_spread_job();
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    size_t first = port_of(worker);
    struct rdmx_completion done[2];

    take_down(ports[first]);
    assert_ok(rdmx_worker_faa(worker, host_at(1, 0), 1, NULL, 0, 0));
    assert_ok(rdmx_worker_submit(worker));
    assert_ok(rdmx_worker_faa(worker, host_at(1, 0), 1, NULL, 1, 0));
    done[0] = next_completion(worker);
    assert_fails(add_one(worker, 0), -EAGAIN);
    done[1] = next_completion(worker);
    assert_true(done[0].tag == 0 && done[1].tag == 1);
    assert_ok(add_one(worker, 1));
    assert_int_not_equal(port_of(worker), first);
    assert_int_equal(word_in(job.memory[1], host_at(1, 0)), 1);

    /* Their QP is gone by now. */
    assert_true(rdmx_completion_check(&done[0]) < 0 && rdmx_completion_check(&done[1]) < 0);
    assert_int_equal(done[0].outcome, RDMX_UNKNOWN);
    assert_int_equal(done[1].outcome, RDMX_NOT_EXECUTED);
}

static void with_no_port_up_a_worker_is_refused_until_one_returns(void **state UNUSED)
{
    take_down(ports[2]);

    struct job job = new_spread_job();
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    uint64_t *words = added_buffer(job.compute[0], 0);

    take_down(ports[!port_of(worker)]);
    cut_off(worker);
    assert_fails(add_one(worker, 0), -ENETDOWN);
    assert_fails(rdmx_worker_room(worker, 0), -ENETDOWN);
    assert_fails(rdmx_worker_open(job.compute[0], NULL, &(struct rdmx_worker *){NULL}), -ENETDOWN);

    /* This one was down from the start, and has yet to learn of the region. */
    release((void *)ports[2]);
    assert_ok(add_one(worker, 0));
    assert_ok(rdmx_worker_read(worker, words, host_at(0, 0), 8, 0, RDMX_WAIT));
    assert_int_equal(*words, 1);
    assert_int_equal(port_of(worker), 2);
}

static void a_worker_whose_port_is_up_stays_there(void **state UNUSED)
{
    struct job job = new_spread_job();
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    size_t first = port_of(worker);

    cut_off(worker);
    release((void *)ports[first]);
    assert_ok(add_one(worker, 0));

    /* Memory nodes do not fail over. */
    take_down("mlx5_0:1");
    for (int i = 0; i < 2; i++)
        assert_fails(add_one(worker, 0), -EHOSTUNREACH);
    assert_int_equal(port_of(worker), first);
}

static void a_nodes_own_host_space_is_a_local_buffer_on_every_port(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);
    int on_own_context = 0;

    opts.ports = "*";

    struct rdmx_cluster *node = new_cluster(opts);
    uint64_t *words = rdmx_mr_local(rdmx_cluster_mr(node, RDMX_HOST), RDMX_HOST_START).addr;

    join_all(&node, 1);
    for (uint64_t i = 0; i < 6; i++) {
        struct rdmx_worker *worker = plain_worker(node);

        assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, &words[1], 0, 0));
        assert_ok(rdmx_worker_drain(worker));
        assert_int_equal(words[1], i);
        on_own_context += rdmx_worker_ctx(worker) == cluster_info(node).ctx;
    }
    assert_int_equal(on_own_context, 1);
}

struct tally {
    uint64_t posted;
    uint64_t ended;
    uint64_t by_outcome[NODES][RDMX_UNKNOWN + 1];
};

static void collect(struct rdmx_worker *worker, struct tally *tally)
{
    struct rdmx_completion done;

    while (rdmx_worker_poll(worker, 1, &done) == 1) {
        tally->ended++;
        tally->by_outcome[done.peer][done.outcome]++;
    }
}

static void post_some(struct rdmx_worker *worker, struct rng *rng, struct tally *tally)
{
    for (uint64_t since = clock_us(), left = WINDOW; left > 0; keep_waiting(since)) {
        struct rdmx_gaddr counter = host_at((uint32_t)rng_below(rng, NODES), 0);
        int rc = rdmx_worker_faa(worker, counter, 1, NULL, 0, RDMX_SIGNAL);

        if (rc == -EAGAIN) {
            collect(worker, tally);
            continue;
        }
        assert_ok(rc);
        tally->posted++;
        left--;
    }
    assert_ok(rdmx_worker_submit(worker));
}

static void counters_end_within_what_the_outcomes_allow(void **state UNUSED)
{
    struct job job = new_spread_job();
    struct rdmx_worker *workers[WORKERS];
    struct rng rng = rng_open(0);
    struct tally tally = {0};
    const char *down = NULL;

    for (int i = 0; i < WORKERS; i++)
        workers[i] = plain_worker(job.compute[0]);
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < WORKERS; i++)
            post_some(workers[i], &rng, &tally);
        if (down)
            release((void *)down);
        down = ports[port_of(workers[rng_below(&rng, WORKERS)])];
        take_down(down);
        for (int i = 0; i < WORKERS; i++)
            post_some(workers[i], &rng, &tally);
        for (uint64_t since = clock_us(); tally.ended < tally.posted; keep_waiting(since))
            for (int i = 0; i < WORKERS; i++)
                collect(workers[i], &tally);
    }
    assert_int_equal(tally.ended, tally.posted);
    for (uint32_t node = 0; node < NODES; node++) {
        uint64_t done = tally.by_outcome[node][RDMX_DONE];
        uint64_t unknown = tally.by_outcome[node][RDMX_UNKNOWN];

        assert_true(done > 0 && unknown > 0);
        assert_in_range(word_in(job.memory[node], host_at(node, 0)), done, done + unknown);
    }
    for (int i = 0; i < WORKERS; i++)
        assert_ok(add_one(workers[i], 0));
}

static void the_variable_names_ports_that_must_exist_except_on_shm(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_COMPUTE, 0), on_shm = opts;
    struct rdmx_cluster *cluster;

    on_shm.ctx = new_ctx((struct rdmx_ctx_opts){.device = "shm"});
    setenv("RDMX_PORTS", "mlx5_*, mlx5_1:3", 1);
    new_cluster(on_shm);

    int rc = rdmx_cluster_open(&opts, &cluster);

    unsetenv("RDMX_PORTS");
    assert_returns(rc, -ENODEV);
    assert_says("\"mlx5_1:3\" names no port");

    take_down(ports[2]);
    opts.ports = ports[2];
    assert_fails(rdmx_cluster_open(&opts, &cluster), -ENETDOWN);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(workers_spread_over_the_ports_and_again_when_one_fails),
        TEST(buffers_allocation_and_counters_outlast_each_move),
        TEST(what_was_in_flight_is_unknown_and_is_polled_before_the_move),
        TEST(with_no_port_up_a_worker_is_refused_until_one_returns),
        TEST(a_worker_whose_port_is_up_stays_there),
        TEST(a_nodes_own_host_space_is_a_local_buffer_on_every_port),
        TEST(counters_end_within_what_the_outcomes_allow),
        TEST(the_variable_names_ports_that_must_exist_except_on_shm),
    };

    setenv("RDMX_DEVICE", "mlx5_0:1", 1);
    /* So that a QP on a port that is down gives up soon. */
    setenv("RDMX_ACK_TIMEOUT_US", "4000", 1);
    return run_job_tests(tests, argc, argv);
}
