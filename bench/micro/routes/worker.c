/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx by global address. The target is the job's memory node, so this needs $RDMX_MEMCACHED. */
#include <rdmx/rdmx_cluster.h>

#include "rdmx.h"

struct worker_client {
    struct client client;
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    struct rdmx_gaddr base;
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

DEFINE_STEPS(global, post, reap);

static struct rdmx_cluster *open_cluster(enum rdmx_role role)
{
    const struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .roles = role,
        .memory_bytes = role == RDMX_MEMORY ? 1 << 20 : 0,
        .failure_timeout_us = UINT64_MAX, /* callgrind can starve the control thread */
    };
    struct rdmx_cluster *cluster;

    must(rdmx_cluster_open(&opts, &cluster));
    return cluster;
}

static void serve(const struct route *route, struct link *link)
{
    struct rdmx_cluster *cluster = open_cluster(RDMX_MEMORY);
    uint64_t offset;

    (void)route;
    must(rdmx_cluster_reserve(cluster, RDMX_HOST, MEMORY_BYTES, 4096, &offset));
    must(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    link_send(link, &offset, sizeof(offset));
    target_serve(link, rdmx_mr_local(rdmx_cluster_mr(cluster, RDMX_HOST), offset).addr,
                 (struct progress){0});
    rdmx_cluster_close(cluster);
}

static void open_client(struct client *client)
{
    struct worker_client *self = (struct worker_client *)client;
    const struct rdmx_worker_opts opts = {.size = sizeof(opts), .depth = QUEUE_DEPTH};
    uint64_t offset;

    self->cluster = open_cluster(RDMX_COMPUTE);
    must(rdmx_cluster_join(self->cluster, RDMX_JOB_TIMEOUT));
    must(rdmx_worker_open(self->cluster, &opts, &self->worker));
    link_receive(&client->link, &offset, sizeof(offset));
    self->base = rdmx_gaddr_make(0, RDMX_HOST, offset);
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

    self->cas = (struct rdmx_gcas){.word = rdmx_gaddr_add(self->base, WORD_AT),
                                   .old = (uint64_t *)(client->local + WORD_AT)};
    for (size_t i = 0, at = DATA_AT; i < MANY; i++, at += MANY_STRIDE)
        self->xfers[i] = (struct rdmx_gxfer){.local = client->local + at,
                                             .remote = rdmx_gaddr_add(self->base, at),
                                             .len = task->len};
    return true;
}

const struct route route_worker = {
    .library = "rdmx",
    .name = "global address",
    .client_size = sizeof(struct worker_client),
    .steps = global,
    .serve = serve,
    .open = open_client,
    .close = close_client,
    .prepare = prepare,
};
