/*
 * Locking, fetching and storing pages. On a group a visit holds its locks on every copy before it
 * changes anything, and each copy unlocks a page only behind its bytes. So after any failover the
 * pages that it still holds are those that it has yet to store.
 */
#include "alloc/table.h"

#include "control/recovery.h"

#define LOCK_PATIENCE_US 100000
#define TOKEN_ID_SHIFT   48
#define LOCK_BYTES       offsetof(struct entry, stamp)
#define SUMMARY_BYTES    (sizeof(struct entry) - LOCK_BYTES)

static uint64_t entry_offset(uint64_t page)
{
    return TABLE_HEAD_BYTES + page * sizeof(struct entry);
}

static uint64_t map_offset(const struct table *table, const struct page *page)
{
    return entry_offset(pages_in(table->end)) + page->index * sizeof(page->map);
}

/* The lock word is left out, since a write is not atomic against another worker's CAS. */
static void request_page(struct visitor *visitor, enum rdmx_op op, struct page *page)
{
    table_request(visitor, op, &page->entry.stamp, entry_offset(page->index) + LOCK_BYTES,
                  SUMMARY_BYTES, 0);
    if (page->mapped)
        table_request(visitor, op, page->map, map_offset(visitor->table, page), sizeof(page->map),
                      0);
}

static void request_swap(struct visitor *visitor, struct page *page, uint64_t from, uint64_t to)
{
    table_request(visitor, RDMX_OP_CAS, &page->found, entry_offset(page->index), from, to);
}

static int with_head(struct visitor *visitor, int (*run)(struct visitor *))
{
    table_request(visitor, RDMX_OP_READ, &visitor->head, 0, sizeof(visitor->head), 0);

    int rc = run(visitor);

    if (rc == 0)
        visitor->table->head = visitor->head;
    return rc;
}

#define for_each_page(page, visitor)                                                               \
    for (struct page * (page) = (visitor)->pages;                                                  \
         (page) < (visitor)->pages + (visitor)->page_count; (page)++)

/* A token is a member's id, and a count of its visits. */
void rdmxi_visit_begin(struct visitor *visitor)
{
    visitor->page_count = 0;
    visitor->token = (uint64_t)visitor->worker->cluster->self.member.id << TOKEN_ID_SHIFT |
                     atomic_fetch_add(&visitor->visits->count, 1) % (UINT64_C(1) << TOKEN_ID_SHIFT);
}

static bool is_ripe(const struct table *table, const struct entry *entry)
{
    return entry->retired && entry->stamp < table->head.safe;
}

static bool is_abandoned(const struct visitor *visitor, uint64_t token)
{
    struct rdmx_cluster *cluster = visitor->worker->cluster;
    uint32_t node = visitor->table->node;

    return token == visitor->table->abandoned ||
           (rdmxi_losses(cluster) &&
            rdmxi_is_fenced(cluster, (uint32_t)(token >> TOKEN_ID_SHIFT), node) &&
            (!is_group(node) || rdmxi_losses_are_patched(cluster, node)));
}

static int fetch(struct visitor *visitor, int (*run)(struct visitor *))
{
    for_each_page(page, visitor)
        request_page(visitor, RDMX_OP_READ, page);
    return with_head(visitor, run);
}

int rdmxi_visit_fetch(struct visitor *visitor)
{
    return fetch(visitor, rdmxi_table_run);
}

/* ---- Locking ---- */

static int take_over(struct visitor *visitor, struct page *page)
{
    uint64_t former = page->found;

    page->mapped = page->inherited = true;
    request_swap(visitor, page, former, visitor->token);
    request_page(visitor, RDMX_OP_READ, page);

    int rc = with_head(visitor, rdmxi_table_try);

    page->held = rc == 0 && page->found == former;
    return rc;
}

/* Returns how many pages are not held. An attempt that was cut off may have locked some. */
static int lock_on_primary(struct visitor *visitor)
{
    struct table *table = visitor->table;
    int missed = 0;

    for_each_page(page, visitor)
        request_swap(visitor, page, 0, visitor->token);

    int rc = fetch(visitor, rdmxi_table_try);

    for_each_page(page, visitor) {
        page->changed = page->uncounted = false;
        page->held = rc == 0 && (!page->found || page->found == visitor->token);
        if (rc == 0 && !page->held && is_abandoned(visitor, page->found))
            rc = take_over(visitor, page);
        if (rc < 0)
            return rc;
        if (!page->held) {
            table->obstacle = page->found;
            missed++;
        } else if (page->inherited) {
            /* The former holder may have stored any part of what it meant to. */
            page->entry.blurred = true;
            page->entry.stamp = table->head.epoch;
            page_touch(page);
        } else if ((page->mapped || page->entry.whole) && is_ripe(table, &page->entry)) {
            rdmxi_page_ripen(page);
        }
        rdmxi_page_count(page);
    }
    return missed;
}

static int lock_on_backups(struct visitor *visitor)
{
    for_each_page(page, visitor)
        if (page->held)
            table_mirror(visitor, &visitor->token, entry_offset(page->index), LOCK_BYTES);

    int rc = rdmxi_table_mirror(visitor);

    if (rc == 0)
        rdmxi_write_end(visitor->worker, &visitor->write, true);
    return rc;
}

int rdmxi_visit_lock(struct visitor *visitor)
{
    uint64_t since_us = 0;
    int missed, rc;

    do {
        rc = missed = lock_on_primary(visitor);
        if (rc >= 0 && visitor->worker->ways)
            rc = lock_on_backups(visitor);
    } while (unlikely(rc < 0) && rdmxi_table_resumes(visitor, &rc, &since_us));
    return rc < 0 ? rc : missed;
}

/* ---- Storing ---- */

static int store_on_primary(struct visitor *visitor, bool unlock)
{
    for_each_page(page, visitor)
        if (page->changed)
            request_page(visitor, RDMX_OP_WRITE, page);
    for_each_page(page, visitor)
        if (unlock && page->held)
            request_swap(visitor, page, visitor->token, 0);
    return rdmxi_table_try(visitor);
}

static bool is_still_held(const struct visitor *visitor, const struct page *page)
{
    return page->held && page->found == visitor->token;
}

static int store_on_group(struct visitor *visitor, bool unlock, bool was_cut_off)
{
    for_each_page(page, visitor) {
        page->found = visitor->token;
        if (was_cut_off)
            request_swap(visitor, page, visitor->token, visitor->token);
    }

    int rc = rdmxi_table_try(visitor);

    if (rc < 0)
        return rc;
    for_each_page(page, visitor) {
        uint64_t offset = entry_offset(page->index);

        page->changed &= is_still_held(visitor, page);
        if (page->changed)
            table_mirror(visitor, &page->entry.stamp, offset + LOCK_BYTES, SUMMARY_BYTES);
        if (page->changed && page->mapped)
            table_mirror(visitor, page->map, map_offset(visitor->table, page), sizeof(page->map));
        if (unlock && is_still_held(visitor, page))
            table_mirror(visitor, &visitor->unlocked, offset, LOCK_BYTES);
    }
    rc = rdmxi_table_mirror(visitor);
    if (rc == 0)
        rc = store_on_primary(visitor, unlock);
    if (rc == 0)
        rdmxi_write_end(visitor->worker, &visitor->write, true);
    return rc;
}

int rdmxi_visit_store(struct visitor *visitor, bool unlock)
{
    uint64_t since_us = 0;

    for_each_page(page, visitor)
        rdmxi_page_count(page);

    int rc = visitor->worker->ways ? store_on_group(visitor, unlock, false)
                                   : store_on_primary(visitor, unlock);

    while (unlikely(rc < 0) && rdmxi_table_resumes(visitor, &rc, &since_us))
        rc = store_on_group(visitor, unlock, true);
    for_each_page(page, visitor)
        page->changed = false;
    return rc;
}

/* The pauses grow, so a holder that has lost its CPU costs us a few tries, and not thousands. */
bool rdmxi_visit_again(struct visitor *visitor, struct table *table, uint64_t *since_us)
{
    uint64_t now_us = rdmxi_now_us();

    if (!*since_us)
        *since_us = now_us;
    if (table->obstacle == table->overdue || now_us - *since_us >= LOCK_PATIENCE_US) {
        table->overdue = table->obstacle;
        return false;
    }

    struct waiter waiter = {.timeout_us = 1 + (now_us - *since_us) / 2};

    while (rdmxi_worker_pause(visitor->worker, &waiter))
        continue;
    return true;
}

/* ---- The window ---- */

/* A visit is all that an untidy page needs. */
static int tidy_window(struct visitor *visitor)
{
    struct table *table = visitor->table;

    for (uint64_t i = 0; i < visitor->window_count;) {
        rdmxi_visit_begin(visitor);
        for (; i < visitor->window_count && visitor->page_count < VISIT_PAGES; i++) {
            const struct entry *entry = &visitor->window[i];

            if (is_ripe(table, entry) || (entry->lock && is_abandoned(visitor, entry->lock)))
                visit_page(visitor, visitor->window_first + i);
            else if (entry->lock)
                table->obstacle = entry->lock;
        }

        int rc = visitor->page_count ? rdmxi_visit_lock(visitor) : 0;

        if (rc >= 0)
            rc = rdmxi_visit_store(visitor, true);
        if (rc < 0)
            return rc;
        for_each_page(page, visitor)
            if (page->held)
                visitor->window[page->index - visitor->window_first] = page->entry;
    }
    return 0;
}

int rdmxi_table_look(struct visitor *visitor, uint64_t page, struct entry *out)
{
    if (page - visitor->window_first >= visitor->window_count) {
        visitor->window_first = page;
        visitor->window_count = min_u64(WINDOW_PAGES, pages_in(visitor->table->end) - page);
        table_request(visitor, RDMX_OP_READ, visitor->window, entry_offset(page),
                      visitor->window_count * sizeof(*out), 0);

        int rc = with_head(visitor, rdmxi_table_run);

        if (rc == 0)
            rc = tidy_window(visitor);
        if (rc < 0)
            return rc;
    }
    *out = visitor->window[page - visitor->window_first];
    return 0;
}
