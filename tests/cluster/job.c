#include "cluster/job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct memcached *server;
static const struct etcd *etcd;

/* The tests run in a child, so that their release_all() leaves the server alone. */
int run_with_memcached(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
    static const char *const inherited[] = {"RDMX_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK",
                                            "PMI_RANK", "SLURM_PROCID"};
    bool in_etcd = argc > 1 && strcmp(argv[1], "etcd") == 0;
    int status = -1;

    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        unsetenv(inherited[i]);
    setenv("RDMX_TRANSPORT", argc > 1 && !in_etcd ? argv[1] : "rc", 1);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (in_etcd && !have_etcd())
        return SKIPPED;
    server = new_memcached(false);
    etcd = in_etcd ? new_etcd(1) : NULL;

    pid_t pid = fork();

    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        disown_all();
        exit(_cmocka_run_group_tests(argv[0], tests, count, NULL, NULL) != 0);
    }
    waitpid(pid, &status, 0);
    release_all(NULL);
    return status != 0;
}

const struct memcached *shared_memcached(void)
{
    return server;
}

struct plan new_plan(uint32_t memory_nodes, uint32_t compute_nodes)
{
    static unsigned jobs;
    struct plan plan = {.memory_nodes = memory_nodes,
                        .memory_bytes = NODE_BYTES,
                        .compute_nodes = compute_nodes,
                        .timeout_us = PATIENCE_US,
                        .failure_timeout_us = PATIENCE_US};

    memcpy(plan.memcached, server->address, sizeof(plan.memcached));
    if (etcd)
        memcpy(plan.etcd, etcd->address, sizeof(plan.etcd));
    snprintf(plan.name, sizeof(plan.name), "test-%u", jobs++);
    return plan;
}

struct rdmx_cluster_opts node_opts(const struct plan *plan, unsigned roles, int rank)
{
    return (struct rdmx_cluster_opts){
        .size = sizeof(struct rdmx_cluster_opts),
        .memcached = *plan->etcd ? NULL : plan->memcached,
        .etcd = *plan->etcd ? plan->etcd : NULL,
        .job = plan->name,
        .memory_bytes = roles & RDMX_MEMORY ? plan->memory_bytes : 0,
        .on_chip_bytes = roles & RDMX_MEMORY && !plan->has_no_chip ? CHIP_BYTES : 0,
        .timeout_us = plan->timeout_us,
        .failure_timeout_us = plan->failure_timeout_us,
        .roles = roles,
        .flags = (rank == ANY_RANK ? 0 : RDMX_CLUSTER_RANK) |
                 (plan->has_no_chip ? RDMX_CLUSTER_NO_ON_CHIP : 0),
        .memory_nodes = plan->memory_nodes,
        .compute_nodes = plan->compute_nodes,
        .replicas = plan->replicas,
        .rank = rank == ANY_RANK ? 0 : (uint32_t)rank,
    };
}

struct rdmx_cluster *new_cluster(struct rdmx_cluster_opts opts)
{
    struct rdmx_cluster *cluster;

    assert_ok(rdmx_cluster_open(&opts, &cluster));
    return own(cluster, close_cluster);
}

struct rdmx_cluster *new_node(const struct plan *plan, unsigned roles, int rank)
{
    return new_cluster(node_opts(plan, roles, rank));
}

struct rdmx_cluster_info cluster_info(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};

    assert_ok(rdmx_cluster_query(cluster, &info));
    return info;
}

void arrive(struct rdmx_cluster *node)
{
    for (uint64_t since = clock_us(); !cluster_info(node).id; keep_waiting(since)) {
        int rc = rdmx_cluster_join(node, TURN_US);

        if (rc != -ETIMEDOUT)
            assert_ok(rc);
    }
}

void join_all(struct rdmx_cluster *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        arrive(nodes[i]);
    for (size_t i = 0; i < count; i++)
        assert_ok(rdmx_cluster_join(nodes[i], PATIENCE_US));
}

struct job new_job(uint32_t memory_nodes, uint32_t compute_nodes)
{
    struct job job = {.plan = new_plan(memory_nodes, compute_nodes)};
    struct rdmx_cluster *all[2 * MAX_NODES];
    size_t count = 0;

    for (uint32_t i = 0; i < memory_nodes; i++)
        all[count++] = job.memory[i] = new_node(&job.plan, RDMX_MEMORY, (int)i);
    for (uint32_t i = 0; i < compute_nodes; i++)
        all[count++] = job.compute[i] = new_node(&job.plan, RDMX_COMPUTE, (int)i);
    join_all(all, count);
    return job;
}

struct arrival {
    struct plan plan;
    unsigned roles;
    int rank;
    pid_t pid;
};

static void arrive_here(void *state, void *arg)
{
    struct arrival *arrival = arg;
    struct rdmx_cluster **cluster = state;

    *cluster = new_node(&arrival->plan, arrival->roles, arrival->rank);
    arrive(*cluster);
    arrival->pid = getpid();
}

pid_t peer_arrive(struct peer *peer, const struct plan *plan, unsigned roles, int rank)
{
    struct arrival arrival = {*plan, roles, rank, 0};

    peer_call(peer, arrive_here, &arrival, sizeof(arrival));
    return arrival.pid;
}

void peer_join(void *state, void *arg UNUSED)
{
    assert_ok(rdmx_cluster_join(*(struct rdmx_cluster **)state, PATIENCE_US));
}

struct rdmx_worker *new_worker(struct rdmx_cluster *cluster, struct rdmx_worker_opts opts)
{
    struct rdmx_worker *worker;

    opts.size = sizeof(opts);
    if (!opts.scratch_bytes)
        opts.scratch_bytes = 16384;
    assert_ok(rdmx_worker_open(cluster, &opts, &worker));
    return own(worker, close_worker);
}

struct rdmx_worker *plain_worker(struct rdmx_cluster *cluster)
{
    return new_worker(cluster, (struct rdmx_worker_opts){0});
}

struct rdmx_counters worker_counters(const struct rdmx_worker *worker)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};

    assert_ok(rdmx_worker_counters(worker, &counters));
    return counters;
}

struct rdmx_completion next_completion(struct rdmx_worker *worker)
{
    struct rdmx_completion done;

    assert_returns(rdmx_worker_wait(worker, 1, PATIENCE_US, &done), 1);
    return done;
}

void expect_no_completion(struct rdmx_worker *worker)
{
    assert_fails(rdmx_worker_wait(worker, 1, QUIET_US, &(struct rdmx_completion){0}), -ETIMEDOUT);
}

struct rdmx_member await_event(struct rdmx_cluster *cluster, unsigned role, int rank,
                               unsigned state)
{
    struct rdmx_member event;

    do {
        if (!turns_readable(rdmx_cluster_event_fd(cluster), PATIENCE_US))
            fail_at(HERE, "rank %d of role %u never came to state %u", rank, role, state);
        assert_returns(rdmx_cluster_poll_event(cluster, &event), 1);
    } while (event.state != state ||
             (role == RDMX_MEMORY ? event.memory_rank : event.compute_rank) != rank);
    return event;
}

uint64_t word_in(struct rdmx_cluster *node, struct rdmx_gaddr addr)
{
    uint64_t word;

    assert_ok(rdmx_mr_load(rdmx_cluster_mr(node, rdmx_gaddr_space(addr)), &word,
                           rdmx_gaddr_offset(addr), sizeof(word)));
    return word;
}

void *added_buffer(struct rdmx_cluster *cluster, unsigned access)
{
    struct rdmx_mr *mr;

    assert_ok(rdmx_mr_alloc(cluster_info(cluster).ctx, 4096, access, &mr));
    assert_ok(rdmx_cluster_add_mr(cluster, mr));
    return rdmx_mr_local(mr, 0).addr;
}
