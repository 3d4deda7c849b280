/* SPDX-License-Identifier: Apache-2.0 */
#include "workload.h"

#include <errno.h>
#include <math.h>

/* YCSB draws scrambled ranks from this many, whatever the number of records. */
#define SCRAMBLED_RANKS 10000000001ULL

enum {
    MAX_DRAWS = 1000, /* that may miss before any record will do: a hot key may not be there yet */
    SURE_OPERATIONS_PER_S = 1000, /* that a job on any device does */
};

uint64_t workload_key(const struct settings *s, uint64_t index)
{
    uint64_t number = index < s->insert_count ? s->insert_start + index
                                              : s->record_count + index - s->insert_count;

    return s->keys.ordered ? number : fnv_hash(number);
}

/*
 * YCSB hashes its ranks onto the loaded records and twice the likely inserts, and draws again until
 * it hits a record that is there. If time ends the run long before its count does, that room stays
 * empty: nearly every draw would miss, the hot ones too. Such a run is taken as having no count.
 */
static void size_key_space(struct workload *w)
{
    const struct settings *s = w->settings;
    double room = fmin((double)s->operation_count * s->shares[OP_INSERT] * 2, 2.0 * MAX_COUNT);
    uint64_t rate = min_u64(s->target ? s->target : UINT64_MAX, SURE_OPERATIONS_PER_S);
    bool unsure = s->seconds > 0 && (double)s->operation_count > s->seconds * (double)rate;

    w->endless = !s->operation_count || (unsure && room > (double)s->insert_count);
    w->key_space = s->insert_count + (w->endless ? 0 : (uint64_t)room) + 1;
}

struct workload *workload_create(const struct settings *s, uint64_t thread)
{
    const struct key_settings *keys = &s->keys;
    uint64_t threads = job_threads(s);
    struct workload *w = allocate(1, sizeof(*w) + 2 * threads * sizeof(w->inserted[0]));
    double sum = 0;

    if (!w)
        return NULL;
    w->settings = s;
    w->thread = thread;
    w->threads = threads;
    w->sequence = thread;
    w->deleted = s->shares[OP_DELETE] > 0 ? w->inserted + threads : NULL;
    w->random = random_stream(s->seed, thread);
    size_key_space(w);
    w->exponential_mean = (double)s->record_count * keys->exponential_fraction /
                          -log(1 - keys->exponential_percentile / 100);
    zipf_init(&w->ranks, keys->choice == KEYS_ZIPFIAN && keys->scrambled ? SCRAMBLED_RANKS : 1,
              keys->theta);
    zipf_init(&w->scan_lengths, s->scan.max - s->scan.min + 1, keys->theta);
    for (size_t op = 0; op < OP_VERIFY; op++)
        w->thresholds[op] = sum += s->shares[op];
    /* Rounding must not leave a gap below 1 for an operation that has no share. */
    for (size_t op = 0; op < OP_VERIFY; op++) {
        if (w->thresholds[op] == sum)
            w->thresholds[op] = 1;
    }
    return w;
}

/* How many records there are if every thread has inserted as many as this one. */
static uint64_t likely_records(const struct workload *w)
{
    return w->settings->insert_count + w->inserted[w->thread] * w->threads;
}

static bool exists(const struct workload *w, uint64_t index)
{
    uint64_t added = index - w->settings->insert_count;

    return index < w->settings->insert_count ||
           added / w->threads < w->inserted[added % w->threads];
}

/*
 * The record with @age newer ones, counting back through each thread's inserts in turn. A result
 * before the first record wraps to an index that does not exist.
 */
static uint64_t by_age(const struct workload *w, uint64_t age)
{
    uint64_t place = w->threads - 1 - age % w->threads;

    return w->settings->insert_count + w->inserted[place] * w->threads - 1 - age;
}

static uint64_t draw_hotspot(struct workload *w)
{
    const struct settings *s = w->settings;
    uint64_t hot = (uint64_t)((double)s->insert_count * s->keys.hot_data);

    if (hot == s->insert_count || (hot && random_unit(&w->random) < s->keys.hot_operations))
        return random_below(&w->random, hot);
    return hot + random_below(&w->random, s->insert_count - hot);
}

static uint64_t draw_rank(struct workload *w)
{
    zipf_resize(&w->ranks, likely_records(w));
    return zipf_next(&w->ranks, &w->random);
}

static uint64_t draw_scrambled(struct workload *w)
{
    uint64_t rank = zipf_next(&w->ranks, &w->random);

    /* With no room set aside, hot ranks stay where they are, and cold ones take in the inserts. */
    if (w->endless && rank >= w->key_space)
        return fnv_hash(rank) % (likely_records(w) + 1);
    return fnv_hash(rank) % w->key_space;
}

static uint64_t draw(struct workload *w)
{
    const struct settings *s = w->settings;

    switch (s->keys.choice) {
    case KEYS_ZIPFIAN:
        return s->keys.scrambled ? draw_scrambled(w) : draw_rank(w);
    case KEYS_LATEST:
        return by_age(w, draw_rank(w));
    case KEYS_EXPONENTIAL:
        return by_age(w, (uint64_t)(-log(1 - random_unit(&w->random)) * w->exponential_mean));
    case KEYS_HOTSPOT:
        return draw_hotspot(w);
    case KEYS_SEQUENTIAL:
        w->sequence += w->threads;
        return (w->sequence - w->threads) % s->insert_count;
    default:
        return random_below(&w->random, s->insert_count);
    }
}

static uint64_t loaded_in_stripe(const struct workload *w, uint64_t thread)
{
    return (w->settings->insert_count + w->threads - 1 - thread) / w->threads;
}

struct place workload_place(const struct workload *w, uint64_t index)
{
    uint64_t added = index - w->settings->insert_count;

    if (index < w->settings->insert_count)
        return (struct place){index % w->threads, index / w->threads};
    return (struct place){added % w->threads,
                          loaded_in_stripe(w, added % w->threads) + added / w->threads};
}

static uint64_t index_at(const struct workload *w, uint64_t thread, uint64_t position)
{
    uint64_t loaded = loaded_in_stripe(w, thread);

    return position < loaded
               ? position * w->threads + thread
               : w->settings->insert_count + (position - loaded) * w->threads + thread;
}

/* The first that is left of @index and the records that follow it at intervals of a whole load. */
static uint64_t heir(const struct workload *w, uint64_t index)
{
    struct place place = workload_place(w, index);
    uint64_t behind = max_u64(w->deleted[place.thread], place.position) - place.position;

    return index_at(w, place.thread,
                    place.position + round_up(behind, loaded_in_stripe(w, place.thread)));
}

static uint64_t choose_record(struct workload *w)
{
    uint64_t index;

    for (int i = 0; i < MAX_DRAWS; i++) {
        index = draw(w);
        if (exists(w, index) && (!w->deleted || exists(w, index = heir(w, index))))
            return index;
    }
    if (w->deleted && exists(w, index = index_at(w, w->thread, w->deleted[w->thread])))
        return index;
    return random_below(&w->random, w->settings->insert_count);
}

static uint32_t choose_scan_length(struct workload *w)
{
    const struct lengths *scan = &w->settings->scan;

    if (scan->choice == LENGTH_ZIPFIAN)
        return (uint32_t)(scan->min + zipf_next(&w->scan_lengths, &w->random));
    return (uint32_t)(scan->min + random_below(&w->random, w->scan_lengths.items));
}

struct request workload_next(struct workload *w)
{
    double u = random_unit(&w->random);
    struct request request = {0};

    while (u >= w->thresholds[request.op])
        request.op++;
    if (request.op == OP_INSERT) {
        w->index = w->settings->insert_count + w->inserts++ * w->threads + w->thread;
    } else if (request.op != OP_DELETE) {
        w->index = choose_record(w);
    } else if (exists(w, w->index = index_at(w, w->thread, w->deleted[w->thread]))) {
        w->deleted[w->thread]++;
    } else {
        fail(-ENOENT, "a thread has deleted all its records; raise recordcount or "
                      "insertproportion, or shorten the run");
        request.op = OP_KINDS;
    }
    request.key = workload_key(w->settings, w->index);
    if (request.op == OP_SCAN)
        request.count = choose_scan_length(w);
    return request;
}
