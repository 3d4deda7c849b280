/* SPDX-License-Identifier: Apache-2.0 */
#include "histogram.h"

#include <math.h>

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    if (from->count == 0)
        return;
    into->min_ns = into->count ? min_u64(into->min_ns, from->min_ns) : from->min_ns;
    into->max_ns = max_u64(into->max_ns, from->max_ns);
    into->count += from->count;
    into->sum_ns += from->sum_ns;
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++)
        into->bins[bin] += from->bins[bin];
}

uint64_t histogram_bin_ns(size_t bin)
{
    size_t shift = max_u64(bin >> OCTAVE_BITS, 1) - 1;

    return ((bin - (shift << OCTAVE_BITS) + 1) << shift) - 1;
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
    /* 99.9 has no exact double, and must not turn rank 999 of 1000 into 1000. */
    double rank = ceil(percent / 100 * (double)histogram->count * (1 - 1e-14));
    uint64_t seen = 0;

    for (size_t bin = 0; bin < HISTOGRAM_BINS - 1; bin++) {
        seen += histogram->bins[bin];
        if (seen > 0 && (double)seen >= rank)
            return min_u64(histogram_bin_ns(bin), histogram->max_ns);
    }
    return histogram->max_ns;
}

void timeline_coarsen(struct timeline *timeline)
{
    for (size_t bin = 1; bin < TIMELINE_BINS; bin++) {
        timeline->bins[bin / 2] += timeline->bins[bin];
        timeline->bins[bin] = 0;
    }
    timeline->doublings++;
}

void timeline_merge(struct timeline *into, const struct timeline *from)
{
    while (into->doublings < from->doublings)
        timeline_coarsen(into);
    for (size_t bin = 0; bin < TIMELINE_BINS; bin++)
        into->bins[bin >> (into->doublings - from->doublings)] += from->bins[bin];
}
