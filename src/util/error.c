#include "util/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "rdma.h"
#include "util/log.h"

static _Thread_local struct sentence latest = {.text = "no error"};

struct sentence *rdmxi_sentence(void)
{
    return &latest;
}

const char *rdmx_last_error(void)
{
    return latest.text;
}

void rdmxi_set_error(const char *format, ...)
{
    char next[SENTENCE_BYTES];
    int saved = errno;
    va_list args;

    va_start(args, format);
    vsnprintf(next, sizeof(next), format, args);
    va_end(args);
    latest.text = memcpy(latest.formatted, next, strlen(next) + 1);
    rdmxi_log(RDMX_LOG_DEBUG, "%s", next);
    errno = saved; /* fail(errno, ...) reads it after us */
}

void rdmxi_set_error_literal(const char *sentence)
{
    latest.text = sentence;
}

const char *rdmxi_size_text(char buf[static 32], uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;

    while (unit + 1 < ARRAY_LEN(units) && bytes >> (10 * (unit + 1)) != 0)
        unit++;

    uint64_t one = UINT64_C(1) << (10 * unit);

    if (bytes % one == 0)
        snprintf(buf, 32, "%" PRIu64 " %s", bytes / one, units[unit]);
    else
        snprintf(buf, 32, "%.2f %s", (double)bytes / (double)one, units[unit]);
    return buf;
}
