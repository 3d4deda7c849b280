/* What a task leaves behind when it fails or closes is put right with no further call. */
#include <unistd.h>

#include "core/core.h"
#include "sync/caller.h"

/* The kinds of lock: a table's, and the two modes of a reader-writer lock. */
#define TABLE 0

/* Each of two members has a view of one table. The first leaves things undone. */
struct scene {
    struct job job;
    struct rdmx_locks *locks, *their_locks;
    struct caller stranger;
};

static struct scene new_scene(void)
{
    struct scene s = {.job = new_job(2, 2)};

    s.locks = new_locks(s.job.compute[0], host_at(0, 0), (struct rdmx_locks_opts){0});
    s.their_locks = new_locks(s.job.compute[1], host_at(0, 0), (struct rdmx_locks_opts){0});
    s.stranger = new_caller(s.job.compute[1]);
    return s;
}

static int start_taking(const struct scene *s, const struct caller *me, unsigned kind,
                        unsigned flags)
{
    return kind == TABLE
               ? rdmx_locks_acquire(me->task, s->locks, 0, &me->record, PATIENCE_US, flags)
               : begin(me, kind, PATIENCE_US, flags);
}

static struct caller new_holder(const struct scene *s, unsigned kind)
{
    struct caller me = new_caller(s->job.compute[0]);

    assert_ok(start_taking(s, &me, kind, RDMX_WAIT));
    return me;
}

static int start_releasing(const struct scene *s, const struct caller *me, unsigned kind,
                           const struct rdmx_gxfer *write, unsigned flags)
{
    return kind == TABLE ? rdmx_locks_release(me->task, s->locks, 0, write, 1, flags)
                         : rdmx_rwlock_release(me->task, WORD, kind, write, 1, flags);
}

/* The other member takes the lock for itself alone, and releases it. Returns how it got it. */
static int follow(const struct scene *s, unsigned kind)
{
    const struct caller *next = &s->stranger;
    int status = kind == TABLE ? lock(next, s->their_locks, 0, PATIENCE_US)
                               : enter(next, RDMX_EXCLUSIVE, PATIENCE_US);

    assert_ok(status < 0 ? status : 0);
    assert_ok(kind == TABLE ? unlock(next, s->their_locks, 0) : leave(next, RDMX_EXCLUSIVE));
    return status;
}

static int status_after_unfinished(unsigned kind)
{
    return kind == RDMX_SHARED ? RDMX_TASK_DONE : RDMX_TASK_RECOVERED;
}

static void a_place_in_line_is_given_up_by_closing_its_task(void **state UNUSED)
{
    struct scene s = new_scene();

    assert_ok(enter(&s.stranger, RDMX_EXCLUSIVE, 0));
    for (unsigned i = 0; i < 6; i++) {
        struct caller me = new_caller(s.job.compute[0]);

        assert_fails(enter(&me, i % 3 ? RDMX_SHARED : RDMX_EXCLUSIVE, 1), -ETIMEDOUT);
        dismiss(&me);
    }
    assert_ok(leave(&s.stranger, RDMX_EXCLUSIVE));
    assert_ok(follow(&s, RDMX_EXCLUSIVE));
}

static void a_waiter_that_fails_gives_up_its_place(void **state UNUSED)
{
    struct scene s = new_scene();
    struct caller me = new_caller(s.job.compute[0]);

    assert_ok(enter(&s.stranger, RDMX_SHARED, 0));
    assert_fails(enter(&me, RDMX_EXCLUSIVE, 1), -ETIMEDOUT);
    assert_ok(leave(&s.stranger, RDMX_SHARED));
    me.record.local = read_only_buffer(s.job.compute[0]);
    assert_fails(enter(&me, RDMX_EXCLUSIVE, PATIENCE_US), -EFAULT);
    assert_ok(follow(&s, RDMX_EXCLUSIVE));
}

static void a_member_leaves_at_once_though_it_has_a_place_to_give_up(void **state UNUSED)
{
    struct scene s = new_scene();
    struct caller me = new_caller(s.job.compute[0]);

    assert_ok(enter(&s.stranger, RDMX_EXCLUSIVE, 0));
    assert_fails(enter(&me, RDMX_SHARED, 1), -ETIMEDOUT);
    dismiss(&me);
    release(s.locks);
    release(s.job.compute[0]);
    await_event(s.job.compute[1], RDMX_COMPUTE, 0, RDMX_LEFT);
    assert_ok(leave(&s.stranger, RDMX_EXCLUSIVE));
    assert_ok(follow(&s, RDMX_EXCLUSIVE));
}

/* Its requests may have been sent, or dropped. */
static void a_task_closes_while_it_takes_or_releases(void **state UNUSED)
{
    struct scene s = new_scene();

    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        for (unsigned round = 0; round < 4; round++) {
            bool releases = round & 1, discards = round & 2;
            struct caller me = releases ? new_holder(&s, kind) : new_caller(s.job.compute[0]);
            int rc = releases ? start_releasing(&s, &me, kind, &me.record, 0)
                              : start_taking(&s, &me, kind, 0);

            /* The last round's lock may not yet be back from the keeper. */
            while (rc == RDMX_TASK_PAUSED)
                rc = rdmx_task_advance(me.task, NULL);
            assert_returns(rc, RDMX_TASK_POSTED);
            if (discards)
                rdmx_worker_discard(me.worker);
            dismiss(&me);

            int status = follow(&s, kind);

            if (releases || discards)
                assert_int_equal(status, releases && discards ? status_after_unfinished(kind) : 0);
        }
    }
}

static void the_read_of_an_acquire_fails(void **state UNUSED)
{
    struct scene s = new_scene();
    struct caller me = new_caller(s.job.compute[0]);

    me.record.local = read_only_buffer(s.job.compute[0]);
    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        assert_fails(finish(&me, start_taking(&s, &me, kind, way)), -EFAULT);
        follow(&s, kind);
    }
}

static void fail_to_release(const struct scene *s, const struct caller *me, unsigned kind)
{
    void *bad = read_only_buffer(s->job.compute[0]);

    assert_ok(rdmx_worker_read(me->worker, bad, record_at(0), 8, 9, RDMX_LINK));
    assert_returns(start_releasing(s, me, kind, &me->record, 0), RDMX_TASK_POSTED);
    assert_ok(rdmx_worker_submit(me->worker));
    assert_int_equal(next_completion(me->worker).tag, 9);
    assert_fails(finish(me, RDMX_TASK_POSTED), -ECANCELED);
    assert_false(rdmx_task_kept_lock(me->task));
}

static void a_release_is_flushed(void **state UNUSED)
{
    struct scene s = new_scene();

    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        struct caller me = new_holder(&s, kind);

        fail_to_release(&s, &me, kind);
        assert_int_equal(follow(&s, kind), status_after_unfinished(kind));
    }
}

/* Over DC, a second initiator can stand in for a request that the network held back. */
static void a_failed_release_cannot_land_under_the_next_holder(void **state UNUSED)
{
    struct scene s = new_scene();
    struct rdmx_cluster_info info = cluster_info(s.job.compute[0]);
    struct rdmx_remote word = rdmx_mr_remote(rdmx_cluster_mr(s.job.memory[0], RDMX_HOST),
                                             rdmx_gaddr_offset(record_at(0)));

    if (info.transport != RDMX_TRANSPORT_DC)
        skip();
    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        struct caller me = new_holder(&s, kind);
        struct rdmx_qp *late = new_qp(new_cq(info.ctx, (struct rdmx_cq_opts){0}),
                                      (struct rdmx_qp_opts){.type = RDMX_QP_DC_INITIATOR});
        struct rdmx_local data = rdmx_local_inline(me.data);

        assert_ok(rdmx_worker_read(me.worker, me.data, record_at(0), 8, 9, RDMX_SIGNAL));
        assert_ok(rdmx_worker_submit(me.worker));
        assert_ok(rdmx_qp_connect(late, NULL));
        assert_ok(rdmx_qp_set_peer(late, 0, next_completion(me.worker).qp->peers[0]));
        assert_ok(rdmx_qp_write(late, word, data, 8, 0, RDMX_INLINE | RDMX_WAIT));
        fail_to_release(&s, &me, kind);
        follow(&s, kind);
        assert_true(rdmx_qp_write(late, word, data, 8, 0, RDMX_INLINE | RDMX_WAIT) < 0);
    }
}

static void a_release_that_is_refused_keeps_the_lock(void **state UNUSED)
{
    struct scene s = new_scene();

    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        struct caller me = new_holder(&s, kind);
        const struct {
            struct rdmx_gxfer write;
            unsigned flags;
            int error;
        } faults[] = {
            {me.record, RDMX_LINK, -EINVAL},
            {{me.data, host_at(1, 0), 8, 0}, 0, -EXDEV},
            {{me.data, host_at(0, NODE_BYTES), 8, 0}, 0, -ERANGE},
            {{new_memory(2 * RDMX_BOUNCE_BYTES), record_at(0), 2 * RDMX_BOUNCE_BYTES, 0},
             0,
             -EFAULT},
        };

        for (size_t i = 0; i < COUNT_OF(faults); i++) {
            assert_fails(start_releasing(&s, &me, kind, &faults[i].write, way | faults[i].flags),
                         faults[i].error);
            assert_true(rdmx_task_kept_lock(me.task));
        }
        assert_fails(kind == TABLE ? lock(&s.stranger, s.their_locks, 0, 0)
                                   : enter(&s.stranger, RDMX_EXCLUSIVE, 0),
                     -EBUSY);
        assert_ok(finish(&me, start_releasing(&s, &me, kind, &me.record, way)));
        assert_fails(start_releasing(&s, &me, kind, &me.record, way), -EPERM);
        assert_false(rdmx_task_kept_lock(me.task));
        assert_int_equal(follow(&s, kind), RDMX_TASK_DONE);
    }
}

static void a_release_that_has_to_poll_first_loses_no_write(void **state UNUSED)
{
    struct scene s = new_scene();
    void *bad = read_only_buffer(s.job.compute[0]);

    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        struct caller me = new_holder(&s, kind);

        fill(me.data, 7 + kind);
        assert_ok(rdmx_worker_read(me.worker, bad, record_at(0), 8, 9, RDMX_SIGNAL));
        assert_fails(rdmx_worker_drain(me.worker), -EFAULT);
        assert_fails(start_releasing(&s, &me, kind, &me.record, RDMX_WAIT), -EAGAIN);
        assert_true(rdmx_task_kept_lock(me.task));
        assert_int_equal(next_completion(me.worker).tag, 9);
        assert_ok(start_releasing(&s, &me, kind, &me.record, RDMX_WAIT));
        assert_int_equal(follow(&s, kind), RDMX_TASK_DONE);
        assert_int_equal(s.stranger.data[0], 7 + kind);
    }
}

static void a_task_closes_while_its_release_waits_for_room(void **state UNUSED)
{
    struct scene s = new_scene();

    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        struct caller me =
            caller_on(new_worker(s.job.compute[0], (struct rdmx_worker_opts){.depth = 4}), 0);

        assert_ok(start_taking(&s, &me, kind, RDMX_WAIT));
        while (rdmx_worker_room(me.worker, 0) > 0)
            assert_ok(rdmx_worker_write(me.worker, record_at(1), me.data, 8, 9, 0));
        assert_returns(start_releasing(&s, &me, kind, &me.record, 0), RDMX_TASK_PAUSED);
        release(me.task);
        assert_int_equal(follow(&s, kind), status_after_unfinished(kind));
    }
}

static void a_child_of_a_fork_leaves_its_parents_locks_alone(void **state UNUSED)
{
    struct scene s = new_scene();

    for (unsigned kind = TABLE; kind <= RDMX_EXCLUSIVE; kind++) {
        struct caller me = new_holder(&s, kind);
        struct rdmx_task *task;
        pid_t pid = fork();

        if (pid == 0)
            _exit(rdmx_task_open(me.worker, me.data, 1, &task) != -EBADF ||
                  start_releasing(&s, &me, kind, &me.record, RDMX_WAIT) != -EBADF ||
                  start_taking(&s, &me, kind, RDMX_WAIT) != -EBADF);
        assert_int_equal(wait_status(pid), 0);
        assert_ok(start_releasing(&s, &me, kind, &me.record, RDMX_WAIT));
    }
}

static void a_table_that_closes_passes_on_the_locks_that_it_holds(void **state UNUSED)
{
    struct scene s = new_scene();

    new_holder(&s, TABLE);
    release(s.locks);
    assert_returns(lock(&s.stranger, s.their_locks, 0, 0), RDMX_TASK_RECOVERED);
}

static void an_abandoned_lock_passes_on(void **state UNUSED)
{
    struct scene s = new_scene();

    assert_fails(rdmx_locks_abandon(s.locks, 0), -EPERM);
    assert_fails(rdmx_locks_abandon(NULL, 0), -EINVAL);
    new_holder(&s, TABLE);
    assert_ok(rdmx_locks_abandon(s.locks, 0));
    assert_fails(rdmx_locks_abandon(s.locks, 0), -EPERM);
    assert_returns(lock(&s.stranger, s.their_locks, 0, PATIENCE_US), RDMX_TASK_RECOVERED);
}

static void a_writer_that_does_not_finish_a_repair_passes_the_news_on(void **state UNUSED)
{
    struct scene s = new_scene();
    struct caller me = new_holder(&s, RDMX_EXCLUSIVE);

    for (int i = 0; i < 2; i++) {
        fail_to_release(&s, &me, RDMX_EXCLUSIVE);
        assert_returns(enter(&me, RDMX_EXCLUSIVE, PATIENCE_US), RDMX_TASK_RECOVERED);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(a_place_in_line_is_given_up_by_closing_its_task),
        BOTH_WAYS(a_waiter_that_fails_gives_up_its_place),
        ONE_WAY(a_member_leaves_at_once_though_it_has_a_place_to_give_up, blocking),
        ONE_WAY(a_task_closes_while_it_takes_or_releases, pipelined),
        BOTH_WAYS(the_read_of_an_acquire_fails),
        ONE_WAY(a_release_is_flushed, pipelined),
        ONE_WAY(a_failed_release_cannot_land_under_the_next_holder, pipelined),
        BOTH_WAYS(a_release_that_is_refused_keeps_the_lock),
        ONE_WAY(a_release_that_has_to_poll_first_loses_no_write, blocking),
        ONE_WAY(a_task_closes_while_its_release_waits_for_room, pipelined),
        ONE_WAY(a_child_of_a_fork_leaves_its_parents_locks_alone, blocking),
        ONE_WAY(a_table_that_closes_passes_on_the_locks_that_it_holds, blocking),
        ONE_WAY(an_abandoned_lock_passes_on, blocking),
        ONE_WAY(a_writer_that_does_not_finish_a_repair_passes_the_news_on, blocking),
    };

    return run_job_tests(tests, argc, argv);
}
