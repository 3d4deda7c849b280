/* Opening and closing a worker, and giving it lanes and routes to the memory nodes. */
#include "worker/groups.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/objects.h"
#include "util/opts.h"
#include "util/random.h"
#include "worker/mending.h"

#define DEFAULT_SCRATCH_BYTES (UINT64_C(256) << 10)
#define DEFAULT_CHUNK_BYTES   (UINT64_C(1) << 20)
#define DEFAULT_STACK_BYTES   (UINT32_C(256) << 10)
#define LEAST_STACK_BYTES     (UINT32_C(32) << 10)
#define MIRROR_DEPTH          4 /* requests that a backup gets beside the writes */
#define BIN_BYTES             16
#define DC_LANES              8   /* so that a slow or dead node holds up few others */
#define SPARE_LANES           8   /* for late nodes, before the CQ has to be rationed */
#define MAX_LATE_NODES        256 /* in a worker's life: their bins are registered at its start */

static uint32_t lanes_for(const struct rdmx_worker *worker, uint32_t nodes)
{
    return min_u32(nodes, worker->lane_mask + 1);
}

static int add_node(struct rdmx_worker *worker);

int rdmxi_add_nodes(struct rdmx_worker *worker, uint32_t node)
{
    int rc = 0;

    while (rc == 0 && node >= nodes_of(worker))
        rc = add_node(worker);
    return rc;
}

int rdmxi_check_node(struct rdmx_worker *worker, uint32_t node)
{
    if (node - worker->first_number < worker->number_count)
        return 0;

    int rc = rdmxi_check_known(worker->cluster, node, rdmxi_deadline_us(worker->opts.timeout_us));

    return rc < 0 ? rc : rdmxi_add_nodes(worker, node);
}

int rdmxi_check_range(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len)
{
    uint32_t node = rdmx_gaddr_node(addr);
    unsigned space = rdmx_gaddr_space(addr);
    uint64_t offset = rdmx_gaddr_offset(addr), start = space_start(space);
    int rc = addr.raw ? rdmxi_check_node(worker, node) : fail(ERANGE, "the global address is null");

    if (rc < 0)
        return rc;

    uint64_t size = *size_of(worker, node, space);

    if (offset < start || !range_fits(offset, len, size))
        return fail(ERANGE,
                    "%" PRIu64 " bytes at offset %" PRIu64 " are outside the %s memory of node %u, "
                    "which runs from %" PRIu64 " to %" PRIu64,
                    len, offset, space == RDMX_HOST ? "host" : "on-chip", node, start, size);
    return 0;
}

static int resolve_opts(struct rdmx_worker_opts *opts, const struct rdmx_cluster *cluster)
{
    const struct rdmx_ctx_info *device = &cluster->device;

    if (opts->reserved)
        return fail(EINVAL, "rdmx_worker_open: a reserved field is set");
    if (opts->flags & ~RDMX_WORKER_HOLD_THREAD)
        return fail(EINVAL, "unknown worker flags %#x", opts->flags & ~RDMX_WORKER_HOLD_THREAD);
    if (opts->stack_bytes && opts->stack_bytes < LEAST_STACK_BYTES)
        return fail(EINVAL, "a fiber's stack has at least 32 KiB, not %u bytes", opts->stack_bytes);
    if (opts->depth > device->max_depth)
        return fail(EINVAL, "a worker's depth of %u exceeds the limit of %u on %s", opts->depth,
                    device->max_depth, device->device);
    if ((opts->scratch_bytes | opts->chunk_bytes) >> RDMX_OFFSET_BITS)
        return fail(EINVAL, "a worker's scratch_bytes and chunk_bytes must be under 128 TiB");
    if (!opts->scratch_bytes)
        opts->scratch_bytes = DEFAULT_SCRATCH_BYTES;
    if (!opts->chunk_bytes)
        opts->chunk_bytes = DEFAULT_CHUNK_BYTES;
    if (!opts->timeout_us)
        opts->timeout_us = DEFAULT_QP_TIMEOUT_US;
    if (!opts->depth)
        opts->depth = DEFAULT_QP_DEPTH;
    /* The allocator's longest write is one chain there. */
    if (groups_of(cluster))
        opts->depth =
            min_u32(max_u32(opts->depth, DEFAULT_QP_DEPTH), device->max_depth - MIRROR_DEPTH);
    opts->stack_bytes = opts->stack_bytes ? opts->stack_bytes & -CACHE_LINE : DEFAULT_STACK_BYTES;
    return 0;
}

static void close_lanes(struct lane *lanes, uint32_t count, struct rdmx_cq *cq)
{
    for (uint32_t i = 0; i < count; i++) {
        rdmx_qp_close(lanes[i].qp);
        free(lanes[i].share);
    }
    rdmx_cq_close(cq);
    free(lanes);
}

static uint32_t lane_depth(const struct rdmx_worker *worker)
{
    return worker->opts.depth + (worker->has_groups ? MIRROR_DEPTH : 0);
}

/* Every change of a group is a span, which has to count each submit. */
static void count_lanes(struct rdmx_worker *worker, uint32_t count)
{
    worker->lane_count = count;
    worker->has_few_lanes = count <= 64 && !worker->has_groups;
}

static int open_lane(struct rdmx_worker *worker, struct rdmx_cq *cq, uint32_t index,
                     struct lane *lane)
{
    const struct rdmx_worker_opts *opts = &worker->opts;
    struct rdmx_qp_opts qp_opts = {
        .size = sizeof(qp_opts),
        .timeout_us = opts->timeout_us,
        .type = worker_uses_dc(worker) ? RDMX_QP_DC_INITIATOR : RDMX_QP_RC,
        .depth = lane_depth(worker),
        .recv_depth = !worker_uses_dc(worker),
        .max_sge = opts->max_sge,
        .max_inline = opts->max_inline,
        .peer = index,
    };
    struct rdmx_xfer *share = calloc(opts->depth, sizeof(*share));
    int rc = share ? rdmx_qp_open(cq, &qp_opts, &lane->qp) : fail_memory();

    if (rc < 0) {
        free(share);
        return rc;
    }
    lane->share = lane->share_end = share;
    lane->bit = UINT64_C(1) << index % 64;
    lane->qp->worker = worker;
    lane->qp->check_node = rdmxi_check_alive;
    if (worker->has_groups) {
        lane->qp->idle = rdmxi_heed_news;
        lane->qp->slice_us = NEWS_US;
    }
    return 0;
}

int rdmxi_lanes_open(struct rdmx_worker *worker, struct port *port)
{
    struct rdmx_worker_opts *opts = &worker->opts;
    struct rdmx_qp_info info = {.size = sizeof(info)};
    uint32_t count = lanes_for(worker, nodes_of(worker));
    /* The CQ comes before the QPs that could tell; they hold a quarter more than their depth. */
    uint64_t wanted =
        (uint64_t)lanes_for(worker, count + SPARE_LANES) * (lane_depth(worker) * 5 / 4 + 2);
    struct rdmx_cq_opts cq_opts = {
        .size = sizeof(cq_opts),
        .depth = (uint32_t)min_u64(wanted, port->device.max_cq_depth),
    };
    struct lane *lanes = calloc(lanes_for(worker, worker->most_nodes), sizeof(*lanes));
    struct rdmx_cq *cq = NULL;

    if (!lanes)
        return fail_memory();

    int rc = rdmx_cq_open(port->ctx, &cq_opts, &cq);

    for (uint32_t i = 0; rc == 0 && i < count; i++)
        rc = open_lane(worker, cq, i, &lanes[i]);
    if (rc == 0)
        rc = rdmx_qp_query(lanes[0].qp, &info);
    if (rc < 0) {
        close_lanes(lanes, count, cq);
        return rc;
    }
    close_lanes(worker->lanes, worker->lane_count, worker->cq);
    worker->port = port;
    worker->cq = cq;
    worker->lanes = lanes;
    count_lanes(worker, count);
    opts->max_sge = info.max_sge;
    opts->max_inline = info.max_inline;
    close_chain(worker);
    return 0;
}

static int open_tables(struct rdmx_worker *worker)
{
    uint32_t nodes = worker->most_nodes, depth = worker->opts.depth;

    /* The pages between the nodes' routes and the groups' are never touched. */
    worker->route_memory =
        calloc((worker->has_groups ? worker->route_count : (size_t)nodes * SPACES) + 1, CACHE_LINE);
    worker->routes = (struct space_route *)align_up((uintptr_t)worker->route_memory, CACHE_LINE);
    worker->dials = calloc(nodes, sizeof(*worker->dials));
    worker->sizes = calloc((size_t)nodes * SPACES, sizeof(*worker->sizes));
    worker->ways = worker->has_groups ? calloc(worker->number_count, sizeof(*worker->ways)) : NULL;
    worker->spans = calloc(depth, sizeof(*worker->spans));
    worker->sharers = calloc(depth, sizeof(struct lane *));
    worker->sges = calloc(worker->opts.max_sge + 1, sizeof(*worker->sges));
    worker->own_bounce.copies = alloc_copies(worker);
    if (!worker->routes || !worker->dials || !worker->sizes || !worker->spans || !worker->sharers ||
        !worker->sges || !worker->own_bounce.copies || (worker->has_groups && !worker->ways))
        return fail_memory();
    worker->last = worker->routes;
    return random_bytes(&worker->span_tags, sizeof(worker->span_tags));
}

static int open_buffers(struct rdmx_worker *worker)
{
    size_t scratch = align_up(worker->opts.scratch_bytes, CACHE_LINE);
    size_t ours = RDMX_BOUNCE_BYTES + (size_t)lanes_for(worker, worker->most_nodes) * BIN_BYTES;
    int rc = rdmx_mr_alloc(worker->port->ctx, scratch + ours, 0, &worker->mr);

    if (rc < 0)
        return rc;

    struct rdmx_local first = rdmx_mr_local(worker->mr, 0);

    worker->scratch =
        (struct local_window){(uintptr_t)first.addr, worker->opts.scratch_bytes + 1, first.key};
    worker->own_bounce.bytes = (char *)first.addr + scratch;
    worker->bounce = &worker->own_bounce;
    return 0;
}

static int lay_route(struct rdmx_worker *worker, const struct peer *peer, unsigned space)
{
    uint32_t node = (uint32_t)peer->member.memory_rank;
    struct space_route *route = route_of(worker, node, space);
    size_t lane = (size_t)(lane_of(worker, node) - worker->lanes);
    int rc = 0;

    route->first = rdmx_gaddr_make(node, space, space_start(space)).raw;
    if (!worker->ways)
        *size_of(worker, node, space) = space_bytes(peer, space);
    if (space_bytes(peer, space))
        rc = rdmx_mr_unpack(&peer->regions[space], &route->remote, NULL);
    route->remote.addr += space_start(space);
    route->remote.peer = node;
    route->qp = worker->lanes[lane].qp;
    route->lane_bit = worker->lanes[lane].bit;
    route->bin = worker->own_bounce.bytes + RDMX_BOUNCE_BYTES + lane * BIN_BYTES;
    return rc;
}

static int lay_routes(struct rdmx_worker *worker, uint32_t node)
{
    struct rdmx_cluster *cluster = worker->cluster;
    int rc = 0;

    cluster_lock(cluster);
    for (unsigned space = 0; rc == 0 && space < SPACES; space++)
        rc = lay_route(worker, &holder_of(&cluster->machine, RDMX_MEMORY, node)->peer, space);
    return cluster_unlock(cluster, rc);
}

static void count_nodes(struct rdmx_worker *worker, uint32_t count)
{
    worker->node_count = count;
    worker->first_number = worker->has_groups ? RDMX_FIRST_GROUP : 0;
    worker->number_count = worker->has_groups ? groups_of(worker->cluster) : count;
    worker->route_count = (uint64_t)(worker->first_number + worker->number_count) * SPACES;
}

/* The tables have room, so nothing moves under an operation that is being put together. */
static int add_node(struct rdmx_worker *worker)
{
    uint32_t node = nodes_of(worker);
    int rc = 0;

    if (node == worker->most_nodes)
        return fail(ERANGE,
                    "more than %d memory nodes have joined since this worker was opened; "
                    "open another",
                    MAX_LATE_NODES);
    if (worker->lane_count < lanes_for(worker, node + 1)) {
        rc = open_lane(worker, worker->cq, node, &worker->lanes[node]);
        count_lanes(worker, worker->lane_count + (rc == 0));
    }
    if (rc == 0)
        rc = lay_routes(worker, node);
    if (rc < 0)
        return rc;
    count_nodes(worker, node + 1);
    if (!worker->linked)
        close_chain(worker);
    return 0;
}

/* A node that is gone or silent keeps nobody from the others, and is tried again when used. */
static int open_routes(struct rdmx_worker *worker)
{
    int rc = 0;

    for (uint32_t node = 0; rc == 0 && node < nodes_of(worker); node++)
        rc = lay_routes(worker, node);
    if (rc == 0 && worker->ways)
        return rdmxi_groups_open(worker);
    for (uint32_t node = 0; rc == 0 && node < nodes_of(worker); node++) {
        rc = rdmxi_reach(worker, node);
        if (rc == -EHOSTDOWN || rc == -EHOSTUNREACH || rc == -ETIMEDOUT)
            rc = 0;
    }
    return rc;
}

static int enrol(struct rdmx_worker *worker, struct rdmx_cluster *cluster)
{
    if (!(cluster->opts.roles & RDMX_COMPUTE))
        return fail(EPERM, "only a compute node has workers; add RDMX_COMPUTE to roles");

    int rc = rdmxi_job_enter(cluster);

    if (rc < 0)
        return rc;
    cluster->refs += !worker->in_background;
    worker->cluster = cluster;
    worker->number = ++cluster->workers_opened;
    worker->has_groups = worker->diverts = groups_of(cluster);
    count_nodes(worker, cluster->node_count);
    worker->lane_mask = (worker_uses_dc(worker) ? DC_LANES : RDMX_MAX_NODES) - 1;
    worker->most_nodes = min_u32(nodes_of(worker) + MAX_LATE_NODES, RDMX_MAX_NODES);
    if (cluster->device.link == RDMX_LINK_LAYER_SHM)
        worker->mark.node_went = rdmxi_worker_nudge;
    SLIST_INSERT_HEAD(&cluster->marks, &worker->mark, entry);
    return cluster_unlock(cluster, 0);
}

static void withdraw(struct rdmx_worker *worker)
{
    struct rdmx_cluster *cluster = worker->cluster;

    cluster_lock(cluster);
    for (uint32_t node = 0; node < nodes_of(worker); node++)
        if (!worker->ways || !rdmxi_journal_is_needed(worker, node))
            rdmxi_serve_me_no_more(cluster, node, worker->number);
    SLIST_REMOVE(&cluster->marks, &worker->mark, section_mark, entry);
    cluster_unlock(cluster, 0);
    if (!worker->in_background)
        rdmx_cluster_close(cluster);
}

static void destroy(struct rdmx_worker *worker)
{
    close_lanes(worker->lanes, worker->lane_count, worker->cq);
    rdmxi_chunks_close(worker);
    rdmx_mr_close(worker->alias);
    rdmx_mr_close(worker->mr);
    if (worker->cluster)
        withdraw(worker);
    free(worker->held);
    free(worker->own_bounce.copies);
    free(worker->sges);
    free(worker->sharers);
    free(worker->spans);
    free(worker->ways);
    free(worker->sizes);
    free(worker->dials);
    free(worker->route_memory);
    free(worker);
}

static int create(struct rdmx_cluster *cluster, const struct rdmx_worker_opts *opts,
                  bool in_background, struct rdmx_worker **out)
{
    struct rdmx_worker *worker = rdmxi_object_alloc(sizeof(*worker));

    if (!worker)
        return fail_memory();
    worker->in_background = in_background;

    struct port *port = NULL;
    int rc = opts_read(&worker->opts, opts);

    if (rc == 0)
        rc = resolve_opts(&worker->opts, cluster);
    if (rc == 0)
        rc = enrol(worker, cluster);
    if (rc == 0)
        rc = rdmxi_worker_choose_port(worker, &port);
    if (rc == 0)
        rc = rdmxi_lanes_open(worker, port);
    if (rc == 0)
        rc = open_tables(worker);
    if (rc == 0)
        rc = open_buffers(worker);
    if (rc == 0)
        rc = open_routes(worker);
    if (rc < 0) {
        destroy(worker);
        return rc;
    }
    rdmxi_fork_hook_add(&worker->fork_hook, rdmxi_worker_spoil);
    *out = worker;
    return 0;
}

int rdmx_worker_open(struct rdmx_cluster *cluster, const struct rdmx_worker_opts *opts,
                     struct rdmx_worker **out)
{
    return cluster && out ? create(cluster, opts, false, out) : fail_null();
}

int rdmxi_worker_open_background(struct rdmx_cluster *cluster, const struct rdmx_worker_opts *opts,
                                 struct rdmx_worker **out)
{
    return create(cluster, opts, true, out);
}

void rdmx_worker_close(struct rdmx_worker *worker)
{
    if (!worker || cluster_is_inherited(worker->cluster))
        return;
    rdmx_worker_discard(worker);
    rdmxi_attachments_close(worker);
    if (worker->allocator)
        worker->close_allocator(worker);
    rdmxi_fork_hook_remove(&worker->fork_hook);
    destroy(worker);
}

struct rdmx_cluster *rdmx_worker_cluster(const struct rdmx_worker *worker)
{
    return worker ? worker->cluster : NULL;
}

void *rdmx_worker_scratch(const struct rdmx_worker *worker)
{
    return worker ? (void *)worker->scratch.start : NULL;
}

struct rdmx_ctx *rdmx_worker_ctx(const struct rdmx_worker *worker)
{
    return worker ? worker->port->ctx : NULL;
}

int rdmx_worker_counters(const struct rdmx_worker *worker, struct rdmx_counters *counters)
{
    struct rdmx_counters one = {.size = sizeof(one)};

    if (!worker || !counters)
        return fail_null();

    struct rdmx_counters sum = worker->bygone;

    for (uint32_t i = 0; i < worker->lane_count; i++) {
        rdmx_qp_counters(worker->lanes[i].qp, &one);
        sum.operations += one.operations;
        sum.bytes += one.bytes;
        sum.doorbells += one.doorbells;
        sum.fences += one.fences;
        sum.round_trips += one.round_trips;
        sum.emulated += one.emulated;
        sum.emulation_retries += one.emulation_retries;
    }
    return info_write(counters, &sum);
}
