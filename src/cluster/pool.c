#include "cluster/pool.h"

#define MAX_RANGES_TRIED 64
#define NO_BLOCK         UINT64_MAX /* ends a bundle that is not full */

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

int rdmxi_pool_give(struct pool *pool, struct range range)
{
    uint64_t words[] = {0, range.end - range.start};

    return words[1] < MIN_RANGE_BYTES ? 0 : push(pool, &pool->seen.ranges, range.start, words, 2);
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

/* Its two words are cleared, since the rest may be the unused end of a chunk, and so zero. */
static int pop_range(struct pool *pool, struct range *out)
{
    uint64_t words[2] = {0};
    int rc = pop(pool, &pool->seen.ranges, &out->start, words, 2);

    if (rc <= 0)
        return rc;
    out->end = out->start + words[1];
    rc = check_free(pool, out->start, words[1]);
    if (rc == 0)
        rc = rdmx_worker_write(pool->worker, rdmx_gaddr_add(pool->origin, out->start),
                               (uint64_t[2]){0}, sizeof(words), 0, RDMX_WAIT);
    return rc < 0 ? rc : 1;
}

/* Returns 1, or 0 if none of the first ranges fits. */
static int take_returned(struct pool *pool, uint64_t least, uint64_t most, uint64_t align,
                         struct range *out)
{
    struct range rest[MAX_RANGES_TRIED];
    size_t count = 0;
    int found = 0, rc = 0;

    while (!found && count < MAX_RANGES_TRIED && (rc = pop_range(pool, &rest[count])) > 0) {
        found = cut(rest[count], least, most, align, out);
        if (found)
            rest[count].start = out->end;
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
    int rc;

    do {
        uint64_t cursor = min_u64(pool->seen.cursor, pool->size), left = pool->size - cursor;

        if (!cut((struct range){cursor, pool->size}, least, min_u64(most, left / CHUNKS_LEFT),
                 align, out))
            return fail(ENOSPC,
                        "the %s memory of node %u is full: %s were asked for, and %s of its %s "
                        "were never used; free some, or serve more",
                        rdmx_gaddr_space(pool->origin) == RDMX_HOST ? "host" : "on-chip",
                        rdmx_gaddr_node(pool->origin), SIZE_TEXT(least), SIZE_TEXT(left),
                        SIZE_TEXT(pool->size));
        rc = swap(pool, NULL, &pool->seen.cursor, out->end, &waiter);
    } while (rc == 0);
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
