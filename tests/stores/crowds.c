/*
 * Processes, threads and fibers make seeded calls on a store, and log them in shared memory. The
 * writers fill it, empty it and fill it again, and spend half their calls on a few hot keys. One
 * process is killed at a seeded time, wherever its clients then are.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "history.h"
#include "support/rng.h"

enum {
    PROCESSES = 3, /* of which the first is killed */
    WRITING_FIBERS = 3,
    FIBERS = 13,          /* the rest only read, and are enough to share reads */
    CLIENTS = FIBERS + 1, /* in a process; the last is a plain thread that writes */
    WRITERS = PROCESSES * (WRITING_FIBERS + 1),
    HOT_KEYS = 3,
    PHASES = 3,
    MAX_BATCH = 4,
};

struct log {
    uint64_t clock; /* counts starts and returns */
    unsigned ready;
    unsigned stamps;
    size_t count;
    size_t room;
    struct call calls[];
};

/* What the seed has chosen. */
struct scene {
    struct rig rig;
    enum spelling spelling;
    uint64_t keys;    /* that the clients use */
    uint64_t ballast; /* further keys, with which an inner node is about to split */
    uint64_t fatal_step;
    uint64_t fatal_ns; /* after that step has begun */
    struct log *log;
    unsigned process;
    pid_t pid;
};

struct process {
    struct scene scene;
    struct client clients[2];        /* of the fibers, and of the plain thread */
    struct rdmx_latch calls[FIBERS]; /* on the readers, to go on */
    bool has_ended;
};

struct caller {
    struct process *process; /* if this is the client that calls on the readers */
    const struct scene *scene;
    struct client client;
    unsigned number;
    struct rng rng;
};

/* The sanitizer sees no order in this, so it hides no race. */
static uint64_t tick(struct log *log)
{
    __sync_synchronize();

    uint64_t now = __atomic_add_fetch(&log->clock, 1, __ATOMIC_RELAXED);

    __sync_synchronize();
    return now;
}

/* A process may die at any instruction, so an entry's kind and end follow what they vouch for. */
static struct call *begin(struct caller *caller, struct call call)
{
    struct log *log = caller->scene->log;
    size_t index = __atomic_fetch_add(&log->count, 1, __ATOMIC_RELAXED);
    struct call *entry = &log->calls[index];
    enum call_kind kind = call.kind;

    assert_true(index < log->room);
    call.kind = CALL_NONE;
    call.client = caller->number;
    call.end = NEVER;
    call.start = tick(log);
    *entry = call;
    __atomic_store_n(&entry->kind, kind, __ATOMIC_SEQ_CST);
    return entry;
}

static void end(struct caller *caller, struct call *entry)
{
    __atomic_store_n(&entry->end, tick(caller->scene->log), __ATOMIC_SEQ_CST);
}

static uint64_t get(struct caller *caller, uint64_t key)
{
    struct call *call = begin(caller, (struct call){.kind = CALL_READ, .key = key});

    call->value = get_value(caller->client, caller->scene->spelling, key);
    end(caller, call);
    return call->value;
}

static void get_many(struct caller *caller, uint64_t first)
{
    const struct scene *scene = caller->scene;
    struct text keys[MAX_BATCH], values[MAX_BATCH];
    struct rdmx_kv_item items[MAX_BATCH];
    struct call *calls[MAX_BATCH];

    for (unsigned i = 0; i < MAX_BATCH; i++) {
        uint64_t key = (first + (uint64_t)i * i * i) % scene->keys;

        spell_key(&keys[i], scene->spelling, key);
        items[i] = (struct rdmx_kv_item){keys[i].bytes, keys[i].len, values[i].bytes,
                                         sizeof(values[i].bytes), 0};
        calls[i] = begin(caller, (struct call){.kind = CALL_READ, .key = key});
    }
    assert_ok(rdmx_kv_get_many(caller->client.kv, caller->client.worker, items, MAX_BATCH));
    for (unsigned i = 0; i < MAX_BATCH; i++) {
        calls[i]->value = value_in(values[i].bytes, items[i].result);
        end(caller, calls[i]);
    }
}

static void scan(struct caller *caller, uint64_t key)
{
    size_t wanted = 1 + rng_below(&caller->rng, MAX_SCAN);
    struct call *call =
        begin(caller, (struct call){.kind = CALL_SCAN, .key = key, .wanted = wanted});

    call->count = scan_values(caller->client, caller->scene->spelling, key, wanted, call->scanned);
    end(caller, call);
}

static int perform(const struct caller *caller, const struct call *call)
{
    struct rdmx_worker *worker = caller->client.worker;
    struct rdmx_kv *kv = caller->client.kv;
    size_t offset = call->other == STAMP_MASK(1) ? STAMP_BYTES : 2 * STAMP_BYTES;
    struct text key, value, expect;

    spell_key(&key, caller->scene->spelling, call->key);
    spell_value(&value, call->value);
    switch (call->kind) {
    case CALL_SWAP:
        spell_value(&expect, call->other);
        return rdmx_kv_swap(kv, worker, key.bytes, key.len, expect.bytes, expect.len, value.bytes,
                            value.len);
    case CALL_UPDATE:
        return rdmx_kv_update(kv, worker, key.bytes, key.len, offset, value.bytes, STAMP_BYTES);
    case CALL_DELETE:
        return rdmx_kv_delete(kv, worker, key.bytes, key.len);
    default:
        return rdmx_kv_put(kv, worker, key.bytes, key.len, value.bytes, value.len,
                           call->kind == CALL_PUT_IF_ABSENT    ? RDMX_KV_IF_ABSENT
                           : call->kind == CALL_PUT_IF_PRESENT ? RDMX_KV_IF_PRESENT
                                                               : 0);
    }
}

static void change(struct caller *caller, enum call_kind kind, uint64_t key)
{
    uint64_t stamp = __atomic_add_fetch(&caller->scene->log->stamps, 1, __ATOMIC_RELAXED);
    uint64_t other = kind == CALL_SWAP ? get(caller, key) : STAMP_MASK(1 + stamp / 2 % 2);
    struct call *call = begin(
        caller, (struct call){.kind = kind, .key = key, .value = stamped(stamp), .other = other});

    assert_in_range(stamp, 1, UINT16_MAX);
    call->result = perform(caller, call);
    if (call->result != -ENOENT && call->result != -EEXIST && call->result != -ESTALE)
        assert_ok(call->result);
    end(caller, call);
}

static uint64_t choose_key(struct caller *caller, uint64_t odds_of_cold)
{
    uint64_t keys = caller->scene->keys;

    return rng_one_in(&caller->rng, odds_of_cold) ? rng_below(&caller->rng, keys)
                                                  : keys / 2 + rng_below(&caller->rng, HOT_KEYS);
}

static void look(struct caller *caller, uint64_t key)
{
    uint64_t choice = rng_below(&caller->rng, 8);

    if (choice == 0 && caller->scene->rig.opts.kind == RDMX_KV_TREE)
        scan(caller, key);
    else if (choice == 1)
        get_many(caller, key);
    else
        get(caller, key);
}

static void doom_this_process(uint64_t ns)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;

    assert_return_code(timer_create(CLOCK_MONOTONIC, &event, &timer), errno);
    assert_return_code(timer_settime(timer, 0, &(struct itimerspec){{0}, {0, (long)ns}}, NULL),
                       errno);
}

/* They come in bursts, or they would fill the log while the writers wait for a lock. */
static void call_readers(struct process *process)
{
    for (unsigned i = WRITING_FIBERS; i < FIBERS; i++)
        rdmx_latch_open(&process->calls[i]);
}

static uint64_t steps_of(const struct scene *scene)
{
    return PHASES * scene->keys / WRITERS;
}

/* The writers' own keys alternate, so all are at work in the same leaves. */
static void write_in_phases(struct caller *caller, unsigned writer)
{
    static const enum call_kind kinds[] = {CALL_PUT,    CALL_PUT_IF_ABSENT, CALL_PUT_IF_PRESENT,
                                           CALL_SWAP,   CALL_UPDATE,        CALL_UPDATE,
                                           CALL_DELETE, CALL_READ};
    const struct scene *scene = caller->scene;

    for (uint64_t step = 0; step < steps_of(scene); step++) {
        uint64_t at = step * WRITERS + (writer + step) % WRITERS;
        enum call_kind kind = kinds[rng_below(&caller->rng, COUNT_OF(kinds))];

        if (writer == 0 && step == scene->fatal_step)
            doom_this_process(scene->fatal_ns);
        if (caller->process && step % 2)
            call_readers(caller->process);
        change(caller, at / scene->keys == 1 ? CALL_DELETE : CALL_PUT, at % scene->keys);
        if (kind == CALL_READ)
            look(caller, choose_key(caller, 2));
        else
            change(caller, kind, choose_key(caller, 4));
        /* With few cores, this is what lets others run amid the neighbouring fiber's call. */
        if (rng_one_in(&caller->rng, 4))
            sched_yield();
    }
}

static struct caller caller_of(struct process *process, unsigned index)
{
    unsigned number = process->scene.process * CLIENTS + index;

    return (struct caller){index == 0 ? process : NULL, &process->scene,
                           process->clients[index == FIBERS], number, rng_open(1 + number)};
}

static int be_a_fiber(struct rdmx_fiber *fiber, void *arg)
{
    struct process *process = arg;
    uint32_t index = rdmx_fiber_index(fiber);
    struct caller caller = caller_of(process, index);

    if (index < WRITING_FIBERS)
        write_in_phases(&caller, process->scene.process * (WRITING_FIBERS + 1) + index);
    if (index == 0) {
        process->has_ended = true;
        call_readers(process);
    }
    while (index >= WRITING_FIBERS && !process->has_ended) {
        assert_ok(rdmx_worker_await(caller.client.worker, &process->calls[index], RDMX_FOREVER));
        process->calls[index] = (struct rdmx_latch){0};
        look(&caller, choose_key(&caller, 3));
    }
    return 0;
}

static void *be_a_thread(void *arg)
{
    struct process *process = arg;
    struct caller caller = caller_of(process, FIBERS);

    write_in_phases(&caller, process->scene.process * (WRITING_FIBERS + 1) + WRITING_FIBERS);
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

static void run(void *state, void *arg)
{
    struct process *process = state;
    unsigned *ready = &process->scene.log->ready;
    pthread_t thread;

    (void)arg;
    __atomic_add_fetch(ready, 1, __ATOMIC_RELAXED);
    for (uint64_t since = clock_us(); __atomic_load_n(ready, __ATOMIC_RELAXED) < PROCESSES;)
        keep_waiting(since);
    assert_int_equal(pthread_create(&thread, NULL, be_a_thread, process), 0);
    assert_ok(rdmx_fibers_run(process->clients[0].worker, FIBERS, be_a_fiber, process));
    pthread_join(thread, NULL);
    if (process->scene.process == 0)
        sleep(PATIENCE_US / 1000000);
}

static struct scene choose_scene(uint32_t kind)
{
    struct rng rng = rng_open(1000 + kind);
    struct scene scene = {.rig.opts.kind = kind, .keys = WRITERS * by_device(200, 5, 4)};

    scene.rig.opts.lock_bits = rng_one_in(&rng, 4) ? 64 : 0;
    scene.spelling = (enum spelling)rng_below(&rng, PREFIXED_KEYS + 1);
    if (rng_one_in(&rng, 8) && by_device(false, true, false))
        scene.ballast = kind == RDMX_KV_TREE ? 540 : 760;
    scene.fatal_step = rng_below(&rng, steps_of(&scene));
    scene.fatal_ns = 1 + rng_below(&rng, 200000);
    return scene;
}

static void every_history_is_linearizable(void **state)
{
    struct scene scene = choose_scene(kind_in(state));
    uint64_t keys = scene.keys + scene.ballast;
    size_t room = 2 * keys + steps_of(&scene) * PROCESSES * CLIENTS * (MAX_BATCH + 1);
    struct log *log = new_shared(sizeof(*log) + room * sizeof(struct call));
    struct peer *peers[PROCESSES];
    struct job job;
    pid_t victim = 0;

    log->room = room;
    scene.log = log;
    for (int i = 0; i < PROCESSES; i++)
        peers[i] = peer_fork();

    struct caller auditor = {NULL, &scene, new_store(&scene.rig, &job), PROCESSES * CLIENTS, {0}};

    for (uint64_t key = scene.keys; key < keys; key++)
        change(&auditor, CALL_PUT, key);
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
    for (uint64_t key = 0; key < keys; key++)
        get(&auditor, key);

    const char *fault = history_fault(log->calls, log->count, keys);

    if (fault)
        fail_at(HERE, "with RDMX_TEST_SEED=%ju, %s", rng_seed(), fault);

    /* The verdict depends on this very history. */
    log->calls[log->count - keys].value = stamped(UINT16_MAX);
    assert_non_null(history_fault(log->calls, log->count, keys));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {FOR_BOTH(every_history_is_linearizable)};

    return run_job_tests(tests, argc, argv);
}
