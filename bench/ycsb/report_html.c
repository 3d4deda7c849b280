/* SPDX-License-Identifier: Apache-2.0 */
/* One page that needs no other file, no network and no script. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "chart.h"
#include "report.h"

enum {
    STEPS_PER_DECADE = 20,
    DECADES = 13,
    FEWEST_PER_STEP = 100, /* operations; with fewer, the chart would show only their noise */
};

static const char style[] =
    ":root{color-scheme:light dark;--rule:#8884;--soft:#777}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem}\n"
    "h1{font-size:1.6rem;margin:0}h2{font-size:1.1rem;margin:1.8rem 0 .5rem}\n"
    "small{font-weight:400;overflow-wrap:anywhere}\n"
    "p{margin:.3rem 0}.rate{font-size:1.5rem;margin-top:.8rem}\n"
    ".failure{border:2px solid #d33;padding:.6rem;margin:1rem 0}\n"
    ".grid{display:grid;gap:0 2rem;align-items:start;"
    "grid-template-columns:repeat(auto-fill,minmax(min(28rem,100%),1fr))}\n"
    ".columns{columns:20rem;gap:2rem}.columns table{break-inside:avoid;margin-bottom:1rem}\n"
    ".wide{overflow-x:auto}table{border-collapse:collapse;width:100%;"
    "font-variant-numeric:tabular-nums}\n"
    "caption{text-align:left;font-weight:600}\n"
    "td,th{border-bottom:1px solid var(--rule);padding:.2rem .5rem;text-align:right}\n"
    "td{overflow-wrap:anywhere}.wide td{white-space:nowrap}\n"
    "tr>:first-child{text-align:left;padding-left:0}tbody th{font-weight:400}\n"
    "svg text{font-size:12px;fill:currentColor;text-anchor:middle}svg .y{text-anchor:end}\n"
    "path{stroke:var(--rule)}polyline{fill:none;stroke:var(--c);stroke-width:2}\n"
    ".key{margin-right:1.2rem;white-space:nowrap}.key:before{content:'';display:inline-block;"
    "width:1.2rem;margin:0 .4rem .25rem 0;border-top:3px solid var(--c)}\n"
    ".s0{--c:#0072b2}.s1{--c:#d55e00}.s2{--c:#009e73}.s3{--c:#e69f00}.s4{--c:#a855c7}"
    ".s5{--c:#56b4e9}\n";

static void put_text(FILE *out, const char *text)
{
    while (*text) {
        size_t len = utf8_length(text);

        if (len == 0 || strchr("&<>\"'", *text))
            fprintf(out, "&#%u;", (unsigned char)*text);
        else
            fwrite(text, 1, len, out);
        text += len ? len : 1;
    }
}

/* With commas between thousands. */
static void put_count(FILE *out, uint64_t count)
{
    char digits[NAME_BYTES];
    int len = snprintf(digits, sizeof(digits), "%" PRIu64, count);

    for (int i = 0; i < len; i++)
        fprintf(out, "%s%c", i && (len - i) % 3 == 0 ? "," : "", digits[i]);
}

static void put_row(FILE *out, const char *name, const char *value)
{
    fputs("<tr><th>", out);
    put_text(out, name);
    fputs("<td>", out);
    put_text(out, value);
    fputc('\n', out);
}

static double microseconds(uint64_t ns)
{
    return (double)max_u64(ns, 1) / NS_PER_US;
}

/* End a heading or a line of figures with @tag, after saying which clock they are from. */
static void end_labelled(FILE *out, const char *tag)
{
    const struct time_label label = time_label();

    if (label.kind) {
        fputs(" <small>(", out);
        fputs(label.model ? "modelled: " : VIRTUAL_NOTE, out);
        put_text(out, label.model ? label.model : "");
        fputs(")</small>", out);
    }
    fprintf(out, "</%s>\n", tag);
}

static void begin_section(FILE *out, const char *title)
{
    fprintf(out, "<section><h2>%s", title);
    end_labelled(out, "h2");
}

static void put_heading(FILE *out, const struct report *report)
{
    const struct rdmx_ycsb_job *job = &report->plan->store.job;
    const char *label = report->plan->settings.report.label;
    const char *note = time_note(&report->platform);

    label = label ? label : "rdmx-ycsb";
    fputs("<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>\n"
          "<meta name='viewport' content='width=device-width,initial-scale=1'>\n<title>",
          out);
    put_text(out, label);
    fprintf(out, "</title>\n<style>\n%s</style>\n<h1>", style);
    put_text(out, label);
    fputs("</h1>\n<p>Store <b>", out);
    put_text(out, report->plan->store.ops.name);
    fputs(*report->platform.devices ? "</b> on <b>" : "", out);
    put_text(out, report->platform.devices);
    fputs(report->platform.simulated ? " of the simulator" : "", out);
    fprintf(out, "</b>; nodes: %u memory, %u compute; threads per node: %u; depth: %u</p>\n",
            job->memory_nodes, job->compute_nodes, job->threads, job->depth);
    if (note)
        fprintf(out, "<p><b>Note:</b> %s</p>\n", note);
    if (report->failure) {
        fputs("<p class='failure'><b>This run failed:</b> ", out);
        put_text(out, report->failure);
        fputs("</p>\n", out);
    }
}

static void put_rate(FILE *out, const struct results *results)
{
    uint64_t operations = results->totals[TOTAL_OPERATIONS];
    double seconds = (double)max_u64(results->runtime_ns, 1) / NS_PER_S;

    fputs("<p class='rate'><b>", out);
    put_count(out, (uint64_t)((double)operations / seconds + 0.5));
    fputs("</b> operations a second", out);
    end_labelled(out, "p");
    fputs("<p>", out);
    put_count(out, operations);
    fprintf(out, " operations in %.*f s", time_label().kind ? 6 : 3, seconds);
    end_labelled(out, "p");
}

static void put_latency_table(FILE *out, const struct results *results,
                              const struct report_settings *settings)
{
    char name[NAME_BYTES];

    fputs("<h2>Latency (&micro;s)", out);
    end_labelled(out, "h2");
    fputs("<div class='wide'><table><thead>"
          "<tr><th>Operation<th>Succeeded<th>Failed<th>Mean<th>Min",
          out);
    for (size_t i = 0; i < settings->percentile_count; i++)
        fprintf(out, "<th>%s", percentile_name(settings->percentiles[i], name));
    fputs("<th>Max<tbody>\n", out);
    for (unsigned op = 0; op < OP_KINDS; op++) {
        const struct measure *measure = &results->measures[op];
        const struct histogram *ok = &measure->ok;

        if (!ok->count && !measure->failed.count)
            continue;
        fprintf(out, "<tr><th>%s<td>", op_name(op));
        put_count(out, ok->count);
        fputs("<td>", out);
        put_count(out, measure->failed.count);
        if (!ok->count)
            continue;
        fprintf(out, "<td>%.2f<td>%.2f", microseconds(ok->sum_ns) / (double)ok->count,
                microseconds(ok->min_ns));
        for (size_t i = 0; i < settings->percentile_count; i++)
            fprintf(out, "<td>%.2f",
                    microseconds(histogram_percentile(ok, settings->percentiles[i])));
        fprintf(out, "<td>%.2f\n", microseconds(ok->max_ns));
    }
    fputs("</table></div>\n", out);
}

static struct timeline smoothed(const struct results *results)
{
    uint64_t most = max_u64(results->totals[TOTAL_OPERATIONS] / FEWEST_PER_STEP, 16);
    struct timeline timeline = results->timeline;

    while (timeline_reach(&timeline, results->runtime_ns) > most)
        timeline_coarsen(&timeline);
    return timeline;
}

static void put_throughput(FILE *out, const struct results *results, const char *title)
{
    struct timeline timeline = smoothed(results);
    double width = (double)timeline_bin_ns(&timeline) / NS_PER_S;
    /* The last bin is only partly within the run, and would look like a collapse. */
    size_t bins = max_u64(timeline_reach(&timeline, results->runtime_ns) - 1, 1);
    struct chart chart = {
        out, {.title = "seconds", .max = width * (double)bins}, {.title = "operations a second"}};

    for (size_t bin = 0; bin < bins; bin++)
        chart.y.max = fmax(chart.y.max, (double)timeline.bins[bin] / width);
    begin_section(out, title);
    fprintf(out, "<p>In steps of %.3g ms</p>\n", width * 1000);
    chart_begin(&chart, title);
    chart_line_begin(&chart, 0);
    for (size_t bin = 0; bin < bins; bin++)
        chart_point(&chart, width * ((double)bin + 0.5), (double)timeline.bins[bin] / width);
    chart_line_end(&chart, "all operations");
    chart_end(&chart);
    fputs("</section>\n", out);
}

/* Start a section with a key to the operations, and return the axis that holds their latencies. */
static struct axis begin_latencies(FILE *out, const struct results *results, const char *title)
{
    struct axis axis = {"latency (&micro;s)", SCALE_LOG, INFINITY, 0, 0};

    begin_section(out, title);
    fputs("<p>", out);
    for (unsigned op = 0; op < OP_VERIFY; op++) {
        const struct histogram *ok = &results->measures[op].ok;

        if (!ok->count)
            continue;
        fprintf(out, "<span class='key s%u'>%s</span> ", op, op_name(op));
        axis.min = fmin(axis.min, microseconds(ok->min_ns));
        axis.max = fmax(axis.max, microseconds(ok->max_ns));
    }
    fputs("</p>\n", out);
    if (axis.max == 0)
        axis.min = axis.max = 1;
    return axis;
}

static void put_percentiles(FILE *out, const struct results *results)
{
    static const char title[] = "Latency by percentile";
    struct chart chart = {
        out, {.title = "percentile", .scale = SCALE_NINES}, begin_latencies(out, results, title)};

    chart.x.max = fmin(floor(log10((double)results->totals[TOTAL_OPERATIONS] + 1)), 5);
    chart_begin(&chart, title);
    for (unsigned op = 0; op < OP_VERIFY; op++) {
        const struct histogram *ok = &results->measures[op].ok;

        if (!ok->count)
            continue;
        chart_line_begin(&chart, op);
        for (int step = 0; step <= (int)chart.x.max * STEPS_PER_DECADE; step++) {
            double nines = (double)step / STEPS_PER_DECADE;

            chart_point(&chart, nines,
                        microseconds(histogram_percentile(ok, 100 - pow(10, 2 - nines))));
        }
        chart_line_end(&chart, op_name(op));
    }
    chart_end(&chart);
    fputs("</section>\n", out);
}

static int step_of(uint64_t ns)
{
    return (int)(log10((double)max_u64(ns, 1)) * STEPS_PER_DECADE);
}

static void put_distributions(FILE *out, const struct results *results)
{
    static const char title[] = "Latency distribution";
    struct chart chart = {out, begin_latencies(out, results, title), {.title = "% of operations"}};
    double shares[OP_VERIFY][DECADES * STEPS_PER_DECADE] = {{0}};

    for (unsigned op = 0; op < OP_VERIFY; op++) {
        const struct histogram *ok = &results->measures[op].ok;

        for (size_t bin = 0; bin < HISTOGRAM_BINS && ok->count; bin++) {
            double *share = &shares[op][step_of(min_u64(histogram_bin_ns(bin), ok->max_ns))];

            *share += 100 * (double)ok->bins[bin] / (double)ok->count;
            chart.y.max = fmax(chart.y.max, *share);
        }
    }
    chart_begin(&chart, title);
    for (unsigned op = 0; op < OP_VERIFY; op++) {
        const struct histogram *ok = &results->measures[op].ok;
        int last = step_of(min_u64(ok->max_ns, histogram_bin_ns(HISTOGRAM_BINS - 1)));

        if (!ok->count)
            continue;
        chart_line_begin(&chart, op);
        for (int step = step_of(ok->min_ns); step <= last; step++) {
            for (int edge = step; edge <= step + 1; edge++)
                chart_point(&chart, pow(10, (double)edge / STEPS_PER_DECADE) / NS_PER_US,
                            shares[op][step]);
        }
        chart_line_end(&chart, op_name(op));
    }
    chart_end(&chart);
    fputs("</section>\n", out);
}

static void put_metric(const struct metric *metric, void *out)
{
    if (metric->first)
        fprintf(out, "</table><table><caption>%s</caption>\n", metric->section);
    put_row(out, metric->name, metric->value);
}

bool report_html(const struct report *report, FILE *out)
{
    const struct properties *props = &report->plan->props;
    enum phase last = plan_last_phase(report->plan);
    const struct results *results = report->phases[last];

    put_heading(out, report);
    if (results) {
        put_rate(out, results);
        put_latency_table(out, results, &report->plan->settings.report);
    }
    fputs("<div class='grid'>\n", out);
    if (results) {
        put_throughput(out, results, "Throughput over time");
        put_distributions(out, results);
        put_percentiles(out, results);
    }
    if (last != PHASE_LOAD && report->phases[PHASE_LOAD])
        put_throughput(out, report->phases[PHASE_LOAD], "Throughput while loading");
    fputs("</div>\n<h2>Settings and all results", out);
    end_labelled(out, "h2");
    fputs("<div class='columns'><table><caption>Properties</caption>\n", out);
    for (size_t i = 0; i < props->count; i++)
        put_row(out, props->items[i].key, props->items[i].value);
    report_metrics(report, last, put_metric, out);
    fprintf(out, "</table></div>\n<p><small>rdmx %s</small></p>\n</html>\n", rdmx_version());
    return !ferror(out);
}
