#include "control/etcd/client.h"

#include <stdlib.h>

#include "util/error.h"
#include "util/fd.h"

#define MAX_REPLY_BYTES  (16 << 20)
#define HTTP_OK          200
#define HTTP_UNAVAILABLE 503

#define set(client, option, value) ((client)->libs.curl_easy_setopt)((client)->curl, option, value)
#define get(client, info, out)     ((client)->libs.curl_easy_getinfo)((client)->curl, info, out)

/* ---- Requests ---- */

/* Put @value in the object @to, or with no @name in that list. A failure frees both: NULL. */
static json_object *add(const struct etcd_libs *libs, json_object *to, const char *name,
                        json_object *value)
{
    if (to && value &&
        (name ? libs->json_object_object_add(to, name, value)
              : libs->json_object_array_add(to, value)) == 0)
        return to;
    libs->json_object_put(to);
    libs->json_object_put(value);
    return NULL;
}

static json_object *base64(const struct etcd_libs *libs, const void *data, size_t len)
{
    uint8_t *text = malloc(len / 3 * 4 + 5);

    if (!text)
        return NULL;
    libs->EVP_EncodeBlock(text, data, (int)len);

    json_object *string = libs->json_object_new_string((char *)text);

    free(text);
    return string;
}

/* An object with the job's key, and with @value if there is one. */
static json_object *entry(const struct etcd_client *client, const struct blob *value)
{
    const struct etcd_libs *libs = &client->libs;
    const char *key = client->store->key;
    json_object *out =
        add(libs, libs->json_object_new_object(), "key", base64(libs, key, strlen(key)));

    return value ? add(libs, out, "value", base64(libs, value->bytes, value->len)) : out;
}

static json_object *add_step(const struct etcd_client *client, json_object *steps, const char *name,
                             const struct blob *value)
{
    const struct etcd_libs *libs = &client->libs;

    return add(libs, steps, NULL,
               add(libs, libs->json_object_new_object(), name, entry(client, value)));
}

/* A transaction is linearizable, even if it only reads. Each branch ends with a read. */
static json_object *transaction(const struct etcd_client *client, const struct blob *expect,
                                const struct blob *value, bool removes)
{
    const struct etcd_libs *libs = &client->libs;
    json_object *out = libs->json_object_new_object(), *success = libs->json_object_new_array();

    if (value) {
        json_object *compare = add(libs, entry(client, expect), "target",
                                   libs->json_object_new_string(expect ? "VALUE" : "VERSION"));

        if (!expect)
            compare = add(libs, compare, "version", libs->json_object_new_string("0"));
        out = add(libs, out, "compare", add(libs, libs->json_object_new_array(), NULL, compare));
        out = add(libs, out, "failure",
                  add_step(client, libs->json_object_new_array(), "request_range", NULL));
        success = add_step(client, success, removes ? "request_delete_range" : "request_put",
                           removes ? NULL : value);
    }
    return add(libs, out, "success", add_step(client, success, "request_range", NULL));
}

/* ---- Replies ---- */

/* What is at @path in @json, if it has @type. */
static json_object *find(const struct etcd_client *client, json_object *json, const char *path,
                         json_type type)
{
    json_object *found = NULL;

    return json && client->libs.json_pointer_get(json, path, &found) == 0 &&
                   client->libs.json_object_is_type(found, type)
               ? found
               : NULL;
}

static const char *find_text(const struct etcd_client *client, json_object *json, const char *path)
{
    json_object *found = find(client, json, path, json_type_string);

    return found ? client->libs.json_object_get_string(found) : NULL;
}

static int not_an_etcd(const struct etcd_client *client)
{
    return fail(ECONNREFUSED,
                "what answers at %s is not the client port of an etcd 3.4 or later with its JSON "
                "gateway on; correct RDMX_ETCD, or start etcd with --enable-grpc-gateway",
                client->member);
}

static int refused(const struct etcd_client *client, long code, const char *message)
{
    char said[128];

    rdmxi_printable(said, sizeof(said), message, strlen(message));
    if (strstr(said, "user name") || strstr(said, "auth") || strstr(said, "permission"))
        return fail(EACCES,
                    "etcd at %s wants authentication (%s), which rdmx does not offer; use an etcd "
                    "without it",
                    client->member, said);
    if (code == HTTP_UNAVAILABLE)
        return fail(EAGAIN,
                    "etcd at %s has no quorum for now (%s); more than half of its members must run "
                    "and reach each other",
                    client->member, said);
    return fail(strstr(said, "too many requests") ? EAGAIN : ECONNREFUSED,
                "etcd at %s refuses the job's key: %s", client->member, said);
}

static int decode(const struct etcd_client *client, const char *text, struct blob **found)
{
    size_t len = strlen(text);

    blob_replace(found, rdmxi_blob_new(NULL, len / 4 * 3));
    if (!*found)
        return fail_memory();
    if (len % 4 || client->libs.EVP_DecodeBlock((*found)->bytes, (const uint8_t *)text, (int)len) !=
                       (int)(*found)->len)
        return not_an_etcd(client);
    /* The library decodes the padding too. */
    if (len)
        (*found)->len -= (text[len - 1] == '=') + (text[len - 2] == '=');
    return 0;
}

/* The gateway leaves out whatever is empty: the list of keys, or a key's value. */
static int read_value(const struct etcd_client *client, json_object *reply, struct blob **found)
{
    json_object *range = find(client, reply, "/responses/0/response_range", json_type_object);

    if (!range)
        range = find(client, reply, "/responses/1/response_range", json_type_object);
    if (!range)
        return not_an_etcd(client);

    const char *text = find_text(client, range, "/kvs/0/value");

    return find_text(client, range, "/kvs/0/key") ? decode(client, text ? text : "", found) : 0;
}

int rdmxi_etcd_read_reply(const struct etcd_client *client, long code, const char *text,
                          struct blob **found)
{
    json_object *reply = client->libs.json_tokener_parse(text);
    const char *message = find_text(client, reply, "/message");
    int rc;

    blob_replace(found, NULL);
    if (code == HTTP_OK)
        rc = read_value(client, reply, found);
    else if (message && find(client, reply, "/code", json_type_int))
        rc = refused(client, code, message);
    else if (strstr(text, "HTTPS"))
        rc = fail(ECONNREFUSED,
                  "%s wants https, which rdmx does not speak; give etcd an http:// "
                  "URL in --listen-client-urls",
                  client->member);
    else
        rc = not_an_etcd(client);
    client->libs.json_object_put(reply);
    return rc;
}

/* ---- HTTP ---- */

static int unanswered(const struct etcd_client *client, CURLcode status)
{
    long error = 0, sent = 0;

    get(client, CURLINFO_OS_ERRNO, &error);
    get(client, CURLINFO_REQUEST_SIZE, &sent);
    if (status == CURLE_OPERATION_TIMEDOUT && sent)
        return fail(EAGAIN,
                    "etcd at %s does not answer in time: it has no quorum, or is stopped "
                    "or overloaded",
                    client->member);
    if (status == CURLE_GOT_NOTHING || status == CURLE_RECV_ERROR || status == CURLE_SEND_ERROR)
        return fail(ECONNREFUSED,
                    "%s hangs up without an answer: it is not an etcd, or is one that is ending or "
                    "that wants https, which rdmx does not speak; correct RDMX_ETCD",
                    client->member);
    if (status == CURLE_UNSUPPORTED_PROTOCOL || status == CURLE_WEIRD_SERVER_REPLY ||
        status == CURLE_WRITE_ERROR)
        return not_an_etcd(client);
    if (status == CURLE_OUT_OF_MEMORY)
        return fail_memory();
    if (status == CURLE_COULDNT_CONNECT && error)
        return rdmxi_store_unreachable_for(client->store, client->member, (int)error);
    return rdmxi_store_unreachable(client->store, client->member,
                                   client->libs.curl_easy_strerror(status));
}

static size_t take_bytes(char *data, size_t size, size_t count, void *arg)
{
    struct sheet *reply = arg;

    rdmxi_sheet_bytes(reply, data, size * count);
    return reply->blob && reply->blob->len > MAX_REPLY_BYTES ? 0 : size * count;
}

static int post(struct etcd_client *client, const char *request, uint64_t timeout_us,
                struct blob **found)
{
    /* A member that knows of no leader then says so, and does not wait for one. */
    struct curl_slist at_once = {(char *)"Grpc-Metadata-Hasleader: true", NULL};
    struct curl_slist headers = {(char *)"Expect:", &at_once};
    char url[sizeof(client->member) + 32];
    struct sheet in = {0};
    long code = 0;

    snprintf(url, sizeof(url), "http://%s/v3/kv/txn", client->member);
    if (set(client, CURLOPT_URL, url) != CURLE_OK || set(client, CURLOPT_PROXY, "") != CURLE_OK)
        return fail_memory();
    set(client, CURLOPT_HTTPHEADER, &headers);
    set(client, CURLOPT_POSTFIELDS, request);
    set(client, CURLOPT_WRITEDATA, &in);
    set(client, CURLOPT_TIMEOUT_MS, (long)(timeout_us / 1000 + 1));

    CURLcode status = client->libs.curl_easy_perform(client->curl);

    get(client, CURLINFO_RESPONSE_CODE, &code);
    rdmxi_sheet_uint(&in, 0, 1);

    struct blob *reply = rdmxi_sheet_end(&in);
    int rc = status != CURLE_OK ? unanswered(client, status)
             : !reply           ? fail_memory()
                                : rdmxi_etcd_read_reply(client, code, (char *)reply->bytes, found);

    rdmxi_blob_put(reply);
    return rc;
}

int rdmxi_etcd_ask(struct etcd_client *client, const struct net_server *server,
                   const struct blob *expect, const struct blob *value, bool removes,
                   uint64_t timeout_us, struct blob **found)
{
    json_object *request = transaction(client, expect, value, removes);
    const char *text =
        request
            ? client->libs.json_object_to_json_string_ext(request, JSON_C_TO_STRING_NOSLASHESCAPE)
            : NULL;

    snprintf(client->member, sizeof(client->member),
             strchr(server->host, ':') ? "[%s]:%u" : "%s:%u", server->host, server->port);

    int rc = text ? post(client, text, timeout_us, found) : fail_memory();

    client->libs.json_object_put(request);
    return rc;
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *addr)
{
    (void)arg;
    (void)purpose;
    return fd_open(socket(addr->family, addr->socktype | SOCK_CLOEXEC, addr->protocol));
}

static int close_socket(void *arg, curl_socket_t fd)
{
    (void)arg;
    rdmxi_fd_close(fd);
    return 0;
}

int rdmxi_etcd_open(struct etcd_client *client, const struct job_store *store)
{
    int rc = rdmxi_etcd_load(&client->libs);

    if (rc < 0)
        return rc;
    client->store = store;
    client->curl = client->libs.curl_easy_init();
    if (!client->curl)
        return fail_memory();
    set(client, CURLOPT_NOSIGNAL, 1L);
    /* The library would repeat a request if a connection that it had kept then broke. */
    set(client, CURLOPT_FORBID_REUSE, 1L);
    set(client, CURLOPT_WRITEFUNCTION, take_bytes);
    set(client, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    set(client, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    return 0;
}

void rdmxi_etcd_close(struct etcd_client *client)
{
    client->libs.curl_easy_cleanup(client->curl);
}
