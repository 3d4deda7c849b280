/* SPDX-License-Identifier: Apache-2.0 */
/* What the parts of the B-link tree share. docs/stores.md has the design. */
#ifndef YCSB_STORES_BTREE_H
#define YCSB_STORES_BTREE_H

#include "btree_cache.h"
#include "locks.h"
#include "records.h"

enum {
    MAX_LEVELS = 64, /* a split leaves at least two entries on each side */
    MAX_BATCH = 128, /* of a scan's reads */
    MAX_INLINE_BYTES = 32,
};

/* A leaf's payload: the record itself, of which only job->record_bytes are kept, or where it is. */
union value {
    struct {
        uint8_t len;
        unsigned char data[MAX_INLINE_BYTES];
    } here;
    struct __attribute__((packed)) {
        uint64_t ref;
        uint16_t node;
    } away;
};

/* The job's state. */
struct tree {
    struct shape shape;
    bool inlined;          /* records are in the leaves */
    uint32_t leaf_batch;   /* a fiber's scratch has this many images, two or more, */
    uint32_t record_batch; /* and then this many records */
    uint64_t cache_bytes;
    struct lock_options lock_options;
    struct rdmx_gaddr root; /* never moves: it splits into two new nodes below it */
    struct cache *cache;
    struct lock_tables *locks;
};

/* One operation in progress. */
struct walk {
    struct rdmx_ycsb_fiber *fiber;
    const struct tree *tree;
    const struct shape *shape;
    struct rdmx_gaddr addr; /* where it has got to */
    struct node *node;      /* that node, in the first image */
    struct lock lock;
    /* For each level whose bit is set, a node that its parent may not know. */
    uint64_t orphan_levels;
    struct {
        uint64_t low;
        struct rdmx_gaddr addr;
    } orphans[MAX_LEVELS];
};

static inline void walk_init(struct walk *w, struct rdmx_ycsb_fiber *fiber)
{
    w->fiber = fiber;
    w->tree = fiber->job->state;
    w->shape = &w->tree->shape;
    w->orphan_levels = 0;
}

static inline struct image *walk_image(const struct walk *w, size_t index)
{
    return (struct image *)((char *)w->fiber->scratch + index * w->shape->image_bytes);
}

static inline struct record *walk_record(const struct walk *w, size_t index)
{
    return (struct record *)((char *)walk_image(w, w->tree->leaf_batch) +
                             index * record_slot_bytes(w->fiber->job->record_bytes));
}

static inline struct step root_step(const struct tree *tree)
{
    return (struct step){tree->root, UINT64_MAX, ROOT_LEVEL};
}

/* How many leaves @records in a row are likely to touch. There is at least one record. */
static inline uint64_t leaves_for(const struct shape *shape, uint64_t records)
{
    uint64_t usual = shape->capacity[0] * 2 / 3;

    return (records + usual - 2) / usual + 1;
}

/* Fetch the node of @level that covers @key. If @lock, it is locked unless this fails. */
int walk_to(struct walk *w, uint64_t key, unsigned level, bool lock);

/* Add an entry to the locked node, which may split. Returns 0, -ENOSPC or the worker's error. */
int walk_add(struct walk *w, uint64_t key, const void *payload);

/* Unlock the node, and publish its changes unless @rc is an error. Returns as lock_release(). */
int walk_commit(struct walk *w, int rc);

/* With no lock held, enter the nodes that this walk made or came across in their parents. */
int walk_adopt_orphans(struct walk *w);

int btree_scan(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count);

#endif
