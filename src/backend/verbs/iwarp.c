/* The table of an iWARP device: that of verbs, but for what iWARP lacks or does otherwise. */
#include <stdlib.h>
#include <unistd.h>

#include "backend/verbs/cm.h"
#include "backend/verbs/datagrams.h"

#define VERBS (&rdmxi_verbs_backend)

struct iwarp_cq {
    struct datagram_cq datagrams;
    atomic_bool has_hang_ups;
};

#define to_iwarp_cq(handle) container_of(handle, struct iwarp_cq, datagrams.verbs.core)

static struct backend iwarp_backend;

static void mr_close(struct rdmx_mr *handle)
{
    struct verbs_mr *mr = to_verbs_mr(handle);

    if (mr->sink)
        to_verbs_ctx(handle->ctx)->lib.ibv_dereg_mr(mr->sink);
    VERBS->mr_close(handle);
}

/*
 * The reply to a READ comes as a write, and needs that right. A region that peers may not write is
 * registered again, under a local key that none of them is given.
 */
static int mr_open(struct rdmx_mr *handle)
{
    struct verbs_ctx *ctx = to_verbs_ctx(handle->ctx);
    struct verbs_mr *mr = to_verbs_mr(handle);
    int rc = VERBS->mr_open(handle);

    if (rc < 0 || !handle->data || handle->adopted ||
        handle->access & (RDMX_REMOTE_WRITE | RDMX_READ_ONLY))
        return rc;
    mr->sink = ctx->lib.ibv_reg_mr_iova2(ctx->pd, handle->data, handle->len, handle->base,
                                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!mr->sink) {
        rc = rdmxi_verbs_create_failed(ctx, "a region's second key", verbs_errno());
        VERBS->mr_close(handle);
        return rc;
    }
    pthread_mutex_lock(&ctx->lock);
    handle->lkey = mr->sink->lkey;
    pthread_mutex_unlock(&ctx->lock);
    return 0;
}

static int qp_open(struct rdmx_qp *qp)
{
    if (qp->type == RDMX_QP_UD)
        return rdmxi_datagrams_open(qp, to_verbs_ctx(qp->ctx)->cm->addr);
    if (qp->type != RDMX_QP_RC)
        return fail(EOPNOTSUPP, "%s is an iWARP device, which has no such QPs; use RC",
                    qp->ctx->device);
    return VERBS->qp_open(qp);
}

static void qp_close(struct rdmx_qp *qp)
{
    (qp->type == RDMX_QP_UD ? rdmxi_datagrams_close : VERBS->qp_close)(qp);
}

static int qp_modify(struct rdmx_qp *qp, enum rdmx_qp_state to)
{
    return (qp->type == RDMX_QP_UD ? rdmxi_datagrams_modify : VERBS->qp_modify)(qp, to);
}

static int qp_state(struct rdmx_qp *qp)
{
    return qp->type == RDMX_QP_UD ? qp->state : VERBS->qp_state(qp);
}

/* siw refuses a receive that has no piece. */
static const struct rdmx_sge nothing;

static int qp_recv(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_sge *sges, size_t count)
{
    if (qp->type == RDMX_QP_UD)
        return rdmxi_datagrams_recv(qp, slot, sges, count);
    return VERBS->qp_recv(qp, slot, count ? sges : &nothing, count ? count : 1);
}

static int srq_recv(struct rdmx_srq *srq, uint32_t slot, const struct rdmx_sge *sges, size_t count)
{
    return VERBS->srq_recv(srq, slot, count ? sges : &nothing, count ? count : 1);
}

static bool is_hung_up(struct rdmx_qp *qp)
{
    return qp->type == RDMX_QP_RC && to_verbs_qp(qp)->cm_link->hung_up;
}

/* siw flushes a QP once, as its connection closes, and says nothing of what is posted later. */
void rdmxi_iwarp_hung_up(struct rdmx_qp *qp)
{
    to_iwarp_cq(qp->cq)->has_hang_ups = true;
    rdmxi_datagrams_cq_wake(qp->cq);
}

static void qp_post(struct rdmx_qp *qp, uint64_t first)
{
    (qp->type == RDMX_QP_UD ? rdmxi_datagrams_post : rdmxi_verbs_post_iwarp)(qp, first);
    if (is_hung_up(qp))
        rdmxi_iwarp_hung_up(qp);
}

/* What had completed before a hang-up is in the CQ by then, and is reported first. */
static int cq_reap(struct rdmx_cq *cq, int max)
{
    atomic_bool *has_hang_ups = &to_iwarp_cq(cq)->has_hang_ups;

    if (likely(!*has_hang_ups))
        return rdmxi_datagrams_cq_reap(cq, max);
    *has_hang_ups = false;
    for (uint32_t i = 0; i < cq->qp_count; i++) {
        struct rdmx_qp *qp = cq->qps[i];

        if (qp->done != qp->sent && is_hung_up(qp)) {
            rdmxi_verbs_cq_reap(qp->cq, (int)verbs_cq_entries(qp->cq));
            rdmxi_request_failed(qp, qp->done, -EHOSTUNREACH, NULL);
        }
    }
    return rdmxi_datagrams_cq_reap(cq, max);
}

static void fill_table(void)
{
    iwarp_backend = *VERBS;
    iwarp_backend.cq_bytes = sizeof(struct iwarp_cq);
    iwarp_backend.qp_bytes = max_u32(sizeof(struct verbs_qp), sizeof(struct datagram_qp));
    iwarp_backend.mr_open = mr_open;
    iwarp_backend.mr_close = mr_close;
    iwarp_backend.ah_open = NULL;
    iwarp_backend.ah_close = NULL;
    iwarp_backend.cq_open = rdmxi_datagrams_cq_open;
    iwarp_backend.cq_close = rdmxi_datagrams_cq_close;
    iwarp_backend.cq_reap = cq_reap;
    iwarp_backend.cq_poll_one = NULL;
    iwarp_backend.cq_arm = rdmxi_datagrams_cq_arm;
    iwarp_backend.srq_recv = srq_recv;
    iwarp_backend.qp_open = qp_open;
    iwarp_backend.qp_close = qp_close;
    iwarp_backend.qp_modify = qp_modify;
    iwarp_backend.qp_state = qp_state;
    iwarp_backend.qp_path = NULL;
    iwarp_backend.qp_recv = qp_recv;
    iwarp_backend.qp_post = qp_post;
}

int rdmxi_iwarp_take_over(struct verbs_ctx *ctx)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct rdmx_ctx *core = &ctx->core;

    pthread_once(&once, fill_table);
    core->backend = &iwarp_backend;
    core->self.caps |= CAP_NO_IMMEDIATES;
    core->info.max_message_bytes = min_u32(core->info.max_message_bytes, UINT32_C(1) << 31);
    core->info.on_chip = RDMX_ABSENT; /* siw cannot address a region from zero */

    /* A page of its own, since registering may hide that from the child of a fork(). */
    ctx->scratch_byte = aligned_alloc((size_t)getpagesize(), (size_t)getpagesize());
    if (!ctx->scratch_byte)
        return fail_memory();
    *ctx->scratch_byte = 0;
    ctx->scratch = ctx->lib.ibv_reg_mr_iova2(
        ctx->pd, ctx->scratch_byte, 1, (uintptr_t)ctx->scratch_byte,
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    return ctx->scratch ? 0 : rdmxi_verbs_create_failed(ctx, "a region", verbs_errno());
}
