/* Random numbers. */
#ifndef RDMX_UTIL_RANDOM_H
#define RDMX_UTIL_RANDOM_H

#include <string.h>
#include <unistd.h>

#include "util/error.h"

/* Unguessable bytes, for keys, sequence numbers and tokens. @len is at most 256. */
static inline int random_bytes(void *dst, size_t len)
{
    if (getentropy(dst, len) < 0)
        return fail(errno, "cannot get random bytes from the kernel: %s", strerror(errno));
    return 0;
}

/* 2^64 over the golden ratio. A product with it has all of the other factor in its high bits. */
#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

/* A bijection, each of whose bits depends on all of @x. */
static inline uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* SplitMix64, for what need not be secret. @state may start as anything. */
static inline uint64_t random_next(uint64_t *state)
{
    return scramble(*state += GOLDEN);
}

#endif
