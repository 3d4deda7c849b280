/* The reader-writer lock. */
#include "sync/crowd.h"

#define WORD host_at(0, 0)

/* All four counters, just short of wrapping. */
#define NEARLY_WRAPPED UINT64_C(0xfffefffefffefffe)

static int begin(const struct caller *caller, unsigned mode, uint64_t timeout_us, unsigned flags)
{
    return rdmx_rwlock_acquire(caller->task, WORD, mode, &caller->record, timeout_us, flags);
}

static int enter(const struct caller *caller, unsigned mode, uint64_t timeout_us)
{
    return finish(caller, begin(caller, mode, timeout_us, way));
}

static int leave(const struct caller *caller, unsigned mode)
{
    return finish(caller, rdmx_rwlock_release(caller->task, WORD, mode, &caller->record,
                                              mode == RDMX_EXCLUSIVE, way));
}

static void set_word(struct rdmx_cluster *memory, uint64_t value)
{
    assert_ok(rdmx_mr_store(rdmx_cluster_mr(memory, RDMX_HOST), rdmx_gaddr_offset(WORD), &value,
                            sizeof(value)));
}

static void writers_exclude_everyone_while_the_tickets_wrap(void **state)
{
    struct apart job = new_apart(new_plan(1, 2));

    (void)state;
    set_word(job.memory, UINT64_C(0xfff0fff0fff0fff0));
    check_crowd(&job, (struct crowd){WORD, 0, 1});
    assert_int_equal(word_in(job.memory, WORD) & UINT64_C(0x8000800080008000), 0);
    check_crowd(&job, (struct crowd){rdmx_gaddr_make(0, RDMX_ON_CHIP, 0), 0, 2});
}

static void callers_are_served_in_order_and_readers_in_a_row_share(void **state)
{
    static const unsigned modes[] = {RDMX_SHARED, RDMX_EXCLUSIVE, RDMX_SHARED,   RDMX_SHARED,
                                     RDMX_SHARED, RDMX_EXCLUSIVE, RDMX_EXCLUSIVE};
    static const unsigned turns[] = {0, 1, 2, 2, 2, 3, 4};
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct caller callers[COUNT_OF(modes)];

    (void)state;
    set_word(job.memory[0], NEARLY_WRAPPED);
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
    assert_int_equal(word_in(job.memory[0], WORD), UINT64_C(0x0001000200010002));
}

static void a_try_that_fails_draws_no_ticket(void **state)
{
    struct job job = new_job(1, 1);
    struct caller first = new_caller(job.compute[0]), second = caller_on(first.worker, 1);

    (void)state;
    set_word(job.memory[0], NEARLY_WRAPPED);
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
    assert_int_equal(word_in(job.memory[0], WORD), UINT64_C(0x0000000200000002));
}

static void a_release_in_the_wrong_mode_is_taken_back(void **state)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]);

    (void)state;
    for (unsigned mode = RDMX_SHARED; mode <= RDMX_EXCLUSIVE; mode++) {
        set_word(job.memory[0], UINT64_MAX);
        assert_fails(leave(&me, mode), -EPERM);
        assert_int_equal(word_in(job.memory[0], WORD), UINT64_MAX);
        assert_ok(enter(&me, mode, 0));
        assert_fails(leave(&me, RDMX_SHARED + RDMX_EXCLUSIVE - mode), -EPERM);
        assert_ok(leave(&me, mode));
        assert_ok(enter(&me, RDMX_EXCLUSIVE, 0));
    }
}

static void bad_calls_are_refused_and_draw_no_ticket(void **state)
{
    struct job job = new_job(2, 1);
    struct caller me = new_caller(job.compute[0]), waiter = caller_on(me.worker, 1);
    struct rdmx_gxfer elsewhere = {me.data, host_at(1, 0), 8, 0};

    (void)state;
    assert_fails(begin(&me, 0, 1, way), -EINVAL);
    assert_fails(begin(&me, RDMX_SHARED, 1, way | RDMX_SIGNAL), -EINVAL);
    assert_fails(rdmx_rwlock_acquire(NULL, WORD, RDMX_SHARED, NULL, 1, way), -EINVAL);
    assert_fails(rdmx_rwlock_acquire(me.task, host_at(0, 4), RDMX_SHARED, NULL, 1, way), -EINVAL);
    assert_fails(rdmx_rwlock_acquire(me.task, host_at(2, 0), RDMX_SHARED, NULL, 1, way), -ERANGE);
    assert_fails(rdmx_rwlock_acquire(me.task, WORD, RDMX_SHARED, &elsewhere, 1, way), -EXDEV);
    assert_ok(enter(&me, RDMX_EXCLUSIVE, 1));
    assert_fails(rdmx_rwlock_release(me.task, WORD, RDMX_EXCLUSIVE, &elsewhere, 1, way), -EXDEV);
    assert_int_equal(word_in(job.memory[0], WORD), 1 << 16);

    assert_fails(enter(&waiter, RDMX_SHARED, BRIEF_US), -ETIMEDOUT);
    assert_fails(enter(&waiter, RDMX_EXCLUSIVE, BRIEF_US), -EALREADY);
    assert_says("place in line");
    assert_ok(leave(&me, RDMX_EXCLUSIVE));
    assert_ok(enter(&waiter, RDMX_SHARED, PATIENCE_US));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(writers_exclude_everyone_while_the_tickets_wrap),
        BOTH_WAYS(callers_are_served_in_order_and_readers_in_a_row_share),
        BOTH_WAYS(a_try_that_fails_draws_no_ticket),
        BOTH_WAYS(a_release_in_the_wrong_mode_is_taken_back),
        BOTH_WAYS(bad_calls_are_refused_and_draw_no_ticket),
    };

    return run_job_tests(tests, argc, argv);
}
