/*
 * On the simulator, a writer is killed after the first request of an operation, then in a new job
 * after the second, and so on until the operation returns; then it is killed too.
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum {
    RECOVERY_US = 3000000, /* as docs/stores.md states */
    MAX_KEYS = 32,
    LOADED = 1, /* stamps */
    EARLIER,
    FATAL,
    LATER,
};

enum deed {
    UPDATE, /* the last key */
    INSERT, /* the one after it */
    ERASE,
};

/* Keys from 0 are loaded in order. The writer updates the last of them before its fatal deed. */
struct scene {
    struct recipe recipe;
    uint64_t keys;
    enum deed deed;
    unsigned requests;
};

struct writer {
    struct rig rig;
    const struct scene *scene;
    bool *acknowledged;
    pid_t pid;
};

static uint64_t target_of(const struct scene *scene)
{
    return scene->deed == INSERT ? scene->keys : scene->keys - 1;
}

static void warm_up(void *state, void *arg)
{
    struct writer *writer = arg;
    struct rdmx_ycsb_fiber *fiber = new_client(join_store(&writer->rig));

    /* With stock in hand and its first frees behind it, the deed's requests are its own. */
    for (uint32_t i = 0; i < 16 * fiber->job->memory_nodes; i++) {
        struct rdmx_gaddr block;

        assert_ok(rdmx_worker_alloc(fiber->worker, RDMX_ANY_NODE, RDMX_HOST, 8, 0, &block));
        assert_ok(rdmx_worker_free(fiber->worker, block, 8));
    }
    put_value(fiber, writer->scene->keys - 1, EARLIER);
    *(struct rdmx_ycsb_fiber **)state = fiber;
    writer->pid = getpid();
}

static void act(void *state, void *arg)
{
    struct rdmx_ycsb_fiber *fiber = *(struct rdmx_ycsb_fiber **)state;
    const struct writer *writer = arg;
    uint64_t key = target_of(writer->scene);

    if (writer->scene->deed == INSERT)
        put_value(fiber, key, FATAL);
    else if (writer->scene->deed == UPDATE)
        assert_true(put_field(fiber, key, 0, FATAL));
    else
        assert_ok(ops_of(fiber)->erase(fiber, key));
    *writer->acknowledged = true;
    raise(SIGKILL);
}

static void order_kill(pid_t victim, unsigned requests)
{
    char line[64];
    const char *argv[] = {"rdmx", "sim", "--control", line, NULL};
    posix_spawn_file_actions_t quiet;
    int status = -1;
    pid_t pid;

    snprintf(line, sizeof(line), "kill %d %u", victim, requests);
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    assert_int_equal(posix_spawnp(&pid, argv[0], &quiet, NULL, (char **)argv, environ), 0);
    posix_spawn_file_actions_destroy(&quiet);
    waitpid(pid, &status, 0);
    assert_int_equal(status, 0);
}

static void expect_values(struct rdmx_ycsb_fiber *fiber, const uint64_t *values, uint64_t keys)
{
    struct scanned scanned[MAX_KEYS] = {0};
    size_t count = ops_of(fiber)->scan ? scan_values(fiber, 0, MAX_KEYS, scanned) : 0;
    size_t next = 0;

    for (uint64_t key = 0; key < keys; key++) {
        assert_int_equal(get_value(fiber, key), values[key]);
        if (values[key] == ABSENT || !ops_of(fiber)->scan)
            continue;
        assert_true(next < count);
        assert_int_equal(scanned[next].key, key);
        assert_int_equal(scanned[next++].value, values[key]);
    }
    assert_int_equal(next, count);
}

/* Write the target and the next keys, which takes every lock that the dead writer may have had. */
static uint64_t go_on(struct rdmx_ycsb_fiber *fiber, uint64_t target, uint64_t *values)
{
    uint64_t since = clock_us();
    uint64_t took_us;

    for (uint64_t key = target; key < target + 4; key++) {
        put_value(fiber, key, LATER);
        values[key] = both_fields(LATER);
    }
    took_us = clock_us() - since;
    expect_values(fiber, values, target + 4);
    /* Those writes have finished its split, so no read follows a link. */
    take_waits(fiber);
    for (uint64_t key = 0; ops_of(fiber)->scan && key < target + 4; key++) {
        get_value(fiber, key);
        assert_int_equal(take_waits(fiber), fiber->job->record_bytes == SHORT_BYTES ? 1 : 2);
    }
    return took_us;
}

struct outcome {
    bool acknowledged;
    bool happened;
    uint64_t recovery_us;
};

static struct outcome kill_after(const struct scene *scene, unsigned requests)
{
    const uint64_t after[] = {[UPDATE] = (uint64_t)EARLIER << 32 | FATAL,
                              [INSERT] = both_fields(FATAL),
                              [ERASE] = ABSENT};
    struct writer writer = {{.recipe = scene->recipe}, scene, new_shared(sizeof(bool)), 0};
    struct peer *peer = peer_fork();
    struct rdmx_ycsb_fiber *fiber = new_client(new_store(&writer.rig));
    uint64_t target = target_of(scene);
    uint64_t values[MAX_KEYS] = {0};
    struct outcome outcome;

    for (uint64_t key = 0; key < scene->keys; key++) {
        put_value(fiber, key, LOADED);
        values[key] = both_fields(key + 1 < scene->keys ? LOADED : EARLIER);
    }
    peer_call(peer, warm_up, &writer, sizeof(writer));
    order_kill(writer.pid, requests);
    peer_start(peer, act, &writer, sizeof(writer));
    await_killing(peer, writer.pid);

    /* Readers go on while the lock is still the dead writer's. */
    outcome.acknowledged = *writer.acknowledged;
    outcome.happened = get_value(fiber, target) == after[scene->deed];
    if (outcome.happened)
        values[target] = after[scene->deed];
    expect_values(fiber, values, scene->keys + 1);
    outcome.recovery_us = go_on(fiber, target, values);
    release_all(NULL);
    return outcome;
}

static void kill_at_every_request(void **state)
{
    const struct scene *scene = *state;
    struct outcome last = {0};
    uint64_t slowest_us = 0;

    for (unsigned requests = 1; requests <= scene->requests + 1; requests++) {
        struct outcome now = kill_after(scene, requests);

        assert_true(requests > 1 || !now.happened);
        assert_true(now.happened || !(last.happened || now.acknowledged));
        /* The scene's count is exact, so no request was left out. The last may go either way. */
        if (requests != scene->requests && now.acknowledged != (requests > scene->requests))
            fail_at(HERE, "killed after request %u, it %s", requests,
                    now.acknowledged ? "had already returned" : "had not yet returned");
        assert_in_range(now.recovery_us, 0, RECOVERY_US);
        slowest_us = max_u64(slowest_us, now.recovery_us);
        last = now;
    }
    print_message("the next four writes took at most %.1f ms\n", (double)slowest_us / 1000);
}

#define HASH                                                                                       \
    {                                                                                              \
        "hash", LONG_BYTES, {"hash.buckets=1"}, NODE_BYTES                                         \
    }
#define SHORT_TREE                                                                                 \
    {                                                                                              \
        "btree", SHORT_BYTES, {TINY_NODES}, NODE_BYTES                                             \
    }
#define LONG_TREE                                                                                  \
    {                                                                                              \
        "btree", LONG_BYTES, {TINY_NODES}, NODE_BYTES                                              \
    }

#define SCENE(name, ...)                                                                           \
    {                                                                                              \
        name, kill_at_every_request, NULL, release_all, &(struct scene)                            \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SCENE("hash: an update", HASH, 1, UPDATE, 6),
        SCENE("hash: an insert", HASH, 1, INSERT, 6),
        SCENE("hash: an insert that adds a bucket", HASH, 12, INSERT, 6),
        SCENE("hash: an erase", HASH, 1, ERASE, 4),
        SCENE("tree: an update in the leaf", SHORT_TREE, 6, UPDATE, 5),
        SCENE("tree: an update of a long record", LONG_TREE, 6, UPDATE, 7),
        SCENE("tree: a split of the root leaf", SHORT_TREE, 4, INSERT, 10),
        SCENE("tree: a split of a leaf", LONG_TREE, 6, INSERT, 14),
        SCENE("tree: a split of a leaf and of the root above it", SHORT_TREE, 12, INSERT, 17),
        SCENE("tree: a split of a leaf and of an inner node", SHORT_TREE, 18, INSERT, 20),
    };

    return run_job_tests(tests, argc, argv);
}
