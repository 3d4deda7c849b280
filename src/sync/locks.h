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

struct local_lock {
    atomic_uint state;    /* enum local_state */
    uint32_t handovers;   /* in a row; only its holder touches this */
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
    struct local_lock *local;
    struct line lines[LINE_STRIPES];
    _Atomic uint64_t shut_out[MEMBER_IDS / 64]; /* those whose locks may be taken */
};

enum grant {
    GRANT_NONE,
    GRANT_LOCAL, /* the local half */
    GRANT_BOTH,  /* and the word, handed over */
};

/* Take the local half, or else join its line if @wait. Returns whether it was taken. */
bool rdmxi_local_take(struct rdmx_task *task, bool wait);

/* Leave the line. Returns what was granted in the meantime, which the task then has. */
enum grant rdmxi_local_withdraw(struct rdmx_task *task);

/*
 * Pass what the caller has to the next in line. If there is none, free a GRANT_LOCAL; a GRANT_BOTH
 * stays the caller's, and the result is false.
 */
bool rdmxi_local_pass(struct rdmx_locks *locks, uint32_t index, enum grant grant);

bool rdmxi_local_has_waiters(const struct rdmx_task *task);

/* Whether nothing more of task->holder can land, so that its lock may be taken. It may revoke. */
bool rdmxi_holder_is_shut_out(struct rdmx_task *task);

/* The error for a lock that task->holder would not give up. */
int rdmxi_holder_outlasted(const struct rdmx_task *task);

#endif
