#include "util/memory_limit.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/error.h"

/* What follows the first @marker in the file at @path, to the end of its line. */
static bool text_after(const char *path, const char *marker, char line[static PATH_MAX])
{
    FILE *file = fopen(path, "re");
    const char *found = NULL;

    if (!file)
        return false;
    while (!found && fgets(line, PATH_MAX, file))
        found = strstr(line, marker);
    fclose(file);
    if (!found)
        return false;
    found += strlen(marker);
    memmove(line, found, strlen(found) + 1);
    line[strcspn(line, "\n")] = '\0';
    return true;
}

uint64_t rdmxi_process_bytes(const char *field)
{
    char text[PATH_MAX];

    return text_after("/proc/self/status", field, text) ? strtoull(text + 1, NULL, 10) << 10 : 0;
}

/* The lowest limit from our group up to the root, which in a container is its own group. */
static uint64_t group_limit(const char *marker, const char *root, const char *name)
{
    char group[PATH_MAX], path[2 * PATH_MAX], text[PATH_MAX];
    uint64_t limit = UINT64_MAX;

    if (!text_after("/proc/self/cgroup", marker, group))
        return limit;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof(path), "%s%s/%s", root, group, name);
        if (text_after(path, "", text) && strcmp(text, "max") != 0)
            limit = min_u64(limit, strtoull(text, NULL, 10));
    }
    return limit;
}

int rdmxi_check_memory_limit(size_t len)
{
    uint64_t limit =
        min_u64(group_limit("0::", "/sys/fs/cgroup", "memory.max"),
                group_limit(":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"));
    uint64_t held = rdmxi_process_bytes("RssAnon");

    if (range_fits(held, len, limit))
        return 0;
    return fail(ENOMEM,
                "cannot allocate %s: the control group's memory limit is %s, with %s in use here; "
                "ask for less, or start the container with a larger --memory",
                SIZE_TEXT(len), SIZE_TEXT(limit), SIZE_TEXT(held));
}
