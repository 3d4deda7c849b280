/* A context's listener, and the thread that answers for its QPs. */
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "backend/verbs/cm.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/random.h"
#include "util/thread.h"

/*
 * libsiw takes a queue that the kernel maps at the offset 0x90000 for a failure, and then can make
 * no other. The spare CQ is a context's first, and with this many entries it spans that place.
 */
#define SIW_SPARE_ENTRIES 32768

/* If both ends knock at once, the one with the lesser name dials. */
static enum cm_answer answer_knock(struct cm_link *link, const struct cm_name *from)
{
    enum cm_state state = link->state;
    bool expected = state >= CM_EXPECTING && state <= CM_AWAITING && !cm_compare(from, &link->peer);

    if (state == CM_ACCEPTED && !cm_compare(from, &link->peer))
        link->state = CM_UP;
    if (!expected || (state == CM_KNOCKING && cm_compare(from, &link->own) > 0)) {
        link->knocker = *from;
        return ANSWER_WAIT;
    }
    link->state = CM_AWAITING;
    return ANSWER_DIAL;
}

static bool accept_peer(struct cm *cm, struct cm_link *link, struct rdma_cm_id *id)
{
    struct verbs_qp *qp = link->qp;
    struct rdma_conn_param offer = {
        .private_data = &cm->scratch,
        .private_data_len = sizeof(cm->scratch),
        .responder_resources = qp->core.peer.read_depth,
        .initiator_depth = qp->core.peer.read_depth,
        .qp_num = qp->raw->qp_num,
    };
    int error = rdmxi_cm_take_path(cm, id, qp);

    if (!error && cm->lib.rdma_accept(id, &offer))
        error = verbs_errno();
    if (error) {
        rdmxi_log(RDMX_LOG_WARN, "QP %u of %s cannot accept its peer: %s", offer.qp_num,
                  cm->ctx->core.device, strerror(error));
        return false;
    }
    id->context = link;
    link->id = id;
    link->state = cm->ctx->iwarp ? CM_ACCEPTED : CM_UP;
    return true;
}

/* Returns whether a link has taken the request's identifier. */
static bool take_request(struct cm *cm, const struct rdma_cm_event *event)
{
    const struct cm_request *request = event->param.conn.private_data;
    uint8_t answer = ANSWER_GONE;
    bool accepted = false;
    struct cm_link *link;

    if (event->param.conn.private_data_len < sizeof(*request))
        return false;
    pthread_mutex_lock(&cm->lock);
    LIST_FOREACH(link, &cm->links, entry)
        if (link->state != CM_STOPPED && !cm_compare(&link->own, &request->to))
            break;
    if (link && request->is_knock) {
        answer = (uint8_t)answer_knock(link, &request->from);
    } else if (link && link->state >= CM_EXPECTING && link->state <= CM_AWAITING &&
               !cm_compare(&request->from, &link->peer)) {
        cm_take_scratch(link->qp, &request->scratch);
        accepted = accept_peer(cm, link, event->id);
        answer = ANSWER_FAILED;
    }
    pthread_mutex_unlock(&cm->lock);
    if (!accepted)
        cm->lib.rdma_reject(event->id, &answer, sizeof(answer));
    return accepted;
}

/* An identifier, and so its link, lasts until its event is acknowledged. */
static void take_event(struct cm *cm, struct rdma_cm_event *event)
{
    struct rdma_cm_id *refused = NULL;
    struct cm_link *link = event->id->context;

    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST && !take_request(cm, event))
        refused = event->id;
    if (event->event == RDMA_CM_EVENT_DISCONNECTED && link) {
        link->hung_up = true;
        if (cm->ctx->iwarp)
            rdmxi_iwarp_hung_up(&link->qp->core);
        /* Until we agree, the kernel takes any new QP with the peer's number for a stale one. */
        cm->lib.rdma_disconnect(event->id);
    }
    cm->lib.rdma_ack_cm_event(event);
    rdmxi_cm_id_close(cm, refused);
}

static void *serve(void *arg)
{
    struct cm *cm = arg;
    struct pollfd fds[] = {{cm->stop_fd, POLLIN, 0}, {cm->channel->fd, POLLIN, 0}};

    while (poll(fds, ARRAY_LEN(fds), -1) < 0 || !fds[0].revents) {
        struct rdma_cm_event *event;

        if (rdmxi_cm_next_event(cm, cm->channel, &event) == 0) {
            take_event(cm, event);
        } else if (errno != EAGAIN) {
            rdmxi_log(RDMX_LOG_WARN, "cannot hear from rdma_cm: %s", strerror(errno));
            poll(fds, 1, 100);
        }
    }
    return NULL;
}

/* Only the kernel knows which port an address leads to. Returns a positive errno. */
static int try_address(struct cm *cm, union net_addr addr)
{
    const struct verbs_ctx *ctx = cm->ctx;
    struct rdma_cm_id *id = rdmxi_cm_id_open(cm, cm->channel, addr);

    if (!id)
        return verbs_errno();
    if (id->verbs && strcmp(id->verbs->device->name, ctx->raw->device->name) == 0 &&
        id->port_num == ctx->port &&
        (!ctx->pkey || !((ntohs(id->route.addr.addr.ibaddr.pkey) ^ ctx->pkey) & PKEY_PARTITION))) {
        cm->listener = id;
        return 0;
    }
    rdmxi_cm_id_close(cm, id);
    return EADDRNOTAVAIL;
}

/* A link-local address means nothing to a peer without the name of its own interface. */
static int try_interfaces(struct cm *cm, const struct ifaddrs *entry, int family)
{
    int error = EADDRNOTAVAIL;

    for (; entry && error && !is_shortage(error); entry = entry->ifa_next) {
        union net_addr addr = {.any.sa_family = (sa_family_t)family};

        if (!entry->ifa_addr || entry->ifa_addr->sa_family != family ||
            !(entry->ifa_flags & IFF_UP))
            continue;
        memcpy(&addr, entry->ifa_addr, net_addr_len(&addr));
        if (family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&addr.v6.sin6_addr))
            error = try_address(cm, addr);
    }
    return error;
}

static int bind_listener(struct cm *cm)
{
    const struct endpoint *self = &cm->ctx->core.self;
    struct ifaddrs *list;

    if (self->link == RDMX_LINK_LAYER_ROCE)
        return try_address(cm, net_addr_of(self->gid, 0));
    if (getifaddrs(&list))
        return errno;

    int error = try_interfaces(cm, list, AF_INET);

    if (error && !is_shortage(error))
        error = try_interfaces(cm, list, AF_INET6);
    freeifaddrs(list);
    return error;
}

static int start_listening(struct cm *cm)
{
    struct verbs_ctx *ctx = cm->ctx;

    cm->channel = rdmxi_cm_channel_open(cm);
    if (!cm->channel)
        return fail(is_shortage(errno) ? errno : ENODEV, "cannot open rdma_cm: %s%s",
                    strerror(errno),
                    is_shortage(errno) ? cure_for(errno)
                                       : "; run modprobe rdma_ucm, and give a container "
                                         "/dev/infiniband/rdma_cm");

    int error = bind_listener(cm);

    if (!error && cm->lib.rdma_listen(cm->listener, 0))
        error = verbs_errno();
    if (is_shortage(error))
        return fail(error, "cannot listen by rdma_cm: %s%s", strerror(error), cure_for(error));
    if (error)
        return fail(ENETDOWN,
                    "rdma_cm finds no IP address for %s:%u (%s); give its %sinterface one%s",
                    ctx->core.device, ctx->port, strerror(error),
                    ctx->core.self.link == RDMX_LINK_LAYER_INFINIBAND ? "IPoIB " : "",
                    ctx->iwarp ? "" : ", or unset RDMX_CM");
    cm->addr.v6 = cm->listener->route.addr.src_sin6;
    cm->spare_cq =
        ctx->lib.ibv_create_cq(ctx->raw, ctx->soft_iwarp ? SIW_SPARE_ENTRIES : 1, NULL, NULL, 0);
    return cm->spare_cq ? 0 : rdmxi_verbs_create_failed(ctx, "a CQ", verbs_errno());
}

static int start_thread(struct cm *cm)
{
    cm->stop_fd = fd_open(eventfd(0, EFD_CLOEXEC));
    if (cm->stop_fd < 0)
        return fail(errno, "cannot open an eventfd: %s%s", strerror(errno), cure_for(errno));

    int rc = rdmxi_thread_start("rdmx-cm", serve, cm, &cm->thread);

    if (rc < 0) {
        rdmxi_fd_close(cm->stop_fd);
        cm->stop_fd = -1;
    }
    return rc;
}

int rdmxi_cm_open(struct verbs_ctx *ctx)
{
    struct cm *cm = calloc(1, sizeof(*cm));

    if (!cm)
        return fail_memory();
    if (ctx->scratch) {
        struct writer out = {.at = cm->scratch.bytes, .left = sizeof(cm->scratch.bytes)};

        put_uint(&out, (uintptr_t)ctx->scratch->addr, 8);
        put_uint(&out, ctx->scratch->rkey, 4);
    }
    ctx->cm = cm;
    cm->ctx = ctx;
    cm->stop_fd = -1;
    cm->fork_depth = rdmxi_fork_depth();
    pthread_mutex_init(&cm->lock, NULL);

    int rc = rdmxi_cm_load(&cm->lib);

    if (rc == 0)
        rc = random_bytes(&cm->secret, sizeof(cm->secret));
    if (rc == 0)
        rc = start_listening(cm);
    if (rc == 0)
        rc = start_thread(cm);
    if (rc == 0)
        append(ctx->core.reason, "; RC connects by rdma_cm, at %s", ADDR_TEXT(&cm->addr));
    return rc;
}

void rdmxi_cm_close(struct verbs_ctx *ctx)
{
    struct cm *cm = ctx->cm;

    if (!cm)
        return;
    if (cm->fork_depth == rdmxi_fork_depth()) {
        if (cm->stop_fd >= 0 && eventfd_write(cm->stop_fd, 1) == 0)
            pthread_join(cm->thread, NULL);
        rdmxi_cm_id_close(cm, cm->listener);
        pthread_mutex_destroy(&cm->lock);
    }
    if (cm->spare_cq)
        ctx->lib.ibv_destroy_cq(cm->spare_cq);
    rdmxi_cm_channel_close(cm, cm->channel);
    rdmxi_fd_close(cm->stop_fd);
    free(cm);
}
