/*
 * Usage: test-network SECONDS, in both guests of run.sh.
 *
 * The compute guest has the clients. Beside the memory node there is one more compute node, which
 * echoes messages, takes over a lock, and at the end reads the arena without crossing the link.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network/scenes.h"
#include "network/weather.h"
#include "support/own.h"

#define ETHERNET_PATH_MTU 1024 /* the most that fits into 1500 bytes */

static const struct load kinds[] = {
    {.name = "counter", .round = counter_round},
    {.name = "operations", .round = operations_round},
    {.name = "lock", .round = lock_round},
};

struct node {
    struct rdmx_cluster *cluster;
    struct rdmx_locks *locks;
};

static void join(struct node *nodes, size_t count)
{
    /* Clients are cut off together, and the first one back must not revoke the other. */
    struct rdmx_locks_opts opts = {
        .size = sizeof(opts),
        .flags = this_guest() == COMPUTE_GUEST ? RDMX_LOCKS_NO_REVOKE : 0,
    };

    for (size_t i = 0; i < count; i++)
        assert_ok(rdmx_cluster_open(NULL, &nodes[i].cluster));
    for (size_t joined = 0, turn = 0, since_us = clock_us(); joined < count; turn++) {
        int rc = rdmx_cluster_join(nodes[turn % count].cluster, 100000);

        joined = rc == 0 ? joined + 1 : 0;
        require(rc == 0 || clock_us() - since_us < LINK_PATIENCE_US, "%s", rdmx_last_error());
    }
    for (size_t i = 0; i < count; i++)
        assert_ok(
            rdmx_locks_open(nodes[i].cluster, remote(&model.lock), 1, &opts, &nodes[i].locks));
}

static struct load on_memory(const struct load *kind, const struct node *node, unsigned client)
{
    struct load load = {
        .name = kind->name, .round = kind->round, .client = client, .locks = node->locks};

    assert_ok(rdmx_worker_open(node->cluster, NULL, &load.worker));
    return load;
}

static struct load on_messages(void)
{
    static uint64_t calls;
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_msg_opts opts = {
        .size = sizeof(opts), .timeout_us = LINK_PATIENCE_US, .flags = RDMX_MSG_WAKEUP};
    struct load load = {.name = "messages",
                        .round = this_guest() == COMPUTE_GUEST ? messages_round : echo_round};
    struct rdmx_msg_addr addr;

    assert_int_equal(ctx_info(ctx).mtu_bytes, ETHERNET_PATH_MTU);
    assert_ok(rdmx_msg_open(ctx, this_guest(), 2, &opts, &load.msg));
    assert_ok(rdmx_msg_set_handler(load.msg, 0, count_call, &calls));
    assert_ok(rdmx_msg_pack(load.msg, &addr));
    trade(&addr, sizeof(addr));
    assert_ok(rdmx_msg_add_peers(load.msg, &addr, 1));
    return load;
}

static void run(struct load *loads, size_t count, unsigned seconds)
{
    for (size_t i = 0; i < count; i++) {
        loads[i].rng = rng_open(i);
        load_start(&loads[i]);
    }
    endure_weather(loads, count, seconds);
    /* The echo outlasts its client. */
    if (this_guest() == MEMORY_GUEST)
        meet();
    loads_stop(loads, count);
    if (this_guest() == COMPUTE_GUEST)
        meet();
}

static void report(const struct load *load)
{
    if (load->msg)
        printf("messages: %" PRIu64 " requests, %" PRIu64 " reconnections\n", load->acknowledged,
               load->failures);
    else
        printf("%s %u: %" PRIu64 " acknowledged; of those in doubt %" PRIu64 " ran and %" PRIu64
               " did not\n",
               load->name, load->client, load->acknowledged, load->unknown_ran, load->unknown_lost);
    require(load->failures > 0, "%s never lost a connection", load->name);
}

static void compute_guest(struct node *nodes, unsigned seconds)
{
    struct load loads[CLIENTS * COUNT_OF(kinds) + 1];
    size_t count = 0;

    for (unsigned client = 0; client < CLIENTS; client++)
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            loads[count++] = on_memory(&kinds[i], &nodes[client], client);
    loads[count++] = on_messages();
    run(loads, count, seconds);
    rdmx_msg_close(loads[count - 1].msg);
    for (size_t i = 0; i < count; i++)
        report(&loads[i]);
    holder_that_is_cut_off_loses_its_lock(&loads[0]);
    trade(&model, sizeof(model));
    for (size_t i = 0; i < count; i++)
        rdmx_worker_close(loads[i].worker);
}

static void memory_guest(struct node *node, unsigned seconds)
{
    struct load auditor = on_memory(&(struct load){.name = "audit"}, node, 0), echo = on_messages();
    struct arena *found = rdmx_worker_scratch(auditor.worker);

    run(&echo, 1, seconds);
    rdmx_msg_close(echo.msg);
    holder_that_is_cut_off_loses_its_lock(&auditor);
    trade(&model, sizeof(model));
    fetch(&auditor, found, &model, sizeof(model));
    assert_memory_equal(found, &model, sizeof(model));
    puts("the memory node holds exactly what the clients expect");
    rdmx_worker_close(auditor.worker);
}

int main(int argc, char **argv)
{
    size_t count = this_guest() == COMPUTE_GUEST ? CLIENTS : 1;
    unsigned seconds = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 0;
    struct node nodes[CLIENTS];

    /* A failure in any thread then says why, and ends the process. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setlinebuf(stdout);
    link_shape(""); /* only the first call drops what is being sent */
    late_acknowledgements_complete_nothing();
    atomic_behind_a_repeated_write_gets_its_result();
    join(nodes, count);
    (this_guest() == COMPUTE_GUEST ? compute_guest : memory_guest)(nodes, seconds);
    for (size_t i = 0; i < count; i++) {
        rdmx_locks_close(nodes[i].locks);
        rdmx_cluster_close(nodes[i].cluster);
    }
    return release_all(NULL);
}
