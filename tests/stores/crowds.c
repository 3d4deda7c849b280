/*
 * Processes, threads and fibers make seeded calls on a store that starts empty, and log them in
 * shared memory. One process is killed halfway, wherever its other fibers then are.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "history.h"
#include "support/rng.h"

enum {
    PROCESSES = 3, /* of which the first is killed */
    THREADS = 2,
    DEPTH = 2,
    CLIENTS = PROCESSES * THREADS * DEPTH,
    KEYS = 256,
    HOT_KEYS = 3,
};

#define KEY_STRIDE (UINT64_MAX / (KEYS - 1)) /* exactly, so the last key is the highest of all */

struct log {
    atomic_uint ready;
    size_t each;         /* calls of a client */
    struct call calls[]; /* by client; then a read of each key */
};

struct member {
    struct rig rig;
    struct log *log;
    unsigned number;
    pid_t pid;
};

struct thread {
    struct scheduler *scheduler;
    struct log *log;
    unsigned first_client;
};

static void perform(struct rdmx_ycsb_fiber *fiber, struct call *call)
{
    uint64_t key = call->key * KEY_STRIDE;
    uint32_t stamp = (uint32_t)(call->value | call->value >> 32);

    if (call->kind == CALL_READ)
        call->value = get_value(fiber, key);
    else if (call->kind == CALL_INSERT)
        put_value(fiber, key, stamp);
    else if (call->kind == CALL_UPDATE)
        call->found = put_field(fiber, key, call->value != stamp, stamp);
    else if (call->kind == CALL_ERASE)
        call->found = was_found(ops_of(fiber)->erase(fiber, key));
    else
        call->count = scan_values(fiber, key, call->wanted, call->scanned);
    for (struct scanned *got = call->scanned; got < call->scanned + MAX_SCAN; got++)
        got->key = got->key % KEY_STRIDE ? KEYS : got->key / KEY_STRIDE;
}

/* A process may die at any instruction, so an entry's kind and end each follow what they vouch for.
 */
static void record(struct rdmx_ycsb_fiber *fiber, struct call *entry, enum call_kind kind)
{
    entry->end = NEVER;
    entry->start = now_ns();
    __atomic_store_n(&entry->kind, kind, __ATOMIC_SEQ_CST);
    perform(fiber, entry);
    __atomic_store_n(&entry->end, now_ns(), __ATOMIC_SEQ_CST);
    /* The client's next call must not seem to overlap this one. */
    while (now_ns() == entry->end)
        continue;
}

static enum call_kind choose(struct rng *rng, bool can_scan, uint32_t stamp, struct call *call)
{
    static const enum call_kind kinds[] = {CALL_READ,   CALL_READ,   CALL_SCAN,   CALL_SCAN,
                                           CALL_INSERT, CALL_INSERT, CALL_INSERT, CALL_UPDATE,
                                           CALL_UPDATE, CALL_ERASE};
    enum call_kind kind = kinds[rng_below(rng, COUNT_OF(kinds))];

    call->key = rng_one_in(rng, 2) ? KEYS / 2 + rng_below(rng, HOT_KEYS) : rng_below(rng, KEYS);
    call->value =
        kind == CALL_UPDATE ? (uint64_t)stamp << 32 * rng_below(rng, 2) : both_fields(stamp);
    call->wanted = 1 + rng_below(rng, MAX_SCAN);
    return kind == CALL_SCAN && !can_scan ? CALL_READ : kind;
}

static void be_a_client(struct task *task)
{
    const struct thread *thread = task->owner;
    struct rdmx_ycsb_fiber *fiber = &task->handle;
    unsigned client = thread->first_client + fiber->index;
    size_t each = thread->log->each;
    struct rng rng = rng_open(client);

    for (size_t i = client * each; i < (client + 1) * each; i++) {
        struct call *call = &thread->log->calls[i];

        if (i == each / 2)
            raise(SIGKILL);
        call->client = client;
        record(fiber, call, choose(&rng, ops_of(fiber)->scan, (uint32_t)i + 1, call));
        /* With few cores, this is what lets others run amid the neighbouring fiber's call. */
        if (rng_one_in(&rng, 4))
            sched_yield();
    }
}

static void *run_thread(void *arg)
{
    struct thread *thread = arg;

    for (int i = 0; i < DEPTH; i++)
        thread->scheduler->tasks[i].owner = thread;
    thread->log->ready++;
    for (uint64_t since = clock_us(); thread->log->ready < PROCESSES * THREADS;)
        keep_waiting(since);
    assert_true(was_found(scheduler_run(thread->scheduler, be_a_client)));
    return NULL;
}

static void prepare(void *state, void *arg)
{
    struct thread *threads = state;
    struct member *member = arg;
    struct store *store = join_store(&member->rig);

    for (unsigned i = 0; i < THREADS; i++)
        threads[i] = (struct thread){new_scheduler(store, DEPTH), member->log,
                                     (member->number * THREADS + i) * DEPTH};
    member->pid = getpid();
}

static void run(void *state, void *arg)
{
    pthread_t ids[THREADS];

    (void)arg;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&ids[i], NULL, run_thread, (struct thread *)state + i), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
}

/* About a second's worth. Soft-RoCE runs in an emulated guest. */
static size_t calls_per_client(void)
{
    const char *device = getenv("RDMX_DEVICE");

    if (device && strcmp(device, "shm") == 0)
        return 1000;
    return device && strcmp(device, "rxe0") == 0 ? 20 : 100;
}

static void check_crowd(struct recipe recipe)
{
    size_t each = calls_per_client();
    size_t count = CLIENTS * each + KEYS;
    struct log *log = new_shared(sizeof(*log) + count * sizeof(struct call));
    struct member members[PROCESSES];
    struct peer *peers[PROCESSES];
    struct rig rig = {.recipe = recipe};
    struct rdmx_ycsb_fiber *auditor;
    struct call *audit = &log->calls[CLIENTS * each];
    const char *fault;

    log->each = each;
    for (int i = 0; i < PROCESSES; i++)
        peers[i] = peer_fork();
    auditor = new_client(new_store(&rig));
    for (unsigned i = 0; i < PROCESSES; i++) {
        members[i] = (struct member){rig, log, i, 0};
        peer_call(peers[i], prepare, &members[i], sizeof(members[i]));
    }
    for (int i = 0; i < PROCESSES; i++)
        peer_start(peers[i], run, NULL, 0);
    await_killing(peers[0], members[0].pid);
    for (int i = 1; i < PROCESSES; i++) {
        peer_finish(peers[i], NULL, 0);
        release(peers[i]);
    }
    for (uint64_t key = 0; key < KEYS; key++) {
        audit[key] = (struct call){.client = CLIENTS, .key = key};
        record(auditor, &audit[key], CALL_READ);
    }
    fault = history_fault(log->calls, count, KEYS);
    if (fault)
        fail_at(HERE, "with RDMX_TEST_SEED=%llu, %s", (unsigned long long)rng_seed(), fault);

    /* The verdict depends on this very history. */
    audit[KEYS / 2].value = audit[KEYS / 2].value ? both_fields(UINT32_MAX - 1) : MANGLED;
    assert_non_null(history_fault(log->calls, count, KEYS));
}

static void a_hash_table_with_long_chains_is_linearizable(void **state)
{
    (void)state;
    check_crowd((struct recipe){"hash", LONG_BYTES, {"hash.buckets=16"}, 0});
}

static void a_tree_with_records_in_its_leaves_is_linearizable(void **state)
{
    (void)state;
    check_crowd((struct recipe){"btree", SHORT_BYTES, {TINY_NODES}, 0});
}

static void a_tree_with_long_records_and_a_small_cache_is_linearizable(void **state)
{
    (void)state;
    check_crowd((struct recipe){"btree", LONG_BYTES, {TINY_NODES, "btree.cachebytes=2048"}, 0});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_hash_table_with_long_chains_is_linearizable),
        JOB_TEST(a_tree_with_records_in_its_leaves_is_linearizable),
        JOB_TEST(a_tree_with_long_records_and_a_small_cache_is_linearizable),
    };

    return run_job_tests(tests, argc, argv);
}
