/* The requester's end of a connection. All of it is under its QP's lock. */
#ifndef RDMX_TCP_STREAM_H
#define RDMX_TCP_STREAM_H

#include "backend/tcp/tcp.h"

/* Beside the statuses of a completion: it has yet to end. */
#define PENDING 1

/* Replies are read through this much. The rest of a long one goes straight to its place. */
#define INPUT_BYTES 8192

struct stream {
    struct tcp_qp *qp;
    uint32_t peer;
    uint8_t secret[16]; /* the peer's, which tells it from the next to get its number */
    int fd;
    uint32_t watched; /* the events for which the context's thread waits */

    LIST_ENTRY(stream) of_active;
    bool is_active;
    bool has_connected;
    bool holds_back; /* the ends of unreliable requests, until then */
    bool is_dead;    /* nothing more can be sent */
    bool is_blocked; /* the socket has taken less than it was offered */
    bool has_moved;  /* its silence starts anew */
    bool is_overdue;
    uint64_t heard_us;

    /* The requests whose replies are to come. */
    uint32_t awaited;
    uint32_t ended; /* those before them, as replies count */
    uint64_t oldest;
    uint32_t fetched;    /* by the oldest, so far */
    uint32_t reply_left; /* of the data of the current reply */
    uint64_t expected;   /* the bytes that they have yet to fetch */

    uint32_t in_len;
    uint32_t out_start, out_end;
    uint8_t in[INPUT_BYTES];
    uint8_t out[BUFFER_BYTES];
};

static inline int16_t *status_of(const struct tcp_qp *qp, uint64_t seq)
{
    return &qp->statuses[seq & qp->base.mask];
}

static inline uint32_t peer_of(const struct tcp_qp *qp, const struct request *req)
{
    return qp_is_addressed(&qp->base) ? req->remote.peer : 0;
}

/* Start to connect. NULL if this process lacks the means; any other failure is a dead stream. */
struct stream *rdmxi_tcp_stream_open(struct tcp_qp *qp, uint32_t peer, const struct endpoint *to);
void rdmxi_tcp_stream_close(struct stream *stream);

/* Put in as much of the QP's next request as can go. Returns whether that was the rest of it. */
bool rdmxi_tcp_stream_put(struct stream *stream, const struct request *req);

/* Send what is buffered. */
void rdmxi_tcp_stream_flush(struct stream *stream);

/* Take the replies that have come. Returns 0, or the status with which the oldest request fails. */
int rdmxi_tcp_stream_listen(struct stream *stream);

/* Whether the peer has closed an unreliable stream, or turned it away. */
bool rdmxi_tcp_stream_is_closed(struct stream *stream);

#endif
