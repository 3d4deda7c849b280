/* What the files of the preload share. */
#ifndef SIM_PRELOAD_H
#define SIM_PRELOAD_H

#include <dlfcn.h>
#include <sys/types.h>

#include "protocol.h"

/* The definition that ours hides, looked up on first use. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static void *cached;                                                                       \
        (__typeof__(&(name)))find_next(&cached, #name);                                            \
    })

static inline void *find_next(void **cached, const char *name)
{
    void *function = __atomic_load_n(cached, __ATOMIC_RELAXED);

    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        __atomic_store_n(cached, function, __ATOMIC_RELAXED);
    }
    return function;
}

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
