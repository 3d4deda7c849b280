/* SPDX-License-Identifier: Apache-2.0 */
/** SMART's dialect of Rdma.h, on rdmx. The headers that it includes describe most of the calls. */
#ifndef RDMX_COMPAT_SMART_H
#define RDMX_COMPAT_SMART_H

#include "../detail/region.h"
#include "../detail/smart_calls.h"

/** For the caller's arrays only: a batch may be of any length. */
constexpr int kWriteOroMax = 24;
constexpr int kReadOroMax = 1024;

/** Compare and swap only the bits of @mask. */
inline bool rdmaCompareAndSwapMask(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t compare,
                                   uint64_t swap, uint32_t lkey, uint32_t remoteRKey,
                                   uint64_t mask = ~0ULL, bool signal = true, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    const Place place = {source, dest, log_word, lkey, remoteRKey};

    return post_one(__func__, qp, cas(place, compare, swap, mask, mask), signal, wrID);
}

inline bool rdmaWriteCasMask(ibv_qp *qp, const RdmaOpRegion &write_ror, const RdmaOpRegion &cas_ror,
                             uint64_t compare, uint64_t swap, uint64_t mask, bool isSignaled,
                             uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, write_of(write_ror),
                    cas(word(cas_ror), compare, swap, mask, mask), isSignaled, wrID);
}

/** Marlin's. A fence holds the FAA back until the read has ended. */
inline bool rdmaReadFaa(ibv_qp *qp, const RdmaOpRegion &read_ror, const RdmaOpRegion &faa_ror,
                        uint64_t add_val, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, read_of(read_ror), faa(word(faa_ror), add_val), isSignaled, wrID);
}

/** Each CAS wins or loses by itself. */
inline bool rdmaTwoCasMask(ibv_qp *qp, const RdmaOpRegion &cas_ror_1, uint64_t compare_1,
                           uint64_t swap_1, uint64_t mask_1, const RdmaOpRegion &cas_ror_2,
                           uint64_t compare_2, uint64_t swap_2, uint64_t mask_2, bool isSignaled,
                           uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, cas(word(cas_ror_1), compare_1, swap_1, mask_1, mask_1),
                    cas(word(cas_ror_2), compare_2, swap_2, mask_2, mask_2), isSignaled, wrID);
}

#endif
