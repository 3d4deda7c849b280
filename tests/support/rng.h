/* A seeded generator, so that a failure can be replayed. */
#ifndef RDMX_SUPPORT_RNG_H
#define RDMX_SUPPORT_RNG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rng {
    uint64_t state;
};

/* $RDMX_TEST_SEED, or 1. Exits with status 2 if that is not a number. */
uint64_t rng_seed(void);

/* One of the seed's independent streams. */
struct rng rng_open(uint64_t stream);

uint64_t rng_next(struct rng *rng);
uint64_t rng_below(struct rng *rng, uint64_t bound);
bool rng_one_in(struct rng *rng, uint64_t odds);
void rng_fill(struct rng *rng, void *dst, size_t len);

/* A word that is often empty, full, sparse, dense or one run of bits, as real masks are. */
uint64_t rng_mask(struct rng *rng);

#endif
