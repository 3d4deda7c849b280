#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct rdmx_kv *new_kv(struct rdmx_worker *worker, const char *name, struct rdmx_kv_opts opts)
{
    struct rdmx_kv *kv;

    opts.size = sizeof(opts);
    assert_ok(rdmx_kv_open(worker, name, &opts, &kv));
    return own(kv, close_kv);
}

static struct client open_client(const struct rig *rig, struct rdmx_cluster *cluster)
{
    struct rdmx_worker *worker =
        new_worker(cluster, (struct rdmx_worker_opts){.timeout_us = rig->timeout_us});

    return (struct client){new_kv(worker, STORE_NAME, rig->opts), worker};
}

struct rdmx_cluster *new_memory_node(const struct rig *rig, int rank)
{
    struct rdmx_cluster_opts opts = node_opts(&rig->plan, RDMX_MEMORY, rank);

    opts.memory_bytes = rig->node_bytes ? rig->node_bytes : 16 * NODE_BYTES;
    opts.on_chip_bytes = rig->chip_bytes ? rig->chip_bytes : 32768;
    return new_cluster(opts);
}

struct client new_store(struct rig *rig, struct job *job)
{
    struct rdmx_cluster *nodes[MAX_NODES];
    uint32_t count = rig->memory_nodes ? rig->memory_nodes : 2;

    job->plan = rig->plan = new_plan(count, 1);
    for (uint32_t i = 0; i < count; i++)
        nodes[i] = job->memory[i] = new_memory_node(rig, (int)i);
    nodes[count] = job->compute[0] = new_node(&rig->plan, RDMX_COMPUTE, 0);
    join_all(nodes, count + 1);
    return open_client(rig, nodes[count]);
}

struct client join_store(const struct rig *rig)
{
    struct rdmx_cluster *node = new_node(&rig->plan, RDMX_COMPUTE, ANY_RANK);

    assert_ok(rdmx_cluster_join(node, PATIENCE_US));
    return open_client(rig, node);
}

struct rdmx_kv_info kv_info(struct client client)
{
    struct rdmx_kv_info info = {.size = sizeof(info)};

    assert_ok(rdmx_kv_query(client.kv, client.worker, 0, &info));
    return info;
}

uint64_t live_on(struct client c, uint32_t node)
{
    struct rdmx_usage usage = {.size = sizeof(usage)};

    assert_ok(rdmx_worker_usage(c.worker, node, RDMX_HOST, &usage));
    assert_int_equal(usage.bad_frees, 0);
    return usage.live_bytes;
}

void damage(struct job *job, const char *bytes)
{
    struct rdmx_mr *mr = rdmx_cluster_mr(job->memory[0], RDMX_HOST);
    char *start = rdmx_mr_local(mr, 0).addr, *end = start + rdmx_mr_len(mr);
    unsigned found = 0;

    for (char *at = start; (at = memmem(at, (size_t)(end - at), bytes, 8)); found++)
        *at ^= 1;
    assert_int_not_equal(found, 0);
}

size_t by_device(size_t on_shm, size_t on_simulator, size_t on_rxe)
{
    const char *device = getenv("RDMX_DEVICE");

#ifdef __SANITIZE_THREAD__
    on_shm /= 5;
#endif
    if (getenv("RDMX_SIM_CONTROL"))
        return on_simulator;
    return device && strcmp(device, "rxe0") == 0 ? on_rxe : on_shm;
}

/* ---- Records that stand for numbers ---- */

#define PREFIX "a prefix that is longer than any head/"

void spell_key(struct text *text, enum spelling spelling, uint64_t key)
{
    static const int tails[] = {0, 4, 5, 0, 20, 4, 0, 300};
    int tail = spelling == SHORT_KEYS ? 4 : spelling == LONG_KEYS ? 20 : tails[key % 8];

    text->len = (size_t)sprintf(text->bytes, "%s%04x%.*d", spelling == PREFIXED_KEYS ? PREFIX : "",
                                (unsigned)key, tail, 0);
}

static bool text_is(const struct text *text, const void *bytes, size_t len)
{
    return text->len == len && memcmp(text->bytes, bytes, len) == 0;
}

uint64_t key_in(enum spelling spelling, const void *bytes, size_t len)
{
    size_t start = spelling == PREFIXED_KEYS ? strlen(PREFIX) : 0;
    char digits[5] = "";
    struct text text;

    if (len < start + 4)
        return MANGLED;
    memcpy(digits, (const char *)bytes + start, 4);

    uint64_t key = strtoul(digits, NULL, 16);

    spell_key(&text, spelling, key);
    return text_is(&text, bytes, len) ? key : MANGLED;
}

void spell_value(struct text *text, uint64_t value)
{
    static const size_t lens[] = {8, 40, 6, 9, 8, 200, 7, 41, 8, 40, 6, 9, 8, 100, 8, 1500};
    uint16_t first = (uint16_t)value;

    text->len = lens[first % COUNT_OF(lens)];
    for (size_t i = 0; i < text->len; i++)
        text->bytes[i] = (char)(i < 6 ? value >> 8 * i : first * (i + 1) >> 3);
}

uint64_t value_in(const void *bytes, int64_t len)
{
    struct text text;
    uint64_t value = 0;

    if (len == -ENOENT)
        return ABSENT;
    if (len < 0)
        assert_ok((int)len);
    for (int i = 0; i < 6 && i < len; i++)
        value |= (uint64_t)((const uint8_t *)bytes)[i] << 8 * i;
    spell_value(&text, value);
    return value && text_is(&text, bytes, (size_t)len) ? value : MANGLED;
}

uint64_t get_value(struct client client, enum spelling spelling, uint64_t key)
{
    struct text name, value;

    spell_key(&name, spelling, key);
    return value_in(value.bytes, rdmx_kv_get(client.kv, client.worker, name.bytes, name.len,
                                             value.bytes, sizeof(value.bytes)));
}

int set_value(struct client client, enum spelling spelling, uint64_t key, uint64_t value)
{
    struct text name, text;

    spell_key(&name, spelling, key);
    if (value == ABSENT)
        return rdmx_kv_delete(client.kv, client.worker, name.bytes, name.len);
    spell_value(&text, value);
    return rdmx_kv_put(client.kv, client.worker, name.bytes, name.len, text.bytes, text.len, 0);
}

struct basket {
    enum spelling spelling;
    struct scanned *out;
    size_t room;
    size_t count;
};

static int collect(void *arg, const void *key, size_t key_len, const void *value, size_t len)
{
    struct basket *basket = arg;

    if (basket->count < basket->room)
        basket->out[basket->count] =
            (struct scanned){key_in(basket->spelling, key, key_len), value_in(value, (int64_t)len)};
    basket->count++;
    return 0;
}

int try_scan(struct client client, enum spelling spelling, uint64_t key, size_t count,
             struct scanned *out)
{
    struct basket basket = {spelling, out, count, 0};
    struct text name;

    spell_key(&name, spelling, key);

    int rc = rdmx_kv_scan(client.kv, client.worker, name.bytes, name.len, count, collect, &basket);

    if (rc >= 0)
        assert_int_equal(rc, basket.count);
    return rc;
}

size_t scan_values(struct client client, enum spelling spelling, uint64_t key, size_t count,
                   struct scanned *out)
{
    int rc = try_scan(client, spelling, key, count, out);

    assert_ok(rc < 0 ? rc : 0);
    return (size_t)rc;
}

#define BATCH 32

static void get_values(struct client client, enum spelling spelling, uint64_t first,
                       uint64_t *values)
{
    struct text keys[BATCH], texts[BATCH];
    struct rdmx_kv_item items[BATCH];

    for (unsigned i = 0; i < BATCH; i++) {
        spell_key(&keys[i], spelling, first + i);
        items[i] = (struct rdmx_kv_item){keys[i].bytes, keys[i].len, texts[i].bytes,
                                         sizeof(texts[i].bytes), 0};
    }
    assert_ok(rdmx_kv_get_many(client.kv, client.worker, items, BATCH));
    for (unsigned i = 0; i < BATCH; i++)
        values[i] = value_in(texts[i].bytes, items[i].result);
}

void expect_values(struct client client, enum spelling spelling, const uint64_t *values,
                   size_t count)
{
    bool is_tree = kv_info(client).kind == RDMX_KV_TREE;
    struct scanned *scanned = new_memory((count + 1) * sizeof(*scanned)), *next = scanned;
    size_t given = is_tree ? scan_values(client, spelling, 0, count + 1, scanned) : 0;
    uint64_t batch[BATCH];

    for (uint64_t key = 0; key < count; key++) {
        if (key % BATCH == 0)
            get_values(client, spelling, key, batch);

        uint64_t value = batch[key % BATCH];

        if (value != values[key])
            fail_at(HERE, "key %ju has %#jx, not %#jx", key, value, values[key]);
        if (value == ABSENT || !is_tree)
            continue;
        assert_int_equal(next->key, key);
        assert_int_equal(next++->value, value);
    }
    assert_int_equal(next - scanned, given);
    release(scanned);
}

/* ---- Peers that are killed ---- */

void await_killing(struct peer *peer, pid_t pid)
{
    siginfo_t info = {0};

    /* Its own waits run out sooner, and end it in another way, which peer_kill() refuses. */
    for (uint64_t since = clock_us(); !info.si_pid; usleep(1000)) {
        assert_return_code(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT), errno);
        assert_in_range(clock_us() - since, 0, 8 * (uint64_t)PATIENCE_US);
    }
    peer_kill(peer);
}
