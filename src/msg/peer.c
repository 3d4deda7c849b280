/* A peer from its first use to its loss. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "msg/msg.h"
#include "util/log.h"

int rdmxi_peer_new(struct rdmx_msg *msg, uint32_t rank, struct peer **out)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    int rc = peer ? rdmxi_area_alloc(msg, RING_BYTES, 0, &peer->slots) : fail_memory();

    if (rc < 0) {
        free(peer);
        return rc;
    }
    peer->msg = msg;
    peer->rank = rank;
    peer->incarnation = msg->addresses[rank]->incarnation;
    peer->generation = msg->addresses[rank]->generation;
    STAILQ_INIT(&peer->sends);
    STAILQ_INIT(&peer->recvs);
    STAILQ_INIT(&peer->urgent);
    STAILQ_INIT(&peer->held);
    STAILQ_INIT(&peer->landing);
    STAILQ_INIT(&peer->loans);
    STAILQ_INIT(&peer->spares);
    SLIST_INSERT_HEAD(&msg->all, peer, all_link);
    *out = msg->peers[rank] = peer;
    return 0;
}

int rdmxi_check_rank(const struct rdmx_msg *msg, uint32_t rank)
{
    if (rank >= msg->ranks)
        return fail(EINVAL, "there is no rank %u among %u", rank, msg->ranks);
    if (!msg->addresses[rank])
        return fail(ENOENT, "the address of rank %u is unknown; give it to rdmx_msg_add_peers()",
                    rank);
    return 0;
}

int rdmxi_peer_find(struct rdmx_msg *msg, uint32_t rank, struct peer **out)
{
    int rc = rdmxi_check_rank(msg, rank);

    if (rc == 0)
        rc = rdmxi_peer_new(msg, rank, out);
    if (rc == 0)
        rdmxi_link_start(*out);
    return rc;
}

void rdmxi_peer_lose(struct peer *peer, int status, const char *format, ...)
{
    char why[sizeof(peer->why)];
    va_list args;

    if (peer->status)
        return;
    va_start(args, format);
    vsnprintf(why, sizeof(why), format, args);
    va_end(args);
    memcpy(peer->why, why, strlen(why) + 1);
    rdmxi_log(RDMX_LOG_WARN, "rank %u is lost: %s", peer->rank, why);
    peer->status = status;
    peer->credit = 0;
    peer->msg->has_faults = true;
}

int rdmxi_peer_refuse(const struct peer *peer)
{
    return fail(-peer->status, "rank %u is lost: %s", peer->rank, peer->why);
}

int rdmxi_peer_unanswered(const struct peer *peer)
{
    if (peer->cannot_open)
        return fail(ETIMEDOUT, "cannot open our end of a connection to rank %u: %s", peer->rank,
                    peer->why);
    return fail(ETIMEDOUT, "rank %u has not answered yet; it must poll, and know us%s%s",
                peer->rank, *peer->why ? "; the last fault: " : "", peer->why);
}

static void parcels_drop(struct parcels *parcels)
{
    for (struct parcel *parcel; (parcel = STAILQ_FIRST(parcels)); free(parcel))
        STAILQ_REMOVE_HEAD(parcels, link);
}

/* Fail its requests and free all but the messages that it had delivered. */
static void bury(struct peer *peer)
{
    struct rdmx_msg *msg = peer->msg;
    struct request *request;

    peer->lost_packets = peer->last_message - peer->acked - 1 < WINDOW;
    rdmxi_link_close(peer);
    rdmxi_landing_advance(peer);
    rdmxi_packets_discard(peer);
    rdmxi_area_close(&peer->slots);
    parcels_drop(&peer->urgent);
    rdmxi_spares_close(peer, true);
    for (struct loan *loan; (loan = STAILQ_FIRST(&peer->loans)); rdmxi_loan_close(peer, loan)) {
        STAILQ_REMOVE_HEAD(&peer->loans, link);
        if (loan->send)
            request_finish(msg, loan->send, peer->status);
    }
    while ((request = STAILQ_FIRST(&peer->sends)))
        rdmxi_send_withdraw(peer, request, peer->status);
    while ((request = STAILQ_FIRST(&peer->recvs))) {
        STAILQ_REMOVE_HEAD(&peer->recvs, link);
        request->len = 0;
        request_finish(msg, request, peer->status);
    }
    rdmxi_calls_fail(peer);
    peer->is_buried = true;
}

void rdmxi_peer_settle(struct peer *peer)
{
    struct rdmx_msg *msg = peer->msg;

    if (peer->is_buried)
        return;
    bury(peer);
    if (peer->rank != msg->self.rank) {
        peer->is_missed = !peer->has_closed;
        msg->missed_count += peer->is_missed;
        msg->lost_count++;
        rdmxi_losses_report(msg);
    }
    if (!peer->has_left && peer->status != -EHOSTUNREACH)
        rdmxi_link_greet(peer, LINK_CLOSED);
}

void rdmxi_peers_repair(struct rdmx_msg *msg)
{
    struct peer *peer;

    msg->has_faults = false;
    SLIST_FOREACH(peer, &msg->all, all_link) {
        if (peer->is_buried)
            continue;
        if (peer->has_left && !peer->status) {
            rdmxi_packets_acked(peer, peer->last_ack);
            rdmxi_peer_lose(peer, -ECONNRESET, "%s",
                            peer->has_closed ? "it closed its endpoint"
                                             : "it gave us up; its own requests tell why");
        }
        if (peer->status)
            rdmxi_peer_settle(peer);
        else if (peer->link.fault)
            rdmxi_link_repair(peer);
    }
}

void rdmxi_peer_free(struct peer *peer)
{
    if (!peer->status)
        peer->status = -ECANCELED;
    if (!peer->is_buried)
        bury(peer);
    parcels_drop(&peer->held);
    free(peer);
}
