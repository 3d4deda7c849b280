/*
 * Connecting, and connecting again. Either side may start an attempt, which has an epoch and a pair
 * of ports; the other adopts it if it has none with a higher epoch. Greetings carry what each side
 * has received, so the packets go on exactly where the last connection left off.
 */
#include <inttypes.h>
#include <stdio.h>

#include "core/hold.h"
#include "msg/msg.h"
#include "util/log.h"
#include "util/wait.h"

#define FIRST_GREET_PAUSE_US 20000
#define CONNECT_US           1000000 /* where connecting waits for a peer, and so holds up all others */
#define MAX_GREET_PAUSE_US   500000

/* For one pair of ports. It grows with each round, so that a slow peer gets to answer at last. */
#define ATTEMPT_US 250000

static const struct address *address_of(const struct peer *peer)
{
    return peer->msg->addresses[peer->rank];
}

static uint32_t port_pairs(const struct peer *peer)
{
    return peer->msg->port_count * address_of(peer)->port_count;
}

static void note_trouble(struct peer *peer)
{
    if (peer->status)
        return;
    snprintf(peer->why, sizeof(peer->why), "%s", rdmx_last_error());
    rdmxi_log(RDMX_LOG_INFO, "the connection to rank %u: %s", peer->rank, peer->why);
}

static int route_greeter(struct peer *peer)
{
    const struct link *link = &peer->link;
    struct port *port = &peer->msg->ports[link->port];
    struct greeter_route *route = &peer->routes[link->port];
    struct rdmx_ctx_info info = {.size = sizeof(info)};
    struct rdmx_ah *ah;

    rdmx_ctx_query(port->ctx, &info);
    if (route->is_set && route->their_port == link->their_port &&
        route->gid_index == info.gid_index)
        return 0;

    int rc = rdmx_ah_open(port->ctx, &address_of(peer)->greeters[link->their_port], &ah);

    if (rc < 0)
        return rc;
    rc = rdmx_qp_set_peer(port->greeter, peer->rank, ah);
    rdmx_ah_close(ah);
    if (rc == 0)
        *route = (struct greeter_route){true, link->their_port, (int16_t)info.gid_index};
    return rc;
}

void rdmxi_link_greet(struct peer *peer, enum link_state state)
{
    struct rdmx_msg *msg = peer->msg;
    const struct link *link = &peer->link;
    struct greeting greeting = {
        .from_token = msg->self.token,
        .to_token = address_of(peer)->token,
        .rank = msg->self.rank,
        .epoch = peer->epoch,
        .received = peer->received,
        .window_bytes = msg->opts.window_bytes,
        .state = (uint8_t)state,
        .port = link->port,
        .closing = msg->closing,
    };

    if (msg->board.mrs[link->port])
        greeting.board = rdmx_mr_remote(msg->board.mrs[link->port], 0);
    for (enum lane lane = 0; lane < LANES && link->qps[lane]; lane++)
        rdmx_qp_pack(link->qps[lane], &greeting.qps[lane]);

    /* One that cannot go is as one that was lost, and is repeated. */
    if (route_greeter(peer) < 0 || rdmxi_port_greet(&msg->ports[link->port], peer->rank, &greeting))
        note_trouble(peer);
}

void rdmxi_link_greeting_failed(struct peer *peer, const struct rdmx_completion *done)
{
    if (peer && done->status != -ECANCELED && rdmx_completion_check(done) < 0)
        note_trouble(peer);
}

void rdmxi_link_close(struct peer *peer)
{
    struct link *link = &peer->link;

    for (enum lane lane = 0; lane < LANES; lane++) {
        rdmx_qp_close(link->qps[lane]);
        rdmx_qp_close(link->mirrors[lane]);
    }
    for (size_t i = 0; i < WINDOW; i++)
        if (link->early[i].pool)
            pool_return(link->early[i].pool, link->early[i].index);
    for (enum lane lane = 0; lane < SIZE_CLASSES; lane++)
        rdmxi_pool_close(&link->pools[lane]);
    rdmxi_ring_close(peer);
    rdmxi_fetch_reset(peer);
    *link = (struct link){.port = link->port, .their_port = link->their_port};
    peer->placed = peer->acked;
    peer->generation++;
}

static int lane_open(struct peer *peer, enum lane lane)
{
    struct link *link = &peer->link;
    struct port *port = &peer->msg->ports[link->port];
    bool is_private = lane != LANE_DIRECT && !port->pools[lane].srq;
    struct rdmx_qp_opts opts = {
        .size = sizeof(opts),
        .srq = lane == LANE_DIRECT ? NULL : port->pools[lane].srq,
        .depth = rdmxi_lane_depth(lane),
        .recv_depth = is_private ? rdmxi_private_depth(lane) : 1,
        .max_sge = 1,
        .deny = lane == LANE_DIRECT ? RDMX_REMOTE_ATOMIC : RDMX_REMOTE_READ | RDMX_REMOTE_ATOMIC,
        .timeout_us = rdmxi_ctx_waits_for_peers(port->ctx) ? CONNECT_US : 0,
        .peer = peer->rank | (uint32_t)peer->generation << 16,
    };
    bool is_mirrored = port->is_iwarp && peer->rank == peer->msg->self.rank;
    struct rdmx_qp **receiver = is_mirrored ? &link->mirrors[lane] : &link->qps[lane];
    int rc = rdmx_qp_open(port->cq, &opts, &link->qps[lane]);

    if (rc == 0 && is_mirrored)
        rc = rdmx_qp_open(port->cq, &opts, receiver);
    if (rc == 0)
        rc = rdmx_qp_to_init(*receiver);
    if (rc == 0 && is_private)
        rc = rdmxi_pool_open_private(&link->pools[lane], port, *receiver, lane);
    return rc;
}

/* With a mirror, @theirs is the address of the lane's own QP. */
static int lane_connect(const struct link *link, enum lane lane, struct rdmx_qp_addr theirs)
{
    struct rdmx_qp *mirror = link->mirrors[lane];
    int rc = mirror ? rdmx_qp_connect(mirror, &theirs) : 0;

    if (rc == 0 && mirror)
        rc = rdmx_qp_pack(mirror, &theirs);
    return rc < 0 ? rc : rdmx_qp_connect(link->qps[lane], &theirs);
}

static void schedule_greeting(struct peer *peer, uint64_t now_us, uint64_t pause_us)
{
    peer->greet_pause_us = min_u64(pause_us, MAX_GREET_PAUSE_US);
    peer->greet_us = now_us + peer->greet_pause_us;
    timer_set(peer->msg, &peer->msg->links_us, peer->greet_us);
}

/* After a failure the link is down, and the next attempt comes in place of a greeting. */
static bool link_open(struct peer *peer, uint32_t epoch, uint32_t port, uint32_t their_port)
{
    struct link *link = &peer->link;
    uint64_t now_us = rdmxi_now_us();
    int rc = 0;

    rdmxi_link_close(peer);
    peer->epoch = epoch;
    peer->trouble_us = peer->trouble_us ? peer->trouble_us : now_us;
    peer->attempt_us = now_us + (uint64_t)ATTEMPT_US * (1 + peer->attempts / port_pairs(peer));
    schedule_greeting(peer, now_us, (uint64_t)FIRST_GREET_PAUSE_US * (1 + peer->attempts));
    link->port = (uint8_t)port;
    link->their_port = (uint8_t)their_port;
    for (enum lane lane = 0; lane < LANES && rc == 0; lane++)
        rc = lane_open(peer, lane);
    peer->cannot_open = rc < 0;
    if (rc < 0) {
        note_trouble(peer);
        rdmxi_link_close(peer);
        return false;
    }
    link->runs_in_line = peer->msg->ports[port].runs_in_line;
    link->state = LINK_OPEN;
    return true;
}

/*
 * Pairs of ranks start on different ports. An attempt moves both ends to their next port, since
 * either may be the one that failed, and a round of attempts tries every pair.
 */
void rdmxi_link_start(struct peer *peer)
{
    const struct rdmx_msg *msg = peer->msg;
    uint32_t first = msg->self.rank + peer->rank, step = peer->attempts % msg->port_count;
    uint32_t theirs = first + step + peer->attempts / msg->port_count;

    /* The two sides never choose the same epoch. */
    uint32_t epoch = (peer->epoch | 1) + 1 + (msg->self.rank < peer->rank);

    if (link_open(peer, epoch, (first + step) % msg->port_count,
                  theirs % address_of(peer)->port_count))
        rdmxi_link_greet(peer, LINK_OPEN);
    peer->attempts++;
}

void rdmxi_link_up(struct peer *peer)
{
    peer->link.state = LINK_UP;
    peer->posted = peer->acked;
    peer->wants_probe = true; /* the trouble is over only when the QPs are seen to work */
    peer->msg->tally.reconnections += peer->was_up;
    peer->was_up = true;
    peer_set_busy(peer);
}

static bool link_connect(struct peer *peer, const struct greeting *greeting)
{
    for (enum lane lane = 0; lane < LANES; lane++) {
        if (lane_connect(&peer->link, lane, greeting->qps[lane]) < 0) {
            note_trouble(peer);
            rdmxi_link_close(peer);
            return false;
        }
    }
    if (!rdmxi_packets_acked(peer, greeting->received))
        return false;
    if (!peer->has_met)
        peer->credit = greeting->window_bytes;
    peer->has_met = true;
    peer->link.their_board = greeting->board;
    peer->link.state = LINK_CONNECTED;
    rdmxi_ring_plan(peer);
    return true;
}

/* The peer that sent @greeting, if it is one that we know and it meant us. */
static struct peer *greeter_of(struct rdmx_msg *msg, const struct greeting *greeting)
{
    const struct address *address =
        greeting->rank < msg->ranks ? msg->addresses[greeting->rank] : NULL;

    if (!address || address->token != greeting->from_token ||
        msg->self.token != greeting->to_token || greeting->port >= address->port_count)
        return NULL;

    struct peer *peer = msg->peers[greeting->rank];

    if (!peer && !msg->closing && rdmxi_peer_new(msg, greeting->rank, &peer) < 0)
        rdmxi_log(RDMX_LOG_WARN, "cannot answer rank %u: %s", greeting->rank, rdmx_last_error());
    return peer;
}

static void take_greeting(struct peer *peer, uint32_t port, const struct greeting *greeting)
{
    struct link *link = &peer->link;

    if (greeting->state == LINK_JAMMED) {
        if (greeting->epoch == peer->epoch && link->state >= LINK_CONNECTED)
            rdmxi_link_fault(peer, fail(ECONNABORTED, "its sends found no receive in time"));
        return;
    }
    if (greeting->epoch > peer->epoch && !link_open(peer, greeting->epoch, port, greeting->port))
        return;
    if (greeting->epoch == peer->epoch) {
        if (link->state == LINK_OPEN && !link_connect(peer, greeting))
            return;
        if (link->state == LINK_CONNECTED && greeting->state >= LINK_CONNECTED)
            rdmxi_link_up(peer);
    }
    if (greeting->state != LINK_UP && link->state != LINK_DOWN)
        rdmxi_link_greet(peer, link->state);
}

void rdmxi_link_greeted(struct rdmx_msg *msg, uint32_t port, const uint8_t *bytes, uint32_t len)
{
    struct greeting greeting;
    struct peer *peer =
        rdmxi_greeting_decode(bytes, len, &greeting) ? greeter_of(msg, &greeting) : NULL;

    if (!peer)
        return;
    if (greeting.state == LINK_CLOSED) {
        /* Its last packets may still be in our queues, so it is not lost just yet. */
        peer->has_closed = peer->has_left ? peer->has_closed : greeting.closing;
        peer->has_left = true;
        peer->last_ack = greeting.received;
        msg->has_faults = true;
    } else if (peer->status) {
        peer->link.port = (uint8_t)port;
        peer->link.their_port = greeting.port;
        rdmxi_link_greet(peer, LINK_CLOSED);
    } else {
        take_greeting(peer, port, &greeting);
    }
}

/* A QP that has stopped refuses and flushes work, which says less than its culprit does. */
static int gravity(int status)
{
    if (status == 0)
        return 0;
    return status == -ECANCELED || status == -ENOTCONN ? 1 : status == -ENOBUFS ? 2 : 3;
}

void rdmxi_link_fault(struct peer *peer, int status)
{
    struct link *link = &peer->link;

    if (link->state == LINK_DOWN || peer->status)
        return;
    if (gravity(status) > gravity(link->fault)) {
        link->fault = status;
        note_trouble(peer);
    }
    peer->msg->has_faults = true;
}

void rdmxi_link_repair(struct peer *peer)
{
    struct link *link = &peer->link;
    uint64_t now_us = rdmxi_now_us();

    /* The peer may stall for as long as it likes, while the direct lane shows that it lives. */
    if (link->fault == -ENOBUFS) {
        link->fault = 0;
        link->state = LINK_JAMMED;
        link->probing = 0;
        peer->trouble_us = 0;
        schedule_greeting(peer, now_us, FIRST_GREET_PAUSE_US);
        rdmxi_link_greet(peer, LINK_JAMMED);
    } else if (peer->trouble_us) {
        rdmxi_link_close(peer);
        schedule_greeting(peer, now_us, peer->greet_pause_us);
    } else {
        peer->attempts = 1;
        rdmxi_link_start(peer);
    }
}

static void link_tick(struct peer *peer, uint64_t now_us)
{
    uint64_t timeout_us = peer->msg->opts.timeout_us;
    enum link_state state = peer->link.state;

    /* The time in which we did not poll is not the peer's fault. */
    if (state != LINK_JAMMED)
        peer->trouble_us = min_u64(peer->trouble_us + (now_us - peer->greet_us), now_us);

    bool is_over = state != LINK_JAMMED && now_us - peer->trouble_us >= timeout_us;

    if (is_over && peer->cannot_open) {
        rdmxi_peer_lose(peer, -EHOSTUNREACH, "we cannot open our end of a connection: %s",
                        peer->why);
    } else if (is_over) {
        rdmxi_peer_lose(peer, -EHOSTUNREACH,
                        "it did not answer within %" PRIu64 " ms: it has died, cannot be reached, "
                        "does not poll or lacks our address or a descriptor%s%s",
                        timeout_us / 1000, *peer->why ? "; the last fault: " : "", peer->why);
    } else if (state == LINK_DOWN ||
               (state != LINK_JAMMED && port_pairs(peer) > 1 && now_us >= peer->attempt_us)) {
        rdmxi_link_start(peer);
    } else {
        schedule_greeting(peer, now_us, 2 * peer->greet_pause_us);
        rdmxi_link_greet(peer, state);
    }
}

void rdmxi_links_tick(struct rdmx_msg *msg, uint64_t now_us)
{
    struct peer *peer;

    SLIST_FOREACH(peer, &msg->all, all_link) {
        if (peer->status || peer->link.state == LINK_UP)
            continue;
        if (now_us >= peer->greet_us)
            link_tick(peer, now_us);
        else
            timer_set(msg, &msg->links_us, peer->greet_us);
    }
}
