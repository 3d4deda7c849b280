/* Polling: completions, rings, busy peers and timers. */
#include "msg/progress.h"

#include <sys/epoll.h>

#include "util/wait.h"

#define BATCH       32
#define MAX_BATCHES 64

/* The peer whose present connection @done belongs to, or NULL. */
static struct peer *peer_of(const struct rdmx_msg *msg, const struct rdmx_completion *done)
{
    struct peer *peer = msg->peers[done->peer % RDMX_MAX_PEERS];

    return peer && peer->generation == done->peer / RDMX_MAX_PEERS && !peer->status ? peer : NULL;
}

static void take_greeting(struct rdmx_msg *msg, struct port *port,
                          const struct rdmx_completion *done)
{
    uint32_t index = (uint32_t)(done->tag >> 8);
    const uint8_t *buffer = port->greetings.buffers[index].addr;

    pool_taken(&port->greetings);
    if (done->status == 0 && done->len >= RDMX_UD_HEADER_BYTES)
        rdmxi_link_greeted(msg, (uint32_t)(port - msg->ports), buffer + RDMX_UD_HEADER_BYTES,
                           done->len - RDMX_UD_HEADER_BYTES);
    pool_return(&port->greetings, index);
}

static void take_packet(struct port *port, struct peer *peer, const struct rdmx_completion *done)
{
    enum lane lane = (uint8_t)done->tag;
    struct arrival arrival = {&port->pools[lane], (uint32_t)(done->tag >> 8), done->len};

    if (!arrival.pool->srq) {
        if (!peer)
            return;
        arrival.pool = &peer->link.pools[lane];
    }
    pool_taken(arrival.pool);
    if (likely(peer && done->status == 0))
        rdmxi_packet_arrived(peer, arrival);
    else
        pool_return(arrival.pool, arrival.index);
}

static void take_completion(struct rdmx_msg *msg, struct port *port,
                            const struct rdmx_completion *done)
{
    enum work work = (uint8_t)done->tag;

    if (unlikely(done->status) && done->qp == port->greeter)
        port->greeter_stopped = true;
    if (work == WORK_GREETING) {
        take_greeting(msg, port, done);
        return;
    }
    if (work == WORK_GREET) {
        port->greets_in_flight--;
        if (unlikely(done->status))
            rdmxi_link_greeting_failed(msg->peers[done->peer], done);
        return;
    }

    struct peer *peer = peer_of(msg, done);

    if (unlikely(done->status) && peer)
        rdmxi_link_fault(peer, rdmx_completion_check(done));
    if (work == WORK_SMALL || work == WORK_LARGE)
        take_packet(port, peer, done);
    else if (peer && work == WORK_READ)
        rdmxi_fetch_done(peer, done);
    else if (peer && work == WORK_PROBE && done->status == 0)
        rdmxi_probe_done(peer, (unsigned)(done->tag >> 8));
    else if (peer && work == WORK_REVIEW && done->status == 0)
        rdmxi_review_done(peer);
}

static COLD void port_fail(struct rdmx_msg *msg, struct port *port, int status)
{
    struct peer *peer;

    port->failed = true;
    port->greets_in_flight = 0;

    /* Nothing will clear its descriptor again, so it would wake every sleep at once. */
    if (msg->epoll_fd >= 0)
        epoll_ctl(msg->epoll_fd, EPOLL_CTL_DEL, rdmx_cq_fd(port->cq), NULL);
    SLIST_FOREACH(peer, &msg->all, all_link)
        if (&msg->ports[peer->link.port] == port)
            rdmxi_link_fault(peer, status);
}

/* Buffers go back only at the end, so that an SRQ shows how low it had run. */
static void port_poll(struct rdmx_msg *msg, struct port *port)
{
    struct rdmx_completion done[BATCH];
    int count = BATCH;

    for (int batches = 0; count == BATCH && (batches < MAX_BATCHES || msg->has_faults); batches++) {
        count = rdmx_cq_poll(port->cq, BATCH, done);
        if (unlikely(count < 0))
            port_fail(msg, port, count);
        for (int i = 0; i < count; i++)
            take_completion(msg, port, &done[i]);
    }
    if (unlikely(port->greetings.idle_count))
        rdmxi_pool_refill(&port->greetings);
    for (enum lane lane = 0; lane < SIZE_CLASSES; lane++)
        if (port->pools[lane].idle_count || port->pools[lane].ran_low)
            rdmxi_pool_refill(&port->pools[lane]);
}

static void peer_serve(struct peer *peer)
{
    if (!STAILQ_EMPTY(&peer->landing))
        rdmxi_landing_advance(peer);
    if (peer->status)
        return;
    rdmxi_ring_tend(peer);
    rdmxi_sends_pump(peer);
    if (peer->front || peer->posted != peer->sealed)
        rdmxi_packets_send(peer);
    if (peer->ack_debt >= ACK_DEBT_LIMIT)
        rdmxi_ack_send(peer);
    if (peer->wants_probe)
        rdmxi_probe_send(peer);
}

/* Each peer gets one turn. One that is busy again at the end of it waits for the next poll. */
void rdmxi_busy_serve(struct rdmx_msg *msg)
{
    struct peer *next = STAILQ_FIRST(&msg->busy);

    STAILQ_INIT(&msg->busy);
    for (struct peer *peer; (peer = next);) {
        next = STAILQ_NEXT(peer, busy_link);
        peer->is_busy = false;
        peer_serve(peer);
    }
}

static void sweep(struct rdmx_msg *msg, uint64_t now_us)
{
    struct peer *peer;

    SLIST_FOREACH(peer, &msg->all, all_link) {
        rdmxi_spares_close(peer, false);
        if (peer->status || peer->link.state < LINK_UP)
            continue;
        if (peer->ack_debt)
            peer->ack_debt = ACK_DEBT_LIMIT;
        rdmxi_replies_review(peer);
        peer->wants_probe = true;
        peer_set_busy(peer);
    }
    for (uint32_t i = 0; i < msg->port_count; i++)
        rdmxi_port_mend(&msg->ports[i]);
    rdmxi_rings_sweep(msg);
    msg->sweep_us = now_us + SWEEP_US;
}

static COLD void tick(struct rdmx_msg *msg)
{
    uint64_t now_us = rdmxi_now_us();

    if (now_us >= msg->links_us) {
        msg->links_us = NEVER;
        rdmxi_links_tick(msg, now_us);
    }
    if (now_us >= msg->calls_us) {
        msg->calls_us = NEVER;
        rdmxi_calls_tick(msg, now_us);
    }
    if (now_us >= msg->sweep_us)
        sweep(msg, now_us);
    msg->tick_us = min_u64(min_u64(msg->links_us, msg->calls_us), msg->sweep_us);
}

void rdmxi_ports_poll(struct rdmx_msg *msg)
{
    for (uint32_t i = 0; i < msg->port_count; i++)
        if (likely(!msg->ports[i].failed))
            port_poll(msg, &msg->ports[i]);
}

/* What has arrived comes first: it may be the reply that is due, or a peer's last words. */
void rdmxi_catch_up(struct rdmx_msg *msg)
{
    msg->wanted = UINT32_MAX;
    rdmxi_ports_poll(msg);
    for (int i = 0; i < WINDOW && rings_poll(msg); i++)
        ;
    if (msg->has_faults)
        rdmxi_peers_repair(msg);
    tick(msg);
}

void rdmxi_slow_sources_poll(struct rdmx_msg *msg)
{
    rdmxi_ports_poll(msg);
    /* This clock is a few milliseconds behind the other, and several times cheaper. */
    if (unlikely(msg->has_faults || clock_ns(CLOCK_MONOTONIC_COARSE) / 1000 >= msg->tick_us ||
                 msg->is_due)) {
        msg->is_due = false;
        rdmxi_catch_up(msg);
    }
}

int rdmxi_nesting_refuse(void)
{
    return fail(EDEADLK, "a handler may neither poll nor wait; keep the caller and reply later");
}

int rdmxi_request_refuse(const struct rdmx_msg *msg, const void *data, size_t len, unsigned flags,
                         unsigned allowed)
{
    if (!msg || (!data && len))
        return fail(EINVAL, "the endpoint or the buffer is NULL");
    if (len > RDMX_MSG_MAX_BYTES)
        return fail(EMSGSIZE, "a message has at most 1 GiB, not %s; split it", SIZE_TEXT(len));
    if (flags & ~allowed || (flags & RDMX_WAIT && flags & RDMX_MSG_NOW))
        return fail(EINVAL, "the flags %#x are unknown to this call, or clash", flags);
    if (flags & RDMX_WAIT && msg->in_handler)
        return rdmxi_nesting_refuse();
    return fail_literal(EAGAIN, "all requests are in use; poll, or open the endpoint with more");
}

int rdmxi_poll_refuse(const struct rdmx_msg *msg)
{
    if (msg && msg->in_handler)
        return rdmxi_nesting_refuse();
    return fail(EINVAL, "polling needs an endpoint, and room for a count that is not negative");
}

int rdmx_msg_poll(struct rdmx_msg *msg, int max, struct rdmx_msg_completion *out)
{
    if (unlikely(!msg || max < 0 || (!out && max) || msg->in_handler))
        return rdmxi_poll_refuse(msg);

    /* With enough in hand, look only when the next turn is the one that reaches the CQs. */
    if (msg->done_count < (uint32_t)max || max == 0 ||
        unlikely(++msg->turn % RING_TURNS == RING_TURNS - 1))
        progress(msg, max ? (uint32_t)max : UINT32_MAX);
    else if (!STAILQ_EMPTY(&msg->busy))
        rdmxi_busy_serve(msg);

    uint32_t count = min_u32(msg->done_count, (uint32_t)max);

    for (uint32_t i = 0; i < count; i++) {
        struct request *request = STAILQ_FIRST(&msg->done);

        STAILQ_REMOVE_HEAD(&msg->done, link);
        out[i] = completion_of(request);
        request_free(msg, request);
    }
    msg->done_count -= count;
    return (int)count;
}
