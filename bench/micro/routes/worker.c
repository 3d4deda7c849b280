/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx by global address. The target is the job's memory nodes, so this needs $RDMX_MEMCACHED. */
#include <pthread.h>
#include <rdmx/rdmx_cluster.h>
#include <stdio.h>

#include "rdmx.h"

enum variant {
    OVER_DC = 1 << 0,
    TWO_NODES = 1 << 1, /* reads go to each in turn */
    LINKED = 1 << 2,    /* a chain is two calls and RDMX_LINK */
};

struct worker_client {
    struct client client;
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    struct rdmx_gaddr bases[2]; /* alike if there is one node */
    struct rdmx_gcas cas;
    struct rdmx_gxfer xfers[MANY];
};

ALWAYS_INLINE int queue(struct worker_client *self, enum kind kind)
{
    struct rdmx_worker *worker = self->worker;
    const struct rdmx_gxfer *xfer = self->xfers;
    struct rdmx_gcas *cas = &self->cas;

    if (kind == CAS_READ || kind == WRITE_CAS) {
        cas->expect = self->client.word++;
        cas->desired = cas->expect + 1;
    }
    switch (kind) {
    case READ:
        return rdmx_worker_read(worker, xfer->local, xfer->remote, xfer->len, 0, RDMX_SIGNAL);
    case WRITE:
        return rdmx_worker_write(worker, xfer->remote, xfer->local, xfer->len, 0, RDMX_SIGNAL);
    case CAS:
        self->client.word++;
        return rdmx_worker_cas(worker, cas->word, self->client.word - 1, self->client.word,
                               cas->old, 0, RDMX_SIGNAL);
    case CAS_READ:
        return rdmx_worker_cas_read(worker, cas, xfer, 0, RDMX_SIGNAL);
    case WRITE_CAS:
        return rdmx_worker_write_cas(worker, xfer, cas, 0, RDMX_SIGNAL);
    case READ_MANY:
        return rdmx_worker_read_many(worker, xfer, MANY, 0, RDMX_SIGNAL);
    case READ_LOOP:
        for (; xfer < self->xfers + MANY - 1; xfer++)
            must(rdmx_worker_read(worker, xfer->local, xfer->remote, xfer->len, 0, 0));
        return rdmx_worker_read(worker, xfer->local, xfer->remote, xfer->len, 0, RDMX_SIGNAL);
    default:
        die("the worker's route has only the tasks of the mlx5 suite");
    }
}

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    struct worker_client *self = (struct worker_client *)client;

    must(queue(self, kind));
    must(rdmx_worker_submit(self->worker));
}

ALWAYS_INLINE unsigned reap(struct client *client, unsigned max)
{
    struct rdmx_worker *worker = ((struct worker_client *)client)->worker;
    struct rdmx_completion done[WINDOW];

    return must_succeed(rdmx_worker_poll(worker, (int)max, done), done, max);
}

ALWAYS_INLINE void post_in_turn(struct client *client, enum kind kind)
{
    struct rdmx_gxfer *xfers = ((struct worker_client *)client)->xfers;
    const struct rdmx_gaddr *bases = ((struct worker_client *)client)->bases;

    if (kind == READ)
        xfers->remote.raw ^= bases[0].raw ^ bases[1].raw;
    post(client, kind);
}

ALWAYS_INLINE void post_linked(struct client *client, enum kind kind)
{
    struct worker_client *self = (struct worker_client *)client;
    const struct rdmx_gxfer *xfer = self->xfers;

    if (kind != CAS_READ)
        die("only CAS+read is measured as linked calls");
    client->word++;
    must(rdmx_worker_cas(self->worker, self->cas.word, client->word - 1, client->word,
                         self->cas.old, 0, RDMX_LINK));
    must(rdmx_worker_read(self->worker, xfer->local, xfer->remote, xfer->len, 0, RDMX_SIGNAL));
    must(rdmx_worker_submit(self->worker));
}

DEFINE_STEPS(global, post, reap);
DEFINE_STEPS(in_turn, post_in_turn, reap);
DEFINE_STEPS(linked, post_linked, reap);

static unsigned nodes_of(const struct route *route)
{
    return route->variant & TWO_NODES ? 2 : 1;
}

static struct rdmx_cluster *open_cluster(const struct route *route, enum rdmx_role role,
                                         unsigned rank)
{
    char job[16];

    snprintf(job, sizeof(job), "variant-%u", route->variant);

    const struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .job = job,
        .roles = role,
        .flags = RDMX_CLUSTER_RANK | RDMX_CLUSTER_NO_ON_CHIP,
        .rank = rank,
        .memory_nodes = nodes_of(route),
        .transport = route->variant & OVER_DC ? RDMX_TRANSPORT_DC : RDMX_TRANSPORT_RC,
        .memory_bytes = role == RDMX_MEMORY ? 1 << 20 : 0,
        .failure_timeout_us = UINT64_MAX, /* callgrind can starve the control thread */
    };
    struct rdmx_cluster *cluster;

    must(rdmx_cluster_open(&opts, &cluster));
    return cluster;
}

static void *join(void *cluster)
{
    must(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    return NULL;
}

/* Each node waits for the other to join. Their first reservations have the same offset. */
static void serve(const struct route *route, struct link *link)
{
    struct rdmx_cluster *nodes[2] = {0};
    void *memory[2] = {0};
    pthread_t threads[2];
    uint64_t offset = 0;

    for (unsigned i = 0; i < nodes_of(route); i++) {
        nodes[i] = open_cluster(route, RDMX_MEMORY, i);
        must(rdmx_cluster_reserve(nodes[i], RDMX_HOST, MEMORY_BYTES, 4096, &offset));
        memory[i] = rdmx_mr_local(rdmx_cluster_mr(nodes[i], RDMX_HOST), offset).addr;
        if (pthread_create(&threads[i], NULL, join, nodes[i]))
            die("cannot start a thread");
    }
    for (unsigned i = 0; i < nodes_of(route); i++)
        pthread_join(threads[i], NULL);
    link_send(link, &offset, sizeof(offset));
    link->mirror = memory[1];
    target_serve(link, memory[0], (struct progress){0});
    rdmx_cluster_close(nodes[1]);
    rdmx_cluster_close(nodes[0]);
}

static void open_client(struct client *client)
{
    struct worker_client *self = (struct worker_client *)client;
    const struct rdmx_worker_opts opts = {.size = sizeof(opts), .depth = QUEUE_DEPTH};
    uint64_t offset;

    self->cluster = open_cluster(client->route, RDMX_COMPUTE, 0);
    must(rdmx_cluster_join(self->cluster, RDMX_JOB_TIMEOUT));
    must(rdmx_worker_open(self->cluster, &opts, &self->worker));
    link_receive(&client->link, &offset, sizeof(offset));
    for (unsigned i = 0; i < 2; i++)
        self->bases[i] = rdmx_gaddr_make(i % nodes_of(client->route), RDMX_HOST, offset);
    client->local = rdmx_worker_scratch(self->worker);
}

static void close_client(struct client *client)
{
    struct worker_client *self = (struct worker_client *)client;

    rdmx_worker_close(self->worker);
    rdmx_cluster_close(self->cluster);
}

static bool prepare(struct client *client, const struct task *task)
{
    struct worker_client *self = (struct worker_client *)client;

    self->cas = (struct rdmx_gcas){.word = rdmx_gaddr_add(self->bases[0], WORD_AT),
                                   .old = (uint64_t *)(client->local + WORD_AT)};
    for (size_t i = 0, at = DATA_AT; i < MANY; i++, at += MANY_STRIDE)
        self->xfers[i] = (struct rdmx_gxfer){.local = client->local + at,
                                             .remote = rdmx_gaddr_add(self->bases[i % 2], at),
                                             .len = task->len};
    if (client->route->variant & TWO_NODES)
        return task->kind == READ || task->kind == READ_MANY;
    return !(client->route->variant & LINKED) || task->kind == CAS_READ;
}

#define ROUTE(title, which, how)                                                                   \
    {                                                                                              \
        .library = "rdmx", .name = (title), .variant = (which),                                    \
        .client_size = sizeof(struct worker_client), .steps = (how), .serve = serve,               \
        .open = open_client, .close = close_client, .prepare = prepare,                            \
    }

const struct route routes_worker[] = {
    ROUTE("global address", 0, global),
    ROUTE("DC", OVER_DC, global),
    ROUTE("two nodes", TWO_NODES, in_turn),
    ROUTE("two nodes over DC", TWO_NODES | OVER_DC, in_turn),
    ROUTE("linked calls", LINKED, linked),
    ROUTE("linked calls over DC", LINKED | OVER_DC, linked),
};
