/* The registration cache, on the device that the environment names. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rdmx/rdmx_cache.h>

#include "support/pair.h"
#include "verbs/scratch.h"

#define PAGE       ((size_t)getpagesize())
#define AREA_PAGES 64

struct rig {
    struct pair *pair;
    struct rdmx_cache *cache; /* on the initiator's context */
    uint8_t *area;
};

static void close_cache(void *cache)
{
    rdmx_cache_close(cache);
}

static void unmap_area(void *area)
{
    munmap(area, AREA_PAGES * PAGE);
}

/* Fresh pages full of @fill; at @where, unless that is NULL. */
static uint8_t *map_pages(void *where, size_t len, int fill)
{
    void *pages = mmap(where, len, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);

    assert_ptr_not_equal(pages, MAP_FAILED);
    return memset(pages, fill, len);
}

static struct rig open_rig(struct rdmx_cache_opts opts)
{
    struct rig rig = {.area = own(map_pages(NULL, AREA_PAGES * PAGE, 'a'), unmap_area)};

    opts.size = sizeof(opts);
    rig.pair = pair_open((struct shape){0});
    assert_ok(rdmx_cache_open(rig.pair->ctx, &opts, &rig.cache));
    own(rig.cache, close_cache);
    return rig;
}

/* One that keeps regions on any host. */
static struct rig new_rig(size_t max_pages, uint32_t max_regions)
{
    return open_rig((struct rdmx_cache_opts){.max_bytes = max_pages * PAGE,
                                             .max_regions = max_regions,
                                             .flags = RDMX_CACHE_CALLER_INVALIDATES});
}

static uint8_t *page(const struct rig *rig, size_t number)
{
    return rig->area + number * PAGE;
}

static struct rdmx_cache_info counted(const struct rig *rig)
{
    struct rdmx_cache_info counters = {.size = sizeof(counters)};

    assert_ok(rdmx_cache_query(rig->cache, &counters));
    return counters;
}

static struct rdmx_mr *get(const struct rig *rig, const void *data, size_t len, unsigned access)
{
    struct rdmx_mr *mr;

    assert_ok(rdmx_cache_get(rig->cache, data, len, access, &mr));
    return mr;
}

/* Get and put. Returns whether the cache had the region. */
static bool use(const struct rig *rig, const void *data, size_t len, unsigned access)
{
    uint64_t hits = counted(rig).hits;

    assert_ok(rdmx_cache_put(rig->cache, get(rig, data, len, access)));
    return counted(rig).hits > hits;
}

/* The first byte at @data, as the device sees it through @mr. Too long a write to go inline. */
static uint8_t sent_through(const struct rig *rig, const struct rdmx_mr *mr, const void *data)
{
    struct pair *p = rig->pair;

    assert_ok(rdmx_qp_write(p->qp, there(p, 0), rdmx_mr_local_at(mr, data), 1024, 0, RDMX_WAIT));
    return (uint8_t)target_word(p, 0);
}

static uint8_t sent(const struct rig *rig, const void *data)
{
    struct rdmx_mr *mr = get(rig, data, 1024, 0);
    uint8_t byte = sent_through(rig, mr, data);

    assert_ok(rdmx_cache_put(rig->cache, mr));
    return byte;
}

/* The status of the peer's access to 8 bytes at @place. */
static int peer_access(const struct rig *rig, unsigned op, struct rdmx_remote place)
{
    const struct end *peer = &rig->pair->target;
    struct rdmx_local buffer = rdmx_mr_local(peer->mr, 0);
    int rc = op == RDMX_OP_READ ? rdmx_qp_read(peer->qp, buffer, place, 8, 0, RDMX_WAIT)
                                : rdmx_qp_write(peer->qp, place, buffer, 8, 0, RDMX_WAIT);

    if (rc < 0)
        pair_reconnect(rig->pair);
    return rc;
}

static void a_local_region_serves_every_buffer_in_its_pages(void **state)
{
    struct rig rig = new_rig(0, 0);

    (void)state;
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

static void constant_memory_is_served_only_as_read_only(void **state)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_mr *mr;

    (void)state;
    assert_ok(mprotect(rig.area, PAGE, PROT_READ));
    assert_int_equal(sent_through(&rig, get(&rig, rig.area, PAGE, RDMX_READ_ONLY), rig.area), 'a');
    assert_fails(rdmx_cache_get(rig.cache, rig.area, PAGE, 0, &mr), -EFAULT);
    assert_int_equal(counted(&rig).regions, 1);
    assert_int_equal(counted(&rig).held_bytes, PAGE);
}

static void a_peer_gets_the_rights_and_bytes_asked_for_and_no_more(void **state)
{
    struct rig rig = new_rig(0, 0);
    uint8_t *buffer = rig.area + 64;

    (void)state;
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

static void the_oldest_region_that_is_not_held_gives_way_to_the_limit_on_bytes(void **state)
{
    (void)state;
    check_eviction(new_rig(3, 0));
}

static void the_oldest_region_that_is_not_held_gives_way_to_the_limit_on_regions(void **state)
{
    (void)state;
    check_eviction(new_rig(0, 3));
}

static void a_buffer_that_cannot_fit_evicts_nothing(void **state)
{
    struct rig rig = new_rig(4, 0);
    struct rdmx_mr *mr;

    (void)state;
    use(&rig, page(&rig, 0), PAGE, 0);
    get(&rig, page(&rig, 1), 2 * PAGE, 0);
    assert_fails(rdmx_cache_get(rig.cache, page(&rig, 8) + 1, 4 * PAGE, 0, &mr), -ENOMEM);
    assert_says("max_bytes");
    assert_fails(rdmx_cache_get(rig.cache, page(&rig, 8), 3 * PAGE, 0, &mr), -EAGAIN);
    assert_true(use(&rig, page(&rig, 0), PAGE, 0));
}

static void the_locked_memory_limit_evicts_too(void **state)
{
    struct rdmx_mr *mr;

    (void)state;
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

static void remapped_memory_is_served_afresh_after_invalidating(void **state)
{
    struct rig rig = new_rig(0, 0);

    (void)state;
    assert_int_equal(sent(&rig, rig.area), 'a');
    assert_ok(rdmx_cache_invalidate(rig.cache, rig.area, PAGE));
    map_pages(rig.area, PAGE, 'c');
    assert_int_equal(sent(&rig, rig.area), 'c');
    assert_int_equal(counted(&rig).misses, 2);
}

static void invalidating_ends_every_overlapping_region_and_no_other(void **state)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_mr *shown = get(&rig, page(&rig, 3) - 8, 16, RDMX_REMOTE_READ);
    struct rdmx_remote place = rdmx_mr_remote(shown, 0);

    (void)state;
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

static void an_invalidated_region_works_until_its_last_put_but_is_not_served(void **state)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_mr *old = get(&rig, rig.area, PAGE, 0);

    (void)state;
    assert_ptr_equal(get(&rig, rig.area, PAGE, 0), old);
    assert_ok(rdmx_cache_invalidate(rig.cache, rig.area, 1));
    assert_false(use(&rig, rig.area, PAGE, 0));
    assert_ok(rdmx_cache_put(rig.cache, old));
    assert_int_equal(sent_through(&rig, old, rig.area), 'a');
    assert_int_equal(counted(&rig).regions, 2);
    assert_ok(rdmx_cache_put(rig.cache, old));
    assert_int_equal(counted(&rig).regions, 1);
}

static void misuse_is_refused(void **state)
{
    struct rig rig = new_rig(0, 0);
    struct rdmx_cache_opts odd = {.size = sizeof(odd), .reserved = 1};
    struct rdmx_mr *mr = get(&rig, rig.area, 8, 0);
    struct rdmx_cache *cache;

    (void)state;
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
    assert_int_equal(counted(&rig).regions, 1);
    assert_int_equal(counted(&rig).held_regions, 0);
    rdmx_cache_close(NULL);
}

#define THREADS 4
#define TURNS   200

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

static void threads_share_a_small_cache(void **state)
{
    struct rig rig = new_rig(2 * (size_t)THREADS, 0);
    struct user users[THREADS];

    (void)state;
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

/* ---- Noticing ---- */

/* A cache with the defaults. Skips the test where the kernel would tell it nothing. */
static struct rig watching_rig(void)
{
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP};
    bool allowed = fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 &&
                   api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP;

    if (fd >= 0)
        close(fd);
    if (!allowed)
        skip();
    return open_rig((struct rdmx_cache_opts){0});
}

static void unmap(uint8_t *at)
{
    assert_ok(munmap(at, PAGE));
    map_pages(at, PAGE, 0);
}

static void map_over(uint8_t *at)
{
    map_pages(at, PAGE, 0);
}

static void drop(uint8_t *at)
{
    assert_ok(madvise(at, PAGE, MADV_DONTNEED));
}

static void move_away(uint8_t *at)
{
    uint8_t *to = at + 8 * PAGE;

    assert_ptr_equal(mremap(at, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to),
                     to);
}

static void move_over(uint8_t *at)
{
    uint8_t *from = map_pages(NULL, PAGE, 0);

    assert_ptr_equal(mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, at), at);
}

static void every_way_to_replace_a_page_ends_its_region_and_no_other(void **state)
{
    static void (*const ways[])(uint8_t *) = {unmap, map_over, drop, move_away, move_over};
    struct rig rig = watching_rig();

    (void)state;
    use(&rig, page(&rig, 0), PAGE, 0);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        use(&rig, page(&rig, 1), PAGE, 0);
        assert_true(use(&rig, page(&rig, 1), PAGE, 0));
        ways[i](page(&rig, 1));
        memset(page(&rig, 1), 'b' + (int)i, PAGE);
        assert_int_equal(sent(&rig, page(&rig, 1)), 'b' + i);
        assert_int_equal(counted(&rig).invalidations, i + 1);
        assert_true(use(&rig, page(&rig, 0), PAGE, 0));
    }
}

static void attach_over(uint8_t *at)
{
    int id = shmget(IPC_PRIVATE, PAGE, 0600);

    if (id < 0)
        skip();

    void *attached = shmat(id, at, SHM_REMAP);

    shmctl(id, IPC_RMID, NULL);
    assert_ptr_equal(attached, at);
}

static void a_segment_that_is_attached_over_a_buffer_is_noticed_with_no_event(void **state)
{
    struct rig rig = watching_rig();

    (void)state;
    use(&rig, rig.area, 8 * PAGE, 0);
    attach_over(page(&rig, 5));
    assert_false(use(&rig, rig.area, 8 * PAGE, 0));
    assert_int_equal(sent(&rig, page(&rig, 5)), 0);

    /* Nor is the old region served once its addresses are watched again, for another's sake. */
    assert_ok(shmdt(page(&rig, 5)));
    map_pages(page(&rig, 5), PAGE, 'n');
    use(&rig, page(&rig, 5), 8, RDMX_REMOTE_READ);
    assert_false(use(&rig, rig.area, 8 * PAGE, 0));
}

static void a_buffer_in_several_mappings_hits(void **state)
{
    struct rig rig = watching_rig();

    (void)state;
    assert_ok(madvise(page(&rig, 3), 2 * PAGE, MADV_DONTDUMP));
    assert_false(use(&rig, rig.area, 11 * PAGE, 0));
    assert_true(use(&rig, rig.area, 11 * PAGE, 0));
}

static void a_shrinking_heap_ends_its_regions(void **state)
{
    struct rig rig = watching_rig();
    uint8_t *top = sbrk((intptr_t)(4 * PAGE));

    (void)state;
    assert_ptr_not_equal(top, (void *)-1);
    use(&rig, top + 2 * PAGE, 8, 0);
    assert_true(use(&rig, top + 2 * PAGE, 8, 0));
    if (sbrk(0) != top + 4 * PAGE)
        skip(); /* malloc() has built on it */
    sbrk(-(intptr_t)(4 * PAGE));
    assert_int_equal(counted(&rig).regions, 0);
}

static void a_watched_mapping_can_still_be_moved_whole(void **state)
{
    struct rig rig = watching_rig();
    uint8_t *pages = map_pages(NULL, 4 * PAGE, 'm');

    (void)state;
    use(&rig, pages + PAGE, PAGE, 0);
    pages = mremap(pages, 4 * PAGE, 1024 * PAGE, MREMAP_MAYMOVE);
    assert_ptr_not_equal(pages, MAP_FAILED);
    munmap(pages, 1024 * PAGE);
    assert_int_equal(counted(&rig).regions, 0);
}

static void a_key_ends_with_its_memory_though_the_cache_is_not_used_again(void **state)
{
    struct rig rig = watching_rig();
    struct rdmx_mr *mr = get(&rig, rig.area, PAGE, RDMX_REMOTE_READ);
    struct rdmx_remote place = rdmx_mr_remote(mr, 0);

    (void)state;
    assert_ok(rdmx_cache_put(rig.cache, mr));
    assert_ok(peer_access(&rig, RDMX_OP_READ, place));
    drop(rig.area);
    for (uint64_t since = clock_us(); peer_access(&rig, RDMX_OP_READ, place) == 0;)
        keep_waiting(since);
}

static void two_caches_watch_one_buffer_and_leave_nothing_behind(void **state)
{
    struct rig first = watching_rig(), second = watching_rig();

    (void)state;
    use(&first, first.area, PAGE, 0);
    use(&second, first.area, PAGE, 0);
    release(first.cache);
    assert_true(use(&second, first.area, PAGE, 0));
    drop(first.area);
    assert_false(use(&second, first.area, PAGE, 0));

    int descriptors = count_entries("/proc/self/fd");

    release(second.cache);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors - 2);
    drop(first.area); /* would wait for ever, if it were still watched */
}

struct recycler {
    const struct rig *rig;
    pthread_t thread;
    int failures;
};

/* Each mapping is likely to get the address that another thread is just giving up. */
static void *recycle(void *arg)
{
    struct recycler *self = arg;

    for (int turn = 0; turn < TURNS; turn++) {
        void *at = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct rdmx_mr *mr;

        self->failures += rdmx_cache_get(self->rig->cache, at, PAGE, 0, &mr) < 0 ||
                          rdmx_cache_put(self->rig->cache, mr) < 0;
        munmap(at, PAGE);
    }
    return NULL;
}

static void an_address_that_another_thread_has_just_unmapped_never_hits(void **state)
{
    struct rig rig = watching_rig();
    struct recycler recyclers[THREADS];

    (void)state;
    for (int i = 0; i < THREADS; i++) {
        recyclers[i] = (struct recycler){.rig = &rig};
        assert_ok(pthread_create(&recyclers[i].thread, NULL, recycle, &recyclers[i]));
    }
    for (int i = 0; i < THREADS; i++)
        assert_ok(pthread_join(recyclers[i].thread, NULL));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(recyclers[i].failures, 0);
    assert_int_equal(counted(&rig).hits, 0);
}

static void check_nothing_is_kept(const struct rig *rig)
{
    assert_int_equal(sent(rig, rig->area), 'a');
    assert_false(use(rig, rig->area, PAGE, 0));
    assert_int_equal(counted(rig).regions, 0);
    assert_int_equal(counted(rig).unwatched, 2);
}

static void shared_memory_is_kept_only_on_a_promise(void **state)
{
    struct rig rig = open_rig((struct rdmx_cache_opts){0}), promised = new_rig(0, 0);

    (void)state;
    assert_ptr_equal(
        mmap(rig.area, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        rig.area);
    memset(rig.area, 'a', PAGE);
    check_nothing_is_kept(&rig);
    use(&promised, rig.area, PAGE, 0);
    assert_true(use(&promised, rig.area, PAGE, 0));
}

/* As a container does. */
static void work_without_userfaultfd(void *state, void *arg)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    (void)state, (void)arg;
    assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    assert_ok(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules}));

    struct rig rig = open_rig((struct rdmx_cache_opts){0});

    check_nothing_is_kept(&rig);
}

static void nothing_is_kept_where_watching_is_forbidden(void **state)
{
    (void)state;
    peer_call(peer_fork(), work_without_userfaultfd, NULL, 0);
}

static void send_from_own_cache(void *state, void *arg)
{
    const struct rig *parents = arg;
    struct rig rig = watching_rig();
    struct rdmx_mr *mr;

    (void)state;
    assert_fails(rdmx_cache_get(parents->cache, parents->area, PAGE, 0, &mr), -EBADF);
    rdmx_cache_close(parents->cache);
    memset(parents->area, 'c', PAGE);
    assert_int_equal(sent(&rig, parents->area), 'c');
    drop(parents->area);
    assert_false(use(&rig, parents->area, PAGE, 0));
}

static void after_a_fork_the_parent_goes_on_and_the_child_opens_its_own(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    skip(); /* TSan cannot follow a fork among threads */
#endif
    struct rig rig = watching_rig();

    assert_int_equal(sent(&rig, rig.area), 'a');

    struct peer *child = peer_fork();

    /* A store that copied the page on write would leave the device with the old one. */
    memset(rig.area, 'p', PAGE);
    peer_call(child, send_from_own_cache, &rig, sizeof(rig));
    assert_int_equal(sent(&rig, rig.area), 'p');
    release(child);
    assert_int_equal(sent(&rig, rig.area), 'p');
    assert_int_equal(counted(&rig).misses, 1);
}

static void a_cache_outlives_the_handle_of_its_context(void **state)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    void *page = new_memory(PAGE);
    struct rdmx_cache *cache;
    struct rdmx_mr *mr;

    (void)state;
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
        TEST(every_way_to_replace_a_page_ends_its_region_and_no_other),
        TEST(a_segment_that_is_attached_over_a_buffer_is_noticed_with_no_event),
        TEST(a_buffer_in_several_mappings_hits),
        TEST(a_shrinking_heap_ends_its_regions),
        TEST(a_watched_mapping_can_still_be_moved_whole),
        TEST(a_key_ends_with_its_memory_though_the_cache_is_not_used_again),
        TEST(two_caches_watch_one_buffer_and_leave_nothing_behind),
        TEST(an_address_that_another_thread_has_just_unmapped_never_hits),
        TEST(shared_memory_is_kept_only_on_a_promise),
        TEST(nothing_is_kept_where_watching_is_forbidden),
        TEST(after_a_fork_the_parent_goes_on_and_the_child_opens_its_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
