#include "kv/pieces.h"

#include "kv/rows.h"

#define MAX_DRAWS 1000

/* Each memory node gets its turn, which is how a store spreads. */
static int add_piece(struct op *op, struct pieces *pieces, struct slice from)
{
    struct piece *piece = &pieces->each[pieces->count];
    size_t len = node_bytes(pieces->level);
    struct rdmx_gaddr addr;
    int rc = rdmx_worker_alloc(op->worker, RDMX_ANY_LIVE_NODE, RDMX_HOST, len,
                               min_u64(len, CACHE_LINE), &addr);

    if (rc == 0 && rdmx_gaddr_node(addr) >= MAX_SITES) {
        rdmx_worker_free(op->worker, addr, len);
        rc = rdmx_worker_alloc(op->worker, rdmx_gaddr_node(addr) % MAX_SITES, RDMX_HOST, len,
                               min_u64(len, CACHE_LINE), &addr);
    }
    if (rc != 0)
        return rc;
    piece->branch = (struct branch){from, {addr, kv_random(op->kv)}};
    pieces->count++;
    /* Now, while that memory node has room. A store that is being made has no charter yet. */
    return op->kv->root.addr.raw ? rdmxi_site_open(op->kv, op->worker, rdmx_gaddr_node(addr)) : 0;
}

static bool fill_leaf(struct leaf *leaf, uint64_t id, struct row *const *rows, size_t count)
{
    leaf->spare = 0;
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
static int add_leaf(struct op *op, struct pieces *pieces, struct slice from,
                    struct row *const *rows, size_t count, struct hold *hold)
{
    struct piece *piece = &pieces->each[pieces->count];
    int rc = add_piece(op, pieces, from);

    for (unsigned draws = 0;
         rc == 0 && !fill_leaf(&piece->image, piece->branch.child.id, rows, count); draws++) {
        piece->branch.child.id = kv_random(op->kv);
        if (draws == MAX_DRAWS)
            rc = fail(ENOSPC, "too many keys of the store \"%s\" have one hash", op->kv->name);
    }
    if (rc == 0)
        hold_write(hold, piece->branch.child.addr, &piece->image, sizeof(piece->image));
    return rc;
}

/* Returns how many there are. */
static int sort_rows(struct op *op, struct pieces *pieces, const struct leaf *leaves,
                     unsigned leaf_count, struct row *rows, struct row **order)
{
    size_t count = 0;

    for (unsigned i = 0; i < leaf_count * SLOTS; i++) {
        const struct entry *entry = &leaves[i / SLOTS].entries[i % SLOTS];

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

int rdmxi_make_leaves(struct op *op, struct pieces *pieces, const struct leaf *leaves,
                      unsigned count, struct hold *hold)
{
    struct row rows[2 * SLOTS], *order[2 * SLOTS] = {0};
    int rc = sort_rows(op, pieces, leaves, count, rows, order);

    if (rc < 0)
        return rc;

    size_t total = (size_t)rc, cut = total > LEAF_FILL ? total / 2 : total;

    while (cut < total && !is_before(&order[cut - 1]->key.place, &order[cut]->key.place))
        cut++;
    pieces->level = 0;
    rc = add_leaf(op, pieces, (struct slice){0}, order, cut, hold);
    if (rc < 0 || cut == total)
        return rc;

    /* As little as tells the two apart. */
    struct slice from = order[cut]->key.place.text;

    from.len = common_prefix(order[cut - 1]->key.place.text, from) + 1;
    if (from.len <= sizeof(pieces->spelt))
        from.bytes = memcpy(&pieces->spelt, from.bytes, from.len);
    return add_leaf(op, pieces, from, order + cut, total - cut, hold);
}

int rdmxi_write_index(struct op *op, struct buffer *buffer, struct rdmx_gaddr cell,
                      struct entry *entry, unsigned level, const struct branch *branches,
                      unsigned count, struct hold *hold, uint64_t *allocated)
{
    size_t size = rdmxi_index_size(branches, count), len = record_bytes(0, size);
    int rc = rdmxi_buffer_reserve(op, buffer, len);
    struct record *record = buffer->bytes;

    if (rc == 0 && (!entry->value || ref_bytes(entry->value) < len)) {
        rc = rdmxi_record_alloc(op, cell, len + len / 2, 2, allocated);
        entry->value = *allocated;
    }
    if (rc != 0)
        return rc;
    entry_shape(entry, FORM_LONG, FORM_LONG, (uint16_t)(stamp_of(entry) + 1));
    *record = (struct record){0, (uint32_t)size};
    rdmxi_index_pack((struct index *)record->bytes, level, branches, count);
    hold_write(hold, index_addr(entry), record, record_seal(record, entry));
    return 0;
}

static int add_inner(struct op *op, struct pieces *pieces, const struct branch *branches,
                     unsigned count, struct hold *hold)
{
    struct piece *piece = &pieces->each[pieces->count];
    struct entry *entry = piece->image.entries;
    int rc = add_piece(op, pieces, branches->from);

    *entry = (struct entry){.key = piece->branch.child.id};
    if (rc == 0)
        rc = rdmxi_write_index(op, &piece->index, piece->branch.child.addr, entry, pieces->level,
                               branches, count, hold, &piece->ref);
    entry_seal(entry, entry->key);
    if (rc == 0)
        hold_write(hold, piece->branch.child.addr, &piece->image, CELL_BYTES);
    return rc;
}

int rdmxi_make_inner(struct op *op, struct pieces *pieces, unsigned level,
                     const struct branch *branches, unsigned count, struct hold *hold)
{
    unsigned cut = count > INNER_FILL ? count / 2 : count;

    pieces->level = level;

    int rc = add_inner(op, pieces, branches, cut, hold);

    return rc < 0 || cut == count ? rc : add_inner(op, pieces, branches + cut, count - cut, hold);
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
