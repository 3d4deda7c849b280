/*
 * The keeper is what a process's locks share. Its thread puts right what a task left behind when
 * it failed or closed, through a worker of its own. That starts with the first such chore.
 */
#ifndef RDMX_SYNC_KEEPER_H
#define RDMX_SYNC_KEEPER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "rdmx_sync.h"
#include "util/fd.h"

#define CHORE_AGAIN 1

struct chore {
    /* Returns 0 when done, CHORE_AGAIN, or an error, after which it also runs again. */
    int (*run)(struct chore *chore, struct rdmx_worker *worker);
    /* Called instead if it can never be done, unless it is NULL. */
    void (*cancel)(struct chore *chore);
    TAILQ_ENTRY(chore) link;
    bool queued;
};

struct keeper {
    struct rdmx_cluster *cluster;
    struct bucket *_Atomic ledger; /* NULL until the first task opens */
    uint32_t blind_arrivals;       /* this process's share */
    uint64_t job_timeout_us;
    unsigned fork_depth;
    bool can_fence_silent;
    bool lines_tear;
    atomic_uint patient_tables; /* that are open with RDMX_LOCKS_NO_REVOKE */

    /* A survey costs messages for each node, so larger jobs leave longer between needless ones. */
    uint64_t calm_ns;
    _Atomic uint64_t calm_until_ns;

    pthread_mutex_t mutex; /* for all below */
    pthread_cond_t changed;
    TAILQ_HEAD(, chore) chores;
    uint32_t chore_count;
    struct chore *current;
    pthread_t thread;
    bool started;
    bool closing;
};

/* In the child of a fork(), the locks and the thread are the parent's. */
static inline bool keeper_is_inherited(const struct keeper *keeper)
{
    return keeper->fork_depth != rdmxi_fork_depth();
}

/* Find or make the keeper of a cluster that has joined. It lasts as long as that. */
int rdmxi_keeper_of(struct rdmx_cluster *cluster, struct keeper **out);

/* Have @chore run at least once more. */
void rdmxi_keeper_add(struct keeper *keeper, struct chore *chore);

/* Wait up to the job's timeout for @chore to be done, and then forget it. */
void rdmxi_keeper_await(struct keeper *keeper, struct chore *chore);

/*
 * Whether nothing more of the member @id, or of any lost one for EVERY_MEMBER, can land on @home or
 * on any other memory node that answers.
 */
bool rdmxi_is_shut_out(struct rdmx_cluster *cluster, uint32_t id, uint32_t home);

#endif
