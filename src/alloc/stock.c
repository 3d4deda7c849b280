#include "alloc/stock.h"

/* Whole strides, so that blocks of one size pack across pages and workers. */
void rdmxi_stock_fill(struct stock *stock, struct page *page, const struct deed *first,
                      uint64_t stride, uint64_t most, uint64_t limit)
{
    stock->exists = true;
    stock->was_uncut = page->entry.uncut;
    stock->claims = page->entry.claims;
    stock->base = page->index * PAGE_BYTES;
    stock->next = stock->end = 0;
    memset(stock->out, 0, sizeof(stock->out));
    map_set(stock->map, 0, GRAINS, GRAIN_FOREIGN);

    uint32_t from, to = stock_grain(stock, first->end);
    uint32_t last = stock_grain(stock, min_u64(limit, stock->base + PAGE_BYTES));

    if (first->start >= stock->base) {
        map_set_block(stock->map, stock_grain(stock, first->start), to);
        stock_hand_out(stock, first->start, first->end);
    }
    while (stock->spare_bytes + stride <= most && map_next_run(page->map, &from, &to) &&
           from < last) {
        uint64_t run = (uint64_t)(min_u32(to, last) - from) * GRAIN_BYTES;
        uint64_t len = min_u64(run, most - stock->spare_bytes) / stride * stride;

        if (!len)
            continue;
        map_set(page->map, from, from + (uint32_t)len / GRAIN_BYTES, GRAIN_HEAD);
        map_set(stock->map, from, from + (uint32_t)len / GRAIN_BYTES, GRAIN_FREE);
        stock->spare_bytes += len;
        page->entry.uncut = true;
    }
}

/*
 * After another claim in the page, a block of ours may have been freed and its place cut anew. Then
 * ours stay uncut, which only makes the check of their frees less strict.
 */
void rdmxi_stock_return(struct stock *stock, struct page *page)
{
    bool cuts_hold = page->entry.claims == stock->claims;

    for (uint32_t i = 0; i < CELLS; i++) {
        uint32_t heads = cell_matches(page->map[i], GRAIN_HEAD);

        cell_set(&page->map[i], heads & cell_matches(stock->map[i], GRAIN_FREE), GRAIN_FREE);
        if (cuts_hold)
            cell_set(&page->map[i], heads & cell_matches(stock->map[i], GRAIN_BODY), GRAIN_BODY);
    }
    if (cuts_hold)
        page->entry.uncut &= stock->was_uncut;
    page_touch(page);
    stock->exists = false;
    stock->spare_bytes = 0;
}
