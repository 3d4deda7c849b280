/* The limits on memory, as mock /proc and /sys trees state them. */
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "rdma.h"
#include "util/memory_limit.h"

#define MIB(n) ((uint64_t)(n) << 20)

static char root[] = "/tmp/rdmx-budget-XXXXXX";

static void put(const char *name, const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", root, name);
    for (char *slash = path + sizeof(root); (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }

    FILE *file = fopen(path, "w");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void assert_most(uint64_t bytes, const char *cure)
{
    assert_int_equal(rdmxi_check_memory_limit(root, bytes), 0);
    assert_int_equal(rdmxi_check_memory_limit(root, bytes + MIB(1)), -ENOMEM);
    assert_non_null(strstr(rdmx_last_error(), cure));
}

static void the_tightest_limit_counts_with_what_is_in_use(void **state)
{
    (void)state;
    put("proc/meminfo", "MemTotal: 9999999 kB\nMemAvailable:    1048576 kB\n");
    assert_most(MIB(1024), "available");

    put("proc/self/cgroup", "0::/pod/box\n");
    put("sys/fs/cgroup/pod/box/memory.max", "max\n");
    put("sys/fs/cgroup/pod/memory.max", "104857600\n");
    put("sys/fs/cgroup/pod/memory.stat", "anon 10485760\nfile 99999999\nshmem 20971520\n");
    assert_most(MIB(70), "--memory");

    put("proc/self/cgroup", "4:memory:/outside/the/container\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "52428800\n");
    put("sys/fs/cgroup/memory/memory.stat", "total_rss 1048576\ntotal_shmem 1048576\n");
    assert_most(MIB(48), "--memory");
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_limit_counts_with_what_is_in_use),
    };

    if (!mkdtemp(root))
        return 1;

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed;
}
