/*
 * Two QPs of one context get the same seeded requests. The mlx5 back end writes one's ring, libmlx5
 * the other's, and after each submit the two must hold the same WQEs.
 */
#include <rdmx/rdmx_verbs.h>

#include "backend/mlx5/ring.h"
#include "support/pair.h"

#define DEPTH       32
#define MOST_QUEUED 12
#define REGION      8192
#define RECEIVES    (4 * DEPTH)

/* Past the wrap of the 16-bit index, and of the ring once more. */
#define BLOCKS_TO_RUN (65536 + 1024)

enum {
    OURS,
    THEIRS,
    SIDES
};

struct twins {
    unsigned type;
    struct rdmx_mr *mr;
    struct rdmx_cq *cqs[SIDES], *target_cq;
    struct rdmx_qp *qps[SIDES];
    struct rdmx_srq *srq;
    struct mlx5_sq rings[SIDES]; /* only buf, mask and record */
    struct rng rng;
    uint32_t checked;    /* blocks */
    uint32_t seen[256];  /* WQEs by opcode */
    uint32_t straddlers; /* WQEs that wrapped round the ring's end */
};

static void destroy_raw_cq(void *cq)
{
    ibv_destroy_cq(cq);
}

/* An adopted CQ puts its QPs on the verbs back end, and so on libmlx5. */
static struct rdmx_cq *libmlx5_cq(struct rdmx_ctx *ctx)
{
    struct ibv_pd *pd;
    struct rdmx_cq *cq;

    assert_ok(rdmx_ctx_to_verbs(ctx, &pd));

    struct ibv_cq *raw = ibv_create_cq(pd->context, 1023, NULL, NULL, 0);

    assert_non_null(raw);
    own(raw, destroy_raw_cq);
    assert_ok(rdmx_cq_adopt(ctx, raw, &cq));
    return own(cq, close_cq);
}

static void connect_to_target(struct twins *t, struct rdmx_ctx *ctx)
{
    bool paired = t->type == RDMX_QP_RC || t->type == RDMX_QP_UC;
    struct rdmx_qp_opts opts = {
        .type = t->type == RDMX_QP_DC_INITIATOR ? RDMX_QP_DC_TARGET : t->type,
        .srq = t->type == RDMX_QP_UC ? NULL : t->srq,
    };

    if (paired) {
        for (int side = 0; side < SIDES; side++)
            connect_both(t->qps[side], new_qp(t->target_cq, opts));
        return;
    }

    struct rdmx_qp *target = new_qp(t->target_cq, opts);

    assert_ok(rdmx_qp_connect(target, NULL));

    struct rdmx_qp_addr addr = qp_addr(target);
    struct rdmx_ah *ah = new_ah(ctx, &addr);

    for (int side = 0; side < SIDES; side++) {
        assert_ok(rdmx_qp_connect(t->qps[side], NULL));
        assert_ok(rdmx_qp_set_peer(t->qps[side], 0, ah));
    }
}

static void open_twins(struct twins *t)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.backend = "mlx5"});
    struct mlx5dv_qp dv = {0};
    struct mlx5dv_obj object = {.qp.out = &dv};

    t->mr = new_mr(ctx, MEMORY_LIBRARY, 2 * REGION, RDMX_REMOTE_ALL);
    rng_fill(&t->rng, rdmx_mr_local(t->mr, 0).addr, REGION);
    t->cqs[OURS] = new_cq(ctx, (struct rdmx_cq_opts){0});
    t->cqs[THEIRS] = libmlx5_cq(ctx);
    t->target_cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    t->srq = new_srq(ctx, (struct rdmx_srq_opts){.depth = RECEIVES});
    for (int i = 0; i < RECEIVES; i++)
        assert_ok(rdmx_srq_recv(t->srq, rdmx_mr_local(t->mr, REGION), REGION, 0));
    for (int side = 0; side < SIDES; side++)
        t->qps[side] = new_qp(t->cqs[side], (struct rdmx_qp_opts){.type = t->type, .depth = DEPTH});
    connect_to_target(t, ctx);

    t->rings[OURS] = to_mlx5_qp(t->qps[OURS])->sq;
    assert_ok(rdmx_qp_to_verbs(t->qps[THEIRS], &object.qp.in));
    assert_int_equal(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), 0);
    t->rings[THEIRS] = (struct mlx5_sq){
        .buf = dv.sq.buf, .mask = dv.sq.wqe_cnt - 1, .record = &dv.dbrec[MLX5_SND_DBR]};
}

enum kind {
    SEND,
    SEND_IMM,
    SENDV, /* UD has these */
    WRITE,
    WRITE_IMM,
    WRITEV,
    WRITE_MANY, /* and UC these too */
    READ,
    READV,
    READ_MANY,
    CAS,
    FAA,
    CAS_READ,
    WRITE_CAS,
    WRITE_FAA,
    PREPARED,
    KINDS,
};

/* The local side lies in the first half of the region, and is only read from past its first KiBs.
 */
static struct rdmx_xfer random_xfer(struct twins *t, struct rng *rng, bool reads)
{
    size_t len = rng_one_in(rng, 4) ? rng_below(rng, 300) : rng_below(rng, 72);

    return (struct rdmx_xfer){
        .local = rdmx_mr_local(t->mr, (reads ? 0 : REGION / 2) + rng_below(rng, 2048)),
        .remote = rdmx_mr_remote(t->mr, REGION + rng_below(rng, 4096)),
        .len = len,
    };
}

/* Steps of up to three kinds. Those that fetch leave what the writes send alone. */
static int queue_prepared(struct twins *t, struct rdmx_qp *qp, struct rng *rng, unsigned flags)
{
    static const unsigned ops[] = {RDMX_OP_READ, RDMX_OP_WRITE, RDMX_OP_CAS, RDMX_OP_FAA};
    size_t count = 1 + rng_below(rng, 3);
    struct rdmx_step steps[3];
    struct rdmx_patch patches[3];
    struct rdmx_prepared *prepared;

    for (size_t i = 0; i < count; i++) {
        unsigned op = ops[rng_below(rng, 4)];

        steps[i] =
            (struct rdmx_step){.op = op,
                               .local = rdmx_mr_local(t->mr, op == RDMX_OP_WRITE ? REGION / 2 : 0),
                               .remote = rdmx_mr_remote(t->mr, REGION),
                               .len = 1 + rng_below(rng, 300)};
        patches[i].local_offset = 8 * rng_below(rng, 256);
        patches[i].remote_offset = 8 * rng_below(rng, 512);
        patches[i].expect = rng_next(rng);
        patches[i].value = rng_next(rng);
    }
    assert_ok(rdmx_qp_prepare(qp, steps, count, &prepared));

    int rc = rdmx_qp_post(qp, prepared, patches, 0, flags | RDMX_DEFER);

    rdmx_prepared_close(prepared);
    return rc;
}

static int queue_random(struct twins *t, struct rdmx_qp *qp, struct rng *rng, unsigned flags)
{
    enum kind kind = rng_below(rng, t->type == RDMX_QP_UD   ? WRITE
                                    : t->type == RDMX_QP_UC ? READ
                                                            : KINDS);
    bool reads = (kind >= READ && kind <= READ_MANY) || kind == CAS_READ;
    struct rdmx_xfer x[3];
    struct rdmx_sge list[3];

    for (int i = 0; i < 3; i++) {
        x[i] = random_xfer(t, rng, reads);
        list[i] = (struct rdmx_sge){.local = x[i].local, .len = x[i].len};
    }

    size_t count = 1 + rng_below(rng, 3);
    uint64_t a = rng_next(rng), b = rng_next(rng);
    struct rdmx_remote word = rdmx_mr_remote(t->mr, REGION + 8 * rng_below(rng, 512));
    struct rdmx_local old = rdmx_mr_local(t->mr, 8 * rng_below(rng, 256));
    struct rdmx_cas cas = {.word = word, .old = old, .expect = a, .desired = b};

    if (kind <= WRITEV && x[0].len + x[1].len + x[2].len < 200 && rng_one_in(rng, 3))
        flags |= RDMX_INLINE;

    switch (kind) {
    case SEND:
        return rdmx_qp_send(qp, 0, x->local, x->len, 0, flags);
    case SEND_IMM:
        return rdmx_qp_send_imm(qp, 0, x->local, x->len, (uint32_t)a, 0, flags);
    case SENDV:
        return rdmx_qp_sendv(qp, 0, list, count, 0, flags);
    case WRITE:
        return rdmx_qp_write(qp, x->remote, x->local, x->len, 0, flags);
    case WRITE_IMM:
        return rdmx_qp_write_imm(qp, x->remote, x->local, x->len, (uint32_t)a, 0, flags);
    case WRITEV:
        return rdmx_qp_writev(qp, x->remote, list, count, 0, flags);
    case WRITE_MANY:
        return rdmx_qp_write_many(qp, x, count, 0, flags);
    case READ:
        return rdmx_qp_read(qp, x->local, x->remote, x->len, 0, flags);
    case READV:
        return rdmx_qp_readv(qp, list, count, x->remote, 0, flags);
    case READ_MANY:
        return rdmx_qp_read_many(qp, x, count, 0, flags);
    case CAS:
        return rdmx_qp_cas(qp, word, a, b, old, 0, flags);
    case FAA:
        return rdmx_qp_faa(qp, word, a, old, 0, flags);
    case CAS_READ:
        return rdmx_qp_cas_read(qp, &cas, x, 0, flags);
    case PREPARED:
        return queue_prepared(t, qp, rng, flags);
    case WRITE_CAS:
        return rdmx_qp_write_cas(qp, x, &cas, 0, flags);
    default:
        return rdmx_qp_write_faa(qp, x, &(struct rdmx_faa){.word = word, .old = old, .add = a}, 0,
                                 flags);
    }
}

/* Queue a few requests, now and then dropping them or sending them with a blocking one. */
static int run_round(struct twins *t, int side, struct rng rng)
{
    static const unsigned choices[] = {0, 0, 0, RDMX_SIGNAL, RDMX_SIGNAL, RDMX_LINK, RDMX_FENCE};
    struct rdmx_qp *qp = t->qps[side];
    int completions = 1, if_discarded = 1;

    for (uint64_t left = rng_below(&rng, MOST_QUEUED - 2); left; left--) {
        unsigned flags =
            rng_one_in(&rng, 100) ? RDMX_WAIT : choices[rng_below(&rng, COUNT_OF(choices))];

        assert_ok(queue_random(t, qp, &rng, flags));
        completions += flags == RDMX_SIGNAL;
        if (flags == RDMX_WAIT)
            if_discarded = completions;
        if (rng_one_in(&rng, 50)) {
            rdmx_qp_discard(qp);
            completions = if_discarded;
        }
    }
    assert_ok(queue_random(t, qp, &rng, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(qp));
    return completions;
}

/* Copy a WQE out of its ring, and clear the bytes that mean nothing. Returns its segments. */
static unsigned fetch_wqe(const struct twins *t, int side, uint8_t wqe[MLX5_MAX_WQE_BYTES])
{
    const struct mlx5_sq *ring = &t->rings[side];
    unsigned segments = (uint8_t)sq_block(ring, t->checked)[7];

    assert_in_range(segments, 1, 63);
    for (unsigned i = 0; i < wqe_blocks(segments); i++)
        memcpy(wqe + i * 64, sq_block(ring, t->checked + i), 64);
    assert_int_equal(wqe[4] << 16 | wqe[5] << 8 | wqe[6], t->qps[side]->self.number);
    memset(wqe + 4, 0, 3);

    unsigned opcode = wqe[3];
    bool send = opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM;
    uint8_t *data = wqe + 16 + (qp_is_addressed(t->qps[side]) ? 48 : 0) + (send ? 0 : 16);
    uint8_t *end = wqe + 16 * segments;

    if (opcode != MLX5_OPCODE_SEND_IMM && opcode != MLX5_OPCODE_RDMA_WRITE_IMM)
        memset(wqe + 12, 0, 4);
    if (opcode == MLX5_OPCODE_ATOMIC_FA) {
        memset(data + 8, 0, 8);
    } else if (opcode != MLX5_OPCODE_ATOMIC_CS && data < end && data[0] & 0x80) {
        data += 4 + (data[2] << 8 | data[3]);
        assert_in_range(end - data, 0, 15);
        memset(data, 0, end - data);
    }
    return segments;
}

static void compare_rings(struct twins *t)
{
    uint32_t end = be32toh(*t->rings[THEIRS].record);

    assert_int_equal(be32toh(*t->rings[OURS].record), end);
    while ((t->checked & 0xffff) != end) {
        uint8_t ours[MLX5_MAX_WQE_BYTES] = {0}, theirs[MLX5_MAX_WQE_BYTES] = {0};
        unsigned segments = fetch_wqe(t, THEIRS, theirs), blocks = wqe_blocks(segments);

        assert_int_equal(fetch_wqe(t, OURS, ours), segments);
        assert_memory_equal(ours, theirs, 16 * segments);
        t->seen[ours[3]]++;
        t->straddlers += (t->checked & t->rings[OURS].mask) + blocks - 1 > t->rings[OURS].mask;
        t->checked += blocks;
    }
}

static void repost_receives(struct twins *t)
{
    struct rdmx_completion done;

    while (rdmx_cq_poll(t->target_cq, 1, &done) == 1) {
        assert_ok(rdmx_completion_check(&done));
        assert_ok(rdmx_srq_recv(t->srq, rdmx_mr_local(t->mr, REGION), REGION, 0));
    }
}

static void run_twins(unsigned type, unsigned opcodes)
{
    struct twins t = {.type = type, .rng = rng_open(type)};

    open_twins(&t);
    while (t.checked < BLOCKS_TO_RUN) {
        struct rng round = {rng_next(&t.rng)};
        int completions[SIDES] = {run_round(&t, OURS, round), run_round(&t, THEIRS, round)};

        compare_rings(&t);
        for (int side = 0; side < SIDES; side++) {
            while (completions[side]--) {
                struct rdmx_completion done = take_completion(t.cqs[side], HERE);

                assert_ok(rdmx_completion_check(&done));
            }
        }
        repost_receives(&t);
    }

    for (size_t i = 0; i < COUNT_OF(t.seen); i++)
        opcodes -= t.seen[i] > 100;
    assert_int_equal(opcodes, 0);
    assert_true(t.straddlers > 0);
}

static void rc_wqes_equal_those_of_libmlx5(void **state UNUSED)
{
    run_twins(RDMX_QP_RC, 7);
}

static void dc_wqes_equal_those_of_libmlx5(void **state UNUSED)
{
    run_twins(RDMX_QP_DC_INITIATOR, 7);
}

static void uc_wqes_equal_those_of_libmlx5(void **state UNUSED)
{
    run_twins(RDMX_QP_UC, 4);
}

static void ud_wqes_equal_those_of_libmlx5(void **state UNUSED)
{
    run_twins(RDMX_QP_UD, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(rc_wqes_equal_those_of_libmlx5),
        TEST(dc_wqes_equal_those_of_libmlx5),
        TEST(uc_wqes_equal_those_of_libmlx5),
        TEST(ud_wqes_equal_those_of_libmlx5),
    };

    return cmocka_run_group_tests_name("mlx5 beside libmlx5", tests, NULL, NULL);
}
