/* A TCP connection that carries messages and never blocks. The cluster's lock guards it. */
#ifndef RDMX_CONTROL_CHANNEL_H
#define RDMX_CONTROL_CHANNEL_H

#include <sys/queue.h>

#include "control/machine/machine.h"

#define HEADER_BYTES 12

struct channel {
    struct link link;
    int fd;
    int epoll_fd;
    bool broken;
    bool hung_up; /* by the other host */
    uint64_t opened_us;

    uint8_t header[HEADER_BYTES];
    struct message incoming;
    size_t received; /* of the header and the body together */
    STAILQ_HEAD(, outgoing) outgoing;
    size_t sent; /* of the first of those */
    bool backlogged;
};

static inline struct channel *channel_of(struct link *link)
{
    return container_of(link, struct channel, link);
}

/* Take over @fd, closing it on failure, and have @epoll_fd watch it. */
int rdmxi_channel_open(int epoll_fd, int fd, struct channel **out);
void rdmxi_channel_close(struct channel *channel);

/* Mark it as broken by the errno @error, or by its end for 0, and wake the control thread. */
void rdmxi_channel_break(struct channel *channel, int error);

/* Queue @message, whose body stays the caller's. A NULL body breaks the channel. */
void rdmxi_channel_queue(struct channel *channel, const struct message *message);

/* Send what is queued, as far as the socket takes it. */
void rdmxi_channel_flush(struct channel *channel);

/* Take the next message if it has all arrived. The caller puts its body. */
bool rdmxi_channel_receive(struct channel *channel, struct message *out);

/* Whether the network is losing its packets, so that a new connection would be back sooner. */
bool rdmxi_channel_is_stuck(const struct channel *channel);

#endif
