/* What the files of the preload share. */
#ifndef SIM_PRELOAD_H
#define SIM_PRELOAD_H

#include <errno.h>
#include <sys/stat.h>

#include "next.h"
#include "protocol.h"

#pragma GCC visibility push(hidden)

static inline int fail(int error)
{
    errno = error;
    return -1;
}

/* preload.c */

/* NULL outside a simulation. */
const char *simulator_folder(void);
/* Returns zero or an errno. *@passed is the descriptor that came with the reply, or -1. */
int call_cm(struct sim_call call, int *passed);

/* preload_cm.c */

int cm_open(void);
bool cm_is_channel(const struct stat *status);

/* preload_memory.c */

/* The C library's mmap(), noted in the journal. */
void *plain_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
bool journal_is_kept(void);
void journal_keep(int fd);
/* For the child of a fork(): gives up the parent's journal and its doorbells. */
void journal_leave(void);

#pragma GCC visibility pop

#endif
