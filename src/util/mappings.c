#include "util/mappings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/compiler.h"
#include "util/fd.h"
#include "util/linux.h"
#include "util/procfs.h"

/* Up to this length, faulting pages in is quicker than opening the list of mappings. */
#define MAX_FAULT_IN_BYTES (64u << 10)

/* The start of struct procmap_query, from Linux 6.11. The kernel takes the rest as zero. */
struct query {
    uint64_t size, flags, addr;
    uint64_t start, end, rights, page_bytes, offset, inode;
};

#define QUERY _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)

enum {
    QUERY_READABLE = 1,
    QUERY_WRITABLE = 2,
    QUERY_SHARED = 8,
};

/* @fields is a line after its addresses: " rw-p offset device inode name". */
static bool is_anonymous(const char *fields)
{
    return fields[4] == 'p' &&
           (strstr(fields, " 00:00 0 ") || strstr(fields, " /anon_hugepage (deleted)"));
}

/* The usual case, without a line of text for each mapping below it. */
static bool is_in_one_anonymous(int maps_fd, uintptr_t start, uintptr_t end, struct mapped *out)
{
    struct query query = {.size = sizeof(query), .addr = start};

    if (ioctl(maps_fd, QUERY, &query) < 0 || query.end < end || query.inode ||
        query.rights & QUERY_SHARED)
        return false;
    *out = (struct mapped){query.start, query.end, query.rights & QUERY_READABLE,
                           query.rights & QUERY_WRITABLE, true};
    return true;
}

bool rdmxi_mappings_describe(uintptr_t start, uintptr_t end, struct mapped *out)
{
    struct text maps = {.fd = rdmxi_open_text("/proc/self", "maps")};
    struct mapped found = {start, start, true, true, true};
    char line[160], *fields;

    if (maps.fd < 0)
        return false;

    bool is_known = is_in_one_anonymous(maps.fd, start, end, &found);

    while (!is_known && found.end < end && rdmxi_next_line(&maps, line, sizeof(line))) {
        uintptr_t from = strtoull(line, &fields, 16);
        uintptr_t to = strtoull(fields + 1, &fields, 16);

        if (to <= found.end)
            continue;
        if (from > found.end)
            break;
        found.start = from < found.start ? from : found.start;
        found.end = to;
        found.readable &= fields[1] == 'r';
        found.writable &= fields[2] == 'w';
        found.anonymous &= is_anonymous(fields);
    }
    rdmxi_fd_close(maps.fd);
    *out = found.end >= end ? found : (struct mapped){0};
    return true;
}

/* An emulator may claim to follow any advice, even for the page at NULL. */
static bool can_fault_in(void)
{
    static atomic_bool can;

    if (!can)
        can = madvise(NULL, 1, MADV_POPULATE_READ) < 0;
    return can;
}

bool rdmxi_is_usable(const void *data, size_t len, bool writable)
{
    uintptr_t start = (uintptr_t)data, page = start - start % (uintptr_t)getpagesize();
    struct mapped mapped;

    if (!range_fits(start, len, INT64_MAX))
        return false;
    if (len <= MAX_FAULT_IN_BYTES && can_fault_in() &&
        madvise((void *)page, start + len - page,
                writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
        return true;
    if (!rdmxi_mappings_describe(start, start + len, &mapped))
        return msync((void *)page, start + len - page, MS_ASYNC) == 0;
    return mapped.readable && (mapped.writable || !writable);
}
