/* What a store does with its memory nodes' memory, and when that is full or damaged. */
#include <endian.h>

#include "rig.h"

#define MAX_KEYS    65536
#define SMALL_BYTES (UINT64_C(128) << 10)

static uint64_t live_bytes(struct client c)
{
    return live_on(c, 0) + live_on(c, 1);
}

static void memory_returns_as_keys_go(void **state)
{
    const uint64_t keys = by_device(20000, 4000, 4000);
    struct job job;
    struct client c = new_store(&(struct rig){.opts.kind = kind_in(state)}, &job);
    uint64_t empty = live_bytes(c), full;

    for (uint64_t key = 0; key < keys; key++)
        assert_ok(set_value(c, MIXED_KEYS, key, stamped(key + 1)));
    full = live_bytes(c) - empty;

    /* Those that stay are spread over all the leaves. */
    for (uint64_t key = 0; key < keys; key++)
        if (key % 41)
            assert_ok(set_value(c, MIXED_KEYS, key, ABSENT));
    assert_in_range(live_bytes(c) - empty, 1, full / 15);
    for (uint64_t key = 0; key < keys; key += 41)
        assert_ok(set_value(c, MIXED_KEYS, key, ABSENT));
    assert_in_range(live_bytes(c), empty, empty + 16384);
}

static void a_value_that_shrinks_gives_back_its_memory(void **state)
{
    struct job job;
    struct client c = new_store(&(struct rig){.opts.kind = kind_in(state)}, &job);
    char *value = new_memory(RDMX_KV_MAX_VALUE_BYTES);
    uint64_t empty = live_bytes(c);

    for (size_t len = RDMX_KV_MAX_VALUE_BYTES; len >= 8; len /= 2) {
        assert_ok(rdmx_kv_put(c.kv, c.worker, "k", 1, value, len, 0));
        assert_ok(rdmx_kv_update(c.kv, c.worker, "k", 1, 0, "x", 1));
    }
    assert_int_equal(live_bytes(c), empty);
}

static int note_key(void *first, const void *key, size_t key_len, const void *value UNUSED,
                    size_t len UNUSED)
{
    memcpy(first, key, key_len);
    return 0;
}

/*
 * It inserts the newest and deletes the oldest, many times more than the nodes would hold. Wide
 * locks are few, so now and then an inner node shares its neighbour's and cannot merge.
 */
static void a_queue_stays_small(void **state)
{
    const uint64_t live = 1000, all = by_device(300000, 5000, 2000);
    struct job job;
    struct rig rig = {.opts = {.kind = kind_in(state), .lock_bits = 64}, .node_bytes = NODE_BYTES};
    struct client c = new_store(&rig, &job);
    uint64_t empty = live_bytes(c), first = 0;

    for (uint64_t i = 0; i < all; i++) {
        uint64_t newest = htobe64(i), oldest = htobe64(i - live);

        assert_ok(rdmx_kv_put(c.kv, c.worker, &newest, 8, &i, 8, 0));
        if (i >= live)
            assert_ok(rdmx_kv_delete(c.kv, c.worker, &oldest, 8));
    }
    assert_in_range(live_bytes(c) - empty, 1, 150 * live);
    if (kind_in(state) == RDMX_KV_HASH)
        return;

    uint64_t before = worker_counters(c.worker).round_trips;

    assert_returns(rdmx_kv_scan(c.kv, c.worker, "", 0, 1, note_key, &first), 1);
    assert_int_equal(be64toh(first), all - live);
    assert_int_equal(worker_counters(c.worker).round_trips - before, 1);
}

/* As above, an inner node is now and then dropped. The one before it then takes over its keys. */
static void a_scan_by_an_old_cache_gives_each_key_once(void **state UNUSED)
{
    enum {
        KEYS = 1500,
        GAP = 250, /* the first key that goes */
        GAP_END = 1100,
    };
    static struct scanned found[KEYS];
    struct rig rig = {.opts = {.kind = RDMX_KV_TREE, .lock_bits = 64}, .memory_nodes = 1};
    struct job job;
    struct client writer = new_store(&rig, &job), reader = join_store(&rig);

    for (uint64_t key = 0; key < KEYS; key++)
        assert_ok(set_value(writer, SHORT_KEYS, key, stamped(2)));
    for (size_t round = 0; round < by_device(400, 1, 1); round++) {
        for (uint64_t key = GAP; key < GAP_END; key++)
            assert_ok(set_value(writer, SHORT_KEYS, key, ABSENT));
        for (uint64_t key = GAP; key < GAP_END; key++) {
            assert_ok(set_value(writer, SHORT_KEYS, key, stamped(2)));
            if (key % 200 == 0 || key + 1 == GAP_END)
                assert_int_equal(scan_values(reader, SHORT_KEYS, 0, KEYS, found),
                                 key + 1 + KEYS - GAP_END);
        }
    }
}

/* Put keys from @first on until that fails. Returns the one that did. */
static uint64_t fill(struct client c, enum spelling spelling, uint64_t *values, uint64_t first,
                     uint64_t stamp)
{
    uint64_t key = first;
    int rc;

    while ((rc = set_value(c, spelling, key, stamped(stamp))) == 0) {
        values[key++] = stamped(stamp);
        assert_true(key < MAX_KEYS);
    }
    assert_returns(rc, -ENOSPC);
    assert_says("full");
    return key;
}

static struct rig small_rig(void **state, uint32_t memory_nodes)
{
    return (struct rig){
        .opts.kind = kind_in(state), .memory_nodes = memory_nodes, .node_bytes = SMALL_BYTES};
}

static void fill_empty_and_fill(struct client c, enum spelling spelling, uint64_t stamp)
{
    uint64_t *values = new_memory(MAX_KEYS * sizeof(*values));
    uint64_t count = fill(c, spelling, values, 0, stamp);

    assert_in_range(live_bytes(c), SMALL_BYTES * 3 / 2, 2 * SMALL_BYTES);
    expect_values(c, spelling, values, count + 1);
    for (uint64_t key = 0; key < count; key++) {
        assert_ok(set_value(c, spelling, key, ABSENT));
        values[key] = ABSENT;
    }

    uint64_t end = fill(c, spelling, values, count, stamp);

    assert_true(end - count > count * 3 / 4);
    expect_values(c, spelling, values, end + 1);
}

static void full_nodes_lose_nothing_and_take_keys_again(void **state)
{
    struct rig rig = small_rig(state, 2);
    struct job job;

    fill_empty_and_fill(new_store(&rig, &job), SHORT_KEYS, 4);
    release_all(NULL);
    fill_empty_and_fill(new_store(&rig, &job), LONG_KEYS, 5);
}

static int delete_beside_a_put(struct rdmx_fiber *fiber, void *client)
{
    static const char value[200000];
    const struct client *c = client;

    if (rdmx_fiber_index(fiber) == 0)
        return rdmx_kv_delete(c->kv, c->worker, "k", 1);
    return rdmx_kv_put(c->kv, c->worker, "k", 1, value, sizeof(value), 0) == -ENOSPC ? 0 : -EDOM;
}

/* The two changes are combined. */
static void a_put_that_does_not_fit_fails_no_other_change_of_its_key(void **state)
{
    struct rig rig = small_rig(state, 1);
    struct job job;
    struct client c = new_store(&rig, &job);

    assert_ok(rdmx_kv_put(c.kv, c.worker, "k", 1, "v", 1, 0));
    assert_ok(rdmx_fibers_run(c.worker, 2, delete_beside_a_put, &c));
    assert_fails(rdmx_kv_get(c.kv, c.worker, "k", 1, NULL, 0), -ENOENT);
}

static void a_late_memory_node_gets_a_share(void **state)
{
    const uint64_t keys = 4000;
    struct rig rig = {.opts.kind = kind_in(state), .memory_nodes = 1};
    uint64_t *values = new_memory(keys * sizeof(*values));
    struct job job;
    struct client c = new_store(&rig, &job), early = join_store(&rig);

    for (uint64_t key = 0; key < keys; key++) {
        if (key == keys / 4) {
            assert_ok(rdmx_cluster_join(new_node(&rig.plan, RDMX_MEMORY, ANY_RANK), PATIENCE_US));
            await_event(job.compute[0], RDMX_MEMORY, 1, RDMX_ALIVE);
        }
        values[key] = stamped(key + 1);
        assert_ok(set_value(c, MIXED_KEYS, key, values[key]));
    }
    assert_true(live_on(c, 1) > live_on(c, 0) / 3);
    expect_values(early, MIXED_KEYS, values, keys);
    for (uint64_t key = 0; key < keys; key++)
        assert_ok(set_value(early, MIXED_KEYS, key, ABSENT));
}

static void damage_is_reported_and_never_returned(void **state)
{
    static const char *const values[] = {"a value!", "a value that is in a record of its own"};
    char copy[64];

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct rig rig = small_rig(state, 1);
        struct job job;
        struct client c = new_store(&rig, &job);
        struct rdmx_kv_item item = {"k", 1, copy, sizeof(copy), 0};

        assert_ok(rdmx_kv_put(c.kv, c.worker, "k", 1, values[i], strlen(values[i]), 0));
        damage(&job, values[i]);
        assert_fails(rdmx_kv_get(c.kv, c.worker, "k", 1, copy, sizeof(copy)), -EBADMSG);
        assert_says("damaged");
        assert_fails(rdmx_kv_get_many(c.kv, c.worker, &item, 1), -EBADMSG);
        assert_fails(rdmx_kv_update(c.kv, c.worker, "k", 1, 0, "x", 1), -EBADMSG);
        if (kind_in(state) == RDMX_KV_TREE)
            assert_fails(rdmx_kv_scan(c.kv, c.worker, "", 0, 1, note_key, copy), -EBADMSG);
        release_all(NULL);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        FOR_BOTH(memory_returns_as_keys_go),
        FOR_BOTH(a_value_that_shrinks_gives_back_its_memory),
        FOR_BOTH(a_queue_stays_small),
        TEST(a_scan_by_an_old_cache_gives_each_key_once),
        FOR_BOTH(full_nodes_lose_nothing_and_take_keys_again),
        FOR_BOTH(a_put_that_does_not_fit_fails_no_other_change_of_its_key),
        FOR_BOTH(a_late_memory_node_gets_a_share),
        FOR_BOTH(damage_is_reported_and_never_returned),
    };

    return run_job_tests(tests, argc, argv);
}
