/* SPDX-License-Identifier: Apache-2.0 */
/* The command lines that start a job's nodes. Zeroed means empty. */
#ifndef YCSB_COMMAND_H
#define YCSB_COMMAND_H

#include "plan.h"

struct command {
    size_t count;
    char **words;
    bool failed; /* to add a word, with the cause noted */
};

enum part {
    WHOLE_JOB,
    COMPUTE_NODE,
    MEMORY_NODE,
};

/* The bytes that each memory node of @plan should have, or 0 if @part has no say in that. */
int command_size(struct plan *plan, enum part part, uint64_t *node_bytes);

/* The words that start @part on this host, up to the arguments of a compute node. */
void command_begin(struct command *command, const struct settings *settings, enum part part,
                   uint64_t node_bytes);

PRINTF(2) void command_add(struct command *command, const char *format, ...);

/* Add the properties that were used, as resolved here, so a file is read and warned of once. */
void command_add_properties(struct command *command, const struct properties *props,
                            const char *const *except);

/* Become @command. Returns only if it cannot, with the cause noted. */
void command_exec(const struct command *command);

void command_free(struct command *command);

#endif
