/* The thread of a context: it accepts connections, serves them, and otherwise sleeps. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "backend/tcp/session.h"
#include "util/log.h"
#include "util/thread.h"
#include "util/wait.h"

#define EVENTS_PER_TURN 64

/* The pace of whatever no socket announces, while there is any such thing to wait for. */
#define TICK_US 1000

/* Connections that have yet to show a secret. One more than this displaces the oldest. */
#define MAX_STRANGERS 1024
#define STRANGER_US   10000000

/*
 * Being woken takes about as long as a round trip, so the thread spins for a while after a request.
 * Where that is in vain, as when the requester needs this CPU, it does so ever more seldom.
 */
#define SPIN_US       100
#define MAX_SPIN_REST 255

TAILQ_HEAD(sessions, session);

struct service {
    struct tcp_ctx *ctx;
    pthread_t thread;
    atomic_bool is_stopping;

    struct sessions strangers; /* oldest first */
    struct sessions others;
    uint32_t stranger_count;
    LIST_HEAD(, session) stalled; /* those that need time */
    bool was_short;               /* of the means to accept */
    bool is_stuck;                /* and had no stranger to dismiss for them */
    bool listener_rests;
    bool is_ticking;
    uint64_t tick_us;

    struct session *latest; /* to have been served, if it needs input */
    uint32_t spin_rest;     /* how many waits follow a vain spin without one */
    uint32_t spin_countdown;
};

static int watch(const struct service *service, int op, int fd, uint32_t events, void *token)
{
    return epoll_ctl(service->ctx->epoll_fd, op, fd, &(struct epoll_event){events, {.ptr = token}});
}

/* ---- Sessions ---- */

/* @queue may be NULL. */
static void requeue(struct service *service, struct session *session, struct sessions *queue)
{
    service->stranger_count -= session->queue == &service->strangers;
    service->stranger_count += queue == &service->strangers;
    if (session->queue)
        TAILQ_REMOVE(session->queue, session, of_queue);
    if (queue)
        TAILQ_INSERT_TAIL(queue, session, of_queue);
    session->queue = queue;
}

static void close_session(struct service *service, struct session *session)
{
    struct tcp_ctx *ctx = ctx_lock(&service->ctx->base);

    rdmxi_tcp_session_cut(session);
    ctx_unlock(ctx);
    if (service->latest == session)
        service->latest = NULL;
    if (session->need == NEEDS_TIME)
        LIST_REMOVE(session, of_stalled);
    requeue(service, session, NULL);
    watch(service, EPOLL_CTL_DEL, session->fd, 0, NULL);
    rdmxi_fd_close(session->fd);
    if (is_admitted(session))
        free(session->in);
    free(session);
}

static void set_need(struct service *service, struct session *session, enum need need)
{
    uint32_t events = need == NEEDS_INPUT ? EPOLLIN : need == NEEDS_ROOM ? EPOLLOUT : 0;

    if (need == session->need)
        return;
    if (need == NEEDS_CLOSING || watch(service, EPOLL_CTL_MOD, session->fd, events, session) < 0) {
        close_session(service, session);
        return;
    }
    if (session->need == NEEDS_TIME)
        LIST_REMOVE(session, of_stalled);
    if (need == NEEDS_TIME)
        LIST_INSERT_HEAD(&service->stalled, session, of_stalled);
    session->need = need;
}

/* Returns as recv(). What is left of the input is less than a packet. */
static ssize_t take_input(struct session *session)
{
    uint32_t left = session->in_end - session->in_start;

    if (session->in_start > 0)
        memmove(session->in, session->in + session->in_start, left);

    ssize_t got = recv(session->fd, session->in + left, session->in_size - left, 0);

    session->in_start = 0;
    session->in_end = left + (got > 0 ? (uint32_t)got : 0);
    return got;
}

/* Returns whether there was anything to do. @session may have closed. */
static bool serve(struct service *service, struct session *session)
{
    ssize_t got = session->need == NEEDS_INPUT ? take_input(session) : 1;
    enum need need = NEEDS_CLOSING;

    if (must_retry(got))
        return false;
    if (got > 0) {
        struct tcp_ctx *ctx = ctx_lock(&service->ctx->base);

        need = rdmxi_tcp_respond(ctx, session);
        ctx_unlock(ctx);
    }
    if (session->queue == &service->strangers && is_admitted(session))
        requeue(service, session, &service->others);
    service->latest = need == NEEDS_INPUT && is_admitted(session) ? session : NULL;
    set_need(service, session, need);
    return true;
}

/* Its own event closes it, as one may be waiting in this turn. */
static void dismiss_stranger(struct service *service)
{
    struct session *oldest = TAILQ_FIRST(&service->strangers);

    shutdown(oldest->fd, SHUT_RDWR);
    requeue(service, oldest, &service->others);
}

/* Which QP a connection is for shows only once it has a descriptor. */
static bool give_up_any_spare(struct service *service)
{
    struct tcp_ctx *ctx = ctx_lock(&service->ctx->base);
    bool found = false;

    for (uint32_t i = 0; i < ctx->numbers.used && !found; i++)
        found = ctx->qps[i] && rdmxi_tcp_give_up_spare(ctx->qps[i]);
    ctx_unlock(ctx);
    return found;
}

static int accept_next(const struct tcp_ctx *ctx)
{
    return fd_open(accept4(ctx->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* Tell the peer why, or it would take this process for dead. */
static void turn_away(int fd)
{
    uint8_t reply[REPLY_BYTES];

    if (fd < 0)
        return;
    rdmxi_tcp_put_reply(&(struct writer){reply, sizeof(reply), false},
                        (struct reply){.status = TURNED_AWAY});
    send(fd, reply, sizeof(reply), MSG_NOSIGNAL);
    rdmxi_fd_close(fd);
}

static bool turn_next_away(struct tcp_ctx *ctx)
{
    rdmxi_fd_close(ctx->reserve_fd);

    int fd = accept_next(ctx);

    turn_away(fd);
    ctx->reserve_fd = rdmxi_tcp_placeholder(ctx);
    return fd >= 0;
}

/* Out of descriptors the listener stays readable, so it then rests until the next tick. */
static void accept_session(struct service *service)
{
    struct tcp_ctx *ctx = service->ctx;
    int fd = accept_next(ctx), error = errno;
    bool is_short = fd < 0 && is_shortage(error);
    bool dismisses = service->stranger_count >= (is_short ? 1 : MAX_STRANGERS);

    if (is_short && error == EMFILE && give_up_any_spare(service))
        return;
    if (is_short && !dismisses && service->is_stuck && turn_next_away(ctx))
        return;
    if (is_short && !service->was_short)
        rdmxi_log(RDMX_LOG_ERROR, "cannot accept a peer: %s%s", strerror(error), cure_for(error));
    service->was_short = is_short;
    service->is_stuck = is_short && !dismisses;
    if (dismisses)
        dismiss_stranger(service);
    if (is_short) {
        service->listener_rests = true;
        watch(service, EPOLL_CTL_MOD, ctx->listen_fd, 0, service);
    } else if (ctx->reserve_fd < 0) { /* another thread was quicker */
        ctx->reserve_fd = rdmxi_tcp_placeholder(ctx);
    }

    struct session *session = fd < 0 ? NULL : calloc(1, sizeof(*session));

    if (!session || watch(service, EPOLL_CTL_ADD, fd, EPOLLIN, session) < 0) {
        turn_away(fd);
        free(session);
        return;
    }
    session->fd = fd;
    session->in = session->hello;
    session->in_size = HELLO_BYTES;
    session->need = NEEDS_INPUT;
    session->opened_us = rdmxi_now_us();
    requeue(service, session, &service->strangers);
    serve(service, session);
}

/* ---- The loop ---- */

static void help(struct service *service, uint32_t number)
{
    struct tcp_ctx *ctx = ctx_lock(&service->ctx->base);
    struct tcp_qp *qp = qp_find(ctx, number);

    if (qp)
        rdmxi_tcp_help(qp);
    ctx_unlock(ctx);
}

static void attend(struct service *service, const struct epoll_event *event)
{
    if (event->data.u64 & 1) {
        help(service, (uint32_t)(event->data.u64 >> 1));
    } else if (event->data.ptr == service) {
        accept_session(service);
    } else if (!event->data.ptr) {
        eventfd_read(service->ctx->wake_fd, &(eventfd_t){0});
        service->is_ticking = true;
    } else if (event->events & (EPOLLERR | EPOLLHUP)) {
        /* A requester that has hung up no longer wants what it asked for. */
        close_session(service, event->data.ptr);
    } else {
        serve(service, event->data.ptr);
    }
}

static void tick(struct service *service)
{
    for (struct session *session = LIST_FIRST(&service->stalled), *next; session; session = next) {
        next = LIST_NEXT(session, of_stalled);
        serve(service, session);
    }
    if (service->listener_rests)
        watch(service, EPOLL_CTL_MOD, service->ctx->listen_fd, EPOLLIN, service);
    service->listener_rests = false;

    struct tcp_ctx *ctx = ctx_lock(&service->ctx->base);

    rdmxi_tcp_help_all(ctx);
    service->is_ticking = ctx->is_ticking = !LIST_EMPTY(&ctx->helped);
    ctx_unlock(ctx);
}

/* Do what is due. Returns how many milliseconds may pass until the next such thing, or -1. */
static int keep_time(struct service *service)
{
    bool ticks = service->is_ticking || service->listener_rests || !LIST_EMPTY(&service->stalled);

    if (!ticks && service->stranger_count == 0)
        return -1;

    uint64_t now_us = rdmxi_now_us();
    const struct session *oldest;

    while ((oldest = TAILQ_FIRST(&service->strangers)) && now_us - oldest->opened_us >= STRANGER_US)
        dismiss_stranger(service);
    if (ticks && now_us >= service->tick_us) {
        service->tick_us = now_us + TICK_US;
        tick(service);
    }
    return (ticks ? TICK_US : STRANGER_US / 10) / 1000;
}

static bool look(struct service *service, int timeout_ms)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(service->ctx->epoll_fd, events, EVENTS_PER_TURN, timeout_ms);

    for (int i = 0; i < count; i++)
        attend(service, &events[i]);
    return count > 0;
}

/* The latest session is the likeliest to be next, and reading it unasked saves a system call. */
static bool spin(struct service *service)
{
    if (!service->latest)
        return false;
    if (service->spin_countdown > 0) {
        service->spin_countdown--;
        return false;
    }
    for (uint64_t end_us = rdmxi_deadline_us(SPIN_US), turn = 0; rdmxi_now_us() < end_us; turn++) {
        if (turn % 8 == 0 ? look(service, 0) : serve(service, service->latest)) {
            service->spin_rest /= 2;
            return true;
        }
    }
    service->spin_countdown = service->spin_rest;
    service->spin_rest = min_u32(2 * service->spin_rest + 1, MAX_SPIN_REST);
    return false;
}

static void *run(void *arg)
{
    struct service *service = arg;

    while (!atomic_load(&service->is_stopping)) {
        int timeout_ms = keep_time(service);

        if (spin(service))
            continue;
        service->latest = NULL;
        look(service, timeout_ms);
    }
    while (!TAILQ_EMPTY(&service->strangers))
        dismiss_stranger(service);
    for (struct session *session = TAILQ_FIRST(&service->others), *next; session; session = next) {
        next = TAILQ_NEXT(session, of_queue);
        close_session(service, session);
    }
    return NULL;
}

int rdmxi_tcp_service_start(struct tcp_ctx *ctx)
{
    struct service *service = calloc(1, sizeof(*service));
    int rc;

    if (!service)
        return fail_memory();
    service->ctx = ctx;
    TAILQ_INIT(&service->strangers);
    TAILQ_INIT(&service->others);
    if (watch(service, EPOLL_CTL_ADD, ctx->listen_fd, EPOLLIN, service) < 0 ||
        watch(service, EPOLL_CTL_ADD, ctx->wake_fd, EPOLLIN, NULL) < 0)
        rc = fail(errno, "cannot watch the context's socket: %s", strerror(errno));
    else
        rc = rdmxi_thread_start("rdmx-tcp", run, service, &service->thread);
    if (rc < 0)
        free(service);
    else
        ctx->service = service;
    return rc;
}

void rdmxi_tcp_service_stop(struct tcp_ctx *ctx)
{
    atomic_store(&ctx->service->is_stopping, true);
    eventfd_write(ctx->wake_fd, 1);
    pthread_join(ctx->service->thread, NULL);
    shutdown(ctx->listen_fd, SHUT_RDWR);
    free(ctx->service);
}
