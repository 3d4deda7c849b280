/* Opening and connecting the two ends. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "load.h"

#define ACCESS                                                                                     \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |                   \
     IBV_ACCESS_REMOTE_ATOMIC)

struct card {
    uint64_t address;
    uint32_t rkey, qp_numbers[MAX_THREADS];
    uint16_t lid;
};

void need(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s: failed: %s: %s\n", program_invocation_short_name, what, strerror(errno));
    exit(EXIT_FAILURE);
}

static struct ibv_mr *make_region(const struct end *end, bool on_chip)
{
    static _Alignas(4096) char zeros[HOST_BYTES];
    struct ibv_dm *chip;

    if (!on_chip)
        return ibv_reg_mr(end->pd, zeros, HOST_BYTES, ACCESS);
    NEED(chip = ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){.length = CHIP_BYTES}));
    NEED(!ibv_memcpy_to_dm(chip, 0, zeros, CHIP_BYTES));
    return ibv_reg_dm_mr(end->pd, chip, 0, CHIP_BYTES, ACCESS | IBV_ACCESS_ZERO_BASED);
}

static struct ibv_qp *make_qp(const struct end *end, bool shared)
{
    struct ibv_cq *cq = ibv_create_cq(end->context, MAX_DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = MAX_DEPTH, .max_send_sge = 1, .max_inline_data = 28},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_parent_domain_init_attr domain = {.pd = end->pd};

    NEED(cq);
    if (shared)
        return ibv_create_qp(end->pd, &wanted);
    NEED(domain.td = ibv_alloc_td(end->context, &(struct ibv_td_init_attr){0}));
    NEED(domain.pd = ibv_alloc_parent_domain(end->context, &domain));
    return ibv_create_qp(domain.pd, &wanted);
}

static void connect_qp(struct ibv_qp *qp, uint16_t lid, uint32_t number)
{
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT,
                             .path_mtu = IBV_MTU_4096,
                             .dest_qp_num = number,
                             .qp_access_flags = ACCESS,
                             .ah_attr = {.dlid = lid, .port_num = 1},
                             .max_rd_atomic = 16,
                             .max_dest_rd_atomic = 16,
                             .port_num = 1,
                             .timeout = 14,
                             .retry_cnt = 7};

    NEED(!ibv_modify_qp(qp, &to,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    to.qp_state = IBV_QPS_RTR;
    NEED(!ibv_modify_qp(qp, &to,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    to.qp_state = IBV_QPS_RTS;
    NEED(!ibv_modify_qp(qp, &to,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                            IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void open_end(struct end *end, int peer, unsigned threads, bool on_chip, bool shared)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_port_attr port;
    struct card card;

    NEED(devices && *devices && (end->context = ibv_open_device(*devices)));
    NEED(!ibv_query_port(end->context, 1, &port) && (end->pd = ibv_alloc_pd(end->context)));
    NEED(end->mr = make_region(end, on_chip));
    card = (struct card){(uintptr_t)end->mr->addr, end->mr->rkey, {0}, port.lid};
    for (unsigned i = 0; i < threads; i++) {
        NEED(end->qps[i] = make_qp(end, shared));
        card.qp_numbers[i] = end->qps[i]->qp_num;
    }
    NEED(write(peer, &card, sizeof(card)) > 0 && read(peer, &card, sizeof(card)) > 0);
    for (unsigned i = 0; i < threads; i++)
        connect_qp(end->qps[i], card.lid, card.qp_numbers[i]);
    end->remote_address = card.address;
    end->rkey = card.rkey;
    NEED(write(peer, "", 1) > 0 && read(peer, &card, 1) > 0);
}

void connect_ends(struct end *client, unsigned threads, bool on_chip, bool shared)
{
    int ends[2];
    pid_t server;
    char unused;

    NEED(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    NEED((server = fork()) >= 0);
    close(ends[!server]);
    if (server) {
        open_end(client, ends[1], threads, false, shared);
        return;
    }
    open_end(client, ends[0], threads, on_chip, true);
    exit((int)read(ends[0], &unused, 1));
}
