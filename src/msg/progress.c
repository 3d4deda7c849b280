/* Polling, timers, and every kind of waiting. */
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "msg/short.h"
#include "util/wait.h"

#define BATCH       32
#define MAX_BATCHES 64

/* For RING_FAVOUR polls after a ring has delivered, the CQs and the clock get one in RING_TURNS. */
#define RING_FAVOUR 256
#define RING_TURNS  32

/* Probes, acks that were not worth a packet, and the choice of rings come round this often. */
#define SWEEP_US 250000

/* A wait that may sleep first polls this many times, which covers a quick answer. */
#define TURNS_AWAKE 64

/* The peer whose present connection @done belongs to, or NULL. */
static struct peer *peer_of(const struct rdmx_msg *msg, const struct rdmx_completion *done)
{
    struct peer *peer = msg->peers[done->peer % RDMX_MAX_PEERS];

    return peer->generation == done->peer / RDMX_MAX_PEERS && !peer->status ? peer : NULL;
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
}

static COLD void port_fail(struct rdmx_msg *msg, struct port *port, int status)
{
    struct peer *peer;

    port->failed = true;
    port->greets_in_flight = 0;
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
static NOINLINE void serve_busy(struct rdmx_msg *msg)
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

    SLIST_FOREACH(peer, &msg->all, all_link)
    {
        if (peer->status || peer->link.state < LINK_UP)
            continue;
        if (peer->ack_debt)
            peer->ack_debt = ACK_DEBT_LIMIT;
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

/* A few milliseconds behind rdmxi_now_us(), and several times cheaper. */
static uint64_t coarse_now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

HOT_INLINE bool rings_poll(struct rdmx_msg *msg)
{
    bool found = false;

    for (uint32_t i = 0; i < msg->ring_count; i++) {
        struct peer *peer = msg->ringed[i];
        struct trailer trailer;

        if (ring_peek(peer, &trailer) && likely(!peer->status)) {
            rdmxi_ring_drain(peer);
            found = true;
        }
    }
    return found;
}

static void ports_poll(struct rdmx_msg *msg)
{
    for (uint32_t i = 0; i < msg->port_count; i++)
        if (likely(!msg->ports[i].failed))
            port_poll(msg, &msg->ports[i]);
}

/* What has arrived comes first: it may be the reply that is due, or a peer's last words. */
static COLD void catch_up(struct rdmx_msg *msg)
{
    msg->wanted = UINT32_MAX;
    ports_poll(msg);
    for (int i = 0; i < WINDOW && rings_poll(msg); i++)
        ;
    if (msg->has_faults)
        rdmxi_peers_repair(msg);
    tick(msg);
}

static NOINLINE void poll_slow_sources(struct rdmx_msg *msg)
{
    ports_poll(msg);
    if (unlikely(msg->has_faults || coarse_now_us() >= msg->tick_us || msg->is_due)) {
        msg->is_due = false;
        catch_up(msg);
    }
}

HOT_INLINE void progress(struct rdmx_msg *msg, uint32_t wanted)
{
    msg->wanted = wanted;
    if (rings_poll(msg))
        msg->favour = RING_FAVOUR;
    if (!msg->favour || unlikely(--msg->favour == 0 || ++msg->turn % RING_TURNS == 0))
        poll_slow_sources(msg);
    if (!STAILQ_EMPTY(&msg->busy))
        serve_busy(msg);
}

/* Returns as rdmx_msg_arm(), but for completions that wait. */
static int arm(struct rdmx_msg *msg)
{
    const struct itimerspec when = {
        .it_value = {(time_t)(msg->tick_us / 1000000), (long)(msg->tick_us % 1000000 * 1000)}};

    msg->is_due = rdmxi_now_us() >= msg->tick_us;
    if (msg->is_due || msg->has_faults || !STAILQ_EMPTY(&msg->busy))
        return 1;

    /* Setting it clears it too. */
    if (timerfd_settime(msg->timer_fd, TFD_TIMER_ABSTIME, &when, NULL) < 0)
        return fail(errno, "cannot set the endpoint's timer: %s", strerror(errno));
    for (uint32_t i = 0; i < msg->port_count; i++)
        if (!msg->ports[i].failed && rdmx_cq_arm(msg->ports[i].cq) != 0)
            return 1;
    return 0;
}

static bool sleep_until_work(struct rdmx_msg *msg, struct waiter *waiter)
{
    uint64_t now_us = rdmxi_now_us();

    waiter->start_us = waiter->start_us ? waiter->start_us : now_us;
    if (now_us - waiter->start_us >= waiter->timeout_us)
        return false;
    if (arm(msg) != 0) {
        sched_yield();
        return true;
    }

    uint64_t left_us = min_u64(waiter->timeout_us - (now_us - waiter->start_us), SWEEP_US);

    ppoll(&(struct pollfd){.fd = msg->epoll_fd, .events = POLLIN}, 1,
          &(struct timespec){.tv_nsec = (long)left_us * 1000}, NULL);
    return true;
}

/* Between two turns of a wait. False once its time is up. */
static bool pause_for_work(struct rdmx_msg *msg, struct waiter *waiter)
{
    if (msg->epoll_fd >= 0 && waiter->turns >= TURNS_AWAKE)
        return sleep_until_work(msg, waiter);
    if (waiter->start_us) /* each turn now costs a yield, so each must look everywhere */
        msg->favour = 0;
    return rdmxi_waiter_pause(waiter);
}

static COLD int refuse_nesting(void)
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
        return refuse_nesting();
    rdmxi_set_error_literal("all requests are in use; poll, or open the endpoint with more");
    return -EAGAIN;
}

HOT_INLINE struct rdmx_msg_completion completion_of(const struct request *request)
{
    return (struct rdmx_msg_completion){request->tag,    request->len, request->rank,
                                        request->status, request->op,  0};
}

/* A body that is being read into the request's buffer ends by itself, or with its peer. */
static COLD void request_time_out(struct rdmx_msg *msg, struct request *request)
{
    struct peer *peer = request->rank == RDMX_MSG_ANY ? NULL : msg->peers[request->rank];
    struct requests *recvs = peer ? &peer->recvs : &msg->recvs;

    if (request->op == RDMX_MSG_RECV && request->state == REQUEST_QUEUED) {
        STAILQ_REMOVE(recvs, request, request, link);
        request_finish(msg, request, -ETIMEDOUT);
    } else if (request->op == RDMX_MSG_SEND && request->state == REQUEST_QUEUED) {
        rdmxi_send_withdraw(peer, request, -ETIMEDOUT);
    } else if (request->op == RDMX_MSG_SEND) {
        rdmxi_peer_lose(peer, -EHOSTUNREACH, "it did not receive a blocking send in time");
        catch_up(msg);
        request->status = -ETIMEDOUT;
    }
}

int rdmxi_request_await(struct rdmx_msg *msg, struct request *request)
{
    struct waiter waiter = {.timeout_us = msg->opts.timeout_us};

    while (request->state != REQUEST_DONE) {
        progress(msg, UINT32_MAX);
        if (request->state != REQUEST_DONE && !pause_for_work(msg, &waiter)) {
            request_time_out(msg, request);
            waiter = (struct waiter){.timeout_us = msg->opts.timeout_us};
        }
    }

    struct rdmx_msg_completion done = completion_of(request);

    /* The caller may not poll for a long time, and its peer may need the credit. */
    if (unlikely(!STAILQ_EMPTY(&msg->busy)))
        serve_busy(msg);
    request_free(msg, request);
    return likely(done.status == 0) ? (int)done.len : rdmx_msg_completion_check(msg, &done);
}

static COLD int refuse_poll(const struct rdmx_msg *msg)
{
    if (msg && msg->in_handler)
        return refuse_nesting();
    return fail(EINVAL, "polling needs an endpoint, and room for a count that is not negative");
}

int rdmx_msg_poll(struct rdmx_msg *msg, int max, struct rdmx_msg_completion *out)
{
    if (unlikely(!msg || max < 0 || (!out && max) || msg->in_handler))
        return refuse_poll(msg);

    /* With enough in hand, look only when the next turn is the one that reaches the CQs. */
    if (msg->done_count < (uint32_t)max || max == 0 ||
        unlikely(++msg->turn % RING_TURNS == RING_TURNS - 1))
        progress(msg, max ? (uint32_t)max : UINT32_MAX);
    else if (!STAILQ_EMPTY(&msg->busy))
        serve_busy(msg);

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

int rdmx_msg_wait(struct rdmx_msg *msg, int max, uint64_t timeout_us,
                  struct rdmx_msg_completion *out)
{
    struct waiter waiter = {.timeout_us = timeout_us};

    if (max <= 0)
        return fail(EINVAL, "cannot wait for %d completions", max);
    do {
        int rc = rdmx_msg_poll(msg, max, out);

        if (rc != 0)
            return rc;
    } while (pause_for_work(msg, &waiter));
    return fail(ETIMEDOUT, "no request completed within %" PRIu64 " us", timeout_us);
}

int rdmx_msg_connect(struct rdmx_msg *msg, const uint32_t *ranks, size_t count, uint64_t timeout_us)
{
    struct waiter waiter = {.timeout_us = timeout_us};
    struct peer *peer;

    if (!msg || (!ranks && count))
        return fail_null();
    if (msg->in_handler)
        return refuse_nesting();
    for (size_t i = 0; i < count; i++) {
        int rc = peer_find(msg, ranks[i], &peer);

        if (rc < 0)
            return rc;
    }
    for (size_t i = 0; i < count; i++) {
        peer = msg->peers[ranks[i]];
        for (progress(msg, UINT32_MAX); !peer->was_up && !peer->status; progress(msg, UINT32_MAX))
            if (!pause_for_work(msg, &waiter))
                return fail(ETIMEDOUT, "rank %u has not answered yet; it must poll, and know us",
                            peer->rank);
        if (peer->status && !(peer->was_up && peer->has_left))
            return rdmxi_peer_refuse(peer);
    }
    return 0;
}

/* When closing, what the caller has not seen complete does not count. */
static bool peer_is_owed(const struct peer *peer)
{
    const struct loan *loan;

    if (!peer->msg->closing && (peer->send_count || !STAILQ_EMPTY(&peer->landing)))
        return true;
    STAILQ_FOREACH(loan, &peer->loans, link)
    if (loan->is_reply || !peer->msg->closing)
        return true;
    return (peer->has_met || !peer->msg->closing) &&
           (!STAILQ_EMPTY(&peer->urgent) || !rdmxi_packets_are_placed(peer));
}

/* A peer that still needs us, or NULL. Probes find out what has arrived. */
static struct peer *first_owed(struct rdmx_msg *msg)
{
    struct peer *peer, *owed = NULL;

    SLIST_FOREACH(peer, &msg->all, all_link)
    {
        if (peer->is_buried || (!peer->status && !peer_is_owed(peer)))
            continue;
        if (peer->link.state == LINK_UP && peer->placed != peer->posted)
            rdmxi_probe_send(peer);
        owed = peer;
    }
    return owed;
}

int rdmx_msg_flush(struct rdmx_msg *msg, uint64_t timeout_us)
{
    struct waiter waiter = {.timeout_us = timeout_us};
    struct peer *peer;

    if (!msg || msg->in_handler)
        return refuse_poll(msg);
    for (progress(msg, UINT32_MAX); (peer = first_owed(msg)); progress(msg, UINT32_MAX))
        if (!pause_for_work(msg, &waiter))
            return fail(ETIMEDOUT, "rank %u has not taken all that was sent to it; it must receive",
                        peer->rank);
    SLIST_FOREACH(peer, &msg->all, all_link)
    {
        if (peer->lost_packets) {
            peer->lost_packets = false;
            return rdmxi_peer_refuse(peer);
        }
    }
    return 0;
}

static bool is_greeting(const struct rdmx_msg *msg)
{
    for (uint32_t i = 0; i < msg->port_count; i++)
        if (msg->ports[i].greets_in_flight)
            return true;
    return false;
}

static void await_greeters(struct rdmx_msg *msg, struct waiter *waiter)
{
    for (ports_poll(msg); is_greeting(msg) && rdmxi_waiter_pause(waiter);)
        ports_poll(msg);
}

void rdmxi_msg_linger(struct rdmx_msg *msg)
{
    struct waiter waiter = {.timeout_us = msg->opts.timeout_us};
    struct peer *peer;

    msg->closing = true;
    SLIST_FOREACH(peer, &msg->all, all_link)
    while (peer->send_count)
        rdmxi_send_withdraw(peer, STAILQ_FIRST(&peer->sends), -ECANCELED);
    if (rdmx_msg_flush(msg, msg->opts.timeout_us) < 0)
        rdmxi_log(LOG_LEVEL_WARN, "closing an endpoint: %s", rdmx_last_error());
    SLIST_FOREACH(peer, &msg->all, all_link)
    {
        if (peer->status)
            continue;
        rdmxi_link_greet(peer, LINK_CLOSED);
        peer->status = -ECANCELED;
        await_greeters(msg, &waiter);
    }
}

int rdmx_msg_fd(const struct rdmx_msg *msg)
{
    if (!msg)
        return fail_null();
    if (msg->epoll_fd < 0)
        return fail(EINVAL, "this endpoint has no descriptor; open it with RDMX_MSG_WAKEUP");
    return msg->epoll_fd;
}

int rdmx_msg_arm(struct rdmx_msg *msg)
{
    int rc = rdmx_msg_fd(msg);

    if (rc < 0)
        return rc;
    return msg->done_count ? 1 : arm(msg);
}
