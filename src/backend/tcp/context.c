/* A tcp context: where it listens, its events, and the back end's table. */
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "backend/tcp/tcp.h"
#include "util/random.h"

#define KEEP_ALIVE_S 60 /* sooner than firewalls forget a connection */

/* ---- Addresses ---- */

/* Only the routing table knows a subnet's. Connecting by UDP asks it, and sends nothing. */
static bool is_broadcast(const union net_addr *addr)
{
    int fd = fd_open(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool needs_leave = fd >= 0 && connect(fd, &addr->any, net_addr_len(addr)) < 0 &&
                       setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &(int){1}, sizeof(int)) == 0 &&
                       connect(fd, &addr->any, net_addr_len(addr)) == 0;

    rdmxi_fd_close(fd);
    return needs_leave;
}

/* Whether it is one address, which means the same on the hosts that can reach it. */
static bool can_be_shared(const union net_addr *addr)
{
    if (addr->any.sa_family == AF_INET6)
        return !IN6_IS_ADDR_UNSPECIFIED(&addr->v6.sin6_addr) &&
               !IN6_IS_ADDR_LINKLOCAL(&addr->v6.sin6_addr);

    uint32_t host = ntohl(addr->v4.sin_addr.s_addr);

    return host != INADDR_ANY && host != INADDR_BROADCAST && !IN_MULTICAST(host) &&
           !is_broadcast(addr);
}

static int resolve(const char *address, union net_addr *out)
{
    size_t len = strlen(address), brackets = len > 1 && *address == '[' && address[len - 1] == ']';
    struct addrinfo *found;
    char host[NI_MAXHOST];

    snprintf(host, sizeof(host), "%.*s", (int)(len - 2 * brackets), address + brackets);
    rdmxi_fd_guard();

    int rc = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

    rdmxi_fd_unguard();
    if (rc != 0)
        return fail(ENODEV,
                    "tcp cannot listen on \"%.100s\": %s; give an IP address or a name of this "
                    "host, with no port",
                    address, gai_strerror(rc));
    /* A host's own name often leads to loopback first. */
    for (const struct addrinfo *each = found; each && (each == found || net_is_loopback(out));
         each = each->ai_next) {
        union net_addr addr = {0};

        memcpy(&addr, each->ai_addr, min_u64(each->ai_addrlen, sizeof(addr)));
        if (each == found || (can_be_shared(&addr) && !net_is_loopback(&addr)))
            *out = addr;
    }
    freeaddrinfo(found);
    return 0;
}

/* As a job chooses its store. */
static const char *servers_of_variables(void)
{
    const char *etcd = getenv("RDMX_ETCD"), *memcached = getenv("RDMX_MEMCACHED");

    return etcd && *etcd ? etcd : memcached ? memcached : "";
}

static int choose_address(struct rdmx_ctx *ctx, const char *address, const char *servers,
                          const char **why)
{
    union net_addr addr = {0};
    int rc;

    if (address) {
        *why = "as it was told";
        rc = resolve(address, &addr);
    } else {
        servers = servers ? servers : servers_of_variables();
        *why = *servers ? "which reaches the job's store" : "as no address or store was named";
        rc = rdmxi_net_toward(servers, &addr);
        if (rc < 0)
            return fail(is_shortage(-rc) ? -rc : ENETDOWN,
                        "tcp finds no address that reaches the job's store: %s; correct "
                        "RDMX_MEMCACHED or RDMX_ETCD, or set RDMX_DEVICE=tcp:ADDRESS",
                        rdmx_last_error());
    }
    if (rc < 0)
        return rc;
    net_addr_pack(&addr, ctx->self.gid, &ctx->self.lid);
    addr = net_addr_of(ctx->self.gid, ctx->self.lid);
    ctx->lacks_address = net_is_loopback(&addr);
    if (!can_be_shared(&addr))
        return fail(
            EINVAL,
            "tcp does not listen on a wildcard, broadcast, multicast or link-local "
            "address; set RDMX_DEVICE=tcp:ADDRESS to the one by which peers reach this host");
    return 0;
}

static int start_listening(struct tcp_ctx *ctx, const char *address, const char *servers)
{
    const char *why;
    int rc = choose_address(&ctx->base, address, servers, &why);

    if (rc < 0)
        return rc;

    union net_addr addr = net_addr_of(ctx->base.self.gid, 0);
    socklen_t len = sizeof(addr);
    int fd = fd_open(socket(addr.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    ctx->listen_fd = fd;
    if (fd < 0 || bind(fd, &addr.any, net_addr_len(&addr)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &addr.any, &len) < 0) {
        bool is_foreign = errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT;

        return fail(is_foreign ? ENODEV : errno, "tcp cannot listen on %s: %s%s", ADDR_TEXT(&addr),
                    strerror(errno),
                    is_foreign ? "; name one of this host's addresses, which `ip address` lists"
                               : cure_for(errno));
    }

    /* Sessions inherit these. Without keep-alives, one whose host has vanished would stay. */
    rdmxi_tcp_tune(fd);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEP_ALIVE_S}, sizeof(int));
    net_addr_pack(&addr, ctx->base.self.gid, &ctx->base.self.lid);
    snprintf(ctx->base.reason, sizeof(ctx->base.reason), "TCP was asked for; it listens on %s, %s",
             ADDR_TEXT(&addr), why);
    return 0;
}

int rdmxi_tcp_placeholder(const struct tcp_ctx *ctx)
{
    return fd_open(fcntl(ctx->event_fd, F_DUPFD_CLOEXEC, 0));
}

/* A few small packets in flight are sent again at a steady pace, as a NIC's are. */
void rdmxi_tcp_tune(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS, &(int){1}, sizeof(int));
}

/* ---- Events ---- */

void rdmxi_tcp_alarm_raise(struct tcp_ctx *ctx, struct alarm *alarm)
{
    if (alarm->is_raised)
        return;
    alarm->is_raised = true;
    TAILQ_INSERT_TAIL(&ctx->alarms, alarm, link);
    eventfd_write(ctx->event_fd, 1);
}

void rdmxi_tcp_alarm_clear(struct tcp_ctx *ctx, struct alarm *alarm)
{
    if (!alarm->is_raised)
        return;
    alarm->is_raised = false;
    TAILQ_REMOVE(&ctx->alarms, alarm, link);
    if (TAILQ_EMPTY(&ctx->alarms))
        eventfd_read(ctx->event_fd, &(eventfd_t){0});
}

static int event_fd(struct rdmx_ctx *base)
{
    return tcp_ctx(base)->event_fd;
}

static int poll_event(struct rdmx_ctx *base, struct rdmx_event *out)
{
    if (is_inherited(base))
        return fail_inherited("context");

    struct tcp_ctx *ctx = ctx_lock(base);
    struct alarm *alarm = TAILQ_FIRST(&ctx->alarms);

    if (alarm) {
        *out = alarm->event;
        rdmxi_tcp_alarm_clear(ctx, alarm);
    }
    ctx_unlock(ctx);
    return alarm != NULL;
}

/* ---- The context ---- */

static void ctx_close(struct rdmx_ctx *base)
{
    struct tcp_ctx *ctx = tcp_ctx(base);

    if (ctx->service && !is_inherited(base))
        rdmxi_tcp_service_stop(ctx);
    rdmxi_fd_close(ctx->listen_fd);
    rdmxi_fd_close(ctx->epoll_fd);
    rdmxi_fd_close(ctx->wake_fd);
    rdmxi_fd_close(ctx->event_fd);
    rdmxi_fd_close(ctx->reserve_fd);
    munmap(ctx, sizeof(*ctx));
}

static const struct backend tcp_backend = {
    .name = "tcp",
    .mr_bytes = sizeof(struct tcp_mr),
    .cq_bytes = sizeof(struct tcp_cq),
    .srq_bytes = sizeof(struct tcp_srq),
    .qp_bytes = sizeof(struct tcp_qp),
    .ah_bytes = sizeof(struct rdmx_ah),
    .ctx_close = ctx_close,
    .event_fd = event_fd,
    .poll_event = poll_event,
    .mr_open = rdmxi_tcp_mr_open,
    .mr_close = rdmxi_tcp_mr_close,
    .mr_load = rdmxi_tcp_mr_load,
    .mr_store = rdmxi_tcp_mr_store,
    .cq_open = rdmxi_tcp_cq_open,
    .cq_close = rdmxi_tcp_cq_close,
    .cq_reap = rdmxi_tcp_cq_reap,
    .cq_arm = rdmxi_tcp_cq_arm,
    .srq_open = rdmxi_tcp_srq_open,
    .srq_close = rdmxi_tcp_srq_close,
    .srq_arm = rdmxi_tcp_srq_arm,
    .srq_recv = rdmxi_tcp_srq_recv,
    .qp_open = rdmxi_tcp_qp_open,
    .qp_close = rdmxi_tcp_qp_close,
    .qp_modify = rdmxi_tcp_qp_modify,
    .qp_state = rdmxi_tcp_qp_state,
    .qp_recv = rdmxi_tcp_qp_recv,
    .qp_post = rdmxi_tcp_post,
};

static int start(struct tcp_ctx *ctx)
{
    /* From a random start, so that an earlier run's keys are unlikely to fit. */
    int rc = random_bytes(&ctx->keys.generation, sizeof(ctx->keys.generation));

    if (rc < 0)
        return rc;
    ctx->numbers.generation = ctx->keys.generation >> 24;
    if ((ctx->epoll_fd = fd_open(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        (ctx->wake_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
        (ctx->event_fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
        (ctx->reserve_fd = rdmxi_tcp_placeholder(ctx)) < 0)
        return fail(errno, "cannot make the context's descriptors: %s%s", strerror(errno),
                    cure_for(errno));
    return rdmxi_tcp_service_start(ctx);
}

int rdmxi_tcp_open(const struct rdmx_ctx_opts *opts, const char *address, const char *servers,
                   struct rdmx_ctx **out)
{
    struct tcp_ctx *ctx = rdmxi_soft_ctx_alloc(sizeof(*ctx));

    if (!ctx)
        return fail_memory();
    rdmxi_soft_describe(&ctx->base, &tcp_backend, opts, RDMX_LINK_LAYER_TCP);
    ctx->fork_depth = rdmxi_fork_depth();
    ctx->listen_fd = ctx->epoll_fd = ctx->wake_fd = ctx->event_fd = ctx->reserve_fd = -1;
    pthread_mutex_init(&ctx->lock, NULL);
    TAILQ_INIT(&ctx->alarms);

    int rc = start_listening(ctx, address, servers);

    if (rc == 0)
        rc = start(ctx);
    if (rc < 0) {
        ctx_close(&ctx->base);
        return rc;
    }
    *out = &ctx->base;
    return 0;
}
