#include "control/store.h"

#include <libmemcached/memcached.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/un.h>

#include "util/error.h"
#include "util/fd.h"

#define PROBE_US 300000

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

/* Returns the errno of a connection that fails. A server that is only slow to accept gives none. */
static int probe_addr(const struct sockaddr *addr, socklen_t len)
{
    struct timeval limit = {.tv_usec = PROBE_US};
    int fd = fd_open(socket(addr->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    bool connected = fd >= 0 &&
                     setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0 &&
                     connect(fd, addr, len) == 0;
    int error = connected ? 0 : errno;

    rdmxi_fd_close(fd);
    return error == EAGAIN || error == EINPROGRESS ? 0 : error;
}

/* The library does not say why it could not connect. */
static int probe(const struct net_server *server)
{
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    struct addrinfo *found;
    char port[8];

    if (!server->port) {
        memcpy(path.sun_path, server->host, strlen(server->host));
        return probe_addr((struct sockaddr *)&path, sizeof(path));
    }
    snprintf(port, sizeof(port), "%u", server->port);
    if (getaddrinfo(server->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return 0;

    int error = probe_addr(found->ai_addr, found->ai_addrlen);

    for (const struct addrinfo *each = found->ai_next; error && each; each = each->ai_next)
        error = probe_addr(each->ai_addr, each->ai_addrlen) ? error : 0;
    freeaddrinfo(found);
    return error;
}

static int refused(const struct connection *conn, memcached_return_t status)
{
    const char *server = conn->store->address;
    int cause = memcached_last_error_errno(conn->client);

    if (status == MEMCACHED_CONNECTION_FAILURE && !cause)
        cause = probe(conn->store->servers);
    if (status == MEMCACHED_TIMEOUT)
        return rdmxi_store_unreachable(conn->store, server, "it does not answer");
    if (status == MEMCACHED_UNKNOWN_READ_FAILURE || status == MEMCACHED_PROTOCOL_ERROR ||
        status == MEMCACHED_PARTIAL_READ)
        return rdmxi_store_unreachable(conn->store, server,
                                       "what answers there is some other service");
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
    return cause ? rdmxi_store_unreachable_for(conn->store, server, cause)
                 : rdmxi_store_unreachable(conn->store, server,
                                           memcached_strerror(conn->client, status));
}

static int connection_open(struct connection *conn, int timeout_ms)
{
    const struct net_server *server = conn->store->servers;

    conn->client = memcached_create(NULL);
    if (!conn->client)
        return fail_memory();
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_SUPPORT_CAS, 1);
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_CONNECT_TIMEOUT, (uint64_t)timeout_ms);
    memcached_behavior_set(conn->client, MEMCACHED_BEHAVIOR_POLL_TIMEOUT, (uint64_t)timeout_ms);

    memcached_return_t status = server->port
                                    ? memcached_server_add(conn->client, server->host, server->port)
                                    : memcached_server_add_unix_socket(conn->client, server->host);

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

/* Deleting has no condition, and could take the key from the next run. So it expires instead. */
static int swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                bool removes, int timeout_ms, struct blob **found)
{
    struct connection conn = {.store = store};
    int rc = connection_open(&conn, timeout_ms);

    if (rc == 0)
        rc = fetch(&conn);
    if (rc == 0 && value && blobs_equal(conn.value, expect))
        rc = replace(&conn, value, removes ? 1 : 0);
    memcached_free(conn.client);
    *found = conn.value;
    return rc;
}

int rdmxi_store_in_memcached(struct job_store *store, const char *address)
{
    struct net_server *server = store->servers;
    bool is_path = strchr(address, '/');
    size_t max = is_path ? sizeof(((struct sockaddr_un *)NULL)->sun_path) : sizeof(server->host);

    store->kind = "memcached";
    store->cure = "start one there, correct RDMX_MEMCACHED, or run under `rdmx launch`";
    store->swap = swap;
    store->count = 1;
    if (strnlen(address, max) == max)
        return fail(EINVAL, "memcached's address \"%.40s...\" is longer than %zu bytes", address,
                    max - 1);
    snprintf(store->address, sizeof(store->address), "%s", address);
    server->port = is_path ? 0 : MEMCACHED_DEFAULT_PORT;
    if (is_path)
        snprintf(server->host, sizeof(server->host), "%s", address);
    else if (!rdmxi_net_parse_server(address, server))
        return fail(EINVAL,
                    "\"%s\" is no address of a memcached; set RDMX_MEMCACHED to host:port, "
                    "[IPv6 address]:port or a socket's path",
                    address);
    return 0;
}
