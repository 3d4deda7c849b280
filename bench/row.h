/* SPDX-License-Identifier: Apache-2.0 */
/* A benchmark's result, as a line of JSON. */
#ifndef BENCH_ROW_H
#define BENCH_ROW_H

#include <err.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>

static inline void row_add(json_object *row, const char *key, json_object *value)
{
    if (!row || !value || json_object_object_add(row, key, value) < 0)
        errx(1, "no memory for a result");
}

static inline void row_add_text(json_object *row, const char *key, const char *text)
{
    row_add(row, key, json_object_new_string(text));
}

/* @format is printf's for a double. Left to itself, json-c prints 17 digits. */
static inline void row_add_number(json_object *row, const char *key, const char *format,
                                  double value)
{
    char text[64];

    strfromd(text, sizeof(text), format, value);
    row_add(row, key, json_object_new_double_s(value, text));
}

/* This frees @row. */
static inline void row_print(json_object *row)
{
    const char *text = json_object_to_json_string_ext(row, JSON_C_TO_STRING_NOSLASHESCAPE);

    if (!text)
        errx(1, "no memory for a result");
    puts(text);
    json_object_put(row);
}

#endif
