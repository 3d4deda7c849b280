/* The examples' error handling: print the library's sentence and stop. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#include <rdmx/rdma.h>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if ((call) < 0) {                                                                          \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, rdmx_last_error());                 \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#endif
