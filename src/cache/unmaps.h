/*
 * News of memory that has lost its pages: it was unmapped, moved, mapped over or dropped. A mapping
 * can report to only one userfaultfd, so all the caches of a process listen to the same.
 */
#ifndef RDMX_CACHE_UNMAPS_H
#define RDMX_CACHE_UNMAPS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct unmaps_listener {
    void (*wake)(struct unmaps_listener *listener); /* on a thread of ours, when there is news */
    uint64_t heard;
    LIST_ENTRY(unmaps_listener) link;
};

/* Returns 0, -EOPNOTSUPP if the host does not allow it, or what it is short of. */
int rdmxi_unmaps_listen(struct unmaps_listener *listener);

/* Waits for a running wake(). */
void rdmxi_unmaps_leave(struct unmaps_listener *listener);

/* The rest is for listeners. Whether there will be news of these pages. There may be some now. */
bool rdmxi_unmaps_watch(uintptr_t start, uintptr_t end);

/* Whether rdmxi_unmaps_next() now knows every change to these pages that the caller has seen. */
bool rdmxi_unmaps_settle(uintptr_t start, uintptr_t end);

/* The next range that has changed: all memory, for one who fell behind. One caller at a time. */
bool rdmxi_unmaps_next(struct unmaps_listener *listener, uintptr_t *start, uintptr_t *end);

#endif
