/* SPDX-License-Identifier: Apache-2.0 */
/** CHIME's dialect of Rdma.h, on rdmx. The headers that it includes describe most of the calls. */
#ifndef RDMX_COMPAT_CHIME_H
#define RDMX_COMPAT_CHIME_H

#include <stdint.h>

#ifndef IBV_MTU
#define IBV_MTU IBV_MTU_4096 /* has no effect: the MTU is the port's, or RDMX_MTU */
#endif
#ifndef MAX_ATOMIC_ARG
#define MAX_ATOMIC_ARG 32 /* has no effect */
#endif

/** Here is_on_chip outlives the key's being filled in, so a region can be posted again. */
struct RdmaOpRegion {
    uint64_t source;
    uint64_t dest;
    uint64_t size;
    uint32_t lkey;
    uint32_t remoteRKey;
    bool is_on_chip;
};

#include "../detail/smart_calls.h"

/** If the word and @compare agree on the bits of @compare_mask, store the bits of @swap_mask. */
inline bool rdmaCompareAndSwapMask(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t compare,
                                   uint64_t swap, uint32_t lkey, uint32_t remoteRKey,
                                   uint64_t compare_mask = ~0ULL, uint64_t swap_mask = ~0ULL,
                                   bool signal = true, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    const Place place = {source, dest, log_word, lkey, remoteRKey};

    return post_one(__func__, qp, cas(place, compare, swap, compare_mask, swap_mask), signal, wrID);
}

#endif
