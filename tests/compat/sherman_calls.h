/* Tests of the calls that SMART and CHIME have as Sherman does. */
#ifndef TESTS_COMPAT_SHERMAN_CALLS_H
#define TESTS_COMPAT_SHERMAN_CALLS_H

#include "fixture.h"

inline void a_boundary_is_the_index_of_a_bit(void **state)
{
    Pair &p = pair_of(state);
    const RdmaOpRegion r = p.region(0);

    p.remote.words[0] = 0x1ffff;
    assert_true(
        rdmaFetchAndAddBoundary(p.local.qp, r.source, r.dest, 1, p.lkey, p.rkey, 15, true, 4));
    p.expect(IBV_WC_FETCH_ADD, 4);
    assert_int_equal(p.local.words[0], 0x1ffff);
    assert_int_equal(p.remote.words[0], 0x10000);

    assert_true(rdmaFetchAndAddBoundary(p.local.qp, r.source, r.dest, ~0ULL, p.lkey, p.rkey));
    p.expect(IBV_WC_FETCH_ADD, 0);
    assert_int_equal(p.remote.words[0], 0xffff);

    assert_true(rdmaFetchAndAddBoundary(p.local.qp, r.source, r.dest, 1, p.lkey, p.rkey, 0, false));
    p.settle();
    assert_int_equal(p.remote.words[0], 0xfffe);

    expect_refusal("0 to 63", [&] {
        return rdmaFetchAndAddBoundary(p.local.qp, r.source, r.dest, 1, p.lkey, p.rkey, 64);
    });
}

/* @masked is the dialect's masked CAS of word 0, with one mask and a wr_id of @wr_id. */
inline void check_one_mask(Pair &p, uint64_t wr_id,
                           const std::function<bool(uint64_t, uint64_t, uint64_t)> &masked)
{
    const struct {
        uint64_t compare, swap, mask, after;
    } steps[] = {
        {0xff34, 0xeeaa, 0x00ff, 0x12aa}, /* the other bits neither count nor change */
        {0x0034, 0x00bb, 0x00ff, 0x12aa}, /* loses */
        {0x12aa, 0x5555, 0, 0x12aa},      /* only fetches */
        {0x12aa, 0x5555, ~0ULL, 0x5555},
    };

    p.remote.words[0] = 0x1234;
    for (const auto &step : steps) {
        const uint64_t before = p.remote.words[0];

        p.local.words[0] = 0;
        assert_true(masked(step.compare, step.swap, step.mask));
        p.expect(IBV_WC_COMP_SWAP, wr_id);
        assert_int_equal(p.local.words[0], before);
        assert_int_equal(p.remote.words[0], step.after);
    }
}

#endif
