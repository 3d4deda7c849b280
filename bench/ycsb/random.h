/* SPDX-License-Identifier: Apache-2.0 */
/* Random numbers, and the distributions that YCSB draws from them. */
#ifndef YCSB_RANDOM_H
#define YCSB_RANDOM_H

#include <stdint.h>

#define GOLDEN 0x9e3779b97f4a7c15ULL

/* SplitMix64, by Steele, Lea and Flood: mix() is its bijective finaliser. */
struct random {
    uint64_t state;
};

static inline uint64_t mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    return x ^ x >> 31;
}

/* One of any number of independent streams for a seed. */
static inline struct random random_stream(uint64_t seed, uint64_t stream)
{
    return (struct random){mix(mix(seed + GOLDEN) + stream)};
}

static inline uint64_t random_next(struct random *random)
{
    return mix(random->state += GOLDEN);
}

/* Scale an evenly spread @hash to [0, @bound) without a division. */
static inline uint64_t scale_below(uint64_t hash, uint64_t bound)
{
    return (uint64_t)((unsigned __int128)hash * bound >> 64);
}

static inline uint64_t random_below(struct random *random, uint64_t bound)
{
    return scale_below(random_next(random), bound);
}

/* Uniform in [0, 1). */
static inline double random_unit(struct random *random)
{
    return (double)(int64_t)(random_next(random) >> 11) * 0x1p-53;
}

#define USUAL_THETA 0.99

/* Zipf ranks in [0, items), by the method of Gray et al. (SIGMOD 1994), as YCSB draws them. */
struct zipf {
    uint64_t items;
    double theta;
    double zeta;  /* the sum of i^-theta over all items */
    double zeta2; /* and over the first two */
    double eta;
    double scale; /* the items */
};

double zeta(uint64_t items, double theta);
void zipf_init(struct zipf *zipf, uint64_t items, double theta);
/* Follow a number of items that changes a little at a time. */
void zipf_resize(struct zipf *zipf, uint64_t items);
uint64_t zipf_next(const struct zipf *zipf, struct random *random);

/* YCSB's hash: 64-bit FNV-1a of the eight bytes, then the absolute value. */
static inline uint64_t fnv_hash(uint64_t number)
{
    const uint64_t prime = 1099511628211ULL;
    uint64_t hash = 0xcbf29ce484222325ULL;

#pragma GCC unroll 4
    for (int i = 0; i < 4; i++, number >>= 8)
        hash = (hash ^ (number & 0xff)) * prime;
    /* Most numbers have no more than five bytes, and a zero only multiplies. */
    if (__builtin_expect(number <= 0xff, 1)) {
        hash = (hash ^ number) * (prime * prime * prime * prime);
    } else {
        for (int i = 0; i < 4; i++, number >>= 8)
            hash = (hash ^ (number & 0xff)) * prime;
    }
    return hash >> 63 ? -hash : hash;
}

#endif
