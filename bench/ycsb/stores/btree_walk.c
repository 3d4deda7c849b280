/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finding, changing and splitting nodes, after Lehman and Yao. A walk holds one lock at a time.
 *
 * A split writes the new right node, and then publishes the old one with its lower fence and the
 * link. That is the whole split as far as any result goes. The entry in the parent only shortens
 * the way, so a splitter may die before it: the next writer to follow the link adds it.
 */
#include <errno.h>

#include "../random.h"
#include "btree.h"
#include "remote.h"

static struct rdmx_gxfer whole_image(const struct walk *w)
{
    return (struct rdmx_gxfer){walk_image(w, 0), w->addr, w->shape->image_bytes, 0};
}

static bool is_whole(struct walk *w)
{
    w->node = image_node(w->shape, walk_image(w, 0), w->addr);
    return w->node;
}

static int fetch(struct walk *w, uint64_t key)
{
    struct rdmx_gxfer read = whole_image(w);
    struct retry retry = {0};
    int rc;

    while ((rc = remote_read(w->fiber, read)) == 0 && !is_whole(w)) {
        rc = retry_read(w->fiber, &retry, key, walk_image(w, 0)->word);
        if (rc < 0)
            break;
    }
    return rc;
}

static int fetch_locked(struct walk *w, uint64_t key)
{
    int rc = lock_acquire(w->fiber, w->tree->locks, mix(w->addr.raw), whole_image(w), &w->lock);

    if (rc < 0 || is_whole(w))
        return rc;
    lock_release(w->fiber, &w->lock, report_damage(w->fiber->job, key));
    return -EBADMSG;
}

static void note_right_as_orphan(struct walk *w)
{
    const struct node *node = w->node;

    w->orphan_levels |= UINT64_C(1) << node->level;
    w->orphans[node->level].low = node->high + 1;
    w->orphans[node->level].addr = node->right;
}

int walk_to(struct walk *w, uint64_t key, unsigned level, bool lock)
{
    struct step step = root_step(w->tree);
    unsigned trusted = level + 1; /* the lowest level at which the cache is believed */

    for (;;) {
        bool guessed = cache_descend(w->tree->cache, key, trusted, &step);
        bool locked = lock && step.level == level;
        int rc;

        w->addr = step.addr;
        rc = locked ? fetch_locked(w, key) : fetch(w, key);
        if (rc < 0 || (w->node->level == level && key <= w->node->high && locked == lock))
            return rc;
        cache_put(w->tree->cache, w->addr, w->node);
        rc = locked ? lock_release(w->fiber, &w->lock, 0) : 0;
        if (rc < 0)
            return rc;

        step.level = w->node->level;
        if (key > w->node->high && guessed) {
            /* The links would get there too, but an old parent may be any distance away. */
            trusted = step.level + 2;
            step = root_step(w->tree);
        } else if (key > w->node->high) {
            note_right_as_orphan(w);
            step.addr = w->node->right;
        } else if (step.level > level) {
            step.addr = node_child(w->shape, w->node, key);
            step.level--;
        }
    }
}

/* Write the second image to @addr. */
static int create(struct walk *w, struct rdmx_gaddr addr)
{
    struct image *image = walk_image(w, 1);

    cache_put(w->tree->cache, addr, image_first(image));
    return remote_prepare(w->fiber, image_create(w->shape, image, addr));
}

/* Move the root's lower half to @left, and make the root the parent of both halves. */
static int deepen(struct walk *w, struct rdmx_gaddr left)
{
    struct node *half = image_first(walk_image(w, 1));
    struct node *root = w->node;

    memcpy(half, root, w->shape->copy_bytes);
    root->high = UINT64_MAX;
    root->right.raw = 0;
    root->count = 0;
    root->level++;
    node_add(w->shape, root, 0, &left);
    node_add(w->shape, root, half->high + 1, &half->right);
    return create(w, left);
}

static int split(struct walk *w, uint64_t key, const void *payload)
{
    struct rdmx_worker *worker = w->fiber->worker;
    struct node *upper = image_first(walk_image(w, 1));
    bool is_root = w->addr.raw == w->tree->root.raw;
    struct rdmx_gaddr left = {0};
    struct rdmx_gaddr right;
    int rc = remote_alloc(worker, RDMX_ANY_NODE, w->shape->image_bytes, &right);

    if (rc < 0)
        return rc;
    rc = is_root ? remote_alloc(worker, RDMX_ANY_NODE, w->shape->image_bytes, &left) : 0;
    if (rc < 0) {
        rdmx_worker_free(worker, right, w->shape->image_bytes);
        return rc;
    }
    node_split(w->shape, w->node, upper, right);
    node_add(w->shape, key < upper->low ? w->node : upper, key, payload);
    rc = create(w, right);
    if (rc == 0 && is_root)
        return deepen(w, left);
    note_right_as_orphan(w);
    return rc;
}

int walk_add(struct walk *w, uint64_t key, const void *payload)
{
    if (node_is_full(w->shape, w->node))
        return split(w, key, payload);
    node_add(w->shape, w->node, key, payload);
    return 0;
}

int walk_commit(struct walk *w, int rc)
{
    struct rdmx_gxfer writes[2];

    if (rc == 0) {
        image_replace(w->shape, walk_image(w, 0), w->addr, writes);
        lock_write(&w->lock, writes[0]);
        lock_write(&w->lock, writes[1]);
    }
    rc = lock_release(w->fiber, &w->lock, rc);
    /* No sooner, or this process's other threads could reach nodes that the tree does not. */
    if (rc == 0)
        cache_put(w->tree->cache, w->addr, w->node);
    return rc;
}

static int adopt(struct walk *w, unsigned level)
{
    uint64_t low = w->orphans[level].low;
    size_t index;
    int rc = walk_to(w, low, level + 1, true);

    if (rc < 0)
        return rc;
    if (!node_find(w->shape, w->node, low, &index))
        return walk_commit(w, walk_add(w, low, &w->orphans[level].addr));
    cache_put(w->tree->cache, w->addr, w->node);
    return lock_release(w->fiber, &w->lock, 0);
}

int walk_adopt_orphans(struct walk *w)
{
    int rc = 0;

    /* Adopting finds or makes orphans only on higher levels. */
    while (rc == 0 && w->orphan_levels) {
        unsigned level = (unsigned)__builtin_ctzll(w->orphan_levels);

        w->orphan_levels &= w->orphan_levels - 1;
        rc = adopt(w, level);
    }
    /* The operation itself is done, and the link serves until there is room. */
    return rc == -ENOSPC ? 0 : rc;
}
