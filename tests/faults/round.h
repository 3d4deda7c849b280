/* One job and one fault, with all that the survivors are promised. */
#ifndef RDMX_TESTS_FAULTS_ROUND_H
#define RDMX_TESTS_FAULTS_ROUND_H

#include "faults/board.h"
#include "support/rng.h"

struct outcome {
    uint64_t notice_us;       /* until the last survivor knew, or the last process was gone */
    uint64_t longest_step_us; /* of any survivor: a few operations */
    uint64_t operations;
    bool recovered; /* a lock */
};

/* Runs a job until @fault has come and passed. @rng picks its seats, and seeds its nodes. */
struct outcome play_round(struct fault fault, struct rng *rng);

#endif
