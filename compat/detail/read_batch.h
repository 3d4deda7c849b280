/* SPDX-License-Identifier: Apache-2.0 */
/** The call that every dialect but Sherman's has. */
#ifndef RDMX_COMPAT_READ_BATCH_H
#define RDMX_COMPAT_READ_BATCH_H

#include "common.h"

/** Any number of reads. */
inline bool rdmaReadBatch(ibv_qp *qp, RdmaOpRegion *ror, int k, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post(__func__, qp, {ror, k, region_at<Verb::read>}, isSignaled, wrID);
}

#endif
