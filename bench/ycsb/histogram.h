/* SPDX-License-Identifier: Apache-2.0 */
/* Latencies to three significant digits, and operations over time. Zeroed means empty. */
#ifndef YCSB_HISTOGRAM_H
#define YCSB_HISTOGRAM_H

#include "common.h"

enum {
    OCTAVE_BITS = 10,  /* each doubling of the latency has 1024 bins */
    LATENCY_BITS = 40, /* 18 minutes; anything longer counts in the last bin */
    HISTOGRAM_BINS = (LATENCY_BITS - OCTAVE_BITS + 1) << OCTAVE_BITS,
    TIMELINE_BINS = 256,
    TIMELINE_FIRST_SHIFT = 14,
};

struct histogram {
    uint64_t count;
    uint64_t sum_ns;
    uint64_t min_ns;
    uint64_t max_ns;
    uint64_t bins[HISTOGRAM_BINS];
};

static inline size_t histogram_bin(uint64_t ns)
{
    uint64_t value = min_u64(ns, (1ULL << LATENCY_BITS) - 1);
    unsigned shift = 63U - OCTAVE_BITS - (unsigned)__builtin_clzll(value | 1U << OCTAVE_BITS);

    return ((size_t)shift << OCTAVE_BITS) + (value >> shift);
}

static inline void histogram_add(struct histogram *histogram, uint64_t ns)
{
    if (histogram->count++ == 0 || ns < histogram->min_ns)
        histogram->min_ns = ns;
    histogram->max_ns = max_u64(histogram->max_ns, ns);
    histogram->sum_ns += ns;
    histogram->bins[histogram_bin(ns)]++;
}

void histogram_merge(struct histogram *into, const struct histogram *from);

/* The highest latency that falls in @bin. */
uint64_t histogram_bin_ns(size_t bin);

/* The latency that @percent of the samples do not exceed. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);

/* Operations by when they ended. The bins double in width whenever the run outgrows them. */
struct timeline {
    uint64_t doublings;
    uint64_t bins[TIMELINE_BINS];
};

void timeline_coarsen(struct timeline *timeline);
void timeline_merge(struct timeline *into, const struct timeline *from);

static inline uint64_t timeline_bin_ns(const struct timeline *timeline)
{
    return 1ULL << (TIMELINE_FIRST_SHIFT + timeline->doublings);
}

/* How many bins a run of @runtime_ns reaches into. */
static inline size_t timeline_reach(const struct timeline *timeline, uint64_t runtime_ns)
{
    return min_u64(runtime_ns / timeline_bin_ns(timeline) + 1, TIMELINE_BINS);
}

static inline void timeline_add(struct timeline *timeline, uint64_t elapsed_ns)
{
    while (elapsed_ns / timeline_bin_ns(timeline) >= TIMELINE_BINS)
        timeline_coarsen(timeline);
    timeline->bins[elapsed_ns / timeline_bin_ns(timeline)]++;
}

#endif
