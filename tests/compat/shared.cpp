/* The calls that all dialects have. */
#include "fixture.h"

static_assert(DCT_ACCESS_KEY == 3185, "peers do not exchange it");
static_assert(MAX_POST_LIST == 32 && sizeof(Region) == 24,
              "callers lay out their own data by them");

static void a_context_describes_its_port(void **state)
{
    const RdmaContext &context = pair_of(state).local.context;
    ibv_port_attr port;
    ibv_gid gid;

    assert_ptr_equal(context.pd->context, context.ctx);
    assert_int_equal(ibv_query_port(context.ctx, context.port, &port), 0);
    assert_int_equal(ibv_query_gid(context.ctx, context.port, context.gidIndex, &gid), 0);
    assert_int_equal(context.lid, port.lid);
    assert_memory_equal(&context.gid, &gid, sizeof(gid));
}

static void a_qp_has_the_numbers_that_peers_assume(void **state)
{
    Pair &p = pair_of(state);
    ibv_qp_init_attr init;
    ibv_qp_attr attr;

    assert_int_equal(ibv_query_qp(p.local.qp, &attr, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init), 0);
    assert_int_equal(attr.sq_psn, 3185);
    assert_int_equal(attr.rq_psn, 3185);
    assert_ptr_equal(p.local.qp->send_cq, p.local.cq);
    expect_output(STDOUT_FILENO, "IBV_QPS_RTS", [&] { rdmaQueryQueuePair(p.local.qp); });
}

static void writes_and_reads_move_their_bytes(void **state)
{
    Pair &p = pair_of(state);

    for (size_t i = 0; i < 1024; i++)
        p.local.words[i] = i + 1;
    assert_true(rdmaWrite(p.local.qp, p.local.at(0), p.remote.at(1), 8000, p.lkey, p.rkey));
    p.expect(IBV_WC_RDMA_WRITE, 0);
    assert_memory_equal(p.remote.words + 1, p.local.words, 8000);
    assert_int_equal(p.remote.words[0] | p.remote.words[1001], 0);

    assert_true(rdmaRead(p.local.qp, p.local.at(2000), p.remote.at(1), 8000, p.lkey, p.rkey));
    p.expect(IBV_WC_RDMA_READ, 0);
    assert_memory_equal(p.local.words + 2000, p.local.words, 8000);

    assert_true(
        rdmaWrite(p.local.qp, p.local.at(6), p.remote.at(0), 8, p.lkey, p.rkey, -1, false, 1));
    assert_true(
        rdmaRead(p.local.qp, p.local.at(4000), p.remote.at(0), 8, p.lkey, p.rkey, false, 2));
    assert_true(
        rdmaWrite(p.local.qp, p.local.at(8), p.remote.at(1), 8, p.lkey, p.rkey, -1, true, ~0ULL));
    p.expect(IBV_WC_RDMA_WRITE, ~0ULL);
    assert_int_equal(p.local.words[4000], 7);
}

static void expect_receive(End &end, ibv_wc_opcode opcode, uint64_t wr_id, int32_t imm)
{
    ibv_wc wc;

    assert_int_equal(pollWithCQ(end.cq, 1, &wc), 1);
    assert_int_equal(wc.opcode, opcode);
    assert_int_equal(wc.wr_id, wr_id);
    assert_int_equal(wc.byte_len, 8);
    assert_int_equal(!!(wc.wc_flags & IBV_WC_WITH_IMM), imm != -1);
    if (imm != -1)
        assert_int_equal(wc.imm_data, static_cast<uint32_t>(imm));
}

static void immediates_arrive_unswapped(void **state)
{
    Pair &p = pair_of(state);

    p.local.words[0] = 0xabc;
    for (uint64_t i = 0; i < 3; i++)
        assert_true(rdmaReceive(p.remote.qp, p.remote.at(i), 8, p.remote.mr->lkey, 10 + i));

    assert_true(rdmaSend(p.local.qp, p.local.at(0), 8, p.lkey));
    p.expect(IBV_WC_SEND, 0);
    expect_receive(p.remote, IBV_WC_RECV, 10, -1);

    assert_true(rdmaSend(p.local.qp, p.local.at(0), 8, p.lkey, 0x01020304));
    p.expect(IBV_WC_SEND, 0);
    expect_receive(p.remote, IBV_WC_RECV, 11, 0x01020304);

    assert_true(rdmaWrite(p.local.qp, p.local.at(0), p.remote.at(3), 8, p.lkey, p.rkey, -2));
    p.expect(IBV_WC_RDMA_WRITE, 0);
    expect_receive(p.remote, IBV_WC_RECV_RDMA_WITH_IMM, 12, -2);

    const uint64_t expected[] = {0xabc, 0xabc, 0, 0xabc};

    assert_memory_equal(p.remote.words, expected, sizeof(expected));
}

static void datagrams_reach_receives_of_either_kind(void **state)
{
    Pair &p = pair_of(state);
    ibv_cq *send_cq = ibv_create_cq(p.local.context.ctx, 128, nullptr, nullptr, 0);
    ibv_sge sge = {p.remote.at(0), 48, p.remote.mr->lkey};
    ibv_recv_wr wr = {1, nullptr, &sge, 1}, *refused;
    ibv_qp *from, *to;
    ibv_ah_attr route;
    ibv_wc wc;

    assert_true(createQueuePair(&from, IBV_QPT_UD, send_cq, p.local.cq, &p.local.context));
    assert_true(createQueuePair(&to, IBV_QPT_UD, p.remote.cq, &p.remote.context));
    assert_true(modifyUDtoRTS(from, &p.local.context));
    assert_true(modifyUDtoRTS(to, &p.remote.context));
    assert_int_equal(ibv_post_recv(to, &wr, &refused), 0);
    assert_true(rdmaReceive(to, p.remote.at(6), 48, p.remote.mr->lkey, 2));
    fillAhAttr(&route, p.remote.context.lid, p.remote.context.gid.raw, &p.local.context);

    ibv_ah *ah = ibv_create_ah(p.local.context.pd, &route);

    p.local.words[0] = 0x111;
    p.local.words[1] = 0x222;
    assert_true(rdmaSend(from, p.local.at(0), 8, p.lkey, ah, to->qp_num));
    assert_true(rdmaSend(from, p.local.at(1), 8, p.lkey, ah, to->qp_num, true));
    assert_int_equal(pollWithCQ(send_cq, 1, &wc), 1);
    assert_int_equal(wc.opcode, IBV_WC_SEND);
    assert_int_equal(pollWithCQ(p.remote.cq, 2, &wc), 2);
    assert_int_equal(wc.wr_id, 2);
    assert_int_equal(wc.src_qp, from->qp_num);
    assert_int_equal(wc.byte_len, 48);
    assert_int_equal(p.remote.words[5], 0x111);
    assert_int_equal(p.remote.words[11], 0x222);
    assert_int_equal(pollOnce(send_cq, 1, &wc), 0);
    expect_refusal("MTU", [&] { return rdmaSend(from, p.local.at(0), 4097, p.lkey, ah, 1); });

    assert_int_equal(ibv_destroy_cq(send_cq), EBUSY);
    assert_int_equal(ibv_destroy_ah(ah) | ibv_destroy_qp(from) | ibv_destroy_qp(to), 0);
    assert_int_equal(ibv_destroy_cq(send_cq), 0);
}

static void a_receive_goes_on_the_callers_srq(void **state)
{
    Pair &p = pair_of(state);
    ibv_srq_init_attr attr = {nullptr, {4, 1, 0}};
    ibv_srq *srq = ibv_create_srq(p.local.context.pd, &attr);
    uint32_t posted = 0;

    assert_non_null(srq);
    expect_output(STDERR_FILENO, "full", [&] {
        while (posted < 1000 && rdmaReceive(srq, p.local.at(0), 8, p.lkey))
            posted++;
    });
    assert_in_range(posted, 4, 999);
    assert_int_equal(ibv_destroy_srq(srq), 0);
}

static void a_dc_target_needs_a_connectx(void **state)
{
    Pair &p = pair_of(state);
    ibv_exp_dct *dct;

    if (!p.is_connectx()) {
        expect_refusal("no DC", [&] { return createDCTarget(&dct, p.local.cq, &p.local.context); });
        assert_null(dct);
        return;
    }
    assert_true(createDCTarget(&dct, p.local.cq, &p.local.context));
    assert_int_not_equal(dct->dct_num, 0);
    p.settle();
    assert_int_equal(ibv_exp_destroy_dct(dct), 0);
}

static void plain_atomics_return_the_former_word(void **state)
{
    Pair &p = pair_of(state);
    const RdmaOpRegion r = p.region(0);

    p.remote.words[0] = 40;
    assert_true(rdmaFetchAndAdd(p.local.qp, r.source, r.dest, 2, p.lkey, p.rkey));
    p.expect(IBV_WC_FETCH_ADD, 0);
    assert_int_equal(p.local.words[0], 40);

    assert_true(rdmaCompareAndSwap(p.local.qp, r.source, r.dest, 41, 7, p.lkey, p.rkey));
    p.expect(IBV_WC_COMP_SWAP, 0);
    assert_int_equal(p.local.words[0], 42);
    assert_int_equal(p.remote.words[0], 42);

    assert_true(rdmaCompareAndSwap(p.local.qp, r.source, r.dest, 42, 7, p.lkey, p.rkey, false, 5));
    p.settle();
    assert_int_equal(p.remote.words[0], 7);

    assert_true(rdmaFetchAndAdd(p.local.qp, r.source, r.dest, 1, p.lkey, p.rkey, false, 5));
    assert_true(rdmaFetchAndAdd(p.local.qp, p.local.at(1), r.dest, 2, p.lkey, p.rkey, true, 6));
    p.expect(IBV_WC_FETCH_ADD, 6);
    assert_int_equal(p.remote.words[0], 10);
}

static void on_chip_memory_is_zeroed_and_starts_at_zero(void **state)
{
    Pair &p = pair_of(state);

    kMaxDeviceMemorySize = 0;
    expect_output(STDOUT_FILENO, "KiB", [&] { checkDMSupported(p.remote.context.ctx); });
    assert_true(kMaxDeviceMemorySize >= 4096);

    /* The second turn gets memory that the first has used. */
    for (int turn = 0; turn < 2; turn++) {
        ibv_mr *mr = createMemoryRegionOnChip(0, 4096, &p.remote.context);

        assert_non_null(mr);
        memset(p.local.words, 0xff, 4096);
        assert_true(rdmaCompareAndSwap(p.local.qp, p.local.at(600), 8, 0, 9, p.lkey, mr->rkey));
        p.expect(IBV_WC_COMP_SWAP, 0);
        assert_true(rdmaRead(p.local.qp, p.local.at(0), 0, 4096, p.lkey, mr->rkey));
        p.expect(IBV_WC_RDMA_READ, 0);
        for (size_t i = 0; i < 512; i++)
            assert_int_equal(p.local.words[i], i == 1 ? 9 : 0);
        assert_int_equal(ibv_dereg_mr(mr), 0);
    }
}

static void a_short_write_from_on_chip_memory_is_refused(void **state)
{
    Pair &p = pair_of(state);
    ibv_mr *mr = createMemoryRegionOnChip(0, 4096, &p.local.context);
    RdmaOpRegion from_chip = p.region(0);

    assert_non_null(mr);
    from_chip.source = 64;
    from_chip.lkey = mr->lkey;
    expect_refusal("on-chip",
                   [&] { return rdmaWrite(p.local.qp, 64, p.remote.at(0), 8, mr->lkey, p.rkey); });
    expect_refusal("on-chip",
                   [&] { return rdmaWriteCas(p.local.qp, from_chip, p.region(1), 0, 1, true); });
    expect_refusal("on-chip",
                   [&] { return rdmaWriteFaa(p.local.qp, from_chip, p.region(1), 1, true); });
    assert_int_equal(ibv_dereg_mr(mr), 0);
}

static void a_write_batch_may_be_longer_than_any_queue(void **state)
{
    for (int count : {1, 4, 700})
        check_batch(pair_of(state), rdmaWriteBatch, IBV_WC_RDMA_WRITE, count);
}

static void the_read_of_a_cas_read_runs_even_if_the_cas_loses(void **state)
{
    Pair &p = pair_of(state);

    for (uint64_t turn = 0; turn < 2; turn++) {
        p.remote.words[1] = 100 + turn;
        assert_true(rdmaCasRead(p.local.qp, p.region(0, 0), p.region(1), 0, 5 + turn, true, 3));
        p.expect(IBV_WC_RDMA_READ, 3);
        assert_int_equal(p.local.words[0], turn ? 5 : 0);
        assert_int_equal(p.local.words[1], 100 + turn);
        assert_int_equal(p.remote.words[0], 5);
    }
}

static void a_write_goes_before_its_atomic(void **state)
{
    Pair &p = pair_of(state);
    RdmaOpRegion atomic = p.region(0, 0);

    atomic.source = p.local.at(1);
    p.local.words[0] = 30;
    assert_true(rdmaWriteFaa(p.local.qp, p.region(0), atomic, 3, true, 8));
    p.expect(IBV_WC_FETCH_ADD, 8);
    assert_int_equal(p.local.words[1], 30);
    assert_int_equal(p.remote.words[0], 33);

    p.local.words[0] = 50;
    assert_true(rdmaWriteCas(p.local.qp, p.region(0), atomic, 50, 51, false));
    p.settle();
    assert_int_equal(p.local.words[1], 50);
    assert_int_equal(p.remote.words[0], 51);
}

/* These programs release a lock by a write behind their data's, in one batch or in two calls. */
static void nothing_passes_a_write(void **state)
{
    Pair &p = pair_of(state);
    RdmaOpRegion both[] = {p.region(0), p.region(1)};

    both[1].dest = both[0].dest;
    for (uint64_t round = 1; round <= 32; round++) {
        for (size_t i = 0; i < 3; i++)
            p.local.words[i] = 3 * round + i;
        assert_true(rdmaWriteBatch(p.local.qp, both, 2, false));
        assert_true(rdmaRead(p.local.qp, p.local.at(8), p.remote.at(0), 8, p.lkey, p.rkey));
        p.expect(IBV_WC_RDMA_READ, 0);
        assert_int_equal(p.local.words[8], p.local.words[1]);

        assert_true(rdmaWriteBatch(p.local.qp, both, 1, false));
        assert_true(rdmaWrite(p.local.qp, p.local.at(2), p.remote.at(0), 8, p.lkey, p.rkey));
        p.expect(IBV_WC_RDMA_WRITE, 0);
        assert_int_equal(p.remote.words[0], p.local.words[2]);
    }
}

int run_shared_tests()
{
    const CMUnitTest shared[] = {
        PAIR_TEST(a_context_describes_its_port),
        PAIR_TEST(a_qp_has_the_numbers_that_peers_assume),
        PAIR_TEST(writes_and_reads_move_their_bytes),
        PAIR_TEST(immediates_arrive_unswapped),
        PAIR_TEST(datagrams_reach_receives_of_either_kind),
        PAIR_TEST(a_receive_goes_on_the_callers_srq),
        PAIR_TEST(a_dc_target_needs_a_connectx),
        PAIR_TEST(plain_atomics_return_the_former_word),
        PAIR_TEST(on_chip_memory_is_zeroed_and_starts_at_zero),
        PAIR_TEST(a_short_write_from_on_chip_memory_is_refused),
        PAIR_TEST(a_write_batch_may_be_longer_than_any_queue),
        PAIR_TEST(the_read_of_a_cas_read_runs_even_if_the_cas_loses),
        PAIR_TEST(a_write_goes_before_its_atomic),
        PAIR_TEST(nothing_passes_a_write),
    };

    return cmocka_run_group_tests(shared, nullptr, nullptr);
}
