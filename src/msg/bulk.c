/*
 * Bodies that are too long to copy. The sender lends the memory and sends an offer; the receiver
 * reads it, and returns the offer. Reading has no effect on the sender, so after a failed
 * connection it simply starts again.
 */
#include <stdio.h>
#include <stdlib.h>

#include "msg/short.h"
#include "rdmx_cache.h"
#include "util/log.h"
#include "util/mappings.h"

#define LENT (RDMX_REMOTE_READ | RDMX_READ_ONLY)

#define MAX_CUT_OFF 4

static size_t offset_in(const struct rdmx_mr *mr, const void *data)
{
    return (uintptr_t)data - (uintptr_t)rdmx_mr_local(mr, 0).addr;
}

int rdmxi_region_check(const struct rdmx_mr *mr, const void *data, size_t len)
{
    if (len && !range_fits(offset_in(mr, data), len, rdmx_mr_len(mr)))
        return fail(EINVAL, "the region does not cover the buffer; pass one that does, or NULL");
    return 0;
}

/* ---- Lending ---- */

/* @first stands in for the loan's own region on the first port. */
static void loan_describe(struct rdmx_msg *msg, struct loan *loan, size_t len,
                          const struct rdmx_mr *first)
{
    struct offer offer = {.id = loan->id = msg->next_id++, .len = (uint32_t)len};

    for (uint32_t i = 0; i < msg->port_count; i++) {
        const struct rdmx_mr *mr = i == 0 && first ? first : loan->area.mrs[i];

        if (mr)
            offer.places[i] = rdmx_mr_remote(mr, offset_in(mr, loan->area.bytes));
    }
    rdmxi_offer_encode(&offer, loan->offer);
}

static int loan_fill(struct rdmx_msg *msg, struct loan *loan, const void *data, size_t len)
{
    memcpy(loan->area.bytes, data, len);
    loan_describe(msg, loan, len, NULL);
    return 0;
}

/* Unless the caller chose otherwise, the peer can read this buffer alone, and only until it has. */
int rdmxi_loan_open(struct peer *peer, const void *data, size_t len, const struct rdmx_mr *mr,
                    struct loan **out)
{
    struct rdmx_msg *msg = peer->msg;
    bool caches = msg->opts.flags & RDMX_MSG_CACHE_SENDS;
    int rc = mr ? rdmxi_region_check(mr, data, len) : 0;

    if (rc < 0)
        return rc;

    /* On shm the peer can map a copy, but would have to ask our thread for the buffer itself. */
    if (!mr && !caches && msg->ports[0].runs_in_line && rdmxi_is_usable(data, len, false) &&
        (*out = rdmxi_copy_find(peer, len)))
        return loan_fill(msg, *out, data, len);

    struct loan *loan = calloc(1, sizeof(*loan));

    if (!loan)
        return fail_memory();
    if (!mr && caches && rdmx_cache_get(msg->opts.cache, data, len, LENT, &loan->cached) == 0)
        mr = loan->cached;
    do
        rc = rdmxi_area_register(msg, (void *)data, len, LENT, mr, &loan->area);
    while (rdmxi_spares_give_way(msg, rc));
    if (rc < 0) {
        rdmxi_loan_close(peer, loan);
        return rc;
    }
    loan_describe(msg, loan, len, mr);
    *out = loan;
    return 0;
}

int rdmxi_loan_copy(struct peer *peer, const void *data, size_t len, struct loan **out)
{
    int rc = rdmxi_copy_take(peer, len, out);

    return rc < 0 ? rc : loan_fill(peer->msg, *out, data, len);
}

void rdmxi_loan_close(struct peer *peer, struct loan *loan)
{
    if (!loan)
        return;
    if (loan->cached)
        rdmx_cache_put(peer->msg->opts.cache, loan->cached);
    peer->msg->kept_bytes -= loan->kept_bytes;
    rdmxi_area_close(&loan->area);
    free(loan);
}

struct loan *rdmxi_loan_find(const struct peer *peer, uint64_t id)
{
    struct loan *loan = STAILQ_FIRST(&peer->loans);

    while (loan && loan->id != id)
        loan = STAILQ_NEXT(loan, link);
    return loan;
}

void rdmxi_loan_end(struct peer *peer, struct loan *loan)
{
    STAILQ_REMOVE(&peer->loans, loan, loan, link);
    rdmxi_loan_close(peer, loan);
}

bool rdmxi_loan_returned(struct peer *peer, const struct record *record)
{
    struct loan *loan = rdmxi_loan_find(peer, record->argument);

    if (!loan) /* it went with its call */
        return record->argument < peer->msg->next_id;
    if (loan->send)
        request_finish(peer->msg, loan->send,
                       record->code == VERDICT_OK           ? 0
                       : record->code == VERDICT_UNREADABLE ? -EACCES
                                                            : -EREMOTEIO);
    STAILQ_REMOVE(&peer->loans, loan, loan, link);
    rdmxi_loan_spare(peer, loan);
    return true;
}

/* ---- Reading ---- */

static void fetch_release(struct peer *peer, const struct fetch *fetch)
{
    rdmxi_loan_spare(peer, fetch->copy);
    rdmx_mr_close(fetch->own);
    if (fetch->cached)
        rdmx_cache_put(peer->msg->opts.cache, fetch->cached);
}

void rdmxi_fetch_reset(struct peer *peer)
{
    fetch_release(peer, &peer->fetch);
    peer->fetch = (struct fetch){0};
}

/* It was checked on arrival. */
static struct offer parcel_offer(const struct parcel *parcel)
{
    struct offer offer;

    rdmxi_offer_decode((const uint8_t *)parcel->payload, parcel->record.len, &offer);
    return offer;
}

/* Find the place for the body: the request's buffer, or a copy for a call's arguments. */
static int fetch_start(struct peer *peer, const struct parcel *parcel)
{
    struct rdmx_msg *msg = peer->msg;
    const struct request *request = parcel->request;
    struct rdmx_ctx *ctx = msg->ports[peer->link.port].ctx;
    struct fetch *fetch = &peer->fetch;
    const struct rdmx_mr *mr = request && peer->link.port == 0 ? request->mr : NULL;

    if (!mr && request && peer->link.port == 0 && msg->opts.cache &&
        rdmx_cache_get(msg->opts.cache, request->data, parcel->len, 0, &fetch->cached) == 0)
        mr = fetch->cached;
    if (!mr) {
        int rc;

        do
            rc = request ? rdmx_mr_register(ctx, request->data, parcel->len, 0, &fetch->own)
                         : rdmxi_copy_take(peer, parcel->len, &fetch->copy);
        while (rdmxi_spares_give_way(msg, rc));
        if (rc < 0)
            return rc;
        mr = request ? fetch->own : fetch->copy->area.mrs[peer->link.port];
    }
    if (!mr)
        return fail(EIO, "the connection's port cannot register memory");
    fetch->dst = request ? rdmx_mr_local_at(mr, request->data) : rdmx_mr_local(mr, 0);
    fetch->src = parcel_offer(parcel).places[peer->link.their_port];
    return 0;
}

static void fetch_fail(struct peer *peer, struct parcel *parcel, int status)
{
    snprintf(peer->bulk_why, sizeof(peer->bulk_why), "%s", rdmx_last_error());
    rdmxi_log(RDMX_LOG_WARN, "cannot read what rank %u sent: %s", peer->rank, peer->bulk_why);
    parcel->status = status;
}

/* Submit what is queued, after an attempt to queue more that gave @rc. */
static void fetch_submit(struct peer *peer, int rc)
{
    rdmx_qp_submit(peer->link.qps[LANE_DIRECT]);
    if (rc == -EAGAIN)
        peer_set_busy(peer);
    else if (rc < 0)
        rdmxi_link_fault(peer, rc);
}

static bool needs_claim(const struct peer *peer, const struct parcel *parcel)
{
    return parcel->record.kind == RECORD_CALL && !peer->fetch.may_read;
}

static void fetch_claim(struct peer *peer, const struct parcel *parcel)
{
    if (peer->fetch.in_flight)
        return;

    int rc = rdmxi_board_claim(peer, parcel->record.argument);

    peer->fetch.in_flight = rc == 0;
    fetch_submit(peer, rc);
}

static void fetch_continue(struct peer *peer, struct parcel *parcel)
{
    struct link *link = &peer->link;
    struct fetch *fetch = &peer->fetch;
    int rc = 0;

    if (link->state < LINK_UP || link->fault || parcel->status || peer->status)
        return;
    if (needs_claim(peer, parcel)) {
        fetch_claim(peer, parcel);
        return;
    }
    if (!fetch->dst.addr && (rc = fetch_start(peer, parcel)) < 0) {
        /* On a device that has died, it is the connection that has to move. */
        if (rc == -EIO || rc == -ENODEV)
            rdmxi_link_fault(peer, rc);
        else
            fetch_fail(peer, parcel, -EFAULT);
        return;
    }
    while (rc == 0 && fetch->asked < parcel->len && fetch->in_flight < READS_IN_FLIGHT) {
        uint32_t len = min_u32(parcel->len - fetch->asked, peer->msg->ports[link->port].read_bytes);

        rc = rdmx_qp_read(link->qps[LANE_DIRECT], rdmx_local_add(fetch->dst, fetch->asked),
                          rdmx_remote_add(fetch->src, fetch->asked), len, WORK_READ, RDMX_SIGNAL);
        if (rc == 0) {
            fetch->asked += len;
            fetch->in_flight++;
        }
    }
    fetch_submit(peer, rc);
}

/* On iWARP a refusal only closes the connection. It shows in closing each new one too. */
static bool seems_refused(struct peer *peer, struct parcel *parcel)
{
    struct fetch *fetch = &peer->fetch;

    if (!peer->msg->ports[peer->link.port].is_iwarp || fetch->has_failed || !fetch->asked)
        return false;
    fetch->has_failed = true;
    parcel->cut_off = fetch->arrived ? 0 : parcel->cut_off + 1;
    return parcel->cut_off == MAX_CUT_OFF;
}

/* On shm a read outlasts its region, and then gives zeros. But a sender closes the QP first. */
static bool was_whole(struct peer *peer)
{
    if (!peer->link.runs_in_line)
        return true;

    int rc = rdmx_qp_write(peer->link.qps[LANE_DIRECT], (struct rdmx_remote){0},
                           rdmx_local_inline(NULL), 0, WORK_PACKET, RDMX_WAIT);

    if (rc < 0)
        rdmxi_link_fault(peer, rc);
    return rc == 0;
}

void rdmxi_fetch_done(struct peer *peer, const struct rdmx_completion *done)
{
    struct parcel *parcel = STAILQ_FIRST(&peer->landing);

    peer->fetch.in_flight--;
    if (done->status == 0 && needs_claim(peer, parcel)) {
        peer->fetch.may_read = rdmxi_board_is_claimed(peer, parcel->record.argument);
        parcel->status = peer->fetch.may_read ? 0 : -ECANCELED;
    } else if (done->status == 0) {
        peer->fetch.arrived += was_whole(peer) ? done->len : 0;
    } else if (done->status == -EACCES || done->status == -EFAULT) { /* and would again */
        fetch_fail(peer, parcel, rdmx_completion_check(done));
    } else if (seems_refused(peer, parcel)) {
        fetch_fail(peer, parcel, fail(EACCES, "the sender closes the connection at each READ"));
    }
    peer_set_busy(peer);
}

/* ---- Landing, in order ---- */

static void land_copy(struct peer *peer, struct parcel *parcel)
{
    if (parcel->request) {
        payload_copy(parcel->request->data, (const uint8_t *)parcel->payload, parcel->len);
        request_finish(peer->msg, parcel->request, 0);
    } else if (!peer->status) {
        rdmxi_handler_run(peer, &parcel->record, parcel->payload, parcel->len);
    }
    free(parcel);
}

static void land_body(struct peer *peer, struct parcel *parcel)
{
    struct fetch fetch = peer->fetch;
    int status = parcel->status || fetch.arrived == parcel->len ? parcel->status : peer->status;
    enum verdict verdict = status == 0         ? VERDICT_OK
                           : status == -EACCES ? VERDICT_UNREADABLE
                                               : VERDICT_FAILED;

    peer->fetch = (struct fetch){0}; /* a handler may start the next */
    rdmxi_record_owe(peer,
                     (struct record){.kind = RECORD_READ,
                                     .code = (uint16_t)verdict,
                                     .argument = parcel_offer(parcel).id},
                     NULL);
    if (parcel->request)
        request_finish(peer->msg, parcel->request, status);
    else if (parcel->record.kind == RECORD_CALL && status == 0)
        rdmxi_handler_run(peer, &parcel->record, fetch.dst.addr, parcel->len);
    else if (parcel->record.kind == RECORD_CALL)
        rdmxi_call_refuse(peer, &parcel->record, VERDICT_FAILED);
    fetch_release(peer, &fetch);
    free(parcel);
}

static bool body_has_ended(const struct peer *peer, const struct parcel *parcel)
{
    return !peer->fetch.in_flight &&
           (parcel->status || peer->status || peer->fetch.arrived == parcel->len);
}

void rdmxi_landing_advance(struct peer *peer)
{
    for (struct parcel *parcel; (parcel = STAILQ_FIRST(&peer->landing));) {
        if (parcel->record.offered && !body_has_ended(peer, parcel)) {
            fetch_continue(peer, parcel);
            if (!body_has_ended(peer, parcel))
                return;
        }
        STAILQ_REMOVE_HEAD(&peer->landing, link);
        if (parcel->record.offered)
            land_body(peer, parcel);
        else
            land_copy(peer, parcel);
    }
}

/* This runs no handler, since a handler may be its caller. */
void rdmxi_landing_add(struct peer *peer, struct parcel *parcel)
{
    bool is_first = STAILQ_EMPTY(&peer->landing);

    if (is_first && parcel->request && !parcel->record.offered) {
        land_copy(peer, parcel);
    } else if (peer->is_buried) {
        land_body(peer, parcel);
    } else {
        STAILQ_INSERT_TAIL(&peer->landing, parcel, link);
        if (is_first && parcel->record.offered)
            fetch_continue(peer, parcel);
        peer_set_busy(peer);
    }
}
