/* A schedule: a job of some shape, faults that strike it, and then calm, in which it must end. */
#include <inttypes.h>

#include "membership/world.h"

#define MAX_CAST    12
#define CALM_US     (12 * TIMEOUT_US)
#define PATIENCE_US (2 * TIMEOUT_US) /* after which a job that has an excuse is left */
#define MAX_TURNS   200000

enum fault {
    KILL,
    LOSE_HOST,
    LEAVE,
    STOP,
    RESET,
    CUT,
    ISOLATE,
    FLUSH,
    RESTART,
    DOWN,
    SLOW,
    JOIN,
    FAULTS
};

static struct plan {
    struct {
        int32_t memory_rank;
        int32_t compute_rank;
    } founders[MAX_CAST];
    unsigned unborn;
    unsigned faults; /* a bit for each that this schedule has */
    unsigned left;
    unsigned cuts;
    unsigned rerun; /* a bit for each founder */
    uint64_t healed_at;
    uint64_t calm_at;

    /* The next thing happens at the first of these. */
    uint64_t time;
    uint64_t deliveries;
    uint64_t swaps;
} plan;

/* Mostly an instant, or enough for the failure timeout to run out. */
static uint64_t ends_at(void)
{
    uint64_t span_us = one_in(4)   ? below(10 * MS)
                       : one_in(3) ? below(2 * TIMEOUT_US)
                                   : TIMEOUT_US + TIMEOUT_US / 3 + below(TIMEOUT_US);

    plan.healed_at = later_of(plan.healed_at, world.now + span_us);
    return world.now + span_us;
}

/* One that has just acted, or that coordinates, is the likeliest to be hurt. */
static struct process *pick(void)
{
    struct process *chosen = NULL;
    uint64_t total = 0;

    for_each_process(p) {
        uint64_t weight =
            1 + has_role(p, RDMX_MEMORY) + 2 * p->machine.leading + 4 * (p == world.actor);

        if (!p->dead && below(total += weight) < weight)
            chosen = p;
    }
    return chosen;
}

static void spawn(int32_t memory_rank, int32_t compute_rank)
{
    unsigned host = (unsigned)below(world.hosts);

    if (world.count < MAX_CAST && !(world.lost_hosts >> host & 1))
        world_spawn(host, memory_rank, compute_rank);
}

/* A newcomer, or a restart of one that has ended. */
static void join(void)
{
    const struct process *model = world.processes[below(world.count)];
    const struct rdmx_member *self = &model->machine.opts.self.member;
    uint64_t roles = 1 + below(3);

    if (model->dead)
        spawn(self->memory_rank, self->compute_rank);
    else
        spawn(roles & 1 ? RANK_ANY : RANK_NONE, roles & 2 ? RANK_ANY : RANK_NONE);
}

static void cut(struct process *a, struct process *b, uint64_t until)
{
    bool is_one_way = one_in(3);

    if (a == b || plan.cuts == MAX_FAULTS)
        return;
    plan.cuts++;
    if (one_in(4))
        network_reset(a, b);
    network_cut(a, b, until);
    if (!is_one_way)
        network_cut(b, a, until);
}

static void isolate(struct process *victim)
{
    uint64_t until = ends_at();

    for_each_process(p)
        if (!p->dead && has_role(p, RDMX_MEMORY))
            cut(p, victim, until);
}

static void lose_host(unsigned host)
{
    trace("host %u is lost", host);
    world.lost_hosts |= 1U << host;
    for_each_process(p)
        if (p->host == host)
            world_kill(p);
}

static void strike_store(enum fault fault)
{
    static const char *const names[] = {"flushed", "restarted", "down", "slow"};

    trace("the store is %s", names[fault - FLUSH]);
    if (fault == FLUSH || fault == RESTART)
        blob_replace(&world.store.value, NULL);
    if (fault == RESTART || fault == DOWN)
        world.store.down_until = ends_at();
    if (fault == SLOW)
        world.store.slow_until = ends_at();
}

static void strike(enum fault fault, struct process *victim)
{
    if (fault == KILL) {
        world_kill(victim);
    } else if (fault == LOSE_HOST) {
        if (world.hosts > 1)
            lose_host(victim->host);
    } else if (fault == LEAVE) {
        world_leave(victim);
    } else if (fault == STOP) {
        victim->stopped_until = later_of(victim->stopped_until, ends_at());
        trace("p%u is stopped until %.6f", victim->slot, (double)victim->stopped_until / 1e6);
    } else if (fault == RESET) {
        network_reset(victim, pick());
    } else if (fault == CUT) {
        cut(victim, pick(), ends_at());
    } else if (fault == ISOLATE) {
        isolate(victim);
    } else if (fault == JOIN) {
        join();
    } else {
        strike_store(fault);
    }
}

static void strike_any(struct process *victim)
{
    enum fault fault;

    do
        fault = (enum fault)below(FAULTS);
    while (!(plan.faults >> fault & 1));
    strike(fault, victim);
}

static void strike_once(struct process *victim)
{
    if (world.kind == SHORT_CUT) {
        plan.healed_at =
            world.now + TIMEOUT_US - 1 - below(one_in(2) ? TIMEOUT_US / 8 : TIMEOUT_US);
        cut(victim, pick(), plan.healed_at);
        plan.healed_at += TIMEOUT_US / 2;
        return;
    }
    strike_store(RESTART);
    world_kill(victim);
}

/* Whether all founders have been at work for long enough to hold each other's leases. */
static bool has_settled(void)
{
    for_each_process(p)
        if (!p->dead && (!p->job || world.now - p->joined_at < TIMEOUT_US / 4))
            return false;
    return true;
}

static void wait_for_next(void)
{
    uint64_t dice = below(8), most_us = plan.unborn ? 5 * MS : 3 * TIMEOUT_US / 2;

    /* A change of view is the weakest moment, so faults come thick around it. */
    if (world.swaps >= plan.swaps && one_in(2))
        dice = 0;
    plan.time = world.now + (dice == 0 ? below(MS) : dice <= 4 ? below(most_us) : most_us);
    plan.deliveries = dice == 1 || dice == 2 ? world.deliveries + 1 + below(24) : NEVER;
    plan.swaps = dice >= 5 ? world.swaps + 1 + one_in(4) : NEVER;
}

static void next_event(void)
{
    struct process *victim = pick();

    if (plan.unborn && (!victim || world.kind != CHAOS || !one_in(16))) {
        plan.unborn--;
        spawn(plan.founders[plan.unborn].memory_rank, plan.founders[plan.unborn].compute_rank);
    } else if (!victim || !plan.left || world.kind == RERUN) {
        plan.left = 0;
    } else if (world.kind == CHAOS) {
        plan.left--;
        strike_any(victim);
    } else if (has_settled() || world.now > CALM_US) {
        plan.left = 0;
        strike_once(victim);
    }
    wait_for_next();
    if (plan.left || plan.unborn)
        return;
    plan.calm_at = plan.time = later_of(plan.healed_at, world.now + below(TIMEOUT_US / 8));
    plan.deliveries = plan.swaps = NEVER;
}

static void cast(void)
{
    int32_t memory = (int32_t)world.opts.memory_nodes, compute = (int32_t)world.opts.compute_nodes;
    bool names_ranks = one_in(2);

    for (; memory || compute; plan.unborn++) {
        uint64_t roles = !memory                            ? 2
                         : !compute                         ? 1
                         : world.kind == RERUN || one_in(4) ? 3
                                                            : 1 + below(2);
        int32_t memory_rank = roles & 1 ? --memory : RANK_NONE;
        int32_t compute_rank = roles & 2 ? --compute : RANK_NONE;

        plan.founders[plan.unborn].memory_rank =
            names_ranks || !(roles & 1) ? memory_rank : RANK_ANY;
        plan.founders[plan.unborn].compute_rank =
            names_ranks || !(roles & 2) ? compute_rank : RANK_ANY;
    }
}

void schedule_open(uint64_t seed)
{
    static const uint64_t lags_us[] = {0, 0, 2 * MS, 20 * MS, 400 * MS};
    static const uint32_t memory_nodes[] = {1, 2, 2, 2, 3, 3, 3, 4};

    world_open(seed);
    world.kind = one_in(8) ? (enum kind)(1 + below(KINDS - 1)) : CHAOS;
    world.hosts = world.kind == OUTAGE ? 1 : 1 + (unsigned)below(4);
    world.lag_us = lags_us[below(world.kind == CHAOS ? ARRAY_LEN(lags_us) : 3)];
    world.opts.memory_nodes = memory_nodes[below(ARRAY_LEN(memory_nodes))];
    if (world.opts.memory_nodes > 1 && one_in(2))
        world.opts.replicas = world.opts.memory_nodes > 2 && one_in(2) ? 3 : 2;
    world.opts.compute_nodes =
        world.kind == RERUN ? world.opts.memory_nodes : 1 + (uint32_t)below(3);
    world.opts.failure_timeout_us = one_in(16) ? RDMX_FOREVER : TIMEOUT_US;
    world.opts.self.maps_memory = world.hosts == 1 && one_in(2);

    /* A few kinds of fault that come often go deeper than all of them at once. */
    plan = (struct plan){.left = 1 + (unsigned)below(MAX_FAULTS), .calm_at = NEVER};
    for (uint64_t n = 2 + below(5); n > 0; n--)
        plan.faults |= 1U << (one_in(3) ? (one_in(2) ? STOP : FLUSH) : below(FAULTS));
    cast();
}

static void fail_stuck(void)
{
    for_each_process(p) {
        const struct machine *m = &p->machine;

        if (!p->dead)
            trace("p%u is left as member %u: view %" PRIx64 ", leading %d, found %d, batch %" PRIu64
                  "%s",
                  p->slot, p->id, m->view ? m->view->number : 0, m->leading, m->store.found,
                  m->ledger.index, m->prepared ? ", and holds another" : "");
    }
    promise(false, "the job is stuck");
}

/* Returns whether the schedule is over. */
static bool look_at_calm(void)
{
    uint64_t calm_us = world.now - plan.calm_at;

    if (!world.calm)
        trace("the faults are over");
    world.calm = true;
    world.lag_us = min_u64(world.lag_us, 2 * MS);
    plan.time = world.now + PATIENCE_US;
    world.excuse = calm_us && !world.lawless ? find_excuse() : NULL;
    if (!world.excuse && calm_us >= CALM_US)
        fail_stuck();
    return world.excuse || calm_us >= CALM_US;
}

static void rerun(void)
{
    for_each_process(p) {
        const struct rdmx_member *self = &p->machine.opts.self.member;

        if (p->dead && p->slot < world.opts.memory_nodes && !(plan.rerun >> p->slot & 1)) {
            plan.rerun |= 1U << p->slot;
            spawn(self->memory_rank, self->compute_rank);
        }
    }
}

bool schedule_run(uint64_t turns)
{
    while (world.living || plan.unborn) {
        if (world.turns >= turns)
            return false;
        promise(world.turns < MAX_TURNS, "the job spins");
        if (world.deliveries < plan.deliveries && world.swaps < plan.swaps &&
            world_turn(plan.time)) {
            if (world.kind == RERUN)
                rerun();
        } else if (world.now < plan.calm_at) {
            next_event();
        } else if (look_at_calm()) {
            break;
        }
    }
    return true;
}
