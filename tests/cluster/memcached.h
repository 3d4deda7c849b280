/* A memcached of the running test's own. */
#ifndef RDMX_TESTS_CLUSTER_MEMCACHED_H
#define RDMX_TESTS_CLUSTER_MEMCACHED_H

#include <sys/types.h>

#include "support/own.h"

struct memcached {
    char folder[32];
    char path[64];    /* its socket, or the file in which it names its port */
    char address[64]; /* as RDMX_MEMCACHED takes it */
    pid_t pid;
};

/* On a socket, or else on a free port of the loopback address. */
struct memcached *new_memcached(bool tcp);

/* On a free port of @host, or for NULL on a socket. */
struct memcached *new_memcached_at(const char *host);

/* Its socket stays behind. */
void memcached_kill(struct memcached *server);

/* Replace a server on a socket with an empty one. */
void memcached_restart(struct memcached *server);

/* Send @request to a server on a socket, and return the length of its one answer. */
size_t memcached_ask(const struct memcached *server, const char *request, char *answer, size_t max);

#endif
