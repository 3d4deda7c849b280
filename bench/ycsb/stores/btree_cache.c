/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Set-associative by address. A slot is searched in place under a sequence lock, so a hit writes
 * nothing. Each load of a slot acquires and each store releases: whoever sees a word of a later
 * put then also sees that the sequence has moved.
 */
#include "btree_cache.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "../common.h"
#include "../random.h"

enum {
    WAYS = 8
};

typedef _Atomic uint64_t shared_word;

struct slot {
    shared_word sequence; /* odd during a put */
    shared_word addr;
    shared_word high;
    shared_word level;
    shared_word count;
    struct {
        shared_word key;
        shared_word child;
    } entries[];
};

struct cache {
    struct shape shape;
    uint64_t sets;
    size_t slot_bytes;
    shared_word addrs[]; /* a hint of what each slot holds; then the slots */
};

static uint64_t get(const shared_word *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static void set(shared_word *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

struct cache *cache_create(const struct shape *shape, uint64_t bytes)
{
    size_t slot_bytes = sizeof(struct slot) + (size_t)shape->capacity[1] * shape->entry_bytes[1];
    size_t set_bytes = WAYS * (sizeof(shared_word) + slot_bytes);
    /* Not allocate(), which would touch the pages that a small tree never needs. */
    struct cache *cache = calloc(1, sizeof(*cache) + bytes / set_bytes * set_bytes);

    if (!cache) {
        fail(-ENOMEM, "no memory for a cache of %" PRIu64 " bytes; lower btree.cachebytes", bytes);
        return NULL;
    }
    cache->shape = *shape;
    cache->sets = bytes / set_bytes;
    cache->slot_bytes = slot_bytes;
    return cache;
}

static struct slot *slot_at(struct cache *cache, uint64_t index)
{
    return (struct slot *)((char *)&cache->addrs[cache->sets * WAYS] + index * cache->slot_bytes);
}

/* Whether a slot seems to hold @addr. @index is that slot, or else the first of its set. */
static bool look_up(const struct cache *cache, struct rdmx_gaddr addr, uint64_t *index)
{
    *index = scale_below(mix(addr.raw), cache->sets) * WAYS;
    for (unsigned way = 0; way < WAYS; way++) {
        if (get(&cache->addrs[*index + way]) == addr.raw) {
            *index += way;
            return true;
        }
    }
    return false;
}

/* The first empty slot of the set, or else any of the lowest level, which the fewest keys need. */
static uint64_t victim(struct cache *cache, uint64_t first)
{
    uint64_t turn;
    uint64_t best;

    for (uint64_t index = first; index < first + WAYS; index++)
        if (!get(&cache->addrs[index]))
            return index;
    turn = mix(now_ns()) % WAYS;
    best = first + turn;
    for (unsigned way = 1; way < WAYS; way++) {
        uint64_t index = first + (turn + way) % WAYS;

        if (get(&slot_at(cache, index)->level) < get(&slot_at(cache, best)->level))
            best = index;
    }
    return best;
}

void cache_put(struct cache *cache, struct rdmx_gaddr addr, struct node *node)
{
    struct slot *slot;
    uint64_t sequence;
    uint64_t index;

    if (!cache->sets || node->level == 0)
        return;
    if (!look_up(cache, addr, &index))
        index = victim(cache, index);
    slot = slot_at(cache, index);
    sequence = get(&slot->sequence);
    /* Losing to another thread costs at most a later miss. */
    if (sequence % 2 || !atomic_compare_exchange_strong(&slot->sequence, &sequence, sequence + 1))
        return;
    set(&slot->addr, addr.raw);
    set(&slot->high, node->high);
    set(&slot->level, node->level);
    set(&slot->count, node->count);
    for (size_t i = 0; i < node->count; i++) {
        set(&slot->entries[i].key, node_key(&cache->shape, node, i));
        set(&slot->entries[i].child, load_u64(node_payload(&cache->shape, node, i)));
    }
    set(&cache->addrs[index], addr.raw);
    set(&slot->sequence, sequence + 2);
}

static bool step_down(const struct slot *slot, uint64_t key, unsigned lowest, struct step *step)
{
    uint64_t sequence = get(&slot->sequence);
    uint64_t level = get(&slot->level);
    uint64_t count = get(&slot->count);
    struct step child = {.high = get(&slot->high), .level = (unsigned)level - 1};
    uint64_t index = 0;

    if (sequence % 2 || get(&slot->addr) != step->addr.raw || level < lowest || key > child.high)
        return false;
    /* The search would miss the CPU's cache on one line after another. */
    for (uint64_t i = 0; i < count; i += CACHE_LINE / sizeof(slot->entries[0]))
        __builtin_prefetch(&slot->entries[i]);
    for (uint64_t span = count; span > 1; span -= span / 2)
        index += get(&slot->entries[index + span / 2].key) <= key ? span / 2 : 0;
    child.addr.raw = get(&slot->entries[index].child);
    if (index + 1 < count)
        child.high = get(&slot->entries[index + 1].key) - 1;
    if (get(&slot->sequence) != sequence)
        return false;
    *step = child;
    return true;
}

bool cache_descend(struct cache *cache, uint64_t key, unsigned lowest, struct step *step)
{
    bool moved = false;
    uint64_t index;

    while (cache->sets && step->level >= lowest && look_up(cache, step->addr, &index) &&
           step_down(slot_at(cache, index), key, lowest, step))
        moved = true;
    return moved;
}
