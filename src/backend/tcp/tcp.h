/*
 * What the files of the tcp back end offer each other.
 *
 * A connection carries one QP's requests to one peer, and their replies. It is a stream to the
 * requester, whose caller drives it, and a session to the responder, whose context's thread does.
 * That thread also helps a requester whose caller has stopped polling.
 *
 * A context's lock is taken before a QP's.
 */
#ifndef RDMX_TCP_TCP_H
#define RDMX_TCP_TCP_H

#include <pthread.h>
#include <sys/queue.h>
#include <sys/uio.h>

#include "backend/tcp/wire.h"
#include "core/backend.h"
#include "util/fd.h"
#include "util/net.h"

/* So much of a request is carried out in one step, as on a NIC. */
#define PACKET_BYTES 4096

/* A transfer of 64 KiB crosses in one piece. */
#define BUFFER_BYTES (65536 + PACKET_BYTES)

/* An event, which is part of the object that it is about. */
struct alarm {
    TAILQ_ENTRY(alarm) link;
    struct rdmx_event event;
    bool is_raised;
};

/* A region as peers reach it. */
struct region {
    uint32_t key; /* zero if it is closed */
    uint32_t access;
    uint64_t base;
    uint64_t len;
    char *memory;
};

/* Large, but pages that are never touched cost nothing. */
struct tcp_ctx {
    struct rdmx_ctx base;
    unsigned fork_depth;
    int listen_fd;
    int epoll_fd;
    int wake_fd; /* of the thread */
    int event_fd;
    int reserve_fd; /* keeps a descriptor free for turning peers away; or -1 */
    struct service *service;
    _Atomic uint64_t on_chip_used;

    /*
     * Over the rest, and all that serving a request touches. The thread holds it from a request's
     * checks to the sending of its reply. A caller reads its own regions without it.
     */
    pthread_mutex_t lock;
    bool is_ticking; /* the thread will look at the helped QPs without being woken */
    LIST_HEAD(, tcp_qp) helped;
    TAILQ_HEAD(, alarm) alarms;
    struct id_pool keys;
    struct id_pool numbers;
    struct tcp_qp *qps[TABLE_SIZE];
    struct region regions[TABLE_SIZE];
    struct local_region locals[TABLE_SIZE];
};

/* It is in its inbox, then held by a session, then among the arrivals of a CQ. */
struct receive {
    STAILQ_ENTRY(receive) link;
    struct request buffer; /* as if a READ were to fill it */
    struct tcp_qp *qp;
    uint32_t slot;
    struct rdmx_completion done;
};

STAILQ_HEAD(receives, receive);

struct inbox {
    struct receives posted;
    struct receive *slots;
    struct rdmx_sge *pieces;
    uint32_t max_sge;
    uint32_t count;
    uint32_t limit; /* see rdmx_srq_arm(); zero if not armed */
    struct alarm low;
};

struct tcp_cq {
    struct rdmx_cq base;
    LIST_HEAD(, tcp_qp) busy; /* those with requests to see to */
    struct receives arrivals; /* under the context's lock */
    atomic_bool has_arrivals;
    atomic_bool armed;
};

struct tcp_srq {
    struct rdmx_srq base;
    struct inbox inbox;
};

struct tcp_qp {
    struct rdmx_qp base;

    /* As a responder, under the context's lock. */
    enum standing {
        QP_UNCONNECTED,
        QP_SERVING,
        QP_STOPPED,
    } standing;
    atomic_bool faulted; /* stopped by its peer's bad request, which has been told so */
    struct terms terms;
    atomic_int spare_fd; /* keeps a descriptor free for its first connection; or -1 */
    LIST_HEAD(, session) sessions;
    uint32_t session_count;
    struct inbox own;
    struct alarm fatal;
    LIST_ENTRY(tcp_qp) of_helped;

    /* As a requester, under this lock. reported <= issued <= posted. */
    pthread_mutex_t lock;
    uint64_t reported;
    uint64_t issued; /* the requests before it are wholly in a stream */
    uint64_t posted;
    uint64_t fence;    /* the latest request with RDMX_FENCE that has had its turn */
    int16_t *statuses; /* by slot: PENDING, or a completion's */
    bool has_begun;    /* the header of the next request is in its stream */
    uint32_t payload_sent;
    bool broken;             /* a request has failed, so no more are issued */
    bool is_helped;          /* it is in the context's list, or about to be */
    bool is_attended;        /* its caller has been here since the thread's last tick */
    struct stream **streams; /* by peer number */
    uint32_t stream_count;
    LIST_HEAD(, stream) active; /* those with something to send or to wait for */

    /* The caller's alone. */
    bool is_busy;
    LIST_ENTRY(tcp_qp) of_busy;
};

#define tcp_ctx(ctx) container_of(ctx, struct tcp_ctx, base)
#define tcp_cq(cq)   container_of(cq, struct tcp_cq, base)
#define tcp_srq(srq) container_of(srq, struct tcp_srq, base)
#define tcp_qp(qp)   container_of(qp, struct tcp_qp, base)

/* The child of a fork() has no thread and no sockets, and may find any lock held for ever. */
static inline bool is_inherited(const struct rdmx_ctx *ctx)
{
    return tcp_ctx(ctx)->fork_depth != rdmxi_fork_depth();
}

static inline struct tcp_ctx *ctx_lock(struct rdmx_ctx *ctx)
{
    pthread_mutex_lock(&tcp_ctx(ctx)->lock);
    return tcp_ctx(ctx);
}

static inline void ctx_unlock(struct tcp_ctx *ctx)
{
    pthread_mutex_unlock(&ctx->lock);
}

static inline struct tcp_qp *qp_find(const struct tcp_ctx *ctx, uint32_t number)
{
    struct tcp_qp *qp = ctx->qps[table_index(number)];

    return qp && qp->base.self.number == number ? qp : NULL;
}

static inline bool must_retry(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR || is_shortage(errno));
}

/* ---- context.c ---- */

/* Take a descriptor, only to keep it for later. Returns it, or -1 with errno set. */
int rdmxi_tcp_placeholder(const struct tcp_ctx *ctx);

/* Give a socket the options that both ends of a connection have. */
void rdmxi_tcp_tune(int fd);

/* Under the context's lock. */
void rdmxi_tcp_alarm_raise(struct tcp_ctx *ctx, struct alarm *alarm);
void rdmxi_tcp_alarm_clear(struct tcp_ctx *ctx, struct alarm *alarm);

/* ---- region.c ---- */

struct tcp_mr {
    struct rdmx_mr base;
    char *memory;
};

int rdmxi_tcp_mr_open(struct rdmx_mr *mr);
void rdmxi_tcp_mr_close(struct rdmx_mr *mr);
int rdmxi_tcp_mr_load(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len);
int rdmxi_tcp_mr_store(struct rdmx_mr *mr, size_t offset, const void *src, size_t len);

/* Describe @len bytes at @offset of the local side of @req. Returns in how many parts. */
size_t rdmxi_tcp_locate(const struct request *req, uint32_t offset, uint32_t len,
                        struct iovec parts[SOFT_MAX_SGE]);

/* Copy @data there. */
void rdmxi_tcp_scatter(const struct request *req, uint32_t offset, const uint8_t *data,
                       uint32_t len);

/* ---- cq.c ---- */

int rdmxi_tcp_cq_open(struct rdmx_cq *base);
void rdmxi_tcp_cq_close(struct rdmx_cq *base);
int rdmxi_tcp_cq_reap(struct rdmx_cq *base, int max);
int rdmxi_tcp_cq_arm(struct rdmx_cq *base);

/* There is something to poll. Any thread may say so. */
void rdmxi_tcp_cq_notify(struct rdmx_cq *base);

/* Report the receives that have ended. Returns how many. */
int rdmxi_tcp_cq_take_arrivals(struct rdmx_cq *base);

/* ---- inbox.c ---- */

int rdmxi_tcp_srq_open(struct rdmx_srq *base);
void rdmxi_tcp_srq_close(struct rdmx_srq *base);
int rdmxi_tcp_srq_arm(struct rdmx_srq *base, uint32_t limit);
int rdmxi_tcp_srq_recv(struct rdmx_srq *base, uint32_t slot, const struct rdmx_sge *sges,
                       size_t count);
int rdmxi_tcp_qp_recv(struct rdmx_qp *base, uint32_t slot, const struct rdmx_sge *sges,
                      size_t count);
void rdmxi_tcp_inbox_close(struct inbox *inbox);

/* The rest are under the context's lock. Take the oldest receive of @qp, if it has one. */
struct receive *rdmxi_tcp_receive_take(struct tcp_qp *qp);
void rdmxi_tcp_receive_return(struct receive *receive);
void rdmxi_tcp_receive_end(struct receive *receive, struct rdmx_completion done);

/* Have the core flush the receives of @qp, which its peer has stopped. */
void rdmxi_tcp_receives_cancel(struct tcp_qp *qp);

/* ---- qp.c ---- */

int rdmxi_tcp_qp_open(struct rdmx_qp *base);
void rdmxi_tcp_qp_close(struct rdmx_qp *base);
int rdmxi_tcp_qp_modify(struct rdmx_qp *base, enum rdmx_qp_state to);
int rdmxi_tcp_qp_state(struct rdmx_qp *base);

/* Make way for a socket. Any thread may. Returns whether @qp still had its spare descriptor. */
bool rdmxi_tcp_give_up_spare(struct tcp_qp *qp);

/* ---- requester.c ---- */

void rdmxi_tcp_post(struct rdmx_qp *base, uint64_t first);

/* In the caller's thread: take replies, send on, and report. Returns how many requests ended. */
int rdmxi_tcp_poll(struct tcp_qp *qp);

/* Drop every stream and request, and leave those to the core. */
void rdmxi_tcp_hang_up(struct tcp_qp *qp);

/* In the context's thread, under its lock: do for @qp, or for all that need it, as a poll would. */
void rdmxi_tcp_help(struct tcp_qp *qp);
void rdmxi_tcp_help_all(struct tcp_ctx *ctx);

/* ---- service.c ---- */

int rdmxi_tcp_service_start(struct tcp_ctx *ctx);
void rdmxi_tcp_service_stop(struct tcp_ctx *ctx);

/* What the thread's epoll gives for a stream of @qp. No pointer is odd. */
static inline uint64_t qp_token(const struct tcp_qp *qp)
{
    return (uint64_t)qp->base.self.number << 1 | 1;
}

#endif
