/*
 * Soft-RoCE answers a repeated write with a plain acknowledgement of the last write or atomic that
 * it ran. If that is an atomic whose own answer is still to come, the sender completes it as a
 * success and stores no result. So the result's place gets a mark, which a true answer replaces.
 */
#include "backend/verbs/internal.h"
#include "core/completion.h"
#include "util/log.h"
#include "util/random.h"

/* Packets that stay on their port are neither lost nor reordered. */
int rdmxi_verbs_marks_init(struct verbs_qp *qp)
{
    const struct rdmx_qp *core = &qp->core;

    qp->guarded = to_verbs_ctx(core->ctx)->soft_roce && core->type == RDMX_QP_RC &&
                  memcmp(core->peer.gid, core->self.gid, sizeof(core->self.gid)) != 0;
    return qp->guarded ? random_bytes(&qp->mark_base, sizeof(qp->mark_base)) : 0;
}

void rdmxi_verbs_mark(struct verbs_qp *qp, uint64_t seq)
{
    void *result = rdmxi_verbs_result_of(to_verbs_ctx(qp->core.ctx), qp_slot(&qp->core, seq));
    uint64_t mark = qp->mark_base + seq;

    if (result)
        memcpy(result, &mark, sizeof(mark));
}

static bool is_marked(struct verbs_qp *qp, uint64_t seq)
{
    const void *result = rdmxi_verbs_result_of(to_verbs_ctx(qp->core.ctx), qp_slot(&qp->core, seq));
    uint64_t mark = qp->mark_base + seq;

    return result && memcmp(result, &mark, sizeof(mark)) == 0;
}

void rdmxi_verbs_check_marks(struct verbs_qp *qp, uint64_t last)
{
    struct rdmx_qp *core = &qp->core;

    for (uint64_t seq = core->done; is_in_flight(core, last) && seq <= last; seq++) {
        if (!is_marked(qp, seq))
            continue;
        rdmxi_log(RDMX_LOG_WARN, "%s completed an atomic on QP %u without its result",
                  core->ctx->device, core->self.number);
        rdmxi_request_failed(core, seq, -EHOSTUNREACH, NULL);
    }
}
