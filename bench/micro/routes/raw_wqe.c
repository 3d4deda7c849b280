/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The requests of verbs.c as WQEs built beforehand, which mlx5dv_wr_raw_wqe() copies to the queue.
 * As there, only a CAS's operands change from one task to the next. No write is inline, since its
 * data would be copied twice.
 */
#include <endian.h>

#include "verbs.h"

struct wqe {
    struct mlx5_wqe_ctrl_seg control;
    struct mlx5_wqe_raddr_seg remote;
    union {
        struct mlx5_wqe_data_seg data;
        struct {
            struct mlx5_wqe_atomic_seg operands;
            struct mlx5_wqe_data_seg old;
        };
    };
};

struct raw_client {
    struct verbs_client verbs;
    struct mlx5dv_qp_ex *qp;
    struct wqe wqes[MANY]; /* in the order of posting */
};

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    struct raw_client *self = (struct raw_client *)client;
    struct ibv_qp_ex *qp = self->verbs.end.qp_ex;
    struct mlx5dv_qp_ex *raw = self->qp;
    bool is_batch = kind == READ_MANY || kind == WRITE_MANY;
    bool is_pair = kind == CAS_READ || kind == WRITE_CAS || kind == WRITE_FAA;
    const struct wqe *end = self->wqes + (is_batch ? MANY : is_pair ? 2 : 1);

    if (kind == CAS || kind == CAS_READ || kind == WRITE_CAS) {
        struct mlx5_wqe_atomic_seg *operands = &self->wqes[kind == WRITE_CAS ? 1 : 0].operands;
        uint64_t expect = client->word++;

        operands->compare = htobe64(expect);
        operands->swap_add = htobe64(expect + 1);
    }
    ibv_wr_start(qp);
#pragma GCC unroll 16
    for (const struct wqe *wqe = self->wqes; wqe < end; wqe++)
        mlx5dv_wr_raw_wqe(raw, wqe);
    must(ibv_wr_complete(qp), "post");
}

DEFINE_STEPS(raw_wqes, PLAIN_KINDS, post, reap_extended);

static void encode(struct wqe *wqe, const struct ibv_send_wr *wr, uint32_t qp_number)
{
    static const uint8_t opcodes[] = {
        [IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
        [IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA,
    };
    bool is_atomic = wr->opcode != IBV_WR_RDMA_READ && wr->opcode != IBV_WR_RDMA_WRITE;
    uint8_t flags = wr->send_flags & IBV_SEND_SIGNALED ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
    uint8_t segments = is_atomic ? 4 : 3;

    *wqe = (struct wqe){
        .remote = {.raddr =
                       htobe64(is_atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr),
                   .rkey = htobe32(is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey)},
    };
    /* libmlx5 fills in the index. */
    mlx5dv_set_ctrl_seg(&wqe->control, 0, opcodes[wr->opcode], 0, qp_number, flags, segments, 0, 0);
    if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wqe->operands.swap_add = htobe64(wr->wr.atomic.compare_add);
    mlx5dv_set_data_seg(is_atomic ? &wqe->old : &wqe->data, wr->sg_list->length, wr->sg_list->lkey,
                        wr->sg_list->addr);
}

static bool prepare(struct client *client, const struct task *task)
{
    struct raw_client *self = (struct raw_client *)client;
    struct wqe *wqe = self->wqes;

    if (!verbs_prepare(client, task))
        return false;
    self->qp = mlx5dv_qp_ex_from_ibv_qp_ex(self->verbs.end.qp_ex);
    for (const struct ibv_send_wr *wr = self->verbs.first; wr; wr = wr->next)
        encode(wqe++, wr, self->verbs.end.qp->qp_num);
    return true;
}

#define ROUTE(label, bits)                                                                         \
    {                                                                                              \
        .library = "libmlx5", .name = (label), .variant = EXTENDED | RAW_WQE | (bits),             \
        .steps = raw_wqes, .client_size = sizeof(struct raw_client), .serve = verbs_serve,         \
        .open = verbs_open, .close = verbs_close, .prepare = prepare,                              \
    }

const struct route routes_raw_wqe[] = {
    ROUTE("mlx5dv_wr_raw_wqe", 0),
    ROUTE("mlx5dv_wr_raw_wqe in a thread domain", THREAD_DOMAIN),
};
