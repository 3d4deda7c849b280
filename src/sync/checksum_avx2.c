/* Compiled with -mavx2, by which xxHash's header picks its widest loop. */
#include "sync/checksum.h"

uint64_t rdmxi_checksum_avx2(const void *body, size_t len, uint64_t seed)
{
    return XXH3_64bits_withSeed(body, len, seed);
}
