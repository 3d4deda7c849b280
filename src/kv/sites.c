/* A store's lock table on each memory node, which the first process to need it makes. */
#include "kv/store.h"
#include "util/opts.h"

#define TABLE_BYTES         (UINT64_C(32) << 10)
#define LEAST_LOCKS         2048 /* which leaves one for each of eight levels of inner nodes */
#define BACKOFF_NS_PER_NODE 1500
#define LEAST_BACKOFF_NS    8000

static struct rdmx_gaddr table_base(uint64_t table)
{
    return (struct rdmx_gaddr){table & ~(uint64_t)(TABLE_ALIGN - 1)};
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
        rc = kv_is_inherited(kv) ? fail_inherited("store") : rdmxi_site_open(kv, worker, node);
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
