/* The QPs by which a memory node serves workers: asking for them, and keeping them until a fence.
 */
#include <stdlib.h>

#include "control/channel.h"
#include "control/cluster.h"
#include "control/machine/shell.h"

struct served_qp {
    SLIST_ENTRY(served_qp) entry;
    uint64_t worker;
    struct rdmx_qp *qp;
};

static void close_served(struct contact *member, struct served_qp *served)
{
    SLIST_REMOVE(&member->served, served, served_qp, entry);
    rdmx_qp_close(served->qp);
    free(served);
}

static void disconnect(struct contact *member, uint64_t worker)
{
    struct served_qp *served = SLIST_FIRST(&member->served);

    while (served && served->worker != worker)
        served = SLIST_NEXT(served, entry);
    if (served)
        close_served(member, served);
}

void rdmxi_shell_fence(struct machine *m, struct contact *member)
{
    (void)m;
    while (!SLIST_EMPTY(&member->served))
        close_served(member, SLIST_FIRST(&member->served));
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
                    cluster->machine.me->peer.member.memory_rank, rdmx_last_error());
    }
    *out = qp;
    return 0;
}

/* A worker's former QP or DC target closes first, so that none of its old requests can land. */
static int connect_worker(struct rdmx_cluster *cluster, struct contact *member, uint64_t worker,
                          const struct rdmx_qp_addr *peer, struct rdmx_qp_addr *ours)
{
    if (member->peer.doom || member->verdict)
        return fail_revoked();

    struct served_qp *served = calloc(1, sizeof(*served));

    if (!served)
        return fail_memory();
    disconnect(member, worker);

    int rc = open_responder(cluster, peer, &served->qp);

    if (rc < 0) {
        free(served);
        return rc;
    }
    served->worker = worker;
    SLIST_INSERT_HEAD(&member->served, served, entry);
    return rdmx_qp_pack(served->qp, ours);
}

bool rdmxi_shell_serve(struct machine *m, struct link *session, const struct message *message)
{
    struct reader in = blob_reader(message->body);
    uint64_t worker = get_uint(&in, 8);
    struct rdmx_qp_addr peer, ours = {0};
    int rc = 0;

    if (message->type == MSG_CONNECT)
        get_bytes(&in, &peer, sizeof(peer));
    if (!read_whole(&in))
        return false;
    if (message->type == MSG_DISCONNECT)
        disconnect(session->contact, worker);
    else
        rc = connect_worker(cluster_of(m), session->contact, worker,
                            message->type == MSG_CONNECT ? &peer : NULL, &ours);
    rdmxi_reply(m, session, message->call, rc,
                rdmxi_blob_new(&ours, message->type == MSG_DISCONNECT ? 0 : sizeof(ours)));
    return true;
}

/* ---- On a compute node ---- */

int rdmxi_check_reachable(const struct rdmx_cluster *cluster, uint32_t node)
{
    const struct machine *m = &cluster->machine;
    const struct contact *holder = holder_of(m, RDMX_MEMORY, node);

    if (m->me->peer.doom)
        return fail_revoked();
    if (state_is_gone(holder->shown))
        return fail(EHOSTDOWN, "%s", MEMBER_TEXT(holder));
    if (rdmxi_is_out_of_touch(m, holder))
        return fail(ETIMEDOUT, "cannot connect now: %s", MEMBER_TEXT(holder));
    return 0;
}

int rdmxi_serve_me(struct rdmx_cluster *cluster, uint32_t node, uint64_t worker, bool dc,
                   struct rdmx_qp_addr *addr, uint64_t deadline_us)
{
    struct machine *m = &cluster->machine;
    const struct contact *holder = holder_of(m, RDMX_MEMORY, node);
    struct sheet out = {0};
    struct call call;
    int rc = 0;

    rdmxi_sheet_uint(&out, worker, 8);
    rdmxi_sheet_bytes(&out, addr, dc ? 0 : sizeof(*addr));
    rdmxi_call_start(m, &call, holder->peer.member.id, dc ? MSG_TARGET : MSG_CONNECT,
                     rdmxi_sheet_end(&out));
    if (!holder->out)
        rdmxi_control_wake(cluster);
    /* The worker has other nodes to see to, and asks again when a silent one is next used. */
    while (!call.done && (rc = rdmxi_check_reachable(cluster, node)) == 0)
        if (!rdmxi_sleep(cluster, deadline_us)) {
            rc = fail(ETIMEDOUT, "no answer came in time: %s", MEMBER_TEXT(holder));
            break;
        }
    if (rc == 0)
        rc = rdmxi_call_wait(cluster, &call, 0);
    if (rc == 0 && call.reply->len != sizeof(*addr))
        rc = fail(EBADMSG, "memory node %u sent a reply of the wrong length", node);
    if (rc == 0)
        memcpy(addr, call.reply->bytes, sizeof(*addr));
    rdmxi_call_end(m, &call);
    return rc;
}

void rdmxi_serve_me_no_more(struct rdmx_cluster *cluster, uint32_t node, uint64_t worker)
{
    struct machine *m = &cluster->machine;
    const struct contact *holder = holder_of(m, RDMX_MEMORY, node);

    rdmxi_call_and_forget(m, holder->peer.member.id, MSG_DISCONNECT, rdmxi_blob_of(worker, 8));
    if (holder->out)
        rdmxi_channel_flush(channel_of(holder->out));
}
