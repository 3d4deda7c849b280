/* An inner node's index: its children in order, each from a separator on. */
#ifndef RDMX_KV_INDEX_H
#define RDMX_KV_INDEX_H

#include "kv/leaf.h"

#define MAX_CHILDREN 64

/* After the heads come the children, where each separator ends, and the separators. */
struct index {
    uint16_t count;
    uint16_t level; /* 1 above the leaves */
    uint32_t skip;  /* bytes that all separators share, which the heads leave out */
    uint64_t heads[];
};

/* One child, while an index is being changed. The first's separator is not kept. */
struct branch {
    struct slice from;
    struct child child;
};

HOT_INLINE const struct child *index_children(const struct index *index)
{
    return (const struct child *)(index->heads + index->count);
}

static inline const uint32_t *index_ends(const struct index *index)
{
    return (const uint32_t *)(index_children(index) + index->count);
}

static inline struct slice index_separator(const struct index *index, unsigned position)
{
    const uint32_t *ends = index_ends(index);
    uint32_t start = position ? ends[position - 1] : 0;

    return (struct slice){(const uint8_t *)(ends + index->count) + start, ends[position] - start};
}

static inline size_t index_size(size_t count, size_t separator_bytes)
{
    return sizeof(struct index) + separator_bytes +
           count * (sizeof(uint64_t) + sizeof(struct child) + sizeof(uint32_t));
}

/* The last position whose head is at most @head. */
HOT_INLINE unsigned search_heads(const struct index *index, uint64_t head)
{
    const uint64_t *at = index->heads;

    for (size_t left = index->count; left > 1; left -= left / 2)
        at = at[left / 2] <= head ? at + left / 2 : at;
    return (unsigned)(at - index->heads);
}

unsigned rdmxi_index_find_text(const struct index *index, struct slice text);

/* The position of the child that covers @place. */
HOT_INLINE unsigned index_find(const struct index *index, const struct place *place)
{
    if (likely(!index->skip)) {
        unsigned position = search_heads(index, place->head);

        if (likely(index->heads[position] != place->head))
            return position;
    }
    return rdmxi_index_find_text(index, place->text);
}

/* Returns how many there are. They point into @index. */
unsigned rdmxi_index_unpack(const struct index *index, struct branch *branches);

size_t rdmxi_index_size(const struct branch *branches, unsigned count);
void rdmxi_index_pack(struct index *index, unsigned level, const struct branch *branches,
                      unsigned count);

#endif
