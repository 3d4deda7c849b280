/* Two connected ends, made as the family's programs make them, in whichever dialect is included. */
#ifndef TESTS_COMPAT_FIXTURE_H
#define TESTS_COMPAT_FIXTURE_H

#include <csetjmp>
#include <cstdarg>
#include <functional>
#include <vector>

#include "Rdma.h"

extern "C" {
#include <cmocka.h>
}

constexpr size_t end_words = 8192;

/* NOLINTBEGIN(misc-non-private-member-variables-in-classes): tests read all of a fixture */
struct End {
    RdmaContext context;
    ibv_cq *cq = nullptr;
    ibv_mr *mr = nullptr;
    ibv_qp *qp = nullptr;
    uint64_t *words = nullptr;

    /* A context, a CQ of 128 entries and a zeroed region, but no QP. */
    void open();
    void close();

    uint64_t at(size_t word) const
    {
        return reinterpret_cast<uint64_t>(words + word);
    }
};

struct Pair {
    End local, remote;
    uint32_t lkey, rkey;

    /* The same word of both ends, and @size for the caller to read as its dialect does. */
    RdmaOpRegion region(size_t word, uint64_t size = 8) const;

    /* Exactly one completion comes, and it is a success like this. */
    void expect(ibv_wc_opcode opcode, uint64_t wr_id);

    /* Wait for all that was posted, none of which may have been signalled. */
    void settle();

    bool is_connectx() const;
};
/* NOLINTEND(misc-non-private-member-variables-in-classes) */

/* An alarm ends the program if a test hangs. */
int open_pair(void **state);
int close_pair(void **state);

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, open_pair, close_pair)

inline Pair &pair_of(void **state)
{
    return *static_cast<Pair *>(*state);
}

/* Create a QP at each end and connect them. */
void connect_ends(End &a, ibv_qp **a_qp, End &b, ibv_qp **b_qp, ibv_qp_type type = IBV_QPT_RC);

/* What @action writes to the descriptor @fd must contain @text. */
void expect_output(int fd, const char *text, const std::function<void()> &action);

/* @call must fail, and name @text on standard error. */
void expect_refusal(const char *text, const std::function<bool()> &call);

/* The tests of the calls that all dialects have. Returns how many failed. */
int run_shared_tests();

/* A batch of @count words, with every other one left out, goes whole and completes once. */
void check_batch(Pair &p, decltype(&rdmaWriteBatch) batch, ibv_wc_opcode opcode, int count);

#endif
