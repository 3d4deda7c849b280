/* SMART's dialect. */
#include "smart_calls.h"

static_assert(kWriteOroMax == 24 && kReadOroMax == 1024, "callers size their arrays by them");

static void a_masked_cas_has_a_wr_id(void **state)
{
    Pair &p = pair_of(state);

    check_one_mask(p, 9, [&](uint64_t compare, uint64_t swap, uint64_t mask) {
        return rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), compare, swap,
                                      p.lkey, p.rkey, mask, true, 9);
    });
}

static void a_masked_cas_follows_its_write(void **state)
{
    Pair &p = pair_of(state);

    p.local.words[1] = 99;
    check_one_mask(p, 9, [&](uint64_t compare, uint64_t swap, uint64_t mask) {
        return rdmaWriteCasMask(p.local.qp, p.region(1), p.region(0, 0), compare, swap, mask, true,
                                9);
    });
    assert_int_equal(p.remote.words[1], 99);
}

static void each_of_two_masked_cas_wins_or_loses_by_itself(void **state)
{
    Pair &p = pair_of(state);

    p.remote.words[1] = 0x705;
    check_one_mask(p, 9, [&](uint64_t compare, uint64_t swap, uint64_t mask) {
        return rdmaTwoCasMask(p.local.qp, p.region(1, 0), 0x700, 0x800, 0xf00, p.region(0, 0),
                              compare, swap, mask, true, 9);
    });
    assert_int_equal(p.remote.words[1], 0x805);
    assert_int_equal(p.local.words[1], 0x805);
}

static void a_read_ends_before_the_faa_behind_it(void **state)
{
    Pair &p = pair_of(state);
    RdmaOpRegion counter = p.region(0, 0);

    counter.source = p.local.at(1);
    p.remote.words[0] = 20;
    assert_true(rdmaReadFaa(p.local.qp, p.region(0), counter, 3, true, 9));
    p.expect(IBV_WC_FETCH_ADD, 9);
    assert_int_equal(p.local.words[0], 20);
    assert_int_equal(p.local.words[1], 20);
    assert_int_equal(p.remote.words[0], 23);
}

int main()
{
    const CMUnitTest smart[] = {
        SMART_CALLS_TESTS,
        PAIR_TEST(a_read_ends_before_the_faa_behind_it),
        PAIR_TEST(a_masked_cas_has_a_wr_id),
        PAIR_TEST(a_masked_cas_follows_its_write),
        PAIR_TEST(each_of_two_masked_cas_wins_or_loses_by_itself),
    };

    return run_shared_tests() + cmocka_run_group_tests(smart, nullptr, nullptr) != 0;
}
