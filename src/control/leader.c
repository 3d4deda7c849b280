/* The leader's admission of processes: their ids, their ranks, and the start of the job. */
#include "control/cluster.h"

static bool is_held(const struct rdmx_cluster *cluster, unsigned role, uint32_t rank)
{
    const struct peer *peer = rdmxi_holder(cluster, role, rank);

    return role == RDMX_COMPUTE ? peer_computes(peer) : peer && !state_is_gone(peer->member.state);
}

static uint32_t founders(const struct rdmx_cluster *cluster, unsigned role)
{
    return role == RDMX_MEMORY ? cluster->opts.memory_nodes : cluster->opts.compute_nodes;
}

/* In a running job, a founder that has left is done, and nobody stands in for it unasked. */
static bool is_vacant(const struct rdmx_cluster *cluster, unsigned role, uint32_t rank)
{
    const struct peer *peer = rdmxi_holder(cluster, role, rank);

    if (peer && cluster->started && rank < founders(cluster, role) &&
        (peer->retired || peer->member.state == RDMX_LEFT))
        return false;
    return !is_held(cluster, role, rank);
}

static int assign_rank(const struct rdmx_cluster *cluster, unsigned role, int32_t *rank)
{
    uint32_t limit = role == RDMX_MEMORY ? cluster->opts.memory_nodes : RDMX_MAX_NODES;

    if (*rank == RANK_NONE)
        return 0;
    if (*rank != RANK_ANY) {
        if (!is_held(cluster, role, (uint32_t)*rank))
            return 0;
        return fail(EADDRINUSE,
                    "rank %d is taken in job \"%s\": %s; choose another RDMX_RANK or RDMX_JOB",
                    *rank, cluster->job, PEER_TEXT(rdmxi_holder(cluster, role, (uint32_t)*rank)));
    }
    for (uint32_t free_rank = 0; free_rank < limit; free_rank++) {
        if (is_vacant(cluster, role, free_rank)) {
            *rank = (int32_t)free_rank;
            return 0;
        }
    }
    return fail(EADDRINUSE, "job \"%s\" already has its %u %s; choose another RDMX_JOB",
                cluster->job, limit, role == RDMX_MEMORY ? "memory node(s)" : "compute nodes");
}

static int refuse_memory_node(const struct rdmx_cluster *cluster)
{
    for (uint32_t rank = 0; rank < cluster->opts.memory_nodes; rank++)
        if (!is_held(cluster, RDMX_MEMORY, rank))
            return fail(EADDRINUSE,
                        "a memory node cannot return to the running job \"%s\": %s, and addresses "
                        "in its memory must not reach new memory; restart the whole job",
                        cluster->job, PEER_TEXT(rdmxi_holder(cluster, RDMX_MEMORY, rank)));
    return fail(EADDRINUSE,
                "job \"%s\" is running, and memory nodes neither join late nor return: %s; end "
                "that job, or choose another RDMX_JOB",
                cluster->job, PEER_TEXT(rdmxi_peer(cluster, cluster->roster.leader_id)));
}

/* Give @peer its id and ranks. */
static int place(const struct rdmx_cluster *cluster, struct peer *peer)
{
    struct rdmx_member *member = &peer->member;

    /* A successor would answer to the addresses of memory that is lost. */
    if (cluster->started && member->memory_rank != RANK_NONE)
        return refuse_memory_node(cluster);
    if (cluster->roster.last_id == MAX_MEMBER_ID)
        return fail(EADDRINUSE, "job \"%s\" has had %d processes, which is the limit", cluster->job,
                    MAX_MEMBER_ID);

    int rc = assign_rank(cluster, RDMX_MEMORY, &member->memory_rank);

    if (rc == 0)
        rc = assign_rank(cluster, RDMX_COMPUTE, &member->compute_rank);
    member->id = cluster->roster.last_id + 1;
    member->state = RDMX_ALIVE;
    return rc;
}

static bool all_present(const struct rdmx_cluster *cluster, unsigned role)
{
    for (uint32_t rank = 0; rank < founders(cluster, role); rank++)
        if (!is_held(cluster, role, rank))
            return false;
    return true;
}

void rdmxi_leader_check_start(struct rdmx_cluster *cluster)
{
    if (cluster->started || !all_present(cluster, RDMX_MEMORY) ||
        !all_present(cluster, RDMX_COMPUTE))
        return;
    rdmxi_broadcast(cluster, MSG_START, NULL);
    rdmxi_job_start(cluster);
}

int rdmxi_leader_admit_self(struct rdmx_cluster *cluster)
{
    struct peer self = cluster->self;
    int rc = place(cluster, &self);

    if (rc < 0)
        return rc;
    self.leads = true;
    cluster->self = self;
    return rdmxi_roster_update(cluster, &self);
}

static void welcome(struct rdmx_cluster *cluster, struct channel *session, uint32_t call)
{
    struct record record;

    rdmxi_put_peer(record_start(&record), rdmxi_peer(cluster, session->id));
    rdmxi_reply(session, call, 0, &record);
    for (uint32_t id = 1; id < session->id; id++) {
        rdmxi_put_peer(record_start(&record), rdmxi_peer(cluster, id));
        rdmxi_tell_soon(session, MSG_MEMBER, &record);
    }
    rdmxi_roots_queue(cluster, session);
    if (cluster->started)
        rdmxi_tell_soon(session, MSG_START, NULL);
    rdmxi_channel_push(session);
    rdmxi_leader_check_start(cluster);
}

bool rdmxi_leader_admit(struct rdmx_cluster *cluster, struct channel *session, uint32_t call,
                        struct reader *in)
{
    const struct rdmx_cluster_opts *opts = &cluster->opts;
    uint32_t memory_nodes = (uint32_t)get_uint(in, 4), compute_nodes = (uint32_t)get_uint(in, 4);
    struct peer peer;
    int rc;

    if (!rdmxi_get_peer(in, &peer) || peer.leads)
        return UNSOUND;
    if (!cluster->self.leads || cluster->ended)
        rc = fail(ESTALE, "that job has ended");
    else if (memory_nodes != opts->memory_nodes || compute_nodes != opts->compute_nodes)
        rc = fail(EINVAL,
                  "job \"%s\" has %u memory and %u compute nodes, but this process expects %u and "
                  "%u; give all nodes the same RDMX_MEMORY_NODES and RDMX_COMPUTE_NODES",
                  cluster->job, opts->memory_nodes, opts->compute_nodes, memory_nodes,
                  compute_nodes);
    else
        rc = place(cluster, &peer);
    if (rc == 0)
        rc = rdmxi_roster_update(cluster, &peer);
    if (rc < 0) {
        rdmxi_reply(session, call, rc, NULL);
        return true;
    }
    session->id = peer.member.id;
    session->max_body_bytes = MAX_SHARE_BYTES;
    welcome(cluster, session, call);
    return true;
}
