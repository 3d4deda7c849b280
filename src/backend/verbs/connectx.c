/* What a ConnectX has beyond verbs: masked atomics, DC, and doorbell registers of one's own. */
#include "backend/mlx5/wqe.h"
#include "backend/verbs/internal.h"

/*
 * libmlx5 reserves no room for a raw WQE, and would let a long one overrun the ring. It does
 * reserve an ordinary atomic's 96 bytes of headers on DC, 48 on RC, and a segment for each SGE.
 */
#define ATOMIC_SGES ((MLX5_MAX_ATOMIC_WQE_BYTES - 96) / MLX5_SEGMENT_BYTES)

/*
 * A ring has at most 2^15 blocks, and a request that may be any atomic needs room for four. Older
 * kernels give the blocks as max_qp_wr, and current ones the requests.
 */
#define MAX_REQUESTS ((1 << 15) / 4)

/* Mellanox's parts from Connect-IB on are driven by mlx5. */
#define MELLANOX_VENDOR 0x02c9
#define FIRST_MLX5_PART 0x1011

/* Returns NULL if the device's registers have run out. */
static struct ibv_pd *claim_doorbell(const struct verbs_ctx *ctx, struct verbs_doorbell *doorbell)
{
    if (!doorbell->td)
        doorbell->td = ibv_alloc_td(ctx->raw, &(struct ibv_td_init_attr){0});
    if (doorbell->td && !doorbell->pd)
        doorbell->pd = ibv_alloc_parent_domain(
            ctx->raw, &(struct ibv_parent_domain_init_attr){.pd = ctx->pd, .td = doorbell->td});
    return doorbell->pd;
}

static struct ibv_pd *spare_domain(struct verbs_ctx *ctx)
{
    pthread_mutex_lock(&ctx->lock);

    struct ibv_pd *spare = claim_doorbell(ctx, &ctx->spare);

    pthread_mutex_unlock(&ctx->lock);
    return spare;
}

/* Only a QP in RTS has an answer, so one is connected to itself. It never sends. */
static void try_rc(struct verbs_ctx *ctx, struct ibv_cq *cq, const struct ibv_ah_attr *route)
{
    struct verbs_qp trial = {
        .core = {.ctx = &ctx->core, .type = RDMX_QP_RC, .peer = ctx->core.self}};
    struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
    struct ibv_pd *domain = spare_domain(ctx);

    trial.core.opts.deny = RDMX_REMOTE_ALL;
    attr.cap.max_send_wr = attr.cap.max_send_sge = 1;
    trial.raw = domain ? ctx->lib.ibv_create_qp(domain, &attr) : NULL;
    if (!trial.raw)
        return;
    trial.core.peer.number = trial.raw->qp_num;
    if (rdmxi_verbs_to_init(&trial) == 0 && rdmxi_verbs_to_rtr(&trial, route) == 0 &&
        rdmxi_verbs_to_rts(&trial) == 0 && rdmxi_firmware_keeps_order(ctx, trial.raw))
        ctx->core.self.caps &= (uint8_t)~CAP_UNORDERED;
    ctx->lib.ibv_destroy_qp(trial.raw);
}

/* No attribute tells of DC, and the firmware hears of a target only at RTR. */
static void try_dc(struct verbs_ctx *ctx, struct ibv_cq *cq, const struct ibv_ah_attr *route)
{
    struct verbs_qp trial = {.core = {.ctx = &ctx->core, .type = RDMX_QP_DC_TARGET, .self.key = 1}};
    struct ibv_srq_init_attr init = {.attr = {.max_wr = 1, .max_sge = 1}};
    struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_DRIVER};

    attr.srq = ctx->lib.ibv_create_srq(ctx->pd, &init);
    if (!attr.srq)
        return;
    trial.core.opts.deny = RDMX_REMOTE_ALL;
    trial.raw = rdmxi_connectx_create_qp(&trial, &attr);
    if (trial.raw && rdmxi_verbs_to_init(&trial) == 0 && rdmxi_verbs_to_rtr(&trial, route) == 0) {
        ctx->core.info.dc = RDMX_NATIVE;
        if (rdmxi_firmware_keeps_order(ctx, trial.raw))
            ctx->core.dc_caps &= (uint8_t)~CAP_UNORDERED;
    }
    if (trial.raw)
        ctx->lib.ibv_destroy_qp(trial.raw);
    ctx->lib.ibv_destroy_srq(attr.srq);
}

static void try_transports(struct verbs_ctx *ctx)
{
    struct ibv_cq *cq = ctx->lib.ibv_create_cq(ctx->raw, 1, NULL, NULL, 0);
    struct ibv_ah_attr route;

    if (!cq)
        return;
    if (rdmxi_verbs_route(ctx, &ctx->core.self, &route) == 0) {
        try_rc(ctx, cq, &route);
        try_dc(ctx, cq, &route);
    }
    ctx->lib.ibv_destroy_cq(cq);
}

void rdmxi_connectx_detect(struct verbs_ctx *ctx, const struct ibv_device_attr *device)
{
    struct rdmx_ctx *core = &ctx->core;

    if (!rdmxi_verbs_load_mlx5(&ctx->lib)) {
        if (device->vendor_id == MELLANOX_VENDOR && device->vendor_part_id >= FIRST_MLX5_PART) {
            if (!(core->opts.flags & RDMX_CTX_IN_ORDER))
                core->self.caps |= CAP_UNORDERED;
            append(core->reason, "; DC and native masked atomics need libmlx5, of rdma-core");
        }
        return;
    }
    ctx->connectx = ctx->lib.mlx5dv_is_supported(ctx->raw->device);
    if (!ctx->connectx)
        return;
    core->wide_big_endian = true;
    core->info.untorn_bytes = CACHE_LINE;
    core->info.max_depth = min_u32(core->info.max_depth, MAX_REQUESTS);
    core->self.caps |= CAP_UNORDERED;
    core->dc_caps = core->self.caps;
    rdmxi_firmware_describe(ctx);
    try_transports(ctx);
    if (ctx->relaxed_keys_only)
        append(core->reason, "; writes may land in any order, as all keys are relaxed");
    else if (core->self.caps & CAP_UNORDERED)
        append(core->reason, "; the device does not vouch for the order of writes (RDMX_IN_ORDER)");
}

/*
 * libmlx5 opens a device even when it gets no register for arming CQs, and then arms them through
 * NULL. Asking changes how it treats a CQ, so we ask about one that is made for the purpose.
 */
int rdmxi_connectx_check_wakeups(const struct verbs_ctx *ctx)
{
    struct mlx5dv_cq dv = {0};
    struct mlx5dv_obj object = {.cq = {ctx->lib.ibv_create_cq(ctx->raw, 1, NULL, NULL, 0), &dv}};

    if (!object.cq.in)
        return rdmxi_verbs_create_failed(ctx, "a CQ", verbs_errno());

    int error = ctx->lib.mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ);

    ctx->lib.ibv_destroy_cq(object.cq.in);
    if (!error && !dv.cq_uar)
        return fail(
            ENOMEM,
            "%s had no doorbell page left for wake-ups when this context opened; " DOORBELL_CURE,
            ctx->core.device);
    return 0;
}

/* A QP with no thread domain takes its register from a page that libmlx5 has yet to get. */
bool rdmxi_connectx_needs_page(struct verbs_ctx *ctx, const struct rdmx_qp *qp)
{
    return qp->shared_doorbell && (qp->cq->adopted || !spare_domain(ctx));
}

void rdmxi_connectx_free_doorbell(const struct verbs_ctx *ctx, struct verbs_doorbell *doorbell)
{
    if (doorbell->pd)
        ctx->lib.ibv_dealloc_pd(doorbell->pd);
    if (doorbell->td)
        ibv_dealloc_td(doorbell->td);
}

/*
 * A thread domain also drops its QPs' locks, which is safe as a CQ and its QPs have one thread at a
 * time. The spare is claimed first: libmlx5 takes the registers that it shares from the same pool,
 * and once that is empty creates no QP at all.
 */
static struct ibv_pd *choose_domain(struct verbs_ctx *ctx, struct rdmx_qp *qp)
{
    /* Raw calls come from any thread, so the QPs of the caller's own CQ keep libmlx5's locks. */
    if (qp->cq->adopted) {
        qp->shared_doorbell = true;
        return ctx->pd;
    }

    struct ibv_pd *spare = spare_domain(ctx);
    struct ibv_pd *own = spare ? claim_doorbell(ctx, &to_verbs_cq(qp->cq)->doorbell) : NULL;

    qp->shared_doorbell = !own;
    if (own)
        return own;
    return spare ? spare : ctx->pd;
}

static uint64_t send_ops(const struct verbs_ctx *ctx, enum rdmx_qp_type type)
{
    uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

    if (type == RDMX_QP_UD)
        return ops;
    ops |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (type == RDMX_QP_UC)
        return ops;
    if (ctx->atomics)
        ops |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    return ops | IBV_QP_EX_WITH_RDMA_READ;
}

static void ask_for_send_queue(struct verbs_qp *qp, struct ibv_qp_init_attr_ex *attr,
                               struct mlx5dv_qp_init_attr *dv)
{
    struct rdmx_qp *core = &qp->core;
    struct verbs_ctx *ctx = to_verbs_ctx(core->ctx);

    attr->pd = choose_domain(ctx, core);
    attr->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr->send_ops_flags = send_ops(ctx, core->type);
    if (attr->send_ops_flags & IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP) {
        attr->cap.max_send_sge = max_u32(attr->cap.max_send_sge, ATOMIC_SGES);
        if (verbs_has_raw_wqes(&ctx->lib.later)) {
            dv->comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
            dv->send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE;
        } else if (core->backend == &rdmxi_verbs_backend) {
            /* On an adopted CQ, even if the context's own back end writes its rings. */
            core->caps = core->self.caps &= (uint8_t) ~(CAP_MASKED | CAP_WIDE);
        }
    }
}

/* Returns NULL with errno set, like the call that it stands in for. */
struct ibv_qp *rdmxi_connectx_create_qp(struct verbs_qp *qp, const struct ibv_qp_init_attr *basic)
{
    const struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);
    bool target = qp->core.type == RDMX_QP_DC_TARGET;
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = basic->send_cq,
        .recv_cq = basic->recv_cq,
        .srq = basic->srq,
        .cap = basic->cap,
        .qp_type = basic->qp_type,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = ctx->pd,
    };
    /* libmlx5 cannot unpack a masked atomic's reply from a CQE, and the mlx5 back end none. */
    struct mlx5dv_qp_init_attr dv = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
    };

    if (basic->qp_type == IBV_QPT_DRIVER) {
        dv.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DC;
        dv.dc_init_attr.dc_type = target ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI;
    }
    if (target)
        dv.dc_init_attr.dct_access_key = qp->core.self.key;
    else
        ask_for_send_queue(qp, &attr, &dv);

    struct ibv_qp *raw = ctx->lib.mlx5dv_create_qp(ctx->raw, &attr, &dv);

    if (raw && !target) {
        qp->av_segments = wqe_av_segments(&qp->core);
        qp->ex = ctx->lib.ibv_qp_to_qp_ex(raw);
        qp->dv = ctx->lib.mlx5dv_qp_ex_from_ibv_qp_ex(qp->ex);
        if (!qp_is_addressed(&qp->core) && (!qp->core.shared_doorbell || qp->core.cq->adopted))
            qp->plain_ex = qp->ex;
    }
    return raw;
}

int rdmxi_connectx_fill_av(const struct verbs_ctx *ctx, struct verbs_ah *ah)
{
    const struct endpoint *peer = &ah->core.peer;
    struct mlx5dv_ah exposed = {0};
    struct mlx5dv_obj obj = {.ah = {.in = ah->raw, .out = &exposed}};
    int error = ctx->lib.mlx5dv_init_obj(&obj, MLX5DV_OBJ_AH);

    if (error)
        return fail(EIO, "libmlx5 does not show an address vector (error %d); upgrade rdma-core",
                    error);
    ah->av = *exposed.av;
    ah->av.dqp_dct |= htobe32(peer->number | MLX5_EXTENDED_UD_AV);
    if (peer->type == RDMX_QP_UD)
        ah->av.key.qkey.qkey = htobe32((uint32_t)peer->key);
    else
        ah->av.key.dc_key = htobe64(peer->key);
    return 0;
}
