/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The mlx5 suite: the host's instructions to post a task and to take its completion. It runs under
 * callgrind, which counts only inside counted_call(), on the simulator.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "steps.h"

enum {
    WARM_UP = 4, /* tasks that pay for lazy binding and the like */
    MAX_NAP_US = 100000,
};

static const struct task tasks[] = {
    {"read", READ, 64},
    {"write", WRITE, 64},
    {"CAS", CAS, 0},
    {"CAS+read", CAS_READ, 64},
    {"write+CAS", WRITE_CAS, 64},
    {"16 reads", READ_MANY, 64},
    {"16 reads in a loop", READ_LOOP, 64},
};

/* The first is not measured: see await_device(). */
static const struct route *const routes[] = {
    &route_blocking,   &route_polled,       &routes_worker[0],
#ifndef RDMX_LTO
    &routes_worker[1], &routes_worker[2],   &routes_worker[3],  &routes_worker[4],
    &routes_worker[5], &route_polled_verbs,
#endif
    &routes_verbs[0],  &routes_verbs[1],    &routes_verbs[2],   &routes_verbs[3],
    &routes_verbs[4],  &routes_verbs[5],    &routes_raw_wqe[0], &routes_raw_wqe[1],
};

struct counter {
    struct options options; /* the operand is the folder of callgrind's dumps */
    struct client *clients[ARRAY_LEN(routes)];
    unsigned tasks; /* in each measurement */
    unsigned dumps;
    double overhead; /* of counted_call() */
};

static __attribute__((noinline)) unsigned counted_call(const struct steps *steps,
                                                       struct client *client, bool reap)
{
    unsigned finished = 0;

    __asm__ volatile("" : "+r"(steps), "+r"(reap)); /* the same code for every caller */
    if (reap)
        finished = steps->reap(client);
    else
        steps->post(client);
    __asm__ volatile("" : "+r"(finished)); /* and no tail call, which would confuse callgrind */
    return finished;
}

/* Returns the instructions since the last call, and keeps their profile under @name. */
static double take_count(struct counter *counter, const char *name)
{
    char dump[PATH_MAX], kept[PATH_MAX], line[4096];
    double count = -1;

    CALLGRIND_DUMP_STATS;
    snprintf(dump, sizeof(dump), "%s/dump.%d.%u", counter->options.operand, getpid(),
             ++counter->dumps);
    snprintf(kept, sizeof(kept), "%s/%s.profile", counter->options.operand, name);

    FILE *file = fopen(dump, "re");

    if (!file)
        die("cannot read callgrind's dump, %s: %s", dump, strerror(errno));
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, "totals:", 7) == 0)
            count = strtod(line + 7, NULL);
    }
    fclose(file);
    if (count <= 0 || rename(dump, kept) < 0)
        die("%s has no count", dump);
    return count;
}

/*
 * Waits without polling the CQ under test, so that no spinning is counted. The simulator serves its
 * queues in turn, so once it has answered two later requests it has been to that one.
 */
static void await_device(struct counter *counter, unsigned nap_us)
{
    route_blocking.steps[READ].one_by_one(counter->clients[0], 2);
    if (nap_us)
        usleep(nap_us);
}

/* Returns false, with nothing in flight, if a poll came too early and so spoiled the count. */
static bool count_once(struct counter *counter, struct client *client, const struct task *task,
                       unsigned nap_us)
{
    const struct steps *steps = &client->route->steps[task->kind];
    unsigned done = 0;
    bool in_time = true;

    task_begin(client);
    steps->one_by_one(client, WARM_UP);
    CALLGRIND_ZERO_STATS;
    for (; done < counter->tasks && in_time; done++) {
        counted_call(steps, client, false);
        await_device(counter, nap_us);
        in_time = counted_call(steps, client, true);
    }
    if (!in_time)
        AWAIT(client, steps->reap(client));
    task_check(client, task, WARM_UP + done);
    return in_time;
}

static double count_task(struct counter *counter, struct client *client, const struct task *task)
{
    char name[128];

    for (unsigned nap_us = 0; !count_once(counter, client, task, nap_us);
         nap_us = 4 * nap_us + 50) {
        if (nap_us > MAX_NAP_US)
            die("%s, %s: %s never finishes in one poll", client->route->library,
                client->route->name, task->name);
    }
    snprintf(name, sizeof(name), "%s, %s, %s%s", task->name, client->route->library,
             client->route->name, LINKAGE);
    return take_count(counter, name) / counter->tasks - counter->overhead;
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

static void calibrate(struct counter *counter)
{
    static const struct steps nothing = {.post = post_nothing, .reap = reap_at_once};

    CALLGRIND_ZERO_STATS;
    counted_call(&nothing, counter->clients[0], false);
    if (counted_call(&nothing, counter->clients[0], true))
        counter->overhead = take_count(counter, "overhead");
}

int main(int argc, char **argv)
{
    struct counter counter = {.options = parse_options(argc, argv, "FOLDER")};

    if (!RUNNING_ON_VALGRIND)
        die("this runs under callgrind; use scripts/bench mlx5");
    counter.tasks = counter.options.quick ? 10 : 1000;
    setenv("RDMX_DEVICE", "mlx5_0", 1);
    setenv("RDMX_BACKEND", "mlx5", 1);
    setenv("MLX5_SINGLE_THREADED", "1", 1);
    clients_open(routes, ARRAY_LEN(routes), MEMORY_BYTES, counter.clients);
    task_prepare(counter.clients[0], &tasks[0]);
    calibrate(&counter);

    for (const struct task *task = tasks; task < tasks + ARRAY_LEN(tasks); task++) {
        struct result results[ARRAY_LEN(routes)] = {0};

        if (!task_is_chosen(&counter.options, task))
            continue;
        for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
            results[i].route = routes[i];
            if (i > 0 && task_prepare(counter.clients[i], task))
                results[i].samples[results[i].count++] =
                    count_task(&counter, counter.clients[i], task);
        }
        print_results(task, LINKAGE, "instructions", results, ARRAY_LEN(routes));
    }
    clients_close(counter.clients, ARRAY_LEN(routes));
    end_of_tasks(&counter.options);
    return 0;
}
