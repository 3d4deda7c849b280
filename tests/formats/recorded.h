/*
 * Bytes as release 1.0 wrote them. They are never changed: see docs/releases.md.
 * Include this after the library's private headers.
 */
#ifndef RDMX_TESTS_FORMATS_RECORDED_H
#define RDMX_TESTS_FORMATS_RECORDED_H

#undef fail /* cmocka has one too */
#include <string.h>

#include "support/expect.h"

#define MAX_RECORDED 512

struct recorded {
    size_t len;
    uint8_t bytes[MAX_RECORDED];
    bool varies[MAX_RECORDED];
};

/* Pairs of hex digits, with blanks between fields. "a1*64" repeats a byte, and ".." is any. */
struct recorded recorded(const char *text);

/* Fill all @len bytes at @to from @text. */
void recall(void *to, size_t len, const char *text);

#define assert_recorded(bytes, len, text) check_recorded((bytes), (len), (text), HERE)
void check_recorded(const void *bytes, size_t len, const char *text, struct site site);

/* The arguments after @first are numbered from it on. */
#define assert_numbered(first, ...)                                                                \
    check_numbered((first), (const int[]){__VA_ARGS__}, COUNT_OF(((const int[]){__VA_ARGS__})),    \
                   HERE)
void check_numbered(int first, const int *values, size_t count, struct site site);

#define assert_mentions(text) assert_non_null(strstr(rdmx_last_error(), (text)))

#endif
