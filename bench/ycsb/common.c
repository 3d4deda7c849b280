/* SPDX-License-Identifier: Apache-2.0 */
#include "common.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <rdmx/rdma.h>

static _Thread_local char cause[FAILURE_BYTES];

int fail(int rc, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (!cause[0])
        vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    return rc;
}

int fail_library(int rc)
{
    if (rc >= 0)
        return rc;
    if (*rdmx_last_error())
        return fail(rc, "%s", rdmx_last_error());
    /* The library explains all its failures, so this is a store's own. */
    return fail(rc, "the store returned \"%s\", and gave fail() no cause", strerror(-rc));
}

const char *failure(void)
{
    return cause;
}

void failure_clear(void)
{
    cause[0] = '\0';
}

void notice(const char *format, ...)
{
    char line[2 * FAILURE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    /* In one write, since the nodes of a local job share the stream. */
    fprintf(stderr, "rdmx-ycsb: %s\n", line);
}

int complain(int status)
{
    notice("%s", failure());
    return status;
}

void warn(const char *format, ...)
{
    static uint64_t given[64];
    static size_t count;
    char line[FAILURE_BYTES];
    uint64_t hash;
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    hash = hash_bytes(line, strlen(line), 0);
    if (memmem(given, sizeof(given), &hash, sizeof(hash)))
        return;
    given[count++ % ARRAY_SIZE(given)] = hash;
    notice("warning: %s", line);
}

int flush_output(const char *what)
{
    if (fflush(stdout) == EOF || ferror(stdout))
        return fail(-EIO, "cannot write %s: %s", what, strerror(errno));
    return 0;
}

void *allocate(size_t count, size_t size)
{
    size_t bytes = 0;
    void *memory = NULL;

    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2)
        memory = aligned_alloc(CACHE_LINE, round_up(max_u64(bytes, 1), CACHE_LINE));
    if (!memory) {
        fail(-ENOMEM, "this compute host is out of memory for %zu items of %zu bytes", count, size);
        return NULL;
    }
    return memset(memory, 0, bytes);
}

uint64_t hash_bytes(const void *bytes, size_t len, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, len, seed);
}

bool is_set(const char *variable)
{
    const char *value = getenv(variable);

    return value && *value;
}

int find_program(char *self)
{
    return realpath("/proc/self/exe", self) ? (int)(strrchr(self, '/') - self) : -errno;
}

void sleep_ns(uint64_t ns)
{
    struct timespec span = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};

    nanosleep(&span, NULL);
}
