/* The QPs that complete to a CQ: their list, and what they may ask of it together. */
#include <stdlib.h>

#include "core/completion.h"
#include "core/objects.h"
#include "util/error.h"

/* The list has room for one more. */
static void list_insert(struct rdmx_cq *cq, struct rdmx_qp *qp)
{
    uint32_t at = cq_lower_bound(cq, qp->self.number);

    for (uint32_t i = cq->qp_count++; i > at; i--)
        cq->qps[i] = cq->qps[i - 1];
    cq->qps[at] = qp;
}

static void list_remove(struct rdmx_cq *cq, const struct rdmx_qp *qp)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < cq->qp_count; i++)
        if (cq->qps[i] != qp)
            cq->qps[kept++] = cq->qps[i];
    cq->qp_count = kept;
    memset(cq->recent, 0, sizeof(cq->recent));
}

/* The entries that the SRQ of @qp needs in @cq, unless another QP there accounts for them. */
static uint32_t srq_share(const struct rdmx_cq *cq, const struct rdmx_qp *qp)
{
    if (!qp->opts.srq || qp->opts.recv_cq != cq)
        return 0;
    for (uint32_t i = 0; i < cq->qp_count; i++)
        if (cq->qps[i]->opts.srq == qp->opts.srq && cq->qps[i]->opts.recv_cq == cq)
            return 0;
    return qp->opts.srq->rq.depth;
}

static uint64_t own_share(const struct rdmx_cq *cq, const struct rdmx_qp *qp)
{
    return (qp->cq == cq ? qp->capacity : 0) + (qp->opts.recv_cq == cq ? qp->rq.depth : 0);
}

/* In a tight CQ an unsignalled request at the end of one queue would hold on to another's room. */
static void set_signal_interval(struct rdmx_qp *qp)
{
    qp->signal_every = qp->cq->tight ? 1 : qp->capacity - qp->opts.depth + 1;
    qp_forget_room(qp);
}

/* Triggers count on both: that the last of their requests is signalled, and that each asks. */
static void update_tightness(struct rdmx_cq *cq)
{
    cq->spare = 0;
    if (cq->tight == (cq->demand > cq->depth || cq->flags & RDMX_CQ_TRIGGERS))
        return;
    cq->tight = !cq->tight;
    for (uint32_t i = 0; i < cq->qp_count; i++)
        if (cq->qps[i]->cq == cq)
            set_signal_interval(cq->qps[i]);
}

/* An SRQ's receives cannot be metered by CQ, so they have their entries for good. */
static int check_entries(const struct rdmx_cq *cq, uint32_t srq_entries, bool sends)
{
    if ((uint64_t)cq->srq_entries + srq_entries + sends > cq->depth)
        return fail(ENOSPC, "a CQ of depth %u is too small for SRQs of %u receives%s; deepen it",
                    cq->depth, cq->srq_entries + srq_entries, sends ? " and requests" : "");
    return 0;
}

static void add_demand(struct rdmx_cq *cq, uint64_t own_entries, uint32_t srq_entries)
{
    cq->refs++;
    cq->srq_entries += srq_entries;
    cq->demand += own_entries + srq_entries;
    update_tightness(cq);
}

static void drop_demand(struct rdmx_cq *cq, uint64_t own_entries, uint32_t srq_entries)
{
    cq->srq_entries -= srq_entries;
    cq->demand -= own_entries + srq_entries;
    update_tightness(cq);
}

static int join(struct rdmx_cq *cq, struct rdmx_qp *qp)
{
    uint32_t srq_entries = srq_share(cq, qp);
    int rc = check_entries(cq, srq_entries, qp->cq == cq && qp->capacity);

    if (rc < 0)
        return rc;

    struct rdmx_qp **qps = reallocarray(cq->qps, cq->qp_count + 1, sizeof(struct rdmx_qp *));

    if (!qps)
        return fail_memory();
    cq->qps = qps;
    /* What arrives through an XRC target is not its own, but that of the SRQ that was named. */
    if (qp->type != RDMX_QP_XRC_TARGET)
        list_insert(cq, qp);
    add_demand(cq, own_share(cq, qp), srq_entries);
    return 0;
}

static void leave(struct rdmx_cq *cq, struct rdmx_qp *qp)
{
    list_remove(cq, qp);
    drop_demand(cq, own_share(cq, qp), srq_share(cq, qp));

    /* Its last entries must be gone before another QP can get its number. */
    rdmxi_cq_drain(cq);
    rdmxi_backlog_forget(cq, qp);
    rdmx_cq_close(cq);
}

int rdmxi_qp_attach(struct rdmx_qp *qp)
{
    int rc = join(qp->cq, qp);

    if (rc == 0 && qp->opts.recv_cq != qp->cq) {
        rc = join(qp->opts.recv_cq, qp);
        if (rc < 0)
            leave(qp->cq, qp);
    }
    if (rc == 0)
        set_signal_interval(qp);
    return rc;
}

void rdmxi_qp_detach(struct rdmx_qp *qp)
{
    /* Out of both lists first, so that draining one CQ cannot meet it through the other. */
    list_remove(qp->cq, qp);
    if (qp->opts.recv_cq != qp->cq)
        leave(qp->opts.recv_cq, qp);
    leave(qp->cq, qp);
}

int rdmxi_srq_attach(struct rdmx_srq *srq)
{
    struct rdmx_cq *cq = srq->xrc_cq;
    int rc = check_entries(cq, srq->rq.depth, cq->qp_count);

    if (rc == 0) {
        cq->xrc_srq = srq;
        add_demand(cq, 0, srq->rq.depth);
    }
    return rc;
}

void rdmxi_srq_detach(struct rdmx_srq *srq)
{
    rdmxi_cq_drain(srq->xrc_cq);
    srq->xrc_cq->xrc_srq = NULL;
    drop_demand(srq->xrc_cq, 0, srq->rq.depth);
}

void rdmxi_qp_renumbered(struct rdmx_qp *qp)
{
    list_remove(qp->cq, qp);
    list_insert(qp->cq, qp);
    list_remove(qp->opts.recv_cq, qp);
    list_insert(qp->opts.recv_cq, qp);
}
