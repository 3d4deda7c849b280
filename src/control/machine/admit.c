/* The coordinator's admission of processes: their ids, their ranks, and the start of the job. */
#include "control/machine/parts.h"

#define APPLICATION_HEAD_BYTES (TOKEN_BYTES + 14)

static uint32_t founders(const struct machine *m, unsigned role)
{
    return role == RDMX_MEMORY ? m->opts.memory_nodes : m->opts.compute_nodes;
}

static bool is_held(const struct machine *m, unsigned role, uint32_t rank)
{
    const struct contact *holder = holder_of(m, role, rank);

    return holder && (role == RDMX_COMPUTE ? peer_computes(&holder->peer)
                                           : !state_is_gone(holder->peer.member.state));
}

/* Whether it will soon be known if @holder has died, and a restart of it should wait for that. */
static bool is_in_doubt(const struct contact *holder)
{
    return holder->peer.doom > holder->peer.member.state || holder->verdict ||
           (holder->lost && holder->peer.member.state == RDMX_ALIVE);
}

/* In a running job, a founder that has left is done, and nobody stands in for it unasked. */
static bool is_done(const struct machine *m, unsigned role, uint32_t rank)
{
    const struct contact *holder = holder_of(m, role, rank);

    return holder && m->ledger.started && rank < founders(m, role) &&
           (holder->peer.retired || holder->peer.doom == RDMX_LEFT || holder->verdict == RDMX_LEFT);
}

/* Where nodes have both roles, the first to finish may be back to found the job's next run. */
static bool is_for_next_run(const struct machine *m, const struct rdmx_member *applicant)
{
    if (applicant->memory_rank == RANK_NONE || applicant->compute_rank == RANK_NONE)
        return false;
    for (uint32_t rank = 0; rank < m->opts.compute_nodes; rank++)
        if (is_done(m, RDMX_COMPUTE, rank))
            return true;
    return false;
}

static int check_not_held(const struct machine *m, unsigned role, uint32_t rank)
{
    const struct contact *holder = holder_of(m, role, rank);

    if (!is_held(m, role, rank))
        return 0;
    if (is_in_doubt(holder))
        return WAITS;
    if (role == RDMX_MEMORY && m->ledger.started && holder->peer.member.state == RDMX_SILENT)
        return 0;
    return fail(EADDRINUSE, "rank %u is taken in job \"%s\": %s", rank, m->opts.job,
                MEMBER_TEXT(holder));
}

static int assign_rank(const struct machine *m, unsigned role, int32_t *rank)
{
    /* A late memory node gets a new number, so that an old address never names new memory. */
    bool is_late = role == RDMX_MEMORY && m->ledger.started;
    uint32_t limit = role == RDMX_MEMORY && !is_late ? m->opts.memory_nodes : RDMX_MAX_NODES;

    if (*rank == RANK_NONE)
        return 0;
    if (*rank == RANK_LATE && !m->ledger.started)
        return WAITS;
    if (*rank >= 0) {
        int rc = check_not_held(m, role, (uint32_t)*rank);

        if (rc || !is_late)
            return rc;
    }
    for (uint32_t next = is_late ? m->ledger.ranks[holders_of(role)] : 0; next < limit; next++) {
        if (!is_held(m, role, next) && !is_done(m, role, next)) {
            *rank = (int32_t)next;
            return 0;
        }
        if (is_held(m, role, next) && is_in_doubt(holder_of(m, role, next)))
            return WAITS;
    }
    /* One memory node too many comes in late, once the job has started. */
    if (limit < RDMX_MAX_NODES)
        return WAITS;
    return fail(EADDRINUSE, "job \"%s\" has had %u %s nodes, which is the limit", m->opts.job,
                limit, role == RDMX_MEMORY ? "memory" : "compute");
}

/* Give @peer its id and ranks. */
int rdmxi_place(const struct machine *m, struct peer *peer)
{
    struct rdmx_member *member = &peer->member;

    if (m->ledger.last_id == MAX_MEMBER_ID)
        return fail(EADDRINUSE, "job \"%s\" has had %d processes, which is the limit", m->opts.job,
                    MAX_MEMBER_ID);

    int rc = is_for_next_run(m, member) ? WAITS : assign_rank(m, RDMX_MEMORY, &member->memory_rank);

    if (rc == 0)
        rc = assign_rank(m, RDMX_COMPUTE, &member->compute_rank);
    member->id = m->ledger.last_id + 1;
    return rc;
}

static bool get_applicant(const struct message *application, struct peer *peer)
{
    struct reader in = blob_reader(application->body);

    return skip_bytes(&in, APPLICATION_HEAD_BYTES) && rdmxi_get_peer(&in, peer) &&
           read_whole(&in) && !peer->member.id && !peer->doom && !peer->ended &&
           peer->member.state == RDMX_ALIVE && peer->member.memory_rank < RDMX_MAX_NODES;
}

/* One that applies again keeps its place, unless it has said goodbye, which some node may hear. */
static struct contact *find_applicant(struct machine *m, const struct peer *applicant)
{
    for_each_contact(member, m) {
        if (!member->stamp || member->peer.at.nonce != applicant->at.nonce || has_ended(member) ||
            state_is_gone(member->peer.member.state) || member == m->me)
            continue;
        if (member->peer.attempt == applicant->attempt)
            return member;
        if (member->peer.attempt < applicant->attempt)
            rdmxi_note_end(m, member, RDMX_LEFT);
    }
    return NULL;
}

/* Returns whether it is a member. That needs no batch, since a batch may be waiting for it. */
static bool welcome(struct machine *m, struct petition *request, const struct peer *applicant)
{
    struct contact *member = find_applicant(m, applicant);
    struct link *session = request->session;
    struct sheet out = {0};

    if (!member)
        return false;
    rdmxi_put_peer(&out, &member->peer);
    rdmxi_put_view(&out, m->view);
    rdmxi_answer(m, request, 0, rdmxi_sheet_end(&out));
    rdmxi_link_bind(m, session, member);
    rdmxi_machine_heard(m, session);
    session->told = m->view->number;
    return true;
}

bool rdmxi_admit(struct machine *m, struct petition *request, struct sheet *batch, bool has_room)
{
    struct peer peer = {0};
    int rc;

    get_applicant(&request->message, &peer);
    if (m->ending)
        rc = fail(ESTALE, "that job has ended");
    else if (welcome(m, request, &peer) || !has_room)
        return false;
    else
        rc = rdmxi_place(m, &peer);
    if (rc < 0)
        rdmxi_answer(m, request, rc, NULL);
    if (rc != 0)
        return false;

    struct contact *member = rdmxi_contact(m, peer.member.id);

    /* Until its welcome, since it may be gone by then. */
    if (member)
        member->lost = true;
    rdmxi_put_member(batch, &peer);
    return true;
}

/* Memory that is mapped is out of the reach of other hosts, and of other devices. */
static int check_reach(const struct peer *ours, const struct peer *theirs, const char *job)
{
    if (ours->maps_memory != theirs->maps_memory)
        return fail(ENETUNREACH,
                    "job \"%s\" is %s shm, and this process is%s; give all nodes the same "
                    "RDMX_DEVICE, which between hosts without RDMA is tcp",
                    job, ours->maps_memory ? "on" : "not on", ours->maps_memory ? " not" : "");
    if (ours->maps_memory && ours->at.host && theirs->at.host && ours->at.host != theirs->at.host)
        return fail(ENETUNREACH,
                    "job \"%s\" is on shm, which does not reach from its host, %s, to another host "
                    "or network namespace; set RDMX_DEVICE=tcp on every node",
                    job, ours->member.host);
    return 0;
}

bool rdmxi_take_application(struct machine *m, struct link *session, const struct message *message)
{
    struct reader in = blob_reader(message->body);
    struct peer peer;
    int rc;

    if (!rdmxi_knows_token(m, &in) || !get_applicant(message, &peer))
        return false;

    uint32_t memory_nodes = (uint32_t)get_uint(&in, 2), compute_nodes = (uint32_t)get_uint(&in, 2);
    uint32_t replicas = (uint32_t)get_uint(&in, 2);

    /* It has read our proposal before the store's answer came, and must not think it stale. */
    if (!m->view) {
        rdmxi_reply(m, session, message->call, fail(EAGAIN, "that job is being founded"), NULL);
        return m->store.busy;
    }
    session->trusted = true;
    rdmxi_take_absence(m, peer.at.nonce, get_uint(&in, 8));
    if (m->ending || (!m->ledger.index && !m->leading))
        rc = fail(ESTALE, "that job has ended");
    else if (memory_nodes != m->opts.memory_nodes || compute_nodes != m->opts.compute_nodes)
        rc = fail(EINVAL,
                  "job \"%s\" has %u memory and %u compute nodes, but this process expects %u and "
                  "%u; give all nodes the same RDMX_MEMORY_NODES and RDMX_COMPUTE_NODES",
                  m->opts.job, m->opts.memory_nodes, m->opts.compute_nodes, memory_nodes,
                  compute_nodes);
    else if (replicas != m->opts.replicas)
        rc = fail(EINVAL,
                  "job \"%s\" has RDMX_REPLICAS=%u, but this process expects %u; give all nodes "
                  "the same",
                  m->opts.job, m->opts.replicas, replicas);
    else if (check_reach(&m->opts.self, &peer, m->opts.job) < 0)
        rc = -ENETUNREACH;
    else if (!m->leading)
        rc = fail(EAGAIN, "another node coordinates that job");
    else if (welcome(m, &(struct petition){.session = session, .message = *message}, &peer))
        return true;
    else
        return peer.member.memory_rank < (int32_t)memory_nodes &&
               rdmxi_take_request(m, session, message);
    rdmxi_reply(m, session, message->call, rc, NULL);
    return true;
}

static bool is_here(const struct machine *m, unsigned role, uint32_t rank)
{
    return is_held(m, role, rank) && !is_in_doubt(holder_of(m, role, rank));
}

bool rdmxi_has_founders(const struct machine *m)
{
    for (unsigned role = RDMX_COMPUTE; role <= RDMX_MEMORY; role++)
        for (uint32_t rank = founders(m, role); rank-- > 0;)
            if (!is_here(m, role, rank))
                return false;
    return true;
}

int rdmxi_explain_start(const struct machine *m)
{
    struct rank_list absent[2] = {0}, *memory = &absent[1], *compute = &absent[0];

    for (unsigned role = RDMX_COMPUTE; role <= RDMX_MEMORY; role++)
        for (uint32_t rank = 0; rank < founders(m, role); rank++)
            if (!is_here(m, role, rank))
                rdmxi_ranks_add(&absent[holders_of(role)], rank);
    if (!memory->count && !compute->count)
        return fail(ETIMEDOUT, "job \"%s\" has all its nodes, and is about to start%s%s",
                    m->opts.job, m->store.status < 0 ? ", but " : "",
                    m->store.status < 0 ? m->store.sentence : "");
    return fail(ETIMEDOUT,
                "job \"%s\" is missing %s%s%s; start every node with the same RDMX_JOB, or raise "
                "RDMX_TIMEOUT",
                m->opts.job, RANKS_TEXT(memory, RDMX_MEMORY),
                memory->count && compute->count ? " and " : "", RANKS_TEXT(compute, RDMX_COMPUTE));
}
