#include "kv/index.h"

unsigned rdmxi_index_find(const struct index *index, struct slice text, unsigned low, unsigned high)
{
    while (low < high) {
        unsigned middle = (low + high + 1) / 2;

        if (slice_compare(index_separator(index, middle), text) <= 0)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

unsigned rdmxi_index_unpack(const struct index *index, struct branch *branches)
{
    for (unsigned i = 0; i < index->count; i++)
        branches[i] = (struct branch){index_separator(index, i), index->children[i]};
    return index->count;
}

size_t rdmxi_index_size(const struct branch *branches, unsigned count)
{
    size_t separator_bytes = 0;

    for (unsigned i = 1; i < count; i++)
        separator_bytes += branches[i].from.len;
    return sizeof(struct index) + count * (sizeof(struct child) + sizeof(uint32_t)) +
           separator_bytes;
}

void rdmxi_index_pack(struct index *index, unsigned level, const struct branch *branches,
                      unsigned count)
{
    uint32_t *ends = (uint32_t *)(index->children + count);

    *index = (struct index){count, level};
    index->children[0] = branches[0].child;
    ends[0] = 0;
    for (unsigned i = 1; i < count; i++) {
        index->children[i] = branches[i].child;
        slice_copy((uint8_t *)(ends + count) + ends[i - 1], branches[i].from);
        ends[i] = ends[i - 1] + (uint32_t)branches[i].from.len;
    }
}
