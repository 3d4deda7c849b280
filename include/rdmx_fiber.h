/* SPDX-License-Identifier: Apache-2.0 */
/**
 * Fibers: the same straight-line code runs blocking on a thread, or pipelined on several stacks of
 * one thread. The rules of rdmx_cluster.h hold here too.
 *
 * On a fiber, every blocking call of its worker, the allocator, the locks and the stores gives way:
 * the worker's other fibers run meanwhile, and one doorbell for each QP carries all their requests.
 * A fiber gives way nowhere else, so what a thread's fibers share needs no lock between two such
 * calls. Hold no mutex across one, and leave no chain open. Connecting to a memory node and the
 * calls on a cluster hold the whole thread.
 *
 * Each fiber has its own rdmx_last_error(), bounce buffer and C++ exceptions. The queues are
 * shared, so one fiber's failure flushes the others' requests to that node, with -ECANCELED. A
 * fiber only runs while a quarter of the worker's depth is free, and what it has queued is sent
 * once it gives way.
 */
#ifndef RDMX_FIBER_H
#define RDMX_FIBER_H

#include "rdmx_cluster.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmx_fiber;

#define RDMX_MAX_FIBERS 16384

/**
 * Run @body on each of @count fibers of the calling thread until all have returned, and then drain
 * @worker. No exception may leave @body. Returns 0, the first negative value that a @body returned
 * with that fiber's sentence, the failure of a request that no fiber waited for, -ENOMEM (none has
 * run) or -EALREADY (the worker is running fibers).
 */
int rdmx_fibers_run(struct rdmx_worker *worker, uint32_t count,
                    int (*body)(struct rdmx_fiber *fiber, void *arg), void *arg);

/** From 0 to one less than the run's count. Fibers start in this order. */
uint32_t rdmx_fiber_index(const struct rdmx_fiber *fiber);

/**
 * The tag for requests that the fiber numbered @index queues and later waits for. During a run, the
 * 65,536 tags from RDMX_FIBER_TAG(0) on are the fibers'. Completions with any other tag are left
 * for rdmx_worker_poll() and rdmx_worker_wait(), on whichever fiber calls those.
 */
#define RDMX_FIBER_TAG(index) (UINT64_C(0xf1be0000f1be0000) + (index))

/**
 * Give way until @count more signalled requests with the tag of the calling @fiber have ended. The
 * latest completion goes to @last, unless that is NULL. Returns 0, -ETIMEDOUT (after the worker's
 * timeout_us), or the first failure of any request with that tag. All that the fiber had queued has
 * then ended, and the count starts afresh. Until such a failure has been returned here, the fiber's
 * blocking operations are refused with -EAGAIN.
 */
int rdmx_fiber_wait(struct rdmx_fiber *fiber, unsigned count, struct rdmx_completion *last);

/* ---- Waiting, on a fiber or on a plain thread ---- */

/**
 * Submit, and let at least @ns pass. On a fiber, 0 gives the others a turn.
 * Returns 0, or as rdmx_worker_submit().
 */
int rdmx_worker_sleep(struct rdmx_worker *worker, uint64_t ns);

/** What one caller waits for and another opens, on any thread. It starts zeroed, and opens once. */
struct rdmx_latch {
    uintptr_t state; /* the library's own */
};

/**
 * Submit, and wait until @latch is open. The caller then sees all that its opener did before, and
 * may zero or free it. Returns 0, -ETIMEDOUT, -EBUSY (another fiber is waiting for it), or as
 * rdmx_worker_submit().
 */
int rdmx_worker_await(struct rdmx_worker *worker, struct rdmx_latch *latch, uint64_t timeout_us);

/** Open @latch, from any thread. It never blocks or gives way. */
void rdmx_latch_open(struct rdmx_latch *latch);

/* ---- For libraries that are lent a worker ---- */

/**
 * Borrow @len bytes of registered memory, aligned to 64 bytes and not cleared, for use with
 * @worker alone. It keeps what is returned for the next borrower, and frees all as it closes.
 * Returns 0, -EINVAL (@len is 0 or over 1 GiB), or as rdmx_mr_alloc().
 */
int rdmx_worker_borrow(struct rdmx_worker *worker, size_t len, void **out);

/** Return @buffer with the @len that it was borrowed with, once no operation uses it. */
void rdmx_worker_return(struct rdmx_worker *worker, void *buffer, size_t len);

/**
 * The bytes that @worker keeps for whoever has the function @close: @len zeroed ones at the first
 * call, and the same at each later one. As the worker begins to close, it calls that function and
 * frees them. Returns NULL if there is no memory.
 */
void *rdmx_worker_attachment(struct rdmx_worker *worker, void (*close)(void *attachment),
                             size_t len);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
