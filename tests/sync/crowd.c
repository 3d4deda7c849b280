#include "sync/crowd.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>

#define THREADS 2
#define TASKS   3 /* in each thread, if it is pipelined */

struct member {
    struct caller caller;
    struct rdmx_gxfer halves[2];
    uint32_t round;
    bool holds;
    int status;
};

struct thread {
    struct crowd crowd;
    struct rdmx_locks *locks;
    struct member members[TASKS];
    uint32_t tasks;
    uint32_t rounds;
    uint64_t updates;
    char failure[512];
};

static uint32_t index_of(const struct thread *thread, const struct member *member)
{
    return (member->round / 3 + (uint32_t)(member - thread->members)) % thread->crowd.records;
}

static struct rdmx_gaddr word_of(const struct thread *thread, const struct member *member)
{
    return rdmx_gaddr_add(thread->crowd.base, index_of(thread, member) * 8);
}

/* Each third turn only reads, and the others write in one piece or in two. */
static size_t writes_of(const struct member *member)
{
    return member->round % 3;
}

static unsigned mode_of(const struct member *member)
{
    return writes_of(member) ? RDMX_EXCLUSIVE : RDMX_SHARED;
}

static int take(struct thread *thread, struct member *member)
{
    struct caller *caller = &member->caller;
    uint32_t index = index_of(thread, member);

    caller->record.remote = record_at(index);
    if (thread->locks)
        return rdmx_locks_acquire(caller->task, thread->locks, index, &caller->record, PATIENCE_US,
                                  way);
    return rdmx_rwlock_acquire(caller->task, word_of(thread, member), mode_of(member),
                               &caller->record, PATIENCE_US, way);
}

static int update(struct thread *thread, struct member *member)
{
    struct caller *caller = &member->caller;
    size_t count = writes_of(member), half = caller->record.len / 2;
    const struct rdmx_gxfer *writes = count == 2 ? member->halves : &caller->record;

    for (size_t i = 0; i < 2; i++)
        member->halves[i] =
            (struct rdmx_gxfer){(char *)caller->data + i * half,
                                rdmx_gaddr_add(caller->record.remote, i * half), half, 0};
    fill(caller->data, caller->data[0] + 1);
    thread->updates += count != 0;
    if (member->round % 16 == 1)
        sched_yield(); /* so that others find the lock taken, even on one core */
    if (thread->locks)
        return rdmx_locks_release(caller->task, thread->locks, index_of(thread, member), writes,
                                  count, way);
    return rdmx_rwlock_release(caller->task, word_of(thread, member), mode_of(member), writes,
                               count, way);
}

/* Start the member's next operation if its last has ended. Returns whether it has more to do. */
static bool step(struct thread *thread, struct member *member)
{
    if (member->status == RDMX_TASK_PAUSED) {
        member->status = rdmx_task_advance(member->caller.task, NULL);
    } else if (member->status == RDMX_TASK_DONE && member->holds) {
        if (!is_uniform(member->caller.data))
            snprintf(thread->failure, sizeof(thread->failure), "a holder saw half an update");
        member->status = update(thread, member);
        member->holds = false;
        member->round++;
    } else if (member->status == RDMX_TASK_DONE) {
        if (member->round == thread->rounds)
            return false;
        member->status = take(thread, member);
        member->holds = true;
    }
    if (member->status != RDMX_TASK_DONE && !is_running(member->status))
        snprintf(thread->failure, sizeof(thread->failure), "status %d: %s", member->status,
                 rdmx_last_error());
    return true;
}

static void *run_thread(void *arg)
{
    struct thread *thread = arg;
    struct rdmx_worker *worker = thread->members[0].caller.worker;
    uint64_t since = clock_us();

    for (bool busy = true; busy && !thread->failure[0];) {
        struct rdmx_completion done;

        busy = false;
        for (uint32_t i = 0; i < thread->tasks; i++)
            busy |= step(thread, &thread->members[i]);
        rdmx_worker_submit(worker);
        if (rdmx_worker_poll(worker, 1, &done) == 1)
            thread->members[done.tag].status =
                rdmx_task_advance(thread->members[done.tag].caller.task, &done);
        else if (!way)
            sched_yield();
        if (clock_us() - since > 2 * PATIENCE_US)
            snprintf(thread->failure, sizeof(thread->failure), "the crowd never finished");
    }
    return NULL;
}

struct share {
    struct crowd crowd;
    uint64_t updates;
};

/* A peer_fn: one process's part. */
static void run_share(void *state, void *arg)
{
    struct rdmx_cluster *cluster = *(struct rdmx_cluster **)state;
    struct share *share = arg;
    struct thread *threads = new_memory(THREADS * sizeof(*threads));
    struct rdmx_locks_opts opts = {.word_bits = share->crowd.word_bits};
    struct rdmx_locks *locks = opts.word_bits ? new_locks(cluster, share->crowd.base, opts) : NULL;
    uint32_t rounds = on_shm(cluster) ? 600 : 36;
    pthread_t ids[THREADS];

    for (struct thread *thread = threads; thread < threads + THREADS; thread++) {
        struct rdmx_worker *worker = plain_worker(cluster);

        *thread = (struct thread){.crowd = share->crowd, .locks = locks, .tasks = way ? 1 : TASKS};
        thread->rounds = rounds / thread->tasks;
        for (uint32_t i = 0; i < thread->tasks; i++)
            thread->members[i].caller = caller_on(worker, i);
    }
    assert_ok(rdmx_cluster_barrier(cluster, RDMX_JOB_TIMEOUT));
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&ids[i], NULL, run_thread, &threads[i]), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
    for (size_t i = 0; i < THREADS; i++) {
        assert_string_equal(threads[i].failure, "");
        share->updates += threads[i].updates;
    }
    if (locks)
        release(locks);
}

static uint64_t total(const struct split *job, uint32_t records)
{
    uint64_t sum = 0;

    for (uint32_t i = 0; i < records; i++)
        sum += word_in(job->memory, record_at(i));
    return sum;
}

void check_crowd(const struct split *job, struct crowd crowd)
{
    struct share ours = {.crowd = crowd}, theirs = ours;
    struct rdmx_cluster *cluster = job->compute[0];
    uint64_t before = total(job, crowd.records);

    peer_start(job->peer, run_share, &theirs, sizeof(theirs));
    run_share(&cluster, &ours);
    peer_finish(job->peer, &theirs, sizeof(theirs));
    assert_true(ours.updates && theirs.updates);
    assert_int_equal(total(job, crowd.records) - before, ours.updates + theirs.updates);
}
