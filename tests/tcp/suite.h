/* What only the tcp back end has. These tests see its insides, and speak its protocol. */
#ifndef RDMX_TESTS_TCP_SUITE_H
#define RDMX_TESTS_TCP_SUITE_H

#include "cluster/job.h"
#include "support/pair.h"
#include "support/scratch.h"

#undef fail /* cmocka's */

#include "backend/tcp/stream.h"

int test_connections(void);
int test_progress(void);
int test_partitions(void); /* under hosts.sh */

#endif
