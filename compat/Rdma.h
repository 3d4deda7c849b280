/* SPDX-License-Identifier: Apache-2.0 */
/** Sherman's RDMA interface, on rdmx. The headers that it includes describe most of the calls. */
#ifndef RDMX_COMPAT_SHERMAN_H
#define RDMX_COMPAT_SHERMAN_H

#include "detail/region.h"

/** For the caller's arrays only: a batch may be of any length. */
constexpr int kOroMax = 3;

namespace rdmx_compat
{
constexpr uint8_t default_port = 1;
constexpr int default_gid_index = 1;
constexpr uint32_t qp_depth = 128;
constexpr uint32_t qp_inline = 0;
constexpr bool fenced_cas_read = true;
} // namespace rdmx_compat

#include "detail/sherman_calls.h"

/** Compare and swap only the bits of @mask. */
inline bool rdmaCompareAndSwapMask(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t compare,
                                   uint64_t swap, uint32_t lkey, uint32_t remoteRKey,
                                   uint64_t mask = ~0ULL, bool signal = true)
{
    using namespace rdmx_compat;
    const Place place = {source, dest, log_word, lkey, remoteRKey};

    return post_one(__func__, qp, cas(place, compare, swap, mask, mask), signal, 0);
}

#endif
