/* The mlx5 back end's table: the verbs back end opens each object, and we find its rings. */
#include <stdlib.h>

#include "backend/mlx5/ring.h"
#include "util/error.h"
#include "util/log.h"

#define VERBS (&rdmxi_verbs_backend)

static int expose(struct rdmx_ctx *ctx, struct mlx5dv_obj *object, uint64_t type)
{
    int rc = to_verbs_ctx(ctx)->lib.mlx5dv_init_obj(object, type);

    if (rc)
        return fail(EIO, "libmlx5 does not expose a queue of %s: %s; try RDMX_BACKEND=verbs",
                    ctx->device, strerror(rc));
    return 0;
}

static int cq_open(struct rdmx_cq *handle)
{
    struct mlx5_cq *cq = to_mlx5_cq(handle);
    struct mlx5dv_cq dv = {0};
    int rc = VERBS->cq_open(handle);

    if (rc < 0)
        return rc;
    rc = expose(handle->ctx, &(struct mlx5dv_obj){.cq = {cq->verbs.raw, &dv}}, MLX5DV_OBJ_CQ);
    if (rc < 0) {
        VERBS->cq_close(handle);
        return rc;
    }

    /* Of a 128-byte entry, the second half is the CQE proper. */
    cq->start = (char *)dv.buf + dv.cqe_size - sizeof(struct mlx5_cqe64);
    cq->end = cq->start + (size_t)dv.cqe_cnt * dv.cqe_size;
    handle->cqe = cq->start;
    cq->stride = dv.cqe_size;

    /* The ring is longer than we asked, so the device need not hear of each entry read. */
    cq->step = max_u32(pow2_at_least(dv.cqe_cnt - verbs_cq_entries(handle) + 1) / 4, 1);
    cq->stop = cq->start + cq->step * cq->stride;
    cq->tail_mask = CQE_TAIL_MASK;
    cq->record = dv.dbrec;
    cq->uar = dv.cq_uar;
    cq->cqn = dv.cqn;
    handle->reads_cqes = !handle->ctx->sim;
    return 0;
}

static int rq_init(struct mlx5_rq *rq, void *buf, uint32_t entries, uint32_t stride, __be32 *record)
{
    rq->buf = buf;
    rq->mask = entries - 1;
    rq->stride = stride;
    rq->record = record;
    rq->slot_at = calloc(entries, sizeof(*rq->slot_at));
    return rq->slot_at ? 0 : fail_memory();
}

static void srq_close(struct rdmx_srq *handle)
{
    VERBS->srq_close(handle);
    free(to_mlx5_srq(handle)->rq.slot_at);
}

static int srq_open(struct rdmx_srq *handle)
{
    struct mlx5_srq *srq = to_mlx5_srq(handle);
    struct mlx5dv_srq dv = {0};
    int rc = VERBS->srq_open(handle);

    if (rc < 0)
        return rc;
    rc = expose(handle->ctx, &(struct mlx5dv_obj){.srq = {srq->verbs.raw, &dv}}, MLX5DV_OBJ_SRQ);
    if (rc == 0) /* a new list runs from the first entry to the last */
        rc = rq_init(&srq->rq, dv.buf, pow2_at_least(dv.tail + 1), dv.stride, dv.dbrec);
    if (rc < 0) {
        srq_close(handle);
        return rc;
    }
    srq->rq.head = dv.head;
    srq->rq.tail = dv.tail;
    return 0;
}

/* libmlx5's own switch, for hosts whose write combining cannot be trusted. */
static bool blueflame_is_off(void)
{
    const char *value = getenv("MLX5_SHUT_UP_BF");

    return value && strcmp(value, "0") != 0;
}

/*
 * Two threads' BlueFlame writes to one register would mix, but an 8-byte doorbell is a single
 * store. So a register that is not this CQ's alone takes only those, and needs no lock.
 */
static struct mlx5_bell *choose_bell(struct mlx5_qp *qp, const struct mlx5dv_qp *dv)
{
    struct mlx5_bell *own = &to_mlx5_cq(qp->verbs.core.cq)->bell;

    if (qp->verbs.core.shared_doorbell || qp->verbs.core.cq->flags & RDMX_CQ_TRIGGERS) {
        qp->shared_bell.reg = (uintptr_t)dv->bf.reg;
        return &qp->shared_bell;
    }
    if (!own->reg)
        *own = (struct mlx5_bell){(uintptr_t)dv->bf.reg, blueflame_is_off() ? 0 : dv->bf.size};
    return own;
}

static void prefill_controls(struct mlx5_sq *sq, uint32_t av_segments)
{
    struct request req = {.len = 1};

    for (req.op = RDMX_OP_READ; req.op < ARRAY_LEN(sq->controls); req.op++) {
        for (int signalled = 0; signalled < 2; signalled++) {
            req.flags = signalled ? RDMX_SIGNAL : 0;
            wqe_put_control(sq->controls[req.op][signalled], &req, sq->qpn,
                            wqe_segments(&req, av_segments, false));
        }
    }
}

static int find_rings(struct mlx5_qp *qp)
{
    struct rdmx_qp *core = &qp->verbs.core;
    struct mlx5dv_qp dv = {0};
    int rc = expose(core->ctx, &(struct mlx5dv_obj){.qp = {qp->verbs.raw, &dv}}, MLX5DV_OBJ_QP);

    if (rc < 0)
        return rc;
    qp->sq.buf = dv.sq.buf;
    qp->sq.mask = dv.sq.wqe_cnt - 1;
    qp->sq.record = &dv.dbrec[MLX5_SND_DBR];
    qp->sq.bell = choose_bell(qp, &dv);
    qp->sq.qpn = wqe_qpn(core->self.number);
    prefill_controls(&qp->sq, qp->verbs.av_segments);
    qp->sq.last_block = sq_block(&qp->sq, qp->sq.mask);
    qp->sq.fast_end = dv.sq.wqe_cnt - min_u32(dv.sq.wqe_cnt, MLX5_RUN_BLOCKS - 1);
    qp->sq.line_inline = min_u32(core->opts.max_inline, CACHE_LINE);
    qp->sq.lone =
        qp->sq.bell->half_bytes >= MLX5_BLUEFLAME_SEGMENTS * MLX5_SEGMENT_BYTES ? 1 : UINT64_MAX;
    qp->sq.done_at = calloc(dv.sq.wqe_cnt, sizeof(*qp->sq.done_at));
    if (!qp->sq.done_at)
        return fail_memory();
    if (!core->rq.depth)
        return 0;
    return rq_init(&qp->rq, dv.rq.buf, dv.rq.wqe_cnt, dv.rq.stride, &dv.dbrec[MLX5_RCV_DBR]);
}

static void qp_close(struct rdmx_qp *handle)
{
    struct mlx5_qp *qp = to_mlx5_qp(handle);
    struct rdmx_cq *recv_cq = handle->opts.recv_cq;

    VERBS->qp_close(handle);
    /*
     * The device has stopped, so these are its last entries. They may name receives of its SRQ, and
     * must not be taken for those of an XRC SRQ.
     */
    if (handle->opts.srq || (recv_cq->xrc_srq && !recv_cq->adopted))
        rdmxi_mlx5_reap(recv_cq, (int)verbs_cq_entries(recv_cq));
    mlx5_expect_nothing(handle->cq);
    free(qp->sq.done_at);
    free(qp->rq.slot_at);
}

static int qp_open(struct rdmx_qp *handle)
{
    int rc = VERBS->qp_open(handle);

    if (rc < 0 || qp_is_target(handle))
        return rc;
    rc = find_rings(to_mlx5_qp(handle));
    if (rc < 0)
        qp_close(handle);
    return rc;
}

static int qp_modify(struct rdmx_qp *handle, enum rdmx_qp_state to)
{
    struct mlx5_qp *qp = to_mlx5_qp(handle);
    int rc = VERBS->qp_modify(handle, to);

    mlx5_expect_nothing(handle->cq);
    if (rc == 0 && to == RDMX_QP_RESET) { /* libmlx5 has zeroed the records */
        qp->sq.block = 0;
        qp->rq.head = qp->rq.tail = 0;
    }
    return rc;
}

static void post_and_tell(struct rdmx_qp *qp, uint64_t first)
{
    rdmxi_mlx5_post(qp, first);
    qp->ctx->sim->rung(qp->self.number);
}

static int reap_and_tell(struct rdmx_cq *cq, int max)
{
    int found = rdmxi_mlx5_reap(cq, max);

    cq->ctx->sim->polled(to_mlx5_cq(cq)->verbs.raw->handle, found);
    return found;
}

static struct backend mlx5_backend;
static pthread_once_t table_once = PTHREAD_ONCE_INIT;

/* Set once. It starts as a copy of another file's table, which no initialiser can do. */
static void fill_table(void)
{
    struct backend *table = &mlx5_backend;
    bool tells = find_sim_hooks();

    *table = *VERBS;
    table->name = "mlx5";
    table->cq_bytes = sizeof(struct mlx5_cq);
    table->srq_bytes = sizeof(struct mlx5_srq);
    table->qp_bytes = sizeof(struct mlx5_qp);
    table->cq_open = cq_open;
    table->cq_reap = tells ? reap_and_tell : rdmxi_mlx5_reap;
    table->cq_poll_one = tells ? NULL : rdmxi_mlx5_poll_next;
    table->cq_arm = rdmxi_mlx5_arm;
    table->srq_open = srq_open;
    table->srq_close = srq_close;
    table->srq_recv = rdmxi_mlx5_srq_recv;
    table->qp_open = qp_open;
    table->qp_close = qp_close;
    table->qp_modify = qp_modify;
    table->qp_recv = rdmxi_mlx5_qp_recv;
    table->qp_post = tells ? post_and_tell : rdmxi_mlx5_post;
    table->qp_stage = MLX5_CPU_SUITS_SINKS() && !tells ? rdmxi_mlx5_stage : NULL;
    table->qp_encode = rdmxi_mlx5_encode;
    table->qp_unstage = rdmxi_mlx5_unstage;
    table->qp_signal_last = rdmxi_mlx5_signal_last;
    table->qp_hand_over = rdmxi_mlx5_hand_over;
    table->qp_fired = rdmxi_mlx5_fired;
}

int rdmxi_mlx5_take_over(struct rdmx_ctx *ctx, bool required)
{
    if (!to_verbs_ctx(ctx)->connectx) {
        if (required)
            return fail(EOPNOTSUPP, "the mlx5 back end needs a ConnectX; unset RDMX_BACKEND for %s",
                        ctx->device);
        rdmxi_mlx5_check_claims(ctx);
        return 0;
    }

    pthread_once(&table_once, fill_table);
    ctx->backend = &mlx5_backend;
    if (required) {
        append(ctx->reason, "; the mlx5 back end was asked for");
    } else if (rdmxi_mlx5_passes_check(ctx)) {
        append(ctx->reason, "; the mlx5 back end passed its loopback check");
    } else {
        ctx->backend = VERBS;
        append(ctx->reason, "; the mlx5 back end failed its loopback check: %s", rdmx_last_error());
        rdmxi_log(RDMX_LOG_WARN, "%s falls back to verbs: %s", ctx->device, rdmx_last_error());
        rdmxi_mlx5_check_claims(ctx);
    }
    return 0;
}
