#include "kv/leaf.h"

enum node_state rdmxi_node_check(struct leaf *node, unsigned level, uint64_t id, int *mended)
{
    uint64_t words = 0;

    *mended = -1;
    for (struct entry *entry = node->entries; entry < node->entries + slots_at(level); entry++) {
        words |= entry->word;
        if (likely(is_whole(entry, id)))
            continue;
        entry->value = node->spare;
        *mended = (int)(entry - node->entries);
        if (!is_whole(entry, id))
            return NODE_TORN;
    }
    if (level && node->entries->key != id)
        return NODE_TORN;
    return words & FROZEN ? NODE_FROZEN : NODE_LIVE;
}

void rdmxi_node_set_frozen(struct leaf *node, unsigned level, bool frozen)
{
    for (unsigned slot = 0; slot < slots_at(level); slot++)
        node->entries[slot].word = (node->entries[slot].word & ~FROZEN) | frozen;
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
