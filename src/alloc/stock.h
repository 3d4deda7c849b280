/*
 * A worker's stock: free grains of one page that it has claimed ahead, and cuts into blocks of any
 * size without a round trip. The table has them all as heads until the stock goes back.
 */
#ifndef RDMX_ALLOC_STOCK_H
#define RDMX_ALLOC_STOCK_H

#include "alloc/page.h"

/* In the stock's own map a free grain is spare, and this is one that is no part of the stock. */
#define GRAIN_FOREIGN GRAIN_RETIRED

struct stock {
    bool exists;
    bool was_uncut; /* the page before, and its claims since */
    uint64_t claims;
    uint64_t base; /* the page's offset */
    uint64_t spare_bytes;
    uint32_t next; /* what is left of the run that is being cut */
    uint32_t end;
    uint64_t latest_start; /* of the block that went out last, whose length needs no check */
    uint64_t latest_end;
    uint32_t out[CELLS]; /* the heads of blocks that the worker has not been given back */
    struct cell map[CELLS];
};

/* Take up to @most bytes of @page, in multiples of @stride, between @first and @limit. */
void rdmxi_stock_fill(struct stock *stock, struct page *page, const struct deed *first,
                      uint64_t stride, uint64_t most, uint64_t limit);

/* Free what is spare in @page, and record where the blocks lie. */
void rdmxi_stock_return(struct stock *stock, struct page *page);

HOT_INLINE uint32_t stock_grain(const struct stock *stock, uint64_t offset)
{
    return (uint32_t)(offset - stock->base) / GRAIN_BYTES;
}

HOT_INLINE void stock_toggle_out(struct stock *stock, uint32_t head)
{
    stock->out[head / CELL_GRAINS] ^= UINT32_C(1) << head % CELL_GRAINS;
}

HOT_INLINE void stock_hand_out(struct stock *stock, uint64_t start, uint64_t end)
{
    stock->latest_start = start;
    stock->latest_end = end;
    stock_toggle_out(stock, stock_grain(stock, start));
}

HOT_INLINE bool stock_cut(struct stock *stock, uint64_t len, uint64_t align, uint64_t *offset)
{
    if (len > stock->spare_bytes)
        return false;
    for (;;) {
        *offset = align_up(stock->base + (uint64_t)stock->next * GRAIN_BYTES, align);
        if (likely(*offset + len <= stock->base + (uint64_t)stock->end * GRAIN_BYTES))
            break;
        if (!map_next_run(stock->map, &stock->next, &stock->end))
            return false;
    }

    stock->next = stock_grain(stock, *offset + len);
    stock->spare_bytes -= len;
    map_set_block(stock->map, stock_grain(stock, *offset), stock->next);
    stock_hand_out(stock, *offset, *offset + len);
    return true;
}

HOT_INLINE bool stock_has(const struct stock *stock, uint64_t offset)
{
    return stock->exists && offset - stock->base < PAGE_BYTES &&
           !map_has(stock->map, stock_grain(stock, offset), GRAIN_FOREIGN);
}

/* Whether [@start, @end) is a block that was cut here and is out. From now on it is not. */
HOT_INLINE bool stock_receive(struct stock *stock, uint64_t start, uint64_t end)
{
    uint32_t head = stock_grain(stock, start);

    if (!stock->exists || start < stock->base || end - stock->base > PAGE_BYTES ||
        !(stock->out[head / CELL_GRAINS] >> head % CELL_GRAINS & 1))
        return false;
    if ((start != stock->latest_start || end != stock->latest_end) &&
        !map_is_block(stock->map, head, stock_grain(stock, end)))
        return false;
    stock_toggle_out(stock, head);
    return true;
}

#endif
