/* A worker: one thread's queues, and the tables that turn its addresses into a QP's. */
#ifndef RDMX_WORKER_WORKER_H
#define RDMX_WORKER_WORKER_H

#include <stdlib.h>

#include "control/cluster.h"
#include "core/sink.h"

/*
 * The way to one space of one node, indexed by an address's bits above the offset. A route is shut
 * (its limits are 0) until it is connected and whenever its QP may have stopped, so that the fast
 * path's range check is its only check. A replicated job has only its groups' open, for reading.
 */
struct space_route {
    uint64_t first;            /* the raw global address of the first byte that users may touch */
    uint64_t limits[2];        /* one more than the number of those: to read, and to change */
    struct rdmx_remote remote; /* of that byte; peer is the node */
    struct rdmx_qp *qp;
    uint64_t lane_bit;
    void *bin; /* for results that nobody wants; an emulation reads it, so QPs cannot share */
};

/* A QP: over RC one for each node. Over DC there are a few, and the nodes take them in turn. */
struct lane {
    struct rdmx_qp *qp;
    struct rdmx_xfer *share;     /* of the batch that is being translated; room for the depth */
    struct rdmx_xfer *share_end; /* the same as share between calls */
    uint64_t bit;                /* in worker->queued */
    bool connected;

    /* While fibers run. */
    uint64_t kept;  /* the end of what those that gave way have queued */
    uint64_t swept; /* qp->done at the latest sweep */
    uint32_t still_sweeps;
};

/* What a node said when the worker last connected. */
struct dial {
    bool holds; /* over DC, its target is the worker's present one */
    uint32_t journal;
};

/* A batch spread over several QPs, which completes when each one's share has. */
struct span {
    struct rdmx_completion failure; /* if its status is set */
    uint64_t tag;
    uint64_t submit; /* the worker's count of submits when it was queued */
    uint32_t len;    /* of its last request */
    uint32_t pending;
    unsigned flags; /* of its call */
};

/* A bounced buffer that receives. */
struct copy_out {
    void *to;
    uint32_t offset;
    uint32_t len;
};

/* Where one blocking call's unregistered buffers go. A fiber has its own. */
struct bounce {
    char *bytes;
    struct copy_out *copies;
    uint32_t copy_count;
};

#define LENT_CLASSES 25

struct lender {
    void *returned[LENT_CLASSES]; /* lists, by size */
    struct chunk *chunks;
    char *uncut;
    size_t uncut_bytes;
    size_t cut_bytes;
};

struct rdmx_worker {
    struct space_route *routes;
    uint64_t route_count;
    struct local_window scratch;
    struct local_window recent;     /* the added region that was last used */
    const struct space_route *last; /* of the latest operation */
    uint64_t queued;                /* a bit for each lane, modulo 64, that may have queued work */
    uint64_t submits;   /* but for those of a single lane, in which no span has a part */
    bool linked;        /* the latest operation left a chain open */
    bool bit_is_lane;   /* a lone bit in queued names one lane, and no chain is open */
    uint8_t sink;       /* enum sink: the one that a call tries first */
    uint8_t plain_sink; /* the same while no chain is open: that of the latest QP to connect */
    bool has_few_lanes; /* bit_is_lane, while no chain is open */
    bool diverts;       /* its blocking calls: it runs fibers, or the job has replicas */
    uint32_t lane_count;
    uint32_t lane_mask; /* turns a node into its lane */
    struct lane *lanes;
    struct rdmx_cq *cq;

    struct rdmx_fiber *fiber; /* the one that runs, if its blocking calls give way */
    struct fibers *fibers;
    uint64_t left_queued; /* as queued, by fibers that have given way */

    /* Completions that were taken from the CQ before the user polled. */
    struct rdmx_completion *held;
    uint32_t held_first;
    uint32_t held_slots;
    union {
        struct {
            uint32_t held_count;
            uint32_t open_spans : 30;
            uint32_t has_groups : 1;
            uint32_t runs_fibers : 1;
        };
        uint64_t sifts; /* whether the CQ's next success might not be the user's next completion */
    };

    uint32_t next_span;
    uint32_t first_number; /* of the nodes or groups that it knows can be in an address */
    uint32_t number_count;
    uint32_t node_count;
    uint32_t most_nodes; /* for which its tables have room */
    struct span *spans;  /* as many as the depth */
    uint64_t span_tags;  /* random, so that no tag of the user's is taken for a span's */

    struct rdmx_cluster *cluster;
    struct rdmx_worker_opts opts; /* resolved */
    uint64_t number;
    struct port *port;
    bool has_doubts;             /* its port may be down or, on shm, a node that it maps is gone */
    struct rdmx_mr *alias;       /* of mr, once the worker has left its first port */
    struct rdmx_counters bygone; /* of the QPs on its former ports */
    bool in_background;          /* it holds no reference to the cluster */
    void *route_memory;
    struct dial *dials;
    uint64_t *sizes;    /* see size_of() */
    struct rdmx_mr *mr; /* the scratch, the bounce buffer and the bins */
    struct bounce own_bounce;
    struct bounce *bounce; /* or a fiber's, during the post of its blocking operation */
    struct lender lender;
    struct attachment *attachments;
    struct lane **sharers; /* the lanes that have a share */
    struct rdmx_sge *sges;

    /* Replicas. */
    struct way *ways;  /* for each group, or NULL */
    uint64_t lease_ns; /* none of theirs ends sooner */
    uint32_t news;     /* the cluster's groups_news, when they were last reviewed */
    uint32_t cuts;     /* from any of them, so far */

    struct allocator *allocator; /* made on first use, by the layer above */
    void (*close_allocator)(struct rdmx_worker *worker);

    /* Read sections are counted in two generations, so that overlapping ones still age. */
    struct section_mark mark;
    struct generation {
        uint64_t epoch;
        uint64_t open;
    } generations[2];
    unsigned young;

    struct fork_hook fork_hook;
    struct attachment *parents_attachments; /* in a child, where a leak checker would miss them */
};

static inline struct space_route *route_of(const struct rdmx_worker *worker, uint32_t node,
                                           unsigned space)
{
    return &worker->routes[(size_t)node * SPACES + space];
}

static inline uint32_t nodes_of(const struct rdmx_worker *worker)
{
    return worker->node_count;
}

/* A place for each space in addresses, which are either all of nodes or all of groups. */
static inline size_t space_index(uint32_t node, unsigned space)
{
    return (size_t)(node % RDMX_FIRST_GROUP) * SPACES + space;
}

/* Where the space ends. */
static inline uint64_t *size_of(const struct rdmx_worker *worker, uint32_t node, unsigned space)
{
    return &worker->sizes[space_index(node, space)];
}

static inline void shut_routes(struct rdmx_worker *worker, uint32_t node)
{
    for (unsigned space = 0; space < SPACES; space++)
        route_of(worker, node, space)->limits[false] = route_of(worker, node, space)->limits[true] =
            0;
}

static inline bool node_is_open(const struct rdmx_worker *worker, uint32_t node)
{
    return route_of(worker, node, RDMX_HOST)->limits[false] != 0;
}

static inline bool worker_uses_dc(const struct rdmx_worker *worker)
{
    return worker->cluster->opts.transport == RDMX_TRANSPORT_DC;
}

static inline struct lane *lane_of(const struct rdmx_worker *worker, uint32_t node)
{
    return &worker->lanes[node & worker->lane_mask];
}

/* The lanes whose bits are in @mask. */
/* NOLINTBEGIN(bugprone-macro-parentheses): @each is declared */
#define for_each_lane_in(each, worker, mask)                                                       \
    for (uint64_t left_ = (mask); left_; left_ &= left_ - 1)                                       \
        for (struct lane *each = (worker)->lanes + __builtin_ctzll(left_); each;                   \
             (each) = (worker)->lanes + (worker)->lane_count - (each) > 64 ? (each) + 64 : NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline size_t lane_shared(const struct lane *lane)
{
    return (size_t)(lane->share_end - lane->share);
}

/* Whether @len bytes at @offset end before @limit. An offset that has wrapped below zero fails. */
HOT_INLINE bool ends_before(uint64_t offset, uint64_t len, const uint64_t *limit)
{
    uint64_t end;

    if (unlikely(__builtin_add_overflow(offset, len, &end)))
        return false;
    return likely(end < *limit);
}

HOT_INLINE bool route_holds(const struct space_route *route, struct rdmx_gaddr addr, size_t len,
                            bool changes)
{
    return ends_before(addr.raw - route->first, len, &route->limits[changes]);
}

/* The route that holds @len bytes at @addr, or NULL if that takes more than a look. */
HOT_INLINE const struct space_route *open_route(const struct rdmx_worker *worker,
                                                struct rdmx_gaddr addr, size_t len, bool changes)
{
    uint64_t index = addr.raw >> RDMX_OFFSET_BITS;

    if (unlikely(index >= worker->route_count))
        return NULL;

    const struct space_route *route = &worker->routes[index];

    return route_holds(route, addr, len, changes) ? route : NULL;
}

HOT_INLINE struct rdmx_remote route_remote(const struct space_route *route, struct rdmx_gaddr addr)
{
    return rdmx_remote_add(route->remote, addr.raw - route->first);
}

HOT_INLINE bool window_holds(const struct local_window *window, const void *data, size_t len)
{
    return ends_before((uintptr_t)data - window->start, len, &window->limit);
}

/* Find the key of a local buffer without a search. */
HOT_INLINE bool key_at_hand(const struct rdmx_worker *worker, const void *data, size_t len,
                            uint32_t *key)
{
    if (likely(window_holds(&worker->scratch, data, len)))
        *key = worker->scratch.key;
    else if (window_holds(&worker->recent, data, len))
        *key = worker->recent.key;
    else
        return false;
    return true;
}

HOT_INLINE struct rdmx_local bin_of(const struct rdmx_worker *worker,
                                    const struct space_route *route)
{
    return (struct rdmx_local){route->bin, worker->scratch.key, 0};
}

HOT_INLINE void open_chain(struct rdmx_worker *worker, unsigned sink)
{
    worker->linked = true;
    worker->bit_is_lane = false;
    worker->sink = sink_in_chain(sink);
}

HOT_INLINE void close_chain(struct rdmx_worker *worker)
{
    worker->linked = false;
    worker->bit_is_lane = worker->has_few_lanes;
    worker->sink = worker->plain_sink;
}

static inline void copy_out(const struct bounce *bounce)
{
    for (const struct copy_out *copy = bounce->copies; copy < bounce->copies + bounce->copy_count;
         copy++)
        memcpy(copy->to, bounce->bytes + copy->offset, copy->len);
}

/* As many as one call can have. */
static inline struct copy_out *alloc_copies(const struct rdmx_worker *worker)
{
    size_t most = min_u32(max_u32(worker->opts.depth, worker->opts.max_sge) + 1, RDMX_BOUNCE_BYTES);

    return calloc(most, sizeof(struct copy_out));
}

/* worker.c */

/* Check that @len bytes at @addr lie within a space. */
int rdmxi_check_range(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len);
/* Both add the routes to a node that has joined since the worker opened. */
int rdmxi_check_node(struct rdmx_worker *worker, uint32_t node);
/* The same for a memory node, whether or not it can be in an address. */
int rdmxi_add_nodes(struct rdmx_worker *worker, uint32_t node);
/* Replace the worker's CQ and lanes by unconnected ones on @port. A failure changes nothing. */
int rdmxi_lanes_open(struct rdmx_worker *worker, struct port *port);

/* connections.c */

/* As rdmxi_check_reachable(), without the cluster's lock. It serves as a QP's check_node. */
int rdmxi_check_alive(void *worker, uint32_t node);
/* Open the routes to @node if they are shut, connecting again if need be. */
int rdmxi_reach(struct rdmx_worker *worker, uint32_t node);
/* Connect to a memory node, whether or not it can be in an address. See struct service. */
int rdmxi_connect(struct rdmx_worker *worker, uint32_t node, uint32_t began);
/* Have calls try the sink of @lane first. */
void rdmxi_follow_sink(struct rdmx_worker *worker, const struct lane *lane);
/* The refusal while there are failures to poll. */
int rdmxi_poll_first(void);
/* That of an operation which has found its QP stopped. */
int rdmxi_has_stopped(const struct rdmx_worker *worker);
/* Shut the routes through the QP that leads to @node. The second stops that QP first. */
COLD void rdmxi_suspect(struct rdmx_worker *worker, uint32_t node);
COLD void rdmxi_stop_lane(struct rdmx_worker *worker, uint32_t node);
/* Pass on a QP's verdict @rc, which is negative, on an operation by the latest route. */
COLD int rdmxi_failed(struct rdmx_worker *worker, int rc);
/* Drop the open chain, if there is one, and yield @rc with its sentence. */
COLD int rdmxi_refuse(struct rdmx_worker *worker, int rc);

/* failover.c */

/* Keep @port if it is set and up. Otherwise set it to the one whose turn it is. */
int rdmxi_worker_choose_port(const struct rdmx_worker *worker, struct port **port);
COLD int rdmxi_fail_over(struct rdmx_worker *worker);
/* In the control thread: have the worker's next operation unmap the nodes that are gone. */
void rdmxi_worker_nudge(struct section_mark *mark);

/* Act on the worker's doubts. A move changes all local keys, so it precedes any translation. */
static inline int mind_port(struct rdmx_worker *worker)
{
    return unlikely(worker->has_doubts) && !worker->linked ? rdmxi_fail_over(worker) : 0;
}

/* fork.c */

void rdmxi_worker_spoil(struct fork_hook *hook);

static inline int check_own(const struct rdmx_worker *worker)
{
    return unlikely(cluster_is_inherited(worker->cluster)) ? fail_inherited("worker") : 0;
}

/* completions.c */

/* Submit every lane, but for the QP @except, whose work a blocking call sends itself. */
void rdmxi_submit_lanes(struct rdmx_worker *worker, const struct rdmx_qp *except);
/* Hold all that the CQ has. */
int rdmxi_gather(struct rdmx_worker *worker);
/* The same, without the last look that finds nothing. Returns whether there was any. */
bool rdmxi_gather_some(struct rdmx_worker *worker);
/* The first failure that is held for the user to poll, or NULL. */
const struct rdmx_completion *rdmxi_held_failure(const struct rdmx_worker *worker);
/* The same, or that of a batch which has yet to end, or one that this fiber has yet to see. */
const struct rdmx_completion *rdmxi_unpolled_failure(const struct rdmx_worker *worker);

/* lending.c */

/* Make worker->recent the lent memory that holds a buffer. Returns 1, or 0 if there is none. */
int rdmxi_find_lent(struct rdmx_worker *worker, const void *data, size_t len);
void rdmxi_attachments_close(struct rdmx_worker *worker);
void rdmxi_chunks_close(struct rdmx_worker *worker);

/* spans.c */

/* Queue a batch of @op, whose shares the first @count of worker->sharers hold. */
int rdmxi_spread(struct rdmx_worker *worker, enum rdmx_op op, uint32_t count, uint64_t tag,
                 unsigned flags);
void rdmxi_spans_discard(struct rdmx_worker *worker);
/* Set worker->next_span to one that is free. */
int rdmxi_span_find(struct rdmx_worker *worker);
/* Submit, and wait for @span. If it is still pending then, the caller stops its QPs and gathers. */
int rdmxi_span_await(struct rdmx_worker *worker, const struct span *span);
/* Takes @done if it is the failure of a request that leads up to a share, and returns whether. */
COLD bool rdmxi_span_takes_lead(struct rdmx_worker *worker, const struct rdmx_completion *done);

/* The next span has @count shares queued. */
HOT_INLINE struct span *span_open(struct rdmx_worker *worker, uint32_t count, uint64_t tag,
                                  unsigned flags)
{
    struct span *span = &worker->spans[worker->next_span];

    span->failure.status = 0;
    span->tag = tag;
    span->submit = worker->submits;
    span->pending = count;
    span->flags = flags;
    worker->open_spans++;
    return span;
}

/* The culprit says more than a flush. */
static inline void span_note_failure(struct span *span, const struct rdmx_completion *done)
{
    int known = span->failure.status;

    if (!known || (known == -ECANCELED && done->status != known)) {
        span->failure = *done;
        span->failure.tag = span->tag;
    }
}

/* Returns whether @done, perhaps replaced by its batch's completion, is for the user. */
HOT_INLINE bool span_filter(struct rdmx_worker *worker, struct rdmx_completion *done)
{
    uint64_t index = done->tag ^ worker->span_tags;

    if (index >= worker->opts.depth)
        return likely(!done->status) || !rdmxi_span_takes_lead(worker, done);

    struct span *span = &worker->spans[index];

    if (unlikely(done->status))
        span_note_failure(span, done);
    if (--span->pending)
        return false;
    worker->open_spans--;
    if (unlikely(span->failure.status)) {
        span->failure.outcome = RDMX_UNKNOWN; /* other nodes may have done their share */
        span->failure.op = done->op;
        *done = span->failure;
    }
    done->tag = span->tag;
    done->len = span->len;
    return span->flags & RDMX_SIGNAL || (done->status && !(span->flags & RDMX_WAIT));
}

#endif
