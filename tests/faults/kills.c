/*
 * test-faults-kills nodes|launcher|simulator TRANSPORT KILLS [timed]: faults in running jobs.
 *
 * Each victim is killed KILLS times and stopped a fifth as often, at each moment in turn. With
 * `timed`, every fault must be known within the promised time.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "faults/round.h"
#include "support/own.h"

#define PROMISE_US     5000000
#define STOPPED_SIM_US 11000000 /* more: the timeout of an operation, then that of a verb */
#define KILLS_PER_STOP 5

static const char *const victim_names[] = {
    [MEMORY_NODE] = "memory node", [COMPUTE_NODE] = "compute node", [MEMCACHED] = "memcached",
    [LAUNCHER] = "launcher",       [SIMULATOR] = "simulator",
};
static const char *const moment_names[] = {
    [JOINING] = "while joining", [AT_BARRIER] = "at a barrier", [IN_CHAIN] = "in a chain",
    [LOCKING] = "while locking", [HOLDING] = "holding a lock",
};

static unsigned kills;
static bool is_timed;

static void play(enum victim victim, int signal, unsigned rounds)
{
    struct rng rng = rng_open(victim * NSIG + (unsigned)signal);
    /* With seed 1, the first is for a compute node to hold a lock. */
    unsigned first_moment = (rng_seed() + victim + 1) % MOMENTS, recoveries = 0;
    uint64_t notice_us = 0, step_us = 0, operations = 0;

    for (unsigned round = 0; round < rounds; round++) {
        enum moment moment = (first_moment + round) % MOMENTS;

        fprintf(stderr, "seed %" PRIu64 ", round %u: SIG%s, %s, %s\n", rng_seed(), round,
                sigabbrev_np(signal), victim_names[victim], moment_names[moment]);

        struct outcome outcome = play_round((struct fault){victim, moment, signal, 0, 0}, &rng);

        notice_us = outcome.notice_us > notice_us ? outcome.notice_us : notice_us;
        step_us = outcome.longest_step_us > step_us ? outcome.longest_step_us : step_us;
        operations += outcome.operations;
        recoveries += outcome.recovered;
    }
    printf("SIG%s, %s: %u rounds, ", sigabbrev_np(signal), victim_names[victim], rounds);
    /* Some faults concern nobody. */
    if (notice_us)
        printf("known within %.3f s, ", (double)notice_us / 1e6);
    printf("longest step %.3f s, %u with a lock recovered, %" PRIu64 " operations\n",
           (double)step_us / 1e6, recoveries, operations);
    if (is_timed) {
        uint64_t limit_us =
            PROMISE_US + (victim == SIMULATOR && signal == SIGSTOP) * STOPPED_SIM_US;

        assert_in_range(notice_us, 0, limit_us);
        assert_in_range(step_us, 0, limit_us);
    }
}

static enum victim victim_of(void **state)
{
    return *(const enum victim *)*state;
}

static void killed(void **state)
{
    play(victim_of(state), SIGKILL, kills);
}

static void stopped(void **state)
{
    play(victim_of(state), SIGSTOP, (kills + KILLS_PER_STOP - 1) / KILLS_PER_STOP);
}

static void interrupted(void **state)
{
    play(victim_of(state), SIGINT, kills);
}

/* clang-format off */
#define CASE(who, fate) {#who " " #fate, fate, NULL, release_all, (enum victim[]){who}}
/* clang-format on */

int main(int argc, char **argv)
{
    const struct CMUnitTest nodes[] = {
        CASE(COMPUTE_NODE, killed),  CASE(MEMORY_NODE, killed),  CASE(MEMCACHED, killed),
        CASE(COMPUTE_NODE, stopped), CASE(MEMORY_NODE, stopped), CASE(MEMCACHED, stopped),
    };
    const struct CMUnitTest launcher[] = {CASE(LAUNCHER, killed), CASE(LAUNCHER, stopped),
                                          CASE(LAUNCHER, interrupted)};
    const struct CMUnitTest simulator[] = {CASE(SIMULATOR, killed), CASE(SIMULATOR, stopped),
                                           CASE(SIMULATOR, interrupted)};

    if (argc < 4)
        return 2;
    setenv("RDMX_TRANSPORT", argv[2], 1);
    unsetenv("RDMX_FAILURE_TIMEOUT");
    kills = (unsigned)strtoul(argv[3], NULL, 10);
    is_timed = argc > 4;
    if (strcmp(argv[1], "launcher") == 0)
        return cmocka_run_group_tests(launcher, NULL, NULL) != 0;
    if (strcmp(argv[1], "simulator") == 0)
        return cmocka_run_group_tests(simulator, NULL, NULL) != 0;
    return cmocka_run_group_tests(nodes, NULL, NULL) != 0;
}
