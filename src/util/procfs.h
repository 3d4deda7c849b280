/* Reading the kernel's text files. It needs nothing of the library, so `rdmx info` has it too. */
#ifndef RDMX_UTIL_PROCFS_H
#define RDMX_UTIL_PROCFS_H

#include <stddef.h>
#include <stdint.h>

#define NO_NUMBER UINT64_MAX

/* A file that is being read. Start with its descriptor, which may be negative. */
struct text {
    int fd;
    size_t at, len;
    char chunk[1024];
};

/* Open @folder/@name, for rdmxi_fd_close(). */
int rdmxi_open_text(const char *folder, const char *name);

/* As much of the next line as fits in @line, or NULL. It is safe in the child of a fork(). */
char *rdmxi_next_line(struct text *text, char *line, size_t size);

/* The rest of the first line of @folder/@name that starts with @label, in @line; or NULL. */
char *rdmxi_read_line(const char *folder, const char *name, const char *label, char *line,
                      size_t size);

/* The decimal number there, or NO_NUMBER. */
uint64_t rdmxi_read_number(const char *folder, const char *name, const char *label);

struct cgroup_limit {
    const char *folder;
    const char *file; /* in which the limit is set */
    uint64_t bytes;
    uint64_t used_bytes; /* that cannot be reclaimed; zero if the kernel does not tell */
};

typedef int cgroup_visitor(const struct cgroup_limit *limit, void *arg);

/*
 * Call @visit for each cgroup that limits this process's memory, until it returns other than zero,
 * and return that. /proc and /sys are looked for under @root, which is "" but in tests.
 */
int rdmxi_visit_cgroup_limits(const char *root, cgroup_visitor *visit, void *arg);

#endif
