#include "kv/index.h"

static uint64_t head_after(struct slice text, size_t skip)
{
    return head_of((struct slice){text.bytes + skip, text.len - skip});
}

unsigned rdmxi_index_find_text(const struct index *index, struct slice text)
{
    if (index->skip) {
        int order = slice_compare((struct slice){text.bytes, min_u64(text.len, index->skip)},
                                  (struct slice){index_separator(index, 1).bytes, index->skip});

        if (order)
            return order < 0 ? 0 : index->count - 1U;
    }

    uint64_t head = text.len ? head_after(text, index->skip) : 0;
    unsigned high = search_heads(index, head);
    unsigned low = index->heads[high] != head ? high : head ? search_heads(index, head - 1) : 0;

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
        branches[i] = (struct branch){index_separator(index, i), index_children(index)[i]};
    return index->count;
}

size_t rdmxi_index_size(const struct branch *branches, unsigned count)
{
    size_t separator_bytes = 0;

    for (unsigned i = 1; i < count; i++)
        separator_bytes += branches[i].from.len;
    return index_size(count, separator_bytes);
}

void rdmxi_index_pack(struct index *index, unsigned level, const struct branch *branches,
                      unsigned count)
{
    struct child *children = (struct child *)(index->heads + count);
    uint32_t *ends = (uint32_t *)(children + count);
    size_t longest = 0;

    for (unsigned i = 1; i < count; i++)
        longest = longest > branches[i].from.len ? longest : branches[i].from.len;
    *index = (struct index){(uint16_t)count, (uint16_t)level, 0};
    if (longest > sizeof(*index->heads))
        index->skip = (uint32_t)common_prefix(branches[1].from, branches[count - 1].from);
    index->heads[0] = ends[0] = 0;
    children[0] = branches[0].child;
    for (unsigned i = 1; i < count; i++) {
        index->heads[i] = head_after(branches[i].from, index->skip);
        children[i] = branches[i].child;
        slice_copy((uint8_t *)(ends + count) + ends[i - 1], branches[i].from);
        ends[i] = ends[i - 1] + (uint32_t)branches[i].from.len;
    }
}
