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
};

struct axis {
    const char *title;
    enum scale scale;
    double min; /* the data's; chart_begin() widens them to round numbers */
    double max;
    double step;
};

struct chart {
    FILE *out;
    struct axis x;
    struct axis y;
};

void chart_begin(struct chart *chart, const char *description);
void chart_line_begin(const struct chart *chart, unsigned series);
void chart_point(const struct chart *chart, double x, double y);
void chart_line_end(const struct chart *chart, const char *name);
void chart_end(const struct chart *chart);

#endif
