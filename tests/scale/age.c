#include "scale/age.h"

#include <string.h>

#include "backend/mlx5/ring.h"
#include "backend/shm/objects.h"

#define LAST_LAP (UINT32_MAX - RING_LAP + 1)

static uint64_t age(uint64_t *count, uint32_t margin)
{
    uint32_t step = -margin - (uint32_t)*count;

    *count += step;
    return step;
}

static bool runs_on(const struct rdmx_qp *qp, const char *backend)
{
    struct rdmx_ctx_info info = {.size = sizeof(info)};

    return rdmx_ctx_query(qp->ctx, &info) == 0 && strcmp(info.backend, backend) == 0;
}

void age_sends(struct rdmx_qp *qp, uint32_t margin)
{
    uint64_t step = age(&qp->head, margin);

    qp_forget_room(qp);
    qp->sent += step;
    qp->done += step;
    qp->signalled += step;
    age(&qp->doorbells, margin);
    age(&qp->immediates, margin);
    age(&qp->tally.bytes, margin);
    age(&qp->tally.signals, margin);
    age(&qp->tally.fences, margin);
    if (runs_on(qp, "mlx5"))
        to_mlx5_qp(qp)->sq.block |= LAST_LAP;
}

void age_receives(struct rdmx_qp *qp)
{
    struct rdmx_srq *srq = qp->opts.srq;

    if (runs_on(qp, "shm")) {
        struct inbox *inbox = srq ? &shm_srq(srq)->inbox : &shm_qp(qp)->own;

        inbox->first |= LAST_LAP;
        inbox->offered |= LAST_LAP;
        inbox->view.head->claim |= LAST_LAP;
    } else if (runs_on(qp, "mlx5") && srq) {
        to_mlx5_srq(srq)->rq.posted |= LAST_LAP;
    } else if (runs_on(qp, "mlx5")) {
        to_mlx5_qp(qp)->rq.head |= LAST_LAP;
        to_mlx5_qp(qp)->rq.tail |= LAST_LAP;
    }
}
