#include "util/mappings.h"

#include <stdlib.h>
#include <string.h>

#include "util/fd.h"

/* @fields is a line after its addresses: " rw-p offset device inode name". */
static bool is_anonymous(const char *fields)
{
    return fields[4] == 'p' &&
           (strstr(fields, " 00:00 0 ") || strstr(fields, " /anon_hugepage (deleted)\n"));
}

bool rdmxi_mappings_describe(uintptr_t start, uintptr_t end, struct mapped *out)
{
    FILE *maps = rdmxi_fd_read_file("/proc/self/maps");
    struct mapped found = {start, start, true, true, true};
    char *line = NULL, *fields;
    size_t room = 0;

    if (!maps)
        return false;
    while (found.end < end && getline(&line, &room, maps) > 0) {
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
    free(line);
    fclose(maps);
    *out = found.end >= end ? found : (struct mapped){0};
    return true;
}
