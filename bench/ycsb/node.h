/* SPDX-License-Identifier: Apache-2.0 */
/* This process's part in a job. Both calls say why on standard error, and return an exit status. */
#ifndef YCSB_NODE_H
#define YCSB_NODE_H

#include "plan.h"

enum {
    EXIT_USAGE = 2
};

/* Join the job in RDMX_MEMCACHED as a compute node, load and run. Rank 0 reports for all. */
int node_run(struct plan *plan);

/* Become `rdmx launch`, with copies of this program as compute nodes. Returns only if it cannot. */
int launch(struct plan *plan);

#endif
