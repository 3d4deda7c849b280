/* An etcd of the running test's own, on loopback. */
#ifndef RDMX_TESTS_CLUSTER_ETCD_H
#define RDMX_TESTS_CLUSTER_ETCD_H

#include <sys/types.h>

#include "support/own.h"

#define MAX_ETCD_MEMBERS 3

struct etcd {
    const char *folder;
    char host[16];
    char address[80]; /* as RDMX_ETCD takes it */
    unsigned count;

    struct etcd_member {
        unsigned client_port;
        unsigned peer_port;
        pid_t pid;
    } members[MAX_ETCD_MEMBERS];
};

/* Whether etcd is installed and the library was built for it. If not, it says so. */
bool have_etcd(void);

/* Returns once all its members serve. */
struct etcd *new_etcd(unsigned count);

void etcd_kill(struct etcd *etcd, unsigned member);
void etcd_restart(struct etcd *etcd, unsigned member);
bool etcd_leads(const struct etcd *etcd, unsigned member);

/* Post @body to /v3/@path. Returns the reply, which lasts until the next call, or NULL if refused.
 */
const char *etcd_ask(const struct etcd *etcd, unsigned member, const char *path, const char *body);

/* A body that names every key. */
#define ALL_KEYS "{\"key\":\"AA==\",\"range_end\":\"AA==\"}"

/* A TCP socket on a free port of @host, which is not listening yet. */
int bind_free_port(const char *host, unsigned *port);

#endif
