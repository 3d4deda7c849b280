/* The way of a short message, which several files need in line. */
#ifndef RDMX_MSG_SHORT_H
#define RDMX_MSG_SHORT_H

#include "msg/msg.h"

HOT_INLINE size_t slot_end(uint32_t seq)
{
    return (size_t)(seq % WINDOW + 1) * SMALL_BYTES;
}

/* Whether the next packet of @peer is in its ring. */
HOT_INLINE bool ring_peek(const struct peer *peer, struct trailer *trailer)
{
    const uint64_t *word = (const void *)(peer->link.ring + slot_end(peer->received) - WORD);

    /* Pairs with the order of the writer's stores, of which this word's is the last. */
    *trailer = trailer_decode(le64toh(__atomic_load_n(word, __ATOMIC_ACQUIRE)));
    return trailer->seq == (uint16_t)peer->received && trailer->version != 0;
}

HOT_INLINE void payload_copy(uint8_t *dst, const uint8_t *src, uint32_t len)
{
    if (len - WORD <= WORD) {
        memcpy(dst, src, WORD);
        memcpy(dst + len - WORD, src + len - WORD, WORD);
    } else if (len) {
        memcpy(dst, src, len);
    }
}

/* Or the padding would show what was sent to another peer. */
HOT_INLINE void payload_put(uint8_t *dst, const void *payload, uint32_t len)
{
    if (len % WORD)
        word_store(dst + len - len % WORD, 0);
    payload_copy(dst, payload, len);
}

/* Give the next number to a packet of @len bytes. Returns its trailer. */
HOT_INLINE uint64_t packet_seal(struct peer *peer, uint32_t len)
{
    uint32_t seq = peer->sealed++;

    peer->sent[seq % WINDOW].len = len;
    peer->ack_debt = 0;
    peer->msg->tally.packets++;
    return trailer_encode(seq, peer->received, len / WORD);
}

/* Whether the next packet, if it is small, can be put in the peer's ring by one blocking write. */
HOT_INLINE bool goes_in_line(const struct peer *peer, size_t len)
{
    return len <= peer->link.their_whole_bytes && peer->link.runs_in_line &&
           peer->posted == peer->sealed;
}

HOT_INLINE void write_in_line(struct peer *peer, uint8_t *packet, uint32_t len)
{
    const struct link *link = &peer->link;
    struct rdmx_remote dst = rdmx_remote_add(link->their_ring, packet - peer->slots.bytes);
    struct rdmx_local src = {.addr = packet, .key = peer->slots.keys[link->port]};

    peer->posted++;
    peer->msg->tally.ring_packets++;

    int rc = rdmx_qp_write(link->qps[LANE_DIRECT], dst, src, len, WORK_PACKET, RDMX_WAIT);

    if (unlikely(rc < 0))
        rdmxi_link_fault(peer, rc);
}

/* Add a record to the open packet or a new one. False if there is no room for now. */
HOT_INLINE bool record_put(struct peer *peer, const struct record *record, const void *payload)
{
    uint32_t bytes = record_bytes(record);

    if ((uintptr_t)peer->front - (uintptr_t)peer->floor < bytes && !rdmxi_packet_open(peer, bytes))
        return false;

    uint8_t *head = peer->front - WORD, *start = peer->front - bytes;

    peer->front = start;
    if (unlikely(peer->msg->opts.flags & RDMX_MSG_NO_COALESCING))
        peer->floor = start;
    word_store(head, head_encode(record));
    if (record->kind != RECORD_DATA)
        word_store(head - WORD, record->argument);
    payload_put(start, payload, record->len);
    return true;
}

/* Send the open packet, or with RDMX_MSG_MORE have the next poll do it. */
HOT_INLINE void packet_finish(struct peer *peer, unsigned flags)
{
    if (flags & RDMX_MSG_MORE)
        peer_set_busy(peer);
    else
        rdmxi_packets_send(peer);
}

/* The list whose first receive is the next for a message of @peer. It may be empty. */
HOT_INLINE struct requests *recvs_for(struct peer *peer)
{
    struct request *own = STAILQ_FIRST(&peer->recvs), *any = STAILQ_FIRST(&peer->msg->recvs);

    return !any || (own && own->id < any->id) ? &peer->recvs : &peer->msg->recvs;
}

HOT_INLINE void credit_return(struct peer *peer, uint32_t len)
{
    peer->credit_debt += record_cost(len);
    if (unlikely(peer->credit_debt >= peer->msg->opts.window_bytes / 4))
        rdmxi_credit_send(peer);
}

HOT_INLINE void message_arrived(struct peer *peer, struct record record, const uint8_t *payload)
{
    struct requests *recvs = recvs_for(peer);
    struct request *recv = STAILQ_FIRST(recvs);

    /* While a receive waits, nothing that it accepts is held. */
    if (unlikely(!recv || record.offered || record.len > recv->len ||
                 !STAILQ_EMPTY(&peer->landing))) {
        struct record copy = record;

        rdmxi_message_arrived(peer, &copy, payload);
        return;
    }
    STAILQ_REMOVE_HEAD(recvs, link);
    payload_copy(recv->data, payload, record.len);
    recv->len = record.len;
    recv->rank = peer->rank;
    request_finish(peer->msg, recv, 0);
    credit_return(peer, record.len);
}

#endif
