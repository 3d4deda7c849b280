/* The limits on memory, as mock /proc and /sys trees state them. */
#include "support/scratch.h"

#undef fail /* cmocka's */

#include "util/memory_limit.h"

#define MIB(n) ((uint64_t)(n) << 20)

static void assert_most(const char *root, uint64_t bytes, const char *cure)
{
    assert_int_equal(rdmxi_check_memory_limit(root, bytes), 0);
    assert_int_equal(rdmxi_check_memory_limit(root, bytes + MIB(1)), -ENOMEM);
    assert_says(cure);
}

static void the_tightest_limit_counts_with_what_is_in_use(void **state UNUSED)
{
    const char *root = new_folder();

    put_text_in(root, "proc/meminfo", "MemTotal: 9999999 kB\nMemAvailable:    1048576 kB\n");
    assert_most(root, MIB(1024), "available");

    put_text_in(root, "proc/self/cgroup", "0::/pod/box\n");
    put_text_in(root, "sys/fs/cgroup/pod/box/memory.max", "max\n");
    put_text_in(root, "sys/fs/cgroup/pod/memory.max", "104857600\n");
    put_text_in(root, "sys/fs/cgroup/pod/memory.stat",
                "anon 10485760\nfile 99999999\nshmem 20971520\n");
    assert_most(root, MIB(70), "--memory");

    put_text_in(root, "proc/self/cgroup", "4:memory:/outside/the/container\n0::/\n");
    put_text_in(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "52428800\n");
    put_text_in(root, "sys/fs/cgroup/memory/memory.stat",
                "total_rss 1048576\ntotal_shmem 1048576\n");
    assert_most(root, MIB(48), "--memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(the_tightest_limit_counts_with_what_is_in_use)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
