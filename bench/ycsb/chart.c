/* SPDX-License-Identifier: Apache-2.0 */
#include "chart.h"

#include <math.h>

enum {
    WIDTH = 560,
    HEIGHT = 300,
    LEFT = 64,
    RIGHT = 528,
    TOP = 12,
    BOTTOM = 252,
    TICKS = 6
};

/* From here on an axis is in the units of its scale: for SCALE_LOG, powers of ten. */
static void round_axis(struct axis *axis)
{
    axis->step = 1;
    if (axis->scale == SCALE_LOG) {
        axis->min = floor(log10(axis->min));
        axis->max = log10(axis->max);
    } else if (axis->scale == SCALE_LINEAR && axis->max > 0) {
        double rough = axis->max / TICKS;
        double unit = pow(10, floor(log10(rough)));

        axis->step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : 2);
    }
    axis->max = fmax(ceil(axis->max / axis->step) * axis->step, axis->min + axis->step);
}

static double place(const struct axis *axis, double units, double from, double to)
{
    return from + (to - from) * (units - axis->min) / (axis->max - axis->min);
}

static void put_label(FILE *out, const struct axis *axis, double units)
{
    static const char *const prefixes[] = {"", "k", "M", "G"};
    double value = axis->scale == SCALE_LOG ? pow(10, units) : units;
    int prefix = 0;

    if (axis->scale == SCALE_NINES) {
        fprintf(out, "%.12g%%</text>\n", 100 - pow(10, 2 - units));
        return;
    }
    for (; value > 999.5 && prefix < 3; prefix++)
        value /= 1000;
    fprintf(out, "%g%s</text>\n", value, prefixes[prefix]);
}

static int steps(const struct axis *axis)
{
    return (int)lround((axis->max - axis->min) / axis->step);
}

void chart_begin(struct chart *chart, const char *description)
{
    FILE *out = chart->out;

    round_axis(&chart->x);
    round_axis(&chart->y);
    fprintf(out, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s'>\n", WIDTH, HEIGHT,
            description);
    for (int i = 0; i <= steps(&chart->x); i++) {
        double units = chart->x.min + i * chart->x.step;
        double x = place(&chart->x, units, LEFT, RIGHT);

        fprintf(out, "<path d='M%.1f %dV%d'/><text x='%.1f' y='%d'>", x, TOP, BOTTOM, x,
                BOTTOM + 18);
        put_label(out, &chart->x, units);
    }
    for (int i = 0; i <= steps(&chart->y); i++) {
        double units = chart->y.min + i * chart->y.step;
        double y = place(&chart->y, units, BOTTOM, TOP);

        fprintf(out, "<path d='M%d %.1fH%d'/><text class='y' x='%d' y='%.1f'>", LEFT, y, RIGHT,
                LEFT - 7, y + 4);
        put_label(out, &chart->y, units);
    }
    fprintf(out, "<text x='%d' y='%d'>%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 8, chart->x.title);
    fprintf(out, "<text transform='translate(13 %d) rotate(-90)'>%s</text>\n", (TOP + BOTTOM) / 2,
            chart->y.title);
}

void chart_line_begin(const struct chart *chart, unsigned series)
{
    fprintf(chart->out, "<polyline class='s%u' points='", series);
}

static double units_of(const struct axis *axis, double value)
{
    return axis->scale == SCALE_LOG ? log10(value) : value;
}

void chart_point(const struct chart *chart, double x, double y)
{
    fprintf(chart->out, "%.1f,%.1f ", place(&chart->x, units_of(&chart->x, x), LEFT, RIGHT),
            place(&chart->y, units_of(&chart->y, y), BOTTOM, TOP));
}

void chart_line_end(const struct chart *chart, const char *name)
{
    fprintf(chart->out, "'><title>%s</title></polyline>\n", name);
}

void chart_end(const struct chart *chart)
{
    fputs("</svg>\n", chart->out);
}
