/* What is particular to the tree: its nodes' two copies, its cache and its scans. */
#include "rig.h"
#include "stores/btree_node.h"

enum {
    LINES = 4,
    IMAGE_BYTES = LINES * CACHE_LINE,
    KEYS = 500,
};

union remote {
    uint64_t word;
    unsigned char bytes[IMAGE_BYTES];
};

static const struct rdmx_gaddr place = {RDMX_HOST_START};

static struct node *node_in(union remote *memory)
{
    struct shape shape = shape_of(IMAGE_BYTES, sizeof(uint64_t));

    return image_node(&shape, (struct image *)memory, place);
}

/* The value that a reader would get from @memory, or ABSENT if it would read again. */
static uint64_t value_seen(union remote memory)
{
    struct node *node = node_in(&memory);
    uint64_t value;

    if (!node)
        return ABSENT;
    value = load_u64(node->entries + 8);
    for (size_t i = 0; i < node->count; i++)
        assert_int_equal(load_u64(node->entries + 16 * i + 8), value);
    return value;
}

static void fill(struct node *node, uint64_t value)
{
    struct shape shape = shape_of(IMAGE_BYTES, sizeof(uint64_t));

    node->count = 0;
    for (uint64_t key = 0; !node_is_full(&shape, node); key++)
        node_add(&shape, node, key, &value);
}

static union remote created(uint64_t value)
{
    struct shape shape = shape_of(IMAGE_BYTES, sizeof(uint64_t));
    union remote memory = {0};

    fill(image_first((struct image *)&memory), value);
    image_create(&shape, (struct image *)&memory, place);
    return memory;
}

/* What a writer of @value leaves, if it stops after @bytes of its copy or, past those, finishes. */
static union remote written(union remote memory, uint64_t value, size_t bytes)
{
    struct shape shape = shape_of(IMAGE_BYTES, sizeof(uint64_t));
    union remote local = memory;
    struct rdmx_gxfer writes[2];

    fill(node_in(&local), value);
    image_replace(&shape, (struct image *)&local, place, writes);
    for (int i = 0; i < (bytes > writes[0].len ? 2 : 1); i++)
        memcpy(memory.bytes + (writes[i].remote.raw - place.raw), writes[i].local,
               min_u64(writes[i].len, bytes));
    return memory;
}

static void a_write_cut_short_anywhere_changes_nothing(void **state)
{
    size_t copy_bytes = shape_of(IMAGE_BYTES, sizeof(uint64_t)).copy_bytes;
    union remote memory = created(1);

    (void)state;
    for (uint64_t value = 1; value < 4; value++) {
        for (size_t bytes = 0; bytes <= copy_bytes; bytes++)
            assert_int_equal(value_seen(written(memory, 9, bytes)), value);
        memory = written(memory, value + 1, SIZE_MAX);
    }
}

/* A reader gets each line from any of five moments, among them a dead writer's whole copy. */
static void any_mixture_of_lines_is_refused_or_is_what_its_word_named(void **state)
{
    size_t copy_bytes = shape_of(IMAGE_BYTES, sizeof(uint64_t)).copy_bytes;
    const uint64_t values[] = {1, 1, 2, 3, 4};
    union remote moments[5] = {created(1)};
    unsigned refused = 0;

    (void)state;
    moments[1] = written(moments[0], 9, copy_bytes);
    for (size_t i = 2; i < 5; i++)
        moments[i] = written(moments[i - 1], values[i], SIZE_MAX);
    for (unsigned choice = 0; choice < 5 * 5 * 5 * 5; choice++) {
        union remote seen;

        for (unsigned at = 0, rest = choice; at < IMAGE_BYTES; at += CACHE_LINE, rest /= 5)
            memcpy(seen.bytes + at, moments[rest % 5].bytes + at, CACHE_LINE);
        if (value_seen(seen) == ABSENT)
            refused++;
        else
            assert_int_equal(value_seen(seen), values[choice % 5]);
    }
    assert_in_range(refused, 1, 5 * 5 * 5 * 5 - 5);
}

static struct rdmx_ycsb_fiber *loaded(uint32_t record_bytes, const char *property)
{
    struct rig rig = {.recipe = {"btree", record_bytes, {property}, 0}};
    struct rdmx_ycsb_fiber *fiber = new_client(new_store(&rig));

    for (uint32_t i = 0; i < KEYS; i++)
        put_value(fiber, i * 7 % KEYS, i * 7 % KEYS + 1);
    take_waits(fiber);
    return fiber;
}

static void expect_scan(struct rdmx_ycsb_fiber *fiber, uint64_t from, size_t wanted, uint32_t first,
                        size_t count)
{
    struct scanned scanned[KEYS];

    assert_int_equal(scan_values(fiber, from, wanted, scanned), count);
    for (uint32_t i = 0; i < count; i++) {
        assert_int_equal(scanned[i].key, first + i);
        assert_int_equal(scanned[i].value, both_fields(first + i + 1));
    }
}

static void a_short_scan_is_one_batch_of_leaves_and_one_of_records(void **state)
{
    struct rdmx_ycsb_fiber *fiber = loaded(LONG_BYTES, NULL);

    (void)state;
    for (uint32_t key = 0; key < 60; key++) {
        expect_scan(fiber, key, MAX_SCAN / 2, key, MAX_SCAN / 2);
        assert_int_equal(take_waits(fiber), 2);
    }
}

static void scans_cross_emptied_leaves_and_stop_at_the_end(void **state)
{
    struct rdmx_ycsb_fiber *fiber = loaded(LONG_BYTES, TINY_NODES);

    (void)state;
    expect_scan(fiber, 0, KEYS, 0, KEYS);
    for (uint64_t key = 100; key < 200; key++)
        assert_ok(ops_of(fiber)->erase(fiber, key));
    expect_scan(fiber, 100, 3, 200, 3);
    expect_scan(fiber, KEYS - 2, 9, KEYS - 2, 2);
    expect_scan(fiber, UINT64_MAX, 9, 0, 0);
    expect_scan(fiber, 0, 0, 0, 0);
}

static void with_no_cache_each_level_is_read(void **state)
{
    struct rdmx_ycsb_fiber *fiber = loaded(SHORT_BYTES, "btree.cachebytes=0");

    (void)state;
    assert_int_equal(get_value(fiber, 77), both_fields(78));
    assert_in_range(take_waits(fiber), 2, 3);
    expect_scan(fiber, 0, KEYS, 0, KEYS);
}

static void a_stale_cache_costs_a_few_reads_once(void **state)
{
    struct rig rig = {.recipe = {"btree", SHORT_BYTES, {TINY_NODES}, 0}};
    struct rdmx_ycsb_fiber *writer = new_client(new_store(&rig));
    struct rdmx_ycsb_fiber *reader = new_client(join_store(&rig));

    (void)state;
    for (uint32_t key = 0; key < KEYS; key++) {
        put_value(writer, key, key + 1);
        if (key == 8)
            assert_int_equal(get_value(reader, key), both_fields(key + 1));
    }
    /* By the links it would be some 250 leaves. */
    take_waits(reader);
    assert_int_equal(get_value(reader, KEYS - 1), both_fields(KEYS));
    assert_in_range(take_waits(reader), 3, 8);
    assert_int_equal(get_value(reader, KEYS - 1), both_fields(KEYS));
    assert_int_equal(take_waits(reader), 1);
    expect_scan(reader, 0, KEYS, 0, KEYS);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_write_cut_short_anywhere_changes_nothing),
        JOB_TEST(any_mixture_of_lines_is_refused_or_is_what_its_word_named),
        JOB_TEST(a_short_scan_is_one_batch_of_leaves_and_one_of_records),
        JOB_TEST(scans_cross_emptied_leaves_and_stop_at_the_end),
        JOB_TEST(with_no_cache_each_level_is_read),
        JOB_TEST(a_stale_cache_costs_a_few_reads_once),
    };

    return run_job_tests(tests, argc, argv);
}
