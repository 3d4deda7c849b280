/* How much memory this process holds, and may have. */
#ifndef RDMX_UTIL_MEMORY_LIMIT_H
#define RDMX_UTIL_MEMORY_LIMIT_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Past a cgroup's limit or the host's memory the kernel refuses nothing, and kills instead. So ask
 * before touching @bytes more. /proc and /sys are looked for under @root, which is "" but in tests.
 * Returns 0, or -ENOMEM with the cure.
 */
int rdmxi_check_memory_limit(const char *root, uint64_t bytes);

/* Whether a reserved page of 2 MiB is free. */
bool rdmxi_has_huge_pages(void);

/* Zero if the kernel does not tell. */
uint64_t rdmxi_pinned_bytes(void);

#endif
