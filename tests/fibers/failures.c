/* Requests that fail, and memory nodes that die, under fibers. */
#include "crew.h"

struct trap {
    void *bad; /* a buffer that the device refuses */
};

static struct rdmx_worker *set_trap(struct job *job, struct trap *trap, uint32_t flags)
{
    *job = new_job(2, 1);

    struct rdmx_worker *worker =
        new_worker(job->compute[0], (struct rdmx_worker_opts){.flags = flags});

    *trap = (struct trap){.bad = read_only_buffer(job->compute[0])};
    return worker;
}

static int spring(struct actor *self, uint64_t tag, unsigned flags)
{
    return rdmx_worker_read(self->worker, ((struct trap *)self->shared)->bad, host_at(0, 0), 8, tag,
                            flags);
}

static void fault(struct actor *self)
{
    assert_fails(spring(self, 0, RDMX_WAIT), -EFAULT);
    assert_ok(add_one(self->worker, 0));
}

static void be_flushed(struct actor *self)
{
    uint64_t untouched = 7;

    assert_fails(rdmx_worker_read(self->worker, &untouched, host_at(0, 8), 8, 0, RDMX_WAIT),
                 -ECANCELED);
    assert_says("flushed behind an earlier failure");
    assert_ok(add_one(self->worker, 0));
    assert_int_equal(untouched, 7);
}

static void use_the_other_node(struct actor *self)
{
    assert_ok(add_one(self->worker, 1));
}

static void a_fault_flushes_the_others_on_its_node_and_all_go_on(void **state UNUSED)
{
    struct job job;
    struct trap trap;

    RUN(set_trap(&job, &trap, 0), &trap, 5, fault, use_the_other_node, be_flushed);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 4);
}

static void fault_within_calls(struct actor *self)
{
    struct trap *trap = self->shared;
    struct rdmx_gxfer batch[] = {{trap->bad, host_at(0, 0), 8, 0},
                                 {self->words, host_at(0, 0), 8, 0},
                                 {self->words, host_at(1, 0), 8, 0}};

    assert_ok(spring(self, 9, RDMX_LINK));
    assert_fails(add_one(self->worker, 0), -EFAULT);
    for (size_t count = 2; count <= 3; count++) {
        assert_fails(rdmx_worker_read_many(self->worker, batch, count, 0, RDMX_WAIT), -EFAULT);
        assert_ok(add_one(self->worker, 0));
    }
}

static void a_blocking_call_takes_the_failures_of_its_whole_chain(void **state UNUSED)
{
    struct job job;
    struct trap trap;
    struct rdmx_worker *worker = set_trap(&job, &trap, 0);

    RUN(worker, &trap, 2, fault_within_calls, stand_by);
    expect_no_completion(worker);
}

static void queue_a_fault(struct actor *self)
{
    struct rdmx_worker *worker = self->worker;

    assert_ok(spring(self, self->tag, 0));
    assert_ok(rdmx_worker_read(worker, self->words, host_at(0, 0), 8, self->tag, RDMX_SIGNAL));
    assert_ok(rdmx_worker_read(worker, self->words, host_at(1, 0), 8, self->tag, RDMX_SIGNAL));
    assert_fails(rdmx_worker_drain(worker), -EFAULT);
    assert_fails(add_one(worker, 0), -EAGAIN);
    assert_fails(rdmx_fiber_wait(self->fiber, 1, NULL), -EFAULT);

    /* The count starts afresh. */
    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 3, NULL, self->tag, RDMX_LINK));
    assert_ok(rdmx_worker_read(worker, self->words, host_at(0, 0), 8, self->tag, RDMX_SIGNAL));
    assert_ok(rdmx_fiber_wait(self->fiber, 1, NULL));
    assert_int_equal(self->words[0] % 3, 0);
    assert_int_not_equal(self->words[0], 0);
}

static void nothing_of_a_fiber_runs_behind_a_failure_that_it_has_not_seen(void **state UNUSED)
{
    struct job job;
    struct trap trap;
    struct rdmx_worker *worker = set_trap(&job, &trap, 0);

    RUN(worker, &trap, 2, queue_a_fault, stand_by);
    RUN(worker, &trap, 1, queue_a_fault);
    RUN(set_trap(&job, &trap, RDMX_WORKER_HOLD_THREAD), &trap, 2, queue_a_fault, stand_by);
}

static void queue_a_fault_and_end(struct actor *self)
{
    assert_ok(spring(self, self->tag, 0));
}

static void the_run_reports_a_failure_that_no_fiber_waited_for(void **state UNUSED)
{
    struct job job;
    struct trap trap;
    struct rdmx_worker *worker = set_trap(&job, &trap, 0);

    assert_fails(TRY_RUN(worker, &trap, 2, queue_a_fault_and_end, stand_by), -EFAULT);
    assert_ok(add_one(worker, 0));
}

static void outlive_a_node(struct actor *self)
{
    struct split *s = self->shared;
    struct rdmx_gaddr block;
    uint64_t since = clock_us();

    assert_ok(add_one(self->worker, 0));
    if (self->index == 3) {
        peer_kill(s->peer);
        await_event(s->compute[0], RDMX_MEMORY, 1, RDMX_DEAD);
    }
    while (add_one(self->worker, 1) != -EHOSTDOWN)
        keep_waiting(since);
    assert_says("memory node 1");
    assert_ok(add_one(self->worker, 0));
    assert_ok(rdmx_worker_alloc(self->worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &block));
    assert_int_equal(rdmx_gaddr_node(block), 0);
}

static void every_fiber_learns_of_a_dead_node_and_can_use_the_other(void **state UNUSED)
{
    struct split s = new_split(1, PATIENCE_US);

    RUN(plain_worker(s.compute[0]), &s, 6, outlive_a_node);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_fault_flushes_the_others_on_its_node_and_all_go_on),
        TEST(a_blocking_call_takes_the_failures_of_its_whole_chain),
        TEST(nothing_of_a_fiber_runs_behind_a_failure_that_it_has_not_seen),
        TEST(the_run_reports_a_failure_that_no_fiber_waited_for),
        TEST(every_fiber_learns_of_a_dead_node_and_can_use_the_other),
    };

    return run_job_tests(tests, argc, argv);
}
