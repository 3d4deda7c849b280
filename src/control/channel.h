/* A TCP connection that carries messages and never blocks. The cluster's lock guards it. */
#ifndef RDMX_CLUSTER_CHANNEL_H
#define RDMX_CLUSTER_CHANNEL_H

#include "control/records.h"
#include "control/recovery.h"

#define HEADER_BYTES 12

/* A message's body, which many channels may be sending. */
struct blob {
    uint32_t refs;
    uint32_t len;
    uint8_t bytes[];
};

/* With @data NULL it is zeroed. Returns NULL if memory ran out. */
struct blob *rdmxi_blob_new(const void *data, size_t len);
struct blob *rdmxi_blob_of(const struct record *record); /* empty for NULL */
void rdmxi_blob_put(struct blob *blob);

static inline struct reader blob_reader(const struct blob *blob)
{
    return (struct reader){blob->bytes, blob->len, false};
}

struct message {
    uint8_t type;    /* enum message_type */
    uint16_t status; /* of a reply: zero or an errno */
    uint32_t call;   /* pairs a reply with its call */
    struct blob *body;
};

struct outgoing;
struct served_qp;

/* A link is a channel that we dialled, to a memory node. That node has it as a session. */
struct channel {
    struct channel *next;
    int fd;
    int epoll_fd;
    bool is_session;
    bool broken;   /* the control thread is to close it */
    bool departed; /* the peer said goodbye */
    bool silent;
    uint32_t id;    /* the member at the other end, once that is known */
    uint32_t quiet; /* ticks since the peer last showed life */
    uint32_t max_body_bytes;
    uint64_t opened_us;

    uint8_t header[HEADER_BYTES];
    struct message incoming;
    size_t received; /* of the header and the body together */
    struct outgoing *first_out;
    struct outgoing *last_out;
    size_t sent; /* of the first of those */
    bool backlogged;

    /* What a memory node keeps for a session. */
    struct served_qp *qps;

    /* What the leader keeps for it. */
    struct message share; /* in the current collective, if it has a body */
    bool flushing;        /* it owes a MSG_FLUSHED */
    bool owes[TOPICS];    /* a MSG_ANSWER */
};

/* Take over @fd, closing it on failure, and have @epoll_fd watch it. */
int rdmxi_channel_open(int epoll_fd, int fd, struct channel **out);
void rdmxi_channel_close(struct channel *channel);

/* Have the control thread close it. */
void rdmxi_channel_break(struct channel *channel);

/* Send or queue @message, whose body stays the caller's. A NULL body breaks the channel. */
void rdmxi_channel_send(struct channel *channel, const struct message *message);

/* The same, but it waits for the next send or push, so that many can share a packet. */
void rdmxi_channel_queue(struct channel *channel, const struct message *message);

/* Send what is queued, as far as the socket takes it. A push leaves a full socket alone. */
void rdmxi_channel_flush(struct channel *channel);
void rdmxi_channel_push(struct channel *channel);

/* Take the next message if it has all arrived. The caller puts its body. */
bool rdmxi_channel_receive(struct channel *channel, struct message *out);

/* Send, or queue, a message that has no reply. @record may be NULL, here and below. */
void rdmxi_tell(struct channel *channel, enum message_type type, const struct record *record);
void rdmxi_tell_soon(struct channel *channel, enum message_type type, const struct record *record);

/* Answer @call with @record or, if @rc is negative, with that and this thread's sentence. */
void rdmxi_reply(struct channel *channel, uint32_t call, int rc, const struct record *record);

#endif
