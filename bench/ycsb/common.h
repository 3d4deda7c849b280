/* SPDX-License-Identifier: Apache-2.0 */
/* What all of the driver uses: errors, the clock and a few numbers. */
#ifndef YCSB_COMMON_H
#define YCSB_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../clock.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define COLD              __attribute__((cold))
#define INLINE            inline __attribute__((always_inline))
#define PRINTF(string)    __attribute__((format(printf, string, (string) + 1)))

#define CACHE_LINE 64
#define NS_PER_US  1000ULL
#define NS_PER_MS  1000000ULL
#define US_PER_S   1000000ULL
#define NS_PER_S   1000000000ULL

enum {
    FAILURE_BYTES = 512,
    EXIT_USAGE = 2,
};

/* Note why this thread's work failed, unless an earlier cause is noted. Returns @rc. */
COLD PRINTF(2) int fail(int rc, const char *format, ...);

/* The same with the library's sentence, if @rc is negative. */
int fail_library(int rc);

/* The noted cause, or "". */
const char *failure(void);
void failure_clear(void);

/* One line on standard error, after the program's name. */
PRINTF(1) void notice(const char *format, ...);

/* Say the noted cause in that way. Returns @status. */
int complain(int status);

/* A notice that is a warning, unless it has been given before. For the main thread. */
PRINTF(1) void warn(const char *format, ...);

/* Fail if some of standard output, which holds @what, could not be written. */
int flush_output(const char *what);

/* Zeroed memory on cache lines of its own, for free(); NULL with the failure noted. */
void *allocate(size_t count, size_t size);

uint64_t hash_bytes(const void *bytes, size_t len, uint64_t seed);

/* Whether the environment has @variable, and it is not empty. */
bool is_set(const char *variable);

/* Put this program's path in @self, of PATH_MAX bytes. Returns its folder's length, or -errno. */
int find_program(char *self);

void sleep_ns(uint64_t ns);

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* Where slice @index starts when @total things are cut into @parts nearly equal slices. */
static inline uint64_t slice_start(uint64_t total, uint64_t parts, uint64_t index)
{
    return total / parts * index + min_u64(index, total % parts);
}

#endif
