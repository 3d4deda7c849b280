/* SPDX-License-Identifier: Apache-2.0 */
/* Stackful fibers within one thread. On x86-64 and Arm64 a switch makes no system call. */
#ifndef YCSB_FIBER_H
#define YCSB_FIBER_H

#include <stdbool.h>
#include <stddef.h>

enum {
    FIBER_STACK_BYTES = 256 * 1024
};

struct fiber;

/* A fiber that starts in @body when first resumed; NULL with the failure noted. */
struct fiber *fiber_create(void (*body)(void *arg), void *arg);
void fiber_destroy(struct fiber *fiber);

/* Run @fiber until it suspends itself. Returns false once its body has returned. */
bool fiber_resume(struct fiber *fiber);

/* From within @fiber, go back to the caller of fiber_resume(). */
void fiber_suspend(struct fiber *fiber);

#endif
