/* A forked process that runs functions on request. It ends with its test. */
#ifndef RDMX_SUPPORT_PEER_H
#define RDMX_SUPPORT_PEER_H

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

#endif
