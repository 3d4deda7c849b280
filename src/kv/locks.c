/* Locking a node with a read of it, and the writes that go with the release. */
#include <stdio.h>

#include "kv/op.h"

/*
 * Levels share no lock. The root has the first, each level of inner nodes twice as many as the one
 * above, and the leaves seven eighths.
 */
static uint32_t lock_index(const struct rdmx_kv *kv, uint32_t count, uint64_t id, unsigned level)
{
    if (id == kv->root.id)
        return 0;

    uint32_t first = count / 8 >> level;

    return first + (uint32_t)((id >> 32) * (level ? first : count - first) >> 32);
}

static int acquire(struct op *op, const struct hold *hold, struct rdmx_locks *locks,
                   const struct rdmx_gxfer *read)
{
    struct rdmx_task *task = op->kit->task;

    if (unlikely(hold->timeout_us))
        return rdmx_locks_acquire(task, locks, hold->index, read, hold->timeout_us, RDMX_WAIT);

    int rc = op->weight
                 ? rdmx_locks_acquire(task, locks, hold->index, read, STEP_ASIDE_US, RDMX_WAIT)
                 : -ETIMEDOUT;

    if (likely(rc != -ETIMEDOUT))
        return rc;
    op_leave_gate(op);
    return rdmx_locks_acquire(task, locks, hold->index, read, RDMX_JOB_TIMEOUT, RDMX_WAIT);
}

int rdmxi_lock(struct op *op, struct hold *hold, struct child node, unsigned level,
               struct entry *image, unsigned first, unsigned count)
{
    struct entry *entries = image + first;
    const struct rdmx_gxfer read = {entries, entry_addr(node, first), count * sizeof(*entries), 0};
    struct kit *kit = op->kit;
    const struct site *site = &op->kv->sites[site_of(node.addr)];
    int rc =
        likely(site->locks) ? 0 : rdmxi_site_open(op->kv, op->worker, rdmx_gaddr_node(node.addr));

    hold->locks = NULL;
    hold->count = 0;
    hold->in_doubt = false;
    if (rc == 0 && unlikely(!kit->task))
        rc = rdmx_task_open(op->worker, kit->for_task, 0, &kit->task);
    if (rc < 0)
        return rc;

    hold->node = rdmx_gaddr_node(node.addr);
    hold->index = lock_index(op->kv, table_count(site->table), node.id, level);
    /* A holder that was lost has changed all or nothing, so there is nothing to recover. */
    rc = acquire(op, hold, site->locks, &read);
    if (rc < 0)
        return rc;
    hold->locks = site->locks;
    return (int)rdmxi_entries_check(entries, first, count, node.id);
}

void rdmxi_hold_entry(struct hold *hold, struct child node, unsigned slot, struct entry *at,
                      const struct entry *entry)
{
    if (is_empty(at))
        hold_write(hold, key_addr(node, slot), &at->key, sizeof(at->key));
    *at = *entry;
    if (is_empty(at))
        at->word = empty_word(node.id);
    else
        entry_seal(at, node.id);
    hold_write(hold, pair_addr(node, slot), at, PAIR_BYTES);
}

/* A write's completion says that the peer's NIC has it, and a READ behind it that memory has. */
int rdmxi_write_ahead(struct op *op, struct rdmx_gxfer *writes, unsigned count)
{
    int rc = rdmxi_transfer_all(op->worker, writes, count, true);

    if (is_on_group(writes->remote))
        return rc; /* there each ends in one */
    for (unsigned i = 0; i < count; i++)
        writes[i] = (struct rdmx_gxfer){&op->kit->cell, writes[i].remote, 1, 0};
    return rc < 0 ? rc : read_all(op->worker, writes, count);
}

int rdmxi_write_elsewhere(struct op *op, struct hold *hold)
{
    struct rdmx_gxfer elsewhere[MAX_WRITES];
    unsigned here = 0, count = 0;

    for (unsigned i = 0; i < hold->count; i++) {
        if (rdmx_gaddr_node(hold->writes[i].remote) == hold->node)
            hold->writes[here++] = hold->writes[i];
        else
            elsewhere[count++] = hold->writes[i];
    }
    hold->count = here;
    return count ? rdmxi_write_ahead(op, elsewhere, count) : 0;
}

/* With no writes, and returning @rc with its sentence. A check shows damage only under a lock. */
static COLD int let_go(struct op *op, const struct hold *hold, int rc)
{
    char cause[SENTENCE_BYTES];

    snprintf(cause, sizeof(cause), "%s", rdmx_last_error());

    int released = rdmx_locks_release(op->kit->task, hold->locks, hold->index, NULL, 0, RDMX_WAIT);

    if (released < 0 && rdmx_task_kept_lock(op->kit->task))
        rdmx_locks_abandon(hold->locks, hold->index);
    if (released < 0 && rc == -EBADMSG)
        return released;
    rdmxi_set_error("%s", cause);
    return rc;
}

/* For a worker whose depth is too small for the whole chain. */
static COLD int release_in_two(struct op *op, struct hold *hold)
{
    int rc = rdmxi_write_ahead(op, hold->writes, hold->count - 1);

    return rc < 0 ? rc
                  : rdmx_locks_release(op->kit->task, hold->locks, hold->index,
                                       &hold->writes[hold->count - 1], 1, RDMX_WAIT);
}

int rdmxi_unlock(struct op *op, struct hold *hold, int rc)
{
    bool is_small = true, is_here = true;

    if (!hold->locks)
        return rc;
    if (rc != 0)
        hold->count = 0;
    for (unsigned i = 0; i < hold->count; i++) {
        is_small &= hold->writes[i].len <= sizeof(struct entry);
        is_here &= rdmx_gaddr_node(hold->writes[i].remote) == hold->node;
    }
    if (unlikely(!is_here))
        rc = rdmxi_write_elsewhere(op, hold);

    bool is_held = rc < 0;

    if (!is_held) {
        uint64_t began_ns = is_small && hold->count ? trip_begin(&op->desk->gate, TRIP_WRITE) : 0;
        int released =
            rdmx_locks_release(op->kit->task, hold->locks, hold->index, hold->writes, hold->count,
                               RDMX_WAIT | RDMX_REPEATABLE | (is_small ? RDMX_INLINE : 0));

        trip_end(&op->desk->gate, TRIP_WRITE, began_ns);
        if (unlikely(released == -E2BIG) && hold->count > 1)
            released = release_in_two(op, hold);
        is_held = released < 0 && rdmx_task_kept_lock(op->kit->task);
        hold->in_doubt = released < 0 && !is_held && hold->count && released != -ENOLCK;
        rc = released < 0 ? released : rc;
    }
    if (unlikely(is_held))
        rc = let_go(op, hold, rc);
    hold->locks = NULL;
    return rc;
}
