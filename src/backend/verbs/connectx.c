/* What a ConnectX has beyond verbs: masked atomics, DC, and doorbell registers of one's own. */
#include "backend/mlx5/wqe.h"
#include "backend/verbs/internal.h"

/* The firmware's QUERY_HCA_CAP command, for the current atomic capabilities. */
enum {
    QUERY_OPCODE = 0x0100,
    QUERY_ATOMICS = 0x0007,
    REPLY_BYTES = 4112,
    REPLY_OPERATIONS = 34,
    REPLY_RC_SIZES = 38,
    REPLY_DC_SIZES = 42,
    OPERATION_MASKED_CAS = 4,
    OPERATION_MASKED_FAA = 8,
};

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

static unsigned be16_at(const uint8_t *reply, size_t offset)
{
    return (unsigned)reply[offset] << 8 | reply[offset + 1];
}

/* An operand size is supported if its value is a set bit. */
static uint8_t caps_of_sizes(unsigned sizes)
{
    if (!(sizes & 8))
        return 0;
    return sizes & 16 ? CAP_MASKED | CAP_WIDE : CAP_MASKED;
}

static void detect_masked_atomics(struct verbs_ctx *ctx)
{
    const unsigned both = OPERATION_MASKED_CAS | OPERATION_MASKED_FAA;
    const uint32_t query[4] = {htobe32(QUERY_OPCODE << 16), htobe32(QUERY_ATOMICS)};
    _Alignas(8) uint8_t reply[REPLY_BYTES] = {0};
    struct rdmx_ctx *core = &ctx->core;
    int error =
        ctx->lib.mlx5dv_devx_general_cmd(ctx->raw, query, sizeof(query), reply, REPLY_BYTES);

    if (error || reply[0]) {
        append(core->reason, "; masked atomics are emulated, as the DEVX query for them fails");
        return;
    }
    if ((be16_at(reply, REPLY_OPERATIONS) & both) != both)
        return;
    core->self.caps |= caps_of_sizes(be16_at(reply, REPLY_RC_SIZES));
    core->dc_caps |= caps_of_sizes(be16_at(reply, REPLY_DC_SIZES));
    if (core->self.caps & CAP_MASKED)
        core->info.masked_atomics = RDMX_NATIVE;
    if (core->self.caps & CAP_WIDE)
        core->info.wide_atomics = RDMX_NATIVE;
}

/* No attribute tells of DC, and the firmware hears of a target only at RTR. */
static bool trial_target_starts(struct verbs_ctx *ctx, struct ibv_cq *cq, struct ibv_srq *srq)
{
    struct verbs_qp trial = {.core = {.ctx = &ctx->core, .type = RDMX_QP_DC_TARGET, .self.key = 1}};
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_DRIVER};
    struct ibv_ah_attr route;

    trial.core.opts.deny = RDMX_REMOTE_ALL;
    trial.raw = rdmxi_connectx_create_qp(&trial, &attr);
    if (!trial.raw)
        return false;

    bool starts = rdmxi_verbs_route(ctx, &ctx->core.self, &route) == 0 &&
                  rdmxi_verbs_to_init(&trial) == 0 && rdmxi_verbs_to_rtr(&trial, &route) == 0;

    ctx->lib.ibv_destroy_qp(trial.raw);
    return starts;
}

static bool has_dc(struct verbs_ctx *ctx)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = 1, .max_sge = 1}};
    struct ibv_cq *cq = ctx->lib.ibv_create_cq(ctx->raw, 1, NULL, NULL, 0);
    struct ibv_srq *srq = ctx->lib.ibv_create_srq(ctx->pd, &init);
    bool found = cq && srq && trial_target_starts(ctx, cq, srq);

    if (srq)
        ctx->lib.ibv_destroy_srq(srq);
    if (cq)
        ctx->lib.ibv_destroy_cq(cq);
    return found;
}

void rdmxi_connectx_detect(struct verbs_ctx *ctx)
{
    struct rdmx_ctx *core = &ctx->core;

    if (!rdmxi_verbs_load_mlx5(&ctx->lib)) {
        if (strncmp(core->device, "mlx5", 4) == 0)
            append(core->reason, "; DC and native masked atomics need rdma-core 36 or later");
        return;
    }
    ctx->connectx = ctx->lib.mlx5dv_is_supported(ctx->raw->device);
    if (!ctx->connectx)
        return;
    core->wide_big_endian = true;
    core->info.untorn_bytes = CACHE_LINE;
    core->dc_caps = core->self.caps;
    core->info.max_depth = min_u32(core->info.max_depth, MAX_REQUESTS);
    if (ctx->atomics)
        detect_masked_atomics(ctx);
    core->info.dc = has_dc(ctx) ? RDMX_NATIVE : RDMX_ABSENT;
}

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
        return fail(ENOMEM,
                    "%s had no doorbell register left for wake-ups when this context opened; end "
                    "other programs and open it again, or poll without RDMX_CQ_WAKEUP",
                    ctx->core.device);
    return 0;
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
    pthread_mutex_lock(&ctx->lock);

    struct ibv_pd *spare = claim_doorbell(ctx, &ctx->spare);

    pthread_mutex_unlock(&ctx->lock);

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
        dv->comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
        dv->send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE;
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
        qp->ex = ctx->lib.ibv_qp_to_qp_ex(raw);
        qp->dv = ctx->lib.mlx5dv_qp_ex_from_ibv_qp_ex(qp->ex);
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
