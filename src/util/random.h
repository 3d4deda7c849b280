/* Unguessable bytes, for keys, sequence numbers and tokens. */
#ifndef RDMX_UTIL_RANDOM_H
#define RDMX_UTIL_RANDOM_H

#include <string.h>
#include <unistd.h>

#include "util/error.h"

/* @len is at most 256. */
static inline int random_bytes(void *dst, size_t len)
{
    if (getentropy(dst, len) < 0)
        return fail(errno, "cannot get random bytes from the kernel: %s", strerror(errno));
    return 0;
}

#endif
