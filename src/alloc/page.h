/*
 * What a space's table says of one page: an entry, and a map of its grains. Both change only under
 * the page's lock. Its holder may die with any of their words written, and each such mixture is
 * safe: the map and the entry's `whole` are the truth, and the next holder works out the rest.
 */
#ifndef RDMX_ALLOC_PAGE_H
#define RDMX_ALLOC_PAGE_H

#include "alloc/map.h"

/* All zeros is a free page. */
struct entry {
    uint64_t lock;   /* zero, or its holder's token */
    uint64_t stamp;  /* the table's epoch when something here was last retired */
    uint64_t claims; /* how often something here was claimed */

    /* In grains. The last three are runs of free ones, and count only if some are taken. */
    uint16_t taken;
    uint16_t retired;
    uint16_t lead;
    uint16_t trail;
    uint16_t longest;

    uint8_t whole; /* unless GRAIN_FREE, one block covers the page, and the map is all zeros */
    bool runs_on;  /* its last block goes on in the next page */
    bool uncut;    /* it has had stock whose blocks were not told apart: those are all heads */
    bool blurred;  /* a holder was lost, so heads prove nothing until the page is next free */
};

/* A worker's copy. */
struct page {
    uint64_t index;
    uint64_t found; /* in the lock word */
    bool held;
    bool inherited; /* from a holder that was lost */
    bool mapped;    /* the map is fetched too */
    bool changed;   /* since it was fetched or stored */
    bool uncounted; /* the entry's counts are behind */
    struct entry entry;
    struct cell map[CELLS];
};

static inline void page_touch(struct page *page)
{
    page->changed = page->uncounted = true;
}

/* Something to do to the bytes [start, end) of a space, which may lie in several pages. */
struct deed {
    uint64_t start;
    uint64_t end;
    enum {
        DEED_CLAIM,
        DEED_FREE,
        DEED_RETIRE,
    } kind;
    bool from_stock;
    bool is_vouched; /* for by the caller, so that it may be handed out again unchecked */
};

/* Only a block as large as this can cover a page. Any other lies in one page or two. */
static inline bool is_large(uint64_t len)
{
    return len >= PAGE_BYTES;
}

static inline bool deed_covers(const struct deed *deed, uint64_t page)
{
    return deed->start <= page * PAGE_BYTES && deed->end >= (page + 1) * PAGE_BYTES;
}

static inline uint64_t free_bytes(const struct entry *entry, uint16_t run)
{
    return entry->taken ? (uint64_t)run * GRAIN_BYTES : PAGE_BYTES;
}

/* Whether the deed's part in @page is free, for a claim, or else is what was claimed. */
bool rdmxi_page_allows(const struct page *page, const struct deed *deed);
void rdmxi_page_apply(struct page *page, const struct deed *deed, uint64_t epoch);

/* Free all that is retired. */
void rdmxi_page_ripen(struct page *page);

/* Bring the entry's counts up to date, if they are not. */
void rdmxi_page_count(struct page *page);

#endif
