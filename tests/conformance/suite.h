/* What the topics of the conformance suite share. */
#ifndef RDMX_CONFORMANCE_SUITE_H
#define RDMX_CONFORMANCE_SUITE_H

#include <string.h>

#include "support/pair.h"

struct topic {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
};

#define TOPIC(name, tests) const struct topic name##_topic = {#name, tests, COUNT_OF(tests)}

/* A test runs on one shape of pair, which it finds in its state. */
#define ONCE(fn)                                                                                   \
    {                                                                                              \
        .name = #fn, fn, NULL, release_all, (void *)&rc                                            \
    }
#define ON(shape, fn)                                                                              \
    {                                                                                              \
        .name = #fn "/" #shape, fn, NULL, release_all, (void *)&(shape)                            \
    }

#define ON_RELIABLE(fn)    ON(rc, fn), ON(dc, fn)
#define ON_EACH_MEMORY(fn) ON(rc, fn), ON(rc_caller, fn), ON(rc_chip, fn)
#define ON_EACH_TARGET(fn)                                                                         \
    ON_EACH_MEMORY(fn), ON(rc_loop, fn), ON(rc_forked, fn), ON(rc_caller_forked, fn),              \
        ON(rc_chip_forked, fn), ON(dc, fn), ON(dc_caller_forked, fn), ON(dc_chip, fn)

extern const struct shape rc, rc_caller, rc_chip, rc_loop, rc_forked, rc_caller_forked,
    rc_chip_forked, rc_srq, rc_srq_forked, uc, uc_caller_forked, ud, ud_srq, ud_forked, dc, dc_chip,
    dc_forked, dc_caller_forked;

/* With --xrc, an XRC initiator stands in for every reliable one. */
extern bool over_xrc;

/* There each round trip is two turns of the scheduler, and opening a context is hundreds. */
extern bool is_simulated;
extern struct rdmx_ctx *lent[2];

/* For a test that closes its contexts, or takes their events. */
static inline struct shape own_shape_of(void **state)
{
    struct shape shape = *(const struct shape *)*state;

    if (over_xrc)
        shape.type = RDMX_QP_XRC_INITIATOR;
    return shape;
}

static inline struct shape shape_of(void **state)
{
    struct shape shape = own_shape_of(state);

    memcpy(shape.lent, lent, sizeof(lent));
    return shape;
}

static inline struct pair *pair_of(void **state)
{
    return pair_open(shape_of(state));
}

static inline struct pair *pair_with(void **state, struct rdmx_qp_opts opts)
{
    struct shape shape = shape_of(state);

    shape.qp = opts;
    return pair_open(shape);
}

static inline struct rdmx_ctx *ctx_of(void **state)
{
    return new_ctx(shape_of(state).ctx);
}

/* Whether the submit itself waits for a write or a send before it sends what could pass that. */
static inline bool waits_for_writes(const struct pair *p)
{
    return qp_info(p->qp).write_order == RDMX_EMULATED;
}

/* For a test that needs a submit to return at once, with one doorbell. */
static inline void need_write_order(const struct pair *p)
{
    need(!waits_for_writes(p));
}

/* Longer than any device sends inline, so that its local key is really used. */
#define BIG 2048

/* ---- operations.c: every way to queue work, behind one signature ---- */

struct operands {
    struct rdmx_local local;
    struct rdmx_remote remote;
    size_t len; /* of a transfer */
};

enum traits {
    READS = 1 << 0,
    WRITES = 1 << 1,
    ATOMIC = 1 << 2,
    SENDS = 1 << 3,
    TAKES_RECV = 1 << 4,
    WIDE = 1 << 5,
    MASKED = 1 << 6,
};

struct operation {
    const char *name;
    unsigned op;     /* of its completion */
    unsigned traits; /* enum traits */
    unsigned count;  /* of the requests that it queues */
    int (*queue)(struct rdmx_qp *qp, struct operands x, uint64_t tag, unsigned flags);
};

/* Ends with a NULL name. On zeroed memory, each atomic among them changes its word. */
extern const struct operation operations[];

#define FOR_EACH_OPERATION(o) for (const struct operation *(o) = operations; (o)->name; (o)++)

const struct operation *operation_of(unsigned op);
bool device_has(const struct pair *p, const struct operation *o);
struct operands operands_at(const struct pair *p, size_t offset, size_t len);

/* Queue an 8-byte read or write at the same @offset of both regions. */
int read_word(struct pair *p, size_t offset, uint64_t tag, unsigned flags);
int write_word(struct pair *p, size_t offset, uint64_t value, uint64_t tag, unsigned flags);

/* The pair carries a write there and back, and has no completion left over. */
void assert_usable(struct pair *p);

/* ---- model.c: the masked atomics, a bit at a time ---- */

/* Each works on @words words at @memory, which need not be aligned. */
void model_cas(void *memory, size_t words, const uint64_t *expect, const uint64_t *desired,
               const uint64_t *compare_mask, const uint64_t *swap_mask);
void model_faa(void *memory, size_t words, const uint64_t *add, const uint64_t *boundary);

/* Give an atomic random operands, under which a CAS often wins, and apply it to @memory. */
void draw_cas(struct rng *rng, struct rdmx_cas *cas, void *memory);
void draw_faa(struct rng *rng, struct rdmx_faa *faa, void *memory);
void draw_wide_cas(struct rng *rng, struct rdmx_wide_cas *cas, void *memory);
void draw_wide_faa(struct rng *rng, struct rdmx_wide_faa *faa, void *memory);

#endif
