/*
 * Triggers: requests that count as sent, and whose doorbell someone else rings.
 *
 * A doorbell sends all that is before it, and an older one would take the device's place in the
 * queue backwards. So while a trigger is open the QP rings none itself, and is neither reset nor
 * destroyed. A trigger's word is the CQ entry of its last request. With one QP to the CQ, that
 * entry's place is known, and holds a failure just if that request or an earlier one failed.
 */
#include <stdlib.h>
#include <sys/queue.h>

#include "core/queue.h"
#include "util/error.h"
#include "util/opts.h"

struct rdmx_trigger {
    TAILQ_ENTRY(rdmx_trigger) link;
    struct rdmx_qp *qp;
    uint64_t since; /* the oldest request that was in flight when it was made */
    uint64_t end;
};

struct triggers {
    TAILQ_HEAD(, rdmx_trigger) open;
    struct rdmx_trigger by_end[]; /* as many as the CQ is deep */
};

static int make_triggers(struct rdmx_qp *qp)
{
    qp->triggers = calloc(1, sizeof(*qp->triggers) + qp->cq->depth * sizeof(struct rdmx_trigger));
    if (!qp->triggers)
        return fail_memory();
    TAILQ_INIT(&qp->triggers->open);
    return 0;
}

static int check_queue(struct rdmx_qp *qp)
{
    if (!(qp->cq->flags & RDMX_CQ_TRIGGERS))
        return fail(EINVAL, "this QP has no triggers; open its CQ with RDMX_CQ_TRIGGERS");
    if (qp->chain)
        return rdmxi_queue_refuse_link(qp);
    if (!qp_is_ready(qp))
        return rdmxi_qp_not_ready(qp);
    if (qp->head == qp->sent)
        return fail(EINVAL, "nothing is queued to hand over; post with RDMX_DEFER");
    /* Any request may fail and take an entry, and none may take that of an open trigger. */
    if (qp->handed_over && qp->head - TAILQ_FIRST(&qp->triggers->open)->since > qp->cq->depth)
        return fail_literal(EAGAIN, "the open triggers span the whole CQ; close the oldest, or "
                                    "use a deeper CQ");
    return qp->triggers ? 0 : make_triggers(qp);
}

/* Whoever fires may fill the sources first, so none is copied now unasked. */
static void keep_sources_in_place(const struct rdmx_qp *qp)
{
    for (uint64_t seq = qp->sent; seq < qp->head; seq++)
        if (!(qp_slot(qp, seq)->flags & RDMX_INLINE))
            qp_slot(qp, seq)->flags |= REQ_BY_KEY;
}

int rdmx_qp_hand_over(struct rdmx_qp *qp, struct rdmx_trigger_info *info, struct rdmx_trigger **out)
{
    struct rdmx_trigger_info ours = {0};
    int rc = qp && info && out ? info_write(info, &ours) : fail_null();

    if (rc == 0)
        rc = check_queue(qp);
    if (rc < 0)
        return rc;
    if (!rdmxi_queue_waive_steps(qp))
        return fail(EOPNOTSUPP,
                    "a queued request needs the CPU: it is an emulated atomic, a wide one without "
                    "RDMX_BIG_ENDIAN, or could pass an unfinished write on this fabric; submit it");

    struct rdmx_trigger *trigger = &qp->triggers->by_end[qp->head % qp->cq->depth];
    uint64_t first = qp->sent;

    *trigger = (struct rdmx_trigger){.qp = qp, .since = qp->done, .end = qp->head};
    TAILQ_INSERT_TAIL(&qp->triggers->open, trigger, link);
    qp->handed_over = true;

    keep_sources_in_place(qp);
    rdmxi_queue_signal(qp);
    qp->sent = qp->head;
    qp->doorbells++;
    qp->backend->qp_hand_over(qp, first, &ours);
    *out = trigger;
    return info_write(info, &ours);
}

void rdmx_trigger_close(struct rdmx_trigger *trigger)
{
    if (!trigger)
        return;

    struct rdmx_qp *qp = trigger->qp;

    /* Its requests are in the queue for good, and the next doorbell would send them. */
    if (qp->done < trigger->end && qp->backend->qp_fired(qp) < trigger->end)
        rdmx_qp_stop(qp);
    TAILQ_REMOVE(&qp->triggers->open, trigger, link);
    qp->handed_over = !TAILQ_EMPTY(&qp->triggers->open);
    if (qp->closed && !qp->handed_over)
        rdmx_qp_close(qp);
}
