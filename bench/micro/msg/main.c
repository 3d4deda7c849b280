/* SPDX-License-Identifier: Apache-2.0 */
/* The suite that times messages on shm, beside UCX. */
#include <stdlib.h>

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

/* A ping-pong is given as half a round trip, as UCX gives it. */
static double sample(struct bench *bench, bool warm_up)
{
    const struct trial trial = {before, run, after, bench};
    double seconds = bench->options.quick ? 0.0005 : 0.05;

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
    struct result results[MAX_ROUTES] = {0};
    size_t repeats = bench->options.quick ? 1 : 11;

    bench->order.pattern = pattern;
    for (size_t repeat = 0; repeat < repeats; repeat++) {
        for (size_t turn = 0; turn < bench->count; turn++) {
            struct result *result = &results[(turn + repeat) % bench->count];

            bench->client = bench->clients[result - results];
            result->route = bench->client->route;
            if (talk_of(bench->client)->lead[pattern])
                result->samples[result->count++] = sample(bench, repeat == 0);
        }
    }
    print_results(&tasks[pattern], "ns", results, bench->count);
}

int main(int argc, char **argv)
{
    struct bench bench = {.options = parse_options(argc, argv, "shm")};
    const struct route *routes[MAX_ROUTES];

    setenv("RDMX_DEVICE", bench.options.operand, 1);
    for (size_t i = 0; i < ARRAY_LEN(talks_rdmx); i++)
        routes[bench.count++] = &talks_rdmx[i].route;
    for (size_t i = 0; i < ARRAY_LEN(talks_ucx); i++)
        routes[bench.count++] = &talks_ucx[i].route;

    clients_open(routes, bench.count, MEMORY_BYTES, bench.clients);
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
