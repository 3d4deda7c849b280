/* What the layers above need of a context beyond rdma.h. */
#ifndef RDMX_HOLD_H
#define RDMX_HOLD_H

#include <stdbool.h>

#include "rdma.h"

/* Keep @ctx, which it returns, open until one more rdmx_ctx_close(): handles close in any order. */
struct rdmx_ctx *rdmxi_ctx_hold(struct rdmx_ctx *ctx);

/* Whether its user allows something else to stand in for what the device lacks. */
bool rdmxi_ctx_may_emulate(const struct rdmx_ctx *ctx);

/* Whether its port carries nothing now. */
bool rdmxi_ctx_is_down(const struct rdmx_ctx *ctx);

#endif
