/* SPDX-License-Identifier: Apache-2.0 */
/* The results as YCSB's lines, as JSON and as a page. All three are made of the same metrics. */
#ifndef YCSB_REPORT_H
#define YCSB_REPORT_H

#include <stdio.h>

#include "plan.h"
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

/* Before the run: fail if a file that @settings ask for could not be written. */
int report_check(const struct report_settings *settings);

/* Fail if one of them is a trace, a property file or the store's library, by whatever name. */
int report_spare_inputs(struct plan *plan);

/* Empty those that exist, so that an earlier run's results cannot pass for this one's. */
void report_clear(const struct report_settings *settings);

/* Write all that the settings ask for. */
int report_write(const struct report *report);

/* False, with errno set, on failure. */
bool report_text(const struct report *report, FILE *out);
bool report_json(const struct report *report, FILE *out);
bool report_html(const struct report *report, FILE *out);

/* As in "99th" and "99.9". */
const char *percentile_name(double percent, char name[NAME_BYTES]);

/* The length of the well-formed UTF-8 character at @text, or 0. */
size_t utf8_length(const char *text);

#endif
