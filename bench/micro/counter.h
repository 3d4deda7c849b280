/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Counts the host's instructions to post a task and to take its completion. The program runs on the
 * simulator under callgrind, which counts only inside counted_call().
 */
#ifndef BENCH_COUNTER_H
#define BENCH_COUNTER_H

#include "bench.h"

/* callgrind dumps to dump.PID in the current folder. @pacer is a client of route_qp_blocking. */
void counter_start(struct client *pacer);

/*
 * Returns the mean of about @tasks tasks, or 0 if the route does not do them. A blocking call on
 * the simulator is counted with exactly one poll that finds nothing, and any other with none.
 */
double count_task(struct client *client, const struct task *task, unsigned tasks);

#endif
