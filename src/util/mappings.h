/* What the kernel says of a range of this process's addresses. */
#ifndef RDMX_UTIL_MAPPINGS_H
#define RDMX_UTIL_MAPPINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The kernel's mappings that a range touches. Each flag is false unless it holds for every byte. */
struct mapped {
    uintptr_t start; /* of the first */
    uintptr_t end;   /* of the last */
    bool readable;
    bool writable;
    bool anonymous; /* and private: no file and no other process has a say in its pages */
};

/* Describe [@start, @end). False if /proc cannot be read. */
bool rdmxi_mappings_describe(uintptr_t start, uintptr_t end, struct mapped *out);

/* Whether the @len bytes at @data are readable and, if need be, @writable. */
bool rdmxi_is_usable(const void *data, size_t len, bool writable);

#endif
