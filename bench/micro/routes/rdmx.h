/* SPDX-License-Identifier: Apache-2.0 */
/* What rdmx's routes share. */
#ifndef BENCH_ROUTES_RDMX_H
#define BENCH_ROUTES_RDMX_H

#include <rdmx/rdma.h>

#include "steps.h"

ALWAYS_INLINE void must(int rc)
{
    if (rc < 0)
        die("rdmx: %s", rdmx_last_error());
}

/* Returns @count, the result of a poll that filled @done. */
ALWAYS_INLINE unsigned must_succeed(int count, const struct rdmx_completion *done, unsigned max)
{
    must(count);
    for (unsigned i = 0; i < max && i < (unsigned)count; i++) {
        if (done[i].status != 0)
            must(rdmx_completion_check(&done[i]));
    }
    return (unsigned)count;
}

#endif
