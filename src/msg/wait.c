/* Every kind of waiting: for a request, a connection, a flush or a close, awake or asleep. */
#include <inttypes.h>
#include <sys/timerfd.h>

#include "msg/progress.h"
#include "util/log.h"
#include "util/wait.h"

/* A wait that may sleep first polls this many times, which covers a quick answer. */
#define TURNS_AWAKE 64

/* Returns as rdmx_msg_arm(), but for completions that wait. */
static int arm(struct rdmx_msg *msg)
{
    const struct itimerspec when = {.it_value = timespec_of_us(msg->tick_us)};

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

/* Between two turns of a wait. False once its time is up. */
static bool pause_for_work(struct rdmx_msg *msg, struct waiter *waiter)
{
    if (msg->epoll_fd >= 0 && waiter->turns >= TURNS_AWAKE)
        return rdmxi_waiter_sleep(waiter, arm(msg) == 0 ? msg->epoll_fd : -1, SWEEP_US);
    if (waiter->start_us) /* each turn now costs a yield, so each must look everywhere */
        msg->favour = 0;
    return rdmxi_waiter_pause(waiter);
}

/* A body that is being read into the request's buffer ends by itself, or with its peer. */
static COLD void request_time_out(struct rdmx_msg *msg, struct request *request)
{
    struct peer *peer = request->rank == RDMX_ANY_RANK ? NULL : msg->peers[request->rank];
    struct requests *recvs = peer ? &peer->recvs : &msg->recvs;

    if (request->op == RDMX_MSG_OP_RECV && request->state == REQUEST_QUEUED) {
        STAILQ_REMOVE(recvs, request, request, link);
        request_finish(msg, request, -ETIMEDOUT);
    } else if (request->op == RDMX_MSG_OP_SEND && request->state == REQUEST_QUEUED) {
        rdmxi_send_withdraw(peer, request, -ETIMEDOUT);
    } else if (request->op == RDMX_MSG_OP_SEND) {
        rdmxi_peer_lose(peer, -EHOSTUNREACH, "it did not receive a blocking send in time");
        rdmxi_catch_up(msg);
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
        rdmxi_busy_serve(msg);
    request_free(msg, request);
    return likely(done.status == 0) ? (int)done.len : rdmx_msg_completion_check(msg, &done);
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
        return rdmxi_nesting_refuse();
    for (size_t i = 0; i < count; i++) {
        int rc = peer_find(msg, ranks[i], &peer);

        if (rc < 0)
            return rc;
    }
    for (size_t i = 0; i < count; i++) {
        peer = msg->peers[ranks[i]];
        for (progress(msg, UINT32_MAX); !peer->was_up && !peer->status; progress(msg, UINT32_MAX))
            if (!pause_for_work(msg, &waiter))
                return rdmxi_peer_unanswered(peer);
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

    SLIST_FOREACH(peer, &msg->all, all_link) {
        if (peer->is_buried || (!peer->status && !peer_is_owed(peer)))
            continue;
        if (peer->link.state == LINK_UP && peer->placed != peer->posted)
            rdmxi_probe_send(peer);
        owed = peer;
    }
    return owed;
}

static int explain_backlog(const struct peer *peer)
{
    if (!peer->was_up)
        return rdmxi_peer_unanswered(peer);
    if (peer->link.state < LINK_UP)
        return fail(ETIMEDOUT, "the connection to rank %u has failed, and is being made again: %s",
                    peer->rank, peer->why);
    return fail(ETIMEDOUT,
                "rank %u has not taken all that was sent to it; it must poll and receive",
                peer->rank);
}

int rdmx_msg_drain(struct rdmx_msg *msg, uint64_t timeout_us)
{
    struct waiter waiter = {.timeout_us = timeout_us};
    struct peer *peer;

    if (!msg || msg->in_handler)
        return rdmxi_poll_refuse(msg);
    for (progress(msg, UINT32_MAX); (peer = first_owed(msg)); progress(msg, UINT32_MAX))
        if (!pause_for_work(msg, &waiter))
            return explain_backlog(peer);
    SLIST_FOREACH(peer, &msg->all, all_link) {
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
    for (rdmxi_ports_poll(msg); is_greeting(msg) && rdmxi_waiter_pause(waiter);)
        rdmxi_ports_poll(msg);
}

void rdmxi_msg_linger(struct rdmx_msg *msg)
{
    struct waiter waiter = {.timeout_us = msg->opts.timeout_us};
    struct peer *peer;

    msg->closing = true;
    SLIST_FOREACH(peer, &msg->all, all_link)
        while (peer->send_count)
            rdmxi_send_withdraw(peer, STAILQ_FIRST(&peer->sends), -ECANCELED);
    if (rdmx_msg_drain(msg, msg->opts.timeout_us) < 0)
        rdmxi_log(RDMX_LOG_WARN, "closing an endpoint: %s", rdmx_last_error());
    SLIST_FOREACH(peer, &msg->all, all_link) {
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
