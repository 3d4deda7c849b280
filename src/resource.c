/* Opening and closing contexts, CQs, SRQs, address handles and QPs. Regions are in region.c. */
#include "resource.h"

#include <stdlib.h>

#include "completion.h"
#include "util/error.h"
#include "util/opts.h"
#include "util/random.h"
#include "utility.h"

#define DEFAULT_CQ_DEPTH  1024
#define DEFAULT_SRQ_DEPTH 256
#define DEFAULT_QP_DEPTH  128
#define DEFAULT_MAX_SGE   4
#define DEFAULT_MAX_INLINE                                                                         \
    220 /* with its headers, a write that fills four blocks of a ConnectX                          \
         */
#define DEFAULT_TIMEOUT_US 10000000
#define MAX_INLINE         4096

/* With this bit, a Q_Key in a request means "use my own". */
#define QKEY_CONTROLLED 0x80000000U

void *rdmxi_object_alloc(size_t bytes)
{
    size_t whole = align_up(bytes, CACHE_LINE);
    void *object = aligned_alloc(CACHE_LINE, whole);

    return object ? memset(object, 0, whole) : NULL;
}

/* Give @value its default, and check it against the device's limit. */
static int resolve(uint32_t *value, uint32_t fallback, uint32_t limit, const char *name,
                   const struct rdmx_ctx *ctx)
{
    if (*value > limit)
        return fail(EINVAL, "%s is %u, and %s allows at most %u", name, *value, ctx->device, limit);
    if (*value == 0)
        *value = min_u32(fallback, limit);
    return 0;
}

int rdmxi_ctx_finish(struct rdmx_ctx *ctx, struct rdmx_ctx **out)
{
    atomic_init(&ctx->refs, 1);
    ctx->info.max_sge = min_u32(ctx->info.max_sge, MAX_SGE);
    *out = ctx;
    return 0;
}

static bool is(const char *option, const char *value)
{
    return option && strcmp(option, value) == 0;
}

int rdmx_ctx_open(const struct rdmx_ctx_opts *user_opts, struct rdmx_ctx **out)
{
    struct rdmx_ctx_opts opts;
    struct rdmx_ctx *ctx;

    if (!out)
        return fail_null();

    int rc = opts_read(&opts, user_opts);
    bool backend_in_code = opts.backend != NULL;

    if (rc == 0)
        rc = rdmxi_settings_from_env(&opts);
    if (rc < 0)
        return rc;
    if (opts.backend && !is(opts.backend, "verbs") && !is(opts.backend, "mlx5"))
        return fail(EINVAL, "there is no back end \"%s\"; choose verbs or mlx5, or the device shm",
                    opts.backend);

    rc = is(opts.device, "shm") ? -ENXIO : rdmxi_verbs_open(&opts, &ctx);
    if (rc == -ENXIO) {
        /* A variable that is set for a whole cluster's ConnectXs need not be unset to name shm. */
        if (opts.backend && (!opts.device || backend_in_code))
            return fail(opts.device ? EOPNOTSUPP : ENODEV,
                        "the %s back end needs an RDMA device, %s; %srun under `rdmx sim`",
                        opts.backend, opts.device ? "which shm is not" : "and this host has none",
                        opts.device       ? "name one, or "
                        : backend_in_code ? ""
                                          : "unset RDMX_BACKEND to use shared memory, or ");
        rc = rdmxi_shm_open(&opts, &ctx);
    }
    if (rc < 0)
        return rc;

    rdmxi_ctx_finish(ctx, &ctx);
    if (ctx->info.link != RDMX_LINK_LAYER_SHM && is(opts.backend, "verbs"))
        rdmxi_mlx5_check_claims(ctx);
    else if (ctx->info.link != RDMX_LINK_LAYER_SHM)
        rc = rdmxi_mlx5_take_over(ctx, is(opts.backend, "mlx5"));
    if (rc < 0) {
        rdmx_ctx_close(ctx);
        return rc;
    }
    rdmxi_log(LOG_LEVEL_INFO, "using %s through %s: %s", ctx->device, ctx->backend->name,
              ctx->reason);
    *out = ctx;
    return 0;
}

struct rdmx_ctx *rdmxi_ctx_hold(struct rdmx_ctx *ctx)
{
    atomic_fetch_add_explicit(&ctx->refs, 1, memory_order_relaxed);
    return ctx;
}

void rdmx_ctx_close(struct rdmx_ctx *ctx)
{
    /* Each release pairs with the last one's acquire, so that it sees every thread's work ended. */
    if (ctx && atomic_fetch_sub_explicit(&ctx->refs, 1, memory_order_acq_rel) == 1)
        ctx->backend->ctx_close(ctx);
}

int rdmx_ctx_event_fd(struct rdmx_ctx *ctx)
{
    return ctx ? ctx->backend->event_fd(ctx) : fail_null();
}

int rdmx_ctx_poll_event(struct rdmx_ctx *ctx, struct rdmx_event *out)
{
    if (!ctx || !out)
        return fail_null();
    *out = (struct rdmx_event){0};
    return ctx->backend->poll_event(ctx, out);
}

int rdmxi_cq_open(struct rdmx_ctx *ctx, const struct backend *backend,
                  const struct rdmx_cq_opts *opts, void *adopted, struct rdmx_cq **out)
{
    uint32_t depth = opts->depth;
    int rc = resolve(&depth, DEFAULT_CQ_DEPTH, ctx->info.max_cq_depth, "the CQ's depth", ctx);

    if (rc < 0)
        return rc;
    if (opts->flags & ~RDMX_CQ_WAKEUP)
        return fail(EINVAL, "unknown CQ flags %#x", opts->flags);

    struct rdmx_cq *cq = rdmxi_object_alloc(backend->cq_bytes);

    if (!cq)
        return fail_memory();
    cq->backend = backend;
    cq->ctx = ctx;
    cq->adopted = adopted;
    cq->refs = 1;
    cq->flags = opts->flags;
    cq->depth = depth;
    cq->fd = -1;

    rc = rdmxi_backlog_init(cq);
    if (rc == 0)
        rc = backend->cq_open(cq);
    if (rc < 0) {
        free(cq->backlog);
        free(cq);
        return rc;
    }
    rdmxi_ctx_hold(ctx);
    *out = cq;
    return 0;
}

int rdmx_cq_open(struct rdmx_ctx *ctx, const struct rdmx_cq_opts *user_opts, struct rdmx_cq **out)
{
    struct rdmx_cq_opts opts;
    int rc = ctx && out ? opts_read(&opts, user_opts) : fail_null();

    return rc < 0 ? rc : rdmxi_cq_open(ctx, ctx->backend, &opts, NULL, out);
}

void rdmx_cq_close(struct rdmx_cq *cq)
{
    if (!cq || --cq->refs)
        return;
    cq->backend->cq_close(cq);
    rdmx_ctx_close(cq->ctx);
    free(cq->qps);
    free(cq->backlog);
    free(cq);
}

static int recv_queue_init(struct recv_queue *rq, uint32_t depth, uint32_t max_sge)
{
    rq->depth = depth;
    rq->max_sge = max_sge;
    rq->slots = depth ? calloc(depth, sizeof(*rq->slots)) : NULL;
    return depth && !rq->slots ? fail_memory() : 0;
}

static int srq_open(struct rdmx_ctx *ctx, const struct backend *backend, struct rdmx_srq_opts opts,
                    struct rdmx_srq **out)
{
    int rc = resolve(&opts.depth, DEFAULT_SRQ_DEPTH, ctx->info.max_depth, "the SRQ's depth", ctx);

    if (rc == 0)
        rc = resolve(&opts.max_sge, 1, ctx->info.max_sge, "the SRQ's max_sge", ctx);
    if (rc < 0)
        return rc;

    struct rdmx_srq *srq = rdmxi_object_alloc(backend->srq_bytes);

    if (!srq)
        return fail_memory();
    srq->backend = backend;
    srq->ctx = ctx;
    srq->refs = 1;

    rc = recv_queue_init(&srq->rq, opts.depth, opts.max_sge);
    if (rc == 0)
        rc = backend->srq_open(srq);
    if (rc < 0) {
        free(srq->rq.slots);
        free(srq);
        return rc;
    }
    rdmxi_ctx_hold(ctx);
    *out = srq;
    return 0;
}

int rdmx_srq_open(struct rdmx_ctx *ctx, const struct rdmx_srq_opts *user_opts,
                  struct rdmx_srq **out)
{
    struct rdmx_srq_opts opts;
    int rc = ctx && out ? opts_read(&opts, user_opts) : fail_null();

    return rc < 0 ? rc : srq_open(ctx, ctx->backend, opts, out);
}

void rdmx_srq_close(struct rdmx_srq *srq)
{
    if (!srq || --srq->refs)
        return;
    srq->backend->srq_close(srq);
    rdmx_ctx_close(srq->ctx);
    free(srq->rq.slots);
    free(srq);
}

int rdmx_srq_arm(struct rdmx_srq *srq, uint32_t limit)
{
    if (!srq)
        return fail_null();
    if (limit > srq->rq.depth)
        return fail(EINVAL, "a limit of %u exceeds the SRQ's depth of %u", limit, srq->rq.depth);
    return srq->backend->srq_arm(srq, limit);
}

int rdmx_ah_open(struct rdmx_ctx *ctx, const struct rdmx_qp_addr *peer, struct rdmx_ah **out)
{
    struct endpoint endpoint;
    int rc = ctx && peer && out ? rdmxi_peer_unpack(ctx, peer, &endpoint) : fail_null();

    if (rc < 0)
        return rc;
    if (endpoint.type != RDMX_QP_UD && endpoint.type != RDMX_QP_DC_TARGET)
        return fail(EINVAL, "an address handle leads to a UD QP or a DC target, not to %s",
                    rdmxi_type_name(endpoint.type));

    struct rdmx_ah *ah = rdmxi_object_alloc(ctx->backend->ah_bytes);

    if (!ah)
        return fail_memory();
    ah->ctx = ctx;
    ah->peer = endpoint;
    atomic_init(&ah->refs, 1);
    rc = ctx->backend->ah_open(ah);
    if (rc < 0) {
        free(ah);
        return rc;
    }
    rdmxi_ctx_hold(ctx);
    *out = ah;
    return 0;
}

void rdmx_ah_close(struct rdmx_ah *ah)
{
    /* Ordered as in rdmx_ctx_close(). */
    if (!ah || atomic_fetch_sub_explicit(&ah->refs, 1, memory_order_acq_rel) != 1)
        return;
    ah->ctx->backend->ah_close(ah);
    rdmx_ctx_close(ah->ctx);
    free(ah);
}

static int check_qp_opts(const struct rdmx_cq *cq, const struct rdmx_qp_opts *opts)
{
    bool dc = opts->type == RDMX_QP_DC_INITIATOR || opts->type == RDMX_QP_DC_TARGET;

    if (opts->type > RDMX_QP_DC_TARGET)
        return fail(EINVAL, "unknown QP type %u", opts->type);
    if (dc && cq->ctx->info.dc == RDMX_ABSENT)
        return fail(EOPNOTSUPP, "%s has no DC transport; use RC, a ConnectX or `rdmx sim`",
                    cq->ctx->device);
    if (opts->deny & ~RDMX_REMOTE_ALL)
        return fail(EINVAL, "unknown rights %#x in the QP's deny option", opts->deny);
    if (opts->psn > MAX_PSN)
        return fail(EINVAL, "a PSN has 24 bits, and %#x has more", opts->psn);
    if (opts->type == RDMX_QP_UD && opts->key >= QKEY_CONTROLLED)
        return fail(EINVAL, "a Q_Key must be below %#x", QKEY_CONTROLLED);
    if (opts->srq && (opts->type == RDMX_QP_DC_INITIATOR || opts->type == RDMX_QP_UC))
        return fail(EINVAL, "a %s QP cannot use an SRQ", rdmxi_type_name(opts->type));
    if ((opts->recv_cq &&
         (opts->recv_cq->ctx != cq->ctx || opts->recv_cq->backend != cq->backend)) ||
        (opts->srq && (opts->srq->ctx != cq->ctx || opts->srq->backend != cq->backend)))
        return fail(EINVAL, "a QP's CQs and SRQ must belong to one context and back end");
    return 0;
}

/* See room.c for why the queue holds a little more than its depth. */
static int size_queues(struct rdmx_qp *qp)
{
    const struct rdmx_ctx *ctx = qp->ctx;
    struct rdmx_qp_opts *opts = &qp->opts;
    int rc = 0;

    qp->inline_given = opts->max_inline != 0;
    if (qp->adopted) {
        qp->capacity = opts->depth;
        opts->depth -= opts->depth / 5;
        opts->max_sge = min_u32(opts->max_sge, MAX_SGE);
        return 0;
    }

    rc = resolve(&opts->depth, DEFAULT_QP_DEPTH, ctx->info.max_depth, "the QP's depth", ctx);
    if (rc == 0)
        rc = resolve(&opts->recv_depth, DEFAULT_QP_DEPTH, ctx->info.max_depth, "recv_depth", ctx);
    if (rc == 0)
        rc = resolve(&opts->max_sge, DEFAULT_MAX_SGE, ctx->info.max_sge, "max_sge", ctx);
    if (rc == 0)
        rc = resolve(&opts->max_inline, DEFAULT_MAX_INLINE, MAX_INLINE, "max_inline", ctx);

    if (qp->type == RDMX_QP_DC_TARGET)
        opts->depth = 0;
    if (qp->type == RDMX_QP_DC_INITIATOR || qp->type == RDMX_QP_DC_TARGET || opts->srq)
        opts->recv_depth = 0;
    qp->capacity = min_u32(opts->depth + max_u32(opts->depth / 4, 1) - 1, ctx->info.max_depth);
    return rc;
}

static int choose_identity(struct rdmx_qp *qp)
{
    bool keyed = qp->type == RDMX_QP_UD || qp->type == RDMX_QP_DC_TARGET;

    qp->self = qp->ctx->self;
    qp->self.type = qp->type;
    if (qp->type == RDMX_QP_DC_INITIATOR || qp->type == RDMX_QP_DC_TARGET)
        qp->self.caps = qp->ctx->dc_caps;
    if (qp->adopted)
        qp->self.caps &= (uint8_t) ~(CAP_MASKED | CAP_WIDE);
    qp->caps = qp->self.caps;

    if (keyed && !qp->opts.key) {
        int rc = random_bytes(&qp->opts.key, sizeof(qp->opts.key));

        if (rc < 0)
            return rc;
        if (qp->type == RDMX_QP_UD)
            qp->opts.key %= QKEY_CONTROLLED;
    }
    qp->self.key = keyed ? qp->opts.key : 0;
    qp->psn_given = qp->opts.psn != 0;
    return rdmxi_qp_choose_psn(qp);
}

static int alloc_slots(struct rdmx_qp *qp)
{
    uint32_t slots = pow2_at_least(qp->capacity + 1);
    uint32_t list_bytes = qp->opts.max_sge * (uint32_t)sizeof(struct rdmx_sge);

    qp->mask = slots - 1;
    qp->extra_bytes = align_up(
        max_u32(max_u32(qp->opts.max_inline, list_bytes), sizeof(struct rdmx_wide_cas)), 16);

    /* Not zeroed, so that the pages of a QP which only serves its peer are never touched. */
    qp->slots = aligned_alloc(CACHE_LINE, align_up(slots * sizeof(*qp->slots), CACHE_LINE));
    qp->extras = malloc(slots * qp->extra_bytes);
    return qp->slots && qp->extras ? 0 : fail_memory();
}

static void qp_free(struct rdmx_qp *qp)
{
    for (uint32_t i = 0; i < qp->peer_count; i++)
        rdmx_ah_close(qp->peers[i]);
    rdmx_srq_close(qp->opts.srq);
    free(qp->peers);
    free(qp->rq.slots);
    free(qp->extras);
    free(qp->slots);
    free(qp);
}

int rdmxi_qp_open(struct rdmx_cq *cq, const struct rdmx_qp_opts *opts, void *adopted,
                  struct rdmx_qp **out)
{
    int rc = check_qp_opts(cq, opts);

    if (rc < 0)
        return rc;

    struct rdmx_qp *qp = rdmxi_object_alloc(cq->backend->qp_bytes);

    if (!qp)
        return fail_memory();
    qp->backend = cq->backend;
    qp->ctx = cq->ctx;
    qp->cq = cq;
    qp->adopted = adopted;
    qp->opts = *opts;
    qp->opts.recv_cq = opts->recv_cq ? opts->recv_cq : cq;
    qp->opts.timeout_us = opts->timeout_us ? opts->timeout_us : DEFAULT_TIMEOUT_US;
    qp->type = (uint8_t)opts->type;
    qp->origin = (struct origin){.peer = opts->peer, .qp = qp};
    qp->max_len = cq->ctx->info.max_message_bytes;

    if (opts->srq)
        opts->srq->refs++;
    else if (qp->type == RDMX_QP_DC_TARGET) /* the device wants one even if nothing is sent to it */
        rc = srq_open(qp->ctx, qp->backend, (struct rdmx_srq_opts){.depth = 1}, &qp->opts.srq);
    if (rc == 0)
        rc = size_queues(qp);
    if (rc == 0)
        rc = choose_identity(qp);
    if (rc == 0)
        rc = recv_queue_init(&qp->rq, qp->opts.recv_depth, qp->opts.max_sge);
    if (rc == 0)
        rc = qp->backend->qp_open(qp);
    if (rc < 0)
        goto free_qp;

    rc = alloc_slots(qp);
    if (rc == 0)
        rc = rdmxi_qp_attach(qp);
    if (rc < 0)
        goto close_device_qp;
    rdmxi_qp_entered(qp, qp->state);
    *out = qp;
    return 0;

close_device_qp:
    qp->backend->qp_close(qp);
free_qp:
    qp_free(qp);
    return rc;
}

int rdmx_qp_open(struct rdmx_cq *cq, const struct rdmx_qp_opts *user_opts, struct rdmx_qp **out)
{
    struct rdmx_qp_opts opts;
    int rc = cq && out ? opts_read(&opts, user_opts) : fail_null();

    return rc < 0 ? rc : rdmxi_qp_open(cq, &opts, NULL, out);
}

/* Whether closing the device's QP would not be enough. */
static bool must_stop_first(struct rdmx_qp *qp)
{
    /* Closing drops its entries from the device's CQ, and with them the SRQ slots that they name.
     */
    if (!qp->adopted)
        return qp->opts.srq && qp->state != RDMX_QP_RESET;

    /* This one outlives us, so only stopping it takes back the buffers that are in flight. */
    rdmxi_cq_drain(qp->cq);
    return qp->rq.posted || qp->sent != qp->done;
}

void rdmx_qp_close(struct rdmx_qp *qp)
{
    if (!qp)
        return;
    if (qp->type == RDMX_QP_DC_TARGET)
        rdmxi_cq_drain(qp->opts.recv_cq);
    else if (must_stop_first(qp))
        rdmxi_qp_halt(qp);
    qp->backend->qp_close(qp);
    rdmxi_qp_detach(qp);
    qp_free(qp);
}

int rdmx_qp_set_peer(struct rdmx_qp *qp, uint32_t peer, struct rdmx_ah *ah)
{
    if (!qp)
        return fail_null();
    if (!qp_is_addressed(qp))
        return fail(EINVAL, "only UD QPs and DC initiators have peer numbers, not %s",
                    rdmxi_type_name(qp->type));
    if (peer >= RDMX_MAX_PEERS)
        return fail(EINVAL, "peer numbers are below %d, and %u is not", RDMX_MAX_PEERS, peer);
    if (ah && (ah->ctx != qp->ctx || (ah->peer.type == RDMX_QP_UD) != (qp->type == RDMX_QP_UD)))
        return fail(EINVAL, "the address handle is of another context or another type of QP");
    for (uint64_t seq = qp->done; seq < qp->head; seq++)
        if (qp_slot(qp, seq)->remote.peer == peer)
            return fail(EBUSY,
                        "requests to peer %u are queued or have not completed; wait for them first",
                        peer);

    if (peer >= qp->peer_count) {
        uint32_t count = pow2_at_least(peer + 1);
        struct rdmx_ah **peers = reallocarray(qp->peers, count, sizeof(struct rdmx_ah *));

        if (!peers)
            return fail_memory();
        for (qp->peers = peers; qp->peer_count < count; qp->peer_count++)
            peers[qp->peer_count] = NULL;
    }
    if (ah)
        atomic_fetch_add_explicit(&ah->refs, 1, memory_order_relaxed);
    rdmx_ah_close(qp->peers[peer]);
    qp->peers[peer] = ah;
    return 0;
}
