/* Two processes' threads and tasks, which all count up a few records under their locks. */
#ifndef RDMX_TESTS_SYNC_CROWD_H
#define RDMX_TESTS_SYNC_CROWD_H

#include "sync/caller.h"

struct crowd {
    struct rdmx_gaddr base; /* of the lock words */
    uint32_t word_bits;     /* of a lock table, or zero for reader-writer locks */
    uint32_t records;
};

/* Fails if anyone saw half an update, or if one was lost. */
void check_crowd(const struct split *job, struct crowd crowd);

#endif
