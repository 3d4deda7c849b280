/* SPDX-License-Identifier: Apache-2.0 */
/* This process's part in a job. */
#ifndef YCSB_NODE_H
#define YCSB_NODE_H

#include "plan.h"

/*
 * Join the job as a compute node, load and run; then do the runs in the arguments @more, if that is
 * not NULL, on the same load. Rank 0 reports for all. Returns an exit status, having said why.
 */
int node_run(struct plan *plan, char **more);

#endif
