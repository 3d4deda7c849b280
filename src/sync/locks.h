/*
 * A lock has two halves. The local one picks the one task of this process that may act for it; the
 * remote word then picks one process. A task that fails while the word may name this process leaves
 * the local half to the keeper, which marks the word as forsaken and then passes that half on.
 */
#ifndef RDMX_SYNC_LOCKS_H
#define RDMX_SYNC_LOCKS_H

#include <pthread.h>

#include "control/claims.h"
#include "sync/task.h"

#define LINE_STRIPES 64
#define MEMBER_IDS   65536

enum local_state {
    LOCAL_FREE,
    LOCAL_HELD,
    LOCAL_WANTED, /* held, and tasks are in line; entered and left only under the mutex */
};

struct local_lock {
    atomic_uint state;    /* enum local_state */
    uint32_t handovers;   /* in a row; only its holder touches this */
    uint32_t base;        /* likewise; on a group, the lock base under which the word is taken */
    bool has_written;     /* likewise; by a release on a group that failed, and kept the lock */
    atomic_bool owned;    /* by a caller, and not by a task that is taking or releasing it */
    atomic_bool forsaken; /* the keeper has the local half */
};

/* The tasks that wait for any of the locks whose index falls on this stripe, oldest first. */
struct line {
    _Alignas(CACHE_LINE) pthread_mutex_t mutex;
    TAILQ_HEAD(, rdmx_task) tasks;
};

struct rdmx_locks {
    struct keeper *keeper;
    struct chore chore;
    struct claim words; /* a second view would take our id in a word for a holder that gave up */
    struct rdmx_locks_opts opts;
    uint32_t count;
    uint32_t id;
    bool on_group;
    uint32_t lanes; /* one less than the number of locks in 64 bits */
    uint64_t
        ones; /* all of a word's bits, which as its value say that the last holder did not finish */
    struct local_lock *local;
    struct line lines[LINE_STRIPES];
    _Atomic uint64_t shut_out[MEMBER_IDS / 64]; /* those whose locks may be taken */
};

enum grant {
    GRANT_NONE,
    GRANT_LOCAL, /* the local half */
    GRANT_BOTH,  /* and the word, handed over */
};

/* Each step into LOCAL_HELD acquires what the step into LOCAL_FREE before it released. */
HOT_INLINE bool local_change(atomic_uint *state, unsigned from, unsigned to)
{
    return atomic_compare_exchange_strong_explicit(state, &from, to, memory_order_acq_rel,
                                                   memory_order_relaxed);
}

/* Join the line for the local half, unless that has come free. Returns whether it was taken. */
bool rdmxi_local_join(struct rdmx_task *task);

/* Leave the line. Returns what was granted in the meantime, which the task then has. */
enum grant rdmxi_local_withdraw(struct rdmx_task *task);

/*
 * Pass what the caller has to the next in line. If there is none, free a GRANT_LOCAL; a GRANT_BOTH
 * stays the caller's, and the result is false.
 */
bool rdmxi_local_pass(struct rdmx_locks *locks, uint32_t index, enum grant grant);

HOT_INLINE bool local_has_waiters(const struct rdmx_task *task)
{
    return atomic_load_explicit(&task->locks->local[task->index].state, memory_order_relaxed) ==
           LOCAL_WANTED;
}

/* Where lock @index lies within its 64 bits. */
static inline unsigned shift_of(const struct rdmx_locks *locks, uint32_t index)
{
    return (index & locks->lanes) * 16;
}

HOT_INLINE struct rdmx_gcas swap_at(const struct rdmx_locks *locks, uint32_t index, uint64_t *old,
                                    uint64_t from, uint64_t to)
{
    unsigned shift = shift_of(locks, index);
    uint64_t mask = locks->lanes ? locks->ones << shift : 0;

    return (struct rdmx_gcas){
        .word =
            rdmx_gaddr_add(locks->words.start, (uint64_t)(locks->lanes ? index / 4 : index) * 8),
        .old = old,
        .expect = from << shift,
        .desired = to << shift,
        .compare_mask = mask,
        .swap_mask = mask,
    };
}

static inline void set_owned(struct rdmx_locks *locks, uint32_t index, bool owned)
{
    atomic_store_explicit(&locks->local[index].owned, owned, memory_order_relaxed);
}

HOT_INLINE struct rdmx_gcas swap_of(const struct rdmx_task *task, uint64_t from, uint64_t to)
{
    return swap_at(task->locks, task->index, task->old, from, to);
}

static inline uint64_t holder_found(const struct rdmx_task *task)
{
    return *task->old >> shift_of(task->locks, task->index) & task->locks->ones;
}

/* For a task that has the local half, and knows that the word does not name this process. */
HOT_INLINE int give_up(struct rdmx_task *task, int rc)
{
    if (unlikely(!local_change(&task->locks->local[task->index].state, LOCAL_HELD, LOCAL_FREE)))
        rdmxi_local_pass(task->locks, task->index, GRANT_LOCAL);
    return rc;
}

/* Leave lock @index, whose word may name this process, to the keeper. */
void rdmxi_lock_forsake(struct rdmx_locks *locks, uint32_t index);

/* The next step of an attempt that has @found the word taken, by task->holder unless that is 0. */
int rdmxi_lock_lost(struct rdmx_task *task, uint64_t found);

/* The error of a release that has found another's word. */
COLD int rdmxi_lock_overwritten(const struct rdmx_task *task);

/* group_locks.c has these steps for a table on a group: to take the word, or one handed over. */
int rdmxi_group_lock_attempt(struct rdmx_task *task);
int rdmxi_group_lock_inherit(struct rdmx_task *task);
int rdmxi_group_lock_release(struct rdmx_task *task, bool hands_over, unsigned flags);
/* Make the word @to if it names this process, and wait for that. */
int rdmxi_group_lock_swap(struct rdmx_worker *worker, const struct rdmx_locks *locks,
                          uint32_t index, uint64_t to);

/* Whether nothing more of task->holder can land, so that its lock may be taken. It may revoke. */
bool rdmxi_holder_is_shut_out(struct rdmx_task *task);

/* The error for a lock that task->holder would not give up. */
int rdmxi_holder_outlasted(const struct rdmx_task *task);

#endif
