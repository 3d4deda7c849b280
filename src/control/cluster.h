/*
 * One process's part in a job: the machine of machine/machine.h, and the shell that gives it
 * sockets, a clock, a store and a thread. One lock guards both, and the functions here expect it
 * to be held unless they say otherwise.
 */
#ifndef RDMX_CONTROL_CLUSTER_H
#define RDMX_CONTROL_CLUSTER_H

#include <pthread.h>
#include <sys/queue.h>

#include "control/machine/describe.h"
#include "control/store.h"
#include "util/fd.h"
#include "util/wait.h"

#define MAX_EVENTS 65536

static inline uint64_t space_start(unsigned space)
{
    return space == RDMX_HOST ? RDMX_HOST_START : 0;
}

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

/* A worker, as the control thread sees it. */
struct section_mark {
    SLIST_ENTRY(section_mark) entry;
    _Atomic uint64_t epoch; /* in which its oldest open section began; 0 if there is none */
    atomic_uint changing;   /* the groups_news by which it is changing a group now; or 0 */
    void (*node_went)(struct section_mark *mark); /* if set, told of each memory node's end */
};

struct events {
    struct member_event {
        uint16_t id;
        uint16_t state;
    } ring[MAX_EVENTS];
    uint64_t added;
    uint64_t taken;
    int fd;
};

/* A collective or a meeting that this process has entered. */
struct round {
    struct call call;
    uint8_t type; /* 0 if there is none */
    size_t len;
    uint64_t number;
};

/* This process's part in the surveys on one topic. */
struct answering {
    struct respondent respondent;
    uint64_t round; /* the latest that it has seen */
    bool is_owed;
};

/* The one request to the store that is under way, in a thread of its own. */
struct errand {
    pthread_t thread;
    bool has_thread;
    bool done;
    int timeout_ms;
    struct blob *expect;
    struct blob *value;
    struct blob *found;
    int status;
    char sentence[MAX_SENTENCE_BYTES];
};

/* This process's right to one group. Workers read the first two without the lock. */
struct lease {
    atomic_uint epoch; /* 0 unless the group is open, and not spoiled */
    _Atomic uint64_t ends_ns;
    uint32_t spoiled; /* the latest epoch that we have asked to end */
    uint64_t bare_us; /* since when all its whole copies are known to be gone, or 0 */
};

/* A worker's connection to a memory node, as it asks for one. */
struct service {
    uint32_t node;
    uint32_t began;  /* see struct group; 0 unless the node holds a copy */
    uint64_t worker; /* its number, or COPIER */
    bool dc;
    struct rdmx_qp_addr addr; /* the worker's, unless over DC; the answer puts the node's here */
    uint32_t journal;         /* from the answer */
};

#define COPIER 0

struct claim;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): one per process, grouped by use. */
struct rdmx_cluster {
    /* Constant once open. */
    unsigned fork_depth;           /* of the process that opened it */
    struct rdmx_cluster_opts opts; /* resolved */
    const char *rank_source;       /* the variable that gave our rank, or NULL */
    struct job_store store;
    char job[RDMX_MAX_NAME_BYTES + 1];
    struct peer self;          /* with the ranks that it asks for and, once it has joined, its id */
    struct rdmx_ctx *held_ctx; /* that of opts, once the cluster has a reference to it */
    struct rdmx_ctx_info device;
    struct rdmx_mr *spaces[SPACES];
    atomic_bool may_be_filled; /* by the program */
    struct rdmx_mr *tables;    /* the allocator's */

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
    LIST_HEAD(, claim) claims;
    uint64_t workers_opened;
    atomic_uint node_count; /* memory nodes that the job has had; read without the lock */
    atomic_bool node_is_gone[RDMX_MAX_NODES + MAX_GROUPS]; /* likewise, as is the next */
    atomic_uint groups_news; /* grows with each change of the epochs in the leases */
    uint32_t leases_version; /* of the groups */
    struct lease *leases;

    /* The control thread. */
    pthread_t thread;
    bool running;
    int epoll_fd;
    int wake_fd;
    int listen_fd;
    bool lacks_descriptors; /* to accept with, since a join last said so */
    int pulse_fd;
    struct errand errand;
    struct machine machine;

    struct events events;
    struct round collective;
    struct round meeting;
    uint64_t writes;
    bool is_writing;
    struct answering answering[TOPICS];

    /* Read sections. */
    _Atomic uint64_t epoch;
    SLIST_HEAD(, section_mark) marks;

    /* A memory node. */
    struct rdmx_cq *served_cq;
    struct rdmx_srq *served_srq;
    struct copier *copier;
    struct journals *journals;
    bool *journal_is_taken;
    uint32_t entered; /* the version at which the epoch that it serves began; or 0 */
    bool has_opened;  /* a client has come in that */
};

static inline struct rdmx_cluster *cluster_of(struct machine *machine)
{
    return container_of(machine, struct rdmx_cluster, machine);
}

static inline bool cluster_is_inherited(const struct rdmx_cluster *cluster)
{
    return cluster->fork_depth != rdmxi_fork_depth();
}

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

static inline uint32_t groups_of(const struct rdmx_cluster *cluster)
{
    return groups_among(cluster->opts.memory_nodes, cluster->opts.replicas);
}

static inline uint64_t cluster_timeout(const struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    return timeout_us == RDMX_JOB_TIMEOUT ? cluster->opts.timeout_us : timeout_us;
}

static inline uint64_t cluster_deadline(const struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    return rdmxi_deadline_us(cluster_timeout(cluster, timeout_us));
}

/* settings.c. Without the lock. */
int rdmxi_cluster_settings(struct rdmx_cluster *cluster, const struct rdmx_cluster_opts *given);
/* Add where our rank came from to the sentence of @rc, a refusal of that rank. Returns @rc. */
int rdmxi_blame_rank(const struct rdmx_cluster *cluster, int rc);

/* cluster.c. The first two start a public call, and take the lock if they succeed. */
int rdmxi_cluster_enter(struct rdmx_cluster *cluster);
int rdmxi_job_enter(struct rdmx_cluster *cluster);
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
/* Send what the machine has queued. */
void rdmxi_control_flush(struct rdmx_cluster *cluster);
void rdmxi_control_wake(struct rdmx_cluster *cluster);

/* pulse.c. Without the lock. Returns the descriptor that must stay open. */
int rdmxi_pulse_open(struct rdmx_cluster *cluster);

/* errand.c */
/* Give the machine the store's answer, if that has come. */
void rdmxi_errand_deliver(struct rdmx_cluster *cluster);
/* Without the lock: wait for it, and drop it. */
void rdmxi_errand_close(struct errand *errand);

/* calls.c */
/* Sleep until something changes. False, at once, if @deadline_us has passed. */
bool rdmxi_sleep(struct rdmx_cluster *cluster, uint64_t deadline_us);
/* Returns the reply's status or, with a sentence on what it waits for, -ETIMEDOUT. */
int rdmxi_call_wait(struct rdmx_cluster *cluster, struct call *call, uint64_t deadline_us);
/* A whole call to the coordinator, whose reply is empty. It takes @body. */
int rdmxi_request(struct rdmx_cluster *cluster, enum message_type type, struct blob *body,
                  uint64_t deadline_us);
/* A failure that says what the call numbered @call is waiting for or, for 0, the job's start. */
int rdmxi_explain_wait(struct rdmx_cluster *cluster, uint32_t call);
/* The failure of whatever needs a coordinator, once none can be had; else 0. */
int rdmxi_check_coordinated(const struct rdmx_cluster *cluster);

/* server.c, on a compute node. */
/* Of a memory node or a group. Returns 0, -EKEYREVOKED, -EHOSTDOWN or -ETIMEDOUT. */
int rdmxi_check_reachable(const struct rdmx_cluster *cluster, uint32_t node);
/*
 * Have a node serve a worker by a new QP or DC target, and close the former. It gives -ESTALE if a
 * group has changed meanwhile.
 */
int rdmxi_serve_me(struct rdmx_cluster *cluster, struct service *service, uint64_t deadline_us);
/* Have it close that, without waiting. It acts on such calls in their order. */
void rdmxi_serve_me_no_more(struct rdmx_cluster *cluster, uint32_t node, uint64_t worker);

/* recovery.c */
/* Answer the surveys that can be. Returns whether any is left. */
bool rdmxi_answer_surveys(struct rdmx_cluster *cluster);
/* Without the lock. */
void rdmxi_respondents_close(struct rdmx_cluster *cluster);

#endif
