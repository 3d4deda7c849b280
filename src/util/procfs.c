#include "util/procfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/compiler.h"
#include "util/fd.h"

struct hierarchy {
    const char *controller; /* as /proc/self/cgroup has it */
    const char *mount;
    const char *limit;
    const char *private_bytes; /* these two are in memory.stat */
    const char *shared_bytes;
};

static const struct hierarchy hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "anon ", "shmem "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ", "total_shmem "},
};

int rdmxi_open_text(const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
        return -1;
    return fd_open(open(path, O_RDONLY | O_CLOEXEC));
}

char *rdmxi_next_line(struct text *text, char *line, size_t size)
{
    for (size_t len = 0;; len += len < size - 1) {
        line[len] = '\0';
        if (text->at == text->len) {
            ssize_t got = text->fd < 0 ? 0 : read(text->fd, text->chunk, sizeof(text->chunk));

            if (got <= 0)
                return len ? line : NULL;
            text->at = 0;
            text->len = (size_t)got;
        }
        if (text->chunk[text->at++] == '\n')
            return line;
        line[len] = text->chunk[text->at - 1];
    }
}

char *rdmxi_read_line(const char *folder, const char *name, const char *label, char *line,
                      size_t size)
{
    struct text text = {.fd = rdmxi_open_text(folder, name)};
    char *rest = NULL;

    while (!rest && rdmxi_next_line(&text, line, size))
        if (strncmp(line, label, strlen(label)) == 0)
            rest = line + strlen(label);
    rdmxi_fd_close(text.fd);
    return rest;
}

uint64_t rdmxi_read_number(const char *folder, const char *name, const char *label)
{
    char line[128], *end = NULL;
    const char *digits = rdmxi_read_line(folder, name, label, line, sizeof(line));
    uint64_t number = digits ? strtoull(digits, &end, 10) : 0;

    return end == digits ? NO_NUMBER : number;
}

static uint64_t used_bytes(const struct hierarchy *kind, const char *folder)
{
    uint64_t own = rdmxi_read_number(folder, "memory.stat", kind->private_bytes);
    uint64_t shared = rdmxi_read_number(folder, "memory.stat", kind->shared_bytes);

    return own == NO_NUMBER || shared == NO_NUMBER ? 0 : own + shared;
}

/* Each ancestor limits us too, and in a container only the topmost may be visible. */
static int visit_ancestry(const struct hierarchy *kind, const char *root, char *group,
                          cgroup_visitor *visit, void *arg)
{
    char folder[PATH_MAX];
    struct cgroup_limit limit = {.folder = folder, .file = kind->limit};

    for (;;) {
        char *last = strrchr(group, '/');
        int rc = 0;

        snprintf(folder, sizeof(folder), "%s%s%s", root, kind->mount, group);
        limit.bytes = rdmxi_read_number(folder, kind->limit, "");
        if (limit.bytes != NO_NUMBER) {
            limit.used_bytes = used_bytes(kind, folder);
            rc = visit(&limit, arg);
        }
        if (rc || !last)
            return rc;
        *last = '\0';
    }
}

int rdmxi_visit_cgroup_limits(const char *root, cgroup_visitor *visit, void *arg)
{
    struct text text = {.fd = rdmxi_open_text(root, "proc/self/cgroup")};
    char line[1024];
    int rc = 0;

    while (rc == 0 && rdmxi_next_line(&text, line, sizeof(line))) {
        for (size_t i = 0; rc == 0 && i < ARRAY_LEN(hierarchies); i++) {
            const struct hierarchy *kind = &hierarchies[i];
            char *found = strstr(line, kind->controller);

            if (found)
                rc = visit_ancestry(kind, root, found + strlen(kind->controller), visit, arg);
        }
    }
    rdmxi_fd_close(text.fd);
    return rc;
}
