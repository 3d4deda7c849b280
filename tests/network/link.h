/* This guest's end of the link to the other: damaging it, and counting what became of packets. */
#ifndef RDMX_TESTS_NETWORK_LINK_H
#define RDMX_TESTS_NETWORK_LINK_H

#include "support/expect.h"

enum guest {
    MEMORY_GUEST,
    COMPUTE_GUEST,
};

/* Exits with status 2 anywhere but in one of the two guests of scripts/rxe-vm. */
enum guest this_guest(void);

/* Wait until the other guest has made as many of these calls. It works without the link. */
void meet(void);

/* Meet, and swap the @len bytes at @data for the other guest's. */
void trade(void *data, size_t len);

/* Treat what this guest sends as tc-netem's @options say. Packets that it holds are unchanged. */
void link_shape(const char *options);
void link_set_up(bool up);

/* One of netem's statistics, such as "drops", or of rxe's counters. */
uint64_t link_statistic(const char *name);
uint64_t rxe_counter(const char *name);

#define require(condition, ...) ((condition) ? (void)0 : fail_at(HERE, __VA_ARGS__))

/* Sleep until @condition holds. TCP doubles its pauses in an outage, so this is very patient. */
#define await(condition, ...)                                                                      \
    for (uint64_t since_us = clock_us(); !(condition); doze())                                     \
    require(clock_us() - since_us < LINK_PATIENCE_US, __VA_ARGS__)

#define LINK_PATIENCE_US (UINT64_C(4) * PATIENCE_US)

void doze(void);

#endif
