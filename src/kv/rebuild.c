/*
 * Splitting, merging and dropping nodes. With a node and its parent locked, new nodes are written,
 * the old are frozen, and the parent's word publishes the change. Until then nothing has changed,
 * so whoever finds a node left frozen only has to thaw it.
 */
#include "kv/pieces.h"

#define SPARSE_CHILDREN 8 /* an inner node with fewer is merged */

/* A neighbour's lock is out of order: its holder may be waiting for the parent's. */
#define NEIGHBOUR_US 1000

struct old {
    struct child node;
    struct hold *hold;
    struct leaf image;
    struct buffer index;
};

/* In registered memory. */
struct rebuild {
    struct op *op;
    const struct place *place;
    enum aim aim;
    unsigned level; /* of the old nodes */
    struct old own;
    struct rebuild *only_child; /* which is dropped with it */
    uint64_t doubted_parent;    /* of the latest attempt */
    bool is_parent_sparse;

    /* Zeroed for each attempt. */
    struct attempt {
        struct child parent;
        struct hold hold;
        struct entry cell;
        struct buffer index;
        struct buffer new_index;
        uint64_t new_ref;
        unsigned count; /* of its branches */
        unsigned first; /* the old nodes' position among those */
        unsigned old_count;
        struct old *old[2];
        struct old neighbour;
        struct hold neighbours_hold;
        struct pieces pieces;
        bool is_published;
    } at;

    struct branch branches[MAX_CHILDREN + 1];
    struct branch below[2 * MAX_CHILDREN];
};

static const struct index *index_in(const struct buffer *buffer)
{
    return (const struct index *)((const struct record *)buffer->bytes)->bytes;
}

static struct copy *remember(const struct op *op, const struct entry *cell,
                             const struct buffer *index)
{
    return rdmxi_copies_put(&op->kv->cache, cell, record_value(index->bytes));
}

/* Get the index of a @cell that is locked, from the cache if that has it. */
static int load_index(struct op *op, const struct entry *cell, struct buffer *index)
{
    int rc = rdmxi_buffer_reserve(op, index, ref_bytes(cell->value));

    if (rc != 0)
        return rc;

    atomic_uint *visit = cache_visit(&op->kv->cache, op->desk->stripe);
    const struct copy *copy = cache_find_current(&op->kv->cache, cell);

    if (copy)
        memcpy(((struct record *)index->bytes)->bytes, copy->index, copy->index_bytes);
    cache_leave(visit);
    if (copy)
        return 0;
    rc = rdmxi_record_read(op, index, index_addr(cell), cell);
    if (rc != 0)
        return rc == AGAIN ? rdmxi_damaged(op) : rc;
    visit = cache_visit(&op->kv->cache, op->desk->stripe);
    remember(op, cell, index);
    cache_leave(visit);
    return 0;
}

/* Unlock an old node, whose image is of no more use as a leaf's. */
static int unlock_as(struct rebuild *r, struct old *old, bool frozen)
{
    struct entry *entries = old->image.entries;

    for (unsigned slot = 0; slot < slots_at(r->level); slot++)
        entries[slot].word = (entries[slot].word & ~FROZEN) | frozen;
    entries_depart(entries, r->level);
    hold_write(old->hold, old->node.addr, entries, node_bytes(r->level));
    return rdmxi_unlock(r->op, old->hold, 0);
}

static int make_pieces(struct rebuild *r)
{
    struct attempt *at = &r->at;
    const struct leaf *leaves[2];
    unsigned count = 0;
    int rc = 0;

    for (unsigned i = 0; rc == 0 && i < at->old_count; i++) {
        struct old *old = at->old[i];
        struct branch *first = &r->below[count];

        leaves[i] = &old->image;
        if (r->level && (rc = load_index(r->op, old->image.entries, &old->index)) == 0)
            count += rdmxi_index_unpack(index_in(&old->index), first);
        first->from = r->branches[at->first + i].from;
    }
    if (r->level == 0)
        return rdmxi_make_leaves(r->op, &at->pieces, leaves, at->old_count, &at->hold);
    return rc < 0 ? rc : rdmxi_make_inner(r->op, &at->pieces, r->level, r->below, count, &at->hold);
}

static void remember_pieces(struct rebuild *r)
{
    struct attempt *at = &r->at;
    atomic_uint *visit = cache_visit(&r->op->kv->cache, r->op->desk->stripe);
    struct copy *copy = remember(r->op, &at->cell, &at->new_index);

    for (unsigned i = 0; i < at->pieces.count; i++) {
        struct piece *piece = &at->pieces.each[i];
        struct entry *entries = piece->image.entries;

        entries_arrive(entries, 0, slots_at(at->pieces.level));
        if (at->pieces.level)
            remember(r->op, entries, &piece->index);
        else if (copy)
            rdmxi_hint_learn(&copy->hints[at->first + i], piece->branch.child.id, entries, 0,
                             SLOTS);
    }
    cache_leave(visit);
}

/* A group may repeat a release, by when others may have changed the nodes that it published. */
static int write_pieces_ahead(struct op *op, struct hold *hold)
{
    unsigned count = hold->node >= RDMX_FIRST_GROUP ? hold->count : 0;

    hold->count -= count;
    return count ? rdmxi_write_ahead(op, hold->writes, count) : 0;
}

static void free_old(const struct rebuild *r, const struct old *old)
{
    rdmx_worker_recycle(r->op->worker, old->node.addr, node_bytes(r->level));
    if (r->level)
        rdmxi_record_free(r->op, old->image.entries->value, 2);
}

/*
 * A failover has cut off the parent's release. No id comes twice, so an old node or a piece among
 * the parent's children shows how that ended. Returns 0 if it was published, or else -ECONNRESET.
 */
static COLD int settle(struct rebuild *r)
{
    struct attempt *at = &r->at;
    struct op *op = r->op;
    struct entry *cell = &op->kit->cell;

    if (rdmx_worker_read(op->worker, cell, at->parent.addr, sizeof(*cell), 0, RDMX_WAIT) < 0 ||
        !is_whole(cell, at->parent.id) || !is_cell_of(cell, at->parent.id) ||
        rdmxi_record_read(op, &at->index, index_addr(cell), cell) != 0)
        return -ECONNRESET;

    const struct index *index = index_in(&at->index);

    for (const struct child *child = index->children; child < index->children + index->count;
         child++) {
        if (child->id == r->own.node.id)
            at->hold.in_doubt = false;
        for (unsigned i = 0; i < at->pieces.count; i++)
            if (child->id == at->pieces.each[i].branch.child.id)
                return 0;
    }
    return -ECONNRESET;
}

/* Put the pieces in the place of @replaced branches, in a parent of @level, and unlock all. */
static int publish(struct rebuild *r, unsigned replaced, unsigned level)
{
    struct attempt *at = &r->at;
    struct op *op = r->op;
    struct branch *first = &r->branches[at->first];
    struct entry entry = at->cell;
    uint64_t old_ref = entry.value;

    at->pieces.each->branch.from = first->from;
    memmove(first + at->pieces.count, first + replaced,
            (at->count - at->first - replaced) * sizeof(*first));
    for (unsigned i = 0; i < at->pieces.count; i++)
        first[i] = at->pieces.each[i].branch;
    at->count += at->pieces.count - replaced;

    int rc = write_pieces_ahead(op, &at->hold);

    if (rc == 0)
        rc = rdmxi_write_index(op, &at->new_index, at->parent.addr, &entry, level, r->branches,
                               at->count, &at->hold, &at->new_ref);
    if (rc == 0)
        rc = rdmxi_write_elsewhere(op, &at->hold);
    for (struct rebuild *child = r->only_child; rc == 0 && child; child = child->only_child)
        rc = unlock_as(child, &child->own, true);
    for (unsigned i = 0; rc == 0 && i < at->old_count; i++)
        rc = unlock_as(r, at->old[i], true);
    if (rc != 0)
        return rc;
    rdmxi_hold_entry(&at->hold, at->parent, 0, &at->cell, &entry);
    rc = rdmxi_unlock(op, &at->hold, 0);
    if (rc == -ECONNRESET && at->hold.in_doubt)
        rc = settle(r);
    at->is_published = rc == 0 || at->hold.in_doubt;
    if (rc != 0)
        return rc;
    remember_pieces(r);
    if (at->new_ref)
        rdmxi_record_free(op, old_ref, 2);
    for (unsigned i = 0; i < at->old_count; i++)
        free_old(r, at->old[i]);
    for (struct rebuild *child = r->only_child; child; child = child->only_child)
        free_old(child, &child->own);
    return 0;
}

/* The root is never replaced, so it moves its children down a level. */
static int grow_root(struct rebuild *r)
{
    struct attempt *at = &r->at;
    int rc = rdmxi_make_inner(r->op, &at->pieces, r->level + 1, r->branches, at->count, &at->hold);

    return rc < 0 ? rc : publish(r, at->count, r->level + 2);
}

static int add_neighbour(struct rebuild *r)
{
    struct attempt *at = &r->at;
    struct old *neighbour = &at->neighbour;
    bool is_last = at->first + 1 == at->count;

    at->first -= is_last;
    at->old[is_last] = &r->own;
    at->old[!is_last] = neighbour;
    at->old_count = 2;
    neighbour->node = r->branches[at->first + !is_last].child;
    neighbour->hold = &at->neighbours_hold;
    neighbour->hold->timeout_us = NEIGHBOUR_US;

    int rc = rdmxi_lock(r->op, neighbour->hold, neighbour->node, r->level, neighbour->image.entries,
                        0, slots_at(r->level));

    return rc == NODE_TORN ? rdmxi_damaged(r->op) : rc < 0 ? rc : 0;
}

static int replace(struct rebuild *r, unsigned position)
{
    struct attempt *at = &r->at;

    at->first = position;
    at->old[at->old_count++] = &r->own;

    int rc = r->aim == AIM_MERGE ? add_neighbour(r) : 0;

    if (rc == 0 && r->aim != AIM_DROP)
        rc = make_pieces(r);
    return rc < 0 ? rc : publish(r, at->old_count, r->level + 1);
}

/* NOLINTBEGIN(misc-no-recursion): once for each level */

static int rebuild(struct op *op, const struct place *place, unsigned level, struct child node,
                   struct hold *hold, enum aim aim, struct rebuild *only_child);

static int rebuild_parent(struct rebuild *r, enum aim aim)
{
    int rc = rdmxi_rebuild(r->op, r->place, r->level + 1, r->at.parent, &r->at.hold, aim);

    return rc < 0 ? rc : AGAIN;
}

/* With the parent locked, and its index loaded. */
static int work(struct rebuild *r)
{
    struct attempt *at = &r->at;
    const struct index *index = index_in(&at->index);
    bool is_root = at->parent.id == r->op->kv->root.id;

    if (index->level != r->level + 1)
        return AGAIN;

    unsigned position = rdmxi_index_find(index, r->place->text, 0, index->count - 1);
    int rc = 0;

    at->count = rdmxi_index_unpack(index, r->branches);
    if (r->branches[position].child.id != r->own.node.id)
        return 0;
    if (r->aim == AIM_THAW)
        return unlock_as(r, &r->own, false);
    if (r->aim == AIM_SPLIT && at->count == MAX_CHILDREN) {
        rc = is_root ? grow_root(r) : rebuild_parent(r, AIM_SPLIT);
        return rc < 0 ? rc : AGAIN;
    }
    if (r->aim == AIM_DROP && at->count == 1 && !is_root)
        return rebuild(r->op, r->place, r->level + 1, at->parent, &at->hold, AIM_DROP, r);
    if (r->aim == AIM_SPLIT || at->count > 1)
        rc = replace(r, position);
    r->is_parent_sparse = r->aim != AIM_SPLIT && !is_root && at->count < SPARSE_CHILDREN;
    return rc;
}

static int lock_parent(struct rebuild *r)
{
    struct attempt *at = &r->at;
    struct op *op = r->op;
    struct visit visit;
    int rc = rdmxi_descend(op, r->place, r->level, NULL, &visit);

    if (rc != 0)
        return rc;
    cache_leave(visit.visit);
    at->parent = op->spot.parent;
    rc = rdmxi_lock(op, &at->hold, at->parent, r->level + 1, &at->cell, 0, 1);
    if (is_down(rc) && r->doubted_parent != at->parent.id)
        rc = NODE_TORN;
    if (rc < 0 || (rc == NODE_LIVE && is_cell_of(&at->cell, at->parent.id)))
        return rc;
    op->fresh = r->level + 2;
    if (rc == NODE_FROZEN && r->doubted_parent == at->parent.id)
        return rebuild_parent(r, AIM_THAW);
    r->doubted_parent = at->parent.id;
    return AGAIN;
}

static int attempt(struct rebuild *r)
{
    struct attempt *at = memset(&r->at, 0, sizeof(r->at));
    struct op *op = r->op;
    int rc = lock_parent(r);

    if (rc == 0)
        rc = load_index(op, &at->cell, &at->index);
    if (rc == 0)
        rc = work(r);
    rc = rdmxi_unlock(op, &at->neighbours_hold, rc);
    rc = rdmxi_unlock(op, &at->hold, rc);
    if (!at->is_published && at->new_ref)
        rdmxi_record_free(op, at->new_ref, 2);
    rdmxi_pieces_close(op, &at->pieces, at->is_published);
    buffer_close(op, &at->index);
    buffer_close(op, &at->new_index);
    buffer_close(op, &at->neighbour.index);
    buffer_close(op, &r->own.index);
    return rc == AGAIN ? rdmxi_op_retry(op) : rc;
}

/* Lock the node unless that has been done, and read it. Returns AGAIN if there is work to do. */
static int read_own(struct rebuild *r)
{
    struct old *own = &r->own;
    struct entry *entries = own->image.entries;
    unsigned slots = slots_at(r->level);
    int rc;

    if (!own->hold->locks)
        rc = rdmxi_lock(r->op, own->hold, own->node, r->level, entries, 0, slots);
    else if ((rc = rdmx_worker_read(r->op->worker, entries, own->node.addr, node_bytes(r->level), 0,
                                    RDMX_WAIT)) == 0)
        rc = (int)rdmxi_entries_check(entries, 0, slots, own->node.id);
    if (rc == NODE_TORN && r->aim == AIM_SPLIT)
        return rdmxi_damaged(r->op);
    if (rc < 0 || rc == NODE_TORN)
        return rc < 0 ? rc : 0;
    return r->aim == AIM_DROP && !r->level && rdmxi_leaf_count(&own->image) ? 0 : AGAIN;
}

static int rebuild(struct op *op, const struct place *place, unsigned level, struct child node,
                   struct hold *hold, enum aim aim, struct rebuild *only_child)
{
    struct buffer memory = {0};
    int rc = rdmxi_buffer_reserve(op, &memory, sizeof(struct rebuild));

    if (rc != 0)
        return rdmxi_unlock(op, hold, rc);

    struct rebuild *r = memset(memory.bytes, 0, offsetof(struct rebuild, at));

    r->op = op;
    r->place = place;
    r->aim = aim;
    r->level = level;
    r->own.node = node;
    r->own.hold = hold;
    r->only_child = only_child;
    for (rc = read_own(r); rc == AGAIN;)
        rc = attempt(r);
    rc = rdmxi_unlock(op, hold, rc);
    hold->in_doubt = false; /* being frozen or not changes nothing */
    if (rc == 0 && r->is_parent_sparse)
        rdmxi_rebuild(op, place, level + 1, r->at.parent, &r->at.hold, AIM_MERGE);
    buffer_close(op, &memory);
    return rc;
}

int rdmxi_rebuild(struct op *op, const struct place *place, unsigned level, struct child node,
                  struct hold *hold, enum aim aim)
{
    return rebuild(op, place, level, node, hold, aim, NULL);
}

/* NOLINTEND(misc-no-recursion) */
