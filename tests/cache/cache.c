/* What the registration cache serves, evicts and refuses. */
#include "rig.h"

static void a_local_region_serves_every_buffer_in_its_pages(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);

    assert_false(use(&rig, page(&rig, 1) + 100, 2 * PAGE, 0));
    assert_true(use(&rig, page(&rig, 1), 3 * PAGE, 0));
    assert_true(use(&rig, page(&rig, 2), 1, RDMX_READ_ONLY));
    page(&rig, 3)[7] = 'x';
    assert_int_equal(sent(&rig, page(&rig, 3) + 7), 'x');
    assert_int_equal(counted(&rig).misses, 1);
    assert_int_equal(counted(&rig).bytes, 3 * PAGE);

    assert_false(use(&rig, page(&rig, 1) - 1, 2, 0));
    assert_false(use(&rig, page(&rig, 4) - 1, 2, 0));
}

static void constant_memory_is_served_only_as_read_only(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_mr *mr;

    assert_ok(mprotect(rig.area, PAGE, PROT_READ));
    assert_int_equal(sent_through(&rig, get(&rig, rig.area, PAGE, RDMX_READ_ONLY), rig.area), 'a');
    assert_fails(rdmx_cache_get(rig.cache, rig.area, PAGE, 0, &mr), -EFAULT);
    assert_int_equal(counted(&rig).regions, 1);
    assert_int_equal(counted(&rig).held_bytes, PAGE);
}

static void a_peer_gets_the_rights_and_bytes_asked_for_and_no_more(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);
    uint8_t *buffer = rig.area + 64;

    use(&rig, buffer, 64, RDMX_REMOTE_ALL);
    use(&rig, rig.area, PAGE, RDMX_REMOTE_READ);

    struct rdmx_remote start = rdmx_mr_remote(get(&rig, buffer, 64, RDMX_REMOTE_READ), 0);

    assert_true(use(&rig, buffer, 64, RDMX_REMOTE_READ));
    assert_int_equal(start.addr, (uintptr_t)buffer);
    assert_ok(peer_access(&rig, RDMX_OP_READ, rdmx_remote_add(start, 56)));
    assert_returns(peer_access(&rig, RDMX_OP_READ, rdmx_remote_add(start, 57)), -EACCES);
    assert_returns(peer_access(&rig, RDMX_OP_READ, rdmx_remote_add(start, UINT64_MAX)), -EACCES);
    assert_returns(peer_access(&rig, RDMX_OP_WRITE, start), -EACCES);
    assert_returns(peer_access(&rig, RDMX_OP_READ, rdmx_mr_remote(get(&rig, buffer, 64, 0), 0)),
                   -EACCES);
}

/* @rig has room for three regions of one page. */
static void check_eviction(struct rig rig)
{
    struct rdmx_mr *held = get(&rig, page(&rig, 0), PAGE, 0), *mr;

    use(&rig, page(&rig, 1), PAGE, 0);
    use(&rig, page(&rig, 2), PAGE, 0);
    assert_true(use(&rig, page(&rig, 1), PAGE, 0));
    use(&rig, page(&rig, 3), PAGE, 0);
    assert_int_equal(counted(&rig).evictions, 1);
    assert_true(use(&rig, page(&rig, 1), PAGE, 0));
    assert_false(use(&rig, page(&rig, 2), PAGE, 0));

    get(&rig, page(&rig, 4), PAGE, 0);
    get(&rig, page(&rig, 5), PAGE, 0);
    assert_fails(rdmx_cache_get(rig.cache, page(&rig, 6), PAGE, 0, &mr), -EAGAIN);
    assert_says("put some back");
    assert_int_equal(sent_through(&rig, held, rig.area), 'a');
    assert_ok(rdmx_cache_put(rig.cache, held));
    get(&rig, page(&rig, 6), PAGE, 0);
    assert_int_equal(counted(&rig).regions, 3);
}

static void the_oldest_region_that_is_not_held_gives_way_to_the_limit_on_bytes(void **state UNUSED)
{
    check_eviction(new_rig(3, 0));
}

static void
the_oldest_region_that_is_not_held_gives_way_to_the_limit_on_regions(void **state UNUSED)
{
    check_eviction(new_rig(0, 3));
}

static void a_buffer_that_cannot_fit_evicts_nothing(void **state UNUSED)
{
    struct rig rig = new_rig(4, 0);
    struct rdmx_mr *mr;

    use(&rig, page(&rig, 0), PAGE, 0);
    get(&rig, page(&rig, 1), 2 * PAGE, 0);
    assert_fails(rdmx_cache_get(rig.cache, page(&rig, 8) + 1, 4 * PAGE, 0, &mr), -ENOMEM);
    assert_says("max_bytes");
    assert_fails(rdmx_cache_get(rig.cache, page(&rig, 8), 3 * PAGE, 0, &mr), -EAGAIN);
    assert_true(use(&rig, page(&rig, 0), PAGE, 0));
}

static void the_locked_memory_limit_evicts_too(void **state UNUSED)
{
    struct rdmx_mr *mr;

    /* Only a kernel's device is bound by it. */
    need_guest_root();

    struct rig rig = new_rig(0, 0);

    limit_locked_memory(2 * (size_t)PAIR_BYTES + 20 * PAGE);
    get(&rig, rig.area, 8 * PAGE, 0);
    for (size_t at = 8; at < AREA_PAGES; at += 8)
        use(&rig, page(&rig, at), 8 * PAGE, 0);
    assert_int_equal(counted(&rig).regions, 2);
    assert_fails(rdmx_cache_get(rig.cache, page(&rig, 8), 16 * PAGE, 0, &mr), -ENOMEM);
    assert_says("ulimit -l");
    assert_true(use(&rig, rig.area, 8 * PAGE, 0));
}

static void remapped_memory_is_served_afresh_after_invalidating(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);

    assert_int_equal(sent(&rig, rig.area), 'a');
    assert_ok(rdmx_cache_invalidate(rig.cache, rig.area, PAGE));
    map_pages(rig.area, PAGE, 'c');
    assert_int_equal(sent(&rig, rig.area), 'c');
    assert_int_equal(counted(&rig).misses, 2);
}

static void invalidating_ends_every_overlapping_region_and_no_other(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_mr *shown = get(&rig, page(&rig, 3) - 8, 16, RDMX_REMOTE_READ);
    struct rdmx_remote place = rdmx_mr_remote(shown, 0);

    assert_ok(rdmx_cache_put(rig.cache, shown));
    use(&rig, page(&rig, 1), PAGE, 0);
    use(&rig, page(&rig, 3), PAGE, 0);
    use(&rig, page(&rig, 0), 8 * PAGE, 0);
    assert_ok(rdmx_cache_invalidate(rig.cache, page(&rig, 2), 0));
    assert_ok(peer_access(&rig, RDMX_OP_READ, place));

    assert_ok(rdmx_cache_invalidate(rig.cache, page(&rig, 2), PAGE));
    assert_int_equal(counted(&rig).invalidations, 2);
    assert_returns(peer_access(&rig, RDMX_OP_READ, place), -EACCES);
    assert_true(use(&rig, page(&rig, 1), PAGE, 0));
    assert_true(use(&rig, page(&rig, 3), PAGE, 0));

    assert_ok(rdmx_cache_invalidate(rig.cache, NULL, SIZE_MAX));
    assert_int_equal(counted(&rig).bytes, 0);
}

static void an_invalidated_region_works_until_its_last_put_but_is_not_served(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_mr *old = get(&rig, rig.area, PAGE, 0);

    assert_ptr_equal(get(&rig, rig.area, PAGE, 0), old);
    assert_ok(rdmx_cache_invalidate(rig.cache, rig.area, 1));
    assert_false(use(&rig, rig.area, PAGE, 0));
    assert_ok(rdmx_cache_put(rig.cache, old));
    assert_int_equal(sent_through(&rig, old, rig.area), 'a');
    assert_int_equal(counted(&rig).regions, 2);
    assert_ok(rdmx_cache_put(rig.cache, old));
    assert_int_equal(counted(&rig).regions, 1);
}

static void misuse_is_refused(void **state UNUSED)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_cache_opts odd = {.size = sizeof(odd), .reserved = 1};
    struct rdmx_mr *mr = get(&rig, rig.area, 8, 0);
    struct rdmx_cache *cache;

    assert_ok(rdmx_cache_put(rig.cache, mr));
    assert_fails(rdmx_cache_put(rig.cache, mr), -EINVAL);
    assert_fails(rdmx_cache_put(rig.cache, rig.pair->mr), -EINVAL);
    assert_fails(rdmx_cache_open(NULL, NULL, &cache), -EINVAL);
    assert_fails(rdmx_cache_open(rig.pair->ctx, &odd, &cache), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, NULL, 8, 0, &mr), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, rig.area, 0, 0, &mr), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, rig.area, SIZE_MAX, 0, &mr), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, rig.area, 8, 1 << 4, &mr), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, rig.area, 8, RDMX_READ_ONLY | RDMX_REMOTE_WRITE, &mr),
                 -EINVAL);
    assert_fails(rdmx_cache_invalidate(rig.cache, rig.area, SIZE_MAX), -EINVAL);
    assert_fails(rdmx_cache_query(rig.cache, NULL), -EINVAL);
    assert_fails(rdmx_cache_query(NULL, &(struct rdmx_cache_info){.size = 16}), -EINVAL);
    assert_fails(rdmx_cache_open(rig.pair->ctx, NULL, NULL), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, rig.area, 8, 0, NULL), -EINVAL);
    assert_fails(rdmx_cache_get(rig.cache, rig.area, 8, 1U << 30, &mr), -EINVAL);
    assert_fails(rdmx_cache_put(NULL, NULL), -EINVAL);
    assert_fails(rdmx_cache_put(rig.cache, NULL), -EINVAL);
    assert_fails(rdmx_cache_invalidate(NULL, rig.area, 8), -EINVAL);
    assert_int_equal(counted(&rig).regions, 1);
    assert_int_equal(counted(&rig).held_regions, 0);
    rdmx_cache_close(NULL);
}

struct user {
    const struct rig *rig;
    struct rng rng;
    pthread_t thread;
    int good_turns;
};

static void *use_at_random(void *arg)
{
    struct user *user = arg;
    struct rdmx_cache *cache = user->rig->cache;

    for (int turn = 0; turn < TURNS; turn++) {
        uint8_t *data = user->rig->area + rng_below(&user->rng, 16 * PAGE);
        size_t len = 1 + rng_below(&user->rng, PAGE);
        struct rdmx_mr *mr;

        if (rdmx_cache_get(cache, data, len, 0, &mr) < 0)
            break;
        if (rng_one_in(&user->rng, 8))
            rdmx_cache_invalidate(cache, data, len);

        uint8_t *start = rdmx_mr_local(mr, 0).addr;
        bool covered = start <= data && data + len <= start + rdmx_mr_len(mr);

        user->good_turns += rdmx_cache_put(cache, mr) == 0 && covered;
    }
    return NULL;
}

static void threads_share_a_small_cache(void **state UNUSED)
{
    struct rig rig = new_rig(2 * (size_t)THREADS, 0);
    struct user users[THREADS];

    for (int i = 0; i < THREADS; i++) {
        users[i] = (struct user){.rig = &rig, .rng = rng_open(i)};
        assert_ok(pthread_create(&users[i].thread, NULL, use_at_random, &users[i]));
    }
    for (int i = 0; i < THREADS; i++)
        assert_ok(pthread_join(users[i].thread, NULL));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(users[i].good_turns, TURNS);

    struct rdmx_cache_info end = counted(&rig);

    assert_int_equal(end.hits + end.misses, THREADS * TURNS);
    assert_int_equal(end.misses, end.regions + end.evictions + end.invalidations);
    assert_int_equal(end.held_bytes, 0);
    assert_in_range(end.bytes, 0, 2 * PAGE * THREADS);
}

static void a_cache_outlives_the_handle_of_its_context(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    void *page = new_memory(PAGE);
    struct rdmx_cache *cache;
    struct rdmx_mr *mr;

    assert_ok(rdmx_cache_open(ctx, NULL, &cache));
    own(cache, close_cache);
    release(ctx);
    assert_ok(rdmx_cache_get(cache, page, PAGE, 0, &mr));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_local_region_serves_every_buffer_in_its_pages),
        TEST(a_cache_outlives_the_handle_of_its_context),
        TEST(constant_memory_is_served_only_as_read_only),
        TEST(a_peer_gets_the_rights_and_bytes_asked_for_and_no_more),
        TEST(the_oldest_region_that_is_not_held_gives_way_to_the_limit_on_bytes),
        TEST(the_oldest_region_that_is_not_held_gives_way_to_the_limit_on_regions),
        TEST(a_buffer_that_cannot_fit_evicts_nothing),
        TEST(the_locked_memory_limit_evicts_too),
        TEST(remapped_memory_is_served_afresh_after_invalidating),
        TEST(invalidating_ends_every_overlapping_region_and_no_other),
        TEST(an_invalidated_region_works_until_its_last_put_but_is_not_served),
        TEST(misuse_is_refused),
        TEST(threads_share_a_small_cache),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
