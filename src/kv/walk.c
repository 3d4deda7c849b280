/* Walking down from the root, by the cache as far as that serves. */
#include "kv/op.h"

/* Fetch a cell, and its index unless the cache has that. Returns 0 with a visit begun, or AGAIN. */
static int fetch_copy(struct op *op, struct child node, unsigned level, struct visit *visit,
                      bool *is_frozen)
{
    struct cache *cache = &op->kv->cache;
    struct entry *cell = &op->kit->cell;
    struct buffer index = {0};
    struct hold hold = {0};
    int rc;

    if (rdmxi_op_insists(op, level, node.id))
        rc = rdmxi_lock(op, &hold, node, level, cell, 0, 1);
    else if ((rc = rdmx_worker_read(op->worker, cell, node.addr, sizeof(*cell), 0, RDMX_WAIT)) == 0)
        rc = (int)rdmxi_entries_check(cell, 0, 1, node.id);
    if (rc < 0 || rc == NODE_TORN || !is_cell_of(cell, node.id)) {
        rc = end_reading(op, &hold, rc < 0 ? rc : AGAIN);
        assume(rc != 0);
        return rc;
    }

    const struct entry entry = *cell;

    *is_frozen = rc == NODE_FROZEN;
    if (!hold.locks) {
        visit->visit = cache_visit(cache, op->desk->stripe);
        visit->parent = cache_find_current(cache, &entry);
        if (visit->parent)
            return 0;
        cache_leave(visit->visit);
    }
    rc = end_reading(op, &hold, rdmxi_record_read(op, &index, index_addr(&entry), &entry));
    if (rc == 0) {
        visit->visit = cache_visit(cache, op->desk->stripe);
        visit->parent = rdmxi_copies_put(cache, &entry, record_value(index.bytes));
        if (!visit->parent) {
            cache_leave(visit->visit);
            rc = fail_memory();
        }
    }
    buffer_close(op, &index);
    return rc;
}

static void set_bound(struct bound *bound, const struct index *index, unsigned position)
{
    if (position + 1 == index->count)
        return;

    struct slice next = index_separator(index, position + 1);

    bound->is_set = true;
    bound->len = next.len;
    slice_copy(bound->bytes, next);
}

/*
 * Fetch @node during a walk, whose visit ends if this fails. @is_current says whether its parent
 * was read during the walk and is known not to have been replaced by then; afterwards, whether it
 * is.
 */
static NOINLINE int fetch_step(struct op *op, struct child node, unsigned level,
                               struct visit *visit, bool *is_current)
{
    bool is_frozen = false;

    cache_leave(visit->visit);

    int rc = fetch_copy(op, node, level, visit, &is_frozen);

    if (rc == 0 && (!is_frozen || *is_current || level > op->fresh)) {
        *is_current |= !is_frozen;
        return 0;
    }
    if (rc == 0)
        cache_leave(visit->visit);
    if (is_down(rc) && !*is_current)
        rc = AGAIN;
    if (level != ROOT_LEVEL)
        op->fresh = max_u32(op->fresh, level + 1);
    if (rc >= 0)
        rc = rc == AGAIN ? rdmxi_op_doubt(op, level, node.id) : rdmxi_op_retry(op);
    assume(rc != 0);
    return rc;
}

HOT_INLINE int descend_once(struct op *op, const struct place *place, unsigned wanted,
                            struct bound *bound, struct visit *visit)
{
    const struct child *node = &op->kv->root;
    unsigned level = ROOT_LEVEL;
    bool is_current = true;

    if (bound)
        bound->is_set = false;
    visit->visit = cache_visit(&op->kv->cache, op->desk->stripe);
    for (;;) {
        struct copy *copy = cache_find(&op->kv->cache, node->id);

        op->spot.parent = *node;
        if (likely(copy && copy->level > max_u32(op->fresh, wanted))) {
            is_current = false;
        } else {
            bool known = is_current;
            int rc = fetch_step(op, *node, level, visit, &known);

            if (rc != 0)
                return rc;
            copy = visit->parent;
            is_current = known;
        }

        unsigned position = copy_find(copy, place);

        node = &copy->index->children[position];
        level = copy->level - 1;
        if (level == wanted) {
            op->spot.node = *node;
            op->spot.position = position;
            op->fresh = 0;
            visit->parent = copy;
            return 0;
        }
        if (bound)
            set_bound(bound, copy->index, position);
    }
}

int rdmxi_descend(struct op *op, const struct place *place, unsigned level, struct bound *bound,
                  struct visit *visit)
{
    int rc;

    while ((rc = descend_once(op, place, level, bound, visit)) == AGAIN)
        continue;
    return rc;
}

void rdmxi_learn(const struct op *op, const struct spot *spot, const struct entry *entries,
                 unsigned first, unsigned count)
{
    atomic_uint *visit = cache_visit(&op->kv->cache, op->desk->stripe);
    struct copy *parent = cache_find(&op->kv->cache, spot->parent.id);

    if (parent && spot->position < parent->index->count &&
        parent->index->children[spot->position].id == spot->node.id)
        rdmxi_hint_learn(&parent->hints[spot->position], spot->node.id, entries, first, count);
    cache_leave(visit);
}

static int fetch_leaf(struct op *op, bool to_change)
{
    struct child leaf = op->spot.node;
    struct leaf *image = &op->kit->leaf;

    if (to_change || rdmxi_op_insists(op, 0, leaf.id))
        return rdmxi_lock(op, &op->hold, leaf, 0, image->entries, 0, SLOTS);

    int rc = rdmx_worker_read(op->worker, image, leaf.addr, sizeof(*image), 0, RDMX_WAIT);

    return rc < 0 ? rc : (int)rdmxi_entries_check(image->entries, 0, SLOTS, leaf.id);
}

int rdmxi_read_leaf(struct op *op, const struct place *place, bool to_change, struct bound *bound)
{
    bool has_frozen = false;
    uint64_t id = 0;
    struct visit visit;
    int rc;

    while ((rc = rdmxi_descend(op, place, 0, bound, &visit)) == 0) {
        if (bound)
            set_bound(bound, visit.parent->index, op->spot.position);
        cache_leave(visit.visit);
        struct child leaf = op->spot.node;
        bool is_known = leaf.id == id, stays_frozen = has_frozen && is_known;

        if (stays_frozen && !to_change)
            break;
        id = leaf.id;
        rc = fetch_leaf(op, to_change);
        has_frozen = rc == NODE_FROZEN;
        if (is_down(rc) && !is_known) {
            op->fresh = 1;
            continue;
        }
        if (has_frozen && stays_frozen) {
            has_frozen = false;
            if ((rc = rdmxi_rebuild(op, place, 0, leaf, &op->hold, AIM_THAW)) < 0)
                break;
            continue;
        }
        if (rc <= NODE_LIVE)
            break;
        op->fresh = 1;
        rc = end_reading(op, &op->hold, AGAIN);
        if (rc == AGAIN)
            rc = has_frozen ? rdmxi_op_retry(op) : rdmxi_op_doubt(op, 0, id);
        if (rc < 0)
            break;
    }
    return rc;
}
