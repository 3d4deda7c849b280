/*
 * Hosts that are network namespaces, joined by a router that can cut any pair apart. The test's
 * process is the router, and has no way to any other network.
 */
#ifndef RDMX_TESTS_CLUSTER_HOSTS_H
#define RDMX_TESTS_CLUSTER_HOSTS_H

#include "cluster/job.h"

#define HOSTS      4
#define STORE_HOST 99 /* not a namespace, but an address of the router's */
#define STORE_ADDR "10.0.0.100"

/* Call it before any thread starts. Without the privilege it says so, and returns false. */
bool make_hosts(void);

/* Have @node arrive from @host. Only its control links start there, so its workers need no route.
 */
void arrive_from(unsigned host, struct rdmx_cluster *node);

enum harm {
    DROP,
    RESET, /* each packet is answered by a TCP reset */
};

/* Cut @a from @b until the result is released. */
void *cut(unsigned a, unsigned b, enum harm harm);

#endif
