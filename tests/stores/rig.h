/* A store on memory nodes in the test's own process, and its clients there or in peers. */
#ifndef TESTS_STORES_RIG_H
#define TESTS_STORES_RIG_H

#include <rdmx/rdmx_fiber.h>
#include <rdmx/rdmx_kv.h>

#include "cluster/job.h"

#define STORE_NAME "store"

/* It holds no pointers, so it can be sent to a peer. */
struct rig {
    struct rdmx_kv_opts opts;
    uint32_t memory_nodes; /* default 2 */
    uint64_t node_bytes;   /* default 16 MiB */
    uint64_t chip_bytes;   /* default 32 KiB */
    uint64_t timeout_us;   /* of a client's worker */
    struct plan plan;
};

struct client {
    struct rdmx_kv *kv;
    struct rdmx_worker *worker;
};

struct rdmx_cluster *new_memory_node(const struct rig *rig, int rank);

/* Start a job, and create the store as its compute node 0. Peers are best forked before. */
struct client new_store(struct rig *rig, struct job *job);

/* Join that job as a further compute node. */
struct client join_store(const struct rig *rig);

struct rdmx_kv *new_kv(struct rdmx_worker *worker, const char *name, struct rdmx_kv_opts opts);
struct rdmx_kv_info kv_info(struct client client);

/* The bytes that are allocated on memory node @node, which has seen no bad free. */
uint64_t live_on(struct client c, uint32_t node);

/* Change a bit wherever memory node 0 has these eight bytes. */
void damage(struct job *job, const char *bytes);

/* A test for each kind of store, which it gets from kind_in() its state. */
#define KIND_TEST(test, name, kind)                                                                \
    {                                                                                              \
#test ": " name, test, NULL, release_all, (void *)(kind)                                   \
    }
#define FOR_BOTH(test) KIND_TEST(test, "hash", RDMX_KV_HASH), KIND_TEST(test, "tree", RDMX_KV_TREE)

static inline uint32_t kind_in(void **state)
{
    return (uint32_t)(uintptr_t)*state;
}

/* How much a test can afford on the device that it runs on. */
size_t by_device(size_t on_shm, size_t on_simulator, size_t on_rxe);

/* ---- Records that stand for numbers ---- */

#define ABSENT  0
#define MANGLED UINT64_MAX

struct text {
    size_t len;
    char bytes[2048];
};

/* Each puts the keys below 65,536 in the order of their numbers. */
enum spelling {
    SHORT_KEYS,
    LONG_KEYS,
    MIXED_KEYS,
    PREFIXED_KEYS,
};

void spell_key(struct text *text, enum spelling spelling, uint64_t key);
uint64_t key_in(enum spelling spelling, const void *bytes, size_t len); /* or MANGLED */

/*
 * A value is three stamps of 16 bits, and a filling. The first stamp, which is not zero, gives the
 * length: at most 8 bytes if it is even. Updates change the other two.
 */
#define STAMP_BYTES       2
#define STAMP_MASK(field) (UINT64_C(0xffff) << 16 * (field))

static inline uint64_t stamped(uint64_t stamp)
{
    return stamp << 32 | stamp << 16 | stamp;
}

void spell_value(struct text *text, uint64_t value);
uint64_t value_in(const void *bytes, int64_t len); /* ABSENT for -ENOENT; other errors fail */

uint64_t get_value(struct client client, enum spelling spelling, uint64_t key);

/* A put, or for ABSENT a delete. Returns its result. */
int set_value(struct client client, enum spelling spelling, uint64_t key, uint64_t value);

struct scanned {
    uint64_t key;
    uint64_t value;
};

/* Returns how many records the store gave, of which the first @count are in @out. */
size_t scan_values(struct client client, enum spelling spelling, uint64_t key, size_t count,
                   struct scanned *out);

/* Likewise, or the scan's error. */
int try_scan(struct client client, enum spelling spelling, uint64_t key, size_t count,
             struct scanned *out);

/* The store has these @values for the first @count keys and, if it is a tree, no others. */
void expect_values(struct client client, enum spelling spelling, const uint64_t *values,
                   size_t count);

/* ---- Peers that are killed ---- */

/* Wait until @peer, whose process is @pid, has been killed by something else. */
void await_killing(struct peer *peer, pid_t pid);

#endif
