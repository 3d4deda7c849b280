/* What the kinds of store share. */
#include "control/store.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/error.h"
#include "util/fd.h"

#define WITHDRAW_TIMEOUT_MS 300

bool rdmxi_store_parse_server(const char *text, struct store_server *out)
{
    const char *end = text + strcspn(text, ":"), *rest = end;
    unsigned long port = out->port;

    if (*text == '[') {
        end = strchr(++text, ']');
        if (!end)
            return false;
        rest = end + 1;
    }
    if (*rest) {
        if (*rest++ != ':' || strspn(rest, "0123456789") != strlen(rest))
            return false;
        port = strtoul(rest, NULL, 10);
    }
    snprintf(out->host, sizeof(out->host), "%.*s", (int)(end - text), text);
    out->port = (uint16_t)port;
    return end > text && port >= 1 && port <= UINT16_MAX;
}

int rdmxi_store_unreachable(const struct job_store *store, const char *address, const char *cause)
{
    return fail(ECONNREFUSED, "cannot reach %s at %s: %s; %s", store->kind, address, cause,
                store->cure);
}

/* Neither the server nor its address is to blame for what this host lacks. */
int rdmxi_store_unreachable_for(const struct job_store *store, const char *address, int error)
{
    if (!is_shortage(error))
        return rdmxi_store_unreachable(store, address, strerror(error));
    return fail(error, "cannot connect to %s at %s: %s%s", store->kind, address, strerror(error),
                cure_for(error));
}

/* Connecting a datagram socket picks the route and sends nothing. */
static bool route_to(const struct addrinfo *peer, union net_addr *out)
{
    socklen_t len = sizeof(*out);
    int fd = fd_open(socket(peer->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return false;

    bool found =
        connect(fd, peer->ai_addr, peer->ai_addrlen) == 0 && getsockname(fd, &out->any, &len) == 0;

    rdmxi_fd_close(fd);
    return found;
}

static int route_to_server(const struct job_store *store, const struct store_server *server,
                           union net_addr *out)
{
    struct addrinfo *found, *peer;
    char port[8];

    snprintf(port, sizeof(port), "%u", server->port);
    rdmxi_fd_guard();

    int rc = getaddrinfo(server->host, port, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);

    rdmxi_fd_unguard();
    if (rc != 0)
        return rdmxi_store_unreachable(store, store->address, gai_strerror(rc));
    for (peer = found; peer && !route_to(peer, out); peer = peer->ai_next)
        continue;
    rc = peer ? 0 : rdmxi_store_unreachable_for(store, store->address, errno);
    freeaddrinfo(found);
    if (out->any.sa_family == AF_INET6)
        out->v6.sin6_port = 0;
    else
        out->v4.sin_port = 0;
    return rc;
}

static bool is_loopback(const union net_addr *addr)
{
    return addr->any.sa_family == AF_INET6
               ? IN6_IS_ADDR_LOOPBACK(&addr->v6.sin6_addr)
               : ntohl(addr->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* One of several servers may be on this host, and the way to it is of no use to other hosts. */
int rdmxi_store_local_addr(const struct job_store *store, union net_addr *out)
{
    bool found = false;
    int rc = 0;

    *out = (union net_addr){.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    for (unsigned i = 0; i < store->count && store->servers[i].port && is_loopback(out); i++) {
        rc = route_to_server(store, &store->servers[i], out);
        found |= rc == 0;
    }
    return found ? 0 : rc;
}

static int swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                bool removes, int timeout_ms, struct blob **found)
{
    *found = NULL;
    rdmxi_fd_guard();

    int rc = store->swap(store, expect, value, removes, timeout_ms, found);

    rdmxi_fd_unguard();
    if (rc < 0)
        blob_replace(found, NULL);
    return rc;
}

int rdmxi_store_swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                     int timeout_ms, struct blob **found)
{
    return swap(store, expect, value, false, timeout_ms, found);
}

void rdmxi_store_withdraw(struct job_store *store, const struct blob *view)
{
    struct blob *found;

    swap(store, view, &(struct blob){0}, true, WITHDRAW_TIMEOUT_MS, &found);
    rdmxi_blob_put(found);
}
