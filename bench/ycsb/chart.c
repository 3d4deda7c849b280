/* SPDX-License-Identifier: Apache-2.0 */
#include "chart.h"

#include <math.h>
#include <string.h>

#include "page.h"

enum {
    WIDTH = 560,
    HEIGHT = 300,
    LEFT = 64,
    RIGHT = 528,
    TOP = 12,
    BOTTOM = 252,
    TICKS = 6,
    LETTER = 7, /* the width of one in a label */
    ROW = 15,   /* and the height */
    COLOURS = 6,
    DASHES = 3,
};

/* From here on an axis is in the units of its scale: for SCALE_LOG, powers of ten. */
static void round_axis(struct axis *axis)
{
    axis->step = 1;
    if (axis->scale == SCALE_NAMED) {
        axis->min = -0.5;
        axis->max += 0.5;
        return;
    }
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

/* Where names are crowded only some are shown, and of a long one its end. */
static void put_names(FILE *out, const struct axis *axis)
{
    int count = steps(axis);
    int every = 1 + count / 13;
    size_t room = (size_t)((RIGHT - LEFT) * every / count / LETTER);

    for (int i = 0; i < count; i += every) {
        const char *name = axis->names[i];
        const char *end = strlen(name) > room ? name + strlen(name) - (room - 1) : name;
        double x = place(axis, i, LEFT, RIGHT);

        while (end > name && (*end & 0xc0) == 0x80)
            end++;
        fprintf(out, "<path d='M%.1f %dV%d'/><text x='%.1f' y='%d'>%s", x, TOP, BOTTOM, x,
                BOTTOM + 18, end > name ? "&hellip;" : "");
        page_text(out, "", end, "</text>\n");
    }
}

static void put_class(FILE *out, const char *start, unsigned series)
{
    fprintf(out, "%ss%u d%u'", start, series % COLOURS, series / COLOURS % DASHES);
}

unsigned chart_series(unsigned nth)
{
    return nth % COLOURS + (nth + nth / COLOURS) % DASHES * COLOURS;
}

void chart_key(FILE *out, unsigned series, const char *name)
{
    put_class(out, "<span class='key ", series);
    page_text(out, ">", name, "</span> ");
}

void chart_begin(struct chart *chart, const char *description)
{
    FILE *out = chart->out;

    round_axis(&chart->x);
    round_axis(&chart->y);
    fprintf(out, "<svg viewBox='0 0 %d %d' role='img'", WIDTH, HEIGHT);
    page_text(out, " aria-label='", description, "'>\n");
    if (chart->x.scale == SCALE_NAMED)
        put_names(out, &chart->x);
    for (int i = 0; i <= steps(&chart->x) && chart->x.scale != SCALE_NAMED; i++) {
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
    fprintf(out, "<text x='%d' y='%d'", (LEFT + RIGHT) / 2, HEIGHT - 8);
    page_text(out, ">", chart->x.title, "</text>\n");
    fprintf(out, "<text transform='translate(13 %d) rotate(-90)'>%s</text>\n", (TOP + BOTTOM) / 2,
            chart->y.title);
}

void chart_line_begin(const struct chart *chart, unsigned series)
{
    put_class(chart->out, "<polyline class='", series);
    fputs(" points='", chart->out);
}

static double units_of(const struct axis *axis, double value)
{
    return axis->scale == SCALE_LOG ? log10(value) : value;
}

static double across(const struct chart *chart, double x)
{
    return place(&chart->x, units_of(&chart->x, x), LEFT, RIGHT);
}

static double down(const struct chart *chart, double y)
{
    return place(&chart->y, units_of(&chart->y, y), BOTTOM, TOP);
}

void chart_point(const struct chart *chart, double x, double y)
{
    fprintf(chart->out, "%.1f,%.1f ", across(chart, x), down(chart, y));
}

void chart_line_end(const struct chart *chart, const char *name)
{
    page_text(chart->out, "'><title>", name, "</title></polyline>\n");
}

void chart_dot(const struct chart *chart, unsigned series, struct spread x, struct spread y,
               const char *name)
{
    double at_x = across(chart, x.median), at_y = down(chart, y.median);
    FILE *out = chart->out;

    put_class(out, "<g class='", series);
    page_text(out, "><title>", name, "</title>");
    if (x.low < x.high)
        fprintf(out, "<path d='M%.1f %.1fv8m0 -4H%.1fm0 -4v8'/>", across(chart, x.low), at_y - 4,
                across(chart, x.high));
    if (y.low < y.high)
        fprintf(out, "<path d='M%.1f %.1fh8m-4 0V%.1fm-4 0h8'/>", at_x - 4, down(chart, y.low),
                down(chart, y.high));
    fprintf(out, "<circle cx='%.1f' cy='%.1f' r='3'/></g>\n", at_x, at_y);
}

void chart_event(const struct chart *chart, unsigned nth, double x, const char *name)
{
    double at = across(chart, x);
    bool fits = at + (double)(strlen(name) * LETTER) < WIDTH;
    int row = BOTTOM - ROW * (1 + (int)(nth % ((BOTTOM - TOP) / ROW)));

    /* A mark ends at its row, so that it crosses no earlier name. */
    fprintf(chart->out, "<g class='event'><path d='M%.1f %dV%d'/><text class='%s' x='%.1f' y='%d'",
            at, TOP, row + ROW, fits ? "after" : "y", fits ? at + 4 : at - 4, row + ROW - 3);
    page_text(chart->out, ">", name, "</text></g>\n");
}

void chart_end(const struct chart *chart)
{
    fputs("</svg>\n", chart->out);
}
