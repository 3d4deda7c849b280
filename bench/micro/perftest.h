/* SPDX-License-Identifier: Apache-2.0 */
/* perftest as a peer. It is a pair of programs that time themselves, and check no data. */
#ifndef BENCH_PERFTEST_H
#define BENCH_PERFTEST_H

#include "bench.h"

extern const struct route route_perftest; /* only a name */

bool perftest_has(const struct task *task);

/* Run both ends of @program, with its options, for @count operations. Returns its one figure. */
double perftest_run(const char *program, unsigned count);

/* Returns the ns for each of @count operations, with @window in flight. */
double perftest_measure(const struct task *task, unsigned window, unsigned count);

#endif
