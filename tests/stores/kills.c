/*
 * On the simulator, a writer is killed after the first request of a change, then on a new store
 * after the second, and so on until the change returns; then it is killed too.
 *
 * Which key splits or merges a leaf is a matter of chance, so for those the writer goes on until
 * one does, under the same threat each time. Its copy of the index shows when that was.
 */
#include <signal.h>
#include <unistd.h>

#include "rig.h"
#include "support/control.h"

enum {
    RECOVERY_US = 3000000,
    MAX_KEYS = 2048,
    LATER_KEYS = 22, /* enough to split a leaf */
    MAX_REQUESTS = 200,
    LEAF_BYTES = 100, /* more than a further leaf adds to the copy of the index */
};

enum deed {
    INSERT,
    UPDATE,
    DELETE,
    SPLIT,
    INNER_SPLIT,
    MERGE,
};

struct scene {
    const char *name;
    uint32_t kind;
    enum spelling spelling; /* long keys get long values */
    enum deed deed;
    unsigned splits; /* of leaves, before it */
};

/* The writer's, in shared memory. */
struct diary {
    uint64_t values[MAX_KEYS]; /* as far as its calls have returned */
    uint64_t keys;
    uint64_t key; /* of its latest call, as is the next */
    uint64_t value;
    bool has_returned; /* from the deed */
};

struct writer {
    struct rig rig;
    const struct scene *scene;
    struct diary *diary;
    unsigned requests;
    struct client client;
    pid_t pid;
};

static uint64_t value_for(const struct scene *scene, uint64_t round)
{
    return stamped(16 * round + (scene->spelling == SHORT_KEYS ? 4 : 5));
}

/* Returns whether the change has made or removed a leaf. */
static bool change(const struct writer *writer, uint64_t key, uint64_t value, bool is_fatal)
{
    struct diary *diary = writer->diary;
    uint64_t cached = kv_info(writer->client).cached_bytes;

    assert_true(key < MAX_KEYS - LATER_KEYS);
    diary->key = key;
    diary->value = value;
    diary->keys += key == diary->keys;
    if (is_fatal)
        tell_simulator("kill self %u", writer->requests);
    assert_ok(set_value(writer->client, writer->scene->spelling, key, value));
    diary->values[key] = value;
    return kv_info(writer->client).cached_bytes != cached;
}

static bool insert(const struct writer *writer, bool is_fatal)
{
    return change(writer, writer->diary->keys, value_for(writer->scene, 0), is_fatal);
}

static void join(void *state UNUSED, void *arg)
{
    struct writer *writer = arg;

    writer->client = join_store(&writer->rig);
    writer->pid = getpid();
}

static void act(void *state UNUSED, void *arg)
{
    const struct writer *writer = arg;
    const struct scene *scene = writer->scene;

    for (int i = 0; i < 4; i++)
        insert(writer, false);
    for (unsigned splits = 0; splits < scene->splits;)
        splits += insert(writer, false);

    uint64_t cached = kv_info(writer->client).cached_bytes;

    if (scene->deed == UPDATE || scene->deed == DELETE)
        change(writer, 1, scene->deed == UPDATE ? value_for(scene, 1) : ABSENT, true);
    else if (scene->deed == MERGE)
        for (uint64_t key = 0; !change(writer, key, ABSENT, true);)
            key++;
    else
        while (!insert(writer, true) && scene->deed != INSERT)
            continue;
    assert_int_equal(kv_info(writer->client).cached_bytes > cached + LEAF_BYTES,
                     scene->deed == INNER_SPLIT);
    writer->diary->has_returned = true;
    raise(SIGKILL);
}

/* Write from the dead writer's key on, which takes every lock that it may have had. */
static void go_on(struct client client, const struct scene *scene, struct diary *diary)
{
    uint64_t first = diary->key;
    uint64_t end = diary->keys + LATER_KEYS, since = clock_us();

    for (uint64_t key = first; key < end; key++) {
        diary->values[key] = value_for(scene, 2);
        assert_ok(set_value(client, scene->spelling, key, diary->values[key]));
    }
    assert_in_range(clock_us() - since, 0, RECOVERY_US);
    for (uint64_t key = first; key < end; key++) {
        diary->values[key] = key % 8 ? ABSENT : diary->values[key];
        if (key % 8)
            assert_ok(set_value(client, scene->spelling, key, ABSENT));
    }
    expect_values(client, scene->spelling, diary->values, end);
}

/* Returns whether the deed had returned. */
static bool kill_after(const struct scene *scene, unsigned requests)
{
    struct diary *diary = new_shared(sizeof(*diary));
    struct writer writer = {
        {.opts.kind = scene->kind, .node_bytes = NODE_BYTES}, scene, diary, .requests = requests};
    struct peer *peer = peer_fork();
    struct job job;
    struct client client = new_store(&writer.rig, &job);

    peer_call(peer, join, &writer, sizeof(writer));
    peer_start(peer, act, &writer, sizeof(writer));
    await_killing(peer, writer.pid);

    /* Readers go on while the lock is still the dead writer's, and what they saw stays so. */
    if (get_value(client, scene->spelling, diary->key) == diary->value)
        diary->values[diary->key] = diary->value;
    expect_values(client, scene->spelling, diary->values, diary->keys);
    if (diary->values[diary->key] == ABSENT)
        assert_returns(set_value(client, scene->spelling, diary->key, ABSENT), -ENOENT);
    go_on(client, scene, diary);

    bool has_returned = diary->has_returned;

    release_all(NULL);
    return has_returned;
}

static void kill_at_every_request(void **state)
{
    const struct scene *scene = *state;
    unsigned requests = 1;

    while (!kill_after(scene, requests))
        assert_true(++requests < MAX_REQUESTS);
    print_message("it was killed after each of %u requests\n", requests - 1);
    assert_true(requests > (scene->deed >= SPLIT ? 15 : 3));
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"quick: an insert in a hash table", RDMX_KV_HASH, SHORT_KEYS, INSERT, 0},
        {"quick: an update in a hash table", RDMX_KV_HASH, SHORT_KEYS, UPDATE, 0},
        {"quick: a delete in a hash table", RDMX_KV_HASH, SHORT_KEYS, DELETE, 0},
        {"quick: an insert of a long key", RDMX_KV_TREE, LONG_KEYS, INSERT, 0},
        {"quick: an update of a long key", RDMX_KV_TREE, LONG_KEYS, UPDATE, 0},
        {"quick: a split of a leaf", RDMX_KV_TREE, SHORT_KEYS, SPLIT, 2},
        {"quick: a merge", RDMX_KV_TREE, SHORT_KEYS, MERGE, 2},
        {"quick: a split of an inner node", RDMX_KV_TREE, SHORT_KEYS, INNER_SPLIT, 95},
        {"a delete of a long key", RDMX_KV_HASH, LONG_KEYS, DELETE, 0},
        {"a split in a hash table", RDMX_KV_HASH, SHORT_KEYS, SPLIT, 1},
        {"a merge in a hash table", RDMX_KV_HASH, LONG_KEYS, MERGE, 2},
        {"a split with long keys", RDMX_KV_TREE, LONG_KEYS, SPLIT, 1},
        {"a split of the root", RDMX_KV_TREE, SHORT_KEYS, INNER_SPLIT, 63},
    };
    struct CMUnitTest tests[COUNT_OF(scenes)];

    for (size_t i = 0; i < COUNT_OF(scenes); i++)
        tests[i] = (struct CMUnitTest){scenes[i].name, kill_at_every_request, NULL, release_all,
                                       (void *)&scenes[i]};
    return run_job_tests(tests, argc, argv);
}
