#include "rig.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MEMORY_NODES 2

struct owned_store {
    struct store store;
    struct properties props;
};

static void succeed(int rc)
{
    if (rc < 0)
        fail_at(HERE, "error %d: %s; %s", rc, failure(), rdmx_last_error());
}

static void drop_store(void *thing)
{
    struct owned_store *owned = thing;

    store_close(&owned->store);
    properties_free(&owned->props);
    free(owned);
}

static struct store *open_store(const struct recipe *recipe, struct rdmx_cluster *cluster)
{
    struct owned_store *owned = own(allocate(1, sizeof(*owned)), drop_store);
    struct rdmx_worker *worker = plain_worker(cluster);

    failure_clear();
    for (size_t i = 0; i < COUNT_OF(recipe->properties) && recipe->properties[i]; i++)
        succeed(properties_assign(&owned->props, "-p", recipe->properties[i]));
    owned->store.job = (struct rdmx_ycsb_job){
        .cluster = cluster,
        .rank = (uint32_t)cluster_info(cluster).compute_rank,
        .memory_nodes = MEMORY_NODES,
        .compute_nodes = 1,
        .threads = 1,
        .depth = 1,
        .record_bytes = recipe->record_bytes,
        .scan_records = MAX_SCAN / 2, /* so that some scans need a second batch */
    };
    succeed(store_plan(&owned->store, recipe->store, &owned->props));
    succeed(store_open(&owned->store, worker));
    release(worker);
    return &owned->store;
}

struct store *new_store(struct rig *rig)
{
    struct rdmx_cluster *nodes[MEMORY_NODES + 1];

    rig->plan = new_plan(MEMORY_NODES, 1);
    for (int i = 0; i < MEMORY_NODES; i++) {
        struct rdmx_cluster_opts opts = node_opts(&rig->plan, RDMX_MEMORY, i);

        opts.memory_bytes = rig->recipe.node_bytes ? rig->recipe.node_bytes : 16 * NODE_BYTES;
        nodes[i] = new_cluster(opts);
    }
    nodes[MEMORY_NODES] = new_node(&rig->plan, RDMX_COMPUTE, 0);
    join_all(nodes, COUNT_OF(nodes));
    return open_store(&rig->recipe, nodes[MEMORY_NODES]);
}

struct store *join_store(const struct rig *rig)
{
    struct rdmx_cluster *node = new_node(&rig->plan, RDMX_COMPUTE, ANY_RANK);

    assert_ok(rdmx_cluster_join(node, PATIENCE_US));
    return open_store(&rig->recipe, node);
}

static void drop_scheduler(void *scheduler)
{
    scheduler_close(scheduler);
}

struct scheduler *new_scheduler(struct store *store, uint32_t depth)
{
    struct scheduler *scheduler;

    store->job.depth = depth;
    succeed(scheduler_open(store, 0, PATIENCE_US * NS_PER_US, &scheduler));
    return own(scheduler, drop_scheduler);
}

struct rdmx_ycsb_fiber *new_client(struct store *store)
{
    return &new_scheduler(store, 1)->tasks[0].handle;
}

uint64_t take_waits(struct rdmx_ycsb_fiber *fiber)
{
    struct task *task = (struct task *)fiber;
    uint64_t waits = task->waits;

    task->waits = 0;
    return waits;
}

uint64_t value_in(const struct rdmx_ycsb_fiber *fiber, const void *data, size_t len)
{
    uint32_t words[LONG_BYTES / 4];
    size_t half = len / 8;

    if (len != fiber->job->record_bytes)
        return MANGLED;
    memcpy(words, data, len);
    for (size_t i = 0; i < 2 * half; i++)
        if (!words[i] || words[i] != words[i < half ? 0 : half])
            return MANGLED;
    return (uint64_t)words[half] << 32 | words[0];
}

bool was_found(int rc)
{
    if (rc != -ENOENT)
        succeed(rc);
    return rc == 0;
}

uint64_t get_value(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    char data[LONG_BYTES] = {0};
    size_t len = fiber->job->record_bytes;

    return was_found(ops_of(fiber)->read(fiber, key, 0, data, len)) ? value_in(fiber, data, len)
                                                                    : ABSENT;
}

struct stamped {
    uint32_t words[LONG_BYTES / 4];
};

static struct stamped stamped(uint32_t stamp)
{
    struct stamped data;

    for (size_t i = 0; i < COUNT_OF(data.words); i++)
        data.words[i] = stamp;
    return data;
}

void put_value(struct rdmx_ycsb_fiber *fiber, uint64_t key, uint32_t stamp)
{
    struct stamped data = stamped(stamp);

    succeed(ops_of(fiber)->insert(fiber, key, &data, fiber->job->record_bytes));
}

bool put_field(struct rdmx_ycsb_fiber *fiber, uint64_t key, unsigned field, uint32_t stamp)
{
    struct stamped data = stamped(stamp);
    size_t half = fiber->job->record_bytes / 2;

    return was_found(ops_of(fiber)->update(fiber, key, field * half, &data, half));
}

struct basket {
    struct scanned *out;
    size_t room;
    size_t count;
};

static void collect(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct basket *basket = ((struct task *)fiber)->owner;

    if (basket->count < basket->room)
        basket->out[basket->count] = (struct scanned){key, value_in(fiber, data, len)};
    basket->count++;
}

size_t scan_values(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count, struct scanned *out)
{
    struct task *task = (struct task *)fiber;
    struct basket basket = {out, count, 0};
    void *owner = task->owner;

    task->owner = &basket;
    fiber->found = collect;
    succeed(ops_of(fiber)->scan(fiber, key, count));
    task->owner = owner;
    return basket.count;
}

/* A mapping starts with a cache line that holds its length. */
static void unmap(void *base)
{
    munmap(base, *(size_t *)base);
}

void *new_shared(size_t len)
{
    size_t *base =
        mmap(NULL, CACHE_LINE + len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_true(base != MAP_FAILED);
    *base = CACHE_LINE + len;
    return (char *)own(base, unmap) + CACHE_LINE;
}

void await_killing(struct peer *peer, pid_t pid)
{
    siginfo_t info = {0};

    /* Its own waits run out sooner, and end it in another way, which peer_kill() refuses. */
    for (uint64_t since = clock_us(); !info.si_pid; sleep_ns(NS_PER_MS)) {
        assert_return_code(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT), errno);
        assert_in_range(clock_us() - since, 0, 8 * (uint64_t)PATIENCE_US);
    }
    peer_kill(peer);
}
