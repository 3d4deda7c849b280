/*
 * Links: who dials whom, heartbeats, and what their absence shows. Every process dials the
 * coordinator, and a compute node every memory node. A link that ends is dialled again.
 */
#include "control/machine/parts.h"
#include "util/log.h"

#define SLOW_BEAT_TICKS 4 /* on a link to any node but the coordinator */
#define HEALING_TICKS   2 /* for a link that was cut to be dialled again */
#define FIRST_RETRY_US  1000
#define PROBE_US        1000000  /* between beats that get no answer */
#define STRANGER_US     10000000 /* for a session to show the token */

void rdmxi_send(struct machine *m, struct link *link, enum message_type type, struct blob *body)
{
    rdmxi_shell_send(m, link, &(struct message){.type = (uint8_t)type, .body = body});
    rdmxi_blob_put(body);
}

void rdmxi_link_add(struct machine *m, struct link *link)
{
    link->heard_at = m->clock;
    LIST_INSERT_HEAD(&m->links, link, entry);
}

struct link *rdmxi_dial(struct machine *m, const union net_addr *addr)
{
    struct link *link = rdmxi_shell_dial(m, addr);

    if (link)
        rdmxi_link_add(m, link);
    return link;
}

/* What an older link still holds must not be read after what the newer one brings. */
void rdmxi_link_bind(struct machine *m, struct link *link, struct contact *contact)
{
    struct link **place = link->is_session ? &contact->in : &contact->out;

    if (*place)
        rdmxi_link_drop(m, *place);
    *place = link;
    link->contact = contact;
    link->trusted = true;
}

void rdmxi_link_drop(struct machine *m, struct link *link)
{
    if (link->dropped)
        return;
    link->dropped = true;
    if (link->contact)
        *(link->is_session ? &link->contact->in : &link->contact->out) = NULL;
    if (link == m->followed)
        m->followed = NULL;
    for_each_call(call, m)
        call->link = call->link == link ? NULL : call->link;
    for (unsigned i = 0; i < MAX_DOORS; i++)
        m->search.doors[i] = m->search.doors[i] == link ? NULL : m->search.doors[i];
    rdmxi_requests_forget(m, link);
}

void rdmxi_links_sweep(struct machine *m)
{
    for (struct link *link = LIST_FIRST(&m->links), *next; link; link = next) {
        next = LIST_NEXT(link, entry);
        if (link->dropped) {
            LIST_REMOVE(link, entry);
            rdmxi_shell_close(m, link);
        }
    }
}

/* ---- Suspicion and proof ---- */

void rdmxi_machine_heard(struct machine *m, struct link *link)
{
    struct contact *contact = link->dropped ? NULL : link->contact;

    if (link->trusted || !link->is_session)
        link->heard_at = m->clock;
    if (!contact)
        return;
    *(link->is_session ? &contact->heard_in : &contact->heard_out) = m->clock;
    contact->lost = false;
    contact->hung_up_at = contact->retry_us = 0;
}

void rdmxi_machine_closed(struct machine *m, struct link *link, bool hung_up)
{
    struct contact *contact = link->contact;

    if (link->dropped)
        return;
    if (!contact && !link->is_session)
        rdmxi_door_shut(m, link, hung_up);
    rdmxi_link_drop(m, link);
    if (!contact)
        return;
    contact->lost = true;
    contact->refused_at = m->clock;
    if (!hung_up || !contact->hung_up_at)
        contact->hung_up_at = hung_up ? m->clock : 0;
}

static bool is_neighbour(const struct machine *m, const struct contact *contact)
{
    return contact->peer.at.host && contact->peer.at.host == m->opts.self.at.host;
}

static bool host_says_ended(struct machine *m, const struct contact *contact)
{
    return is_neighbour(m, contact) && rdmxi_shell_has_ended(m, &contact->peer);
}

/* A cut of the failure timeout is borne, with the beat before it and the dialling after it. */
static bool is_quiet(const struct machine *m, const struct contact *contact, uint64_t heard_at,
                     bool beats_slowly)
{
    uint64_t ticks = (beats_slowly ? SLOW_BEAT_TICKS : 1) + HEALING_TICKS;

    return contact != m->me && (m->opts.failure_timeout_us != RDMX_FOREVER || contact->lost) &&
           has_passed(m, heard_at, m->patience_us + ticks * m->tick_us);
}

bool rdmxi_is_unheard(const struct machine *m, const struct contact *member)
{
    return is_quiet(m, member, member->heard_in, !m->leading);
}

bool rdmxi_is_out_of_touch(const struct machine *m, const struct contact *node)
{
    return is_quiet(m, node, node->heard_out, node != m->coordinator);
}

bool rdmxi_has_vanished(const struct machine *m, const struct contact *member)
{
    /* We dial a memory node, so there it takes a refusal at the end of that time too. */
    uint64_t until = is_memory_node(member) ? member->refused_at : m->clock;

    return member->hung_up_at && !member->in && !is_neighbour(m, member) &&
           until - member->hung_up_at > m->patience_us + HEALING_TICKS * m->tick_us;
}

static void pronounce(struct machine *m, struct contact *contact, uint8_t verdict, bool harmless)
{
    contact->verdict = verdict;
    contact->harmless = harmless;
    rdmxi_shell_fence(m, contact);
}

void rdmxi_note_end(struct machine *m, struct contact *contact, uint8_t verdict)
{
    pronounce(m, contact, verdict, rdmxi_shell_now(m) < contact->lease_ends);
}

uint64_t rdmxi_horizon(const struct machine *m)
{
    return m->view && m->view->number > m->horizon ? m->view->number : m->horizon;
}

bool rdmxi_take_goodbye(struct machine *m, struct link *link, struct reader *in)
{
    uint64_t horizon = get_uint(in, 8);

    if (link->contact && !link->contact->verdict && !m->leaving)
        pronounce(m, link->contact, RDMX_LEFT, horizon <= m->view->number);
    rdmxi_machine_closed(m, link, true);
    return true;
}

/* ---- Heartbeats ---- */

static void beat(struct machine *m, struct link *link, uint64_t granted_from)
{
    struct sheet out = {0};

    rdmxi_sheet_uint(&out, m->now, 8);
    rdmxi_sheet_uint(&out, link->echo, 8);
    rdmxi_sheet_uint(&out, m->patience_us, 8);
    rdmxi_sheet_uint(&out, rdmxi_horizon(m), 8);
    rdmxi_sheet_uint(&out, link->heeded = m->heeds, 8);
    rdmxi_sheet_uint(&out, granted_from, 8);
    rdmxi_sheet_uint(&out, m->is_unplugged, 1);
    rdmxi_send(m, link, MSG_BEAT, rdmxi_sheet_end(&out));
}

/*
 * An echo is a lease: the sender heard us after that time, on the link by which it judges us, and
 * so proposes no view without us until its patience has run out from then.
 */
bool rdmxi_take_beat(struct machine *m, struct link *link, struct reader *in)
{
    uint64_t time = get_uint(in, 8), echo = get_uint(in, 8), patience_us = get_uint(in, 8);
    uint64_t horizon = get_uint(in, 8), heeds = get_uint(in, 8), granted_from = get_uint(in, 8);
    bool is_unplugged = get_uint(in, 1);
    struct contact *contact = link->contact;

    if (contact) {
        contact->is_unplugged = is_unplugged;
        contact->heeds = max_u32(contact->heeds, (uint32_t)heeds);
        if (granted_from)
            contact->grant_ends = granted_from + patience_us;
        if (link->is_session ? m->leading : contact == m->coordinator)
            link->echo = time;
        if (echo && horizon <= m->view->number)
            contact->lease_ends = echo + patience_us;
        m->rumour = horizon > m->rumour ? horizon : m->rumour;
    }
    link->awaits_beat = false;
    link->is_answered = true;
    if (link->is_session)
        beat(m, link, contact && rdmxi_grant(m, contact) ? time : 0);
    return read_whole(in);
}

/*
 * Beats to a stopped peer must not pile up, but only sending shows a link that it has forgotten. A
 * group may be waiting to hear what we heed.
 */
static void mind_link(struct machine *m, struct link *link)
{
    uint64_t ticks = !link->contact || link->contact == m->coordinator ? 1 : SLOW_BEAT_TICKS;

    if (link->is_session) {
        if (!link->trusted && has_passed(m, link->heard_at, STRANGER_US))
            rdmxi_link_drop(m, link);
    } else if (link->heeded != m->heeds ||
               is_due(m, link->beat_at + (link->awaits_beat ? PROBE_US : ticks * m->tick_us))) {
        link->awaits_beat = true;
        link->beat_at = m->clock;
        beat(m, link, 0);
    }
}

/* A child may keep a dead process's links open, and one that maps memory cannot be revoked. */
static void mind_silence(struct machine *m, const struct link *link)
{
    struct contact *contact = link->contact;

    if (contact && contact->peer.maps_memory && !has_ended(contact) &&
        has_passed(m, link->heard_at, (SLOW_BEAT_TICKS + 1) * m->tick_us) &&
        host_says_ended(m, contact))
        rdmxi_note_end(m, contact, RDMX_DEAD);
}

/* ---- Dialling ---- */

/* In constant time. Without a job, it is the token of the one that we would found. */
bool rdmxi_knows_token(const struct machine *m, struct reader *in)
{
    const uint8_t *ours = m->view ? m->view->token : m->opts.token;
    uint8_t token[TOKEN_BYTES], difference = 0;

    get_bytes(in, token, sizeof(token));
    for (size_t i = 0; i < sizeof(token); i++)
        difference |= token[i] ^ ours[i];
    return !in->overrun && difference == 0;
}

/* Without a ledger we could not tell whom to refuse. */
bool rdmxi_take_hello(struct machine *m, struct link *session, struct reader *in)
{
    if (!rdmxi_knows_token(m, in) || !m->ledger.index || get_uint(in, 2) != id_of(m->me))
        return false;

    uint32_t id = (uint32_t)get_uint(in, 2), dials = (uint32_t)get_uint(in, 4);
    struct contact *contact = read_whole(in) ? rdmxi_contact(m, id) : NULL;

    if (!contact || dials <= contact->dials)
        return false;
    contact->dials = dials;
    rdmxi_link_bind(m, session, contact);
    rdmxi_machine_heard(m, session);
    return true;
}

static void dial(struct machine *m, struct contact *node)
{
    struct link *link = rdmxi_dial(m, &node->peer.at.addr);
    struct sheet out = {0};

    if (!link) {
        rdmxi_log(RDMX_LOG_WARN, "%s", rdmx_last_error());
        return;
    }
    rdmxi_link_bind(m, link, node);
    rdmxi_sheet_bytes(&out, m->view->token, TOKEN_BYTES);
    rdmxi_sheet_uint(&out, id_of(node), 2);
    rdmxi_sheet_uint(&out, id_of(m->me), 2);
    rdmxi_sheet_uint(&out, ++m->dials, 4);
    rdmxi_send(m, link, MSG_HELLO, rdmxi_sheet_end(&out));
}

static bool is_our_primary(const struct machine *m, const struct contact *node)
{
    const struct group *group = m->ledger.our_group;

    return group && m->ledger.our_copy && (int32_t)group->nodes[0] == node->peer.member.memory_rank;
}

static bool wants_link(const struct machine *m, const struct contact *node)
{
    /* A new coordinator calls on those who have yet to hear of it. */
    bool is_missed = m->leading && m->view->started && !node->in;

    if (!is_memory_node(node) || has_ended(node))
        return false;
    if (node == m->coordinator || node == m->hint || (node->stamp && is_our_primary(m, node)))
        return true;
    if ((is_missed || m->store.found == FOUND_MINE) && view_keeper(m->view, id_of(node)))
        return true;
    return (is_missed || m->links_to_all) && node->stamp && !state_is_gone(node->peer.member.state);
}

static void mind_contact(struct machine *m, struct contact *contact)
{
    bool wanted = wants_link(m, contact), is_missed = !contact->in && m->leading;

    if (!wanted) {
        contact->heard_out = m->clock;
        if (contact->out && !has_ended(contact))
            rdmxi_link_drop(m, contact->out);
    }
    if (has_ended(contact) || !(contact->lost || is_missed || (wanted && !contact->out)) ||
        !is_due(m, contact->retry_at))
        return;
    contact->retry_us =
        min_u64(contact->retry_us ? 2 * contact->retry_us : FIRST_RETRY_US, m->tick_us);
    contact->retry_at = m->clock + contact->retry_us;
    is_due(m, contact->retry_at);
    if ((contact->lost || is_missed) && host_says_ended(m, contact))
        rdmxi_note_end(m, contact, RDMX_DEAD);
    else if (wanted && !contact->out)
        dial(m, contact);
}

/* These links cost more than all the rest of a start, so they wait for a use or the next tick. */
static bool needs_all_links(const struct machine *m, bool is_tick)
{
    if (!m->ledger.started || m->me->peer.member.compute_rank < 0)
        return false;
    for_each_call(call, m)
        if (call->callee)
            return true;
    return is_tick || m->coordinator->lost || group_count(m);
}

void rdmxi_links_step(struct machine *m, bool is_tick)
{
    m->links_to_all = m->links_to_all || needs_all_links(m, is_tick);
    for_each_contact(contact, m)
        mind_contact(m, contact);
    for_each_link(link, m) {
        if (is_tick)
            mind_silence(m, link);
        mind_link(m, link);
    }
}
