/*
 * An operation is a chain of steps. A step ends the operation with its result, or names the next
 * step and returns RDMX_TASK_POSTED or RDMX_TASK_PAUSED. The same steps serve blocking callers,
 * whose requests carry RDMX_WAIT and so have ended by the time they are "posted".
 */
#ifndef RDMX_SYNC_TASK_H
#define RDMX_SYNC_TASK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "sync/ledger.h"
#include "worker/pausing.h"
#include "worker/replicas.h"

#define FIRST_BACKOFF_NS   1000
#define DEFAULT_BACKOFF_NS 100000

typedef int task_step(struct rdmx_task *task);

/* How far a release on a group has come. */
struct group_release {
    bool hands_over;
    bool is_repeatable;
    bool is_at_primary; /* the primary's chain has been posted, now or in an earlier attempt */
    bool was_in_doubt;  /* and in an earlier one */
    bool is_written;
    uint32_t mirrored_in; /* the epoch in which the latest attempt reached every backup; or 0 */
};

struct rdmx_task {
    struct rdmx_worker *worker;
    uint64_t *old; /* registered, for an atomic's result or a read of the lock word */
    uint64_t tag;
    uint64_t random;
    struct keeper *keeper;
    struct bucket *ledger;

    task_step *step; /* NULL while it is idle */
    /* Gives up what the operation has after an error, and returns that error. */
    int (*abandon)(struct rdmx_task *task, int rc);
    unsigned flags;   /* RDMX_WAIT or RDMX_SIGNAL, for the last request of each post */
    unsigned inlined; /* RDMX_INLINE or zero */

    /* Whatever else fails, a post's last request completes, and is its only one of this kind. */
    uint8_t last_op; /* zero if nothing is posted */
    bool in_doubt;   /* the operation ends with requests that may or may not have run */
    bool kept_lock;  /* see rdmx_task_kept_lock() */
    bool has_hope;   /* a recovery is under way, for which it may outstay its timeout */
    struct rdmx_completion culprit;

    uint64_t timeout_us;
    uint64_t waiting_since_ns; /* zero until it first has to wait */
    uint64_t not_before_ns;
    uint64_t backoff_ns;

    struct rdmx_gxfer read; /* no read if its len is zero */
    const struct rdmx_gxfer *writes;
    size_t write_count;

    /* Lock tables. */
    struct rdmx_locks *locks;
    uint32_t index;
    uint64_t holder;  /* as the latest attempt found it */
    uint64_t replace; /* what the next attempt expects: zero, or a holder to take over from */
    uint64_t next_enquiry_ns; /* when to ask the cluster about the holder */
    TAILQ_ENTRY(rdmx_task) in_line;
    bool is_in_line;
    bool lacks_room;           /* it has paused for that */
    unsigned grant;            /* enum grant, set by the thread that lets it out of the line, */
    struct rdmx_latch granted; /* which then opens this */

    /* Reader-writer locks. */
    struct rdmx_gaddr word;
    struct account *account;
    uint64_t seen;      /* the word, at the latest look */
    uint64_t departure; /* what a release adds to it */
    unsigned leaves_as; /* the mode of a release, which must leave the ticket alone */
    struct ticket ticket;
    bool has_ticket;      /* which is in the list of the account below */
    struct account *line; /* a release in between changes word and account, but not this */

    uint64_t seed;

    /* Groups. */
    task_step *again;      /* where it goes on if it is cut off from one */
    uint64_t cut_since_us; /* zero unless it has been, and has not got through since */
    struct group_write write;
    struct group_release release;
};

/* Queue the task's writes, linked to whatever is queued next. */
int rdmxi_task_link_writes(struct rdmx_task *task);

/* Do the task's read, then @next. */
int rdmxi_task_read(struct rdmx_task *task, task_step *next);

/* Go on with @next after a random pause, whose range doubles each time up to @longest_ns. */
int rdmxi_task_back_off(struct rdmx_task *task, uint64_t longest_ns, task_step *next);

/* Whether the operation has waited for its timeout. The first call starts the clock. */
bool rdmxi_task_expired(struct rdmx_task *task);

/* Whether it has waited a second longer still, which is all that it gives to a recovery. */
bool rdmxi_task_overdue(struct rdmx_task *task);

/* Whether a release that ends with @rc cannot have let go of its lock. It sets kept_lock. */
bool rdmxi_release_keeps(struct rdmx_task *task, int rc);

/* Say in the sentence for @rc that the lock is gone too. */
int rdmxi_release_failed(int rc);

/* Not a status of the API: the next step can run at once. */
#define TASK_CONTINUE (RDMX_TASK_PAUSED + 1)

static inline int task_go(struct rdmx_task *task, task_step *next)
{
    task->step = next;
    return TASK_CONTINUE;
}

COLD int rdmxi_task_post_failed(struct rdmx_task *task, int rc);

/* Go on with @next once a post that returned @rc, and ends in @last_op, has succeeded. */
static inline int task_posted(struct rdmx_task *task, int rc, enum rdmx_op last_op, task_step *next)
{
    if (unlikely(rc < 0))
        return rdmxi_task_post_failed(task, rc);
    if (task->flags == RDMX_WAIT)
        return task_go(task, next);

    task->step = next;
    task->last_op = (uint8_t)last_op;
    task->culprit.status = 0;
    return RDMX_TASK_POSTED;
}

/* Do @cas with the task's read behind it, then @next. */
HOT_INLINE int task_swap(struct rdmx_task *task, const struct rdmx_gcas *cas, task_step *next)
{
    if (!task->read.len)
        return task_posted(task, rdmx_worker_masked_cas(task->worker, cas, task->tag, task->flags),
                           RDMX_OP_CAS, next);
    return task_posted(task,
                       rdmx_worker_cas_read(task->worker, cas, &task->read, task->tag, task->flags),
                       RDMX_OP_READ, next);
}

/* Go on from a step that returned @rc, until the operation ends or, unless it blocks, has to wait.
 */
int rdmxi_task_go_on(struct rdmx_task *task, int rc);

/* The same from the step @first. */
HOT_INLINE int task_run(struct rdmx_task *task, task_step *first)
{
    task->step = first;

    int rc = first(task);

    return rc == RDMX_TASK_POSTED ? rc : rdmxi_task_go_on(task, rc);
}

/* The error for a task that cannot begin an operation with @flags. */
COLD int rdmxi_task_not_idle(const struct rdmx_task *task, unsigned flags);

/* Data that landed on a CAS's result could make a lock that was lost look won. */
HOT_INLINE int check_buffer(const struct rdmx_task *task, const struct rdmx_gxfer *xfer)
{
    if (unlikely(ranges_overlap((uintptr_t)xfer->local, xfer->len, (uintptr_t)task->old,
                                RDMX_TASK_SCRATCH_BYTES)) &&
        xfer->len)
        return fail(EINVAL, "the buffer overlaps the RDMX_TASK_SCRATCH_BYTES that were lent to "
                            "rdmx_task_open(); put it behind them");
    return 0;
}

/* Check the arguments that all operations share, and ready the task for one with @read, or NULL. */
HOT_INLINE int task_ready(struct rdmx_task *task, const struct rdmx_gxfer *read,
                          uint64_t timeout_us, unsigned flags)
{
    if (unlikely(!task) || unlikely(keeper_is_inherited(task->keeper)) ||
        unlikely(flags & ~RDMX_WAIT) || unlikely(task->step))
        return negative(rdmxi_task_not_idle(task, flags));
    if (read && check_buffer(task, read) < 0)
        return -EINVAL;

    task->flags = flags ? RDMX_WAIT : RDMX_SIGNAL;
    task->abandon = NULL;
    task->in_doubt = false;
    task->has_hope = false;
    task->read = read ? *read : (struct rdmx_gxfer){0};
    task->timeout_us = timeout_us == RDMX_JOB_TIMEOUT ? task->keeper->job_timeout_us : timeout_us;
    task->waiting_since_ns = 0;
    task->not_before_ns = 0;
    task->backoff_ns = FIRST_BACKOFF_NS;
    return 0;
}

/* The same for an operation that may wait, which a task with a place in line must not. */
HOT_INLINE int task_begin(struct rdmx_task *task, const struct rdmx_gxfer *read,
                          uint64_t timeout_us, unsigned flags)
{
    if (unlikely(!task) || unlikely(task->has_ticket))
        return negative(rdmxi_task_not_idle(task, flags));
    return task_ready(task, read, timeout_us, flags);
}

/* For a release, with its writes. */
HOT_INLINE int task_begin_writes(struct rdmx_task *task, const struct rdmx_gxfer *writes,
                                 size_t count, unsigned flags)
{
    if (unlikely(!writes) && count)
        return fail(EINVAL, "the list of writes is NULL");
    if (unlikely(count > INT32_MAX))
        return fail(E2BIG, "%zu writes are more than any worker's depth", count);

    int rc = task_ready(task, NULL, 0, flags & ~(RDMX_INLINE | RDMX_REPEATABLE));

    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = check_buffer(task, &writes[i]);
    if (rc < 0)
        return rc;
    task->writes = writes;
    task->write_count = count;
    task->inlined = flags & RDMX_INLINE;
    return 0;
}

COLD int rdmxi_task_other_node(struct rdmx_gaddr data, struct rdmx_gaddr lock);

/* Not left to the worker, which does not always see these in one chain with the @lock. */
static inline int check_same_node(const struct rdmx_gxfer *xfers, size_t count,
                                  struct rdmx_gaddr lock)
{
    for (size_t i = 0; i < count; i++)
        if (rdmx_gaddr_node(xfers[i].remote) != rdmx_gaddr_node(lock))
            return negative(rdmxi_task_other_node(xfers[i].remote, lock));
    return 0;
}

#endif
