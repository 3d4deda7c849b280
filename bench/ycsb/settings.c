/* SPDX-License-Identifier: Apache-2.0 */
#include "settings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdmx/rdmx_cluster.h>

#include "lines.h"
#include "random.h"

/* The readers below chain their steps with ||, and so return whether one failed. */

/* Fail if @value, that of @key, passes a @limit that the other properties in @source set. */
static bool exceeds(struct properties *props, const char *key, uint64_t value, uint64_t limit,
                    const char *source)
{
    return value > limit &&
           property_fail(props, key, "%" PRIu64 " is more than %s, which is %" PRIu64, value,
                         source, limit);
}

static bool read_class(struct properties *props)
{
    const char *name = property_text(props, "workload");
    const char *dot = name ? strrchr(name, '.') : NULL;

    /* These name things that a store here does not have. */
    property_text(props, "table");
    property_text(props, "fieldnameprefix");
    property_text(props, "readallfieldsbyname");
    return name && strcasecmp(dot ? dot + 1 : name, "CoreWorkload") != 0 &&
           strcasecmp(name, "core") != 0 &&
           property_fail(props, "workload",
                         "only site.ycsb.workloads.CoreWorkload, go-ycsb's core, is supported");
}

static bool read_traces(struct properties *props, struct settings *s)
{
    static const char *const kinds[] = {"number", "string", NULL};
    unsigned kind;

    s->load_trace = property_text(props, "trace.load");
    s->run_trace = property_text(props, "trace.run");
    if (property_choice(props, "keys", kinds, &s->keys.form))
        return true;
    kind = s->keys.form == FORM_STRING;
    if (property_choice(props, "trace.keys", kinds, &kind) ||
        property_bool(props, "dotransactions", &s->transactions))
        return true;
    s->string_traces = kind;
    if (!s->transactions)
        s->run_trace = NULL;
    return s->load_trace && !s->run_trace && s->transactions &&
           property_fail(props, "trace.load",
                         "generated operations would not find its keys; add --run-trace or -load");
}

static bool read_counts(struct properties *props, struct settings *s)
{
    if (property_u64(props, "recordcount", 0, MAX_COUNT, &s->record_count) ||
        property_u64(props, "operationcount", 0, INT64_MAX, &s->operation_count) ||
        property_real(props, "maxexecutiontime", 0, INT32_MAX, &s->seconds) ||
        property_real(props, "warmup", 0, INT32_MAX, &s->warmup) ||
        property_u64(props, "target", 0, NS_PER_S, &s->target) ||
        property_u64(props, "seed", 0, UINT64_MAX, &s->seed))
        return true;
    if (!s->transactions)
        s->warmup = 0;
    if (!s->record_count && !s->load_trace && !s->run_trace &&
        !(s->transactions && s->shares[OP_INSERT] == 1))
        return property_fail(props, "recordcount",
                             "there must be records to load; give a workload with -P FILE, or "
                             "-p recordcount=N");
    if (!s->operation_count && s->seconds == 0 && s->transactions && !s->run_trace)
        return property_fail(props, "operationcount",
                             "the run would never end; set it, or maxexecutiontime");
    if (property_u64(props, "insertstart", 0, MAX_COUNT, &s->insert_start))
        return true;
    s->insert_count = s->record_count - min_u64(s->insert_start, s->record_count);
    if (property_u64(props, "insertcount", 1, MAX_COUNT, &s->insert_count))
        return true;
    if (s->shares[OP_DELETE] > 0 && s->insert_count < job_threads(s))
        return property_fail(props, "deleteproportion",
                             "each thread deletes records of its own, so recordcount must be at "
                             "least the job's threads");
    return !s->load_trace &&
           (exceeds(props, "insertstart", s->insert_start, max_u64(s->record_count, 1) - 1,
                    "the last number below recordcount") ||
            exceeds(props, "insertcount", s->insert_count, s->record_count - s->insert_start,
                    "recordcount less insertstart"));
}

static bool read_mix(struct properties *props, struct settings *s)
{
    static const char *const keys[] = {
        [OP_READ] = "readproportion",           [OP_UPDATE] = "updateproportion",
        [OP_INSERT] = "insertproportion",       [OP_SCAN] = "scanproportion",
        [OP_RMW] = "readmodifywriteproportion", [OP_DELETE] = "deleteproportion",
    };
    double sum = 0;

    for (size_t op = 0; op < ARRAY_SIZE(keys); op++) {
        if (property_real(props, keys[op], 0, 1e9, &s->shares[op]))
            return true;
        sum += s->shares[op];
    }
    if (sum == 0)
        return property_fail(props, keys[OP_READ],
                             "every operation's proportion is zero; raise one");
    for (size_t op = 0; op < ARRAY_SIZE(keys); op++)
        s->shares[op] /= sum;
    if (s->run_trace || !s->transactions)
        s->shares[OP_DELETE] = 0;
    return false;
}

static bool read_keys(struct properties *props, struct key_settings *keys)
{
    static const char *const choices[] = {"uniform",    "zipfian",     "latest", "hotspot",
                                          "sequential", "exponential", NULL};
    static const char *const orders[] = {"hashed", "ordered", NULL};
    unsigned order = 0;

    if (property_choice(props, "insertorder", orders, &order) ||
        property_real(props, "zipfian.theta", 0, 3, &keys->theta))
        return true;
    /* Over the scrambled form's 10^10 ranks a lower theta is as good as uniform: no sweep wants it.
     */
    keys->scrambled = !property_text(props, "zipfian.theta");
    keys->ordered = order;
    return property_choice(props, "requestdistribution", choices, &keys->choice) ||
           property_u64(props, "zeropadding", 0, MAX_ZERO_PADDING, &keys->zero_padding) ||
           property_bool(props, "zipfian.scrambled", &keys->scrambled) ||
           property_real(props, "hotspotdatafraction", 0, 1, &keys->hot_data) ||
           property_real(props, "hotspotopnfraction", 0, 1, &keys->hot_operations) ||
           property_real(props, "exponential.percentile", 1, 99.9999,
                         &keys->exponential_percentile) ||
           property_real(props, "exponential.frac", 1e-9, 100, &keys->exponential_fraction);
}

static bool read_scans(struct properties *props, struct settings *s)
{
    static const char *const choices[] = {"uniform", "zipfian", NULL};
    struct lengths *scan = &s->scan;

    if (property_choice(props, "scanlengthdistribution", choices, &scan->choice))
        return true;
    /* Files that never scan often say 0. */
    if (s->shares[OP_SCAN] == 0)
        return property_u64(props, "maxscanlength", 0, INT64_MAX, &(uint64_t){0}) ||
               property_u64(props, "minscanlength", 0, INT64_MAX, &(uint64_t){0});
    return property_u64(props, "maxscanlength", 1, MAX_SCAN, &scan->max) ||
           property_u64(props, "minscanlength", 1, MAX_SCAN, &scan->min) ||
           exceeds(props, "minscanlength", scan->min, scan->max, "maxscanlength");
}

static int add_length_bucket(struct lines *lines, void *arg)
{
    struct record_settings *record = arg;
    char head[60] = "", *words[2];
    uint64_t bucket, weight;
    size_t count;

    memccpy(head, lines->text, '\0', sizeof(head) - 1);
    count = split_words(lines->text, words, 2);
    if (count == 0)
        return 0;
    if (!record->block_bytes) {
        if (count != 2 || strcmp(words[0], "BlockSize") != 0 ||
            !parse_u64(words[1], &record->block_bytes) || !record->block_bytes ||
            record->block_bytes > MAX_RECORD_BYTES)
            return lines_fail(lines,
                              "expected BlockSize and 1 to %d bytes, in digits alone, not \"%s\"",
                              MAX_RECORD_BYTES, head);
        return 0;
    }
    if (count != 2 || !parse_u64(words[0], &bucket) || !parse_u64(words[1], &weight) ||
        bucket != record->buckets || weight > MAX_COUNT)
        return lines_fail(lines,
                          "expected bucket number %zu and its weight, in digits alone, not \"%s\"",
                          record->buckets, head);
    if (bucket == MAX_LENGTH_BUCKETS)
        return lines_fail(lines, "more than the limit of %d buckets", MAX_LENGTH_BUCKETS);
    record->weights[record->buckets++] = weight + (bucket ? record->weights[bucket - 1] : 0);
    if (weight)
        record->field.max = record->buckets * record->block_bytes;
    return 0;
}

static bool read_length_histogram(struct properties *props, struct record_settings *record)
{
    const char *path = property_text(props, "fieldlengthhistogram");

    if (record->field.choice != LENGTH_HISTOGRAM)
        return false;
    if (!path && access(path = "hist.txt", F_OK) < 0)
        return property_fail(props, "fieldlengthhistogram",
                             "name the file of lengths, as there is no hist.txt here");
    record->field.max = 0;
    return properties_note_file(props, path) ||
           lines_read(path, LINE_BYTES, add_length_bucket, record) ||
           (!record->field.max && fail(-EINVAL, "%s: no field length has any weight", path));
}

static bool read_record(struct properties *props, struct record_settings *record)
{
    static const char *const choices[] = {"uniform", "zipfian", "constant", "histogram", NULL};
    struct lengths *field = &record->field;

    if (property_u64(props, "fieldcount", 0, MAX_FIELDS, &record->fields) ||
        property_u64(props, "fieldlength", 0, MAX_RECORD_BYTES, &field->max) ||
        property_u64(props, "minfieldlength", 0, MAX_RECORD_BYTES, &field->min) ||
        property_choice(props, "fieldlengthdistribution", choices, &field->choice) ||
        read_length_histogram(props, record))
        return true;
    if (field->choice == LENGTH_CONSTANT)
        field->min = field->max;
    if (field->choice == LENGTH_HISTOGRAM)
        field->min = record->block_bytes;
    if (exceeds(props, "minfieldlength", field->min, field->max, "fieldlength"))
        return true;
    if (record->fields * field->max > MAX_RECORD_BYTES)
        return property_fail(props, record->buckets ? "fieldlengthdistribution" : "fieldlength",
                             "%" PRIu64 " fields of %" PRIu64
                             " bytes pass the limit of %d bytes in a record",
                             record->fields, field->max, MAX_RECORD_BYTES);
    if (property_bool(props, "resizeonupdate", &record->resize))
        return true;
    if (record->resize && (field->min == field->max || !record->fields))
        return property_fail(props, "resizeonupdate",
                             "all records have one length; set fieldlengthdistribution, as to "
                             "uniform");
    return property_bool(props, "readallfields", &record->read_all) ||
           property_bool(props, "writeallfields", &record->write_all) ||
           property_bool(props, "dataintegrity", &record->verify);
}

static bool parse_cpus(const char *text, struct settings *s)
{
    char *end;

    do {
        unsigned long first = strtoul(text, &end, 10);
        unsigned long last = first;

        if (end != text && *end == '-') {
            text = end + 1;
            last = strtoul(text, &end, 10);
        }
        if (end == text || first > last || last >= MAX_CPUS ||
            last - first >= MAX_CPUS - s->cpu_count)
            return false;
        while (first <= last)
            s->cpus[s->cpu_count++] = (uint16_t)first++;
        text = end + 1;
    } while (*end == ',');
    return !*end;
}

static bool read_job_count(struct properties *props, const char *key, const char *variable,
                           uint64_t max, uint64_t *count)
{
    const char *text = getenv(variable);

    if (!property_text(props, key) && text && *text && properties_set(props, variable, key, text))
        return true;
    return property_u64(props, key, 1, max, count);
}

static bool read_job(struct properties *props, struct settings *s)
{
    const char *store = property_text(props, "store");
    const char *cpus = property_text(props, "cpus");
    double timeout_s = 60;

    s->store = store ? store : "hash";
    s->size = property_text(props, "memorysize");
    if (cpus && !parse_cpus(cpus, s))
        return property_fail(props, "cpus", "expected CPUs below %d, as in 0-3,8", MAX_CPUS);
    if (property_real(props, "operationtimeout", 0.001, 1e6, &timeout_s))
        return true;
    s->timeout_ns = (uint64_t)(timeout_s * NS_PER_S);
    if (read_job_count(props, "memorynodes", "RDMX_MEMORY_NODES", RDMX_MAX_NODES,
                       &s->memory_nodes) ||
        read_job_count(props, "computenodes", "RDMX_COMPUTE_NODES", RDMX_MAX_NODES,
                       &s->compute_nodes) ||
        read_job_count(props, "replicas", "RDMX_REPLICAS", RDMX_MAX_REPLICAS, &s->replicas))
        return true;
    if (s->replicas > s->memory_nodes)
        return property_fail(props, "replicas",
                             "each copy needs a memory node, and the job has %" PRIu64
                             "; raise --memory-nodes",
                             s->memory_nodes);
    return property_u64(props, "threadcount", 1, MAX_THREADS, &s->threads) ||
           property_u64(props, "depth", 1, MAX_DEPTH, &s->depth);
}

static const char *read_list(struct properties *props, const char *key)
{
    const char *list = property_text(props, key);

    return list && *list ? list : NULL;
}

static bool kills_every_compute_node(const struct settings *s)
{
    char event[32];

    for (uint64_t rank = 0; rank < s->compute_nodes; rank++) {
        snprintf(event, sizeof(event), "compute:%" PRIu64 "@", rank);
        if (!s->launch.kills || !strcasestr(s->launch.kills, event))
            return false;
    }
    return true;
}

static bool read_launch(struct properties *props, struct settings *s)
{
    s->launch.kills = read_list(props, "kill");
    s->launch.adds = read_list(props, "add");
    if (kills_every_compute_node(s))
        return property_fail(props, "kill",
                             "no compute node would be left to report; raise --compute-nodes");
    s->launch.done = getenv(LAUNCHED_VARIABLE);
    if (!s->launch.kills && !s->launch.adds)
        s->launch.joins = is_set("RDMX_MEMCACHED") || is_set("RDMX_ETCD");
    else if (!s->launch.done && is_set("RDMX_MEMCACHED"))
        return fail(-EINVAL, "--kill and --add act on a job that is launched here, and "
                             "RDMX_MEMCACHED says to join one; unset it, or leave them out");
    return property_bool(props, "keepgoing", &s->launch.keep_going);
}

static bool parse_percentiles(const char *text, struct report_settings *report)
{
    char *end;

    do {
        double percent = strtod(text, &end);

        if (end == text || !(percent >= 0 && percent <= 100) ||
            report->percentile_count == MAX_PERCENTILES)
            return false;
        report->percentiles[report->percentile_count++] = percent;
        end += strspn(end, " \t");
        text = end + 1;
    } while (*end == ',');
    return !*end;
}

void settings_read_outputs(struct properties *props, struct report_settings *report)
{
    report->paths[FORMAT_TEXT] = property_text(props, "exportfile");
    report->paths[FORMAT_JSON] = property_text(props, "report.json");
    report->paths[FORMAT_HTML] = property_text(props, "report.html");
    report->paths[FORMAT_CSV] = property_text(props, "report.csv");
    report->label = property_text(props, "label");
}

static bool read_report(struct properties *props, struct report_settings *report)
{
    static const char *const intervals[] = {"op", "intended", "both", NULL};
    const char *percentiles = property_text(props, "hdrhistogram.percentiles");
    const char *type = property_text(props, "measurementtype");
    const char *how = property_text(props, "measurement.interval");
    unsigned interval = 0;

    settings_read_outputs(props, report);
    if (type && strcmp(type, "hdrhistogram") != 0 &&
        properties_set(props, "", "measurementtype", "hdrhistogram") == 0) {
        warn("measurementtype is always hdrhistogram; --json gives the raw bins and "
             "throughput over time");
        property_text(props, "measurementtype");
    }
    if (!parse_percentiles(percentiles ? percentiles : "50,95,99", report))
        return property_fail(props, "hdrhistogram.percentiles",
                             "expected up to %d numbers from 0 to 100, as in 50,99,99.9",
                             MAX_PERCENTILES);
    /* For go-ycsb this is the seconds between lines of progress. */
    if (!(how && parse_u64(how, &(uint64_t){0})) &&
        property_choice(props, "measurement.interval", intervals, &interval))
        return true;
    report->intended = interval == 1;
    if (interval == 2 && properties_set(props, "", "measurement.interval", "op") == 0) {
        warn("measurement.interval=both is taken as op; run again with intended for "
             "the other latencies");
        property_text(props, "measurement.interval");
    }
    return property_bool(props, "status", &report->status);
}

int settings_read(struct properties *props, struct settings *s)
{
    *s = (struct settings){
        .seed = 1,
        .transactions = true,
        .shares = {[OP_READ] = 0.95, [OP_UPDATE] = 0.05},
        .keys = {.form = FORM_OF_TRACE,
                 .zero_padding = 1,
                 .theta = USUAL_THETA,
                 .hot_data = 0.2,
                 .hot_operations = 0.8,
                 .exponential_percentile = 95,
                 .exponential_fraction = 0.8571428571},
        .scan = {LENGTH_UNIFORM, 1, 1000},
        .record = {.fields = 10, .field = {LENGTH_CONSTANT, 1, 100}, .read_all = true},
        .memory_nodes = 1,
        .compute_nodes = 1,
        .replicas = 1,
        .threads = 1,
        .depth = 1,
    };
    if (read_class(props) || read_traces(props, s) || read_mix(props, s) ||
        read_keys(props, &s->keys) || read_scans(props, s) || read_record(props, &s->record) ||
        read_job(props, s) || read_launch(props, s) || read_report(props, &s->report) ||
        read_counts(props, s))
        return -EINVAL;
    return 0;
}

void settings_warn_unused(const struct properties *props)
{
    for (size_t i = 0; i < props->count; i++) {
        const struct property *item = &props->items[i];

        if (!item->used)
            notice("warning: %s: unknown property \"%.100s\" is ignored", item->origin, item->key);
    }
}
