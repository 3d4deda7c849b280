#include "kv/cache.h"

#include <stdlib.h>

#define USUAL_COPY_BYTES 2048
#define MAX_BUCKETS      (UINT32_C(1) << 22)
#define DROPPED_BYTES    (UINT64_C(64) << 10) /* before the visitors are looked at */

int rdmxi_copies_open(struct cache *cache, uint64_t most_bytes)
{
    uint32_t buckets = pow2_at_least((uint32_t)min_u64(most_bytes / USUAL_COPY_BYTES, MAX_BUCKETS));

    pthread_mutex_init(&cache->mutex, NULL);
    cache->most_bytes = most_bytes;
    cache->mask = buckets - 1;
    cache->buckets = calloc(buckets, sizeof(*cache->buckets));
    return cache->buckets ? 0 : fail_memory();
}

static void free_list(struct copy *copy)
{
    for (struct copy *next; copy; copy = next) {
        next = copy->next_dropped;
        free(copy);
    }
}

/* From here on, all but rdmxi_hint_learn() hold the mutex, or the only way to the cache. */

static void drop(struct cache *cache, _Atomic(struct copy *) *link)
{
    struct copy *copy = *link;

    *link = copy->next;
    cache->bytes -= copy->bytes;
    cache->dropped_bytes += copy->bytes;
    copy->next_dropped = cache->dropped[0];
    cache->dropped[0] = copy;
}

/* What points to the copy with this @id, or else the end of its bucket. */
static _Atomic(struct copy *) *link_to(struct cache *cache, uint64_t id)
{
    _Atomic(struct copy *) *link = &cache->buckets[id & cache->mask];

    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

static void drop_by_id(struct cache *cache, uint64_t id)
{
    _Atomic(struct copy *) *link = link_to(cache, id);

    if (*link)
        drop(cache, link);
}

void rdmxi_copies_close(struct cache *cache)
{
    for (uint64_t i = 0; cache->bytes; i++)
        while (cache->buckets[i])
            drop(cache, &cache->buckets[i]);
    free_list(cache->dropped[0]);
    free_list(cache->dropped[1]);
    free((void *)cache->buckets);
    pthread_mutex_destroy(&cache->mutex);
}

/* Only those who began their visit in the phase before can have what was dropped in it. */
static void free_dropped(struct cache *cache)
{
    unsigned before = !cache->phase;

    for (unsigned i = 0; i < VISITOR_STRIPES; i++)
        if (atomic_load(&cache->visitors[i].in_phase[before]))
            return;
    free_list(cache->dropped[1]);
    cache->dropped[1] = cache->dropped[0];
    cache->dropped[0] = NULL;
    cache->dropped_bytes = 0;
    atomic_store(&cache->phase, before);
}

/* The clock algorithm. After two rounds, readers cannot keep a copy by using it. */
static void evict(struct cache *cache)
{
    for (uint64_t steps = 0; cache->bytes > cache->most_bytes; steps++) {
        _Atomic(struct copy *) *link = &cache->buckets[cache->hand++ & cache->mask];

        while (*link && cache->bytes > cache->most_bytes) {
            if (atomic_exchange_explicit(&(*link)->used, false, memory_order_relaxed) &&
                steps <= 2 * cache->mask)
                link = &(*link)->next;
            else
                drop(cache, link);
        }
    }
}

/* Keep the hints of the leaves that stay, and drop the copies of the inner nodes that are gone. */
static void succeed(struct cache *cache, struct copy *copy, const struct copy *old)
{
    const struct child *now = copy->index->children, *was = old->index->children;

    for (unsigned i = 0, next = 0; i < old->index->count; i++) {
        unsigned at = next;

        while (at < copy->index->count && now[at].id != was[i].id)
            at++;
        if (at == copy->index->count) {
            if (old->level > 1)
                drop_by_id(cache, was[i].id);
            continue;
        }
        next = at + 1;
        for (unsigned word = 0; old->level == 1 && word < HINT_WORDS; word++)
            atomic_init(&copy->hints[at].words[word],
                        atomic_load_explicit(&old->hints[i].words[word], memory_order_relaxed));
    }
}

static uint64_t head_after(struct slice text, size_t skip)
{
    return text.len > skip ? head_of((struct slice){text.bytes + skip, text.len - skip}) : 0;
}

static void set_heads(struct copy *copy)
{
    const struct index *index = copy->index;
    unsigned last = index->count - 1;

    /* Short separators are told apart without that. */
    if (last && index_ends(index)[last] > last * (sizeof(uint64_t) - 1))
        copy->skip =
            (uint16_t)common_prefix(index_separator(index, 1), index_separator(index, last));
    for (unsigned i = 1; i <= last; i++)
        copy->heads[i] = head_after(index_separator(index, i), copy->skip);
    for (unsigned i = last + 1; i < MAX_CHILDREN; i++)
        copy->heads[i] = UINT64_MAX;
}

unsigned rdmxi_copy_find_text(const struct copy *copy, struct slice text)
{
    const struct index *index = copy->index;

    if (copy->skip) {
        int order = slice_compare((struct slice){text.bytes, min_u64(text.len, copy->skip)},
                                  (struct slice){index_separator(index, 1).bytes, copy->skip});

        if (order)
            return order < 0 ? 0 : index->count - 1;
    }

    uint64_t head = head_after(text, copy->skip);
    unsigned high = min_u32(search_heads(copy, head), index->count - 1);

    if (copy->heads[high] != head)
        return high;
    return rdmxi_index_find(index, text, head ? search_heads(copy, head - 1) : 0, high);
}

struct copy *rdmxi_copies_put(struct cache *cache, const struct entry *cell, struct slice index)
{
    const struct index *theirs = (const void *)index.bytes;
    size_t hints = theirs->level == 1 ? theirs->count : 0;
    size_t before = sizeof(struct copy) + hints * sizeof(struct hint);
    struct copy *copy = malloc(before + index.len);

    if (!copy)
        return NULL;
    memset(copy, 0, before);
    copy->id = cell->key;
    copy->index = memcpy(&copy->hints[hints], index.bytes, index.len);
    copy->level = theirs->level;
    set_heads(copy);
    copy->cell = *cell;
    copy->index_bytes = index.len;
    copy->bytes = before + index.len;

    pthread_mutex_lock(&cache->mutex);

    _Atomic(struct copy *) *link = link_to(cache, copy->id);
    struct copy *old = *link;

    /* In front of the old one, so that readers always find one. Its children go afterwards. */
    atomic_init(&copy->next, old);
    atomic_init(&copy->used, old != NULL);
    cache->bytes += copy->bytes;
    if (old && hints && old->level == 1)
        succeed(cache, copy, old);
    /* Pairs with the acquires in cache_find(). */
    atomic_store_explicit(link, copy, memory_order_release);
    if (old)
        drop(cache, &copy->next);
    if (old && !hints && old->level == theirs->level)
        succeed(cache, copy, old);
    evict(cache);
    if (cache->dropped_bytes >= DROPPED_BYTES)
        free_dropped(cache);
    pthread_mutex_unlock(&cache->mutex);
    return copy;
}

/* Threads that do this at once may undo each other's work, which costs a longer read. */
void rdmxi_hint_learn(struct hint *hint, uint64_t id, const struct entry *entries, unsigned first,
                      unsigned count)
{
    uint64_t words[HINT_WORDS];
    uint8_t marks[sizeof(words)];
    for (unsigned i = 0; i < HINT_WORDS; i++)
        words[i] = htole64(atomic_load_explicit(&hint->words[i], memory_order_relaxed));
    memcpy(marks, words, sizeof(marks));
    unsigned counted = count == SLOTS ? 1 : marks[SLOTS];

    for (unsigned i = 0; i < count; i++) {
        counted += counted ? !is_empty(&entries[i]) - (count < SLOTS && marks[first + i]) : 0;
        marks[first + i] = is_empty(&entries[i]) ? 0 : mark_of(lot_of(entries[i].key, id));
    }
    marks[SLOTS] = (uint8_t)counted;
    if (memcmp(words, marks, sizeof(marks)) == 0)
        return;
    memcpy(words, marks, sizeof(marks));
    for (unsigned i = 0; i < HINT_WORDS; i++)
        atomic_store_explicit(&hint->words[i], le64toh(words[i]), memory_order_relaxed);
}
