/* The send queue: drafts for the builder, the room for them, and sending what it has queued. */
#ifndef RDMX_QUEUE_H
#define RDMX_QUEUE_H

#include "core/backend.h"
#include "util/wait.h"

/* An operation as the caller gave it. req.len counts only once len has been checked. */
struct draft {
    struct request req;
    size_t len;
};

/* A whole call of one request, by SINK_ANY. */
int rdmxi_queue(struct rdmx_qp *qp, struct draft *draft, unsigned flags);

/* Drop the open chain, if there is one, and return @rc. */
COLD int rdmxi_queue_refuse(struct rdmx_qp *qp, int rc);

/* Drop the queued requests from @seq on. */
void rdmxi_queue_rewind(struct rdmx_qp *qp, uint64_t seq);

/* The tally of @qp without the queued requests from @seq on. */
struct tally rdmxi_tally_before(const struct rdmx_qp *qp, uint64_t seq);

/* Send all that is queued. No chain is open. */
void rdmxi_queue_post(struct rdmx_qp *qp);

/* Signal the last request queued if it needs to be, for our own sake. */
void rdmxi_queue_signal(struct rdmx_qp *qp);

/* Whether what is queued can go without the steps of rdmxi_queue_post(). If so, it now must. */
bool rdmxi_queue_waive_steps(struct rdmx_qp *qp);

/* The errors for a submit with an open chain, which is dropped, and with an open trigger. */
COLD int rdmxi_queue_refuse_link(struct rdmx_qp *qp);
COLD int rdmxi_qp_handed_over(const char *what);

/* Send all that is queued, then wait for the requests from @first on, and return their status. */
int rdmxi_queue_block(struct rdmx_qp *qp, uint64_t first);

/* Its second half, for requests that qp_mark_blocking() has marked and that have been sent. */
int rdmxi_queue_await(struct rdmx_qp *qp, struct waiter *waiter);

/* Its state or a peer has changed: decide whether requests go into the ring when queued. */
void rdmxi_qp_choose_staging(struct rdmx_qp *qp, const struct rdmx_ah *new_peer);

/* Send the queued requests before @seq, and finish that one by a loop of CAS. In emulate.c. */
void rdmxi_emulate(struct rdmx_qp *qp, uint64_t seq);

/* Take @count entries of a tight CQ, if it has them now. In room.c. */
bool rdmxi_cq_take(struct rdmx_cq *cq, uint32_t count);

/* Raise the limit of a QP that is ready to fit @count more operations, if there is room now. */
bool rdmxi_qp_raise_limit(struct rdmx_qp *qp, size_t count, bool blocking);

/* The same for any QP, reaping or, if they are @blocking, waiting for the room. */
int rdmxi_qp_make_room(struct rdmx_qp *qp, size_t count, bool blocking);

/* The error for a QP that takes no work in its present state. */
COLD int rdmxi_qp_not_ready(const struct rdmx_qp *qp);

HOT_INLINE bool qp_is_ready(const struct rdmx_qp *qp)
{
    return qp->state == RDMX_QP_RTS && !qp->culprit.status;
}

/* The sink for the plain requests of a QP in RTS, when nothing is in the way. */
static inline uint8_t qp_best_sink(const struct rdmx_qp *qp)
{
    if (qp->staged_end == STAGES_ALL)
        return qp->type == RDMX_QP_RC ? SINK_RC : SINK_DC;
    if (qp->type != RDMX_QP_RC || qp->caps & (CAP_UNORDERED | CAP_NO_IMMEDIATES) || qp->overseen)
        return SINK_ANY;
    return qp->backend->runs_at_once ? SINK_NOW : SINK_SLOT;
}

static inline void qp_update_sink(struct rdmx_qp *qp)
{
    qp->plain_sink = qp_is_ready(qp) ? qp_best_sink(qp) : SINK_ANY;
    qp->sink = qp->chain ? sink_in_chain(qp->plain_sink) : qp->plain_sink;
    if (!sink_is_ring(qp->plain_sink))
        qp->run_end = 0;
}

/* A call will wait for the queued requests from @first on, so the last is signalled for it. */
HOT_INLINE void qp_mark_blocking(struct rdmx_qp *qp, uint64_t first)
{
    uint64_t last = qp->head - 1;

    for (; unlikely(first != last); first++)
        qp_slot(qp, first)->flags |= REQ_BLOCKING;
    qp_slot(qp, last)->flags |= REQ_BLOCKING | RDMX_SIGNAL | REQ_HIDDEN;
    qp->signalled = last + 1;
    qp->tally.signals++;
    qp->blocked.status = 0;
}

/* Give the device [sent, end), of which the last is signalled if it needs to be. */
HOT_INLINE void qp_ring(struct rdmx_qp *qp, uint64_t end)
{
    uint64_t first = qp->sent;

    qp->sent = end;
    qp->doorbells++;
    qp->backend->qp_post(qp, first);
}

/*
 * Drafts of each kind of operation. They are filled in field by field, because a copy of a whole
 * struct would keep the compiler from holding a draft in registers.
 */

HOT_INLINE void draft_transfer(struct draft *draft, enum rdmx_op op, struct rdmx_local local,
                               struct rdmx_remote remote, size_t len, uint64_t tag)
{
    draft->len = len;
    draft->req.tag = tag;
    draft->req.len = (uint32_t)len;
    draft->req.op = (uint8_t)op;
    draft->req.sge_count = 0;
    draft->req.flags = 0;
    draft->req.local.addr = local.addr;
    draft->req.local.key = local.key;
    draft->req.remote.addr = remote.addr;
    draft->req.remote.key = remote.key;
    draft->req.remote.peer = remote.peer;
    draft->req.expect = draft->req.desired = 0;
    draft->req.compare_mask = draft->req.swap_mask = 0;
}

/* These two serve rdma.h's structs and a worker's, whose operands have the same names. */
#define has_masks(cas) (likely(cas) && unlikely((cas)->compare_mask | (cas)->swap_mask))

#define draft_operands(draft, op, cas, faa)                                                        \
    do {                                                                                           \
        if ((op) == RDMX_OP_CAS || (op) == RDMX_OP_MASKED_CAS) {                                   \
            (draft)->req.expect = (cas)->expect;                                                   \
            (draft)->req.desired = (cas)->desired;                                                 \
            (draft)->req.compare_mask = (cas)->compare_mask;                                       \
            (draft)->req.swap_mask = (cas)->swap_mask;                                             \
        } else if (op_is_atomic(op)) {                                                             \
            (draft)->req.add = (faa)->add;                                                         \
            (draft)->req.boundary = (faa)->boundary;                                               \
        }                                                                                          \
    } while (0)

/* In place of an op, for a request whose struct is a draft already. */
#define DRAFTED RDMX_OP_RAW

/* The draft of @op from @args, which is a struct of its kind. A new one is made in @spare. */
HOT_INLINE struct draft *draft_op(struct draft *spare, unsigned op, const void *args, uint64_t tag)
{
    const struct rdmx_xfer *xfer = args;
    const struct rdmx_cas *cas = args;
    const struct rdmx_faa *faa = args;

    if (op == DRAFTED)
        return (struct draft *)args;
    if (op_is_cas(op))
        draft_transfer(spare, op, cas->old, cas->word, 8, tag);
    else if (op_is_atomic(op))
        draft_transfer(spare, op, faa->old, faa->word, 8, tag);
    else
        draft_transfer(spare, op, xfer->local, xfer->remote, xfer->len, tag);
    draft_operands(spare, op, cas, faa);
    return spare;
}

#endif
