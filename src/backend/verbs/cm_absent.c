/* In place of rdma_cm, and of iWARP, which connects by nothing else, in a build without them. */
#include "backend/verbs/internal.h"

#define CURE "this rdmx was built without; build it again with the headers of librdmacm"

int rdmxi_iwarp_take_over(struct verbs_ctx *ctx)
{
    return fail(EOPNOTSUPP, "%s is an iWARP device and needs rdma_cm, which " CURE,
                ctx->core.device);
}

int rdmxi_cm_open(struct verbs_ctx *ctx)
{
    return fail(EOPNOTSUPP, "%s is to connect by rdma_cm, which " CURE ", or unset RDMX_CM",
                ctx->core.device);
}

void rdmxi_cm_close(struct verbs_ctx *ctx)
{
    (void)ctx;
}

/* No QP gets a link, so the rest have nothing to do. */
int rdmxi_cm_attach(struct verbs_qp *qp)
{
    (void)qp;
    return 0;
}

void rdmxi_cm_detach(struct verbs_qp *qp)
{
    (void)qp;
}

int rdmxi_cm_modify(struct verbs_qp *qp, enum rdmx_qp_state to)
{
    return rdmxi_verbs_step(qp, to);
}

enum rdmx_qp_state rdmxi_cm_state(struct verbs_qp *qp, enum rdmx_qp_state on_device)
{
    (void)qp;
    return on_device;
}
