/* SPDX-License-Identifier: Apache-2.0 */
/* A sweep's reports as they come in, their medians, and those as a table and as JSON. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sweep.h"

json_object *sweep_metric(const struct sweep *sweep, size_t run, const char *section,
                          const char *name)
{
    json_object *metrics = tree_metrics(json_object_array_get_idx(sweep->runs, run));

    return json_object_object_get(json_object_object_get(metrics, section), name);
}

static double figure_of(const struct sweep *sweep, size_t run, enum figure figure)
{
    static const char *const metrics[FIGURES][2] = {
        {"OVERALL", "Throughput(ops/sec)"},
        {"TOTAL", "50thPercentileLatency(us)"},
        {"TOTAL", "99thPercentileLatency(us)"},
    };

    return json_object_get_double(sweep_metric(sweep, run, metrics[figure][0], metrics[figure][1]));
}

static const char *failure_of(const struct sweep *sweep, size_t run)
{
    return json_object_get_string(
        json_object_object_get(json_object_array_get_idx(sweep->runs, run), "failure"));
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static void summarise(struct sweep *sweep, size_t point)
{
    struct summary *summary = &sweep->summaries[point];
    double values[MAX_RUNS];

    for (enum figure figure = 0; figure < FIGURES; figure++) {
        size_t count = 0;

        for (size_t run = 0; run < json_object_array_length(sweep->runs); run++) {
            if (sweep->grid.runs[run].point == point && !failure_of(sweep, run))
                values[count++] = figure_of(sweep, run, figure);
        }
        if (count == 0)
            return;
        qsort(values, count, sizeof(values[0]), ascending);
        summary->runs = count;
        summary->figures[figure] = (struct spread){
            values[0], (values[(count - 1) / 2] + values[count / 2]) / 2, values[count - 1]};
    }
}

/* Put @value in the object @to, or else let go of it. */
static bool put(json_object *to, const char *key, json_object *value)
{
    if (to && value && json_object_object_add(to, key, value) == 0)
        return true;
    json_object_put(value);
    return false;
}

/* The bins would be most of a sweep's memory, and the paths are those of its pipe. */
static void trim(json_object *report)
{
    static const char *const parts[][2] = {
        {"load", "latency_ns"},
        {"run", "latency_ns"},
        {"properties", "report.json"},
        {"properties", "exportfile"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        json_object *part = json_object_object_get(report, parts[i][0]);

        if (part)
            json_object_object_del(part, parts[i][1]);
    }
}

int sweep_add(struct sweep *sweep, json_object *report)
{
    const struct grid *grid = &sweep->grid;
    size_t number = json_object_array_length(sweep->runs);
    const struct run *run = &grid->runs[number];
    char name[FAILURE_BYTES], title[FAILURE_BYTES + NAME_BYTES];
    bool whole = put(report, "point", json_object_new_object()) &&
                 put(report, "repeat", json_object_new_uint64(run->repeat));

    for (const struct swept *swept = grid->swept; swept < grid->swept + grid->count; swept++)
        whole &= tree_add_text(json_object_object_get(report, "point"), swept->key,
                               grid_value(swept, run->point));
    if (!whole || json_object_array_add(sweep->runs, report) < 0) {
        json_object_put(report);
        return fail(-ENOMEM, "out of memory");
    }
    trim(report);
    summarise(sweep, run->point);
    snprintf(title, sizeof(title), "run %zu of %zu%s%s", number + 1, grid->run_count,
             grid->count ? ", " : "", grid_name(grid, run->point, NULL, name));
    if (!failure_of(sweep, number))
        notice("%s: %.0f operations a second%s", title, figure_of(sweep, number, FIGURE_RATE),
               time_label().suffix);
    else if (!*sweep->failure)
        snprintf(sweep->failure, sizeof(sweep->failure), "%s: %s", title,
                 failure_of(sweep, number));
    if (number + 1 < grid->run_count && !*failure())
        outputs_renew(&sweep->outputs, sweep_write, sweep);
    return 0;
}

/* The swept values of @point, or with SIZE_MAX their keys. */
static void put_settings(FILE *out, const struct grid *grid, size_t point)
{
    for (const struct swept *swept = grid->swept; swept < grid->swept + grid->count; swept++) {
        size_t width = strlen(swept->key);

        for (size_t i = 0; i < swept->count; i++)
            width = max_u64(width, strlen(swept->values[i]));
        fprintf(out, "%-*s  ", (int)width,
                point == SIZE_MAX ? swept->key : grid_value(swept, point));
    }
}

static bool write_table(const struct sweep *sweep, FILE *out)
{
    const char *note = json_object_get_string(sweep_metric(sweep, 0, "TIME", "Note"));

    fprintf(out, "Medians of each point's runs%s\n", time_label().suffix);
    if (note && time_label().model)
        fprintf(out, "Note: %s\n", note);
    put_settings(out, &sweep->grid, SIZE_MAX);
    fprintf(out, "%4s %12s %12s %12s %10s %10s\n", "runs", "ops/sec", "lowest", "highest",
            "50th(us)", "99th(us)");
    for (size_t point = 0; point < sweep->grid.points; point++) {
        const struct summary *summary = &sweep->summaries[point];
        const struct spread *figures = summary->figures;

        put_settings(out, &sweep->grid, point);
        fprintf(out, "%4zu", summary->runs);
        if (summary->runs)
            fprintf(out, " %12.0f %12.0f %12.0f %10.3f %10.3f", figures[FIGURE_RATE].median,
                    figures[FIGURE_RATE].low, figures[FIGURE_RATE].high,
                    figures[FIGURE_MEDIAN_US].median, figures[FIGURE_TAIL_US].median);
        fputc('\n', out);
    }
    return !ferror(out);
}

static bool write_json(const struct sweep *sweep, FILE *out)
{
    json_object *root = json_object_new_object();
    bool written = tree_add_text(root, "version", rdmx_version()) &&
                   (*sweep->failure ? tree_add_text(root, "failure", sweep->failure)
                                    : json_object_object_add(root, "failure", NULL) == 0) &&
                   put(root, "planned", json_object_new_uint64(sweep->grid.run_count)) &&
                   put(root, "runs", json_object_get(sweep->runs)) && tree_write(root, out);

    json_object_put(root);
    return written;
}

bool sweep_write(const void *sweep, enum format format, FILE *out)
{
    switch (format) {
    case FORMAT_JSON:
        return write_json(sweep, out);
    case FORMAT_HTML:
        return sweep_html(sweep, out);
    case FORMAT_CSV:
        return csv_write(((const struct sweep *)sweep)->runs, out);
    default:
        return write_table(sweep, out);
    }
}
