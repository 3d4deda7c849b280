/* Barrier, sum and all-gather: each compute node sends the leader its share, and gets the result.
 */
#include <stdlib.h>

#include "control/cluster.h"

/* How long a collective that has timed out waits to hear who is missing. */
#define EXPLAIN_US 500000

static const char *name_of(unsigned type)
{
    return type == MSG_BARRIER ? "barrier" : type == MSG_SUM ? "sum" : "all-gather";
}

/* ---- On the leader ---- */

static uint32_t rank_of(const struct rdmx_cluster *cluster, const struct channel *session)
{
    return (uint32_t)rdmxi_peer(cluster, session->id)->member.compute_rank;
}

static void finish(struct rdmx_cluster *cluster, int rc, struct blob *result)
{
    for_each_session(session, cluster) {
        struct message reply = {.type = MSG_REPLY, .call = session->share.call, .body = result};

        if (!session->share.body)
            continue;
        if (rc < 0)
            rdmxi_reply(session, reply.call, rc, NULL);
        else
            rdmxi_channel_send(session, &reply);
        rdmxi_blob_put(session->share.body);
        session->share.body = NULL;
    }
    cluster->shares = 0;
}

static void add_into(struct blob *total, const struct blob *share)
{
    struct reader before = blob_reader(total), addend = blob_reader(share);
    struct writer after = {total->bytes, total->len, false};

    while (addend.left >= 8)
        put_uint(&after, get_uint(&before, 8) + get_uint(&addend, 8), 8);
}

static int combine(const struct rdmx_cluster *cluster, const struct channel *last,
                   struct blob **out)
{
    unsigned type = last->share.type;
    size_t len = last->share.body->len;
    size_t total = type == MSG_ALLGATHER ? len * cluster->opts.compute_nodes : len;

    *out = total <= MAX_RESULT_BYTES ? rdmxi_blob_new(NULL, total) : NULL;
    if (!*out)
        return fail(ENOMEM, "the leader has no room for a result of %s", SIZE_TEXT(total));
    for_each_session(session, cluster) {
        const struct blob *share = session->share.body;

        if (!share)
            continue;
        if (session->share.type != type || share->len != len)
            return fail(EINVAL,
                        "the nodes made different calls: compute node %u a %s of %zu bytes, and "
                        "compute node %u a %s of %u",
                        rank_of(cluster, last), name_of(type), len, rank_of(cluster, session),
                        name_of(session->share.type), share->len);
        if (type == MSG_SUM)
            add_into(*out, share);
        else if (type == MSG_ALLGATHER)
            memcpy((*out)->bytes + len * rank_of(cluster, session), share->bytes, len);
    }
    return 0;
}

void rdmxi_collective_check(struct rdmx_cluster *cluster)
{
    for (uint32_t rank = 0; cluster->shares && rank < cluster->opts.compute_nodes; rank++) {
        const struct peer *peer = rdmxi_holder(cluster, RDMX_COMPUTE, rank);

        if (peer->retired)
            finish(cluster, fail(EHOSTDOWN, "compute node %u now only serves", rank), NULL);
        else if (!peer_computes(peer))
            finish(cluster, fail(EHOSTDOWN, "%s", PEER_TEXT(peer)), NULL);
    }
}

bool rdmxi_collective_enter(struct rdmx_cluster *cluster, struct channel *session,
                            const struct message *share)
{
    const struct peer *peer = rdmxi_peer(cluster, session->id);
    struct blob *result;

    if (session->share.body || rank_of(cluster, session) >= cluster->opts.compute_nodes)
        return UNSOUND;
    if (!peer_computes(peer)) {
        rdmxi_reply(session, share->call,
                    fail(EPERM, "this process is no longer a compute node of the job"), NULL);
        return true;
    }
    session->share = *share;
    share->body->refs++;
    /* A loss while others are waiting is found when the roster changes. */
    if (++cluster->shares == 1)
        rdmxi_collective_check(cluster);
    if (cluster->shares == cluster->opts.compute_nodes) {
        int rc = combine(cluster, session, &result);

        finish(cluster, rc, result);
        rdmxi_blob_put(result);
    }
    return true;
}

int rdmxi_collective_missing(const struct rdmx_cluster *cluster)
{
    struct rank_list missing = {0};
    bool entered[RDMX_MAX_NODES] = {0};
    const struct peer *silent = NULL;

    for_each_session(session, cluster)
        if (session->share.body)
            entered[rank_of(cluster, session)] = true;
    for (uint32_t rank = 0; rank < cluster->opts.compute_nodes; rank++) {
        const struct peer *peer = rdmxi_holder(cluster, RDMX_COMPUTE, rank);

        if (entered[rank])
            continue;
        rdmxi_ranks_add(&missing, rank);
        if (peer->member.state == RDMX_SILENT)
            silent = peer;
    }
    return fail(ETIMEDOUT, "it is missing %s%s%s", RANKS_TEXT(&missing, RDMX_COMPUTE),
                silent ? "; " : "", silent ? PEER_TEXT(silent) : "");
}

/* ---- On a compute node ---- */

static int enter(struct rdmx_cluster *cluster, enum message_type type, const void *share,
                 size_t len)
{
    int rc = rdmxi_check_joined(cluster);

    if (rc < 0)
        return rc;
    if ((uint32_t)cluster->self.member.compute_rank >= cluster->opts.compute_nodes)
        return fail(EPERM, "only the compute ranks below %u take part in a %s",
                    cluster->opts.compute_nodes, name_of(type));
    if (cluster->collective_type) {
        if (cluster->collective_type == type && cluster->collective_len == len)
            return 0;
        return fail(EINVAL, "an earlier %s timed out and is still open; repeat that call first",
                    name_of(cluster->collective_type));
    }
    cluster->collective_type = (uint8_t)type;
    cluster->collective_len = len;
    rdmxi_call_start(cluster, &cluster->collective, cluster->leader, type, share, len);
    return 0;
}

static int await_result(struct rdmx_cluster *cluster, uint64_t deadline_us)
{
    struct call *call = &cluster->collective;
    int rc = rdmxi_call_wait(cluster, call, cluster->roster.leader_id, deadline_us);

    if (!call->done)
        rdmxi_ask(cluster, leader_node(cluster), MSG_MISSING, NULL, rdmxi_deadline_us(EXPLAIN_US),
                  NULL, 0);
    return call->done ? rdmxi_call_wait(cluster, call, cluster->roster.leader_id, 0) : rc;
}

static int collect(struct rdmx_cluster *cluster, enum message_type type, const void *share,
                   size_t len, void *result, size_t result_len, uint64_t timeout_us)
{
    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);
    struct call *call = &cluster->collective;

    cluster_lock(cluster);

    int rc = enter(cluster, type, share, len);

    if (rc < 0)
        return cluster_unlock(cluster, rc);
    rc = await_result(cluster, deadline_us);
    if (rc == 0 && call->reply->len != result_len)
        rc = fail(EBADMSG, "the leader sent a result of the wrong length");
    if (rc == 0 && result_len)
        memcpy(result, call->reply->bytes, result_len);
    if (rc < 0)
        rdmxi_set_error("the %s %s: %s", name_of(type), call->done ? "failed" : "timed out",
                        rdmx_last_error());
    if (call->done) {
        rdmxi_call_end(cluster, call);
        cluster->collective_type = 0;
    }
    return cluster_unlock(cluster, rc);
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
    return collect(cluster, MSG_ALLGATHER, mine, len, all, len * cluster->opts.compute_nodes,
                   timeout_us);
}
