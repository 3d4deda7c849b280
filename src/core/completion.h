/* Completions: the CQ's backlog, and what becomes of a QP's work when it fails. */
#ifndef RDMX_COMPLETION_H
#define RDMX_COMPLETION_H

#include "core/backend.h"
#include "util/error.h"
#include "util/wait.h"

int rdmxi_backlog_init(struct rdmx_cq *cq);

/* Drop the completions of @qp. Those of its SRQ's receives stay, as their buffers must return. */
void rdmxi_backlog_forget(struct rdmx_cq *cq, const struct rdmx_qp *qp);

/* rdmx_cq_poll() in full, through the backlog. */
int rdmxi_cq_poll(struct rdmx_cq *cq, int max, struct rdmx_completion *out);

/* Move all that the device has to the backlog, and flush the QPs that it stopped. */
int rdmxi_cq_drain(struct rdmx_cq *cq);

/* Stop and flush the failed QPs of @cq. */
COLD void rdmxi_cq_settle(struct rdmx_cq *cq);

/* Put @qp in ERR, and complete all that it has in flight. Returns the device's answer. */
COLD int rdmxi_qp_halt(struct rdmx_qp *qp);

/* Complete the requests in [done, sent) as -ECANCELED, and not executed. */
COLD void rdmxi_qp_flush(struct rdmx_qp *qp);

/* Wait for the requests before @end, the last of which is signalled. False if time runs out. */
bool rdmxi_qp_await(struct rdmx_qp *qp, uint64_t end, struct waiter *waiter);

/* Give up on @qp: its oldest request in flight, if any, fails with -ETIMEDOUT and it stops. */
COLD void rdmxi_qp_time_out(struct rdmx_qp *qp);

/* Set the sentence for a failed completion. */
COLD void rdmxi_explain(const struct rdmx_completion *done);

HOT_INLINE bool qp_has_failed(const struct rdmx_qp *qp)
{
    return qp->culprit.status != 0;
}

HOT_INLINE bool is_in_flight(const struct rdmx_qp *qp, uint64_t seq)
{
    return seq - qp->done < qp->sent - qp->done;
}

/* Whether the user asked for the completion of a request with these flags. */
HOT_INLINE bool is_reported(unsigned flags)
{
    return (flags & (RDMX_SIGNAL | REQ_HIDDEN)) == RDMX_SIGNAL;
}

/* Give a wide atomic that has succeeded its result in the byte order that was asked for. */
HOT_INLINE void swap_reply(const struct request *req)
{
    uint64_t halves[2];

    if (likely(!(req->flags & REQ_SWAPS)))
        return;
    memcpy(halves, req->local.addr, sizeof(halves));
    halves[0] = __builtin_bswap64(halves[0]);
    halves[1] = __builtin_bswap64(halves[1]);
    memcpy(req->local.addr, halves, sizeof(halves));
}

/* The completion of a request that succeeded, is not REQ_GATHER and names no peer. */
HOT_INLINE void completion_fill(struct rdmx_completion *done, struct rdmx_qp *qp,
                                const struct request *req)
{
    _Static_assert(offsetof(struct request, sge_count) == offsetof(struct rdmx_completion, outcome),
                   "they start alike, and no pieces read as RDMX_DONE");
    memcpy(done, req, 16);
    done->flags = 0;
    memcpy((char *)done + 16, &qp->origin, sizeof(qp->origin));
    done->imm = 0;
    done->sender = 0;
}

/*
 * The same for a slot that was written a moment ago, and a completion that is about to be copied.
 * A load that spans several recent stores waits for all of them, so this reads the slot as it was
 * written and writes the completion as it will be read.
 */
HOT_INLINE void completion_build(struct rdmx_completion *done, struct rdmx_qp *qp,
                                 const struct request *req)
{
    typedef uint64_t __attribute__((vector_size(16), aligned(8), may_alias)) quarter;
    quarter *to = (quarter *)done;

    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
                   "len and op are packed little-endian");
    to[0] = (quarter){req->tag, req->len | (uint64_t)req->op << 32};
    memcpy(&to[1], &qp->origin, sizeof(qp->origin));
    to[2] = (quarter){0, 0};
}

/* The place for one more completion, in a backlog that has it. */
HOT_INLINE struct rdmx_completion *backlog_next(struct rdmx_cq *cq)
{
    return &cq->backlog[(cq->first + cq->count++) & cq->mask];
}

/* The same for a backlog that is empty. */
HOT_INLINE struct rdmx_completion *backlog_only(struct rdmx_cq *cq)
{
    cq->first = 0;
    cq->count = 1;
    return cq->backlog;
}

/* rdmxi_request_done() for a device that gives each signalled request an entry of its own. */
HOT_INLINE void request_has_entry(struct rdmx_qp *qp, uint64_t seq)
{
    const struct request *req = qp_slot(qp, seq);
    struct rdmx_cq *cq = qp->cq;

    if (unlikely(qp->plain_sink != SINK_SLOT || !is_in_flight(qp, seq) || cq->count > cq->mask)) {
        rdmxi_request_done(qp, seq);
        return;
    }
    swap_reply(req);
    if (is_reported(req->flags))
        completion_build(backlog_next(cq), qp, req);
    qp->done = seq + 1;
}

/* Move up to @max entries from the device to the backlog, and flush the QPs that they stopped. */
HOT_INLINE int cq_collect(struct rdmx_cq *cq, int max)
{
    int rc = cq->backend->cq_reap(cq, max);

    if (unlikely(cq->faulted))
        rdmxi_cq_settle(cq);
    if (unlikely(cq->lost))
        return fail(EIO, "completions were lost for want of memory; poll more often");
    return rc;
}

/* Move up to @max completions, and at least one, out of the backlog. */
HOT_INLINE int backlog_take(struct rdmx_cq *cq, uint32_t max, struct rdmx_completion *out)
{
    uint32_t first = cq->first, taken = min_u32(max, cq->count), left = taken;

    do {
        *out++ = cq->backlog[first];
        first = (first + 1) & cq->mask;
    } while (--left);

    /* Start over whenever it is empty, so that the same few lines stay in the cache. */
    cq->count -= taken;
    cq->first = cq->count ? first : 0;
    return (int)taken;
}

HOT_INLINE int backlog_take_only(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    *out = cq->backlog[cq->first];
    cq->first = cq->count = 0;
    return 1;
}

/* The rest of a back end's cq_poll_one(), once it has reported an entry. */
HOT_INLINE int poll_reported(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    if (unlikely(cq->faulted))
        rdmxi_cq_settle(cq);
    return cq->count == 1 ? backlog_take_only(cq, out) : rdmxi_cq_poll(cq, 1, out);
}

#endif
