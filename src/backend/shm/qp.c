/* The lives of QPs, SRQs and address handles. */
#include "backend/shm/shm.h"
#include "util/wait.h"

int rdmxi_shm_ah_open(struct rdmx_ah *base)
{
    struct shm_ah *ah = shm_ah(base);

    ah->serial = atomic_fetch_add(&shm_ctx(base->ctx)->ah_serial, 1) + 1;
    return rdmxi_shm_space_attach(base->peer.gid, &ah->space);
}

void rdmxi_shm_ah_close(struct rdmx_ah *base)
{
    rdmxi_shm_space_release(shm_ah(base)->space);
}

int rdmxi_shm_srq_open(struct rdmx_srq *base)
{
    struct shm_ctx *ctx = shm_ctx(base->ctx);
    struct shm_srq *srq = shm_srq(base);
    int rc = rdmxi_shm_inbox_open(ctx, &srq->inbox, &base->rq, true);

    if (rc < 0)
        return rc;
    pthread_mutex_lock(&ctx->space->lock);
    LIST_INSERT_HEAD(&ctx->srqs, srq, link);
    pthread_mutex_unlock(&ctx->space->lock);
    return 0;
}

void rdmxi_shm_srq_close(struct rdmx_srq *base)
{
    struct shm_ctx *ctx = shm_ctx(base->ctx);
    struct shm_srq *srq = shm_srq(base);

    pthread_mutex_lock(&ctx->space->lock);
    LIST_REMOVE(srq, link);
    pthread_mutex_unlock(&ctx->space->lock);
    rdmxi_shm_inbox_close(ctx, &srq->inbox);
}

int rdmxi_shm_srq_arm(struct rdmx_srq *base, uint32_t limit)
{
    atomic_store(&shm_srq(base)->inbox.view.head->limit, limit);
    return 0;
}

int rdmxi_shm_srq_recv(struct rdmx_srq *base, uint32_t slot, const struct rdmx_sge *sges,
                       size_t count)
{
    rdmxi_shm_inbox_post(&shm_srq(base)->inbox, slot, sges, count);
    return 0;
}

static void enrol(struct shm_ctx *ctx, uint32_t number, struct shm_qp *qp)
{
    pthread_mutex_lock(&ctx->space->lock);
    ctx->qps[table_index(number)] = qp;
    pthread_mutex_unlock(&ctx->space->lock);
}

int rdmxi_shm_qp_open(struct rdmx_qp *base)
{
    struct shm_ctx *ctx = shm_ctx(base->ctx);
    struct shm_qp *qp = shm_qp(base);
    int rc = rdmxi_soft_check_qp(base);

    if (rc == 0)
        rc = rdmxi_shm_number_alloc(ctx, &base->self.number);
    if (rc < 0)
        return rc;
    qp->locals = ctx->locals;
    qp->signature = ctx->space->dir->bell << 32;
    qp->record = &ctx->space->dir->qps[table_index(base->self.number)];
    rdmxi_shm_route_init(&qp->route);
    atomic_store(&qp->record->inbox, 0);
    atomic_store(&qp->record->armed, recv_cq_of(qp)->armed);
    atomic_store(&qp->record->fatal, 0);

    rc = base->opts.srq ? rdmxi_shm_watch(qp, &shm_srq(base->opts.srq)->inbox) : 0;
    if (rc < 0) {
        rdmxi_shm_id_free(ctx, &ctx->numbers, base->self.number);
        return rc;
    }
    enrol(ctx, base->self.number, qp);
    return 0;
}

static int attach_peer(struct shm_qp *qp)
{
    struct space *space;

    if (!type_has_one_peer(qp->base.type) || qp->route.space)
        return 0;

    int rc = rdmxi_shm_space_attach(qp->base.peer.gid, &space);

    if (rc == 0)
        rdmxi_shm_route_aim(&qp->route, space);
    return rc;
}

static int start_serving(struct shm_qp *qp)
{
    const struct rdmx_qp *base = &qp->base;
    struct qp_duty duty = {qp_status(base->self.number, QP_SERVING), recv_cq_of(qp)->bell,
                           terms_of(base)};

    /* Only a QP that will send needs its peer to answer; failing here leaves it in INIT. */
    int rc = base->connecting ? attach_peer(qp) : 0;

    if (rc < 0)
        return rc;
    record_write(&qp->record->duty, &duty, sizeof(duty));
    return 0;
}

static void stop_serving(struct shm_qp *qp)
{
    struct space *space = shm_ctx(qp->base.ctx)->space;
    struct waiter waiter = {.timeout_us = retry_time_us(qp->base.ctx)};

    if (space->inherited)
        return;
    rdmxi_shm_withdraw(space, &qp->record->duty.status);

    /* Pairs with send_to_buffer(). One that is still there after the wait is dead or stopped. */
    while (atomic_load(&qp->record->writers) > 0)
        if (!rdmxi_waiter_pause(&waiter))
            atomic_store(&qp->record->writers, 0);

    if (qp->watch)
        rdmxi_shm_inbox_settle(qp->watch->inbox, qp->record, &waiter);
    rdmxi_shm_inbox_seal(&qp->own);
    rdmxi_shm_unstall(qp);
    rdmxi_shm_routes_drop(qp);
}

/* The next receive gets a new inbox, out of the reach of anyone who still knows this one. */
static void drop_own_inbox(struct shm_qp *qp)
{
    struct shm_ctx *ctx = shm_ctx(qp->base.ctx);

    if (qp->base.opts.srq)
        return;
    if (!ctx->space->inherited)
        atomic_store(&qp->record->inbox, 0);
    rdmxi_shm_unwatch(qp);
    rdmxi_shm_inbox_close(ctx, &qp->own);
}

void rdmxi_shm_qp_close(struct rdmx_qp *base)
{
    struct shm_ctx *ctx = shm_ctx(base->ctx);
    struct shm_qp *qp = shm_qp(base);

    enrol(ctx, base->self.number, NULL);
    stop_serving(qp);
    drop_own_inbox(qp);
    rdmxi_shm_unwatch(qp);
    rdmxi_shm_id_free(ctx, &ctx->numbers, base->self.number);
}

int rdmxi_shm_qp_modify(struct rdmx_qp *base, enum rdmx_qp_state to)
{
    struct shm_qp *qp = shm_qp(base);

    switch (to) {
    case RDMX_QP_RTR:
        return start_serving(qp);
    case RDMX_QP_RTS:
        return attach_peer(qp);
    case RDMX_QP_ERR:
        stop_serving(qp);
        /* The core is about to flush. */
        if (base->done != base->sent)
            cq_notify(shm_cq(base->cq));
        if (base->rq.posted > 0)
            cq_notify(recv_cq_of(qp));
        return 0;
    case RDMX_QP_RESET:
        drop_own_inbox(qp);
        return 0;
    default:
        return 0;
    }
}

int rdmxi_shm_qp_state(struct rdmx_qp *base)
{
    return qp_is_faulted(shm_qp(base)) ? RDMX_QP_ERR : base->state;
}

/* Most QPs never receive, so the first receive pays for the inbox. */
static COLD int open_own_inbox(struct shm_qp *qp)
{
    struct shm_ctx *ctx = shm_ctx(qp->base.ctx);
    int rc = rdmxi_shm_inbox_open(ctx, &qp->own, &qp->base.rq, qp->base.type == RDMX_QP_UD);

    if (rc < 0)
        return rc;
    qp->own.owner = qp;
    rc = rdmxi_shm_watch(qp, &qp->own);
    if (rc < 0)
        rdmxi_shm_inbox_close(ctx, &qp->own);
    return rc;
}

int rdmxi_shm_qp_recv(struct rdmx_qp *base, uint32_t slot, const struct rdmx_sge *sges,
                      size_t count)
{
    struct shm_qp *qp = shm_qp(base);
    int rc = likely(qp->own.view.head) ? 0 : open_own_inbox(qp);

    if (likely(rc == 0))
        rdmxi_shm_inbox_post(&qp->own, slot, sges, count);
    return rc;
}
