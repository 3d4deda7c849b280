#include "kv/leaf.h"

enum node_state rdmxi_entries_check(struct entry *entries, unsigned first, unsigned count,
                                    uint64_t id)
{
    uint64_t words = 0;

    entries_arrive(entries, first, count);
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        if (unlikely(!is_whole(entry, id)))
            return NODE_TORN;
        words |= entry->word;
    }
    return words & FROZEN ? NODE_FROZEN : NODE_LIVE;
}

unsigned rdmxi_leaf_count(const struct leaf *leaf)
{
    unsigned count = 0;

    for (unsigned slot = 0; slot < SLOTS; slot++)
        count += !is_empty(&leaf->entries[slot]);
    return count;
}

/* The slots in the middle are in the most windows, so they go last. */
int rdmxi_leaf_room(const struct leaf *leaf, uint64_t id, uint64_t field)
{
    int low = (int)window_of(lot_of(field, id)), high = low + WINDOW - 1;

    while (low <= high) {
        int slot = low < SLOTS - 1 - high ? low++ : high--;

        if (is_empty(&leaf->entries[slot]))
            return slot;
    }
    return -1;
}
