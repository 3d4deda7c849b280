/* SPDX-License-Identifier: Apache-2.0 */
#include "remote.h"

#include <errno.h>
#include <inttypes.h>

#include "../common.h"
#include "../random.h"

enum {
    FIRST_PAUSE_NS = 250,
    MAX_DOUBLINGS = 8,
};

int remote_read_many(struct rdmx_ycsb_fiber *fiber, const struct rdmx_gxfer *reads, size_t count)
{
    int rc = rdmx_worker_read_many(fiber->worker, reads, count, fiber->tag, RDMX_SIGNAL);

    return rc < 0 ? rc : fiber->wait(fiber, 1);
}

int remote_prepare(struct rdmx_ycsb_fiber *fiber, struct rdmx_gxfer write)
{
    int rc = rdmx_worker_write(fiber->worker, write.remote, write.local, write.len, fiber->tag,
                               RDMX_LINK);

    /* A write's completion says that the peer's NIC has it; a READ behind it, that memory has. */
    write.len = sizeof(uint64_t);
    return rc < 0 ? rc : remote_read(fiber, write);
}

int remote_alloc(struct rdmx_worker *worker, uint32_t node, uint64_t len, struct rdmx_gaddr *out)
{
    return rdmx_worker_alloc(worker, node, RDMX_HOST, len,
                             len % CACHE_LINE ? REMOTE_ALIGN : CACHE_LINE, out);
}

int explain_full(const struct rdmx_ycsb_job *job, uint32_t node, int rc)
{
    if (rc == -ENOSPC)
        return job->fail(rc, "memory node %u is full; raise --size in the command that starts it",
                         node);
    return rc;
}

int remote_share(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, const char *name,
                 void *data, size_t len)
{
    struct rdmx_gaddr addr;
    int rc = job->rank == 0 ? explain_full(job, 0, remote_alloc(worker, 0, len, &addr))
                            : rdmx_cluster_lookup(job->cluster, name, RDMX_JOB_TIMEOUT, &addr);

    for (size_t at = 0; rc == 0 && at < len; at += RDMX_BOUNCE_BYTES) {
        size_t piece = min_u64(len - at, RDMX_BOUNCE_BYTES);
        struct rdmx_gaddr remote = rdmx_gaddr_add(addr, at);

        if (job->rank == 0)
            rc = rdmx_worker_write(worker, remote, (char *)data + at, piece, 0, RDMX_WAIT);
        if (rc == 0)
            rc = rdmx_worker_read(worker, (char *)data + at, remote, piece, 0, RDMX_WAIT);
    }
    return rc < 0 || job->rank != 0 ? rc : rdmx_cluster_publish(job->cluster, name, addr);
}

int report_damage(const struct rdmx_ycsb_job *job, uint64_t key)
{
    return job->fail(-EBADMSG,
                     "the memory that holds key %" PRIu64 " is damaged: something other than the "
                     "store has written to it",
                     key);
}

int retry_read(struct rdmx_ycsb_fiber *fiber, struct retry *retry, uint64_t key, uint64_t word)
{
    uint64_t limit_ns = (uint64_t)FIRST_PAUSE_NS << min_u64(retry->attempts, MAX_DOUBLINGS);
    uint64_t now = now_ns();

    /*
     * What a word refers to is rewritten only once the word has changed, never to come back. If the
     * first and the third attempt saw it, then no writer disturbed the second.
     */
    retry->repeats = word == retry->word ? retry->repeats + 1 : 0;
    retry->word = word;
    if (retry->repeats == 2)
        return report_damage(fiber->job, key);
    if (retry->attempts++ == 0) {
        retry->deadline_ns = now + PATIENCE_S * NS_PER_S;
        return 0;
    }
    if (now > retry->deadline_ns)
        return fiber->job->fail(
            -ETIMEDOUT, "key %" PRIu64 " changes too often to be read; lower -threads or --depth",
            key);
    return fiber->pause(fiber, 1 + scale_below(mix(now), limit_ns));
}
