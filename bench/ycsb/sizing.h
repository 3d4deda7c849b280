/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How many records a job should expect, and the memory that they take. A memory node cannot grow,
 * so a run that time ends gets room for as much as it could do in that time, if there is so much.
 */
#ifndef YCSB_SIZING_H
#define YCSB_SIZING_H

#include "plan.h"

/* The most records that there can be, knowing nothing of the hosts or the store. */
uint64_t sizing_records(const struct plan *plan);

/*
 * Have the store plan for no more than a job can insert on @device, and give the size of each
 * memory node. This host has the @whole_job, or else one such node. Fails if it is too small.
 */
int sizing_for_host(struct plan *plan, const struct rdmx_ctx_info *device, bool whole_job,
                    uint64_t *node_bytes);

/* Likewise for a job that is running, whose smallest memory node has @node_bytes. */
int sizing_for_job(struct plan *plan, const struct rdmx_ctx_info *device, uint64_t node_bytes);

#endif
