/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx by global address. The target is the job's memory nodes, so this needs $RDMX_MEMCACHED. */
#include <pthread.h>
#include <rdmx/rdmx_sync.h>
#include <stdio.h>

#include "rdmx.h"

enum {
    LOCK_AT = MEMORY_BYTES, /* and, locally, the task's scratch */
    RESERVED_BYTES = LOCK_AT + RDMX_TASK_SCRATCH_BYTES,
};

struct worker_client {
    struct client client;
    struct rdmx_worker *worker;
    struct rdmx_gcas cas;
    struct rdmx_gfaa faa;
    struct rdmx_wide_gcas wide_cas;
    struct rdmx_wide_gfaa wide_faa;
    struct iovec halves[2];
    struct rdmx_gxfer xfers[MANY];
    struct rdmx_prepared *prepared;
    struct rdmx_gpatch patches[MANY];
    struct rdmx_task *task;
    struct rdmx_locks *locks;
    bool has_lock;
    int ticket;      /* of the read section */
    uint64_t offset; /* of each node's memory */
    struct rdmx_cluster *cluster;
    struct rdmx_ctx *ctx;
};

ALWAYS_INLINE int lock_or_unlock(struct worker_client *self)
{
    self->has_lock = !self->has_lock;
    return self->has_lock
               ? rdmx_locks_acquire(self->task, self->locks, 0, self->xfers, PATIENCE_US, 0)
               : rdmx_locks_release(self->task, self->locks, 0, self->xfers + 1, 1, 0);
}

ALWAYS_INLINE int queue(struct worker_client *self, enum kind kind, unsigned flags)
{
    struct client *client = &self->client;
    struct rdmx_worker *worker = self->worker;
    const struct rdmx_gxfer *xfer = self->xfers;
    struct rdmx_gcas *cas = &self->cas;
    uint64_t word = client->word;

    if (kind == CAS || kind == CAS_LINK_READ)
        client->word++;
    if (kind == MASKED_CAS || kind == CAS_READ || kind == WRITE_CAS)
        next_operands(client, kind, &cas->expect, &cas->desired);
    switch (kind) {
    case WRITE:
        return rdmx_worker_write(worker, xfer->remote, xfer->local, xfer->len, 0, flags);
    case WRITE_INLINE:
        return rdmx_worker_write(worker, xfer->remote, xfer->local, xfer->len, 0,
                                 flags | RDMX_INLINE);
    case CAS:
        return rdmx_worker_cas(worker, cas->word, word, word + 1, cas->old, 0, flags);
    case FAA:
        return rdmx_worker_faa(worker, cas->word, 1, cas->old, 0, flags);
    case MASKED_CAS:
        return rdmx_worker_masked_cas(worker, cas, 0, flags);
    case MASKED_FAA:
        return rdmx_worker_masked_faa(worker, &self->faa, 0, flags);
    case WIDE_CAS:
        next_operands(client, kind, self->wide_cas.expect, self->wide_cas.desired);
        return rdmx_worker_wide_cas(worker, &self->wide_cas, 0, flags);
    case WIDE_FAA:
        return rdmx_worker_wide_faa(worker, &self->wide_faa, 0, flags);
    case READV:
        return rdmx_worker_readv(worker, self->halves, 2, xfer->remote, 0, flags);
    case WRITEV:
        return rdmx_worker_writev(worker, xfer->remote, self->halves, 2, 0, flags);
    case CAS_READ:
        return rdmx_worker_cas_read(worker, cas, xfer, 0, flags);
    case WRITE_CAS:
        return rdmx_worker_write_cas(worker, xfer, cas, 0, flags);
    case WRITE_FAA:
        return rdmx_worker_write_faa(worker, xfer, &self->faa, 0, flags);
    case READ_MANY:
        return rdmx_worker_read_many(worker, xfer, MANY, 0, flags);
    case WRITE_MANY:
        return rdmx_worker_write_many(worker, xfer, MANY, 0, flags);
    case LOCKED_UPDATE:
        return lock_or_unlock(self);
    /* The rest end in a read. */
    case CAS_LINK_READ:
        must(rdmx_worker_cas(worker, cas->word, word, word + 1, cas->old, 0, RDMX_LINK));
        break;
    case READ_LOOP:
        for (; xfer < self->xfers + MANY - 1; xfer++)
            must(rdmx_worker_read(worker, xfer->local, xfer->remote, xfer->len, 0, 0));
        break;
    case READ_WITH_ROOM:
        must(rdmx_worker_room(worker, client->node));
        break;
    case READ_DISCARDED:
        must(rdmx_worker_read(worker, xfer->local, xfer->remote, xfer->len, 0, flags));
        rdmx_worker_discard(worker);
        break;
    case READ_IN_SECTION:
        must(self->ticket = rdmx_worker_enter(worker));
        break;
    default:
        break;
    }
    return rdmx_worker_read(worker, xfer->local, xfer->remote, xfer->len, 0, flags);
}

ALWAYS_INLINE void post_and_wait(struct client *client, enum kind kind)
{
    must(queue((struct worker_client *)client, kind, RDMX_WAIT));
}

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    struct worker_client *self = (struct worker_client *)client;

    must(queue(self, kind, RDMX_SIGNAL));
    must(rdmx_worker_submit(self->worker));
}

ALWAYS_INLINE void post_prepared(struct client *client, enum kind kind)
{
    struct worker_client *self = (struct worker_client *)client;

    if (kind == CAS_READ)
        next_operands(client, kind, &self->patches->expect, &self->patches->value);
    must(rdmx_worker_post(self->worker, self->prepared, self->patches, 0, RDMX_SIGNAL));
}

ALWAYS_INLINE unsigned reap(struct client *client, enum kind kind)
{
    struct worker_client *self = (struct worker_client *)client;
    struct rdmx_completion done;

    if (kind == READ_DRAINED)
        must(rdmx_worker_drain(self->worker));

    unsigned count =
        must_succeed(kind == READ_AWAITED ? rdmx_worker_wait(self->worker, 1, PATIENCE_US, &done)
                                          : rdmx_worker_poll(self->worker, 1, &done),
                     &done);

    if (count && kind == READ_IN_SECTION)
        must(rdmx_worker_leave(self->worker, self->ticket));
    if (count && kind == LOCKED_UPDATE && rdmx_task_advance(self->task, &done) != RDMX_TASK_DONE)
        die("rdmx: a free lock took more than one round trip");
    return count;
}

#define POLLED_KINDS(X, ...) RDMX_KINDS(X, __VA_ARGS__) WORKER_KINDS(X, __VA_ARGS__)
DEFINE_STEPS(blocking, TIMED_KINDS, post_and_wait, reap_nothing);
DEFINE_STEPS(polled, POLLED_KINDS, post, reap);
DEFINE_STEPS(prepared, PREPARED_KINDS, post_prepared, reap);

static struct rdmx_cluster *open_cluster(const struct route *route, struct rdmx_ctx *ctx,
                                         enum rdmx_role role, unsigned rank)
{
    char job[32];

    snprintf(job, sizeof(job), "route-%u-%u-%d", route->variant, route->nodes,
             (route->steps == polled) + 2 * (route->steps == prepared));

    const struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .job = job,
        .ctx = ctx,
        .roles = role,
        .flags = RDMX_CLUSTER_RANK | RDMX_CLUSTER_NO_ON_CHIP,
        .rank = rank,
        .memory_nodes = route->nodes,
        .transport = route->variant == OVER_DC ? RDMX_TRANSPORT_DC : RDMX_TRANSPORT_RC,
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

/* Each node waits for the others to join. Their first reservations have the same offset. */
static void serve(const struct route *route, struct link *link)
{
    struct rdmx_ctx *ctx = open_context(route);
    struct rdmx_cluster *nodes[MAX_NODES];
    pthread_t threads[MAX_NODES];
    void *memory = NULL;
    uint64_t offset = 0;

    for (unsigned i = 0; i < route->nodes; i++) {
        nodes[i] = open_cluster(route, ctx, RDMX_MEMORY, i);
        must(rdmx_cluster_reserve(nodes[i], RDMX_HOST, RESERVED_BYTES, 4096, &offset));
        *(i ? &link->mirrors[i - 1] : &memory) =
            rdmx_mr_local(rdmx_cluster_mr(nodes[i], RDMX_HOST), offset).addr;
        if (pthread_create(&threads[i], NULL, join, nodes[i]))
            die("cannot start a thread");
    }
    for (unsigned i = 0; i < route->nodes; i++)
        pthread_join(threads[i], NULL);
    link_send(link, &offset, sizeof(offset));
    target_serve(link, memory, (struct progress){0});
    for (unsigned i = route->nodes; i-- > 0;)
        rdmx_cluster_close(nodes[i]);
    rdmx_ctx_close(ctx);
}

static struct rdmx_gaddr place(const struct worker_client *self, size_t node, size_t at)
{
    return rdmx_gaddr_make((uint32_t)(node % self->client.route->nodes), RDMX_HOST,
                           self->offset + at);
}

static void open_client(struct client *client)
{
    struct worker_client *self = (struct worker_client *)client;
    const struct rdmx_worker_opts opts = {
        .size = sizeof(opts), .depth = QUEUE_DEPTH, .timeout_us = PATIENCE_US};

    self->ctx = open_context(client->route);
    self->cluster = open_cluster(client->route, self->ctx, RDMX_COMPUTE, 0);
    must(rdmx_cluster_join(self->cluster, RDMX_JOB_TIMEOUT));
    must(rdmx_worker_open(self->cluster, &opts, &self->worker));
    link_receive(&client->link, &self->offset, sizeof(self->offset));
    client->local = rdmx_worker_scratch(self->worker);
    must(rdmx_task_open(self->worker, client->local + LOCK_AT, 0, &self->task));
    must(rdmx_locks_open(self->cluster, place(self, 0, LOCK_AT), 1, NULL, &self->locks));
}

static void close_client(struct client *client)
{
    struct worker_client *self = (struct worker_client *)client;

    rdmx_prepared_close(self->prepared);
    rdmx_task_close(self->task);
    rdmx_locks_close(self->locks);
    rdmx_worker_close(self->worker);
    rdmx_cluster_close(self->cluster);
    rdmx_ctx_close(self->ctx);
}

static void prepare_steps(struct worker_client *self, const struct task *task)
{
    struct rdmx_step steps[MANY];
    size_t count = describe_steps(task, steps), first = task->kind == CAS_READ;

    self->patches[0] = (struct rdmx_gpatch){.local = self->cas.old, .remote = self->cas.word};
    for (size_t i = first; i < count; i++)
        self->patches[i] = (struct rdmx_gpatch){.local = self->xfers[i - first].local,
                                                .remote = self->xfers[i - first].remote};
    rdmx_prepared_close(self->prepared);
    must(rdmx_worker_prepare(self->worker, steps, count, &self->prepared));
}

static bool prepare(struct client *client, const struct task *task)
{
    struct worker_client *self = (struct worker_client *)client;
    struct rdmx_gaddr word = place(self, client->node, WORD_AT);
    uint64_t *old = (uint64_t *)(client->local + WORD_AT);
    uint64_t mask = task->kind == MASKED_CAS ? COUNTER_MASK : 0;

    self->cas = (struct rdmx_gcas){word, old, .compare_mask = mask, .swap_mask = mask};
    self->faa = (struct rdmx_gfaa){word, old, 1, task->kind == MASKED_FAA ? COUNTER_BOUNDARY : 0};
    self->wide_cas =
        (struct rdmx_wide_gcas){word, old, .compare_mask = {UINT64_MAX}, .swap_mask = {UINT64_MAX}};
    self->wide_faa = (struct rdmx_wide_gfaa){word, old, .add = {1}};
    for (size_t i = 0, at = DATA_AT; i < MANY; i++, at += stride_of(task->len))
        self->xfers[i] = (struct rdmx_gxfer){.local = client->local + at,
                                             .remote = place(self, client->node + i, at),
                                             .len = task->len};
    for (size_t i = 0, half = task->len / 2; i < 2; i++)
        self->halves[i] = (struct iovec){client->local + DATA_AT + i * half, half};
    if (client->route->steps == prepared)
        prepare_steps(self, task);
    /* A lock is on one node. Separate reads to several would need a completion from each. */
    if (client->route->nodes > 1 && (task->kind == LOCKED_UPDATE || task->kind == READ_LOOP))
        return false;
    return is_native(self->ctx, task->kind);
}

#define ROUTE(how)                                                                                 \
    {                                                                                              \
        .library = "rdmx", .name = #how, .nodes = 1, .client_size = sizeof(struct worker_client),  \
        .steps = (how), .serve = serve, .open = open_client, .close = close_client,                \
        .prepare = prepare,                                                                        \
    }

const struct route route_worker = ROUTE(polled);
const struct route route_worker_prepared = ROUTE(prepared);
const struct route route_worker_blocking = ROUTE(blocking);
