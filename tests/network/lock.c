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

static void acquire(struct load *load, struct rdmx_task *task, const struct rdmx_gxfer *counts,
                    bool in_doubt)
{
    uint64_t failures = load->failures;
    int rc;

    await((rc = rdmx_locks_acquire(task, load->locks, 0, counts, LINK_PATIENCE_US, RDMX_WAIT)) >=
                  0 ||
              !network_failed(load, rc),
          "the lock cannot be had: %s", rdmx_last_error());
    require(rc == RDMX_TASK_DONE || in_doubt || load->failures != failures,
            "the lock was recovered, though nothing had failed");
}

/* After a release that failed, the word may still name us, and only we can clear it. */
void lock_round(struct load *load)
{
    struct scratch *scratch = rdmx_worker_scratch(load->worker);
    struct rdmx_gxfer counts = {scratch->counts, remote(model.guarded), sizeof(model.guarded), 0};
    uint64_t *found = &scratch->counts[load->client], *count = &model.guarded[load->client];
    struct rdmx_task *task;
    bool in_doubt = false;

    assert_ok(rdmx_task_open(load->worker, scratch->task, 0, &task));
    do {
        acquire(load, task, &counts, in_doubt);
        require(*found == *count || (in_doubt && *found == *count + 1),
                "client %u held the lock %" PRIu64 " times, not %" PRIu64, load->client, *count,
                *found);
        if (in_doubt)
            account(load, RDMX_UNKNOWN, *found != *count);
        *count = (*found)++;
        in_doubt =
            network_failed(load, rdmx_locks_release(task, load->locks, 0, &counts, 1, RDMX_WAIT));
    } while (in_doubt);
    ++*count;
    load->acknowledged++;
    rdmx_task_close(task);
    doze(); /* the lock is not fair */
}
