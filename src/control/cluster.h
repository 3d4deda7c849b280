/*
 * One process's part in a job.
 *
 * memcached holds one key for the job, which names its leader. Every process has a link to the
 * leader, and a compute node one to each memory node; the end of a link is how a death shows. The
 * control thread reads all of them. Any thread may send, under the cluster's one lock, which the
 * functions here expect to be held unless they say otherwise.
 */
#ifndef RDMX_CLUSTER_PRIVATE_H
#define RDMX_CLUSTER_PRIVATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "control/channel.h"
#include "util/error.h"
#include "util/wait.h"

#define MAX_EVENTS 65536

static inline uint64_t space_start(unsigned space)
{
    return space == RDMX_HOST ? RDMX_HOST_START : 0;
}

/* A question to a memory node. It is in the cluster's list from its start until it is done. */
struct call {
    struct call *next;
    struct channel *link;
    uint32_t number;
    bool ends_at_silence;
    atomic_bool done;
    int status;
    struct blob *reply; /* NULL if the link closed instead */
};

/* Registered memory that workers may use for local buffers. */
struct local_window {
    uintptr_t start;
    size_t limit; /* one more than its length, or 0 for no window */
    uint32_t key;
};

#define MAX_WINDOWS     (RDMX_MAX_REGIONS + 1) /* the host space is one too */
#define PORT_NAME_BYTES 80

/* A local port that workers may use. Without the option, there is only that of the cluster. */
struct port {
    char name[PORT_NAME_BYTES];
    struct rdmx_ctx *ctx; /* NULL while it has not yet been up */
    struct rdmx_ctx_info device;
    uint32_t keys[MAX_WINDOWS];           /* of the cluster's windows */
    struct rdmx_mr *aliases[MAX_WINDOWS]; /* behind those, unless the context is the cluster's */
};

/* A worker, as the control thread sees it while it waits for read sections to end. */
struct section_mark {
    struct section_mark *next;
    _Atomic uint64_t epoch; /* in which its oldest open section began; 0 if there is none */
};

struct roster {
    struct peer *peers; /* by id; a gap has id 0 */
    uint32_t peer_slots;
    uint32_t last_id;
    uint32_t leader_id;
    uint16_t memory[RDMX_MAX_NODES]; /* the id of each rank's latest holder */
    uint16_t compute[RDMX_MAX_NODES];
    bool memory_gone[RDMX_MAX_NODES]; /* on better evidence than the end of our own link */

    struct member_event {
        uint16_t id;
        uint16_t state;
    } events[MAX_EVENTS];
    uint64_t events_added;
    uint64_t events_taken;
    int event_fd;
};

struct id_set {
    uint8_t bits[(MAX_MEMBER_ID + 1) / 8];
};

struct fences {
    struct id_set asked;
    struct id_set held;
};

struct recovery {
    struct id_set lost;
    atomic_uint losses;
    struct fences *fences[RDMX_MAX_NODES];
    struct respondent respondents[TOPICS];
    struct blob *questions[TOPICS]; /* that this process has yet to answer */
    uint64_t epoch;                 /* that began with the question on sections */
    struct turn *turns[TOPICS];     /* on the leader */
};

struct claim;
struct grace_waiter;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): one per process, grouped by use. */
struct rdmx_cluster {
    unsigned fork_depth;     /* of the process that opened it */
    const char *rank_source; /* the variable that gave our rank, or NULL */
    /* Constant once open. */
    struct rdmx_cluster_opts opts; /* resolved */
    char memcached[256];
    char job[RDMX_MAX_NAME_BYTES + 1];
    struct rdmx_ctx *held_ctx; /* that of opts, once the cluster has a reference to it */
    struct rdmx_ctx_info device;
    struct rdmx_mr *spaces[SPACES];
    struct rdmx_mr *tables; /* the allocator's */

    struct port *ports;
    uint32_t port_count;

    /*
     * Pinning is slow, and must not hold up the heartbeats, so opening a port and adding a window
     * have their own lock. Entries below the count never change, and workers read them without it.
     */
    pthread_mutex_t ports_lock;
    struct local_window windows[MAX_WINDOWS]; /* their keys are with the ports */
    struct rdmx_mr *window_regions[MAX_WINDOWS];
    atomic_uint window_count;

    pthread_mutex_t lock;
    pthread_cond_t changed; /* anything below that a thread may be waiting for */
    uint32_t refs;          /* the user's, and each worker's and claim's */
    struct claim *claims;
    uint64_t workers_opened;

    /* The control thread. */
    pthread_t thread;
    bool running;
    bool leaving;
    bool has_news; /* broadcasts wait in the sessions' queues */
    int epoll_fd;
    int wake_fd;
    int listen_fd;
    struct channel *channels;
    struct call *calls;
    uint32_t last_call;

    /* The job. */
    atomic_uint node_count; /* memory nodes, late ones included */
    struct peer self;       /* its state is the roster's to tell */
    struct posting posting;
    unsigned foreign_format; /* of a posting that we found and could not read; else 0 */
    struct call admission;
    bool started;
    bool ended;
    bool ended_by_death;
    uint64_t deserted_us; /* since when no compute node has been alive; else 0 */
    struct roster roster;
    struct channel *leader;
    struct channel **links; /* by memory rank; the leader's is among them */
    struct root *roots;
    uint32_t root_count;

    /* The collective that this process has entered, if its type is set. */
    struct call collective;
    uint8_t collective_type;
    size_t collective_len;

    /* Read sections. */
    _Atomic uint64_t epoch;
    struct section_mark *marks;
    bool flushing;

    struct recovery recovery;

    /* A memory node. */
    struct rdmx_cq *served_cq;
    struct rdmx_srq *served_srq;
    uint8_t revoked[(MAX_MEMBER_ID + 1) / 8];

    /* The leader. */
    uint32_t shares;
    uint32_t flushes_owed;
    struct grace_waiter *grace_now;
    struct grace_waiter *grace_next;
};

static inline void cluster_lock(struct rdmx_cluster *cluster)
{
    pthread_mutex_lock(&cluster->lock);
}

/* Yields @rc, so that a call may end with it. */
static inline int cluster_unlock(struct rdmx_cluster *cluster, int rc)
{
    pthread_mutex_unlock(&cluster->lock);
    return rc;
}

static inline uint64_t cluster_timeout(const struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    return timeout_us == RDMX_JOB_TIMEOUT ? cluster->opts.timeout_us : timeout_us;
}

static inline uint64_t cluster_deadline(const struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    return rdmxi_deadline_us(cluster_timeout(cluster, timeout_us));
}

static inline bool state_is_gone(uint32_t state)
{
    return state >= RDMX_DEAD;
}

/* Whether @peer, which may be NULL, still has a part to play as a compute node. */
static inline bool peer_computes(const struct peer *peer)
{
    return peer && peer->member.compute_rank >= 0 && !peer->retired &&
           peer->member.state < RDMX_REVOKED;
}

/* Every channel on which a member has called on this memory node. */
#define for_each_session(session, cluster)                                                         \
    for (struct channel * (session) = (cluster)->channels; (session); (session) = (session)->next) \
        if ((session)->is_session && (session)->id)

/* A handler of a message returns this if the message is unsound, and its channel is closed. */
#define UNSOUND false

/* settings.c. Without the lock. */
int rdmxi_cluster_settings(struct rdmx_cluster *cluster, const struct rdmx_cluster_opts *given);

/* Add where our rank came from to the sentence of @rc, a refusal of that rank. Returns @rc. */
int rdmxi_blame_rank(const struct rdmx_cluster *cluster, int rc);

/* cluster.c. */
int rdmxi_check_joined(const struct rdmx_cluster *cluster);
/* Check an allocation's arguments, and give @align its default. Without the lock. */
int rdmxi_check_extent(unsigned space, uint64_t len, uint64_t *align);

/* ports.c. Without the lock. Closing also closes the regions that were added. */
int rdmxi_ports_open(struct rdmx_cluster *cluster);
void rdmxi_ports_close(struct rdmx_cluster *cluster);
/* Keep @port if it is set and up. Otherwise set it to one that is up, which @turn picks. */
int rdmxi_port_choose(struct rdmx_cluster *cluster, uint64_t turn, struct port **port);

/* control.c. Start and stop are without the lock. */
int rdmxi_control_start(struct rdmx_cluster *cluster);
void rdmxi_control_stop(struct rdmx_cluster *cluster);
int rdmxi_dial(struct rdmx_cluster *cluster, const union net_addr *addr, struct channel **out);
/* Whether a new connection to @addr is turned away. It releases the lock meanwhile. */
bool rdmxi_is_unreachable(struct rdmx_cluster *cluster, union net_addr addr, uint64_t deadline_us);
void rdmxi_broadcast(struct rdmx_cluster *cluster, enum message_type type,
                     const struct record *record);

/* news.c */
bool rdmxi_take_news(struct rdmx_cluster *cluster, const struct channel *link,
                     const struct message *message);

/* calls.c */
/* Sleep until something changes. False, at once, if @deadline_us has passed. */
bool rdmxi_sleep(struct rdmx_cluster *cluster, uint64_t deadline_us);
/* Ask over @link, or fail if that is NULL. A call that was started is ended in any case. */
void rdmxi_call_start(struct rdmx_cluster *cluster, struct call *call, struct channel *link,
                      enum message_type type, const void *data, size_t len);
/* Returns the reply's status, or -ETIMEDOUT, with a sentence on the member numbered @id. */
int rdmxi_call_wait(struct rdmx_cluster *cluster, struct call *call, uint32_t id,
                    uint64_t deadline_us);
void rdmxi_call_end(struct rdmx_cluster *cluster, struct call *call);
/* A whole call to memory node @node, whose reply has @reply_len bytes. */
int rdmxi_ask(struct rdmx_cluster *cluster, uint32_t node, enum message_type type,
              const struct record *record, uint64_t deadline_us, void *reply, size_t reply_len);
void rdmxi_take_reply(struct rdmx_cluster *cluster, const struct channel *link,
                      const struct message *reply);
/* Fail the calls over @link, which has ended. */
void rdmxi_calls_abandon(struct rdmx_cluster *cluster, const struct channel *link);

/* roster.c. A pointer to a peer lasts until the lock is released or the roster updated. */
struct peer *rdmxi_peer(const struct rdmx_cluster *cluster, uint32_t id);
struct peer *rdmxi_holder(const struct rdmx_cluster *cluster, unsigned role, uint32_t rank);
/* Take in what is known of a peer, and pass it on if that is this node's task. */
int rdmxi_roster_update(struct rdmx_cluster *cluster, const struct peer *news);
void rdmxi_roster_observe(struct rdmx_cluster *cluster, uint32_t id, uint32_t state);
void rdmxi_roster_retire(struct rdmx_cluster *cluster, uint32_t id);
/* End the job if its time has come. */
void rdmxi_roster_check_end(struct rdmx_cluster *cluster);
/* "memory node 1 (pid 7 on host) died", in storage that lasts to the end of the block. */
#define PEER_TEXT(peer) rdmxi_peer_text((char[192]){0}, (peer))
const char *rdmxi_peer_text(char buf[static 192], const struct peer *peer);

/* "compute nodes 1, 4-7": the ranks that were added, in ascending order, as far as they fit. */
struct rank_list {
    char text[256];
    uint32_t count;
    uint32_t first; /* of the run that is not yet in the text */
    uint32_t last;
};

void rdmxi_ranks_add(struct rank_list *list, uint32_t rank);
#define RANKS_TEXT(list, role) rdmxi_ranks_text((char[320]){0}, (list), (role))
const char *rdmxi_ranks_text(char buf[static 320], struct rank_list *list, unsigned role);

/* join.c */
void rdmxi_job_start(struct rdmx_cluster *cluster);
void rdmxi_job_admitted(struct rdmx_cluster *cluster);

/* server.c */
bool rdmxi_serve_message(struct rdmx_cluster *cluster, struct channel *session,
                         const struct message *message);
void rdmxi_session_release(struct channel *session);

/* leader.c */
int rdmxi_leader_admit_self(struct rdmx_cluster *cluster);
bool rdmxi_leader_admit(struct rdmx_cluster *cluster, struct channel *session, uint32_t call,
                        struct reader *in);
void rdmxi_leader_check_start(struct rdmx_cluster *cluster);

static inline uint32_t leader_node(const struct rdmx_cluster *cluster)
{
    return (uint32_t)rdmxi_peer(cluster, cluster->roster.leader_id)->member.memory_rank;
}

/* roots.c */
bool rdmxi_root_publish(struct rdmx_cluster *cluster, struct channel *session, uint32_t call,
                        struct reader *in);
bool rdmxi_root_learn(struct rdmx_cluster *cluster, struct reader *in);
void rdmxi_roots_queue(const struct rdmx_cluster *cluster, struct channel *session);

/* collective.c, on the leader. */
bool rdmxi_collective_enter(struct rdmx_cluster *cluster, struct channel *session,
                            const struct message *share);
int rdmxi_collective_missing(const struct rdmx_cluster *cluster);
/* Fail the current collective if it has lost a node. */
void rdmxi_collective_check(struct rdmx_cluster *cluster);

/* grace.c: the first three on the leader. */
void rdmxi_grace_request(struct rdmx_cluster *cluster, struct channel *session, uint32_t call);
void rdmxi_grace_flushed(struct rdmx_cluster *cluster, struct channel *session);
void rdmxi_grace_forget(struct rdmx_cluster *cluster, struct channel *session);
void rdmxi_flush_start(struct rdmx_cluster *cluster);
void rdmxi_flush_continue(struct rdmx_cluster *cluster);
bool rdmxi_sections_ended(const struct rdmx_cluster *cluster, uint64_t epoch);

/* recovery.c: the first two on the leader. */
bool rdmxi_survey_serve(struct rdmx_cluster *cluster, struct channel *session,
                        const struct message *message);
void rdmxi_survey_forget(struct rdmx_cluster *cluster, const struct channel *session);
void rdmxi_recovery_note(struct rdmx_cluster *cluster, const struct peer *peer);
bool rdmxi_recovery_news(struct rdmx_cluster *cluster, const struct channel *link,
                         const struct message *message);
/* Returns whether any is left. */
bool rdmxi_answer_questions(struct rdmx_cluster *cluster);
/* Without the lock: before the control thread stops, and after. */
void rdmxi_respondents_close(struct rdmx_cluster *cluster);
void rdmxi_recovery_close(struct rdmx_cluster *cluster);

#endif
