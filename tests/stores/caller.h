/* Clients that make seeded calls on a store, and log them in memory that their processes share. */
#ifndef TESTS_STORES_CALLER_H
#define TESTS_STORES_CALLER_H

#include "history.h"
#include "support/rng.h"

#define MAX_BATCH 4

struct log {
    uint32_t kind; /* of the store */
    enum spelling spelling;
    uint64_t keys;  /* that the clients use */
    uint64_t clock; /* counts starts and returns */
    unsigned stamps;
    size_t count;
    size_t room;
    struct call calls[];
};

struct caller {
    struct log *log;
    struct client client;
    unsigned number; /* in the log */
    struct rng rng;

    /* If set, a change may end in doubt. While it says so, a call may time out or be fenced too. */
    const _Atomic bool *may_fail;
    int error; /* of such a call, which stays open; clear it only along with a new number */
};

struct log *new_log(uint32_t kind, enum spelling spelling, uint64_t keys, size_t room);

void caller_change(struct caller *caller, enum call_kind kind, uint64_t key);

/* A read of some kind. All but one in @odds_of_cold are of a few hot keys. */
void caller_look(struct caller *caller, uint64_t odds_of_cold);

/* Steps from 0 on fill the store and empty it in turn. Each also makes a call on a hot key, mostly.
 */
void caller_step(struct caller *caller, uint64_t step);

/* Read the first @keys, and fail the test unless the log is linearizable. That spoils the log. */
void audit(struct caller *caller, uint64_t keys);

#endif
