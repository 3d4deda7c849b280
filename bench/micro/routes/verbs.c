/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Hand-written verbs, in each way that a careful program might choose: ibv_post_send() with
 * requests built beforehand, or ibv_wr_*() with a single-threaded extended CQ; inline or not; in a
 * thread domain or not. Only a task's last request is signalled. One more route is what most
 * programs have, and Rdma.h replaces: a function that fills in a request and posts it.
 */
#include "verbs.h"

#include <stdlib.h>

enum {
    PORT = 1,
    MAX_INLINE = 64,
    RIGHTS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

static void *must_create(void *object, const char *what)
{
    if (!object)
        die("verbs: cannot create %s: %s", what, strerror(errno));
    return object;
}

/* ---- ibv_post_send() and ibv_poll_cq() ---- */

ALWAYS_INLINE unsigned reap_classic(struct client *client, enum kind kind)
{
    struct ibv_wc done;
    int count = ibv_poll_cq(((struct verbs_client *)client)->end.cq, 1, &done);

    (void)kind;
    must(count < 0 ? EIO : 0, "poll");
    if (count)
        must_succeed(done.status);
    return (unsigned)count;
}

ALWAYS_INLINE void post_classic(struct client *client, enum kind kind)
{
    struct verbs_client *self = (struct verbs_client *)client;
    struct ibv_send_wr *refused;

    if (kind == CAS || kind == CAS_READ || kind == WRITE_CAS) {
        self->atomic.wr.atomic.compare_add = client->word++;
        self->atomic.wr.atomic.swap = client->word;
    }
    must(ibv_post_send(self->end.qp, self->first, &refused), "post");
}

DEFINE_STEPS(classic, PLAIN_KINDS, post_classic, reap_classic);

/* ---- The same, with requests filled in for each post ---- */

ALWAYS_INLINE void post_afresh(struct client *client, enum kind kind)
{
    struct verbs_client *self = (struct verbs_client *)client;
    const struct advert *remote = &self->end.remote;
    uint32_t key = self->end.mr->lkey;
    struct ibv_sge data = {(uintptr_t)client->local + DATA_AT, client->len, key}, old;
    struct ibv_send_wr cas, *refused;
    struct ibv_send_wr read = {
        .sg_list = &data,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED | (kind == CAS_READ ? IBV_SEND_FENCE : 0),
        .wr.rdma = {remote->address + DATA_AT, remote->key},
    };

    if (kind == CAS_READ) {
        uint64_t expect = client->word++;

        old = (struct ibv_sge){(uintptr_t)client->local + WORD_AT, sizeof(expect), key};
        cas = (struct ibv_send_wr){
            .next = &read,
            .sg_list = &old,
            .num_sge = 1,
            .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
            .wr.atomic = {remote->address + WORD_AT, expect, expect + 1, remote->key},
        };
    }
    must(ibv_post_send(self->end.qp, kind == CAS_READ ? &cas : &read, &refused), "post");
}

#define AFRESH_KINDS(X, ...) X(READ, __VA_ARGS__) X(CAS_READ, __VA_ARGS__)
DEFINE_STEPS(afresh, AFRESH_KINDS, post_afresh, reap_classic);

/* ---- ibv_wr_*() and the extended CQ ---- */

enum transfer {
    BY_READ,
    BY_WRITE,
    BY_INLINE_WRITE,
};

ALWAYS_INLINE void add_transfer(struct verbs_client *self, struct ibv_qp_ex *qp, enum transfer how,
                                size_t i)
{
    const struct ibv_sge *data = &self->data[i];
    uint64_t remote = self->transfers[i].wr.rdma.remote_addr;

    if (how == BY_READ)
        ibv_wr_rdma_read(qp, self->end.remote.key, remote);
    else
        ibv_wr_rdma_write(qp, self->end.remote.key, remote);
    if (how == BY_INLINE_WRITE)
        ibv_wr_set_inline_data(qp, (void *)(uintptr_t)data->addr, data->length);
    else
        ibv_wr_set_sge(qp, data->lkey, data->addr, data->length);
}

ALWAYS_INLINE void add_atomic(struct verbs_client *self, struct ibv_qp_ex *qp, bool is_cas)
{
    uint64_t word = self->end.remote.address + WORD_AT;

    if (is_cas) {
        uint64_t expect = self->client.word++;

        ibv_wr_atomic_cmp_swp(qp, self->end.remote.key, word, expect, expect + 1);
    } else {
        ibv_wr_atomic_fetch_add(qp, self->end.remote.key, word, 1);
    }
    ibv_wr_set_sge(qp, self->old.lkey, self->old.addr, sizeof(uint64_t));
}

ALWAYS_INLINE void post_by_builders(struct client *client, enum kind kind, enum transfer write)
{
    struct verbs_client *self = (struct verbs_client *)client;
    struct ibv_qp_ex *qp = self->end.qp_ex;
    bool is_batch = kind == READ_MANY || kind == WRITE_MANY;
    enum transfer how = kind == WRITE || kind == WRITE_MANY ? write : BY_READ;

    ibv_wr_start(qp);
    if (is_batch || kind == CAS_READ || kind == WRITE_CAS || kind == WRITE_FAA)
        qp->wr_flags = 0;
    for (size_t i = 0; is_batch && i < MANY - 1; i++)
        add_transfer(self, qp, how, i);
    if (kind == CAS_READ)
        add_atomic(self, qp, true);
    if (kind == WRITE_CAS || kind == WRITE_FAA)
        add_transfer(self, qp, write, 0);

    qp->wr_flags = IBV_SEND_SIGNALED;
    if (kind == CAS || kind == FAA || kind == WRITE_CAS || kind == WRITE_FAA)
        add_atomic(self, qp, kind == CAS || kind == WRITE_CAS);
    else
        add_transfer(self, qp, how, is_batch ? MANY - 1 : 0);
    must(ibv_wr_complete(qp), "post");
}

#define post_extended(client, kind)        post_by_builders(client, kind, BY_WRITE)
#define post_extended_inline(client, kind) post_by_builders(client, kind, BY_INLINE_WRITE)

DEFINE_STEPS(extended, PLAIN_KINDS, post_extended, reap_extended);
DEFINE_STEPS(extended_inline, PLAIN_KINDS, post_extended_inline, reap_extended);

/* ---- Setting up ---- */

static struct ibv_context *open_device(void)
{
    const char *name = getenv("RDMX_DEVICE");
    struct ibv_device **devices = must_create(ibv_get_device_list(NULL), "a list of devices");
    struct ibv_context *context = NULL;

    errno = ENODEV;
    for (struct ibv_device **device = devices; name && *device && !context; device++) {
        if (strcmp(ibv_get_device_name(*device), name) == 0)
            context = ibv_open_device(*device);
    }
    must_create(context, "a context");
    ibv_free_device_list(devices);
    return context;
}

static void create_queues(struct end *end, unsigned variant)
{
    struct ibv_qp_init_attr_ex qp = {
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = QUEUE_DEPTH,
                .max_send_sge = 1,
                .max_inline_data = variant & INLINE ? MAX_INLINE : 0},
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = end->qp_pd,
    };
    struct ibv_cq_init_attr_ex cq = {
        .cqe = QUEUE_DEPTH,
        .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
        .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
    };
    struct mlx5dv_qp_init_attr raw = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
        .send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE,
    };

    if (variant & EXTENDED) {
        end->cq_ex = must_create(ibv_create_cq_ex(end->context, &cq), "an extended CQ");
        end->cq = ibv_cq_ex_to_cq(end->cq_ex);
        qp.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        qp.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE |
                            IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    } else {
        end->cq = must_create(ibv_create_cq(end->context, QUEUE_DEPTH, NULL, NULL, 0), "a CQ");
    }
    qp.send_cq = qp.recv_cq = end->cq;
    end->qp = must_create(variant & RAW_WQE ? mlx5dv_create_qp(end->context, &qp, &raw)
                                            : ibv_create_qp_ex(end->context, &qp),
                          "a QP");
    end->qp_ex = ibv_qp_to_qp_ex(end->qp);
}

static void connect_end(struct end *end, struct link *link)
{
    struct advert ours = {
        .address = (uintptr_t)end->mr->addr, .key = end->mr->rkey, .number = end->qp->qp_num};
    struct ibv_port_attr port;

    must(ibv_query_port(end->context, PORT, &port), "query the port");

    bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET; /* where GID 1 is over IPv4 */

    must(ibv_query_gid(end->context, PORT, roce, &ours.gid), "query the GID");
    ours.lid = port.lid;
    link_send(link, &ours, sizeof(ours));
    link_receive(link, &end->remote, sizeof(end->remote));

    struct ibv_qp_attr attr = {
        .port_num = PORT,
        .qp_access_flags = RIGHTS,
        .path_mtu = port.active_mtu,
        .dest_qp_num = end->remote.number,
        .ah_attr = {.grh = {.dgid = end->remote.gid, .sgid_index = roce, .hop_limit = 64},
                    .dlid = end->remote.lid,
                    .is_global = roce,
                    .port_num = PORT},
        .max_rd_atomic = 16,
        .max_dest_rd_atomic = 16,
        .timeout = 14,
        .retry_cnt = 6,
    };
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        must(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "connect");
}

/* Returns the end's memory. */
static void *open_end(struct end *end, unsigned variant, struct link *link)
{
    *end = (struct end){.context = open_device()};
    end->qp_pd = end->pd = must_create(ibv_alloc_pd(end->context), "a PD");
    if (variant & THREAD_DOMAIN) {
        end->td = must_create(ibv_alloc_td(end->context, &(struct ibv_td_init_attr){0}),
                              "a thread domain");

        struct ibv_parent_domain_init_attr parent = {.pd = end->pd, .td = end->td};

        end->qp_pd = must_create(ibv_alloc_parent_domain(end->context, &parent), "a parent domain");
    }
    end->mr = must_create(ibv_reg_mr(end->pd, allocate_memory(MEMORY_BYTES), MEMORY_BYTES,
                                     IBV_ACCESS_LOCAL_WRITE | RIGHTS),
                          "a region");
    create_queues(end, variant);
    connect_end(end, link);
    return end->mr->addr;
}

static void close_end(struct end *end)
{
    void *memory = end->mr->addr;

    ibv_destroy_qp(end->qp);
    ibv_destroy_cq(end->cq);
    ibv_dereg_mr(end->mr);
    if (end->td) {
        ibv_dealloc_pd(end->qp_pd);
        ibv_dealloc_td(end->td);
    }
    ibv_dealloc_pd(end->pd);
    ibv_close_device(end->context);
    free(memory);
}

void verbs_serve(const struct route *route, struct link *link)
{
    struct end end;

    (void)route;
    target_serve(link, open_end(&end, 0, link), (struct progress){0});
    close_end(&end);
}

/* Without BlueFlame, libmlx5 would ring a cheaper doorbell than rdmx does. */
static void require_blueflame(struct ibv_qp *qp)
{
    struct mlx5dv_qp layout = {0};
    struct mlx5dv_obj objects = {.qp = {.in = qp, .out = &layout}};

    must(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP), "find the doorbell");
    if (layout.bf.size == 0)
        die("verbs: the QP has no BlueFlame register, so the doorbells would differ");
}

void verbs_open(struct client *client)
{
    struct end *end = &((struct verbs_client *)client)->end;

    client->local = open_end(end, client->route->variant, &client->link);
    if (mlx5dv_is_supported(end->context->device))
        require_blueflame(end->qp);
}

void verbs_close(struct client *client)
{
    close_end(&((struct verbs_client *)client)->end);
}

static void build_transfers(struct verbs_client *self, bool write, uint32_t len)
{
    for (size_t i = 0, at = DATA_AT; i < MANY; i++, at += MANY_STRIDE) {
        self->data[i] = (struct ibv_sge){(uintptr_t)self->client.local + at, len, self->old.lkey};
        self->transfers[i] = (struct ibv_send_wr){
            .sg_list = &self->data[i],
            .num_sge = 1,
            .opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
            .send_flags = self->client.route->variant & INLINE ? IBV_SEND_INLINE : 0,
            .wr.rdma = {self->end.remote.address + at, self->end.remote.key},
        };
    }
}

/* Sets self->first, and returns the task's last request. */
static struct ibv_send_wr *link_requests(struct verbs_client *self, enum kind kind)
{
    bool atomic_first = kind == CAS || kind == FAA || kind == CAS_READ;
    struct ibv_send_wr *last = self->first = atomic_first ? &self->atomic : self->transfers;

    if (kind == CAS_READ)
        last = last->next = self->transfers;
    if (kind == WRITE_CAS || kind == WRITE_FAA)
        last = last->next = &self->atomic;
    for (size_t i = 1; (kind == READ_MANY || kind == WRITE_MANY) && i < MANY; i++)
        last = last->next = &self->transfers[i];
    return last;
}

bool verbs_prepare(struct client *client, const struct task *task)
{
    struct verbs_client *self = (struct verbs_client *)client;
    enum kind kind = task->kind;
    bool write = kind == WRITE || kind == WRITE_CAS || kind == WRITE_FAA || kind == WRITE_MANY;

    self->old = (struct ibv_sge){(uintptr_t)client->local + WORD_AT, 8, self->end.mr->lkey};
    self->atomic = (struct ibv_send_wr){
        .sg_list = &self->old,
        .num_sge = 1,
        .opcode = kind == FAA || kind == WRITE_FAA ? IBV_WR_ATOMIC_FETCH_AND_ADD
                                                   : IBV_WR_ATOMIC_CMP_AND_SWP,
        .wr.atomic = {.remote_addr = self->end.remote.address + WORD_AT,
                      .compare_add = 1,
                      .rkey = self->end.remote.key},
    };
    build_transfers(self, write, task->len);
    link_requests(self, kind)->send_flags |= IBV_SEND_SIGNALED;
    return !(client->route->variant & INLINE) || (write && task->len <= MAX_INLINE);
}

#define ROUTE(peer, label, bits, table)                                                            \
    {                                                                                              \
        .library = (peer), .name = (label), .variant = (bits), .steps = (table),                   \
        .client_size = sizeof(struct verbs_client), .serve = verbs_serve, .open = verbs_open,      \
        .close = verbs_close, .prepare = verbs_prepare,                                            \
    }

const struct route routes_verbs[] = {
    ROUTE("ibv_post_send", "a request filled in for each post", 0, afresh),
    ROUTE("libmlx5", "ibv_post_send", 0, classic),
    ROUTE("libmlx5", "ibv_post_send inline", INLINE, classic),
    ROUTE("libmlx5", "ibv_wr", EXTENDED, extended),
    ROUTE("libmlx5", "ibv_wr inline", EXTENDED | INLINE, extended_inline),
    ROUTE("libmlx5", "ibv_wr in a thread domain", EXTENDED | THREAD_DOMAIN, extended),
    ROUTE("libmlx5", "ibv_wr inline in a thread domain", EXTENDED | INLINE | THREAD_DOMAIN,
          extended_inline),
};
