/*
 * Finding room by the pages' entries. A worker goes on from where it last found some, and starts
 * again from the first page as often as that adds little to its cost. So the start of a space fills
 * first, and the rest stays in one piece.
 */
#include "alloc/heap.h"
#include "util/hash.h"

#define LAP_PAGES 16 /* and one for each round trip that starting again would repeat */

static int claim_small(struct heap *heap, struct visitor *visitor, struct want *want)
{
    uint64_t since_us = 0;
    int rc;

    do {
        want->blocked = false;
        rc = rdmxi_heap_settle(heap, visitor, want);
    } while (rc == 0 && want->blocked && rdmxi_visit_again(visitor, &heap->table, &since_us));
    return rc;
}

static int claim_large(struct heap *heap, struct visitor *visitor, struct want *want)
{
    struct deed deed = {want->offset, want->offset + want->len, DEED_CLAIM, false, false};
    enum verdict verdict;
    int rc = rdmxi_heap_span(visitor, &deed, &verdict);

    want->met = verdict == DEED_DONE;
    want->blocked = verdict == DEED_BLOCKED;
    if (want->met)
        heap->rover = (deed.end - 1) / PAGE_BYTES;
    return rc;
}

static bool may_hold(const struct heap *heap, uint64_t base, const struct entry *entry,
                     const struct want *want)
{
    return free_bytes(entry, entry->longest) >= want->len && is_roomy(heap, entry, want->len) &&
           align_up(base, want->align) + want->len <= base + PAGE_BYTES;
}

/* A page whose lock we will not wait for counts as full. */
static int look(const struct heap *heap, struct visitor *visitor, uint64_t page,
                const struct want *want, struct entry *entry)
{
    int rc = rdmxi_table_look(visitor, page, entry);

    if (rc == 0 && entry->lock && (entry->lock == heap->table.overdue || !is_patient(heap, want)))
        *entry = (struct entry){.taken = GRAINS};
    return rc;
}

static int search_from(struct heap *heap, struct visitor *visitor, uint64_t page, struct want *want)
{
    const struct table *table = &heap->table;
    struct waiter waiter = {.timeout_us = visitor->worker->opts.timeout_us};
    uint64_t run = page * PAGE_BYTES; /* where the free bytes before this page begin */
    struct entry entry;

    forget_window(visitor);
    for (; page < pages_in(table->end); page++) {
        uint64_t base = page * PAGE_BYTES;
        int rc = look(heap, visitor, page, want, &entry);

        if (rc < 0)
            return rc;

        uint64_t start = align_up(run > table->start ? run : table->start, want->align);
        bool ends_here =
            start + want->len <= min_u64(base + free_bytes(&entry, entry.lead), table->end);

        if (entry.taken)
            run = base + PAGE_BYTES - free_bytes(&entry, entry.trail);
        if (is_large(want->len) && ends_here) {
            want->offset = start;
            rc = claim_large(heap, visitor, want);
            /* Somebody was quicker, and may have left enough just after theirs. */
            run = start;
            page = start / PAGE_BYTES - 1;
        } else if ((ends_here && start < base) || may_hold(heap, base, &entry, want)) {
            heap->rover = ends_here && start < base ? page - 1 : page;
            rc = claim_small(heap, visitor, want);
        } else {
            continue;
        }
        if (rc < 0 || want->met)
            return rc;
        if (is_large(want->len) && !rdmxi_worker_pause(visitor->worker, &waiter))
            return fail(ETIMEDOUT, "other workers kept winning the allocator of memory node %u",
                        table->node);
        heap->lap++;
        forget_window(visitor);
    }
    return 0;
}

int rdmxi_heap_claim(struct heap *heap, struct visitor *visitor, struct want *want)
{
    bool small = !is_large(want->len), goes_on = heap->lap > 0;
    int rc = small && goes_on ? claim_small(heap, visitor, want)
                              : rdmxi_heap_settle(heap, visitor, NULL);

    if (rc == 0 && !want->met && goes_on)
        rc = search_from(heap, visitor, heap->rover, want);
    if (rc == 0 && !want->met) {
        heap->lap = LAP_PAGES;
        heap->picky = true;
        rc = search_from(heap, visitor, 0, want);
        if (rc == 0 && !want->met && small) {
            heap->picky = false;
            rc = search_from(heap, visitor, 0, want);
        }
        heap->lap +=
            (int64_t)((heap->picky ? heap->rover : pages_in(heap->table.end)) / WINDOW_PAGES);
    }
    heap->lap = want->met ? heap->lap - (int64_t)pages_in(want->len) : 0;
    return rc;
}

int rdmxi_heap_census(struct visitor *visitor, struct table *table, struct census *out)
{
    struct entry entry;
    int rc = rdmxi_table_select(visitor, table);

    *out = (struct census){0};
    for (uint64_t page = 0; rc == 0 && page < pages_in(table->end); page++) {
        rc = rdmxi_table_look(visitor, page, &entry);
        if (rc < 0)
            return rc;

        uint64_t state[] = {entry.claims, entry.taken, entry.retired};

        out->used_bytes += (uint64_t)(entry.taken - entry.retired) * GRAIN_BYTES;
        out->retired_bytes += (uint64_t)entry.retired * GRAIN_BYTES;
        out->digest = XXH3_64bits_withSeed(state, sizeof(state), out->digest);
    }
    return rc;
}
