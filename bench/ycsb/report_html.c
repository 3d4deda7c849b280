/* SPDX-License-Identifier: Apache-2.0 */
/* The page of one run. */
#include <math.h>

#include "chart.h"
#include "page.h"
#include "report.h"

enum {
    STEPS_PER_DECADE = 20,
    DECADES = 13,
    FEWEST_PER_STEP = 100, /* operations; with fewer, the chart would show only their noise */
};

static double microseconds(uint64_t ns)
{
    return (double)max_u64(ns, 1) / NS_PER_US;
}

static void put_heading(FILE *out, const struct report *report)
{
    const struct rdmx_ycsb_job *job = &report->plan->store.job;

    page_begin(out, report->plan->settings.report.label);
    page_text(out, "<p>Store <b>", report->plan->store.ops.name, "");
    page_text(out, *report->platform.devices ? "</b> on <b>" : "", report->platform.devices,
              report->platform.simulated ? " of the simulator" : "");
    fprintf(
        out,
        "</b>; nodes: %u memory, %u compute; replicas: %u; threads per node: %u; depth: %u</p>\n",
        job->memory_nodes, job->compute_nodes, (unsigned)report->plan->settings.replicas,
        job->threads, job->depth);
    page_remarks(out, time_note(&report->platform), "run", report->failure);
}

static void put_rate(FILE *out, const struct results *results)
{
    uint64_t operations = results->totals[TOTAL_OPERATIONS];
    double seconds = (double)max_u64(results->runtime_ns, 1) / NS_PER_S;

    fputs("<p class='rate'><b>", out);
    page_count(out, (uint64_t)((double)operations / seconds + 0.5));
    fputs("</b> operations a second", out);
    page_end_labelled(out, "p");
    fputs("<p>", out);
    page_count(out, operations);
    fprintf(out, " operations in %.*f s", time_label().kind ? 6 : 3, seconds);
    page_end_labelled(out, "p");
}

static void put_latency_table(FILE *out, const struct results *results,
                              const struct report_settings *settings)
{
    char name[NAME_BYTES];

    fputs("<h2>Latency (&micro;s)", out);
    page_end_labelled(out, "h2");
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
        page_count(out, ok->count);
        fputs("<td>", out);
        page_count(out, measure->failed.count);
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

/* When in @phase @event came, in seconds; negative if not in that. */
static double moment(const struct report *report, enum phase phase, const struct event *event)
{
    if (phase == PHASE_LOAD && report->phases[PHASE_RUN] &&
        event->at_ns >= report->start_ns[PHASE_RUN])
        return -1;
    return ((double)event->at_ns - (double)report->start_ns[phase]) / NS_PER_S;
}

static void put_throughput(FILE *out, const struct report *report, enum phase phase,
                           const char *title)
{
    const struct results *results = report->phases[phase];
    const struct event *events = report->events.list;
    struct timeline timeline = smoothed(results);
    double width = (double)timeline_bin_ns(&timeline) / NS_PER_S;
    /* The last bin is only partly within the run, and would look like a collapse. */
    size_t bins = max_u64(timeline_reach(&timeline, results->runtime_ns) - 1, 1);
    struct chart chart = {
        out, {.title = "seconds", .max = width * (double)bins}, {.title = "operations a second"}};

    for (size_t bin = 0; bin < bins; bin++)
        chart.y.max = fmax(chart.y.max, (double)timeline.bins[bin] / width);
    for (size_t i = 0; i < report->events.count; i++)
        chart.x.max = fmax(chart.x.max, moment(report, phase, &events[i]));
    page_section(out, title);
    fprintf(out, "<p>In steps of %.3g ms</p>\n", width * 1000);
    chart_begin(&chart, title);
    chart_line_begin(&chart, 0);
    for (size_t bin = 0; bin < bins; bin++)
        chart_point(&chart, width * ((double)bin + 0.5), (double)timeline.bins[bin] / width);
    chart_line_end(&chart, "all operations");
    for (unsigned i = 0, marks = 0; i < report->events.count; i++) {
        if (moment(report, phase, &events[i]) >= 0)
            chart_event(&chart, marks++, moment(report, phase, &events[i]), events[i].text);
    }
    chart_end(&chart);
    fputs("</section>\n", out);
}

/* Start a section with a key to the operations, and return the axis that holds their latencies. */
static struct axis begin_latencies(FILE *out, const struct results *results, const char *title)
{
    struct axis axis = {.title = "latency (\u00b5s)", .scale = SCALE_LOG, .min = INFINITY};

    page_section(out, title);
    fputs("<p>", out);
    for (unsigned op = 0; op < OP_VERIFY; op++) {
        const struct histogram *ok = &results->measures[op].ok;

        if (!ok->count)
            continue;
        chart_key(out, op, op_name(op));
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
    page_row(out, metric->name, metric->value);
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
        put_throughput(out, report, last, "Throughput over time");
        put_distributions(out, results);
        put_percentiles(out, results);
    }
    if (last != PHASE_LOAD && report->phases[PHASE_LOAD])
        put_throughput(out, report, PHASE_LOAD, "Throughput while loading");
    fputs("</div>\n<h2>Settings and all results", out);
    page_end_labelled(out, "h2");
    fputs("<div class='columns'><table><caption>Properties</caption>\n", out);
    for (size_t i = 0; i < props->count; i++)
        page_row(out, props->items[i].key, props->items[i].value);
    report_metrics(report, last, put_metric, out);
    fputs("</table></div>\n", out);
    return page_end(out);
}
