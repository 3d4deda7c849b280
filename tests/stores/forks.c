/* The child of a fork() is refused by its parent's workers, and by all that is built on them. */
#include <stdio.h>
#include <unistd.h>

#include "rig.h"

struct scene {
    struct client c;
    struct rdmx_cluster *cluster;
    struct rdmx_gaddr block;
    uint64_t *word;
};

static int do_nothing(struct rdmx_fiber *fiber UNUSED, void *arg UNUSED)
{
    return 0;
}

static int ignore(void *arg UNUSED, const void *key UNUSED, size_t key_len UNUSED,
                  const void *value UNUSED, size_t len UNUSED)
{
    return 0;
}

/* Each is the first call of a child. */
#define expect_refusal(call)                                                                       \
    do {                                                                                           \
        pid_t pid = fork();                                                                        \
                                                                                                   \
        if (pid == 0)                                                                              \
            _exit(verdict(#call, call));                                                           \
        assert_int_equal(wait_status(pid), 0);                                                     \
    } while (0)

static int verdict(const char *call, int rc)
{
    if (rc == -EBADF && strstr(rdmx_last_error(), "fork()"))
        return 0;
    fprintf(stderr, "%s gave %d: %s\n", call, rc, rdmx_last_error());
    return 1;
}

static struct scene new_scene(struct job *job)
{
    struct scene s = {.c = new_store(&(struct rig){.opts.kind = RDMX_KV_TREE}, job)};

    s.cluster = job->compute[0];
    s.word = rdmx_worker_scratch(s.c.worker);
    assert_ok(rdmx_kv_put(s.c.kv, s.c.worker, "k", 1, "parent", 6, 0));
    assert_ok(rdmx_worker_alloc(s.c.worker, 0, RDMX_HOST, 8, 8, &s.block));
    return s;
}

static void a_child_leaves_a_worker_and_its_requests_to_the_parent(void **state UNUSED)
{
    struct job job;
    struct scene s = new_scene(&job);
    struct rdmx_worker *w = s.c.worker;
    const struct rdmx_gxfer xfer = {s.word, s.block, 8, 0};
    struct rdmx_completion done[2];

    *s.word = 5;
    assert_ok(rdmx_worker_write(w, s.block, s.word, 8, 0, RDMX_WAIT));
    assert_ok(rdmx_worker_faa(w, s.block, 1, s.word, 1, RDMX_SIGNAL));
    assert_ok(rdmx_worker_drain(w));
    expect_refusal(rdmx_worker_write(w, s.block, s.word, 8, 0, RDMX_WAIT));
    assert_ok(rdmx_worker_faa(w, s.block, 1, s.word, 2, RDMX_SIGNAL));

    expect_refusal(rdmx_worker_read(w, s.word, s.block, 8, 0, RDMX_SIGNAL));
    expect_refusal(rdmx_worker_cas(w, s.block, 6, 0, s.word, 0, RDMX_WAIT));
    expect_refusal(rdmx_worker_write_many(w, &xfer, 1, 0, RDMX_WAIT));
    expect_refusal(rdmx_worker_submit(w));
    expect_refusal((rdmx_worker_discard(w), rdmx_worker_drain(w)));
    expect_refusal((rdmx_worker_submit(w), rdmx_worker_submit(w)));
    expect_refusal(rdmx_worker_room(w, 0));
    expect_refusal(rdmx_worker_poll(w, 1, done));
    expect_refusal(rdmx_worker_wait(w, 2, PATIENCE_US, done));
    expect_refusal(rdmx_fibers_run(w, 2, do_nothing, NULL));

    assert_ok(rdmx_worker_drain(w));
    assert_int_equal(next_completion(w).tag, 1);
    assert_int_equal(next_completion(w).tag, 2);
    assert_int_equal(word_in(job.memory[0], s.block), 7);
}

static void a_child_cannot_use_the_allocator_a_store_or_the_cluster(void **state UNUSED)
{
    struct job job;
    struct scene s = new_scene(&job);
    struct rdmx_worker *w = s.c.worker;
    struct rdmx_kv_info info = {.size = sizeof(info)};
    struct rdmx_gaddr addr;
    char value[8] = "";

    expect_refusal(rdmx_worker_alloc(w, 0, RDMX_HOST, 8, 8, &addr));
    expect_refusal(rdmx_worker_alloc(w, RDMX_ANY_NODE, RDMX_HOST, 8, 8, &addr));
    expect_refusal(rdmx_worker_free(w, s.block, 8));
    expect_refusal(rdmx_worker_settle(w));
    expect_refusal(rdmx_kv_put(s.c.kv, w, "k", 1, "child", 5, 0));
    expect_refusal(rdmx_kv_get(s.c.kv, w, "k", 1, value, sizeof(value)));
    expect_refusal(rdmx_kv_scan(s.c.kv, w, "", 0, 1, ignore, NULL));
    expect_refusal(rdmx_kv_query(s.c.kv, w, 0, &info));
    expect_refusal(rdmx_cluster_barrier(s.cluster, PATIENCE_US));
    expect_refusal(rdmx_cluster_event_fd(s.cluster));
    expect_refusal(rdmx_cluster_add_mr(s.cluster, rdmx_cluster_mr(job.memory[0], RDMX_HOST)));

    assert_returns(rdmx_kv_get(s.c.kv, w, "k", 1, value, sizeof(value)), 6);
    assert_string_equal(value, "parent");
    assert_ok(rdmx_worker_free(w, s.block, 8));
}

static int fork_on_a_fiber(struct rdmx_fiber *fiber, void *arg)
{
    struct scene *s = arg;

    expect_refusal(rdmx_worker_read(s->c.worker, s->word, s->block, 8, 0, RDMX_WAIT));
    expect_refusal(rdmx_fiber_wait(fiber, 1, NULL));
    return rdmx_worker_read(s->c.worker, s->word, s->block, 8, 0, RDMX_WAIT);
}

static void the_child_of_a_fiber_is_refused_too(void **state UNUSED)
{
    struct job job;
    struct scene s = new_scene(&job);

    assert_ok(rdmx_fibers_run(s.c.worker, 2, fork_on_a_fiber, &s));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_child_leaves_a_worker_and_its_requests_to_the_parent),
        TEST(a_child_cannot_use_the_allocator_a_store_or_the_cluster),
        TEST(the_child_of_a_fiber_is_refused_too),
    };

    return run_job_tests(tests, argc, argv);
}
