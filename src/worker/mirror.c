/*
 * The chains that change a group. Each copy's ends in a signalled request under a span's tag, so
 * they complete as one however many there are.
 */
#include "worker/translate.h"

#define MAX_WRITES ((uint32_t)TABLES_INTENT - 1)

struct chain {
    struct group_write *to_backups; /* the same as write, or NULL for the primary */
    const struct group_write *write;
    const struct rdmx_gcas *cas;
    const struct rdmx_gxfer *read;

    /* As translated, but for the copy. */
    struct rdmx_xfer *writes;
    struct rdmx_local old;
    struct rdmx_local target;
    struct rdmx_local notices;
};

static uint64_t place_of(const struct group_write *write, struct rdmx_gaddr addr)
{
    return write->tables ? place_in(REGION_TABLES, addr.raw)
                         : place_in(rdmx_gaddr_space(addr), rdmx_gaddr_offset(addr));
}

static struct rdmx_remote remote_on(const struct copy_way *copy, uint64_t place)
{
    return rdmx_remote_add(copy->regions[region_of(place)], offset_of(place));
}

/* ---- The journal ---- */

static size_t intents_of(const struct group_write *write)
{
    return write->count + (write->mark.len != 0);
}

static size_t first_intent(const struct group_write *write)
{
    return write->tables ? TABLES_INTENT : (size_t)__builtin_ctzll(write->slots) * SLOT_INTENTS;
}

/* The lowest that are free, so that what an epoch has to patch stays little. */
static uint64_t find_slots(const struct rdmx_worker *worker, struct way *way,
                           const struct group_write *write)
{
    uint64_t slots = UINT64_MAX >> (JOURNAL_SLOTS - 1 - (intents_of(write) - 1) / SLOT_INTENTS);

    if (way->first && way->first != write)
        return 0;
    while (slots & way->busy && !(slots >> (JOURNAL_SLOTS - 1)))
        slots <<= 1;
    way->first =
        slots & way->busy && worker->fiber && intents_of(write) > SLOT_INTENTS ? write : NULL;
    return slots & way->busy ? 0 : slots;
}

static int take_slots(const struct rdmx_worker *worker, struct way *way, struct group_write *write)
{
    write->slots = write->tables ? 1 : find_slots(worker, way, write);
    if (!write->slots)
        return fail_literal(EAGAIN, "the worker has too many replicated writes unfinished; advance "
                                    "its tasks");
    if (write->tables)
        way->writes_tables = true;
    else
        way->busy |= write->slots;

    struct intent *intent = &way->notices->journal.intents[first_intent(write)];

    for (const struct rdmx_gxfer *each = write->writes; each < write->writes + write->count; each++)
        *intent++ = (struct intent){place_of(write, each->remote), each->len};
    if (write->mark.len)
        *intent = (struct intent){place_of(write, write->mark.remote), write->mark.len};
    return 0;
}

static int open_notices(struct rdmx_worker *worker, struct way *way)
{
    void *notices = NULL;
    int rc = rdmx_worker_borrow(worker, sizeof(*way->notices), &notices);

    if (rc != 0)
        return rc;
    way->notices = notices;
    way->notices->ones = UINT64_MAX;
    way->notices->zero = 0;
    return 0;
}

void rdmxi_write_end(struct rdmx_worker *worker, struct group_write *write, bool is_whole)
{
    struct way *way = way_of(worker, write->group);

    if (!is_whole)
        rdmxi_spoil(worker, write->group, write->term.epoch);
    if (write->tables)
        way->writes_tables = false;
    else
        way->busy &= ~write->slots;
    if (way->first == write)
        way->first = NULL;
    write->slots = 0;
}

/* ---- Translating ---- */

static bool to_transfer(struct pass *pass, unsigned op, const struct rdmx_gxfer *xfer,
                        struct rdmx_local *local)
{
    if (!open_route(pass->worker, xfer->remote, xfer->len, false) &&
        (pass->refusal = rdmxi_check_range(pass->worker, xfer->remote, xfer->len)) < 0)
        return false;
    return to_local(SINK_ANY, pass, op, xfer->local, xfer->len, local);
}

static int translate_all(struct pass *pass, struct chain *chain)
{
    const struct group_write *write = chain->write;
    struct rdmx_worker *worker = pass->worker;
    struct way *way = way_of(worker, write->group);
    uint32_t most = min_u32(worker->opts.depth, MAX_WRITES);

    if (write->count > most)
        return fail(E2BIG,
                    "%zu writes exceed the %u that this worker makes on a group at once, which is "
                    "its depth up to %u",
                    write->count, most, MAX_WRITES);
    pass->route = route_of(worker, write->group, RDMX_HOST);
    chain->writes = worker->lanes->share;
    for (size_t i = 0; i < write->count; i++) {
        chain->writes[i].len = write->writes[i].len;
        if (write->tables)
            chain->writes[i].local = rdmx_mr_local_at(write->tables, write->writes[i].local);
        else if (!to_transfer(pass, RDMX_OP_WRITE, &write->writes[i], &chain->writes[i].local))
            return pass->refusal;
    }
    if ((chain->cas && !to_local(SINK_ANY, pass, RDMX_OP_CAS, chain->cas->old, 8, &chain->old)) ||
        (chain->read && !to_transfer(pass, RDMX_OP_READ, chain->read, &chain->target)))
        return pass->refusal;
    if (!chain->to_backups)
        return 0;

    int rc = way->notices ? 0 : open_notices(worker, way);

    if (rc == 0 && !to_local(SINK_ANY, pass, RDMX_OP_READ, way->notices, sizeof(*way->notices),
                             &chain->notices))
        rc = pass->refusal;
    /* The allocator's writes may differ from one attempt to the next. */
    return rc < 0 || (write->slots && !write->tables) ? rc
                                                      : take_slots(worker, way, chain->to_backups);
}

/* ---- Queueing ---- */

static int link_notice(struct rdmx_qp *qp, const struct chain *chain, struct rdmx_remote to,
                       size_t offset, size_t len, uint64_t tag)
{
    return len ? rdmx_qp_write(qp, to, rdmx_local_add(chain->notices, offset), len, tag, RDMX_LINK)
               : 0;
}

static int link_writes(struct rdmx_qp *qp, const struct chain *chain, const struct copy_way *copy,
                       uint64_t tag)
{
    const struct group_write *write = chain->write;

    for (size_t i = 0; i < write->count; i++)
        chain->writes[i].remote = remote_on(copy, place_of(write, write->writes[i].remote));
    return write->count ? rdmx_qp_write_many(qp, chain->writes, write->count, tag,
                                             RDMX_LINK | write->inlined)
                        : 0;
}

static int link_with_intent(const struct rdmx_worker *worker, struct rdmx_qp *qp,
                            const struct chain *chain, const struct copy_way *copy, uint64_t tag)
{
    const struct group_write *write = chain->write;
    const struct rdmx_gxfer *mark = &write->mark;
    struct rdmx_remote word = remote_on(copy, place_of(write, mark->remote));
    size_t at = first_intent(write) * sizeof(struct intent);
    uint64_t journal = copy->journals + worker->dials[copy->node].journal * sizeof(struct journal);
    int rc = link_notice(qp, chain, remote_on(copy, place_in(REGION_TABLES, journal + at)), at,
                         intents_of(write) * sizeof(struct intent), tag);

    if (rc == 0)
        rc = link_notice(qp, chain, word, offsetof(struct notices, ones), mark->len, tag);
    if (rc == 0)
        rc = link_writes(qp, chain, copy, tag);
    return rc < 0 ? rc
                  : link_notice(qp, chain, word, offsetof(struct notices, zero), mark->len, tag);
}

/* A write's completion says that the peer's NIC has it, and a READ behind it that memory has. */
static int end_chain(const struct rdmx_worker *worker, struct rdmx_qp *qp,
                     const struct chain *chain, const struct copy_way *copy, uint64_t tag)
{
    const struct space_route *route = route_of(worker, copy->node, RDMX_HOST);
    struct rdmx_xfer read = {.local = bin_of(worker, route), .remote = route->remote, .len = 1};
    const struct rdmx_gcas *cas = chain->cas;

    if (chain->read)
        read = (struct rdmx_xfer){.local = chain->target,
                                  .remote =
                                      remote_on(copy, place_of(chain->write, chain->read->remote)),
                                  .len = chain->read->len};
    if (!cas)
        return rdmx_qp_read(qp, read.local, read.remote, read.len, tag, RDMX_SIGNAL);

    const struct rdmx_cas ours = {.word = remote_on(copy, place_of(chain->write, cas->word)),
                                  .old = chain->old,
                                  .expect = cas->expect,
                                  .desired = cas->desired,
                                  .compare_mask = cas->compare_mask,
                                  .swap_mask = cas->swap_mask};

    return chain->read ? rdmx_qp_cas_read(qp, &ours, &read, tag, RDMX_SIGNAL)
                       : rdmx_qp_masked_cas(qp, &ours, tag, RDMX_SIGNAL);
}

/* Queue a chain for each of @count @copies, or none. */
static int queue_chains(struct rdmx_worker *worker, const struct chain *chain,
                        const struct copy_way *copies, uint32_t count)
{
    uint64_t heads[RDMX_MAX_REPLICAS], tag = worker->span_tags ^ worker->next_span;
    uint64_t lead_tag = worker->span_tags ^ (worker->next_span + worker->opts.depth);
    uint32_t taken = 0;
    int rc = 0;

    for (; rc == 0 && taken < count; taken++) {
        const struct copy_way *copy = &copies[taken];
        struct rdmx_qp *qp = lane_of(worker, copy->node)->qp;

        heads[taken] = qp->head;
        rc = chain->to_backups ? link_with_intent(worker, qp, chain, copy, lead_tag)
                               : link_writes(qp, chain, copy, lead_tag);
        if (rc == 0)
            rc = end_chain(worker, qp, chain, copy, tag);
        worker->queued |= lane_of(worker, copy->node)->bit;
    }
    if (rc == -ENOTCONN) {
        rdmxi_suspect(worker, copies[taken - 1].node);
        rc = rdmxi_stale();
    }
    while (rc < 0 && taken--)
        rdmxi_queue_rewind(lane_of(worker, copies[taken].node)->qp, heads[taken]);
    return rc;
}

static int post(struct rdmx_worker *worker, struct chain *chain, uint64_t tag, unsigned flags)
{
    const struct group_write *write = chain->write;
    const struct copy_way *primary = way_of(worker, write->group)->copies;
    uint32_t count = chain->to_backups ? write->term.backups : 1;
    bool has_begun = write->slots;
    struct pass pass;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags | write->inlined))
        return pass.refusal;

    int rc = rdmxi_span_find(worker);

    worker->bounce->copy_count = 0;
    if (rc < 0)
        return rc;
    rc = rdmxi_change_begin(worker, write->group, write->term.epoch);
    if (rc == 0)
        rc = translate_all(&pass, chain);
    if (rc == 0)
        rc = queue_chains(worker, chain, primary + !!chain->to_backups, count);
    if (rc == 0)
        span_open(worker, count, tag, flags);
    else if (!has_begun && write->slots)
        rdmxi_write_end(worker, chain->to_backups, true);
    rdmxi_change_end(worker);
    return rc;
}

/* ---- Waiting ---- */

static int block_fiber(struct rdmx_worker *worker, struct chain *chain)
{
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    bool is_independent = chain->write->is_independent;
    int rc;

    do {
        rc = begin_blocking(worker);
        if (rc == 0 || is_independent)
            rc = post(worker, chain, tag_of(worker->fiber, TAG_BLOCKING), RDMX_SIGNAL);
        worker->bounce = &worker->own_bounce;
    } while (rc == -EAGAIN && (is_independent || rdmxi_may_retry(worker)) &&
             rdmxi_await_room(worker, &waiter));
    return rc < 0 ? rc : rdmxi_fiber_block(worker);
}

static int block_thread(struct rdmx_worker *worker, struct chain *chain)
{
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    int rc;

    while ((rc = post(worker, chain, 0, RDMX_WAIT)) == -EAGAIN) {
        rdmxi_submit_lanes(worker, NULL);
        if (rdmxi_gather(worker) < 0 ||
            (!chain->write->is_independent && rdmxi_unpolled_failure(worker)) ||
            !rdmxi_waiter_pause(&waiter))
            return rc;
    }
    if (rc < 0)
        return rc;

    const struct span *span = &worker->spans[worker->next_span];

    rc = rdmxi_span_await(worker, span);
    if (rc == 0)
        copy_out(&worker->own_bounce);
    if (!span->pending)
        return rc;
    rdmxi_cut(worker, chain->write->group);
    rdmxi_gather(worker);
    return rc;
}

static int run(struct rdmx_worker *worker, struct chain *chain, uint64_t tag, unsigned flags)
{
    if (worker->linked)
        return rdmxi_refuse(worker, fail(EINVAL, "a change of a group cannot end an open chain"));
    if (flags != RDMX_WAIT)
        return post(worker, chain, tag, flags);
    return worker->fiber ? block_fiber(worker, chain) : block_thread(worker, chain);
}

int rdmxi_write_backups(struct rdmx_worker *worker, struct group_write *write, uint64_t tag,
                        unsigned flags)
{
    return run(worker, &(struct chain){.to_backups = write, .write = write}, tag, flags);
}

int rdmxi_write_primary(struct rdmx_worker *worker, const struct group_write *write,
                        const struct rdmx_gcas *cas, const struct rdmx_gxfer *read, uint64_t tag,
                        unsigned flags)
{
    return run(worker, &(struct chain){.write = write, .cas = cas, .read = read}, tag, flags);
}

/* ---- A sole writer ---- */

/* Nobody else has written there meanwhile, so it can simply start again. */
static int write_group(struct rdmx_worker *worker, struct group_write *write)
{
    struct waiter waiter = {.timeout_us = worker->opts.timeout_us};
    bool has_begun = false;
    uint64_t since_us = 0;
    int rc;

    do {
        while ((rc = rdmxi_write_reach(worker, write)) == -EAGAIN && rdmxi_may_retry(worker) &&
               rdmxi_worker_pause(worker, &waiter))
            continue;
        if (rc == 0 && write->term.backups)
            rc = rdmxi_write_backups(worker, write, 0, RDMX_WAIT);
        has_begun |= write->slots;
        if (rc == 0)
            rc = rdmxi_write_primary(worker, write, NULL, NULL, 0, RDMX_WAIT);
    } while (rdmxi_goes_again(worker, rc, &since_us));
    rdmxi_write_end(worker, write, rc == 0 || !has_begun);
    return rc;
}

int rdmxi_write_alone(struct rdmx_worker *worker, const struct rdmx_gxfer *writes, size_t count,
                      uint64_t tag, unsigned flags)
{
    int rc = 0;

    if (!worker || !worker->ways || !writes || !count)
        return count == 1 && writes
                   ? rdmx_worker_write(worker, writes->remote, writes->local, writes->len, tag,
                                       flags & ~RDMX_SOLE_WRITER)
                   : rdmx_worker_write_many(worker, writes, count, tag, flags & ~RDMX_SOLE_WRITER);
    if ((flags & ~RDMX_INLINE) != (RDMX_SOLE_WRITER | RDMX_WAIT))
        return rdmxi_refuse(worker,
                            fail(EINVAL, "on a group, RDMX_SOLE_WRITER takes RDMX_WAIT, and "
                                         "no other flag but RDMX_INLINE"));
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = rdmxi_check_range(worker, writes[i].remote, writes[i].len);
    for (const struct rdmx_gxfer *end = writes + count; rc == 0 && writes < end;) {
        struct group_write write = {.group = rdmx_gaddr_node(writes->remote),
                                    .writes = writes,
                                    .inlined = flags & RDMX_INLINE};

        for (; writes < end && rdmx_gaddr_node(writes->remote) == write.group; writes++)
            write.count++;
        rc = write_group(worker, &write);
    }
    return rc < 0 ? rdmxi_refuse(worker, rc) : 0;
}
