/* SPDX-License-Identifier: Apache-2.0 */
/* Text files line by line, however they were saved: LF, CRLF or CR, and UTF-8 or UTF-16 marks. */
#ifndef YCSB_LINES_H
#define YCSB_LINES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "common.h"

#define BLANKS " \t\f"

enum {
    LINE_BYTES = 64 * 1024
};

struct lines {
    const char *path;
    uint64_t number; /* of the line in text, from 1 */
    uint64_t bytes;  /* read so far */
    size_t limit;    /* of a line */

    FILE *file;
    enum {
        BYTES,
        UTF16_LE,
        UTF16_BE
    } encoding;
    bool after_cr;
    char text[];
};

/* Give @visit each line of @path, of up to @limit bytes, until it fails. Returns 0 or -errno. */
int lines_read(const char *path, size_t limit, int (*visit)(struct lines *lines, void *arg),
               void *arg);

/* fail(-EINVAL), after the file's name and the line's number. */
PRINTF(2) int lines_fail(const struct lines *lines, const char *format, ...);

/*
 * Split @text in place at blanks, or as a row of CSV. Returns how many words it has, of which @max
 * are stored. A line that starts with # has none.
 */
size_t split_words(char *text, char **words, size_t max);

/* Turn each no-break space of @text into blanks. */
void plain_spaces(char *text);

/* Whether @text is nothing but a decimal number that fits. */
bool parse_u64(const char *text, uint64_t *value);

/* Append @unit, below 0x10000, as UTF-8. Returns the bytes written, 3 at most. */
size_t put_utf8(char *out, unsigned unit);

#endif
