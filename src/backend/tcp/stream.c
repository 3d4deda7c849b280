#include "backend/tcp/stream.h"

#include <stdlib.h>

#include "util/log.h"

/* Of one look at a socket, so that a long transfer does not keep its caller, or the lock. */
#define MAX_READS 16

static struct writer room_of(struct stream *stream)
{
    return (struct writer){stream->out + stream->out_end, BUFFER_BYTES - stream->out_end, false};
}

struct stream *rdmxi_tcp_stream_open(struct tcp_qp *qp, uint32_t peer, const struct endpoint *to)
{
    union net_addr addr = net_addr_of(to->gid, to->lid);
    struct stream *stream = malloc(sizeof(*stream));

    if (!stream)
        return NULL;
    memset(stream, 0, offsetof(struct stream, in));
    rdmxi_tcp_give_up_spare(qp);
    stream->fd = fd_open(socket(addr.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (stream->fd < 0 && is_shortage(errno)) {
        rdmxi_log(RDMX_LOG_ERROR, "cannot open a socket: %s%s", strerror(errno), cure_for(errno));
        free(stream);
        return NULL;
    }
    rdmxi_tcp_tune(stream->fd);

    /* The kernel would go on sending for a QP that has stopped, and for a process that has died. */
    if (type_is_reliable(qp->base.type))
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    if (connect(stream->fd, &addr.any, net_addr_len(&addr)) < 0 && errno != EINPROGRESS) {
        rdmxi_log(RDMX_LOG_INFO, "cannot connect to %s: %s", ADDR_TEXT(&addr), strerror(errno));
        stream->is_dead = true;
    }

    struct writer out = room_of(stream);

    rdmxi_tcp_put_hello(&out,
                        &(struct hello){qp->base.self, *to, (uint32_t)rnr_time_us(qp->base.ctx)});
    stream->out_end = HELLO_BYTES;
    stream->qp = qp;
    stream->peer = peer;
    memcpy(stream->secret, to->secret, sizeof(stream->secret));
    return stream;
}

void rdmxi_tcp_stream_close(struct stream *stream)
{
    /* A child that is about to exec may hold the socket too, and then closing would not end it. */
    if (type_is_reliable(stream->qp->base.type))
        (void)connect(stream->fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                      sizeof(struct sockaddr));
    rdmxi_fd_close(stream->fd);
    free(stream);
}

bool rdmxi_tcp_stream_is_closed(struct stream *stream)
{
    ssize_t got = recv(stream->fd, stream->in, REPLY_BYTES, 0);

    if (got > 0)
        rdmxi_log(RDMX_LOG_WARN,
                  "QP %u lost datagrams, as its peer had no descriptor or memory for the "
                  "connection; raise ulimit -n there",
                  stream->qp->base.self.number);
    return stream->is_dead || !must_retry(got);
}

/* ---- Requests ---- */

/* Send what is buffered, and then the payload of @req from @offset. Returns how much of that. */
static uint32_t transmit(struct stream *stream, const struct request *req, uint32_t offset)
{
    uint32_t buffered = stream->out_end - stream->out_start, direct = req ? req->len - offset : 0;
    struct iovec parts[1 + SOFT_MAX_SGE];
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 1};
    ssize_t sent = 0;

    *parts = (struct iovec){stream->out + stream->out_start, buffered};
    if (direct > 0)
        message.msg_iovlen += rdmxi_tcp_locate(req, offset, direct, parts + 1);
    if (!stream->is_dead)
        sent = direct ? sendmsg(stream->fd, &message, MSG_NOSIGNAL)
                      : send(stream->fd, parts->iov_base, buffered, MSG_NOSIGNAL);
    if (sent < 0) {
        stream->is_dead = !must_retry(sent);
        sent = 0;
    }

    /* A socket takes a little whatever became of its peer, but makes room only if that reads. */
    stream->has_moved |= sent > 0 && stream->is_blocked;
    stream->has_connected |= sent > 0;
    stream->is_blocked = sent < buffered + direct;
    if (sent < buffered) {
        stream->out_start += (uint32_t)sent;
        return 0;
    }
    stream->out_start = stream->out_end = 0;
    return (uint32_t)sent - buffered;
}

void rdmxi_tcp_stream_flush(struct stream *stream)
{
    if (stream->out_end > 0)
        transmit(stream, NULL, 0);
}

static void await(struct stream *stream, const struct request *req)
{
    if (stream->awaited++ == 0) {
        stream->oldest = stream->qp->issued;
        stream->has_moved = true;
    }
    stream->expected += op_has_payload(req->op) ? 0 : req->len;
}

/* A short payload is copied, so that a submit is one send. So is any that fits, if more follows. */
static bool begin(struct stream *stream, const struct request *req)
{
    struct tcp_qp *qp = stream->qp;
    uint32_t payload = op_has_payload(req->op) ? req->len : 0;
    uint32_t least = REQUEST_BYTES + 8 * operand_count(req->op) + min_u32(payload, PACKET_BYTES);

    if (room_of(stream).left < least)
        rdmxi_tcp_stream_flush(stream);

    struct writer out = room_of(stream);
    struct iovec parts[SOFT_MAX_SGE];

    if (out.left < least)
        return false;
    rdmxi_tcp_put_request(&out, req);
    qp->has_begun = payload > (qp->issued + 1 == qp->posted ? PACKET_BYTES : out.left);
    qp->payload_sent = 0;
    for (size_t i = 0, count = qp->has_begun ? 0 : rdmxi_tcp_locate(req, 0, payload, parts);
         i < count; i++)
        put_bytes(&out, parts[i].iov_base, parts[i].iov_len);
    stream->out_end = (uint32_t)(out.at - stream->out);
    if (type_is_reliable(qp->base.type))
        await(stream, req);
    return true;
}

bool rdmxi_tcp_stream_put(struct stream *stream, const struct request *req)
{
    struct tcp_qp *qp = stream->qp;

    if (!qp->has_begun && !begin(stream, req))
        return false;
    if (qp->has_begun) {
        qp->payload_sent += transmit(stream, req, qp->payload_sent);
        qp->has_begun = qp->payload_sent < req->len;
    }
    return !qp->has_begun;
}

/* ---- Replies. Nothing in them is trusted. ---- */

static const struct request *oldest_of(const struct stream *stream)
{
    return qp_slot(&stream->qp->base, stream->oldest);
}

/* What the oldest request, if there is one, has yet to fetch. */
static uint32_t unfetched(const struct stream *stream)
{
    if (stream->awaited == 0 || op_has_payload(oldest_of(stream)->op))
        return 0;
    return oldest_of(stream)->len - stream->fetched;
}

static void end_oldest(struct stream *stream)
{
    *status_of(stream->qp, stream->oldest) = 0;
    stream->ended++;
    stream->fetched = 0;
    if (--stream->awaited == 0)
        return;
    do
        stream->oldest++;
    while (peer_of(stream->qp, oldest_of(stream)) != stream->peer);
}

static void count_fetched(struct stream *stream, uint32_t len)
{
    stream->fetched += len;
    stream->reply_left -= len;
    stream->expected -= len;
    if (unfetched(stream) == 0)
        end_oldest(stream);
}

/* Its region may have closed since the request was sent. */
static bool can_land(const struct stream *stream)
{
    return local_side_is_valid(tcp_ctx(stream->qp->base.ctx)->locals, oldest_of(stream));
}

static COLD int malformed(const struct stream *stream)
{
    rdmxi_log(RDMX_LOG_WARN, "QP %u hangs up on a peer whose reply makes no sense",
              stream->qp->base.self.number);
    return -EHOSTUNREACH;
}

static int take_reply(struct stream *stream, struct reader *in)
{
    struct reply reply;

    if (!rdmxi_tcp_get_reply(in, &reply))
        return malformed(stream);
    while (stream->ended != reply.ended) {
        if (stream->awaited == 0 || unfetched(stream) > 0 || stream->oldest == stream->qp->issued)
            return malformed(stream);
        end_oldest(stream);
    }
    if (reply.len > unfetched(stream) || (reply.status && stream->awaited == 0))
        return malformed(stream);
    stream->reply_left = reply.len;
    return reply.status;
}

static int take_input(struct stream *stream)
{
    struct reader in = {stream->in, stream->in_len, false};

    while (in.left >= (stream->reply_left ? 1 : REPLY_BYTES)) {
        uint32_t len = min_u32(stream->reply_left, (uint32_t)in.left);
        int rc = len == 0 ? take_reply(stream, &in) : can_land(stream) ? 0 : -EFAULT;

        if (rc < 0)
            return rc;
        if (len == 0)
            continue;
        rdmxi_tcp_scatter(oldest_of(stream), stream->fetched, in.at, len);
        in.at += len;
        in.left -= len;
        count_fetched(stream, len);
    }
    stream->in_len = (uint32_t)in.left;
    memmove(stream->in, in.at, in.left);
    return 0;
}

/* Read the rest of the current reply into its place, and what follows it into the buffer. */
static ssize_t receive(struct stream *stream, size_t room)
{
    struct iovec parts[SOFT_MAX_SGE + 1];

    if (stream->reply_left == 0)
        return recv(stream->fd, stream->in + stream->in_len, room, 0);

    size_t count = rdmxi_tcp_locate(oldest_of(stream), stream->fetched, stream->reply_left, parts);

    parts[count] = (struct iovec){stream->in, room};
    return recvmsg(stream->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count + 1}, 0);
}

int rdmxi_tcp_stream_listen(struct stream *stream)
{
    for (int i = 0; i < MAX_READS && stream->awaited > 0; i++) {
        uint32_t direct = stream->reply_left;
        size_t room =
            direct > 0 && unfetched(stream) > direct ? REPLY_BYTES : INPUT_BYTES - stream->in_len;

        if (direct > 0 && !can_land(stream))
            return -EFAULT;

        ssize_t got = receive(stream, room);

        if (got <= 0)
            return must_retry(got) && !stream->is_dead ? 0 : -EHOSTUNREACH;

        uint32_t landed = min_u32(direct, (uint32_t)got);

        stream->has_moved = true;
        stream->in_len += (uint32_t)got - landed;
        if (landed > 0)
            count_fetched(stream, landed);

        int rc = take_input(stream);

        if (rc < 0 || (size_t)got < direct + room)
            return rc;
    }
    return 0;
}
