/* The primitives and the registration cache, short of everything in turn. */
#include <string.h>

#include <rdmx/rdmx_cache.h>

#include "exhaustion/sweep.h"
#include "support/peer.h"

#define REGION_BYTES 8192
#define PATTERN      UINT64_C(0x0123456789abcdef)

struct side {
    struct rdmx_ctx *ctx;
    struct rdmx_mr *mr;
    struct rdmx_cq *cq;
};

static bool open_side(struct side *side)
{
    struct rdmx_cq_opts cq = {.size = sizeof(cq), .depth = 64, .flags = RDMX_CQ_WAKEUP};

    return OPEN(ctx, side->ctx, rdmx_ctx_open(NULL, &side->ctx)) &&
           OPEN(mr, side->mr, rdmx_mr_alloc(side->ctx, REGION_BYTES, RDMX_REMOTE_ALL, &side->mr)) &&
           OPEN(cq, side->cq, rdmx_cq_open(side->ctx, &cq, &side->cq));
}

static bool open_qp(struct side *side, unsigned type, struct rdmx_srq *srq, struct rdmx_qp **out)
{
    struct rdmx_qp_opts opts = {
        .size = sizeof(opts), .type = type, .srq = srq, .depth = 4, .recv_depth = 4};

    return OPEN(qp, *out, rdmx_qp_open(side->cq, &opts, out));
}

static bool connect_pair(struct rdmx_qp *first, struct rdmx_qp *second)
{
    struct rdmx_qp_addr to_first = qp_addr(first), to_second = qp_addr(second);

    return CLEAN_STEP(rdmx_qp_connect(first, &to_second)) &&
           CLEAN_STEP(rdmx_qp_connect(second, &to_first));
}

static bool aim(struct side *side, struct rdmx_qp *qp, const struct rdmx_qp_addr *target)
{
    struct rdmx_ah *ah;

    return CLEAN_STEP(rdmx_qp_connect(qp, NULL)) &&
           OPEN(ah, ah, rdmx_ah_open(side->ctx, target, &ah)) &&
           CLEAN_STEP(rdmx_qp_set_peer(qp, 0, ah));
}

/* Whatever is reported as done must have been done. */
static bool write_add_and_read(struct side *side, struct rdmx_qp *qp, struct rdmx_remote word)
{
    struct rdmx_local buffer = rdmx_mr_local(side->mr, 0);
    struct rdmx_faa faa = {word, buffer, 1, UINT64_C(1) << 31};
    uint64_t *value = buffer.addr;

    *value = PATTERN;
    if (!STEP(rdmx_qp_write(qp, word, buffer, 8, 0, RDMX_WAIT)) ||
        !STEP(rdmx_qp_masked_faa(qp, &faa, 0, RDMX_WAIT)) ||
        !STEP(rdmx_qp_read(qp, buffer, word, 8, 0, RDMX_WAIT)))
        return false;
    assert_int_equal(*value, PATTERN + 1);
    return true;
}

/* The receive has been posted at offset 1024. */
static bool send_one(struct side *side, struct rdmx_qp *qp)
{
    struct rdmx_completion done;

    if (!STEP(rdmx_cq_arm(side->cq)) ||
        !STEP(rdmx_qp_send(qp, 0, rdmx_mr_local(side->mr, 0), 512, 0, RDMX_WAIT)))
        return false;
    done = take_completion(side->cq, HERE);
    return STEP(rdmx_completion_check(&done));
}

static bool connected_qps(void)
{
    static uint64_t own_word;
    struct rdmx_mr *own, *chip, *large;
    struct rdmx_qp *qp, *target;
    struct side side;

    return open_side(&side) &&
           OPEN(mr, own, rdmx_mr_register(side.ctx, &own_word, 8, RDMX_REMOTE_ALL, &own)) &&
           OPEN(mr, chip, rdmx_mr_alloc_on_chip(side.ctx, 4096, RDMX_REMOTE_ALL, &chip)) &&
           open_qp(&side, RDMX_QP_RC, NULL, &qp) && open_qp(&side, RDMX_QP_RC, NULL, &target) &&
           connect_pair(qp, target) && write_add_and_read(&side, qp, rdmx_mr_remote(own, 0)) &&
           write_add_and_read(&side, qp, rdmx_mr_remote(chip, 0)) && STEP(rdmx_qp_reset(qp)) &&
           STEP(rdmx_qp_reset(target)) && connect_pair(qp, target) &&
           CLEAN_STEP(rdmx_qp_recv(target, rdmx_mr_local(side.mr, 1024), 1024, 0)) &&
           send_one(&side, qp) &&
           OPEN(mr, large, rdmx_mr_alloc(side.ctx, 2 << 20, RDMX_REMOTE_ALL, &large)) &&
           write_add_and_read(&side, qp, rdmx_mr_remote(large, (2 << 20) - 8));
}

static bool datagrams_and_a_cache(void)
{
    static char buffers[2][8192];
    struct rdmx_srq_opts srq_opts = {.size = sizeof(srq_opts), .depth = 4};
    struct rdmx_cache *cache;
    struct rdmx_srq *srq;
    struct rdmx_qp *qp;
    struct rdmx_mr *mr;
    struct side side;

    if (!open_side(&side) || !OPEN(srq, srq, rdmx_srq_open(side.ctx, &srq_opts, &srq)) ||
        !open_qp(&side, RDMX_QP_UD, srq, &qp))
        return false;

    struct rdmx_qp_addr self = qp_addr(qp);

    return aim(&side, qp, &self) &&
           CLEAN_STEP(rdmx_srq_recv(srq, rdmx_mr_local(side.mr, 1024), 1024, 0)) &&
           CLEAN_STEP(rdmx_srq_arm(srq, 1)) &&
           STEP(rdmx_qp_send(qp, 0, rdmx_mr_local(side.mr, 0), 64, 0, RDMX_WAIT)) &&
           OPEN(cache, cache, rdmx_cache_open(side.ctx, NULL, &cache)) &&
           CLEAN_STEP(rdmx_cache_get(cache, buffers[0], 100, 0, &mr)) &&
           CLEAN_STEP(rdmx_cache_put(cache, mr)) &&
           CLEAN_STEP(rdmx_cache_get(cache, buffers[1], 100, RDMX_REMOTE_READ, &mr)) &&
           CLEAN_STEP(rdmx_cache_invalidate(cache, NULL, SIZE_MAX));
}

/* A DC target keeps nothing for its initiators, so one serves every run. */
static struct far_end {
    struct rdmx_qp_addr target;
    struct rdmx_remote words[2];
} far;

static void open_far_end(void *state UNUSED, void *arg)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_qp_opts opts = {.type = RDMX_QP_DC_TARGET,
                                .srq = new_srq(ctx, (struct rdmx_srq_opts){0})};
    struct rdmx_qp *target = new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}), opts);
    struct far_end *end = arg;

    assert_ok(rdmx_qp_connect(target, NULL));
    end->target = qp_addr(target);
    end->words[0] = rdmx_mr_remote(new_mr(ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL), 0);
    end->words[1] = rdmx_mr_remote(new_mr(ctx, MEMORY_CALLER, 4096, RDMX_REMOTE_ALL), 0);
}

static bool another_process(void)
{
    struct rdmx_qp *qp;
    struct side side;

    return open_side(&side) && open_qp(&side, RDMX_QP_DC_INITIATOR, NULL, &qp) &&
           aim(&side, qp, &far.target) && write_add_and_read(&side, qp, far.words[0]) &&
           write_add_and_read(&side, qp, far.words[1]);
}

static bool on_shm(void)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    bool shm = ctx_info(ctx).link == RDMX_LINK_LAYER_SHM;

    release(ctx);
    return shm;
}

static void sweep_all(enum shortage shortage)
{
    peer_call(peer_fork(), open_far_end, &far, sizeof(far));
    sweep(connected_qps, shortage);
    sweep(datagrams_and_a_cache, shortage);
    sweep(another_process, shortage);
}

static void any_one_call_may_fail(void **state UNUSED)
{
    sweep_all(ONE_CALL_FAILS);
}

static void all_calls_from_any_one_on_may_fail(void **state UNUSED)
{
    sweep_all(ALL_LATER_CALLS_FAIL);
}

static void descriptors_may_run_out(void **state UNUSED)
{
    sweep_all(FEW_DESCRIPTORS);
}

static void shm_may_run_out_of_address_space(void **state UNUSED)
{
    if (!on_shm())
        skip();
    sweep_all(LITTLE_ADDRESS_SPACE);
}

static void shm_may_meet_the_limit_on_files(void **state UNUSED)
{
    if (!on_shm())
        skip();
    sweep(connected_qps, SMALL_FILES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_one_call_may_fail),           TEST(all_calls_from_any_one_on_may_fail),
        TEST(descriptors_may_run_out),         TEST(shm_may_run_out_of_address_space),
        TEST(shm_may_meet_the_limit_on_files),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
