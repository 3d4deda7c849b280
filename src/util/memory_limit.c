#include "util/memory_limit.h"

#include "util/error.h"
#include "util/procfs.h"

static int check_cgroup(const struct cgroup_limit *limit, void *arg)
{
    const uint64_t *bytes = arg;

    if (range_fits(limit->used_bytes, *bytes, limit->bytes))
        return 0;
    return fail(ENOMEM,
                "cannot allocate %s: the cgroup's memory limit is %s, with %s in use; raise it "
                "with the container's --memory flag, or in %s/%s",
                SIZE_TEXT(*bytes), SIZE_TEXT(limit->bytes), SIZE_TEXT(limit->used_bytes),
                limit->folder, limit->file);
}

int rdmxi_check_memory_limit(const char *root, uint64_t bytes)
{
    int rc = rdmxi_visit_cgroup_limits(root, check_cgroup, &bytes);

    if (rc < 0)
        return rc;

    uint64_t free_kib = rdmxi_read_number(root, "proc/meminfo", "MemAvailable:");

    if (free_kib != NO_NUMBER && bytes / 1024 > free_kib)
        return fail(ENOMEM, "cannot allocate %s: the host has %s of memory available; ask for less",
                    SIZE_TEXT(bytes), SIZE_TEXT(free_kib * 1024));
    return 0;
}

bool rdmxi_has_huge_pages(void)
{
    uint64_t pages =
        rdmxi_read_number("/sys/kernel/mm/hugepages/hugepages-2048kB", "free_hugepages", "");

    return pages != NO_NUMBER && pages > 0;
}

uint64_t rdmxi_pinned_bytes(void)
{
    uint64_t kib = rdmxi_read_number("/proc/self", "status", "VmPin:");

    return kib == NO_NUMBER ? 0 : kib * 1024;
}
