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
 * Each fiber owns a spare record on every node, which an update swaps for the one it replaces.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "../common.h"
#include "../random.h"
#include "builtin.h"
#include "locks.h"
#include "records.h"

#define ROOT "rdmx-ycsb/hash"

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

/* One node's part of the table. The root is an array of these, and the job's state a copy. */
struct shard {
    struct rdmx_gaddr buckets;
    uint64_t bucket_count;
    struct lock_table locks;
};

/* A fiber's registered memory. The record follows it. */
struct scratch {
    struct bucket bucket;
    struct entry entry;
    struct rdmx_gaddr link;
    uint64_t lock_word;
} __attribute__((aligned(CACHE_LINE)));

/* One operation in progress. */
struct cursor {
    struct rdmx_ycsb_fiber *fiber;
    struct scratch *scratch;
    struct record *record;
    struct record_pool pool;
    const struct shard *shard;
    uint64_t *spare;
    uint64_t key;
    uint64_t index;
    struct rdmx_gaddr bucket; /* the one in scratch */
    struct rdmx_gaddr entry;  /* the key's, else the first free one, else null */
    uint64_t ref;             /* zero if the key is absent */
    struct lock lock;
};

static struct record_pool pool_of(const struct rdmx_ycsb_job *job, uint64_t node)
{
    return (struct record_pool){(uint32_t)node, record_slot_bytes(job->record_bytes)};
}

static void cursor_init(struct cursor *c, struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    uint64_t hash = mix(key + GOLDEN);
    uint64_t node = scale_below(hash, fiber->job->memory_nodes);

    c->fiber = fiber;
    c->scratch = fiber->scratch;
    c->record = (struct record *)(c->scratch + 1);
    c->pool = pool_of(fiber->job, node);
    c->shard = (const struct shard *)fiber->job->state + node;
    c->spare = (uint64_t *)fiber->state + node;
    c->key = key;
    c->ref = 0;
    /* The product's low half is the part of the hash that did not go into choosing the node. */
    c->index = scale_below(hash * fiber->job->memory_nodes, c->shard->bucket_count);
}

static struct rdmx_gxfer bucket_at(struct cursor *c, struct rdmx_gaddr addr)
{
    c->bucket = addr;
    return (struct rdmx_gxfer){&c->scratch->bucket, addr, sizeof(struct bucket), 0};
}

static struct rdmx_gxfer first_bucket(struct cursor *c)
{
    return bucket_at(c, rdmx_gaddr_add(c->shard->buckets, c->index * sizeof(struct bucket)));
}

static int fetch(struct cursor *c, struct rdmx_gxfer read)
{
    struct rdmx_ycsb_fiber *fiber = c->fiber;
    int rc =
        rdmx_worker_read(fiber->worker, read.local, read.remote, read.len, fiber->tag, RDMX_SIGNAL);

    return rc < 0 ? rc : fiber->wait(fiber, 1);
}

/* Queue a write as part of the chain that the unlock will end. */
static int put(struct cursor *c, struct rdmx_gaddr dst, const void *src, size_t len)
{
    return rdmx_worker_write(c->fiber->worker, dst, src, len, c->fiber->tag, RDMX_LINK);
}

/* Look for the key from the bucket in scratch on. Returns 0, -ENOENT or the worker's error. */
static int search(struct cursor *c)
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
        rc = bucket->next.raw ? fetch(c, bucket_at(c, bucket->next)) : -ENOENT;
    }
    return rc;
}

/* Returns 0, -ESTALE (the record is not the one that the entry named) or the worker's error. */
static int fetch_record(struct cursor *c)
{
    int rc = fetch(c, record_fetch(c->pool, c->record, c->ref));

    return rc < 0 || record_valid(c->pool, c->record, c->ref, c->key) ? rc : -ESTALE;
}

static int damaged(const struct cursor *c)
{
    return c->fiber->job->fail(-EBADMSG,
                               "the record of key %" PRIu64 " on memory node %u is damaged", c->key,
                               c->pool.node);
}

static int check_range(const struct cursor *c, size_t offset, size_t len, size_t limit)
{
    if (len <= limit && offset <= limit - len)
        return 0;
    return c->fiber->job->fail(-ERANGE, "%zu bytes at %zu do not fit a record of %zu", len, offset,
                               limit);
}

static int hash_read(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                     size_t len)
{
    uint64_t deadline_ns = 0;
    uint64_t failed_ref = 0;
    unsigned repeats = 0;
    struct cursor c;
    int rc;

    cursor_init(&c, fiber, key);
    for (unsigned attempt = 0;; attempt++) {
        rc = fetch(&c, first_bucket(&c));
        if (rc == 0)
            rc = search(&c);
        if (rc == 0)
            rc = fetch_record(&c);
        if (rc != -ESTALE)
            break;
        /* A record is reused only once its ref is gone, so one that keeps failing is no race. */
        repeats = c.ref == failed_ref ? repeats + 1 : 0;
        failed_ref = c.ref;
        if (repeats == 2)
            return damaged(&c);
        rc = attempt ? back_off(fiber, attempt, &deadline_ns) : 0;
        if (rc < 0)
            return fiber->job->fail(rc, "key %" PRIu64 " changes too often to be read", key);
    }
    if (rc == 0)
        rc = check_range(&c, offset, len, c.record->len);
    if (rc == 0)
        memcpy(data, c.record->data + offset, len);
    return rc;
}

static int lock(struct cursor *c)
{
    struct rdmx_gxfer read = first_bucket(c);

    return lock_acquire(c->fiber, c->fiber->thread_state, &c->shard->locks, c->index, &read,
                        &c->scratch->lock_word, &c->lock);
}

/* Unlock whatever @rc says, and return the first error. */
static int unlock(struct cursor *c, int rc)
{
    int released;

    if (rc < 0 && rc != -ENOENT)
        fail_library(rc);
    released = lock_release(c->fiber, &c->lock);
    return released < 0 ? released : rc;
}

static int put_record(struct cursor *c, uint64_t spare)
{
    uint64_t ref = record_seal(c->pool, c->record, spare);
    struct rdmx_gxfer write = record_write(c->pool, c->record, ref);

    c->scratch->entry = (struct entry){c->key, ref};
    return put(c, write.remote, write.local, write.len);
}

static int put_ref(struct cursor *c)
{
    return put(c, rdmx_gaddr_add(c->entry, offsetof(struct entry, ref)), &c->scratch->entry.ref,
               sizeof(uint64_t));
}

/* Publish the record in scratch in place of the key's present one, and unlock. */
static int replace(struct cursor *c)
{
    int rc = put_record(c, *c->spare);

    rc = unlock(c, rc < 0 ? rc : put_ref(c));
    if (rc == 0)
        *c->spare = c->ref;
    return rc;
}

/* Queue the writes that give the key its first record, in a new bucket if no entry is free. */
static int put_new(struct cursor *c, uint64_t ref)
{
    struct scratch *scratch = c->scratch;
    int rc = 0;

    if (!c->entry.raw)
        rc = remote_alloc(c->fiber->job, c->fiber->worker, c->pool.node, sizeof(struct bucket),
                          &scratch->link);
    if (rc == 0)
        rc = put_record(c, ref);
    if (rc < 0)
        return rc;
    if (c->entry.raw) {
        rc = put(c, c->entry, &scratch->entry.key, sizeof(uint64_t));
        return rc < 0 ? rc : put_ref(c);
    }
    scratch->bucket = (struct bucket){.entries = {scratch->entry}};
    rc = put(c, scratch->link, &scratch->bucket, sizeof(struct bucket));
    return rc < 0 ? rc
                  : put(c, rdmx_gaddr_add(c->bucket, offsetof(struct bucket, next)), &scratch->link,
                        sizeof(scratch->link));
}

static int hash_insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct cursor c;
    uint64_t ref = 0;
    int rc;

    cursor_init(&c, fiber, key);
    rc = check_range(&c, 0, len, fiber->job->record_bytes);
    if (rc == 0)
        rc = lock(&c);
    if (rc < 0)
        return rc;
    c.record->key = key;
    c.record->len = (uint32_t)len;
    memcpy(c.record->data, data, len);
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
    int rc;

    cursor_init(&c, fiber, key);
    rc = lock(&c);
    if (rc < 0)
        return rc;
    rc = search(&c);
    if (rc == 0 && len == fiber->job->record_bytes) {
        c.record->key = key; /* nothing of the old record survives, so it is not fetched */
        c.record->len = (uint32_t)len;
    } else if (rc == 0 && (rc = fetch_record(&c)) == -ESTALE) {
        rc = damaged(&c);
    }
    if (rc == 0)
        rc = check_range(&c, offset, len, c.record->len);
    if (rc < 0)
        return unlock(&c, rc);
    memcpy(c.record->data + offset, data, len);
    return replace(&c);
}

static int hash_erase(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    struct cursor c;
    int rc;

    cursor_init(&c, fiber, key);
    rc = lock(&c);
    if (rc < 0)
        return rc;
    c.scratch->entry.ref = 0;
    rc = search(&c);
    rc = unlock(&c, rc < 0 ? rc : put_ref(&c));
    return rc < 0 ? rc : record_free(fiber, c.pool, c.ref);
}

static int read_properties(const struct rdmx_ycsb_job *job, uint64_t *buckets, uint64_t *lock_bits)
{
    *buckets = job->records / KEYS_PER_BUCKET + 1;
    *lock_bits = 0;
    if (job->number(job, "hash.buckets", 1, 1ULL << MAX_BUCKETS_LOG2, buckets) < 0 ||
        job->number(job, "hash.lockbits", 16, 64, lock_bits) < 0)
        return -EINVAL;
    if (*lock_bits % 48 != 16 && *lock_bits)
        return job->fail(-EINVAL, "hash.lockbits=%" PRIu64 ": expected 16 or 64", *lock_bits);
    return 0;
}

static int hash_plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    uint64_t spares = (uint64_t)job->compute_nodes * job->threads * job->depth * job->memory_nodes;
    uint64_t slot_bytes = record_slot_bytes(job->record_bytes);
    uint64_t lock_bits;
    uint64_t buckets;
    int rc = read_properties(job, &buckets, &lock_bits);
    /* A chain of k keys has fewer than k / ENTRIES overflow buckets, and seldom any by default. */
    uint64_t overflow = job->records / (job->records / buckets > KEYS_PER_BUCKET ? ENTRIES : 64);

    needs->memory_bytes =
        (job->records + spares) * slot_bytes + (buckets + overflow) * sizeof(struct bucket);
    needs->scratch_bytes = sizeof(struct scratch) + slot_bytes;
    needs->requests = 4;
    needs->job_bytes = job->memory_nodes * sizeof(struct shard);
    needs->thread_bytes = sizeof(struct lock_queues);
    needs->fiber_bytes = job->memory_nodes * sizeof(uint64_t);
    return rc;
}

static int create(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker,
                  struct rdmx_gaddr *root)
{
    uint64_t lock_bits;
    uint64_t buckets;
    int rc = read_properties(job, &buckets, &lock_bits);

    if (rc == 0)
        rc = remote_alloc(job, worker, 0, job->memory_nodes * sizeof(struct shard), root);
    for (uint32_t node = 0; rc == 0 && node < job->memory_nodes; node++) {
        struct shard shard = {.bucket_count = (buckets - 1) / job->memory_nodes + 1};

        rc = remote_alloc(job, worker, node, shard.bucket_count * sizeof(struct bucket),
                          &shard.buckets);
        if (rc == 0)
            rc = lock_table_create(worker, node, (uint32_t)lock_bits, &shard.locks);
        if (rc == 0)
            rc = rdmx_worker_write(worker, rdmx_gaddr_add(*root, node * sizeof(shard)), &shard,
                                   sizeof(shard), 0, RDMX_WAIT);
    }
    return rc < 0 ? rc : rdmx_cluster_publish(job->cluster, ROOT, *root);
}

static int hash_open(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    struct shard *shards = job->state;
    struct rdmx_gaddr root = {0};
    int rc = job->rank == 0 ? create(job, worker, &root)
                            : rdmx_cluster_lookup(job->cluster, ROOT, 0, &root);

    for (uint32_t node = 0; rc == 0 && node < job->memory_nodes; node++)
        rc = rdmx_worker_read(worker, &shards[node],
                              rdmx_gaddr_add(root, node * sizeof(struct shard)),
                              sizeof(struct shard), 0, RDMX_WAIT);
    return rc;
}

static int hash_start(struct rdmx_ycsb_fiber *fiber)
{
    uint64_t *spares = fiber->state;
    int rc = 0;

    for (uint32_t node = 0; rc == 0 && node < fiber->job->memory_nodes; node++)
        rc = record_alloc(fiber, pool_of(fiber->job, node), &spares[node]);
    return rc;
}

const struct rdmx_ycsb_store hash_store = {
    .size = sizeof(hash_store),
    .name = "hash",
    .plan = hash_plan,
    .open = hash_open,
    .start = hash_start,
    .insert = hash_insert,
    .read = hash_read,
    .update = hash_update,
    .erase = hash_erase,
};
