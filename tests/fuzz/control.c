/*
 * Control messages, written into a connection of a live job of two nodes on shm. The nodes have
 * joined, so an address in a message is never dialled. They must survive, answer and close.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cluster/job.h"
#include "fuzz/fuzz.h"

#undef fail                /* the library has its own */
#define peer member_record /* and so it has of this */
#include "control/cluster.h"

/* The first byte of an input. Its parts are messages, whose kinds are their types. */
enum route {
    TO_LEADER,
    FROM_LEADER,
    FROM_NEWCOMER, /* whose first message has its token set right */
    ROUTES,
};

#define RAW_BYTES 0 /* a part that gets no header */

static void stop_server(void)
{
    release_all(NULL);
}

static struct plan next_plan(void)
{
    static struct plan plan = {.memory_nodes = 1,
                               .compute_nodes = 1,
                               .timeout_us = PATIENCE_US,
                               .failure_timeout_us = UINT64_MAX};
    static unsigned long jobs;

    if (jobs == 0) {
        setenv("RDMX_DEVICE", "shm", 1);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        memcpy(plan.memcached, new_memcached(false)->address, sizeof(plan.memcached));
        atexit(stop_server);
    }
    snprintf(plan.name, sizeof(plan.name), "fuzz-%lu", jobs++);
    return plan;
}

static int open_route(struct rdmx_cluster *leader, struct rdmx_cluster *node, enum route route)
{
    const union net_addr *addr = &leader->self.control;
    int fd = -1;

    if (route == FROM_NEWCOMER) {
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        require(fd >= 0 && connect(fd, &addr->any, net_addr_len(addr)) == 0);
    } else if (route == TO_LEADER) {
        cluster_lock(node);
        fd = cluster_unlock(node, dup(node->leader->fd));
    } else {
        cluster_lock(leader);
        for_each_session(session, leader)
            if (session->id == 2)
                fd = dup(session->fd);
        cluster_unlock(leader, 0);
    }
    return fd;
}

static void send_messages(int fd, const uint8_t *token, const uint8_t *data, size_t len)
{
    static uint8_t stream[5 * MAX_INPUT_BYTES];
    struct writer out = {stream, sizeof(stream), false};

    for (struct part part; parts_next(&data, &len, &part); token = NULL) {
        if (part.kind != RAW_BYTES) {
            put_uint(&out, PROTOCOL_VERSION, 1);
            put_uint(&out, part.kind, 1);
            put_uint(&out, 0, 6);
            put_uint(&out, part.len, 4);
        }
        put_bytes(&out, part.data, part.len);
        if (token && part.len >= TOKEN_BYTES && !out.overrun)
            memcpy(out.at - part.len, token, TOKEN_BYTES);
    }
    send(fd, stream, sizeof(stream) - out.left, MSG_NOSIGNAL);
    shutdown(fd, SHUT_WR);
}

static bool knows(struct rdmx_cluster *node, const char *root)
{
    return rdmx_cluster_lookup(node, root, 1, &(struct rdmx_gaddr){0}) == 0;
}

/* Use what the messages left behind. */
static void question(struct rdmx_cluster *node)
{
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .scratch_bytes = 4096, .depth = 1};
    struct rdmx_worker *worker;
    struct rdmx_member member;

    while (rdmx_cluster_poll_event(node, &member) == 1)
        require(member.state >= RDMX_ALIVE && member.state <= RDMX_LEFT);
    rdmx_cluster_node(node, RDMX_MEMORY, 0, &member);
    rdmx_cluster_serve(node, 1);
    rdmx_cluster_barrier(node, 1);
    rdmx_cluster_revoke(node, 3, 1);
    if (rdmx_worker_open(node, &opts, &worker) == 0) {
        rdmx_worker_read(worker, &member, host_at(0, 0), 8, 0, RDMX_WAIT);
        rdmx_worker_close(worker);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len == 0)
        return 0;

    struct plan plan = next_plan();
    struct rdmx_cluster *nodes[] = {new_node(&plan, RDMX_MEMORY, 0),
                                    new_node(&plan, RDMX_COMPUTE, 0)};
    enum route route = data[0] % ROUTES;

    join_all(nodes, 2);

    int fd = open_route(nodes[0], nodes[1], route);
    struct pollfd end = {.fd = fd, .events = POLLRDHUP};

    send_messages(fd, route == FROM_NEWCOMER ? nodes[0]->posting.token : NULL, data + 1, len - 1);
    require(TEMP_FAILURE_RETRY(poll(&end, 1, PATIENCE_US / 1000)) == 1);
    close(fd);
    fuzz_accepted += knows(nodes[route == FROM_LEADER], "last");
    question(nodes[0]);
    question(nodes[1]);
    release(nodes[1]);
    release(nodes[0]);
    return 0;
}

static void add_record(struct parts *seed, enum message_type type, const struct record *record)
{
    parts_add(seed, type, record->bytes, record_len(record));
}

/* A root that is known afterwards shows that all before it was accepted. */
static void finish(struct parts *seed, enum message_type type, seed_fn *add)
{
    struct record record;

    rdmxi_put_root(record_start(&record), &(struct root){"last", {4096}});
    add_record(seed, type, &record);
    add(seed->bytes, seed->len);
}

static void add_requests(struct parts *seed, enum message_type collective)
{
    static const uint8_t zeros[8 + sizeof(struct rdmx_qp_addr)];

    parts_add(seed, RAW_BYTES, (uint8_t[HEADER_BYTES]){PROTOCOL_VERSION, MSG_PING}, HEADER_BYTES);
    parts_add(seed, MSG_CONNECT, zeros, sizeof(zeros));
    parts_add(seed, MSG_DISCONNECT, zeros, 8);
    parts_add(seed, MSG_TARGET, zeros, 8);
    parts_add(seed, collective, zeros, collective == MSG_BARRIER ? 0 : 16);
    parts_add(seed, MSG_MISSING, zeros, 0);
    parts_add(seed, MSG_GRACE, zeros, 0);
    parts_add(seed, MSG_FLUSHED, zeros, 0);
    parts_add(seed, MSG_REVOKE, "\3", 2);
    parts_add(seed, MSG_REVOKED, "\2", 2);
    parts_add(seed, MSG_RETIRE, zeros, 0);
}

void fuzz_seeds(seed_fn *add)
{
    struct peer compute = {.member = {3, RDMX_ALIVE, RANK_NONE, 1, .host = "host"}};
    struct peer memory = {.member = {4, RDMX_SILENT, 0, RANK_NONE, NODE_BYTES, .host = "host"}};
    struct record record;
    struct parts seed;

    for (enum message_type type = MSG_BARRIER; type <= MSG_ALLGATHER; type++) {
        seed = (struct parts){{TO_LEADER}, 1};
        add_requests(&seed, type);
        finish(&seed, MSG_PUBLISH, add);
    }

    seed = (struct parts){{FROM_NEWCOMER}, 1};
    put_bytes(record_start(&record), (uint8_t[TOKEN_BYTES]){0}, TOKEN_BYTES);
    put_uint(&record.out, 1, 4);
    put_uint(&record.out, 1, 4);
    rdmxi_put_peer(&record.out, &compute);
    add_record(&seed, MSG_ADMIT, &record);
    finish(&seed, MSG_PUBLISH, add);

    for (int i = 0; i < 2; i++) {
        seed = (struct parts){{FROM_LEADER}, 1};
        rdmxi_put_peer(record_start(&record), i ? &memory : &compute);
        add_record(&seed, MSG_MEMBER, &record);
        parts_add(&seed, MSG_REPLY, "", 0);
        parts_add(&seed, MSG_FLUSH, "", 0);
        parts_add(&seed, i ? MSG_START : MSG_END, "", !i);
        finish(&seed, MSG_ROOT, add);
    }
}
