/* SPDX-License-Identifier: Apache-2.0 */
#include "counter.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "steps.h"

enum {
    WARM_UP = 2, /* tasks to each node, which pay for lazy binding and the like */
    BLOCKING_TASKS = 8,
    ATTEMPTS = 12,
};

static struct {
    struct client *pacer;
    unsigned dumps;
    double overhead; /* of two counted calls */
    bool is_counting;
    unsigned pauses; /* of the library, within counted calls */
    unsigned nap_us;
} counter;

static __attribute__((noinline)) unsigned counted_call(const struct steps *steps,
                                                       struct client *client, bool reap)
{
    unsigned finished = 0;

    __asm__ volatile("" : "+r"(steps), "+r"(reap)); /* the same code for every caller */
    counter.is_counting = true;
    if (reap)
        finished = steps->reap(client);
    else
        steps->post(client);
    counter.is_counting = false;
    __asm__ volatile("" : "+r"(finished)); /* and no tail call, which would confuse callgrind */
    return finished;
}

/*
 * Waits without polling the CQ under test, so that no spinning is counted. The simulator serves its
 * queues in turn, so once it has answered two later requests it has been to that one.
 */
static void await_device(void)
{
    route_qp_blocking.steps[READ].one_by_one(counter.pacer, 2);
    if (counter.nap_us)
        usleep(counter.nap_us);
}

/*
 * Valgrind calls this in place of the library's pause between two polls, so that the second poll
 * is the last. take_count() leaves out its own instructions, and keeps those of the real pause.
 */
#define PAUSE_WRAPPER I_WRAP_SONAME_FNNAME_ZU(librdmxZa, rdmxi_waiter_pause)
long PAUSE_WRAPPER(void *waiter);
long PAUSE_WRAPPER(void *waiter)
{
    OrigFn pause;
    long result;

    VALGRIND_GET_ORIG_FN(pause);
    if (counter.is_counting) {
        CALLGRIND_TOGGLE_COLLECT;
        counter.is_counting = false;
        counter.pauses++;
        await_device();
        counter.is_counting = true;
        CALLGRIND_TOGGLE_COLLECT;
    }
    CALL_FN_W_W(result, pause, waiter);
    return result;
}

/* Returns the instructions since the last call, and keeps their profile under @name. */
static double take_count(const char *name)
{
    char dump[PATH_MAX], kept[PATH_MAX], line[4096];
    bool in_wrapper = false, is_call = false;
    double count = 0;

    CALLGRIND_DUMP_STATS;
    snprintf(dump, sizeof(dump), "dump.%d.%u", getpid(), ++counter.dumps);
    snprintf(kept, sizeof(kept), "%s.profile", name);

    FILE *file = fopen(dump, "re");

    if (!file)
        die("cannot read callgrind's dump, %s: %s", dump, strerror(errno));
    /* A line of cost is a position and a count. After "calls=", that count is the callee's. */
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, "fn=", 3) == 0)
            in_wrapper = strstr(line, "librdmxZa");
        else if (strchr("0123456789+-*", line[0]) && !is_call && !in_wrapper && strchr(line, ' '))
            count += strtod(strchr(line, ' '), NULL);
        is_call = strncmp(line, "calls=", 6) == 0;
    }
    fclose(file);
    if (count <= 0 || rename(dump, kept) < 0)
        die("%s has no count", dump);
    return count;
}

static unsigned nodes_of(const struct route *route)
{
    return route->nodes ? route->nodes : 1;
}

static unsigned trips_of(const struct task *task)
{
    return task->kind == LOCKED_UPDATE ? 2 : 1;
}

static bool waits_for_device(const struct route *route)
{
    return route->variant != ON_SHM &&
           (route->steps == route_qp_blocking.steps || route->steps == route_worker_blocking.steps);
}

/* Returns false if there was a poll too many or too few, which spoils the count. */
static bool make_trip(struct client *client, enum kind kind)
{
    const struct route *route = client->route;
    const struct steps *steps = &route->steps[kind];

    counter.pauses = 0;
    counted_call(steps, client, false);
    if (route->assist)
        route->assist(client, kind);
    if (!route->nodes || route->variant != ON_SHM)
        await_device(); /* after a blocking call, its nap lets the simulator doze off */
    if (counted_call(steps, client, true))
        return counter.pauses == waits_for_device(route);
    AWAIT(client, steps->reap(client));
    return false;
}

/* Gives the task to each node once, as the @round'th since task_begin(). */
static bool make_round(struct client *client, const struct task *task, unsigned round)
{
    unsigned nodes = nodes_of(client->route);
    bool is_good = true;

    for (unsigned node = 0; node < nodes; node++) {
        client->node = node;
        client->word = FIRST_WORD + round;
        if (nodes > 1)
            task_prepare(client, task);
        for (unsigned trip = 0; trip < trips_of(task); trip++)
            is_good &= make_trip(client, task->kind);
    }
    return is_good;
}

static bool count_once(struct client *client, const struct task *task, unsigned rounds)
{
    unsigned round = 0;
    bool is_good = true;

    task_begin(client);
    while (round < WARM_UP)
        make_round(client, task, round++);
    CALLGRIND_ZERO_STATS;
    while (is_good && round < WARM_UP + rounds)
        is_good = make_round(client, task, round++);
    task_check(client, task, round);
    return is_good;
}

double count_task(struct client *client, const struct task *task, unsigned tasks)
{
    const struct route *route = client->route;
    unsigned rounds = waits_for_device(route) ? BLOCKING_TASKS : tasks / nodes_of(route);
    char name[160];

    if (!task_prepare(client, task))
        return 0;
    counter.nap_us = 0;
    for (unsigned attempt = 1; !count_once(client, task, rounds); attempt++) {
        if (attempt == ATTEMPTS)
            die("%s, %s: %s never takes the polls that it should", route->library, route->name,
                task->name);
        counter.nap_us = 2 * counter.nap_us + 50;
    }
    tasks = rounds * nodes_of(route);
    snprintf(name, sizeof(name), "%s, %s, %s.%u", task->name, route->name, route->library, tasks);
    return take_count(name) / tasks - trips_of(task) * counter.overhead;
}

static void post_nothing(struct client *client)
{
    (void)client;
}

static unsigned reap_at_once(struct client *client)
{
    (void)client;
    return 1;
}

void counter_start(struct client *pacer)
{
    static const struct steps nothing = {.post = post_nothing, .reap = reap_at_once};

    if (!RUNNING_ON_VALGRIND)
        die("this runs under callgrind; use scripts/bench mlx5");
    counter.pacer = pacer;
    task_prepare(pacer, &(struct task){"pace", READ, 8});
    CALLGRIND_ZERO_STATS;
    counted_call(&nothing, pacer, false);
    if (counted_call(&nothing, pacer, true))
        counter.overhead = take_count("overhead");
}
