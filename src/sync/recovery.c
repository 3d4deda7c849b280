/*
 * Deciding that a lock's holder has lost it. That it looks dead is not enough, since its last
 * writes may still be on their way and a slow process looks the same. Only revocation settles both.
 */
#include <inttypes.h>

#include "sync/locks.h"
#include "util/wait.h"

/* Most waits are shorter than this, and never take the cluster's mutex. */
#define ENQUIRY_NS 1000000

/* One revocation may stall the caller's other tasks this long. It is tried again later. */
#define REVOKE_US 1000000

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

bool rdmxi_holder_is_shut_out(struct rdmx_task *task)
{
    struct rdmx_locks *locks = task->locks;
    struct rdmx_member member;

    if (task->holder >= MEMBER_IDS)
        return false;

    _Atomic uint64_t *known = &locks->revoked[task->holder / 64];
    uint64_t bit = UINT64_C(1) << task->holder % 64;

    if (atomic_load_explicit(known, memory_order_relaxed) & bit)
        return true;
    if (!is_time_to_ask(task) ||
        rdmx_cluster_member(locks->cluster, (uint32_t)task->holder, &member) < 0)
        return false;
    if (member.state == RDMX_ALIVE ||
        (member.state == RDMX_SILENT && locks->opts.flags & RDMX_LOCKS_NO_REVOKE))
        return false;
    if (rdmx_cluster_revoke(locks->cluster, member.id, REVOKE_US) < 0)
        return false;

    rdmxi_log(LOG_LEVEL_WARN, "recovering the locks of process %u on %s", member.pid, member.host);
    atomic_fetch_or_explicit(known, bit, memory_order_relaxed);
    return true;
}

int rdmxi_holder_outlasted(const struct rdmx_task *task)
{
    struct rdmx_member member;

    if (task->timeout_us == 0) {
        rdmxi_set_error_literal("the lock is held by another process");
        return -EBUSY;
    }
    if (task->holder >= MEMBER_IDS ||
        rdmx_cluster_member(task->locks->cluster, (uint32_t)task->holder, &member) < 0)
        return fail(ETIMEDOUT,
                    "lock %u holds %#" PRIx64 ", which is no member of this job; zero the lock "
                    "words before use, and let nothing else write to them",
                    task->index, task->holder);
    return fail(
        ETIMEDOUT, "lock %u stayed taken for %" PRIu64 " us, lately by process %u on %s%s",
        task->index, task->timeout_us, member.pid, member.host,
        member.state == RDMX_ALIVE
            ? ", which is alive"
            : ", which is not answering and could not be revoked; end it to free its locks");
}
