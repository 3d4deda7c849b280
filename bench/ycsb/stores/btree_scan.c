/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Scans: one batch of reads for the leaves that the cache predicts, and one for their records. The
 * fence keys say whether each leaf carries on where the last one ended. Each leaf is seen at one
 * moment, and the scan as a whole is no snapshot.
 */
#include <errno.h>

#include "../common.h"
#include "btree.h"
#include "remote.h"

struct scan {
    struct walk walk;
    uint64_t next; /* the lowest key that it has yet to look for */
    size_t left;   /* records to look for */
    bool at_end;   /* of the keys, so that next means nothing */
    struct retry retry;
    size_t queued; /* records that are found, and not yet read */
    struct wanted {
        uint64_t key;
        uint64_t ref;
        struct record_pool pool;
    } wanted[MAX_BATCH];
};

static bool has_enough(const struct scan *s)
{
    return s->left == 0 || s->at_end;
}

/* Go back to the queued record @index, which was replaced. Returns -ESTALE, or a real error. */
static int go_back(struct scan *s, size_t index, size_t count)
{
    const struct wanted *wanted = &s->wanted[index];
    int rc;

    if (index > 0)
        s->retry = (struct retry){0};
    s->next = wanted->key;
    s->left += count - index;
    s->at_end = false;
    rc = retry_read(s->walk.fiber, &s->retry, wanted->key, wanted->ref);
    return rc < 0 ? rc : -ESTALE;
}

static int deliver_queued(struct scan *s)
{
    struct rdmx_ycsb_fiber *fiber = s->walk.fiber;
    struct rdmx_gxfer reads[MAX_BATCH];
    size_t count = s->queued;
    int rc;

    s->queued = 0;
    for (size_t i = 0; i < count; i++)
        reads[i] = record_fetch(s->wanted[i].pool, walk_record(&s->walk, i), s->wanted[i].ref);
    rc = count ? remote_read_many(fiber, reads, count) : 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        const struct record *record = reads[i].local;

        if (!record_valid(s->wanted[i].pool, record, s->wanted[i].ref, s->wanted[i].key))
            return go_back(s, i, count);
        fiber->found(fiber, record->key, record->data, record->len);
    }
    return rc;
}

/* Take what is wanted of a leaf that covers s->next. */
static int take(struct scan *s, struct node *leaf)
{
    const struct walk *w = &s->walk;
    size_t index;

    for (node_find(w->shape, leaf, s->next, &index); index < leaf->count && s->left; index++) {
        const union value *value = node_payload(w->shape, leaf, index);
        uint64_t key = node_key(w->shape, leaf, index);
        int rc;

        s->left--;
        if (w->tree->inlined) {
            w->fiber->found(w->fiber, key, value->here.data, value->here.len);
            continue;
        }
        s->wanted[s->queued++] =
            (struct wanted){key, value->away.ref, record_pool(w->fiber->job, value->away.node)};
        rc = s->queued == w->tree->record_batch ? deliver_queued(s) : 0;
        if (rc < 0)
            return rc;
    }
    s->at_end = leaf->high == UINT64_MAX;
    s->next = leaf->high + 1;
    return 0;
}

/* The reads of the next leaves, as far as they are likely to be needed and the cache knows them. */
static size_t predict(const struct scan *s, struct rdmx_gxfer *reads)
{
    const struct walk *w = &s->walk;
    size_t most = min_u64(leaves_for(w->shape, s->left), w->tree->leaf_batch);
    uint64_t key = s->next;
    size_t count = 0;

    while (count < most) {
        struct step step = root_step(w->tree);

        cache_descend(w->tree->cache, key, 1, &step);
        if (step.level != 0)
            break;
        reads[count] =
            (struct rdmx_gxfer){walk_image(w, count), step.addr, w->shape->image_bytes, 0};
        count++;
        if (step.high == UINT64_MAX)
            break;
        key = step.high + 1;
    }
    return count;
}

/* One leaf, found as a point read would, which also brings the cache up to date. */
static int take_by_walking(struct scan *s)
{
    int rc = walk_to(&s->walk, s->next, 0, false);

    return rc < 0 ? rc : take(s, s->walk.node);
}

static int take_batch(struct scan *s)
{
    struct rdmx_gxfer reads[MAX_BATCH];
    size_t count = predict(s, reads);
    int rc = count ? remote_read_many(s->walk.fiber, reads, count) : take_by_walking(s);

    for (size_t i = 0; rc == 0 && i < count && !has_enough(s); i++) {
        struct node *leaf = image_node(s->walk.shape, reads[i].local, reads[i].remote);

        if (!leaf || leaf->low > s->next || leaf->high < s->next)
            return take_by_walking(s);
        rc = take(s, leaf);
    }
    return rc;
}

int btree_scan(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count)
{
    struct scan s;

    /* Field by field, since its arrays are large and need no clearing. */
    walk_init(&s.walk, fiber);
    s.next = key;
    s.left = count;
    s.at_end = false;
    s.retry = (struct retry){0};
    s.queued = 0;
    while (!has_enough(&s)) {
        int rc = take_batch(&s);

        if (rc == 0 && has_enough(&s))
            rc = deliver_queued(&s);
        if (rc < 0 && rc != -ESTALE)
            return rc;
    }
    return 0;
}
