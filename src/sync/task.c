#include "sync/task.h"

#include <stdlib.h>

#include "util/random.h"
#include "util/wait.h"

/* How long a full queue may stay full before the caller is taken to have stopped polling. */
#define FULL_QUEUE_US 10000000

#define RECOVERY_US 1000000

int rdmx_task_open(struct rdmx_worker *worker, void *scratch, uint64_t tag, struct rdmx_task **out)
{
    struct keeper *keeper = NULL;
    uint64_t random = 0;

    if (!worker || !scratch || !out)
        return fail_null();
    if ((uintptr_t)scratch % 8 != 0)
        return fail(EINVAL, "a task's scratch memory must be aligned to 8 bytes");

    int rc = random_bytes(&random, sizeof(random));

    if (rc == 0)
        rc = rdmxi_keeper_of(rdmx_worker_cluster(worker), &keeper);
    if (rc == 0)
        rc = rdmxi_ledger_open(keeper);
    if (rc != 0)
        return rc;

    struct rdmx_task *task = aligned_alloc(CACHE_LINE, align_up(sizeof(*task), CACHE_LINE));

    if (!task)
        return fail_memory();
    *task = (struct rdmx_task){
        .worker = worker,
        .old = scratch,
        .tag = tag,
        .random = random,
        .keeper = keeper,
        .ledger = keeper->ledger,
    };
    *out = task;
    return 0;
}

static void cancel(struct rdmx_task *task)
{
    /* A chain that the caller left open is dropped by the first, which then sends nothing. */
    if (task->last_op && rdmx_worker_drain(task->worker) == -EINVAL)
        rdmx_worker_drain(task->worker);
    task->in_doubt = task->last_op != 0;
    if (task->step && task->abandon)
        task->abandon(task, -ECANCELED);
    if (task->has_ticket)
        rdmxi_ticket_give_up(task->line, &task->ticket);
}

void rdmx_task_close(struct rdmx_task *task)
{
    if (task && (task->step || task->has_ticket) && !keeper_is_inherited(task->keeper))
        cancel(task);
    free(task);
}

int rdmxi_task_not_idle(const struct rdmx_task *task, unsigned flags)
{
    if (!task)
        return fail(EINVAL, "the task is NULL");
    if (keeper_is_inherited(task->keeper))
        return fail_inherited("task");
    if (flags & ~RDMX_WAIT)
        return fail(EINVAL, "flags %#x do not apply to this operation", flags & ~RDMX_WAIT);
    if (task->step)
        return fail(EALREADY, "the task is busy; advance it to its end, or use another");
    return fail(EALREADY, "the task has a place in line for a reader-writer lock, which holds "
                          "up all behind it; call rdmx_rwlock_acquire() for that lock and mode "
                          "again, or close the task");
}

int rdmxi_task_other_node(struct rdmx_gaddr data, struct rdmx_gaddr lock)
{
    return fail(EXDEV,
                "what is read or written with a lock must be on the lock's node: the lock is on "
                "node %u and the data on node %u; keep locks on each node",
                rdmx_gaddr_node(lock), rdmx_gaddr_node(data));
}

static uint64_t waited_us(struct rdmx_task *task)
{
    uint64_t now_ns = rdmxi_now_ns();

    if (!task->waiting_since_ns)
        task->waiting_since_ns = now_ns;
    return (now_ns - task->waiting_since_ns) / 1000;
}

bool rdmxi_task_expired(struct rdmx_task *task)
{
    return task->timeout_us == 0 || waited_us(task) >= task->timeout_us;
}

bool rdmxi_task_overdue(struct rdmx_task *task)
{
    uint64_t waited = waited_us(task);

    return waited >= RECOVERY_US && waited - RECOVERY_US >= task->timeout_us;
}

int rdmxi_release_failed(int rc)
{
    /* That of a task that closes, which has no sentence, or of a flush, which has another's cause.
     */
    if (rc == -ECANCELED)
        return rc;
    return fail(-rc, "the lock is given up, but its release failed: %s", rdmx_last_error());
}

/* Whether a blocking call that returned @rc sent nothing. -EFAULT can come from the device too. */
static bool is_refusal(int rc)
{
    return rc == -EINVAL || rc == -ERANGE || rc == -EXDEV || rc == -E2BIG || rc == -EMSGSIZE ||
           rc == -EAGAIN || rc == -EOPNOTSUPP;
}

/* A write that the device faults stops the QP before the atomic behind it. */
bool rdmxi_release_keeps(struct rdmx_task *task, int rc)
{
    bool is_fault = rc == -EFAULT || rc == -EACCES;

    task->kept_lock = is_fault ? task->write_count || !task->in_doubt : is_refusal(rc);
    return task->kept_lock;
}

int rdmx_task_kept_lock(const struct rdmx_task *task)
{
    return task && task->kept_lock;
}

int rdmxi_task_post_failed(struct rdmx_task *task, int rc)
{
    /* The caller's or the fibers' polling will make room, and then this step runs again. */
    task->lacks_room = rc == -EAGAIN &&
                       (task->flags != RDMX_WAIT || rdmxi_may_retry(task->worker)) &&
                       (waited_us(task) < FULL_QUEUE_US || !rdmxi_task_expired(task));
    if (task->lacks_room)
        return RDMX_TASK_PAUSED;
    task->in_doubt = task->flags == RDMX_WAIT && !is_refusal(rc);
    return rc;
}

int rdmxi_task_link_writes(struct rdmx_task *task)
{
    if (!task->write_count)
        return 0;

    int rc = rdmx_worker_write_many(task->worker, task->writes, task->write_count, task->tag,
                                    RDMX_LINK | task->inlined);

    /* Only a call that itself blocks takes unregistered buffers. */
    if (rc == -EFAULT && task->flags == RDMX_WAIT)
        rc = rdmx_worker_write_many(task->worker, task->writes, task->write_count, task->tag,
                                    RDMX_WAIT);
    return rc;
}

int rdmxi_task_read(struct rdmx_task *task, task_step *next)
{
    if (!task->read.len)
        return task_go(task, next);

    int rc = rdmx_worker_read(task->worker, task->read.local, task->read.remote, task->read.len,
                              task->tag, task->flags);

    return task_posted(task, rc, RDMX_OP_READ, next);
}

int rdmxi_task_back_off(struct rdmx_task *task, uint64_t longest_ns, task_step *next)
{
    uint64_t range_ns = min_u64(task->backoff_ns, longest_ns);

    /* Random, or those who collided once would collide again. */
    task->not_before_ns =
        rdmxi_now_ns() + range_ns / 2 + random_next(&task->random) % (range_ns / 2 + 1);
    task->backoff_ns = 2 * range_ns;
    task->step = next;
    return RDMX_TASK_PAUSED;
}

static int end(struct rdmx_task *task, int rc)
{
    if (unlikely(rc < 0)) {
        rc = task->abandon ? task->abandon(task, rc) : rc;
        task->cut_since_us = 0;
    }
    task->step = NULL;
    return rc;
}

static bool is_backing_off(struct rdmx_task *task)
{
    if (task->not_before_ns && rdmxi_now_ns() >= task->not_before_ns)
        task->not_before_ns = 0;
    return task->not_before_ns != 0;
}

HOT_INLINE int take_steps(struct rdmx_task *task)
{
    int rc = unlikely(is_backing_off(task)) ? RDMX_TASK_PAUSED : TASK_CONTINUE;

    while (rc == TASK_CONTINUE)
        rc = task->step(task);
    return rc;
}

/* A fiber sleeps until the task can go on. */
static void give_way(struct rdmx_task *task, struct waiter *waiter)
{
    uint64_t left_us = task->is_in_line ? task->timeout_us - waited_us(task) : 0;

    if (task->not_before_ns)
        rdmx_worker_sleep(task->worker,
                          task->not_before_ns - min_u64(rdmxi_now_ns(), task->not_before_ns));
    else if (left_us && left_us <= task->timeout_us)
        rdmx_worker_await(task->worker, &task->granted, min_u64(left_us, INT64_MAX));
    else if (task->lacks_room)
        rdmxi_await_room(task->worker, waiter);
    else
        rdmxi_worker_pause(task->worker, waiter);
    task->lacks_room = false;
}

/* Each step that pauses watches the operation's own deadline. */
static NOINLINE int wait_out(struct rdmx_task *task)
{
    struct waiter waiter = {.timeout_us = UINT64_MAX};
    int rc;

    do {
        if (rdmxi_gives_way(task->worker))
            give_way(task, &waiter);
        else
            rdmxi_waiter_pause(&waiter);
    } while ((rc = take_steps(task)) == RDMX_TASK_PAUSED);
    return rc;
}

int rdmxi_task_go_on(struct rdmx_task *task, int rc)
{
    for (;;) {
        if (rc == TASK_CONTINUE)
            rc = take_steps(task);
        if (unlikely(rc == RDMX_TASK_PAUSED) && task->flags == RDMX_WAIT)
            rc = wait_out(task);
        if (likely(rc >= 0) || !rdmxi_goes_again(task->worker, rc, &task->cut_since_us))
            return rc == RDMX_TASK_PAUSED || rc == RDMX_TASK_POSTED ? rc : end(task, rc);
        task->in_doubt = false;
        rc = task_go(task, task->again);
    }
}

/* A masked atomic with every bit in its masks, or none, may complete as a plain one. */
static bool is_last(const struct rdmx_task *task, const struct rdmx_completion *done)
{
    return done->op != RDMX_OP_WRITE &&
           (done->op == RDMX_OP_READ) == (task->last_op == RDMX_OP_READ);
}

int rdmx_task_advance(struct rdmx_task *task, const struct rdmx_completion *done)
{
    if (unlikely(!task))
        return fail_null();
    if (unlikely(!task->step))
        return fail(EINVAL, "the task has no operation to advance");
    if (!done && keeper_is_inherited(task->keeper))
        return fail_inherited("task");
    if (!done)
        return task->last_op ? RDMX_TASK_POSTED : rdmxi_task_go_on(task, TASK_CONTINUE);
    if (unlikely(done->tag != task->tag || !task->last_op))
        return fail(EINVAL, "the task is not waiting for this completion; is its tag unique?");
    if (unlikely(done->status) && !task->culprit.status)
        task->culprit = *done;
    if (unlikely(!is_last(task, done)))
        return RDMX_TASK_POSTED;
    task->last_op = 0;
    task->in_doubt = task->culprit.status != 0;
    if (unlikely(task->in_doubt))
        return rdmxi_task_go_on(task, rdmx_completion_check(&task->culprit));

    int rc = task->step(task);

    return likely(rc == RDMX_TASK_DONE) ? end(task, rc) : rdmxi_task_go_on(task, rc);
}
