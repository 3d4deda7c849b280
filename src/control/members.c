/* What users see of the job's members, the events that tell of them, and revoking one. */
#include <sys/eventfd.h>

#include "control/groups.h"
#include "control/machine/shell.h"
#include "util/log.h"

static struct rdmx_member describe(const struct machine *m, const struct contact *contact)
{
    struct rdmx_member member = contact->peer.member;
    uint32_t copy;
    const struct group *group = rdmxi_group_of(m, contact, &copy);

    member.state = contact->shown;
    if (group && !state_is_gone(member.state)) {
        member.copy = copy == group->whole ? RDMX_FILLING : copy ? RDMX_BACKUP : RDMX_PRIMARY;
        member.group = RDMX_FIRST_GROUP + (uint32_t)(group - m->ledger.groups);
    }
    return member;
}

void rdmxi_shell_show(struct machine *m, const struct contact *member)
{
    struct section_mark *mark;
    struct rdmx_cluster *cluster = cluster_of(m);
    struct events *events = &cluster->events;
    uint32_t node = (uint32_t)member->peer.member.memory_rank;

    atomic_store(&cluster->node_count, m->ledger.ranks[holders_of(RDMX_MEMORY)]);
    if (is_memory_node(member) && holder_of(m, RDMX_MEMORY, node) == member) {
        atomic_store(&cluster->node_is_gone[node], state_is_gone(member->shown));
        SLIST_FOREACH(mark, &cluster->marks, entry)
            if (mark->node_went && state_is_gone(member->shown))
                mark->node_went(mark);
    }
    if (member == m->me) {
        if (!cluster->self.member.id)
            cluster->self.member.id = member->peer.member.id;
        return;
    }
    rdmxi_log(member->shown == RDMX_ALIVE || member->shown == RDMX_LEFT ? RDMX_LOG_INFO
                                                                        : RDMX_LOG_WARN,
              "%s", MEMBER_TEXT(member));
    if (events->added == events->taken)
        eventfd_write(events->fd, 1);
    if (events->added - events->taken == MAX_EVENTS)
        events->taken++;
    events->ring[events->added++ % MAX_EVENTS] =
        (struct member_event){(uint16_t)member->peer.member.id, member->shown};
}

int rdmx_cluster_event_fd(struct rdmx_cluster *cluster)
{
    if (!cluster)
        return fail_null();
    return cluster_is_inherited(cluster) ? fail_inherited("cluster") : cluster->events.fd;
}

int rdmx_cluster_poll_event(struct rdmx_cluster *cluster, struct rdmx_member *out)
{
    int rc = out ? rdmxi_cluster_enter(cluster) : fail_null();

    if (rc < 0)
        return rc;

    struct events *events = &cluster->events;

    if (events->taken == events->added)
        return cluster_unlock(cluster, 0);

    struct member_event event = events->ring[events->taken++ % MAX_EVENTS];

    if (events->taken == events->added)
        eventfd_read(events->fd, &(eventfd_t){0});
    *out = describe(&cluster->machine, contact_of(&cluster->machine, event.id));
    out->state = event.state;
    return cluster_unlock(cluster, 1);
}

int rdmx_cluster_member(struct rdmx_cluster *cluster, uint32_t id, struct rdmx_member *out)
{
    int rc = out ? rdmxi_cluster_enter(cluster) : fail_null();

    if (rc < 0)
        return rc;

    const struct contact *member = member_of(&cluster->machine, id);

    if (member)
        *out = describe(&cluster->machine, member);
    return cluster_unlock(cluster, member ? 0 : fail(ESRCH, "the job has no process %u", id));
}

int rdmx_cluster_node(struct rdmx_cluster *cluster, unsigned role, uint32_t rank,
                      struct rdmx_member *out)
{
    if (role != RDMX_MEMORY && role != RDMX_COMPUTE)
        return fail(EINVAL, "a rank belongs to one role, RDMX_MEMORY or RDMX_COMPUTE");

    int rc = out ? rdmxi_cluster_enter(cluster) : fail_null();

    if (rc < 0)
        return rc;

    const struct machine *m = &cluster->machine;
    bool of_group = role == RDMX_MEMORY && is_group(rank) && m->ledger.started;
    const struct contact *holder =
        of_group ? rdmxi_server_of(cluster, rank) : holder_of(m, role, rank);

    if (holder)
        *out = describe(m, holder);
    if (holder && of_group) {
        out->memory_bytes = rdmxi_group_bytes(m, rank - RDMX_FIRST_GROUP, RDMX_HOST);
        out->on_chip_bytes = rdmxi_group_bytes(m, rank - RDMX_FIRST_GROUP, RDMX_ON_CHIP);
    }
    return cluster_unlock(cluster, holder ? 0
                                          : fail(ESRCH, "the job has no %s node %u",
                                                 role == RDMX_MEMORY ? "memory" : "compute", rank));
}

int rdmx_cluster_members(struct rdmx_cluster *cluster, int max, struct rdmx_member *out)
{
    if (max < 0)
        return fail(EINVAL, "rdmx_cluster_members: max is %d, and cannot be negative", max);

    int count = out || !max ? rdmxi_job_enter(cluster) : fail_null();

    if (count < 0)
        return count;
    for (uint32_t id = 1; id <= cluster->machine.ledger.last_id; id++) {
        const struct contact *member = member_of(&cluster->machine, id);

        if (member && !state_is_gone(member->shown) && count++ < max && out)
            out[count - 1] = describe(&cluster->machine, member);
    }
    return cluster_unlock(cluster, count);
}

/* A node that the job has gone on without may be serving still. */
static const struct contact *unconfirmed_node(const struct machine *m, const struct contact *victim)
{
    for_each_contact(node, m)
        if (node->stamp && is_memory_node(node) && !state_is_gone(node->shown) &&
            !is_fenced_at(victim, node))
            return node;
    return NULL;
}

static int revoke_member(struct rdmx_cluster *cluster, uint32_t id, uint64_t deadline_us)
{
    const struct machine *m = &cluster->machine;
    const struct contact *victim = member_of(m, id), *node;

    if (id == 0 || id > MAX_MEMBER_ID)
        return fail(ESRCH, "the job has no compute process %u", id);
    if (!victim || !victim->fenced_at) {
        int rc = rdmxi_request(cluster, MSG_FENCE, rdmxi_blob_of(id, 3), deadline_us);

        /* Where no memory is left, there is none to protect. */
        if (rc < 0)
            return m->orphaned && victim && victim->peer.member.compute_rank >= 0 ? 0 : rc;
    }
    while ((victim = member_of(m, id)) && (node = unconfirmed_node(m, victim)))
        if (!rdmxi_sleep(cluster, deadline_us))
            return fail(ETIMEDOUT, "not every memory node has confirmed: %s", MEMBER_TEXT(node));
    return 0;
}

int rdmx_cluster_revoke(struct rdmx_cluster *cluster, uint32_t id, uint64_t timeout_us)
{
    int rc = rdmxi_job_enter(cluster);

    if (rc < 0)
        return rc;
    return cluster_unlock(cluster,
                          revoke_member(cluster, id, cluster_deadline(cluster, timeout_us)));
}
