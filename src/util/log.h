/* The log that $RDMX_LOG or rdmx_log_set() turns on. */
#ifndef RDMX_UTIL_LOG_H
#define RDMX_UTIL_LOG_H

#include "rdma.h"
#include "util/compiler.h"

/* Log a line, if its level is wanted. It keeps errno. Not for fast paths. */
COLD PRINTF(2, 3) void rdmxi_log(enum rdmx_log_level level, const char *format, ...);

#endif
