/* Failed operations, and nodes that die, fall silent or are revoked. */
#include <signal.h>
#include <unistd.h>

#include "cluster/split.h"

static void the_operation_after_a_failed_one_connects_again(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    void *bad = read_only_buffer(job.compute[0]);

    for (uint32_t i = 0; i < 4; i++) {
        assert_fails(rdmx_worker_read(worker, bad, host_at(i % 2, 0), 8, 0, RDMX_WAIT), -EFAULT);
        assert_ok(add_one(worker, 0));
        assert_ok(add_one(worker, 1));
    }
    assert_int_equal(word_in(job.memory[1], host_at(1, 0)), 4);
}

static void nothing_runs_behind_a_failure_that_was_not_polled(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    void *bad = read_only_buffer(job.compute[0]), *good = rdmx_worker_scratch(worker);

    assert_ok(rdmx_worker_read(worker, bad, host_at(0, 0), 8, 1, 0));
    assert_ok(rdmx_worker_read(worker, good, host_at(0, 0), 8, 2, 0));
    assert_fails(rdmx_worker_drain(worker), -EFAULT);
    assert_fails(add_one(worker, 0), -EAGAIN);
    assert_says("poll");
    check_failed(next_completion(worker), 1, -EFAULT, HERE);
    assert_fails(add_one(worker, 0), -EAGAIN);
    check_failed(next_completion(worker), 2, -ECANCELED, HERE);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 0);
    assert_ok(add_one(worker, 0));
}

static void work_queued_on_a_stopped_connection_is_not_lost_in_silence(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    void *bad = read_only_buffer(job.compute[0]);

    assert_ok(rdmx_worker_read(worker, bad, host_at(0, 0), 8, 8, 0));
    assert_ok(rdmx_worker_submit(worker));
    if (on_shm(job.compute[0]) || on_tcp(job.compute[0]))
        skip(); /* the read has failed by now, so nothing is queued behind it */
    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, 9, 0));
    check_failed(next_completion(worker), 8, -EFAULT, HERE);
    assert_fails(add_one(worker, 0), -EAGAIN);
    assert_int_equal(check_failed(next_completion(worker), 9, -ECANCELED, HERE).outcome,
                     RDMX_NOT_EXECUTED);
    assert_ok(add_one(worker, 0));
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 1);
}

static void a_batch_that_fails_on_one_node_never_succeeds(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    void *bad = read_only_buffer(job.compute[0]), *good = rdmx_worker_scratch(worker);
    struct rdmx_gxfer batch[] = {
        {bad, host_at(1, 0), 8, 0}, {good, host_at(1, 0), 8, 0}, {good, host_at(0, 0), 8, 0}};
    struct rdmx_completion done;

    assert_fails(rdmx_worker_read_many(worker, batch, 3, 7, RDMX_WAIT), -EFAULT);
    assert_says("with tag 7 ");
    assert_ok(rdmx_worker_read_many(worker, batch, 3, 8, RDMX_SIGNAL));
    assert_fails(rdmx_worker_drain(worker), -EFAULT);
    assert_int_equal(check_failed(next_completion(worker), 8, -EFAULT, HERE).peer, 1);
    while (rdmx_worker_poll(worker, 1, &done) == 1)
        check_failed(done, 8, -ECANCELED, HERE);
    assert_ok(rdmx_worker_read_many(worker, batch + 1, 2, 0, RDMX_WAIT));
}

static void a_batch_queued_behind_a_failure_can_be_polled(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    void *bad = read_only_buffer(job.compute[0]), *good = rdmx_worker_scratch(worker);
    struct rdmx_gxfer batch[] = {{good, host_at(0, 0), 8, 0}, {good, host_at(1, 0), 8, 0}};

    assert_ok(rdmx_worker_read(worker, bad, host_at(0, 0), 8, 8, 0));
    assert_ok(rdmx_worker_submit(worker));
    if (on_shm(job.compute[0]) || on_tcp(job.compute[0]))
        skip(); /* the read has failed by now, so nothing is queued behind it */
    assert_ok(rdmx_worker_read_many(worker, batch, 2, 9, RDMX_SIGNAL));
    check_failed(next_completion(worker), 8, -EFAULT, HERE);
    assert_fails(add_one(worker, 0), -EAGAIN);
    check_failed(next_completion(worker), 9, -ECANCELED, HERE);
    assert_ok(add_one(worker, 0));
}

static void a_connection_that_cannot_be_made_fails_the_open(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY, 0);
    struct rdmx_cluster *compute = new_node(&plan, RDMX_COMPUTE, 0);

    if (on_shm(compute) || on_tcp(compute))
        skip();
    opts.ctx = new_ctx((struct rdmx_ctx_opts){.device = "tcp:127.0.0.1"});
    join_all((struct rdmx_cluster *[]){new_cluster(opts), compute}, 2);
    assert_fails(rdmx_worker_open(compute, NULL, &(struct rdmx_worker *){NULL}), -ENETUNREACH);
    assert_says("RDMX_DEVICE");
}

static void a_dead_memory_node_is_named_and_the_other_stays_usable(void **state UNUSED)
{
    struct split s = new_split(1, PATIENCE_US);
    struct rdmx_worker *worker = plain_worker(s.compute[0]);
    struct rdmx_gaddr addr;

    assert_ok(add_one(worker, 1));
    peer_kill(s.peer);
    assert_int_equal(await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_DEAD).pid, s.pid);
    await_event(s.memory, RDMX_MEMORY, 1, RDMX_DEAD);

    /* The kernel may take a moment longer to destroy the process's QPs than its sockets. */
    wait_while(add_one(worker, 1) == 0);
    assert_fails(add_one(worker, 1), -EHOSTDOWN);
    assert_says("memory node 1");
    assert_ok(add_one(worker, 0));
    assert_ok(add_one(plain_worker(s.compute[0]), 0));
    for (int i = 0; i < 2; i++) {
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &addr));
        assert_int_equal(rdmx_gaddr_node(addr), 0);
    }
}

/* Each shm context is a file of its own, whose memory stays while anybody maps it. */
static void an_operation_on_any_node_unmaps_a_dead_one(void **state UNUSED)
{
    struct split s = new_split(1, PATIENCE_US);

    if (!on_shm(s.compute[0]))
        skip();

    struct rdmx_worker *worker = plain_worker(s.compute[0]);

    assert_ok(add_one(worker, 0));
    assert_ok(add_one(worker, 1));

    int before = count_mappings("/memfd:");

    peer_kill(s.peer);
    await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_DEAD);
    assert_ok(add_one(worker, 0));
    assert_int_equal(count_mappings("/memfd:"), before - 2); /* its directory and its memory */
    assert_fails(add_one(worker, 1), -EHOSTDOWN);
}

/* On a loaded machine, a short failure timeout can make any node silent for a moment. */
static void add_one_soon(struct rdmx_worker *worker, uint32_t node)
{
    int rc;

    wait_while((rc = add_one(worker, node)) == -ETIMEDOUT);
    assert_ok(rc);
}

static void a_stopped_node_is_silent_not_dead_and_comes_back(void **state UNUSED)
{
    struct split s = new_split(1, QUICK_US);

    stop_process(s.pid);
    await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_SILENT);

    struct rdmx_worker *worker =
        new_worker(s.compute[0], (struct rdmx_worker_opts){.timeout_us = 2000000});

    assert_fails(add_one(worker, 1), -ETIMEDOUT);
    assert_says("memory node 1");
    add_one_soon(worker, 0);
    kill(s.pid, SIGCONT);
    await_event(s.compute[0], RDMX_MEMORY, 1, RDMX_ALIVE);
    add_one_soon(worker, 1);
}

static void opening_a_worker_waits_for_a_stopped_node_only_until_it_is_silent(void **state UNUSED)
{
    struct split s = new_split(1, QUICK_US);

    stop_process(s.pid);
    alarm(PATIENCE_US / 1000000);

    struct rdmx_worker *worker =
        new_worker(s.compute[0], (struct rdmx_worker_opts){.timeout_us = RDMX_FOREVER});

    alarm(0);
    add_one_soon(worker, 0);
    kill(s.pid, SIGCONT);
}

static void a_cluster_outlives_the_handle_of_its_context(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster *memory = new_node(&plan, RDMX_MEMORY, 0);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_COMPUTE, 0);

    opts.ctx = new_ctx((struct rdmx_ctx_opts){0});

    struct rdmx_cluster *compute = new_cluster(opts);

    release(opts.ctx);
    join_all((struct rdmx_cluster *[]){memory, compute}, 2);
    assert_ok(add_one(plain_worker(compute), 0));
}

static void a_death_ends_a_barrier_and_a_restart_takes_the_rank(void **state UNUSED)
{
    struct split s = new_victim(new_plan(1, 2));
    struct rdmx_cluster *restarted = new_node(&s.plan, RDMX_COMPUTE, ANY_RANK);
    struct rdmx_member member;

    assert_fails(rdmx_cluster_barrier(s.compute[0], TURN_US), -ETIMEDOUT);
    peer_kill(s.peer);
    assert_fails(rdmx_cluster_barrier(s.compute[0], RDMX_JOB_TIMEOUT), -EHOSTDOWN);
    assert_says("compute node 1");
    assert_says("died");

    uint32_t dead = await_event(s.compute[0], RDMX_COMPUTE, 1, RDMX_DEAD).id;

    assert_ok(rdmx_cluster_revoke(s.compute[0], dead, RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_join(restarted, RDMX_JOB_TIMEOUT));
    assert_int_equal(cluster_info(restarted).compute_rank, 1);
    assert_int_equal(cluster_info(restarted).id, 4);
    assert_ok(rdmx_cluster_member(restarted, dead, &member));
    assert_int_equal(member.state, RDMX_DEAD);
    assert_ok(add_one(plain_worker(restarted), 0));
    assert_fails(rdmx_cluster_barrier(restarted, TURN_US), -ETIMEDOUT);
    assert_ok(rdmx_cluster_barrier(s.compute[0], RDMX_JOB_TIMEOUT));
}

static void a_job_whose_last_node_died_ends_after_the_timeout(void **state UNUSED)
{
    struct plan plan = new_plan(1, 2);

    plan.timeout_us = QUICK_US;

    struct split s = new_victim(plan);

    peer_kill(s.peer);
    release(s.compute[0]);
    assert_fails(rdmx_cluster_serve(s.memory, PATIENCE_US), -EHOSTDOWN);
    assert_says("compute node 1");
}

static void stay_in_section(void *state, void *arg UNUSED)
{
    assert_true(rdmx_worker_enter(plain_worker(*(struct rdmx_cluster **)state)) >= 0);
}

static void a_reader_that_died_holds_no_retired_memory_back(void **state UNUSED)
{
    const uint64_t len = NODE_BYTES - RDMX_HOST_START;
    struct split s = new_victim(new_plan(1, 2));
    struct rdmx_worker *worker = plain_worker(s.compute[0]);
    struct rdmx_gaddr all;

    peer_call(s.peer, stay_in_section, NULL, 0);
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &all));
    assert_ok(rdmx_worker_retire(worker, all, len));
    peer_kill(s.peer);
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &all));
}

static void a_revoked_process_reaches_no_memory(void **state UNUSED)
{
    struct job job = new_job(2, 2);
    struct rdmx_worker *victim = plain_worker(job.compute[1]), *idle = plain_worker(job.compute[1]);
    uint32_t id = cluster_info(job.compute[1]).id;

    assert_ok(add_one(victim, 1));
    assert_fails(rdmx_cluster_revoke(job.compute[0], 1, RDMX_JOB_TIMEOUT), -ESRCH);
    if (on_shm(job.compute[0])) {
        assert_fails(rdmx_cluster_revoke(job.compute[0], id, RDMX_JOB_TIMEOUT), -EBUSY);
        assert_ok(add_one(victim, 1));
        return;
    }
    assert_ok(rdmx_cluster_revoke(job.compute[0], id, RDMX_JOB_TIMEOUT));
    assert_int_not_equal(add_one(victim, 1), 0);
    assert_int_equal(word_in(job.memory[1], host_at(1, 0)), 1);

    /* This answer follows the news of its revocation on the same link. */
    assert_fails(rdmx_cluster_barrier(job.compute[1], RDMX_JOB_TIMEOUT), -EPERM);
    assert_fails(add_one(victim, 1), -EKEYREVOKED);
    assert_fails(add_one(idle, 1), -EKEYREVOKED);
    assert_fails(rdmx_worker_open(job.compute[1], NULL, &(struct rdmx_worker *){NULL}),
                 -EKEYREVOKED);
    assert_int_equal(await_event(job.compute[0], RDMX_COMPUTE, 1, RDMX_REVOKED).id, id);
    assert_ok(add_one(plain_worker(job.compute[0]), 1));
}

static void a_revocation_waits_for_every_memory_node(void **state UNUSED)
{
    struct split s = new_split(1, QUICK_US);
    uint32_t id = cluster_info(s.compute[1]).id;

    if (on_shm(s.compute[0]))
        skip();
    stop_process(s.pid);
    assert_fails(rdmx_cluster_revoke(s.compute[0], id, 3 * QUICK_US), -ETIMEDOUT);
    assert_says("memory node 1");
    kill(s.pid, SIGCONT);
    assert_ok(rdmx_cluster_revoke(s.compute[0], id, RDMX_JOB_TIMEOUT));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(the_operation_after_a_failed_one_connects_again),
        TEST(nothing_runs_behind_a_failure_that_was_not_polled),
        TEST(work_queued_on_a_stopped_connection_is_not_lost_in_silence),
        TEST(a_batch_that_fails_on_one_node_never_succeeds),
        TEST(a_batch_queued_behind_a_failure_can_be_polled),
        TEST(a_connection_that_cannot_be_made_fails_the_open),
        TEST(a_dead_memory_node_is_named_and_the_other_stays_usable),
        TEST(an_operation_on_any_node_unmaps_a_dead_one),
        TEST(a_stopped_node_is_silent_not_dead_and_comes_back),
        TEST(opening_a_worker_waits_for_a_stopped_node_only_until_it_is_silent),
        TEST(a_cluster_outlives_the_handle_of_its_context),
        TEST(a_death_ends_a_barrier_and_a_restart_takes_the_rank),
        TEST(a_job_whose_last_node_died_ends_after_the_timeout),
        TEST(a_reader_that_died_holds_no_retired_memory_back),
        TEST(a_revoked_process_reaches_no_memory),
        TEST(a_revocation_waits_for_every_memory_node),
    };

    return run_job_tests(tests, argc, argv);
}
