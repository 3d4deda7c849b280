/* SPDX-License-Identifier: Apache-2.0 */
#include "checker.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "workload.h"

static int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

int key_list_of_load(const struct settings *settings, struct key_list *list)
{
    list->keys = allocate(settings->insert_count, sizeof(*list->keys));
    if (!list->keys)
        return -ENOMEM;
    for (list->count = 0; list->count < settings->insert_count; list->count++)
        list->keys[list->count] = workload_key(settings, list->count);
    qsort(list->keys, list->count, sizeof(*list->keys), compare_keys);
    return 0;
}

static void note_key(uint64_t index, struct request request, void *keys)
{
    ((uint64_t *)keys)[index] = request.key;
}

int key_list_of_trace(const struct trace *load, struct key_list *list)
{
    int rc;

    list->keys = allocate(load->total, sizeof(*list->keys));
    rc = list->keys ? trace_each(load, note_key, list->keys) : -ENOMEM;
    if (rc < 0)
        return rc;
    qsort(list->keys, load->total, sizeof(*list->keys), compare_keys);
    /* A trace may insert a key twice. */
    for (uint64_t i = 0; i < load->total; i++)
        if (i == 0 || list->keys[i] != list->keys[list->count - 1])
            list->keys[list->count++] = list->keys[i];
    return 0;
}

bool key_list_has(const struct key_list *list, uint64_t key)
{
    return list->count && bsearch(&key, list->keys, list->count, sizeof(key), compare_keys);
}

bool checker_complain(struct checker *checker, uint64_t key, const char *format, ...)
{
    char problem[FAILURE_BYTES];
    char name[KEY_NAME_BYTES];
    va_list args;

    if (checker->complained)
        return false;
    checker->complained = true;
    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    notice("%s: %s", key_name(checker->settings, key, name), problem);
    return false;
}

static struct remembered *remembered(struct checker *checker, uint64_t key)
{
    return &checker->writes[scale_below(key * GOLDEN, REMEMBERED_WRITES)];
}

void checker_wrote(struct checker *checker, uint64_t key, struct fields fields, uint64_t stamp)
{
    *remembered(checker, key) = (struct remembered){key, stamp, ++checker->clock, fields};
}

bool checker_record(struct checker *checker, uint64_t key, const struct layout *layout,
                    struct fields fields, const unsigned char *record, uint64_t clock)
{
    const struct remembered *last = remembered(checker, key);
    bool known = last->key == key && last->clock <= clock;

    for (uint32_t i = fields.first; i < fields.end; i++) {
        uint32_t offset = layout->offsets[i];
        uint64_t stamp;

        if (!field_check(record + offset, layout->offsets[i + 1] - offset, key, i, &stamp))
            return checker_complain(
                checker, key, "field%" PRIu32 " holds bytes that were never written to it", i);
        if (known && i >= last->fields.first && i < last->fields.end &&
            stamp_precedes(stamp, last->stamp))
            return checker_complain(
                checker, key, "field%" PRIu32 " is stale: a later write had already finished", i);
    }
    return true;
}

void checker_scan_begin(const struct checker *checker, struct scan_check *scan)
{
    size_t end = checker->loaded->count;

    for (scan->next_loaded = 0; scan->next_loaded < end;) {
        size_t middle = scan->next_loaded + (end - scan->next_loaded) / 2;

        if (checker->loaded->keys[middle] < scan->start)
            scan->next_loaded = middle + 1;
        else
            end = middle;
    }
}

static bool missed(struct checker *checker, const struct scan_check *scan)
{
    return checker_complain(checker, checker->loaded->keys[scan->next_loaded],
                            "a scan from %" PRIu64 " left it out", scan->start);
}

bool checker_scan_key(struct checker *checker, struct scan_check *scan, uint64_t key)
{
    const struct key_list *loaded = checker->loaded;

    if (scan->found >= scan->wanted)
        return checker_complain(checker, key, "a scan for %zu records went on to it", scan->wanted);
    if (scan->found ? key <= scan->previous : key < scan->start)
        return checker_complain(checker, key, "a scan from %" PRIu64 " gave it out of order",
                                scan->start);
    scan->previous = key;
    if (scan->next_loaded == loaded->count)
        return true;
    if (loaded->keys[scan->next_loaded] < key)
        return missed(checker, scan);
    scan->next_loaded += loaded->keys[scan->next_loaded] == key;
    return true;
}

bool checker_scan_end(struct checker *checker, const struct scan_check *scan)
{
    return scan->found >= scan->wanted || scan->next_loaded == checker->loaded->count ||
           missed(checker, scan);
}
