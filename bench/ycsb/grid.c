/* SPDX-License-Identifier: Apache-2.0 */
#include "grid.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "lines.h"
#include "outputs.h"

#define FILE_KEY "file" /* whose values are property files */

static const char *const own_keys[] = {SWEEP_PREFIX "*", "repeat", NULL};

bool grid_is_wanted(const struct properties *props)
{
    size_t i = 0;

    while (i < props->count && !property_matches(props->items[i].key, own_keys))
        i++;
    return i < props->count;
}

/* Cut the next value off *@list, without the blanks around it. In a value, a comma is "\,". */
static char *next_value(char **list)
{
    char *value = *list + strspn(*list, BLANKS);
    char *in = value, *out = value;

    for (; *in && *in != ','; in++) {
        in += in[0] == '\\' && in[1] == ',';
        *out++ = *in;
    }
    *list = *in ? in + 1 : NULL;
    while (out > value && strchr(BLANKS, out[-1]))
        out--;
    *out = '\0';
    return value;
}

static int read_swept(struct grid *grid, const struct property *from)
{
    static const char *const fixed[] = {"report.*", "exportfile", "dryrun", "", NULL};
    struct swept *swept = &grid->swept[grid->count];
    const char *key = from->key;
    char *list;

    if (grid->count == MAX_SWEPT)
        return property_fail(grid->props, key, "at most %d keys can be swept", MAX_SWEPT);
    grid->count++;
    swept->from = from;
    swept->key = key + strlen(SWEEP_PREFIX);
    if (property_matches(swept->key, fixed) || property_matches(swept->key, own_keys))
        return property_fail(grid->props, key,
                             "that is no setting of a run, so it cannot be swept");
    list = swept->text = strdup(property_text(grid->props, key));
    swept->values = list ? allocate(strlen(list) + 1, sizeof(*swept->values)) : NULL;
    if (!swept->values)
        return fail(-ENOMEM, "out of memory");
    while (list) {
        const char *value = swept->values[swept->count++] = next_value(&list);

        if (!*value)
            return property_fail(grid->props, key, "a value is empty; list them as in 1,2,4");
        if (grid->points * swept->count * grid->repeats > MAX_RUNS)
            return property_fail(grid->props, key, "a sweep can have at most %d runs", MAX_RUNS);
        for (size_t i = 0; i + 1 < swept->count; i++) {
            if (strcmp(swept->values[i], value) == 0)
                return property_fail(grid->props, key,
                                     "%.100s is there twice; to repeat, use --repeat", value);
        }
    }
    grid->points *= swept->count;
    return 0;
}

int grid_read(struct grid *grid, struct properties *props)
{
    int rc;

    grid->props = props;
    grid->points = grid->repeats = 1;
    rc = property_u64(props, "repeat", 1, MAX_RUNS, &grid->repeats);
    for (size_t i = 0; i < props->count && rc == 0; i++) {
        if (strncmp(props->items[i].key, SWEEP_PREFIX, strlen(SWEEP_PREFIX)) == 0)
            rc = read_swept(grid, &props->items[i]);
    }
    for (size_t i = 0, stride = grid->points; i < grid->count && rc == 0; i++)
        grid->swept[i].stride = stride /= grid->swept[i].count;
    return rc;
}

void grid_free(struct grid *grid)
{
    for (size_t i = 0; i < grid->count; i++) {
        free(grid->swept[i].values);
        free(grid->swept[i].text);
    }
    free(grid->runs);
}

const char *grid_name(const struct grid *grid, size_t point, const struct swept *except,
                      char name[FAILURE_BYTES])
{
    *name = '\0';
    for (const struct swept *swept = grid->swept; swept < grid->swept + grid->count; swept++) {
        size_t len = strlen(name);

        if (swept != except)
            snprintf(name + len, FAILURE_BYTES - len, "%s%s=%s", len ? " " : "", swept->key,
                     grid_value(swept, point));
    }
    return name;
}

int grid_plan(const struct grid *grid, size_t point, struct plan *plan)
{
    int rc = properties_copy(&plan->props, grid->props, own_keys);

    for (const struct swept *swept = grid->swept; swept < grid->swept + grid->count && !rc; swept++)
        rc = strcmp(swept->key, FILE_KEY) == 0
                 ? arguments_load_file(&plan->props, grid_value(swept, point))
                 : properties_set(&plan->props, swept->from->origin, swept->key,
                                  grid_value(swept, point));
    return rc < 0 ? rc : plan_prepare(plan);
}

/* Add @props to @all, where a key stays used once any point has used it. */
static int note_use(struct properties *all, const struct properties *props)
{
    int rc = 0;

    for (const struct property *item = props->items; item < props->items + props->count; item++) {
        if (rc == 0 && !property_find(all, item->key))
            rc = properties_set(all, item->origin, item->key, "");
        if (item->used)
            property_text(all, item->key);
    }
    return rc;
}

static int survey(struct grid *grid, size_t point, struct properties *all, uint64_t *load)
{
    struct plan *plan = allocate(1, sizeof(*plan));
    int rc = plan ? grid_plan(grid, point, plan) : -ENOMEM;

    if (rc == 0)
        rc = outputs_spare_inputs(plan);
    if (rc == 0) {
        *load = plan_load_digest(plan);
        grid->memory_nodes = (uint32_t)max_u64(grid->memory_nodes, plan->settings.memory_nodes);
        grid->compute_nodes = (uint32_t)max_u64(grid->compute_nodes, plan->settings.compute_nodes);
        grid->joins |= plan->settings.launch.joins;
        grid->dry_run |= plan->dry_run;
        rc = note_use(all, &plan->props);
    }
    if (plan)
        plan_free(plan);
    free(plan);
    return rc;
}

static int check_use(const struct grid *grid, struct properties *all)
{
    for (const struct swept *swept = grid->swept; swept < grid->swept + grid->count; swept++) {
        const struct property *item = property_find(all, swept->key);

        if (item && !item->used && strcmp(swept->key, FILE_KEY) != 0)
            return property_fail(grid->props, swept->from->key,
                                 "neither the driver nor the store knows that property");
    }
    settings_warn_unused(all);
    return 0;
}

/* Add the runs of all points from @first on with its load. Those with none are alike in that. */
static void add_runs(struct grid *grid, const uint64_t *loads, size_t first)
{
    size_t count = 0;

    /* The repeat changes slowest, so that a slow spell of the hosts spoils no median. */
    for (uint64_t repeat = 1; repeat <= grid->repeats; repeat++) {
        for (size_t point = first; point < grid->points; point++) {
            if (loads[point] == loads[first])
                grid->runs[grid->run_count++] =
                    (struct run){point, repeat, count++ % MAX_RUNS_ON_A_LOAD == 0 || !loads[first]};
        }
    }
}

int grid_schedule(struct grid *grid)
{
    struct properties *all = allocate(1, sizeof(*all));
    uint64_t *loads = allocate(grid->points, sizeof(*loads));
    int rc;

    grid->runs = allocate(grid->points * grid->repeats, sizeof(*grid->runs));
    rc = all && loads && grid->runs ? 0 : -ENOMEM;
    for (size_t point = 0; point < grid->points && rc == 0; point++)
        rc = survey(grid, point, all, &loads[point]);
    if (rc == 0)
        rc = check_use(grid, all);
    for (size_t point = 0; point < grid->points && rc == 0; point++) {
        size_t first = 0;

        while (loads[first] != loads[point])
            first++;
        if (first == point)
            add_runs(grid, loads, point);
    }
    if (all)
        properties_free(all);
    free(all);
    free(loads);
    return rc;
}
