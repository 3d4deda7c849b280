/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx on a queue pair: by blocking calls, and by queue, submit and poll. */
#include "rdmx.h"

enum {
    RECEIVES = 4,
    LONGEST_MESSAGE = 4096,
};

/* An end's side of its connection with one node. */
struct node {
    struct rdmx_qp *qp; /* RC, or a DC target */
    struct rdmx_srq *srq;
    struct rdmx_ah *ah;
    struct rdmx_mr *mr; /* a client uses only the first */
    struct rdmx_remote peer;
};

struct end {
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_qp *initiator; /* over DC */
    struct node nodes[MAX_NODES];
    unsigned count;
};

struct qp_client {
    struct client client;
    struct rdmx_qp *qp;
    struct node *node;
    struct rdmx_cas cas;
    struct rdmx_faa faa;
    struct rdmx_wide_cas wide_cas;
    struct rdmx_wide_faa wide_faa;
    struct rdmx_sge halves[2];
    struct rdmx_xfer xfers[MANY];
    struct rdmx_prepared *prepared;
    struct rdmx_patch patches[MANY];
    struct end end;
};

static struct rdmx_qp *sender_to(const struct end *end, uint32_t node)
{
    return end->initiator ? end->initiator : end->nodes[node].qp;
}

ALWAYS_INLINE int receive(const struct node *node, struct rdmx_local dst, size_t len)
{
    return node->srq ? rdmx_srq_recv(node->srq, dst, len, 0) : rdmx_qp_recv(node->qp, dst, len, 0);
}

ALWAYS_INLINE int queue(struct qp_client *self, enum kind kind, unsigned flags)
{
    struct client *client = &self->client;
    struct rdmx_qp *qp = self->qp;
    const struct rdmx_xfer *xfer = self->xfers;
    struct rdmx_cas *cas = &self->cas;
    uint64_t word = client->word;

    if (kind == CAS || kind == CAS_LINK_READ)
        client->word++;
    if (kind == MASKED_CAS || kind == CAS_READ || kind == WRITE_CAS)
        next_operands(client, kind, &cas->expect, &cas->desired);
    switch (kind) {
    case WRITE:
        return rdmx_qp_write(qp, xfer->remote, xfer->local, xfer->len, 0, flags);
    case WRITE_INLINE:
        return rdmx_qp_write(qp, xfer->remote, xfer->local, xfer->len, 0, flags | RDMX_INLINE);
    case WRITE_IMM:
        return rdmx_qp_write_imm(qp, xfer->remote, xfer->local, xfer->len, 1, 0, flags);
    case CAS:
        return rdmx_qp_cas(qp, cas->word, word, word + 1, cas->old, 0, flags);
    case FAA:
        return rdmx_qp_faa(qp, cas->word, 1, cas->old, 0, flags);
    case MASKED_CAS:
        return rdmx_qp_masked_cas(qp, cas, 0, flags);
    case MASKED_FAA:
        return rdmx_qp_masked_faa(qp, &self->faa, 0, flags);
    case WIDE_CAS:
        next_operands(client, kind, self->wide_cas.expect, self->wide_cas.desired);
        return rdmx_qp_wide_cas(qp, &self->wide_cas, 0, flags);
    case WIDE_FAA:
        return rdmx_qp_wide_faa(qp, &self->wide_faa, 0, flags);
    case READV:
        return rdmx_qp_readv(qp, self->halves, 2, xfer->remote, 0, flags);
    case WRITEV:
        return rdmx_qp_writev(qp, xfer->remote, self->halves, 2, 0, flags);
    case SEND:
        return rdmx_qp_send(qp, client->node, xfer->local, xfer->len, 0, flags);
    case SEND_IMM:
        return rdmx_qp_send_imm(qp, client->node, xfer->local, xfer->len, 1, 0, flags);
    case SENDV:
        return rdmx_qp_sendv(qp, client->node, self->halves, 2, 0, flags);
    case RECV:
        return receive(self->node, xfer->local, xfer->len);
    case RECVV:
        return self->node->srq ? rdmx_srq_recvv(self->node->srq, self->halves, 2, 0)
                               : rdmx_qp_recvv(qp, self->halves, 2, 0);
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
    /* The rest end in a read. */
    case CAS_LINK_READ:
        must(rdmx_qp_cas(qp, cas->word, word, word + 1, cas->old, 0, RDMX_LINK));
        break;
    case READ_LOOP:
        for (; xfer < self->xfers + MANY - 1; xfer++)
            must(rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, 0, 0));
        break;
    case READ_WITH_ROOM:
        must(rdmx_qp_room(qp));
        must(rdmx_qp_in_flight(qp));
        break;
    case READ_DISCARDED:
        must(rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, 0, flags));
        rdmx_qp_discard(qp);
        break;
    default:
        break;
    }
    return rdmx_qp_read(qp, xfer->local, xfer->remote, xfer->len, 0, flags);
}

ALWAYS_INLINE void post_and_wait(struct client *client, enum kind kind)
{
    must(queue((struct qp_client *)client, kind, RDMX_WAIT));
}

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    struct qp_client *self = (struct qp_client *)client;

    must(queue(self, kind, RDMX_SIGNAL));
    if (kind != RECV && kind != RECVV)
        must(rdmx_qp_submit(self->qp));
}

ALWAYS_INLINE void post_prepared(struct client *client, enum kind kind)
{
    struct qp_client *self = (struct qp_client *)client;

    if (kind == CAS_READ)
        next_operands(client, kind, &self->patches->expect, &self->patches->value);
    must(rdmx_qp_post(self->qp, self->prepared, self->patches, 0, RDMX_SIGNAL));
}

ALWAYS_INLINE unsigned reap(struct client *client, enum kind kind)
{
    struct rdmx_cq *cq = ((struct qp_client *)client)->end.cq;
    struct rdmx_completion done;

    return must_succeed(kind == READ_AWAITED ? rdmx_cq_wait(cq, 1, PATIENCE_US, &done)
                                             : rdmx_cq_poll(cq, 1, &done),
                        &done);
}

#define POLLED_KINDS(X, ...) RDMX_KINDS(X, __VA_ARGS__) MESSAGE_KINDS(X, __VA_ARGS__)
DEFINE_STEPS(blocking, TIMED_KINDS, post_and_wait, reap_nothing);
DEFINE_STEPS(polled, POLLED_KINDS, post, reap);
DEFINE_STEPS(prepared, PREPARED_KINDS, post_prepared, reap);

static struct rdmx_qp *open_qp(struct end *end, unsigned type, struct rdmx_srq *srq)
{
    const struct rdmx_qp_opts opts = {.size = sizeof(opts),
                                      .type = type,
                                      .srq = srq,
                                      .timeout_us = PATIENCE_US,
                                      .depth = QUEUE_DEPTH,
                                      .recv_depth = RECEIVES};
    struct rdmx_qp *qp;

    must(rdmx_qp_open(end->cq, &opts, &qp));
    if (type != RDMX_QP_RC)
        must(rdmx_qp_connect(qp, NULL));
    return qp;
}

static void open_node(struct end *end, uint32_t number, struct link *link)
{
    const struct rdmx_srq_opts srq = {.size = sizeof(srq), .depth = RECEIVES, .max_sge = 2};
    struct node *node = &end->nodes[number];
    struct {
        struct rdmx_qp_addr qp;
        struct rdmx_mr_addr mr;
    } ours, theirs;

    if (end->initiator)
        must(rdmx_srq_open(end->ctx, &srq, &node->srq));
    node->qp = open_qp(end, end->initiator ? RDMX_QP_DC_TARGET : RDMX_QP_RC, node->srq);
    must(rdmx_mr_alloc(end->ctx, link->memory_bytes, RDMX_REMOTE_ALL, &node->mr));
    must(rdmx_qp_pack(node->qp, &ours.qp));
    must(rdmx_mr_pack(node->mr, &ours.mr));
    link_send(link, &ours, sizeof(ours));
    link_receive(link, &theirs, sizeof(theirs));
    if (end->initiator) {
        must(rdmx_ah_open(end->ctx, &theirs.qp, &node->ah));
        must(rdmx_qp_set_peer(end->initiator, number, node->ah));
    } else {
        must(rdmx_qp_connect(node->qp, &theirs.qp));
    }
    must(rdmx_mr_unpack(&theirs.mr, &node->peer, NULL));
    node->peer.peer = number;
}

/* Returns the memory of the end's first node. */
static void *open_end(struct end *end, const struct route *route, struct link *link)
{
    const struct rdmx_cq_opts opts = {.size = sizeof(opts),
                                      .depth = 8 * QUEUE_DEPTH * route->nodes};

    *end = (struct end){.ctx = open_context(route), .count = route->nodes};
    must(rdmx_cq_open(end->ctx, &opts, &end->cq));
    if (route->variant == OVER_DC)
        end->initiator = open_qp(end, RDMX_QP_DC_INITIATOR, NULL);
    for (uint32_t i = 0; i < end->count; i++)
        open_node(end, i, link);
    return rdmx_mr_local(end->nodes->mr, 0).addr;
}

static void close_end(struct end *end)
{
    rdmx_qp_close(end->initiator);
    for (struct node *node = end->nodes; node < end->nodes + end->count; node++) {
        rdmx_qp_close(node->qp);
        rdmx_srq_close(node->srq);
        rdmx_ah_close(node->ah);
        rdmx_mr_close(node->mr);
    }
    rdmx_cq_close(end->cq);
    rdmx_ctx_close(end->ctx);
}

static void expect_message(const struct node *node)
{
    must(receive(node, rdmx_mr_local(node->mr, DATA_AT), LONGEST_MESSAGE));
}

/* In the target: send the message that the client expects, or take the one that it sent. */
static void do_other_half(void *arg, enum kind kind, uint32_t number, uint32_t len)
{
    struct end *end = arg;
    const struct node *node = &end->nodes[number];
    struct rdmx_completion done;

    if (kind == RECV || kind == RECVV) {
        must(rdmx_qp_send(sender_to(end, number), number, rdmx_mr_local(node->mr, DATA_AT), len, 0,
                          RDMX_WAIT));
    } else {
        must_succeed(rdmx_cq_wait(end->cq, 1, PATIENCE_US, &done), &done);
        expect_message(node);
    }
}

static void assist(struct client *client, enum kind kind)
{
    if (kind >= WRITE_IMM && kind <= RECVV)
        target_assist(client, kind);
}

static void serve(const struct route *route, struct link *link)
{
    struct end end;
    void *memory = open_end(&end, route, link);

    for (unsigned i = 0; i < end.count; i++) {
        expect_message(&end.nodes[i]);
        if (i > 0)
            link->mirrors[i - 1] = rdmx_mr_local(end.nodes[i].mr, 0).addr;
    }
    target_serve(link, memory, (struct progress){.arg = &end, .assist = do_other_half});
    close_end(&end);
}

static void open_client(struct client *client)
{
    client->local = open_end(&((struct qp_client *)client)->end, client->route, &client->link);
}

static void close_client(struct client *client)
{
    rdmx_prepared_close(((struct qp_client *)client)->prepared);
    close_end(&((struct qp_client *)client)->end);
}

/* Every step has the regions' starts as its bases, and each post says where in them it goes. */
static void prepare_steps(struct qp_client *self, const struct task *task)
{
    struct rdmx_step steps[MANY];
    size_t count = describe_steps(task, steps), at = DATA_AT;

    for (size_t i = 0; i < count; i++) {
        bool reads = steps[i].op == RDMX_OP_READ;

        steps[i].local = rdmx_mr_local(self->end.nodes->mr, 0);
        steps[i].remote = self->node->peer;
        self->patches[i].local_offset = self->patches[i].remote_offset = reads ? at : WORD_AT;
        at += reads ? stride_of(task->len) : 0;
    }
    rdmx_prepared_close(self->prepared);
    must(rdmx_qp_prepare(self->qp, steps, count, &self->prepared));
}

static bool prepare(struct client *client, const struct task *task)
{
    struct qp_client *self = (struct qp_client *)client;
    struct end *end = &self->end;
    struct rdmx_remote word = rdmx_remote_add(end->nodes[client->node].peer, WORD_AT);
    struct rdmx_local old = rdmx_mr_local(end->nodes->mr, WORD_AT);
    uint64_t mask = task->kind == MASKED_CAS ? COUNTER_MASK : 0;

    self->qp = sender_to(end, client->node);
    self->node = &end->nodes[client->node];
    self->cas = (struct rdmx_cas){word, old, .compare_mask = mask, .swap_mask = mask};
    self->faa = (struct rdmx_faa){word, old, 1, task->kind == MASKED_FAA ? COUNTER_BOUNDARY : 0};
    self->wide_cas =
        (struct rdmx_wide_cas){word, old, .compare_mask = {UINT64_MAX}, .swap_mask = {UINT64_MAX}};
    self->wide_faa = (struct rdmx_wide_faa){word, old, .add = {1}};
    /* Only over DC can a batch span nodes. */
    for (size_t i = 0, at = DATA_AT; i < MANY; i++, at += stride_of(task->len)) {
        const struct node *node =
            &end->nodes[(client->node + (end->initiator ? i : 0)) % end->count];

        self->xfers[i] = (struct rdmx_xfer){.local = rdmx_mr_local(end->nodes->mr, at),
                                            .remote = rdmx_remote_add(node->peer, at),
                                            .len = task->len};
    }
    for (size_t i = 0, half = task->len / 2; i < 2; i++)
        self->halves[i] =
            (struct rdmx_sge){rdmx_local_add(self->xfers->local, i * half), .len = half};
    if (client->route->steps == prepared)
        prepare_steps(self, task);
    return is_native(end->ctx, task->kind);
}

#define ROUTE(how, title)                                                                          \
    {                                                                                              \
        .library = "rdmx", .name = (title), .nodes = 1, .may_be_large = true,                      \
        .client_size = sizeof(struct qp_client), .steps = (how), .serve = serve,                   \
        .open = open_client, .close = close_client, .prepare = prepare, .assist = assist,          \
    }

const struct route route_qp_blocking = ROUTE(blocking, "blocking");
const struct route route_qp_prepared = ROUTE(prepared, "prepared");
const struct route route_qp = ROUTE(polled, "polled");
