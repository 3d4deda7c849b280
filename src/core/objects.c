/* Making the objects behind the handles, and ending each with its last reference. */
#include "core/objects.h"

#include <stdlib.h>

#include "core/completion.h"
#include "core/explain.h"
#include "core/queue.h"
#include "util/error.h"
#include "util/random.h"

#define DEFAULT_CQ_DEPTH   1024
#define DEFAULT_SRQ_DEPTH  256
#define DEFAULT_MAX_SGE    4
#define DEFAULT_MAX_INLINE 220 /* with its headers, a write of four blocks on a ConnectX */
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

void rdmxi_ctx_finish(struct rdmx_ctx *ctx)
{
    atomic_init(&ctx->refs, 1);
    ctx->sim = link_has_device(ctx->info.link) ? find_sim_hooks() : NULL;
    ctx->info.max_sge = min_u32(ctx->info.max_sge, MAX_SGE);
}

struct rdmx_ctx *rdmxi_ctx_hold(struct rdmx_ctx *ctx)
{
    atomic_fetch_add_explicit(&ctx->refs, 1, memory_order_relaxed);
    return ctx;
}

bool rdmxi_ctx_is_down(const struct rdmx_ctx *ctx)
{
    return ctx->backend->ctx_is_down && ctx->backend->ctx_is_down(ctx);
}

bool rdmxi_ctx_lacks_address(const struct rdmx_ctx *ctx)
{
    return ctx->lacks_address;
}

bool rdmxi_ctx_waits_for_peers(const struct rdmx_ctx *ctx)
{
    return ctx->self.link == RDMX_LINK_LAYER_SHM || ctx->self.link == RDMX_LINK_LAYER_IWARP ||
           (link_has_device(ctx->self.link) && ctx->opts.flags & RDMX_CTX_CM);
}

bool rdmxi_ctx_may_emulate(const struct rdmx_ctx *ctx)
{
    return !(ctx->opts.flags & RDMX_CTX_NATIVE_ONLY);
}

void rdmx_ctx_close(struct rdmx_ctx *ctx)
{
    /* Each release pairs with the last one's acquire, so that it sees every thread's work ended. */
    if (ctx && atomic_fetch_sub_explicit(&ctx->refs, 1, memory_order_acq_rel) == 1)
        ctx->backend->ctx_close(ctx);
}

static int check_access(unsigned access, enum mr_kind kind)
{
    if (access & ~(RDMX_REMOTE_ALL | RDMX_READ_ONLY | RDMX_RELAXED_ORDER))
        return fail(EINVAL, "unknown access flags %#x", access);
    if (!(access & RDMX_READ_ONLY))
        return 0;
    if (access & (RDMX_REMOTE_WRITE | RDMX_REMOTE_ATOMIC))
        return fail(EINVAL, "a region with RDMX_READ_ONLY cannot take remote writes or atomics");
    if (kind == MR_ON_CHIP)
        return fail(EINVAL, "an on-chip region cannot be RDMX_READ_ONLY");
    return 0;
}

int rdmxi_mr_open(const struct rdmx_mr *wanted, struct rdmx_mr **out)
{
    if (!wanted->ctx || !out)
        return fail(EINVAL, "a region needs a context and a place for its handle");
    if (wanted->len == 0 || wanted->base + wanted->len < wanted->base)
        return fail(EINVAL, "a region cannot be %zu bytes long", wanted->len);
    if (wanted->len > (size_t)PTRDIFF_MAX)
        return fail(wanted->kind == MR_ALLOCATED ? ENOMEM
                    : wanted->kind == MR_ON_CHIP ? ENOSPC
                                                 : EINVAL,
                    "no memory is %s large; was the length negative?", SIZE_TEXT(wanted->len));

    int rc = check_access(wanted->access, wanted->kind);

    if (rc < 0)
        return rc;

    struct rdmx_mr *mr = rdmxi_object_alloc(wanted->ctx->backend->mr_bytes);

    if (!mr)
        return fail_memory();
    *mr = *wanted;
    rc = mr->ctx->backend->mr_open(mr);
    if (rc < 0) {
        free(mr);
        return rc;
    }
    rdmxi_ctx_hold(mr->ctx);
    *out = mr;
    return 0;
}

void rdmx_mr_close(struct rdmx_mr *mr)
{
    if (!mr)
        return;
    mr->ctx->backend->mr_close(mr);
    rdmx_ctx_close(mr->ctx);
    free(mr);
}

int rdmxi_cq_open(struct rdmx_ctx *ctx, const struct backend *backend,
                  const struct rdmx_cq_opts *opts, void *adopted, struct rdmx_cq **out)
{
    uint32_t depth = opts->depth;
    int rc = resolve(&depth, DEFAULT_CQ_DEPTH, ctx->info.max_cq_depth, "the CQ's depth", ctx);

    if (rc < 0)
        return rc;
    if (opts->flags & ~(RDMX_CQ_WAKEUP | RDMX_CQ_TRIGGERS))
        return fail(EINVAL, "unknown CQ flags %#x", opts->flags);
    if (opts->flags & RDMX_CQ_TRIGGERS && !backend->qp_hand_over)
        return fail(EOPNOTSUPP,
                    "the %s back end has no doorbell that plain stores can ring; triggers need the "
                    "mlx5 back end, on a ConnectX or `rdmx sim`",
                    backend->name);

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

static int no_transport(const struct rdmx_ctx *ctx, const char *name)
{
    return fail(EOPNOTSUPP, "%s has no %s transport; use RC, a ConnectX or `rdmx sim`", ctx->device,
                name);
}

static int no_receives_for_triggers(void)
{
    return fail(EINVAL, "a CQ with RDMX_CQ_TRIGGERS takes no receives; give a QP another as "
                        "recv_cq, and an SRQ as xrc_cq");
}

static int check_xrc_cq(const struct rdmx_ctx *ctx, const struct backend *backend,
                        const struct rdmx_cq *cq)
{
    if (ctx->info.xrc == RDMX_ABSENT)
        return no_transport(ctx, "XRC");
    if (cq->ctx != ctx || cq->backend != backend)
        return fail(EINVAL, "an XRC SRQ and its CQ must belong to one context and back end");
    if (cq->flags & RDMX_CQ_TRIGGERS)
        return no_receives_for_triggers();
    return cq->xrc_srq ? fail(EBUSY, "the CQ has an XRC SRQ already; give each its own") : 0;
}

int rdmxi_srq_open(struct rdmx_ctx *ctx, const struct backend *backend, struct rdmx_srq_opts opts,
                   struct rdmx_srq **out)
{
    int rc = resolve(&opts.depth, DEFAULT_SRQ_DEPTH, ctx->info.max_depth, "the SRQ's depth", ctx);

    if (rc == 0)
        rc = resolve(&opts.max_sge, 1, ctx->info.max_sge, "the SRQ's max_sge", ctx);
    if (rc == 0 && opts.xrc_cq)
        rc = check_xrc_cq(ctx, backend, opts.xrc_cq);
    if (rc < 0)
        return rc;

    struct rdmx_srq *srq = rdmxi_object_alloc(backend->srq_bytes);

    if (!srq)
        return fail_memory();
    srq->backend = backend;
    srq->ctx = ctx;
    srq->refs = 1;
    srq->xrc_cq = opts.xrc_cq;

    rc = recv_queue_init(&srq->rq, opts.depth, opts.max_sge);
    if (rc == 0)
        rc = backend->srq_open(srq);
    if (rc == 0 && srq->xrc_cq && (rc = rdmxi_srq_attach(srq)) < 0)
        backend->srq_close(srq);
    if (rc < 0) {
        free(srq->rq.slots);
        free(srq);
        return rc;
    }
    rdmxi_ctx_hold(ctx);
    *out = srq;
    return 0;
}

void rdmx_srq_close(struct rdmx_srq *srq)
{
    if (!srq || --srq->refs)
        return;
    if (srq->xrc_cq)
        rdmxi_srq_detach(srq);
    srq->backend->srq_close(srq);
    rdmx_cq_close(srq->xrc_cq);
    rdmx_ctx_close(srq->ctx);
    free(srq->rq.slots);
    free(srq);
}

void rdmx_ah_close(struct rdmx_ah *ah)
{
    /* Ordered as in rdmx_ctx_close(). */
    if (!ah || atomic_fetch_sub_explicit(&ah->refs, 1, memory_order_acq_rel) != 1)
        return;
    if (ah->ctx->backend->ah_close)
        ah->ctx->backend->ah_close(ah);
    rdmx_ctx_close(ah->ctx);
    free(ah);
}

/* A new one after each reset, so that packets of the former connection are not taken for ours. */
int rdmxi_qp_choose_psn(struct rdmx_qp *qp)
{
    int rc = qp->psn_given ? 0 : random_bytes(&qp->opts.psn, sizeof(qp->opts.psn));

    qp->opts.psn &= MAX_PSN;
    qp->self.psn = qp->opts.psn;
    return rc;
}

void rdmxi_qp_entered(struct rdmx_qp *qp, enum rdmx_qp_state state)
{
    qp->state = (uint8_t)state;
    if (state == RDMX_QP_ERR)
        qp->culprit.status = -ECANCELED;
    rdmxi_qp_choose_staging(qp, NULL);
}

/* An RC QP's own receives can stay with verbs, whichever back end posts its requests to @cq. */
static bool takes_receives(const struct rdmx_cq *recv_cq, const struct rdmx_cq *cq,
                           const struct rdmx_qp_opts *opts)
{
    return recv_cq->ctx == cq->ctx &&
           (recv_cq->backend == cq->backend ||
            (recv_cq->adopted && opts->type == RDMX_QP_RC && !opts->srq));
}

static int check_triggers(const struct rdmx_cq *cq, const struct rdmx_qp_opts *opts)
{
    const struct rdmx_cq *recv_cq = opts->recv_cq ? opts->recv_cq : cq;
    bool receives = recv_cq != cq || opts->srq || opts->type == RDMX_QP_DC_TARGET;

    if (recv_cq->flags & RDMX_CQ_TRIGGERS && receives)
        return no_receives_for_triggers();
    if (cq->flags & RDMX_CQ_TRIGGERS && cq->qp_count)
        return fail(EBUSY, "a CQ with RDMX_CQ_TRIGGERS serves one QP; give each its own");
    return 0;
}

static int check_qp_opts(const struct rdmx_cq *cq, const struct rdmx_qp_opts *opts)
{
    bool dc = opts->type == RDMX_QP_DC_INITIATOR || opts->type == RDMX_QP_DC_TARGET;

    if (opts->type > RDMX_QP_XRC_INITIATOR)
        return fail(EINVAL, "unknown QP type %u", opts->type);
    if (dc && cq->ctx->info.dc == RDMX_ABSENT)
        return no_transport(cq->ctx, "DC");
    if (type_is_xrc(opts->type) && cq->ctx->info.xrc == RDMX_ABSENT)
        return no_transport(cq->ctx, "XRC");
    if (opts->srq && (type_is_xrc(opts->type) || opts->srq->xrc_cq))
        return fail(EINVAL, "over XRC no QP has an SRQ, as requests name it; see rdmx_srq_pack()");
    if (opts->deny & ~RDMX_REMOTE_ALL)
        return fail(EINVAL, "unknown rights %#x in the QP's deny option", opts->deny);
    if (opts->psn > MAX_PSN)
        return fail(EINVAL, "a PSN has 24 bits, and %#x has more", opts->psn);
    if (opts->type == RDMX_QP_UD && opts->key >= QKEY_CONTROLLED)
        return fail(EINVAL, "a Q_Key must be below %#x", QKEY_CONTROLLED);
    if (opts->srq && (opts->type == RDMX_QP_DC_INITIATOR || opts->type == RDMX_QP_UC))
        return fail(EINVAL, "a %s QP cannot use an SRQ", rdmxi_type_name(opts->type));
    if ((opts->recv_cq && !takes_receives(opts->recv_cq, cq, opts)) ||
        (opts->srq && (opts->srq->ctx != cq->ctx || opts->srq->backend != cq->backend)))
        return fail(EINVAL, "a QP's CQs and SRQ must belong to one context and back end");
    return check_triggers(cq, opts);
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

    if (qp_is_target(qp))
        opts->depth = 0;
    if (qp->type >= RDMX_QP_DC_INITIATOR || opts->srq || opts->recv_cq->flags & RDMX_CQ_TRIGGERS)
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
    free(qp->triggers);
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
    qp->overseen = cq->ctx->sim || cq->flags & RDMX_CQ_TRIGGERS;
    qp->has_device = link_has_device(cq->ctx->self.link);
    qp->opts = *opts;
    qp->opts.recv_cq = opts->recv_cq ? opts->recv_cq : cq;
    qp->opts.timeout_us = opts->timeout_us ? opts->timeout_us : DEFAULT_QP_TIMEOUT_US;
    qp->slice_us = qp->opts.timeout_us;
    qp->type = (uint8_t)opts->type;
    qp->origin = (struct origin){.peer = opts->peer, .qp = qp};
    qp->max_len = cq->ctx->info.max_message_bytes;

    if (opts->srq)
        opts->srq->refs++;
    else if (qp->type == RDMX_QP_DC_TARGET) /* the device wants one even if nothing is sent to it */
        rc =
            rdmxi_srq_open(qp->ctx, qp->backend, (struct rdmx_srq_opts){.depth = 1}, &qp->opts.srq);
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

/* Whether closing the device's QP would not be enough. */
static bool must_stop_first(struct rdmx_qp *qp)
{
    /* Closing drops its entries from the device's CQ, and so the SRQ slots that they name. */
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
    if (qp->handed_over) { /* its doorbell may yet be rung, so the last trigger finishes this */
        rdmxi_qp_halt(qp);
        rdmxi_queue_rewind(qp, qp->sent);
        rdmxi_backlog_forget(qp->cq, qp);
        rdmxi_backlog_forget(qp->opts.recv_cq, qp);
        qp->closed = true;
        return;
    }
    if (qp->type == RDMX_QP_DC_TARGET)
        rdmxi_cq_drain(qp->opts.recv_cq);
    else if (must_stop_first(qp))
        rdmxi_qp_halt(qp);
    qp->backend->qp_close(qp);
    rdmxi_qp_detach(qp);
    qp_free(qp);
}
