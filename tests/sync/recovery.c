/* Locks whose holder is killed, leaves or is stopped. */
#include <inttypes.h>
#include <signal.h>

#include "sync/caller.h"

#define SILENCE_US 500000 /* a failure timeout that a test can wait out */
#define CHIP       rdmx_gaddr_make(0, RDMX_ON_CHIP, 0)

/* The other process's state. */
struct victim {
    struct rdmx_cluster *cluster;
    struct rdmx_locks *locks;
    struct caller caller;
};

/* It finishes an update to 1, takes locks 0 to 2, and gets one word into an update to 2. */
static void stop_midway(void *state, void *arg)
{
    struct victim *victim = state;
    struct caller *me = &victim->caller;

    victim->locks = new_locks(victim->cluster, CHIP, *(struct rdmx_locks_opts *)arg);
    *me = new_caller(victim->cluster);
    assert_ok(lock(me, victim->locks, 0, 0));
    fill(me->data, 1);
    assert_ok(unlock(me, victim->locks, 0));
    for (uint32_t i = 0; i < 3; i++)
        assert_ok(lock(me, victim->locks, i, 0));
    fill(me->data, 2);
    assert_ok(rdmx_worker_write(me->worker, record_at(0), me->data, 8, 0, RDMX_WAIT));
}

static void carry_on(void *state, void *arg)
{
    struct victim *victim = state;

    *(int *)arg = unlock(&victim->caller, victim->locks, 0);
}

struct scene {
    struct apart job;
    struct rdmx_locks *locks;
    struct caller me;
};

static struct scene new_scene(uint64_t failure_timeout_us, struct rdmx_locks_opts opts)
{
    struct plan plan = new_plan(1, 2);

    plan.failure_timeout_us = failure_timeout_us;

    struct scene s = {.job = new_apart(plan)};

    s.locks = new_locks(s.job.compute, CHIP, opts);
    s.me = new_caller(s.job.compute);
    peer_call(s.job.peer, stop_midway, &opts, sizeof(opts));
    return s;
}

static void expect_recovery(struct scene *s)
{
    assert_returns(lock(&s->me, s->locks, 0, PATIENCE_US), RDMX_TASK_RECOVERED);
    assert_int_equal(s->me.data[0], 2);
    assert_int_equal(s->me.data[1], 1);
    fill(s->me.data, 3);
    assert_ok(unlock(&s->me, s->locks, 0));
}

static int wake_victim(struct scene *s)
{
    int rc = 0;

    assert_return_code(kill(s->job.pid, SIGCONT), errno);
    peer_call(s->job.peer, carry_on, &rc, sizeof(rc));
    return rc;
}

static void the_locks_of_a_killed_holder_are_recovered_once_each(void **state)
{
    struct scene s = new_scene(PATIENCE_US, (struct rdmx_locks_opts){.word_bits = way ? 16 : 64});
    uint64_t since = clock_us();

    (void)state;
    peer_kill(s.job.peer);
    expect_recovery(&s);
    print_message("recovered %" PRIu64 " us after SIGKILL\n", clock_us() - since);
    assert_ok(lock(&s.me, s.locks, 0, 0));
    assert_returns(lock(&s.me, s.locks, 1, 0), RDMX_TASK_RECOVERED);
}

static void the_briefest_wait_recovers_from_a_holder_that_left(void **state)
{
    struct job job = new_job(2, 2);
    struct caller me = new_caller(job.compute[0]), other = new_caller(job.compute[1]);
    struct rdmx_locks *theirs = new_locks(job.compute[1], CHIP, (struct rdmx_locks_opts){0});
    int rc;

    (void)state;
    assert_ok(lock(&other, theirs, 0, 0));
    assert_ok(lock(&other, theirs, 1, 0));
    release(other.task);
    release(other.worker);
    release(theirs);
    release(job.compute[1]);
    for (uint32_t timeout_us = 0; timeout_us < 2; timeout_us++) {
        struct rdmx_locks *locks = new_locks(job.compute[0], CHIP, (struct rdmx_locks_opts){0});

        for (uint64_t since = clock_us(); (rc = lock(&me, locks, timeout_us, timeout_us)) < 0;)
            keep_waiting(since);
        assert_int_equal(rc, RDMX_TASK_RECOVERED);
        release(locks);
    }
}

static void a_stopped_holder_is_revoked_and_writes_no_more(void **state)
{
    struct scene s = new_scene(SILENCE_US, (struct rdmx_locks_opts){0});

    (void)state;
    if (device_of(s.job.compute).link == RDMX_LINK_LAYER_SHM)
        skip();
    stop_process(s.job.pid);
    expect_recovery(&s);
    assert_ok(lock(&s.me, s.locks, 0, 0));
    assert_true(wake_victim(&s) < 0);
    assert_int_equal(word_in(s.job.memory, record_at(0)), 3);
    assert_int_equal(word_in(s.job.memory, CHIP) & 0xffff, cluster_info(s.job.compute).id);
}

/* On shm always, and elsewhere if so asked. */
static void a_stopped_holder_that_is_not_revoked_keeps_its_lock(void **state)
{
    struct scene s = new_scene(SILENCE_US, (struct rdmx_locks_opts){0});

    (void)state;
    if (device_of(s.job.compute).link != RDMX_LINK_LAYER_SHM) {
        release(s.locks);
        s.locks =
            new_locks(s.job.compute, CHIP, (struct rdmx_locks_opts){.flags = RDMX_LOCKS_NO_REVOKE});
    }
    stop_process(s.job.pid);
    await_event(s.job.compute, RDMX_COMPUTE, 1, RDMX_SILENT);
    assert_fails(lock(&s.me, s.locks, 0, 10 * BRIEF_US), -ETIMEDOUT);
    assert_says("not answering");
    assert_ok(wake_victim(&s));
    assert_ok(lock(&s.me, s.locks, 0, 0));
    assert_true(is_uniform(s.me.data) && s.me.data[0] == 2);
    peer_kill(s.job.peer);
    assert_returns(lock(&s.me, s.locks, 1, PATIENCE_US), RDMX_TASK_RECOVERED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(the_locks_of_a_killed_holder_are_recovered_once_each),
        ONE_WAY(the_briefest_wait_recovers_from_a_holder_that_left, blocking),
        ONE_WAY(a_stopped_holder_is_revoked_and_writes_no_more, pipelined),
        ONE_WAY(a_stopped_holder_that_is_not_revoked_keeps_its_lock, blocking),
    };

    return run_job_tests(tests, argc, argv);
}
