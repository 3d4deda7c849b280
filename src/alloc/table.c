#include "alloc/table.h"

#include <stdlib.h>
#include <unistd.h>

#include "control/recovery.h"
#include "worker/mending.h"

#define LOCK_PATIENCE_US 100000

_Static_assert(sizeof(struct table_head) <= TABLE_HEAD_BYTES, "the head must fit");

struct visitor *rdmxi_visitor_open(struct rdmx_worker *worker, struct visits *visits)
{
    size_t page = (size_t)getpagesize();
    struct visitor *visitor = aligned_alloc(page, align_up(sizeof(*visitor), page));

    if (visitor) {
        memset(visitor, 0, sizeof(*visitor));
        visitor->worker = worker;
        visitor->visits = visits;
    }
    return visitor;
}

void rdmxi_visitor_close(struct visitor *visitor)
{
    if (visitor)
        rdmx_mr_close(visitor->mr);
    free(visitor);
}

/* ---- Requests ---- */

static void request(struct visitor *visitor, enum rdmx_op op, void *local, uint64_t offset,
                    uint64_t first, uint64_t second)
{
    visitor->requests[visitor->request_count++] = (struct request){
        op, local, rdmx_remote_add(visitor->table->remote, offset), {first, second}};
}

static int post(const struct visitor *visitor, struct rdmx_qp *qp, const struct request *req,
                uint64_t tag, unsigned flags)
{
    struct rdmx_local local = rdmx_mr_local_at(visitor->mr, req->local);

    switch (req->op) {
    case RDMX_OP_READ:
        return rdmx_qp_read(qp, local, req->remote, req->operands[0], tag, flags);
    case RDMX_OP_WRITE:
        return rdmx_qp_write(qp, req->remote, local, req->operands[0], tag, flags);
    case RDMX_OP_FAA:
        return rdmx_qp_faa(qp, req->remote, req->operands[0], local, tag, flags);
    default:
        return rdmx_qp_cas(qp, req->remote, req->operands[0], req->operands[1], local, tag, flags);
    }
}

/* Neighbours of one kind do not depend on each other. Where the kind changes, the order counts. */
static int post_chain(struct visitor *visitor, const struct request *first, uint32_t count)
{
    struct rdmx_worker *worker = visitor->worker;
    int rc = 0;

    worker->last = route_of(worker, visitor->table->node, RDMX_HOST);
    for (uint32_t i = 0; rc == 0 && i < count; i++)
        rc = post(visitor, worker->last->qp, &first[i], blocking_tag(worker, i + 1 == count),
                  blocking_flags(worker, i + 1 == count) |
                      (i && first[i].op == first[i - 1].op ? RDMX_NO_FENCE : 0));
    return rc;
}

static int post_in_term(struct visitor *visitor, const struct request *first, uint32_t count)
{
    struct rdmx_worker *worker = visitor->worker;

    if (!worker->ways)
        return post_chain(visitor, first, count);

    int rc = rdmxi_change_begin(worker, visitor->write.group, visitor->write.term.epoch);

    if (rc == 0 && (rc = post_chain(visitor, first, count)) == 0)
        worker->queued |= worker->last->lane_bit;
    rdmxi_change_end(worker);
    return rc;
}

/* The user's own work may fill the queues. Its completions are kept for the user's next poll. */
static int run_chain(struct visitor *visitor, const struct request *first, uint32_t count)
{
    struct rdmx_worker *worker = visitor->worker;
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc;

    while ((rc = post_in_term(visitor, first, count)) == -EAGAIN &&
           rdmxi_await_room(worker, &waiter)) {
        rdmx_worker_submit(worker);
        rc = rdmxi_gather(worker);
        if (rc < 0)
            return rc;
    }
    if (rc < 0)
        return rc == -ESTALE ? rc : rdmxi_failed(worker, rc);
    if (!worker->ways || worker->fiber)
        return finish_blocking(worker, worker->last);
    vet(worker, NULL, 0);
    return way_of(worker, visitor->write.group)->term.epoch ? 0 : rdmxi_stale();
}

/* The visit ends here, with whatever locks it has. None of its writes may land late. */
static int give_up(struct visitor *visitor, int rc)
{
    visitor->request_count = 0;
    visitor->table->abandoned = visitor->token;
    if (visitor->worker->ways)
        rdmxi_write_end(visitor->worker, &visitor->write, visit_has_moved(visitor));
    if (visit_has_moved(visitor))
        return rc;
    rdmxi_worker_hang_up(visitor->worker, visitor->table->node);
    atomic_store(&visitor->visits->any_failed, true);
    return rc;
}

static int run_once(struct visitor *visitor)
{
    uint32_t count = visitor->request_count, depth = visitor->worker->opts.depth;
    int rc = 0;

    for (uint32_t done = 0; rc == 0 && done < count; done += depth)
        rc = run_chain(visitor, visitor->requests + done, min_u32(count - done, depth));
    return rc;
}

static int follow_primary(struct visitor *visitor, struct table *table);

/* After a failure with @rc: whether the visit goes on in a new term, which has kept its locks. */
static COLD bool resumes(struct visitor *visitor, int *rc, uint64_t *since_us)
{
    uint32_t promoted = visitor->write.term.promoted;

    if (!rdmxi_goes_again(visitor->worker, *rc, since_us))
        return false;
    *rc = follow_primary(visitor, visitor->table);
    if (*rc == 0 && visitor->write.term.promoted != promoted)
        *rc = rdmxi_stale();
    return *rc == 0;
}

/* For requests that may run twice. */
static int run(struct visitor *visitor)
{
    uint64_t since_us = 0;
    int rc;

    while (unlikely((rc = run_once(visitor)) < 0))
        if (!resumes(visitor, &rc, &since_us))
            return give_up(visitor, rc);
    visitor->request_count = 0;
    return 0;
}

static int run_with_head(struct visitor *visitor)
{
    request(visitor, RDMX_OP_READ, &visitor->head, 0, sizeof(visitor->head), 0);

    int rc = run(visitor);

    if (rc == 0)
        visitor->table->head = visitor->head;
    return rc;
}

/* ---- Opening, and the head ---- */

static int follow_port(struct visitor *visitor)
{
    struct port *port = visitor->worker->port;

    if (visitor->port == port)
        return 0;
    rdmx_mr_close(visitor->mr);
    visitor->mr = NULL;

    int rc = rdmx_mr_register(port->ctx, visitor, sizeof(*visitor), 0, &visitor->mr);

    visitor->port = rc == 0 ? port : NULL;
    return rc;
}

static uint64_t table_offset(const struct visitor *visitor, const struct table *table)
{
    return table->space == RDMX_HOST
               ? 0
               : table_bytes(*size_of(visitor->worker, table->node, RDMX_HOST));
}

static int follow_primary(struct visitor *visitor, struct table *table)
{
    struct rdmx_worker *worker = visitor->worker;

    int rc = rdmxi_write_reach(worker, &visitor->write);

    if (rc == 0)
        rc = follow_port(visitor);
    visitor->write.tables = visitor->mr;
    table->remote = rdmx_remote_add(way_of(worker, table->node)->copies->regions[REGION_TABLES],
                                    table_offset(visitor, table));
    table->start = space_start(table->space);
    return rc;
}

static int open_table(struct visitor *visitor, struct table *table)
{
    const struct space_route *host = route_of(visitor->worker, table->node, RDMX_HOST);
    struct space_header *header = &visitor->header;

    table->remote = host->remote;
    table->remote.addr -= RDMX_HOST_START;
    request(visitor, RDMX_OP_READ, header, table->space * sizeof(*header), sizeof(*header), 0);

    int rc = run(visitor);

    if (rc < 0)
        return rc;
    if (rdmx_mr_unpack(&header->tables, &table->remote, NULL) < 0)
        return fail(EBADMSG,
                    "the first %d bytes of memory node %u were overwritten; leave them to the "
                    "library",
                    RDMX_HOST_START, table->node);
    table->remote = rdmx_remote_add(table->remote, table_offset(visitor, table));
    table->remote.peer = table->node;
    table->start = min_u64(align_up(header->start, GRAIN_BYTES), table->end);
    table->is_open = true;
    return 0;
}

static int why_gone(struct rdmx_cluster *cluster, uint32_t node)
{
    int rc = rdmxi_cluster_enter(cluster);

    return rc < 0 ? rc : cluster_unlock(cluster, rdmxi_check_reachable(cluster, node));
}

int rdmxi_table_select(struct visitor *visitor, struct table *table)
{
    struct rdmx_worker *worker = visitor->worker;

    if (table_is_gone(table, worker))
        return why_gone(worker->cluster, table->node);
    if (worker->linked)
        return rdmxi_refuse(worker,
                            fail(EINVAL, "the allocator cannot block inside an open chain"));

    int rc = rdmxi_check_node(worker, table->node);

    visitor->table = table;
    forget_window(visitor);
    if (rc == 0 && worker->ways) {
        visitor->write = (struct group_write){.group = table->node, .writes = visitor->mirrored};
        rc = follow_primary(visitor, table);
        rdmxi_visit_begin(visitor);
        return rc;
    }
    if (rc == 0)
        rc = mind_port(worker);
    if (rc == 0)
        rc = rdmxi_reach(worker, table->node);
    if (rc == 0)
        rc = follow_port(visitor);
    return rc < 0 || table->is_open ? rc : open_table(visitor, table);
}

int rdmxi_table_increment(struct visitor *visitor, size_t offset, uint64_t *value)
{
    request(visitor, RDMX_OP_FAA, &visitor->old, offset, 1, 0);

    int rc = run(visitor);

    *value = visitor->old + 1;
    return rc;
}

/* Each CAS that loses has seen the word grow towards @epoch. */
int rdmxi_table_raise_safe(struct visitor *visitor, uint64_t epoch)
{
    uint64_t *safe = &visitor->table->head.safe;

    while (*safe < epoch) {
        request(visitor, RDMX_OP_CAS, &visitor->old, offsetof(struct table_head, safe), *safe,
                epoch);

        int rc = run(visitor);

        if (rc < 0)
            return rc;
        *safe = visitor->old == *safe ? epoch : visitor->old;
    }
    return 0;
}

/* ---- Visits ---- */

static uint64_t entry_offset(uint64_t page)
{
    return TABLE_HEAD_BYTES + page * sizeof(struct entry);
}

static uint64_t map_offset(const struct table *table, const struct page *page)
{
    return entry_offset(pages_in(table->end)) + page->index * sizeof(page->map);
}

/* The lock word is left out, since a write is not atomic against another worker's CAS. */
static void request_page(struct visitor *visitor, enum rdmx_op op, struct page *page)
{
    size_t skip = offsetof(struct entry, stamp);

    request(visitor, op, (char *)&page->entry + skip, entry_offset(page->index) + skip,
            sizeof(page->entry) - skip, 0);
    if (page->mapped)
        request(visitor, op, page->map, map_offset(visitor->table, page), sizeof(page->map), 0);
}

static void request_swap(struct visitor *visitor, struct page *page, uint64_t from, uint64_t to)
{
    request(visitor, RDMX_OP_CAS, &page->found, entry_offset(page->index), from, to);
}

#define for_each_page(page, visitor)                                                               \
    for (struct page * (page) = (visitor)->pages;                                                  \
         (page) < (visitor)->pages + (visitor)->page_count; (page)++)

void rdmxi_visit_begin(struct visitor *visitor)
{
    visitor->page_count = 0;
    visitor->token =
        (uint64_t)visitor->worker->cluster->self.member.id << TOKEN_ID_SHIFT |
        primary_bits(visitor) |
        atomic_fetch_add(&visitor->visits->count, 1) % (UINT64_C(1) << TOKEN_TURN_SHIFT);
}

static bool is_ripe(const struct table *table, const struct entry *entry)
{
    return entry->retired && entry->stamp < table->head.safe;
}

/* On a group no visit outlasts its primary. */
static bool is_abandoned(const struct visitor *visitor, uint64_t token)
{
    struct rdmx_cluster *cluster = visitor->worker->cluster;
    uint32_t node = visitor->table->node;

    return token == visitor->table->abandoned || (token ^ visitor->token) & TOKEN_TURN_MASK ||
           (rdmxi_losses(cluster) &&
            rdmxi_is_fenced(cluster, (uint32_t)(token >> TOKEN_ID_SHIFT), node) &&
            (!is_group(node) || rdmxi_losses_are_patched(cluster, node)));
}

/* The former holder may have stored any part of what it meant to. */
static int take_over(struct visitor *visitor, struct page *page)
{
    uint64_t former = page->found;

    page->mapped = true;
    request_swap(visitor, page, former, visitor->token);
    request_page(visitor, RDMX_OP_READ, page);

    int rc = run_with_head(visitor);

    if (rc < 0 || (page->found != former && page->found != visitor->token))
        return rc;
    page->held = page->changed = page->entry.blurred = true;
    page->entry.stamp = visitor->table->head.epoch;
    return 0;
}

int rdmxi_visit_fetch(struct visitor *visitor)
{
    for_each_page(page, visitor)
        request_page(visitor, RDMX_OP_READ, page);
    return run_with_head(visitor);
}

int rdmxi_visit_lock(struct visitor *visitor)
{
    struct table *table = visitor->table;
    int missed = 0;

    if (visit_has_moved(visitor))
        return rdmxi_stale();
    for_each_page(page, visitor)
        request_swap(visitor, page, 0, visitor->token);

    int rc = rdmxi_visit_fetch(visitor);

    for_each_page(page, visitor) {
        page->held = rc == 0 && (!page->found || page->found == visitor->token);
        if (rc == 0 && !page->held && is_abandoned(visitor, page->found))
            rc = take_over(visitor, page);
        else if (page->held && (page->mapped || page->entry.whole) && is_ripe(table, &page->entry))
            rdmxi_page_ripen(page);
        if (rc < 0)
            return rc;
        if (page->changed)
            rdmxi_page_count(page);
        if (!page->held) {
            table->obstacle = page->found;
            missed++;
        }
    }
    return missed;
}

static void mirror(struct visitor *visitor, void *local, uint64_t offset, size_t len)
{
    visitor->mirrored[visitor->write.count++] =
        (struct rdmx_gxfer){local, {table_offset(visitor, visitor->table) + offset}, len, 0};
}

/* A page is locked on a backup while it changes there, in case that becomes the primary. */
static int store_on_backups(struct visitor *visitor)
{
    visitor->write.count = 0;
    for_each_page(page, visitor) {
        if (!page->changed)
            continue;
        rdmxi_page_count(page);
        page->entry.lock = visitor->token;
        mirror(visitor, &page->entry, entry_offset(page->index), sizeof(page->entry));
        if (page->mapped)
            mirror(visitor, page->map, map_offset(visitor->table, page), sizeof(page->map));
        mirror(visitor, &visitor->unlocked, entry_offset(page->index), sizeof(visitor->unlocked));
    }

    int rc = visitor->write.count
                 ? rdmxi_write_backups(visitor->worker, &visitor->write, 0, RDMX_WAIT)
                 : 0;

    for_each_page(page, visitor)
        page->entry.lock = 0;
    return rc;
}

static void forget_changes(struct visitor *visitor)
{
    for_each_page(page, visitor)
        page->changed = false;
}

static int store_on_primary(struct visitor *visitor, bool unlock)
{
    visitor->request_count = 0;
    for_each_page(page, visitor) {
        if (page->changed) {
            rdmxi_page_count(page);
            request_page(visitor, RDMX_OP_WRITE, page);
        }
    }
    for_each_page(page, visitor)
        if (unlock && page->held)
            request_swap(visitor, page, visitor->token, 0);
    return run_once(visitor);
}

/* The unlocks come last, so once one of them has run, all the writes have. */
static int forget_if_stored(struct visitor *visitor)
{
    bool is_stored = false;

    visitor->request_count = 0;
    for_each_page(page, visitor)
        request_swap(visitor, page, visitor->token, visitor->token);

    int rc = run_once(visitor);

    for_each_page(page, visitor)
        is_stored |= rc == 0 && page->held && page->found != visitor->token;
    if (is_stored)
        forget_changes(visitor);
    return rc;
}

/* As the release of a lock goes: see sync/group_locks.c. */
static int store_on_group(struct visitor *visitor, bool unlock)
{
    const struct term *term = &visitor->write.term;
    uint32_t mirrored_in = 0;
    uint64_t since_us = 0;
    int rc;

    do {
        rc = visitor->may_have_stored ? forget_if_stored(visitor) : 0;
        if (rc < 0)
            continue;
        mirrored_in = 0;
        rc = term->backups ? store_on_backups(visitor) : 0;
        if (rc < 0)
            continue;
        mirrored_in = term->epoch;
        visitor->may_have_stored = true;
        rc = store_on_primary(visitor, unlock);
    } while (rc < 0 && resumes(visitor, &rc, &since_us));
    visitor->may_have_stored |= visitor->write.slots != 0;
    if (rc < 0 && !(mirrored_in && term->promoted == mirrored_in + 1))
        return rc;
    rdmxi_write_end(visitor->worker, &visitor->write, true);
    return 0;
}

int rdmxi_visit_store(struct visitor *visitor, bool unlock)
{
    visitor->may_have_stored = false;

    int rc =
        visitor->worker->ways ? store_on_group(visitor, unlock) : store_on_primary(visitor, unlock);

    visitor->request_count = 0;
    forget_changes(visitor);
    return rc < 0 ? give_up(visitor, rc) : 0;
}

/* The pauses grow, so a holder that has lost its CPU costs us a few tries, and not thousands. */
bool rdmxi_visit_again(struct visitor *visitor, struct table *table, uint64_t *since_us)
{
    uint64_t now_us = rdmxi_now_us();

    if (!*since_us)
        *since_us = now_us;
    if (table->obstacle == table->overdue || now_us - *since_us >= LOCK_PATIENCE_US) {
        table->overdue = table->obstacle;
        return false;
    }

    struct waiter waiter = {.timeout_us = 1 + (now_us - *since_us) / 2};

    while (rdmxi_worker_pause(visitor->worker, &waiter))
        continue;
    return true;
}

/* ---- The window ---- */

/* A visit is all that an untidy page needs. */
static int tidy_window(struct visitor *visitor)
{
    struct table *table = visitor->table;

    for (uint64_t i = 0; i < visitor->window_count;) {
        rdmxi_visit_begin(visitor);
        for (; i < visitor->window_count && visitor->page_count < VISIT_PAGES; i++) {
            const struct entry *entry = &visitor->window[i];

            if (is_ripe(table, entry) || (entry->lock && is_abandoned(visitor, entry->lock)))
                visit_page(visitor, visitor->window_first + i);
            else if (entry->lock)
                table->obstacle = entry->lock;
        }

        int rc = visitor->page_count ? rdmxi_visit_lock(visitor) : 0;

        if (rc >= 0)
            rc = rdmxi_visit_store(visitor, true);
        if (rc < 0)
            return rc;
        for_each_page(page, visitor)
            if (page->held)
                visitor->window[page->index - visitor->window_first] = page->entry;
    }
    return 0;
}

int rdmxi_table_look(struct visitor *visitor, uint64_t page, struct entry *out)
{
    if (page - visitor->window_first >= visitor->window_count) {
        visitor->window_first = page;
        visitor->window_count = min_u64(WINDOW_PAGES, pages_in(visitor->table->end) - page);
        request(visitor, RDMX_OP_READ, visitor->window, entry_offset(page),
                visitor->window_count * sizeof(*out), 0);

        int rc = run_with_head(visitor);

        if (rc == 0)
            rc = tidy_window(visitor);
        if (rc < 0)
            return rc;
    }
    *out = visitor->window[page - visitor->window_first];
    return 0;
}
