/* SPDX-License-Identifier: Apache-2.0 */
#include "locks/updates.h"

#include <sched.h>
#include <stdbool.h>

#include "check.h"
#include "micro/bench.h"

#define TIMEOUT_US 60000000

struct slot {
    struct rdmx_task *task;
    uint64_t *old;
    struct rdmx_gxfer record;
    uint64_t tag;
    uint32_t index;
    bool locking;
    int status; /* enum rdmx_task_status */
};

static struct rdmx_gaddr word_of(const struct updates *updates, const struct slot *slot)
{
    return rdmx_gaddr_add(updates->words, (uint64_t)slot->index * 8);
}

static int lock(const struct updates *updates, struct slot *slot)
{
    struct rdmx_gcas take = {.word = word_of(updates, slot), .old = slot->old, .desired = 1};

    if (updates->locks)
        return rdmx_locks_acquire(slot->task, updates->locks, slot->index, &slot->record,
                                  TIMEOUT_US, 0);
    CHECK(rdmx_worker_cas_read(updates->worker, &take, &slot->record, slot->tag, RDMX_SIGNAL));
    return RDMX_TASK_POSTED;
}

/* A spinner releases by WRITE, which costs it no atomic and is safe beside nothing but CAS. */
static int unlock(const struct updates *updates, struct slot *slot)
{
    uint64_t zero = 0;
    struct rdmx_gxfer writes[] = {slot->record, {&zero, word_of(updates, slot), 8, 0}};

    if (updates->locks)
        return rdmx_locks_release(slot->task, updates->locks, slot->index, &slot->record, 1,
                                  RDMX_INLINE);
    CHECK(rdmx_worker_write_many(updates->worker, writes, 2, slot->tag, RDMX_INLINE | RDMX_SIGNAL));
    return RDMX_TASK_POSTED;
}

static int advance(const struct updates *updates, struct slot *slot,
                   const struct rdmx_completion *done)
{
    if (updates->locks)
        return rdmx_task_advance(slot->task, done);
    CHECK(rdmx_completion_check(done));
    return slot->locking && *slot->old ? lock(updates, slot) : RDMX_TASK_DONE;
}

/* Move @slot on as far as it goes without a completion. Returns whether it is still at work. */
static bool step(const struct updates *updates, struct slot *slot, uint32_t *started)
{
    if (slot->status == RDMX_TASK_PAUSED)
        slot->status = advance(updates, slot, NULL);
    while (slot->status == RDMX_TASK_DONE) {
        if (slot->locking) {
            ++*(uint64_t *)slot->record.local;
            slot->status = unlock(updates, slot);
        } else if (*started < updates->count) {
            slot->index = updates->indexes[(*started)++];
            slot->record.remote =
                rdmx_gaddr_add(updates->records, (uint64_t)slot->index * RECORD_BYTES);
            slot->status = lock(updates, slot);
        } else {
            return false;
        }
        slot->locking = !slot->locking;
    }
    CHECK(slot->status);
    if (slot->status == RDMX_TASK_RECOVERED)
        die("a process died with a lock");
    return true;
}

void run_updates(const struct updates *updates)
{
    struct slot slots[IN_FLIGHT];
    struct rdmx_completion done[IN_FLIGHT];
    char *scratch = rdmx_worker_scratch(updates->worker);
    uint32_t in_flight = updates->in_flight, started = 0;

    for (uint32_t i = 0; i < in_flight; i++) {
        char *mine = scratch + (size_t)i * (RDMX_TASK_SCRATCH_BYTES + RECORD_BYTES);

        slots[i] = (struct slot){
            .old = (uint64_t *)mine,
            .record = {.local = mine + RDMX_TASK_SCRATCH_BYTES, .len = RECORD_BYTES},
            .tag = i,
        };
        CHECK(rdmx_task_open(updates->worker, mine, i, &slots[i].task));
    }
    for (bool busy = true; busy;) {
        busy = false;
        for (uint32_t i = 0; i < in_flight; i++)
            busy |= step(updates, &slots[i], &started);
        CHECK(rdmx_worker_submit(updates->worker));

        int count = rdmx_worker_poll(updates->worker, IN_FLIGHT, done);

        CHECK(count);
        for (int i = 0; i < count; i++)
            slots[done[i].tag].status = advance(updates, &slots[done[i].tag], &done[i]);
        if (count == 0)
            sched_yield();
    }
    for (uint32_t i = 0; i < in_flight; i++)
        rdmx_task_close(slots[i].task);
}
