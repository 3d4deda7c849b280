/*
 * The store in which a job has its one key. These calls block for as long as they say, or for DNS.
 * One thread at a time may use a store.
 */
#ifndef RDMX_CONTROL_STORE_H
#define RDMX_CONTROL_STORE_H

#include "control/machine/wire.h"

#define MAX_STORE_SERVERS 9

struct job_store {
    const char *kind; /* "memcached" or "etcd" */
    const char *cure; /* for one that cannot be reached */
    char address[512];
    char key[sizeof("rdmx:") + RDMX_MAX_NAME_BYTES];
    struct net_server servers[MAX_STORE_SERVERS];
    unsigned count;
    unsigned first;     /* the server to ask first */
    uint64_t missed_at; /* when a connection first failed; or 0 */

    /*
     * As rdmxi_store_swap(), but @removes has the key go in place of holding @value, and it gives
     * -ENOTCONN if it cannot connect.
     */
    int (*swap)(struct job_store *store, const struct blob *expect, const struct blob *value,
                bool removes, int timeout_ms, struct blob **found);
};

/* Make the zeroed @store one of a kind, and check the form of @address. Nothing is sent yet. */
int rdmxi_store_in_memcached(struct job_store *store, const char *address);
int rdmxi_store_in_etcd(struct job_store *store, const char *address);

/* Find the address, with no port, from which this host reaches the store. */
int rdmxi_store_local_addr(const struct job_store *store, union net_addr *out);

/*
 * If there is a @value, and the key holds @expect, or is absent and that is NULL, replace it in one
 * step. In any case set @found to what the key held at some moment after that, or to NULL. After a
 * failure the key may still be replaced, once, at any time. -EAGAIN says that the store cannot
 * serve for now, or may not have started yet.
 */
int rdmxi_store_swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                     int timeout_ms, struct blob **found);

/* Remove the key if it holds @view. Nothing depends on that succeeding. */
void rdmxi_store_withdraw(struct job_store *store, const struct blob *view);

/* ---- For the kinds ---- */

/* The failure to reach @store at @address, for a @cause or, as -ENOTCONN, for the errno @error. */
int rdmxi_store_unreachable(const struct job_store *store, const char *address, const char *cause);
int rdmxi_store_unreachable_for(const struct job_store *store, const char *address, int error);

#endif
