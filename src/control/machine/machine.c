/* The machine's events and its step, the table of contacts, and what users are shown of them. */
#include <stdio.h>
#include <stdlib.h>

#include "control/machine/parts.h"
#include "util/log.h"

#define TICKS_PER_TIMEOUT 12
#define MIN_TICK_US       1000
#define MAX_TICK_US       250000

void rdmxi_machine_open(struct machine *m, const struct machine_opts *opts, uint64_t now)
{
    bool never = opts->failure_timeout_us >= RDMX_JOB_TIMEOUT;

    m->opts = *opts;
    m->opts.failure_timeout_us = never ? RDMX_FOREVER : opts->failure_timeout_us;
    m->patience_us =
        never ? DEFAULT_FAILURE_TIMEOUT_US : min_u64(opts->failure_timeout_us, INT64_MAX);
    m->tick_us =
        max_u32((uint32_t)min_u64(m->patience_us / TICKS_PER_TIMEOUT, MAX_TICK_US), MIN_TICK_US);
    m->now = now;
    m->clock = UINT32_MAX; /* so that zero is long ago */
    m->nonce = opts->self.at.nonce / 2;
    TAILQ_INIT(&m->calls);
    TAILQ_INIT(&m->requests);
}

struct contact *rdmxi_contact(struct machine *m, uint32_t id)
{
    if (id == 0)
        return NULL;
    if (id >= m->contact_slots) {
        uint32_t slots = pow2_at_least(id + 1);
        struct contact **contacts = reallocarray(m->contacts, slots, sizeof(struct contact *));

        if (!contacts)
            return NULL;
        while (m->contact_slots < slots)
            contacts[m->contact_slots++] = NULL;
        m->contacts = contacts;
    }

    struct contact *contact = m->contacts[id];

    if (!contact) {
        contact = m->contacts[id] = calloc(1, sizeof(*contact));
        if (!contact)
            return NULL;
        contact->peer.member.id = id;
        contact->heard_in = contact->heard_out = m->clock;
    }
    if (!contact->present) {
        contact->present = true;
        LIST_INSERT_HEAD(&m->present, contact, entry);
    }
    return contact;
}

static void forget_job(struct machine *m)
{
    for_each_link(link, m) {
        rdmxi_link_drop(m, link);
        link->contact = NULL;
    }
    rdmxi_calls_close(m);
    for (uint32_t id = 0; id < m->contact_slots; id++) {
        if (m->contacts[id])
            rdmxi_shell_fence(m, m->contacts[id]);
        free(m->contacts[id]);
        m->contacts[id] = NULL;
    }
    LIST_INIT(&m->present);
    m->me = m->coordinator = m->hint = NULL;
    m->leading = m->links_to_all = false;
    m->horizon = m->rumour = m->deserted_at = 0;
    free(m->view);
    m->view = NULL;
    rdmxi_ledger_clear(m);
}

void rdmxi_machine_close(struct machine *m)
{
    rdmxi_search_stop(m);
    forget_job(m);
    rdmxi_links_sweep(m);
    if (!TAILQ_EMPTY(&m->requests))
        rdmxi_coordinate(m);
    for (unsigned topic = 0; topic < TOPICS; topic++)
        rdmxi_blob_put(m->answers[topic]);
    rdmxi_blob_put(m->store.value);
    free(m->contacts);
}

void rdmxi_machine_join(struct machine *m)
{
    if (m->me || m->search.active)
        return;
    m->search.active = true;
    m->search.refusal = 0;
    m->store.poll_at = 0;
}

void rdmxi_start_over(struct machine *m)
{
    forget_job(m);
    m->store.voided = m->store.busy;
    rdmxi_machine_join(m);
}

/* A follower hears it on its session alone, where it cannot overtake our last batch. */
void rdmxi_machine_leave(struct machine *m)
{
    m->leaving = true;
    m->search.active = false;
    for_each_link(link, m) {
        const struct link *session = link->contact ? link->contact->in : NULL;

        if (!m->leading || link->is_session || !session || !session->follows)
            rdmxi_send(m, link, MSG_GOODBYE, rdmxi_blob_of(rdmxi_horizon(m), 8));
    }
}

/* A process that was itself stopped does not wake up to accuse its peers. */
void rdmxi_machine_time(struct machine *m, uint64_t now)
{
    m->clock += min_u64(now - m->now, 2 * m->tick_us);
    m->now = now;
}

/* ---- Events ---- */

void rdmxi_machine_accepted(struct machine *m, struct link *session)
{
    session->is_session = true;
    rdmxi_link_add(m, session);
    if (m->leaving)
        rdmxi_send(m, session, MSG_GOODBYE, rdmxi_blob_of(rdmxi_horizon(m), 8));
}

static bool take_from_node(struct machine *m, struct link *link, const struct message *message)
{
    struct reader in = blob_reader(message->body);

    switch (message->type) {
    case MSG_REPLY:
        return rdmxi_take_reply(m, link, message);
    case MSG_ATTESTED:
        return rdmxi_take_confirmed(m, link, &in);
    case MSG_PREPARE:
    case MSG_COMMIT:
    case MSG_CHANGES:
        return rdmxi_take_batch(m, link, message);
    default:
        return false;
    }
}

static bool take_from_caller(struct machine *m, struct link *session, const struct message *message)
{
    struct reader in = blob_reader(message->body);

    if (message->type >= MSG_CONNECT && message->type <= MSG_DISCONNECT)
        return rdmxi_shell_serve(m, session, message);
    if (message->type == MSG_ATTEST)
        return rdmxi_take_confirm(m, session, &in);
    return message->type >= MSG_FOLLOW && message->type <= MSG_ANSWER &&
           rdmxi_take_request(m, session, message);
}

static bool take(struct machine *m, struct link *link, const struct message *message)
{
    struct reader in = blob_reader(message->body);

    if (message->type == MSG_GOODBYE)
        return rdmxi_take_goodbye(m, link, &in);
    if (m->leaving)
        return true;
    if (link->is_session && !link->trusted)
        return message->type == MSG_HELLO
                   ? rdmxi_take_hello(m, link, &in)
                   : message->type == MSG_APPLY && rdmxi_take_application(m, link, message);
    if (message->type == MSG_BEAT)
        return rdmxi_take_beat(m, link, &in);
    if (!link->contact)
        return !link->is_session && message->type == MSG_REPLY &&
               rdmxi_take_admission(m, link, message);
    if (message->type == MSG_VIEW)
        return rdmxi_take_view(m, link, &in);
    return link->is_session ? take_from_caller(m, link, message) : take_from_node(m, link, message);
}

void rdmxi_machine_received(struct machine *m, struct link *link, const struct message *message)
{
    if (link->dropped || take(m, link, message))
        return;
    rdmxi_log(RDMX_LOG_INFO, "dropping a control connection at a message of type %u",
              message->type);
    rdmxi_machine_closed(m, link, !link->contact);
}

void rdmxi_machine_stored(struct machine *m, int status, const char *sentence, struct blob *value)
{
    struct store_state *store = &m->store;
    struct view *found = value ? rdmxi_get_view(blob_reader(value)) : NULL;

    store->busy = false;
    store->voided |= value && !found && errno == ENOMEM;
    if (store->voided || m->leaving || (!m->me && !m->search.active)) {
        rdmxi_blob_put(value);
        free(found);
        return;
    }
    store->status = status;
    if (status < 0) {
        snprintf(store->sentence, sizeof(store->sentence), "%s", sentence);
    } else {
        store->found_at = blobs_equal(store->value, value) ? store->found_at : m->clock;
        store->has_answered = true;
        blob_replace(&store->value, value);
    }
    if (m->me)
        rdmxi_views_stored(m, found);
    else
        rdmxi_search_stored(m, found);
}

/* ---- What users see ---- */

static bool has_memory_left(const struct machine *m)
{
    for_each_contact(node, m)
        if (is_memory_node(node) && !has_ended(node) && !rdmxi_has_vanished(m, node) &&
            (node == m->coordinator || !state_is_gone(node->peer.member.state)))
            return true;
    return false;
}

/* Of memory nodes we add what we know ourselves, since there may be none left to tell us. */
static uint8_t state_to_show(const struct machine *m, const struct contact *member)
{
    uint8_t state = (uint8_t)member->peer.member.state;

    if (state_is_gone(member->shown))
        return member->shown;
    if (state_is_gone(state) || !is_memory_node(member))
        return state;
    /* Its group drops it in the batch that says so, which is the one before its new state. */
    if (member->peer.ended && state_is_gone(member->peer.doom))
        return member->peer.doom;
    if (member->verdict || m->orphaned)
        return member->verdict ? member->verdict : RDMX_DEAD;
    return state == RDMX_ALIVE && rdmxi_is_out_of_touch(m, member) ? RDMX_SILENT : state;
}

void rdmxi_show(struct machine *m)
{
    m->orphaned |= m->ledger.started && !has_memory_left(m);
    if (!m->ending)
        m->ending = (enum ending)min_u64(m->ledger.slots[SLOT_END].number, DESERTED);
    for_each_contact(member, m) {
        uint8_t state = member->stamp ? state_to_show(m, member) : 0;

        member->shown = state;
        if (state != member->announced && m->ledger.started) {
            member->announced = state;
            rdmxi_shell_show(m, member);
        }
    }
}

/* ---- The end of the job ---- */

/* Returns whether one is heard. If not, sets @lost unless all have said that they are done. */
static bool hears_compute_node(const struct machine *m, bool *lost)
{
    for_each_contact(member, m) {
        const struct peer *peer = &member->peer;

        if ((member->stamp ? peer_computes(peer) : member->in && !is_memory_node(member)) &&
            !member->verdict && !rdmxi_is_unheard(m, member))
            return true;
    }
    for (uint32_t rank = 0; rank < m->ledger.ranks[holders_of(RDMX_COMPUTE)]; rank++) {
        const struct contact *holder = holder_of(m, RDMX_COMPUTE, rank);

        *lost |= holder && !holder->peer.retired && holder->peer.member.state != RDMX_LEFT &&
                 (holder->verdict != RDMX_LEFT || holder->peer.member.state == RDMX_DEAD);
    }
    return false;
}

enum ending rdmxi_ending(struct machine *m, uint64_t extra_us)
{
    bool lost = false;

    if (!m->ledger.started || hears_compute_node(m, &lost)) {
        m->deserted_at = 0;
        return RUNNING;
    }
    m->deserted_at = m->deserted_at ? m->deserted_at : m->clock;
    if (m->clock - m->deserted_at < extra_us ||
        (lost && !has_passed(m, m->deserted_at + extra_us, m->opts.timeout_us)))
        return RUNNING;
    return lost ? DESERTED : FINISHED;
}

/* ---- The step ---- */

/* Events begin when the job starts, and one that ends just then may still hold a rank in it. */
static bool is_owed_an_event(const struct machine *m, const struct contact *contact)
{
    const struct rdmx_member *member = &contact->peer.member;

    return !state_is_gone(contact->announced) &&
           (m->ledger.started ||
            holder_of(m, RDMX_COMPUTE, (uint32_t)member->compute_rank) == contact ||
            holder_of(m, RDMX_MEMORY, (uint32_t)member->memory_rank) == contact);
}

static void dismiss_gone(struct machine *m)
{
    for (struct contact *contact = LIST_FIRST(&m->present), *next; contact; contact = next) {
        next = LIST_NEXT(contact, entry);
        if (!contact->stamp || !state_is_gone(contact->peer.member.state) || contact == m->me ||
            contact == m->hint || view_keeper(m->view, id_of(contact)) ||
            is_owed_an_event(m, contact))
            continue;
        LIST_REMOVE(contact, entry);
        contact->present = false;
        if (contact->out)
            rdmxi_link_drop(m, contact->out);
    }
}

/* Whoever is still running has the goodbye by the time that it closes its end. */
static void await_farewells(struct machine *m)
{
    for_each_link(link, m) {
        const struct contact *contact = link->contact;

        if (!contact || contact->shown == RDMX_SILENT || contact->lost ||
            has_passed(m, link->heard_at, m->patience_us))
            rdmxi_link_drop(m, link);
    }
}

/*
 * Until it has seen the start, a process can only ask again, and keeps its place if it can. A
 * memory node that has a ledger stays, since it may hold the batch of the start.
 */
static bool is_stranded(const struct machine *m)
{
    if (m->ledger.started || m->leading || (m->ledger.index && is_memory_node(m->me)))
        return false;
    return !m->coordinator->out || rdmxi_is_out_of_touch(m, m->coordinator);
}

static void step_member(struct machine *m, bool is_tick)
{
    rdmxi_show(m);
    rdmxi_coordinate(m);
    rdmxi_views_step(m);
    rdmxi_follow_step(m);
    dismiss_gone(m);
    /* The coordinator decides, so that no node starts on the next job while it admits to this. */
    if (is_tick && is_memory_node(m->me) && !m->ending)
        m->ending = rdmxi_ending(m, 2 * m->patience_us);
}

uint64_t rdmxi_machine_step(struct machine *m)
{
    bool is_tick = m->clock >= m->tick_at;

    m->tick_at = is_tick ? m->clock + m->tick_us : m->tick_at;
    m->wake_at = m->tick_at;
    if (m->leaving) {
        await_farewells(m);
    } else {
        if (m->me && is_stranded(m))
            rdmxi_start_over(m);
        rdmxi_links_step(m, is_tick);
        if (m->me)
            step_member(m, is_tick);
        else
            rdmxi_search_step(m);
        rdmxi_calls_step(m);
    }
    rdmxi_links_sweep(m);
    return m->wake_at - m->clock;
}
