#include "kv/pieces.h"

#include "kv/rows.h"

#define MAX_DRAWS 1000

/* Each memory node gets its turn, which is how a store spreads. */
static int add_piece(struct op *op, struct pieces *pieces)
{
    struct piece *piece = &pieces->each[pieces->count];
    size_t len = node_bytes(pieces->level);
    struct rdmx_gaddr addr;
    int rc = rdmxi_alloc_anywhere(op, len, &addr);

    if (rc == 0 && site_of(addr) >= MAX_SITES) {
        rdmx_worker_free(op->worker, addr, len);
        rc = rdmx_worker_alloc(op->worker,
                               rdmx_gaddr_node(addr) - site_of(addr) / MAX_SITES * MAX_SITES,
                               RDMX_HOST, len, PAIR_BYTES, &addr);
    }
    if (rc != 0)
        return rc;
    piece->branch = (struct branch){.child = {addr, kv_random(op->kv)}};
    pieces->count++;
    /* Now, while that memory node has room. A store that is being made has no charter yet. */
    return op->kv->root.addr.raw ? rdmxi_site_open(op->kv, op->worker, rdmx_gaddr_node(addr)) : 0;
}

/* In random order, or ascending keys would leave all their nodes on every other memory node. */
static int add_pieces(struct op *op, struct pieces *pieces, unsigned level, bool two)
{
    struct branch *first = &pieces->each[0].branch, *second = &pieces->each[1].branch;

    pieces->level = level;

    int rc = add_piece(op, pieces);

    if (rc == 0 && two && (rc = add_piece(op, pieces)) == 0 && first->child.id & 1) {
        struct rdmx_gaddr addr = first->child.addr;

        first->child.addr = second->child.addr;
        second->child.addr = addr;
    }
    return rc;
}

static bool fill_leaf(struct leaf *leaf, uint64_t id, struct row *const *rows, size_t count)
{
    for (unsigned slot = 0; slot < SLOTS; slot++)
        leaf->entries[slot] = (struct entry){.word = empty_word(id)};
    for (size_t i = 0; i < count; i++) {
        int slot = rdmxi_leaf_room(leaf, id, rows[i]->entry->key);

        if (slot < 0)
            return false;
        leaf->entries[slot] = *rows[i]->entry;
        entry_seal(&leaf->entries[slot], id);
    }
    return true;
}

/* Windows depend on the id, so where keys crowd into one, another id spreads them. */
static int make_leaf(struct op *op, struct piece *piece, struct row *const *rows, size_t count,
                     struct hold *hold)
{
    for (unsigned draws = 0; !fill_leaf(&piece->image, piece->branch.child.id, rows, count);
         draws++) {
        if (draws == MAX_DRAWS)
            return fail(ENOSPC, "too many keys of the store \"%s\" have one hash", op->kv->name);
        piece->branch.child.id = kv_random(op->kv);
    }
    entries_depart(piece->image.entries, 0);
    hold_write(hold, piece->branch.child.addr, &piece->image, sizeof(piece->image));
    return 0;
}

/* Returns how many there are. */
static int sort_rows(struct op *op, struct pieces *pieces, const struct leaf *const *leaves,
                     unsigned leaf_count, struct row *rows, struct row **order)
{
    size_t count = 0;

    for (unsigned i = 0; i < leaf_count * SLOTS; i++) {
        const struct entry *entry = &leaves[i / SLOTS]->entries[i % SLOTS];

        if (is_empty(entry))
            continue;
        if (!row_init(op->kv, &rows[count], entry))
            rows[count].fetched = key_bytes_of(entry);
        order[count] = &rows[count];
        count++;
    }

    int rc = rdmxi_rows_fetch(op, &pieces->keys, order, count);

    for (size_t i = 0; rc == 0 && i < count; i++)
        if (rows[i].fetched && !rdmxi_row_name(op->kv, &rows[i]))
            rc = rdmxi_damaged(op);
    if (rc == 0)
        rdmxi_rows_sort(order, count);
    return rc < 0 ? rc : (int)count;
}

int rdmxi_make_leaves(struct op *op, struct pieces *pieces, const struct leaf *const *leaves,
                      unsigned count, struct hold *hold)
{
    struct row rows[2 * SLOTS], *order[2 * SLOTS] = {0};
    int rc = sort_rows(op, pieces, leaves, count, rows, order);

    if (rc < 0)
        return rc;

    size_t total = (size_t)rc, cut = total > LEAF_FILL ? total / 2 : total;

    while (cut < total && !is_before(&order[cut - 1]->key.place, &order[cut]->key.place))
        cut++;
    rc = add_pieces(op, pieces, 0, cut < total);
    if (rc == 0)
        rc = make_leaf(op, &pieces->each[0], order, cut, hold);
    if (rc < 0 || cut == total)
        return rc;

    /* As little as tells the two apart. */
    struct slice from = order[cut]->key.place.text;

    from.len = common_prefix(order[cut - 1]->key.place.text, from) + 1;
    if (from.len <= sizeof(pieces->spelt))
        from.bytes = memcpy(&pieces->spelt, from.bytes, from.len);
    pieces->each[1].branch.from = from;
    return make_leaf(op, &pieces->each[1], order + cut, total - cut, hold);
}

int rdmxi_write_index(struct op *op, struct buffer *buffer, struct rdmx_gaddr cell,
                      struct entry *entry, unsigned level, const struct branch *branches,
                      unsigned count, struct hold *hold, uint64_t *allocated)
{
    size_t size = rdmxi_index_size(branches, count), len = record_bytes(0, size);
    int rc = rdmxi_buffer_reserve(op, buffer, len);
    struct record *record = buffer->bytes;
    /* A lock on one group can be lost, and then nothing keeps a write from another. */
    bool is_unguarded =
        is_on_group(cell) && rdmx_gaddr_node(ref_addr(entry->value)) != rdmx_gaddr_node(cell);

    if (rc == 0 && (!entry->value || ref_bytes(entry->value) < len || is_unguarded)) {
        rc = rdmxi_record_alloc(op, cell, len + len / 2, 2, allocated);
        entry->value = *allocated;
    }
    if (rc != 0)
        return rc;
    entry_shape(entry, FORM_LONG, FORM_INDEX, stamp_of(entry) + 1);
    record_start(record, 0, size);
    rdmxi_index_pack((struct index *)record->bytes, level, branches, count);
    hold_write(hold, index_addr(entry), record, record_seal(record, entry));
    return 0;
}

static int make_inner(struct op *op, struct piece *piece, unsigned level,
                      const struct branch *branches, unsigned count, struct hold *hold)
{
    struct entry *cell = piece->image.entries;

    piece->branch.from = branches->from;
    *cell = (struct entry){.key = piece->branch.child.id};

    int rc = rdmxi_write_index(op, &piece->index, piece->branch.child.addr, cell, level, branches,
                               count, hold, &piece->ref);

    entry_seal(cell, cell->key);
    hold_write(hold, piece->branch.child.addr, cell, sizeof(*cell));
    return rc;
}

int rdmxi_make_inner(struct op *op, struct pieces *pieces, unsigned level,
                     const struct branch *branches, unsigned count, struct hold *hold)
{
    unsigned cut = count > INNER_FILL ? count / 2 : count;
    int rc = add_pieces(op, pieces, level, cut < count);

    if (rc == 0)
        rc = make_inner(op, &pieces->each[0], level, branches, cut, hold);
    if (rc == 0 && cut < count)
        rc = make_inner(op, &pieces->each[1], level, branches + cut, count - cut, hold);
    return rc;
}

void rdmxi_pieces_close(struct op *op, struct pieces *pieces, bool are_kept)
{
    for (struct piece *piece = pieces->each; piece < pieces->each + pieces->count; piece++) {
        if (!are_kept)
            rdmx_worker_free(op->worker, piece->branch.child.addr, node_bytes(pieces->level));
        if (!are_kept && piece->ref)
            rdmxi_record_free(op, piece->ref, 2);
        buffer_close(op, &piece->index);
    }
    buffer_close(op, &pieces->keys);
}
