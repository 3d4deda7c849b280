/* The promises of docs/membership.md, judged by one who sees every process. */
#include <inttypes.h>
#include <stdlib.h>

#include "membership/world.h"

#define MAX_IDS      64
#define MAX_INDEXES  2048
#define MAX_VERSIONS 256

struct version {
    uint64_t winner; /* the value of the write that made it */
    uint64_t index;  /* of the ledger of its writer, when that was told that it had won */
};

/* All that processes with one token have seen, from its start. */
struct job {
    struct job *next;
    uint8_t token[TOKEN_BYTES];
    uint64_t digests[MAX_INDEXES];
    uint64_t nonces[MAX_IDS];
    uint32_t memory_ranks[MAX_IDS]; /* their ids */
    uint64_t fenced;                /* a bit for each id */
    struct version versions[NAMES][MAX_VERSIONS];
    uint64_t acknowledged[NAMES];
};

static struct job *jobs;

static uint64_t bit(uint32_t id)
{
    return UINT64_C(1) << id % MAX_IDS;
}

static struct job *job_of(const struct view *view)
{
    struct job *job = jobs;

    while (job && memcmp(job->token, view->token, TOKEN_BYTES) != 0)
        job = job->next;
    return job;
}

static void join(struct process *p)
{
    p->job = job_of(p->machine.view);
    if (!p->job) {
        p->job = calloc(1, sizeof(*p->job));
        if (!p->job)
            world_fail("out of memory");
        memcpy(p->job->token, p->machine.view->token, TOKEN_BYTES);
        p->job->next = jobs;
        jobs = p->job;
    }
    p->id = p->machine.me->peer.member.id;
    p->joined_at = world.now;
    promise(world.kind != RERUN ||
                p->machine.me->peer.member.memory_rank < (int32_t)world.opts.memory_nodes,
            "p%u has joined the run before its own", p->slot);
    p->joined_round[COLLECTING] = p->machine.ledger.slots[SLOT_COLLECTIVE].number;
    p->joined_round[MEETING] = p->machine.ledger.slots[SLOT_MEETING].number;
}

void promises_close(void)
{
    for (struct job *job; (job = jobs); free(job))
        jobs = job->next;
}

/* Returns whether @place, which may be unset, agrees with @value. */
static bool agree(uint64_t *place, uint64_t value)
{
    *place = *place ? *place : value;
    return *place == value;
}

/* ---- Nothing is reused before it is fenced ---- */

void rdmxi_shell_fence(struct machine *m, struct contact *member)
{
    process_of(m)->fenced |= bit(member->peer.member.id);
}

/* As control/server.c decides it. */
bool rdmxi_shell_serve(struct machine *m, struct link *session, const struct message *message)
{
    const struct contact *member = session->contact;
    int rc = member->peer.doom || member->verdict ? fail_revoked() : 0;

    promise(rc < 0 || !(process_of(m)->fenced & bit(member->peer.member.id)),
            "p%u serves member %u after fencing it", process_of(m)->slot, member->peer.member.id);
    rdmxi_reply(m, session, message->call, rc, rdmxi_blob_new(NULL, 0));
    return true;
}

/* The process that acts as @member, if one does. A process may give up an id before it uses it. */
static const struct process *actor_of(const struct job *job, const struct contact *member)
{
    const struct process *p = world_find(member->peer.at.nonce);

    return !is_over(p) && p->job == job && p->id == member->peer.member.id ? p : NULL;
}

static void check_fence(const struct process *p, const struct contact *member)
{
    const struct machine *m = &p->machine;
    uint32_t id = member->peer.member.id;

    p->job->fenced |= bit(id);
    if (!actor_of(p->job, member))
        return;
    promise(!member->peer.maps_memory, "member %u is fenced, but runs and maps memory", id);
    for (uint32_t rank = 0; rank < m->ledger.ranks[holders_of(RDMX_MEMORY)]; rank++) {
        const struct contact *holder = holder_of(m, RDMX_MEMORY, rank);
        const struct process *node = holder ? actor_of(p->job, holder) : NULL;

        promise(!node || !is_fenced_at(member, holder) || node->fenced & bit(id),
                "p%u would reuse what member %u held on p%u, which has not fenced it", p->slot, id,
                node->slot);
    }
}

/* ---- There is one job ---- */

static uint64_t check_member(const struct process *p, const struct contact *member)
{
    const struct peer *peer = &member->peer;
    uint32_t id = peer->member.id, *holder = p->job->memory_ranks;
    const uint64_t fields[] = {id,
                               peer->member.state,
                               (uint32_t)peer->member.memory_rank,
                               (uint32_t)peer->member.compute_rank,
                               peer->doom,
                               peer->retired,
                               peer->ended,
                               peer->harmless,
                               member->receipt};
    uint64_t digest = 0;

    promise(agree(&p->job->nonces[id % MAX_IDS], peer->at.nonce), "id %u is given twice", id);
    if (peer->member.memory_rank >= (int32_t)world.opts.memory_nodes) {
        holder += peer->member.memory_rank % MAX_IDS;
        promise(!*holder || *holder == id, "memory rank %d is given twice",
                peer->member.memory_rank);
        *holder = id;
    }
    promise(!peer->ended || !actor_of(p->job, member), "member %u has ended, but runs", id);
    promise(world.kind != SHORT_CUT || peer->member.state == RDMX_ALIVE || peer->doom == RDMX_LEFT,
            "a short cut has put member %u in state %u", id, peer->member.state);
    if (member->fenced_at)
        check_fence(p, member);
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        digest = mix(digest, fields[i]);
    return digest;
}

static const struct record *record_of(const struct process *p, unsigned name)
{
    return rdmxi_record_find(&p->machine, RECORD_VALUE, (char[]){(char)('a' + name), 0});
}

static uint64_t version_of(const struct process *p, unsigned name)
{
    return record_of(p, name) ? record_of(p, name)->version : 0;
}

static uint64_t check_record(const struct process *p, unsigned name)
{
    struct version *versions = p->job->versions[name];
    uint64_t version = version_of(p, name), value = 0, lost = version + 1;

    promise(lost < MAX_VERSIONS, "the schedule is too long");
    for (; lost <= p->job->acknowledged[name]; lost++)
        promise(!versions[lost].index || versions[lost].index > p->machine.ledger.index,
                "p%u has lost version %" PRIu64 " of a record", p->slot, lost);
    if (!version)
        return 0;
    memcpy(&value, record_of(p, name)->value.iov_base, sizeof(value));
    promise(agree(&versions[version].winner, value), "version %" PRIu64 " has two winners",
            version);
    promise(value != versions[version - 1].winner, "a write is applied twice");
    return mix(version, value);
}

void check_ledger(struct process *p)
{
    const struct machine *m = &p->machine;
    const struct ledger *ledger = &m->ledger;
    uint64_t digest = 1;

    if (!m->me)
        p->fenced = 0;
    promise(!p->job || ledger->index >= p->checked, "p%u has forgotten its job", p->slot);
    if (!m->me || !ledger->started || ledger->index == p->checked || world.lawless)
        return;
    if (!p->job)
        join(p);
    p->checked = ledger->index;
    trace("p%u, member %u of job %02x, has batch %" PRIu64 " and view %" PRIx64, p->slot, p->id,
          p->job->token[0], ledger->index, ledger->slots[SLOT_VIEW].number);
    if (p->work_at == NEVER)
        return;
    promise(m->me->peer.at.nonce == m->opts.self.at.nonce, "p%u has another's id", p->slot);
    for (uint32_t id = 1; id <= ledger->last_id; id++) {
        promise(member_of(m, id), "p%u lacks member %u", p->slot, id);
        digest = mix(digest, check_member(p, member_of(m, id)));
    }
    for (uint32_t rank = 0; rank < world.opts.compute_nodes; rank++) {
        const struct contact *holder = holder_of(m, RDMX_COMPUTE, rank);

        promise(!holder || holder->present || state_is_gone(holder->announced),
                "p%u has no event for the end of compute node %u", p->slot, rank);
    }
    check_groups(p);
    for (unsigned name = 0; name < NAMES; name++)
        digest = mix(digest, check_record(p, name));
    for (unsigned slot = 0; slot < SLOTS; slot++)
        digest = mix_blob(mix(digest, ledger->slots[slot].number), ledger->slots[slot].bytes);
    promise(ledger->index < MAX_INDEXES, "the schedule is too long");
    promise(agree(&p->job->digests[ledger->index], digest),
            "the job has split: p%u has another batch %" PRIu64, p->slot, ledger->index);
    promise(world.kind != SHORT_CUT || m->view->coordinator == 1 || world.calm,
            "a short cut has changed the coordinator");
}

/* ---- Calls tell the truth ---- */

uint64_t acknowledged_version(const struct process *p, unsigned name)
{
    return p->job->acknowledged[name];
}

void check_write(const struct process *p, const struct errand *write)
{
    uint64_t value = (uint64_t)p->slot << 32 | p->writes, number = write->number + 1;
    struct version *version = &p->job->versions[write->name][number % MAX_VERSIONS];
    uint64_t *acknowledged = &p->job->acknowledged[write->name];
    int status = write->call.status;

    promise(status == 0 || status == -ESTALE || status == -EKEYREVOKED || status == -EHOSTDOWN,
            "a write of p%u fails with %d", p->slot, status);
    if (status == -ESTALE)
        promise(version->winner != value && version_of(p, write->name) >= number,
                "p%u is told that it has lost a version that nobody else has won", p->slot);
    if (status != 0)
        return;
    promise(version_of(p, write->name) >= write->floor, "p%u reads the past", p->slot);
    if (write->number == NEVER)
        return;
    promise(version_of(p, write->name) >= number && agree(&version->winner, value),
            "p%u is told that it has won a version that it has not", p->slot);
    version->index = p->machine.ledger.index;
    *acknowledged = later_of(*acknowledged, number);
}

/* Whether @other was a compute node of @p's job at @time, and has not been fenced since. */
static bool counts(const struct process *p, const struct process *other, uint64_t time)
{
    return other->job == p->job && has_role(other, RDMX_COMPUTE) && other->joined_at < time &&
           !(p->job->fenced & bit(other->id));
}

static void check_result(const struct blob *result, uint64_t round)
{
    enum message_type type = MSG_BARRIER + round % 3;
    struct reader in = blob_reader(result);
    uint64_t sum = 0;

    for (uint32_t rank = 0; rank < world.opts.compute_nodes; rank++) {
        promise(type != MSG_GATHER || get_uint(&in, 8) == mix(round, rank), "a share is wrong");
        sum += mix(round, rank);
    }
    promise(type != MSG_SUM || get_uint(&in, 8) == sum, "a sum is wrong");
    promise(read_whole(&in), "a result has the wrong length");
}

void check_round(const struct process *p, enum chore chore)
{
    const struct errand *errand = &p->errands[chore];
    enum slot slot = chore == MEETING ? SLOT_MEETING : SLOT_COLLECTIVE;
    uint64_t latest = p->machine.ledger.slots[slot].number;

    promise(latest == errand->number || (latest > errand->number && p->job->fenced & bit(p->id)),
            "p%u has the result of another round", p->slot);
    if (chore == COLLECTING && latest)
        check_result(p->machine.ledger.slots[slot].bytes, latest);
    for_each_process(other) {
        const struct contact *member = member_of(&p->machine, other->id);

        if (!counts(p, other, errand->began) || other->retiring || !member ||
            other->joined_round[chore] >= errand->number || latest != errand->number)
            continue;
        promise(other->entered[chore] >= errand->number ||
                    (chore == COLLECTING &&
                     (uint32_t)member->peer.member.compute_rank >= world.opts.compute_nodes),
                "a round of p%u ends without p%u", p->slot, other->slot);
    }
}

void check_survey(const struct process *p, const struct errand *survey)
{
    const struct blob *answer = survey->call.reply;

    promise(!answer->len || answer->bytes[0] == survey->name, "p%u has another's answer", p->slot);
    for_each_process(other)
        promise(answer->len || !counts(p, other, survey->began) ||
                    other->answered[survey->name] >= survey->began,
                "a survey of p%u ends without p%u", p->slot, other->slot);
}

/* ---- The job goes on ---- */

static bool is_in(const struct process *p, const struct job *job)
{
    return !is_over(p) && p->job == job;
}

/* Whether a keeper of @view lives that holds all that counted before it. */
static bool has_heir(const struct job *job, const struct view *view)
{
    for_each_process(p) {
        const struct keeper *keeper = is_in(p, job) ? view_keeper(view, p->id) : NULL;

        if (keeper && p->machine.ledger.slots[SLOT_VIEW].number >= keeper->since)
            return true;
    }
    return false;
}

static bool has_lost_keeper(const struct view *view)
{
    for (uint32_t i = 0; i < view->count; i++)
        if (is_over(world_find(view->keepers[i].at.nonce)))
            return true;
    return false;
}

/* Whether a process of @job has proof that the member @id has ended, or can have it of its host. */
static bool can_prove_end(const struct job *job, uint32_t id, const struct process *lost)
{
    for_each_process(p) {
        const struct contact *member = is_in(p, job) ? member_of(&p->machine, id) : NULL;

        if (member && (has_ended(member) || (lost->dead && world.hosts == 1)))
            return true;
    }
    return false;
}

/* A goodbye is no proof once all who heard it are gone. */
static bool has_lost_without_proof(const struct job *job)
{
    for (uint32_t id = 1; id < MAX_IDS; id++) {
        const struct process *holder = world_find(job->nonces[id]);

        if (holder && !(is_in(holder, job) && holder->id == id) && !can_prove_end(job, id, holder))
            return true;
    }
    return false;
}

static const char *excuse_for(const struct job *job, const struct view *stored)
{
    bool is_stored = stored && job_of(stored) == job && !stored->nonce;
    const struct view *view = is_stored ? stored : NULL;

    for_each_process(p) {
        if (!is_over(p) && p->machine.view && job_of(p->machine.view) == job &&
            (!view || p->machine.view->number > view->number)) {
            view = p->machine.view;
            is_stored = false;
        }
    }
    if (!view || !has_heir(job, view))
        return "every keeper is lost";
    if (world.kind != CHAOS)
        return NULL;
    if (stored && stored->started && (job_of(stored) != job || (!is_stored && jobs->next)))
        return "another job has started under the name";
    if (!is_stored && has_lost_keeper(view))
        return "a keeper and the key are both lost";
    if (world.opts.failure_timeout_us == RDMX_FOREVER && has_lost_without_proof(job))
        return "there is no failure timeout";
    return NULL;
}

static bool can_start(void)
{
    uint32_t memory = 0, compute = 0;

    for_each_process(p) {
        const struct contact *me = is_over(p) ? NULL : p->machine.me;

        /* A memory node that has a ledger stays with it, though its job went on without it. */
        if (me && p->machine.ledger.index && has_role(p, RDMX_MEMORY) && p->machine.view->started &&
            !view_keeper(p->machine.view, me->peer.member.id))
            continue;
        memory += !is_over(p) && has_role(p, RDMX_MEMORY);
        /* One that is too many in either role waits for the start. */
        if (me)
            compute += (uint32_t)me->peer.member.compute_rank < world.opts.compute_nodes;
        else
            compute += !is_over(p) && !has_role(p, RDMX_MEMORY);
    }
    return memory >= world.opts.memory_nodes && compute >= world.opts.compute_nodes;
}

const char *find_excuse(void)
{
    struct view *stored = world.store.value ? rdmxi_get_view(blob_reader(world.store.value)) : NULL;
    const char *excuse = "founders are missing";
    bool has_members = false;

    for_each_process(p) {
        if (!is_over(p) && p->job && excuse) {
            has_members = true;
            excuse = excuse_for(p->job, stored);
        }
    }
    if (!has_members && can_start())
        excuse = stored && stored->started ? "every keeper is lost" : NULL;
    free(stored);
    return world.kind == SHORT_CUT || world.kind == RERUN ? NULL : excuse;
}
