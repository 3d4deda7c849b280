/* SPDX-License-Identifier: Apache-2.0 */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node.h"
#include "report.h"
#include "sizing.h"

struct command {
    size_t count;
    char *words[2 * MAX_PROPERTIES + 20];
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

static int size_nodes(struct plan *plan, uint64_t *node_bytes)
{
    struct rdmx_ctx_info device = {.size = sizeof(device)};
    struct rdmx_ctx *ctx = NULL;
    /* The device matters only where time ends the run. If it will not open, a node will say why. */
    bool known = plan->settings.seconds && rdmx_ctx_open(NULL, &ctx) == 0 &&
                 rdmx_ctx_query(ctx, &device) == 0;
    int rc = sizing_for_host(plan, known ? &device : NULL, node_bytes);

    rdmx_ctx_close(ctx);
    return rc;
}

/* The copies get properties as they were resolved here, so a file is read, and warned of, once. */
static void build(struct command *command, const struct plan *plan, char *self, uint64_t node_bytes)
{
    const struct settings *s = &plan->settings;

    add(command, "%.*s/rdmx", (int)(strrchr(self, '/') - self), self);
    add(command, "launch");
    add(command, "--memory-nodes=%" PRIu64, s->memory_nodes);
    add(command, "--compute-nodes=%" PRIu64, s->compute_nodes);
    if (s->size)
        add(command, "--size=%s", s->size);
    else
        add(command, "--size=%" PRIu64, node_bytes);
    if (s->launch.keep_going)
        add(command, "--keep-going");
    if (s->launch.kills)
        add(command, "--kill=%s", s->launch.kills);
    if (s->launch.adds)
        add(command, "--add=%s", s->launch.adds);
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
    struct command command = {0};
    uint64_t node_bytes = 0;
    char self[PATH_MAX];

    if (!plan->settings.size && size_nodes(plan, &node_bytes) < 0) {
        notice("%s", failure());
        return EXIT_USAGE;
    }
    if (!realpath("/proc/self/exe", self)) {
        notice("cannot find this program in /proc: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    report_clear(&plan->settings.report);
    build(&command, plan, self, node_bytes);
    if (command.incomplete || setenv(LAUNCHED_VARIABLE, "1", 1) < 0) {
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
