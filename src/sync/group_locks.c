/*
 * The remote half of a lock on a replica group. Only the primary has the word, so locks last for as
 * long as that does. A word holds an id above the group's lock base, which grows with each primary.
 * What is left below that was held, or its data half written, when an earlier one was lost.
 *
 * A step that is cut off from the group starts again from task->again, in whatever term is next.
 */
#include "sync/locks.h"

static struct local_lock *local_of(const struct rdmx_task *task)
{
    return &task->locks->local[task->index];
}

static uint64_t our_word(const struct rdmx_task *task)
{
    return (uint64_t)local_of(task)->base + task->locks->id;
}

static struct rdmx_gaddr word_at(const struct rdmx_locks *locks, uint32_t index)
{
    return rdmx_gaddr_add(locks->words.start, (uint64_t)index * locks->opts.word_bits / 8);
}

static bool has_same_primary(const struct rdmx_task *task)
{
    return task->write.term.lock_base == local_of(task)->base;
}

static void begin_write(struct rdmx_task *task, const struct rdmx_gxfer *writes, size_t count)
{
    task->write = (struct group_write){.group = rdmx_gaddr_node(task->locks->words.start),
                                       .term = task->write.term,
                                       .writes = writes,
                                       .count = count,
                                       .inlined = count ? task->inlined : 0};
}

static int to_primary(struct rdmx_task *task, const struct rdmx_gcas *cas,
                      const struct rdmx_gxfer *read, task_step *next)
{
    int rc = rdmxi_write_primary(task->worker, &task->write, cas, read, task->tag, task->flags);

    return task_posted(task, rc, cas && !read ? RDMX_OP_CAS : RDMX_OP_READ, next);
}

/* The keeper marks the word in a later epoch, when nothing of ours can land any more. */
static int leave_to_keeper(struct rdmx_task *task, int rc)
{
    rdmxi_write_end(task->worker, &task->write, false);
    rdmxi_lock_forsake(task->locks, task->index);
    return rc;
}

int rdmxi_group_lock_swap(struct rdmx_worker *worker, const struct rdmx_locks *locks,
                          uint32_t index, uint64_t to)
{
    struct rdmx_gcas cas =
        swap_at(locks, index, NULL, (uint64_t)locks->local[index].base + locks->id, to);
    const struct rdmx_gxfer mark = {&to, word_at(locks, index), locks->opts.word_bits / 8, 0};
    struct group_write write = {
        .group = rdmx_gaddr_node(cas.word), .writes = &mark, .inlined = RDMX_INLINE};
    int rc = rdmxi_write_reach(worker, &write);

    if (rc < 0 || write.term.lock_base != locks->local[index].base)
        return rc;
    /* The next primary must know too that the lock was abandoned. */
    write.count = to && write.term.backups;
    if (write.count)
        rc = rdmxi_write_backups(worker, &write, 0, RDMX_WAIT);
    write.count = 0;
    if (rc == 0)
        rc = rdmxi_write_primary(worker, &write, &cas, NULL, 0, RDMX_WAIT);
    rdmxi_write_end(worker, &write, rc == 0);
    return rc;
}

/* ---- Taking ---- */

static int attempt_failed(struct rdmx_task *task, int rc)
{
    return task->in_doubt || task->cut_since_us ? leave_to_keeper(task, rc) : give_up(task, rc);
}

static int take(struct rdmx_task *task, int status)
{
    task->cut_since_us = 0;
    local_of(task)->has_written = false;
    set_owned(task->locks, task->index, true);
    return status;
}

static int attempted(struct rdmx_task *task)
{
    uint64_t found = holder_found(task), base = local_of(task)->base;

    /* An attempt that was cut off may have put our word there. */
    if (found == task->replace || found == our_word(task)) {
        local_of(task)->handovers = 0;
        return take(task, (task->cut_since_us ? task->replace : found) ? RDMX_TASK_RECOVERED
                                                                       : RDMX_TASK_DONE);
    }
    task->cut_since_us = 0;
    task->holder = found <= base || found == task->locks->ones ? 0 : found - base;
    return rdmxi_lock_lost(task, found);
}

int rdmxi_group_lock_attempt(struct rdmx_task *task)
{
    task->again = rdmxi_group_lock_attempt;
    task->abandon = attempt_failed;
    begin_write(task, NULL, 0);

    int rc = rdmxi_write_reach(task->worker, &task->write);

    if (rc < 0)
        return rdmxi_task_post_failed(task, rc);
    local_of(task)->base = task->write.term.lock_base;
    if (our_word(task) >= task->locks->ones)
        return fail(EOVERFLOW,
                    "a 16-bit lock word cannot name this process after so many processes "
                    "and failovers; use 64-bit words throughout the job");

    struct rdmx_gcas cas = swap_of(task, task->replace, our_word(task));

    return to_primary(task, &cas, task->read.len ? &task->read : NULL, attempted);
}

static int inherited(struct rdmx_task *task)
{
    return take(task, RDMX_TASK_DONE);
}

int rdmxi_group_lock_inherit(struct rdmx_task *task)
{
    task->again = rdmxi_group_lock_inherit;
    begin_write(task, NULL, 0);

    int rc = rdmxi_write_reach(task->worker, &task->write);

    if (rc < 0)
        return rdmxi_task_post_failed(task, rc);
    if (!has_same_primary(task))
        return task_go(task, rdmxi_group_lock_attempt);
    return task->read.len ? to_primary(task, NULL, &task->read, inherited) : inherited(task);
}

/* ---- Releasing ---- */

static int release(struct rdmx_task *task);

static int release_failed(struct rdmx_task *task, int rc)
{
    if (task->release.was_in_doubt || !rdmxi_release_keeps(task, rc))
        return leave_to_keeper(task, rdmxi_release_failed(rc));
    local_of(task)->has_written |= task->in_doubt || task->write.slots;
    rdmxi_write_end(task->worker, &task->write, !task->write.slots);
    set_owned(task->locks, task->index, true);
    return rc;
}

/* For a task that knows that the word does not name this process. */
static int finish(struct rdmx_task *task, int rc)
{
    rdmxi_write_end(task->worker, &task->write, true);
    task->abandon = NULL;
    task->cut_since_us = 0;
    return give_up(task, rc);
}

/* A backup that had the writes keeps them, unless an epoch with the old primary came between. */
static int outlived(struct rdmx_task *task)
{
    const struct group_release *so_far = &task->release;

    if (so_far->is_written ||
        (so_far->mirrored_in && task->write.term.promoted == so_far->mirrored_in + 1))
        return finish(task, RDMX_TASK_DONE);
    if (!local_of(task)->has_written &&
        (!task->write.count || !(task->write.slots || so_far->was_in_doubt)))
        return finish(task, fail(ENOLCK,
                                 "lock %u was lost with the primary of group %u, and nothing was "
                                 "written; take it again, and read again",
                                 task->index, task->write.group));
    return finish(task, fail(ECONNRESET,
                             "the primary of group %u was lost in the middle of a write, which may "
                             "have been made or not; read again to find out",
                             task->write.group));
}

static int released(struct rdmx_task *task)
{
    return holder_found(task) == our_word(task) ? finish(task, RDMX_TASK_DONE)
                                                : rdmxi_lock_overwritten(task);
}

static int hand_over(struct rdmx_task *task)
{
    rdmxi_write_end(task->worker, &task->write, true);
    task->cut_since_us = 0;
    local_of(task)->handovers++;
    if (rdmxi_local_pass(task->locks, task->index, GRANT_BOTH))
        return RDMX_TASK_DONE;
    /* The waiter timed out meanwhile. */
    task->release = (struct group_release){.is_written = true};
    task->write.count = 0;
    return task_go(task, release);
}

static int write_primary(struct rdmx_task *task)
{
    struct rdmx_gcas clear = swap_of(task, our_word(task), 0);
    struct group_release *so_far = &task->release;

    so_far->mirrored_in = task->write.count ? task->write.term.epoch : 0;
    so_far->is_at_primary = true;
    if (!so_far->hands_over)
        return to_primary(task, &clear, NULL, released);
    return task->write.count ? to_primary(task, NULL, NULL, hand_over) : hand_over(task);
}

static int write_backups(struct rdmx_task *task)
{
    task->release.mirrored_in = 0;
    if (!task->write.count || !task->write.term.backups)
        return task_go(task, write_primary);
    return task_posted(task,
                       rdmxi_write_backups(task->worker, &task->write, task->tag, task->flags),
                       RDMX_OP_READ, write_primary);
}

/*
 * The unlock is last, so if that has run, all has. If not, one write may have published another's
 * bytes, and somebody may have changed those since.
 */
static int asked(struct rdmx_task *task)
{
    if (holder_found(task) != our_word(task))
        return finish(task, RDMX_TASK_DONE);
    if (task->write.count > 1 && !task->release.is_repeatable)
        return fail(ECONNRESET,
                    "group %u changed in the middle of the writes, which may have been made or "
                    "not; read again to find out",
                    task->write.group);
    return task_go(task, write_backups);
}

static int release(struct rdmx_task *task)
{
    struct group_release *so_far = &task->release;
    struct group_write *write = &task->write;

    so_far->was_in_doubt = so_far->is_at_primary;

    int rc = rdmxi_write_reach(task->worker, write);

    if (rc < 0)
        return rdmxi_task_post_failed(task, rc);
    if (!has_same_primary(task))
        return outlived(task);
    if (!so_far->was_in_doubt)
        return task_go(task, write_backups);

    const struct rdmx_gxfer word = {task->old, swap_of(task, 0, 0).word, sizeof(*task->old), 0};

    rc = rdmxi_write_primary(task->worker,
                             &(struct group_write){.group = write->group, .term = write->term},
                             NULL, &word, task->tag, task->flags);
    return task_posted(task, rc, RDMX_OP_READ, asked);
}

/* One packet and one cache line, or on shm one store. */
static bool cannot_stop_halfway(const struct rdmx_gxfer *writes, size_t count)
{
    return count == 1 && writes->len <= 16 && !(writes->len & (writes->len - 1)) &&
           !(writes->remote.raw & (writes->len - 1));
}

int rdmxi_group_lock_release(struct rdmx_task *task, bool hands_over, unsigned flags)
{
    begin_write(task, task->writes, task->write_count);
    if (!cannot_stop_halfway(task->writes, task->write_count))
        task->write.mark = (struct rdmx_gxfer){.remote = word_at(task->locks, task->index),
                                               .len = task->locks->opts.word_bits / 8};
    task->release =
        (struct group_release){.hands_over = hands_over, .is_repeatable = flags & RDMX_REPEATABLE};
    task->again = release;
    task->abandon = release_failed;
    return task_run(task, release);
}
