/* SPDX-License-Identifier: Apache-2.0 */
#include "values.h"

#include <string.h>

#define STAMP_REWRITTEN UINT64_MAX /* all that a short field can say of a later write */

enum {
    WORD = sizeof(uint64_t),
    STAMPED_BYTES = 2 * WORD
};

void layout_init(struct layout *layout, const struct settings *s, uint32_t *offsets)
{
    const struct lengths *field = &s->record.field;

    *layout = (struct layout){.record = &s->record, .offsets = offsets};
    if (field->choice == LENGTH_ZIPFIAN)
        zipf_init(&layout->lengths, field->max - field->min + 1, s->keys.theta);
    for (uint64_t i = 0; i <= s->record.fields; i++)
        offsets[i] = (uint32_t)(i * field->max);
}

static uint64_t draw_length(const struct layout *layout, struct random *random)
{
    const struct record_settings *record = layout->record;
    uint64_t bucket = 0;
    uint64_t point;

    if (record->field.choice == LENGTH_ZIPFIAN)
        return record->field.min + zipf_next(&layout->lengths, random);
    if (record->field.choice == LENGTH_UNIFORM)
        return record->field.min + random_below(random, record->field.max - record->field.min + 1);
    point = random_below(random, record->weights[record->buckets - 1]);
    while (point >= record->weights[bucket])
        bucket++;
    return (bucket + 1) * record->block_bytes;
}

void layout_draw(struct layout *layout, uint64_t key)
{
    struct random random = random_stream(0, key);

    for (uint64_t i = 0; i < layout->record->fields; i++)
        layout->offsets[i + 1] = layout->offsets[i] + (uint32_t)draw_length(layout, &random);
    if (layout->record->resize)
        layout_spread(layout, layout->offsets[layout->record->fields]);
}

bool layout_spread(struct layout *layout, uint64_t len)
{
    const struct record_settings *record = layout->record;

    if (len < record->fields * record->field.min || len > record->fields * record->field.max)
        return false;
    for (uint64_t i = 1; i <= record->fields; i++)
        layout->offsets[i] = (uint32_t)slice_start(len, record->fields, i);
    layout->salt = mix(len);
    return true;
}

static inline uint64_t first_word(uint64_t key, uint64_t field, uint64_t stamp)
{
    return mix(mix(key + GOLDEN * (field + 1)) + stamp);
}

void field_fill(unsigned char *data, size_t len, uint64_t key, uint64_t field, uint64_t stamp)
{
    uint64_t word;
    size_t at = 0;

    if (len >= STAMPED_BYTES) {
        memcpy(data, &stamp, WORD);
        at = WORD;
    } else if (stamp != STAMP_LOADED) {
        stamp = STAMP_REWRITTEN;
    }
    word = first_word(key, field, stamp);
    for (; at < len / WORD * WORD; at += WORD, word += GOLDEN)
        memcpy(data + at, &word, WORD);
    for (; at < len; at++, word >>= 8)
        data[at] = (unsigned char)word;
}

static bool continues(const unsigned char *data, size_t len, uint64_t word)
{
    uint64_t wrong = 0;
    size_t at = 0;

    for (; at < len / WORD * WORD; at += WORD, word += GOLDEN) {
        uint64_t found;

        memcpy(&found, data + at, WORD);
        wrong |= found ^ word;
    }
    for (; at < len; at++, word >>= 8)
        wrong |= data[at] ^ (word & 0xff);
    return !wrong;
}

bool field_check(const unsigned char *data, size_t len, uint64_t key, uint64_t field,
                 uint64_t *stamp)
{
    if (len >= STAMPED_BYTES) {
        memcpy(stamp, data, WORD);
        return continues(data + WORD, len - WORD, first_word(key, field, *stamp));
    }
    /* Where a byte or two fit both stamps, the later one raises no false alarm. */
    *stamp = STAMP_REWRITTEN;
    if (continues(data, len, first_word(key, field, *stamp)))
        return true;
    *stamp = STAMP_LOADED;
    return continues(data, len, first_word(key, field, *stamp));
}

bool stamp_precedes(uint64_t seen, uint64_t done)
{
    return seen < done &&
           (seen == STAMP_LOADED || seen >> STAMP_COUNT_BITS == done >> STAMP_COUNT_BITS);
}
