/*
 * What a program does with its job: at first whatever comes to mind, and once the faults are over,
 * each thing once more before it leaves.
 */
#include "membership/world.h"

#define THINK_US  (1500 * MS)
#define HURRY_US  (200 * MS)
#define ONLY_MUTE (1 << 16) /* in a MSG_FENCE */

static const enum slot slots[] = {[COLLECTING] = SLOT_COLLECTIVE, [MEETING] = SLOT_MEETING};

/* A value names its write. One in four only reads, as rdmx_cluster_get() does. */
static void start_write(struct process *p, struct errand *errand, struct sheet *out)
{
    struct record record = {.kind = one_in(4) ? RECORD_NONE : RECORD_VALUE,
                            .name = {(char)('a' + errand->name)}};
    const struct record *present = rdmxi_record_find(&p->machine, RECORD_VALUE, record.name);
    uint64_t value = (uint64_t)p->slot << 32 | ++p->writes;

    record.version = present ? present->version : 0;
    record.value = (struct iovec){&value, sizeof(value)};
    errand->number = record.kind == RECORD_NONE ? NEVER : record.version;
    errand->floor = acknowledged_version(p, errand->name);
    rdmxi_sheet_uint(out, p->writes, 8);
    rdmxi_put_record(out, &record);
}

static enum message_type start_round(struct process *p, enum chore chore, struct sheet *out)
{
    uint64_t round = p->machine.ledger.slots[slots[chore]].number + 1;
    enum message_type type = chore == MEETING ? MSG_MEET : MSG_BARRIER + round % 3;

    p->entered[chore] = p->errands[chore].number = round;
    rdmxi_sheet_uint(out, round, 8);
    if (type == MSG_SUM || type == MSG_GATHER)
        rdmxi_sheet_uint(out, mix(round, (uint64_t)p->machine.me->peer.member.compute_rank), 8);
    return type;
}

static bool may_start(const struct process *p, enum chore chore)
{
    const struct rdmx_member *me = &p->machine.me->peer.member;

    if (p->errands[chore].open)
        return false;
    if (chore == COLLECTING || chore == MEETING)
        return !p->retiring && me->compute_rank >= 0 &&
               (chore == MEETING || (uint32_t)me->compute_rank < world.opts.compute_nodes);
    if (chore == REVOKING)
        return world.kind == CHAOS && !world.calm && one_in(8);
    return chore == WRITING || me->compute_rank >= 0;
}

static void start(struct process *p, enum chore chore)
{
    struct errand *errand = &p->errands[chore];
    struct machine *m = &p->machine;
    uint32_t callee = 0;
    struct sheet out = {0};
    enum message_type type;

    if (!may_start(p, chore))
        return;
    *errand = (struct errand){.open = true, .name = (unsigned)below(NAMES), .began = world.now};
    errand->done_in_calm = world.calm;
    if (chore == WRITING) {
        type = MSG_WRITE;
        start_write(p, errand, &out);
    } else if (chore == SURVEYING) {
        type = MSG_SURVEY;
        rdmxi_sheet_uint(&out, TOPIC_SECTIONS, 1);
        rdmxi_sheet_uint(&out, errand->name, 1);
    } else if (chore == REVOKING) {
        type = MSG_FENCE;
        rdmxi_sheet_uint(&out, 1 + below(later_of(m->ledger.last_id, 1)), 3);
    } else if (chore == CONNECTING) {
        const struct contact *node =
            holder_of(m, RDMX_MEMORY, (uint32_t)below(world.opts.memory_nodes));

        type = MSG_TARGET;
        callee = node ? node->peer.member.id : 0;
    } else {
        type = start_round(p, chore, &out);
    }
    trace("p%u calls %u", p->slot, type);
    rdmxi_call_start(m, &errand->call, callee, type, rdmxi_sheet_end(&out));
}

static void end(struct process *p, enum chore chore)
{
    p->errands[chore].open = false;
    rdmxi_call_end(&p->machine, &p->errands[chore].call);
}

static void finish(struct process *p, enum chore chore)
{
    const struct errand *errand = &p->errands[chore];

    trace("p%u ends its call %u with %d", p->slot, errand->call.question.type, errand->call.status);
    if (chore == WRITING)
        check_write(p, errand);
    else if (chore == SURVEYING && errand->call.status == 0)
        check_survey(p, errand);
    else if ((chore == COLLECTING || chore == MEETING) && errand->call.status == 0)
        check_round(p, chore);
    end(p, chore);
}

void user_quit(struct process *p)
{
    for (enum chore chore = 0; chore < CHORES; chore++)
        end(p, chore);
}

/* As control/recovery.c does it. An answer that is not empty repeats the question. */
static void answer_survey(struct process *p)
{
    struct machine *m = &p->machine;
    uint64_t round = m->ledger.slots[SLOT_SURVEY + TOPIC_SECTIONS].number;

    if (round == p->asked_round && p->reply_at > world.now)
        return;

    struct reader in = blob_reader(m->ledger.slots[SLOT_SURVEY + TOPIC_SECTIONS].bytes);
    uint64_t last_id = get_uint(&in, 2), name = get_uint(&in, 1) % NAMES;
    struct sheet out = {0};

    if (round != p->asked_round) {
        p->asked_round = round;
        p->asked_at = world.now;
        p->reply_at = world.now + (one_in(4) ? below(HURRY_US) : 0);
        p->reply_at = has_role(p, RDMX_COMPUTE) && p->id <= last_id ? p->reply_at : NEVER;
    }
    if (p->reply_at > world.now)
        return;
    p->reply_at = NEVER;
    p->answered[name] = p->asked_at;
    rdmxi_sheet_uint(&out, TOPIC_SECTIONS, 1);
    rdmxi_sheet_uint(&out, round, 8);
    if (one_in(16))
        rdmxi_sheet_uint(&out, name, 1);
    rdmxi_call_and_forget(m, 0, MSG_ANSWER, rdmxi_sheet_end(&out));
}

/* Whoever waits for the silent asks for their fence, as a lock's waiter does. */
static void fence_the_silent(struct process *p)
{
    for_each_contact(member, &p->machine)
        if (member->peer.member.state == RDMX_SILENT && member->peer.member.compute_rank >= 0)
            rdmxi_call_and_forget(&p->machine, 0, MSG_FENCE, rdmxi_blob_of(ONLY_MUTE, 3));
}

static void join_those_who_wait(struct process *p, enum chore chore)
{
    for_each_process(other)
        if (other->job == p->job && other->errands[chore].open &&
            other->errands[chore].number > p->machine.ledger.slots[slots[chore]].number)
            start(p, chore);
}

static void retire(struct process *p)
{
    p->retiring = true;
    if (!has_role(p, RDMX_MEMORY) || world.kind == RERUN)
        world_leave(p);
    else if (peer_computes(&p->machine.me->peer))
        rdmxi_call_and_forget(&p->machine, 0, MSG_RETIRE, rdmxi_blob_new(NULL, 0));
}

static void wind_up(struct process *p)
{
    static const enum chore last[] = {WRITING, SURVEYING};
    bool is_busy = awaits_group(p);

    for (size_t i = 0; i < ARRAY_LEN(last); i++) {
        if (!p->errands[last[i]].done_in_calm)
            start(p, last[i]);
    }
    for (enum chore chore = 0; chore < CHORES; chore++)
        is_busy |= p->errands[chore].open && chore != CONNECTING;
    if (!is_busy)
        retire(p);
}

static void think(struct process *p)
{
    enum chore chore = (enum chore)below(CHORES + 2) % CHORES;

    p->work_at = world.now + below(world.calm ? HURRY_US : one_in(2) ? MS : THINK_US);
    if (world.calm || one_in(2)) {
        join_those_who_wait(p, COLLECTING);
        join_those_who_wait(p, MEETING);
        fence_the_silent(p);
    }
    if (world.calm)
        return;
    /* A call that timed out may still take effect. */
    if (chore != COLLECTING && chore != MEETING && one_in(4))
        end(p, chore);
    start(p, chore);
    if (has_role(p, RDMX_MEMORY) && !p->retiring && !p->errands[COLLECTING].open &&
        !p->errands[MEETING].open && world.kind != RERUN && one_in(100))
        retire(p);
}

/* When rdmx_cluster_serve() returns, or a compute node is told that it is out. */
static bool is_dismissed(const struct process *p)
{
    const struct machine *m = &p->machine;

    if (m->ending || m->orphaned)
        return true;
    return world.calm && m->me->peer.doom >= (has_role(p, RDMX_MEMORY) ? RDMX_DEAD : RDMX_REVOKED);
}

void user_work(struct process *p)
{
    struct machine *m = &p->machine;

    if (m->search.refusal == -ECONNREFUSED)
        rdmxi_machine_join(m);
    else if (m->search.refusal)
        world_leave(p);
    if (!p->job || p->work_at == NEVER)
        return;
    for (enum chore chore = 0; chore < CHORES; chore++)
        if (p->errands[chore].open && p->errands[chore].call.done)
            finish(p, chore);
    answer_survey(p);
    if (world.now >= p->work_at)
        think(p);
    if (is_dismissed(p))
        world_leave(p);
    else if (world.calm && has_role(p, RDMX_COMPUTE) && !p->retiring)
        wind_up(p);
    wake_by(p, min_u64(p->work_at, p->reply_at));
}
