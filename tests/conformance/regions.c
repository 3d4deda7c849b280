/* Regions, as their owner sees them. */
#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

static void assert_zeroed(const void *bytes, size_t len)
{
    void *zeros = new_memory(len);

    assert_memory_equal(bytes, zeros, len);
    release(zeros);
}

static void new_regions_are_zeroed_even_when_memory_is_reused(void **state)
{
    struct pair *p = pair_of(state);
    bool on_chip = p->shape.memory == MEMORY_ON_CHIP;

    for (size_t round = 0; round < 4; round++) {
        size_t len = round % 2 ? 8200 : 8;
        struct rdmx_mr *mr = new_mr(p->ctx, p->shape.memory, len, RDMX_REMOTE_ALL);
        struct rdmx_local local = rdmx_mr_local(mr, 0);

        assert_int_equal(rdmx_mr_len(mr), len);
        if (on_chip) {
            assert_zeroed(&local, sizeof(local));
            assert_int_equal(rdmx_mr_remote(mr, 0).addr, 0);
        } else {
            assert_non_null(local.addr);
            assert_int_equal((uintptr_t)local.addr % sysconf(_SC_PAGESIZE), 0);
        }
        memset(p->bytes, 0xff, len);
        assert_ok(rdmx_mr_load(mr, p->bytes, 0, len));
        assert_zeroed(p->bytes, len);
        assert_ok(rdmx_mr_store(mr, 0, memset(p->bytes, 0xff, len), len));
        release(mr);
    }
}

static void places_follow_their_offset_and_are_zero_past_the_end(void **state)
{
    uint8_t *data = (uint8_t *)new_memory(200) + 3;
    struct rdmx_mr *mr = new_mr_at(ctx_of(state), data, 100, RDMX_REMOTE_ALL);
    struct rdmx_local local = rdmx_local_add(rdmx_mr_local(mr, 0), 99);
    struct rdmx_remote remote = rdmx_remote_add(rdmx_mr_remote(mr, 0), 99);
    const size_t outside[] = {101, SIZE_MAX};

    assert_ptr_equal(local.addr, data + 99);
    assert_ptr_equal(rdmx_mr_local(mr, 99).addr, local.addr);
    assert_int_equal(rdmx_mr_local(mr, 99).key, local.key);
    assert_int_equal(rdmx_mr_remote(mr, 99).addr, remote.addr);
    assert_int_equal(rdmx_mr_remote(mr, 99).key, remote.key);
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        local = rdmx_mr_local(mr, outside[i]);
        remote = rdmx_mr_remote(mr, outside[i]);
        assert_zeroed(&local, sizeof(local));
        assert_zeroed(&remote, sizeof(remote));
    }
}

static void an_unaligned_region_on_the_stack_is_served_to_its_last_byte(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t stack[64] = {0};
    struct rdmx_mr *mr = new_mr_at(p->target.ctx, stack + 3, 37, RDMX_REMOTE_ALL);

    rng_fill(&p->rng, p->bytes, 64);
    assert_ok(rdmx_qp_write(p->qp, rdmx_mr_remote(mr, 0), here(p, 0), 37, 0, RDMX_WAIT));
    assert_fails(rdmx_qp_write(p->qp, rdmx_mr_remote(mr, 0), here(p, 1), 38, 0, RDMX_WAIT),
                 -EACCES);
    release(mr);
    assert_memory_equal(stack + 3, p->bytes, 37);
    assert_zeroed(stack, 3);
    assert_zeroed(stack + 40, 24);
}

static void load_and_store_check_their_range(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_mr *mr = p->target.mr;
    const size_t bad[][2] = {{PAIR_BYTES, 4},
                             {PAIR_BYTES - 4, 8},
                             {0, PAIR_BYTES + 4},
                             {8, SIZE_MAX - 3},
                             {SIZE_MAX - 3, 8}};

    rng_fill(&p->rng, p->bytes, 64);
    assert_ok(rdmx_mr_store(mr, PAIR_BYTES - 12, p->bytes + 1, 12));
    assert_ok(rdmx_mr_load(mr, p->bytes + 101, PAIR_BYTES - 12, 12));
    assert_memory_equal(p->bytes + 101, p->bytes + 1, 12);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_fails(rdmx_mr_load(mr, p->bytes, bad[i][0], bad[i][1]), -ERANGE);
        assert_fails(rdmx_mr_store(mr, bad[i][0], p->bytes, bad[i][1]), -ERANGE);
    }
    if (p->shape.memory == MEMORY_ON_CHIP) {
        assert_fails(rdmx_mr_load(mr, p->bytes, 2, 4), -EINVAL);
        assert_fails(rdmx_mr_store(mr, 4, p->bytes, 3), -EINVAL);
    }
}

static void const_memory_registers_only_as_read_only(void **state)
{
    static const char text[] = "in a segment that cannot be written";
    struct pair *p = pair_of(state);
    void *data = (void *)(uintptr_t)text;
    struct rdmx_mr *mr;

    assert_fails(rdmx_mr_register(p->target.ctx, data, sizeof(text), RDMX_REMOTE_READ, &mr),
                 -EFAULT);
    mr = new_mr_at(p->target.ctx, data, sizeof(text), RDMX_REMOTE_READ | RDMX_READ_ONLY);
    assert_fails(rdmx_mr_store(mr, 0, "x", 1), -EACCES);
    assert_ok(rdmx_qp_read(p->qp, here(p, 0), rdmx_mr_remote(mr, 0), sizeof(text), 0, RDMX_WAIT));
    assert_string_equal((char *)p->bytes, text);
    assert_fails(rdmx_qp_write(p->qp, rdmx_mr_remote(mr, 0), here(p, 0), 8, 0, RDMX_WAIT), -EACCES);
}

static void memory_with_a_hole_is_refused(void **state)
{
    struct rdmx_ctx *ctx = ctx_of(state);
    size_t page = sysconf(_SC_PAGESIZE);
    char *map = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct rdmx_mr *mr;

    assert_true(map != MAP_FAILED);
    assert_ok(munmap(map + page, page));
    assert_fails(rdmx_mr_register(ctx, map, 3 * page, RDMX_READ_ONLY, &mr), -EFAULT);
    assert_fails(rdmx_mr_register(ctx, map, 3 * page, RDMX_REMOTE_ALL, &mr), -EFAULT);
    munmap(map, page);
    munmap(map + 2 * page, page);
}

static void more_memory_than_exists_is_enomem(void **state)
{
    struct rdmx_ctx *ctx = ctx_of(state);
    struct rdmx_mr *mr;

    assert_fails(rdmx_mr_alloc(ctx, 1ULL << 60, 0, &mr), -ENOMEM);
    assert_fails(rdmx_mr_alloc(ctx, SIZE_MAX, 0, &mr), -ENOMEM);
}

static void on_chip_memory_runs_out_and_comes_back(void **state)
{
    struct rdmx_ctx *ctx = ctx_of(state);
    struct rdmx_ctx_info info = ctx_info(ctx);
    struct rdmx_mr *mr;

    need(info.on_chip);
    assert_fails(rdmx_mr_alloc_on_chip(ctx, 12, RDMX_REMOTE_ALL, &mr), -EINVAL);
    if (info.on_chip != RDMX_NATIVE)
        skip();
    assert_fails(rdmx_mr_alloc_on_chip(ctx, info.on_chip_bytes + 8, RDMX_REMOTE_ALL, &mr), -ENOSPC);
    assert_fails(rdmx_mr_alloc_on_chip(ctx, 1ULL << 40, RDMX_REMOTE_ALL, &mr), -ENOSPC);
    for (size_t round = 0; round < 3; round++) {
        size_t most = info.on_chip_bytes / 32 * 24;
        struct rdmx_mr *first = new_mr(ctx, MEMORY_ON_CHIP, most, RDMX_REMOTE_ALL);

        assert_fails(rdmx_mr_alloc_on_chip(ctx, most, RDMX_REMOTE_ALL, &mr), -ENOSPC);
        release(first);
    }
}

static void many_regions_keep_their_own_bytes(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_mr *mrs[40] = {0};

    for (uint64_t i = 0; i < COUNT_OF(mrs); i++) {
        mrs[i] = new_mr(p->target.ctx, i % 3 == MEMORY_ON_CHIP && !p->info.on_chip ? 0 : i % 3, 64,
                        RDMX_REMOTE_ALL);
        assert_ok(rdmx_qp_write(p->qp, rdmx_mr_remote(mrs[i], 56), rdmx_local_inline(&i), 8, 0,
                                RDMX_INLINE | RDMX_WAIT));
    }
    for (uint64_t i = 0; i < COUNT_OF(mrs); i++) {
        assert_ok(rdmx_qp_read(p->qp, here(p, 0), rdmx_mr_remote(mrs[i], 56), 8, 0, RDMX_WAIT));
        assert_int_equal(word_here(p, 0), i);
        release(mrs[i]);
    }
}

static void what_is_no_dmabuf_is_refused(void **state)
{
    struct rdmx_ctx *ctx = ctx_of(state);
    struct rdmx_mr *mr;
    int result = rdmx_mr_register_dmabuf(ctx, STDERR_FILENO, 0, 4096, RDMX_REMOTE_READ, &mr);

    assert_true(result < 0);
    if (ctx_info(ctx).dmabuf == RDMX_ABSENT)
        assert_returns(result, -EOPNOTSUPP);
}

static const struct CMUnitTest tests[] = {
    ONCE(new_regions_are_zeroed_even_when_memory_is_reused),
    ON(rc_chip, new_regions_are_zeroed_even_when_memory_is_reused),
    ONCE(places_follow_their_offset_and_are_zero_past_the_end),
    ONCE(an_unaligned_region_on_the_stack_is_served_to_its_last_byte),
    ON_EACH_MEMORY(load_and_store_check_their_range),
    ONCE(const_memory_registers_only_as_read_only),
    ONCE(memory_with_a_hole_is_refused),
    ONCE(more_memory_than_exists_is_enomem),
    ONCE(on_chip_memory_runs_out_and_comes_back),
    ONCE(many_regions_keep_their_own_bytes),
    ONCE(what_is_no_dmabuf_is_refused),
};

TOPIC(regions, tests);
