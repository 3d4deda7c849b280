/* SPDX-License-Identifier: Apache-2.0 */
#include <stdlib.h>
#include <string.h>

#include "lines.h"
#include "report.h"

struct tree {
    json_object *metrics, *section;
    bool failed; /* for want of memory */
};

/* Put @value in the object @to, or with no @key in that list, and return it. */
static json_object *add(struct tree *tree, json_object *to, const char *key, json_object *value)
{
    if (to && value &&
        (key ? json_object_object_add(to, key, value) : json_object_array_add(to, value)) == 0)
        return value;
    json_object_put(value);
    tree->failed = true;
    return NULL;
}

/* A copy in which a byte that is not UTF-8 is read as Latin-1, as Java reads property files. */
static char *to_utf8(const char *text)
{
    char *copy = calloc(strlen(text) + 1, 2);

    for (char *at = copy; at && *text;) {
        size_t len = utf8_length(text);

        if (len) {
            at = mempcpy(at, text, len);
            text += len;
        } else {
            at += put_utf8(at, (unsigned char)*text++);
        }
    }
    return copy;
}

static void add_text(struct tree *tree, json_object *to, const char *key, const char *text)
{
    char *name = key ? to_utf8(key) : NULL, *value = to_utf8(text);

    add(tree, to, name, (name || !key) && value ? json_object_new_string(value) : NULL);
    free(name);
    free(value);
}

bool tree_add_text(json_object *to, const char *key, const char *text)
{
    struct tree tree = {0};

    add_text(&tree, to, key, text);
    return !tree.failed;
}

static void add_metric(const struct metric *metric, void *arg)
{
    struct tree *tree = arg;

    if (metric->first)
        tree->section = add(tree, tree->metrics, metric->section, json_object_new_object());
    if (metric->number)
        add(tree, tree->section, metric->name,
            json_object_new_double_s(strtod(metric->value, NULL), metric->value));
    else
        add_text(tree, tree->section, metric->name, metric->value);
}

static void add_bins(struct tree *tree, json_object *list, const struct histogram *histogram)
{
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++) {
        if (!histogram->bins[bin])
            continue;

        json_object *pair = add(tree, list, NULL, json_object_new_array());

        add(tree, pair, NULL, json_object_new_uint64(histogram_bin_ns(bin)));
        add(tree, pair, NULL, json_object_new_uint64(histogram->bins[bin]));
    }
}

static void add_phase(struct tree *tree, json_object *root, const struct report *report,
                      enum phase phase)
{
    const struct results *results = report->phases[phase];
    json_object *to =
        add(tree, root, phase == PHASE_LOAD ? "load" : "run", json_object_new_object());

    tree->metrics = add(tree, to, "metrics", json_object_new_object());
    report_metrics(report, phase, add_metric, tree);
    add(tree, to, "runtime_ns", json_object_new_uint64(results->runtime_ns));

    json_object *timeline = add(tree, to, "timeline", json_object_new_object());
    json_object *operations = add(tree, timeline, "operations", json_object_new_array());
    json_object *latency = add(tree, to, "latency_ns", json_object_new_object());

    add(tree, timeline, "interval_ns", json_object_new_uint64(timeline_bin_ns(&results->timeline)));
    for (size_t bin = 0; bin < timeline_reach(&results->timeline, results->runtime_ns); bin++)
        add(tree, operations, NULL, json_object_new_uint64(results->timeline.bins[bin]));
    for (unsigned op = 0; op < OP_KINDS; op++)
        if (results->measures[op].ok.count)
            add_bins(tree, add(tree, latency, op_name(op), json_object_new_array()),
                     &results->measures[op].ok);
}

json_object *report_tree(const struct report *report)
{
    const struct properties *props = &report->plan->props;
    json_object *root = json_object_new_object();
    struct time_label label = time_label();
    struct tree tree = {0};

    add_text(&tree, root, "version", rdmx_version());
    if (label.kind)
        add_text(&tree, root, "clock", label.kind);
    if (label.model)
        add_text(&tree, root, "model", label.model);
    if (report->failure)
        add_text(&tree, root, "failure", report->failure);
    else
        tree.failed |= !root || json_object_object_add(root, "failure", NULL) < 0;

    json_object *properties = add(&tree, root, "properties", json_object_new_object());

    for (size_t i = 0; i < props->count; i++)
        add_text(&tree, properties, props->items[i].key, props->items[i].value);
    for (enum phase phase = PHASE_LOAD; phase < PHASES; phase++)
        if (report->phases[phase])
            add_phase(&tree, root, report, phase);
    if (!tree.failed)
        return root;
    json_object_put(root);
    return NULL;
}

const char *tree_phase(const json_object *tree)
{
    return json_object_object_get(tree, "run") ? "run" : "load";
}

json_object *tree_metrics(const json_object *tree)
{
    return json_object_object_get(json_object_object_get(tree, tree_phase(tree)), "metrics");
}

bool tree_write(json_object *tree, FILE *out)
{
    const char *text = json_object_to_json_string_ext(
        tree, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);

    return tree && text && fprintf(out, "%s\n", text) > 0;
}

bool report_json(const struct report *report, FILE *out)
{
    json_object *tree = report_tree(report);
    bool written = tree_write(tree, out);

    json_object_put(tree);
    return written;
}
