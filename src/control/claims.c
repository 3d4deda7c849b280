#include "control/claims.h"

#include "control/cluster.h"

bool rdmxi_claim_stake(struct rdmx_cluster *cluster, struct claim *claim)
{
    cluster_lock(cluster);
    for (const struct claim *other = cluster->claims; other; other = other->next)
        if (ranges_overlap(claim->start.raw, claim->len, other->start.raw, other->len))
            return cluster_unlock(cluster, false);
    claim->next = cluster->claims;
    cluster->claims = claim;
    cluster->refs++;
    return cluster_unlock(cluster, true);
}

void rdmxi_claim_drop(struct rdmx_cluster *cluster, struct claim *claim)
{
    struct claim **link = &cluster->claims;

    cluster_lock(cluster);
    while (*link != claim)
        link = &(*link)->next;
    *link = claim->next;
    cluster_unlock(cluster, 0);
    rdmx_cluster_close(cluster);
}
