/* SPDX-License-Identifier: Apache-2.0 */
/* Key names, the shapes of the distributions, and the values that records hold. */
#include "check.h"

#include <unistd.h>

#include "checker.h"
#include "sizing.h"

enum {
    RECORDS = 1000,
    DRAWS = 200000
};

#define ORDERED "-p", "recordcount=1000", "-p", "operationcount=1000", "-p", "insertorder=ordered"

/* The share of the draws that each ordered key gets. Drops @plan. */
static const double *shares_of(struct plan *plan)
{
    static double shares[RECORDS];
    struct workload *workload = workload_create(&plan->settings, 0);

    memset(shares, 0, sizeof(shares));
    for (int i = 0; i < DRAWS; i++) {
        uint64_t key = workload_next(workload).key;

        assert_true(key < RECORDS);
        shares[key] += 1.0 / DRAWS;
    }
    free(workload);
    plan_drop(plan);
    return shares;
}

static double sum(const double *shares, size_t first, size_t end)
{
    double total = 0;

    while (first < end)
        total += shares[first++];
    return total;
}

static void keys_have_ycsbs_names(void **state UNUSED)
{
    static const char *const names[] = {"user6284781860667377211", "user8517097267634966620",
                                        "user1820151046732198393"};
    struct plan *plan = PLAN("-load", "-p", "recordcount=10");
    const struct settings *s = &plan->settings;
    char name[KEY_NAME_BYTES];

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_string_equal(key_name(s, workload_key(s, i), name), names[i]);
    plan_drop(plan);
    plan = PLAN(ORDERED, "-p", "zeropadding=5", "-p", "insertstart=40", "-p", "insertcount=3");
    s = &plan->settings;
    assert_string_equal(key_name(s, workload_key(s, 2), name), "user00042");
    assert_string_equal(key_name(s, workload_key(s, 3), name), "user01000");
    plan_drop(plan);
}

static void zeta_matches_the_plain_sum(void **state UNUSED)
{
    static const double thetas[] = {0, 0.5, 0.99, 1, 1.5};

    assert_near(zeta(10000000000ULL, 0.99), 26.46902820178302, 1e-8);
    for (size_t i = 0; i < ARRAY_SIZE(thetas); i++) {
        double total = 0;
        struct zipf zipf;

        zipf_init(&zipf, 1, thetas[i]);
        for (int n = 1; n <= 5000; n++) {
            total += pow(n, -thetas[i]);
            zipf_resize(&zipf, n);
            assert_near(zipf.zeta, total, 1e-8);
        }
    }
}

static void zipf_ranks_follow_their_law_at_any_skew(void **state UNUSED)
{
    static const double thetas[] = {0, 0.6, 0.99, 1, 1.3};

    for (size_t i = 0; i < ARRAY_SIZE(thetas); i++) {
        double all = zeta(RECORDS, thetas[i]);
        const double *shares;
        char theta[32];

        snprintf(theta, sizeof(theta), "zipfian.theta=%g", thetas[i]);
        shares = shares_of(PLAN(ORDERED, "-p", "requestdistribution=zipfian", "-p", theta));
        assert_near(shares[0], 1 / all, 0.004);
        assert_near(shares[1], pow(2, -thetas[i]) / all, 0.004);
        /* Past the second rank, Gray's method is only an approximation. */
        assert_near(sum(shares, 0, 100), zeta(100, thetas[i]) / all, 0.02);
    }
}

static void the_quick_ways_give_ycsbs_numbers(void **state UNUSED)
{
    struct random random = random_stream(3, 0);
    struct zipf zipf;

    zipf_init(&zipf, 10000000001, 0.99);
    for (int i = 0; i < DRAWS; i++) {
        double u = random_unit(&(struct random){random.state});
        double share = pow(1 + (1 - 0.99) * (zipf.eta * (u - 1)), 1 / (1 - 0.99));
        uint64_t rank = zipf_next(&zipf, &random), number = random.state >> i % 64;
        uint64_t hash = 0xcbf29ce484222325ULL;

        if (u * zipf.zeta >= zipf.zeta2)
            assert_int_equal(rank, (uint64_t)(10000000001 * share));
        for (int shift = 0; shift < 64; shift += 8)
            hash = (hash ^ (number >> shift & 0xff)) * 1099511628211ULL;
        assert_int_equal(fnv_hash(number), hash >> 63 ? -hash : hash);
    }
}

static void scrambled_zipf_has_ycsbs_hot_keys(void **state UNUSED)
{
    const double *shares = shares_of(PLAN(ORDERED, "-p", "requestdistribution=zipfian"));

    /* Each also gets its thousandth of the long tail. */
    assert_near(shares[6284781860667377211 % 1001], 0.0378 + 0.0007, 0.002);
    assert_near(shares[8517097267634966620 % 1001], 0.0190 + 0.0007, 0.002);
}

#define TIMED                                                                                      \
    ORDERED, "-p", "maxexecutiontime=10", "-p", "updateproportion=0", "-p", "insertproportion=0.05"

/* A draw that misses shows in the generator's state, which takes one step for each number. */
static void a_count_that_is_never_reached_changes_no_key(void **state UNUSED)
{
    static const char *const counts[] = {"operationcount=0", "operationcount=2147483647",
                                         "operationcount=9223372036854775807"};
    uint64_t digests[ARRAY_SIZE(counts)] = {0};

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        struct plan *plan = PLAN(TIMED, "-p", "requestdistribution=zipfian", "-p", counts[i]);
        struct workload *workload = workload_create(&plan->settings, 0);
        double hottest = 0, inserted = 0;
        uint64_t steps = 0;

        for (int draw = 0; draw < DRAWS; draw++) {
            uint64_t before = workload->random.state;
            struct request request = workload_next(workload);

            for (; before != workload->random.state; before += GOLDEN)
                steps++;
            workload->inserted[0] = workload->inserts;
            hottest += request.key == 6284781860667377211 % 1001;
            inserted += request.op == OP_READ && request.key > RECORDS;
            digests[i] = mix(digests[i] + request.key);
        }
        assert_in_range(steps, DRAWS, 2 * DRAWS);
        assert_near(hottest / (0.95 * DRAWS), 0.0378 + 0.0005, 0.002);
        assert_true(inserted > 0.3 * DRAWS);
        assert_int_equal(digests[i], digests[0]);
        free(workload);
        plan_drop(plan);
    }
}

static uint64_t key_space_of(struct plan *plan)
{
    struct workload *workload = workload_create(&plan->settings, 0);
    uint64_t space = workload->key_space;

    free(workload);
    plan_drop(plan);
    return space;
}

static void a_count_that_is_reached_leaves_ycsbs_room(void **state UNUSED)
{
    assert_int_equal(key_space_of(PLAN(TIMED)), 1101);
    assert_int_equal(
        key_space_of(PLAN(TIMED, "-p", "operationcount=100000", "-p", "maxexecutiontime=0")),
        11001);
    assert_int_equal(
        key_space_of(PLAN(TIMED, "-p", "operationcount=100000", "-p", "maxexecutiontime=600")),
        11001);
}

#define ENDLESS TIMED, "-p", "operationcount=2147483647"

static void a_timed_run_expects_what_it_can_insert(void **state UNUSED)
{
    const struct rdmx_ctx_info nic = {.link = RDMX_LINK_LAYER_SHM + 1};
    struct plan *plan = PLAN(ENDLESS, "-target", "1000");
    const struct store *store = &plan->store;
    uint64_t bytes;

    assert_in_range(store->job.records, 1600, 1700);
    assert_int_equal(sizing_for_host(plan, NULL, true, &bytes), 0);
    assert_in_range(bytes, 1700 * 1000, 8 << 20);
    plan_drop(plan);

    plan = PLAN(ENDLESS);
    store = &plan->store;
    assert_in_range(store->job.records, 2000000, 3000000);
    assert_int_equal(sizing_for_job(plan, &nic, UINT64_MAX), 0);
    assert_in_range(store->job.records, 300000, 400000);
    assert_int_equal(sizing_for_job(plan, &nic, 64 << 20), 0);
    assert_in_range(store->needs.memory_bytes, 48 << 20, 64 << 20);
    plan_drop(plan);

    /* No host has what a week's inserts might take. */
    plan = PLAN(TIMED, "-p", "operationcount=0", "-p", "maxexecutiontime=604800");
    assert_int_equal(sizing_for_host(plan, NULL, true, &bytes), 0);
    assert_true(bytes < (uint64_t)sysconf(_SC_PHYS_PAGES) * getpagesize() / 5 * 3);
    plan_drop(plan);

    plan = PLAN(TIMED, "-load", "-p", "recordcount=1000000000000", "-target", "100");
    assert_int_equal(plan->store.job.records, 1001);
    plan_drop(plan);
}

static void the_other_distributions_have_their_shapes(void **state UNUSED)
{
    const double *shares = shares_of(PLAN(ORDERED));

    for (size_t key = 0; key < RECORDS; key++)
        assert_near(shares[key], 0.001, 0.0004);
    shares = shares_of(PLAN(ORDERED, "-p", "requestdistribution=sequential"));
    for (size_t key = 0; key < RECORDS; key++)
        assert_near(shares[key], 0.001, 1e-9);
    shares = shares_of(PLAN(ORDERED, "-p", "requestdistribution=latest", "-threads", "3"));
    assert_near(shares[999], 0.129, 0.004);
    assert_near(shares[998], 0.065, 0.004);
    shares = shares_of(PLAN(ORDERED, "-p", "requestdistribution=hotspot"));
    assert_near(sum(shares, 0, 200), 0.8, 0.005);
    shares = shares_of(
        PLAN(ORDERED, "-p", "requestdistribution=exponential", "-p", "exponential.frac=0.1"));
    assert_near(sum(shares, 900, 1000), 0.95, 0.005);
}

static void proportions_are_weights_and_scans_keep_their_range(void **state UNUSED)
{
    struct plan *plan =
        PLAN(ORDERED, "--dry-run", "-p", "readproportion=1", "-p", "updateproportion=0", "-p",
             "scanproportion=3", "-p", "minscanlength=5", "-p", "maxscanlength=14");
    struct workload *workload = workload_create(&plan->settings, 0);
    double lengths[15] = {0};

    for (int i = 0; i < DRAWS; i++) {
        struct request request = workload_next(workload);

        assert_int_equal(request.op, request.count ? OP_SCAN : OP_READ);
        assert_true(request.count < ARRAY_SIZE(lengths));
        lengths[request.count] += 1.0 / DRAWS;
    }
    assert_near(lengths[0], 0.25, 0.005);
    for (size_t count = 1; count < ARRAY_SIZE(lengths); count++)
        assert_near(lengths[count], count < 5 ? 0 : 0.075, 0.004);
    free(workload);
    plan_drop(plan);
}

/* Thread 1 of 3 knows of 50, 2 and 0 inserts by each, and has more of its own in flight. */
static void reads_choose_only_finished_inserts(void **state UNUSED)
{
    static const char *const choices[] = {"requestdistribution=latest",
                                          "requestdistribution=zipfian",
                                          "requestdistribution=exponential"};

    for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
        struct plan *plan =
            PLAN(ORDERED, "-threads", "3", "-p", "insertproportion=0.2", "-p", choices[i]);
        struct workload *workload = workload_create(&plan->settings, 1);
        uint64_t next_insert = RECORDS + 1;
        uint64_t seen[3] = {0};

        workload->inserted[0] = 50;
        workload->inserted[1] = 2;
        for (int draw = 0; draw < DRAWS / 10; draw++) {
            struct request request = workload_next(workload);
            uint64_t added = request.key - RECORDS;

            if (request.op == OP_INSERT) {
                assert_int_equal(request.key, next_insert);
                next_insert += 3;
            } else if (request.key >= RECORDS) {
                assert_true(added / 3 < workload->inserted[added % 3]);
                seen[added % 3]++;
            }
        }
        assert_true(seen[0] > 0 && seen[1] > 0);
        free(workload);
        plan_drop(plan);
    }
}

/* One thread of three, with the others as far along. */
static void deletes_take_the_oldest_and_leave_the_skew(void **state UNUSED)
{
    struct plan *plan =
        PLAN(ORDERED, "-threads", "3", "-p", "insertproportion=0.1", "-p", "deleteproportion=0.099",
             "-p", "requestdistribution=hotspot", "-p", "hotspotdatafraction=0.001");
    struct workload *w = workload_create(&plan->settings, 0);
    uint64_t deleted = 0, reads = 0, hot = 0;

    for (int draw = 0; draw < DRAWS / 4; draw++) {
        struct request request = workload_next(w);
        struct place place = workload_place(w, request.key);

        if (request.op == OP_DELETE) {
            /* Thread 0 has 334 of the loaded keys, and its inserts start at 1000. */
            assert_int_equal(request.key, 3 * deleted - (deleted >= 334 ? 2 : 0));
            deleted++;
        } else if (request.op != OP_INSERT) {
            assert_true(place.position >= deleted);
            hot += place.thread == 0 && place.position % 334 == 0;
            reads++;
        }
        w->inserted[0] = w->inserted[1] = w->inserted[2] = w->inserts;
        w->deleted[1] = w->deleted[2] = w->deleted[0];
    }
    assert_true(deleted > 3 * RECORDS && hot > reads / 2);
    free(w);
    plan_drop(plan);
}

static void a_miss_on_another_node_needs_a_delete_by_the_end(void **state UNUSED)
{
    struct plan *plan = PLAN(ORDERED, "--compute-nodes", "2", "-p", "deleteproportion=0.1");
    struct workload *workload = workload_create(&plan->settings, 0);
    static struct progress threads[2];
    static struct checker checker;
    struct board board = {.threads = threads, .count = 2};

    checker.settings = &plan->settings;
    checker.workload = workload;
    checker.board = &board;
    checker.missed = (uint64_t[2]){0};
    assert_false(checker_may_miss(&checker, (struct key){0}, 4));
    assert_true(checker_may_miss(&checker, (struct key){0}, 5));
    threads[1].deleted = 2;
    assert_int_equal(checker_unexplained(&checker), 1);
    threads[1].deleted = 3;
    assert_int_equal(checker_unexplained(&checker), 0);
    free(workload);
    plan_drop(plan);
}

static uint64_t digest(struct plan *plan, uint64_t thread)
{
    struct workload *workload = workload_create(&plan->settings, thread);
    uint64_t hash = 0;

    for (int i = 0; i < 100; i++)
        hash = mix(hash + workload_next(workload).key);
    free(workload);
    plan_drop(plan);
    return hash;
}

static void the_seed_and_the_thread_fix_the_operations(void **state UNUSED)
{
    uint64_t first = digest(PLAN(ORDERED, "-threads", "2", "-p", "seed=7"), 0);

    assert_int_equal(digest(PLAN(ORDERED, "-threads", "2", "-p", "seed=7"), 0), first);
    assert_int_not_equal(digest(PLAN(ORDERED, "-threads", "2", "-p", "seed=7"), 1), first);
    assert_int_not_equal(digest(PLAN(ORDERED, "-threads", "2", "-p", "seed=8"), 0), first);
}

static void field_lengths_vary_by_key_alone(void **state UNUSED)
{
    struct plan *plan =
        PLAN(ORDERED, "-p", "fieldlengthdistribution=uniform", "-p", "minfieldlength=51");
    uint32_t offsets[11];
    struct layout layout;
    double mean = 0;

    layout_init(&layout, &plan->settings, offsets);
    for (uint64_t key = 0; key < RECORDS; key++) {
        uint32_t total;

        layout_set(&layout, key);
        total = offsets[10];
        layout_set(&layout, key + 1);
        layout_set(&layout, key);
        assert_int_equal(offsets[10], total);
        assert_in_range(offsets[4] - offsets[3], 51, 100);
        mean += (double)total / RECORDS;
    }
    assert_near(mean, 755, 6);
    plan_drop(plan);
}

static void any_changed_bit_key_or_field_fails_the_check(void **state UNUSED)
{
    static const size_t lengths[] = {4, 8, 15, 16, 100};
    const uint64_t written = 3ULL << STAMP_COUNT_BITS | 9;
    unsigned char data[100];
    uint64_t stamp;

    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        size_t len = lengths[i];

        field_fill(data, len, 42, 1, STAMP_LOADED);
        assert_true(field_check(data, len, 42, 1, &stamp) && stamp_precedes(stamp, written));
        field_fill(data, len, 42, 1, written);
        assert_true(field_check(data, len, 42, 1, &stamp) && !stamp_precedes(stamp, written));
        assert_int_equal(stamp_precedes(stamp, written + 1), len >= 16);
        assert_false(stamp_precedes(stamp, written * 2)); /* another fiber's may have overlapped */
        assert_false(field_check(data, len, 43, 1, &stamp) ||
                     field_check(data, len, 42, 0, &stamp));
        for (size_t bit = 0; bit < 8 * len; bit++) {
            data[bit / 8] ^= 1 << bit % 8;
            assert_false(field_check(data, len, 42, 1, &stamp));
            data[bit / 8] ^= 1 << bit % 8;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_have_ycsbs_names),
        cmocka_unit_test(zeta_matches_the_plain_sum),
        cmocka_unit_test(zipf_ranks_follow_their_law_at_any_skew),
        cmocka_unit_test(the_quick_ways_give_ycsbs_numbers),
        cmocka_unit_test(scrambled_zipf_has_ycsbs_hot_keys),
        cmocka_unit_test(a_count_that_is_never_reached_changes_no_key),
        cmocka_unit_test(a_count_that_is_reached_leaves_ycsbs_room),
        cmocka_unit_test(a_timed_run_expects_what_it_can_insert),
        cmocka_unit_test(the_other_distributions_have_their_shapes),
        cmocka_unit_test(proportions_are_weights_and_scans_keep_their_range),
        cmocka_unit_test(reads_choose_only_finished_inserts),
        cmocka_unit_test(deletes_take_the_oldest_and_leave_the_skew),
        cmocka_unit_test(a_miss_on_another_node_needs_a_delete_by_the_end),
        cmocka_unit_test(the_seed_and_the_thread_fix_the_operations),
        cmocka_unit_test(field_lengths_vary_by_key_alone),
        cmocka_unit_test(any_changed_bit_key_or_field_fails_the_check),
    };

    return cmocka_run_group_tests_name("ycsb generators", tests, NULL, NULL);
}
