/*
 * A lock that all clients want. The holder reads all their counts and writes all back, its own one
 * higher, so a second holder would undo a count.
 */
#include <inttypes.h>
#include <string.h>

#include "network/load.h"

struct scratch {
    uint64_t task[RDMX_TASK_SCRATCH_BYTES / 8];
    uint64_t counts[CLIENTS];
};

/* Over all clients, as one's failure makes whichever comes next recover the lock. */
static _Atomic uint64_t failures, recoveries;

static bool call_failed(struct load *load, int rc)
{
    failures += rc < 0;
    return network_failed(load, rc);
}

static void acquire(struct load *load, struct rdmx_task *task, const struct rdmx_gxfer *counts)
{
    int rc;

    await(!call_failed(load, rc = rdmx_locks_acquire(task, load->locks, 0, counts, LINK_PATIENCE_US,
                                                     RDMX_WAIT)),
          "the lock cannot be had: %s", rdmx_last_error());
    recoveries += rc == RDMX_TASK_RECOVERED;
    await(recoveries <= failures, "the lock was recovered, though nothing had failed");
}

/* After a release that failed, only the next turn shows whether its write ran. */
void lock_round(struct load *load)
{
    struct scratch *scratch = rdmx_worker_scratch(load->worker);
    struct rdmx_gxfer counts = {scratch->counts, remote(model.guarded), sizeof(model.guarded), 0};
    uint64_t *found = &scratch->counts[load->client], *count = &model.guarded[load->client];
    struct rdmx_task *task;
    bool in_doubt = false;

    assert_ok(rdmx_task_open(load->worker, scratch->task, 0, &task));
    do {
        acquire(load, task, &counts);
        require(*found == *count || (in_doubt && *found == *count + 1),
                "client %u held the lock %" PRIu64 " times, not %" PRIu64, load->client, *count,
                *found);
        if (in_doubt)
            account(load, RDMX_UNKNOWN, *found != *count);
        *count = (*found)++;
        in_doubt =
            call_failed(load, rdmx_locks_release(task, load->locks, 0, &counts, 1, RDMX_WAIT));
    } while (in_doubt);
    ++*count;
    load->acknowledged++;
    rdmx_task_close(task);
    doze(); /* the lock is not fair */
}
