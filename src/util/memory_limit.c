#include "util/memory_limit.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/error.h"

#define UNKNOWN UINT64_MAX

struct hierarchy {
    const char *controller; /* as /proc/self/cgroup has it */
    const char *mount;
    const char *limit;
    const char *private_bytes; /* these two, in memory.stat, cannot be reclaimed */
    const char *shared_bytes;
};

static const struct hierarchy hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "anon ", "shmem "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ", "total_shmem "},
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
        return NULL;
    return fopen(path, "re");
}

/* The number after @label at the start of a line. */
static uint64_t read_number(const char *folder, const char *name, const char *label)
{
    FILE *file = open_in(folder, name);
    uint64_t number = UNKNOWN;
    char line[128];

    if (!file)
        return UNKNOWN;
    while (number == UNKNOWN && fgets(line, sizeof(line), file)) {
        char *digits = line + strlen(label), *end;

        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        number = strtoull(digits, &end, 10);
        if (end == digits)
            number = UNKNOWN;
    }
    fclose(file);
    return number;
}

static int check_group(const struct hierarchy *kind, const char *folder, uint64_t bytes)
{
    uint64_t limit = read_number(folder, kind->limit, "");

    if (limit == UNKNOWN)
        return 0;

    uint64_t own = read_number(folder, "memory.stat", kind->private_bytes);
    uint64_t shared = read_number(folder, "memory.stat", kind->shared_bytes);
    uint64_t used = own == UNKNOWN || shared == UNKNOWN ? 0 : own + shared;

    if (range_fits(used, bytes, limit))
        return 0;
    return fail(ENOMEM,
                "cannot allocate %s: the cgroup's memory limit is %s, with %s in use; raise it "
                "with the container's --memory flag, or in %s/%s",
                SIZE_TEXT(bytes), SIZE_TEXT(limit), SIZE_TEXT(used), folder, kind->limit);
}

/* Each ancestor limits us too, and in a container only the topmost may be visible. */
static int check_ancestry(const struct hierarchy *kind, const char *root, char *group,
                          uint64_t bytes)
{
    char folder[PATH_MAX];

    for (;;) {
        snprintf(folder, sizeof(folder), "%s%s%s", root, kind->mount, group);

        int rc = check_group(kind, folder, bytes);
        char *last = strrchr(group, '/');

        if (rc < 0 || !last)
            return rc;
        *last = '\0';
    }
}

static int check_cgroups(const char *root, uint64_t bytes)
{
    FILE *file = open_in(root, "proc/self/cgroup");
    char line[1024];
    int rc = 0;

    if (!file)
        return 0;
    while (rc == 0 && fgets(line, sizeof(line), file)) {
        line[strcspn(line, "\n")] = '\0';
        for (size_t i = 0; rc == 0 && i < ARRAY_LEN(hierarchies); i++) {
            const struct hierarchy *kind = &hierarchies[i];
            char *found = strstr(line, kind->controller);

            if (found)
                rc = check_ancestry(kind, root, found + strlen(kind->controller), bytes);
        }
    }
    fclose(file);
    return rc;
}

int rdmxi_check_memory_limit(const char *root, uint64_t bytes)
{
    int rc = check_cgroups(root, bytes);

    if (rc < 0)
        return rc;

    uint64_t free_kib = read_number(root, "proc/meminfo", "MemAvailable:");

    if (free_kib != UNKNOWN && bytes / 1024 > free_kib)
        return fail(ENOMEM, "cannot allocate %s: the host has %s of memory available; ask for less",
                    SIZE_TEXT(bytes), SIZE_TEXT(free_kib * 1024));
    return 0;
}

bool rdmxi_has_huge_pages(void)
{
    uint64_t pages = read_number("/sys/kernel/mm/hugepages/hugepages-2048kB", "free_hugepages", "");

    return pages != UNKNOWN && pages > 0;
}

uint64_t rdmxi_pinned_bytes(void)
{
    uint64_t kib = read_number("/proc/self", "status", "VmPin:");

    return kib == UNKNOWN ? 0 : kib * 1024;
}
