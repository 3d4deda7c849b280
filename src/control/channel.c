#include "control/channel.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/error.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/wait.h"

#define MESSAGES_PER_SEND 128
#define CONNECT_US        200000

struct outgoing {
    STAILQ_ENTRY(outgoing) link;
    uint8_t header[HEADER_BYTES];
    struct blob *body;
};

static size_t wire_bytes(const struct outgoing *out)
{
    return HEADER_BYTES + out->body->len;
}

static int watch(struct channel *channel, int op)
{
    struct epoll_event event = {EPOLLIN | (channel->backlogged ? EPOLLOUT : 0), {.ptr = channel}};

    return epoll_ctl(channel->epoll_fd, op, channel->fd, &event);
}

int rdmxi_channel_open(int epoll_fd, int fd, struct channel **out)
{
    struct channel *channel = calloc(1, sizeof(*channel));

    if (!channel) {
        rdmxi_fd_close(fd);
        return fail_memory();
    }
    STAILQ_INIT(&channel->outgoing);
    channel->fd = fd;
    channel->epoll_fd = epoll_fd;
    channel->opened_us = rdmxi_now_us();
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (watch(channel, EPOLL_CTL_ADD) < 0) {
        int rc = fail(errno, "cannot watch a control connection: %s", strerror(errno));

        rdmxi_channel_close(channel);
        return rc;
    }
    *out = channel;
    return 0;
}

static void pop_outgoing(struct channel *channel)
{
    struct outgoing *first = STAILQ_FIRST(&channel->outgoing);

    STAILQ_REMOVE_HEAD(&channel->outgoing, link);
    rdmxi_blob_put(first->body);
    free(first);
}

void rdmxi_channel_close(struct channel *channel)
{
    while (!STAILQ_EMPTY(&channel->outgoing))
        pop_outgoing(channel);
    rdmxi_blob_put(channel->incoming.body);
    /* A child that is about to exec may hold the socket too, and then closing does neither. */
    epoll_ctl(channel->epoll_fd, EPOLL_CTL_DEL, channel->fd, NULL);
    shutdown(channel->fd, SHUT_RDWR);
    rdmxi_fd_close(channel->fd);
    free(channel);
}

void rdmxi_channel_break(struct channel *channel, int error)
{
    channel->hung_up |= !channel->broken &&
                        (!error || error == ECONNRESET || error == ECONNREFUSED || error == EPIPE);
    channel->broken = true;
    shutdown(channel->fd, SHUT_RDWR);
}

/* TCP doubles its pause between attempts, and would outlast a cut by as long again. */
bool rdmxi_channel_is_stuck(const struct channel *channel)
{
    struct tcp_info info = {0};

    getsockopt(channel->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_retransmits > 0 ||
           (info.tcpi_state == TCP_SYN_SENT && rdmxi_now_us() - channel->opened_us > CONNECT_US);
}

/* Offer the socket the oldest messages in one call. Returns how many bytes are finished with. */
static size_t send_batch(const struct channel *channel, bool *took_all)
{
    struct iovec parts[2 * MESSAGES_PER_SEND];
    struct msghdr batch = {.msg_iov = parts};
    size_t skip = channel->sent, len = 0;

    for (struct outgoing *out = STAILQ_FIRST(&channel->outgoing);
         out && batch.msg_iovlen < ARRAY_LEN(parts); out = STAILQ_NEXT(out, link)) {
        size_t of_header = min_u64(skip, HEADER_BYTES), of_body = skip - of_header;

        parts[batch.msg_iovlen++] =
            (struct iovec){out->header + of_header, HEADER_BYTES - of_header};
        parts[batch.msg_iovlen++] =
            (struct iovec){out->body->bytes + of_body, out->body->len - of_body};
        len += wire_bytes(out) - skip;
        skip = 0;
    }

    ssize_t sent = sendmsg(channel->fd, &batch, MSG_NOSIGNAL);

    /* The reading side finds a fault, but only after what the peer sent last, such as goodbye. */
    if (sent < 0)
        sent = errno == EAGAIN || errno == EINTR || is_shortage(errno) ? 0 : (ssize_t)len;
    *took_all = (size_t)sent == len;
    return (size_t)sent;
}

void rdmxi_channel_flush(struct channel *channel)
{
    const struct outgoing *first;

    for (bool took_all = true; !STAILQ_EMPTY(&channel->outgoing) && took_all;) {
        channel->sent += send_batch(channel, &took_all);
        while ((first = STAILQ_FIRST(&channel->outgoing)) && channel->sent >= wire_bytes(first)) {
            channel->sent -= wire_bytes(first);
            pop_outgoing(channel);
        }
    }
    if (channel->backlogged != STAILQ_EMPTY(&channel->outgoing))
        return;
    channel->backlogged = !channel->backlogged;
    if (watch(channel, EPOLL_CTL_MOD) < 0)
        rdmxi_channel_break(channel, errno);
}

void rdmxi_channel_queue(struct channel *channel, const struct message *message)
{
    struct outgoing *out = message->body ? calloc(1, sizeof(*out)) : NULL;

    if (!out) {
        rdmxi_log(RDMX_LOG_ERROR, "out of memory: dropping a control connection");
        rdmxi_channel_break(channel, ENOMEM);
        return;
    }

    struct writer header = {out->header, HEADER_BYTES, false};

    put_uint(&header, PROTOCOL_VERSION, 1);
    put_uint(&header, message->type, 1);
    put_uint(&header, message->status, 2);
    put_uint(&header, message->call, 4);
    put_uint(&header, message->body->len, 4);
    out->body = blob_get(message->body);
    STAILQ_INSERT_TAIL(&channel->outgoing, out, link);
}

/* Read towards the end of the part that takes the message from byte @start to byte @end. */
static bool receive_part(struct channel *channel, uint8_t *part, size_t start, size_t end)
{
    if (channel->received >= end)
        return true;

    ssize_t got = recv(channel->fd, part + (channel->received - start), end - channel->received, 0);

    if (got > 0)
        channel->received += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        rdmxi_channel_break(channel, got ? errno : 0);
    return channel->received == end;
}

static bool start_body(struct channel *channel)
{
    struct reader in = {channel->header, HEADER_BYTES, false};
    struct message *message = &channel->incoming;
    uint64_t version = get_uint(&in, 1);

    message->type = (uint8_t)get_uint(&in, 1);
    message->status = (uint16_t)get_uint(&in, 2);
    message->call = (uint32_t)get_uint(&in, 4);

    size_t len = get_uint(&in, 4);
    bool sound =
        version == PROTOCOL_VERSION && len <= (channel->link.trusted      ? MAX_BLOB_BYTES
                                               : channel->link.is_session ? MAX_SENTENCE_BYTES
                                                                          : MAX_WELCOME_BYTES);

    message->body = sound ? rdmxi_blob_new(NULL, len) : NULL;
    if (!message->body)
        rdmxi_channel_break(channel, sound ? ENOMEM : 0);
    return message->body;
}

bool rdmxi_channel_receive(struct channel *channel, struct message *out)
{
    struct message *message = &channel->incoming;

    if (channel->broken || !receive_part(channel, channel->header, 0, HEADER_BYTES) ||
        (!message->body && !start_body(channel)) ||
        !receive_part(channel, message->body->bytes, HEADER_BYTES,
                      HEADER_BYTES + message->body->len))
        return false;
    *out = *message;
    message->body = NULL;
    channel->received = 0;
    return true;
}
