/* Sherman's dialect. */
#include "sherman_calls.h"

static_assert(kOroMax == 3, "callers size their arrays by it");

static void one_mask_serves_compare_and_swap(void **state)
{
    Pair &p = pair_of(state);

    check_one_mask(p, 0, [&](uint64_t compare, uint64_t swap, uint64_t mask) {
        return rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), compare, swap,
                                      p.lkey, p.rkey, mask);
    });
    assert_true(rdmaCompareAndSwapMask(p.local.qp, p.local.at(1), p.remote.at(1), 0, 0xfff, p.lkey,
                                       p.rkey, 0xf0, false));
    p.settle();
    assert_int_equal(p.remote.words[1], 0xf0);
}

int main()
{
    const CMUnitTest sherman[] = {
        PAIR_TEST(a_boundary_is_the_index_of_a_bit),
        PAIR_TEST(one_mask_serves_compare_and_swap),
    };

    return run_shared_tests() + cmocka_run_group_tests(sherman, nullptr, nullptr) != 0;
}
