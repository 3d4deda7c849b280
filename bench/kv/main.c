/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The thread's CPU time for each call of rdmx_kv.h and rdmx_fiber.h, on a thread and on fibers.
 * A store's calls are put beside its get, and the others beside a blocking 8-byte read.
 *
 *   bench-kv [--quick]
 */
#include <errno.h>
#include <string.h>

#include <rdmx/rdmx_fiber.h>
#include <rdmx/rdmx_kv.h>

#include "../clock.h"
#include "check.h"
#include "row.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum {
    FIBERS = 16,
    BATCH = 16,
    MAX_CASES = 16,
    MAX_VALUE_BYTES = 65536,
};

struct shape {
    const char *name;
    size_t key_len;
    size_t len;
    uint64_t records;
};

struct bench {
    struct rdmx_worker *worker;
    struct rdmx_kv *kv;
    struct rdmx_kv_opts opts;
    struct shape shape;
    unsigned rounds; /* of which the quickest counts */
    uint32_t fibers; /* 0 on a plain thread */
    const struct call *call;
    uint64_t next;
};

struct caller {
    struct bench *bench;
    struct rdmx_fiber *fiber;
    struct rdmx_worker *worker;
    struct rdmx_kv *kv;
    size_t key_len;
    size_t len;
    char key[RDMX_KV_MAX_KEY_BYTES];
};

enum need {
    ANYWHERE,
    ON_TREE,
    ON_FIBER,
    ON_THREAD,
};

struct call {
    const char *name;
    int (*make)(struct caller *c, uint64_t number);
    uint64_t stride; /* it is made for one record in so many */
    enum need need;
};

static const char zeros[MAX_VALUE_BYTES];
static char landing[MAX_VALUE_BYTES];

/* ---- The stores ---- */

/* Keys differ at their ends, and their numbers are in no order. */
static const char *spell(const struct caller *c, char *key, uint64_t number)
{
    number *= UINT64_C(0x9e3779b97f4a7c15);
    memcpy(key + c->key_len - sizeof(number), &number, sizeof(number));
    return key;
}

#define KEY(c, number) (c)->kv, (c)->worker, spell(c, (c)->key, number), (c)->key_len

static int refused(int rc, int error)
{
    return rc == error ? 0 : -1;
}

static int put(struct caller *c, uint64_t number)
{
    return rdmx_kv_put(KEY(c, number), zeros, c->len, 0);
}

static int put_if_absent(struct caller *c, uint64_t number)
{
    return refused(rdmx_kv_put(KEY(c, number), zeros, c->len, RDMX_KV_IF_ABSENT), -EEXIST);
}

static int get(struct caller *c, uint64_t number)
{
    return rdmx_kv_get(KEY(c, number), landing, c->len);
}

static int get_missing(struct caller *c, uint64_t number)
{
    return refused(rdmx_kv_get(KEY(c, ~number), landing, c->len), -ENOENT);
}

static int measure(struct caller *c, uint64_t number)
{
    return rdmx_kv_get(KEY(c, number), NULL, 0);
}

static int get_many(struct caller *c, uint64_t number)
{
    char keys[BATCH][RDMX_KV_MAX_KEY_BYTES];
    struct rdmx_kv_item items[BATCH];

    for (uint64_t i = 0; i < BATCH; i++) {
        spell(c, memset(keys[i], 0, c->key_len), (number + i) % c->bench->shape.records);
        items[i] = (struct rdmx_kv_item){keys[i], c->key_len, landing, c->len, 0};
    }
    return rdmx_kv_get_many(c->kv, c->worker, items, BATCH);
}

static int swap(struct caller *c, uint64_t number)
{
    return rdmx_kv_swap(KEY(c, number), zeros, c->len, zeros, c->len);
}

static int update(struct caller *c, uint64_t number)
{
    return rdmx_kv_update(KEY(c, number), 4, zeros, 4);
}

static int ignore(void *arg, const void *key, size_t key_len, const void *value, size_t len)
{
    (void)arg, (void)key, (void)key_len, (void)value, (void)len;
    return 0;
}

static int scan_one(struct caller *c, uint64_t number)
{
    return rdmx_kv_scan(KEY(c, number), 1, ignore, NULL);
}

static int scan_fifty(struct caller *c, uint64_t number)
{
    return rdmx_kv_scan(KEY(c, number), 50, ignore, NULL);
}

static int erase(struct caller *c, uint64_t number)
{
    return rdmx_kv_delete(KEY(c, number));
}

/* In this order, they leave the store as empty as they found it. */
static const struct call store_calls[] = {
    {"insert", put, 1, ANYWHERE},
    {"get", get, 1, ANYWHERE},
    {"get of a missing key", get_missing, 1, ANYWHERE},
    {"get of the length", measure, 1, ANYWHERE},
    {"get of 16", get_many, BATCH, ANYWHERE},
    {"scan of 1", scan_one, 4, ON_TREE},
    {"scan of 50", scan_fifty, 16, ON_TREE},
    {"put", put, 1, ANYWHERE},
    {"put that is refused", put_if_absent, 1, ANYWHERE},
    {"swap", swap, 1, ANYWHERE},
    {"update of 4 bytes", update, 1, ANYWHERE},
    {"delete", erase, 1, ANYWHERE},
};

/* ---- The rest ---- */

static int post_read(struct caller *c, uint64_t tag, unsigned flags)
{
    return rdmx_worker_read(c->worker, rdmx_worker_scratch(c->worker),
                            rdmx_gaddr_make(0, RDMX_HOST, RDMX_HOST_START), 8, tag, flags);
}

static int block(struct caller *c, uint64_t number)
{
    return post_read(c, number, RDMX_WAIT);
}

static int queue_and_wait(struct caller *c, uint64_t number)
{
    (void)number;
    CHECK(post_read(c, RDMX_FIBER_TAG(rdmx_fiber_index(c->fiber)), RDMX_SIGNAL));
    return rdmx_fiber_wait(c->fiber, 1, NULL);
}

static int sleep_briefly(struct caller *c, uint64_t number)
{
    (void)number;
    return rdmx_worker_sleep(c->worker, 1);
}

static int yield(struct caller *c, uint64_t number)
{
    (void)number;
    return rdmx_worker_sleep(c->worker, 0);
}

static int pass_latch(struct caller *c, uint64_t number)
{
    struct rdmx_latch latch = {0};

    (void)number;
    rdmx_latch_open(&latch);
    return rdmx_worker_await(c->worker, &latch, RDMX_JOB_TIMEOUT);
}

static int borrow(struct caller *c, uint64_t number)
{
    size_t len = (size_t)64 << number % 8;
    void *buffer;

    CHECK(rdmx_worker_borrow(c->worker, len, &buffer));
    rdmx_worker_return(c->worker, buffer, len);
    return 0;
}

static void forget(void *attachment)
{
    (void)attachment;
}

static int attach(struct caller *c, uint64_t number)
{
    (void)number;
    return rdmx_worker_attachment(c->worker, forget, 8) ? 0 : -1;
}

static int end_at_once(struct rdmx_fiber *fiber, void *arg)
{
    (void)fiber, (void)arg;
    return 0;
}

static int run_fibers(struct caller *c, uint64_t number)
{
    (void)number;
    return rdmx_fibers_run(c->worker, FIBERS, end_at_once, NULL);
}

static int query(struct caller *c, uint64_t number)
{
    struct rdmx_kv_info info = {.size = sizeof(info)};

    return rdmx_kv_query(c->kv, c->worker, (uint32_t)number % 2, &info);
}

static int reopen(struct caller *c, uint64_t number)
{
    struct rdmx_kv *kv;

    (void)number;
    CHECK(rdmx_kv_open(c->worker, "reopened", NULL, &kv));
    rdmx_kv_close(kv);
    return 0;
}

static const struct call other_calls[] = {
    {"blocking read", block, 1, ANYWHERE},
    {"read and rdmx_fiber_wait", queue_and_wait, 1, ON_FIBER},
    {"sleep of 0", yield, 1, ON_FIBER},
    {"sleep of 1 ns", sleep_briefly, 1, ANYWHERE},
    {"open and await of a latch", pass_latch, 1, ANYWHERE},
    {"borrow and return", borrow, 1, ANYWHERE},
    {"attachment", attach, 1, ANYWHERE},
    {"run of 16 fibers", run_fibers, 500, ON_THREAD},
    {"query of a store", query, 1, ANYWHERE},
    {"open and close of a store", reopen, 500, ON_THREAD},
};

/* ---- Timing ---- */

struct cost {
    double ns;
    double round_trips;
};

static struct cost spent_so_far(const struct bench *bench)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};

    CHECK(rdmx_worker_counters(bench->worker, &counters));
    return (struct cost){(double)read_clock_ns(CLOCK_THREAD_CPUTIME_ID),
                         (double)counters.round_trips};
}

static int make_calls(struct rdmx_fiber *fiber, void *arg)
{
    struct bench *bench = arg;
    struct caller c = {
        bench, fiber, bench->worker, bench->kv, bench->shape.key_len, bench->shape.len, ""};

    while (bench->next < bench->shape.records) {
        bench->next += bench->call->stride;
        CHECK(bench->call->make(&c, bench->next - bench->call->stride));
    }
    return 0;
}

static struct cost time_call(struct bench *bench, const struct call *call)
{
    struct cost before = spent_so_far(bench);

    bench->call = call;
    bench->next = 0;
    CHECK(bench->fibers ? rdmx_fibers_run(bench->worker, bench->fibers, make_calls, bench)
                        : make_calls(NULL, bench));

    struct cost after = spent_so_far(bench);
    double count = (double)bench->next / (double)call->stride;

    return (struct cost){(after.ns - before.ns) / count,
                         (after.round_trips - before.round_trips) / count};
}

static int applies(const struct bench *bench, const struct call *call)
{
    if (call->need == ON_TREE)
        return bench->opts.kind == RDMX_KV_TREE;
    return call->need != (bench->fibers ? ON_THREAD : ON_FIBER);
}

static void report(const struct bench *bench, const struct call *call, struct cost cost,
                   const char *peer, double peer_ns)
{
    const char *kind = bench->opts.kind == RDMX_KV_TREE ? "tree" : "hash";
    json_object *row = json_object_new_object();
    char text[128];
    int len = snprintf(text, sizeof(text), "%s, ", call->name);

    if (bench->shape.name)
        len += snprintf(text + len, sizeof(text) - len, "%s, %s, ", kind, bench->shape.name);
    snprintf(text + len, sizeof(text) - len, "%s", bench->fibers ? "fibers" : "thread");
    row_add_text(row, "case", text);
    row_add_text(row, "unit", "ns");
    row_add_number(row, "ours", "%.1f", cost.ns);
    snprintf(text, sizeof(text), "%s; this takes %.1f round trips", peer, cost.round_trips);
    row_add_text(row, "peer", text);
    row_add_number(row, "theirs", "%.1f", peer_ns);
    row_print(row);
}

static void time_calls(struct bench *bench, const struct call *calls, size_t count, size_t peer)
{
    struct cost best[MAX_CASES] = {0};

    for (unsigned round = 0; round < bench->rounds; round++) {
        for (size_t i = 0; i < count; i++) {
            struct cost cost = applies(bench, &calls[i]) ? time_call(bench, &calls[i]) : best[i];

            if (round == 0 || cost.ns < best[i].ns)
                best[i] = cost;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (applies(bench, &calls[i]))
            report(bench, &calls[i], best[i], calls[peer].name, best[peer].ns);
}

int main(int argc, char **argv)
{
    static const struct shape shapes[] = {
        {"8+8 B", 8, 8, 20000}, {"40+1000 B", 40, 1000, 10000}, {"1+64 KiB", 1024, 65536, 400}};
    static const char *const names[] = {[RDMX_KV_HASH] = "hash", [RDMX_KV_TREE] = "tree"};
    int is_quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
    struct bench bench = {.opts.size = sizeof(bench.opts), .rounds = is_quick ? 1 : 3};
    struct rdmx_kv *stores[COUNT_OF(names)] = {0};
    struct rdmx_cluster *cluster;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_worker_open(cluster, NULL, &bench.worker));
    for (bench.opts.kind = RDMX_KV_HASH; bench.opts.kind <= RDMX_KV_TREE; bench.opts.kind++)
        CHECK(rdmx_kv_open(bench.worker, names[bench.opts.kind], &bench.opts,
                           &stores[bench.opts.kind]));
    for (bench.fibers = 0; bench.fibers <= FIBERS; bench.fibers += FIBERS) {
        bench.kv = stores[RDMX_KV_HASH];
        bench.shape = (struct shape){.records = is_quick ? 1000 : 50000};
        time_calls(&bench, other_calls, COUNT_OF(other_calls), 0);
        for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
            bench.opts.kind = i % 2 ? RDMX_KV_TREE : RDMX_KV_HASH;
            bench.kv = stores[bench.opts.kind];
            bench.shape = shapes[i / 2];
            bench.shape.records /= is_quick ? 20 : 1;
            time_calls(&bench, store_calls, COUNT_OF(store_calls), 1);
        }
    }
    rdmx_kv_close(stores[RDMX_KV_HASH]);
    rdmx_kv_close(stores[RDMX_KV_TREE]);
    rdmx_worker_close(bench.worker);
    rdmx_cluster_close(cluster);
    return 0;
}
