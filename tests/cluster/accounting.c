/*
 * Usage: test-cluster-accounting [TRANSPORT [FILTER [KILLS]]]
 *
 * In one job, processes allocate, free and retire in pairs until a seeded timer kills each. They
 * keep a ledger outside rdmx, against which every byte of each node is then checked.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cluster/blocks.h"
#include "support/rng.h"

#define NODES     2
#define VICTIMS   2
#define SLOTS     512
#define MOST      200000
#define LIFE_US   20000
#define BASE_SIZE (UINT64_C(8) << 20)

struct slot {
    struct rdmx_gaddr addr;
    uint64_t len;
    uint32_t node;
    _Atomic enum {
        EMPTY,
        CHANGING,
        LIVE
    } state;
};

/* Each victim has its share of the slots, which its successor inherits. */
struct ledger {
    struct slot slots[SLOTS];
};

struct round {
    struct plan plan;
    struct ledger *ledger;
    uint64_t number;
};

static uint64_t kills = 10;

static uint64_t some_length(struct rng *rng)
{
    uint64_t most = rng_one_in(rng, 100) ? MOST : rng_one_in(rng, 20) ? 20000 : 1024;

    return 8 + rng_below(rng, most / 8) * 8;
}

static void change(struct rdmx_worker *worker, struct slot *slot, struct rng *rng)
{
    if (slot->state == LIVE) {
        slot->state = CHANGING;
        assert_ok(rng_one_in(rng, 3) ? rdmx_worker_retire(worker, slot->addr, slot->len)
                                     : rdmx_worker_free(worker, slot->addr, slot->len));
        slot->state = EMPTY;
        return;
    }
    slot->len = some_length(rng);
    slot->node = (uint32_t)rng_below(rng, NODES);
    slot->state = CHANGING;
    assert_ok(rdmx_worker_alloc(worker, slot->node, RDMX_HOST, slot->len, 0, &slot->addr));
    slot->state = LIVE;
}

static void live_and_die(const struct round *round, unsigned victim)
{
    struct rng rng = rng_open(round->number * VICTIMS + victim);
    uint64_t life_ns = 1 + rng_below(&rng, LIFE_US * UINT64_C(1000));
    struct rdmx_cluster *cluster = new_node(&round->plan, RDMX_COMPUTE, ANY_RANK);

    assert_ok(rdmx_cluster_join(cluster, PATIENCE_US));

    struct rdmx_worker *worker = plain_worker(cluster);

    doom_this_process(life_ns);
    for (;;)
        change(worker, &round->ledger->slots[rng_below(&rng, SLOTS / VICTIMS) * VICTIMS + victim],
               &rng);
}

/* This peer has no threads, so it can go on forking. */
static void run_victims(void *state UNUSED, void *arg)
{
    pid_t pids[VICTIMS];

    for (unsigned victim = 0; victim < VICTIMS; victim++) {
        pids[victim] = fork();
        assert_return_code(pids[victim], errno);
        if (pids[victim] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            live_and_die(arg, victim);
        }
    }
    for (unsigned victim = 0; victim < VICTIMS; victim++) {
        int status = wait_status(pids[victim]);

        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    }
}

static uint64_t bytes_in(const struct ledger *ledger, uint32_t node, unsigned state)
{
    uint64_t bytes = 0;

    for (const struct slot *slot = ledger->slots; slot < ledger->slots + SLOTS; slot++)
        bytes += slot->node == node && slot->state == state ? slot->len : 0;
    return bytes;
}

static void check_no_overlap(const struct ledger *ledger)
{
    for (const struct slot *one = ledger->slots; one < ledger->slots + SLOTS; one++)
        for (const struct slot *other = ledger->slots; other < ledger->slots + SLOTS; other++)
            if (one != other && one->state == LIVE && other->state == LIVE &&
                other->addr.raw - one->addr.raw < one->len)
                fail_at(HERE, "%#" PRIx64 " has two owners", other->addr.raw);
}

static void every_byte_is_accounted_for_after_each_kill(void **state UNUSED)
{
    struct ledger *ledger = new_shared(sizeof(*ledger));
    struct round round = {new_plan(NODES, 1), ledger, 0};
    struct peer *parent = peer_fork();
    struct rdmx_cluster *nodes[NODES + 1];
    uint64_t lost[NODES] = {0}, all_lost = 0;

    for (int i = 0; i < NODES; i++) {
        struct rdmx_cluster_opts opts = node_opts(&round.plan, RDMX_MEMORY, i);

        opts.memory_bytes = BASE_SIZE + kills * CACHE_BYTES;
        nodes[i] = new_cluster(opts);
    }
    nodes[NODES] = new_node(&round.plan, RDMX_COMPUTE, 0);
    join_all(nodes, COUNT_OF(nodes));

    struct rdmx_worker *worker = plain_worker(nodes[NODES]);

    for (; round.number * VICTIMS < kills; round.number++) {
        peer_call(parent, run_victims, &round, sizeof(round));
        check_no_overlap(ledger);
        /* A block that was being allocated or freed may be live or not. */
        for (uint32_t node = 0; node < NODES; node++) {
            uint64_t known = bytes_in(ledger, node, LIVE) + lost[node];
            struct rdmx_usage usage = usage_of(worker, node);

            assert_in_range(usage.live_bytes, known,
                            known + bytes_in(ledger, node, CHANGING) + VICTIMS * CACHE_BYTES);
            assert_int_equal(usage.bad_frees, 0);
            lost[node] += usage.live_bytes - known;
        }
        for (struct slot *slot = ledger->slots; slot < ledger->slots + SLOTS; slot++)
            if (slot->state == CHANGING)
                slot->state = EMPTY;
    }

    for (struct slot *slot = ledger->slots; slot < ledger->slots + SLOTS; slot++)
        if (slot->state == LIVE)
            assert_ok(rdmx_worker_free(worker, slot->addr, slot->len));
    assert_ok(rdmx_worker_settle(worker));
    for (uint32_t node = 0; node < NODES; node++) {
        uint64_t total = usage_of(worker, node).total_bytes;

        assert_int_equal(take_the_rest(worker, node), total - lost[node]);
        all_lost += lost[node];
    }
    print_message("%" PRIu64 " kills lost %.0f bytes each on a node, and all the rest was "
                  "allocated again\n",
                  kills, (double)all_lost / NODES / (double)kills);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {TEST(every_byte_is_accounted_for_after_each_kill)};

    if (argc > 3 && !(kills = strtoull(argv[3], NULL, 10)))
        return 2;
    kills += -kills % VICTIMS;
    return run_job_tests(tests, argc, argv);
}
