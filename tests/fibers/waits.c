/* The calls of rdmx_fiber.h, and the worker's queueing and waiting calls on fibers. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "crew.h"

#define USER_TAG 77

static int queue_add(struct actor *self, uint32_t node, uint64_t add, uint64_t tag, unsigned flags)
{
    return rdmx_worker_faa(self->worker, host_at(node, 0), add, NULL, tag, flags);
}

/* ---- Requests ---- */

static void queue_three_and_wait(struct actor *self)
{
    struct rdmx_gaddr mine = host_at(1, 8 + UINT64_C(8) * self->index);
    struct rdmx_completion last;

    assert_ok(queue_add(self, 0, 1, self->tag, RDMX_SIGNAL));
    assert_ok(rdmx_worker_faa(self->worker, mine, self->tag, NULL, self->tag, RDMX_LINK));
    assert_ok(rdmx_worker_read(self->worker, self->words, mine, 8, self->tag, RDMX_SIGNAL));
    assert_ok(rdmx_fiber_wait(self->fiber, 2, NULL));
    assert_int_equal(self->words[0], self->tag);

    /* One that has ended before its wait still counts. */
    assert_ok(rdmx_worker_read(self->worker, &self->words[1], mine, 8, self->tag, RDMX_SIGNAL));
    assert_ok(rdmx_worker_read(self->worker, &self->words[2], mine, 8, 0, RDMX_WAIT));
    assert_ok(rdmx_fiber_wait(self->fiber, 1, &last));
    check_done(last, self->tag, RDMX_OP_READ, HERE);
}

static void a_fiber_waits_for_several_requests_together(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    RUN(worker, NULL, 8, queue_three_and_wait);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 8);
    expect_no_completion(worker);
}

static void a_lone_fiber_does_so_too(void **state UNUSED)
{
    RUN(plain_worker(new_job(2, 1).compute[0]), NULL, 1, queue_three_and_wait);
}

static void wait_for_too_many(struct actor *self)
{
    uint64_t since = clock_us();

    assert_ok(queue_add(self, 0, 1, self->tag, RDMX_SIGNAL));
    assert_fails(rdmx_fiber_wait(self->fiber, 2, NULL), -ETIMEDOUT);
    assert_says("RDMX_FIBER_TAG");
    assert_true(clock_us() - since >= QUICK_US);
    assert_ok(queue_add(self, 0, 1, self->tag, RDMX_SIGNAL));
    assert_ok(rdmx_fiber_wait(self->fiber, 1, NULL));
}

static void a_wait_for_what_was_never_queued_times_out(void **state UNUSED)
{
    RUN(new_worker(new_job(2, 1).compute[0], (struct rdmx_worker_opts){.timeout_us = QUICK_US}),
        NULL, 2, wait_for_too_many);
}

static void queue_a_batch_and_an_add(struct actor *self)
{
    struct rdmx_gxfer batch[] = {{self->words, host_at(0, 8), 8, 0},
                                 {self->words, host_at(1, 8), 8, 0}};

    assert_ok(rdmx_worker_read_many(self->worker, batch, 2, self->tag, RDMX_SIGNAL));
    assert_ok(queue_add(self, 1, UINT64_C(1) << self->index, self->tag, RDMX_SIGNAL));
    if (self->index % 2)
        rdmx_worker_discard(self->worker);
    assert_ok(rdmx_fiber_wait(self->fiber, self->index % 2 ? 0 : 2, NULL));
}

static void a_fiber_discards_only_what_it_has_queued(void **state UNUSED)
{
    struct job job = new_job(2, 1);

    RUN(plain_worker(job.compute[0]), NULL, 4, queue_a_batch_and_an_add);
    assert_int_equal(word_in(job.memory[1], host_at(1, 0)), 0x5);
}

static void listen_for_a_completion(struct actor *self)
{
    struct rdmx_completion done;

    assert_times_out_giving_way(self, rdmx_worker_wait(self->worker, 1, QUIET_US, &done));
    assert_ok(queue_add(self, 0, 1, USER_TAG, RDMX_SIGNAL));
    assert_gives_way(self, rdmx_worker_wait(self->worker, 1, PATIENCE_US, &done), 1);
    check_done(done, USER_TAG, RDMX_OP_FAA, HERE);
}

static void drain_and_leave_a_completion(struct actor *self)
{
    assert_ok(queue_add(self, 0, 1, USER_TAG, RDMX_SIGNAL));
    assert_ok(rdmx_worker_faa(self->worker, host_at(1, 0), 5, NULL, 0, RDMX_LINK));
    assert_ok(rdmx_worker_read(self->worker, self->words, host_at(1, 0), 8, 0, 0));
    assert_ok(rdmx_worker_drain(self->worker));
    assert_int_equal(self->words[0], 5);
}

static void other_tags_are_for_the_workers_own_waits(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);

    RUN(worker, NULL, 2, stand_by, listen_for_a_completion);
    RUN(worker, NULL, 2, stand_by, drain_and_leave_a_completion);
    check_done(next_completion(worker), USER_TAG, RDMX_OP_FAA, HERE);

    /* Between runs, the fibers' tags are like any other. */
    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, RDMX_FIBER_TAG(0), RDMX_SIGNAL));
    assert_ok(rdmx_worker_submit(worker));
    check_done(next_completion(worker), RDMX_FIBER_TAG(0), RDMX_OP_FAA, HERE);
}

static void queue_and_end(struct actor *self)
{
    assert_ok(queue_add(self, 0, 1, self->tag, 0));
}

static void leave_a_chain_open(struct actor *self)
{
    assert_ok(queue_add(self, 0, 100, self->tag, RDMX_LINK));
    assert_fails(rdmx_worker_sleep(self->worker, 0), -EINVAL);
    assert_ok(queue_add(self, 0, 100, self->tag, RDMX_LINK));
    assert_fails(rdmx_fiber_wait(self->fiber, 0, NULL), -EINVAL);
    assert_ok(queue_add(self, 0, 100, self->tag, RDMX_LINK));
}

static void a_run_ends_what_was_queued_but_for_open_chains(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    assert_fails(TRY_RUN(worker, NULL, 3, queue_and_end, leave_a_chain_open, queue_and_end),
                 -EINVAL);
    assert_says("RDMX_LINK");
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 2);
}

/* ---- Time and latches ---- */

#define SLEEPERS 12

/* A sleep began between its fiber's look at the clock and the next fiber's. */
struct alarms {
    uint64_t began_us[SLEEPERS + 1];
    uint64_t passed_us; /* one that has woken was to sleep at least until then */
};

static void sleep_a_while(struct actor *self)
{
    struct alarms *alarms = self->shared;
    uint64_t us = UINT64_C(1000) * (1 + self->index * 5 % SLEEPERS);
    uint64_t *began_us = &alarms->began_us[self->index];

    began_us[0] = clock_us();
    if (self->index == SLEEPERS)
        return;
    assert_ok(rdmx_worker_sleep(self->worker, us * 1000));
    assert_true(clock_us() >= began_us[0] + us);
    assert_true(began_us[1] + us >= alarms->passed_us);
    alarms->passed_us = began_us[0] + us;
}

static void sleepers_wake_in_order_and_not_early(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);

    RUN(worker, &(struct alarms){0}, SLEEPERS + 1, sleep_a_while);
    run_on_thread(worker, &(struct alarms){0}, sleep_a_while);
}

#define RALLY 200

struct court {
    struct rdmx_latch latches[2][RALLY];
    unsigned strokes; /* only the latches order its changes */
    struct rdmx_worker *other;
    uint32_t other_fibers;
};

static void rally(struct actor *self, unsigned side)
{
    struct court *court = self->shared;

    for (unsigned i = 0; i < RALLY; i++) {
        assert_ok(rdmx_worker_await(self->worker, &court->latches[side][i], PATIENCE_US));
        assert_int_equal(court->strokes++, 2 * i + side);
        if (i + side < RALLY)
            rdmx_latch_open(&court->latches[!side][i + side]);
    }
}

static void serve(struct actor *self)
{
    rdmx_latch_open(&((struct court *)self->shared)->latches[0][0]);
    rally(self, 0);
}

static void receive(struct actor *self)
{
    rally(self, 1);
}

static void *receive_on_thread(void *arg)
{
    struct court *court = arg;

    if (court->other_fibers)
        RUN(court->other, court, court->other_fibers, receive, queue_and_end);
    else
        run_on_thread(court->other, court, receive);
    return NULL;
}

static void latches_pass_between_fibers_and_threads(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]),
                       *other = plain_worker(job.compute[0]);
    pthread_t thread;

    RUN(worker, &(struct court){0}, 2, receive, serve);
    for (uint32_t fibers = 0; fibers <= 2; fibers += 2) {
        struct court court = {.other = other, .other_fibers = fibers};

        assert_int_equal(pthread_create(&thread, NULL, receive_on_thread, &court), 0);
        RUN(worker, &court, 2, serve, queue_and_end);
        pthread_join(thread, NULL);
        assert_int_equal(court.strokes, 2 * RALLY);
    }
}

static void await_the_latch(struct actor *self)
{
    assert_ok(rdmx_worker_await(self->worker, self->shared, RDMX_FOREVER));
}

static void await_in_vain_and_open(struct actor *self)
{
    struct rdmx_latch shut = {0};
    uint64_t since = clock_us();

    if (self->fiber)
        assert_fails(rdmx_worker_await(self->worker, self->shared, PATIENCE_US), -EBUSY);
    assert_fails(rdmx_worker_await(self->worker, &shut, 0), -ETIMEDOUT);
    assert_fails(rdmx_worker_await(self->worker, &shut, QUIET_US), -ETIMEDOUT);
    assert_true(clock_us() - since >= QUIET_US);
    rdmx_latch_open(&shut);
    assert_ok(rdmx_worker_await(self->worker, &shut, 0));
    rdmx_latch_open(self->shared);
}

static void a_latch_has_one_waiter_who_may_give_up(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);

    RUN(worker, &(struct rdmx_latch){0}, 2, await_the_latch, await_in_vain_and_open);
    run_on_thread(worker, &(struct rdmx_latch){0}, await_in_vain_and_open);
}

/* ---- Runs ---- */

static void expect_my_sentence(uint32_t index)
{
    char text[32];

    snprintf(text, sizeof(text), "at offset %u ", 4096 + (unsigned)NODE_BYTES + index);
    assert_says(text);
}

static int fail_and_give_way(struct rdmx_fiber *fiber, void *worker)
{
    uint32_t index = rdmx_fiber_index(fiber);
    char byte;
    int rc = rdmx_worker_read(worker, &byte, host_at(0, NODE_BYTES + index), 1, 0, RDMX_WAIT);

    /* Fiber 2 ends first. */
    for (int turn = 0; turn < (index == 2 ? 1 : 3); turn++) {
        assert_ok(rdmx_worker_sleep(worker, 0));
        expect_my_sentence(index);
    }
    return index == 2 ? rc : -EIO;
}

static void each_fiber_has_its_own_sentence_and_the_run_the_first(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);

    assert_fails(rdmx_fibers_run(worker, 4, fail_and_give_way, worker), -ERANGE);
    expect_my_sentence(2);
}

static int never_run(struct rdmx_fiber *fiber, void *arg)
{
    fail_at(HERE, "fiber %u ran with %p", rdmx_fiber_index(fiber), arg);
}

static void misuse_a_run(struct actor *self)
{
    struct rdmx_fiber **first = self->shared;

    assert_fails(rdmx_fibers_run(self->worker, 2, never_run, NULL), -EALREADY);
    if (self->index == 0)
        *first = self->fiber;
    else
        assert_fails(rdmx_fiber_wait(*first, 0, NULL), -EINVAL);
    take_turns(self, 1);
}

static void bad_arguments_are_refused(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]), *unopened;
    struct rdmx_worker_opts small = {.size = sizeof(small), .stack_bytes = 32767};
    struct rdmx_worker_opts unknown = {.size = sizeof(unknown), .flags = 2};
    void *buffer;

    assert_fails(rdmx_fibers_run(NULL, 2, never_run, NULL), -EINVAL);
    assert_fails(rdmx_fibers_run(worker, 2, NULL, NULL), -EINVAL);
    assert_fails(rdmx_fibers_run(worker, 0, never_run, NULL), -EINVAL);
    assert_fails(rdmx_fibers_run(worker, RDMX_MAX_FIBERS + 1, never_run, NULL), -EINVAL);
    RUN(worker, &(struct rdmx_fiber *){NULL}, 2, misuse_a_run);
    assert_fails(rdmx_fiber_wait(NULL, 1, NULL), -EINVAL);
    assert_fails(rdmx_worker_sleep(NULL, 1), -EINVAL);
    assert_fails(rdmx_worker_await(NULL, &(struct rdmx_latch){0}, 0), -EINVAL);
    assert_fails(rdmx_worker_await(worker, NULL, 0), -EINVAL);
    assert_fails(rdmx_worker_borrow(NULL, 1, &buffer), -EINVAL);
    assert_fails(rdmx_worker_borrow(worker, 1, NULL), -EINVAL);
    assert_fails(rdmx_worker_borrow(worker, 0, &buffer), -EINVAL);
    assert_fails(rdmx_worker_borrow(worker, ((size_t)1 << 30) + 1, &buffer), -EINVAL);
    assert_null(rdmx_worker_attachment(NULL, free, 8));
    assert_null(rdmx_worker_attachment(worker, NULL, 8));
    assert_fails(rdmx_worker_open(job.compute[0], &small, &unopened), -EINVAL);
    assert_fails(rdmx_worker_open(job.compute[0], &unknown, &unopened), -EINVAL);
    rdmx_latch_open(NULL);
    rdmx_worker_return(worker, NULL, 8);
}

/* ---- What a worker keeps for libraries ---- */

static void borrowed_memory_is_registered_apart_and_lent_again(void **state UNUSED)
{
    static const size_t lens[] = {1, 64, 65, 4096, 30000, 30000, 1, 300000, 70000, 8};
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    void *buffers[COUNT_OF(lens)], *again;

    for (size_t i = 0; i < COUNT_OF(lens); i++) {
        assert_ok(rdmx_worker_borrow(worker, lens[i], &buffers[i]));
        assert_int_equal((uintptr_t)buffers[i] % 64, 0);
        memset(buffers[i], (int)i + 1, lens[i]);
    }
    for (size_t i = 0; i < COUNT_OF(lens); i++) {
        assert_ok(rdmx_worker_write(worker, host_at(0, 0), buffers[i], lens[i], i, RDMX_SIGNAL));
        assert_ok(rdmx_worker_submit(worker));
        check_done(next_completion(worker), i, RDMX_OP_WRITE, HERE);
        assert_int_equal(word_in(job.memory[0], host_at(0, 0)) & 0xff, i + 1);
        assert_int_equal(word_in(job.memory[0], host_at(0, lens[i] - 1)) & 0xff, i + 1);
        rdmx_worker_return(worker, buffers[i], lens[i]);
        assert_ok(rdmx_worker_borrow(worker, lens[i], &again));
        assert_ptr_equal(again, buffers[i]);
    }
}

struct farewell {
    struct rdmx_worker *worker;
};

static void add_in_farewell(void *attachment)
{
    assert_ok(add_one(((struct farewell *)attachment)->worker, 0));
}

static void do_nothing(void *attachment UNUSED)
{
}

static void an_attachment_lasts_until_its_worker_begins_to_close(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct farewell *kept = rdmx_worker_attachment(worker, add_in_farewell, sizeof(*kept));

    assert_null(kept->worker);
    kept->worker = worker;
    assert_ptr_not_equal(rdmx_worker_attachment(worker, do_nothing, 8), kept);
    assert_ptr_equal(rdmx_worker_attachment(worker, add_in_farewell, sizeof(*kept)), kept);
    release(worker);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_fiber_waits_for_several_requests_together),
        TEST(a_lone_fiber_does_so_too),
        TEST(a_wait_for_what_was_never_queued_times_out),
        TEST(a_fiber_discards_only_what_it_has_queued),
        TEST(other_tags_are_for_the_workers_own_waits),
        TEST(a_run_ends_what_was_queued_but_for_open_chains),
        TEST(sleepers_wake_in_order_and_not_early),
        TEST(latches_pass_between_fibers_and_threads),
        TEST(a_latch_has_one_waiter_who_may_give_up),
        TEST(each_fiber_has_its_own_sentence_and_the_run_the_first),
        TEST(bad_arguments_are_refused),
        TEST(borrowed_memory_is_registered_apart_and_lent_again),
        TEST(an_attachment_lasts_until_its_worker_begins_to_close),
    };

    return run_job_tests(tests, argc, argv);
}
