/*
 * Posting requests and receives. A ConnectX takes them through ibv_wr_*(), its cheapest way and the
 * only one to DC and raw WQEs. Other devices get ibv_post_send(), which they all have right.
 */
#include <stdlib.h>

#include "backend/mlx5/wqe.h"
#include "backend/verbs/internal.h"
#include "util/log.h"
#include "util/wait.h"

HOT_INLINE struct ibv_sge make_sge(struct rdmx_local local, size_t len)
{
    return (struct ibv_sge){(uintptr_t)local.addr, (uint32_t)len, local.key};
}

HOT_INLINE int copy_sges(struct ibv_sge *out, const struct rdmx_sge *sges, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = make_sge(sges[i].local, sges[i].len);
    return (int)count;
}

HOT_INLINE unsigned send_flags(unsigned flags)
{
    static const uint8_t translated[] = {
        [RDMX_SIGNAL] = IBV_SEND_SIGNALED,
        [RDMX_FENCE] = IBV_SEND_FENCE,
        [RDMX_SIGNAL | RDMX_FENCE] = IBV_SEND_SIGNALED | IBV_SEND_FENCE,
    };

    return translated[flags & (RDMX_SIGNAL | RDMX_FENCE)];
}

HOT_INLINE const struct verbs_ah *destination(const struct rdmx_qp *qp, const struct request *req)
{
    return to_verbs_ah(qp->peers[req->remote.peer]);
}

int rdmxi_verbs_prebuild(struct verbs_qp *qp)
{
    size_t count = verbs_send_entries(&qp->core), share = qp->core.opts.max_sge;

    qp->wrs = calloc(count, sizeof(*qp->wrs));
    qp->sges = calloc(count * share, sizeof(*qp->sges));
    if (!qp->wrs || !qp->sges)
        return fail_memory();
    for (size_t i = 0; i < count; i++) {
        qp->wrs[i].next = &qp->wrs[i + 1];
        qp->wrs[i].sg_list = &qp->sges[i * share];
    }
    return 0;
}

HOT_INLINE void fill_wr(const struct rdmx_qp *qp, struct ibv_send_wr *wr, uint64_t seq)
{
    static const enum ibv_wr_opcode opcodes[] = {
        [RDMX_OP_READ] = IBV_WR_RDMA_READ,
        [RDMX_OP_WRITE] = IBV_WR_RDMA_WRITE,
        [RDMX_OP_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM,
        [RDMX_OP_SEND] = IBV_WR_SEND,
        [RDMX_OP_SEND_IMM] = IBV_WR_SEND_WITH_IMM,
        [RDMX_OP_CAS] = IBV_WR_ATOMIC_CMP_AND_SWP,
        [RDMX_OP_FAA] = IBV_WR_ATOMIC_FETCH_AND_ADD,
    };
    const struct request *req = qp_slot(qp, seq);
    unsigned op = req->op, flags = req->flags;

    wr->wr_id = request_id(seq);
    wr->opcode = opcodes[op];
    wr->send_flags = send_flags(flags);
    if (unlikely(flags & REQ_GATHER)) {
        wr->num_sge = copy_sges(wr->sg_list, req->sges, req->sge_count);
    } else {
        /* Some devices read an SGE of no bytes as one of 2 GiB. */
        wr->num_sge = req->len != 0;
        wr->sg_list[0] = make_sge(req->local, req->len);
        if (op_has_payload(op) && goes_inline(qp, req))
            wr->send_flags |= IBV_SEND_INLINE;
    }

    if (op_is_atomic(op)) {
        wr->wr.atomic.remote_addr = req->remote.addr;
        wr->wr.atomic.rkey = req->remote.key;
        wr->wr.atomic.compare_add = op == RDMX_OP_CAS ? req->expect : req->add;
        wr->wr.atomic.swap = op == RDMX_OP_CAS ? req->desired : 0;
        return;
    }
    if (op_has_imm(op))
        wr->imm_data = htobe32(req->imm);
    if (op_is_send(op) && qp->type == RDMX_QP_UD) {
        const struct verbs_ah *ah = destination(qp, req);

        wr->wr.ud.ah = ah->raw;
        wr->wr.ud.remote_qpn = ah->core.peer.number;
        wr->wr.ud.remote_qkey = (uint32_t)ah->core.peer.key;
    } else {
        wr->wr.rdma.remote_addr = req->remote.addr;
        wr->wr.rdma.rkey = req->remote.key;
    }
}

/* Post the first @count of the prebuilt requests. */
HOT_INLINE int post_filled(struct verbs_qp *qp, size_t count)
{
    struct ibv_send_wr *last = &qp->wrs[count - 1], *refused;

    last->next = NULL;

    int error = ibv_post_send(qp->raw, qp->wrs, &refused);

    last->next = last + 1;
    return error;
}

static int post_list(struct verbs_qp *qp, uint64_t first)
{
    const struct rdmx_qp *core = &qp->core;

    for (uint64_t seq = first; seq != core->sent; seq++)
        fill_wr(core, &qp->wrs[seq - first], seq);
    for (uint64_t seq = first; core->type == RDMX_QP_XRC_INITIATOR && seq != core->sent; seq++)
        qp->wrs[seq - first].qp_type.xrc.remote_srqn =
            destination(core, qp_slot(core, seq))->core.peer.number;
    return post_filled(qp, core->sent - first);
}

/* Wait for the requests before @end. False if the QP fails instead. */
static NOINLINE bool await_requests(struct verbs_qp *qp, uint64_t end)
{
    struct rdmx_qp *core = &qp->core;
    struct waiter waiter = {.timeout_us = core->opts.timeout_us};

    while (core->done < end && !core->culprit.status) {
        int taken = core->cq->backend->cq_reap(core->cq, (int)core->cq->depth);

        if (taken < 0 || (taken == 0 && !rdmxi_waiter_pause(&waiter)))
            rdmxi_request_failed(core, core->done, taken < 0 ? -EIO : -ETIMEDOUT, NULL);
    }
    return !core->culprit.status;
}

/*
 * Soft-RoCE holds a fenced request until no READ or atomic of its QP is outstanding. After a
 * retransmission that includes those behind it, and the QP hangs. So we keep its fences ourselves:
 * each run of requests up to a fence goes out alone, with its last READ or atomic sure to complete.
 */
static int post_between_fences(struct verbs_qp *qp, uint64_t seq)
{
    const struct rdmx_qp *core = &qp->core;
    int error = 0;

    while (!error && seq != core->sent) {
        bool unheard = false;
        size_t count = 0;

        if (qp_slot(core, seq)->flags & RDMX_FENCE && !await_requests(qp, qp->fetches_end))
            return 0;
        do {
            const struct request *req = qp_slot(core, seq);
            struct ibv_send_wr *wr = &qp->wrs[count++];

            fill_wr(core, wr, seq++);
            wr->send_flags &= ~IBV_SEND_FENCE;
            if (!op_has_payload(req->op))
                qp->fetches_end = seq;
            unheard = (unheard || !op_has_payload(req->op)) && !(req->flags & RDMX_SIGNAL);
        } while (seq != core->sent && !(qp_slot(core, seq)->flags & RDMX_FENCE));

        if (unheard)
            qp->wrs[count - 1].send_flags |= IBV_SEND_SIGNALED;
        error = post_filled(qp, count);
    }
    return error;
}

static bool is_long_read(const struct rdmx_qp *qp, const struct request *req)
{
    return req->op == RDMX_OP_READ && req->len > qp->peer.mtu_bytes;
}

/*
 * One past the last request that must have ended before @seq is posted on a guarded QP. Linux 6.12
 * refuses to repeat a READ if just one of it and the latest request is empty.
 */
static uint64_t awaited_by(const struct verbs_qp *qp, uint64_t seq)
{
    const struct request *req = qp_slot(&qp->core, seq);
    uint64_t end = op_is_atomic(req->op) || is_long_read(&qp->core, req) ? qp->payloads_end : 0;
    bool fenced = req->flags & RDMX_FENCE || !req->len || qp->fetched_nothing;

    return fenced && qp->fetches_end > end ? qp->fetches_end : end;
}

/* Move the signal and up to @tail of the last of the @len bytes of @wr to the next work request. */
static void split_read(struct ibv_send_wr *wr, uint32_t len, uint32_t tail)
{
    struct ibv_sge *last = &wr->sg_list[wr->num_sge - 1];
    struct ibv_send_wr *rest = wr + 1;

    tail = min_u32(tail, last->length);
    last->length -= tail;
    wr->num_sge -= last->length == 0;

    rest->wr_id = wr->wr_id;
    rest->opcode = wr->opcode;
    rest->send_flags = wr->send_flags;
    rest->num_sge = 1;
    rest->sg_list[0] = (struct ibv_sge){last->addr + last->length, tail, last->lkey};
    rest->wr.rdma.remote_addr = wr->wr.rdma.remote_addr + len - tail;
    rest->wr.rdma.rkey = wr->wr.rdma.rkey;
    wr->send_flags = 0;
}

/* Returns how many work requests @seq takes from @wr on. */
static size_t fill_guarded(struct verbs_qp *qp, struct ibv_send_wr *wr, uint64_t seq)
{
    const struct request *req = qp_slot(&qp->core, seq);

    *(op_has_payload(req->op) ? &qp->payloads_end : &qp->fetches_end) = seq + 1;
    qp->fetched_nothing = req->op == RDMX_OP_READ && !req->len;
    rdmxi_verbs_mark(qp, seq);
    fill_wr(&qp->core, wr, seq);
    wr->send_flags &= ~IBV_SEND_FENCE;
    if (!is_long_read(&qp->core, req) || qp->core.adopted)
        return 1;

    /* A READ that is cut short "succeeds" and stops its QP. So its end goes apart, and reports. */
    split_read(wr, req->len, (req->len - 1) % qp->core.peer.mtu_bytes + 1);
    return 2;
}

/*
 * On Soft-RoCE, the acknowledgement of a repeated write or send can end an atomic without its
 * result, and on Linux 6.12 a READ of several packets without its last ones. So those wait for the
 * writes and sends before them, as at a fence. Then only an acknowledgement that was overtaken can
 * do that harm, and fill_guarded() sees to it that the request fails.
 */
static NOINLINE int post_guarded(struct verbs_qp *qp, uint64_t seq)
{
    const struct rdmx_qp *core = &qp->core;
    int error = 0;

    while (!error && seq != core->sent && await_requests(qp, awaited_by(qp, seq))) {
        size_t count = 0;

        do
            count += fill_guarded(qp, &qp->wrs[count], seq++);
        while (seq != core->sent && awaited_by(qp, seq) <= core->done);
        qp->wrs[count - 1].send_flags |= IBV_SEND_SIGNALED;
        error = post_filled(qp, count);
    }
    return error;
}

static NOINLINE void build_masked(struct verbs_qp *qp, const struct request *req)
{
    _Alignas(16) uint8_t wqe[MLX5_MAX_ATOMIC_WQE_BYTES];

    if (qp->av_segments)
        mlx5_wqe_encode_flat(wqe, req, qp->raw->qp_num, &destination(&qp->core, req)->av,
                             qp->av_segments);
    else
        mlx5_wqe_encode_flat(wqe, req, qp->raw->qp_num, NULL, 0);
    mlx5dv_wr_raw_wqe(qp->dv, wqe);
}

HOT_INLINE void build_opcode(unsigned op, struct ibv_qp_ex *ex, const struct request *req)
{
    switch (op) {
    case RDMX_OP_READ:
        ibv_wr_rdma_read(ex, req->remote.key, req->remote.addr);
        break;
    case RDMX_OP_WRITE:
        ibv_wr_rdma_write(ex, req->remote.key, req->remote.addr);
        break;
    case RDMX_OP_WRITE_IMM:
        ibv_wr_rdma_write_imm(ex, req->remote.key, req->remote.addr, htobe32(req->imm));
        break;
    case RDMX_OP_SEND:
        ibv_wr_send(ex);
        break;
    case RDMX_OP_SEND_IMM:
        ibv_wr_send_imm(ex, htobe32(req->imm));
        break;
    case RDMX_OP_CAS:
        ibv_wr_atomic_cmp_swp(ex, req->remote.key, req->remote.addr, req->expect, req->desired);
        break;
    default:
        ibv_wr_atomic_fetch_add(ex, req->remote.key, req->remote.addr, req->add);
    }
}

static NOINLINE void set_gather_list(struct ibv_qp_ex *ex, const struct request *req)
{
    struct ibv_sge sges[VERBS_MAX_SGE];

    ibv_wr_set_sge_list(ex, (size_t)copy_sges(sges, req->sges, req->sge_count), sges);
}

HOT_INLINE void set_destination(struct verbs_qp *qp, const struct verbs_ah *ah)
{
    const struct endpoint *peer = &ah->core.peer;

    if (qp->core.type == RDMX_QP_DC_INITIATOR)
        mlx5dv_wr_set_dc_addr(qp->dv, ah->raw, peer->number, peer->key);
    else if (qp->core.type == RDMX_QP_UD)
        ibv_wr_set_ud_addr(qp->ex, ah->raw, peer->number, (uint32_t)peer->key);
    else
        ibv_wr_set_xrc_srqn(qp->ex, peer->number);
}

/* Two threads' BlueFlame writes to one register would mix. */
static COLD int ring_shared(struct verbs_qp *qp)
{
    struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);

    pthread_mutex_lock(&ctx->lock);

    int error = ibv_wr_complete(qp->ex);

    pthread_mutex_unlock(&ctx->lock);
    return error;
}

/* @op is that of @req, and folds the rest where it is a constant. */
HOT_INLINE void build(unsigned op, bool addressed, struct verbs_qp *qp, struct ibv_qp_ex *ex,
                      const struct request *req)
{
    bool copied = op_has_payload(op) && goes_inline(&qp->core, req);

    build_opcode(op, ex, req);
    if (addressed)
        set_destination(qp, destination(&qp->core, req));
    if (copied)
        ibv_wr_set_inline_data(ex, req->local.addr, req->len);
    else if (!op_is_atomic(op) && unlikely(req->flags & REQ_GATHER))
        set_gather_list(ex, req);
    else
        ibv_wr_set_sge(ex, req->local.key, (uintptr_t)req->local.addr, req->len);
}

/* All but the doorbell. */
HOT_INLINE void build_all(bool addressed, struct verbs_qp *qp, struct ibv_qp_ex *ex, uint64_t seq)
{
    ibv_wr_start(ex);
    do {
        const struct request *req = qp_slot(&qp->core, seq);

        ex->wr_id = request_id(seq);
        ex->wr_flags = send_flags(req->flags);
        if (likely(req->op == RDMX_OP_READ))
            build(RDMX_OP_READ, addressed, qp, ex, req);
        else if (req->op == RDMX_OP_WRITE)
            build(RDMX_OP_WRITE, addressed, qp, ex, req);
        else if (req->op == RDMX_OP_CAS)
            build(RDMX_OP_CAS, addressed, qp, ex, req);
        else if (req->op < RDMX_OP_MASKED_CAS)
            build(req->op, addressed, qp, ex, req);
        else
            build_masked(qp, req);
    } while (++seq != qp->core.sent);
}

static NOINLINE int post_built(struct verbs_qp *qp, uint64_t first)
{
    const struct rdmx_qp *core = &qp->core;

    build_all(qp_is_addressed(core), qp, qp->ex, first);
    return unlikely(core->shared_doorbell) && !core->cq->adopted ? ring_shared(qp)
                                                                 : ibv_wr_complete(qp->ex);
}

/*
 * To blame the refused request would vouch for those before it, which are still in flight. So the
 * oldest takes the blame, with a status that leaves its outcome unknown.
 */
static COLD void post_refused(struct rdmx_qp *qp, int error)
{
    rdmxi_log(RDMX_LOG_ERROR, "%s refuses a request on QP %u: %s", qp->ctx->device, qp->self.number,
              strerror(error));
    rdmxi_request_failed(qp, qp->done, -EIO, NULL);
}

static NOINLINE int post_unbuilt(struct verbs_qp *qp, uint64_t first)
{
    if (!to_verbs_ctx(qp->core.ctx)->soft_roce)
        return post_list(qp, first);
    return qp->guarded ? post_guarded(qp, first) : post_between_fences(qp, first);
}

void rdmxi_verbs_qp_post(struct rdmx_qp *handle, uint64_t first)
{
    struct verbs_qp *qp = to_verbs_qp(handle);
    struct ibv_qp_ex *ex = qp->plain_ex;
    int error;

    if (likely(ex)) {
        build_all(false, qp, ex, first);
        error = ibv_wr_complete(ex);
    } else {
        error = qp->ex ? post_built(qp, first) : post_unbuilt(qp, first);
    }
    if (unlikely(error))
        post_refused(handle, error);
}

/*
 * On iWARP a write or a send completes once it has left. So one that is signalled is followed by a
 * READ, which completes for it. That reads a byte, since siw may answer an empty one with the data
 * of the READ before. Returns how many work requests @seq takes from @wr on.
 */
static size_t fill_iwarp(struct verbs_qp *qp, struct ibv_send_wr *wr, uint64_t seq)
{
    const struct ibv_mr *scratch = to_verbs_ctx(qp->core.ctx)->scratch;
    const struct request *req = qp_slot(&qp->core, seq);
    bool is_read = req->op == RDMX_OP_READ;
    struct ibv_send_wr *read = is_read ? wr : wr + 1;

    fill_wr(&qp->core, wr, seq);
    wr->send_flags &= IBV_SEND_INLINE;
    if (is_read)
        qp->fetches_end = seq + 1;
    else if (!(req->flags & RDMX_SIGNAL))
        return 1;
    read->wr_id = wr->wr_id;
    read->opcode = IBV_WR_RDMA_READ;
    read->send_flags = IBV_SEND_SIGNALED;
    read->num_sge = 1;
    if (!is_read || !req->len) {
        read->sg_list[0] = (struct ibv_sge){(uintptr_t)scratch->addr, 1, scratch->lkey};
        read->wr.rdma.remote_addr = qp->peer_scratch.addr;
        read->wr.rdma.rkey = qp->peer_scratch.key;
    }
    return is_read ? 1 : 2;
}

/* siw cannot fence a READ, so here too the fences are ours. It refuses work once it is cut off. */
void rdmxi_verbs_post_iwarp(struct rdmx_qp *handle, uint64_t first)
{
    struct verbs_qp *qp = to_verbs_qp(handle);

    for (uint64_t seq = first; seq != handle->sent;) {
        size_t count = 0;

        if (qp_slot(handle, seq)->flags & RDMX_FENCE && !await_requests(qp, qp->fetches_end))
            return;
        do
            count += fill_iwarp(qp, &qp->wrs[count], seq++);
        while (seq != handle->sent && !(qp_slot(handle, seq)->flags & RDMX_FENCE));
        if (post_filled(qp, count)) {
            rdmxi_verbs_cq_reap(handle->cq, (int)verbs_cq_entries(handle->cq));
            rdmxi_request_failed(handle, handle->done, -EHOSTUNREACH, NULL);
            return;
        }
    }
}

static COLD int recv_refused(const struct rdmx_ctx *ctx, int error)
{
    if (error == ENOMEM)
        return fail(EAGAIN, "the receive queue is full of raw receives; poll, and try again");
    return fail(EIO, "%s refuses a receive: %s; see dmesg", ctx->device, strerror(error));
}

HOT_INLINE struct ibv_recv_wr make_recv(struct ibv_sge *list, uint64_t id,
                                        const struct rdmx_sge *sges, size_t count)
{
    return (struct ibv_recv_wr){
        .wr_id = id, .sg_list = list, .num_sge = copy_sges(list, sges, count)};
}

int rdmxi_verbs_qp_recv(struct rdmx_qp *handle, uint32_t slot, const struct rdmx_sge *sges,
                        size_t count)
{
    struct ibv_sge list[VERBS_MAX_SGE];
    struct ibv_recv_wr wr = make_recv(list, WR_ID_OURS | WR_ID_RECV | slot, sges, count), *refused;
    int error = ibv_post_recv(to_verbs_qp(handle)->raw, &wr, &refused);

    return unlikely(error) ? recv_refused(handle->ctx, error) : 0;
}

int rdmxi_verbs_srq_recv(struct rdmx_srq *handle, uint32_t slot, const struct rdmx_sge *sges,
                         size_t count)
{
    struct ibv_sge list[VERBS_MAX_SGE];
    struct ibv_recv_wr wr = make_recv(list, to_verbs_srq(handle)->first_id | slot, sges, count),
                       *refused;
    int error = ibv_post_srq_recv(to_verbs_srq(handle)->raw, &wr, &refused);

    return unlikely(error) ? recv_refused(handle->ctx, error) : 0;
}
