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

static void update_tightness(struct rdmx_cq *cq)
{
    if (cq->tight == (cq->demand > cq->depth))
        return;
    cq->tight = !cq->tight;
    for (uint32_t i = 0; i < cq->qp_count; i++)
        if (cq->qps[i]->cq == cq)
            set_signal_interval(cq->qps[i]);
}

static int join(struct rdmx_cq *cq, struct rdmx_qp *qp)
{
    uint32_t srq_entries = srq_share(cq, qp);
    bool sends = qp->cq == cq && qp->capacity;

    /* An SRQ's receives cannot be metered by CQ, so they have their entries for good. */
    if ((uint64_t)cq->srq_entries + srq_entries + sends > cq->depth)
        return fail(ENOSPC, "a CQ of depth %u is too small for SRQs of %u receives%s; deepen it",
                    cq->depth, cq->srq_entries + srq_entries, sends ? " and requests" : "");

    struct rdmx_qp **qps = reallocarray(cq->qps, cq->qp_count + 1, sizeof(struct rdmx_qp *));

    if (!qps)
        return fail_memory();
    cq->qps = qps;
    list_insert(cq, qp);
    cq->refs++;
    cq->srq_entries += srq_entries;
    cq->demand += own_share(cq, qp) + srq_entries;
    update_tightness(cq);
    return 0;
}

static void leave(struct rdmx_cq *cq, struct rdmx_qp *qp)
{
    list_remove(cq, qp);

    uint32_t srq_entries = srq_share(cq, qp);

    cq->srq_entries -= srq_entries;
    cq->demand -= own_share(cq, qp) + srq_entries;
    update_tightness(cq);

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

void rdmxi_qp_renumbered(struct rdmx_qp *qp)
{
    list_remove(qp->cq, qp);
    list_insert(qp->cq, qp);
    list_remove(qp->opts.recv_cq, qp);
    list_insert(qp->opts.recv_cq, qp);
}
