/*
 * Deciding that a lock's holder has lost it. That it looks dead is not enough, since its last
 * writes may still be on their way and a slow process looks the same. Only a fence settles both.
 */
#include "control/recovery.h"

#include <inttypes.h>

#include "sync/locks.h"
#include "util/log.h"
#include "util/wait.h"

/* Most waits are shorter than this, and never take the cluster's mutex. */
#define ENQUIRY_NS 1000000

bool rdmxi_is_shut_out(struct rdmx_cluster *cluster, uint32_t id, uint32_t home)
{
    struct rdmx_member node;
    bool shut_out = true;

    for (uint32_t rank = 0; rdmx_cluster_node(cluster, RDMX_MEMORY, rank, &node) == 0; rank++) {
        bool fenced = id == EVERY_MEMBER ? rdmxi_fences_hold(cluster, rank)
                                         : rdmxi_is_fenced(cluster, id, rank);

        shut_out &= fenced || (rank != home && node.state != RDMX_ALIVE);
    }
    return shut_out;
}

static bool is_time_to_ask(struct rdmx_task *task)
{
    uint64_t now_ns = rdmxi_now_ns();
    /* The last attempt always asks, or a caller with short timeouts would never recover a lock. */
    bool due =
        (task->next_enquiry_ns && now_ns >= task->next_enquiry_ns) || rdmxi_task_expired(task);

    if (due || !task->next_enquiry_ns)
        task->next_enquiry_ns = now_ns + ENQUIRY_NS;
    return due;
}

static bool find_holder(const struct rdmx_task *task, struct rdmx_member *out)
{
    return task->holder < MEMBER_IDS &&
           rdmx_cluster_member(task->locks->keeper->cluster, (uint32_t)task->holder, out) == 0 &&
           out->compute_rank >= 0;
}

bool rdmxi_holder_is_shut_out(struct rdmx_task *task)
{
    struct rdmx_locks *locks = task->locks;
    struct rdmx_cluster *cluster = locks->keeper->cluster;
    struct rdmx_member member;

    if (task->holder >= MEMBER_IDS)
        return false;

    _Atomic uint64_t *known = &locks->shut_out[task->holder / 64];
    uint64_t bit = UINT64_C(1) << task->holder % 64;

    if (atomic_load_explicit(known, memory_order_relaxed) & bit)
        return true;
    if (!is_time_to_ask(task) || !find_holder(task, &member))
        return false;

    bool may_revoke =
        locks->keeper->can_fence_silent && !(locks->opts.flags & RDMX_LOCKS_NO_REVOKE);

    task->has_hope = member.state == RDMX_SILENT ? may_revoke : member.state != RDMX_ALIVE;
    if (!task->has_hope)
        return false;
    if (member.state == RDMX_SILENT)
        rdmxi_fence_silent(cluster, member.id);

    uint32_t home = rdmx_gaddr_node(locks->words.start);

    if (!rdmxi_is_shut_out(cluster, member.id, home) ||
        (locks->on_group && !rdmxi_losses_are_patched(cluster, home)))
        return false;

    rdmxi_log(RDMX_LOG_WARN, "recovering the locks of process %u on %s", member.pid, member.host);
    atomic_fetch_or_explicit(known, bit, memory_order_relaxed);
    return true;
}

static const char *why_it_keeps(const struct rdmx_task *task, const struct rdmx_member *holder)
{
    if (holder->state == RDMX_ALIVE)
        return "is alive";
    if (task->has_hope)
        return "is lost, but the lock's memory node has not confirmed a fence; continue that node "
               "if it is stopped";
    if (task->locks->keeper->can_fence_silent)
        return "is not answering; continue or end it, or leave out RDMX_LOCKS_NO_REVOKE";
    return "is not answering, and on shm cannot be revoked; continue or end it";
}

int rdmxi_holder_outlasted(const struct rdmx_task *task)
{
    struct rdmx_member member;

    if (task->timeout_us == 0)
        return fail_literal(EBUSY, "the lock is held by another process");
    if (!find_holder(task, &member))
        return fail(ETIMEDOUT,
                    "lock %u holds %#" PRIx64 ", which is no compute process of this job; zero the "
                    "lock words before use, and let nothing else write to them",
                    task->index, task->holder);
    return fail(
        ETIMEDOUT, "lock %u stayed taken for %" PRIu64 " us, lately by process %u on %s, which %s",
        task->index, task->timeout_us, member.pid, member.host, why_it_keeps(task, &member));
}
