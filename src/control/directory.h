/*
 * A job's one key in memcached. These calls block for a few seconds at most, and give -EAGAIN if
 * the server has too many clients for now.
 */
#ifndef RDMX_CLUSTER_DIRECTORY_H
#define RDMX_CLUSTER_DIRECTORY_H

#include "control/records.h"

/* What the key held when it was read. */
struct listing {
    bool exists;
    bool sound;
    unsigned format; /* of a posting, sound or not; else 0 */
    uint64_t version;
    struct posting posting;
};

/* Check the form of @server. */
int rdmxi_directory_check(const char *server);

/* Find the address, with no port, from which this host reaches @server. */
int rdmxi_directory_local_addr(const char *server, union net_addr *out);

int rdmxi_directory_read(const char *server, const char *job, struct listing *out);

/* Put @posting in the place of @seen. Returns 1, or 0 if the key has changed since. */
int rdmxi_directory_claim(const char *server, const char *job, const struct listing *seen,
                          const struct posting *posting);

/* Let the key expire if it still holds @posting. Nothing depends on that succeeding. */
void rdmxi_directory_withdraw(const char *server, const char *job, const struct posting *posting);

#endif
