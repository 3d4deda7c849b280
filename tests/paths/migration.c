/*
 * Path migration, under a simulator with two devices of two ports. Initiators use mlx5_1, and
 * targets and memory nodes mlx5_0. With an argument: on a device where it has to be refused.
 */
#include <stdlib.h>

#include "cluster/job.h"
#include "support/control.h"
#include "support/pair.h"

#define WINDOW 16

static const char *const near[] = {"mlx5_1:1", "mlx5_1:2"}, *const far[] = {"mlx5_0:1", "mlx5_0:2"};

static struct rdmx_ctx *open_on(const char *port, bool migrates)
{
    return new_ctx(
        (struct rdmx_ctx_opts){.device = port, .flags = migrates ? RDMX_CTX_MIGRATE : 0});
}

static struct end open_end(const char *port, bool migrates, unsigned type)
{
    struct end end = {.ctx = open_on(port, migrates)};

    end.mr = new_mr(end.ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL);
    end.cq = new_cq(end.ctx, (struct rdmx_cq_opts){0});
    end.qp = new_qp(end.cq, (struct rdmx_qp_opts){.type = type});
    return end;
}

/* Additions of one, which must fetch the numbers from zero on: none lost, none twice. */
struct load {
    struct end initiator, target;
    struct rdmx_worker *worker; /* in place of those */
    uint64_t *results;
    uint64_t posted, completed, sum;
};

static struct load open_load(bool near_migrates, bool far_migrates, bool xrc)
{
    struct load load = {
        .initiator = open_end(near[0], near_migrates, xrc ? RDMX_QP_XRC_INITIATOR : RDMX_QP_RC),
        .target = open_end(far[0], far_migrates, xrc ? RDMX_QP_XRC_TARGET : RDMX_QP_RC),
    };
    struct rdmx_qp_addr addr;

    load.results = rdmx_mr_local(load.initiator.mr, 0).addr;
    connect_both(load.initiator.qp, load.target.qp);
    if (!xrc)
        return load;
    load.target.srq = new_srq(load.target.ctx, (struct rdmx_srq_opts){.xrc_cq = load.target.cq});
    assert_ok(rdmx_srq_pack(load.target.srq, &addr));
    assert_ok(rdmx_qp_set_peer(load.initiator.qp, 0, new_ah(load.initiator.ctx, &addr)));
    return load;
}

static void post_one(struct load *load)
{
    uint64_t tag = load->posted++, *old = &load->results[tag % WINDOW];

    if (load->worker) {
        assert_ok(rdmx_worker_faa(load->worker, host_at(0, 0), 1, old, tag, RDMX_SIGNAL));
        assert_ok(rdmx_worker_submit(load->worker));
        return;
    }
    assert_ok(rdmx_qp_faa(load->initiator.qp, rdmx_mr_remote(load->target.mr, 0), 1,
                          rdmx_mr_local_at(load->initiator.mr, old), tag, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(load->initiator.qp));
}

static void complete_one(struct load *load)
{
    check_done(load->worker ? next_completion(load->worker)
                            : take_completion(load->initiator.cq, HERE),
               load->completed, RDMX_OP_FAA, HERE);
    load->sum += load->results[load->completed++ % WINDOW];
}

/* Get through some windows' worth, and leave a whole one in flight. */
static void run(struct load *load)
{
    for (uint64_t end = load->posted + 4 * WINDOW; load->posted != end; post_one(load))
        if (load->posted - load->completed == WINDOW)
            complete_one(load);
}

static void finish(struct load *load)
{
    while (load->completed != load->posted)
        complete_one(load);
    assert_int_equal(load->sum, load->posted * (load->posted - 1) / 2);
}

static void run_until_armed(struct load *load)
{
    for (uint64_t since = clock_us(); qp_info(load->initiator.qp).alt_path != RDMX_ALT_ARMED ||
                                      qp_info(load->target.qp).alt_path != RDMX_ALT_ARMED;
         run(load))
        keep_waiting(since);
}

/* Lose in turn the port that @end is on, and get it back. */
static void lose_each_port(struct load *load, const struct end *end, const char *const ports[2])
{
    for (int loss = 0; loss < 4; loss++) {
        run_until_armed(load);
        run(load);

        uint32_t port = qp_info(end->qp).port;

        take_down(ports[port - 1]);
        run(load);
        assert_int_equal(qp_info(end->qp).port, 3 - port);
        assert_int_equal(qp_info(end->qp).alt_path, RDMX_ALT_NONE);
        release((void *)ports[port - 1]);
    }
}

static void a_pair_outlives_each_port_of_either_end(void **state UNUSED)
{
    for (int xrc = 0; xrc < 2; xrc++) {
        struct load load = open_load(true, true, xrc);

        lose_each_port(&load, &load.initiator, near);
        lose_each_port(&load, &load.target, far);
        finish(&load);
    }
}

static void one_end_with_a_second_port_is_enough(void **state UNUSED)
{
    struct load load = open_load(false, true, false);

    assert_int_equal(ctx_info(load.initiator.ctx).alt_port, 0);
    assert_int_equal(ctx_info(load.target.ctx).alt_port, 2);
    lose_each_port(&load, &load.target, far);
    assert_int_equal(qp_info(load.initiator.qp).port, 1);
    finish(&load);

    load = open_load(true, false, false);
    lose_each_port(&load, &load.initiator, near);
    finish(&load);
}

static int add_one(const struct load *load)
{
    return rdmx_qp_faa(load->initiator.qp, rdmx_mr_remote(load->target.mr, 8), 1,
                       rdmx_mr_local(load->initiator.mr, 1024), 0, RDMX_WAIT);
}

static void unasked_a_pair_has_one_path_and_no_thread(void **state UNUSED)
{
    int threads = count_entries("/proc/self/task");
    struct load load = open_load(false, false, false);

    assert_ok(add_one(&load));
    assert_int_equal(qp_info(load.initiator.qp).alt_path, RDMX_ALT_NONE);
    assert_int_equal(count_entries("/proc/self/task"), threads);
    take_down(far[0]);
    assert_fails(add_one(&load), -EHOSTUNREACH);
}

static void with_both_ports_lost_it_fails_and_starts_again_on_the_first_back(void **state UNUSED)
{
    struct load load = open_load(false, true, false);

    assert_ok(add_one(&load));
    take_down(far[0]);
    take_down(far[1]);
    assert_fails(add_one(&load), -EHOSTUNREACH);

    release((void *)far[1]);
    assert_ok(rdmx_qp_reset(load.initiator.qp));
    assert_ok(rdmx_qp_reset(load.target.qp));
    connect_both(load.initiator.qp, load.target.qp);
    assert_int_equal(qp_info(load.target.qp).port, 2);
    run(&load);
    release((void *)far[0]);
    lose_each_port(&load, &load.target, far);
    finish(&load);
}

static struct rdmx_event next_event(struct rdmx_ctx *ctx, int fd)
{
    struct rdmx_event event;

    assert_true(turns_readable(fd, PATIENCE_US));
    assert_returns(rdmx_ctx_poll_event(ctx, &event), 1);
    return event;
}

static void events_still_reach_the_user_in_order(void **state UNUSED)
{
    struct end first = open_end(near[0], false, RDMX_QP_RC);
    int fd = rdmx_ctx_event_fd(first.ctx); /* from before there is a thread */
    struct load load = {.initiator = first, .target = open_end(far[0], true, RDMX_QP_RC)};
    struct rdmx_ctx *ctx = load.target.ctx;
    struct rdmx_event event;

    load.results = rdmx_mr_local(first.mr, 0).addr;
    connect_both(load.initiator.qp, load.target.qp);
    run_until_armed(&load);
    take_down(far[0]);
    run(&load);
    release((void *)far[0]);
    run_until_armed(&load);
    take_down(far[1]);
    run(&load);
    finish(&load);

    event = next_event(first.ctx, fd);
    assert_true(event.type == RDMX_EVENT_MIGRATED && event.qp == first.qp);
    fd = rdmx_ctx_event_fd(ctx);
    event = next_event(ctx, fd);
    assert_true(event.type == RDMX_EVENT_PORT_DOWN && event.port == 1);
    event = next_event(ctx, fd);
    assert_true(event.type == RDMX_EVENT_MIGRATED && event.qp == load.target.qp && event.port == 2);
    event = next_event(ctx, fd);
    assert_true(event.type == RDMX_EVENT_PORT_UP && event.port == 1);
    event = next_event(ctx, fd);
    assert_true(event.type == RDMX_EVENT_PORT_DOWN && event.port == 2);
    assert_int_equal(next_event(ctx, fd).type, RDMX_EVENT_MIGRATED);
    assert_false(turns_readable(fd, QUIET_US));
}

static void closing_leaves_no_thread_or_descriptor(void **state)
{
    int threads = count_entries("/proc/self/task"), fds = count_entries("/proc/self/fd");
    struct load load = open_load(true, true, false);

    assert_int_equal(count_entries("/proc/self/task"), threads + 2);
    assert_true(rdmx_ctx_event_fd(load.target.ctx) >= 0);
    release_all(state);
    assert_int_equal(count_entries("/proc/self/fd"), fds);
    wait_while(count_entries("/proc/self/task") != threads);
}

/* Only the memory node knows of a second port. */
static struct job open_job(enum rdmx_transport transport)
{
    struct job job = {.plan = new_plan(1, 1)};
    struct rdmx_cluster_opts memory = node_opts(&job.plan, RDMX_MEMORY, 0);
    struct rdmx_cluster_opts compute = node_opts(&job.plan, RDMX_COMPUTE, 0);

    memory.ctx = open_on(far[0], true);
    compute.ctx = open_on(near[0], false);
    memory.transport = compute.transport = transport;
    job.memory[0] = new_cluster(memory);
    job.compute[0] = new_cluster(compute);
    join_all((struct rdmx_cluster *[]){job.memory[0], job.compute[0]}, 2);
    return job;
}

/* An event is handed out only once the paths that it calls for are loaded. */
static void await_event_of(struct rdmx_cluster *node, enum rdmx_event_type type)
{
    struct rdmx_ctx *ctx = cluster_info(node).ctx;

    while (next_event(ctx, rdmx_ctx_event_fd(ctx)).type != type)
        continue;
}

static void a_job_outlives_each_link_of_its_memory_node(void **state UNUSED)
{
    struct job job = open_job(RDMX_TRANSPORT_RC);
    struct load load = {.worker = plain_worker(job.compute[0])};

    load.results = rdmx_worker_scratch(load.worker);
    for (int loss = 0; loss < 4; loss++) {
        run(&load);
        take_down(far[loss % 2]);
        run(&load);

        struct rdmx_worker *late = plain_worker(job.compute[0]);

        assert_ok(rdmx_worker_faa(late, host_at(0, 8), 1, NULL, 0, RDMX_WAIT));
        release(late);
        release((void *)far[loss % 2]);
        await_event_of(job.memory[0], RDMX_EVENT_PORT_UP);
        await_event_of(job.compute[0], RDMX_EVENT_MIGRATED);
    }
    finish(&load);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), load.posted);
    assert_int_equal(word_in(job.memory[0], host_at(0, 8)), 4);
}

static void over_dc_a_worker_fails_once_and_connects_through_the_other_port(void **state UNUSED)
{
    struct job job = open_job(RDMX_TRANSPORT_DC);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, 0, RDMX_WAIT));
    take_down(far[0]);
    assert_fails(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, 0, RDMX_WAIT), -EHOSTUNREACH);
    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, 0, RDMX_WAIT));
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 2);
}

static void it_is_refused_with_a_cure(void **state UNUSED)
{
    struct rdmx_ctx *ctx;

    setenv("RDMX_MIGRATE", "1", 1);
    assert_fails(rdmx_ctx_open(NULL, &ctx), -EOPNOTSUPP);
    assert_says("unset RDMX_MIGRATE");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest refusals[] = {TEST(it_is_refused_with_a_cure)};
    const struct CMUnitTest tests[] = {
        TEST(a_pair_outlives_each_port_of_either_end),
        TEST(one_end_with_a_second_port_is_enough),
        TEST(unasked_a_pair_has_one_path_and_no_thread),
        TEST(with_both_ports_lost_it_fails_and_starts_again_on_the_first_back),
        TEST(events_still_reach_the_user_in_order),
        TEST(closing_leaves_no_thread_or_descriptor),
        TEST(a_job_outlives_each_link_of_its_memory_node),
        TEST(over_dc_a_worker_fails_once_and_connects_through_the_other_port),
    };

    if (argc > 1)
        return cmocka_run_group_tests(refusals, NULL, NULL) != 0;
    /* So that a QP gives up on a path soon. */
    setenv("RDMX_ACK_TIMEOUT_US", "4000", 1);
    return run_job_tests(tests, argc, argv);
}
