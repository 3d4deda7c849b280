/* Contexts, regions, CQs, SRQs, address handles and QPs. core/objects.c makes and ends them. */
#include <stdlib.h>

#include "core/explain.h"
#include "core/objects.h"
#include "core/queue.h"
#include "util/error.h"
#include "util/log.h"
#include "util/opts.h"

static bool is(const char *option, const char *value)
{
    return option && strcmp(option, value) == 0;
}

static bool names_tcp(const char *device)
{
    return is(device, "tcp") || (device && strncmp(device, "tcp:", 4) == 0);
}

int rdmxi_ctx_open_toward(const struct rdmx_ctx_opts *user_opts, const char *servers,
                          struct rdmx_ctx **out)
{
    struct rdmx_ctx_opts opts;
    struct rdmx_ctx *ctx;

    if (!out)
        return fail(EINVAL, "rdmx_ctx_open: a required argument is NULL");

    int rc = rdmxi_opts_read(&opts, sizeof(opts), user_opts, "rdmx_ctx_open");
    bool backend_in_code = opts.backend != NULL;

    if (rc == 0)
        rc = rdmxi_settings_from_env(&opts);
    if (rc < 0)
        return rc;
    if (opts.backend && !is(opts.backend, "verbs") && !is(opts.backend, "mlx5"))
        return fail(EINVAL,
                    "there is no back end \"%s\"; choose verbs or mlx5, or the device shm or tcp",
                    opts.backend);

    rc = is(opts.device, "shm") || names_tcp(opts.device) ? -ENXIO : rdmxi_verbs_open(&opts, &ctx);
    if (rc == -ENXIO) {
        /* A variable that is set for a whole cluster's ConnectXs need not be unset to name shm. */
        if (opts.backend && (!opts.device || backend_in_code))
            return fail(opts.device ? EOPNOTSUPP : ENODEV,
                        "the %s back end needs an RDMA device, %s; %srun under `rdmx sim`",
                        opts.backend,
                        opts.device ? "which shm and tcp are not" : "and this host has none",
                        opts.device       ? "name one, or "
                        : backend_in_code ? ""
                                          : "unset RDMX_BACKEND to use shared memory, or ");
        rc = names_tcp(opts.device)
                 ? rdmxi_tcp_open(&opts, opts.device[3] ? opts.device + 4 : NULL, servers, &ctx)
                 : rdmxi_shm_open(&opts, &ctx);
    }
    if (rc < 0)
        return rc;

    rdmxi_ctx_finish(ctx);
    if (link_has_device(ctx->info.link) && is(opts.backend, "verbs"))
        rdmxi_mlx5_check_claims(ctx);
    else if (link_has_device(ctx->info.link))
        rc = rdmxi_mlx5_take_over(ctx, is(opts.backend, "mlx5"));
    if (rc < 0) {
        rdmx_ctx_close(ctx);
        return rc;
    }
    rdmxi_log(RDMX_LOG_INFO, "using %s through %s: %s", ctx->device, ctx->backend->name,
              ctx->reason);
    *out = ctx;
    return 0;
}

int rdmx_ctx_open(const struct rdmx_ctx_opts *opts, struct rdmx_ctx **out)
{
    return rdmxi_ctx_open_toward(opts, NULL, out);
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

int rdmx_mr_register(struct rdmx_ctx *ctx, void *data, size_t len, unsigned access,
                     struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_USER, .access = access, .len = len};

    if (!data)
        return fail_null();
    wanted.data = data;
    wanted.base = (uintptr_t)data;
    return rdmxi_mr_open(&wanted, out);
}

int rdmx_mr_alloc(struct rdmx_ctx *ctx, size_t len, unsigned access, struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_ALLOCATED, .access = access, .len = len};

    return rdmxi_mr_open(&wanted, out);
}

static int no_on_chip(const struct rdmx_ctx *ctx)
{
    if (ctx->info.on_chip == RDMX_ABSENT)
        return fail(EOPNOTSUPP, "%s has no on-chip memory; use host memory", ctx->device);
    return fail(EOPNOTSUPP,
                "%s has no usable on-chip memory, and emulation is turned off; unset "
                "RDMX_NATIVE_ONLY",
                ctx->device);
}

int rdmx_mr_alloc_on_chip(struct rdmx_ctx *ctx, size_t len, unsigned access, struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_ON_CHIP, .access = access, .len = len};

    if (!ctx || !out)
        return fail_null();
    if (support_shown(ctx, ctx->info.on_chip) == RDMX_ABSENT)
        return no_on_chip(ctx);
    if (len % 8 != 0)
        return fail(EINVAL, "an on-chip region is a multiple of 8 bytes long, not %zu", len);

    struct rdmx_mr *mr;
    int rc = rdmxi_mr_open(&wanted, &mr);

    if (rc < 0)
        return rc;
    if (!link_has_device(ctx->info.link) || rdmxi_mlx5_check_on_chip(mr)) {
        *out = mr;
        return 0;
    }
    rdmx_mr_close(mr);
    return ctx->opts.flags & RDMX_CTX_NATIVE_ONLY ? no_on_chip(ctx) : rdmxi_mr_open(&wanted, out);
}

int rdmx_mr_register_dmabuf(struct rdmx_ctx *ctx, int fd, uint64_t offset, size_t len,
                            unsigned access, struct rdmx_mr **out)
{
    struct rdmx_mr wanted = {.ctx = ctx, .kind = MR_DMABUF, .access = access, .len = len};

    if (!ctx || !out)
        return fail_null();
    if (ctx->info.dmabuf == RDMX_ABSENT)
        return fail(EOPNOTSUPP, "%s cannot register dma-buf memory; copy through host memory",
                    ctx->device);
    wanted.dmabuf_fd = fd;
    wanted.base = offset;
    return rdmxi_mr_open(&wanted, out);
}

size_t rdmx_mr_len(const struct rdmx_mr *mr)
{
    return mr ? mr->len : 0;
}

unsigned rdmx_mr_access(const struct rdmx_mr *mr)
{
    return mr ? mr->access : 0;
}

struct rdmx_local rdmx_mr_local(const struct rdmx_mr *mr, size_t offset)
{
    if (!mr || !mr->data || offset > mr->len)
        return (struct rdmx_local){0};
    return (struct rdmx_local){.addr = (char *)mr->data + offset, .key = mr->lkey};
}

struct rdmx_remote rdmx_mr_remote(const struct rdmx_mr *mr, size_t offset)
{
    if (!mr || offset > mr->len)
        return (struct rdmx_remote){0};
    return (struct rdmx_remote){.addr = mr->base + offset, .key = mr->rkey};
}

static int check_copy(const struct rdmx_mr *mr, const void *buffer, size_t offset, size_t len)
{
    if (!mr || !buffer)
        return fail(EINVAL, "a copy needs a region and a buffer");
    if (mr->kind == MR_DMABUF)
        return fail(EOPNOTSUPP, "the CPU cannot reach a dma-buf through its region");
    if (!range_fits(offset, len, mr->len))
        return fail(ERANGE, "%zu bytes at offset %zu are not inside a region of %zu", len, offset,
                    mr->len);
    if (mr->kind == MR_ON_CHIP && (offset | len) % 4 != 0)
        return fail(EINVAL, "on-chip memory is copied in multiples of 4 bytes, not %zu at %zu", len,
                    offset);
    return 0;
}

int rdmx_mr_load(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len)
{
    int rc = check_copy(mr, dst, offset, len);

    if (rc < 0 || len == 0)
        return rc;
    if (mr->kind == MR_ON_CHIP)
        return mr->ctx->backend->mr_load(mr, dst, offset, len);
    memmove(dst, (char *)mr->data + offset, len);
    return 0;
}

int rdmx_mr_store(struct rdmx_mr *mr, size_t offset, const void *src, size_t len)
{
    int rc = check_copy(mr, src, offset, len);

    if (rc < 0 || len == 0)
        return rc;
    if (mr->access & RDMX_READ_ONLY)
        return fail(EACCES, "the region was registered with RDMX_READ_ONLY");
    if (mr->kind == MR_ON_CHIP)
        return mr->ctx->backend->mr_store(mr, offset, src, len);
    memmove((char *)mr->data + offset, src, len);
    return 0;
}

int rdmx_cq_open(struct rdmx_ctx *ctx, const struct rdmx_cq_opts *user_opts, struct rdmx_cq **out)
{
    struct rdmx_cq_opts opts;
    int rc = ctx && out ? opts_read(&opts, user_opts) : fail_null();

    return rc < 0 ? rc : rdmxi_cq_open(ctx, ctx->backend, &opts, NULL, out);
}

int rdmx_srq_open(struct rdmx_ctx *ctx, const struct rdmx_srq_opts *user_opts,
                  struct rdmx_srq **out)
{
    struct rdmx_srq_opts opts;
    int rc = ctx && out ? opts_read(&opts, user_opts) : fail_null();

    return rc < 0 ? rc : rdmxi_srq_open(ctx, ctx->backend, opts, out);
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
    if (endpoint.type != RDMX_QP_UD && endpoint.type != RDMX_QP_DC_TARGET &&
        endpoint.type != RDMX_QP_XRC_SRQ)
        return fail(EINVAL,
                    "an address handle leads to a UD QP, a DC target or an XRC SRQ, not to %s",
                    rdmxi_type_name(endpoint.type));

    struct rdmx_ah *ah = rdmxi_object_alloc(ctx->backend->ah_bytes);

    if (!ah)
        return fail_memory();
    ah->ctx = ctx;
    ah->peer = endpoint;
    atomic_init(&ah->refs, 1);
    rc = ctx->backend->ah_open ? ctx->backend->ah_open(ah) : 0;
    if (rc < 0) {
        free(ah);
        return rc;
    }
    rdmxi_ctx_hold(ctx);
    *out = ah;
    return 0;
}

int rdmx_qp_open(struct rdmx_cq *cq, const struct rdmx_qp_opts *user_opts, struct rdmx_qp **out)
{
    struct rdmx_qp_opts opts;
    int rc = cq && out ? opts_read(&opts, user_opts) : fail_null();

    return rc < 0 ? rc : rdmxi_qp_open(cq, &opts, NULL, out);
}

/* What the address handles of an addressed QP lead to. */
static unsigned destination_type(const struct rdmx_qp *qp)
{
    if (qp->type == RDMX_QP_UD)
        return RDMX_QP_UD;
    return qp->type == RDMX_QP_DC_INITIATOR ? RDMX_QP_DC_TARGET : RDMX_QP_XRC_SRQ;
}

int rdmx_qp_set_peer(struct rdmx_qp *qp, uint32_t peer, struct rdmx_ah *ah)
{
    if (!qp)
        return fail_null();
    if (!qp_is_addressed(qp))
        return fail(EINVAL, "only UD QPs and DC or XRC initiators have peer numbers, not %s",
                    rdmxi_type_name(qp->type));
    if (peer >= RDMX_MAX_PEERS)
        return fail(EINVAL, "peer numbers are below %d, and %u is not", RDMX_MAX_PEERS, peer);
    if (ah && (ah->ctx != qp->ctx || ah->peer.type != destination_type(qp)))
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
    if (ah)
        rdmxi_qp_choose_staging(qp, ah);
    return 0;
}
