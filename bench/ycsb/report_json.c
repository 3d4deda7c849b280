/* SPDX-License-Identifier: Apache-2.0 */
#include <inttypes.h>

#include "report.h"

struct writer {
    FILE *out;
    bool any;
};

static void put_string(FILE *out, const char *text)
{
    fputc('"', out);
    while (*text) {
        size_t len = utf8_length(text);
        unsigned char byte = (unsigned char)*text;

        /* A byte that is not UTF-8 is read as Latin-1, as Java reads property files. */
        if (len == 0 || byte < ' ' || byte == '"' || byte == '\\')
            fprintf(out, "\\u%04x", byte);
        else
            fwrite(text, 1, len, out);
        text += len ? len : 1;
    }
    fputc('"', out);
}

static void put_metric(const struct metric *metric, void *arg)
{
    struct writer *writer = arg;
    FILE *out = writer->out;

    if (metric->first)
        fprintf(out, "%s\n      \"%s\": {", writer->any ? "}," : "", metric->section);
    fprintf(out, "%s\"%s\": ", metric->first ? "" : ", ", metric->name);
    if (metric->number)
        fputs(metric->value, out);
    else
        put_string(out, metric->value);
    writer->any = true;
}

static void put_histograms(FILE *out, const struct results *results)
{
    const char *comma = "";

    fputs("    \"latency_ns\": {", out);
    for (unsigned op = 0; op < OP_KINDS; op++) {
        const struct histogram *histogram = &results->measures[op].ok;
        const char *separator = "";

        if (!histogram->count)
            continue;
        fprintf(out, "%s\n      \"%s\": [", comma, op_name(op));
        for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++) {
            if (!histogram->bins[bin])
                continue;
            fprintf(out, "%s[%" PRIu64 ",%" PRIu64 "]", separator, histogram_bin_ns(bin),
                    histogram->bins[bin]);
            separator = ",";
        }
        fputc(']', out);
        comma = ",";
    }
    fputs("\n    }\n", out);
}

static void put_phase(FILE *out, const struct report *report, enum phase phase)
{
    const struct results *results = report->phases[phase];
    struct writer writer = {out, false};

    fprintf(out, ",\n  \"%s\": {\n    \"metrics\": {", phase == PHASE_LOAD ? "load" : "run");
    report_metrics(report, phase, put_metric, &writer);
    fprintf(out,
            "}\n    },\n    \"runtime_ns\": %" PRIu64 ",\n"
            "    \"timeline\": {\"interval_ns\": %" PRIu64 ", \"operations\": [",
            results->runtime_ns, timeline_bin_ns(&results->timeline));
    for (size_t bin = 0; bin < timeline_reach(&results->timeline, results->runtime_ns); bin++)
        fprintf(out, "%s%" PRIu64, bin ? "," : "", results->timeline.bins[bin]);
    fputs("]},\n", out);
    put_histograms(out, results);
    fputs("  }", out);
}

void report_json(const struct report *report, FILE *out)
{
    const struct properties *props = &report->plan->props;

    fprintf(out, "{\n  \"version\": \"%s\",\n  \"failure\": ", rdmx_version());
    if (report->failure)
        put_string(out, report->failure);
    else
        fputs("null", out);
    fputs(",\n  \"properties\": {", out);
    for (size_t i = 0; i < props->count; i++) {
        fputs(i ? ",\n    " : "\n    ", out);
        put_string(out, props->items[i].key);
        fputs(": ", out);
        put_string(out, props->items[i].value);
    }
    fputs("\n  }", out);
    for (enum phase phase = PHASE_LOAD; phase < PHASES; phase++) {
        if (report->phases[phase])
            put_phase(out, report, phase);
    }
    fputs("\n}\n", out);
}
