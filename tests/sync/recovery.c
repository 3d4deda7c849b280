/* Locks whose holder is killed, leaves or is stopped. */
#include <inttypes.h>
#include <signal.h>

#include "sync/caller.h"
#include "sync/rwword.h"

#define SILENCE_US 500000 /* a failure timeout that a test can wait out */
#define SURVEYS_US 50000  /* in which a waiter asks who is ahead of it */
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

/* It holds the reader-writer lock, or else keeps a place in its line. */
static void take_word(void *state, void *arg)
{
    int rc = enter(&((struct victim *)state)->caller, *(unsigned *)arg, BRIEF_US);

    assert_true(rc == 0 || rc == -ETIMEDOUT);
}

static struct rdmx_cluster *new_latecomer(const struct split *job)
{
    struct rdmx_cluster *node = new_node(&job->plan, RDMX_COMPUTE, 2);

    assert_ok(rdmx_cluster_join(node, PATIENCE_US));
    return node;
}

struct scene {
    struct split job;
    struct rdmx_locks *locks;
    struct caller me;
};

static struct scene new_scene(uint64_t failure_timeout_us, struct rdmx_locks_opts opts)
{
    struct plan plan = new_plan(1, 2);

    plan.failure_timeout_us = failure_timeout_us;

    struct scene s = {.job = new_victim(plan)};

    s.locks = new_locks(s.job.compute[0], CHIP, opts);
    s.me = new_caller(s.job.compute[0]);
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

static void the_locks_of_a_killed_holder_are_recovered_once_each(void **state UNUSED)
{
    struct scene s = new_scene(PATIENCE_US, (struct rdmx_locks_opts){.word_bits = way ? 16 : 64});
    uint64_t since = clock_us();

    peer_kill(s.job.peer);
    expect_recovery(&s);
    print_message("recovered %" PRIu64 " us after SIGKILL\n", clock_us() - since);
    assert_ok(lock(&s.me, s.locks, 0, 0));
    assert_returns(lock(&s.me, s.locks, 1, 0), RDMX_TASK_RECOVERED);
}

/* A table remembers who is fenced, so each timeout gets a new one. */
static void the_briefest_wait_recovers_a_lock(void **state UNUSED)
{
    struct scene s = new_scene(PATIENCE_US, (struct rdmx_locks_opts){0});
    int rc;

    peer_kill(s.job.peer);
    for (uint32_t timeout_us = 0; timeout_us < 2; timeout_us++) {
        wait_while((rc = lock(&s.me, s.locks, timeout_us, timeout_us)) < 0);
        assert_int_equal(rc, RDMX_TASK_RECOVERED);
        release(s.locks);
        s.locks = new_locks(s.job.compute[0], CHIP, (struct rdmx_locks_opts){0});
    }
}

static void a_stopped_holder_is_revoked_and_writes_no_more(void **state UNUSED)
{
    struct scene s = new_scene(SILENCE_US, (struct rdmx_locks_opts){0});

    if (on_shm(s.job.compute[0]))
        skip();
    stop_process(s.job.pid);
    expect_recovery(&s);
    assert_ok(lock(&s.me, s.locks, 0, 0));
    assert_true(wake_victim(&s) < 0);
    assert_int_equal(word_in(s.job.memory, record_at(0)), 3);
    assert_int_equal(word_in(s.job.memory, CHIP) & 0xffff, cluster_info(s.job.compute[0]).id);
}

/* On shm always, and elsewhere if so asked. */
static void a_stopped_holder_that_is_not_revoked_keeps_its_lock(void **state UNUSED)
{
    struct scene s = new_scene(SILENCE_US, (struct rdmx_locks_opts){0});

    if (!on_shm(s.job.compute[0])) {
        release(s.locks);
        s.locks = new_locks(s.job.compute[0], CHIP,
                            (struct rdmx_locks_opts){.flags = RDMX_LOCKS_NO_REVOKE});
    }
    stop_process(s.job.pid);
    await_event(s.job.compute[0], RDMX_COMPUTE, 1, RDMX_SILENT);
    assert_fails(lock(&s.me, s.locks, 0, 10 * BRIEF_US), -ETIMEDOUT);
    assert_says("not answering");
    assert_ok(wake_victim(&s));
    assert_ok(lock(&s.me, s.locks, 0, 0));
    assert_true(is_uniform(s.me.data) && s.me.data[0] == 2);
    peer_kill(s.job.peer);
    assert_returns(lock(&s.me, s.locks, 1, PATIENCE_US), RDMX_TASK_RECOVERED);
}

static void a_stopped_holder_that_serves_memory_loses_its_locks_elsewhere(void **state UNUSED)
{
    struct plan plan = new_plan(2, 2);
    struct peer *peer = peer_fork();
    struct rdmx_locks_opts opts = {0};

    plan.failure_timeout_us = SILENCE_US;

    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);

    if (on_shm(node))
        skip();
    arrive(node);

    pid_t pid = peer_arrive(peer, &plan, RDMX_MEMORY | RDMX_COMPUTE, 1);

    join_all(&node, 1);
    peer_call(peer, peer_join, NULL, 0);

    struct scene s = {.locks = new_locks(node, CHIP, opts), .me = new_caller(node)};

    peer_call(peer, stop_midway, &opts, sizeof(opts));
    peer_call(peer, take_word, &(unsigned){RDMX_EXCLUSIVE}, sizeof(unsigned));
    stop_process(pid);
    expect_recovery(&s);
    assert_returns(enter(&s.me, RDMX_SHARED, PATIENCE_US), RDMX_TASK_RECOVERED);
    peer_kill(peer);
}

/* ---- Reader-writer locks ---- */

static struct scene new_holder(uint64_t failure_timeout_us, unsigned mode, uint32_t flags)
{
    struct scene s = new_scene(failure_timeout_us, (struct rdmx_locks_opts){.flags = flags});

    peer_call(s.job.peer, take_word, &mode, sizeof(mode));
    return s;
}

static void all_who_follow_a_killed_writer_learn_it_until_one_has_written(void **state UNUSED)
{
    struct scene s = new_holder(PATIENCE_US, RDMX_EXCLUSIVE, 0);
    uint64_t since = clock_us();

    peer_kill(s.job.peer);
    assert_returns(enter(&s.me, RDMX_SHARED, PATIENCE_US), RDMX_TASK_RECOVERED);
    print_message("recovered %" PRIu64 " us after SIGKILL\n", clock_us() - since);
    assert_returns(enter(&s.me, RDMX_SHARED, 0), RDMX_TASK_RECOVERED);
    assert_ok(leave(&s.me, RDMX_SHARED));
    assert_ok(leave(&s.me, RDMX_SHARED));
    assert_returns(enter(&s.me, RDMX_EXCLUSIVE, PATIENCE_US), RDMX_TASK_RECOVERED);
    assert_ok(leave(&s.me, RDMX_EXCLUSIVE));
    assert_ok(enter(&s.me, RDMX_SHARED, 0));
}

static void a_killed_reader_is_passed_but_not_a_living_one(void **state UNUSED)
{
    struct scene s = new_holder(PATIENCE_US, RDMX_SHARED, 0);
    struct caller reader = new_caller(new_latecomer(&s.job));

    assert_ok(enter(&reader, RDMX_SHARED, 0));
    peer_kill(s.job.peer);
    assert_fails(enter(&s.me, RDMX_EXCLUSIVE, SURVEYS_US), -ETIMEDOUT);
    assert_ok(leave(&reader, RDMX_SHARED));
    assert_ok(enter(&s.me, RDMX_EXCLUSIVE, PATIENCE_US));
}

static void tries_alone_recover_a_lock(void **state UNUSED)
{
    struct scene s = new_holder(PATIENCE_US, way ? RDMX_SHARED : RDMX_EXCLUSIVE, 0);
    int rc;

    assert_fails(enter(&s.me, RDMX_EXCLUSIVE, 0), -EBUSY);
    peer_kill(s.job.peer);
    wait_while((rc = enter(&s.me, RDMX_EXCLUSIVE, 0)) == -EBUSY);
    assert_int_equal(rc, way ? RDMX_TASK_DONE : RDMX_TASK_RECOVERED);
}

static void a_killed_waiter_holds_up_nobody(void **state UNUSED)
{
    struct scene s = new_scene(PATIENCE_US, (struct rdmx_locks_opts){0});
    struct caller reader = caller_on(s.me.worker, 1);

    assert_ok(enter(&s.me, RDMX_SHARED, 0));
    peer_call(s.job.peer, take_word, &(unsigned){RDMX_EXCLUSIVE}, sizeof(unsigned));
    assert_fails(enter(&reader, RDMX_SHARED, SURVEYS_US), -ETIMEDOUT);
    peer_kill(s.job.peer);
    assert_true(enter(&reader, RDMX_SHARED, PATIENCE_US) >= 0);
    assert_fails(enter(&reader, RDMX_EXCLUSIVE, SURVEYS_US), -ETIMEDOUT);
    assert_ok(leave(&s.me, RDMX_SHARED));
    assert_ok(leave(&s.me, RDMX_SHARED));
    assert_true(enter(&reader, RDMX_EXCLUSIVE, PATIENCE_US) >= 0);
}

static void a_ticket_whose_completion_is_unpolled_is_not_passed(void **state UNUSED)
{
    struct scene s = new_holder(PATIENCE_US, RDMX_SHARED, 0);
    struct caller reader = new_caller(new_latecomer(&s.job));

    assert_returns(begin(&reader, RDMX_SHARED, PATIENCE_US, 0), RDMX_TASK_POSTED);
    assert_ok(rdmx_worker_drain(reader.worker));
    peer_kill(s.job.peer);
    assert_fails(enter(&s.me, RDMX_EXCLUSIVE, SURVEYS_US), -ETIMEDOUT);
    assert_ok(finish(&reader, RDMX_TASK_POSTED));
    assert_ok(leave(&reader, RDMX_SHARED));
    assert_ok(enter(&s.me, RDMX_EXCLUSIVE, PATIENCE_US));
}

/* Pipelined, until the task has queued a repair, which it does not send. */
static void stop_short_of_repair(const struct caller *caller)
{
    int rc = begin(caller, RDMX_SHARED, PATIENCE_US, 0);

    for (uint64_t since = clock_us();; keep_waiting(since)) {
        if (rc == RDMX_TASK_PAUSED) {
            rc = rdmx_task_advance(caller->task, NULL);
            continue;
        }
        assert_ok(rdmx_worker_submit(caller->worker));

        struct rdmx_completion done = next_completion(caller->worker);

        rc = rdmx_task_advance(caller->task, &done);
        if (rc == RDMX_TASK_POSTED)
            return;
    }
}

static void a_second_repair_that_comes_late_does_nothing(void **state UNUSED)
{
    struct scene s = new_holder(PATIENCE_US, RDMX_EXCLUSIVE, 0);
    struct caller slow = new_caller(new_latecomer(&s.job)), writer = caller_on(s.me.worker, 1);

    peer_kill(s.job.peer);
    stop_short_of_repair(&slow);
    assert_returns(enter(&s.me, RDMX_SHARED, PATIENCE_US), RDMX_TASK_RECOVERED);
    assert_ok(leave(&s.me, RDMX_SHARED));
    assert_fails(enter(&writer, RDMX_EXCLUSIVE, SURVEYS_US), -ETIMEDOUT);
    assert_returns(finish(&slow, RDMX_TASK_POSTED), RDMX_TASK_RECOVERED);
    assert_fails(enter(&writer, RDMX_EXCLUSIVE, BRIEF_US), -ETIMEDOUT);
    assert_ok(leave(&slow, RDMX_SHARED));
    assert_returns(enter(&writer, RDMX_EXCLUSIVE, PATIENCE_US), RDMX_TASK_RECOVERED);
}

static void begin_repair(void *state, void *arg UNUSED)
{
    stop_short_of_repair(&((struct victim *)state)->caller);
}

static void finish_repair(void *state, void *arg)
{
    *(int *)arg = finish(&((struct victim *)state)->caller, RDMX_TASK_POSTED);
}

/* On shm nobody may pass it, so it goes on where it stopped. */
static void a_process_stops_in_the_middle_of_a_repair(void **state UNUSED)
{
    struct scene s = new_scene(SILENCE_US, (struct rdmx_locks_opts){0});
    bool is_shm = on_shm(s.job.compute[0]);
    int rc = 0;

    set_word(s.job.memory, WRITER);
    peer_call(s.job.peer, begin_repair, NULL, 0);
    stop_process(s.job.pid);
    assert_returns(enter(&s.me, RDMX_EXCLUSIVE, is_shm ? 2 * SILENCE_US : PATIENCE_US),
                   is_shm ? -ETIMEDOUT : RDMX_TASK_RECOVERED);

    uint64_t word = word_in(s.job.memory, WORD);

    assert_return_code(kill(s.job.pid, SIGCONT), errno);
    peer_call(s.job.peer, finish_repair, &rc, sizeof(rc));
    if (!is_shm) {
        assert_true(rc < 0);
        assert_int_equal(word_in(s.job.memory, WORD), word);
        return;
    }
    assert_int_equal(rc, RDMX_TASK_RECOVERED);
    assert_fails(enter(&s.me, RDMX_EXCLUSIVE, SURVEYS_US), -ETIMEDOUT);
    peer_kill(s.job.peer);
    assert_returns(enter(&s.me, RDMX_EXCLUSIVE, PATIENCE_US), RDMX_TASK_RECOVERED);
}

static void leave_word(void *state, void *arg)
{
    *(int *)arg = leave(&((struct victim *)state)->caller, RDMX_EXCLUSIVE);
}

static void a_stopped_writer_is_revoked_and_releases_no_more(void **state UNUSED)
{
    struct scene s = new_holder(SILENCE_US, RDMX_EXCLUSIVE, 0);
    int rc = 0;

    if (on_shm(s.job.compute[0]))
        skip();
    stop_process(s.job.pid);
    assert_returns(enter(&s.me, RDMX_EXCLUSIVE, PATIENCE_US), RDMX_TASK_RECOVERED);

    uint64_t word = word_in(s.job.memory, WORD);

    assert_return_code(kill(s.job.pid, SIGCONT), errno);
    peer_call(s.job.peer, leave_word, &rc, sizeof(rc));
    assert_true(rc < 0);
    assert_int_equal(word_in(s.job.memory, WORD), word);
}

static void a_stopped_writer_that_is_not_revoked_keeps_its_lock(void **state UNUSED)
{
    struct scene s = new_holder(SILENCE_US, RDMX_EXCLUSIVE, RDMX_LOCKS_NO_REVOKE);
    int rc = -1;

    stop_process(s.job.pid);
    assert_fails(enter(&s.me, RDMX_SHARED, 2 * SILENCE_US), -ETIMEDOUT);
    for (uint64_t since = clock_us(); !strstr(rdmx_last_error(), "does not answer");) {
        keep_waiting(since);
        assert_fails(enter(&s.me, RDMX_SHARED, BRIEF_US), -ETIMEDOUT);
    }
    assert_return_code(kill(s.job.pid, SIGCONT), errno);
    peer_call(s.job.peer, leave_word, &rc, sizeof(rc));
    assert_ok(rc);
    assert_ok(enter(&s.me, RDMX_SHARED, PATIENCE_US));
}

static void a_wait_behind_a_living_holder_spares_a_stopped_bystander(void **state UNUSED)
{
    struct scene s = new_scene(SILENCE_US, (struct rdmx_locks_opts){0});
    struct caller holder = new_caller(new_latecomer(&s.job));

    if (on_shm(s.job.compute[0]))
        skip();
    assert_ok(enter(&holder, RDMX_EXCLUSIVE, 0));
    stop_process(s.job.pid);
    assert_fails(enter(&s.me, RDMX_SHARED, 3 * SILENCE_US), -ETIMEDOUT);
    assert_ok(wake_victim(&s));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(the_locks_of_a_killed_holder_are_recovered_once_each),
        ONE_WAY(the_briefest_wait_recovers_a_lock, blocking),
        ONE_WAY(a_stopped_holder_is_revoked_and_writes_no_more, pipelined),
        ONE_WAY(a_stopped_holder_that_is_not_revoked_keeps_its_lock, blocking),
        ONE_WAY(a_stopped_holder_that_serves_memory_loses_its_locks_elsewhere, pipelined),
        BOTH_WAYS(all_who_follow_a_killed_writer_learn_it_until_one_has_written),
        ONE_WAY(a_killed_reader_is_passed_but_not_a_living_one, blocking),
        BOTH_WAYS(tries_alone_recover_a_lock),
        ONE_WAY(a_killed_waiter_holds_up_nobody, pipelined),
        ONE_WAY(a_ticket_whose_completion_is_unpolled_is_not_passed, blocking),
        ONE_WAY(a_second_repair_that_comes_late_does_nothing, blocking),
        ONE_WAY(a_process_stops_in_the_middle_of_a_repair, blocking),
        ONE_WAY(a_stopped_writer_is_revoked_and_releases_no_more, pipelined),
        ONE_WAY(a_stopped_writer_that_is_not_revoked_keeps_its_lock, blocking),
        ONE_WAY(a_wait_behind_a_living_holder_spares_a_stopped_bystander, blocking),
    };

    return run_job_tests(tests, argc, argv);
}
