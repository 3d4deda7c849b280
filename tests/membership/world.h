/*
 * Hosts, processes, links and a store, all in one thread and in virtual time. Each process runs the
 * real state machine, and this is its shell. One generator decides everything, so a seed replays.
 */
#ifndef RDMX_TESTS_MEMBERSHIP_WORLD_H
#define RDMX_TESTS_MEMBERSHIP_WORLD_H

#include "control/machine/shell.h"
#include "support/rng.h"

#define MS         UINT64_C(1000)
#define TIMEOUT_US ((uint64_t)DEFAULT_FAILURE_TIMEOUT_US)
#define NEVER      (UINT64_C(1) << 60)

#define MAX_PROCESSES 640
#define MAX_FAULTS    12
#define NAMES         2 /* of records, and of a survey's questions */

/* What a process's user may be waiting for. */
enum chore {
    WRITING,
    COLLECTING,
    MEETING,
    SURVEYING,
    REVOKING,
    CONNECTING,
    CHORES
};

struct errand {
    struct call call;
    bool open;
    bool done_in_calm;
    unsigned name;
    uint64_t began;
    uint64_t number; /* its round, or the version that it read */
    uint64_t floor;  /* the highest version that had been acknowledged */
};

struct process {
    struct machine machine;
    unsigned slot;
    unsigned host;
    bool dead;
    uint64_t wake_at;
    uint64_t stopped_until;
    struct end *backlog;
    uint64_t messages; /* sent and received, but for beats */
    uint64_t beats;

    /* The store's answer. */
    uint64_t answer_at;
    int status;
    struct blob *found;

    /* Its user. */
    struct errand errands[CHORES];
    uint64_t work_at;
    uint64_t writes;
    bool retiring;
    uint64_t asked_round;
    uint64_t asked_at;
    uint64_t reply_at;

    /* Its part in replica groups. */
    uint64_t copied_at;
    uint32_t worked; /* the machine's, which ends with it */
    uint32_t fills;  /* the epoch that last recruited it */
    bool is_filled;

    /* What the promises are judged by. */
    struct job *job; /* once that has started */
    uint32_t id;
    uint64_t joined_at;
    uint64_t checked; /* an index */
    uint64_t fenced;  /* a bit for each id */
    uint64_t joined_round[CHORES];
    uint64_t entered[CHORES];
    uint64_t answered[NAMES]; /* when it first saw the latest such question that it answered */
};

enum kind {
    CHAOS,     /* any faults */
    SHORT_CUT, /* one link, for less than the failure timeout */
    OUTAGE,    /* on one host the store goes down, a node is killed, and the store is back empty */
    RERUN,     /* no fault, but nodes with both roles run again as soon as each has finished */
    KINDS
};

struct world {
    struct rng rng;
    uint64_t seed;
    uint64_t now;
    uint64_t turns;
    uint64_t digest; /* of all that any process was told, and when */
    bool verbose;
    bool lawless; /* a member lies, so nothing is promised */
    void (*tap)(struct process *to, struct link *link, const struct message *message);

    enum kind kind;
    struct machine_opts opts;
    unsigned hosts;
    unsigned lost_hosts; /* a bit for each */
    uint64_t lag_us;     /* the most that one message in eight is late */
    bool calm;           /* the faults are over */
    const char *excuse;  /* why the job could not end */
    struct process *processes[MAX_PROCESSES];
    unsigned count;
    unsigned living;

    /* Moments at which a fault may strike, and the process of the latest. */
    uint64_t deliveries;
    uint64_t swaps;
    struct process *actor;

    struct {
        struct blob *value;
        struct request *requests;
        uint64_t down_until;
        uint64_t slow_until;
    } store;
};

extern struct world world;

#define for_each_process(p)                                                                        \
    for (struct process **at_##p = world.processes, *(p);                                          \
         at_##p < world.processes + world.count && ((p) = *at_##p); at_##p++)

#define trace(...) (world.verbose ? world_say(__VA_ARGS__) : (void)0)

#define promise(condition, ...) ((condition) || world.lawless ? (void)0 : world_fail(__VA_ARGS__))

static inline uint64_t below(uint64_t bound)
{
    return rng_below(&world.rng, bound);
}

static inline bool one_in(uint64_t odds)
{
    return below(odds) == 0;
}

static inline uint64_t later_of(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline struct process *process_of(struct machine *m)
{
    return (struct process *)m;
}

static inline void wake_by(struct process *p, uint64_t time)
{
    p->wake_at = min_u64(p->wake_at, time);
}

/* A goodbye is as good as an end: the process does nothing after it. */
static inline bool is_over(const struct process *p)
{
    return p->dead || p->machine.leaving;
}

static inline bool has_role(const struct process *p, unsigned role)
{
    const struct rdmx_member *self = &p->machine.opts.self.member;

    return (role == RDMX_MEMORY ? self->memory_rank : self->compute_rank) != RANK_NONE;
}

/* world.c */

void world_open(uint64_t seed);
void world_close(void);
struct process *world_spawn(unsigned host, int32_t memory_rank, int32_t compute_rank);
/* The process that has @nonce, or NULL. */
struct process *world_find(uint64_t nonce);
void world_kill(struct process *p);
void world_leave(struct process *p);
/* Take the next turn. If none is due by @until, move the time there and return false. */
bool world_turn(uint64_t until);
uint64_t mix(uint64_t digest, uint64_t word);
uint64_t mix_blob(uint64_t digest, const struct blob *blob);
PRINTF(1, 2) void world_say(const char *format, ...);
__attribute__((noreturn)) PRINTF(1, 2) void world_fail(const char *format, ...);

/* network.c */

uint64_t latency_us(void);
void network_deliver(struct process *p);
/* When something next arrives for @p. */
uint64_t network_next(const struct process *p);
void network_unplug(struct process *p);
void network_cut(struct process *from, struct process *to, uint64_t until);
void network_reset(struct process *a, const struct process *b);
/* A session on @p that comes from no process. */
struct link *network_stranger(struct process *p);
void network_close(void);

/* store.c */

uint64_t store_next(void);
void store_serve(void);
void store_deliver(struct process *p);
void store_withdraw(struct blob *view);
void store_close(void);

/* user.c */

void user_work(struct process *p);
void user_quit(struct process *p);

/* groups.c */

void groups_work(struct process *p);
void check_groups(const struct process *p);
void check_shown(const struct process *p);
/* Whether a group that still has a whole copy is shut to @p, or is being filled. */
bool awaits_group(const struct process *p);

/* promises.c */

void check_ledger(struct process *p);
uint64_t acknowledged_version(const struct process *p, unsigned name);
void check_write(const struct process *p, const struct errand *write);
void check_round(const struct process *p, enum chore chore);
void check_survey(const struct process *p, const struct errand *survey);
/* Why the processes that are left can go no further, or NULL if they should have. */
const char *find_excuse(void);
void promises_close(void);

/* faults.c */

void schedule_open(uint64_t seed);
/* Go on until the schedule has had @turns, or is over. Returns whether it is over. */
bool schedule_run(uint64_t turns);

#endif
