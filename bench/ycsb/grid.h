/* SPDX-License-Identifier: Apache-2.0 */
/* What a sweep runs: its points, which are every mix of the swept values, and their order. */
#ifndef YCSB_GRID_H
#define YCSB_GRID_H

#include "plan.h"

enum {
    MAX_SWEPT = 8,
    MAX_RUNS = 10000,
    MAX_RUNS_ON_A_LOAD = 256, /* which go in one command line */
};

struct swept {
    const struct property *from;
    const char *key;
    const char **values;
    size_t count;
    size_t stride; /* from a point to the one with the next value */
    char *text;    /* that the values lie in */
};

struct run {
    size_t point;
    uint64_t repeat; /* from 1 */
    bool loads;      /* it is the first of a job */
};

struct grid {
    struct properties *props; /* those that all points start from */
    struct swept swept[MAX_SWEPT];
    size_t count;
    size_t points; /* the last key changes fastest */
    uint64_t repeats;

    /* From grid_schedule(). */
    struct run *runs;
    size_t run_count;
    uint32_t memory_nodes; /* the most of any point, as is the next */
    uint32_t compute_nodes;
    bool joins; /* see struct launch_settings */
    bool dry_run;
};

bool grid_is_wanted(const struct properties *props);

/* Read what to sweep from @props. Free the zeroed @grid even after a failure. */
int grid_read(struct grid *grid, struct properties *props);
void grid_free(struct grid *grid);

/* Check every point, and order the runs so that those which can share a load follow each other. */
int grid_schedule(struct grid *grid);

/* Prepare the zeroed @plan for @point. */
int grid_plan(const struct grid *grid, size_t point, struct plan *plan);

static inline size_t grid_index(const struct swept *swept, size_t point)
{
    return point / swept->stride % swept->count;
}

static inline const char *grid_value(const struct swept *swept, size_t point)
{
    return swept->values[grid_index(swept, point)];
}

/* As in "store=hash depth=4", but for the key @except, which may be NULL. */
const char *grid_name(const struct grid *grid, size_t point, const struct swept *except,
                      char name[FAILURE_BYTES]);

#endif
