#include "control/claims.h"

#include "control/cluster.h"

bool rdmxi_claim_stake(struct rdmx_cluster *cluster, struct claim *claim)
{
    const struct claim *other;

    cluster_lock(cluster);
    LIST_FOREACH(other, &cluster->claims, link)
        if (ranges_overlap(claim->start.raw, claim->len, other->start.raw, other->len))
            return cluster_unlock(cluster, false);
    LIST_INSERT_HEAD(&cluster->claims, claim, link);
    cluster->refs++;
    return cluster_unlock(cluster, true);
}

void rdmxi_claim_drop(struct rdmx_cluster *cluster, struct claim *claim)
{
    cluster_lock(cluster);
    LIST_REMOVE(claim, link);
    cluster_unlock(cluster, 0);
    rdmx_cluster_close(cluster);
}
