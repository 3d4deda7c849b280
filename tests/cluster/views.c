/* A job goes on: through the loss of any node, of its links and of its store, and with new nodes.
 */
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cluster/split.h"

#define MAX_FDS 1024

static void pass_barrier(struct rdmx_cluster *const compute[2])
{
    assert_fails(rdmx_cluster_barrier(compute[0], 1), -ETIMEDOUT);
    assert_ok(rdmx_cluster_barrier(compute[1], RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_barrier(compute[0], RDMX_JOB_TIMEOUT));
}

/* Everything that needs the coordinator, with memory on @node. */
static void expect_whole(struct split *s, uint32_t node)
{
    struct rdmx_cluster *late = new_node(&s->plan, RDMX_COMPUTE, ANY_RANK);
    struct rdmx_gaddr block, found;
    static unsigned roots;
    char name[16];

    snprintf(name, sizeof(name), "root %u", roots++);
    assert_ok(rdmx_cluster_publish(s->compute[0], name, host_at(node, 8)));
    pass_barrier(s->compute);
    assert_ok(rdmx_cluster_join(late, RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_lookup(late, name, RDMX_JOB_TIMEOUT, &found));
    assert_int_equal(found.raw, host_at(node, 8).raw);

    struct rdmx_worker *worker = plain_worker(late);

    for (int i = 0; i < 6; i++) {
        assert_ok(rdmx_worker_alloc(worker, node, RDMX_HOST, NODE_BYTES / 3, 0, &block));
        assert_ok(rdmx_worker_retire(worker, block, NODE_BYTES / 3));
    }
    release(worker);
    release(late);
}

static void a_job_outlives_either_memory_node(void **state)
{
    for (int lost = 0; lost < 2; lost++) {
        struct split s = new_split(lost, PATIENCE_US);
        uint64_t view = cluster_info(s.compute[0]).view;
        struct rdmx_gaddr root;

        assert_ok(rdmx_cluster_publish(s.compute[0], "before", host_at(1, 0)));
        assert_fails(rdmx_cluster_barrier(s.compute[0], TURN_US), -ETIMEDOUT);
        peer_kill(s.peer);
        assert_ok(rdmx_cluster_barrier(s.compute[1], RDMX_JOB_TIMEOUT));
        assert_ok(rdmx_cluster_barrier(s.compute[0], RDMX_JOB_TIMEOUT));
        assert_fails(rdmx_cluster_publish(s.compute[1], "before", host_at(0, 0)), -EEXIST);
        assert_ok(rdmx_cluster_lookup(s.memory, "before", 0, &root));
        expect_whole(&s, !lost);
        wait_while(cluster_info(s.compute[0]).view == view);
        assert_int_equal(cluster_info(s.compute[0]).coordinator, cluster_info(s.memory).id);
        release(s.compute[0]);
        release(s.compute[1]);
        assert_ok(rdmx_cluster_serve(s.memory, RDMX_JOB_TIMEOUT));
        release_all(state);
    }
}

static void a_stopped_coordinator_is_replaced_and_comes_back_as_a_keeper(void **state UNUSED)
{
    struct split s = new_split(0, QUICK_US);
    struct rdmx_member member;

    stop_process(s.pid);
    assert_ok(rdmx_cluster_publish(s.compute[0], "meanwhile", host_at(0, 0)));
    assert_int_equal(cluster_info(s.compute[0]).coordinator, cluster_info(s.memory).id);
    await_event(s.memory, RDMX_MEMORY, 0, RDMX_SILENT);
    kill(s.pid, SIGCONT);
    await_event(s.memory, RDMX_MEMORY, 0, RDMX_ALIVE);
    assert_ok(rdmx_cluster_node(s.compute[1], RDMX_MEMORY, 0, &member));
    assert_in_range(member.state, RDMX_ALIVE, RDMX_SILENT);
    pass_barrier(s.compute);
}

static void without_memory_nodes_calls_fail_at_once(void **state UNUSED)
{
    struct split s = new_split(0, PATIENCE_US);
    struct rdmx_gaddr root;

    release(s.memory);
    assert_ok(rdmx_cluster_publish(s.compute[0], "root", host_at(0, 0)));
    peer_kill(s.peer);
    assert_fails(rdmx_cluster_barrier(s.compute[0], RDMX_FOREVER), -EHOSTDOWN);
    assert_says("no memory node left");
    assert_ok(rdmx_cluster_lookup(s.compute[0], "root", RDMX_FOREVER, &root));
    assert_fails(rdmx_cluster_lookup(s.compute[0], "other", RDMX_FOREVER, &root), -EHOSTDOWN);
}

static void a_memory_node_that_returns_has_a_new_number_and_serves_open_workers(void **state UNUSED)
{
    struct split s = new_split(0, PATIENCE_US);
    struct rdmx_worker *worker = plain_worker(s.compute[0]);
    struct rdmx_cluster *reborn = new_node(&s.plan, RDMX_MEMORY, 0);
    uint64_t *words = rdmx_worker_scratch(worker);
    struct rdmx_gxfer both[] = {{words, host_at(1, 0), 8, 0}, {words + 1, host_at(2, 0), 8, 0}};

    assert_fails(add_one(worker, 2), -ERANGE);
    peer_kill(s.peer);
    assert_ok(rdmx_cluster_join(reborn, RDMX_JOB_TIMEOUT));
    assert_int_equal(cluster_info(reborn).memory_rank, 2);
    for (int i = 0; i < 3; i++)
        assert_ok(add_one(worker, 2));
    assert_ok(rdmx_worker_read_many(worker, both, 2, 0, RDMX_WAIT));
    assert_int_equal(words[1], 3);
    assert_int_equal(cluster_info(s.compute[0]).memory_nodes, 2);
    assert_int_equal(cluster_info(s.compute[0]).all_memory_nodes, 3);
    assert_fails(add_one(plain_worker(s.compute[0]), 0), -EHOSTDOWN);
    assert_int_equal(word_in(reborn, host_at(2, 0)), 3);

    /* Once it is in the view, it can carry the job alone. */
    wait_while(cluster_info(reborn).view < 4);
    release(s.memory);
    release(worker);
    pass_barrier(s.compute);
    assert_int_equal(cluster_info(s.compute[1]).coordinator, cluster_info(reborn).id);
}

static void reset_all_links(void)
{
    for (int fd = 3; fd < MAX_FDS; fd++) {
        struct sockaddr_in peer = {0};

        if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0 &&
            peer.sin_family == AF_INET)
            shutdown(fd, SHUT_RDWR);
    }
}

static void links_that_are_reset_heal_and_release_nothing(void **state UNUSED)
{
    const uint64_t len = NODE_BYTES - RDMX_HOST_START;
    struct split s = new_split(0, PATIENCE_US);
    struct rdmx_worker *reader = plain_worker(s.compute[1]);
    struct rdmx_worker *owner =
        new_worker(s.compute[0], (struct rdmx_worker_opts){.timeout_us = QUICK_US});
    struct rdmx_member members[5];
    struct rdmx_gaddr all;
    int ticket = rdmx_worker_enter(reader);

    assert_ok(add_one(reader, 0));
    assert_ok(rdmx_worker_alloc(owner, 1, RDMX_HOST, len, 0, &all));
    for (uint64_t version = 0; version < 20; version++) {
        reset_all_links();
        assert_ok(rdmx_cluster_swap(s.compute[0], "count", "", 0, version, RDMX_JOB_TIMEOUT));
        if (on_tcp(s.compute[0])) /* the workers' connections are among them */
            assert_fails(add_one(reader, 0), -EHOSTUNREACH);
        assert_ok(add_one(reader, 0));
    }
    assert_ok(rdmx_worker_retire(owner, all, len));
    reset_all_links();
    assert_fails(rdmx_worker_alloc(owner, 1, RDMX_HOST, len, 0, &all), -ETIMEDOUT);
    rdmx_worker_leave(reader, ticket);
    wait_while(rdmx_worker_alloc(owner, 1, RDMX_HOST, len, 0, &all) < 0);
    assert_returns(rdmx_cluster_members(s.memory, COUNT_OF(members), members), 4);
    for (int i = 0; i < 4; i++)
        assert_int_equal(members[i].state, RDMX_ALIVE);
}

/* Of the kind that the suite runs on. */
struct own_store {
    struct memcached *memcached;
    struct etcd *etcd;
    const char *address;
    pid_t pid;
};

static struct plan plan_with_own_store(struct own_store *store, uint32_t nodes)
{
    struct plan plan = new_plan(nodes, nodes);

    if (*plan.etcd) {
        struct etcd *etcd = new_etcd(1);

        *store = (struct own_store){NULL, etcd, etcd->address, etcd->members[0].pid};
        memcpy(plan.etcd, etcd->address, sizeof(plan.etcd));
    } else {
        struct memcached *server = new_memcached(false);

        *store = (struct own_store){server, NULL, server->address, server->pid};
        memcpy(plan.memcached, server->address, sizeof(plan.memcached));
    }
    return plan;
}

static void flush(const struct own_store *store)
{
    if (store->etcd)
        assert_non_null(etcd_ask(store->etcd, 0, "kv/deleterange", ALL_KEYS));
    else
        memcached_ask(store->memcached, "flush_all\r\n", (char[16]){0}, 16);
}

static void a_flushed_store_is_given_its_key_again(void **state UNUSED)
{
    struct own_store store;
    struct split s = new_split_of(plan_with_own_store(&store, 2), 0);

    flush(&store);
    expect_whole(&s, 0);
    flush(&store);
    peer_kill(s.peer);
    expect_whole(&s, 1);
}

static void a_founder_that_waits_is_found_though_the_store_forgets_it(void **state UNUSED)
{
    struct own_store store;
    struct plan plan = plan_with_own_store(&store, 1);
    struct rdmx_cluster *memory = new_node(&plan, RDMX_MEMORY, 0);
    struct rdmx_cluster *compute = new_node(&plan, RDMX_COMPUTE, 0);

    arrive(memory);
    if (store.memcached)
        memcached_restart(store.memcached);
    else
        flush(&store);
    assert_ok(rdmx_cluster_join(compute, RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_join(memory, RDMX_JOB_TIMEOUT));
    assert_ok(add_one(plain_worker(compute), 0));
    assert_int_equal(word_in(memory, host_at(0, 0)), 1);
}

static void a_stopped_store_stops_only_changes_of_view(void **state UNUSED)
{
    struct own_store store;
    struct split s = new_split_of(plan_with_own_store(&store, 2), 0);

    stop_process(store.pid);
    pass_barrier(s.compute);
    peer_kill(s.peer);
    await_event(s.compute[0], RDMX_MEMORY, 0, RDMX_DEAD);
    assert_fails(rdmx_cluster_swap(s.compute[0], "x", "", 0, 0, QUIET_US), -ETIMEDOUT);
    assert_says("memory node 0");
    assert_says(store.address);
    assert_ok(add_one(plain_worker(s.compute[0]), 1));
    kill(store.pid, SIGCONT);
    pass_barrier(s.compute);
}

static void a_meeting_waits_for_the_living_alone(void **state UNUSED)
{
    struct split s = new_victim(new_plan(1, 2));
    struct rdmx_cluster *late = new_node(&s.plan, RDMX_COMPUTE, ANY_RANK);
    struct rdmx_member members[2];

    assert_ok(rdmx_cluster_join(late, RDMX_JOB_TIMEOUT));
    assert_returns(rdmx_cluster_members(late, 0, NULL), 4);
    assert_fails(rdmx_cluster_members(late, -1, members), -EINVAL);
    assert_fails(rdmx_cluster_meet(s.memory, RDMX_JOB_TIMEOUT), -EPERM);
    for (uint64_t since = clock_us(); !strstr(rdmx_last_error(), "missing"); keep_waiting(since))
        assert_fails(rdmx_cluster_meet(s.compute[0], TURN_US), -ETIMEDOUT);
    assert_says("missing compute nodes 1-2");
    assert_fails(rdmx_cluster_meet(late, QUIET_US), -ETIMEDOUT);
    peer_kill(s.peer);
    assert_returns(rdmx_cluster_meet(late, RDMX_JOB_TIMEOUT), 2);
    assert_returns(rdmx_cluster_meet(s.compute[0], RDMX_JOB_TIMEOUT), 2);
    assert_returns(rdmx_cluster_members(late, COUNT_OF(members), members), 3);
    assert_int_equal(members[0].id, 1);
    assert_int_equal(members[1].compute_rank, 0);
    release(late);
    assert_returns(rdmx_cluster_meet(s.compute[0], RDMX_JOB_TIMEOUT), 1);
}

static void a_meeting_revokes_a_silent_process_where_it_can(void **state UNUSED)
{
    struct plan plan = new_plan(1, 2);

    plan.failure_timeout_us = QUICK_US;

    struct split s = new_victim(plan);

    stop_process(s.pid);
    await_event(s.compute[0], RDMX_COMPUTE, 1, RDMX_SILENT);
    if (on_shm(s.memory)) {
        assert_fails(rdmx_cluster_meet(s.compute[0], QUICK_US), -ETIMEDOUT);
    } else {
        assert_returns(rdmx_cluster_meet(s.compute[0], RDMX_JOB_TIMEOUT), 1);
        await_event(s.compute[0], RDMX_COMPUTE, 1, RDMX_REVOKED);
    }
    peer_kill(s.peer);
}

static void a_record_is_replaced_only_from_its_version(void **state UNUSED)
{
    static char value[RDMX_MAX_RECORD_BYTES + 1], copy[RDMX_MAX_RECORD_BYTES];
    struct job job = new_job(1, 2);
    struct rdmx_cluster *one = job.compute[0], *other = job.compute[1];
    uint64_t version = 7;

    assert_ok(rdmx_cluster_publish(one, "name", host_at(0, 0)));
    assert_returns(rdmx_cluster_get(other, "name", NULL, 0, &version, RDMX_JOB_TIMEOUT), 0);
    assert_int_equal(version, 0);
    assert_fails(rdmx_cluster_swap(one, "name", "first", 5, 1, RDMX_JOB_TIMEOUT), -ESTALE);
    assert_ok(rdmx_cluster_swap(one, "name", "first", 5, 0, RDMX_JOB_TIMEOUT));
    assert_fails(rdmx_cluster_swap(other, "name", "late", 4, 0, RDMX_JOB_TIMEOUT), -ESTALE);
    assert_fails(rdmx_cluster_get(other, "name", copy, 4, &version, RDMX_JOB_TIMEOUT), -EMSGSIZE);
    memset(value, 'v', sizeof(value));
    assert_fails(rdmx_cluster_swap(one, "name", value, sizeof(value), 1, RDMX_JOB_TIMEOUT),
                 -EMSGSIZE);
    assert_ok(rdmx_cluster_swap(job.memory[0], "name", value, sizeof(copy), 1, RDMX_JOB_TIMEOUT));
    assert_returns(rdmx_cluster_get(other, "name", copy, sizeof(copy), &version, RDMX_JOB_TIMEOUT),
                   sizeof(copy));
    assert_int_equal(version, 2);
    assert_memory_equal(copy, value, sizeof(copy));
}

#define INCREMENTS 100

/* Returns NULL if all went well. */
static void *count_up(void *cluster)
{
    for (int done = 0; done < INCREMENTS;) {
        uint64_t count = 0, version;
        int rc = rdmx_cluster_get(cluster, "n", &count, sizeof(count), &version, RDMX_JOB_TIMEOUT);

        count++;
        if (rc >= 0)
            rc = rdmx_cluster_swap(cluster, "n", &count, sizeof(count), version, RDMX_JOB_TIMEOUT);
        if (rc < 0 && rc != -ESTALE)
            return cluster;
        done += rc == 0;
    }
    return NULL;
}

static void a_record_counts_exactly_across_a_takeover(void **state UNUSED)
{
    struct split s = new_split(0, PATIENCE_US);
    uint64_t count = 0, version = 0;
    pthread_t threads[3];
    void *failed;

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_up, s.compute[i % 2]), 0);
    while (version < INCREMENTS / 2)
        assert_true(rdmx_cluster_get(s.memory, "n", &count, 8, &version, PATIENCE_US) >= 0);
    peer_kill(s.peer);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    assert_returns(rdmx_cluster_get(s.memory, "n", &count, 8, &version, PATIENCE_US), 8);
    assert_int_equal(count, COUNT_OF(threads) * INCREMENTS);
}

/* The child lives until the test closes its end of the pipe in @arg. */
static void fork_a_helper(void *state, void *arg)
{
    struct rdmx_cluster *cluster = *(struct rdmx_cluster **)state;
    struct rdmx_worker *worker = plain_worker(cluster);
    const int *ends = arg;
    int ready[2];
    char refused = 0;

    assert_return_code(pipe(ready), errno);
    if (fork() == 0) {
        refused = (char)(rdmx_cluster_barrier(cluster, 1) == -EBADF);
        rdmx_worker_close(worker);
        rdmx_cluster_close(cluster);
        close(ends[1]);
        _exit(write(ready[1], &refused, 1) != 1 || read(ends[0], &refused, 1) != 0);
    }
    assert_int_equal(read(ready[0], &refused, 1), 1);
    assert_true(refused);
    assert_ok(add_one(worker, 0));
}

static void a_forked_child_neither_harms_its_parent_nor_hides_its_death(void **state UNUSED)
{
    int ends[2];

    assert_return_code(pipe(ends), errno);

    struct split s = new_victim(new_plan(1, 2));

    peer_call(s.peer, fork_a_helper, ends, sizeof(ends));
    peer_kill(s.peer);
    await_event(s.compute[0], RDMX_COMPUTE, 1, RDMX_DEAD);
    close(ends[0]);
    close(ends[1]);
}

/* As _Fork() does, this runs no handlers, so the child keeps every socket open. */
static void clone_a_helper(void *state UNUSED, void *arg)
{
    const int *ends = arg;
    long pid = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

    if (pid == 0) {
        syscall(SYS_close, ends[1]);
        syscall(SYS_read, ends[0], &pid, 1);
        syscall(SYS_exit_group, 0);
    }
    assert_return_code(pid, errno);
}

/* The compute node is not reaped, and the memory node coordinates. */
static void on_shm_not_even_a_raw_clone_hides_a_death(void **state)
{
    for (unsigned role = RDMX_COMPUTE; role <= RDMX_MEMORY; role++) {
        struct plan plan = new_plan(role == RDMX_MEMORY ? 2 : 1, 2);
        int ends[2];

        plan.failure_timeout_us = QUICK_US;
        assert_return_code(pipe(ends), errno);

        struct split s = role == RDMX_MEMORY ? new_split_of(plan, 0) : new_victim(plan);

        if (on_shm(s.memory)) {
            peer_call(s.peer, clone_a_helper, ends, sizeof(ends));
            if (role == RDMX_MEMORY)
                peer_kill(s.peer);
            else
                assert_return_code(kill(s.pid, SIGKILL), errno);
            await_event(s.compute[0], role, role == RDMX_COMPUTE, RDMX_DEAD);
            assert_ok(rdmx_cluster_swap(s.compute[0], "record", "", 0, 0, PATIENCE_US));
        }
        if (role == RDMX_COMPUTE)
            peer_kill(s.peer);
        close(ends[0]);
        close(ends[1]);
        release_all(state);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_job_outlives_either_memory_node),
        TEST(a_stopped_coordinator_is_replaced_and_comes_back_as_a_keeper),
        TEST(without_memory_nodes_calls_fail_at_once),
        TEST(a_memory_node_that_returns_has_a_new_number_and_serves_open_workers),
        TEST(links_that_are_reset_heal_and_release_nothing),
        TEST(a_flushed_store_is_given_its_key_again),
        TEST(a_founder_that_waits_is_found_though_the_store_forgets_it),
        TEST(a_stopped_store_stops_only_changes_of_view),
        TEST(a_meeting_waits_for_the_living_alone),
        TEST(a_meeting_revokes_a_silent_process_where_it_can),
        TEST(a_record_is_replaced_only_from_its_version),
        TEST(a_record_counts_exactly_across_a_takeover),
        TEST(a_forked_child_neither_harms_its_parent_nor_hides_its_death),
        TEST(on_shm_not_even_a_raw_clone_hides_a_death),
    };

    return run_job_tests(tests, argc, argv);
}
