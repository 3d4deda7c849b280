/* Barriers, sums and all-gathers: each node sends its share, and finds the result in the ledger. */
#include <stdlib.h>

#include "control/cluster.h"

static int enter(struct rdmx_cluster *cluster, struct round *round, enum slot slot,
                 enum message_type type, struct iovec share)
{
    struct machine *m = &cluster->machine;
    uint32_t rank = (uint32_t)m->me->peer.member.compute_rank;
    struct sheet out = {0};

    if (slot == SLOT_MEETING && !(cluster->opts.roles & RDMX_COMPUTE))
        return fail(EPERM, "only compute nodes take part in a meeting");
    if (slot == SLOT_COLLECTIVE && rank >= cluster->opts.compute_nodes)
        return fail(EPERM, "only the compute ranks below %u take part in a %s",
                    cluster->opts.compute_nodes, round_name(type));
    if (round->type) {
        if (round->type == type && round->len == share.iov_len)
            return 0;
        return fail(EINVAL, "an earlier %s timed out and is still open; repeat that call first",
                    round_name(round->type));
    }
    round->type = (uint8_t)type;
    round->len = share.iov_len;
    round->number = m->ledger.slots[slot].number + 1;
    rdmxi_sheet_uint(&out, round->number, 8);
    rdmxi_sheet_bytes(&out, share.iov_base, share.iov_len);
    rdmxi_call_start(m, &round->call, 0, type, rdmxi_sheet_end(&out));
    return 0;
}

/* No later round can end without us, unless we were shut out. */
static int take_result(const struct ledger *ledger, enum slot slot, uint64_t number, void *result,
                       size_t len)
{
    if (ledger->slots[slot].number != number || ledger->slots[slot].bytes->len != len)
        return fail(EPERM, "this process is no longer a compute node of the job");
    if (len)
        memcpy(result, ledger->slots[slot].bytes->bytes, len);
    return 0;
}

static int collect(struct rdmx_cluster *cluster, enum message_type type, const void *share,
                   size_t len, void *result, size_t result_len, uint64_t timeout_us)
{
    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);
    enum slot slot = type == MSG_MEET ? SLOT_MEETING : SLOT_COLLECTIVE;
    struct round *round = type == MSG_MEET ? &cluster->meeting : &cluster->collective;
    const struct ledger *ledger = &cluster->machine.ledger;
    int rc = rdmxi_job_enter(cluster);

    if (rc < 0)
        return rc;
    rc = enter(cluster, round, slot, type, (struct iovec){(void *)(uintptr_t)share, len});
    if (rc < 0)
        return cluster_unlock(cluster, rc);
    rc = rdmxi_call_wait(cluster, &round->call, deadline_us);
    if (rc == 0)
        rc = take_result(ledger, slot, round->number, result, result_len);
    if (rc < 0)
        rdmxi_set_error("the %s %s: %s", round_name(type),
                        round->call.done ? "failed" : "timed out", rdmx_last_error());
    if (round->call.done) {
        rdmxi_call_end(&cluster->machine, &round->call);
        round->type = 0;
    }
    return cluster_unlock(cluster, rc);
}

int rdmx_cluster_meet(struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    uint8_t count[4];
    int rc = cluster ? collect(cluster, MSG_MEET, NULL, 0, count, sizeof(count), timeout_us)
                     : fail_null();

    return rc < 0 ? rc : (int)get_uint(&(struct reader){count, sizeof(count), false}, 4);
}

int rdmx_cluster_barrier(struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    return cluster ? collect(cluster, MSG_BARRIER, NULL, 0, NULL, 0, timeout_us) : fail_null();
}

int rdmx_cluster_sum(struct rdmx_cluster *cluster, uint64_t *values, size_t count,
                     uint64_t timeout_us)
{
    if (!cluster || (!values && count))
        return fail_null();
    if (count > MAX_SHARE_BYTES / sizeof(*values))
        return fail(EINVAL, "a sum takes at most %s of values", SIZE_TEXT(MAX_SHARE_BYTES));

    size_t len = count * sizeof(*values);
    uint8_t *bytes = calloc(1, len + 1);
    struct writer out = {bytes, len, false};
    struct reader in = {bytes, len, false};

    if (!bytes)
        return fail_memory();
    for (size_t i = 0; i < count; i++)
        put_uint(&out, values[i], 8);

    int rc = collect(cluster, MSG_SUM, bytes, len, bytes, len, timeout_us);

    for (size_t i = 0; rc == 0 && i < count; i++)
        values[i] = get_uint(&in, 8);
    free(bytes);
    return rc;
}

int rdmx_cluster_allgather(struct rdmx_cluster *cluster, void *all, const void *mine, size_t len,
                           uint64_t timeout_us)
{
    if (!cluster || ((!mine || !all) && len))
        return fail_null();
    if (len > MAX_SHARE_BYTES || len * cluster->opts.compute_nodes > MAX_RESULT_BYTES)
        return fail(EINVAL, "an all-gather takes at most %s from each node, and %s in all",
                    SIZE_TEXT(MAX_SHARE_BYTES), SIZE_TEXT(MAX_RESULT_BYTES));
    return collect(cluster, MSG_GATHER, mine, len, all, len * cluster->opts.compute_nodes,
                   timeout_us);
}
