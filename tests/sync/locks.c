/* Lock tables, while every process lives. */
#include "sync/crowd.h"

#define DEFAULTS ((struct rdmx_locks_opts){0})

/* Two members of a job with a view each of one table, and two callers in the first. */
struct scene {
    struct job job;
    struct rdmx_locks *locks, *their_locks;
    struct caller first, second, stranger;
    uint64_t id;
};

static struct scene new_scene(struct rdmx_locks_opts opts)
{
    struct scene s = {.job = new_job(1, 2)};

    s.locks = new_locks(s.job.compute[0], host_at(0, 0), opts);
    s.their_locks = new_locks(s.job.compute[1], host_at(0, 0), opts);
    s.first = new_caller(s.job.compute[0]);
    s.second = new_caller(s.job.compute[0]);
    s.stranger = new_caller(s.job.compute[1]);
    s.id = cluster_info(s.job.compute[0]).id;
    return s;
}

static uint64_t first_word(const struct scene *s)
{
    return word_in(s->job.memory[0], host_at(0, 0));
}

/* Have @caller wait for lock 0, which is taken. */
static void line_up(const struct caller *caller, struct rdmx_locks *locks)
{
    assert_returns(until_paused(caller, rdmx_locks_acquire(caller->task, locks, 0, &caller->record,
                                                           PATIENCE_US, 0)),
                   RDMX_TASK_PAUSED);
}

static int resume(const struct caller *caller)
{
    return finish(caller, RDMX_TASK_PAUSED);
}

static void threads_and_processes_exclude_each_other(void **state UNUSED)
{
    struct split job = new_victim(new_plan(1, 2));

    for (uint32_t bits = 16; bits <= 64; bits += 48) {
        check_crowd(&job, (struct crowd){host_at(0, 0), bits, 2});
        check_crowd(&job, (struct crowd){rdmx_gaddr_make(0, RDMX_ON_CHIP, 0), bits, 2});
    }
}

static void a_word_names_its_holder_and_spares_its_neighbours(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);
    uint64_t their_id = cluster_info(s.job.compute[1]).id;

    assert_ok(lock(&s.first, s.locks, 1, 0));
    assert_ok(lock(&s.stranger, s.their_locks, 3, 0));
    assert_int_equal(first_word(&s), s.id << 16 | their_id << 48);
    assert_ok(unlock(&s.second, s.locks, 1));
    assert_int_equal(first_word(&s), their_id << 48);
}

static void locking_with_a_read_and_unlocking_with_writes_ring_once_each(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]);
    struct rdmx_gxfer two[] = {me.record, {me.data, record_at(1), 8, 0}};
    /* An emulated masked CAS has to end before the read behind it is sent. */
    bool narrow_too = device_of(job.compute[0]).masked_atomics == RDMX_NATIVE;
    /* So has a write before the next, where the fabric may reorder them. */
    size_t most = device_of(job.compute[0]).write_order == RDMX_NATIVE ? 2 : 1;

    for (uint32_t bits = narrow_too ? 16 : 64; bits <= 64; bits += 48) {
        struct rdmx_locks *locks =
            new_locks(job.compute[0], host_at(0, 0), (struct rdmx_locks_opts){.word_bits = bits});

        for (size_t count = 0; count <= most; count++) {
            struct rdmx_counters before = worker_counters(me.worker);

            assert_ok(lock(&me, locks, 0, PATIENCE_US));
            assert_int_equal(worker_counters(me.worker).doorbells, before.doorbells + 1);
            fill(me.data, bits + count);
            assert_ok(finish(&me, rdmx_locks_release(me.task, locks, 0, two, count, way)));
            assert_int_equal(worker_counters(me.worker).doorbells, before.doorbells + 2);
            assert_int_equal(worker_counters(me.worker).operations, before.operations + 3 + count);
        }
        assert_int_equal(word_in(job.memory[0], record_at((uint32_t)most - 1)), bits + most);
        release(locks);
    }
}

/* Returns how often in a row lock 0 passes between two callers while its word stays taken. */
static unsigned count_handovers(struct scene *s)
{
    struct caller *callers[] = {&s->first, &s->second};

    assert_ok(lock(callers[0], s->locks, 0, 0));
    for (unsigned count = 0;; count++) {
        struct caller *holder = callers[count % 2], *next = callers[(count + 1) % 2];
        uint64_t operations = worker_counters(next->worker).operations;

        assert_in_range(count, 0, 20);
        line_up(next, s->locks);
        assert_int_equal(worker_counters(next->worker).operations, operations);
        fill(holder->data, 100 + count);
        assert_ok(unlock(holder, s->locks, 0));

        int theirs = lock(&s->stranger, s->their_locks, 0, 0);

        assert_true(theirs == 0 || theirs == -EBUSY);
        if (theirs == 0)
            assert_ok(unlock(&s->stranger, s->their_locks, 0));
        assert_ok(resume(next));
        assert_int_equal(next->data[DATA_WORDS - 1], 100 + count);
        if (theirs == 0) {
            assert_ok(unlock(next, s->locks, 0));
            return count;
        }
        assert_int_equal(worker_counters(next->worker).operations, operations + 1);
    }
}

static void handing_over_is_bounded(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);

    assert_int_equal(count_handovers(&s), 8);
    assert_int_equal(count_handovers(&s), 8);
    release(s.locks);
    s.locks = new_locks(s.job.compute[0], host_at(0, 0), (struct rdmx_locks_opts){.handovers = 3});
    assert_int_equal(count_handovers(&s), 3);
    release(s.locks);
    s.locks = new_locks(s.job.compute[0], host_at(0, 0),
                        (struct rdmx_locks_opts){.flags = RDMX_LOCKS_NO_HANDOVER});
    assert_int_equal(count_handovers(&s), 0);
}

static void local_callers_are_served_in_order(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);
    struct caller line[4];

    assert_ok(lock(&s.first, s.locks, 0, 0));
    for (unsigned i = 0; i < COUNT_OF(line); i++) {
        line[i] = caller_on(s.second.worker, i + 1);
        line_up(&line[i], s.locks);
    }
    release(line[1].task);
    assert_ok(unlock(&s.first, s.locks, 0));
    for (unsigned i = 0; i < 3; i += 2) {
        assert_returns(rdmx_task_advance(line[3].task, NULL), RDMX_TASK_PAUSED);
        assert_ok(resume(&line[i]));
        assert_ok(unlock(&line[i], s.locks, 0));
    }
    release(line[3].task); /* with the lock already handed to it */
    assert_int_equal(first_word(&s), 0);
    assert_ok(lock(&s.first, s.locks, 0, 0));
}

static void a_try_or_a_deadline_fails_and_leaves_no_trace(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);

    assert_ok(lock(&s.first, s.locks, 0, 0));
    assert_fails(lock(&s.second, s.locks, 0, 0), -EBUSY);
    assert_fails(lock(&s.stranger, s.their_locks, 0, 0), -EBUSY);

    uint64_t since = clock_us();

    assert_fails(lock(&s.second, s.locks, 0, BRIEF_US), -ETIMEDOUT);
    assert_says("in this process");
    assert_fails(lock(&s.stranger, s.their_locks, 0, BRIEF_US), -ETIMEDOUT);
    assert_says("which is alive");
    assert_true(clock_us() - since >= 2 * BRIEF_US);
    assert_ok(unlock(&s.first, s.locks, 0));
    assert_int_equal(first_word(&s), 0);
    assert_ok(lock(&s.stranger, s.their_locks, 0, 0));
}

static void a_full_queue_pauses_a_task(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_locks *locks = new_locks(job.compute[0], host_at(0, 0), DEFAULTS);
    struct caller me =
        caller_on(new_worker(job.compute[0], (struct rdmx_worker_opts){.depth = 4}), 0);
    struct rdmx_gxfer writes[5] = {me.record, me.record, me.record, me.record, me.record};

    for (int releasing = 0; releasing < 2; releasing++) {
        while (rdmx_worker_room(me.worker, 0) > 1)
            assert_ok(rdmx_worker_write(me.worker, record_at(1), me.data, 8, 9, 0));
        assert_returns(releasing ? rdmx_locks_release(me.task, locks, 0, writes, 2, 0)
                                 : rdmx_locks_acquire(me.task, locks, 0, &me.record, 0, 0),
                       RDMX_TASK_PAUSED);
        assert_ok(rdmx_worker_drain(me.worker));
        assert_ok(resume(&me));
    }
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 0);

    /* No room would ever do for these. */
    assert_ok(lock(&me, locks, 0, 0));
    for (size_t count = 5; count > 3; count--)
        assert_fails(rdmx_locks_release(me.task, locks, 0, writes, count, 0), -E2BIG);
    assert_ok(finish(&me, rdmx_locks_release(me.task, locks, 0, writes, 3, 0)));
}

static void a_release_behind_a_failure_is_flushed_and_then_recovered(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);
    void *bad = read_only_buffer(s.job.compute[0]);

    assert_ok(lock(&s.first, s.locks, 0, 0));
    assert_ok(rdmx_worker_read(s.first.worker, bad, record_at(0), 8, 9, RDMX_LINK));
    assert_returns(rdmx_locks_release(s.first.task, s.locks, 0, &s.first.record, 1, 0),
                   RDMX_TASK_POSTED);
    assert_ok(rdmx_worker_submit(s.first.worker));
    check_failed(next_completion(s.first.worker), 9, -EFAULT, HERE);
    assert_fails(finish(&s.first, RDMX_TASK_POSTED), -ECANCELED);
    assert_fails(unlock(&s.first, s.locks, 0), -EPERM);
    assert_returns(lock(&s.first, s.locks, 0, 0), RDMX_TASK_RECOVERED);
}

static void a_closed_task_cannot_release_the_next_holder(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);

    assert_ok(lock(&s.first, s.locks, 0, 0));
    assert_returns(rdmx_locks_release(s.first.task, s.locks, 0, NULL, 0, 0), RDMX_TASK_POSTED);
    release(s.first.task);
    assert_true(lock(&s.second, s.locks, 0, 0) >= 0);
    assert_ok(rdmx_worker_drain(s.first.worker));
    assert_int_equal(first_word(&s), s.id);
}

static void a_refused_read_gives_back_a_lock_that_was_handed_over(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);

    assert_ok(lock(&s.first, s.locks, 0, 0));
    s.second.record.remote = host_at(0, NODE_BYTES);
    line_up(&s.second, s.locks);
    assert_ok(unlock(&s.first, s.locks, 0));
    assert_fails(resume(&s.second), -ERANGE);
    assert_ok(lock(&s.stranger, s.their_locks, 0, 0));
}

static void a_blocking_release_takes_any_buffer_even_with_a_waiter(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);
    uint64_t on_stack[DATA_WORDS];

    s.first.record.local = on_stack;
    assert_ok(lock(&s.first, s.locks, 0, 0));
    line_up(&s.second, s.locks);
    fill(on_stack, 7);
    assert_ok(unlock(&s.first, s.locks, 0));
    assert_ok(resume(&s.second));
    assert_int_equal(s.second.data[0], 7);
}

static void only_a_lock_that_is_held_can_be_released(void **state UNUSED)
{
    struct scene s = new_scene(DEFAULTS);

    fill(s.second.data, 7);
    assert_fails(unlock(&s.second, s.locks, 0), -EPERM);
    assert_ok(lock(&s.stranger, s.their_locks, 0, 0));
    line_up(&s.first, s.locks);
    assert_fails(unlock(&s.second, s.locks, 0), -EPERM);
    assert_int_equal(word_in(s.job.memory[0], record_at(0)), 0);
    assert_ok(unlock(&s.stranger, s.their_locks, 0));
    assert_ok(resume(&s.first));
}

static void a_word_that_something_else_wrote_is_named(void **state UNUSED)
{
    struct scene s = new_scene((struct rdmx_locks_opts){.word_bits = 64});

    assert_ok(lock(&s.first, s.locks, 0, 0));
    assert_ok(rdmx_worker_faa(s.first.worker, host_at(0, 0), 1 << 20, NULL, 0, RDMX_WAIT));
    assert_fails(unlock(&s.first, s.locks, 0), -EPERM);
    assert_fails(lock(&s.stranger, s.their_locks, 0, BRIEF_US), -ETIMEDOUT);
    assert_says("no compute process");
}

static void bad_tables_are_refused(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_cluster *cluster = job.compute[0];
    struct rdmx_gaddr base = host_at(0, 0), chip = rdmx_gaddr_make(0, RDMX_ON_CHIP, 0);
    struct rdmx_locks_opts bits = {.size = sizeof(bits), .word_bits = 32};
    struct rdmx_locks_opts flags = {.size = sizeof(flags), .flags = 4};
    struct rdmx_locks *locks;

    assert_fails(rdmx_locks_open(NULL, base, 1, NULL, &locks), -EINVAL);
    assert_fails(rdmx_locks_open(cluster, base, 1, NULL, NULL), -EINVAL);
    assert_fails(rdmx_locks_open(cluster, base, 0, NULL, &locks), -EINVAL);
    assert_fails(rdmx_locks_open(cluster, base, 1, &bits, &locks), -EINVAL);
    assert_fails(rdmx_locks_open(cluster, base, 1, &flags, &locks), -EINVAL);
    assert_fails(rdmx_locks_open(cluster, host_at(0, 2), 1, NULL, &locks), -EINVAL);
    assert_fails(rdmx_locks_open(cluster, host_at(1, 0), 1, NULL, &locks), -ERANGE);
    assert_fails(rdmx_locks_open(cluster, (struct rdmx_gaddr){0}, 1, NULL, &locks), -ERANGE);
    assert_fails(rdmx_locks_open(cluster, chip, CHIP_BYTES / 2 + 1, NULL, &locks), -ERANGE);
    assert_fails(rdmx_locks_open(new_node(&job.plan, RDMX_COMPUTE, 1), base, 1, NULL, &locks),
                 -ENOTCONN);
    assert_ok(rdmx_locks_open(cluster, chip, CHIP_BYTES / 2, NULL, &locks));
    rdmx_locks_close(locks);
    rdmx_locks_close(NULL);
}

/* It does not wait for the news of that node. */
static void a_table_may_lie_on_a_node_that_has_just_joined(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]);
    struct rdmx_cluster *late = new_node(&job.plan, RDMX_MEMORY, ANY_RANK);

    assert_ok(rdmx_cluster_join(late, PATIENCE_US));
    me.record.remote = host_at(1, 64);
    assert_ok(lock(&me, new_locks(job.compute[0], host_at(1, 0), DEFAULTS), 0, 0));
    assert_int_equal(word_in(late, host_at(1, 0)), cluster_info(job.compute[0]).id);
}

static void a_process_has_one_view_of_a_word(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct rdmx_cluster *cluster = job.compute[0];
    struct rdmx_locks *first = new_locks(cluster, host_at(0, 16), DEFAULTS), *second;

    for (uint64_t offset = 8; offset <= 24; offset += 8)
        assert_fails(rdmx_locks_open(cluster, host_at(0, offset), 5, NULL, &second), -EEXIST);
    new_locks(cluster, host_at(0, 0), DEFAULTS);
    new_locks(cluster, host_at(0, 32), DEFAULTS);
    new_locks(job.compute[1], host_at(0, 16), DEFAULTS);
    release(first);
    new_locks(cluster, host_at(0, 16), DEFAULTS);
    release(cluster); /* its tables close after it */
}

static void a_buffer_in_the_tasks_scratch_is_refused(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_locks *locks = new_locks(job.compute[0], host_at(0, 0), DEFAULTS);
    struct caller me = new_caller(job.compute[0]);
    struct rdmx_gxfer clash = {rdmx_worker_scratch(me.worker), record_at(0), 8, 0};

    assert_fails(rdmx_locks_acquire(me.task, locks, 0, &clash, 0, way), -EINVAL);
    assert_says("rdmx_task_open");
    assert_ok(lock(&me, locks, 0, 0));
    assert_fails(rdmx_locks_release(me.task, locks, 0, &clash, 1, way), -EINVAL);
    assert_ok(unlock(&me, locks, 0));
}

static void bad_calls_are_refused_and_change_nothing(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_locks *locks = new_locks(job.compute[0], host_at(0, 0), DEFAULTS);
    struct caller me = new_caller(job.compute[0]);
    struct rdmx_gxfer elsewhere = {me.data, host_at(1, 0), 8, 0};
    struct rdmx_gxfer beyond = {me.data, host_at(0, NODE_BYTES), 8, 0};
    struct rdmx_task *task;

    assert_fails(rdmx_task_open(NULL, me.data, 0, &task), -EINVAL);
    assert_fails(rdmx_task_open(me.worker, (char *)me.data + 4, 0, &task), -EINVAL);
    assert_fails(rdmx_task_advance(me.task, NULL), -EINVAL);
    assert_fails(rdmx_locks_acquire(NULL, locks, 0, NULL, 0, way), -EINVAL);
    assert_fails(rdmx_locks_acquire(me.task, NULL, 0, NULL, 0, way), -EINVAL);
    assert_fails(rdmx_locks_acquire(me.task, locks, 0, NULL, 0, way | RDMX_LINK), -EINVAL);
    assert_fails(rdmx_locks_acquire(me.task, locks, TABLE_LOCKS, NULL, 0, way), -ERANGE);
    assert_fails(rdmx_locks_acquire(me.task, locks, 0, &elsewhere, 0, way), -EXDEV);
    assert_fails(rdmx_locks_acquire(me.task, locks, 0, &beyond, 0, way), -ERANGE);

    assert_returns(rdmx_locks_acquire(me.task, locks, 0, NULL, 0, 0), RDMX_TASK_POSTED);
    assert_fails(rdmx_locks_acquire(me.task, locks, 1, NULL, 0, way), -EALREADY);
    assert_fails(rdmx_task_advance(me.task, &(struct rdmx_completion){.tag = 9}), -EINVAL);
    assert_returns(rdmx_task_advance(me.task, NULL), RDMX_TASK_POSTED);
    assert_ok(finish(&me, RDMX_TASK_POSTED));

    assert_fails(rdmx_locks_release(me.task, locks, TABLE_LOCKS, NULL, 0, way), -ERANGE);
    assert_ok(unlock(&me, locks, 0));
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(threads_and_processes_exclude_each_other),
        ONE_WAY(a_word_names_its_holder_and_spares_its_neighbours, blocking),
        BOTH_WAYS(locking_with_a_read_and_unlocking_with_writes_ring_once_each),
        BOTH_WAYS(handing_over_is_bounded),
        ONE_WAY(local_callers_are_served_in_order, pipelined),
        BOTH_WAYS(a_try_or_a_deadline_fails_and_leaves_no_trace),
        ONE_WAY(a_full_queue_pauses_a_task, pipelined),
        ONE_WAY(a_release_behind_a_failure_is_flushed_and_then_recovered, pipelined),
        ONE_WAY(a_closed_task_cannot_release_the_next_holder, pipelined),
        ONE_WAY(a_refused_read_gives_back_a_lock_that_was_handed_over, pipelined),
        ONE_WAY(a_blocking_release_takes_any_buffer_even_with_a_waiter, blocking),
        ONE_WAY(only_a_lock_that_is_held_can_be_released, blocking),
        ONE_WAY(a_word_that_something_else_wrote_is_named, pipelined),
        ONE_WAY(bad_tables_are_refused, blocking),
        ONE_WAY(a_table_may_lie_on_a_node_that_has_just_joined, blocking),
        ONE_WAY(a_process_has_one_view_of_a_word, blocking),
        BOTH_WAYS(a_buffer_in_the_tasks_scratch_is_refused),
        BOTH_WAYS(bad_calls_are_refused_and_change_nothing),
    };

    return run_job_tests(tests, argc, argv);
}
