/*
 * The builder: the one way into a send queue. A call begins, adds its requests one at a time and
 * commits. Nothing counts before the commit, so a call that is refused has nothing to undo.
 *
 * Each function takes the sink as a constant, and folds to what that sink needs. SINK_ANY takes
 * every valid request. The others also refuse what they cannot carry, and their caller then tries
 * the next sink; so only the refusals of SINK_ANY are ever explained.
 */
#ifndef RDMX_CORE_BUILD_H
#define RDMX_CORE_BUILD_H

#include "core/prepared.h"
#include "core/queue.h"

enum refusal {
    ACCEPTED,
    FLAGS_UNKNOWN,
    FLAGS_WAIT_LINK,
    FLAGS_WAIT_SIGNAL,
    FLAGS_BOTH_FENCES,
    WRONG_QP_TYPE,
    NO_PAYLOAD_TO_INLINE,
    NOT_WIDE,
    TOO_LONG,
    TOO_LONG_TO_INLINE,
    NO_BUFFER,
    NO_PEER,
    CHAIN_SPANS_PEERS,
    EXCEEDS_MTU,
    NO_IMMEDIATES,
    NO_ATOMICS,
    NO_WIDE_ATOMICS,
    NO_MASKED_ATOMICS,
    UNALIGNED,
    NO_COMPARE_MASK,
    NO_SWAP_MASK,
    NEEDS_ORDERING, /* never from SINK_ANY */
};

/* What a chain has started since its last fence. */
enum chain_state {
    CHAIN_OPEN = 1 << 0,
    CHAIN_READ = 1 << 1,
    CHAIN_ATOMIC = 1 << 2,
    CHAIN_FETCHED = 1 << 3, /* it has had either, or a fence, since it began */
};

#define KNOWN_FLAGS                                                                                \
    (RDMX_LINK | RDMX_WAIT | RDMX_INLINE | RDMX_SIGNAL | RDMX_NO_FENCE | RDMX_BIG_ENDIAN |         \
     RDMX_FENCE)

struct build {
    struct rdmx_qp *qp;
    size_t count;   /* of the requests that the call has */
    unsigned flags; /* of the call */
    unsigned chain; /* enum chain_state */
    bool addressed;
    const struct rdmx_ah *ah; /* if so, the latest request's */
    struct request *slot;     /* the latest request's, or NULL */
    struct request *next;     /* the next one's: in a run this, and else its number */
    uint64_t seq;
    uint64_t bytes;
    uint64_t fences;
};

/* The builder for SINK_ANY, in queue.c. A refusal has its sentence, and drops the open chain. */
int rdmxi_build_begin(struct build *b, struct rdmx_qp *qp, size_t count, unsigned flags);
int rdmxi_build_add(struct build *b, struct draft *draft, unsigned flags);
int rdmxi_build_commit(struct build *b);

/* Set the sentence for @why, and return its errno. In refusal.c. */
COLD int rdmxi_explain_flags(unsigned flags, enum refusal why);
COLD int rdmxi_explain_refusal(const struct rdmx_qp *qp, const struct draft *draft,
                               enum refusal why);

/* Copy what the request in @slot still borrows from the call's arguments. */
void rdmxi_keep_arguments(const struct rdmx_qp *qp, struct request *slot);

/* ---- The check ---- */

HOT_INLINE enum refusal check_flags(unsigned flags)
{
    if (unlikely(flags & ~KNOWN_FLAGS))
        return FLAGS_UNKNOWN;
    if (flags & RDMX_WAIT && unlikely(flags & (RDMX_LINK | RDMX_SIGNAL)))
        return flags & RDMX_LINK ? FLAGS_WAIT_LINK : FLAGS_WAIT_SIGNAL;
    return unlikely(flags & RDMX_FENCE) && flags & RDMX_NO_FENCE ? FLAGS_BOTH_FENCES : ACCEPTED;
}

/* What the two ends of the latest request can do together. A sink vouches for some of it. */
HOT_INLINE unsigned build_caps(enum sink sink, const struct build *b)
{
    if (sink == SINK_NOW)
        return CAP_MASKED;
    if (sink_is_slot(sink))
        return b->qp->caps & ~CAP_UNORDERED;
    if (sink == SINK_ANY)
        return b->addressed ? caps_shared(b->qp->self.caps, b->ah->peer.caps) : b->qp->caps;

    unsigned caps =
        b->addressed ? b->ah->peer.caps & (b->qp->self.caps | CAP_PCIE_ATOMICS) : b->qp->caps;

    return CAP_MASKED | (caps & (CAP_WIDE | CAP_PCIE_ATOMICS));
}

HOT_INLINE bool type_allows(unsigned type, unsigned op)
{
    return type == RDMX_QP_UD ? op_is_send(op) : type != RDMX_QP_UC || op_has_payload(op);
}

HOT_INLINE enum refusal check_peer(enum sink sink, struct build *b, const struct draft *draft,
                                   unsigned flags)
{
    const struct rdmx_qp *qp = b->qp;
    uint32_t peer = draft->req.remote.peer;

    if (unlikely(peer >= qp->peer_count) || unlikely(!qp->peers[peer]))
        return NO_PEER;
    b->ah = qp->peers[peer];
    if (b->chain && !(flags & RDMX_NO_FENCE) &&
        unlikely((b->slot ? b->slot : qp_slot(qp, qp->head - 1))->remote.peer != peer))
        return CHAIN_SPANS_PEERS;
    if (sink == SINK_ANY && qp->type == RDMX_QP_UD && draft->len > qp_mtu_to(qp, peer))
        return EXCEEDS_MTU;
    return ACCEPTED;
}

/* A masked CAS that would ignore all of an operand has had its mask forgotten. */
HOT_INLINE enum refusal check_masks(uint64_t expect, uint64_t compare_mask, uint64_t desired,
                                    uint64_t swap_mask)
{
    if (unlikely(!compare_mask) && expect)
        return NO_COMPARE_MASK;
    return unlikely(!swap_mask) && desired ? NO_SWAP_MASK : ACCEPTED;
}

HOT_INLINE uint64_t either(const uint64_t halves[2])
{
    return halves[0] | halves[1];
}

HOT_INLINE enum refusal check_atomic(enum sink sink, const struct build *b,
                                     const struct request *req)
{
    unsigned caps = build_caps(sink, b);

    if (unlikely(caps & CAP_NO_ATOMICS))
        return NO_ATOMICS;
    if (op_is_wide(req->op) && !(caps & CAP_WIDE))
        return NO_WIDE_ATOMICS;
    if (req->op >= RDMX_OP_MASKED_CAS && unlikely(!(caps & CAP_MASKED)) &&
        (sink != SINK_ANY || b->qp->ctx->opts.flags & RDMX_CTX_NATIVE_ONLY))
        return NO_MASKED_ATOMICS;
    if (unlikely(req->remote.addr & (req->len - 1)))
        return UNALIGNED;
    if (req->op == RDMX_OP_MASKED_CAS)
        return check_masks(req->expect, req->compare_mask, req->desired, req->swap_mask);
    if (req->op == RDMX_OP_WIDE_CAS)
        return check_masks(either(req->wide_cas->expect), either(req->wide_cas->compare_mask),
                           either(req->wide_cas->desired), either(req->wide_cas->swap_mask));
    return ACCEPTED;
}

HOT_INLINE enum refusal check_request(enum sink sink, struct build *b, const struct draft *draft,
                                      unsigned flags)
{
    const struct request *req = &draft->req;
    bool empty = sink == SINK_ANY && !draft->len; /* the other sinks take no such request */

    if (sink == SINK_ANY && !type_allows(b->qp->type, req->op))
        return WRONG_QP_TYPE;
    if (sink == SINK_ANY && unlikely(b->qp->caps & CAP_NO_IMMEDIATES) && op_has_imm(req->op))
        return NO_IMMEDIATES;
    if (unlikely(flags & RDMX_INLINE) && !op_has_payload(req->op))
        return NO_PAYLOAD_TO_INLINE;
    if (unlikely(flags & RDMX_BIG_ENDIAN) && !op_is_wide(req->op))
        return NOT_WIDE;
    if (!op_is_atomic(req->op) && unlikely(draft->len - 1 >= b->qp->max_len) && !empty)
        return TOO_LONG;
    if (unlikely(flags & RDMX_INLINE) && draft->len > b->qp->opts.max_inline)
        return TOO_LONG_TO_INLINE;
    if (unlikely(!req->local.addr) && !empty)
        return NO_BUFFER;

    enum refusal why = b->addressed ? check_peer(sink, b, draft, flags) : ACCEPTED;

    return why || !op_is_atomic(req->op) ? why : check_atomic(sink, b, req);
}

/* ---- Order ---- */

/*
 * The fence rule. On one reliable QP nothing passes a write or a send, but a write, send or atomic
 * may pass an earlier READ or atomic. Two READs start in order and may still overlap in time, which
 * would break "read a version, the data, the version". A READ waits for an earlier atomic, unless
 * the responder hands atomics to PCIe. Where the fabric lets requests pass a write, submit holds
 * them back.
 */
HOT_INLINE bool needs_fence(unsigned chain, unsigned op, unsigned caps)
{
    return chain & CHAIN_READ ||
           (chain & CHAIN_ATOMIC && (op != RDMX_OP_READ || unlikely(caps & CAP_PCIE_ATOMICS)));
}

/* Add @req to the chain. Returns the request flags that keep it in its place. */
HOT_INLINE unsigned order_request(enum sink sink, struct build *b, const struct request *req,
                                  unsigned flags)
{
    bool reliable = sink != SINK_ANY || (b->qp->type != RDMX_QP_UC && b->qp->type != RDMX_QP_UD);
    unsigned caps = build_caps(sink, b), order = 0;

    if (reliable && (flags & RDMX_FENCE ||
                     (!(flags & RDMX_NO_FENCE) && needs_fence(b->chain, req->op, caps)))) {
        order = RDMX_FENCE;
        b->fences++;
        b->chain = CHAIN_FETCHED;
    }
    if (reliable && caps & CAP_UNORDERED) {
        b->qp->stepwise = true;
        /* Only its completion will tell that it has landed. */
        if (op_has_payload(req->op))
            order |= REQ_UNORDERED | (flags & RDMX_SIGNAL ? 0 : RDMX_SIGNAL | REQ_HIDDEN);
    }
    if (op_is_wide(req->op) && !!(flags & RDMX_BIG_ENDIAN) != b->qp->ctx->wide_big_endian)
        order |= REQ_SWAPS | (flags & RDMX_SIGNAL ? 0 : RDMX_SIGNAL | REQ_HIDDEN);
    if (op_has_payload(req->op) && b->chain & CHAIN_FETCHED && req->len && !(flags & RDMX_INLINE))
        order |= REQ_BY_KEY;

    if (sink == SINK_ANY && req->op >= RDMX_OP_MASKED_CAS && !(caps & CAP_MASKED)) {
        order |= REQ_EMULATED;
        b->qp->stepwise = true;
        b->chain = CHAIN_FETCHED; /* it and all before it end before the next is posted */
    } else if (!op_has_payload(req->op)) {
        b->chain |= CHAIN_FETCHED | (req->op == RDMX_OP_READ ? CHAIN_READ : CHAIN_ATOMIC);
    }
    b->chain |= CHAIN_OPEN;
    return order;
}

/* The flags of each request of a call with @flags: of two linked ones, then of a batch. */

HOT_INLINE unsigned lead_flags(unsigned flags, unsigned lead_op)
{
    return REQ_PART | (op_has_payload(lead_op) ? flags & RDMX_INLINE : 0);
}

HOT_INLINE unsigned tail_flags(unsigned flags, unsigned lead_op)
{
    return flags & ~(op_has_payload(lead_op) ? RDMX_INLINE : 0);
}

/* A batch is a chain that declines its inner fences. build_conclude() follows its last request. */
HOT_INLINE unsigned batch_flags(unsigned flags, bool first)
{
    return REQ_PART | (flags & (RDMX_INLINE | RDMX_BIG_ENDIAN)) |
           (first ? flags & (RDMX_FENCE | RDMX_NO_FENCE) : RDMX_NO_FENCE);
}

/* ---- Slots and accounts ---- */

/* A call of one request finds its places only once it is checked, and so needs few registers. */
HOT_INLINE bool is_alone(const struct build *b)
{
    return __builtin_constant_p(b->count) && b->count == 1;
}

HOT_INLINE struct request *slot_in_run(const struct build *b)
{
    return (struct request *)(b->qp->run_slots + b->qp->head * sizeof(struct request));
}

HOT_INLINE void take_slot(enum sink sink, struct build *b)
{
    if (!sink_is_plain_ring(sink))
        b->slot = qp_slot(b->qp, b->seq++);
    else
        b->slot = is_alone(b) ? slot_in_run(b) : b->next++;
}

/* The caller sees to it that there is room for @count requests. */
HOT_INLINE enum refusal build_begin(enum sink sink, struct build *b, struct rdmx_qp *qp,
                                    size_t count, unsigned flags)
{
    b->qp = qp;
    b->count = count;
    b->flags = flags;
    b->chain = sink_has_chains(sink) ? qp->chain : 0;
    b->addressed = sink == SINK_ANY ? qp_is_addressed(qp) : sink_is_dc(sink);
    b->ah = NULL;
    b->slot = NULL;
    b->seq = qp->head;
    b->next = is_alone(b) ? NULL : slot_in_run(b);
    b->bytes = b->fences = 0;
    return check_flags(flags);
}

/* Beside a ring, a slot keeps only what a completion needs. */
HOT_INLINE void fill_slot(enum sink sink, const struct build *b, const struct request *req)
{
    struct request *slot = b->slot;
    bool borrows = req->flags & (RDMX_INLINE | REQ_GATHER) || op_is_wide(req->op);

    if (sink == SINK_ANY || (sink_is_slot(sink) && borrows)) {
        *slot = *req;
        if (borrows)
            rdmxi_keep_arguments(b->qp, slot);
        return;
    }
    slot->tag = req->tag;
    slot->len = req->len;
    slot->kind = req->op | (uint32_t)(req->flags & ~REQ_GATHER) << 16;
    if (b->addressed)
        slot->remote.peer = req->remote.peer;
    if (op_is_wide(req->op))
        slot->local.addr = req->local.addr;
    if (!sink_is_slot(sink))
        return;
    slot->remote.addr = req->remote.addr;
    slot->remote.key = req->remote.key;
    slot->remote.peer = 0; /* RC has just the one */
    slot->local.key = req->local.key;
    request_copy_operands(slot, req);
}

/* Check @draft, and give it its flags and its slot. */
HOT_INLINE enum refusal build_add(enum sink sink, struct build *b, struct draft *draft,
                                  unsigned flags)
{
    struct request *req = &draft->req;
    enum refusal why = check_request(sink, b, draft, flags);

    if (why)
        return why;
    /* The compiler cannot tell this from the check of the full length, and would test it again. */
    assume(sink == SINK_ANY || (req->len != 0 && draft->len == req->len));

    unsigned order = order_request(sink, b, req, flags);

    if ((order & ~REQ_SWAPS && !sink_has_chains(sink)) ||
        (order & REQ_HIDDEN && sink_is_ring(sink)))
        return NEEDS_ORDERING;
    flags &= RDMX_SIGNAL | REQ_PART | (req->len && !sink_is_ring(sink) ? RDMX_INLINE : 0);
    req->flags |= (uint16_t)(flags | order | (b->addressed ? REQ_ADDRESSED : 0));
    b->bytes += draft->len;
    if (sink == SINK_NOW)
        return ACCEPTED;
    take_slot(sink, b);
    fill_slot(sink, b, req);
    return ACCEPTED;
}

/* Take over the verdicts on @prepared, for a ring. False if they do not hold for @peer or here. */
HOT_INLINE bool build_adopt(enum sink sink, struct build *b, const struct rdmx_prepared *prepared,
                            uint32_t peer)
{
    const struct draft draft = {.req.remote.peer = peer};

    return !b->chain && !(b->flags & RDMX_FENCE) &&
           !(b->addressed && check_peer(sink, b, &draft, 0)) &&
           (b->count == 1 || likely(!(build_caps(sink, b) & prepared->unfit)));
}

/* Give the next step of those its slot. */
HOT_INLINE void build_add_step(enum sink sink, struct build *b, const struct step *step,
                               uint32_t peer)
{
    take_slot(sink, b);
    memcpy(&b->slot->len, &step->req.len, sizeof(step->req.len) + sizeof(step->req.kind));
    if (b->addressed)
        b->slot->remote.peer = peer;
}

/* All the steps have their slots. Only the last one's tag is ever reported. */
HOT_INLINE void build_conclude_steps(struct build *b, const struct rdmx_prepared *prepared,
                                     uint64_t tag)
{
    b->slot->tag = tag;
    if (!(b->flags & RDMX_SIGNAL))
        b->slot->flags &= (uint16_t)~RDMX_SIGNAL;
    b->bytes = prepared->bytes;
    b->chain = prepared->chain;
    b->fences = prepared->fences;
}

/* Make the latest request of a batch its last, which completes for all. */
HOT_INLINE void build_conclude(struct build *b)
{
    unsigned signal = b->flags & RDMX_SIGNAL;

    b->slot->flags =
        (uint16_t)((b->slot->flags & ~(REQ_PART | (signal ? REQ_HIDDEN : 0))) | signal);
}

/* Put the requests in the queue. Returns where the calls of their chain can first complete. */
HOT_INLINE uint64_t build_commit(enum sink sink, const struct build *b)
{
    struct rdmx_qp *qp = b->qp;
    bool chained = sink_has_chains(sink) && qp->chain;
    uint64_t first = chained ? qp->chain_start : qp->head + b->count - 1;

    qp->tally.bytes += b->bytes;
    if (sink == SINK_NOW) {
        qp->immediates++;
        qp->immediate_links += b->count - 1;
        return first;
    }
    qp->head += b->count;
    if (b->flags & RDMX_SIGNAL) {
        qp->signalled = qp->head;
        qp->tally.signals++;
    }
    qp->tally.fences += b->fences;
    if (b->flags & RDMX_LINK) {
        qp->chain = (uint8_t)b->chain;
        qp->chain_start = chained ? first : qp->head - b->count;
        qp->sink = sink_in_chain(sink == SINK_ANY ? qp->plain_sink : sink);
    } else if (sink_has_chains(sink)) {
        qp->chain = 0;
        qp->sink = sink_after_chain(sink, qp->plain_sink);
    }
    return first;
}

#endif
