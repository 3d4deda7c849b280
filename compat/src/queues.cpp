/* Adopting the caller's CQs; creating, connecting and destroying QPs and DC targets. */
#include <algorithm>

#include "objects.h"

namespace rdmx_compat
{

namespace
{

/* The library sends this much inline unasked, or as much as the device allows. */
constexpr uint32_t library_inline = 220;

/* A direct QP keeps no more requests in flight, so that many such QPs fit in a twin. */
constexpr uint32_t direct_depth = 1024;
constexpr uint32_t twin_qps = 32;
constexpr uint32_t twin_depth = 16384;

/* Peers exchange only a QP's number, so its low bits tell whether it may reorder writes. */
constexpr uint32_t unordered_bits = 3;
constexpr size_t numbering_attempts = 64;

Cq *adopt(const char *call, Context &context, ibv_cq *raw)
{
    const std::lock_guard<std::mutex> guard(context.mutex);
    rdmx_cq *handle = nullptr;

    if (Cq *known = Registry<Cq>::find(raw))
        return known;
    if (!check(call, rdmx_cq_adopt(context.handle.get(), raw, &handle)))
        return nullptr;

    auto record = std::make_unique<Cq>();

    record->context = &context;
    record->lock = &context.locks.emplace_back();
    record->handle.reset(handle);
    return Registry<Cq>::add(raw, std::move(record));
}

/* A record with its CQs found and under one lock, but no handle yet. */
std::unique_ptr<Qp> prepare(const char *call, RdmaContext *context, ibv_cq *cq, ibv_cq *recv_cq)
{
    auto qp = std::make_unique<Qp>();

    qp->context = find_context(call, context);
    qp->cq = qp->context ? find_cq(call, cq) : nullptr;
    qp->recv_cq = qp->cq ? find_cq(call, recv_cq) : nullptr;
    if (!qp->recv_cq)
        return nullptr;
    if (qp->cq->context != qp->context || qp->recv_cq->context != qp->context) {
        report(call, "a CQ is of another context; create it on this one's ctx");
        return nullptr;
    }

    const std::lock_guard<std::mutex> guard(qp->context->mutex);

    qp->cq->lock->merge(*qp->recv_cq->lock);
    return qp;
}

void warn_of_less_inline(const char *call, const Qp &qp)
{
    static std::once_flag first;

    std::call_once(first, [&] {
        report(call, "%s refuses that maxInlineData, so only up to %u bytes are sent inline",
               qp.context->info.device, qp.max_inline);
    });
}

bool open_handle(const char *call, Qp &qp, rdmx_qp_opts opts)
{
    rdmx_qp *handle = nullptr;
    rdmx_qp_info info = {};

    opts.size = sizeof(opts);
    opts.recv_cq = qp.recv_cq->handle.get();
    opts.srq = qp.srq.get();
    opts.max_sge = qp.direct ? 0 : 1;
    opts.psn = PSN;

    rdmx_cq *cq = (qp.direct ? qp.cq->twin : qp.cq->handle).get();
    int rc = rdmx_qp_open(cq, &opts, &handle);

    /* An inline size in the source is true of its author's NIC, so one that is not here gives way.
     */
    const bool lowered = rc == -EINVAL && opts.max_inline;

    if (lowered) {
        opts.max_inline = 0;
        rc = rdmx_qp_open(cq, &opts, &handle);
    }
    qp.handle.reset(handle);
    info.size = sizeof(info);
    if (!check(call, rc) || !check(call, rdmx_qp_query(handle, &info)))
        return false;
    qp.max_inline = info.max_inline;
    if (lowered)
        warn_of_less_inline(call, qp);
    return true;
}

/* A device hands out numbers in turn, so one of the next few says what is true of it. */
bool open_numbered(const char *call, Qp &qp, const rdmx_qp_opts &opts, ibv_qp **raw)
{
    const bool unordered = opts.type == RDMX_QP_RC && qp.context->info.write_order != RDMX_NATIVE;
    std::vector<decltype(qp.handle)> passed_over;

    while (open_handle(call, qp, opts) && check(call, rdmx_qp_peek_verbs(qp.handle.get(), raw))) {
        const bool last = passed_over.size() == numbering_attempts;

        /* To be taken for unordered costs only time. */
        if (flags_of_number((*raw)->qp_type, (*raw)->qp_num) ? unordered || last : !unordered)
            return true;
        passed_over.push_back(std::move(qp.handle));
        if (last)
            return report(call,
                          "%s may reorder writes, and has no QP number that tells a peer so; if "
                          "the fabric keeps order, set RDMX_IN_ORDER=1",
                          qp.context->info.device);
    }
    qp.handle.reset();
    return false;
}

bool open_twin(const char *call, Cq &cq, uint32_t qp_depth)
{
    rdmx_cq_opts opts = {};
    rdmx_cq *twin = nullptr;

    opts.size = sizeof(opts);
    opts.depth = std::clamp(twin_qps * qp_depth, direct_depth, twin_depth);
    if (!check(call, rdmx_cq_open(cq.context->handle.get(), &opts, &twin)))
        return false;
    cq.twin.reset(twin);
    return true;
}

bool start_dct(const char *call, Qp &qp, uint32_t depth)
{
    rdmx_srq_opts srq_opts = {};
    rdmx_qp_opts opts = {};
    rdmx_qp_info info = {};
    rdmx_srq *srq = nullptr;

    srq_opts.size = sizeof(srq_opts);
    srq_opts.depth = depth;
    opts.type = RDMX_QP_DC_TARGET;
    opts.key = DCT_ACCESS_KEY;
    info.size = sizeof(info);
    if (!check(call, rdmx_srq_open_verbs(qp.context->handle.get(), &srq_opts, &srq)))
        return false;
    qp.srq.reset(srq);
    if (!open_handle(call, qp, opts) || !check(call, rdmx_qp_connect(qp.handle.get(), nullptr)) ||
        !check(call, rdmx_qp_query(qp.handle.get(), &info)))
        return false;
    qp.cq->listens = true;
    qp.dct.dct_num = info.number;
    return check(call, rdmx_srq_to_verbs(srq, &qp.dct.srq));
}

/* Closing a QP drains its CQs, so it takes their lock. */
void close_handle(Qp &qp)
{
    const std::lock_guard<SharedLock> guard(*qp.cq->lock);

    qp.handle.reset();
    qp.srq.reset();
}

bool close_qp(const void *raw)
{
    const std::unique_ptr<Qp> qp = Registry<Qp>::take(raw);

    if (qp)
        close_handle(*qp);
    return qp != nullptr;
}

template <typename Step> bool modify(const char *call, const ibv_qp *raw, Step step)
{
    const Qp *qp = find_qp(call, raw);

    if (!qp)
        return false;

    const std::lock_guard<SharedLock> guard(*qp->cq->lock);

    return check(call, step(qp->handle.get(), qp->context->handle.get()));
}

uint32_t type_of(ibv_qp_type type)
{
    return type == IBV_QPT_RC ? RDMX_QP_RC : type == IBV_QPT_UC ? RDMX_QP_UC : RDMX_QP_UD;
}

} // namespace

Cq *adopt_cq(const char *call, ibv_cq *cq)
{
    if (!cq) {
        report(call, "the CQ is NULL; check what ibv_create_cq() returned");
        return nullptr;
    }
    if (Context *context = Registry<Context>::find(cq->context))
        return adopt(call, *context, cq);
    report(call, "the CQ is not on a context from createContext(); create it on one's ctx");
    return nullptr;
}

unsigned flags_of_number(ibv_qp_type type, uint32_t number)
{
    return type == IBV_QPT_RC && (number & unordered_bits) == unordered_bits ? RDMX_PEER_UNORDERED
                                                                             : 0;
}

bool open_qp(ibv_qp **qp, ibv_qp_type type, ibv_cq *send_cq, ibv_cq *recv_cq, RdmaContext *context,
             uint32_t depth, uint32_t max_inline)
{
    const char *call = "createQueuePair";

    if (!qp)
        return report(call, "the place for the QP is NULL");
    *qp = nullptr;
    if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD)
        return report(call, "QP type %d is not RC, UC or UD; <rdmx/rdma.h> has DC initiators",
                      type);

    std::unique_ptr<Qp> record = prepare(call, context, send_cq, recv_cq);
    rdmx_qp_opts opts = {};

    if (!record)
        return false;
    if (depth > record->context->info.max_depth)
        return report(call, "qpsMaxDepth is %u, and %s allows at most %u; lower it", depth,
                      record->context->info.device, record->context->info.max_depth);
    opts.type = type_of(type);
    opts.key = UD_PKEY;
    opts.recv_depth = depth;
    /* A twin could not wake those who sleep on the CQ's channel. */
    record->direct = type == IBV_QPT_RC && !send_cq->channel &&
                     strcmp(record->context->info.backend, "mlx5") == 0;
    if (record->direct)
        depth = std::min(depth, direct_depth);
    /* The library adds a quarter, which would double a ring whose size is a power of two. */
    opts.depth = type == IBV_QPT_UD ? depth : depth - depth / 5;
    opts.max_inline = max_inline > library_inline ? max_inline : 0;

    const std::lock_guard<SharedLock> guard(*record->cq->lock);
    ibv_qp *raw = nullptr;

    if ((record->direct && !record->cq->twin && !open_twin(call, *record->cq, depth)) ||
        !open_numbered(call, *record, opts, &raw))
        return false;
    /* Callers poll this. The provider only looks there for entries to drop, and finds none. */
    raw->send_cq = send_cq;
    Registry<Qp>::add(raw, std::move(record));
    *qp = raw;
    return true;
}

bool open_dct(ibv_exp_dct **dct, ibv_cq *cq, RdmaContext *context, uint32_t depth)
{
    const char *call = "createDCTarget";

    if (!dct)
        return report(call, "the place for the DC target is NULL");
    *dct = nullptr;

    std::unique_ptr<Qp> record = prepare(call, context, cq, cq);

    if (!record)
        return false;
    record->dct = {context->ctx, context->pd, cq, nullptr, 0, context->port};

    /* The library meters half of a CQ. Each receive holds an entry, and senders need some too. */
    const uint32_t most = std::max((static_cast<uint32_t>(cq->cqe) + 1) / 16 * 7, 1U);
    std::unique_lock<SharedLock> guard(*record->cq->lock);

    if (!start_dct(call, *record, std::min(depth, most))) {
        guard.unlock();
        close_handle(*record);
        return false;
    }
    *dct = &record->dct;
    Registry<Qp>::add(*dct, std::move(record));
    return true;
}

int destroy_qp(ibv_qp *qp)
{
    return close_qp(qp) ? 0 : ibv_destroy_qp(qp);
}

int destroy_cq(ibv_cq *cq)
{
    const Cq *record = Registry<Cq>::find(cq);
    auto uses_it = [=](const Qp &qp) { return qp.cq == record || qp.recv_cq == record; };

    if (record && !Registry<Qp>::select(uses_it).empty())
        return errno = EBUSY;
    Registry<Cq>::take(cq);
    return ibv_destroy_cq(cq);
}

void close_queues(const Context *context)
{
    auto is_on_it = [=](const auto &record) { return record.context == context; };

    for (const void *raw : Registry<Qp>::select(is_on_it))
        close_qp(raw);
    for (const void *raw : Registry<Cq>::select(is_on_it))
        Registry<Cq>::take(raw);
}

} // namespace rdmx_compat

using namespace rdmx_compat;

int ibv_exp_destroy_dct(ibv_exp_dct *dct)
{
    return close_qp(dct) ? 0 : EINVAL;
}

bool modifyQPtoInit(ibv_qp *qp, RdmaContext * /* context */)
{
    return modify(__func__, qp,
                  [](rdmx_qp *handle, rdmx_ctx *) { return rdmx_qp_to_init(handle); });
}

bool modifyQPtoRTR(ibv_qp *qp, uint32_t remoteQPN, uint16_t remoteLid, uint8_t *gid,
                   RdmaContext * /* context */)
{
    return modify(__func__, qp, [&](rdmx_qp *handle, rdmx_ctx *ctx) {
        rdmx_verbs_addr peer = peer_address(remoteLid, gid);
        rdmx_qp_addr addr;

        peer.type = type_of(qp->qp_type);
        peer.number = remoteQPN;
        peer.flags = flags_of_number(qp->qp_type, remoteQPN);

        const int rc = rdmx_qp_addr_from_verbs(ctx, &peer, &addr);

        return rc < 0 ? rc : rdmx_qp_to_rtr(handle, &addr);
    });
}

bool modifyQPtoRTS(ibv_qp *qp)
{
    return modify(__func__, qp, [](rdmx_qp *handle, rdmx_ctx *) { return rdmx_qp_to_rts(handle); });
}

bool modifyUDtoRTS(ibv_qp *qp, RdmaContext * /* context */)
{
    return modify(__func__, qp,
                  [](rdmx_qp *handle, rdmx_ctx *) { return rdmx_qp_connect(handle, nullptr); });
}
