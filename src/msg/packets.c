/* Packets: building, posting and acknowledging them, and parsing them in order as they come. */
#include "msg/short.h"

/* With this many messages in line, one large packet is cheaper than the small ones they need. */
#define LARGE_BACKLOG 32

#define RING_BATCH (WINDOW / 2)

/* ---- Out ---- */

static NOINLINE bool packet_open_large(struct peer *peer)
{
    if (peer->larges == LARGE_WINDOW)
        return false;

    struct large *large = rdmxi_large_take(peer->msg);

    if (!large)
        return false;
    peer->larges++;
    peer->sent[peer->sealed % WINDOW].large = large;
    peer->end = large->end;
    peer->floor = large->end - LARGE_BYTES;
    peer->front = large->end - WORD;
    return true;
}

/* For a record that no small packet can carry. */
static NOINLINE bool packet_need_large(struct peer *peer)
{
    if (peer->larges == LARGE_WINDOW)
        return false;
    if (packet_open_large(peer))
        return true;
    if (!SLIST_EMPTY(&peer->msg->slabs)) /* those that we have will come back */
        peer_set_busy(peer);
    else
        rdmxi_peer_lose(peer, -ENOMEM, "we have no buffer for it: %s", rdmx_last_error());
    return false;
}

bool rdmxi_packet_open(struct peer *peer, uint32_t bytes)
{
    if (peer->front)
        rdmxi_packets_send(peer);
    if (unlikely(peer->sealed - peer->acked == WINDOW || !peer->has_met))
        return false;
    if (unlikely(bytes > SMALL_BYTES - WORD))
        return packet_need_large(peer);
    if (unlikely(peer->send_count >= LARGE_BACKLOG) &&
        !(peer->msg->opts.flags & RDMX_MSG_NO_COALESCING) && packet_open_large(peer))
        return true;
    peer->end = peer->slots.bytes + slot_end(peer->sealed);
    peer->floor = peer->end - SMALL_BYTES;
    peer->front = peer->end - WORD;
    return true;
}

/* Returns whether the operation that gave @rc is queued. */
static bool lane_queued(struct peer *peer, enum lane lane, int rc)
{
    if (likely(rc == 0))
        peer->link.unsubmitted |= (uint8_t)(1 << lane);
    else if (rc == -EAGAIN)
        peer_set_busy(peer);
    else
        rdmxi_link_fault(peer, rc);
    return rc == 0;
}

static void lanes_submit(struct link *link)
{
    for (enum lane lane = 0; link->unsubmitted; lane++, link->unsubmitted >>= 1)
        if (link->unsubmitted & 1)
            rdmx_qp_submit(link->qps[lane]);
}

/* Where one write may tear, the trailer goes in a second, which the QP keeps behind it. */
static int ring_write(const struct link *link, uint32_t seq, struct rdmx_local src, uint32_t len)
{
    struct rdmx_qp *qp = link->qps[LANE_DIRECT];
    struct rdmx_remote dst = rdmx_remote_add(link->their_ring, slot_end(seq) - len);
    uint32_t body = len - WORD;

    if (len <= link->their_whole_bytes)
        return rdmx_qp_write(qp, dst, src, len, WORK_PACKET, 0);

    struct rdmx_xfer writes[] = {
        {.local = src, .remote = dst, .len = body},
        {.local = rdmx_local_add(src, body), .remote = rdmx_remote_add(dst, body), .len = WORD},
    };

    return rdmx_qp_write_many(qp, writes, ARRAY_LEN(writes), WORK_PACKET, 0);
}

static bool packet_post(struct peer *peer, uint32_t seq)
{
    struct link *link = &peer->link;
    const struct sent *sent = &peer->sent[seq % WINDOW];
    const struct area *area = sent->large ? sent->large->area : &peer->slots;
    uint8_t *end = sent->large ? sent->large->end : area->bytes + slot_end(seq);
    struct rdmx_local src = {.addr = end - sent->len, .key = area->keys[link->port]};
    enum lane lane = sent->large ? LANE_LARGE : link->their_whole_bytes ? LANE_DIRECT : LANE_SMALL;
    int rc = lane == LANE_DIRECT ? ring_write(link, seq, src, sent->len)
                                 : rdmx_qp_send(link->qps[lane], 0, src, sent->len, WORK_PACKET, 0);

    link->unproven |= (uint8_t)(1 << lane);
    peer->msg->tally.ring_packets += lane == LANE_DIRECT && rc == 0;
    return lane_queued(peer, lane, rc);
}

static NOINLINE void packets_post(struct peer *peer)
{
    if (peer->link.state != LINK_UP)
        return;
    while (peer->posted != peer->sealed && packet_post(peer, peer->posted))
        peer->posted++;
    lanes_submit(&peer->link);
}

void rdmxi_packets_send(struct peer *peer)
{
    if (!peer->front) {
        packets_post(peer);
        return;
    }

    uint8_t *front = peer->front;
    uint32_t len = (uint32_t)(peer->end - front);
    bool in_line = goes_in_line(peer, len) && !peer->sent[peer->sealed % WINDOW].large;

    word_store(peer->end - WORD, packet_seal(peer, len));
    peer->front = peer->floor = NULL;
    if (in_line)
        write_in_line(peer, front, len);
    else
        packets_post(peer);
}

static void packet_release(struct peer *peer, uint32_t seq)
{
    struct large *large = peer->sent[seq % WINDOW].large;

    if (!large)
        return;
    SLIST_INSERT_HEAD(&peer->msg->free_larges, large, link);
    peer->sent[seq % WINDOW].large = NULL;
    peer->larges--;
}

HOT_INLINE bool packets_acked(struct peer *peer, uint32_t ack)
{
    int32_t count = (int32_t)(ack - peer->acked);

    /* Lanes pass each other, and a packet that is sent again has its old ack. */
    if (count <= 0)
        return true;
    if (unlikely((uint32_t)count > peer->sealed - peer->acked)) {
        rdmxi_peer_lose(peer, -EPROTO, "it acknowledged packets that were never sent");
        return false;
    }
    for (int i = 0; unlikely(peer->larges) && i < count; i++)
        packet_release(peer, peer->acked + i);
    peer->acked += count;
    if (unlikely(peer->send_count || !STAILQ_EMPTY(&peer->urgent)))
        peer_set_busy(peer);
    return true;
}

bool rdmxi_packets_acked(struct peer *peer, uint32_t ack)
{
    return packets_acked(peer, ack);
}

bool rdmxi_packets_are_placed(const struct peer *peer)
{
    return !peer->front && (peer->acked == peer->sealed || peer->placed == peer->sealed);
}

void rdmxi_packets_discard(struct peer *peer)
{
    for (uint32_t i = 0; i < WINDOW; i++)
        packet_release(peer, i);
    peer->front = peer->floor = NULL;
}

void rdmxi_ack_send(struct peer *peer)
{
    uint8_t ack[WORD];

    if (peer->link.state != LINK_UP)
        return;
    word_store(ack, trailer_encode(0, peer->received, 1));

    int rc = rdmx_qp_send(peer->link.qps[LANE_SMALL], 0, rdmx_local_inline(ack), WORD, WORK_PACKET,
                          RDMX_INLINE);

    if (lane_queued(peer, LANE_SMALL, rc))
        peer->ack_debt = 0;
    lanes_submit(&peer->link);
}

/*
 * An empty write needs nothing of the peer's CPU. Its completion shows that the peer lives, and
 * that the packets before it in its lane are in the peer's memory.
 */
void rdmxi_probe_send(struct peer *peer)
{
    struct link *link = &peer->link;
    unsigned lanes = (link->state == LINK_UP ? link->unproven : 0) | 1 << LANE_DIRECT;

    if (link->state < LINK_UP || link->probing)
        return;
    peer->wants_probe = false;
    link->probed = peer->posted;
    for (enum lane lane = 0; lane < LANES; lane++) {
        if (!(lanes >> lane & 1))
            continue;

        int rc = rdmx_qp_write(link->qps[lane], (struct rdmx_remote){0}, rdmx_local_inline(NULL), 0,
                               lane << 8 | WORK_PROBE, RDMX_SIGNAL);

        if (lane_queued(peer, lane, rc)) {
            link->probing |= (uint8_t)(1 << lane);
            link->unproven &= (uint8_t) ~(1 << lane);
        } else {
            link->probed = peer->placed;
            peer->wants_probe = rc == -EAGAIN;
        }
    }
    lanes_submit(link);
}

void rdmxi_probe_done(struct peer *peer, unsigned lane)
{
    struct link *link = &peer->link;

    link->probing &= (uint8_t) ~(1 << lane);
    if (link->probing)
        return;
    if (link->state == LINK_UP && !link->fault) {
        peer->placed = link->probed;
        peer->trouble_us = 0;
        peer->attempts = 0;
        peer->why[0] = 0;
    }
    if (peer->wants_probe)
        peer_set_busy(peer);
}

/* ---- In ---- */

static COLD void refuse_packet(struct peer *peer)
{
    rdmxi_peer_lose(peer, -EPROTO, "its packet %u is malformed", peer->received);
}

/* The argument and payload of @record end at @head. */
static NOINLINE bool other_arrived(struct peer *peer, struct record record, const uint8_t *head,
                                   const uint8_t *payload)
{
    record.argument = word_load(head - WORD);
    if (record.kind >= RECORD_RING)
        return rdmxi_ring_record(peer, &record, payload);
    return rdmxi_record_arrived(peer, &record, payload);
}

/* The packet is counted only afterwards: a handler's reply must not free the slot under it. */
HOT_INLINE void packet_parse(struct peer *peer, const uint8_t *start, uint32_t len, uint32_t debt)
{
    for (const uint8_t *at = start + len - WORD; at != start && likely(!peer->status);) {
        const uint8_t *head = at - WORD;
        struct record record = head_decode(word_load(head));

        if (unlikely(record.len > RDMX_MSG_COPY_BYTES || record_bytes(&record) > at - start)) {
            refuse_packet(peer);
            return;
        }
        at -= record_bytes(&record);
        if (likely(record.kind == RECORD_DATA))
            message_arrived(peer, record, at);
        else if (!other_arrived(peer, record, head, at))
            refuse_packet(peer);
    }
    peer->received++;
    peer->ack_debt += debt;
    if (unlikely(peer->ack_debt >= ACK_DEBT_LIMIT))
        peer_set_busy(peer);
}

/* Parse the packets in receive buffers whose turn has come. */
static NOINLINE void arrivals_parse(struct peer *peer)
{
    struct link *link = &peer->link;

    for (struct arrival *next; (next = &link->early[peer->received % WINDOW])->pool;) {
        struct pool *pool = next->pool;
        bool is_small = pool->work == WORK_SMALL;

        /* A slot that is never written would one day show the right number again. */
        if (link->ring)
            word_store(link->ring + slot_end(peer->received) - WORD, 0);
        packet_parse(peer, pool->buffers[next->index].addr, next->len,
                     is_small ? 1 : WINDOW / LARGE_WINDOW);
        pool_return(pool, next->index);
        next->pool = NULL;
        link->early_count--;
        if (pool->qp)
            rdmxi_pool_refill(pool);
        if (is_small && ++peer->traffic == RING_TRAFFIC)
            peer_set_busy(peer);
    }
}

/* Returns whether the arrival's buffer is kept. */
static bool arrival_file(struct peer *peer, struct arrival arrival)
{
    const uint8_t *start = arrival.pool->buffers[arrival.index].addr;
    bool has_trailer = arrival.len >= WORD && arrival.len % WORD == 0;
    struct trailer trailer =
        trailer_decode(has_trailer ? word_load(start + arrival.len - WORD) : 0);
    struct arrival *place = &peer->link.early[trailer.seq % WINDOW];

    if (trailer.version != WIRE_VERSION ||
        (arrival.len > WORD &&
         ((uint16_t)(trailer.seq - peer->received) >= WINDOW || place->pool))) {
        refuse_packet(peer);
        return false;
    }
    if (!packets_acked(peer, trailer.ack) || arrival.len == WORD)
        return false;
    *place = arrival;
    peer->link.early_count++;
    return true;
}

void rdmxi_packet_arrived(struct peer *peer, struct arrival arrival)
{
    if (unlikely(peer->link.state == LINK_CONNECTED))
        rdmxi_link_up(peer);
    if (likely(arrival_file(peer, arrival))) {
        arrivals_parse(peer);
        return;
    }
    pool_return(arrival.pool, arrival.index);
    if (arrival.pool->qp)
        rdmxi_pool_refill(arrival.pool);
}

void rdmxi_ring_drain(struct peer *peer)
{
    const struct rdmx_msg *msg = peer->msg;
    struct trailer trailer;

    for (int left = RING_BATCH; left > 0 && ring_peek(peer, &trailer); left--) {
        uint32_t len = trailer.words * WORD;

        if (unlikely(trailer.version != WIRE_VERSION || len <= WORD || len > SMALL_BYTES ||
                     peer->link.early[trailer.seq % WINDOW].pool ||
                     !packets_acked(peer, trailer.ack))) {
            refuse_packet(peer);
            return;
        }
        packet_parse(peer, peer->link.ring + slot_end(trailer.seq) - len, len, 1);
        peer->traffic++;
        if (unlikely(peer->link.early_count))
            arrivals_parse(peer);

        /* What stays in the ring need not be held in a copy until its receive is posted. */
        if (msg->done_count >= msg->wanted)
            return;
    }
}
