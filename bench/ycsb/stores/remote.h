/* SPDX-License-Identifier: Apache-2.0 */
/* The steps in remote memory that the stores share. Each returns 0 or the worker's error. */
#ifndef YCSB_STORES_REMOTE_H
#define YCSB_STORES_REMOTE_H

#include <rdmx/rdmx_ycsb.h>

enum {
    REMOTE_ALIGN = 16, /* the least that an allocation has */
    PATIENCE_S = 60,   /* for a lock, or for a read that is not torn */
};

static inline int remote_read(struct rdmx_ycsb_fiber *fiber, struct rdmx_gxfer read)
{
    int rc =
        rdmx_worker_read(fiber->worker, read.local, read.remote, read.len, fiber->tag, RDMX_SIGNAL);

    return rc < 0 ? rc : fiber->wait(fiber, 1);
}

/* Do @count reads, on any nodes, in one round trip. */
int remote_read_many(struct rdmx_ycsb_fiber *fiber, const struct rdmx_gxfer *reads, size_t count);

/* Write to memory that nothing refers to yet, and wait until any QP would read the new bytes. */
int remote_prepare(struct rdmx_ycsb_fiber *fiber, struct rdmx_gxfer write);

int remote_alloc(struct rdmx_worker *worker, uint32_t node, uint64_t len, struct rdmx_gaddr *out);

/* Returns @rc, after noting the cure if it says that @node is full. */
int explain_full(const struct rdmx_ycsb_job *job, uint32_t node, int rc);

/* In open(): give every compute node the @len bytes that rank 0 has at @data. */
int remote_share(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, const char *name,
                 void *data, size_t len);

/* The attempts of one read that takes no lock. It starts zeroed. */
struct retry {
    uint64_t deadline_ns;
    uint64_t word;
    unsigned attempts;
    unsigned repeats;
};

/*
 * What @word refers to has failed its checksum, on the way to @key: back off before reading both
 * again. Also returns -EBADMSG (no writer can explain it) or -ETIMEDOUT.
 */
int retry_read(struct rdmx_ycsb_fiber *fiber, struct retry *retry, uint64_t key, uint64_t word);

/* Returns -EBADMSG. */
int report_damage(const struct rdmx_ycsb_job *job, uint64_t key);

#endif
