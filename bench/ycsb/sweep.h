/* SPDX-License-Identifier: Apache-2.0 */
/* Many runs from one command: it starts their jobs and sums up their JSON reports. */
#ifndef YCSB_SWEEP_H
#define YCSB_SWEEP_H

#include "chart.h"
#include "grid.h"
#include "report.h"

enum figure {
    FIGURE_RATE,
    FIGURE_MEDIAN_US,
    FIGURE_TAIL_US,
    FIGURES
};

/* Of the runs of a point that succeeded. */
struct summary {
    size_t runs;
    struct spread figures[FIGURES];
};

struct sweep {
    struct grid grid;
    struct report_settings outputs;
    json_object *runs;               /* the reports so far, in the grid's order */
    struct summary *summaries;       /* of each point */
    char failure[2 * FAILURE_BYTES]; /* the first, or empty */
};

/* Run all that @props ask for. Returns an exit status, having said why. */
int sweep_run(struct properties *props);

/* Take over @report as that of the next run, and say how it went. */
int sweep_add(struct sweep *sweep, json_object *report);

/* A write_fn for a sweep. */
bool sweep_write(const void *sweep, enum format format, FILE *out);
bool sweep_html(const struct sweep *sweep, FILE *out);

/* That metric of the run numbered @run, or NULL. */
json_object *sweep_metric(const struct sweep *sweep, size_t run, const char *section,
                          const char *name);

#endif
