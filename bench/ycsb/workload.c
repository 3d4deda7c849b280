/* SPDX-License-Identifier: Apache-2.0 */
#include "workload.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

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

const char *key_name(const struct settings *s, uint64_t key, char name[KEY_NAME_BYTES])
{
    snprintf(name, KEY_NAME_BYTES, "user%0*" PRIu64, (int)s->keys.zero_padding, key);
    return name;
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
    uint64_t sure = s->seconds * min_u64(s->target ? s->target : UINT64_MAX, SURE_OPERATIONS_PER_S);

    w->endless = !s->operation_count ||
                 (s->seconds && s->operation_count > sure && room > (double)s->insert_count);
    w->key_space = s->insert_count + (w->endless ? 0 : (uint64_t)room) + 1;
}

struct workload *workload_create(const struct settings *s, uint64_t thread)
{
    const struct key_settings *keys = &s->keys;
    uint64_t threads = s->threads * s->compute_nodes;
    struct workload *w = allocate(1, sizeof(*w) + threads * sizeof(w->inserted[0]));
    double sum = 0;

    if (!w)
        return NULL;
    w->settings = s;
    w->thread = thread;
    w->threads = threads;
    w->sequence = thread;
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

static uint64_t choose_record(struct workload *w)
{
    for (int i = 0; i < MAX_DRAWS; i++) {
        uint64_t index = draw(w);

        if (exists(w, index))
            return index;
    }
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
    uint64_t index;

    while (u >= w->thresholds[request.op])
        request.op++;
    if (request.op == OP_INSERT)
        index = w->settings->insert_count + w->inserts++ * w->threads + w->thread;
    else
        index = choose_record(w);
    request.key = workload_key(w->settings, index);
    if (request.op == OP_SCAN)
        request.count = choose_scan_length(w);
    return request;
}
