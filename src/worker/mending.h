/* What it takes to put right, from a thread of the library's, what a user's worker left undone. */
#ifndef RDMX_WORKER_MENDING_H
#define RDMX_WORKER_MENDING_H

#include "rdmx_cluster.h"

/* Open a worker that does not keep @cluster open. Its owner closes it as the cluster closes. */
int rdmxi_worker_open_background(struct rdmx_cluster *cluster, const struct rdmx_worker_opts *opts,
                                 struct rdmx_worker **out);

/*
 * If the worker's connection to @node has stopped, tell the node to close its end, which requests
 * that the network still holds could reach. It does not wait. For a group, see
 * rdmxi_write_end() instead.
 */
void rdmxi_worker_hang_up(struct rdmx_worker *worker, uint32_t node);

/*
 * Connect an idle worker to @node anew. On success the node has acted on every earlier hang-up of
 * this process. Returns 0, or as rdmx_worker_room().
 */
int rdmxi_worker_redial(struct rdmx_worker *worker, uint32_t node);

#endif
