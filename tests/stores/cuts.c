/*
 * A connection is cut at the end that dialled it, which then drops the bytes of both directions.
 * Once it has dropped any, it carries no more. When the cut heals it looks as if TCP were still
 * backing off, so the library dials again.
 */
#include "cuts.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "next.h"
#include "rig.h"

#define MAX_FDS 1024

static struct host {
    _Atomic unsigned island;
    _Atomic in_port_t port; /* at which it listens */
} * hosts, *self;

static struct {
    struct host *_Atomic callee;
    _Atomic bool has_dropped;
} links[MAX_FDS];

static const char *store_path;

void cuts_open(const char *store)
{
    self = hosts = new_shared(MAX_HOSTS * sizeof(*hosts));
    store_path = store;
}

void cuts_become(unsigned host)
{
    self = &hosts[host];
}

void cuts_move(unsigned host, unsigned island)
{
    hosts[host].island = island;
}

static const struct host *callee_of(int fd)
{
    return fd >= 0 && fd < MAX_FDS ? links[fd].callee : NULL;
}

static bool is_cut(int fd)
{
    return callee_of(fd) && callee_of(fd)->island != self->island;
}

static bool has_dropped(int fd)
{
    return callee_of(fd) && links[fd].has_dropped;
}

static bool drops(int fd)
{
    if (is_cut(fd))
        links[fd].has_dropped = true;
    return has_dropped(fd);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

int listen(int fd, int backlog)
{
    struct sockaddr_in name = {0};

    getsockname(fd, &name, &(socklen_t){sizeof(name)});
    if (self && name.sin_family == AF_INET)
        self->port = name.sin_port;
    return NEXT(listen)(fd, backlog);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t len)
{
    sa_family_t family = self ? address.__sockaddr__->sa_family : AF_UNSPEC;

    if (family == AF_UNIX && strcmp(address.__sockaddr_un__->sun_path, store_path) == 0 &&
        self->island) {
        errno = EHOSTUNREACH;
        return -1;
    }
    for (unsigned i = 0; family == AF_INET && i < MAX_HOSTS; i++) {
        if (hosts[i].port == address.__sockaddr_in__->sin_port) {
            assert_in_range(fd, 0, MAX_FDS - 1);
            links[fd].callee = &hosts[i];
            links[fd].has_dropped = false;
        }
    }
    return NEXT(connect)(fd, address, len);
}

/* The library does this before it closes a connection. */
int shutdown(int fd, int how)
{
    if (callee_of(fd))
        links[fd].callee = NULL;
    return NEXT(shutdown)(fd, how);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    size_t len = 0;

    if (!drops(fd))
        return NEXT(sendmsg)(fd, message, flags);
    for (size_t i = 0; i < message->msg_iovlen; i++)
        len += message->msg_iov[i].iov_len;
    return (ssize_t)len;
}

ssize_t recv(int fd, void *data, size_t len, int flags)
{
    char waste[4096];

    if (!drops(fd))
        return NEXT(recv)(fd, data, len, flags);

    /* An end stays readable, so it cannot be hidden. But it need not say who caused it. */
    ssize_t got = NEXT(recv)(fd, waste, sizeof(waste), flags);

    errno = got > 0 || (got < 0 && errno == EAGAIN) ? EAGAIN : ETIMEDOUT;
    return -1;
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *len)
{
    int rc = NEXT(getsockopt)(fd, level, name, value, len);

    if (level == IPPROTO_TCP && name == TCP_INFO && has_dropped(fd) && !is_cut(fd))
        ((struct tcp_info *)value)->tcpi_retransmits = 1;
    return rc;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
