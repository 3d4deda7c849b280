/* Mistakes and failures give what a NIC gives. Needs two devices of two ports and --memlock 64M. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "rig.h"

#define INIT_MASK (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)

/* The request fails, the one behind it is flushed unexecuted, and a fresh pair takes over. */
static void expect_failure(struct rig *rig, struct work work, enum ibv_wc_status status)
{
    struct work works[] = {work_at(rig, IBV_WR_RDMA_READ, 4096, 512), work,
                           work_at(rig, IBV_WR_RDMA_WRITE, 8192, 8)};

    rig->local[8192] = 1;
    works[1].wr.send_flags = works[2].wr.send_flags = 0;
    post_all(rig->qp, works, 3);
    expect(rig->cq, IBV_WC_SUCCESS);
    assert_int_equal(expect(rig->cq, status).wr_id, 1);
    assert_int_equal(expect(rig->cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
    assert_int_equal(state_of(rig->qp), IBV_QPS_ERR);
    assert_int_equal(rig->remote[8192], 0);
    rig->qp = make_pair(rig, (struct qp_options){0}, &rig->peer);
}

static void keys_ranges_and_rights_are_checked(void **state)
{
    struct rig *rig = *state;
    struct ibv_mr *read_only =
        ibv_reg_mr(rig->pd, rig->local, 2 * AREA_BYTES, IBV_ACCESS_REMOTE_READ);
    struct ibv_mr *foreign = ibv_reg_mr(ibv_alloc_pd(rig->context), rig->remote, 64, ALL_ACCESS);
    struct ibv_mr *gone = ibv_reg_mr(rig->pd, rig->remote, 64, ALL_ACCESS);
    uint32_t keys[] = {rig->mr->rkey ^ 1, read_only->rkey, foreign->rkey, gone->rkey};
    struct work work = work_at(rig, IBV_WR_RDMA_WRITE, 0, 8);

    assert_int_equal(ibv_dereg_mr(gone), 0);
    for (size_t i = 0; i < 4; i++) {
        work.wr.wr.rdma.rkey = keys[i];
        expect_failure(rig, work, IBV_WC_REM_ACCESS_ERR);
        expect_event(rig, IBV_EVENT_QP_ACCESS_ERR);
    }
    expect_failure(rig, work_at(rig, IBV_WR_RDMA_READ, AREA_BYTES - 7, 8), IBV_WC_REM_ACCESS_ERR);
    work = work_at(rig, IBV_WR_RDMA_READ, 0, 8);
    for (size_t i = 0; i < 4; i++) {
        work.sge.lkey = keys[i];
        expect_failure(rig, work, IBV_WC_LOC_PROT_ERR);
    }
}

static void a_misaligned_atomic_breaks_both_ends(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp *peer = rig->peer;

    post_receive(rig, peer, 0, 8);
    expect_failure(rig, work_at(rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 8), IBV_WC_REM_INV_REQ_ERR);
    assert_ptr_equal(expect_event(rig, IBV_EVENT_QP_REQ_ERR).element.qp, peer);
    expect(rig->receive_cq, IBV_WC_WR_FLUSH_ERR);
    post_receive(rig, peer, 0, 8);
    expect(rig->receive_cq, IBV_WC_WR_FLUSH_ERR);
}

static void a_send_needs_a_receive_with_room(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp_attr patient;

    expect_failure(rig, work_at(rig, IBV_WR_SEND, 0, 8), IBV_WC_RNR_RETRY_EXC_ERR);
    post_receive(rig, rig->peer, 0, 99);
    expect_failure(rig, work_at(rig, IBV_WR_SEND, 0, 100), IBV_WC_REM_INV_REQ_ERR);
    expect(rig->receive_cq, IBV_WC_LOC_LEN_ERR);

    patient = usual_attributes(rig, rig->peer->qp_num);
    patient.rnr_retry = 7;
    bring_up(rig->qp, patient);
    post(rig->qp, work_at(rig, IBV_WR_SEND, 0, 8));
    usleep(20000);
    post_receive(rig, rig->peer, 0, 8);
    expect(rig->cq, IBV_WC_SUCCESS);
}

static void a_wrong_connection_gets_no_answer(void **state)
{
    struct rig *rig = *state;

    for (int mistake = 0; mistake < 4; mistake++) {
        struct ibv_qp_attr wrong = usual_attributes(rig, rig->peer->qp_num);

        wrong.sq_psn += mistake == 0;
        wrong.dest_qp_num += mistake == 1;
        wrong.ah_attr.dlid += mistake == 2;
        bring_up(rig->qp, wrong);
        if (mistake == 3)
            assert_int_equal(move_qp(rig->peer, wrong, IBV_QPS_ERR, 0), 0);
        post(rig->qp, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
        expect(rig->cq, IBV_WC_RETRY_EXC_ERR);
    }
}

static void the_responder_must_allow_the_operation(void **state)
{
    struct rig *rig = *state;

    for (int mistake = 0; mistake < 3; mistake++) {
        struct ibv_qp_attr wrong = usual_attributes(rig, rig->qp->qp_num);

        wrong.qp_access_flags &= mistake == 0 ? ~IBV_ACCESS_REMOTE_READ : ~0;
        wrong.max_dest_rd_atomic = mistake != 1;
        wrong.path_mtu -= mistake == 2;
        bring_up(rig->peer, wrong);
        bring_up(rig->qp, usual_attributes(rig, rig->peer->qp_num));
        post(rig->qp, work_at(rig, IBV_WR_RDMA_READ, 0, 8192));
        expect(rig->cq, IBV_WC_REM_INV_REQ_ERR);
    }
}

static void transitions_take_exactly_their_attributes(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp_attr usual = usual_attributes(rig, 0);
    struct ibv_qp *rc = make_qp(rig, (struct qp_options){0});
    struct ibv_qp *dci = make_qp(rig, (struct qp_options){.dc_type = MLX5DV_DCTYPE_DCI});
    struct ibv_qp *dct = make_dct(rig, make_srq(rig));

    assert_int_equal(move_qp(rc, usual, IBV_QPS_INIT, INIT_MASK & ~IBV_QP_PORT), EINVAL);
    assert_int_equal(move_qp(rc, usual, IBV_QPS_INIT, INIT_MASK | IBV_QP_QKEY), EINVAL);
    assert_int_equal(move_qp(rc, usual, IBV_QPS_RTS, 0), EINVAL);
    assert_int_equal(move_qp(dci, usual, IBV_QPS_INIT, INIT_MASK), EINVAL);
    assert_int_equal(move_qp(dct, usual, IBV_QPS_ERR, 0), EINVAL);
    usual.port_num = 3;
    assert_int_equal(move_qp(rc, usual, IBV_QPS_INIT, INIT_MASK), EINVAL);
    assert_int_equal(state_of(rc), IBV_QPS_RESET);
}

static void bad_and_unmodelled_commands_are_refused(void **state)
{
    struct rig *rig = *state;
    size_t size = 128 << 20;
    void *read_only = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_null(ibv_reg_mr(rig->pd, read_only, 4096, IBV_ACCESS_LOCAL_WRITE));
    assert_int_equal(errno, EFAULT);
    assert_null(ibv_reg_mr(rig->pd, read_only, size, 0));
    assert_int_equal(errno, ENOMEM);
    munmap(read_only, size);
    assert_null(ibv_reg_mr(rig->pd, rig->local, 64, IBV_ACCESS_REMOTE_WRITE));
    assert_null(ibv_reg_mr_iova2(rig->pd, rig->local + 8, 64, 0, ALL_ACCESS));
    assert_int_equal(ibv_dealloc_pd(rig->pd), EBUSY);
    assert_int_equal(ibv_destroy_cq(rig->cq), EBUSY);
    assert_null(ibv_reg_mr(rig->pd, rig->local, 64, IBV_ACCESS_ON_DEMAND));
    assert_int_equal(errno, EOPNOTSUPP);
    assert_int_equal(move_qp(rig->qp, (struct ibv_qp_attr){0}, IBV_QPS_SQD, 0), EOPNOTSUPP);
}

static void no_port_is_on_an_embedded_switch(void **state)
{
    struct rig *rig = *state;
    struct mlx5dv_port port = {.flags = UINT64_MAX};

    assert_int_equal(mlx5dv_query_port(rig->context, 2, &port), 0);
    assert_int_equal(port.flags, 0);
    assert_int_equal(mlx5dv_query_port(rig->context, 3, &port), EINVAL);
}

static void of_the_creation_flags_only_that_against_loopback_is_taken(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp_init_attr_ex init = {
        .send_cq = rig->cq,
        .recv_cq = rig->cq,
        .cap.max_send_wr = 1,
        .qp_type = IBV_QPT_UD,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
        .pd = rig->pd,
        .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
    };

    assert_non_null(ibv_create_qp_ex(rig->context, &init));
    init.create_flags = IBV_QP_CREATE_PCI_WRITE_END_PADDING;
    assert_null(ibv_create_qp_ex(rig->context, &init));
    assert_int_equal(errno, EOPNOTSUPP);
}

static void the_limit_on_locked_memory_is_the_simulators(void **state)
{
    struct rlimit limit;

    (void)state;
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    assert_int_equal(limit.rlim_cur, 64 << 20);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

static void completion_vectors_end_where_the_context_says(void **state)
{
    struct rig *rig = *state;
    int count = rig->context->num_comp_vectors;

    assert_non_null(ibv_create_cq(rig->context, 1, NULL, NULL, count - 1));
    assert_null(ibv_create_cq(rig->context, 1, NULL, NULL, count));
    assert_int_equal(errno, EINVAL);
    assert_null(ibv_create_cq_ex(rig->context,
                                 &(struct ibv_cq_init_attr_ex){.cqe = 1, .comp_vector = count}));
}

static void device_memory_ends_where_it_was_asked_to(void **state)
{
    struct rig *rig = *state;
    struct ibv_dm *memory = ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = 100});
    unsigned access = ALL_ACCESS | IBV_ACCESS_ZERO_BASED;

    assert_non_null(ibv_reg_dm_mr(rig->pd, memory, 0, 100, access));
    assert_null(ibv_reg_dm_mr(rig->pd, memory, 0, 101, access));
    assert_null(ibv_reg_dm_mr(rig->pd, memory, 4, 100, access));
    assert_null(ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = 256 << 10}));
    assert_null(
        ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = 64, .log_align_req = 31}));
}

static void a_write_with_no_receive_lands_but_for_its_last_packet(void **state)
{
    struct rig *rig = *state;
    size_t early = (size_t)2 * (128 << rig->mtu);

    memset(rig->local, 7, early + 100);
    post(rig->qp, work_at(rig, IBV_WR_RDMA_WRITE_WITH_IMM, 0, (uint32_t)early + 100));
    expect(rig->cq, IBV_WC_RNR_RETRY_EXC_ERR);
    assert_memory_equal(rig->remote, rig->local, early);
    assert_null(memchr(rig->remote + early, 7, 100));
}

static void an_overrun_ruins_the_cq(void **state)
{
    struct rig *rig = *state;
    struct ibv_cq *cq = ibv_create_cq(rig->context, 3, NULL, NULL, 0);
    struct ibv_qp *qp = make_pair(rig, (struct qp_options){.cq = cq}, NULL);

    for (int i = 0; i < 5; i++)
        post(qp, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
    assert_ptr_equal(expect_event(rig, IBV_EVENT_CQ_ERR).element.cq, cq);
    assert_int_equal(state_of(qp), IBV_QPS_ERR);
    /* Its unread event must not make this wait for an acknowledgement. */
    assert_int_equal(ibv_destroy_qp(qp), 0);
}

static void an_expected_violation_has_its_usual_result(void **state)
{
    struct rig *rig = *state;

    order("expect self 1");
    expect_failure(rig, work_at(rig, IBV_WR_RDMA_READ, AREA_BYTES - 7, 8), IBV_WC_REM_ACCESS_ERR);
}

static void a_revoked_key_is_nobodys_mistake(void **state)
{
    struct rig *rig = *state;
    uint64_t violations = counter("violations");
    struct work write = work_at(rig, IBV_WR_RDMA_WRITE, 0, 8);
    struct rig far;

    rig_open(&far, 0, 1);
    write.wr.wr = work_at(&far, IBV_WR_RDMA_WRITE, 0, 8).wr.wr;
    assert_int_equal(ibv_dereg_mr(far.mr), 0);
    for (int remarks = 0; remarks <= 100; remarks++) {
        bring_up(rig->qp, usual_attributes(rig, far.qp->qp_num));
        bring_up(far.qp, usual_attributes(&far, rig->qp->qp_num));
        post(rig->qp, write);
        expect(rig->cq, IBV_WC_REM_ACCESS_ERR);
    }
    assert_int_equal(counter("violations"), violations);
    ibv_close_device(far.context);
}

static void write_across(struct rig *rig, struct rig *far, enum ibv_wc_status status)
{
    struct ibv_qp_attr outward = usual_attributes(rig, far->qp->qp_num);
    struct ibv_qp_attr back = usual_attributes(far, rig->qp->qp_num);
    struct work write = work_at(rig, IBV_WR_RDMA_WRITE, 0, 8);

    outward.ah_attr.dlid = far->address.dlid;
    back.ah_attr.dlid = rig->address.dlid;
    bring_up(rig->qp, outward);
    bring_up(far->qp, back);
    write.wr.wr = work_at(far, IBV_WR_RDMA_WRITE, 0, 8).wr.wr;
    post(rig->qp, write);
    expect(rig->cq, status);
}

static void partitions_must_match_and_have_a_full_member(void **state)
{
    struct rig *rig = *state;
    struct rig far;
    __be16 key;

    rig_open(&far, 1, 1);
    order("pkey mlx5_1:1 0x8001");
    expect_event(&far, IBV_EVENT_PKEY_CHANGE);
    assert_int_equal(ibv_query_pkey(far.context, 1, 0, &key), 0);
    assert_int_equal(be16toh(key), 0x8001);
    write_across(rig, &far, IBV_WC_RETRY_EXC_ERR);
    order("pkey mlx5_1:1 0x7fff");
    write_across(rig, &far, IBV_WC_SUCCESS);
    order("pkey mlx5_0:1 0x7fff");
    write_across(rig, &far, IBV_WC_RETRY_EXC_ERR);
    order("pkey mlx5_0:1 0xffff");
    order("pkey mlx5_1:1 0xffff");
    ibv_close_device(far.context);
}

static void a_port_that_is_down_carries_nothing(void **state)
{
    struct rig *rig = *state;
    struct ibv_port_attr port;
    struct rig far;

    rig_open(&far, 1, 2);
    for (int up = 0; up < 2; up++) {
        order(up ? "port mlx5_1:2 up" : "port mlx5_1:2 down");
        assert_int_equal(
            expect_event(&far, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR).element.port_num,
            2);
        assert_int_equal(ibv_query_port(far.context, 2, &port), 0);
        assert_int_equal(port.state, up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
        write_across(rig, &far, up ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
    }
    order("fatal mlx5_1");
    expect_event(&far, IBV_EVENT_DEVICE_FATAL);
    assert_int_equal(state_of(far.qp), IBV_QPS_ERR);
    assert_false(is_readable(rig->context->async_fd, 0));
    ibv_close_device(far.context);
}

static void thread_domains_have_their_own_registers_until_none_are_left(void **state)
{
    struct rig *rig = *state;
    void *previous = NULL;
    struct ibv_td *td;
    int count = 0;

    while ((td = ibv_alloc_td(rig->context, &(struct ibv_td_init_attr){0}))) {
        struct ibv_parent_domain_init_attr parent = {.pd = rig->pd, .td = td};
        struct mlx5dv_qp layout = {0};

        assert_true(++count <= 2 * 2048);
        if (count > 3)
            continue;
        rig->qp = make_pair(
            rig, (struct qp_options){.pd = ibv_alloc_parent_domain(rig->context, &parent)}, NULL);
        assert_int_equal(
            mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {rig->qp, &layout}}, MLX5DV_OBJ_QP), 0);
        assert_ptr_not_equal(layout.bf.reg, previous);
        previous = layout.bf.reg;
        run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
    }
    assert_int_equal(errno, ENOMEM);
    assert_true(count > 2 * 2040);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(keys_ranges_and_rights_are_checked),
        RIG_TEST(a_misaligned_atomic_breaks_both_ends),
        RIG_TEST(a_send_needs_a_receive_with_room),
        RIG_TEST(a_wrong_connection_gets_no_answer),
        RIG_TEST(the_responder_must_allow_the_operation),
        RIG_TEST(transitions_take_exactly_their_attributes),
        RIG_TEST(bad_and_unmodelled_commands_are_refused),
        RIG_TEST(no_port_is_on_an_embedded_switch),
        RIG_TEST(of_the_creation_flags_only_that_against_loopback_is_taken),
        RIG_TEST(the_limit_on_locked_memory_is_the_simulators),
        RIG_TEST(completion_vectors_end_where_the_context_says),
        RIG_TEST(device_memory_ends_where_it_was_asked_to),
        RIG_TEST(a_write_with_no_receive_lands_but_for_its_last_packet),
        RIG_TEST(an_overrun_ruins_the_cq),
        RIG_TEST(an_expected_violation_has_its_usual_result),
        RIG_TEST(a_revoked_key_is_nobodys_mistake),
        RIG_TEST(partitions_must_match_and_have_a_full_member),
        RIG_TEST(a_port_that_is_down_carries_nothing),
        RIG_TEST(thread_domains_have_their_own_registers_until_none_are_left),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
