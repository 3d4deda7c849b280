/* A region of 12 GiB, where an offset cut to 32 bits, signed or not, would land somewhere else. */
#include "cluster/job.h"
#include "scale/vast.h"
#include "support/pair.h"

/* A spot straddles a multiple of 2 GiB, or ends the region. Each gets bytes of its own. */
#define SPOTS      6
#define SPOT_BYTES ((size_t)1024)
#define SPOT_WORDS (SPOT_BYTES / 8)
#define LAST       (SPOT_WORDS - 1)

static uint64_t spot_at(unsigned spot)
{
    return 2 * GIB * (spot + 1) - (spot + 1 == SPOTS ? SPOT_BYTES : SPOT_BYTES / 2);
}

static void fill_spot(uint64_t *words, unsigned spot)
{
    for (size_t i = 0; i < SPOT_WORDS; i++)
        words[i] = spot_at(spot) + 8 * i;
}

/* Atomics add 1 to a spot's last word, and swap the one before it with 7. */
static void check_spot(const uint64_t *words, unsigned spot)
{
    uint64_t expected[SPOT_WORDS];

    fill_spot(expected, spot);
    expected[LAST]++;
    expected[LAST - 1] = 7;
    assert_memory_equal(words, expected, SPOT_BYTES);
}

static void check_region(const struct rdmx_mr *mr, enum memory memory)
{
    const char *bytes = rdmx_mr_local(mr, 0).addr;
    uint64_t words[SPOT_WORDS];

    for (unsigned spot = 0; spot < SPOTS; spot++) {
        check_spot((const uint64_t *)(bytes + spot_at(spot)), spot);
        assert_ok(rdmx_mr_load(mr, words, spot_at(spot), SPOT_BYTES));
        check_spot(words, spot);
    }
    if (memory == MEMORY_CALLER)
        check_sea_is_untouched(bytes);
}

/* Any other device would pin all of the library's memory. */
static void need_sparse_memory(struct rdmx_ctx *ctx)
{
    if (ctx_info(ctx).link != RDMX_LINK_LAYER_SHM)
        skip();
}

/* ---- By QP ---- */

struct vast {
    enum memory memory;
    struct rdmx_mr *mr; /* in the target's process */
    struct rdmx_mr_addr addr;
};

static void open_vast(void *state, void *arg)
{
    struct rdmx_ctx *ctx = ((struct end *)state)->ctx;
    struct vast *vast = arg;

    set_sparse(vast->memory == MEMORY_LIBRARY);
    vast->mr = vast->memory == MEMORY_LIBRARY
                   ? new_mr(ctx, MEMORY_LIBRARY, VAST_BYTES, RDMX_REMOTE_ALL)
                   : new_mr_at(ctx, new_vast_memory(), VAST_BYTES, RDMX_REMOTE_ALL);
    set_sparse(false);
    assert_ok(rdmx_mr_pack(vast->mr, &vast->addr));
}

static void check_vast(void *state UNUSED, void *arg)
{
    const struct vast *vast = arg;

    check_region(vast->mr, vast->memory);
}

static void use_by_qp(struct pair *p, enum memory memory)
{
    struct vast vast = {.memory = memory};
    uint64_t *words = (uint64_t *)p->bytes, len;

    at_target(p, open_vast, &vast, sizeof(vast));
    assert_ok(rdmx_mr_unpack(&vast.addr, &p->base, &len));
    assert_int_equal(len, VAST_BYTES);
    p->base.peer = PAIR_PEER;
    for (unsigned spot = 0; spot < SPOTS; spot++) {
        uint64_t last = spot_at(spot) + 8 * LAST;

        fill_spot(words, spot);
        assert_ok(
            rdmx_qp_write(p->qp, there(p, spot_at(spot)), here(p, 0), SPOT_BYTES, 0, RDMX_WAIT));
        assert_ok(rdmx_qp_faa(p->qp, there(p, last), 1, here(p, 0), 0, RDMX_WAIT));
        assert_int_equal(words[0], last);
        assert_ok(rdmx_qp_cas(p->qp, there(p, last - 8), last - 8, 7, here(p, 0), 1, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));
        expect_done(p->cq, 1, RDMX_OP_CAS);
        assert_int_equal(words[0], last - 8);
    }
    for (unsigned spot = 0; spot < SPOTS; spot++) {
        assert_ok(
            rdmx_qp_read(p->qp, here(p, 0), there(p, spot_at(spot)), SPOT_BYTES, 0, RDMX_WAIT));
        check_spot(words, spot);
    }
    at_target(p, check_vast, &vast, sizeof(vast));
    assert_fails(rdmx_qp_read(p->qp, here(p, 0), there(p, VAST_BYTES - 7), 8, 0, RDMX_WAIT),
                 -EACCES);
}

static void a_qp_reaches_all_of_a_registered_region(void **state UNUSED)
{
    use_by_qp(pair_open((struct shape){0}), MEMORY_CALLER);
}

static void a_qp_reaches_all_that_another_process_has_registered(void **state UNUSED)
{
    use_by_qp(pair_open((struct shape){.forked = true}), MEMORY_CALLER);
}

static void a_dc_qp_reaches_all_of_a_registered_region(void **state UNUSED)
{
    use_by_qp(pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR}), MEMORY_CALLER);
}

static void a_qp_reaches_all_of_an_allocated_region(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.forked = true});

    need_sparse_memory(p->ctx);
    use_by_qp(p, MEMORY_LIBRARY);
}

/* ---- By global address ---- */

static struct rdmx_gaddr global(uint64_t offset)
{
    return rdmx_gaddr_make(0, RDMX_HOST, offset);
}

static void use_spots(struct rdmx_worker *worker)
{
    uint64_t *words = rdmx_worker_scratch(worker), old;

    for (unsigned spot = 0; spot < SPOTS; spot++) {
        uint64_t last = spot_at(spot) + 8 * LAST;

        fill_spot(words, spot);
        assert_ok(
            rdmx_worker_write(worker, global(spot_at(spot)), words, SPOT_BYTES, 0, RDMX_WAIT));
        assert_ok(rdmx_worker_faa(worker, global(last), 1, &old, 0, RDMX_WAIT));
        assert_int_equal(old, last);
        assert_ok(rdmx_worker_cas(worker, global(last - 8), last - 8, 7, words, 0, RDMX_WAIT));
        assert_int_equal(words[0], last - 8);
    }
    for (unsigned spot = 0; spot < SPOTS; spot++) {
        assert_ok(rdmx_worker_read(worker, words, global(spot_at(spot)), SPOT_BYTES, 0, RDMX_WAIT));
        check_spot(words, spot);
    }
    assert_fails(rdmx_worker_read(worker, words, global(VAST_BYTES - 7), 8, 0, RDMX_WAIT), -ERANGE);
}

/* The node's own space is a local buffer too, so both ends of this copy are far out. */
static void copy_within(struct rdmx_worker *worker, char *space)
{
    char *copy = space + 10 * GIB + SPOT_BYTES;

    assert_ok(rdmx_worker_read(worker, copy, global(spot_at(3)), SPOT_BYTES, 0, RDMX_WAIT));
    check_spot((const uint64_t *)copy, 3);
}

static void allocate_past_4_gib(struct rdmx_worker *worker)
{
    uint64_t len = 6 * GIB - RDMX_HOST_START;
    struct rdmx_gaddr low, high, again;

    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &low));
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, 4 * GIB, 0, &high));
    assert_in_range(high.raw, low.raw + len, VAST_BYTES - 4 * GIB);
    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, 4 * GIB, 0, &again), -ENOSPC);
    assert_ok(rdmx_worker_free(worker, high, 4 * GIB));
    assert_ok(rdmx_worker_free(worker, low, len));
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, 11 * GIB, 0, &again));
    assert_int_equal(again.raw, low.raw);
}

static void use_by_global_address(enum memory memory)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);
    struct rdmx_member member;

    opts.ctx = new_ctx((struct rdmx_ctx_opts){0});
    opts.memory_bytes = VAST_BYTES;
    if (memory == MEMORY_CALLER)
        opts.memory = new_vast_memory();
    else
        need_sparse_memory(opts.ctx);
    set_sparse(memory == MEMORY_LIBRARY);

    struct rdmx_cluster *node = new_cluster(opts);
    struct rdmx_mr *space = rdmx_cluster_mr(node, RDMX_HOST);
    struct rdmx_cluster *other = new_node(&plan, RDMX_COMPUTE, ANY_RANK);

    set_sparse(false);
    join_all((struct rdmx_cluster *[]){node, other}, 2);
    assert_ok(rdmx_cluster_node(other, RDMX_MEMORY, 0, &member));
    assert_int_equal(member.memory_bytes, VAST_BYTES);

    struct rdmx_worker *worker = plain_worker(other);

    use_spots(worker);
    check_region(space, memory);
    copy_within(plain_worker(node), rdmx_mr_local(space, 0).addr);
    /* The allocator's sums are the same on every device, and take a great many requests. */
    if (memory == MEMORY_CALLER && ctx_info(opts.ctx).link == RDMX_LINK_LAYER_SHM)
        allocate_past_4_gib(worker);
}

static void a_worker_reaches_all_of_a_registered_region(void **state UNUSED)
{
    use_by_global_address(MEMORY_CALLER);
}

static void a_worker_reaches_all_of_an_allocated_region(void **state UNUSED)
{
    use_by_global_address(MEMORY_LIBRARY);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_qp_reaches_all_of_a_registered_region),
        TEST(a_qp_reaches_all_that_another_process_has_registered),
        TEST(a_dc_qp_reaches_all_of_a_registered_region),
        TEST(a_qp_reaches_all_of_an_allocated_region),
        TEST(a_worker_reaches_all_of_a_registered_region),
        TEST(a_worker_reaches_all_of_an_allocated_region),
    };

    return run_job_tests(tests, argc, argv);
}
