/* For any layer whose handles need a context, since handles close in any order. */
#ifndef RDMX_HOLD_H
#define RDMX_HOLD_H

#include "rdma.h"

/* Keep @ctx, which it returns, open until one more rdmx_ctx_close(). */
struct rdmx_ctx *rdmxi_ctx_hold(struct rdmx_ctx *ctx);

/* Whether its user allows something else to stand in for what the device lacks. */
int rdmxi_ctx_may_emulate(const struct rdmx_ctx *ctx);

#endif
