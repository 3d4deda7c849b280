/* SPDX-License-Identifier: Apache-2.0 */
/**
 * Messages and remote calls between ranks: reliable, in order, and with flow control.
 *
 * The rules at the top of rdma.h hold here too. An endpoint is used by one thread at a time, and
 * has no thread of its own. It makes progress in rdmx_msg_poll() and in every call that waits:
 * that is when it answers peers that connect, reads large messages and runs handlers.
 */
#ifndef RDMX_MSG_H
#define RDMX_MSG_H

#include "rdma.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmx_cache;
struct rdmx_msg;

#define RDMX_MSG_MAX_BYTES    (1u << 30)
#define RDMX_MSG_COPY_BYTES   8192 /* a message up to this long is copied; a longer one is read */
#define RDMX_MSG_MAX_HANDLERS 256
#define RDMX_ANY_RANK         UINT32_MAX

/* ---- Endpoints ---- */

enum rdmx_msg_flags {
    RDMX_MSG_WAKEUP = 1 << 0,        /* allow rdmx_msg_fd(), and sleep in waits; implies no rings */
    RDMX_MSG_NO_SRQ = 1 << 1,        /* give each peer receive buffers of its own */
    RDMX_MSG_NO_RINGS = 1 << 2,      /* have even the busiest peers use sends */
    RDMX_MSG_NO_COALESCING = 1 << 3, /* put each message in a packet of its own */
    RDMX_MSG_CACHE_SENDS = 1 << 4,   /* cache sends' buffers too, which then stay readable */
};

/**
 * A long buffer that comes without a region is registered for its one message, or found in `cache`:
 * one of the first context, which outlives the endpoint. On shm a send may copy it instead.
 */
struct rdmx_msg_opts {
    size_t size;
    struct rdmx_cache *cache;
    struct rdmx_ctx *const *more_ports; /* further contexts, to spread over and fail over to */
    uint64_t timeout_us;      /* for a peer to connect, and for a blocking call; default 30 s */
    uint32_t more_port_count; /* at most 3 */
    uint32_t flags;           /* enum rdmx_msg_flags */
    uint32_t requests;        /* unfinished or not yet polled, at once; default 1024 */
    uint32_t window_bytes;    /* held for one peer before it must wait; default 128 KiB */
    uint32_t rings; /* peers that may write into a ring; default 16, on shm and ConnectX */
    uint32_t reserved;
};

/**
 * Open the endpoint of @rank, one of @ranks, at most RDMX_MAX_PEERS. It connects to nobody yet.
 * Its contexts stay open until it closes. Returns 0.
 */
int rdmx_msg_open(struct rdmx_ctx *ctx, uint32_t rank, uint32_t ranks,
                  const struct rdmx_msg_opts *opts, struct rdmx_msg **out);

/**
 * Wait, within the timeout, until completed sends and replies have reached their peers; then tell
 * the peers and close. Unfinished requests are dropped. Not for use in a handler.
 */
void rdmx_msg_close(struct rdmx_msg *msg);

/** An endpoint's address: versioned bytes in a fixed order, for any transport to carry. */
struct rdmx_msg_addr {
    uint8_t bytes[320];
};

/** Pack the address of @msg, which includes its rank. Returns 0. */
int rdmx_msg_pack(const struct rdmx_msg *msg, struct rdmx_msg_addr *out);

/**
 * Learn @count addresses, in any order; all or none. Two ranks can talk once each knows the other.
 * A new address for a rank that is lost gives the rank to that endpoint, which starts afresh.
 * Returns 0, -EBADMSG (damaged), -EPROTO (another format), -EEXIST (a rank has another endpoint,
 * which is not lost), -EBUSY (it is lost, but has left messages to receive) or -EDEADLK.
 */
int rdmx_msg_add_peers(struct rdmx_msg *msg, const struct rdmx_msg_addr *addrs, size_t count);

/**
 * Give @rank up now, as when the cluster reports its death, rather than after the timeout. This
 * makes progress first. Its requests then complete with -EHOSTDOWN, and what it had delivered can
 * still be received. Returns 0, also if it was lost already, -ENOENT or -EDEADLK.
 */
int rdmx_msg_drop_peer(struct rdmx_msg *msg, uint32_t rank);

/**
 * Connect to @count ranks now, rather than on first use. They need only be making progress.
 * Returns 0, -ETIMEDOUT (the attempts go on), or as a blocking request.
 */
int rdmx_msg_connect(struct rdmx_msg *msg, const uint32_t *ranks, size_t count,
                     uint64_t timeout_us);

/** What an endpoint holds now, and what it has done since it was opened. */
struct rdmx_msg_info {
    size_t size;
    uint64_t buffer_bytes; /* registered for receives, rings apart */
    uint64_t ring_bytes;
    uint64_t held_bytes; /* of messages that came before their receives */
    uint64_t packets;    /* sent, of one message or several */
    uint64_t ring_packets;
    uint64_t reconnections;
    uint32_t connections;
    uint32_t free_requests;
};

/** Describe @msg in @info, whose size the caller sets. Returns 0. */
int rdmx_msg_query(const struct rdmx_msg *msg, struct rdmx_msg_info *info);

/* ---- Requests ---- */

/**
 * A request starts at once, connecting if need be, and completes exactly once with its @tag.
 * Its buffer is borrowed until then. A refused request has no effect and no completion:
 *
 *   -EAGAIN    all requests are in use: poll and try again
 *   -EMSGSIZE  longer than RDMX_MSG_MAX_BYTES
 *   -ENOENT    the rank's address was never added
 *   -EDEADLK   a handler tried to wait
 *   the status of a peer that is lost: see struct rdmx_msg_completion
 *
 * With RDMX_WAIT a request blocks, and returns the length or the status instead of a completion.
 * Other completions stay for the next poll. After the timeout it is withdrawn: -ETIMEDOUT. A send
 * that the peer may already be reading cannot be, so then the peer is given up.
 */
enum rdmx_msg_op_flags {
    /**
     * Send up to RDMX_MSG_COPY_BYTES now, with no request and no completion. If the peer is not
     * connected or has no room, it is -EAGAIN: poll and try again.
     */
    RDMX_MSG_NOW = 1 << 8,
    /** More is coming for this rank: this may wait to share its packet, until the next poll. */
    RDMX_MSG_MORE = 1 << 9,
};

/**
 * Send @len bytes to @rank. @mr is NULL, or a region of the first context that covers them and has
 * RDMX_REMOTE_READ. Up to RDMX_MSG_COPY_BYTES, the send completes when it is copied, which waits
 * for room at the peer. A longer one completes when the peer has read it into a receive.
 * Returns 0, a refusal, or as rdmx_mr_register().
 */
int rdmx_msg_send(struct rdmx_msg *msg, uint32_t rank, const void *data, size_t len,
                  struct rdmx_mr *mr, uint64_t tag, unsigned flags);

/**
 * Receive the next message of @rank, or of RDMX_ANY_RANK, into at most @len bytes. @mr is NULL, or
 * a region of the first context that covers them. One peer's messages go to the oldest receives
 * that accept them, and complete in the order they were sent. Returns 0 or a refusal.
 *
 * Each peer that is lost, other than by closing its endpoint, fails one receive from any rank with
 * its rank and status: the oldest, or the next. Once no other rank is left, they all fail.
 */
int rdmx_msg_recv(struct rdmx_msg *msg, uint32_t rank, void *data, size_t len, struct rdmx_mr *mr,
                  uint64_t tag, unsigned flags);

/* ---- Remote calls ---- */

struct rdmx_call {
    const void *args; /* copied, and so free on return */
    size_t args_len;
    void *reply; /* borrowed until the completion */
    size_t reply_len;
    uint64_t timeout_us; /* until the reply starts to arrive; default: the endpoint's */
    uint32_t rank;
    uint32_t handler;
    uint64_t reserved[2];
};

/**
 * Run a handler of another rank, at most once. Calls to one rank run in order, and never wait for
 * messages that it has not received. Returns 0 or a refusal.
 */
int rdmx_msg_call(struct rdmx_msg *msg, const struct rdmx_call *call, uint64_t tag, unsigned flags);

/** Who waits for a reply. Copy it to reply after the handler has returned. */
struct rdmx_msg_caller {
    uint64_t id;
    uint32_t rank;
    uint32_t incarnation; /* how many endpoints held the rank before the caller's */
};

/** It may start requests and reply, but not poll or wait. @args are 8-byte aligned, and lent. */
typedef void rdmx_msg_handler(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller,
                              const void *args, size_t len, void *state);

/** Serve the number @handler, below RDMX_MSG_MAX_HANDLERS, with @fn, or not at all. Returns 0. */
int rdmx_msg_set_handler(struct rdmx_msg *msg, uint32_t handler, rdmx_msg_handler *fn, void *state);

/**
 * Answer a call with a copy of @len bytes. It takes no request. A reply that is late, or whose
 * caller is lost, is dropped. Returns 0, -EMSGSIZE or -ENOMEM.
 */
int rdmx_msg_reply(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *data,
                   size_t len);

/* ---- Progress ---- */

enum rdmx_msg_op {
    RDMX_MSG_OP_SEND = 1,
    RDMX_MSG_OP_RECV,
    RDMX_MSG_OP_CALL,
};

/**
 * The end of one request. Its status is zero or one of these, which concern that request alone:
 *
 *   -EMSGSIZE      the buffer is shorter than `len`. A message stays for the next receive, so an
 *                  empty receive is a probe; a reply is dropped
 *   -ETIMEDOUT     no reply came in time; the handler may have run, or may yet
 *   -ENOSYS        the peer has no such handler
 *   -EACCES        the sender's region may not be read
 *   -EFAULT        the receive's buffer cannot be registered or written; the message is lost
 *   -EREMOTEIO     that happened to the peer
 *
 * or one of these, after which the peer is lost and the others go on:
 *
 *   -EHOSTUNREACH  it did not answer within the timeout, through any port
 *   -ECONNRESET    it closed its endpoint, or gave this one up
 *   -EHOSTDOWN     see rdmx_msg_drop_peer()
 *   -EPROTO        it sent something malformed
 *   -ENOMEM        there was no memory for what it sent
 */
struct rdmx_msg_completion {
    uint64_t tag;
    uint32_t len; /* of the message or the reply */
    uint32_t rank;
    int32_t status;
    uint32_t op; /* enum rdmx_msg_op */
    uint64_t reserved;
};

/** Returns the status of @done, and if that is a failure has rdmx_last_error() explain it. */
int rdmx_msg_completion_check(const struct rdmx_msg *msg, const struct rdmx_msg_completion *done);

/** Make progress, and take up to @max completions, which may be 0. Returns how many or -EDEADLK. */
int rdmx_msg_poll(struct rdmx_msg *msg, int max, struct rdmx_msg_completion *out);

/** Like rdmx_msg_poll(), but wait up to @timeout_us for the first, or give -ETIMEDOUT. */
int rdmx_msg_wait(struct rdmx_msg *msg, int max, uint64_t timeout_us,
                  struct rdmx_msg_completion *out);

/**
 * Wait until all that was sent has reached its peers, so that they need nothing more of us.
 * Returns 0, -ETIMEDOUT, or once the status of a peer that was lost with messages on their way.
 */
int rdmx_msg_drain(struct rdmx_msg *msg, uint64_t timeout_us);

/** Returns a descriptor for poll() or epoll, owned by @msg, or -EINVAL without RDMX_MSG_WAKEUP. */
int rdmx_msg_fd(const struct rdmx_msg *msg);

/**
 * Clear the descriptor, and have it turn readable when there may be something to do.
 * Returns 0 if the caller may now sleep on it, or 1 if it must poll first.
 */
int rdmx_msg_arm(struct rdmx_msg *msg);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
