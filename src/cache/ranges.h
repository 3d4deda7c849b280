/* A set of address ranges that may overlap. Each call takes logarithmic time, on average. */
#ifndef RDMX_CACHE_RANGES_H
#define RDMX_CACHE_RANGES_H

#include <stdint.h>

/* The caller sets start and end. The rest makes a treap, ordered by those two. */
struct range {
    uintptr_t start;
    uintptr_t end;
    uintptr_t reach; /* the highest end in this subtree */
    uint64_t priority;
    struct range *parent;
    struct range *child[2];
};

/* All zeros is empty. */
struct ranges {
    struct range *root;
    uint64_t random;
};

void rdmxi_ranges_insert(struct ranges *set, struct range *range);
void rdmxi_ranges_remove(struct ranges *set, struct range *range);

/* Each returns any one range that is so related to [@start, @end), which is not empty; or NULL. */
struct range *rdmxi_ranges_equal(const struct ranges *set, uintptr_t start, uintptr_t end);
struct range *rdmxi_ranges_covering(const struct ranges *set, uintptr_t start, uintptr_t end);
struct range *rdmxi_ranges_overlapping(const struct ranges *set, uintptr_t start, uintptr_t end);

#endif
