/* SPDX-License-Identifier: Apache-2.0 */
/* What this process holds and has spent, and what a memcached has served, by their own account. */
#ifndef BENCH_SCALE_CENSUS_H
#define BENCH_SCALE_CENSUS_H

#include <stdint.h>

enum item {
    QPS, /* open now; the program is linked with --wrap to count them */
    DESCRIPTORS,
    THREADS,
    HEAP_BYTES,     /* allocated, whether touched or not, so with all that a NIC would pin */
    RESIDENT_BYTES, /* private memory only */
    MESSAGES,       /* sent and received on control links, counted by --wrap too */
    SENT_BYTES,     /* on the TCP connections that are still open */
    ITEMS,
};

struct census {
    uint64_t of[ITEMS];
};

struct census take_census(void);

/* The reads and writes that the memcached on the socket @path has had, or a negative errno. */
int64_t memcached_requests(const char *path);

#endif
