/*
 * Threads that keep the link busy, and check every result, whatever happens to it.
 *
 * An operation that fails with RDMX_UNKNOWN ran once or never, and can run until its worker has
 * connected again. So a load connects, reads what became of it, and accepts just those two answers.
 * Its model of memory is then exact again.
 */
#ifndef RDMX_TESTS_NETWORK_LOAD_H
#define RDMX_TESTS_NETWORK_LOAD_H

#include <pthread.h>
#include <stdatomic.h>

#include <rdmx/rdmx_cluster.h>
#include <rdmx/rdmx_msg.h>
#include <rdmx/rdmx_sync.h>

#include "network/link.h"
#include "support/rng.h"

#define CLIENTS    2 /* compute nodes in the compute guest; each runs every load on memory */
#define SLOTS      8
#define SLOT_BYTES 4096 /* four packets */

/* All that the loads change on the memory node. */
struct arena {
    uint32_t counter[CLIENTS]; /* one word, with a field for each client */
    uint64_t lock;
    uint64_t guarded[CLIENTS]; /* how often each client has held the lock */
    uint8_t slots[CLIENTS][SLOTS][SLOT_BYTES];
};

/* What the arena must hold. Each part has one writer. */
extern struct arena model;

/* Where a part of the model is on the memory node. */
struct rdmx_gaddr remote(const void *part);

struct load {
    const char *name;
    void (*round)(struct load *load);
    struct rng rng;
    struct rdmx_worker *worker;
    struct rdmx_locks *locks;
    struct rdmx_msg *msg;
    pthread_t thread;
    unsigned client;
    atomic_bool stop;
    _Atomic uint64_t rounds;   /* in which nothing failed */
    _Atomic uint64_t failures; /* of a connection */
    _Atomic uint64_t acknowledged, unknown_ran, unknown_lost;
};

void operations_round(struct load *load);
void counter_round(struct load *load);
void lock_round(struct load *load);
void messages_round(struct load *load);
void echo_round(struct load *load);
rdmx_msg_handler count_call;

void load_start(struct load *load);

/* Each after a round in which nothing failed. */
void loads_stop(struct load *loads, size_t count);

/* Returns whether @rc is a failure, which must be one that blames the network. */
bool network_failed(struct load *load, int rc);

/* Wait until the worker is connected. Nothing that it sent before a failure can land after this. */
void reconnect(struct load *load);

/* Read, however many connections that takes. */
void fetch(struct load *load, void *dst, const void *part, size_t len);

/* Submit @count operations, tagged from 0, of which the last is signalled; get their outcomes. */
void settle(struct load *load, size_t count, enum rdmx_outcome *outcomes);

/* Check that an operation with @outcome may have taken effect or not, as @ran says. */
void account(struct load *load, enum rdmx_outcome outcome, bool ran);

#endif
