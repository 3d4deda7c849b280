/* The steps of a QP that connects by rdma_cm: knocking, dialing, and waiting to be dialed. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "backend/verbs/cm.h"
#include "core/hold.h"
#include "core/queue.h"
#include "util/fd.h"
#include "util/thread.h"

/* A short timeout_us is meant for operations, and connecting takes several processes' turns. */
#define MIN_TIMEOUT_US 1000000

/* One request to a peer's listener. It has a channel of its own, so the caller can wait on that. */
struct call {
    struct cm *cm;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    union net_addr to;
    struct cm_request request;
    uint8_t read_depth;
    struct waiter waiter;
    enum rdma_cm_event_type event; /* the latest */
    int status;
    union {
        uint8_t answer;
        struct cm_scratch scratch;
    };
};

static struct cm *cm_of(const struct verbs_qp *qp)
{
    return to_verbs_ctx(qp->core.ctx)->cm;
}

static struct cm_name name_of(const struct endpoint *endpoint)
{
    struct cm_name name;
    struct writer out = {.at = name.bytes, .left = sizeof(name.bytes)};

    put_uint(&out, endpoint->key, 8);
    put_uint(&out, endpoint->number, 4);
    put_uint(&out, endpoint->psn, 4);
    return name;
}

static int unreachable(const struct call *call, int error)
{
    if (is_shortage(error))
        return fail(error, "cannot connect by rdma_cm: %s%s", strerror(error), cure_for(error));
    return fail(EHOSTUNREACH,
                "rdma_cm cannot reach %s from %s: %s; check that the one address can ping the "
                "other, and that both ports are up",
                ADDR_TEXT(&call->to), ADDR_TEXT(&call->cm->addr), strerror(error));
}

static int unanswered(const struct call *call)
{
    return fail(EHOSTUNREACH,
                "the peer at %s did not answer within %" PRIu64 " ms; check that its process runs "
                "and that both ports are up, or raise timeout_us",
                ADDR_TEXT(&call->to), call->waiter.timeout_us / 1000);
}

/* Wait for the outcome of a step whose call returned @started. A rejection is one. */
static int await_event(struct call *call, int started)
{
    struct rdma_cm_event *event;

    if (started)
        return unreachable(call, verbs_errno());
    while (rdmxi_cm_next_event(call->cm, call->channel, &event)) {
        if (errno != EAGAIN)
            return unreachable(call, verbs_errno());
        if (!rdmxi_waiter_sleep(&call->waiter, call->channel->fd, call->waiter.timeout_us))
            return unanswered(call);
    }
    call->event = event->event;
    call->status = event->status;
    if (event->param.conn.private_data_len)
        memcpy(&call->scratch, event->param.conn.private_data,
               min_u32(event->param.conn.private_data_len, sizeof(call->scratch)));
    call->cm->lib.rdma_ack_cm_event(event);
    if (call->status && call->event != RDMA_CM_EVENT_REJECTED)
        return unreachable(call, call->status < 0 ? -call->status : EHOSTUNREACH);
    return 0;
}

static struct call call_for(const struct cm_link *link, bool is_knock)
{
    const struct rdmx_qp *qp = &link->qp->core;
    struct cm *cm = cm_of(link->qp);

    return (struct call){
        .cm = cm,
        .to = net_addr_of(qp->peer.gid, qp->peer.lid),
        .request = {is_knock, link->peer, link->own, cm->scratch},
        .read_depth = qp->peer.read_depth,
        .waiter.timeout_us =
            qp->opts.timeout_us > MIN_TIMEOUT_US ? qp->opts.timeout_us : MIN_TIMEOUT_US,
    };
}

/* Ask for a connection between @raw and the peer. */
static int call_peer(struct call *call, const struct ibv_qp *raw)
{
    struct cm *cm = call->cm;
    int timeout_ms = (int)min_u64(call->waiter.timeout_us / 1000 + 1, INT_MAX);
    struct rdma_conn_param offer = {
        .private_data = &call->request,
        .private_data_len = sizeof(call->request),
        .responder_resources = call->read_depth,
        .initiator_depth = call->read_depth,
        .qp_num = raw->qp_num,
    };

    call->channel = rdmxi_cm_channel_open(cm);
    call->id = call->channel ? rdmxi_cm_id_open(cm, call->channel, cm->addr) : NULL;
    if (!call->id)
        return unreachable(call, verbs_errno());

    int rc =
        await_event(call, cm->lib.rdma_resolve_addr(call->id, NULL, &call->to.any, timeout_ms));

    if (rc == 0)
        rc = await_event(call, cm->lib.rdma_resolve_route(call->id, timeout_ms));
    return rc < 0 ? rc : await_event(call, cm->lib.rdma_connect(call->id, &offer));
}

static void call_end(struct call *call)
{
    rdmxi_cm_id_close(call->cm, call->id);
    rdmxi_cm_channel_close(call->cm, call->channel);
}

static int rejected(const struct call *call)
{
    if (call->answer == ANSWER_FAILED)
        return fail(EHOSTUNREACH, "the peer at %s could not accept; with RDMX_LOG=warn it says why",
                    ADDR_TEXT(&call->to));
    return fail(EHOSTUNREACH,
                "there is no such QP at %s: it was stopped, reset or closed, or its process has "
                "ended; get its new address",
                ADDR_TEXT(&call->to));
}

static int knock_and_wait(struct call *call)
{
    const struct cm *cm = call->cm;
    struct verbs_ctx *ctx = cm->ctx;
    struct ibv_qp_init_attr attr = {.send_cq = cm->spare_cq,
                                    .recv_cq = cm->spare_cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};
    struct verbs_qp spare = {.core = {.ctx = &ctx->core, .opts.deny = RDMX_REMOTE_ALL},
                             .raw = ctx->lib.ibv_create_qp(ctx->pd, &attr)};

    if (!spare.raw)
        return rdmxi_verbs_create_failed(ctx, "a spare QP to connect with", verbs_errno());

    int error = rdmxi_verbs_to_init(&spare);
    int rc = error ? fail(error, "%s refuses to take a spare QP to INIT: %s; see dmesg",
                          ctx->core.device, strerror(error))
                   : call_peer(call, spare.raw);

    if (rc == 0)
        rc = call->answer == ANSWER_WAIT || call->answer == ANSWER_DIAL ? call->answer
                                                                        : rejected(call);
    call_end(call);
    ctx->lib.ibv_destroy_qp(spare.raw);
    return rc;
}

/*
 * On iWARP the kernel keeps whoever calls a silent peer until TCP gives up: in rdma_connect() on
 * siw, and in rdma_destroy_id() on any device. So a thread knocks, which the caller can leave
 * behind.
 */
struct errand {
    struct call call;
    int rc;
    struct sentence why;
    atomic_bool one_has_left; /* the other frees it, and lets go of the context */
};

static void errand_free(struct errand *errand)
{
    rdmx_ctx_close(&errand->call.cm->ctx->core);
    free(errand);
}

static void *run_errand(void *arg)
{
    struct errand *errand = arg;

    errand->rc = knock_and_wait(&errand->call);
    if (errand->rc < 0)
        sentence_keep(&errand->why, rdmxi_sentence());
    if (atomic_exchange(&errand->one_has_left, true))
        errand_free(errand);
    return NULL;
}

static int knock_by_errand(struct call *call)
{
    struct errand *errand = calloc(1, sizeof(*errand));
    pthread_t thread;

    if (!errand)
        return fail_memory();
    errand->call = *call;
    rdmxi_ctx_hold(&call->cm->ctx->core);

    int rc = rdmxi_thread_start("rdmx-knock", run_errand, errand, &thread);

    if (rc == 0) {
        while (!errand->one_has_left && rdmxi_waiter_pause(&call->waiter))
            continue;
        if (!atomic_exchange(&errand->one_has_left, true)) {
            pthread_detach(thread);
            return unanswered(call);
        }
        pthread_join(thread, NULL);
        rc = errand->rc < 0 ? fail(-errand->rc, "%s", errand->why.text) : errand->rc;
    }
    errand_free(errand);
    return rc;
}

/* Returns ANSWER_WAIT or ANSWER_DIAL. Nothing may outlive a context on its caller's device. */
static int knock(const struct cm_link *link)
{
    struct call call = call_for(link, true);
    const struct verbs_ctx *ctx = call.cm->ctx;

    return ctx->iwarp && !ctx->adopted ? knock_by_errand(&call) : knock_and_wait(&call);
}

/* On iWARP the kernel has moved the QP, and there is no third message. */
static int finish_call(struct call *call, struct cm_link *link)
{
    const struct cm *cm = call->cm;
    bool is_established = call->event == RDMA_CM_EVENT_ESTABLISHED;
    int error = is_established ? 0 : rdmxi_cm_take_path(cm, call->id, link->qp);

    cm_take_scratch(link->qp, &call->scratch);
    call->id->context = link;
    if (!error && ((!is_established && cm->lib.rdma_establish(call->id)) ||
                   cm->lib.rdma_migrate_id(call->id, cm->channel)))
        error = verbs_errno();
    return error ? unreachable(call, error) : 0;
}

/* The listener leaves a link alone while it is dialing. */
static int dial(struct cm_link *link)
{
    struct call call = call_for(link, false);
    int rc = call_peer(&call, link->qp->raw);

    if (rc == 0)
        rc = call.event == RDMA_CM_EVENT_REJECTED ? rejected(&call) : finish_call(&call, link);
    /* Data that came on the heels of the reply would have been taken for part of it. */
    if (rc == 0 && call.cm->ctx->iwarp)
        rc = knock(link);
    if (rc >= 0) {
        link->id = call.id;
        call.id = NULL;
    }
    call_end(&call);
    return rc < 0 ? rc : 0;
}

static void set_state(struct cm_link *link, enum cm_state state)
{
    struct cm *cm = cm_of(link->qp);

    pthread_mutex_lock(&cm->lock);
    link->state = state;
    pthread_mutex_unlock(&cm->lock);
}

/* There is nobody to ask for a path. */
static int connect_to_itself(struct verbs_qp *qp)
{
    struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);
    struct endpoint self = ctx->core.self;
    struct ibv_ah_attr route;

    if (ctx->iwarp)
        return fail(EOPNOTSUPP, "on iWARP a QP cannot be its own peer; connect two");
    self.lid = rdmxi_verbs_current_lid(ctx);

    int rc = rdmxi_verbs_route(ctx, &self, &route);
    int error = rc < 0 ? 0 : rdmxi_verbs_to_rtr(qp, &route);

    if (rc == 0 && !error)
        error = rdmxi_verbs_to_rts(qp);
    return error ? rdmxi_verbs_route_failed(ctx, &self, "connect a QP", error) : rc;
}

/* This waits only for a peer that has already connected. */
static int to_rtr(struct cm_link *link)
{
    struct cm *cm = cm_of(link->qp);
    int rc = rdmxi_verbs_marks_init(link->qp);

    if (rc < 0)
        return rc;
    pthread_mutex_lock(&cm->lock);
    link->peer = name_of(&link->qp->core.peer);

    bool is_own = !cm_compare(&link->peer, &link->own);
    bool is_second = is_own || !cm_compare(&link->peer, &link->knocker);

    link->state = is_second ? CM_DIALING : CM_EXPECTING;
    pthread_mutex_unlock(&cm->lock);
    if (!is_second)
        return 0;
    /* The peer may have fallen silent since it knocked, and a dial cannot be left behind. */
    if (cm->ctx->iwarp && !is_own)
        rc = knock(link);
    if (rc >= 0)
        rc = is_own ? connect_to_itself(link->qp) : dial(link);
    set_state(link, rc < 0 ? CM_IDLE : CM_UP);
    return rc;
}

/* Move @link from one state to another, unless the listener has moved it. */
static bool advance(struct cm_link *link, enum cm_state from, enum cm_state to)
{
    struct cm *cm = cm_of(link->qp);

    pthread_mutex_lock(&cm->lock);

    bool moved = atomic_compare_exchange_strong(&link->state, &from, to);

    pthread_mutex_unlock(&cm->lock);
    return moved;
}

/* Once its peer has dialed, give the QP its own table again, and with that its ring. */
static void stop_awaiting(struct verbs_qp *qp)
{
    struct rdmx_qp *core = &qp->core;

    if (core->backend != &qp->cm_link->awaiting || qp->cm_link->state != CM_UP ||
        core->sent != core->head)
        return;
    core->backend = core->cq->backend;
    core->caps = qp->cm_link->caps;
    rdmxi_verbs_check_order(qp);
    rdmxi_qp_choose_staging(core, NULL);
}

/* A peer that has not connected gets as long as the device would have tried to reach it. */
static void post_when_up(struct rdmx_qp *core, uint64_t first)
{
    const struct rdmx_ctx_opts *opts = &core->ctx->opts;
    struct verbs_qp *qp = to_verbs_qp(core);
    uint64_t patience_us = (uint64_t)opts->attempts * opts->ack_timeout_us;
    struct waiter waiter = {.timeout_us = min_u64(patience_us, core->opts.timeout_us)};

    while (qp->cm_link->state != CM_UP) {
        if (!rdmxi_waiter_pause(&waiter)) {
            rdmxi_request_failed(
                core, first, waiter.timeout_us < patience_us ? -ETIMEDOUT : -EHOSTUNREACH, NULL);
            return;
        }
    }
    core->cq->backend->qp_post(core, first);
    stop_awaiting(qp);
}

static int to_rts(struct cm_link *link)
{
    struct rdmx_qp *core = &link->qp->core;

    if (advance(link, CM_EXPECTING, CM_KNOCKING)) {
        int rc = knock(link);
        enum cm_state next = rc < 0 ? CM_EXPECTING : rc == ANSWER_DIAL ? CM_DIALING : CM_AWAITING;

        if (advance(link, CM_KNOCKING, next) && next == CM_DIALING) {
            rc = dial(link);
            set_state(link, rc < 0 ? CM_EXPECTING : CM_UP);
        }
        if (rc < 0 && link->state == CM_EXPECTING)
            return rc;
    }
    if (link->state == CM_UP) {
        rdmxi_verbs_check_order(link->qp);
        return 0;
    }
    link->awaiting = *core->backend;
    link->awaiting.qp_post = post_when_up;
    link->awaiting.qp_stage = NULL;
    core->backend = &link->awaiting;

    /* A ConnectX vouches for the order of writes only on a path that it has. */
    link->caps = core->caps;
    if (to_verbs_ctx(core->ctx)->connectx && !(core->ctx->opts.flags & RDMX_CTX_IN_ORDER))
        core->caps |= CAP_UNORDERED;
    return 0;
}

static void hang_up(struct cm_link *link)
{
    struct rdmx_qp *core = &link->qp->core;

    set_state(link, CM_STOPPED);
    rdmxi_cm_id_close(cm_of(link->qp), link->id);
    link->id = NULL;
    core->backend = core->cq->backend;
}

/* The packed address leads to the listener, in place of the port. */
static void begin_life(struct cm_link *link)
{
    struct cm *cm = cm_of(link->qp);
    struct endpoint *self = &link->qp->core.self;

    net_addr_pack(&cm->addr, self->gid, &self->lid);
    self->key = cm->secret;
    self->caps |= CAP_CM;
    pthread_mutex_lock(&cm->lock);
    link->own = name_of(self);
    link->knocker = (struct cm_name){0};
    link->hung_up = false;
    link->state = CM_IDLE;
    pthread_mutex_unlock(&cm->lock);
}

int rdmxi_cm_modify(struct verbs_qp *qp, enum rdmx_qp_state to)
{
    if (to == RDMX_QP_RTR || to == RDMX_QP_RTS)
        return to == RDMX_QP_RTR ? to_rtr(qp->cm_link) : to_rts(qp->cm_link);
    if (to == RDMX_QP_ERR)
        hang_up(qp->cm_link);

    int rc = rdmxi_verbs_step(qp, to);

    if (rc == 0 && to == RDMX_QP_RESET)
        begin_life(qp->cm_link);
    return rc;
}

enum rdmx_qp_state rdmxi_cm_state(struct verbs_qp *qp, enum rdmx_qp_state on_device)
{
    stop_awaiting(qp);
    /* siw does not tell its state. */
    if (cm_of(qp)->ctx->iwarp)
        return qp->cm_link->hung_up ? RDMX_QP_ERR : qp->core.state;
    return on_device == RDMX_QP_RESET || on_device == RDMX_QP_ERR ? on_device : qp->core.state;
}

int rdmxi_cm_attach(struct verbs_qp *qp)
{
    struct cm *cm = cm_of(qp);

    if (!cm || qp->core.type != RDMX_QP_RC || qp->core.adopted)
        return 0;
    qp->cm_link = calloc(1, sizeof(*qp->cm_link));
    if (!qp->cm_link)
        return fail_memory();
    qp->cm_link->qp = qp;
    begin_life(qp->cm_link);
    pthread_mutex_lock(&cm->lock);
    LIST_INSERT_HEAD(&cm->links, qp->cm_link, entry);
    pthread_mutex_unlock(&cm->lock);
    return 0;
}

void rdmxi_cm_detach(struct verbs_qp *qp)
{
    struct cm *cm = cm_of(qp);

    if (qp->cm_link && cm->fork_depth == rdmxi_fork_depth()) {
        hang_up(qp->cm_link);
        pthread_mutex_lock(&cm->lock);
        LIST_REMOVE(qp->cm_link, entry);
        pthread_mutex_unlock(&cm->lock);
    }
    qp->core.backend = qp->core.cq->backend;
    free(qp->cm_link);
    qp->cm_link = NULL;
}
