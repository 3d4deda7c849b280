/* Opening, describing and closing an endpoint, and explaining its completions. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "cache/cache.h"
#include "msg/msg.h"
#include "util/fd.h"
#include "util/opts.h"
#include "util/random.h"

#define DEFAULT_TIMEOUT_US   30000000
#define DEFAULT_REQUESTS     1024
#define DEFAULT_WINDOW_BYTES (128 << 10)
#define DEFAULT_RINGS        16
#define MAX_WINDOW_BYTES     (1 << 30)

#define KNOWN_FLAGS (2 * RDMX_MSG_CACHE_SENDS - 1)

/* Where a line can tear, each packet in a ring takes two writes, and one send is faster. */
static uint32_t default_rings(const struct rdmx_ctx *ctx)
{
    struct rdmx_ctx_info info = {.size = sizeof(info)};

    rdmx_ctx_query(ctx, &info);
    return info.link == RDMX_LINK_LAYER_SHM || info.untorn_bytes >= CACHE_LINE ? DEFAULT_RINGS : 0;
}

static int settle_opts(const struct rdmx_ctx *ctx, struct rdmx_msg_opts *opts, uint32_t rank,
                       uint32_t ranks)
{
    opts->timeout_us = opts->timeout_us ? opts->timeout_us : DEFAULT_TIMEOUT_US;
    opts->requests = opts->requests ? opts->requests : DEFAULT_REQUESTS;
    opts->window_bytes = opts->window_bytes ? opts->window_bytes : DEFAULT_WINDOW_BYTES;
    opts->rings = min_u32(opts->rings ? opts->rings : default_rings(ctx), ranks);
    if (opts->flags & (RDMX_MSG_WAKEUP | RDMX_MSG_NO_RINGS)) /* a write wakes nobody */
        opts->rings = 0;

    if (rank >= ranks || ranks > RDMX_MAX_PEERS)
        return fail(EINVAL, "rank %u of %u: a rank is below their number, which is at most %d",
                    rank, ranks, RDMX_MAX_PEERS);
    if (opts->flags & ~KNOWN_FLAGS || opts->reserved)
        return fail(EINVAL, "the endpoint's flags %#x are unknown, or a reserved field is set",
                    opts->flags);
    if (opts->flags & RDMX_MSG_CACHE_SENDS && !opts->cache)
        return fail(EINVAL, "RDMX_MSG_CACHE_SENDS needs a cache in the options");
    if (opts->cache && rdmxi_cache_ctx(opts->cache) != ctx)
        return fail(EINVAL, "the cache is of another context; open it on the endpoint's first");
    if (opts->more_port_count >= MAX_PORTS || (opts->more_port_count && !opts->more_ports))
        return fail(EINVAL, "more_ports must list more_port_count contexts, at most %d",
                    MAX_PORTS - 1);
    if (opts->requests > 1 << REQUEST_INDEX_BITS)
        return fail(EINVAL, "an endpoint has at most %d requests, not %u", 1 << REQUEST_INDEX_BITS,
                    opts->requests);
    if (opts->window_bytes < MIN_WINDOW_BYTES || opts->window_bytes > MAX_WINDOW_BYTES)
        return fail(EINVAL, "window_bytes is from %s to %s, not %s", SIZE_TEXT(MIN_WINDOW_BYTES),
                    SIZE_TEXT(MAX_WINDOW_BYTES), SIZE_TEXT(opts->window_bytes));
    return 0;
}

static int tables_open(struct rdmx_msg *msg)
{
    msg->peers = calloc(msg->ranks, sizeof(struct peer *));
    msg->addresses = calloc(msg->ranks, sizeof(struct address *));
    msg->ringed = calloc(msg->opts.rings + 1, sizeof(struct peer *));
    msg->requests = calloc(msg->opts.requests, sizeof(*msg->requests));
    if (!msg->peers || !msg->addresses || !msg->ringed || !msg->requests)
        return fail_memory();
    for (uint32_t i = msg->opts.requests; i > 0; i--)
        request_free(msg, &msg->requests[i - 1]);
    return 0;
}

static int ports_open(struct rdmx_msg *msg, struct rdmx_ctx *first)
{
    int rc = 0;

    for (uint32_t i = 0; i <= msg->opts.more_port_count && rc == 0; i++) {
        struct port *port = &msg->ports[msg->port_count++];

        rc = rdmxi_port_open(msg, port, i ? msg->opts.more_ports[i - 1] : first);
        if (rc == 0)
            rc = rdmx_qp_pack(port->greeter, &msg->self.greeters[i]);
    }
    msg->opts.more_ports = NULL;
    msg->self.port_count = msg->port_count;
    return rc;
}

static bool watch(const struct rdmx_msg *msg, int fd)
{
    return epoll_ctl(msg->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ==
           0;
}

static int descriptors_open(struct rdmx_msg *msg)
{
    bool ok = (msg->epoll_fd = fd_open(epoll_create1(EPOLL_CLOEXEC))) >= 0 &&
              (msg->timer_fd =
                   fd_open(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))) >= 0 &&
              watch(msg, msg->timer_fd);

    for (uint32_t i = 0; i < msg->port_count && ok; i++)
        ok = watch(msg, rdmx_cq_fd(msg->ports[i].cq));
    return ok ? 0
              : fail(errno, "cannot make the endpoint's descriptor: %s%s", strerror(errno),
                     cure_for(errno));
}

static void endpoint_free(struct rdmx_msg *msg)
{
    for (struct peer *peer; (peer = SLIST_FIRST(&msg->all)); rdmxi_peer_free(peer))
        SLIST_REMOVE_HEAD(&msg->all, all_link);
    rdmxi_larges_close(msg);
    rdmxi_area_close(&msg->board);
    for (uint32_t i = 0; i < msg->port_count; i++)
        rdmxi_port_close(&msg->ports[i]);
    for (uint32_t i = 0; msg->addresses && i < msg->ranks; i++)
        free(msg->addresses[i]);
    rdmxi_fd_close(msg->epoll_fd);
    rdmxi_fd_close(msg->timer_fd);
    free(msg->requests);
    free(msg->ringed);
    free(msg->addresses);
    free(msg->peers);
    free(msg);
}

int rdmx_msg_open(struct rdmx_ctx *ctx, uint32_t rank, uint32_t ranks,
                  const struct rdmx_msg_opts *user_opts, struct rdmx_msg **out)
{
    struct rdmx_msg_opts opts;
    int rc = ctx && out ? opts_read(&opts, user_opts) : fail_null();

    if (rc < 0 || (rc = settle_opts(ctx, &opts, rank, ranks)) < 0)
        return rc;

    struct rdmx_msg *msg = calloc(1, sizeof(*msg));

    if (!msg)
        return fail_memory();
    msg->opts = opts;
    msg->fork_depth = rdmxi_fork_depth();
    msg->ranks = ranks;
    msg->next_id = 1; /* zero stands for none */
    msg->self = (struct address){.rank = rank, .ranks = ranks};
    msg->links_us = msg->calls_us = NEVER;
    msg->epoll_fd = msg->timer_fd = -1;
    STAILQ_INIT(&msg->done);
    STAILQ_INIT(&msg->recvs);
    STAILQ_INIT(&msg->busy);
    TAILQ_INIT(&msg->holding);

    rc = random_bytes(&msg->self.token, sizeof(msg->self.token));
    msg->self.token |= 1;
    if (rc == 0)
        rc = tables_open(msg);
    if (rc == 0)
        rc = ports_open(msg, ctx);
    if (rc == 0)
        rc = rdmxi_board_open(msg);
    if (rc == 0 && opts.flags & RDMX_MSG_WAKEUP)
        rc = descriptors_open(msg);
    if (rc < 0) {
        endpoint_free(msg);
        return rc;
    }
    *out = msg;
    return 0;
}

void rdmx_msg_close(struct rdmx_msg *msg)
{
    if (!msg)
        return;
    if (msg->fork_depth == rdmxi_fork_depth())
        rdmxi_msg_linger(msg);
    endpoint_free(msg);
}

int rdmx_msg_pack(const struct rdmx_msg *msg, struct rdmx_msg_addr *out)
{
    if (!msg || !out)
        return fail_null();
    rdmxi_address_encode(&msg->self, out);
    return 0;
}

static uint64_t pools_bytes(const struct pool *pools, size_t count)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++)
        bytes += (uint64_t)pools[i].count * pools[i].buffer_bytes;
    return bytes;
}

int rdmx_msg_query(const struct rdmx_msg *msg, struct rdmx_msg_info *info)
{
    if (!msg || !info)
        return fail_null();

    struct rdmx_msg_info ours = msg->tally;
    const struct peer *peer;

    for (uint32_t i = 0; i < msg->port_count; i++)
        ours.buffer_bytes += pools_bytes(msg->ports[i].pools, SIZE_CLASSES) +
                             pools_bytes(&msg->ports[i].greetings, 1);
    SLIST_FOREACH(peer, &msg->all, all_link) {
        ours.buffer_bytes += pools_bytes(peer->link.pools, SIZE_CLASSES);
        ours.held_bytes += peer->held_cost;
        ours.connections += peer->link.state >= LINK_UP;
    }
    ours.ring_bytes = (uint64_t)msg->ring_count * RING_BYTES;
    for (const struct request *request = msg->free; request; request = STAILQ_NEXT(request, link))
        ours.free_requests++;
    return info_write(info, &ours);
}

static int explain_timeout(const struct rdmx_msg_completion *done, const struct peer *peer)
{
    if (peer && !peer->was_up)
        return rdmxi_peer_unanswered(peer);
    if (done->op == RDMX_MSG_OP_CALL)
        return fail(ETIMEDOUT,
                    "rank %u did not reply in time; see that it polls and replies, or raise the "
                    "call's timeout_us",
                    done->rank);
    if (done->op == RDMX_MSG_OP_SEND)
        return fail(ETIMEDOUT,
                    "rank %u did not take the message in time; see that it receives, or raise the "
                    "endpoint's timeout_us",
                    done->rank);
    return fail(
        ETIMEDOUT,
        "no message came in time; see that one is sent, or raise the endpoint's timeout_us");
}

int rdmx_msg_completion_check(const struct rdmx_msg *msg, const struct rdmx_msg_completion *done)
{
    if (!msg || !done)
        return fail_null();

    const struct peer *peer = done->rank < msg->ranks ? msg->peers[done->rank] : NULL;
    bool is_call = done->op == RDMX_MSG_OP_CALL;

    if (done->status == 0)
        return 0;
    if (peer && done->status == peer->status)
        return rdmxi_peer_refuse(peer);

    switch (-done->status) {
    case EMSGSIZE:
        return fail(EMSGSIZE, "the %s of rank %u has %u bytes, and the buffer fewer; %s",
                    is_call ? "reply" : "message", done->rank, done->len,
                    is_call ? "it is dropped" : "receive it into a larger one");
    case ETIMEDOUT:
        return explain_timeout(done, peer);
    case ENOSYS:
        return fail(ENOSYS,
                    "rank %u has no such handler; it must call rdmx_msg_set_handler() first",
                    done->rank);
    case EACCES:
        return fail(EACCES, "the sender's region cannot be read; it needs RDMX_REMOTE_READ, and "
                            "must be of the endpoint's first context and stay open");
    case EFAULT:
        return fail(EFAULT, "the buffer for %s from rank %u cannot be registered or written: %s",
                    SIZE_TEXT(done->len), done->rank, peer ? peer->bulk_why : "");
    case EREMOTEIO:
        return fail(EREMOTEIO, "rank %u could not %s", done->rank,
                    is_call
                        ? "take the call's arguments; with RDMX_LOG=warn it prints why"
                        : "register or write its buffer; its receive has failed, and tells why");
    default:
        return fail(-done->status, "the request failed: %s", strerror(-done->status));
    }
}
