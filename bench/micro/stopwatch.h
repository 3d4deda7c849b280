/* SPDX-License-Identifier: Apache-2.0 */
/* Google Benchmark, for C. */
#ifndef BENCH_STOPWATCH_H
#define BENCH_STOPWATCH_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only run() is timed. */
struct trial {
    void (*before)(void *arg);
    void (*run)(void *arg, uint64_t count);
    void (*after)(void *arg, uint64_t count);
    void *arg;
};

/* Make ever longer trials until one lasts @seconds. Returns its real time for one, in ns. */
double stopwatch_measure(const struct trial *trial, double seconds);

#ifdef __cplusplus
}
#endif

#endif
