/* SPDX-License-Identifier: Apache-2.0 */
/** One request of a chain or a batch, as Sherman and SMART lay it out. */
#ifndef RDMX_COMPAT_REGION_H
#define RDMX_COMPAT_REGION_H

#include <stdint.h>

struct RdmaOpRegion {
    uint64_t source;
    uint64_t dest;
    uint64_t size;
    uint32_t lkey;
    union {
        uint32_t remoteRKey;
        bool is_on_chip; /* the caller's own note, until it fills in the key */
    };
};

#endif
