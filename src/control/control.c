/* The control thread, which owns the sockets, reads every channel and keeps the heartbeat. */
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/cluster.h"
#include "control/directory.h"
#include "util/fd.h"

/*
 * Silence is counted in ticks of this thread, not by the clock, so a process that was itself
 * stopped does not wake up to accuse its peers.
 */
#define SILENT_TICKS 6
#define PING_TICKS   2
#define MIN_TICK_US  1000
#define MAX_TICK_US  500000

#define STRANGER_US       10000000 /* for a session to show the token */
#define FLUSH_POLL_MS     1
#define MESSAGES_PER_TURN 64 /* so that a talkative peer cannot starve the others */
#define EVENTS_PER_TURN   64

static void push_news(struct rdmx_cluster *cluster)
{
    if (cluster->has_news)
        for_each_session(session, cluster)
            rdmxi_channel_push(session);
    cluster->has_news = false;
}

/*
 * Every arrival and departure is news to everybody. It leaves when the control thread ends its
 * turn, so the more that happens at once, the more of it shares a packet.
 */
void rdmxi_broadcast(struct rdmx_cluster *cluster, enum message_type type,
                     const struct record *record)
{
    struct message news = {.type = (uint8_t)type, .body = rdmxi_blob_of(record)};

    for_each_session(session, cluster)
        if (session->id != cluster->self.member.id)
            rdmxi_channel_queue(session, &news);
    rdmxi_blob_put(news.body);
    cluster->has_news = true;
    if (!pthread_equal(pthread_self(), cluster->thread))
        push_news(cluster);
}

static int add_channel(struct rdmx_cluster *cluster, int fd, struct channel **out)
{
    int rc = rdmxi_channel_open(cluster->epoll_fd, fd, out);

    if (rc < 0)
        return rc;
    (*out)->next = cluster->channels;
    cluster->channels = *out;
    return 0;
}

static int open_socket(const union net_addr *addr)
{
    int fd = fd_open(socket(addr->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd < 0)
        return fail(errno, "cannot open a control socket: %s%s", strerror(errno), cure_for(errno));
    return fd;
}

/* A peer that cannot be reached shows later, as a link that ends. */
int rdmxi_dial(struct rdmx_cluster *cluster, const union net_addr *addr, struct channel **out)
{
    int fd = open_socket(addr);

    if (fd < 0)
        return fd;

    bool failed = connect(fd, &addr->any, net_addr_len(addr)) < 0 && errno != EINPROGRESS;

    if (failed && is_shortage(errno)) {
        int error = errno;

        rdmxi_fd_close(fd);
        return fail(error, "cannot connect to %s: %s", ADDR_TEXT(addr), strerror(error));
    }

    int rc = add_channel(cluster, fd, out);

    if (rc == 0 && failed)
        rdmxi_channel_break(*out);
    return rc;
}

bool rdmxi_is_unreachable(struct rdmx_cluster *cluster, union net_addr addr, uint64_t deadline_us)
{
    struct pollfd probe = {.fd = open_socket(&addr), .events = POLLOUT};
    uint64_t now_us = min_u64(rdmxi_now_us(), deadline_us);
    int wait_ms = (int)min_u64((deadline_us - now_us) / 1000, INT32_MAX);

    if (probe.fd < 0)
        return false;
    cluster_unlock(cluster, 0);

    int error = connect(probe.fd, &addr.any, net_addr_len(&addr)) < 0 ? errno : 0;

    if (error == EINPROGRESS && poll(&probe, 1, wait_ms) > 0)
        getsockopt(probe.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    rdmxi_fd_close(probe.fd);
    cluster_lock(cluster);
    return error == ECONNREFUSED || error == EHOSTUNREACH;
}

/* ---- Messages ---- */

static bool take_message(struct rdmx_cluster *cluster, struct channel *channel,
                         const struct message *message)
{
    if (channel->is_session && !channel->id)
        return !cluster->leaving && rdmxi_serve_message(cluster, channel, message);

    switch (message->type) {
    case MSG_PING:
        if (!channel->backlogged)
            rdmxi_tell(channel, MSG_PONG, NULL);
        return true;
    case MSG_PONG:
        return true;
    case MSG_GOODBYE:
        channel->departed = channel->broken = true;
        return true;
    default:
        if (cluster->leaving)
            return true;
        return channel->is_session ? rdmxi_serve_message(cluster, channel, message)
                                   : rdmxi_take_news(cluster, channel, message);
    }
}

static void set_silent(struct rdmx_cluster *cluster, struct channel *channel, bool silent)
{
    if (channel->silent == silent)
        return;
    channel->silent = silent;
    rdmxi_roster_observe(cluster, channel->id, silent ? RDMX_SILENT : RDMX_ALIVE);
    /* For a call over this link: the roster says nothing if the leader has told it already. */
    pthread_cond_broadcast(&cluster->changed);
}

static void attend(struct rdmx_cluster *cluster, struct channel *channel, uint32_t events)
{
    struct message message;

    /* Room in a socket that was full means that the peer is reading. */
    if (events & EPOLLOUT) {
        channel->quiet = 0;
        rdmxi_channel_flush(channel);
    }
    for (int i = 0; i < MESSAGES_PER_TURN && rdmxi_channel_receive(channel, &message); i++) {
        if (!take_message(cluster, channel, &message)) {
            rdmxi_log(LOG_LEVEL_WARN, "dropping a control connection at a message of type %u",
                      message.type);
            channel->broken = true;
        }
        rdmxi_blob_put(message.body);
    }
    if (channel->quiet == 0 && !channel->broken)
        set_silent(cluster, channel, false);
}

/* ---- The thread ---- */

/* @channel is no longer in the cluster's list. */
static void close_channel(struct rdmx_cluster *cluster, struct channel *channel)
{
    rdmxi_calls_abandon(cluster, channel);
    if (cluster->leader == channel)
        cluster->leader = NULL;
    for (uint32_t node = 0; !channel->is_session && node < cluster->opts.memory_nodes; node++)
        if (cluster->links[node] == channel)
            cluster->links[node] = NULL;
    rdmxi_session_release(channel);
    rdmxi_grace_forget(cluster, channel);
    rdmxi_survey_forget(cluster, channel);
    rdmxi_roster_observe(cluster, channel->id, channel->departed ? RDMX_LEFT : RDMX_DEAD);
    rdmxi_channel_close(channel);
    pthread_cond_broadcast(&cluster->changed);
}

static void close_broken(struct rdmx_cluster *cluster)
{
    struct channel **at = &cluster->channels;

    while (*at) {
        struct channel *channel = *at;

        if (channel->broken) {
            *at = channel->next;
            close_channel(cluster, channel);
        } else {
            at = &channel->next;
        }
    }
}

static int watch_listener(struct rdmx_cluster *cluster, int op)
{
    struct epoll_event event = {EPOLLIN | EPOLLONESHOT, {.ptr = &cluster->listen_fd}};

    return epoll_ctl(cluster->epoll_fd, op, cluster->listen_fd, &event);
}

/* Out of descriptors the listener stays readable, so it then rests until the next tick. */
static void accept_sessions(struct rdmx_cluster *cluster)
{
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        int fd = fd_open(accept4(cluster->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
        struct channel *session;

        if (fd < 0 && errno == EAGAIN)
            break;
        if (fd < 0) {
            rdmxi_log(LOG_LEVEL_WARN, "cannot accept a control connection: %s%s", strerror(errno),
                      cure_for(errno));
            return;
        }
        if (add_channel(cluster, fd, &session) == 0)
            session->is_session = true;
    }
    watch_listener(cluster, EPOLL_CTL_MOD);
}

static uint64_t tick_us(const struct rdmx_cluster *cluster)
{
    uint64_t tick = min_u64(cluster->opts.failure_timeout_us / SILENT_TICKS, MAX_TICK_US);

    return tick < MIN_TICK_US ? MIN_TICK_US : tick;
}

static void tick(struct rdmx_cluster *cluster, uint64_t now_us)
{
    uint64_t limit = cluster->opts.failure_timeout_us / tick_us(cluster);

    for (struct channel *channel = cluster->channels; channel; channel = channel->next) {
        if (channel->is_session && !channel->id) {
            channel->broken |= now_us - channel->opened_us > STRANGER_US;
            continue;
        }
        if (cluster->opts.failure_timeout_us == UINT64_MAX)
            continue;
        if (!channel->silent && ++channel->quiet == PING_TICKS)
            rdmxi_tell(channel, MSG_PING, NULL);
        if (channel->quiet > limit && channel->quiet > SILENT_TICKS)
            set_silent(cluster, channel, true);
        channel->broken |= cluster->leaving && channel->silent;
    }
    if (cluster->listen_fd >= 0 && !cluster->leaving)
        watch_listener(cluster, EPOLL_CTL_MOD);
    rdmxi_roster_check_end(cluster);
}

/* Returns whether a channel broke. */
static bool take_event(struct rdmx_cluster *cluster, const struct epoll_event *event)
{
    struct channel *channel = event->data.ptr;

    if (event->data.ptr == &cluster->wake_fd)
        return true;
    if (event->data.ptr == &cluster->listen_fd) {
        if (!cluster->leaving)
            accept_sessions(cluster);
        return false;
    }
    attend(cluster, channel, event->events);
    return channel->broken;
}

static void *control_thread(void *arg)
{
    struct rdmx_cluster *cluster = arg;
    struct epoll_event events[EVENTS_PER_TURN];
    uint64_t now_us = rdmxi_now_us(), tick_at_us = now_us + tick_us(cluster);

    cluster_lock(cluster);
    while (!cluster->leaving || cluster->channels) {
        bool polls = rdmxi_answer_questions(cluster) || cluster->flushing;
        int wait_ms = polls ? FLUSH_POLL_MS : (int)((tick_at_us - now_us) / 1000 + 1);
        bool sweep = false;

        cluster_unlock(cluster, 0);

        int count = epoll_wait(cluster->epoll_fd, events, EVENTS_PER_TURN, wait_ms);

        cluster_lock(cluster);
        for (int i = 0; i < count; i++)
            sweep |= take_event(cluster, &events[i]);
        now_us = rdmxi_now_us();
        if (now_us >= tick_at_us) {
            tick(cluster, now_us);
            tick_at_us = now_us + tick_us(cluster);
            sweep = true;
        }
        if (sweep)
            close_broken(cluster);
        rdmxi_flush_continue(cluster);
        push_news(cluster);
    }
    cluster_unlock(cluster, 0);
    return NULL;
}

static int open_listener(struct rdmx_cluster *cluster)
{
    union net_addr *addr = &cluster->self.control;
    socklen_t len = sizeof(*addr);
    int rc = rdmxi_directory_local_addr(cluster->memcached, addr);

    if (rc == 0)
        rc = open_socket(addr);
    if (rc < 0)
        return rc;
    cluster->listen_fd = rc;
    if (bind(cluster->listen_fd, &addr->any, net_addr_len(addr)) < 0 ||
        listen(cluster->listen_fd, SOMAXCONN) < 0 ||
        getsockname(cluster->listen_fd, &addr->any, &len) < 0 ||
        watch_listener(cluster, EPOLL_CTL_ADD) < 0)
        return fail(errno, "cannot listen for the job's nodes on %s: %s", ADDR_TEXT(addr),
                    strerror(errno));
    return 0;
}

static int open_poller(struct rdmx_cluster *cluster)
{
    struct epoll_event wake = {EPOLLIN | EPOLLET, {.ptr = &cluster->wake_fd}};

    cluster->epoll_fd = fd_open(epoll_create1(EPOLL_CLOEXEC));
    if (cluster->epoll_fd >= 0)
        cluster->wake_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (cluster->wake_fd < 0 ||
        epoll_ctl(cluster->epoll_fd, EPOLL_CTL_ADD, cluster->wake_fd, &wake) < 0)
        return fail(errno, "cannot make the control thread's descriptors: %s%s", strerror(errno),
                    cure_for(errno));
    return 0;
}

/* The program's signals are for its own threads. */
static int start_thread(struct rdmx_cluster *cluster)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(&cluster->thread, NULL, control_thread, cluster);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return fail(error, "cannot start the control thread: %s", strerror(error));
    pthread_setname_np(cluster->thread, "rdmx-control");
    cluster->running = true;
    return 0;
}

/* A memory node without descriptors would leave the last callers waiting, none the wiser. */
static int check_descriptors(const struct rdmx_cluster_opts *opts)
{
    uint32_t channels = (opts->roles & RDMX_MEMORY ? opts->compute_nodes : 0) +
                        (opts->roles & RDMX_COMPUTE ? opts->memory_nodes : 0);
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && channels >= limit.rlim_cur)
        return fail(EMFILE,
                    "this node needs a connection to %u others, but may have only %u "
                    "descriptors%s",
                    channels, (unsigned)limit.rlim_cur, cure_for(EMFILE));
    return 0;
}

int rdmxi_control_start(struct rdmx_cluster *cluster)
{
    if (cluster->running)
        return 0;

    int rc = check_descriptors(&cluster->opts);

    if (rc == 0)
        rc = open_poller(cluster);
    if (rc == 0 && cluster->opts.roles & RDMX_MEMORY)
        rc = open_listener(cluster);
    if (rc == 0)
        rc = start_thread(cluster);
    if (rc < 0)
        rdmxi_control_stop(cluster);
    return rc;
}

/* A peer answers goodbye by closing, which shows that it has read all that came before. */
static void say_goodbye(struct rdmx_cluster *cluster)
{
    uint64_t deadline_us = cluster_deadline(cluster, RDMX_JOB_TIMEOUT);
    struct channel *channel;

    cluster_lock(cluster);
    cluster->leaving = true;
    /* A caller that is still queued there, as our own link may be, would wait for us in vain. */
    if (cluster->listen_fd >= 0)
        shutdown(cluster->listen_fd, SHUT_RDWR);
    for (channel = cluster->channels; channel; channel = channel->next) {
        rdmxi_tell(channel, MSG_GOODBYE, NULL);
        channel->broken |= channel->silent || !channel->id;
    }
    eventfd_write(cluster->wake_fd, 1);
    while (cluster->channels && rdmxi_sleep(cluster, deadline_us))
        continue;
    for (channel = cluster->channels; channel; channel = channel->next)
        rdmxi_channel_break(channel);
    cluster_unlock(cluster, 0);
}

void rdmxi_control_stop(struct rdmx_cluster *cluster)
{
    int *const fds[] = {&cluster->listen_fd, &cluster->wake_fd, &cluster->epoll_fd};

    if (cluster->running) {
        say_goodbye(cluster);
        pthread_join(cluster->thread, NULL);
    }
    for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
        rdmxi_fd_close(*fds[i]);
        *fds[i] = -1;
    }
}
