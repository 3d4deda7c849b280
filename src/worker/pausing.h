/* What the layers above need to wait without holding up a worker's other fibers. */
#ifndef RDMX_WORKER_PAUSING_H
#define RDMX_WORKER_PAUSING_H

#include "rdmx_fiber.h"
#include "util/wait.h"

/* Any other state but zero is the fiber that waits. */
#define LATCH_OPEN 1

static inline bool latch_is_open(const struct rdmx_latch *latch)
{
    /* Pairs with the exchange in rdmx_latch_open(). */
    return __atomic_load_n(&latch->state, __ATOMIC_ACQUIRE) == LATCH_OPEN;
}

/* Whether the caller is a fiber, and may give way now. */
bool rdmxi_gives_way(const struct rdmx_worker *worker);

/* rdmx_worker_sleep() and rdmx_worker_await() within a blocking call, which may hold the thread. */
int rdmxi_blocking_sleep(struct rdmx_worker *worker, uint64_t ns);
int rdmxi_blocking_await(struct rdmx_worker *worker, struct rdmx_latch *latch, uint64_t timeout_us);

/* Whether the caller gives way, and an operation that got -EAGAIN will work once the others have
 * had turns. */
bool rdmxi_may_retry(const struct rdmx_worker *worker);

/* @rc, unless that is a flush behind a fiber's request to a dead node: then that one's error. */
COLD int rdmxi_blame_dead_node(const struct rdmx_worker *worker, int rc);

/* As rdmxi_waiter_pause(), but a fiber sleeps, for a part of the time that it has waited. */
bool rdmxi_worker_pause(struct rdmx_worker *worker, struct waiter *waiter);

/* Pause after -EAGAIN. A fiber that has done so for a while stops the others, to get its room. */
bool rdmxi_await_room(struct rdmx_worker *worker, struct waiter *waiter);

#endif
