/* SPDX-License-Identifier: Apache-2.0 */
/* The benchmarks' arguments and output. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../row.h"
#include "bench.h"

static char task_names[2048];
static bool any_chosen;

void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    verrx(1, format, arguments);
}

struct options parse_options(int argc, char **argv, const char *usage)
{
    struct options options = {0};
    bool bad = false;

    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--quick") == 0)
            options.quick = true;
        else if (strcmp(argv[i], "--case") == 0 && i + 1 < argc)
            options.only = argv[++i];
        else if (strcmp(argv[i], "--ucx") == 0 && i + 1 < argc)
            options.ucx = argv[++i];
        else if (argv[i][0] != '-' && !options.operand)
            options.operand = argv[i];
        else
            bad = true;
    }
    if (bad || !options.operand) {
        fprintf(stderr, "Usage: %s %s [--quick] [--case NAME]\nscripts/bench runs this.\n", argv[0],
                usage);
        exit(2);
    }
    return options;
}

bool task_is_chosen(const struct options *options, const struct task *task)
{
    size_t used = strlen(task_names);
    size_t len = strlen(task->name);
    const char *only = options->only;
    bool chosen = !only || only[0] == '*' ||
                  (strcspn(only, ",") == len && strncmp(only, task->name, len) == 0);

    snprintf(task_names + used, sizeof(task_names) - used, " '%s'", task->name);
    any_chosen |= chosen;
    return chosen;
}

bool route_is_chosen(const struct options *options, const struct route *route)
{
    const char *rest = options->only ? strstr(options->only, ", ") : NULL;

    return !rest || strcmp(route->library, "rdmx") != 0 || strcmp(rest + 2, route->name) == 0;
}

void end_of_tasks(const struct options *options)
{
    if (any_chosen)
        return;
    fprintf(stderr, "there is no case '%s'; the cases are%s\n", options->only, task_names);
    exit(2);
}

static int compare_samples(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* These two take sorted samples. The spread is the interquartile range over the median. */
static double median(const struct result *result)
{
    return (result->samples[(result->count - 1) / 2] + result->samples[result->count / 2]) / 2;
}

static double spread(const struct result *result)
{
    size_t quarter = result->count / 4;

    return (result->samples[result->count - 1 - quarter] - result->samples[quarter]) /
           median(result);
}

static bool is_ours(const struct result *result)
{
    return strcmp(result->route->library, "rdmx") == 0;
}

static const char *version_of(const struct route *route)
{
    return route->version ? route->version() : "";
}

json_object *library_of(const struct route *route)
{
    char text[256];

    snprintf(text, sizeof(text), "%s%s%s", route->library, route->version ? " " : "",
             version_of(route));
    return json_object_new_string(text);
}

static bool is_same_peer(const struct route *one, const struct route *other)
{
    return strcmp(one->library, other->library) == 0 &&
           strcmp(version_of(one), version_of(other)) == 0;
}

static bool is_best_of_its_peer(const struct result *results, size_t count, size_t index)
{
    const struct result *candidate = &results[index];

    for (size_t i = 0; i < count; i++) {
        if (results[i].count == 0 || !is_same_peer(results[i].route, candidate->route))
            continue;
        if (median(&results[i]) < median(candidate) ||
            (median(&results[i]) == median(candidate) && i < index))
            return false;
    }
    return true;
}

static void print_row(const char *name, const char *unit, const struct result *ours,
                      const struct result *theirs)
{
    const struct route *route = theirs->route;
    json_object *row = json_object_new_object();

    row_add_text(row, "case", name);
    row_add_text(row, "unit", unit);
    row_add_number(row, "ours", "%.2f", median(ours));
    row_add(row, "peer", library_of(route));
    row_add_number(row, "theirs", "%.2f", median(theirs));
    row_add_text(row, "peer_route", route->name);
    row_add(row, "repeats", json_object_new_uint64(ours->count));
    row_add_number(row, "ours_spread", "%.3f", spread(ours));
    row_add_number(row, "theirs_spread", "%.3f", spread(theirs));
    row_print(row);
}

void print_results(const struct task *task, const char *unit, struct result *results, size_t count)
{
    char name[128];

    for (size_t i = 0; i < count; i++)
        qsort(results[i].samples, results[i].count, sizeof(double), compare_samples);
    for (const struct result *ours = results; ours < results + count; ours++) {
        if (ours->count == 0 || !is_ours(ours))
            continue;
        snprintf(name, sizeof(name), "%s, %s", task->name, ours->route->name);
        for (size_t i = 0; i < count; i++) {
            if (results[i].count && !is_ours(&results[i]) && is_best_of_its_peer(results, count, i))
                print_row(name, unit, ours, &results[i]);
        }
    }
    fflush(stdout);
}
