/* Deft's dialect, which asks the most of a device, on stand-ins for other vendors' providers. */
#include "../verbs/provider.h"
#include "fixture.h"

static void expect_write_to_land(Pair &p, uint64_t dest, uint32_t rkey)
{
    p.local.words[0] = 7;
    assert_true(rdmaWrite(p.local.qp, p.local.at(0), dest, 256, p.lkey, rkey));
    p.expect(IBV_WC_RDMA_WRITE, 0);
    assert_true(rdmaRead(p.local.qp, p.local.at(64), dest, 8, p.lkey, rkey));
    p.expect(IBV_WC_RDMA_READ, 0);
    assert_int_equal(p.local.words[64], 7);
}

static void expect_spilled_on_chip_memory_to_work(Pair &p)
{
    const ibv_mr *mr = createMemoryRegionOnChip(0, 1 << 20, &p.remote.context);

    assert_non_null(mr);
    expect_write_to_land(p, 0, mr->rkey);
}

static void an_inline_size_that_the_device_lacks_gives_way(void **state)
{
    provider = {};
    provider.other_vendor = true;
    provider.inline_limit = 96;
    expect_output(STDERR_FILENO, "only up to 96 bytes", [&] { open_pair(state); });
    expect_write_to_land(pair_of(state), pair_of(state).remote.at(0), pair_of(state).rkey);
}

static void without_atomics_a_cas_is_refused_and_the_qp_goes_on(void **state)
{
    provider = {};
    provider.other_vendor = provider.no_atomics = true;
    open_pair(state);

    Pair &p = pair_of(state);

    expect_refusal("needs atomics", [&] {
        return rdmaCompareAndSwap(p.local.qp, p.local.at(0), p.remote.at(0), 0, 1, p.lkey, p.rkey);
    });
    expect_spilled_on_chip_memory_to_work(p);
}

static void firmware_with_only_relaxed_keys_serves(void **state)
{
    provider = {};
    provider.relaxed_only = true;
    open_pair(state);
    expect_spilled_on_chip_memory_to_work(pair_of(state));
}

/* The peer's QP is gone, so a write that is waited for has failed when the next call returns. */
static bool waits_for_writes(End &from, End &to)
{
    ibv_qp *ours, *theirs;
    ibv_wc wc;

    connect_ends(from, &ours, to, &theirs);
    assert_int_equal(ibv_destroy_qp(theirs), 0);
    for (int i = 0; i < 2; i++)
        rdmaWrite(ours, from.at(0), to.at(0), 8, from.mr->lkey, to.mr->rkey, -1, false);

    const bool waited = pollOnce(from.cq, 1, &wc) == -1;

    assert_int_equal(ibv_destroy_qp(ours), 0);
    return waited;
}

static void writes_wait_if_only_the_peer_may_reorder_them(void **state)
{
    End doubtful;

    provider = {};
    open_pair(state);
    provider.mute_on_order = true;
    doubtful.open();
    assert_true(waits_for_writes(pair_of(state).local, doubtful));
    for (int number = 0; number < 4; number++)
        assert_false(waits_for_writes(pair_of(state).local, pair_of(state).remote));
    doubtful.close();
}

int main()
{
    const CMUnitTest vendors[] = {
        cmocka_unit_test_teardown(an_inline_size_that_the_device_lacks_gives_way, close_pair),
        cmocka_unit_test_teardown(without_atomics_a_cas_is_refused_and_the_qp_goes_on, close_pair),
        cmocka_unit_test_teardown(firmware_with_only_relaxed_keys_serves, close_pair),
        cmocka_unit_test_teardown(writes_wait_if_only_the_peer_may_reorder_them, close_pair),
    };

    unsetenv("RDMX_BACKEND"); /* each device gets the back end that a user would */
    return cmocka_run_group_tests(vendors, nullptr, nullptr) != 0;
}
