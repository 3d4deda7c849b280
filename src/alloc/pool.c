#include "alloc/pool.h"

#include <stdlib.h>

#define MAX_RANGES_TRIED 64
#define NO_BLOCK         UINT64_MAX /* ends a bundle that is not full */

/* How long to wait for the merge of another worker, which may have died at it. */
#define MERGE_US 1000000

/* So that a few workers cannot take what is left from all the others. */
#define CHUNKS_LEFT 16

_Static_assert(sizeof(struct pool_header) <= POOL_HEADER_BYTES, "the header must fit");

/* The remote word of which @seen, a part of pool->seen, is our copy. */
static struct rdmx_gaddr header_word(const struct pool *pool, const void *seen)
{
    size_t offset = (size_t)((const char *)seen - (const char *)&pool->seen);

    return rdmx_gaddr_make(rdmx_gaddr_node(pool->origin), RDMX_HOST,
                           (uint64_t)rdmx_gaddr_space(pool->origin) * POOL_HEADER_BYTES + offset);
}

int rdmxi_pool_refresh(struct pool *pool)
{
    pool->worker->privileged = true;

    int rc = rdmx_worker_read(pool->worker, &pool->seen, header_word(pool, &pool->seen),
                              sizeof(pool->seen), 0, RDMX_WAIT);

    pool->worker->privileged = false;
    return rc;
}

/* After @write, unless that is NULL, CAS a header word from @seen. Returns whether that won. */
static int swap(struct pool *pool, const struct rdmx_gxfer *write, uint64_t *seen, uint64_t desired,
                struct waiter *waiter)
{
    struct rdmx_worker *worker = pool->worker;
    uint64_t old = 0;
    struct rdmx_gcas cas = {header_word(pool, seen), &old, *seen, desired, 0, 0};

    worker->privileged = true;

    int rc = write ? rdmx_worker_write_cas(worker, write, &cas, 0, RDMX_WAIT)
                   : rdmx_worker_masked_cas(worker, &cas, 0, RDMX_WAIT);

    worker->privileged = false;
    if (rc < 0)
        return rc;
    *seen = old == cas.expect ? desired : old;
    if (old != cas.expect && !rdmxi_waiter_pause(waiter))
        return fail(ETIMEDOUT, "other workers kept winning the allocator of memory node %u",
                    rdmx_gaddr_node(pool->origin));
    return old == cas.expect;
}

static struct waiter contention(const struct pool *pool)
{
    return (struct waiter){.timeout_us = pool->worker->opts.timeout_us};
}

static uint64_t next_head(uint64_t head, uint64_t top)
{
    return ((head | STACK_TOP_MASK) + 1) | (top & STACK_TOP_MASK);
}

/* Put @words, of which the first becomes the link, at @offset and that on top of a stack. */
static int push(struct pool *pool, uint64_t *head, uint64_t offset, uint64_t *words, size_t count)
{
    struct rdmx_gxfer write = {words, rdmx_gaddr_add(pool->origin, offset), count * 8, 0};
    struct waiter waiter = contention(pool);
    int rc;

    do {
        words[0] = *head & STACK_TOP_MASK;
        rc = swap(pool, &write, head, next_head(*head, offset / 8 + 1), &waiter);
    } while (rc == 0);
    return rc < 0 ? rc : 0;
}

/* Returns 1 with the top's offset and first @count words, or 0 if the stack is empty. */
static int pop(struct pool *pool, uint64_t *head, uint64_t *offset, uint64_t *words, size_t count)
{
    struct waiter waiter = contention(pool);
    int rc = 0;

    while (rc == 0 && !stack_is_empty(*head)) {
        *offset = ((*head & STACK_TOP_MASK) - 1) * 8;
        rc = rdmx_worker_read(pool->worker, words, rdmx_gaddr_add(pool->origin, *offset), count * 8,
                              0, RDMX_WAIT);
        if (rc == 0)
            rc = swap(pool, NULL, head, next_head(*head, words[0]), &waiter);
    }
    return rc;
}

static int check_free(const struct pool *pool, uint64_t offset, uint64_t len)
{
    if (offset % 8 == 0 && offset >= space_start(rdmx_gaddr_space(pool->origin)) &&
        range_fits(offset, len, pool->size))
        return 0;
    return fail(EBADMSG, "a free list of memory node %u is damaged: freed memory was written to",
                rdmx_gaddr_node(pool->origin));
}

int rdmxi_pool_give_bundle(struct pool *pool, unsigned kind, uint64_t block_bytes,
                           const uint64_t *offsets, size_t count)
{
    uint64_t words[MAX_BUNDLE];

    memcpy(words, offsets, count * 8);
    if (count < bundle_capacity(block_bytes))
        words[count++] = NO_BLOCK;
    return push(pool, &pool->seen.bundles[kind], offsets[0], words, count);
}

int rdmxi_pool_take_bundle(struct pool *pool, unsigned kind, uint64_t block_bytes,
                           uint64_t *offsets)
{
    size_t capacity = bundle_capacity(block_bytes), count = 0;
    uint64_t first = 0;
    int rc = pop(pool, &pool->seen.bundles[kind], &first, offsets, capacity);

    if (rc <= 0)
        return rc;
    for (offsets[0] = first; rc >= 0 && count < capacity && offsets[count] != NO_BLOCK; count++)
        rc = check_free(pool, offsets[count], block_bytes);
    return rc < 0 ? rc : (int)count;
}

static size_t range_words(enum range_stack stack)
{
    return stack == SINGLE_WORDS ? 1 : 2;
}

int rdmxi_pool_give(struct pool *pool, struct range range)
{
    uint64_t words[] = {0, range.end - range.start};

    if (words[1] < 8)
        return 0;

    enum range_stack stack = words[1] >= MIN_RANGE_BYTES ? LONG_RANGES
                             : words[1] > 8              ? SHORT_RANGES
                                                         : SINGLE_WORDS;

    return push(pool, &pool->seen.ranges[stack], range.start, words, range_words(stack));
}

/* What a request would take from @from; false if it does not fit. */
static bool cut(struct range from, uint64_t least, uint64_t most, uint64_t align, struct range *out)
{
    uint64_t start = align_up(from.start, align);

    if (!range_fits(start, least, from.end))
        return false;

    uint64_t len = min_u64(most, from.end - start);

    *out = (struct range){start, start + (len > least ? len - len % least : least)};
    return true;
}

/* Its words are cleared, since the rest may be the unused end of a chunk, and so zero. */
static int pop_range(struct pool *pool, enum range_stack stack, struct range *out)
{
    uint64_t words[2] = {0, 8};
    int rc = pop(pool, &pool->seen.ranges[stack], &out->start, words, range_words(stack));

    if (rc <= 0)
        return rc;
    out->end = out->start + words[1];
    rc = check_free(pool, out->start, words[1]);
    if (rc == 0)
        rc = rdmx_worker_write(pool->worker, rdmx_gaddr_add(pool->origin, out->start),
                               (uint64_t[2]){0}, range_words(stack) * 8, 0, RDMX_WAIT);
    return rc < 0 ? rc : 1;
}

/* Leave in @from what follows @part. The gap before it goes back, or it would part neighbours. */
static void remove_part(struct pool *pool, struct range *from, struct range part)
{
    rdmxi_pool_give(pool, (struct range){from->start, part.start});
    from->start = part.end;
}

/* Returns 1, or 0 if none of the first ranges fits. */
static int take_returned(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                         struct range *out)
{
    struct range rest[MAX_RANGES_TRIED];
    size_t count = 0;
    int found = 0, rc = 0;

    while (!found && count < MAX_RANGES_TRIED &&
           (rc = pop_range(pool, LONG_RANGES, &rest[count])) > 0) {
        found = cut(rest[count], least, most, align, out);
        if (found)
            remove_part(pool, &rest[count], *out);
        count++;
    }
    /* What is left of the one that fitted goes back last, so that it is tried first. */
    for (size_t i = 0; rc >= 0 && i < count; i++)
        rc = rdmxi_pool_give(pool, rest[i]);
    return rc < 0 && !found ? rc : found;
}

/* By CAS, since an FAA that overshot would take the rest of the space with it. */
static int take_fresh(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                      struct range *out)
{
    struct waiter waiter = contention(pool);
    struct range fresh = {0, pool->size};
    int rc;

    do {
        fresh.start = min_u64(pool->seen.cursor, pool->size);

        uint64_t left = fresh.end - fresh.start;

        if (!cut(fresh, least, min_u64(most, left / CHUNKS_LEFT), align, out))
            return fail(ENOSPC,
                        "the %s memory of node %u is full: %s were asked for, and %s of its %s "
                        "were never used; free some, or serve more",
                        rdmx_gaddr_space(pool->origin) == RDMX_HOST ? "host" : "on-chip",
                        rdmx_gaddr_node(pool->origin), SIZE_TEXT(least), SIZE_TEXT(left),
                        SIZE_TEXT(pool->size));
        rc = swap(pool, NULL, &pool->seen.cursor, out->end, &waiter);
    } while (rc == 0);
    if (rc > 0)
        remove_part(pool, &fresh, *out);
    return rc < 0 ? rc : 0;
}

int rdmxi_pool_take(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                    struct range *out)
{
    int rc = take_returned(pool, least, most, align, out);

    if (rc == 0)
        return take_fresh(pool, least, most, align, out);
    return rc < 0 ? rc : 0;
}

/* ---- Merging ---- */

struct range_list {
    struct range *ranges;
    size_t count;
    size_t slots;
};

/*
 * Workers take turns, or each would hold a part of the ranges and none find room. Only the stacks
 * decide who owns a range, so it is safe to go ahead when the wait is over.
 */
static int begin_merge(struct pool *pool)
{
    struct waiter waiter = contention(pool);
    struct waiter patience = {.timeout_us = min_u64(MERGE_US, waiter.timeout_us / 2)};
    uint64_t *merges = &pool->seen.merges;
    int rc = 0;

    while (rc == 0)
        rc = *merges % 2 && rdmxi_waiter_pause(&patience)
                 ? rdmxi_pool_refresh(pool)
                 : swap(pool, NULL, merges, (*merges + 1) | 1, &waiter);
    return rc < 0 ? rc : 0;
}

static int pop_all(struct pool *pool, enum range_stack stack, struct range_list *list)
{
    for (;; list->count++) {
        if (list->count == list->slots) {
            size_t slots = 2 * list->slots + MAX_RANGES_TRIED;
            struct range *ranges = reallocarray(list->ranges, slots, sizeof(*ranges));

            if (!ranges)
                return fail_memory();
            list->ranges = ranges;
            list->slots = slots;
        }

        int rc = pop_range(pool, stack, &list->ranges[list->count]);

        if (rc <= 0)
            return rc;
    }
}

static int compare_starts(const void *one, const void *other)
{
    const struct range *a = one, *b = other;

    return (a->start > b->start) - (a->start < b->start);
}

static void merge_neighbours(struct range_list *list)
{
    size_t last = 0;

    if (list->count == 0)
        return;
    qsort(list->ranges, list->count, sizeof(*list->ranges), compare_starts);
    for (size_t i = 1; i < list->count; i++) {
        if (list->ranges[i].start == list->ranges[last].end)
            list->ranges[last].end = list->ranges[i].end;
        else
            list->ranges[++last] = list->ranges[i];
    }
    list->count = last + 1;
}

/* Returns 1, or 0 if it does not fit. A range that ends at the cursor may reach beyond it. */
static int take_from(struct pool *pool, struct range *from, uint64_t least, uint64_t most,
                     uint64_t align, struct range *out)
{
    struct waiter waiter = contention(pool);
    int rc = cut(*from, least, most, align, out);

    if (rc == 0 && from->end == pool->seen.cursor &&
        cut((struct range){from->start, pool->size}, least, least, align, out)) {
        rc = swap(pool, NULL, &pool->seen.cursor, out->end, &waiter);
        if (rc > 0)
            from->end = out->end;
    }
    if (rc > 0)
        remove_part(pool, from, *out);
    return rc;
}

/* Returns 1, or 0 if nothing fits. It ends the turn that begin_merge() took. */
static int merge_and_take(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                          struct range *out)
{
    struct waiter waiter = contention(pool);
    struct range_list list = {0};
    uint64_t turn = pool->seen.merges;
    int rc = rdmxi_pool_refresh(pool), given = 0;

    for (enum range_stack stack = LONG_RANGES; rc == 0 && stack < RANGE_STACKS; stack++)
        rc = pop_all(pool, stack, &list);
    merge_neighbours(&list);
    for (size_t i = 0; rc == 0 && i < list.count; i++)
        rc = take_from(pool, &list.ranges[i], least, most, align, out);
    while (given == 0 && list.count)
        given = rdmxi_pool_give(pool, list.ranges[--list.count]);
    free(list.ranges);
    if (given == 0 && pool->seen.merges == turn)
        given = swap(pool, NULL, &pool->seen.merges, turn + 1, &waiter);
    return rc == 0 && given < 0 ? given : rc;
}

static bool may_have_ranges(const struct pool *pool)
{
    for (enum range_stack stack = LONG_RANGES; stack < RANGE_STACKS; stack++)
        if (!stack_is_empty(pool->seen.ranges[stack]))
            return true;
    return pool->seen.merges % 2;
}

int rdmxi_pool_take_merged(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                           struct range *out)
{
    int rc = rdmxi_pool_refresh(pool);

    if (rc == 0 && least <= pool->size && may_have_ranges(pool)) {
        rc = begin_merge(pool);
        if (rc == 0)
            rc = merge_and_take(pool, least, most, align, out);
    }
    if (rc == 0)
        return take_fresh(pool, least, most, align, out);
    return rc < 0 ? rc : 0;
}
