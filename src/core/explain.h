/* Names and sentences. */
#ifndef RDMX_CORE_EXPLAIN_H
#define RDMX_CORE_EXPLAIN_H

#include "core/core.h"

const char *rdmxi_type_name(unsigned type);
const char *rdmxi_state_name(unsigned state);
const char *rdmxi_link_name(unsigned link);

/* The error for a wait on @cq that ran out, with the likeliest reason. */
COLD int rdmxi_cq_timed_out(const struct rdmx_cq *cq, uint64_t timeout_us);

#endif
