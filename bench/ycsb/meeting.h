/* SPDX-License-Identifier: Apache-2.0 */
/* What the compute nodes do together. Each waits for as long as the others are alive. */
#ifndef YCSB_MEETING_H
#define YCSB_MEETING_H

#include "plan.h"
#include "results.h"

/* Open job->cluster and learn job->rank. An earlier run of the same name is waited out. */
int meeting_join(struct rdmx_ycsb_job *job, uint32_t replicas);

/* Once all have met: let any node that comes from now on know that it is late. */
int meeting_begin(const struct rdmx_ycsb_job *job);

/*
 * A barrier that spreads failure. Returns 0 if @rc was 0 everywhere; else -ECANCELED, with the
 * cause of the first node that failed noted on all; or why the nodes could not meet.
 */
int meeting_agree(const struct rdmx_ycsb_job *job, int rc);

/* As meeting_agree(), on whether all have one @digest. @difference is like "store differs from
 * that". */
int meeting_match(const struct rdmx_ycsb_job *job, uint64_t digest, const char *difference);

/* Likewise, on whether they are about to run the same workload. */
int meeting_compare(const struct plan *plan);

/* Replace this node's @results with the job's. */
int meeting_merge(const struct rdmx_ycsb_job *job, struct results *results);

/* Likewise for what it runs on. */
int meeting_merge_platform(const struct rdmx_ycsb_job *job, struct platform *platform);

/*
 * Once the nodes cannot meet: whether it falls to this one to report, as the first that is left.
 * The others wait a while for that, since a launcher ends the job when one of them exits.
 */
bool meeting_is_first_left(const struct rdmx_ycsb_job *job);

#endif
