/* A list of etcd's members, and a member's reply, which is told apart by its first byte. */
#include "control/etcd/client.h"
#include "fuzz/fuzz.h"

static void try_list(const char *text)
{
    struct job_store store = {0};

    if (rdmxi_store_in_etcd(&store, text) < 0)
        return;
    require(store.count >= 1 && store.count <= MAX_STORE_SERVERS);
    for (unsigned i = 0; i < store.count; i++) {
        const char *host = store.servers[i].host;

        require(store.servers[i].port && *host && strstr(text, host) && !strpbrk(host, "/@?#[] "));
    }
    fuzz_accepted++;
}

static void try_reply(const char *text)
{
    static struct etcd_client client;
    struct blob *found = NULL;

    require(client.libs.json_object_put || rdmxi_etcd_load(&client.libs) == 0);
    require(rdmxi_etcd_read_reply(&client, 503, text, &found) < 0 && !found);
    if (rdmxi_etcd_read_reply(&client, 200, text, &found) == 0) {
        require(!found || found->len < strlen(text));
        fuzz_accepted++;
    }
    rdmxi_blob_put(found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    char text[MAX_INPUT_BYTES + 1] = "";

    fuzz_fill(text, MAX_INPUT_BYTES, data, len);
    (*text == '{' ? try_reply : try_list)(text);
    return 0;
}

void fuzz_seeds(seed_fn *add)
{
    add_text(add, "http://a.example:2379/, [fd00::1]:1 10.0.0.1");
    add_text(add,
             "{\"responses\":[{\"response_range\":{}}],\"code\":14,\"message\":\"no leader\"}");
    add_text(add, "{\"responses\":[{\"response_put\":{}},{\"response_range\":{\"kvs\":[{\"key\":"
                  "\"aw==\",\"value\":\"dmFsdWVzIQ==\"}]}}]}");
}
