/* A worker's allocator: a chunk and bins of free blocks for each pool, so that most calls are
 * local. */
#include <inttypes.h>
#include <stdlib.h>

#include "alloc/pool.h"

#define FIRST_CHUNK_BYTES (UINT64_C(64) << 10)
#define BLOCKS_PER_CHUNK  8  /* at least, or the block is taken on its own */
#define BLOCKS_SEARCHED   64 /* in a bin, for one with the alignment */
#define HOARD_CHUNKS      4  /* a bin keeps this much, */
#define HOARD_SHARE       64 /* unless that is more than this share of the space */
#define CLOSING_US        1000000

struct bin {
    uint64_t *offsets;
    uint32_t count;
    uint32_t slots;
};

struct heap {
    struct range chunk;
    uint64_t next_chunk_bytes;
    uint64_t hoard_bytes;
    struct bin bins[SIZE_CLASSES];
    struct pool pool;
};

/* Multiples of 8 up to 256 bytes, then 16 sizes for each doubling: under 6.3% is lost. */
static uint64_t class_bytes(unsigned kind)
{
    return kind < 16 ? 8 * ((uint64_t)kind + 1) : (uint64_t)(kind % 16 + 17) << (kind / 16 + 2);
}

/* SIZE_CLASSES if it is too large for any. */
static unsigned class_of(uint64_t len)
{
    if (len <= 128)
        return (unsigned)(len - 1) / 8;
    if (len > MAX_CLASS_BYTES)
        return SIZE_CLASSES;

    unsigned shift = 59 - (unsigned)__builtin_clzll(len - 1);

    return (shift - 3) * 16 + (unsigned)((len - 1) >> shift);
}

static uint64_t block_bytes(uint64_t len)
{
    return len > MAX_CLASS_BYTES ? align_up(len, 8) : class_bytes(class_of(len));
}

static struct heap *heap_of(struct rdmx_worker *worker, uint32_t node, unsigned space)
{
    struct heap **heap = &worker->heaps[(size_t)node * SPACES + space];

    if (likely(*heap) || !(*heap = calloc(1, sizeof(**heap))))
        return *heap;

    uint64_t size = route_of(worker, node, space)->size, chunk = worker->opts.chunk_bytes;

    (*heap)->pool.worker = worker;
    (*heap)->pool.origin = rdmx_gaddr_make(node, space, 0);
    (*heap)->pool.size = size;
    /* On-chip memory is too scarce to take ahead. */
    if (space == RDMX_HOST) {
        (*heap)->next_chunk_bytes = min_u64(FIRST_CHUNK_BYTES, chunk);
        (*heap)->hoard_bytes = min_u64(HOARD_CHUNKS * chunk, size / HOARD_SHARE);
    }
    return *heap;
}

static int bin_reserve(struct bin *bin, uint32_t more)
{
    if (likely(bin->count + more <= bin->slots))
        return 0;

    uint32_t slots = pow2_at_least(max_u32(bin->count + more, 16));
    uint64_t *offsets = reallocarray(bin->offsets, slots, sizeof(*offsets));

    if (!offsets)
        return fail_memory();
    bin->offsets = offsets;
    bin->slots = slots;
    return 0;
}

static bool from_bin(struct bin *bin, uint64_t align, uint64_t *offset)
{
    for (uint32_t i = bin->count; i > 0 && bin->count - i < BLOCKS_SEARCHED; i--) {
        if ((bin->offsets[i - 1] & (align - 1)) == 0) {
            *offset = bin->offsets[i - 1];
            bin->offsets[i - 1] = bin->offsets[--bin->count];
            return true;
        }
    }
    return false;
}

static bool from_chunk(struct heap *heap, uint64_t len, uint64_t align, uint64_t *offset)
{
    *offset = align_up(heap->chunk.start, align);
    if (!range_fits(*offset, len, heap->chunk.end))
        return false;
    /* A gap before a block that can be merged goes back, or it would part neighbours for good. */
    if (unlikely(len > MAX_CLASS_BYTES) && *offset != heap->chunk.start) {
        if (heap->pool.worker->linked)
            return false;
        rdmxi_pool_give(&heap->pool, (struct range){heap->chunk.start, *offset});
    }
    heap->chunk.start = *offset + len;
    return true;
}

/* Returns 1, or 0 if the pool's next bundle has no block that will do. */
static int from_bundle(struct heap *heap, unsigned kind, uint64_t align, uint64_t *offset)
{
    struct bin *bin = &heap->bins[kind];

    if (stack_is_empty(heap->pool.seen.bundles[kind]))
        return 0;

    int rc = bin_reserve(bin, MAX_BUNDLE);

    if (rc == 0)
        rc =
            rdmxi_pool_take_bundle(&heap->pool, kind, class_bytes(kind), bin->offsets + bin->count);
    if (rc <= 0)
        return rc;
    bin->count += (uint32_t)rc;
    return from_bin(bin, align, offset);
}

/* The rest of our own chunk may be what parts two free ranges. */
static int take_merged(struct heap *heap, uint64_t least, uint64_t most, uint64_t align,
                       struct range *out)
{
    int rc = rdmxi_pool_give(&heap->pool, heap->chunk);

    if (rc != -EAGAIN)
        heap->chunk = (struct range){0};
    return rc < 0 ? rc : rdmxi_pool_take_merged(&heap->pool, least, most, align, out);
}

static int from_range(struct heap *heap, uint64_t len, uint64_t align, uint64_t *offset)
{
    uint64_t stride = align_up(len, align);
    bool alone = stride > heap->next_chunk_bytes / BLOCKS_PER_CHUNK;
    uint64_t most = alone ? len : heap->next_chunk_bytes;
    struct range range;
    int rc = rdmxi_pool_take(&heap->pool, len, most, align, &range);

    if (rc == -ENOSPC)
        rc = take_merged(heap, len, most, align, &range);
    if (rc < 0)
        return rc;
    *offset = range.start;
    if (range.end - range.start > len) {
        rdmxi_pool_give(&heap->pool, heap->chunk);
        heap->chunk = (struct range){range.start + len, range.end};
    }
    heap->next_chunk_bytes =
        min_u64(2 * heap->next_chunk_bytes, heap->pool.worker->opts.chunk_bytes);
    return 0;
}

static int check_may_block(struct rdmx_worker *worker)
{
    if (!worker->linked)
        return 0;
    return rdmxi_refuse(worker, fail(EINVAL, "the allocator cannot block inside an open chain"));
}

static NOINLINE int from_pool(struct heap *heap, uint64_t len, uint64_t align, uint64_t *offset)
{
    struct rdmx_worker *worker = heap->pool.worker;
    unsigned kind = class_of(len);
    bool has_class = kind < SIZE_CLASSES;
    int rc = check_may_block(worker);

    if (rc < 0)
        return rc;
    rdmxi_retired_collect(worker);
    if (has_class && from_bin(&heap->bins[kind], align, offset))
        return 0;
    if (!has_class || stack_is_empty(heap->pool.seen.bundles[kind]))
        rc = rdmxi_pool_refresh(&heap->pool);
    if (rc == 0 && has_class)
        rc = from_bundle(heap, kind, align, offset);
    if (rc == 0)
        rc = from_range(heap, len, align, offset);
    return rc < 0 ? rc : 0;
}

HOT_INLINE int alloc_on(struct rdmx_worker *worker, uint32_t node, unsigned space, uint64_t len,
                        uint64_t align, struct rdmx_gaddr *out)
{
    struct heap *heap = heap_of(worker, node, space);
    unsigned kind = class_of(len);
    uint64_t offset = 0;

    if (unlikely(!heap))
        return fail_memory();

    int rc = likely(node_is_open(worker, node)) ? 0 : rdmxi_reach(worker, node);

    if (rc == 0 && !(kind < SIZE_CLASSES && from_bin(&heap->bins[kind], align, &offset)) &&
        !from_chunk(heap, len, align, &offset))
        rc = from_pool(heap, len, align, &offset);
    if (rc == 0)
        *out = rdmx_gaddr_add(heap->pool.origin, offset);
    return rc;
}

static NOINLINE int alloc_anywhere(struct rdmx_worker *worker, unsigned space, uint64_t len,
                                   uint64_t align, struct rdmx_gaddr *out)
{
    uint32_t nodes = worker->cluster->opts.memory_nodes;
    bool any_full = false;
    int rc = 0;

    for (uint32_t i = 0; i < nodes; i++) {
        rc = alloc_on(worker, worker->next_node++ % nodes, space, len, align, out);
        if (rc != -ENOSPC && rc != -EHOSTDOWN)
            return rc;
        any_full |= rc == -ENOSPC;
    }
    return fail(any_full ? ENOSPC : EHOSTDOWN, "no memory node has room; of the last tried, %s",
                rdmx_last_error());
}

int rdmx_worker_alloc(struct rdmx_worker *worker, uint32_t node, unsigned space, uint64_t len,
                      uint64_t align, struct rdmx_gaddr *out)
{
    if (!worker || !out)
        return fail_null();

    int rc = rdmxi_check_extent(space, len, &align);

    if (rc == 0 && node != RDMX_ANY_NODE)
        rc = rdmxi_check_node(worker, node);
    while (rc == 0) {
        rc = node == RDMX_ANY_NODE ? alloc_anywhere(worker, space, block_bytes(len), align, out)
                                   : alloc_on(worker, node, space, block_bytes(len), align, out);
        if (rc != -ENOSPC)
            break;

        int freed = rdmxi_retired_flush(worker, worker->opts.timeout_us);

        rc = freed == 0 ? -ENOSPC : freed < 0 ? freed : 0;
    }
    return rc;
}

/* Blocks that the pool may or may not have are forgotten: a leak, but never two owners. */
static int spill(struct heap *heap, unsigned kind)
{
    struct bin *bin = &heap->bins[kind];
    uint32_t count = (uint32_t)min_u64(bin->count, bundle_capacity(class_bytes(kind)));
    int rc = rdmxi_pool_give_bundle(&heap->pool, kind, class_bytes(kind),
                                    bin->offsets + bin->count - count, count);

    if (rc != -EAGAIN)
        bin->count -= count;
    return rc;
}

int rdmxi_release(struct rdmx_worker *worker, struct extent extent)
{
    uint32_t node = rdmx_gaddr_node(extent.addr);
    struct heap *heap = heap_of(worker, node, rdmx_gaddr_space(extent.addr));
    uint64_t offset = rdmx_gaddr_offset(extent.addr), len = block_bytes(extent.len);
    unsigned kind = class_of(len);

    if (unlikely(!heap))
        return fail_memory();
    if (kind == SIZE_CLASSES) {
        int rc = check_may_block(worker);

        return rc < 0 ? rc : rdmxi_pool_give(&heap->pool, (struct range){offset, offset + len});
    }

    struct bin *bin = &heap->bins[kind];
    int rc = bin_reserve(bin, 1);

    if (rc < 0)
        return rc;
    bin->offsets[bin->count++] = offset;
    /* The block is free whether or not that works, and a failed node shows in the next operation.
     */
    if (unlikely(bin->count * len > heap->hoard_bytes) && !worker->linked &&
        node_is_open(worker, node))
        spill(heap, kind);
    return 0;
}

int rdmxi_check_allocation(const struct rdmx_worker *worker, struct extent extent)
{
    if (extent.len == 0 || extent.len >> RDMX_OFFSET_BITS || extent.addr.raw % 8)
        return fail(ERANGE, "no allocation has %" PRIu64 " bytes at offset %" PRIu64, extent.len,
                    rdmx_gaddr_offset(extent.addr));
    return rdmxi_check_range(worker, extent.addr, block_bytes(extent.len));
}

int rdmx_worker_free(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len)
{
    if (!worker)
        return fail_null();

    int rc = rdmxi_check_allocation(worker, (struct extent){addr, len});

    return rc < 0 ? rc : rdmxi_release(worker, (struct extent){addr, len});
}

static void heap_close(struct heap *heap, uint64_t deadline_us)
{
    struct rdmx_worker *worker = heap->pool.worker;
    bool usable = node_is_open(worker, rdmx_gaddr_node(heap->pool.origin)) &&
                  rdmxi_now_us() < deadline_us && rdmxi_pool_give(&heap->pool, heap->chunk) == 0;

    for (unsigned kind = 0; kind < SIZE_CLASSES; kind++) {
        while (usable && heap->bins[kind].count)
            usable = rdmxi_now_us() < deadline_us && spill(heap, kind) == 0;
        free(heap->bins[kind].offsets);
    }
    free(heap);
}

void rdmxi_heaps_close(struct rdmx_worker *worker)
{
    rdmxi_retired_flush(worker, CLOSING_US);

    uint64_t deadline_us = rdmxi_deadline_us(CLOSING_US);

    for (uint64_t i = 0; i < worker->route_count; i++)
        if (worker->heaps[i])
            heap_close(worker->heaps[i], deadline_us);
}
