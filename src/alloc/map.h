/* A map has two bits for each grain of a page. No grain's bits lie in two words, so none tears. */
#ifndef RDMX_ALLOC_MAP_H
#define RDMX_ALLOC_MAP_H

#include "control/spaces.h"

#define GRAIN_BYTES 8
#define GRAINS      ((uint32_t)(PAGE_BYTES / GRAIN_BYTES))
#define CELL_GRAINS 32
#define CELLS       (GRAINS / CELL_GRAINS)

struct cell {
    _Alignas(8) uint32_t live;
    uint32_t mark;
};

/* The bit in live, then that in mark. */
enum grain {
    GRAIN_FREE = 0,
    GRAIN_BODY = 1, /* live, and not the first of its block */
    GRAIN_RETIRED = 2,
    GRAIN_HEAD = 3, /* live, and a block may begin here */
};

/* The grains of @cell that are in @state, as bits. */
HOT_INLINE uint32_t cell_matches(struct cell cell, enum grain state)
{
    return (state & 1 ? cell.live : ~cell.live) & (state & 2 ? cell.mark : ~cell.mark);
}

HOT_INLINE void cell_set(struct cell *cell, uint32_t bits, enum grain state)
{
    cell->live = state & 1 ? cell->live | bits : cell->live & ~bits;
    cell->mark = state & 2 ? cell->mark | bits : cell->mark & ~bits;
}

HOT_INLINE bool map_has(const struct cell *map, uint32_t grain, enum grain state)
{
    return cell_matches(map[grain / CELL_GRAINS], state) >> grain % CELL_GRAINS & 1;
}

/* The first grain of [@from, @to) that is in @state, or else @to. With @other, that is not. */
HOT_INLINE uint32_t map_find(const struct cell *map, uint32_t from, uint32_t to, enum grain state,
                             bool other)
{
    for (; from < to; from = (from | (CELL_GRAINS - 1)) + 1) {
        uint32_t bits = cell_matches(map[from / CELL_GRAINS], state);

        bits = (other ? ~bits : bits) >> from % CELL_GRAINS;
        if (bits)
            return min_u32(from + (uint32_t)__builtin_ctz(bits), to);
    }
    return to;
}

/* Where the free grains that lead up to @to begin. */
static inline uint32_t map_run_start(const struct cell *map, uint32_t to)
{
    for (; to; to = (to - 1) / CELL_GRAINS * CELL_GRAINS) {
        uint32_t taken = ~cell_matches(map[(to - 1) / CELL_GRAINS], GRAIN_FREE)
                         << -to % CELL_GRAINS;

        if (taken)
            return to - (uint32_t)__builtin_clz(taken);
    }
    return 0;
}

HOT_INLINE bool map_is_all(const struct cell *map, uint32_t from, uint32_t to, enum grain state)
{
    return map_find(map, from, to, state, true) == to;
}

/* Move [@from, @to) to the first run of free grains at or after @to. False if there is none. */
static inline bool map_next_run(const struct cell *map, uint32_t *from, uint32_t *to)
{
    *from = map_find(map, *to, GRAINS, GRAIN_FREE, false);
    *to = map_find(map, *from, GRAINS, GRAIN_FREE, true);
    return *from < GRAINS;
}

/* The range is not empty. */
HOT_INLINE void map_set(struct cell *map, uint32_t from, uint32_t to, enum grain state)
{
    struct cell *cell = &map[from / CELL_GRAINS], *last = &map[(to - 1) / CELL_GRAINS];
    uint32_t bits = UINT32_MAX << from % CELL_GRAINS;

    for (; cell != last; cell++, bits = UINT32_MAX)
        cell_set(cell, bits, state);
    cell_set(last, bits & UINT32_MAX >> -to % CELL_GRAINS, state);
}

HOT_INLINE void map_set_block(struct cell *map, uint32_t from, uint32_t to)
{
    map_set(map, from, to, GRAIN_BODY);
    map_set(map, from, from + 1, GRAIN_HEAD);
}

/* Whether nothing runs on past @to. */
HOT_INLINE bool map_breaks_at(const struct cell *map, uint32_t to)
{
    return to == GRAINS || !map_has(map, to, GRAIN_BODY);
}

HOT_INLINE bool map_is_block(const struct cell *map, uint32_t from, uint32_t to)
{
    return map_has(map, from, GRAIN_HEAD) && map_is_all(map, from + 1, to, GRAIN_BODY) &&
           map_breaks_at(map, to);
}

#endif
