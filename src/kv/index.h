/* An inner node's index: its children in order, each from a separator on. */
#ifndef RDMX_KV_INDEX_H
#define RDMX_KV_INDEX_H

#include "kv/leaf.h"

#define MAX_CHILDREN 64

/* After the children come where each separator ends, and the separators. */
struct index {
    uint32_t count;
    uint32_t level; /* 1 above the leaves */
    struct child children[];
};

/* One child, while an index is being changed. The first's separator is not kept. */
struct branch {
    struct slice from;
    struct child child;
};

static inline const uint32_t *index_ends(const struct index *index)
{
    return (const uint32_t *)(index->children + index->count);
}

static inline struct slice index_separator(const struct index *index, unsigned position)
{
    const uint32_t *ends = index_ends(index);
    uint32_t start = position ? ends[position - 1] : 0;

    return (struct slice){(const uint8_t *)(ends + index->count) + start, ends[position] - start};
}

/* The position of the child that covers @text, which is known to be from @low to @high. */
unsigned rdmxi_index_find(const struct index *index, struct slice text, unsigned low,
                          unsigned high);

/* Returns how many there are. They point into @index. */
unsigned rdmxi_index_unpack(const struct index *index, struct branch *branches);

size_t rdmxi_index_size(const struct branch *branches, unsigned count);
void rdmxi_index_pack(struct index *index, unsigned level, const struct branch *branches,
                      unsigned count);

#endif
