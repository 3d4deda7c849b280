/* SPDX-License-Identifier: Apache-2.0 */
/* The suites that measure time: shm and rxe. */
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "perftest.h"
#include "stopwatch.h"

enum {
    MAX_ROUTES = 8
};

static const struct task tasks[] = {
    {"read 8 B", READ, 8},
    {"read 64 B", READ, 64},
    {"read 1 KiB", READ, 1024},
    {"read 64 KiB", READ, 65536},
    {"write 8 B", WRITE, 8},
    {"write 64 B", WRITE, 64},
    {"write 1 KiB", WRITE, 1024},
    {"write 64 KiB", WRITE, 65536},
    {"CAS", CAS, 0},
    {"FAA", FAA, 0},
    {"masked CAS", MASKED_CAS, 0},
    {"CAS+read", CAS_READ, 64},
    {"write+CAS", WRITE_CAS, 64},
    {"write+FAA", WRITE_FAA, 64},
    {"16 reads", READ_MANY, 64},
    {"16 writes", WRITE_MANY, 64},
};

static const struct suite {
    const char *name;
    const char *device;
    double seconds; /* of one repeat */
    size_t repeats;
    bool has_network;
    const struct route *routes[MAX_ROUTES];
} suites[] = {
    {"shm",
     "shm",
     0.03,
     11,
     false,
     {&route_blocking, &route_polled, &routes_ucx[0], &routes_ucx[1], &routes_libfabric[0],
      &routes_libfabric[1], &route_memcpy}},
    {"ucx",
     "shm",
     0.03,
     11,
     false,
     {&route_blocking, &route_polled, &routes_ucx[0], &routes_ucx[1]}},
    {"rxe",
     "rxe0",
     0.05,
     7,
     true,
     {&route_blocking, &route_polled, &routes_verbs[0], &routes_verbs[1], &routes_verbs[2],
      &routes_verbs[3]}},
};

struct bench {
    struct options options;
    const struct suite *suite;
    struct client *clients[MAX_ROUTES];
    size_t count;

    /* What is being measured. */
    const struct task *task;
    struct client *client;
    bool pipelined;
};

static void before(void *arg)
{
    task_begin(((struct bench *)arg)->client);
}

static void run(void *arg, uint64_t count)
{
    struct bench *bench = arg;
    const struct steps *steps = &bench->client->route->steps[bench->task->kind];

    (bench->pipelined ? steps->pipelined : steps->one_by_one)(bench->client, count);
}

static void after(void *arg, uint64_t count)
{
    struct bench *bench = arg;

    task_check(bench->client, bench->task, count);
}

static void warm_up(struct bench *bench)
{
    before(bench);
    run(bench, 2);
    after(bench, 2);
}

/* The routes take turns, each repeat starting with another, so that drift hits all alike. */
static void measure(struct bench *bench)
{
    const struct suite *suite = bench->suite;
    const struct trial trial = {before, run, after, bench};
    struct result results[MAX_ROUTES + 1] = {0}, *perftest = &results[bench->count];
    bool quick = bench->options.quick;

    perftest->route = &route_perftest;
    for (size_t repeat = 0; repeat < (quick ? 1 : suite->repeats); repeat++) {
        for (size_t turn = 0; turn < bench->count; turn++) {
            size_t i = (turn + repeat) % bench->count;

            bench->client = bench->clients[i];
            results[i].route = bench->client->route;
            if ((bench->pipelined && results[i].route == &route_blocking) ||
                !task_prepare(bench->client, bench->task))
                continue;
            if (repeat == 0)
                warm_up(bench);
            results[i].samples[results[i].count++] =
                stopwatch_measure(&trial, quick ? 0.0005 : suite->seconds);
        }
        if (suite->has_network && perftest_has(bench->task))
            perftest->samples[perftest->count++] =
                perftest_measure(bench->task, bench->pipelined ? WINDOW : 1, quick ? 100 : 1000);
    }
    print_results(&bench->options, bench->task, bench->pipelined ? ", 16 in flight" : "", "ns",
                  results, bench->count + 1);
}

static const struct suite *find_suite(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(suites); i++) {
        if (strcmp(name, suites[i].name) == 0)
            return &suites[i];
    }
    die("there is no suite '%s'", name);
}

int main(int argc, char **argv)
{
    struct bench bench = {.options = parse_options(argc, argv, "shm|ucx|rxe")};

    bench.suite = find_suite(bench.options.operand);
    setenv("RDMX_DEVICE", bench.suite->device, 1);
    while (bench.count < MAX_ROUTES && bench.suite->routes[bench.count])
        bench.count++;
    clients_open(bench.suite->routes, bench.count, bench.clients);
    for (bench.task = tasks; bench.task < tasks + ARRAY_LEN(tasks); bench.task++) {
        if (!task_is_chosen(&bench.options, bench.task))
            continue;
        bench.pipelined = false;
        measure(&bench);
        /* An emulated masked CAS blocks, so there is only ever one in flight. */
        bench.pipelined = true;
        if (bench.suite->has_network && bench.task->kind != MASKED_CAS)
            measure(&bench);
    }
    clients_close(bench.clients, bench.count);
    end_of_tasks(&bench.options);
    return 0;
}
