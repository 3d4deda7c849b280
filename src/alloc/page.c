#include "alloc/page.h"

_Static_assert(sizeof(struct entry) + CELLS * sizeof(struct cell) == TABLE_PAGE_BYTES,
               "a memory node sets this much aside for each page");

/* A deed's part in one page. */
struct part {
    uint32_t from;
    uint32_t to;
    enum grain first;
    bool runs_on;
};

static struct part part_of(const struct page *page, const struct deed *deed)
{
    uint64_t base = page->index * PAGE_BYTES;

    return (struct part){
        .from = deed->start < base ? 0 : (uint32_t)(deed->start - base) / GRAIN_BYTES,
        .to = (uint32_t)min_u64(deed->end - base, PAGE_BYTES) / GRAIN_BYTES,
        .first = deed->start < base ? GRAIN_BODY : GRAIN_HEAD,
        .runs_on = deed->end - base > PAGE_BYTES,
    };
}

static bool is_block(const struct page *page, struct part part)
{
    const struct cell *map = page->map;

    if (page->entry.blurred)
        return map_find(map, part.from, part.to, GRAIN_FREE, false) == part.to &&
               map_find(map, part.from, part.to, GRAIN_RETIRED, false) == part.to;
    if (!map_has(map, part.from, part.first) || !map_breaks_at(map, part.to) ||
        (part.to == GRAINS && part.runs_on != page->entry.runs_on))
        return false;
    return map_is_all(map, part.from + 1, part.to, GRAIN_BODY) ||
           (page->entry.uncut && map_is_all(map, part.from, part.to, GRAIN_HEAD));
}

bool rdmxi_page_allows(const struct page *page, const struct deed *deed)
{
    const struct entry *entry = &page->entry;
    struct part part = part_of(page, deed);

    if (deed_covers(deed, page->index))
        return deed->kind == DEED_CLAIM
                   ? !entry->taken
                   : entry->whole == part.first && entry->runs_on == part.runs_on;
    if (entry->whole)
        return false;
    return deed->kind == DEED_CLAIM ? map_is_all(page->map, part.from, part.to, GRAIN_FREE)
                                    : is_block(page, part);
}

/* For a page's first change. In a large heap it is the only one, and a new count would cost more.
 */
static void count_freed(struct page *page, struct part part)
{
    struct entry *entry = &page->entry;
    uint32_t from = map_run_start(page->map, part.from);
    uint32_t to = map_find(page->map, part.to, GRAINS, GRAIN_FREE, true);
    uint16_t run = (uint16_t)(to - from);

    entry->lead = from == 0 ? run : entry->lead;
    entry->trail = to == GRAINS ? run : entry->trail;
    entry->longest = (uint16_t)max_u32(entry->longest, run);
    entry->taken -= (uint16_t)(part.to - part.from);
    page->uncounted = !entry->taken;
}

void rdmxi_page_apply(struct page *page, const struct deed *deed, uint64_t epoch)
{
    struct entry *entry = &page->entry;
    struct part part = part_of(page, deed);
    bool claims = deed->kind == DEED_CLAIM;
    enum grain state = claims ? part.first : deed->kind == DEED_FREE ? GRAIN_FREE : GRAIN_RETIRED;

    if (deed_covers(deed, page->index)) {
        entry->whole = (uint8_t)state;
    } else {
        map_set(page->map, part.from, part.to, claims ? GRAIN_BODY : state);
        map_set(page->map, part.from, part.from + 1, state);
    }
    if (part.to == GRAINS)
        entry->runs_on = claims && part.runs_on;
    if (deed->kind == DEED_RETIRE)
        entry->stamp = epoch;
    entry->claims += claims;
    if (page->changed || claims || deed_covers(deed, page->index))
        page->uncounted = true;
    else if (deed->kind == DEED_FREE)
        count_freed(page, part);
    else
        entry->retired += (uint16_t)(part.to - part.from);
    page->changed = true;
}

void rdmxi_page_ripen(struct page *page)
{
    if (page->entry.whole == GRAIN_RETIRED)
        page->entry.whole = GRAIN_FREE;
    for (uint32_t i = 0; page->mapped && i < CELLS; i++)
        page->map[i].mark &= page->map[i].live;
    page_touch(page);
}

/* Count the @run of free grains before @end. */
static void end_run(struct entry *entry, uint32_t run, uint32_t end)
{
    entry->lead = run == end ? (uint16_t)run : entry->lead;
    entry->trail = end == GRAINS ? (uint16_t)run : 0;
    entry->longest = (uint16_t)max_u32(entry->longest, run);
    entry->taken -= (uint16_t)run;
}

/* Most cells are all live or all free. */
static void count_map(struct entry *entry, const struct cell *map)
{
    uint32_t run = 0;

    entry->taken = GRAINS;
    for (const struct cell *cell = map; cell < map + CELLS; cell++) {
        if (run == 0)
            while (cell < map + CELLS - 1 && cell->live == UINT32_MAX)
                cell++;

        uint64_t vacant = cell_matches(*cell, GRAIN_FREE);

        if (vacant == UINT32_MAX) {
            run += CELL_GRAINS;
            continue;
        }
        if (cell_matches(*cell, GRAIN_RETIRED))
            entry->retired += (uint16_t)__builtin_popcount(cell_matches(*cell, GRAIN_RETIRED));
        for (uint32_t at = 0;; at += (uint32_t)__builtin_ctzll(vacant >> at), run = 0) {
            uint32_t more = (uint32_t)__builtin_ctzll(~(vacant >> at));

            run += more;
            at += more;
            if (at == CELL_GRAINS)
                break;
            end_run(entry, run, (uint32_t)(cell - map) * CELL_GRAINS + at);
            if (vacant >> at == 0) {
                run = 0;
                break;
            }
        }
    }
    end_run(entry, run, GRAINS);
}

/* A page whose map was not fetched changes only as a whole. */
void rdmxi_page_count(struct page *page)
{
    struct entry *entry = &page->entry;

    if (!page->uncounted)
        return;
    page->uncounted = false;
    entry->lead = entry->trail = entry->longest = 0;
    entry->taken = entry->whole ? GRAINS : 0;
    entry->retired = entry->whole == GRAIN_RETIRED ? GRAINS : 0;
    if (!entry->whole && page->mapped)
        count_map(entry, page->map);
    if (!entry->taken)
        entry->runs_on = entry->uncut = entry->blurred = false;
}
