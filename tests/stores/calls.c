/* Opening a store, the limits and errors of its calls, and what they cost. */
#include "rig.h"

#define WARM_KEYS 60

static struct client new_client(uint32_t kind)
{
    struct job job;

    return new_store(&(struct rig){.opts.kind = kind}, &job);
}

static int put_text(struct client c, const char *key, const char *value, unsigned flags)
{
    return rdmx_kv_put(c.kv, c.worker, key, strlen(key), value, strlen(value), flags);
}

static int length_of(struct client c, const char *key)
{
    return rdmx_kv_get(c.kv, c.worker, key, strlen(key), NULL, 0);
}

static int try_open(struct rdmx_worker *worker, const char *name, struct rdmx_kv_opts opts)
{
    struct rdmx_kv *kv = NULL;

    opts.size = sizeof(opts);

    int rc = rdmx_kv_open(worker, name, &opts, &kv);

    rdmx_kv_close(kv);
    return rc;
}

/* ---- Opening ---- */

static void a_store_is_found_by_its_name_and_outlasts_its_handles(void **state UNUSED)
{
    struct rig rig = {.opts.kind = RDMX_KV_TREE};
    struct job job;
    struct client c = new_store(&rig, &job), other = {.worker = c.worker};

    assert_ok(put_text(c, "ann", "one", 0));
    assert_fails(try_open(c.worker, STORE_NAME, rig.opts), -EEXIST);
    assert_ok(rdmx_kv_open(c.worker, "another", NULL, &other.kv));
    assert_int_equal(kv_info(other).kind, RDMX_KV_HASH);
    assert_fails(length_of(other, "ann"), -ENOENT);
    rdmx_kv_close(other.kv);

    release(c.kv);
    assert_fails(try_open(c.worker, STORE_NAME, (struct rdmx_kv_opts){.kind = RDMX_KV_HASH}),
                 -EINVAL);
    rig.opts.kind = 0;
    other = join_store(&rig);
    assert_int_equal(kv_info(other).kind, RDMX_KV_TREE);
    assert_returns(length_of(other, "ann"), 3);

    /* A worker of one process with the handle of another. */
    assert_fails(length_of((struct client){other.kv, c.worker}, "ann"), -EINVAL);
    assert_ok(rdmx_cluster_swap(job.compute[0], "taken", "no store", 8, 0, PATIENCE_US));
    assert_fails(try_open(c.worker, "taken", rig.opts), -EINVAL);
}

static void the_creator_chooses_the_locks(void **state UNUSED)
{
    struct rig rig = {.opts = {.flags = RDMX_KV_HOST_LOCKS, .lock_bits = 64}};
    struct job job;
    struct client c = new_store(&rig, &job);
    struct rdmx_kv_info info;

    rig.opts = (struct rdmx_kv_opts){.lock_bits = 16};
    info = kv_info(join_store(&rig));
    assert_true(info.lock_space == RDMX_HOST && info.lock_bits == 64);

    c.kv = new_kv(c.worker, "on the chip", rig.opts);
    info = kv_info(c);
    assert_true(info.lock_space == RDMX_ON_CHIP && info.lock_bits == 16);

    /* That one has half of the chip, and the rest is ours. */
    c.kv = new_kv(c.worker, "beside it", rig.opts);
    assert_int_equal(kv_info(c).lock_space, RDMX_HOST);
    assert_ok(put_text(c, "ann", "one", 0));
    assert_fails(rdmx_kv_query(c.kv, c.worker, 2, &info), -ESRCH);
}

/* ---- Limits and errors ---- */

static int go_on(void *arg, const void *key, size_t key_len, const void *value, size_t len)
{
    return arg || !key || !key_len || !value || !len;
}

static void bad_arguments_are_refused(void **state UNUSED)
{
    struct client c = new_client(RDMX_KV_TREE);
    struct rdmx_kv_item item = {.key = NULL, .key_len = 1};
    char name[RDMX_MAX_NAME_BYTES + 2] = "";
    struct rdmx_kv *kv;

    assert_fails(rdmx_kv_open(NULL, "a", NULL, &kv), -EINVAL);
    assert_fails(rdmx_kv_open(c.worker, NULL, NULL, &kv), -EINVAL);
    assert_fails(rdmx_kv_open(c.worker, "a", NULL, NULL), -EINVAL);
    assert_fails(rdmx_kv_open(c.worker, name, NULL, &kv), -EINVAL);
    assert_fails(rdmx_kv_open(c.worker, memset(name, 'n', sizeof(name) - 1), NULL, &kv), -EINVAL);
    assert_fails(try_open(c.worker, "a", (struct rdmx_kv_opts){.kind = 3}), -EINVAL);
    assert_fails(try_open(c.worker, "a", (struct rdmx_kv_opts){.flags = 2}), -EINVAL);
    assert_fails(try_open(c.worker, "a", (struct rdmx_kv_opts){.lock_bits = 32}), -EINVAL);
    assert_fails(try_open(c.worker, "a", (struct rdmx_kv_opts){.reserved = 1}), -EINVAL);
    assert_fails(rdmx_kv_query(c.kv, c.worker, 0, NULL), -EINVAL);
    assert_fails(rdmx_kv_get(NULL, c.worker, "k", 1, NULL, 0), -EINVAL);
    assert_fails(rdmx_kv_get(c.kv, NULL, "k", 1, NULL, 0), -EINVAL);
    assert_fails(rdmx_kv_get(c.kv, c.worker, NULL, 1, NULL, 0), -EINVAL);
    assert_fails(rdmx_kv_get_many(c.kv, c.worker, NULL, 1), -EINVAL);
    assert_fails(rdmx_kv_get_many(c.kv, c.worker, &item, 1), -EINVAL);
    assert_fails(rdmx_kv_scan(c.kv, c.worker, "k", 1, 1, NULL, NULL), -EINVAL);
    assert_fails(rdmx_kv_put(c.kv, c.worker, "k", 1, NULL, 1, 0), -EINVAL);
    assert_fails(put_text(c, "k", "v", RDMX_KV_IF_ABSENT | RDMX_KV_IF_PRESENT), -EINVAL);
    assert_fails(put_text(c, "k", "v", 4), -EINVAL);
    assert_fails(rdmx_kv_swap(c.kv, c.worker, "k", 1, NULL, 1, "v", 1), -EINVAL);
    assert_fails(rdmx_kv_update(c.kv, c.worker, "k", 1, 0, NULL, 1), -EINVAL);
    assert_fails(rdmx_kv_delete(NULL, c.worker, "k", 1), -EINVAL);
    assert_returns(rdmx_kv_scan(c.kv, c.worker, NULL, 0, SIZE_MAX, go_on, NULL), 0);
    rdmx_kv_close(NULL);
}

static void keys_and_values_go_from_nothing_up_to_their_limits(void **state)
{
    const size_t key_len = RDMX_KV_MAX_KEY_BYTES, len = RDMX_KV_MAX_VALUE_BYTES;
    struct client c = new_client(kind_in(state));
    char *big = memset(new_memory(len + 1), 'x', len + 1), *copy = new_memory(len);
    struct rdmx_kv_item items[] = {{big, key_len + 1, NULL, 0, 0}, {big, key_len, copy, len, 0}};

    assert_ok(rdmx_kv_put(c.kv, c.worker, NULL, 0, NULL, 0, 0));
    assert_returns(rdmx_kv_get(c.kv, c.worker, NULL, 0, copy, 0), 0);
    assert_ok(rdmx_kv_put(c.kv, c.worker, big, key_len, big, len, 0));
    assert_ok(rdmx_kv_update(c.kv, c.worker, big, key_len, len - 1, "y", 1));

    assert_fails(rdmx_kv_put(c.kv, c.worker, big, key_len + 1, "v", 1, 0), -EMSGSIZE);
    assert_fails(rdmx_kv_put(c.kv, c.worker, big, key_len, big, len + 1, 0), -EMSGSIZE);
    assert_fails(rdmx_kv_swap(c.kv, c.worker, NULL, 0, NULL, 0, big, len + 1), -EMSGSIZE);
    assert_fails(rdmx_kv_get(c.kv, c.worker, big, key_len + 1, NULL, 0), -EMSGSIZE);
    assert_fails(rdmx_kv_get(c.kv, c.worker, big, key_len, copy, len - 1), -EMSGSIZE);
    assert_fails(rdmx_kv_delete(c.kv, c.worker, big, key_len + 1), -EMSGSIZE);
    assert_fails(rdmx_kv_update(c.kv, c.worker, big, key_len, len, "z", 1), -ERANGE);
    assert_fails(rdmx_kv_update(c.kv, c.worker, big, key_len, SIZE_MAX, "zz", 2), -ERANGE);
    assert_fails(rdmx_kv_scan(c.kv, c.worker, big, key_len + 1, 1, go_on, NULL),
                 kind_in(state) == RDMX_KV_TREE ? -EMSGSIZE : -EOPNOTSUPP);

    assert_ok(rdmx_kv_get_many(c.kv, c.worker, items, 2));
    assert_true(items[0].result == -EMSGSIZE && items[1].result == (int64_t)len);
    assert_memory_equal(copy, big, len - 1);
    assert_int_equal(copy[len - 1], 'y');
}

static void each_refusal_has_a_sentence(void **state UNUSED)
{
    struct client c = new_client(RDMX_KV_HASH);

    assert_fails(put_text(c, "k", "v", RDMX_KV_IF_PRESENT), -ENOENT);
    assert_fails(rdmx_kv_delete(c.kv, c.worker, "k", 1), -ENOENT);
    assert_ok(put_text(c, "k", "v", 0));
    assert_fails(put_text(c, "k", "w", RDMX_KV_IF_ABSENT), -EEXIST);
    assert_fails(rdmx_kv_swap(c.kv, c.worker, "k", 1, "w", 1, "x", 1), -ESTALE);
}

struct sweeper {
    struct client client;
    uint64_t seen;
    uint64_t last;
    int verdict; /* on that one */
};

/* Its arguments outlast the record. */
static int sweep(void *arg, const void *key, size_t key_len, const void *value, size_t len)
{
    struct sweeper *sweeper = arg;

    assert_ok(rdmx_kv_delete(sweeper->client.kv, sweeper->client.worker, key, key_len));
    assert_int_equal(key_in(MIXED_KEYS, key, key_len), sweeper->seen);
    assert_int_equal(value_in(value, (int64_t)len), stamped(sweeper->seen + 1));
    return sweeper->seen++ == sweeper->last ? sweeper->verdict : 0;
}

static void a_scans_callback_may_change_the_tree_stop_or_fail(void **state UNUSED)
{
    struct client c = new_client(RDMX_KV_TREE);
    struct sweeper sweeper = {c, 0, 2, 1};

    for (uint64_t key = 0; key < WARM_KEYS; key++)
        assert_ok(set_value(c, MIXED_KEYS, key, stamped(key + 1)));
    assert_returns(rdmx_kv_scan(c.kv, c.worker, "", 0, SIZE_MAX, sweep, &sweeper), 3);
    sweeper.last = 4;
    sweeper.verdict = -EDOM;
    assert_returns(rdmx_kv_scan(c.kv, c.worker, "", 0, SIZE_MAX, sweep, &sweeper), -EDOM);
    assert_returns(rdmx_kv_scan(c.kv, c.worker, "", 0, SIZE_MAX, sweep, &sweeper), WARM_KEYS - 5);
    expect_values(c, MIXED_KEYS, (uint64_t[WARM_KEYS]){0}, WARM_KEYS);
}

/* ---- Costs ---- */

static struct rdmx_counters spent_since(struct client c, struct rdmx_counters *before)
{
    struct rdmx_counters now = worker_counters(c.worker), spent = {0};

    spent.bytes = now.bytes - before->bytes;
    spent.operations = now.operations - before->operations;
    spent.round_trips = now.round_trips - before->round_trips;
    *before = now;
    return spent;
}

/* The first keys are short with short values, the next with long ones, and the last are long. */
static enum spelling spelling_of(uint64_t key)
{
    return key < 2 * WARM_KEYS / 3 ? SHORT_KEYS : LONG_KEYS;
}

static void a_warm_client_takes_few_round_trips(void **state)
{
    struct rig rig = {.opts.kind = kind_in(state)};
    struct job job;
    struct client loader = new_store(&rig, &job), c = join_store(&rig);
    struct rdmx_counters before, spent;

    for (uint64_t key = 0; key < WARM_KEYS; key++)
        assert_ok(set_value(loader, spelling_of(key), key, key < WARM_KEYS / 3 ? 4 : 5));
    for (uint64_t key = 0; key < WARM_KEYS; key++)
        assert_int_not_equal(get_value(c, spelling_of(key), key), ABSENT);
    before = worker_counters(c.worker);
    for (uint64_t key = 0; key < WARM_KEYS; key++) {
        get_value(c, spelling_of(key), key);
        spent = spent_since(c, &before);
        assert_int_equal(spent.round_trips, key < WARM_KEYS / 3 ? 1 : 2);
        assert_true(key >= WARM_KEYS / 3 || spent.bytes <= 256);
    }
    for (uint64_t key = 0; key < WARM_KEYS / 3; key++) {
        assert_ok(set_value(c, SHORT_KEYS, key, 8));
        assert_int_equal(spent_since(c, &before).round_trips, 2);
    }
}

static int add_to_the_hot_key(struct rdmx_fiber *fiber, void *client)
{
    const struct client *c = client;

    return rdmx_kv_update(c->kv, c->worker, "hot", 3, rdmx_fiber_index(fiber) % 8, "x", 1);
}

static int read_the_hot_key(struct rdmx_fiber *fiber UNUSED, void *client)
{
    const struct client *c = client;
    char value[8];

    assert_returns(rdmx_kv_get(c->kv, c->worker, "hot", 3, value, 8), 8);
    assert_memory_equal(value, "xxxxxxxx", 8);
    return 0;
}

static void fibers_share_the_requests_for_a_hot_key(void **state)
{
    struct client c = new_client(kind_in(state));
    struct rdmx_counters before;

    assert_ok(put_text(c, "hot", "........", 0));
    before = worker_counters(c.worker);
    assert_ok(rdmx_fibers_run(c.worker, 64, add_to_the_hot_key, &c));
    assert_in_range(spent_since(c, &before).operations, 1, 16);
    assert_ok(rdmx_fibers_run(c.worker, 64, read_the_hot_key, &c));
    assert_in_range(spent_since(c, &before).operations, 1, 16);
}

struct race {
    struct client readers;
    struct client writer;
    bool has_ended;
};

/* The write is through another worker, so it is over while the fibers' reads are in flight. */
static int write_among_readers(struct rdmx_fiber *fiber, void *arg)
{
    struct race *race = arg;

    while (rdmx_fiber_index(fiber) && !race->has_ended)
        get_value(race->readers, SHORT_KEYS, 0);
    for (uint64_t round = 1; !race->has_ended; race->has_ended = ++round > 20) {
        for (uint64_t turn = 0; turn < round % 4; turn++)
            assert_ok(rdmx_worker_sleep(race->readers.worker, 0));
        assert_ok(set_value(race->writer, SHORT_KEYS, 0, stamped(4 * round)));
        assert_int_equal(get_value(race->readers, SHORT_KEYS, 0), stamped(4 * round));
    }
    return 0;
}

static void a_shared_read_is_never_older_than_its_call(void **state)
{
    struct client c = new_client(kind_in(state));
    struct race race = {c, {c.kv, plain_worker(rdmx_worker_cluster(c.worker))}, false};

    assert_ok(rdmx_fibers_run(c.worker, 32, write_among_readers, &race));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_store_is_found_by_its_name_and_outlasts_its_handles),
        TEST(the_creator_chooses_the_locks),
        TEST(bad_arguments_are_refused),
        FOR_BOTH(keys_and_values_go_from_nothing_up_to_their_limits),
        TEST(each_refusal_has_a_sentence),
        TEST(a_scans_callback_may_change_the_tree_stop_or_fail),
        FOR_BOTH(a_warm_client_takes_few_round_trips),
        FOR_BOTH(fibers_share_the_requests_for_a_hot_key),
        FOR_BOTH(a_shared_read_is_never_older_than_its_call),
    };

    return run_job_tests(tests, argc, argv);
}
