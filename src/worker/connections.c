/* Connecting a worker to the memory nodes, at first and once more after a failure. */
#include "worker/groups.h"

#include "core/queue.h"
#include "worker/mending.h"

/* The nodes that share a lane with @node, which is one of them. */
#define for_each_node_of_lane(each, worker, node)                                                  \
    for (uint32_t each = (node) & (worker)->lane_mask; (each) < nodes_of(worker);                  \
         (each) += (worker)->lane_mask + 1)

void rdmxi_suspect(struct rdmx_worker *worker, uint32_t node)
{
    for_each_node_of_lane(each, worker, node)
        shut_routes(worker, each);
    rdmxi_suspect_groups(worker, lane_of(worker, node));
    if (worker->cluster->port_count > 1)
        worker->has_doubts = true;
}

void rdmxi_stop_lane(struct rdmx_worker *worker, uint32_t node)
{
    if (lane_of(worker, node)->connected)
        rdmx_qp_stop(lane_of(worker, node)->qp);
    rdmxi_suspect(worker, node);
}

int rdmxi_poll_first(void)
{
    return fail_literal(EAGAIN, "the connection has stopped after a failure; poll the worker's "
                                "completions, and it connects again");
}

int rdmxi_has_stopped(const struct rdmx_worker *worker)
{
    return worker->ways ? rdmxi_stale() : rdmxi_poll_first();
}

int rdmxi_failed(struct rdmx_worker *worker, int rc)
{
    close_chain(worker);
    /* A blocking call that was refused has sent the other QPs' work, and batches go whole. */
    if (!worker->queued)
        rdmx_qp_submit(worker->last->qp);
    if (rc != -EAGAIN && rc != -EINVAL && rc != -EMSGSIZE && rc != -EOPNOTSUPP)
        rdmxi_suspect(worker, worker->last->remote.peer);
    return rc == -ENOTCONN ? rdmxi_has_stopped(worker) : rc;
}

int rdmxi_refuse(struct rdmx_worker *worker, int rc)
{
    if (!worker->linked)
        return rc;
    if (check_own(worker) < 0)
        return -EBADF;
    close_chain(worker);
    return rdmxi_queue_refuse(worker->last->qp, rc);
}

int rdmxi_check_alive(void *worker, uint32_t node)
{
    struct rdmx_cluster *cluster = rdmx_worker_cluster(worker);
    int rc = rdmxi_cluster_enter(cluster);

    return rc < 0 ? rc : cluster_unlock(cluster, rdmxi_check_reachable(cluster, node));
}

static int address_target(struct rdmx_worker *worker, uint32_t node,
                          const struct rdmx_qp_addr *addr)
{
    struct rdmx_ah *target = NULL;
    int rc = rdmx_ah_open(worker->port->ctx, addr, &target);

    if (rc == 0)
        rc = rdmx_qp_set_peer(lane_of(worker, node)->qp, node, target);
    rdmx_ah_close(target);
    return rc;
}

/*
 * Have @node serve the worker anew, and lead its lane there. Over DC the node closes the worker's
 * former target, and the new one has another key. The caller holds the cluster's lock.
 */
static int dial(struct rdmx_worker *worker, uint32_t node, uint32_t began, uint64_t deadline_us)
{
    struct rdmx_qp *qp = lane_of(worker, node)->qp;
    bool dc = worker_uses_dc(worker);
    struct service service = {.node = node, .began = began, .worker = worker->number, .dc = dc};
    int rc = dc ? 0 : rdmx_qp_pack(qp, &service.addr);

    if (rc == 0)
        rc = rdmxi_serve_me(worker->cluster, &service, deadline_us);
    if (rc < 0)
        return rc;
    worker->dials[node].journal = service.journal;

    /* The device may take long over this, and other workers are waiting. */
    cluster_unlock(worker->cluster, 0);
    rc = dc ? address_target(worker, node, &service.addr) : rdmx_qp_connect(qp, &service.addr);
    /* Halfway connected, it would keep this peer, which the next dial closes. */
    if (rc < 0 && !dc)
        rdmx_qp_reset(qp);
    cluster_lock(worker->cluster);
    return rc;
}

static int connect_lane(struct rdmx_worker *worker, uint32_t node, uint32_t began)
{
    uint64_t deadline_us = rdmxi_deadline_us(worker->opts.timeout_us);
    struct lane *lane = lane_of(worker, node);
    bool dc = worker_uses_dc(worker);
    int rc = rdmxi_cluster_enter(worker->cluster);

    if (rc < 0)
        return rc;
    rc = rdmxi_check_reachable(worker->cluster, node);
    if (rc == 0 && !lane->connected) {
        rc = dc ? rdmx_qp_connect(lane->qp, NULL) : dial(worker, node, began, deadline_us);
        lane->connected = rc == 0;
        /* The network may still hold requests of the former connection, for any of its targets. */
        for_each_node_of_lane(each, worker, node)
            worker->dials[each].holds = false;
    }
    if (rc == 0 && dc && !worker->dials[node].holds) {
        rc = dial(worker, node, began, deadline_us);
        worker->dials[node].holds = rc == 0;
    }
    return cluster_unlock(worker->cluster, rc);
}

/*
 * A stopped QP stays stopped until the user has seen all that failed on it. Otherwise an operation
 * could run although one before it, on which it relies, did not. On a group those are only reads.
 */
static int reset_lane(struct rdmx_worker *worker, struct lane *lane)
{
    if (worker->linked)
        return rdmxi_poll_first();
    /* What is queued there fails, and so is not lost in silence. Batches go whole. */
    if (worker->open_spans)
        rdmx_worker_submit(worker);
    rdmx_qp_submit(lane->qp);

    int rc = rdmxi_gather(worker);

    if (rc < 0)
        return rc;
    if (!worker->ways && rdmxi_unpolled_failure(worker))
        return rdmxi_poll_first();
    rc = rdmx_qp_reset(lane->qp);
    lane->connected = rc < 0;
    return rc;
}

int rdmxi_connect(struct rdmx_worker *worker, uint32_t node, uint32_t began)
{
    struct lane *lane = lane_of(worker, node);
    int rc = 0;

    if (lane->connected && rdmx_qp_room(lane->qp) == -ENOTCONN)
        rc = reset_lane(worker, lane);
    return rc < 0 ? rc : connect_lane(worker, node, began);
}

void rdmxi_follow_sink(struct rdmx_worker *worker, const struct lane *lane)
{
    worker->plain_sink = qp_best_sink(lane->qp);
    if (!worker->linked)
        close_chain(worker);
}

int rdmxi_reach(struct rdmx_worker *worker, uint32_t node)
{
    if (node_is_open(worker, node))
        return 0;
    if (worker->ways)
        return rdmxi_reach_group(worker, node);

    int rc = rdmxi_connect(worker, node, 0);

    if (rc < 0)
        return rc;
    for (unsigned space = 0; space < SPACES; space++) {
        uint64_t *limits = route_of(worker, node, space)->limits;

        limits[false] = limits[true] = *size_of(worker, node, space) - space_start(space) + 1;
    }
    rdmxi_follow_sink(worker, lane_of(worker, node));
    return 0;
}

void rdmxi_worker_hang_up(struct rdmx_worker *worker, uint32_t node)
{
    struct rdmx_qp_info info = {.size = sizeof(info)};

    if (node >= nodes_of(worker) || worker->ways)
        return;
    if (rdmx_qp_query(lane_of(worker, node)->qp, &info) == 0 && info.state == RDMX_QP_RTS &&
        (!worker_uses_dc(worker) || worker->dials[node].holds))
        return;
    cluster_lock(worker->cluster);
    rdmxi_serve_me_no_more(worker->cluster, node, worker->number);
    cluster_unlock(worker->cluster, 0);
}

int rdmxi_worker_redial(struct rdmx_worker *worker, uint32_t node)
{
    int rc = rdmxi_check_node(worker, node);

    if (rc < 0)
        return rc;
    if (worker->ways)
        rdmxi_cut(worker, node);
    else
        rdmxi_stop_lane(worker, node);
    rc = rdmx_worker_room(worker, node);
    return rc < 0 ? rc : 0;
}

int rdmx_worker_room(struct rdmx_worker *worker, uint32_t node)
{
    if (!worker)
        return fail_null();

    int rc = rdmxi_check_node(worker, node);

    if (rc == 0)
        rc = mind_port(worker);
    if (rc == 0)
        rc = rdmxi_reach(worker, node);
    if (rc < 0)
        return rc;

    const struct space_route *route = route_of(worker, node, RDMX_HOST);

    rc = rdmx_qp_room(route->qp);
    if (rc != -ENOTCONN)
        return rc < 0 ? rc : (int)min_u32((uint32_t)rc, worker->opts.depth);
    rdmxi_suspect(worker, route->remote.peer);
    return rdmxi_poll_first();
}
