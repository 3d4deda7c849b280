/* SPDX-License-Identifier: Apache-2.0 */
#include <stdlib.h>
#include <string.h>

#include "report.h"

/* A spreadsheet would run text that starts like a formula, so that gets an apostrophe first. */
static void put_cell(FILE *out, const char *text)
{
    char *end;
    bool formula = *text && strchr("=+-@\t\r", *text) && (strtod(text, &end), end == text || *end);
    bool quoted = strpbrk(text, ",;\"\t\r\n");

    fprintf(out, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (; *text; text++)
        fprintf(out, "%s%c", *text == '"' ? "\"" : "", *text);
    fputs(quoted ? "\"" : "", out);
}

static bool add_cell(json_object *row, const char *name, json_object *value)
{
    return tree_add_text(row, name, value ? json_object_get_string(value) : "");
}

/* The cells of @run, by the names of their columns. */
static bool flatten(const json_object *run, json_object *row)
{
    json_object *point = json_object_object_get(run, "point");
    json_object *repeat = json_object_object_get(run, "repeat");
    json_object *metrics = tree_metrics(run);
    json_object_iter section, cell;
    bool whole = true;

    if (point)
        json_object_object_foreachC(point, cell) whole &= add_cell(row, cell.key, cell.val);
    whole &= repeat ? add_cell(row, "repeat", repeat) : tree_add_text(row, "repeat", "1");
    if (!json_object_object_get(row, "label"))
        whole &=
            add_cell(row, "label",
                     json_object_object_get(json_object_object_get(run, "properties"), "label"));
    whole &= tree_add_text(row, "phase", metrics ? tree_phase(run) : "");
    whole &= add_cell(row, "failure", json_object_object_get(run, "failure"));
    if (!metrics)
        return whole;
    json_object_object_foreachC(metrics, section)
    {
        json_object_object_foreachC(section.val, cell)
        {
            char name[4 * NAME_BYTES];

            snprintf(name, sizeof(name), "%s.%s", section.key, cell.key);
            whole &= add_cell(row, name, cell.val);
        }
    }
    return whole;
}

/* With no @row, the header. */
static void put_row(FILE *out, const json_object *columns, const json_object *row)
{
    const char *separator = "";
    json_object_iter column;

    json_object_object_foreachC(columns, column)
    {
        json_object *cell = json_object_object_get(row, column.key);

        fputs(separator, out);
        put_cell(out, !row ? column.key : cell ? json_object_get_string(cell) : "");
        separator = ",";
    }
    fputc('\n', out);
}

bool csv_write(const json_object *runs, FILE *out)
{
    json_object *columns = json_object_new_object();
    size_t count = json_object_array_length(runs);
    bool whole = columns;

    /* Runs differ in their metrics, and a column stays where it first came. */
    for (size_t i = 0; i < count && whole; i++)
        whole = flatten(json_object_array_get_idx(runs, i), columns);
    if (whole && count)
        put_row(out, columns, NULL);
    for (size_t i = 0; i < count && whole; i++) {
        json_object *row = json_object_new_object();

        whole = row && flatten(json_object_array_get_idx(runs, i), row);
        if (whole)
            put_row(out, columns, row);
        json_object_put(row);
    }
    json_object_put(columns);
    return whole && !ferror(out);
}

bool report_csv(const struct report *report, FILE *out)
{
    json_object *runs = json_object_new_array(), *run = report_tree(report);
    bool listed = runs && run && json_object_array_add(runs, run) == 0;
    bool written = listed && csv_write(runs, out);

    json_object_put(listed ? NULL : run);
    json_object_put(runs);
    return written;
}
