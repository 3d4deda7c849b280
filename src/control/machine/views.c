/* Deciding views in the store: starting, changing keepers, taking over, restoring a lost key. */
#include <stdlib.h>

#include "control/machine/parts.h"

#define POLL_TICKS 4
#define STAGGER_US 10000 /* between keepers that could take over, so that one mostly does */
#define ERA_SHIFT  32

static bool is_ours(const struct machine *m, const struct view *view)
{
    return memcmp(view->token, m->view->token, TOKEN_BYTES) == 0;
}

bool rdmxi_adopt(struct machine *m, struct view *view)
{
    for (uint32_t i = 0; i < view->count; i++) {
        struct contact *keeper = rdmxi_contact(m, view->keepers[i].id);

        if (!keeper) {
            free(view);
            return false;
        }
        keeper->peer.at = view->keepers[i].at;
    }

    struct contact *coordinator = contact_of(m, view->coordinator);

    if (coordinator != m->coordinator) {
        coordinator->heard_out = m->clock;
        m->coordinator = coordinator;
        m->followed = NULL;
        m->leading = false;
    }
    free(m->view);
    m->view = view;
    m->hint = NULL;
    m->doubt_at = 0;
    m->era = max_u32(m->era, (uint32_t)(view->number >> ERA_SHIFT));
    m->store.found = m->store.found == FOUND_MINE ? FOUND_MINE : FOUND_VIEW;
    return true;
}

/* Whether we hold all that was decided up to @view: only such a keeper may act on it. */
static bool has_say_in(const struct machine *m, const struct view *view)
{
    const struct keeper *me = view_keeper(view, id_of(m->me));

    return me && (m->ledger.index || m->leading) && m->ledger.slots[SLOT_VIEW].number >= me->since;
}

/* Of a view in which we have no say we take only its coordinator's word, so we go and ask. */
static void learn(struct machine *m, struct view *later)
{
    if (has_say_in(m, later)) {
        rdmxi_adopt(m, later);
        return;
    }
    m->hint = later->coordinator == id_of(m->me) ? NULL : rdmxi_contact(m, later->coordinator);
    if (m->hint)
        m->hint->peer.at = view_keeper(later, later->coordinator)->at;
    m->leading = false;
    m->horizon = later->number > m->horizon ? later->number : m->horizon;
    m->store.found = FOUND_OTHER;
    free(later);
}

bool rdmxi_take_view(struct machine *m, const struct link *link, struct reader *in)
{
    struct view *view = rdmxi_get_view(*in);
    bool sound = view && is_ours(m, view), is_news = sound && view->number > m->view->number;

    if (is_news && view->coordinator == id_of(link->contact) && link->contact != m->me)
        return rdmxi_adopt(m, view);
    /* From any other it is only a hint: a keeper that adopted it could undo a confirmation. */
    if (is_news && view->number >= m->horizon && !has_say_in(m, view))
        learn(m, view);
    else
        free(view);
    return sound;
}

/* ---- The store ---- */

void rdmxi_ask_store(struct machine *m, const struct blob *expect, const struct view *view)
{
    struct blob *value = view ? rdmxi_view_blob(view) : NULL;

    m->store.busy = true;
    m->store.voided = false;
    rdmxi_shell_store(m, expect, value);
    rdmxi_blob_put(value);
}

static enum finding classify(const struct machine *m, const struct view *found)
{
    if (!found)
        return FOUND_NOTHING;
    /* A job that has yet to start was founded in the gap, and its nodes were meant for us. */
    if (!is_ours(m, found))
        return found->started || !m->view->started ? FOUND_OTHER : FOUND_NOTHING;
    if (found->nonce)
        return found->nonce == m->nonce ? FOUND_MINE : FOUND_RIVAL;
    return found->number < m->view->number ? FOUND_NOTHING : FOUND_VIEW;
}

void rdmxi_views_stored(struct machine *m, struct view *found)
{
    struct store_state *store = &m->store;

    store->poll_at = m->clock + (store->status < 0 ? 1 : POLL_TICKS) * m->tick_us;
    if (store->status < 0) {
        store->rest_until = store->poll_at;
        return;
    }

    enum finding finding = classify(m, found);

    if (finding == FOUND_MINE && !m->nonce_era)
        m->nonce_era = ++m->era;
    store->found = finding;
    if (finding == FOUND_VIEW && found->number > m->view->number)
        learn(m, found);
    else
        free(found);

    if (finding == FOUND_OTHER && !m->view->started)
        rdmxi_start_over(m);
    else if (store->found == FOUND_VIEW && m->coordinator == m->me && !m->leading)
        rdmxi_lead(m);
}

/* ---- The next view ---- */

static struct view *copy_head(const struct machine *m)
{
    size_t most = m->view->count + m->ledger.ranks[holders_of(RDMX_MEMORY)];
    struct view *next = malloc(sizeof(*next) + most * sizeof(struct keeper));

    if (next) {
        *next = *m->view;
        next->coordinator = id_of(m->me);
        next->count = 0;
    }
    return next;
}

static bool is_suspect(const struct machine *m, const struct contact *keeper)
{
    if (m->leading)
        return has_ended(keeper) || rdmxi_is_unheard(m, keeper);
    return has_ended(keeper) || (keeper == m->coordinator && rdmxi_is_out_of_touch(m, keeper));
}

static bool should_enter(const struct machine *m, const struct contact *node)
{
    return m->leading && node->stamp && is_memory_node(node) && node->in && !is_suspect(m, node) &&
           node->peer.doom < RDMX_DEAD && !view_keeper(m->view, id_of(node));
}

static bool may_be_behind(const struct machine *m)
{
    return m->horizon > m->view->number || m->rumour > m->view->number;
}

static bool wants_change(const struct machine *m)
{
    if (!m->view->started)
        return m->leading && rdmxi_has_founders(m);
    /* A proposal that may yet land leaves leases void, until a view passes it. */
    if (!m->leading || may_be_behind(m))
        return true;
    for (uint32_t i = 0; i < m->view->count; i++)
        if (is_suspect(m, contact_of(m, m->view->keepers[i].id)))
            return true;
    for_each_contact(node, m)
        if (should_enter(m, node))
            return true;
    return false;
}

static void propose(struct machine *m)
{
    struct blob *present = rdmxi_view_blob(m->view);
    struct view *next = present ? copy_head(m) : NULL;

    if (next) {
        next->number++;
        next->started = true;
        for (uint32_t i = 0; i < m->view->count; i++) {
            const struct contact *keeper = contact_of(m, m->view->keepers[i].id);

            if (!is_suspect(m, keeper))
                next->keepers[next->count++] = m->view->keepers[i];
            else if (!has_ended(keeper))
                m->horizon = next->number;
        }
        for_each_contact(node, m)
            if (should_enter(m, node))
                next->keepers[next->count++] = (struct keeper){
                    id_of(node), m->view->started ? next->number : 0, node->peer.at};
        rdmxi_ask_store(m, present, next);
    }
    free(next);
    rdmxi_blob_put(present);
}

/* ---- Restoring ---- */

/*
 * We give up all that the store has told us, or is about to, until it answers anew. Otherwise we
 * could coordinate a view that the restorer never hears of, or count batches beside the restorer.
 */
bool rdmxi_take_confirm(struct machine *m, struct link *session, struct reader *in)
{
    struct sheet out = {0};

    rdmxi_sheet_uint(&out, get_uint(in, 8), 8);
    m->era = max_u32(m->era, (uint32_t)get_uint(in, 4));
    m->leading = false;
    m->store.voided = true;
    m->store.found = m->store.found == FOUND_MINE ? FOUND_NOTHING : m->store.found;
    rdmxi_put_view(&out, m->view);
    rdmxi_send(m, session, MSG_ATTESTED, rdmxi_sheet_end(&out));
    return read_whole(in);
}

bool rdmxi_take_confirmed(struct machine *m, struct link *link, struct reader *in)
{
    uint64_t nonce = get_uint(in, 8);
    struct view *theirs = rdmxi_get_view(*in);
    uint64_t number = theirs && is_ours(m, theirs) ? theirs->number : 0;

    if (number > m->view->number && nonce == m->nonce && m->store.found == FOUND_MINE) {
        m->leading = false;
        learn(m, theirs);
    } else {
        link->asked = number > m->view->number ? 0 : link->asked;
        free(theirs);
    }
    if (number && number <= m->view->number)
        link->contact->confirmed = nonce;
    return number;
}

/* A keeper that never got the ledger, and is looking for the job again, has decided nothing. */
void rdmxi_take_absence(struct machine *m, uint64_t applicant, uint64_t nonce)
{
    for (uint32_t i = 0; nonce == m->nonce && i < m->view->count; i++)
        if (m->view->keepers[i].at.nonce == applicant)
            contact_of(m, m->view->keepers[i].id)->confirmed = nonce;
}

/* One that has ended cannot say whether it went on without us, unless its lease does. */
static bool all_confirm(struct machine *m)
{
    bool all = true;

    for (uint32_t i = 0; i < m->view->count; i++) {
        struct contact *keeper = contact_of(m, m->view->keepers[i].id);
        struct sheet out = {0};

        if (keeper == m->me || keeper->confirmed == m->nonce || keeper->harmless ||
            keeper->peer.harmless)
            continue;
        all = false;
        if (!keeper->out || keeper->out->asked == m->nonce)
            continue;
        keeper->out->asked = m->nonce;
        rdmxi_sheet_uint(&out, m->nonce, 8);
        rdmxi_sheet_uint(&out, m->nonce_era, 4);
        rdmxi_send(m, keeper->out, MSG_ATTEST, rdmxi_sheet_end(&out));
    }
    return all;
}

/* A new era outranks whatever was decided in the store and lost before anybody acted on it. */
static void restore(struct machine *m)
{
    struct view *next = copy_head(m);

    if (!next)
        return;
    next->number = (uint64_t)m->nonce_era << ERA_SHIFT;
    for (uint32_t i = 0; i < m->view->count; i++)
        if (!has_ended(contact_of(m, m->view->keepers[i].id)))
            next->keepers[next->count++] = m->view->keepers[i];
    rdmxi_ask_store(m, m->store.value, next);
    free(next);
}

static void hold_place(struct machine *m)
{
    m->store.found = FOUND_NOTHING;
    m->nonce_era = 0;
    m->view->nonce = ++m->nonce;
    m->view->coordinator = id_of(m->me); /* for applicants to knock at */
    rdmxi_ask_store(m, m->store.value, m->view);
    m->view->nonce = 0;
    m->view->coordinator = id_of(m->coordinator);
}

/* ---- When ---- */

/* Keepers take over in their order, so a herd does not fall on the store. */
static bool is_our_turn(struct machine *m)
{
    uint64_t wait_us = 0;

    if (m->coordinator == m->me)
        return true;
    if (!is_suspect(m, m->coordinator)) {
        m->doubt_at = 0;
        return false;
    }
    m->doubt_at = m->doubt_at ? m->doubt_at : m->clock;
    for (uint32_t i = 0; i < m->view->count && m->view->keepers[i].id != id_of(m->me); i++)
        wait_us += is_suspect(m, contact_of(m, m->view->keepers[i].id)) ? 0 : STAGGER_US;
    return is_due(m, m->doubt_at + wait_us);
}

/* A rival has some time to finish, which differs among keepers so that one of them does. */
static bool needs_placeholder(const struct machine *m)
{
    const struct store_state *store = &m->store;

    if (store->found == FOUND_RIVAL)
        return has_passed(m, store->found_at, (POLL_TICKS + id_of(m->me) % 8) * m->tick_us);
    return store->found == FOUND_NOTHING ||
           (store->found == FOUND_MINE && m->nonce_era <= m->view->number >> ERA_SHIFT);
}

static void act(struct machine *m, bool our_turn)
{
    enum finding found = m->store.found;

    if (found == FOUND_VIEW && our_turn && (m->leading || m->coordinator != m->me) &&
        wants_change(m))
        propose(m);
    else if (needs_placeholder(m))
        hold_place(m);
    else if (found == FOUND_MINE && all_confirm(m))
        restore(m);
}

void rdmxi_views_step(struct machine *m)
{
    struct store_state *store = &m->store;

    if (!is_memory_node(m->me) || m->ending || store->busy || !is_due(m, store->rest_until))
        return;

    bool our_turn = is_our_turn(m);
    /* A view that has had no batch may have been lost before its coordinator heard of it. */
    bool minds_key = our_turn || (m->view->started && m->ledger.index &&
                                  m->ledger.slots[SLOT_VIEW].number != m->view->number);

    /* After a failure we cannot know what the store holds. */
    if (minds_key && has_say_in(m, m->view) && store->status == 0 && !store->voided)
        act(m, our_turn);
    if (!store->busy && (minds_key || may_be_behind(m)) &&
        (store->voided || is_due(m, store->poll_at)))
        rdmxi_ask_store(m, NULL, NULL);
    if (!minds_key && store->found == FOUND_MINE)
        store->found = FOUND_NOTHING;
}

struct blob *rdmxi_last_view(const struct machine *m)
{
    bool is_last = m->leading && (m->ending || m->view->count == 1);

    return is_last ? rdmxi_view_blob(m->view) : NULL;
}
