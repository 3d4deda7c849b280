/* SPDX-License-Identifier: Apache-2.0 */
/* Histograms, how they merge, and the reports made of them. */
#include "check.h"

#include <errno.h>

#include "report.h"

static struct results first, second, whole;

static int clear(void **state UNUSED)
{
    memset(&first, 0, sizeof(first));
    second = whole = first;
    return 0;
}

static void bins_keep_three_digits(void **state UNUSED)
{
    struct random random = random_stream(1, 0);

    for (int i = 0; i < 100000; i++) {
        uint64_t ns = random_next(&random) >> (64 - LATENCY_BITS + i % LATENCY_BITS);

        assert_in_range(histogram_bin_ns(histogram_bin(ns)), ns, ns + ns / 1000);
    }
    assert_int_equal(histogram_bin(UINT64_MAX), HISTOGRAM_BINS - 1);
}

static void percentiles_are_ranks(void **state UNUSED)
{
    struct histogram *histogram = &first.measures[OP_READ].ok;

    for (uint64_t ns = 1000; ns > 0; ns--)
        histogram_add(histogram, ns);
    for (int rank = 1; rank <= 1000; rank++)
        assert_int_equal(histogram_percentile(histogram, rank / 10.0), rank);
    assert_int_equal(histogram_percentile(histogram, 0), 1);
    assert_int_equal(histogram_percentile(histogram, 99.95), 1000);
}

/* One node is a hundred times slower, so no average of the two nodes' percentiles would do. */
static void nodes_merge_as_if_one_had_measured_all(void **state UNUSED)
{
    struct random random = random_stream(2, 0);
    struct packed_word *words;
    size_t count;

    for (int i = 0; i < 10000; i++) {
        struct results *both[] = {i % 10 ? &first : &second, &whole};
        uint64_t ns = (1000 + random_below(&random, 1000)) * (i % 10 ? 1 : 100);

        for (size_t side = 0; side < ARRAY_SIZE(both); side++) {
            measure_add(&both[side]->measures[i % 3], i % 7 ? STATUS_OK : STATUS_NOT_FOUND, ns);
            timeline_add(&both[side]->timeline, ns * i);
            both[side]->runtime_ns = max_u64(both[side]->runtime_ns, ns * i);
            both[side]->totals[TOTAL_OPERATIONS]++;
        }
    }
    count = results_pack(&second, NULL) + 5; /* padded, as for a node that has more */
    words = allocate(count, sizeof(*words));
    results_pack(&second, words);
    assert_int_equal(results_unpack(words, count, &second), 0);
    results_merge(&first, &second);
    assert_memory_equal(&first, &whole, sizeof(whole));
    assert_in_range(histogram_percentile(&first.measures[OP_READ].ok, 95), 100000, 200000);

    words[0].index = UINT64_MAX;
    assert_int_equal(results_unpack(words, count, &second), -EBADMSG);
    free(words);
}

static char *render(struct plan *plan, bool (*writer)(const struct report *report, FILE *out))
{
    struct report report = {
        .plan = plan,
        .phases = {&second, &first},
        .platform = {.devices = "dev0", .masked_atomics = 1 << RDMX_EMULATED},
    };
    char *text;
    size_t len;
    FILE *out = open_memstream(&text, &len);

    assert_true(writer(&report, out));
    fclose(out);
    plan_drop(plan);
    return text;
}

#define SIZED "-p", "recordcount=1", "-p", "operationcount=1"

static void lines_are_ycsbs(void **state UNUSED)
{
    char *text;

    for (uint64_t ns = 1; ns <= 1000; ns++)
        measure_add(&first.measures[OP_READ], STATUS_OK, ns);
    measure_add(&first.measures[OP_READ], STATUS_NOT_FOUND, 5000);
    first.runtime_ns = 2 * NS_PER_S;
    first.totals[TOTAL_OPERATIONS] = 1001;
    first.totals[TOTAL_ROUND_TRIPS] = 2002;
    text = render(PLAN(SIZED, "-p", "hdrhistogram.percentiles=1,12,22, 93,99,99.9"), report_text);
    assert_has(text, "[OVERALL], RunTime(ms), 2000\n"
                     "[OVERALL], Throughput(ops/sec), 500.500\n"
                     "[READ], Operations, 1000\n"
                     "[READ], AverageLatency(us), 0.500\n"
                     "[READ], MinLatency(us), 0.001\n"
                     "[READ], MaxLatency(us), 1.000\n"
                     "[READ], 1stPercentileLatency(us), 0.010\n"
                     "[READ], 12thPercentileLatency(us), 0.120\n"
                     "[READ], 22ndPercentileLatency(us), 0.220\n"
                     "[READ], 93rdPercentileLatency(us), 0.930\n"
                     "[READ], 99thPercentileLatency(us), 0.990\n"
                     "[READ], 99.9PercentileLatency(us), 0.999\n"
                     "[READ], Return=OK, 1000\n"
                     "[READ], Return=NOT_FOUND, 1\n"
                     "[READ-FAILED], Operations, 1\n"
                     "[READ-FAILED], AverageLatency(us), 5.000\n");
    assert_has(text, "[RDMA], MaskedAtomics, emulated\n");
    assert_has(text, "[RDMA], RoundTripsPerOp, 2.000\n");
    assert_null(strstr(text, "UPDATE"));
    free(text);
}

static void unlike_nodes_are_all_named(void **state UNUSED)
{
    struct platform all = {"mlx5_10", "mlx5", "rc", 1 << RDMX_NATIVE, 1 << RDMX_NATIVE, 0, 0};
    struct platform other = {"mlx5_1+mlx5_10", "verbs", "rc", 1 << RDMX_EMULATED,
                             all.on_chip,      1,       1};

    platform_merge(&all, &other);
    assert_string_equal(all.devices, "mlx5_10+mlx5_1");
    assert_string_equal(all.backends, "mlx5+verbs");
    assert_string_equal(all.transports, "rc");
    assert_string_equal(platform_support(all.masked_atomics), "mixed");
    assert_string_equal(platform_support(all.on_chip), "native");
    assert_true(all.simulated && all.unordered);
}

/* With nothing measured, too, which must not put a NaN in either. */
static void text_stays_text_in_json_and_html(void **state UNUSED)
{
    static const char label[] = "<b>\"'&\\\t\xc3\xa9\xe9\xed\xa0\x80";
    char *json = render(PLAN(SIZED, "-l", label), report_json);
    char *html = render(PLAN(SIZED, "-l", label), report_html);

    assert_has(json, "\"<b>\\\"'&\\\\\\t\xc3\xa9\xc3\xa9\xc3\xad\xc2\xa0\xc2\x80\"");
    assert_has(html, "<h1>&#60;b&#62;&#34;&#39;&#38;\\\t\xc3\xa9&#233;&#237;&#160;&#128;</h1>");
    assert_false(strstr(json, "nan") || strstr(html, "nan") || strstr(html, "inf"));
    free(json);
    free(html);
}

static void text_stays_text_in_csv(void **state UNUSED)
{
    static const char *const cells[][2] = {
        {"=1+1", "\n1,'=1+1,run,"},    {"-a,\"b\"\nc", "\n1,\"'-a,\"\"b\"\"\nc\",run,"},
        {"@x", "\n1,'@x,run,"},        {"-1.5", "\n1,-1.5,run,"},
        {"\xe9", "\n1,\xc3\xa9,run,"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cells); i++) {
        char *csv = render(PLAN(SIZED, "-l", cells[i][0]), report_csv);

        assert_has(csv, "repeat,label,phase,failure,OVERALL.RunTime(ms),");
        assert_has(csv, cells[i][1]);
        free(csv);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bins_keep_three_digits),
        cmocka_unit_test_setup(percentiles_are_ranks, clear),
        cmocka_unit_test_setup(nodes_merge_as_if_one_had_measured_all, clear),
        cmocka_unit_test_setup(lines_are_ycsbs, clear),
        cmocka_unit_test(unlike_nodes_are_all_named),
        cmocka_unit_test_setup(text_stays_text_in_json_and_html, clear),
        cmocka_unit_test_setup(text_stays_text_in_csv, clear),
    };

    return cmocka_run_group_tests_name("ycsb results", tests, NULL, NULL);
}
