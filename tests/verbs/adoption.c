/* A verbs program's own objects and requests, side by side with the library's. */
#include <infiniband/verbs.h>
#include <rdmx/rdmx_verbs.h>
#include <string.h>

#include "support/pair.h"
#include "support/scratch.h"

#define BYTES 8192
#define ALL_RIGHTS                                                                                 \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |                   \
     IBV_ACCESS_REMOTE_ATOMIC)

/* That each of these succeeds shows that the library left the object alone, and let go of it. */
#define DESTRUCTOR(name, call)                                                                     \
    static void name(void *object)                                                                 \
    {                                                                                              \
        assert_ok(call(object));                                                                   \
    }

DESTRUCTOR(close_device, ibv_close_device)
DESTRUCTOR(dealloc_pd, ibv_dealloc_pd)
DESTRUCTOR(dereg_mr, ibv_dereg_mr)
DESTRUCTOR(destroy_cq, ibv_destroy_cq)
DESTRUCTOR(destroy_qp, ibv_destroy_qp)
DESTRUCTOR(destroy_ah, ibv_destroy_ah)

static void *created(void *object, void (*destroy)(void *))
{
    if (!object)
        fail_at(HERE, "verbs: %s", strerror(errno));
    return own(object, destroy);
}

/* What the program made, and the handles on it. */
struct program {
    struct ibv_pd *pd;
    struct ibv_mr *raw_mr;
    struct ibv_cq *raw_cq;
    struct rdmx_ctx *ctx;
    struct rdmx_mr *mr;
    struct rdmx_cq *cq;
    uint64_t *words;
};

static struct program start_program(int cq_depth)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *device = created(ibv_open_device(devices[0]), close_device);
    struct program p = {.words = new_memory(BYTES)};

    ibv_free_device_list(devices);
    p.pd = created(ibv_alloc_pd(device), dealloc_pd);
    p.raw_mr = created(ibv_reg_mr(p.pd, p.words, BYTES, ALL_RIGHTS), dereg_mr);
    p.raw_cq = created(ibv_create_cq(device, cq_depth, NULL, NULL, 0), destroy_cq);
    assert_ok(rdmx_ctx_adopt(p.pd, NULL, &p.ctx));
    own(p.ctx, close_ctx);
    assert_ok(rdmx_mr_adopt(p.ctx, p.raw_mr, RDMX_REMOTE_ALL, &p.mr));
    own(p.mr, close_mr);
    assert_ok(rdmx_cq_adopt(p.ctx, p.raw_cq, &p.cq));
    own(p.cq, close_cq);
    return p;
}

static struct ibv_qp_init_attr plain_qp(struct ibv_cq *cq)
{
    return (struct ibv_qp_init_attr){
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
}

static struct ibv_qp *new_raw_qp(const struct program *p, struct ibv_qp_init_attr attr)
{
    return created(ibv_create_qp(p->pd, &attr), destroy_qp);
}

static struct rdmx_qp *adopt(const struct program *p, struct ibv_qp *raw)
{
    struct rdmx_qp *qp;

    assert_ok(rdmx_qp_adopt(p->cq, raw, NULL, &qp));
    return own(qp, close_qp);
}

static struct ibv_qp *exposed(const struct rdmx_qp *qp)
{
    struct ibv_qp *raw;

    assert_ok(rdmx_qp_to_verbs(qp, &raw));
    return raw;
}

static struct rdmx_verbs_addr plain_addr(const struct rdmx_qp *qp)
{
    struct rdmx_verbs_addr plain = {.size = sizeof(plain)};
    struct rdmx_qp_addr packed = qp_addr(qp);

    assert_ok(rdmx_qp_addr_to_verbs(&packed, &plain));
    return plain;
}

static struct ibv_sge sge_at(const struct program *p, size_t word, uint32_t len)
{
    return (struct ibv_sge){(uintptr_t)&p->words[word], len, p->raw_mr->lkey};
}

static void raw_recv(struct ibv_qp *qp, struct ibv_sge sge, uint64_t wr_id)
{
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1}, *refused;

    assert_ok(ibv_post_recv(qp, &wr, &refused));
}

static void raw_send(struct ibv_qp *qp, struct ibv_sge sge, struct ibv_send_wr wr)
{
    struct ibv_send_wr *refused;

    wr.sg_list = &sge;
    wr.num_sge = 1;
    assert_ok(ibv_post_send(qp, &wr, &refused));
}

static struct ibv_wc as_verbs(struct rdmx_completion done)
{
    struct ibv_wc wc;

    assert_ok(rdmx_completion_to_verbs(&done, &wc));
    return wc;
}

/* As a program that has never heard of rdmx does it, with a PSN of 3185. */
static void connect_raw(const struct program *p, struct ibv_qp *raw, struct rdmx_verbs_addr peer)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = ALL_RIGHTS,
        .path_mtu = IBV_MTU_512,
        .dest_qp_num = peer.number,
        .rq_psn = peer.psn,
        .sq_psn = 3185,
        .max_dest_rd_atomic = 4,
        .max_rd_atomic = 4,
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 6,
        .rnr_retry = 6,
    };

    assert_ok(rdmx_route_to_verbs(p->ctx, &peer, &attr.ah_attr));
    assert_ok(ibv_modify_qp(raw, &attr,
                            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    assert_ok(ibv_modify_qp(raw, &attr,
                            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    assert_ok(ibv_modify_qp(raw, &attr,
                            IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Returns a raw QP in RTS, connected to the library's *@ours. */
static struct ibv_qp *mixed_pair(const struct program *p, struct rdmx_qp **ours)
{
    struct ibv_qp *raw = new_raw_qp(p, plain_qp(p->raw_cq));
    struct rdmx_qp_addr packed;

    *ours = new_qp(p->cq, (struct rdmx_qp_opts){0});

    struct rdmx_verbs_addr theirs = plain_addr(*ours);

    connect_raw(p, raw, theirs);
    theirs.number = raw->qp_num;
    theirs.psn = 3185;
    theirs.mtu_bytes = 512;
    theirs.read_depth = 4;
    assert_ok(rdmx_qp_addr_from_verbs(p->ctx, &theirs, &packed));
    assert_ok(rdmx_qp_connect(*ours, &packed));
    return raw;
}

static void a_qp_adopted_in_reset_connects_and_emulates_masked_atomics(void **state UNUSED)
{
    struct program p = start_program(64);
    struct rdmx_qp *qp = adopt(&p, new_raw_qp(&p, plain_qp(p.raw_cq)));
    struct rdmx_faa faa = {rdmx_mr_remote(p.mr, 0), rdmx_mr_local(p.mr, 8), 1, 0x8000};

    connect_both(qp, new_qp(p.cq, (struct rdmx_qp_opts){0}));
    p.words[0] = 0x1ffff;
    assert_ok(rdmx_qp_masked_faa(qp, &faa, 0, RDMX_WAIT));
    assert_int_equal(p.words[0], 0x10000);
    assert_int_equal(p.words[1], 0x1ffff);
    assert_int_equal(qp_info(qp).masked_atomics, RDMX_EMULATED);
    assert_int_equal(qp_counters(qp).emulated, 1);
    assert_string_equal(ctx_info(p.ctx).backend, "verbs");
}

static void a_qp_adopted_in_rts_works_at_once_and_outlives_its_handle(void **state UNUSED)
{
    struct program p = start_program(64);
    struct rdmx_qp *peer;
    struct ibv_qp *raw = mixed_pair(&p, &peer);
    struct rdmx_qp *qp = adopt(&p, raw);

    assert_int_equal(qp_info(qp).state, RDMX_QP_RTS);
    assert_int_equal(qp_info(qp).mtu_bytes, 512);
    for (int i = 0; i < 100; i++)
        assert_ok(
            rdmx_qp_faa(qp, rdmx_mr_remote(p.mr, 0), 1, rdmx_mr_local(p.mr, 8), 0, RDMX_WAIT));
    release(qp);

    raw_send(raw, sge_at(&p, 1, 8),
             (struct ibv_send_wr){.wr_id = 9,
                                  .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.atomic = {(uintptr_t)p.words, 1, 0, p.raw_mr->rkey}});

    struct rdmx_completion done = expect_done(p.cq, 9, RDMX_OP_RAW);

    assert_null(done.qp);
    assert_int_equal(as_verbs(done).opcode, IBV_WC_FETCH_ADD);
    assert_int_equal(as_verbs(done).qp_num, raw->qp_num);
    assert_int_equal(p.words[0], 101);
}

static void a_raw_receive_comes_back_as_verbs_gave_it(void **state UNUSED)
{
    const uint64_t wr_id = UINT64_C(0xd3b6ffffffffffff);
    struct program p = start_program(64);
    struct rdmx_qp *qp;
    struct ibv_qp *raw = mixed_pair(&p, &qp);

    raw_recv(raw, sge_at(&p, 0, 64), wr_id);
    assert_ok(rdmx_qp_send_imm(qp, 0, rdmx_local_inline("hello"), 6, 0x01020304, 0,
                               RDMX_INLINE | RDMX_WAIT));

    struct ibv_wc wc = as_verbs(expect_done(p.cq, wr_id, RDMX_OP_RAW));

    assert_int_equal(wc.wr_id, wr_id);
    assert_int_equal(wc.status, IBV_WC_SUCCESS);
    assert_int_equal(wc.opcode, IBV_WC_RECV);
    assert_int_equal(wc.byte_len, 6);
    assert_int_equal(wc.qp_num, raw->qp_num);
    assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
    assert_memory_equal(&wc.imm_data, "\1\2\3\4", 4);
    assert_string_equal((char *)p.words, "hello");
}

static void a_raw_failure_keeps_its_verbs_status(void **state UNUSED)
{
    struct program p = start_program(64);
    struct rdmx_qp *qp;
    struct ibv_qp *raw = mixed_pair(&p, &qp);

    raw_send(raw, sge_at(&p, 0, 8),
             (struct ibv_send_wr){.wr_id = 3,
                                  .opcode = IBV_WR_RDMA_READ,
                                  .wr.rdma = {(uintptr_t)p.words + BYTES, p.raw_mr->rkey}});

    struct ibv_wc wc = as_verbs(expect_failed(p.cq, 3, -EACCES));

    assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
    assert_int_equal(wc.qp_num, raw->qp_num);
}

static void our_completions_have_a_verbs_form(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_cas cas = {there(p, 0), here(p, 0), 0, 1, 0xff, 0xff};

    assert_ok(rdmx_qp_masked_cas(p->qp, &cas, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, PAIR_BYTES), 8, 2, 0));
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 3, 0));
    assert_ok(rdmx_qp_submit(p->qp));

    struct ibv_wc wc = as_verbs(expect_done(p->cq, 1, RDMX_OP_MASKED_CAS));

    assert_int_equal(wc.wr_id, 1);
    assert_int_equal(wc.status, IBV_WC_SUCCESS);
    assert_int_equal(wc.opcode, IBV_WC_COMP_SWAP);
    assert_int_equal(wc.byte_len, 8);
    assert_int_equal(wc.qp_num, qp_info(p->qp).number);
    assert_int_equal(as_verbs(expect_failed(p->cq, 2, -EACCES)).status, IBV_WC_REM_ACCESS_ERR);
    assert_int_equal(as_verbs(expect_failed(p->cq, 3, -ECANCELED)).status, IBV_WC_WR_FLUSH_ERR);
}

#define CROWD    8
#define ROUNDS   200
#define MESSAGES 4

/* Returns 1 for a signalled addition. The raw receives must come in order. */
static int count_completion(const struct program *p, uint64_t *received)
{
    struct rdmx_completion done = take_completion(p->cq, HERE);

    assert_ok(rdmx_completion_check(&done));
    if (done.op == RDMX_OP_RAW)
        assert_int_equal(done.tag, (*received)++);
    return done.op == RDMX_OP_FAA;
}

static void many_deep_qps_and_raw_receives_share_a_small_cq(void **state UNUSED)
{
    struct program p = start_program(16);
    struct rdmx_qp *qps[CROWD];
    uint64_t received = 0, sent = 0;
    int added = 0, rc;

    for (int i = 0; i < CROWD; i++)
        qps[i] = new_qp(p.cq, (struct rdmx_qp_opts){0});
    for (int i = 0; i < CROWD; i += 2)
        connect_both(qps[i], qps[i + 1]);

    for (int i = 0; i < CROWD * ROUNDS; i++) {
        struct rdmx_qp *qp = qps[i % CROWD];

        while ((rc = rdmx_qp_faa(qp, rdmx_mr_remote(p.mr, 0), 1, rdmx_mr_local(p.mr, 8), 0,
                                 RDMX_SIGNAL)) == -EAGAIN)
            added += count_completion(&p, &received);
        assert_ok(rc);
        assert_ok(rdmx_qp_submit(qp));
        if (i % CROWD == 0 && sent - received < MESSAGES) {
            raw_recv(exposed(qps[1]), sge_at(&p, 2, 8), sent++);
            while ((rc = rdmx_qp_send(qp, 0, rdmx_local_inline(&sent), 8, 0, RDMX_INLINE)) ==
                   -EAGAIN)
                added += count_completion(&p, &received);
            assert_ok(rc);
            assert_ok(rdmx_qp_submit(qp));
        }
    }
    while (added < CROWD * ROUNDS || received < sent)
        added += count_completion(&p, &received);
    assert_int_equal(p.words[0], CROWD * ROUNDS);
    assert_int_equal(p.words[2], sent);
    assert_true(sent >= MESSAGES);
}

static void raw_datagrams_reach_an_exposed_ud_qp(void **state UNUSED)
{
    struct program p = start_program(64);
    struct rdmx_qp *qp = new_qp(p.cq, (struct rdmx_qp_opts){.type = RDMX_QP_UD, .key = 0x11111111});
    struct rdmx_verbs_addr itself = plain_addr(qp);
    struct ibv_ah_attr route;

    assert_ok(rdmx_qp_connect(qp, NULL));
    assert_ok(rdmx_route_to_verbs(p.ctx, &itself, &route));

    struct ibv_ah *ah = created(ibv_create_ah(p.pd, &route), destroy_ah);

    p.words[100] = 42;
    raw_recv(exposed(qp), sge_at(&p, 0, 64), 1);
    raw_send(exposed(qp), sge_at(&p, 100, 8),
             (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, itself.number, 0x11111111}});

    struct rdmx_completion done = expect_done(p.cq, 1, RDMX_OP_RAW);

    assert_ptr_equal(done.qp, qp);
    assert_int_equal(as_verbs(done).src_qp, itself.number);
    assert_int_equal(as_verbs(done).byte_len, RDMX_UD_HEADER_BYTES + 8);
    assert_int_equal(p.words[RDMX_UD_HEADER_BYTES / 8], 42);
}

static void exposed_objects_are_those_behind_the_handles(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.srq = true});

    if (strcmp(ctx_info(p->target.ctx).backend, "verbs") != 0)
        skip(); /* the mlx5 back end drives its queues itself */

    struct ibv_qp *qp = exposed(p->target.qp);
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_srq *srq;

    assert_ok(rdmx_ctx_to_verbs(p->target.ctx, &pd));
    assert_ok(rdmx_mr_to_verbs(p->target.mr, &mr));
    assert_ok(rdmx_cq_to_verbs(p->target.cq, &cq));
    assert_ok(rdmx_srq_to_verbs(p->target.srq, &srq));
    assert_ptr_equal(mr->pd, pd);
    assert_int_equal(mr->rkey, there(p, 0).key);
    assert_ptr_equal(qp->send_cq, cq);
    assert_ptr_equal(qp->srq, srq);
    assert_int_equal(qp->qp_num, qp_info(p->target.qp).number);
}

/* The context is on mlx5 where the device has it. */
static void the_receives_of_any_rc_qp_can_stay_with_an_adopted_cq(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct program p = {.ctx = ctx, .mr = new_mr(ctx, MEMORY_LIBRARY, BYTES, RDMX_REMOTE_ALL)};
    struct rdmx_cq *sends = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_completion done;
    struct ibv_qp *raw;

    assert_ok(rdmx_ctx_to_verbs(ctx, &p.pd));
    assert_ok(rdmx_mr_to_verbs(p.mr, &p.raw_mr));
    p.words = p.raw_mr->addr;
    p.raw_cq = created(ibv_create_cq(p.pd->context, 64, NULL, NULL, 0), destroy_cq);
    assert_ok(rdmx_cq_adopt(ctx, p.raw_cq, &p.cq));
    own(p.cq, close_cq);

    struct rdmx_qp *from = new_qp(sends, (struct rdmx_qp_opts){0});
    struct rdmx_qp *to = new_qp(sends, (struct rdmx_qp_opts){.recv_cq = p.cq});

    connect_both(from, to);
    assert_ok(rdmx_qp_peek_verbs(to, &raw));
    raw_recv(raw, sge_at(&p, 1, 8), 1);
    assert_ok(rdmx_qp_recv(to, rdmx_mr_local(p.mr, 16), 8, 2));
    for (uint64_t word = 1; word <= 2; word++) {
        p.words[0] = 40 + word;
        assert_ok(rdmx_qp_send(from, 0, rdmx_mr_local(p.mr, 0), 8, 0, RDMX_WAIT));
        assert_int_equal(rdmx_cq_wait(p.cq, 1, 10000000, &done), 1);
        assert_int_equal(done.tag, word);
        assert_int_equal(done.op, word == 1 ? RDMX_OP_RAW : RDMX_OP_RECV);
        assert_int_equal(p.words[word], 40 + word);
    }
}

static void a_handle_follows_verbs_to_a_peer_that_may_reorder(void **state UNUSED)
{
    struct program p = start_program(64);
    struct ibv_qp *raw = new_raw_qp(&p, plain_qp(p.raw_cq));
    struct rdmx_qp *qp = adopt(&p, raw);
    struct rdmx_verbs_addr self = plain_addr(qp);

    self.psn = 3185;
    connect_raw(&p, raw, self);
    assert_ok(rdmx_qp_follow_verbs(qp, RDMX_PEER_UNORDERED));
    assert_int_equal(qp_info(qp).write_order, RDMX_EMULATED);
    p.words[0] = 9;
    assert_ok(rdmx_qp_write(qp, rdmx_mr_remote(p.mr, 8), rdmx_mr_local(p.mr, 0), 8, 0, RDMX_WAIT));
    assert_int_equal(p.words[1], 9);
}

static void unsuitable_objects_are_refused(void **state UNUSED)
{
    struct program p = start_program(64), other = start_program(64);
    struct ibv_cq *second = created(ibv_create_cq(p.pd->context, 8, NULL, NULL, 0), destroy_cq);
    struct ibv_qp_init_attr attr = plain_qp(p.raw_cq);
    struct ibv_qp *twice = new_raw_qp(&p, attr);
    struct rdmx_qp *qp;

    adopt(&p, twice);
    assert_fails(rdmx_qp_adopt(p.cq, twice, NULL, &qp), -EINVAL);
    assert_fails(rdmx_qp_adopt(p.cq, new_raw_qp(&p, plain_qp(second)), NULL, &qp), -EINVAL);
    attr.sq_sig_all = 1;
    assert_fails(rdmx_qp_adopt(p.cq, new_raw_qp(&p, attr), NULL, &qp), -EINVAL);
    assert_says("sq_sig_all");
    attr.sq_sig_all = 0;
    attr.recv_cq = second;
    assert_fails(rdmx_qp_adopt(p.cq, new_raw_qp(&p, attr), NULL, &qp), -EINVAL);
    assert_says("recv_cq");
    assert_fails(rdmx_cq_adopt(p.ctx, other.raw_cq, &p.cq), -EINVAL);
    assert_fails(rdmx_mr_adopt(p.ctx, other.raw_mr, 0, &p.mr), -EINVAL);
    assert_fails(rdmx_ctx_adopt(
                     p.pd,
                     &(struct rdmx_ctx_opts){.size = sizeof(struct rdmx_ctx_opts), .device = ":9"},
                     &p.ctx),
                 -ENODEV);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_qp_adopted_in_reset_connects_and_emulates_masked_atomics),
        TEST(a_qp_adopted_in_rts_works_at_once_and_outlives_its_handle),
        TEST(a_raw_receive_comes_back_as_verbs_gave_it),
        TEST(a_raw_failure_keeps_its_verbs_status),
        TEST(our_completions_have_a_verbs_form),
        TEST(many_deep_qps_and_raw_receives_share_a_small_cq),
        TEST(raw_datagrams_reach_an_exposed_ud_qp),
        TEST(exposed_objects_are_those_behind_the_handles),
        TEST(the_receives_of_any_rc_qp_can_stay_with_an_adopted_cq),
        TEST(a_handle_follows_verbs_to_a_peer_that_may_reorder),
        TEST(unsuitable_objects_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
