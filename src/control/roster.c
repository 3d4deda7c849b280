/* Who is in the job and in what state, the events that tell of it, and when the job ends. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "control/cluster.h"

struct peer *rdmxi_peer(const struct rdmx_cluster *cluster, uint32_t id)
{
    const struct roster *roster = &cluster->roster;

    return id < roster->peer_slots && roster->peers[id].member.id ? &roster->peers[id] : NULL;
}

struct peer *rdmxi_holder(const struct rdmx_cluster *cluster, unsigned role, uint32_t rank)
{
    const uint16_t *ids = role == RDMX_MEMORY ? cluster->roster.memory : cluster->roster.compute;

    return rank < RDMX_MAX_NODES ? rdmxi_peer(cluster, ids[rank]) : NULL;
}

const char *rdmxi_peer_text(char buf[static 192], const struct peer *peer)
{
    static const char *const states[] = {
        [RDMX_ALIVE] = "is running",      [RDMX_SILENT] = "is silent: stopped, or cut off",
        [RDMX_REVOKED] = "was revoked",   [RDMX_DEAD] = "died, or cannot be reached",
        [RDMX_LEFT] = "has left the job",
    };
    char roles[64];

    if (!peer)
        return "the job's leader is gone";

    const struct rdmx_member *member = &peer->member;

    if (member->memory_rank < 0)
        snprintf(roles, sizeof(roles), "compute node %d", member->compute_rank);
    else if (member->compute_rank < 0)
        snprintf(roles, sizeof(roles), "memory node %d", member->memory_rank);
    else
        snprintf(roles, sizeof(roles), "memory node %d and compute node %d", member->memory_rank,
                 member->compute_rank);
    snprintf(buf, 192, "%s (%spid %u on %s) %s", roles, peer->leads ? "the leader, " : "",
             member->pid, member->host, states[member->state]);
    return buf;
}

static void ranks_end_run(struct rank_list *list)
{
    size_t len = strlen(list->text), room = sizeof(list->text) - len;
    const char *comma = len ? ", " : "";

    if (room < 24) {
        if (list->text[len - 1] != '.')
            snprintf(list->text + len, room, ", ...");
    } else if (list->first == list->last) {
        snprintf(list->text + len, room, "%s%u", comma, list->first);
    } else {
        snprintf(list->text + len, room, "%s%u-%u", comma, list->first, list->last);
    }
}

void rdmxi_ranks_add(struct rank_list *list, uint32_t rank)
{
    bool follows = list->count && rank == list->last + 1;

    if (list->count++ && !follows)
        ranks_end_run(list);
    if (!follows)
        list->first = rank;
    list->last = rank;
}

const char *rdmxi_ranks_text(char buf[static 320], struct rank_list *list, unsigned role)
{
    if (list->count == 0)
        return "";
    ranks_end_run(list);
    snprintf(buf, 320, "%s node%s %s", role == RDMX_MEMORY ? "memory" : "compute",
             list->count > 1 ? "s" : "", list->text);
    return buf;
}

static void add_event(struct roster *roster, const struct rdmx_member *member)
{
    if (roster->events_added == roster->events_taken)
        eventfd_write(roster->event_fd, 1);
    if (roster->events_added - roster->events_taken == MAX_EVENTS)
        roster->events_taken++;
    roster->events[roster->events_added++ % MAX_EVENTS] =
        (struct member_event){(uint16_t)member->id, (uint16_t)member->state};
}

static bool leader_is_alive(const struct rdmx_cluster *cluster)
{
    const struct peer *leader = rdmxi_peer(cluster, cluster->roster.leader_id);

    return cluster->leader && !cluster->leader->silent && leader &&
           !state_is_gone(leader->member.state);
}

static void broadcast_peer(struct rdmx_cluster *cluster, const struct peer *peer)
{
    struct record record;

    rdmxi_put_peer(record_start(&record), peer);
    rdmxi_broadcast(cluster, MSG_MEMBER, &record);
}

/* Without the leader each memory node tells what it sees, and what the leader may not have told. */
static void pass_on(struct rdmx_cluster *cluster, const struct peer *peer)
{
    if (!cluster->self.leads && leader_is_alive(cluster))
        return;
    broadcast_peer(cluster, peer);
    if (cluster->self.leads || !peer->leads)
        return;
    for (uint32_t id = 1; id <= cluster->roster.last_id; id++) {
        const struct peer *other = rdmxi_peer(cluster, id);

        if (other && other != peer && other->member.state != RDMX_ALIVE)
            broadcast_peer(cluster, other);
    }
}

static void changed(struct rdmx_cluster *cluster, const struct peer *peer, bool is_event)
{
    if (is_event && peer->member.id != cluster->self.member.id) {
        add_event(&cluster->roster, &peer->member);
        rdmxi_log(peer->member.state == RDMX_ALIVE || peer->member.state == RDMX_LEFT
                      ? LOG_LEVEL_INFO
                      : LOG_LEVEL_WARN,
                  "%s", PEER_TEXT(peer));
    }
    pass_on(cluster, peer);
    rdmxi_recovery_note(cluster, peer);
    if (cluster->self.leads && !peer_computes(peer)) {
        rdmxi_collective_check(cluster);
        for_each_session(session, cluster)
            if (session->id == peer->member.id && peer->member.state == RDMX_REVOKED)
                rdmxi_grace_flushed(cluster, session);
    }
    rdmxi_roster_check_end(cluster);
    pthread_cond_broadcast(&cluster->changed);
}

/* Only silence can be undone. */
void rdmxi_roster_observe(struct rdmx_cluster *cluster, uint32_t id, uint32_t state)
{
    struct peer *peer = rdmxi_peer(cluster, id);

    if (!peer || cluster->leaving || peer->member.state == state ||
        state_is_gone(peer->member.state) ||
        (peer->member.state == RDMX_REVOKED && state < RDMX_REVOKED))
        return;
    peer->member.state = state;
    changed(cluster, peer, true);
}

void rdmxi_roster_retire(struct rdmx_cluster *cluster, uint32_t id)
{
    struct peer *peer = rdmxi_peer(cluster, id);

    if (!peer || peer->retired)
        return;
    peer->retired = true;
    changed(cluster, peer, false);
}

static int make_slot(struct roster *roster, uint32_t id)
{
    if (id < roster->peer_slots)
        return 0;

    uint32_t slots = pow2_at_least(id + 1);
    struct peer *peers = realloc(roster->peers, slots * sizeof(*peers));

    if (!peers)
        return fail_memory();
    memset(peers + roster->peer_slots, 0, (slots - roster->peer_slots) * sizeof(*peers));
    roster->peers = peers;
    roster->peer_slots = slots;
    return 0;
}

static void take_rank(uint16_t *holders, int32_t rank, uint32_t id)
{
    if (rank >= 0 && holders[rank] < id)
        holders[rank] = (uint16_t)id;
}

int rdmxi_roster_update(struct rdmx_cluster *cluster, const struct peer *news)
{
    struct roster *roster = &cluster->roster;
    uint32_t id = news->member.id;

    if (id == 0 || news->member.memory_rank >= (int32_t)cluster->opts.memory_nodes)
        return fail(EBADMSG, "a member's record does not fit this job");
    if (rdmxi_peer(cluster, id)) {
        if (news->retired)
            rdmxi_roster_retire(cluster, id);
        rdmxi_roster_observe(cluster, id, news->member.state);
        return 0;
    }

    int rc = make_slot(roster, id);

    if (rc < 0)
        return rc;
    roster->peers[id] = *news;
    roster->last_id = max_u32(roster->last_id, id);
    if (news->leads)
        roster->leader_id = id;
    take_rank(roster->memory, news->member.memory_rank, id);
    if (news->member.memory_rank >= 0 && roster->memory[news->member.memory_rank] == id)
        roster->memory_gone[news->member.memory_rank] = false;
    take_rank(roster->compute, news->member.compute_rank, id);
    changed(cluster, &roster->peers[id], true);
    return 0;
}

static void end_job(struct rdmx_cluster *cluster, bool by_death)
{
    struct record record;

    cluster->ended = true;
    cluster->ended_by_death = by_death;
    put_uint(record_start(&record), by_death, 1);
    if (cluster->self.leads)
        rdmxi_broadcast(cluster, MSG_END, &record);
    pthread_cond_broadcast(&cluster->changed);
}

/* The leader decides, so that no node starts on the next job while it still admits to this one. */
void rdmxi_roster_check_end(struct rdmx_cluster *cluster)
{
    bool silent = false, lost = false;

    if (!cluster->started || cluster->ended || (!cluster->self.leads && leader_is_alive(cluster)))
        return;
    for (uint32_t rank = 0; rank < RDMX_MAX_NODES; rank++) {
        const struct peer *peer = rdmxi_holder(cluster, RDMX_COMPUTE, rank);

        if (!peer || peer->retired || peer->member.state == RDMX_LEFT)
            continue;
        if (peer->member.state == RDMX_ALIVE) {
            cluster->deserted_us = 0;
            return;
        }
        silent |= peer->member.state == RDMX_SILENT;
        lost = true;
    }

    uint64_t now_us = rdmxi_now_us();
    bool may_return = silent || (lost && cluster->leader);

    if (!cluster->deserted_us)
        cluster->deserted_us = now_us;
    if (!may_return || now_us - cluster->deserted_us >= cluster->opts.timeout_us)
        end_job(cluster, lost);
}

int rdmx_cluster_member(struct rdmx_cluster *cluster, uint32_t id, struct rdmx_member *out)
{
    if (!cluster || !out)
        return fail_null();
    cluster_lock(cluster);

    const struct peer *peer = rdmxi_peer(cluster, id);

    if (peer)
        *out = peer->member;
    return cluster_unlock(cluster, peer ? 0 : fail(ESRCH, "the job has no process %u", id));
}

int rdmx_cluster_node(struct rdmx_cluster *cluster, unsigned role, uint32_t rank,
                      struct rdmx_member *out)
{
    if (!cluster || !out)
        return fail_null();
    if (role != RDMX_MEMORY && role != RDMX_COMPUTE)
        return fail(EINVAL, "a rank belongs to one role, RDMX_MEMORY or RDMX_COMPUTE");
    cluster_lock(cluster);

    const struct peer *peer = rdmxi_holder(cluster, role, rank);

    if (peer)
        *out = peer->member;
    return cluster_unlock(cluster, peer ? 0
                                        : fail(ESRCH, "the job has no %s node %u",
                                               role == RDMX_MEMORY ? "memory" : "compute", rank));
}

int rdmx_cluster_event_fd(struct rdmx_cluster *cluster)
{
    return cluster ? cluster->roster.event_fd : fail_null();
}

int rdmx_cluster_poll_event(struct rdmx_cluster *cluster, struct rdmx_member *out)
{
    if (!cluster || !out)
        return fail_null();

    struct roster *roster = &cluster->roster;

    cluster_lock(cluster);
    if (roster->events_taken == roster->events_added)
        return cluster_unlock(cluster, 0);

    struct member_event event = roster->events[roster->events_taken++ % MAX_EVENTS];

    if (roster->events_taken == roster->events_added)
        eventfd_read(roster->event_fd, &(eventfd_t){0});
    *out = roster->peers[event.id].member;
    out->state = event.state;
    return cluster_unlock(cluster, 1);
}
