/* SPDX-License-Identifier: Apache-2.0 */
/* Starting child processes, and ending all of them. */
#ifndef TOOLS_PROCESS_H
#define TOOLS_PROCESS_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct spawn_opts {
    pid_t group;    /* the process group to join, or 0 for the caller's */
    bool has_stdin; /* else it reads /dev/null */
};

/* Run @argv in a child that dies with the caller. Returns its id, or exec's negative errno. */
pid_t spawn(const char *const *argv, struct spawn_opts opts);

/* SIGKILL the child @pid and its descendants, for one of which it may be only a wrapper. */
void kill_tree(pid_t pid);

/* Returns one of @signals, which the caller blocks, or 0 after @timeout_ms. */
int await_signal(const sigset_t *signals, int timeout_ms);

bool has_children(void);

/*
 * End and reap every child, by SIGTERM and after a grace by SIGKILL. A subreaper thus ends all its
 * descendants. SIGCHLD must be blocked. Returns false if one outlived even that.
 */
bool end_children(void);

/* A wait status as a shell would give it, and as the rest of a sentence about the process. */
int shell_status(int wait_status);
void describe_end(int wait_status, char *text, size_t size);

int64_t now_ms(void);

#endif
