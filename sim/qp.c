/* Creating, querying and destroying QPs, and taking them out of service. */
#include <string.h>

#include "explain/explain.h"
#include "nic.h"

#define DC_FLAGS (MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT)
#define KNOWN_FLAGS                                                                                \
    (DC_FLAGS | MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE |                        \
     MLX5_QP_FLAG_UAR_PAGE_INDEX)
#define SEND_RECORD_OFFSET 4

static bool is_shared(const struct call *call, uint64_t handle)
{
    return object_lookup(call->context->sim, KIND_SHARED_QP, handle);
}

struct qp *qp_find(struct call *call, uint64_t handle)
{
    const struct shared_qp *shared;

    if (!is_shared(call, handle))
        return object_find(call, KIND_QP, handle);
    shared = object_find(call, KIND_SHARED_QP, handle);
    return shared ? shared->qp : NULL;
}

void qp_event(struct qp *qp, enum ibv_event_type type)
{
    struct shared_qp *holder;

    if (qp->transport != XRC_RECEIVE)
        object_event(&qp->object, type);
    LIST_FOREACH(holder, &qp->holders, link)
        object_event(&holder->object, type);
}

void qp_reset(struct qp *qp)
{
    engine_discard(qp);
    sites_forget(qp);
    memset(qp->sq.record_bytes, 0, sizeof(qp->sq.record_bytes));
    if (qp->flushing)
        LIST_REMOVE(qp, on_flushing);
    qp->flushing = qp->established = false;
    qp->sq.fetched = qp->sq.reported = qp->rq.posted = qp->rq.taken = 0;
    qp->attributes = (struct ib_uverbs_modify_qp){0};
    qp->state = IBV_QPS_RESET;
}

void qp_break(struct qp *qp)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    qp->cut_short = qp->state < IBV_QPS_RTS;
    qp->state = IBV_QPS_ERR;
    if (qp->rq.entries) {
        qp->flushing = true;
        LIST_INSERT_HEAD(&sim_of(qp)->flushing_qps, qp, on_flushing);
    }
    if (qp->srq && qp->transport != DCT && qp->transport != DCI)
        qp_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    engine_wake(qp);
}

void qp_break_with_event(struct qp *qp, enum ibv_event_type type)
{
    if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_RESET)
        return;
    qp_event(qp, type);
    qp_break(qp);
}

void qp_release(struct qp *qp)
{
    qp_reset(qp);
    if (qp->page)
        doorbell_detach(qp);
    table_remove(&sim_of(qp)->qps, qp->number);
}

static void release_qp(struct object *object)
{
    qp_release((struct qp *)object);
}

static int choose_transport(struct call *call, unsigned type, uint32_t flags, enum transport *out)
{
    if (flags & ~KNOWN_FLAGS)
        return refuse(call, EOPNOTSUPP, "the mlx5 QP flags %#x are not modelled",
                      flags & ~KNOWN_FLAGS);
    if (type == IBV_QPT_RC)
        *out = RC;
    else if (type == IBV_QPT_UC)
        *out = UC;
    else if (type == IBV_QPT_UD)
        *out = UD;
    else if (type == IBV_QPT_XRC_SEND)
        *out = XRC_SEND;
    else if (type == IBV_QPT_DRIVER && flags & DC_FLAGS)
        *out = flags & MLX5_QP_FLAG_TYPE_DCI ? DCI : DCT;
    else
        return refuse(call, EOPNOTSUPP, "of the QP types, RC, UC, UD, XRC and DC are modelled");
    return 0;
}

/* Fills in what the new QP will use. */
static int find_parts(struct call *call, const struct ib_uverbs_ex_create_qp *request,
                      const struct mlx5_ib_create_qp *driver, struct qp *qp)
{
    bool receives = qp->transport != XRC_SEND;
    bool shares = receives && request->is_srq;

    qp->pd = object_find(call, KIND_PD, request->pd_handle);
    qp->send_cq = object_find(call, KIND_CQ, request->send_cq_handle);
    qp->receive_cq = receives ? object_find(call, KIND_CQ, request->recv_cq_handle) : qp->send_cq;
    qp->srq = shares ? object_find(call, KIND_SRQ, request->srq_handle) : NULL;
    if (!qp->pd || !qp->send_cq || !qp->receive_cq || (shares && !qp->srq))
        return EINVAL;
    if (qp->srq && qp->srq->domain)
        return refuse(call, EINVAL, "an XRC SRQ is named by each request, and belongs to no QP");
    if (qp->transport == DCT)
        return qp->srq ? 0 : refuse(call, EINVAL, "a DCT needs an SRQ, even for one-sided use");
    if (qp->transport == DCI && (request->max_recv_wr || request->max_recv_sge))
        return refuse(call, EINVAL, "a DCI needs max_recv_wr and max_recv_sge to be zero");
    qp->page = table_get(&call->context->device->doorbell_pages, driver->bfreg_index);
    if (qp->page && qp->page->object.context == call->context)
        return 0;
    return call->context->inherited
               ? EACCES
               : refuse(call, EINVAL, "the QP names no doorbell page of this context");
}

static bool is_ring_size(uint32_t entries)
{
    return !entries || (is_power_of_two(entries) && entries <= MAX_RING);
}

/* The receive ring comes first in the QP's buffer, and its counter first in the record. */
static int lay_out_rings(struct call *call, const struct mlx5_ib_create_qp *driver, struct qp *qp)
{
    uint32_t entry_bytes = 1U << MIN(driver->rq_wqe_shift, 31);

    if (!is_ring_size(driver->sq_wqe_count) || !is_ring_size(driver->rq_wqe_count) ||
        (driver->rq_wqe_count && (entry_bytes < WQE_UNIT || entry_bytes > MAX_RECEIVE_BYTES)))
        return refuse(call, EINVAL, "the rings are beyond the device's limits");
    qp->rq = (struct receive_queue){.pd = qp->pd,
                                    .ring = driver->buf_addr,
                                    .record = driver->db_addr,
                                    .entries = driver->rq_wqe_count,
                                    .entry_bytes = entry_bytes};
    qp->sq.ring = driver->buf_addr + (uint64_t)driver->rq_wqe_count * entry_bytes;
    qp->sq.record = driver->db_addr + SEND_RECORD_OFFSET;
    qp->sq.blocks = driver->sq_wqe_count;
    qp->sq.doorbell_register = -1;
    return 0;
}

static struct qp *install(struct context *context, const struct qp *draft, uint64_t cookie)
{
    struct qp *qp = object_create(context, KIND_QP, sizeof(*qp));
    struct object object;

    if (!qp)
        return NULL;
    object = qp->object;
    *qp = *draft;
    qp->object = object;
    qp->number = table_add(&context->sim->qps, qp);
    if (!qp->number) {
        object_free(&qp->object);
        return NULL;
    }
    qp->object.release = release_qp;
    qp->object.cookie = cookie;
    TAILQ_INIT(&qp->sq.requests);
    object_use(&qp->object, qp->pd);
    object_use(&qp->object, qp->send_cq);
    object_use(&qp->object, qp->receive_cq);
    object_use(&qp->object, qp->srq);
    object_use(&qp->object, qp->page);
    if (qp->page)
        LIST_INSERT_HEAD(&qp->page->qps, qp, on_page);
    return qp;
}

static int create(struct call *call, const struct ib_uverbs_ex_create_qp *request)
{
    struct ib_uverbs_ex_create_qp_resp response = {.response_length = sizeof(response)};
    struct mlx5_ib_create_qp_resp driver_response = {0};
    struct mlx5_ib_create_qp driver;
    struct qp draft = {.signal_all = request->sq_sig_all};
    struct qp *qp;
    int error;

    DRIVER_IN(call, &driver);
    /* With no multicast, nothing loops back. */
    if (request->comp_mask || request->create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)
        return refuse(call, EOPNOTSUPP, "these QP creation flags are not modelled");
    if (request->qp_type == IBV_QPT_XRC_RECV)
        return create_receive_qp(call, request);
    error = choose_transport(call, request->qp_type, driver.flags, &draft.transport);
    if (!error)
        error = find_parts(call, request, &driver, &draft);
    if (!error)
        error = lay_out_rings(call, &driver, &draft);
    if (error)
        return error;
    draft.user_index = driver.uidx & NUMBER_MASK;
    draft.dc_key = driver.access_key;
    if (driver.flags & MLX5_QP_FLAG_SCATTER_CQE) {
        draft.scatter_receives = draft.transport == RC || draft.transport == UC;
        /* libmlx5 looks for a reply and for a message in different halves of a long CQE. */
        draft.scatter_replies = draft.transport != XRC_SEND &&
                                draft.send_cq->entry_bytes == CQE_BYTES &&
                                (draft.signal_all || driver.flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE);
    }
    qp = install(call->context, &draft, request->user_handle);
    if (!qp)
        return ENOMEM;
    response.base = (struct ib_uverbs_create_qp_resp){
        .qp_handle = qp->object.handle,
        .qpn = qp->transport == DCT ? 0 : qp->number, /* a DCT learns its number at RTR */
        .max_send_wr = request->max_send_wr,
        .max_recv_wr = request->max_recv_wr,
        .max_send_sge = request->max_send_sge,
        .max_recv_sge = request->max_recv_sge,
        .max_inline_data = request->max_inline_data,
    };
    CORE_OUT(call, &response);
    DRIVER_OUT(call, &driver_response);
    return 0;
}

int create_qp(struct call *call)
{
    /* The extended request is the old one, less its response pointer and plus four fields. */
    struct {
        uint64_t response;
        struct ib_uverbs_ex_create_qp fields;
    } request;

    call_in(call, UVERBS_ATTR_CORE_IN, &request, sizeof(request),
            sizeof(struct ib_uverbs_create_qp));
    return create(call, &request.fields);
}

int create_qp_ex(struct call *call)
{
    struct ib_uverbs_ex_create_qp request;

    CORE_IN(call, &request);
    return create(call, &request);
}

int query_qp(struct call *call)
{
    const struct ib_uverbs_modify_qp *now;
    struct ib_uverbs_query_qp_resp response;
    struct ib_uverbs_query_qp request;
    const struct qp *qp;

    CORE_IN(call, &request);
    qp = qp_find(call, request.qp_handle);
    if (!qp)
        return EINVAL;
    now = &qp->attributes;
    response = (struct ib_uverbs_query_qp_resp){
        .dest = now->dest,
        .alt_dest = now->alt_dest,
        .max_recv_wr = qp->rq.entries,
        .max_recv_sge = qp->rq.entry_bytes / WQE_UNIT,
        .qkey = now->qkey,
        .rq_psn = now->rq_psn,
        .sq_psn = now->sq_psn,
        .dest_qp_num = now->dest_qp_num,
        .qp_access_flags = now->qp_access_flags,
        .qp_state = (uint8_t)qp->state,
        .cur_qp_state = (uint8_t)qp->state,
        .path_mtu = now->path_mtu,
        .path_mig_state = now->path_mig_state,
        .max_rd_atomic = now->max_rd_atomic,
        .max_dest_rd_atomic = now->max_dest_rd_atomic,
        .min_rnr_timer = now->min_rnr_timer,
        .port_num = now->port_num,
        .timeout = now->timeout,
        .retry_cnt = now->retry_cnt,
        .rnr_retry = now->rnr_retry,
        .alt_port_num = now->alt_port_num,
        .alt_timeout = now->alt_timeout,
        .sq_sig_all = qp->signal_all,
    };
    CORE_OUT(call, &response);
    return 0;
}

int destroy_qp(struct call *call)
{
    struct ib_uverbs_destroy_qp request;

    CORE_IN(call, &request);
    return object_destroy(call, is_shared(call, request.qp_handle) ? KIND_SHARED_QP : KIND_QP,
                          request.qp_handle);
}
