/* SPDX-License-Identifier: Apache-2.0 */
/* The suites that count instructions. Each count is a line of JSON, and scripts/bench pairs them.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../row.h"
#include "counter.h"

enum suite {
    MLX5 = 1 << 0,  /* the main tasks, beside their peers */
    UCT = 1 << 1,   /* UCT's share of that, which runs once for each release */
    CALLS = 1 << 2, /* every call, with no peer */
    BOTH = MLX5 | CALLS,
    ALL = BOTH | UCT,
};

enum {
    SMALL = 64,
    LARGE = 4096,
};

#define SIZES(name, kind, suites)                                                                  \
    {{name, kind, SMALL}, suites},                                                                 \
    {                                                                                              \
        {name " 4 KiB", kind, LARGE}, CALLS                                                        \
    }

static const struct entry {
    struct task task;
    unsigned suites;
} entries[] = {
    SIZES("read", READ, ALL),
    SIZES("write", WRITE, ALL),
    {{"CAS", CAS, 0}, ALL},
    SIZES("CAS+read", CAS_READ, ALL),
    SIZES("linked CAS and read", CAS_LINK_READ, ALL),
    SIZES("write+CAS", WRITE_CAS, ALL),
    SIZES("16 reads", READ_MANY, ALL),
    SIZES("16 separate reads", READ_LOOP, ALL),
    SIZES("locked update", LOCKED_UPDATE, ALL),
    {{"checksum 1 KiB", CHECKSUM, 1024}, MLX5},
    {{"FAA", FAA, 0}, CALLS},
    {{"masked CAS", MASKED_CAS, 0}, CALLS},
    {{"masked FAA", MASKED_FAA, 0}, CALLS},
    {{"wide CAS", WIDE_CAS, 0}, CALLS},
    {{"wide FAA", WIDE_FAA, 0}, CALLS},
    SIZES("write+FAA", WRITE_FAA, CALLS),
    SIZES("16 writes", WRITE_MANY, CALLS),
    SIZES("readv", READV, CALLS),
    SIZES("writev", WRITEV, CALLS),
    {{"inline write", WRITE_INLINE, SMALL}, CALLS},
    SIZES("write_imm", WRITE_IMM, CALLS),
    SIZES("send", SEND, CALLS),
    SIZES("send_imm", SEND_IMM, CALLS),
    SIZES("sendv", SENDV, CALLS),
    SIZES("recv", RECV, CALLS),
    SIZES("recvv", RECVV, CALLS),
    {{"read after room", READ_WITH_ROOM, SMALL}, CALLS},
    {{"read after discard", READ_DISCARDED, SMALL}, CALLS},
    {{"read and wait", READ_AWAITED, SMALL}, CALLS},
    {{"read and drain", READ_DRAINED, SMALL}, CALLS},
    {{"read in a section", READ_IN_SECTION, SMALL}, CALLS},
};

/* One of rdmx's APIs over a transport: polled with one node and with eight, prepared, blocking. */
#define WAYS(name, api, transport, suites, blocking_suites)                                        \
    {&route_##api, suites, name, transport, 1},                                                    \
        {&route_##api##_prepared, suites, name ", prepared", transport, 1},                        \
        {&route_##api, CALLS, name ", 8 nodes", transport, 8},                                     \
    {                                                                                              \
        &route_##api##_blocking, blocking_suites, name ", blocking", transport, 1                  \
    }

static const struct way {
    const struct route *route;
    unsigned suites;
    const char *name; /* if there is one, it and the rest replace the route's own */
    unsigned variant, nodes;
} ways[] = {
    WAYS("QP, RC", qp, 0, BOTH, CALLS),
    WAYS("QP, DC", qp, OVER_DC, BOTH, CALLS),
    WAYS("QP, verbs", qp, ON_VERBS, BOTH, CALLS),
    WAYS("QP, shm", qp, ON_SHM, CALLS, CALLS),
    WAYS("worker, RC", worker, 0, BOTH, BOTH),
    WAYS("worker, DC", worker, OVER_DC, BOTH, CALLS),
    WAYS("worker, verbs", worker, ON_VERBS, BOTH, CALLS),
    WAYS("worker, shm", worker, ON_SHM, CALLS, CALLS),
    {&route_worker, MLX5, "worker, RC, 2 nodes", 0, 2},
    {&route_worker, MLX5, "worker, DC, 2 nodes", OVER_DC, 2},
    {.route = &route_sherman, MLX5},
    {.route = &route_seal, MLX5},
    {.route = &route_xxhash, MLX5},
    {.route = &routes_verbs[0], MLX5},
    {.route = &routes_verbs[1], MLX5},
    {.route = &routes_verbs[2], MLX5},
    {.route = &routes_verbs[3], MLX5},
    {.route = &routes_verbs[4], MLX5},
    {.route = &routes_verbs[5], MLX5},
    {.route = &routes_verbs[6], MLX5},
    {.route = &routes_raw_wqe[0], MLX5},
    {.route = &routes_raw_wqe[1], MLX5},
    {.route = &routes_uct[0], UCT},
    {.route = &routes_uct[1], UCT},
    {.route = &routes_uct[2], UCT},
};

/* Fills @out with what a peer does in place of @task, and returns how many tasks that is. */
static size_t stand_ins(const struct route *route, const struct task *task, struct task out[2])
{
    out[0] = out[1] = *task;
    if (strcmp(route->library, "rdmx") == 0)
        return 1;
    if (task->kind == CAS_LINK_READ || task->kind == LOCKED_UPDATE)
        out[0].kind = CAS_READ;
    if (task->kind == READ_LOOP)
        out[0].kind = READ_MANY;
    out[1].kind = WRITE_CAS;
    return task->kind == LOCKED_UPDATE ? 2 : 1;
}

static void measure(struct client *client, const struct task *task, unsigned tasks)
{
    const struct route *route = client->route;
    struct task parts[2];
    double total = 0;

    for (size_t i = 0, count = stand_ins(route, task, parts); i < count; i++) {
        double instructions = count_task(client, &parts[i], tasks);

        if (instructions == 0)
            return;
        total += instructions;
    }

    json_object *row = json_object_new_object();

    row_add_text(row, "task", task->name);
    row_add(row, "library", library_of(route));
    row_add_text(row, "route", route->name);
    row_add_number(row, "count", "%.2f", total);
    row_print(row);
    fflush(stdout);
}

static bool does_any(const struct route *route, const struct task *const *tasks, size_t count)
{
    struct task parts[2];

    for (size_t i = 0; i < count; i++) {
        stand_ins(route, tasks[i], parts);
        if (route->steps[parts[0].kind].post)
            return true;
    }
    return false;
}

static enum suite find_suite(const char *name)
{
    static const char *const names[] = {"mlx5", "uct", "calls"};

    for (unsigned i = 0; i < ARRAY_LEN(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return 1 << i;
    }
    die("there is no suite '%s'", name);
}

int main(int argc, char **argv)
{
    const struct options options = parse_options(argc, argv, "mlx5|uct|calls");
    const enum suite suite = find_suite(options.operand);
    const struct task *tasks[ARRAY_LEN(entries)];
    struct route routes[ARRAY_LEN(ways)];
    const struct route *chosen[1 + ARRAY_LEN(ways)] = {&route_qp_blocking}; /* the pacer */
    struct client *clients[ARRAY_LEN(chosen)];
    size_t task_count = 0, count = 1;

    for (size_t i = 0; i < ARRAY_LEN(entries); i++) {
        if (entries[i].suites & suite && task_is_chosen(&options, &entries[i].task))
            tasks[task_count++] = &entries[i].task;
    }
    if (suite != UCT) /* which lacks some that the rest of the mlx5 suite has */
        end_of_tasks(&options);
    for (size_t i = 0; i < ARRAY_LEN(ways); i++) {
        struct route *route = &routes[i];

        *route = *ways[i].route;
        if (ways[i].name)
            route->name = ways[i].name, route->variant = ways[i].variant,
            route->nodes = ways[i].nodes;
        if (ways[i].suites & suite && route_is_chosen(&options, route) &&
            does_any(route, tasks, task_count))
            chosen[count++] = route;
    }

    setenv("RDMX_DEVICE", "mlx5_0", 1);
    setenv("MLX5_SINGLE_THREADED", "1", 1);
    clients_open(chosen, count, MEMORY_BYTES, clients);
    counter_start(clients[0]);
    for (size_t task = 0; task < task_count; task++) {
        for (size_t i = 1; i < count; i++)
            measure(clients[i], tasks[task], options.quick ? 8 : suite == CALLS ? 32 : 512);
    }
    clients_close(clients, count);
    return 0;
}
