/* How much memory this process holds, and may hold. */
#ifndef RDMX_UTIL_MEMORY_LIMIT_H
#define RDMX_UTIL_MEMORY_LIMIT_H

#include <stddef.h>
#include <stdint.h>

/* A size in /proc/self/status, such as "VmPin"; zero if it is not there. */
uint64_t rdmxi_process_bytes(const char *field);

/*
 * Past a control group's limit the kernel refuses nothing, and kills instead. So ask before
 * touching @len more bytes. Returns 0, or -ENOMEM with the container flag that cures it.
 */
int rdmxi_check_memory_limit(size_t len);

#endif
