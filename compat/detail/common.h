/* SPDX-License-Identifier: Apache-2.0 */
/**
 * The calls that all dialects have, and the pieces from which each builds the rest.
 * A dialect first defines RdmaOpRegion and, in rdmx_compat, the defaults that are used below.
 *
 * An @imm of -1 means none; any other arrives as it is, with no byte swap. A chain or a batch
 * signals only its last request. A chain runs in order, with a fence where that takes one.
 */
#ifndef RDMX_COMPAT_COMMON_H
#define RDMX_COMPAT_COMMON_H

#include "core.h"

namespace rdmx_compat
{

inline Place span(const RdmaOpRegion &region)
{
    return {region.source, region.dest, region.size, region.lkey, region.remoteRKey};
}

inline Place word(const RdmaOpRegion &region)
{
    return {region.source, region.dest, log_word, region.lkey, region.remoteRKey};
}

inline Request transfer(Verb verb, const Place &place, int32_t imm = -1)
{
    return {verb, false, imm, place, 0, 0, 0, 0};
}

inline Request read_of(const RdmaOpRegion &region)
{
    return transfer(Verb::read, span(region));
}

inline Request write_of(const RdmaOpRegion &region)
{
    return transfer(Verb::write, span(region));
}

inline Request cas(const Place &place, uint64_t compare, uint64_t swap,
                   uint64_t compare_mask = all_bits, uint64_t swap_mask = all_bits)
{
    return {Verb::cas, false, -1, place, swap, swap_mask, compare, compare_mask};
}

inline Request faa(const Place &place, uint64_t add, uint64_t boundary = 0, Verb verb = Verb::faa)
{
    return {verb, false, -1, place, add, boundary, 0, 0};
}

template <Verb verb> Request region_at(const void *regions, int index)
{
    return transfer(verb, span(static_cast<const RdmaOpRegion *>(regions)[index]));
}

} // namespace rdmx_compat

/** Create an RC, UC or UD QP on the caller's CQs. */
inline bool createQueuePair(ibv_qp **qp, ibv_qp_type mode, ibv_cq *send_cq, ibv_cq *recv_cq,
                            RdmaContext *context, uint32_t qpsMaxDepth = rdmx_compat::qp_depth,
                            uint32_t maxInlineData = rdmx_compat::qp_inline)
{
    return rdmx_compat::open_qp(qp, mode, send_cq, recv_cq, context, qpsMaxDepth, maxInlineData);
}

inline bool createQueuePair(ibv_qp **qp, ibv_qp_type mode, ibv_cq *cq, RdmaContext *context,
                            uint32_t qpsMaxDepth = rdmx_compat::qp_depth,
                            uint32_t maxInlineData = rdmx_compat::qp_inline)
{
    return createQueuePair(qp, mode, cq, cq, context, qpsMaxDepth, maxInlineData);
}

/** Create a DC target that serves reads, writes and atomics. It needs a ConnectX. */
inline bool createDCTarget(ibv_exp_dct **dct, ibv_cq *cq, RdmaContext *context,
                           uint32_t qpsMaxDepth = rdmx_compat::qp_depth,
                           uint32_t /* maxInlineData */ = 0)
{
    return rdmx_compat::open_dct(dct, cq, context, qpsMaxDepth);
}

/** Send on an RC or UC QP. Always signalled. */
inline bool rdmaSend(ibv_qp *qp, uint64_t source, uint64_t size, uint32_t lkey, int32_t imm = -1)
{
    using namespace rdmx_compat;
    return post_one(__func__, qp, transfer(Verb::send, {source, 0, size, lkey, 0}, imm), true, 0);
}

inline bool rdmaRead(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t size, uint32_t lkey,
                     uint32_t remoteRKey, bool signal = true, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_one(__func__, qp, transfer(Verb::read, {source, dest, size, lkey, remoteRKey}),
                    signal, wrID);
}

inline bool rdmaWrite(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t size, uint32_t lkey,
                      uint32_t remoteRKey, int32_t imm = -1, bool isSignaled = true,
                      uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_one(__func__, qp,
                    transfer(Verb::write, {source, dest, size, lkey, remoteRKey}, imm), isSignaled,
                    wrID);
}

/** As with every atomic, the word's former value goes to @source. */
inline bool rdmaFetchAndAdd(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t add, uint32_t lkey,
                            uint32_t remoteRKey, bool isSignaled = true, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_one(__func__, qp, faa({source, dest, log_word, lkey, remoteRKey}, add), isSignaled,
                    wrID);
}

inline bool rdmaCompareAndSwap(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t compare,
                               uint64_t swap, uint32_t lkey, uint32_t remoteRKey,
                               bool signal = true, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_one(__func__, qp, cas({source, dest, log_word, lkey, remoteRKey}, compare, swap),
                    signal, wrID);
}

/** Any number of writes. */
inline bool rdmaWriteBatch(ibv_qp *qp, RdmaOpRegion *ror, int k, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post(__func__, qp, {ror, k, region_at<Verb::write>}, isSignaled, wrID);
}

/** The read runs even if the CAS loses. Sherman's dialect fences it on any device. */
inline bool rdmaCasRead(ibv_qp *qp, const RdmaOpRegion &cas_ror, const RdmaOpRegion &read_ror,
                        uint64_t compare, uint64_t swap, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    Request second = read_of(read_ror);

    second.fenced = fenced_cas_read;
    return post_two(__func__, qp, cas(word(cas_ror), compare, swap), second, isSignaled, wrID);
}

inline bool rdmaWriteFaa(ibv_qp *qp, const RdmaOpRegion &write_ror, const RdmaOpRegion &faa_ror,
                         uint64_t add_val, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, write_of(write_ror), faa(word(faa_ror), add_val), isSignaled,
                    wrID);
}

/** The write runs even if the CAS behind it will lose. */
inline bool rdmaWriteCas(ibv_qp *qp, const RdmaOpRegion &write_ror, const RdmaOpRegion &cas_ror,
                         uint64_t compare, uint64_t swap, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, write_of(write_ror), cas(word(cas_ror), compare, swap),
                    isSignaled, wrID);
}

#endif
