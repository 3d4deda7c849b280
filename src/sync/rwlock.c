/*
 * A ticket lock in four 16-bit counters: readers and writers that have arrived, and that have left.
 * A reader may enter once all writers before it have left; a writer, once everyone before it has.
 * Masked FAA lets each counter wrap alone, and they are only ever compared for equality: nobody
 * behind a waiter can leave before it, so the value that it waits for cannot be skipped.
 */
#include "sync/task.h"

#define READER   UINT64_C(1)
#define WRITER   (READER << 16)
#define WRITERS  UINT64_C(0xffff0000)
#define ARRIVALS UINT64_C(0xffffffff)
#define LEFT     32 /* the shift from the arrivals to the departures */
#define BOUNDARY UINT64_C(0x8000800080008000)

static uint64_t one_of(unsigned mode)
{
    return mode == RDMX_SHARED ? READER : WRITER;
}

/* Whether those who had arrived in @ticket, and matter to @mode, have left in @word. */
static bool admits(uint64_t word, uint64_t ticket, unsigned mode)
{
    return ((word >> LEFT ^ ticket) & (mode == RDMX_SHARED ? WRITERS : ARRIVALS)) == 0;
}

static struct rdmx_gfaa add_to(const struct rdmx_task *task, uint64_t add)
{
    return (struct rdmx_gfaa){task->word, task->old, add, BOUNDARY};
}

static int read_word(struct rdmx_task *task, task_step *next)
{
    int rc = rdmx_worker_read(task->worker, task->old, task->word, 8, task->tag, task->flags);

    return rdmxi_task_posted(task, rc, RDMX_OP_READ, next);
}

static int entered(struct rdmx_task *task)
{
    task->has_ticket = false;
    return RDMX_TASK_DONE;
}

static int read_late(struct rdmx_task *task)
{
    return rdmxi_task_read(task, entered);
}

static int look(struct rdmx_task *task);

static int wait_in_line(struct rdmx_task *task)
{
    if (rdmxi_task_expired(task))
        return fail(ETIMEDOUT,
                    "a reader-writer lock stayed taken until the timeout; the task keeps "
                    "its place in line, so call rdmx_rwlock_acquire() again");
    return rdmxi_task_back_off(task, DEFAULT_BACKOFF_NS, look);
}

static int looked(struct rdmx_task *task)
{
    return admits(*task->old, task->ticket, task->mode) ? task_go(task, read_late)
                                                        : wait_in_line(task);
}

static int look(struct rdmx_task *task)
{
    return read_word(task, looked);
}

static int arrived(struct rdmx_task *task)
{
    task->has_ticket = true;
    task->ticket = *task->old;
    return admits(task->ticket, task->ticket, task->mode) ? entered(task) : wait_in_line(task);
}

static int arrive(struct rdmx_task *task)
{
    struct rdmx_gfaa faa = add_to(task, one_of(task->mode));
    bool reads = task->read.len != 0;
    int rc = rdmx_worker_masked_faa(task->worker, &faa, task->tag, reads ? RDMX_LINK : task->flags);

    if (rc == 0 && reads)
        return rdmxi_task_read(task, arrived);
    return rdmxi_task_posted(task, rc, RDMX_OP_FAA, arrived);
}

/* A try draws a ticket only if that is served at once, and so by CAS. */

static int busy(void)
{
    rdmxi_set_error_literal("the reader-writer lock is taken, or another caller was faster");
    return -EBUSY;
}

/* Readers may leave under a reader's try without harm. */
static uint64_t must_be_unchanged(unsigned mode)
{
    return mode == RDMX_SHARED ? ARRIVALS | WRITERS << LEFT : UINT64_MAX;
}

static int tried(struct rdmx_task *task)
{
    return (*task->old ^ task->ticket) & must_be_unchanged(task->mode) ? busy() : RDMX_TASK_DONE;
}

static int try_ticket(struct rdmx_task *task)
{
    uint64_t one = one_of(task->mode);
    struct rdmx_gcas cas = {
        .word = task->word,
        .old = task->old,
        .expect = task->ticket,
        .desired = task->ticket + one,
        .compare_mask = must_be_unchanged(task->mode),
        .swap_mask = one * 0xffff,
    };

    return rdmxi_task_swap(task, &cas, tried);
}

static int glanced(struct rdmx_task *task)
{
    task->ticket = *task->old;
    return admits(task->ticket, task->ticket, task->mode) ? task_go(task, try_ticket) : busy();
}

static int glance(struct rdmx_task *task)
{
    return read_word(task, glanced);
}

static int choose_lock(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode)
{
    if (mode != RDMX_SHARED && mode != RDMX_EXCLUSIVE)
        return fail(EINVAL, "a lock's mode is RDMX_SHARED or RDMX_EXCLUSIVE, not %u", mode);
    if (word.raw % 8 != 0)
        return fail(EINVAL, "a reader-writer lock's word must be aligned to 8 bytes");
    task->word = word;
    task->mode = mode;
    return 0;
}

int rdmx_rwlock_acquire(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode,
                        const struct rdmx_gxfer *read, uint64_t timeout_us, unsigned flags)
{
    if (!task)
        return fail_null();

    bool resumes =
        !task->step && task->has_ticket && task->word.raw == word.raw && task->mode == mode;

    if (resumes)
        task->has_ticket = false;

    int rc = rdmxi_task_begin(task, read, timeout_us, flags);

    if (resumes)
        task->has_ticket = true;
    if (rc == 0)
        rc = choose_lock(task, word, mode);
    if (rc < 0)
        return rc;
    return rdmxi_task_run(task, resumes ? look : timeout_us ? arrive : glance);
}

static int not_held(struct rdmx_task *task)
{
    return fail(EPERM, "the reader-writer lock was not held as %s",
                task->mode == RDMX_SHARED ? "RDMX_SHARED" : "RDMX_EXCLUSIVE");
}

/* A departure with no arrival would stop the line for good, so it is taken back. */
static int take_back(struct rdmx_task *task)
{
    struct rdmx_gfaa faa = add_to(task, one_of(task->mode) * 0xffff << LEFT);
    int rc = rdmx_worker_masked_faa(task->worker, &faa, task->tag, task->flags);

    return rdmxi_task_posted(task, rc, RDMX_OP_FAA, not_held);
}

static int departed(struct rdmx_task *task)
{
    bool had_arrived = (*task->old >> LEFT ^ *task->old) & one_of(task->mode) * 0xffff;

    return had_arrived ? RDMX_TASK_DONE : task_go(task, take_back);
}

static int depart(struct rdmx_task *task)
{
    struct rdmx_gfaa faa = add_to(task, one_of(task->mode) << LEFT);
    int rc;

    if (task->write_count == 1) {
        rc = rdmx_worker_write_faa(task->worker, task->writes, &faa, task->tag,
                                   task->flags | task->inlined);
    } else {
        rc = rdmxi_task_link_writes(task);
        if (rc == 0)
            rc = rdmx_worker_masked_faa(task->worker, &faa, task->tag, task->flags);
    }
    return rdmxi_task_posted(task, rc, RDMX_OP_FAA, departed);
}

int rdmx_rwlock_release(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode,
                        const struct rdmx_gxfer *writes, size_t count, unsigned flags)
{
    int rc = rdmxi_task_begin_writes(task, writes, count, flags);

    if (rc == 0)
        rc = choose_lock(task, word, mode);
    if (rc == 0)
        rc = rdmxi_task_check_node(writes, count, word);
    return rc < 0 ? rc : rdmxi_task_run(task, depart);
}
