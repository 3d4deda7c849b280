/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What records hold, and how a wrong one is told from a right one.
 *
 * A field's bytes follow from its key, its number and a stamp that names the write. A field of 16
 * bytes or more starts with its stamp; a shorter one only shows whether it is still as loaded.
 */
#ifndef YCSB_VALUES_H
#define YCSB_VALUES_H

#include "random.h"
#include "settings.h"

/* A stamp is a fiber's number within the job, from 1, above a count of that fiber's writes. */
#define STAMP_LOADED     0
#define STAMP_COUNT_BITS 40
#define MAX_FIBERS       ((1ULL << (64 - STAMP_COUNT_BITS)) - 2)

/*
 * Where a record's fields start, and where the last one ends. That depends on the key alone or,
 * where updates resize records, on the record's length alone.
 */
struct layout {
    const struct record_settings *record;
    struct zipf lengths;
    uint32_t *offsets;
    uint64_t
        salt; /* to add to the key, so that the fields of a resized record vouch for its length */
};

/* @offsets has room for one more than the fields. */
void layout_init(struct layout *layout, const struct settings *settings, uint32_t *offsets);
void layout_draw(struct layout *layout, uint64_t key);

/* Share @len bytes evenly among the fields. Returns whether a record can have that length. */
bool layout_spread(struct layout *layout, uint64_t len);

static inline void layout_set(struct layout *layout, uint64_t key)
{
    if (layout->record->field.choice != LENGTH_CONSTANT)
        layout_draw(layout, key);
}

void field_fill(unsigned char *data, size_t len, uint64_t key, uint64_t field, uint64_t stamp);

/* Whether some write gave this field these bytes. If so, @stamp says which. */
bool field_check(const unsigned char *data, size_t len, uint64_t key, uint64_t field,
                 uint64_t *stamp);

/* Whether the write @seen certainly ended before the write @done began. */
bool stamp_precedes(uint64_t seen, uint64_t done);

#endif
