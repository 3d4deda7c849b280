/* What the files of the preload share. */
#ifndef SIM_PRELOAD_H
#define SIM_PRELOAD_H

#include <sys/types.h>

#include "next.h"
#include "protocol.h"

#pragma GCC visibility push(hidden)

/* preload_memory.c */

/* The C library's mmap(), noted in the journal. */
void *plain_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
bool journal_is_kept(void);
void journal_keep(int fd);
/* For the child of a fork(): gives up the parent's journal and its doorbells. */
void journal_leave(void);

#pragma GCC visibility pop

#endif
