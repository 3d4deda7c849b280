/*
 * The simulator's state. One thread is every kernel, every NIC and the switch between them, so
 * nothing here is locked.
 */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/uio.h>

#include "agenda.h"
#include "options.h"
#include "protocol.h"
#include "wqe.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* The limits of a ConnectX-5, where they cost the simulator nothing. */
#define MAX_QPS            SIM_MAX_QPS
#define MAX_KEYS           (1U << 20)
#define MAX_OBJECTS        SIM_MAX_OBJECTS
#define MAX_RING           (1U << 15)
#define MAX_CQ_ENTRIES     (1U << 22)
#define MAX_RECEIVE_BYTES  512
#define COMPLETION_VECTORS 4
#define LOG_MAX_READS      4
#define GID_TABLE_SIZE     8
#define FIRST_IPV4_GID     2
#define FULL_MEMBER        0x8000 /* of a partition, in a P_Key */
#define REGISTER_BYTES     512
#define PAGE_REGISTERS     2
#define BLUEFLAME_WORDS    (REGISTER_BYTES / 2 / 8)
#define CQE_BYTES          64
#define GRH_BYTES          40
#define NUMBER_MASK        0xffffffU /* QP numbers, PSNs and CQ indexes have 24 bits */

/* Why a work request failed, as an error CQE gives it. */
enum syndrome {
    SUCCESS = 0x00,
    LOCAL_LENGTH = 0x01,
    LOCAL_OPERATION = 0x02,
    LOCAL_PROTECTION = 0x04,
    FLUSHED = 0x05,
    BIND_FAILED = 0x06,
    REMOTE_INVALID = 0x12,
    REMOTE_ACCESS = 0x13,
    REMOTE_OPERATION = 0x14,
    RETRIES_EXCEEDED = 0x15,
    RNR_RETRIES_EXCEEDED = 0x16,
};

/* Hands out numbers in rotation, so that a stale one stays invalid for as long as possible. */
struct table {
    void **slots;
    uint32_t first, size, next;
};

/* A descriptor that the main loop waits on. */
struct watch {
    int fd;
    void *owner;
    void (*ready)(void *owner);
};

struct counters {
    uint64_t operations, reads, writes, sends, atomics, bytes, doorbells, fences, round_trips,
        errors, violations;
};

struct process {
    TAILQ_ENTRY(process) link;
    TAILQ_HEAD(, context) contexts;
    LIST_HEAD(, mr) regions; /* of its own memory */
    struct sim_journal *journal;
    uint64_t registrations;
    struct sim *sim;
    struct host *host;     /* in the timing model */
    struct code_map *code; /* for its stacks */
    struct watch death;
    struct counters counters;
    uint64_t known_depth; /* the longest chain of requests whose end the process can have seen */
    uint64_t sent_depth;  /* the longest that ends in a message, which a receive may answer */
    uint64_t locked_bytes;
    uint64_t kill_after; /* requests left before SIGKILL, or zero */
    uint64_t expected_violations;
    uint64_t island; /* it reaches only processes with the same */
    unsigned number; /* from 1, in the order of their first use of the simulator */
    pid_t pid;
    bool dead;
    bool failed; /* by its own word: an exit status, or abort() */
    char name[16];
};

struct port {
    struct device *device;
    uint16_t lid, pkey;
    uint8_t serial; /* makes its GUID, MAC and IP addresses distinct */
    uint8_t number;
    uint8_t ipv4_index; /* the first of the two GIDs that its IPv4 address has, or last had */
    bool has_ipv4, lost_ipv4, up;
};

/* An atomic keeps the device's others from any word at the same place in a page. */
#define ATOMIC_LOCKS (4096 / ATOMIC_MAX_BYTES)

struct device {
    struct sim *sim;
    struct watch listener;
    struct port ports[MAX_PORTS];
    struct table doorbell_pages;
    TAILQ_HEAD(, chip_memory) chip_allocations; /* by offset */
    LIST_HEAD(, xrc_domain) xrc_domains;
    const struct request *atomics_in_progress[ATOMIC_LOCKS];
    uint8_t *bar; /* on-chip memory and then doorbell pages, shared with the programs */
    size_t doorbell_offset;
    int bar_fd;
    unsigned index;
    char name[16];
};

/* The writing end of a completion channel, or of a context's asynchronous events. */
struct channel {
    LIST_ENTRY(channel) link;
    unsigned users;
    ino_t inode;
    int fd;
};

struct context {
    TAILQ_ENTRY(context) link;
    TAILQ_HEAD(object_list, object) objects; /* oldest first, so users follow what they use */
    LIST_HEAD(, doorbell_page) pages;
    LIST_HEAD(, channel) channels;
    LIST_HEAD(, cq) notifying_cqs;
    struct sim *sim;
    struct process *process;
    struct device *device;
    struct channel *async;
    struct watch calls, hangup;
    uint32_t serial;
    bool ready, closed;
    bool inherited; /* it holds what a forked child has made in its parent's context */
};

enum kind {
    KIND_PD,
    KIND_AH,
    KIND_MR,
    KIND_WINDOW,
    KIND_CHIP_MEMORY,
    KIND_DOORBELL_PAGE,
    KIND_CQ,
    KIND_SRQ,
    KIND_QP,
    KIND_XRC_DOMAIN,
    KIND_SHARED_QP,
};

#define MAX_USES 5

/* The first member of everything that has a handle. */
struct object {
    TAILQ_ENTRY(object) link;
    struct context *context;
    struct object *uses[MAX_USES];
    void (*release)(struct object *object);
    uint64_t cookie; /* names the object in events */
    uint32_t async_events;
    uint32_t handle;
    unsigned users;
    enum kind kind;
};

struct chip_memory {
    struct object object;
    TAILQ_ENTRY(chip_memory) link;
    uint64_t offset, length;
    uint64_t asked_length; /* before rounding */
};

/* Memory of a process, or of the simulator itself if there is none. */
struct span {
    struct process *process;
    uint64_t address, length;
    struct mr *mr; /* through which it was reached, if any */
};

/* Pages that a process gave up while a region had them. */
struct hole {
    SLIST_ENTRY(hole) link;
    uint64_t start, end;
    unsigned cause;
    bool reported;
};

/* The start of whatever a key names: a region or a window. */
struct keyed {
    struct object object;
    struct object *pd;
    uint32_t key;
};

struct mr {
    struct keyed keyed;
    LIST_ENTRY(mr) link;
    SLIST_HEAD(, hole) holes;
    uint64_t serial; /* among its process's registrations */
    uint64_t files;  /* as process_has_mapped() gave it */
    struct span memory;
    uint64_t iova, locked_bytes;
    uint32_t access;
    bool on_chip;
};

/* The last region to have left a slot of the table of keys. */
struct closed_key {
    uint32_t key, context_serial;
};

struct doorbell_page {
    struct object object;
    LIST_ENTRY(doorbell_page) link;
    LIST_HEAD(, qp) qps;
    struct register_lock *locks[PAGE_REGISTERS]; /* in the timing model */
    uint8_t *memory;
    uint32_t number;
};

struct cq {
    struct object object;
    LIST_ENTRY(cq) notifying;
    SLIST_ENTRY(cq) unpublished;
    struct channel *channel;
    uint8_t *pending; /* CQEs not yet in the ring */
    uint64_t ring, record;
    uint32_t entries, entry_bytes, pending_count, pending_room;
    uint32_t produced, consumed, solicited_end, resizes;
    uint32_t arm_sequence, events;
    uint32_t outstanding; /* requests of its QPs that have yet to retire */
    pid_t poller;         /* in virtual time, the thread that last found it empty */
    bool ignore_overrun, broken;
    bool hooked; /* we have heard of a poll */
};

/* A QP's own receive ring, or the linked list of a shared one. */
struct receive_queue {
    struct object *pd;
    uint64_t ring, record;
    uint32_t entries, entry_bytes;
    uint16_t posted, taken;
};

struct srq {
    struct object object;
    struct receive_queue queue;
    struct xrc_domain *domain; /* an XRC SRQ has this and the next two */
    struct cq *cq;
    uint32_t user_index;
    uint32_t limit;
    uint16_t head;
};

enum stage {
    QUEUED,  /* fetched from the ring */
    GATHER,  /* a WRITE or SEND is to read its source */
    PLACE,   /* a WRITE has pieces to store */
    DELIVER, /* a SEND or an immediate is to take a receive */
    FETCH,   /* a READ has pieces to load, or an atomic its word */
    MODIFY,  /* an atomic is to store */
    DONE,    /* the reply and the completion are on their way back */
};

#define MAX_PIECES 32

/* Who posted a request. It is known in virtual time. */
struct origin {
    const struct stack *stack; /* under --strict */
    pid_t thread;
};

/* Where a request lands, for what merely observes it. Its steps each look again. */
struct destination {
    struct process *process;
    struct device *device;
    uint64_t address, region_offset;
    bool on_chip;
};

/* A request's part in the timing model. */
struct journey {
    struct nic *from, *to;
    uint64_t left_ns;
    uint32_t crowding_ns, queued_ns; /* on its way back */
    bool fetched;                    /* the NIC had to read its WQE */
    bool crowds;                     /* it counts among the NICs' requests in flight */
    bool arrived, gathered;
};

struct request {
    TAILQ_ENTRY(request) link;
    struct wqe wqe;
    struct origin origin;
    struct destination destination;
    struct journey journey;
    struct access *access; /* what explain/ knows of it */
    const char *malformed;
    uint8_t *data; /* the message in flight */
    uint64_t due_ns, give_up_ns;
    uint64_t depth; /* round trips in the longest chain that ends here */
    uint64_t random;
    uint32_t piece_bytes, piece_skew;
    uint32_t early_bytes; /* of a WRITE: what landed before its immediate found no receive */
    uint8_t piece_order[MAX_PIECES];
    uint8_t pieces, pieces_done, rnr_retries;
    uint16_t position;
    enum stage stage;
    bool loaded;  /* data was read together with an earlier request's */
    bool relaxed; /* the target region allows relaxed ordering */
    bool stalled; /* it met a fault, which takes effect only once it is the oldest */
    uint8_t small[64];
    uint8_t bytes[];
};

#define RECENT_WQES 8

/* What a QP's BlueFlame copies are compared with. */
struct blueflame_log {
    uint64_t recent[RECENT_WQES][BLUEFLAME_WORDS];
    uint64_t oldest_visible[2]; /* the first WQE that may have left words in each half */
};

struct send_queue {
    TAILQ_HEAD(request_list, request) requests;
    struct request *running; /* the oldest that is not DONE */
    struct request *waiting; /* the oldest that is QUEUED */
    struct request *fresh;   /* in virtual time, the oldest that has no time of posting yet */
    struct blueflame_log *log;
    struct call_sites *sites;
    struct resource *rate, *reads; /* in the timing model, as are the next */
    uint32_t dc_target, crowding, held_back;
    uint64_t ring, record;
    uint64_t total; /* WQEs ever fetched */
    uint64_t depth, reply_depth;
    uint64_t resumed_ns;
    uint32_t blocks;
    unsigned executing, replies_due, silent_audits;
    int doorbell_register;      /* -1 until a doorbell shows which */
    uint16_t fetched, reported; /* in blocks; software may reuse only what a CQE has reported */
    uint8_t record_bytes[4];
    bool paused;    /* by a fence, or by the limit on READs and atomics */
    bool announced; /* its thread has told us of its record */
    bool blueflame; /* it has been seen to copy a WQE to its register */
};

/* A context's handle to an XRC receive QP. */
struct shared_qp {
    struct object object;
    LIST_ENTRY(shared_qp) link;
    struct qp *qp;
};

/* An XRC receive QP has no PD, CQ or handle of its own. Its context is that of any holder. */
struct qp {
    struct object object;
    LIST_ENTRY(qp) on_page;
    struct alarm alarm; /* for when it next has something to do */
    SLIST_ENTRY(qp) on_fresh;
    LIST_ENTRY(qp) on_flushing;
    struct object *pd;
    struct cq *send_cq, *receive_cq;
    struct srq *srq;
    struct xrc_domain *domain;
    LIST_HEAD(, shared_qp) holders;
    struct doorbell_page *page;
    struct send_queue sq;
    struct receive_queue rq;
    struct ib_uverbs_modify_qp attributes;
    uint64_t dc_key;
    uint32_t number, user_index;
    enum transport transport;
    enum ibv_qp_state state;
    bool signal_all, scatter_receives, scatter_replies, established, flushing;
    bool cut_short;         /* something broke it on its way to RTS */
    bool refused_migration; /* and has said so, since it was last rearmed */
};

#define BATCH_SPANS 256
#define BATCH_BYTES (256 << 10)

/* Copies to or from one process that will share a system call. */
struct batch {
    struct process *process;
    struct iovec local[BATCH_SPANS], remote[BATCH_SPANS];
    unsigned count;
    bool writes;
};

struct sim {
    struct options options;
    struct device devices[MAX_DEVICES];
    TAILQ_HEAD(, process) processes, departed;
    struct agenda nic_agenda; /* of the QPs */
    struct agenda agenda;     /* of threads, timers and planned faults */
    struct scheduler *scheduler;
    struct model *model;
    struct cm *cm;
    struct liberties *liberties;
    SLIST_HEAD(, qp) fresh_qps;
    LIST_HEAD(, qp) flushing_qps;
    SLIST_HEAD(, cq) unpublished_cqs;
    struct table objects, qps, keys;
    struct closed_key closed_keys[MAX_KEYS];
    struct batch reads, deferred;
    struct watch signals, control;
    FILE *trace, *json;
    uint64_t started_ns, now_ns, flushed_ns, audited_ns;
    uint64_t clock_offset_ns; /* from the host's clock to ours, in real time */
    uint64_t day_ns;          /* from ours to the time of day */
    uint64_t requests;        /* ever fetched */
    uint64_t requested_ns;    /* the latest of them */
    uint64_t random;
    uint64_t backlog_ns; /* under --strict, when the step that is running late was due; or zero */
    uint64_t command_ended_ns;
    uint64_t turn_bytes; /* moved since the last look at calls and signals */
    size_t page_bytes, staged_bytes;
    uint64_t violations; /* without the expected ones */
    uint64_t remarks;
    uint32_t contexts_opened, processes_seen, plans;
    uint8_t key_variant;
    int calls_epoll, endings_epoll;
    sigset_t command_mask; /* the signals that were blocked when we started */
    pid_t command, janitor;
    int janitor_fd, exit_status;
    bool read_failed, needs_sweep, interrupted;
    bool virtual_time;
    bool unscheduled;  /* some program could not be run in it */
    bool tame;         /* --strict takes no more liberties */
    bool posted_event; /* to a channel */
    bool signalled;    /* someone may have been sent a signal */
    char folder[80];
    uint8_t staging[BATCH_BYTES];
};

static inline struct sim *sim_of(const struct qp *qp)
{
    return qp->object.context->sim;
}

static inline struct process *owner_of(const struct object *object)
{
    return object->context->process;
}

/* A QP has one from INIT on. */
static inline struct port *qp_port(const struct qp *qp)
{
    return &qp->object.context->device->ports[qp->attributes.port_num - 1];
}

/* Whether its requests are acknowledged, or it acknowledges those that it gets. */
static inline bool is_reliable(const struct qp *qp)
{
    return qp->transport != UC && qp->transport != UD;
}

/* Whether it shares a sequence of PSNs with one other QP. */
static inline bool is_sequenced(const struct qp *qp)
{
    return qp->transport == RC || qp->transport >= XRC_SEND;
}

/* SplitMix64. */
static inline uint64_t draw(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

/* The start of a stream of numbers that only the seed and these two decide. */
static inline uint64_t stream_of(const struct sim *sim, uint64_t first, uint64_t second)
{
    uint64_t state = sim->options.seed;

    state = draw(&state) ^ first;
    return draw(&state) ^ second;
}

static inline uint32_t mtu_bytes(unsigned code)
{
    return 128U << code;
}

static inline bool is_power_of_two(uint64_t value)
{
    return value && !(value & (value - 1));
}

#endif
