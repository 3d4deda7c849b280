/*
 * Getting memory back. A retired block is marked in the table, and its page stamped with the
 * table's epoch. Any worker may advance that epoch, wait for a grace period, and declare the
 * earlier ones safe. Whoever next visits a page with such a stamp frees what is retired there.
 */
#include "alloc/allocator.h"

/* A grace period costs every process two messages, so it is asked for this much at a time. */
#define GRACE_COUNT 4096
#define GRACE_SHARE 64 /* of the space, if that is less than the worker's chunk_bytes */

/*
 * A space that others keep changing is taken to be full after this many searches. It takes more
 * while enough is retired or behind a lock, since others may merely have been quicker each time.
 */
#define MAX_ROUNDS         32
#define MAX_HOPEFUL_ROUNDS 256

#define LOOK_US 10000 /* between two looks at the sections of a worker's fibers */

static int begin_grace(struct visitor *visitor, struct heap *heap)
{
    int rc = rdmxi_table_select(visitor, &heap->table);

    if (rc == 0)
        rc = rdmxi_heap_settle(heap, visitor, NULL);
    /* A new primary raises its own epoch, and a late write to it would take that back. */
    if (rc == 0)
        rc = rdmxi_table_increment_primary(visitor, offsetof(struct table_head, epoch),
                                           &heap->grace_epoch);
    if (rc == 0)
        rc = rdmxi_survey_start(visitor->worker->cluster, TOPIC_SECTIONS, NULL, 0, &heap->grace);
    if (rc == 0)
        heap->retired_bytes = heap->retired_count = 0;
    return rc;
}

static int end_grace(struct allocator *allocator, struct heap *heap, bool fence,
                     uint64_t deadline_us)
{
    int rc = rdmxi_await_survey(allocator, heap->grace, heap->table.node, fence, deadline_us);

    if (rc == -ETIMEDOUT)
        return rc;
    rdmxi_survey_close(heap->grace);
    heap->grace = NULL;
    if (rc == 0)
        rc = rdmxi_table_select(allocator->visitor, &heap->table);
    return rc < 0 ? rc : rdmxi_table_raise_safe(allocator->visitor, heap->grace_epoch);
}

/* A failure here shows in the worker's next operation, and a later grace period makes up for it. */
void rdmxi_grace_tend(struct allocator *allocator, struct heap *heap)
{
    const struct rdmx_worker *worker = allocator->visitor->worker;

    if (worker->linked || !node_is_open(worker, heap->table.node))
        return;
    if (heap->grace && rdmxi_survey_ended(heap->grace))
        end_grace(allocator, heap, false, 0);
    if (!heap->grace &&
        (heap->retired_count >= GRACE_COUNT ||
         heap->retired_bytes > min_u64(worker->opts.chunk_bytes, heap->table.end / GRACE_SHARE)))
        begin_grace(allocator->visitor, heap);
}

int rdmxi_grace_await(struct allocator *allocator, struct heap *heap, bool fence,
                      uint64_t deadline_us)
{
    const struct rdmx_worker *worker = allocator->visitor->worker;
    int rc = heap->grace ? 0 : begin_grace(allocator->visitor, heap);
    uint64_t until_us;

    if (rc < 0)
        return rc;
    /* Another fiber may enter a section meanwhile, and wait there for its turn in the allocator. */
    do {
        if (!rdmxi_survey_ended(heap->grace) && atomic_load(&worker->mark.epoch))
            return fail(EAGAIN, "the memory is full until retired memory returns; leave the "
                                "worker's read sections and try again");
        until_us = min_u64(deadline_us, rdmxi_deadline_us(worker->fiber ? LOOK_US : RDMX_FOREVER));
        rc = end_grace(allocator, heap, fence, until_us);
    } while (rc == -ETIMEDOUT && heap->grace && until_us < deadline_us);
    if (rc == -ETIMEDOUT && heap->grace)
        return fail(ETIMEDOUT,
                    "the memory is full, and retired memory cannot return while a process stays in "
                    "a read section or is silent: %s",
                    rdmx_last_error());
    return rc;
}

static int refuse(const struct table *table, const struct census *census, const struct want *want,
                  bool all_answered)
{
    uint64_t total = table->end - table->start;

    return fail(ENOSPC,
                "the %s memory of node %u is full: %s were asked for, and %s of its %s are free, "
                "in no range that will do; %s",
                table->space == RDMX_HOST ? "host" : "on-chip", table->node, SIZE_TEXT(want->len),
                SIZE_TEXT(total - min_u64(census->used_bytes + census->retired_bytes, total)),
                SIZE_TEXT(total),
                all_answered ? "free some, or serve more"
                             : "a compute process that did not answer may hold a little more");
}

/*
 * The space is full if a search fails after a recall, and nothing has changed from before the one
 * to after the other: no worker can then have had a cache, nor moved free room past the search.
 */
int rdmxi_reclaim(struct allocator *allocator, struct heap *heap, struct want *want)
{
    struct visitor *visitor = allocator->visitor;
    struct table *table = &heap->table;
    uint64_t deadline_us = rdmxi_deadline_us(visitor->worker->opts.timeout_us);
    uint64_t digest = 0, withheld = 0;
    unsigned hopeless_rounds = 0;
    bool all_answered = true;
    struct census census;

    for (unsigned round = 0; !want->met; round++) {
        int rc = rdmxi_heap_census(visitor, table, &census);

        if (rc < 0)
            return rc;

        uint64_t total = table->end - table->start;
        bool needs_grace = census.retired_bytes && census.used_bytes + want->len <= total;
        bool locked_out = round && (table->overdue || table->head.withheld != withheld);
        bool calm = round && census.digest == digest && !locked_out;
        bool hopeful = locked_out || (needs_grace && census.retired_bytes >= want->len);

        hopeless_rounds += !hopeful;
        if (want->len > total || hopeless_rounds > MAX_ROUNDS || round == MAX_HOPEFUL_ROUNDS ||
            ((calm || !all_answered) && !needs_grace))
            return refuse(table, &census, want, all_answered);
        digest = census.digest;
        withheld = table->head.withheld;
        if (all_answered)
            all_answered = rdmxi_recall(allocator, table, true, deadline_us) == 0;

        int status = needs_grace ? rdmxi_grace_await(allocator, heap, true, deadline_us) : 0;

        /* The recall may have been enough. If not, the grace period's failure is met again. */
        rc = rdmxi_table_select(visitor, table);
        if (rc == 0)
            rc = rdmxi_heap_claim(heap, visitor, want);
        if (rc == 0 && !want->met && status < 0)
            rc = rdmxi_grace_await(allocator, heap, true, deadline_us);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* What was cached is what a recall brings back. The counts add up whatever others do meanwhile. */
int rdmxi_count_usage(struct allocator *allocator, struct table *table, struct rdmx_usage *usage)
{
    struct visitor *visitor = allocator->visitor;
    struct census before, after = {0};
    int rc = rdmxi_heap_census(visitor, table, &before);

    if (rc == 0)
        rc = rdmxi_recall(allocator, table, false,
                          rdmxi_deadline_us(visitor->worker->opts.timeout_us));
    if (rc == 0)
        rc = rdmxi_heap_census(visitor, table, &after);
    if (rc < 0)
        return rc;

    uint64_t total = table->end - table->start, live = min_u64(after.used_bytes, total);
    uint64_t cached = min_u64(before.used_bytes - min_u64(before.used_bytes, live), total - live);
    uint64_t retired = min_u64(before.retired_bytes, total - live - cached);

    *usage = (struct rdmx_usage){.total_bytes = total,
                                 .live_bytes = live,
                                 .cached_bytes = cached,
                                 .retired_bytes = retired,
                                 .free_bytes = total - live - cached - retired,
                                 .bad_frees = table->head.refusals};
    return 0;
}
