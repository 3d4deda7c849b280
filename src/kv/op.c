#include "kv/op.h"

#define EAGER_ATTEMPTS     2
#define LONGEST_BACKOFF_NS 20000000
#define DOUBTS_TO_LOCK     3
#define DOUBTS_TO_GIVE_UP  6
#define SHUNNED_RECORDS    4096
#define LEAST_BUFFER_BYTES 2048

void rdmxi_desk_close(void *attachment)
{
    for (struct kit *kit = ((struct desk *)attachment)->kits; kit; kit = kit->next)
        rdmx_task_close(kit->task);
}

int rdmxi_op_equip(struct op *op)
{
    void *kit = NULL;

    if (!op->kv || !op->worker)
        return fail(EINVAL, "a call on a store needs the store and a worker, and one is NULL");
    if (kv_is_inherited(op->kv))
        return fail_inherited("store");
    if (rdmx_worker_cluster(op->worker) != op->kv->cluster)
        return fail(EINVAL, "the store \"%s\" and the worker are of different clusters",
                    op->kv->name);

    int rc = op->desk ? rdmx_worker_borrow(op->worker, sizeof(struct kit), &kit) : -ENOMEM;

    if (rc != 0)
        return rc;
    op->refusals = op->desk->refusals;
    op->kit = kit;
    op->kit->task = NULL;
    op->desk->stripe = scramble((uintptr_t)op->desk) % VISITOR_STRIPES;
    op->desk->nonce = kv_random(op->kv);
    return 0;
}

int rdmxi_buffer_reserve(const struct op *op, struct buffer *buffer, size_t size)
{
    if (size <= buffer->size)
        return 0;
    buffer_close(op, buffer);
    size = size > LEAST_BUFFER_BYTES ? size : LEAST_BUFFER_BYTES;

    int rc = rdmx_worker_borrow(op->worker, size, &buffer->bytes);

    buffer->size = rc < 0 ? 0 : size;
    return rc;
}

/* For up to as long as it has tried, so that a crowd of any size thins out. */
int rdmxi_op_retry(struct op *op)
{
    if (op->attempts++ == 0) {
        op->doubts[0] = op->doubts[1] = (struct doubt){0};
        op->since_ns = rdmxi_now_ns();
    }
    if (op->attempts <= EAGER_ATTEMPTS)
        return AGAIN;

    uint64_t waited_ns = rdmxi_now_ns() - op->since_ns;

    if (waited_ns / 1000 >= op->kv->timeout_us)
        return fail(ETIMEDOUT,
                    "others kept changing that part of the store \"%s\" for the job's timeout",
                    op->kv->name);

    if (waited_ns / 1000 >= STEP_ASIDE_US)
        op_leave_gate(op);

    int rc = rdmxi_blocking_sleep(op->worker,
                                  kv_random(op->kv) % min_u64(waited_ns + 1, LONGEST_BACKOFF_NS));

    return rc < 0 ? rc : AGAIN;
}

int rdmxi_damaged(const struct op *op)
{
    return fail(EBADMSG,
                "the store \"%s\" is damaged: a part fails its check although no writer is at "
                "work, so something else has written to its memory or freed it",
                op->kv->name);
}

/* The last few are under the node's lock, and each follows a walk that still led to it. */
int rdmxi_op_doubt(struct op *op, unsigned level, uint64_t id)
{
    struct doubt *doubt = &op->doubts[level > 0];
    int rc = rdmxi_op_retry(op);

    *doubt = (struct doubt){id, doubt->id == id ? doubt->count + 1 : 1};
    return doubt->count >= DOUBTS_TO_GIVE_UP ? rdmxi_damaged(op) : rc;
}

bool rdmxi_op_insists(const struct op *op, unsigned level, uint64_t id)
{
    const struct doubt *doubt = &op->doubts[level > 0];

    return op->attempts && doubt->id == id && doubt->count >= DOUBTS_TO_LOCK;
}

int rdmxi_record_read(const struct op *op, struct buffer *buffer, struct rdmx_gaddr addr,
                      const struct entry *entry)
{
    size_t len = ref_bytes(entry->value);
    int rc = rdmxi_buffer_reserve(op, buffer, len);

    if (rc == 0)
        rc = rdmx_worker_read(op->worker, buffer->bytes, addr, len, 0, RDMX_WAIT);
    return rc < 0 || record_is_for(buffer->bytes, entry) ? rc : AGAIN;
}

int rdmxi_record_peek(const struct op *op, struct buffer *buffer, const struct entry *entry,
                      size_t key_len)
{
    size_t len = sizeof(struct record) + key_len;
    int rc = rdmxi_buffer_reserve(op, buffer, len);
    const struct record *record = buffer->bytes;

    if (rc == 0)
        rc = rdmx_worker_read(op->worker, buffer->bytes, ref_addr(entry->value), len, 0, RDMX_WAIT);
    return rc != 0 || record->check == lengths_check(record, entry) ? rc : AGAIN;
}

/* A worker's allocations take turns, so the second refusal since the call began came in it. */
static bool was_refused(const struct op *op, uint64_t len)
{
    return op->desk->refusals - op->refusals >= 2 && len >= op->desk->refused_bytes;
}

/* Finding the nodes full takes the whole job's help, so calls that overlap share the answer. */
int rdmxi_alloc_anywhere(const struct op *op, uint64_t len, struct rdmx_gaddr *addr)
{
    if (unlikely(was_refused(op, len)))
        return fail_literal(ENOSPC, "no memory node has room; delete some keys, or serve more");

    int rc = rdmx_worker_alloc(op->worker, RDMX_ANY_LIVE_NODE, RDMX_HOST, len, RECORD_ALIGN, addr);

    if (rc == -ENOSPC) {
        op->desk->refusals++;
        op->desk->refused_bytes = len;
    }
    return rc;
}

/* A record on its entry's node is written with the unlock, but finding a node full takes long. */
int rdmxi_record_alloc(const struct op *op, struct rdmx_gaddr near, size_t len, unsigned copies,
                       uint64_t *ref)
{
    atomic_uint *shunned = &op->kv->sites[site_of(near)].shunned;
    unsigned turns = atomic_load_explicit(shunned, memory_order_relaxed), class = size_class(len);
    uint64_t bytes = copies * ref_bytes(class);
    struct rdmx_gaddr addr = {0};
    int rc = turns || was_refused(op, bytes)
                 ? -ENOSPC
                 : rdmx_worker_alloc(op->worker, rdmx_gaddr_node(near), RDMX_HOST, bytes,
                                     RECORD_ALIGN, &addr);

    if (unlikely(rc == -ENOSPC)) {
        rc = rdmxi_alloc_anywhere(op, bytes, &addr);
        turns = turns ? turns - 1 : SHUNNED_RECORDS;
        if (rc == 0 && rdmx_gaddr_node(addr) == rdmx_gaddr_node(near))
            turns = 0;
        atomic_store_explicit(shunned, turns, memory_order_relaxed);
    }
    if (rc == 0)
        *ref = ref_make(addr, class);
    return rc;
}

void rdmxi_record_free(const struct op *op, uint64_t ref, unsigned copies)
{
    rdmx_worker_recycle(op->worker, ref_addr(ref), copies * ref_bytes(ref));
}
