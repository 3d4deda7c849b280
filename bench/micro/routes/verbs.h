/* SPDX-License-Identifier: Apache-2.0 */
/* What the routes through libibverbs and libmlx5 share. */
#ifndef BENCH_VERBS_H
#define BENCH_VERBS_H

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "steps.h"

enum variant {
    EXTENDED = 1 << 0,
    INLINE = 1 << 1,
    THREAD_DOMAIN = 1 << 2,
    RAW_WQE = 1 << 3,
};

struct advert {
    union ibv_gid gid;
    uint64_t address;
    uint32_t key, number;
    uint16_t lid;
};

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd, *qp_pd;
    struct ibv_td *td;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_cq_ex *cq_ex;
    struct ibv_qp *qp;
    struct ibv_qp_ex *qp_ex;
    struct advert remote;
};

struct verbs_client {
    struct client client;
    struct end end;
    struct ibv_send_wr transfers[MANY], atomic, *first;
    struct ibv_sge data[MANY], old;
};

ALWAYS_INLINE void must(int rc, const char *what)
{
    if (rc != 0)
        die("verbs: cannot %s: %s", what, strerror(rc > 0 ? rc : errno));
}

ALWAYS_INLINE void must_succeed(enum ibv_wc_status status)
{
    if (status != IBV_WC_SUCCESS)
        die("verbs: %s", ibv_wc_status_str(status));
}

ALWAYS_INLINE unsigned reap_extended(struct client *client, enum kind kind)
{
    struct ibv_cq_ex *cq = ((struct verbs_client *)client)->end.cq_ex;
    int rc = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    (void)kind;
    if (rc == ENOENT)
        return 0;
    must(rc, "poll");
    must_succeed(cq->status);
    ibv_end_poll(cq);
    return 1;
}

void verbs_serve(const struct route *route, struct link *link);
void verbs_open(struct client *client);
void verbs_close(struct client *client);
/* Leaves the task's requests in a list that starts at the client's first. */
bool verbs_prepare(struct client *client, const struct task *task);

#endif
