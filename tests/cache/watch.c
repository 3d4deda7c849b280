/* How the registration cache notices that memory has been unmapped or replaced. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "rig.h"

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

static void every_way_to_replace_a_page_ends_its_region_and_no_other(void **state UNUSED)
{
    static void (*const ways[])(uint8_t *) = {unmap, map_over, drop, move_away, move_over};
    struct rig rig = watching_rig();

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

static void a_segment_that_is_attached_over_a_buffer_is_noticed_with_no_event(void **state UNUSED)
{
    struct rig rig = watching_rig();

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

static void a_buffer_in_several_mappings_hits(void **state UNUSED)
{
    struct rig rig = watching_rig();

    assert_ok(madvise(page(&rig, 3), 2 * PAGE, MADV_DONTDUMP));
    assert_false(use(&rig, rig.area, 11 * PAGE, 0));
    assert_true(use(&rig, rig.area, 11 * PAGE, 0));
}

static void a_shrinking_heap_ends_its_regions(void **state UNUSED)
{
    struct rig rig = watching_rig();
    uint8_t *top = sbrk((intptr_t)(4 * PAGE));

    assert_ptr_not_equal(top, (void *)-1);
    use(&rig, top + 2 * PAGE, 8, 0);
    assert_true(use(&rig, top + 2 * PAGE, 8, 0));
    if (sbrk(0) != top + 4 * PAGE)
        skip(); /* malloc() has built on it */
    sbrk(-(intptr_t)(4 * PAGE));
    assert_int_equal(counted(&rig).regions, 0);
}

static void a_watched_mapping_can_still_be_moved_whole(void **state UNUSED)
{
    struct rig rig = watching_rig();
    uint8_t *pages = map_pages(NULL, 4 * PAGE, 'm');

    use(&rig, pages + PAGE, PAGE, 0);
    pages = mremap(pages, 4 * PAGE, 1024 * PAGE, MREMAP_MAYMOVE);
    assert_ptr_not_equal(pages, MAP_FAILED);
    munmap(pages, 1024 * PAGE);
    assert_int_equal(counted(&rig).regions, 0);
}

static void a_key_ends_with_its_memory_though_the_cache_is_not_used_again(void **state UNUSED)
{
    struct rig rig = watching_rig();
    struct rdmx_mr *mr = get(&rig, rig.area, PAGE, RDMX_REMOTE_READ);
    struct rdmx_remote place = rdmx_mr_remote(mr, 0);

    assert_ok(rdmx_cache_put(rig.cache, mr));
    assert_ok(peer_access(&rig, RDMX_OP_READ, place));
    drop(rig.area);
    wait_while(peer_access(&rig, RDMX_OP_READ, place) == 0);
}

static void two_caches_watch_one_buffer_and_leave_nothing_behind(void **state UNUSED)
{
    struct rig first = watching_rig(), second = watching_rig();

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

static void an_address_that_another_thread_has_just_unmapped_never_hits(void **state UNUSED)
{
    struct rig rig = watching_rig();
    struct recycler recyclers[THREADS];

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

static void shared_memory_is_kept_only_on_a_promise(void **state UNUSED)
{
    struct rig rig = open_rig((struct rdmx_cache_opts){0}), promised = new_rig(0, 0);

    assert_ptr_equal(
        mmap(rig.area, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        rig.area);
    memset(rig.area, 'a', PAGE);
    check_nothing_is_kept(&rig);
    use(&promised, rig.area, PAGE, 0);
    assert_true(use(&promised, rig.area, PAGE, 0));
}

/* As a container does. */
static void work_without_userfaultfd(void *state UNUSED, void *arg UNUSED)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    assert_ok(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules}));

    struct rig rig = open_rig((struct rdmx_cache_opts){0});

    check_nothing_is_kept(&rig);
}

static void nothing_is_kept_where_watching_is_forbidden(void **state UNUSED)
{
    peer_call(peer_fork(), work_without_userfaultfd, NULL, 0);
}

static void send_from_own_cache(void *state UNUSED, void *arg)
{
    const struct rig *parents = arg;
    struct rig rig = watching_rig();
    struct rdmx_mr *mr;

    assert_fails(rdmx_cache_get(parents->cache, parents->area, PAGE, 0, &mr), -EBADF);
    rdmx_cache_close(parents->cache);
    memset(parents->area, 'c', PAGE);
    assert_int_equal(sent(&rig, parents->area), 'c');
    drop(parents->area);
    assert_false(use(&rig, parents->area, PAGE, 0));
}

static void after_a_fork_the_parent_goes_on_and_the_child_opens_its_own(void **state UNUSED)
{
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

int main(void)
{
    const struct CMUnitTest tests[] = {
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
