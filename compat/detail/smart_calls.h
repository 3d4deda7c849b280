/* SPDX-License-Identifier: Apache-2.0 */
/** The settings and calls that SMART and CHIME share. The build may define any of the macros. */
#ifndef RDMX_COMPAT_SMART_CALLS_H
#define RDMX_COMPAT_SMART_CALLS_H

#include "core.h"

#ifndef NET_DEV_NAME
#define NET_DEV_NAME "enp202s0f0" /* the interface whose IP address the program asks for */
#endif
#ifndef IB_DEV_NAME_IDX
#define IB_DEV_NAME_IDX '2' /* has no effect: set RDMX_DEVICE */
#endif
#ifndef MLX_PORT
#define MLX_PORT 1
#endif
#ifndef MLX_GID
#define MLX_GID 1
#endif
#ifndef ON_CHIP_SIZE
#define ON_CHIP_SIZE 128 /* KiB */
#endif

constexpr int kQPMaxDepth = 4096;
constexpr int kInlineDataMax = 220;

namespace rdmx_compat
{
constexpr uint8_t default_port = MLX_PORT;
constexpr int default_gid_index = MLX_GID;
constexpr uint32_t qp_depth = kQPMaxDepth;
constexpr uint32_t qp_inline = kInlineDataMax;
constexpr bool fenced_cas_read = false;
} // namespace rdmx_compat

#include "read_batch.h"
#include "sherman_calls.h"

/** A fence holds the CAS back until the read has ended. */
inline bool rdmaReadCas(ibv_qp *qp, const RdmaOpRegion &read_ror, const RdmaOpRegion &cas_ror,
                        uint64_t compare, uint64_t swap, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, read_of(read_ror), cas(word(cas_ror), compare, swap), isSignaled,
                    wrID);
}

/** The write runs even if the CAS loses. A fence holds it back until the CAS has ended. */
inline bool rdmaCasWrite(ibv_qp *qp, const RdmaOpRegion &cas_ror, const RdmaOpRegion &write_ror,
                         uint64_t compare, uint64_t swap, bool isSignaled, uint64_t wrID = 0)
{
    using namespace rdmx_compat;
    return post_two(__func__, qp, cas(word(cas_ror), compare, swap), write_of(write_ror),
                    isSignaled, wrID);
}

#endif
