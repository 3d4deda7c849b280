/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A chained hash table, spread over the memory nodes.
 *
 *   read    the bucket; the record
 *   update  lock and bucket; the record; new record, its ref and unlock
 *   insert  lock and bucket; record, key, ref and unlock
 *
 * A key's bucket, overflow buckets, lock and record are on one node, so that the last step is one
 * chain. Readers take no lock. They may see a bucket's words from different moments, which is
 * harmless: an entry never moves, a ref of zero means none, and the record confirms key and ref.
 */
#include <errno.h>

#include "../common.h"
#include "../random.h"
#include "builtin.h"
#include "locks.h"
#include "records.h"
#include "remote.h"

enum {
    ENTRIES = 7,
    KEYS_PER_BUCKET = 3, /* about one key in 170 then overflows */
    MAX_BUCKETS_LOG2 = 36,
};

struct entry {
    uint64_t key;
    uint64_t ref;
};

struct bucket {
    struct entry entries[ENTRIES];
    struct rdmx_gaddr next;
    uint64_t unused;
};

/* The job's state. */
struct table {
    struct lock_tables *locks;
    uint64_t buckets_per_node;
    struct rdmx_gaddr buckets[]; /* of each node */
};

/* A fiber's registered memory. The record follows it. */
struct scratch {
    struct bucket bucket;
    struct entry entry;
    struct rdmx_gaddr link;
} __attribute__((aligned(CACHE_LINE)));

/* One operation in progress. */
struct cursor {
    struct rdmx_ycsb_fiber *fiber;
    struct scratch *scratch;
    struct record *record;
    struct record_pool pool;
    const struct table *table;
    uint64_t key;
    uint64_t index;
    struct rdmx_gaddr bucket; /* the one in scratch */
    struct rdmx_gaddr entry;  /* the key's, else the first free one, else null */
    uint64_t ref;             /* zero if the key is absent */
    struct lock lock;
};

static void cursor_init(struct cursor *c, struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    uint64_t hash = mix(key + GOLDEN);
    uint64_t node = scale_below(hash, fiber->job->memory_nodes);

    c->fiber = fiber;
    c->scratch = fiber->scratch;
    c->record = (struct record *)(c->scratch + 1);
    c->pool = record_pool(fiber->job, (uint32_t)node);
    c->table = fiber->job->state;
    c->key = key;
    c->ref = 0;
    /* The product's low half is the part of the hash that did not go into choosing the node. */
    c->index = scale_below(hash * fiber->job->memory_nodes, c->table->buckets_per_node);
}

static struct rdmx_gxfer bucket_at(struct cursor *c, struct rdmx_gaddr addr)
{
    c->bucket = addr;
    return (struct rdmx_gxfer){&c->scratch->bucket, addr, sizeof(struct bucket), 0};
}

static struct rdmx_gxfer first_bucket(struct cursor *c)
{
    return bucket_at(
        c, rdmx_gaddr_add(c->table->buckets[c->pool.node], c->index * sizeof(struct bucket)));
}

/* Have the unlock carry a write. */
static void put(struct cursor *c, struct rdmx_gaddr dst, void *src, size_t len)
{
    lock_write(&c->lock, (struct rdmx_gxfer){src, dst, len, 0});
}

/* Look for the key from the bucket in scratch on. Returns 0, -ENOENT or the worker's error. */
static inline int search(struct cursor *c)
{
    const struct bucket *bucket = &c->scratch->bucket;
    int rc = 0;

    c->entry.raw = 0;
    c->ref = 0;
    while (rc == 0) {
        for (size_t i = 0; i < ENTRIES; i++) {
            const struct entry *entry = &bucket->entries[i];

            if (entry->ref ? entry->key != c->key : c->entry.raw != 0)
                continue;
            c->entry = rdmx_gaddr_add(c->bucket, i * sizeof(*entry));
            c->ref = entry->ref;
            if (c->ref)
                return 0;
        }
        rc = bucket->next.raw ? remote_read(c->fiber, bucket_at(c, bucket->next)) : -ENOENT;
    }
    return rc;
}

static int fetch_record(struct cursor *c)
{
    return record_read(c->fiber, c->pool, c->record, c->ref, c->key);
}

static int hash_read(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                     size_t len)
{
    struct retry retry = {0};
    struct cursor c;
    int rc;

    cursor_init(&c, fiber, key);
    while ((rc = remote_read(fiber, first_bucket(&c))) == 0 && (rc = search(&c)) == 0) {
        rc = fetch_record(&c);
        if (rc != -ESTALE || (rc = retry_read(fiber, &retry, key, c.ref)) < 0)
            break;
    }
    return rc < 0 ? rc : record_get(fiber->job, c.record, offset, data, len);
}

static int lock(struct cursor *c, struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    cursor_init(c, fiber, key);
    return lock_acquire(fiber, c->table->locks, c->index, first_bucket(c), &c->lock);
}

static int unlock(struct cursor *c, int rc)
{
    return explain_full(c->fiber->job, c->pool.node, lock_release(c->fiber, &c->lock, rc));
}

static void put_record(struct cursor *c, uint64_t spare)
{
    uint64_t ref = record_seal(c->pool, c->record, spare);

    c->scratch->entry = (struct entry){c->key, ref};
    lock_write(&c->lock, record_write(c->pool, c->record, ref));
}

static void put_ref(struct cursor *c)
{
    put(c, rdmx_gaddr_add(c->entry, offsetof(struct entry, ref)), &c->scratch->entry.ref,
        sizeof(uint64_t));
}

/* Publish the record in scratch in place of the key's present one, and unlock. */
static int replace(struct cursor *c)
{
    uint64_t *spare = record_spare(c->fiber, c->pool);
    int rc;

    put_record(c, *spare);
    put_ref(c);
    rc = unlock(c, 0);
    if (rc == 0)
        *spare = c->ref;
    return rc;
}

/* Add the writes that give the key its first record, in a new bucket if no entry is free. */
static int put_new(struct cursor *c, uint64_t ref)
{
    struct scratch *scratch = c->scratch;
    int rc;

    put_record(c, ref);
    if (c->entry.raw) {
        put(c, c->entry, &scratch->entry.key, sizeof(uint64_t));
        put_ref(c);
        return 0;
    }
    rc = remote_alloc(c->fiber->worker, c->pool.node, sizeof(struct bucket), &scratch->link);
    if (rc < 0)
        return rc;
    scratch->bucket = (struct bucket){.entries = {scratch->entry}};
    put(c, scratch->link, &scratch->bucket, sizeof(struct bucket));
    put(c, rdmx_gaddr_add(c->bucket, offsetof(struct bucket, next)), &scratch->link,
        sizeof(scratch->link));
    return 0;
}

static int hash_insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct cursor c;
    uint64_t ref = 0;
    int rc = record_check_range(fiber->job, 0, len, fiber->job->record_bytes);

    if (rc < 0 || (rc = lock(&c, fiber, key)) < 0)
        return rc;
    record_set(c.record, key, data, len);
    rc = search(&c);
    if (rc == 0)
        return replace(&c);
    if (rc == -ENOENT)
        rc = record_alloc(fiber, c.pool, &ref);
    if (rc < 0)
        return unlock(&c, rc);
    rc = unlock(&c, put_new(&c, ref));
    if (rc == -ENOSPC)
        record_free(fiber, c.pool, ref);
    return rc;
}

static int hash_update(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                       size_t len)
{
    struct cursor c;
    int rc = lock(&c, fiber, key);

    if (rc < 0)
        return rc;
    rc = search(&c);
    if (rc == 0 && !record_is_replaced(fiber->job, len))
        rc = fetch_record(&c);
    rc = record_patch(fiber->job, rc, c.record, key, offset, data, len);
    return rc < 0 ? unlock(&c, rc) : replace(&c);
}

static int hash_erase(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    struct cursor c;
    int rc = lock(&c, fiber, key);

    if (rc < 0)
        return rc;
    rc = search(&c);
    c.scratch->entry.ref = 0;
    put_ref(&c);
    rc = unlock(&c, rc);
    return rc < 0 ? rc : record_free(fiber, c.pool, c.ref);
}

static int read_properties(const struct rdmx_ycsb_job *job, uint64_t *buckets,
                           struct lock_options *locks)
{
    *buckets = job->records / KEYS_PER_BUCKET + 1;
    if (job->number(job, "hash.buckets", 1, 1ULL << MAX_BUCKETS_LOG2, buckets) < 0)
        return -EINVAL;
    return lock_options_read(job, "hash", locks);
}

static int hash_plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    uint64_t buckets;
    struct lock_options locks;
    int rc = read_properties(job, &buckets, &locks);
    /* A chain of k keys has fewer than k / ENTRIES overflow buckets, and seldom any by default. */
    uint64_t overflow = job->records / (job->records / buckets > KEYS_PER_BUCKET ? ENTRIES : 64);

    needs->memory_bytes = record_memory_bytes(job) + (buckets + overflow) * sizeof(struct bucket);
    needs->scratch_bytes = sizeof(struct scratch) + record_slot_bytes(job->record_bytes);
    needs->requests = LOCK_REQUESTS;
    needs->job_bytes = sizeof(struct table) + job->memory_nodes * sizeof(struct rdmx_gaddr);
    needs->fiber_bytes = record_spares_bytes(job);
    return rc;
}

static int hash_open(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    struct table *table = job->state;
    uint64_t buckets;
    struct lock_options locks;
    int rc = read_properties(job, &buckets, &locks);

    table->buckets_per_node = (buckets - 1) / job->memory_nodes + 1;
    for (uint32_t node = 0; job->rank == 0 && rc == 0 && node < job->memory_nodes; node++) {
        rc = remote_alloc(worker, node, table->buckets_per_node * sizeof(struct bucket),
                          &table->buckets[node]);
        if (rc == -ENOSPC && job->text(job, "hash.buckets"))
            job->fail(
                rc,
                "memory node %u has no room for its buckets; lower hash.buckets, or raise --size",
                node);
        rc = explain_full(job, node, rc);
    }
    if (rc == 0)
        rc = remote_share(job, worker, "rdmx-ycsb/hash", table->buckets,
                          job->memory_nodes * sizeof(struct rdmx_gaddr));
    return rc < 0 ? rc : lock_tables_open(job, worker, &locks, &table->locks);
}

static void hash_close(const struct rdmx_ycsb_job *job)
{
    lock_tables_close(((struct table *)job->state)->locks);
}

const struct rdmx_ycsb_store hash_store = {
    .size = sizeof(hash_store),
    .name = "hash",
    .plan = hash_plan,
    .open = hash_open,
    .close = hash_close,
    .start = record_take_spares,
    .insert = hash_insert,
    .read = hash_read,
    .update = hash_update,
    .erase = hash_erase,
};
