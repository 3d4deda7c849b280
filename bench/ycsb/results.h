/* SPDX-License-Identifier: Apache-2.0 */
/* What a thread, a node or a whole job measured in one phase. Zeroed means empty. */
#ifndef YCSB_RESULTS_H
#define YCSB_RESULTS_H

#include "histogram.h"
#include "settings.h"

enum status {
    STATUS_OK,
    STATUS_NOT_FOUND,
    STATUS_ERROR,
    STATUS_UNEXPECTED,
    STATUS_KINDS
};

enum total {
    TOTAL_WRONG,   /* results, with those of the warm-up, as are the next two */
    TOTAL_LOST,    /* keys that should have been found */
    TOTAL_SETTLED, /* changes that a failover cut off */
    TOTAL_OPERATIONS,
    TOTAL_SCANNED,
    TOTAL_INSERTED_BYTES,
    TOTAL_ROUND_TRIPS,
    TOTAL_REQUESTS,
    TOTAL_BYTES,
    TOTAL_DOORBELLS,
    TOTAL_EMULATED,
    TOTAL_KINDS,
};

struct measure {
    uint64_t statuses[STATUS_KINDS];
    uint64_t waits;
    struct histogram ok;
    struct histogram failed;
};

/* Nothing but 64-bit words, which is how it crosses between nodes. */
struct results {
    uint64_t runtime_ns;
    uint64_t totals[TOTAL_KINDS];
    struct timeline timeline;
    struct measure measures[OP_KINDS];
};

static inline void measure_add(struct measure *measure, enum status status, uint64_t ns)
{
    measure->statuses[status]++;
    histogram_add(status == STATUS_OK ? &measure->ok : &measure->failed, ns);
}

void results_merge(struct results *into, const struct results *from);

/* How many operations and checks ended with @status. */
uint64_t results_count(const struct results *results, enum status status);

/* One word of a struct results that is not zero, little-endian. All zeros is padding. */
struct packed_word {
    uint64_t index;
    uint64_t value;
};

/* Returns how many words @results packs to, and stores them unless @words is NULL. */
size_t results_pack(const struct results *results, struct packed_word *words);

/* Returns 0 or -EBADMSG. */
int results_unpack(const struct packed_word *words, size_t count, struct results *results);

#endif
