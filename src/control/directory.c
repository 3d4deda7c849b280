#include "control/directory.h"

#include <libmemcached/memcached.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/error.h"
#include "util/fd.h"

#define REQUEST_TIMEOUT_MS  3000
#define WITHDRAW_TIMEOUT_MS 300

struct server {
    char host[248]; /* or a socket's path */
    uint16_t port;  /* 0 for a socket */
};

/*
 * Each use has a connection of its own: libmemcached shuns a server for seconds after one failure,
 * and a job that has started holds nothing open there.
 */
struct connection {
    memcached_st *client;
    const char *server;
    char key[MEMCACHED_MAX_KEY];
};

static bool parse_host_and_port(const char *text, struct server *out)
{
    const char *end = text + strcspn(text, ":"), *rest = end;
    unsigned long port = MEMCACHED_DEFAULT_PORT;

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

static int parse_server(const char *text, struct server *out)
{
    bool is_path = strchr(text, '/');
    size_t max = is_path ? sizeof(((struct sockaddr_un *)NULL)->sun_path) : sizeof(out->host);

    *out = (struct server){0};
    if (strnlen(text, max) == max)
        return fail(EINVAL, "memcached's address \"%.40s...\" is longer than %zu bytes", text,
                    max - 1);
    if (is_path)
        snprintf(out->host, sizeof(out->host), "%s", text);
    else if (!parse_host_and_port(text, out))
        return fail(EINVAL,
                    "\"%s\" is no address of a memcached; set RDMX_MEMCACHED to host:port, "
                    "[IPv6 address]:port or a socket's path",
                    text);
    return 0;
}

int rdmxi_directory_check(const char *server)
{
    return parse_server(server, &(struct server){0});
}

static int unreachable(const char *server, const char *cause)
{
    return fail(ECONNREFUSED,
                "cannot reach memcached at %s: %s; start one there, correct RDMX_MEMCACHED, or run "
                "under `rdmx launch`",
                server, cause);
}

/* Neither the server nor its address is to blame for what this host lacks. */
static int unreachable_for(const char *server, int error)
{
    if (!is_shortage(error))
        return unreachable(server, strerror(error));
    return fail(error, "cannot connect to memcached at %s: %s%s", server, strerror(error),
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

int rdmxi_directory_local_addr(const char *server, union net_addr *out)
{
    struct addrinfo *found, *peer;
    struct server parsed;
    char port[8];
    int rc = parse_server(server, &parsed);

    *out = (union net_addr){.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    if (rc < 0 || parsed.port == 0)
        return rc;

    snprintf(port, sizeof(port), "%u", parsed.port);
    rdmxi_fd_guard();
    rc = getaddrinfo(parsed.host, port, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);
    rdmxi_fd_unguard();
    if (rc != 0)
        return unreachable(server, gai_strerror(rc));
    for (peer = found; peer && !route_to(peer, out); peer = peer->ai_next)
        continue;
    rc = peer ? 0 : unreachable_for(server, errno);
    freeaddrinfo(found);
    if (out->any.sa_family == AF_INET6)
        out->v6.sin6_port = 0;
    else
        out->v4.sin_port = 0;
    return rc;
}

static int refused(const struct connection *conn, memcached_return_t status)
{
    int cause = memcached_last_error_errno(conn->client);

    if (status == MEMCACHED_TIMEOUT)
        return unreachable(conn->server, "it does not answer");
    /* A full server says ERROR and hangs up, and either may be what we notice first. */
    if (status == MEMCACHED_ERROR || cause == ECONNRESET || cause == EPIPE)
        return fail(EAGAIN,
                    "memcached at %s turns connections away; raise its --conn-limit above the "
                    "number of nodes",
                    conn->server);
    return cause ? unreachable_for(conn->server, cause)
                 : unreachable(conn->server, memcached_strerror(conn->client, status));
}

static int connection_open(const char *text, const char *job, uint64_t timeout_ms,
                           struct connection *conn)
{
    struct server server;
    int rc = parse_server(text, &server);

    if (rc < 0)
        return rc;
    conn->server = text;
    snprintf(conn->key, sizeof(conn->key), "rdmx:%s", job);
    conn->client = memcached_create(NULL);
    if (!conn->client)
        return fail_memory();
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_SUPPORT_CAS, 1);
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_CONNECT_TIMEOUT, timeout_ms);
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_POLL_TIMEOUT, timeout_ms);

    memcached_return_t status = server.port
                                    ? memcached_server_add(conn->client, server.host, server.port)
                                    : memcached_server_add_unix_socket(conn->client, server.host);

    if (status == MEMCACHED_SUCCESS)
        return 0;
    rc = refused(conn, status);
    memcached_free(conn->client);
    return rc;
}

static int fetch(struct connection *conn, struct listing *out)
{
    const char *key = conn->key;
    size_t key_len = strlen(key);
    memcached_result_st *item;

    rdmxi_fd_guard();

    memcached_return_t status = memcached_mget(conn->client, &key, &key_len, 1);

    rdmxi_fd_unguard();
    *out = (struct listing){0};
    if (status != MEMCACHED_SUCCESS)
        return refused(conn, status);
    while ((item = memcached_fetch_result(conn->client, NULL, &status))) {
        struct reader in = {(const uint8_t *)memcached_result_value(item),
                            memcached_result_length(item), false};

        out->exists = true;
        out->format = rdmxi_posting_format(in);
        out->sound = rdmxi_get_posting(&in, &out->posting);
        out->version = memcached_result_cas(item);
        memcached_result_free(item);
    }
    return status == MEMCACHED_END || status == MEMCACHED_NOTFOUND ? 0 : refused(conn, status);
}

static int replace(struct connection *conn, const struct listing *seen, const struct record *record,
                   time_t expiry_s)
{
    const char *value = (const char *)record->bytes;
    size_t key_len = strlen(conn->key), len = record_len(record);
    memcached_return_t status;

    if (!seen->exists)
        status = memcached_add(conn->client, conn->key, key_len, value, len, expiry_s, 0);
    else if (seen->version)
        status =
            memcached_cas(conn->client, conn->key, key_len, value, len, expiry_s, 0, seen->version);
    else
        return fail(EOPNOTSUPP,
                    "memcached at %s cannot replace the stale key %s safely; start it without -C",
                    conn->server, conn->key);
    if (status == MEMCACHED_NOTSTORED || status == MEMCACHED_DATA_EXISTS ||
        status == MEMCACHED_NOTFOUND)
        return 0;
    return status == MEMCACHED_SUCCESS ? 1 : refused(conn, status);
}

int rdmxi_directory_read(const char *server, const char *job, struct listing *out)
{
    struct connection conn;
    int rc = connection_open(server, job, REQUEST_TIMEOUT_MS, &conn);

    if (rc < 0)
        return rc;
    rc = fetch(&conn, out);
    memcached_free(conn.client);
    return rc;
}

int rdmxi_directory_claim(const char *server, const char *job, const struct listing *seen,
                          const struct posting *posting)
{
    struct connection conn;
    struct record record;
    int rc = connection_open(server, job, REQUEST_TIMEOUT_MS, &conn);

    if (rc < 0)
        return rc;
    rdmxi_put_posting(record_start(&record), posting);
    rdmxi_fd_guard();
    rc = replace(&conn, seen, &record, 0);
    rdmxi_fd_unguard();
    memcached_free(conn.client);
    return rc;
}

/* Deleting has no condition, and could take the key from the next run. */
void rdmxi_directory_withdraw(const char *server, const char *job, const struct posting *posting)
{
    struct connection conn;
    struct listing listing;
    struct record empty;

    if (connection_open(server, job, WITHDRAW_TIMEOUT_MS, &conn) < 0)
        return;
    record_start(&empty);
    if (fetch(&conn, &listing) == 0 && listing.sound &&
        memcmp(listing.posting.token, posting->token, TOKEN_BYTES) == 0)
        replace(&conn, &listing, &empty, 1);
    memcached_free(conn.client);
}
