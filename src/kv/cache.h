/*
 * A process's copies of inner nodes, by id. Nothing invalidates them: a node's range never shrinks,
 * so a stale copy leads to the right leaf or to one that shows it has been replaced.
 *
 * Readers take no lock. A copy stays in memory until those that may have found it have left their
 * visits, during which they never give way.
 */
#ifndef RDMX_KV_CACHE_H
#define RDMX_KV_CACHE_H

#include <pthread.h>
#include <stdatomic.h>

#include "kv/index.h"

#define VISITOR_STRIPES 64
#define HINT_WORDS      3

/* A byte for each slot of a leaf, from the lot of the key last seen there; then a count. */
struct hint {
    _Atomic uint64_t words[HINT_WORDS];
};

struct copy {
    _Atomic(struct copy *) next;
    uint64_t id;
    const struct index *index;
    uint32_t level;
    uint16_t skip; /* bytes that all separators share, which the heads leave out */
    atomic_bool used;
    uint64_t heads[MAX_CHILDREN]; /* of the separators, and then all ones */
    struct entry cell;            /* that led to the index */
    size_t index_bytes;
    size_t bytes;
    struct copy *next_dropped;
    struct hint hints[]; /* above leaves, one for each */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): what every walk reads has its line */
struct cache {
    _Atomic(struct copy *) *buckets;
    uint64_t mask;
    atomic_uint phase;

    struct {
        _Alignas(CACHE_LINE) atomic_uint in_phase[2];
    } visitors[VISITOR_STRIPES];

    pthread_mutex_t mutex;
    uint64_t most_bytes;
    _Atomic uint64_t bytes;
    uint64_t hand;
    struct copy *dropped[2]; /* in this phase, and in the one before */
    uint64_t dropped_bytes;
};

int rdmxi_copies_open(struct cache *cache, uint64_t most_bytes);
void rdmxi_copies_close(struct cache *cache);

HOT_INLINE void cache_leave(atomic_uint *visit)
{
    /* Pairs with the loads in free_dropped(). */
    atomic_fetch_sub_explicit(visit, 1, memory_order_release);
}

HOT_INLINE atomic_uint *cache_visit(struct cache *cache, unsigned stripe)
{
    for (;;) {
        unsigned phase = atomic_load_explicit(&cache->phase, memory_order_relaxed);
        atomic_uint *visit = &cache->visitors[stripe].in_phase[phase];

        /* Pairs with the change of phase in free_dropped(): it sees our count, or we its phase. */
        atomic_fetch_add(visit, 1);
        if (likely(atomic_load(&cache->phase) == phase))
            return visit;
        cache_leave(visit);
    }
}

/* The rest is for visitors. */

HOT_INLINE struct copy *cache_find(const struct cache *cache, uint64_t id)
{
    /* Pair with the release in rdmxi_copies_put(). */
    struct copy *copy =
        atomic_load_explicit(&cache->buckets[id & cache->mask], memory_order_acquire);

    while (copy && unlikely(copy->id != id))
        copy = atomic_load_explicit(&copy->next, memory_order_acquire);
    if (copy && unlikely(!atomic_load_explicit(&copy->used, memory_order_relaxed)))
        atomic_store_explicit(&copy->used, true, memory_order_relaxed);
    return copy;
}

/* The parents of leaves outgrow the CPU's caches, and a search would miss at step after step. */
HOT_INLINE void prefetch_heads(const struct copy *copy)
{
#pragma GCC unroll 8
    for (size_t at = CACHE_LINE; at <= sizeof(copy->heads); at += CACHE_LINE)
        __builtin_prefetch((const char *)copy + at);
}

/* The last position whose head is at most @head. */
HOT_INLINE unsigned search_heads(const struct copy *copy, uint64_t head)
{
    size_t at = 0;

#pragma GCC unroll 6
    for (size_t step = MAX_CHILDREN / 2; step; step /= 2)
        at = copy->heads[at + step] <= head ? at + step : at;
    return (unsigned)at;
}

unsigned rdmxi_copy_find_text(const struct copy *copy, struct slice text);

/* The position of the child that covers @place. */
HOT_INLINE unsigned copy_find(const struct copy *copy, const struct place *place)
{
    unsigned position = search_heads(copy, place->head);

    if (unlikely(copy->skip) || unlikely(copy->heads[position] == place->head))
        return rdmxi_copy_find_text(copy, place->text);
    return position;
}

/* The copy that @cell, which is whole, leads to; or NULL. */
static inline struct copy *cache_find_current(const struct cache *cache, const struct entry *cell)
{
    struct copy *copy = cache_find(cache, cell->key);

    return copy && (copy->cell.word ^ cell->word) <= FROZEN && copy->cell.value == cell->value
               ? copy
               : NULL;
}

/* Copy the @index that @cell leads to. The result lasts for the visit; NULL if memory is short. */
struct copy *rdmxi_copies_put(struct cache *cache, const struct entry *cell, struct slice index);

HOT_INLINE uint8_t mark_of(uint64_t lot)
{
    return (uint8_t)lot ? (uint8_t)lot : 1;
}

/* A bit for each slot in which the key with this @lot may have been seen. */
HOT_INLINE uint32_t hint_matches(const struct hint *hint, uint64_t lot)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    uint32_t matches = 0;

#pragma GCC unroll 3
    for (unsigned i = 0; i < HINT_WORDS; i++) {
        uint64_t x =
            atomic_load_explicit(&hint->words[i], memory_order_relaxed) ^ mark_of(lot) * ones;
        uint64_t zeros = (x - ones) & ~x & ones << 7;

        /* The product gathers the bytes' high bits. */
        matches |= (uint32_t)(zeros * UINT64_C(0x0002040810204081) >> 56) << 8 * i;
    }
    return matches;
}

/* How many records the leaf had, or -1 if that is not known. */
static inline int hint_count(const struct hint *hint)
{
    uint64_t last = atomic_load_explicit(&hint->words[SLOTS / 8], memory_order_relaxed);

    return (int)(last >> SLOTS % 8 * 8 & 0xff) - 1;
}

/* Note what @count @entries, from the slot @first on, of the leaf @id hold. */
void rdmxi_hint_learn(struct hint *hint, uint64_t id, const struct entry *entries, unsigned first,
                      unsigned count);

#endif
