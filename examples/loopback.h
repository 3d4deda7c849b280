/* For examples that play both ends. Between hosts, MPI or a socket would carry the addresses. */
#ifndef EXAMPLES_LOOPBACK_H
#define EXAMPLES_LOOPBACK_H

#include "check.h"

static inline void connect_pair(struct rdmx_qp *one, struct rdmx_qp *other)
{
    struct rdmx_qp_addr addrs[2];

    CHECK(rdmx_qp_pack(one, &addrs[0]));
    CHECK(rdmx_qp_pack(other, &addrs[1]));
    CHECK(rdmx_qp_connect(one, &addrs[1]));
    CHECK(rdmx_qp_connect(other, &addrs[0]));
}

#endif
