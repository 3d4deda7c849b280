/* The store in which a job has its one key. These calls block for as long as they say, or for DNS.
 */
#ifndef RDMX_CONTROL_STORE_H
#define RDMX_CONTROL_STORE_H

#include "control/machine/wire.h"

struct job_store {
    const char *kind; /* "memcached" */
    char address[256];
    char key[sizeof("rdmx:") + RDMX_MAX_NAME_BYTES];
};

/* Check the form of @address. Nothing is asked of it yet. */
int rdmxi_store_name(struct job_store *store, const char *address, const char *job);

/* Find the address, with no port, from which this host reaches the store. */
int rdmxi_store_local_addr(const struct job_store *store, union net_addr *out);

/*
 * If there is a @value, and the key holds @expect, or is absent and that is NULL, replace it in one
 * step. In any case set @found to what the key held at some moment after that, or to NULL. After a
 * failure the key may still be replaced, at any time. -EAGAIN says that the store is full for now.
 */
int rdmxi_store_swap(const struct job_store *store, const struct blob *expect,
                     const struct blob *value, int timeout_ms, struct blob **found);

/* Remove the key if it holds @view. Nothing depends on that succeeding. */
void rdmxi_store_withdraw(const struct job_store *store, const struct blob *view);

#endif
