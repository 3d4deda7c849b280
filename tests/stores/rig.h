/* A store on two memory nodes in the test's own process, and its clients there or in peers. */
#ifndef TESTS_STORES_RIG_H
#define TESTS_STORES_RIG_H

#include "cluster/job.h"

#undef fail /* the driver has a function of that name */

#include "scheduler.h"

/* A test's record is two fields, each filled with a 32-bit stamp. Its value is both stamps. */
#define SHORT_BYTES 8
#define LONG_BYTES  200
#define ABSENT      0
#define MANGLED     UINT64_MAX

#define TINY_NODES "btree.nodebytes=256" /* four entries in a leaf, and five above */

enum {
    MAX_SCAN = 12
};

/* Its pointers are to constants, so it can be sent to a peer. */
struct recipe {
    const char *store;
    uint32_t record_bytes;
    const char *properties[2];
    uint64_t node_bytes; /* of each memory node; default 16 MiB */
};

struct rig {
    struct recipe recipe;
    struct plan plan;
};

/* Start a job, and create the store as its compute node 0. Peers are best forked before. */
struct store *new_store(struct rig *rig);

/* Join that job as a further compute node. */
struct store *join_store(const struct rig *rig);

struct scheduler *new_scheduler(struct store *store, uint32_t depth);

/* A fiber whose calls block. */
struct rdmx_ycsb_fiber *new_client(struct store *store);

static inline const struct rdmx_ycsb_store *ops_of(const struct rdmx_ycsb_fiber *fiber)
{
    return &((const struct store *)fiber->job)->ops;
}

/* How often @fiber has waited for completions since the last call. */
uint64_t take_waits(struct rdmx_ycsb_fiber *fiber);

static inline uint64_t both_fields(uint32_t stamp)
{
    return (uint64_t)stamp << 32 | stamp;
}

uint64_t value_in(const struct rdmx_ycsb_fiber *fiber, const void *data, size_t len);

/* These three fail the test on any error but -ENOENT. */
uint64_t get_value(struct rdmx_ycsb_fiber *fiber, uint64_t key);
void put_value(struct rdmx_ycsb_fiber *fiber, uint64_t key, uint32_t stamp);
bool put_field(struct rdmx_ycsb_fiber *fiber, uint64_t key, unsigned field, uint32_t stamp);

/* Whether a store's call found its key. */
bool was_found(int rc);

struct scanned {
    uint64_t key;
    uint64_t value;
};

/* Returns how many records the store gave, of which the first @count are in @out. */
size_t scan_values(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count, struct scanned *out);

/* Zeroed memory that peers forked from now on share. */
void *new_shared(size_t len);

/* Wait until @peer, whose process is @pid, has been killed by something else. */
void await_killing(struct peer *peer, pid_t pid);

#endif
