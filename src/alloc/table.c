/* Reaching a table, and its head. */
#include "alloc/table.h"

#include <stdlib.h>
#include <unistd.h>

#include "worker/mending.h"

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

static uint64_t table_offset(const struct visitor *visitor, const struct table *table)
{
    return table->space == RDMX_HOST
               ? 0
               : table_bytes(*size_of(visitor->worker, table->node, RDMX_HOST));
}

static int post(const struct visitor *visitor, struct rdmx_qp *qp, const struct request *req,
                uint64_t tag, unsigned flags)
{
    struct rdmx_local local = rdmx_mr_local_at(visitor->mr, req->local);
    struct rdmx_remote remote = rdmx_remote_add(visitor->table->remote, req->offset);

    switch (req->op) {
    case RDMX_OP_READ:
        return rdmx_qp_read(qp, local, remote, req->operands[0], tag, flags);
    case RDMX_OP_WRITE:
        return rdmx_qp_write(qp, remote, local, req->operands[0], tag, flags);
    case RDMX_OP_FAA:
        return rdmx_qp_faa(qp, remote, req->operands[0], local, tag, flags);
    default:
        return rdmx_qp_cas(qp, remote, req->operands[0], req->operands[1], local, tag, flags);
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
static bool makes_room(struct rdmx_worker *worker, int *rc, struct waiter *waiter)
{
    if (*rc != -EAGAIN || !rdmxi_await_room(worker, waiter))
        return false;
    rdmx_worker_submit(worker);
    *rc = rdmxi_gather(worker);
    return *rc >= 0;
}

static int run_chain(struct visitor *visitor, const struct request *first, uint32_t count)
{
    struct rdmx_worker *worker = visitor->worker;
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc;

    do
        rc = post_in_term(visitor, first, count);
    while (makes_room(worker, &rc, &waiter));
    if (rc < 0)
        return rc == -ESTALE ? rc : rdmxi_failed(worker, rc);
    if (!worker->ways || worker->fiber)
        return finish_blocking(worker, worker->last);
    vet(worker, NULL, 0);
    return way_of(worker, visitor->write.group)->term.epoch ? 0 : rdmxi_stale();
}

int rdmxi_table_try(struct visitor *visitor)
{
    uint32_t count = visitor->request_count, depth = visitor->worker->opts.depth;
    int rc = 0;

    visitor->request_count = 0;
    for (uint32_t done = 0; rc == 0 && done < count; done += depth)
        rc = run_chain(visitor, visitor->requests + done, min_u32(count - done, depth));
    return rc;
}

static int follow_primary(struct visitor *visitor);

static bool finds_new_term(struct visitor *visitor, int *rc, uint64_t *since_us)
{
    while (rdmxi_goes_again(visitor->worker, *rc, since_us))
        if ((*rc = follow_primary(visitor)) == 0)
            return true;
    return false;
}

bool rdmxi_table_resumes(struct visitor *visitor, int *rc, uint64_t *since_us)
{
    if (finds_new_term(visitor, rc, since_us))
        return true;
    /* None of the visit's writes may land late. */
    visitor->table->abandoned = visitor->token;
    if (visitor->worker->ways)
        rdmxi_write_end(visitor->worker, &visitor->write, false);
    rdmxi_worker_hang_up(visitor->worker, visitor->table->node);
    atomic_store(&visitor->visits->any_failed, true);
    return false;
}

int rdmxi_table_run(struct visitor *visitor)
{
    uint32_t count = visitor->request_count;
    uint64_t since_us = 0;
    int rc;

    while (unlikely((rc = rdmxi_table_try(visitor)) < 0) &&
           rdmxi_table_resumes(visitor, &rc, &since_us))
        visitor->request_count = count;
    return rc;
}

int rdmxi_table_mirror(struct visitor *visitor)
{
    struct group_write *write = &visitor->write;
    int rc = 0;

    for (size_t i = 0; i < write->count; i++)
        visitor->mirrored[i].remote.raw += table_offset(visitor, visitor->table);
    if (write->count && write->term.backups)
        rc = rdmxi_write_backups(visitor->worker, write, 0, RDMX_WAIT);
    write->count = 0;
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

static int follow_primary(struct visitor *visitor)
{
    struct rdmx_worker *worker = visitor->worker;
    struct table *table = visitor->table;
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
    table_request(visitor, RDMX_OP_READ, header, table->space * sizeof(*header), sizeof(*header),
                  0);

    int rc = rdmxi_table_run(visitor);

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

int rdmxi_table_select(struct visitor *visitor, struct table *table)
{
    struct rdmx_worker *worker = visitor->worker;

    if (table_is_gone(table, worker))
        return rdmxi_check_alive(worker, table->node);
    if (worker->linked)
        return rdmxi_refuse(worker,
                            fail(EINVAL, "the allocator cannot block inside an open chain"));

    int rc = rdmxi_check_node(worker, table->node);

    visitor->table = table;
    forget_window(visitor);
    if (rc == 0 && worker->ways) {
        uint64_t since_us = 0;

        visitor->write = (struct group_write){
            .group = table->node, .writes = visitor->mirrored, .is_independent = true};
        rc = follow_primary(visitor);
        return rc == 0 || finds_new_term(visitor, &rc, &since_us) ? 0 : rc;
    }
    if (rc == 0)
        rc = mind_port(worker);
    if (rc == 0)
        rc = rdmxi_reach(worker, table->node);
    if (rc == 0)
        rc = follow_port(visitor);
    return rc < 0 || table->is_open ? rc : open_table(visitor, table);
}

int rdmxi_table_increment_primary(struct visitor *visitor, size_t offset, uint64_t *value)
{
    table_request(visitor, RDMX_OP_FAA, &visitor->old, offset, 1, 0);

    int rc = rdmxi_table_run(visitor);

    *value = ++visitor->old;
    return rc;
}

int rdmxi_table_increment(struct visitor *visitor, size_t offset, uint64_t *value)
{
    uint64_t since_us = 0;
    int rc = rdmxi_table_increment_primary(visitor, offset, value);

    if (rc < 0 || !visitor->worker->ways)
        return rc;
    do {
        table_mirror(visitor, &visitor->old, offset, sizeof(visitor->old));
        rc = rdmxi_table_mirror(visitor);
    } while (rc < 0 && rdmxi_table_resumes(visitor, &rc, &since_us));
    rdmxi_write_end(visitor->worker, &visitor->write, true);
    return rc;
}

/* Each CAS that loses has seen the word grow towards @epoch. */
int rdmxi_table_raise_safe(struct visitor *visitor, uint64_t epoch)
{
    uint64_t *safe = &visitor->table->head.safe;

    while (*safe < epoch) {
        table_request(visitor, RDMX_OP_CAS, &visitor->old, offsetof(struct table_head, safe), *safe,
                      epoch);

        int rc = rdmxi_table_run(visitor);

        if (rc < 0)
            return rc;
        *safe = visitor->old == *safe ? epoch : visitor->old;
    }
    return 0;
}
