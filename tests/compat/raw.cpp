/* Raw verbs on the layer's objects, mixed with its calls. Each back end must give the same. */
#include <poll.h>

#include <thread>

#include "fixture.h"

/* A request between the same word of both ends. It points into itself, so it stays in place. */
struct Raw {
    ibv_send_wr wr;
    ibv_sge sges[2];
};

static ibv_send_wr &prepare(Raw &raw, Pair &p, ibv_wr_opcode opcode, size_t word, unsigned flags)
{
    raw = {};
    raw.sges[0] = {p.local.at(word), 8, p.lkey};
    raw.wr.wr_id = word;
    raw.wr.sg_list = raw.sges;
    raw.wr.num_sge = 1;
    raw.wr.opcode = opcode;
    raw.wr.send_flags = flags;
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        raw.wr.wr.atomic = {p.remote.at(word), 0, 0, p.rkey};
    else
        raw.wr.wr.rdma = {p.remote.at(word), p.rkey};
    return raw.wr;
}

static void post_raw(ibv_qp *qp, ibv_send_wr &wr)
{
    ibv_send_wr *refused = nullptr;

    assert_int_equal(ibv_post_send(qp, &wr, &refused), 0);
}

static ibv_wc next_completion(ibv_cq *cq)
{
    ibv_wc wc;
    int count;

    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
        continue;
    assert_int_equal(count, 1);
    return wc;
}

static bool is_direct()
{
    const char *backend = getenv("RDMX_BACKEND");

    return backend && strcmp(backend, "mlx5") == 0;
}

/* Many laps of the ring and the CQ. */
static void raw_requests_and_calls_complete_in_the_order_of_posting(void **state)
{
    constexpr uint64_t rounds = 600, burst = 16;
    Pair &p = pair_of(state);
    Raw add;

    for (uint64_t id = 0; id < rounds * burst; id += burst) {
        for (uint64_t i = 0; i < burst; i++) {
            prepare(add, p, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, IBV_SEND_SIGNALED).wr_id = id + i;
            add.sges[0].addr = p.local.at(i);
            add.wr.wr.atomic.compare_add = 1;
            if ((id + i) % 3)
                assert_true(rdmaFetchAndAdd(p.local.qp, p.local.at(i), p.remote.at(0), 1, p.lkey,
                                            p.rkey, true, id + i));
            else
                post_raw(p.local.qp, add.wr);
        }
        for (uint64_t i = 0; i < burst; i++) {
            const ibv_wc wc = next_completion(p.local.qp->send_cq);

            assert_int_equal(wc.status, IBV_WC_SUCCESS);
            assert_int_equal(wc.opcode, IBV_WC_FETCH_ADD);
            assert_int_equal(wc.wr_id, id + i);
            assert_int_equal(p.local.words[i], id + i);
        }
    }
}

static void a_list_of_every_kind_of_request_runs(void **state)
{
    Pair &p = pair_of(state);
    const uint64_t unregistered = 0x1111;
    Raw list[7];

    for (size_t i = 0; i < 16; i++) {
        p.local.words[i] = 100 + i;
        p.remote.words[i] = 200 + i;
    }
    prepare(list[0], p, IBV_WR_RDMA_WRITE, 0, IBV_SEND_INLINE);
    list[0].sges[0] = {reinterpret_cast<uint64_t>(&unregistered), 8, 0};
    prepare(list[1], p, IBV_WR_RDMA_READ, 1, 0).num_sge = 2;
    list[1].sges[1] = {p.local.at(15), 8, p.lkey};
    prepare(list[2], p, IBV_WR_ATOMIC_CMP_AND_SWP, 3, IBV_SEND_SIGNALED);
    list[2].wr.wr.atomic.compare_add = 203;
    list[2].wr.wr.atomic.swap = 7;
    /* These three send what the requests before their fence have fetched. */
    prepare(list[3], p, IBV_WR_RDMA_WRITE_WITH_IMM, 4, IBV_SEND_FENCE).imm_data = 0x01020304;
    list[3].sges[0].addr = p.local.at(3);
    prepare(list[4], p, IBV_WR_SEND, 1, 0);
    prepare(list[5], p, IBV_WR_SEND_WITH_IMM, 15, 0).imm_data = 5;
    prepare(list[6], p, IBV_WR_RDMA_WRITE, 9, IBV_SEND_SIGNALED).num_sge = 0;
    for (size_t i = 0; i < 6; i++)
        list[i].wr.next = &list[i + 1].wr;
    for (size_t i = 0; i < 3; i++)
        assert_true(rdmaReceive(p.remote.qp, p.remote.at(5 + i), 8, p.remote.mr->lkey, i));

    post_raw(p.local.qp, list[0].wr);
    assert_int_equal(next_completion(p.local.cq).wr_id, 3);
    p.expect(IBV_WC_RDMA_WRITE, 9);
    assert_int_equal(next_completion(p.remote.cq).imm_data, 0x01020304);
    assert_int_equal(next_completion(p.remote.cq).wc_flags & IBV_WC_WITH_IMM, 0);
    assert_int_equal(next_completion(p.remote.cq).imm_data, 5);

    const uint64_t expected[] = {0x1111, 201, 202, 7, 203, 205, 201, 202, 208, 209};

    assert_memory_equal(p.remote.words, expected, sizeof(expected));
}

static void a_raw_failure_is_reported_and_later_requests_are_flushed(void **state)
{
    Pair &p = pair_of(state);
    Raw raw;

    prepare(raw, p, IBV_WR_RDMA_READ, 1, 0).wr.rdma.rkey = ~p.rkey;
    post_raw(p.local.qp, raw.wr);

    ibv_wc wc = next_completion(p.local.cq);

    assert_int_equal(wc.wr_id, 1);
    assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
    post_raw(p.local.qp, prepare(raw, p, IBV_WR_RDMA_READ, 2, IBV_SEND_SIGNALED));
    wc = next_completion(p.local.cq);
    assert_int_equal(wc.wr_id, 2);
    assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(wc.qp_num, p.local.qp->qp_num);
}

static void step(ibv_qp *qp, ibv_qp_attr attr, ibv_qp_state state, int mask)
{
    attr.qp_state = state;
    assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0);
}

static void reconnect_by_verbs(End &end, End &peer, uint32_t psn)
{
    ibv_qp_attr attr = {};

    attr.port_num = end.context.port;
    attr.qp_access_flags =
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    attr.path_mtu = IBV_MTU_1024;
    attr.dest_qp_num = peer.qp->qp_num;
    attr.rq_psn = attr.sq_psn = psn;
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 4;
    attr.timeout = 14;
    attr.retry_cnt = 6;
    fillAhAttr(&attr.ah_attr, peer.context.lid, peer.context.gid.raw, &end.context);
    step(end.qp, attr, IBV_QPS_RESET, 0);
    step(end.qp, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    step(end.qp, attr, IBV_QPS_RTR,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
    step(end.qp, attr, IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC);
}

static void a_qp_is_stopped_and_connected_again_by_verbs(void **state)
{
    Pair &p = pair_of(state);
    Raw raw;

    for (uint32_t round = 1; round <= 2; round++) {
        p.settle();
        step(p.local.qp, {}, IBV_QPS_ERR, 0);
        expect_refusal("ERR", [&] {
            return rdmaRead(p.local.qp, p.local.at(0), p.remote.at(0), 8, p.lkey, p.rkey);
        });
        reconnect_by_verbs(p.local, p.remote, round);
        reconnect_by_verbs(p.remote, p.local, round);

        p.local.words[0] = round;
        post_raw(p.local.qp, prepare(raw, p, IBV_WR_RDMA_WRITE, 0, IBV_SEND_SIGNALED));
        p.expect(IBV_WC_RDMA_WRITE, 0);
        assert_true(rdmaRead(p.local.qp, p.local.at(1), p.remote.at(0), 8, p.lkey, p.rkey));
        p.expect(IBV_WC_RDMA_READ, 0);
        assert_int_equal(p.local.words[1], round);
    }
}

static void a_receive_is_not_starved_by_requests(void **state)
{
    constexpr uint64_t message_id = ~0ULL;
    Pair &p = pair_of(state);
    ibv_wc wc = {};

    assert_true(rdmaReceive(p.local.qp, p.local.at(1), 8, p.lkey, message_id));
    assert_true(rdmaSend(p.remote.qp, p.remote.at(0), 8, p.remote.mr->lkey));
    assert_int_equal(pollWithCQ(p.remote.cq, 1, &wc), 1);
    for (int i = 0; i < 80; i++)
        assert_true(rdmaRead(p.local.qp, p.local.at(0), p.remote.at(0), 8, p.lkey, p.rkey));
    usleep(100000);
    for (int i = 0; i < 70 && wc.wr_id != message_id; i++)
        wc = next_completion(p.local.cq);
    assert_int_equal(wc.wr_id, message_id);
}

static void a_cq_with_a_channel_wakes_its_sleeper(void **state)
{
    Pair &p = pair_of(state);
    ibv_comp_channel *channel = ibv_create_comp_channel(p.local.context.ctx);
    pollfd readable = {channel->fd, POLLIN, 0};
    End sleeper = p.local;
    ibv_qp *theirs;

    sleeper.cq = ibv_create_cq(p.local.context.ctx, 128, nullptr, channel, 0);
    connect_ends(sleeper, &sleeper.qp, p.remote, &theirs);
    assert_int_equal(ibv_req_notify_cq(sleeper.cq, 0), 0);
    assert_true(rdmaRead(sleeper.qp, p.local.at(0), p.remote.at(0), 8, p.lkey, p.rkey, true, 4));
    assert_int_equal(poll(&readable, 1, 10000), 1);
    assert_int_equal(next_completion(sleeper.cq).wr_id, 4);
    assert_int_equal(ibv_destroy_qp(sleeper.qp) | ibv_destroy_qp(theirs), 0);
    assert_int_equal(ibv_destroy_cq(sleeper.cq), 0);
    assert_int_equal(ibv_destroy_comp_channel(channel), 0);
}

static void threads_may_post_raw_requests_beside_calls(void **state)
{
    constexpr int adds = 40;
    Pair &p = pair_of(state);
    ibv_wc wc;

    std::thread other([&] {
        ibv_send_wr *refused;
        Raw add;

        prepare(add, p, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, IBV_SEND_SIGNALED);
        add.wr.wr.atomic.compare_add = 1;
        for (int i = 0; i < adds; i++)
            ibv_post_send(p.local.qp, &add.wr, &refused);
    });

    for (int i = 0; i < adds; i++)
        assert_true(rdmaFetchAndAdd(p.local.qp, p.local.at(1), p.remote.at(0), 1, p.lkey, p.rkey));
    assert_int_equal(pollWithCQ(p.local.cq, 2 * adds, &wc), 2 * adds);
    other.join();
    assert_int_equal(p.remote.words[0], 2 * adds);
}

static void on_mlx5_a_list_may_be_longer_than_the_queue(void **state)
{
    constexpr size_t count = 700;
    Pair &p = pair_of(state);
    std::vector<Raw> list(count);

    if (!is_direct())
        skip();
    for (size_t i = count; i--;) {
        p.remote.words[i] = i + 1;
        prepare(list[i], p, IBV_WR_RDMA_READ, i, i == count - 1 ? IBV_SEND_SIGNALED : 0).next =
            i == count - 1 ? nullptr : &list[i + 1].wr;
    }
    post_raw(p.local.qp, list[0].wr);
    p.expect(IBV_WC_RDMA_READ, count - 1);
    assert_memory_equal(p.local.words, p.remote.words, 8 * count);
}

static void as_much_goes_inline_as_a_query_reports(void **state)
{
    Pair &p = pair_of(state);
    ibv_qp_init_attr created;
    ibv_qp_attr attr;
    Raw write;

    assert_int_equal(ibv_query_qp(p.local.qp, &attr, IBV_QP_CAP, &created), 0);
    assert_int_equal(created.cap.max_inline_data, attr.cap.max_inline_data);
    memset(p.local.words, 0x5a, attr.cap.max_inline_data);
    prepare(write, p, IBV_WR_RDMA_WRITE, 0, IBV_SEND_INLINE | IBV_SEND_SIGNALED);
    write.sges[0] = {p.local.at(0), attr.cap.max_inline_data, 0};
    post_raw(p.local.qp, write.wr);
    p.expect(IBV_WC_RDMA_WRITE, 0);
    assert_memory_equal(p.remote.words, p.local.words, attr.cap.max_inline_data);
}

static void on_mlx5_what_the_library_lacks_is_refused_with_the_cure(void **state)
{
    Pair &p = pair_of(state);
    ibv_send_wr *refused = nullptr;
    Raw good, bad;

    if (!is_direct())
        skip();
    prepare(good, p, IBV_WR_RDMA_READ, 1, IBV_SEND_SIGNALED).next =
        &prepare(bad, p, IBV_WR_LOCAL_INV, 2, IBV_SEND_SIGNALED);
    expect_refusal("RDMX_BACKEND=verbs",
                   [&] { return ibv_post_send(p.local.qp, &good.wr, &refused) != EINVAL; });
    assert_ptr_equal(refused, &bad.wr);
    p.expect(IBV_WC_RDMA_READ, 1);
    expect_refusal("RDMX_BACKEND=verbs", [&] { return ibv_qp_to_qp_ex(p.local.qp); });
}

int main()
{
    const CMUnitTest raw[] = {
        PAIR_TEST(raw_requests_and_calls_complete_in_the_order_of_posting),
        PAIR_TEST(a_list_of_every_kind_of_request_runs),
        PAIR_TEST(a_raw_failure_is_reported_and_later_requests_are_flushed),
        PAIR_TEST(a_qp_is_stopped_and_connected_again_by_verbs),
        PAIR_TEST(a_receive_is_not_starved_by_requests),
        PAIR_TEST(a_cq_with_a_channel_wakes_its_sleeper),
        PAIR_TEST(threads_may_post_raw_requests_beside_calls),
        PAIR_TEST(on_mlx5_a_list_may_be_longer_than_the_queue),
        PAIR_TEST(as_much_goes_inline_as_a_query_reports),
        PAIR_TEST(on_mlx5_what_the_library_lacks_is_refused_with_the_cure),
    };

    return cmocka_run_group_tests(raw, nullptr, nullptr) != 0;
}
