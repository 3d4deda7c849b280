/* Reading keys: at a glance by their entries or windows, and else by their whole leaves. */
#include "kv/op.h"

#define BATCH_RECORD_BYTES ((size_t)1 << 20)

HOT_INLINE int aim(struct op *op, const struct key *key, struct glance *glance,
                   struct entry *entries, struct rdmx_gxfer *read)
{
    int rc = aim_glance(op, key, glance);

    if (unlikely(rc != 0))
        return rc;
    /* The check of a lone entry covers the key that we know, so the pair is enough. */
    entries->key = key->field;
    *read =
        glance->count == 1
            ? (struct rdmx_gxfer){entries, pair_addr(op->spot.node, glance->first), PAIR_BYTES, 0}
            : (struct rdmx_gxfer){entries, entry_addr(op->spot.node, glance->first),
                                  glance->count * sizeof(*entries), 0};
    return 0;
}

/* Returns 0 with the key's entry, -ENOENT, or AGAIN if it takes the whole leaf to tell. */
HOT_INLINE int judge(struct op *op, const struct key *key, const struct spot *spot,
                     const struct glance *glance, struct entry *entries, const struct entry **found)
{
    const struct entry *entry = entries, *end = entries + glance->count;

    if (glance->count > 1) {
        entries_arrive(entries, glance->first, glance->count);
        rdmxi_learn(op, spot, entries, glance->first, glance->count);
    }
    if (unlikely(entries->word & FROZEN)) {
        op->fresh = 1;
        return AGAIN;
    }
    for (; entry < end; entry++) {
        if (likely(may_be_for(entry, key))) {
            *found = entry;
            return likely(matches_lot(entry, glance->lot) && !(entry->word & FROZEN)) ? 0 : AGAIN;
        }
    }
    for (entry = entries; entry < end; entry++)
        if (entry->word & FROZEN || !is_whole(entry, spot->node.id))
            return AGAIN;
    return glance->count == WINDOW ? no_such_key() : AGAIN;
}

/* Returns 0, AGAIN, or -ENOENT if the entry is for another key with the same hash. */
HOT_INLINE int value_of(struct op *op, const struct key *key, const struct entry *entry,
                        struct slice *value)
{
    if (likely(value_form(entry) != FORM_LONG)) {
        *value = short_value(entry);
        return 0;
    }

    int rc = rdmxi_record_read(op, &op->record, ref_addr(entry->value), entry);

    if (rc != 0)
        return rc;
    assume(op->record.bytes);
    *value = record_value(op->record.bytes);
    return slice_equals(record_key(op->record.bytes), key->name) ? 0 : -ENOENT;
}

static NOINLINE int look_closely(struct op *op, const struct key *key, struct slice *value)
{
    const struct entry *entries = op->kit->leaf.entries;
    int rc;

    while ((rc = rdmxi_read_leaf(op, &key->place, false, NULL)) == 0) {
        rdmxi_learn(op, &op->spot, entries, 0, SLOTS);
        rc = -ENOENT;
        for (unsigned slot = 0; rc == -ENOENT && slot < SLOTS; slot++)
            if (may_be_for(&entries[slot], key))
                rc = value_of(op, key, &entries[slot], value);
        rc = end_reading(op, &op->hold, rc);
        if (rc != AGAIN || (rc = rdmxi_op_doubt(op, 0, op->spot.node.id)) != AGAIN)
            break;
    }
    return rc == -ENOENT ? no_such_key() : rc;
}

/* Returns whether the record of @entry is sure to hold more than @size, and then its @value's
 * length. */
static NOINLINE bool exceeds(struct op *op, const struct key *key, const struct entry *entry,
                             size_t size, struct slice *value)
{
    if (rdmxi_record_peek(op, &op->record, entry, key->name.len) != 0)
        return false;
    assume(op->record.bytes);
    *value = record_value(op->record.bytes);
    return value->len > size && slice_equals(record_key(op->record.bytes), key->name);
}

HOT_INLINE bool is_worth_measuring(const struct entry *entry, size_t size)
{
    return unlikely(value_form(entry) == FORM_LONG) && ref_bytes(entry->value) > WHOLE_BYTES &&
           ref_bytes(entry->value) / 2 > size;
}

/* Of a value that exceeds @size, the bytes may be missing. */
HOT_INLINE int look_up(struct op *op, const struct key *key, size_t size, struct slice *value)
{
    struct entry *entries = op->kit->leaf.entries;
    const struct entry *entry = NULL;
    struct glance glance;
    struct rdmx_gxfer read;
    int rc = aim(op, key, &glance, entries, &read);

    if (likely(rc == 0))
        rc = gate_read_one(&op->desk->gate, op->worker, &read);
    if (likely(rc == 0))
        rc = judge(op, key, &op->spot, &glance, entries, &entry);
    if (likely(rc == 0) && is_worth_measuring(entry, size) && exceeds(op, key, entry, size, value))
        return 0;
    if (likely(rc == 0) && (rc = value_of(op, key, entry, value)) == -ENOENT)
        rc = AGAIN;
    return unlikely(rc != 0) && (rc == AGAIN || is_down(rc)) ? look_closely(op, key, value) : rc;
}

int rdmxi_look_up(struct op *op, const struct key *key, size_t size, struct slice *value)
{
    return look_up(op, key, size, value);
}

HOT_INLINE int copy_value(struct slice value, void *to, size_t size)
{
    if (unlikely(!to))
        return (int)value.len;
    if (unlikely(value.len > size))
        return fail(EMSGSIZE, "the value has %zu bytes, and the buffer only %zu", value.len, size);
    if (likely(value.len == SHORT_BYTES))
        memcpy(to, value.bytes, SHORT_BYTES);
    else
        slice_copy(to, value);
    return (int)value.len;
}

int rdmx_kv_get(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                void *value, size_t size)
{
    struct slice found = {0};
    struct key ours;
    struct op op;
    int rc = op_begin(&op, kv, worker);

    if (unlikely(rc != 0))
        return rc;
    rc = key_make(kv, &ours, key, key_len);
    if (likely(rc == 0))
        rc = look_up(&op, &ours, value ? size : 0, &found);
    return op_end(&op, likely(rc == 0) ? copy_value(found, value, size) : with_cause(worker, rc));
}

/* ---- Batches ---- */

struct errand {
    struct rdmx_kv_item *item;
    struct key key;
    struct spot spot;
    struct glance glance;
    const struct entry *entry; /* if its record is yet to be read */
    bool is_done;
    struct entry entries[WINDOW];
};

static void finish(struct errand *errand, int rc, struct slice value)
{
    struct rdmx_kv_item *item = errand->item;

    item->result = rc == 0 ? copy_value(value, item->value, item->size) : rc;
    errand->is_done = true;
}

static size_t room_of(const struct errand *errand)
{
    return errand->item->value ? errand->item->size : 0;
}

/* As many as fit in one buffer. Returns AGAIN until there are none. */
static int read_records(struct op *op, struct errand *errands, unsigned count)
{
    struct rdmx_gxfer reads[MAX_BATCH];
    struct errand *readers[MAX_BATCH];
    unsigned reading = 0;
    size_t total = 0;

    for (struct errand *errand = errands; errand < errands + count; errand++) {
        if (!errand->entry ||
            (reading && total + ref_bytes(errand->entry->value) > BATCH_RECORD_BYTES))
            continue;
        readers[reading] = errand;
        reads[reading] = (struct rdmx_gxfer){NULL, ref_addr(errand->entry->value),
                                             ref_bytes(errand->entry->value), 0};
        total += reads[reading++].len;
    }

    int rc = rdmxi_buffer_reserve(op, &op->record, total);

    for (unsigned i = 0; rc == 0 && i < reading; i++)
        reads[i].local = i ? (char *)reads[i - 1].local + reads[i - 1].len : op->record.bytes;
    if (rc == 0)
        rc = read_all(op->worker, reads, reading);
    for (unsigned i = 0; rc == 0 && i < reading; i++) {
        if (record_is_for(reads[i].local, readers[i]->entry) &&
            slice_equals(record_key(reads[i].local), readers[i]->key.name))
            finish(readers[i], 0, record_value(reads[i].local));
        readers[i]->entry = NULL;
    }
    return rc == 0 && reading ? AGAIN : rc;
}

/* Read the entries in one round trip and the records in another, and the stragglers one by one. */
static int run_errands(struct op *op, struct errand *errands, unsigned count)
{
    struct rdmx_gxfer reads[MAX_BATCH];
    struct slice value = {0};
    int rc = 0;

    for (unsigned i = 0; rc == 0 && i < count; i++) {
        op->attempts = 0;
        rc = aim(op, &errands[i].key, &errands[i].glance, errands[i].entries, &reads[i]);
        errands[i].spot = op->spot;
    }
    if (rc == 0)
        rc = rdmxi_gate_read(&op->desk->gate, op->worker, reads, count);
    for (struct errand *errand = errands; rc == 0 && errand < errands + count; errand++) {
        const struct entry *entry = NULL;
        int found =
            judge(op, &errand->key, &errand->spot, &errand->glance, errand->entries, &entry);

        if (found == 0 && value_form(entry) == FORM_LONG)
            errand->entry = is_worth_measuring(entry, room_of(errand)) ? NULL : entry;
        else if (found != AGAIN)
            finish(errand, found, found == 0 ? short_value(entry) : value);
    }
    for (rc = rc == 0 ? AGAIN : rc; rc == AGAIN;)
        rc = read_records(op, errands, count);
    rc = is_down(rc) ? 0 : rc;
    for (struct errand *errand = errands; rc == 0 && errand < errands + count; errand++) {
        if (errand->is_done)
            continue;
        op->attempts = 0;
        rc = rdmxi_look_up(op, &errand->key, room_of(errand), &value);
        finish(errand, rc, value);
        rc = rc == -ENOENT ? 0 : rc;
    }
    return with_cause(op->worker, rc);
}

static int get_items(struct op *op, struct errand *errands, struct rdmx_kv_item *items,
                     size_t count)
{
    unsigned ready = 0;
    int rc = 0;

    for (struct rdmx_kv_item *item = items; rc == 0 && item < items + count; item++) {
        struct errand *errand = &errands[ready];

        errand->item = item;
        errand->entry = NULL;
        errand->is_done = false;
        rc = key_make(op->kv, &errand->key, item->key, item->key_len);
        item->result = rc == 0 ? item->result : rc;
        ready += rc == 0;
        rc = rc == -EMSGSIZE ? 0 : rc;
        if (rc == 0 && ready && (ready == MAX_BATCH || item + 1 == items + count)) {
            rc = run_errands(op, errands, ready);
            ready = 0;
        }
    }
    return rc;
}

int rdmx_kv_get_many(struct rdmx_kv *kv, struct rdmx_worker *worker, struct rdmx_kv_item *items,
                     size_t count)
{
    struct buffer errands = {0};
    struct op op;
    int rc = items || !count ? op_begin(&op, kv, worker) : fail_null();

    if (rc != 0)
        return rc;
    for (size_t i = 0; i < count; i++)
        items[i].result = -ECANCELED;
    rc = rdmxi_buffer_reserve(&op, &errands, min_u64(count, MAX_BATCH) * sizeof(struct errand));
    if (rc == 0 && count)
        rc = get_items(&op, errands.bytes, items, count);
    buffer_close(&op, &errands);
    return op_end(&op, rc);
}
