/* A leaf's entries with their keys, to be put in order for a scan or a split. */
#ifndef RDMX_KV_ROWS_H
#define RDMX_KV_ROWS_H

#include "kv/op.h"

struct row {
    const struct entry *entry;
    struct key key;
    size_t fetched; /* bytes of its record, at the next */
    const struct record *record;
};

static inline size_t key_bytes_of(const struct entry *entry)
{
    return min_u64(ref_bytes(entry->value), sizeof(struct record) + RDMX_KV_MAX_KEY_BYTES);
}

/* Returns whether its place is known, which for a tree's long key takes the record. */
HOT_INLINE bool row_init(const struct rdmx_kv *kv, struct row *row, const struct entry *entry)
{
    row->entry = entry;
    row->fetched = 0;
    row->key.field = entry->key;
    row->key.spelt = htobe64(entry->key);
    row->key.name = (struct slice){(const uint8_t *)&row->key.spelt, key_form(entry)};
    row->key.place = (struct place){row->key.name, entry->key};
    if (kv->is_hashed)
        key_place(kv, &row->key);
    return kv->is_hashed || key_form(entry) != FORM_LONG;
}

/* Read into @buffer as much of each row's record as it has for fetched. */
int rdmxi_rows_fetch(struct op *op, struct buffer *buffer, struct row *const *rows, size_t count);

/* Give a row its long key from what was fetched. Returns false if that is another record by now. */
bool rdmxi_row_name(const struct rdmx_kv *kv, struct row *row);

void rdmxi_rows_sort(struct row **rows, size_t count);

#endif
