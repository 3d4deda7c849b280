/* One process of a job under test. */
#ifndef RDMX_TESTS_FAULTS_NODE_H
#define RDMX_TESTS_FAULTS_NODE_H

#include <rdmx/rdmx_sync.h>

#include "faults/board.h"
#include "support/rng.h"

enum {
    RING_SLOTS = 64,
    PAYLOAD_WORDS = 32,
    RECORD_SLOTS = 8,
    PIPELINED_ADDS = 4,
};

/* What each memory node reserves, at the start of its space. */
struct arena {
    uint64_t counter;
    uint64_t lock;
    uint64_t guarded[2]; /* equal, unless a holder of the lock is between its writes */
    uint64_t records[RECORD_SLOTS];
    struct ring {
        uint64_t version; /* its payload is whole in slots[version % RING_SLOTS] */
        uint64_t slots[RING_SLOTS][PAYLOAD_WORDS];
    } rings[COMPUTE_NODES];
};

struct scratch {
    char task[RDMX_TASK_SCRATCH_BYTES];
    uint64_t olds[PIPELINED_ADDS];
    uint64_t batch[2];
    uint64_t chain[2];
};

struct node {
    struct board *board;
    struct seat *seat;
    struct rng rng;
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    struct rdmx_task *task;
    struct rdmx_locks *locks[MEMORY_NODES];
    bool in_barrier;
};

/* Say what is wrong, fail the test and exit. */
__attribute__((noreturn, format(printf, 2, 3))) void give_up(const struct node *node,
                                                             const char *format, ...);

/* strike.c: tell where the node is, so that the fault can come at its moment. */
void strike_prepare(struct node *node);
void enter_moment(enum moment moment);

/* steps.c: each returns 0 or the error of an operation, and gives up at a wrong value. */
int step_add(struct node *node, uint32_t target);
int step_chains(struct node *node, uint32_t target);
int step_pipeline(struct node *node, uint32_t target);
int step_record(struct node *node, uint32_t target);
int step_lock(struct node *node, uint32_t target);
int step_barrier(struct node *node);

#endif
