/*
 * A process's view of a store, which is a B+ tree that only compute nodes work on. A hash table is
 * the same tree in the order of a seeded hash, so it grows and shrinks with no resizing of its own.
 *
 * The rest follows from two demands: a get costs one round trip, and a writer may die anywhere.
 * - Readers take no lock and tell nobody, so no grace period could know of them. Memory is freed at
 *   once, and all that is read proves that it is whole and still in place (leaf.h, record.h). What
 *   fails that under a lock, which a reader takes after three tries, is damage.
 * - For the same reason nothing invalidates a cached inner node (cache.h).
 * - Each change, up to a split or a merge, is prepared out of sight and published by one WRITE
 *   (change.c, rebuild.c). So a dead writer's lock is taken over with nothing to redo or undo.
 * - Locks are in a table for each memory node and not in the nodes, whose memory may be reused
 *   while someone still waits for one. That also lets them lie on the chip.
 */
#ifndef RDMX_KV_STORE_H
#define RDMX_KV_STORE_H

#include <sys/queue.h>

#include "kv/cache.h"
#include "kv/record.h"
#include "rdmx_fiber.h"
#include "rdmx_kv.h"
#include "util/fd.h"

#define MAX_SITES      500 /* as many as the job's record of the store can name */
#define CHANGE_STRIPES 2048
#define TABLE_ALIGN    64

/* What the job's record of the store holds. */
struct charter {
    uint32_t kind;
    uint32_t flags;
    uint32_t lock_bits;
    uint64_t seed;
    struct child root;          /* never replaced */
    uint64_t tables[MAX_SITES]; /* see struct site, or 0 */
};

/* The store's lock table on one memory node, which guards the nodes that lie there. */
struct site {
    _Atomic(struct rdmx_locks *) locks;
    /* Its address, with the logarithm of its count and then a bit for 64-bit words. */
    uint64_t table;
    atomic_uint shunned; /* for this many records more, as it was full */
};

/* The changes that lead, among those whose keys fall on this stripe. */
struct stripe {
    _Alignas(CACHE_LINE) pthread_mutex_t mutex;
    LIST_HEAD(, change) leaders;
};

struct rdmx_kv {
    struct cache cache;
    struct stripe stripes[CHANGE_STRIPES];
    struct child root;
    uint64_t seed;
    unsigned fork_depth; /* of the process that opened it */
    bool is_hashed;
    char name[RDMX_MAX_NAME_BYTES + 1];
    uint64_t timeout_us;
    struct rdmx_cluster *cluster;
    _Atomic uint64_t random;
    pthread_mutex_t mutex; /* for opening sites */
    struct site sites[MAX_SITES];
};

static inline bool kv_is_inherited(const struct rdmx_kv *kv)
{
    return kv->fork_depth != rdmxi_fork_depth();
}

static inline uint32_t table_count(uint64_t table)
{
    return UINT32_C(1) << (table % TABLE_ALIGN >> 1);
}

static inline bool is_on_group(struct rdmx_gaddr addr)
{
    return rdmx_gaddr_node(addr) >= RDMX_FIRST_GROUP;
}

/* Its place among the sites. A job's memory is all of nodes, or all of groups. */
static inline uint32_t site_of(struct rdmx_gaddr addr)
{
    return rdmx_gaddr_node(addr) % RDMX_FIRST_GROUP;
}

/* Returns 0, with a @version of 0 if the store is yet to be made. */
int rdmxi_charter_get(const struct rdmx_kv *kv, struct charter *charter, uint64_t *version);
int rdmxi_charter_swap(const struct rdmx_kv *kv, const struct charter *charter, uint64_t version);

/* Have the store's lock table on memory node @node open, making it if need be. */
int rdmxi_site_open(struct rdmx_kv *kv, struct rdmx_worker *worker, uint32_t node);

uint64_t rdmxi_long_field(const struct rdmx_kv *kv, struct slice name);

/* Of a key whose field and length are set. Only a tree needs the bytes of a long one. */
HOT_INLINE void key_place(const struct rdmx_kv *kv, struct key *key)
{
    if (!kv->is_hashed) {
        key->place = place_of(key->name);
        return;
    }
    key->place.head = scramble((key->field ^ kv->seed) + form_of(key->name.len));
    key->spelt = htobe64(key->place.head);
    key->place.text = (struct slice){(const uint8_t *)&key->spelt, sizeof(key->spelt)};
}

COLD int rdmxi_bad_key(const void *bytes, size_t len);

HOT_INLINE int key_make(const struct rdmx_kv *kv, struct key *key, const void *bytes, size_t len)
{
    if (unlikely(len > RDMX_KV_MAX_KEY_BYTES || (!bytes && len)))
        return negative(rdmxi_bad_key(bytes, len));
    key->name = (struct slice){bytes, len};
    key->field = likely(len <= SHORT_BYTES) ? head_of(key->name) : rdmxi_long_field(kv, key->name);
    key_place(kv, key);
    return 0;
}

static inline uint64_t kv_random(struct rdmx_kv *kv)
{
    return scramble(atomic_fetch_add_explicit(&kv->random, GOLDEN, memory_order_relaxed));
}

static inline int no_such_key(void)
{
    return fail_literal(ENOENT, "the store does not have that key");
}

#endif
