/* The coordinator: it turns requests and what it has seen into batches, and sees each through. */
#include <stdlib.h>

#include "control/machine/parts.h"
#include "util/log.h"

/* ---- Requests ---- */

void rdmxi_answer(struct machine *m, struct petition *request, int rc, struct blob *body)
{
    rdmxi_reply(m, request->session, request->message.call, rc,
                body || rc < 0 ? body : rdmxi_blob_new(NULL, 0));
    request->session = NULL;
}

void rdmxi_requests_forget(struct machine *m, const struct link *session)
{
    for_each_request(request, m)
        if (request->session == session)
            request->session = NULL;
}

static void sweep_requests(struct machine *m)
{
    for (struct petition *request = TAILQ_FIRST(&m->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, entry);
        if (request->session)
            continue;
        TAILQ_REMOVE(&m->requests, request, entry);
        rdmxi_blob_put(request->message.body);
        free(request);
    }
}

static int explain_batch(const struct machine *m)
{
    for (uint32_t i = 0; i < m->view->count; i++) {
        const struct contact *keeper = contact_of(m, m->view->keepers[i].id);

        if (!keeper->holds_batch)
            return fail(
                ETIMEDOUT, "the job is waiting for a memory node: %s%s%s", MEMBER_TEXT(keeper),
                m->store.status < 0 ? "; to go on without it, it needs its store, but " : "",
                m->store.status < 0 ? m->store.sentence : "");
    }
    return 0;
}

static int explain(struct machine *m, const struct link *session, uint32_t call)
{
    if (!m->leading)
        return fail(ETIMEDOUT, "the job is changing its coordinator");
    if (m->prepared && explain_batch(m) < 0)
        return -ETIMEDOUT;
    if (!m->ledger.started)
        return rdmxi_explain_start(m);
    for_each_request(request, m)
        if (request->session == session && request->message.call == call &&
            request->message.type >= MSG_BARRIER)
            return rdmxi_explain_round(m, request);
    return fail(ETIMEDOUT, "the job's coordinator needs more time");
}

/* This counts even while we have stopped for a confirmation, since nobody is asked twice. */
static bool take_prepared(struct machine *m, const struct link *session, struct reader *in)
{
    uint64_t view = get_uint(in, 8), index = get_uint(in, 8);

    if (m->prepared && rdmxi_head_of(m->prepared).view == view &&
        rdmxi_head_of(m->prepared).index == index)
        session->contact->holds_batch = true;
    return read_whole(in);
}

static bool take_witness(struct machine *m, struct reader *in)
{
    struct contact *member = member_of(m, (uint32_t)get_uint(in, 2));
    uint64_t verdict = get_uint(in, 1);

    if (!read_whole(in) || (verdict != RDMX_DEAD && verdict != RDMX_LEFT))
        return false;
    if (member && member != m->me && !member->verdict)
        rdmxi_note_end(m, member, (uint8_t)verdict);
    return true;
}

/* A node keeps these even while it does not lead, since its callers may know that it soon will. */
bool rdmxi_take_request(struct machine *m, struct link *session, const struct message *message)
{
    struct reader in = blob_reader(message->body);

    switch (message->type) {
    case MSG_FOLLOW:
        rdmxi_requests_forget(m, session);
        session->follows = true;
        session->offered = false;
        session->has = get_uint(&in, 8);
        return read_whole(&in);
    case MSG_PREPARED:
        return take_prepared(m, session, &in);
    case MSG_REPORT:
        session->contact->reported = (uint32_t)get_uint(&in, 4);
        return read_whole(&in);
    case MSG_WITNESS:
        return take_witness(m, &in);
    case MSG_ANSWER:
        return rdmxi_take_answer(m, session, message);
    case MSG_WHY:
        rdmxi_reply(m, session, message->call, explain(m, session, (uint32_t)get_uint(&in, 4)),
                    NULL);
        return true;
    default:
        break;
    }

    struct petition *request = malloc(sizeof(*request));

    if (!request)
        return false;
    *request = (struct petition){.session = session, .message = *message};
    blob_get(message->body);
    TAILQ_INSERT_TAIL(&m->requests, request, entry);
    return true;
}

/* ---- What goes into a batch ---- */

static bool is_doomed(const struct contact *member)
{
    return member->peer.doom || member->condemned;
}

void rdmxi_condemn_if_silent(const struct machine *m, struct contact *member)
{
    const struct peer *peer = &member->peer;

    member->condemned |= peer->member.state == RDMX_SILENT && rdmxi_is_unheard(m, member) &&
                         peer->member.compute_rank >= 0 && !peer->maps_memory &&
                         m->opts.failure_timeout_us != RDMX_FOREVER;
}

static int consider_fence(struct machine *m, const struct contact *caller, struct reader in)
{
    uint32_t id = (uint32_t)get_uint(&in, 2);
    bool only_if_silent = get_uint(&in, 1);
    struct contact *victim = member_of(m, id);

    if (victim && victim->fenced_at)
        return 0;
    if (victim && (is_doomed(victim) || victim->verdict) && victim->peer.member.compute_rank >= 0)
        return WAITS;
    if (is_doomed(caller))
        return fail_revoked();
    if (only_if_silent) {
        for_each_contact(member, m)
            if (member == victim || id == EVERY_MEMBER)
                rdmxi_condemn_if_silent(m, member);
        return 0;
    }
    if (!victim || victim->peer.member.compute_rank < 0)
        return fail(ESRCH, "the job has no compute process %u", id);
    if (victim->peer.maps_memory)
        return fail(EBUSY, "on shm only its end keeps a process from memory that it maps, but %s",
                    MEMBER_TEXT(victim));
    victim->condemned = true;
    return WAITS;
}

static int check_room(const struct ledger *ledger, unsigned kind)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < ledger->entry_count; i++)
        count += ledger->entries[i]->record.kind == kind;
    if (count < MAX_RECORDS)
        return 0;
    return fail(ENOSPC, "a job has at most %d %s; keep a table in a memory node instead",
                MAX_RECORDS, kind == RECORD_ROOT ? "roots" : "named records");
}

/* The receipt tells a write that is made again from one that has lost. @batch may be NULL. */
static int consider_write(struct machine *m, const struct contact *caller, struct reader in,
                          struct sheet *batch)
{
    uint64_t serial = get_uint(&in, 8);
    struct record record;

    if (!rdmxi_get_record(&in, &record) || !read_whole(&in))
        return fail(EBADMSG, "the coordinator cannot read the record");
    if (serial <= caller->receipt)
        return 0;
    if (!batch)
        return WAITS;
    if (record.kind != RECORD_NONE) {
        const struct record *present = rdmxi_record_find(m, record.kind, record.name);

        if (is_doomed(caller))
            return fail_revoked();
        if (record.version != (present ? present->version : 0))
            return fail(ESTALE, "the record \"%s\" has changed; get it again", record.name);
        if (!present && check_room(&m->ledger, record.kind) < 0)
            return -ENOSPC;
    }
    record.version++;
    rdmxi_put_write(batch, id_of(caller), serial, &record);
    return WAITS;
}

/* A batch has at most one admission and one write, since each is judged by the ledger before it. */
static void consider_requests(struct machine *m, struct sheet *batch)
{
    bool admits = false, writes = false;

    for_each_request(request, m) {
        struct contact *caller = request->session->contact;
        struct reader in = blob_reader(request->message.body);
        uint32_t before = batch->blob ? batch->blob->len : 0;
        int rc = WAITS;

        if (request->message.type == MSG_APPLY) {
            admits |= rdmxi_admit(m, request, batch, !admits);
        } else if (!caller->stamp) {
            rc = fail(ESRCH, "the job's coordinator does not know this process");
        } else if (request->message.type == MSG_FENCE) {
            rc = consider_fence(m, caller, in);
        } else if (request->message.type == MSG_RETIRE) {
            caller->retiring = true;
            rc = caller->peer.retired ? 0 : WAITS;
        } else if (request->message.type == MSG_WRITE) {
            rc = consider_write(m, caller, in, writes ? NULL : batch);
            writes |= batch->blob && batch->blob->len != before;
        }
        if (rc != WAITS)
            rdmxi_answer(m, request, rc, NULL);
    }
}

static uint8_t fate_of(const struct machine *m, const struct contact *member)
{
    if (member->verdict)
        return member->verdict;
    if (!member->peer.maps_memory && rdmxi_has_vanished(m, member))
        return RDMX_DEAD;
    return member->condemned ? RDMX_REVOKED : 0;
}

static void consider_member(const struct machine *m, const struct contact *member,
                            struct sheet *batch)
{
    struct peer next = member->peer;
    uint32_t *state = &next.member.state;
    uint8_t fate = fate_of(m, member);

    if (next.doom > *state)
        *state = next.doom;
    if (fate > next.doom && next.doom < RDMX_DEAD)
        next.doom = fate;
    if (!next.doom && rdmxi_is_unheard(m, member))
        *state = RDMX_SILENT;
    else if (!next.doom && member->in)
        *state = RDMX_ALIVE;
    next.retired |= member->retiring;
    next.ended |= member->verdict != 0;
    next.harmless |= member->harmless;
    if (*state != member->peer.member.state || next.doom != member->peer.doom ||
        next.retired != member->peer.retired || next.ended != member->peer.ended)
        rdmxi_put_member(batch, &next);
}

static void consider_all(struct machine *m, struct sheet *batch)
{
    consider_requests(m, batch);
    rdmxi_hold_collective(m, batch);
    rdmxi_hold_meeting(m, batch);
    rdmxi_hold_groups(m, batch);
    for (unsigned topic = 0; topic < TOPICS; topic++)
        rdmxi_hold_survey(m, topic, batch);
    for_each_contact(member, m)
        if (member->stamp)
            consider_member(m, member, batch);
}

/* The batch that we hold may have counted, so it is made good as a part of this one. */
static void enter_view(const struct machine *m, struct sheet *batch)
{
    const struct view *view = m->view;

    if (m->prepared)
        rdmxi_sheet_bytes(batch, m->prepared->bytes + BATCH_HEAD_BYTES,
                          m->prepared->len - BATCH_HEAD_BYTES);
    if (!m->ledger.index)
        rdmxi_put_member(batch, &m->me->peer);
    rdmxi_put_slot(batch, SLOT_VIEW, view->number, 1 + 2 * (size_t)view->count);
    rdmxi_sheet_uint(batch, view->started, 1);
    for (uint32_t i = 0; i < view->count; i++)
        rdmxi_sheet_uint(batch, view->keepers[i].id, 2);
}

/*
 * A keeper that ended harmlessly is excused only from a batch that is made after that. The others
 * may have held this one and then gone on with it, and without us.
 */
static bool awaits_the_ended(const struct machine *m)
{
    for (uint32_t i = 0; i < m->view->count; i++) {
        const struct contact *keeper = contact_of(m, m->view->keepers[i].id);

        if (keeper->harmless && !keeper->holds_batch)
            return true;
    }
    return false;
}

static void prepare(struct machine *m)
{
    struct batch_head last = {.index = m->ledger.index};
    struct sheet out = {0};

    if (m->prepared)
        last = rdmxi_head_of(m->prepared);
    if (last.view == m->view->number && !awaits_the_ended(m))
        return;
    rdmxi_put_head(&out, (struct batch_head){m->view->number, m->ledger.index, last.index + 1});
    if (m->prepared || m->ledger.slots[SLOT_VIEW].number != m->view->number)
        enter_view(m, &out);
    else
        consider_all(m, &out);

    bool is_idle = out.blob && out.blob->len == BATCH_HEAD_BYTES && !out.failed;
    enum ending ending = is_idle && !m->ending ? rdmxi_ending(m, 0) : RUNNING;

    if (ending)
        rdmxi_put_slot(&out, SLOT_END, ending, 0);

    struct blob *batch = rdmxi_sheet_end(&out);

    if (!batch)
        memset(m->surveys, 0, sizeof(m->surveys));
    if (!batch || (is_idle && !ending)) {
        rdmxi_blob_put(batch);
        return;
    }
    blob_replace(&m->prepared, batch);
    for_each_contact(contact, m) {
        contact->holds_batch = contact == m->me || contact->harmless;
        if (contact->in)
            contact->in->offered = false;
    }
}

/* ---- Seeing it through ---- */

/* Until the job starts, the coordinator is its only keeper, and an arrival is nobody's news. */
static bool listens(const struct machine *m, const struct link *link)
{
    return link->follows && link->contact != m->me && m->view->started;
}

static void tell_view(struct machine *m, struct link *link)
{
    if (link->told != m->view->number)
        rdmxi_send(m, link, MSG_VIEW, rdmxi_view_blob(m->view));
    link->told = m->view->number;
}

static void bring_up_to_date(struct machine *m)
{
    struct message changes = {.type = MSG_CHANGES};
    uint64_t since = 0;

    for_each_link(link, m) {
        if (link->contact)
            tell_view(m, link);
        if (!listens(m, link) || link->has >= m->ledger.index)
            continue;
        if (!changes.body || since != link->has)
            blob_replace(&changes.body, rdmxi_changes_since(m, link->has));
        since = link->has;
        link->has = m->ledger.index;
        rdmxi_shell_send(m, link, &changes);
    }
    rdmxi_blob_put(changes.body);
}

/* Returns whether every keeper holds it. */
static bool offer(struct machine *m)
{
    bool all = true;

    for (uint32_t i = 0; i < m->view->count; i++) {
        const struct contact *keeper = contact_of(m, m->view->keepers[i].id);
        struct link *session = keeper->in;

        if (keeper->holds_batch)
            continue;
        all = false;
        if (session && session->follows && !session->offered) {
            session->offered = true;
            rdmxi_shell_send(m, session, &(struct message){MSG_PREPARE, .body = m->prepared});
        }
    }
    return all;
}

static bool commit(struct machine *m)
{
    struct message changes = {.type = MSG_CHANGES, .body = blob_get(m->prepared)};
    struct batch_head head = rdmxi_head_of(changes.body);
    bool applied = rdmxi_apply(m, changes.body);

    for_each_link(link, m) {
        if (!applied || !listens(m, link) || link->has < head.base)
            continue;
        link->has = head.index;
        if (link->contact->holds_batch && link->offered)
            rdmxi_send(m, link, MSG_COMMIT, rdmxi_blob_of(head.index, 8));
        else
            rdmxi_shell_send(m, link, &changes);
    }
    rdmxi_blob_put(changes.body);
    rdmxi_show(m);
    return applied;
}

/* One without the ledger looks for the job again. Others may not have heard who coordinates. */
static void turn_away(struct machine *m)
{
    for_each_request(request, m)
        if (request->message.type == MSG_APPLY)
            rdmxi_answer(m, request, fail(EAGAIN, "another node coordinates that job"), NULL);
    for_each_link(link, m) {
        if (link->follows && !link->has && link->contact != m->me)
            rdmxi_machine_closed(m, link, false);
        else if (link->follows && m->coordinator != m->me)
            tell_view(m, link);
    }
}

/* Replies follow the changes that they speak of, on the same session. */
void rdmxi_coordinate(struct machine *m)
{
    if (m->leading) {
        bring_up_to_date(m);
        do
            prepare(m);
        while (m->prepared && rdmxi_head_of(m->prepared).view == m->view->number && offer(m) &&
               commit(m));
    } else {
        turn_away(m);
    }
    sweep_requests(m);
}

void rdmxi_lead(struct machine *m)
{
    m->leading = true;
    memset(m->surveys, 0, sizeof(m->surveys));
    for_each_contact(contact, m)
        contact->condemned = false;
    /* Each keeper has the failure timeout to find us, as its lease says. */
    for (uint32_t i = 0; i < m->view->count; i++)
        contact_of(m, m->view->keepers[i].id)->heard_in = m->clock;
    rdmxi_log(RDMX_LOG_INFO, "this node coordinates job \"%s\"", m->opts.job);
}
