/*
 * The objects behind the handles of rdma.h. A back end embeds each as the first member of its own.
 * The core owns every field here unless its comment says otherwise; core/backend.h is the
 * contract between the two.
 */
#ifndef RDMX_CORE_H
#define RDMX_CORE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "core/sink.h"
#include "rdma.h"
#include "util/compiler.h"
#include "util/simulator.h"

struct backend;

enum endpoint_caps {
    CAP_MASKED = 1 << 0,       /* serves masked atomics natively */
    CAP_WIDE = 1 << 1,         /* and 16-byte ones */
    CAP_PCIE_ATOMICS = 1 << 2, /* a READ may pass an earlier atomic */
    CAP_UNORDERED = 1 << 3,    /* the device does not vouch that data is placed in order */
    CAP_NO_ATOMICS = 1 << 4,
    CAP_NO_IMMEDIATES = 1 << 5,
    CAP_CM = 1 << 6, /* it connects by rdma_cm: gid, lid and key lead to its context's listener */
};

/* What two ends can do together: an ability takes both, and a defect only one. */
HOT_INLINE uint8_t caps_shared(unsigned own, unsigned peer)
{
    unsigned defects = (own | peer) & (CAP_UNORDERED | CAP_NO_ATOMICS | CAP_NO_IMMEDIATES);

    return (uint8_t)(defects & CAP_NO_ATOMICS ? defects
                                              : defects | (peer & (own | CAP_PCIE_ATOMICS)));
}

#define MAX_PSN 0xffffff
#define MAX_SGE 32 /* the longest scatter or gather list on any device */

/* A struct rdmx_qp_addr, unpacked. */
struct endpoint {
    uint8_t gid[16]; /* on shm, the identity of the context; on tcp, its IP address */
    uint64_t key;    /* the Q_Key or the DC key */
    uint32_t number;
    uint32_t psn;
    uint16_t lid; /* on tcp, the port */
    uint16_t mtu_bytes;
    uint8_t link; /* enum rdmx_link_layer */
    uint8_t type; /* enum rdmx_qp_type */
    uint8_t caps; /* enum endpoint_caps */
    uint8_t read_depth;
    uint16_t alt_lid; /* on InfiniBand, of a second port that a connection may move to; or zero */
    uint8_t alt_gid[16];
    uint8_t secret[16]; /* on tcp: what the QP asks of those who connect to it */
};

/* Whether there is a verbs device behind @link. */
HOT_INLINE bool link_has_device(unsigned link)
{
    return link != RDMX_LINK_LAYER_SHM && link != RDMX_LINK_LAYER_TCP;
}

struct rdmx_ctx {
    const struct backend *backend;
    const struct sim_hooks *sim;
    atomic_uint refs;

    /* The back end fills in the rest when it opens the context. */
    struct rdmx_ctx_opts opts; /* with every number resolved; its strings do not last */
    struct rdmx_ctx_info info; /* but for the strings; emulation is reported even if refused */
    struct endpoint self;      /* what its QPs have in common: gid, lid, mtu, link, caps, depth */
    uint8_t dc_caps;           /* stands in for self.caps on DC */
    bool wide_big_endian;      /* wide atomics reply with big-endian halves */
    bool lacks_address;        /* on tcp: it listens on loopback, as nothing named another */
    char device[64];
    char reason[512];
};

enum mr_kind {
    MR_USER,
    MR_ALLOCATED,
    MR_ON_CHIP,
    MR_DMABUF,
};

struct rdmx_mr {
    struct rdmx_ctx *ctx;
    enum mr_kind kind;
    unsigned access;
    size_t len;
    int dmabuf_fd; /* valid only while opening */
    void *adopted; /* the caller's verbs object, or NULL; likewise in the structs below */

    /* The back end fills these in, except data for MR_USER and base for MR_USER and MR_DMABUF. */
    void *data;    /* NULL if it has no local address */
    uint64_t base; /* the remote address of its first byte */
    uint32_t lkey;
    uint32_t rkey;
};

struct rdmx_ah {
    struct rdmx_ctx *ctx;
    atomic_uint refs;
    struct endpoint peer;
};

/* Beside enum rdmx_op_flags. On a request, RDMX_SIGNAL and RDMX_FENCE say what goes on the wire. */
enum request_flags {
    REQ_SWAPS =
        1 << 5, /* a wide atomic, always signalled, whose reply is in the wrong byte order */
    REQ_ADDRESSED = 1 << 6, /* it names its peer, and so must its completion */
    REQ_HIDDEN = 1 << 8,    /* signalled for our own sake: its success does not surface */
    REQ_BLOCKING = 1 << 9,  /* a call is waiting for it: its failure does not surface either */
    REQ_GATHER = 1 << 10,   /* the local side is the list in sges */
    REQ_EMULATED = 1 << 11, /* a masked atomic; a back end sees only the CASes made of it */
    REQ_FAILED = 1 << 12,
    REQ_BY_KEY = 1 << 13, /* never inline unasked: a READ or atomic before it may fill its source */
    REQ_PART = 1 << 14,   /* the next request is of the same call, and completes for both */
    REQ_UNORDERED = 1 << 15, /* a write or a send that later requests could pass on the fabric */
};

/* One queued operation, validated. Only the fields that its op and flags call for are set. */
struct request {
    uint64_t tag;
    uint32_t len; /* in all; 8 or 16 for an atomic */
    union {
        struct {
            uint8_t op; /* enum rdmx_op */
            uint8_t sge_count;
            uint16_t flags;
        };
        uint32_t kind; /* those three, little-endian, to set them in one store */
    };
    union {
        struct rdmx_local local;     /* with RDMX_INLINE, a copy of the data that has no key */
        const struct rdmx_sge *sges; /* never with RDMX_INLINE; none is empty */
    };
    struct rdmx_remote remote; /* of a send, only peer is set */
    union {
        uint32_t imm;
        struct {
            uint64_t expect;
            uint64_t desired;
            uint64_t compare_mask;
            uint64_t swap_mask;
        };
        struct {
            uint64_t add;
            uint64_t boundary;
        };
        const struct rdmx_wide_cas *wide_cas; /* for their operands alone */
        const struct rdmx_wide_faa *wide_faa;
    };
};

/* The tags of posted receives, by slot. A back end knows a receive by its slot. */
struct recv_queue {
    struct recv_slot {
        uint64_t tag;
        bool posted;
    } * slots;
    uint32_t depth;
    uint32_t max_sge;
    uint32_t posted;
    uint32_t next; /* where the search for a free slot starts */
};

struct rdmx_srq {
    const struct backend *backend;
    struct rdmx_ctx *ctx;
    unsigned refs;
    struct recv_queue rq;
    struct rdmx_cq *xrc_cq; /* NULL unless it is for XRC */
    uint32_t number;        /* if so, set by the back end */
};

struct rdmx_cq {
    /* Completions taken from the device, or made by us, that the user has yet to poll. */
    struct rdmx_completion *backlog;
    uint32_t first;
    uint32_t count;
    uint32_t mask;

    /* For a back end whose entries are polled in line. The core only sets direct_end to NULL. */
    bool reads_cqes;
    const char *cqe;        /* the next of them */
    const char *direct_end; /* how far they may be read so; NULL while the backlog holds anything */

    const struct backend *backend;
    struct rdmx_ctx *ctx;
    void *adopted;
    unsigned refs;
    uint32_t flags;
    uint32_t depth;
    int fd; /* set by the back end, with RDMX_CQ_WAKEUP */

    /* The QPs that complete here, sorted by number. */
    struct rdmx_qp **qps;
    uint32_t qp_count;

    uint64_t demand;      /* the entries that they could fill at once */
    uint32_t srq_entries; /* of those, their SRQs' */
    uint32_t spare;       /* while it is tight, entries that are known to be free */
    bool tight;           /* demand exceeds depth, so each operation asks for room */
    bool faulted;         /* one of them has failed and is not yet flushed */
    bool lost;            /* the backlog could not grow */

    struct rdmx_qp *recent[64]; /* by the low bits of their number, to save most searches */
    struct rdmx_srq *xrc_srq;   /* takes the receives that are of none of them */
};

/* As staged_end: every request goes into the device's ring as it is queued. */
#define STAGES_ALL UINT64_MAX

/*
 * Requests are numbered from zero for the life of the QP, and done <= sent <= head <= limit:
 * [done, sent) are in flight, [sent, head) are queued, and [head, limit) is room known to be free.
 * A QP that is not in RTS has no such room, so the fast path needs no test of the state. There are
 * more slots than that, so the one before done stays intact.
 *
 * A run is a stretch of a ring in which one comparison vouches for the sink and the room, and that
 * neither the ring nor the slots wrap. The back end starts and measures it, and the core ends it.
 */
struct rdmx_qp {
    uint64_t head;
    uint64_t limit;
    uint64_t sent;
    uint64_t done;
    uint64_t run_end;    /* zero ends the run */
    uintptr_t run_slots; /* during it, where slot zero would be if the slots never wrapped */
    struct request *slots;
    uint64_t max_len;
    uint32_t mask;
    uint8_t sink;       /* enum sink: the one that a call tries first */
    uint8_t plain_sink; /* the same while no chain is open */
    uint8_t chain;      /* enum chain_state; zero unless a chain is open */
    bool handed_over;   /* a trigger is open */
    uint8_t type;       /* enum rdmx_qp_type */
    uint8_t state;      /* enum rdmx_qp_state */
    uint8_t caps;       /* enum endpoint_caps that both ends have; PCIe atomics if the peer has */
    bool stepwise;      /* some queued request is REQ_EMULATED, or for an unordered fabric */
    uint8_t emulating;  /* the op of the one whose slot now holds a plain CAS */

    /* The second 16 bytes of a successful completion. */
    struct origin {
        int32_t status;
        uint32_t peer;
        struct rdmx_qp *qp;
    } origin;

    uint64_t chain_start;
    uint64_t staged_end;    /* the queued requests before it are already in the ring */
    uint64_t unordered_end; /* one past the latest REQ_UNORDERED request that a submit has met */
    uint64_t signalled;     /* one past the latest request with RDMX_SIGNAL */
    uint32_t signal_every;
    uint32_t capacity; /* the most requests that are queued or in flight */

    /* Queued requests are counted in these, and taken out again if they are dropped. */
    struct tally {
        uint64_t bytes;
        uint64_t signals;
        uint64_t fences;
    } tally;
    uint64_t doorbells;
    uint64_t immediates; /* blocking operations and chains that ran in line, with no slot */
    uint64_t immediate_links;
    uint64_t emulated;
    uint64_t emulation_retries;

    const struct backend *backend;
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    void *adopted;
    struct rdmx_qp_opts opts; /* resolved; the back end may lower max_inline if it was not given */
    bool has_device;          /* link_has_device(), in one load */
    bool inline_given;
    bool psn_given;
    bool overseen;        /* by the simulator or for triggers, so it keeps to SINK_ANY */
    bool connecting;      /* on its way to RTS, and not only to RTR */
    bool shared_doorbell; /* set by the back end */
    struct endpoint self; /* the back end sets number, on a DC target at RTR */
    struct endpoint peer; /* if paired, from RTR on; mtu and read depth are the lesser of both */

    char *extras; /* for each slot, room for inline data, a gather list or wide operands */
    size_t extra_bytes;
    struct rdmx_ah **peers;
    uint32_t peer_count;
    struct recv_queue rq;

    /* What the latest emulated atomic left where: the best first guess for the next. */
    struct rdmx_remote guess_word;
    uint64_t guess;

    struct rdmx_completion culprit; /* what stopped it, if its status is set */
    struct rdmx_completion blocked; /* the first failure of the current blocking call */
    struct rdmx_completion partial; /* that of a call whose last request has yet to be flushed */

    /* Set if it is a worker's, whose user has no QP to mend and whose peers are memory nodes. */
    void *worker;
    /* 0, or what speaks against reaching @node: -EHOSTDOWN, -ETIMEDOUT or -EKEYREVOKED. */
    int (*check_node)(void *worker, uint32_t node);
    /* If set, called after each slice of a wait. It may stop this QP and others of its CQ. */
    void (*idle)(void *worker);
    uint64_t slice_us; /* otherwise opts.timeout_us */

    struct triggers *triggers; /* from the first that is made */
    bool closed;               /* and waits for its last trigger to close */
};

/* What verbs says of a completion beyond its public fields. It lives in private_. */
struct verbs_detail {
    uint32_t vendor_err;
    uint32_t qp_num;
    uint32_t wc_flags;
    uint16_t pkey_index;
    uint16_t slid;
    uint8_t status; /* enum ibv_wc_status, or zero if the device did not report it */
    uint8_t opcode;
    uint8_t sl;
    uint8_t dlid_path_bits;

    /* What the core adds to a failure, to explain it when the QP may be gone. */
    uint8_t failed_op;  /* of a named chain's two, the one that failed; or zero */
    uint8_t where;      /* enum circumstances */
    uint8_t node_error; /* the errno of the QP's check_node() */
};

enum circumstances {
    ON_SHM = 1 << 0,
    IN_WORKER = 1 << 1,
    ON_TCP = 1 << 2,
    ON_IWARP = 1 << 3,
    PEER_IS_SHORT = 1 << 4, /* of the means to take a connection; the back end says so */
};

HOT_INLINE struct request *qp_slot(const struct rdmx_qp *qp, uint64_t seq)
{
    return &qp->slots[seq & qp->mask];
}

/* Have the next request ask for room afresh. */
HOT_INLINE void qp_forget_room(struct rdmx_qp *qp)
{
    qp->limit = qp->head;
    qp->run_end = 0;
}

HOT_INLINE bool op_is_atomic(unsigned op)
{
    return op >= RDMX_OP_CAS && op <= RDMX_OP_WIDE_FAA;
}

HOT_INLINE bool op_is_cas(unsigned op)
{
    return op == RDMX_OP_CAS || op == RDMX_OP_MASKED_CAS;
}

HOT_INLINE bool op_is_wide(unsigned op)
{
    return op == RDMX_OP_WIDE_CAS || op == RDMX_OP_WIDE_FAA;
}

HOT_INLINE bool op_is_send(unsigned op)
{
    return op == RDMX_OP_SEND || op == RDMX_OP_SEND_IMM;
}

HOT_INLINE bool op_has_imm(unsigned op)
{
    return op == RDMX_OP_WRITE_IMM || op == RDMX_OP_SEND_IMM;
}

/* Whether its local side is a source, which can therefore go inline. */
HOT_INLINE bool op_has_payload(unsigned op)
{
    return op >= RDMX_OP_WRITE && op <= RDMX_OP_SEND_IMM;
}

/* Whether a back end that can should copy the payload of @req when it posts it. */
HOT_INLINE bool goes_inline(const struct rdmx_qp *qp, const struct request *req)
{
    return op_has_payload(req->op) && !(req->flags & (REQ_GATHER | REQ_BY_KEY)) &&
           req->len <= qp->opts.max_inline;
}

/* Field by field, so that @from can stay in registers: all that carrying it out needs of it. */
HOT_INLINE void request_copy_operands(struct request *to, const struct request *from)
{
    to->local.addr = from->local.addr;
    if (op_has_imm(from->op))
        to->imm = from->imm;
    if (op_is_atomic(from->op)) {
        to->expect = from->expect;
        to->desired = from->desired;
    }
    if (from->op == RDMX_OP_MASKED_CAS) {
        to->compare_mask = from->compare_mask;
        to->swap_mask = from->swap_mask;
    }
}

/* Whether each request names its peer: qp->peers[req->remote.peer], which the core has checked. */
HOT_INLINE bool qp_is_addressed(const struct rdmx_qp *qp)
{
    _Static_assert(RDMX_QP_UD == 2 && RDMX_QP_DC_INITIATOR == 3 && RDMX_QP_XRC_INITIATOR == 6,
                   "of the types of QP, just these have that bit");
    return qp->type & 2;
}

HOT_INLINE bool type_is_xrc(unsigned type)
{
    return type == RDMX_QP_XRC_TARGET || type == RDMX_QP_XRC_INITIATOR;
}

/* Whether it has one other end, qp->peer. */
HOT_INLINE bool qp_is_paired(const struct rdmx_qp *qp)
{
    return qp->type == RDMX_QP_RC || qp->type == RDMX_QP_UC || type_is_xrc(qp->type);
}

/* Whether it only serves, and has no send queue. */
HOT_INLINE bool qp_is_target(const struct rdmx_qp *qp)
{
    return qp->type == RDMX_QP_DC_TARGET || qp->type == RDMX_QP_XRC_TARGET;
}

/* The most that one packet carries to @peer, which counts only if requests name theirs. */
HOT_INLINE uint32_t qp_mtu_to(const struct rdmx_qp *qp, uint32_t peer)
{
    return min_u32(qp->self.mtu_bytes,
                   (qp_is_paired(qp) ? &qp->peer : &qp->peers[peer]->peer)->mtu_bytes);
}

#endif
