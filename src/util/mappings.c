#include "util/mappings.h"

#include <stdlib.h>
#include <string.h>

#include "util/fd.h"
#include "util/procfs.h"

/* @fields is a line after its addresses: " rw-p offset device inode name". */
static bool is_anonymous(const char *fields)
{
    return fields[4] == 'p' &&
           (strstr(fields, " 00:00 0 ") || strstr(fields, " /anon_hugepage (deleted)"));
}

bool rdmxi_mappings_describe(uintptr_t start, uintptr_t end, struct mapped *out)
{
    struct text maps = {.fd = rdmxi_open_text("/proc/self", "maps")};
    struct mapped found = {start, start, true, true, true};
    char line[160], *fields;

    if (maps.fd < 0)
        return false;
    while (found.end < end && rdmxi_next_line(&maps, line, sizeof(line))) {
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
