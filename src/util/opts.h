/* Options: in structs that carry their size, for programs of any age, and in the environment. */
#ifndef RDMX_UTIL_OPTS_H
#define RDMX_UTIL_OPTS_H

#include <stdlib.h>

/* Copy the caller's options, or NULL, into ours. What an older caller lacks becomes zero. */
#define opts_read(ours, theirs) rdmxi_opts_read(ours, sizeof(*(ours)), theirs, __func__)
int rdmxi_opts_read(void *ours, size_t size, const void *theirs, const char *call);

/* Copy our answer into as much of the caller's struct as it has. */
#define info_write(theirs, ours) rdmxi_info_write(theirs, ours, sizeof(*(ours)), __func__)
int rdmxi_info_write(void *theirs, const void *ours, size_t size, const char *call);

/* NULL if it is not set, or is empty. */
static inline const char *variable(const char *name)
{
    const char *text = getenv(name);

    return text && *text ? text : NULL;
}

#endif
