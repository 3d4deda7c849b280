/* A QP's requests: into their streams in order, and to the core in order once they have ended. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "backend/tcp/stream.h"
#include "util/wait.h"

/* Replies of this much fit into any socket, so a responder need not wait for them to be read. */
#define UNREAD_BYTES 32768

/* ---- Streams ---- */

static struct stream *stream_to(const struct tcp_qp *qp, uint32_t peer)
{
    return peer < qp->stream_count ? qp->streams[peer] : NULL;
}

static void set_active(struct stream *stream, bool is_active)
{
    if (is_active && !stream->is_active) {
        LIST_INSERT_HEAD(&stream->qp->active, stream, of_active);
        stream->has_moved = true;
    } else if (!is_active && stream->is_active) {
        LIST_REMOVE(stream, of_active);
    }
    stream->is_active = is_active;
}

static bool is_next_for(const struct stream *stream)
{
    const struct tcp_qp *qp = stream->qp;

    return qp->issued != qp->posted && peer_of(qp, qp_slot(&qp->base, qp->issued)) == stream->peer;
}

/* Unreliable requests end once their stream has connected, or never will. */
static void end_unreliable(struct stream *stream)
{
    const struct tcp_qp *qp = stream->qp;

    for (uint64_t seq = qp->reported; stream->holds_back && seq != qp->issued; seq++)
        if (peer_of(qp, qp_slot(&qp->base, seq)) == stream->peer)
            *status_of(qp, seq) = 0;
    stream->holds_back = false;
}

static void drop(struct stream *stream)
{
    end_unreliable(stream);
    if (is_next_for(stream))
        stream->qp->has_begun = false;
    set_active(stream, false);
    stream->qp->streams[stream->peer] = NULL;
    rdmxi_tcp_stream_close(stream);
}

static bool make_place(struct tcp_qp *qp, uint32_t peer)
{
    uint32_t count = pow2_at_least(peer + 1);
    struct stream **streams = reallocarray(qp->streams, count, sizeof(struct stream *));

    if (!streams)
        return false;
    while (qp->stream_count < count)
        streams[qp->stream_count++] = NULL;
    qp->streams = streams;
    return true;
}

/*
 * See that there is a stream to @peer. The first request connects, so a QP that only serves never
 * does. An unreliable one connects again, since its peer may have been reset meanwhile.
 */
static void reach(struct tcp_qp *qp, uint32_t peer)
{
    const struct rdmx_qp *base = &qp->base;
    const struct endpoint *to = qp_is_addressed(base) ? &base->peers[peer]->peer : &base->peer;
    struct stream *stream = stream_to(qp, peer);

    if (stream && (memcmp(stream->secret, to->secret, sizeof(to->secret)) != 0 ||
                   (!type_is_reliable(base->type) && !stream->is_active &&
                    rdmxi_tcp_stream_is_closed(stream)))) {
        drop(stream);
        stream = NULL;
    }
    if (!stream && (peer < qp->stream_count || make_place(qp, peer)))
        stream = qp->streams[peer] = rdmxi_tcp_stream_open(qp, peer, to);
    if (stream)
        set_active(stream, true);
}

static void fail_request(struct tcp_qp *qp, uint64_t seq, int status)
{
    *status_of(qp, seq) = (int16_t)status;
    qp->broken = true;
}

/* What an unreliable stream still holds is lost. */
static void give_up(struct stream *stream, int status)
{
    bool is_reliable = type_is_reliable(stream->qp->base.type);

    if (stream->awaited > 0) {
        fail_request(stream->qp, stream->oldest, status);
    } else if (is_reliable && is_next_for(stream)) {
        fail_request(stream->qp, stream->qp->issued, status);
    } else if (is_reliable) {
        /* Its request fails when its turn comes. */
        stream->is_dead = true;
        set_active(stream, false);
        return;
    }
    drop(stream);
}

/* ---- Sending ---- */

/* By any of the context's regions, and not only the one that @fetch names. */
static bool peers_can_see(const struct tcp_ctx *ctx, const struct request *fetch)
{
    for (const struct region *region = ctx->regions; region < ctx->regions + ctx->keys.used;
         region++)
        if (region->key && region->access & RDMX_REMOTE_ALL &&
            ranges_overlap((uintptr_t)region->memory, region->len, (uintptr_t)fetch->local.addr,
                           fetch->len))
            return true;
    return false;
}

/*
 * Whether anyone could tell that @req had started before the result of @fetch was in its place.
 * A peer works in order, so that takes another peer, or a way to see the result. The peer's program
 * can also act on @req, such as by closing its QP, before a long result has left.
 */
static bool depends_on(const struct tcp_qp *qp, const struct request *req,
                       const struct request *fetch)
{
    if (peer_of(qp, req) != peer_of(qp, fetch))
        return true;
    if (req->op == RDMX_OP_READ || fetch->len == 0)
        return false;
    if (op_takes_receive(req->op) || fetch->len > PACKET_BYTES ||
        (req->flags | fetch->flags) & REQ_GATHER || peers_can_see(tcp_ctx(qp->base.ctx), fetch))
        return true;
    return op_has_payload(req->op) && req->len > 0 &&
           ranges_overlap((uintptr_t)req->local.addr, req->len, (uintptr_t)fetch->local.addr,
                          fetch->len);
}

/* A fence holds for all that follow it, as they start in order. */
static bool is_fenced_off(struct tcp_qp *qp, const struct request *req)
{
    if (req->flags & RDMX_FENCE)
        qp->fence = qp->issued;
    for (uint64_t seq = qp->reported; seq < qp->fence; seq++) {
        const struct request *earlier = qp_slot(&qp->base, seq);

        if (*status_of(qp, seq) == PENDING && !op_has_payload(earlier->op) &&
            depends_on(qp, req, earlier))
            return true;
    }
    return false;
}

/* Returns whether the next request has had its turn. */
static bool issue(struct tcp_qp *qp)
{
    const struct request *req = qp_slot(&qp->base, qp->issued);
    struct stream *stream = stream_to(qp, peer_of(qp, req));
    bool is_reliable = type_is_reliable(qp->base.type);

    if (is_fenced_off(qp, req))
        return false;
    if (!local_side_is_valid(tcp_ctx(qp->base.ctx)->locals, req)) {
        fail_request(qp, qp->issued, -EFAULT);
        return false;
    }
    if (!stream) {
        fail_request(qp, qp->issued, -EIO);
        return false;
    }
    set_active(stream, true);

    /* A datagram that finds no room is lost, so that one slow peer does not hold up the others. */
    if (!rdmxi_tcp_stream_put(stream, req) && qp->base.type != RDMX_QP_UD)
        return false;
    if (!is_reliable && !stream->has_connected)
        stream->holds_back = true;
    else if (!is_reliable)
        *status_of(qp, qp->issued) = 0;
    return true;
}

/* ---- Progress ---- */

static uint64_t patience_of(const struct stream *stream)
{
    const struct rdmx_qp *base = &stream->qp->base;
    bool may_stall = stream->awaited > 0 && op_takes_receive(qp_slot(base, stream->oldest)->op);

    return patience_us(base) + (may_stall ? rnr_time_us(base->ctx) : 0);
}

/* It takes one more look after the deadline, as this thread may not have run for long. */
static void review(struct stream *stream, bool has_listened)
{
    if (stream->awaited == 0 && !stream->is_blocked) {
        set_active(stream, false);
    } else if ((stream->awaited == 0 && stream->is_dead) ||
               (has_listened && stream->is_overdue && !stream->has_moved)) {
        give_up(stream, -EHOSTUNREACH);
    } else if (stream->has_moved) {
        stream->heard_us = rdmxi_now_us();
        stream->has_moved = stream->is_overdue = false;
    } else {
        stream->is_overdue = rdmxi_now_us() - stream->heard_us >= patience_of(stream);
    }
}

#define for_each_active(stream, qp)                                                                \
    for (struct stream * (stream) = LIST_FIRST(&(qp)->active), *next_;                             \
         (stream) && (next_ = LIST_NEXT(stream, of_active), true); (stream) = next_)

/* Returns the first request that has not succeeded. */
static uint64_t first_unfinished(const struct tcp_qp *qp)
{
    uint64_t seq = qp->reported;

    while (seq != qp->issued && *status_of(qp, seq) == 0)
        seq++;
    return seq;
}

static void advance(struct tcp_qp *qp, bool listens)
{
    /* First, so that a QP connected to itself reads why. Pairs with the store in fault(). */
    bool is_faulted = atomic_load(&qp->faulted);

    for_each_active(stream, qp)
    {
        int status = listens ? rdmxi_tcp_stream_listen(stream) : 0;

        if (status < 0)
            give_up(stream, status);
    }
    while (qp->issued != qp->posted && !qp->broken && !is_faulted && issue(qp))
        qp->issued++;
    for_each_active(stream, qp)
    {
        rdmxi_tcp_stream_flush(stream);
        if (stream->has_connected)
            end_unreliable(stream);
        review(stream, listens);
    }
    if (is_faulted && listens && !qp->broken && first_unfinished(qp) != qp->posted)
        fail_request(qp, first_unfinished(qp), -ECANCELED);
}

static void drop_all(struct tcp_qp *qp)
{
    for (uint32_t peer = 0; peer < qp->stream_count; peer++)
        if (qp->streams[peer])
            drop(qp->streams[peer]);
    qp->reported = qp->issued = qp->posted;
    qp->has_begun = false;
}

/* ---- Help from the context's thread, since a NIC goes on whether or not its caller polls ---- */

static bool is_slept_on(const struct tcp_qp *qp)
{
    return atomic_load(&tcp_cq(qp->base.cq)->armed);
}

/* Whether anything but the caller's next poll depends on it. */
static bool needs_help(const struct tcp_qp *qp)
{
    const struct stream *stream;

    if (qp->issued != qp->posted && !qp->broken)
        return true;
    LIST_FOREACH(stream, &qp->active, of_active)
        if (stream->is_blocked || (stream->awaited > 1 && stream->expected > UNREAD_BYTES))
            return true;
    return !LIST_EMPTY(&qp->active) && is_slept_on(qp);
}

/* If this fails, the thread's ticks will do. */
static void watch(struct tcp_qp *qp)
{
    int epoll_fd = tcp_ctx(qp->base.ctx)->epoll_fd;

    for_each_active(stream, qp)
    {
        uint32_t events = (stream->awaited ? EPOLLIN : 0) | (stream->is_blocked ? EPOLLOUT : 0);
        struct epoll_event event = {events | EPOLLONESHOT, {.u64 = qp_token(qp)}};

        if (events != stream->watched && epoll_ctl(epoll_fd, EPOLL_CTL_MOD, stream->fd, &event) < 0)
            epoll_ctl(epoll_fd, EPOLL_CTL_ADD, stream->fd, &event);
        stream->watched = events;
    }
}

static void help(struct tcp_qp *qp)
{
    advance(qp, true);
    if (qp->reported != qp->posted && *status_of(qp, qp->reported) != PENDING)
        rdmxi_tcp_cq_notify(qp->base.cq);
    if (needs_help(qp))
        watch(qp);
}

void rdmxi_tcp_help(struct tcp_qp *qp)
{
    pthread_mutex_lock(&qp->lock);
    for (uint32_t peer = 0; peer < qp->stream_count; peer++)
        if (qp->streams[peer])
            qp->streams[peer]->watched = 0; /* the event may have been any one's */
    if (needs_help(qp) && (!qp->is_attended || is_slept_on(qp)))
        help(qp);
    pthread_mutex_unlock(&qp->lock);
}

void rdmxi_tcp_help_all(struct tcp_ctx *ctx)
{
    for (struct tcp_qp *qp = LIST_FIRST(&ctx->helped), *next; qp; qp = next) {
        next = LIST_NEXT(qp, of_helped);
        if (pthread_mutex_trylock(&qp->lock) != 0)
            continue;
        if (!qp->is_attended && needs_help(qp))
            help(qp);
        qp->is_attended = false;
        qp->is_helped = needs_help(qp);
        if (!qp->is_helped)
            LIST_REMOVE(qp, of_helped);
        pthread_mutex_unlock(&qp->lock);
    }
}

static void ask_for_help(struct tcp_qp *qp)
{
    struct tcp_ctx *ctx = ctx_lock(qp->base.ctx);

    LIST_INSERT_HEAD(&ctx->helped, qp, of_helped);
    if (!ctx->is_ticking)
        eventfd_write(ctx->wake_fd, 1);
    ctx->is_ticking = true;
    ctx_unlock(ctx);
}

/* ---- The caller's thread ---- */

static void set_busy(struct tcp_qp *qp, bool is_busy)
{
    if (is_busy && !qp->is_busy)
        LIST_INSERT_HEAD(&tcp_cq(qp->base.cq)->busy, qp, of_busy);
    else if (!is_busy && qp->is_busy)
        LIST_REMOVE(qp, of_busy);
    qp->is_busy = is_busy;
}

/* Unlock, and then report, for which a worker may take its own locks. Returns how many ended. */
static int leave(struct tcp_qp *qp)
{
    uint64_t first = qp->reported, seq = first_unfinished(qp);
    int status = seq == qp->posted ? 0 : *status_of(qp, seq);

    qp->reported = seq;
    if (status < 0)
        drop_all(qp);

    int ended = (int)(qp->reported - first);

    if (ended > 0)
        rdmxi_tcp_cq_notify(qp->base.cq);

    bool asks = !qp->is_helped && needs_help(qp);

    if (is_slept_on(qp))
        watch(qp);
    set_busy(qp, qp->reported != qp->posted || !LIST_EMPTY(&qp->active));
    qp->is_attended = true;
    qp->is_helped |= asks;
    pthread_mutex_unlock(&qp->lock);
    if (asks)
        ask_for_help(qp);
    if (status == TURNED_AWAY)
        rdmxi_request_failed(&qp->base, seq, -EREMOTEIO,
                             &(struct verbs_detail){.where = PEER_IS_SHORT});
    else if (status < 0)
        rdmxi_request_failed(&qp->base, seq, status, NULL);
    else if (ended > 0)
        rdmxi_request_done(&qp->base, seq - 1);
    return ended;
}

void rdmxi_tcp_post(struct rdmx_qp *base, uint64_t first)
{
    struct tcp_qp *qp = tcp_qp(base);

    if (is_inherited(base->ctx)) {
        rdmxi_request_failed(base, base->done, -EHOSTUNREACH, NULL);
        return;
    }
    pthread_mutex_lock(&qp->lock);
    if (qp->reported == qp->posted) /* those that a stop has flushed never came here */
        qp->reported = qp->issued = first;
    for (qp->posted = first; qp->posted != base->sent; qp->posted++) {
        *status_of(qp, qp->posted) = PENDING;
        if (!qp->broken)
            reach(qp, peer_of(qp, qp_slot(base, qp->posted)));
    }
    advance(qp, false);
    leave(qp);
}

int rdmxi_tcp_poll(struct tcp_qp *qp)
{
    pthread_mutex_lock(&qp->lock);
    advance(qp, true);
    return leave(qp);
}

void rdmxi_tcp_hang_up(struct tcp_qp *qp)
{
    struct tcp_ctx *ctx = ctx_lock(qp->base.ctx);

    pthread_mutex_lock(&qp->lock);
    if (qp->is_helped)
        LIST_REMOVE(qp, of_helped);
    ctx_unlock(ctx);
    drop_all(qp);
    free(qp->streams);
    qp->streams = NULL;
    qp->stream_count = 0;
    qp->is_helped = qp->broken = false;
    set_busy(qp, false);
    pthread_mutex_unlock(&qp->lock);
}
