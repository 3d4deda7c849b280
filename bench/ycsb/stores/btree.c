/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A B-link tree, spread over the memory nodes. With its inner nodes cached:
 *
 *   read    the leaf; [the record]
 *   update  lock and leaf; [the record]; [new record,] new leaf, its word and unlock
 *
 * The steps in brackets are for records that are too long for a leaf. Such a record is written to
 * its leaf's node, so that the last step is one chain. After a split it may lie elsewhere, and its
 * next update brings it home.
 */
#include "btree.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "../common.h"
#include "builtin.h"
#include "remote.h"

enum {
    DEFAULT_NODE_BYTES = 1024,
    DEFAULT_CACHE_BYTES = 64 * 1024 * 1024,
    MIN_ENTRIES = 4,
    MIN_NODE_BYTES = 256, /* has room for that many, if they refer to their records */
    MAX_NODE_BYTES = 16384,
    BATCH_BYTES = 256 * 1024, /* of a fiber's scratch, for each of a scan's two batches */
    THREAD_READS = 2048,      /* that a thread's scans have in flight */
};

/* Where a record that is not in its leaf lies. There is none if the ref is zero. */
struct place {
    struct record_pool pool;
    uint64_t ref;
};

static struct place place_of(const struct walk *w, const union value *value)
{
    if (!value || w->tree->inlined)
        return (struct place){0};
    return (struct place){record_pool(w->fiber->job, value->away.node), value->away.ref};
}

/* The value of @key in the leaf that the walk is at, or NULL. */
static union value *value_of(const struct walk *w, uint64_t key)
{
    size_t index;

    return node_find(w->shape, w->node, key, &index) ? node_payload(w->shape, w->node, index)
                                                     : NULL;
}

/* Get the record into scratch. Returns as record_read(), or -ENOENT. */
static int load(const struct walk *w, uint64_t key, const union value *value)
{
    struct place place = place_of(w, value);

    if (!value)
        return -ENOENT;
    if (!w->tree->inlined)
        return record_read(w->fiber, place.pool, walk_record(w, 0), place.ref, key);
    record_set(walk_record(w, 0), key, value->here.data, value->here.len);
    return 0;
}

static int btree_read(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                      size_t len)
{
    struct retry retry = {0};
    struct walk w;
    int rc;

    walk_init(&w, fiber);
    while ((rc = walk_to(&w, key, 0, false)) == 0) {
        const union value *value = value_of(&w, key);

        rc = load(&w, key, value);
        if (rc != -ESTALE)
            break;
        rc = retry_read(fiber, &retry, key, place_of(&w, value).ref);
        if (rc < 0)
            break;
    }
    return rc < 0 ? rc : record_get(fiber->job, walk_record(&w, 0), offset, data, len);
}

/*
 * Find room for the record that succeeds @old: on the leaf's node unless that is full. On the node
 * of @old it is the fiber's spare, so an update never fails for want of memory.
 */
static int choose_place(const struct walk *w, struct place old, struct place *place)
{
    const struct rdmx_ycsb_job *job = w->fiber->job;
    uint32_t home = rdmx_gaddr_node(w->addr);
    int rc = -ENOSPC;

    for (uint32_t i = 0; rc == -ENOSPC && i < job->memory_nodes; i++) {
        if (old.ref && (i > 0 || old.pool.node == home)) {
            *place = (struct place){old.pool, *record_spare(w->fiber, old.pool)};
            return 0;
        }
        place->pool = record_pool(job, (home + i) % job->memory_nodes);
        rc = record_alloc(w->fiber, place->pool, &place->ref);
    }
    return rc;
}

/* Have the record in scratch written before the leaf is, and make @value refer to it. */
static int write_away(struct walk *w, struct place place, union value *value)
{
    struct record *record = walk_record(w, 0);
    struct rdmx_gxfer write;

    value->away.ref = record_seal(place.pool, record, place.ref);
    value->away.node = (uint16_t)place.pool.node;
    write = record_write(place.pool, record, value->away.ref);
    if (place.pool.node != rdmx_gaddr_node(w->addr))
        return remote_prepare(w->fiber, write);
    lock_write(&w->lock, write);
    return 0;
}

/* What is left once @old, if any, is out of the tree, and @place, if any, is in. */
static int tidy_up(struct walk *w, struct place old, struct place place)
{
    int rc = 0;

    if (old.ref && place.ref && old.pool.node == place.pool.node)
        *record_spare(w->fiber, old.pool) = old.ref;
    else if (old.ref)
        rc = record_free(w->fiber, old.pool, old.ref);
    return rc < 0 ? rc : walk_adopt_orphans(w);
}

/* Publish the record in scratch in the locked leaf, instead of @present if any, and unlock. */
static int publish(struct walk *w, union value *present)
{
    const struct record *record = walk_record(w, 0);
    struct place old = place_of(w, present);
    struct place place = {0};
    union value fresh = {0};
    union value *value = present ? present : &fresh;
    int rc = 0;

    if (w->tree->inlined) {
        value->here.len = (uint8_t)record->len;
        memcpy(value->here.data, record->data, record->len);
    } else if ((rc = choose_place(w, old, &place)) == 0) {
        rc = write_away(w, place, value);
    }
    if (rc == 0 && !present)
        rc = walk_add(w, record->key, value);
    rc = walk_commit(w, rc);
    if (rc == -ENOSPC && place.ref)
        record_free(w->fiber, place.pool, place.ref);
    if (rc < 0)
        return explain_full(w->fiber->job, rdmx_gaddr_node(w->addr), rc);
    return tidy_up(w, old, place);
}

static int btree_insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct walk w;
    int rc = record_check_range(fiber->job, 0, len, fiber->job->record_bytes);

    walk_init(&w, fiber);
    if (rc < 0 || (rc = walk_to(&w, key, 0, true)) < 0)
        return rc;
    record_set(walk_record(&w, 0), key, data, len);
    return publish(&w, value_of(&w, key));
}

static int btree_update(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset,
                        const void *data, size_t len)
{
    union value *value;
    struct walk w;
    int rc;

    walk_init(&w, fiber);
    rc = walk_to(&w, key, 0, true);
    if (rc < 0)
        return rc;
    value = value_of(&w, key);
    rc = value && record_is_replaced(fiber->job, len) ? 0 : load(&w, key, value);
    rc = record_patch(fiber->job, rc, walk_record(&w, 0), key, offset, data, len);
    return rc < 0 ? walk_commit(&w, rc) : publish(&w, value);
}

static int btree_erase(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    struct place old;
    struct walk w;
    size_t index;
    int rc;

    walk_init(&w, fiber);
    rc = walk_to(&w, key, 0, true);
    if (rc < 0)
        return rc;
    if (!node_find(w.shape, w.node, key, &index))
        return walk_commit(&w, -ENOENT);
    old = place_of(&w, node_payload(w.shape, w.node, index));
    node_remove(w.shape, w.node, index);
    rc = walk_commit(&w, 0);
    return rc < 0 ? rc : tidy_up(&w, old, (struct place){0});
}

/* How many reads of @bytes to put in a batch, if a scan needs @wanted. */
static uint32_t batch_of(const struct rdmx_ycsb_job *job, uint64_t wanted, uint64_t bytes)
{
    uint64_t most = min_u64(min_u64(THREAD_READS / job->depth, BATCH_BYTES / bytes), MAX_BATCH);

    return (uint32_t)max_u64(min_u64(wanted, most), 1);
}

static int configure(const struct rdmx_ycsb_job *job, struct tree *tree)
{
    uint64_t bytes = DEFAULT_NODE_BYTES;
    uint64_t scanned = max_u64(job->scan_records, 1);

    tree->cache_bytes = DEFAULT_CACHE_BYTES;
    if (job->number(job, "btree.nodebytes", MIN_NODE_BYTES, MAX_NODE_BYTES, &bytes) < 0 ||
        job->number(job, "btree.cachebytes", 0, 1ULL << 40, &tree->cache_bytes) < 0 ||
        lock_options_read(job, "btree", &tree->lock_options) < 0)
        return -EINVAL;
    if (bytes % CACHE_LINE) {
        job->fail(-EINVAL, "btree.nodebytes=%" PRIu64 ": expected a multiple of 64", bytes);
        return -EINVAL;
    }
    tree->shape = shape_of((uint32_t)bytes, offsetof(union value, here.data) + job->record_bytes);
    tree->inlined = job->record_bytes <= MAX_INLINE_BYTES && tree->shape.capacity[0] >= MIN_ENTRIES;
    if (!tree->inlined)
        tree->shape = shape_of((uint32_t)bytes, sizeof((union value){0}.away));
    tree->leaf_batch =
        (uint32_t)max_u64(batch_of(job, leaves_for(&tree->shape, scanned), bytes), 2);
    tree->record_batch =
        batch_of(job, tree->inlined ? 1 : scanned, record_slot_bytes(job->record_bytes));
    return 0;
}

static int btree_plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    struct tree tree;
    uint64_t leaves;
    int rc = configure(job, &tree);

    if (rc < 0)
        return rc;
    /* Keys that come in order leave every node half full. */
    leaves = job->records / (tree.shape.capacity[0] / 2) + 1;
    needs->memory_bytes =
        (leaves + leaves / (tree.shape.capacity[1] / 2 - 1) + 1) * tree.shape.image_bytes +
        (tree.inlined ? 0 : record_memory_bytes(job));
    needs->scratch_bytes = (uint64_t)tree.leaf_batch * tree.shape.image_bytes +
                           (uint64_t)tree.record_batch * record_slot_bytes(job->record_bytes);
    needs->requests = max_u64(max_u64(tree.leaf_batch, tree.record_batch), LOCK_REQUESTS);
    needs->job_bytes = sizeof(tree);
    needs->fiber_bytes = record_spares_bytes(job);
    return 0;
}

/* The root starts as an empty leaf. */
static int plant(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, struct tree *tree)
{
    struct image *image = rdmx_worker_scratch(worker);
    struct rdmx_gxfer write;
    int rc = explain_full(job, 0, remote_alloc(worker, 0, tree->shape.image_bytes, &tree->root));

    if (rc < 0)
        return rc;
    *image_first(image) = (struct node){.high = UINT64_MAX};
    write = image_create(&tree->shape, image, tree->root);
    return rdmx_worker_write(worker, write.remote, write.local, write.len, 0, RDMX_WAIT);
}

static int btree_open(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    struct tree *tree = job->state;
    int rc = configure(job, tree);

    if (rc < 0)
        return rc;
    tree->cache = cache_create(&tree->shape, tree->cache_bytes);
    rc = tree->cache ? lock_tables_open(job, worker, &tree->lock_options, &tree->locks) : -ENOMEM;
    if (rc == 0 && job->rank == 0)
        rc = plant(job, worker, tree);
    return rc < 0 ? rc
                  : remote_share(job, worker, "rdmx-ycsb/btree", &tree->root, sizeof(tree->root));
}

static void btree_close(const struct rdmx_ycsb_job *job)
{
    struct tree *tree = job->state;

    lock_tables_close(tree->locks);
    free(tree->cache);
}

static int btree_start(struct rdmx_ycsb_fiber *fiber)
{
    const struct tree *tree = fiber->job->state;

    return tree->inlined ? 0 : record_take_spares(fiber);
}

const struct rdmx_ycsb_store btree_store = {
    .size = sizeof(btree_store),
    .name = "btree",
    .plan = btree_plan,
    .open = btree_open,
    .close = btree_close,
    .start = btree_start,
    .insert = btree_insert,
    .read = btree_read,
    .update = btree_update,
    .scan = btree_scan,
    .erase = btree_erase,
};
