#include "cache/ranges.h"

#include <stdbool.h>

#include "util/random.h"

static bool goes_right(const struct range *at, uintptr_t start, uintptr_t end)
{
    return start != at->start ? start > at->start : end > at->end;
}

static struct range **link_to(struct ranges *set, const struct range *range)
{
    struct range *parent = range->parent;

    return parent ? &parent->child[parent->child[1] == range] : &set->root;
}

static void update_reach(struct range *range)
{
    range->reach = range->end;
    for (int side = 0; side < 2; side++)
        if (range->child[side] && range->child[side]->reach > range->reach)
            range->reach = range->child[side]->reach;
}

static void update_path(struct range *range)
{
    for (; range; range = range->parent)
        update_reach(range);
}

/* Let @range take its parent's place, keeping the order. */
static void rotate_up(struct ranges *set, struct range *range)
{
    struct range *parent = range->parent;
    bool side = parent->child[1] == range;
    struct range *middle = range->child[!side];

    *link_to(set, parent) = range;
    range->parent = parent->parent;
    range->child[!side] = parent;
    parent->parent = range;
    parent->child[side] = middle;
    if (middle)
        middle->parent = parent;
    update_reach(parent);
    update_reach(range);
}

void rdmxi_ranges_insert(struct ranges *set, struct range *range)
{
    struct range **link = &set->root;

    range->parent = range->child[0] = range->child[1] = NULL;
    while (*link) {
        range->parent = *link;
        link = &(*link)->child[goes_right(*link, range->start, range->end)];
    }
    *link = range;
    update_path(range);

    /* Priorities that are unrelated to the addresses keep the tree shallow. */
    range->priority = random_next(&set->random);
    while (range->parent && range->parent->priority < range->priority)
        rotate_up(set, range);
}

void rdmxi_ranges_remove(struct ranges *set, struct range *range)
{
    while (range->child[0] && range->child[1])
        rotate_up(set, range->child[range->child[1]->priority > range->child[0]->priority]);

    struct range *heir = range->child[!range->child[0]];

    *link_to(set, range) = heir;
    if (heir)
        heir->parent = range->parent;
    update_path(range->parent);
}

struct range *rdmxi_ranges_equal(const struct ranges *set, uintptr_t start, uintptr_t end)
{
    struct range *at = set->root;

    while (at && (at->start != start || at->end != end))
        at = at->child[goes_right(at, start, end)];
    return at;
}

struct range *rdmxi_ranges_covering(const struct ranges *set, uintptr_t start, uintptr_t end)
{
    struct range *at = set->root;

    while (at && at->reach >= end) {
        struct range *left = at->child[0];

        if (at->start <= start && at->end >= end)
            return at;
        /* If this one starts early enough, so does all to its left: no need to come back. */
        at = at->start > start || (left && left->reach >= end) ? left : at->child[1];
    }
    return NULL;
}

/* To overlap is to start by the last byte, and to end after the first. */
struct range *rdmxi_ranges_overlapping(const struct ranges *set, uintptr_t start, uintptr_t end)
{
    return rdmxi_ranges_covering(set, end - 1, start + 1);
}
