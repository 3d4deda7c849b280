/* One call on a store: what it borrows, its patience, its locks, and its walks down the tree. */
#ifndef RDMX_KV_OP_H
#define RDMX_KV_OP_H

#include "kv/gate.h"
#include "kv/store.h"
#include "worker/pausing.h"

#define ROOT_LEVEL  UINT16_MAX /* until its index says which */
#define MAX_WRITES  6
#define WHOLE_BYTES 4096 /* of a record that is read whole, though its start may do */

#define STEP_ASIDE_US 1000 /* a change that waits for so long gives up its place at the gate */

/* Not an error: what was found is out of date, and the caller starts again. */
#define AGAIN 1

/* A stale copy may lead to a memory node that has died, although the key has moved off it. */
static inline bool is_down(int rc)
{
    return rc == -EHOSTDOWN || rc == -EHOSTUNREACH;
}

/* Fibers share a connection, so the worker tells only the first that meets a dead node. */
HOT_INLINE int with_cause(const struct rdmx_worker *worker, int rc)
{
    return unlikely(rc == -ECANCELED) ? rdmxi_blame_dead_node(worker, rc) : rc;
}

/* Registered memory that grows. It starts zeroed. */
struct buffer {
    void *bytes;
    size_t size;
};

/* What a call needs every time. The worker's calls take turns with these. */
struct kit {
    uint8_t for_task[RDMX_TASK_SCRATCH_BYTES];
    struct leaf leaf;
    struct entry cell;
    struct rdmx_task *task;
    struct kit *next;
};

/* A worker's attachment. */
struct desk {
    struct kit *kits;
    unsigned stripe;        /* among the caches' visitors */
    uint64_t refusals;      /* of allocations, for want of room anywhere */
    uint64_t refused_bytes; /* the latest */
    uint64_t nonce;         /* for the next delete; it starts at random */
    struct gate gate;
};

/* A lock that is held, and the writes that end with it. Only the last may change the store. */
struct hold {
    struct rdmx_locks *locks; /* NULL if none is held */
    uint32_t index;
    uint32_t node;
    uint32_t timeout_us; /* for taking it, or 0 for the job's */
    bool in_doubt;       /* its release failed, and may have written */
    unsigned count;
    struct rdmx_gxfer writes[MAX_WRITES];
};

/* Where a walk found a node. */
struct spot {
    struct child node;
    struct child parent;
    unsigned position;
};

/* How often in a row one node has failed its checks. */
struct doubt {
    uint64_t id;
    unsigned count;
};

struct op {
    struct rdmx_kv *kv;
    struct rdmx_worker *worker;
    struct desk *desk;
    struct kit *kit;
    struct buffer record;
    unsigned fresh;    /* the next walk reads the nodes up to this level, though it has copies */
    unsigned weight;   /* that it has at the gate */
    unsigned attempts; /* the next two are set after the first */
    uint64_t since_ns;
    uint64_t refusals;      /* the desk's, when it began */
    struct doubt doubts[2]; /* of a leaf, and above */
    struct spot spot;
    struct hold hold;
};

/* op.c */

void rdmxi_desk_close(void *attachment);
COLD int rdmxi_op_equip(struct op *op);

HOT_INLINE int op_begin(struct op *op, struct rdmx_kv *kv, struct rdmx_worker *worker)
{
    op->kv = kv;
    op->worker = worker;
    op->desk = rdmx_worker_attachment(worker, rdmxi_desk_close, sizeof(struct desk));
    op->record = (struct buffer){0};
    op->fresh = op->weight = op->attempts = 0;
    op->hold.locks = NULL;
    op->hold.timeout_us = 0;
    if (unlikely(!kv || !op->desk || !op->desk->kits || rdmx_worker_cluster(worker) != kv->cluster))
        return rdmxi_op_equip(op);
    op->refusals = op->desk->refusals;
    op->kit = op->desk->kits;
    op->desk->kits = op->kit->next;
    return 0;
}

static inline void buffer_close(const struct op *op, struct buffer *buffer)
{
    if (buffer->bytes)
        rdmx_worker_return(op->worker, buffer->bytes, buffer->size);
    *buffer = (struct buffer){0};
}

HOT_INLINE int op_end(struct op *op, int rc)
{
    buffer_close(op, &op->record);
    op->kit->next = op->desk->kits;
    op->desk->kits = op->kit;
    return rc;
}

HOT_INLINE void op_leave_gate(struct op *op)
{
    gate_leave(&op->desk->gate, op->weight);
    op->weight = 0;
}

/* What it held is lost if it has to grow. */
int rdmxi_buffer_reserve(const struct op *op, struct buffer *buffer, size_t size);

/* Before another attempt: back off. Returns AGAIN or -ETIMEDOUT. */
int rdmxi_op_retry(struct op *op);

/* The same, as the node @id or a record of it has failed its check. Also returns
 * -EBADMSG. */
int rdmxi_op_doubt(struct op *op, unsigned level, uint64_t id);

/* Whether that has happened so often that only the node's lock will let a reader through. */
bool rdmxi_op_insists(const struct op *op, unsigned level, uint64_t id);

COLD int rdmxi_damaged(const struct op *op);

/* Fetch the record at @addr that @entry refers to. Returns 0, or AGAIN if it is another by now. */
int rdmxi_record_read(const struct op *op, struct buffer *buffer, struct rdmx_gaddr addr,
                      const struct entry *entry);

/* The same for no more than its lengths and a key of @key_len. */
int rdmxi_record_peek(const struct op *op, struct buffer *buffer, const struct entry *entry,
                      size_t key_len);

/* Allocate on any memory node that has room. */
int rdmxi_alloc_anywhere(const struct op *op, uint64_t len, struct rdmx_gaddr *addr);

/* Allocate @copies of a record of @len bytes, on the memory node of @near if that has room. */
int rdmxi_record_alloc(const struct op *op, struct rdmx_gaddr near, size_t len, unsigned copies,
                       uint64_t *ref);
void rdmxi_record_free(const struct op *op, uint64_t ref, unsigned copies);

/* locks.c */

/*
 * Lock a node and read @count slots of it, from @first on, into their place in @image. Whoever
 * holds a lock takes only those of higher levels. Returns an enum node_state, with the lock held.
 */
int rdmxi_lock(struct op *op, struct hold *hold, struct child node, unsigned level,
               struct entry *image, unsigned first, unsigned count);

static inline void hold_write(struct hold *hold, struct rdmx_gaddr to, void *from, size_t len)
{
    hold->writes[hold->count++] = (struct rdmx_gxfer){from, to, len, 0};
}

/* Make @entry, which has no check yet, that of @slot in the locked @node, whose image has it at
 * @at. */
void rdmxi_hold_entry(struct hold *hold, struct child node, unsigned slot, struct entry *at,
                      const struct entry *entry);

/* Write to memory that nothing refers to yet, and wait until any QP would read the new bytes. */
int rdmxi_write_ahead(struct op *op, struct rdmx_gxfer *writes, unsigned count);

/* Do that to the writes of @hold that are not for its lock's node, and take them off the list. */
int rdmxi_write_elsewhere(struct op *op, struct hold *hold);

/* Release any lock, with the writes if @rc is 0. Returns the release's error, or else @rc. */
int rdmxi_unlock(struct op *op, struct hold *hold, int rc);

/* The same for a reader, whose checks hold even if the lock was lost with its primary. */
static inline int end_reading(struct op *op, struct hold *hold, int rc)
{
    int released = rdmxi_unlock(op, hold, rc);

    return released == -ENOLCK ? rc : released;
}

/* walk.c */

/* Where the range of a node ends. */
struct bound {
    bool is_set;
    size_t len;
    uint8_t bytes[RDMX_KV_MAX_KEY_BYTES];
};

/* A walk's end, which lasts until cache_leave(). */
struct visit {
    atomic_uint *visit;
    struct copy *parent;
};

/* Set op->spot to the node of @level that covers @place, and any @bound to its parent's. */
int rdmxi_descend(struct op *op, const struct place *place, unsigned level, struct bound *bound,
                  struct visit *visit);

/* The slots of a leaf that are read for a key: its window, or those in it that were hinted at. */
struct glance {
    uint64_t lot;
    unsigned first;
    unsigned count;
};

/* Returns the parent of the leaf that covers @place, or NULL if that takes more than the cache. */
HOT_INLINE const struct copy *descend_cached(struct op *op, const struct place *place)
{
    const struct child *node = &op->kv->root;

    for (const struct copy *copy; likely(copy = cache_find(&op->kv->cache, node->id));) {
        if (copy->level == 1) {
            prefetch_heads(copy);

            unsigned position = copy_find(copy, place);

            __builtin_prefetch(&copy->hints[position]);
            op->spot = (struct spot){copy->index->children[position], *node, position};
            return copy;
        }
        node = &copy->index->children[copy_find(copy, place)];
    }
    return NULL;
}

/* Set op->spot to the leaf of @key, and say where in that to look first. */
HOT_INLINE int aim_glance(struct op *op, const struct key *key, struct glance *glance)
{
    atomic_uint *visiting = cache_visit(&op->kv->cache, op->desk->stripe);
    const struct copy *parent = likely(!op->fresh) ? descend_cached(op, &key->place) : NULL;

    if (unlikely(!parent)) {
        struct visit visit;

        cache_leave(visiting);

        int rc = rdmxi_descend(op, &key->place, 0, NULL, &visit);

        if (rc != 0)
            return rc;
        visiting = visit.visit;
        parent = visit.parent;
    }
    glance->lot = lot_of(key->field, op->spot.node.id);

    uint32_t window = window_slots(glance->lot);
    uint32_t slots = hint_matches(&parent->hints[op->spot.position], glance->lot) & window;

    cache_leave(visiting);
    slots = slots ? slots : window;
    glance->first = __builtin_ctz(slots);
    glance->count = 32 - __builtin_clz(slots) - glance->first;
    return 0;
}

/* Note for later reads what @count @entries of the leaf at @spot hold, from the slot @first on. */
void rdmxi_learn(const struct op *op, const struct spot *spot, const struct entry *entries,
                 unsigned first, unsigned count);

/*
 * Read the leaf that covers @place into the kit, as it is during the call, and set op->spot and any
 * @bound to its own. It is left locked if it is @to_change, and may be otherwise.
 */
int rdmxi_read_leaf(struct op *op, const struct place *place, bool to_change, struct bound *bound);

/* get.c. Returns 0 or -ENOENT. @value lasts until op_end(); over @size, it may lack its bytes. */
int rdmxi_look_up(struct op *op, const struct key *key, size_t size, struct slice *value);

/* rebuild.c */

enum aim {
    AIM_SPLIT,
    AIM_MERGE, /* with a neighbour, or even out with it */
    AIM_DROP,  /* an empty leaf, which allocates nothing */
    AIM_THAW,  /* if whoever froze it is gone */
};

/*
 * Do that to @node, which covered @place, unless it has been replaced meanwhile. @hold may have its
 * lock, and must for a split; that is released.
 */
int rdmxi_rebuild(struct op *op, const struct place *place, unsigned level, struct child node,
                  struct hold *hold, enum aim aim);

#endif
