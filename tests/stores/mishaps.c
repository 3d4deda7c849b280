/* What goes wrong beside a call, and must not hold it up or fail it. */
#include <stdatomic.h>

#include "rig.h"

enum {
    CHIP = 32768,
    WRITERS = 12,
    KEYS = 500,
    STALE_CLIENTS = 8,
};

struct scene {
    struct client c;
    void *bytes;
    unsigned node;
    int result;
};

/* ---- A fiber's other requests ---- */

static int put_beside_a_fault(struct rdmx_fiber *fiber, void *arg)
{
    struct scene *s = arg;

    if (rdmx_fiber_index(fiber))
        return 0;
    assert_ok(rdmx_worker_read(s->c.worker, s->bytes, host_at(s->node, 0), 8, RDMX_FIBER_TAG(0),
                               RDMX_SIGNAL));
    set_value(s->c, SHORT_KEYS, 0, stamped(8));
    assert_fails(rdmx_fiber_wait(fiber, 1, NULL), -EFAULT);
    return 0;
}

/* On the node that has not the key, the fault comes between the lock and the unlock. */
static void a_fibers_failed_request_leaves_no_lock_held(void **state UNUSED)
{
    struct rig rig = {0};
    struct job job;
    struct scene s = {.c = new_store(&rig, &job), .bytes = read_only_buffer(job.compute[0])};
    struct client other = join_store(&rig);

    assert_ok(set_value(s.c, SHORT_KEYS, 0, stamped(4)));
    for (s.node = 0; s.node < 2; s.node++) {
        assert_ok(rdmx_fibers_run(s.c.worker, 2, put_beside_a_fault, &s));
        assert_ok(set_value(other, SHORT_KEYS, 0, stamped(4)));
        assert_ok(set_value(s.c, SHORT_KEYS, 0, stamped(4)));
    }
}

/* ---- Locks that stay taken ---- */

/* The store's locks are all that the chip has. */
static void set_all_locks(struct rdmx_worker *worker, uint16_t holder)
{
    void *bytes;

    assert_ok(rdmx_worker_borrow(worker, CHIP, &bytes));

    uint16_t *words = bytes;

    for (size_t i = 0; i < CHIP / sizeof(*words); i++)
        words[i] = holder;
    assert_ok(
        rdmx_worker_write(worker, rdmx_gaddr_make(0, RDMX_ON_CHIP, 0), words, CHIP, 0, RDMX_WAIT));
    assert_ok(
        rdmx_worker_read(worker, words, rdmx_gaddr_make(0, RDMX_ON_CHIP, 0), 8, 0, RDMX_WAIT));
}

static int read_behind_writers(struct rdmx_fiber *fiber, void *arg)
{
    struct scene *s = arg;

    if (rdmx_fiber_index(fiber) < WRITERS)
        return set_value(s->c, SHORT_KEYS, 1 + rdmx_fiber_index(fiber), stamped(4));
    assert_int_equal(get_value(s->c, SHORT_KEYS, 0), stamped(4));
    set_all_locks(s->c.worker, 0);
    return 0;
}

static void writers_that_wait_for_a_lock_let_readers_pass(void **state UNUSED)
{
    struct rig rig = {.opts.lock_bits = 16, .memory_nodes = 1, .chip_bytes = CHIP};
    struct job job;
    struct scene s = {.c = new_store(&rig, &job)};

    assert_ok(set_value(s.c, SHORT_KEYS, 0, stamped(4)));
    set_all_locks(s.c.worker,
                  (uint16_t)cluster_info(rdmx_worker_cluster(join_store(&rig).worker)).id);
    assert_ok(rdmx_fibers_run(s.c.worker, WRITERS + 1, read_behind_writers, &s));
}

static atomic_uint accusations;

static void count_accusations(uint32_t level UNUSED, const char *line)
{
    accusations += strstr(line, "hold it already") != NULL;
}

static int keep_writers_waiting(struct rdmx_fiber *fiber, void *arg)
{
    struct scene *s = arg;

    if (rdmx_fiber_index(fiber) == WRITERS)
        assert_ok(rdmx_worker_sleep(s->c.worker, 5000000));
    return read_behind_writers(fiber, arg);
}

static void writers_that_wait_for_a_lock_are_not_blamed_in_the_log(void **state UNUSED)
{
    struct rig rig = {.opts.lock_bits = 16, .memory_nodes = 1, .chip_bytes = CHIP};
    struct job job;
    struct scene s = {.c = new_store(&rig, &job)};

    assert_ok(set_value(s.c, SHORT_KEYS, 0, stamped(4)));
    set_all_locks(s.c.worker,
                  (uint16_t)cluster_info(rdmx_worker_cluster(join_store(&rig).worker)).id);
    assert_ok(rdmx_log_set(count_accusations, RDMX_LOG_DEBUG));
    assert_ok(rdmx_fibers_run(s.c.worker, WRITERS + 1, keep_writers_waiting, &s));
    assert_ok(rdmx_log_set(NULL, 0));
    assert_int_equal(accusations, 0);
}

/* ---- Workers that hold the thread, or are shallow ---- */

static int get_before_the_next_starts(struct rdmx_fiber *fiber, void *arg)
{
    struct scene *s = arg;

    if (rdmx_fiber_index(fiber) == 0)
        s->result = rdmx_kv_get(s->c.kv, s->c.worker, "k", 1, NULL, 0);
    assert_int_equal(s->result, -EBADMSG);
    return 0;
}

/* Damage makes it back off. If it gave way with a lock, the next fiber could wait for that. */
static void a_call_that_holds_the_thread_backs_off_without_giving_way(void **state UNUSED)
{
    struct job job;
    struct scene s = {.c = new_store(&(struct rig){.memory_nodes = 1}, &job)};

    assert_ok(rdmx_kv_put(s.c.kv, s.c.worker, "k", 1, "a value!", 8, 0));
    damage(&job, "a value!");
    s.c.worker =
        new_worker(job.compute[0], (struct rdmx_worker_opts){.flags = RDMX_WORKER_HOLD_THREAD});
    assert_ok(rdmx_fibers_run(s.c.worker, 2, get_before_the_next_starts, &s));
}

static void a_worker_of_depth_two_splits_scans_and_merges(void **state UNUSED)
{
    struct job job;
    struct client c = new_store(&(struct rig){.opts.kind = RDMX_KV_TREE}, &job);
    uint64_t values[KEYS];

    c.worker = new_worker(job.compute[0], (struct rdmx_worker_opts){.depth = 2});
    for (uint64_t key = 0; key < KEYS; key++)
        assert_ok(set_value(c, MIXED_KEYS, key, values[key] = stamped(key + 1)));
    expect_values(c, MIXED_KEYS, values, KEYS);
    for (uint64_t key = 0; key < KEYS; key++)
        assert_ok(set_value(c, MIXED_KEYS, key, ABSENT));
}

/* ---- A memory node that dies ---- */

static int stop(void *arg, const void *key, size_t key_len, const void *value, size_t len)
{
    return arg || key || key_len || value || len;
}

/* Returns 0 if the call found the key. */
static int reach(struct client c, uint64_t key, unsigned call)
{
    struct text name;

    spell_key(&name, SHORT_KEYS, key);

    struct rdmx_kv_item item = {name.bytes, name.len, NULL, 0, 0};
    int rc = call == 0   ? rdmx_kv_get(c.kv, c.worker, name.bytes, name.len, NULL, 0)
             : call == 1 ? rdmx_kv_get_many(c.kv, c.worker, &item, 1)
             : call == 2 ? rdmx_kv_scan(c.kv, c.worker, name.bytes, name.len, 100, stop, NULL)
                         : rdmx_kv_update(c.kv, c.worker, name.bytes, name.len, 0, "", 0);

    return rc < 0 ? rc : item.result < 0 ? (int)item.result : 0;
}

/* The root is on the first node. Half of the leaves that the stale clients know were on the other.
 */
static void a_stale_cache_finds_keys_that_have_left_a_dead_node(void **state UNUSED)
{
    struct rig rig = {.opts.kind = RDMX_KV_TREE, .memory_nodes = 1};
    struct job job;
    struct client c = new_store(&rig, &job), stale[STALE_CLIENTS];
    struct rdmx_cluster *doomed = new_node(&rig.plan, RDMX_MEMORY, ANY_RANK);

    assert_ok(rdmx_cluster_join(doomed, PATIENCE_US));
    await_event(job.compute[0], RDMX_MEMORY, 1, RDMX_ALIVE);
    for (uint64_t key = 0; key < KEYS; key += 4)
        assert_ok(set_value(c, SHORT_KEYS, key, stamped(4)));
    for (unsigned i = 0; i < STALE_CLIENTS; i++)
        assert_ok(reach(stale[i] = join_store(&rig), 0, 0));
    for (uint64_t key = 0; key < KEYS; key++)
        assert_ok(set_value(c, SHORT_KEYS, key, stamped(4)));
    release(doomed);
    await_event(job.compute[0], RDMX_MEMORY, 1, RDMX_LEFT);
    for (unsigned i = 0; i < STALE_CLIENTS; i++) {
        uint64_t key = i * KEYS / STALE_CLIENTS;

        await_event(rdmx_worker_cluster(stale[i].worker), RDMX_MEMORY, 1, RDMX_LEFT);
        for (unsigned tries = 0; reach(c, key, 0) != 0; tries++, key = (key + 1) % KEYS)
            assert_true(tries < KEYS);
        assert_ok(reach(stale[i], key, i % 4));
    }
}

static int reach_in_vain(struct rdmx_fiber *fiber, void *arg)
{
    struct scene *s = arg;
    int rc = reach(s->c, rdmx_fiber_index(fiber), s->node);

    if (rc != -EHOSTDOWN)
        assert_returns(rc, -EHOSTUNREACH);
    return 0;
}

/* The first fiber's failure flushes the requests of the others. */
static void all_fibers_are_told_that_a_node_is_dead(void **state UNUSED)
{
    struct job job;
    struct client c = new_store(&(struct rig){.opts.kind = RDMX_KV_TREE, .memory_nodes = 1}, &job);
    struct scene scenes[4];

    for (unsigned call = 0; call < COUNT_OF(scenes); call++) {
        scenes[call] = (struct scene){.c = {c.kv, plain_worker(job.compute[0])}, .node = call};
        assert_ok(set_value(scenes[call].c, SHORT_KEYS, call, stamped(4)));
    }
    release(job.memory[0]);
    for (unsigned call = 0; call < COUNT_OF(scenes); call++)
        assert_ok(rdmx_fibers_run(scenes[call].c.worker, 4, reach_in_vain, &scenes[call]));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_fibers_failed_request_leaves_no_lock_held),
        TEST(writers_that_wait_for_a_lock_let_readers_pass),
        TEST(writers_that_wait_for_a_lock_are_not_blamed_in_the_log),
        TEST(a_call_that_holds_the_thread_backs_off_without_giving_way),
        TEST(a_worker_of_depth_two_splits_scans_and_merges),
        TEST(a_stale_cache_finds_keys_that_have_left_a_dead_node),
        TEST(all_fibers_are_told_that_a_node_is_dead),
    };

    return run_job_tests(tests, argc, argv);
}
