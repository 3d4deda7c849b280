/* A forked process that runs functions on request. It ends with its test. */
#ifndef RDMX_SUPPORT_PEER_H
#define RDMX_SUPPORT_PEER_H

#include <sys/types.h>

#include "support/own.h"

struct peer;

/* @state is the peer's own zeroed page. A failed assertion here fails the test that waits. */
typedef void peer_fn(void *state, void *arg);

/* Best called before the test opens a context, since TSan cannot follow a fork among threads. */
struct peer *peer_fork(void);

/* Have @peer run @fn on a copy of the @len bytes at @arg. */
void peer_start(struct peer *peer, peer_fn *fn, const void *arg, size_t len);

/* Wait for that function, and fetch what it left in those bytes. */
void peer_finish(struct peer *peer, void *arg, size_t len);

void peer_call(struct peer *peer, peer_fn *fn, void *arg, size_t len);

/* Stop @peer until the result is released. */
void *peer_stop(struct peer *peer);

/* SIGKILL @peer, and wait until it is gone. */
void peer_kill(struct peer *peer);

/* A peer_fn whose child calls nothing of the library, and lives until the pipe in @fds closes. */
void leave_a_child(void *state, void *fds);

/* Wait until a child has ended, or until it has stopped at our SIGSTOP. */
int wait_status(pid_t child);
void stop_process(pid_t child);

/* Have a timer SIGKILL this process, in less than a second. */
void doom_this_process(uint64_t ns);

#endif
