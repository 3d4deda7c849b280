/* SPDX-License-Identifier: Apache-2.0 */
/* Building a report, and printing it for people. */
#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void must_fit(bool fits)
{
    if (!fits)
        exit(fail("out of memory"));
}

static struct json_object *add(struct json_object *parent, const char *key,
                               struct json_object *value)
{
    must_fit(parent && json_object_object_add(parent, key, value) == 0);
    return value;
}

struct json_object *add_section(struct json_object *parent, const char *key)
{
    return add(parent, key, json_object_new_object());
}

struct json_object *add_list(struct json_object *parent, const char *key)
{
    return add(parent, key, json_object_new_array());
}

struct json_object *add_entry(struct json_object *list)
{
    struct json_object *entry = json_object_new_object();

    must_fit(list && json_object_array_add(list, entry) == 0);
    return entry;
}

void add_text(struct json_object *section, const char *key, const char *text)
{
    add(section, key, text ? json_object_new_string(text) : NULL);
}

void add_number(struct json_object *section, const char *key, int64_t number)
{
    add(section, key, number >= 0 ? json_object_new_int64(number) : NULL);
}

void add_problem(struct json_object *problems, const char *about, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    add_text(problems, about, text);
}

/* Prints "max_message_bytes": 1024 as "max message  1 KiB". */
static void print_field(const char *key, struct json_object *value)
{
    const char *unit = strstr(key, "_bytes");
    char label[64];

    snprintf(label, sizeof(label), "%.*s", (int)(unit ? (size_t)(unit - key) : strlen(key)), key);
    for (char *gap = label; (gap = strchr(gap, '_'));)
        *gap = ' ';
    printf("  %-21s ", label);
    if (!value)
        puts("none");
    else if (unit)
        puts(format_size(json_object_get_uint64(value)).text);
    else
        puts(json_object_get_string(value));
}

static void print_section(const char *title, struct json_object *section)
{
    struct json_object_iter field;

    printf("%s:\n", title);
    json_object_object_foreachC(section, field) print_field(field.key, field.val);
    puts(json_object_object_length(section) ? "" : "  none\n");
}

void print_report(struct json_object *report)
{
    struct json_object_iter part;

    json_object_object_foreachC(report, part)
    {
        if (!json_object_is_type(part.val, json_type_array)) {
            print_section(part.key, part.val);
            continue;
        }
        if (json_object_array_length(part.val) == 0)
            printf("%s:\n  none\n\n", part.key);
        for (size_t i = 0; i < json_object_array_length(part.val); i++)
            print_section(part.key, json_object_array_get_idx(part.val, i));
    }
}
