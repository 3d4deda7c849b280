/* Changing a table: claims, frees and retirements. */
#include "alloc/heap.h"

#include <inttypes.h>

#include "util/log.h"

#define FIRST_AHEAD_BYTES 1024

static uint64_t first_page(const struct deed *deed)
{
    return deed->start / PAGE_BYTES;
}

static uint64_t last_page(const struct deed *deed)
{
    return (deed->end - 1) / PAGE_BYTES;
}

/* ---- Large deeds ---- */

/* Turn to the next pages of @deed, from @page on. */
static void choose_pages(struct visitor *visitor, const struct deed *deed, uint64_t page, bool held)
{
    visitor->page_count = 0;
    for (; page <= last_page(deed) && visitor->page_count < VISIT_PAGES; page++) {
        struct page *copy = visit_page(visitor, page);

        copy->mapped = !deed_covers(deed, page);
        copy->held = held;
    }
}

/* They stay locked only if the verdict is DEED_DONE. */
static int lock_pages(struct visitor *visitor, const struct deed *deed, uint64_t page,
                      enum verdict *verdict)
{
    uint64_t since_us = 0;
    int rc;

    do {
        choose_pages(visitor, deed, page, false);
        rc = rdmxi_visit_lock(visitor);
        if (rc < 0)
            return rc;
        *verdict = rc ? DEED_BLOCKED : DEED_DONE;
        for (uint32_t i = 0; i < visitor->page_count; i++)
            if (visitor->pages[i].held && !rdmxi_page_allows(&visitor->pages[i], deed))
                *verdict = DEED_REFUSED;
        rc = rdmxi_visit_store(visitor, *verdict != DEED_DONE);
    } while (rc == 0 && *verdict == DEED_BLOCKED &&
             rdmxi_visit_again(visitor, visitor->table, &since_us));
    return rc;
}

/* Nothing changes before all its pages are locked and checked, so a death till then loses none. */
int rdmxi_heap_span(struct visitor *visitor, const struct deed *deed, enum verdict *verdict)
{
    uint64_t locked = first_page(deed);
    bool in_hand = last_page(deed) - first_page(deed) < VISIT_PAGES;
    int rc = 0;

    rdmxi_visit_begin(visitor);
    for (*verdict = DEED_DONE; *verdict == DEED_DONE && locked <= last_page(deed);) {
        rc = lock_pages(visitor, deed, locked, verdict);
        if (rc < 0)
            *verdict = DEED_BLOCKED;
        if (*verdict == DEED_DONE)
            locked += visitor->page_count;
    }
    for (uint64_t page = first_page(deed); rc == 0 && page < locked; page += VISIT_PAGES) {
        if (!in_hand)
            choose_pages(visitor, deed, page, true);
        if (!in_hand && *verdict == DEED_DONE && (rc = rdmxi_visit_fetch(visitor)) < 0)
            break;
        for (uint32_t i = 0; *verdict == DEED_DONE && i < visitor->page_count; i++)
            rdmxi_page_apply(&visitor->pages[i], deed, visitor->table->head.epoch);
        rc = rdmxi_visit_store(visitor, true);
    }
    return rc;
}

/* ---- Small deeds, whose pages are in the visit ---- */

static enum verdict do_small(struct visitor *visitor, const struct deed *deed)
{
    struct page *one = visit_page(visitor, first_page(deed));
    struct page *other = last_page(deed) == one->index ? one : visit_page(visitor, last_page(deed));

    if (!one->held || !other->held)
        return DEED_BLOCKED;
    if (!rdmxi_page_allows(one, deed) || (other != one && !rdmxi_page_allows(other, deed)))
        return DEED_REFUSED;
    rdmxi_page_apply(one, deed, visitor->table->head.epoch);
    if (other != one)
        rdmxi_page_apply(other, deed, visitor->table->head.epoch);
    return DEED_DONE;
}

/* The first place for @want that begins in @page. It may go on for @beyond bytes in the next. */
static bool find_place(const struct heap *heap, const struct page *page, uint64_t beyond,
                       struct want *want)
{
    const struct table *table = &heap->table;
    uint64_t base = page->index * PAGE_BYTES;
    uint32_t from, to = is_roomy(heap, &page->entry, want->len) ? 0 : GRAINS - page->entry.trail;

    while (page->held && !page->entry.whole && map_next_run(page->map, &from, &to)) {
        uint64_t start = base + (uint64_t)from * GRAIN_BYTES;
        uint64_t end = base + (uint64_t)to * GRAIN_BYTES + (to == GRAINS ? beyond : 0);

        want->offset = align_up(start > table->start ? start : table->start, want->align);
        if (want->offset < base + PAGE_BYTES &&
            want->offset + want->len <= min_u64(end, table->end))
            return true;
    }
    return false;
}

static struct page *after_rover(const struct heap *heap, struct visitor *visitor)
{
    bool exists = heap->rover + 1 < pages_in(heap->table.end);

    return exists ? visit_page(visitor, heap->rover + 1) : NULL;
}

/* The new stock may reach the table before the old cache has, so the two count together. */
static void restock(struct heap *heap, struct page *page, const struct deed *first, uint64_t align,
                    uint64_t cached)
{
    uint64_t most = heap->frees_too ? MAX_CACHED_BYTES / 2 : MAX_CACHED_BYTES;

    if (heap->frugal) {
        heap->frugal--;
        return;
    }
    heap->ahead = min_u64(heap->ahead ? 4 * heap->ahead : FIRST_AHEAD_BYTES, heap->most_ahead);
    heap->frees_too = false;
    most =
        min_u64(min_u64(most, heap->ahead), MAX_CACHED_BYTES - min_u64(cached, MAX_CACHED_BYTES));
    if (most && !heap->stock.exists)
        rdmxi_stock_fill(&heap->stock, page, first, align_up(first->end - first->start, align),
                         most, heap->table.end);
}

static void claim_at_rover(struct heap *heap, struct visitor *visitor, struct want *want,
                           uint64_t cached)
{
    struct page *page = visit_page(visitor, heap->rover), *next = after_rover(heap, visitor);
    bool has_next = next && next->held;

    rdmxi_page_count(page);
    if (has_next)
        rdmxi_page_count(next);
    if (!find_place(heap, page, has_next ? free_bytes(&next->entry, next->entry.lead) : 0, want)) {
        want->blocked = (!page->held || (next && !has_next)) && is_patient(heap, want);
        if (want->blocked || !has_next || !find_place(heap, next, 0, want))
            return;
    }

    struct deed deed = {want->offset, want->offset + want->len, DEED_CLAIM, false, false};

    want->met = do_small(visitor, &deed) == DEED_DONE;
    heap->rover = last_page(&deed);
    if (want->met)
        restock(heap, visit_page(visitor, heap->rover), &deed, want->align, cached);
}

/* ---- Settling ---- */

/* One pass over the pending deeds. Those before @kept stay, and those from @next on are to come. */
struct pass {
    size_t kept;
    size_t next;
    uint64_t refusals;
};

static void conclude(struct heap *heap, struct pass *pass, enum verdict verdict)
{
    struct deed deed = heap->pending[pass->next++];

    if (verdict == DEED_BLOCKED) {
        deed.from_stock = false;
        heap->pending[pass->kept++] = deed;
        return;
    }
    heap->pending_bytes -= deed.end - deed.start;
    if (verdict == DEED_REFUSED) {
        heap->refused = deed;
        heap->untold++;
        pass->refusals++;
        rdmxi_log(RDMX_LOG_ERROR,
                  "%" PRIu64 " bytes at offset %" PRIu64 " of node %u were freed, but were not "
                  "allocated",
                  deed.end - deed.start, deed.start, heap->table.node);
    }
}

static bool is_small_at(const struct heap *heap, size_t at)
{
    return at < heap->pending_count && !is_large(heap->pending[at].end - heap->pending[at].start);
}

/*
 * One visit, for the stock and as many small deeds as fit. If its store fails they count as done:
 * that may lose them, but never does one twice. A new stock is dropped for the same reason.
 */
static int settle_some(struct heap *heap, struct visitor *visitor, struct pass *pass,
                       struct want *want)
{
    uint64_t cached = cached_bytes(heap);
    size_t end = pass->next;
    struct page *stocked = NULL;

    rdmxi_visit_begin(visitor);
    if (heap->stock.exists)
        stocked = visit_page(visitor, heap->stock.base / PAGE_BYTES);
    for (; is_small_at(heap, end) && visitor->page_count + (want ? 4 : 2) <= VISIT_PAGES; end++) {
        visit_page(visitor, first_page(&heap->pending[end]));
        visit_page(visitor, last_page(&heap->pending[end]));
    }
    if (end < heap->pending_count)
        want = NULL;
    if (want) {
        visit_page(visitor, heap->rover);
        after_rover(heap, visitor);
    }

    int rc = visitor->page_count ? rdmxi_visit_lock(visitor) : 0;

    if (rc < 0)
        return rc;
    if (stocked && stocked->held)
        rdmxi_stock_return(&heap->stock, stocked);
    while (pass->next < end)
        conclude(heap, pass, do_small(visitor, &heap->pending[pass->next]));

    bool had_stock = heap->stock.exists;

    if (want)
        claim_at_rover(heap, visitor, want, cached);
    rc = rdmxi_visit_store(visitor, true);
    if (rc < 0 && !had_stock) {
        heap->stock.exists = false;
        heap->stock.spare_bytes = 0;
    }
    return rc;
}

static int settle_large(struct heap *heap, struct visitor *visitor, struct pass *pass)
{
    const struct deed *deed = &heap->pending[pass->next];
    enum verdict verdict;
    int rc = rdmxi_heap_span(visitor, deed, &verdict);

    heap->rover = min_u64(heap->rover, first_page(deed));
    conclude(heap, pass, verdict);
    return rc;
}

int rdmxi_heap_settle(struct heap *heap, struct visitor *visitor, struct want *want)
{
    struct pass pass = {0};
    int rc = 0;

    for (bool more = true; rc == 0 && more;) {
        rc = settle_some(heap, visitor, &pass, want);
        more = pass.next < heap->pending_count;
        if (rc == 0 && more && !is_small_at(heap, pass.next))
            rc = settle_large(heap, visitor, &pass);
    }
    while (pass.next < heap->pending_count)
        conclude(heap, &pass, DEED_BLOCKED);
    heap->pending_count = pass.kept;
    for (; rc == 0 && pass.refusals; pass.refusals--)
        rc = rdmxi_table_increment(visitor, offsetof(struct table_head, refusals),
                                   &heap->table.head.refusals);
    return rc;
}

int rdmxi_heap_flush(struct heap *heap, struct visitor *visitor)
{
    uint64_t since_us = 0;
    int rc;

    do
        rc = rdmxi_heap_settle(heap, visitor, NULL);
    while (rc == 0 && !is_settled(heap) && rdmxi_visit_again(visitor, &heap->table, &since_us));
    return rc;
}
