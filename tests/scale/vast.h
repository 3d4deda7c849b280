/* Regions of 12 GiB that take a few MiB of memory. */
#ifndef RDMX_TESTS_SCALE_VAST_H
#define RDMX_TESTS_SCALE_VAST_H

#include "support/own.h"

#define GIB        (UINT64_C(1) << 30)
#define VAST_BYTES (12 * GIB)

/* Within this distance of a multiple of 2 GiB, vast memory is like any other. */
#define ISLAND_BYTES (UINT64_C(256) << 10)

/*
 * Zeroed memory that even a device that pins it can register. All between the islands is one small
 * file, mapped over and over.
 */
void *new_vast_memory(void);

/* Nothing has been written between the islands. */
void check_sea_is_untouched(const void *memory);

/* While this is on, shm allocates without committing the pages. */
void set_sparse(bool on);

#endif
