/* Lock tables: the remote half of a lock, and the steps of taking and releasing one. */
#include "sync/locks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "util/opts.h"
#include "worker/mending.h"

#define SUSPICIOUS_US     10000 /* any queue for a lock may outlast a shorter wait */
#define DEFAULT_HANDOVERS 8
#define KNOWN_FLAGS       (RDMX_LOCKS_NO_HANDOVER | RDMX_LOCKS_NO_REVOKE)

static bool is_owned(const struct rdmx_locks *locks, uint32_t index)
{
    return atomic_load_explicit(&locks->local[index].owned, memory_order_relaxed);
}

/* Make the word @to if it names this process, and wait for that. */
static int swap_ours(struct rdmx_worker *worker, const struct rdmx_locks *locks, uint32_t index,
                     uint64_t to)
{
    struct rdmx_gcas cas = swap_at(locks, index, NULL, locks->id, to);

    return locks->on_group ? rdmxi_group_lock_swap(worker, locks, index, to)
                           : rdmx_worker_masked_cas(worker, &cas, 0, RDMX_WAIT);
}

/* ---- The keeper's chore ---- */

static bool is_forsaken(const struct rdmx_locks *locks, uint32_t index)
{
    return atomic_load(&locks->local[index].forsaken);
}

static void pass_forsaken(struct rdmx_locks *locks, uint32_t index)
{
    if (atomic_exchange(&locks->local[index].forsaken, false))
        rdmxi_local_pass(locks, index, GRANT_LOCAL);
}

static int mend(struct chore *chore, struct rdmx_worker *worker)
{
    struct rdmx_locks *locks = container_of(chore, struct rdmx_locks, chore);

    for (uint32_t index = 0; index < locks->count; index++) {
        if (!is_forsaken(locks, index))
            continue;

        int rc = rdmxi_worker_redial(worker, rdmx_gaddr_node(locks->words.start));

        if (rc == 0)
            rc = swap_ours(worker, locks, index, locks->ones);
        if (rc < 0)
            return rc;
        pass_forsaken(locks, index);
    }
    return 0;
}

/* Callers then meet the failure themselves, or find this process's id and recover the lock. */
static void cancel_mending(struct chore *chore)
{
    struct rdmx_locks *locks = container_of(chore, struct rdmx_locks, chore);

    for (uint32_t index = 0; index < locks->count; index++)
        pass_forsaken(locks, index);
}

void rdmxi_lock_forsake(struct rdmx_locks *locks, uint32_t index)
{
    atomic_store(&locks->local[index].forsaken, true);
    rdmxi_keeper_add(locks->keeper, &locks->chore);
}

/* ---- Tables ---- */

static uint64_t table_bytes(uint32_t count, const struct rdmx_locks_opts *opts)
{
    return align_up((uint64_t)count * opts->word_bits / 8, 8);
}

static int check_table(struct rdmx_cluster *cluster, struct rdmx_gaddr base, uint32_t count,
                       const struct rdmx_locks_opts *opts, uint64_t deadline_us)
{
    struct rdmx_member node;

    if (opts->word_bits != 16 && opts->word_bits != 64)
        return fail(EINVAL, "a lock word has 16 or 64 bits, not %u", opts->word_bits);
    if (opts->flags & ~KNOWN_FLAGS)
        return fail(EINVAL, "unknown lock table flags %#x", opts->flags & ~KNOWN_FLAGS);
    if (opts->reserved)
        return fail(EINVAL, "rdmx_locks_open: a reserved field is set");
    if (count == 0 || base.raw % 8 != 0)
        return fail(EINVAL, "a lock table has at least one word, at an address aligned to 8 bytes");
    if (!base.raw)
        return fail(ERANGE, "the lock table's address is null");

    int rc = rdmxi_check_known(cluster, rdmx_gaddr_node(base), deadline_us);

    if (rc == 0)
        rc = rdmx_cluster_node(cluster, RDMX_MEMORY, rdmx_gaddr_node(base), &node);
    if (rc != 0)
        return rc;

    uint64_t bytes = table_bytes(count, opts);
    uint64_t space =
        rdmx_gaddr_space(base) == RDMX_ON_CHIP ? node.on_chip_bytes : node.memory_bytes;

    if (!range_fits(rdmx_gaddr_offset(base), bytes, space))
        return fail(ERANGE, "%u lock words take %s, which run past the %s of their node's space",
                    count, SIZE_TEXT(bytes), SIZE_TEXT(space));
    return 0;
}

int rdmx_locks_open(struct rdmx_cluster *cluster, struct rdmx_gaddr base, uint32_t count,
                    const struct rdmx_locks_opts *opts, struct rdmx_locks **out)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    struct rdmx_locks_opts chosen;
    struct keeper *keeper = NULL;
    int rc = cluster && out ? opts_read(&chosen, opts) : fail_null();

    if (rc == 0)
        rc = rdmx_cluster_query(cluster, &info);
    if (rc < 0)
        return rc;
    if (!info.id)
        return fail(ENOTCONN, "a lock word names its holder, so join the job before opening locks");

    chosen.word_bits = chosen.word_bits ? chosen.word_bits : 16;
    chosen.backoff_ns =
        chosen.backoff_ns ? min_u64(chosen.backoff_ns, UINT32_MAX) : DEFAULT_BACKOFF_NS;
    chosen.handovers = chosen.handovers ? chosen.handovers : DEFAULT_HANDOVERS;
    if (chosen.flags & RDMX_LOCKS_NO_HANDOVER)
        chosen.handovers = 0;
    if (chosen.word_bits == 16 && info.id == UINT16_MAX)
        return fail(EOVERFLOW, "a 16-bit lock word cannot name the job's 65,535th process; use "
                               "64-bit words throughout the job");
    rc = check_table(cluster, base, count, &chosen, rdmxi_deadline_us(info.timeout_us));
    if (rc == 0)
        rc = rdmxi_keeper_of(cluster, &keeper);
    if (rc < 0)
        return rc;

    struct rdmx_locks *locks = aligned_alloc(CACHE_LINE, sizeof(*locks));
    struct local_lock *local = calloc(count, sizeof(*local));

    if (!locks || !local) {
        rc = fail_memory();
        goto free_table;
    }
    *locks = (struct rdmx_locks){.keeper = keeper,
                                 .chore = {.run = mend, .cancel = cancel_mending},
                                 .words = {.start = base, .len = table_bytes(count, &chosen)},
                                 .opts = chosen,
                                 .count = count,
                                 .id = info.id,
                                 .on_group = info.groups,
                                 .lanes = 64 / chosen.word_bits - 1,
                                 .ones = UINT64_MAX >> (64 - chosen.word_bits),
                                 .local = local};
    if (!rdmxi_claim_stake(cluster, &locks->words)) {
        rc = fail(EEXIST, "this process has these lock words open already, and two views would not "
                          "exclude each other; open a table once, and share it among threads");
        goto free_table;
    }
    for (size_t i = 0; i < LINE_STRIPES; i++) {
        pthread_mutex_init(&locks->lines[i].mutex, NULL);
        TAILQ_INIT(&locks->lines[i].tasks);
    }
    keeper->patient_tables += !!(chosen.flags & RDMX_LOCKS_NO_REVOKE);
    *out = locks;
    return 0;

free_table:
    free(local);
    free(locks);
    return rc;
}

void rdmx_locks_close(struct rdmx_locks *locks)
{
    if (!locks)
        return;
    if (!keeper_is_inherited(locks->keeper)) {
        /* Nobody could release these any more. */
        for (uint32_t index = 0; index < locks->count; index++)
            if (is_owned(locks, index))
                rdmxi_lock_forsake(locks, index);
        rdmxi_keeper_await(locks->keeper, &locks->chore);
        locks->keeper->patient_tables -= !!(locks->opts.flags & RDMX_LOCKS_NO_REVOKE);
        for (size_t i = 0; i < LINE_STRIPES; i++)
            pthread_mutex_destroy(&locks->lines[i].mutex);
        rdmxi_claim_drop(locks->keeper->cluster, &locks->words);
    }
    free(locks->local);
    free(locks);
}

HOT_INLINE int check_lock(const struct rdmx_locks *locks, uint32_t index)
{
    if (!locks)
        return fail(EINVAL, "the lock table is NULL");
    if (index >= locks->count)
        return fail(ERANGE, "lock %u is not in a table of %u", index, locks->count);
    return 0;
}

/* For a task that has the local half, and does not know whether the word names this process. */
static int leave_to_keeper(struct rdmx_task *task, int rc)
{
    rdmxi_worker_hang_up(task->worker, rdmx_gaddr_node(task->locks->words.start));
    rdmxi_lock_forsake(task->locks, task->index);
    return rc;
}

/* ---- Releasing ---- */

int rdmxi_lock_overwritten(const struct rdmx_task *task)
{
    return fail(EPERM,
                "something else wrote to lock %u while this process held it; keep the lock words "
                "apart from other data",
                task->index);
}

static int released(struct rdmx_task *task)
{
    if (holder_found(task) != task->locks->id)
        return rdmxi_lock_overwritten(task);
    return give_up(task, RDMX_TASK_DONE);
}

/* By an atomic, never a write: that could be lost beside a neighbour's masked CAS. */
static int release_word(struct rdmx_task *task)
{
    struct rdmx_gcas clear = swap_of(task, task->locks->id, 0);
    int rc;

    if (task->write_count == 1) {
        rc = rdmx_worker_write_cas(task->worker, task->writes, &clear, task->tag,
                                   task->flags | task->inlined);
    } else {
        rc = rdmxi_task_link_writes(task);
        if (rc == 0)
            rc = rdmx_worker_masked_cas(task->worker, &clear, task->tag, task->flags);
    }
    return task_posted(task, rc, RDMX_OP_CAS, released);
}

static int hand_over(struct rdmx_task *task)
{
    task->locks->local[task->index].handovers++;
    if (rdmxi_local_pass(task->locks, task->index, GRANT_BOTH))
        return RDMX_TASK_DONE;
    task->write_count = 0; /* the waiter timed out meanwhile */
    return task_go(task, release_word);
}

/*
 * The next holder reads through another QP, which nothing orders behind ours. A write's completion
 * says that the peer's NIC has it; a READ behind it says that memory has.
 */
static int write_then_hand_over(struct rdmx_task *task)
{
    if (!task->write_count)
        return task_go(task, hand_over);

    int rc = rdmxi_task_link_writes(task);

    if (rc == 0)
        rc = rdmx_worker_read(task->worker, task->old, swap_of(task, 0, 0).word, 8, task->tag,
                              task->flags);
    return task_posted(task, rc, RDMX_OP_READ, hand_over);
}

static int release_failed(struct rdmx_task *task, int rc)
{
    if (!rdmxi_release_keeps(task, rc))
        return leave_to_keeper(task, rdmxi_release_failed(rc));
    set_owned(task->locks, task->index, true);
    return rc;
}

static COLD int not_held(uint32_t index)
{
    return fail(EPERM, "lock %u is not held by this process", index);
}

int rdmx_locks_release(struct rdmx_task *task, struct rdmx_locks *locks, uint32_t index,
                       const struct rdmx_gxfer *writes, size_t count, unsigned flags)
{
    if (!task)
        return fail_null();

    int rc = task_begin_writes(task, writes, count, flags);

    if (rc == 0)
        rc = check_lock(locks, index);
    if (rc == 0)
        rc = check_same_node(writes, count, locks->words.start);
    task->kept_lock = rc < 0;
    if (rc < 0)
        return rc;
    if (!is_owned(locks, index))
        return not_held(index);
    set_owned(locks, index, false);
    task->locks = locks;
    task->index = index;
    task->abandon = release_failed;

    bool hands_over =
        local_has_waiters(task) && locks->local[index].handovers < locks->opts.handovers;

    if (unlikely(locks->on_group))
        return rdmxi_group_lock_release(task, hands_over, flags);
    if (hands_over)
        return task_run(task, write_then_hand_over);
    return task_run(task, release_word);
}

int rdmx_locks_abandon(struct rdmx_locks *locks, uint32_t index)
{
    int rc = check_lock(locks, index);

    if (rc < 0)
        return rc;
    if (keeper_is_inherited(locks->keeper))
        return fail_inherited("lock table");
    if (!is_owned(locks, index))
        return not_held(index);
    set_owned(locks, index, false);
    rdmxi_lock_forsake(locks, index);
    return 0;
}

/* ---- Taking ---- */

static int attempt(struct rdmx_task *task);

/* The read ran although the CAS lost, and is worth nothing. */
NOINLINE int rdmxi_lock_lost(struct rdmx_task *task, uint64_t found)
{
    bool is_free = task->holder == 0 || task->holder == task->locks->ones;

    task->replace = is_free || rdmxi_holder_is_shut_out(task) ? found : 0;
    if (is_free || task->replace)
        return task_go(task, attempt);
    if (task->has_hope ? rdmxi_task_overdue(task) : rdmxi_task_expired(task))
        return rdmxi_holder_outlasted(task);
    return rdmxi_task_back_off(task, task->locks->opts.backoff_ns, attempt);
}

static int attempted(struct rdmx_task *task)
{
    task->holder = holder_found(task);
    if (unlikely(task->holder != task->replace) && task->holder != task->locks->id)
        return rdmxi_lock_lost(task, task->holder);
    task->locks->local[task->index].handovers = 0;
    set_owned(task->locks, task->index, true);
    return task->holder ? RDMX_TASK_RECOVERED : RDMX_TASK_DONE;
}

static int attempt(struct rdmx_task *task)
{
    if (unlikely(task->locks->on_group))
        return rdmxi_group_lock_attempt(task);

    struct rdmx_gcas take = swap_of(task, task->replace, task->locks->id);

    return task_swap(task, &take, attempted);
}

static int attempt_failed(struct rdmx_task *task, int rc)
{
    return task->in_doubt ? leave_to_keeper(task, rc) : give_up(task, rc);
}

/* The word was handed to a task that cannot use it. The data is whole, so nobody need recover. */
static int hand_back(struct rdmx_task *task, int rc)
{
    int cleared = swap_ours(task->worker, task->locks, task->index, 0);

    return cleared < 0 ? leave_to_keeper(task, cleared) : give_up(task, rc);
}

static int inherited(struct rdmx_task *task)
{
    set_owned(task->locks, task->index, true);
    return RDMX_TASK_DONE;
}

static int read_handed_over(struct rdmx_task *task)
{
    return task->locks->on_group ? rdmxi_group_lock_inherit(task)
                                 : rdmxi_task_read(task, inherited);
}

static int read_failed(struct rdmx_task *task, int rc)
{
    return task->in_doubt && rc != -ECANCELED ? leave_to_keeper(task, rc) : hand_back(task, rc);
}

static int leave_line(struct rdmx_task *task, int rc)
{
    enum grant grant = rdmxi_local_withdraw(task);

    if (grant == GRANT_NONE)
        return rc;
    return grant == GRANT_BOTH ? hand_back(task, rc) : give_up(task, rc);
}

static int outwaited(const struct rdmx_task *task)
{
    if (task->timeout_us == 0)
        return fail_literal(EBUSY, "the lock is held or wanted within this process");
    if (is_forsaken(task->locks, task->index))
        return fail(ETIMEDOUT,
                    "lock %u waits to be put right after a failure, which takes a new connection "
                    "to node %u; try again, and see RDMX_LOG=info if that goes on",
                    task->index, rdmx_gaddr_node(task->locks->words.start));
    if (task->timeout_us < SUSPICIOUS_US)
        return fail(ETIMEDOUT,
                    "lock %u was in use within this process for the %" PRIu64 " us allowed",
                    task->index, task->timeout_us);
    return fail(ETIMEDOUT,
                "lock %u stayed with other callers in this process until the timeout; "
                "does this thread hold it already?%s",
                task->index,
                task->locks->on_group ? " Or another may be waiting for its group" : "");
}

static int await_grant(struct rdmx_task *task)
{
    /* Once it is open, we see all that the last holder did. */
    enum grant grant = latch_is_open(&task->granted) ? task->grant : GRANT_NONE;

    if (grant == GRANT_NONE) {
        if (task->has_hope ? !rdmxi_task_overdue(task) : !rdmxi_task_expired(task))
            return RDMX_TASK_PAUSED;
        grant = rdmxi_local_withdraw(task);
    }
    if (grant == GRANT_NONE)
        return outwaited(task);
    task->is_in_line = task->has_hope = false;
    task->abandon = grant == GRANT_BOTH ? read_failed : attempt_failed;
    return task_go(task, grant == GRANT_BOTH ? read_handed_over : attempt);
}

static NOINLINE int get_in_line(struct rdmx_task *task)
{
    /* The keeper is no holder, so even a try waits for it. It may also have just let go. */
    task->has_hope = task->timeout_us == 0 && is_forsaken(task->locks, task->index);
    if (task->timeout_us == 0 && !task->has_hope)
        return local_change(&task->locks->local[task->index].state, LOCAL_FREE, LOCAL_HELD)
                   ? task_run(task, attempt)
                   : outwaited(task);
    if (rdmxi_local_join(task))
        return task_run(task, attempt);
    task->abandon = leave_line;
    return task_run(task, await_grant);
}

int rdmx_locks_acquire(struct rdmx_task *task, struct rdmx_locks *locks, uint32_t index,
                       const struct rdmx_gxfer *read, uint64_t timeout_us, unsigned flags)
{
    int rc = task_begin(task, read, timeout_us, flags);

    if (rc == 0)
        rc = check_lock(locks, index);
    if (rc == 0)
        rc = check_same_node(read, task->read.len != 0, locks->words.start);
    if (rc < 0)
        return rc;

    task->locks = locks;
    task->index = index;
    task->replace = 0;
    task->next_enquiry_ns = 0;
    task->abandon = attempt_failed;
    if (unlikely(!local_change(&locks->local[index].state, LOCAL_FREE, LOCAL_HELD)))
        return get_in_line(task);
    return task_run(task, attempt);
}
