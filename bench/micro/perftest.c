/* SPDX-License-Identifier: Apache-2.0 */
#include "perftest.h"

#include <stdio.h>
#include <stdlib.h>

const struct route route_perftest = {.library = "perftest", .name = "ib_*_bw"};

bool perftest_has(const struct task *task)
{
    return task->kind == CAS || task->kind == FAA ||
           ((task->kind == READ || task->kind == WRITE) && task->len == 64);
}

double perftest_run(const char *program, unsigned count)
{
    char command[512], line[128] = "";

    /* 4853 is perftest's port, and 0A the state of listening. */
    snprintf(command, sizeof(command),
             "set -- timeout 60 %s --ib-dev \"$RDMX_DEVICE\" --gid-index 1 --CPU-freq "
             "--iters %u; \"$@\" >/dev/null 2>&1 & "
             "until grep -qs ':4853 [0:]* 0A' /proc/net/tcp /proc/net/tcp6 || ! kill -0 $!; do "
             "sleep 0.05; done; \"$@\" 127.0.0.1 2>&1 && wait $!",
             program, count);

    FILE *output = popen(command, "re"); /* NOLINT(cert-env33-c): no input reaches the command */

    while (output && fgets(line, sizeof(line), output))
        continue;

    double figure = strtod(line, NULL);

    if (!output || pclose(output) != 0 || figure <= 0)
        die("%s failed: %s", program, line);
    return figure;
}

/*
 * The bandwidth tests serve for latency too, with a window of one: ib_write_lat times half of a
 * ping-pong, which is other work than a finished write.
 */
double perftest_measure(const struct task *task, unsigned window, unsigned count)
{
    static const char *const programs[KIND_COUNT] = {
        [READ] = "ib_read_bw --size 64",
        [WRITE] = "ib_write_bw --size 64 --inline_size 64",
        [CAS] = "ib_atomic_bw --atomic_type CMP_AND_SWAP",
        [FAA] = "ib_atomic_bw --atomic_type FETCH_AND_ADD",
    };
    char command[256];

    snprintf(command, sizeof(command), "%s --noPeak --cq-mod 1 --tx-depth %u --output message_rate",
             programs[task->kind], window);
    return 1000 / perftest_run(command, count);
}
