/* CHIME's dialect. */
#include "smart_calls.h"

static void the_two_masks_are_independent(void **state)
{
    Pair &p = pair_of(state);
    auto masked = [&](uint64_t compare, uint64_t swap, uint64_t compare_mask, uint64_t swap_mask) {
        return rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), compare, swap,
                                      p.lkey, p.rkey, compare_mask, swap_mask, true, 9);
    };

    check_one_mask(p, 9, [&](uint64_t compare, uint64_t swap, uint64_t mask) {
        return masked(compare, swap, mask, mask);
    });
    assert_true(masked(0x0005, 0xabcd, 0x000f, 0xff00));
    p.expect(IBV_WC_COMP_SWAP, 9);
    assert_int_equal(p.remote.words[0], 0xab55);
    assert_true(masked(0x1234, 0x77, 0, ~0ULL));
    p.expect(IBV_WC_COMP_SWAP, 9);
    assert_int_equal(p.local.words[0], 0xab55);
    assert_int_equal(p.remote.words[0], 0x77);
}

static void filling_in_the_key_keeps_is_on_chip(void ** /* state */)
{
    RdmaOpRegion region = {};

    region.remoteRKey = ~0U;
    assert_false(region.is_on_chip);
}

int main()
{
    const CMUnitTest chime[] = {
        SMART_CALLS_TESTS,
        PAIR_TEST(the_two_masks_are_independent),
        cmocka_unit_test(filling_in_the_key_keeps_is_on_chip),
    };

    return run_shared_tests() + cmocka_run_group_tests(chime, nullptr, nullptr) != 0;
}
