/*
 * Processes read and write a record under one reader-writer lock, and give up at random, while one
 * after another is killed and replaced. The seed picks their steps, the victims and the moments.
 */
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/rng.h"
#include "sync/caller.h"

#define SEATS 3
#define KILLS 20

/* What they all share, without the library. */
struct board {
    _Atomic uint64_t turns[SEATS];
    _Atomic uint64_t acknowledged; /* the latest count that a writer has read back */
    atomic_uint recoveries;
    atomic_bool failed;
    atomic_bool ends;
};

struct player {
    struct board *board;
    uint32_t seat;
    uint32_t stream;
};

static void insist(struct board *board, bool holds, const char *fault)
{
    if (holds)
        return;
    board->failed = true;
    fail_msg("%s: %s", fault, rdmx_last_error());
}

/* A writer raises the first word by itself, and the rest with its release. */
static void take_turn(struct board *board, struct caller *me, unsigned mode, int status)
{
    uint64_t count = me->data[0], first;

    board->recoveries += status == RDMX_TASK_RECOVERED;
    insist(board, status == RDMX_TASK_RECOVERED || is_uniform(me->data),
           "half an update came with no warning");
    insist(board, count >= board->acknowledged, "an update was lost");
    if (mode == RDMX_EXCLUSIVE) {
        fill(me->data, ++count);
        assert_ok(rdmx_worker_write(me->worker, record_at(0), me->data, 8, 0, RDMX_WAIT));
    }
    sched_yield();
    assert_ok(rdmx_worker_read(me->worker, &first, record_at(0), 8, 0, RDMX_WAIT));
    insist(board, first == count, "a writer came in beside a holder");
    if (mode == RDMX_EXCLUSIVE)
        board->acknowledged = count;
    insist(board, leave(me, mode) == 0, "a release failed");
}

static void play(void *state, void *arg)
{
    static const uint64_t timeouts_us[] = {0, 1, BRIEF_US, PATIENCE_US, PATIENCE_US};
    const struct player *player = arg;
    struct board *board = player->board;
    struct caller me = new_caller(*(struct rdmx_cluster **)state);
    struct rng rng = rng_open(player->stream);

    while (!board->ends) {
        unsigned mode = rng_one_in(&rng, 2) ? RDMX_SHARED : RDMX_EXCLUSIVE;
        uint64_t timeout_us = timeouts_us[rng_below(&rng, COUNT_OF(timeouts_us))];

        way = rng_one_in(&rng, 2) ? RDMX_WAIT : 0;

        int status = enter(&me, mode, timeout_us);

        if (status >= 0) {
            take_turn(board, &me, mode, status);
            board->turns[player->seat]++;
            continue;
        }
        insist(board, timeout_us < PATIENCE_US && (status == -EBUSY || status == -ETIMEDOUT),
               "the lock cannot be had");
        release(me.task);
        me = caller_on(me.worker, 0);
    }
}

static void await_a_turn_of_each(const struct board *board)
{
    for (uint32_t seat = 0; seat < SEATS; seat++) {
        uint64_t turns = board->turns[seat];

        for (uint64_t since = clock_us(); board->turns[seat] == turns; usleep(200)) {
            assert_false(board->failed);
            keep_waiting(since);
        }
    }
}

static void the_living_go_on_and_exclude_each_other(void **state UNUSED)
{
    struct board *board = new_shared(sizeof(*board));
    struct plan plan = new_plan(1, 1);
    struct peer *peers[SEATS + KILLS], *seated[SEATS];
    struct rng rng = rng_open(0);

    for (size_t i = 0; i < COUNT_OF(peers); i++)
        peers[i] = peer_fork();

    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);

    join_all(&node, 1);

    /* Soft-RoCE runs in a guest, where each join takes seconds. */
    uint32_t kills = device_of(node).masked_atomics == RDMX_NATIVE ? KILLS : KILLS / 5;

    for (uint32_t i = 0; i < SEATS + kills; i++) {
        struct player player = {board, i < SEATS ? i : (uint32_t)rng_below(&rng, SEATS), i + 1};

        if (i >= SEATS) {
            /* Else the next dies, and one joins, while the lock is being recovered. */
            if (rng_one_in(&rng, 2))
                await_a_turn_of_each(board);
            usleep((useconds_t)rng_below(&rng, 3000));
            peer_kill(seated[player.seat]);
        }
        seated[player.seat] = peers[i];
        peer_arrive(peers[i], &plan, RDMX_COMPUTE, (int)i + 1);
        peer_call(peers[i], peer_join, NULL, 0);
        peer_start(peers[i], play, &player, sizeof(player));
    }
    await_a_turn_of_each(board);
    board->ends = true;
    for (size_t seat = 0; seat < SEATS; seat++)
        peer_finish(seated[seat], &(struct player){0}, sizeof(struct player));
    assert_false(board->failed);
    print_message("%" PRIu64 " updates, and %u turns after a lost writer\n",
                  (uint64_t)board->acknowledged, (unsigned)board->recoveries);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {TEST(the_living_go_on_and_exclude_each_other)};

    return run_job_tests(tests, argc, argv);
}
