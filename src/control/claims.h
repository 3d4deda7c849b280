/* Ranges of the job's memory for which one object of this process, and no second, may act. */
#ifndef RDMX_CONTROL_CLAIMS_H
#define RDMX_CONTROL_CLAIMS_H

#include <stdbool.h>
#include <sys/queue.h>

#include "rdmx_cluster.h"

struct claim {
    LIST_ENTRY(claim) link;
    struct rdmx_gaddr start;
    uint64_t len;
};

/* Record @claim, which keeps @cluster open until it is dropped. False if it overlaps another. */
bool rdmxi_claim_stake(struct rdmx_cluster *cluster, struct claim *claim);
void rdmxi_claim_drop(struct rdmx_cluster *cluster, struct claim *claim);

#endif
