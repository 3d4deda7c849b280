/* SPDX-License-Identifier: Apache-2.0 */
/** The calls that SMART and CHIME have as Sherman does, and Deft has otherwise. */
#ifndef RDMX_COMPAT_SHERMAN_CALLS_H
#define RDMX_COMPAT_SHERMAN_CALLS_H

#include "common.h"

/** Open a port of the @devIndex-th device. RDMX_DEVICE and RDMX_GID_INDEX override the arguments.
 */
inline bool createContext(RdmaContext *context, uint8_t port = rdmx_compat::default_port,
                          int gidIndex = rdmx_compat::default_gid_index, uint8_t devIndex = 0)
{
    using namespace rdmx_compat;
    return open_context(context, devIndex, Numbering::by_index, port, gidIndex);
}

/** Add, and drop the carry out of the bit whose index is @boundary. */
inline bool rdmaFetchAndAddBoundary(ibv_qp *qp, uint64_t source, uint64_t dest, uint64_t add,
                                    uint32_t lkey, uint32_t remoteRKey, uint64_t boundary = 63,
                                    bool signal = true, uint64_t wr_id = 0)
{
    using namespace rdmx_compat;
    const Place place = {source, dest, log_word, lkey, remoteRKey};

    return post_one(__func__, qp, faa(place, add, boundary, Verb::faa_to_bit), signal, wr_id);
}

#endif
