/* The allocator's public calls, and all that they do without a round trip. */
#include <inttypes.h>
#include <stdlib.h>

#include "alloc/allocator.h"
#include "util/opts.h"

#define MAX_PENDING   512
#define REUSED_BACK   16 /* of the pending, that an allocation looks at */
#define SHUNNED_TURNS 64
#define CLOSING_US    1000000 /* for a last grace period */

/* Frees that are checked at once: a worker's first, and those after a bad one by any worker. */
#define FIRST_CAUTION   8
#define REFUSAL_CAUTION 1024

/* Of those that do not adjoin the one before, so are one in this many, and a few in a row. */
#define CHECK_COST 512
#define MAX_CREDIT (4 * CHECK_COST)

static void close_allocator(struct rdmx_worker *worker);

static COLD int open_allocator(struct rdmx_worker *worker)
{
    if (check_own(worker) < 0)
        return -EBADF;

    struct allocator *allocator = calloc(1, sizeof(*allocator));

    if (!allocator || rdmxi_allocator_enrol(allocator, worker) < 0) {
        free(allocator);
        return fail_memory();
    }
    allocator->next_node = (uint32_t)(worker->cluster->self.member.id + worker->number);
    TAILQ_INIT(&allocator->fibers);
    worker->allocator = allocator;
    worker->close_allocator = close_allocator;
    return 0;
}

static NOINLINE int await_turn(struct rdmx_worker *worker)
{
    struct allocator *allocator = worker->allocator;

    if (allocator->has_fiber && worker->linked)
        return fail_literal(EAGAIN, "another fiber is in the allocator, and this one cannot wait "
                                    "with a chain open; end the chain first");
    while (allocator->has_fiber)
        rdmxi_fiber_line_up(worker->fiber, &allocator->fibers, 0);
    allocator->has_fiber = true;
    return 0;
}

/* Enter the worker's allocator, which it then has. */
HOT_INLINE int enter(struct rdmx_worker *worker)
{
    int rc = likely(worker->allocator) ? 0 : open_allocator(worker);

    if (unlikely(rc < 0))
        return rc;
    if (unlikely(worker->fiber) && await_turn(worker) < 0)
        return -EAGAIN;
    allocator_enter(worker->allocator);
    return 0;
}

/* Two, so that the line shrinks. More would mostly find the next fiber blocked in a claim. */
static NOINLINE void pass_turn(struct allocator *allocator)
{
    for (int i = 0; i < 2 && !TAILQ_EMPTY(&allocator->fibers); i++)
        rdmxi_fiber_wake(TAILQ_FIRST(&allocator->fibers));
}

HOT_INLINE int leave(struct allocator *allocator, int rc)
{
    if (unlikely(allocator->has_fiber)) {
        allocator->has_fiber = false;
        if (!TAILQ_EMPTY(&allocator->fibers))
            pass_turn(allocator);
    }
    return allocator_leave(allocator, rc);
}

static COLD struct heap *open_heap(struct allocator *allocator, uint32_t node, unsigned space)
{
    const struct rdmx_worker *worker = allocator->visitor->worker;
    uint64_t index = space_index(node, space), count = (uint64_t)worker->number_count * SPACES;

    if (index >= allocator->heap_count) {
        struct heap **heaps = reallocarray(allocator->heaps, count, sizeof(struct heap *));

        if (!heaps)
            return NULL;
        allocator->heaps = heaps;
        while (allocator->heap_count < count)
            heaps[allocator->heap_count++] = NULL;
    }

    struct heap *heap = allocator->heaps[index] = calloc(1, sizeof(*heap));

    if (!heap)
        return NULL;
    heap->table.node = node;
    heap->table.space = space;
    heap->table.end = *size_of(worker, node, space) / GRAIN_BYTES * GRAIN_BYTES;
    /* On-chip memory is too scarce to cache. */
    if (heap->table.space == RDMX_HOST)
        heap->most_ahead = min_u64(worker->opts.chunk_bytes, MAX_CACHED_BYTES);
    heap->caution = FIRST_CAUTION;
    heap->credit = MAX_CREDIT;
    return heap;
}

/* @node has been checked. */
HOT_INLINE struct heap *heap_of(struct allocator *allocator, uint32_t node, unsigned space)
{
    uint64_t index = space_index(node, space);

    if (likely(index < allocator->heap_count && allocator->heaps[index]))
        return allocator->heaps[index];
    return open_heap(allocator, node, space);
}

/* ---- Allocating ---- */

/* A block that was freed lately, if it is known to have been ours to free, and will do. */
HOT_INLINE bool reuse(struct heap *heap, struct want *want)
{
    for (size_t back = 1; back <= min_u64(heap->pending_count, REUSED_BACK); back++) {
        struct deed *deed = &heap->pending[heap->pending_count - back];

        if (!deed->from_stock && !deed->is_vouched)
            break;
        if (deed->end - deed->start != want->len || deed->start & (want->align - 1))
            continue;
        want->offset = deed->start;
        if (deed->from_stock)
            stock_hand_out(&heap->stock, deed->start, deed->end);
        heap->pending_bytes -= want->len;
        heap->pending_count--;
        if (back > 1)
            *deed = heap->pending[heap->pending_count];
        return true;
    }
    return false;
}

static NOINLINE int claim(struct allocator *allocator, struct heap *heap, struct want *want,
                          bool insist)
{
    rdmxi_grace_tend(allocator, heap);

    int rc = rdmxi_table_select(allocator->visitor, &heap->table);

    want->met = false;
    if (rc == 0)
        rc = rdmxi_heap_claim(heap, allocator->visitor, want);
    if (rc < 0 || want->met)
        return rc;
    return insist ? rdmxi_reclaim(allocator, heap, want) : -ENOSPC;
}

HOT_INLINE int alloc_in(struct rdmx_worker *worker, struct heap *heap, struct want *want,
                        bool insist, struct rdmx_gaddr *out)
{
    int rc = 0;

    if (unlikely(!heap))
        return fail_memory();
    if (unlikely(!node_is_open(worker, heap->table.node) || table_is_gone(&heap->table, worker)) ||
        !(reuse(heap, want) || stock_cut(&heap->stock, want->len, want->align, &want->offset)))
        rc = claim(worker->allocator, heap, want, insist);
    if (likely(rc == 0))
        *out = rdmx_gaddr_make(heap->table.node, heap->table.space, want->offset);
    return rc;
}

/* Whether another node might not fail with @rc. */
static bool is_the_nodes_own(const struct rdmx_worker *worker, uint32_t node, int rc)
{
    return rc == -ENOSPC || rc == -EHOSTDOWN || rc == -EHOSTUNREACH || rc == -EOPNOTSUPP ||
           (rc == -ETIMEDOUT && !node_is_open(worker, node));
}

/* First among the nodes that lately had room, then among all, and only then with recalls. */
static NOINLINE int alloc_anywhere(struct rdmx_worker *worker, uint32_t nodes, unsigned space,
                                   struct want *want, struct rdmx_gaddr *out)
{
    struct allocator *allocator = worker->allocator;
    bool any_full = false;
    int rc = 0;

    for (unsigned lap = 0; lap < 3; lap++) {
        for (uint32_t i = 0; i < nodes; i++) {
            uint32_t node = worker->first_number + allocator->next_node++ % nodes;

            rc = rdmxi_check_node(worker, node);
            if (rc < 0)
                return rc;

            struct heap *heap = heap_of(allocator, node, space);

            if (!heap)
                return fail_memory();
            if (heap->shunned && lap == 0) {
                heap->shunned--;
                continue;
            }
            rc = alloc_in(worker, heap, want, lap == 2, out);
            if (!is_the_nodes_own(worker, node, rc))
                return rc;
            heap->shunned = SHUNNED_TURNS;
            any_full |= rc == -ENOSPC;
        }
    }
    return fail(any_full ? ENOSPC : -rc, "no memory node %s; of the last tried, %s",
                any_full ? "has room" : "is left to allocate on", rdmx_last_error());
}

static uint32_t choices_for(const struct rdmx_worker *worker, uint32_t any)
{
    if (worker->ways)
        return worker->number_count;
    return any == RDMX_ANY_NODE ? worker->cluster->opts.memory_nodes
                                : atomic_load(&worker->cluster->node_count);
}

HOT_INLINE int allocate(struct rdmx_worker *worker, uint32_t node, unsigned space, uint64_t len,
                        uint64_t align, struct rdmx_gaddr *out)
{
    bool anywhere = node == RDMX_ANY_NODE || node == RDMX_ANY_LIVE_NODE;
    int rc = rdmxi_check_extent(space, len, &align);

    if (likely(rc == 0) && !anywhere)
        rc = rdmxi_check_node(worker, node);
    if (likely(rc == 0))
        rc = enter(worker);
    if (unlikely(rc < 0))
        return rc;

    struct want want = {.len = align_up(len, GRAIN_BYTES), .align = align};
    struct allocator *allocator = worker->allocator;

    if (anywhere)
        rc = alloc_anywhere(worker, choices_for(worker, node), space, &want, out);
    else
        rc = alloc_in(worker, heap_of(allocator, node, space), &want, true, out);
    return leave(allocator, rc);
}

/* What stands in the way may be other fibers' read sections, or failures that are theirs to see. */
static COLD int allocate_later(struct rdmx_worker *worker, uint32_t node, unsigned space,
                               uint64_t len, uint64_t align, struct rdmx_gaddr *out)
{
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc = -EAGAIN;

    while (rc == -EAGAIN && rdmxi_may_retry(worker) && worker->fiber->sections <= 0 &&
           rdmxi_worker_pause(worker, &waiter))
        rc = allocate(worker, node, space, len, align, out);
    return rc;
}

int rdmx_worker_alloc(struct rdmx_worker *worker, uint32_t node, unsigned space, uint64_t len,
                      uint64_t align, struct rdmx_gaddr *out)
{
    if (unlikely(!worker) || unlikely(!out))
        return fail_null();

    int rc = allocate(worker, node, space, len, align, out);

    return unlikely(rc == -EAGAIN) ? allocate_later(worker, node, space, len, align, out) : rc;
}

/* ---- Freeing ---- */

static int not_allocated(const struct heap *heap, const struct deed *deed)
{
    return fail(ERANGE,
                "no allocation has %" PRIu64 " bytes at offset %" PRIu64 " of node %u's %s memory; "
                "free a block once, with the address and length that it was allocated with",
                deed->end - deed->start, deed->start, heap->table.node,
                heap->table.space == RDMX_HOST ? "host" : "on-chip");
}

/* Settle. A lock that stays in the way has its holder fenced, or found to have abandoned it. */
static int settle(struct allocator *allocator, struct heap *heap)
{
    struct visitor *visitor = allocator->visitor;
    uint64_t deadline_us = rdmxi_deadline_us(visitor->worker->opts.timeout_us);
    int rc = 0;

    while (rc == 0 && !is_settled(heap)) {
        uint64_t overdue = heap->table.overdue;

        rc = rdmxi_table_select(visitor, &heap->table);
        if (rc == -EHOSTDOWN || rc == -EKEYREVOKED)
            heap->pending_count = heap->pending_bytes = 0;
        if (rc == 0)
            rc = rdmxi_heap_flush(heap, visitor);
        if (rc < 0 || is_settled(heap))
            break;
        if (heap->table.obstacle == overdue || rdmxi_now_us() >= deadline_us)
            return fail(ETIMEDOUT,
                        "a page of memory node %u is locked by a compute process that does not "
                        "answer; let that run again, or end it",
                        heap->table.node);
        rdmxi_recall(allocator, &heap->table, true, deadline_us);
    }
    return rc;
}

/* Unless it is refused the block is given up, and a failure shows in the next operation. */
static NOINLINE int settle_with(struct allocator *allocator, struct heap *heap, struct deed deed)
{
    uint64_t untold = heap->untold;

    if (allocator->visitor->worker->linked)
        return 0;
    settle(allocator, heap);
    if (heap->untold == untold || heap->refused.start != deed.start ||
        heap->refused.end != deed.end)
        return 0;
    heap->untold--;
    return not_allocated(heap, &deed);
}

/*
 * Only the table knows whether a block is allocated, and asking it about each would take round
 * trips. So we ask at once where a mistake is likeliest, and about the others in batches.
 */
HOT_INLINE bool is_doubtful(struct heap *heap, const struct deed *deed, bool ours)
{
    if (unlikely(heap->refusals_seen != heap->table.head.refusals)) {
        heap->refusals_seen = heap->table.head.refusals;
        heap->caution = REFUSAL_CAUTION;
    }
    if (unlikely(heap->caution)) {
        heap->caution--;
        return true;
    }
    if (ours)
        return false;
    if (!heap->most_ahead || deed->start == heap->latest.start ||
        stock_has(&heap->stock, deed->start))
        return true;
    heap->credit += heap->credit < MAX_CREDIT;
    if (heap->credit < CHECK_COST || deed->start == heap->latest.end ||
        deed->end == heap->latest.start)
        return false;
    heap->credit -= CHECK_COST;
    return true;
}

static COLD bool grow_pending(struct heap *heap)
{
    size_t slots = heap->pending_slots ? 2 * heap->pending_slots : 16;
    struct deed *pending = reallocarray(heap->pending, slots, sizeof(*pending));

    if (pending) {
        heap->pending = pending;
        heap->pending_slots = slots;
    }
    return pending;
}

HOT_INLINE int give_to(struct allocator *allocator, struct heap *heap, struct deed deed)
{
    if (unlikely(!heap || (heap->pending_count == heap->pending_slots && !grow_pending(heap))))
        return fail_memory();

    uint64_t len = deed.end - deed.start;
    bool ours = stock_receive(&heap->stock, deed.start, deed.end);
    bool doubtful = !deed.is_vouched && is_doubtful(heap, &deed, ours);
    int rc = 0;

    deed.from_stock = ours && deed.kind == DEED_FREE;
    heap->latest = heap->pending[heap->pending_count++] = deed;
    heap->pending_bytes += len;
    heap->frees_too = true;
    if (unlikely(doubtful || is_large(len) || cached_bytes(heap) > MAX_CACHED_BYTES ||
                 heap->pending_count >= MAX_PENDING))
        rc = settle_with(allocator, heap, deed);
    if (rc == 0 && deed.kind == DEED_RETIRE) {
        heap->retired_bytes += len;
        heap->retired_count++;
        rdmxi_grace_tend(allocator, heap);
    }
    return rc;
}

HOT_INLINE int give(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len, bool retire,
                    bool is_vouched)
{
    uint64_t start = rdmx_gaddr_offset(addr);

    if (len == 0 || len >> RDMX_OFFSET_BITS || start % GRAIN_BYTES)
        return fail(ERANGE, "no allocation has %" PRIu64 " bytes at offset %" PRIu64, len, start);
    len = align_up(len, GRAIN_BYTES);

    int rc =
        likely(open_route(worker, addr, len, false)) ? 0 : rdmxi_check_range(worker, addr, len);

    if (likely(rc == 0))
        rc = enter(worker);
    if (rc < 0)
        return rc;

    struct allocator *allocator = worker->allocator;

    rc = give_to(
        allocator, heap_of(allocator, rdmx_gaddr_node(addr), rdmx_gaddr_space(addr)),
        (struct deed){start, start + len, retire ? DEED_RETIRE : DEED_FREE, false, is_vouched});
    return leave(allocator, rc);
}

int rdmx_worker_free(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len)
{
    return worker ? give(worker, addr, len, false, false) : fail_null();
}

int rdmx_worker_recycle(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len)
{
    return worker ? give(worker, addr, len, false, true) : fail_null();
}

int rdmx_worker_retire(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len)
{
    return worker ? give(worker, addr, len, true, false) : fail_null();
}

/* ---- Settling, counting and closing ---- */

int rdmx_worker_settle(struct rdmx_worker *worker)
{
    if (!worker)
        return fail_null();

    struct allocator *allocator = worker->allocator;
    int rc = allocator ? enter(worker) : check_own(worker);

    if (!allocator || rc < 0)
        return rc;
    for (uint64_t i = 0; i < allocator->heap_count; i++) {
        struct heap *heap = allocator->heaps[i];
        int status = heap ? settle(allocator, heap) : 0;

        if (status == -EHOSTDOWN)
            continue;
        if (status == 0 && heap && heap->untold) {
            heap->untold = 0;
            status = not_allocated(heap, &heap->refused);
        }
        rc = status < 0 ? status : rc;
    }
    return leave(allocator, rc);
}

int rdmx_worker_usage(struct rdmx_worker *worker, uint32_t node, unsigned space,
                      struct rdmx_usage *usage)
{
    if (!worker || !usage)
        return fail_null();

    struct rdmx_usage ours;
    int rc = rdmxi_check_extent(space, 1, &(uint64_t){0});

    if (rc == 0)
        rc = rdmxi_check_node(worker, node);
    if (rc == 0)
        rc = enter(worker);
    if (rc < 0)
        return rc;

    struct allocator *allocator = worker->allocator;
    struct heap *heap = heap_of(allocator, node, space);

    rc = heap ? rdmxi_count_usage(allocator, &heap->table, &ours) : fail_memory();
    leave(allocator, 0);
    return rc < 0 ? rc : info_write(usage, &ours);
}

/* The grace period is a courtesy: without it, the next one of any worker frees those blocks. */
static void leave_heap(struct allocator *allocator, struct heap *heap, uint64_t grace_by_us)
{
    struct rdmx_worker *worker = allocator->visitor->worker;
    struct rdmx_completion done;
    int rc = 0;

    /* Failures that nobody will poll now would keep the worker from connecting again. */
    for (int tries = 0; tries < 2 && (rc = settle(allocator, heap)) < 0 && rc != -ETIMEDOUT;
         tries++)
        while (rdmx_worker_poll(worker, 1, &done) > 0)
            continue;
    while (rc == 0 && (heap->grace || heap->retired_count))
        rc = rdmxi_grace_await(allocator, heap, false, grace_by_us);
}

static void close_allocator(struct rdmx_worker *worker)
{
    struct allocator *allocator = worker->allocator;
    uint64_t deadline_us = rdmxi_deadline_us(worker->opts.timeout_us);
    uint64_t grace_by_us = rdmxi_deadline_us(min_u64(CLOSING_US, worker->opts.timeout_us / 2));

    allocator_enter(allocator);
    for (uint64_t i = 0; i < allocator->heap_count && rdmxi_now_us() < deadline_us; i++)
        if (allocator->heaps[i])
            leave_heap(allocator, allocator->heaps[i], grace_by_us);
    allocator_leave(allocator, 0);
    rdmxi_allocator_withdraw(allocator);
    for (uint64_t i = 0; i < allocator->heap_count; i++) {
        struct heap *heap = allocator->heaps[i];

        if (heap)
            rdmxi_survey_close(heap->grace);
        if (heap)
            free(heap->pending);
        free(heap);
    }
    free(allocator->heaps);
    free(allocator);
}
