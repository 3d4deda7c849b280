/* Tests of the calls that SMART and CHIME share. */
#ifndef TESTS_COMPAT_SMART_CALLS_H
#define TESTS_COMPAT_SMART_CALLS_H

#include "sherman_calls.h"

static_assert(kQPMaxDepth == 4096 && kInlineDataMax == 220 && ON_CHIP_SIZE == 128,
              "callers size their own data by them");

inline void a_read_batch_may_be_longer_than_any_queue(void **state)
{
    for (int count : {1, 1024})
        check_batch(pair_of(state), rdmaReadBatch, IBV_WC_RDMA_READ, count);
}

inline void a_read_and_its_cas_each_keep_their_address(void **state)
{
    Pair &p = pair_of(state);

    p.remote.words[0] = 10;
    p.remote.words[1] = 20;
    assert_true(rdmaReadCas(p.local.qp, p.region(0), p.region(1, 0), 20, 21, true, 6));
    p.expect(IBV_WC_COMP_SWAP, 6);
    assert_int_equal(p.local.words[0], 10);
    assert_int_equal(p.local.words[1], 20);
    assert_int_equal(p.remote.words[0], 10);
    assert_int_equal(p.remote.words[1], 21);
}

inline void the_write_of_a_cas_write_runs_even_if_the_cas_loses(void **state)
{
    Pair &p = pair_of(state);

    for (uint64_t turn = 0; turn < 2; turn++) {
        p.local.words[1] = 100 + turn;
        assert_true(rdmaCasWrite(p.local.qp, p.region(0, 0), p.region(1), 0, 5 + turn, true, 3));
        p.expect(IBV_WC_RDMA_WRITE, 3);
        assert_int_equal(p.local.words[0], turn ? 5 : 0);
        assert_int_equal(p.remote.words[0], 5);
        assert_int_equal(p.remote.words[1], 100 + turn);
    }
}

inline void a_small_write_needs_no_key_and_frees_its_buffer(void **state)
{
    Pair &p = pair_of(state);
    char data[kInlineDataMax];

    memset(data, 'x', sizeof(data));
    assert_true(rdmaWrite(p.local.qp, reinterpret_cast<uint64_t>(data), p.remote.at(0),
                          sizeof(data), 0, p.rkey));
    memset(data, 'y', sizeof(data));
    p.expect(IBV_WC_RDMA_WRITE, 0);
    assert_int_equal(strspn(reinterpret_cast<char *>(p.remote.words), "x"), sizeof(data));
}

/* A strict simulator lets a later request pass a read or an atomic, unless it is fenced. */
inline void the_second_request_of_a_chain_never_passes_the_first(void **state)
{
    Pair &p = pair_of(state);

    for (uint64_t turn = 0; turn < 100; turn += 2) {
        RdmaOpRegion same_word = p.region(1);
        uint64_t next = turn + 2;

        same_word.dest = p.remote.at(0);
        assert_true(rdmaReadCas(p.local.qp, p.region(0), same_word, turn, turn + 1, true));
        p.expect(IBV_WC_COMP_SWAP, 0);
        assert_int_equal(p.local.words[0], turn);

        same_word.source = reinterpret_cast<uint64_t>(&next); /* copied, and so needs no key */
        assert_true(rdmaCasWrite(p.local.qp, p.region(0), same_word, turn + 1, 0, true));
        p.expect(IBV_WC_RDMA_WRITE, 0);
        assert_int_equal(p.local.words[0], turn + 1);
    }
}

#define SMART_CALLS_TESTS                                                                          \
    PAIR_TEST(a_boundary_is_the_index_of_a_bit),                                                   \
        PAIR_TEST(a_read_batch_may_be_longer_than_any_queue),                                      \
        PAIR_TEST(a_read_and_its_cas_each_keep_their_address),                                     \
        PAIR_TEST(the_write_of_a_cas_write_runs_even_if_the_cas_loses),                            \
        PAIR_TEST(the_second_request_of_a_chain_never_passes_the_first),                           \
        PAIR_TEST(a_small_write_needs_no_key_and_frees_its_buffer)

#endif
