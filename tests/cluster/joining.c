/* Settings, memcached, ranks, and who is let into a job. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cluster/job.h"
#include "control/machine/wire.h"
#include "support/scratch.h"

static void expect_counting(struct rdmx_cluster *compute, struct rdmx_cluster *memory, uint64_t sum)
{
    struct rdmx_worker *worker = plain_worker(compute);
    struct rdmx_gaddr word = host_at((uint32_t)cluster_info(memory).memory_rank, 0);

    assert_ok(rdmx_worker_faa(worker, word, 1, NULL, 0, RDMX_WAIT));
    assert_int_equal(word_in(memory, word), sum);
    release(worker);
}

static void run_job(const struct plan *plan)
{
    struct rdmx_cluster *nodes[] = {new_node(plan, RDMX_MEMORY, ANY_RANK),
                                    new_node(plan, RDMX_COMPUTE, ANY_RANK)};

    join_all(nodes, 2);
    expect_counting(nodes[1], nodes[0], 1);
    release(nodes[1]);
    assert_ok(rdmx_cluster_serve(nodes[0], RDMX_JOB_TIMEOUT));
    release(nodes[0]);
}

static void use_memcached(struct plan *plan, const struct memcached *server)
{
    memcpy(plan->memcached, server->address, sizeof(plan->memcached));
}

static void a_job_needs_nothing_preset_and_its_name_can_be_used_again(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);

    use_memcached(&plan, new_memcached(true));
    run_job(&plan);
    run_job(&plan);
}

static void a_socket_that_never_appears_is_named_long_before_the_timeout(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct memcached *server = new_memcached(false);
    uint64_t since_us = clock_us();

    use_memcached(&plan, server);
    release(server);

    struct rdmx_cluster *nodes[] = {new_node(&plan, RDMX_COMPUTE, ANY_RANK),
                                    new_node(&plan, RDMX_MEMORY, ANY_RANK)};

    for (size_t i = 0; i < 2 * COUNT_OF(nodes); i++) {
        assert_fails(rdmx_cluster_join(nodes[i % 2], i < 2 ? TURN_US : RDMX_JOB_TIMEOUT),
                     -ECONNREFUSED);
        assert_says(plan.memcached);
        assert_says("rdmx launch");
    }
    assert_true(clock_us() - since_us < plan.timeout_us);
}

static void memcached_that_is_stopped_ends_the_join(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct memcached *server = new_memcached(true);

    use_memcached(&plan, server);
    stop_process(server->pid);
    assert_fails(rdmx_cluster_join(new_node(&plan, RDMX_COMPUTE, ANY_RANK), RDMX_JOB_TIMEOUT),
                 -ECONNREFUSED);
    assert_says("does not answer");
}

static void a_running_job_does_without_memcached(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct memcached *server = new_memcached(false);
    struct rdmx_gaddr root;

    use_memcached(&plan, server);

    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, ANY_RANK);

    assert_ok(rdmx_cluster_join(node, RDMX_JOB_TIMEOUT));
    release(server);
    expect_counting(node, node, 1);
    assert_ok(rdmx_cluster_publish(node, "root", host_at(0, 8)));
    assert_ok(rdmx_cluster_lookup(node, "root", RDMX_JOB_TIMEOUT, &root));
    assert_ok(rdmx_cluster_barrier(node, RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_serve(node, RDMX_JOB_TIMEOUT));
}

static void the_key_of_a_crashed_run_misleads_nobody(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct peer *crashed = peer_fork();

    peer_arrive(crashed, &plan, RDMX_MEMORY | RDMX_COMPUTE, ANY_RANK);
    peer_kill(crashed);

    struct rdmx_cluster *early = new_node(&plan, RDMX_COMPUTE, ANY_RANK);
    struct rdmx_cluster *memory = new_node(&plan, RDMX_MEMORY, ANY_RANK);

    assert_fails(rdmx_cluster_join(early, 20000), -ETIMEDOUT);
    assert_says("missing memory node 0");
    assert_says("admits nobody");
    join_all((struct rdmx_cluster *[]){memory, early}, 2);
    expect_counting(early, memory, 1);
}

static void the_key_of_a_coordinator_that_does_not_answer_is_taken_over(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct peer *frozen = peer_fork();

    stop_process(peer_arrive(frozen, &plan, RDMX_MEMORY, ANY_RANK));
    plan.failure_timeout_us = 100000;
    assert_ok(
        rdmx_cluster_join(new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, ANY_RANK), RDMX_JOB_TIMEOUT));
    peer_kill(frozen);
}

static void a_key_that_holds_rubbish_is_replaced(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    char request[96], answer[16] = "";

    snprintf(request, sizeof(request), "set rdmx:%s 0 0 7\r\nrdmx\1\4x\r\n", plan.name);
    memcached_ask(shared_memcached(), request, answer, sizeof(answer) - 1);
    assert_string_equal(answer, "STORED\r\n");
    run_job(&plan);
}

/* Such a key may be left from a job that is over, so it is waited out or replaced at first. */
static void a_job_of_mixed_releases_is_refused_by_their_names(void **state UNUSED)
{
    static const char *const keys[][2] = {{"rdmx\1old!", "rdmx 1.0.0,"},
                                          {"rdmx\x7f\0039.9", "rdmx 9.9,"}};
    char request[96], answer[16];

    for (size_t i = 0; i < 2 * COUNT_OF(keys); i++) {
        struct plan plan = new_plan(1, 1);
        struct rdmx_cluster *node = new_node(&plan, i % 2 ? RDMX_MEMORY : RDMX_COMPUTE, 0);

        snprintf(request, sizeof(request), "set rdmx:%s 0 0 9\r\n%s\r\n", plan.name,
                 keys[i / 2][0]);
        memcached_ask(shared_memcached(), request, answer, sizeof(answer));
        wait_while(rdmx_cluster_join(node, TURN_US) == -ETIMEDOUT &&
                   !strstr(rdmx_last_error(), "release"));
        assert_says(keys[i / 2][1]);
        assert_says(rdmx_version());
    }
}

struct impostor {
    int listener;
    const char *greeting;
};

static void *greet_all(void *arg)
{
    const struct impostor *impostor = arg;

    for (int fd; (fd = accept(impostor->listener, NULL, NULL)) >= 0; close(fd)) {
        send(fd, impostor->greeting, strlen(impostor->greeting), MSG_NOSIGNAL);
        while (recv(fd, &(char[64]){0}, 64, 0) > 0)
            continue;
    }
    return NULL;
}

static void another_service_on_the_port_is_named(void **state UNUSED)
{
    static const char *const greetings[] = {"SSH-2.0-mock\r\n", "HTTP/1.1 400 Bad Request\r\n\r\n",
                                            "-ERR unknown command\r\n", "220 mail ESMTP\r\n"};
    struct plan plan = new_plan(1, 1);

    for (size_t i = 0; i < 2 * COUNT_OF(greetings); i++) {
        struct sockaddr_in addr = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        static struct impostor impostor;
        pthread_t thread;

        impostor =
            (struct impostor){socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), greetings[i / 2]};
        assert_return_code(bind(impostor.listener, (struct sockaddr *)&addr, sizeof(addr)), errno);
        assert_return_code(listen(impostor.listener, 1), errno);
        getsockname(impostor.listener, (struct sockaddr *)&addr, &(socklen_t){sizeof(addr)});
        snprintf(plan.memcached, sizeof(plan.memcached), "127.0.0.1:%u", ntohs(addr.sin_port));
        assert_int_equal(pthread_create(&thread, NULL, greet_all, &impostor), 0);

        struct rdmx_cluster *node = new_node(&plan, i % 2 ? RDMX_MEMORY : RDMX_COMPUTE, 0);

        assert_fails(rdmx_cluster_join(node, RDMX_JOB_TIMEOUT), -ECONNREFUSED);
        shutdown(impostor.listener, SHUT_RDWR);
        pthread_join(thread, NULL);
        close(impostor.listener);
        assert_says(plan.memcached);
        assert_says("some other service");
    }
}

static void a_port_or_socket_that_a_server_has_left_is_not_taken_for_a_full_one(void **state UNUSED)
{
    for (int tcp = 0; tcp < 2; tcp++) {
        struct memcached *server = new_memcached(tcp);
        struct plan plan = new_plan(1, 1);

        use_memcached(&plan, server);
        memcached_kill(server);
        assert_fails(rdmx_cluster_join(new_node(&plan, RDMX_COMPUTE, 0), QUIET_US), -ECONNREFUSED);
        assert_says("Connection refused; start one there");
    }
}

static void a_node_that_is_ahead_of_its_memcached_joins_once_that_listens(void **state UNUSED)
{
    struct memcached *server = new_memcached(false);
    struct plan plan = new_plan(1, 1);

    use_memcached(&plan, server);
    memcached_kill(server);
    unlink(server->path);

    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);
    uint64_t since_us = clock_us();

    assert_fails(rdmx_cluster_join(node, 50 * TURN_US), -ECONNREFUSED);
    assert_true(clock_us() - since_us >= 50 * TURN_US);
    memcached_restart(server);
    assert_ok(rdmx_cluster_join(node, RDMX_JOB_TIMEOUT));
}

static void two_jobs_share_a_server(void **state UNUSED)
{
    struct job one = new_job(1, 1), other = new_job(1, 1);

    expect_counting(one.compute[0], one.memory[0], 1);
    expect_counting(one.compute[0], one.memory[0], 2);
    expect_counting(other.compute[0], other.memory[0], 1);
}

static void a_join_that_times_out_says_who_is_missing(void **state UNUSED)
{
    struct plan plan = new_plan(3, 6);
    struct rdmx_cluster *compute = new_node(&plan, RDMX_COMPUTE, 2);
    struct rdmx_cluster *memory = new_node(&plan, RDMX_MEMORY, 1);

    assert_fails(rdmx_cluster_join(compute, TURN_US), -ETIMEDOUT);
    assert_says("missing memory nodes 0-2: none has announced");
    arrive(memory);
    arrive(compute);
    assert_fails(rdmx_cluster_join(compute, TURN_US), -ETIMEDOUT);
    assert_says("missing memory nodes 0, 2 and compute nodes 0-1, 3-5;");
    assert_fails(rdmx_cluster_join(memory, TURN_US), -ETIMEDOUT);
    assert_says("missing memory nodes 0, 2 and compute nodes 0-1, 3-5;");
}

static void a_rank_that_cannot_found_the_job_is_blamed(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster *stray = new_node(&plan, RDMX_COMPUTE, 1);

    arrive(new_node(&plan, RDMX_MEMORY, 0));
    arrive(stray);
    assert_fails(rdmx_cluster_join(stray, TURN_US), -ETIMEDOUT);
    assert_says("this process has rank 1");
}

static void a_founder_that_goes_before_the_start_can_be_replaced(void **state UNUSED)
{
    struct plan plan = new_plan(2, 1);
    struct peer *first = peer_fork();
    struct rdmx_cluster *nodes[] = {new_node(&plan, RDMX_MEMORY, 1),
                                    new_node(&plan, RDMX_MEMORY, 0),
                                    new_node(&plan, RDMX_COMPUTE, 0)};

    peer_arrive(first, &plan, RDMX_MEMORY, 0);
    arrive(nodes[0]);
    peer_kill(first);
    join_all(nodes, 3);
    expect_counting(nodes[2], nodes[1], 1);
}

static void a_node_that_gives_up_before_the_start_frees_its_rank(void **state UNUSED)
{
    struct plan plan = new_plan(1, 2);
    struct rdmx_cluster *nodes[] = {new_node(&plan, RDMX_MEMORY, ANY_RANK),
                                    new_node(&plan, RDMX_COMPUTE, ANY_RANK),
                                    new_node(&plan, RDMX_COMPUTE, ANY_RANK)};
    struct rdmx_cluster *quitter = new_node(&plan, RDMX_COMPUTE, ANY_RANK);

    arrive(nodes[0]);
    arrive(quitter);
    release(quitter);
    join_all(nodes, 3);
    assert_int_equal(cluster_info(nodes[1]).compute_rank, 0);
    assert_int_equal(cluster_info(nodes[1]).id, 3);
    assert_int_equal(cluster_info(nodes[2]).compute_rank, 1);
}

static void those_who_do_not_fit_the_job_are_told_why(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct plan larger = job.plan;

    assert_fails(rdmx_cluster_join(new_node(&job.plan, RDMX_COMPUTE, 0), RDMX_JOB_TIMEOUT),
                 -EADDRINUSE);
    assert_says("rank 0 is taken");
    assert_fails(rdmx_cluster_join(new_node(&job.plan, RDMX_MEMORY, 0), RDMX_JOB_TIMEOUT),
                 -EADDRINUSE);
    assert_says("is running");
    larger.compute_nodes = 2;
    assert_fails(rdmx_cluster_join(new_node(&larger, RDMX_COMPUTE, ANY_RANK), RDMX_JOB_TIMEOUT),
                 -EINVAL);
    assert_says("RDMX_COMPUTE_NODES");
    expect_counting(job.compute[0], job.memory[0], 1);
}

static void a_late_compute_node_works_and_keeps_the_job_going(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_cluster *late = new_node(&job.plan, RDMX_COMPUTE, ANY_RANK);
    struct rdmx_gaddr root;

    assert_ok(rdmx_cluster_publish(job.compute[0], "root", host_at(1, 8)));
    assert_ok(rdmx_cluster_join(late, RDMX_JOB_TIMEOUT));
    assert_int_equal(await_event(job.compute[0], RDMX_COMPUTE, 1, RDMX_ALIVE).id, 4);
    assert_ok(rdmx_cluster_lookup(late, "root", RDMX_JOB_TIMEOUT, &root));
    assert_int_equal(root.raw, host_at(1, 8).raw);
    assert_fails(rdmx_cluster_barrier(late, RDMX_JOB_TIMEOUT), -EPERM);

    release(job.compute[0]);
    await_event(late, RDMX_COMPUTE, 0, RDMX_LEFT);
    assert_fails(rdmx_cluster_serve(job.memory[1], QUIET_US), -ETIMEDOUT);
    expect_counting(late, job.memory[1], 1);
    release(late);
    assert_ok(rdmx_cluster_serve(job.memory[0], RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_serve(job.memory[1], RDMX_JOB_TIMEOUT));
}

/* Leaves its memory rank in the place of the count. */
static void race_to_join(void *state UNUSED, void *arg)
{
    struct plan *plan = arg;
    struct rdmx_cluster *node = new_node(plan, RDMX_MEMORY | RDMX_COMPUTE, ANY_RANK);

    assert_ok(rdmx_cluster_join(node, RDMX_JOB_TIMEOUT));
    expect_counting(node, node, 1);
    assert_ok(rdmx_cluster_barrier(node, RDMX_JOB_TIMEOUT));
    assert_ok(rdmx_cluster_serve(node, RDMX_JOB_TIMEOUT));
    plan->memory_nodes = (uint32_t)cluster_info(node).memory_rank;
}

static void many_nodes_that_start_at_once_form_one_job(void **state UNUSED)
{
    struct plan plan = new_plan(4, 4);
    struct peer *peers[4];
    unsigned seen = 0;

    for (size_t i = 0; i < COUNT_OF(peers); i++)
        peers[i] = peer_fork();
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        peer_start(peers[i], race_to_join, &plan, sizeof(plan));
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        struct plan result;

        peer_finish(peers[i], &result, sizeof(result));
        seen |= 1U << result.memory_nodes;
    }
    assert_int_equal(seen, 0xf);
}

static void a_memory_node_serves_its_own_memory_with_ranges_filled_in(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY, ANY_RANK);
    uint64_t table, lock, value = 0;
    struct rdmx_member member;
    struct rdmx_gaddr block;

    opts.memory = memset(new_memory(NODE_BYTES), 0xee, NODE_BYTES);
    opts.ctx = new_ctx((struct rdmx_ctx_opts){0});

    struct rdmx_cluster *nodes[] = {new_cluster(opts), new_node(&plan, RDMX_COMPUTE, ANY_RANK)};

    assert_ok(rdmx_cluster_reserve(nodes[0], RDMX_HOST, 100, 8192, &table));
    assert_int_equal(table, 8192);
    assert_ok(rdmx_cluster_reserve(nodes[0], RDMX_ON_CHIP, 64, 0, &lock));
    assert_int_equal(lock, 0);
    assert_fails(rdmx_cluster_reserve(nodes[0], RDMX_HOST, NODE_BYTES, 0, &value), -ENOSPC);
    ((uint64_t *)opts.memory)[table / 8] = 42;
    join_all(nodes, 2);
    assert_fails(rdmx_cluster_reserve(nodes[0], RDMX_HOST, 8, 0, &value), -EISCONN);
    assert_fails(rdmx_worker_open(nodes[0], NULL, &(struct rdmx_worker *){NULL}), -EPERM);

    struct rdmx_worker *worker = plain_worker(nodes[1]);

    assert_ok(
        rdmx_worker_read(worker, &value, rdmx_gaddr_make(0, RDMX_HOST, table), 8, 0, RDMX_WAIT));
    assert_int_equal(value, 42);
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, 8, 0, &block));
    assert_true(rdmx_gaddr_offset(block) >= table + 100);
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_ON_CHIP, 8, 0, &block));
    assert_int_equal(rdmx_gaddr_offset(block), 64);
    assert_ok(rdmx_cluster_node(nodes[1], RDMX_MEMORY, 0, &member));
    assert_int_equal(member.memory_bytes, NODE_BYTES);
    assert_int_equal(member.on_chip_bytes, CHIP_BYTES);
    assert_int_equal(member.compute_rank, -1);
    assert_int_equal(member.pid, getpid());
}

static void on_chip_memory_is_what_can_be_had_unless_a_size_is_stated(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY, ANY_RANK);
    struct rdmx_cluster *cluster;

    opts.ctx = new_ctx((struct rdmx_ctx_opts){0});
    opts.on_chip_bytes = ctx_info(opts.ctx).on_chip_bytes + 4096;
    assert_fails(rdmx_cluster_open(&opts, &cluster), -ENOSPC);

    opts.on_chip_bytes = 0;
    cluster = new_cluster(opts);
    assert_in_range(rdmx_mr_len(rdmx_cluster_mr(cluster, RDMX_ON_CHIP)), 1024, 128 << 10);
    opts.flags = RDMX_CLUSTER_NO_ON_CHIP;
    assert_null(rdmx_cluster_mr(new_cluster(opts), RDMX_ON_CHIP));
}

static void job_names_that_could_carry_a_command_are_refused(void **state UNUSED)
{
    static const char *const names[] = {"", "two words", "x\r\nversion", "tab\t", "\xc3\xa9"};
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_COMPUTE, ANY_RANK);
    struct rdmx_cluster *cluster;
    char longest[RDMX_MAX_NAME_BYTES + 2] = "";

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        opts.job = names[i];
        assert_fails(rdmx_cluster_open(&opts, &cluster), -EINVAL);
        assert_null(strchr(rdmx_last_error(), '\n'));
    }
    opts.job = memset(longest, 'n', RDMX_MAX_NAME_BYTES + 1);
    assert_fails(rdmx_cluster_open(&opts, &cluster), -EINVAL);
    longest[RDMX_MAX_NAME_BYTES] = '\0';
    assert_fails(rdmx_cluster_join(new_cluster(opts), TURN_US), -ETIMEDOUT);
}

static void a_bad_variable_is_named(void **state)
{
    static const char *const settings[][2] = {
        {"RDMX_MEMCACHED", ""},
        {"RDMX_MEMCACHED", "127.0.0.1:0"},
        {"RDMX_MEMCACHED", ":11211"},
        {"RDMX_MEMCACHED", "127.0.0.1:65536"},
        {"RDMX_MEMCACHED", "[::1:5"},
        {"RDMX_MEMORY_NODES", "0"},
        {"RDMX_COMPUTE_NODES", "4097"},
        {"RDMX_COMPUTE_NODES", "18446744073709551617"},
        {"RDMX_RANK", "-1"},
        {"RDMX_TIMEOUT", "0"},
        {"RDMX_TIMEOUT", "5s"},
        {"RDMX_FAILURE_TIMEOUT", "."},
        {"RDMX_FAILURE_TIMEOUT", "0"},
        {"RDMX_TRANSPORT", "ud"},
    };

    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        set_variable("RDMX_MEMCACHED", shared_memcached()->address);
        set_variable(settings[i][0], settings[i][1]);
        assert_fails(rdmx_cluster_open(NULL, &(struct rdmx_cluster *){NULL}), -EINVAL);
        assert_says(settings[i][0]);
        release_all(state);
    }
}

static void variables_and_launchers_give_what_options_leave_open(void **state UNUSED)
{
    struct rdmx_cluster_opts opts = {.size = sizeof(opts), .memory_nodes = 1};
    struct plan plan = new_plan(1, 3);
    struct rdmx_cluster *memory = new_node(&plan, RDMX_MEMORY, ANY_RANK);

    set_variable("RDMX_MEMCACHED", plan.memcached);
    set_variable("RDMX_JOB", plan.name);
    set_variable("RDMX_MEMORY_NODES", "7");
    set_variable("RDMX_COMPUTE_NODES", "3");
    set_variable("RDMX_TIMEOUT", "0.01");
    set_variable("PMI_RANK", "5");

    struct rdmx_cluster *launched = new_cluster(opts);

    set_variable("RDMX_RANK", "1");

    struct rdmx_cluster *ranked = new_cluster(opts);

    arrive(memory);
    arrive(launched);
    arrive(ranked);
    assert_int_equal(cluster_info(launched).compute_rank, 2);
    assert_int_equal(cluster_info(ranked).compute_rank, 1);
    assert_fails(rdmx_cluster_join(ranked, RDMX_JOB_TIMEOUT), -ETIMEDOUT);
}

/* The one TCP socket on which this process listens. */
static int call_on_node(void)
{
    for (int listener = 3; listener < 1024; listener++) {
        struct sockaddr_in addr = {0};
        int listens = 0;

        getsockopt(listener, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)});
        getsockname(listener, (struct sockaddr *)&addr, &(socklen_t){sizeof(addr)});
        if (!listens || addr.sin_family != AF_INET)
            continue;

        int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

        assert_true(fd >= 0 && connect(fd, (struct sockaddr *)&addr, sizeof(addr)) == 0);
        return fd;
    }
    fail_at(HERE, "the memory node does not listen");
    return -1;
}

static void late_nodes_found_nothing_and_take_no_founders_rank(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);

    setenv("RDMX_LATE", "1", 1);

    struct rdmx_cluster *nodes[] = {
        new_node(&plan, RDMX_MEMORY, 0), new_node(&plan, RDMX_COMPUTE, 0),
        new_node(&plan, RDMX_MEMORY, ANY_RANK), new_node(&plan, RDMX_COMPUTE, ANY_RANK)};

    unsetenv("RDMX_LATE");
    for (size_t i = 0; i < 2; i++) {
        assert_fails(rdmx_cluster_join(nodes[2 + i], 50 * TURN_US), -ETIMEDOUT);
        assert_int_equal(cluster_info(nodes[2 + i]).id, 0);
        arrive(nodes[i]);
    }
    join_all(nodes, 4);
    assert_int_equal(cluster_info(nodes[2]).memory_rank, 1);
    assert_int_equal(cluster_info(nodes[3]).compute_rank, 1);
}

static void a_caller_without_the_token_is_dropped_and_holds_nobody_up(void **state UNUSED)
{
    /* A header is the version, the type, a status, a call's number and the body's length. */
    static const struct {
        uint8_t bytes[128];
        size_t len;
    } messages[] = {
        {{PROTOCOL_VERSION, MSG_APPLY, [8] = 100}, 112},
        {{PROTOCOL_VERSION, MSG_HELLO, [8] = 24, [28] = 1, [30] = 2, [32] = 9}, 36},
        {{PROTOCOL_VERSION, MSG_FENCE, 0, 0, 1}, 12},
        {{PROTOCOL_VERSION - 1, MSG_BEAT}, 12},
        {{PROTOCOL_VERSION, MSG_APPLY, 0, 0, 1, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}, 12},
    };
    struct job job = new_job(1, 1);
    int stalled = call_on_node();
    char byte;

    assert_int_equal(write(stalled, messages[0].bytes, 5), 5);
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        int fd = call_on_node();

        assert_int_equal(write(fd, messages[i].bytes, messages[i].len), messages[i].len);
        assert_true(turns_readable(fd, PATIENCE_US));
        assert_true(read(fd, &byte, 1) <= 0);
        close(fd);
    }
    expect_counting(job.compute[0], job.memory[0], 1);
    assert_fails(rdmx_cluster_member(job.memory[0], 3, &(struct rdmx_member){0}), -ESRCH);
    close(stalled);
}

static void calls_before_joining_and_null_arguments_are_refused(void **state UNUSED)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, ANY_RANK);
    struct rdmx_worker *worker;
    struct rdmx_gaddr addr = {0};

    assert_fails(rdmx_worker_open(node, NULL, &worker), -ENOTCONN);
    assert_fails(rdmx_cluster_barrier(node, RDMX_JOB_TIMEOUT), -ENOTCONN);
    assert_fails(rdmx_cluster_publish(node, "root", addr), -ENOTCONN);
    assert_fails(rdmx_cluster_lookup(node, "root", RDMX_JOB_TIMEOUT, &addr), -ENOTCONN);
    assert_fails(rdmx_cluster_serve(node, RDMX_JOB_TIMEOUT), -ENOTCONN);
    assert_fails(rdmx_cluster_revoke(node, 1, RDMX_JOB_TIMEOUT), -ENOTCONN);
    assert_int_equal(cluster_info(node).compute_rank, -1);

    assert_fails(rdmx_cluster_open(NULL, NULL), -EINVAL);
    assert_fails(rdmx_cluster_join(NULL, RDMX_JOB_TIMEOUT), -EINVAL);
    assert_fails(rdmx_cluster_sum(node, NULL, 1, RDMX_JOB_TIMEOUT), -EINVAL);
    assert_fails(rdmx_worker_read(NULL, &addr, addr, 8, 0, 0), -EINVAL);
    assert_fails(rdmx_worker_submit(NULL), -EINVAL);
    assert_fails(rdmx_worker_poll(NULL, 1, &(struct rdmx_completion){0}), -EINVAL);
    assert_fails(rdmx_worker_drain(NULL), -EINVAL);
    rdmx_worker_close(NULL);
    rdmx_cluster_close(NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_job_needs_nothing_preset_and_its_name_can_be_used_again),
        TEST(a_socket_that_never_appears_is_named_long_before_the_timeout),
        TEST(memcached_that_is_stopped_ends_the_join),
        TEST(a_running_job_does_without_memcached),
        TEST(the_key_of_a_crashed_run_misleads_nobody),
        TEST(the_key_of_a_coordinator_that_does_not_answer_is_taken_over),
        TEST(a_key_that_holds_rubbish_is_replaced),
        TEST(a_port_or_socket_that_a_server_has_left_is_not_taken_for_a_full_one),
        TEST(a_node_that_is_ahead_of_its_memcached_joins_once_that_listens),
        TEST(two_jobs_share_a_server),
        TEST(a_join_that_times_out_says_who_is_missing),
        TEST(another_service_on_the_port_is_named),
        TEST(a_job_of_mixed_releases_is_refused_by_their_names),
        TEST(a_rank_that_cannot_found_the_job_is_blamed),
        TEST(a_founder_that_goes_before_the_start_can_be_replaced),
        TEST(a_node_that_gives_up_before_the_start_frees_its_rank),
        TEST(those_who_do_not_fit_the_job_are_told_why),
        TEST(a_late_compute_node_works_and_keeps_the_job_going),
        TEST(many_nodes_that_start_at_once_form_one_job),
        TEST(a_memory_node_serves_its_own_memory_with_ranges_filled_in),
        TEST(on_chip_memory_is_what_can_be_had_unless_a_size_is_stated),
        TEST(job_names_that_could_carry_a_command_are_refused),
        TEST(a_bad_variable_is_named),
        TEST(variables_and_launchers_give_what_options_leave_open),
        TEST(late_nodes_found_nothing_and_take_no_founders_rank),
        TEST(a_caller_without_the_token_is_dropped_and_holds_nobody_up),
        TEST(calls_before_joining_and_null_arguments_are_refused),
    };

    return run_job_tests(tests, argc, argv);
}
