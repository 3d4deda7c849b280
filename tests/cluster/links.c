/* A job whose nodes are on separate hosts, where a link is all that one knows of another. */
#include <stdio.h>
#include <unistd.h>

#include "cluster/hosts.h"
#include "cluster/split.h"

#define FAILURE_US UINT64_C(1200000)
#define CUT_US     (FAILURE_US * 3 / 4)

/* Each node's host. */
enum {
    COORDINATOR,
    KEEPER,
    COMPUTE,
    OTHER_COMPUTE,
    NOBODY
};

struct spread {
    struct plan plan;
    struct rdmx_cluster *nodes[HOSTS];
    struct peer *peer; /* the process of the one that is missing there */
};

struct placement {
    struct plan plan;
    unsigned host;
};

static void place(void *node, void *arg)
{
    const struct placement *at = arg;
    struct rdmx_cluster **cluster = node;

    *cluster =
        new_node(&at->plan, at->host < COMPUTE ? RDMX_MEMORY : RDMX_COMPUTE, (int)(at->host % 2));
    arrive_from(at->host, *cluster);
}

static struct spread new_spread(unsigned mortal)
{
    struct spread s = {.plan = new_plan(2, 2), .peer = peer_fork()};

    memcpy(s.plan.memcached, new_memcached_at(STORE_ADDR)->address, sizeof(s.plan.memcached));
    s.plan.failure_timeout_us = FAILURE_US;
    for (unsigned host = 0; host < HOSTS; host++) {
        struct placement at = {s.plan, host};

        if (host == mortal)
            peer_call(s.peer, place, &at, sizeof(at));
        else
            place(&s.nodes[host], &at);
    }
    for (unsigned host = 0; host < HOSTS; host++)
        if (host != mortal)
            assert_ok(rdmx_cluster_join(s.nodes[host], RDMX_JOB_TIMEOUT));
    return s;
}

static uint64_t version_at(struct rdmx_cluster *node)
{
    uint64_t version;

    assert_ok(rdmx_cluster_get(node, "record", NULL, 0, &version, RDMX_JOB_TIMEOUT));
    return version;
}

static int swap_from(struct rdmx_cluster *node, uint64_t version, uint64_t timeout_us)
{
    return rdmx_cluster_swap(node, "record", "", 0, version, timeout_us);
}

static void expect_all_served(const struct spread *s)
{
    for (unsigned host = 0; host < HOSTS; host++)
        if (s->nodes[host])
            assert_ok(swap_from(s->nodes[host], version_at(s->nodes[host]), RDMX_JOB_TIMEOUT));
}

static void expect_no_event_beyond(const struct spread *s, unsigned state)
{
    struct rdmx_member event;

    for (unsigned host = 0; host < HOSTS; host++)
        while (rdmx_cluster_poll_event(s->nodes[host], &event) == 1)
            if (event.state > state)
                fail_at(HERE, "host %u saw member %u in state %u", host, event.id, event.state);
}

/* Opening a worker calls every memory node, and so waits for those links to be back. */
static void a_short_cut_of_any_link_goes_unnoticed(void **state UNUSED)
{
    static const struct {
        unsigned a, b;
        enum harm harm;
    } cuts[] = {
        {COORDINATOR, KEEPER, DROP},     {COORDINATOR, KEEPER, RESET}, {COORDINATOR, COMPUTE, DROP},
        {COORDINATOR, COMPUTE, RESET},   {KEEPER, COMPUTE, DROP},      {KEEPER, COMPUTE, RESET},
        {COORDINATOR, STORE_HOST, DROP}, {KEEPER, STORE_HOST, DROP},   {COMPUTE, STORE_HOST, DROP},
    };
    struct spread s = new_spread(NOBODY);
    struct rdmx_worker *worker = plain_worker(s.nodes[COMPUTE]);
    uint64_t view = cluster_info(s.nodes[COORDINATOR]).view;

    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        uint64_t since = clock_us();
        void *gap = cut(cuts[i].a, cuts[i].b, cuts[i].harm);
        bool stalls = cuts[i].a == COORDINATOR && cuts[i].b != STORE_HOST;
        int rc = rdmx_cluster_barrier(s.nodes[COMPUTE], 1);

        assert_returns(rc, -ETIMEDOUT);
        assert_ok(add_one(worker, 0));
        assert_ok(add_one(worker, 1));
        rc = rdmx_cluster_barrier(s.nodes[OTHER_COMPUTE], CUT_US / 4);
        assert_true(rc == -ETIMEDOUT || (rc == 0 && !stalls));
        while (clock_us() - since < CUT_US)
            usleep(10000);
        release(gap);
        if (clock_us() - since > FAILURE_US) {
            puts("skipped: this host was too slow to end a cut in time");
            skip();
        }
        if (rc < 0)
            assert_ok(rdmx_cluster_barrier(s.nodes[OTHER_COMPUTE], RDMX_JOB_TIMEOUT));
        assert_ok(rdmx_cluster_barrier(s.nodes[COMPUTE], RDMX_JOB_TIMEOUT));
        release(plain_worker(s.nodes[COMPUTE]));
        expect_all_served(&s);
        expect_no_event_beyond(&s, RDMX_ALIVE);
        assert_int_equal(cluster_info(s.nodes[COORDINATOR]).view, view);
    }
    assert_int_equal(word_in(s.nodes[KEEPER], host_at(1, 0)), COUNT_OF(cuts));
}

static void a_killed_node_is_dead_after_the_failure_timeout_and_the_job_goes_on(void **state)
{
    static const unsigned mortals[] = {OTHER_COMPUTE, KEEPER, COORDINATOR};

    for (size_t i = 0; i < COUNT_OF(mortals); i++) {
        unsigned mortal = mortals[i];
        struct spread s = new_spread(mortal);

        peer_call(s.peer, peer_join, NULL, 0);
        expect_all_served(&s);

        uint64_t since = clock_us();

        peer_kill(s.peer);
        await_event(s.nodes[COMPUTE], mortal < COMPUTE ? RDMX_MEMORY : RDMX_COMPUTE,
                    (int)(mortal % 2), RDMX_DEAD);
        assert_true(clock_us() - since >= FAILURE_US);
        expect_all_served(&s);
        assert_returns(rdmx_cluster_meet(s.nodes[COMPUTE], mortal < COMPUTE ? 1 : RDMX_JOB_TIMEOUT),
                       mortal < COMPUTE ? -ETIMEDOUT : 1);
        release_all(state);
    }
}

static void await_all_alive(const struct spread *s)
{
    struct rdmx_member member;

    for (unsigned i = 0; i < HOSTS * HOSTS; i++)
        for (uint64_t since = clock_us();; keep_waiting(since)) {
            assert_ok(rdmx_cluster_member(s->nodes[i / HOSTS], 1 + i % HOSTS, &member));
            if (member.state == RDMX_ALIVE)
                break;
            usleep(10000);
        }
}

/* Each side has a memory node and a compute node, and both reach the store. */
static void of_two_sides_of_a_partition_one_commits_and_the_other_comes_back(void **state UNUSED)
{
    struct spread s = new_spread(NOBODY);
    struct rdmx_cluster *sides[] = {s.nodes[COMPUTE], s.nodes[OTHER_COMPUTE]};
    void *gaps[] = {cut(COORDINATOR, KEEPER, DROP), cut(COORDINATOR, OTHER_COMPUTE, DROP),
                    cut(COMPUTE, KEEPER, DROP)};
    uint64_t version, since = clock_us();
    unsigned winner = 0;

    while (rdmx_cluster_get(sides[winner], "record", NULL, 0, &version, TURN_US * 50) < 0) {
        winner = !winner;
        keep_waiting(since);
    }
    assert_ok(swap_from(sides[winner], 0, RDMX_JOB_TIMEOUT));
    assert_fails(swap_from(sides[!winner], 0, 2 * FAILURE_US), -ETIMEDOUT);
    assert_ok(swap_from(sides[winner], 1, RDMX_JOB_TIMEOUT));
    for (size_t i = 0; i < COUNT_OF(gaps); i++)
        release(gaps[i]);
    assert_int_equal(version_at(sides[!winner]), 2);
    await_all_alive(&s);
    expect_all_served(&s);
    expect_no_event_beyond(&s, RDMX_SILENT);
}

static void a_long_cut_of_a_compute_node_heals(void **state UNUSED)
{
    struct spread s = new_spread(NOBODY);
    struct rdmx_worker *worker = plain_worker(s.nodes[COMPUTE]);
    void *gaps[] = {cut(COMPUTE, COORDINATOR, DROP), cut(COMPUTE, KEEPER, DROP)};

    await_event(s.nodes[OTHER_COMPUTE], RDMX_COMPUTE, 0, RDMX_SILENT);
    assert_ok(swap_from(s.nodes[OTHER_COMPUTE], 0, RDMX_JOB_TIMEOUT));
    release(gaps[0]);
    release(gaps[1]);
    await_all_alive(&s);
    expect_all_served(&s);
    assert_ok(add_one(worker, 0));
    expect_no_event_beyond(&s, RDMX_SILENT);
}

/* To the others, this is a death. */
static void a_node_that_is_reset_for_long_can_write_no_more(void **state UNUSED)
{
    struct spread s = new_spread(NOBODY);
    struct rdmx_worker *worker =
        new_worker(s.nodes[COMPUTE], (struct rdmx_worker_opts){.timeout_us = FAILURE_US});
    void *gap = cut(COMPUTE, COORDINATOR, RESET);

    await_event(s.nodes[OTHER_COMPUTE], RDMX_COMPUTE, 0, RDMX_DEAD);
    assert_returns(rdmx_cluster_meet(s.nodes[OTHER_COMPUTE], RDMX_JOB_TIMEOUT), 1);
    assert_true(add_one(worker, 1) < 0);
    assert_int_equal(word_in(s.nodes[KEEPER], host_at(1, 0)), 0);
    release(gap);
    assert_fails(swap_from(s.nodes[COMPUTE], 0, RDMX_JOB_TIMEOUT), -EKEYREVOKED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_short_cut_of_any_link_goes_unnoticed),
        TEST(a_killed_node_is_dead_after_the_failure_timeout_and_the_job_goes_on),
        TEST(of_two_sides_of_a_partition_one_commits_and_the_other_comes_back),
        TEST(a_long_cut_of_a_compute_node_heals),
        TEST(a_node_that_is_reset_for_long_can_write_no_more),
    };

    return make_hosts() ? run_job_tests(tests, argc, argv) : SKIPPED;
}
