/* Send the library's log to a function of your own. */
#include <stdio.h>

#include <rdmx/rdma.h>

#include "check.h"

static void to_stdout(uint32_t level, const char *line)
{
    printf("%s: %s\n", level <= RDMX_LOG_WARN ? "alert" : "note", line);
}

int main(void)
{
    struct rdmx_ctx *ctx;

    CHECK(rdmx_log_set(to_stdout, RDMX_LOG_INFO));
    CHECK(rdmx_ctx_open(NULL, &ctx)); /* logs the device that it chose, and why */
    rdmx_ctx_close(ctx);
    return 0;
}
