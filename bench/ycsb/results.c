/* SPDX-License-Identifier: Apache-2.0 */
#include "results.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#define WORDS (sizeof(struct results) / sizeof(uint64_t))

void results_merge(struct results *into, const struct results *from)
{
    into->runtime_ns = max_u64(into->runtime_ns, from->runtime_ns);
    for (size_t i = 0; i < TOTAL_KINDS; i++)
        into->totals[i] += from->totals[i];
    timeline_merge(&into->timeline, &from->timeline);
    for (size_t op = 0; op < OP_KINDS; op++) {
        struct measure *sum = &into->measures[op];
        const struct measure *part = &from->measures[op];

        for (size_t i = 0; i < STATUS_KINDS; i++)
            sum->statuses[i] += part->statuses[i];
        sum->waits += part->waits;
        histogram_merge(&sum->ok, &part->ok);
        histogram_merge(&sum->failed, &part->failed);
    }
}

uint64_t results_count(const struct results *results, enum status status)
{
    uint64_t count = 0;

    /* The two halves of a read-modify-write are counted under their own names. */
    for (size_t op = 0; op < OP_KINDS; op++)
        count += op == OP_RMW ? 0 : results->measures[op].statuses[status];
    return count;
}

size_t results_pack(const struct results *results, struct packed_word *words)
{
    const uint64_t *source = (const uint64_t *)results;
    size_t count = 0;

    for (size_t i = 0; i < WORDS; i++) {
        if (source[i] && words)
            words[count] = (struct packed_word){htole64(i), htole64(source[i])};
        count += source[i] != 0;
    }
    return count;
}

int results_unpack(const struct packed_word *words, size_t count, struct results *results)
{
    size_t i = 0;

    memset(results, 0, sizeof(*results));
    for (; i < count && le64toh(words[i].index) < WORDS; i++)
        ((uint64_t *)results)[le64toh(words[i].index)] |= le64toh(words[i].value);
    if (i < count || results->timeline.doublings > LATENCY_BITS)
        return fail(-EBADMSG, "another node's results are damaged");
    return 0;
}
