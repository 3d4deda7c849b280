/* Deft's dialect. */
#include <endian.h>

#include "fixture.h"

static constexpr uint64_t four_tickets = 0x8000800080008000;

static uint64_t address(const uint64_t (&halves)[2])
{
    return reinterpret_cast<uint64_t>(halves);
}

static void expect_wide(const Pair &p, uint64_t old_0, uint64_t old_1, uint64_t now_0,
                        uint64_t now_1)
{
    assert_int_equal(be64toh(p.local.words[0]), old_0);
    assert_int_equal(be64toh(p.local.words[1]), old_1);
    assert_int_equal(p.remote.words[0], now_0);
    assert_int_equal(p.remote.words[1], now_1);
}

static void reads_go_in_batches(void **state)
{
    check_batch(pair_of(state), rdmaReadBatch, IBV_WC_RDMA_READ, 5);
}

static void a_boundary_is_a_mask(void **state)
{
    Pair &p = pair_of(state);

    p.remote.words[0] = 0x0001ffff0002ffff;
    assert_true(rdmaFetchAndAddBoundary(p.local.qp, 3, p.local.at(0), p.remote.at(0), 0x100000001,
                                        p.lkey, p.rkey, four_tickets, true, 2));
    p.expect(IBV_WC_FETCH_ADD, 2);
    assert_int_equal(p.local.words[0], 0x0001ffff0002ffff);
    assert_int_equal(p.remote.words[0], 0x0001000000020000);
}

static void a_read_follows_either_faa(void **state)
{
    Pair &p = pair_of(state);
    RdmaOpRegion read = p.region(0);

    read.source = p.local.at(1);
    p.remote.words[0] = 0xffff;
    assert_true(rdmaFaaRead(p.local.qp, p.region(0, 0), read, 0x10000, true, 5));
    p.expect(IBV_WC_RDMA_READ, 5);
    assert_int_equal(p.local.words[0], 0xffff);
    assert_int_equal(p.local.words[1], 0x1ffff);

    assert_true(rdmaFaaBoundRead(p.local.qp, p.region(0, 3), read, 1, four_tickets, true, 6));
    p.expect(IBV_WC_RDMA_READ, 6);
    assert_int_equal(p.local.words[0], 0x1ffff);
    assert_int_equal(p.local.words[1], 0x10000);
}

static void on_8_bytes_the_operands_are_values(void **state)
{
    Pair &p = pair_of(state);

    p.remote.words[0] = 0x1234;
    assert_true(rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), 3, 0x34, 0x56,
                                       p.lkey, p.rkey, 0xff, true, 7));
    p.expect(IBV_WC_COMP_SWAP, 7);
    assert_int_equal(p.local.words[0], 0x1234);

    p.local.words[1] = 99;
    assert_true(
        rdmaCasMaskWrite(p.local.qp, p.region(0, 3), 0x1200, 0xab00, 0xff00, p.region(1), true, 8));
    p.expect(IBV_WC_RDMA_WRITE, 8);
    assert_int_equal(p.local.words[0], 0x1256);
    assert_int_equal(p.remote.words[0], 0xab56);
    assert_int_equal(p.remote.words[1], 99);
}

static void on_16_bytes_they_are_addresses_and_the_reply_is_big_endian(void **state)
{
    Pair &p = pair_of(state);
    const uint64_t first[2] = {0x11, 0x22}, second[2] = {0x3344, 0x5566}, low[2] = {0xff, 0xff};
    const uint64_t none[2] = {0, 0}, bytes[2] = {0x80, 0x80}, add[2] = {0xf0, 0x01};

    if (!p.is_connectx())
        skip();
    memcpy(p.remote.words, first, 16);
    assert_true(rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), 4, address(first),
                                       address(second), p.lkey, p.rkey));
    p.expect(IBV_WC_COMP_SWAP, 0);
    expect_wide(p, 0x11, 0x22, 0x3344, 0x5566);

    assert_true(rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), 4,
                                       address(second), address(first), p.lkey, p.rkey,
                                       address(none), false));
    p.settle();
    expect_wide(p, 0x3344, 0x5566, 0x3344, 0x5566);

    assert_true(rdmaCasMaskWrite(p.local.qp, p.region(0, 4), address(second), address(first),
                                 address(low), p.region(2), true, 1));
    p.expect(IBV_WC_RDMA_WRITE, 1);
    expect_wide(p, 0x3344, 0x5566, 0x3311, 0x5522);

    assert_true(rdmaFetchAndAddBoundary(p.local.qp, 4, p.local.at(0), p.remote.at(0), address(add),
                                        p.lkey, p.rkey, address(bytes)));
    p.expect(IBV_WC_FETCH_ADD, 0);
    expect_wide(p, 0x3311, 0x5522, 0x3301, 0x5523);
}

static void a_size_that_cannot_run_is_refused(void **state)
{
    Pair &p = pair_of(state);
    const uint64_t halves[2] = {0, 1};
    auto cas = [&](int log_sz, uint64_t operand) {
        return rdmaCompareAndSwapMask(p.local.qp, p.local.at(0), p.remote.at(0), log_sz, operand,
                                      operand, p.lkey, p.rkey);
    };

    expect_refusal("3 or 4", [&] { return cas(8, 0); });
    expect_refusal("NULL", [&] { return cas(4, 0); });
    if (!p.is_connectx())
        expect_refusal("16-byte", [&] { return cas(4, address(halves)); });
    p.settle();
}

int main()
{
    const CMUnitTest deft[] = {
        PAIR_TEST(reads_go_in_batches),
        PAIR_TEST(a_boundary_is_a_mask),
        PAIR_TEST(a_read_follows_either_faa),
        PAIR_TEST(on_8_bytes_the_operands_are_values),
        PAIR_TEST(on_16_bytes_they_are_addresses_and_the_reply_is_big_endian),
        PAIR_TEST(a_size_that_cannot_run_is_refused),
    };

    return run_shared_tests() + cmocka_run_group_tests(deft, nullptr, nullptr) != 0;
}
