#include "control/store.h"

#include <libmemcached/memcached.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/error.h"
#include "util/fd.h"

#define WITHDRAW_TIMEOUT_MS 300

struct server {
    char host[248]; /* or a socket's path */
    uint16_t port;  /* 0 for a socket */
};

/*
 * Each use has a connection of its own. libmemcached shuns a server for seconds after one failure,
 * and a token of `gets` is worth nothing on another connection: a server that restarts repeats
 * them.
 */
struct connection {
    memcached_st *client;
    const struct job_store *store;
    struct blob *value; /* as last fetched */
    uint64_t token;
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

int rdmxi_store_name(struct job_store *store, const char *address, const char *job)
{
    store->kind = "memcached";
    snprintf(store->address, sizeof(store->address), "%s", address);
    snprintf(store->key, sizeof(store->key), "rdmx:%s", job);
    return parse_server(address, &(struct server){0});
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

int rdmxi_store_local_addr(const struct job_store *store, union net_addr *out)
{
    const char *server = store->address;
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
    const char *server = conn->store->address;
    int cause = memcached_last_error_errno(conn->client);

    if (status == MEMCACHED_TIMEOUT)
        return unreachable(server, "it does not answer");
    if (status == MEMCACHED_UNKNOWN_READ_FAILURE || status == MEMCACHED_PROTOCOL_ERROR ||
        status == MEMCACHED_PARTIAL_READ)
        return unreachable(server, "what answers there is some other service");
    if (status == MEMCACHED_CLIENT_ERROR || status == MEMCACHED_SERVER_ERROR ||
        status == MEMCACHED_E2BIG || status == MEMCACHED_MEMORY_ALLOCATION_FAILURE)
        return fail(ECONNREFUSED, "memcached at %s refuses the job's key: %s", server,
                    memcached_last_error_message(conn->client));
    /* A full server says ERROR and hangs up, and either may be what we notice first. */
    if (status == MEMCACHED_ERROR || cause == ECONNRESET || cause == EPIPE ||
        (status == MEMCACHED_CONNECTION_FAILURE && !cause))
        return fail(EAGAIN,
                    "%s turns connections away; if it is a memcached, raise its --conn-limit above "
                    "the number of nodes, and if not, correct RDMX_MEMCACHED",
                    server);
    return cause ? unreachable_for(server, cause)
                 : unreachable(server, memcached_strerror(conn->client, status));
}

static int connection_open(struct connection *conn, int timeout_ms)
{
    struct server server;
    int rc = parse_server(conn->store->address, &server);

    if (rc < 0)
        return rc;
    conn->client = memcached_create(NULL);
    if (!conn->client)
        return fail_memory();
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_SUPPORT_CAS, 1);
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_CONNECT_TIMEOUT, (uint64_t)timeout_ms);
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_POLL_TIMEOUT, (uint64_t)timeout_ms);

    memcached_return_t status = server.port
                                    ? memcached_server_add(conn->client, server.host, server.port)
                                    : memcached_server_add_unix_socket(conn->client, server.host);

    return status == MEMCACHED_SUCCESS ? 0 : refused(conn, status);
}

static int keep(struct connection *conn, const memcached_result_st *item)
{
    if (memcached_result_key_length(item) != strlen(conn->store->key))
        return refused(conn, MEMCACHED_PROTOCOL_ERROR);
    conn->token = memcached_result_cas(item);
    if (!conn->token)
        return fail(EOPNOTSUPP, "memcached at %s has no compare-and-swap; start it without -C",
                    conn->store->address);
    blob_replace(&conn->value,
                 rdmxi_blob_new(memcached_result_value(item), memcached_result_length(item)));
    return conn->value ? 0 : fail_memory();
}

/* The library takes an error, or a reply that it cannot read, for a miss. */
static int check_miss(struct connection *conn)
{
    if (memcached_last_error(conn->client) != MEMCACHED_SUCCESS)
        return refused(conn, memcached_last_error(conn->client));
    memcached_version(conn->client);
    if (memcached_server_major_version(memcached_server_instance_by_position(conn->client, 0)) ==
        UINT8_MAX)
        return refused(conn, MEMCACHED_ERROR);
    return 0;
}

static int fetch(struct connection *conn)
{
    const char *key = conn->store->key;
    size_t key_len = strlen(key);
    memcached_return_t status = memcached_mget(conn->client, &key, &key_len, 1);
    memcached_result_st *item;
    int rc = 0;

    blob_replace(&conn->value, NULL);
    if (status != MEMCACHED_SUCCESS)
        return refused(conn, status);
    while (rc == 0 && (item = memcached_fetch_result(conn->client, NULL, &status))) {
        rc = keep(conn, item);
        memcached_result_free(item);
    }
    if (rc == 0 && status != MEMCACHED_END && status != MEMCACHED_NOTFOUND)
        return refused(conn, status);
    return rc < 0 || conn->value ? rc : check_miss(conn);
}

static int replace(struct connection *conn, const struct blob *value, time_t expiry_s)
{
    const char *key = conn->store->key, *bytes = (const char *)value->bytes;
    memcached_return_t status =
        conn->value ? memcached_cas(conn->client, key, strlen(key), bytes, value->len, expiry_s, 0,
                                    conn->token)
                    : memcached_add(conn->client, key, strlen(key), bytes, value->len, expiry_s, 0);

    if (status == MEMCACHED_NOTSTORED || status == MEMCACHED_DATA_EXISTS ||
        status == MEMCACHED_NOTFOUND)
        return fetch(conn);
    if (status != MEMCACHED_SUCCESS)
        return refused(conn, status);
    blob_replace(&conn->value, rdmxi_blob_new(value->bytes, value->len));
    return conn->value ? 0 : fail_memory();
}

static int swap(const struct job_store *store, const struct blob *expect, const struct blob *value,
                time_t expiry_s, int timeout_ms, struct blob **found)
{
    struct connection conn = {.store = store};

    rdmxi_fd_guard();

    int rc = connection_open(&conn, timeout_ms);

    if (rc == 0)
        rc = fetch(&conn);
    if (rc == 0 && value && blobs_equal(conn.value, expect))
        rc = replace(&conn, value, expiry_s);
    memcached_free(conn.client);
    rdmxi_fd_unguard();
    if (rc < 0)
        blob_replace(&conn.value, NULL);
    *found = conn.value;
    return rc;
}

int rdmxi_store_swap(const struct job_store *store, const struct blob *expect,
                     const struct blob *value, int timeout_ms, struct blob **found)
{
    return swap(store, expect, value, 0, timeout_ms, found);
}

/* Deleting has no condition, and could take the key from the next run. */
void rdmxi_store_withdraw(const struct job_store *store, const struct blob *view)
{
    struct blob *found;

    swap(store, view, &(struct blob){0}, 1, WITHDRAW_TIMEOUT_MS, &found);
    rdmxi_blob_put(found);
}
