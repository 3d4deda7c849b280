/* The control thread, which gives the machine its sockets and its time. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "control/channel.h"
#include "control/groups.h"
#include "control/machine/shell.h"
#include "core/hold.h"
#include "util/log.h"
#include "util/random.h"
#include "util/thread.h"

#define ANSWER_POLL_US    1000
#define MESSAGES_PER_TURN 64 /* so that a talkative peer cannot starve the others */
#define EVENTS_PER_TURN   256

/* ---- Effects ---- */

static int open_socket(const union net_addr *addr)
{
    int fd = fd_open(socket(addr->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd < 0)
        return fail(errno, "cannot open a control socket: %s%s", strerror(errno), cure_for(errno));
    return fd;
}

/* A peer that cannot be reached shows later, as a link that ends. */
struct link *rdmxi_shell_dial(struct machine *m, const union net_addr *addr)
{
    struct channel *channel = NULL;
    int rc = open_socket(addr), error = 0;

    if (rc >= 0) {
        error = connect(rc, &addr->any, net_addr_len(addr)) < 0 ? errno : 0;
        rc = rdmxi_channel_open(cluster_of(m)->epoll_fd, rc, &channel);
    }
    if (rc < 0) {
        errno = -rc;
        return NULL;
    }
    if (error && error != EINPROGRESS)
        rdmxi_channel_break(channel, error);
    return &channel->link;
}

void rdmxi_shell_send(struct machine *m, struct link *link, const struct message *message)
{
    (void)m;
    rdmxi_channel_queue(channel_of(link), message);
}

void rdmxi_shell_close(struct machine *m, struct link *link)
{
    (void)m;
    rdmxi_channel_flush(channel_of(link));
    rdmxi_channel_close(channel_of(link));
}

uint64_t rdmxi_shell_now(struct machine *m)
{
    (void)m;
    return rdmxi_now_us();
}

/* All that one turn has for a peer shares a packet. A full socket says when it has room. */
void rdmxi_control_flush(struct rdmx_cluster *cluster)
{
    for_each_link(link, &cluster->machine)
        if (!STAILQ_EMPTY(&channel_of(link)->outgoing) && !channel_of(link)->backlogged)
            rdmxi_channel_flush(channel_of(link));
}

void rdmxi_control_wake(struct rdmx_cluster *cluster)
{
    eventfd_write(cluster->wake_fd, 1);
}

/* ---- Events ---- */

static void attend(struct machine *m, struct channel *channel, uint32_t events)
{
    size_t received = channel->received;
    struct message message;

    /* Room in a socket that was full means that the peer is reading. */
    if (events == EPOLLOUT && channel->link.trusted && channel->sent)
        rdmxi_machine_heard(m, &channel->link);
    if (events & EPOLLOUT)
        rdmxi_channel_flush(channel);
    for (int i = 0; i < MESSAGES_PER_TURN && rdmxi_channel_receive(channel, &message); i++) {
        rdmxi_machine_heard(m, &channel->link);
        rdmxi_machine_received(m, &channel->link, &message);
        rdmxi_blob_put(message.body);
    }
    if (channel->broken)
        rdmxi_machine_closed(m, &channel->link, channel->hung_up);
    else if (channel->received != received)
        rdmxi_machine_heard(m, &channel->link);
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
            cluster->lacks_descriptors |= errno == EMFILE;
            rdmxi_log(RDMX_LOG_WARN, "cannot accept a control connection: %s%s", strerror(errno),
                      cure_for(errno));
            return;
        }
        if (rdmxi_channel_open(cluster->epoll_fd, fd, &session) == 0)
            rdmxi_machine_accepted(&cluster->machine, &session->link);
    }
    watch_listener(cluster, EPOLL_CTL_MOD);
}

static void tick(struct rdmx_cluster *cluster)
{
    struct machine *m = &cluster->machine;

    for_each_link(link, m)
        if (link->awaits_beat && m->clock - link->heard_at > m->tick_us &&
            rdmxi_channel_is_stuck(channel_of(link)))
            rdmxi_machine_closed(m, link, false);
    if (cluster->listen_fd >= 0)
        watch_listener(cluster, EPOLL_CTL_MOD);
}

/* Returns how long to wait for the next. */
static uint64_t turn(struct rdmx_cluster *cluster, const struct epoll_event *events, int count)
{
    struct machine *m = &cluster->machine;

    rdmxi_machine_time(m, rdmxi_now_us());
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == &cluster->listen_fd)
            accept_sessions(cluster);
        else if (events[i].data.ptr != &cluster->wake_fd)
            attend(m, events[i].data.ptr, events[i].events);
    }
    if (m->clock >= m->tick_at)
        tick(cluster);
    rdmxi_errand_deliver(cluster);

    uint64_t wait_us = rdmxi_machine_step(m);

    wait_us = min_u64(wait_us, rdmxi_groups_tend(cluster));
    if (rdmxi_answer_surveys(cluster))
        wait_us = min_u64(wait_us, ANSWER_POLL_US);
    rdmxi_control_flush(cluster);
    pthread_cond_broadcast(&cluster->changed);
    return wait_us;
}

static void *control_thread(void *arg)
{
    struct rdmx_cluster *cluster = arg;
    struct epoll_event events[EVENTS_PER_TURN];

    for (int count = 0;;) {
        cluster_lock(cluster);

        uint64_t wait_us = turn(cluster, events, count);

        if (cluster_unlock(cluster,
                           cluster->machine.leaving && LIST_EMPTY(&cluster->machine.links)))
            return NULL;
        count =
            epoll_wait(cluster->epoll_fd, events, EVENTS_PER_TURN, (int)((wait_us + 999) / 1000));
    }
}

/* ---- Starting and stopping ---- */

static int open_listener(struct rdmx_cluster *cluster)
{
    union net_addr *addr = &cluster->self.at.addr;
    socklen_t len = sizeof(*addr);
    int rc = rdmxi_store_local_addr(&cluster->store, addr);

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

static int open_machine(struct rdmx_cluster *cluster)
{
    struct machine_opts opts = {
        .job = cluster->job,
        .memory_nodes = cluster->opts.memory_nodes,
        .compute_nodes = cluster->opts.compute_nodes,
        .replicas = cluster->opts.replicas,
        .timeout_us = cluster->opts.timeout_us,
        .failure_timeout_us = cluster->opts.failure_timeout_us,
    };
    int rc = random_bytes(opts.token, sizeof(opts.token));

    if (rc == 0)
        rc = rdmxi_pulse_open(cluster);
    if (rc < 0)
        return rc;
    cluster->pulse_fd = rc;
    opts.self = cluster->self;
    cluster_lock(cluster);
    rdmxi_machine_open(&cluster->machine, &opts, rdmxi_now_us());
    return cluster_unlock(cluster, 0);
}

/* A memory node without descriptors would leave the last callers waiting, none the wiser. */
static int check_descriptors(const struct rdmx_cluster_opts *opts)
{
    uint32_t channels = opts->memory_nodes + (opts->roles & RDMX_MEMORY ? opts->compute_nodes : 0);
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && channels >= limit.rlim_cur)
        return fail(EMFILE,
                    "this node needs a connection to %u others, but may have only %u "
                    "descriptors%s",
                    channels, (unsigned)limit.rlim_cur, cure_for(EMFILE));
    return 0;
}

/* A context that was opened before the store was named may be out of other hosts' reach. */
static int check_device(const struct rdmx_cluster *cluster)
{
    union net_addr addr;

    if (!rdmxi_ctx_lacks_address(cluster->opts.ctx) ||
        rdmxi_store_local_addr(&cluster->store, &addr) < 0 || net_is_loopback(&addr))
        return 0;
    return fail(ENETUNREACH,
                "the context listens on loopback, but the job meets at %s; open it as "
                "tcp:ADDRESS, or let the cluster open its own",
                cluster->store.address);
}

int rdmxi_control_start(struct rdmx_cluster *cluster)
{
    if (cluster->running)
        return 0;

    int rc = check_descriptors(&cluster->opts);

    if (rc == 0)
        rc = check_device(cluster);
    if (rc == 0)
        rc = open_poller(cluster);
    if (rc == 0 && cluster->opts.roles & RDMX_MEMORY)
        rc = open_listener(cluster);
    if (rc == 0)
        rc = open_machine(cluster);
    if (rc == 0 && cluster->journals)
        rc = rdmxi_copier_start(cluster);
    if (rc == 0)
        rc = rdmxi_thread_start("rdmx-control", control_thread, cluster, &cluster->thread);
    cluster->running = rc == 0;
    if (rc < 0)
        rdmxi_control_stop(cluster);
    return rc;
}

/* A peer answers goodbye by closing, which shows that it has read all that came before. */
static void say_goodbye(struct rdmx_cluster *cluster)
{
    uint64_t deadline_us = cluster_deadline(cluster, RDMX_JOB_TIMEOUT);
    struct machine *m = &cluster->machine;

    cluster_lock(cluster);

    struct blob *last_view = rdmxi_last_view(m);

    rdmxi_machine_leave(m);
    rdmxi_control_wake(cluster);
    while (!LIST_EMPTY(&m->links) && rdmxi_sleep(cluster, deadline_us))
        continue;
    for_each_link(link, m)
        rdmxi_machine_closed(m, link, false);
    rdmxi_control_wake(cluster);
    cluster_unlock(cluster, 0);
    pthread_join(cluster->thread, NULL);
    rdmxi_errand_close(&cluster->errand);
    if (last_view && m->store.status == 0)
        rdmxi_store_withdraw(&cluster->store, last_view);
    rdmxi_blob_put(last_view);
    rdmxi_machine_close(m);
}

/* The pulse goes last: its end tells the job that nothing more comes from this process. */
void rdmxi_control_stop(struct rdmx_cluster *cluster)
{
    int *const fds[] = {&cluster->listen_fd, &cluster->wake_fd, &cluster->epoll_fd,
                        &cluster->pulse_fd};

    rdmxi_copier_stop(cluster);
    if (cluster->running)
        say_goodbye(cluster);
    for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
        rdmxi_fd_close(*fds[i]);
        *fds[i] = -1;
    }
}
