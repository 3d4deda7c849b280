/* Sequence numbers and keys cannot be foreseen from earlier ones, in this process or another. */
#include "support/peer.h"

#define SAMPLES 40 /* a bit is the same in all of them once in 2^39 runs */

/* Places in a packed address, which has a fixed format. */
#define PSN_AT 12
#define KEY_AT 16

struct samples {
    unsigned type;
    uint64_t values[SAMPLES];
};

static uint64_t field(const struct rdmx_qp *qp, size_t at, size_t len)
{
    struct rdmx_qp_addr addr = qp_addr(qp);
    uint64_t value = 0;

    while (len-- > 0)
        value = value << 8 | addr.bytes[at + len];
    return value;
}

/* Every other PSN is that of a QP after a reset. */
static void take_samples(void *state UNUSED, void *arg)
{
    struct samples *samples = arg;
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_cq *cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_qp_opts opts = {.type = samples->type, .depth = 1};
    struct rdmx_qp *qp = NULL;

    if (samples->type == RDMX_QP_DC_TARGET)
        opts.srq = new_srq(ctx, (struct rdmx_srq_opts){.depth = 1});
    for (size_t i = 0; i < SAMPLES; i++) {
        if (opts.srq || i % 2 == 0)
            qp = new_qp(cq, opts);
        assert_ok(opts.srq ? rdmx_qp_connect(qp, NULL) : i % 2 ? rdmx_qp_reset(qp) : 0);
        samples->values[i] = opts.srq ? field(qp, KEY_AT, 8) : field(qp, PSN_AT, 4);
    }
}

static void expect_random(unsigned type, uint64_t all_bits)
{
    struct samples ours = {.type = type}, theirs = ours;
    uint64_t within = 0, between = 0;
    int repeats = 0;

    peer_call(peer_fork(), take_samples, &theirs, sizeof(theirs));
    take_samples(NULL, &ours);
    for (size_t i = 1; i < SAMPLES; i++) {
        within |= ours.values[i] ^ ours.values[i - 1];
        between |= ours.values[i] ^ theirs.values[i];
        repeats += ours.values[i] == ours.values[i - 1];
    }
    assert_int_equal(within, all_bits);
    assert_int_equal(between, all_bits);
    assert_in_range(repeats, 0, 1);
}

static void psns_are_random(void **state UNUSED)
{
    expect_random(RDMX_QP_RC, 0xffffff);
}

static void dc_keys_are_random(void **state UNUSED)
{
    expect_random(RDMX_QP_DC_TARGET, UINT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(psns_are_random),
        TEST(dc_keys_are_random),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
