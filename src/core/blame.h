/* For workers, whose users have no QP to mend and whose peers are memory nodes. */
#ifndef RDMX_BLAME_H
#define RDMX_BLAME_H

#include "rdma.h"

/* Returns 0, or what is known against reaching @node: -EHOSTDOWN, -ETIMEDOUT or -EKEYREVOKED. */
typedef int node_check(void *worker, uint32_t node);

/* Explain the failures of @qp in a worker's terms. @check is called when a node does not answer. */
void rdmxi_qp_blame_nodes(struct rdmx_qp *qp, node_check *check, void *worker);

#endif
