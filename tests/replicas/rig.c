#include "rig.h"

struct caller caller_for(const struct rig *rig, struct rdmx_worker *worker, unsigned slot)
{
    struct caller caller = caller_on(worker, slot);

    caller.record.remote = rig->record;
    return caller;
}

struct rig new_rig_of(struct plan plan, uint32_t replicas, peer_fn *prepare)
{
    struct rig rig = {.plan = plan, .count = plan.memory_nodes, .other = peer_fork()};

    rig.plan.replicas = replicas;
    for (uint32_t rank = 0; rank < RIG_NODES && rank < rig.count + 2; rank++)
        rig.nodes[rank] = peer_fork();
    if (prepare)
        peer_call(rig.nodes[0], prepare, NULL, 0);
    for (uint32_t rank = 0; rank < rig.count; rank++)
        rig.pids[rank] = peer_arrive(rig.nodes[rank], &rig.plan, RDMX_MEMORY, (int)rank);
    rig.cluster = new_node(&rig.plan, RDMX_COMPUTE, 0);
    assert_ok(rdmx_cluster_join(rig.cluster, PATIENCE_US));

    struct rdmx_worker *worker = plain_worker(rig.cluster);

    assert_ok(rdmx_worker_alloc(worker, GROUP, plan.has_no_chip ? RDMX_HOST : RDMX_ON_CHIP, 64, 0,
                                &rig.table));
    assert_ok(rdmx_worker_alloc(worker, GROUP, RDMX_HOST, RECORD_LEN, 64, &rig.record));
    rig.locks = new_locks(rig.cluster, rig.table, (struct rdmx_locks_opts){0});
    rig.caller = caller_for(&rig, worker, 0);
    return rig;
}

struct rig new_rig(uint32_t memory_nodes, uint32_t replicas)
{
    return new_rig_of(new_plan(memory_nodes, 1), replicas, NULL);
}

void add_node(struct rig *rig)
{
    rig->pids[rig->count] = peer_arrive(rig->nodes[rig->count], &rig->plan, RDMX_MEMORY, ANY_RANK);
    rig->count++;
}

int set_record(const struct rig *rig, uint64_t value)
{
    int rc = lock(&rig->caller, rig->locks, 0, PATIENCE_US);

    if (rc < 0)
        assert_ok(rc);
    fill(rig->caller.data, value);
    assert_ok(unlock(&rig->caller, rig->locks, 0));
    return rc;
}

uint64_t get_record(const struct rig *rig)
{
    uint64_t data[DATA_WORDS];

    assert_ok(rdmx_worker_read(rig->caller.worker, data, rig->record, sizeof(data), 0, RDMX_WAIT));
    assert_true(is_uniform(data));
    return *data;
}

struct rdmx_member node_at(const struct rig *rig, uint32_t rank)
{
    struct rdmx_member node = {0};

    rdmx_cluster_node(rig->cluster, RDMX_MEMORY, rank, &node);
    return node;
}

uint32_t primary_of(const struct rig *rig)
{
    return (uint32_t)node_at(rig, GROUP).memory_rank;
}

void await_copy(const struct rig *rig, uint32_t rank, enum rdmx_copy copy)
{
    wait_while(node_at(rig, rank).copy != copy);
}

/* It looks on while the node's copier works, as a client's read would. */
__attribute__((no_sanitize("thread"))) static void load(void *node, void *arg)
{
    uint64_t *data = arg;
    const volatile uint64_t *record =
        rdmx_mr_local(rdmx_cluster_mr(*(struct rdmx_cluster **)node, RDMX_HOST), *data).addr;

    for (size_t i = 0; i < DATA_WORDS; i++)
        data[i] = record[i];
}

void record_on(const struct rig *rig, uint32_t rank, uint64_t data[static DATA_WORDS])
{
    fill(data, rdmx_gaddr_offset(rig->record));
    peer_call(rig->nodes[rank], load, data, RECORD_LEN);
}

void expect_on(const struct rig *rig, uint32_t rank, uint64_t value)
{
    uint64_t data[DATA_WORDS];

    record_on(rig, rank, data);
    assert_true(is_uniform(data));
    assert_int_equal(*data, value);
}
