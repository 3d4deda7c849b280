/* The reader-writer lock. */
#include "sync/crowd.h"

#include "sync/rwword.h"

/* A free lock, whose four counters are each @n short of wrapping. */
static uint64_t short_of_wrapping(uint64_t n)
{
    uint64_t half = (-n * READER & READERS) | (-n * WRITER & WRITERS);

    return half | half << LEFT;
}

static void assert_free(struct rdmx_cluster *memory)
{
    uint64_t word = word_in(memory, WORD);

    assert_int_equal(word >> LEFT, (uint32_t)word);
}

static void writers_exclude_everyone_while_the_tickets_wrap(void **state UNUSED)
{
    struct split job = new_victim(new_plan(1, 2));

    set_word(job.memory, short_of_wrapping(16));
    check_crowd(&job, (struct crowd){WORD, 0, 1});
    assert_in_range(word_in(job.memory, WORD) & READERS, 0, READERS / 2);
    assert_free(job.memory);
    check_crowd(&job, (struct crowd){rdmx_gaddr_make(0, RDMX_ON_CHIP, 0), 0, 2});
}

static void callers_are_served_in_order_and_readers_in_a_row_share(void **state UNUSED)
{
    static const unsigned modes[] = {RDMX_SHARED, RDMX_EXCLUSIVE, RDMX_SHARED,   RDMX_SHARED,
                                     RDMX_SHARED, RDMX_EXCLUSIVE, RDMX_EXCLUSIVE};
    static const unsigned turns[] = {0, 1, 2, 2, 2, 3, 4};
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct caller callers[COUNT_OF(modes)];

    set_word(job.memory[0], short_of_wrapping(2));
    for (unsigned i = 0; i < COUNT_OF(modes); i++) {
        callers[i] = caller_on(worker, i);
        assert_returns(enter(&callers[i], modes[i], 1), i ? -ETIMEDOUT : 0);
    }
    assert_ok(leave(&callers[0], modes[0]));
    for (unsigned turn = 1, written = 0; turn <= 4; turn++) {
        /* The last in line asks first, and gains nothing by it. */
        for (size_t i = COUNT_OF(modes) - 1; turns[i] >= turn; i--)
            assert_returns(enter(&callers[i], modes[i], 1), turns[i] == turn ? 0 : -ETIMEDOUT);
        for (size_t i = 0; i < COUNT_OF(modes); i++) {
            if (turns[i] != turn)
                continue;
            assert_int_equal(callers[i].data[0], written);
            if (modes[i] == RDMX_EXCLUSIVE)
                fill(callers[i].data, ++written);
            assert_ok(leave(&callers[i], modes[i]));
        }
    }
    assert_free(job.memory[0]);
}

static void a_try_that_fails_draws_no_ticket(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller first = new_caller(job.compute[0]), second = caller_on(first.worker, 1);

    set_word(job.memory[0], short_of_wrapping(2));
    for (int i = 0; i < 2; i++) {
        assert_ok(enter(&first, RDMX_SHARED, 0));
        assert_fails(enter(&second, RDMX_EXCLUSIVE, 0), -EBUSY);
        assert_ok(enter(&second, RDMX_SHARED, 0));
        assert_ok(leave(&first, RDMX_SHARED));
        assert_ok(leave(&second, RDMX_SHARED));
        assert_ok(enter(&first, RDMX_EXCLUSIVE, 0));
        assert_fails(enter(&second, RDMX_SHARED, 0), -EBUSY);
        assert_fails(enter(&second, RDMX_EXCLUSIVE, 0), -EBUSY);
        assert_ok(leave(&first, RDMX_EXCLUSIVE));
    }
    assert_free(job.memory[0]);
}

static void only_a_hold_of_this_process_can_be_released(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct caller me = new_caller(job.compute[0]), sibling = new_caller(job.compute[0]);
    struct caller stranger = new_caller(job.compute[1]);

    fill(stranger.data, 7);
    for (unsigned mode = RDMX_SHARED; mode <= RDMX_EXCLUSIVE; mode++) {
        assert_fails(leave(&me, mode), -EPERM);
        assert_ok(enter(&me, mode, 0));
        assert_fails(leave(&me, RDMX_SHARED + RDMX_EXCLUSIVE - mode), -EPERM);
        assert_fails(leave(&stranger, mode), -EPERM);
        assert_int_equal(word_in(job.memory[0], record_at(0)), 0);
        assert_ok(leave(&sibling, mode));
        assert_free(job.memory[0]);
    }
}

static void taking_and_releasing_ring_once_each(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]);

    if (device_of(job.compute[0]).masked_atomics != RDMX_NATIVE)
        skip();
    for (unsigned mode = RDMX_SHARED; mode <= RDMX_EXCLUSIVE; mode++) {
        uint64_t before = worker_counters(me.worker).doorbells;

        assert_ok(enter(&me, mode, PATIENCE_US));
        assert_ok(leave(&me, mode));
        assert_int_equal(worker_counters(me.worker).doorbells, before + 2);
    }
}

/* More than the ledger has buckets. */
static void one_task_holds_many_locks(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_task *task = new_caller(job.compute[0]).task;
    uint64_t count = on_shm(job.compute[0]) ? 5000 : 100;

    for (uint64_t i = 0; i < count; i++)
        assert_ok(rdmx_rwlock_acquire(task, host_at(0, 8 * i), 1 + i % 2, NULL, 1, RDMX_WAIT));
    for (uint64_t i = 0; i < count; i++)
        assert_ok(rdmx_rwlock_release(task, host_at(0, 8 * i), 1 + i % 2, NULL, 0, RDMX_WAIT));
}

/* Where round trips are slow, most of the readers are only a number in the word. */
static void the_reader_after_the_last_is_refused_and_lets_no_writer_in(void **state UNUSED)
{
    struct job job = new_job(1, 2);
    struct caller callers[] = {new_caller(job.compute[0]), new_caller(job.compute[1])};
    uint32_t readers = on_shm(job.compute[0]) ? MAX_READERS : 4;

    set_word(job.memory[0], (MAX_READERS - readers) * READER);
    for (uint32_t i = 0; i < readers; i++)
        assert_ok(enter(&callers[i % 2], RDMX_SHARED, PATIENCE_US));
    /* The other process learns that the line is full by taking a place in its reserve. */
    assert_ok(enter(&callers[readers % 2], RDMX_SHARED, PATIENCE_US));
    for (int i = 0; i < 2; i++) {
        assert_fails(enter(&callers[i], RDMX_SHARED, PATIENCE_US), -EOVERFLOW);
        assert_fails(enter(&callers[i], RDMX_SHARED, 0), -EOVERFLOW);
        assert_fails(enter(&callers[i], RDMX_EXCLUSIVE, 0), -EBUSY);
    }
    for (uint32_t i = 0; i < readers; i++)
        assert_ok(leave(&callers[i % 2], RDMX_SHARED));
    assert_fails(enter(&callers[!(readers % 2)], RDMX_EXCLUSIVE, BRIEF_US), -ETIMEDOUT);
    assert_ok(leave(&callers[readers % 2], RDMX_SHARED));
    assert_ok(enter(&callers[!(readers % 2)], RDMX_EXCLUSIVE, PATIENCE_US));
}

static void a_line_that_is_full_of_the_lost_is_cleared(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]);

    set_word(job.memory[0], MAX_READERS * READER);
    assert_ok(enter(&me, RDMX_SHARED, PATIENCE_US));
    assert_ok(leave(&me, RDMX_SHARED));
    wait_while(enter(&me, RDMX_SHARED, PATIENCE_US) < 0);
    assert_int_equal(in_line(word_in(job.memory[0], WORD), RDMX_SHARED), 1);
}

/* One more than their counter holds would look like none. */
static void writers_wait_for_a_place_in_a_full_line(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller holder = new_caller(job.compute[0]), waiter = caller_on(holder.worker, 1);
    uint32_t writers = on_shm(job.compute[0]) ? WRITERS / WRITER : 3;

    assert_ok(enter(&holder, RDMX_EXCLUSIVE, 0));
    if (!on_shm(job.compute[0]))
        set_word(job.memory[0], (MAX_WRITERS - 2) * WRITER);
    for (uint32_t i = 0; i < writers; i++) {
        release(waiter.task);
        waiter = caller_on(holder.worker, 1);
        assert_fails(enter(&waiter, RDMX_EXCLUSIVE, 1), -ETIMEDOUT);
    }
    assert_says("stayed full");
    assert_int_equal(in_line(word_in(job.memory[0], WORD), RDMX_EXCLUSIVE), MAX_WRITERS);
    assert_fails(enter(&waiter, RDMX_SHARED, 0), -EBUSY);
    assert_ok(leave(&holder, RDMX_EXCLUSIVE));
    assert_returns(enter(&waiter, RDMX_EXCLUSIVE, PATIENCE_US),
                   on_shm(job.compute[0]) ? RDMX_TASK_DONE : RDMX_TASK_RECOVERED);
}

static void a_word_that_something_else_wrote_is_named(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]), waiter = caller_on(me.worker, 1);

    assert_ok(enter(&me, RDMX_EXCLUSIVE, 0));
    assert_fails(enter(&waiter, RDMX_EXCLUSIVE, 1), -ETIMEDOUT);
    set_word(job.memory[0], 0);
    assert_fails(enter(&waiter, RDMX_EXCLUSIVE, PATIENCE_US), -EPERM);
    assert_says("something else wrote");
}

static void bad_calls_are_refused_and_draw_no_ticket(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct caller me = new_caller(job.compute[0]), waiter = caller_on(me.worker, 1);
    struct rdmx_gxfer elsewhere = {me.data, host_at(1, 0), 8, 0};

    assert_fails(begin(&me, 0, 1, way), -EINVAL);
    assert_fails(begin(&me, RDMX_SHARED, 1, way | RDMX_SIGNAL), -EINVAL);
    assert_fails(rdmx_rwlock_acquire(NULL, WORD, RDMX_SHARED, NULL, 1, way), -EINVAL);
    assert_fails(rdmx_rwlock_acquire(me.task, host_at(0, 4), RDMX_SHARED, NULL, 1, way), -EINVAL);
    assert_fails(rdmx_rwlock_acquire(me.task, host_at(2, 0), RDMX_SHARED, NULL, 1, way), -ERANGE);
    assert_fails(rdmx_rwlock_acquire(me.task, WORD, RDMX_SHARED, &elsewhere, 1, way), -EXDEV);
    assert_ok(enter(&me, RDMX_EXCLUSIVE, 1));
    assert_int_equal(word_in(job.memory[0], WORD), WRITER);

    assert_fails(enter(&waiter, RDMX_SHARED, BRIEF_US), -ETIMEDOUT);
    assert_fails(enter(&waiter, RDMX_EXCLUSIVE, BRIEF_US), -EALREADY);
    assert_says("place in line");
    assert_fails(begin(&waiter, RDMX_SHARED, 1, way | RDMX_SIGNAL), -EINVAL);
    assert_fails(leave(&waiter, RDMX_SHARED), -EPERM);
    assert_ok(leave(&me, RDMX_EXCLUSIVE));
    assert_ok(enter(&waiter, RDMX_SHARED, PATIENCE_US));
}

static void a_task_in_line_releases_its_other_locks_and_keeps_its_place(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller holder = new_caller(job.compute[0]), me = caller_on(holder.worker, 1);
    struct rdmx_locks *locks =
        new_locks(job.compute[0], host_at(0, 0), (struct rdmx_locks_opts){0});
    struct rdmx_gaddr other = rdmx_gaddr_add(WORD, 8);

    for (int closes = 0; closes <= 1; closes++) {
        assert_ok(enter(&holder, RDMX_EXCLUSIVE, 0));
        assert_ok(lock(&me, locks, 0, 0));
        assert_ok(rdmx_rwlock_acquire(me.task, other, RDMX_EXCLUSIVE, NULL, 0, RDMX_WAIT));
        assert_fails(enter(&me, RDMX_SHARED, BRIEF_US), -ETIMEDOUT);
        assert_ok(finish(&me, rdmx_rwlock_release(me.task, other, RDMX_EXCLUSIVE, NULL, 0, way)));
        assert_ok(unlock(&me, locks, 0));
        assert_fails(lock(&me, locks, 0, 0), -EALREADY);
        if (closes)
            release(me.task);
        assert_ok(leave(&holder, RDMX_EXCLUSIVE));
        if (!closes) {
            assert_ok(enter(&me, RDMX_SHARED, PATIENCE_US));
            assert_ok(leave(&me, RDMX_SHARED));
            assert_free(job.memory[0]);
        }
    }
    assert_returns(enter(&holder, RDMX_EXCLUSIVE, PATIENCE_US), RDMX_TASK_DONE);
    assert_returns(lock(&holder, locks, 0, 0), RDMX_TASK_DONE);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(writers_exclude_everyone_while_the_tickets_wrap),
        BOTH_WAYS(callers_are_served_in_order_and_readers_in_a_row_share),
        BOTH_WAYS(a_try_that_fails_draws_no_ticket),
        BOTH_WAYS(only_a_hold_of_this_process_can_be_released),
        BOTH_WAYS(taking_and_releasing_ring_once_each),
        ONE_WAY(one_task_holds_many_locks, blocking),
        ONE_WAY(the_reader_after_the_last_is_refused_and_lets_no_writer_in, blocking),
        BOTH_WAYS(a_line_that_is_full_of_the_lost_is_cleared),
        ONE_WAY(writers_wait_for_a_place_in_a_full_line, blocking),
        ONE_WAY(a_word_that_something_else_wrote_is_named, pipelined),
        BOTH_WAYS(bad_calls_are_refused_and_draw_no_ticket),
        BOTH_WAYS(a_task_in_line_releases_its_other_locks_and_keeps_its_place),
    };

    return run_job_tests(tests, argc, argv);
}
