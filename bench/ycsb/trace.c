/* SPDX-License-Identifier: Apache-2.0 */
#include "trace.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "lines.h"

#define MAX_WORDS 5 /* that count, in: SCAN usertable user1 10 [ fields ] */

const char *op_name(unsigned op)
{
    static const char *const names[OP_KINDS] = {
        "READ", "UPDATE", "INSERT", "SCAN", "READ-MODIFY-WRITE", "DELETE", "VERIFY",
    };

    return names[op];
}

static int parse_key(const struct trace *trace, struct lines *lines, const char *word,
                     struct request *request)
{
    if (!trace->string_keys) {
        if (parse_u64(word + (strncmp(word, "user", 4) == 0 ? 4 : 0), &request->key))
            return 0;
        return lines_fail(lines,
                          "the key \"%.100s\" is not a 64-bit number; for other keys, such as "
                          "e-mail addresses, add -p trace.keys=string",
                          word);
    }
    if (request->op == OP_SCAN)
        return lines_fail(lines, "string keys are hashed, so they cannot be scanned");
    request->key = XXH3_64bits(word, strlen(word));
    return 0;
}

/* YCSB's basic client and --dry-run name the table, and the former then lists the fields. */
static size_t drop_table(char **words, size_t count)
{
    if (count < 3 || strcmp(words[1], "usertable") != 0)
        return count;
    for (size_t i = 2; i < count && i < MAX_WORDS; i++) {
        if (words[i][0] == '[' || words[i][0] == '<')
            return i - 1;
        words[i - 1] = words[i];
    }
    return count - 1;
}

static int add_line(struct lines *lines, void *arg)
{
    struct trace *trace = arg;
    struct request request = {0};
    uint64_t scan = 0;
    char *words[MAX_WORDS];
    size_t count = drop_table(words, split_words(lines->text, words, ARRAY_SIZE(words)));

    if (count == 0)
        return 0;
    while (request.op < OP_VERIFY && strcasecmp(words[0], op_name(request.op)) != 0)
        request.op++;
    if (request.op == OP_VERIFY || count != 2U + (request.op == OP_SCAN))
        return lines_fail(
            lines,
            "expected INSERT, READ, UPDATE or DELETE and a key, or SCAN, a "
            "key and a count, not \"%.40s\" and %zu more; a line that starts with # is skipped",
            words[0], count - 1);
    if (trace->inserts_only && request.op != OP_INSERT)
        return lines_fail(lines, "a load trace holds only INSERT; is this the run trace?");
    if (request.op == OP_SCAN && (!parse_u64(words[2], &scan) || scan < 1 || scan > MAX_SCAN))
        return lines_fail(lines, "the scan's count \"%.100s\" is not from 1 to %d", words[2],
                          MAX_SCAN);
    if (parse_key(trace, lines, words[1], &request) < 0)
        return -EINVAL;

    request.count = (uint32_t)scan;
    if (trace->total - trace->first < trace->kept)
        trace->requests[trace->total - trace->first] = request;
    trace->total++;
    trace->counts[request.op]++;
    trace->longest_scan = (uint32_t)max_u64(trace->longest_scan, scan);
    return 0;
}

static int read_file(struct trace *trace, const char *path)
{
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(-EINVAL, "%s must be a regular file, as a trace is read more than once", path);
    return lines_read(path, add_line, trace);
}

static int read_slices(struct trace *trace)
{
    char path[PATH_MAX + 16];
    int rc = 0;

    for (unsigned slice = 0; rc == 0; slice++) {
        snprintf(path, sizeof(path), "%s%u", trace->path, slice);
        if (access(path, F_OK) < 0)
            return slice ? 0
                         : fail(-ENOENT, "cannot open %s or %s: %s", trace->path, path,
                                strerror(errno));
        rc = read_file(trace, path);
    }
    return rc;
}

int trace_survey(struct trace *trace)
{
    int rc;

    trace->total = 0;
    memset(trace->counts, 0, sizeof(trace->counts));
    rc = access(trace->path, F_OK) == 0 ? read_file(trace, trace->path) : read_slices(trace);
    if (rc == 0 && trace->total == 0)
        return fail(-EINVAL, "%s holds no operations", trace->path);
    return rc;
}

int trace_keep(struct trace *trace, uint64_t first, uint64_t count)
{
    uint64_t total = trace->total;
    int rc;

    trace->requests = allocate(count, sizeof(*trace->requests));
    if (!trace->requests)
        return -ENOMEM;
    trace->first = first;
    trace->kept = count;
    rc = trace_survey(trace);
    if (rc == 0 && trace->total != total)
        return fail(-EINVAL, "%s changed while it was being read", trace->path);
    return rc;
}
