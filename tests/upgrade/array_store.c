/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A store built for 1.0.0, for one thread: an array by the key's last bits. It has no lock, as it
 * was promised that no other fiber runs during a blocking call.
 */
#include <errno.h>
#include <string.h>

#include <rdmx/rdmx_ycsb.h>

enum {
    SLOTS = 64
};

static int plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    needs->memory_bytes = (uint64_t)SLOTS * job->record_bytes;
    needs->scratch_bytes = job->record_bytes;
    needs->job_bytes = sizeof(struct rdmx_gaddr);
    needs->thread_bytes = sizeof(uint32_t);
    return 0;
}

static int open_array(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    return rdmx_worker_alloc(worker, 0, RDMX_HOST, (uint64_t)SLOTS * job->record_bytes, 0,
                             job->state);
}

static struct rdmx_gaddr place(const struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset)
{
    return rdmx_gaddr_add(*(struct rdmx_gaddr *)fiber->job->state,
                          key % SLOTS * fiber->job->record_bytes + offset);
}

static int read_record(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                       size_t len)
{
    int rc = rdmx_worker_read(fiber->worker, fiber->scratch, place(fiber, key, offset), len,
                              fiber->tag, RDMX_SIGNAL);

    if (rc == 0)
        rc = fiber->wait(fiber, 1);
    memcpy(data, fiber->scratch, len);
    return rc;
}

static int start(struct rdmx_ycsb_fiber *fiber)
{
    return read_record(fiber, 0, 0, &(char){0}, 1);
}

static int update(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                  size_t len)
{
    uint32_t *writer = fiber->thread_state;
    int rc;

    *writer = fiber->index;
    rc = rdmx_worker_write(fiber->worker, place(fiber, key, offset), data, len, 0, RDMX_WAIT);
    return *writer == fiber->index ? rc : fiber->job->fail(-EBUSY, "a blocking call gave way");
}

static int insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    return update(fiber, key, 0, data, len);
}

const struct rdmx_ycsb_store rdmx_ycsb_store = {
    .size = sizeof(rdmx_ycsb_store),
    .name = "old",
    .plan = plan,
    .open = open_array,
    .start = start,
    .insert = insert,
    .read = read_record,
    .update = update,
};
