/* Scans: a batch of leaves in one round trip, and their records in another. */
#include <limits.h>
#include <stdlib.h>

#include "kv/rows.h"

#define BATCH_LEAVES 27 /* which fill 16 KiB */
#define USUAL_COUNT  13 /* of a leaf that has no hint */

/* Longer records are read one by one. A long key's may prove to be out of range. */
#define LONG_KEYS_RECORD_BYTES  ((size_t)4 << 10)
#define SHORT_KEYS_RECORD_BYTES ((size_t)64 << 10)
#define BATCH_RECORD_BYTES      ((size_t)256 << 10)

/* A leaf counts only for the range that its parent gave it, although that may have grown. */
struct page {
    struct leaf leaf;
    struct spot spot;
    bool is_hinted;
    bool is_last;
    struct place end;
    size_t first_row;
    size_t row_count;
};

struct batch {
    struct buffer buffer; /* of the pages */
    struct page *pages;
    unsigned count;
    unsigned room;
    struct row *rows; /* while they are being given; the next is behind them */
    struct row **order;
    struct bound bound;
    uint8_t ends[2 * RDMX_KV_MAX_KEY_BYTES];
    uint8_t from[RDMX_KV_MAX_KEY_BYTES];
};

struct scan {
    struct op op;
    struct batch *batch;
    struct place from;
    size_t left; /* 0 once it has ended */
    int given;
    int (*found)(void *arg, const void *key, size_t key_len, const void *value, size_t len);
    void *arg;
};

static void end_at_bound(struct page *page, const struct bound *bound)
{
    page->is_last = !bound->is_set;
    page->end = place_of((struct slice){bound->bytes, bound->is_set ? bound->len : 0});
}

/* Choose as many of one parent's leaves as are likely to be needed. */
static int plan(struct scan *scan, struct rdmx_gxfer *reads)
{
    struct batch *batch = scan->batch;
    size_t expected = 0, used = 0;
    struct visit visit;
    const struct place from = scan->from;
    int rc = rdmxi_descend(&scan->op, &from, 0, &batch->bound, &visit);

    if (rc != 0)
        return rc;

    const struct index *index = visit.parent->index;
    unsigned position = scan->op.spot.position;
    bool starts_within = !slice_equals(index_separator(index, position), from.text);

    for (batch->count = 0; position < index->count && expected < scan->left &&
                           batch->count < batch->room && used <= RDMX_KV_MAX_KEY_BYTES;
         position++) {
        struct page *page = &batch->pages[batch->count];
        int count = hint_count(&visit.parent->hints[position]);

        page->spot = (struct spot){index->children[position], scan->op.spot.parent, position};
        page->is_hinted = count >= 0;
        expected += (size_t)(count >= 0 ? count : USUAL_COUNT) >> (starts_within && !batch->count);
        reads[batch->count++] =
            (struct rdmx_gxfer){&page->leaf, page->spot.node.addr, sizeof(page->leaf), 0};
        if (position + 1 == index->count) {
            end_at_bound(page, &batch->bound);
            /* The bound may be from before the parent took over a dropped neighbour's keys. */
            if (batch->count > 1 && !page->is_last && !is_before(&page[-1].end, &page->end))
                batch->count--;
            break;
        }

        struct slice end = index_separator(index, position + 1);

        page->is_last = false;
        page->end =
            place_of((struct slice){memcpy(batch->ends + used, end.bytes, end.len), end.len});
        used += end.len;
    }
    cache_leave(visit.visit);
    return 0;
}

/* Fill the batch with the leaves up to the first that is in doubt, or else with that one alone. */
static int read_pages(struct scan *scan)
{
    struct op *op = &scan->op;
    struct batch *batch = scan->batch;
    struct rdmx_gxfer reads[BATCH_LEAVES];
    unsigned sound = 0;
    int rc = op->attempts ? 0 : plan(scan, reads);

    if (rc == 0 && !op->attempts)
        rc = rdmxi_gate_read(&op->desk->gate, op->worker, reads, batch->count);
    for (; rc == 0 && !op->attempts && sound < batch->count; sound++) {
        struct page *page = &batch->pages[sound];

        if (rdmxi_entries_check(page->leaf.entries, 0, SLOTS, page->spot.node.id) != NODE_LIVE) {
            op->fresh = 1;
            break;
        }
        if (!page->is_hinted)
            rdmxi_learn(op, &page->spot, page->leaf.entries, 0, SLOTS);
    }
    batch->count = sound ? sound : 1;
    if (sound || (rc != 0 && !is_down(rc)))
        return rc;
    rc = rdmxi_read_leaf(op, &scan->from, false, &batch->bound);
    if (rc == 0) {
        batch->pages->leaf = op->kit->leaf;
        batch->pages->spot = op->spot;
        end_at_bound(batch->pages, &batch->bound);
    }
    return rc;
}

HOT_INLINE bool is_within(const struct row *row, const struct place *from, const struct page *page)
{
    return !is_before(&row->key.place, from) &&
           (page->is_last || is_before(&row->key.place, &page->end));
}

/* List a page's rows, and say how much to fetch of each. Returns whether they are in order. */
static bool list_rows(struct scan *scan, struct page *page, const struct place *from, size_t wanted,
                      size_t *bytes)
{
    struct row *row = &scan->batch->rows[page->first_row];
    struct row **order = &scan->batch->order[page->first_row];
    bool is_known = true;
    size_t count = 0;

    for (const struct entry *entry = page->leaf.entries; entry < page->leaf.entries + SLOTS;
         entry++) {
        if (is_empty(entry))
            continue;

        bool has_place = row_init(scan->op.kv, row, entry);

        is_known &= has_place;
        if (!has_place || is_within(row, from, page))
            order[count++] = row++;
    }
    if (is_known)
        rdmxi_rows_sort(order, count);
    for (size_t i = 0; i < (is_known ? min_u64(count, wanted) : count); i++) {
        const struct entry *entry = order[i]->entry;

        if (value_form(entry) != FORM_LONG)
            continue;

        size_t len = ref_bytes(entry->value);

        if (key_form(entry) == FORM_LONG)
            order[i]->fetched = len <= LONG_KEYS_RECORD_BYTES ? len : key_bytes_of(entry);
        else
            order[i]->fetched = len <= SHORT_KEYS_RECORD_BYTES ? len : 0;
        *bytes += order[i]->fetched;
    }
    page->row_count = count;
    return is_known;
}

/* Cut the batch down to the pages that are needed, and fetch their records. */
static int read_rows(struct scan *scan, bool *is_sorted)
{
    struct batch *batch = scan->batch;
    const struct place *from = &scan->from;
    size_t rows = 0, certain = 0, bytes = 0;
    unsigned count = 0;

    *is_sorted = true;
    for (; count < batch->count && certain < scan->left && bytes < BATCH_RECORD_BYTES; count++) {
        struct page *page = &batch->pages[count];

        page->first_row = rows;
        *is_sorted &= list_rows(scan, page, from, scan->left - certain, &bytes);
        rows += page->row_count;
        certain += *is_sorted || count ? page->row_count : 0;
        from = &page->end;
    }
    batch->count = count;
    return bytes ? rdmxi_rows_fetch(&scan->op, &scan->op.record, batch->order, rows) : 0;
}

/* Returns false if a record has gone with the only copy of its key. */
static bool name_rows(struct scan *scan, struct page *page)
{
    struct row **order = &scan->batch->order[page->first_row];
    size_t kept = 0;

    for (size_t i = 0; i < page->row_count; i++) {
        if (key_form(order[i]->entry) == FORM_LONG && !rdmxi_row_name(scan->op.kv, order[i]))
            return false;
        if (is_within(order[i], &scan->from, page))
            order[kept++] = order[i];
    }
    page->row_count = kept;
    rdmxi_rows_sort(order, kept);
    return true;
}

HOT_INLINE int give(struct scan *scan, const struct row *row, struct slice value)
{
    int rc = scan->found(scan->arg, row->key.name.bytes, row->key.name.len, value.bytes, value.len);

    scan->given++;
    scan->left = rc ? 0 : scan->left - 1;
    return rc < 0 ? rc : 0;
}

/* For a record that was too long for the batch, or has been replaced. */
static NOINLINE int look_up_and_give(struct scan *scan, const struct row *row)
{
    struct slice value;
    struct op op;
    int rc = op_begin(&op, scan->op.kv, scan->op.worker);

    if (rc != 0)
        return rc;
    rc = row->fetched == ref_bytes(row->entry->value)
             ? AGAIN
             : rdmxi_record_read(&op, &op.record, ref_addr(row->entry->value), row->entry);
    if (rc == 0)
        value = record_value(op.record.bytes);
    else if (rc == AGAIN)
        rc = rdmxi_look_up(&op, &row->key, SIZE_MAX, &value);
    return op_end(&op, rc == 0 ? give(scan, row, value) : rc == -ENOENT ? 0 : rc);
}

static int give_page(struct scan *scan, const struct page *page)
{
    struct row *const *order = &scan->batch->order[page->first_row];
    int rc = 0;

    for (size_t i = 0; rc == 0 && scan->left && i < page->row_count; i++) {
        const struct row *row = order[i];

        /* It was deleted and put in another slot while the leaf was being read. */
        if (i && !is_before(&order[i - 1]->key.place, &row->key.place))
            continue;
        if (value_form(row->entry) != FORM_LONG)
            rc = give(scan, row, short_value(row->entry));
        else if (row->fetched == ref_bytes(row->entry->value) &&
                 record_is_for(row->record, row->entry))
            rc = give(scan, row, record_value(row->record));
        else
            rc = look_up_and_give(scan, row);
    }
    scan->left = page->is_last ? 0 : scan->left;
    slice_copy(scan->batch->from, page->end.text);
    scan->from = (struct place){{scan->batch->from, page->end.text.len}, page->end.head};
    return rc;
}

static int give_batch(struct scan *scan)
{
    struct op *op = &scan->op;
    bool is_sorted = true;
    int rc = end_reading(op, &op->hold, read_rows(scan, &is_sorted));

    /* The leaves that were read ahead may never be needed. */
    if (is_down(rc) && scan->batch->count > 1)
        return rdmxi_op_retry(op);
    for (unsigned i = 0; rc == 0 && scan->left && i < scan->batch->count; i++) {
        struct page *page = &scan->batch->pages[i];

        if (!is_sorted && !name_rows(scan, page))
            return rdmxi_op_doubt(op, 0, page->spot.node.id);
        op->attempts = 0;
        rc = give_page(scan, page);
    }
    return rc;
}

static int scan_batch(struct scan *scan)
{
    struct batch *batch = scan->batch;
    int rc = read_pages(scan);

    if (rc != 0)
        return rc;

    size_t rows = (size_t)batch->count * SLOTS;

    batch->rows = malloc(rows * (sizeof(struct row) + sizeof(struct row *)));
    if (!batch->rows)
        return end_reading(&scan->op, &scan->op.hold, fail_memory());
    batch->order = (struct row **)(batch->rows + rows);
    rc = give_batch(scan);
    free(batch->rows);
    return rc;
}

int rdmx_kv_scan(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                 size_t count,
                 int (*found)(void *arg, const void *key, size_t key_len, const void *value,
                              size_t len),
                 void *arg)
{
    struct batch batch;
    struct scan scan;
    struct key start;
    int rc = found ? op_begin(&scan.op, kv, worker) : fail_null();

    if (rc != 0)
        return rc;
    batch.buffer = (struct buffer){0};
    batch.room = (unsigned)min_u64(count / (USUAL_COUNT - 3) + 2, BATCH_LEAVES);
    if (kv->is_hashed)
        rc = fail(EOPNOTSUPP, "\"%s\" is a hash table, which has no order; use a tree", kv->name);
    if (rc == 0)
        rc = key_make(kv, &start, key, key_len);
    if (rc == 0)
        rc = rdmxi_buffer_reserve(&scan.op, &batch.buffer, batch.room * sizeof(struct page));
    if (rc != 0)
        return op_end(&scan.op, rc);
    batch.pages = batch.buffer.bytes;
    scan.batch = &batch;
    scan.left = min_u64(count, INT_MAX);
    scan.given = 0;
    scan.found = found;
    scan.arg = arg;
    slice_copy(scan.batch->from, start.name);
    scan.from = place_of((struct slice){scan.batch->from, key_len});
    while (rc >= 0 && scan.left)
        rc = scan_batch(&scan);
    buffer_close(&scan.op, &batch.buffer);
    if (rc < 0 && scan.left) /* and so not the error of @found */
        rc = with_cause(worker, rc);
    return op_end(&scan.op, rc < 0 ? rc : scan.given);
}
