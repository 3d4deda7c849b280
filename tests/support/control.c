#include "support/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "support/own.h"

void tell_simulator(const char *format, ...)
{
    struct sockaddr_un simulator = {.sun_family = AF_UNIX};
    const char *path = getenv("RDMX_SIM_CONTROL");
    char request[128], reply[256] = "";
    va_list args;

    if (!path)
        fail_at(HERE, "this test runs under rdmx sim");
    snprintf(simulator.sun_path, sizeof(simulator.sun_path), "%s", path);
    va_start(args, format);

    int len = vsnprintf(request, sizeof(request), format, args);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    va_end(args);
    assert_return_code(connect(fd, (struct sockaddr *)&simulator, sizeof(simulator)), errno);
    assert_int_equal(send(fd, request, (size_t)len, MSG_NOSIGNAL), len);
    assert_return_code(recv(fd, reply, sizeof(reply) - 1, 0), errno);
    close(fd);
    assert_string_equal(reply, "ok\n");
}

static void bring_up(void *port)
{
    tell_simulator("port %s up", (char *)port);
}

void take_down(const char *port)
{
    tell_simulator("port %s down", port);
    own((void *)port, bring_up);
}
