/* The checksum of sealed blocks: XXH3-64, which has one value whatever instructions compute it. */
#ifndef RDMX_SYNC_CHECKSUM_H
#define RDMX_SYNC_CHECKSUM_H

#include <stdint.h>

#include "util/hash.h"

uint64_t rdmxi_checksum_avx2(const void *body, size_t len, uint64_t seed);

/* xxHash's own dispatcher is missing from its static library, and from most builds of the other. */
static inline uint64_t checksum(const void *body, size_t len, uint64_t seed)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return rdmxi_checksum_avx2(body, len, seed);
#endif
    return XXH3_64bits_withSeed(body, len, seed);
}

#endif
