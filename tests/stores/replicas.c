/*
 * A store on replicated memory, with one to three seeded faults: kills, stops and cuts of writers
 * and of copies. Every node is a process. The test's own strikes the others, and is never struck.
 * Clients work in bursts, around each fault and each change of a group, so waiting costs little.
 * A line that starts with "saw" tells sweep.sh what happened.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "caller.h"
#include "cluster/blocks.h"
#include "cuts.h"
#include "support/control.h"

#define IS_SIMULATED by_device(false, true, false)
#define IS_ON_SHM    (!by_device(false, true, true))
#define FAILURE_US   (scene->rig.plan.failure_timeout_us)
#define BURST_US     (IS_SIMULATED || IS_ON_SHM ? 2000 : 30000) /* about how long one lasts */
#define BURST_STEPS  by_device(40, 2, 4)
#define MAX_STEPS    20000 /* each takes two stamps */

enum {
    COPY_BYTES = 256 << 10,
    KEYS = 40,
    WRITING_FIBERS = 2, /* beside one that reads */
    MAX_FAULTS = 3,
    MAX_RUSHES = 4, /* bursts that a fill adds */
};

/* The processes, by number. */
enum {
    AUDITOR,
    READER,
    FIRST_WRITER,
    FIRST_NODE = FIRST_WRITER + 2,
};

/* An enum rdmx_copy, or: */
enum {
    WRITER = RDMX_PRIMARY + 1
};

enum harm {
    UNHARMED,
    KILL,
    STOP,
    CUT,   /* of its control connections */
    SEVER, /* of those and its RDMA traffic */
};

struct process {
    struct peer *peer;
    _Atomic pid_t pid;
    int bell; /* calls a client to a burst */
    bool has_started;
    _Atomic bool was_struck;
    enum harm harm;
    uint64_t heals_at;
    struct rdmx_member member; /* as the auditor last saw it, or zeros */
};

/* All processes share it. */
static struct scene {
    struct rig rig;
    struct log *log;
    struct rng rng;
    uint32_t groups;
    unsigned count;
    struct process processes[MAX_HOSTS];
    bool is_hasty;            /* the first writer gives up sooner than a failover ends */
    _Atomic unsigned steps;   /* that the writers have taken */
    _Atomic unsigned callers; /* numbers in the log */
    _Atomic bool has_ended;
    struct rdmx_cluster *cluster; /* the auditor's */
    bool has_changed;             /* a group, since the last fault */
    unsigned rushes;
    char image[COPY_BYTES]; /* of a primary */
} * scene;

#define for_each_process(p, first)                                                                 \
    for (__auto_type(p) = scene->processes + (first); number_of(p) < scene->count; (p)++)

static unsigned number_of(const struct process *p)
{
    return (unsigned)(p - scene->processes);
}

static uint64_t below(uint64_t bound)
{
    return rng_below(&scene->rng, bound);
}

/* ---- Clients and memory nodes ---- */

static struct caller new_caller(struct client client, const struct process *p)
{
    unsigned number = scene->callers++;

    return (struct caller){scene->log, client, number, rng_open(1 + number), &p->was_struck, 0};
}

static int burst(struct rdmx_fiber *fiber, void *arg)
{
    const struct process *reader = &scene->processes[READER];
    uint32_t index = rdmx_fiber_index(fiber);
    struct caller *caller = (struct caller *)arg + index;

    for (unsigned i = 0; i < BURST_STEPS && !caller->error && scene->steps < MAX_STEPS; i++) {
        if (index == 0) {
            caller_look(caller, 3);
            continue;
        }
        caller_step(caller, scene->steps++);
        /* If it is with an old primary, this is when it could read what is stale. */
        if (reader->was_struck)
            eventfd_write(reader->bell, 1);
    }
    return 0;
}

static void work(struct process *p, struct client client)
{
    unsigned fibers = number_of(p) == READER ? 1 : 1 + WRITING_FIBERS;
    struct caller callers[1 + WRITING_FIBERS];

    for (unsigned i = 0; i < fibers; i++)
        callers[i] = new_caller(client, p);
    for (eventfd_t rings; eventfd_read(p->bell, &rings) == 0 && !scene->has_ended;) {
        assert_ok(rdmx_fibers_run(client.worker, fibers, burst, callers));
        for (struct caller *caller = callers; caller < callers + fibers; caller++) {
            if (!caller->error)
                continue;
            printf("saw a call give -%s\n", strerrorname_np(-caller->error));
            if (caller->error == -EKEYREVOKED || scene->callers > MAX_CLIENTS / 2)
                return;
            *caller = new_caller(client, p);
        }
    }
}

static void live(void *state, void *arg)
{
    unsigned number = *(unsigned *)arg, rank = number - FIRST_NODE;
    struct process *p = &scene->processes[number];
    struct rdmx_cluster **node = state;
    struct rig rig = scene->rig;

    cuts_become(number);
    if (number >= FIRST_NODE) {
        p->pid = getpid();
        *node = new_memory_node(&rig, rank < rig.plan.memory_nodes ? (int)rank : ANY_RANK);
        peer_join(node, NULL);
        return;
    }
    if (number == FIRST_WRITER && scene->is_hasty)
        rig.timeout_us = FAILURE_US / 2;

    struct client client = join_store(&rig);

    p->pid = getpid();
    work(p, client);
}

static void start(struct process *p)
{
    peer_start(p->peer, live, &(unsigned){number_of(p)}, sizeof(unsigned));
    p->has_started = true;
}

/* A primary leaves its memory in the scene, and a backup compares its own with that. */
static void compare(void *state, void *arg)
{
    const struct rdmx_member *member = arg;
    struct rdmx_cluster **node = state;
    const char *bytes = rdmx_mr_local(rdmx_cluster_mr(*node, RDMX_HOST), 0).addr;

    /* These queries take the node's lock, which orders our loads with its copier's stores. */
    cluster_info(*node);
    if (member->copy == RDMX_PRIMARY)
        memcpy(scene->image, bytes, COPY_BYTES);
    for (size_t at = RDMX_HOST_START; at < COPY_BYTES; at += 8)
        if (memcmp(scene->image + at, bytes + at, 8) != 0)
            fail_at(HERE, "node %d differs from the primary of %u at %#zx", member->memory_rank,
                    member->group, at);
    cluster_info(*node);
}

/* ---- Watching the job ---- */

static void ring(void)
{
    for (unsigned i = READER; i < FIRST_NODE; i++)
        eventfd_write(scene->processes[i].bell, 1);
}

static void observe(void)
{
    struct rdmx_member members[MAX_HOSTS];
    int count = rdmx_cluster_members(scene->cluster, MAX_HOSTS, members);
    bool has_changed = false;

    for_each_process(p, READER) {
        uint32_t copy = p->member.copy;

        p->member = (struct rdmx_member){0};
        for (int i = 0; i < count; i++)
            if (members[i].pid == (uint32_t)p->pid)
                p->member = members[i];
        has_changed |= p->member.copy != copy;
    }
    scene->has_changed |= has_changed;
    if (has_changed)
        ring();
}

static bool is_filling(void)
{
    for_each_process(p, FIRST_NODE)
        if (p->member.copy == RDMX_FILLING && !p->harm)
            return true;
    return false;
}

static bool is_whole(const struct process *p)
{
    return p->member.copy == RDMX_PRIMARY || p->member.copy == RDMX_BACKUP;
}

/* Every fault that ends has ended, and there are as many whole copies as the living allow. */
static bool has_settled(void)
{
    unsigned living = 0, whole = 0;

    for_each_process(p, READER) {
        if (p->harm ? p->heals_at != NEVER || p->member.copy || p->member.state == RDMX_ALIVE
                    : p->has_started && (!p->member.id || p->member.state == RDMX_SILENT))
            return false;
        living += number_of(p) >= FIRST_NODE && p->has_started && !p->harm;
        whole += is_whole(p);
    }
    return whole == living || whole == scene->groups * scene->rig.plan.replicas;
}

static bool has_changed(void)
{
    return scene->has_changed || has_settled();
}

static bool fills_or_has_settled(void)
{
    return is_filling() || has_settled();
}

static void move(const struct process *p, unsigned island)
{
    cuts_move(number_of(p), island);
    if (p->harm == SEVER)
        tell_simulator("island %d %u", p->pid, island);
}

static void heal(struct process *p)
{
    ring();
    if (p->harm == STOP)
        assert_return_code(kill(p->pid, SIGCONT), errno);
    move(p, 0);
    p->harm = UNHARMED;
}

static void describe(void)
{
    for_each_process(p, READER)
        printf("pid %d: id %u, state %u, memory rank %d, copy %u of %u, harm %d\n", p->pid,
               p->member.id, p->member.state, p->member.memory_rank, p->member.copy,
               p->member.group, p->harm);
}

static void await(bool (*has_come)(void))
{
    uint64_t since = clock_us();

    for (observe(); !has_come(); observe()) {
        uint64_t now = clock_us();

        if (now - since > (IS_SIMULATED ? 60 * FAILURE_US : PATIENCE_US)) {
            describe();
            fail_at(HERE, "the groups did not settle");
        }
        for_each_process(p, READER)
            if (p->harm && p->heals_at <= now)
                heal(p);
        if (is_filling() && scene->rushes++ < MAX_RUSHES)
            ring();
        usleep(BURST_US / 2);
    }
}

/* ---- Faults ---- */

/* One that was ever struck may be about to be dropped or fenced, so it is not counted on. */
static bool is_dispensable(const struct process *p)
{
    for_each_process(other, FIRST_WRITER)
        if (other != p && !other->was_struck &&
            (number_of(p) < FIRST_NODE ? number_of(other) < FIRST_NODE
                                       : is_whole(other) && other->member.group == p->member.group))
            return true;
    return false;
}

static struct process *choose_victim(unsigned role)
{
    struct process *victim = NULL;
    unsigned seen = 0;

    for_each_process(p, FIRST_WRITER)
        if ((number_of(p) < FIRST_NODE ? WRITER : p->member.copy) == role && !p->harm &&
            is_dispensable(p) && below(++seen) == 0)
            victim = p;
    return victim;
}

static void inflict(struct process *p, enum harm harm, uint64_t heals_at, unsigned island)
{
    p->was_struck = true;
    p->harm = harm;
    p->heals_at = heals_at;
    if (harm == KILL)
        peer_kill(p->peer);
    else if (harm == STOP)
        stop_process(p->pid);
    else
        move(p, island);
}

static void strike(struct process *victim, unsigned role, unsigned island)
{
    static const char *const roles[] = {"", "filling copy", "backup", "primary", "writer"};
    static const char *const harms[] = {"", "kill", "stop", "control cut", "full cut"};
    static const char *const spans[] = {"a short", "a long", "a final"};
    static const enum harm choices[] = {KILL, KILL, KILL, STOP, STOP, CUT, CUT, SEVER, SEVER};
    struct process *reader = &scene->processes[READER];
    enum harm harm = choices[below(COUNT_OF(choices) - (IS_SIMULATED ? 0 : 2))];
    bool with_reader = harm != KILL && role == RDMX_PRIMARY && !reader->was_struck && below(3);

    /* On shm a client that lives cannot be fenced, so the job waits for it. */
    bool must_heal = harm == STOP || (IS_ON_SHM && (role == WRITER || with_reader));
    uint64_t span = harm == KILL ? 2 : below(4) == 0 ? 0 : must_heal ? 1 : 1 + below(2);
    uint64_t heals_at =
        span == 2 ? NEVER : clock_us() + span * FAILURE_US * 3 / 2 + below(FAILURE_US);
    bool was_filling = role != RDMX_FILLING && is_filling();

    inflict(victim, harm, heals_at, island);
    printf("saw %s %s of a %s\n", harm == KILL ? "a" : spans[span], harms[harm], roles[role]);
    if (was_filling)
        printf("saw a %s struck while a copy was being filled\n", roles[role]);
    printf("at %ju us, pid %d was struck\n", clock_us(), victim->pid);
    if (!with_reader)
        return;
    /* One that follows late still has a lease when the failover begins. */
    usleep((useconds_t)(below(2) * below(FAILURE_US)));
    inflict(reader, harm == STOP ? CUT : harm, heals_at, island);
    printf("saw a reader cut off along with a primary\n");
}

/* The next fault comes amid the last one, a failover, a fill, or after all those. */
static void cause_fault(unsigned island)
{
    static bool (*const moments[])(void) = {NULL, has_changed, fills_or_has_settled,
                                            fills_or_has_settled, has_settled};
    static const unsigned roles[] = {RDMX_PRIMARY, RDMX_PRIMARY, RDMX_BACKUP, WRITER};
    bool (*moment)(void) = moments[below(COUNT_OF(moments))];
    struct process *victim = NULL, *last = &scene->processes[scene->count - 1];
    unsigned role = RDMX_FILLING;

    if (moment)
        await(moment);
    ring();
    usleep((useconds_t)below(BURST_US));
    observe();
    if (below(3))
        victim = choose_victim(role);
    for (uint64_t i = 0, first = below(COUNT_OF(roles)); !victim && i < COUNT_OF(roles); i++)
        victim = choose_victim(role = roles[(first + i) % COUNT_OF(roles)]);
    if (!victim)
        return;
    strike(victim, role, island);
    scene->has_changed = false;
    scene->rushes = 0;
    if (role != WRITER && !last->has_started)
        start(last);
}

/* ---- The test ---- */

static void choose_scene(uint32_t kind)
{
    scene = new_shared(sizeof(*scene));
    scene->rng = rng_open(1000 + kind);
    scene->groups = below(4) ? 1 : 2;

    uint32_t replicas = 2 + (uint32_t)below(2), spares = (uint32_t)below(2);
    bool has_late_node = spares ? below(4) == 0 : below(4) != 0;
    struct rig *rig = &scene->rig;

    rig->plan = new_plan(scene->groups * replicas + spares, 1);
    rig->plan.replicas = replicas;
    /* A client that waits polls, so a long timeout is dear to simulate. */
    rig->plan.failure_timeout_us = below(16) ? 12000 : 50000;
    if (!IS_SIMULATED)
        rig->plan.failure_timeout_us = IS_ON_SHM ? 300000 : 1500000;
    rig->node_bytes = COPY_BYTES;
    rig->opts.kind = kind;
    rig->opts.lock_bits = below(4) ? 0 : 64;
    scene->count = FIRST_NODE + rig->plan.memory_nodes + has_late_node;
    scene->is_hasty = IS_SIMULATED && below(4) == 0;
    scene->processes[FIRST_WRITER].was_struck = scene->is_hasty;
    scene->log =
        new_log(kind, (enum spelling)below(PREFIXED_KEYS + 1), KEYS, 8 * (size_t)MAX_STEPS);
    cuts_open(shared_memcached()->address);
    for (unsigned i = READER; i < FIRST_NODE; i++)
        scene->processes[i].bell = eventfd(0, EFD_CLOEXEC);
}

static bool clients_are_ready(void)
{
    for (unsigned i = READER; i < FIRST_NODE; i++)
        if (!scene->processes[i].member.id)
            return false;
    return true;
}

static void end_work(void)
{
    ring();
    usleep(BURST_US);
    scene->has_ended = true;
    ring();
    for_each_process(p, READER)
        if (p->has_started && !p->harm)
            peer_finish(p->peer, &(unsigned){0}, sizeof(unsigned));
    for_each_process(p, READER) {
        if (p->harm >= CUT) {
            inflict(p, KILL, NEVER, 0);
            cuts_move(number_of(p), 0);
        }
    }
}

static void compare_copies(uint32_t group)
{
    for (uint32_t copy = RDMX_PRIMARY; copy >= RDMX_BACKUP; copy--)
        for_each_process(p, FIRST_NODE)
            if (p->member.group == group && p->member.copy == copy)
                peer_call(p->peer, compare, &p->member, sizeof(p->member));
}

static void no_acknowledged_change_is_lost(void **state)
{
    choose_scene(kind_in(state));
    release(new_ctx((struct rdmx_ctx_opts){0})); /* loads the device's libraries for all */
    for_each_process(p, READER)
        p->peer = peer_fork();
    for (unsigned i = 0; i < scene->rig.plan.memory_nodes; i++)
        start(&scene->processes[FIRST_NODE + i]);

    struct caller auditor = new_caller(join_store(&scene->rig), &scene->processes[AUDITOR]);
    struct rdmx_worker *worker = auditor.client.worker;

    scene->cluster = rdmx_worker_cluster(worker);
    for (unsigned i = READER; i < FIRST_NODE; i++)
        start(&scene->processes[i]);
    for (uint64_t ahead = below(KEYS); scene->steps < ahead;)
        caller_change(&auditor, CALL_PUT, scene->steps++);
    await(clients_are_ready);
    for (unsigned i = 0, faults = 1 + (unsigned)below(MAX_FAULTS); i < faults; i++)
        cause_fault(1 + i);
    await(has_settled);
    end_work();

    /* Counting takes back the workers' caches, so these puts get what the nodes say is free. */
    for (uint32_t i = 0; i < scene->groups; i++)
        assert_int_equal(usage_of(worker, RDMX_FIRST_GROUP + i).bad_frees, 0);
    for (uint64_t key = KEYS; key < KEYS + 8; key++)
        caller_change(&auditor, CALL_PUT, key);
    for (size_t i = 0; i < scene->log->count; i++)
        if (scene->log->calls[i].result == -ECONNRESET)
            printf("saw a call give -ECONNRESET\n");
    audit(&auditor, KEYS + 8);
    await(has_settled);
    for (uint32_t i = 0; i < scene->groups; i++)
        compare_copies(RDMX_FIRST_GROUP + i);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {FOR_BOTH(no_acknowledged_change_is_lost)};

    setvbuf(stdout, NULL, _IOLBF, 0);
    return run_job_tests(tests, argc, argv);
}
