/* SPDX-License-Identifier: Apache-2.0 */
#include "command.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sizing.h"

int command_size(struct plan *plan, enum part part, uint64_t *node_bytes)
{
    const struct settings *s = &plan->settings;
    struct rdmx_ctx_info device = {.size = sizeof(device)};
    struct rdmx_ctx *ctx = NULL;
    bool known;

    *node_bytes = 0;
    if (s->size || part == COMPUTE_NODE)
        return 0;
    /* The device matters only where time counts. If it will not open, a node will say why. */
    known = s->seconds + s->warmup > 0 && rdmx_ctx_open(NULL, &ctx) == 0 &&
            rdmx_ctx_query(ctx, &device) == 0;
    rdmx_ctx_close(ctx);
    return sizing_for_host(plan, known ? &device : NULL, part == WHOLE_JOB, node_bytes);
}

void command_add(struct command *command, const char *format, ...)
{
    char **words = reallocarray(command->words, command->count + 2, sizeof(*words));
    va_list args;

    if (words)
        command->words = words;
    va_start(args, format);
    if (words && vasprintf(&words[command->count], format, args) >= 0)
        words[++command->count] = NULL;
    else
        command->failed = fail(-ENOMEM, "out of memory");
    va_end(args);
}

void command_begin(struct command *command, const struct settings *s, enum part part,
                   uint64_t node_bytes)
{
    char self[PATH_MAX];
    int folder = find_program(self);

    if (folder < 0) {
        command->failed = fail(-EIO, "cannot find this program in /proc: %s", strerror(-folder));
        return;
    }
    if (part != COMPUTE_NODE) {
        command_add(command, "%.*s/rdmx", folder, self);
        command_add(command, part == WHOLE_JOB ? "launch" : "serve");
        if (s->size)
            command_add(command, "--size=%s", s->size);
        else
            command_add(command, "--size=%" PRIu64, node_bytes);
    }
    if (part == WHOLE_JOB) {
        command_add(command, "--memory-nodes=%" PRIu64, s->memory_nodes);
        command_add(command, "--compute-nodes=%" PRIu64, s->compute_nodes);
        command_add(command, "--replicas=%" PRIu64, s->replicas);
        if (s->launch.keep_going)
            command_add(command, "--keep-going");
        if (s->launch.kills)
            command_add(command, "--kill=%s", s->launch.kills);
        if (s->launch.adds)
            command_add(command, "--add=%s", s->launch.adds);
        command_add(command, "--");
    }
    command_add(command, "%s", part == MEMORY_NODE ? "--quiet" : self);
}

void command_add_properties(struct command *command, const struct properties *props,
                            const char *const *except)
{
    for (const struct property *item = props->items; item < props->items + props->count; item++) {
        if (item->used && !property_matches(item->key, except))
            command_add(command, "-p=%s=%s", item->key, item->value);
    }
}

void command_exec(const struct command *command)
{
    if (command->failed)
        return;
    if (setenv(LAUNCHED_VARIABLE, "1", 1) == 0)
        execv(command->words[0], command->words);
    fail(-errno, "cannot run %s: %s%s", command->words[0], strerror(errno),
         errno == ENOENT ? "; install rdmx beside rdmx-ycsb" : "");
}

void command_free(struct command *command)
{
    while (command->count > 0)
        free(command->words[--command->count]);
    free(command->words);
}
