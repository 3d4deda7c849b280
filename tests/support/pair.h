/* An initiator connected to a target, on the device that the environment names. */
#ifndef RDMX_SUPPORT_PAIR_H
#define RDMX_SUPPORT_PAIR_H

#include "support/peer.h"
#include "support/rng.h"

#define PAIR_BYTES 32768

/* The number by which a UD, DC or XRC initiator knows its target, and every one's peer option. */
#define PAIR_PEER 5

/* All zeros is an RC pair on the library's memory, in two contexts of this process. */
struct shape {
    unsigned type;      /* the initiator's */
    enum memory memory; /* the target's; if it is the caller's, so is the initiator's */
    bool forked;        /* the target is another process */
    bool one_ctx;       /* both ends share a context */
    bool srq;           /* the target receives through an SRQ, as it does anyway on DC and XRC */
    size_t len;         /* of each end's region; default PAIR_BYTES */
    struct rdmx_ctx_opts ctx;
    struct rdmx_ctx *lent[2]; /* if set, the two ends' contexts, unless it has options for them */
    struct rdmx_cq_opts cq;
    struct rdmx_qp_opts qp; /* but for the type and the SRQ */
};

struct end {
    struct rdmx_ctx *ctx;
    struct rdmx_mr *mr;
    struct rdmx_cq *cq;
    struct rdmx_srq *srq;
    struct rdmx_qp *qp;
};

struct pair {
    /* The initiator. */
    struct rdmx_ctx *ctx;
    struct rdmx_mr *mr;
    struct rdmx_cq *cq;
    struct rdmx_qp *qp;
    struct rdmx_ah *ah;
    uint8_t *bytes;

    struct end target; /* all NULL if it is forked: see at_target() */
    struct peer *peer;
    struct rdmx_remote base;

    struct shape shape;
    struct rdmx_ctx_info info;
    struct rng rng;
};

/* Skips the test if the device lacks what @shape needs. Both regions start zeroed. */
struct pair *pair_open(struct shape shape);

/* Reset both ends and connect them again. */
void pair_reconnect(struct pair *p);

/* Connect two RC or UC QPs of this process. */
void connect_both(struct rdmx_qp *first, struct rdmx_qp *second);

/* Places in the initiator's and the target's regions. */
struct rdmx_local here(const struct pair *p, size_t offset);
struct rdmx_remote there(const struct pair *p, size_t offset);
uint64_t word_here(const struct pair *p, size_t offset);

/* The same offset in both. */
struct rdmx_xfer xfer_at(const struct pair *p, size_t offset, size_t len);

/* Run @fn on the target's struct end, in whichever process that is. */
void at_target(struct pair *p, peer_fn *fn, void *arg, size_t len);

/* The target's CPU at work on its region. The copy belongs to the test. */
uint8_t *target_copy(struct pair *p);
void target_store(struct pair *p, size_t offset, const void *src, size_t len);
uint64_t target_word(struct pair *p, size_t offset);
void target_set_word(struct pair *p, size_t offset, uint64_t value);

/* Fill both regions with random bytes. Returns a copy of the target's. */
uint8_t *pair_scramble(struct pair *p);

/* The target's whole region equals @expected. */
#define assert_target(p, expected) check_target((p), (expected), HERE)
void check_target(struct pair *p, const uint8_t *expected, struct site site);

/* Post a receive into the target's region, and take the target's next completion. */
void target_recv(struct pair *p, size_t offset, size_t len, uint64_t tag);
struct rdmx_completion target_completion(struct pair *p);

#define expect_received(p, tag, op) check_done(target_completion(p), (tag), (op), HERE)

/* Wait until all that any but a UD initiator has submitted has reached the target's memory. */
void pair_settle(struct pair *p);

#endif
