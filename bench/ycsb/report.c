/* SPDX-License-Identifier: Apache-2.0 */
#include "report.h"

#include <inttypes.h>
#include <math.h>

struct lister {
    void (*emit)(const struct metric *metric, void *arg);
    void *arg;
    char section[NAME_BYTES];
    bool first;
};

static void section(struct lister *lister, const char *name, const char *suffix)
{
    snprintf(lister->section, sizeof(lister->section), "%s%s", name, suffix);
    lister->first = true;
}

static void put(struct lister *lister, const char *name, const char *value, bool number)
{
    struct metric metric = {lister->section, name, value, lister->first, number};

    lister->emit(&metric, lister->arg);
    lister->first = false;
}

static void put_count(struct lister *lister, const char *name, uint64_t count)
{
    char value[NAME_BYTES];

    snprintf(value, sizeof(value), "%" PRIu64, count);
    put(lister, name, value, true);
}

static void put_ratio(struct lister *lister, const char *name, double amount, uint64_t per)
{
    char value[NAME_BYTES];

    snprintf(value, sizeof(value), "%.3f", per ? amount / (double)per : 0);
    put(lister, name, value, true);
}

const char *percentile_name(double percent, char name[NAME_BYTES])
{
    static const char *const endings[] = {"th", "st", "nd", "rd"};
    int whole = (int)percent;

    if (percent != floor(percent))
        snprintf(name, NAME_BYTES, "%.12g", percent);
    else
        snprintf(name, NAME_BYTES, "%d%s", whole,
                 endings[whole % 10 > 3 || whole / 10 == 1 ? 0 : whole % 10]);
    return name;
}

static void put_latencies(struct lister *lister, const struct histogram *histogram,
                          const struct report_settings *settings)
{
    put_count(lister, "Operations", histogram->count);
    put_ratio(lister, "AverageLatency(us)", (double)histogram->sum_ns,
              histogram->count * NS_PER_US);
    put_ratio(lister, "MinLatency(us)", (double)histogram->min_ns, NS_PER_US);
    put_ratio(lister, "MaxLatency(us)", (double)histogram->max_ns, NS_PER_US);
    for (size_t i = 0; i < settings->percentile_count; i++) {
        double percent = settings->percentiles[i];
        char ordinal[NAME_BYTES];
        char name[2 * NAME_BYTES];

        snprintf(name, sizeof(name), "%sPercentileLatency(us)", percentile_name(percent, ordinal));
        put_ratio(lister, name, (double)histogram_percentile(histogram, percent), NS_PER_US);
    }
}

static void put_measure(struct lister *lister, const struct results *results, enum op op,
                        const struct report_settings *settings)
{
    static const char *const returns[STATUS_KINDS] = {"Return=OK", "Return=NOT_FOUND",
                                                      "Return=ERROR", "Return=UNEXPECTED_STATE"};
    const struct measure *measure = &results->measures[op];
    uint64_t count = measure->ok.count + measure->failed.count;

    if (count == 0)
        return;
    section(lister, op_name(op), "");
    put_latencies(lister, &measure->ok, settings);
    for (size_t status = 0; status < STATUS_KINDS && op != OP_RMW; status++) {
        if (measure->statuses[status])
            put_count(lister, returns[status], measure->statuses[status]);
    }
    if (measure->waits)
        put_ratio(lister, "WaitsPerOp", (double)measure->waits, count);
    if (op == OP_SCAN)
        put_ratio(lister, "RecordsPerOp", (double)results->totals[TOTAL_SCANNED], count);
    if (measure->failed.count) {
        section(lister, op_name(op), "-FAILED");
        put_latencies(lister, &measure->failed, settings);
    }
}

/* One latency for the whole mix. The halves of a read-modify-write count, and it does not. */
static void put_total(struct lister *lister, const struct results *results)
{
    static const struct report_settings usual = {.percentile_count = 3,
                                                 .percentiles = {50, 99, 99.9}};
    static struct histogram all;

    all = (struct histogram){0};
    for (enum op op = OP_READ; op < OP_VERIFY; op++) {
        if (op != OP_RMW)
            histogram_merge(&all, &results->measures[op].ok);
    }
    section(lister, "TOTAL", "");
    put_latencies(lister, &all, &usual);
}

static uint64_t inserts(const struct results *results)
{
    return results->measures[OP_INSERT].statuses[STATUS_OK];
}

/* What was really inserted: time or a failure may end a load, and lengths may vary. */
static void put_records(struct lister *lister, const struct report *report, enum phase last)
{
    uint64_t loaded = inserts(report->phases[PHASE_LOAD]);
    uint64_t count = 0;
    uint64_t bytes = 0;

    for (enum phase phase = PHASE_LOAD; phase <= last; phase++) {
        count += inserts(report->phases[phase]);
        bytes += report->phases[phase]->totals[TOTAL_INSERTED_BYTES];
    }
    put_count(lister, "Records",
              report->distinct_keys ? min_u64(report->distinct_keys, loaded) : loaded);
    if (count && bytes % count == 0)
        put_count(lister, "RecordBytes", bytes / count);
    else
        put_ratio(lister, "RecordBytes", (double)bytes, count);
}

static void put_job(struct lister *lister, const struct report *report, enum phase phase)
{
    const struct plan *plan = report->plan;
    const struct rdmx_ycsb_job *job = &plan->store.job;

    section(lister, "JOB", "");
    put(lister, "Store", plan->store.ops.name, false);
    put_count(lister, "MemoryNodes", job->memory_nodes);
    put_count(lister, "ComputeNodes", job->compute_nodes);
    put_count(lister, "Replicas", plan->settings.replicas);
    put_count(lister, "ThreadsPerNode", job->threads);
    put_count(lister, "Depth", job->depth);
    if (plan_has_strings(plan) || plan->traces[phase].longest_key)
        put(lister, "Keys", plan_has_strings(plan) ? "string" : "hashed", false);
    if (report->phases[phase])
        put_records(lister, report, phase);
    if (plan->traces[phase].slices)
        put_count(lister, "TraceSlices", plan->traces[phase].slices);
    if (report->partial && report->partial == report->phases[phase])
        put_count(lister, "OnlyComputeNode", job->rank);
    if (report->failure)
        put(lister, "Outcome", "failed", false);
}

static void put_replicas(struct lister *lister, const struct report *report, enum phase phase,
                         bool last)
{
    const struct events *events = &report->events;
    char name[NAME_BYTES];

    section(lister, "REPLICAS", "");
    put_count(lister, "Settled", report->phases[phase]->totals[TOTAL_SETTLED]);
    for (uint32_t group = 0; last && group < events->groups; group++) {
        snprintf(name, sizeof(name), "Group%uCopies", group);
        put_count(lister, name, events->copies[group]);
    }
}

static void put_events(struct lister *lister, const struct report *report, enum phase phase)
{
    const struct events *events = &report->events;
    char name[NAME_BYTES];

    section(lister, "EVENTS", "");
    for (const struct event *event = events->list; event < events->list + events->count; event++) {
        snprintf(name, sizeof(name), "%s (ms)", event->text);
        put_ratio(lister, name, (double)event->at_ns - (double)report->start_ns[phase], NS_PER_MS);
    }
}

static void put_device(struct lister *lister, const struct report *report, const uint64_t *totals)
{
    const struct platform *platform = &report->platform;
    static const char *const names[TOTAL_KINDS] = {
        [TOTAL_ROUND_TRIPS] = "RoundTripsPerOp",
        [TOTAL_REQUESTS] = "RequestsPerOp",
        [TOTAL_BYTES] = "BytesPerOp",
        [TOTAL_DOORBELLS] = "DoorbellsPerOp",
        [TOTAL_EMULATED] = "EmulatedAtomicsPerOp",
    };

    section(lister, "RDMA", "");
    put(lister, "Device", platform->devices, false);
    if (platform->simulated)
        put(lister, "Simulated", "true", false);
    put(lister, "BackEnd", platform->backends, false);
    put(lister, "Transport", platform->transports, false);
    put(lister, "MaskedAtomics", platform_support(platform->masked_atomics), false);
    put(lister, "OnChipMemory", platform_support(platform->on_chip), false);
    if (platform->unordered)
        put(lister, "WriteOrder", "emulated", false);
    for (size_t i = TOTAL_ROUND_TRIPS; i < TOTAL_KINDS; i++)
        put_ratio(lister, names[i], (double)totals[i], totals[TOTAL_OPERATIONS]);
}

static void put_time(struct lister *lister, const char *note)
{
    struct time_label label = time_label();

    if (!label.kind)
        return;
    section(lister, "TIME", "");
    put(lister, "Clock", label.kind, false);
    if (label.model)
        put(lister, "Model", label.field, false);
    if (note)
        put(lister, "Note", note, false);
}

void report_metrics(const struct report *report, enum phase phase,
                    void (*emit)(const struct metric *metric, void *arg), void *arg)
{
    const struct results *results = report->phases[phase];
    bool last = phase == PHASE_RUN || !report->phases[PHASE_RUN];
    struct lister lister = {.emit = emit, .arg = arg};

    put_time(&lister, time_note(&report->platform));
    if (!results) {
        put_job(&lister, report, phase);
        return;
    }
    section(&lister, "OVERALL", "");
    put_count(&lister, "RunTime(ms)", round_up(results->runtime_ns, NS_PER_MS) / NS_PER_MS);
    put_ratio(&lister, "Throughput(ops/sec)", (double)results->totals[TOTAL_OPERATIONS] * NS_PER_S,
              results->runtime_ns);
    for (enum op op = OP_READ; op < OP_KINDS; op++)
        put_measure(&lister, results, op, &report->plan->settings.report);
    put_total(&lister, results);
    put_job(&lister, report, phase);
    put_device(&lister, report, results->totals);
    if (report->events.groups)
        put_replicas(&lister, report, phase, last);
    if (last)
        put_events(&lister, report, phase);
}

size_t utf8_length(const char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    size_t len = bytes[0] < 0xc0 || bytes[0] > 0xf4 ? 0
                 : bytes[0] < 0xe0                  ? 2
                                                    : 3U + (bytes[0] >= 0xf0);
    uint32_t point = bytes[0] & (0x7fU >> len);

    if (bytes[0] < 0x80)
        return 1;
    for (size_t i = 1; i < len; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    return point < least[len] || point > 0x10ffff || point >> 11 == 0xd800 >> 11 ? 0 : len;
}

static void print_line(const struct metric *metric, void *out)
{
    fprintf(out, "[%s], %s, %s\n", metric->section, metric->name, metric->value);
}

bool report_text(const struct report *report, FILE *out)
{
    report_metrics(report, plan_last_phase(report->plan), print_line, out);
    return !ferror(out);
}

static bool write_format(const void *report, enum format format, FILE *out)
{
    static bool (*const writers[FORMATS])(const struct report *report, FILE *out) = {
        report_text, report_json, report_html, report_csv};

    return writers[format](report, out);
}

int report_write(const struct report *report)
{
    return outputs_write(&report->plan->settings.report, write_format, report);
}
