/*
 * Loopback checks. We encode WQEs ourselves, so a firmware or libmlx5 that wants them otherwise, or
 * lacks what it claims, must show here and not in the user's data.
 */
#include "backend/mlx5/ring.h"
#include "util/error.h"
#include "util/log.h"

#define TIMEOUT_US 2000000
#define IMMEDIATE  0x01020304

/* Longer than what goes inline; the masks and operands differ in every byte. */
#define LONG_BYTES 1024
#define WORD       UINT64_C(0x0102030405060708)
#define OPERAND    UINT64_C(0x10203040506070f9)

struct memory {
    uint64_t word[2], old[2];
    char source[LONG_BYTES], target[LONG_BYTES], copy[LONG_BYTES];
};

struct probe {
    struct rdmx_mr *mr;
    struct memory *memory;
    struct rdmx_mr *chip; /* if set, its first bytes stand in for the word */
    struct rdmx_cq *cq;
    struct rdmx_srq *srq;
    struct rdmx_qp *requester, *responder;
    struct rdmx_ah *ah;
    enum rdmx_op failed; /* the atomic that did, or zero */
};

#define LOCAL(p, field)  rdmx_mr_local((p)->mr, offsetof(struct memory, field))
#define REMOTE(p, field) rdmx_mr_remote((p)->mr, offsetof(struct memory, field))

static int verdict(int rc, bool right, const char *what)
{
    return rc < 0 || right ? rc : fail(EIO, "%s gave a wrong result", what);
}

static int check_transfer(struct probe *p, size_t len)
{
    struct memory *m = p->memory;
    struct rdmx_sge halves[2] = {
        {.local = LOCAL(p, copy), .len = len / 2},
        {.local = rdmx_local_add(LOCAL(p, copy), len / 2), .len = len - len / 2},
    };

    memset(m->target, 0, sizeof(m->target));
    memset(m->copy, 0, sizeof(m->copy));

    int rc = rdmx_qp_write(p->requester, REMOTE(p, target), LOCAL(p, source), len, 0, RDMX_LINK);

    if (rc == 0)
        rc = rdmx_qp_readv(p->requester, halves, 2, REMOTE(p, target), 0, RDMX_WAIT);
    return verdict(rc, memcmp(m->copy, m->source, len) == 0, "a write and a read");
}

static struct rdmx_mr *word_region(const struct probe *p)
{
    return p->chip ? p->chip : p->mr;
}

/* Run atomic @op on a word that holds WORD, and say what it should leave there. */
static int run_atomic(struct probe *p, enum rdmx_op op, uint64_t *result)
{
    struct rdmx_remote word = rdmx_mr_remote(word_region(p), 0);
    struct rdmx_local old = LOCAL(p, old);
    struct rdmx_qp *qp = p->requester;
    const uint64_t swapped = (WORD & ~UINT64_C(0xff00)) | (OPERAND & 0xff00);
    const uint64_t carry_dropped = WORD + OPERAND - 0x100;

    switch (op) {
    case RDMX_OP_CAS:
        *result = OPERAND;
        return rdmx_qp_cas(qp, word, WORD, OPERAND, old, 0, RDMX_WAIT);
    case RDMX_OP_FAA:
        *result = WORD + OPERAND;
        return rdmx_qp_faa(qp, word, OPERAND, old, 0, RDMX_WAIT);
    case RDMX_OP_MASKED_CAS:
        *result = swapped;
        return rdmx_qp_masked_cas(
            qp, &(struct rdmx_cas){word, old, WORD & 0xff, OPERAND, 0xff, 0xff00}, 0, RDMX_WAIT);
    case RDMX_OP_MASKED_FAA:
        *result = carry_dropped;
        return rdmx_qp_masked_faa(qp, &(struct rdmx_faa){word, old, OPERAND, 0x80}, 0, RDMX_WAIT);
    case RDMX_OP_WIDE_CAS:
        *result = swapped;
        return rdmx_qp_wide_cas(
            qp, &(struct rdmx_wide_cas){word, old, {WORD & 0xff}, {OPERAND}, {0xff}, {0xff00}}, 0,
            RDMX_WAIT);
    default:
        *result = carry_dropped;
        return rdmx_qp_wide_faa(qp, &(struct rdmx_wide_faa){word, old, {OPERAND}, {0x80}}, 0,
                                RDMX_WAIT);
    }
}

static int check_atomic(struct probe *p, enum rdmx_op op)
{
    struct rdmx_mr *region = word_region(p);
    uint64_t word[2] = {WORD}, result;
    size_t len = min_u64(sizeof(word), region->len);

    if (op_is_wide(op) && len < sizeof(word))
        return 0;
    p->memory->old[0] = 0;

    int rc = rdmx_mr_store(region, 0, word, len);

    if (rc == 0)
        rc = run_atomic(p, op, &result);
    if (rc == -EOPNOTSUPP) /* the device does not claim it */
        return 0;
    if (rc == 0)
        rc = rdmx_mr_load(region, word, 0, len);
    return verdict(rc, rc == 0 && p->memory->old[0] == WORD && word[0] == result && word[1] == 0,
                   rdmx_op_name(op));
}

static int check_message(struct probe *p, enum rdmx_op op)
{
    struct memory *m = p->memory;
    struct rdmx_completion done = {0};
    int rc = p->srq ? rdmx_srq_recv(p->srq, LOCAL(p, target), LONG_BYTES, op)
                    : rdmx_qp_recv(p->responder, LOCAL(p, target), LONG_BYTES, op);

    memset(m->target, 0, sizeof(m->target));
    if (rc == 0 && op == RDMX_OP_SEND_IMM)
        rc = rdmx_qp_send_imm(p->requester, 0, LOCAL(p, source), 16, IMMEDIATE, 0, RDMX_WAIT);
    else if (rc == 0)
        rc = rdmx_qp_write_imm(p->requester, REMOTE(p, target), LOCAL(p, source), 16, IMMEDIATE, 0,
                               RDMX_WAIT);
    if (rc == 0)
        rc = rdmx_cq_wait(p->cq, 1, TIMEOUT_US, &done);
    if (rc > 0)
        rc = rdmx_completion_check(&done);
    return verdict(rc,
                   done.tag == op && done.len == 16 && done.imm == IMMEDIATE &&
                       memcmp(m->target, m->source, 16) == 0,
                   rdmx_op_name(op));
}

static int connect_pair(struct probe *p, bool dc)
{
    struct rdmx_qp_opts opts = {
        .size = sizeof(opts), .timeout_us = TIMEOUT_US, .depth = 4, .recv_depth = 1};
    struct rdmx_srq_opts srq_opts = {.size = sizeof(srq_opts), .depth = 1};
    struct rdmx_qp_addr requester, responder;
    int rc = dc ? rdmx_srq_open(p->cq->ctx, &srq_opts, &p->srq) : 0;

    opts.type = dc ? RDMX_QP_DC_INITIATOR : RDMX_QP_RC;
    if (rc == 0)
        rc = rdmx_qp_open(p->cq, &opts, &p->requester);
    opts.type = dc ? RDMX_QP_DC_TARGET : RDMX_QP_RC;
    opts.srq = p->srq;
    if (rc == 0)
        rc = rdmx_qp_open(p->cq, &opts, &p->responder);
    if (rc == 0)
        rc = rdmx_qp_pack(p->requester, &requester);
    if (rc == 0)
        rc = rdmx_qp_connect(p->responder, dc ? NULL : &requester);
    if (rc == 0)
        rc = rdmx_qp_pack(p->responder, &responder);
    if (rc == 0)
        rc = rdmx_qp_connect(p->requester, dc ? NULL : &responder);
    if (rc == 0 && dc)
        rc = rdmx_ah_open(p->cq->ctx, &responder, &p->ah);
    if (rc == 0 && dc)
        rc = rdmx_qp_set_peer(p->requester, 0, p->ah);
    return rc;
}

static int check_operations(struct probe *p)
{
    int rc = check_transfer(p, 100);

    if (rc == 0)
        rc = check_transfer(p, LONG_BYTES);
    for (enum rdmx_op op = RDMX_OP_CAS; rc == 0 && op <= RDMX_OP_WIDE_FAA; op++) {
        rc = check_atomic(p, op);
        if (rc < 0)
            p->failed = op;
    }
    if (rc == 0)
        rc = check_message(p, RDMX_OP_SEND_IMM);
    return rc < 0 ? rc : check_message(p, RDMX_OP_WRITE_IMM);
}

/* @p is zero but for its chip. */
static int run_probe(struct probe *p, struct rdmx_ctx *ctx, bool dc)
{
    struct rdmx_cq_opts cq_opts = {.size = sizeof(cq_opts), .depth = 16};
    int rc = rdmx_mr_alloc(ctx, sizeof(*p->memory), RDMX_REMOTE_ALL, &p->mr);

    if (rc < 0)
        return rc;
    p->memory = rdmx_mr_local(p->mr, 0).addr;
    for (size_t i = 0; i < LONG_BYTES; i++)
        p->memory->source[i] = (char)(i % 127 + 1);

    rc = rdmx_cq_open(ctx, &cq_opts, &p->cq);
    if (rc == 0)
        rc = connect_pair(p, dc);
    if (rc == 0)
        rc = check_operations(p);
    rdmx_qp_close(p->requester);
    rdmx_qp_close(p->responder);
    rdmx_ah_close(p->ah);
    rdmx_srq_close(p->srq);
    rdmx_cq_close(p->cq);
    rdmx_mr_close(p->mr);
    return rc < 0 ? fail(-rc, "over %s, %s", dc ? "DC" : "RC", rdmx_last_error()) : 0;
}

/* Do without the native atomics of @caps: over DC, and unless @only_dc over the rest too. */
static void drop_atomics(struct rdmx_ctx *ctx, bool only_dc, uint8_t caps)
{
    ctx->dc_caps &= (uint8_t)~caps;
    if (only_dc)
        return;
    ctx->self.caps &= (uint8_t)~caps;
    ctx->info.wide_atomics = RDMX_ABSENT;
    if (caps & CAP_MASKED)
        ctx->info.masked_atomics = RDMX_EMULATED;
}

/* If @op is an atomic that the device claims beyond plain verbs, stop believing it. */
static bool disbelieve(struct rdmx_ctx *ctx, bool dc, enum rdmx_op op)
{
    uint8_t caps = op_is_wide(op) ? CAP_WIDE : CAP_MASKED | CAP_WIDE;

    if (op < RDMX_OP_MASKED_CAS || !((dc ? ctx->dc_caps : ctx->self.caps) & caps))
        return false;
    append(ctx->reason, "; a capability was dropped for a failed %s over %s", rdmx_op_name(op),
           dc ? "DC" : "RC");
    rdmxi_log(RDMX_LOG_WARN, "%s: %s", ctx->device, rdmx_last_error());
    drop_atomics(ctx, dc, caps);
    return true;
}

/* Both back ends post masked atomics with one encoder, so only doing without can cure those. */
static int check_transport(struct rdmx_ctx *ctx, bool dc)
{
    for (;;) {
        struct probe p = {0};
        int rc = run_probe(&p, ctx, dc);

        if (rc == 0 || !disbelieve(ctx, dc, p.failed))
            return rc;
    }
}

bool rdmxi_mlx5_passes_check(struct rdmx_ctx *ctx)
{
    if (check_transport(ctx, false) < 0)
        return false;

    int rc = ctx->info.dc == RDMX_ABSENT ? 0 : check_transport(ctx, true);

    /* A shortage says nothing of DC, and the program will meet it and hear its cure. */
    if (rc < 0 && !is_shortage(-rc)) {
        ctx->info.dc = RDMX_ABSENT;
        append(ctx->reason, "; DC was dropped, as it failed its loopback check");
        rdmxi_log(RDMX_LOG_WARN, "%s: %s", ctx->device, rdmx_last_error());
    }
    return true;
}

void rdmxi_mlx5_check_claims(struct rdmx_ctx *ctx)
{
    const struct verbs_ctx *verbs = to_verbs_ctx(ctx);

    if (ctx->self.caps & CAP_MASKED && !verbs_has_raw_wqes(&verbs->lib.later)) {
        drop_atomics(ctx, false, CAP_MASKED | CAP_WIDE);
        append(ctx->reason, "; through verbs, native masked atomics need rdma-core 36 or later");
    }
    if (verbs->connectx && !rdmxi_mlx5_passes_check(ctx))
        append(ctx->reason, "; its capabilities could not be checked in loopback");
}

/* The region itself is tried, as any other piece might be what another program is asking for. */
bool rdmxi_mlx5_check_on_chip(struct rdmx_mr *mr)
{
    static const uint64_t zeros[2];
    struct verbs_ctx *ctx = to_verbs_ctx(mr->ctx);
    struct probe p = {.chip = mr};

    if (!to_verbs_mr(mr)->dm || !(mr->access & RDMX_REMOTE_ATOMIC) || ctx->on_chip_checked)
        return true;

    int rc = run_probe(&p, mr->ctx, false);

    if (p.failed && rc != -ETIMEDOUT) {
        rdmxi_log(RDMX_LOG_WARN, "%s does without its on-chip memory: %s", mr->ctx->device,
                  rdmx_last_error());
        __atomic_store_n(&mr->ctx->info.on_chip, RDMX_EMULATED, __ATOMIC_RELAXED);
        return false;
    }
    if (rc == 0 && mr->len >= sizeof(zeros))
        ctx->on_chip_checked = true;
    rdmx_mr_store(mr, 0, zeros, min_u64(sizeof(zeros), mr->len));
    return true;
}
