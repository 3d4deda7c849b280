/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The store named by the argument, driven directly, as the one compute node of a job with two small
 * memory nodes. The tests share a table whose chains overflow, or a tree of tiny nodes. The last
 * one fills it.
 */
#include "check.h"

#include <errno.h>

#include "scheduler.h"
#include "stores/records.h"

enum {
    DEPTH = 8,
    RECORD_BYTES = 1000,
    KEYS_PER_FIBER = 24,
    TIMEOUT_S = 120
};

static struct plan *plan;
static struct scheduler *alone; /* of depth 1, whose calls block */
static struct scheduler *crowd;
static struct rdmx_ycsb_fiber *self;
static const struct rdmx_ycsb_store *ops;
static const char *name;

static int open_table(void **state)
{
    struct rdmx_worker *worker;
    struct store *store;

    (void)state;
    plan = PLAN("-load", "-p", "recordcount=1", "--store", name, "-p",
                strcmp(name, "hash") == 0 ? "hash.buckets=4" : "btree.nodebytes=256");
    store = &plan->store;
    ops = &store->ops;
    assert_int_equal(rdmx_cluster_open(NULL, &store->job.cluster), 0);
    assert_int_equal(rdmx_cluster_join(store->job.cluster, RDMX_JOB_TIMEOUT), 0);
    assert_int_equal(rdmx_worker_open(store->job.cluster, NULL, &worker), 0);
    assert_int_equal(store_open(store, worker), 0);
    rdmx_worker_close(worker);
    assert_int_equal(scheduler_open(store, 0, TIMEOUT_S * NS_PER_S, &alone), 0);
    store->job.depth = DEPTH;
    assert_int_equal(scheduler_open(store, 1, TIMEOUT_S * NS_PER_S, &crowd), 0);
    self = &alone->tasks[0].handle;
    return 0;
}

static int close_table(void **state)
{
    (void)state;
    scheduler_close(crowd);
    scheduler_close(alone);
    store_close(&plan->store);
    rdmx_cluster_close(plan->store.job.cluster);
    plan_drop(plan);
    return 0;
}

/* Round trips since the last call. */
static uint64_t trips(void)
{
    static uint64_t before;
    struct rdmx_counters counters = {.size = sizeof(counters)};
    uint64_t since;

    rdmx_worker_counters(self->worker, &counters);
    since = counters.round_trips - before;
    before = counters.round_trips;
    return since;
}

static void operations_take_their_stated_round_trips(void **state)
{
    unsigned char data[RECORD_BYTES] = {0};

    (void)state;
    /* Outside the count, the allocator warms up and a tree gets a root that can be cached. */
    for (int i = 0; i < 32; i++) {
        struct rdmx_gaddr block;

        assert_int_equal(rdmx_worker_alloc(self->worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &block),
                         0);
        assert_int_equal(rdmx_worker_free(self->worker, block, 8), 0);
    }
    for (uint64_t key = 1; key <= 5; key++)
        assert_int_equal(ops->insert(self, key, data, sizeof(data)), 0);
    trips();
    assert_int_equal(ops->erase(self, 1), 0);
    assert_int_equal(trips(), 2);
    assert_int_equal(ops->insert(self, 1, data, sizeof(data)), 0);
    assert_int_equal(trips(), 2);
    assert_int_equal(ops->read(self, 1, 0, data, sizeof(data)), 0);
    assert_int_equal(trips(), 2);
    assert_int_equal(ops->update(self, 1, 100, data, 100), 0);
    assert_int_equal(trips(), 3);
    assert_int_equal(ops->update(self, 1, 0, data, sizeof(data)), 0);
    assert_int_equal(trips(), 2);
    for (uint64_t key = 1; key <= 5; key++)
        assert_int_equal(ops->erase(self, key), 0);
}

struct model {
    size_t len; /* zero if absent */
    unsigned char data[RECORD_BYTES];
};

static bool step_agrees(struct rdmx_ycsb_fiber *fiber, struct random *random, uint64_t key,
                        struct model *model)
{
    int expected = model->len ? 0 : -ENOENT;
    size_t offset = random_below(random, model->len);
    size_t len = model->len - offset;
    unsigned char data[RECORD_BYTES];

    switch (random_below(random, 6)) {
    case 0:
        model->len = 0;
        return ops->erase(fiber, key) == expected;
    case 1:
    case 2:
        model->len = 1 + random_below(random, RECORD_BYTES);
        memset(model->data, (int)random_next(random), model->len);
        return ops->insert(fiber, key, model->data, model->len) == 0;
    case 3:
        memset(model->data + offset, (int)random_next(random), len / 2);
        return ops->update(fiber, key, offset, model->data + offset, len / 2) == expected;
    default:
        return ops->read(fiber, key, offset, data, len) == expected &&
               memcmp(data, model->data + offset, len) == 0;
    }
}

/* Fibers have keys of their own, zero and the highest among them, in buckets or leaves that they
 * share. */
static void follow_model(struct task *task)
{
    static struct model models[DEPTH][KEYS_PER_FIBER];
    struct rdmx_ycsb_fiber *fiber = &task->handle;
    struct random random = random_stream(1, fiber->index);
    uint64_t first = (uint64_t)fiber->index * KEYS_PER_FIBER - 1;
    int *wrong = task->owner;

    for (int step = 0; step < 400; step++) {
        uint64_t i = random_below(&random, KEYS_PER_FIBER);

        *wrong += !step_agrees(fiber, &random, first + i, &models[fiber->index][i]);
    }
    for (uint64_t i = 0; i < KEYS_PER_FIBER; i++)
        *wrong += ops->erase(fiber, first + i) != (models[fiber->index][i].len ? 0 : -ENOENT);
}

static void run_crowd(void (*body)(struct task *task))
{
    int wrong = 0;

    for (int i = 0; i < DEPTH; i++)
        crowd->tasks[i].owner = &wrong;
    assert_int_equal(scheduler_run(crowd, body), 0);
    assert_int_equal(wrong, 0);
}

static void inserts_updates_and_deletes_agree_with_a_model(void **state)
{
    (void)state;
    run_crowd(follow_model);
}

/* Each fiber counts in its own word of one record, which a lost update would set back. */
static void count_up(struct task *task)
{
    struct rdmx_ycsb_fiber *fiber = &task->handle;
    int *wrong = task->owner;
    uint64_t before[DEPTH] = {0};

    for (uint64_t count = 1; count <= 100; count++) {
        uint64_t now[DEPTH] = {0};
        bool right =
            ops->update(fiber, 7, fiber->index * sizeof(count), &count, sizeof(count)) == 0 &&
            ops->read(fiber, 7, 0, now, sizeof(now)) == 0 && now[fiber->index] == count;

        for (int i = 0; i < DEPTH; i++)
            right &= now[i] >= before[i];
        memcpy(before, now, sizeof(now));
        *wrong += !right;
    }
}

static void updates_of_one_record_are_never_lost(void **state)
{
    uint64_t counts[DEPTH] = {0};

    (void)state;
    assert_int_equal(ops->insert(self, 7, counts, sizeof(counts)), 0);
    run_crowd(count_up);
    assert_int_equal(ops->read(self, 7, 0, counts, sizeof(counts)), 0);
    for (int i = 0; i < DEPTH; i++)
        assert_int_equal(counts[i], 100);
    assert_int_equal(ops->read(self, 7, 1, counts, sizeof(counts)), -ERANGE);
    assert_int_equal(ops->update(self, 7, 1, counts, sizeof(counts)), -ERANGE);
    assert_int_equal(ops->erase(self, 7), 0);
}

/* Every mixture of the lines of two successive uses of one place, against either use's ref. */
static void a_torn_or_reused_record_is_never_valid(void **state)
{
    enum {
        LINES = 4,
        BYTES = LINES * CACHE_LINE,
        LEN = BYTES - offsetof(struct record, data) - RDMX_CHECKSUM_BYTES
    };
    struct record *uses[2] = {allocate(1, BYTES), allocate(1, BYTES)};
    struct record *seen = allocate(1, BYTES);
    struct record_pool pool = {0, BYTES};
    uint64_t refs[2] = {0};

    (void)state;
    for (int use = 0; use < 2; use++) {
        *uses[use] = (struct record){.key = 5, .len = LEN};
        memset(uses[use]->data, 'a' + use, LEN);
        refs[use] = record_seal(pool, uses[use], use ? refs[0] : 4096);
    }
    for (unsigned from = 0; from < 1U << LINES; from++) {
        for (size_t line = 0; line < LINES; line++)
            memcpy((char *)seen + line * CACHE_LINE,
                   (char *)uses[from >> line & 1] + line * CACHE_LINE, CACHE_LINE);
        assert_int_equal(record_valid(pool, seen, refs[0], 5), from == 0);
        assert_int_equal(record_valid(pool, seen, refs[1], 5), from == (1U << LINES) - 1);
    }
    assert_false(record_valid(pool, seen, refs[1], 6));
    seen->len = UINT32_MAX;
    assert_false(record_valid(pool, seen, refs[1], 5));
    free(seen);
    free(uses[0]);
    free(uses[1]);
}

/* Overwrite a byte of every copy of @text in the memory nodes, as a stray write would. */
static void vandalise(const char *text)
{
    char block[RDMX_BOUNCE_BYTES];
    struct rdmx_member node;

    for (uint32_t rank = 0; rank < self->job->memory_nodes; rank++) {
        assert_int_equal(rdmx_cluster_node(self->job->cluster, RDMX_MEMORY, rank, &node), 0);
        for (uint64_t at = RDMX_HOST_START; at + sizeof(block) <= node.memory_bytes;
             at += sizeof(block)) {
            struct rdmx_gaddr addr = rdmx_gaddr_make(rank, RDMX_HOST, at);
            char *found;

            assert_int_equal(
                rdmx_worker_read(self->worker, block, addr, sizeof(block), 0, RDMX_WAIT), 0);
            found = memmem(block, sizeof(block), text, strlen(text));
            if (found)
                assert_int_equal(rdmx_worker_write(self->worker,
                                                   rdmx_gaddr_add(addr, found - block), "?", 1, 0,
                                                   RDMX_WAIT),
                                 0);
        }
    }
}

static void a_damaged_record_is_reported_and_not_spread(void **state)
{
    char data[] = "a value like no other";

    (void)state;
    assert_int_equal(ops->insert(self, 9, data, sizeof(data)), 0);
    vandalise(data);
    failure_clear();
    assert_int_equal(ops->read(self, 9, 0, data, sizeof(data)), -EBADMSG);
    assert_contains(failure(), "is damaged");
    assert_int_equal(ops->update(self, 9, 1, data, 1), -EBADMSG);
    assert_int_equal(ops->erase(self, 9), 0);
}

static void a_full_pool_harms_nothing_and_records_are_reused(void **state)
{
    uint64_t count = 0;
    uint64_t value;
    int rc;

    (void)state;
    failure_clear();
    while ((rc = ops->insert(self, count, &count, sizeof(count))) == 0)
        count++;
    assert_int_equal(rc, -ENOSPC);
    assert_contains(failure(), "is full; raise --size");
    assert_in_range(count, 50, 100000);
    assert_int_equal(ops->read(self, count, 0, &value, sizeof(value)), -ENOENT);
    for (uint64_t key = 0; key < count; key += 7) {
        uint64_t changed = ~key;

        assert_int_equal(ops->read(self, key, 0, &value, sizeof(value)), 0);
        assert_int_equal(value, key);
        assert_int_equal(ops->update(self, key, 0, &changed, sizeof(changed)), 0);
        assert_int_equal(ops->read(self, key, 0, &value, sizeof(value)), 0);
        assert_int_equal(value, changed);
    }
    for (uint64_t key = 0; key < 50; key++)
        assert_int_equal(ops->erase(self, key), 0);
    for (uint64_t key = 0; key < 50; key++)
        assert_int_equal(ops->insert(self, key, &key, sizeof(key)), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operations_take_their_stated_round_trips),
        cmocka_unit_test(inserts_updates_and_deletes_agree_with_a_model),
        cmocka_unit_test(updates_of_one_record_are_never_lost),
        cmocka_unit_test(a_torn_or_reused_record_is_never_valid),
        cmocka_unit_test(a_damaged_record_is_reported_and_not_spread),
        cmocka_unit_test(a_full_pool_harms_nothing_and_records_are_reused),
    };

    name = argc > 1 ? argv[1] : "hash";
    return cmocka_run_group_tests_name(name, tests, open_table, close_table);
}
