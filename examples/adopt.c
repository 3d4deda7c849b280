/*
 * A verbs program halfway through its move: it still creates every object and posts its receives
 * itself, and already uses rdmx to connect, for a masked atomic, and to poll.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include <infiniband/verbs.h>
#include <rdmx/rdmx_verbs.h>

#include "check.h"

struct memory {
    uint64_t word;
    uint64_t old;
    char inbox[16];
};

static void *created(void *object, const char *what)
{
    if (!object) {
        fprintf(stderr, "cannot create %s: %s\n", what, strerror(errno));
        exit(1);
    }
    return object;
}

/* The program's own receive, as it has always been. */
static void post_receive(struct ibv_qp *qp, struct ibv_mr *mr, uint64_t wr_id)
{
    struct memory *memory = mr->addr;
    struct ibv_sge sge = {(uintptr_t)memory->inbox, sizeof(memory->inbox), mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1}, *refused;

    if (ibv_post_recv(qp, &wr, &refused)) {
        fprintf(stderr, "cannot post a receive\n");
        exit(1);
    }
}

static void run(struct ibv_pd *pd, struct ibv_mr *raw_mr, struct ibv_cq *raw_cq,
                struct ibv_qp *raw_qp)
{
    struct memory *memory = raw_mr->addr;
    struct rdmx_ctx *ctx;
    struct rdmx_mr *mr;
    struct rdmx_cq *cq;
    struct rdmx_qp *qp;
    struct rdmx_qp_addr itself;

    CHECK(rdmx_ctx_adopt(pd, NULL, &ctx));
    CHECK(rdmx_mr_adopt(ctx, raw_mr, RDMX_REMOTE_ATOMIC, &mr));
    CHECK(rdmx_cq_adopt(ctx, raw_cq, &cq));
    CHECK(rdmx_qp_adopt(cq, raw_qp, NULL, &qp));
    CHECK(rdmx_qp_pack(qp, &itself));
    CHECK(rdmx_qp_connect(qp, &itself));

    /* Add one to the low 16 bits, with no carry into the rest. */
    struct rdmx_faa add = {.word = rdmx_mr_remote(mr, offsetof(struct memory, word)),
                           .old = rdmx_mr_local(mr, offsetof(struct memory, old)),
                           .add = 1,
                           .boundary = 0x8000};

    CHECK(rdmx_qp_masked_faa(qp, &add, 0, RDMX_WAIT));
    printf("%#" PRIx64 " became %#" PRIx64 "\n", memory->old, memory->word);

    /* Only the handle polls the CQ now, and gives raw completions back as they were. */
    struct rdmx_completion done;
    struct ibv_wc wc;

    post_receive(raw_qp, raw_mr, 7);
    CHECK(rdmx_qp_send(qp, 0, rdmx_local_inline("hello"), 6, 0, RDMX_INLINE | RDMX_WAIT));
    CHECK(rdmx_cq_wait(cq, 1, 5000000, &done));
    CHECK(rdmx_completion_check(&done));
    CHECK(rdmx_completion_to_verbs(&done, &wc));
    printf("receive %" PRIu64 " has %u bytes: \"%s\"\n", wc.wr_id, wc.byte_len, memory->inbox);

    rdmx_qp_close(qp);
    rdmx_cq_close(cq);
    rdmx_mr_close(mr);
    rdmx_ctx_close(ctx);
}

int main(void)
{
    static struct memory memory = {.word = 0x1ffff};
    struct ibv_device **devices = ibv_get_device_list(NULL);

    if (!devices || !devices[0]) {
        fprintf(stderr, "this host has no RDMA device; run this under rdmx sim\n");
        return 1;
    }

    struct ibv_context *device = created(ibv_open_device(devices[0]), "a context");
    struct ibv_pd *pd = created(ibv_alloc_pd(device), "a protection domain");
    struct ibv_mr *mr = created(
        ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC),
        "a region");
    struct ibv_cq *cq = created(ibv_create_cq(device, 64, NULL, NULL, 0), "a CQ");
    struct ibv_qp_init_attr attr = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 16,
                .max_recv_wr = 16,
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = 32},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_qp *qp = created(ibv_create_qp(pd, &attr), "a QP");

    run(pd, mr, cq, qp);

    /* What was adopted is still the program's to destroy. */
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
    ibv_dereg_mr(mr);
    ibv_dealloc_pd(pd);
    ibv_close_device(device);
    ibv_free_device_list(devices);
    return 0;
}
