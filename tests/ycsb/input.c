/* SPDX-License-Identifier: Apache-2.0 */
/* Property files, options and traces: what they mean, and what a bad one is told. */
#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

#include "grid.h"
#include "lines.h"

#define SIZED "-p", "recordcount=10", "-p", "operationcount=10"

/* A file that lasts as long as the test program. The name lasts for one more call. */
static const char *file_of(const char *bytes, size_t len)
{
    static char paths[2][32];
    static int turn;
    int fd = memfd_create("input", 0);

    assert_int_equal(write(fd, bytes, len), len);
    turn = !turn;
    snprintf(paths[turn], sizeof(paths[turn]), "/proc/self/fd/%d", fd);
    return paths[turn];
}

static const char *file(const char *text)
{
    return file_of(text, strlen(text));
}

static void assert_sets(const char *path, const char *key, const char *value)
{
    static struct properties props;

    assert_int_equal(properties_load(&props, path), 0);
    assert_int_equal(props.count, 1);
    assert_string_equal(props.items[0].key, key);
    assert_string_equal(props.items[0].value, value);
    properties_free(&props);
}

static void assert_refused(struct plan *plan, const char *message)
{
    assert_null(plan);
    assert_has(failure(), message);
}

static void every_spelling_of_a_setting_is_read(void **state UNUSED)
{
    static const char *const spellings[] = {
        "key=12",
        "key=12\r\n",
        "# a\rkey=12\r",
        "\xef\xbb\xbfkey=12\n",
        "key:12\n",
        "key=1\nKey=12\n",
        "key 12\n",
        " \t\fkey \t= \t12 \t\n",
        "key : 12\n",
        "key\xc2\xa0=\xc2\xa0\x31\x32\xc2\xa0\n",
        "key=1\\\n   2\n",
        "k\\\r\n ey=\\\r\n\t12\r\n",
        "key=12\\",
        "key=12\\\n\n",
        "# key=1 \\\nkey=12\n! key=3\n\n",
        "key=1\nkey=12\n",
        "\\u006bey=\\u0031\\2\n",
    };

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
        assert_sets(file(spellings[i]), "key", "12");
    assert_sets(file_of("\xff\xfek\0=\0\xe9\0\r\0\n\0", 12), "k", "\xc3\xa9");
    assert_sets(file_of("\xfe\xff\0k\0=\x20\xac", 8), "k", "\xe2\x82\xac");
}

static void escapes_and_separators_follow_java(void **state UNUSED)
{
    assert_sets(file("a\\ b\\=c\\:d=e=f:g # h\n"), "a b=c:d", "e=f:g # h");
    assert_sets(file("a==b\n"), "a", "=b");
    assert_sets(file("a=b\\tc\\\\\n"), "a", "b\tc\\");
    assert_sets(file("a=b\\\n#c\n"), "a", "b#c");
    assert_sets(file("alone\n"), "alone", "");
}

static void defaults_are_ycsbs(void **state UNUSED)
{
    struct plan *plan = PLAN(SIZED);
    const struct settings *s = &plan->settings;

    assert_near(s->shares[OP_READ], 0.95, 1e-12);
    assert_near(s->shares[OP_UPDATE], 0.05, 1e-12);
    assert_int_equal(s->keys.choice, KEYS_UNIFORM);
    assert_int_equal(plan->store.job.record_bytes, 1000);
    assert_int_equal(s->scan.max, 1000);
    assert_int_equal(s->threads, 1);
    assert_true(s->record.read_all && !s->record.write_all && !s->record.verify &&
                !s->keys.ordered);
    plan_drop(plan);
}

static void later_files_win_and_options_beat_them(void **state UNUSED)
{
    const char *first = file("recordcount=1\noperationcount=1\nfieldcount=1\nthreadcount=1\n");
    const char *second = file("recordcount=2\noperationcount=2\n");
    struct plan *plan = PLAN("-p", "recordcount=3", "--threads=4", "-P", first, "-P", second);

    assert_int_equal(plan->settings.record.fields, 1);
    assert_int_equal(plan->settings.operation_count, 2);
    assert_int_equal(plan->settings.record_count, 3);
    assert_int_equal(plan->settings.threads, 4);
    plan_drop(plan);
}

static void a_bad_value_names_its_file_line_and_key(void **state UNUSED)
{
    static const char *const settings[] = {
        "fieldcount=1025",
        "fieldcount=1,000",
        "fieldcount=-1",
        "fieldcount=10 # ten",
        "fieldcount=",
        "fieldlength=200000",
        "seed=18446744073709551616",
        "readproportion=0,5",
        "readproportion=nan",
        "readproportion=-0.1",
        "dataintegrity=yes",
        "requestdistribution=zipf",
        "insertorder=hash",
        "insertcount=11",
        "insertstart=10",
        "maxscanlength=many",
        "hdrhistogram.percentiles=50,,99",
        "hdrhistogram.percentiles=101",
        "workload=site.ycsb.workloads.TimeSeriesWorkload",
        "cpus=3-1",
        "cpus=0,",
        "store=nothing",
        "hash.cachebytes=lots",
        "warmup=-1",
        "maxexecutiontime=1s",
        "keys=text",
        "resizeonupdate=true",
    };

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        char text[256];
        const char *path;

        snprintf(text, sizeof(text), "# one\r\nlabel=two\\\r\nthree\r\n%s\r\n", settings[i]);
        path = file(text);
        snprintf(text, sizeof(text), "%s:4: %s: ", path, settings[i]);
        assert_refused(PLAN(SIZED, "-P", path), text);
    }
}

static void bad_usage_says_what_to_do(void **state UNUSED)
{
    assert_refused(PLAN("-s"), "give a workload with -P FILE");
    assert_refused(PLAN("-p", "recordcount=1"), "the run would never end");
    assert_refused(PLAN(SIZED, "--depth", "0"), "--depth: depth=0: expected a whole number from 1");
    assert_refused(PLAN(SIZED, "-threads"), "-threads needs N");
    assert_refused(PLAN(SIZED, "-p", "depth"), "expected key=value");
    assert_refused(PLAN(SIZED, "run"), "unknown argument \"run\"");
    assert_refused(PLAN("-P", "/nonexistent"), "cannot open /nonexistent: No such file");
    assert_refused(PLAN("-P", "/"), "cannot read /: Is a directory");
    assert_refused(PLAN(SIZED, "-p", "readproportion=0", "-p", "updateproportion=0"), "is zero");
    assert_refused(PLAN(SIZED, "-p", "scanproportion=1"), "needs an ordered store");
    assert_refused(PLAN(SIZED, "--store", "/nonexistent.so"), "cannot open shared object");
    assert_refused(PLAN("-P", file("\nlabel=C:\\users\n")), ":2: label: \\u needs four");
    assert_refused(PLAN("-P", file("seed=1 # one\n")), "a comment needs a line of its own");
    assert_refused(PLAN("-P", file("seed='1'\n")), "leave the quotes out");
    assert_refused(PLAN("-P", file_of("a\0b", 3)), ":1: a NUL byte");
    assert_refused(PLAN("-P", file_of("\xff\xfek\0=", 5)), "ends within a UTF-16 character");
    assert_refused(PLAN(SIZED, "-p", "insertstart=4", "-p", "insertcount=7"),
                   "7 is more than recordcount less insertstart, which is 6");
    assert_refused(PLAN(SIZED, "-p", "scanproportion=1", "-p", "minscanlength=1001"),
                   "1001 is more than maxscanlength");
    assert_refused(PLAN(SIZED, "--compute-nodes=2", "--kill=compute:1@2", "--kill=compute:0@1"),
                   "no compute node would be left");
    assert_refused(PLAN("--run-trace", file("READ t user1 READ t user2 [ ]\n")), ":1: expected");
    assert_refused(PLAN(SIZED, "-p", "hash.lockmemory=nic"), "expected onchip or host");
}

static void a_compressed_file_is_told_its_format(void **state UNUSED)
{
    static const char *const files[][2] = {
        {"\x1f\x8b\x08", "gzip"},       {"BZh91AY&SY\n", "bzip2"},   {"\xfd\x37zXZ", "xz"},
        {"\x28\xb5\x2f\xfd\n", "zstd"}, {"\x04\x22\x4d\x18", "lz4"}, {"PK\x03\x04\n", "zip"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        const char *path = file_of(files[i][0], strlen(files[i][0]) + 1);
        char message[64];

        snprintf(message, sizeof(message), "is compressed with %s; unpack it", files[i][1]);
        assert_refused(PLAN(SIZED, "-P", path), message);
        assert_refused(PLAN("-load", "--load-trace", path), message);
    }
}

static void other_clients_files_are_read(void **state UNUSED)
{
    static const char *const settings[] = {
        "workload=core",
        "workload=com.yahoo.ycsb.workloads.CoreWorkload",
        "fieldcount=0",
        "fieldlength=0",
        "measurement.interval=10",
        "maxscanlength=0",
    };

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        struct plan *plan = PLAN(SIZED, "-P", file(settings[i]));

        assert_non_null(plan);
        assert_int_equal(plan->store.job.record_bytes, settings[i][0] == 'f' ? 0 : 1000);
        plan_drop(plan);
    }
}

static void sizes_are_limited(void **state UNUSED)
{
    size_t len = PROPERTY_FILE_BYTES + 2;
    char *text = allocate(len, 1);

    memset(text, 'k', LINE_BYTES);
    assert_sets(file(text), text, "");
    text[LINE_BYTES] = 'k';
    assert_refused(PLAN("-P", file(text)), ":1: the line is longer than the limit of 65536");
    text[100] = '\\';
    text[101] = '\n';
    memset(text + LINE_BYTES, 'k', 3);
    assert_refused(PLAN("-P", file(text)), ":2: the continued line is longer");
    memset(text, '\n', len);
    assert_refused(PLAN("-P", file_of(text, len)), "larger than the limit of 1048576");
    for (int i = 0, at = 0; i <= MAX_PROPERTIES; i++)
        at += sprintf(text + at, "key%d=\n", i);
    assert_refused(PLAN("-P", file(text)), ":1025: more than the limit of 1024 properties");
    free(text);
}

static void cpu_lists_expand(void **state UNUSED)
{
    static const uint16_t expected[] = {4, 5, 6, 0, 9};
    struct plan *plan = PLAN(SIZED, "--cpus", "4-6,0,9");

    assert_int_equal(plan->settings.cpu_count, ARRAY_SIZE(expected));
    assert_memory_equal(plan->settings.cpus, expected, sizeof(expected));
    plan_drop(plan);
}

static void a_thread_gets_its_slice_of_a_trace(void **state UNUSED)
{
    const char *path = file("READ 1\r\nUPDATE 2\n\nINSERT 3\nSCAN 18446744073709551615 7\n"
                            "DELETE\tuser5 ");
    struct plan *plan = PLAN("--run-trace", path, "-threads", "2", "--dry-run");
    struct workload *workload = workload_create(&plan->settings, 1);
    const struct request expected[] = {{UINT64_MAX, OP_SCAN, 7}, {5, OP_DELETE, 0}};
    struct source source;

    assert_int_equal(plan->store.job.records, 1);
    assert_int_equal(plan->store.job.scan_records, 7);
    assert_int_equal(plan_keep_traces(plan, 1, 1), 0);
    source_init(&source, plan, PHASE_RUN, workload);
    assert_int_equal(source.share, ARRAY_SIZE(expected));
    for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
        struct request request = source_next(&source);

        assert_memory_equal(&request, &expected[i], sizeof(request));
    }
    free(workload);
    plan_drop(plan);
}

static void every_spelling_of_a_trace_is_read(void **state UNUSED)
{
    static const char *const spellings[] = {
        "# operation, key, count\n scan\t12  7\n",
        "SCAN,12,7\r\n,,\r\n",
        "SCAN; 12; 7;\n",
        "\"SCAN\",\"12\",\"7\"\n",
        "SCAN usertable user12 7\n",
        "SCAN usertable user12 7 < all fields >\n",
        "SCAN usertable user12 7 [ <all fields>]\n",
        "SCAN t 12 7\n",
        "SCAN my old table user12 7 [ <all fields>]\n",
        "SCAN db[0] user12 7 [ a user3 4 [ ]\n",
        "SCAN t=1 user12 7 [ ]\n",
        "SCAN 2024 user12 7\n",
        "SCAN 2024 12 7 [ ]\n",
        "SCAN  my_table\tuser12   7[field0 field1]\n",
        "SCAN user12 7 [field0=a,b;c ]\n",
        "SCAN usertable user12 7 field0=x\n",
        "SCAN , 12 , 7\n",
        "SCAN\xc2\xa0user12\xc2\xa0\x37\n",
        "\"SCAN\",\"t\",\"user12\",\"7\",\"[ a b ]\"\n",
        ("/usr/bin/java  -classpath /y/conf:/y/lib/core.jar site.ycsb.Client -t -db basic\n"
         "Command line: -t\nYCSB Client 0.17.0\n\nLoading workload...\nStarting test.\n"
         "Data integrity is enabled.\n"
         "***************** properties *****************\n\"table\"=\"a b\"\n"
         "**********************************************\n"
         "2020-01-01 10:00:00:000 0 sec: 0 operations; est completion in 0 second \n"
         "SCAN usertable user12 7 [ <all fields>]\n"
         "[OVERALL], RunTime(ms), 5\n[TOTAL_GC_TIME_%_G1_Young_Generation], Time(%), 0.0\n"
         "[SCAN], Return=OK, 1\n"),
        ("Using request distribution 'uniform' a keyrange of [0 9]\n"
         "SCAN usertable user12 7 [ <all fields> ]\nRun finished, takes 1ms\n"
         "SCAN   - Takes(s): 0.0, Count: 1, OPS: 9.9\nTOTAL  - Takes(s): 0.0, Count: 1\n"),
    };

    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        struct plan *plan = PLAN("--run-trace", file(spellings[i]), "--dry-run");
        struct workload *workload;
        struct request request;
        struct source source;

        assert_non_null(plan);
        assert_int_equal(plan_keep_traces(plan, 0, 1), 0);
        workload = workload_create(&plan->settings, 0);
        source_init(&source, plan, PHASE_RUN, workload);
        assert_int_equal(source.share, 1);
        request = source_next(&source);
        assert_memory_equal(&request, (&(struct request){12, OP_SCAN, 7}), sizeof(request));
        free(workload);
        plan_drop(plan);
    }
}

static uint64_t digest_of(const char *text)
{
    struct trace trace = {.path = file(text), .string_keys = true};

    assert_int_equal(trace_survey(&trace), 0);
    return trace.digest;
}

static void a_string_key_is_found_among_table_and_fields(void **state UNUSED)
{
    size_t len = MAX_RECORD_BYTES;
    char *whole_record = allocate(len + 1, 1);
    uint64_t expected = digest_of("INSERT a[1]=b\n");

    assert_int_equal(digest_of("INSERT usertable a[1]=b\n"), expected);
    assert_int_equal(digest_of("INSERT a[1]=b [f=x y]\n"), expected);
    snprintf(whole_record, len + 1, "INSERT mail a[1]=b [ f=%0*d ]", (int)len - 32, 0);
    assert_int_equal(digest_of(whole_record), expected);
    assert_int_not_equal(digest_of("INSERT a[1]=c\n"), expected);
    free(whole_record);
}

static void a_long_string_is_hashed_unless_strings_were_asked_for(void **state UNUSED)
{
    char line[MAX_KEY_BYTES + 16];
    struct plan *plan;

    for (int len = MAX_KEY_BYTES; len <= MAX_KEY_BYTES + 1; len++) {
        snprintf(line, sizeof(line), "INSERT %0*d\n", len, 0);
        plan = PLAN("-load", "--load-trace", file(line), "-p", "trace.keys=string");
        assert_int_equal(plan->store.job.key_bytes, len == MAX_KEY_BYTES ? len : 0);
        plan_drop(plan);
    }
    assert_refused(PLAN("-load", "--load-trace", file(line), "-p", "keys=string"),
                   "a key of 1025 bytes, and the limit is 1024");
}

/* The runs of a sweep in their order, with a bar before each load; or else its failure. */
#define RUNS(...) runs_of((const char *[]){"rdmx-ycsb", SIZED, __VA_ARGS__, NULL})

static const char *runs_of(const char **argv)
{
    static struct properties props;
    static char text[FAILURE_BYTES];
    struct grid grid = {0};
    size_t len = 0;

    failure_clear();
    if (arguments_parse((char **)argv, &props) == 0 && grid_read(&grid, &props) == 0 &&
        grid_schedule(&grid) == 0) {
        for (const struct run *run = grid.runs; run < grid.runs + grid.run_count; run++) {
            text[len++] = run->loads ? '|' : ' ';
            for (size_t i = 0; i < grid.count; i++)
                len += (size_t)sprintf(text + len, "%s", grid_value(&grid.swept[i], run->point));
        }
    }
    grid_free(&grid);
    properties_free(&props);
    return len ? text : failure();
}

static void a_sweep_loads_only_when_it_must(void **state UNUSED)
{
    assert_string_equal(RUNS("--sweep", "depth=1, 2", "--sweep=Store=hash,btree", "--repeat", "2"),
                        "|1hash 2hash 1hash 2hash|1btree 2btree 1btree 2btree");
    assert_string_equal(RUNS("--sweep", "insertproportion=0,1", "--sweep", "threadcount=3,4"),
                        "|03 04|13|14");
    assert_string_equal(RUNS("--sweep", "deleteproportion=1", "--repeat", "2"), "|1|1");
    assert_string_equal(RUNS("--sweep", "computenodes=1,2"), "|1|2");
    assert_string_equal(RUNS("-P", file("sweep.cpus = 0\\\\,1,1")), "|0,1 1");
    assert_string_equal(RUNS("--sweep", "zipfian.theta=0,1"), "|0 1");
    assert_string_equal(
        RUNS("--sweep", "zipfian.theta=0,1", "-p", "fieldlengthdistribution=zipfian"), "|0|1");
}

static void a_bad_sweep_says_why(void **state UNUSED)
{
    assert_has(RUNS("--sweep", "depth"), "expected a key and its values");
    assert_has(RUNS("--sweep", "depth=1,,2"), "a value is empty");
    assert_has(RUNS("--sweep", "depth=1,1"), "1 is there twice");
    assert_has(RUNS("--sweep", "depth=1,0"), "--sweep: depth=0: expected a whole number");
    assert_has(RUNS("--sweep", "dpeth=1,2"), "sweep.dpeth=1,2: neither the driver nor");
    assert_has(RUNS("--sweep", "report.csv=a,b"), "cannot be swept");
    assert_has(RUNS("--sweep", "file=/nonexistent"), "cannot open /nonexistent");
    assert_has(RUNS("--sweep", "depth=1,2", "--repeat", "5001"), "at most 10000 runs");
    assert_has(RUNS("--repeat", "0"), "repeat=0: expected a whole number from 1");
}

static void a_bad_trace_names_its_line(void **state UNUSED)
{
    assert_refused(PLAN("--run-trace", file("READ 1\nFETCH 2\n")), ":2: expected INSERT, READ");
    assert_refused(PLAN("--run-trace", file("SCAN 1\n")), ":1: expected INSERT, READ");
    assert_refused(PLAN("--run-trace", file("SCAN 1,234\n")), "not \"SCAN 1,234\"");
    assert_refused(PLAN("--run-trace", file("UPDATE 1 2\n")), "not \"UPDATE 1 2\"");
    assert_refused(PLAN("--run-trace", file("UPDATE a x\nUPDATE b y\n"), "-p", "trace.keys=string"),
                   ":1: expected INSERT");
    assert_refused(PLAN("--run-trace", file("****\nEAD usertable user1 [ ]\n")), ":2: expected");
    assert_refused(PLAN("--run-trace", file("READ 1.2E+18\n")), "may have rounded it");
    assert_refused(PLAN("--run-trace", file("INSERT ada 1\nINSERT bob 2\n")), ":2: expected");
    assert_refused(PLAN("--run-trace", file("READ 1\nINSERT 1\n")), "add --load-trace");
    assert_refused(PLAN("-load", "--run-trace", file("INSERT 1\n")), "must be records to load");
    assert_refused(PLAN("--run-trace", file("SCAN 1 0\n")), ":1: the scan's count \"0\"");
    assert_refused(PLAN("--run-trace", file("READ a@example.org\n")), "keys=string");
    assert_refused(PLAN("--run-trace", file("READ New York\n"), "-p", "keys=string"), "no blank");
    assert_refused(PLAN("--run-trace", file("READ 18446744073709551616\n")), "not a 64-bit");
    assert_refused(
        PLAN("--run-trace", file("SCAN a 1\n"), "-p", "trace.keys=string", "-p", "keys=number"),
        "hashed");
    assert_refused(PLAN("--run-trace", file("\n")), "holds no operations");
    assert_refused(PLAN("--run-trace", "/nonexistent"),
                   "cannot open /nonexistent or /nonexistent0");
    assert_refused(PLAN("--run-trace", "/dev/null"), "must be a regular file");
    assert_refused(PLAN("-load", "--load-trace", file("READ 1\n")), "holds only INSERT");
    assert_refused(PLAN("--load-trace", file("INSERT 1\n")), "add --run-trace or -load");
}

static void field_lengths_can_come_from_a_histogram(void **state UNUSED)
{
    char setting[64];
    struct plan *plan;

    snprintf(setting, sizeof(setting), "fieldlengthhistogram=%s",
             file("# lengths\nBlockSize\t8\n0\t1\n1,0\n2;3\n3\t0\n"));
    plan = PLAN(SIZED, "-p", "fieldlengthdistribution=histogram", "-p", setting);
    assert_int_equal(plan->store.job.record_bytes, 10 * 24);
    plan_drop(plan);
    snprintf(setting, sizeof(setting), "fieldlengthhistogram=%s", file("BlockSize\t8\n1 1\n"));
    assert_refused(PLAN(SIZED, "-p", "fieldlengthdistribution=histogram", "-p", setting),
                   ":2: expected bucket number 0 and its weight, in digits alone, not \"1 1\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_setting_is_read),
        cmocka_unit_test(escapes_and_separators_follow_java),
        cmocka_unit_test(defaults_are_ycsbs),
        cmocka_unit_test(later_files_win_and_options_beat_them),
        cmocka_unit_test(a_bad_value_names_its_file_line_and_key),
        cmocka_unit_test(bad_usage_says_what_to_do),
        cmocka_unit_test(a_compressed_file_is_told_its_format),
        cmocka_unit_test(other_clients_files_are_read),
        cmocka_unit_test(sizes_are_limited),
        cmocka_unit_test(cpu_lists_expand),
        cmocka_unit_test(a_thread_gets_its_slice_of_a_trace),
        cmocka_unit_test(every_spelling_of_a_trace_is_read),
        cmocka_unit_test(a_string_key_is_found_among_table_and_fields),
        cmocka_unit_test(a_long_string_is_hashed_unless_strings_were_asked_for),
        cmocka_unit_test(a_sweep_loads_only_when_it_must),
        cmocka_unit_test(a_bad_sweep_says_why),
        cmocka_unit_test(a_bad_trace_names_its_line),
        cmocka_unit_test(field_lengths_can_come_from_a_histogram),
    };

    return cmocka_run_group_tests_name("ycsb input", tests, NULL, NULL);
}
