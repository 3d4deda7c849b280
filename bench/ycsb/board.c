/* SPDX-License-Identifier: Apache-2.0 */
#include "board.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A thread's part in remote memory. Each word stands alone, so it does not matter how they tear. */
struct note {
    uint64_t done[PHASES];
    uint64_t inserted;
    uint64_t deleted;
    uint64_t stop;
};

uint64_t board_bytes(const struct rdmx_ycsb_job *job)
{
    return (uint64_t)job->compute_nodes * job->threads * sizeof(struct note);
}

int board_open(struct board *board, const struct rdmx_ycsb_job *job, struct rdmx_worker *worker,
               unsigned run)
{
    char root[RDMX_MAX_NAME_BYTES];
    void *notes = rdmx_worker_scratch(worker);
    int rc;

    snprintf(root, sizeof(root), "rdmx-ycsb/board/%u", run);
    board->job = job;
    board->worker = worker;
    board->count = (uint64_t)job->compute_nodes * job->threads;
    board->threads = allocate(board->count, sizeof(*board->threads));
    if (!board->threads)
        return -ENOMEM;
    if (job->compute_nodes == 1)
        return 0;
    if (job->rank != 0)
        return fail_library(
            rdmx_cluster_lookup(job->cluster, root, RDMX_JOB_TIMEOUT, &board->remote));
    rc = rdmx_worker_alloc(worker, addressed_nodes(job->cluster).first, RDMX_HOST, board_bytes(job),
                           CACHE_LINE, &board->remote);
    /* The store may have had that memory in an earlier run. */
    if (rc == 0)
        rc = rdmx_worker_write(worker, board->remote, memset(notes, 0, board_bytes(job)),
                               board_bytes(job), 0, RDMX_WAIT | RDMX_SOLE_WRITER);
    if (rc == 0)
        rc = rdmx_worker_read(worker, notes, board->remote, 1, 0, RDMX_WAIT);
    return fail_library(rc < 0 ? rc : rdmx_cluster_publish(job->cluster, root, board->remote));
}

int board_exchange(struct board *board)
{
    const struct rdmx_ycsb_job *job = board->job;
    struct note *notes = rdmx_worker_scratch(board->worker);
    uint64_t first = (uint64_t)job->rank * job->threads;
    int rc;

    if (job->compute_nodes == 1)
        return 0;
    for (uint64_t i = first; i < first + job->threads; i++) {
        const struct progress *own = &board->threads[i];

        notes[i] =
            (struct note){{own->done[0], own->done[1]}, own->inserted, own->deleted, board->stop};
    }
    rc = rdmx_worker_write(board->worker, rdmx_gaddr_add(board->remote, first * sizeof(*notes)),
                           notes + first, job->threads * sizeof(*notes), 0,
                           RDMX_WAIT | RDMX_SOLE_WRITER);
    if (rc == 0)
        rc = rdmx_worker_read(board->worker, notes, board->remote, board_bytes(job), 0, RDMX_WAIT);
    for (uint64_t i = 0; i < board->count && rc == 0; i++) {
        struct progress *other = &board->threads[i];

        if (i - first < job->threads)
            continue;
        for (size_t phase = 0; phase < PHASES; phase++)
            other->done[phase] = notes[i].done[phase];
        other->inserted = notes[i].inserted;
        other->deleted = notes[i].deleted;
        if (notes[i].stop)
            board->stop = true;
    }
    return fail_library(rc);
}

uint64_t board_done(const struct board *board, enum phase phase)
{
    uint64_t done = 0;

    for (uint64_t i = 0; i < board->count; i++)
        done += atomic_load_explicit(&board->threads[i].done[phase], memory_order_relaxed);
    return done;
}
