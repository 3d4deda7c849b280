/* SPDX-License-Identifier: Apache-2.0 */
/* The results as YCSB's lines, JSON, a page and CSV. All are made of the same metrics. */
#ifndef YCSB_REPORT_H
#define YCSB_REPORT_H

#include <json-c/json.h>

#include "events.h"
#include "outputs.h"
#include "results.h"

enum {
    NAME_BYTES = 64
};

struct report {
    const struct plan *plan;
    const struct results *phases[PHASES]; /* NULL for one that was not run */
    const char *failure;                  /* NULL if all went well */
    const struct results *partial;        /* a phase that lacks the other nodes' share */
    uint64_t distinct_keys;               /* of the load trace, if there is one */
    uint64_t start_ns[PHASES];            /* of what was measured, by the events' clock */
    struct events events;
    struct platform platform;
};

/* One result line. Those of a section follow each other. */
struct metric {
    const char *section;
    const char *name;
    const char *value;
    bool first; /* of its section */
    bool number;
};

void report_metrics(const struct report *report, enum phase phase,
                    void (*emit)(const struct metric *metric, void *arg), void *arg);

/* Write all that the settings ask for. */
int report_write(const struct report *report);

/* False, with errno set, on failure. */
bool report_text(const struct report *report, FILE *out);
bool report_json(const struct report *report, FILE *out);
bool report_html(const struct report *report, FILE *out);
bool report_csv(const struct report *report, FILE *out);

/* For json_object_put(); NULL if there is no memory. */
json_object *report_tree(const struct report *report);

/* In such a tree: the name of the last phase that began, and its metrics or NULL. */
const char *tree_phase(const json_object *tree);
json_object *tree_metrics(const json_object *tree);

/* Put @text in the object @to, or with no @key in that list. False if there is no memory. */
bool tree_add_text(json_object *to, const char *key, const char *text);

bool tree_write(json_object *tree, FILE *out);

/* A row for each tree in the list @runs. */
bool csv_write(const json_object *runs, FILE *out);

/* As in "99th" and "99.9". */
const char *percentile_name(double percent, char name[NAME_BYTES]);

/* The length of the well-formed UTF-8 character at @text, or 0. */
size_t utf8_length(const char *text);

#endif
