/*
 * Processes, threads and fibers make seeded calls on a store, and log them in shared memory. The
 * writers fill it, empty it and fill it again, and spend half their calls on a few hot keys. One
 * process is killed at a seeded time, wherever its clients then are.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "caller.h"

enum {
    PROCESSES = 3, /* of which the first is killed */
    WRITING_FIBERS = 3,
    FIBERS = 13,          /* the rest only read, and are enough to share reads */
    CLIENTS = FIBERS + 1, /* in a process; the last is a plain thread that writes */
    WRITERS = PROCESSES * (WRITING_FIBERS + 1),
    PHASES = 3,
};

#define KEYS (WRITERS * by_device(200, 5, 4)) /* that the clients use */

/* What the seed has chosen. */
struct scene {
    struct rig rig;
    uint64_t ballast; /* keys beside the clients', with which an inner node is about to split */
    uint64_t fatal_step;
    uint64_t fatal_ns; /* after that step has begun */
    struct log *log;
    unsigned *ready;
    unsigned process;
    pid_t pid;
};

struct process {
    struct scene scene;
    struct client clients[2];        /* of the fibers, and of the plain thread */
    struct rdmx_latch calls[FIBERS]; /* on the readers, to go on */
    bool has_ended;
};

/* They come in bursts, or they would fill the log while the writers wait for a lock. */
static void call_readers(struct process *process)
{
    for (unsigned i = WRITING_FIBERS; i < FIBERS; i++)
        rdmx_latch_open(&process->calls[i]);
}

static uint64_t steps(void)
{
    return PHASES * KEYS / WRITERS;
}

static struct caller caller_of(const struct process *process, unsigned index)
{
    unsigned number = process->scene.process * CLIENTS + index;

    return (struct caller){.log = process->scene.log,
                           .client = process->clients[index == FIBERS],
                           .number = number,
                           .rng = rng_open(1 + number)};
}

/* The writers' own keys alternate, so all are at work in the same leaves. */
static void write_in_phases(struct process *process, unsigned index)
{
    const struct scene *scene = &process->scene;
    struct caller caller = caller_of(process, index);
    unsigned writer =
        scene->process * (WRITING_FIBERS + 1) + (index == FIBERS ? WRITING_FIBERS : index);

    for (uint64_t step = 0; step < steps(); step++) {
        if (writer == 0 && step == scene->fatal_step)
            doom_this_process(scene->fatal_ns);
        if (index == 0 && step % 2)
            call_readers(process);
        caller_step(&caller, step * WRITERS + (writer + step) % WRITERS);
        /* With few cores, this is what lets others run amid the neighbouring fiber's call. */
        if (rng_one_in(&caller.rng, 4))
            sched_yield();
    }
}

static int be_a_fiber(struct rdmx_fiber *fiber, void *arg)
{
    struct process *process = arg;
    uint32_t index = rdmx_fiber_index(fiber);
    struct caller caller = caller_of(process, index);

    if (index < WRITING_FIBERS)
        write_in_phases(process, index);
    if (index == 0) {
        process->has_ended = true;
        call_readers(process);
    }
    while (index >= WRITING_FIBERS && !process->has_ended) {
        assert_ok(rdmx_worker_await(caller.client.worker, &process->calls[index], RDMX_FOREVER));
        process->calls[index] = (struct rdmx_latch){0};
        caller_look(&caller, 3);
    }
    return 0;
}

static void *be_a_thread(void *arg)
{
    write_in_phases(arg, FIBERS);
    return NULL;
}

static void prepare(void *state, void *arg)
{
    struct process *process = state;
    struct scene *scene = arg;

    /* Now and then, one of those that survive has next to no cache. */
    scene->rig.opts.cache_bytes = scene->process == 2 && rng_seed() % 7 < 2;
    scene->pid = getpid();
    process->scene = *scene;
    process->clients[0] = process->clients[1] = join_store(&scene->rig);
    process->clients[1].worker = plain_worker(rdmx_worker_cluster(process->clients[0].worker));
}

static void run(void *state, void *arg UNUSED)
{
    struct process *process = state;
    unsigned *ready = process->scene.ready;
    pthread_t thread;

    __atomic_add_fetch(ready, 1, __ATOMIC_RELAXED);
    wait_while(__atomic_load_n(ready, __ATOMIC_RELAXED) < PROCESSES);
    assert_int_equal(pthread_create(&thread, NULL, be_a_thread, process), 0);
    assert_ok(rdmx_fibers_run(process->clients[0].worker, FIBERS, be_a_fiber, process));
    pthread_join(thread, NULL);
    if (process->scene.process == 0)
        sleep(PATIENCE_US / 1000000);
}

static struct scene choose_scene(uint32_t kind)
{
    struct rng rng = rng_open(1000 + kind);
    struct scene scene = {.rig.opts.kind = kind};

    scene.rig.opts.lock_bits = rng_one_in(&rng, 4) ? 64 : 0;

    enum spelling spelling = (enum spelling)rng_below(&rng, PREFIXED_KEYS + 1);

    if (rng_one_in(&rng, 8) && by_device(false, true, false))
        scene.ballast = kind == RDMX_KV_TREE ? 540 : 760;
    scene.fatal_step = rng_below(&rng, steps());
    scene.fatal_ns = 1 + rng_below(&rng, 200000);
    scene.log =
        new_log(kind, spelling, KEYS,
                2 * (KEYS + scene.ballast) + steps() * PROCESSES * CLIENTS * (MAX_BATCH + 1));
    scene.ready = new_shared(sizeof(*scene.ready));
    return scene;
}

static void every_history_is_linearizable(void **state)
{
    struct scene scene = choose_scene(kind_in(state));
    uint64_t keys = KEYS + scene.ballast;
    struct peer *peers[PROCESSES];
    struct job job;
    pid_t victim = 0;

    for (int i = 0; i < PROCESSES; i++)
        peers[i] = peer_fork();

    struct caller auditor = {
        .log = scene.log, .client = new_store(&scene.rig, &job), .number = PROCESSES * CLIENTS};

    for (uint64_t key = KEYS; key < keys; key++)
        caller_change(&auditor, CALL_PUT, key);
    for (scene.process = 0; scene.process < PROCESSES; scene.process++) {
        peer_call(peers[scene.process], prepare, &scene, sizeof(scene));
        victim = victim ? victim : scene.pid;
    }
    for (int i = 0; i < PROCESSES; i++)
        peer_start(peers[i], run, NULL, 0);
    await_killing(peers[0], victim);
    for (int i = 1; i < PROCESSES; i++) {
        peer_finish(peers[i], NULL, 0);
        release(peers[i]);
    }
    audit(&auditor, keys);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {FOR_BOTH(every_history_is_linearizable)};

    return run_job_tests(tests, argc, argv);
}
