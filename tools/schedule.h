/* SPDX-License-Identifier: Apache-2.0 */
/* What rdmx launch is to do to its job, and when. */
#ifndef TOOLS_SCHEDULE_H
#define TOOLS_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

enum role_id {
    ROLE_MEMORY,
    ROLE_COMPUTE,
    ROLES,
};

extern const char *const role_names[ROLES];

struct event {
    const char *text;
    int64_t at_ms; /* after the first nodes have started */
    enum role_id role;
    unsigned rank; /* to kill */
    bool kills;    /* else it adds a node */
};

/* Read ROLE:RANK@TIME if @kills, else ROLE@TIME. Returns NULL, or what is wrong with @text. */
const char *event_parse(const char *text, bool kills, struct event *out);

/* The option that gives such an event. */
const char *event_option(const struct event *event);

#endif
