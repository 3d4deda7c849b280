/* A store's lock tables, and the writes that go with a release. */
#include <stdio.h>

#include "kv/op.h"
#include "util/opts.h"

#define TABLE_BYTES         (UINT64_C(32) << 10)
#define TABLE_ALIGN         64
#define LEAST_LOCKS         2048 /* which leaves one for each of eight levels of inner nodes */
#define BACKOFF_NS_PER_NODE 1500
#define LEAST_BACKOFF_NS    8000

static struct rdmx_gaddr table_base(uint64_t table)
{
    return (struct rdmx_gaddr){table & ~(uint64_t)(TABLE_ALIGN - 1)};
}

static uint32_t table_count(uint64_t table)
{
    return UINT32_C(1) << (table % TABLE_ALIGN >> 1);
}

static uint32_t table_bits(uint64_t table)
{
    return table & 1 ? 64 : 16;
}

static uint64_t table_bytes(uint64_t table)
{
    return (uint64_t)table_count(table) * table_bits(table) / 8;
}

/* Stores last as long as the job, so they leave the upper half of the chip to the program. */
static int alloc_in(struct rdmx_worker *worker, uint32_t node, const struct rdmx_member *member,
                    unsigned space, uint64_t len, struct rdmx_gaddr *base)
{
    uint64_t end = space == RDMX_HOST ? UINT64_MAX : member->on_chip_bytes / 2;
    int rc = len > end ? -ENOSPC : rdmx_worker_alloc(worker, node, space, len, TABLE_ALIGN, base);

    if (rc != 0 || rdmx_gaddr_offset(*base) + len <= end)
        return rc;
    rdmx_worker_free(worker, *base, len);
    return -ENOSPC;
}

/* The largest that there is room for, on the chip or else on the host. */
static int alloc_table(struct rdmx_worker *worker, const struct charter *charter, uint32_t node,
                       uint64_t *table)
{
    struct rdmx_ctx_info device = {.size = sizeof(device)};
    struct rdmx_member member;
    struct rdmx_gaddr base;
    int rc = rdmx_cluster_node(rdmx_worker_cluster(worker), RDMX_MEMORY, node, &member);

    if (rc == 0)
        rc = rdmx_ctx_query(rdmx_worker_ctx(worker), &device);
    if (rc < 0)
        return rc;

    /*
     * Narrow words need a masked CAS, which costs more round trips where it is emulated. On a
     * group, failovers use up their values.
     */
    bool native = device.masked_atomics == RDMX_NATIVE && member.masked_atomics == RDMX_NATIVE;
    bool wide = charter->lock_bits ? charter->lock_bits == 64 : !native || node >= RDMX_FIRST_GROUP;

    rc = -ENOSPC;
    for (int space = charter->flags & RDMX_KV_HOST_LOCKS ? RDMX_HOST : RDMX_ON_CHIP;
         rc == -ENOSPC && space >= RDMX_HOST; space--) {
        for (uint64_t count = TABLE_BYTES / (wide ? 8 : 2); rc == -ENOSPC && count >= LEAST_LOCKS;
             count /= 2) {
            *table = (uint64_t)__builtin_ctzll(count) << 1 | wide;
            rc = alloc_in(worker, node, &member, (unsigned)space, table_bytes(*table), &base);
        }
    }
    *table |= rc == 0 ? base.raw : 0;
    return rc;
}

static int clear_table(struct rdmx_worker *worker, uint64_t table)
{
    void *zeros = NULL;
    int rc = rdmx_worker_borrow(worker, table_bytes(table), &zeros);

    if (rc != 0)
        return rc;
    memset(zeros, 0, table_bytes(table));
    rc = rdmx_worker_write(worker, table_base(table), zeros, table_bytes(table), 0,
                           RDMX_WAIT | RDMX_SOLE_WRITER);
    if (rc == 0)
        rc = rdmx_worker_read(worker, zeros, table_base(table), 1, 0, RDMX_WAIT);
    rdmx_worker_return(worker, zeros, table_bytes(table));
    return rc;
}

/* Of those who make one at the same time, the first to enter it in the charter wins. */
static int find_table(const struct rdmx_kv *kv, struct rdmx_worker *worker, uint32_t node,
                      uint64_t *table)
{
    struct charter charter;
    uint64_t version, ours = 0, *entry = &charter.tables[node % RDMX_FIRST_GROUP];
    bool in_doubt = false;
    int rc;

    while ((rc = rdmxi_charter_get(kv, &charter, &version)) == 0 && !*entry) {
        if (!ours) {
            rc = alloc_table(worker, &charter, node, table);
            ours = rc == 0 ? *table : 0;
            rc = rc == 0 ? clear_table(worker, ours) : rc;
        }
        *entry = ours;
        if (rc == 0)
            rc = rdmxi_charter_swap(kv, &charter, version);
        in_doubt |= rc == 0 || rc == -ETIMEDOUT;
        if (rc != -ESTALE)
            break;
    }
    if (ours && !in_doubt)
        rdmx_worker_free(worker, table_base(ours), table_bytes(ours));
    *table = *entry;
    return rc;
}

int rdmxi_site_open(struct rdmx_kv *kv, struct rdmx_worker *worker, uint32_t node)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    struct rdmx_locks *locks = NULL;
    uint64_t table = 0;

    if (node % RDMX_FIRST_GROUP >= MAX_SITES)
        return fail(ERANGE, "a store's index lies on the first %d memory nodes, not on node %u",
                    MAX_SITES, node);

    struct site *site = &kv->sites[node % RDMX_FIRST_GROUP];

    if (likely(site->locks))
        return 0;

    int rc = find_table(kv, worker, node, &table);

    if (rc == 0)
        rc = rdmx_cluster_query(kv->cluster, &info);
    if (rc < 0)
        return rc;

    /* One caller of each process tries a hot lock at a time, so this keeps their rate the same. */
    struct rdmx_locks_opts opts = {
        .size = sizeof(opts),
        .backoff_ns = LEAST_BACKOFF_NS + (uint64_t)info.compute_nodes * BACKOFF_NS_PER_NODE,
        .word_bits = table_bits(table),
    };

    pthread_mutex_lock(&kv->mutex);
    if (!site->locks) {
        rc = rdmx_locks_open(kv->cluster, table_base(table), table_count(table), &opts, &locks);
        site->table = table;
        site->locks = locks;
    }
    pthread_mutex_unlock(&kv->mutex);
    return rc;
}

/* The number of a memory node would find the site of a group, and the other way round. */
static int check_node(const struct rdmx_kv *kv, uint32_t node)
{
    uint32_t first = rdmx_gaddr_node(kv->root.addr) - site_of(kv->root.addr);

    if (node - first < RDMX_FIRST_GROUP)
        return 0;
    return fail(ESRCH, "the job has no %s %u: its numbers begin at %u",
                first ? "group" : "memory node", node, first);
}

int rdmx_kv_query(struct rdmx_kv *kv, struct rdmx_worker *worker, uint32_t node,
                  struct rdmx_kv_info *info)
{
    int rc = kv && worker && info ? check_node(kv, node) : fail_null();

    if (rc == 0)
        rc = rdmxi_site_open(kv, worker, node);
    if (rc != 0)
        return rc;

    uint64_t table = kv->sites[node % RDMX_FIRST_GROUP].table;
    struct rdmx_kv_info ours = {
        .cached_bytes = kv->cache.bytes,
        .kind = kv->is_hashed ? RDMX_KV_HASH : RDMX_KV_TREE,
        .lock_space = rdmx_gaddr_space(table_base(table)),
        .lock_bits = table_bits(table),
    };

    return info_write(info, &ours);
}

/* Levels share no lock. The root has the first, each level of inner nodes twice as many as the one
 * above, and the leaves seven eighths. */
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
