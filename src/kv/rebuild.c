/*
 * Splitting, merging and dropping nodes. Under the parent's lock, the old nodes are frozen, new
 * ones are written, and the parent's word publishes them. Until then nothing has changed, so
 * whoever finds nodes left frozen only has to thaw them.
 */
#include "kv/pieces.h"

#define SPARSE_CHILDREN 8 /* an inner node with fewer is merged */

/* In registered memory. */
struct rebuild {
    struct op *op;
    unsigned level; /* of the old nodes */
    struct child parent;
    struct hold hold;
    struct entry cell; /* the parent's */
    struct buffer index;
    struct buffer new_index;
    uint64_t new_ref;
    unsigned count;

    unsigned first; /* the old nodes' position */
    unsigned frozen;
    struct child old[2];
    struct leaf images[2];
    struct buffer indexes[2];
    struct pieces pieces;

    struct branch branches[MAX_CHILDREN + 1];
    struct leaf written;
    struct branch below[2 * MAX_CHILDREN];
};

/* What the parent needs, first if the attempt returned AGAIN, and otherwise afterwards. */
struct sequel {
    bool is_needed;
    enum aim aim;
    uint64_t id;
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

/* Get the index of a @cell that cannot change, from the cache if that has it. */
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

/* Freeze or thaw the old node @i. A leaf that is @to_drop is left alone unless it is empty. */
static int set_frozen(struct rebuild *r, unsigned i, bool frozen, bool to_drop)
{
    struct leaf *image = &r->images[i];
    struct hold hold;
    int rc = rdmxi_lock(r->op, &hold, r->old[i], r->level, image->entries, 0, slots_at(r->level));

    if (rc < 0 || rc == NODE_TORN)
        return rdmxi_unlock(r->op, &hold, rc < 0 ? rc : rdmxi_damaged(r->op));
    if (frozen ? !to_drop || rdmxi_leaf_count(image) == 0 : rc == NODE_FROZEN) {
        for (unsigned slot = 0; slot < slots_at(r->level); slot++) {
            r->written.entries[slot] = image->entries[slot];
            r->written.entries[slot].word = (image->entries[slot].word & ~FROZEN) | frozen;
        }
        entries_depart(r->written.entries, r->level);
        hold_write(&hold, r->old[i].addr, &r->written, node_bytes(r->level));
        r->frozen += frozen;
    }
    return rdmxi_unlock(r->op, &hold, 0);
}

static int make_pieces(struct rebuild *r)
{
    unsigned count = 0;
    int rc = 0;

    if (r->level == 0)
        return rdmxi_make_leaves(r->op, &r->pieces, r->images, r->frozen, &r->hold);
    for (unsigned i = 0; rc == 0 && i < r->frozen; i++) {
        struct branch *first = &r->below[count];

        rc = load_index(r->op, r->images[i].entries, &r->indexes[i]);
        if (rc == 0)
            count += rdmxi_index_unpack(index_in(&r->indexes[i]), first);
        first->from = r->branches[r->first + i].from;
    }
    return rc < 0 ? rc : rdmxi_make_inner(r->op, &r->pieces, r->level, r->below, count, &r->hold);
}

/* Put the pieces in the place of @replaced branches, in a parent of @level, and unlock that. */
static int publish(struct rebuild *r, unsigned replaced, unsigned level)
{
    struct op *op = r->op;
    struct pieces *pieces = &r->pieces;
    struct branch *first = &r->branches[r->first];
    struct entry entry = r->cell;
    uint64_t old_ref = entry.value;

    pieces->each->branch.from = first->from;
    memmove(first + pieces->count, first + replaced,
            (r->count - r->first - replaced) * sizeof(*first));
    for (unsigned i = 0; i < pieces->count; i++)
        first[i] = pieces->each[i].branch;
    r->count += pieces->count - replaced;

    int rc = rdmxi_write_index(op, &r->new_index, r->parent.addr, &entry, level, r->branches,
                               r->count, &r->hold, &r->new_ref);

    if (rc != 0)
        return rc;
    rdmxi_hold_entry(&r->hold, r->parent, 0, &r->cell, &entry);
    rc = rdmxi_unlock(op, &r->hold, 0);
    if (rc != 0)
        return rc;

    atomic_uint *visit = cache_visit(&op->kv->cache, op->desk->stripe);
    struct copy *copy = remember(op, &r->cell, &r->new_index);

    for (unsigned i = 0; i < pieces->count; i++) {
        struct piece *piece = &pieces->each[i];

        entries_arrive(piece->image.entries, 0, slots_at(pieces->level));
        if (pieces->level)
            remember(op, piece->image.entries, &piece->index);
        else if (copy)
            rdmxi_hint_learn(&copy->hints[r->first + i], piece->branch.child.id,
                             piece->image.entries, 0, SLOTS);
    }
    cache_leave(visit);
    if (r->new_ref)
        rdmxi_record_free(op, old_ref, 2);
    for (unsigned i = 0; i < r->frozen; i++) {
        rdmx_worker_free(op->worker, r->old[i].addr, node_bytes(r->level));
        if (r->level)
            rdmxi_record_free(op, r->images[i].entries->value, 2);
    }
    return 0;
}

/* The root is never replaced, so it moves its children down a level. */
static int grow_root(struct rebuild *r)
{
    int rc = rdmxi_make_inner(r->op, &r->pieces, r->level + 1, r->branches, r->count, &r->hold);

    return rc < 0 ? rc : publish(r, r->count, r->level + 2);
}

static int replace(struct rebuild *r, unsigned position, enum aim aim)
{
    unsigned count = aim == AIM_MERGE ? 2 : 1;
    int rc = 0;

    r->first = min_u32(position, r->count - count);
    for (unsigned i = 0; rc == 0 && i < count; i++) {
        r->old[i] = r->branches[r->first + i].child;
        rc = set_frozen(r, i, aim != AIM_THAW, aim == AIM_DROP);
    }
    if (rc < 0 || !r->frozen)
        return rc;
    if (aim != AIM_DROP)
        rc = make_pieces(r);
    if (rc == 0)
        rc = publish(r, count, r->level + 1);
    /* If even this fails, the next writer thaws them. */
    for (unsigned i = 0; rc < 0 && r->hold.locks && i < r->frozen; i++)
        set_frozen(r, i, false, false);
    return rc;
}

/* With the parent locked, and its index loaded. */
static int work(struct rebuild *r, const struct place *place, uint64_t id, enum aim aim,
                struct sequel *sequel)
{
    const struct index *index = index_in(&r->index);
    bool is_root = r->parent.id == r->op->kv->root.id;

    if (index->level != r->level + 1)
        return AGAIN;

    unsigned position = rdmxi_index_find(index, place->text, 0, index->count - 1);
    int rc = 0;

    r->count = rdmxi_index_unpack(index, r->branches);
    if (r->branches[position].child.id != id)
        return 0;
    if (aim == AIM_SPLIT && r->count == MAX_CHILDREN) {
        *sequel = (struct sequel){!is_root, AIM_SPLIT, r->parent.id};
        rc = is_root ? grow_root(r) : 0;
        return rc < 0 ? rc : AGAIN;
    }
    if (aim == AIM_SPLIT || aim == AIM_THAW)
        return replace(r, position, aim);
    if (r->count > 1)
        rc = replace(r, position, aim);
    *sequel = (struct sequel){!is_root && r->count < SPARSE_CHILDREN, AIM_MERGE, r->parent.id};
    return rc;
}

static int attempt(struct rebuild *r, const struct place *place, uint64_t id, enum aim aim,
                   struct sequel *sequel)
{
    struct op *op = r->op;
    struct visit visit;
    int rc = rdmxi_descend(op, place, r->level, NULL, &visit);

    if (rc != 0)
        return rc;
    cache_leave(visit.visit);
    r->parent = op->spot.parent;
    rc = rdmxi_lock(op, &r->hold, r->parent, r->level + 1, &r->cell, 0, 1);
    if (rc > NODE_LIVE || (rc == NODE_LIVE && !is_cell_of(&r->cell, r->parent.id))) {
        *sequel = (struct sequel){rc == NODE_FROZEN, AIM_THAW, r->parent.id};
        op->fresh = r->level + 2;
        rc = AGAIN;
    }
    if (rc == 0)
        rc = load_index(op, &r->cell, &r->index);
    if (rc == 0)
        rc = work(r, place, id, aim, sequel);

    bool are_kept = rc >= 0 || r->hold.in_doubt;

    rc = rdmxi_unlock(op, &r->hold, rc);
    if (!are_kept && r->new_ref)
        rdmxi_record_free(op, r->new_ref, 2);
    rdmxi_pieces_close(op, &r->pieces, are_kept);
    buffer_close(op, &r->index);
    buffer_close(op, &r->new_index);
    buffer_close(op, &r->indexes[0]);
    buffer_close(op, &r->indexes[1]);
    return rc;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each level */
int rdmxi_rebuild(struct op *op, const struct place *place, unsigned level, uint64_t id,
                  enum aim aim)
{
    struct buffer memory = {0};
    int rc = rdmxi_buffer_reserve(op, &memory, sizeof(struct rebuild));
    struct rebuild *r = memory.bytes;

    for (rc = rc == 0 ? AGAIN : rc; rc == AGAIN;) {
        struct sequel sequel = {0};

        memset(r, 0, offsetof(struct rebuild, branches));
        r->op = op;
        r->level = level;
        rc = attempt(r, place, id, aim, &sequel);
        if (rc >= 0 && sequel.is_needed) {
            int above = rdmxi_rebuild(op, place, level + 1, sequel.id, sequel.aim);

            rc = rc == AGAIN && above < 0 ? above : rc;
        }
        if (rc == AGAIN)
            rc = rdmxi_op_retry(op);
    }
    buffer_close(op, &memory);
    return rc;
}
