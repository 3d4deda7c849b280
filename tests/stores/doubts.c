/* Changes whose release a failover cuts off. The linker wraps the release, to choose its fate. */
#include <rdmx/rdmx_sync.h>

#include "rig.h"

enum {
    KEYS = 400,
    PUBLISHING_BYTES = 16, /* a longer last write freezes or thaws a node */
    INDEX_BYTES = 4096,    /* more than the root's index grows by */
};

enum fate {
    ENDS,
    IS_LOST,
    LANDS,
};

/* Changes of keys take their turns apart from splits and merges. */
static struct script {
    const enum fate *fates;
    unsigned count;
    unsigned turns[2];
    bool has_frozen;
    const struct client *rival; /* deletes key 0 before a cut release returns */
} script;

__typeof__(rdmx_locks_release) __real_rdmx_locks_release, __wrap_rdmx_locks_release;

static enum fate fate_of(const struct rdmx_gxfer *last)
{
    bool is_rebuild = script.has_frozen;

    script.has_frozen = last->len != PUBLISHING_BYTES;
    if (script.has_frozen || !script.count)
        return ENDS;
    return script.fates[script.turns[is_rebuild]++ % script.count];
}

int __wrap_rdmx_locks_release(struct rdmx_task *task, struct rdmx_locks *locks, uint32_t index,
                              const struct rdmx_gxfer *writes, size_t count, unsigned flags)
{
    enum fate fate = count ? fate_of(&writes[count - 1]) : ENDS;
    int rc =
        __real_rdmx_locks_release(task, locks, index, writes, count - (fate == IS_LOST), flags);

    if (rc < 0 || fate == ENDS)
        return rc;
    if (script.rival) {
        script.count = 0;
        assert_ok(set_value(*script.rival, LONG_KEYS, 0, ABSENT));
    }
    return -ECONNRESET;
}

static void set_all(struct client c, uint64_t value)
{
    uint64_t values[KEYS];

    for (uint64_t key = 0; key < KEYS; key++)
        assert_ok(set_value(c, LONG_KEYS, key, values[key] = value));
    expect_values(c, LONG_KEYS, values, KEYS);
}

static void a_change_that_is_cut_off_is_made_once_and_leaks_nothing(void **state)
{
    static const enum fate fates[] = {IS_LOST, LANDS, LANDS, ENDS};
    struct job job;
    struct client c =
        new_store(&(struct rig){.opts.kind = kind_in(state), .memory_nodes = 1}, &job);
    uint64_t empty = live_on(c, 0);

    script = (struct script){fates, .count = COUNT_OF(fates)};
    set_all(c, stamped(1));
    set_all(c, stamped(5));
    set_all(c, ABSENT);
    assert_true(script.turns[0] > 3 * KEYS && script.turns[1] > 8 * COUNT_OF(fates));
    assert_in_range(live_on(c, 0), empty, empty + INDEX_BYTES);
}

/* Either way the slot ends up empty, and the rival has freed the record that it found there. */
static void a_rivals_delete_passes_neither_for_ours_nor_for_no_change(void **state UNUSED)
{
    struct rig rig = {.memory_nodes = 1};
    struct job job;
    struct client c = new_store(&rig, &job), rival = join_store(&rig);
    uint64_t empty = live_on(c, 0);

    script = (struct script){&(enum fate){LANDS}, 1, .rival = &rival};
    assert_fails(set_value(c, LONG_KEYS, 0, stamped(1)), -ECONNRESET);
    assert_int_equal(get_value(c, LONG_KEYS, 0), ABSENT);

    assert_ok(set_value(c, LONG_KEYS, 0, stamped(1)));
    script = (struct script){&(enum fate){IS_LOST}, 1, .rival = &rival};
    assert_fails(set_value(c, LONG_KEYS, 0, ABSENT), -ECONNRESET);
    assert_int_equal(live_on(c, 0), empty);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        FOR_BOTH(a_change_that_is_cut_off_is_made_once_and_leaks_nothing),
        TEST(a_rivals_delete_passes_neither_for_ours_nor_for_no_change),
    };

    return run_job_tests(tests, argc, argv);
}
