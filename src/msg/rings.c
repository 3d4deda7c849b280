/*
 * Which peers write their small packets straight into a ring. Each ring takes memory and a look in
 * every poll, so there are few, and a sweep moves them to the peers that send the most.
 */
#include "msg/progress.h"

/* How many times busier than a ring's owner another peer must be to take it. */
#define TAKEOVER_RATIO 4

static void share_turns(struct rdmx_msg *msg)
{
    msg->turn_mask = (RING_TURNS - 1) / pow2_at_least(msg->ring_count);
}

/*
 * Where the fabric may reorder, a write can tear anywhere, and the one that announced it would
 * have to wait a round trip. Such a connection keeps to sends.
 */
void rdmxi_ring_plan(struct peer *peer)
{
    struct link *link = &peer->link;
    struct rdmx_qp_info info = {.size = sizeof(info)};

    if (rdmx_qp_query(link->qps[LANE_DIRECT], &info) == 0 && info.write_order == RDMX_NATIVE)
        link->whole_bytes = peer->msg->ports[link->port].whole_bytes;
}

static void ring_grant(struct peer *peer)
{
    struct rdmx_msg *msg = peer->msg;
    struct link *link = &peer->link;
    const struct port *port = &msg->ports[link->port];
    struct rdmx_mr_addr addr;

    /* Sends do the same job, so a ring that cannot be had is no failure. */
    if (rdmx_mr_alloc(port->ctx, RING_BYTES, RDMX_REMOTE_WRITE, &link->ring_mr) < 0) {
        peer->traffic = 0;
        return;
    }
    link->ring = rdmx_mr_local(link->ring_mr, 0).addr;
    msg->ringed[msg->ring_count++] = peer;
    share_turns(msg);
    rdmx_mr_pack(link->ring_mr, &addr);
    rdmxi_record_owe(peer,
                     (struct record){.kind = RECORD_RING,
                                     .code = (uint16_t)link->whole_bytes,
                                     .len = sizeof(addr),
                                     .argument = peer->epoch},
                     &addr);
}

void rdmxi_ring_close(struct peer *peer)
{
    struct rdmx_msg *msg = peer->msg;
    struct link *link = &peer->link;

    for (uint32_t i = 0; i < msg->ring_count; i++)
        if (msg->ringed[i] == peer)
            msg->ringed[i] = msg->ringed[--msg->ring_count];
    share_turns(msg);
    rdmx_mr_close(link->ring_mr);
    link->ring_mr = NULL;
    link->ring = NULL;
    link->ring_asked = link->ring_left = false;
}

void rdmxi_ring_tend(struct peer *peer)
{
    const struct link *link = &peer->link;

    if (link->ring_left)
        rdmxi_ring_close(peer);
    else if (!link->ring && link->whole_bytes && peer->traffic >= RING_TRAFFIC &&
             link->state == LINK_UP && peer->msg->ring_count < peer->msg->opts.rings)
        ring_grant(peer);
}

bool rdmxi_ring_record(struct peer *peer, const struct record *record, const uint8_t *payload)
{
    struct link *link = &peer->link;
    struct rdmx_mr_addr addr;
    uint64_t len;

    if (record->kind > RECORD_RING_LEFT)
        return false;
    if (record->argument != peer->epoch) /* that ring went with its connection */
        return true;

    if (record->kind == RECORD_RING_LEFT) {
        link->ring_left = link->ring_asked;
        peer_set_busy(peer);
        return link->ring_asked;
    }
    if (record->kind == RECORD_RING_ASKED) {
        link->their_whole_bytes = 0;
        rdmxi_record_owe(peer, (struct record){.kind = RECORD_RING_LEFT, .argument = peer->epoch},
                         NULL);
        return true;
    }
    if (record->len != sizeof(addr) || record->code < WORD || record->code > SMALL_BYTES)
        return false;
    memcpy(&addr, payload, sizeof(addr));
    if (rdmx_mr_unpack(&addr, &link->their_ring, &len) < 0 || len < RING_BYTES)
        return false;
    link->their_whole_bytes = record->code;
    return true;
}

void rdmxi_rings_sweep(struct rdmx_msg *msg)
{
    struct peer *peer, *idlest = NULL;
    uint32_t most = 0;

    SLIST_FOREACH(peer, &msg->all, all_link) {
        if (!peer->link.ring)
            most = max_u32(most, peer->link.whole_bytes ? peer->traffic : 0);
        else if (!peer->link.ring_asked && (!idlest || peer->traffic < idlest->traffic))
            idlest = peer;
    }
    if (idlest && msg->ring_count == msg->opts.rings && most >= RING_TRAFFIC &&
        most / TAKEOVER_RATIO > idlest->traffic) {
        idlest->link.ring_asked = true;
        rdmxi_record_owe(
            idlest, (struct record){.kind = RECORD_RING_ASKED, .argument = idlest->epoch}, NULL);
    }
    SLIST_FOREACH(peer, &msg->all, all_link)
        peer->traffic = 0;
}
