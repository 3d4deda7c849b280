/* SPDX-License-Identifier: Apache-2.0 */
/* Line charts as inline SVG, styled by the page's classes. */
#ifndef YCSB_CHART_H
#define YCSB_CHART_H

#include <stdbool.h>
#include <stdio.h>

enum scale {
    SCALE_LINEAR,
    SCALE_LOG,   /* values are above zero */
    SCALE_NINES, /* 1 is the 90th percentile, 2 the 99th */
    SCALE_NAMED, /* 0 is the first of the names, and max the last */
};

struct axis {
    const char *title;
    enum scale scale;
    double min; /* the data's; chart_begin() widens them to round numbers */
    double max;
    double step;
    const char *const *names;
};

struct chart {
    FILE *out;
    struct axis x;
    struct axis y;
};

/* A figure of several runs. */
struct spread {
    double low;
    double median;
    double high;
};

/* A series for the @nth line that differs from the next in dash too, as one may cover the other. */
unsigned chart_series(unsigned nth);

/* An entry of the legend, which goes before the chart. All names and titles are plain text. */
void chart_key(FILE *out, unsigned series, const char *name);

void chart_begin(struct chart *chart, const char *description);
void chart_line_begin(const struct chart *chart, unsigned series);
void chart_point(const struct chart *chart, double x, double y);
void chart_line_end(const struct chart *chart, const char *name);
/* A dot at the medians, with bars over the spreads. */
void chart_dot(const struct chart *chart, unsigned series, struct spread x, struct spread y,
               const char *name);
/* The @nth mark of a chart. Each name has a row of its own, as marks may lie close together. */
void chart_event(const struct chart *chart, unsigned nth, double x, const char *name);
void chart_end(const struct chart *chart);

#endif
