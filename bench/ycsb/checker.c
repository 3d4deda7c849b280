/* SPDX-License-Identifier: Apache-2.0 */
#include "checker.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

bool checker_complain(struct checker *checker, struct key key, const char *format, ...)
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
    notice("%.200s: %s", key.name ? key.name : key_name(checker->settings, key.id, name), problem);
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

bool checker_record(struct checker *checker, struct key key, const struct layout *layout,
                    struct fields fields, const unsigned char *record, uint64_t clock)
{
    const struct remembered *last = remembered(checker, key.id);
    bool known = last->key == key.id && last->clock <= clock;

    for (uint32_t i = fields.first; i < fields.end; i++) {
        uint32_t offset = layout->offsets[i];
        uint64_t stamp;

        if (!field_check(record + offset, layout->offsets[i + 1] - offset, key.id + layout->salt, i,
                         &stamp))
            return checker_complain(
                checker, key, "field%" PRIu32 " holds bytes that were never written to it", i);
        if (known && i >= last->fields.first && i < last->fields.end &&
            stamp_precedes(stamp, last->stamp))
            return checker_complain(
                checker, key, "field%" PRIu32 " is stale: a later write had already finished", i);
    }
    return true;
}

/* This node's deletes are known at once. Another's are late, so the run's end settles those. */
static bool may_be_deleted(struct checker *checker, uint64_t index)
{
    const struct workload *workload = checker->workload;
    uint64_t threads = checker->settings->threads;
    struct place place;

    if (!workload->deleted)
        return false;
    place = workload_place(workload, index);
    if (place.thread / threads == workload->thread / threads)
        return place.position < checker->board->threads[place.thread].deleted;
    checker->missed[place.thread] = max_u64(checker->missed[place.thread], place.position + 1);
    return true;
}

bool checker_may_miss(struct checker *checker, struct key key, uint64_t index)
{
    const struct key_list *loaded = checker->loaded;
    size_t at;

    if (!checker->settings->run_trace)
        return may_be_deleted(checker, index);
    /* A trace's slices run side by side, so one may look for what another has yet to insert. */
    at = key_list_find(loaded, key);
    return at == loaded->count || key_compare(key_list_at(loaded, at), key) != 0;
}

uint64_t checker_unexplained(const struct checker *checker)
{
    uint64_t count = 0;

    for (uint64_t thread = 0; thread < checker->board->count; thread++)
        count += checker->missed[thread] > checker->board->threads[thread].deleted;
    return count;
}

void checker_scan_begin(const struct checker *checker, struct scan_check *scan, struct key start,
                        size_t wanted)
{
    scan->previous = start;
    scan->wanted = wanted;
    scan->next_loaded = key_list_find(checker->loaded, start);
    scan->right = true;
}

/* Pass the loaded keys up to *@key, or all. Returns whether those before it may be missing. */
static bool pass_loaded(struct checker *checker, struct scan_check *scan, const struct key *key)
{
    const struct key_list *loaded = checker->loaded;

    for (; scan->next_loaded < loaded->count; scan->next_loaded++) {
        struct key next = key_list_at(loaded, scan->next_loaded);
        int order = key ? key_compare(next, *key) : -1;

        if (order > 0)
            break;
        if (order < 0 && !may_be_deleted(checker, loaded->keys[scan->next_loaded].index))
            return checker_complain(checker, next, "a scan left it out");
    }
    return true;
}

bool checker_scan_key(struct checker *checker, struct scan_check *scan, struct key key)
{
    if (scan->found >= scan->wanted)
        return checker_complain(checker, key, "a scan for %zu records went on to it", scan->wanted);
    if (key_compare(key, scan->previous) < (scan->found > 0))
        return checker_complain(checker, key, "a scan gave it out of order");
    scan->previous = key;
    if (key.name) {
        snprintf(scan->name, sizeof(scan->name), "%s", key.name);
        scan->previous.name = scan->name;
    }
    return pass_loaded(checker, scan, &key);
}

bool checker_scan_end(struct checker *checker, struct scan_check *scan)
{
    return scan->right && (scan->found >= scan->wanted || pass_loaded(checker, scan, NULL));
}
