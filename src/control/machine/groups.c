/* Replica groups: the coordinator's decisions, and what a copy waits for before it reports. */
#include <stdlib.h>

#include "control/machine/parts.h"

#define GROUP_WORDS (sizeof(struct group) / sizeof(uint32_t))

static struct contact *node_of(const struct machine *m, uint32_t node)
{
    return holder_of(m, RDMX_MEMORY, node);
}

/* Launchers give neighbouring ranks to one host, so a group's are as far apart as can be. */
static uint32_t founder_of(const struct machine *m, uint32_t index, uint32_t copy)
{
    return index + copy * group_count(m);
}

uint64_t rdmxi_group_bytes(const struct machine *m, uint32_t index, unsigned space)
{
    uint64_t least = UINT64_MAX;

    for (uint32_t copy = 0; copy < m->opts.replicas; copy++)
        least = min_u64(least, space_bytes(&node_of(m, founder_of(m, index, copy))->peer, space));
    return least;
}

const struct group *rdmxi_group_of(const struct machine *m, const struct contact *node,
                                   uint32_t *copy)
{
    for (uint32_t index = 0; m->ledger.groups && index < group_count(m); index++) {
        const struct group *group = &m->ledger.groups[index];

        for (*copy = 0; group->phase != PHASE_LOST && *copy < group->count; ++*copy)
            if ((int32_t)group->nodes[*copy] == node->peer.member.memory_rank)
                return group;
    }
    return NULL;
}

/* ---- In the ledger ---- */

static void put_groups(const struct machine *m, const struct group *groups, struct sheet *batch)
{
    uint32_t words[GROUP_WORDS];

    rdmxi_put_slot(batch, SLOT_GROUPS, groups_version(m) + 1, group_count(m) * sizeof(*groups));
    for (uint32_t index = 0; index < group_count(m); index++) {
        memcpy(words, &groups[index], sizeof(words));
        for (size_t i = 0; i < GROUP_WORDS; i++)
            rdmxi_sheet_uint(batch, words[i], 4);
    }
}

static bool get_group(const struct machine *m, struct reader *in, struct group *group)
{
    uint32_t words[GROUP_WORDS];

    for (size_t i = 0; i < GROUP_WORDS; i++)
        words[i] = (uint32_t)get_uint(in, 4);
    memcpy(group, words, sizeof(words));
    for (uint32_t copy = 0; copy < RDMX_MAX_REPLICAS; copy++)
        if (!node_of(m, group->nodes[copy]))
            return false;
    return group->phase <= PHASE_LOST && group->whole && group->whole <= group->count &&
           group->count <= m->opts.replicas;
}

bool rdmxi_take_groups(struct machine *m, struct reader in)
{
    struct group *groups = group_count(m) ? calloc(group_count(m), sizeof(*groups)) : NULL;
    bool sound = groups && in.left == group_count(m) * sizeof(*groups);

    for (uint32_t index = 0; sound && index < group_count(m); index++)
        sound = get_group(m, &in, &groups[index]);
    free(sound ? m->ledger.groups : groups);
    if (!sound)
        return false;
    m->ledger.groups = groups;
    m->ledger.our_group = rdmxi_group_of(m, m->me, &m->ledger.our_copy);
    return true;
}

/* ---- On the coordinator ---- */

static bool is_gone(const struct contact *node)
{
    return has_ended(node) || state_is_gone(node->peer.doom);
}

static bool is_fit(const struct machine *m, const struct contact *node)
{
    return !is_gone(node) && !node->peer.doom && !node->is_unplugged &&
           node->kept_to == m->ledger.index;
}

/*
 * A whole copy that is silent may come back, so it stays unless another is fit to go on. The job
 * hears that a group is lost only after it has heard why.
 */
static void drop_unfit(const struct machine *m, struct group *group)
{
    const struct group was = *group;
    bool can_go_on = false, are_known_gone = true;

    for (uint32_t copy = 0; copy < was.whole; copy++) {
        can_go_on |= is_fit(m, node_of(m, was.nodes[copy]));
        are_known_gone &= state_is_gone(node_of(m, was.nodes[copy])->peer.member.state);
    }
    group->count = group->whole = 0;
    for (uint32_t copy = 0; copy < was.count; copy++) {
        const struct contact *node = node_of(m, was.nodes[copy]);

        if (can_go_on || copy >= was.whole ? !is_fit(m, node) : is_gone(node))
            continue;
        group->nodes[group->count++] = was.nodes[copy];
        group->whole += copy < was.whole;
    }
    group->is_filled &= group->count > group->whole;
    if (!group->whole) {
        *group = was;
        group->phase = are_known_gone ? PHASE_LOST : was.phase;
    }
}

bool rdmxi_suits_group(const struct machine *m, const struct contact *node, uint32_t index)
{
    for (unsigned space = 0; space < SPACES; space++)
        if (space_bytes(&node->peer, space) < rdmxi_group_bytes(m, index, space))
            return false;
    return true;
}

/* Returns whether it has taken a spare in. Those that are marked as entered hold a copy. */
static bool recruit(const struct machine *m, struct group *group, uint32_t index)
{
    for (uint32_t rank = 0; rank < m->ledger.ranks[holders_of(RDMX_MEMORY)]; rank++) {
        struct contact *node = node_of(m, rank);

        if (!node->entered && is_fit(m, node) && rdmxi_suits_group(m, node, index)) {
            node->entered = true;
            group->nodes[group->count++] = rank;
            group->recruited = group->epoch + 1;
            return true;
        }
    }
    return false;
}

static bool have_reported(const struct machine *m, const struct group *group, uint32_t first)
{
    for (uint32_t copy = first; copy < group->count; copy++)
        if (node_of(m, group->nodes[copy])->reported < group->changed)
            return false;
    return true;
}

static void begin_epoch(const struct machine *m, struct group *group, uint32_t former_primary)
{
    group->epoch++;
    group->phase = PHASE_SHUT;
    group->began = groups_version(m) + 1;
    group->losses = m->ledger.losses;
    group->deaths = m->ledger.deaths;
    if (group->nodes[0] != former_primary) {
        group->promoted = group->epoch;
        group->lock_base += m->ledger.last_id;
    }
}

static void advance(const struct machine *m, struct group *group)
{
    if (group->phase == PHASE_SHUT && have_reported(m, group, 0))
        group->phase = group->count > 1 ? PHASE_PATCH : PHASE_OPEN;
    else if (group->phase == PHASE_PATCH && have_reported(m, group, 1))
        group->phase = PHASE_OPEN;
    if (group->phase == PHASE_OPEN && group->is_filled) {
        group->whole = group->count;
        group->is_filled = false;
    }
}

/* Returns whether somebody asks for the epoch of @group to end. Those who ask late are answered. */
static bool is_spoiled(struct machine *m, const struct group *group, uint32_t index)
{
    bool spoiled = false;

    for_each_request(request, m) {
        struct reader in = blob_reader(request->message.body);

        if (request->message.type != MSG_SPOIL || get_uint(&in, 2) != index)
            continue;
        if (get_uint(&in, 4) == group->epoch && group->phase != PHASE_LOST)
            spoiled = true;
        else
            rdmxi_answer(m, request, 0, NULL);
    }
    return spoiled;
}

/* Returns whether it has changed. */
static bool revise(struct machine *m, struct group *group, uint32_t index)
{
    const struct group was = *group;
    bool ends = is_spoiled(m, group, index) || group->deaths != m->ledger.deaths;

    if (group->phase != PHASE_LOST)
        drop_unfit(m, group);
    if (group->phase == PHASE_LOST) {
        ends = false;
    } else if (group->count == group->whole) {
        ends |= group->count != was.count;
        ends |= group->count < m->opts.replicas && recruit(m, group, index);
    } else if (group->count != was.count) {
        ends = true;
    } else if (group->phase == PHASE_OPEN && have_reported(m, group, group->whole)) {
        group->is_filled = true;
        ends = true;
    }
    if (ends)
        begin_epoch(m, group, was.nodes[0]);
    else
        advance(m, group);
    if (ends || group->phase != was.phase)
        group->changed = groups_version(m) + 1;
    return group->changed != was.changed;
}

static void found(const struct machine *m, struct group *group, uint32_t index)
{
    *group = (struct group){.changed = 1, .count = m->opts.replicas, .whole = m->opts.replicas};
    for (uint32_t copy = 0; copy < group->count; copy++)
        group->nodes[copy] = founder_of(m, index, copy);
    begin_epoch(m, group, group->nodes[0]);
}

void rdmxi_hold_groups(struct machine *m, struct sheet *batch)
{
    const struct group *present = m->ledger.groups;
    struct group *next =
        group_count(m) && m->ledger.started ? calloc(group_count(m), sizeof(*next)) : NULL;
    bool changed = !present;

    if (!next)
        return;
    for_each_contact(contact, m)
        contact->entered = false;
    for (uint32_t index = 0; index < group_count(m); index++) {
        if (present)
            next[index] = present[index];
        else
            found(m, &next[index], index);
        for (uint32_t copy = 0; next[index].phase != PHASE_LOST && copy < next[index].count; copy++)
            node_of(m, next[index].nodes[copy])->entered = true;
    }
    for (uint32_t index = 0; present && index < group_count(m); index++)
        changed |= revise(m, &next[index], index);
    if (changed)
        put_groups(m, next, batch);
    free(next);
}

/* ---- On a copy ---- */

bool rdmxi_grant(struct machine *m, struct contact *client)
{
    const struct group *group = m->ledger.our_group;

    if (client->heeds < (group ? group->began : groups_version(m)))
        return false;
    client->granted_until = rdmxi_shell_now(m) + m->patience_us;
    return true;
}

/* Whether a client may still use an earlier epoch. Closing its QP does not stop one on shm. */
static bool has_stragglers(struct machine *m, const struct group *group)
{
    uint64_t now = rdmxi_shell_now(m);

    for (uint32_t id = 1; id <= m->ledger.last_id && group->epoch > 1; id++) {
        const struct contact *client = member_of(m, id);

        if (!client || client->peer.member.compute_rank < 0 || client->heeds >= group->began ||
            has_ended(client))
            continue;
        if (client->peer.maps_memory ||
            (now < client->granted_until && !is_due(m, m->clock + client->granted_until - now)))
            return true;
    }
    return false;
}

void rdmxi_report(struct machine *m, struct link *link)
{
    const struct group *group = m->ledger.our_group;

    if (!group || link->reported >= group->changed || m->worked < group->changed ||
        (group->phase == PHASE_SHUT && has_stragglers(m, group)))
        return;
    link->reported = group->changed;
    rdmxi_send(m, link, MSG_REPORT, rdmxi_blob_of(link->reported, 4));
}
