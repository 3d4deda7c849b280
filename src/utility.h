/* Names, sums and sentences that the core's files share. */
#ifndef RDMX_UTILITY_H
#define RDMX_UTILITY_H

#include "core.h"

/* The longest scatter or gather list on any device. */
#define MAX_SGE 32

const char *rdmxi_type_name(unsigned type);
const char *rdmxi_state_name(unsigned state);
const char *rdmxi_link_name(unsigned link);

/* The tally of @qp without the queued requests from @seq on. */
struct tally rdmxi_tally_before(const struct rdmx_qp *qp, uint64_t seq);

/* @support as the user sees it: absent if it is emulated and @ctx refuses that. */
uint32_t rdmxi_support(const struct rdmx_ctx *ctx, uint32_t support);

/* The error for a wait on @cq that ran out, with the likeliest reason. */
COLD int rdmxi_cq_timed_out(const struct rdmx_cq *cq, uint64_t timeout_us);

#endif
