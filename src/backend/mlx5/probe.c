/*
 * The loopback check that the mlx5 back end passes before it becomes a context's default. We write
 * the device's rings ourselves, so a firmware or libmlx5 that wants them otherwise must show here
 * and not in the user's data.
 */
#include "backend/mlx5/ring.h"
#include "util/error.h"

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
    struct rdmx_cq *cq;
    struct rdmx_srq *srq;
    struct rdmx_qp *requester, *responder;
    struct rdmx_ah *ah;
    enum rdmx_op *failed;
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

/* Run atomic @op on a word that holds WORD, and say what it should leave there. */
static int run_atomic(struct probe *p, enum rdmx_op op, uint64_t *result)
{
    struct rdmx_remote word = REMOTE(p, word);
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
    struct memory *m = p->memory;
    uint64_t result;

    m->word[0] = WORD;
    m->word[1] = 0;
    m->old[0] = 0;

    int rc = run_atomic(p, op, &result);

    if (rc == -EOPNOTSUPP) /* the device lacks it, through verbs as well */
        return 0;
    return verdict(rc, m->old[0] == WORD && m->word[0] == result && m->word[1] == 0,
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

static int check_transport(struct probe p, bool dc)
{
    int rc = connect_pair(&p, dc);

    if (rc == 0)
        rc = check_transfer(&p, 100);
    if (rc == 0)
        rc = check_transfer(&p, LONG_BYTES);
    for (enum rdmx_op op = RDMX_OP_CAS; rc == 0 && op <= RDMX_OP_WIDE_FAA; op++) {
        rc = check_atomic(&p, op);
        if (rc < 0)
            *p.failed = op;
    }
    if (rc == 0)
        rc = check_message(&p, RDMX_OP_SEND_IMM);
    if (rc == 0)
        rc = check_message(&p, RDMX_OP_WRITE_IMM);

    rdmx_qp_close(p.requester);
    rdmx_qp_close(p.responder);
    rdmx_ah_close(p.ah);
    rdmx_srq_close(p.srq);
    return rc < 0 ? fail(-rc, "over %s, %s", dc ? "DC" : "RC", rdmx_last_error()) : 0;
}

int rdmxi_mlx5_probe(struct rdmx_ctx *ctx, enum rdmx_op *failed)
{
    struct rdmx_cq_opts cq_opts = {.size = sizeof(cq_opts), .depth = 16};
    struct probe p = {.failed = failed};
    int rc = rdmx_mr_alloc(ctx, sizeof(*p.memory), RDMX_REMOTE_ALL, &p.mr);

    *failed = RDMX_OP_READ;
    if (rc < 0)
        return rc;
    p.memory = rdmx_mr_local(p.mr, 0).addr;
    for (size_t i = 0; i < LONG_BYTES; i++)
        p.memory->source[i] = (char)(i % 127 + 1);

    rc = rdmx_cq_open(ctx, &cq_opts, &p.cq);
    if (rc == 0)
        rc = check_transport(p, false);
    if (rc == 0 && ctx->info.dc != RDMX_ABSENT)
        rc = check_transport(p, true);
    rdmx_cq_close(p.cq);
    rdmx_mr_close(p.mr);
    return rc;
}
