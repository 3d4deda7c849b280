/*
 * One process's part in a job, as a state machine with no I/O, clock or thread of its own. A shell
 * gives it events, calls rdmxi_machine_step(), and carries out the effects in shell.h.
 *
 * A view names the keepers, which are the memory nodes that answer, and one of them as coordinator.
 * Views are decided by compare-and-swap in the store. All else that the job knows is its ledger:
 * members, named records and the results of rounds. The coordinator changes the ledger a batch at a
 * time, and a batch counts once every keeper holds it. So any keeper can take over, and its refusal
 * of the old view stops the old coordinator. docs/membership.md has the rules and their reasons.
 */
#ifndef RDMX_CONTROL_MACHINE_H
#define RDMX_CONTROL_MACHINE_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "control/machine/groups.h"
#include "control/machine/wire.h"
#include "control/recovery.h"
#include "util/error.h"

#define DEFAULT_FAILURE_TIMEOUT_US 3000000
#define MAX_RECORDS                4096 /* of each kind */
#define MAX_DOORS                  4

/* A connection to a memory node, which has it as a session. Its end is only suspicion. */
struct link {
    LIST_ENTRY(link) entry;
    struct contact *contact; /* NULL for a stranger, or for a door that we knock at */
    bool is_session;
    bool trusted; /* the other end knows the token */
    bool dropped;
    uint64_t heard_at;
    uint64_t beat_at; /* when we last sent one, if we dialled */
    bool awaits_beat;
    bool is_answered;
    uint64_t echo;  /* the time in its latest beat, if we judge it by this link */
    uint64_t told;  /* the number of the view that it has from us */
    uint64_t asked; /* the nonce that we asked it to confirm */

    uint32_t heeded;   /* the version of the groups in our latest beat */
    uint32_t reported; /* and in our latest report */

    /* A session on the coordinator. */
    bool follows;
    bool offered; /* the present batch */
    uint64_t has; /* the index of its ledger */
};

/* What this process knows of one member. */
struct contact {
    LIST_ENTRY(contact) entry; /* among those present */
    bool present;              /* it is not gone, or still in the view */
    struct peer peer;          /* as the ledger has it; until then, only its id and whereabouts */
    uint64_t stamp;            /* the index of the batch that last wrote that; or 0 */
    uint64_t receipt;          /* the serial of its latest write */
    uint64_t receipt_stamp;
    uint64_t fenced_at; /* an index by which every keeper had fenced it; or 0 */
    uint64_t kept_to;   /* of a memory node: the latest index at which it was a keeper */
    uint8_t shown;      /* the state that users see */
    uint8_t announced;  /* and the one in its latest event */

    struct link *out; /* ours to it */
    struct link *in;  /* its session with us */
    uint64_t heard_out;
    uint64_t heard_in;
    uint32_t dials;      /* the count in its latest MSG_HELLO */
    bool lost;           /* a link has ended, and it has not been heard since */
    uint64_t hung_up_at; /* when its host first ended one of those; or 0 */
    uint64_t refused_at; /* and when last */
    uint64_t retry_at;
    uint64_t retry_us;

    uint8_t verdict;     /* RDMX_DEAD or RDMX_LEFT, once we have proof */
    bool harmless;       /* see struct peer */
    uint64_t lease_ends; /* by the shell's clock: until then it proposes no view without us */
    uint64_t confirmed;  /* the latest nonce of ours that it confirmed */

    /* Leases on groups, by the shell's clock. */
    uint32_t heeds;         /* the version in its latest beat */
    uint64_t granted_until; /* ours to it */
    uint64_t grant_ends;    /* its to us */

    bool is_unplugged; /* by its latest beat */

    /* On the coordinator. */
    uint32_t reported;
    bool holds_batch;
    bool condemned;
    bool retiring;
    bool entered; /* a mark for counting */
    bool owes[TOPICS];

    SLIST_HEAD(, served_qp) served; /* the shell's */
};

/* The parts of the ledger that are one number and some bytes. */
enum slot {
    SLOT_VIEW,       /* u8 whether the job has started, u16 keepers */
    SLOT_END,        /* enum ending */
    SLOT_COLLECTIVE, /* the latest round, and its result */
    SLOT_MEETING,    /* likewise; u32 how many met */
    SLOT_GROUPS,     /* their version, and a struct group for each */
    SLOT_SURVEY,     /* for each topic: u16 the last id that is asked, question */
    SLOTS = SLOT_SURVEY + TOPICS
};

enum ending {
    RUNNING,
    FINISHED,
    DESERTED, /* by a death */
};

struct kept_record {
    uint64_t stamp;
    struct record record; /* its value follows */
};

struct ledger {
    uint64_t index; /* of the latest batch; 0 before the first */
    bool started;
    uint32_t last_id;
    uint16_t holders[2][RDMX_MAX_NODES]; /* the id of each rank's latest holder; see holders_of() */
    uint32_t ranks[2];                   /* one more than the highest */
    uint64_t last_fence;                 /* the latest fenced_at of one that may still run */
    atomic_uint losses;
    uint32_t deaths;               /* of those, all that did not leave */
    struct group *groups;          /* of SLOT_GROUPS; or NULL */
    const struct group *our_group; /* of which we hold a copy; or NULL */
    uint32_t our_copy;
    struct kept_record **entries;
    uint32_t entry_count;

    struct {
        uint64_t stamp;
        uint64_t number;
        struct blob *bytes;
    } slots[SLOTS];
};

/* A question to a memory node. It is put again over each new link until it is answered. */
struct call {
    TAILQ_ENTRY(call) entry;
    uint32_t callee; /* an id, or 0 for whoever coordinates */
    struct message question;
    struct link *link; /* on which it is under way */
    bool unowned;      /* nobody waits, and it frees itself */
    atomic_bool done;
    int status;
    struct blob *reply; /* NULL if the callee is gone */
};

/* Such a call, while the coordinator has yet to answer it. */
struct petition {
    TAILQ_ENTRY(petition) entry;
    struct link *session;
    struct message message;
    uint64_t round; /* of the survey that serves it */
};

/* What the store held when it last answered. */
enum finding {
    FOUND_VIEW,    /* ours, for all that we know */
    FOUND_NOTHING, /* or nothing that is worth keeping */
    FOUND_RIVAL,   /* another keeper's placeholder */
    FOUND_MINE,    /* our own placeholder */
    FOUND_OTHER,   /* a view in which we have no say, or another job */
};

struct store_state {
    bool busy;
    bool voided; /* the answer that is due is not to be believed */
    bool has_answered;
    int status;
    char sentence[MAX_SENTENCE_BYTES];
    struct blob *value; /* NULL if there is no such key */
    enum finding found;
    uint64_t found_at;
    uint64_t rest_until; /* after a failure */
    uint64_t poll_at;
};

/* Looking for the job, until this process has an id. */
struct search {
    bool active;
    struct view *posted;
    struct link *doors[MAX_DOORS];
    uint64_t hope_at; /* when the posted job last showed life */
    bool hopeless;    /* every door of the latest round was shut */
    uint64_t pause_us;
    char foreign[32]; /* the release that had left the key, if it was another */
    int refusal;
    char sentence[MAX_SENTENCE_BYTES];
};

struct machine_opts {
    const char *job;
    uint32_t memory_nodes;
    uint32_t compute_nodes;
    uint32_t replicas;
    uint64_t timeout_us;
    uint64_t failure_timeout_us;
    uint8_t token[TOKEN_BYTES]; /* for a job that this process founds */
    struct peer self;           /* with the ranks that it asks for */
};

struct machine {
    struct machine_opts opts;
    uint64_t patience_us; /* the failure timeout, but finite */
    uint64_t tick_us;
    uint64_t now; /* the shell's clock */
    /* Every time above and below but a lease is by this one, which stands while we are stopped. */
    uint64_t clock;
    uint64_t wake_at;
    uint64_t tick_at;

    struct contact **contacts; /* by id */
    uint32_t contact_slots;
    LIST_HEAD(, contact) present;
    struct contact *me; /* NULL until admitted */
    LIST_HEAD(, link) links;
    bool links_to_all; /* as a compute node, to every memory node */
    uint32_t dials;
    TAILQ_HEAD(, call) calls;
    uint32_t last_call;

    struct search search;
    struct store_state store;
    struct view *view;
    struct contact *coordinator;
    struct contact *hint; /* the coordinator of a later view in which we have no say */
    struct link *followed;
    uint64_t doubt_at; /* since when the coordinator has been suspect; or 0 */
    uint64_t horizon;  /* the highest view that we proposed without a living keeper, or read */
    uint64_t rumour;   /* the highest that anybody has spoken of */
    uint64_t nonce;    /* of our latest placeholder */
    uint32_t nonce_era;
    uint32_t era; /* the highest that anybody has asked us to confirm */
    bool leading;

    struct ledger ledger;
    struct blob *prepared; /* the batch that we hold and have yet to apply */
    TAILQ_HEAD(, petition) requests;
    uint64_t surveys[TOPICS];     /* the round that is under way, or 0 */
    struct blob *answers[TOPICS]; /* its first that is not empty */

    /* The shell sets these. The first two are versions of the groups. */
    uint32_t heeds;    /* no worker will use an earlier one any more */
    uint32_t worked;   /* the copier has done its part */
    bool is_unplugged; /* our RDMA port is down for our patience, or we cannot patch */

    uint64_t deserted_at; /* since when no compute node has been heard; or 0 */
    enum ending ending;
    bool orphaned; /* every memory node is gone */
    bool leaving;
};

#define for_each_contact(c, m)                                                                     \
    for (struct contact * (c) = LIST_FIRST(&(m)->present); (c); (c) = LIST_NEXT(c, entry))

#define for_each_link(l, m)                                                                        \
    for (struct link * (l) = LIST_FIRST(&(m)->links); (l); (l) = LIST_NEXT(l, entry))              \
        if (!(l)->dropped)

static inline struct contact *contact_of(const struct machine *m, uint32_t id)
{
    return id < m->contact_slots ? m->contacts[id] : NULL;
}

/* The member @id, if the ledger has it. */
static inline struct contact *member_of(const struct machine *m, uint32_t id)
{
    struct contact *contact = contact_of(m, id);

    return contact && contact->stamp ? contact : NULL;
}

static inline unsigned holders_of(unsigned role)
{
    return role == RDMX_MEMORY;
}

/* The latest member to hold @rank. */
static inline struct contact *holder_of(const struct machine *m, unsigned role, uint32_t rank)
{
    return rank < RDMX_MAX_NODES ? member_of(m, m->ledger.holders[holders_of(role)][rank]) : NULL;
}

static inline bool is_memory_node(const struct contact *contact)
{
    return contact->peer.at.addr.any.sa_family;
}

static inline bool has_ended(const struct contact *contact)
{
    return contact->verdict || contact->peer.ended;
}

/* Whether nothing that @member sent can land on @node any more. */
static inline bool is_fenced_at(const struct contact *member, const struct contact *node)
{
    return member->fenced_at && (member->peer.ended || member->fenced_at <= node->kept_to);
}

static inline uint32_t group_count(const struct machine *m)
{
    return groups_among(m->opts.memory_nodes, m->opts.replicas);
}

static inline uint32_t groups_version(const struct machine *m)
{
    return (uint32_t)m->ledger.slots[SLOT_GROUPS].number;
}

#define fail_revoked()                                                                             \
    fail(EKEYREVOKED, "this process was revoked; join the job again as a new one")

/* ---- Events: machine.c ---- */

/* @m is zeroed. */
void rdmxi_machine_open(struct machine *m, const struct machine_opts *opts, uint64_t now);
void rdmxi_machine_close(struct machine *m);

/* Look for the job, or for another after a refusal. */
void rdmxi_machine_join(struct machine *m);

/* Say goodbye. The links that are left end when their peers have read that. */
void rdmxi_machine_leave(struct machine *m);

/* The time, which precedes each group of events. */
void rdmxi_machine_time(struct machine *m, uint64_t now);

/* A link of the shell's making, which is zeroed. */
void rdmxi_machine_accepted(struct machine *m, struct link *session);

/* Bytes have moved on @link, whether or not they end a message. */
void rdmxi_machine_heard(struct machine *m, struct link *link);
void rdmxi_machine_received(struct machine *m, struct link *link, const struct message *message);

/* @hung_up says that the other host ended or refused it, and did not merely fail to answer. */
void rdmxi_machine_closed(struct machine *m, struct link *link, bool hung_up);

/* The end of rdmxi_shell_store(): @status and its sentence, or the key's @value, now ours. */
void rdmxi_machine_stored(struct machine *m, int status, const char *sentence, struct blob *value);

/* Do all that is due. Returns in how many microseconds to call again if nothing happens. */
uint64_t rdmxi_machine_step(struct machine *m);

/* ---- Calls: calls.c ---- */

/* Ask @callee, with @body, which the call takes. One that was started is ended in any case. */
void rdmxi_call_start(struct machine *m, struct call *call, uint32_t callee, enum message_type type,
                      struct blob *body);
void rdmxi_call_end(struct machine *m, struct call *call);

/*
 * The same for a call whose answer does not matter. The coordinator is spared one that is open.
 * Returns false if memory ran out.
 */
bool rdmxi_call_and_forget(struct machine *m, uint32_t callee, enum message_type type,
                           struct blob *body);

/* Answer @call with @body, which it takes or, if @rc is negative, with this thread's sentence. */
void rdmxi_reply(struct machine *m, struct link *session, uint32_t call, int rc, struct blob *body);

/* ---- What it knows ---- */

/* ledger.c */
const struct record *rdmxi_record_find(const struct machine *m, unsigned kind, const char *name);

/* groups.c: the size of a space of the group at @index, in a job that has started. */
uint64_t rdmxi_group_bytes(const struct machine *m, uint32_t index, unsigned space);
/* Whether @node is large enough for a copy of it. */
bool rdmxi_suits_group(const struct machine *m, const struct contact *node, uint32_t index);
/* The group of which @node holds a copy, and which @copy that is; or NULL. */
const struct group *rdmxi_group_of(const struct machine *m, const struct contact *node,
                                   uint32_t *copy);

/* links.c: whether we have reason to hear @node over our own link, and do not. */
bool rdmxi_is_out_of_touch(const struct machine *m, const struct contact *node);

/* views.c: what to leave in the store as this process goes: NULL, or the view to withdraw. */
struct blob *rdmxi_last_view(const struct machine *m);

#endif
