/* SPDX-License-Identifier: Apache-2.0 */
#include "crowd.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../clock.h"

#define STEP_TIMEOUT_US 120000000
#define LOOK_MS         100 /* between two looks for a process that has ended */

struct crowd {
    const struct layout *layout;
    char job[48];
    int gates[STEPS][2]; /* pipes: closing one starts its step everywhere */
    int reports[2];
    uint32_t count;
    pid_t pids[2 * RDMX_MAX_NODES]; /* 0 once reaped */
};

/* Short enough for a pipe to keep it whole. */
struct report {
    uint64_t part;
    uint64_t finished_us;
    uint64_t cpu_us;
    struct census census;
};

static bool complain(const char *what, int error)
{
    fprintf(stderr, "%s: %s\n", what, strerror(error));
    return false;
}

uint64_t microseconds(clockid_t clock)
{
    return read_clock_ns(clock) / 1000;
}

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static enum part part_of(const struct layout *layout, uint32_t index)
{
    return index == 0 ? COORDINATOR : index < layout->memory_nodes ? MEMORY_NODE : COMPUTE_NODE;
}

/* Control threads work between steps too, so all time since the last report is the next step's. */
static _Noreturn void run_node(struct crowd *crowd, pid_t parent)
{
    struct node node = {.layout = crowd->layout, .job = crowd->job, .index = crowd->count};
    struct report report = {.part = part_of(crowd->layout, node.index)};
    uint64_t spent_us = 0;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
    for (int step = 0; step < STEPS; step++)
        close(crowd->gates[step][1]);

    struct census inherited = take_census();

    for (int step = 0; step < STEPS; step++) {
        if (read(crowd->gates[step][0], &(char){0}, 1) != 0)
            _exit(1);
        take_step(&node, step);
        report.finished_us = microseconds(CLOCK_MONOTONIC);
        report.cpu_us = microseconds(CLOCK_PROCESS_CPUTIME_ID) - spent_us;
        spent_us += report.cpu_us;
        for (int item = 0; item < ITEMS; item++)
            report.census.of[item] =
                MAX(node.census.of[item], inherited.of[item]) - inherited.of[item];
        if (write(crowd->reports[1], &report, sizeof(report)) != sizeof(report))
            _exit(1);
    }
    exit(0);
}

static bool start_nodes(struct crowd *crowd)
{
    pid_t self = getpid();
    bool piped = pipe2(crowd->reports, O_CLOEXEC) == 0;

    for (int step = 0; piped && step < STEPS; step++)
        piped = pipe2(crowd->gates[step], O_CLOEXEC) == 0;
    if (!piped)
        return complain("cannot make a pipe", errno);
    fflush(NULL);
    while (crowd->count < crowd->layout->memory_nodes + crowd->layout->compute_nodes) {
        pid_t pid = fork();

        if (pid < 0)
            return complain("cannot start a process", errno);
        if (pid == 0)
            run_node(crowd, self);
        crowd->pids[crowd->count++] = pid;
    }
    return true;
}

/* Returns how many processes are left, or -1 if one has failed. */
static int reap(struct crowd *crowd)
{
    int left = 0, status;

    for (uint32_t i = 0; i < crowd->count; i++) {
        if (crowd->pids[i] && waitpid(crowd->pids[i], &status, WNOHANG) > 0) {
            crowd->pids[i] = 0;
            if (status != 0) {
                fprintf(stderr, "process %u of the job ended with wait status %#x\n", i, status);
                return -1;
            }
        }
        left += crowd->pids[i] != 0;
    }
    return left;
}

static bool in_time(uint64_t start_us)
{
    return microseconds(CLOCK_MONOTONIC) - start_us < STEP_TIMEOUT_US ||
           complain("waiting for the job's processes", ETIMEDOUT);
}

static bool await_report(struct crowd *crowd, uint64_t start_us, struct report *report)
{
    while (poll(&(struct pollfd){.fd = crowd->reports[0], .events = POLLIN}, 1, LOOK_MS) <= 0)
        if (reap(crowd) < 0 || !in_time(start_us))
            return false;
    return read(crowd->reports[0], report, sizeof(*report)) == sizeof(*report) ||
           complain("cannot read a report", errno);
}

static bool run_step(struct crowd *crowd, enum step step, struct costs *costs)
{
    int64_t before = memcached_requests(crowd->layout->memcached);
    uint64_t start_us = microseconds(CLOCK_MONOTONIC);
    struct report report;

    *costs = (struct costs){0};
    close_once(&crowd->gates[step][1]);
    for (uint32_t i = 0; i < crowd->count; i++) {
        if (!await_report(crowd, start_us, &report))
            return false;

        uint64_t *most = costs->census[report.part].of;

        costs->elapsed_us = MAX(costs->elapsed_us, report.finished_us - start_us);
        costs->cpu_us[report.part] = MAX(costs->cpu_us[report.part], report.cpu_us);
        for (int item = 0; item < ITEMS; item++)
            most[item] = MAX(most[item], report.census.of[item]);
    }

    int64_t after = memcached_requests(crowd->layout->memcached);

    if (before < 0 || after < 0)
        return complain("cannot read memcached's statistics", (int)-MIN(before, after));
    costs->requests = (uint64_t)(after - before);
    return true;
}

static bool await_ends(struct crowd *crowd)
{
    uint64_t start_us = microseconds(CLOCK_MONOTONIC);
    int left;

    while ((left = reap(crowd)) > 0 && in_time(start_us))
        poll(NULL, 0, 5);
    return left == 0;
}

static void disperse(struct crowd *crowd)
{
    for (uint32_t i = 0; i < crowd->count; i++)
        if (crowd->pids[i])
            kill(crowd->pids[i], SIGKILL);
    for (uint32_t i = 0; i < crowd->count; i++)
        if (crowd->pids[i])
            waitpid(crowd->pids[i], NULL, 0);
    for (int end = 0; end < 2; end++) {
        close_once(&crowd->reports[end]);
        for (int step = 0; step < STEPS; step++)
            close_once(&crowd->gates[step][end]);
    }
}

bool run_crowd(const struct layout *layout, struct costs costs[STEPS])
{
    static unsigned jobs;
    struct crowd crowd = {.layout = layout, .reports = {-1, -1}};

    memset(crowd.gates, -1, sizeof(crowd.gates));
    snprintf(crowd.job, sizeof(crowd.job), "scale-%d-%u", getpid(), jobs++);

    bool sound = start_nodes(&crowd);

    for (int step = 0; sound && step < STEPS; step++)
        sound = run_step(&crowd, step, &costs[step]);
    sound = sound && await_ends(&crowd);
    disperse(&crowd);
    return sound;
}
