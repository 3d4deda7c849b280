/* SPDX-License-Identifier: Apache-2.0 */
/* The page of a sweep. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "page.h"
#include "sweep.h"

#define RATE_TITLE "operations a second"

/* One swept key goes along the axis, and each mix of the others' values is a line. */
struct plots {
    FILE *out;
    const struct sweep *sweep;
    const struct swept *along;
    bool numbers; /* its values are, so a line between two means something */
    size_t lines;
};

static bool is_numeric(const struct swept *swept)
{
    for (size_t i = 0; i < swept->count; i++) {
        char *end;

        strtod(swept->values[i], &end);
        if (*end)
            return false;
    }
    return true;
}

/* The last key with several numbers, or else the last but for the store, which is best a line. */
static void choose_axis(struct plots *plots)
{
    static const char *all[] = {"all runs"};
    static const struct swept none = {.key = "", .values = all, .count = 1, .stride = 1};
    const struct grid *grid = &plots->sweep->grid;

    plots->along = &none;
    for (const struct swept *swept = grid->swept; swept < grid->swept + grid->count; swept++) {
        bool numbers = swept->count > 1 && is_numeric(swept);

        if (numbers || plots->along == &none ||
            (!plots->numbers && strcmp(swept->key, "store") != 0)) {
            plots->along = swept;
            plots->numbers = numbers;
        }
    }
    plots->lines = grid->points / plots->along->count;
}

static size_t point_at(const struct plots *plots, size_t line, size_t step)
{
    const struct swept *along = plots->along;

    return (line / along->stride * along->count + step) * along->stride + line % along->stride;
}

static const char *line_name(const struct plots *plots, size_t line, char name[FAILURE_BYTES])
{
    return grid_name(&plots->sweep->grid, point_at(plots, line, 0), plots->along, name);
}

/* Latencies that span much go on a log scale, so that the lowest can still be told apart. */
static struct axis axis_for(const struct plots *plots, enum figure figure)
{
    struct axis axis = {.title = figure == FIGURE_RATE ? RATE_TITLE : "latency (\u00b5s)"};
    double least = INFINITY;

    for (size_t point = 0; point < plots->sweep->grid.points; point++) {
        const struct summary *summary = &plots->sweep->summaries[point];

        least = summary->runs ? fmin(least, summary->figures[figure].low) : least;
        axis.max = fmax(axis.max, summary->figures[figure].high);
    }
    if (figure != FIGURE_RATE && least > 0 && axis.max > 20 * least)
        return (struct axis){
            .title = axis.title, .scale = SCALE_LOG, .min = least, .max = axis.max};
    return axis;
}

/* Throughput goes against the swept value, and a latency against throughput. */
static struct spread x_of(const struct plots *plots, enum figure figure, size_t line, size_t step)
{
    double x = (double)step;

    if (figure != FIGURE_RATE)
        return plots->sweep->summaries[point_at(plots, line, step)].figures[FIGURE_RATE];
    if (!plots->numbers)
        x += 0.6 * (((double)line + 0.5) / (double)plots->lines - 0.5);
    return (struct spread){x, x, x};
}

static void put_line(const struct plots *plots, const struct chart *chart, enum figure figure,
                     unsigned line)
{
    const struct summary *summaries = plots->sweep->summaries;
    char name[FAILURE_BYTES];

    chart_line_begin(chart, chart_series(line));
    for (size_t step = 0; step < plots->along->count && plots->numbers; step++) {
        const struct summary *summary = &summaries[point_at(plots, line, step)];

        if (summary->runs)
            chart_point(chart, x_of(plots, figure, line, step).median,
                        summary->figures[figure].median);
    }
    chart_line_end(chart, line_name(plots, line, name));
    for (size_t step = 0; step < plots->along->count; step++) {
        size_t point = point_at(plots, line, step);

        if (summaries[point].runs)
            chart_dot(chart, chart_series(line), x_of(plots, figure, line, step),
                      summaries[point].figures[figure],
                      grid_name(&plots->sweep->grid, point, NULL, name));
    }
}

static void put_plot(const struct plots *plots, enum figure figure, const char *title)
{
    const struct swept *along = plots->along;
    struct chart chart = {plots->out, axis_for(plots, FIGURE_RATE), axis_for(plots, figure)};
    char name[FAILURE_BYTES];

    if (figure == FIGURE_RATE)
        chart.x = (struct axis){.title = along->key,
                                .scale = SCALE_NAMED,
                                .max = (double)along->count - 1,
                                .names = along->values};
    page_section(plots->out, title);
    fputs("<p>", plots->out);
    for (unsigned line = 0; line < plots->lines && plots->sweep->grid.count > 1; line++)
        chart_key(plots->out, chart_series(line), line_name(plots, line, name));
    fputs("</p>\n", plots->out);
    chart_begin(&chart, title);
    for (unsigned line = 0; line < plots->lines; line++)
        put_line(plots, &chart, figure, line);
    chart_end(&chart);
    fputs("</section>\n", plots->out);
}

static void put_points(FILE *out, const struct sweep *sweep)
{
    const struct grid *grid = &sweep->grid;

    page_section(out, "Points");
    fputs("<div class='wide'><table><thead><tr>", out);
    for (size_t i = 0; i < grid->count; i++)
        page_text(out, "<th class='text'>", grid->swept[i].key, "");
    fputs("<th>Runs<th>Operations a second<th>Lowest<th>Highest<th>50th (&micro;s)"
          "<th>99th (&micro;s)<tbody>\n",
          out);
    for (size_t point = 0; point < grid->points; point++) {
        const struct summary *summary = &sweep->summaries[point];
        const struct spread *rate = &summary->figures[FIGURE_RATE];
        double rates[] = {rate->median, rate->low, rate->high};

        fputs("<tr>", out);
        for (size_t i = 0; i < grid->count; i++)
            page_text(out, "<td class='text'>", grid_value(&grid->swept[i], point), "");
        fprintf(out, "<td>%zu", summary->runs);
        for (size_t i = 0; i < ARRAY_SIZE(rates) && summary->runs; i++) {
            fputs("<td>", out);
            page_count(out, (uint64_t)llround(rates[i]));
        }
        if (summary->runs)
            fprintf(out, "<td>%.2f<td>%.2f", summary->figures[FIGURE_MEDIAN_US].median,
                    summary->figures[FIGURE_TAIL_US].median);
        fputc('\n', out);
    }
    fputs("</table></div></section>\n", out);
}

static const char *text_of(const struct sweep *sweep, size_t run, const char *section,
                           const char *name)
{
    const char *text = json_object_get_string(sweep_metric(sweep, run, section, name));

    return text ? text : "";
}

/* The different values that the runs have for a metric, after @before if there are any. */
static void put_values(FILE *out, const struct sweep *sweep, const char *section, const char *name,
                       const char *before)
{
    for (size_t run = 0; run < json_object_array_length(sweep->runs); run++) {
        const char *text = text_of(sweep, run, section, name);
        size_t first = 0;

        while (strcmp(text_of(sweep, first, section, name), text) != 0)
            first++;
        if (*text && first == run) {
            page_text(out, before, text, "");
            before = ", ";
        }
    }
}

static void put_settings(FILE *out, const struct sweep *sweep)
{
    static const char *const metrics[][2] = {
        {"RDMA", "Device"},        {"RDMA", "Simulated"},    {"TIME", "Clock"},
        {"TIME", "Model"},         {"RDMA", "BackEnd"},      {"RDMA", "Transport"},
        {"RDMA", "MaskedAtomics"}, {"RDMA", "OnChipMemory"}, {"RDMA", "WriteOrder"},
        {"JOB", "Store"},          {"JOB", "MemoryNodes"},   {"JOB", "ComputeNodes"},
        {"JOB", "ThreadsPerNode"}, {"JOB", "Depth"},         {"JOB", "Records"},
        {"JOB", "RecordBytes"},    {"JOB", "Keys"},          {"JOB", "Replicas"},
    };
    const struct properties *props = sweep->grid.props;

    fputs("<h2>Settings</h2>\n<div class='columns'><table><caption>It ran on</caption>\n", out);
    for (size_t i = 0; i < ARRAY_SIZE(metrics); i++) {
        char row[NAME_BYTES];

        snprintf(row, sizeof(row), "\n<tr><th>%s<td>", metrics[i][1]);
        put_values(out, sweep, metrics[i][0], metrics[i][1], row);
    }
    fputs("\n</table><table><caption>Properties</caption>\n", out);
    for (size_t i = 0; i < props->count; i++)
        page_row(out, props->items[i].key, props->items[i].value);
    fputs("</table></div>\n", out);
}

bool sweep_html(const struct sweep *sweep, FILE *out)
{
    struct plots plots = {.out = out, .sweep = sweep};

    choose_axis(&plots);
    page_begin(out, sweep->outputs.label);
    fprintf(out, "<p>%zu of %zu runs<b>", json_object_array_length(sweep->runs),
            sweep->grid.run_count);
    put_values(out, sweep, "RDMA", "Device", "</b> on <b>");
    fprintf(out,
            "%s</b>. A dot is the median of a point's runs, and its bars reach the lowest and the "
            "highest. Latencies are of all operations together.</p>\n",
            sweep_metric(sweep, 0, "RDMA", "Simulated") ? " of the simulator" : "");
    page_remarks(out, json_object_get_string(sweep_metric(sweep, 0, "TIME", "Note")), "sweep",
                 *sweep->failure ? sweep->failure : NULL);
    fputs("<div class='grid'>\n", out);
    put_plot(&plots, FIGURE_RATE, "Throughput");
    put_plot(&plots, FIGURE_MEDIAN_US, "Median latency against throughput");
    put_plot(&plots, FIGURE_TAIL_US, "99th percentile against throughput");
    fputs("</div>\n", out);
    put_points(out, sweep);
    put_settings(out, sweep);
    return page_end(out);
}
