/* What is the same under every dialect: full queues, failures, threads and the caller's objects. */
#include <rdmx/rdmx_verbs.h>
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "fixture.h"

static bool read_word(Pair &p, ibv_qp *qp, uint32_t rkey, uint64_t wr_id)
{
    return rdmaRead(qp, p.local.at(0), p.remote.at(0), 8, p.lkey, rkey, true, wr_id);
}

static void unsignalled_requests_never_jam_the_queue(void **state)
{
    Pair &p = pair_of(state);

    for (size_t i = 0; i < 1000; i++) {
        p.local.words[i] = i + 1;
        assert_true(
            rdmaWrite(p.local.qp, p.local.at(i), p.remote.at(i), 8, p.lkey, p.rkey, -1, false));
    }
    p.settle();
    assert_memory_equal(p.remote.words, p.local.words, 8000);
}

static void a_small_cq_loses_nothing_of_many_qps(void **state)
{
    constexpr uint64_t qp_count = 4, total = 1200;
    Pair &p = pair_of(state);
    ibv_qp *ours[qp_count], *theirs[qp_count];
    uint64_t next[qp_count] = {0, 1, 2, 3};
    ibv_wc wcs[40];

    for (size_t i = 0; i < qp_count; i++)
        connect_ends(p.local, &ours[i], p.remote, &theirs[i]);
    for (uint64_t i = 0; i < total; i++)
        assert_true(read_word(p, ours[i % qp_count], p.rkey, i));
    for (uint64_t taken = 0; taken < total;) {
        const int count =
            taken % 2 ? pollOnce(p.local.cq, 37, wcs) : ibv_poll_cq(p.local.cq, 5, wcs);

        assert_in_range(count, 0, 37);
        for (int i = 0; i < count; i++, taken++) {
            const uint64_t which = wcs[i].wr_id % qp_count;

            assert_int_equal(wcs[i].qp_num, ours[which]->qp_num);
            assert_int_equal(wcs[i].wr_id, next[which]);
            next[which] += qp_count;
        }
    }
    for (size_t i = 0; i < qp_count; i++)
        assert_int_equal(ibv_destroy_qp(ours[i]) | ibv_destroy_qp(theirs[i]), 0);
}

static void waiting_for_several_fills_only_one_entry(void **state)
{
    Pair &p = pair_of(state);
    ibv_wc wcs[2] = {};

    for (uint64_t id = 1; id <= 4; id++)
        assert_true(read_word(p, p.local.qp, p.rkey, id));
    assert_int_equal(pollWithCQ(p.local.cq, 0, wcs), 0);
    assert_int_equal(pollWithCQ(p.local.cq, 3, wcs), 3);
    assert_int_equal(wcs[0].wr_id, 3);
    assert_int_equal(wcs[1].wr_id, 0);
    p.expect(IBV_WC_RDMA_READ, 4);
}

static void a_failure_before_the_last_completion_is_noticed(void **state)
{
    Pair &p = pair_of(state);
    ibv_qp *ours, *theirs;
    ibv_wc wc;

    connect_ends(p.local, &ours, p.remote, &theirs);
    expect_refusal("remote access error", [&] {
        read_word(p, ours, ~p.rkey, 1);
        usleep(50000);
        read_word(p, p.local.qp, p.rkey, 2);
        return pollWithCQ(p.local.cq, 2, &wc) != -1;
    });
    assert_int_equal(wc.wr_id, 1);
    assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
    p.settle();
    assert_int_equal(ibv_destroy_qp(ours) | ibv_destroy_qp(theirs), 0);
}

static void a_failure_hides_none_of_the_successes_before_it(void **state)
{
    Pair &p = pair_of(state);
    int successes = 0, count = 0;
    ibv_wc wcs[8];

    expect_output(STDERR_FILENO, "wr_id 3", [&] {
        for (uint64_t id = 1; id <= 3; id++)
            read_word(p, p.local.qp, id == 3 ? ~p.rkey : p.rkey, id);
        usleep(50000);
        while ((count = pollOnce(p.local.cq, 8, wcs)) >= 0)
            successes += count;
    });
    assert_int_equal(successes, 2);
    assert_int_equal(wcs[0].wr_id, 3);
    assert_int_equal(wcs[0].status, IBV_WC_REM_ACCESS_ERR);
}

static void a_dead_peer_fails_the_wait(void **state)
{
    Pair &p = pair_of(state);
    ibv_wc wc;

    assert_int_equal(ibv_destroy_qp(p.remote.qp), 0);
    p.remote.qp = nullptr;
    assert_true(read_word(p, p.local.qp, p.rkey, 1));
    expect_refusal("retry", [&] { return pollWithCQ(p.local.cq, 1, &wc) != -1; });
    assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
}

static void a_skipped_connection_step_is_named_and_no_wait_hangs(void **state)
{
    Pair &p = pair_of(state);
    ibv_wc wc = {};
    ibv_qp *qp;

    assert_true(createQueuePair(&qp, IBV_QPT_RC, p.local.cq, &p.local.context));
    expect_refusal("RESET", [&] { return modifyQPtoRTS(qp); });
    expect_refusal("RESET", [&] { return read_word(p, qp, p.rkey, 1); });
    expect_refusal("not posted", [&] { return pollWithCQ(p.local.cq, 1, &wc) != -1; });
    assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
    p.settle();
    assert_int_equal(ibv_destroy_qp(qp), 0);
}

static void what_a_failed_call_left_is_refused(void **state)
{
    Pair &p = pair_of(state);
    RdmaContext unopened;
    ibv_qp *qp = p.local.qp;
    ibv_wc wc;

    expect_refusal("createContext", [&] { return createMemoryRegion(8, 8, &unopened); });
    expect_refusal("ibv_create_cq",
                   [&] { return createQueuePair(&qp, IBV_QPT_RC, nullptr, &p.local.context); });
    assert_null(qp);
    expect_refusal("createQueuePair", [&] { return modifyQPtoInit(qp, &p.local.context); });
    expect_refusal("createQueuePair", [&] { return read_word(p, qp, p.rkey, 0); });
    expect_refusal("NULL", [&] { return rdmaReceive(qp, p.local.at(0), 8, p.lkey); });
    expect_refusal("NULL", [&] { return pollOnce(nullptr, 1, &wc) != -1; });
    expect_refusal("another context",
                   [&] { return createQueuePair(&qp, IBV_QPT_RC, p.remote.cq, &p.local.context); });
    expect_refusal("vm.nr_hugepages", [&] {
        return createMemoryRegion(reinterpret_cast<uint64_t>(MAP_FAILED), 8, &p.local.context);
    });
    expect_refusal("at least one", [&] { return rdmaWriteBatch(p.local.qp, nullptr, 0, true); });
    assert_true(destoryContext(&unopened));
}

static void a_chain_with_a_bad_request_posts_nothing(void **state)
{
    Pair &p = pair_of(state);
    RdmaOpRegion unaligned = p.region(1);

    p.local.words[0] = 1;
    unaligned.dest += 4;
    expect_refusal("aligned",
                   [&] { return rdmaWriteCas(p.local.qp, p.region(0), unaligned, 0, 1, true); });
    p.settle();
    assert_int_equal(p.remote.words[0], 0);
}

static void threads_may_share_a_qp_and_a_cq(void **state)
{
    constexpr int thread_count = 3, adds = 150;
    Pair &p = pair_of(state);
    std::vector<std::thread> threads;
    std::atomic<int> posted(0);
    ibv_wc wc;

    threads.reserve(thread_count);
    for (int i = 0; i < thread_count; i++)
        threads.emplace_back([&, i] {
            for (int n = 0; n < adds; n++)
                posted += rdmaFetchAndAddBoundary(p.local.qp, p.local.at(i * adds + n),
                                                  p.remote.at(0), 1, p.lkey, p.rkey, 7);
        });

    const int polled = pollWithCQ(p.local.cq, thread_count * adds, &wc);

    for (std::thread &thread : threads)
        thread.join();
    assert_int_equal(polled, posted);
    assert_int_equal(p.remote.words[0], thread_count * adds % 256);
}

static void a_uc_qp_writes(void **state)
{
    Pair &p = pair_of(state);
    ibv_qp *ours, *theirs;
    ibv_wc wc;

    connect_ends(p.local, &ours, p.remote, &theirs, IBV_QPT_UC);
    p.local.words[0] = 5;
    assert_true(rdmaReceive(theirs, 0, 0, 0));
    assert_true(rdmaWrite(ours, p.local.at(0), p.remote.at(0), 8, p.lkey, p.rkey, 1));
    assert_int_equal(pollWithCQ(p.remote.cq, 1, &wc), 1);
    assert_int_equal(p.remote.words[0], 5);
    assert_int_equal(ibv_destroy_qp(ours) | ibv_destroy_qp(theirs), 0);
}

/* Rdma.h has no DC initiator, so the library's own plays the peer. */
static void a_dc_target_serves_writes_and_receives(void **state)
{
    Pair &p = pair_of(state);
    rdmx_verbs_addr target = {};
    rdmx_qp_opts opts = {};
    rdmx_qp_addr addr;
    ibv_exp_dct *dct;
    rdmx_ctx *ctx;
    rdmx_cq *cq;
    rdmx_qp *qp;
    rdmx_ah *ah;
    ibv_wc wc;

    if (!p.is_connectx())
        skip();
    assert_true(createDCTarget(&dct, p.remote.cq, &p.remote.context));
    assert_true(rdmaReceive(dct->srq, p.remote.at(1), 8, p.remote.mr->lkey));
    target.size = sizeof(target);
    target.type = RDMX_QP_DC_TARGET;
    target.number = dct->dct_num;
    target.key = 3185;
    target.lid = p.remote.context.lid;
    memcpy(target.gid, p.remote.context.gid.raw, sizeof(target.gid));
    opts.size = sizeof(opts);
    opts.type = RDMX_QP_DC_INITIATOR;
    assert_int_equal(rdmx_ctx_adopt(p.local.context.pd, nullptr, &ctx), 0);
    assert_int_equal(rdmx_cq_open(ctx, nullptr, &cq), 0);
    assert_int_equal(rdmx_qp_open(cq, &opts, &qp), 0);
    assert_int_equal(rdmx_qp_connect(qp, nullptr), 0);
    assert_int_equal(rdmx_qp_addr_from_verbs(ctx, &target, &addr), 0);
    assert_int_equal(rdmx_ah_open(ctx, &addr, &ah), 0);
    assert_int_equal(rdmx_qp_set_peer(qp, 0, ah), 0);

    const rdmx_local source = {p.local.words, p.lkey, 0};

    p.local.words[0] = 0xdc;
    assert_int_equal(rdmx_qp_write(qp, {p.remote.at(0), p.rkey, 0}, source, 8, 0, RDMX_WAIT), 0);
    assert_int_equal(rdmx_qp_send(qp, 0, source, 8, 0, RDMX_WAIT), 0);
    assert_int_equal(pollWithCQ(p.remote.cq, 1, &wc), 1);
    assert_int_equal(wc.opcode, IBV_WC_RECV);
    assert_int_equal(p.remote.words[0], 0xdc);
    assert_int_equal(p.remote.words[1], 0xdc);

    rdmx_ah_close(ah);
    rdmx_qp_close(qp);
    rdmx_cq_close(cq);
    rdmx_ctx_close(ctx);
    assert_int_equal(ibv_exp_destroy_dct(dct), 0);
}

static void closing_a_context_closes_its_regions(void **state)
{
    Pair &p = pair_of(state);
    RdmaContext context;
    ibv_wc wc;

    assert_true(createContext(&context));

    RdmaContext copy = context;

    assert_non_null(createMemoryRegionOnChip(0, kMaxDeviceMemorySize, &copy));
    assert_true(destoryContext(&context));
    expect_refusal("not open", [&] { return createMemoryRegion(p.local.at(0), 8, &copy); });

    /* There is no room for this one unless the first was freed. */
    setenv("RDMX_NATIVE_ONLY", "1", 1);
    assert_non_null(createMemoryRegionOnChip(0, kMaxDeviceMemorySize, &p.local.context));
    unsetenv("RDMX_NATIVE_ONLY");
    assert_int_equal(pollOnce(p.local.cq, 1, &wc), 0);
}

int main()
{
    const CMUnitTest layer[] = {
        PAIR_TEST(unsignalled_requests_never_jam_the_queue),
        PAIR_TEST(a_small_cq_loses_nothing_of_many_qps),
        PAIR_TEST(waiting_for_several_fills_only_one_entry),
        PAIR_TEST(a_failure_before_the_last_completion_is_noticed),
        PAIR_TEST(a_failure_hides_none_of_the_successes_before_it),
        PAIR_TEST(a_dead_peer_fails_the_wait),
        PAIR_TEST(a_skipped_connection_step_is_named_and_no_wait_hangs),
        PAIR_TEST(what_a_failed_call_left_is_refused),
        PAIR_TEST(a_chain_with_a_bad_request_posts_nothing),
        PAIR_TEST(threads_may_share_a_qp_and_a_cq),
        PAIR_TEST(a_uc_qp_writes),
        PAIR_TEST(a_dc_target_serves_writes_and_receives),
        PAIR_TEST(closing_a_context_closes_its_regions),
    };

    return cmocka_run_group_tests(layer, nullptr, nullptr) != 0;
}
