/* Moving a worker from a port that has failed to another, and off the nodes that are gone. */
#include <inttypes.h>

#include "core/queue.h"
#include "util/log.h"
#include "worker/worker.h"

/* The id keeps a host's processes from all starting on one port. */
int rdmxi_worker_choose_port(const struct rdmx_worker *worker, struct port **port)
{
    const struct rdmx_cluster *cluster = worker->cluster;
    uint64_t turn = cluster->self.member.id + worker->number;

    /* Those that share a port have the same remainder, so the quotient tells them apart. */
    return rdmxi_port_choose(worker->cluster, *port ? turn / cluster->port_count : turn, port);
}

/* One CQ serves all lanes, so they move together, and what is unfinished on any has to fail. */
static int stop_lanes(struct rdmx_worker *worker)
{
    for (uint32_t i = 0; i < worker->lane_count; i++)
        rdmxi_stop_lane(worker, i);
    rdmxi_submit_lanes(worker, NULL); /* what is queued fails too, and is not lost in silence */
    rdmxi_gather(worker);             /* a failed device may have nothing more to say */
    return rdmxi_unpolled_failure(worker) ? rdmxi_poll_first() : 0;
}

/* The scratch stays where it is, and gets a key on the new port. */
static int move(struct rdmx_worker *worker, struct port *port)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};
    struct rdmx_mr *alias = NULL;
    int rc = rdmx_mr_register(port->ctx, rdmx_worker_scratch(worker), rdmx_mr_len(worker->mr), 0,
                              &alias);

    rdmx_worker_counters(worker, &counters);
    if (rc == 0)
        rc = rdmxi_lanes_open(worker, port);
    if (rc < 0) {
        rdmx_mr_close(alias);
        return fail(-rc, "the worker's port is down, and it cannot move to %s: %s", port->name,
                    rdmx_last_error());
    }
    rdmx_mr_close(worker->alias);
    worker->alias = alias;
    worker->bygone = counters;
    worker->scratch.key = rdmx_mr_local(alias, 0).key;
    worker->recent = (struct local_window){0};
    for (uint32_t node = 0; node < nodes_of(worker); node++)
        for (unsigned space = 0; space < SPACES; space++)
            route_of(worker, node, space)->qp = lane_of(worker, node)->qp;
    rdmxi_log(RDMX_LOG_WARN, "worker %" PRIu64 " has moved to %s, as its port is down",
              worker->number, port->name);
    return 0;
}

/*
 * These stores race with the worker's thread, so that its fast path needs no check of its own. They
 * are bytes, and only hints: SINK_ANY takes every call, and one that is lost delays the unmapping.
 */
__attribute__((no_sanitize("thread"))) void rdmxi_worker_nudge(struct section_mark *mark)
{
    volatile struct rdmx_worker *worker = container_of(mark, struct rdmx_worker, mark);

    worker->has_doubts = true;
    worker->plain_sink = SINK_ANY;
    worker->sink = SINK_ANY;
}

/* On shm, a node's memory stays for as long as a running QP or an address handle leads to it. */
static void unmap_gone_nodes(struct rdmx_worker *worker)
{
    bool dc = worker_uses_dc(worker);

    /* The lock keeps a nudge from being undone in part. */
    cluster_lock(worker->cluster);
    worker->has_doubts = false;
    worker->plain_sink = qp_best_sink(worker->lanes->qp);
    close_chain(worker);
    cluster_unlock(worker->cluster, 0);

    for (uint32_t node = 0; node < nodes_of(worker); node++) {
        const struct lane *lane = lane_of(worker, node);
        struct rdmx_qp *qp = lane->qp;

        if (!atomic_load(&worker->cluster->node_is_gone[node]) ||
            !(dc ? node < qp->peer_count && qp->peers[node] : lane->connected))
            continue;
        /* What is queued gets its own verdict first. */
        if (qp->done != qp->head) {
            worker->has_doubts = true;
            worker->plain_sink = worker->sink = SINK_ANY;
            continue;
        }
        rdmxi_stop_lane(worker, node);
        if (dc)
            rdmx_qp_set_peer(qp, node, NULL);
    }
}

int rdmxi_fail_over(struct rdmx_worker *worker)
{
    struct port *port = worker->port;

    if (worker->mark.node_went) {
        unmap_gone_nodes(worker);
        return 0;
    }

    /* Until the user has seen what failed, stopped lanes refuse work anyway. */
    rdmxi_gather(worker);
    if (rdmxi_unpolled_failure(worker))
        return 0;

    int rc = rdmxi_worker_choose_port(worker, &port);

    if (rc == 0 && port != worker->port) {
        rc = stop_lanes(worker);
        if (rc == 0)
            rc = move(worker, port);
    }
    worker->has_doubts = rc < 0;
    return rc;
}
