/* A worker's allocator, and what it does when memory is short. */
#ifndef RDMX_ALLOC_ALLOCATOR_H
#define RDMX_ALLOC_ALLOCATOR_H

#include "alloc/heap.h"
#include "control/recovery.h"

struct allocator {
    atomic_bool in_use;
    struct heap **heaps; /* indexed as the worker's routes; made on first use */
    uint64_t heap_count;
    struct visitor *visitor;
    uint32_t next_node;
    bool has_fiber; /* one at a time is in a call, even while that waits for a recall */
    struct fiber_line fibers;

    struct registry *registry; /* of the process's allocators */
    LIST_ENTRY(allocator) link;
};

/* The worker has its heaps to itself, but for the moment in which a recall empties one. */
COLD void rdmxi_allocator_await(struct allocator *allocator);

/* Pairs with the release in allocator_leave(). */
HOT_INLINE void allocator_enter(struct allocator *allocator)
{
    if (unlikely(atomic_exchange_explicit(&allocator->in_use, true, memory_order_acquire)))
        rdmxi_allocator_await(allocator);
}

HOT_INLINE int allocator_leave(struct allocator *allocator, int rc)
{
    atomic_store_explicit(&allocator->in_use, false, memory_order_release);
    return rc;
}

/* recall.c. The first two are called outside the allocator, and all that follow inside it. */

/* Give @allocator its visitor, and let recalls find it. */
int rdmxi_allocator_enrol(struct allocator *allocator, struct rdmx_worker *worker);
void rdmxi_allocator_withdraw(struct allocator *allocator);

/*
 * Wait until @survey has ended and the lost are fenced on @node, or for @deadline_us. Returns as
 * rdmxi_survey_wait(). With @fence, the silent are fenced meanwhile.
 */
int rdmxi_await_survey(struct allocator *allocator, struct survey *survey, uint32_t node,
                       bool fence, uint64_t deadline_us);

/*
 * Have every worker of the job give back its cache of @table's space. The lock that was last in our
 * way is then free, or known to be abandoned.
 */
int rdmxi_recall(struct allocator *allocator, struct table *table, bool fence,
                 uint64_t deadline_us);

/* reclaim.c */

/* End the heap's grace period if it is over, and begin one if enough has been retired. */
void rdmxi_grace_tend(struct allocator *allocator, struct heap *heap);

/* Wait for a grace period, after which what the table had as retired is free. */
int rdmxi_grace_await(struct allocator *allocator, struct heap *heap, bool fence,
                      uint64_t deadline_us);

/* Meet @want, for which the table had no room, with whatever can be got back. Or say why not. */
int rdmxi_reclaim(struct allocator *allocator, struct heap *heap, struct want *want);

int rdmxi_count_usage(struct allocator *allocator, struct table *table, struct rdmx_usage *usage);

#endif
