/*
 * The messaging layer's objects.
 *
 * Flow control has two levels. A packet is acknowledged as soon as it is parsed, and until then its
 * sender keeps it, to send again over a new connection. A message also takes bytes of a window,
 * which are credited back only when a receive has taken it. So a peer that polls always lets calls,
 * replies and credits through, and holds a bounded amount of what it has not asked for.
 *
 * Faults are only noted where they are met. rdmxi_peers_repair() acts on them between packets,
 * after all that had arrived is parsed.
 */
#ifndef RDMX_MSG_MSG_H
#define RDMX_MSG_MSG_H

#include <sys/queue.h>

#include "msg/wire.h"
#include "util/error.h"

#define READS_IN_FLIGHT 8
#define NEVER           UINT64_MAX

/* Memory that is registered on every port that works. */
struct area {
    uint8_t *bytes;
    struct rdmx_mr *mrs[MAX_PORTS];
    uint32_t keys[MAX_PORTS];
    uint32_t owner; /* the region that closes last, as it may have allocated the memory */
};

/* A large packet that is being built, or awaits its ack. */
struct large {
    SLIST_ENTRY(large) link;
    struct area *area;
    uint8_t *end;
};

/* Receive buffers of one size, for an SRQ or for one QP. */
struct pool {
    struct rdmx_ctx *ctx;
    struct rdmx_srq *srq;
    struct rdmx_qp *qp;
    struct rdmx_mr *chunks[8];
    struct rdmx_local *buffers;
    uint16_t *idle; /* those to be posted again */
    uint32_t chunk_count;
    uint32_t count;
    uint32_t max_count;
    uint32_t idle_count;
    uint32_t posted;
    uint32_t buffer_bytes;
    uint32_t work; /* enum work */
    bool ran_low;
};

/* The low byte of a tag says what completed. A receive has its buffer's index above that. */
enum work {
    WORK_SMALL = LANE_SMALL,
    WORK_LARGE = LANE_LARGE,
    WORK_GREETING,
    WORK_GREET,
    WORK_PACKET,
    WORK_READ,
    WORK_PROBE,
    WORK_REVIEW,
};

struct port {
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_qp *greeter;
    struct rdmx_mr *outbox; /* of greetings */
    struct pool greetings;
    struct pool pools[SIZE_CLASSES];
    uint32_t greeted;
    uint32_t greets_in_flight;
    uint32_t read_bytes;  /* the most in one READ */
    uint32_t whole_bytes; /* the most that a write here is sure to store with its last word last */
    bool runs_in_line;    /* a blocking write costs less than a queued one */
    bool pins;            /* its regions count against ulimit -l */
    bool is_iwarp;
    bool greeter_stopped;
    bool failed;
};

enum request_state {
    REQUEST_FREE,
    REQUEST_QUEUED,  /* a send or receive in its list; a call that has no reply yet */
    REQUEST_IN_HAND, /* its buffer is being read, or read into */
    REQUEST_DONE,
};

struct request {
    STAILQ_ENTRY(request) link;
    uint64_t tag;
    uint8_t *data;
    struct rdmx_mr *mr;
    uint64_t id;  /* grows with each request; a call's has its index in the low bits */
    uint32_t len; /* once it is done, the completion's */
    uint32_t rank;
    int32_t status;
    uint8_t op;
    uint8_t state;
    bool blocking;
    struct loan *loan;
    uint64_t deadline_us;
};

STAILQ_HEAD(requests, request);

#define REQUEST_INDEX_BITS 20

HOT_INLINE uint32_t call_index(uint64_t call)
{
    return call % (1 << REQUEST_INDEX_BITS);
}

/* Memory that a peer may read: a send's buffer, or our copy of a body. */
struct loan {
    STAILQ_ENTRY(loan) link;
    struct request *send;
    struct area area;
    struct rdmx_mr *cached;
    uint64_t id;
    uint64_t call; /* whose arguments or reply it is */
    uint8_t offer[OFFER_BYTES];
    uint32_t kept_bytes; /* the size of a copy that can serve again; else 0 */
    bool is_idle;        /* it has been spare since the last sweep */
    bool is_reply;
    bool is_doubted; /* its caller may have stopped waiting */
};

/* A record that has to wait, on its way out or in. */
struct parcel {
    STAILQ_ENTRY(parcel) link;
    struct record record;
    struct request *request; /* incoming: the receive or call that it is for */
    uint32_t len;            /* incoming: of the body */
    int32_t status;
    uint32_t cut_off; /* incoming: the connections that closed before a byte of the body came */
    uint64_t payload[];
};

STAILQ_HEAD(parcels, parcel);

/* The body that is being read. */
struct fetch {
    struct loan *copy; /* for a call's arguments */
    struct rdmx_mr *own;
    struct rdmx_mr *cached;
    struct rdmx_local dst; /* NULL before it has started */
    struct rdmx_remote src;
    uint32_t asked;
    uint32_t arrived;
    uint32_t in_flight;
    bool may_read; /* a call's arguments must first be claimed */
    bool has_failed;
};

/* A packet that came in a receive buffer, perhaps before its turn. */
struct arrival {
    struct pool *pool;
    uint32_t index;
    uint32_t len;
};

struct sent {
    struct large *large;
    uint32_t len;
};

/* One connection. All of it goes when that fails. */
struct link {
    struct rdmx_qp *qps[LANES];
    struct rdmx_qp *mirrors[LANES]; /* their peers, where this rank's QPs cannot be their own */
    struct rdmx_remote their_ring;
    struct rdmx_remote their_board;
    uint64_t reviewed;          /* the id of the loan whose call we are looking up, or 0 */
    uint32_t whole_bytes;       /* the most that one write into our ring may have; 0 for no ring */
    uint32_t their_whole_bytes; /* 0 without a ring */
    uint8_t state;              /* enum link_state */
    uint8_t port;
    uint8_t their_port;
    bool runs_in_line;
    uint8_t unsubmitted; /* a bit for each lane */
    uint8_t probing;     /* likewise */
    uint8_t unproven;    /* likewise: it has packets that no probe has followed */
    bool ring_asked;
    bool ring_left;
    int32_t fault;
    uint32_t probed; /* the packets that the probes follow */
    uint8_t *ring;
    struct rdmx_mr *ring_mr;
    struct pool pools[SIZE_CLASSES]; /* without an SRQ */
    uint32_t early_count;
    struct arrival early[WINDOW];
};

/* Where a port's greeter sends for one rank. */
struct greeter_route {
    bool is_set;
    uint8_t their_port;
    int16_t gid_index; /* ours, which may move when the link flaps */
};

struct peer {
    struct rdmx_msg *msg;
    uint32_t rank;
    int32_t status; /* why it is lost */

    /* Packets out: acked <= posted <= sealed, and one more may be open between floor and end. */
    uint8_t *front;
    uint8_t *floor;
    uint8_t *end;
    uint32_t acked;
    uint32_t posted;
    uint32_t sealed;
    uint32_t placed;       /* known to be in the peer's memory */
    uint32_t last_message; /* the latest packet with one, plus one */
    uint32_t larges;
    uint32_t credit;
    struct area slots; /* of small packets */

    /* Packets in. */
    uint32_t received;
    uint32_t ack_debt;
    uint32_t credit_debt;
    uint32_t held_cost;
    uint32_t traffic; /* small packets since the last sweep */

    struct requests sends;
    struct requests recvs;
    struct parcels urgent;  /* all but messages, which these pass */
    struct parcels held;    /* messages without a receive */
    struct parcels landing; /* in order, behind a body that is being read */
    STAILQ_HEAD(, loan) loans;
    STAILQ_HEAD(, loan) spares;
    uint32_t send_count;
    bool is_busy;
    bool has_met;
    bool was_up;
    bool has_left;
    bool has_closed;  /* it left by closing, and not by giving us up */
    bool is_missed;   /* a receive from any rank has yet to report its loss */
    bool cannot_open; /* our own end of a connection, at the last attempt */
    bool is_buried;
    bool wants_probe;
    bool lost_packets;
    STAILQ_ENTRY(peer) busy_link;
    TAILQ_ENTRY(peer) holding_link;
    SLIST_ENTRY(peer) all_link;

    uint32_t incarnation;
    uint32_t last_ack;
    uint16_t generation; /* of the link, to know the completions of its forerunners */
    uint32_t epoch;
    uint32_t attempts;
    struct greeter_route routes[MAX_PORTS];
    uint64_t trouble_us; /* since when we have tried to connect; 0 if we have succeeded */
    uint64_t attempt_us; /* when to try other ports */
    uint64_t greet_us;
    uint64_t greet_pause_us;
    struct link link;
    struct fetch fetch;
    struct sent sent[WINDOW];
    char why[384];
    char bulk_why[192]; /* the latest buffer that could not be read into */
};

struct handler {
    rdmx_msg_handler *fn;
    void *state;
};

struct rdmx_msg {
    struct peer **peers; /* by rank; NULL before first use */
    uint32_t ranks;
    uint32_t done_count;
    uint32_t wanted; /* completions, beyond which the rings need not be drained */
    uint32_t turn;
    uint32_t turn_mask; /* see RING_TURNS */
    uint32_t favour;    /* polls left in which the rings come first */
    struct request *free;
    struct requests done;
    struct requests recvs; /* from any rank */
    uint64_t next_id;
    uint64_t *standing_calls; /* in the board, by request */
    uint32_t lost_count;      /* of the other ranks */
    uint32_t missed_count;
    STAILQ_HEAD(, peer) busy; /* with work that no completion will prompt */
    struct peer **ringed;
    uint32_t ring_count;
    uint32_t port_count;
    bool in_handler;
    bool has_faults;
    bool closing;
    bool is_due;      /* a timer, by the exact clock */
    uint64_t tick_us; /* the earliest of the three below */
    uint64_t links_us;
    uint64_t calls_us;
    uint64_t sweep_us;
    struct rdmx_msg_opts opts;
    struct rdmx_msg_info tally;

    TAILQ_HEAD(, peer) holding;
    SLIST_HEAD(, peer) all;
    struct request *requests;
    SLIST_HEAD(, large) free_larges;
    SLIST_HEAD(, slab) slabs;
    uint32_t kept_bytes; /* of all its loans */
    struct area board;
    struct address self;
    struct address **addresses; /* by rank */
    unsigned fork_depth;        /* of the process that opened it */
    int epoll_fd;
    int timer_fd;
    struct port ports[MAX_PORTS];
    struct handler handlers[RDMX_MSG_MAX_HANDLERS];
};

/* ---- ports.c: registered memory and receive queues ---- */

int rdmxi_port_open(struct rdmx_msg *msg, struct port *port, struct rdmx_ctx *ctx);
void rdmxi_port_close(struct port *port);
int rdmxi_port_greet(struct port *port, uint32_t rank, const struct greeting *greeting);
void rdmxi_port_mend(struct port *port);
uint32_t rdmxi_lane_depth(enum lane lane);

int rdmxi_area_alloc(struct rdmx_msg *msg, size_t len, unsigned access, struct area *out);

/* @first is the caller's region for the first port, or NULL. */
int rdmxi_area_register(struct rdmx_msg *msg, void *data, size_t len, unsigned access,
                        const struct rdmx_mr *first, struct area *out);
void rdmxi_area_close(struct area *area);

struct large *rdmxi_large_take(struct rdmx_msg *msg);
void rdmxi_larges_close(struct rdmx_msg *msg);

/* The buffers of a QP that has a receive queue of its own. */
int rdmxi_pool_open_private(struct pool *pool, struct port *port, struct rdmx_qp *qp,
                            enum lane lane);
uint32_t rdmxi_private_depth(enum lane lane);
void rdmxi_pool_close(struct pool *pool);
void rdmxi_pool_refill(struct pool *pool);

/* Account for a receive that has completed, and later for the end of its use. */
static inline void pool_taken(struct pool *pool)
{
    if (--pool->posted < pool->count / 4)
        pool->ran_low = true;
}

static inline void pool_return(struct pool *pool, uint32_t index)
{
    pool->idle[pool->idle_count++] = (uint16_t)index;
}

/* ---- peer.c: a peer's life ---- */

int rdmxi_check_rank(const struct rdmx_msg *msg, uint32_t rank);

/* The peer of @rank, which starts to connect if it is new. It may be lost. */
int rdmxi_peer_find(struct rdmx_msg *msg, uint32_t rank, struct peer **out);
int rdmxi_peer_new(struct rdmx_msg *msg, uint32_t rank, struct peer **out);
void rdmxi_peer_free(struct peer *peer);
COLD PRINTF(3, 4) void rdmxi_peer_lose(struct peer *peer, int status, const char *format, ...);
COLD int rdmxi_peer_refuse(const struct peer *peer);
/* Explain a timeout while @peer is first being connected. */
COLD int rdmxi_peer_unanswered(const struct peer *peer);
/* Fail the requests of a peer that is lost, and tell it so. */
void rdmxi_peer_settle(struct peer *peer);
void rdmxi_peers_repair(struct rdmx_msg *msg);

HOT_INLINE int peer_find(struct rdmx_msg *msg, uint32_t rank, struct peer **out)
{
    if (likely(rank < msg->ranks) && likely(*out = msg->peers[rank]))
        return 0;

    struct peer *found = NULL;
    int rc = rdmxi_peer_find(msg, rank, &found);

    *out = found;
    return rc;
}

HOT_INLINE void peer_set_busy(struct peer *peer)
{
    if (peer->is_busy)
        return;
    peer->is_busy = true;
    STAILQ_INSERT_TAIL(&peer->msg->busy, peer, busy_link);
}

HOT_INLINE void timer_set(struct rdmx_msg *msg, uint64_t *timer, uint64_t when_us)
{
    *timer = min_u64(*timer, when_us);
    msg->tick_us = min_u64(msg->tick_us, when_us);
}

/* ---- link.c: connecting ---- */

void rdmxi_link_start(struct peer *peer);
void rdmxi_link_close(struct peer *peer);
void rdmxi_link_up(struct peer *peer);
void rdmxi_link_greet(struct peer *peer, enum link_state state);
void rdmxi_link_greeted(struct rdmx_msg *msg, uint32_t port, const uint8_t *bytes, uint32_t len);
COLD void rdmxi_link_greeting_failed(struct peer *peer, const struct rdmx_completion *done);
COLD void rdmxi_link_fault(struct peer *peer, int status);
void rdmxi_link_repair(struct peer *peer);
void rdmxi_links_tick(struct rdmx_msg *msg, uint64_t now_us);

/* ---- packets.c ---- */

/* Seal the open packet, if any, and open one with room for @bytes, if the window allows. */
bool rdmxi_packet_open(struct peer *peer, uint32_t bytes);

/* Seal the open packet, and post all that are sealed. */
void rdmxi_packets_send(struct peer *peer);
bool rdmxi_packets_acked(struct peer *peer, uint32_t ack);
bool rdmxi_packets_are_placed(const struct peer *peer);
void rdmxi_packets_discard(struct peer *peer);
void rdmxi_packet_arrived(struct peer *peer, struct arrival arrival);
void rdmxi_ring_drain(struct peer *peer);
void rdmxi_ack_send(struct peer *peer);
void rdmxi_probe_send(struct peer *peer);
void rdmxi_probe_done(struct peer *peer, unsigned lane);

/* A large packet counts for more, so that half of either window makes an ack due. */
#define ACK_DEBT_LIMIT (WINDOW / 2)

/* ---- rings.c: who has a ring ---- */

/* Small packets between two sweeps that earn a ring. */
#define RING_TRAFFIC 32

/* Set the whole_bytes of a link that has just connected. */
void rdmxi_ring_plan(struct peer *peer);
void rdmxi_ring_tend(struct peer *peer);
void rdmxi_ring_close(struct peer *peer);
bool rdmxi_ring_record(struct peer *peer, const struct record *record, const uint8_t *payload);
void rdmxi_rings_sweep(struct rdmx_msg *msg);

/* ---- send.c ---- */

/* Put a record that needs no credit into a packet, or a copy in line for one. */
int rdmxi_record_send(struct peer *peer, const struct record *record, const void *payload);

/* The same for one that we owe the peer, which is lost if we cannot. */
void rdmxi_record_owe(struct peer *peer, struct record record, const void *payload);
void rdmxi_sends_pump(struct peer *peer);
void rdmxi_send_withdraw(struct peer *peer, struct request *send, int status);
struct parcel *rdmxi_parcel_new(const struct record *record, const void *payload);

/* ---- receive.c ---- */

/* A message that cannot simply be copied into a waiting receive. */
void rdmxi_message_arrived(struct peer *peer, const struct record *record, const uint8_t *payload);

/* A record that is neither a message nor about rings. False if it is malformed. */
bool rdmxi_record_arrived(struct peer *peer, const struct record *record, const uint8_t *payload);
struct parcel *rdmxi_parcel_keep(struct peer *peer, const struct record *record,
                                 const uint8_t *payload);
void rdmxi_credit_send(struct peer *peer);

/* Fail the receives from any rank that have a loss to report. */
COLD void rdmxi_losses_report(struct rdmx_msg *msg);

/* ---- bulk.c: bodies that are read ---- */

int rdmxi_region_check(const struct rdmx_mr *mr, const void *data, size_t len);
int rdmxi_loan_open(struct peer *peer, const void *data, size_t len, const struct rdmx_mr *mr,
                    struct loan **out);
int rdmxi_loan_copy(struct peer *peer, const void *data, size_t len, struct loan **out);
void rdmxi_loan_close(struct peer *peer, struct loan *loan);
struct loan *rdmxi_loan_find(const struct peer *peer, uint64_t id);
void rdmxi_loan_end(struct peer *peer, struct loan *loan);
bool rdmxi_loan_returned(struct peer *peer, const struct record *record);
void rdmxi_landing_add(struct peer *peer, struct parcel *parcel);
void rdmxi_landing_advance(struct peer *peer);
void rdmxi_fetch_done(struct peer *peer, const struct rdmx_completion *done);

/* Forget how far the reading had got. Its QP is closed. */
void rdmxi_fetch_reset(struct peer *peer);

/* ---- copies.c: memory for copies of bodies ---- */

/* A loan with room for @len bytes. The first gives only one that can be kept, or NULL. */
struct loan *rdmxi_copy_find(struct peer *peer, size_t len);
int rdmxi_copy_take(struct peer *peer, size_t len, struct loan **out);

/* Keep or close a loan that nobody reads or writes any more. */
void rdmxi_loan_spare(struct peer *peer, struct loan *loan);

/* Close those that have stayed spare since the last call, or @all. */
void rdmxi_spares_close(struct peer *peer, bool all);

/* If pinning memory has failed with @rc for want of room, close them all. Whether to try again. */
bool rdmxi_spares_give_way(struct rdmx_msg *msg, int rc);

/* ---- board.c: which calls still stand ---- */

int rdmxi_board_open(struct rdmx_msg *msg);

/* Withdraw our @call to @peer. Returns whether its arguments are sure not to be read. */
bool rdmxi_board_withdraw(struct peer *peer, uint64_t call);

/* Queue a claim to the arguments of @peer's @call. Its outcome is known after one WORK_READ. */
int rdmxi_board_claim(struct peer *peer, uint64_t call);
bool rdmxi_board_is_claimed(const struct peer *peer, uint64_t call);

/* Start to look for long replies that @peer no longer waits for. */
void rdmxi_replies_review(struct peer *peer);
void rdmxi_review_done(struct peer *peer);

/* ---- rpc.c ---- */

void rdmxi_call_arrived(struct peer *peer, const struct record *record, const uint8_t *payload);
void rdmxi_reply_arrived(struct peer *peer, const struct record *record, const uint8_t *payload);
void rdmxi_handler_run(struct peer *peer, const struct record *call, const void *args,
                       uint32_t len);
void rdmxi_call_refuse(struct peer *peer, const struct record *call, enum verdict verdict);
void rdmxi_calls_tick(struct rdmx_msg *msg, uint64_t now_us);
void rdmxi_calls_fail(struct peer *peer);

/* ---- wait.c ---- */

/* Wait for a request with RDMX_WAIT, and free it. Returns its length or its status. */
int rdmxi_request_await(struct rdmx_msg *msg, struct request *request);
void rdmxi_msg_linger(struct rdmx_msg *msg);

/* ---- progress.c ---- */

COLD int rdmxi_request_refuse(const struct rdmx_msg *msg, const void *data, size_t len,
                              unsigned flags, unsigned allowed);

/* Whether a request needs no rdmxi_request_refuse(). */
HOT_INLINE bool request_is_sound(const struct rdmx_msg *msg, const void *data, size_t len,
                                 unsigned flags, unsigned allowed)
{
    return likely(msg) && likely(data || !len) && likely(len <= RDMX_MSG_MAX_BYTES) &&
           likely(!(flags & ~allowed)) && likely(msg->free || flags & RDMX_MSG_NOW) &&
           (!(flags & RDMX_WAIT) || likely(!msg->in_handler && !(flags & RDMX_MSG_NOW)));
}

HOT_INLINE struct request *request_take(struct rdmx_msg *msg, enum rdmx_msg_op op, uint32_t rank,
                                        const void *data, size_t len, uint64_t tag, unsigned flags)
{
    struct request *request = msg->free;

    msg->free = STAILQ_NEXT(request, link);
    request->tag = tag;
    request->data = (uint8_t *)data;
    request->len = (uint32_t)len;
    request->rank = rank;
    request->op = (uint8_t)op;
    request->state = REQUEST_QUEUED;
    request->blocking = flags & RDMX_WAIT;
    return request;
}

HOT_INLINE void request_free(struct rdmx_msg *msg, struct request *request)
{
    request->state = REQUEST_FREE;
    STAILQ_NEXT(request, link) = msg->free;
    msg->free = request;
}

HOT_INLINE void request_finish(struct rdmx_msg *msg, struct request *request, int status)
{
    request->status = status;
    request->state = REQUEST_DONE;
    if (request->blocking) {
        msg->wanted = 0;
        return;
    }
    STAILQ_INSERT_TAIL(&msg->done, request, link);
    msg->done_count++;
}

#endif
