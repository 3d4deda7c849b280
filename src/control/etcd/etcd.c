/* An etcd as the store: the list of its members, and which of them to ask. */
#include <strings.h>

#include "control/etcd/client.h"
#include "util/error.h"
#include "util/wait.h"

#define DEFAULT_PORT 2379

static uint64_t time_left_us(uint64_t deadline_us)
{
    return deadline_us - min_u64(rdmxi_now_us(), deadline_us);
}

/* A member that is there knows more of the cause than one that is not. */
static int weight_of(int rc)
{
    return rc == -EAGAIN ? 2 : rc != -ECONNREFUSED && rc != -ENOTCONN;
}

/* Leaves store->first at the member that answered. One that is mute takes half the time left. */
static int read_any(struct etcd_client *client, struct job_store *store, uint64_t deadline_us,
                    struct blob **found)
{
    char sentence[MAX_SENTENCE_BYTES];
    int cause = 0;

    for (unsigned i = 0; i < store->count; i++) {
        uint64_t share_us = time_left_us(deadline_us) / (i + 1 < store->count ? 2 : 1);
        int rc = rdmxi_etcd_ask(client, &store->servers[store->first], NULL, NULL, false, share_us,
                                found);

        if (rc == 0)
            return 0;
        if (!cause || weight_of(rc) > weight_of(cause)) {
            cause = rc;
            snprintf(sentence, sizeof(sentence), "%s", rdmx_last_error());
        }
        store->first = (store->first + 1) % store->count;
    }
    return fail(-cause, "%s%s", store->count > 1 ? "no member of etcd serves: " : "", sentence);
}

/*
 * Only the read is repeated at other members. A write that had no answer may yet land, and with a
 * copy under way it could land twice, once the key was back to what both expect.
 */
static int swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                bool removes, int timeout_ms, struct blob **found)
{
    uint64_t deadline_us = rdmxi_deadline_us((uint64_t)timeout_ms * 1000);
    struct etcd_client client;
    int rc = rdmxi_etcd_open(&client, store);

    if (rc < 0)
        return rc;
    rc = read_any(&client, store, deadline_us, found);
    if (rc == 0 && value && blobs_equal(*found, expect))
        rc = rdmxi_etcd_ask(&client, &store->servers[store->first], expect, value, removes,
                            time_left_us(deadline_us), found);
    rdmxi_etcd_close(&client);
    return rc;
}

/* The host becomes part of a URL, where other characters would start something else. */
static bool is_host(const char *host)
{
    return !host[strspn(host, strchr(host, ':') ? "0123456789abcdefABCDEF:."
                                                : "abcdefghijklmnopqrstuvwxyz0123456789-._"
                                                  "ABCDEFGHIJKLMNOPQRSTUVWXYZ")];
}

static int add_member(struct job_store *store, char *text)
{
    static const char https[] = "https://";
    struct net_server server = {.port = DEFAULT_PORT};
    size_t len = strlen(text);
    char shown[48];

    rdmxi_printable(shown, sizeof(shown), text, len);
    if (strncasecmp(text, https, strlen(https)) == 0)
        return fail(EOPNOTSUPP, "rdmx does not speak https to etcd; give it an http:// URL in "
                                "--listen-client-urls, and name that in RDMX_ETCD");
    text = rdmxi_net_strip_url(text);
    if (strlen(text) >= sizeof(server.host) || !rdmxi_net_parse_server(text, &server) ||
        !is_host(server.host))
        return fail(EINVAL,
                    "\"%s\" is no address of an etcd; set RDMX_ETCD to host:port or "
                    "[IPv6 address]:port, or to several with commas between them",
                    shown);
    if (store->count == MAX_STORE_SERVERS)
        return fail(EINVAL, "RDMX_ETCD may name at most %d members", MAX_STORE_SERVERS);
    store->servers[store->count++] = server;
    return 0;
}

int rdmxi_store_in_etcd(struct job_store *store, const char *address)
{
    char list[sizeof(store->address)], *rest = list;
    int rc = 0;

    store->kind = "etcd";
    store->cure = "start one there, or correct RDMX_ETCD";
    store->swap = swap;
    /* No sentence shows this one, which may hold a password. */
    if (strchr(address, '@'))
        return fail(EOPNOTSUPP, "rdmx offers etcd no authentication; name no user in RDMX_ETCD");
    if (snprintf(list, sizeof(list), "%s", address) >= (int)sizeof(list))
        return fail(EINVAL, "RDMX_ETCD is longer than %zu bytes", sizeof(list) - 1);
    for (char *space = list; (space = strpbrk(space, "\t\r\n"));)
        *space = ' ';
    rdmxi_printable(store->address, sizeof(store->address), list, strlen(list));
    for (char *text; rc == 0 && (text = strsep(&rest, SERVER_SEPARATORS));)
        rc = *text ? add_member(store, text) : 0;
    if (rc == 0 && !store->count)
        return fail(EINVAL, "RDMX_ETCD names no member; set it to host:port[,host:port...]");
    return rc < 0 ? rc : rdmxi_etcd_load(&(struct etcd_libs){0});
}
