/* What is left of a worker in the child of a fork(), where its queues are still the parent's. */
#include "worker/worker.h"

/*
 * The fast paths do not ask whose worker it is, so each is made to find something amiss, and the
 * slow path behind it asks. Another thread may have been using the worker, so follow no pointer.
 */
void rdmxi_worker_spoil(struct fork_hook *hook)
{
    struct rdmx_worker *worker = container_of(hook, struct rdmx_worker, fork_hook);

    /* Operations find no route, and submits an open chain. Both end in rdmxi_refuse(). */
    worker->route_count = worker->number_count = 0;
    worker->sink = worker->plain_sink = SINK_ANY;
    worker->linked = true;
    worker->bit_is_lane = worker->diverts = false;
    worker->queued = worker->left_queued = 0;
    worker->fiber = NULL;

    /* Polls look among the held completions. */
    worker->held_first = 0;
    worker->held_count = 1;

    /* The layers above have to make their state anew. */
    worker->allocator = NULL;
    worker->parents_attachments = worker->attachments;
    worker->attachments = NULL;
}
