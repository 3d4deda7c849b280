/* Creating queue pairs, and the attributes of each step between their states. */
#include <stdlib.h>

#include "backend/verbs/internal.h"
#include "core/explain.h"
#include "core/objects.h"

static struct verbs_ctx *ctx_of(const struct verbs_qp *qp)
{
    return to_verbs_ctx(qp->core.ctx);
}

static struct ibv_qp_init_attr basic_attr(const struct rdmx_qp *qp)
{
    static const enum ibv_qp_type types[] = {
        [RDMX_QP_RC] = IBV_QPT_RC,
        [RDMX_QP_UC] = IBV_QPT_UC,
        [RDMX_QP_UD] = IBV_QPT_UD,
        [RDMX_QP_DC_INITIATOR] = IBV_QPT_DRIVER,
        [RDMX_QP_DC_TARGET] = IBV_QPT_DRIVER,
        [RDMX_QP_XRC_TARGET] = IBV_QPT_XRC_RECV,
        [RDMX_QP_XRC_INITIATOR] = IBV_QPT_XRC_SEND,
    };
    const struct rdmx_qp_opts *opts = &qp->opts;
    struct ibv_qp_init_attr attr = {
        .send_cq = to_verbs_cq(qp->cq)->raw,
        .recv_cq = to_verbs_cq(opts->recv_cq)->raw,
        .srq = opts->srq ? to_verbs_srq(opts->srq)->raw : NULL,
        .qp_type = types[qp->type],
    };

    if (!qp_is_target(qp)) {
        attr.cap.max_send_wr = verbs_send_entries(qp);
        attr.cap.max_send_sge = opts->max_sge;
        attr.cap.max_inline_data = opts->max_inline;
    }
    if (opts->recv_depth && !opts->srq) {
        attr.cap.max_recv_wr = opts->recv_depth;
        attr.cap.max_recv_sge = opts->max_sge;
    }
    return attr;
}

static int create_failed(const struct verbs_qp *qp, int error)
{
    const struct rdmx_qp_opts *opts = &qp->core.opts;
    char what[160] = "";

    if (error == ENOMEM && ctx_of(qp)->connectx && rdmxi_connectx_needs_page(ctx_of(qp), &qp->core))
        return rdmxi_verbs_no_doorbell(ctx_of(qp));
    if (qp->core.type == RDMX_QP_UC && (error == EOPNOTSUPP || !ctx_of(qp)->connectx) &&
        error != ENOMEM && !qp->core.inline_given)
        return fail(EOPNOTSUPP, "%s refuses a UC QP, as many devices do; use RC",
                    qp->core.ctx->device);
    append(what, "a QP with depth %u, recv_depth %u, max_sge %u and max_inline %u", opts->depth,
           opts->recv_depth, opts->max_sge, opts->max_inline);
    return rdmxi_verbs_create_failed(ctx_of(qp), what, error);
}

static struct ibv_qp *create_raw(struct verbs_qp *qp, struct ibv_qp_init_attr *attr)
{
    struct verbs_ctx *ctx = ctx_of(qp);

    if (qp->core.type == RDMX_QP_XRC_TARGET)
        return rdmxi_xrc_create_target(ctx);
    return ctx->connectx ? rdmxi_connectx_create_qp(qp, attr)
                         : ctx->lib.ibv_create_qp(ctx->pd, attr);
}

/*
 * No attribute gives the limit on inline data, so a default is lowered until it fits. A provider
 * that is asked for too much gives EINVAL, fails with no errno (bnxt_re), or grants less (hns).
 */
static int create(struct verbs_qp *qp)
{
    const struct verbs_ctx *ctx = ctx_of(qp);
    struct rdmx_qp_opts *opts = &qp->core.opts;
    struct ibv_qp_init_attr attr;

    for (;;) {
        attr = basic_attr(&qp->core);
        errno = 0;
        qp->raw = create_raw(qp, &attr);
        if (qp->raw)
            break;

        int error = errno ? errno : EINVAL;

        if (error != EINVAL || qp->core.inline_given || !opts->max_inline)
            return create_failed(qp, error);
        opts->max_inline = (opts->max_inline - 1) & ~UINT32_C(15);
    }
    if (qp_is_target(&qp->core) || attr.cap.max_inline_data >= opts->max_inline)
        return 0;
    if (!qp->core.inline_given) {
        opts->max_inline = attr.cap.max_inline_data;
        return 0;
    }
    ctx->lib.ibv_destroy_qp(qp->raw);
    return fail(EINVAL, "%s refuses a QP with max_inline %u; it allows %u", ctx->core.device,
                opts->max_inline, attr.cap.max_inline_data);
}

int rdmxi_verbs_qp_query(const struct verbs_qp *qp, int mask, struct ibv_qp_attr *attr)
{
    struct ibv_qp_init_attr unused;

    memset(attr, 0, sizeof(*attr));

    int error = ctx_of(qp)->lib.ibv_query_qp(qp->raw, attr, IBV_QP_STATE | mask, &unused);

    if (error)
        return fail(error, "%s does not answer a query of a QP: %s; see dmesg",
                    qp->core.ctx->device, strerror(error));
    return 0;
}

static enum rdmx_qp_state state_from_verbs(enum ibv_qp_state state)
{
    switch (state) {
    case IBV_QPS_RESET:
        return RDMX_QP_RESET;
    case IBV_QPS_INIT:
        return RDMX_QP_INIT;
    case IBV_QPS_RTR:
        return RDMX_QP_RTR;
    case IBV_QPS_RTS:
    case IBV_QPS_SQD:
        return RDMX_QP_RTS;
    default:
        return RDMX_QP_ERR;
    }
}

/* The context asked about a trial QP. This one's path or its creator may have it otherwise. */
void rdmxi_verbs_check_order(struct verbs_qp *qp)
{
    const struct verbs_ctx *ctx = ctx_of(qp);
    bool is_xrc = qp->core.type == RDMX_QP_XRC_INITIATOR;

    if (!ctx->connectx || (qp->core.type != RDMX_QP_RC && !is_xrc) ||
        qp->core.caps & CAP_UNORDERED || rdmxi_firmware_keeps_order(ctx, qp->raw))
        return;
    qp->core.caps |= CAP_UNORDERED;
    if (is_xrc) /* the builder goes by these */
        qp->core.self.caps |= CAP_UNORDERED;
}

int rdmxi_verbs_qp_inspect(struct verbs_qp *qp)
{
    struct rdmx_qp *core = &qp->core;
    struct ibv_qp_attr attr;
    int rc = rdmxi_verbs_qp_query(qp,
                                  IBV_QP_CAP | IBV_QP_QKEY | IBV_QP_AV | IBV_QP_PATH_MTU |
                                      IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN,
                                  &attr);

    if (rc < 0)
        return rc;
    core->state = (uint8_t)state_from_verbs(attr.qp_state);
    core->opts.max_inline = min_u32(core->opts.max_inline, attr.cap.max_inline_data);
    if (core->type == RDMX_QP_UD && core->state != RDMX_QP_RESET)
        core->self.key = attr.qkey;
    if (core->state == RDMX_QP_RTS) {
        core->self.psn = attr.sq_psn;
        rdmxi_verbs_check_order(qp);
    }
    if (core->type == RDMX_QP_UD || core->state < RDMX_QP_RTR)
        return 0;
    core->peer = core->self;
    core->peer.number = attr.dest_qp_num;
    core->peer.psn = attr.rq_psn;
    core->peer.lid = attr.ah_attr.dlid;
    core->peer.alt_lid = 0;
    core->peer.mtu_bytes = (uint16_t)mtu_to_bytes(attr.path_mtu);
    memcpy(core->peer.gid, attr.ah_attr.grh.dgid.raw, sizeof(core->peer.gid));
    return rdmxi_verbs_marks_init(qp);
}

static void release(struct verbs_qp *qp)
{
    if (!qp->core.adopted)
        ctx_of(qp)->lib.ibv_destroy_qp(qp->raw);
    free(qp->wrs);
    free(qp->sges);
}

int rdmxi_verbs_qp_open(struct rdmx_qp *handle)
{
    struct verbs_qp *qp = to_verbs_qp(handle);

    qp->raw = handle->adopted;
    rdmxi_paths_choose(qp);

    int rc = qp->raw ? rdmxi_verbs_qp_inspect(qp) : create(qp);

    if (rc < 0)
        return rc;
    if (!qp->ex && !qp_is_target(handle))
        rc = rdmxi_verbs_prebuild(qp);
    if (handle->type != RDMX_QP_DC_TARGET)
        handle->self.number = qp->raw->qp_num;
    if (rc == 0)
        rc = rdmxi_cm_attach(qp);
    if (rc < 0) {
        release(qp);
        return rc;
    }
    rdmxi_verbs_watch(to_verbs_ctx(handle->ctx), &qp->watch, qp->raw, handle);
    return 0;
}

static int modify(const struct verbs_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    return ctx_of(qp)->lib.ibv_modify_qp(qp->raw, attr, IBV_QP_STATE | mask);
}

static int set_state(const struct verbs_qp *qp, enum ibv_qp_state state)
{
    return modify(qp, &(struct ibv_qp_attr){.qp_state = state}, 0);
}

void rdmxi_verbs_qp_close(struct rdmx_qp *handle)
{
    struct verbs_qp *qp = to_verbs_qp(handle);

    rdmxi_paths_forget(qp);
    rdmxi_cm_detach(qp);
    rdmxi_verbs_unwatch(to_verbs_ctx(handle->ctx), &qp->watch);
    release(qp);
}

/* The kernel wants each mask below exactly: one bit more or less is EINVAL. */

int rdmxi_verbs_to_init(const struct verbs_qp *qp)
{
    const struct verbs_ctx *ctx = ctx_of(qp);
    const struct rdmx_qp *core = &qp->core;
    unsigned allowed = core->type == RDMX_QP_UC ? RDMX_REMOTE_WRITE : RDMX_REMOTE_ALL;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = rdmxi_verbs_current_pkey_index(ctx, first_port(qp)),
        .port_num = first_port(qp),
    };
    int mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT;

    if (core->type == RDMX_QP_UD) {
        attr.qkey = (uint32_t)core->self.key;
        mask |= IBV_QP_QKEY;
    } else if (core->type != RDMX_QP_DC_INITIATOR) {
        /* On iWARP, each of the peer's writes may come with a READ. */
        attr.qp_access_flags = remote_rights(ctx, allowed & ~core->opts.deny) |
                               (ctx->iwarp ? IBV_ACCESS_REMOTE_READ : 0);
        mask |= IBV_QP_ACCESS_FLAGS;
    }
    return modify(qp, &attr, mask);
}

/* The codes from 2 on stand for 20, 30, 40, 60, 80 us and so on; after 31 comes 0, the longest. */
static uint8_t rnr_timer_code(uint32_t delay_us)
{
    if (delay_us <= 10)
        return 1;
    for (uint8_t code = 2; code < 32; code++)
        if ((code % 2 ? 15U : 10U) << (code / 2) >= delay_us)
            return code;
    return 0;
}

/* A DC end has no one peer, and takes only our side of the path from its route. */
static const struct endpoint *far_end(const struct rdmx_qp *qp)
{
    return qp_is_paired(qp) ? &qp->peer : &qp->ctx->self;
}

int rdmxi_verbs_to_rtr(const struct verbs_qp *qp, const struct ibv_ah_attr *route)
{
    enum {
        PATH = IBV_QP_AV | IBV_QP_PATH_MTU,
        PAIR = PATH | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
    };
    static const int masks[] = {
        [RDMX_QP_RC] = PAIR | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [RDMX_QP_UC] = PAIR,
        [RDMX_QP_UD] = 0,
        [RDMX_QP_DC_INITIATOR] = PATH,
        [RDMX_QP_DC_TARGET] = PATH | IBV_QP_MIN_RNR_TIMER,
        [RDMX_QP_XRC_TARGET] = PAIR | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [RDMX_QP_XRC_INITIATOR] = PAIR,
    };
    const struct rdmx_qp *core = &qp->core;
    const struct endpoint *peer = far_end(core);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = *route,
        .path_mtu = (enum ibv_mtu)__builtin_ctz(peer->mtu_bytes / 128U),
        .dest_qp_num = peer->number,
        .rq_psn = peer->psn,
        .max_dest_rd_atomic = core->ctx->self.read_depth,
        .min_rnr_timer = rnr_timer_code(core->ctx->opts.rnr_delay_us),
    };

    attr.ah_attr.port_num = first_port(qp);
    return modify(qp, &attr, masks[core->type]);
}

static int to_rtr(struct verbs_qp *qp)
{
    const struct endpoint *peer = far_end(&qp->core);
    struct ibv_ah_attr route;
    int rc = rdmxi_verbs_route(ctx_of(qp), peer, &route);

    if (rc == 0)
        rc = rdmxi_verbs_marks_init(qp);
    if (rc < 0)
        return rc;

    int error = rdmxi_verbs_to_rtr(qp, &route);

    if (error)
        return rdmxi_verbs_route_failed(ctx_of(qp), peer, "take a QP to RTR", error);
    /* A DC target gets its number only now. */
    qp->core.self.number = qp->raw->qp_num;
    return 0;
}

int rdmxi_verbs_to_rts(const struct verbs_qp *qp)
{
    const struct rdmx_qp *core = &qp->core;
    const struct rdmx_ctx_opts *opts = &core->ctx->opts;
    /* Seven attempts at most: seven retries would mean for ever, on RNR and on Soft-RoCE. */
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = core->self.psn,
        .timeout = ack_timeout_code(opts->ack_timeout_us),
        .retry_cnt = (uint8_t)(opts->attempts - 1),
        .rnr_retry = (uint8_t)(opts->rnr_attempts - 1),
        .max_rd_atomic = far_end(core)->read_depth,
    };
    int mask = IBV_QP_SQ_PSN;

    if (core->type == RDMX_QP_XRC_TARGET)
        mask |= IBV_QP_TIMEOUT;
    else if (core->type != RDMX_QP_UC && core->type != RDMX_QP_UD)
        mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

    int error = modify(qp, &attr, mask);

    /* DC has a lower limit of its own, which only recent libraries tell. */
    while (error == EINVAL && core->type == RDMX_QP_DC_INITIATOR && (attr.max_rd_atomic /= 2))
        error = modify(qp, &attr, mask);
    return error;
}

/* Verbs has no step from RESET to ERR. */
static int to_err(const struct verbs_qp *qp)
{
    int error = qp->core.state == RDMX_QP_RESET ? rdmxi_verbs_to_init(qp) : 0;

    return error ? error : set_state(qp, IBV_QPS_ERR);
}

/* Put a new QP in the place of one that is in ERR. */
static int renew(struct verbs_qp *qp)
{
    struct rdmx_qp *core = &qp->core;
    struct verbs_ctx *ctx = to_verbs_ctx(core->ctx);
    struct ibv_qp *old = qp->raw;
    int rc = create(qp);

    if (rc < 0) {
        qp->raw = old;
        return rc;
    }
    rdmxi_verbs_unwatch(ctx, &qp->watch);
    ctx->lib.ibv_destroy_qp(old);
    rdmxi_verbs_watch(ctx, &qp->watch, qp->raw, core);

    /* An SRQ's buffers come back only under the old number. */
    rdmxi_verbs_cq_reap(core->opts.recv_cq, (int)verbs_cq_entries(core->opts.recv_cq));
    core->self.number = qp->raw->qp_num;
    rdmxi_qp_renumbered(core);
    return 0;
}

static int change_failed(const struct rdmx_qp *qp, enum rdmx_qp_state to, int error)
{
    return fail(error, "%s refuses to take a QP from %s to %s: %s; see dmesg", qp->ctx->device,
                rdmxi_state_name(qp->state), rdmxi_state_name(to), strerror(error));
}

/*
 * Soft-RoCE takes any acknowledgement that is ahead of a write for that write's, even a late one of
 * the QP's former connection. Only a new QP number keeps those out. irdma accepts a reset, and
 * leaves the QP in ERR for good, as does siw.
 */
static int to_reset(struct verbs_qp *qp)
{
    struct rdmx_qp *core = &qp->core;
    const struct verbs_ctx *ctx = ctx_of(qp);
    bool replaceable = !core->adopted && !qp->lent;

    rdmxi_paths_choose(qp);
    if (ctx->soft_roce && qp_is_paired(core) && replaceable)
        return renew(qp);

    int error = set_state(qp, IBV_QPS_RESET);

    if (error)
        return change_failed(core, RDMX_QP_RESET, error);
    if (ctx->connectx || (!ctx->iwarp && rdmxi_verbs_qp_state(core) == RDMX_QP_RESET))
        return 0;
    if (replaceable)
        return renew(qp);
    return fail(EOPNOTSUPP,
                "%s cannot reset a QP, and one that raw verbs share cannot be replaced; close it "
                "and open another",
                core->ctx->device);
}

int rdmxi_verbs_step(struct verbs_qp *qp, enum rdmx_qp_state to)
{
    int error;

    switch (to) {
    case RDMX_QP_INIT:
        error = rdmxi_verbs_to_init(qp);
        break;
    case RDMX_QP_RTR:
        return to_rtr(qp);
    case RDMX_QP_RTS:
        error = rdmxi_verbs_to_rts(qp);
        if (error)
            break;
        rdmxi_verbs_check_order(qp);
        return rdmxi_paths_keep(qp);
    case RDMX_QP_ERR:
        rdmxi_paths_forget(qp);
        error = to_err(qp);
        break;
    default:
        return to_reset(qp);
    }
    return error ? change_failed(&qp->core, to, error) : 0;
}

int rdmxi_verbs_qp_modify(struct rdmx_qp *handle, enum rdmx_qp_state to)
{
    struct verbs_qp *qp = to_verbs_qp(handle);

    return qp->cm_link ? rdmxi_cm_modify(qp, to) : rdmxi_verbs_step(qp, to);
}

int rdmxi_verbs_qp_state(struct rdmx_qp *handle)
{
    struct ibv_qp_attr attr;

    /* No initiator can stop a DC target, and a query of one does not return its state. */
    if (handle->type == RDMX_QP_DC_TARGET)
        return handle->state;

    struct verbs_qp *qp = to_verbs_qp(handle);
    int rc = rdmxi_verbs_qp_query(qp, 0, &attr);
    enum rdmx_qp_state state = state_from_verbs(attr.qp_state);

    return rc < 0 ? rc : (int)(qp->cm_link ? rdmxi_cm_state(qp, state) : state);
}
