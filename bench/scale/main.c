/* SPDX-License-Identifier: Apache-2.0 */
/* What jobs of several sizes cost on this host, as the rows of a Markdown table. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../row.h"
#include "crowd.h"

#define REPEATS 5
#define LATE_MS 2000
#define REST_MS 4000

static const char usage[] =
    "Usage: bench-scale [--json] [--quick] [--heading] LABEL rc|dc NODES...\n"
    "A quarter of NODES, from 8 to 4096, serve memory. scripts/bench runs this.\n";

/* Where a column has two figures, they are a compute node's and a memory node's. */
static const struct column {
    const char *heading;
    const char *keys[2];
} columns[] = {
    {"Nodes", {"nodes"}},
    {"Join, ms", {"join_ms"}},
    {"Connect, ms", {"connect_ms"}},
    {"Requests", {"requests"}},
    {"Requests, coordinator late", {"late_requests"}},
    {"Coordinator's CPU, ms", {"coordinator_cpu_ms"}},
    {"Coordinator's messages", {"coordinator_messages"}},
    {"Coordinator's KiB", {"coordinator_sent_kib"}},
    {"QPs", {"compute_qps", "memory_qps"}},
    {"Descriptors", {"compute_descriptors", "memory_descriptors"}},
    {"Threads", {"compute_threads", "memory_threads"}},
    {"Heap, KiB", {"compute_heap_kib", "memory_heap_kib"}},
    {"Resident, KiB", {"compute_resident_kib", "memory_resident_kib"}},
    {"Idle CPU, us/s", {"compute_idle_us_per_s", "memory_idle_us_per_s"}},
};

#define COLUMNS (sizeof(columns) / sizeof(columns[0]))

struct row {
    double cells[COLUMNS][2];
};

struct options {
    const char *label;
    bool json, quick, heading;
};

static _Noreturn void refuse(void)
{
    fputs(usage, stderr);
    exit(2);
}

static void run(const struct layout *layout, struct costs costs[STEPS])
{
    if (!run_crowd(layout, costs))
        exit(1);
}

static int by_join_time(const void *left, const void *right)
{
    uint64_t a = ((const struct costs *)left)[JOIN].elapsed_us;
    uint64_t b = ((const struct costs *)right)[JOIN].elapsed_us;

    return (a > b) - (a < b);
}

static struct row measure(const struct options *options, struct layout layout)
{
    struct costs runs[REPEATS][STEPS], late[STEPS];
    size_t repeats = options->quick ? 1 : REPEATS;

    for (size_t i = 0; i < repeats; i++)
        run(&layout, runs[i]);
    qsort(runs, repeats, sizeof(runs[0]), by_join_time);
    layout.late_ms = options->quick ? 10 : LATE_MS;
    layout.rest_ms = options->quick ? 10 : REST_MS;
    run(&layout, late);

    const struct costs *median = runs[repeats / 2];
    const uint64_t *coordinator = median[JOINED].census[COORDINATOR].of;
    const uint64_t *compute = median[WORKED].census[COMPUTE_NODE].of;
    const uint64_t *memory = median[WORKED].census[MEMORY_NODE].of;
    double rest_s = (double)late[REST].elapsed_us / 1e6;

    return (struct row){{
        {layout.memory_nodes + layout.compute_nodes},
        {(double)median[JOIN].elapsed_us / 1000},
        {(double)median[CONNECT].elapsed_us / 1000},
        {(double)(median[FOUND].requests + median[JOIN].requests)},
        {(double)late[JOIN].requests},
        {(double)median[JOIN].cpu_us[COORDINATOR] / 1000},
        {(double)coordinator[MESSAGES]},
        {(double)coordinator[SENT_BYTES] / 1024},
        {(double)compute[QPS], (double)memory[QPS]},
        {(double)compute[DESCRIPTORS], (double)memory[DESCRIPTORS]},
        {(double)compute[THREADS], (double)memory[THREADS]},
        {(double)compute[HEAP_BYTES] / 1024, (double)memory[HEAP_BYTES] / 1024},
        {(double)compute[RESIDENT_BYTES] / 1024, (double)memory[RESIDENT_BYTES] / 1024},
        {(double)late[REST].cpu_us[COMPUTE_NODE] / rest_s,
         (double)late[REST].cpu_us[MEMORY_NODE] / rest_s},
    }};
}

static void print_heading(void)
{
    printf("| Where |");
    for (size_t i = 0; i < COLUMNS; i++)
        printf(" %s |", columns[i].heading);
    printf("\n|---|");
    for (size_t i = 0; i < COLUMNS; i++)
        printf("--:|");
    printf("\n");
}

static void print_row(const struct options *options, const struct row *row)
{
    json_object *line = options->json ? json_object_new_object() : NULL;

    if (options->json)
        row_add_text(line, "where", options->label);
    else
        printf("| %s", options->label);
    for (size_t i = 0; i < COLUMNS; i++) {
        for (size_t half = 0; half < 2 && columns[i].keys[half]; half++) {
            if (options->json)
                row_add_number(line, columns[i].keys[half], "%.10g", row->cells[i][half]);
            else
                printf(" %c %.0f", half ? '/' : '|', row->cells[i][half]);
        }
    }
    if (options->json)
        row_print(line);
    else
        puts(" |");
}

static uint32_t parse_nodes(const char *text)
{
    char *end;
    unsigned long nodes = strtoul(text, &end, 10);

    if (*end || nodes < 8 || nodes > RDMX_MAX_NODES)
        refuse();
    return (uint32_t)nodes;
}

int main(int argc, char **argv)
{
    struct layout layout = {.memcached = getenv("RDMX_MEMCACHED")};
    struct options options = {0};
    int at = 1;

    for (; at < argc && argv[at][0] == '-'; at++) {
        if (strcmp(argv[at], "--json") == 0)
            options.json = true;
        else if (strcmp(argv[at], "--quick") == 0)
            options.quick = true;
        else if (strcmp(argv[at], "--heading") == 0)
            options.heading = true;
        else
            refuse();
    }
    if (argc - at < 3 || !layout.memcached)
        refuse();
    options.label = argv[at++];
    if (strcmp(argv[at], "rc") != 0 && strcmp(argv[at], "dc") != 0)
        refuse();
    layout.transport = argv[at++][0] == 'r' ? RDMX_TRANSPORT_RC : RDMX_TRANSPORT_DC;

    if (options.heading && !options.json)
        print_heading();
    for (; at < argc; at++) {
        uint32_t nodes = parse_nodes(argv[at]);

        layout.memory_nodes = nodes / 4;
        layout.compute_nodes = nodes - layout.memory_nodes;

        struct row row = measure(&options, layout);

        print_row(&options, &row);
    }
    return 0;
}
