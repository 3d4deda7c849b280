#include "support/pair.h"

#include <string.h>

/* What passes between the ends while they connect. */
struct handshake {
    struct shape shape;
    struct rdmx_qp_addr qp;
    struct rdmx_qp_addr destination; /* for an address handle */
    struct rdmx_mr_addr mr;
};

struct span {
    size_t offset;
    size_t len;
    uint64_t tag;
    uint8_t data[];
};

static bool is_unpaired(unsigned type)
{
    return type == RDMX_QP_UD || type == RDMX_QP_DC_INITIATOR;
}

void at_target(struct pair *p, peer_fn *fn, void *arg, size_t len)
{
    if (p->peer)
        peer_call(p->peer, fn, arg, len);
    else
        fn(&p->target, arg);
}

static void open_target(void *state, void *arg)
{
    struct end *end = state;
    struct handshake *hello = arg;
    const struct shape *shape = &hello->shape;
    struct rdmx_qp_opts opts = shape->qp;
    struct rdmx_srq_opts srq_opts = {.depth = opts.recv_depth, .max_sge = 4};

    if (!end->ctx)
        end->ctx = new_ctx(shape->ctx);
    end->mr = new_mr(end->ctx, shape->memory, shape->len, RDMX_REMOTE_ALL);
    end->cq = new_cq(end->ctx, shape->cq);
    opts.type = shape->type == RDMX_QP_DC_INITIATOR ? RDMX_QP_DC_TARGET : shape->type;
    if (shape->type == RDMX_QP_XRC_INITIATOR) {
        opts.type = RDMX_QP_XRC_TARGET;
        srq_opts.xrc_cq = end->cq;
    }
    if (shape->srq || opts.type != shape->type)
        end->srq = new_srq(end->ctx, srq_opts);
    opts.srq = srq_opts.xrc_cq ? NULL : end->srq;
    end->qp = new_qp(end->cq, opts);
    assert_ok(rdmx_mr_pack(end->mr, &hello->mr));
}

static void connect_target(void *state, void *arg)
{
    struct end *end = state;
    struct handshake *hello = arg;
    struct rdmx_qp_info info = qp_info(end->qp);

    if (info.state != RDMX_QP_RESET && info.type != RDMX_QP_DC_TARGET)
        assert_ok(rdmx_qp_reset(end->qp));
    if (qp_info(end->qp).state == RDMX_QP_RESET)
        assert_ok(rdmx_qp_connect(end->qp, is_unpaired(hello->shape.type) ? NULL : &hello->qp));
    hello->destination = hello->qp = qp_addr(end->qp);
    if (info.type == RDMX_QP_XRC_TARGET)
        assert_ok(rdmx_srq_pack(end->srq, &hello->destination));
}

static void connect_pair(struct pair *p)
{
    struct handshake hello = {.shape = p->shape, .qp = qp_addr(p->qp)};
    bool unpaired = is_unpaired(p->shape.type);

    at_target(p, connect_target, &hello, sizeof(hello));
    assert_ok(rdmx_qp_connect(p->qp, unpaired ? NULL : &hello.qp));
    if (unpaired || p->shape.type == RDMX_QP_XRC_INITIATOR) {
        p->ah = new_ah(p->ctx, &hello.destination);
        assert_ok(rdmx_qp_set_peer(p->qp, PAIR_PEER, p->ah));
    }
    /* So that it can stand in for RC, whose tests name no peer. */
    if (p->shape.type == RDMX_QP_XRC_INITIATOR)
        assert_ok(rdmx_qp_set_peer(p->qp, 0, p->ah));
}

struct pair *pair_open(struct shape shape)
{
    struct pair *p = new_memory(sizeof(*p));

    if (shape.len == 0)
        shape.len = PAIR_BYTES;
    shape.qp.type = shape.type;
    shape.qp.peer = PAIR_PEER;
    if (memcmp(&shape.ctx, &(struct rdmx_ctx_opts){0}, sizeof(shape.ctx)) != 0)
        shape.lent[0] = shape.lent[1] = NULL;
    p->shape = shape;
    p->rng = rng_open(0);
    p->peer = shape.forked ? peer_fork() : NULL;
    p->ctx = shape.lent[0] ? shape.lent[0] : new_ctx(shape.ctx);
    p->info = ctx_info(p->ctx);
    if (shape.type == RDMX_QP_DC_INITIATOR)
        need(p->info.dc);
    if (shape.type == RDMX_QP_XRC_INITIATOR)
        need(p->info.xrc);
    if (shape.memory == MEMORY_ON_CHIP)
        need(p->info.on_chip);

    p->mr = new_mr(p->ctx, shape.memory == MEMORY_CALLER ? MEMORY_CALLER : MEMORY_LIBRARY,
                   shape.len, RDMX_REMOTE_ALL);
    p->bytes = here(p, 0).addr;
    p->cq = new_cq(p->ctx, shape.cq);
    p->qp = new_qp(p->cq, shape.qp);

    struct handshake hello = {.shape = shape};
    p->target.ctx = shape.one_ctx ? p->ctx : shape.forked ? NULL : shape.lent[1];
    at_target(p, open_target, &hello, sizeof(hello));
    assert_ok(rdmx_mr_unpack(&hello.mr, &p->base, NULL));
    p->base.peer = PAIR_PEER;
    connect_pair(p);
    return p;
}

void pair_reconnect(struct pair *p)
{
    assert_ok(rdmx_qp_reset(p->qp));
    connect_pair(p);
}

void connect_both(struct rdmx_qp *first, struct rdmx_qp *second)
{
    struct rdmx_qp_addr addrs[] = {qp_addr(first), qp_addr(second)};

    assert_ok(rdmx_qp_connect(first, &addrs[1]));
    assert_ok(rdmx_qp_connect(second, &addrs[0]));
}

struct rdmx_local here(const struct pair *p, size_t offset)
{
    return rdmx_mr_local(p->mr, offset);
}

struct rdmx_remote there(const struct pair *p, size_t offset)
{
    return rdmx_remote_add(p->base, offset);
}

uint64_t word_here(const struct pair *p, size_t offset)
{
    uint64_t word;

    memcpy(&word, p->bytes + offset, sizeof(word));
    return word;
}

struct rdmx_xfer xfer_at(const struct pair *p, size_t offset, size_t len)
{
    return (struct rdmx_xfer){.local = here(p, offset), .remote = there(p, offset), .len = len};
}

static void load_span(void *state, void *arg)
{
    struct span *span = arg;

    assert_ok(rdmx_mr_load(((struct end *)state)->mr, span->data, span->offset, span->len));
}

static void store_span(void *state, void *arg)
{
    struct span *span = arg;

    assert_ok(rdmx_mr_store(((struct end *)state)->mr, span->offset, span->data, span->len));
}

/* Stores @src, or loads into @dst. */
static void move_span(struct pair *p, size_t offset, const void *src, void *dst, size_t len)
{
    struct span *span = new_memory(sizeof(*span) + len);

    *span = (struct span){.offset = offset, .len = len};
    if (src)
        memcpy(span->data, src, len);
    at_target(p, src ? store_span : load_span, span, sizeof(*span) + len);
    if (dst)
        memcpy(dst, span->data, len);
    release(span);
}

uint8_t *target_copy(struct pair *p)
{
    uint8_t *copy = new_memory(p->shape.len);

    move_span(p, 0, NULL, copy, p->shape.len);
    return copy;
}

void target_store(struct pair *p, size_t offset, const void *src, size_t len)
{
    move_span(p, offset, src, NULL, len);
}

uint64_t target_word(struct pair *p, size_t offset)
{
    uint64_t word;

    move_span(p, offset, NULL, &word, sizeof(word));
    return word;
}

void target_set_word(struct pair *p, size_t offset, uint64_t value)
{
    target_store(p, offset, &value, sizeof(value));
}

uint8_t *pair_scramble(struct pair *p)
{
    uint8_t *copy = new_memory(p->shape.len);

    rng_fill(&p->rng, p->bytes, p->shape.len);
    rng_fill(&p->rng, copy, p->shape.len);
    target_store(p, 0, copy, p->shape.len);
    return copy;
}

void check_target(struct pair *p, const uint8_t *expected, struct site site)
{
    uint8_t *actual = target_copy(p);

    if (memcmp(actual, expected, p->shape.len) != 0) {
        size_t at = 0;

        while (actual[at] == expected[at])
            at++;
        fail_at(site, "the target's byte %zu is %#x, not %#x", at, actual[at], expected[at]);
    }
    release(actual);
}

static void post_span(void *state, void *arg)
{
    struct end *end = state;
    struct span *span = arg;
    struct rdmx_local dst = rdmx_mr_local(end->mr, span->offset);

    if (end->srq)
        assert_ok(rdmx_srq_recv(end->srq, dst, span->len, span->tag));
    else
        assert_ok(rdmx_qp_recv(end->qp, dst, span->len, span->tag));
}

void target_recv(struct pair *p, size_t offset, size_t len, uint64_t tag)
{
    struct span span = {offset, len, tag};

    at_target(p, post_span, &span, sizeof(span));
}

static void take(void *state, void *arg)
{
    struct end *end = state;
    struct rdmx_completion *done = arg;

    *done = take_completion(end->cq, HERE);
    if (done->qp) {
        assert_ptr_equal(done->qp, end->qp);
    } else {
        assert_int_equal(qp_info(end->qp).type, RDMX_QP_XRC_TARGET);
        assert_int_equal(done->sender, qp_info(end->qp).number);
    }
}

struct rdmx_completion target_completion(struct pair *p)
{
    struct rdmx_completion done = {0};

    at_target(p, take, &done, sizeof(done));
    return done;
}

void pair_settle(struct pair *p)
{
    if (p->shape.type != RDMX_QP_UC) {
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 0, 0, RDMX_WAIT | RDMX_FENCE));
        return;
    }
    /* UC completes when a message leaves, so only the receiver knows that it has arrived. */
    target_recv(p, 0, 0, UINT64_MAX);
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 0, 0, RDMX_WAIT));
    expect_received(p, UINT64_MAX, RDMX_OP_RECV);
}
