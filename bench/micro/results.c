/* SPDX-License-Identifier: Apache-2.0 */
/* The benchmarks' arguments and output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

static char task_names[1024];
static bool any_chosen;

struct options parse_options(int argc, char **argv, const char *usage)
{
    struct options options = {0};
    bool bad = false;

    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--json") == 0)
            options.json = true;
        else if (strcmp(argv[i], "--quick") == 0)
            options.quick = true;
        else if (strcmp(argv[i], "--case") == 0 && i + 1 < argc)
            options.only = argv[++i];
        else if (argv[i][0] != '-' && !options.operand)
            options.operand = argv[i];
        else
            bad = true;
    }
    if (bad || !options.operand) {
        fprintf(stderr, "Usage: %s %s [--json] [--quick] [--case NAME]\nscripts/bench runs this.\n",
                argv[0], usage);
        exit(2);
    }
    return options;
}

bool task_is_chosen(const struct options *options, const struct task *task)
{
    size_t used = strlen(task_names);
    bool chosen = !options->only || strcmp(options->only, task->name) == 0;

    snprintf(task_names + used, sizeof(task_names) - used, " '%s'", task->name);
    any_chosen |= chosen;
    return chosen;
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

/* These two take sorted samples. The spread is the interquartile range, as a share of the median.
 */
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

static bool is_best_of_its_library(const struct result *results, size_t count, size_t index)
{
    const struct result *candidate = &results[index];

    for (size_t i = 0; i < count; i++) {
        if (results[i].count == 0 ||
            strcmp(results[i].route->library, candidate->route->library) != 0)
            continue;
        if (median(&results[i]) < median(candidate) ||
            (median(&results[i]) == median(candidate) && i < index))
            return false;
    }
    return true;
}

static void print_row(bool json, const char *name, const char *unit, const struct result *ours,
                      const struct result *theirs)
{
    static bool has_heading;
    const struct route *route = theirs->route;
    double ratio = median(ours) / median(theirs);
    char peer[64];

    snprintf(peer, sizeof(peer), "%s%s%s", route->library, route->version ? " " : "",
             route->version ? route->version() : "");
    if (json) {
        printf("{\"case\": \"%s\", \"unit\": \"%s\", \"ours\": %.2f, \"peer\": \"%s\", "
               "\"theirs\": %.2f, \"peer_route\": \"%s\", \"repeats\": %zu, "
               "\"ours_spread\": %.3f, \"theirs_spread\": %.3f}\n",
               name, unit, median(ours), peer, median(theirs), route->name, ours->count,
               spread(ours), spread(theirs));
        return;
    }
    if (!has_heading)
        printf("%-42s %10s %6s %10s %6s %6s %8s  peer\n", unit, "rdmx", "spread", "peer", "spread",
               "cost", "speed-up");
    has_heading = true;
    printf("%-42s %10.1f %5.0f%% %10.1f %5.0f%% %6.2f %8.2f  %s, %s\n", name, median(ours),
           100 * spread(ours), median(theirs), 100 * spread(theirs), ratio, 1 / ratio, peer,
           route->name);
}

void print_results(const struct options *options, const struct task *task, const char *suffix,
                   const char *unit, struct result *results, size_t count)
{
    char name[128];

    for (size_t i = 0; i < count; i++)
        qsort(results[i].samples, results[i].count, sizeof(double), compare_samples);
    for (const struct result *ours = results; ours < results + count; ours++) {
        if (!is_ours(ours) || ours->count == 0)
            continue;
        snprintf(name, sizeof(name), "%s, %s%s", task->name, ours->route->name, suffix);
        for (size_t i = 0; i < count; i++) {
            if (!is_ours(&results[i]) && results[i].count &&
                is_best_of_its_library(results, count, i))
                print_row(options->json, name, unit, ours, &results[i]);
        }
    }
    fflush(stdout);
}
