/* The exported twins of the functions that rdma.h defines. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#define RDMX_HEADER_FN
#include "rdma.h"
