/* What each call does on a group that nothing befalls. */
#include <stdlib.h>

#include "rig.h"

#define ALONE (RDMX_WAIT | RDMX_SOLE_WRITER)

static void groups_are_made_of_distant_ranks(void **state UNUSED)
{
    static const uint32_t copies[] = {RDMX_PRIMARY, RDMX_PRIMARY, RDMX_BACKUP, RDMX_BACKUP,
                                      RDMX_NO_COPY};
    struct rig rig = new_rig(5, 2);
    struct rdmx_gaddr blocks[2];

    assert_int_equal(cluster_info(rig.cluster).replicas, 2);
    assert_int_equal(cluster_info(rig.cluster).groups, 2);
    for (uint32_t rank = 0; rank < 5; rank++) {
        assert_int_equal(node_at(&rig, rank).copy, copies[rank]);
        assert_int_equal(node_at(&rig, rank).group, rank < 4 ? GROUP + rank % 2 : 0);
    }
    assert_int_equal(node_at(&rig, GROUP + 1).memory_rank, 1);
    assert_fails(rdmx_cluster_node(rig.cluster, RDMX_MEMORY, GROUP + 2, &(struct rdmx_member){0}),
                 -ESRCH);
    for (int i = 0; i < 2; i++)
        assert_ok(rdmx_worker_alloc(rig.caller.worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &blocks[i]));
    assert_int_equal(rdmx_gaddr_node(blocks[0]) + rdmx_gaddr_node(blocks[1]), 2 * GROUP + 1);

    uint64_t sent[] = {11, 12}, seen[2];
    struct rdmx_gxfer both[] = {{sent, blocks[0], 8, 0}, {sent + 1, blocks[1], 8, 0}};

    assert_ok(rdmx_worker_write_many(rig.caller.worker, both, 2, 0, ALONE));
    both[0].local = seen;
    both[1].local = seen + 1;
    assert_ok(rdmx_worker_read_many(rig.caller.worker, both, 2, 0, RDMX_WAIT));
    assert_memory_equal(seen, sent, sizeof(sent));
}

static void a_release_reaches_every_copy(void **state UNUSED)
{
    for (uint32_t replicas = 2; replicas <= 3; replicas++) {
        struct rig rig = new_rig(replicas, replicas);

        assert_returns(set_record(&rig, 7), RDMX_TASK_DONE);
        for (uint32_t rank = 0; rank < replicas; rank++)
            expect_on(&rig, rank, 7);
        assert_returns(lock(&rig.caller, rig.locks, 0, 0), RDMX_TASK_DONE);
        assert_int_equal(rig.caller.data[DATA_WORDS - 1], 7);
        assert_ok(unlock(&rig.caller, rig.locks, 0));
        release_all(NULL);
    }
}

static void a_lock_is_handed_over_with_its_writes(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct caller next = caller_for(&rig, rig.caller.worker, 1);

    assert_ok(lock(&rig.caller, rig.locks, 0, 0));
    assert_returns(rdmx_locks_acquire(next.task, rig.locks, 0, &next.record, PATIENCE_US, 0),
                   RDMX_TASK_PAUSED);
    fill(rig.caller.data, 8);
    assert_ok(unlock(&rig.caller, rig.locks, 0));
    expect_on(&rig, 1, 8);
    assert_returns(finish(&next, RDMX_TASK_PAUSED), RDMX_TASK_DONE);
    assert_int_equal(next.data[DATA_WORDS - 1], 8);
    assert_ok(unlock(&next, rig.locks, 0));
    assert_returns(set_record(&rig, 9), RDMX_TASK_DONE);
}

static void a_sole_writer_needs_no_lock(void **state UNUSED)
{
    struct rig rig = new_rig(3, 3);
    struct rdmx_worker *worker = rig.caller.worker;
    uint64_t data[DATA_WORDS];

    fill(data, 5);
    assert_ok(rdmx_checksum_seal(data, RECORD_LEN, 1));
    assert_ok(rdmx_worker_write(worker, rig.record, data, RECORD_LEN, 0, ALONE));
    assert_ok(
        finish(&rig.caller, rdmx_checksum_read(rig.caller.task, &rig.caller.record, 1, 0, way)));
    assert_memory_equal(rig.caller.data, data, RECORD_LEN);
    record_on(&rig, 2, rig.caller.data);
    assert_memory_equal(rig.caller.data, data, RECORD_LEN);
    assert_fails(rdmx_worker_write(worker, rig.record, rig.caller.data, 8, 0, RDMX_SOLE_WRITER),
                 -EINVAL);
    assert_fails(
        rdmx_worker_write(worker, rdmx_gaddr_make(GROUP, RDMX_HOST, NODE_BYTES), data, 8, 0, ALONE),
        -ERANGE);
}

static void one_copy_takes_a_sole_writer_too(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    uint64_t value = 6;

    assert_ok(rdmx_worker_write(plain_worker(job.compute[0]), host_at(0, 0), &value, 8, 0, ALONE));
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 6);
    assert_int_equal(cluster_info(job.compute[0]).groups, 0);
}

static void what_would_part_the_copies_is_refused(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct rdmx_worker *worker = rig.caller.worker;
    struct rdmx_gcas cas = {.word = rig.record, .desired = 1};
    const struct rdmx_gxfer *record = &rig.caller.record;
    struct rdmx_step steps[] = {{.op = RDMX_OP_READ, .len = 8}, {.op = RDMX_OP_WRITE, .len = 8}};
    struct rdmx_gpatch patch = {.local = rig.caller.data, .remote = rig.record};

    fill(rig.caller.data, 1);
    for (unsigned flags = RDMX_WAIT; flags <= RDMX_SIGNAL; flags += RDMX_SIGNAL - RDMX_WAIT) {
        assert_fails(rdmx_worker_write(worker, rig.record, record->local, 8, 0, flags),
                     -EOPNOTSUPP);
        assert_says("rdmx_locks_release()");
        assert_fails(rdmx_worker_write_many(worker, record, 1, 0, flags), -EOPNOTSUPP);
        assert_fails(
            rdmx_worker_writev(worker, rig.record, &(struct iovec){record->local, 8}, 1, 0, flags),
            -EOPNOTSUPP);
        assert_fails(rdmx_worker_faa(worker, rig.record, 1, NULL, 0, flags), -EOPNOTSUPP);
        assert_fails(rdmx_worker_cas_read(worker, &cas, record, 0, flags), -EOPNOTSUPP);
        assert_fails(
            rdmx_worker_wide_faa(worker, &(struct rdmx_wide_gfaa){.word = rig.record}, 0, flags),
            -EOPNOTSUPP);
    }
    assert_fails(rdmx_rwlock_acquire(rig.caller.task, rig.record, RDMX_SHARED, NULL, 0, RDMX_WAIT),
                 -EOPNOTSUPP);
    for (int i = 1; i >= 0; i--) {
        struct rdmx_prepared *prepared;

        assert_ok(rdmx_worker_prepare(worker, &steps[i], 1, &prepared));
        assert_returns(rdmx_worker_post(worker, prepared, &patch, 0, RDMX_WAIT),
                       i ? -EOPNOTSUPP : 0);
        rdmx_prepared_close(prepared);
    }
    assert_int_equal(*rig.caller.data, 0);
    expect_on(&rig, 0, 0);
}

static void a_read_that_could_not_say_it_is_stale_is_refused(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct rdmx_worker *worker = rig.caller.worker;
    const struct rdmx_gxfer *record = &rig.caller.record;

    assert_fails(rdmx_worker_read(worker, record->local, rig.record, 8, 0, 0), -EOPNOTSUPP);
    assert_says("needs RDMX_SIGNAL");
    assert_fails(rdmx_worker_read_many(worker, record, 1, 0, 0), -EOPNOTSUPP);
    assert_fails(rdmx_worker_readv(worker, &(struct iovec){record->local, 8}, 1, rig.record, 0, 0),
                 -EOPNOTSUPP);
    assert_ok(rdmx_worker_read(worker, record->local, rig.record, 8, 0, RDMX_LINK));
    assert_ok(rdmx_worker_read_many(worker, record, 1, 0, RDMX_WAIT));
}

static void a_node_that_was_filled_cannot_be_a_copy(void **state UNUSED)
{
    struct plan plan = new_plan(2, 1);

    plan.replicas = 2;

    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY, 0);

    assert_ok(rdmx_mr_store(rdmx_cluster_mr(node, RDMX_HOST), NODE_BYTES - 1, "x", 1));
    assert_fails(rdmx_cluster_join(node, 0), -EINVAL);
    assert_says("must be zero");
}

static void a_memory_node_has_no_address(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct rdmx_worker *worker = rig.caller.worker;
    struct rdmx_locks *locks;
    uint64_t word = 0;

    assert_fails(rdmx_worker_write(worker, host_at(0, 0), &word, 8, 0, RDMX_WAIT), -ERANGE);
    assert_says("4096 to 4096");
    assert_fails(rdmx_worker_read(worker, &word, host_at(1, 0), 8, 0, RDMX_WAIT), -ERANGE);
    assert_fails(rdmx_worker_read(worker, &word, host_at(GROUP + 1, 0), 8, 0, RDMX_WAIT), -ERANGE);
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, 8, 0, &rig.record), -ERANGE);
    assert_fails(rdmx_locks_open(rig.cluster, host_at(0, 0), 1, NULL, &locks), -ERANGE);
    assert_fails(
        rdmx_cluster_reserve(new_node(&rig.plan, RDMX_MEMORY, ANY_RANK), RDMX_HOST, 8, 0, &word),
        -EOPNOTSUPP);
}

static void a_refused_release_keeps_its_lock(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct rdmx_gxfer outside = rig.caller.record;

    outside.remote = host_at(GROUP, NODE_BYTES);
    assert_ok(lock(&rig.caller, rig.locks, 0, 0));
    assert_fails(rdmx_locks_release(rig.caller.task, rig.locks, 0, &outside, 1, way), -ERANGE);
    assert_true(rdmx_task_kept_lock(rig.caller.task));
    fill(rig.caller.data, 3);
    assert_ok(unlock(&rig.caller, rig.locks, 0));
    expect_on(&rig, 1, 3);
}

/* Its backup has the write, and its primary never will. */
static void a_task_that_closes_halfway_leaves_equal_copies(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct caller quitter = caller_for(&rig, plain_worker(rig.cluster), 0);

    assert_ok(lock(&quitter, rig.locks, 0, 0));
    fill(quitter.data, 4);
    assert_returns(rdmx_locks_release(quitter.task, rig.locks, 0, &quitter.record, 1, 0),
                   RDMX_TASK_POSTED);
    assert_ok(rdmx_worker_drain(quitter.worker));
    expect_on(&rig, 1, 4);
    dismiss(&quitter);
    assert_returns(lock(&rig.caller, rig.locks, 0, PATIENCE_US), RDMX_TASK_RECOVERED);
    assert_int_equal(*rig.caller.data, 0);
    expect_on(&rig, 1, 0);
}

static void nodes_must_agree_and_be_enough(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    struct plan plan = rig.plan;
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY, ANY_RANK);
    struct rdmx_cluster *cluster;

    opts.memory_bytes /= 2;
    assert_fails(rdmx_cluster_join(new_cluster(opts), PATIENCE_US), -ENOSPC);
    assert_says("too small");
    plan.replicas = 1;
    assert_fails(rdmx_cluster_join(new_node(&plan, RDMX_COMPUTE, ANY_RANK), PATIENCE_US), -EINVAL);
    assert_says("RDMX_REPLICAS=2");
    for (opts.replicas = 3; opts.replicas <= 4; opts.replicas++)
        assert_fails(rdmx_cluster_open(&opts, &cluster), -EINVAL);
    opts.replicas = 0;
    setenv("RDMX_REPLICAS", "two", 1);
    assert_fails(rdmx_cluster_open(&opts, &cluster), -EINVAL);
    setenv("RDMX_REPLICAS", "2", 1);
    assert_int_equal(cluster_info(new_cluster(opts)).replicas, 2);
    unsetenv("RDMX_REPLICAS");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(groups_are_made_of_distant_ranks),
        BOTH_WAYS(a_release_reaches_every_copy),
        BOTH_WAYS(a_lock_is_handed_over_with_its_writes),
        BOTH_WAYS(a_sole_writer_needs_no_lock),
        TEST(one_copy_takes_a_sole_writer_too),
        TEST(what_would_part_the_copies_is_refused),
        TEST(a_read_that_could_not_say_it_is_stale_is_refused),
        TEST(a_node_that_was_filled_cannot_be_a_copy),
        TEST(a_memory_node_has_no_address),
        BOTH_WAYS(a_refused_release_keeps_its_lock),
        ONE_WAY(a_task_that_closes_halfway_leaves_equal_copies, blocking),
        TEST(nodes_must_agree_and_be_enough),
    };

    return run_job_tests(tests, argc, argv);
}
