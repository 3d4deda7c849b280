/*
 * Changes to one key, within one process, are made together. The first leads: it takes the lock,
 * applies in order all that have come by then, and writes the outcome once.
 */
#ifndef RDMX_KV_COMBINE_H
#define RDMX_KV_COMBINE_H

#include "kv/op.h"

enum verb {
    VERB_PUT,
    VERB_SWAP,
    VERB_UPDATE,
    VERB_DELETE,
};

enum standing {
    CHANGE_WAITS,
    CHANGE_TAKEN,
    CHANGE_LEADS,
};

TAILQ_HEAD(changes, change);

struct change {
    struct key key;
    enum verb verb;
    unsigned flags;
    size_t offset;
    struct slice expect;
    struct slice data;
    int result;

    enum standing standing; /* under its stripe's mutex, as are the lists */
    struct rdmx_latch latch;
    TAILQ_ENTRY(change) link;
    LIST_ENTRY(change) among_leaders;
    struct changes waiting; /* of a leader, as is the next */
    struct changes taken;
};

/* Wait until @change leads, which returns AGAIN, or has its result. Also returns -ETIMEDOUT. */
int rdmxi_combine_join(struct op *op, struct change *change);

/* Add those that wait to leader->taken, which starts with the leader. */
void rdmxi_combine_take(struct rdmx_kv *kv, struct change *leader);

/* Have them wait again, at the front. */
void rdmxi_combine_put_back(struct rdmx_kv *kv, struct change *leader);

/* Let those go that were taken, which have their results, and let the next lead. */
void rdmxi_combine_end(struct rdmx_kv *kv, struct change *leader);

#endif
