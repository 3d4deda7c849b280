#include "worker/translate.h"

static int refuse_on_group(const struct pass *pass, uint32_t group)
{
    return fail(EOPNOTSUPP,
                "%sa bare write or atomic, such as a reader-writer lock's, would let the copies of "
                "group %u differ; take a lock with rdmx_locks_acquire() and write with "
                "rdmx_locks_release(), or give RDMX_SOLE_WRITER to rdmx_worker_write() or "
                "rdmx_worker_write_many()",
                counts_as_change(pass, RDMX_OP_READ)
                    ? "a read of a group needs RDMX_SIGNAL, RDMX_WAIT or RDMX_LINK, and "
                    : "",
                group);
}

bool rdmxi_find_route(struct pass *pass, struct rdmx_gaddr addr, size_t len, bool changes)
{
    uint32_t cuts = pass->worker->cuts;

    pass->refusal = rdmxi_check_range(pass->worker, addr, len);
    if (pass->refusal == 0 && changes && pass->worker->ways)
        pass->refusal = refuse_on_group(pass, rdmx_gaddr_node(addr));
    if (pass->refusal == 0)
        pass->refusal = rdmxi_reach(pass->worker, rdmx_gaddr_node(addr));
    /* What a batch has shared out so far may be for a node that is no longer a primary. */
    if (pass->refusal == 0 && pass->worker->cuts != cuts && pass->count > 1)
        pass->refusal = rdmxi_stale();
    if (pass->refusal == 0)
        pass->route = &pass->worker->routes[addr.raw >> RDMX_OFFSET_BITS];
    return pass->refusal == 0;
}

/* Returns whether worker->recent now holds the buffer, or an error. */
static int find_window(struct rdmx_worker *worker, const void *data, size_t len)
{
    const struct rdmx_cluster *cluster = worker->cluster;

    /* Pairs with the release in add_window(). */
    for (unsigned i = atomic_load_explicit(&cluster->window_count, memory_order_acquire); i--;) {
        if (window_holds(&cluster->windows[i], data, len)) {
            worker->recent = cluster->windows[i];
            worker->recent.key = worker->port->keys[i];
            return 1;
        }
    }
    return rdmxi_find_lent(worker, data, len);
}

static int ready_bounce(struct rdmx_worker *worker, uint32_t *key)
{
    struct bounce *bounce = worker->bounce;
    void *bytes = bounce->bytes;

    *key = worker->scratch.key;
    if (bounce == &worker->own_bounce)
        return 0;
    if (!bounce->copies && !(bounce->copies = alloc_copies(worker)))
        return fail_memory();

    int rc = bytes ? 0 : rdmx_worker_borrow(worker, RDMX_BOUNCE_BYTES, &bytes);

    bounce->bytes = bytes;
    if (rc == 0 && !key_at_hand(worker, bytes, RDMX_BOUNCE_BYTES, key)) {
        rc = rdmxi_find_lent(worker, bytes, RDMX_BOUNCE_BYTES);
        *key = worker->recent.key;
    }
    return rc < 0 ? rc : 0;
}

/* Sources fill the space from its start and targets from its end, which aligns a result. */
static bool bounce(struct pass *pass, const void *data, size_t len, enum direction direction,
                   struct rdmx_local *out)
{
    struct rdmx_worker *worker = pass->worker;
    struct bounce *bounce = worker->bounce;
    uint32_t *bounced = pass->bounced, key;

    pass->refusal = ready_bounce(worker, &key);
    if (pass->refusal < 0)
        return false;
    if (!bounced[TARGET])
        bounce->copy_count = 0;

    /* What an earlier step of a post fetches is still here when a later one sends it. */
    for (uint32_t i = bounce->copy_count; direction == SOURCE && i--;) {
        const struct copy_out *fetched = &bounce->copies[i];
        uintptr_t at = (uintptr_t)data - (uintptr_t)fetched->to;

        if (!ranges_overlap((uintptr_t)data, len, (uintptr_t)fetched->to, fetched->len))
            continue;
        if (!range_fits(at, len, fetched->len))
            return refuse(
                SINK_ANY, pass,
                fail(EFAULT,
                     "one step fills part of the buffer at %p and a later one sends it, so it "
                     "must be registered; use the worker's scratch or an added region",
                     data));
        *out = (struct rdmx_local){bounce->bytes + fetched->offset + at, key, 0};
        return true;
    }
    if ((!(pass->flags & RDMX_WAIT) && bounce == &worker->own_bounce) ||
        len > RDMX_BOUNCE_BYTES - bounced[SOURCE] - bounced[TARGET])
        return refuse(SINK_ANY, pass,
                      fail(EFAULT,
                           "the %zu bytes at %p are not registered; use the worker's scratch or an "
                           "added region, or RDMX_WAIT for up to %d bytes",
                           len, data, RDMX_BOUNCE_BYTES));
    bounced[direction] += (uint32_t)len;

    uint32_t offset =
        direction == SOURCE ? bounced[SOURCE] - (uint32_t)len : RDMX_BOUNCE_BYTES - bounced[TARGET];

    *out = (struct rdmx_local){bounce->bytes + offset, key, 0};
    if (direction == SOURCE)
        memcpy(out->addr, data, len);
    else
        bounce->copies[bounce->copy_count++] =
            (struct copy_out){(void *)(uintptr_t)data, offset, (uint32_t)len};
    return true;
}

bool rdmxi_find_local(struct pass *pass, const void *data, size_t len, enum direction direction,
                      struct rdmx_local *out)
{
    if (len == 0)
        return true;
    if (!data)
        return refuse(SINK_ANY, pass, fail(EINVAL, "the operation's local buffer is NULL"));

    int found = find_window(pass->worker, data, len);

    if (found <= 0)
        return found ? refuse(SINK_ANY, pass, found) : bounce(pass, data, len, direction, out);
    out->key = pass->worker->recent.key;
    return true;
}

int rdmxi_queue_drafts(struct pass *pass)
{
    struct draft *last = &pass->drafts[pass->drafted - 1];
    unsigned lead_op = pass->drafted == 2 ? DRAFTED : 0;
    struct rdmx_qp *qp = pass->route->qp;
    int rc = DECLINED;

    note_route(SINK_ANY, pass);
    if (qp->sink == SINK_NOW && pass->flags == RDMX_WAIT)
        rc = call_chain(SINK_NOW, qp, lead_op, pass->drafts, DRAFTED, last, 0, RDMX_WAIT);
    if (rc == DECLINED)
        rc = call_chain(SINK_ANY, qp, lead_op, pass->drafts, DRAFTED, last, 0, pass->flags);
    return conclude(SINK_ANY, pass, rc);
}
