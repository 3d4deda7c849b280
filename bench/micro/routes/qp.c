/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx on a queue pair: by blocking calls, and by queue, submit and poll. */
#include "rdmx.h"

struct end {
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_qp *qp;
    struct rdmx_mr *mr;
    struct rdmx_remote peer;
};

struct qp_client {
    struct client client;
    struct end end;
    struct rdmx_cas cas;
    struct rdmx_faa faa;
    struct rdmx_xfer xfers[MANY];
};

ALWAYS_INLINE int queue(struct qp_client *self, enum kind kind, unsigned flags)
{
    struct rdmx_qp *qp = self->end.qp;
    const struct rdmx_xfer *xfer = self->xfers;
    struct rdmx_cas *cas = &self->cas;
    uint64_t word = self->client.word;

    if (kind == CAS || kind == MASKED_CAS || kind == CAS_READ || kind == WRITE_CAS)
        self->client.word = word + 1;
    if (kind == MASKED_CAS || kind == CAS_READ || kind == WRITE_CAS) {
        cas->expect = kind == MASKED_CAS ? word & COUNTER_MASK : word;
        cas->desired = cas->expect + 1;
    }
    switch (kind) {
    case READ:
        return rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, 0, flags);
    case WRITE:
        return rdmx_qp_write(qp, xfer->remote, xfer->local, xfer->len, 0, flags);
    case CAS:
        return rdmx_qp_cas(qp, cas->word, word, word + 1, cas->old, 0, flags);
    case FAA:
        return rdmx_qp_faa(qp, cas->word, 1, cas->old, 0, flags);
    case MASKED_CAS:
        return rdmx_qp_masked_cas(qp, cas, 0, flags);
    case CAS_READ:
        return rdmx_qp_cas_read(qp, cas, xfer, 0, flags);
    case WRITE_CAS:
        return rdmx_qp_write_cas(qp, xfer, cas, 0, flags);
    case WRITE_FAA:
        return rdmx_qp_write_faa(qp, xfer, &self->faa, 0, flags);
    case READ_MANY:
        return rdmx_qp_read_many(qp, xfer, MANY, 0, flags);
    case WRITE_MANY:
        return rdmx_qp_write_many(qp, xfer, MANY, 0, flags);
    default:
        for (; xfer < self->xfers + MANY - 1; xfer++)
            must(rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, 0, 0));
        return rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, 0, flags);
    }
}

ALWAYS_INLINE void post_and_wait(struct client *client, enum kind kind)
{
    must(queue((struct qp_client *)client, kind, RDMX_WAIT));
}

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    struct qp_client *self = (struct qp_client *)client;

    must(queue(self, kind, RDMX_SIGNAL));
    must(rdmx_qp_submit(self->end.qp));
}

ALWAYS_INLINE unsigned reap(struct client *client, unsigned max)
{
    struct rdmx_completion done[WINDOW];

    return must_succeed(rdmx_cq_poll(((struct qp_client *)client)->end.cq, (int)max, done), done,
                        max);
}

DEFINE_STEPS(blocking, post_and_wait, reap_nothing);
DEFINE_STEPS(polled, post, reap);

enum {
    ON_VERBS = 1, /* whichever back end is the default */
};

/* Returns the end's memory. */
static void *open_end(struct end *end, const struct route *route, struct link *link)
{
    const struct rdmx_ctx_opts ctx_opts = {.size = sizeof(ctx_opts),
                                           .backend = route->variant == ON_VERBS ? "verbs" : NULL};
    const struct rdmx_cq_opts cq_opts = {.size = sizeof(cq_opts), .depth = 8 * QUEUE_DEPTH};
    const struct rdmx_qp_opts qp_opts = {.size = sizeof(qp_opts), .depth = QUEUE_DEPTH};
    struct {
        struct rdmx_qp_addr qp;
        struct rdmx_mr_addr mr;
    } ours, theirs;

    must(rdmx_ctx_open(&ctx_opts, &end->ctx));
    must(rdmx_cq_open(end->ctx, &cq_opts, &end->cq));
    must(rdmx_qp_open(end->cq, &qp_opts, &end->qp));
    must(rdmx_mr_alloc(end->ctx, link->memory_bytes, RDMX_REMOTE_ALL, &end->mr));
    must(rdmx_qp_pack(end->qp, &ours.qp));
    must(rdmx_mr_pack(end->mr, &ours.mr));
    link_send(link, &ours, sizeof(ours));
    link_receive(link, &theirs, sizeof(theirs));
    must(rdmx_qp_connect(end->qp, &theirs.qp));
    must(rdmx_mr_unpack(&theirs.mr, &end->peer, NULL));
    return rdmx_mr_local(end->mr, 0).addr;
}

static void close_end(struct end *end)
{
    rdmx_qp_close(end->qp);
    rdmx_mr_close(end->mr);
    rdmx_cq_close(end->cq);
    rdmx_ctx_close(end->ctx);
}

static void serve(const struct route *route, struct link *link)
{
    struct end end;

    target_serve(link, open_end(&end, route, link), (struct progress){0});
    close_end(&end);
}

static void open_client(struct client *client)
{
    client->local = open_end(&((struct qp_client *)client)->end, client->route, &client->link);
}

static void close_client(struct client *client)
{
    close_end(&((struct qp_client *)client)->end);
}

static bool prepare(struct client *client, const struct task *task)
{
    struct qp_client *self = (struct qp_client *)client;
    struct rdmx_remote word = rdmx_remote_add(self->end.peer, WORD_AT);
    struct rdmx_local old = rdmx_mr_local(self->end.mr, WORD_AT);
    uint64_t mask = task->kind == MASKED_CAS ? COUNTER_MASK : 0;

    self->cas =
        (struct rdmx_cas){.word = word, .old = old, .compare_mask = mask, .swap_mask = mask};
    self->faa = (struct rdmx_faa){.word = word, .old = old, .add = 1};
    for (size_t i = 0, at = DATA_AT; i < MANY; i++, at += MANY_STRIDE)
        self->xfers[i] = (struct rdmx_xfer){.local = rdmx_mr_local(self->end.mr, at),
                                            .remote = rdmx_remote_add(self->end.peer, at),
                                            .len = task->len};
    return true;
}

#define ROUTE(how, title, which)                                                                   \
    {                                                                                              \
        .library = "rdmx", .name = (title), .variant = (which), .may_be_large = true,              \
        .client_size = sizeof(struct qp_client), .steps = (how), .serve = serve,                   \
        .open = open_client, .close = close_client, .prepare = prepare,                            \
    }

const struct route route_blocking = ROUTE(blocking, "blocking", 0);
const struct route route_polled = ROUTE(polled, "polled", 0);
const struct route route_polled_verbs = ROUTE(polled, "verbs back end", ON_VERBS);
