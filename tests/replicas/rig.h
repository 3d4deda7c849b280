/* A replicated job whose memory nodes are other processes, to be killed or stopped. */
#ifndef TESTS_REPLICAS_RIG_H
#define TESTS_REPLICAS_RIG_H

#include "sync/caller.h"

#define GROUP      RDMX_FIRST_GROUP
#define RIG_NODES  6
#define RECORD_LEN (DATA_WORDS * sizeof(uint64_t))

struct rig {
    struct plan plan;
    struct peer *nodes[RIG_NODES]; /* by rank, with those that have yet to join late */
    pid_t pids[RIG_NODES];
    uint32_t count;     /* that have joined */
    struct peer *other; /* to be a second compute node */

    struct rdmx_cluster *cluster;
    struct rdmx_gaddr table; /* of TABLE_LOCKS on the first group, as is the next */
    struct rdmx_gaddr record;
    struct rdmx_locks *locks;
    struct caller caller;
};

/* @prepare, unless NULL, runs in memory node 0 before that opens anything. */
struct rig new_rig_of(struct plan plan, uint32_t replicas, peer_fn *prepare);
struct rig new_rig(uint32_t memory_nodes, uint32_t replicas);
void add_node(struct rig *rig);

/* A caller whose record is the rig's. */
struct caller caller_for(const struct rig *rig, struct rdmx_worker *worker, unsigned slot);

/* Fill the record with @value under lock 0. Returns how that was taken. */
int set_record(const struct rig *rig, uint64_t value);
/* What all of its words hold, read without the lock. */
uint64_t get_record(const struct rig *rig);

struct rdmx_member node_at(const struct rig *rig, uint32_t rank);
uint32_t primary_of(const struct rig *rig);
void await_copy(const struct rig *rig, uint32_t rank, enum rdmx_copy copy);

/* Fetch the record as memory node @rank has it. */
void record_on(const struct rig *rig, uint32_t rank, uint64_t data[static DATA_WORDS]);
void expect_on(const struct rig *rig, uint32_t rank, uint64_t value);

#endif
