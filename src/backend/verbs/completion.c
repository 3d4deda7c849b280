/* From the completions of verbs to ours, and back. */
#include "core/completion.h"
#include "backend/verbs/internal.h"

#define REAP_BATCH 32

/* Where several verbs statuses share one of ours, the first stands for them on the way back. */
static const struct {
    enum ibv_wc_status verbs;
    int error;
} statuses[] = {
    {IBV_WC_SUCCESS, 0},
    {IBV_WC_WR_FLUSH_ERR, ECANCELED},
    {IBV_WC_LOC_PROT_ERR, EFAULT},
    {IBV_WC_LOC_ACCESS_ERR, EFAULT},
    {IBV_WC_LOC_LEN_ERR, EMSGSIZE},
    {IBV_WC_REM_ACCESS_ERR, EACCES},
    {IBV_WC_REM_INV_REQ_ERR, EPROTO},
    {IBV_WC_REM_OP_ERR, EREMOTEIO},
    {IBV_WC_RNR_RETRY_EXC_ERR, ENOBUFS},
    {IBV_WC_RETRY_EXC_ERR, EHOSTUNREACH},
    {IBV_WC_RESP_TIMEOUT_ERR, ETIMEDOUT},
};

int rdmxi_verbs_status(unsigned wc_status)
{
    for (size_t i = 0; i < ARRAY_LEN(statuses); i++)
        if (statuses[i].verbs == wc_status)
            return -statuses[i].error;
    return -EIO;
}

static enum ibv_wc_status status_to_verbs(int status)
{
    for (size_t i = 0; i < ARRAY_LEN(statuses); i++)
        if (-statuses[i].error == status)
            return statuses[i].verbs;
    return IBV_WC_GENERAL_ERR;
}

/*
 * Soft-RoCE has a status of its own for a bad local key. Where it notices that a message is too
 * long for its receive, it gives the receive the status that is meant for the sender.
 */
static int status_of(const struct rdmx_cq *cq, const struct ibv_wc *wc, bool receive)
{
    if (likely(wc->status == IBV_WC_SUCCESS))
        return 0;
    if (wc->status == IBV_WC_LOC_QP_OP_ERR && to_verbs_ctx(cq->ctx)->soft_roce)
        return -EFAULT;
    if (wc->status == IBV_WC_REM_INV_REQ_ERR && receive)
        return -EMSGSIZE;
    return rdmxi_verbs_status(wc->status);
}

/* Of a failed completion, only the fields that are set first have a value. */
HOT_INLINE struct verbs_detail detail_of(const struct ibv_wc *wc)
{
    struct verbs_detail detail = {.qp_num = wc->qp_num, .status = (uint8_t)wc->status};

    if (wc->status != IBV_WC_SUCCESS) {
        detail.vendor_err = wc->vendor_err;
        return detail;
    }
    detail.opcode = (uint8_t)wc->opcode;
    detail.wc_flags = wc->wc_flags;
    if (wc->opcode & IBV_WC_RECV) {
        detail.pkey_index = wc->pkey_index;
        detail.slid = wc->slid;
        detail.sl = wc->sl;
        detail.dlid_path_bits = wc->dlid_path_bits;
    }
    return detail;
}

/* What receives and raw completions have in common. */
static struct rdmx_completion from_verbs(const struct ibv_wc *wc, int status)
{
    struct rdmx_completion done = {.status = status};
    struct verbs_detail detail = detail_of(wc);

    detail_set(&done, &detail);
    if (status < 0)
        return done;
    done.len = wc->byte_len;
    if (wc->opcode & IBV_WC_RECV)
        done.sender = wc->src_qp;
    if (wc->wc_flags & IBV_WC_WITH_IMM)
        done.flags = RDMX_HAS_IMM;
    /* An invalidated key shares the immediate's place. */
    if (wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV))
        done.imm = be32toh(wc->imm_data);
    return done;
}

static NOINLINE void report_raw(struct rdmx_cq *cq, struct rdmx_qp *qp, const struct ibv_wc *wc)
{
    struct rdmx_completion done = from_verbs(wc, status_of(cq, wc, false));

    done.tag = wc->wr_id;
    done.op = RDMX_OP_RAW;
    done.outcome = done.status < 0 ? RDMX_UNKNOWN : RDMX_DONE;
    done.qp = qp;
    done.peer = qp ? qp->opts.peer : 0;
    rdmxi_cq_push(cq, &done);
}

HOT_INLINE uint8_t receive_op(int status, const struct ibv_wc *wc)
{
    return !status && wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? RDMX_OP_RECV_WRITE : RDMX_OP_RECV;
}

static NOINLINE void report_recv(struct rdmx_qp *qp, const struct ibv_wc *wc)
{
    struct rdmx_completion done = from_verbs(wc, status_of(qp->cq, wc, true));

    done.op = receive_op(done.status, wc);
    if (qp->type != RDMX_QP_UD)
        done.sender = 0;
    rdmxi_recv_done(qp, (uint32_t)wc->wr_id, &done);
}

/* An entry of none of the CQ's QPs: one has closed, or it came through an XRC target. */
static NOINLINE void report_stranger(struct rdmx_cq *cq, const struct ibv_wc *wc)
{
    struct rdmx_completion done = from_verbs(wc, status_of(cq, wc, true));

    done.op = receive_op(done.status, wc);
    if (wc->wr_id & WR_ID_XRC)
        rdmxi_xrc_recv_done(cq, (uint32_t)wc->wr_id, &done);
}

static bool all_buffers_are_sound(struct rdmx_qp *qp, uint64_t seq)
{
    while (seq != qp->sent &&
           rdmxi_verbs_buffers_are_sound(to_verbs_ctx(qp->ctx), qp_slot(qp, seq)))
        seq++;
    return seq == qp->sent;
}

/*
 * Soft-RoCE does not say why it could not send a packet: a bad local key, no route, or a queue that
 * dropped it. Linux 6.1 has one status for all three, and 6.12 only flushes what is in flight, as
 * it does on every QP of a link that is taken down.
 */
static int cause_of(struct rdmx_qp *qp, uint64_t seq, const struct ibv_wc *wc)
{
    struct verbs_ctx *ctx = to_verbs_ctx(qp->ctx);
    bool flushed = wc->status == IBV_WC_WR_FLUSH_ERR && qp->state != RDMX_QP_ERR;

    if (!ctx->soft_roce || !is_in_flight(qp, seq) || qp_has_failed(qp) ||
        (!flushed && wc->status != IBV_WC_LOC_QP_OP_ERR))
        return status_of(qp->cq, wc, false);
    if (!rdmxi_verbs_buffers_are_sound(ctx, qp_slot(qp, seq)))
        return -EFAULT;
    return flushed && !all_buffers_are_sound(qp, seq) ? -ECANCELED : -EHOSTUNREACH;
}

/*
 * On iWARP every fault closes the connection, and what is in flight is flushed. A write that had
 * left by then has no entry, and may not have landed. So the oldest request takes the blame.
 */
static void report_iwarp_failure(struct rdmx_qp *qp, uint64_t seq, const struct ibv_wc *wc)
{
    struct verbs_detail detail = detail_of(wc);
    int status = wc->status == IBV_WC_LOC_QP_OP_ERR ? -EFAULT : rdmxi_verbs_status(wc->status);

    if (!is_in_flight(qp, seq))
        return;
    if (status == -ECANCELED ? qp->state != RDMX_QP_ERR : seq != qp->done)
        status = -EHOSTUNREACH;
    rdmxi_request_failed(qp, qp->done, status, &detail);
}

static COLD void report_failure(struct rdmx_qp *qp, uint64_t seq, const struct ibv_wc *wc)
{
    if (to_verbs_ctx(qp->ctx)->iwarp) {
        report_iwarp_failure(qp, seq, wc);
        return;
    }

    struct verbs_detail detail = detail_of(wc);
    int status = cause_of(qp, seq, wc);

    if (to_verbs_qp(qp)->guarded)
        rdmxi_verbs_check_marks(to_verbs_qp(qp), seq - 1);
    rdmxi_request_failed(qp, seq, status, &detail);
}

HOT_INLINE void report_success(struct rdmx_qp *qp, uint64_t seq)
{
    if (unlikely(to_verbs_qp(qp)->guarded))
        rdmxi_verbs_check_marks(to_verbs_qp(qp), seq);
    request_has_entry(qp, seq);
}

HOT_INLINE void report(struct rdmx_cq *cq, struct rdmx_qp *qp, const struct ibv_wc *wc)
{
    if (unlikely(wc->wr_id >> WR_ID_PREFIX_SHIFT != RDMX_WR_ID_PREFIX))
        report_raw(cq, qp, wc);
    else if (unlikely(!qp))
        report_stranger(cq, wc);
    else if (wc->wr_id & WR_ID_RECV)
        report_recv(qp, wc);
    else if (likely(wc->status == IBV_WC_SUCCESS))
        report_success(qp, request_seq(qp, wc->wr_id));
    else
        report_failure(qp, request_seq(qp, wc->wr_id), wc);
}

static COLD int poll_failed(const struct rdmx_cq *cq)
{
    return fail(EIO, "cannot poll a CQ of %s: it overran, or the device failed; see dmesg",
                cq->ctx->device);
}

int rdmxi_verbs_cq_reap(struct rdmx_cq *handle, int max)
{
    struct ibv_wc wcs[REAP_BATCH];
    int taken = 0, count;

    do {
        int wanted = max - taken < REAP_BATCH ? max - taken : REAP_BATCH;

        count = ibv_poll_cq(to_verbs_cq(handle)->raw, wanted, wcs);
        if (unlikely(count < 0))
            return poll_failed(handle);
        for (int i = 0; i < count; i++)
            report(handle, cq_find(handle, wcs[i].qp_num), &wcs[i]);
        taken += count;
    } while (count == REAP_BATCH && taken < max);
    return taken;
}

/* The common entry: a success that the user signalled, on a QP that needs no search. */
HOT_INLINE bool complete_plain(struct rdmx_qp *qp, const struct ibv_wc *wc,
                               struct rdmx_completion *out)
{
    if (unlikely(!qp) || unlikely(qp->self.number != wc->qp_num) || unlikely(wc->status) ||
        unlikely(qp->plain_sink != SINK_SLOT) || unlikely(to_verbs_qp(qp)->guarded))
        return false;

    uint64_t seq = qp->done + (uint32_t)(wc->wr_id - qp->done);
    const struct request *req = qp_slot(qp, seq);

    if (unlikely(wc->wr_id >> 32 != WR_ID_OURS >> 32) || unlikely(seq >= qp->sent) ||
        unlikely(req->flags != RDMX_SIGNAL))
        return false;
    qp->done = seq + 1;
    completion_fill(out, qp, req);
    return true;
}

static NOINLINE int complete_any(struct rdmx_cq *cq, const struct ibv_wc *wc,
                                 struct rdmx_completion *out)
{
    report(cq, cq_find(cq, wc->qp_num), wc);
    return poll_reported(cq, out);
}

int rdmxi_verbs_cq_poll_one(struct rdmx_cq *cq, struct rdmx_completion *out)
{
    struct ibv_wc wc;
    int count = ibv_poll_cq(to_verbs_cq(cq)->raw, 1, &wc);

    if (likely(count == 1))
        return complete_plain(cq_recent(cq, wc.qp_num), &wc, out) ? 1 : complete_any(cq, &wc, out);
    if (unlikely(count < 0))
        return poll_failed(cq);
    return unlikely(cq->faulted || cq->lost) ? rdmxi_cq_poll(cq, 1, out) : 0;
}

static const uint8_t verbs_opcodes[RDMX_OP_RAW] = {
    [RDMX_OP_READ] = IBV_WC_RDMA_READ,
    [RDMX_OP_WRITE] = IBV_WC_RDMA_WRITE,
    [RDMX_OP_WRITE_IMM] = IBV_WC_RDMA_WRITE,
    [RDMX_OP_SEND] = IBV_WC_SEND,
    [RDMX_OP_SEND_IMM] = IBV_WC_SEND,
    [RDMX_OP_CAS] = IBV_WC_COMP_SWAP,
    [RDMX_OP_FAA] = IBV_WC_FETCH_ADD,
    [RDMX_OP_MASKED_CAS] = IBV_WC_COMP_SWAP,
    [RDMX_OP_MASKED_FAA] = IBV_WC_FETCH_ADD,
    [RDMX_OP_WIDE_CAS] = IBV_WC_COMP_SWAP,
    [RDMX_OP_WIDE_FAA] = IBV_WC_FETCH_ADD,
    [RDMX_OP_RECV] = IBV_WC_RECV,
    [RDMX_OP_RECV_WRITE] = IBV_WC_RECV_RDMA_WITH_IMM,
};

/* Add to @out what only failures, receives and raw completions have. */
static NOINLINE int add_detail(const struct rdmx_completion *done, struct ibv_wc *out)
{
    struct verbs_detail detail = detail_get(done);

    out->status = detail.status ? detail.status : status_to_verbs(done->status);
    out->opcode = done->op < RDMX_OP_RAW ? verbs_opcodes[done->op] : detail.opcode;
    out->vendor_err = detail.vendor_err;
    out->imm_data = htobe32(done->imm);
    out->qp_num = detail.qp_num ? detail.qp_num : out->qp_num;
    out->src_qp = done->sender;
    out->wc_flags = detail.wc_flags | (done->flags & RDMX_HAS_IMM ? IBV_WC_WITH_IMM : 0);
    out->pkey_index = detail.pkey_index;
    out->slid = detail.slid;
    out->sl = detail.sl;
    out->dlid_path_bits = detail.dlid_path_bits;
    return 0;
}

static COLD int no_verbs_form(const struct rdmx_completion *done, const struct ibv_wc *out)
{
    if (!done || !out)
        return fail(EINVAL, "rdmx_completion_to_verbs: an argument is NULL");
    return fail(EOPNOTSUPP, "a completion of shm or tcp has no verbs form; use an RDMA device");
}

int rdmx_completion_to_verbs(const struct rdmx_completion *done, struct ibv_wc *out)
{
    if (unlikely(!done) || unlikely(!out))
        return no_verbs_form(done, out);

    const struct rdmx_qp *qp = done->qp;

    if (qp && unlikely(!qp->has_device))
        return no_verbs_form(done, out);
    *out = (struct ibv_wc){
        .wr_id = done->tag, .byte_len = done->len, .qp_num = qp ? qp->self.number : 0};
    if (unlikely(done->status) || done->op >= RDMX_OP_RECV)
        return add_detail(done, out);
    out->opcode = verbs_opcodes[done->op];
    return 0;
}
