/* The QPs by which a memory node serves workers: asking for them, and keeping them. */
#include <stdlib.h>

#include "control/channel.h"
#include "control/groups.h"
#include "control/machine/shell.h"
#include "control/spaces.h"
#include "core/hold.h"

struct served_qp {
    SLIST_ENTRY(served_qp) entry;
    uint64_t worker;
    uint32_t journal;
    struct rdmx_qp *qp;
};

static void close_served(struct contact *member, struct served_qp *served)
{
    SLIST_REMOVE(&member->served, served, served_qp, entry);
    rdmx_qp_close(served->qp);
    free(served);
}

static struct served_qp *find_served(const struct contact *member, uint64_t worker)
{
    struct served_qp *served = SLIST_FIRST(&member->served);

    while (served && served->worker != worker)
        served = SLIST_NEXT(served, entry);
    return served;
}

static void disconnect(struct rdmx_cluster *cluster, struct contact *member, uint64_t worker)
{
    struct served_qp *served = find_served(member, worker);

    if (served && cluster->journals && worker != COPIER)
        cluster->journal_is_taken[served->journal] = false;
    if (served)
        close_served(member, served);
}

void rdmxi_shell_fence(struct machine *m, struct contact *member)
{
    (void)m;
    while (!SLIST_EMPTY(&member->served))
        close_served(member, SLIST_FIRST(&member->served));
}

/* ---- Epochs ---- */

/* A backup may have heard of the epoch first, and be here to patch. */
void rdmxi_server_enter_epoch(struct rdmx_cluster *cluster)
{
    struct machine *m = &cluster->machine;
    const struct group *group = m->ledger.our_group;
    uint32_t began = group ? group->began : 0;

    if (began == cluster->entered)
        return;
    cluster->entered = began;
    cluster->has_opened = false;
    for (uint32_t id = 1; id < m->contact_slots; id++) {
        struct contact *member = contact_of(m, id);

        for (struct served_qp *each = member ? SLIST_FIRST(&member->served) : NULL, *next; each;
             each = next) {
            next = SLIST_NEXT(each, entry);
            if (each->worker != COPIER)
                close_served(member, each);
        }
    }
}

/* A client comes only once the epoch is open, and then no copy needs the journals any more. */
static int admit_to_epoch(struct rdmx_cluster *cluster, uint32_t began)
{
    struct journals *journals = cluster->journals;

    rdmxi_server_enter_epoch(cluster);
    if (!began || began != cluster->entered)
        return fail(ESTALE, "that memory node's group has changed");
    if (!cluster->has_opened) {
        memset(cluster->journal_is_taken, 0, journals->used * sizeof(bool));
        memset(journals->each, 0, journals->used * sizeof(*journals->each));
        journals->used = 0;
    }
    cluster->has_opened = true;
    return 0;
}

static int take_journal(struct rdmx_cluster *cluster, uint32_t *journal)
{
    uint32_t most = most_journals(&cluster->opts);

    for (*journal = 0; *journal < most && cluster->journal_is_taken[*journal];)
        ++*journal;
    if (*journal == most)
        return fail(EUSERS,
                    "a group serves at most %u workers in a job that starts with %u compute nodes; "
                    "close some, and use fibers",
                    most, cluster->opts.compute_nodes);
    cluster->journal_is_taken[*journal] = true;
    cluster->journals->used += *journal == cluster->journals->used;
    return 0;
}

/* ---- Connections ---- */

/* Where RTS waits for the peer's process, one that is stopped would silence this node too. */
static int start_responding(const struct rdmx_cluster *cluster, struct rdmx_qp *qp,
                            const struct rdmx_qp_addr *peer)
{
    if (!rdmxi_ctx_waits_for_peers(cluster->opts.ctx))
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
static int connect_worker(struct rdmx_cluster *cluster, struct contact *member,
                          struct service *service)
{
    bool has_journal = cluster->journals && service->worker != COPIER;
    int rc = has_journal ? admit_to_epoch(cluster, service->began) : 0;

    if (member->peer.doom || member->verdict)
        return fail_revoked();
    if (rc < 0)
        return rc;

    struct served_qp *served = find_served(member, service->worker);

    if (!served) {
        if (!(served = calloc(1, sizeof(*served))))
            return fail_memory();
        if (has_journal && (rc = take_journal(cluster, &served->journal)) < 0) {
            free(served);
            return rc;
        }
        served->worker = service->worker;
        SLIST_INSERT_HEAD(&member->served, served, entry);
    }
    rdmx_qp_close(served->qp);
    served->qp = NULL;
    service->journal = served->journal;
    rc = open_responder(cluster, service->dc ? NULL : &service->addr, &served->qp);
    return rc < 0 ? rc : rdmx_qp_pack(served->qp, &service->addr);
}

bool rdmxi_shell_serve(struct machine *m, struct link *session, const struct message *message)
{
    struct reader in = blob_reader(message->body);
    struct service service = {.worker = get_uint(&in, 8), .dc = message->type == MSG_TARGET};
    struct sheet out = {0};
    int rc = 0;

    if (message->type != MSG_DISCONNECT)
        service.began = (uint32_t)get_uint(&in, 4);
    if (message->type == MSG_CONNECT)
        get_bytes(&in, &service.addr, sizeof(service.addr));
    if (!read_whole(&in))
        return false;
    if (message->type == MSG_DISCONNECT)
        disconnect(cluster_of(m), session->contact, service.worker);
    else
        rc = connect_worker(cluster_of(m), session->contact, &service);
    rdmxi_sheet_uint(&out, service.journal, 4);
    rdmxi_sheet_bytes(&out, &service.addr, sizeof(service.addr));
    rdmxi_reply(m, session, message->call, rc, rdmxi_sheet_end(&out));
    return true;
}

/* ---- On a compute node ---- */

int rdmxi_check_reachable(const struct rdmx_cluster *cluster, uint32_t node)
{
    const struct machine *m = &cluster->machine;
    const struct contact *holder = holder_of(m, RDMX_MEMORY, node);

    if (m->me->peer.doom)
        return fail_revoked();
    if (is_group(node))
        return rdmxi_check_group(cluster, node);
    if (state_is_gone(holder->shown))
        return fail(EHOSTDOWN, "%s", MEMBER_TEXT(holder));
    if (rdmxi_is_out_of_touch(m, holder))
        return fail(ETIMEDOUT, "cannot connect now: %s", MEMBER_TEXT(holder));
    return 0;
}

int rdmxi_serve_me(struct rdmx_cluster *cluster, struct service *service, uint64_t deadline_us)
{
    struct machine *m = &cluster->machine;
    const struct contact *holder = holder_of(m, RDMX_MEMORY, service->node);
    uint32_t news = cluster->groups_news;
    struct sheet out = {0};
    struct call call;
    int rc = 0;

    rdmxi_sheet_uint(&out, service->worker, 8);
    rdmxi_sheet_uint(&out, service->began, 4);
    rdmxi_sheet_bytes(&out, &service->addr, service->dc ? 0 : sizeof(service->addr));
    rdmxi_call_start(m, &call, holder->peer.member.id, service->dc ? MSG_TARGET : MSG_CONNECT,
                     rdmxi_sheet_end(&out));
    if (!holder->out)
        rdmxi_control_wake(cluster);
    /* The worker has other nodes to see to, and asks again when a silent one is next used. */
    while (rc == 0 && !call.done && (rc = rdmxi_check_reachable(cluster, service->node)) == 0) {
        if (news != cluster->groups_news)
            rc = fail(ESTALE, "a group changed while this process was connecting");
        else if (!rdmxi_sleep(cluster, deadline_us))
            rc = fail(ETIMEDOUT, "no answer came in time: %s", MEMBER_TEXT(holder));
    }
    if (rc == 0)
        rc = rdmxi_call_wait(cluster, &call, 0);
    if (rc == 0) {
        struct reader in = blob_reader(call.reply);

        service->journal = (uint32_t)get_uint(&in, 4);
        get_bytes(&in, &service->addr, sizeof(service->addr));
        if (!read_whole(&in))
            rc = fail(EBADMSG, "memory node %u sent a reply of the wrong length", service->node);
    }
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
