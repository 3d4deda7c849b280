/*
 * A store of your own for rdmx-ycsb: open addressing on one memory node, with a lock in each slot
 * that readers take too. It is about the least that is correct, and a place to start from.
 *
 *   cc -O2 -shared -fPIC -o mine.so store.c $(pkg-config --cflags --libs rdmx)
 *   rdmx-ycsb --store ./mine.so -P workloada -p dataintegrity=true --depth 8
 */
#include <errno.h>
#include <string.h>

#include <rdmx/rdmx_ycsb.h>

/* In remote memory, each slot is a lock word and then this. */
struct slot {
    uint64_t key;
    uint32_t len;
    uint32_t taken;
    unsigned char data[];
};

struct table {
    struct rdmx_gaddr base;
    uint64_t slots;
};

static uint64_t stride(const struct rdmx_ycsb_job *job)
{
    return sizeof(uint64_t) + sizeof(struct slot) + (job->record_bytes + 7ULL) / 8 * 8;
}

static int count_slots(const struct rdmx_ycsb_job *job, uint64_t *slots)
{
    *slots = 2 * job->records + 1;
    return job->number(job, "example.slots", 1, 1ULL << 36, slots);
}

static int plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    uint64_t slots;
    int rc = count_slots(job, &slots);

    needs->memory_bytes = slots * stride(job) * job->memory_nodes; /* node 0 must hold it all */
    needs->scratch_bytes = stride(job);
    needs->job_bytes = sizeof(struct table);
    needs->flags = RDMX_YCSB_RUNS_AGAIN; /* nothing in the table depends on the threads */
    return rc;
}

static int open_table(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    struct table *table = job->state;
    int rc = count_slots(job, &table->slots);

    if (job->rank != 0)
        return rdmx_cluster_lookup(job->cluster, "example", RDMX_JOB_TIMEOUT, &table->base);
    if (rc == 0)
        rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, table->slots * stride(job), 0, &table->base);
    return rc < 0 ? rc : rdmx_cluster_publish(job->cluster, "example", table->base);
}

/* The fiber's scratch mirrors a slot: the lock word's old value, and then the slot's copy. */
static struct slot *copy(const struct rdmx_ycsb_fiber *fiber)
{
    return (struct slot *)((uint64_t *)fiber->scratch + 1);
}

/* Lock and read in one round trip, until the lock is ours. */
static int lock(struct rdmx_ycsb_fiber *fiber, struct rdmx_gaddr at)
{
    struct rdmx_gcas cas = {.word = at, .old = fiber->scratch, .expect = 0, .desired = 1};
    struct rdmx_gxfer read = {copy(fiber), rdmx_gaddr_add(at, 8), stride(fiber->job) - 8, 0};

    for (int attempt = 0; attempt < 100000; attempt++) {
        int rc = attempt ? fiber->pause(fiber, attempt * 10ULL) : 0;

        if (rc == 0)
            rc = rdmx_worker_cas_read(fiber->worker, &cas, &read, fiber->tag, RDMX_SIGNAL);
        if (rc == 0)
            rc = fiber->wait(fiber, 1);
        if (rc < 0 || *cas.old == 0)
            return rc;
    }
    return fiber->job->fail(-ETIMEDOUT, "a slot stays locked");
}

/* Write the slot back if it was @changed, and unlock, in one round trip. */
static int unlock(struct rdmx_ycsb_fiber *fiber, struct rdmx_gaddr at, int changed)
{
    struct slot *slot = copy(fiber);
    int rc = 0;

    if (changed)
        rc = rdmx_worker_write(fiber->worker, rdmx_gaddr_add(at, 8), slot,
                               sizeof(*slot) + slot->len, fiber->tag, RDMX_LINK);
    if (rc == 0)
        rc = rdmx_worker_cas(fiber->worker, at, 1, 0, NULL, fiber->tag, RDMX_SIGNAL);
    return rc < 0 ? rc : fiber->wait(fiber, 1);
}

/* Lock the slot that holds @key, or else the free one that would. */
static int find(struct rdmx_ycsb_fiber *fiber, uint64_t key, struct rdmx_gaddr *at)
{
    const struct table *table = fiber->job->state;

    for (uint64_t probe = 0; probe < table->slots; probe++) {
        int rc;

        *at = rdmx_gaddr_add(table->base,
                             (key % table->slots + probe) % table->slots * stride(fiber->job));
        rc = lock(fiber, *at);
        if (rc < 0 || !copy(fiber)->taken || copy(fiber)->key == key)
            return rc;
        rc = unlock(fiber, *at, 0);
        if (rc < 0)
            return rc;
    }
    return fiber->job->fail(-ENOSPC, "the table is full; raise example.slots");
}

static int insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct rdmx_gaddr at = {0};
    int rc = find(fiber, key, &at);

    if (rc < 0)
        return rc;
    *copy(fiber) = (struct slot){key, (uint32_t)len, 1};
    memcpy(copy(fiber)->data, data, len);
    return unlock(fiber, at, 1);
}

static int read_record(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                       size_t len)
{
    struct rdmx_gaddr at = {0};
    int rc = find(fiber, key, &at);

    if (rc == 0)
        rc = unlock(fiber, at, 0);
    if (rc < 0)
        return rc;
    memcpy(data, copy(fiber)->data + offset, len);
    return copy(fiber)->taken ? 0 : -ENOENT;
}

static int update(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                  size_t len)
{
    struct rdmx_gaddr at = {0};
    int rc = find(fiber, key, &at);

    if (rc < 0)
        return rc;
    memcpy(copy(fiber)->data + offset, data, len);
    rc = unlock(fiber, at, copy(fiber)->taken != 0);
    return rc < 0 || copy(fiber)->taken ? rc : -ENOENT;
}

const struct rdmx_ycsb_store rdmx_ycsb_store = {
    .size = sizeof(rdmx_ycsb_store),
    .name = "example",
    .plan = plan,
    .open = open_table,
    .insert = insert,
    .read = read_record,
    .update = update,
};
