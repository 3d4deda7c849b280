/*
 * The library makes every descriptor through here, for two reasons. None may take the number of a
 * closed standard descriptor, where the program's output would go into it. And the child of a
 * fork() must not keep one open, or peers would take the parent for alive after its death.
 *
 * In a child each becomes a stand-in, on which every call but close() fails with EBADF. So its
 * number is not given to another file while an inherited object still knows it.
 * All of these leave errno alone, unless they fail.
 */
#ifndef RDMX_UTIL_FD_H
#define RDMX_UTIL_FD_H

#include <stdio.h>
#include <sys/queue.h>

#include "util/error.h"

/*
 * Run @call, a system call that returns a new descriptor and does not block, with no fork() in
 * between: fd_open(socket(...)). Yields the descriptor, or -1 with errno set.
 */
#define fd_open(call) (rdmxi_fd_begin(), rdmxi_fd_end(call))
void rdmxi_fd_begin(void);
int rdmxi_fd_end(int fd);

/* Close one from fd_open(). A negative @fd is allowed. */
void rdmxi_fd_close(int fd);

/*
 * Bracket a call into a library that may open descriptors: in between, the standard ones are all
 * taken. The pair may nest, and the call may block.
 */
void rdmxi_fd_guard(void);
void rdmxi_fd_unguard(void);

/*
 * Keep from children a descriptor that such a library opened, and stop doing so before it closes
 * it. Adopting returns 0, or -1 with errno set. A negative @fd is allowed.
 */
int rdmxi_fd_adopt(int fd);
void rdmxi_fd_disown(int fd);

/* fopen() for reading, guarded. */
FILE *rdmxi_fd_read_file(const char *path);

/*
 * How many forks lie between the program's first process and this one. An object that notes it
 * when opened is inherited wherever it differs, and there has no threads, no descriptors, and locks
 * that may be held for ever.
 */
unsigned rdmxi_fork_depth(void);

/* For an object whose fast paths cannot afford to ask. Children do not inherit the hook. */
struct fork_hook {
    LIST_ENTRY(fork_hook) link;
    void (*in_child)(struct fork_hook *hook); /* within fork(), so it must not lock or allocate */
};

void rdmxi_fork_hook_add(struct fork_hook *hook, void (*in_child)(struct fork_hook *hook));
void rdmxi_fork_hook_remove(struct fork_hook *hook);

#define fail_inherited(object)                                                                     \
    fail(EBADF, "this %s was opened before a fork(), and is the parent's; open another", object)

#endif
