/* The caller's own verbs on our QPs. On a direct one they become calls of the library. */
#include <endian.h>

#include "objects.h"

namespace rdmx_compat
{
namespace
{

const char *const send_call = "ibv_post_send";

/* The library's default, which direct QPs have. */
constexpr int max_pieces = 4;

const ibv_context_ops &provider_of(const ibv_qp *qp)
{
    return Registry<Context>::find(qp->context)->provider;
}

/* Null if the library has a call for @wr. */
const char *what_lacks(const ibv_send_wr &wr)
{
    const bool gathers =
        wr.opcode == IBV_WR_RDMA_READ || wr.opcode == IBV_WR_RDMA_WRITE || wr.opcode == IBV_WR_SEND;

    if (wr.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD)
        return "its opcode";
    if (wr.send_flags & ~(IBV_SEND_SIGNALED | IBV_SEND_FENCE | IBV_SEND_INLINE))
        return "its send_flags";
    return wr.num_sge < 0 || wr.num_sge > (gathers ? max_pieces : 1) ? "its num_sge" : nullptr;
}

/* Raw requests have no order but that of their own fences. */
int queue(rdmx_qp *qp, const ibv_send_wr &wr, bool linked)
{
    const unsigned flags = (linked ? RDMX_LINK : 0) |
                           (wr.send_flags & IBV_SEND_SIGNALED ? RDMX_SIGNAL : 0) |
                           (wr.send_flags & IBV_SEND_FENCE ? RDMX_FENCE : RDMX_NO_FENCE);
    const unsigned payload_flags = flags | (wr.send_flags & IBV_SEND_INLINE ? RDMX_INLINE : 0);
    const rdmx_remote remote = {wr.wr.rdma.remote_addr, wr.wr.rdma.rkey, 0};
    const rdmx_remote word = {wr.wr.atomic.remote_addr, wr.wr.atomic.rkey, 0};
    const uint32_t imm = be32toh(wr.imm_data);
    rdmx_sge pieces[max_pieces] = {};
    const rdmx_sge &only = pieces[0];

    for (int i = 0; i < wr.num_sge; i++) {
        pieces[i].local = {reinterpret_cast<void *>(wr.sg_list[i].addr), wr.sg_list[i].lkey, 0};
        pieces[i].len = wr.sg_list[i].length;
    }
    switch (wr.opcode) {
    case IBV_WR_RDMA_READ:
        return wr.num_sge > 1 ? rdmx_qp_readv(qp, pieces, wr.num_sge, remote, wr.wr_id, flags)
                              : rdmx_qp_read(qp, only.local, remote, only.len, wr.wr_id, flags);
    case IBV_WR_RDMA_WRITE:
        return wr.num_sge > 1
                   ? rdmx_qp_writev(qp, remote, pieces, wr.num_sge, wr.wr_id, payload_flags)
                   : rdmx_qp_write(qp, remote, only.local, only.len, wr.wr_id, payload_flags);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return rdmx_qp_write_imm(qp, remote, only.local, only.len, imm, wr.wr_id, payload_flags);
    case IBV_WR_SEND:
        return rdmx_qp_sendv(qp, 0, pieces, wr.num_sge, wr.wr_id, payload_flags);
    case IBV_WR_SEND_WITH_IMM:
        return rdmx_qp_send_imm(qp, 0, only.local, only.len, imm, wr.wr_id, payload_flags);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return rdmx_qp_cas(qp, word, wr.wr.atomic.compare_add, wr.wr.atomic.swap, only.local,
                           wr.wr_id, flags);
    default:
        return rdmx_qp_faa(qp, word, wr.wr.atomic.compare_add, only.local, wr.wr_id, flags);
    }
}

/* A device takes requests in ERR too, and programs drain a QP by waiting for the flush of one. */
void flush(const Qp &record, const ibv_qp *qp, const ibv_send_wr *wr, int count)
{
    ibv_wc wc = {};

    wc.status = IBV_WC_WR_FLUSH_ERR;
    wc.qp_num = qp->qp_num;
    set_aside(send_call, *record.cq);
    for (; count--; wr = wr->next) {
        wc.wr_id = wr->wr_id;
        record.cq->held.push_back(wc);
    }
}

/* Post @count requests from @next on, and move that past them. */
Step send_part(const Qp &record, const ibv_qp *qp, ibv_send_wr *&next, int count)
{
    ibv_send_wr *wr = next;
    int rc = 0;

    for (int i = 0; i < count; i++, wr = wr->next)
        if (rc == 0)
            rc = queue(record.handle.get(), *wr, i + 1 < count);
    if (rc == 0)
        rc = rdmx_qp_submit(record.handle.get());
    if (rc == -ENOTCONN && qp->state == IBV_QPS_ERR)
        flush(record, qp, next, count);
    else if (rc < 0)
        return step_after(send_call, record, rc);
    next = wr;
    return Step::finished;
}

int post_send(ibv_qp *qp, ibv_send_wr *first, ibv_send_wr **refused)
{
    Qp *record = Registry<Qp>::find(qp);

    if (!record || !record->direct)
        return provider_of(qp).post_send(qp, first, refused);

    const char *lacking = nullptr;
    ibv_send_wr *next = first;
    Step step = Step::finished;
    bool signal = false;
    int count = 0;

    for (const ibv_send_wr *wr = first; wr && !(lacking = what_lacks(*wr)); wr = wr->next, count++)
        signal = signal || wr->send_flags & IBV_SEND_SIGNALED;

    const auto send = [&](int from, int to) {
        return step = send_part(*record, qp, next, to - from);
    };

    send_all(send_call, *record, count, signal, std::cref(send));
    if (!next)
        return 0;
    *refused = next;
    if (step == Step::finished)
        report(send_call, "the mlx5 back end has no request with %s; set RDMX_BACKEND=verbs",
               lacking);
    return step == Step::no_room ? ENOMEM : EINVAL;
}

/* The provider takes no lock for a direct QP. */
int post_recv(ibv_qp *qp, ibv_recv_wr *first, ibv_recv_wr **refused)
{
    const Qp *record = Registry<Qp>::find(qp);
    std::unique_lock<SharedLock> guard;

    if (record)
        record->recv_cq->listens.store(true, std::memory_order_relaxed);
    if (record && record->direct)
        guard = std::unique_lock<SharedLock>(*record->cq->lock);
    return provider_of(qp).post_recv(qp, first, refused);
}

} // namespace

void intercept_posts(Context &context)
{
    ibv_context_ops &ops = context.pd->context->ops;

    context.provider = ops;
    ops.post_recv = post_recv;
    if (strcmp(context.info.backend, "mlx5") == 0)
        ops.post_send = post_send;
}

int modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask)
{
    const Qp *record = Registry<Qp>::find(qp);

    if (!record)
        return ibv_modify_qp(qp, attr, mask);

    const std::lock_guard<SharedLock> guard(*record->cq->lock);
    rdmx_qp *handle = record->handle.get();
    int rc;

    if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR)
        rc = rdmx_qp_stop(handle);
    else if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET)
        rc = rdmx_qp_reset(handle);
    else if (const int error = ibv_modify_qp(qp, attr, mask))
        return error;
    else
        rc = rdmx_qp_follow_verbs(
            handle, mask & IBV_QP_DEST_QPN ? flags_of_number(qp->qp_type, attr->dest_qp_num) : 0);
    return check("ibv_modify_qp", rc) ? 0 : errno = -rc;
}

/* The provider rounds the inline size up, and the library takes only what it asked for. */
int query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *created)
{
    const Qp *record = Registry<Qp>::find(qp);
    const int error = ibv_query_qp(qp, attr, mask, created);

    if (!error && record && record->direct)
        attr->cap.max_inline_data = created->cap.max_inline_data = record->max_inline;
    return error;
}

/* The provider would write to the ring behind the library's back. */
ibv_qp_ex *qp_to_qp_ex(ibv_qp *qp)
{
    const Qp *record = Registry<Qp>::find(qp);

    if (!record || !record->direct)
        return ibv_qp_to_qp_ex(qp);
    report("ibv_qp_to_qp_ex", "the mlx5 back end drives this QP; use ibv_post_send(), or set "
                              "RDMX_BACKEND=verbs");
    return nullptr;
}

} // namespace rdmx_compat
