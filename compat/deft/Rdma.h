/* SPDX-License-Identifier: Apache-2.0 */
/**
 * Deft's dialect of Rdma.h, on rdmx. The headers that it includes describe most of the calls.
 *
 * A masked atomic works on 2^log_sz bytes, where log_sz is 3 or 4. With 4, each operand and mask is
 * the address of two 64-bit halves, and each half of the reply is big-endian. A boundary is a mask,
 * with a bit at the top of each field.
 */
#ifndef RDMX_COMPAT_DEFT_H
#define RDMX_COMPAT_DEFT_H

#include <stdint.h>

#ifndef MAX_INLINE_DATA
#define MAX_INLINE_DATA 316
#endif

/** For the caller's arrays only: a batch may be of any length. */
constexpr int kOroMax = 3;

struct RdmaOpRegion {
    uint64_t source;
    uint64_t dest;
    union {
        uint64_t size;
        uint64_t log_sz; /* of a masked atomic */
    };
    uint32_t lkey;
    union {
        uint32_t remoteRKey;
        bool is_on_chip; /* the caller's own note, until it fills in the key */
    };
};

namespace rdmx_compat
{
constexpr uint32_t qp_depth = 128;
constexpr uint32_t qp_inline = MAX_INLINE_DATA;
constexpr bool fenced_cas_read = false;
} // namespace rdmx_compat

#include "../detail/read_batch.h"

/**
 * Open a port of the device whose name ends in @nic_id, or if there is none, of the @nic_id-th.
 * RDMX_DEVICE and RDMX_GID_INDEX override the arguments.
 */
inline bool createContext(RdmaContext *context, int nic_id = 0, uint8_t port = 1, int gidIndex = 3)
{
    using namespace rdmx_compat;
    return open_context(context, nic_id, Numbering::by_name, port, gidIndex);
}

inline bool rdmaFetchAndAddBoundary(ibv_qp *qp, int log_sz, uint64_t source, uint64_t dest,
                                    uint64_t add, uint32_t lkey, uint32_t remoteRKey,
                                    uint64_t boundary, bool signal = true, uint64_t wr_id = 0)
{
    using namespace rdmx_compat;
    const Place place = {source, dest, static_cast<uint64_t>(log_sz), lkey, remoteRKey};

    return post_one(__func__, qp, faa(place, add, boundary), signal, wr_id);
}

/** Compare and swap only the bits of @mask. Its default means all bits, at either size. */
inline bool rdmaCompareAndSwapMask(ibv_qp *qp, uint64_t source, uint64_t dest, int log_sz,
                                   uint64_t compare, uint64_t swap, uint32_t lkey,
                                   uint32_t remoteRKey, uint64_t mask = ~0ULL, bool signal = true,
                                   uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    const Place place = {source, dest, static_cast<uint64_t>(log_sz), lkey, remoteRKey};

    return post_one(__func__, qp, cas(place, compare, swap, mask, mask), signal, wrID);
}

/** A plain FAA on 8 bytes, whatever the region's log_sz, then a read. */
inline bool rdmaFaaRead(ibv_qp *qp, const RdmaOpRegion &faa_ror, const RdmaOpRegion &read_ror,
                        uint64_t add, bool isSignaled, uint64_t wr_id = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, faa(word(faa_ror), add), read_of(read_ror), isSignaled, wr_id);
}

inline bool rdmaFaaBoundRead(ibv_qp *qp, const RdmaOpRegion &faab_ror, const RdmaOpRegion &read_ror,
                             uint64_t add, uint64_t boundary, bool isSignaled, uint64_t wr_id = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, faa(span(faab_ror), add, boundary), read_of(read_ror), isSignaled,
                    wr_id);
}

/** The write runs even if the CAS loses. A fence holds it back until the CAS has ended. */
inline bool rdmaCasMaskWrite(ibv_qp *qp, const RdmaOpRegion &cas_ror, uint64_t equal, uint64_t swap,
                             uint64_t mask, const RdmaOpRegion &write_ror, bool isSignaled,
                             uint64_t wr_id = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, cas(span(cas_ror), equal, swap, mask, mask), write_of(write_ror),
                    isSignaled, wr_id);
}

#endif
