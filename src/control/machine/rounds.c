/*
 * The coordinator's part in whatever needs all compute nodes: collectives, meetings and surveys.
 * Only a round's result is in the ledger. A new coordinator gets the shares from those who wait.
 */
#include "control/machine/parts.h"

#define ROUND_BYTES 8 /* at the start of a share */

static bool belongs_to(const struct petition *request, enum slot slot)
{
    unsigned type = request->message.type;

    return slot == SLOT_MEETING ? type == MSG_MEET : type >= MSG_BARRIER && type <= MSG_GATHER;
}

static uint32_t rank_of(const struct petition *request)
{
    return (uint32_t)request->session->contact->peer.member.compute_rank;
}

static bool takes_part(const struct machine *m, const struct contact *member, enum slot slot)
{
    return member->stamp && peer_computes(&member->peer) &&
           (slot == SLOT_MEETING ||
            (uint32_t)member->peer.member.compute_rank < m->opts.compute_nodes);
}

/* Answer those whose round is over, and mark the others as entered. Returns how many those are. */
static uint32_t muster(struct machine *m, enum slot slot)
{
    uint32_t count = 0;

    for_each_request(request, m) {
        struct contact *member = request->session->contact;
        struct reader in = blob_reader(request->message.body);
        uint64_t round = get_uint(&in, ROUND_BYTES), latest = m->ledger.slots[slot].number;

        if (!belongs_to(request, slot))
            continue;
        if (count == 0)
            for_each_contact(contact, m)
                contact->entered = false;
        if (round <= latest) {
            rdmxi_answer(m, request, 0, NULL);
        } else if (round != latest + 1 || !takes_part(m, member, slot) || member->entered) {
            rdmxi_answer(m, request,
                         fail(EPERM, "this process is no longer a compute node of the job"), NULL);
        } else {
            member->entered = true;
            count++;
        }
    }
    return count;
}

/* ---- Collectives ---- */

static int check_ranks(const struct machine *m)
{
    for (uint32_t rank = 0; rank < m->opts.compute_nodes; rank++) {
        const struct contact *holder = holder_of(m, RDMX_COMPUTE, rank);

        if (!holder || holder->peer.retired)
            return fail(EHOSTDOWN, "compute node %u now only serves", rank);
        if (!peer_computes(&holder->peer))
            return fail(EHOSTDOWN, "%s", MEMBER_TEXT(holder));
    }
    return 0;
}

static int check_alike(const struct petition *a, const struct petition *b)
{
    if (a->message.type == b->message.type && a->message.body->len == b->message.body->len)
        return 0;
    return fail(EINVAL,
                "the nodes made different calls: compute node %u a %s of %u bytes, and compute "
                "node %u a %s of %u",
                rank_of(a), round_name(a->message.type), a->message.body->len - ROUND_BYTES,
                rank_of(b), round_name(b->message.type), b->message.body->len - ROUND_BYTES);
}

static void add_into(struct blob *total, struct reader addend)
{
    struct reader before = blob_reader(total);
    struct writer after = {total->bytes, total->len, false};

    while (addend.left >= 8)
        put_uint(&after, get_uint(&before, 8) + get_uint(&addend, 8), 8);
}

static int combine(const struct machine *m, struct blob **out)
{
    const struct petition *first = NULL;

    for_each_request(request, m) {
        if (!belongs_to(request, SLOT_COLLECTIVE))
            continue;

        struct reader share = blob_reader(request->message.body);
        bool gathers = request->message.type == MSG_GATHER;

        skip_bytes(&share, ROUND_BYTES);
        if (!first) {
            size_t total = gathers ? share.left * m->opts.compute_nodes : share.left;

            first = request;
            *out = total <= MAX_RESULT_BYTES ? rdmxi_blob_new(NULL, total) : NULL;
            if (!*out)
                return fail(ENOMEM, "the coordinator has no room for a result of %s",
                            SIZE_TEXT(total));
        }
        if (check_alike(first, request) < 0)
            return -EINVAL;
        if (gathers)
            memcpy((*out)->bytes + share.left * rank_of(request), share.at, share.left);
        else
            add_into(*out, share);
    }
    return 0;
}

void rdmxi_hold_collective(struct machine *m, struct sheet *batch)
{
    uint32_t count = muster(m, SLOT_COLLECTIVE);
    struct blob *result = NULL;
    int rc = count ? check_ranks(m) : 0;

    if (rc == 0 && count == m->opts.compute_nodes)
        rc = combine(m, &result);
    if (rc == 0 && result) {
        rdmxi_put_slot(batch, SLOT_COLLECTIVE, m->ledger.slots[SLOT_COLLECTIVE].number + 1,
                       result->len);
        rdmxi_sheet_bytes(batch, result->bytes, result->len);
    }
    rdmxi_blob_put(result);
    for_each_request(request, m)
        if (rc < 0 && belongs_to(request, SLOT_COLLECTIVE))
            rdmxi_answer(m, request, rc, NULL);
}

/* A silent process that was merely passed over could wake in a phase that the others have left. */
void rdmxi_hold_meeting(struct machine *m, struct sheet *batch)
{
    uint32_t count = muster(m, SLOT_MEETING), silent = 0;

    if (count == 0)
        return;
    for_each_contact(member, m) {
        if (!takes_part(m, member, SLOT_MEETING) || member->entered)
            continue;
        if (member->peer.member.state != RDMX_SILENT)
            return;
        silent++;
    }
    for_each_contact(member, m)
        if (takes_part(m, member, SLOT_MEETING) && !member->entered)
            rdmxi_condemn_if_silent(m, member);
    if (silent)
        return;
    rdmxi_put_slot(batch, SLOT_MEETING, m->ledger.slots[SLOT_MEETING].number + 1, 4);
    rdmxi_sheet_uint(batch, count, 4);
}

/* ---- Surveys ---- */

static bool is_on(const struct petition *request, enum topic topic)
{
    return request->message.type == MSG_SURVEY && request->message.body->len &&
           request->message.body->bytes[0] == topic;
}

/* One that only serves may still have workers, so it is asked too. */
static bool owes(const struct contact *member, enum topic topic)
{
    return member->owes[topic] && !member->fenced_at;
}

bool rdmxi_take_answer(struct machine *m, struct link *session, const struct message *message)
{
    struct reader in = blob_reader(message->body);
    uint64_t topic = get_uint(&in, 1), round = get_uint(&in, 8);

    if (in.overrun || topic >= TOPICS || in.left > MAX_ANSWER_BYTES)
        return false;
    if (m->leading && round == m->surveys[topic] && session->contact->owes[topic]) {
        if (in.left && !m->answers[topic] && !(m->answers[topic] = rdmxi_blob_new(in.at, in.left)))
            return false;
        session->contact->owes[topic] = false;
    }
    rdmxi_reply(m, session, message->call, 0, rdmxi_blob_new(NULL, 0));
    return true;
}

/* Returns whether no survey is under way any more. */
static bool end_survey(struct machine *m, enum topic topic)
{
    for_each_contact(member, m)
        if (m->surveys[topic] && !m->answers[topic] && owes(member, topic))
            return false;
    for_each_request(request, m) {
        if (!is_on(request, topic))
            continue;
        if (request->session->contact->fenced_at)
            rdmxi_answer(m, request, fail_revoked(), NULL);
        else if (m->surveys[topic] && request->round == m->surveys[topic])
            rdmxi_answer(m, request, 0, blob_get(m->answers[topic]));
        else
            request->round = 0;
    }
    blob_replace(&m->answers[topic], NULL);
    m->surveys[topic] = 0;
    return true;
}

/* The question goes through the ledger, so a coordinator that was replaced overlooks nobody. */
void rdmxi_hold_survey(struct machine *m, enum topic topic, struct sheet *batch)
{
    uint64_t round = m->ledger.slots[SLOT_SURVEY + topic].number + 1;
    const struct blob *question = NULL;

    if ((!m->surveys[topic] && TAILQ_EMPTY(&m->requests)) || !end_survey(m, topic))
        return;
    for_each_request(request, m) {
        if (is_on(request, topic) && (!question || blobs_equal(question, request->message.body))) {
            question = request->message.body;
            request->round = round;
        }
    }
    if (!question)
        return;
    m->surveys[topic] = round;
    for_each_contact(member, m)
        member->owes[topic] = member->stamp && member->peer.member.compute_rank >= 0;
    rdmxi_put_slot(batch, SLOT_SURVEY + topic, round, 2 + question->len - 1);
    rdmxi_sheet_uint(batch, m->ledger.last_id, 2);
    rdmxi_sheet_bytes(batch, question->bytes + 1, question->len - 1);
}

/* ---- Who is missing ---- */

static bool is_awaited(const struct machine *m, const struct contact *member,
                       const struct petition *request)
{
    const struct blob *body = request->message.body;
    enum slot slot = request->message.type == MSG_MEET ? SLOT_MEETING : SLOT_COLLECTIVE;

    if (request->message.type == MSG_SURVEY)
        return body->len && body->bytes[0] < TOPICS && owes(member, body->bytes[0]);
    return takes_part(m, member, slot) && !member->entered;
}

int rdmxi_explain_round(struct machine *m, const struct petition *waiting)
{
    enum slot slot = waiting->message.type == MSG_MEET ? SLOT_MEETING : SLOT_COLLECTIVE;
    const struct contact *silent = NULL;
    struct rank_list missing = {0};

    for_each_contact(contact, m)
        contact->entered = false;
    for_each_request(request, m)
        if (belongs_to(request, slot))
            request->session->contact->entered = true;
    for (uint32_t rank = 0; rank < m->ledger.ranks[holders_of(RDMX_COMPUTE)]; rank++) {
        const struct contact *holder = holder_of(m, RDMX_COMPUTE, rank);

        if (!holder || !is_awaited(m, holder, waiting))
            continue;
        rdmxi_ranks_add(&missing, rank);
        silent = holder->shown == RDMX_SILENT ? holder : silent;
    }
    if (!missing.count)
        return fail(ETIMEDOUT, "the job's coordinator needs more time");
    return fail(ETIMEDOUT, "it is missing %s%s%s", RANKS_TEXT(&missing, RDMX_COMPUTE),
                silent ? "; " : "", silent ? MEMBER_TEXT(silent) : "");
}
