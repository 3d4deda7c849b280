#ifndef SIM_OPTIONS_H
#define SIM_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#define EXIT_USAGE     2
#define EXIT_VIOLATION 3

#define MAX_PLANNED 64

struct options {
    char **words; /* all of them */
    char **command;
    const char *control;
    const char *trace_path;
    const char *json_path;
    const char *model;
    const char *planned[MAX_PLANNED]; /* the values of --at */
    unsigned planned_count;
    uint64_t devices;
    uint64_t ports;
    uint64_t mtu_bytes;
    uint64_t on_chip_bytes;
    uint64_t memlock_bytes;
    uint64_t doorbell_pages;
    uint64_t latency_us;
    uint64_t seed;
    bool roce, strict, unordered, summary, allow_violations;
    bool real_time, measures_cpu, explain;
    bool old_kernel, no_atomics, moving_gids;
};

/* Exits after --help, or with EXIT_USAGE after saying what is wrong. */
void options_parse(int argc, char **argv, struct options *options);

/* Reads a whole number, which may start with 0x or end in K, M or G. */
bool parse_number(const char *text, uint64_t *value);

/* Reads a time such as 1.5ms, or a range such as 1ms..20ms. Returns the text behind it, or NULL. */
const char *parse_times(const char *text, uint64_t *from_ns, uint64_t *to_ns);

#endif
