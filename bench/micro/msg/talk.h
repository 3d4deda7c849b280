/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The messaging benchmarks. A client and its target play the two parts of one pattern. An 8-byte
 * message holds its number, which the receiver checks; a block is compared after the clock stops.
 */
#ifndef BENCH_MSG_TALK_H
#define BENCH_MSG_TALK_H

#include "steps.h"

enum {
    BLOCK_BYTES = 1 << 20,
    BLOCKS_IN_FLIGHT = 4,
    RECVS_POSTED = 256,
};

enum pattern {
    PING_PONG,
    STREAM, /* ends with an answer, so that all has arrived; as does the next */
    BLOCKS,
    PATTERN_COUNT,
};

/* One side's part. Both ends are a struct client, whose local memory is a block. */
typedef void part_fn(struct client *self, uint64_t count);

struct talk {
    struct route route; /* open() and close() serve both ends */
    part_fn *lead[PATTERN_COUNT];
    part_fn *follow[PATTERN_COUNT];
};

extern const struct talk talks_rdmx[6], talks_ucx[4];

/* Every route's serve(). */
void talk_serve(const struct route *route, struct link *link);

static inline void check_number(uint64_t got, uint64_t expected)
{
    if (got != expected)
        die("message %ju came in place of %ju", (uintmax_t)got, (uintmax_t)expected);
}

#endif
