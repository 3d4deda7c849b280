#include "support/rng.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

uint64_t rng_seed(void)
{
    const char *text = getenv("RDMX_TEST_SEED");
    char *end;

    if (!text)
        return 1;
    errno = 0;
    uint64_t seed = strtoull(text, &end, 0);
    if (errno || end == text || *end) {
        fprintf(stderr, "RDMX_TEST_SEED is '%s', which is not a 64-bit number\n", text);
        exit(2);
    }
    return seed;
}

struct rng rng_open(uint64_t stream)
{
    struct rng rng = {rng_seed()};

    rng.state = rng_next(&rng) + stream;
    rng.state = rng_next(&rng);
    return rng;
}

/* SplitMix64. */
uint64_t rng_next(struct rng *rng)
{
    uint64_t z = rng->state += 0x9e3779b97f4a7c15;

    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

uint64_t rng_below(struct rng *rng, uint64_t bound)
{
    return rng_next(rng) % bound;
}

bool rng_one_in(struct rng *rng, uint64_t odds)
{
    return rng_below(rng, odds) == 0;
}

void rng_fill(struct rng *rng, void *dst, size_t len)
{
    uint64_t word = 0;

    for (size_t i = 0; i < len; i++, word >>= 8) {
        if (i % 8 == 0)
            word = rng_next(rng);
        ((uint8_t *)dst)[i] = (uint8_t)word;
    }
}

uint64_t rng_mask(struct rng *rng)
{
    uint64_t first = rng_next(rng), second = rng_next(rng);

    switch (rng_below(rng, 7)) {
    case 0:
        return 0;
    case 1:
        return UINT64_MAX;
    case 2:
        return 1ULL << first % 64;
    case 3:
        return UINT64_MAX >> first % 64 << second % 64;
    case 4:
        return first & second & rng_next(rng);
    case 5:
        return first | second;
    default:
        return first;
    }
}
