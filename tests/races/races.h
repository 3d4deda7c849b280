/* Four races, each with its cure: one thread works on its own "remote" memory through two QPs. */
#ifndef RDMX_TESTS_RACES_H
#define RDMX_TESTS_RACES_H

#include <stdbool.h>

#include <rdmx/rdmx_sync.h>

#include "check.h"

#define BURST 8  /* operations of each kind in a round */
#define WORDS 32 /* in a block: four cache lines, and too much to go inline */

struct block {
    uint64_t words[WORDS];
};

struct rig {
    struct rdmx_qp *a, *b;
    struct rdmx_remote remote; /* zeroed */
    struct block *out, *in;    /* registered, and BURST of each */
    uint64_t round;            /* from 1 */
    bool corrected;

    struct rdmx_cq *cq;
    uint32_t key;
    uint64_t checked;
};

/* One round of each. */
void versions(struct rig *rig);
void fence(struct rig *rig);
void buffer(struct rig *rig);
void release(struct rig *rig);

/* Queue a write to, or a read from, @offset in the remote memory. */
void put(struct rig *rig, struct rdmx_qp *qp, size_t offset, void *src, size_t len, unsigned flags);
void get(struct rig *rig, struct rdmx_qp *qp, void *dst, size_t offset, size_t len, unsigned flags);
void add(struct rig *rig, struct rdmx_qp *qp, uint64_t value, unsigned flags);

/* Submit both QPs, and wait for @count completions. */
void run(struct rig *rig, int count);

void fill(struct block *block, uint64_t value);

/* End the program with status 1 unless each of the @count @words is @value. */
void expect(struct rig *rig, const uint64_t *words, size_t count, uint64_t value);

#endif
