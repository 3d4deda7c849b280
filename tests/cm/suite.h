#ifndef RDMX_TESTS_CM_SUITE_H
#define RDMX_TESTS_CM_SUITE_H

#include "cluster/job.h"
#include "support/pair.h"

/* What becomes of the library's calls of rdma_connect(). */
extern _Atomic enum connects {
    CONNECTS_WORK,
    ONE_CONNECT_FAILS,
    CONNECTS_HANG, /* and then fail, as on siw when the peer's host is dead */
} connects;

int run_connect_tests(void);
int run_worker_tests(char **argv);
int run_iwarp_tests(void);

#endif
