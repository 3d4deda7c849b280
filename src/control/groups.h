/* What a process's workers and its copier need to know of the job's replica groups. */
#ifndef RDMX_CONTROL_GROUPS_H
#define RDMX_CONTROL_GROUPS_H

#include "control/cluster.h"

/* The group that has the node number @node, or NULL until the job has decided on its groups. */
static inline const struct group *group_at(const struct rdmx_cluster *cluster, uint32_t node)
{
    const struct group *groups = cluster->machine.ledger.groups;

    return groups ? &groups[node - RDMX_FIRST_GROUP] : NULL;
}

static inline struct lease *lease_of(const struct rdmx_cluster *cluster, uint32_t node)
{
    return &cluster->leases[node - RDMX_FIRST_GROUP];
}

/* The memory node @node, or the latest primary of that group; NULL if the job has no such thing. */
const struct contact *rdmxi_server_of(const struct rdmx_cluster *cluster, uint32_t node);

/* Act on what the machine knows by now. Returns how soon it should take another step. */
uint64_t rdmxi_groups_tend(struct rdmx_cluster *cluster);

/* Returns 0 unless the group @node is lost. */
int rdmxi_check_group(const struct rdmx_cluster *cluster, uint32_t node);

/* Wait until this process may use the group @node. Returns 0, or why not. */
int rdmxi_group_await(struct rdmx_cluster *cluster, uint32_t node, uint64_t deadline_us);

/* Have the job end @epoch of the group @node, which this process then uses no more. */
void rdmxi_group_spoil(struct rdmx_cluster *cluster, uint32_t node, uint32_t epoch);

/* server.c: if this node's group has another epoch by now, close what serves its clients. */
void rdmxi_server_enter_epoch(struct rdmx_cluster *cluster);

/* copier.c. Without the lock. */
int rdmxi_copier_start(struct rdmx_cluster *cluster);
void rdmxi_copier_stop(struct rdmx_cluster *cluster);

#endif
