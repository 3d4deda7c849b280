/* Memory nodes are killed and stopped at chosen points, and the program does nothing about it. */
#include <signal.h>

#include "cluster/blocks.h"
#include "cluster/split.h"
#include "rig.h"

/* The first also coordinates. */
static void writes_outlive_all_copies_but_one(void **state UNUSED)
{
    struct rig rig = new_rig(3, 3);

    for (uint32_t rank = 0; rank < 2; rank++) {
        assert_returns(set_record(&rig, 10 + rank), RDMX_TASK_DONE);
        peer_kill(rig.nodes[rank]);
        assert_int_equal(get_record(&rig), 10 + rank);
        await_copy(&rig, rank + 1, RDMX_PRIMARY);
    }
    assert_returns(set_record(&rig, 12), RDMX_TASK_DONE);
    expect_on(&rig, 2, 12);
}

static void a_lock_is_lost_with_its_primary(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);

    set_record(&rig, 1);
    assert_ok(lock(&rig.caller, rig.locks, 0, 0));
    peer_kill(rig.nodes[0]);
    await_copy(&rig, 1, RDMX_PRIMARY);
    fill(rig.caller.data, 2);
    assert_fails(unlock(&rig.caller, rig.locks, 0), -ENOLCK);
    assert_false(rdmx_task_kept_lock(rig.caller.task));
    assert_int_equal(get_record(&rig), 1);
    assert_returns(set_record(&rig, 3), RDMX_TASK_DONE);
}

static void a_lock_outlives_a_backup_and_its_repair(void **state UNUSED)
{
    struct rig rig = new_rig(3, 2);

    assert_ok(lock(&rig.caller, rig.locks, 0, 0));
    peer_kill(rig.nodes[1]);
    await_copy(&rig, 2, RDMX_BACKUP);
    fill(rig.caller.data, 2);
    assert_ok(unlock(&rig.caller, rig.locks, 0));
    expect_on(&rig, 2, 2);
    peer_kill(rig.nodes[0]);
    assert_returns(set_record(&rig, 3), RDMX_TASK_DONE);
}

/* Begin a release, and take the completion of its backups' chains. */
static struct rdmx_completion write_backups_only(const struct rig *rig, uint64_t value)
{
    const struct caller *caller = &rig->caller;

    assert_ok(lock(caller, rig->locks, 0, 0));
    fill(caller->data, value);
    assert_returns(rdmx_locks_release(caller->task, rig->locks, 0, &caller->record, 1, 0),
                   RDMX_TASK_POSTED);
    assert_ok(rdmx_worker_submit(caller->worker));
    return next_completion(caller->worker);
}

static void a_write_that_the_backups_have_is_done(void **state UNUSED)
{
    struct rig rig = new_rig(3, 3);
    struct rdmx_completion done = write_backups_only(&rig, 5);

    expect_on(&rig, 0, 0);
    peer_kill(rig.nodes[0]);
    assert_ok(finish(&rig.caller, rdmx_task_advance(rig.caller.task, &done)));
    assert_int_equal(get_record(&rig), 5);
    expect_on(&rig, 2, 5);
}

static void a_write_that_an_epoch_undid_is_made_again(void **state UNUSED)
{
    struct rig rig = new_rig(3, 3);
    struct rdmx_completion done = write_backups_only(&rig, 5);
    struct rig reader = rig;

    peer_kill(rig.nodes[2]);
    await_copy(&rig, 2, RDMX_NO_COPY);
    reader.caller.worker = plain_worker(rig.cluster);
    for (uint64_t since = clock_us(), data[DATA_WORDS] = {5}; *data; keep_waiting(since))
        record_on(&rig, 1, data);
    assert_int_equal(get_record(&reader), 0);
    assert_ok(finish(&rig.caller, rdmx_task_advance(rig.caller.task, &done)));
    expect_on(&rig, 0, 5);
    expect_on(&rig, 1, 5);
}

static void a_write_that_may_be_undone_says_so(void **state UNUSED)
{
    struct rig rig = new_rig(3, 2);
    struct rdmx_completion done = write_backups_only(&rig, 5);

    peer_kill(rig.nodes[1]);
    await_copy(&rig, 2, RDMX_BACKUP);
    peer_kill(rig.nodes[0]);
    assert_fails(finish(&rig.caller, rdmx_task_advance(rig.caller.task, &done)), -ECONNRESET);
    assert_says("may have been made or not");
    assert_int_equal(get_record(&rig), 0);
    assert_returns(set_record(&rig, 6), RDMX_TASK_RECOVERED);
}

/* The primary's chain is queued when the epoch ends. */
static int release_halves_late(struct rig *rig, unsigned flags)
{
    const struct caller *caller = &rig->caller;
    const struct rdmx_gxfer halves[] = {
        {caller->data, rig->record, RECORD_LEN / 2, 0},
        {caller->data, rdmx_gaddr_add(rig->record, RECORD_LEN / 2), RECORD_LEN / 2, 0}};

    assert_ok(lock(caller, rig->locks, 0, 0));
    fill(caller->data, 5);
    assert_returns(rdmx_locks_release(caller->task, rig->locks, 0, halves, 2, flags),
                   RDMX_TASK_POSTED);
    assert_ok(rdmx_worker_submit(caller->worker));

    struct rdmx_completion done = next_completion(caller->worker);

    assert_returns(rdmx_task_advance(caller->task, &done), RDMX_TASK_POSTED);
    peer_kill(rig->nodes[1]);
    await_copy(rig, 2, RDMX_BACKUP);
    return finish(caller, RDMX_TASK_POSTED);
}

static void several_writes_are_repeated_only_if_their_lock_guards_them(void **state UNUSED)
{
    struct rig rig = new_rig(3, 2);

    if (on_shm(rig.cluster))
        skip(); /* there a chain runs as it is posted */
    assert_fails(release_halves_late(&rig, 0), -ECONNRESET);
    assert_returns(lock(&rig.caller, rig.locks, 0, PATIENCE_US), RDMX_TASK_RECOVERED);
    expect_on(&rig, 2, 0);
    release_all(NULL);
    rig = new_rig(3, 2);
    assert_ok(release_halves_late(&rig, RDMX_REPEATABLE));
    expect_on(&rig, 0, 5);
    expect_on(&rig, 2, 5);
}

static void a_validated_read_goes_on(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);
    const struct caller *caller = &rig.caller;

    fill(caller->data, 7);
    assert_ok(rdmx_checksum_seal(caller->data, RECORD_LEN, 0));
    assert_ok(rdmx_worker_write_many(caller->worker, &caller->record, 1, 0,
                                     RDMX_WAIT | RDMX_SOLE_WRITER));
    fill(caller->data, 0);
    peer_kill(rig.nodes[0]);
    assert_ok(finish(caller, rdmx_checksum_read(caller->task, &caller->record, 0, 0, way)));
    assert_int_equal(*caller->data, 7);
}

static void an_abandoned_lock_stays_so(void **state UNUSED)
{
    struct rig rig = new_rig(2, 2);

    assert_ok(lock(&rig.caller, rig.locks, 0, 0));
    assert_ok(rdmx_locks_abandon(rig.locks, 0));
    assert_returns(lock(&rig.caller, rig.locks, 0, PATIENCE_US), RDMX_TASK_RECOVERED);
    peer_kill(rig.nodes[0]);
    await_copy(&rig, 1, RDMX_PRIMARY);
    assert_fails(unlock(&rig.caller, rig.locks, 0), -ENOLCK);
    assert_returns(set_record(&rig, 1), RDMX_TASK_RECOVERED);
    assert_returns(set_record(&rig, 2), RDMX_TASK_DONE);
}

static void a_group_without_on_chip_memory_is_repaired(void **state UNUSED)
{
    struct plan plan = new_plan(3, 1);

    plan.has_no_chip = true;

    struct rig rig = new_rig_of(plan, 2, NULL);

    set_record(&rig, 1);
    peer_kill(rig.nodes[1]);
    await_copy(&rig, 2, RDMX_BACKUP);
    expect_on(&rig, 2, 1);
}

/* In the end no founder is left. */
static void spares_and_late_nodes_inherit_data_and_allocations(void **state UNUSED)
{
    struct rig rig = new_rig(3, 2);
    struct rdmx_worker *worker = rig.caller.worker;
    uint64_t len = NODE_BYTES / 8, live = RECORD_LEN;
    struct rdmx_gaddr blocks[3], all;

    for (uint32_t rank = 0; rank < 3; rank++) {
        set_record(&rig, 20 + rank);
        assert_ok(rdmx_worker_alloc(worker, GROUP, RDMX_HOST, len, 0, &blocks[rank]));
        live += len;
        peer_kill(rig.nodes[rank]);
        assert_int_equal(usage_of(worker, GROUP).live_bytes, live);
        if (rank)
            add_node(&rig);
        await_copy(&rig, rank + 2, RDMX_BACKUP);
        expect_on(&rig, rank + 2, 20 + rank);
    }
    for (int i = 0; i < 3; i++)
        assert_ok(rdmx_worker_retire(worker, blocks[i], len));
    peer_kill(rig.nodes[3]);
    assert_ok(rdmx_worker_alloc(worker, GROUP, RDMX_HOST, 7 * len, 0, &all));
    assert_int_equal(usage_of(worker, GROUP).live_bytes, RECORD_LEN + 7 * len);
    assert_int_equal(get_record(&rig), 22);
}

static void a_group_without_copies_says_so(void **state UNUSED)
{
    struct rig rig = new_rig(4, 2);
    struct rdmx_worker *worker = rig.caller.worker;
    struct rdmx_gaddr block;
    uint64_t word;

    peer_kill(rig.nodes[0]);
    peer_kill(rig.nodes[2]);
    assert_fails(rdmx_worker_read(worker, &word, rig.record, 8, 0, RDMX_WAIT), -EHOSTDOWN);
    assert_says("lost every whole copy");
    assert_fails(lock(&rig.caller, rig.locks, 0, 0), -EHOSTDOWN);
    assert_fails(rdmx_worker_alloc(worker, GROUP, RDMX_HOST, 8, 0, &block), -EHOSTDOWN);
    for (int i = 0; i < 2; i++) {
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &block));
        assert_int_equal(rdmx_gaddr_node(block), GROUP + 1);
    }
    peer_kill(rig.nodes[1]);
    peer_kill(rig.nodes[3]);
    assert_fails(rdmx_worker_read(worker, &word, block, 8, 0, RDMX_WAIT), -EHOSTDOWN);
}

/* That node holds no ledger that counts, so nobody is left to write the loss into one. */
static void so_it_does_when_a_dropped_copy_still_runs(void **state UNUSED)
{
    struct plan plan = new_plan(2, 1);
    uint64_t word;

    plan.failure_timeout_us = 2 * QUICK_US;

    struct rig rig = new_rig_of(plan, 2, NULL);

    stop_process(rig.pids[1]);
    await_copy(&rig, 1, RDMX_NO_COPY);
    set_record(&rig, 1);
    peer_kill(rig.nodes[0]);
    assert_return_code(kill(rig.pids[1], SIGCONT), errno);
    assert_fails(rdmx_worker_read(rig.caller.worker, &word, rig.record, 8, 0, RDMX_WAIT),
                 -EHOSTDOWN);
}

/* Its memory goes on answering the worker that has not heard. */
static void a_stopped_primary_is_not_believed_and_comes_back_as_a_backup(void **state UNUSED)
{
    struct plan plan = new_plan(2, 1);

    plan.failure_timeout_us = 2 * QUICK_US;

    struct rig rig = new_rig_of(plan, 2, NULL), idle = rig;

    idle.caller = caller_for(&rig, plain_worker(rig.cluster), 0);
    set_record(&rig, 1);
    assert_int_equal(get_record(&idle), 1);
    assert_ok(
        rdmx_worker_read(idle.caller.worker, idle.caller.data, rig.record, 8, 9, RDMX_SIGNAL));
    stop_process(rig.pids[0]);
    await_copy(&rig, 1, RDMX_PRIMARY);
    set_record(&rig, 2);
    assert_int_equal(get_record(&idle), 2);

    struct rdmx_completion done = next_completion(idle.caller.worker);

    assert_fails(rdmx_completion_check(&done), -ESTALE);
    assert_int_equal(done.tag, 9);
    assert_return_code(kill(rig.pids[0], SIGCONT), errno);
    await_copy(&rig, 0, RDMX_BACKUP);
    expect_on(&rig, 0, 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(writes_outlive_all_copies_but_one),
        BOTH_WAYS(a_lock_is_lost_with_its_primary),
        BOTH_WAYS(a_lock_outlives_a_backup_and_its_repair),
        TEST(a_write_that_the_backups_have_is_done),
        TEST(a_write_that_an_epoch_undid_is_made_again),
        TEST(a_write_that_may_be_undone_says_so),
        TEST(several_writes_are_repeated_only_if_their_lock_guards_them),
        BOTH_WAYS(a_validated_read_goes_on),
        ONE_WAY(an_abandoned_lock_stays_so, blocking),
        ONE_WAY(a_group_without_on_chip_memory_is_repaired, blocking),
        ONE_WAY(spares_and_late_nodes_inherit_data_and_allocations, blocking),
        TEST(a_group_without_copies_says_so),
        TEST(so_it_does_when_a_dropped_copy_still_runs),
        TEST(a_stopped_primary_is_not_believed_and_comes_back_as_a_backup),
    };

    return run_job_tests(tests, argc, argv);
}
