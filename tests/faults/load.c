/*
 * test-faults-load TRANSPORT SECONDS: the checked load without a fault, and what it does to each
 * node's memory. The first quarter of the time is for caches and pools to fill.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "faults/crew.h"
#include "support/rng.h"

#define SAMPLE_US       50000
#define MIN_WARM_LOCKS  16
#define SLACK_BYTES     (UINT64_C(256) << 10) /* retired blocks that wait for a grace period */
#define MIN_JUDGED_SECS 60

/* The least and not the latest, since a node opens and closes workers all the time. */
struct floor {
    uint64_t resident_bytes;
    uint64_t heap_bytes;
    uint64_t descriptors;
};

static uint64_t seconds;

static void lower(uint64_t *floor, uint64_t value)
{
    if (!*floor || value < *floor)
        *floor = value;
}

static void watch_quarter(struct crew *crew, struct floor floors[static FOUNDERS])
{
    uint64_t end_us = clock_us() + seconds * 1000000 / 4;

    do {
        for (unsigned i = 0; i < FOUNDERS; i++) {
            const struct seat *seat = &crew->board->seats[i];
            uint64_t turns = seat->turns[0];

            crew_await(crew, seat->role == RDMX_MEMORY || seat->turns[0] > turns);
            lower(&floors[i].resident_bytes, seat->footprint.resident_bytes);
            lower(&floors[i].heap_bytes, seat->footprint.heap_bytes);
            lower(&floors[i].descriptors, seat->footprint.descriptors);
        }
        usleep(SAMPLE_US);
    } while (clock_us() < end_us);
}

static void compare(const struct seat *seat, const struct floor *early, const struct floor *late)
{
    printf("%s node %u: resident %" PRIu64 " to %" PRIu64 " KiB, heap %" PRIu64 " to %" PRIu64
           " KiB, %" PRIu64 " to %" PRIu64 " descriptors\n",
           seat->role == RDMX_MEMORY ? "memory" : "compute", seat->rank,
           early->resident_bytes >> 10, late->resident_bytes >> 10, early->heap_bytes >> 10,
           late->heap_bytes >> 10, early->descriptors, late->descriptors);
    if (seconds < MIN_JUDGED_SECS)
        return;
    assert_in_range(late->resident_bytes, 1, early->resident_bytes + SLACK_BYTES);
    assert_in_range(late->heap_bytes, 1, early->heap_bytes + SLACK_BYTES);
    assert_in_range(late->descriptors, 1, early->descriptors);
}

static void a_job_under_load_is_exact_and_does_not_grow(void **state UNUSED)
{
    struct crew *crew = new_crew((struct fault){.victim = NOBODY}, rng_seed());
    struct board *board = crew->board;
    struct floor floors[4][FOUNDERS] = {0};
    uint64_t operations = 0, locks = 0;

    crew_start(crew);
    for (unsigned i = MEMORY_NODES; i < FOUNDERS; i++)
        crew_await(crew, board->seats[i].locks[0] >= MIN_WARM_LOCKS && board->seats[i].barriers);
    for (unsigned quarter = 0; quarter < 4; quarter++)
        watch_quarter(crew, floors[quarter]);
    crew_dismiss(crew);
    crew_expect_gone(crew);
    for (unsigned target = 0; target < MEMORY_NODES; target++) {
        assert_int_equal(board->adds[target].done, board->adds[target].tried);
        assert_int_equal(board->guarded[target].done, board->guarded[target].tried);
        locks += board->guarded[target].done;
    }
    assert_int_equal(board->recoveries, 0);
    for (unsigned i = 0; i < FOUNDERS; i++) {
        compare(&board->seats[i], &floors[1][i], &floors[3][i]);
        operations += board->seats[i].operations;
    }
    printf("%" PRIu64 " s: %" PRIu64 " operations, %" PRIu64 " locks, %" PRIu64 " barriers\n",
           seconds, operations, locks, board->seats[MEMORY_NODES].barriers);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_job_under_load_is_exact_and_does_not_grow),
    };

    if (argc != 3)
        return 2;
    setenv("RDMX_TRANSPORT", argv[1], 1);
    seconds = strtoull(argv[2], NULL, 10);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
