/* The machine's effects, which its shell supplies. None blocks, or calls back into the machine. */
#ifndef RDMX_CONTROL_SHELL_H
#define RDMX_CONTROL_SHELL_H

#include "control/machine/machine.h"

/* Start to connect. Returns a zeroed link, or NULL with errno and a sentence. */
struct link *rdmxi_shell_dial(struct machine *m, const union net_addr *addr);

/* Send @message, whose body stays the caller's. A NULL body breaks the link. */
void rdmxi_shell_send(struct machine *m, struct link *link, const struct message *message);

/* The machine is done with @link. What was sent on it leaves if it can. */
void rdmxi_shell_close(struct machine *m, struct link *link);

/*
 * Have the store replace the job's key by @value, if it holds @expect, or is absent and that is
 * NULL. Without @value, only read it. One request is under way at a time, and ends in
 * rdmxi_machine_stored(). The blobs stay the caller's.
 */
void rdmxi_shell_store(struct machine *m, const struct blob *expect, const struct blob *value);

/* Whether this host vouches that @peer has ended. */
bool rdmxi_shell_has_ended(struct machine *m, const struct peer *peer);

/* The shell's clock, read anew. */
uint64_t rdmxi_shell_now(struct machine *m);

/* Serve a MSG_CONNECT, MSG_TARGET or MSG_DISCONNECT. Returns whether it is sound. */
bool rdmxi_shell_serve(struct machine *m, struct link *session, const struct message *message);

/* Close all that serves @member. Nothing of it lands here after this returns. */
void rdmxi_shell_fence(struct machine *m, struct contact *member);

/* The state that users see of @member has changed. */
void rdmxi_shell_show(struct machine *m, const struct contact *member);

#endif
