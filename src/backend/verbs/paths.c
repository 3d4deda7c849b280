/*
 * Path migration. A connection has two paths if either end has a second port: one between the ends'
 * first ports, and one between their second, for which an end with only one uses that again.
 *
 * The device moves to the alternate by itself, and then has none until both ends load the other.
 * A thread does that. It has to read the device's events, and so passes them on to the user.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "backend/verbs/internal.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/thread.h"

struct relayed_event {
    STAILQ_ENTRY(relayed_event) link;
    struct rdmx_event event;
};

/* ---- The second port ---- */

static bool can_stand_in(const struct verbs_ctx *ctx, uint8_t port, bool if_down)
{
    struct ibv_port_attr attr;

    if (port == ctx->port || rdmxi_verbs_query_port(&ctx->lib, ctx->raw, port, &attr) < 0 ||
        attr.link_layer == IBV_LINK_LAYER_ETHERNET)
        return false;
    return attr.state == IBV_PORT_ACTIVE ? mtu_to_bytes(attr.active_mtu) >= ctx->core.self.mtu_bytes
                                         : if_down;
}

int rdmxi_paths_detect(struct verbs_ctx *ctx, const struct ibv_device_attr *device)
{
    struct rdmx_ctx *core = &ctx->core;

    /* The kernel allows it on InfiniBand alone. Who lends us a device reads its events. */
    ctx->migrates = device->device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG &&
                    core->self.link == RDMX_LINK_LAYER_INFINIBAND && !ctx->adopted;
    if (!(core->opts.flags & RDMX_CTX_MIGRATE))
        return 0;
    if (core->opts.flags & RDMX_CTX_CM)
        return fail(EOPNOTSUPP,
                    "a connection by rdma_cm cannot migrate; unset RDMX_MIGRATE or RDMX_CM");
    if (!ctx->migrates)
        return fail(EOPNOTSUPP,
                    "connections on %s cannot migrate, which takes InfiniBand and a context that "
                    "is not adopted; unset RDMX_MIGRATE, and on RoCE bond the interfaces",
                    core->device);
    for (int if_down = 0; if_down < 2; if_down++)
        for (unsigned port = 1; !ctx->alt_port && port <= device->phys_port_cnt; port++)
            ctx->alt_port = can_stand_in(ctx, (uint8_t)port, if_down) ? (uint8_t)port : 0;
    if (!ctx->alt_port)
        return fail(
            EOPNOTSUPP,
            "%s has no second InfiniBand port with an MTU of %u to migrate to, and a "
            "port that shows as another device cannot serve; unset RDMX_MIGRATE on this host",
            core->device, core->self.mtu_bytes);
    core->info.alt_port = ctx->alt_port;
    append(core->reason, "; connections may migrate to port %u", ctx->alt_port);
    return 0;
}

static bool can_migrate(const struct rdmx_qp *qp)
{
    return to_verbs_ctx(qp->ctx)->migrates && !qp->adopted &&
           !(qp->ctx->opts.flags & RDMX_CTX_CM) &&
           (qp->type == RDMX_QP_RC || type_is_xrc(qp->type));
}

/* A DC target cannot migrate, but a new one can at least start on the port that is up. */
void rdmxi_paths_choose(struct verbs_qp *qp)
{
    const struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);
    struct endpoint *self = &qp->core.self;
    struct ibv_gid_entry gid = {0};
    struct ibv_port_attr alt;

    qp->swapped = false;
    self->lid = rdmxi_verbs_current_lid(ctx);
    self->alt_lid = 0;
    memcpy(self->gid, ctx->core.self.gid, sizeof(self->gid));
    if (!ctx->alt_port || (!can_migrate(&qp->core) && qp->core.type != RDMX_QP_DC_TARGET) ||
        rdmxi_verbs_query_port(&ctx->lib, ctx->raw, ctx->alt_port, &alt) < 0 || !alt.lid ||
        alt.lid == UINT16_MAX) /* no subnet manager has seen it yet */
        return;
    ctx->lib._ibv_query_gid_ex(ctx->raw, ctx->alt_port, ctx->gid_index, &gid, 0, sizeof(gid));

    uint16_t lids[2] = {self->lid, (uint16_t)(alt.lid | ctx->core.opts.path_bits)};
    const uint8_t *gids[2] = {ctx->core.self.gid, gid.gid.raw};

    qp->swapped = alt.state == IBV_PORT_ACTIVE && !rdmxi_verbs_port_is_up(ctx, ctx->port);
    self->lid = lids[qp->swapped];
    self->alt_lid = lids[!qp->swapped];
    memcpy(self->gid, gids[qp->swapped], sizeof(self->gid));
    memcpy(self->alt_gid, gids[!qp->swapped], sizeof(self->alt_gid));
}

/* ---- The alternate path of one QP ---- */

/* Ask the device about @qp, and find the path that is not in use. */
static int inspect(const struct verbs_qp *qp, struct ibv_qp_attr *attr,
                   const struct ibv_ah_attr **other)
{
    int rc = rdmxi_verbs_qp_query(qp, IBV_QP_AV | IBV_QP_PORT | IBV_QP_PATH_MIG_STATE, attr);
    bool on_first = attr->port_num == qp->paths->port_num && attr->ah_attr.dlid == qp->paths->dlid;

    *other = &qp->paths[on_first];
    return rc;
}

/*
 * Nothing tells us when a peer's port returns, so we wait only for our own. The device arms the
 * path once both ends have loaded it.
 */
static int load_alternate(const struct verbs_qp *qp)
{
    const struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);
    const struct ibv_ah_attr *other;
    struct ibv_qp_attr attr;
    int rc = inspect(qp, &attr, &other);

    if (rc < 0 || attr.qp_state != IBV_QPS_RTS || attr.path_mig_state != IBV_MIG_MIGRATED ||
        !rdmxi_verbs_port_is_up(ctx, other->port_num))
        return rc;
    attr = (struct ibv_qp_attr){
        .alt_ah_attr = *other,
        .alt_port_num = other->port_num,
        .alt_pkey_index = rdmxi_verbs_current_pkey_index(ctx, other->port_num),
        .alt_timeout = ack_timeout_code(ctx->core.opts.ack_timeout_us),
        .path_mig_state = IBV_MIG_REARM,
    };

    /* With no state in the mask, a provider leaves alone what the QP's own thread posts with. */
    int error = ctx->lib.ibv_modify_qp(qp->raw, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);

    if (error)
        return fail(error,
                    "%s refuses an alternate path from port %u to LID %u: %s; check that both "
                    "ports are in the subnet and the partition, or unset RDMX_MIGRATE",
                    ctx->core.device, other->port_num, other->dlid, strerror(error));
    return 0;
}

int rdmxi_paths_describe(struct rdmx_qp *handle, struct rdmx_qp_info *info)
{
    const struct verbs_qp *qp = to_verbs_qp(handle);
    const struct ibv_ah_attr *other;
    struct ibv_qp_attr attr;

    info->port = first_port(qp);
    if (!qp->kept)
        return 0;

    int rc = inspect(qp, &attr, &other);

    if (rc < 0)
        return rc;
    info->port = attr.port_num;
    if (attr.path_mig_state != IBV_MIG_MIGRATED &&
        rdmxi_verbs_port_is_up(to_verbs_ctx(handle->ctx), other->port_num))
        info->alt_path = attr.path_mig_state == IBV_MIG_ARMED ? RDMX_ALT_ARMED : RDMX_ALT_LOADED;
    return 0;
}

/* ---- The keeper. Its lock is held in all that is static, but for the thread's function. ---- */

/* The device's next event, once we have done what it calls for. */
static int next_event(struct verbs_ctx *ctx, struct rdmx_event *out)
{
    int rc = rdmxi_verbs_read_event(ctx, out);
    struct verbs_qp *qp;

    if (rc <= 0 || (out->type != RDMX_EVENT_MIGRATED && out->type != RDMX_EVENT_PORT_UP))
        return rc;
    LIST_FOREACH(qp, &ctx->keeper.qps, link) {
        struct ibv_qp_attr attr;

        if (out->qp == &qp->core && rdmxi_verbs_qp_query(qp, IBV_QP_PORT, &attr) == 0)
            out->port = attr.port_num;
        if ((out->type == RDMX_EVENT_PORT_UP || out->qp == &qp->core) && load_alternate(qp) < 0)
            rdmxi_log(RDMX_LOG_WARN, "%s", rdmx_last_error());
    }
    return rc;
}

static int relay_events(struct verbs_ctx *ctx)
{
    struct rdmx_event event;
    int rc;

    while ((rc = next_event(ctx, &event)) > 0) {
        struct relayed_event *relayed = malloc(sizeof(*relayed));

        if (!relayed) {
            rdmxi_log(RDMX_LOG_ERROR, "an event of %s is lost for want of memory",
                      ctx->core.device);
            continue;
        }
        relayed->event = event;
        STAILQ_INSERT_TAIL(&ctx->keeper.relayed, relayed, link);
        eventfd_write(ctx->keeper.relayed_fd, 1);
    }
    return rc;
}

static bool take_relayed(struct verbs_keeper *keeper, struct rdmx_event *out)
{
    struct relayed_event *relayed = STAILQ_FIRST(&keeper->relayed);

    if (!relayed)
        return false;
    STAILQ_REMOVE_HEAD(&keeper->relayed, link);
    eventfd_read(keeper->relayed_fd, &(eventfd_t){0});
    *out = relayed->event;
    free(relayed);
    return true;
}

/* It ends early only if the device is gone, which the user's next poll finds too. */
static void *keep(void *arg)
{
    struct verbs_ctx *ctx = arg;
    struct pollfd fds[] = {{.fd = ctx->keeper.stop_fd, .events = POLLIN},
                           {.fd = ctx->raw->async_fd, .events = POLLIN}};

    for (int rc = 0; rc == 0 && !fds[0].revents;) {
        poll(fds, ARRAY_LEN(fds), -1);
        pthread_mutex_lock(&ctx->keeper.lock);
        rc = relay_events(ctx);
        pthread_mutex_unlock(&ctx->keeper.lock);
    }
    return NULL;
}

static int no_descriptor(const struct verbs_ctx *ctx)
{
    return fail(errno, "cannot open a descriptor for the events of %s: %s%s", ctx->core.device,
                strerror(errno), cure_for(errno));
}

static int open_counter(const struct verbs_ctx *ctx, int *fd)
{
    if (*fd < 0)
        *fd = fd_open(eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC));
    return *fd < 0 ? no_descriptor(ctx) : 0;
}

static int start(struct verbs_ctx *ctx)
{
    struct verbs_keeper *keeper = &ctx->keeper;
    int rc = open_counter(ctx, &keeper->relayed_fd);

    if (rc == 0)
        rc = open_counter(ctx, &keeper->stop_fd);
    if (rc == 0 && !keeper->running)
        rc = rdmxi_thread_start("rdmx-paths", keep, ctx, &keeper->thread);
    keeper->running = rc == 0;
    return rc;
}

static int open_either(struct verbs_ctx *ctx)
{
    struct epoll_event readable = {.events = EPOLLIN};
    int rc = open_counter(ctx, &ctx->keeper.relayed_fd);

    if (rc < 0)
        return rc;

    int fd = fd_open(epoll_create1(EPOLL_CLOEXEC));

    if (fd < 0 || epoll_ctl(fd, EPOLL_CTL_ADD, ctx->keeper.relayed_fd, &readable) < 0 ||
        epoll_ctl(fd, EPOLL_CTL_ADD, ctx->raw->async_fd, &readable) < 0) {
        rc = no_descriptor(ctx);
        rdmxi_fd_close(fd);
        return rc;
    }
    ctx->keeper.either_fd = fd;
    return fd;
}

static int find_paths(struct verbs_qp *qp)
{
    struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);
    struct endpoint far = qp->core.peer;
    int rc = rdmxi_verbs_route(ctx, &far, &qp->paths[0]);

    if (far.alt_lid) {
        far.lid = far.alt_lid;
        memcpy(far.gid, far.alt_gid, sizeof(far.gid));
    }
    if (rc == 0)
        rc = rdmxi_verbs_route(ctx, &far, &qp->paths[1]);
    if (qp->core.self.alt_lid)
        qp->paths[!qp->swapped].port_num = ctx->alt_port;
    return rc;
}

int rdmxi_paths_keep(struct verbs_qp *qp)
{
    struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);

    if (!can_migrate(&qp->core) || (!qp->core.self.alt_lid && !qp->core.peer.alt_lid))
        return 0;
    pthread_mutex_lock(&ctx->keeper.lock);

    int rc = find_paths(qp);

    if (rc == 0)
        rc = start(ctx);
    if (rc == 0)
        rc = load_alternate(qp);
    qp->kept = rc == 0;
    if (qp->kept)
        LIST_INSERT_HEAD(&ctx->keeper.qps, qp, link);
    pthread_mutex_unlock(&ctx->keeper.lock);
    if (rc == 0 || ctx->alt_port)
        return rc;
    rdmxi_log(RDMX_LOG_WARN, "cannot follow a peer that migrates: %s", rdmx_last_error());
    return 0;
}

void rdmxi_paths_forget(struct verbs_qp *qp)
{
    struct verbs_keeper *keeper = &to_verbs_ctx(qp->core.ctx)->keeper;

    if (!qp->kept)
        return;
    pthread_mutex_lock(&keeper->lock);
    LIST_REMOVE(qp, link);
    pthread_mutex_unlock(&keeper->lock);
    qp->kept = false;
}

/* The user may keep this descriptor, and the thread start only later. */
int rdmxi_paths_event_fd(struct rdmx_ctx *handle)
{
    struct verbs_ctx *ctx = to_verbs_ctx(handle);
    int fd = rdmxi_verbs_async_fd(ctx);

    if (fd < 0 || !ctx->migrates)
        return fd;
    pthread_mutex_lock(&ctx->keeper.lock);
    fd = ctx->keeper.either_fd < 0 ? open_either(ctx) : ctx->keeper.either_fd;
    pthread_mutex_unlock(&ctx->keeper.lock);
    return fd;
}

int rdmxi_paths_poll_event(struct rdmx_ctx *handle, struct rdmx_event *out)
{
    struct verbs_ctx *ctx = to_verbs_ctx(handle);

    pthread_mutex_lock(&ctx->keeper.lock);

    int rc = take_relayed(&ctx->keeper, out) ? 1 : next_event(ctx, out);

    pthread_mutex_unlock(&ctx->keeper.lock);
    return rc;
}

void rdmxi_paths_init(struct verbs_keeper *keeper)
{
    pthread_mutex_init(&keeper->lock, NULL);
    STAILQ_INIT(&keeper->relayed);
    keeper->relayed_fd = keeper->either_fd = keeper->stop_fd = -1;
}

void rdmxi_paths_close(struct verbs_ctx *ctx)
{
    struct verbs_keeper *keeper = &ctx->keeper;
    struct rdmx_event dropped;

    if (keeper->running && ctx->fork_depth == rdmxi_fork_depth()) {
        eventfd_write(keeper->stop_fd, 1);
        pthread_join(keeper->thread, NULL);
    }
    while (take_relayed(keeper, &dropped))
        continue;
    rdmxi_fd_close(keeper->either_fd);
    rdmxi_fd_close(keeper->relayed_fd);
    rdmxi_fd_close(keeper->stop_fd);
    pthread_mutex_destroy(&keeper->lock);
}
