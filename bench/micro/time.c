/* SPDX-License-Identifier: Apache-2.0 */
/* The suites that measure time: shm and rxe. */
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "deputy.h"
#include "perftest.h"
#include "stopwatch.h"

enum {
    MAX_ROUTES = 8,
    PERFTEST_EVERY = 4, /* repeats, as it takes long to start */
};

static const struct task tasks[] = {
    {"read 8 B", READ, 8},
    {"read 64 B", READ, 64},
    {"read 1 KiB", READ, 1024},
    {"read 64 KiB", READ, 65536},
    {"read 1 MiB", READ, 1 << 20},
    {"read 16 MiB", READ, 16 << 20},
    {"write 8 B", WRITE, 8},
    {"write 64 B", WRITE, 64},
    {"write 1 KiB", WRITE, 1024},
    {"write 64 KiB", WRITE, 65536},
    {"write 1 MiB", WRITE, 1 << 20},
    {"write 16 MiB", WRITE, 16 << 20},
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
    size_t memory_bytes;
    bool has_network;
    const struct route *routes[MAX_ROUTES];
} suites[] = {
    {"shm",
     "shm",
     0.01,
     21,
     LARGE_MEMORY_BYTES,
     false,
     {&route_blocking, &route_polled, &route_memcpy, &routes_libfabric[0], &routes_libfabric[1],
      &routes_ucx[0], &routes_ucx[1], &routes_ucx[2]}},
    {DEPUTY, "shm", 0.01, 0, MEMORY_BYTES, false, {&routes_ucx[0], &routes_ucx[1], &routes_ucx[2]}},
    {"rxe",
     "rxe0",
     0.015,
     25,
     MEMORY_BYTES,
     true,
     {&route_blocking, &route_polled, &routes_verbs[0], &routes_verbs[1], &routes_verbs[2],
      &routes_verbs[3]}},
};

struct bench {
    struct options options;
    const struct suite *suite;
    struct client *clients[MAX_ROUTES];
    size_t count;
    struct route deputed[ARRAY_LEN(routes_ucx)];
    size_t deputed_count;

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

/* Nanoseconds for one task, or 0 if the route does not do it. */
static double sample(void *arg, struct request request)
{
    struct bench *bench = arg;
    const struct trial trial = {before, run, after, bench};

    bench->client = bench->clients[request.route];
    bench->task = &tasks[request.task];
    if ((bench->pipelined && bench->client->route == &route_blocking) ||
        !task_prepare(bench->client, bench->task))
        return 0;
    if (request.repeat == 0) {
        before(bench);
        run(bench, 2);
        after(bench, 2);
    }
    return stopwatch_measure(&trial, bench->options.quick ? 0.0005 : bench->suite->seconds);
}

static void record(struct result *result, const struct route *route, double nanoseconds)
{
    result->route = route;
    if (nanoseconds > 0)
        result->samples[result->count++] = nanoseconds;
}

/* The routes take turns, each repeat starting with another, so that drift hits all alike. */
static void measure(struct bench *bench, size_t task)
{
    struct result results[MAX_ROUTES + ARRAY_LEN(bench->deputed) + 1] = {0};
    size_t own = bench->count, turns = own + bench->deputed_count;
    bool quick = bench->options.quick;

    for (size_t repeat = 0; repeat < (quick ? 1 : bench->suite->repeats); repeat++) {
        for (size_t turn = 0; turn < turns; turn++) {
            size_t i = (turn + repeat) % turns;

            if (i < own)
                record(&results[i], bench->clients[i]->route,
                       sample(bench, (struct request){i, task, repeat}));
            else
                record(&results[i], &bench->deputed[i - own],
                       deputy_ask((struct request){i - own, task, repeat}));
        }
        if (bench->suite->has_network && perftest_has(&tasks[task]) && repeat % PERFTEST_EVERY == 0)
            record(
                &results[turns], &route_perftest,
                perftest_measure(&tasks[task], bench->pipelined ? WINDOW : 1, quick ? 100 : 1000));
    }
    print_results(&tasks[task], bench->pipelined ? ", 16 in flight" : "", "ns", results, turns + 1);
}

static void measure_all(struct bench *bench)
{
    for (size_t i = 0; i < ARRAY_LEN(tasks); i++) {
        if (DATA_AT + tasks[i].len > bench->suite->memory_bytes ||
            !task_is_chosen(&bench->options, &tasks[i]))
            continue;
        bench->pipelined = false;
        measure(bench, i);
        /* An emulated masked CAS blocks, so there is only ever one in flight. */
        bench->pipelined = true;
        if (bench->suite->has_network && tasks[i].kind != MASKED_CAS)
            measure(bench, i);
    }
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
    struct bench bench = {.options = parse_options(argc, argv, "shm|rxe [--ucx PREFIX]")};
    bool is_deputy = strcmp(bench.options.operand, DEPUTY) == 0;

    bench.suite = find_suite(bench.options.operand);
    setenv("RDMX_DEVICE", bench.suite->device, 1);
    if (bench.options.ucx) {
        deputy_start(bench.options.ucx, bench.options.quick, bench.deputed);
        bench.deputed_count = ARRAY_LEN(bench.deputed);
    }
    while (bench.count < MAX_ROUTES && bench.suite->routes[bench.count])
        bench.count++;
    clients_open(bench.suite->routes, bench.count, bench.suite->memory_bytes, bench.clients);
    if (!bench.suite->has_network) /* where perftest would inherit our CPU */
        clients_pin(bench.clients, bench.count);
    if (is_deputy)
        deputy_serve(sample, &bench);
    else
        measure_all(&bench);
    clients_close(bench.clients, bench.count);
    if (bench.options.ucx)
        deputy_stop();
    if (!is_deputy)
        end_of_tasks(&bench.options);
    return 0;
}
