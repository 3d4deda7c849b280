/* What the nodes of one seed's job tell each other outside rdmx. Only one thread runs at a time. */
#ifndef TESTS_SEEDS_BOARD_H
#define TESTS_SEEDS_BOARD_H

#include <stdbool.h>

#include <rdmx/rdmx_sync.h>

#define MEMORY_NODES  2
#define COMPUTE_NODES 3
#define ROUNDS        4
#define NOBODY        (-1)

#define FAILURE_TIMEOUT_US 40000

struct block {
    struct rdmx_gaddr at;
    uint64_t len;
};

struct board {
    uint32_t data_node; /* the memory node that stays */
    int victim;         /* a compute node */
    bool started, struck, loses_memory;
    int holder;               /* of the table's lock */
    int modes[COMPUTE_NODES]; /* in which each holds the reader-writer lock */
    uint64_t updates, swaps_tried, swaps_done;
    struct block live[COMPUTE_NODES * ROUNDS * 2];
};

/* Each returns its exit status. */
int serve(uint32_t rank, uint32_t transport);
int compute(struct board *shared, int rank, uint32_t transport);

uint64_t below(uint64_t limit);

#endif
