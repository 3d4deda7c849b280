/* SPDX-License-Identifier: Apache-2.0 */
/* The suites that time messages: beside UCX on shm, and beside perftest on rxe. */
#include <stdlib.h>
#include <string.h>

#include "perftest.h"
#include "stopwatch.h"
#include "talk.h"

enum {
    MAX_ROUTES = ARRAY_LEN(talks_rdmx) + ARRAY_LEN(talks_ucx)
};

static const struct task tasks[PATTERN_COUNT] = {
    [PING_PONG] = {.name = "ping-pong 8 B"},
    [STREAM] = {.name = "stream 8 B"},
    [BLOCKS] = {.name = "stream 1 MiB"},
};

static const struct route route_sends = {.library = "perftest", .name = "ib_send_*"};

static bool on_rxe;

/* What the target is to do next. With a count of zero, it is to close. */
struct order {
    uint64_t count;
    uint64_t pattern;
    uint64_t filling; /* of the blocks */
};

struct bench {
    struct options options;
    struct client *clients[MAX_ROUTES];
    size_t count;
    struct client *client;
    struct order order;
};

static const struct talk *talk_of(const struct client *client)
{
    return (const struct talk *)client->route;
}

static uint8_t block_byte(const struct order *order, size_t at)
{
    return (uint8_t)(order->filling + at + at / 4096);
}

void talk_serve(const struct route *route, struct link *link)
{
    struct client *self = calloc(1, route->client_size);
    struct order order;

    if (!self)
        die("out of memory");
    *self = (struct client){.route = route, .link = *link};
    route->open(self);
    for (link_receive(link, &order, sizeof(order)); order.count;
         link_receive(link, &order, sizeof(order))) {
        talk_of(self)->follow[order.pattern](self, order.count);
        for (size_t at = 0; order.pattern == BLOCKS && at < BLOCK_BYTES; at++)
            if (self->local[at] != block_byte(&order, at))
                die("%s, %s: byte %zu of the block is wrong", route->library, route->name, at);
        link_send(link, &order, sizeof(order));
    }
    route->close(self);
    free(self);
    target_serve(link, NULL, (struct progress){0});
}

static void before(void *arg)
{
    struct bench *bench = arg;

    bench->order.filling++;
    for (size_t at = 0; bench->order.pattern == BLOCKS && at < BLOCK_BYTES; at++)
        bench->client->local[at] = block_byte(&bench->order, at);
}

/* The order is timed with the rest, and is a few parts in a thousand of it. */
static void run(void *arg, uint64_t count)
{
    struct bench *bench = arg;

    bench->order.count = count;
    link_send(&bench->client->link, &bench->order, sizeof(bench->order));
    talk_of(bench->client)->lead[bench->order.pattern](bench->client, count);
}

static void after(void *arg, uint64_t count)
{
    struct bench *bench = arg;

    link_receive(&bench->client->link, &bench->order, sizeof(bench->order));
    check_number(bench->order.count, count);
}

static double perftest_sample(enum pattern pattern, bool quick)
{
    if (pattern == PING_PONG)
        return 1000 * perftest_run("ib_send_lat --size 8 --inline_size 8 --output latency",
                                   quick ? 100 : 1000);
    if (pattern == STREAM)
        return 1000 / perftest_run("ib_send_bw --size 8 --inline_size 8 --noPeak --tx-depth 64 "
                                   "--cq-mod 16 --rx-depth 2048 --output message_rate",
                                   quick ? 100 : 2000);
    return 1e9 / perftest_run("ib_send_bw --size 1048576 --noPeak --tx-depth 4 --cq-mod 1 "
                              "--output bandwidth", /* in MiB/s */
                              quick ? 5 : 20);
}

/* A ping-pong is given as half a round trip, as perftest and UCX give it. */
static double sample(struct bench *bench, bool warm_up)
{
    const struct trial trial = {before, run, after, bench};
    double seconds = bench->options.quick ? 0.0005 : on_rxe ? 0.2 : 0.05;

    if (warm_up) {
        uint64_t count = bench->order.pattern == BLOCKS ? 2 : 200;

        before(bench);
        run(bench, count);
        after(bench, count);
    }
    return stopwatch_measure(&trial, seconds) / (bench->order.pattern == PING_PONG ? 2 : 1);
}

static void measure(struct bench *bench, enum pattern pattern)
{
    struct result results[MAX_ROUTES + 1] = {0}, *perftest = &results[bench->count];
    size_t repeats = bench->options.quick ? 1 : on_rxe ? 5 : 11;

    perftest->route = &route_sends;
    bench->order.pattern = pattern;
    for (size_t repeat = 0; repeat < repeats; repeat++) {
        for (size_t turn = 0; turn < bench->count; turn++) {
            struct result *result = &results[(turn + repeat) % bench->count];

            bench->client = bench->clients[result - results];
            result->route = bench->client->route;
            if (talk_of(bench->client)->lead[pattern])
                result->samples[result->count++] = sample(bench, repeat == 0);
        }
        if (on_rxe)
            perftest->samples[perftest->count++] = perftest_sample(pattern, bench->options.quick);
    }
    print_results(&tasks[pattern], "", "ns", results, bench->count + 1);
}

int main(int argc, char **argv)
{
    struct bench bench = {.options = parse_options(argc, argv, "shm|rxe")};
    const struct route *routes[MAX_ROUTES];

    on_rxe = strcmp(bench.options.operand, "rxe") == 0;
    if (!on_rxe && strcmp(bench.options.operand, "shm") != 0)
        die("there is no suite '%s'", bench.options.operand);
    setenv("RDMX_DEVICE", on_rxe ? "rxe0" : "shm", 1);
    for (size_t i = 0; i < ARRAY_LEN(talks_rdmx); i++)
        routes[bench.count++] = &talks_rdmx[i].route;
    for (size_t i = 0; i < ARRAY_LEN(talks_ucx) && !on_rxe; i++)
        routes[bench.count++] = &talks_ucx[i].route;

    clients_open(routes, bench.count, MEMORY_BYTES, bench.clients);
    if (!on_rxe) /* where perftest would inherit our CPU */
        clients_pin(bench.clients, bench.count);
    for (enum pattern pattern = 0; pattern < PATTERN_COUNT; pattern++)
        if (task_is_chosen(&bench.options, &tasks[pattern]))
            measure(&bench, pattern);
    for (size_t i = 0; i < bench.count; i++)
        link_send(&bench.clients[i]->link, &(struct order){0}, sizeof(struct order));
    clients_close(bench.clients, bench.count);
    end_of_tasks(&bench.options);
    return 0;
}
