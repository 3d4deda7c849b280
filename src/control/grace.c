/*
 * Grace periods. To learn that no reader can still hold an address that it has unlinked, a worker
 * asks the leader. The leader has every compute process wait for the read sections that it has
 * open, and answers when all have. Requests that arrive meanwhile share the next round.
 */
#include <stdlib.h>

#include "control/cluster.h"

struct grace_waiter {
    struct grace_waiter *next;
    struct channel *session;
    uint32_t call;
};

/* ---- On the leader ---- */

/* One that only serves may still have workers, so it is asked too. */
static bool may_read(const struct peer *peer)
{
    return peer->member.compute_rank >= 0 && peer->member.state < RDMX_REVOKED;
}

static void advance(struct rdmx_cluster *cluster)
{
    while (cluster->flushes_owed == 0 && (cluster->grace_now || cluster->grace_next)) {
        while (cluster->grace_now) {
            struct grace_waiter *waiter = cluster->grace_now;

            cluster->grace_now = waiter->next;
            rdmxi_reply(waiter->session, waiter->call, 0, NULL);
            free(waiter);
        }
        cluster->grace_now = cluster->grace_next;
        cluster->grace_next = NULL;
        for_each_session(session, cluster) {
            if (cluster->grace_now && may_read(rdmxi_peer(cluster, session->id))) {
                session->flushing = true;
                cluster->flushes_owed++;
                rdmxi_tell(session, MSG_FLUSH, NULL);
            }
        }
    }
}

void rdmxi_grace_request(struct rdmx_cluster *cluster, struct channel *session, uint32_t call)
{
    struct grace_waiter *waiter = malloc(sizeof(*waiter));

    if (!waiter) {
        rdmxi_reply(session, call, fail_memory(), NULL);
        return;
    }
    *waiter = (struct grace_waiter){cluster->grace_next, session, call};
    cluster->grace_next = waiter;
    advance(cluster);
}

void rdmxi_grace_flushed(struct rdmx_cluster *cluster, struct channel *session)
{
    if (!session->flushing)
        return;
    session->flushing = false;
    cluster->flushes_owed--;
    advance(cluster);
}

static void drop_waiters(struct grace_waiter **at, const struct channel *session)
{
    while (*at) {
        struct grace_waiter *waiter = *at;

        if (waiter->session == session) {
            *at = waiter->next;
            free(waiter);
        } else {
            at = &waiter->next;
        }
    }
}

void rdmxi_grace_forget(struct rdmx_cluster *cluster, struct channel *session)
{
    drop_waiters(&cluster->grace_now, session);
    drop_waiters(&cluster->grace_next, session);
    rdmxi_grace_flushed(cluster, session);
}

/* ---- On a compute node ---- */

void rdmxi_flush_start(struct rdmx_cluster *cluster)
{
    atomic_fetch_add(&cluster->epoch, 1);
    cluster->flushing = true;
}

/*
 * The loads pair with the store in rdmx_worker_enter(). A section whose mark we miss began after
 * this look, and so after the unlinking that the round is for.
 */
bool rdmxi_sections_ended(const struct rdmx_cluster *cluster, uint64_t epoch)
{
    for (const struct section_mark *mark = cluster->marks; mark; mark = mark->next) {
        uint64_t began = atomic_load(&mark->epoch);

        if (began && began < epoch)
            return false;
    }
    return true;
}

void rdmxi_flush_continue(struct rdmx_cluster *cluster)
{
    if (!cluster->flushing || !rdmxi_sections_ended(cluster, atomic_load(&cluster->epoch)))
        return;
    cluster->flushing = false;
    if (cluster->leader)
        rdmxi_tell(cluster->leader, MSG_FLUSHED, NULL);
}
