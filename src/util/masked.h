/* The arithmetic of masked atomics, for those who compute what a ConnectX does in hardware. */
#ifndef RDMX_UTIL_MASKED_H
#define RDMX_UTIL_MASKED_H

#include <stdbool.h>
#include <stdint.h>

static inline bool masked_equal(uint64_t old, uint64_t expect, uint64_t compare_mask)
{
    return ((old ^ expect) & compare_mask) == 0;
}

static inline uint64_t masked_swap(uint64_t old, uint64_t desired, uint64_t swap_mask)
{
    return (old & ~swap_mask) | (desired & swap_mask);
}

/* With each field's top bit cleared no carry can leave it; the XOR then sums the top bits. */
static inline uint64_t masked_add(uint64_t old, uint64_t add, uint64_t boundary)
{
    return ((old & ~boundary) + (add & ~boundary)) ^ ((old ^ add) & boundary);
}

#endif
