/* Matching messages with receives, and holding those that come first. */
#include <stdlib.h>

#include "msg/short.h"

void rdmxi_credit_send(struct peer *peer)
{
    rdmxi_record_owe(peer, (struct record){.kind = RECORD_CREDIT, .argument = peer->credit_debt},
                     NULL);
    peer->credit_debt = 0;
}

struct parcel *rdmxi_parcel_keep(struct peer *peer, const struct record *record,
                                 const uint8_t *payload)
{
    struct parcel *parcel = rdmxi_parcel_new(record, payload);
    struct offer offer;

    if (!parcel) {
        rdmxi_peer_lose(peer, -ENOMEM, "we have no memory to hold its messages");
        return NULL;
    }
    if (!record->offered)
        return parcel;
    if (!rdmxi_offer_decode((const uint8_t *)parcel->payload, record->len, &offer)) {
        rdmxi_peer_lose(peer, -EPROTO, "its offer of a large message is malformed");
        free(parcel);
        return NULL;
    }
    parcel->len = offer.len;
    return parcel;
}

/* Give the oldest held message of @peer to @recv, or fail @recv if it is too short. */
static void match_held(struct peer *peer, struct request *recv)
{
    struct rdmx_msg *msg = peer->msg;
    struct parcel *parcel = STAILQ_FIRST(&peer->held);
    bool fits = parcel->len <= recv->len;

    recv->rank = peer->rank;
    recv->len = parcel->len;
    if (!fits) {
        request_finish(msg, recv, -EMSGSIZE);
        return;
    }

    /* To the back, so that receives from any rank serve the peers in turn. */
    STAILQ_REMOVE_HEAD(&peer->held, link);
    TAILQ_REMOVE(&msg->holding, peer, holding_link);
    if (!STAILQ_EMPTY(&peer->held))
        TAILQ_INSERT_TAIL(&msg->holding, peer, holding_link);
    peer->held_cost -= record_cost(parcel->record.len);
    credit_return(peer, parcel->record.len);

    recv->state = REQUEST_IN_HAND;
    parcel->request = recv;
    rdmxi_landing_add(peer, parcel);
}

void rdmxi_message_arrived(struct peer *peer, const struct record *record, const uint8_t *payload)
{
    struct rdmx_msg *msg = peer->msg;

    if (record_cost(record->len) > msg->opts.window_bytes - peer->held_cost) {
        rdmxi_peer_lose(peer, -EPROTO, "it sent more than its credit");
        return;
    }

    struct parcel *parcel = rdmxi_parcel_keep(peer, record, payload);

    if (!parcel)
        return;
    if (STAILQ_EMPTY(&peer->held))
        TAILQ_INSERT_TAIL(&msg->holding, peer, holding_link);
    STAILQ_INSERT_TAIL(&peer->held, parcel, link);
    peer->held_cost += record_cost(record->len);

    while (!STAILQ_EMPTY(&peer->held)) {
        struct requests *recvs = recvs_for(peer);
        struct request *recv = STAILQ_FIRST(recvs);

        if (!recv)
            return;
        STAILQ_REMOVE_HEAD(recvs, link);
        match_held(peer, recv);
    }
}

bool rdmxi_record_arrived(struct peer *peer, const struct record *record, const uint8_t *payload)
{
    switch (record->kind) {
    case RECORD_CALL:
        rdmxi_call_arrived(peer, record, payload);
        return true;
    case RECORD_REPLY:
        rdmxi_reply_arrived(peer, record, payload);
        return true;
    case RECORD_READ:
        return rdmxi_loan_returned(peer, record);
    case RECORD_CREDIT:
        if (record->argument > UINT32_MAX - peer->credit)
            return false;
        peer->credit += (uint32_t)record->argument;
        if (peer->send_count)
            peer_set_busy(peer);
        return true;
    default:
        return false;
    }
}

static void report_loss(struct rdmx_msg *msg, const struct peer *peer)
{
    struct request *recv = STAILQ_FIRST(&msg->recvs);

    STAILQ_REMOVE_HEAD(&msg->recvs, link);
    recv->rank = peer->rank;
    recv->len = 0;
    request_finish(msg, recv, peer->status);
}

/* An endpoint that talks to itself is never alone. */
static bool is_alone(const struct rdmx_msg *msg)
{
    return msg->lost_count == msg->ranks - 1 && !msg->peers[msg->self.rank];
}

/* While such a receive waits no message is held, so a loss comes after all that was delivered. */
void rdmxi_losses_report(struct rdmx_msg *msg)
{
    struct peer *peer;

    if (!msg->missed_count && !is_alone(msg))
        return;
    SLIST_FOREACH(peer, &msg->all, all_link) {
        if (!peer->is_missed || STAILQ_EMPTY(&msg->recvs))
            continue;
        peer->is_missed = false;
        msg->missed_count--;
        report_loss(msg, peer);
    }
    while (is_alone(msg) && !STAILQ_EMPTY(&msg->recvs))
        report_loss(msg, SLIST_FIRST(&msg->all));
}

int rdmx_msg_recv(struct rdmx_msg *msg, uint32_t rank, void *data, size_t len, struct rdmx_mr *mr,
                  uint64_t tag, unsigned flags)
{
    struct peer *peer;
    int rc;

    len = min_u64(len, RDMX_MSG_MAX_BYTES);
    if (!request_is_sound(msg, data, len, flags, RDMX_WAIT))
        return rdmxi_request_refuse(msg, data, len, flags, RDMX_WAIT);
    if (unlikely(mr) && (rc = rdmxi_region_check(mr, data, len)) < 0)
        return rc;
    if (rank == RDMX_ANY_RANK)
        peer = TAILQ_FIRST(&msg->holding);
    else if ((rc = peer_find(msg, rank, &peer)) < 0)
        return rc;
    else if (unlikely(peer->status) && STAILQ_EMPTY(&peer->held))
        return rdmxi_peer_refuse(peer);

    struct request *recv = request_take(msg, RDMX_MSG_OP_RECV, rank, data, len, tag, flags);
    struct requests *recvs = peer ? &peer->recvs : &msg->recvs;

    recv->mr = mr;
    recv->id = msg->next_id++;
    if (peer && !STAILQ_EMPTY(&peer->held))
        match_held(peer, recv);
    else
        STAILQ_INSERT_TAIL(recvs, recv, link);
    if (!peer && unlikely(msg->lost_count))
        rdmxi_losses_report(msg);
    return flags & RDMX_WAIT ? rdmxi_request_await(msg, recv) : 0;
}
