/* SPDX-License-Identifier: Apache-2.0 */
/* The limits that a host or its container sets, and their cures. */
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "memcached.h"
#include "report.h"
#include "util/procfs.h"

/* Returns -1 if there is no such line. */
static int64_t meminfo(const char *label)
{
    return (int64_t)rdmxi_read_number("/proc", "meminfo", label);
}

static int64_t soft_limit(int resource)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0 || limit.rlim_cur > INT64_MAX)
        return -1;
    return (int64_t)limit.rlim_cur;
}

/* The capability lifts the limit only in the first user namespace, which maps every user. */
static bool may_lock_anything(void)
{
    char status[128], map[128];
    const char *granted =
        rdmxi_read_line("/proc/self", "status", "CapEff:", status, sizeof(status));
    const char *users = rdmxi_read_line("/proc/self", "uid_map", "", map, sizeof(map));

    return granted && (strtoull(granted, NULL, 16) & CAP_TO_MASK(CAP_IPC_LOCK)) &&
           (!users || strstr(users, "4294967295"));
}

static int keep_lowest(const struct cgroup_limit *limit, void *arg)
{
    uint64_t *lowest = arg;

    if (limit->bytes < *lowest)
        *lowest = limit->bytes;
    return 0;
}

/* Returns -1 if no cgroup allows less than the host has. */
static int64_t cgroup_limit(int64_t total_bytes)
{
    uint64_t lowest = (uint64_t)total_bytes;

    rdmxi_visit_cgroup_limits("", keep_lowest, &lowest);
    return lowest < (uint64_t)total_bytes ? (int64_t)lowest : -1;
}

static const char *find_program(const char *name, char path[PATH_MAX])
{
    const char *folders = getenv("PATH");

    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        int len = (int)strcspn(at, ":");

        snprintf(path, PATH_MAX, "%.*s/%s", len ? len : 1, len ? at : ".", name);
        if (access(path, X_OK) == 0)
            return path;
        at += len;
        if (!*at)
            return NULL;
    }
}

void describe_host(struct json_object *section, struct json_object *problems, bool has_nic)
{
    int64_t total_bytes = meminfo("MemTotal:") * 1024;
    int64_t huge_pages = meminfo("HugePages_Free:");
    int64_t huge_bytes = huge_pages > 0 ? huge_pages * meminfo("Hugepagesize:") * 1024 : 0;
    int64_t locked_bytes = may_lock_anything() ? -1 : soft_limit(RLIMIT_MEMLOCK);
    int64_t cgroup_bytes = cgroup_limit(total_bytes);
    char path[PATH_MAX];
    const char *memcached = find_program("memcached", path);

    add_number(section, "processors", sysconf(_SC_NPROCESSORS_ONLN));
    add_number(section, "memory_bytes", total_bytes);
    add_number(section, "free_huge_pages_bytes", huge_bytes);
    add_number(section, "locked_memory_limit_bytes", locked_bytes);
    add_number(section, "cgroup_memory_limit_bytes", cgroup_bytes);
    add_number(section, "open_files_limit", soft_limit(RLIMIT_NOFILE));
    add_text(section, "memcached", memcached);

    /* Shared memory pins nothing and has no translation cache to miss. */
    if (has_nic && locked_bytes >= 0 && locked_bytes < total_bytes)
        add_problem(problems, "locked_memory",
                    "a process can register only %s; raise the limit with ulimit -l, as memlock in "
                    "/etc/security/limits.conf, or with docker run --ulimit memlock=-1",
                    format_size(locked_bytes).text);
    if (has_nic && huge_bytes == 0)
        add_problem(problems, "huge_pages",
                    "none are free, so large regions may be slower; reserve some with "
                    "sysctl vm.nr_hugepages=N");
    if (cgroup_bytes >= 0)
        add_problem(problems, "cgroup",
                    "regions must fit in %s, of the host's %s; raise the limit with "
                    "docker run --memory, or systemd's MemoryMax=",
                    format_size(cgroup_bytes).text, format_size(total_bytes).text);
    if (!memcached)
        add_problem(problems, "memcached",
                    "it is not on PATH, and a job on this host alone starts one; " MEMCACHED_CURE);
}
