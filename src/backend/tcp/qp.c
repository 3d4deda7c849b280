/* The life of a QP. */
#include <stdlib.h>

#include "backend/tcp/session.h"
#include "util/random.h"

static int enrol(struct tcp_qp *qp)
{
    struct tcp_ctx *ctx = ctx_lock(qp->base.ctx);
    int rc = rdmxi_soft_id_take(&ctx->base, &ctx->numbers, ID_NUMBER, &qp->base.self.number);

    if (rc == 0)
        ctx->qps[table_index(qp->base.self.number)] = qp;
    ctx_unlock(ctx);
    return rc;
}

int rdmxi_tcp_qp_open(struct rdmx_qp *base)
{
    struct tcp_qp *qp = tcp_qp(base);
    int rc = is_inherited(base->ctx) ? fail_inherited("context") : rdmxi_soft_check_qp(base);

    if (rc == 0)
        rc = random_bytes(base->self.secret, sizeof(base->self.secret));
    if (rc < 0)
        return rc;
    qp->statuses = reallocarray(NULL, pow2_at_least(base->capacity + 1), sizeof(*qp->statuses));
    if (!qp->statuses)
        return fail_memory();
    qp->fatal.event = (struct rdmx_event){.type = RDMX_EVENT_QP_FATAL, .qp = base};
    atomic_init(&qp->spare_fd, -1);
    pthread_mutex_init(&qp->lock, NULL);
    rc = enrol(qp);
    if (rc < 0)
        free(qp->statuses);
    return rc;
}

/* Connections are made when they are first used, and a lack of descriptors is better told now. */
static int take_spare(struct tcp_qp *qp)
{
    int fd = rdmxi_tcp_placeholder(tcp_ctx(qp->base.ctx));

    if (fd < 0)
        return fail(errno, "each QP on tcp takes a descriptor: %s%s", strerror(errno),
                    cure_for(errno));
    atomic_store(&qp->spare_fd, fd);
    return 0;
}

bool rdmxi_tcp_give_up_spare(struct tcp_qp *qp)
{
    int fd = atomic_exchange(&qp->spare_fd, -1);

    rdmxi_fd_close(fd);
    return fd >= 0;
}

static void stand(struct tcp_qp *qp, enum standing standing)
{
    struct tcp_ctx *ctx = ctx_lock(qp->base.ctx);

    qp->standing = standing;
    qp->terms = terms_of(&qp->base);
    atomic_store(&qp->faulted, false);
    ctx_unlock(ctx);
}

/* This is the fence: the thread serves under the lock, and only sessions that have a QP. */
static void stop(struct tcp_qp *qp)
{
    struct tcp_ctx *ctx = ctx_lock(qp->base.ctx);

    qp->standing = QP_STOPPED;
    while (!LIST_EMPTY(&qp->sessions))
        rdmxi_tcp_session_cut(LIST_FIRST(&qp->sessions));
    qp->own.count = 0;
    ctx_unlock(ctx);
    rdmxi_tcp_hang_up(qp);
    rdmxi_tcp_give_up_spare(qp);
}

void rdmxi_tcp_qp_close(struct rdmx_qp *base)
{
    struct tcp_qp *qp = tcp_qp(base);

    if (is_inherited(base->ctx))
        return;
    stop(qp);
    rdmxi_tcp_cq_take_arrivals(base->opts.recv_cq);

    struct tcp_ctx *ctx = ctx_lock(base->ctx);

    rdmxi_tcp_alarm_clear(ctx, &qp->fatal);
    ctx->qps[table_index(base->self.number)] = NULL;
    id_return(&ctx->numbers, base->self.number);
    ctx_unlock(ctx);
    rdmxi_tcp_inbox_close(&qp->own);
    pthread_mutex_destroy(&qp->lock);
    free(qp->statuses);
}

int rdmxi_tcp_qp_modify(struct rdmx_qp *base, enum rdmx_qp_state to)
{
    struct tcp_qp *qp = tcp_qp(base);

    if (is_inherited(base->ctx))
        return fail_inherited("QP");

    int rc = to == RDMX_QP_RTR ? take_spare(qp) : 0;

    if (rc == 0 && (to == RDMX_QP_RESET || to == RDMX_QP_RTR))
        stand(qp, to == RDMX_QP_RTR ? QP_SERVING : QP_UNCONNECTED);
    if (to != RDMX_QP_ERR)
        return rc;

    /* What has ended is reported as what it was. The core is about to flush the rest. */
    if (base->done != base->sent) {
        rdmxi_tcp_poll(qp);
        rdmxi_tcp_cq_notify(base->cq);
    }
    stop(qp);
    if (base->rq.posted > 0)
        rdmxi_tcp_cq_notify(base->opts.recv_cq);
    return 0;
}

int rdmxi_tcp_qp_state(struct rdmx_qp *base)
{
    if (is_inherited(base->ctx))
        return RDMX_QP_ERR;

    struct tcp_ctx *ctx = ctx_lock(base->ctx);
    bool is_stopped = tcp_qp(base)->standing == QP_STOPPED;

    ctx_unlock(ctx);
    return is_stopped ? RDMX_QP_ERR : base->state;
}
