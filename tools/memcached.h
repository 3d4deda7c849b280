/* SPDX-License-Identifier: Apache-2.0 */
/* A memcached of the job's own, on a socket in a folder that no other user can enter. */
#ifndef TOOLS_MEMCACHED_H
#define TOOLS_MEMCACHED_H

#include <sys/types.h>
#include <sys/un.h>

#define MEMCACHED_CURE "install it, with apt-get install memcached or the like"

struct memcached {
    char folder[96];
    struct sockaddr_un address;
    pid_t pid;
};

/* These two return 0, or STATUS_FAILED having said why. Once started, the server takes clients. */
int memcached_make_folder(struct memcached *server);
int memcached_start(struct memcached *server, unsigned clients);

/* The caller reaps the process. */
void memcached_stop(const struct memcached *server);
void memcached_remove_folder(const struct memcached *server);

#endif
