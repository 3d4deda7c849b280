/* SPDX-License-Identifier: Apache-2.0 */
#include "lines.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    HALF_UNIT = EOF - 1
};

int lines_fail(const struct lines *lines, const char *format, ...)
{
    char problem[FAILURE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    return fail(-EINVAL, "%s:%" PRIu64 ": %s", lines->path, lines->number, problem);
}

size_t put_utf8(char *out, unsigned unit)
{
    size_t len = unit < 0x80 ? 1 : unit < 0x800 ? 2 : 3;

    for (size_t i = len - 1; i > 0; i--, unit >>= 6)
        out[i] = (char)(0x80 | (unit & 0x3f));
    out[0] = (char)(len == 1 ? unit : (0xf00U >> len) | unit);
    return len;
}

static int next_unit(struct lines *lines)
{
    int first = getc_unlocked(lines->file);
    int second;

    lines->bytes++;
    if (lines->encoding == BYTES || first == EOF)
        return first;
    second = getc_unlocked(lines->file);
    lines->bytes++;
    if (second == EOF)
        return HALF_UNIT;
    return lines->encoding == UTF16_LE ? second << 8 | first : first << 8 | second;
}

/* Files joined by cat keep their marks, so any line may start with UTF-8's. */
static size_t drop_mark(struct lines *lines, size_t len)
{
    if (len == 3 && memcmp(lines->text, "\xef\xbb\xbf", 3) == 0)
        return 0;
    if (len == 2 && lines->bytes == 2) {
        if (memcmp(lines->text, "\xff\xfe", 2) == 0)
            lines->encoding = UTF16_LE;
        else if (memcmp(lines->text, "\xfe\xff", 2) == 0)
            lines->encoding = UTF16_BE;
        return lines->encoding == BYTES ? len : 0;
    }
    return len;
}

/* Refuse a file whose first @len bytes, which are in the text, are those of a packed one. */
static int check_unpacked(const struct lines *lines, size_t len)
{
    static const struct {
        const char *magic, *format, *unpacker;
    } formats[] = {
        {"\x1f\x8b", "gzip", "gunzip"},       {"BZh", "bzip2", "bunzip2"},
        {"\xfd\x37zXZ", "xz", "unxz"},        {"\x28\xb5\x2f\xfd", "zstd", "unzstd"},
        {"\x04\x22\x4d\x18", "lz4", "unlz4"}, {"PK\x03\x04", "zip", "unzip"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        if (strlen(formats[i].magic) == len && memcmp(lines->text, formats[i].magic, len) == 0)
            return fail(-EINVAL, "%s is compressed with %s; unpack it with %s first", lines->path,
                        formats[i].format, formats[i].unpacker);
    }
    return 0;
}

/* Text pasted from a web page has no-break spaces, which would hide a word behind a lookalike. */
void plain_spaces(char *text)
{
    while ((text = strstr(text, "\xc2\xa0")))
        text[0] = text[1] = ' ';
}

/* Returns 1, 0 at the end of the file, or a negative errno. */
static int next_line(struct lines *lines)
{
    int unit = next_unit(lines);
    size_t len = 0;

    if (unit == '\n' && lines->after_cr)
        unit = next_unit(lines);
    lines->number++;
    for (; unit != EOF && unit != '\n' && unit != '\r'; unit = next_unit(lines)) {
        char bytes[3] = {(char)unit};
        size_t count = lines->encoding == BYTES ? 1 : put_utf8(bytes, (unsigned)unit);

        if (unit == HALF_UNIT)
            return lines_fail(lines, "the file ends within a UTF-16 character; copy it again");
        if (unit == 0)
            return lines_fail(lines, "a NUL byte: the file is binary, such as an archive, or is "
                                     "UTF-32, or UTF-16 with no byte-order mark; give UTF-8 text");
        if (len + count > lines->limit)
            return lines_fail(lines, "the line is longer than the limit of %zu bytes",
                              lines->limit);
        for (size_t i = 0; i < count; i++)
            lines->text[len++] = bytes[i];
        len = drop_mark(lines, len);
        if (lines->bytes == len && check_unpacked(lines, len) < 0)
            return -EINVAL;
    }
    if (unit == EOF && ferror(lines->file))
        return fail(-EIO, "cannot read %s: %s", lines->path, strerror(errno));
    lines->text[len] = '\0';
    lines->after_cr = unit == '\r';
    return unit != EOF || len > 0;
}

int lines_read(const char *path, size_t limit, int (*visit)(struct lines *lines, void *arg),
               void *arg)
{
    struct lines *lines = allocate(1, sizeof(*lines) + limit + 1);
    int rc;

    if (!lines)
        return -ENOMEM;
    lines->path = path;
    lines->limit = limit;
    lines->file = fopen(path, "re");
    if (!lines->file) {
        rc = fail(-ENOENT, "cannot open %s: %s", path, strerror(errno));
        goto free_lines;
    }
    while ((rc = next_line(lines)) > 0 && (rc = visit(lines, arg)) >= 0)
        continue;
    fclose(lines->file);
free_lines:
    free(lines);
    return rc;
}

static char *unquote(char *word)
{
    size_t len = strlen(word);

    if (len < 2 || word[0] != '"' || word[len - 1] != '"')
        return word;
    word[len - 1] = '\0';
    return word + 1;
}

size_t split_words(char *text, char **words, size_t max)
{
    char separators[sizeof(BLANKS) + 1] = BLANKS;
    size_t count = 0;
    char *rest;

    text += strspn(text, BLANKS);
    if (*text == '#')
        return 0;
    /* Only what follows the first word separates, so that "SCAN 1,234" is not a key and a count. */
    rest = text + strcspn(text, BLANKS ",;");
    rest += strspn(rest, BLANKS);
    if (*rest == ',' || *rest == ';')
        separators[strlen(BLANKS)] = *rest;
    for (char *word = strtok_r(text, separators, &rest); word;
         word = strtok_r(NULL, separators, &rest)) {
        if (count < max)
            words[count] = unquote(word);
        count++;
    }
    return count;
}

bool parse_u64(const char *text, uint64_t *value)
{
    char *end;

    if (*text < '0' || *text > '9')
        return false;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return !*end && !errno;
}
