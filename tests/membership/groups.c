/* A process's part in replica groups, with pauses in place of the copying, and their promises. */
#include "membership/world.h"

#define WORK_US (300 * MS)

static const struct peer *copy_of(const struct machine *m, const struct group *group, uint32_t copy)
{
    return &holder_of(m, RDMX_MEMORY, group->nodes[copy])->peer;
}

static bool is_running(const struct process *p, const struct process *other)
{
    return other->job == p->job && !is_over(other) && other->machine.ledger.groups;
}

/* As control/groups.c decides it. */
static bool may_read(const struct machine *m, const struct group *group)
{
    for (uint32_t copy = 1; copy < group->whole && !m->opts.self.maps_memory; copy++)
        if (holder_of(m, RDMX_MEMORY, group->nodes[copy])->grant_ends <= world.now)
            return false;
    return group->phase == PHASE_OPEN;
}

static void check_readers(const struct process *p, uint32_t index)
{
    const struct group *group = &p->machine.ledger.groups[index];

    for_each_process(reader) {
        if (!is_running(p, reader) || !has_role(reader, RDMX_COMPUTE))
            continue;

        const struct group *theirs = &reader->machine.ledger.groups[index];
        const struct process *former = world_find(copy_of(&reader->machine, theirs, 0)->at.nonce);
        bool is_shut_out = former->worked > theirs->changed && !world.opts.self.maps_memory;

        promise(is_shut_out || theirs->epoch >= group->epoch ||
                    theirs->nodes[0] == group->nodes[0] || !may_read(&reader->machine, theirs),
                "p%u may still read a former primary of group %u", reader->slot, index);
    }
}

static void check_copies(const struct process *p, uint32_t index)
{
    const struct group *group = &p->machine.ledger.groups[index];

    for (uint32_t copy = 0; copy < group->whole; copy++) {
        const struct peer *peer = copy_of(&p->machine, group, copy);
        const struct process *node = world_find(peer->at.nonce);

        promise(!node->fills || node->fills > group->epoch || node->is_filled,
                "p%u is a whole copy of group %u before its fill", node->slot, index);
        promise(group->phase != PHASE_LOST || state_is_gone(peer->member.state),
                "group %u is lost, though p%u is not known to be", index, node->slot);
    }
}

/* A user who sees a copy go because its node has ended also sees that node gone. */
void check_shown(const struct process *p)
{
    const struct machine *m = &p->machine;
    uint32_t copy;

    for_each_contact(node, m)
        promise(!m->ledger.groups || !is_memory_node(node) || !node->peer.ended ||
                    rdmxi_group_of(m, node, &copy) || state_is_gone(node->shown),
                "p%u shows member %u without its copy, but not as gone", p->slot,
                node->peer.member.id);
}

void check_groups(const struct process *p)
{
    for (uint32_t index = 0; p->machine.ledger.groups && index < group_count(&p->machine);
         index++) {
        check_copies(p, index);
        if (p->machine.ledger.groups[index].phase == PHASE_OPEN)
            check_readers(p, index);
    }
}

bool awaits_group(const struct process *p)
{
    const struct machine *m = &p->machine;

    for (uint32_t index = 0; index < group_count(m); index++) {
        const struct group *group = m->ledger.groups ? &m->ledger.groups[index] : NULL;
        bool has_copy = !group;

        for (uint32_t copy = 0; group && group->phase != PHASE_LOST && copy < group->whole; copy++)
            has_copy |= !is_over(world_find(copy_of(m, group, copy)->at.nonce));
        if (has_copy && (!group || !may_read(m, group) || group->whole < group->count))
            return true;
    }
    return false;
}

static void copy(struct process *p, const struct group *group)
{
    if (p->machine.ledger.our_copy >= group->whole) {
        p->is_filled = (p->is_filled && p->fills == group->recruited) || group->phase == PHASE_OPEN;
        p->fills = group->recruited;
    }
    trace("p%u is done with phase %u of epoch %u, as copy %u with %u of %u whole", p->slot,
          group->phase, group->epoch, p->machine.ledger.our_copy, group->whole, group->count);
    p->machine.worked = p->worked = group->changed;
}

static void spoil(struct machine *m)
{
    uint64_t index = below(group_count(m));

    rdmxi_call_and_forget(m, 0, MSG_SPOIL,
                          rdmxi_blob_of(index | (uint64_t)m->ledger.groups[index].epoch << 16, 6));
}

void groups_work(struct process *p)
{
    struct machine *m = &p->machine;

    if (!m->ledger.groups || m->heeds == groups_version(m))
        return;
    if (!p->copied_at)
        p->copied_at = world.now + (one_in(4) ? below(WORK_US) : 0);
    wake_by(p, p->copied_at);
    if (world.now < p->copied_at)
        return;
    p->copied_at = 0;
    m->heeds = groups_version(m);
    if (m->ledger.our_group)
        copy(p, m->ledger.our_group);
    if (has_role(p, RDMX_COMPUTE) && !world.calm && one_in(16))
        spoil(m);
}
