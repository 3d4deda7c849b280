/* Sends, and the two lines in which records wait for room. */
#include <stdlib.h>

#include "msg/short.h"

struct parcel *rdmxi_parcel_new(const struct record *record, const void *payload)
{
    struct parcel *parcel = malloc(sizeof(*parcel) + record->len);

    if (!parcel)
        return NULL;
    *parcel = (struct parcel){.record = *record, .len = record->len};
    if (record->len)
        memcpy(parcel->payload, payload, record->len);
    return parcel;
}

int rdmxi_record_send(struct peer *peer, const struct record *record, const void *payload)
{
    if (likely(STAILQ_EMPTY(&peer->urgent)) && record_put(peer, record, payload))
        return 0;

    struct parcel *parcel = rdmxi_parcel_new(record, payload);

    if (!parcel)
        return fail_memory();
    STAILQ_INSERT_TAIL(&peer->urgent, parcel, link);
    return 0;
}

void rdmxi_record_owe(struct peer *peer, struct record record, const void *payload)
{
    if (peer->status)
        return;
    if (rdmxi_record_send(peer, &record, payload) < 0)
        rdmxi_peer_lose(peer, -ENOMEM, "we have no memory to answer it");
    peer_set_busy(peer);
}

HOT_INLINE void credit_spend(struct peer *peer, uint32_t len)
{
    peer->credit -= record_cost(len);
    peer->last_message = peer->sealed + 1;
}

/*
 * A message alone in its packet, straight into a ring. The head and the trailer are stored as the
 * write will load them, in one piece: a load that spans two stores waits for all stores before it,
 * among them the previous message's, which is a cache miss.
 */
HOT_INLINE bool message_write(struct peer *peer, const void *data, uint32_t len)
{
    typedef uint64_t __attribute__((vector_size(2 * WORD), may_alias)) words_t;
    const struct record record = {.kind = RECORD_DATA, .len = len};
    uint32_t bytes = record_bytes(&record) + WORD;

    if (!goes_in_line(peer, bytes) || peer->front || peer->sealed - peer->acked == WINDOW ||
        peer->credit < record_cost(len))
        return false;

    uint8_t *end = peer->slots.bytes + slot_end(peer->sealed);

    credit_spend(peer, len);
    payload_put(end - bytes, data, len);
    ((words_t *)end)[-1] =
        (words_t){htole64(head_encode(&record)), htole64(packet_seal(peer, bytes))};
    write_in_line(peer, end - bytes, bytes);
    return true;
}

HOT_INLINE bool message_put(struct peer *peer, const void *payload, uint32_t len, bool offered)
{
    const struct record record = {.kind = RECORD_DATA, .offered = offered, .len = len};

    if (unlikely(peer->credit < record_cost(len)) || !record_put(peer, &record, payload))
        return false;
    credit_spend(peer, len);
    return true;
}

static NOINLINE bool message_pack(struct peer *peer, const void *data, uint32_t len, unsigned flags)
{
    if (!message_put(peer, data, len, false))
        return false;
    packet_finish(peer, flags);
    return true;
}

static bool send_put(struct peer *peer, struct request *send)
{
    struct loan *loan = send->loan;

    if (!message_put(peer, loan ? loan->offer : send->data, loan ? OFFER_BYTES : send->len, loan))
        return false;
    STAILQ_REMOVE_HEAD(&peer->sends, link);
    peer->send_count--;
    if (loan) {
        send->state = REQUEST_IN_HAND;
        STAILQ_INSERT_TAIL(&peer->loans, loan, link);
    } else {
        request_finish(peer->msg, send, 0);
    }
    return true;
}

void rdmxi_sends_pump(struct peer *peer)
{
    for (struct parcel *parcel; (parcel = STAILQ_FIRST(&peer->urgent)); free(parcel)) {
        if (!record_put(peer, &parcel->record, parcel->payload))
            return;
        STAILQ_REMOVE_HEAD(&peer->urgent, link);
    }
    while (peer->send_count && send_put(peer, STAILQ_FIRST(&peer->sends)))
        ;
}

void rdmxi_send_withdraw(struct peer *peer, struct request *send, int status)
{
    STAILQ_REMOVE(&peer->sends, send, request, link);
    peer->send_count--;
    rdmxi_loan_close(peer, send->loan);
    request_finish(peer->msg, send, status);
    if (!peer->status)
        peer_set_busy(peer); /* those behind it may fit */
}

static NOINLINE int refuse_now(size_t len)
{
    if (len > RDMX_MSG_COPY_BYTES)
        return fail(EMSGSIZE, "RDMX_MSG_NOW is for at most %s, not %s; leave it out",
                    SIZE_TEXT(RDMX_MSG_COPY_BYTES), SIZE_TEXT(len));
    return fail_literal(EAGAIN, "the peer is not yet connected or has no room; poll and try again");
}

static NOINLINE int send_queue(struct peer *peer, const void *data, size_t len,
                               const struct rdmx_mr *mr, uint64_t tag, unsigned flags)
{
    struct rdmx_msg *msg = peer->msg;
    struct loan *loan = NULL;

    if (peer->status)
        return rdmxi_peer_refuse(peer);
    if (flags & RDMX_MSG_NOW)
        return refuse_now(len);
    if (len > RDMX_MSG_COPY_BYTES) {
        int rc = rdmxi_loan_open(peer, data, len, mr, &loan);

        if (rc < 0)
            return rc;
    }

    struct request *send = request_take(msg, RDMX_MSG_OP_SEND, peer->rank, data, len, tag, flags);

    send->loan = loan;
    if (loan)
        loan->send = send;
    STAILQ_INSERT_TAIL(&peer->sends, send, link);
    if (++peer->send_count == 1 && loan && send_put(peer, send))
        packet_finish(peer, flags);
    return flags & RDMX_WAIT ? rdmxi_request_await(msg, send) : 0;
}

int rdmx_msg_send(struct rdmx_msg *msg, uint32_t rank, const void *data, size_t len,
                  struct rdmx_mr *mr, uint64_t tag, unsigned flags)
{
    const unsigned allowed = RDMX_WAIT | RDMX_MSG_NOW | RDMX_MSG_MORE;
    struct peer *peer;

    if (!request_is_sound(msg, data, len, flags, allowed))
        return rdmxi_request_refuse(msg, data, len, flags, allowed);

    int rc = peer_find(msg, rank, &peer);

    if (unlikely(rc < 0))
        return rc;
    if (unlikely(len > RDMX_MSG_COPY_BYTES || peer->send_count))
        return send_queue(peer, data, len, mr, tag, flags);
    if ((flags & RDMX_MSG_MORE || !message_write(peer, data, (uint32_t)len)) &&
        !message_pack(peer, data, (uint32_t)len, flags))
        return send_queue(peer, data, len, mr, tag, flags);

    if (flags & RDMX_WAIT)
        return (int)len;
    if (!(flags & RDMX_MSG_NOW))
        request_finish(msg, request_take(msg, RDMX_MSG_OP_SEND, rank, data, len, tag, 0), 0);
    return 0;
}
