/* The exported twins of the functions that rdmx_cluster.h defines. */
#include "rdma.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#undef RDMX_HEADER_FN
#define RDMX_HEADER_FN
#include "rdmx_cluster.h"
