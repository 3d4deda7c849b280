/*
 * Changing a replica group. A change goes to the backups, behind its intent, and only then to the
 * primary, both in one epoch. So whatever a reader has seen is on every copy.
 */
#ifndef RDMX_WORKER_REPLICAS_H
#define RDMX_WORKER_REPLICAS_H

#include "control/machine/groups.h"
#include "util/wait.h"

/* What a worker is connected to a group for. See struct group. */
struct term {
    uint32_t epoch; /* 0 if it is not */
    uint32_t promoted;
    uint32_t lock_base;
    uint32_t backups; /* a recruit included */
};

struct group_write {
    uint32_t group;
    struct term term;
    const struct rdmx_gxfer *writes;
    size_t count;
    unsigned inlined;       /* RDMX_INLINE or zero */
    bool is_independent;    /* of the user's requests, so that their failures do not hold it up */
    struct rdmx_gxfer mark; /* a lock word, which is all ones on a backup while that changes */
    struct rdmx_mr *tables; /* if set, the writes go from this to the allocator's tables */
    uint64_t slots;         /* of the worker's journal, until rdmxi_write_end() */
};

/* Connect to the group of @write, and set its term. Returns 0, or as rdmx_worker_room(). */
int rdmxi_write_reach(struct rdmx_worker *worker, struct group_write *write);

/*
 * Each of these is one operation of the worker, with RDMX_WAIT or RDMX_SIGNAL in its @flags, that
 * completes once. Each gives -ESTALE if the term is over.
 */
int rdmxi_write_backups(struct rdmx_worker *worker, struct group_write *write, uint64_t tag,
                        unsigned flags);
/* The writes are followed by @cas and @read, or with neither by a READ that shows them placed. */
int rdmxi_write_primary(struct rdmx_worker *worker, const struct group_write *write,
                        const struct rdmx_gcas *cas, const struct rdmx_gxfer *read, uint64_t tag,
                        unsigned flags);

/* Unless the write @is_whole, this spoils its epoch, so that the copies are made equal again. */
void rdmxi_write_end(struct rdmx_worker *worker, struct group_write *write, bool is_whole);

/*
 * Whether an operation that failed with @rc was cut off from its group, and should be tried again.
 * @since_us starts as zero.
 */
COLD bool rdmxi_goes_again(const struct rdmx_worker *worker, int rc, uint64_t *since_us);

#endif
