#include "sync/caller.h"

#include <sched.h>

#define SLOT_BYTES 1024

unsigned way;

int go_blocking(void **state UNUSED)
{
    way = RDMX_WAIT;
    return 0;
}

int go_pipelined(void **state UNUSED)
{
    way = 0;
    return 0;
}

struct caller caller_on(struct rdmx_worker *worker, unsigned slot)
{
    uint64_t *scratch = (uint64_t *)rdmx_worker_scratch(worker) + slot * SLOT_BYTES / 8;
    struct caller caller = {.worker = worker, .data = scratch + RDMX_TASK_SCRATCH_BYTES / 8};

    caller.record = (struct rdmx_gxfer){caller.data, record_at(0), DATA_WORDS * 8, 0};
    assert_ok(rdmx_task_open(worker, scratch, slot, &caller.task));
    own(caller.task, close_task);
    return caller;
}

struct caller new_caller(struct rdmx_cluster *cluster)
{
    return caller_on(plain_worker(cluster), 0);
}

int until_paused(const struct caller *caller, int rc)
{
    while (rc == RDMX_TASK_POSTED) {
        struct rdmx_completion done;

        rc = rdmx_worker_submit(caller->worker);
        if (rc == 0)
            rc = rdmx_worker_wait(caller->worker, 1, PATIENCE_US, &done);
        if (rc == 1)
            rc = rdmx_task_advance(caller->task, &done);
    }
    return rc;
}

int finish(const struct caller *caller, int rc)
{
    while ((rc = until_paused(caller, rc)) == RDMX_TASK_PAUSED) {
        sched_yield();
        rc = rdmx_task_advance(caller->task, NULL);
    }
    return rc;
}

void fill(uint64_t *data, uint64_t value)
{
    for (size_t i = 0; i < DATA_WORDS; i++)
        data[i] = value;
}

bool is_uniform(const uint64_t *data)
{
    return memcmp(data, data + 1, (DATA_WORDS - 1) * sizeof(*data)) == 0;
}

struct rdmx_locks *new_locks(struct rdmx_cluster *cluster, struct rdmx_gaddr base,
                             struct rdmx_locks_opts opts)
{
    struct rdmx_locks *locks;

    opts.size = sizeof(opts);
    assert_ok(rdmx_locks_open(cluster, base, TABLE_LOCKS, &opts, &locks));
    return own(locks, close_locks);
}

int lock(const struct caller *caller, struct rdmx_locks *locks, uint32_t index, uint64_t timeout_us)
{
    return finish(caller,
                  rdmx_locks_acquire(caller->task, locks, index, &caller->record, timeout_us, way));
}

int unlock(const struct caller *caller, struct rdmx_locks *locks, uint32_t index)
{
    return finish(caller, rdmx_locks_release(caller->task, locks, index, &caller->record, 1, way));
}

int begin(const struct caller *caller, unsigned mode, uint64_t timeout_us, unsigned flags)
{
    return rdmx_rwlock_acquire(caller->task, WORD, mode, &caller->record, timeout_us, flags);
}

int enter(const struct caller *caller, unsigned mode, uint64_t timeout_us)
{
    return finish(caller, begin(caller, mode, timeout_us, way));
}

int leave(const struct caller *caller, unsigned mode)
{
    return finish(caller, rdmx_rwlock_release(caller->task, WORD, mode, &caller->record,
                                              mode == RDMX_EXCLUSIVE, way));
}

void set_word(struct rdmx_cluster *memory, uint64_t value)
{
    assert_ok(rdmx_mr_store(rdmx_cluster_mr(memory, RDMX_HOST), rdmx_gaddr_offset(WORD), &value,
                            sizeof(value)));
}

void dismiss(const struct caller *caller)
{
    release(caller->task);
    release(caller->worker);
}

struct rdmx_ctx_info device_of(struct rdmx_cluster *cluster)
{
    return ctx_info(cluster_info(cluster).ctx);
}
