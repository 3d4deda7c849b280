#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "util/error.h"
#include "util/opts.h"

static const char *const names[] = {
    [RDMX_LOG_ERROR] = "error",
    [RDMX_LOG_WARN] = "warn",
    [RDMX_LOG_INFO] = "info",
    [RDMX_LOG_DEBUG] = "debug",
};

static rdmx_log_handler *_Atomic user_handler;
static _Atomic uint32_t user_level;

int rdmx_log_set(rdmx_log_handler *handler, uint32_t level)
{
    if (level > RDMX_LOG_DEBUG)
        return fail(EINVAL, "%u is not a level of the log; use zero or an enum rdmx_log_level",
                    level);
    user_handler = handler;
    user_level = level;
    return 0;
}

static uint32_t level_wanted(uint32_t otherwise)
{
    const char *wanted = variable("RDMX_LOG");
    uint32_t level = user_level;

    if (level)
        return level;
    if (!wanted)
        return otherwise;
    level = RDMX_LOG_DEBUG;
    while (level > RDMX_LOG_ERROR && strncasecmp(wanted, names[level], strlen(names[level])) != 0)
        level--;
    return level;
}

void rdmxi_log(enum rdmx_log_level level, const char *format, ...)
{
    rdmx_log_handler *handler = user_handler;
    char line[SENTENCE_BYTES];
    int saved = errno;
    va_list args;

    if (level > level_wanted(handler ? RDMX_LOG_WARN : 0))
        return;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    if (handler)
        handler(level, line);
    else
        fprintf(stderr, "rdmx[%d] %s: %s\n", (int)getpid(), names[level], line);
    errno = saved;
}
