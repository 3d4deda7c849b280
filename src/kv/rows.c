#include "kv/rows.h"

int rdmxi_rows_fetch(struct op *op, struct buffer *buffer, struct row *const *rows, size_t count)
{
    struct rdmx_gxfer reads[4 * MAX_BATCH];
    size_t total = 0, reading = 0;

    for (size_t i = 0; i < count; i++)
        total += align_up(rows[i]->fetched, RECORD_ALIGN);

    int rc = rdmxi_buffer_reserve(op, buffer, total);
    char *at = buffer->bytes;

    for (size_t i = 0; rc == 0 && total && i < count; i++) {
        struct row *row = rows[i];

        if (row->fetched) {
            row->record = (const struct record *)at;
            reads[reading++] =
                (struct rdmx_gxfer){at, ref_addr(row->entry->value), row->fetched, 0};
            at += align_up(row->fetched, RECORD_ALIGN);
        }
        if (reading == ARRAY_LEN(reads) || i + 1 == count) {
            rc = read_all(op->worker, reads, reading);
            reading = 0;
        }
    }
    return rc;
}

bool rdmxi_row_name(const struct rdmx_kv *kv, struct row *row)
{
    row->key.name = record_key(row->record);
    if (row->key.name.len > key_bytes_of(row->entry) - sizeof(struct record))
        return false;
    row->key.place = place_of(row->key.name);
    return rdmxi_long_field(kv, row->key.name) == row->entry->key;
}

/* There are a leaf's or two. */
void rdmxi_rows_sort(struct row **rows, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        struct row *row = rows[i];
        size_t at = i;

        for (; at && is_before(&row->key.place, &rows[at - 1]->key.place); at--)
            rows[at] = rows[at - 1];
        rows[at] = row;
    }
}
