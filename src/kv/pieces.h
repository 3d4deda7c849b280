/* Making new nodes from the contents of old ones. Nothing refers to one until it is entered. */
#ifndef RDMX_KV_PIECES_H
#define RDMX_KV_PIECES_H

#include "kv/op.h"

/* The most that one new node gets. Two share any more. */
#define LEAF_FILL  14
#define INNER_FILL 48

struct piece {
    struct leaf image; /* in its remote form */
    struct branch branch;
    struct buffer index;
    uint64_t ref; /* of that, once it is allocated */
};

/* In registered memory, and zeroed at first. */
struct pieces {
    unsigned level;
    unsigned count; /* that have a node allocated */
    struct piece each[2];
    struct buffer keys; /* the second leaf's separator is in these, or in the next */
    uint64_t spelt;
};

/* From the entries of @count @leaves, which are locked. The writes are added to @hold. */
int rdmxi_make_leaves(struct op *op, struct pieces *pieces, const struct leaf *const *leaves,
                      unsigned count, struct hold *hold);

/* Likewise from @count @branches. */
int rdmxi_make_inner(struct op *op, struct pieces *pieces, unsigned level,
                     const struct branch *branches, unsigned count, struct hold *hold);

/*
 * Pack @branches into @buffer for the cell's next @entry, and add that write. The entry keeps its
 * reference if that has room, and gets a new one otherwise, also in @allocated.
 */
int rdmxi_write_index(struct op *op, struct buffer *buffer, struct rdmx_gaddr cell,
                      struct entry *entry, unsigned level, const struct branch *branches,
                      unsigned count, struct hold *hold, uint64_t *allocated);

/* Give back their buffers, and unless they @are_kept, their remote memory. */
void rdmxi_pieces_close(struct op *op, struct pieces *pieces, bool are_kept);

#endif
