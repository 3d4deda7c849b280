/* One client makes seeded calls, and each answer is compared with that of an array. */
#include <stdlib.h>

#include "rig.h"
#include "support/rng.h"

#define MAX_ITEMS 70
#define SENTINEL  0x5a

struct record {
    size_t key_len;
    uint8_t key[RDMX_KV_MAX_KEY_BYTES];
    size_t len;
    uint8_t *value; /* NULL if it is absent */
};

struct model {
    struct client client;
    struct rng rng;
    bool is_tree;
    uint8_t *buffer; /* for two values */
    size_t count;
    struct record records[]; /* in order */
};

static int compare_records(const void *left, const void *right)
{
    const struct record *a = left, *b = right;
    int order = memcmp(a->key, b->key, a->key_len < b->key_len ? a->key_len : b->key_len);

    return order ? order : (a->key_len > b->key_len) - (a->key_len < b->key_len);
}

/* A prefix of a stem, and a few bytes, most of which are the least or the greatest. */
static void invent_key(struct rng *rng, struct record *record)
{
    static const size_t prefixes[] = {0, 0, 0, 0, 1, 3, 7, 8, 9, 16, 100, 1016};
    static const uint8_t likely[] = {0, 0, 0, 1, 0xff, 'a'};
    size_t prefix = prefixes[rng_below(rng, COUNT_OF(prefixes))];

    memset(record->key, rng_one_in(rng, 3) ? 0 : 'k', prefix);
    record->key_len = prefix + rng_below(rng, 9);
    for (size_t i = prefix; i < record->key_len; i++)
        record->key[i] =
            rng_one_in(rng, 4) ? (uint8_t)rng_next(rng) : likely[rng_below(rng, COUNT_OF(likely))];
}

static void drop_model(void *thing)
{
    struct model *model = thing;

    for (size_t i = 0; i < model->count; i++)
        free(model->records[i].value);
    free(model);
}

static struct model *new_model(struct rig rig, size_t keys)
{
    struct model *model =
        own(calloc(1, sizeof(*model) + keys * sizeof(model->records[0])), drop_model);
    struct job job;

    model->client = new_store(&rig, &job);
    model->rng = rng_open(rig.opts.kind + rig.opts.cache_bytes);
    model->is_tree = rig.opts.kind == RDMX_KV_TREE;
    model->buffer = new_memory((size_t)2 * RDMX_KV_MAX_VALUE_BYTES);
    for (size_t i = 1; i < keys; i++)
        invent_key(&model->rng, &model->records[i]);
    qsort(model->records, keys, sizeof(model->records[0]), compare_records);
    for (size_t i = 0; i < keys; i++)
        if (i == 0 || compare_records(&model->records[model->count - 1], &model->records[i]))
            model->records[model->count++] = model->records[i];
    return model;
}

static struct record *any_record(struct model *model)
{
    return &model->records[rng_below(&model->rng, model->count)];
}

/* Returns its length. */
static size_t invent_value(struct model *model)
{
    struct rng *rng = &model->rng;
    size_t len = rng_one_in(rng, 2)      ? rng_below(rng, 10)
                 : !rng_one_in(rng, 20)  ? rng_below(rng, 600)
                 : !rng_one_in(rng, 100) ? rng_below(rng, 9000)
                                         : RDMX_KV_MAX_VALUE_BYTES - rng_below(rng, 3) * 300000;

    rng_fill(rng, model->buffer, len);
    return len;
}

static void keep_value(struct record *record, const uint8_t *value, size_t len)
{
    free(record->value);
    record->value = value ? memcpy(malloc(len + 1), value, len) : NULL;
    record->len = len;
}

static void expect_answer(const struct record *record, const uint8_t *value, size_t size,
                          int64_t result)
{
    bool is_copied = value && record->value && record->len <= size;

    assert_returns((int)result, !record->value        ? -ENOENT
                                : value && !is_copied ? -EMSGSIZE
                                                      : (int)record->len);
    if (is_copied)
        assert_memory_equal(value, record->value, record->len);
    else if (value)
        assert_int_equal(value[0], SENTINEL);
}

/* Enough, but now and then one byte too few. */
static size_t room_for(struct model *model, const struct record *record)
{
    return record->len - (record->len && rng_one_in(&model->rng, 10));
}

static void get(struct model *model, struct record *record)
{
    bool measures = rng_one_in(&model->rng, 10);
    uint8_t *value = measures ? NULL : model->buffer;
    size_t size = measures ? 0 : room_for(model, record);

    model->buffer[0] = model->buffer[size] = SENTINEL;
    expect_answer(record, value, size,
                  rdmx_kv_get(model->client.kv, model->client.worker, record->key, record->key_len,
                              value, size));
    assert_memory_equal(model->buffer + size, &(uint8_t){SENTINEL}, 1);
}

static void get_many(struct model *model, struct record *first)
{
    struct rdmx_kv_item items[MAX_ITEMS];
    const struct record *records[MAX_ITEMS];
    size_t count = rng_below(&model->rng, rng_one_in(&model->rng, 8) ? MAX_ITEMS : 8);

    for (size_t i = 0; i < count; i++) {
        const struct record *record = rng_one_in(&model->rng, 8) ? first : any_record(model);
        size_t size = room_for(model, record);
        void *value = rng_one_in(&model->rng, 10) ? NULL : memset(malloc(size + 1), SENTINEL, 1);

        records[i] = record;
        items[i] = (struct rdmx_kv_item){record->key, record->key_len, value, size, INT64_MIN};
    }
    assert_ok(rdmx_kv_get_many(model->client.kv, model->client.worker, items, count));
    for (size_t i = 0; i < count; i++) {
        expect_answer(records[i], items[i].value, items[i].size, items[i].result);
        free(items[i].value);
    }
}

struct cursor {
    const struct record *next;
    const struct record *end;
};

static const struct record *advance(struct cursor *cursor)
{
    while (cursor->next < cursor->end && !cursor->next->value)
        cursor->next++;
    return cursor->next < cursor->end ? cursor->next++ : NULL;
}

static int expect_next(void *cursor, const void *key, size_t key_len, const void *value, size_t len)
{
    const struct record *record = advance(cursor);

    assert_non_null(record);
    assert_int_equal(key_len, record->key_len);
    assert_memory_equal(key, record->key, key_len);
    assert_int_equal(len, record->len);
    assert_memory_equal(value, record->value, len);
    return 0;
}

static void scan_from(struct model *model, const struct record *record, size_t count)
{
    struct cursor cursor = {record, model->records + model->count}, ahead = cursor;
    size_t there = 0;

    while (there < count && advance(&ahead))
        there++;
    assert_returns(rdmx_kv_scan(model->client.kv, model->client.worker, record->key,
                                record->key_len, count, expect_next, &cursor),
                   model->is_tree ? (int)there : -EOPNOTSUPP);
}

static void scan(struct model *model, struct record *record)
{
    scan_from(model, record, rng_below(&model->rng, rng_one_in(&model->rng, 8) ? 200 : 12));
}

static void put(struct model *model, struct record *record)
{
    static const unsigned conditions[] = {0, 0, RDMX_KV_IF_ABSENT, RDMX_KV_IF_PRESENT};
    unsigned flags = conditions[rng_below(&model->rng, COUNT_OF(conditions))];
    size_t len = invent_value(model);
    int right = flags == RDMX_KV_IF_ABSENT && record->value     ? -EEXIST
                : flags == RDMX_KV_IF_PRESENT && !record->value ? -ENOENT
                                                                : 0;

    assert_returns(rdmx_kv_put(model->client.kv, model->client.worker, record->key, record->key_len,
                               model->buffer, len, flags),
                   right);
    if (right == 0)
        keep_value(record, model->buffer, len);
}

/* What it wrongly expects lacks the last byte, or has another there. */
static void swap(struct model *model, struct record *record)
{
    uint8_t *expect = model->buffer + RDMX_KV_MAX_VALUE_BYTES;
    size_t len = invent_value(model), expect_len = record->len;
    int right = !record->value ? -ENOENT : expect_len && rng_one_in(&model->rng, 2) ? -ESTALE : 0;

    if (record->value)
        memcpy(expect, record->value, expect_len);
    if (right == -ESTALE && rng_one_in(&model->rng, 2))
        expect_len--;
    else if (right == -ESTALE)
        expect[expect_len - 1] ^= 1;
    assert_returns(rdmx_kv_swap(model->client.kv, model->client.worker, record->key,
                                record->key_len, expect, expect_len, model->buffer, len),
                   right);
    if (right == 0)
        keep_value(record, model->buffer, len);
}

static void update(struct model *model, struct record *record)
{
    size_t offset = rng_below(&model->rng, record->len + 1);
    size_t len = rng_below(&model->rng, record->len - offset + 2);
    int right = !record->value ? -ENOENT : offset + len > record->len ? -ERANGE : 0;

    rng_fill(&model->rng, model->buffer, len);
    assert_returns(rdmx_kv_update(model->client.kv, model->client.worker, record->key,
                                  record->key_len, offset, model->buffer, len),
                   right);
    if (right == 0)
        memcpy(record->value + offset, model->buffer, len);
}

static void erase(struct model *model, struct record *record)
{
    assert_returns(
        rdmx_kv_delete(model->client.kv, model->client.worker, record->key, record->key_len),
        record->value ? 0 : -ENOENT);
    keep_value(record, NULL, 0);
}

typedef void call_fn(struct model *model, struct record *record);

/* Visit each key twice with @drift, in a seeded order, and make any call after every other. */
static void wander(struct model *model, call_fn *drift)
{
    static call_fn *const calls[] = {get, get, get_many, scan, put, swap, update, update, erase};

    for (size_t i = 0; i < 2 * model->count; i++) {
        drift(model,
              i < model->count ? any_record(model) : &model->records[i * 7919 % model->count]);
        if (i % 2)
            calls[rng_below(&model->rng, COUNT_OF(calls))](model, any_record(model));
    }
    scan_from(model, model->records, SIZE_MAX);
}

static void grow_shrink_and_grow(struct model *model)
{
    wander(model, put);
    wander(model, erase);
    for (size_t i = 0; i < model->count; i++)
        erase(model, &model->records[i]);
    wander(model, put);
    for (size_t i = 0; i < model->count; i++)
        get(model, &model->records[i]);
}

static void every_answer_is_the_models(void **state)
{
    struct rig rig = {.opts.kind = kind_in(state), .node_bytes = 64 * NODE_BYTES};

    grow_shrink_and_grow(new_model(rig, by_device(6000, 200, 60)));
}

static void so_it_is_with_next_to_no_cache(void **state)
{
    struct rig rig = {
        .opts = {.kind = kind_in(state), .cache_bytes = 1, .flags = RDMX_KV_HOST_LOCKS},
        .node_bytes = 64 * NODE_BYTES};
    struct model *model = new_model(rig, by_device(2500, 60, 30));

    grow_shrink_and_grow(model);
    assert_in_range(kv_info(model->client).cached_bytes, 0, 100000);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        FOR_BOTH(every_answer_is_the_models),
        FOR_BOTH(so_it_is_with_next_to_no_cache),
    };

    return run_job_tests(tests, argc, argv);
}
