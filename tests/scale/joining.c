/* Large jobs: they work, and what they hold and ask for stays within bounds. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cluster/job.h"
#include "crowd.h"

#define MEMORY_NODES  UINT64_C(16)
#define COMPUTE_NODES UINT64_C(48)
#define NODES         (MEMORY_NODES + COMPUTE_NODES)
#define POLL_US       1000000
#define PAUSE_US      200000 /* between the looks at memcached of a node that has waited long */

static bool over_dc(void)
{
    const char *transport = getenv("RDMX_TRANSPORT");

    return transport && strcmp(transport, "dc") == 0;
}

static void run_64(uint32_t late_ms, struct costs costs[STEPS])
{
    struct layout layout = {.memcached = shared_memcached()->address,
                            .memory_nodes = MEMORY_NODES,
                            .compute_nodes = COMPUTE_NODES,
                            .late_ms = late_ms,
                            .failure_timeout_us = PATIENCE_US};

    assert_true(run_crowd(&layout, costs));
}

/* What the nodes may ask on top, because the host is slow. */
static uint64_t requests_for_waiting(const struct costs *join)
{
    return NODES * (join->elapsed_us / PAUSE_US);
}

/* For each peer a control connection and, on shm, its memory in one or two files. */
static void check_holdings(const struct census *census, uint64_t peers, uint64_t qps)
{
    assert_int_equal(census->of[QPS], qps);
    assert_in_range(census->of[DESCRIPTORS], peers, 3 * peers + 12);
    assert_in_range(census->of[THREADS], 1, 3);
}

static void a_job_of_64_nodes_holds_and_asks_only_what_it_must(void **state UNUSED)
{
    struct costs costs[STEPS];
    const struct census *joined = costs[JOINED].census, *worked = costs[WORKED].census;

    run_64(0, costs);
    /* The coordinator also looks now and then whether its key is still there. */
    assert_in_range(costs[FOUND].requests, 3, 4 + costs[FOUND].elapsed_us / POLL_US);
    assert_in_range(costs[JOIN].requests, NODES - 1,
                    NODES + 3 + requests_for_waiting(&costs[JOIN]));
    for (int step = JOINED; step < LEAVE; step++)
        assert_in_range(costs[step].requests, 0, 1 + costs[step].elapsed_us / POLL_US);

    for (int part = 0; part < PARTS; part++)
        assert_int_equal(joined[part].of[QPS], 0);
    check_holdings(&worked[COORDINATOR], NODES - 1, COMPUTE_NODES);
    check_holdings(&worked[MEMORY_NODE], COMPUTE_NODES, COMPUTE_NODES);
    check_holdings(&worked[COMPUTE_NODE], MEMORY_NODES, over_dc() ? 8 : MEMORY_NODES);

    /* An arrival is nobody's news until the start. The rest is heartbeats, four a second. */
    assert_in_range(joined[COORDINATOR].of[MESSAGES], NODES - 1,
                    NODES * (12 + 16 * costs[JOIN].elapsed_us / POLL_US));
}

/* Pauses of 16, 32, 64 and 128 ms come first. A memory node may also lose the race to found. */
static void nodes_that_wait_for_a_coordinator_ask_ever_more_seldom(void **state UNUSED)
{
    struct costs costs[STEPS];

    run_64(500, costs);
    assert_in_range(costs[JOIN].requests, NODES,
                    4 * COMPUTE_NODES + 3 * MEMORY_NODES + requests_for_waiting(&costs[JOIN]));
}

static void nodes_of_a_job_of_1000_ask_once_in_a_quarter_of_a_second(void **state UNUSED)
{
    struct plan plan = new_plan(250, 750);
    struct rdmx_cluster *node = new_node(&plan, RDMX_COMPUTE, ANY_RANK);
    int64_t before = memcached_requests(plan.memcached);
    uint64_t since_us = clock_us();

    assert_fails(rdmx_cluster_join(node, 240000), -ETIMEDOUT);

    int64_t asked = memcached_requests(plan.memcached) - before;

    assert_in_range(asked, 1, 1 + (clock_us() - since_us) / 250000);
}

static void a_late_joiner_gets_every_root_whole(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_cluster *late = new_node(&job.plan, RDMX_COMPUTE, ANY_RANK);
    char name[RDMX_MAX_NAME_BYTES + 1];
    struct rdmx_gaddr addr;

    for (int i = 0; i < 4096; i++) {
        snprintf(name, sizeof(name), "%0*d", 4 + i % (RDMX_MAX_NAME_BYTES - 3), i);
        assert_ok(rdmx_cluster_publish(job.compute[0], name, host_at(0, i)));
    }
    assert_ok(rdmx_cluster_join(late, RDMX_JOB_TIMEOUT));
    for (int i = 0; i < 4096; i++) {
        snprintf(name, sizeof(name), "%0*d", 4 + i % (RDMX_MAX_NAME_BYTES - 3), i);
        assert_ok(rdmx_cluster_lookup(late, name, RDMX_JOB_TIMEOUT, &addr));
        assert_int_equal(addr.raw, host_at(0, i).raw);
    }
}

static void limit_descriptors(rlim_t count)
{
    struct rlimit limit;

    assert_return_code(getrlimit(RLIMIT_NOFILE, &limit), errno);
    limit.rlim_cur = count < limit.rlim_max ? count : limit.rlim_max;
    assert_return_code(setrlimit(RLIMIT_NOFILE, &limit), errno);
}

static void join_with_few_descriptors(void *state UNUSED, void *plan)
{
    limit_descriptors(500);
    assert_fails(rdmx_cluster_join(new_node(plan, RDMX_MEMORY, ANY_RANK), RDMX_JOB_TIMEOUT),
                 -EMFILE);
    assert_says("1000");
    assert_says("ulimit -n");
}

static void a_node_with_too_few_descriptors_for_its_job_says_so_at_once(void **state UNUSED)
{
    struct plan plan = new_plan(250, 750);

    peer_call(peer_fork(), join_with_few_descriptors, &plan, sizeof(plan));
}

/* Take connections until the server has none left. They end with this process. */
static void fill_memcached(void *state UNUSED, void *arg)
{
    const struct plan *plan = arg;
    struct sockaddr_un addr = {.sun_family = AF_UNIX};

    limit_descriptors(4096);
    snprintf(addr.sun_path, sizeof(addr.sun_path), "%s", plan->memcached);
    for (char answer[64] = "V"; answer[0] == 'V';) {
        int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

        assert_return_code(connect(fd, (struct sockaddr *)&addr, sizeof(addr)), errno);
        send(fd, "version\r\n", 9, MSG_NOSIGNAL);
        assert_true(turns_readable(fd, PATIENCE_US));
        if (read(fd, answer, sizeof(answer)) <= 0)
            return;
    }
}

static void join_alone(void *state UNUSED, void *plan)
{
    assert_ok(
        rdmx_cluster_join(new_node(plan, RDMX_MEMORY | RDMX_COMPUTE, ANY_RANK), RDMX_JOB_TIMEOUT));
}

static void a_memcached_with_too_many_clients_is_waited_for(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct peer *hog = peer_fork(), *patient = peer_fork();

    /* On the shared one, a connection of an earlier test could end late, and make room. */
    memcpy(plan.memcached, new_memcached(false)->address, sizeof(plan.memcached));
    peer_call(hog, fill_memcached, &plan, sizeof(plan));
    peer_start(patient, join_alone, &plan, sizeof(plan));
    assert_fails(rdmx_cluster_join(new_node(&plan, RDMX_COMPUTE, ANY_RANK), 300000), -ECONNREFUSED);
    assert_says("--conn-limit");
    peer_kill(hog);
    peer_finish(patient, &plan, sizeof(plan));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_job_of_64_nodes_holds_and_asks_only_what_it_must),
        TEST(nodes_that_wait_for_a_coordinator_ask_ever_more_seldom),
        TEST(nodes_of_a_job_of_1000_ask_once_in_a_quarter_of_a_second),
        TEST(a_late_joiner_gets_every_root_whole),
        TEST(a_node_with_too_few_descriptors_for_its_job_says_so_at_once),
        TEST(a_memcached_with_too_many_clients_is_waited_for),
    };

    return run_job_tests(tests, argc, argv);
}
