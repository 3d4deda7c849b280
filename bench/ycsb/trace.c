/* SPDX-License-Identifier: Apache-2.0 */
#include "trace.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "keys.h"
#include "lines.h"
#include "slices.h"

enum {
    MAX_WORDS = 12, /* that count, up to the list of fields */
    HEAD_BYTES = 256,
    TRACE_LINE_BYTES = 2 * MAX_RECORD_BYTES, /* the basic client prints a whole record */
};

/* One pass over a trace. */
struct reader {
    struct trace found;
    uint64_t most; /* of the requests to give to take() */
    take_fn *take;
    void *arg;
    uint64_t table; /* the hash of a name that is known for a table's */
};

const char *op_name(unsigned op)
{
    static const char *const names[OP_KINDS] = {
        "READ", "UPDATE", "INSERT", "SCAN", "READ-MODIFY-WRITE", "DELETE", "VERIFY",
    };

    return names[op];
}

/* What YCSB and go-ycsb print around the operations, on either stream. */
static bool is_chatter(const char *line)
{
    static const char *const patterns[] = {
        "\\*\\*\\*\\**",
        "\"*\"=\"*",
        "\\[[A-Z]*][, ]*",
        "*java* -c*p* *",
        "YCSB Client *",
        "Command line:*",
        "Loading workload...*",
        "Starting test.*",
        "DBWrapper: *",
        "Data integrity is enabled.*",
        "Maximum *time *",
        "Stop requested for workload.*",
        "Warning: the threadcount *",
        "* sec: * operations;*",
        "Using request distribution *",
        "Run finished, *",
        "* - Takes(s): *",
    };

    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
        if (fnmatch(patterns[i], line, 0) == 0)
            return true;
    }
    return false;
}

static bool parse_number_key(const char *word, uint64_t *key)
{
    return parse_u64(word + (strncmp(word, "user", 4) == 0 ? 4 : 0), key);
}

static bool is_decimal(const char *word)
{
    char *end;

    return strchr(word, '.') && strtod(word, &end) >= 0 && !*end;
}

static int parse_key(struct trace *trace, struct lines *lines, const char *word,
                     struct request *request)
{
    if (trace->string_keys) {
        request->key = key_of_name(word).id;
        trace->longest_key = (uint32_t)max_u64(trace->longest_key, strlen(word));
        return 0;
    }
    if (parse_number_key(word, &request->key))
        return 0;
    return lines_fail(lines, "the key \"%.100s\" is not a 64-bit number; %s", word,
                      is_decimal(word)
                          ? "a spreadsheet may have rounded it, so use the original trace"
                          : "for other keys, such as e-mail addresses, add -p keys=string");
}

/* How many of @count words come before the list of fields. A string key may hold anything. */
static size_t before_fields(char **words, size_t count, bool string_keys)
{
    for (size_t i = 1; i < min_u64(count, MAX_WORDS); i++) {
        char *word = words[i] + (words[i][0] == '"');
        char *mark = strpbrk(word, "[<=");

        if (!mark || (string_keys && (i == 1 || mark != word || *mark == '=')))
            continue;
        if (mark == word || *mark == '=')
            return i;
        *mark = '\0';
        return i + 1;
    }
    return count;
}

/* Whether the first of two words is a table and the second its key, not a key and its value. */
static bool is_table(struct reader *reader, const char *first, const char *second)
{
    uint64_t number;

    if (!reader->found.string_keys && strncmp(second, "user", 4) == 0)
        return true;
    if (!reader->found.string_keys && parse_number_key(first, &number))
        return false;
    number = hash_bytes(first, strlen(first), 0);
    /* Any word may be a string key, so only a list of fields shows that one was a table. */
    if (reader->found.string_keys)
        return reader->table == number || strcmp(first, "usertable") == 0;
    if (!reader->table)
        reader->table = number;
    return reader->table == number;
}

/* Where YCSB's own key stands @fields_at words before a list of fields, in any table. */
static char **after_any_table(char **words, size_t count, size_t fields_at)
{
    for (size_t i = 2; i + fields_at < min_u64(count, MAX_WORDS) && words[i][0] != '['; i++) {
        if (strncmp(words[i], "user", 4) == 0 && parse_number_key(words[i], &(uint64_t){0}))
            return words[i + fields_at][0] == '[' ? words + i : NULL;
    }
    return NULL;
}

/* The words of a request from its key on, or NULL if the line has another shape. */
static char **operands(struct reader *reader, char **words, size_t count, struct request *request)
{
    size_t before;
    size_t wanted;
    char **key;

    while (request->op < OP_VERIFY && strcasecmp(words[0], op_name(request->op)) != 0)
        request->op++;
    if (request->op == OP_VERIFY)
        return NULL;
    wanted = 2U + (request->op == OP_SCAN);
    key = after_any_table(words, count, wanted - 1);
    before = key ? 0 : before_fields(words, count, reader->found.string_keys);
    if (reader->found.string_keys && (key || (before == wanted + 1 && before < count)))
        reader->table = hash_bytes(words[1], strlen(words[1]), 0);
    if (key)
        return key;
    if (before == wanted)
        return words + 1;
    return before == wanted + 1 && (before < count || is_table(reader, words[1], words[2]))
               ? words + 2
               : NULL;
}

static int count_request(struct reader *reader, struct request request, const char *key)
{
    struct trace *trace = &reader->found;
    int rc =
        trace->total < reader->most ? reader->take(trace->total, request, key, reader->arg) : 0;

    if (trace->total++ == 0)
        trace->first_op = request.op;
    trace->counts[request.op]++;
    trace->longest_scan = (uint32_t)max_u64(trace->longest_scan, request.count);
    trace->digest = mix(mix(trace->digest + request.key) + request.op + request.count * GOLDEN);
    return rc;
}

static int add_line(struct lines *lines, void *arg)
{
    struct reader *reader = arg;
    struct request request = {0};
    char head[HEAD_BYTES] = "";
    char *words[MAX_WORDS];
    uint64_t scan = 0;
    size_t count;
    char **key;

    memccpy(head, lines->text, '\0', sizeof(head) - 1);
    if (!reader->found.string_keys)
        plain_spaces(lines->text);
    count = split_words(lines->text, words, ARRAY_SIZE(words));
    key = count ? operands(reader, words, count, &request) : NULL;
    if (!key && (count == 0 || is_chatter(head)))
        return 0;
    if (!key)
        return lines_fail(
            lines,
            "expected INSERT, READ, UPDATE or DELETE and a key, or SCAN, a key and a "
            "count, not \"%.60s\"; a line that starts with # is skipped%s",
            head,
            reader->found.string_keys ? ", and a key holds no blank, comma or semicolon" : "");
    if (reader->found.inserts_only && request.op != OP_INSERT)
        return lines_fail(lines, "a load trace holds only INSERT; is this the run trace?");
    if (request.op == OP_SCAN && (!parse_u64(key[1], &scan) || scan < 1 || scan > MAX_SCAN))
        return lines_fail(lines, "the scan's count \"%.100s\" is not from 1 to %d", key[1],
                          MAX_SCAN);
    if (parse_key(&reader->found, lines, key[0], &request) < 0)
        return -EINVAL;
    request.count = (uint32_t)scan;
    return count_request(reader, request, key[0]);
}

static int read_file(const char *path, void *arg)
{
    struct reader *reader = arg;
    uint64_t before = reader->found.total;
    struct stat status;
    int rc;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(-EINVAL, "%s must be a regular file, as a trace is read more than once", path);
    reader->found.slices += path != reader->found.path;
    rc = lines_read(path, TRACE_LINE_BYTES, add_line, reader);
    if (rc == 0 && reader->found.total == before)
        return fail(-EINVAL, "%s holds no operations; write it or copy it again", path);
    return rc;
}

static int read_all(const struct trace *trace, struct reader *reader)
{
    reader->found = (struct trace){
        .path = trace->path,
        .string_keys = trace->string_keys,
        .inserts_only = trace->inserts_only,
    };
    return slices_read(trace->path, read_file, reader);
}

int trace_survey(struct trace *trace)
{
    struct reader reader = {0};
    int rc = read_all(trace, &reader);

    *trace = reader.found;
    return rc;
}

int trace_each(const struct trace *trace, take_fn *take, void *arg)
{
    struct reader reader = {.most = trace->total, .take = take, .arg = arg};
    int rc = read_all(trace, &reader);

    if (rc == 0 && (reader.found.total != trace->total || reader.found.digest != trace->digest))
        return fail(-EINVAL, "%s changed while it was being read; wait until it is whole",
                    trace->path);
    return rc;
}

static int keep(uint64_t index, struct request request, const char *key, void *arg)
{
    struct trace *trace = arg;

    index -= trace->first;
    if (index >= trace->kept)
        return 0;
    trace->requests[index] = request;
    return trace->names ? key_copy(key, &trace->names[index]) : 0;
}

int trace_keep(struct trace *trace, uint64_t first, uint64_t count)
{
    trace->requests = allocate(count, sizeof(*trace->requests));
    trace->first = first;
    trace->kept = count;
    if (trace->keeps_names && !(trace->names = allocate(count, sizeof(*trace->names))))
        return -ENOMEM;
    return trace->requests ? trace_each(trace, keep, trace) : -ENOMEM;
}

void trace_free(struct trace *trace)
{
    while (trace->names && trace->kept > 0)
        free(trace->names[--trace->kept]);
    free(trace->names);
    free(trace->requests);
    *trace = (struct trace){0};
}
