/* SPDX-License-Identifier: Apache-2.0 */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "board.h"
#include "node.h"

enum {
    MIB = 1024 * 1024
};

struct command {
    size_t count;
    char *words[2 * MAX_PROPERTIES + 16];
    bool incomplete;
};

static PRINTF(2) void add(struct command *command, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (vasprintf(&command->words[command->count], format, args) < 0)
        command->incomplete = true;
    else
        command->count++;
    va_end(args);
}

/* Each memory node's share, with room for keys that spread unevenly and for unfinished chunks. */
static uint64_t node_mib(const struct plan *plan)
{
    const struct rdmx_ycsb_job *job = &plan->store.job;
    double share = (double)plan->store.needs.memory_bytes / job->memory_nodes;
    double spread = 0.01 + 8 / sqrt((double)job->records / job->memory_nodes + 1);
    uint64_t workers = (uint64_t)job->compute_nodes * job->threads + 1;
    /* The allocator rounds sizes up, and loses the end of each chunk. */
    double offcuts = 1.0 / 16 + fmin((double)job->record_bytes / CHUNK_BYTES, 1.0 / 4);

    return (uint64_t)(share * (1 + spread + offcuts) / MIB) +
           (workers * CHUNK_BYTES + board_bytes(job)) / MIB + 3;
}

/* The copies get properties as they were resolved here, so a file is read, and warned of, once. */
static void build(struct command *command, const struct plan *plan, char *self)
{
    const struct settings *s = &plan->settings;

    add(command, "%.*s/rdmx", (int)(strrchr(self, '/') - self), self);
    add(command, "launch");
    add(command, "--memory-nodes=%" PRIu64, s->memory_nodes);
    add(command, "--compute-nodes=%" PRIu64, s->compute_nodes);
    if (s->size)
        add(command, "--size=%s", s->size);
    else
        add(command, "--size=%" PRIu64 "M", node_mib(plan));
    add(command, "--");
    add(command, "%s", self);
    for (size_t i = 0; i < plan->props.count; i++) {
        const struct property *item = &plan->props.items[i];

        if (item->used) {
            add(command, "-p");
            add(command, "%s=%s", item->key, item->value);
        }
    }
}

int launch(struct plan *plan)
{
    uint64_t host_mib = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / MIB;
    uint64_t job_mib = node_mib(plan) * plan->settings.memory_nodes;
    struct command command = {0};
    char self[PATH_MAX];

    if (!plan->settings.size && job_mib > host_mib) {
        notice("%" PRIu64 " records, with the likely inserts, need %" PRIu64
               " MiB and this host has %" PRIu64 "; ask for fewer, or set --size",
               plan->store.job.records, job_mib, host_mib);
        return EXIT_USAGE;
    }
    if (!realpath("/proc/self/exe", self)) {
        notice("cannot find this program in /proc: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    build(&command, plan, self);
    if (command.incomplete) {
        notice("out of memory");
    } else {
        execv(command.words[0], command.words);
        notice("cannot run %s: %s; install rdmx beside rdmx-ycsb, or set RDMX_MEMCACHED to join a "
               "job",
               command.words[0], strerror(errno));
    }
    while (command.count > 0)
        free(command.words[--command.count]);
    return EXIT_FAILURE;
}
