/* A memory node's side of a session: the QPs that serve a compute process, and their revocation. */
#include <stdlib.h>

#include "control/cluster.h"

#define PROBE_PAUSE_US 20000

struct served_qp {
    struct served_qp *next;
    uint64_t worker;
    struct rdmx_qp *qp;
};

static void close_served(struct served_qp **at)
{
    struct served_qp *served = *at;

    *at = served->next;
    rdmx_qp_close(served->qp);
    free(served);
}

static void disconnect(struct channel *session, uint64_t worker)
{
    for (struct served_qp **at = &session->qps; *at; at = &(*at)->next) {
        if ((*at)->worker == worker) {
            close_served(at);
            return;
        }
    }
}

void rdmxi_session_release(struct channel *session)
{
    while (session->qps)
        close_served(&session->qps);
}

/* On shm, RTS waits for the peer's process: one that is stopped would silence this node too. */
static int start_responding(const struct rdmx_cluster *cluster, struct rdmx_qp *qp,
                            const struct rdmx_qp_addr *peer)
{
    if (cluster->device.link != RDMX_LINK_LAYER_SHM)
        return rdmx_qp_connect(qp, peer);

    int rc = rdmx_qp_to_init(qp);

    return rc < 0 ? rc : rdmx_qp_to_rtr(qp, peer);
}

/* These QPs only answer, so their queues are as small as can be and nobody polls their CQ. */
static int open_responder(struct rdmx_cluster *cluster, const struct rdmx_qp_addr *peer,
                          struct rdmx_qp **out)
{
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .depth = 1, .recv_depth = 1, .max_sge = 1};
    struct rdmx_srq_opts srq_opts = {.size = sizeof(srq_opts), .depth = 1};
    struct rdmx_qp *qp = NULL;
    int rc = cluster->served_cq ? 0 : rdmx_cq_open(cluster->opts.ctx, NULL, &cluster->served_cq);

    if (rc == 0 && !peer) {
        if (!cluster->served_srq)
            rc = rdmx_srq_open(cluster->opts.ctx, &srq_opts, &cluster->served_srq);
        opts = (struct rdmx_qp_opts){
            .size = sizeof(opts), .type = RDMX_QP_DC_TARGET, .srq = cluster->served_srq};
    }
    if (rc == 0)
        rc = rdmx_qp_open(cluster->served_cq, &opts, &qp);
    if (rc == 0)
        rc = start_responding(cluster, qp, peer);
    if (rc < 0) {
        rdmx_qp_close(qp);
        return fail(-rc, "memory node %d cannot serve a connection: %s",
                    cluster->self.member.memory_rank, rdmx_last_error());
    }
    *out = qp;
    return 0;
}

static int check_not_revoked(const struct rdmx_cluster *cluster, uint32_t id)
{
    if (cluster->revoked[id / 8] >> (id % 8) & 1)
        return fail(EKEYREVOKED, "memory node %d has revoked this process; join again as a new one",
                    cluster->self.member.memory_rank);
    return 0;
}

static int connect_worker(struct rdmx_cluster *cluster, struct channel *session, uint64_t worker,
                          const struct rdmx_qp_addr *peer, struct rdmx_qp **out)
{
    struct served_qp *served = calloc(1, sizeof(*served));

    if (!served)
        return fail_memory();
    disconnect(session, worker);

    int rc = open_responder(cluster, peer, out);

    if (rc < 0) {
        free(served);
        return rc;
    }
    *served = (struct served_qp){session->qps, worker, *out};
    session->qps = served;
    return 0;
}

static void reply_with_qp(struct channel *session, uint32_t call, int rc, const struct rdmx_qp *qp)
{
    struct rdmx_qp_addr addr = {0};
    struct record reply;

    if (rc == 0)
        rc = rdmx_qp_pack(qp, &addr);
    put_bytes(record_start(&reply), &addr, sizeof(addr));
    rdmxi_reply(session, call, rc, &reply);
}

/* A worker's former QP or DC target closes first, so that none of its old requests can land. */
static bool on_connect(struct rdmx_cluster *cluster, struct channel *session,
                       const struct message *message, struct reader *in)
{
    bool dc = message->type == MSG_TARGET;
    uint64_t worker = get_uint(in, 8);
    struct rdmx_qp_addr peer;
    struct rdmx_qp *qp = NULL;

    if (!dc)
        get_bytes(in, &peer, sizeof(peer));
    if (!read_whole(in))
        return UNSOUND;

    int rc = check_not_revoked(cluster, session->id);

    if (rc == 0)
        rc = connect_worker(cluster, session, worker, dc ? NULL : &peer, &qp);
    reply_with_qp(session, message->call, rc, qp);
    return true;
}

static bool on_revoke(struct rdmx_cluster *cluster, struct channel *caller,
                      const struct message *message, struct reader *in)
{
    uint32_t id = (uint32_t)get_uint(in, 2);

    if (!read_whole(in))
        return UNSOUND;
    cluster->revoked[id / 8] |= (uint8_t)(1 << id % 8);
    for_each_session(session, cluster)
        if (session->id == id)
            rdmxi_session_release(session);
    if (message->type != MSG_REVOKE)
        rdmxi_roster_observe(cluster, id, RDMX_REVOKED);
    if (message->type == MSG_FENCE)
        rdmxi_channel_send(caller, &(struct message){.type = MSG_FENCED, .body = message->body});
    else
        rdmxi_reply(caller, message->call, 0, NULL);
    return true;
}

/* In constant time. Until this node has read the job's key, no token is right. */
static bool knows_token(const struct rdmx_cluster *cluster, struct reader *in)
{
    uint8_t token[TOKEN_BYTES], difference = 0;

    get_bytes(in, token, sizeof(token));
    for (size_t i = 0; i < sizeof(token); i++)
        difference |= token[i] ^ cluster->posting.token[i];
    return difference == 0 && !in->overrun && cluster->posting.leader.any.sa_family;
}

static bool on_first_message(struct rdmx_cluster *cluster, struct channel *session,
                             const struct message *message, struct reader *in)
{
    struct peer peer;

    /* One that was refused may have asked for a heartbeat before it heard so. */
    if (message->type == MSG_PING || message->type == MSG_GOODBYE)
        return true;
    if (!knows_token(cluster, in))
        return UNSOUND;
    if (message->type == MSG_ADMIT)
        return rdmxi_leader_admit(cluster, session, message->call, in);
    if (message->type != MSG_HELLO || !rdmxi_get_peer(in, &peer) ||
        (cluster->self.leads && peer.member.id != cluster->self.member.id) ||
        rdmxi_roster_update(cluster, &peer) < 0)
        return UNSOUND;
    session->id = peer.member.id;
    session->max_body_bytes = MAX_SHARE_BYTES;
    return true;
}

static bool on_leader_message(struct rdmx_cluster *cluster, struct channel *session,
                              const struct message *message, struct reader *in)
{
    switch (message->type) {
    case MSG_PUBLISH:
        return rdmxi_root_publish(cluster, session, message->call, in);
    case MSG_BARRIER:
    case MSG_SUM:
    case MSG_ALLGATHER:
        return rdmxi_collective_enter(cluster, session, message);
    case MSG_MISSING:
        rdmxi_reply(session, message->call, rdmxi_collective_missing(cluster), NULL);
        return true;
    case MSG_SURVEY:
    case MSG_ANSWER:
        return rdmxi_survey_serve(cluster, session, message);
    case MSG_GRACE:
        rdmxi_grace_request(cluster, session, message->call);
        return true;
    case MSG_FLUSHED:
        rdmxi_grace_flushed(cluster, session);
        return true;
    default:
        return UNSOUND;
    }
}

bool rdmxi_serve_message(struct rdmx_cluster *cluster, struct channel *session,
                         const struct message *message)
{
    struct reader in = blob_reader(message->body);

    if (!session->id)
        return on_first_message(cluster, session, message, &in);

    switch (message->type) {
    case MSG_CONNECT:
    case MSG_TARGET:
        return on_connect(cluster, session, message, &in);
    case MSG_DISCONNECT:
        disconnect(session, get_uint(&in, 8));
        return read_whole(&in);
    case MSG_REVOKE:
    case MSG_REVOKED:
    case MSG_FENCE:
        return on_revoke(cluster, session, message, &in);
    case MSG_RETIRE:
        rdmxi_roster_retire(cluster, session->id);
        return true;
    default:
        return cluster->self.leads && cluster->started &&
               on_leader_message(cluster, session, message, &in);
    }
}

/* Without a link to the leader there is no word to wait for, so we call on the node again. */
static bool is_gone(struct rdmx_cluster *cluster, uint32_t node, uint64_t deadline_us)
{
    const struct peer *peer = rdmxi_holder(cluster, RDMX_MEMORY, node);
    bool *gone = &cluster->roster.memory_gone[node];

    if (!peer || *gone || peer->member.state == RDMX_LEFT)
        return true;
    if (cluster->self.leads)
        return state_is_gone(peer->member.state);
    if (!cluster->leader && rdmxi_is_unreachable(cluster, peer->control, deadline_us))
        *gone = true;
    return *gone;
}

/* Our link to @node has ended, but the node may live, and still serve the process to be revoked. */
static int await_gone(struct rdmx_cluster *cluster, uint32_t node, uint64_t deadline_us)
{
    while (!is_gone(cluster, node, deadline_us))
        if (!rdmxi_sleep(cluster, min_u64(deadline_us, rdmxi_deadline_us(PROBE_PAUSE_US))) &&
            rdmxi_now_us() >= deadline_us)
            return fail(ETIMEDOUT,
                        "this process lost its link to memory node %u, which is not known to be "
                        "gone; revoke from another process",
                        node);
    return 0;
}

/* Ask all memory nodes at once. One that is gone has no memory left to protect. */
static int ask_all(struct rdmx_cluster *cluster, enum message_type type, uint32_t id,
                   uint64_t deadline_us)
{
    uint32_t nodes = cluster->opts.memory_nodes;
    struct call *calls = calloc(nodes, sizeof(*calls));
    struct record record;
    int rc = 0;

    if (!calls)
        return fail_memory();
    put_uint(record_start(&record), id, 2);
    for (uint32_t node = 0; node < nodes; node++)
        rdmxi_call_start(cluster, &calls[node], cluster->links[node], type, record.bytes,
                         record_len(&record));
    for (uint32_t node = 0; node < nodes; node++) {
        if (rc == 0)
            rc = rdmxi_call_wait(cluster, &calls[node], cluster->roster.memory[node], deadline_us);
        if (rc == -EHOSTDOWN)
            rc = await_gone(cluster, node, deadline_us);
        rdmxi_call_end(cluster, &calls[node]);
    }
    free(calls);
    return rc;
}

static int check_revocable(const struct rdmx_cluster *cluster, uint32_t id)
{
    const struct peer *peer = rdmxi_peer(cluster, id);

    if (!(cluster->opts.roles & RDMX_COMPUTE))
        return fail(EPERM, "only a compute node has the links to revoke another");
    if (!peer || peer->member.compute_rank < 0)
        return fail(ESRCH, "the job has no compute process %u", id);
    if (cluster->device.link == RDMX_LINK_LAYER_SHM && !state_is_gone(peer->member.state))
        return fail(EBUSY, "on shm only its end keeps a process from memory that it maps, but %s",
                    PEER_TEXT(peer));
    return 0;
}

/* Two rounds, so that nobody sees RDMX_REVOKED before it holds on every node. */
int rdmx_cluster_revoke(struct rdmx_cluster *cluster, uint32_t id, uint64_t timeout_us)
{
    if (!cluster)
        return fail_null();

    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);

    cluster_lock(cluster);

    int rc = rdmxi_check_joined(cluster);

    if (rc == 0)
        rc = check_revocable(cluster, id);
    if (rc == 0)
        rc = ask_all(cluster, MSG_REVOKE, id, deadline_us);
    if (rc == 0)
        rc = ask_all(cluster, MSG_REVOKED, id, deadline_us);
    if (rc == 0)
        rdmxi_roster_observe(cluster, id, RDMX_REVOKED);
    return cluster_unlock(cluster, rc);
}
