/* Memory, messages and the clock, for all parts of the simulator. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "host.h"

void die(const char *format, ...)
{
    const char *cause = strerror(errno);
    va_list arguments;

    fputs("rdmx sim: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, ": %s\n", cause);
    exit(EXIT_FAILURE);
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        die("cannot allocate %zu bytes", size);
    return memory;
}

void *resize(void *array, size_t count, size_t size)
{
    array = reallocarray(array, count, size);
    if (!array)
        die("cannot allocate %zu times %zu bytes", count, size);
    return array;
}

char *text_of(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        die("cannot allocate a text");
    va_end(arguments);
    return text;
}

void say(const char *format, ...)
{
    va_list arguments;

    fputs("rdmx sim: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    fflush(stderr);
}

uint64_t clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void clock_update(struct sim *sim)
{
    if (!sim->virtual_time)
        sim->now_ns = clock_ns() + sim->clock_offset_ns;
}
